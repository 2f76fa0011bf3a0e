//! A topic as a source.
//!
//! A partition has a backlog from when it is known to have a message until Kafka says that it has no more. Its end
//! offset alone cannot tell, as the last offsets may be transaction markers.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::Offset;
use tokio::sync::mpsc;

use super::cluster::{Offsets, Topic, aside, spawn};
use super::messages::Messages;
use super::poller::{Event, Poller};
use super::replay::Replay;
use super::rows::Reader;
use crate::connectors::paths::Roots;
use crate::connectors::{Abilities, Failure, Feed, Piece, Positions, Settings, Source, SourceContext, Work};
use crate::data::{SqlType, parse_value};
use crate::error::{Error, Result, SqlState};

pub struct KafkaSource {
    topic: Topic,
    /// librdkafka wants a group's name, though nothing is joined or committed under it.
    group: String,
    start: Start,
    reader: Arc<Reader>,
    context: SourceContext,
    replay: Mutex<Option<Replay>>,
}

#[derive(Clone)]
enum Start {
    Earliest,
    Latest,
    Offsets(Offsets),
    Time { ms: i64 },
}

#[derive(Default)]
struct Progress {
    next: i64,
    end: i64,
    is_drained: bool,
}

impl KafkaSource {
    pub fn new(settings: &Settings, context: &SourceContext, roots: &Roots) -> Result<Self> {
        Ok(Self {
            topic: Topic::new(settings, roots)?,
            group: format!("weir-{:016x}-{}", context.database, context.id),
            start: Start::new(settings, context)?,
            reader: Arc::new(Reader::new(settings, context)?),
            context: context.clone(),
            replay: Mutex::default(),
        })
    }

    async fn piece(&self, messages: Messages, progress: &mut Progress) -> Result<Piece> {
        let (first, last) = (messages.offsets[0], messages.offsets[messages.offsets.len() - 1]);
        (progress.next, progress.is_drained) = (last + 1, false);
        let piece = progress.piece(messages.partition).at(progress.next);
        let piece = Piece { range: self.context.logs_ranges.then(|| format!("{first}-{last}")), ..piece };
        Ok(piece.with_work(messages.bytes(), self.reader.work(messages).await?))
    }
}

impl Progress {
    fn piece(&self, partition: i32) -> Piece {
        let backlog = if self.is_drained { 0 } else { self.end.saturating_sub(self.next).max(1) as u64 };
        Piece::new(partition.to_string()).with_backlog(backlog)
    }
}

impl Start {
    fn new(settings: &Settings, context: &SourceContext) -> Result<Self> {
        let offsets = |text: &str| {
            let pair = |pair: &str| {
                let (partition, offset) = pair.split_once(':')?;
                Some((partition.trim().parse().ok()?, offset.trim().parse().ok()?))
            };
            let offsets = text.split(',').map(pair).collect::<Option<Offsets>>()?;
            (offsets.len() == text.split(',').count()).then_some(Self::Offsets(offsets))
        };
        let time = |text: &str| {
            let time = parse_value(text, &SqlType::TimestampTz, context.zone).ok()?;
            Some(Self::Time {
                ms: (time.as_primitive::<TimestampMicrosecondType>().value(0).max(0) as u64).div_ceil(1000) as i64,
            })
        };
        let given = [
            settings.choice("start", &[("earliest", Self::Earliest), ("latest", Self::Latest)])?,
            settings.read("start_offsets", "Give each partition once with its offset, as in '0:42, 1:17'.", offsets)?,
            settings.read("start_time", "Give a time, such as '2026-01-01 10:00:00+00'.", time)?,
        ];
        let mut given = given.into_iter().flatten();
        match (given.next(), given.next()) {
            (start, None) => Ok(start.unwrap_or(Self::Earliest)),
            _ => Err(Error::new(
                SqlState::INVALID_PARAMETER_VALUE,
                "give only one of start, start_offsets and start_time",
            )),
        }
    }

