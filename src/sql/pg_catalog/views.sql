-- The built-in views, one a paragraph. A view's OID follows from its place, so a new one goes at the end.

CREATE VIEW pg_tables AS
SELECT n.nspname AS schemaname, c.relname AS tablename, pg_get_userbyid(c.relowner) AS tableowner,
       NULL::name AS tablespace, c.relhasindex AS hasindexes, false AS hasrules, false AS hastriggers, false AS rowsecurity
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r';

CREATE VIEW pg_views AS
SELECT n.nspname AS schemaname, c.relname AS viewname, pg_get_userbyid(c.relowner) AS viewowner,
       pg_get_viewdef(c.oid) AS definition
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'v';

CREATE VIEW pg_matviews AS
SELECT n.nspname AS schemaname, c.relname AS matviewname, pg_get_userbyid(c.relowner) AS matviewowner,
       NULL::name AS tablespace, c.relhasindex AS hasindexes, true AS ispopulated, pg_get_viewdef(c.oid) AS definition
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'm';

CREATE VIEW pg_indexes AS
SELECT n.nspname AS schemaname, c.relname AS tablename, i.relname AS indexname, NULL::name AS tablespace,
       pg_get_indexdef(i.oid) AS indexdef
FROM pg_index x JOIN pg_class c ON c.oid = x.indrelid JOIN pg_class i ON i.oid = x.indexrelid
     JOIN pg_namespace n ON n.oid = c.relnamespace;

CREATE VIEW pg_user AS
SELECT rolname AS usename, oid AS usesysid, rolcreatedb AS usecreatedb, rolsuper AS usesuper, rolreplication AS userepl,
       rolbypassrls AS usebypassrls, rolpassword AS passwd, rolvaliduntil AS valuntil, rolconfig AS useconfig
FROM pg_roles WHERE rolcanlogin;

CREATE VIEW pg_stat_user_tables AS
SELECT c.oid AS relid, n.nspname AS schemaname, c.relname, NULL::bigint AS n_live_tup, NULL::bigint AS n_dead_tup
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'm') AND n.nspname NOT IN ('pg_catalog', 'information_schema');

CREATE VIEW information_schema.schemata AS
SELECT current_database()::name AS catalog_name, nspname AS schema_name, pg_get_userbyid(nspowner) AS schema_owner,
       NULL::name AS default_character_set_catalog, NULL::name AS default_character_set_schema,
       NULL::name AS default_character_set_name, NULL::text AS sql_path
FROM pg_namespace WHERE pg_has_role(nspowner, 'USAGE') OR has_schema_privilege(oid, 'CREATE, USAGE');

