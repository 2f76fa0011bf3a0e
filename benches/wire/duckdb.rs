//! DuckDB as a peer, through its command line program, which must be on PATH (`pip install duckdb-cli`).

use std::process::Command;

use crate::measure::output_of;

fn run(statements: &[&str]) -> String {
    let mut command = Command::new("duckdb");
    command.args(["-bail", "-list", "-noheader", "-nullvalue", "NULL", "-c", "SET preserve_insertion_order = false"]);
    output_of(command.args(statements.iter().flat_map(|statement| ["-c", statement])))
}

/// The time to compute every column of a query's answer, without start-up and `setup`.
pub fn seconds(setup: &str, query: &str) -> f64 {
    statement_seconds(setup, &format!("SELECT bit_xor(hash(COLUMNS(*))) FROM ({query})"))
}

pub fn statement_seconds(setup: &str, statement: &str) -> f64 {
    let output = run(&[setup, ".timer on", statement]);
    let (_, times) = output.rsplit_once("real ").expect("DuckDB prints its times");
    times.split_whitespace().next().unwrap().parse().unwrap()
}

/// With `|` between the values.
pub fn rows(setup: &str, query: &str) -> Vec<String> {
    run(&[setup, query]).lines().map(String::from).collect()
}
