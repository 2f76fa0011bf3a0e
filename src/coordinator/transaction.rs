//! A session's uncommitted work. Nothing of it is in the log, so rolling back is dropping it.
//!
//! Outside BEGIN, the statements up to the next sync are one transaction, as in PostgreSQL. If one of
//! them needs what the others did to be committed, such as a read of a view, they commit there.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Instant;

use super::consumers::Acknowledgement;
use super::copy::Loan;
use super::engine::{Engine, Uncommitted, shutting_down};
use super::index::NewTree;
use super::locks::{SessionId, TableLock};
use super::savepoint::{Savepoint, StreamWrite};
use super::sequencer::{Proposal, Receipt, Request};
use super::table::TableWrite;
use super::{Notice, Session, Settings};
use crate::catalog::{Catalog, Edit, Replacement, RoleId, changed_concurrently};
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;
use crate::sql::Namespace;
use crate::sql::statement::Statement;

#[derive(Default)]
pub struct Transaction {
    /// Opened by BEGIN.
    pub explicit: bool,
    pub failed: bool,
    pub started_us: Option<i64>,
    /// The settings to go back to on ROLLBACK, and on COMMIT, once a SET has changed them.
    pub settings: Option<(Settings, Settings)>,

    pub edits: Vec<Edit>,
    /// The server's catalog, and the same with the edits.
    pub edited: Option<(Arc<Catalog>, Arc<Catalog>)>,
    pub created: Vec<Uncommitted>,
    pub trees: Vec<NewTree>,
    pub streams: BTreeMap<RelationId, StreamWrite>,
    pub tables: BTreeMap<RelationId, TableWrite>,
    /// One of those, while a COPY has it.
    pub lent: Option<Loan>,
    pub acknowledgements: Vec<Acknowledgement>,
    /// Oldest first.
    pub savepoints: Vec<Savepoint>,
}

impl Transaction {
    pub fn has_writes(&self) -> bool {
        !self.streams.is_empty() || !self.tables.is_empty()
    }

    pub fn has_written(&self, relation: RelationId) -> bool {
        self.streams.contains_key(&relation) || self.tables.get(&relation).is_some_and(TableWrite::has_changes)
    }

    pub fn has_edits(&self) -> bool {
        !self.edits.is_empty()
    }

    pub fn has_replaced(&self, id: RelationId) -> bool {
        let concerns = |it: &Replacement| it.views[0].0.id == id || it.dependents.contains_key(&id);
        self.edits
            .iter()
            .any(|edit| matches!(edit, Edit::Replace(it) if it.views[0].0.query().is_some() && concerns(it)))
    }

    pub fn has_defined(&self, id: RelationId) -> bool {
        self.has_replaced(id)
            || self.edits.iter().any(|edit| matches!(edit, Edit::Create(it) | Edit::Alter(it) if it.id == id))
    }

    /// Lets go of all that it has done, and of its locks.
    pub fn abandon(&mut self) {
        *self = Self {
            explicit: self.explicit,
            started_us: self.started_us,
            settings: self.settings.take(),
            ..Self::default()
        };
    }
}

/// What a transaction has ready for the sequencer.
struct Finished {
    writes: Vec<Proposal>,
    locks: Vec<TableLock>,
}

fn finish(
    engine: &Engine,
    catalog: &Catalog,
    streams: BTreeMap<RelationId, StreamWrite>,
    tables: BTreeMap<RelationId, TableWrite>,
) -> Result<Finished> {
    let (mut writes, mut locks) = (Vec::new(), Vec::new());
    for (relation, mut write) in streams {
        let (shape, segments) =
            (catalog.get(relation).ok_or_else(changed_concurrently)?.shape(), &engine.storage.segments);
        write.join_from(0, shape, segments)?;
        let (rows, advance_to) = (write.staged.finish(shape, segments)?, write.advance_to);
        writes.extend((rows.count() > 0 || advance_to.is_some()).then_some(Proposal {
            relation,
            rows,
            advance_to,
            in_flight: None,
        }));
    }
    for (id, table) in tables {
        let (proposal, lock) = if catalog.get(id).is_some() { table.finish()? } else { (None, table.discard()) };
        writes.extend(proposal);
        locks.push(lock);
    }
    Ok(Finished { writes, locks })
}

impl Session {
    /// The catalog with this transaction's edits.
    pub(super) fn catalog(&mut self) -> Result<Arc<Catalog>> {
        let (committed, Transaction { edits, edited, .. }) = (self.engine.catalog(), &mut self.transaction);
        match edited {
            _ if edits.is_empty() => Ok(committed),
            Some((base, edited)) if Arc::ptr_eq(base, &committed) => Ok(edited.clone()),
            _ => Ok(edited.insert((committed.clone(), Arc::new(committed.with(edits)?))).1.clone()),
        }
    }

    /// A transaction can always be ended, even if its edits no longer apply.
    pub(super) fn catalog_for(&mut self, statement: &Statement) -> Result<Arc<Catalog>> {
        if statement.ends_failure() { Ok(self.engine.catalog()) } else { self.catalog() }
    }

    pub(super) fn namespace(&mut self, statement: &Statement) -> Result<Namespace> {
        self.catalog_for(statement).map(|catalog| self.namespace_of(catalog))
    }

    /// What names mean at this point of a statement, which may have waited for a lock, or made edits.
    pub(super) fn namespace_now(&mut self) -> Result<Namespace> {
        self.catalog().map(|catalog| self.namespace_of(catalog))
    }

