//! What a backup does to the time from an INSERT to a subscriber. Whole backups of a gigabyte follow one another for as
//! long as the INSERTs go on, to the server's own disk.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::harness::weir;
use crate::latency::{changes_of_delays, percentiles_ms};
use crate::measure::{Bench, Row, output_of, timetable, weir_with_view};

const ROWS: usize = 20_000;
const BALLAST_KB: usize = 1_000_000;

pub fn run(bench: &Bench) -> Vec<Row> {
    let mut flights = timetable();
    let inserts: Vec<_> = (0..bench.scaled(ROWS)).map(|_| flights.insert()).collect();
    let measure = |backs_up: bool| {
        let (server, is_done) = (weir_with_view(), AtomicBool::new(false));
        let ballast =
            format!("SELECT repeat(md5(n::text), 32) FROM generate_series(1, {}) n", bench.scaled(BALLAST_KB));
        server
            .connect()
            .run(&format!("CREATE STREAM ballast (filler text); INSERT INTO ballast {ballast}; CHECKPOINT"));
        let mut backup = weir("backup");
        backup.arg(server.working_directory().join("backups"));
        backup.args(["--full", "--keep", "1", "--server", &format!("127.0.0.1:{}", server.port())]);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while backs_up && !is_done.load(Relaxed) {
                    output_of(&mut backup);
                }
            });
            let figures = percentiles_ms(server.port(), &inserts, changes_of_delays(&server));
            is_done.store(true, Relaxed);
            figures
        })
    };
    let [p50, p99, quiet_p50, quiet_p99] = bench.medians(|| {
        let [[p50, p99], [quiet_p50, quiet_p99]] = [true, false].map(measure);
        [p50, p99, quiet_p50, quiet_p99]
    });
    let row = |(percentile, weir, quiet, target)| Row {
        work: format!("INSERT to subscriber during a backup, {percentile}"),
        unit: "ms",
        weir,
        beside: ("with no backup", quiet),
        target,
    };
    [("p50", p50, quiet_p50, ""), ("p99", p99, quiet_p99, "< 2×")].map(row).into()
}
