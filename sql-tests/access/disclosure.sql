-- For disclosure.rs, one statement a line. First, by weir: a stream that both teams read.
CREATE STREAM clicks (page text, n int, ts timestamptz, WATERMARK FOR ts AS ts)
GRANT SELECT ON clicks TO sales, analyst
GRANT USAGE ON CONNECTOR blackhole TO sales
INSERT INTO clicks VALUES ('/', 1, '2026-01-01 10:00Z'), ('/rates', 2, '2026-01-01 10:05Z')

-- By sales. The names of relations and columns are no secret, so they have no mark.
GRANT USAGE ON SCHEMA sales TO analyst
CREATE STREAM private (word text DEFAULT 'hush' CHECK (word <> 'hush, never'), ts timestamptz, WATERMARK FOR ts AS ts)
INSERT INTO private VALUES ('hush', '2026-01-01 10:00Z'), ('7', '2026-01-01 10:00Z')
INSERT INTO private VALUES ('hush, late', '2026-01-01 09:00Z')
CREATE TABLE keyed (k int PRIMARY KEY, word text UNIQUE, n int CHECK (n > 0))
INSERT INTO keyed VALUES (1, 'hush', 1), (2, '8', 1)
GRANT INSERT, UPDATE ON keyed TO analyst
CREATE FUNCTION salted(word text) RETURNS text RETURN word || 'hush'
REVOKE EXECUTE ON FUNCTION salted FROM PUBLIC
CREATE VIEW plain AS SELECT word FROM private WHERE word <> 'hush, too'
CREATE MATERIALIZED VIEW filtered AS SELECT n FROM clicks WHERE page = 'hush'
CREATE MATERIALIZED VIEW filtered_too AS SELECT n FROM clicks WHERE page = 'hush, too'
CREATE MATERIALIZED VIEW ranged AS SELECT window_start, count(*) FROM TUMBLE(clicks, ts, INTERVAL '1 minute') WHERE n > 424242 GROUP BY 1 EMIT FINAL
CREATE MATERIALIZED VIEW ranged_too AS SELECT window_start, count(*) FROM TUMBLE(clicks, ts, INTERVAL '1 minute') WHERE n > 4242420 GROUP BY 1 EMIT FINAL
CREATE MATERIALIZED VIEW summed AS SELECT page, sum(n * 424242::bigint) FROM clicks GROUP BY page
CREATE MATERIALIZED VIEW same (a, b) AS SELECT hush_page, max(hush_n + 1) AS hush_top FROM (SELECT page AS hush_page, n AS hush_n FROM clicks) hush GROUP BY 1
CREATE MATERIALIZED VIEW same_failure (a) AS SELECT hush_page::int AS hush_number FROM (SELECT page AS hush_page FROM clicks) hush
CREATE MATERIALIZED VIEW failing_sum AS SELECT page, sum(('hush' || page)::int) FROM clicks GROUP BY page
CREATE MATERIALIZED VIEW sampled WITH (latency_target = '1 hour', shed = 'tuples', keep = 'n = 424242') AS SELECT count(*) FROM clicks
CREATE MATERIALIZED VIEW failing AS SELECT word::int AS number FROM private
CREATE VIEW numbers AS SELECT word FROM private WHERE word ~ '^\d+$'
CREATE VIEW joined AS SELECT word FROM keyed JOIN clicks ON k = clicks.n WHERE page = '/rates'
GRANT SELECT ON failing, numbers, joined TO analyst
CREATE SINK out AS SELECT word::int FROM private WHERE word <> 'hush, no' WITH (connector = 'blackhole')
CREATE SUBSCRIPTION queue ON failing
DECLARE live CURSOR FOR SUBSCRIBE (SELECT n FROM clicks WHERE page = 'hush, live')

-- By analyst.
CREATE MATERIALIZED VIEW filtered AS SELECT n FROM clicks WHERE page = '/'
CREATE MATERIALIZED VIEW ranged AS SELECT window_start, count(*) FROM TUMBLE(clicks, ts, INTERVAL '1 minute') WHERE n > 1 GROUP BY 1 EMIT FINAL
CREATE MATERIALIZED VIEW summed AS SELECT page, sum(n) FROM clicks GROUP BY page
CREATE MATERIALIZED VIEW same AS SELECT page, max(n + 1) FROM clicks GROUP BY page
CREATE MATERIALIZED VIEW same_failure AS SELECT page::int FROM clicks
CREATE MATERIALIZED VIEW above AS SELECT count(*) FROM sales.failing
CREATE MATERIALIZED VIEW parsed AS SELECT word FROM sales.numbers WHERE word::int > 0
CREATE MATERIALIZED VIEW parsed_too AS SELECT word FROM sales.joined WHERE word::int > 0
CREATE VIEW wrapped AS SELECT * FROM sales.plain
SELECT * FROM summed, filtered, ranged, same, parsed, parsed_too

-- Each shows a mark to weir, and must show none to analyst.
SELECT * FROM sales.private
SELECT (SELECT max(word) FROM sales.private)
WITH rows AS (SELECT * FROM sales.private) SELECT * FROM TUMBLE(rows, ts, INTERVAL '1 minute')
SELECT * FROM sales.keyed WHERE k = 1
COPY sales.private TO STDOUT
SUBSCRIBE sales.private LIMIT 1
SELECT * FROM sales.plain EMIT CHANGES LIMIT 1
SELECT sales.salted('')
SELECT * FROM sales.failing
SUBSCRIBE sales.failing LIMIT 1
SELECT * FROM analyst.above
SELECT count(*) FROM sales.failing EMIT CHANGES LIMIT 1
SELECT * FROM sales.failing_sum
SUBSCRIBE sales.queue LIMIT 1
BEGIN; CREATE MATERIALIZED VIEW another AS SELECT * FROM sales.failing; ROLLBACK
UPDATE sales.keyed SET n = 0
UPDATE sales.keyed SET n = word::int
UPDATE sales.keyed SET n = 1 RETURNING word
INSERT INTO sales.keyed VALUES (1) ON CONFLICT (k) DO UPDATE SET n = 0
EXPLAIN sales.filtered
EXPLAIN sales.out
EXPLAIN SELECT * FROM sales.plain
EXPLAIN CREATE MATERIALIZED VIEW another AS SELECT * FROM sales.plain
EXPLAIN CREATE SINK another FROM sales.plain WITH (connector = 'blackhole')
EXPLAIN ANALYZE analyst.summed
SHOW CREATE STREAM sales.private
SHOW CREATE VIEW sales.plain
SHOW CREATE MATERIALIZED VIEW sales.sampled
SHOW CREATE SINK sales.out
SHOW CREATE FUNCTION sales.salted
SELECT pg_get_viewdef('sales.plain'::regclass)
SELECT pg_get_constraintdef(oid) FROM pg_constraint
SELECT pg_get_functiondef(oid) FROM pg_proc WHERE proname = 'salted'
SELECT * FROM analyst.same, analyst.summed, analyst.parsed, analyst.parsed_too, sales.joined j, sales.numbers n WHERE j.word::int + n.word::int > 0; SELECT * FROM sales.keyed
SELECT * FROM sales.joined WHERE word::int > 0; SELECT * FROM sales.numbers WHERE word::int > 0; SELECT * FROM sales.keyed
EXPLAIN analyst.same; EXPLAIN analyst.filtered; EXPLAIN analyst.ranged; SELECT * FROM sales.keyed