CREATE VIEW information_schema.tables AS
SELECT current_database()::name AS table_catalog, n.nspname AS table_schema, c.relname AS table_name,
       CASE c.relkind WHEN 'r' THEN 'BASE TABLE' ELSE 'VIEW' END AS table_type,
       NULL::name AS self_referencing_column_name, NULL::text AS reference_generation,
       NULL::name AS user_defined_type_catalog, NULL::name AS user_defined_type_schema,
       NULL::name AS user_defined_type_name,
       CASE WHEN c.relkind = 'r' AND c.oid >= 16384 THEN 'YES' ELSE 'NO' END AS is_insertable_into,
       'NO' AS is_typed, NULL::text AS commit_action
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'v', 'm')
  AND (pg_has_role(c.relowner, 'USAGE')
       OR has_table_privilege(c.oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER'));

CREATE VIEW information_schema.views AS
SELECT current_database()::name AS table_catalog, n.nspname AS table_schema, c.relname AS table_name,
       pg_get_viewdef(c.oid) AS view_definition, 'NONE' AS check_option, 'NO' AS is_updatable,
       'NO' AS is_insertable_into, 'NO' AS is_trigger_updatable, 'NO' AS is_trigger_deletable,
       'NO' AS is_trigger_insertable_into
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('v', 'm')
  AND (pg_has_role(c.relowner, 'USAGE')
       OR has_table_privilege(c.oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER'));

CREATE VIEW information_schema.columns AS
SELECT current_database()::name AS table_catalog, n.nspname AS table_schema, c.relname AS table_name,
       a.attname AS column_name, a.attnum::integer AS ordinal_position,
       CASE WHEN a.attgenerated = '' THEN d.adbin END AS column_default,
       CASE WHEN a.attnotnull THEN 'NO' ELSE 'YES' END AS is_nullable,
       CASE WHEN t.typelem <> 0 THEN 'ARRAY' ELSE format_type(t.oid, NULL) END AS data_type,
       CASE WHEN t.typcategory = 'S' THEN nullif(a.atttypmod, -1) - 4 END AS character_maximum_length,
       CASE WHEN t.typcategory = 'S' THEN coalesce((nullif(a.atttypmod, -1) - 4) * 4, 1073741824) END
           AS character_octet_length,
       CASE t.typname WHEN 'int2' THEN 16 WHEN 'int4' THEN 32 WHEN 'int8' THEN 64 WHEN 'float4' THEN 24
           WHEN 'float8' THEN 53 WHEN 'numeric' THEN (nullif(a.atttypmod, -1) - 4) / 65536 END AS numeric_precision,
       CASE WHEN t.typname IN ('int2', 'int4', 'int8', 'float4', 'float8') THEN 2 WHEN t.typname = 'numeric' THEN 10 END
           AS numeric_precision_radix,
       CASE WHEN t.typname IN ('int2', 'int4', 'int8') THEN 0
           WHEN t.typname = 'numeric' THEN (nullif(a.atttypmod, -1) - 4) % 65536 END AS numeric_scale,
       CASE WHEN t.typname = 'date' THEN 0 WHEN t.typcategory IN ('D', 'T') THEN coalesce(nullif(a.atttypmod, -1), 6) END
           AS datetime_precision,
       NULL::text AS interval_type, NULL::integer AS interval_precision, NULL::name AS character_set_catalog,
       NULL::name AS character_set_schema, NULL::name AS character_set_name, NULL::name AS collation_catalog,
       NULL::name AS collation_schema, NULL::name AS collation_name, NULL::name AS domain_catalog,
       NULL::name AS domain_schema, NULL::name AS domain_name, current_database()::name AS udt_catalog,
       'pg_catalog'::name AS udt_schema, t.typname AS udt_name, NULL::name AS scope_catalog, NULL::name AS scope_schema,
       NULL::name AS scope_name, NULL::integer AS maximum_cardinality, a.attnum::name AS dtd_identifier,
       'NO' AS is_self_referencing, CASE WHEN a.attidentity = '' THEN 'NO' ELSE 'YES' END AS is_identity,
       CASE a.attidentity WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END AS identity_generation,
       s.seqstart::text AS identity_start, s.seqincrement::text AS identity_increment,
       s.seqmax::text AS identity_maximum, s.seqmin::text AS identity_minimum, 'NO' AS identity_cycle,
       CASE WHEN a.attgenerated = '' THEN 'NEVER' ELSE 'ALWAYS' END AS is_generated,
       CASE WHEN a.attgenerated <> '' THEN d.adbin END AS generation_expression,
       CASE WHEN c.relkind = 'r' AND c.oid >= 16384 THEN 'YES' ELSE 'NO' END AS is_updatable
FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace
     JOIN pg_type t ON t.oid = a.atttypid
     LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
     LEFT JOIN (pg_depend o JOIN pg_sequence s ON s.seqrelid = o.objid AND o.deptype = 'i')
         ON o.refobjid = a.attrelid AND o.refobjsubid = a.attnum
WHERE c.relkind IN ('r', 'v', 'm') AND a.attnum > 0 AND NOT a.attisdropped
  AND (pg_has_role(c.relowner, 'USAGE')
       OR has_table_privilege(c.oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER'));

CREATE VIEW information_schema.table_constraints AS
SELECT current_database()::name AS constraint_catalog, n.nspname AS constraint_schema, k.conname AS constraint_name,
       current_database()::name AS table_catalog, n.nspname AS table_schema, c.relname AS table_name,
       CASE k.contype WHEN 'p' THEN 'PRIMARY KEY' WHEN 'u' THEN 'UNIQUE' ELSE 'CHECK' END AS constraint_type,
       'NO' AS is_deferrable, 'NO' AS initially_deferred, 'YES' AS enforced,
       CASE k.contype WHEN 'u' THEN 'YES' END AS nulls_distinct
FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid JOIN pg_namespace n ON n.oid = c.relnamespace;

CREATE VIEW information_schema.key_column_usage AS
SELECT current_database()::name AS constraint_catalog, n.nspname AS constraint_schema, k.conname AS constraint_name,
       current_database()::name AS table_catalog, n.nspname AS table_schema, c.relname AS table_name,
       a.attname AS column_name, array_position(k.conkey, a.attnum) AS ordinal_position,
       NULL::integer AS position_in_unique_constraint
FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid JOIN pg_namespace n ON n.oid = c.relnamespace
     JOIN pg_attribute a ON a.attrelid = k.conrelid
WHERE a.attnum = ANY (k.conkey);

CREATE VIEW information_schema.constraint_column_usage AS
SELECT table_catalog, table_schema, table_name, column_name, constraint_catalog, constraint_schema, constraint_name
FROM information_schema.key_column_usage;

CREATE VIEW information_schema.check_constraints AS
SELECT current_database()::name AS constraint_catalog, n.nspname AS constraint_schema, k.conname AS constraint_name,
       '(' || k.conbin || ')' AS check_clause
FROM pg_constraint k JOIN pg_namespace n ON n.oid = k.connamespace
WHERE k.conbin IS NOT NULL;

CREATE VIEW information_schema.routines AS
SELECT current_database()::name AS specific_catalog, n.nspname AS specific_schema,
       (p.proname || '_' || p.oid)::name AS specific_name, current_database()::name AS routine_catalog,
       n.nspname AS routine_schema, p.proname AS routine_name, 'FUNCTION' AS routine_type,
       CASE WHEN t.typelem <> 0 THEN 'ARRAY' ELSE format_type(t.oid, NULL) END AS data_type, t.typname AS type_udt_name,
       CASE l.lanname WHEN 'sql' THEN 'SQL' ELSE 'EXTERNAL' END AS routine_body, p.prosrc AS routine_definition,
       upper(l.lanname) AS external_language, CASE p.provolatile WHEN 'i' THEN 'YES' ELSE 'NO' END AS is_deterministic,
       CASE WHEN p.proisstrict THEN 'YES' ELSE 'NO' END AS is_null_call, 'INVOKER' AS security_type
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace JOIN pg_type t ON t.oid = p.prorettype
     JOIN pg_language l ON l.oid = p.prolang;

CREATE VIEW information_schema.parameters AS
SELECT current_database()::name AS specific_catalog, n.nspname AS specific_schema,
       (p.proname || '_' || p.oid)::name AS specific_name, a.n::integer AS ordinal_position, 'IN' AS parameter_mode,
       nullif(p.proargnames[a.n], '')::name AS parameter_name,
       CASE WHEN t.typelem <> 0 THEN 'ARRAY' ELSE format_type(t.oid, NULL) END AS data_type, t.typname AS udt_name,
       NULL::text AS parameter_default
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
     CROSS JOIN information_schema._pg_expandarray(p.proargtypes) a JOIN pg_type t ON t.oid = a.x;

CREATE VIEW information_schema.sequences AS
SELECT current_database()::name AS sequence_catalog, n.nspname AS sequence_schema, c.relname AS sequence_name,
       format_type(s.seqtypid, NULL) AS data_type, s.seqstart::text AS start_value, s.seqmin::text AS minimum_value,
       s.seqmax::text AS maximum_value, s.seqincrement::text AS increment, 'NO' AS cycle_option
FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
     JOIN pg_depend o ON o.objid = s.seqrelid AND o.deptype = 'a';

CREATE VIEW information_schema.table_privileges AS
SELECT grantor, grantee, table_catalog, table_schema, table_name, privilege_type, is_grantable, with_hierarchy
FROM _pg_table_grants();

CREATE VIEW information_schema.role_table_grants AS
SELECT * FROM information_schema.table_privileges WHERE grantee <> 'PUBLIC' OR pg_has_role(grantor, 'USAGE');
