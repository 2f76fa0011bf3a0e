//! TPC-H at scale 1: the 22 views are built from loaded tables, and then kept up while single orders arrive.

use std::time::Instant;

use crate::harness::tpch::{Rows, query};
use crate::harness::{Client, Postgres, Server, weir};
use crate::measure::{Bench, Row, quantile};

const SUPPLIERS: usize = 10_000;
const ORDERS: usize = 200;

fn time_ms(client: &mut Client, sql: &str) -> f64 {
    let started = Instant::now();
    client.run(sql);
    started.elapsed().as_secs_f64() * 1000.0
}

fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// For each of the first orders of the last part, the statements that insert it and its lines.
fn single_orders(rows: &Rows) -> Vec<String> {
    let [orders, lines] = rows.orders(rows.parts);
    let values = |line: &str| format!("('{}')", line.replace('|', "', '"));
    let statements = |order: &str| {
        let key = &order[..=order.find('|').unwrap()];
        let lines: Vec<String> = lines.lines().filter(|line| line.starts_with(key)).map(values).collect();
        format!("INSERT INTO orders VALUES {}; INSERT INTO lineitem VALUES {}", values(order), lines.join(", "))
    };
    orders.lines().take(ORDERS).map(statements).collect()
}

pub fn run(bench: &Bench) -> Vec<Row> {
    // A small number of suppliers must be prime, or the generator gives a part the same one twice.
    let is_usable = |count: &usize| *count >= 1000 || (2..*count).all(|factor| !count.is_multiple_of(factor));
    let suppliers = (bench.scaled(SUPPLIERS).max(41)..).find(is_usable).unwrap();
    let rows = Rows { scale: (suppliers as f64 + 1e-6) / SUPPLIERS as f64, parts: 100 };
    let queries: Vec<String> = (1..=22).map(query).collect();

    let [build_ms, select_ms, order_ms] = bench.medians(|| {
        let server = Server::launch(&mut weir("serve"));
        let mut client = server.connect();
        rows.load(&mut client, 1);
        client.run("CHECKPOINT");
        let selects: Vec<f64> = queries.iter().map(|query| time_ms(&mut client, query)).collect();
        let create = |(number, query)| time_ms(&mut client, &format!("CREATE MATERIALIZED VIEW q{number} AS {query}"));
        let builds: Vec<f64> = (1..).zip(&queries).map(create).collect();
        client.run("CHECKPOINT");
        // All the views advance together, and a read of one waits for the commit. This one has a single row.
        let order = |insert: &String| time_ms(&mut client, insert) + time_ms(&mut client, "SELECT * FROM q6");
        let orders = single_orders(&rows).iter().map(order).collect();
        [geometric_mean(&builds), geometric_mean(&selects), quantile(orders, 0.5)]
    });

    let postgres = Postgres::start();
    let mut client = postgres.connect();
    rows.load(&mut client, 1);
    // Without these its correlated subqueries take hours.
    client.run("CREATE INDEX ON lineitem (l_partkey, l_suppkey); CREATE INDEX ON orders (o_custkey); ANALYZE");
    for (number, query) in (1..).zip(&queries) {
        client.run(&format!("CREATE MATERIALIZED VIEW q{number} AS {query} WITH NO DATA"));
    }
    let refresh = |number| format!("REFRESH MATERIALIZED VIEW q{number}");
    let [refresh_ms] = bench.medians(|| [(1..=22).map(|number| time_ms(&mut client, &refresh(number))).sum()]);

    vec![
        Row {
            work: "TPC-H: one order and its lines, until all 22 views have them".into(),
            unit: "ms",
            weir: order_ms,
            beside: ("PostgreSQL's REFRESH", refresh_ms),
            target: "≤ 10 ms; ≤ 0.001×",
        },
        Row {
            work: "TPC-H: building a view from loaded tables, geometric mean".into(),
            unit: "ms",
            weir: build_ms,
            beside: ("the same SELECT", select_ms),
            target: "≤ 3×",
        },
    ]
}
