//! Builds a view's operators on a catch-up lane, beside live traffic, and hands them over to the main lane. New views,
//! new queries for old views and new plans for old queries all come this way.
//!
//! It goes in passes, each up to the position that the main lane had reached when the pass began. When a
//! pass has become short, the last one runs between two of the main lane's rounds, and the operators'
//! state moves across. Writers never wait for it.
//!
//! The result must be what the view would hold had it always been there. Streams are replayed, with
//! many commits to a step, but a commit with late rows starts a step, so that they are judged as they
//! were. A table or view is read as it stands, and then followed. Only where that would hide from a
//! window which rows were late is the view in between replayed too, on a private copy.
//!
//! A table that is looked up is taken back to where its streams start, by undoing its history, and then
//! replayed with them. Each of its commits starts a step.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::difference::Divergence;
use super::engine::{Engine, now_us, shutting_down};
use super::flow::{Editor, Flow, Package};
use super::lanes::Track;
use super::owed::Owed;
use super::publisher::ViewUpdate;
use super::read::{Access, Wanted, pin};
use super::registry::{Entry, Registry};
use crate::catalog::{Definition, Materialized, ObjectKind, changed_concurrently, in_order};
use crate::data::Changes;
use crate::error::{Error, Result, SqlState};
use crate::operators::Watermarks;
use crate::optimizer::{Network, Running, order_for_expected};
use crate::plan::{CLOCK, Directive, Directives, NO_WATERMARK, Origin, Origins, Plan, RelationId};
use crate::relations::{Chunk, Commit, Delta, HistoryScan, Hold, Relation};
use crate::runtime::{Input, Lane, Priority, Produced, Sink, Step};
use crate::state::Pool;

/// How many chunks of each input are merged into one position's steps.
const GROUP_CHUNKS: usize = 32;
const STEPS_IN_FLIGHT: usize = 4;
/// A pass that is this short may as well hold up the main lane.
const HANDOVER: Duration = Duration::from_millis(3);
const CAUGHT_UP: Duration = Duration::from_millis(20);
const PASSES_MAX: usize = 32;

/// Shared with whoever waits for the backfill.
#[derive(Default)]
pub struct Progress {
    pub rows_done: AtomicU64,
    pub rows_total: AtomicU64,
    pub cancelled: Arc<AtomicBool>,
}

impl Progress {
    /// Counts rows as done, unless the work has been cancelled.
    pub fn advance(&self, rows: usize) -> Result<()> {
        if self.cancelled.load(Relaxed) {
            return Err(Error::new(SqlState::QUERY_CANCELED, "canceling statement due to user request"));
        }
        self.rows_done.fetch_add(rows as u64, Relaxed);
        Ok(())
    }
}

/// For building only some of a view's windows.
#[derive(Default)]
pub struct Part {
    /// It tells the view to skip the others.
    pub directive: Option<Arc<Directive>>,
    /// By stream: the position after which to start, and the watermark there.
    pub starts: BTreeMap<RelationId, (u64, i64)>,
    pub up_to: Option<u64>,
}

/// A view that is being built.
pub struct Member {
    view: Entry,
    /// If not, only its operators are built.
    keeps_rows: bool,
    update: Mutex<Option<ViewUpdate>>,
    /// From the running view of which this is a copy.
    pub divergence: Mutex<Option<Divergence>>,
    tally: Option<Tally>,
}

/// A sum that gets all of a member's changes.
pub struct Tally {
    pub sum: Arc<Mutex<Delta>>,
    pub subtracts: bool,
}

impl Member {
    pub fn new(view: Entry, keeps_rows: bool, tally: Option<Tally>) -> Self {
        Self { view, keeps_rows, update: Mutex::default(), divergence: Mutex::default(), tally }
    }

    fn count(&self, changes: &Changes) -> Result<()> {
        if let Some(Tally { sum, subtracts }) = &self.tally {
            sum.lock()
                .push(if *subtracts { changes.negated() } else { changes.clone() }, self.view.definition.shape())?;
        }
        self.divergence.lock().iter().try_for_each(|divergence| divergence.owed.add(changes.clone()))
    }
}

