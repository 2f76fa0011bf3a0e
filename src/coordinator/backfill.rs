//! Builds a new view on a catch-up lane, beside live traffic, and hands it over to the main lane.
//!
//! It goes in passes, each up to the position that the main lane had reached when the pass began. When a
//! pass has become short, the last one runs between two of the main lane's rounds, and the operators
//! move across with their state. Writers never wait for it.
//!
//! The result must be what the view would hold had it always been there. Streams are replayed, with
//! many commits to a step, but a commit with late rows starts a step, so that they are judged as they
//! were. A table or view is read as it stands, and then followed. Only where that would hide from a
//! window which rows were late is the view in between replayed too, on a private copy.
//!
//! A table that is looked up is taken back to where its streams start, by undoing its history, and then
//! replayed with them. Each of its commits starts a step.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::engine::{Engine, now_us, shutting_down};
use super::publisher::ViewUpdate;
use super::read::{Access, Source, Wanted, pin};
use super::registry::Entry;
use crate::catalog::{Catalog, ObjectKind};
use crate::data::Changes;
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;
use crate::relations::{Chunk, Commit, HistoryScan, Hold};
use crate::runtime::{Fragment, Graph, Input, Lane, Priority, Produced, Sink, Step};
use crate::state::{Pool, Store};

/// How many chunks of each input are merged into one position's steps.
const GROUP_CHUNKS: usize = 32;
const STEPS_IN_FLIGHT: usize = 4;
/// A pass that is this short may as well hold up the main lane.
const HANDOVER: Duration = Duration::from_millis(3);
const PASSES_MAX: usize = 32;

/// Shared with whoever waits for the backfill.
#[derive(Default)]
pub struct Progress {
    pub rows_done: AtomicU64,
    pub rows_total: AtomicU64,
    pub cancelled: AtomicBool,
}

struct Collector {
    view: Entry,
    pool: Arc<Pool>,
    update: Mutex<Option<ViewUpdate>>,
}

impl Sink for Collector {
    fn step_done(&self, step: &Step, mut produced: BTreeMap<RelationId, Vec<Produced>>) {
        let broken = produced.values_mut().flatten().find_map(|part| part.broken.take());
        let own = produced.remove(&self.view.definition.id).unwrap_or_default();
        let mut update = self.update.lock();
        let update = update.get_or_insert_with(|| ViewUpdate::new(self.view.clone(), &self.pool));
        update.add(own.into_iter().chain([Produced { broken, ..Produced::default() }]), step.position);
        update.apply_unseen();
    }
}

struct Feed {
    entry: Entry,
    /// It has been read up to here.
    position: u64,
    hold: Hold,
    /// The streams for whose rows this table is looked up.
    looked_up_by: Vec<RelationId>,
}

struct Backfill {
    engine: Arc<Engine>,
    collector: Arc<Collector>,
    lane: Lane,
    feeds: Vec<Feed>,
    /// Whether lateness can matter.
    has_windows: bool,
    /// What `now()` is: the time of the position that the pass ends at.
    time_us: i64,
    in_flight: VecDeque<mpsc::Receiver<()>>,
    progress: Arc<Progress>,
}

