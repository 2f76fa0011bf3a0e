//! Checkpoints: everything as it was at one position, so that the log before it can go.
//!
//! Writers and workers pause only while snapshots are taken, which copies no rows. This thread then
//! writes what has changed since the last checkpoint, replaces the manifest, and deletes what nothing
//! holds any more. If it fails, the last checkpoint and the log still stand, and it is tried again.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::debt::{Debt, Signals};
use super::engine::{Engine, now_us, shutting_down};
use super::erasure::{Pending, purge};
use super::flow::Package;
use super::registry::{Entry, Life};
use super::sources::Dropped;
use super::{expiry, node};
use crate::catalog::{Definition, Rights, in_order};
use crate::cluster::Handle;
use crate::error::{AbortOnPanic, Result};
use crate::optimizer::Running;
use crate::plan::{NodeId, Origins, Plan, RelationId};
use crate::relations::{Parked, SavedHistory, Sealing, Status, TreeShape};
use crate::runtime::StoreId;
use crate::shedder::Ledger;
use crate::state::{Cuts, SavedStore, Store};
use crate::storage::{Segment, SegmentId, SegmentWriter};

const TICK: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(60);
const REPORTS_KEPT: usize = 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub position: u64,
    pub time_us: i64,
    pub next_id: u64,
    pub schemas: Vec<String>,
    /// Each after what it reads.
    pub relations: Vec<SavedRelation>,
    #[serde(default)]
    pub ledgers: BTreeMap<RelationId, Ledger>,
    #[serde(default)]
    pub dropped: Vec<Dropped>,
    #[serde(default)]
    pub rights: Arc<Rights>,
    /// Those that have yet to be purged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub erasures: Vec<Pending>,
    /// The positions that restores have passed over.
    #[serde(default)]
    pub lost: Vec<Range<u64>>,
}

impl Manifest {
    /// Every segment that it refers to, some more than once, and where what it refers to ends.
    pub fn extents(&self) -> impl Iterator<Item = (SegmentId, u64)> {
        self.relations.iter().flat_map(|SavedRelation { history, indexes, trees, nodes, .. }| {
            let stores = indexes.iter().chain(trees.iter().map(|(_, store)| store)).chain(nodes.values().flatten());
            history.extents().chain(stores.flat_map(SavedStore::extents))
        })
    }

    pub fn has_consumers(&self) -> bool {
        self.relations.iter().any(|it| it.committed && it.definition.consumer().is_some())
    }
}

#[derive(Serialize, Deserialize)]
pub struct SavedRelation {
    pub definition: Arc<Definition>,
    /// If not, the log may go on to commit it.
    pub committed: bool,
    pub status: Status,
    pub history: SavedHistory,
    pub indexes: Vec<SavedStore>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trees: Vec<(TreeShape, SavedStore)>,
    /// Each store of an operator, in one part for each worker that there was.
    /// Views that share an operator name the same runs.
    pub nodes: BTreeMap<StoreId, Vec<SavedStore>>,
    /// For a view, but not in format 1.
    #[serde(default)]
    pub running: Option<SavedRunning>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedRunning {
    /// Unless it is the definition's.
    pub plan: Option<Arc<Plan>>,
    pub origins: Origins,
    pub sizes: BTreeMap<NodeId, [i64; 3]>,
}

impl SavedRunning {
    fn of(Running { plan, origins, sizes, .. }: Running, view: &Definition) -> Self {
        Self { plan: view.materialized().is_none_or(|view| view.plan != plan).then_some(plan), origins, sizes }
    }
}

#[derive(Clone)]
pub struct Report {
    pub id: u64,
    pub position: u64,
    pub started_us: i64,
    pub duration: Duration,
    pub written_bytes: u64,
    /// None while it runs.
    pub outcome: Option<Result<()>>,
}

pub struct Checkpointer {
    debt: Arc<Debt>,
    pub reports: Mutex<VecDeque<Report>>,
    /// What the manifest on disk refers to, and the log that has not been trimmed.
    pub held: Mutex<Vec<Arc<Segment>>>,
}

/// A relation as it was at the checkpoint's position.
struct RelationCut {
    entry: Entry,
    status: Status,
    history: Sealing,
    running: Option<Running>,
    /// Each with the numbers of its parts among the [`Cuts`].
    stores: Vec<(Owner, std::ops::Range<usize>)>,
}

enum Owner {
    Index,
    Tree(TreeShape),
    Node(StoreId),
}

#[derive(Default)]
struct Snapshot {
    relations: Vec<RelationCut>,
    stores: Cuts,
    /// The same, with those that are not saved.
    all: Vec<Handle<Store>>,
}

impl Snapshot {
    fn add(&mut self, relations: impl Iterator<Item = (Entry, Option<Package>)>, position: u64) {
        let mut saved = Vec::new();
        for (entry, package) in relations {
            // A view that is being dropped has stopped short of the position, and nothing must come to share its state.
            let halted = package.as_ref().and_then(|it| it.halted.as_ref()).map(|why| (why.state, why.message.clone()));
            let (relation, (running, nodes)) = (&entry.relation, package.map(|it| (it.running, it.stores)).unzip());
            let nodes = nodes.into_iter().flatten().flatten().map(|(node, store)| (Owner::Node(node), vec![store]));
            let trees = relation.trees().into_iter().filter(|tree| tree.is_committed());
            let trees = trees.map(|tree| (Owner::Tree(tree.layout.clone()), vec![Handle::new(tree.store.clone())]));
            let indexes = relation.stores().into_iter().map(|store| (Owner::Index, store.parts()));
            let mut number = |parts: Vec<_>| {
                let first = self.stores.count() + saved.len();
                saved.extend(parts);
                first..self.stores.count() + saved.len()
            };
            let stores = indexes.chain(trees).chain(nodes).inspect(|(_, parts)| self.all.extend_from_slice(parts));
            let stores = stores.filter(|_| entry.life != Life::Temporary);
            let stores = stores.map(|(owner, parts)| (owner, number(parts))).collect();
            let (status, history) = (relation.status.lock().clone(), relation.history.cut(position));
            let status = Status { broken: status.broken.or(halted), ..status };
            self.relations.push(RelationCut { entry, status, history, running, stores });
        }
        self.stores.add(&saved);
    }
}

impl Checkpointer {
    pub fn new(debt: Arc<Debt>) -> Self {
        Self { debt, reports: Mutex::default(), held: Mutex::default() }
    }

