//! What a row costs the whole server to take or to give, in each format and through each interface.
//!
//! Beside it is DuckDB on one thread, reading or writing a file in the nearest format that it has.

use std::path::Path;

use super::{COLUMNS, SIZES, rows_of};
use crate::duckdb;
use crate::harness::{Client, Server, weir};
use crate::measure::{Bench, Row, cpu_s};

/// By size of commit. CPU time is counted in hundredths of a second.
const STATEMENTS: [usize; 3] = [2000, 1000, 10];

/// Twice as many would be past the limit on a statement's length.
const INSERT_ROWS_MAX: usize = 50_000;

struct Rig {
    server: Server,
    client: Client,
    columns: String,
}

impl Rig {
    /// To run `work` so many times, for so many rows each.
    fn row_ns(&mut self, (times, rows): (usize, usize), mut work: impl FnMut(&mut Self)) -> f64 {
        self.client.run(&format!("CREATE STREAM s ({})", self.columns));
        let before_s = cpu_s(self.server.pid());
        (0..times).for_each(|_| work(self));
        let row_ns = (cpu_s(self.server.pid()) - before_s) * 1e9 / (times * rows) as f64;
        self.client.run("DROP STREAM s");
        row_ns
    }

    /// The messages that a statement gives, with this tag.
    fn drain(&mut self, sql: &str, tag: char) -> Vec<Vec<u8>> {
        self.client.send_query(sql);
        let messages = std::iter::from_fn(|| self.client.receive().filter(|message| message.tag != 'Z'));
        let messages = messages.inspect(|message| assert_ne!(message.tag, 'E', "{sql}"));
        messages.filter(|message| message.tag == tag).map(|message| message.body).collect()
    }

    /// Of an interface such as `COPY FROM`.
    fn statements(&mut self, interface: &str, format: &str, (times, rows): (usize, usize)) -> f64 {
        let (pool, size) = (format!("pool_{rows}"), (times, rows));
        let copy = format!("COPY {pool} TO STDOUT (FORMAT {format})");
        let data = self.drain(&copy, 'd').concat();
        match interface {
            "COPY FROM" => self.row_ns(size, |rig| {
                let reply = rig.client.copy_in(&format!("COPY s FROM STDIN (FORMAT {format})"), &data);
                assert_eq!(reply.tags, [format!("COPY {rows}")]);
            }),
            "INSERT" => {
                let values =
                    str::from_utf8(&data).unwrap().lines().map(|it| format!("('{}')", it.replace('\t', "','")));
                let insert = |values: &[String]| format!("INSERT INTO s VALUES {}", values.join(","));
                let inserts = Vec::from_iter(Vec::from_iter(values).chunks(INSERT_ROWS_MAX).map(insert));
                self.row_ns(size, |rig| inserts.iter().for_each(|insert| _ = rig.client.run(insert)))
            }
            "POST" => {
                let (runtime, http) = (tokio::runtime::Runtime::new().unwrap(), reqwest::Client::builder().no_proxy());
                let (http, url) = (http.build().unwrap(), format!("http://{}/ingest/s", self.server.http_address()));
                let post =
                    || async { http.post(&url).body(data.clone()).send().await?.error_for_status()?.text().await };
                self.row_ns(size, |_| _ = runtime.block_on(post()).unwrap())
            }
            "COPY TO" => self.row_ns(size, |rig| assert!(!rig.drain(&copy, 'd').is_empty())),
            _ => {
                let subscription = format!("SUBSCRIBE {pool} LIMIT {rows}");
                let sql = if interface == "SELECT" { format!("SELECT * FROM {pool}") } else { subscription };
                self.row_ns(size, |rig| assert_eq!(rig.drain(&sql, 'D').len(), rows))
            }
        }
    }

