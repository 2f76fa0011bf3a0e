//! One large file through psql's `\copy`. Weir's time ends when the view has been read.

use std::fs::File;
use std::io::BufWriter;
use std::time::Instant;

use crate::harness::tool;
use crate::measure::{Bench, Row, assert_view_counts, output_of, postgres_with_table, timetable, weir_with_view};

const ROWS: usize = 5_000_000;

pub fn run(bench: &Bench) -> Vec<Row> {
    let rows = bench.scaled(ROWS);
    let directory = tempfile::tempdir().unwrap();
    let (csv, binary) = (directory.path().join("csv"), directory.path().join("binary"));
    timetable().write_csv(rows, BufWriter::new(File::create(&csv).unwrap())).unwrap();
    timetable().write_binary(rows, BufWriter::new(File::create(&binary).unwrap())).unwrap();
    rustix::fs::sync();

    let measure = |(format, file, options): (&str, &std::path::Path, &str)| {
        let command = format!("\\copy departures FROM '{}' {options}", file.display());
        let rows_per_s = |port, catch_up: &dyn Fn()| {
            let start = Instant::now();
            assert_eq!(output_of(tool("psql", port).args(["-c", &command])).trim(), format!("COPY {rows}"));
            catch_up();
            rows as f64 / start.elapsed().as_secs_f64()
        };
        let [weir, postgres] = bench.medians(|| {
            let weir = weir_with_view();
            let ours = rows_per_s(weir.port(), &|| assert_view_counts(&weir, rows));
            drop(weir);
            [ours, rows_per_s(postgres_with_table().port(), &|| ())]
        });
        let work = format!("COPY of {rows} rows, {format}");
        Row { work, unit: "rows/s", weir, beside: ("PostgreSQL", postgres), target: "≥ 3×" }
    };
    [("CSV", &*csv, "CSV HEADER"), ("binary", &*binary, "BINARY")].map(measure).into()
}
