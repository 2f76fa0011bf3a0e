//! A source's next commit, while it is being gathered. To drop it is to roll it back.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::task::block_in_place;

use super::prepare::{Batch, Prepared, Preparer, misbehaved, rejection};
use super::ranges::{Range, Ranges};
use super::{Taken, merge};
use crate::connectors::{Body, Failure, Piece, Position};
use crate::coordinator::engine::Engine;
use crate::coordinator::locks::{SessionId, TableLock};
use crate::coordinator::sequencer::{Proposal, Request};
use crate::coordinator::table::TableWrite;
use crate::error::{Error, Result, SqlState};
use crate::relations::{Advance, Chunk, Rows, Staged};

/// The most that a latency target is promised for.
const FULL_BYTES: usize = 16 << 20;
/// More of a backlog than this is not left in the system's cache, which it would only flush.
const CACHED_BYTES_MAX: usize = 128 << 20;
/// A table's changes take far longer than a stream's rows to reach the views.
const FULL_TABLE_ROWS: usize = 65_536;
/// Work on less than this is done without handing the thread's other tasks on.
const BRIEF_BYTES: usize = 64 << 10;

pub struct Draft {
    engine: Arc<Engine>,
    /// Each has its own, as it may wait for the locks of the last.
    session: SessionId,
    parts: Vec<Part>,
    on_durable: Vec<Box<dyn FnOnce() + Send>>,
    bytes: usize,
    /// In this draft and those before it, since the source last had no backlog.
    backlog_bytes: usize,
    table_rows: usize,
    /// It ends within a transaction, and cannot commit yet.
    pub is_open: bool,
}

/// Of one relation.
struct Part {
    preparer: Arc<Preparer>,
    advance: Option<Advance>,
    staged: Staged,
    table: Option<TableWrite>,
    /// A stream's rows, for the workers, unless they are staged and have outgrown memory.
    chunks: Option<Vec<Chunk>>,
    /// With `retention = '0'`.
    ranges: Vec<Range>,
}

/// Runs `work`, which goes over so many `bytes`.
fn busy<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes < BRIEF_BYTES { work() } else { block_in_place(work) }
}

impl Draft {
    pub fn new(engine: &Arc<Engine>, preparers: &[Arc<Preparer>]) -> Self {
        let part = |preparer: &Arc<Preparer>| {
            let (advance, staged, table, ranges) = Default::default();
            Part { preparer: preparer.clone(), advance, staged, table, chunks: Some(Vec::new()), ranges }
        };
        let (session, parts) = (engine.next_session.fetch_add(1, Relaxed), preparers.iter().map(part).collect());
        let (on_durable, bytes, backlog_bytes, table_rows, is_open) = Default::default();
        Self { engine: engine.clone(), session, parts, on_durable, bytes, backlog_bytes, table_rows, is_open }
    }

    /// Leaves an empty one in its place.
    pub fn take(&mut self) -> Self {
        let preparers = Vec::from_iter(self.parts.iter().map(|part| part.preparer.clone()));
        std::mem::replace(self, Self { backlog_bytes: self.backlog_bytes, ..Self::new(&self.engine, &preparers) })
    }

    fn bytes_max(&self) -> usize {
        (self.engine.pool.budget_bytes() / 8).clamp(1, FULL_BYTES)
    }

    pub fn is_full(&self) -> bool {
        !self.is_open && (self.bytes >= self.bytes_max() || self.table_rows >= FULL_TABLE_ROWS)
    }

    pub fn advance(&mut self, member: usize) -> &mut Advance {
        self.parts[member].advance.get_or_insert_default()
    }

    pub fn when_durable(&mut self, then: Box<dyn FnOnce() + Send>) {
        self.on_durable.push(then);
    }

