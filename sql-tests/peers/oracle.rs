//! PostgreSQL as the oracle: each line of `oracle/*.sql` gives the same text, or the same SQLSTATE, in both.
//!
//! A file is one session, so a SET holds for the lines after it. Lines that start with `--` are comments.

use std::path::Path;

use crate::harness::{Client, Postgres, Server};

/// What is compared, and the error in full for the report.
pub fn answer(client: &mut Client, sql: &str) -> (String, String) {
    let reply = client.query(sql);
    assert!(reply.messages.ends_with('Z'), "the connection ended during: {sql}");
    match reply.error {
        Some(error) => (format!("error {}", error.code), error.message),
        None => (format!("{:?}", reply.rows), String::new()),
    }
}

#[test]
fn every_line_gives_what_postgres_gives() {
    let (weir, postgres) = (Server::start(), Postgres::start());
    let (mut compared, mut differences) = (0, Vec::new());
    for entry in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("sql-tests/oracle")).unwrap() {
        let file = entry.unwrap().path();
        if file.extension().is_none_or(|extension| extension != "sql") {
            continue;
        }
        let (mut ours, mut theirs) = (weir.connect(), postgres.connect());
        for (number, sql) in (1..).zip(std::fs::read_to_string(&file).unwrap().lines()) {
            if sql.trim().is_empty() || sql.starts_with("--") {
                continue;
            }
            compared += 1;
            let ((got, our_error), (expected, their_error)) = (answer(&mut ours, sql), answer(&mut theirs, sql));
            if got != expected {
                let place = format!("{}:{number}", file.display());
                differences.push(format!(
                    "{place}\n{sql}\n  Weir:       {got} {our_error}\n  PostgreSQL: {expected} {their_error}"
                ));
            }
        }
    }
    assert!(compared > 0);
    assert!(differences.is_empty(), "{} of {compared} lines differ:\n{}", differences.len(), differences.join("\n"));
}
