//! What a connection costs: memory while it is idle, and the rate of COPY when it is encrypted.

use std::fs::File;
use std::io::BufWriter;
use std::time::Instant;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::{Server, flights, make_certificate, tool, weir};
use crate::measure::{Bench, Row, assert_view_counts, output_of, timetable, weir_with};

const CONNECTIONS: usize = 5000;
const ROWS: usize = 5_000_000;

pub fn idle(bench: &Bench) -> Vec<Row> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let count = bench.scaled(CONNECTIONS);
    let measure = |(what, sql): (&str, &str)| {
        let [weir] = bench.medians(|| {
            let server = weir_with("CREATE TABLE t (v int)");
            server.connect().run(sql);
            let before = server.memory_bytes("VmRSS");
            let used = |_| {
                let mut client = server.connect();
                client.run(sql);
                client
            };
            let _clients = Vec::from_iter((0..count).map(used));
            [server.memory_bytes("VmRSS").saturating_sub(before) as f64 / count as f64 / 1e3]
        });
        let work = format!("Each of {count} idle connections, after {what}");
        Row { work, unit: "KB", weir, beside: ("the target", 100.0), target: "< 1×" }
    };
    let long = format!("SELECT length('{}'), repeat('x', 300000)", "x".repeat(300_000));
    [("a small query", "SELECT count(*) FROM t"), ("300 KB each way", &long)].map(measure).into()
}

pub fn tls(bench: &Bench) -> Vec<Row> {
    let (rows, files) = (bench.scaled(ROWS), tempfile::tempdir().unwrap());
    let path = |name: &str| files.path().join(name);
    make_certificate(files.path(), "server");
    timetable().write_csv(rows, BufWriter::new(File::create(path("csv")).unwrap())).unwrap();
    rustix::fs::sync();
    let rows_per_s = |mode: &str| {
        let mut command = weir("serve");
        let server =
            Server::launch(command.env("WEIR_TLS_CERT", path("server.crt")).env("WEIR_TLS_KEY", path("server.key")));
        server.connect().run(&flights::schema(""));
        let (mut psql, start) = (tool("psql", server.port()), Instant::now());
        psql.current_dir(&files).env("PGSSLMODE", mode).args(["-c", "\\copy departures FROM csv CSV HEADER"]);
        assert_eq!(output_of(&mut psql).trim(), format!("COPY {rows}"));
        assert_view_counts(&server, rows);
        rows as f64 / start.elapsed().as_secs_f64()
    };
    // Whichever goes first is slower, as the system has to find it fresh memory.
    let [weir, plain] = bench.medians(|| {
        let [a, b, c, d] = ["require", "disable", "disable", "require"].map(rows_per_s);
        [a.midpoint(d), b.midpoint(c)]
    });
    let work = format!("COPY of {rows} rows of CSV, over TLS");
    vec![Row { work, unit: "rows/s", weir, beside: ("without", plain), target: "> 0.85×" }]
}
