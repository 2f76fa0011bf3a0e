//! What joins cost in the server's CPU time: a stream with a large table, and a stream with its own recent past.

use std::fmt::Write;
use std::ops::Range;

use crate::harness::Server;
use crate::measure::{Bench, Row, cpu_s, weir_with};

const COMMIT_ROWS: usize = 100_000;
const TABLE_ROWS: usize = 1_000_000;
const STREAM_ROWS: usize = 10_000_000;
const INTERVAL_ROWS: usize = 100_000_000;
const STREAM: &str = "CREATE STREAM sales (item int, amount int, ms bigint,
    ts timestamptz GENERATED ALWAYS AS (to_timestamp(ms::float8 / 1000)), WATERMARK FOR ts AS ts - INTERVAL '1 s')";

/// The CPU time for a row, up to when the view `v` has them all. There is one each millisecond.
fn row_ns(server: &Server, rows: Range<usize>, items: usize) -> f64 {
    let (mut client, mut data, before_s) = (server.connect(), String::new(), cpu_s(server.pid()));
    for start in rows.clone().step_by(COMMIT_ROWS) {
        data.clear();
        for row in start..rows.end.min(start + COMMIT_ROWS) {
            writeln!(data, "{}\t{}\t{row}", row * 7919 % items, row % 97).unwrap();
        }
        assert_eq!(client.copy_in("COPY sales (item, amount, ms) FROM STDIN", data.as_bytes()).error, None);
    }
    client.run("SELECT * FROM v LIMIT 1");
    (cpu_s(server.pid()) - before_s) * 1e9 / rows.len() as f64
}

pub fn with_table(bench: &Bench) -> Vec<Row> {
    let (items, rows) = (bench.scaled(TABLE_ROWS), bench.scaled(STREAM_ROWS));
    let with_view = |group: &str, join: &str| {
        let server = weir_with(&format!(
            "{STREAM}; CREATE TABLE items (id int PRIMARY KEY, kind int);
             INSERT INTO items SELECT n, n % 100 FROM generate_series(0, {items} - 1) n"
        ));
        let view =
            format!("CREATE MATERIALIZED VIEW v AS SELECT {group} AS kind, sum(amount) FROM sales {join} GROUP BY 1");
        server.connect().run(&view);
        row_ns(&server, 0..rows, items)
    };
    let [alone, plain, lookup] = bench.medians(|| {
        [
            with_view("item % 100", ""),
            with_view("kind", "JOIN items ON id = item"),
            with_view("kind", "JOIN items FOR SYSTEM_TIME AS OF _time ON id = item"),
        ]
    });
    let row = |(join, weir)| Row {
        work: format!("CPU for a row of {rows}, {join} a table of {items} and aggregated"),
        unit: "ns",
        weir,
        beside: ("the aggregate alone", alone),
        target: "≤ 2×",
    };
    [("joined to", plain), ("looked up in", lookup)].map(row).into()
}

/// Every row has the same key, and two matches.
pub fn interval(bench: &Bench) -> Vec<Row> {
    let part_rows = bench.scaled(INTERVAL_ROWS / 10);
    let server = weir_with(&format!(
        "{STREAM}; CREATE MATERIALIZED VIEW v AS SELECT sum(a.amount * b.amount) FROM sales a
         JOIN sales b ON a.item = b.item AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL '2 ms'"
    ));
    let [first, .., last]: [_; 10] = std::array::from_fn(|part| {
        let row_ns = row_ns(&server, part * part_rows..(part + 1) * part_rows, 1);
        let state_bytes = server.connect().row("SELECT state_bytes FROM weir.views WHERE name = 'v'");
        (row_ns, state_bytes.parse::<f64>().unwrap() / 1e3)
    });
    let row = |(what, unit, weir, first)| Row {
        work: format!("{what} in the last tenth of an interval join of {} rows with one key", 10 * part_rows),
        unit,
        weir,
        beside: ("the first tenth", first),
        target: "1×",
    };
    [("CPU for a row", "ns", last.0, first.0), ("state", "kB", last.1, first.1)].map(row).into()
}
