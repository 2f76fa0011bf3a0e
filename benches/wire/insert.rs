//! Single-row INSERTs from pgbench, each its own durable commit.
//!
//! They all fall in one hour's windows, as a few seconds of live traffic do.

use std::path::PathBuf;

use crate::harness::tool;
use crate::measure::{Bench, Row, assert_view_counts, output_of, postgres_with_table, weir_with_view};

const DURATION_S: usize = 10;

fn script(origin: &str) -> String {
    format!(
        "\\set seq random(1, 1000000000)\n\\set flight random(1, 6000)\n\\set delay random_exponential(-10, 300, 8)\n\
         INSERT INTO departures VALUES (:seq, '2013-03-01T10:15:00Z', '2013-03-01T10:21:00Z', 'UA', :flight, \
         'N527UA', '{origin}', 'IAH', :delay, :delay, 199, 1400);\n"
    )
}

pub fn run(bench: &Bench) -> Vec<Row> {
    let directory = tempfile::tempdir().unwrap();
    let scripts: [PathBuf; 3] = ["EWR", "JFK", "LGA"].map(|origin| {
        let file = directory.path().join(origin);
        std::fs::write(&file, script(origin)).unwrap();
        file
    });

    let measure = |(clients, mode): (usize, &str)| {
        // The number of rows, and the rate.
        let pgbench = |port| -> (usize, f64) {
            let mut command = tool("pgbench", port);
            command.args(["-n", "-M", mode, "-c", &clients.to_string(), "-T", &bench.scaled(DURATION_S).to_string()]);
            let report = output_of(command.args(scripts.iter().map(|script| format!("--file={}", script.display()))));
            let after = |label| report.split_once(label).unwrap().1.split_whitespace().next().unwrap();
            (after("actually processed: ").parse().unwrap(), after("\ntps = ").parse().unwrap())
        };
        let [weir, postgres] = bench.medians(|| {
            let weir = weir_with_view();
            let (rows, ours) = pgbench(weir.port());
            assert_view_counts(&weir, rows);
            drop(weir);
            [ours, pgbench(postgres_with_table().port()).1]
        });
        let work = format!("single-row INSERTs, {mode}, {clients} client{}", if clients == 1 { "" } else { "s" });
        Row { work, unit: "rows/s", weir, beside: ("PostgreSQL", postgres), target: "≥ 1×" }
    };
    [(1, "simple"), (1, "prepared"), (32, "simple"), (32, "prepared")].map(measure).into()
}
