//! The threads that talk to librdkafka for a source: one takes messages, and one watches for new partitions and for how
//! far each one reaches. Both end when no one listens any more.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset};
use tokio::sync::mpsc::Sender;

use super::cluster::{Consumer, Offsets, PATIENCE, Topic};
use super::messages::{Messages, Parts};
use crate::connectors::{Failure, Feed};
use crate::data::BATCH_ROWS;
use crate::error::{Error, Result, SqlState};

const AHEAD_KB: usize = 32 << 10;
const GATHERED_BYTES_MAX: usize = 1 << 20;
const REST: Duration = Duration::from_millis(100);
const SURVEY_PERIOD: Duration = Duration::from_secs(1);

pub enum Event {
    /// For each partition, the offset to read next as far as the watcher knows, and its end.
    Survey(BTreeMap<i32, (i64, i64)>),
    /// What had arrived, by partition.
    Messages(Vec<Messages>),
    /// A partition has nothing more for now. Its next offset is past any transaction markers.
    Drained(i32, Option<i64>),
    Trouble(Error),
    Failed(Failure),
}

pub struct Poller {
    pub topic: Topic,
    pub group: String,
    pub parts: Parts,
    pub follows: bool,
    /// A partition that has none is read from its beginning.
    pub positions: Offsets,
    pub feed: Feed,
    pub events: Sender<Event>,
}

impl Poller {
    pub fn run(self) {
        let read = || -> Result<(), Failure> {
            let consumer = self.topic.consumer(&self.group, AHEAD_KB)?;
            let mut starts = Offsets::new();
            let ends = self.survey(&consumer, &self.topic.discover(&consumer)?, &mut starts)?;
            std::thread::scope(|scope| {
                if self.follows {
                    scope.spawn(|| self.watch(&consumer, starts));
                }
                if let Err(failure) = self.poll(&consumer, (!self.follows).then_some(&ends)) {
                    self.tell(Event::Failed(failure));
                }
            });
            Ok(())
        };
        if let Err(failure) = read() {
            self.tell(Event::Failed(failure));
        }
    }

    fn tell(&self, event: Event) {
        _ = self.events.blocking_send(event);
    }

    /// Reports the partitions' ends, and then begins to read those that have no start yet.
    fn survey(&self, consumer: &Consumer, partitions: &[i32], starts: &mut Offsets) -> Result<Offsets, Failure> {
        let is_own = |partition: &i32| self.feed.has_share(*partition as usize);
        let partitions = &Vec::from_iter(partitions.iter().copied().filter(is_own));
        let new = Vec::from_iter(partitions.iter().copied().filter(|partition| !starts.contains_key(partition)));
        let offsets =
            |of: &[i32], at| if of.is_empty() { Ok(Offsets::new()) } else { self.topic.offsets(consumer, of, at) };
        let (firsts, ends) = (offsets(&new, Offset::Beginning)?, offsets(partitions, Offset::End)?);
        let mut found = starts.clone();
        for (&partition, &first) in &firsts {
            let start = self.positions.get(&partition).copied().unwrap_or(first);
            if start < first {
                let detail =
                    format!("Partition {partition} was to be read from offset {start}, but begins at {first}.");
                return Err(self.gap(detail));
            }
            found.insert(partition, start);
        }
        if let Some(partition) = self.positions.keys().find(|it| is_own(it) && !found.contains_key(it)) {
            return Err(self.topic.failed(format!("partition {partition} is missing")).into());
        }
        self.tell(Event::Survey(ends.iter().filter_map(|(it, &end)| Some((*it, (*found.get(it)?, end)))).collect()));
        if !firsts.is_empty() {
            let start = |partition| self.positions.get(partition).map_or(Offset::Beginning, |&at| Offset::Offset(at));
            let assigned = self.topic.list(firsts.keys().map(|partition| (*partition, start(partition))));
            assigned.and_then(|list| consumer.incremental_assign(&list)).map_err(|error| self.topic.failed(error))?;
        }
        *starts = found;
        Ok(ends)
    }

