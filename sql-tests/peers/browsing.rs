//! What clients learn of a schema from the catalog, beside what they learn of the same schema in PostgreSQL.

use std::process::Command;

use super::oracle::answer;
use crate::harness::{Postgres, Server, driver_program, printed_by, tool};

const SHOP: &str = include_str!("browsing/shop.sql");

/// Compares what `ask` gets from each server, given its port, line by line.
fn compare(ask: impl Fn(u16) -> String) {
    let (weir, postgres) = (Server::start(), Postgres::start());
    for mut client in [weir.connect(), postgres.connect()] {
        client.run(SHOP);
    }
    let (ours, theirs) = (ask(weir.port()), ask(postgres.port()));
    assert!(theirs.lines().count() > 40, "{theirs}");
    let lacking = |text: &str, other: &str| {
        Vec::from_iter(text.lines().filter(|line| !other.lines().any(|it| it == *line))).join("\n")
    };
    assert!(
        ours == theirs,
        "only in Weir:\n{}\nonly in PostgreSQL:\n{}",
        lacking(&ours, &theirs),
        lacking(&theirs, &ours)
    );
}

#[test]
fn queries() {
    compare(|port| {
        let mut client = crate::harness::Client::connect(port, &[]).unwrap();
        let queries = include_str!("browsing/queries.sql").lines().filter(|line| !line.starts_with("--"));
        queries.map(|sql| format!("{sql:.90} => {}\n", answer(&mut client, sql).0)).collect()
    });
}

fn describe_with(psql: impl Fn(u16) -> Command) {
    let commands = [
        r"\d",
        r"\d items",
        r"\d+ items",
        r#"\d+ sales."Order Lines""#,
        r"\d cheap",
        r"\d totals",
        r"\d items_pkey",
        r"\d sales.*",
        r"\dt",
        r"\dt sales.*",
        r"\dv",
        r"\dm",
        r"\di",
        r"\ds",
        r"\df",
        r"\dn sales",
        r"\dp items",
        r"\dT",
        r"\db pg_default",
    ];
    compare(|port| printed_by(psql(port).args(commands.iter().flat_map(|command| ["-c", command]))));
}

#[test]
fn psql() {
    describe_with(|port| tool("psql", port));
}

/// `.ci/run` installs it.
#[test]
fn psql_18() {
    let path = std::env::home_dir().unwrap_or_default().join(".cache/weir-psql/bin/psql");
    describe_with(|port| {
        let (mut command, usual) = (Command::new(&path), tool("psql", port));
        command.envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    });
}

#[test]
fn sqlalchemy_psycopg_and_asyncpg() {
    compare(|port| printed_by(&mut driver_program("reflect.py", port)));
}

#[test]
fn jdbc() {
    compare(|port| printed_by(&mut driver_program("Metadata.java", port)));
}
