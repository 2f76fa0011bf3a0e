//! A topic, and how to reach its brokers.
//!
//! librdkafka's own options are not open to SQL: some load libraries, run commands or read any file. It retries quietly
//! and tells of its troubles on the side, so [`Complaints`] keeps them for the error that follows.

use std::collections::BTreeMap;
use std::io::read_to_string;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::connectors::Settings;
use crate::connectors::paths::{Confined, Roots};
use crate::error::{Error, Result, SqlState};

/// How long a broker may take to answer.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How long all brokers may seem down. A name with several addresses does until the right one is tried.
const GRACE: Duration = Duration::from_millis(1400);
const TOPIC_BYTES_MAX: usize = 249;
const PROTOCOLS: [&str; 4] = ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"];
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
const PEM_FILES: [(&str, &str); 3] =
    [("ssl_ca", "ssl.ca.pem"), ("ssl_certificate", "ssl.certificate.pem"), ("ssl_key", "ssl.key.pem")];

pub type Consumer = BaseConsumer<Complaints>;
/// By partition.
pub type Offsets = BTreeMap<i32, i64>;

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    servers: String,
    config: ClientConfig,
    /// By librdkafka's names for them. They are read at each connection, as certificates are renewed.
    files: Vec<(&'static str, Confined)>,
}

impl Topic {
    pub fn new(settings: &Settings, roots: &Roots) -> Result<Self> {
        let (servers, name) = (settings.required("bootstrap_servers")?, settings.required("topic")?);
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=TOPIC_BYTES_MAX).contains(&name.len()) || !name.bytes().all(is_legal) {
            return Err(settings.invalid("topic", "Name one topic, in letters, digits, '.', '_' and '-'."));
        }
        if servers.trim_matches([' ', ',']).is_empty() || servers.contains('/') {
            return Err(settings.invalid("bootstrap_servers", "Write host:port, with commas between several."));
        }
        let protocol = settings.choice("security_protocol", &PROTOCOLS.map(|it| (it, it)))?.unwrap_or(PROTOCOLS[0]);
        let (mut config, mut files, mut needs_openssl) = (ClientConfig::new(), Vec::new(), protocol.ends_with("ssl"));
        config.set("bootstrap.servers", servers).set("security.protocol", protocol).set("client.id", "weir");
        config.set("allow.auto.create.topics", "false").set("enable.metrics.push", "false");
        config.set("reconnect.backoff.max.ms", "1000").set("socket.keepalive.enable", "true");
        if protocol.ends_with("ssl") {
            files.extend(
                PEM_FILES.iter().filter_map(|(ours, theirs)| Some((*theirs, roots.resolve(settings.text(ours)?)))),
            );
            if let Some(password) = settings.text("ssl_key").and_then(|_| settings.text("ssl_key_password")) {
                config.set("ssl.key.password", password);
            }
        }
        if protocol.starts_with("sasl") {
            let mechanism = settings.choice("sasl_mechanism", &MECHANISMS.map(|it| (it, it)))?.unwrap_or(MECHANISMS[0]);
            config.set("sasl.mechanism", mechanism).set("sasl.username", settings.required("sasl_username")?);
            config.set("sasl.password", settings.required("sasl_password")?);
            needs_openssl |= mechanism != MECHANISMS[0];
        }
        if needs_openssl && !cfg!(feature = "kafka-tls") {
            return Err(Error::unsupported("TLS or SCRAM for Kafka in this build", "Build with --features kafka-tls."));
        }
        Ok(Self { name: name.into(), servers: servers.into(), config, files })
    }

    pub fn config(&self) -> Result<ClientConfig> {
        let mut config = self.config.clone();
        for (name, file) in &self.files {
            config.set(*name, file.open().and_then(read_to_string).map_err(|error| file.failed("read", error))?);
        }
        Ok(config)
    }

    /// `ahead_kb` bounds what it fetches before it is asked. It blocks, also when it is dropped.
    pub fn consumer(&self, group: &str, ahead_kb: usize) -> Result<Consumer> {
        let mut config = self.config()?;
        config.set("group.id", group).set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config.set("auto.offset.reset", "error").set("isolation.level", "read_committed");
        config.set("enable.partition.eof", "true").set("queued.max.messages.kbytes", ahead_kb.to_string());
        // By default a full queue rests for a second, in which it would run dry many times.
        config.set("fetch.queue.backoff.ms", "5").set("fetch.wait.max.ms", "100");
        config.create_with_context(Complaints::default()).map_err(|error| self.failed(error))
    }

    /// The partitions, asked of a consumer that has not yet connected or been assigned any.
    pub fn discover(&self, consumer: &Consumer) -> Result<Vec<i32>> {
        let (began, mut wait) = (Instant::now(), Duration::from_millis(100));
        loop {
            match self.partitions(consumer, wait) {
                Err(error) if error.state == SqlState::CONNECTION_FAILURE => {
                    // Complaints come only by polling.
                    while consumer.poll(Duration::from_millis(1)).is_some() {}
                    if consumer.context().is_hopeless(began) || wait > PATIENCE / 2 {
                        return Err(consumer.context().added_to(error));
                    }
                    wait *= 2;
                }
                answer => return answer,
            }
        }
    }

    pub fn partitions(&self, consumer: &Consumer, wait: Duration) -> Result<Vec<i32>> {
        let metadata = consumer.fetch_metadata(Some(&self.name), wait).map_err(|error| self.failed(error))?;
        let topic = metadata.topics().iter().find(|topic| topic.name() == self.name);
        match topic.map(|topic| (topic.partitions(), topic.error().map(RDKafkaErrorCode::from))) {
            Some((partitions @ [_, ..], None)) => Ok(partitions.iter().map(|partition| partition.id()).collect()),
            Some((_, Some(code))) if code != RDKafkaErrorCode::UnknownTopicOrPartition => {
                let message = format!("Kafka refuses topic \"{}\": {code}", self.name);
                Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message))
            }
            _ => Err(Error::new(SqlState::UNDEFINED_OBJECT, format!("Kafka topic \"{}\" does not exist", self.name))),
        }
    }

    /// Where each partition begins or ends, or its first offset at a time in milliseconds, if it has one.
    pub fn offsets(&self, consumer: &Consumer, partitions: &[i32], at: Offset) -> Result<Offsets> {
        let found = || -> KafkaResult<Offsets> {
            let asked = self.list(partitions.iter().map(|&partition| (partition, at)))?;
            let (answer, mut offsets) = (consumer.offsets_for_times(asked, PATIENCE)?, Offsets::new());
            for element in answer.elements() {
                element.error()?;
                if let Offset::Offset(offset) = element.offset() {
                    offsets.insert(element.partition(), offset);
                }
            }
            Ok(offsets)
        };
        found().map_err(|error| self.failed(error))
    }

    pub fn list(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        offsets
            .into_iter()
            .try_for_each(|(partition, offset)| list.add_partition_offset(&self.name, partition, offset))?;
        Ok(list)
    }

    pub fn failed(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(SqlState::CONNECTION_FAILURE, format!("Kafka topic \"{}\" at {}: {cause}", self.name, self.servers))
    }
}

