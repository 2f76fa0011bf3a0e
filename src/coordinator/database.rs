//! Opening and closing a database. Opening is recovery: the last checkpoint, then the log after it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::backup::Backups;
use super::checkpoint::{Checkpointer, Manifest, SavedRelation, SavedRunning, sweep};
use super::consumers::Consumers;
use super::debt::Debt;
use super::engine::{Engine, shutting_down};
use super::erasure::{Erasure, Purger};
use super::flow::Package;
use super::gate::Gate;
use super::lanes::Lanes;
use super::record::Epoch;
use super::registry::{Life, Registry};
use super::sequencer::Log;
use super::sources::{Sources, supervise};
use super::{Notice, Session, Settings, backfill, expiry, index, node, repair, ticker, tuner};
use crate::catalog::{Catalog, DEFAULT_SCHEMA, Edit};
use crate::cluster;
use crate::connectors::Connectors;
use crate::error::{Error, Result};
use crate::functions::allowance;
use crate::operators::Watermarks;
use crate::optimizer;
use crate::plan::{CLOCK, Origin};
use crate::relations::{History, Relation, Tree};
use crate::sql::query::Executor;
use crate::state::{Pool, SavedStore, Store, open_all};
use crate::storage::{FileSystem, LocalDisk, Storage};

/// Replay lets the lane catch up after this many records.
const REPLAY_BATCH: u64 = 1024;

/// How long a stop waits for connectors that are blocking a thread.
const CONNECTORS_PATIENCE: Duration = Duration::from_secs(2);

/// Under any memory limit, there is room to build the largest value.
const PASSING_BYTES_MIN: usize = 128 << 20;
const WORKER_BYTES_MIN: usize = 96 << 20;

type Background = Box<dyn FnOnce(&Arc<Engine>) + Send>;

#[derive(Clone, Debug)]
pub struct Config {
    pub data: PathBuf,
    pub workers: usize,
    pub memory_limit_bytes: u64,
    pub connectors: Connectors,
}

/// A running database. It stops when it is closed, or when its last clone is dropped.
#[derive(Clone)]
pub struct Database(Arc<Running>);

struct Running {
    engine: Arc<Engine>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Ends the connectors, and the thread that waits for that.
    connectors: (CancellationToken, Mutex<Option<JoinHandle<()>>>),
}

impl Database {
    pub fn open(config: Config) -> Result<Self> {
        Self::open_on(Arc::new(LocalDisk), config)
    }

    pub fn open_on(disk: Arc<dyn FileSystem>, config: Config) -> Result<Self> {
        // Recovery waits on channels, which a thread of an async runtime must not.
        let opening = std::thread::Builder::new().name("recovery".into()).stack_size(STACK_BYTES);
        let recover = move || Self::recover(disk, &config).inspect(|_| crate::storage::make_private(&config.data));
        let opening = opening.spawn(recover).map_err(Error::internal)?;
        opening.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn recover(disk: Arc<dyn FileSystem>, config: &Config) -> Result<Self> {
        let storage = Arc::new(Storage::open(disk, &config.data)?);
        node::enlist(&storage, config.workers)?;
        let fresh = || Manifest { next_id: 1, schemas: vec![DEFAULT_SCHEMA.into()], ..Manifest::default() };
        let manifest: Manifest = storage.directory().read_manifest()?.unwrap_or_else(fresh);
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.enable_all().worker_threads(config.workers.clamp(2, 8)).thread_name("connector");
        let runtime = runtime.thread_stack_size(STACK_BYTES).build().map_err(Error::internal)?;
        let engine = Arc::new(assemble(storage, &manifest, config, runtime.handle().clone())?);
        let running = Running { engine: engine.clone(), threads: Mutex::default(), connectors: Default::default() };
        restore(&engine, &manifest)?;
        engine.catalog().definitions().for_each(|it| engine.consumers.add(&engine, it, manifest.position));
        replay(&engine, &manifest)?;
        expiry::expire(&engine);
        sweep(&engine);

        let spawn = |name: &str, work: Background| {
            let (engine, thread) =
                (engine.clone(), std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES));
            thread
                .spawn(move || work(&engine))
                .map(|thread| running.threads.lock().push(thread))
                .map_err(Error::internal)
        };
        spawn("sequencer", Box::new(|engine| engine.sequencer.run(engine)))?;
        spawn("ticker", Box::new(|engine| ticker::run(engine)))?;
        spawn("tuner", Box::new(tuner::run))?;
        spawn("repairer", Box::new(repair::run))?;
        spawn("checkpointer", Box::new(move |engine| engine.checkpointer.run(engine, manifest.position)))?;
        engine.consumers.start(&engine);
        let stopped = running.connectors.0.clone();
        let supervisor = runtime.spawn(supervise(engine, stopped.clone()));
        // A runtime cannot be shut down from within another, which is where a database may be dropped.
        let keeper = std::thread::Builder::new().name("connectors".into()).spawn(move || {
            runtime.block_on(stopped.cancelled());
            // A source that outlived its runtime would find its timers and tasks gone.
            let _ = runtime.block_on(async { tokio::time::timeout(CONNECTORS_PATIENCE, supervisor).await });
            runtime.shutdown_timeout(CONNECTORS_PATIENCE);
        });
        *running.connectors.1.lock() = Some(keeper.map_err(Error::internal)?);
        Ok(Self(Arc::new(running)))
    }