struct Collector {
    members: Vec<Member>,
    pool: Arc<Pool>,
}

impl Sink for Collector {
    fn step_done(&self, step: &Step, mut produced: BTreeMap<RelationId, Vec<Produced>>) {
        let owns = Vec::from_iter(self.members.iter().map(|it| produced.remove(&it.view.definition.id)));
        let broken_copy = produced.values_mut().flatten().find_map(|part| part.broken.take());
        for (member, mut own) in self.members.iter().zip(owns.into_iter().map(Option::unwrap_or_default)) {
            let counted = own.iter().flat_map(|part| &part.changes).try_for_each(|changes| member.count(changes));
            own.iter_mut().filter(|_| !member.keeps_rows).for_each(|part| part.changes.clear());
            let (broken, mut update) = (broken_copy.clone().or(counted.err()), member.update.lock());
            let update = update.get_or_insert_with(|| ViewUpdate::new(member.view.clone(), &self.pool));
            update.add(own.into_iter().chain([Produced { broken, ..Produced::default() }]), step.position);
            if member.view.relation.trees().is_empty() {
                update.apply_unseen();
            }
        }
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

pub struct Backfill {
    engine: Arc<Engine>,
    /// Which lane it is for.
    is_urgent: bool,
    part: Part,
    /// Positions at which the members' histories are cut, with the time of the last row before each.
    seams: BTreeSet<u64>,
    arrived_us: i64,
    /// If not, the last pass may be long.
    pub has_caught_up: bool,
    collector: Arc<Collector>,
    flow: Flow,
    feeds: Vec<Feed>,
    /// Whether lateness can matter.
    has_windows: bool,
    /// What `now()` is: the time of the position that the pass ends at.
    time_us: i64,
    in_flight: VecDeque<mpsc::Receiver<()>>,
    progress: Arc<Progress>,
}

/// Blocks until `view` is up to date and maintained.
pub fn build(engine: &Arc<Engine>, view: &Entry, progress: Arc<Progress>) -> Result<()> {
    if engine.lanes.needs_seating() {
        let _log = engine.sequencer.log.lock();
        engine.lanes.seat()?;
    }
    let (id, running) = (view.definition.id, planned(engine, &view.definition)?);
    Backfill::new(engine, view.clone(), running, (true, progress))?.run(move |editor, package| {
        editor.adopt(id, package)?;
        editor.share_indexes_of(id)
    })
}

/// The same for a view whose CREATE is in the log. If it explodes it is kept, as failed.
pub fn build_committed(engine: &Arc<Engine>, view: &Entry) -> Result<()> {
    let why = match build(engine, view, Arc::default()) {
        Err(why) if why.is_past_a_limit() => why,
        outcome => return outcome,
    };
    let (id, running) = (view.definition.id, planned(engine, &view.definition)?);
    let package = Package { running, stores: Vec::new(), halted: Some(why) };
    engine.lanes.of(view).flow.edit(move |editor| editor.adopt(id, package)).recv().map_err(|_| shutting_down())?
}

/// Builds the operators of a view again by a `new` plan, and puts them in the place of those of the `old` one.
pub fn rebuild(
    engine: &Arc<Engine>,
    id: RelationId,
    (old, new): (&Arc<Plan>, Plan),
    progress: Arc<Progress>,
) -> Result<()> {
    let replacements = engine.catalog().replacements;
    let view = engine.registry.get(id).ok_or_else(changed_concurrently)?;
    let present = engine.lanes.of(&view).flow.network().running(id).ok_or_else(changed_concurrently)?;
    let kept = |why: &str| Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, why));
    let check_history =
        move |origins: &Origins, old: &Origins| match origins == old && !old.values().any(Origin::is_own) {
            true => Ok(()),
            false => kept("some of its input has expired"),
        };
    // A plan names failed rows in its own way, and would not know those of another when they are deleted.
    let check_health = move |entry: &Entry| match &*entry.relation.status.lock() {
        status if status.failures.count() == 0 && status.broken.is_none() => Ok(()),
        _ => kept("it has failed rows"),
    };
    check_history(&origins(&engine.registry, &view.definition)?, &present.origins)?;
    check_health(&view)?;
    if old.is_paced() {
        return kept("it holds changes back");
    }

