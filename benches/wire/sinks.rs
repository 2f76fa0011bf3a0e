//! Sinks beside what they are made of: files beside psql's `\copy` of the same rows, and a sink's query beside a view
//! that reads the same columns and keeps one row.

use std::time::Instant;

use crate::harness::flights::COLUMNS;
use crate::harness::tool;
use crate::measure::{Bench, Row, output_of, timetable, weir_with};

const ROWS: usize = 3_000_000;
const GENERATED_ROWS: usize = 100_000_000;

pub fn files(bench: &Bench) -> Vec<Row> {
    let (rows, mut csv) = (bench.scaled(ROWS), Vec::new());
    timetable().write_csv(rows, &mut csv).unwrap();
    let server = weir_with(&format!("CREATE STREAM departures ({COLUMNS})"));
    let mut client = server.connect();
    assert_eq!(client.copy_in("COPY departures FROM STDIN CSV HEADER", &csv).tags, [format!("COPY {rows}")]);
    let (out, copied) = (server.data().join("files/out"), server.working_directory().join("copied"));

    let measure = |(format, copied_as): (&str, &str)| {
        let [weir, copy] = bench.medians(|| {
            let start = Instant::now();
            let options = format!("connector = 'file', path = 'out', format = '{format}'");
            client.run(&format!("CREATE SINK out FROM departures WITH ({options}); WAIT FOR out"));
            let sink_s = start.elapsed().as_secs_f64();
            assert_eq!(client.row("SELECT rows_out FROM weir.sinks"), rows.to_string());
            client.run("DROP SINK out");
            std::fs::remove_dir_all(&out).unwrap();

            let start = Instant::now();
            let command = format!("\\copy departures TO '{}' (FORMAT {copied_as})", copied.display());
            assert_eq!(output_of(tool("psql", server.port()).args(["-c", &command])).trim(), format!("COPY {rows}"));
            std::fs::File::open(&copied).unwrap().sync_all().unwrap();
            [sink_s, start.elapsed().as_secs_f64()].map(|seconds| rows as f64 / seconds)
        });
        let work = format!("{rows} rows to a file sink, {format}");
        Row { work, unit: "rows/s", weir, beside: ("COPY TO a file", copy), target: "–" }
    };
    [("csv", "csv"), ("json", "json"), ("parquet", "binary"), ("arrow", "binary"), ("avro", "binary")]
        .map(measure)
        .into()
}

pub fn blackhole(bench: &Bench) -> Vec<Row> {
    let rows = bench.scaled(GENERATED_ROWS);
    let query = "SELECT n, n * 2 AS twice, k FROM g";
    let rows_per_s = |reader: &str, count: &str| {
        let options = format!("connector = 'generator', rows = {rows}, retention = '0', paused = true");
        let server = weir_with(&format!("CREATE SOURCE g (n bigint, k bigint) WITH ({options}); CREATE {reader}"));
        let (mut client, start) = (server.connect(), Instant::now());
        client.run("ALTER STREAM g SET (paused = false); WAIT FOR g");
        let seconds = start.elapsed().as_secs_f64();
        assert_eq!(client.row(count), rows.to_string());
        rows as f64 / seconds
    };
    let sink = format!("SINK out AS {query} WITH (connector = 'blackhole')");
    let view = format!("MATERIALIZED VIEW v AS SELECT count(n), count(twice) AS b, count(k) AS c FROM ({query}) q");
    let [weir, counted] = bench
        .medians(|| [rows_per_s(&sink, "SELECT rows_out FROM weir.sinks"), rows_per_s(&view, "SELECT count FROM v")]);
    let work = format!("{rows} generated rows through a query to a blackhole");
    vec![Row { work, unit: "rows/s", weir, beside: ("counted in a view", counted), target: "–" }]
}
