SELECT 'a', NULL, true, 'a'::varchar, 'abc'::varchar(2), 1::text, true::text, '\x01'::bytea, DATE '2024-01-01', INTERVAL '1 day', TIME '10:00'
SELECT 1::pg_catalog.int8, 'a'::pg_catalog.text, pg_catalog.lower('A'), CAST(1 AS character varying(3)), '1'::"int4", 't'::bool
SELECT 1::nosuch
SELECT 1::varchar(0)
SELECT true::date
SELECT 1::timestamp
SELECT DATE '2024-01-01'::int
SELECT pg_typeof(1)::text, pg_typeof(1.5)::text, pg_typeof('a')::text, pg_typeof(1::int8 + 1)::text, pg_typeof(now())::text, pg_typeof(ARRAY['a'::varchar(3)])::text
SELECT 'a'::text = 1
SELECT 1 = 'a'
SELECT 1 = true
SELECT 'a' = 'a', 'a' < 'B', NULL = NULL, '1' = 1, 't' = true, 'a'::varchar = 'a'::text, false < true
SELECT DATE '2024-01-01' = TIMESTAMP '2024-01-01', DATE '2024-01-01' < TIMESTAMPTZ '2024-01-01 01:00+00', TIMESTAMP '2500-01-01' > '2400-01-01', TIMESTAMP '1500-01-01' < DATE '1600-01-01'
SELECT INTERVAL '1 day' = INTERVAL '24 hours', INTERVAL '1 month' > INTERVAL '29 days', INTERVAL '25 hours' > '1 day', INTERVAL '1 day' IN ('24 hours', '1 hour')
SELECT x FROM (VALUES (INTERVAL '1 day'), ('23 hours'), ('1 month'), ('31 days'), (NULL)) t(x) ORDER BY x DESC
SELECT count(*), x = '1 day' FROM (VALUES (INTERVAL '1 day'), ('24 hours'), ('1 hour')) t(x) GROUP BY x ORDER BY x
SELECT count(DISTINCT x) FROM (VALUES (INTERVAL '1 day'), ('24 hours'), ('1 hour')) t(x)
SELECT DISTINCT x, 1 FROM (VALUES (INTERVAL '24 hours'), ('1 day'), ('35 days')) t(x) ORDER BY 1
SELECT greatest(INTERVAL '1 day', '25 hours'), nullif(INTERVAL '1 day', '24 hours'), CASE INTERVAL '1 day' WHEN '24 hours' THEN 1 END
SELECT INTERVAL '5' SECOND, INTERVAL '1.5' SECOND, INTERVAL '2' HOUR, INTERVAL '1-2' YEAR TO MONTH, INTERVAL '1 2:03:04' DAY TO SECOND, '1 hour'::interval
SELECT DATE '2024-01-31' + 1, DATE '2024-03-01' - DATE '2024-02-01', DATE '2024-01-31' + INTERVAL '1 month', TIMESTAMP '2024-01-01' + '1 hour', 2 * INTERVAL '1 hour', INTERVAL '1 hour' / 4, INTERVAL '1 hour' * 1.5
SELECT DATE '2024-01-01' + '1'
SELECT TIMESTAMPTZ '2024-01-02' - TIMESTAMP '2024-01-01', TIMESTAMP '2024-01-02' - DATE '2024-01-01', TIMESTAMP '2024-01-02' - '2024-01-01', DATE '2024-01-01' + TIME '10:00', TIME '10:00' + '1 hour'::interval, TIME '10:00' - TIME '09:00'
SELECT TIMESTAMP '2024-01-01 12:00' AT TIME ZONE 'Europe/Berlin', TIMESTAMPTZ '2024-01-01 12:00+00' AT TIME ZONE 'America/New_York', TIMESTAMP '2024-01-01 12:00' AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Tokyo'
SELECT extract(year FROM DATE '2024-05-06'), extract(epoch FROM INTERVAL '1 hour') = 3600, date_part('hour', TIMESTAMP '2024-01-01 10:00'), extract('dow' FROM DATE '2024-05-06'), extract(isodow FROM DATE '2024-05-05')
SELECT date_trunc('month', DATE '2024-05-06'), date_trunc('hour', TIMESTAMP '2024-05-06 10:20'), date_bin('15 minutes', TIMESTAMP '2024-05-06 10:20', '2000-01-01'), date(TIMESTAMP '2024-05-06 10:20')
SELECT to_timestamp(1700000000), to_timestamp(1700000000123 / 1000.0), to_char(DATE '2024-05-06', 'YYYY/MM'), make_interval(mins => 5, days => 1), make_date(2024, 1, 2), age(DATE '2024-03-01', DATE '2023-01-01')
SELECT now() = current_timestamp, current_date = now()::date, localtimestamp IS NOT NULL, current_schema = 'public', current_schema() = 'public'
SELECT '{"a": {"b": [1, 2]}}'::jsonb -> 'a' -> 'b' ->> 0, '{"a": 1}'::json ->> 'a', ('{"a": 1}'::jsonb ->> 'a')::int + 1, '{"a": {"b": 1}}'::jsonb #> '{a,b}', ('{"a": [5]}'::jsonb)['a'][0]
SELECT '{"a": 1}'::jsonb = '{"a":1}', '{"a": "x"}'::jsonb ->> 'a' = 'x', '{"a": "x"}'::jsonb ->> 'a' || 'y'
SELECT '{}'::json = '{}'::json
SELECT DISTINCT '{}'::json
SELECT 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', '\x01'::bytea < '\x02'
SELECT true AND NULL, false AND NULL, true OR NULL, false OR NULL, NOT NULL, 't' AND 'f', NOT 1 = 2
SELECT 1 AND true
SELECT NOT 1
SELECT 1 WHERE 1
SELECT 1 WHERE 't'
SELECT 1 WHERE NULL
SELECT NULL IS NULL, 1 IS NOT NULL, NULL IS TRUE, false IS NOT TRUE, NULL IS UNKNOWN, true IS NOT FALSE, 1 IS DISTINCT FROM NULL, NULL IS NOT DISTINCT FROM NULL, 1 NOTNULL
SELECT 1 IS DISTINCT FROM 2 AND 2 IS NOT DISTINCT FROM 2, 1 IS DISTINCT FROM 1 OR true
SELECT 1 ISNULL
SELECT 1 IS TRUE
SELECT 2 BETWEEN 1 AND 3, 2 NOT BETWEEN 1.5 AND NULL, 0 BETWEEN 1 AND NULL, 'b' BETWEEN 'a' AND 'c', DATE '2024-01-02' BETWEEN '2024-01-01' AND '2024-01-03'
SELECT 1 IN (1, NULL), 2 IN (1, NULL), 2 NOT IN (1, NULL), 2 NOT IN (1, 3), NULL IN (1), 1 IN (1.0, 2.5), 'a' IN ('a', 'b'), 1 IN ('1', '2')
SELECT 1 IN (1, 'a'::text)
SELECT id IN (v / 10, 3), k IN ('a', NULL), k NOT IN ('a', 'c'), p IN (1.5, 3) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT (1, 'a') = (1, 'a'), (1, NULL) = (2, 1), (1, 2) < (1, 3), (2, 0) >= (1, 9), (1, 2) <> (1, NULL), (1, 2) IN ((0, 0), (1, 2)), (NULL, NULL) IS NULL, (1, NULL) IS DISTINCT FROM (1, NULL)
SELECT (1, 2) = (1, 2, 3)
SELECT CASE WHEN true THEN 1 ELSE 2::int8 END, CASE WHEN false THEN 1 END, CASE 1 WHEN 1.0 THEN 'a' END, CASE WHEN NULL THEN NULL END, CASE WHEN true THEN 1 ELSE 2::float8 END
SELECT CASE WHEN true THEN 1 ELSE 'a'::text END
SELECT CASE WHEN true THEN 1 ELSE 'a' END
SELECT CASE WHEN 1 THEN 1 END
SELECT CASE 1 WHEN 'a'::text THEN 1 END
SELECT CASE WHEN x = 0 THEN NULL ELSE 10 / x END, CASE x WHEN 0 THEN 0 WHEN 5 THEN 10 / x END, coalesce(x, 10 / x), x <> 0 AND 10 / x > 1, x = 0 OR 10 / x > 1 FROM (VALUES (0), (5), (NULL), (20), (1)) t(x)
SELECT CASE k WHEN 'a' THEN 1 WHEN 'b' THEN 2 ELSE v END, CASE WHEN v > 15 THEN k ELSE 'low' END, CASE k WHEN NULL THEN 1 ELSE 0 END FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT coalesce(NULL, 1, 2), coalesce(NULL, NULL), coalesce(NULL, 'a'::varchar), coalesce(NULL::int, 2::int8), coalesce(NULL, DATE '2024-01-01', now()), num_nulls(1, NULL, 'a')
SELECT coalesce(1, 'a'::text)
SELECT coalesce(DATE '2024-01-01', TIME '10:00')
SELECT coalesce(v, -1), coalesce(k, 'none'), coalesce(v, id * 2, 0), nullif(v, 20), greatest(v, id * 10), least(k, 'aa') FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT nosuch(1, 'a')
SELECT lower(1)
SELECT lower('a', 'b')
SELECT lower(DISTINCT 'a')
SELECT arrow_cast(1, 'Int8')
SELECT $1
SELECT 'a' COLLATE "C" < 'B'
SELECT false AND 1 IS DISTINCT FROM 2 OR true, NOT 1 IS DISTINCT FROM 1 AND false, true IS DISTINCT FROM (true AND false), false AND true IS DISTINCT FROM true AND 1 IS DISTINCT FROM 1 OR 2 IS DISTINCT FROM 3 AND true
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE k IS DISTINCT FROM 'a' AND v IS NOT DISTINCT FROM 20 OR id = 1
SELECT 1 = 1 IS TRUE, 1 + 1 IS NULL, NOT NULL IS NULL, -1::int, - 1 + 2, 2 * -3, 1 - -1, 'a' || 'b' LIKE 'ab', 1 + 1 IN (2), 1 + 1 BETWEEN 1 AND 1 + 1 AND true
SELECT 'a' || 'b' ~ 'ab', 'ab' ~ 'a' AND true, 'ab' LIKE 'a' || '%', 1 & 3 = 1, 2 * 3 % 4, ~1 + 1, @ -3 + 1, 1 | 2 + 4
