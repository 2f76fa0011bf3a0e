-- Makes every kind of stored state. `script.rs` explains the lines that start with a backslash.
-- A fixture is opened years later, so nothing here may expire by the clock.

CREATE SCHEMA shop;
CREATE STREAM bids (item int, bidder text, price int, weight float8, ts timestamptz, WATERMARK FOR ts AS ts - INTERVAL '10 s');
CREATE STREAM quotes (item int, quote int, ts timestamptz, WATERMARK FOR ts AS ts - INTERVAL '10 s');
CREATE TABLE items (id int PRIMARY KEY, seller text, reserve int CHECK (reserve >= 0), parent int, code serial UNIQUE,
  shout text GENERATED ALWAYS AS (upper(seller)) STORED) WITH (history = '1 GB');
CREATE INDEX by_seller ON items (seller, reserve DESC);
CREATE TABLE shop.kinds (id bigint GENERATED ALWAYS AS IDENTITY (START WITH 100 INCREMENT 5), gone int, b boolean, s smallint,
  r real, d float8, n numeric(12,2), t text, v varchar(20), c char(3), y bytea, day date, clock time, ts timestamp,
  tz timestamptz, span interval, u uuid, j json, jb jsonb, a int[]);
CREATE STREAM bulk (n int, filler text);
CREATE STREAM posted (n int);
CREATE FUNCTION doubled(x int) RETURNS int RETURN x * 2;
CREATE VIEW dear AS SELECT id, doubled(reserve) AS twice FROM items WHERE reserve > 5;

-- Aggregates, over rows that only grow and over rows that can be taken back.
CREATE VIEW measures AS SELECT item % 2 AS k, price AS i, weight AS f, price / 4.0 AS n, bidder AS t, price * INTERVAL '1 s' AS span FROM bids;
CREATE VIEW changing AS SELECT id % 2 AS k, reserve AS i, reserve / 8::float8 AS f, reserve / 4.0 AS n, seller AS t,
  reserve * INTERVAL '1 s' AS span FROM items;
\for rows measures changing
CREATE MATERIALIZED VIEW totals_of_{rows} WITH (history = '1 GB') AS SELECT k, count(*) AS a, count(t) AS b, sum(i) AS c, sum(f) AS d,
  sum(n) AS e, sum(span) AS f, avg(i) AS g, avg(f) AS h, min(i) AS i, max(f) AS j, min(n) AS l, max(t) AS m, max(span) AS n,
  bool_and(i > 5) AS o, bool_or(i > 25) AS p, var_samp(i) AS q, var_pop(f) AS r, stddev_samp(n) AS s, stddev_pop(f) AS t,
  bit_and(i) AS u, bit_or(i) AS v, bit_xor(i) AS w, count(DISTINCT t) AS x, sum(DISTINCT i) AS y, avg(DISTINCT f) AS z
  FROM {rows} GROUP BY k;
CREATE MATERIALIZED VIEW pairs_of_{rows} AS SELECT covar_pop(i, f), covar_samp(i, f), corr(i, f), regr_avgx(i, f), regr_avgy(i, f),
  regr_sxx(i, f), regr_syy(i, f), regr_sxy(i, f), regr_slope(i, f), regr_intercept(i, f), regr_r2(i, f) FROM {rows};
CREATE MATERIALIZED VIEW orders_of_{rows} AS SELECT k, string_agg(t, ',' ORDER BY i), mode() WITHIN GROUP (ORDER BY t), arg_max(t, i),
  percentile_cont(0.5) WITHIN GROUP (ORDER BY f) AS a, percentile_disc(0.5) WITHIN GROUP (ORDER BY t) AS b,
  percentile_cont(0.5) WITHIN GROUP (ORDER BY span) AS c FROM {rows} GROUP BY k;
CREATE MATERIALIZED VIEW synopses_of_{rows} AS SELECT approx_count_distinct(t), approx_percentile(f, 0.5), approx_top_k(t, 2),
  approx_frequency(count_min_sketch(t), 'x'), reservoir_sample(i, 3) FROM {rows};
\end
CREATE MATERIALIZED VIEW by_every_type AS SELECT b, s, r, d, n, t, v, c, y, day, clock, ts, tz, span, u, jb, a, count(*)
  FROM shop.kinds GROUP BY b, s, r, d, n, t, v, c, y, day, clock, ts, tz, span, u, jb, a;
