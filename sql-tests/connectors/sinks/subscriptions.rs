//! Named subscriptions: who gets what, and what comes again.

use std::collections::BTreeSet;

use super::Setup;
use crate::harness::{Client, eventually};

const STREAM: &str = "CREATE STREAM s (n int); CREATE SUBSCRIPTION jobs ON s";

/// Without their positions.
fn changes(client: &mut Client, sql: &str) -> Vec<String> {
    client.rows(sql).iter().map(|row| row.split_once('|').unwrap().1.to_owned()).collect()
}

fn insert(it: &mut Setup, numbers: std::ops::RangeInclusive<i32>) {
    numbers.for_each(|n| it.run(&[&format!("INSERT INTO s VALUES ({n})")]));
}

#[test]
fn what_is_not_acknowledged_comes_again_and_what_is_does_not() {
    let mut it = Setup::new("CREATE TABLE t (n int) WITH (history = '0'); INSERT INTO t VALUES (1)");
    it.run(&["CREATE SUBSCRIPTION a ON t", "CREATE SUBSCRIPTION b ON t WITH (snapshot = false)", "UPDATE t SET n = 2"]);
    assert_eq!(it.client.error("ACK a").code, "55000");
    for _ in 0..2 {
        assert_eq!(changes(&mut it.client, "SUBSCRIBE a LIMIT 1"), ["1|1"]);
    }
    it.run(&["BEGIN; ACK a; ROLLBACK", "CHECKPOINT"]);
    it.restart();
    let rows = it.client.run("SUBSCRIBE a LIMIT 2").rows;
    assert_eq!(rows.len(), 3);
    assert_eq!(it.client.run(&format!("ACK a UP TO {}", rows[0][0].as_ref().unwrap())).tags, ["ACK 1"]);
    it.restart();
    for name in ["a", "b"] {
        assert_eq!(changes(&mut it.client, &format!("SUBSCRIBE {name} LIMIT 1; ACK {name}")), ["-1|1", "1|2"]);
    }
    it.restart();
    it.run(&["DELETE FROM t"]);
    assert_eq!(changes(&mut it.client, "SUBSCRIBE a LIMIT 1; ACK a"), ["-1|2"]);
    let listed = it.client.rows("SELECT name, relation, status, unacknowledged FROM weir.subscriptions ORDER BY 1");
    assert_eq!(listed, ["a|t|running|0", "b|t|behind|0"]);
}

#[test]
fn a_position_is_acknowledged_only_once_all_its_rows_are_fetched() {
    let mut it = Setup::new(STREAM);
    it.run(&["INSERT INTO s VALUES (1), (2), (3)", "DECLARE c CURSOR FOR SUBSCRIBE jobs", "FETCH 2 c"]);
    assert_eq!(it.client.run("ACK jobs").tags, ["ACK 0"]);
    assert_eq!(it.client.run("FETCH 1 c; ACK jobs").tags, ["FETCH 1", "ACK 1"]);
    it.run(&["INSERT INTO s VALUES (4)", "COPY (SUBSCRIBE jobs LIMIT 1) TO STDOUT"]);
    assert_eq!(it.client.run("ACK jobs").tags, ["ACK 1"]);
    assert_eq!(it.client.error("FETCH 1 c").code, "55000");
}

#[test]
fn a_connection_that_leaves_gives_its_changes_to_another() {
    let mut it = Setup::new(STREAM);
    insert(&mut it, 1..=3);
    let (mut first, mut second) = (it.server.connect(), it.server.connect());
    assert_eq!(changes(&mut first, "SUBSCRIBE jobs LIMIT 1"), ["1|1"]);
    assert_eq!(changes(&mut second, "DECLARE c CURSOR FOR SUBSCRIBE jobs; FETCH 1 c"), ["1|2"]);
    assert_eq!(changes(&mut it.client, "SUBSCRIBE jobs LIMIT 1; ACK jobs"), ["1|3"]);
    second.run("CLOSE c");
    assert_eq!(changes(&mut it.client, "SUBSCRIBE jobs LIMIT 1; ACK jobs"), ["1|2"]);
    it.client.send_query("SUBSCRIBE jobs LIMIT 1");
    drop(first);
    assert!(it.client.reply().lines()[0].ends_with("|1|1"));

    it.restart();
    insert(&mut it, 4..=4);
    assert_eq!(changes(&mut it.client, "SUBSCRIBE jobs LIMIT 2"), ["1|1", "1|4"]);
}

#[test]
fn connections_that_compete_get_each_change_once() {
    let mut it = Setup::new(STREAM);
    insert(&mut it, 1..=100);
    it.run(&["CHECKPOINT"]);
    let taken = std::thread::scope(|scope| {
        let take = |mut client: Client| {
            move || (0..10).flat_map(|_| changes(&mut client, "SUBSCRIBE jobs LIMIT 5; ACK jobs")).collect::<Vec<_>>()
        };
        let takers = Vec::from_iter((0..4).map(|_| scope.spawn(take(it.server.connect()))));
        insert(&mut it, 101..=200);
        Vec::from_iter(takers.into_iter().flat_map(|taker| taker.join().unwrap()))
    });
    assert_eq!(BTreeSet::from_iter(taken), BTreeSet::from_iter((1..=200).map(|n| format!("1|{n}"))));
    assert_eq!(it.client.row("SELECT status, position = weir.position() FROM weir.subscriptions"), "running|t");
}

#[test]
fn it_ends_at_a_failed_row_a_drop_or_its_max_lag() {
    let mut it = Setup::new("CREATE TABLE t (n int); CREATE VIEW v AS SELECT 6 / n AS ratio FROM t");
    it.run(&["CREATE SUBSCRIPTION a ON v", "INSERT INTO t VALUES (2)", "INSERT INTO t VALUES (0)"]);
    let reply = it.client.query("SUBSCRIBE a");
    assert_eq!((reply.rows.len(), reply.code()), (1, "22012"));
    it.run(&["ACK a", "UPDATE t SET n = 3 WHERE n = 0", "SELECT count(*) FROM weir.errors"]);
    assert_eq!(changes(&mut it.client, "SUBSCRIBE a LIMIT 1; ACK a"), ["1|2"]);
    assert_eq!(it.client.error("SUBSCRIBE a AFTER 1").code, "0A000");

    let mut other = it.server.connect();
    other.run("DECLARE c CURSOR FOR SUBSCRIBE a");
    other.send_query("FETCH 1 c");
    it.run(&["DROP SUBSCRIPTION a"]);
    assert_eq!(other.reply().error.unwrap().message, "subscription \"a\" was dropped");

    it.run(&[
        "CREATE SUBSCRIPTION b ON t WITH (max_lag = '1 kB')",
        "INSERT INTO t SELECT * FROM generate_series(1, 9000)",
    ]);
    eventually("it has failed", || it.client.row("SELECT status FROM weir.subscriptions") == "failed");
    assert_eq!(it.client.error("SUBSCRIBE b").code, "72000");
}
