//! Gigabytes of state: beyond the memory limit, under a checkpoint, beside a backfill, and after a crash.
//!
//! Each is run once, as a run is long.

use std::time::{Duration, Instant};

use crate::harness::Server;
use crate::measure::{Bench, Row, quantile};
use crate::pace;
use crate::visits::{TOTALS, Visits, serve};

const LIMIT_BYTES: usize = 512_000_000;
const STATE_BYTES: usize = 2_000_000_000;
const PERIOD: Duration = Duration::from_millis(4);
const QUIET_MS: usize = 5_000;
const CHECKPOINTS: usize = 8;

fn peak_resident_mb(server: &Server) -> f64 {
    server.memory_bytes("VmHWM") as f64 / 1e6
}

/// The rate in memory is that of the first tenth of the same rows, with the default limit.
pub fn spill(bench: &Bench) -> Vec<Row> {
    let limit_bytes = bench.scaled(LIMIT_BYTES);
    let load = |limit_bytes, state_bytes| {
        let data = tempfile::tempdir().unwrap();
        let server = serve(data.path(), limit_bytes);
        let mut client = server.connect();
        let mut visits = Visits::create(&mut client);
        let rows_per_s = visits.load_until(&mut client, state_bytes);
        visits.check(&mut client);
        (visits.rows, rows_per_s, peak_resident_mb(&server))
    };
    let (_, in_memory, _) = load(None, limit_bytes);
    let (rows, spilling, resident_mb) = load(Some(limit_bytes), 10 * limit_bytes);
    let work = format!("an aggregate of {rows} skewed rows whose state is 10× the limit");
    vec![
        Row {
            work,
            unit: "rows/s",
            weir: spilling,
            beside: ("its first tenth, in memory", in_memory),
            target: "≥ 0.33×",
        },
        Row {
            work: "its peak resident memory".into(),
            unit: "MB",
            weir: resident_mb,
            beside: ("the limit", limit_bytes as f64 / 1e6),
            target: "≤ 1.3×",
        },
    ]
}

/// The first kill comes right after the load, with whatever checkpoints the server took by itself.
pub fn restart(bench: &Bench) -> Vec<Row> {
    let data = tempfile::tempdir().unwrap();
    let mut server = serve(data.path(), None);
    let mut visits = Visits::create(&mut server.connect());
    visits.load_until(&mut server.connect(), bench.scaled(STATE_BYTES));
    let state_mb = Visits::state_bytes(&mut server.connect()) / 1_000_000;
    let [unprepared_ms, checkpointed_ms] = ["", "CHECKPOINT"].map(|last_words| {
        server.connect().run(last_words);
        server.kill();
        let start = Instant::now();
        server = serve(data.path(), None);
        visits.look_up(&mut server.connect());
        start.elapsed().as_secs_f64() * 1e3
    });
    visits.check(&mut server.connect());
    let work = format!("from SIGKILL with {state_mb} MB of state to a look-up by key");
    vec![Row {
        work,
        unit: "ms",
        weir: unprepared_ms,
        beside: ("after a CHECKPOINT", checkpointed_ms),
        target: "< 2000 ms",
    }]
}

/// The INSERTs go to the large view itself, and the backfill builds another like it.
pub fn background(bench: &Bench) -> Vec<Row> {
    let data = tempfile::tempdir().unwrap();
    let server = serve(data.path(), None);
    let mut client = server.connect();
    let mut visits = Visits::create(&mut client);
    let mut checkpoint = Vec::new();
    // One checkpoint is over too soon to give a 99th percentile. Each follows half a million new rows.
    for _ in 0..CHECKPOINTS {
        visits.load_until(&mut client, bench.scaled(STATE_BYTES));
        checkpoint.extend(latencies_ms(&server, || drop(client.run("CHECKPOINT"))));
    }
    let state_mb = Visits::state_bytes(&mut client) / 1_000_000;
    let quiet = latencies_ms(&server, || std::thread::sleep(Duration::from_millis(bench.scaled(QUIET_MS) as u64)));
    let backfill = latencies_ms(&server, || drop(client.run(&format!("CREATE MATERIALIZED VIEW again AS {TOTALS}"))));
    let row = |(what, latencies_ms): (&str, Vec<f64>)| Row {
        work: format!("INSERT to subscriber during a {what} of {state_mb} MB of state, p99 of {}", latencies_ms.len()),
        unit: "ms",
        weir: quantile(latencies_ms, 0.99),
        beside: ("when quiet", quantile(quiet.clone(), 0.99)),
        target: "≤ 25 ms",
    };
    [("checkpoint", checkpoint), ("backfill", backfill)].map(row).into()
}

/// Of the INSERTs made while `work` runs. Each adds a page, whose worst load time is its stamp.
fn latencies_ms(server: &Server, work: impl FnOnce() + Send) -> Vec<f64> {
    let (mut writer, mut subscriber) = (server.connect(), server.connect());
    subscriber.send_query("SUBSCRIBE totals WITH (SNAPSHOT = false, PROGRESS)");
    subscriber.reply_until("D");
    std::thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let rows = std::iter::repeat_with(|| subscriber.reply_until("D").rows.pop().expect("it goes on"));
            let pages = rows.filter_map(|row| row[2].clone().zip(row[5].clone()));
            pages
                .take_while(|(page, _)| !page.starts_with("last"))
                .map(|(_, stamp_us)| pace::age_ms(&stamp_us))
                .collect()
        });
        let (worker, mut is_over) = (scope.spawn(work), false);
        pace::send(&mut writer, PERIOD, |number, stamp_us| {
            let was_over = std::mem::replace(&mut is_over, number > 0 && worker.is_finished());
            let page = if is_over { "last" } else { "page" };
            (!was_over).then(|| format!("INSERT INTO visits VALUES ('{page} {stamp_us}', {stamp_us})"))
        });
        watcher.join().unwrap()
    })
}