CREATE INDEX ON totals_of_measures (c);
-- The second commit makes these too many for their total, under the memory limit in `script.rs`.
CREATE TABLE varied (n int);
CREATE MATERIALIZED VIEW of_varied AS SELECT count(DISTINCT n), sum(DISTINCT n), avg(DISTINCT n), bit_xor(DISTINCT n),
  var_pop(DISTINCT n), count(DISTINCT n) FILTER (WHERE n > 9) AS large FROM varied;
INSERT INTO varied SELECT generate_series(1, 600);
INSERT INTO varied SELECT generate_series(501, 1200);

-- Windows.
CREATE MATERIALIZED VIEW tumbling WITH (allowed_lateness = '1 minute', history = '1 GB') AS
  SELECT window_start, sum(price) FROM TUMBLE(bids, ts, INTERVAL '1 minute') GROUP BY 1;
CREATE MATERIALIZED VIEW hopping AS SELECT window_start, count(DISTINCT bidder), max(price)
  FROM HOP(bids, ts, INTERVAL '1 minute', INTERVAL '3 minutes') GROUP BY 1 EMIT ON WINDOW CLOSE;
CREATE MATERIALIZED VIEW growing AS SELECT window_end, count(*) FROM CUMULATE(bids, ts, INTERVAL '2 minutes', INTERVAL '6 minutes') GROUP BY 1;
CREATE MATERIALIZED VIEW monthly AS SELECT window_start, count(*) FROM TUMBLE(bids, ts, INTERVAL '1 month', timezone => 'Europe/Berlin') GROUP BY 1;
CREATE MATERIALIZED VIEW visits AS SELECT item, window_start, window_end, count(*)
  FROM SESSION(bids PARTITION BY item, ts, INTERVAL '90 s') GROUP BY 1, 2, 3 EMIT ON WINDOW CLOSE;
CREATE MATERIALIZED VIEW visit_rows AS SELECT price, window_end FROM SESSION(bids PARTITION BY item, ts, INTERVAL '90 s');
CREATE MATERIALIZED VIEW counted AS SELECT window_start, sum(price) FROM COUNT_WINDOW(bids, 2, 3) GROUP BY 1 EMIT ON WINDOW CLOSE;

-- Joins.
CREATE MATERIALIZED VIEW sales AS SELECT seller, sum(price) FROM items JOIN bids ON id = item AND price >= reserve GROUP BY seller;
CREATE MATERIALIZED VIEW same_sales AS SELECT seller, sum(price) FROM items JOIN bids ON id = item AND price >= reserve GROUP BY seller;
CREATE MATERIALIZED VIEW padded AS SELECT id, price FROM items FULL JOIN bids ON id = item;
CREATE MATERIALIZED VIEW wanted AS SELECT id FROM items WHERE EXISTS (SELECT FROM bids WHERE item = id);
CREATE MATERIALIZED VIEW unwanted AS SELECT id FROM items WHERE NOT EXISTS (SELECT FROM bids WHERE item = id);
CREATE MATERIALIZED VIEW marked AS SELECT id, EXISTS (SELECT FROM quotes WHERE item = id) AS quoted FROM items;
CREATE MATERIALIZED VIEW near AS SELECT price, quote FROM bids b LEFT JOIN quotes q
  ON q.item = b.item AND q.ts BETWEEN b.ts AND b.ts + INTERVAL '2 minutes' EMIT ON WINDOW CLOSE;
CREATE MATERIALIZED VIEW nearest AS SELECT price, quote FROM bids b ASOF LEFT JOIN quotes q MATCH_CONDITION (b.ts >= q.ts) ON b.item = q.item;
CREATE MATERIALIZED VIEW looked_up AS SELECT price, reserve FROM bids b JOIN items FOR SYSTEM_TIME AS OF b._time AS i ON id = item;

