//! COPY FROM STDIN.
//!
//! The connection only cuts the input into blocks. Each block is decoded, checked and encoded on a
//! thread of its own, and then waits for the *destination*, which is handed from block to block. So the
//! work uses every core, while rows keep their order and the first bad row is the one reported.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::engine::Engine;
use super::table::TableWrite;
use super::transaction::StreamWrite;
use super::{Response, Session};
use crate::catalog::ObjectKind;
use crate::data::{Changes, Column, Zone};
use crate::error::{Error, Result};
use crate::format::{Block, CopyOption, CopyOptions, Direction, Splitter};
use crate::functions::Environment;
use crate::relations::Encoded;
use crate::sql::statement::{Setting, Word};
use crate::sql::target::{RowError, Target};

/// The transaction's writes to the relation, which it does without until the COPY ends.
enum Destination {
    Stream(StreamWrite),
    Table(Box<TableWrite>),
}

struct Job {
    engine: Arc<Engine>,
    target: Target,
    columns: Vec<usize>,
    environment: Arc<Environment>,
}

/// A COPY in progress. Dropping it abandons the COPY.
pub struct CopyIn {
    job: Arc<Job>,
    is_binary: bool,
    splitter: Splitter,
    /// Gives the destination and the rows so far, once every block that has been started is in it.
    baton: oneshot::Receiver<Result<(Destination, usize)>>,
    /// Each says whether all is still well.
    blocks: VecDeque<JoinHandle<bool>>,
}

pub fn copy_options(direction: Direction, columns: &[Column], zone: Zone, settings: &[Setting]) -> Result<CopyOptions> {
    let option =
        |it: &Setting| CopyOption { name: it.name.text.clone(), value: it.value.clone(), columns: it.columns.clone() };
    CopyOptions::new(direction, columns, zone, &settings.iter().map(option).collect::<Vec<_>>())
}

impl Session {
    pub(super) fn start_copy(
        &mut self,
        target: Target,
        columns: &[Word],
        options: &[Setting],
        environment: Arc<Environment>,
    ) -> Result<CopyIn> {
        let columns = target.listed(columns)?;
        target.check_writable(&columns)?;
        let options = copy_options(Direction::From, &target.columns(&columns), environment.zone, options)?;
        let id = target.definition.id;
        let destination = match self.transaction.tables.remove(&id) {
            Some(table) => Destination::Table(Box::new(table)),
            None => Destination::Stream(self.transaction.streams.remove(&id).unwrap_or_default()),
        };
        let (start, baton) = oneshot::channel();
        let _ = start.send(Ok((destination, 0)));
        let job = Arc::new(Job { engine: self.engine.clone(), target, columns, environment });
        Ok(CopyIn {
            job,
            is_binary: options.is_binary(),
            splitter: Splitter::new(options),
            baton,
            blocks: VecDeque::new(),
        })
    }

    pub async fn finish_copy(&mut self, copy: CopyIn) -> Result<Response> {
        let CopyIn { job, splitter, mut baton, .. } = copy;
        let last = splitter.finish();
        if let Ok(Some(block)) = last {
            job.start(block, false, &mut baton);
            return self.end_copy(&job, baton, Ok(())).await;
        }
        self.end_copy(&job, baton, last.map(drop)).await
    }

    async fn end_copy(
        &mut self,
        job: &Job,
        baton: oneshot::Receiver<Result<(Destination, usize)>>,
        ending: Result<()>,
    ) -> Result<Response> {
        let (destination, rows) = baton.await.map_err(Error::internal)??;
        ending.map_err(|error| job.rejected(error))?;
        let id = job.target.definition.id;
        match destination {
            Destination::Stream(stream) => drop(self.transaction.streams.insert(id, stream)),
            Destination::Table(table) => drop(self.transaction.tables.insert(id, *table)),
        }
        Ok(Response::Done(format!("COPY {rows}")))
    }
}

impl CopyIn {
    pub fn is_binary(&self) -> bool {
        self.is_binary
    }

    pub fn column_count(&self) -> usize {
        self.job.columns.len()
    }

    pub async fn push(&mut self, data: &[u8]) -> Result<()> {
        let mut outcome = self.splitter.push(data).map(|block| {
            self.blocks.extend(block.map(|block| self.job.start(block, true, &mut self.baton)));
        });
        let mut is_well = outcome.is_ok();
        while is_well && self.blocks.len() > self.job.engine.lanes.workers() + 1 {
            is_well = (&mut self.blocks[0]).await.unwrap_or(false);
            self.blocks.pop_front();
        }
        if !is_well {
            // An earlier block's error comes first.
            (&mut self.baton).await.map_err(Error::internal)??;
            outcome = outcome.map_err(|error| self.job.rejected(error));
        }
        outcome
    }
}

impl Job {
    /// `is_full` means that the COPY is a bulk one, and its rows go straight to a segment.
    fn start(
        self: &Arc<Self>,
        block: Block,
        is_full: bool,
        baton: &mut oneshot::Receiver<Result<(Destination, usize)>>,
    ) -> JoinHandle<bool> {
        let (next, last) = oneshot::channel();
        let (job, turn) = (self.clone(), std::mem::replace(baton, last));
        tokio::task::spawn_blocking(move || {
            let decoded = job.decode(&block, is_full);
            let outcome = turn.blocking_recv().map_err(Error::internal).and_then(|before| {
                let (mut destination, rows) = before?;
                let stored = decoded
                    .and_then(|(changes, encoded)| Ok((changes.len(), job.store(changes, encoded, &mut destination)?)));
                let at_line = |RowError(error, row)| match row {
                    Some(row) => job.rejected(error.with_context(format!("line {}", block.line(row)))),
                    None => job.rejected(error),
                };
                Ok((destination, rows + stored.map_err(at_line)?.0))
            });
            let is_well = outcome.is_ok();
            next.send(outcome).is_ok() && is_well
        })
    }

    fn decode(&self, block: &Block, is_full: bool) -> Result<(Changes, Option<Encoded>), RowError> {
        let (decoded, definition) = (block.decode()?, &self.target.definition);
        let given = self.columns.iter().copied().zip(decoded.columns().iter().cloned());
        let changes = Changes::inserts(self.target.complete(given, decoded.num_rows(), &self.environment)?);
        let is_bulk = is_full && !changes.is_empty() && definition.object_kind() == ObjectKind::Stream;
        let encoded = is_bulk.then(|| Encoded::new(&changes, definition.shape())).transpose()?;
        Ok((changes, encoded))
    }

    fn store(&self, changes: Changes, encoded: Option<Encoded>, destination: &mut Destination) -> Result<(), RowError> {
        let (definition, segments) = (&self.target.definition, &self.engine.storage.segments);
        match (destination, encoded) {
            (Destination::Table(table), _) => table.insert(definition, changes.rows, |_| true, self.environment.zone),
            (Destination::Stream(stream), Some(encoded)) => {
                Ok(stream.staged.push_encoded(&encoded, definition.shape(), segments)?)
            }
            (Destination::Stream(stream), None) => {
                Ok(stream.staged.push_and_spill(changes, definition.shape(), segments)?)
            }
        }
    }

    /// An error about a row says which COPY it was in, and is counted.
    fn rejected(&self, error: Error) -> Error {
        let Some(place) = error.context.clone() else { return error };
        self.engine.count_rejected(&self.target.definition);
        error.with_context(format!("COPY {}, {place}", self.target.definition.name))
    }
}
