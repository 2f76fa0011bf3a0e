//! The parts of a running database, and what a durable epoch does to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use parking_lot::{Mutex, RwLock};

use super::access::Warden;
use super::backup::Backups;
use super::checkpoint::Checkpointer;
use super::consumers::Consumers;
use super::debt::Debt;
use super::erasure::{Erasure, Purger};
use super::gate::Gate;
use super::lanes::{Lanes, Room, Track};
use super::locks::Locks;
use super::record::{Epoch, Write};
use super::registry::{Entry, Life, Registry};
use super::repair::{Repair, Repairer};
use super::sequencer::{Request, Sequencer};
use super::shedding::{self, Ledgers};
use super::sources::{Sources, first_intake};
use super::subscription::Subscribers;
use super::tuner::Tuner;
use crate::catalog::{Catalog, Definition, Edit};
use crate::cluster;
use crate::connectors::Connectors;
use crate::data::key_groups_of;
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;
use crate::relations::{History, Hold, Relation, Rows, Status};
use crate::runtime::{Input, Step};
use crate::sql::query::Executor;
use crate::state::{Pool, SavedStore, Store, open_all};
use crate::storage::{Segment, Storage};

pub struct Engine {
    pub storage: Arc<Storage>,
    pub pool: Arc<Pool>,
    pub executor: Executor,
    /// What one statement may take beside the memory of its sorts and joins.
    pub passing_bytes: usize,
    pub catalog: RwLock<Arc<Catalog>>,
    pub warden: Warden,
    pub directories: crate::sql::pg_catalog::Directories,
    pub registry: Arc<Registry>,
    pub next_id: AtomicU64,
    pub next_session: AtomicU64,
    pub locks: Arc<Locks>,
    pub sequencer: Sequencer,
    /// At the newest durable position. Streams and tables are read through it, and views through their lanes'.
    pub head: Gate,
    /// The time of that position.
    pub head_time_us: AtomicI64,
    pub lanes: Lanes,
    pub consumers: Consumers,
    pub tuner: Tuner,
    pub ledgers: Ledgers,
    pub repairer: Repairer,
    pub purger: Purger,
    pub debt: Arc<Debt>,
    pub checkpointer: Checkpointer,
    pub backups: Backups,
    pub subscribers: Subscribers,
    pub connectors: Connectors,
    /// The runtime on which they run, which is the engine's own.
    pub background: tokio::runtime::Handle,
    pub sources: Sources,
    /// A durable commit could not be applied. Only a restart, which replays it, mends that.
    pub unsound: Mutex<Option<Error>>,
}

pub fn now_us() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
}

pub fn shutting_down() -> Error {
    cluster::loss_so_far()
        .cloned()
        .unwrap_or_else(|| Error::new(SqlState::ADMIN_SHUTDOWN, "the server is shutting down"))
}

/// A relation that goes away with this handle, unless it has been committed by then.
pub struct Uncommitted {
    engine: Arc<Engine>,
    pub entry: Entry,
    /// For a continuous query: keeps its first rows until they have been read.
    pub hold: Option<Hold>,
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        let id = self.entry.definition.id;
        if self.engine.registry.get(id).is_some_and(|entry| entry.life != Life::Committed) {
            self.engine.remove(id);
        }
    }
}

impl Epoch {
    pub fn segments(&self) -> impl Iterator<Item = Arc<Segment>> {
        self.writes.iter().filter_map(|write| match &write.rows {
            Rows::Stored(extent) => Some(extent.segment.clone()),
            Rows::Memory(_) | Rows::Passing(_) => None,
        })
    }
}

impl Engine {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    /// The newest position that a relation shows.
    pub fn position_of(&self, entry: &Entry) -> u64 {
        if entry.definition.materialized().is_some() { self.lanes.position_of(entry) } else { self.head.position() }
    }

    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub fn check_sound(&self) -> Result<()> {
        self.unsound
            .lock()
            .clone()
            .map_or(Ok(()), |error| Err(error.with_hint("Restart the server. No commit is lost.")))
    }

    pub fn count_rejected(&self, relation: &Definition) {
        self.registry.get(relation.id).inspect(|entry| _ = entry.activity.rows_rejected.fetch_add(1, Relaxed));
    }