#[derive(Default)]
pub struct Complaints(Mutex<Heard>);

#[derive(Default)]
struct Heard {
    last: Option<String>,
    are_all_down: bool,
    undelivered: Option<KafkaError>,
}

impl Complaints {
    /// For one that has been waiting in vain since then.
    pub fn is_hopeless(&self, since: Instant) -> bool {
        self.0.lock().are_all_down && since.elapsed() >= GRACE
    }

    /// The brokers have answered.
    pub fn forget(&self) {
        let mut heard = self.0.lock();
        (heard.last, heard.are_all_down) = (None, false);
    }

    pub fn added_to(&self, error: Error) -> Error {
        let last = self.0.lock().last.clone();
        last.into_iter().fold(error, |error, last| Error::new(error.state, format!("{error}; {last}")))
    }

    /// Why a message was not delivered, if one was not.
    pub fn undelivered(&self) -> KafkaResult<()> {
        self.0.lock().undelivered.clone().map_or(Ok(()), Err)
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::PartitionEOF) => {}
            Some(RDKafkaErrorCode::AllBrokersDown) => self.0.lock().are_all_down = true,
            _ => self.0.lock().last = Some(reason.into()),
        }
    }
}

impl ConsumerContext for Complaints {}

impl ProducerContext for Complaints {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.lock().undelivered.get_or_insert_with(|| error.clone());
        }
    }
}

/// Runs what blocks on a thread of its own, which nothing waits for when the server stops.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (reply, result) = tokio::sync::oneshot::channel();
    spawn(move || drop(reply.send(work())))?;
    result.await.map_err(Error::internal)?
}

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name("kafka".into()).spawn(work).map(drop).map_err(Error::internal)
}
