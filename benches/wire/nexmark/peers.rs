//! Flink and DuckDB over the same files.

use std::path::Path;
use std::process::Command;

use super::events::STREAMS;
use super::queries::{Engine, Query};
use crate::measure::output_of;

const JVM: [&str; 5] =
    ["-Xms12g", "-Xmx12g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch", "-XX:+UseTransparentHugePages"];
const LAUNCHER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/wire/nexmark/Flink.java");

/// Statements that make a view of each relation.
pub fn duckdb_views(directory: &Path, format: &str) -> String {
    let view = |relation: &str, columns: &str, files: &str| {
        let columns = Vec::from_iter(columns.split(", ").map(|column| column.replace(' ', ": '") + "'")).join(", ");
        let reader = match files.ends_with("csv") {
            true => format!("read_csv('{}/{files}', header = false, auto_detect = false", directory.display()),
            false => format!("read_json('{}/{files}', format = 'newline_delimited'", directory.display()),
        };
        format!("CREATE VIEW {relation} AS FROM {reader}, columns = {{{columns}}});")
    };
    let streams = STREAMS.iter().map(|(stream, columns)| view(stream, columns, &format!("{stream}/*.{format}")));
    streams.chain([view("side_input", "key bigint, value string", "side_input.csv")]).collect()
}

/// For each query that it can run, the quicker of two runs in a row, so that its compiler has warmed up. There are none unless
/// `WEIR_BENCH_FLINK` names the directory of Flink's jars.
pub fn flink_seconds(directory: &Path, format: &str, queries: &[Query]) -> Vec<Option<f64>> {
    let Some(jars) = std::env::var_os("WEIR_BENCH_FLINK") else { return vec![None; queries.len()] };
    let table = |(stream, columns): &(&str, &str)| {
        format!(
            "CREATE TABLE {stream} ({}, WATERMARK FOR date_time AS date_time - INTERVAL '4' SECOND)
             WITH ('connector' = 'filesystem', 'path' = '{}/{stream}', 'format' = '{format}');",
            columns.replace("timestamp", "timestamp(3)"),
            directory.display()
        )
    };
    // Only its old file connector can be looked up.
    let tables = String::from_iter(STREAMS.iter().map(table))
        + &format!(
            "CREATE TABLE side_input (`key` bigint, `value` string)
             WITH ('connector.type' = 'filesystem', 'connector.path' = '{}/side_input.csv', 'format.type' = 'csv')",
            directory.display()
        );
    let (texts, scratch) =
        (Vec::from_iter(queries.iter().map(|it| it.text(Engine::Flink))), tempfile::tempdir().unwrap());
    let mut java = Command::new("java");
    java.args(JVM).arg(format!("-Djava.io.tmpdir={}", scratch.path().display()));
    java.arg("-cp").arg(Path::new(&jars).join("*")).args([LAUNCHER, &tables]);
    let output = output_of(java.args(texts.iter().flatten().flat_map(|text| [text; 2])));
    let mut times = output.lines().filter_map(|line| line.strip_prefix("seconds ")?.parse().ok());
    texts.iter().map(|text| text.as_ref().and_then(|_| times.by_ref().take(2).reduce(f64::min))).collect()
}