/// Blocks until `view` is up to date and maintained. `catalog` has what it reads.
pub fn build(engine: &Arc<Engine>, catalog: &Catalog, view: &Entry, progress: Arc<Progress>) -> Result<()> {
    let (copies, inputs) = sources(engine, catalog, view)?;
    let collector = Arc::new(Collector { view: view.clone(), pool: engine.pool.clone(), update: Mutex::default() });
    let workers = engine.lane.workers();
    let lane = Lane::start(workers, Priority::Background, collector.clone())?;
    let (mut has_windows, mut lookups) = (false, BTreeMap::<RelationId, Vec<RelationId>>::new());
    for definition in copies.iter().chain([view]).map(|entry| &entry.definition) {
        let plan = &definition.materialized().ok_or_else(|| Error::internal("only a view is built"))?.plan;
        has_windows |= !plan.clocks().is_empty();
        plan.lookups().for_each(|(table, streams)| lookups.entry(table).or_default().extend(streams));
        let fragment =
            |worker| Fragment::new(definition.id, plan, (worker, workers), &|_| Store::new(&engine.pool), None);
        let fragments: Vec<Fragment> = (0..workers).map(fragment).collect::<Result<_>>()?;
        lane.between_rounds(|graphs| graphs.iter_mut().zip(fragments).for_each(|(graph, it)| graph.add(it)));
    }
    let feed = |entry: Entry| Feed {
        hold: entry.relation.history.hold(0),
        position: 0,
        looked_up_by: lookups.remove(&entry.definition.id).unwrap_or_default(),
        entry,
    };
    let feeds = inputs.into_iter().map(feed).collect();
    let time_us = engine.publisher.published.lock().1;
    let mut backfill = Backfill {
        engine: engine.clone(),
        collector,
        lane,
        feeds,
        has_windows,
        time_us,
        in_flight: VecDeque::new(),
        progress,
    };

    backfill.start()?;
    let mut last_pass = Duration::MAX;
    for pass in 0..PASSES_MAX {
        let started = Instant::now();
        backfill.pass()?;
        // One that gains nothing on the last never will, and then the main lane has to wait for it.
        let took = started.elapsed();
        if took < HANDOVER || (pass > 3 && took >= last_pass) {
            break;
        }
        last_pass = took;
    }
    let handed_over = engine.lane.between_rounds(move |graphs| (backfill.hand_over(graphs), backfill));
    handed_over.recv().map_err(|_| shutting_down())?.0
}

/// The views to replay on private copies, and the relations to feed in, each in order of creation.
fn sources(engine: &Engine, catalog: &Catalog, view: &Entry) -> Result<(Vec<Entry>, Vec<Entry>)> {
    let upstream = catalog.upstream(&view.definition);
    let entries: BTreeMap<RelationId, Entry> =
        upstream.iter().map(|(id, it)| Ok((*id, engine.registry.entry_of(it)?))).collect::<Result<_>>()?;
    let clocks = |entry: &Entry| entry.definition.materialized().map(|view| view.plan.clocks()).unwrap_or_default();
    let streams = || entries.values().filter(|entry| entry.definition.object_kind() == ObjectKind::Stream);
    let had_late_rows = streams().any(|stream| stream.relation.status.lock().rows_late > 0);
    let lookups = upstream.values().filter_map(|it| it.materialized()).flat_map(|view| view.plan.lookups());
    let looked_up = lookups.filter_map(|(table, _)| entries.get(&table));
    let is_whole = streams().chain(looked_up).all(|entry| entry.relation.history.expired_through() == 0);
    let replays = !clocks(view).is_empty() && had_late_rows && is_whole;

    let (mut copies, mut inputs) = (BTreeSet::new(), BTreeSet::new());
    let mut pending = vec![view];
    while let Some(reader) = pending.pop() {
        for id in reader.definition.scanned().into_iter().chain(clocks(reader)) {
            let entry = entries.get(&id).ok_or_else(crate::catalog::changed_concurrently)?;
            let is_timed =
                |view: &crate::catalog::Materialized| view.traits.times.iter().any(|it| it.watermark.is_some());
            match replays && entry.definition.materialized().is_some_and(is_timed) {
                true => pending.extend(copies.insert(id).then_some(entry)),
                false => _ = inputs.insert(id),
            }
        }
    }
    Ok([copies, inputs].map(|ids| ids.iter().map(|id| entries[id].clone()).collect()).into())
}