    let running = Running { plan: Arc::new(new), sizes: BTreeMap::new(), ..present.clone() };
    let running = engine.lanes.of(&view).flow.network().with_indexes(id, running);
    let (scratch, old, main) =
        (Entry { relation: engine.empty_relation(&view.definition), ..view.clone() }, old.clone(), engine.clone());
    Backfill::new(engine, scratch.clone(), running, (false, progress))?.run(move |editor, package| {
        let is_as_it_was = editor.network().running(id).is_some_and(|running| Arc::ptr_eq(&running.plan, &old));
        if !is_as_it_was || main.catalog().replacements != replacements {
            return Err(changed_concurrently());
        }
        check_history(&package.running.origins, &present.origins)?;
        check_health(&view).and(check_health(&scratch))?;
        editor.adopt(id, package)?;
        editor.share_indexes_of(id)
    })
}

fn materialized(view: &Definition) -> Result<&Materialized> {
    view.materialized().ok_or_else(|| Error::internal("only a view is built"))
}

/// How a new view would be run.
pub fn planned(engine: &Engine, view: &Definition) -> Result<Running> {
    let (registry, plan) = (&engine.registry, &materialized(view)?.plan);
    let is_expected = |id: RelationId| registry.get(id).is_some_and(|it| it.definition.options.expected_rate.is_some());
    let may_reorder = !view.keeps_plan() && plan.relations().into_iter().any(is_expected);
    let reordered = may_reorder.then(|| order_for_expected(plan, &|id| registry.traffic(id))).flatten();
    let running = Running {
        plan: reordered.map_or_else(|| plan.clone(), Arc::new),
        origins: origins(registry, view)?,
        is_private: view.options.is_private,
        sizes: BTreeMap::new(),
    };
    Ok(engine.lanes.of_id(view.id).flow.network().with_indexes(view.id, running))
}

/// Where a view that is built now differs from one that has always been there.
pub fn origins(registry: &Registry, view: &Definition) -> Result<Origins> {
    let (plan, upstream) = (&materialized(view)?.plan, registry.upstream(view)?);
    let may_lack_versions = view.options.partial_history && plan.lookups().next().is_some();
    let hides_lateness = !plan.clocks().is_empty() && !is_whole(&upstream);
    let origin = |Entry { definition, relation, .. }: &Entry| match definition.object_kind() {
        ObjectKind::Table => None,
        ObjectKind::Stream if definition.logs_ranges() => {
            has_passed_rows(definition, relation).then_some(Origin::Own(view.id))
        }
        ObjectKind::Stream if !may_lack_versions => {
            Some(relation.history.expired_through()).filter(|it| *it > 0).map(Origin::After)
        }
        ObjectKind::MaterializedView if !hides_lateness && !relation.has_forgotten() => None,
        _ => Some(Origin::Own(view.id)),
    };
    Ok(plan.relations().into_iter().filter_map(|id| Some((id, origin(upstream.get(&id)?)?))).collect())
}

/// With `retention = '0'` they are gone, or are held for another view and may lack this one's columns.
pub fn has_passed_rows(stream: &Definition, relation: &Relation) -> bool {
    stream.logs_ranges() && relation.status.lock().rows_in > 0
}

/// Whether the views among `upstream` could be replayed from the start.
fn is_whole(upstream: &BTreeMap<RelationId, Entry>) -> bool {
    let lookups = upstream.values().filter_map(|it| it.definition.materialized()).flat_map(|view| view.plan.lookups());
    let looked_up = lookups.filter_map(|(table, _)| upstream.get(&table));
    let streams = upstream.values().filter(|entry| entry.definition.object_kind() == ObjectKind::Stream);
    streams
        .chain(looked_up)
        .all(|it| it.relation.history.expired_through() == 0 && !has_passed_rows(&it.definition, &it.relation))
}