-- Rankings and window functions.
CREATE MATERIALIZED VIEW best AS SELECT item, price FROM bids ORDER BY price DESC LIMIT 2;
CREATE MATERIALIZED VIEW cheapest AS SELECT id, rank() OVER (PARTITION BY seller ORDER BY reserve) AS place FROM items QUALIFY place <= 1;
CREATE MATERIALIZED VIEW winners AS SELECT window_start, price, dense_rank() OVER (PARTITION BY window_start ORDER BY price DESC) AS place
  FROM TUMBLE(bids, ts, INTERVAL '1 minute') QUALIFY place <= 1 EMIT ON WINDOW CLOSE;
CREATE MATERIALIZED VIEW framed AS SELECT id, row_number() OVER w, percent_rank() OVER w, cume_dist() OVER w, ntile(2) OVER w,
  lag(seller) OVER w, nth_value(seller, 2) OVER w, sum(reserve) OVER (w ROWS 1 PRECEDING) FROM items WINDOW w AS (ORDER BY reserve, id);

-- The other operators.
CREATE MATERIALIZED VIEW rises AS SELECT * FROM bids MATCH_RECOGNIZE (PARTITION BY item ORDER BY ts
  MEASURES low.price AS low, sum(up.price) AS total, MATCH_NUMBER() AS nth
  PATTERN (low up+) WITHIN INTERVAL '5 minutes' DEFINE up AS price > PREV(price));
CREATE MATERIALIZED VIEW family AS WITH RECURSIVE under (id, depth) AS (
  SELECT id, 0 FROM items WHERE parent IS NULL UNION SELECT i.id, depth + 1 FROM under u JOIN items i ON i.parent = u.id) SELECT * FROM under;
CREATE MATERIALIZED VIEW recent AS SELECT id FROM items WHERE now() < '2900-01-01Z'::timestamptz + reserve * INTERVAL '1 day';
CREATE MATERIALIZED VIEW paced AS SELECT count(*) FROM bids EMIT CHANGES EVERY INTERVAL '200 ms';
CREATE MATERIALIZED VIEW listed AS SELECT unnest(a) AS n FROM shop.kinds UNION ALL VALUES (-1), (-2);
CREATE MATERIALIZED VIEW nothing AS SELECT id FROM items WHERE false;
CREATE MATERIALIZED VIEW shares WITH (on_error = 'skip') AS SELECT 100 / reserve AS share FROM items;
CREATE MATERIALIZED VIEW failing AS SELECT 100 / reserve AS share FROM items;
CREATE MATERIALIZED VIEW replaced AS SELECT count(*) AS n FROM bids;
CREATE MATERIALIZED VIEW dropped AS SELECT count(*) FROM items;

-- Views that shed, for each way of repair. Those named `waiting` are repaired only after the crash.
CREATE STREAM clicks (k int, x int, ts timestamptz, WATERMARK FOR ts AS ts);
\for when waiting mended
CREATE MATERIALIZED VIEW sampled_{when} WITH (latency_target = '1 hour', shed = 'tuples', drill = 3, repair = false) AS
  SELECT count(*), error_margin(count(*)) AS a, error_margin(sum(x)) AS b, error_margin(avg(x)) AS c FROM clicks;
CREATE MATERIALIZED VIEW keyed_{when} WITH (latency_target = '1 hour', shed = 'keys', drill = 3, repair = false) AS
  SELECT window_start, k, max(x) FROM TUMBLE(clicks, ts, INTERVAL '1 minute') GROUP BY 1, 2;
CREATE MATERIALIZED VIEW windowed_{when} WITH (latency_target = '1 hour', shed = 'windows', drill = 3, repair = false) AS
  SELECT count(*) FROM TUMBLE(clicks, ts, INTERVAL '1 minute') GROUP BY window_start EMIT ON WINDOW CLOSE;
\end
CREATE STREAM flood (x int);
CREATE MATERIALIZED VIEW flood_mended WITH (latency_target = '1 hour', shed = 'tuples', drill = 100, repair = false) AS
  SELECT x FROM flood f JOIN items FOR SYSTEM_TIME AS OF f._time AS i ON i.id = x * 0 + 1;

-- Deleted rows. Those of `scrubbed` are purged before the checkpoint, and those of `visitors` never.
CREATE STREAM visitors (who text, ts timestamptz, WATERMARK FOR ts AS ts) WITH (erase_within = '300000 days');
CREATE MATERIALIZED VIEW by_visitor WITH (history = '1 GB') AS SELECT who, count(*) FROM visitors GROUP BY who;
CREATE MATERIALIZED VIEW by_minute WITH (history = '1 GB') AS SELECT window_start, max(who) FROM TUMBLE(visitors, ts, INTERVAL '1 minute')
  GROUP BY 1 EMIT ON WINDOW CLOSE;