    /// A session, and the notices that it raises.
    pub fn session(&self, settings: Settings) -> (Session, mpsc::Receiver<Notice>) {
        Session::new(self.0.engine.clone(), settings)
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// Fails once a fault has left it unable to commit until it is opened again.
    pub fn check_sound(&self) -> Result<()> {
        self.0.engine.check_sound()
    }

    /// Finishes the commits that are waiting, writes a checkpoint and stops.
    pub fn close(&self) -> Result<()> {
        let engine = &self.0.engine;
        let outcome = if self.0.stop_threads() { engine.checkpointer.write(engine).map(drop) } else { Ok(()) };
        self.0.stop();
        outcome
    }
}

/// Definitions are trees, which are written and read recursively.
pub(super) const STACK_BYTES: usize = 16 << 20;

impl Running {
    /// Says whether they were running.
    fn stop_threads(&self) -> bool {
        self.connectors.0.cancel();
        self.connectors.1.lock().take().map(JoinHandle::join);
        self.engine.consumers.stop();
        ticker::close(&self.engine);
        self.engine.tuner.close();
        self.engine.repairer.close();
        self.engine.sequencer.close();
        self.engine.checkpointer.close();
        let threads = std::mem::take(&mut *self.threads.lock());
        threads.into_iter().map(JoinHandle::join).count() > 0
    }

