//! Nexmark, from files through the real server into blackhole sinks, beside Flink and DuckDB on the same files.
//!
//! A rate is all the events over the time from starting the sources until `WAIT FOR` returns. As in Flink, a query starts
//! only the streams that it reads. Each engine's quickest run counts.

mod events;
pub mod modes;
mod peers;
mod queries;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::Instant;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::events::{SIDE_INPUT_ROWS, STREAMS};
use self::queries::{Engine, Query};
use crate::harness::{Client, Server, weir};
use crate::measure::{Bench, Row, cpu_s};
use crate::{duckdb, picture};

const EVENTS: usize = 5_000_000;
const PICTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/nexmark.svg");
const UNLOGGED: &str = ", retention = '0'";

#[derive(Clone)]
struct Setup {
    events: usize,
    format: &'static str,
    /// More options of the streams, and the server's flags.
    options: String,
    flags: &'static [&'static str],
    /// The server may use only so many, and has a worker for each.
    cores: Option<usize>,
    nodes: usize,
}

struct Run {
    server: Server,
    client: Client,
    /// Those that its queries read.
    streams: Vec<&'static str>,
}

impl Setup {
    fn new(bench: &Bench, format: &'static str) -> Self {
        Self { events: bench.scaled(EVENTS), format, options: UNLOGGED.into(), flags: &[], cores: None, nodes: 1 }
    }

    fn files(&self) -> PathBuf {
        events::files(self.events, self.format)
    }

