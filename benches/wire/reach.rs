//! Reachability from a few roots in a random graph: one edge's change, beside running the query again.

use std::time::Instant;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::measure::{Bench, Row, quantile, weir_with};

const EDGES: usize = 1_000_000;
/// Enough that nearly every node is reached, and most by few edges.
const EDGES_PER_NODE: usize = 4;
const CHANGES: usize = 200;
const QUERY: &str = "WITH RECURSIVE r (node) AS (VALUES (0), (1), (2) UNION SELECT dst FROM r JOIN edges ON src = node)
    SELECT count(*) FROM r";

pub fn run(bench: &Bench) -> Vec<Row> {
    let (edges, mut random) = (bench.scaled(EDGES), StdRng::seed_from_u64(1));
    let mut node = || random.random_range(0..=edges / EDGES_PER_NODE);
    let server = weir_with("CREATE TABLE edges (id int PRIMARY KEY, src int, dst int)");
    let mut client = server.connect();
    let data = String::from_iter((0..edges).map(|id| format!("{id}\t{}\t{}\n", node(), node())));
    assert_eq!(client.copy_in("COPY edges FROM STDIN", data.as_bytes()).error, None);
    client.run(&format!("CREATE MATERIALIZED VIEW reached AS {QUERY}"));

    // A read waits until the view has reached the newest position.
    let mut time_ms = |statements: &[&str]| {
        let start = Instant::now();
        statements.iter().for_each(|statement| drop(client.run(statement)));
        start.elapsed().as_secs_f64() * 1e3
    };
    let (mut added, mut removed) = (Vec::new(), Vec::new());
    for change in 0..CHANGES {
        let insert = format!("INSERT INTO edges VALUES ({}, {}, {})", edges + change, node(), node());
        added.push(time_ms(&[&insert, "SELECT * FROM reached"]));
        removed.push(time_ms(&[&format!("DELETE FROM edges WHERE id = {change}"), "SELECT * FROM reached"]));
    }
    let [again_ms] = bench.medians(|| [time_ms(&[QUERY])]);
    assert_eq!(client.row("SELECT * FROM reached"), client.row(QUERY));
    let row = |(change, times_ms)| Row {
        work: format!("reachability over {edges} edges: one {change}, committed and read, median"),
        unit: "ms",
        weir: quantile(times_ms, 0.5),
        beside: ("the query as a SELECT", again_ms),
        target: "≤ 0.01×",
    };
    [("added", added), ("removed", removed)].map(row).into()
}