CREATE STREAM scrubbed (n int, ts timestamptz, WATERMARK FOR ts AS ts) WITH (erase_within = '0', retention = '1 second');
CREATE MATERIALIZED VIEW outliving AS SELECT n FROM scrubbed;

-- Sources. A stream with a retention of 0 has only ranges in the log.
\append in.csv 1
\append in.csv one
CREATE STREAM lines (n int) WITH (connector = 'file', path = 'in.csv', header = false);
CREATE STREAM passing (id bigint) WITH (connector = 'generator', rows = 50, retention = '0', paused = true);
CREATE MATERIALIZED VIEW passed AS SELECT count(*), sum(id) FROM passing;
CREATE MATERIALIZED VIEW given_up WITH (latency_target = '1 hour', shed = 'tuples', drill = 3, repair = false) AS SELECT count(*) FROM passing;
\post posted first {"n": 1}

-- Consumers. Nothing can listen on port 0, so the webhook's requests stay in its spool.
CREATE SINK hook FROM posted WITH (connector = 'webhook', url = 'http://127.0.0.1:0/', snapshot = true, check = false);
CREATE SINK written FROM posted WITH (connector = 'file', path = 'out', header = false);
CREATE SINK diffs FROM sales WITH (connector = 'blackhole');
CREATE SINK upserts AS SELECT seller, count(*) FROM items GROUP BY seller WITH (connector = 'blackhole', key = 'seller');
CREATE SINK whole AS SELECT max(price) FROM bids WITH (connector = 'blackhole', mode = 'complete');
CREATE SUBSCRIPTION billing ON quotes;

-- Roles, grants and secrets.
CREATE ROLE readers VALID UNTIL '2900-01-01Z';
CREATE ROLE analyst PASSWORD 'sesame' IN ROLE readers;
CREATE ROLE leaver;
CREATE SCHEMA AUTHORIZATION analyst;
GRANT SELECT ON items, bids, quotes TO readers WITH GRANT OPTION;
GRANT SELECT ON bids TO leaver GRANTED BY readers;
GRANT USAGE ON CONNECTOR webhook TO analyst;
ALTER DEFAULT PRIVILEGES FOR ROLE analyst GRANT SELECT ON TABLES TO readers;
CREATE SECRET token AS 'first';
CREATE STREAM analyst.quiet (n int);
CREATE SINK signed FROM analyst.quiet
  WITH (connector = 'webhook', url = 'http://127.0.0.1:0/', snapshot = true, check = false, authorization = SECRET token);

\mark start
INSERT INTO items (id, seller, reserve, parent) VALUES (1, 'x', 10, NULL), (2, 'y', 0, 1), (3, 'x', 50, 2), (4, 'z', 7, 1), (5, 'y', 9, 4);
INSERT INTO shop.kinds VALUES (DEFAULT, 0, true, -2, 1.5, -0.25, 12.34, 'a text of over twelve bytes', 'é', 'ab', '\x00ff', '2024-02-29',
  '10:00:01.5', '2024-01-01 10:00', '2024-01-01 10:00+02', '1 month 2 days 3 s', '00112233-4455-6677-8899-aabbccddeeff', '{"a":  1}',
  '{"b": [1, null]}', '{1,NULL,3}');
INSERT INTO bids VALUES (1, 'x', 20, 0.1, '2024-01-01 10:00:10Z'), (2, 'y', 5, 2.5, '2024-01-01 10:00:50Z'), (1, 'y', 30, 1e10, '2024-01-01 10:01:10Z');
INSERT INTO quotes VALUES (1, 100, '2024-01-01 10:00:20Z'), (2, 200, '2024-01-01 10:00:40Z');
INSERT INTO clicks SELECT n % 3, n, '2024-01-01 10:00Z'::timestamptz + n * INTERVAL '3 s' FROM generate_series(1, 100) n;
SUBSCRIBE billing LIMIT 1;
ACK billing;
INSERT INTO scrubbed VALUES (1, '2999-01-01Z');
\until SELECT count(*) = 0 FROM scrubbed
ALTER STREAM scrubbed RESET (retention);
INSERT INTO scrubbed VALUES (2, '2024-01-01Z'), (3, '2024-01-01Z');
DELETE FROM scrubbed WHERE n = 2;
INSERT INTO visitors VALUES ('a', '2024-01-01 10:00Z'), ('b', '2024-01-01 10:01Z'), ('c', '2024-01-01 10:02Z');
DELETE FROM visitors WHERE who = 'b';
ALTER TABLE shop.kinds DROP gone, ADD later int DEFAULT 7;
CHECKPOINT;

