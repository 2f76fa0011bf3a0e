-- For access.rs: one session, a line at a time, in Weir and in PostgreSQL.

-- Roles.
CREATE ROLE analyst
CREATE ROLE analyst
CREATE ROLE readers WITH NOLOGIN NOSUPERUSER NOCREATEDB CONNECTION LIMIT -1
CREATE ROLE app IN ROLE readers
CREATE ROLE admins CREATEROLE VALID UNTIL '2030-01-01 10:00+02'
CREATE GROUP apart NOINHERIT IN GROUP readers
CREATE ROLE auditors ROLE app ADMIN analyst
CREATE ROLE sales PASSWORD ''
CREATE ROLE pg_mine
CREATE ROLE public
CREATE ROLE "none"
CREATE ROLE twice INHERIT NOINHERIT
CREATE ROLE late VALID UNTIL 'never'
CREATE ROLE lost IN ROLE missing
ALTER ROLE missing NOLOGIN
ALTER ROLE pg_monitor NOLOGIN
ALTER ROLE analyst RENAME TO readers
DROP ROLE missing
DROP ROLE IF EXISTS missing
DROP ROLE weir
DROP ROLE pg_monitor
GRANT readers TO app
GRANT app TO readers
GRANT readers TO readers
REVOKE readers FROM analyst
GRANT readers TO PUBLIC
SELECT rolname, rolsuper, rolinherit, rolcreaterole, rolcanlogin, rolconnlimit, rolpassword, rolvaliduntil FROM pg_roles WHERE oid >= 16384 ORDER BY 1
SELECT roleid::regrole::text, member::regrole::text, grantor::regrole, admin_option FROM pg_auth_members WHERE member >= 16384 ORDER BY 1, 2
SELECT pg_has_role('app', 'readers', 'usage'), pg_has_role('apart', 'readers', 'usage'), pg_has_role('apart', 'readers', 'member'), pg_has_role('analyst', 'auditors', 'member with admin option'), pg_has_role('app', 'auditors', 'member with admin option')
SELECT pg_has_role('missing', 'usage')
BEGIN; CREATE ROLE brief; ROLLBACK; SET ROLE brief

-- Who may manage them.
SET SESSION AUTHORIZATION analyst
SELECT session_user, current_user, current_setting('is_superuser'), current_setting('role')
CREATE ROLE another
ALTER ROLE analyst CREATEROLE
ALTER ROLE analyst SUPERUSER
ALTER ROLE analyst VALID UNTIL 'infinity'
ALTER ROLE analyst PASSWORD 'mine'
ALTER ROLE app PASSWORD 'mine'
ALTER ROLE app RENAME TO mine
DROP ROLE app
GRANT readers TO analyst
GRANT pg_read_all_data TO analyst
GRANT auditors TO apart
REVOKE auditors FROM apart
SET ROLE readers
SET ROLE missing
SET ROLE auditors; SELECT session_user, current_user, current_setting('role')
RESET ALL; SELECT current_user
RESET ROLE; SELECT current_user
BEGIN; SET LOCAL ROLE auditors; SELECT current_user; COMMIT; SELECT current_user
BEGIN; SET ROLE auditors; ROLLBACK; SELECT current_user
CHECKPOINT
SET SESSION AUTHORIZATION admins
CREATE ROLE another
CREATE ROLE boss SUPERUSER
ALTER ROLE another SUPERUSER
GRANT weir TO another
GRANT readers TO another
ALTER GROUP readers DROP USER another
ALTER ROLE another RENAME TO renamed
ALTER ROLE admins RENAME TO others
DROP ROLE admins
DROP ROLE renamed
DISCARD ALL
SELECT session_user, current_user, current_setting('is_superuser')

-- Schemas.
SET ROLE sales; CREATE TABLE mine (n int)
SET ROLE sales; CREATE SCHEMA mine
RESET ROLE; CREATE SCHEMA shop AUTHORIZATION sales
SET ROLE sales; CREATE TABLE shop.items (id int PRIMARY KEY, price int CHECK (price > 0)); INSERT INTO shop.items VALUES (1, 10), (2, 20)
CREATE TABLE shop.notes (id int, note text)
GRANT SELECT ON shop.items TO analyst
SET ROLE analyst; SELECT * FROM shop.items
SET ROLE analyst; SELECT * FROM shop.missing
SET ROLE analyst; SET search_path = shop, public
SELECT * FROM items
SELECT current_schema, current_schemas(false)
SET ROLE sales; GRANT USAGE ON SCHEMA shop TO PUBLIC
SET ROLE analyst
SELECT * FROM items ORDER BY id
CREATE TABLE shop.mine (n int)
DROP SCHEMA shop CASCADE
ALTER SCHEMA shop OWNER TO analyst