    /// Of a file sink, and then of a file source that reads what that wrote.
    fn files(&mut self, format: &str, rows: usize) -> [f64; 2] {
        let options = format!("connector = 'file', format = '{format}', path = '{format}");
        let sink = format!("CREATE SINK out FROM pool WITH ({options}'); COMMIT; WAIT FOR out; DROP SINK out");
        let source = format!(
            "CREATE STREAM f ({}) WITH ({options}/*.{format}', follow = false, paused = true, retention = '0');
             CREATE SINK taken FROM f WITH (connector = 'blackhole'); COMMIT;
             ALTER STREAM f SET (paused = false); COMMIT; WAIT FOR f",
            self.columns
        );
        let costs = [sink, source].map(|sql| self.row_ns((1, rows), |rig| _ = rig.client.run(&sql)));
        assert_eq!(self.client.row("SELECT rows_out FROM weir.sinks"), rows.to_string());
        self.client.run("DROP STREAM f CASCADE");
        std::fs::remove_dir_all(self.server.data().join("files").join(format)).unwrap();
        costs
    }
}

/// To write a file, and to read it.
fn duckdb_row_ns(bench: &Bench, directory: &Path, query: &str, format: &str, rows: usize) -> [f64; 2] {
    let (setup, file) = (format!("SET threads = 1; CREATE TABLE s AS {query}"), directory.join(format!("s.{format}")));
    let write = bench.least(|| [duckdb::statement_seconds(&setup, &format!("COPY s TO '{}'", file.display()))]);
    let read = bench.least(|| [duckdb::seconds("SET threads = 1", &format!("FROM '{}'", file.display()))]);
    [write, read].map(|[seconds]| seconds * 1e9 / rows as f64)
}

pub fn run(bench: &Bench) -> Vec<Row> {
    // Every format has the types of those before it.
    let plain = COLUMNS.split_once(", doc").unwrap().0.to_owned();
    let names = Vec::from_iter(super::names(&plain)).join(", ");
    let query = |rows: usize| format!("SELECT {names} FROM ({}) q", rows_of(rows));
    let (server, rows) = (Server::launch(weir("serve").args(["--workers", "1"])), bench.scaled(SIZES[2].1));
    let mut rig = Rig { client: server.connect(), server, columns: plain };
    for (pool, rows) in SIZES.map(|(rows, _)| (format!("pool_{rows}"), rows)).into_iter().chain([("pool".into(), rows)])
    {
        let query = query(rows).replace("JSON", "jsonb");
        rig.client.run(&format!("CREATE STREAM {pool} ({}); INSERT INTO {pool} {query}", rig.columns));
    }
    let scratch = tempfile::tempdir().unwrap();
    let [csv, json, parquet] =
        ["csv", "json", "parquet"].map(|format| duckdb_row_ns(bench, scratch.path(), &query(rows), format, rows));
    let row = |work: String, weir: f64, format: &str, is_input: bool| {
        let (name, theirs) = match format {
            "csv" | "text" => ("DuckDB's CSV", csv),
            "json" => ("DuckDB's JSON", json),
            _ => ("DuckDB's Parquet", parquet),
        };
        Row { work, unit: "ns", weir, beside: (name, theirs[usize::from(is_input)]), target: "≤ 3×" }
    };

    let copies = ["text", "csv", "json", "binary"].map(|format| [("COPY FROM", format), ("COPY TO", format)]);
    let others = [("INSERT", "text"), ("POST", "json"), ("SELECT", "text"), ("SUBSCRIBE", "text")];
    let mut table = Vec::new();
    for (interface, format) in copies.concat().into_iter().chain(others).filter(|(name, _)| bench.wants(name)) {
        let size = |at: usize| (bench.scaled(STATEMENTS[at]), SIZES[at].0);
        let costs = [0, 1, 2].map(|at| bench.least(|| [rig.statements(interface, format, size(at))])[0]);
        let is_input = ["COPY FROM", "INSERT", "POST"].contains(&interface);
        table.push(row(super::title(&format!("{interface}, {format}"), costs), costs[2], format, is_input));
    }
    for format in ["csv", "json", "parquet", "arrow", "avro"].into_iter().filter(|format| bench.wants(format)) {
        let [sink, source] = bench.medians(|| rig.files(format, rows));
        table.push(row(format!("file sink, {format}"), sink, format, false));
        table.push(row(format!("file source, {format}"), source, format, true));
    }
    super::worst_first(table)
}