    /// A view's are spread over the nodes. A table's are all on this one, with its transactions.
    pub fn open_contents(&self, definition: &Definition, saved: &SavedStore) -> Result<Store> {
        let nodes = if definition.materialized().is_some() { cluster::nodes() } else { 1 };
        let part = |node| (node, SavedStore::within(std::slice::from_ref(saved), key_groups_of(node, nodes)));
        open_all(&self.pool, (0..nodes).map(part)).map(Store::spread)
    }

    pub fn empty_relation(&self, definition: &Definition) -> Arc<Relation> {
        let stores = definition.shape().indexes.iter().map(|_| self.open_contents(definition, &SavedStore::joined([])));
        let stores = stores.collect::<Result<_>>().expect("an empty store has nothing to open");
        let status = Status { intake: first_intake(definition), ..Status::default() };
        Relation::new(definition.id, History::new(&self.storage), definition.shape(), stores, status)
    }

    /// Starts keeping an empty relation. A view has then to be [built](super::backfill).
    pub fn add(self: &Arc<Self>, definition: Arc<Definition>, life: Life) -> Result<Uncommitted> {
        let relation = self.empty_relation(&definition);
        let hold = (life == Life::Temporary).then(|| relation.history.hold(0));
        let entry = self.registry.insert(definition, relation, life)?;
        self.sources.refresh();
        Ok(Uncommitted { engine: self.clone(), hold, entry })
    }

    pub fn remove(&self, id: RelationId) {
        self.locks.forget(id);
        let views = self.registry.remove(id, None);
        self.ledgers.lock().remove(&id);
        for (track, views) in self.lanes.both().into_iter().zip([views.clone(), views]) {
            // The edit comes after the work that is queued, which may be what the view is dropped for.
            let why = Error::new(SqlState::UNDEFINED_TABLE, "it was dropped");
            views.iter().for_each(|view| track.flow.lane.halt(*view, &why));
            track.flow.edit(move |editor| {
                views.into_iter().rev().for_each(|view| editor.remove(view));
                editor.workers.watermarks.remove(&id);
            });
        }
        self.checkpointer.disk_can_be_freed();
        self.sources.refresh();
    }

    /// For a commit of the server's own. Waits until the views of `track` show it.
    pub fn commit_and_show(&self, request: Request, track: &Track) -> Result<()> {
        let (outcome, leads) = self.sequencer.enqueue(request, 0);
        if leads {
            self.sequencer.lead(self);
        }
        outcome.blocking_recv().map_err(|_| shutting_down())??;
        track.publisher.wait_for(self.head.position())
    }

    /// Makes a durable epoch visible in the catalog, streams and tables. Then it calls `acknowledge`, and gives the epoch
    /// to the lanes.
    pub fn install(
        &self,
        epoch: Epoch,
        (repair, erasure): (Option<Repair>, Option<Box<Erasure>>),
        arrived: Instant,
        acknowledge: impl FnOnce() -> Vec<Room>,
    ) {
        let (has_edits, mut directives) = (!epoch.edits.is_empty(), shedding::direct(self, &epoch));
        let at = (epoch.position, epoch.time_us);
        directives.extend(repair.and_then(|repair| Some((repair.view(), repair.install(self, at)?))));
        let replaced = epoch.edits.iter().filter_map(|edit| if let Edit::Replace(it) = edit { Some(it) } else { None });
        let replaced = replaced.flat_map(|replacement| &replacement.views).map(|(view, _)| view.id);
        for view in replaced.chain(erasure.iter().flat_map(|erasure| erasure.relations())) {
            self.ledgers.lock().remove(&view);
            directives.remove(&view);
        }
        let mut steps = self.show(epoch, erasure, arrived);
        if !directives.is_empty() {
            let [first, later] = shedding::for_steps(directives);
            steps
                .iter_mut()
                .zip([first].into_iter().chain(std::iter::repeat(later)))
                .for_each(|(step, it)| step.directives = it);
        }
        self.lanes.submit(steps, acknowledge());
        if has_edits && let Err(error) = self.lanes.seat() {
            tracing::error!("could not move views between lanes: {error}");
            *self.unsound.lock() = Some(error);
        }
    }

