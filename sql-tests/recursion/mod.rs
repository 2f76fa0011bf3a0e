//! Recursive views over random changes to a graph, against their queries and a plain search.

use std::collections::BTreeSet;

use rand::Rng;

use crate::harness::{Server, weir};
use crate::workload::for_each_seed;

const NODES: i32 = 12;
const COMMITS: usize = 12;

/// The start and the step of `r (a, b)`.
const QUERIES: [&str; 9] = [
    "SELECT 0, 0 UNION SELECT 0, dst FROM r JOIN edges ON src = b",
    "SELECT src, dst FROM edges UNION SELECT DISTINCT a, dst FROM edges JOIN r ON src = b",
    "SELECT n, n FROM marked UNION ALL SELECT a, dst FROM r JOIN edges ON src = b WHERE dst > src",
    "SELECT n, 0 FROM marked UNION ALL SELECT dst, b + 1 FROM r, edges WHERE src = a AND b < 3",
    "SELECT 0, 1 UNION SELECT b, dst FROM r JOIN edges ON src = b WHERE NOT EXISTS (SELECT FROM marked WHERE n = r.b)",
    "SELECT n, n FROM marked UNION SELECT a, coalesce(dst, 0) FROM r LEFT JOIN edges ON src = b",
    "SELECT 0, 0 UNION SELECT e.dst, f.dst FROM r JOIN edges e ON e.src = b JOIN edges f ON f.src = e.dst AND f.dst <> a",
    "SELECT 0, 1 UNION SELECT 0, x FROM r JOIN (SELECT src, array_agg(dst) AS next FROM edges GROUP BY src) e ON src = b, \
     unnest(ARRAY[next[1], b / 2]) x",
    "SELECT 0, 0 UNION SELECT b, n FROM r JOIN marked ON n > b AND n <= b + 4 WHERE b IN (SELECT src FROM edges)",
];

fn query(index: usize) -> String {
    format!("WITH RECURSIVE r (a, b) AS ({}) SELECT * FROM r", QUERIES[index])
}

fn reachable(edges: &[String]) -> Vec<String> {
    let mut reached = BTreeSet::from(["0"]);
    for _ in 0..NODES {
        let next = edges.iter().filter_map(|edge| edge.split_once('|')).filter(|(src, _)| reached.contains(src));
        reached.extend(Vec::from_iter(next.map(|(_, dst)| dst)));
    }
    reached.into_iter().map(str::to_owned).collect()
}

#[test]
fn views_follow_a_changing_graph() {
    for_each_seed(4, |random, rounds| {
        let mut server = Server::with_workers(random.random_range(1..=3));
        let mut client = server.connect();
        client.run("CREATE TABLE edges (src int, dst int); CREATE TABLE marked (n int)");
        for round in 0..rounds {
            // Some views are made over rows, and the rest have been there from an earlier round.
            for index in (0..QUERIES.len()).filter(|_| round == 0 || random.random_bool(0.3)) {
                client.run(&format!("DROP MATERIALIZED VIEW IF EXISTS v{index}"));
                client.run(&format!("CREATE MATERIALIZED VIEW v{index} AS {}", query(index)));
            }
            for _ in 0..COMMITS {
                let statements = Vec::from_iter((0..random.random_range(1..5)).map(|_| {
                    let [a, b] = [(); 2].map(|()| random.random_range(0..NODES));
                    match random.random_range(0..10) {
                        0 => format!("INSERT INTO marked VALUES ({a})"),
                        1 => format!("DELETE FROM marked WHERE n % 4 = {a} % 4"),
                        2 => format!("UPDATE edges SET dst = {b} WHERE src = {a}"),
                        3..=5 => format!("DELETE FROM edges WHERE src = {a} OR (dst = {b} AND src % 2 = 0)"),
                        _ => format!("INSERT INTO edges VALUES ({a}, {b}), ({}, {a})", b / 2),
                    }
                }));
                client.run(&statements.join("; "));
                for index in 0..QUERIES.len() {
                    let expected = client.rows(&format!("{} ORDER BY a, b", query(index)));
                    assert_eq!(
                        client.rows(&format!("SELECT * FROM v{index} ORDER BY a, b")),
                        expected,
                        "{}",
                        query(index)
                    );
                }
                let edges = client.rows("SELECT * FROM edges");
                assert_eq!(client.rows("SELECT b FROM v0 ORDER BY b::text"), reachable(&edges));
            }
            client.run(if random.random_bool(0.8) { "CHECKPOINT" } else { "FLUSH" });
            server.restart(random.random_range(1..=4));
            client = server.connect();
        }
    });
}

#[test]
fn state_goes_to_disk() {
    let mut server = Server::launch(weir("serve").args(["--workers", "3", "--memory-limit", "4MB"]));
    let mut client = server.connect();
    client.run(
        "CREATE TABLE tree (child int PRIMARY KEY, parent int);
         CREATE MATERIALIZED VIEW size AS WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT child FROM r JOIN tree ON parent = n)
         SELECT count(*) FROM r",
    );
    client.run("INSERT INTO tree SELECT i, i / 2 FROM generate_series(2, 65535) i");
    client.run("DELETE FROM tree WHERE child = 4");
    assert_eq!(client.row("SELECT * FROM size"), (65535 - 16383).to_string());
    client.run("CHECKPOINT");
    server.restart(2);
    let mut client = server.connect();
    client.run("DELETE FROM tree WHERE child = 3; INSERT INTO tree VALUES (4, 5)");
    assert_eq!(client.row("SELECT * FROM size"), (65535 - 32767).to_string());
}
