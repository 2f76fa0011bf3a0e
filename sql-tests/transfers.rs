//! Money that only moves adds up to nothing, at every position and through a join.

use std::thread::scope;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::Server;

#[test]
fn no_reader_or_subscriber_sees_a_total_other_than_zero() {
    let server = Server::with_workers(3);
    let mut reader = server.connect();
    reader.run(
        "CREATE STREAM transfers (payer int, payee int, amount numeric(12, 2));
         INSERT INTO transfers VALUES (0, 1, 1);
         CREATE MATERIALIZED VIEW credits AS SELECT payee AS account, sum(amount) FROM transfers GROUP BY payee;
         CREATE MATERIALIZED VIEW debits AS SELECT payer AS account, sum(amount) FROM transfers GROUP BY payer;
         CREATE MATERIALIZED VIEW balances AS SELECT account, coalesce(c.sum, 0) - coalesce(d.sum, 0) AS balance
         FROM credits c FULL JOIN debits d USING (account);
         CREATE MATERIALIZED VIEW total AS SELECT sum(balance) FROM balances",
    );
    let start = reader.row("SELECT weir.position()");
    scope(|scope| {
        let writers = [1, 2, 3].map(|seed| {
            let (mut writer, mut random) = (server.connect(), StdRng::seed_from_u64(seed));
            scope.spawn(move || {
                for _ in 0..100 {
                    let [payer, payee, amount] = [10, 10, 1000].map(|end| random.random_range(0..end));
                    writer.run(&format!("INSERT INTO transfers VALUES ({payer}, {payee}, {amount}.25)"));
                }
            })
        });
        while !writers.iter().all(|writer| writer.is_finished()) {
            assert_eq!(reader.row("SELECT sum, (SELECT sum(balance) FROM balances) FROM total"), "0.00|0.00");
        }
    });
    let end = reader.row("SELECT weir.position()");
    assert_eq!(reader.rows(&format!("SUBSCRIBE total AFTER {start} UP TO {end}")), [""; 0]);
    assert_eq!(reader.row("SELECT count(*) FROM balances"), "10");
}
