SELECT array_agg(x), string_agg(x::text, '-'), json_agg(x), jsonb_agg(x), json_object_agg(x, -x) FROM unnest(ARRAY[3, 1, 2, 1]) x
SELECT ARRAY(SELECT unnest(ARRAY[3, NULL, 2])), ARRAY(SELECT -x FROM unnest(ARRAY[1, 3, 2]) x WHERE x > 1), ARRAY(SELECT DISTINCT unnest(ARRAY[1, 1]))
SELECT a, ARRAY(SELECT unnest(a)), (SELECT string_agg(x::text, '') FROM unnest(a) x), (SELECT x FROM unnest(a) x LIMIT 1), ARRAY(SELECT unnest(a) OFFSET 1) FROM (VALUES (1, ARRAY[3, 1, 2]), (2, '{}'), (3, NULL), (4, ARRAY[2, 2, 1])) t(id, a) ORDER BY id
SELECT id, array_agg(x) FROM (VALUES (1, ARRAY[3, 1, 2]), (2, ARRAY[9, 8]), (3, '{}')) t(id, a) LEFT JOIN unnest(a) x ON true GROUP BY id ORDER BY id
SELECT array_agg(x), array_agg(id) FROM (VALUES (2, ARRAY[3, 1, 2]), (1, ARRAY[9, 8])) t(id, a), unnest(a) x
SELECT array_agg(x) FROM (SELECT DISTINCT * FROM (VALUES (ARRAY[1, 9, 5])) v) t(a), LATERAL (SELECT unnest(a)) s(x)
SELECT array_agg(a), array_agg(b), array_agg(n) FROM unnest(ARRAY[2, 1], ARRAY['z', 'y', 'x']) WITH ORDINALITY t(a, b, n)
SELECT array_agg(g), array_agg(g % 3), string_agg(g::text, ',') FROM generate_series(11, 1, -2) g
SELECT string_agg(g::text, ','), array_agg(-g) FROM generate_series(8, 11) g
SELECT step, ARRAY(SELECT g % 4 FROM generate_series(5, 5 + 3 * step, step) g) FROM (VALUES (1), (-1)) t(step) ORDER BY step
SELECT array_agg(g) FROM generate_series(TIMESTAMP '2024-01-03', '2024-01-01', '-1 day') g
SELECT array_agg(a * 10 - b) FROM generate_series(2, 1, -1) a, generate_series(1, a) b
SELECT jsonb_agg(e), json_agg(e ->> 'a') FROM jsonb_array_elements('[{"a": 2}, {"a": 10}, {"a": 1}]') e
SELECT string_agg(key || value, ','), json_object_agg(value, key) FROM json_each_text('{"b": "2", "a": "3", "c": "1"}')
SELECT ARRAY(SELECT json_object_keys('{"b": 1, "a": 2}')), ARRAY(SELECT jsonb_array_elements_text('["b", "a"]')), ARRAY(SELECT regexp_split_to_table('c b a', ' ')), ARRAY(SELECT string_to_table('c,a', ','))
SELECT string_agg(m[1], '') FROM regexp_matches('z1y2x', '[a-z]', 'g') m
SELECT array_agg(x), string_agg(y, '') FROM (VALUES (3, 'b'), (1, 'c'), (2, 'a')) t(x, y)
SELECT ARRAY(VALUES (2), (1)), ARRAY(SELECT 2 UNION ALL SELECT 3 UNION ALL SELECT 1), ARRAY(SELECT unnest(ARRAY[5, 4]) UNION ALL SELECT unnest(ARRAY[2, 1]))
SELECT x, ARRAY(VALUES (x), (0), (x - 1)) FROM (VALUES (5)) t(x)
WITH c AS (SELECT * FROM unnest(ARRAY[3, 1, 2]) x) SELECT array_agg(y) FROM (SELECT x + 1 AS y FROM c WHERE x IN (SELECT x FROM c WHERE x <> 2) OR x = 2) s
SELECT array_agg(y) FROM (SELECT y FROM (VALUES (3, 'b'), (1, 'c'), (2, 'a')) t(x, y) ORDER BY x DESC LIMIT 2) s
SELECT ARRAY(SELECT y || y FROM (SELECT y FROM (VALUES (3, 'b'), (1, 'c'), (2, 'a')) t(x, y) ORDER BY x) s)
SELECT x % 2, array_agg(x), array_agg(x ORDER BY x), array_agg(DISTINCT x), array_agg(x) FILTER (WHERE x < 5) FROM unnest(ARRAY[5, 4, 3, 2, 1]) x GROUP BY 1 ORDER BY 1
SELECT x, row_number() OVER (), lag(x) OVER (), first_value(x) OVER (), array_agg(x) OVER (), sum(x) OVER (ROWS 1 PRECEDING) FROM unnest(ARRAY[3, 1, 2]) x
SELECT id, x, row_number() OVER (PARTITION BY id), last_value(x) OVER (PARTITION BY id) FROM (SELECT DISTINCT 1, ARRAY[3, 1, 2]) t(id, a), unnest(a) x ORDER BY x
SELECT id, ARRAY(SELECT x * row_number() OVER () FROM unnest(a) x ORDER BY 1) FROM (VALUES (1, ARRAY[30, 1, 200])) t(id, a)
SELECT n, ARRAY(SELECT g FROM generate_series(1, 4) g ORDER BY g DESC LIMIT n), ARRAY(SELECT g FROM generate_series(1, 4) g ORDER BY g LIMIT 2 OFFSET n) FROM (VALUES (0), (1), (3), (9), (NULL)) t(n) ORDER BY n
SELECT n, g FROM (VALUES (1), (2), (3)) t(n), LATERAL (SELECT g FROM generate_series(n, 9) g ORDER BY g LIMIT n - 1 OFFSET n) s ORDER BY n, g
SELECT (SELECT g FROM generate_series(1, 4) g ORDER BY g LIMIT n) FROM (VALUES (-1)) t(n)
SELECT (SELECT g FROM generate_series(1, 4) g ORDER BY g LIMIT 1 OFFSET n) FROM (VALUES (-1)) t(n)
SELECT ARRAY(SELECT unnest(a) FROM (SELECT DISTINCT * FROM (VALUES (1, ARRAY[3, 1, 2]), (2, ARRAY[5, 4])) v) t(id, a) ORDER BY id DESC)
SELECT array_agg(x), array_agg(n) FROM (SELECT x, sum(x) OVER () AS total, row_number() OVER () AS n FROM unnest(ARRAY[3, 1, 2]) x) q
SELECT string_agg(x, ',') FROM (SELECT 'name' AS x UNION ALL SELECT DISTINCT 'ada') q
SELECT unnest(ARRAY[9, 3, 7, 1, 8, 2, 6, 4, 5, id]) FROM (SELECT DISTINCT generate_series(1, 4)) t(id) ORDER BY id DESC
SELECT id, generate_series(id, 0, -1) FROM (SELECT DISTINCT generate_series(1, 4)) t(id) ORDER BY id DESC LIMIT 4 OFFSET 3
SELECT id, unnest(ARRAY[2, id, 1]) FROM (VALUES (4), (3)) t(id) ORDER BY id FETCH FIRST 1 ROW WITH TIES
