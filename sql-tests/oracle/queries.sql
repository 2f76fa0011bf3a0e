SELECT 1 AS a, 2 AS a, 3 "B", 4 C, (5), 'x'::text, CASE WHEN true THEN 1 END, coalesce(1), (SELECT 1 AS z), EXISTS (SELECT 1), 1::int::text, lower('a')::varchar
SELECT id, id, *, t.* FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE id = 1
SELECT * FROM (SELECT 1 AS a, 2 AS a) t
SELECT a FROM (SELECT 1 AS a, 2 AS a) t
SELECT "A", "a.b", T.x FROM (SELECT 1 AS "A", 2 AS "a.b", 3 AS X) T
SELECT nosuch FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT t.nosuch FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT u.id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT u.* FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT * FROM nosuch
SELECT *
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p), (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s)
SELECT 1 FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p), (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)
SELECT * FROM (SELECT 1) t(a, b)
SELECT * FROM (SELECT 1, 2) t(a)
VALUES (1, 'a'), (2::int8, NULL)
VALUES (1), (2, 3)
VALUES (1), ('a'::text)
VALUES (2), (1), (3) ORDER BY column1 DESC LIMIT 2
VALUES (1 + 1, now() > '2000-01-01', (SELECT 5))
VALUES (1 / 0)
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY v DESC, 1 DESC
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY k NULLS FIRST, -id
SELECT -id AS id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id
SELECT -id AS id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id + 0
SELECT id AS x FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY x + 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 2
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 'a'
SELECT id AS x, v AS x FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY x
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id LIMIT 2 OFFSET 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id OFFSET 3 ROWS FETCH FIRST ROW ONLY
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id DESC LIMIT 1 + 1 OFFSET NULL
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) LIMIT NULL
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) LIMIT ALL OFFSET 4
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) LIMIT 0
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id LIMIT 9223372036854775807 OFFSET 3
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) LIMIT -1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) OFFSET -1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) LIMIT 'a'::text
SELECT * FROM (SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id DESC) s
SELECT * FROM (SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id DESC) s LIMIT 2
SELECT * FROM (SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id DESC LIMIT 3) s WHERE id < 5 ORDER BY id
SELECT DISTINCT k FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY k
SELECT DISTINCT k, v > 15 FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1, v > 15
SELECT DISTINCT k FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY v
SELECT DISTINCT ON (k) k, id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY k, v DESC
SELECT DISTINCT ON (id % 2) id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id % 2 DESC, id DESC
SELECT DISTINCT ON (k) id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY v
SELECT t.id, s FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ON t.id = u.id ORDER BY 1, 2
SELECT * FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) USING (id) ORDER BY id, s
SELECT id, t.id, u.id, s FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) FULL JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) USING (id) ORDER BY 1, s
SELECT id, s FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) NATURAL RIGHT JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ORDER BY s
SELECT t.id, s FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) LEFT JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ON t.id = u.id AND s <> 'x' ORDER BY 1, 2
SELECT t.id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) LEFT JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ON t.id = u.id WHERE s IS NULL ORDER BY 1
SELECT t.id, coalesce(s, '-') FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) LEFT JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ON t.id = u.id WHERE coalesce(u.id, 0) + 1 < 2 AND t.id > 2 ORDER BY 1
SELECT t.id, s FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p), (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE t.id + 1 = u.id * 3 AND v / t.id > 1 ORDER BY 1, 2
SELECT t.id, s FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ON t.p = u.id OR t.id * 3 = u.id ORDER BY 1, 2
SELECT count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) CROSS JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s), (SELECT 1) a JOIN (SELECT 1) b ON true
SELECT count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p), (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) RIGHT JOIN (VALUES (1), (7)) w(id) USING (id)
SELECT j.s FROM ((VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) USING (id)) j ORDER BY 1
SELECT * FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) USING (k)
SELECT * FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ON t.k = u.id
SELECT * FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ON 1
SELECT * FROM (SELECT 1 a) x JOIN (SELECT 1::int8 a) y USING (a) FULL JOIN (SELECT 2 a) z USING (a) ORDER BY 1
SELECT count(*) FROM (SELECT INTERVAL '1 day' i, 0::float8 f) x JOIN (SELECT INTERVAL '24 hours' i, '-0'::float8 f) y USING (i, f)
SELECT t.id, l.n FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p), LATERAL (SELECT count(*) n FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) l ORDER BY 1
SELECT t.id, l.s FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) LEFT JOIN LATERAL (SELECT s FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) l ON true ORDER BY 1, 2
SELECT * FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p), (SELECT v) l
SELECT 1 UNION SELECT 1 UNION ALL SELECT 1
SELECT 1 AS a UNION ALL SELECT 2::int8 UNION ALL SELECT NULL UNION ALL SELECT '3' ORDER BY a
SELECT NULL UNION SELECT 1 ORDER BY 1
SELECT 'a', 'a' UNION SELECT 'b', NULL ORDER BY 1
SELECT 1 UNION SELECT 'a'::text
SELECT 1 UNION SELECT 1, 2
(SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id LIMIT 1) UNION ALL (SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ORDER BY id DESC LIMIT 2) ORDER BY 1
SELECT x / 2 FROM (SELECT 1 AS x UNION ALL SELECT 3::float8) s ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) INTERSECT SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ORDER BY 1
SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) EXCEPT SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) EXCEPT ALL SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) INTERSECT ALL VALUES (1), (NULL), (NULL) ORDER BY 1
SELECT 1 UNION SELECT 2 INTERSECT SELECT 3
SELECT k, v FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) EXCEPT SELECT 'b', NULL EXCEPT SELECT NULL, 40 ORDER BY 1, 2
WITH a AS (SELECT 1 AS x), b(y) AS (SELECT x + 1 FROM a) SELECT * FROM a, b, a AS c
WITH a AS (SELECT 1), a AS (SELECT 2) SELECT 1
WITH a AS (SELECT 1 x) SELECT * FROM (WITH a AS (SELECT x + 1 x FROM a) SELECT * FROM a) s, a
WITH a AS (SELECT k, count(*) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k) SELECT k FROM a WHERE count = (SELECT max(count) FROM a) ORDER BY 1
WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 4) SELECT * FROM r
WITH RECURSIVE r(a, b) AS (VALUES (0::int8, 1::int8) UNION ALL SELECT b, a + b FROM r WHERE b < 10) SELECT max(a) FROM r
WITH RECURSIVE r AS (SELECT 0 AS n UNION SELECT (n + 1) % 3 FROM r) SELECT * FROM r ORDER BY n
WITH RECURSIVE r(n, f) AS (SELECT 1, 1::numeric UNION ALL SELECT n + 1, f * (n + 1) FROM r WHERE n < 20) SELECT max(f) FROM r
WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1::int8 FROM r WHERE n < 4) SELECT * FROM r
WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT * FROM r LIMIT 2
WITH RECURSIVE r(id, path) AS (SELECT 1, 'r' UNION ALL SELECT t.id, path || t.id FROM r JOIN (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ON t.id = r.id + 1) SELECT max(path) FROM r
(SELECT 1 WHERE false), (SELECT max(v) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)) + 1
(SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p))
(SELECT 1, 2)
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE v > (SELECT avg(v) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)) AND 100 / v > 0
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE id IN (SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s)) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE id NOT IN (SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s)) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE v NOT IN (SELECT id::int8 * 10 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE id > 0) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE v NOT IN (SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE false) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE v NOT IN (SELECT u.id * 10 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE id NOT IN (SELECT u.id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE s > t.k) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE id IN (SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s)) OR v = 40 ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE (id, 'x') IN (SELECT id, s FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s))
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE (k, v) IN (SELECT k, max(v) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) GROUP BY k) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE k IN (SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s))
SELECT id IN (SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s)), id NOT IN (SELECT 1), id > ALL (SELECT 2), id = ANY (SELECT 1 WHERE false) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE EXISTS (SELECT 1 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE NOT EXISTS (SELECT * FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id > t.id + 5) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE EXISTS (SELECT 1 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id LIMIT 1) OR id = 5 ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE EXISTS (SELECT 1 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id > t.id + 6) OR id = 5 ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE EXISTS (SELECT 1 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE s = 'none')
SELECT id, EXISTS (SELECT 1 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id, (SELECT count(*) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id), (SELECT max(s) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id, (SELECT count(*) + 1 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id), (SELECT coalesce(sum(u.id), 0) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id, (SELECT s FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id AND s <> 'x') FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id, (SELECT s FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id, (SELECT s FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id ORDER BY s DESC LIMIT 1) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE v = (SELECT max(v) FROM (VALUES ('a', 20), ('b', 20)) w(k, v) WHERE w.k = t.k) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY (SELECT count(*) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) DESC, id
SELECT id, id IN (SELECT u.id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id, ARRAY(SELECT s FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id ORDER BY s DESC) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT x FROM (VALUES (0), (5)) t(x) WHERE x <> 0 AND 10 / x > 1
SELECT y FROM (SELECT 10 / x AS y FROM (VALUES (0), (5)) t(x) WHERE x <> 0) s WHERE y > 1
SELECT n FROM (SELECT s::int AS n FROM (VALUES ('1'), ('x')) t(s) WHERE s ~ '^\d+$') s WHERE n > 0
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE (id, k) NOT IN (SELECT id, 'a' FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE id > 0) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE id IN (SELECT u.id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE s > t.k) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE EXISTS (SELECT u.id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id GROUP BY u.id HAVING count(*) > 1) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE EXISTS (SELECT 1 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id AND EXISTS (SELECT 1 FROM (VALUES ('z')) w(s) WHERE w.s = u.s))
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE EXISTS (SELECT 1 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s), (VALUES ('z')) w(s) WHERE w.s = u.s AND u.id = t.id)
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE EXISTS (SELECT 1 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE t.v > 15) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE (SELECT count(*) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) = 0 ORDER BY 1
SELECT id, (SELECT regr_count(u.id, u.id) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id, (SELECT count(*) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id / 2 = t.id / 2) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id, (SELECT count(*) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id::int8 = t.id::int8) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id, (SELECT 10 / count(*) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id, (SELECT concat(max(s), '!') FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id), (SELECT string_agg(s, ',' ORDER BY s) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id, (SELECT s FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id ORDER BY length(s), s OFFSET 1) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT t.id, l.n FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) LEFT JOIN LATERAL (SELECT count(*) n FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) l ON n = 0 ORDER BY 1
SELECT t.id, l.s FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) JOIN LATERAL (SELECT s FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id > t.id + 4) l ON true ORDER BY 1, 2
SELECT id, row_number() OVER () FROM (SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY id DESC) s
SELECT a.id, b.id FROM (SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)) a JOIN (SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)) b ON a.id <> b.id AND 4 / (a.id - b.id) = 1 ORDER BY 1, 2
WITH e AS (SELECT id, v FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)) SELECT a.id FROM e a JOIN e b ON a.v = b.v AND a.id < b.id UNION ALL SELECT id FROM e WHERE v IS NULL ORDER BY 1
SELECT x FROM (SELECT id AS x FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) UNION ALL SELECT id FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s)) s WHERE x <> 1 AND 8 / (x - 1) = 4
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE 1 = 1 AND (v > 10 OR 1 = 0) AND true ORDER BY id
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE CASE WHEN v = 20 THEN false ELSE 10 / (v - 20) < 0 END
SELECT id, (SELECT max(u.id) + 1 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id), (SELECT greatest(max(u.id), 2) * 1.5 FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id), (SELECT upper(coalesce(max(s), '-')) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE u.id = t.id) FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) ORDER BY 1
SELECT id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) WHERE 3 NOT IN (SELECT nullif(id, 3) FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) WHERE id = 3)
SELECT t.id, s FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) LEFT JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ON t.id = u.id WHERE t.id + 2 = 5
SELECT t.id FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p) JOIN (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s) ON t.id = u.id - 1 WHERE 8 / t.id > 1
SELECT x.a, y.a FROM (SELECT id a, v b FROM (VALUES (1,'a',10,1.50),(2,'a',20,2.25),(3,'b',NULL,3.00),(4,NULL,40,NULL),(5,'b',20,0.10)) t(id,k,v,p)) x RIGHT JOIN (SELECT id a, 20 b FROM (VALUES (1,'x'),(1,'y'),(3,'z'),(NULL,'n'),(9,'q')) u(id,s)) y ON x.b = y.b WHERE (x.a < y.a) IS NOT TRUE ORDER BY 1, 2
SELECT * FROM (SELECT nullif(3,greatest(t219.a,t219.b)) a, (greatest(t219.a,t219.a) - (t219.a - t219.a)) b, t219.s FROM ((SELECT a::int a, b::int b, s::text s FROM (VALUES (2,0,'a'),(0,NULL,'b'),(0,5,NULL)) v(a,b,s)) EXCEPT (SELECT a::int a, b::int8 b, s::text s FROM (VALUES (0,2,'b'),(3,0,'b'),(3,1,NULL),(NULL,2,'a'),(NULL,2,'a')) v(a,b,s))) t219 WHERE greatest(t219.a,t219.a) = (t219.b + t219.b)) z ORDER BY 1,2,3
SELECT * FROM (SELECT 1 a, min(nullif(0,t1408.a)) b, t1408.s FROM (SELECT DISTINCT t1405.a a, coalesce(nullif(t1405.a,t1405.a),nullif(t1405.b,t1405.a)) b, t1405.s FROM (SELECT a::int a, b::int b, s::text s FROM (VALUES (3,0,NULL),(1,0,NULL),(0,2,'a')) v(a,b,s)) t1405) t1404 RIGHT JOIN (SELECT (t1409.b - 2) a, count(*) OVER (PARTITION BY t1410.s ORDER BY t1409.a) b, t1409.s FROM (SELECT a::int a, b::int8 b, s::text s FROM (VALUES (1,5,NULL),(3,NULL,'b'),(NULL,1,'a'),(1,5,'a')) v(a,b,s)) t1409 JOIN (SELECT a::int a, b::int b, s::text s FROM (VALUES (NULL,1,NULL),(NULL,NULL,NULL),(1,1,NULL),(0,2,'a'),(3,1,'a')) v(a,b,s)) t1410 ON t1409.a = t1410.b AND NOT (t1409.a NOT IN (1,2)) WHERE (t1409.a <> 1 AND t1409.a = t1409.a) OR t1410.a IN (SELECT t1412.b FROM (SELECT a::int a, b::int b, s::text s FROM (VALUES (0,2,'a'),(0,5,'b')) v(a,b,s)) t1412 WHERE t1412.b = t1410.a AND (t1412.a * t1412.a) = t1412.a)) t1408 ON t1404.a = t1408.a WHERE CASE WHEN t1408.a IN (1,NULL) THEN 0 ELSE t1408.a END = greatest(t1404.a,1) GROUP BY 1, 3) z ORDER BY 1,2,3
SELECT * FROM (SELECT DISTINCT nullif(coalesce(2,t2258.b),3) a, nullif(coalesce(t2257.a,1),nullif(t2258.b,1)) b, t2257.s FROM (SELECT a::int a, b::int b, s::text s FROM (VALUES (2,NULL,'b')) v(a,b,s)) t2257 RIGHT JOIN (SELECT a::int a, b::int8 b, s::text s FROM (VALUES (2,5,NULL),(3,2,NULL),(0,5,'b'),(1,1,'b')) v(a,b,s)) t2258 ON true WHERE (t2258.s IS NULL) IS TRUE AND 3 NOT IN (SELECT nullif(t2260.b,t2260.a) FROM (SELECT a::int a, b::int8 b, s::text s FROM (VALUES (2,2,'a'),(0,NULL,NULL)) v(a,b,s)) t2260 WHERE t2260.b = 2)) z ORDER BY 1,2,3
SELECT * FROM (SELECT t3739.a a, CASE WHEN (t3744.s IS NULL AND t3744.a IN (1,NULL)) THEN t3739.a ELSE (t3744.a * 2) END b, t3739.s FROM (SELECT t3740.a a, count(*) OVER (PARTITION BY t3740.s ORDER BY t3741.a) b, t3741.s FROM (SELECT a::int a, b::int8 b, s::text s FROM (VALUES (1,2,'b'),(2,5,NULL),(2,1,'b'),(NULL,0,'a')) v(a,b,s)) t3740 LEFT JOIN (SELECT a::int a, b::int b, s::text s FROM (VALUES (1,1,'b'),(NULL,5,NULL),(0,5,'a'),(1,0,'a'),(0,1,NULL)) v(a,b,s)) t3741 ON t3740.a = t3741.b) t3739 RIGHT JOIN ((SELECT a::int a, b::int8 b, s::text s FROM (VALUES (1,1,'b'),(1,0,NULL),(2,1,'b'),(2,1,'b'),(3,2,'b')) v(a,b,s)) UNION (SELECT a::int a, b::int b, s::text s FROM (VALUES (0,NULL,NULL)) v(a,b,s))) t3744 ON t3739.b = t3744.b WHERE (NOT (t3744.a = t3739.a)) IS NOT TRUE) z ORDER BY 1,2,3
SELECT * FROM (SELECT DISTINCT nullif(t5774.a,t5773.a) a, greatest(greatest(t5774.a,t5773.a),2) b, t5773.s FROM (SELECT a::int a, b::int8 b, s::text s FROM (VALUES (2,0,'b'),(1,2,'b'),(2,1,'a')) v(a,b,s)) t5773 RIGHT JOIN (SELECT a::int a, b::int b, s::text s FROM (VALUES (2,0,'b'),(3,NULL,'a')) v(a,b,s)) t5774 ON t5773.a = t5774.a AND (t5774.s = t5773.s AND t5773.s = t5774.s) WHERE 0 = (t5774.a + 2)) z ORDER BY 1,2,3
SELECT * FROM (SELECT coalesce(t7124.a,t7122.a) a, count(DISTINCT 2) b, t7122.s FROM ((SELECT a::int a, b::int8 b, s::text s FROM (VALUES (2,1,NULL),(2,2,'b'),(NULL,NULL,'a'),(3,0,'a'),(3,NULL,'a')) v(a,b,s)) EXCEPT ALL (SELECT a::int a, b::int8 b, s::text s FROM (VALUES (3,NULL,NULL),(3,2,NULL)) v(a,b,s))) t7122 JOIN (SELECT a::int a, b::int b, s::text s FROM (VALUES (NULL,2,'b'),(1,NULL,'a')) v(a,b,s)) t7123 ON true LEFT JOIN (SELECT t7125.a a, (NOT EXISTS (SELECT 1 FROM (SELECT a::int a, b::int8 b, s::text s FROM (VALUES (3,5,NULL)) v(a,b,s)) t7128 WHERE t7128.b = t7125.b))::int b, t7125.s FROM (SELECT a::int a, b::int8 b, s::text s FROM (VALUES (0,NULL,NULL),(0,2,NULL),(NULL,5,'a'),(1,0,'b')) v(a,b,s)) t7125 WHERE 0 NOT IN (1,NULL) AND t7125.a > ALL (SELECT t7127.a FROM (SELECT a::int a, b::int b, s::text s FROM (VALUES (2,5,NULL)) v(a,b,s)) t7127 WHERE t7127.a = t7125.a)) t7124 ON t7122.b = t7124.b WHERE NOT (coalesce(t7124.a,0) = (t7122.a - t7122.b)) GROUP BY 1, 3) z ORDER BY 1,2,3
