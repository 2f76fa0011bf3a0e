//! Getting rows out: all of a materialized view, and one row over a new connection.
//!
//! The client only counts messages, so the time is the server's. PostgreSQL's view is vacuumed, and in memory.

use std::time::Instant;

use crate::harness::{Client, Postgres, cstring};
use crate::measure::{Bench, Row, quantile, weir_with};

const ROWS: usize = 1_000_000;
const CONNECTIONS: usize = 500;

fn schema(rows: usize) -> String {
    format!(
        "CREATE TABLE orders (id bigint PRIMARY KEY, customer int, item text, price numeric(12,2), weight float8, at timestamptz);
         INSERT INTO orders SELECT n, n % 50021, 'item number ' || n % 1009, n % 100003 / 100.0, n % 977 / 7::float8,
             timestamptz '2024-01-01' + n * interval '1.001 seconds' FROM generate_series(1, {rows}) n;
         CREATE MATERIALIZED VIEW doubled AS SELECT id, customer, item, price * 2 AS price, weight, at FROM orders"
    )
}

/// Runs `sql` in the extended protocol, and counts its messages of the type `counted`.
fn count(client: &mut Client, sql: &str, is_binary: bool, counted: char) -> usize {
    client.send('P', &[cstring(""), cstring(sql), vec![0, 0]].concat());
    client.send('B', &[0, 0, 0, 0, 0, 0, 0, 1, 0, is_binary.into()]);
    client.send('E', &[0; 5]);
    client.send('S', &[]);
    client.count_messages(counted)
}

pub fn view(bench: &Bench) -> Vec<Row> {
    let rows = bench.scaled(ROWS);
    let (weir, postgres) = (weir_with(&schema(rows)), Postgres::start());
    for sql in [&schema(rows), "VACUUM ANALYZE", "CHECKPOINT"] {
        postgres.connect().run(sql);
    }
    weir.connect().run("CHECKPOINT");
    let (select, copy) = ("SELECT * FROM doubled", "COPY (SELECT * FROM doubled) TO STDOUT");
    let measure = |(how, sql, is_binary, counted, messages): (&str, &str, bool, char, usize)| {
        let rows_per_s = |mut client: Client| {
            let start = Instant::now();
            assert_eq!(count(&mut client, sql, is_binary, counted), messages);
            rows as f64 / start.elapsed().as_secs_f64()
        };
        let [weir, postgres] = bench.medians(|| [weir.connect(), postgres.connect()].map(rows_per_s));
        let work = format!("Reading a view of {rows} rows, {how}");
        Row { work, unit: "rows/s", weir, beside: ("PostgreSQL", postgres), target: "≥ 2×" }
    };
    [
        ("as text", select, false, 'D', rows),
        ("in binary", select, true, 'D', rows),
        ("by COPY", copy, false, 'd', rows),
        ("by COPY as CSV", &format!("{copy} CSV"), false, 'd', rows),
        // The trailer is a message too.
        ("by COPY in binary", &format!("{copy} BINARY"), false, 'd', rows + 1),
    ]
    .map(measure)
    .into()
}

pub fn connect(bench: &Bench) -> Vec<Row> {
    let (weir, postgres) = (weir_with(""), Postgres::start());
    let median_ms = |port| {
        let once = |_| {
            let start = Instant::now();
            let mut client = Client::connect(port, &[]).unwrap();
            assert_eq!(client.row("SELECT 1"), "1");
            let elapsed = start.elapsed();
            client.send('X', &[]);
            elapsed.as_secs_f64() * 1e3
        };
        quantile((0..bench.scaled(CONNECTIONS)).map(once).collect(), 0.5)
    };
    let [weir, postgres] = bench.medians(|| [weir.port(), postgres.port()].map(median_ms));
    let work = "A new connection and `SELECT 1`".into();
    vec![Row { work, unit: "ms", weir, beside: ("PostgreSQL", postgres), target: "< 1×" }]
}
