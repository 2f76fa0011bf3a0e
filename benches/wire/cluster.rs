//! Processes on loopback: what crosses between them, how soon a killed one is back, and how good the scaling advice is.

use std::fmt::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::harness::{Client, Server, eventually, weir};
use crate::measure::{Bench, Row, cpu_s};
use crate::visits::Visits;

const ROWS: usize = 500_000;
const STATE_BYTES: usize = 1_000_000_000;
/// The advice looks back this long.
const SPAN: Duration = Duration::from_secs(10);

fn two_nodes() -> Server {
    Server::launch_on(2, weir("serve").args(["--workers", "1"]))
}

fn number(client: &mut Client, sql: &str) -> f64 {
    client.row(sql).parse().unwrap()
}

/// The bytes between two nodes for a file with so many rows, keys and six windows.
fn bytes_sent(rows: usize, keys: usize) -> f64 {
    let (server, mut text) = (two_nodes(), String::from("key,amount,ts\n"));
    (0..rows)
        .for_each(|row| writeln!(text, "{},{},2026-01-01 10:{:02}:00", row % keys, row % 97, row * 60 / rows).unwrap());
    std::fs::write(server.data().join("files/rows.csv"), text).unwrap();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM s (key int, amount int, ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '1 minute')
         WITH (connector = 'file', path = 'rows.csv', follow = false, paused = true, retention = '0');
         CREATE MATERIALIZED VIEW v AS SELECT window_start, key, count(*), sum(amount)
         FROM TUMBLE(s, ts, INTERVAL '10 minutes') GROUP BY 1, 2 EMIT ON WINDOW CLOSE",
    );
    let sent = "SELECT sum(sent_bytes) FROM weir.nodes";
    let before = number(&mut client, sent);
    client.run("ALTER STREAM s SET (paused = false)");
    client.run("WAIT FOR s");
    let bytes = number(&mut client, sent) - before;
    assert_eq!(client.row("SELECT sum(count) FROM v"), rows.to_string());
    assert!(number(&mut client, "SELECT min(rows_in) FROM weir.workers") > rows as f64 / 4.0, "both nodes read");
    bytes
}

pub fn network(bench: &Bench) -> Vec<Row> {
    let (rows, keys) = (bench.scaled(ROWS), 100);
    let beside = ("500,000 rows, 100 keys", bytes_sent(rows, keys) / 1e3);
    let row = |(work, rows, keys, target): (&str, _, _, _)| Row {
        work: format!("sent between two nodes for a windowed aggregate, with {work}"),
        unit: "kB",
        weir: bytes_sent(rows, keys) / 1e3,
        beside,
        target,
    };
    [("20 times the rows", 20 * rows, keys, "far below 20×"), ("20 times the keys", rows, 20 * keys, "")]
        .map(row)
        .into()
}

/// From starting node 1 again to a commit that a view shows. It was killed with whatever checkpoints there happened to be.
pub fn recovery(bench: &Bench) -> Vec<Row> {
    let mut server = two_nodes();
    let mut visits = Visits::create(&mut server.connect());
    visits.load_until(&mut server.connect(), bench.scaled(STATE_BYTES));
    let state_mb = Visits::state_bytes(&mut server.connect()) / 1_000_000;
    let [unprepared_ms, checkpointed_ms] = ["", "CHECKPOINT"].map(|last_words| {
        server.connect().run(last_words);
        server.others[0].kill();
        eventually("the loss is noticed", || Client::try_connect(server.port()).is_err_and(|it| it.code == "57P03"));
        let (started, mut client) = (Instant::now(), None);
        server.others[0].restart();
        eventually("the cluster is back", || Client::try_connect(server.port()).map(|it| client = Some(it)).is_ok());
        visits.look_up(client.as_mut().unwrap());
        started.elapsed().as_secs_f64() * 1e3
    });
    visits.check(&mut server.connect());
    let work = format!("from starting a killed node again, with {state_mb} MB of state, to a fresh read");
    vec![Row {
        work,
        unit: "ms",
        weir: unprepared_ms,
        beside: ("after a CHECKPOINT", checkpointed_ms),
        target: "< 5000 ms",
    }]
}

/// The need that is advised, the cores that the whole process uses, and the rows a second that it takes, of those `offered`.
fn advised(offered: f64) -> [f64; 3] {
    let server = Server::launch(&mut weir("serve"));
    let mut client = server.connect();
    let start = client.row("SELECT now() + INTERVAL '1 second'");
    client.run(&format!(
        "CREATE STREAM s (id bigint, city text, amount int, ts timestamptz, WATERMARK FOR ts AS ts - INTERVAL '1 second')
         WITH (connector = 'generator', rate = {offered:.0}, start = '{start}', retention = '0');
         CREATE MATERIALIZED VIEW v AS SELECT window_start, city, count(*), max(regexp_replace(md5(city || id), '[a-f]+', '-', 'g'))
         FROM TUMBLE(s, ts, INTERVAL '1 second') GROUP BY 1, 2 EMIT ON WINDOW CLOSE"
    ));
    sleep(Duration::from_secs(3));
    let read = |client: &mut Client| [cpu_s(server.pid()), number(client, "SELECT rows_in FROM weir.streams")];
    let before = read(&mut client);
    sleep(SPAN);
    let after = read(&mut client);
    let [cores, taken] = [0, 1].map(|at| (after[at] - before[at]) / SPAN.as_secs_f64());
    [number(&mut client, "SELECT need FROM weir.scaling"), cores, taken]
}

pub fn advice(_: &Bench) -> Vec<Row> {
    let [_, cores_at_most, capacity] = advised(1e8);
    let row = |share: f64| {
        let [need, cores, _] = advised(share * capacity);
        let beside = if share < 1.0 {
            ("the cores used", cores)
        } else {
            ("the cores used when full, times that", share * cores_at_most)
        };
        Row {
            work: format!("the need at {share} of the top rate"),
            unit: "cores",
            weir: need,
            beside,
            target: "0.8× to 1.2×",
        }
    };
    [0.2, 0.4, 0.7, 2.0, 5.0].map(row).into()
}
