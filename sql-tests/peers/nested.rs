//! Views of subqueries, set operations and joins, against what PostgreSQL computes from the same tables.

use crate::harness::Postgres;
use crate::workload::for_each_seed;

#[test]
fn random_nested_queries_give_what_postgres_gives() {
    for_each_seed(6, |random, rounds| {
        let postgres = Postgres::start();
        let mut oracle = postgres.connect();
        oracle.run("SET jit = off");
        crate::random::subqueries::check(random, rounds, Some(oracle));
    });
}

#[test]
fn tpch_gives_what_postgres_gives() {
    let postgres = Postgres::start();
    crate::tpch::check(Some(postgres.connect()));
}