    /// Resolves when a checkpoint that began after this call has ended.
    pub async fn checkpoint(&self) -> Result<()> {
        let (reply, done) = oneshot::channel();
        Some(self.debt.signals.lock()).filter(|signals| !signals.closed).ok_or_else(shutting_down)?.asked.push(reply);
        self.debt.wake.notify_one();
        done.await.map_err(|_| shutting_down())?
    }

    pub fn disk_can_be_freed(&self) {
        self.debt.signals.lock().can_free_disk = true;
    }

    pub fn close(&self) {
        self.debt.signals.lock().closed = true;
        self.debt.wake.notify_one();
        self.debt.paid.notify_waiters();
    }

    /// The checkpointer's thread, which also expires, spills and sweeps. `saved` is the manifest's position.
    pub fn run(&self, engine: &Engine, mut saved: u64) {
        let _guard = AbortOnPanic;
        let Debt { signals, wake, paid, .. } = &*self.debt;
        let mut last = Instant::now();
        loop {
            let in_debt = |signals: &Signals| self.debt.is_due() && !signals.failing;
            wake.wait_while_for(&mut signals.lock(), |it| !it.closed && it.asked.is_empty() && !in_debt(it), TICK);
            let mut asked = std::mem::take(&mut signals.lock().asked);
            expiry::expire(engine);
            purge(engine);
            engine.consumers.supervise(engine);
            engine.pool.relieve(true);

            let mut now = signals.lock();
            if now.closed {
                return now.asked.clear();
            }
            let has_news = engine.head.position() > saved;
            let is_time = (has_news && last.elapsed() >= INTERVAL)
                || ((now.can_free_disk || now.failing) && last.elapsed() >= TICK);
            if !asked.is_empty() || in_debt(&now) || is_time {
                now.can_free_disk = false;
                let outcome = MutexGuard::unlocked(&mut now, || self.write(engine));
                now.failing = outcome.is_err();
                (saved, last) = (outcome.clone().unwrap_or(saved), Instant::now());
                asked.drain(..).for_each(|reply| _ = reply.send(outcome.clone().map(drop)));
                paid.notify_waiters();
            } else {
                MutexGuard::unlocked(&mut now, || sweep(engine));
            }
        }
    }

    /// Writes a checkpoint on this thread, and returns its position.
    pub fn write(&self, engine: &Engine) -> Result<u64> {
        let started = Instant::now();
        let mut reports = self.reports.lock();
        let (id, position) = (reports.back().map_or(1, |last| last.id + 1), engine.head.position());
        let mut report =
            Report { id, position, started_us: now_us(), duration: Duration::ZERO, written_bytes: 0, outcome: None };
        if reports.len() == REPORTS_KEPT {
            reports.pop_front();
        }
        reports.push_back(report.clone());
        let outcome = MutexGuard::unlocked(&mut reports, || {
            let outcome = self.try_write(engine, &mut report);
            sweep(engine);
            outcome
        });
        match &outcome {
            Ok(()) => tracing::debug!("checkpoint at position {}: {} bytes", report.position, report.written_bytes),
            Err(error) => tracing::error!("could not write a checkpoint: {error}"),
        }
        reports.pop_back();
        reports.push_back(Report { duration: started.elapsed(), outcome: Some(outcome.clone()), ..report });
        outcome.map(|()| report.position)
    }

