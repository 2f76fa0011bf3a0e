-- One a line, over shop.sql. Each gives the same text, or the same SQLSTATE, in PostgreSQL.
SELECT 'items'::regclass, 'sales."Order Lines"'::regclass, ' PUBLIC . Items '::regclass::text, 'pg_class'::regclass::oid, 0::regclass, 77::regclass, '1259'::regclass, NULL::regclass
SELECT 'nothing'::regclass
SELECT to_regclass('nothing'), to_regclass('sales.items'), to_regclass('cheap'), to_regtype('int'), to_regtype('nothing'), to_regnamespace('sales'), to_regrole('weir'), to_regproc('taxed')
SELECT 'int4'::regtype, 'character varying(3)'::regtype, '_text'::regtype, 'timestamptz[]'::regtype, '"char"'::regtype, 'double precision'::regtype::oid, 1700::regtype
SELECT 'nothing'::regtype
SELECT 'nothing'::regnamespace
SELECT 'nothing'::regproc
SELECT 'abs'::regproc
SELECT 'taxed'::regproc, 'taxed(int, text)'::regprocedure, 11::regnamespace, 10::regrole
SELECT 'in ' || 'items'::regclass, format('%s', 23::regtype), concat('cheap'::regclass), to_json('items'::regclass), 'items'::regclass = 'public.items'::regclass, coalesce(NULL, 'items'::regclass)
SELECT '{items,cheap}'::regclass[], ARRAY[23, 25]::regtype[], ARRAY(SELECT atttypid::regtype FROM pg_attribute WHERE attrelid = 'cheap'::regclass ORDER BY attnum)
SELECT x FROM (SELECT 'items'::regclass AS x UNION SELECT 'cheap') t ORDER BY x::text
SELECT (SELECT oid::regclass FROM pg_class WHERE relname = 'totals'), CASE WHEN true THEN 23::regtype END
SELECT 'abc'::"char", ''::"char", 'abc'::name, '12'::oid, 12::oid::bigint, pg_typeof(1::oid), pg_typeof('a'::name), pg_typeof('a'::"char"), pg_typeof(ARRAY[1::oid])
SELECT 'x'::oid
SELECT indkey, indkey[0], indkey[1], indkey[2], indkey::text, array_lower(indkey, 1), array_upper(indkey, 1), 2 = ANY (indkey), array_to_string(indkey, '-'), indkey = '2 1' FROM pg_index WHERE indrelid = 'sales."Order Lines"'::regclass
SELECT unnest(indkey), generate_subscripts(indkey, 1), information_schema._pg_expandarray(indkey), (information_schema._pg_expandarray(indkey)).n FROM pg_index WHERE indrelid = 'sales."Order Lines"'::regclass ORDER BY 2
SELECT * FROM information_schema._pg_expandarray(ARRAY['a', 'b'])
SELECT * FROM generate_subscripts(ARRAY['a', 'b'], 1)
SELECT * FROM generate_subscripts(ARRAY[]::int[], 1)
SELECT format_type(1043, 7), format_type(1043, -1), format_type(1700, 786438), format_type(1231, 786438), format_type(1184, 3), format_type(1083, 0), format_type(23, NULL), format_type(NULL, 1), format_type(0, -1), format_type(9, -1)
SELECT n, pg_size_pretty(n), pg_size_pretty(-n::numeric) FROM unnest(ARRAY[0, 10239, 10240, 10751, 10752, 10485247, 10485248, 50000000000, 9000000000000000000]) n
SELECT parse_ident('a."B.c".D'), current_schemas(false), current_schemas(true), current_schema()
SELECT has_table_privilege('items', 'select, insert'), has_table_privilege(current_user, 'sales."Order Lines"', 'UPDATE'), has_column_privilege('items', 'id', 'select'), has_schema_privilege('sales', 'usage'), pg_has_role('weir', 'member')
SELECT has_table_privilege('nothing', 'select')
SELECT has_table_privilege('items', 'fly')
SELECT has_schema_privilege('Sales', 'usage')
SELECT array_to_string(array_agg(oid::regclass), ','), json_agg(oid::regclass), jsonb_agg(oid::regclass), array_to_json(ARRAY[23]::regtype[]), getdatabaseencoding() FROM pg_class WHERE relname = 'items'
SELECT obj_description('items'::regclass), col_description('items'::regclass, 1), pg_get_viewdef('items'::regclass), pg_get_indexdef(1), pg_get_userbyid(1), pg_table_is_visible(1)
SELECT typname, oid, typarray, typelem, typlen, typbyval, typtype, typcategory, typstorage, typinput, typcollation FROM pg_type WHERE typname IN ('bool', 'bytea', 'char', 'int2', '_int4', 'int8', 'float4', 'float8', 'numeric', 'text', '_text', 'varchar', 'date', 'time', 'timestamp', 'timestamptz', 'interval', 'uuid', 'json', 'jsonb', 'oid', 'regclass') ORDER BY 1
SELECT * FROM pg_tables WHERE schemaname IN ('public', 'sales') ORDER BY 2
SELECT * FROM pg_indexes WHERE schemaname IN ('public', 'sales') ORDER BY 3
SELECT viewname FROM pg_views WHERE schemaname = 'public' UNION ALL SELECT matviewname FROM pg_matviews ORDER BY 1
SELECT * FROM information_schema.tables WHERE table_name IN ('items', 'Order Lines') ORDER BY 3
SELECT table_name, column_name, ordinal_position, column_default, is_nullable, data_type, character_maximum_length, character_octet_length, numeric_precision, numeric_precision_radix, numeric_scale, datetime_precision, udt_name, is_identity, is_generated FROM information_schema.columns WHERE table_name IN ('items', 'Order Lines', 'cheap') ORDER BY 1, 3
SELECT * FROM information_schema.table_constraints WHERE table_schema IN ('public', 'sales') AND constraint_name NOT LIKE '%not_null' ORDER BY 3
SELECT * FROM information_schema.key_column_usage WHERE table_schema IN ('public', 'sales') ORDER BY 3, 8
SELECT routine_name, routine_type, r.data_type, ordinal_position, parameter_name, p.data_type FROM information_schema.routines r JOIN information_schema.parameters p USING (specific_name) WHERE routine_schema = 'public' ORDER BY 4
SELECT name, setting, context FROM pg_settings WHERE name IN ('DateStyle', 'server_encoding') ORDER BY 1
SELECT column_name, ordinal_position, column_default, data_type, character_maximum_length, is_identity, identity_generation, identity_start, identity_increment, pg_get_serial_sequence('sales.tickets', column_name) FROM information_schema.columns WHERE table_name = 'tickets' ORDER BY 2
SELECT attnum, attname, atttypid, attnotnull, atthasdef, attisdropped FROM pg_attribute WHERE attrelid = 'sales.tickets'::regclass AND attnum > 0 ORDER BY 1
SELECT sequence_name, data_type, start_value, maximum_value FROM information_schema.sequences
SELECT indexrelid::regclass, indkey, indoption FROM pg_index WHERE indrelid = 'sales.tickets'::regclass ORDER BY indisprimary
-- The kinds of query that schema browsers send.
SELECT quote_ident(table_name) FROM information_schema.tables WHERE table_name <> 'totals' AND table_schema IN (SELECT CASE WHEN trim(s[i]) = '"$user"' AND false THEN user ELSE trim(s[i]) END FROM generate_series(array_lower(string_to_array(current_setting('search_path'), ','), 1), array_upper(string_to_array(current_setting('search_path'), ','), 1)) AS i, string_to_array(current_setting('search_path'), ',') s) ORDER BY 1
SELECT c.column_name, c.udt_name, pk.column_name IS NOT NULL, col_description(format('%I.%I', c.table_schema, c.table_name)::regclass::oid, c.ordinal_position) FROM information_schema.columns c LEFT JOIN (SELECT tc.table_schema, tc.table_name, kc.column_name FROM information_schema.table_constraints tc JOIN information_schema.key_column_usage kc USING (constraint_name, table_schema, table_name) WHERE tc.constraint_type = 'PRIMARY KEY') pk USING (table_schema, table_name, column_name) WHERE c.table_schema = 'sales' ORDER BY c.ordinal_position
SELECT c.relname, d.description, s.relname FROM pg_class c JOIN pg_namespace n ON c.relnamespace = n.oid LEFT JOIN pg_description d ON c.oid = d.objoid AND d.objsubid = 0 AND d.classoid = 'pg_class'::regclass LEFT JOIN pg_stat_user_tables s ON n.nspname = s.schemaname AND c.relname = s.relname WHERE n.nspname = 'public' AND c.relkind IN ('r', 'v', 'm') AND has_any_column_privilege(current_user, '"' || n.nspname || '"."' || c.relname || '"', 'select') ORDER BY 1
SELECT c.relname, c.relkind, c.relnatts, c.relchecks, c.relhasindex, pg_get_expr(c.relpartbound, c.oid), pg_get_partkeydef(c.oid) FROM pg_class c WHERE c.relnamespace = 'public'::regnamespace ORDER BY 1
SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey) WHERE i.indrelid = 'items'::regclass AND i.indisprimary
SELECT o.n, p.partstrat, count(i.inhparent) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace CROSS JOIN LATERAL (SELECT array_position(current_schemas(true), n.nspname)) AS o(n) LEFT JOIN pg_partitioned_table p ON p.partrelid = c.oid LEFT JOIN pg_inherits i ON c.oid = i.inhparent WHERE c.relname = 'items' AND o.n IS NOT NULL GROUP BY 1, 2 ORDER BY 1 LIMIT 1
SELECT id, 1 AS a FROM items WHERE false UNION SELECT id, 2 AS b FROM items UNION SELECT 3, 4 AS c ORDER BY 1
-- Recursions that use an outer query's columns.
SELECT n, (WITH RECURSIVE r(i) AS (SELECT n UNION ALL SELECT i - 1 FROM r WHERE i > 0) SELECT sum(i) FROM r) FROM (VALUES (0), (3), (3), (NULL), (5)) t(n) ORDER BY 1
SELECT n, m, ARRAY(WITH RECURSIVE r(i) AS (SELECT 1 UNION SELECT (i + m) % n FROM r) SELECT i FROM r ORDER BY 1) FROM (VALUES (4, 2), (4, 1), (3, NULL)) t(n, m) ORDER BY 1, 2
SELECT n, i FROM (VALUES (1), (2)) t(n), LATERAL (WITH RECURSIVE r(i) AS (SELECT x FROM (VALUES (1), (2), (0)) v(x) WHERE x = n UNION ALL SELECT i * 2 FROM r WHERE i < 4) SELECT * FROM r) l ORDER BY 1, 2
-- The search path, and set_config.
SELECT set_config('search_path', 'nowhere, sales', false), set_config('application_name', 'gone', true)
SELECT current_schema(), current_schemas(true), '"Order Lines"'::regclass, 'public.items'::regclass, pg_table_is_visible('public.items'::regclass), 'public.taxed'::regproc, current_setting('application_name') = 'gone'
SELECT set_config('TimeZone', 'Nowhere/Land', false)
SELECT set_config('TimeZone', 'Europe/Berlin', false), current_setting('TimeZone')
SELECT set_config('nothing', 'x', false)
SELECT set_config('search_path', '', false)
SELECT current_schema(), count(*) FROM pg_namespace WHERE nspname = 'sales'