impl Backfill {
    /// Feeds in what the tables and views hold now.
    fn start(&mut self) -> Result<()> {
        let is_stream = |feed: &Feed| feed.entry.definition.object_kind() == ObjectKind::Stream;
        let wanted = |feed: &Feed| Wanted::new(&feed.entry, feed.entry.definition.clone(), Access::Scan);
        let standing = self.feeds.iter().filter(|feed| !is_stream(feed)).map(wanted).collect();
        let (position, sources) =
            pin(&self.engine, standing, Duration::ZERO).blocking_recv().map_err(|_| shutting_down())?;
        let mut sources = sources.into_iter();
        let total = self.feeds.iter().map(|feed| feed.entry.relation.status.lock().rows_in).sum();
        self.progress.rows_total.store(total, Relaxed);

        for index in 0..self.feeds.len() {
            let Entry { definition, relation, .. } = self.feeds[index].entry.clone();
            if is_stream(&self.feeds[index]) {
                self.feeds[index].position = relation.history.expired_through();
                continue;
            }
            self.feeds[index].position = position;
            let (source, shape) = (sources.next().ok_or_else(shutting_down)??, definition.shape());
            let mut batches = Source::scan(&source, shape.stored_fields()).peekable();
            while batches.peek().is_some() {
                let chunk = |changes| Chunk::new(Arc::new([Commit::pending(&changes, shape)]), changes);
                let chunks = batches.by_ref().take(GROUP_CHUNKS / 2).map(|it| it.map(chunk)).collect::<Result<_>>()?;
                self.submit(position, vec![Input { relation: definition.id, shape: shape.clone(), chunks }])?;
            }
            self.rewind(index)?;
        }
        // The main lane has to be as far as what was read.
        let (reached, wait) = mpsc::channel();
        self.engine.publisher.gate.at(position, move |_| _ = reached.send(()));
        wait.recv().map_err(|_| shutting_down())
    }

