//! The time from launch to a first answer, and the CPU that a server uses while nothing happens.

use std::time::{Duration, Instant};

use crate::harness::{Postgres, Server, weir};
use crate::measure::{Bench, Row, cpu_s, postgres_with_table, timetable, weir_with_view};

const IDLE_MS: usize = 10_000;

pub fn run(bench: &Bench) -> Vec<Row> {
    let mut postgres = Postgres::start();
    let [weir_ms, postgres_ms] = bench.medians(|| {
        postgres.stop();
        let start = Instant::now();
        let weir = Server::launch(&mut weir("serve"));
        weir.connect().run("SELECT 1");
        let weir_ms = start.elapsed().as_secs_f64() * 1e3;
        drop(weir);

        let start = Instant::now();
        postgres.resume();
        postgres.connect().run("SELECT 1");
        [weir_ms, start.elapsed().as_secs_f64() * 1e3]
    });

    let (weir, postgres) = (weir_with_view(), postgres_with_table());
    let [mut subscriber, mut other] = [weir.connect(), postgres.connect()];
    for client in [&mut subscriber, &mut other] {
        client.run(&timetable().insert());
    }
    subscriber.send_query("SUBSCRIBE delays");
    subscriber.reply_until("D");
    let idle = Duration::from_millis(bench.scaled(IDLE_MS) as u64);
    let [weir_percent, postgres_percent] = bench.medians(|| {
        let before_s = [weir.pid(), postgres.pid()].map(|pid| (pid, cpu_s(pid)));
        std::thread::sleep(idle);
        before_s.map(|(pid, before_s)| 100.0 * (cpu_s(pid) - before_s) / idle.as_secs_f64())
    });

    vec![
        Row {
            work: "start on an empty directory, to the first answer".into(),
            unit: "ms",
            weir: weir_ms,
            beside: ("PostgreSQL after initdb", postgres_ms),
            target: "< 200 ms",
        },
        Row {
            work: "idle, with a view and a subscriber".into(),
            unit: "% of a core",
            weir: weir_percent,
            beside: ("PostgreSQL", postgres_percent),
            target: "< 1%",
        },
    ]
}
