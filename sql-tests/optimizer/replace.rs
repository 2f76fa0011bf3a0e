//! CREATE OR REPLACE beside other sessions, and over expired rows. The rest is in `views/replace.slt`.

use super::with_views;
use crate::harness::eventually;

/// Without their positions.
fn fetch(client: &mut crate::harness::Client, cursor: &str) -> Vec<String> {
    client.rows(&format!("FETCH ALL {cursor}")).iter().map(|row| row.split_once('|').unwrap().1.to_owned()).collect()
}

#[test]
fn subscribers_get_just_the_difference_or_else_an_error() {
    let (server, mut client) = with_views(&["SELECT item, price FROM bids WHERE price > 1"]);
    client.run("INSERT INTO bids VALUES (1, 'ann', 1, now()), (2, 'bob', 2, now()), (3, 'cy', 3, now())");
    let mut reader = server.connect();
    for (cursor, rows) in [("whole", "a"), ("part", "(SELECT -price FROM a)"), ("top", "(SELECT max(price) FROM a)")] {
        reader.run(&format!("DECLARE {cursor} CURSOR FOR SUBSCRIBE {rows} WITH (SNAPSHOT = false)"));
    }
    client.run("CREATE OR REPLACE MATERIALIZED VIEW a AS SELECT item, price FROM bids WHERE price < 3");
    assert_eq!(fetch(&mut reader, "whole"), ["-1|3|3", "1|1|1"]);
    assert_eq!(fetch(&mut reader, "part"), ["-1|-3", "1|-1"]);
    assert_eq!(reader.error("FETCH ALL top").message, "view \"a\" was replaced while this query was reading it");
}

#[test]
fn a_continuous_query_that_takes_deletes_goes_on() {
    let (server, mut client) = with_views(&["SELECT id, reserve FROM items"]);
    client.run("INSERT INTO items VALUES (1, 'ann', 1), (2, 'bob', 2)");
    let mut reader = server.connect();
    reader.run("DECLARE top CURSOR FOR SUBSCRIBE (SELECT max(reserve) FROM a) WITH (SNAPSHOT = false)");
    client.run("CREATE OR REPLACE MATERIALIZED VIEW a AS SELECT id, sum(reserve)::int AS reserve FROM items WHERE id < 2 GROUP BY 1");
    assert_eq!(fetch(&mut reader, "top"), ["-1|2", "1|1"]);
}

#[test]
fn of_a_replacement_and_a_new_reader_the_second_to_commit_fails() {
    let (server, mut client) = with_views(&["SELECT price FROM bids"]);
    let (mut other, replace) =
        (server.connect(), "CREATE OR REPLACE MATERIALIZED VIEW a AS SELECT reserve AS price FROM items");
    client.run(&format!("BEGIN; {replace}"));
    other.run("CREATE MATERIALIZED VIEW b AS SELECT max(price) FROM a");
    assert_eq!(client.error("COMMIT").code, "40001");

    other.run("BEGIN; CREATE MATERIALIZED VIEW c AS SELECT min(price) FROM a");
    client.run(replace);
    assert_eq!(other.error("COMMIT").code, "40001");
    client.run("INSERT INTO items VALUES (1, 'ann', 1), (2, 'bob', 2); COMMIT; DELETE FROM items WHERE id = 2");
    assert_eq!(client.row("SELECT * FROM b"), "1");
}

#[test]
fn over_expired_rows_it_needs_partial_history() {
    let (mut server, mut client) = with_views(&["SELECT sum(price) FROM bids"]);
    client.run("INSERT INTO bids VALUES (1, 'ann', 90, now()); ALTER STREAM bids SET (retention = '1 s')");
    eventually("the row has expired", || client.row("SELECT count(*) FROM bids") == "0");
    client.run("ALTER STREAM bids RESET (retention); INSERT INTO bids VALUES (1, 'bob', 4, now())");
    let replace =
        |options: &str| format!("CREATE OR REPLACE MATERIALIZED VIEW a {options} AS SELECT sum(2 * price) FROM bids");
    assert_eq!(client.error(&replace("")).code, "55000");
    assert_eq!(client.row("SELECT * FROM a"), "94");
    client.run(&replace("WITH (partial_history = true)"));
    server.restart(1);
    assert_eq!(server.connect().row("SELECT * FROM a"), "8");
}
