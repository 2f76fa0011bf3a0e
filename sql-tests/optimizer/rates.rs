//! Choices that follow from rates. Each test sends traffic until the optimizer has acted, however long that takes.

use insta::assert_snapshot;

use super::{explain, with_views};
use crate::harness::{Client, eventually};

const CHAIN: &str =
    "SELECT country, count(*) FROM bids JOIN items ON id = item JOIN sellers ON name = seller GROUP BY 1";

/// The relations that a plan's first join reads.
fn joined_first(client: &mut Client, view: &str) -> Vec<String> {
    let plan = explain(client, view);
    let lines: Vec<&str> = plan.lines().collect();
    let depth = |line: &str| line.len() - line.trim_start().len();
    let first = (0..lines.len()).filter(|at| lines[*at].contains("Join")).max_by_key(|at| depth(lines[*at])).unwrap();
    let beneath = lines[first + 1..].iter().take_while(|line| depth(line) > depth(lines[first]));
    beneath.filter_map(|line| Some(line.trim_start().strip_prefix("Scan ")?.split(' ').next()?.to_owned())).collect()
}

fn fill_tables(client: &mut Client) {
    client.run(
        "INSERT INTO sellers SELECT 's' || n, 'c' || n % 3 FROM generate_series(0, 1999) n;
         INSERT INTO items SELECT n, 's' || n, 0 FROM generate_series(0, 1999) n",
    );
}

fn bid(client: &mut Client, bidder: &str) {
    client.run(&format!("INSERT INTO bids SELECT n % 2000, {bidder}, 1 + n, now() FROM generate_series(0, 9999) n"));
}

/// Of the only change so far, once there is one.
fn reason_after(client: &mut Client, mut traffic: impl FnMut(&mut Client)) -> String {
    eventually("a plan changes", || {
        traffic(client);
        client.run("SELECT * FROM a LIMIT 1");
        client.row("SELECT count(*) FROM weir.plan_changes") != "0"
    });
    client.row("SELECT DISTINCT reason FROM weir.plan_changes WHERE cost_after < cost_before AND at <= now()")
}

#[test]
fn an_expected_rate_orders_joins_before_there_is_traffic() {
    let (_server, mut client) = with_views(&[CHAIN]);
    assert_eq!(joined_first(&mut client, "a"), ["bids", "items"]);
    client
        .run(&format!("ALTER STREAM bids SET (expected_rate = 50000); COMMIT; CREATE MATERIALIZED VIEW b AS {CHAIN}"));
    assert_eq!(joined_first(&mut client, "b"), ["items", "sellers"]);
}

#[test]
fn joins_are_ordered_anew_while_a_subscriber_sees_only_the_true_changes() {
    let (mut server, mut client) = with_views(&[CHAIN, "SELECT sum(count) FROM a"]);
    client.run(&format!("CREATE MATERIALIZED VIEW fixed WITH (replan = false, share = false) AS {CHAIN}"));
    fill_tables(&mut client);
    assert_snapshot!(reason_after(&mut client, |client| bid(client, "''")), @r"at the measured rates, the cheapest order of joins is ((sellers JOIN items) JOIN bids)");
    for restarts in [false, true] {
        if restarts {
            client.run("CHECKPOINT");
            server.restart(3);
            client = server.connect();
        }
        bid(&mut client, "''");
        client.run("UPDATE sellers SET country = 'elsewhere' WHERE name = 's7'; DELETE FROM items WHERE id % 100 = 3");
        assert_eq!(joined_first(&mut client, "a"), ["items", "sellers"]);
        assert_eq!(joined_first(&mut client, "fixed"), ["bids", "items"]);
        let position = client.row("SELECT weir.position()");
        let [changes, expected] = ["a", "fixed"].map(|view| {
            let mut changes = client.rows(&format!("SUBSCRIBE {view} AFTER {} UP TO {position}", 5));
            changes.sort();
            changes
        });
        assert_eq!(changes, expected);
        assert_eq!(client.row("SELECT * FROM b"), client.row(&format!("SELECT sum(count) FROM ({CHAIN}) q")));
    }
}

#[test]
fn a_plan_is_kept_if_another_would_lose_history() {
    let (_server, mut client) = with_views(&[CHAIN]);
    fill_tables(&mut client);
    client.run("INSERT INTO bids VALUES (1, 'ann', 1, now()); ALTER STREAM bids SET (retention = '1 s')");
    eventually("the row has expired", || client.row("SELECT count(*) FROM bids") == "0");
    assert_snapshot!(reason_after(&mut client, |client| bid(client, "''")), @r"the plan is kept, as some of its input has expired, though at the measured rates, the cheapest order of joins is ((sellers JOIN items) JOIN bids)");
    assert_eq!(joined_first(&mut client, "a"), ["bids", "items"]);
    assert_eq!(client.row("SELECT sum(count) FROM a"), client.row("SELECT rows_in FROM weir.streams"));
}

#[test]
fn the_condition_that_rejects_most_for_its_cost_goes_first() {
    let (_server, mut client) = with_views(&["SELECT count(*) FROM bids WHERE md5(bidder) <> '' AND price % 50 = 0"]);
    assert_snapshot!(reason_after(&mut client, |client| bid(client, "n::text")), @r"conditions are now tried in the order price % 50 = 0, then md5(bidder) <> ''");
    assert!(explain(&mut client, "a").contains("where price % 50 = 0 AND md5(bidder) <> ''"));
    assert_eq!(client.row("SELECT count * 50 FROM a"), client.row("SELECT rows_in FROM weir.streams"));
}

#[test]
fn sharing_ends_where_it_does_not_pay() {
    let (_server, mut client) =
        with_views(&["SELECT bidder, price, count(*) FROM bids GROUP BY 1, 2", "SELECT count(*) FROM bids"]);
    assert!(explain(&mut client, "b").contains("Shared Combine"));
    assert_snapshot!(reason_after(&mut client, |client| bid(client, "''")), @r"at the measured rates, a shared combine for 2 aggregates does not pay");
    assert!(!explain(&mut client, "b").contains("Shared Combine"));
    assert_eq!(client.row("SELECT * FROM b"), client.row("SELECT sum(count) FROM a"));
}

#[test]
fn rates_are_shown() {
    let (_server, mut client) = with_views(&["SELECT item FROM bids WHERE price <= 2500"]);
    bid(&mut client, "''");
    let columns = "rows_in, rows_out, selectivity, rate_in > rate_out AND cpu_ms > 0";
    assert_eq!(client.row(&format!("SELECT {columns} FROM weir.operators WHERE kind = 'map'")), "10000|2500|0.25|t");
    assert!(explain(&mut client, "ANALYZE a").contains("selectivity=0.250"));
    assert!(
        explain(&mut client, "ANALYZE SELECT item FROM bids WHERE price <= 2500 EMIT CHANGES").contains("rows=2500")
    );
    assert!(explain(&mut client, "(ANALYZE) SELECT item FROM bids WHERE price <= 250").contains("output_rows=250"));
}
