//! From sending an INSERT to seeing its change at a subscriber of the view.
//!
//! The load is open: each INSERT leaves on schedule whether or not earlier ones were answered, so a
//! stall delays every row that falls within it. The view's counts tell how many rows have arrived, and
//! the nth to arrive is paired with the nth sent. PostgreSQL has no subscriptions, so there each INSERT
//! also sends a NOTIFY to a listener.

use std::time::{Duration, Instant};

use crate::harness::{Client, Server};
use crate::measure::{Bench, Row, postgres_with_table, quantile, timetable, weir_with_view};

const ROWS: usize = 10_000;
const PERIOD: Duration = Duration::from_millis(1);
const CONNECTIONS: usize = 16;
/// Replies are read this many rows late, when they have long been there.
const UNREAD_REPLIES_MAX: usize = 100 * CONNECTIONS;

pub fn run(bench: &Bench) -> Vec<Row> {
    let mut flights = timetable();
    let inserts: Vec<_> = (0..bench.scaled(ROWS)).map(|_| flights.insert()).collect();
    let notifying: Vec<_> = inserts.iter().map(|insert| format!("{insert}; NOTIFY departed")).collect();

    let [weir_p50, weir_p99, postgres_p50, postgres_p99] = bench.medians(|| {
        let weir = weir_with_view();
        let [weir_p50, weir_p99] = percentiles_ms(weir.port(), &inserts, changes_of_delays(&weir));
        drop(weir);

        let postgres = postgres_with_table();
        let mut listener = postgres.connect();
        listener.run("LISTEN departed");
        let [p50, p99] =
            percentiles_ms(postgres.port(), &notifying, || (listener.receive().unwrap().tag == 'A').into());
        [weir_p50, weir_p99, p50, p99]
    });
    let row = |(percentile, weir, postgres, target)| Row {
        work: format!("INSERT to subscriber at 1,000 a second, {percentile}"),
        unit: "ms",
        weir,
        beside: ("PostgreSQL's NOTIFY", postgres),
        target,
    };
    [("p50", weir_p50, postgres_p50, "≤ 2 ms"), ("p99", weir_p99, postgres_p99, "≤ 10 ms")].map(row).into()
}

/// Subscribes, and gives a `next_change` for [`percentiles_ms`].
pub fn changes_of_delays(weir: &Server) -> impl FnMut() -> i64 + Send + use<> {
    let mut subscriber = weir.connect();
    subscriber.send_query("SUBSCRIBE delays");
    subscriber.reply_until("T");
    move || {
        let row = subscriber.reply_until("D").rows.pop().expect("the subscription goes on");
        let number = |column: usize| row[column].as_ref().unwrap().parse::<i64>().unwrap();
        let (diff, flights) = (number(1), number(4));
        diff * flights
    }
}

/// `next_change` waits for a message, and says by how much it changes the count of rows.
pub fn percentiles_ms(port: u16, statements: &[String], mut next_change: impl FnMut() -> i64 + Send) -> [f64; 2] {
    let mut writers: Vec<_> = (0..CONNECTIONS).map(|_| Client::connect(port, &[]).unwrap()).collect();
    let latencies_ms: Vec<f64> = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let (mut count, mut seen) = (0, Vec::new());
            while seen.len() < statements.len() {
                count += next_change();
                seen.resize(seen.len().max(count.max(0) as usize), Instant::now());
            }
            seen
        });
        let (start, mut sent) = (Instant::now(), Vec::new());
        for (index, statement) in statements.iter().enumerate() {
            let (writer, due) = (&mut writers[index % CONNECTIONS], start + PERIOD * index as u32);
            if index >= UNREAD_REPLIES_MAX {
                assert_eq!(writer.reply().error, None);
            }
            let was_late = Instant::now() > due;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            // If the sender was held up, the wait counts; if it only overslept, it does not.
            sent.push(if was_late { due } else { Instant::now() });
            writer.send_query(statement);
        }
        watcher.join().unwrap().iter().zip(sent).map(|(&seen, sent)| (seen - sent).as_secs_f64() * 1e3).collect()
    });
    [0.5, 0.99].map(|fraction| quantile(latencies_ms.clone(), fraction))
}
