use insta::assert_snapshot;

use super::{explain, operators, plan, with_views};
use crate::harness::eventually;

const PER_MINUTE: &str = "TUMBLE(bids, ts, INTERVAL '1 minute')";

#[test]
fn equal_subplans_however_they_are_spelled() {
    let (_server, mut client) = with_views(&[
        "SELECT seller, count(*) AS n, max(price + reserve) FROM bids JOIN items ON id = item
         WHERE price > 5 AND bidder <> seller AND item < 9 GROUP BY seller",
        "SELECT max(i.reserve + x.price) AS top, who, count(*) FROM (SELECT reserve, seller AS who, id FROM items) i, bids x
         WHERE 9 > x.item AND who <> x.bidder AND x.item = i.id AND 5 < x.price GROUP BY who",
    ]);
    assert_snapshot!(explain(&mut client, "b"), @r"
    Map [max(reserve + price), seller, count(*)]
      Aggregate (state: grows with the distinct values) (shared with a)
        Exchange by key (shared with a)
          Combine key=[seller] count(*), max(price + reserve) (shared with a)
            Map [seller, price + reserve] (shared with a)
              Inner Join on item = id AND bidder <> seller (state: grows with both inputs) (shared with a)
                Exchange by [item] (shared with a)
                  Map [item, bidder, price] where item < 9 AND price > 5 (shared with a)
                    Scan bids [item, bidder, price] (shared with a)
                Exchange by [id] (shared with a)
                  Map [id, seller, reserve] where id < 9 (shared with a)
                    Scan items [id, seller, reserve] (shared with a)
    ");
}

#[test]
fn a_continuous_query_shares_with_views() {
    let query = "SELECT item, sum(price) FROM bids GROUP BY item";
    let (_server, mut client) = with_views(&[query]);
    assert_snapshot!(explain(&mut client, &format!("{query} HAVING sum(price) > 9 EMIT CHANGES")), @r"
    Map [item, sum(price)] where sum(price) > 9
      Aggregate (state: grows with the keys) (shared with a)
        Exchange by key (shared with a)
          Combine key=[item] count(*), sum(price) (shared with a)
            Scan bids [item, price] (shared with a)
    ");
    client.run(&format!("DECLARE live CURSOR FOR SUBSCRIBE ({query})"));
    assert_eq!(client.row("SELECT views FROM weir.operators WHERE kind = 'aggregate'"), "{a,(query)}");
    client.run("CLOSE live");
    eventually("it has gone", || client.row("SELECT views FROM weir.operators WHERE kind = 'aggregate'") == "{a}");
}

#[test]
fn filters_go_behind_a_predicate_index() {
    let filters = ["bidder = 'ann' AND price > 9", "bidder IN ('bob', 'cy')", "bidder = 'di' AND item = 2"];
    let queries = filters.map(|filter| format!("SELECT item, price FROM bids WHERE {filter}"));
    assert_snapshot!(plan(&queries.each_ref().map(String::as_str)), @r"
    Map [item, price] where item = 2 AND bidder = 'di'
      Predicate index on bidder (shared with a, b)
        Scan bids [item, bidder, price] (shared with a, b)
    ");
}

#[test]
fn aggregates_that_differ_in_a_constant_group_on_its_column() {
    let queries = ["price > 10", "price > 20", "price BETWEEN 5 AND 15"].map(|filter| {
        format!("SELECT window_start, count(*) FROM {PER_MINUTE} WHERE {filter} AND item <> 0 GROUP BY 1 EMIT FINAL")
    });
    assert_snapshot!(plan(&queries.each_ref().map(String::as_str)), @r"
    Map [window_start, count(*)]
      Aggregate (state: bounded by the watermark)
        Slide TUMBLE(00:01:00) on close (state: bounded by the watermark)
          Exchange by key
            Combine slices of ts key=[] count(*) (done below)
              Map [ts] where item <> 0 AND price <= 15 AND price >= 5 (done below)
                Shared Combine slices of ts key=[] count(*) by ranges of price where item <> 0 (shared with a, b)
                  Scan bids [item, price, ts] (shared with a, b)
    ");
}

#[test]
fn other_functions_and_coarser_keys_come_from_one_grouping() {
    let queries = [
        "SELECT item, bidder, sum(price) FROM bids GROUP BY item, bidder",
        "SELECT bidder, item, min(ts) FROM bids GROUP BY bidder, item",
        "SELECT bidder, max(price) FROM bids GROUP BY bidder",
    ];
    assert_snapshot!(plan(&queries), @r"
    Map [bidder, max(price)]
      Aggregate (state: grows with the keys)
        Exchange by key
          Combine key=[bidder] count(*), max(price) (done below)
            Shared Combine key=[item, bidder] count(*), sum(price), min(ts), max(price) (shared with a, b)
              Scan bids [item, bidder, price, ts] (shared with a, b)
    ");
}

#[test]
fn windows_come_from_common_slices() {
    let windows = [PER_MINUTE, "HOP(bids, ts, INTERVAL '40 s', INTERVAL '100 s')"];
    let queries = windows.map(|it| format!("SELECT window_start, item, max(price) FROM {it} GROUP BY 1, 2 EMIT FINAL"));
    assert_snapshot!(plan(&queries.each_ref().map(String::as_str)), @r"
    Map [window_start, item, max(price)]
      Aggregate (state: bounded by the watermark)
        Slide HOP(00:00:40, 00:01:40) on close (state: bounded by the watermark)
          Exchange by key
            Combine slices of ts key=[item] count(*), max(price) (done below)
              Shared Combine slices of ts key=[item] count(*), max(price) (shared with a)
                Scan bids [item, price, ts] (shared with a)
    ");
}

#[test]
fn joins_probe_one_index_which_outlives_its_first_view() {
    let (mut server, mut client) = with_views(&["SELECT price, seller FROM bids JOIN items ON id = item"]);
    client.run("INSERT INTO items SELECT n, 'seller ' || n, n FROM generate_series(1, 5000) n");
    client.run("CREATE MATERIALIZED VIEW b AS SELECT bidder, reserve FROM bids LEFT JOIN items ON id = item");
    assert_snapshot!(explain(&mut client, "a"), @r"
    Inner Join on item = id (state: grows with both inputs)
      Exchange by [item]
        Scan bids [item, price]
      Index by [id] (state: grows with the rows) (shared with b)
        Exchange by [id] (shared with b)
          Scan items [id, seller, reserve] (shared with b)
    ");

    server.terminate();
    server.restart(3);
    let mut client = server.connect();
    client.run("INSERT INTO bids VALUES (7, 'ann', 1, now())");
    let holders = "SELECT kind, views FROM weir.operators WHERE state_bytes > 50000";
    assert_eq!(client.rows(holders), ["index|{a,b}"]);
    client.run("DROP MATERIALIZED VIEW a; UPDATE items SET reserve = 0 WHERE id = 7");
    assert_eq!(client.rows("SELECT * FROM b"), ["ann|0"]);
    assert_eq!(client.rows(holders), ["index|{b}"]);
}

#[test]
fn a_drop_frees_just_what_no_other_view_needs() {
    let totals = "SELECT item, sum(price) AS total FROM bids GROUP BY item";
    let (_server, mut client) = with_views(&[totals]);
    let alone = operators(&mut client);
    client.run(&format!("CREATE MATERIALIZED VIEW b AS SELECT max(total) FROM ({totals}) q"));
    client.run("CREATE MATERIALIZED VIEW c AS SELECT min(price) FROM bids");
    assert_snapshot!(operators(&mut client), @r"
    aggregate|{a,b}
    aggregate|{b}
    aggregate|{c}
    combine|{b}
    exchange|{a,b}
    exchange|{b}
    exchange|{c}
    map|{a}
    map|{b}
    map|{c}
    scan|{a,b,c}
    shared combine|{a,b,c}
    ");
    client.run("DROP MATERIALIZED VIEW b, c");
    assert_eq!(operators(&mut client), alone);
    client.run("DROP MATERIALIZED VIEW a");
    assert_eq!(operators(&mut client), "");
}

#[test]
fn a_view_that_missed_some_rows_shares_no_state_with_one_that_saw_them() {
    let queries = ["SELECT count(*), max(price) FROM bids", "SELECT price FROM bids ORDER BY price DESC LIMIT 1"];
    let (mut server, mut client) = with_views(&queries);
    client.run("INSERT INTO bids VALUES (1, 'ann', 90, now()); ALTER STREAM bids SET (retention = '1 s')");
    eventually("the row has expired", || client.row("SELECT count(*) FROM bids") == "0");
    client.run("ALTER STREAM bids RESET (retention)");
    for (name, query) in ["c", "d"].into_iter().zip(queries) {
        client.run(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"));
    }
    for (round, price) in [(1, 10), (2, 20)] {
        client.run(&format!("INSERT INTO bids VALUES (1, 'bob', {price}, now())"));
        assert_eq!(client.row("SELECT * FROM a, b, c, d"), format!("{}|90|90|{round}|{price}|{price}", round + 1));
        assert_eq!(client.row("SELECT views FROM weir.operators WHERE kind = 'combine'"), "{a,c}");
        server.restart(3);
        client = server.connect();
    }
}

#[test]
fn a_private_view_shares_nothing() {
    let query = "SELECT item, count(*) FROM bids JOIN items ON id = item GROUP BY item";
    let (_server, mut client) = with_views(&[query, "SELECT count(*) FROM bids"]);
    client.run(&format!("CREATE MATERIALIZED VIEW own WITH (share = false) AS {query}"));
    let plan = explain(&mut client, "own");
    assert!(plan.contains("Join") && !plan.contains("shared"), "{plan}");
}
