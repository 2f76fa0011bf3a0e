//! JSON messages into the hourly view, beside a consumer that discards them.
//!
//! The broker is librdkafka's mock, in this process. It keeps 5 MiB of a partition, so there are many. Both sides have the
//! same fetch settings, and are timed from before they connect.

use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::harness::PATIENCE;
use crate::harness::flights::{self, COLUMNS, WATERMARK};
use crate::measure::{Bench, Row, assert_view_counts, timetable, weir_with};

const MESSAGES: usize = 3_000_000;
const PARTITION_MESSAGES: usize = 60_000;
const BATCH_MESSAGES: usize = 2000;
const TOPIC: &str = "departures";

pub fn run(bench: &Bench) -> Vec<Row> {
    let (cluster, messages) = (MockCluster::new(1).unwrap(), bench.scaled(MESSAGES));
    let (partitions, address) = (messages.div_ceil(PARTITION_MESSAGES), cluster.bootstrap_servers());
    cluster.create_topic(TOPIC, partitions as i32, 1).unwrap();
    fill(&address, messages, partitions);
    let rate = |began: Instant| messages as f64 / began.elapsed().as_secs_f64();
    let weir = |retention: &str| {
        let options = format!("bootstrap_servers = '{address}', topic = '{TOPIC}', follow = false, paused = true");
        let with = format!("{WATERMARK}) WITH (connector = 'kafka', {options}{retention})");
        let server = weir_with(&flights::schema("").replace(&format!("{WATERMARK})"), &with));
        let (mut client, began) = (server.connect(), Instant::now());
        client.run("ALTER STREAM departures SET (paused = false)");
        client.run("WAIT FOR departures");
        (rate(began), assert_view_counts(&server, messages)).0
    };
    let [passing, logged, bare] = bench.medians(|| {
        let began = Instant::now();
        let bare = (discard(&address, messages, partitions), rate(began)).1;
        [weir(", retention = '0'"), weir(""), bare]
    });
    let row = |(how, weir)| Row {
        work: format!("{messages} JSON messages from Kafka into the view, {how}"),
        unit: "rows/s",
        weir,
        beside: ("a bare consumer", bare),
        target: "≥ 0.7×",
    };
    [("retention = '0'", passing), ("logged", logged)].map(row).into()
}

fn fill(address: &str, messages: usize, partitions: usize) {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("compression.type", "lz4").set("linger.ms", "300");
    config.set("batch.num.messages", BATCH_MESSAGES.to_string());
    let producer: BaseProducer = config.set("queue.buffering.max.messages", "0").create().unwrap();
    let (server, mut flights) = (weir_with(&format!("CREATE TABLE rows ({COLUMNS})")), timetable());
    let (mut client, round) = (server.connect(), partitions * BATCH_MESSAGES);
    for start in (0..messages).step_by(round) {
        let mut data = Vec::new();
        flights.write_binary(round.min(messages - start), &mut data).unwrap();
        assert_eq!(client.copy_in("COPY rows FROM STDIN BINARY", &data).error, None);
        let lines =
            client.run("COPY (SELECT * FROM rows ORDER BY seq) TO STDOUT (FORMAT json); TRUNCATE rows").copy_data;
        for (index, line) in lines.trim_ascii_end().split(|byte| *byte == b'\n').enumerate() {
            producer.send(BaseRecord::<(), _>::to(TOPIC).partition((index % partitions) as i32).payload(line)).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }
}

/// Returns the consumer, so that closing it is not timed.
fn discard(address: &str, messages: usize, partitions: usize) -> BaseConsumer {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("group.id", "bare").set("enable.auto.commit", "false");
    config.set("enable.auto.offset.store", "false").set("queued.max.messages.kbytes", "32768");
    config.set("fetch.queue.backoff.ms", "5").set("fetch.wait.max.ms", "100");
    let (consumer, mut all): (BaseConsumer, _) = (config.create().unwrap(), TopicPartitionList::new());
    all.add_partition_range(TOPIC, 0, partitions as i32 - 1);
    consumer.fetch_metadata(Some(TOPIC), PATIENCE).unwrap();
    all.set_all_offsets(Offset::Offset(0)).and_then(|()| consumer.assign(&all)).unwrap();
    for _ in 0..messages {
        consumer.poll(PATIENCE).expect("the mock has kept every message").unwrap();
    }
    consumer
}