-- A second run in each store, with deletions.
INSERT INTO bids VALUES (1, 'x', 35, 0.7, '2024-01-01 10:02:30Z'), (9, 'z', 8, 3, '2024-01-01 10:02:35Z');
INSERT INTO bids VALUES (2, 'late', 1, 1, '2024-01-01 09:00Z');
INSERT INTO quotes VALUES (1, 110, '2024-01-01 10:02:00Z');
DELETE FROM items WHERE id = 5;
INSERT INTO shop.kinds (b) VALUES (NULL);
\until SELECT count(*) = 1 FROM lines
\until SELECT status = 'retrying' FROM weir.sinks WHERE name = 'hook'
\until SELECT purge_due IS NULL FROM weir.streams WHERE name = 'scrubbed'
\checkpoint

-- These are only in the log.
CREATE SCHEMA brief;
DROP SCHEMA brief;
DROP MATERIALIZED VIEW dropped;
CREATE ROLE auditors ADMIN analyst;
ALTER ROLE auditors SUPERUSER CREATEROLE NOLOGIN NOINHERIT PASSWORD 'sesame' VALID UNTIL '2900-01-01Z';
ALTER ROLE auditors RENAME TO checkers;
ALTER STREAM analyst.quiet OWNER TO analyst;
SET ROLE analyst; CREATE VIEW own AS SELECT count(*) FROM items; RESET ROLE;
GRANT INSERT ON posted TO PUBLIC;
REVOKE SELECT ON quotes FROM readers;
ALTER DEFAULT PRIVILEGES FOR ROLE analyst IN SCHEMA analyst GRANT INSERT ON TABLES TO checkers;
DROP OWNED BY leaver;
DROP ROLE leaver;
CREATE SECRET brief AS 'brief';
CREATE SECRET analyst.key AS 'key';
DROP SECRET brief;
ALTER SECRET token AS 'second';
ALTER SINK signed SET (header.x_key = SECRET analyst.key);
CREATE MATERIALIZED VIEW young AS SELECT id, count(price) FROM items LEFT JOIN bids ON id = item GROUP BY id;
CREATE OR REPLACE MATERIALIZED VIEW replaced AS SELECT count(DISTINCT item) AS n FROM bids;
CREATE INDEX ON padded (price);
INSERT INTO bids VALUES (2, 'z', 7, 0.5, '2024-01-01 10:03:00Z');
UPDATE items SET reserve = 12 WHERE id = 4;
INSERT INTO items (id, seller, reserve, parent) VALUES (6, 'z', 26, 3);
INSERT INTO shop.kinds (b, s, r, d, n, t, v, c, y, day, clock, ts, tz, span, u, j, jb, a, later)
  SELECT NOT b, s, r, d, n, t, v, c, y, day, clock, ts, tz, span, u, j, jb, a, 8 FROM shop.kinds WHERE b;
INSERT INTO bulk SELECT n, n || repeat('-', 100000) FROM generate_series(1, 50) n;
ALTER STREAM quotes ADVANCE WATERMARK TO '2024-01-01 10:02:10Z';
INSERT INTO visitors VALUES ('d', '2024-01-01 12:00Z');
DELETE FROM visitors WHERE who = 'd';
\post posted second {"n": 2}
\append in.csv 2
\until SELECT count(*) = 2 FROM lines
ALTER STREAM passing SET (paused = false);
WAIT FOR passing, written;
INSERT INTO clicks SELECT n % 3, n, '2024-01-01 10:00Z'::timestamptz + n * INTERVAL '3 s' FROM generate_series(101, 130) n;
-- So many corrections come in pieces.
INSERT INTO flood SELECT generate_series(1, 4400);
\for view sampled_mended keyed_mended windowed_mended flood_mended given_up
ALTER MATERIALIZED VIEW {view} RESET (drill);
ALTER MATERIALIZED VIEW {view} REPAIR;
\end
\until SELECT (SELECT * FROM paced) = count(*) FROM bids
\mark crash
\crash

