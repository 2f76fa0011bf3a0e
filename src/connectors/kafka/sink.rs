//! A topic as a sink.
//!
//! A delivery is one Kafka transaction. It also commits the delivery's position, as the offset of a consumer group that
//! is named after the sink. A new producer fences the one before it and settles its transaction, and only then asks for
//! that position.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::Offset;
use rdkafka::consumer::{Consumer as _, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use super::cluster::{Complaints, PATIENCE, Topic, aside};
use super::results::{Message, Results};
use crate::connectors::decoding::Registry;
use crate::connectors::encoding::{Encoding, Format};
use crate::connectors::paths::Roots;
use crate::connectors::{Settings, Sink, SinkContext, SinkMode};
use crate::data::{Changes, Column};
use crate::error::{Error, Result};
use crate::format::ROW_BYTES_MAX;

const FORMATS: [(&str, Format); 4] =
    [("json", Format::Json), ("csv", Format::Csv), ("raw", Format::Raw), ("avro", Format::Avro)];
const COMPRESSIONS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
/// Brokers allow up to 15 minutes, unless told otherwise.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(600);
/// How many messages may be under way.
const QUEUED_MAX: i32 = 50_000;

pub struct KafkaSink {
    topic: Topic,
    /// Of its transactions and of its group.
    name: String,
    context: SinkContext,
    values: Encoding,
    keys: Option<Encoding>,
    registry: Option<Registry>,
    compression: &'static str,
    transaction_timeout: Duration,
    session: Option<Arc<Session>>,
    results: Results,
}

struct Session {
    producer: BaseProducer<Complaints>,
    group: ConsumerGroupMetadata,
}

impl KafkaSink {
    pub fn new(settings: &Settings, context: &SinkContext, roots: &Roots) -> Result<Self> {
        let encoding = |format, columns: &[Column]| Encoding::of_messages(format, settings, columns, context.zone);
        let format = settings.choice("format", &FORMATS)?.unwrap_or(Format::Json);
        let columns = if context.mode == SinkMode::Diff { context.flat_columns() } else { context.columns.clone() };
        let key = Vec::from_iter(context.key.iter().map(|&column| context.columns[column].clone()));
        let keys =
            (!key.is_empty()).then(|| encoding(settings.choice("key_format", &FORMATS)?.unwrap_or(format), &key));
        let (values, keys) = (encoding(format, &columns)?, keys.transpose()?);
        let has_avro = keys.iter().chain([&values]).any(|encoding| encoding.format == Format::Avro);
        Ok(Self {
            topic: Topic::new(settings, roots)?,
            name: format!("weir-{}", context.id),
            context: context.clone(),
            values,
            keys,
            registry: has_avro.then(|| Registry::new(settings)).transpose()?,
            compression: settings.choice("compression", &COMPRESSIONS.map(|it| (it, it)))?.unwrap_or("lz4"),
            transaction_timeout: settings.duration("transaction_timeout")?.unwrap_or(TRANSACTION_TIMEOUT),
            session: None,
            results: Results::default(),
        })
    }

    fn producer(&self) -> Result<BaseProducer<Complaints>> {
        let mut config = self.topic.config()?;
        config.set("transactional.id", &self.name).set("compression.type", self.compression);
        config.set("transaction.timeout.ms", self.transaction_timeout.as_millis().to_string());
        // Keys go to the partitions that Java's producers choose. How large a message may be is for the broker to say.
        config.set("partitioner", "murmur2_random").set("message.max.bytes", ROW_BYTES_MAX.to_string());
        config.set("linger.ms", "1");
        config.create_with_context(Complaints::default()).map_err(|error| self.topic.failed(error))
    }

    /// Aborts any transaction that was left open. Gives the position of the last that committed.
    async fn connect(&mut self) -> Result<(Session, Option<u64>)> {
        let (topic, name, producer) = (self.topic.clone(), self.name.clone(), self.producer()?);
        let earlier = self.session.take();
        aside(move || {
            drop(earlier);
            let consumer = topic.consumer(&name, 1)?;
            topic.discover(&consumer)?;
            let settled = || -> KafkaResult<Option<i64>> {
                producer.init_transactions(PATIENCE)?;
                let committed = consumer.committed_offsets(topic.list([(0, Offset::Invalid)])?, PATIENCE)?;
                let Some(element) = committed.find_partition(&topic.name, 0) else { return Ok(None) };
                element.error().map(|()| element.offset().to_raw())
            };
            let position = settled().map_err(|error| topic.failed(error))?.and_then(|it| u64::try_from(it).ok());
            let group = consumer.group_metadata().ok_or_else(|| Error::internal("a consumer has no group"))?;
            Ok((Session { producer, group }, position))
        })
        .await
    }

    fn session(&self) -> Result<&Arc<Session>> {
        self.session.as_ref().ok_or_else(|| Error::internal("the sink is not open"))
    }

    async fn send(&self, key: Option<&[u8]>, payload: Option<&[u8]>, headers: Option<OwnedHeaders>) -> Result<()> {
        let producer = &self.session()?.producer;
        let mut record = BaseRecord::<[u8], [u8]> { key, payload, headers, ..BaseRecord::to(&self.topic.name) };
        loop {
            record = match producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), refused)) => refused,
                Err((error, _)) => {
                    return Err(self.topic.failed(producer.context().undelivered().err().unwrap_or(error)));
                }
            };
            self.drain(producer.in_flight_count() / 2).await?;
        }
    }

    async fn add_to_result(&mut self, message: Message) -> Result<()> {
        let Some(Message { key, value }) = self.results.push(message) else { return Ok(()) };
        self.send(key.as_deref(), value.as_deref(), Some(self.results.headers())).await
    }

    /// Waits until no more than so many messages are under way.
    async fn drain(&self, left: i32) -> Result<()> {
        let producer = &self.session()?.producer;
        let (mut queued, mut progressed) = (producer.in_flight_count(), Instant::now());
        while queued > left {
            producer.poll(Duration::from_millis(1));
            producer.context().undelivered().map_err(|error| self.topic.failed(error))?;
            // The count includes complaints that have yet to be heard, so it may rise.
            if producer.in_flight_count() < queued {
                (queued, progressed) = (producer.in_flight_count(), Instant::now());
                producer.context().forget();
            } else if producer.context().is_hopeless(progressed) || progressed.elapsed() > 3 * PATIENCE {
                return Err(producer.context().added_to(self.topic.failed("no answer")));
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn check(&mut self) -> Result<()> {
        self.connect().await?;
        match &self.registry {
            Some(registry) => registry.check().await,
            None => Ok(()),
        }
    }

    async fn open(&mut self, _prepared: Option<&[u8]>) -> Result<Option<u64>> {
        let encodings = self.keys.iter_mut().map(|it| (it, "key")).chain([(&mut self.values, "value")]);
        for (encoding, part) in Vec::from_iter(encodings) {
            if let Some(registry) = self.registry.as_ref().filter(|_| encoding.format == Format::Avro) {
                let subject = format!("{}-{part}", self.topic.name);
                encoding.schema_id = registry.register(&subject, &encoding.avro_schema()?).await?;
            }
        }
        let (session, position) = self.connect().await?;
        (self.session, self.results) = (Some(Arc::new(session)), Results::open(&self.context)?);
        Ok(position)
    }

    fn expect_result(&mut self, position: u64) {
        self.results.begin(position);
    }

    async fn begin(&mut self) -> Result<()> {
        self.session()?.producer.begin_transaction().map_err(|error| self.topic.failed(error))
    }

    async fn write(&mut self, changes: &Changes) -> Result<()> {
        let rows =
            if self.context.mode == SinkMode::Diff { self.context.flat_rows(changes)? } else { changes.rows.clone() };
        let values = self.values.messages(&rows)?;
        let keys =
            self.keys.as_ref().map(|keys| keys.messages(&changes.rows.project(&self.context.key)?)).transpose()?;
        for row in 0..changes.len() {
            let is_tombstone = self.context.mode == SinkMode::Upsert && changes.weight(row) < 0;
            let (key, payload) = (keys.as_ref().map(|keys| keys.get(row)), (!is_tombstone).then(|| values.get(row)));
            if self.context.mode == SinkMode::Complete {
                self.add_to_result(Message { key: key.map(Vec::from), value: payload.map(Vec::from) }).await?;
            } else {
                self.send(key, payload, None).await?;
            }
        }
        self.drain(QUEUED_MAX).await
    }

    async fn prepare(&mut self, _: u64) -> Result<Option<Vec<u8>>> {
        if self.context.mode == SinkMode::Complete {
            for tombstone in self.results.settle_keys(&self.context)? {
                self.add_to_result(tombstone).await?;
            }
            if let Some((Message { key, value }, headers)) = self.results.end(self.keys.is_some()) {
                self.send(key.as_deref(), value.as_deref(), Some(headers)).await?;
            }
        }
        Ok(None)
    }

    async fn commit(&mut self, position: u64) -> Result<()> {
        self.drain(0).await?;
        let (topic, session) = (self.topic.clone(), self.session()?.clone());
        aside(move || {
            let Session { producer, group } = &*session;
            let commit = || {
                let position = topic.list([(0, Offset::Offset(position as i64))])?;
                producer.send_offsets_to_transaction(&position, group, PATIENCE)?;
                producer.commit_transaction(PATIENCE)
            };
            commit().map_err(|error| topic.failed(error))
        })
        .await
    }

    /// An open transaction would hold consumers up until it timed out.
    async fn remove(&mut self) -> Result<()> {
        self.connect().await.map(drop)
    }
}
