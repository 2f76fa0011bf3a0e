//! A three-step pattern over many keys: its rate, and its state as time goes on.
//!
//! Rows arrive as binary COPYs, one a millisecond of event time and a little out of order.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::Server;
use crate::measure::{Bench, Row, cpu_s, weir_with};

const KEYS: i64 = 100_000;
const COMMIT_ROWS: usize = 50_000;
const ROWS: usize = 20_000_000;
/// State after the second of these parts of the run is compared with that after the last.
const PARTS: usize = 10;

const STREAM: &str =
    "CREATE STREAM payments (card bigint, cents bigint, ts timestamptz, WATERMARK FOR ts AS ts - INTERVAL '1 second')";
const VIEW: &str = "CREATE MATERIALIZED VIEW fraud AS SELECT * FROM payments MATCH_RECOGNIZE (
    PARTITION BY card ORDER BY ts MEASURES a.ts AS began, c.cents AS lost PATTERN (a b c) WITHIN INTERVAL '10 minutes'
    DEFINE a AS cents < 2000, b AS cents >= 2000 AND cents < 6000, c AS cents >= 8000)";

/// The server's CPU time for these rows, up to the end of the query `catch_up`.
fn load_cpu_s(server: &Server, rows: std::ops::Range<usize>, catch_up: &str) -> f64 {
    let (mut client, mut random) = (server.connect(), StdRng::seed_from_u64(rows.start as u64));
    let before_s = cpu_s(server.pid());
    for start in rows.clone().step_by(COMMIT_ROWS) {
        let mut data = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
        for row in start..rows.end.min(start + COMMIT_ROWS) {
            data.extend(3i16.to_be_bytes());
            let time_us = row as i64 * 1000 + random.random_range(0..500_000);
            for value in [random.random_range(0..KEYS), random.random_range(0..10_000), time_us] {
                data.extend(8i32.to_be_bytes().into_iter().chain(value.to_be_bytes()));
            }
        }
        data.extend((-1i16).to_be_bytes());
        assert_eq!(client.copy_in("COPY payments FROM STDIN BINARY", &data).error, None);
    }
    client.run(catch_up);
    cpu_s(server.pid()) - before_s
}

pub fn run(bench: &Bench) -> Vec<Row> {
    let part_rows = bench.scaled(ROWS / PARTS);
    let rows = part_rows * PARTS;
    let [with_view_s, no_view_s, early_kb, last_kb] = bench.medians(|| {
        let server = weir_with(&format!("{STREAM}; {VIEW}"));
        let parts: [(f64, f64); PARTS] = std::array::from_fn(|part| {
            let cpu_s = load_cpu_s(&server, part * part_rows..(part + 1) * part_rows, "SELECT card FROM fraud LIMIT 1");
            let state_bytes = server.connect().row("SELECT state_bytes FROM weir.views WHERE name = 'fraud'");
            (cpu_s, state_bytes.parse::<f64>().unwrap() / 1e3)
        });
        assert_ne!(server.connect().row("SELECT count(*) FROM fraud"), "0");
        let no_view_s = load_cpu_s(&weir_with(STREAM), 0..rows, "");
        [parts.iter().map(|part| part.0).sum(), no_view_s, parts[1].1, parts[PARTS - 1].1]
    });
    let rate = |cpu_s: f64| rows as f64 / cpu_s;
    vec![
        Row {
            work: format!("a three-step pattern over {KEYS} keys, {rows} rows, the whole server"),
            unit: "rows/s of CPU",
            weir: rate(with_view_s),
            beside: ("loading with no view", rate(no_view_s)),
            target: "≥ 2M rows/s",
        },
        Row {
            work: "its state at the end".into(),
            unit: "kB",
            weir: last_kb,
            beside: ("after a fifth", early_kb),
            target: "1×",
        },
    ]
}
