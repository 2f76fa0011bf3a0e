use std::cell::Cell;
use std::sync::Arc;

use insta::assert_snapshot;

use crate::catalog::{DEFAULT_SCHEMA, Edit};
use crate::data::Zone;
use crate::error::Result;
use crate::optimizer::{Explanation, Network, Running};
use crate::sql::statement::Statement;
use crate::sql::{Namespace, define, parse};

const SCHEMA: &str = "
    CREATE STREAM bids (item int, bidder text, price int, ts timestamptz, WATERMARK FOR ts AS ts - INTERVAL '5 s');
    CREATE TABLE items (id int PRIMARY KEY, seller text, reserve int, opened timestamptz);
    CREATE VIEW dear AS SELECT * FROM bids WHERE price > 100;
    CREATE MATERIALIZED VIEW minutes AS SELECT window_start, item, count(*) AS bids
    FROM TUMBLE(bids, ts, INTERVAL '1 minute') GROUP BY window_start, item";

/// The plan of a materialized view of `query`, or why there is none.
fn explain(query: &str) -> String {
    plan(query).unwrap_or_else(|error| error.to_string())
}

fn plan(query: &str) -> Result<String> {
    let mut namespace = Namespace::new(Arc::default(), vec![DEFAULT_SCHEMA.into()], Zone::UTC, crate::catalog::WEIR);
    let last_id = Cell::new(0);
    let new_id = || last_id.replace(last_id.get() + 1) + 1;
    for statement in parse(&format!("{SCHEMA}; CREATE MATERIALIZED VIEW v AS {query}"))? {
        let definition = match statement {
            Statement::CreateRelation(create) => define::relation(&create, &namespace, new_id())?,
            Statement::CreateView(create) => define::view(&create, &namespace, new_id())?,
            _ => unreachable!("there are only CREATE statements"),
        };
        namespace.catalog = Arc::new(namespace.catalog.with(&[Edit::Create(Arc::new(definition))])?);
    }
    let view = namespace.find(None, "v").unwrap().materialized().unwrap();
    let (origins, sizes) = Default::default();
    let how = Explanation {
        view: 0,
        name_of: &|id| namespace.catalog.get(id).unwrap().full_name(),
        state_bytes: None,
        is_shown: &|_| true,
    };
    Ok(Network::default()
        .explain(&Running { plan: view.plan.clone(), origins, is_private: false, sizes }, &how)
        .join("\n"))
}

