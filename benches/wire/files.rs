//! CSV, JSON and Parquet files into a windowed view, beside DuckDB's one-off query of the same files.
//!
//! Weir is timed from starting the source until `WAIT FOR` returns. The files are in the page cache for both.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;
use std::time::Instant;

use crate::duckdb;
use crate::harness::flights::{COLUMNS, DELAYS, WATERMARK};
use crate::harness::{Server, weir};
use crate::measure::{Bench, Row, assert_view_counts, timetable, write_seconds};

const ROWS: usize = 10_000_000;

pub fn run(bench: &Bench) -> Vec<Row> {
    let (rows, directory) = (bench.scaled(ROWS), tempfile::tempdir().unwrap());
    let file = |format: &str| directory.path().join(format!("departures.{format}"));
    timetable().write_csv(rows, BufWriter::new(File::create(file("csv")).unwrap())).unwrap();
    let types = COLUMNS.split(", ").map(|column| format!("'{}'", column.replace(' ', "': '")));
    let types = format!("columns = {{{}}}", Vec::from_iter(types).join(", "));
    let scan = |format: &str| match (format, file(format).display()) {
        ("csv", path) => format!("read_csv('{path}', {types}, header = true, auto_detect = false)"),
        ("json", path) => format!("read_json('{path}', {types}, format = 'newline_delimited')"),
        (_, path) => format!("read_parquet('{path}')"),
    };
    for format in ["json", "parquet"] {
        let copy = format!("COPY (FROM {}) TO '{}' (FORMAT {format})", scan("csv"), file(format).display());
        duckdb::rows("SET preserve_insertion_order = true; SET TimeZone = 'UTC'", &copy);
    }
    rustix::fs::sync();

    let compare = |format: &str| {
        // Without a zone, DuckDB's buckets are plain arithmetic.
        let hour = "epoch_us(sched_dep) // 3600000000";
        let query = format!("SELECT {hour}, {DELAYS} FROM {} GROUP BY ALL", scan(format));
        let [unlogged, logged, duckdb, disk] = bench.medians(|| {
            let (unlogged, _) = load(&file(format), ", retention = '0'", rows);
            let (logged, bytes) = load(&file(format), "", rows);
            [unlogged, logged, duckdb::seconds("SELECT 1", &query), write_seconds(directory.path(), bytes)]
        });
        let rate = |seconds: f64| rows as f64 / seconds / 1e6;
        let row = |work: &str, weir, (other, theirs), target| Row {
            work: format!("{format} file into a view, {work}"),
            unit: "M rows/s",
            weir: rate(weir),
            beside: (other, rate(theirs)),
            target,
        };
        [
            row("retention = '0'", unlogged, ("DuckDB", duckdb), "≥ 1×"),
            row("logged", logged, ("DuckDB", duckdb), "≥ 0.5×, or else the next"),
            row("logged", logged, ("writing as many bytes", disk), "≥ 0.7×"),
        ]
    };
    ["csv", "json", "parquet"].into_iter().flat_map(compare).collect()
}

/// The seconds, and the bytes that are kept.
fn load(file: &Path, options: &str, rows: usize) -> (f64, usize) {
    let server = Server::launch(weir("serve").arg("--files").arg(file.parent().unwrap()));
    let mut client = server.connect();
    client.run(&format!(
        "CREATE STREAM departures ({COLUMNS}, {WATERMARK})
         WITH (connector = 'file', path = '{}', paused = true, follow = false{options});
         CREATE MATERIALIZED VIEW delays AS SELECT window_start, {DELAYS}
         FROM TUMBLE(departures, sched_dep, INTERVAL '1 hour') GROUP BY window_start, origin EMIT ON WINDOW CLOSE",
        file.display()
    ));
    let started = Instant::now();
    client.run("ALTER STREAM departures SET (paused = false)");
    client.run("WAIT FOR departures");
    let seconds = started.elapsed().as_secs_f64();
    assert_view_counts(&server, rows);
    (seconds, client.row("SELECT retained_bytes FROM weir.streams").parse().unwrap())
}
