//! Checkpoints: everything as it was at one position, so that the log before it can go.
//!
//! Writers and workers pause only while snapshots are taken, which copies no rows. This thread then
//! writes what has changed since the last checkpoint, replaces the manifest, and deletes what nothing
//! holds any more. If it fails, the last checkpoint and the log still stand, and it is tried again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::debt::{Debt, Signals};
use super::engine::{Engine, now_us, shutting_down};
use super::expiry;
use super::registry::{Entry, Life};
use crate::catalog::Definition;
use crate::error::{AbortOnPanic, Result};
use crate::relations::{SavedHistory, Sealing, Status};
use crate::runtime::{Graph, StoreId};
use crate::state::{Cut, SavedStore, Store};
use crate::storage::{Segment, SegmentWriter};

const TICK: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(60);
/// Stores with less to write than this share a segment.
const OWN_SEGMENT_BYTES: usize = 1 << 20;
const REPORTS_KEPT: usize = 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub position: u64,
    pub time_us: i64,
    pub next_id: u64,
    pub schemas: Vec<String>,
    /// In order of creation.
    pub relations: Vec<SavedRelation>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedRelation {
    pub definition: Arc<Definition>,
    /// If not, the log may go on to commit it.
    pub committed: bool,
    pub status: Status,
    pub history: SavedHistory,
    pub indexes: Vec<SavedStore>,
    /// Each store of an operator, in one part for each worker that there was.
    pub nodes: BTreeMap<StoreId, Vec<SavedStore>>,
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
    indexes: Vec<Cut>,
    nodes: Vec<(StoreId, Cut)>,
}

impl RelationCut {
    fn new(entry: Entry, position: u64, graphs: &[MutexGuard<Graph>]) -> Self {
        let (relation, id) = (&entry.relation, entry.definition.id);
        Self {
            status: relation.status.lock().clone(),
            history: relation.history.cut(position),
            indexes: relation.stores.iter().map(Store::cut).collect(),
            nodes: graphs.iter().flat_map(|graph| graph.stores(id)).map(|(node, store)| (node, store.cut())).collect(),
            entry: entry.clone(),
        }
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
        let (mut manifest, mut cuts, views) = {
            let mut log = engine.sequencer.log.lock();
            let log = log.as_mut().ok_or_else(shutting_down)?;
            engine.check_sound()?;
            log.wal.rotate()?;
            self.held.lock().append(&mut log.segments);
            self.debt.clear();

            let position = engine.head.position();
            let (views, others): (Vec<Entry>, Vec<Entry>) =
                engine.registry.entries().into_iter().partition(|entry| entry.definition.materialized().is_some());
            let cuts: Vec<RelationCut> =
                others.into_iter().map(|entry| RelationCut::new(entry, position, &[])).collect();
            let schemas = engine.catalog().schemas().map(String::from).collect();
            let manifest = Manifest { position, time_us: log.time_us, schemas, ..Manifest::default() };
            let views = engine.lane.between_rounds(move |graphs| {
                // One that is not on the lane is still being built.
                let running = views.into_iter().filter(|entry| graphs[0].has(entry.definition.id));
                running.map(|entry| RelationCut::new(entry, position, graphs)).collect::<Vec<_>>()
            });
            (manifest, cuts, views)
        };
        report.position = manifest.position;
        cuts.extend(views.recv().map_err(|_| shutting_down())?);
        cuts.sort_by_key(|cut| cut.entry.definition.id);

        let mut writer = Writer { engine, shared: None, held: Vec::new(), bytes: 0 };
        manifest.relations = writer.write(cuts)?;
        manifest.next_id = engine.next_id.load(Relaxed);
        report.written_bytes = writer.bytes;
        // Until the rename is known to be durable, either manifest may be the one that is read.
        self.held.lock().extend(writer.held.iter().cloned());
        engine.storage.write_manifest(&manifest)?;
        *self.held.lock() = writer.held;
        engine.storage.index.flush();
        engine.storage.trim_wal(manifest.position)
    }
}

pub fn sweep(engine: &Engine) {
    engine.storage.segments.sweep().into_iter().for_each(|segment| engine.storage.index.forget(segment));
}

struct Writer<'a> {
    engine: &'a Engine,
    shared: Option<SegmentWriter>,
    held: Vec<Arc<Segment>>,
    bytes: u64,
}

impl Writer<'_> {
    fn write(&mut self, cuts: Vec<RelationCut>) -> Result<Vec<SavedRelation>> {
        let (mut relations, mut stores) = (Vec::new(), Vec::new());
        for RelationCut { entry, status, history, indexes, nodes } in cuts {
            let (history, segments, bytes) = history.seal(expiry::segment_span_us(&entry.definition))?;
            self.bytes += bytes;
            if entry.life == Life::Temporary {
                continue;
            }
            self.held.extend(segments);
            for (node, cut) in
                indexes.into_iter().map(|cut| (None, cut)).chain(nodes.into_iter().map(|(id, cut)| (Some(id), cut)))
            {
                stores.push((relations.len(), node, self.write_store(cut)?));
            }
            let (definition, committed) = (entry.definition, entry.life == Life::Committed);
            relations.push(SavedRelation {
                definition,
                committed,
                status,
                history,
                indexes: Vec::new(),
                nodes: BTreeMap::new(),
            });
        }
        self.shared.as_mut().map_or(Ok(()), SegmentWriter::sync)?;
        for (relation, node, written) in stores {
            let (saved, segments) = written.install();
            self.held.extend(segments);
            match node {
                Some(node) => relations[relation].nodes.entry(node).or_default().push(saved),
                None => relations[relation].indexes.push(saved),
            }
        }
        Ok(relations)
    }

    fn write_store(&mut self, cut: Cut) -> Result<crate::state::Written> {
        let (dirty_bytes, segments) = (cut.dirty_bytes(), &self.engine.storage.segments);
        if cut.is_clean() {
            return Ok(cut.unchanged());
        }
        let mut own = None;
        let segment = match if dirty_bytes < OWN_SEGMENT_BYTES { &mut self.shared } else { &mut own } {
            Some(segment) => segment,
            none => none.insert(segments.create()?),
        };
        let start = segment.end();
        let written = cut.write(segment)?;
        self.bytes += segment.end() - start;
        own.as_mut().map_or(Ok(()), SegmentWriter::sync).map(|()| written)
    }
}
