//! The relations, and the queries that must agree.
//!
//! The three streams have the same columns. Only `ticks` has a watermark, and only one writer, whose rows
//! are never late. `transfers` has a row for each change to a balance in `accounts`.

pub const STREAMS: [&str; 3] = ["events", "ticks", "transfers"];
pub const STREAM_COLUMNS: &str = "writer, batch, seq, k, amount, ratio, note, ts";
pub const ACCOUNTS: i64 = 6;
pub const FOLLOWED: [&str; 5] = ["ticks", "items", "by_key", "by_shelf", "closed"];

const ON_CLOSE: &str = " EMIT ON WINDOW CLOSE";

const PERMANENT_VIEWS: [(&str, &str); 5] = [
    (
        "by_key",
        "SELECT k, count(*) AS n, sum(amount) AS total, sum(ratio) AS exact, max(note) AS top FROM events GROUP BY k",
    ),
    (
        "by_shelf",
        "SELECT shelf, count(*) AS n, min(price) AS low, max(price) AS high, avg(price) AS mean FROM items GROUP BY shelf",
    ),
    (
        "closed",
        "SELECT window_start, window_end, count(*) AS n, max(amount) AS top \
                FROM TUMBLE(ticks, ts, INTERVAL '4 seconds') GROUP BY window_start, window_end EMIT ON WINDOW CLOSE",
    ),
    ("money", "SELECT sum(balance) AS total, count(*) AS n, max(balance) AS top FROM accounts"),
    // Its state grows with the stream, and so is the first to spill.
    ("by_note", "SELECT note, count(*) AS n FROM events GROUP BY note HAVING count(*) > 2"),
];

/// Those of the views that come and go.
pub const PASSING_QUERIES: [&str; 11] = [
    "SELECT writer, batch, amount * 2 AS twice FROM events WHERE seq % 50 = 0",
    "SELECT id, price + shelf AS mark FROM items WHERE price % 3 <> 0",
    "SELECT k, amount FROM transfers UNION ALL SELECT shelf, price FROM items WHERE id % 4 = 0",
    "SELECT count(*) AS n, avg(ratio) AS mean, min(note) AS low, count(DISTINCT k) AS keys FROM events",
    "SELECT writer, count(DISTINCT price) AS prices, sum(DISTINCT shelf) AS shelves FROM items GROUP BY writer",
    "SELECT DISTINCT shelf, price % 5 AS rest FROM items",
    "SELECT window_start, k % 3 AS lot, sum(amount) AS total FROM TUMBLE(events, ts, INTERVAL '10 seconds') GROUP BY 1, 2",
    "SELECT window_end, count(*) AS n, min(amount) AS low \
     FROM HOP(ticks, ts, INTERVAL '2 seconds', INTERVAL '7 seconds') GROUP BY window_end",
    "SELECT window_end, k % 2 AS lot, avg(amount) AS mean, count(DISTINCT k) AS keys \
     FROM HOP(ticks, ts, INTERVAL '3 seconds', INTERVAL '9 seconds') GROUP BY 1, 2 EMIT ON WINDOW CLOSE",
    "SELECT n % 7 AS lot, count(*) AS keys, max(total) AS top, sum(exact) AS exact FROM by_key GROUP BY 1",
    "SELECT sum(n) AS n, min(high) AS low FROM by_shelf WHERE n > 1",
];

pub fn statements() -> Vec<String> {
    let columns = "writer int, batch int, seq int, k int, amount bigint, ratio float8, note text, ts timestamptz";
    let mut statements = vec![
        format!("CREATE STREAM events ({columns})"),
        format!("CREATE STREAM ticks ({columns}, WATERMARK FOR ts AS ts - INTERVAL '5 seconds')"),
        format!("CREATE STREAM transfers ({columns})"),
        "CREATE TABLE items (writer int, id int, shelf int NOT NULL, price bigint, label text UNIQUE, \
         PRIMARY KEY (writer, id))"
            .into(),
        "CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL DEFAULT 0)".into(),
        format!("INSERT INTO accounts (id) SELECT * FROM generate_series(1, {ACCOUNTS})"),
    ];
    statements.extend(PERMANENT_VIEWS.map(|(name, query)| format!("CREATE MATERIALIZED VIEW {name} AS {query}")));
    statements.push("CREATE INDEX ON items (shelf, price); CREATE INDEX ON by_shelf (n)".into());
    statements
}

/// A passing view's name says which query it has.
pub fn passing_name(query: usize, serial: i64) -> String {
    format!("passing_{query}_{serial}")
}

pub fn passing_query(name: &str) -> Option<usize> {
    name.split_once("passing_")?.1.split('_').next()?.parse().ok()
}

/// Pairs of queries that give the same rows.
pub fn equalities<'a>(passing: impl Iterator<Item = &'a str>) -> Vec<(String, String)> {
    let passing = passing.map(|name| (name, PASSING_QUERIES[passing_query(name).unwrap()]));
    let views = PERMANENT_VIEWS.into_iter().chain(passing).map(|(name, query)| {
        let watermark = "SELECT max(ts) - INTERVAL '5 seconds' FROM ticks";
        let closed = |query| format!("{query} HAVING max(window_end) <= ({watermark})");
        (format!("SELECT * FROM {name}"), query.strip_suffix(ON_CLOSE).map_or(query.to_owned(), closed))
    });
    let others = [
        (
            "SELECT id, balance FROM accounts WHERE balance <> 0",
            "SELECT k, sum(amount) FROM transfers GROUP BY k HAVING sum(amount) <> 0",
        ),
        // A look-up by key or index and a scan take different paths.
        ("SELECT * FROM items WHERE shelf IN (1, 2)", "SELECT * FROM items WHERE shelf + 0 IN (1, 2)"),
        ("SELECT * FROM by_shelf WHERE n > 1", "SELECT * FROM by_shelf WHERE n + 0 > 1"),
        ("SELECT * FROM by_key WHERE k = 1", "SELECT * FROM by_key WHERE k + 0 = 1"),
        ("SELECT * FROM items WHERE writer = 1 AND id = 1", "SELECT * FROM items WHERE writer + 0 = 1 AND id + 0 = 1"),
    ];
    views.chain(others.map(|(one, other)| (one.to_owned(), other.to_owned()))).collect()
}
