//! Views of random queries and of TPC-H's, against what PostgreSQL computes from the same rows.

use crate::harness::Postgres;
use crate::random::data::Scale;
use crate::workload::for_each_seed;

#[test]
fn random_queries_give_what_postgres_gives() {
    for_each_seed(16, |random, rounds| {
        let postgres = Postgres::start();
        let mut oracle = postgres.connect();
        oracle.run("SET jit = off");
        crate::random::check(Scale::Dense, random, rounds, Some(oracle));
    });
}

#[test]
fn tpch_gives_what_postgres_gives() {
    let postgres = Postgres::start();
    crate::tpch::check(Some(postgres.connect()));
}
