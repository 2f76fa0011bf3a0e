//! What an open console adds to the server's CPU, page by page. It needs what the console's tests do.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use crate::harness::Server;
use crate::harness::browser::node;
use crate::measure::{Bench, Row, cpu_s, weir_with};

const WATCH_MS: usize = 20_000;
/// The query page runs this live.
const QUERY: &str = "SELECT * FROM v0 ORDER BY window_start DESC LIMIT 100";
const PAGES: [&str; 6] = ["query", "graph", "views", "views/v0", "streams", "errors"];

/// Only the first ten have traffic, so that their own work does not drown what is measured.
fn server_with(views: usize, rate: usize) -> Server {
    let columns = "k int, v int, ts timestamptz, WATERMARK FOR ts AS ts";
    let server = weir_with(&format!(
        "CREATE STREAM busy ({columns}) WITH (connector = 'generator', rate = {rate}, distinct = 10);
         CREATE STREAM quiet ({columns})"
    ));
    let mut client = server.connect();
    for view in 0..views {
        let stream = if view < 10 { "busy" } else { "quiet" };
        client.run(&format!(
            "CREATE MATERIALIZED VIEW v{view} AS SELECT window_start, k, sum(v + {view})
             FROM TUMBLE({stream}, ts, INTERVAL '1 second') GROUP BY window_start, k"
        ));
    }
    client.run("CHECKPOINT");
    server
}

pub fn run(bench: &Bench) -> Vec<Row> {
    let (watch, mut rows) = (Duration::from_millis(bench.scaled(WATCH_MS) as u64), Vec::new());
    // At these rates each row is a commit.
    for (views, rate) in [(10, 10), (bench.scaled(1000), 10), (10, 100)] {
        // Twins, measured at the same time.
        let servers = [(); 2].map(|()| server_with(views, rate));
        for page in PAGES.into_iter().filter(|page| bench.wants(page)) {
            let address = format!("http://{}/#/{page}", servers[0].http_address());
            let mut browser = node()
                .args(["watch.js", &address, QUERY])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let mut said = BufReader::new(browser.stdout.take().unwrap()).lines();
            assert_eq!(said.next().unwrap().unwrap(), "open");
            let [open, closed] = bench.medians(|| {
                let before_s = servers.each_ref().map(|server| (server.pid(), cpu_s(server.pid())));
                std::thread::sleep(watch);
                before_s.map(|(pid, before_s)| 100.0 * (cpu_s(pid) - before_s) / watch.as_secs_f64())
            });
            // This closes its input, upon which it checks that the page has been live, and ends.
            assert!(browser.wait().unwrap().success());
            rows.push(Row {
                work: format!("added by the console's page `{page}`, with {views} views and {rate} commits a second"),
                unit: "% of a core",
                weir: open - closed,
                beside: ("the server without it", closed),
                target: "< 2%",
            });
        }
    }
    rows
}
