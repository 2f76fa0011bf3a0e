//! What many views cost in the server's CPU time, beside one view or beside the same views with `share = false`.
//!
//! Events come at 100,000 a second of event time, in binary COPYs of 20,000, so windows close all along.

use std::time::Instant;

use bytes::BufMut;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Server};
use crate::measure::{Bench, Row, cpu_s, quantile, weir_with};

const ROWS: usize = 10_000_000;
const COMMIT_ROWS: usize = 20_000;
const ROW_US: i64 = 10;
const SENSORS: i32 = 1000;
const REGIONS: i32 = 10;
const LEVELS: i32 = 1_000_000;
const COLUMNS: &str =
    "ts timestamptz, sensor int, region int, level int, model text, WATERMARK FOR ts AS ts - INTERVAL '1 second'";
const ON_CLOSE: &str = "EMIT ON WINDOW CLOSE";

/// The CPU time for `rows`, up to when the view `v0` has them all.
fn load_cpu_s(server: &Server, rows: usize) -> f64 {
    let (mut client, mut data, mut random) = (server.connect(), Vec::new(), SmallRng::seed_from_u64(1));
    client.run("CHECKPOINT");
    let before_s = cpu_s(server.pid());
    for start in (0..rows).step_by(COMMIT_ROWS) {
        data.clear();
        data.put_slice(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0");
        for row in start..rows.min(start + COMMIT_ROWS) {
            data.put_i16(5);
            data.put_i32(8);
            data.put_i64(row as i64 * ROW_US);
            for values in [SENSORS, REGIONS, LEVELS] {
                data.put_i32(4);
                data.put_i32(random.random_range(0..values));
            }
            let model = ["thermometer", "barometer", "hygrometer", "anemometer"].choose(&mut random).unwrap();
            data.put_i32(model.len() as i32);
            data.put_slice(model.as_bytes());
        }
        data.put_i16(-1);
        assert_eq!(client.copy_in("COPY readings FROM STDIN BINARY", &data).error, None);
    }
    client.run("SELECT * FROM v0 LIMIT 1");
    cpu_s(server.pid()) - before_s
}

fn create(client: &mut Client, options: &str, queries: &[String]) {
    for (number, query) in queries.iter().enumerate() {
        client.run(&format!("CREATE MATERIALIZED VIEW v{number} {options} AS {query}"));
    }
}

fn with_views(options: &str, queries: &[String]) -> Server {
    let server = weir_with(&format!("CREATE STREAM readings ({COLUMNS})"));
    create(&mut server.connect(), options, queries);
    server
}

fn windowed(windows: &str, condition: &str, emit: &str) -> String {
    format!(
        "SELECT window_start, region, count(*), sum(level), max(level) FROM {windows}
         WHERE {condition} GROUP BY window_start, region {emit}"
    )
}

pub fn similar(bench: &Bench) -> Vec<Row> {
    let (rows, tumble) = (bench.scaled(ROWS), "TUMBLE(readings, ts, INTERVAL '10 seconds')");
    let equal = |emit| Vec::from_iter((0..SENSORS).map(|it| windowed(tumble, &format!("sensor = {it}"), emit)));
    let above =
        (0..1000).map(|it| windowed(tumble, &format!("level > {}", (it + 500) % 1000 * (LEVELS / 1000)), ON_CLOSE));
    let hop = |number: i32| {
        let (slide, slides) = (1 + (number + 9) % 10, 1 + number / 10);
        windowed(&format!("HOP(readings, ts, INTERVAL '{slide} s', INTERVAL '{} s')", slide * slides), "true", ON_CLOSE)
    };
    let families = [
        ("1,000 views that differ in an equality constant, on close", equal(ON_CLOSE), "≤ 3×"),
        ("the same, each changing at every commit", equal(""), "≤ 3×"),
        ("1,000 views that differ in a range threshold, on close", above.collect(), "≤ 3×"),
        ("100 views with different window sizes and slides, on close", (0..100).map(hop).collect(), "≤ 3×"),
    ];
    let measure = |(work, queries, target): (&str, Vec<String>, &'static str)| {
        let [all, one] =
            bench.medians(|| [&queries[..], &queries[..1]].map(|it| load_cpu_s(&with_views("", it), rows)));
        Row { work: format!("CPU for {rows} rows: {work}"), unit: "s", weir: all, beside: ("one view", one), target }
    };
    families.map(measure).into()
}

pub fn unrelated(bench: &Bench) -> Vec<Row> {
    let (rows, mut random) = (bench.scaled(ROWS / 10), SmallRng::seed_from_u64(2));
    let mut query = |_| {
        let number = random.random_range(2..50);
        let mut any = |choices: &[&str]| choices.choose(&mut random).unwrap().replace('?', &number.to_string());
        let condition = any(&[
            "sensor % ? = 1",
            "level < ?0000",
            "sensor > ?0 AND region <> 3",
            "length(model) * ? > level / 1000",
        ]);
        let key = any(&["region", "model", "sensor / ?", "level % ?", "region + ?"]);
        let call = any(&["sum(level + ?)", "max(level)", "avg(sensor * ?)", "count(DISTINCT region)", "min(model)"]);
        let windows =
            any(&["TUMBLE(readings, ts, INTERVAL '? s')", "HOP(readings, ts, INTERVAL '2 s', INTERVAL '? s')"]);
        match any(&["", ON_CLOSE, "running"]) {
            emit if emit == "running" => {
                format!("SELECT {key} AS key, {call} FROM readings WHERE {condition} GROUP BY 1")
            }
            emit => format!(
                "SELECT window_start, {key} AS key, {call} FROM {windows} WHERE {condition} GROUP BY 1, 2 {emit}"
            ),
        }
    };
    let queries = Vec::from_iter((0..200).map(&mut query));
    let [shared, apart] =
        bench.medians(|| ["", "WITH (share = false)"].map(|it| load_cpu_s(&with_views(it, &queries), rows)));
    let work = format!("CPU for {rows} rows: 200 unrelated random views");
    vec![Row { work, unit: "s", weir: shared, beside: ("with sharing off", apart), target: "≤ 1×" }]
}

/// Each joins its own region's rows, and takes one of five columns of the table.
pub fn one_index(bench: &Bench) -> Vec<Row> {
    let table_rows = bench.scaled(1_000_000);
    let state_mb = |columns: Vec<String>| {
        let server = weir_with(&format!(
            "CREATE STREAM readings ({COLUMNS});
             CREATE TABLE sensors (id int PRIMARY KEY, c0 int, c1 int, c2 int, c3 int, c4 int);
             INSERT INTO sensors SELECT n, n % 7, n % 11, n % 13, n % 17, n % 19 FROM generate_series(1, {table_rows}) n"
        ));
        let query = |(number, columns)| {
            format!(
                "SELECT {columns}, count(*) FROM readings JOIN sensors ON id = sensor WHERE region = {number} GROUP BY {columns}"
            )
        };
        let mut client = server.connect();
        create(&mut client, "", &Vec::from_iter(columns.into_iter().enumerate().map(query)));
        client.row("SELECT sum(state_bytes) FROM weir.workers").parse::<f64>().unwrap() / 1e6
    };
    let (fifty, one) =
        (state_mb((0..50).map(|it| format!("c{}", it % 5)).collect()), state_mb(vec!["c0, c1, c2, c3, c4".into()]));
    let work = format!("state of 50 views that join to a table of {table_rows}");
    vec![Row { work, unit: "MB", weir: fifty, beside: ("one view of all those columns", one), target: "1×" }]
}

pub fn idle(bench: &Bench) -> Vec<Row> {
    let views = bench.scaled(10_000);
    let query = |stream: &str, number: usize| {
        windowed(&format!("TUMBLE({stream}, ts, INTERVAL '10 seconds')"), &format!("sensor <> {number}"), "")
    };
    let [crowded, empty] = [(); 2].map(|()| with_views("", &[query("readings", 0)]));
    let mut clients = [crowded.connect(), empty.connect()];
    for number in 0..views {
        let stream = format!("quiet{}", number / 100);
        let sql = format!("CREATE MATERIALIZED VIEW idle{number} AS {}", query(&stream, number));
        clients[0].run(&format!("CREATE STREAM IF NOT EXISTS {stream} ({COLUMNS}); {sql}"));
    }
    clients[0].run("CHECKPOINT");
    let mut median_ms = |count: usize, sql: &dyn Fn(usize) -> Vec<String>| {
        let mut times = [Vec::new(), Vec::new()];
        for (round, server) in (0..count).flat_map(|round| [(round, 0), (round, 1)]) {
            let (statements, started) = (sql(round), Instant::now());
            statements.iter().for_each(|statement| drop(clients[server].run(statement)));
            times[server].push(started.elapsed().as_secs_f64() * 1000.0);
        }
        times.map(|times| quantile(times, 0.5))
    };
    let insert = median_ms(5000, &|_| {
        [
            "INSERT INTO readings VALUES ('2020-01-01', 1, 1, 1, '')",
            "SELECT * FROM v0 WHERE window_start = '2020-01-01' AND region = 1",
        ]
        .map(String::from)
        .into()
    });
    let create = median_ms(20, &|round| {
        vec![format!("CREATE MATERIALIZED VIEW next{round} AS {}", query("readings", round + 2))]
    });
    let row = |(what, [weir, theirs], target): (&str, [f64; 2], &'static str)| Row {
        work: format!("{what}, beside {views} views on idle streams"),
        unit: "ms",
        weir,
        beside: ("without them", theirs),
        target,
    };
    [("one insert until its view shows it", insert, "< 1.1×"), ("one CREATE", create, "< 20 ms")].map(row).into()
}
