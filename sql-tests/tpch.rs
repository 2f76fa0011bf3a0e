//! The 22 queries of TPC-H, as views over tables that change.

use crate::harness::tpch::{Rows, query};
use crate::harness::{Client, Server};

/// It has 43 suppliers. Unless their number is prime, so small a scale gives a part the same one twice.
const ROWS: Rows = Rows { scale: 0.004301, parts: 8 };

/// With these, queries that would find nothing at so small a scale find something.
const WIDENED: [(usize, &str, &str); 9] = [
    (2, "p_size = 15", "p_size < 30"),
    (7, "= 'FRANCE'", "< 'F'"),
    (7, "= 'GERMANY'", "> 'R'"),
    (11, "= 'GERMANY'", "< 'F'"),
    (17, "= 'MED BOX'", "LIKE '%BOX'"),
    (18, "> 300", "> 240"),
    (19, "p_brand =", "p_brand <>"),
    (20, "= 'CANADA'", "< 'K'"),
    (21, "= 'SAUDI ARABIA'", "> 'R'"),
];

/// Numbers are cut to the decimals that PostgreSQL's quotients and Weir's have in common.
fn sorted_rows(client: &mut Client, sql: &str) -> Vec<String> {
    let value = |text: &str| text.parse::<f64>().map_or(text.to_owned(), |number| format!("{number:.5}"));
    let mut rows: Vec<String> =
        client.rows(sql).iter().map(|row| row.split('|').map(value).collect::<Vec<_>>().join("|")).collect();
    rows.sort();
    rows
}

/// `oracle` gets the same rows, and is asked too.
pub fn check(mut oracle: Option<Client>) {
    let mut server = Server::with_workers(2);
    let mut client = server.connect();
    [&mut client].into_iter().chain(&mut oracle).for_each(|client| ROWS.load(client, 3));
    if let Some(oracle) = &mut oracle {
        oracle.run("CREATE INDEX ON lineitem (l_partkey); ANALYZE");
    }
    let widened =
        |number| WIDENED.iter().filter(|it| it.0 == number).fold(query(number), |sql, it| sql.replace(it.1, it.2));
    let queries: Vec<String> = (1..=22).map(widened).collect();
    for (number, query) in (1..).zip(&queries) {
        client.run(&format!("CREATE MATERIALIZED VIEW q{number} AS {query}"));
    }

    for part in ROWS.parts - 2..=ROWS.parts {
        for client in [&mut client].into_iter().chain(&mut oracle) {
            ROWS.add_orders(client, part);
            client.run(&format!(
                "DELETE FROM orders WHERE o_orderkey % 11 = {part}; DELETE FROM lineitem WHERE l_orderkey % 11 = {part}"
            ));
        }
        for (number, query) in (1..).zip(&queries) {
            let answer = sorted_rows(&mut client, query);
            assert!(answer.iter().any(|row| row != "NULL"), "query {number} finds nothing");
            if let Some(oracle) = &mut oracle {
                assert_eq!(answer, sorted_rows(oracle, query), "query {number} differs from PostgreSQL's");
            }
            assert_eq!(sorted_rows(&mut client, &format!("SELECT * FROM q{number}")), answer, "view {number}");
        }
        if part == ROWS.parts - 1 {
            server.restart(3);
            client = server.connect();
        }
    }
}

#[test]
fn every_query_is_a_view_that_stays_right() {
    check(None);
}