-- Each privilege by itself.
INSERT INTO items VALUES (3, 30)
UPDATE items SET price = 1
DELETE FROM items
TRUNCATE items
SELECT * FROM notes
SELECT count(*) FROM notes
SELECT 1 FROM notes WHERE false
SELECT id FROM items WHERE EXISTS (SELECT FROM notes)
WITH notes AS (SELECT 1) SELECT * FROM notes
COPY notes TO STDOUT
EXPLAIN SELECT * FROM notes
EXPLAIN DELETE FROM items
DECLARE c CURSOR WITH HOLD FOR SELECT * FROM notes
SET ROLE sales; REVOKE ALL ON items FROM analyst; GRANT INSERT ON items TO analyst; SET ROLE analyst
INSERT INTO items VALUES (3, 30)
INSERT INTO items VALUES (3, 30)
INSERT INTO items VALUES (4, 40) RETURNING price
INSERT INTO items VALUES (3, 30) ON CONFLICT DO NOTHING
INSERT INTO items VALUES (3, 30) ON CONFLICT (id) DO NOTHING
INSERT INTO items VALUES (3, 30) ON CONFLICT (id) DO UPDATE SET price = 1
INSERT INTO items SELECT id + 10, price FROM items
INSERT INTO items VALUES (5, (SELECT count(*) FROM notes))
SET ROLE sales; REVOKE ALL ON items FROM analyst; GRANT UPDATE, DELETE ON items TO analyst; SET ROLE analyst
UPDATE items SET price = 5
UPDATE items SET price = price + 1
UPDATE items SET price = 5 WHERE id = 1
UPDATE items SET price = 5 WHERE false
UPDATE items SET price = 5 RETURNING *
UPDATE items SET price = 5 FROM notes
UPDATE items SET price = (SELECT price)
UPDATE items i SET price = 5 WHERE EXISTS (SELECT 1 WHERE i.id = 1)
DELETE FROM items WHERE id = 1
DELETE FROM items RETURNING id
DELETE FROM items USING notes
TRUNCATE items
DELETE FROM items
SET ROLE sales; GRANT TRUNCATE ON items TO analyst; SET ROLE analyst; TRUNCATE items
TRUNCATE items, notes
SELECT has_table_privilege('items', 'select'), has_table_privilege('items', 'select, update'), has_table_privilege('sales', 'items', 'select with grant option'), has_table_privilege('public', 'items', 'update'), has_schema_privilege('shop', 'usage'), has_schema_privilege('shop', 'create'), has_database_privilege('postgres', 'create'), has_table_privilege('pg_class', 'select')
SELECT has_table_privilege('items', 'execute')
SELECT table_name FROM information_schema.tables WHERE table_schema = 'shop' ORDER BY 1
SELECT grantor, grantee, table_name, privilege_type, is_grantable FROM information_schema.table_privileges WHERE table_schema = 'shop' ORDER BY 4

-- What only an owner may do.
ALTER TABLE items ADD COLUMN more int
ALTER TABLE items RENAME TO mine
ALTER TABLE items OWNER TO analyst
CREATE INDEX ON items (price)
DROP TABLE items
DROP TABLE IF EXISTS items
GRANT UPDATE ON items TO app
GRANT SELECT ON notes TO app
REVOKE UPDATE ON items FROM analyst
SET ROLE sales; CREATE INDEX by_price ON items (price); SET ROLE analyst
DROP INDEX by_price
SET ROLE sales; REVOKE SELECT ON notes FROM sales
SELECT * FROM notes
GRANT SELECT ON notes TO sales; SELECT * FROM notes
ALTER TABLE notes OWNER TO analyst
GRANT EXECUTE ON items TO app
GRANT SELECT ON SCHEMA shop TO app
GRANT nonsense ON items TO app
GRANT SELECT ON items TO missing
GRANT SELECT ON missing TO app
GRANT SELECT ON items TO PUBLIC WITH GRANT OPTION