    /// The earliest is left open, as it may move before it is read.
    fn resolve(self, topic: &Topic, group: &str) -> Result<Offsets> {
        let consumer = topic.consumer(group, 1)?;
        let partitions = topic.discover(&consumer)?;
        let mut ends = topic.offsets(&consumer, &partitions, Offset::End)?;
        match self {
            Self::Earliest => ends.clear(),
            Self::Latest => {}
            Self::Time { ms } => ends.extend(topic.offsets(&consumer, &partitions, Offset::Offset(ms))?),
            Self::Offsets(given) => {
                let firsts = topic.offsets(&consumer, &partitions, Offset::Beginning)?;
                for (partition, offset) in &given {
                    let message = match firsts.get(partition).zip(ends.get(partition)) {
                        Some((first, end)) if (first..=end).contains(&offset) => continue,
                        Some((first, end)) => {
                            format!("partition {partition} can start from {first} to {end}, not at {offset}")
                        }
                        None => format!("Kafka topic \"{}\" has no partition {partition}", topic.name),
                    };
                    return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
                }
                ends = given;
            }
        }
        Ok(ends)
    }
}

#[async_trait]
impl Source for KafkaSource {
    async fn check(&self) -> Result<Positions> {
        let (start, topic, group) = (self.start.clone(), self.topic.clone(), self.group.clone());
        let offsets = aside(move || start.resolve(&topic, &group)).await?;
        self.reader.check().await?;
        Ok(offsets.iter().map(|(partition, offset)| (partition.to_string(), offset.to_string())).collect())
    }

    async fn run(&self, feed: Feed) -> Result<(), Failure> {
        let positions = feed.positions().iter().map(|(partition, next)| Ok((number(partition)?, number(next)?)));
        let (events, mut heard) = mpsc::channel(1);
        let poller = Poller {
            topic: self.topic.clone(),
            group: self.group.clone(),
            parts: self.reader.parts(),
            follows: self.context.follow,
            positions: positions.collect::<Result<_>>()?,
            feed: feed.clone(),
            events,
        };
        let replay = self.replay.lock().take();
        spawn(move || {
            drop(replay);
            poller.run();
        })?;

        let mut partitions = BTreeMap::<i32, Progress>::new();
        loop {
            match heard.recv().await.ok_or_else(|| Error::internal("Kafka's poller has ended"))? {
                Event::Survey(survey) => {
                    for (partition, (start, end)) in survey {
                        // An empty one needs a position too, or what expires in it during a stop would go unnoticed.
                        if start == end && !partitions.contains_key(&partition) {
                            feed.send(Piece::new(partition.to_string()).at(start)).await?;
                        }
                        let new = Progress { next: start, end: -1, is_drained: start == end };
                        let progress = partitions.entry(partition).or_insert(new);
                        if end > std::mem::replace(&mut progress.end, end).max(progress.next) {
                            progress.is_drained = false;
                            feed.send(progress.piece(partition)).await?;
                        }
                    }
                    feed.connected().await?;
                }
                Event::Messages(mut gathered) => {
                    // What arrived together commits together, so none of it is late to the rest.
                    while let Some(messages) = gathered.pop() {
                        let progress = partitions.entry(messages.partition).or_default();
                        feed.send(Piece { continues: !gathered.is_empty(), ..self.piece(messages, progress).await? })
                            .await?;
                    }
                }
                Event::Drained(partition, next) => {
                    let progress = partitions.entry(partition).or_default();
                    let moved = next.filter(|next| *next > progress.next);
                    if !std::mem::replace(&mut progress.is_drained, true) || moved.is_some() {
                        progress.next = moved.unwrap_or(progress.next);
                        feed.send(moved.into_iter().fold(progress.piece(partition), Piece::at)).await?;
                    }
                }
                Event::Trouble(error) => feed.trouble(error).await?,
                Event::Failed(failure) => return Err(failure),
            }
            if !self.context.follow && partitions.values().all(|it| it.is_drained || it.next == it.end) {
                return Ok(());
            }
        }
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            can_reread: true,
            is_divisible: true,
            counts_records: true,
            is_exact: self.context.is_table,
            ..Abilities::default()
        }
    }

    async fn reread(&self, partition: &str, range: &str) -> Result<Work> {
        let (first, last) = range.split_once('-').unwrap_or_default();
        let (partition, first, last) = (number(partition)?, number(first)?, number(last)?);
        let (topic, group, parts) = (self.topic.clone(), self.group.clone(), self.reader.parts());
        let replay = self.replay.lock().take();
        let (replay, messages) = aside(move || {
            let replay = replay.filter(|replay| replay.can_read(partition, first));
            let mut replay = replay.map_or_else(|| Replay::new(&topic, &group), Ok)?;
            let messages = replay.read(&topic, partition, first..=last, parts)?;
            Ok((replay, messages))
        })
        .await?;
        *self.replay.lock() = Some(replay);
        self.reader.work(messages).await
    }
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| Error::internal(format!("\"{text}\" is no place in a Kafka topic")))
}