/// The views to replay on private copies, and the relations to feed in. A `stand_in` takes the place of its namesake.
fn sources(
    engine: &Engine,
    members: &[Member],
    stand_in: Option<&Entry>,
) -> Result<(Vec<Arc<Definition>>, Vec<Entry>)> {
    let clocks = |entry: &Entry| entry.definition.materialized().map(|view| view.plan.clocks()).unwrap_or_default();
    let (mut copies, mut inputs) = (BTreeMap::new(), BTreeMap::new());
    for Member { view, .. } in members {
        let entries = engine.registry.upstream(&view.definition)?;
        let mut streams = entries.values().filter(|entry| entry.definition.object_kind() == ObjectKind::Stream);
        let had_late_rows = streams.any(|stream| stream.relation.status.lock().rows_late > 0);
        let replays = !clocks(view).is_empty() && had_late_rows && is_whole(&entries);
        let mut pending = vec![view];
        while let Some(reader) = pending.pop() {
            for id in reader.definition.scanned().into_iter().chain(clocks(reader)) {
                let entry = entries.get(&id).ok_or_else(changed_concurrently)?;
                let is_timed = |view: &Materialized| view.traits.times.iter().any(|it| it.watermark.is_some());
                match replays && entry.definition.materialized().is_some_and(is_timed) {
                    true => pending.extend(copies.insert(id, entry.definition.clone()).is_none().then_some(entry)),
                    false => {
                        _ = inputs.insert(id, stand_in.filter(|it| it.definition.id == id).unwrap_or(entry).clone())
                    }
                }
            }
        }
    }
    for Member { view, .. } in members {
        copies.remove(&view.definition.id);
        inputs.remove(&view.definition.id);
    }
    inputs.retain(|id, _| !copies.contains_key(id));
    Ok((copies.into_values().collect(), inputs.into_values().collect()))
}

/// The first position in which a stream has rows, after one and up to another.
pub fn first_row(stream: &Entry, after: u64, up_to: u64) -> Result<Option<u64>> {
    let (mut chunks, _) = stream.relation.history.scan_retained(after, up_to, stream.definition.shape());
    let with_rows = |chunk: Chunk| chunk.commits.iter().find(|it| it.rows > 0).map(|it| it.position);
    chunks.find_map(|chunk| chunk.map(with_rows).transpose()).transpose()
}

/// Makes passes until one is short, or they get no shorter. Says whether the next will be short.
pub fn until_caught_up(mut pass: impl FnMut() -> Result<()>) -> Result<bool> {
    let mut took = Duration::MAX;
    for number in 0..PASSES_MAX {
        let (started, last_pass) = (Instant::now(), took);
        pass()?;
        // One that gains nothing on the last never will, and then the main lane has to wait for it.
        took = started.elapsed();
        if took < HANDOVER || (took >= last_pass && (number > 3 || took >= CAUGHT_UP)) {
            break;
        }
    }
    Ok(took < CAUGHT_UP)
}

impl Backfill {
    fn new(
        engine: &Arc<Engine>,
        view: Entry,
        running: Running,
        (keeps_rows, progress): (bool, Arc<Progress>),
    ) -> Result<Self> {
        let is_urgent = view.is_urgent();
        Self::of(engine, vec![(Member::new(view, keeps_rows, None), running)], None, (is_urgent, progress))
    }

    /// Starts to build copies of several running views, which may read one another, and the `stand_in` for a stream
    /// `after` a position.
    pub fn together(
        engine: &Arc<Engine>,
        members: Vec<(Member, Running)>,
        (stand_in, after): (&Entry, u64),
        seams: BTreeSet<u64>,
        progress: &Arc<Progress>,
    ) -> Result<Self> {
        let part = Part { starts: [(stand_in.definition.id, (after, NO_WATERMARK))].into(), ..Part::default() };
        let mut backfill =
            Self { part, seams, ..Self::of(engine, members, Some(stand_in), (false, progress.clone()))? };
        backfill.start().map(|()| backfill)
    }

