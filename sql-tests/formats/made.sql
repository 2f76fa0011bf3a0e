-- What release 0.1.0 was given before it was killed. The zeros at the end of its log have been cut short.
CREATE STREAM bids (item int, bidder text, price int, ts timestamptz, WATERMARK FOR ts AS ts);
CREATE TABLE items (id int PRIMARY KEY, seller text, reserve int);
CREATE MATERIALIZED VIEW minutes AS SELECT window_start, item, count(DISTINCT bidder), max(price) FROM HOP(bids, ts, INTERVAL '1 minute', INTERVAL '2 minutes') GROUP BY 1, 2 EMIT ON WINDOW CLOSE;
CREATE MATERIALIZED VIEW sales AS SELECT seller, sum(price) FROM items JOIN bids ON id = item AND price >= reserve GROUP BY seller;
CREATE MATERIALIZED VIEW shares WITH (on_error = 'skip') AS SELECT 100 / reserve AS share FROM items;
CREATE MATERIALIZED VIEW best AS SELECT item, price FROM bids ORDER BY price DESC LIMIT 2;
INSERT INTO items VALUES (1, 'ann', 10), (2, 'bob', 0), (3, 'ann', 50);
INSERT INTO bids VALUES (1, 'x', 20, '2024-01-01 10:00:10+00'), (2, 'y', 5, '2024-01-01 10:00:50+00'), (1, 'y', 30, '2024-01-01 10:01:10+00');
CHECKPOINT;
CREATE MATERIALIZED VIEW padded AS SELECT id, price FROM items LEFT JOIN bids ON id = item;
INSERT INTO bids VALUES (2, 'z', 7, '2024-01-01 10:01:30+00');
