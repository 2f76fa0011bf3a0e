//! Tables that follow PostgreSQL: how soon a change shows, and whether they keep up.

use std::time::Instant;

use crate::harness::flights::{COLUMNS, DELAYS};
use crate::harness::{Postgres, Server, eventually, tool};
use crate::latency::{changes_of_delays, percentiles_ms};
use crate::measure::{Bench, Row, cpu_s, output_of, timetable, weir_with};

const ROWS: usize = 10_000;
const DURATION_S: usize = 20;
const PGBENCH_TABLES: [(&str, &str); 3] = [
    ("accounts", "aid int PRIMARY KEY, bid int, abalance int, filler text"),
    ("tellers", "tid int PRIMARY KEY, bid int, tbalance int"),
    ("branches", "bid int PRIMARY KEY, bbalance int"),
];
const BALANCES: &str = "SELECT sum(abalance) FROM pgbench_accounts UNION ALL SELECT sum(tbalance) FROM pgbench_tellers \
    UNION ALL SELECT sum(bbalance) FROM pgbench_branches";

/// A server that has taken the snapshots of these tables, and has `view`.
fn following(postgres: &Postgres, tables: &[(String, String)], view: &str) -> Server {
    let with = format!("connector = 'postgres', url = '{}'", postgres.url());
    let create = |(name, columns): &(_, _)| format!("CREATE TABLE {name} ({columns}) WITH ({with}, table = '{name}');");
    let server = weir_with(&(String::from_iter(tables.iter().map(create)) + view));
    let mut client = server.connect();
    eventually("the snapshots are in", || client.row("SELECT bool_and(offsets LIKE '%lsn%') FROM weir.sources") == "t");
    rustix::fs::sync();
    server
}

/// From sending the INSERT, so PostgreSQL's own commit counts too.
pub fn latency(bench: &Bench) -> Vec<Row> {
    let (mut flights, columns) = (timetable(), format!("{COLUMNS}, PRIMARY KEY (seq)"));
    let inserts = Vec::from_iter((0..bench.scaled(ROWS)).map(|_| flights.insert()));
    let notifying = Vec::from_iter(inserts.iter().map(|insert| format!("{insert}; NOTIFY departed")));
    let [weir_p50, weir_p99, postgres_p50, postgres_p99] = bench.medians(|| {
        let postgres = Postgres::logical();
        let mut listener = postgres.connect();
        listener.run(&format!("CREATE TABLE departures ({columns})"));
        let view = format!(
            "CREATE MATERIALIZED VIEW delays AS SELECT date_trunc('hour', sched_dep), {DELAYS} FROM departures GROUP BY 1, 2"
        );
        let weir = following(&postgres, &[("departures".into(), columns.clone())], &view);
        let [weir_p50, weir_p99] = percentiles_ms(postgres.port(), &inserts, changes_of_delays(&weir));
        drop(weir);
        listener.run("TRUNCATE departures; LISTEN departed");
        let [p50, p99] = percentiles_ms(postgres.port(), &notifying, || (listener.receive().unwrap().tag == 'A').into());
        [weir_p50, weir_p99, p50, p99]
    });
    let row = |(percentile, weir, postgres, target)| Row {
        work: format!("INSERT in PostgreSQL to a subscriber here at 1,000 a second, {percentile}"),
        unit: "ms",
        weir,
        beside: ("PostgreSQL's NOTIFY", postgres),
        target,
    };
    [("p50", weir_p50, postgres_p50, ""), ("p99", weir_p99, postgres_p99, "≤ 20 ms")].map(row).into()
}

pub fn pgbench(bench: &Bench) -> Vec<Row> {
    let tables = PGBENCH_TABLES.map(|(name, columns)| (format!("pgbench_{name}"), columns.to_owned()));
    let [applied, committed, weir_cpu_s, postgres_cpu_s] = bench.medians(|| {
        let postgres = Postgres::logical();
        output_of(tool("pgbench", postgres.port()).args(["-i", "-s", "10"]));
        let weir = following(&postgres, &tables, &format!("CREATE MATERIALIZED VIEW balances AS {BALANCES}"));
        let (mut here, mut there) = (weir.connect(), postgres.connect());
        here.run("SELECT * FROM balances; CHECKPOINT");
        let (began, before_s) = (Instant::now(), [weir.pid(), postgres.pid()].map(cpu_s));
        let duration = bench.scaled(DURATION_S).to_string();
        output_of(tool("pgbench", postgres.port()).args(["-n", "-M", "prepared", "-c", "8", "-T", &duration]));
        let (ran_s, total) = (began.elapsed().as_secs_f64(), there.row("SELECT sum(bbalance) FROM pgbench_branches"));
        eventually("Weir has caught up", || here.rows("SELECT * FROM balances") == [&*total; 3]);
        let caught_up_s = began.elapsed().as_secs_f64();
        let count: f64 = there.row("SELECT count(*) FROM pgbench_history").parse().unwrap();
        [count / caught_up_s, count / ran_s, cpu_s(weir.pid()) - before_s[0], cpu_s(postgres.pid()) - before_s[1]]
    });
    let work = "pgbench at full speed, until three tables and a view have it all".to_owned();
    vec![
        Row { work, unit: "tx/s", weir: applied, beside: ("PostgreSQL", committed), target: "1×" },
        Row {
            work: "CPU for that".into(),
            unit: "s",
            weir: weir_cpu_s,
            beside: ("PostgreSQL", postgres_cpu_s),
            target: "",
        },
    ]
}
