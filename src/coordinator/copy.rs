//! COPY FROM STDIN.
//!
//! The connection only cuts the input into blocks. Each block is decoded, checked and encoded on a
//! thread of its own, and then waits for its turn at the *destination*. So the
//! work uses every core, while rows keep their order and the first bad row is the one reported.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::engine::Engine;
use super::savepoint::StreamWrite;
use super::table::TableWrite;
use super::transaction::Transaction;
use super::{Response, Session};
use crate::catalog::ObjectKind;
use crate::data::{Changes, Column, Zone};
use crate::error::{Error, Result};
use crate::format::{Block, CopyOption, CopyOptions, Direction, Splitter};
use crate::functions::Environment;
use crate::plan::RelationId;
use crate::relations::Encoded;
use crate::sql::statement::{Setting, Word};
use crate::sql::target::{RowError, Target};

/// The transaction's writes to the relation, which it does without until the COPY ends.
enum Destination {
    Stream(StreamWrite),
    Table(Box<TableWrite>),
}

/// The transaction takes it back when the COPY ends or fails, and blocks that are still under way then find nothing.
#[derive(Clone)]
pub struct Loan(RelationId, Arc<Mutex<Option<Destination>>>);

impl Transaction {
    pub fn take_back_loan(&mut self) {
        let Some(Loan(id, destination)) = self.lent.take() else { return };
        match destination.lock().take() {
            Some(Destination::Stream(stream)) => drop(self.streams.insert(id, stream)),
            Some(Destination::Table(table)) => drop(self.tables.insert(id, *table)),
            None => {}
        }
    }
}

/// Gives the rows so far, once every block that has been started is in the destination.
type Baton = oneshot::Receiver<Result<usize>>;

struct Job {
    loan: Loan,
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
    baton: Baton,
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
        mut target: Target,
        columns: &[Word],
        options: &[Setting],
        environment: Arc<Environment>,
    ) -> Result<CopyIn> {
        target.overrides_identity = true;
        let columns = target.listed(columns)?;
        target.check_writable(&columns)?;
        let options = copy_options(Direction::From, &target.columns(&columns), environment.zone, options)?;
        let id = target.definition.id;
        let destination = match self.transaction.tables.remove(&id) {
            Some(table) => Destination::Table(Box::new(table)),
            None => Destination::Stream(self.transaction.streams.remove(&id).unwrap_or_default()),
        };
        let (start, baton) = oneshot::channel();
        let _ = start.send(Ok(0));
        let loan = self.transaction.lent.insert(Loan(id, Arc::new(Mutex::new(Some(destination))))).clone();
        let job = Arc::new(Job { loan, engine: self.engine.clone(), target, columns, environment });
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

    async fn end_copy(&mut self, job: &Job, baton: Baton, ending: Result<()>) -> Result<Response> {
        let rows = baton.await.map_err(Error::internal)??;
        ending.map_err(|error| job.rejected(error))?;
        self.transaction.take_back_loan();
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
        while is_well && self.blocks.len() > self.job.engine.lanes.threads() + 1 {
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
    fn start(self: &Arc<Self>, block: Block, is_full: bool, baton: &mut Baton) -> JoinHandle<bool> {
        let (next, last) = oneshot::channel();
        let (job, turn) = (self.clone(), std::mem::replace(baton, last));
        tokio::task::spawn_blocking(move || {
            let decoded = block.decode().map_err(RowError::from);
            let complete = |decoded: Result<_, RowError>| job.complete(&decoded?, is_full);
            // Rows that are numbered have to get their numbers in turn.
            let completed = if job.draws_numbers() { Err(decoded) } else { Ok(complete(decoded)) };
            let outcome = turn.blocking_recv().map_err(Error::internal).and_then(|before| {
                let rows = before?;
                let stored = completed
                    .unwrap_or_else(complete)
                    .and_then(|(changes, encoded)| Ok((changes.len(), job.store(changes, encoded)?)));
                let at_line = |RowError(error, row)| match row {
                    Some(row) => job.rejected(error.with_context(format!("line {}", block.line(row)))),
                    None => job.rejected(error),
                };
                Ok(rows + stored.map_err(at_line)?.0)
            });
            let is_well = outcome.is_ok();
            next.send(outcome).is_ok() && is_well
        })
    }

    fn draws_numbers(&self) -> bool {
        let mut all = self.target.definition.columns.iter().enumerate();
        all.any(|(column, stored)| stored.sequence.is_some() && !self.columns.contains(&column))
    }

    fn complete(&self, decoded: &RecordBatch, is_full: bool) -> Result<(Changes, Option<Encoded>), RowError> {
        let definition = &self.target.definition;
        let given = self.columns.iter().copied().zip(decoded.columns().iter().cloned());
        let changes = Changes::inserts(self.target.complete(given, decoded.num_rows(), &self.environment)?);
        let is_bulk = is_full && !changes.is_empty() && definition.object_kind() == ObjectKind::Stream;
        let encoded = is_bulk.then(|| Encoded::new(&changes, definition.shape())).transpose()?;
        Ok((changes, encoded))
    }

    fn store(&self, changes: Changes, encoded: Option<Encoded>) -> Result<(), RowError> {
        let (definition, segments) = (&self.target.definition, &self.engine.storage.segments);
        let mut destination = self.loan.1.lock();
        match (destination.as_mut().ok_or_else(|| Error::internal("the COPY has ended"))?, encoded) {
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