    fn of(
        engine: &Arc<Engine>,
        members: Vec<(Member, Running)>,
        stand_in: Option<&Entry>,
        (is_urgent, progress): (bool, Arc<Progress>),
    ) -> Result<Self> {
        let (members, plans): (Vec<Member>, Vec<Running>) = members.into_iter().unzip();
        let mut plans = BTreeMap::from_iter(members.iter().map(|it| it.view.definition.id).zip(plans));
        let (copies, inputs) = sources(engine, &members, stand_in)?;
        let planned = |view: &Arc<Definition>| {
            let (origins, sizes) = Default::default();
            let copy = Running { plan: materialized(view)?.plan.clone(), origins, is_private: false, sizes };
            Ok((view.id, plans.remove(&view.id).unwrap_or(copy)))
        };
        let all = in_order(copies.into_iter().chain(members.iter().map(|it| it.view.definition.clone())));
        let views: Vec<_> = all.iter().map(planned).collect::<Result<_>>()?;
        let has_windows = views.iter().any(|(_, running)| !running.plan.clocks().is_empty());
        let mut lookups = BTreeMap::<RelationId, Vec<RelationId>>::new();
        for (table, streams) in views.iter().flat_map(|(_, running)| running.plan.lookups()) {
            lookups.entry(table).or_default().extend(streams);
        }
        let feed = |entry: Entry| Feed {
            hold: entry.relation.history.hold(0),
            position: 0,
            looked_up_by: lookups.remove(&entry.definition.id).unwrap_or_default(),
            entry,
        };
        let feeds = inputs.into_iter().map(feed).collect();

        let track = if is_urgent { &engine.lanes.priority } else { &engine.lanes.exact };
        let time_us = track.publisher.published.lock().1;
        let priority = Priority::Background { beside_urgent: engine.lanes.exact.flow.lane.has_given_way() };
        let collector = Arc::new(Collector { members, pool: engine.pool.clone() });
        let lane = Lane::start(engine.lanes.exact.flow.lane.size(), priority, collector.clone(), Arc::default())?;
        let flow = Flow::new(lane, Network::default(), engine.registry.clone(), engine.pool.clone());
        let started = flow.edit(|editor| views.into_iter().try_for_each(|(view, running)| editor.start(view, running)));
        started.recv().map_err(|_| shutting_down())??;
        let (part, seams, arrived_us, has_caught_up, in_flight) = Default::default();
        Ok(Self {
            engine: engine.clone(),
            is_urgent,
            part,
            seams,
            arrived_us,
            has_caught_up,
            collector,
            flow,
            feeds,
            has_windows,
            time_us,
            in_flight,
            progress,
        })
    }

    /// Builds a `part` of a running view again, into a relation of its own, until it has all but caught up.
    pub fn again(engine: &Arc<Engine>, view: &Entry, part: Part, progress: &Arc<Progress>) -> Result<Self> {
        let running =
            engine.lanes.of(view).flow.network().running(view.definition.id).ok_or_else(changed_concurrently)?;
        let scratch = Entry { relation: engine.empty_relation(&view.definition), ..view.clone() };
        let mut backfill = Self {
            part,
            ..Self::new(engine, scratch, Running { sizes: BTreeMap::new(), ..running }, (true, progress.clone()))?
        };
        backfill.start()?;
        backfill.catch_up().map(|()| backfill)
    }

    pub fn members(&self) -> &[Member] {
        &self.collector.members
    }

    /// The first, which but for [`Self::together`] is the only one.
    pub fn view(&self) -> &Entry {
        &self.members()[0].view
    }

    /// Finds how it differs from the running `view` under these `times`, and catches up once more. Says in about how many
    /// rows.
    pub fn compare_with(&mut self, view: &Entry, times: Range<i64>) -> Result<usize> {
        let divergence = Divergence::of(&self.engine, view, self.view(), times)?;
        let count = divergence.owed.count;
        *self.members()[0].divergence.lock() = Some(divergence);
        self.catch_up().map(|()| count)
    }

