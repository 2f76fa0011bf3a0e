SELECT count(*), count(v), count(DISTINCT v), sum(v), sum(p), sum(v::int8), min(k), max(p), avg(v), bool_and(v > 5), every(v > 15), sum(DISTINCT v) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT count(*), sum(v), max(k), array_agg(v), string_agg(k, ',') FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE false
SELECT count(*), count(NULL), max('a'), sum(1), count(1)
SELECT round(stddev(v), 6), round(var_pop(p), 6), round(corr(id, v)::numeric, 6), round(covar_pop(id, v)::numeric, 6), regr_count(id, v), round(regr_slope(v, id)::numeric, 6), bit_and(id), bit_or(id), bit_xor(id::int8) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY v), percentile_cont(0.25) WITHIN GROUP (ORDER BY id DESC) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT percentile_cont(0.9) WITHIN GROUP (ORDER BY x) FROM (VALUES (1.1), (1000.7), (33.3)) t(x)
SELECT corr(1, 1), covar_samp(1, 1), regr_r2(1, 1)
SELECT k, array_agg(v ORDER BY id DESC), string_agg(id::text, '-' ORDER BY v, id), array_agg(DISTINCT v) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k ORDER BY k
SELECT string_agg(DISTINCT k, ',' ORDER BY k DESC), string_agg(k, NULL ORDER BY id), array_agg(p ORDER BY p DESC NULLS LAST) FILTER (WHERE id > 1) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT array_agg(id), string_agg(id::text, ',') FROM (SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id DESC) s
SELECT sum(k) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT sum(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT count(id, v) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT count() FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT sum(sum(v)) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT 1 FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE sum(v) > 1
SELECT id, count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT v FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k
SELECT * FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k
SELECT k FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k HAVING v > 1
SELECT k FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k ORDER BY v
SELECT count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY 1
SELECT k FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY 2
SELECT k, count(*) AS n FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k HAVING n > 1
SELECT k, sum(v) FILTER (WHERE id > 1), count(*) FILTER (WHERE v IS NULL), sum(100 / (v - 20)) FILTER (WHERE v <> 20) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY 1 ORDER BY 1
SELECT upper(k) AS g, count(*), count(*) + 1, count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY g ORDER BY g
SELECT id % 2 AS id, count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY id ORDER BY 1, 2
SELECT (id % 2) * 10, t.k FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY id % 2, k, t.k ORDER BY 1, 2
SELECT CASE WHEN v > 15 THEN 'hi' ELSE 'lo' END, max(id) - min(id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY 1 ORDER BY max(id)
SELECT k FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k HAVING count(*) > 1 AND k <> 'a' ORDER BY sum(v)
SELECT 1 FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) HAVING true
SELECT count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) HAVING 1 = 0
SELECT 'c', 5, count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY 1, 2
SELECT 'c', count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE false GROUP BY 1
SELECT count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY ()
SELECT count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY (k, v) ORDER BY 1
SELECT DISTINCT count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k ORDER BY count(*)
SELECT k, (SELECT count(*) FROM (VALUES ('a')) w(k) WHERE w.k = t.k), count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k ORDER BY 1
(SELECT count(*) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k
SELECT k FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k HAVING sum(v) > (SELECT 25) AND max(id) IN (SELECT 2)
SELECT sum((SELECT 2)), sum(v) / (SELECT count(*) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s)) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT id, count(s) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) FULL JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) USING (id) GROUP BY id ORDER BY 1
SELECT k, v, count(*), grouping(k, v) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY ROLLUP (k, v) ORDER BY 4, 1, 2
SELECT k, id % 2, sum(v) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY CUBE (k, id % 2) HAVING grouping(k) = 1 ORDER BY 1, 2
SELECT k, v, count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY GROUPING SETS ((k), (v), ()) ORDER BY 1, 2, 3
SELECT k, count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE false GROUP BY ROLLUP (k)
SELECT grouping(v) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k
SELECT id, row_number() OVER (ORDER BY v DESC, id), rank() OVER (ORDER BY v), dense_rank() OVER (ORDER BY v), percent_rank() OVER (ORDER BY v), cume_dist() OVER (ORDER BY v), ntile(2) OVER (ORDER BY id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id
SELECT id, lag(v) OVER w, lead(v, 2, -1) OVER w, first_value(k) OVER w, last_value(v) OVER w, nth_value(id, 2) OVER w, lag(k, -1, 'z') OVER w FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WINDOW w AS (ORDER BY id) ORDER BY id
SELECT id, sum(v) OVER (), sum(v) OVER (PARTITION BY k), sum(v) OVER (ORDER BY v), count(*) OVER (PARTITION BY k ORDER BY id), max(p) OVER (ORDER BY id ROWS 1 PRECEDING) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id
SELECT id, sum(id) OVER (ORDER BY v RANGE BETWEEN 10 PRECEDING AND CURRENT ROW), count(*) OVER (ORDER BY v GROUPS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING), min(v) OVER (ORDER BY id ROWS BETWEEN 1 FOLLOWING AND 2 FOLLOWING), sum(id) OVER (ORDER BY p RANGE 1 PRECEDING) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id
SELECT count(*) OVER (ORDER BY d RANGE INTERVAL '1 day' PRECEDING), count(*) OVER (ORDER BY d::timestamptz RANGE '1 day' PRECEDING), count(*) OVER (RANGE CURRENT ROW) FROM (VALUES (DATE '2024-01-01'), ('2024-01-02'), ('2024-01-05')) t(d) ORDER BY d
SELECT id, array_agg(id) OVER (ORDER BY id), string_agg(k, '') OVER (ORDER BY id), sum(v) FILTER (WHERE id > 1) OVER (w ORDER BY id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WINDOW w AS (PARTITION BY k) ORDER BY id
SELECT id, sum(id) OVER (ORDER BY id ROWS 9223372036854775807 PRECEDING), sum(id) OVER (ORDER BY id RANGE BETWEEN CURRENT ROW AND 2147483647 FOLLOWING), lag(id, 2000000000) OVER (ORDER BY id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id
SELECT k, sum(v), rank() OVER (ORDER BY sum(v) DESC), sum(sum(v)) OVER () FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k ORDER BY 3
SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY k ORDER BY id DESC) n FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)) s WHERE n = 1 ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY row_number() OVER (ORDER BY id DESC) LIMIT 2
SELECT row_number() OVER () - 2 FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT row_number() FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT 1 FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE row_number() OVER () = 1
SELECT sum(row_number() OVER ()) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT lower(k) OVER () FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT sum(v) OVER nosuch FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT sum(v) OVER (ROWS -1 PRECEDING) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT sum(v) OVER (ROWS BETWEEN CURRENT ROW AND 1 PRECEDING) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT ntile(0) OVER () FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT rank() OVER (ORDER BY v) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k
SELECT k, array_agg(id) FROM (SELECT * FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id DESC) s WHERE id > 1 GROUP BY k ORDER BY k
SELECT k, count(DISTINCT v), count(DISTINCT p), sum(DISTINCT v), count(DISTINCT k) FILTER (WHERE id > 2) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k ORDER BY k
SELECT k, max(v) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k ORDER BY max(v) DESC NULLS LAST, k LIMIT 2
SELECT k, min(id::float8), max(p) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k ORDER BY 3 LIMIT 1
SELECT k, max(v) m FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k ORDER BY m DESC LIMIT 1
SELECT DISTINCT k FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY k DESC LIMIT 2
SELECT min(x), max(x), count(x), count(*) FROM (VALUES ('nan'::float8), (1), (NULL)) t(x)
SELECT min(x), max(x) FROM (VALUES (INTERVAL '1 day'), ('25 hours'), ('1 hour')) t(x)
SELECT i % 3, count(*), sum(i), round(avg(i), 1), count(DISTINCT i % 10) FROM generate_series(1, 50000) i GROUP BY 1 ORDER BY 1
SELECT j, count(*) FROM (VALUES ('{"a": 1}'::jsonb), ('{"a":1}')) t(j) GROUP BY j
SELECT array_agg(u), array_agg(b), array_agg(j), array_agg(ts), array_agg(i) FROM (VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid, '\x01'::bytea, '1'::json, TIMESTAMPTZ '2024-01-01', INTERVAL '1 day')) t(u, b, j, ts, i)
SELECT sum(v) FILTER (WHERE v <> 20 AND 100 / (v - 20) > 0), bool_or(v = 20 OR 100 / (v - 20) > 50) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
