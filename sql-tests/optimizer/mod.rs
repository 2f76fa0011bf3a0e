//! What the optimizer makes of views, rule by rule. `random::families` checks that the results stay right.

mod eliminate;
mod rates;
mod replace;
mod share;

use crate::harness::{Client, Server};

const SCHEMA: &str = "
    CREATE STREAM bids (item int, bidder text, price int CHECK (price > 0), ts timestamptz, WATERMARK FOR ts AS ts);
    CREATE TABLE items (id int PRIMARY KEY, seller text NOT NULL, reserve int);
    CREATE TABLE sellers (name text PRIMARY KEY, country text)";

/// A server on which the views `a`, `b` and so on have these queries.
fn with_views(queries: &[&str]) -> (Server, Client) {
    let server = Server::start();
    let mut client = server.connect();
    client.run(SCHEMA);
    for (name, query) in ('a'..).zip(queries) {
        client.run(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"));
    }
    (server, client)
}

/// Without the columns that it does not use, which nearly every plan has.
fn explain(client: &mut Client, what: &str) -> String {
    let lines = client.rows(&format!("EXPLAIN {what}")).into_iter();
    Vec::from_iter(lines.filter(|line| !line.starts_with("Eliminated: columns"))).join("\n")
}

/// The plan of the last of these views.
fn plan(queries: &[&str]) -> String {
    explain(&mut with_views(queries).1, &('a'..).nth(queries.len() - 1).unwrap().to_string())
}

fn operators(client: &mut Client) -> String {
    client.rows("SELECT kind, views FROM weir.operators ORDER BY 1, 2").join("\n")
}