    /// A server with paused streams, and what `define` makes of each query's name and text.
    fn prepare(&self, queries: &[&Query], define: impl Fn(&str, String) -> String) -> Run {
        let Self { format, options, .. } = self;
        let (files, all) = (self.files(), sched_getaffinity(None).unwrap());
        let mut allowed = CpuSet::new();
        let cores = (0..CpuSet::MAX_CPU).filter(|core| all.is_set(*core));
        cores.take(self.cores.unwrap_or(usize::MAX)).for_each(|core| allowed.set(core));
        sched_setaffinity(None, &allowed).unwrap();
        let server = Server::launch_on(self.nodes, weir("serve").args(self.flags).arg("--files").arg(files));
        sched_setaffinity(None, &all).unwrap();
        let mut client = server.connect();
        for (stream, columns) in STREAMS {
            client.run(&format!(
                "CREATE STREAM {stream} ({}, WATERMARK FOR date_time AS date_time - INTERVAL '4 seconds') WITH (connector = 'file',
                 path = '{stream}/*.{format}', format = '{format}', paused = true, follow = false{options})",
                columns.replace("string", "text")
            ));
        }
        client.run(&format!(
            "CREATE TABLE side_input (key bigint PRIMARY KEY, value text);
             INSERT INTO side_input SELECT n, n::text FROM generate_series(0, {SIDE_INPUT_ROWS} - 1) n"
        ));
        queries.iter().for_each(|query| _ = client.run(&define(query.name, query.text(Engine::Weir).unwrap())));
        let streams =
            STREAMS.iter().map(|(stream, _)| *stream).filter(|it| queries.iter().any(|query| query.reads(it)));
        Run { server, client, streams: streams.collect() }
    }

    /// Elapsed and CPU seconds for all the queries at once.
    fn time(&self, bench: &Bench, queries: &[&Query]) -> [f64; 2] {
        bench.least(|| self.prepare(queries, into_blackhole).finish())
    }

    /// The seconds of one run, and then the number that `sql` gives.
    fn measure(&self, query: &Query, sql: &str) -> [f64; 2] {
        let mut run = self.prepare(&[query], into_blackhole);
        [run.finish()[0], run.client.row(sql).parse().unwrap()]
    }

    fn rate(&self, seconds: f64) -> f64 {
        self.events as f64 / seconds / 1000.0
    }

    fn times(&self, bench: &Bench, queries: &[Query]) -> Vec<f64> {
        queries.iter().map(|query| self.time(bench, &[query])[0]).collect()
    }

    /// For each query that both have times for, and their geometric mean.
    fn compare(
        &self,
        what: &str,
        queries: &[Query],
        ours: &[f64],
        peer: (&'static str, &[Option<f64>]),
        targets: [&'static str; 2],
    ) -> Vec<Row> {
        let rate = |seconds: f64| self.rate(seconds);
        let row = |work: String, [weir, theirs]: [f64; 2], target| Row {
            work,
            unit: "k/s",
            weir,
            beside: (peer.0, theirs),
            target,
        };
        let both = queries
            .iter()
            .zip(ours)
            .zip(peer.1)
            .filter_map(|((query, ours), theirs)| Some((query, [*ours, (*theirs)?].map(rate))));
        let mut rows = Vec::from_iter(
            both.map(|(query, rates)| row(format!("{} {}, {what}", query.name, query.title), rates, targets[0])),
        );
        let mean =
            |rate: fn(&Row) -> f64| (rows.iter().map(|row| rate(row).ln()).sum::<f64>() / rows.len() as f64).exp();
        let means = [mean(|row| row.weir), mean(|row| row.beside.1)];
        rows.extend((!rows.is_empty()).then(|| row(format!("**Geometric mean, {what}**"), means, targets[1])));
        rows
    }
}

fn into_blackhole(name: &str, text: String) -> String {
    format!("CREATE SINK {name} AS {text} WITH (connector = 'blackhole')")
}

impl Run {
    fn start(&mut self) {
        self.client.run(&format!("ALTER STREAM {} SET (paused = false)", self.streams.join(", ")));
    }

    /// Elapsed and CPU seconds.
    fn finish(&mut self) -> [f64; 2] {
        let (cpu_before_s, started) = (cpu_s(self.server.pid()), Instant::now());
        self.start();
        self.client.run(&format!("WAIT FOR {}", self.streams.join(", ")));
        let seconds = [started.elapsed().as_secs_f64(), cpu_s(self.server.pid()) - cpu_before_s];
        assert_eq!(self.client.row("SELECT sum(rows_late + rows_rejected) FROM weir.streams"), "0");
        assert_eq!(self.client.rows("SELECT * FROM weir.errors"), [""; 0]);
        seconds
    }
}

fn some(times: &[f64]) -> Vec<Option<f64>> {
    times.iter().copied().map(Some).collect()
}

/// Returns Flink's times too.
fn beside_peers(bench: &Bench, format: &'static str, queries: &[Query]) -> (Vec<Row>, Vec<Option<f64>>) {
    let setup = Setup::new(bench, format);
    let (ours, views) = (setup.times(bench, queries), peers::duckdb_views(&setup.files(), format));
    let in_duckdb =
        |query: &Query| query.text(Engine::DuckDb).map(|text| bench.least(|| [duckdb::seconds(&views, &text)])[0]);
    let (duckdb, flink) =
        (Vec::from_iter(queries.iter().map(in_duckdb)), peers::flink_seconds(&setup.files(), format, queries));
    let mut rows = setup.compare(format, queries, &ours, ("DuckDB", &duckdb), ["", "≥ 2×"]);
    rows.extend(setup.compare(format, queries, &ours, ("Flink", &flink), ["≥ 4×", "≥ 10×"]));
    (rows, flink)
}

fn draw(queries: &[Query], rows: &[Row]) {
    let bars = |query: &Query| {
        let of = |peer| rows.iter().find(|row| row.work.split(' ').next() == Some(query.name) && row.beside.0 == peer);
        let ratios = ["Flink", "DuckDB"].map(|peer| of(peer).map(|row| row.weir / row.beside.1));
        (format!("{} {}", query.name, query.title), ratios)
    };
    let picture = picture::bars(["times Flink's rate", "times DuckDB's"], &Vec::from_iter(queries.iter().map(bars)));
    std::fs::write(PICTURE, picture).unwrap();
}

/// CSV files, and Arrow files beside Flink on CSV.
pub fn csv(bench: &Bench) -> Vec<Row> {
    let (queries, decoded) = (queries::chosen(bench), Setup::new(bench, "arrow"));
    let (mut rows, flink) = beside_peers(bench, "csv", &queries);
    if flink.iter().any(Option::is_some) {
        draw(&queries, &rows);
        let ours = decoded.times(bench, &queries);
        rows.extend(decoded.compare("arrow", &queries, &ours, ("Flink on CSV", &flink), ["", "≥ 20×"]));
    }
    rows
}

pub fn json(bench: &Bench) -> Vec<Row> {
    beside_peers(bench, "json", &queries::chosen(bench)).0
}

/// Each query by itself on Arrow files, where operators take most of the time, beside CSV files.
pub fn decoded(bench: &Bench) -> Vec<Row> {
    let (queries, [arrow, csv]) = (queries::chosen(bench), ["arrow", "csv"].map(|format| Setup::new(bench, format)));
    arrow.compare(
        "arrow",
        &queries,
        &arrow.times(bench, &queries),
        ("CSV", &some(&csv.times(bench, &queries))),
        ["", ""],
    )
}

/// The values of a row, with numbers cut to the digits that both engines have.
fn fingerprint(rows: Vec<String>) -> (usize, u64) {
    let hash = |row: &String| {
        let mut hasher = DefaultHasher::new();
        for value in row.split('|') {
            value.parse::<f64>().map_or_else(|_| value.to_owned(), |number| format!("{number:.3}")).hash(&mut hasher);
        }
        hasher.finish()
    };
    (rows.len(), rows.iter().map(hash).fold(0, u64::wrapping_add))
}

/// Makes each query a view, and stops if that differs from DuckDB's answer.
pub fn check(bench: &Bench) -> Vec<Row> {
    let check = |(format, query): (&'static str, &Query)| {
        let (setup, csv) = (Setup::new(bench, format), Setup::new(bench, "csv"));
        let mut run = setup.prepare(&[query], |name, text| format!("CREATE MATERIALIZED VIEW {name} AS {text}"));
        run.finish();
        // Which window a row is in depends on the clock.
        let read = match query.name {
            "q12" => "SELECT bidder, sum(bids) FROM q12 GROUP BY bidder".into(),
            name => format!("SELECT * FROM {name}"),
        };
        let answer = duckdb::rows(&peers::duckdb_views(&csv.files(), "csv"), &query.text(Engine::DuckDb).unwrap());
        let (ours, theirs) = (fingerprint(run.client.rows(&read)), fingerprint(answer));
        assert_eq!(ours, theirs, "{} from {format}", query.name);
        let work = format!("{} {} from {format}, the same rows", query.name, query.title);
        Row { work, unit: "rows", weir: ours.0 as f64, beside: ("DuckDB", theirs.0 as f64), target: "1×" }
    };
    let queries = queries::chosen(bench);
    ["csv", "json", "arrow"]
        .into_iter()
        .flat_map(|format| queries.iter().map(move |query| (format, query)))
        .map(check)
        .collect()
}
