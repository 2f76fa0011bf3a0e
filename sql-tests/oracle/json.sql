SELECT a @> b, a <@ b FROM (VALUES ('{"a":1,"b":{"c":[1,2,{"d":3}]}}'::jsonb, '{"b":{"c":[{"d":3.0},1,1]}}'::jsonb), ('[1,2]', '1'), ('1', '[1]'), ('{"a":[1]}', '{"a":1}'), ('[[1,2]]', '[1]'), ('[[1,2],3]', '[[2]]'), ('{}', '[]'), ('[]', '[]'), ('"a"', '"a"'), ('10', '10.00'), ('100', '1'), ('0', '0.0'), ('{"a":null}', '{}'), ('{"a":1,"bb":2}', '{"c":1,"bb":2}'), ('[null]', 'null'), ('{"a":1}', NULL)) t(a, b)
SELECT j ? 'a', j ?| ARRAY['a', 'z', NULL], j ?& ARRAY['a', 'b', NULL], j ?& '{}', jsonb_exists(j, 'b'), jsonb_exists_any(j, '{b}'), jsonb_exists_all(j, '{1}') FROM (VALUES ('{"a":1,"b":null}'::jsonb), ('["a",1]'), ('"a"'), ('1'), ('[{"a":1}]'), (NULL)) t(j)
SELECT a || b FROM (VALUES ('{"a":1,"ccc":2}'::jsonb, '{"a":[2],"bb":3}'::jsonb), ('[1]', '[2,[3]]'), ('[1]', '{"a":1}'), ('{}', '1'), ('{}', '[]'), ('"a"', 'null'), ('[]', NULL)) t(a, b)
SELECT '{"a":1}'::jsonb || '{"b":2}', '[0]' || '[1]'::jsonb, '[0]'::jsonb || 'x'::text, '{"a":{"b":1}}'::jsonb -> 'a' || '{"c":1}'
SELECT j - 'a', j - ARRAY['a', 'b', NULL], j #- '{1,a}' FROM (VALUES ('{"a":1,"b":2,"1":{"a":1,"b":1}}'::jsonb), ('["a",{"a":1},"b","a",1]'), ('[]'), (NULL)) t(j)
SELECT '[1,2,3]'::jsonb - n, '[1,2,3]'::jsonb #- ARRAY[n::text] FROM generate_series(-4, 3) n
SELECT '1'::jsonb - 'a'
SELECT '{}'::jsonb - 1
SELECT '1'::jsonb #- '{a}'
SELECT '[1]'::jsonb #- '{a}'
SELECT '{"a":1}'::jsonb #- '{a,NULL}'
SELECT '{}'::json || '{}'::json
SELECT jsonb_set(j, p::text[], '{"n": 0}'), jsonb_set(j, p::text[], '0', false) FROM (VALUES ('{"a":[1,{"b":2}],"c":3}'::jsonb)) t(j), unnest(ARRAY['{}', '{c}', '{d}', '{d,e}', '{c,d}', '{a,0}', '{a,-1,b}', '{a,1,aa}', '{a,9}', '{a,-9}', '{a,9,x}', NULL]) WITH ORDINALITY u(p, n) ORDER BY n
SELECT jsonb_insert('{"a":[1,2]}', ARRAY['a', n::text], '"x"'), jsonb_insert('[1,2]', ARRAY[n::text], '"x"', true), jsonb_insert('[]', ARRAY[n::text], '1') FROM generate_series(-3, 2) n
SELECT jsonb_insert('{"a":1}', '{a}', '2')
SELECT jsonb_set('1', '{a}', '2')
SELECT jsonb_set('{}', '{a}', NULL), jsonb_set('{}', '{a}', '1'), jsonb_insert('{}', '{a}', '1')
SELECT json_build_object('b', 1, 'a', 'x"y', 2, NULL, true, ARRAY[1, NULL], 'b', '{"z":  1}'::json), jsonb_build_object('bb', 1.50, 'a', DATE '2024-01-02', 'bb', 1e3::float8, 1.5, '{"z":  1}'::json), json_build_object(), jsonb_build_object()
SELECT json_build_array(k, v, p), jsonb_build_array(k, ARRAY[k], id > 1), json_build_array(), jsonb_build_array(NULL) FROM (VALUES (1,'a',10,1.50),(2,NULL,NULL,2.25)) t(id,k,v,p)
SELECT json_build_object('a')
SELECT json_build_object(NULL, 1)
SELECT jsonb_build_object(ARRAY[1], 1)
SELECT to_json('a"b'::text), to_jsonb(1.50), to_json(NULL::int), to_json(TIMESTAMPTZ '2024-01-02 03:04:05.5'), to_jsonb(TIMESTAMP '2024-01-02 03:04'), to_json(ARRAY['a', NULL]), to_jsonb(ARRAY[1, 2]), to_json('NaN'::float8), to_jsonb(1e20::float8), to_json(INTERVAL '1 day'), to_json('\x01'::bytea), to_json(true), to_json('{"b":1,"a":2}'::jsonb), to_jsonb('{"b":1,"a":2}'::json), array_to_json(ARRAY[1, 2])
SELECT json_extract_path(j, 'a', n), json_extract_path_text(j, 'a', n), jsonb_extract_path(j::jsonb, 'a'), jsonb_extract_path_text(j::jsonb, 'a', n) FROM (VALUES ('{"a": ["x", null, {"b":  1}]}'::json)) t(j), unnest(ARRAY['0', '1', '2', '3', 'x', NULL]) WITH ORDINALITY u(n, o) ORDER BY o
SELECT jsonb_strip_nulls('{"a":null,"b":[null,{"c":null,"d":1}]}'), json_strip_nulls('{"z": 1, "a": null, "b": [null, {"c": null}]}'), jsonb_strip_nulls('null')
SELECT jsonb_pretty('{"a":[1,{"b":[]},{}],"c":"x"}'), jsonb_pretty('1'), jsonb_pretty('[]')
SELECT * FROM jsonb_array_elements('[1,"a",null,{"b":[2]}]')
SELECT * FROM json_array_elements_text('[1, "a\n", null, {"b":  [2]}]') WITH ORDINALITY
SELECT e ->> 'n', e.value, value -> 'n' FROM (VALUES ('{"items":[{"n":1},{"n":2}]}'::jsonb), ('{"items":[]}'), ('{}')) t(j), jsonb_array_elements(j -> 'items') e ORDER BY 1
SELECT e, x FROM (VALUES (7)) t(e), jsonb_array_elements_text('["a"]') e(x)
SELECT id, e FROM (VALUES (1, '[5]'::json), (2, '[]')) t(id, j) LEFT JOIN LATERAL json_array_elements(j) e ON true ORDER BY id
SELECT jsonb_array_elements_text('["a",2]'), json_object_keys('{"b":1,"a":2,"b":3}')
SELECT * FROM jsonb_object_keys('{"b":1,"a":2}') k
SELECT * FROM jsonb_each('{"b":[1],"a":null}')
SELECT k, v FROM json_each_text('{"b":"x","a":null}') e(k, v)
SELECT jsonb_array_elements('{}')
SELECT json_object_keys('[]')
SELECT jsonb_array_elements('[]'::json)
SELECT k, json_agg(v ORDER BY id), jsonb_agg(jsonb_build_object('id', id) ORDER BY id DESC) FILTER (WHERE id > 1), json_object_agg(id, v ORDER BY id), jsonb_object_agg('k' || id, k) FROM (VALUES (1,'a',10),(2,'b',20),(3,'b',NULL)) t(id,k,v) GROUP BY k ORDER BY k
SELECT json_agg(x), jsonb_object_agg(x, x) FROM generate_series(1, 0) x
SELECT jsonb_agg(x) OVER (ORDER BY x) FROM generate_series(1, 2) x
SELECT row_to_json(t), to_json(t), to_jsonb(t), to_json(t.*), json_build_object('row', t), jsonb_build_array(t.*, 1) FROM (SELECT 1 AS b, 'x"' AS a, ARRAY[1, NULL] AS "C", '{"k": [1,2]}'::json AS j, NULL::int AS n, DATE '2024-01-02' AS d) t
SELECT row_to_json(ROW(1, 'a', NULL)), to_jsonb((1, (2, 3))), (SELECT to_json(t)), to_json(u) FROM (SELECT 1 AS u) t, (SELECT 2 AS v) u
SELECT json_agg(t), jsonb_agg(t), json_agg(t.* ORDER BY a), json_object_agg(a, t), jsonb_agg(DISTINCT t) FROM (VALUES (2, 'x'), (10, NULL)) t(a, b) WHERE a = 2
SELECT json_agg(t), jsonb_agg(t), json_agg(t ORDER BY a DESC), json_agg(row_to_json(t)) FROM (VALUES (2, 'x'), (10, NULL)) t(a, b)
SELECT a, row_to_json(u), json_agg(u) OVER (ORDER BY a) FROM (VALUES (1), (2)) t(a) LEFT JOIN (VALUES (1, 'x')) u(b, c) ON a = b ORDER BY a
SELECT row_to_json(e) FROM json_each('{"a": 1}') e
SELECT row_to_json(1)
SELECT row_to_json(nothing) FROM (SELECT 1) t
SELECT to_json(nothing.*) FROM (SELECT 1) t
SELECT * FROM json_to_record('{"a": 1, "b": [1,2], "c": "2024-01-02", "d": {"x":1}, "e": null, "f": "s", "g": 1.239}') AS r(a int, b int[], c date, d text, e json, f jsonb, g numeric(5, 2), missing text)
SELECT r.* FROM (VALUES ('{"a": "7"}'::jsonb), (NULL)) t(j), jsonb_to_record(j) r(a bigint)
SELECT * FROM jsonb_to_recordset('[{"a": 2, "b": true}, {"a": 1}, {}]') AS r(a int, b boolean)
SELECT id, json_agg(r) FROM (VALUES (1, '[{"a": 2}, {"a": 1}]'::json), (2, '[]')) t(id, j) LEFT JOIN json_to_recordset(j) r(a int) ON true GROUP BY id ORDER BY id
SELECT * FROM json_to_record('[1]') r(a int)
SELECT * FROM json_to_recordset('[1]') r(a int)
SELECT * FROM json_to_recordset('{}') r(a int)
SELECT * FROM json_to_record('{"a": 1.5}') r(a int)
SELECT * FROM json_to_record('{"a": "abc"}') r(a varchar(2))
SELECT * FROM json_to_record('{}') r
SELECT * FROM json_to_record('{}') r(a)
SELECT a = b, a <> b, a IS DISTINCT FROM b, a IN (b, '0'), a = ANY (ARRAY[b]), ARRAY[a] = ARRAY[b], nullif(a, b), CASE a WHEN b THEN 1 END FROM (VALUES ('1'::jsonb, '1.0'::jsonb), ('{"a": [10.50, -0.0]}', '{"a": [10.5, 0]}'), ('10', '1'), ('"1.0"', '"1"'), ('["\"", 1.0, "\\", 2.0]', '["\"", 1, "\\", 2]'), ('{"1.0": 1}', '{"1": 1}'), ('1.50', NULL)) t(a, b)
SELECT count(DISTINCT j), jsonb_agg(DISTINCT j), count(*) FROM (VALUES ('1.50'::jsonb), ('1.50'), ('2')) t(j)
SELECT count(DISTINCT j), jsonb_array_length(jsonb_agg(DISTINCT j)), (SELECT count(*) FROM (SELECT '1'::jsonb UNION SELECT '1.0') u), (SELECT count(*) FROM (SELECT '1'::jsonb INTERSECT SELECT '1.0') u) FROM (VALUES ('1'::jsonb), ('1.0'), ('1.00'), ('2')) t(j)
SELECT j, count(*), count(*) OVER (PARTITION BY j) FROM (VALUES ('1'::jsonb), ('1.0'), ('2.50')) t(j) GROUP BY j ORDER BY 2
SELECT count(*) FROM (VALUES ('1'::jsonb), ('2')) a(j) JOIN (VALUES ('1.0'::jsonb), ('1.00')) b(j) USING (j)
SELECT '1'::jsonb IN (SELECT '1.0'::jsonb), '[1]' = ANY (SELECT '[1.0]'::jsonb), '1.0' = ANY (ARRAY['1'::jsonb])
SELECT array_to_json(array_agg(t)), to_jsonb(array_agg(t ORDER BY a)) FROM (VALUES (2, 'x'), (1, NULL)) t(a, b)
SELECT * FROM json_to_record('{}') r(a int, a text)
