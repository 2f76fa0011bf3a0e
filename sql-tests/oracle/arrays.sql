SELECT ARRAY[1, 2], ARRAY[1, 2::int8, NULL], ARRAY['a', 'b c'], ARRAY[NULL], ARRAY[]::int[], ARRAY['1', '2']::int[], '{1,2}'::int[], ARRAY[1.5, 2.5]::int[], ARRAY['2024-01-01', DATE '2024-01-02']
SELECT ARRAY[]
SELECT ARRAY[1, 'a'::text]
SELECT (ARRAY[1, 2, 3])[2], (ARRAY[1])[0], (ARRAY[1])[2], (ARRAY[1, 2, 3])[2:3], (ARRAY[1, 2, 3])[:2], (ARRAY[1, 2, 3])[3:], (ARRAY[1, 2])[5:6], (ARRAY[1])[NULL], (ARRAY[1, 2])[-1]
SELECT (1)[1]
SELECT a[1], t.a[i], a[1:i], cardinality(a), array_length(a, 1), a || i, i = ANY(a), i <> ALL(a), 2 < ANY(a) FROM (VALUES ('{1,2,3}'::int[], 2), ('{}', 1), (NULL, 1), ('{NULL,5}', 2), ('{7}', NULL)) t(a, i)
SELECT ARRAY[1] || ARRAY[2::int8], ARRAY[1] || 2, 0 || ARRAY[1], ARRAY[1] || '{2}', ARRAY['a'] || 'b'::text, NULL::int[] || 1, array_cat(NULL, ARRAY[1]), array_append(ARRAY[1], NULL), array_prepend('a', ARRAY['b'])
SELECT array_length(ARRAY[1], 2), array_lower(ARRAY[1], 1), array_upper(ARRAY[1, 2], 1), array_ndims(ARRAY[1]), array_position(ARRAY['a', 'b'], 'b'), array_position(ARRAY[1, NULL], NULL), array_remove(ARRAY[1, 2, 1, NULL], 1), array_remove(ARRAY[1, NULL], NULL), array_replace(ARRAY[1, 2], 2, 3)
SELECT ARRAY[1, 2] @> ARRAY[2], ARRAY[1] <@ '{1,2}', ARRAY[1] && ARRAY[2], ARRAY[NULL::int] @> ARRAY[NULL::int], ARRAY[1] @> '{}'
SELECT ARRAY[1, 2] = ARRAY[1, 2], ARRAY[1, 2] < ARRAY[1, 3], ARRAY[1] <> '{1,2}', ARRAY[NULL::int] = ARRAY[NULL::int]
SELECT ARRAY[NULL::int] > ARRAY[1]
SELECT a FROM (VALUES ('{2}'::int[]), ('{1,5}'), ('{}'), (NULL), ('{1}')) t(a) ORDER BY a
SELECT a, count(*) FROM (VALUES ('{2}'::int[]), ('{1,5}'), ('{2}')) t(a) GROUP BY a ORDER BY 2
SELECT a IN ('{2}', '{3}'), coalesce(a, '{}'), CASE WHEN a[1] = 2 THEN a ELSE '{9}' END, greatest(a, '{1,7}'), nullif(a, '{2}') FROM (VALUES ('{2}'::int[]), ('{1,5}'), (NULL)) t(a)
SELECT 1 = ANY(ARRAY[1, NULL]), 2 = ANY(ARRAY[1, NULL]), 2 > ALL('{1,0}'), NULL = ANY('{}'::int[]), 1 = ALL('{}'::int[]), 1 = ANY(NULL::int[]), 'a' = ANY('{a}'), 1.5 = SOME(ARRAY[1, 2])
SELECT 1 = ANY(1)
SELECT 1 = ANY(ARRAY['a'])
SELECT id = ANY('{1,3}'), v <> ALL(ARRAY[10, NULL]), v > ANY(ARRAY[15, 30]), k = ANY(ARRAY['b']), ARRAY[id, v] FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT array_to_string(ARRAY[1, NULL, 3], ','), array_to_string(ARRAY['a', NULL], '-', '?'), array_to_string('{}'::int[], ','), string_to_array('a,b,,c', ','), string_to_array('ab', NULL), string_to_array('ab', ''), string_to_array('', ','), string_to_array('a,x', ',', 'x')
SELECT * FROM generate_series(1, 3)
SELECT g, g.g FROM generate_series(5, 1, -2) g
SELECT n FROM generate_series(2147483646, 2147483647) AS t(n)
SELECT * FROM generate_series(1, 2::int8), generate_series(3, 1) e
SELECT * FROM generate_series(1, NULL)
SELECT * FROM generate_series(1, 3, 0)
SELECT * FROM generate_series(1.0, 2, 0.5)
SELECT * FROM generate_series(TIMESTAMP '2024-01-31', '2024-04-01', '1 month')
SELECT d::date FROM generate_series(DATE '2024-01-01', DATE '2024-01-02', INTERVAL '1 day') d
SELECT count(*), sum(i), max(i % 7) FROM generate_series(1, 100000) i
SELECT generate_series(1, 3), 'a'
SELECT generate_series(1, 2) * 10 AS a, unnest(ARRAY['x', 'y', 'z'])
SELECT id, generate_series(1, id) n FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE id < 3 ORDER BY 1, n DESC
SELECT id, n FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p), generate_series(4, id) n ORDER BY 1, 2
SELECT * FROM unnest(ARRAY['a', NULL]) WITH ORDINALITY
SELECT * FROM unnest(ARRAY[1, 2], ARRAY['a']) AS t(n, s)
SELECT * FROM generate_series(5, 6) WITH ORDINALITY t(v, i)
SELECT i, e FROM (VALUES (1, '{1,2}'::int[]), (2, '{}'), (3, NULL)) t(i, a), unnest(a) e ORDER BY 1, 2
SELECT i, e FROM (VALUES (1, '{1,2}'::int[]), (2, '{}'), (3, NULL)) t(i, a) LEFT JOIN LATERAL unnest(a) e ON true ORDER BY 1, 2
SELECT i, e, o FROM (VALUES (1, '{7,8}'::int[]), (2, '{}')) t(i, a) CROSS JOIN unnest(t.a) WITH ORDINALITY x(e, o) WHERE e > 7
SELECT * FROM regexp_split_to_table('a b', ' ') w, string_to_table('x,y', ',') s ORDER BY 1, 2
SELECT * FROM upper('a'), abs(-1) AS n
SELECT unnest(ARRAY[1, 1, 2]) AS x, count(*) GROUP BY 1 ORDER BY 1
SELECT 1 WHERE generate_series(1, 2) > 1
SELECT CASE WHEN true THEN generate_series(1, 2) END
SELECT * FROM unnest(1)
SELECT * FROM nosuch(1)
SELECT * FROM generate_series(1, (SELECT 2))
SELECT ARRAY(SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY v DESC, id LIMIT 3), ARRAY(SELECT 1 WHERE false)