    /// Takes a table that has been fed in back to the first row for which it is looked up.
    fn rewind(&mut self, index: usize) -> Result<()> {
        let Feed { entry: Entry { definition, relation, .. }, position, looked_up_by, .. } = &self.feeds[index];
        let mut first = *position;
        for stream in self.feeds.iter().map(|feed| &feed.entry).filter(|it| looked_up_by.contains(&it.definition.id)) {
            let (mut chunks, _) = stream.relation.history.scan_retained(0, first, stream.definition.shape());
            let with_rows = |chunk: Chunk| chunk.commits.iter().find(|it| it.rows > 0).map(|it| it.position);
            first = chunks.find_map(|chunk| chunk.map(with_rows).transpose()).unwrap_or(Ok(first))?.min(first);
        }
        if first == *position {
            return Ok(());
        }
        let (id, shape, position) = (definition.id, definition.shape().clone(), *position);
        let (changes, reached) = relation.history.scan_retained(first, position, &shape);
        if reached > first && !self.collector.view.definition.options.partial_history {
            let message = format!("table \"{}\" no longer has the versions that the oldest rows need", definition.name);
            return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint("Use WITH (partial_history = true) to give those rows the oldest version that is left."));
        }
        self.feeds[index].position = reached;
        for chunk in changes.collect::<Result<Vec<_>>>()?.into_iter().rev() {
            let done = chunk.load_all(&shape)?;
            let undone = Changes::weighted(done.rows.clone(), (0..done.len()).map(|row| -done.weight(row)).collect());
            let chunks = vec![Chunk::new(Arc::new([Commit::pending(&undone, &shape)]), undone)];
            self.submit(position, vec![Input { relation: id, shape: shape.clone(), chunks }])?;
        }
        Ok(())
    }

    /// Catches up to the main lane's position, and stores the result in the view.
    fn pass(&mut self) -> Result<()> {
        let (up_to, time_us) = *self.engine.publisher.published.lock();
        self.time_us = time_us;
        let open = |feed: &Feed| {
            let scan = feed.entry.relation.history.scan(feed.position, up_to, feed.entry.definition.shape())?;
            Ok((scan, VecDeque::new()))
        };
        let mut scans: Vec<(HistoryScan, VecDeque<Chunk>)> = self.feeds.iter().map(open).collect::<Result<_>>()?;
        while let Some(until) = self.group_end(&mut scans)? {
            let mut inputs = Vec::new();
            for (feed, (scan, ahead)) in self.feeds.iter().zip(&mut scans) {
                let (shape, mut chunks) = (feed.entry.definition.shape(), Vec::new());
                while let Some(chunk) = ahead.pop_front().map(Ok).or_else(|| scan.next()) {
                    let (within, later) = chunk?.split(until, shape)?;
                    chunks.extend(within);
                    if let Some(later) = later {
                        ahead.push_front(later);
                        break;
                    }
                }
                inputs.push(Input { relation: feed.entry.definition.id, shape: shape.clone(), chunks });
            }
            self.submit(until, inputs)?;
        }
        for feed in &mut self.feeds {
            feed.position = feed.position.max(up_to);
            feed.hold = feed.entry.relation.history.hold(feed.position);
        }

        // Operators that make a row from nothing need a step even if there was no input.
        self.submit(up_to, Vec::new())?;
        self.in_flight.drain(..).try_for_each(|done| done.recv().map_err(|_| shutting_down()))?;
        let Entry { definition, relation, .. } = &self.collector.view;
        if let Some(update) = self.collector.update.lock().take() {
            update.finish().apply(up_to, now_us(), &self.engine.debt);
        }
        if !definition.shape().indexes.is_empty() {
            relation.history.expire_through(up_to);
        }
        let broken = relation.status.lock().broken.clone();
        broken.map_or(Ok(()), |(state, message)| Err(Error::new(state, message)))
    }

    /// The last position of the next group of commits, if any are left.
    fn group_end(&self, scans: &mut [(HistoryScan, VecDeque<Chunk>)]) -> Result<Option<u64>> {
        for (scan, ahead) in scans.iter_mut() {
            scan.take(GROUP_CHUNKS.saturating_sub(ahead.len()))
                .try_for_each(|chunk| chunk.map(|it| ahead.push_back(it)))?;
        }
        let queues = || scans.iter().map(|(_, ahead)| ahead);
        let Some(first) = queues().filter_map(VecDeque::front).map(|chunk| chunk.first().position).min() else {
            return Ok(None);
        };
        let end_of = |(ahead, feed): (&VecDeque<Chunk>, &Feed)| {
            let is_looked_up = !feed.looked_up_by.is_empty();
            let mut commits =
                ahead.iter().flat_map(|chunk| chunk.commits.iter()).filter(|_| self.has_windows || is_looked_up);
            let late = commits.find(|commit| commit.position > first && (is_looked_up || commit.has_late_rows()));
            // A position that goes on past the chunks in hand may have its late rows there.
            let last = ahead.back()?.last().position;
            let seen_whole = if ahead.len() < GROUP_CHUNKS { last } else { first.max(last - 1) };
            Some(late.map_or(seen_whole, |commit| commit.position - 1))
        };
        Ok(queues().zip(&self.feeds).filter_map(end_of).min())
    }

    fn submit(&mut self, position: u64, inputs: Vec<Input>) -> Result<()> {
        for step in Step::cut(position, self.time_us, inputs, false) {
            if self.progress.cancelled.load(Relaxed) {
                return Err(Error::new(SqlState::QUERY_CANCELED, "canceling statement due to user request"));
            }
            self.collector.view.relation.check_open()?;
            let is_full = self.in_flight.len() >= STEPS_IN_FLIGHT;
            if let Some(oldest) = self.in_flight.pop_front_if(|_| is_full) {
                oldest.recv().map_err(|_| shutting_down())?;
            }
            self.progress.rows_done.fetch_add(step.rows() as u64, Relaxed);
            self.lane.submit(vec![step]);
            self.in_flight.push_back(self.lane.between_rounds(|_| ()));
        }
        Ok(())
    }

    fn hand_over(&mut self, graphs: &mut [MutexGuard<Graph>]) -> Result<()> {
        if self.feeds.iter().any(|feed| feed.position < self.engine.publisher.gate.position()) {
            self.pass()?;
        }
        self.collector.view.relation.check_open()?;
        let view = self.collector.view.definition.id;
        let taken =
            self.lane.between_rounds(move |own| own.iter_mut().filter_map(|it| it.remove(view)).collect::<Vec<_>>());
        graphs.iter_mut().zip(taken.recv().map_err(|_| shutting_down())?).for_each(|(graph, it)| graph.add(it));
        Ok(())
    }
}
