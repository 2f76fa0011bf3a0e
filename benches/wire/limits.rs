//! Each limit at a usual size and at ten times that, and what explodes, on a server with little memory.

use std::time::Instant;

use crate::harness::{Client, Server, capped};
use crate::measure::{Bench, Row};

const LIMIT_BYTES: usize = 1 << 30;
/// Less than this is the allocator's noise.
const GROWTH_BYTES_MIN: usize = 8 << 20;
const SCHEMA: &str = "CREATE STREAM s (ts timestamp, n int, WATERMARK FOR ts AS ts); CREATE TABLE t (v text)";

fn listed(count: usize, item: impl Fn(usize) -> String, separator: &str) -> String {
    Vec::from_iter((0..count).map(item)).join(separator)
}

fn insert(rows: usize) -> String {
    format!("INSERT INTO s SELECT TIMESTAMP '2020-01-01' + n * INTERVAL '1 ms', n FROM generate_series(1, {rows}) n")
}

/// What is counted, how many is usual, and the statements for so many.
type Case = (&'static str, usize, fn(usize) -> String);

const CASES: &[Case] = &[
    ("rows of VALUES", 10_000, |n| format!("INSERT INTO t VALUES {}", listed(n, |i| format!("('{i}')"), ","))),
    ("values after IN", 10_000, |n| format!("SELECT * FROM s WHERE n IN ({})", listed(n, |i| i.to_string(), ","))),
    ("statements in a query", 1000, |n| "SELECT 1;".repeat(n)),
    ("bytes of a literal", 1_500_000, |n| format!("INSERT INTO t VALUES ('{}')", "x".repeat(n))),
    ("bytes of a row", 6_000_000, |n| format!("INSERT INTO t VALUES (repeat('x', {n})); SELECT * FROM t")),
    ("columns", 160, |n| format!("SELECT {} FROM s", listed(n, |i| format!("n + {i}"), ","))),
    ("levels of an expression", 12, |n| format!("SELECT {}n{} FROM s;", "abs(".repeat(n), ")".repeat(n)).repeat(100)),
    ("levels of JSON", 12, |n| {
        format!(
            "SELECT count(('{}' || a || '{}')::jsonb) FROM generate_series(1, 99999) a",
            "[".repeat(n),
            "]".repeat(n)
        )
    }),
    ("windows a row", 1000, |n| {
        let windows =
            format!("HOP(s, ts, INTERVAL '1 second', INTERVAL '{n} seconds') GROUP BY window_start, window_end, n");
        format!(
            "CREATE MATERIALIZED VIEW v AS SELECT window_end, n, count(*) FROM {windows}; COMMIT; {}; SELECT count(*) FROM v",
            insert(100)
        )
    }),
    ("open cursors", 100, |n| {
        listed(n, |i| format!("DECLARE c{i} CURSOR FOR SELECT generate_series(1, 99); FETCH c{i}"), ";")
    }),
];

fn with_server<T>(work: impl FnOnce(&Server, &mut Client) -> T) -> T {
    let data = tempfile::tempdir().unwrap();
    let server = capped(data.path(), LIMIT_BYTES, 2);
    let mut client = server.connect();
    client.run(SCHEMA);
    client.run("SELECT count(*) FROM s");
    work(&server, &mut client)
}

pub fn growth(bench: &Bench) -> Vec<Row> {
    let cost = |sql: &str| {
        with_server(|server, client| {
            let (before, start) = (server.memory_bytes("VmHWM"), Instant::now());
            client.run(sql);
            let ms = start.elapsed().as_secs_f64() * 1e3;
            [ms, (server.memory_bytes("VmHWM") - before).max(GROWTH_BYTES_MIN) as f64 / 1e6]
        })
    };
    let rows = |(what, usual, sql): &Case| {
        let usual = bench.scaled(*usual);
        let [small, large] = [usual, 10 * usual].map(sql).map(|sql| bench.medians(|| cost(&sql)));
        [(0, "ms"), (1, "MB")].map(|(figure, unit)| {
            let work = format!("{} {what}", 10 * usual);
            Row { work, unit, weir: large[figure], beside: ("a tenth", small[figure]), target: "< 12×" }
        })
    };
    CASES.iter().flat_map(rows).collect()
}

pub fn explosions(bench: &Bench) -> Vec<Row> {
    let view =
        |query: &str| format!("CREATE MATERIALIZED VIEW v AS {query}; COMMIT; {}; SELECT * FROM v", insert(200_000));
    let cases = [
        ("a query of huge values", "SELECT repeat('x', 10000000 + a) FROM generate_series(1, 99999) a".into(), "53200"),
        ("a query with a huge window", "SELECT sum(a) OVER () FROM generate_series(1, 9999999999) a".into(), "53200"),
        ("a view of huge values", view("SELECT repeat('x', 10000000 + n) FROM s"), "53200"),
        ("a view of a cross join", view("SELECT a.n, b.ts FROM s a, s b"), "53200"),
        ("a view that sums a cross join", view("SELECT sum(a.n # b.n) FROM s a, s b"), "54000"),
    ];
    let rows = |(what, sql, code): (&str, String, &str)| {
        let [s, mb] = bench.medians(|| {
            with_server(|server, client| {
                let start = Instant::now();
                assert_eq!(client.query(&sql).code(), code, "{what}");
                [start.elapsed().as_secs_f64(), server.memory_bytes("VmHWM") as f64 / 1e6]
            })
        });
        let (work, beside) = (format!("Until {what} fails"), ("the limit", LIMIT_BYTES as f64 / 1e6));
        [
            Row { work: work.clone(), unit: "s", weir: s, beside: ("a minute", 60.0), target: "< 1×" },
            Row { work, unit: "MB", weir: mb, beside, target: "< 1×" },
        ]
    };
    cases.into_iter().filter(|(what, ..)| bench.wants(what)).flat_map(rows).collect()
}