    /// Ends what [`Self::compare_with`] began.
    pub fn replace_operators(&mut self, editor: &mut Editor) -> Result<Owed> {
        // It has been committed.
        self.progress = Arc::default();
        let package = self.hand_over(editor)?;
        // Operators that are equal to running ones would not take their place.
        editor.remove(self.view().definition.id);
        editor.adopt(self.view().definition.id, package)?;
        let mut divergence = self.members()[0]
            .divergence
            .lock()
            .take()
            .ok_or_else(|| Error::internal("a copy has not been compared"))?;
        divergence.view_changed(self.track().publisher.gate.position()).map(|()| divergence.owed)
    }

    fn track(&self) -> &Track {
        if self.is_urgent { &self.engine.lanes.priority } else { &self.engine.lanes.exact }
    }

    fn catch_up(&mut self) -> Result<()> {
        self.has_caught_up =
            if self.part.up_to.is_some() { self.pass().map(|()| true) } else { until_caught_up(|| self.pass()) }?;
        Ok(())
    }

    /// Catches up, and has `adopt` put the result on the main lane.
    fn run(mut self, adopt: impl FnOnce(&mut Editor, Package) -> Result<()> + Send + 'static) -> Result<()> {
        self.start()?;
        // From here on nothing expires that has not been read.
        let origins = origins(&self.engine.registry, &self.view().definition)?;
        self.catch_up()?;
        let engine = self.engine.clone();
        let track = if self.is_urgent { &engine.lanes.priority } else { &engine.lanes.exact };
        let handed_over = track.flow.edit(move |editor| {
            let with_origins = |it: Package| Package { running: Running { origins, ..it.running }, ..it };
            (self.hand_over(editor).and_then(|package| adopt(editor, with_origins(package))), self)
        });
        handed_over.recv().map_err(|_| shutting_down())?.0
    }

    /// Feeds in what the tables and views hold now.
    fn start(&mut self) -> Result<()> {
        let is_stream = |feed: &Feed| feed.entry.definition.object_kind() == ObjectKind::Stream;
        if self.feeds.iter().any(|feed| feed.entry.definition.logs_ranges()) {
            // A commit that is under way may lack the columns that this view is the first to use.
            drop(self.engine.sequencer.log.lock());
        }
        let wanted = |feed: &Feed| Wanted::new(&feed.entry, feed.entry.definition.clone(), Access::Scan);
        let standing = self.feeds.iter().filter(|feed| !is_stream(feed)).map(wanted).collect();
        let (position, sources) =
            pin(&self.engine, standing, Duration::ZERO).blocking_recv().map_err(|_| shutting_down())?;
        let mut sources = sources.into_iter();
        let total = self.feeds.iter().map(|feed| feed.entry.relation.status.lock().rows_in).sum();
        self.progress.rows_total.store(total, Relaxed);

        for (stream, (_, watermark_us)) in &self.part.starts {
            self.move_watermarks([(*stream, *watermark_us)].into());
        }
        for index in 0..self.feeds.len() {
            let Entry { definition, relation, .. } = self.feeds[index].entry.clone();
            if is_stream(&self.feeds[index]) {
                let start = self.part.starts.get(&definition.id);
                let oldest = if definition.logs_ranges() { position } else { relation.history.expired_through() };
                self.feeds[index].position = start.map_or(oldest, |(after, _)| *after);
                continue;
            }
            self.feeds[index].position = position;
            let (source, shape) = (sources.next().ok_or_else(shutting_down)??, definition.shape());
            let mut all = source.chunks().peekable();
            while all.peek().is_some() {
                let chunks = all.by_ref().take(GROUP_CHUNKS).collect::<Result<_>>()?;
                self.submit(position, vec![Input { relation: definition.id, shape: shape.clone(), chunks }])?;
            }
            self.rewind(index)?;
        }
        // The main lane has to be as far as what was read.
        self.track().publisher.wait_for(position)
    }