    fn watch(&self, consumer: &Consumer, mut starts: Offsets) {
        let mut surveyed = Instant::now();
        while !self.events.is_closed() {
            std::thread::sleep(REST);
            if surveyed.elapsed() < SURVEY_PERIOD {
                continue;
            }
            let partitions = self.topic.partitions(consumer, PATIENCE / 3).map_err(Failure::Retry);
            match partitions.and_then(|partitions| self.survey(consumer, &partitions, &mut starts)) {
                Ok(_) => consumer.context().forget(),
                Err(Failure::Retry(error)) => self.tell(Event::Trouble(consumer.context().added_to(error))),
                Err(failure) => self.tell(Event::Failed(failure)),
            }
            surveyed = Instant::now();
        }
    }

    /// Leaves out the messages from `ends` on.
    fn poll(&self, consumer: &Consumer, ends: Option<&Offsets>) -> Result<(), Failure> {
        let mut run_bytes = 0;
        while !self.events.is_closed() {
            let (mut gathered, mut bytes) = (Vec::<Messages>::new(), 0);
            let mut room = self.feed.records_max().clamp(1, 2 * BATCH_ROWS);
            let mut polled = consumer.poll(REST);
            let interruption = loop {
                let message = match polled {
                    Some(Ok(message)) => message,
                    other => break other.and_then(Result::err),
                };
                let partition = message.partition();
                if ends.is_some_and(|ends| ends.get(&partition).is_none_or(|&end| message.offset() >= end)) {
                    _ = self.topic.list([(partition, Offset::Invalid)]).and_then(|list| consumer.pause(&list));
                    break Some(KafkaError::PartitionEOF(partition));
                }
                let index = gathered.iter().rposition(|it| it.partition == partition).unwrap_or_else(|| {
                    gathered.push(Messages::new(partition).with_room(run_bytes));
                    gathered.len() - 1
                });
                gathered[index].push(&message, self.parts);
                (room, bytes) = (room - 1, bytes + message.payload_len() + message.key_len());
                if room == 0 || bytes >= GATHERED_BYTES_MAX {
                    break None;
                }
                drop(message);
                polled = consumer.poll(Duration::ZERO);
            };
            if !gathered.is_empty() {
                run_bytes = (2 * bytes / gathered.len()).min(GATHERED_BYTES_MAX).next_power_of_two();
                self.tell(Event::Messages(gathered));
            }
            match interruption {
                None => {}
                Some(KafkaError::PartitionEOF(partition)) => {
                    let next =
                        ends.map_or_else(|| self.next_offset(consumer, partition), |it| it.get(&partition).copied());
                    self.tell(Event::Drained(partition, next));
                }
                Some(error) => self.judge(consumer, error)?,
            }
        }
        Ok(())
    }

    fn next_offset(&self, consumer: &Consumer, partition: i32) -> Option<i64> {
        let positions = consumer.position().ok()?;
        positions.find_partition(&self.topic.name, partition)?.offset().to_raw().filter(|offset| *offset >= 0)
    }

    /// After some errors librdkafka would go on with the next message, so all but those of the network end the run.
    fn judge(&self, consumer: &Consumer, error: KafkaError) -> Result<(), Failure> {
        use RDKafkaErrorCode::*;
        let (code, error) = (error.rdkafka_error_code(), consumer.context().added_to(self.topic.failed(error)));
        match code {
            Some(AutoOffsetReset | OffsetOutOfRange | LogTruncation) => Err(self.gap(error.message.clone())),
            Some(BrokerTransportFailure | Resolve | OperationTimedOut | GroupAuthorizationFailed) => Ok(()),
            Some(AllBrokersDown) if self.follows => {
                self.tell(Event::Trouble(error));
                Ok(())
            }
            _ => Err(Failure::Retry(error)),
        }
    }

    fn gap(&self, detail: String) -> Failure {
        let message = format!("offsets of Kafka topic \"{}\" have expired, or are no longer there", self.topic.name);
        let hint = "Create the source again, with start, start_offsets or start_time saying where to go on.";
        Failure::Stop(Error::new(SqlState::SNAPSHOT_TOO_OLD, message).with_detail(detail).with_hint(hint))
    }
}