    /// After an error the draft must be dropped. `is_exact` makes one of a rejected record.
    pub async fn add(&mut self, piece: Piece, prepared: Prepared, is_exact: bool) -> Result<(), Failure> {
        let Piece { member, partition, position, body, range, backlog, .. } = piece;
        let Prepared { was_work, batches, mut rejections, unlisted, rows, bytes, checksum, took, .. } = prepared;
        let (bytes_max, engine, part) = (self.bytes_max(), &self.engine, &mut self.parts[member]);
        let (definition, truncates) = (part.preparer.definition().clone(), matches!(body, Body::Truncate));
        let is_followed = engine.registry.get(definition.id).is_some_and(|it| it.relation.history.is_held());
        let is_table = !definition.shape().indexes.is_empty();
        if is_table && part.table.is_none() && (truncates || rows > 0) {
            let lock = engine.locks.acquire(definition.id, &definition.name, self.session).await?;
            part.table = Some(TableWrite::new(engine, &definition, lock)?.with_keys_of(&definition)?);
        }
        if truncates {
            let table = part.table.as_mut().ok_or_else(|| misbehaved("a stream a truncation"))?;
            block_in_place(|| merge::truncate(table, &definition))?;
        }
        if definition.logs_ranges() && rows > 0 {
            let range = range.ok_or_else(|| misbehaved("a piece without a range"))?;
            part.ranges.push(Range { partition: partition.clone(), range, rows, checksum });
            // Recovery would have to decode it again, on all cores; a checkpoint is not worth as much as it would save.
            engine.debt.add_work(took / (4 * engine.lanes.threads() as u32));
        }
        let (shape, segments) = (definition.shape(), &engine.storage.segments);
        let mut add = |batch: Batch| -> Result<(), Failure> {
            match (batch, &mut part.table) {
                (Batch::Rows(chunk, encoded), _) => {
                    match encoded {
                        Some(encoded) => part.staged.push_encoded(&encoded, shape, segments)?,
                        None if definition.logs_ranges() => {}
                        None => part.staged.push_and_spill(chunk.load_all(shape)?, shape, segments)?,
                    }
                    part.chunks.iter_mut().for_each(|chunks| chunks.push(chunk.clone()));
                }
                (Batch::Edits(edits), Some(table)) => {
                    let rejected = merge::merge(table, &part.preparer, edits)?;
                    rejections.extend(rejected.into_iter().map(|rejected| rejection(&partition, rejected)));
                }
                (Batch::Edits(_), None) => {}
            }
            Ok(())
        };
        busy(if definition.logs_ranges() { 0 } else { bytes }, || batches.into_iter().try_for_each(&mut add))?;
        (self.bytes, self.table_rows) = (self.bytes + bytes, self.table_rows + if is_table { rows } else { 0 });
        self.backlog_bytes = if backlog == 0 { 0 } else { self.backlog_bytes + bytes };
        part.staged.is_uncached = self.backlog_bytes > CACHED_BYTES_MAX && !is_followed;
        part.chunks.take_if(|_| self.bytes > 2 * bytes_max && !definition.logs_ranges());

        if let Some(rejection) = rejections.first().filter(|_| is_exact) {
            let message = format!("\"{}\" cannot take a record: {}", definition.name, rejection.reason);
            return Err(Failure::Stop(Error::new(SqlState::DATA_EXCEPTION, message).with_detail(&rejection.data)));
        }
        if was_work || truncates || position != Position::Unchanged {
            let advance = self.advance(member);
            advance.reject(rejections, unlisted);
            match position {
                Position::Unchanged => None,
                Position::At(place) => advance.positions.insert(partition, Some(place)),
                Position::Forgotten => advance.positions.insert(partition, None),
            };
        }
        Ok(())
    }

    /// Once it is queued, dropping this does not stop it.
    pub async fn commit(self) -> Result<()> {
        let Self { engine, session, parts, on_durable, bytes, .. } = self;
        let (mut request, mut locks) = (Request { arrived: Instant::now(), ..Request::default() }, Vec::new());
        busy(bytes, || parts.into_iter().try_for_each(|part| part.finish(&engine, &mut request, &mut locks)))?;
        if !request.taken.is_empty() {
            engine.submit(request, locks, session).await?;
        }
        on_durable.into_iter().for_each(|then| then());
        Ok(())
    }
}

impl Part {
    fn finish(self, engine: &Engine, request: &mut Request, locks: &mut Vec<TableLock>) -> Result<()> {
        let Self { preparer, advance: Some(advance), mut staged, table, chunks, ranges } = self else {
            return Ok(());
        };
        let definition = preparer.definition();
        if let Some(table) = table {
            let (proposal, lock) = table.finish()?;
            request.writes.extend(proposal);
            locks.push(lock);
        }
        let mut finish = || staged.finish(definition.shape(), &engine.storage.segments);
        let rows = match chunks {
            Some(chunks) if definition.logs_ranges() && !chunks.is_empty() => Rows::Passing(chunks.into()),
            Some(chunks) => finish()?.with_copy(chunks),
            None => finish()?,
        };
        if matches!(rows, Rows::Passing(_)) {
            request.ranges.push(Ranges { relation: definition.id, used: preparer.used.clone(), ranges });
        }
        if rows.count() > 0 || (advance.progress.is_some() && definition.event_time().is_some()) {
            request.writes.push(Proposal { relation: definition.id, rows, advance_to: None, in_flight: None });
        }
        let generation = definition.options.source.as_ref().map(|source| source.generation);
        request.taken.push(Taken { relation: definition.id, advance, generation });
        Ok(())
    }
}
