use insta::assert_snapshot;

use super::{plan, with_views};

#[test]
fn a_projection_that_keeps_everything() {
    assert_snapshot!(plan(&["SELECT b AS id, a AS seller FROM (SELECT seller AS a, id AS b FROM items) q"]), @r"Scan items [id, seller]");
}

#[test]
fn conditions_that_are_always_true_or_implied() {
    let conditions =
        "1 = 1 AND price > 5 AND 7 <= price AND price IS NOT NULL AND ts IS NOT NULL AND item IN (1, 2) AND item < 9";
    assert_snapshot!(plan(&[&format!("SELECT bidder FROM bids WHERE {conditions}")]), @r"
    Map [bidder] where item IN (1, 2) AND price >= 7
      Scan bids [item, bidder, price]
    Eliminated: a condition that is implied: item < 9
    Eliminated: a condition that is implied: price IS NOT NULL
    Eliminated: a condition that is implied: price > 5
    Eliminated: a condition that is implied: ts IS NOT NULL
    ");
}

#[test]
fn a_check_implies_a_condition_only_where_there_is_no_null() {
    assert_snapshot!(plan(&["SELECT item FROM bids WHERE price >= 0"]), @r"
    Map [item] where price >= 0
      Scan bids [item, price]
    ");
    assert_snapshot!(plan(&["SELECT item FROM bids WHERE price >= 0 AND price < 5"]), @r"
    Map [item] where price < 5
      Scan bids [item, price]
    Eliminated: a condition that is implied: price >= 0
    ");
    assert_snapshot!(plan(&["SELECT item FROM bids WHERE price >= 0 AND price <> 5"]), @r"
    Map [item] where price <> 5
      Scan bids [item, price]
    Eliminated: a condition that is implied: price >= 0
    ");
}

#[test]
fn branches_that_are_always_empty() {
    let branches = "SELECT id FROM items UNION ALL SELECT item FROM bids WHERE price < 0
        UNION ALL SELECT item FROM bids JOIN items ON id = item WHERE reserve > 5 AND reserve < 6
        UNION ALL SELECT id FROM items WHERE seller IS NULL";
    assert_snapshot!(plan(&[branches]), @r"
    Scan items [id]
    Eliminated: a branch that no row passes: price < 0
    Eliminated: a branch that no row passes: reserve > 5 AND reserve < 6
    Eliminated: a branch that no row passes: seller IS NULL
    ");
    assert_snapshot!(plan(&["SELECT count(*) FROM bids WHERE false"]), @r"
    Aggregate (state: bounded)
      Exchange by key
        Combine key=[] count(*)
          Empty
    Eliminated: a branch that no row passes: false
    ");
}

#[test]
fn a_branch_whose_rows_can_fail_stays() {
    assert_snapshot!(plan(&["SELECT item FROM bids WHERE 1 / item > 5 AND 1 / item < 3"]), @r"
    Map [item] where 1 / item > 5 AND 1 / item < 3
      Scan bids [item]
    ");
}

#[test]
fn unused_columns_and_aggregates() {
    let query = "SELECT top FROM (SELECT max(100 / price) AS top, count(DISTINCT bidder) FROM bids) q";
    assert_snapshot!(with_views(&[query]).1.rows("EXPLAIN a").join("\n"), @r"
    Map [max(100 / price)]
      Aggregate (state: bounded)
        Exchange by key
          Combine key=[] count(*), max(100 / price)
            Map [100 / price]
              Scan bids [price]
    Eliminated: aggregates that are not used: count(DISTINCT bidder)
    Eliminated: columns that are not used: item, bidder, ts
    ");
}

#[test]
fn distinct_and_group_by_on_a_key() {
    assert_snapshot!(plan(&["SELECT DISTINCT id, seller FROM items"]), @r"
    Scan items [id, seller]
    Eliminated: a grouping by [id, seller], which no two rows share
    ");
    assert_snapshot!(plan(&["SELECT id, count(*), count(reserve) AS n, sum(reserve), max(seller) FROM items GROUP BY id"]), @r"
    Map [id, 1, CASE WHEN reserve IS NULL THEN 0 ELSE 1 END, reserve::bigint, seller]
      Scan items [id, seller, reserve]
    Eliminated: a grouping by [id], which no two rows share
    ");
    assert_snapshot!(plan(&["SELECT DISTINCT item, count(*) FROM bids GROUP BY item"]), @r"
    Aggregate (state: grows with the keys)
      Exchange by key
        Combine key=[item] count(*)
          Scan bids [item]
    Eliminated: a grouping by [item, count(*)], which no two rows share
    ");
}

#[test]
fn an_outer_join_to_a_unique_key_whose_columns_are_unused() {
    let joins = "FROM bids LEFT JOIN items ON id = item LEFT JOIN sellers ON name = seller";
    assert_snapshot!(plan(&[&format!("SELECT price {joins}")]), @r"
    Scan bids [price]
    Eliminated: an outer join to a unique key, whose columns are not used
    ");
    assert_snapshot!(plan(&["SELECT price FROM bids LEFT JOIN items ON reserve = price"]), @r"
    Left Join on price = reserve (state: grows with both inputs)
      Exchange by [price]
        Scan bids [price]
      Exchange by [reserve]
        Scan items [reserve]
    ");
}

#[test]
fn repeated_exchanges() {
    let totals = "(SELECT item, max(price) AS top FROM bids GROUP BY item) q";
    assert_snapshot!(plan(&[&format!("SELECT id, top FROM {totals} JOIN items ON id = item")]), @r"
    Map [id, max(price)]
      Inner Join on item = id (state: grows with both inputs)
        Map [item, max(price)]
          Aggregate (state: grows with the keys)
            Exchange by key
              Combine key=[item] count(*), max(price)
                Scan bids [item, price]
        Exchange by [id]
          Scan items [id]
    Eliminated: a repeated exchange by [item]
    ");
    assert_snapshot!(plan(&["SELECT id, sum(price) FROM bids JOIN items ON id = item GROUP BY id"]), @r"
    Map [id, sum(price)]
      Aggregate (state: grows with the keys)
        Combine key=[id] count(*), sum(price)
          Inner Join on item = id (state: grows with both inputs)
            Exchange by [item]
              Scan bids [item, price]
            Exchange by [id]
              Scan items [id]
    Eliminated: a repeated exchange by [id]
    ");
}