    fn stop(&self) {
        let engine = &self.engine;
        self.stop_threads();
        engine.sequencer.log.lock().take();
        engine.registry.entries().iter().for_each(|entry| entry.relation.close(shutting_down()));
        engine.lanes.stop();
        engine.pool.close();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

pub(super) fn passing_bytes(memory_bytes: usize) -> usize {
    (memory_bytes / 4).max(PASSING_BYTES_MIN)
}

/// Two fifths of the memory limit are for state, a quarter for ordinary queries, and the rest for rows in transit.
fn assemble(storage: Arc<Storage>, manifest: &Manifest, config: &Config, background: Handle) -> Result<Engine> {
    let memory_bytes = config.memory_limit_bytes as usize;
    let transit_bytes = (memory_bytes / 32).clamp(1 << 20, 64 << 20);
    let passing_bytes = passing_bytes(memory_bytes);
    allowance::set_default(passing_bytes);
    let lane_room_bytes = (transit_bytes / 2).min(16 << 20);
    let pool = Pool::new(storage.segments.clone(), memory_bytes / 5 * 2);
    let (registry, debt) = (Arc::<Registry>::default(), Arc::new(Debt::new(transit_bytes)));
    let (at, rooms) = ((manifest.position, manifest.time_us), (lane_room_bytes, memory_bytes / 8));
    let committed = manifest.relations.iter().filter(|saved| saved.committed).map(|saved| saved.definition.clone());
    Ok(Engine {
        executor: Executor::new(config.workers, (memory_bytes / 4).max(64 << 20), passing_bytes),
        catalog: RwLock::new(Arc::new(Catalog::restore(manifest.schemas.clone(), manifest.rights.clone(), committed)?)),
        warden: Default::default(),
        directories: Default::default(),
        next_id: manifest.next_id.into(),
        next_session: 1.into(),
        head: Gate::new(manifest.position),
        head_time_us: manifest.time_us.into(),
        lanes: Lanes::start(
            (config.workers, (memory_bytes / 4 / (config.workers * cluster::nodes())).max(WORKER_BYTES_MIN)),
            at,
            rooms,
            (&registry, &pool, &debt),
        )?,
        consumers: Consumers::open(&storage, &config.data, manifest)?,
        tuner: Default::default(),
        ledgers: Mutex::new(manifest.ledgers.clone()),
        repairer: Default::default(),
        purger: Purger::new(manifest.erasures.clone()),
        checkpointer: Checkpointer::new(debt.clone()),
        backups: Backups::new(manifest.lost.clone()),
        locks: Arc::default(),
        sequencer: Default::default(),
        subscribers: Default::default(),
        connectors: config.connectors.clone(),
        sources: Sources::new(manifest.dropped.clone()),
        unsound: Mutex::default(),
        passing_bytes,
        background,
        storage,
        pool,
        registry,
        debt,
    })
}

/// Opens what the checkpoint has. No rows or state are read yet.
fn restore(engine: &Engine, manifest: &Manifest) -> Result<()> {
    let (Engine { storage, pool, lanes, .. }, flow) = (engine, &engine.lanes.exact.flow);
    let timed = manifest.relations.iter().filter(|it| it.definition.event_time().is_some());
    let watermarks = timed.map(|it| (it.definition.id, it.status.watermark_us));
    let watermarks: Watermarks = watermarks.chain([(CLOCK, manifest.time_us)]).collect();
    for (track, watermarks) in lanes.both().into_iter().zip([watermarks.clone(), watermarks]) {
        track.flow.edit(|editor| *editor.workers.watermarks = watermarks);
    }
    let (workers, mut held) = (lanes.workers(), Vec::new());
    for SavedRelation { definition, committed, status, history, indexes, trees, nodes, running } in &manifest.relations
    {
        for saved in indexes.iter().chain(trees.iter().map(|(_, saved)| saved)).chain(nodes.values().flatten()) {
            held.extend(saved.hold(pool)?);
        }
        let stores = indexes.iter().map(|saved| engine.open_contents(definition, saved)).collect::<Result<_>>()?;
        let history = History::open(history, storage)?;
        held.extend(history.segments());
        let relation = Relation::new(definition.id, history, definition.shape(), stores, status.clone());
        for (layout, saved) in trees {
            let tree = Tree::new(layout.clone(), definition.shape(), Store::open(pool, saved.clone())?);
            if definition.indexes.iter().any(|index| index.id == layout.id) {
                tree.commit();
                relation.add_tree(tree);
            }
        }
        let life = if *committed { Life::Committed } else { Life::Provisional };
        if let Err(error) = engine.registry.insert(definition.clone(), relation, life) {
            // An uncommitted view can outlive its input by a moment.
            if *committed { return Err(error) } else { continue }
        }

        let Some(view) = definition.materialized() else { continue };
        let plan = running.as_ref().and_then(|it| it.plan.as_ref()).unwrap_or(&view.plan);
        let share = |worker: usize, (store, saved): (&u64, &Vec<_>)| {
            let key_groups = plan.key_groups(crate::runtime::node_of(*store), worker, workers);
            (worker / lanes.threads(), SavedStore::within(saved, key_groups))
        };
        let shares = (0..workers).flat_map(|worker| nodes.iter().map(move |store| share(worker, store)));
        let mut opened = open_all(pool, shares)?.into_iter().map(|(store, _)| store);
        let by_worker = (0..workers).map(|_| nodes.keys().copied().zip(&mut opened).collect()).collect();
        let (id, is_private) = (definition.id, definition.options.is_private);
        let (plan, origins, sizes) = match running {
            Some(SavedRunning { plan, origins, sizes }) => (plan.as_ref(), origins.clone(), sizes.clone()),
            // What has expired by now may or may not have done so when the view was made.
            None => (
                None,
                backfill::origins(&engine.registry, definition)?.into_keys().map(|it| (it, Origin::Own(id))).collect(),
                Default::default(),
            ),
        };
        let running = optimizer::Running { plan: plan.unwrap_or(&view.plan).clone(), origins, is_private, sizes };
        let halted = status.broken.clone().map(|(state, why)| Error::new(state, why));
        flow.edit(move |editor| editor.adopt(id, Package { running, stores: by_worker, halted }))
            .recv()
            .map_err(|_| shutting_down())??;
    }
    *engine.checkpointer.held.lock() = held;
    lanes.seat()
}

fn replay(engine: &Arc<Engine>, manifest: &Manifest) -> Result<()> {
    let catch_up = || engine.lanes.catch_up();
    let (mut time_us, mut segments) = (manifest.time_us, Vec::new());
    let wal = engine.storage.open_wal(manifest.position, |position, record| {
        let epoch = Epoch::decode(position, record, engine)?;
        let is_large = !epoch.ranges.is_empty();
        let mut created = Vec::new();
        for definition in epoch.edits.iter().flat_map(Edit::new_relations) {
            engine.next_id.fetch_max(definition.id + 1, Relaxed);
            if engine.registry.get(definition.id).is_none() {
                let relation = engine.add(definition.clone(), Life::Provisional)?;
                if definition.materialized().is_some() {
                    backfill::build_committed(engine, &relation.entry)?;
                }
                created.push(relation);
            }
        }
        let altered = epoch.edits.iter().filter_map(|edit| epoch.catalog.get(edit.altered()?));
        altered.flat_map(|it| &it.indexes).for_each(|index| _ = engine.next_id.fetch_max(index.id + 1, Relaxed));
        time_us = epoch.time_us;
        segments.extend(epoch.segments());
        let repair = epoch.mend.as_ref().map(|(view, mend)| repair::again(engine, *view, mend)).transpose()?;
        let erasure = Erasure::again(engine, &epoch)?;
        engine.install(epoch, (repair, erasure), Instant::now(), Vec::new);
        engine.check_sound()?;
        if is_large || position % REPLAY_BATCH == 0 { catch_up() } else { Ok(()) }
    })?;
    catch_up()?;
    let uncommitted = engine.registry.entries().into_iter().filter(|entry| entry.life != Life::Committed);
    uncommitted.for_each(|entry| engine.remove(entry.definition.id));
    for entry in engine.registry.entries() {
        if let Err(error) = index::build_missing(engine, &entry, &Default::default()) {
            tracing::error!(
                "{} is scanned in place of an index that could not be built: {error}",
                entry.definition.name
            );
        }
    }
    if engine.head.position() > 0 {
        tracing::info!("recovered to position {}, from a checkpoint at {}", engine.head.position(), manifest.position);
    }
    *engine.sequencer.log.lock() = Some(Log { wal, time_us, segments });
    Ok(())
}
