//! Traffic that flips midway, under a view that may be planned anew and under each fixed plan.
//!
//! The first kind of traffic lasts 10 seconds, and a fixed plan is spared it. The CPU for a row is measured from 10
//! seconds after the flip.

use std::fmt::Write;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Server};
use crate::measure::{Bench, Row, cpu_s, weir_with};

const PHASE: Duration = Duration::from_secs(10);
const MEASURED: Duration = Duration::from_secs(4);
const FIXED: &str = "WITH (replan = false)";
const COMMIT_ROWS: usize = 20_000;
const TABLE_ROWS: usize = 200_000;

/// Runs the `phases`, and then measures. `commit` is told whether the traffic has flipped.
fn row_ns(server: &Server, phases: &[bool], mut commit: impl FnMut(&mut Client, bool)) -> f64 {
    let mut client = server.connect();
    let mut run = |span: Duration, is_flipped: bool| {
        let (started, before_s, mut rows) = (Instant::now(), cpu_s(server.pid()), 0);
        while started.elapsed() < span {
            commit(&mut client, is_flipped);
            client.run("SELECT * FROM v LIMIT 1");
            rows += COMMIT_ROWS;
        }
        (cpu_s(server.pid()) - before_s) * 1e9 / rows as f64
    };
    phases.iter().for_each(|is_flipped| _ = run(PHASE, *is_flipped));
    run(MEASURED, true)
}

fn rows(work: &str, [adaptive, first, second]: [f64; 3]) -> [Row; 2] {
    [("the best fixed plan", first.min(second), "≤ 1.2×"), ("the worst", first.max(second), "")].map(
        |(name, theirs, target)| Row {
            work: format!("CPU for a row 10 s after the rates of {work} flip"),
            unit: "ns",
            weir: adaptive,
            beside: (name, theirs),
            target,
        },
    )
}

/// First the orders are updated and then the products, each of which has one line.
fn join_ns(table_rows: usize, options: &str, from: &str) -> f64 {
    let server = weir_with(&format!(
        "CREATE TABLE orders (id int PRIMARY KEY, rebate int);
         CREATE TABLE lines (id int PRIMARY KEY, order_id int, product_id int, amount int);
         CREATE TABLE products (id int PRIMARY KEY, price int);
         INSERT INTO orders SELECT n, 0 FROM generate_series(0, {table_rows} - 1) n;
         INSERT INTO products SELECT id, 1 FROM orders;
         INSERT INTO lines SELECT id, id, id::bigint * 7919 % {table_rows}, id % 9 FROM orders;
         CREATE MATERIALIZED VIEW v {options} AS SELECT sum(amount * price - rebate) FROM {from}"
    ));
    let mut commits = 0;
    row_ns(&server, if options.is_empty() { &[false, true] } else { &[true] }, |client, is_flipped| {
        let (set, parts) =
            (if is_flipped { "products SET price" } else { "orders SET rebate" }, table_rows.div_ceil(COMMIT_ROWS));
        commits += 1;
        client.run(&format!("UPDATE {set} = {commits} WHERE id % {parts} = {}", commits % parts));
    })
}

/// Each of two patterns rejects nineteen rows in twenty, at first one and then the other.
fn filters_ns(options: &str, columns: [&str; 2]) -> f64 {
    let [first, second] = columns;
    let server = weir_with(&format!(
        "CREATE STREAM lines ({first} text, {second} text);
         CREATE MATERIALIZED VIEW v {options} AS SELECT count(*) FROM lines
         WHERE lower(agent) ~ '(bot|crawler|spider)/[0-9]+' AND lower(path) ~ '(admin|login)/[0-9]+'"
    ));
    let mut random = SmallRng::seed_from_u64(1);
    let commits = [false, true].map(|is_flipped| {
        (0..COMMIT_ROWS).fold(String::new(), |mut data, row| {
            let [is_bot, is_admin] = [is_flipped, !is_flipped].map(|is_usual| is_usual || random.random_ratio(1, 20));
            let (agent, page) = (if is_bot { "Crawler" } else { "Firefox" }, if is_admin { "Admin" } else { "Books" });
            writeln!(data, "Mozilla/5.0 (X11; Linux x86_64) {agent}/{row}\t/shop/europe/en/{page}/{row}/index.html")
                .unwrap();
            data
        })
    });
    row_ns(&server, if options.is_empty() { &[false, true] } else { &[true] }, |client, is_flipped| {
        let data = commits[usize::from(is_flipped)].as_bytes();
        assert_eq!(client.copy_in("COPY lines (agent, path) FROM STDIN", data).error, None);
    })
}

pub fn run(bench: &Bench) -> Vec<Row> {
    let table_rows = bench.scaled(TABLE_ROWS).max(COMMIT_ROWS);
    let orders_last = "products p JOIN lines l ON p.id = product_id JOIN orders o ON o.id = order_id";
    let products_last = "orders o JOIN lines l ON o.id = order_id JOIN products p ON p.id = product_id";
    let plans = [("", orders_last), (FIXED, orders_last), (FIXED, products_last)];
    let joins = bench.medians(|| plans.map(|(options, from)| join_ns(table_rows, options, from)));
    // A fixed plan tries conditions in the order of their columns.
    let plans = [("", ["agent", "path"]), (FIXED, ["agent", "path"]), (FIXED, ["path", "agent"])];
    let filters = bench.medians(|| plans.map(|(options, columns)| filters_ns(options, columns)));
    [rows("a three-way join", joins), rows("two costly filters", filters)].into_iter().flatten().collect()
}