#[test]
fn filters_projections_and_plain_views_become_one_map() {
    assert_snapshot!(explain("SELECT who FROM (SELECT bidder AS who, item FROM dear) q WHERE item = 3 + 4"), @r"
    Map [bidder] where item = 7 AND price > 100
      Scan bids [item, bidder, price]
    Eliminated: columns that are not used: ts
    ");
}

#[test]
fn a_map_that_can_fail_reads_no_more_than_another() {
    assert_snapshot!(explain("SELECT 100 / reserve FROM items"), @r"
    Map [100 / reserve]
      Scan items [reserve]
    Eliminated: columns that are not used: id, seller, opened
    ");
}

#[test]
fn each_side_of_a_union_reads_only_what_is_used() {
    let sql = "SELECT who FROM (SELECT bidder AS who, price FROM bids UNION ALL SELECT seller, reserve FROM items) q";
    assert_snapshot!(explain(sql), @r"
    Union
      Scan bids [bidder]
      Scan items [seller]
    Eliminated: columns that are not used: item, price, ts
    Eliminated: columns that are not used: id, reserve, opened
    ");
}

#[test]
fn an_aggregate_combines_before_its_exchange() {
    assert_snapshot!(explain("SELECT item, sum(price) FROM bids GROUP BY item HAVING count(*) > 1"), @r"
    Map [item, sum(price)] where count(*) > 1
      Aggregate (state: grows with the keys)
        Exchange by key
          Combine key=[item] count(*), sum(price)
            Scan bids [item, price]
    Eliminated: columns that are not used: bidder, ts
    ");
}

#[test]
fn an_aggregate_that_nothing_uses_is_not_kept() {
    let sql = "SELECT top FROM (SELECT max(price) AS top, count(DISTINCT bidder) FROM bids) q";
    assert_snapshot!(explain(sql), @r"
    Map [max(price)]
      Aggregate (state: bounded)
        Exchange by key
          Combine key=[] count(*), max(price)
            Scan bids [price]
    Eliminated: aggregates that are not used: count(DISTINCT bidder)
    Eliminated: columns that are not used: item, bidder, ts
    ");
}

#[test]
fn a_maximum_keeps_its_values_only_if_rows_can_be_deleted() {
    assert_snapshot!(explain("SELECT max(reserve) FROM items"), @r"
    Map [max(reserve)]
      Aggregate (state: grows with the distinct values)
        Exchange by key
          Combine key=[] count(*), max(reserve)
            Scan items [reserve]
    Eliminated: columns that are not used: id, seller, opened
    ");
}

#[test]
fn distinct_is_an_aggregate() {
    assert_snapshot!(explain("SELECT DISTINCT bidder FROM bids"), @r"
    Map [bidder]
      Aggregate (state: grows with the keys)
        Exchange by key
          Combine key=[bidder] count(*)
            Scan bids [bidder]
    Eliminated: columns that are not used: item, price, ts
    ");
}

#[test]
fn a_hop_adds_each_row_to_one_slice() {
    let sql = "SELECT window_end, item, avg(price) FROM HOP(bids, ts, INTERVAL '2 minutes', INTERVAL '5 minutes')
        WHERE price > 0 GROUP BY window_end, item EMIT ON WINDOW CLOSE";
    assert_snapshot!(explain(sql), @r"
    Map [window_end, item, avg(price)]
      Aggregate (state: bounded by the watermark)
        Slide HOP(00:02:00, 00:05:00) on close (state: bounded by the watermark)
          Exchange by key
            Combine slices of ts key=[item] count(*), avg(price)
              Map [item, price, ts] where price > 0
                Scan bids [item, price, ts]
    Eliminated: columns that are not used: bidder
    ");
}

#[test]
fn sessions_keep_rows_only_where_totals_will_not_do() {
    let sessions = "SELECT item, count(*) FROM SESSION(bids PARTITION BY item, ts, INTERVAL '5 minutes')";
    let (whole, filtered) =
        ("WHERE item > 7 GROUP BY item, window_start", "WHERE price > 7 GROUP BY item, window_start");
    let [whole, filtered] = [whole, filtered].map(|rest| explain(&format!("{sessions} {rest}")));
    assert!(whole.contains("key=[item] count(*) (state: bounded") && !whole.contains("Aggregate"), "{whole}");
    assert!(
        filtered.contains("key=[item] rows") && filtered.contains("Aggregate (state: bounded by the"),
        "{filtered}"
    );
}

#[test]
fn a_condition_on_the_window_needs_each_row_in_each_window() {
    let sql = "SELECT window_start, count(*) FROM HOP(bids, ts, INTERVAL '1 minute', INTERVAL '2 minutes')
        WHERE ts > window_start GROUP BY window_start";
    assert_snapshot!(explain(sql), @r"
    Map [window_start, count(*)]
      Aggregate (state: bounded by the watermark)
        Slide each window
          Exchange by key
            Combine slices of window_start key=[] count(*)
              Map [window_start] where ts > window_start
                Assign HOP(00:01:00, 00:02:00) by ts
                  Scan bids [ts]
    Eliminated: columns that are not used: item, bidder, price
    ");
}

#[test]
fn windows_over_a_windowed_view_inherit_its_watermark() {
    let sql = "SELECT window_start, max(bids) FROM TUMBLE(minutes, window_start, INTERVAL '1 hour') GROUP BY 1";
    assert_snapshot!(explain(sql), @r"
    Map [window_start, max(bids)]
      Aggregate (state: bounded by the watermark)
        Slide TUMBLE(01:00:00)
          Exchange by key
            Combine slices of window_start key=[] count(*), max(bids)
              Scan minutes [window_start, bids]
    Eliminated: columns that are not used: item
    ");
}

#[test]
fn windows_without_a_watermark_say_that_they_are_unbounded() {
    let sql = "SELECT window_start, count(*) FROM TUMBLE(items, opened, INTERVAL '1 day') GROUP BY 1";
    assert_snapshot!(explain(sql), @r"
    Map [window_start, count(*)]
      Aggregate (state: unbounded, as no watermark closes its windows)
        Slide TUMBLE(1 day)
          Exchange by key
            Combine slices of opened key=[] count(*)
              Scan items [opened]
    Eliminated: columns that are not used: id, seller, reserve
    ");
    assert_snapshot!(explain(&format!("{sql} EMIT ON WINDOW CLOSE")), @r#"EMIT ON WINDOW CLOSE needs a watermark on "opened""#);
}

#[test]
fn a_bound_on_a_number_makes_a_ranking() {
    let query = "SELECT bidder FROM bids QUALIFY rank() OVER (PARTITION BY item ORDER BY price DESC) BETWEEN 2 AND 3";
    assert_snapshot!(explain(query), @r"
    Top rank() from 2 to 3 key=[item] order=[price DESC] (state: grows with the keys)
      Exchange by [item]
        Prune to the first 3 of each key
          Scan bids [item, bidder, price]
    Eliminated: columns that are not used: ts
    ");
    let query = "SELECT seller FROM items ORDER BY reserve LIMIT 5";
    assert_snapshot!(explain(query), @r"
    Top row_number() from 1 to 5 key=[] order=[reserve, seller] (state: grows with the rows)
      Exchange by []
        Scan items [seller, reserve]
    Eliminated: columns that are not used: id, opened
    ");
}

#[test]
fn calls_with_the_same_window_share_an_operator() {
    let query = "SELECT lag(price) OVER w, row_number() OVER w FROM bids WINDOW w AS (PARTITION BY item ORDER BY ts)";
    assert_snapshot!(explain(query), @r"
    Map [lag(price, 1), row_number()]
      Over lag(price, 1), row_number() key=[item] order=[ts, price] (state: grows with the rows)
        Exchange by [item]
          Scan bids [item, price, ts]
    Eliminated: columns that are not used: bidder
    ");
}

#[test]
fn a_join_reads_only_what_is_used_and_shuffles_both_sides() {
    assert_snapshot!(explain("SELECT seller FROM bids LEFT JOIN items ON id = item AND bidder <> seller"), @r"
    Left Join on item = id AND bidder <> seller (state: grows with both inputs)
      Exchange by [item]
        Scan bids [item, bidder]
      Exchange by [id]
        Scan items [id, seller]
    Eliminated: columns that are not used: price, ts
    Eliminated: columns that are not used: reserve, opened
    ");
}

#[test]
fn bounds_between_watermarked_times_release_a_join() {
    let on = "a.item = b.item AND b.ts > a.ts AND b.ts - a.ts <= INTERVAL '1 minute'";
    assert_snapshot!(explain(&format!("SELECT b.price FROM bids a JOIN bids b ON {on}")), @r"
    Inner Join on item = item AND right.ts >= left.ts - 00:01:00 AND right.ts < left.ts (state: bounded by the watermark)
      Exchange by [item]
        Scan bids [item, price, ts]
      Exchange by [item]
        Scan bids [item, ts]
    Eliminated: columns that are not used: bidder, price
    Eliminated: columns that are not used: bidder
    ");
}

#[test]
fn one_edge_of_a_joined_window_closes_the_other() {
    let join = "minutes a JOIN TUMBLE(bids, ts, INTERVAL '1 minute') b ON a.window_start = b.window_start";
    assert!(plan(&format!("SELECT window_end, count(*) FROM {join} GROUP BY 1 EMIT FINAL")).is_ok());
}