    /// Takes a table that has been fed in back to the first row for which it is looked up.
    fn rewind(&mut self, index: usize) -> Result<()> {
        let Feed { entry: Entry { definition, relation, .. }, position, looked_up_by, .. } = &self.feeds[index];
        let mut first = *position;
        // Not by a stand-in, which may have yet to be filled.
        for stream in looked_up_by.iter().filter_map(|id| self.engine.registry.get(*id)) {
            let after = self.part.starts.get(&stream.definition.id).map_or(0, |(after, _)| *after);
            first = first_row(&stream, after, first)?.unwrap_or(first);
        }
        if first == *position {
            return Ok(());
        }
        let (id, shape, position) = (definition.id, definition.shape().clone(), *position);
        let (changes, reached) = relation.history.scan_retained(first, position, &shape);
        if reached > first && !self.members().iter().all(|it| it.view.definition.options.partial_history) {
            let message = format!("table \"{}\" no longer has the versions that the oldest rows need", definition.name);
            return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint("Use WITH (partial_history = true) to give those rows the oldest version that is left."));
        }
        self.feeds[index].position = reached;
        for chunk in changes.collect::<Result<Vec<_>>>()?.into_iter().rev() {
            let undone = chunk.load_all(&shape)?.negated();
            let chunks = vec![Chunk::new(Arc::new([Commit::pending(&undone, &shape)]), undone)];
            self.submit(position, vec![Input { relation: id, shape: shape.clone(), chunks }])?;
        }
        Ok(())
    }

    /// Catches up to the main lane's position, and stores the result in the view.
    fn pass(&mut self) -> Result<()> {
        let newest = *self.track().publisher.published.lock();
        self.pass_to(newest)
    }

    /// The same to a position that it has reached, and its time.
    pub fn pass_to(&mut self, (newest, time_us): (u64, i64)) -> Result<()> {
        let up_to = newest.min(self.part.up_to.unwrap_or(newest));
        self.time_us = time_us;
        let open = |feed: &Feed| {
            let scan = feed.entry.relation.history.scan(feed.position, up_to, feed.entry.definition.shape())?;
            Ok((scan, VecDeque::new()))
        };
        let mut scans: Vec<(HistoryScan, VecDeque<Chunk>)> = self.feeds.iter().map(open).collect::<Result<_>>()?;
        while let Some((first, until)) = self.group(&mut scans)? {
            self.cut_before(first)?;
            let until = until.min(self.seams.first().copied().unwrap_or(until));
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
            let arrived_us = inputs.iter().flat_map(|input| &input.chunks).map(|chunk| chunk.last().time_us).max();
            self.submit(until, inputs)?;
            arrived_us.inspect(|arrived_us| self.move_clock(time_us.min(*arrived_us)));
            self.arrived_us = arrived_us.unwrap_or(self.arrived_us);
        }
        self.cut_before(up_to + 1)?;
        self.move_clock(time_us);
        for feed in &mut self.feeds {
            feed.position = feed.position.max(up_to);
            feed.hold = feed.entry.relation.history.hold(feed.position);
        }

        // Operators that make a row from nothing need a step even if there was no input.
        self.submit(up_to, Vec::new())?;
        self.settle()?;
        for member in self.members() {
            member.divergence.lock().iter_mut().try_for_each(|it| it.view_changed(up_to))?;
        }
        self.publish(up_to, now_us())
    }

    fn settle(&mut self) -> Result<()> {
        self.in_flight.drain(..).try_for_each(|done| done.recv().map_err(|_| shutting_down()))?;
        // Those steps may have been cut short.
        self.progress.advance(0)
    }

    /// Stores what there is so far under the first seam before `position`, if there is one.
    fn cut_before(&mut self, position: u64) -> Result<()> {
        let later = self.seams.split_off(&position);
        match std::mem::replace(&mut self.seams, later).first() {
            Some(seam) if self.arrived_us > 0 => {
                // So that what the clock has closed is waited for too.
                self.submit(*seam, Vec::new())?;
                self.settle().and_then(|()| self.publish(*seam, self.arrived_us))
            }
            _ => Ok(()),
        }
    }

    /// No row that is still to come has an earlier `_time`.
    fn move_clock(&self, time_us: i64) {
        self.move_watermarks([(CLOCK, time_us)].into());
    }

    fn move_watermarks(&self, watermarks: Watermarks) {
        let mut step = Step::moving(watermarks);
        step.directives = self.directives();
        self.flow.lane.submit(vec![step]);
    }

    fn publish(&self, up_to: u64, time_us: i64) -> Result<()> {
        self.members().iter().try_for_each(|Member { view: Entry { definition, relation, .. }, update, .. }| {
            if let Some(update) = update.lock().take() {
                update.finish().apply(up_to, time_us, &self.engine.debt);
            }
            if !definition.shape().indexes.is_empty() {
                relation.history.expire_through(up_to);
            }
            let broken = relation.status.lock().broken.clone();
            broken.map_or(Ok(()), |(state, message)| Err(Error::new(state, message)))
        })
    }

    /// The first and last position of the next group of commits, if any are left.
    fn group(&self, scans: &mut [(HistoryScan, VecDeque<Chunk>)]) -> Result<Option<(u64, u64)>> {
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
        Ok(queues().zip(&self.feeds).filter_map(end_of).min().map(|last| (first, last)))
    }

    fn submit(&mut self, position: u64, inputs: Vec<Input>) -> Result<()> {
        for mut step in Step::cut(position, self.time_us, inputs, false) {
            (step.directives, step.cancelled) = (self.directives(), Some(self.progress.cancelled.clone()));
            self.progress.advance(step.rows())?;
            self.view().relation.check_open()?;
            let is_full = self.in_flight.len() >= STEPS_IN_FLIGHT;
            if let Some(oldest) = self.in_flight.pop_front_if(|_| is_full) {
                oldest.recv().map_err(|_| shutting_down())?;
            }
            self.flow.lane.submit(vec![step]);
            self.in_flight.push_back(self.flow.lane.between_rounds(|_| ()));
        }
        Ok(())
    }

    fn directives(&self) -> Directives {
        self.part.directive.iter().map(|directive| (self.view().definition.id, directive.clone())).collect()
    }

    /// Takes the view off the catch-up lane, at the position of the main one.
    fn hand_over(&mut self, main: &Editor) -> Result<Package> {
        if self.view().is_urgent() != self.is_urgent {
            return Err(changed_concurrently());
        }
        if self.feeds.iter().any(|feed| feed.position < self.track().publisher.gate.position()) {
            self.pass()?;
        }
        self.view().relation.check_open()?;
        // The commit that last moved a watermark may have expired.
        let known =
            |feed: &Feed| main.workers.watermarks.get_key_value(&feed.entry.definition.id).map(|(id, it)| (*id, *it));
        let mut packages = self.take_at(self.feeds.iter().filter_map(known).collect())?;
        packages.pop().ok_or_else(shutting_down)
    }

    /// The same for each member, when no commit has come since the last pass.
    pub fn take_operators(&self) -> Result<Vec<Package>> {
        let streams = self.feeds.iter().map(|feed| &feed.entry).filter(|it| it.definition.event_time().is_some());
        self.take_at(streams.map(|it| (it.definition.id, it.relation.status.lock().watermark_us)).collect())
    }

    fn take_at(&self, watermarks: Watermarks) -> Result<Vec<Package>> {
        self.move_watermarks(watermarks);
        let views = Vec::from_iter(self.members().iter().map(|it| it.view.definition.id));
        let taken = self.flow.edit(move |editor| {
            let packages: Option<Vec<Package>> = views.iter().map(|view| editor.package(*view)).collect();
            views.iter().rev().for_each(|view| editor.remove(*view));
            packages
        });
        let packages = taken.recv().ok().flatten().ok_or_else(shutting_down)?;
        self.publish(self.track().publisher.gate.position(), now_us()).map(|()| packages)
    }
}