-- What follows is asked of every later build too, and has to get the same answers.
\everything
SELECT count(*), sum(n), sum(length(filler)) FROM bulk;
SELECT count(*), sum(x) FROM flood_mended;
SELECT name, rows_in, rows_late, watermark, purge_due FROM weir.streams;
SELECT name, rows_late, rows_shed, rows_failed FROM weir.views WHERE rows_late + rows_shed + rows_failed > 0;
SELECT relation, pos, data FROM weir.errors;
SELECT relation, pos, data FROM weir.late_rows;
SELECT view, window_start, from_pos, to_pos, rows_shed, repaired, given_up IS NULL FROM weir.gaps;
SELECT _pos, _time, price FROM bids;
SHOW PRIVILEGES;
SHOW CREATE SINK signed;
SELECT rolname, rolsuper, rolinherit, rolcreaterole, rolcanlogin, rolvaliduntil FROM pg_roles WHERE oid >= 16384;
SELECT roleid::regrole, member::regrole, admin_option FROM pg_auth_members;
SELECT defaclrole::regrole, defaclnamespace::regnamespace, defaclacl FROM pg_default_acl;
SET LOCAL ROLE analyst; SELECT count(*) FROM bids;
SET LOCAL ROLE analyst; SELECT count(*) FROM quotes;
\for relation items totals_of_changing tumbling quotes visitors by_visitor by_minute
SUBSCRIBE {relation} AFTER {start} UP TO {crash};
\end
SUBSCRIBE billing LIMIT 1;
ACK billing;
\post posted first {"n": 1}
\post posted second {"n": 2}
\receive hook
\post posted third {"n": 3}
WAIT FOR written;
\files out

INSERT INTO items (id, seller, reserve) VALUES (1, 'again', 1);
INSERT INTO items (id, seller, reserve, parent) VALUES (9, 'x', 3, 6) RETURNING code > 6;
UPDATE items SET reserve = reserve + 15 WHERE id < 3;
DELETE FROM items WHERE id = 3;
SELECT id FROM items WHERE seller = 'x' AND reserve > 0;
SELECT k FROM totals_of_measures WHERE c > 50;
SELECT id FROM padded WHERE price = 7;
INSERT INTO shop.kinds (b) VALUES (NULL) RETURNING id;
DELETE FROM shop.kinds WHERE b;
INSERT INTO bids VALUES (1, 'x', 40, 0.2, '2024-01-01 10:03:05Z'), (2, 'w', 60, -1e10, '2024-01-01 10:01:55Z'), (4, 'y', 2, 1, '2024-01-01 10:04Z');
INSERT INTO quotes VALUES (1, 120, '2024-01-01 10:03:00Z'), (4, 400, '2024-01-01 10:03:30Z');
INSERT INTO visitors VALUES ('e', '2024-01-01 10:03Z');
DELETE FROM visitors WHERE who = 'a';
DELETE FROM scrubbed;
INSERT INTO varied VALUES (7), (5000);
DELETE FROM varied WHERE n BETWEEN 480 AND 520;
\append in.csv 3
\until SELECT count(*) = 3 FROM lines
\for view sampled_waiting keyed_waiting windowed_waiting
ALTER MATERIALIZED VIEW {view} RESET (drill);
ALTER MATERIALIZED VIEW {view} REPAIR;
\end
CREATE MATERIALIZED VIEW newest AS SELECT seller, sum(price) FROM items JOIN bids ON id = item AND price >= reserve GROUP BY seller;
\restart
ALTER STREAM bids ADVANCE WATERMARK TO '2024-01-01 11:00Z';
ALTER STREAM quotes ADVANCE WATERMARK TO '2024-01-01 11:00Z';
INSERT INTO clicks VALUES (0, 1000, '2024-01-01 11:00Z');
\until SELECT (SELECT * FROM paced) = count(*) FROM bids
\everything
