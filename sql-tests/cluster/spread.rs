//! What each node holds, reads and sends.

use std::fmt::Write;

use super::failure::filled;
use super::{Cluster, assert_views};
use crate::harness::Client;

const ROWS: u64 = 400_000;

fn numbers(client: &mut Client, sql: &str) -> Vec<u64> {
    client.rows(sql).iter().map(|row| row.parse().unwrap()).collect()
}

#[test]
fn each_node_has_its_share_of_the_state_and_of_the_contents() {
    let cluster = Cluster::start(3, 1);
    let mut client = filled(&cluster);
    assert_views(&mut client, 2);
    let state = numbers(&mut client, "SELECT state_bytes FROM weir.workers");
    assert!(state.iter().all(|bytes| 5 * bytes > state.iter().sum()), "{state:?}");

    // This one has contents, and no state.
    let on_disk = |node: usize| -> u64 {
        let segments = std::fs::read_dir(cluster.data().join(format!("nodes/{node}/segments"))).unwrap();
        segments.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
    };
    client.run(
        "CREATE TABLE notes (id int PRIMARY KEY, note text); CREATE MATERIALIZED VIEW copied AS SELECT * FROM notes",
    );
    client.run("INSERT INTO notes SELECT n, repeat('x', 1000) FROM generate_series(1, 6000) n; CHECKPOINT");
    client.run("CHECKPOINT");
    assert!(
        [1, 2].map(on_disk).iter().all(|bytes| (1_500_000..3_000_000).contains(bytes)),
        "{:?}",
        [1, 2].map(on_disk)
    );
    client.run("CREATE INDEX ON copied (note); UPDATE notes SET note = 'y' WHERE id <= 30");
    assert_eq!(client.row("SELECT count(*), sum(id) FROM copied WHERE note = 'y'"), "30|465");
    assert_eq!(client.rows("SELECT note FROM copied WHERE id IN (1, 2, 3, 4, 5, 6)"), ["y"; 6]);
}

/// Some megabytes over ten keys, in which each amount is `amount`, and one record is malformed.
fn sales(amount: u32) -> String {
    let mut text = String::from("shop,amount,ts\n");
    for row in 0..ROWS {
        let amount = if row == ROWS / 2 { "x".into() } else { amount.to_string() };
        writeln!(text, "{},{amount},2026-01-01 10:{:02}:00.000000", row % 10, row * 60 / ROWS).unwrap();
    }
    text
}

/// Gives the rows that each node's worker took from the source.
fn read_sales(cluster: &Cluster, options: &str) -> Vec<u64> {
    let mut client = cluster.connect();
    client.run(&format!(
        "CREATE STREAM sales (shop int, amount int, ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '1 minute')
         WITH (connector = 'file', path = 'sales.csv', follow = false, paused = true{options});
         CREATE MATERIALIZED VIEW takings AS
         SELECT window_start, shop, sum(amount) FROM TUMBLE(sales, ts, INTERVAL '10 minutes') GROUP BY 1, 2"
    ));
    client.run("ALTER STREAM sales SET (paused = false)");
    client.run("WAIT FOR sales");
    assert_eq!(client.row("SELECT count(*), sum(sum) FROM takings"), format!("60|{}", ROWS - 1));
    assert!(client.row("SELECT reason FROM weir.errors").contains(&format!("line {}", ROWS / 2 + 2)));
    numbers(&mut client, "SELECT rows_in FROM weir.workers ORDER BY id")
}

fn with_files(files_of: impl Fn(usize) -> (&'static str, u32)) -> Cluster {
    let mut cluster = Cluster::of(3);
    for (folder, amount) in (0..3).map(&files_of) {
        std::fs::create_dir_all(cluster.directory.path().join(folder)).unwrap();
        std::fs::write(cluster.directory.path().join(folder).join("sales.csv"), sales(amount)).unwrap();
    }
    cluster.launch(|node, command| _ = command.args(["--workers", "1", "--files", files_of(node).0]));
    cluster
}

#[test]
fn all_nodes_decode_a_file_and_only_partial_sums_travel() {
    let cluster = with_files(|_| ("shared", 1));
    let taken = read_sales(&cluster, ", retention = '0'");
    assert!(taken.iter().all(|rows| *rows > ROWS / 6), "{taken:?}");
    let sent = numbers(&mut cluster.connect(), "SELECT sum(sent_bytes) FROM weir.nodes")[0];
    assert!(sent < ROWS, "{sent} bytes");
}

#[test]
fn what_another_node_decodes_reaches_the_log() {
    let mut cluster = with_files(|_| ("shared", 1));
    let taken = read_sales(&cluster, "");
    assert!(taken.iter().all(|rows| *rows > ROWS / 6), "{taken:?}");
    cluster.nodes[0].restart();
    let counts = "SELECT count(*), sum(amount), (SELECT sum(sum) FROM takings) FROM sales";
    assert_eq!(cluster.connect().row(counts), format!("{0}|{0}|{0}", ROWS - 1));
}

#[test]
fn a_file_that_is_not_node_0s_own_is_not_read() {
    let cluster = with_files(|node| [("first", 1), ("differs", 2), ("copy", 1)][node]);
    assert_eq!(read_sales(&cluster, ", retention = '0'"), [ROWS - 1, 0, 0]);
}
