//! Kafka sources and sinks, on librdkafka's mock cluster.

mod access;
mod crashes;
mod envelopes;
mod front;
mod sink;
mod source;

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::harness::{Client, PATIENCE, Server, eventually};

const TOPIC: &str = "events";

struct Setup {
    client: Client,
    server: Server,
    /// What Weir is told to connect to.
    address: String,
    partitions: i32,
    producer: BaseProducer,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Setup {
    fn new(brokers: i32, partitions: i32) -> Self {
        Self::with_server(Server::start(), brokers, partitions)
    }

    fn with_server(server: Server, brokers: i32, partitions: i32) -> Self {
        let cluster = MockCluster::new(brokers).unwrap();
        cluster.create_topic(TOPIC, partitions, 1).unwrap();
        let address = cluster.bootstrap_servers();
        let producer = ClientConfig::new().set("bootstrap.servers", &address).set("linger.ms", "0").create().unwrap();
        Self { client: server.connect(), server, address, partitions, producer, cluster }
    }

    fn with(&self, options: &str) -> String {
        format!("WITH (connector = 'kafka', bootstrap_servers = '{}', topic = '{TOPIC}'{options})", self.address)
    }

    /// `what` is all of the statement between CREATE and WITH.
    #[track_caller]
    fn create(&mut self, what: &str, options: &str) {
        self.client.run(&format!("CREATE {what} {}", self.with(options)));
    }

    #[track_caller]
    fn refusal(&mut self, what: &str, options: &str) -> String {
        self.client.error(&format!("CREATE {what} {}", self.with(options))).to_string()
    }

    fn send(&self, record: BaseRecord<str, str>) {
        self.producer.send(record).unwrap();
        flush(&self.producer);
    }

    fn produce(&self, partition: i32, values: &[impl AsRef<str>]) {
        for value in values {
            self.producer.send(BaseRecord::<str, str>::to(TOPIC).partition(partition).payload(value.as_ref())).unwrap();
        }
        flush(&self.producer);
    }

    /// All that the topic holds, whether it was committed or not.
    fn consume(&self) -> Vec<OwnedMessage> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.cluster.bootstrap_servers()).set("group.id", "test");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").set("enable.auto.commit", "false");
        let (consumer, mut all): (BaseConsumer, _) = (config.create().unwrap(), TopicPartitionList::new());
        all.add_partition_range(TOPIC, 0, self.partitions - 1);
        all.set_all_offsets(Offset::Beginning).and_then(|()| consumer.assign(&all)).unwrap();
        let (mut messages, mut unfinished) = (Vec::new(), self.partitions);
        while unfinished > 0 {
            match consumer.poll(PATIENCE) {
                Some(Ok(message)) => messages.push(message.detach()),
                Some(Err(KafkaError::PartitionEOF(_))) => unfinished -= 1,
                _ => {}
            }
        }
        messages
    }

    fn restart(&mut self) {
        self.server.restart(2);
        self.client = self.server.connect();
    }
}

/// The library's own waits in steps of 100 ms.
fn flush(producer: &BaseProducer) {
    eventually("the messages are sent", || {
        (producer.poll(Duration::from_millis(1)), producer.in_flight_count()).1 == 0
    });
}

/// As `key=value`.
fn shown(message: &OwnedMessage) -> String {
    let text = |bytes: Option<&[u8]>| bytes.map_or("NULL".into(), |bytes| String::from_utf8_lossy(bytes).into_owned());
    format!("{}={}", text(message.key()), text(message.payload()))
}
