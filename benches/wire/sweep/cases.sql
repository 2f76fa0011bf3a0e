-- Operators
filter | SELECT n, b FROM s WHERE i < 100 AND flag
union | SELECT n FROM s WHERE i < 500 UNION ALL SELECT b FROM s WHERE flag
distinct | SELECT DISTINCT $key FROM s
tumble | SELECT window_start, $key, count(*) FROM TUMBLE(s, ts, INTERVAL '1 minute') GROUP BY 1, 2 EMIT ON WINDOW CLOSE | SELECT time_bucket(INTERVAL '1 minute', ts), $key, count(*) FROM s GROUP BY 1, 2
hop | SELECT window_start, $key, count(*) FROM HOP(s, ts, INTERVAL '20 s', INTERVAL '1 minute') GROUP BY 1, 2 EMIT ON WINDOW CLOSE | SELECT time_bucket(INTERVAL '20 s', ts) - back * INTERVAL '20 s', $key, count(*) FROM s, range(3) r (back) GROUP BY 1, 2
session | SELECT window_start, $key, count(*) FROM SESSION(s PARTITION BY $key, ts, INTERVAL '5 s') GROUP BY 1, 2 EMIT ON WINDOW CLOSE | SELECT min(ts), k, count(*) FROM (SELECT k, ts, count_if(opens) OVER (PARTITION BY k ORDER BY ts) AS run FROM (SELECT $key AS k, ts, ts >= lag(ts) OVER (PARTITION BY $key ORDER BY ts) + INTERVAL '5 s' AS opens FROM s)) GROUP BY k, run
join to a table | SELECT n, name FROM s JOIN t ON key = $key
look-up | SELECT n, name FROM s JOIN t FOR SYSTEM_TIME AS OF s._time ON key = $key | SELECT n, name FROM s JOIN t ON key = $key
left join | SELECT n, name FROM s LEFT JOIN t ON key = $key AND region < 25
semi join | SELECT n FROM s WHERE $key IN (SELECT key FROM t WHERE region < 25)
interval join | SELECT x.n, y.n AS other FROM s x JOIN s y ON x.many = y.many AND y.ts BETWEEN x.ts + INTERVAL '1 ms' AND x.ts + INTERVAL '1 minute'
top 3 | SELECT n, b FROM (SELECT n, b, row_number() OVER (PARTITION BY $key ORDER BY b DESC) AS place FROM s) q WHERE place <= 3
latest | SELECT n, b FROM (SELECT n, b, row_number() OVER (PARTITION BY $key ORDER BY ts DESC) AS place FROM s) q WHERE place = 1
lag | SELECT n, b - lag(b) OVER (PARTITION BY $key ORDER BY ts) AS step FROM s
moving sum | SELECT n, sum(i) OVER (PARTITION BY $key ORDER BY ts ROWS 9 PRECEDING) FROM s
unnest | SELECT n, element FROM s, unnest(list) AS u (element)

-- Aggregates
aggregate: count | count(*)
aggregate: sum of integers | sum(b)
aggregate: sum of doubles | sum(d)
aggregate: avg of numerics | avg(amount)
aggregate: max | max(b)
aggregate: min of text | min(word)
aggregate: with FILTER | count(*) FILTER (WHERE flag)
aggregate: count distinct | count(DISTINCT i)
aggregate: stddev | stddev(d)
aggregate: corr | corr(d, i)
aggregate: bool_or | bool_or(flag)
aggregate: median | percentile_cont(0.5) WITHIN GROUP (ORDER BY i)
aggregate: approx_count_distinct | approx_count_distinct(b)
aggregate: approx_percentile | approx_percentile(d, 0.9) | approx_quantile(d, 0.9)

-- Types, as keys
key: text | SELECT word, count(*) FROM s GROUP BY 1
key: long text | SELECT url, count(*) FROM s GROUP BY 1
key: uuid | SELECT id, count(*) FROM s GROUP BY 1
key: date and boolean | SELECT day, flag, count(*) FROM s GROUP BY 1, 2
key: numeric | SELECT amount, count(*) FROM s GROUP BY 1
key: double | SELECT d, count(*) FROM s GROUP BY 1
key: array | SELECT list, count(*) FROM s GROUP BY 1

-- Functions
function: integer arithmetic | b * 3 + i - b / 7 + b % 11 | b * 3 + i - b // 7 + b % 11
function: double arithmetic | sqrt(d) * 2 + d / 3
function: logarithm and power | ln(d + 1) + power(d, 1.5)
function: numeric arithmetic | amount * 1.19 + amount
function: numeric division | round(amount / 3, 2)
function: CASE | CASE WHEN i < 100 THEN 'low' WHEN i < 900 THEN 'middle' ELSE word END
function: coalesce | coalesce(sparse, b)
function: greatest | greatest(b, n, sparse)
function: IN | word IN ('Item-1', 'Item-22', 'Item-333', 'Item-4444')
function: lower | lower(url)
function: length | length(url)
function: concatenation | word || '/' || i
function: substring | substring(url, 22, 14)
function: split_part | split_part(url, '/', 6)
function: replace | replace(url, 'items', 'things')
function: trim and pad | lpad(trim(word), 12, '0')
function: strpos | strpos(url, 'user=')
function: LIKE | url LIKE '%/items/%5?ref%'
function: regular expression | url ~ 'items/[0-9]+7\?' | regexp_matches(url, 'items/[0-9]+7\?')
function: regular expression's group | substring(url FROM 'user=([0-9]+)') | regexp_extract(url, 'user=([0-9]+)', 1)
function: regexp_replace | regexp_replace(url, '[0-9]+', '#', 'g')
function: md5 | md5(url)
function: date_trunc | date_trunc('hour', ts)
function: extract | extract(dow FROM day) + extract(hour FROM ts)
function: time arithmetic | ts + INTERVAL '1 month' - INTERVAL '90 minutes'
function: time zone | ts AT TIME ZONE 'Europe/Berlin'
function: to_char | to_char(day::timestamp, 'YYYY-MM-DD') | strftime(day, '%Y-%m-%d')
function: number to text and back | b::text::bigint
function: time to text and back | ts::text::timestamp
function: JSON field | (doc -> 'user' ->> 'level')::int
function: array | list[2] + cardinality(list) | list[2] + len(list)