    fn try_write(&self, engine: &Engine, report: &mut Report) -> Result<()> {
        let (mut manifest, cuts, taken, consumers) = {
            let mut log = engine.sequencer.log.lock();
            let log = log.as_mut().ok_or_else(shutting_down)?;
            engine.check_sound()?;
            log.wal.rotate()?;
            self.held.lock().append(&mut log.segments);
            self.debt.clear();

            let position = engine.head.position();
            let (views, others): (Vec<Entry>, Vec<Entry>) =
                engine.registry.entries().into_iter().partition(|entry| entry.definition.materialized().is_some());
            let mut cuts = Snapshot::default();
            cuts.add(others.into_iter().map(|entry| (entry, None)), position);
            let schemas = engine.catalog().schemas().map(String::from).collect();
            let rights = engine.catalog().rights.clone();
            let (ledgers, dropped) = (engine.ledgers.lock().clone(), engine.sources.dropped.lock().clone());
            let erasures = engine.purger.pending.lock().clone();
            let manifest = Manifest {
                position,
                time_us: log.time_us,
                schemas,
                ledgers,
                dropped,
                rights,
                erasures,
                ..Manifest::default()
            };
            let cuts = Arc::new(Mutex::new(cuts));
            let taken = engine.lanes.both().map(|track| {
                let (views, cuts) = (views.clone(), cuts.clone());
                track.flow.edit(move |editor| {
                    let fans: Vec<_> = editor.network().fans().collect();
                    editor.workers.drain(fans.into_iter());
                    // One that is on neither lane is still being built.
                    let packages = editor.packages(&Vec::from_iter(views.iter().map(|it| it.definition.id)));
                    cuts.lock().add(views.into_iter().zip(packages).filter(|(_, it)| it.is_some()), position);
                })
            });
            (manifest, cuts, taken, engine.consumers.roll_call())
        };
        report.position = manifest.position;
        taken.iter().try_for_each(|taken| taken.recv().map_err(|_| shutting_down()))?;
        let mut cuts = std::mem::take(&mut *cuts.lock());
        let stores = std::mem::take(&mut cuts.all);

        let mut writer = Writer { engine, held: Vec::new(), bytes: 0 };
        manifest.relations = writer.write(cuts)?;
        manifest.next_id = engine.next_id.load(Relaxed);
        manifest.lost.clone_from(&engine.backups.lost);
        report.written_bytes = writer.bytes;
        // Until the rename is known to be durable, either manifest may be the one that is read.
        self.held.lock().extend(writer.held.iter().cloned());
        engine.consumers.save(&engine.storage)?;
        engine.storage.write_manifest(&manifest)?;
        engine.backups.offer(engine, &manifest, &consumers);
        *self.held.lock() = writer.held;
        engine.storage.index.flush();
        engine.storage.trim_wal(manifest.position)?;
        if engine.purger.vacate(&stores, &engine.storage.segments)? {
            self.disk_can_be_freed();
        }
        Ok(())
    }
}

pub fn sweep(engine: &Engine) {
    engine.storage.segments.sweep().into_iter().for_each(|segment| engine.storage.index.forget(segment));
    node::tend_others(&engine.pool);
}

struct Writer<'a> {
    engine: &'a Engine,
    held: Vec<Arc<Segment>>,
    bytes: u64,
}

impl Writer<'_> {
    fn write(&mut self, Snapshot { relations, stores, .. }: Snapshot) -> Result<Vec<SavedRelation>> {
        let (stores, bytes) = stores.write(&self.engine.pool)?;
        self.bytes += bytes;
        stores.iter().try_for_each(|store| store.hold(&self.engine.pool).map(|held| self.held.extend(held)))?;

        // These have a segment apart from the stores, as they are let go of at other times.
        let (mut parking, mut histories) = (None, Vec::new());
        for RelationCut { entry, mut history, status, running, stores } in relations {
            if entry.definition.is_transient() {
                history.skip_expired();
            }
            let may_park = running.is_some() && entry.definition.options.retention_us.is_none() && history.can_park();
            let history = match may_park {
                true => Ok(history.park(&mut parking)?),
                false => Err(history.seal(expiry::segment_span_us(&entry.definition))?),
            };
            histories.push((entry, status, history, running, stores));
        }
        parking.as_mut().map_or(Ok(()), SegmentWriter::sync)?;

        let mut saved = BTreeMap::new();
        for (entry, status, history, running, own) in histories {
            let (history, segments, bytes) = history.map_or_else(|sealed| sealed, Parked::install);
            self.bytes += bytes;
            if entry.life == Life::Temporary {
                continue;
            }
            self.held.extend(segments);
            let (mut indexes, mut trees, mut nodes) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
            for (owner, parts) in own {
                let store = SavedStore::joined(stores[parts].iter().cloned());
                match owner {
                    Owner::Index => indexes.push(store),
                    Owner::Tree(layout) => trees.push((layout, store)),
                    Owner::Node(node) => nodes.entry(node).or_default().push(store),
                }
            }
            let (definition, committed) = (entry.definition, entry.life == Life::Committed);
            let running = running.map(|running| SavedRunning::of(running, &definition));
            saved.insert(
                definition.id,
                SavedRelation { definition, committed, status, history, indexes, trees, nodes, running },
            );
        }
        let order = in_order(saved.values().map(|relation| relation.definition.clone()));
        Ok(order.iter().filter_map(|definition| saved.remove(&definition.id)).collect())
    }
}