-- Views read as their owner, and functions as their caller.
INSERT INTO items VALUES (1, 10), (2, 20)
CREATE VIEW cheap AS SELECT id FROM items WHERE price < 15
CREATE FUNCTION taxed(n int) RETURNS int LANGUAGE SQL AS 'SELECT n * 2'
CREATE VIEW dear AS SELECT taxed(price) FROM items WHERE price > 15
GRANT SELECT ON cheap, dear TO readers
SET ROLE app; SELECT * FROM cheap, dear
SET ROLE apart; SELECT * FROM cheap
SET ROLE sales; REVOKE EXECUTE ON FUNCTION taxed(int) FROM PUBLIC; SET ROLE app
SELECT taxed(1)
SELECT * FROM dear
CREATE OR REPLACE FUNCTION taxed(n int) RETURNS int LANGUAGE SQL AS 'SELECT 0'
DROP FUNCTION taxed
SET ROLE sales; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA shop TO readers; GRANT CREATE ON SCHEMA shop TO app; SET ROLE app
SELECT taxed(1), * FROM dear
CREATE OR REPLACE VIEW cheap AS SELECT 1 AS id
CREATE VIEW peek AS SELECT * FROM items
SELECT * FROM peek
RESET ROLE; SELECT * FROM peek
SET ROLE app; CREATE MATERIALIZED VIEW kept AS SELECT * FROM items
SET ROLE app; CREATE MATERIALIZED VIEW kept AS SELECT * FROM cheap; GRANT SELECT ON kept TO analyst
SET ROLE analyst; SELECT * FROM kept
SET ROLE sales; SELECT * FROM kept
SET ROLE sales; DROP VIEW cheap
SET ROLE sales; DROP VIEW peek

-- Predefined roles.
RESET ROLE; GRANT pg_read_all_data TO apart; SET ROLE apart; SELECT count(*) FROM items
RESET ROLE; GRANT pg_read_all_data, pg_checkpoint TO admins; SET ROLE admins; SELECT count(*) FROM items
CHECKPOINT
INSERT INTO notes VALUES (1)
RESET ROLE; GRANT pg_write_all_data TO admins; SET ROLE admins; INSERT INTO notes VALUES (1)
TRUNCATE notes
RESET ROLE; REVOKE pg_read_all_data, pg_write_all_data, pg_checkpoint FROM admins, apart

-- Default privileges.
SET ROLE sales; ALTER DEFAULT PRIVILEGES IN SCHEMA shop GRANT SELECT ON TABLES TO analyst
ALTER DEFAULT PRIVILEGES GRANT INSERT ON TABLES TO app WITH GRANT OPTION
ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC
ALTER DEFAULT PRIVILEGES FOR ROLE app GRANT SELECT ON TABLES TO sales
ALTER DEFAULT PRIVILEGES IN SCHEMA shop GRANT USAGE ON SCHEMAS TO app
CREATE TABLE later (n int); CREATE FUNCTION one() RETURNS int LANGUAGE SQL AS 'SELECT 1'
SELECT relacl::text FROM pg_class WHERE relname = 'later'
SELECT proname, proowner::regrole, proacl::text FROM pg_proc WHERE proname IN ('one', 'taxed') ORDER BY 1
SELECT nspowner::regrole, nspacl::text FROM pg_namespace WHERE nspname = 'shop'
GRANT SELECT ON ALL TABLES IN SCHEMA shop TO auditors
SET ROLE app; GRANT INSERT ON later TO apart GRANTED BY app

-- Letting a role go.
RESET ROLE; DROP ROLE app
DROP ROLE readers
SET ROLE analyst; REASSIGN OWNED BY app TO analyst
SET ROLE analyst; DROP OWNED BY app
RESET ROLE; REASSIGN OWNED BY app TO admins
SELECT matviewowner FROM pg_matviews WHERE matviewname = 'kept'
DROP ROLE app
DROP OWNED BY app
DROP ROLE app
DROP OWNED BY admins
SELECT count(*) FROM pg_class WHERE relname = 'kept'
DROP OWNED BY weir
CREATE TABLE public.last (n int); GRANT ALL ON public.last TO GROUP readers, CURRENT_USER; ALTER TABLE public.last OWNER TO analyst