    fn namespace_of(&self, catalog: Arc<Catalog>) -> Namespace {
        let role = self.role(&catalog);
        Namespace::new(catalog, self.settings.search_path().to_vec(), self.settings.zone(), role)
    }

    /// The current one.
    pub(super) fn role(&self, catalog: &Catalog) -> RoleId {
        self.settings.identity().role(catalog)
    }

    pub(super) fn edit(&mut self, edits: Vec<Edit>) -> Result<()> {
        if edits.is_empty() {
            return Ok(());
        }
        let base = self.engine.catalog();
        let edited = Arc::new(self.catalog()?.with(&edits)?);
        self.transaction.edits.extend(edits);
        self.transaction.edited = Some((base, edited));
        Ok(())
    }

    /// Commits what came before in an implicit transaction. In an explicit one, it is the `refusal`.
    pub(super) async fn commit_early(&mut self, refusal: impl FnOnce() -> Error) -> Result<()> {
        if self.transaction.explicit { Err(refusal()) } else { self.commit().await }
    }

    /// What it has acknowledged comes last, so a crash in between only has that delivered again.
    pub(super) async fn commit(&mut self) -> Result<()> {
        let acknowledgements = take(&mut self.transaction.acknowledgements);
        let made_or_dropped = Vec::from_iter(self.transaction.edits.iter().filter_map(|edit| match edit {
            Edit::Create(definition) => Some(definition.id),
            Edit::Drop(id) => Some(*id),
            _ => None,
        }));
        self.commit_writes().await?;
        if !made_or_dropped.is_empty() {
            Box::pin(self.engine.consumers.settle(&made_or_dropped)).await;
        }
        Acknowledgement::commit(acknowledgements, &self.engine).await
    }

    /// Makes the writes and edits durable. Once they are queued, dropping this does not stop them.
    async fn commit_writes(&mut self) -> Result<()> {
        if !self.transaction.has_writes() && !self.transaction.has_edits() {
            return Ok(());
        }
        let (arrived, catalog) = (Instant::now(), self.catalog());
        let Transaction { edits, created, trees, streams, tables, .. } = &mut self.transaction;
        let (edits, created, trees, mut streams, tables) =
            (take(edits), take(created), take(trees), take(streams), take(tables));
        streams.retain(|stream, _| !edits.iter().any(|edit| matches!(edit, Edit::Drop(id) if id == stream)));
        let (engine, catalog) = (self.engine.clone(), catalog?);
        let is_bulk = streams.values().any(StreamWrite::is_bulk) || tables.values().any(TableWrite::is_bulk);
        let work = move || finish(&engine, &catalog, streams, tables);
        let Finished { writes, locks } = if is_bulk { blocking(work).await? } else { work()? };
        // A write that changed nothing because of one in flight holds only once that one does.
        if writes.is_empty() && edits.is_empty() && locks.iter().all(|lock| lock.beneath.is_empty()) {
            return Ok(());
        }

        let dropped = self.dropped_sources(&edits);
        let request = Request { edits, created, trees, writes, arrived, ..Request::default() };
        for (stream, rows, watermark_us) in self.engine.submit(request, locks, self.id).await? {
            let Some(stream) = self.engine.catalog().get(stream).cloned() else { continue };
            let (were, watermark) = (
                if rows == 1 { "row was" } else { "rows were" },
                stream.display_time(watermark_us, self.settings.zone()),
            );
            let late = Error::new(
                SqlState::SUCCESSFUL_COMPLETION,
                format!("{rows} {were} late: behind the watermark of \"{}\", {watermark}", stream.name),
            );
            self.notify(Notice::Notice(late.with_hint(
                "Late rows are stored, and count wherever a window is still open. weir.late_rows lists them.",
            )));
        }
        self.see_off(dropped).await;
        Ok(())
    }
}

impl Engine {
    /// Waits for room, queues a commit, lets go of its tables, and waits until it is durable.
    pub async fn submit(&self, mut request: Request, mut locks: Vec<TableLock>, session: SessionId) -> Result<Receipt> {
        let writes = &request.writes;
        let is_urgent = writes.iter().any(|write| self.registry.get(write.relation).is_some_and(|it| it.is_urgent()));
        // A DROP does not wait, as it may be what makes room.
        if !writes.is_empty() || !request.edits.iter().any(|edit| matches!(edit, Edit::Drop(_))) {
            // A checkpoint has to wait for the exact lane.
            self.debt.wait_for_room(if is_urgent { self.lanes.backlog_bytes as u64 } else { 0 }).await;
            let bytes = writes.iter().map(|write| write.rows.bytes()).sum::<usize>();
            request.room = self.lanes.wait_for_room(bytes, is_urgent).await?;
        }

        for write in writes {
            let lock = locks.iter().find(|lock| lock.table == write.relation);
            lock.zip(write.in_flight.clone()).into_iter().for_each(|(lock, writes)| lock.launch(writes));
        }
        request.beneath = locks.iter().flat_map(|lock| lock.beneath.iter().cloned()).collect();
        if !request.edits.is_empty() {
            locks.iter().for_each(TableLock::disown);
            request.locks = take(&mut locks);
        }
        let (outcome, leads) = self.sequencer.enqueue(request, session);
        drop(locks);
        if leads {
            self.sequencer.lead(self);
        }
        outcome.await.map_err(|_| shutting_down())?
    }
}

/// Runs `work` where it may wait for the disk without holding up other connections.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}
