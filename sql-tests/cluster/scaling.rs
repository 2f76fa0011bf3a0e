//! What `weir.scaling` names. Its arithmetic has unit tests, and how near it comes is a benchmark.

use crate::harness::{Server, eventually};

#[test]
fn advice_names_the_bottleneck_and_a_hot_key() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.row("SELECT workers_needed, need, bottleneck, skew FROM weir.scaling"), "1|0|NULL|NULL");
    client.run(
        "CREATE STREAM ticks (id bigint, n int) WITH (connector = 'generator', rate = 5000);
         CREATE MATERIALIZED VIEW running AS
         SELECT id FROM (SELECT id, array_agg(n) OVER (ORDER BY id ROWS 200 PRECEDING) AS recent FROM ticks) all_ticks
         WHERE recent IS NULL",
    );
    let advice = "SELECT bottleneck LIKE 'operator % of running' AND skew = bottleneck AND skew_need > need / 2 FROM weir.scaling";
    eventually("one worker has all the rows of the one partition", || client.row(advice) == "t");
}
