//! Reads ranges of offsets again, for recovery. A partition's ranges come in order, so each partition is fetched once,
//! into a queue of its own.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};

use super::cluster::{Complaints, Consumer, PATIENCE, Topic};
use super::messages::{Messages, Parts};
use crate::error::{Error, Result, SqlState};

/// For each partition.
const AHEAD_KB: usize = 2 << 10;
/// Brokers may be starting too, and to give up fails the views for good.
const OUTAGE_MAX: Duration = Duration::from_secs(60);

pub struct Replay {
    /// With the offset that each gives next.
    queues: HashMap<i32, (PartitionQueue<Complaints>, i64)>,
    consumer: Arc<Consumer>,
}

impl Replay {
    pub fn new(topic: &Topic, group: &str) -> Result<Self> {
        let consumer = Arc::new(topic.consumer(group, AHEAD_KB)?);
        let began = Instant::now();
        while let Err(error) = topic.discover(&consumer) {
            if error.state != SqlState::CONNECTION_FAILURE || began.elapsed() > OUTAGE_MAX {
                return Err(error);
            }
            tracing::warn!("recovery is waiting for Kafka topic {}", topic.name);
        }
        Ok(Self { queues: HashMap::new(), consumer })
    }

    /// Whether it has not yet passed `offset`.
    pub fn can_read(&self, partition: i32, offset: i64) -> bool {
        self.queues.get(&partition).is_none_or(|(_, next)| *next <= offset)
    }

    /// Both ends are offsets of messages. After an error it is fit only to be dropped.
    pub fn read(
        &mut self,
        topic: &Topic,
        partition: i32,
        range: RangeInclusive<i64>,
        parts: Parts,
    ) -> Result<Messages> {
        if !self.queues.contains_key(&partition) {
            let queue = self.consumer.split_partition_queue(&topic.name, partition);
            let queue = queue.ok_or_else(|| topic.failed(format!("partition {partition} is missing")))?;
            let start = topic.list([(partition, Offset::Offset(*range.start()))]);
            start.and_then(|list| self.consumer.incremental_assign(&list)).map_err(|error| topic.failed(error))?;
            self.queues.insert(partition, (queue, *range.start()));
        }
        let (queue, next) = self.queues.get_mut(&partition).expect("it has been added");
        let mut messages = Messages::new(partition);
        while *next <= *range.end() {
            match queue.poll(PATIENCE) {
                Some(Ok(message)) => {
                    *next = message.offset() + 1;
                    if range.contains(&message.offset()) {
                        messages.push(&message, parts);
                    }
                }
                Some(Err(KafkaError::PartitionEOF(_))) => break,
                Some(Err(error)) => return Err(self.consumer.context().added_to(topic.failed(error))),
                None => return Err(topic.failed("no answer")),
            }
        }
        if messages.offsets.last() != Some(range.end()) {
            let message = format!("offset {} of partition {partition} is no longer in Kafka", range.end());
            return Err(Error::new(SqlState::SNAPSHOT_TOO_OLD, message));
        }
        Ok(messages)
    }
}
