//! The error, size and speed of `approx_count_distinct`. It is run once, as it gives the same answer every time.

use std::time::Instant;

use crate::harness::Server;
use crate::measure::{Bench, Row, weir_with};

const VALUES: usize = 100_000_000;
const COMMIT_ROWS: usize = 5_000_000;
const SMALL_GROUPS: usize = 100_000;
const SMALL_GROUP_VALUES: usize = 3;

/// Of a view of `aggregate` over `values` distinct ones in `groups`: the sum of its results, its bytes a group in memory
/// and as stored, and rows a second.
fn maintain(aggregate: &str, values: usize, groups: usize) -> [f64; 4] {
    let mut server = weir_with(&format!(
        "CREATE STREAM seen (key int, value bigint);
         CREATE MATERIALIZED VIEW counts AS SELECT key, {aggregate} AS n FROM seen GROUP BY key"
    ));
    let (mut client, start) = (server.connect(), Instant::now());
    for first in (0..values).step_by(COMMIT_ROWS) {
        let last = values.min(first + COMMIT_ROWS) - 1;
        client.run(&format!("INSERT INTO seen SELECT n % {groups}, n FROM generate_series({first}, {last}) AS n"));
    }
    let total = client.row("SELECT sum(n) FROM counts").parse().unwrap();
    let rows_per_s = values as f64 / start.elapsed().as_secs_f64();
    let bytes = |server: &Server| {
        let all = server.connect().row("SELECT sum(state_bytes) FROM weir.operators WHERE kind = 'aggregate'");
        all.parse::<f64>().unwrap() / groups as f64
    };
    let in_memory = bytes(&server);
    server.terminate();
    server.restart(1);
    [total, in_memory, bytes(&server), rows_per_s]
}

pub fn count_distinct(bench: &Bench) -> Vec<Row> {
    let (values, groups) = (bench.scaled(VALUES), bench.scaled(SMALL_GROUPS));
    let both = |values, groups| ["approx_count_distinct(value)", "count(value)"].map(|it| maintain(it, values, groups));
    let ([large, plain], [small, small_plain]) = (both(values, 1), both(groups * SMALL_GROUP_VALUES, groups));
    let row = |work: &str, unit, weir, beside, target| Row { work: work.into(), unit, weir, beside, target };
    let error = (large[0] / plain[0] - 1.0).abs() * 100.0;
    let few = format!("a group of {SMALL_GROUP_VALUES} values, as stored");
    vec![
        row(&format!("error of approx_count_distinct of {values} values"), "%", error, ("standard", 0.81), "≤ 2%"),
        row("its state, as stored", "bytes", large[2], ("count", plain[2]), "≤ 16384 bytes"),
        row("in memory, with the store's spare room", "bytes", large[1], ("count", plain[1]), ""),
        row(&few, "bytes", small[2], ("count", small_plain[2]), "tens of bytes"),
        row("in memory, with the store's spare room", "bytes", small[1], ("count", small_plain[1]), ""),
        row("its rate, with the INSERTs", "rows/s", large[3], ("count", plain[3]), ""),
    ]
}
