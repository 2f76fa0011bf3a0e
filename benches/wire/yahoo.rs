//! The Yahoo Streaming Benchmark from Arrow batches in memory: keep the views of advertisements, look up their campaigns,
//! and count by campaign and window. Beside it is a loop written for this one query, on as many threads, as the limit.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, RecordBatch, StringViewArray, TimestampMicrosecondArray};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use async_trait::async_trait;
use futures::StreamExt;
use hashbrown::HashMap;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use uuid::Uuid;
use weir::connectors::{Abilities, Connectors, Failure, Feed, Piece, Source};
use weir::coordinator::{Config, Database, Settings};
use weir::data::BATCH_ROWS;

use crate::measure::{Bench, Row};

const EVENTS: usize = 40_000_000;
const CAMPAIGNS: usize = 100;
const ADS: usize = 10 * CAMPAIGNS;
const EVENT_US: i64 = 10;
const WINDOW_US: i64 = 10_000_000;
const PIECE_BATCHES: usize = 4;

const SCHEMA: &str = "
    CREATE TABLE ads (id uuid PRIMARY KEY, campaign int);
    CREATE STREAM events (ad uuid, kind text, ts timestamp, WATERMARK FOR ts AS ts)
    WITH (connector = 'memory', retention = '0', paused = true, follow = false);
    CREATE MATERIALIZED VIEW seen AS
    SELECT window_start, campaign, count(*)
    FROM TUMBLE((SELECT ts, campaign FROM events e JOIN ads FOR SYSTEM_TIME AS OF e._time ON id = ad WHERE kind = 'view'),
                ts, INTERVAL '10 seconds')
    GROUP BY window_start, campaign";

