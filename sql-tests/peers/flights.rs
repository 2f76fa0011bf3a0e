//! A month of departures, from psql to a live view, against what PostgreSQL computes from the same file.
//!
//! The rows are real if `WEIR_TEST_DATA` names a directory with `flights/departures_2013_03.csv`, and
//! generated otherwise.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;

use super::psql::psql;
use crate::harness::flights::{self, COLUMNS, DELAYS, Flights};
use crate::harness::{Postgres, Server};

/// The two keep a different number of a mean's decimals.
const EVERY_ROW: &str = "SELECT window_start, origin, flights, round(mean, 10), worst FROM delays ORDER BY 1, 2";
const WORST: &str =
    "SELECT window_start, origin, flights, worst FROM delays ORDER BY worst DESC NULLS LAST, 1, 2 LIMIT 5";

#[test]
fn the_view_has_the_rows_that_postgres_computes() {
    let (mut weir, postgres) = (Server::start(), Postgres::start());
    let file = match std::env::var_os("WEIR_TEST_DATA") {
        Some(directory) => PathBuf::from(directory).join("flights/departures_2013_03.csv"),
        None => {
            let file = weir.working_directory().join("departures.csv");
            Flights::new(1, 40).write_csv(28_000, BufWriter::new(File::create(&file).unwrap())).unwrap();
            file
        }
    };
    let load = format!("\\copy departures FROM '{}' CSV HEADER", file.display());

    let mut oracle = postgres.connect();
    oracle.run(&format!(
        "CREATE TABLE departures ({COLUMNS});
         CREATE VIEW delays AS SELECT date_trunc('hour', sched_dep) AS window_start, {DELAYS} FROM departures GROUP BY 1, 2"
    ));
    let loaded = psql(postgres.port(), &[&load]);
    let expected = oracle.rows(EVERY_ROW);
    assert!(expected.len() > 1000, "{loaded}");

    weir.connect().run(&flights::schema(""));
    let mut subscriber = weir.connect();
    subscriber.send_query("SUBSCRIBE delays LIMIT 1");
    subscriber.reply_until("T");
    assert_eq!(psql(weir.port(), &[&load]), loaded);
    assert_eq!(psql(weir.port(), &[WORST]), psql(postgres.port(), &[WORST]));

    // The file is one commit, and LIMIT finishes the position that it ends in.
    let mut replayed = BTreeMap::new();
    for line in subscriber.reply().lines() {
        let [_position, diff, row] = line.splitn(3, '|').collect::<Vec<_>>().try_into().unwrap();
        assert_eq!(replayed.insert(row.to_owned(), diff == "1"), None);
    }
    assert!(replayed.values().all(|&is_added| is_added));
    assert!(replayed.into_keys().eq(weir.connect().rows("SELECT * FROM delays ORDER BY 1, 2")));

    let check = |weir: &Server| assert!(weir.connect().rows(EVERY_ROW) == expected);
    check(&weir);
    weir.kill();
    weir.restart(3);
    check(&weir);
    weir.terminate();
    weir.restart(1);
    check(&weir);
    let every_departure = "SELECT * FROM departures ORDER BY seq";
    assert!(weir.connect().rows(every_departure) == oracle.rows(every_departure));
}