    fn show(
        &self,
        Epoch { position, time_us, edits, catalog, writes, taken, .. }: Epoch,
        erasure: Option<Box<Erasure>>,
        arrived: Instant,
    ) -> Vec<Step> {
        let entry_of = |write: Write| Some((self.registry.get(write.definition.id)?, write));
        let writes: Vec<(Entry, Write)> = writes.into_iter().filter_map(entry_of).collect();
        self.lanes.both().iter().for_each(|track| track.publisher.expect(position, arrived));
        self.head_time_us.store(time_us, Relaxed);
        let before = (!edits.is_empty()).then(|| self.catalog());
        edits.iter().for_each(|edit| self.consumers.edit(self, edit, position));
        self.head.advance(position, || {
            for (entry, write) in &writes {
                if let Err(error) = self.apply(entry, write) {
                    tracing::error!("could not apply a commit to {}: {error}", write.definition.name);
                    *self.unsound.lock() = Some(error);
                }
            }
            for taken in &taken {
                let write = writes.iter().find(|(entry, _)| entry.definition.id == taken.relation);
                taken.apply(self, position, write.map_or(0, |(_, write)| write.stamp.commit.lateness_us()));
            }
            erasure.iter().for_each(|erasure| erasure.swap_stream(self, (position, time_us)));
            if !edits.is_empty() {
                *self.catalog.write() = catalog;
                self.warden.bell.send_replace(());
            }
        });
        if let Some(Err(error)) = erasure.map(|erasure| erasure.swap_views(self, position)) {
            tracing::error!("could not take deleted rows out of views: {error}");
            *self.unsound.lock() = Some(error);
        }
        for edit in &edits {
            match edit {
                Edit::Create(definition) | Edit::Alter(definition) => {
                    self.registry.commit(definition);
                    definition.options.idle_timeout_us.inspect(|_| self.lanes.exact.flow.lane.bell().ring_by(time_us));
                }
                Edit::Replace(replacement) => {
                    let swapped =
                        before.clone().map(|it| super::replace::swap(self, replacement, it, (position, time_us)));
                    if let Some(Err(error)) = swapped {
                        tracing::error!("could not replace {}: {error}", replacement.views[0].0.name);
                        *self.unsound.lock() = Some(error);
                    }
                }
                Edit::Drop(id) => {
                    self.registry.get(*id).into_iter().for_each(|entry| self.sources.note_dropped(entry));
                    self.remove(*id);
                }
                Edit::Erase(_) | Edit::CreateSchema(_) | Edit::DropSchema(_) | Edit::Rights(_) => {}
            }
            if let Some(id) = edit.altered() {
                super::index::settle(self, id);
                self.registry.get(id).inspect(|entry| entry.relation.wake_subscribers());
            }
            self.sources.refresh();
        }
        if !edits.is_empty() {
            self.consumers.start_new();
        }
        self.lanes.both().iter().for_each(|it| {
            it.flow.settle_inputs(writes.iter().map(|(entry, write)| (entry.definition.id, write.stamp.commit.rows)))
        });
        let inputs = writes.into_iter().map(|(entry, Write { definition, rows, stamp, .. })| {
            entry.relation.wake_subscribers();
            let chunks = rows.chunks().iter().map(|chunk| chunk.committed(&stamp.commit)).collect();
            Input { relation: definition.id, shape: definition.shape().clone(), chunks }
        });
        Step::cut(position, time_us, inputs.collect(), true)
    }

    fn apply(&self, Entry { relation, activity, .. }: &Entry, write: &Write) -> Result<()> {
        let Write { definition, rows, stamp, in_flight } = write;
        let _changing = relation.changing();
        let is_forgotten = definition.logs_ranges() && stamp.commit.rows > 0;
        if !(is_forgotten && relation.history.pass_over(stamp.commit.position)) {
            let rows = rows.kept(definition.shape())?;
            if stamp.commit.rows > 0 || stamp.commit.event.is_some() {
                relation.history.append(&stamp.commit, &rows);
            }
            self.debt.add_rows(&rows);
        }
        let event = stamp.commit.event;
        activity.arrived(stamp.commit.rows, event.and_then(|event| stamp.commit.time_us.checked_sub(event.latest_us)));
        {
            let mut status = relation.status.lock();
            status.rows_in += stamp.commit.rows as u64;
            status.rows_late += stamp.late_rows;
            status.greatest_us = stamp.greatest_us;
            status.watermark_us = event.map_or(status.watermark_us, |event| event.watermark_us);
        }
        if in_flight.is_empty() {
            return relation.replay(definition.shape(), rows, &self.pool);
        }
        for writes in in_flight {
            relation.merge(definition.shape(), &writes.stores)?;
            self.locks.land(definition.id, writes);
            writes.stores.iter().filter(|(_, is_new)| *is_new).for_each(|(store, _)| self.debt.add_store(store));
        }
        relation.apply_to_trees(definition.shape(), rows)
    }
}
