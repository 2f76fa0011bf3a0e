SELECT trim(BOTH FROM '  a  ') || '.', trim(LEADING FROM '  a  ') || '.', trim(TRAILING FROM 'xax', 'x'), trim(FROM ' a '), trim(LEADING 'xax', 'x'), trim('x' FROM 'xax'), trim('xax', 'x'), trim(TRAILING 'x' FROM 'xax')
SELECT x BETWEEN SYMMETRIC 3 AND 1 + 1, x NOT BETWEEN SYMMETRIC 2 AND NULL, x BETWEEN ASYMMETRIC 3 AND 2 AND true FROM generate_series(1, 4) x
SELECT string_agg(coalesce(((DATE '2024-01-01' + a, DATE '2024-01-01' + b) OVERLAPS (DATE '2024-01-01' + c, DATE '2024-01-01' + d))::int::text, '-'), '' ORDER BY a, b, c, d) FROM unnest(ARRAY[1, 2, 3, NULL]) a, unnest(ARRAY[1, 2, 3, NULL]) b, unnest(ARRAY[1, 2, 3, NULL]) c, unnest(ARRAY[1, 2, 3, NULL]) d
SELECT (DATE '2024-01-01', INTERVAL '10 days') OVERLAPS (DATE '2024-01-10', DATE '2024-02-01'), (TIME '10:00', TIME '11:00') OVERLAPS (TIME '11:00', INTERVAL '1 hour'), (TIMESTAMP '2024-01-01', '2024-01-03') OVERLAPS ('2024-01-02', '2024-01-04')
SELECT (1, 2) OVERLAPS (1, 2)
SELECT '2024-01-01 10:00:00.5555'::timestamp(3), TIMESTAMP(0) '1999-12-31 10:00:00.5', CAST('2024-12-31 23:59:59.96' AS timestamptz(1)), '23:59:59.5'::time(0), '2024-01-01 10:00:00.123456'::timestamp(9), NULL::timestamp(2) with time zone
SELECT current_timestamp(0) = now()::timestamptz(0), localtimestamp(2) = localtimestamp::timestamp(2), isfinite(DATE '2024-01-01'), isfinite(NULL::timestamp), age(current_date::timestamp)
SELECT regexp_matches('a1 b22 "c\3', '([a-z"]+)(\\)?(\d+)', 'g')
SELECT m[1], n FROM regexp_matches('NULL, {x}', '[^ ]+', 'g') WITH ORDINALITY t(m, n)
SELECT id, m FROM (VALUES (1, 'aXbx'), (2, 'c'), (3, NULL)) t(id, s), regexp_matches(s, 'x', 'i') m
SELECT regexp_count('éabab', 'ab', n), regexp_count('abAB', 'b*', n, 'i'), regexp_substr('éa1b2', '([a-z])(\d)', n, 1, '', 2), regexp_instr('éa1b2', '[a-z]\d', n), regexp_instr('éa1b2', '([a-z])\d', 1, n, 1, '', 1) FROM unnest(ARRAY[1, 2, 3, 5, 6, 9, NULL]) n
SELECT regexp_count('banana', 'an'), regexp_substr('banana', 'n.'), regexp_substr('banana', 'x'), regexp_instr('banana', 'n'), regexp_substr('banana', '.a', 1, 3), regexp_substr('ab', 'b', 1, 1, '', 1)
SELECT regexp_instr('a', 'a', 0)
SELECT array_positions(ARRAY[1, NULL, 1], 1), array_positions(ARRAY[1, NULL], NULL), array_positions(NULL::int[], 1), array_positions(ARRAY['a'], 'b')