/// Only the columns that the query reads, as the others would cost neither side anything.
fn events(ads: &[u128], count: usize) -> Vec<RecordBatch> {
    let mut random = StdRng::seed_from_u64(1);
    let batch = |first: usize| {
        let rows = first..count.min(first + BATCH_ROWS);
        let ad =
            FixedSizeBinaryArray::try_from_iter(rows.clone().map(|_| ads.choose(&mut random).unwrap().to_be_bytes()));
        let kind = rows.clone().map(|_| ["view", "click", "purchase"][random.random_range(0..3)]);
        let columns: [(_, ArrayRef); 3] = [
            ("ad", Arc::new(ad.unwrap())),
            ("kind", Arc::new(StringViewArray::from_iter_values(kind))),
            ("ts", Arc::new(TimestampMicrosecondArray::from_iter_values(rows.map(|row| row as i64 * EVENT_US)))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    (0..count).step_by(BATCH_ROWS).map(batch).collect()
}

struct Memory(Arc<[RecordBatch]>);

#[async_trait]
impl Source for Memory {
    async fn run(&self, feed: Feed) -> Result<(), Failure> {
        for (number, batches) in self.0.chunks(PIECE_BATCHES).enumerate() {
            let (bytes, backlog) = (batches.iter().map(RecordBatch::get_array_memory_size).sum(), self.0.len());
            let decoded = Vec::from_iter(batches.iter().cloned().map(Into::into));
            let piece = Piece::new("all").with_backlog(backlog as u64).with_work(bytes, |_| Ok(decoded));
            feed.send(Piece { range: Some(number.to_string()), ..piece }).await?;
        }
        Ok(())
    }

    fn abilities(&self) -> Abilities {
        Abilities { can_reread: true, ..Abilities::default() }
    }
}

/// Each side gives its seconds, and a sum over its counts that depends on their windows and campaigns.
fn in_weir(ads: &[u128], events: &Arc<[RecordBatch]>, workers: usize) -> (f64, i64) {
    let (data, mut connectors, events) = (tempfile::tempdir().unwrap(), Connectors::default(), events.clone());
    connectors.add_source("memory", move |_, _| Ok(Memory(events.clone())));
    let config = Config { data: data.path().into(), workers, memory_limit_bytes: 4 << 30, connectors };
    let (database, runtime) = (Database::open(config).unwrap(), tokio::runtime::Runtime::new().unwrap());
    let (mut session, _notices) = database.session(Settings::new("weir", "weir"));
    let mut run = |sql: &str| runtime.block_on(async { session.run(sql).await.unwrap().batches.next().await });
    let values = ads.iter().enumerate().map(|(at, id)| format!("('{}', {})", Uuid::from_u128(*id), at % CAMPAIGNS));
    run(&format!("{SCHEMA}; INSERT INTO ads VALUES {}", Vec::from_iter(values).join(", ")));
    let started = Instant::now();
    run("ALTER STREAM events SET (paused = false)");
    run("WAIT FOR events");
    let seconds = started.elapsed().as_secs_f64();
    let sum =
        run("SELECT sum(count * (campaign + extract(epoch FROM window_start)::bigint / 10 * 7))::bigint FROM seen");
    (seconds, sum.unwrap().unwrap().rows.column(0).as_primitive::<Int64Type>().value(0))
}

fn by_hand(ads: &[u128], events: &[RecordBatch], threads: usize) -> (f64, i64) {
    let campaigns: HashMap<u128, usize> = ads.iter().enumerate().map(|(at, id)| (*id, at % CAMPAIGNS)).collect();
    let view = StringViewArray::from_iter_values(["view"]).views()[0];
    let count = |batches: &[RecordBatch]| {
        let (mut counts, mut kept) = (Vec::<[i64; CAMPAIGNS]>::new(), vec![0; BATCH_ROWS + 1]);
        for batch in batches {
            let ads = batch.column(0).as_fixed_size_binary().value_data().as_chunks().0;
            let (times, mut length) = (batch.column(2).as_primitive::<TimestampMicrosecondType>().values(), 0);
            // A branch here would be guessed wrong a third of the time.
            for (row, kind) in batch.column(1).as_string_view().views().iter().enumerate() {
                kept[length] = row;
                length += usize::from(*kind == view);
            }
            for row in &kept[..length] {
                let window = (times[*row] / WINDOW_US) as usize;
                if window >= counts.len() {
                    counts.resize(window + 1, [0; CAMPAIGNS]);
                }
                counts[window][campaigns[&u128::from_be_bytes(ads[*row])]] += 1;
            }
        }
        let of_window = |(counts, window): ([i64; CAMPAIGNS], i64)| {
            counts.into_iter().zip(0..).map(|(count, campaign)| count * (campaign + window * 7)).sum::<i64>()
        };
        counts.into_iter().zip(0..).map(of_window).sum::<i64>()
    };
    let started = Instant::now();
    let sum = std::thread::scope(|scope| {
        let shares = Vec::from_iter(events.chunks(events.len().div_ceil(threads)).map(|it| scope.spawn(|| count(it))));
        shares.into_iter().map(|share| share.join().unwrap()).sum()
    });
    (started.elapsed().as_secs_f64(), sum)
}

pub fn run(bench: &Bench) -> Vec<Row> {
    let ads: Vec<u128> = StdRng::seed_from_u64(2).random_iter().take(ADS).collect();
    let (count, threads) = (bench.scaled(EVENTS), std::thread::available_parallelism().unwrap().get());
    let events: Arc<[RecordBatch]> = events(&ads, count).into();
    let [weir, limit] = bench.medians(|| {
        let (ours, limit) = (in_weir(&ads, &events, threads), by_hand(&ads, &events, threads));
        assert_eq!(ours.1, limit.1);
        [ours.0, limit.0].map(|seconds| count as f64 / seconds / 1e6)
    });
    let work = "Yahoo Streaming Benchmark, from memory".into();
    vec![Row { work, unit: "M rows/s", weir, beside: ("a loop written for it", limit), target: "≥ 0.5×" }]
}
