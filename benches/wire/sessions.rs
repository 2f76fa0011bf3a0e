//! Sessions over many live keys: their rate beside a tumble's, and what a step of the watermark costs.
//!
//! The keys take turns, a microsecond apart, so each has a row in every window and its session stays open.

use crate::harness::Server;
use crate::measure::{Bench, Row, cpu_s, weir_with};

const KEYS: usize = 1_000_000;
const TURNS: usize = 10;
const COMMIT_ROWS: usize = 20_000;
/// A session's gap, and a tumble's size.
const WINDOW_TURNS: usize = 4;
const STEPS: usize = 2_000;
const CLOSED_PER_STEP: usize = 5;
const CATCH_UP: &str = "SELECT visitor FROM visits LIMIT 1";

fn windows(function: &str, keys: usize) -> String {
    let partition = if function == "SESSION" { "PARTITION BY visitor" } else { "" };
    format!("{function}(clicks {partition}, ts, INTERVAL '{} microseconds')", keys * WINDOW_TURNS)
}

fn server_with(windows: &str, emit: &str) -> Server {
    weir_with(&format!(
        "CREATE STREAM clicks (visitor bigint, bytes bigint, ts timestamptz, WATERMARK FOR ts AS ts);
         CREATE MATERIALIZED VIEW visits AS SELECT visitor, window_start, window_end, count(*) AS clicks, sum(bytes)
         FROM {windows} GROUP BY visitor, window_start, window_end {emit}"
    ))
}

/// The server's CPU time for `rows` rows, which start at 2000-01-01.
fn load_cpu_s(server: &Server, keys: usize, rows: usize) -> f64 {
    let (mut client, before_s) = (server.connect(), cpu_s(server.pid()));
    for start in (0..rows).step_by(COMMIT_ROWS) {
        let mut data = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
        for row in start..rows.min(start + COMMIT_ROWS) {
            data.extend(3i16.to_be_bytes());
            for value in [row % keys, row % 1500, row] {
                data.extend(8i32.to_be_bytes().into_iter().chain((value as i64).to_be_bytes()));
            }
        }
        data.extend((-1i16).to_be_bytes());
        assert_eq!(client.copy_in("COPY clicks FROM STDIN BINARY", &data).error, None);
    }
    client.run(CATCH_UP);
    cpu_s(server.pid()) - before_s
}

/// The CPU time for a step of the watermark that closes a few sessions, of `keys` that are open at first.
fn step_us(keys: usize, steps: usize) -> f64 {
    let server = server_with(&windows("SESSION", keys), "EMIT ON WINDOW CLOSE");
    load_cpu_s(&server, keys, keys);
    let mut client = server.connect();
    client.run("CHECKPOINT");
    let before_s = cpu_s(server.pid());
    for step in 1..=steps {
        let to_us = keys * WINDOW_TURNS + step * CLOSED_PER_STEP - 1;
        client.run(&format!("ALTER STREAM clicks ADVANCE WATERMARK TO timestamptz '2000-01-01 00:00+00' + INTERVAL '{to_us} microseconds'"));
        client.run(CATCH_UP);
    }
    let spent_s = cpu_s(server.pid()) - before_s;
    assert_eq!(client.row("SELECT count(*) FROM visits"), (steps * CLOSED_PER_STEP).to_string());
    spent_s * 1e6 / steps as f64
}

pub fn run(bench: &Bench) -> Vec<Row> {
    let (keys, steps) = (bench.scaled(KEYS), bench.scaled(STEPS));
    let rate = |function: &str, emit: &str| {
        let (server, rows) = (server_with(&windows(function, keys), emit), keys * TURNS);
        let spent_s = load_cpu_s(&server, keys, rows);
        server.connect().run("ALTER STREAM clicks ADVANCE WATERMARK TO '2001-01-01'");
        assert_eq!(server.connect().row("SELECT sum(clicks) FROM visits"), rows.to_string());
        rows as f64 / spent_s
    };
    let rates = ["EMIT CHANGES", "EMIT ON WINDOW CLOSE"].map(|emit| {
        let [sessions, tumble] = bench.medians(|| [rate("SESSION", emit), rate("TUMBLE", emit)]);
        let work = format!("rows for a second of CPU, in sessions of {keys} live keys, {emit}");
        Row { work, unit: "/s", weir: sessions, beside: ("a tumble of the same keys", tumble), target: "≥ 0.33×" }
    });
    let [many, few] = bench.medians(|| [step_us(keys, steps), step_us(2 * steps * CLOSED_PER_STEP, steps)]);
    let work = format!("CPU for a watermark step that closes {CLOSED_PER_STEP} sessions of {keys}");
    rates
        .into_iter()
        .chain([Row { work, unit: "µs", weir: many, beside: ("of a fiftieth as many", few), target: "1×" }])
        .collect()
}
