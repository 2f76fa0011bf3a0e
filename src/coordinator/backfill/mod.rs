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

mod collector;
mod origins;
mod passes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use self::collector::Collector;
pub use self::collector::{Member, Tally};
pub use self::origins::{has_passed_rows, origins, planned};
use self::origins::{materialized, sources};
pub use self::passes::first_row;
use crate::catalog::{Definition, changed_concurrently, in_order};
use crate::coordinator::difference::Divergence;
use crate::coordinator::engine::{Engine, now_us, shutting_down};
use crate::coordinator::flow::{Editor, Flow, Package};
use crate::coordinator::lanes::Track;
use crate::coordinator::owed::Owed;
use crate::coordinator::registry::Entry;
use crate::error::{Error, Result, SqlState};
use crate::operators::Watermarks;
use crate::optimizer::{Network, Running};
use crate::plan::{Directive, NO_WATERMARK, Origin, Origins, Plan, RelationId};
use crate::relations::Hold;
use crate::runtime::{Lane, Priority};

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
