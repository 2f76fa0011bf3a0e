-- Nexmark's queries. A heading names the engines whose text follows; the first under each name is also for those not named.
-- DuckDB's text gives the final answer, with ties broken as Weir breaks them.

-- q0 weir: pass through
SELECT auction, bidder, price, date_time, extra FROM bid

-- q1 weir: currency
SELECT auction, bidder, price * 0.908 AS euros, date_time, extra FROM bid

-- q2 weir: filter
SELECT auction, price FROM bid WHERE auction % 123 = 0

-- q3 weir: local sellers
SELECT p.name, p.city, p.state, a.id
FROM auction a JOIN person p ON p.id = a.seller
WHERE a.category = 10 AND p.state IN ('CA', 'ID', 'OR')

-- q4 weir: average winning price
SELECT category, avg(final) AS average
FROM (SELECT a.category, max(b.price) AS final
      FROM auction a JOIN bid b ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.expires
      GROUP BY a.id, a.category) sales
GROUP BY category

-- q5 weir: hot auctions
WITH counts AS (
    SELECT window_start, window_end, auction, count(*) AS bids
    FROM TABLE(HOP(TABLE bid, DESCRIPTOR(date_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
    GROUP BY window_start, window_end, auction
)
SELECT c.auction, c.bids
FROM counts c
JOIN (SELECT window_start, window_end, max(bids) AS most FROM counts GROUP BY window_start, window_end) m
  ON m.window_start = c.window_start AND m.window_end = c.window_end AND c.bids >= m.most
EMIT ON WINDOW CLOSE
-- q5 duckdb
WITH counts AS (
    SELECT slice - back * INTERVAL '2 seconds' AS window_start, auction, sum(bids) AS bids
    FROM (SELECT time_bucket(INTERVAL '2 seconds', date_time) AS slice, auction, count(*) AS bids FROM bid GROUP BY ALL),
         range(5) r (back)
    GROUP BY ALL
)
SELECT c.auction, c.bids
FROM counts c JOIN (SELECT window_start, max(bids) AS most FROM counts GROUP BY ALL) m
  ON m.window_start = c.window_start AND c.bids >= m.most

-- q6 weir: recent selling price
SELECT seller, id, avg(final) OVER (PARTITION BY seller ORDER BY expires, id ROWS 9 PRECEDING) AS average
FROM (SELECT a.seller, a.id, a.expires, max(b.price) AS final
      FROM auction a JOIN bid b ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.expires
      GROUP BY a.seller, a.id, a.expires) sales
-- q6 flink

-- q7 weir: highest bid
SELECT b.auction, b.bidder, b.price, b.date_time, b.extra
FROM bid b
JOIN (SELECT window_start, window_end, max(price) AS highest
      FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
      GROUP BY window_start, window_end) w
  ON w.highest = b.price AND b.date_time BETWEEN w.window_start AND w.window_end
-- q7 duckdb
SELECT b.auction, b.bidder, b.price, b.date_time, b.extra
FROM bid b
JOIN (SELECT time_bucket(INTERVAL '10 seconds', date_time) AS window_start, max(price) AS highest FROM bid GROUP BY ALL) w
  ON w.highest = b.price AND b.date_time BETWEEN w.window_start AND w.window_start + INTERVAL '10 seconds'

-- q8 weir: new sellers
SELECT p.id, p.name, p.window_start
FROM (SELECT window_start, window_end, id, name
      FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
      GROUP BY window_start, window_end, id, name) p
JOIN (SELECT window_start, window_end, seller
      FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
      GROUP BY window_start, window_end, seller) a
  ON a.seller = p.id AND a.window_start = p.window_start AND a.window_end = p.window_end
EMIT ON WINDOW CLOSE
-- q8 duckdb
SELECT p.id, p.name, p.window_start
FROM (SELECT DISTINCT time_bucket(INTERVAL '10 seconds', date_time) AS window_start, id, name FROM person) p
JOIN (SELECT DISTINCT time_bucket(INTERVAL '10 seconds', date_time) AS window_start, seller FROM auction) a
  ON a.seller = p.id AND a.window_start = p.window_start

-- q9 weir: winning bids
SELECT id, item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra,
       auction, bidder, price, bid_time, bid_extra
FROM (SELECT a.*, b.auction, b.bidder, b.price, b.date_time AS bid_time, b.extra AS bid_extra,
             row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time /* , b.bidder, b.extra */) AS place
      FROM auction a JOIN bid b ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.expires) ranked
WHERE place = 1

-- q10 weir: partition columns
SELECT auction, bidder, price, date_time, extra, $day AS bid_day, $minute AS bid_minute FROM bid

-- q11 weir: sessions
SELECT bidder, count(*) AS bids, window_start, window_end
FROM SESSION(bid PARTITION BY bidder, date_time, INTERVAL '10' SECOND)
GROUP BY bidder, window_start, window_end
EMIT ON WINDOW CLOSE
-- q11 flink
SELECT bidder, count(*), SESSION_START(date_time, INTERVAL '10' SECOND), SESSION_END(date_time, INTERVAL '10' SECOND)
FROM bid GROUP BY bidder, SESSION(date_time, INTERVAL '10' SECOND)
-- q11 duckdb
SELECT bidder, count(*), min(date_time), max(date_time) + INTERVAL '10 seconds'
FROM (SELECT bidder, date_time, count(*) FILTER (WHERE opens) OVER by_time AS session
      FROM (SELECT bidder, date_time,
                   date_time >= lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) + INTERVAL '10 seconds' AS opens
            FROM bid)
      WINDOW by_time AS (PARTITION BY bidder ORDER BY date_time))
GROUP BY bidder, session

-- q12 weir: processing time
SELECT bidder, count(*) AS bids, window_start, window_end
FROM TUMBLE(bid, _time, INTERVAL '10' SECOND)
GROUP BY bidder, window_start, window_end
-- q12 flink
-- q12 duckdb
SELECT bidder, count(*) FROM bid GROUP BY bidder

-- q13 weir: look-up
SELECT b.auction, b.bidder, b.price, b.date_time, s.value
FROM bid b JOIN side_input FOR SYSTEM_TIME AS OF b._time s ON s.key = b.auction % 10000
-- q13 flink
SELECT b.auction, b.bidder, b.price, b.date_time, s.`value`
FROM (SELECT *, auction % 10000 AS wanted, PROCTIME() AS arrival FROM bid) b
JOIN side_input FOR SYSTEM_TIME AS OF b.arrival s ON s.`key` = b.wanted
-- q13 duckdb
SELECT b.auction, b.bidder, b.price, b.date_time, s.value FROM bid b JOIN side_input s ON s.key = b.auction % 10000

-- q14 weir: calculation
SELECT auction, bidder, price * 0.908 AS euros,
       CASE WHEN extract(HOUR FROM date_time) BETWEEN 8 AND 18 THEN 'dayTime'
            WHEN extract(HOUR FROM date_time) IN (7, 19) THEN 'otherTime'
            ELSE 'nightTime' END AS time_of_day,
       date_time, extra, char_length(extra) - char_length(replace(extra, 'c', '')) AS letters
FROM bid
WHERE price * 0.908 > 1000000 AND price * 0.908 < 50000000

-- q15 weir: daily counts
SELECT $day AS bid_day, $bands(count(*), bids), $bands(count(DISTINCT bidder), bidders), $bands(count(DISTINCT auction), auctions)
FROM bid GROUP BY $day

-- q16 weir: channel counts
SELECT channel, $day AS bid_day, max($minute) AS last_minute,
       $bands(count(*), bids), $bands(count(DISTINCT bidder), bidders), $bands(count(DISTINCT auction), auctions)
FROM bid GROUP BY channel, $day

-- q17 weir: auction counts
SELECT auction, $day AS bid_day, $bands(count(*), bids),
       min(price) AS lowest, max(price) AS highest, avg(price) AS average, sum(price) AS total
FROM bid GROUP BY auction, $day

-- q18 weir: latest bid
SELECT auction, bidder, price, channel, url, date_time, extra
FROM (SELECT *, row_number() OVER (PARTITION BY auction, bidder ORDER BY date_time DESC /* , price, channel, url, extra */) AS place
      FROM bid) ranked
WHERE place = 1

-- q19 weir: top ten
SELECT *
FROM (SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC /* , bidder, channel, url, date_time, extra */) AS place
      FROM bid) ranked
WHERE place <= 10

-- q20 weir: bids with auctions
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.date_time AS bid_time, b.extra AS bid_extra,
       a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires, a.seller, a.category, a.extra
FROM bid b JOIN auction a ON a.id = b.auction
WHERE a.category = 10

-- q21 weir: channel number
SELECT auction, bidder, price, channel,
       CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
            ELSE $channel_id END AS channel_id
FROM bid
WHERE lower(channel) IN ('apple', 'google', 'facebook', 'baidu') OR $has_channel_id

-- q22 weir: URL folders
SELECT auction, bidder, price, channel,
       split_part(url, '/', 4) AS first, split_part(url, '/', 5) AS second, split_part(url, '/', 6) AS third
FROM bid
-- q22 flink
SELECT auction, bidder, price, channel, SPLIT_INDEX(url, '/', 3), SPLIT_INDEX(url, '/', 4), SPLIT_INDEX(url, '/', 5) FROM bid
