//! A thousand subscribers to one view, all read by one thread.
//!
//! Whether a change is encoded only once shows in the server's CPU time: rows of many floats are slow to
//! write as text, and should cost little more than rows of as many bytes that need no conversion.

use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::measure::{Bench, Row, cpu_s, quantile, weir_with};
use crate::pace;

const SUBSCRIBERS: usize = 1000;
const COMMITS: usize = 1000;
const PERIOD: Duration = Duration::from_millis(10);
const FLOATS: usize = 32;

pub fn run(bench: &Bench) -> Vec<Row> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let (subscribers, commits) = (bench.scaled(SUBSCRIBERS), bench.scaled(COMMITS));
    let floats =
        |cast: &str| (0..FLOATS).map(|n| format!(", sqrt(stamp_us + {n}){cast} AS root_{n}")).collect::<String>();
    let [many_ms, one_ms, floats_us, text_us] = bench.medians(|| {
        let [many, one, floats, text] = [
            (subscribers, String::new()),
            (1, String::new()),
            (subscribers, floats("")),
            (subscribers, floats("::text")),
        ]
        .map(|(subscribers, columns)| measure(subscribers, commits, &columns));
        [many.0, one.0, floats.1, text.1]
    });
    vec![
        Row {
            work: format!("INSERT to each of {subscribers} subscribers at 100 commits a second, p99"),
            unit: "ms",
            weir: many_ms,
            beside: ("one subscriber", one_ms),
            target: "≤ 50 ms",
        },
        Row {
            work: format!("CPU to send one of them a row of {FLOATS} floats"),
            unit: "µs",
            weir: floats_us,
            beside: ("the same row held as text", text_us),
            target: "1×",
        },
    ]
}

/// The p99 latency in milliseconds, and the server's CPU time for each row sent, in microseconds.
fn measure(subscribers: usize, commits: usize, columns: &str) -> (f64, f64) {
    let server = weir_with(&format!(
        "CREATE STREAM pings (stamp_us bigint); CREATE MATERIALIZED VIEW seen AS SELECT stamp_us{columns} FROM pings"
    ));
    let address = format!("host=127.0.0.1 port={} user=weir", server.port());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let subscribe = async || {
        let (client, connection) = tokio_postgres::connect(&address, NoTls).await.unwrap();
        tokio::spawn(connection);
        let mut messages = Box::pin(client.simple_query_raw("SUBSCRIBE seen").await.unwrap());
        messages.try_next().await.unwrap();
        (client, messages)
    };
    let (_clients, subscriptions): (Vec<_>, Vec<_>) = (0..subscribers).map(|_| runtime.block_on(subscribe())).unzip();
    let latency_ms = |message| match message {
        Ok(SimpleQueryMessage::Row(row)) => pace::age_ms(row.get(2).unwrap()),
        other => panic!("the subscription gave {other:?}"),
    };
    let readers =
        subscriptions.into_iter().map(|rows| runtime.spawn(rows.take(commits).map(latency_ms).collect::<Vec<_>>()));

    let (mut writer, before_s) = (server.connect(), cpu_s(server.pid()));
    let insert =
        |number, stamp_us| ((number as usize) < commits).then(|| format!("INSERT INTO pings VALUES ({stamp_us})"));
    let latencies_ms: Vec<f64> = std::thread::scope(|scope| {
        scope.spawn(|| pace::send(&mut writer, PERIOD, insert));
        runtime.block_on(join_all(readers)).into_iter().flat_map(Result::unwrap).collect()
    });
    assert_eq!(latencies_ms.len(), subscribers * commits);
    let row_us = (cpu_s(server.pid()) - before_s) * 1e6 / latencies_ms.len() as f64;
    (quantile(latencies_ms, 0.99), row_us)
}
