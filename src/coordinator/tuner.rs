//! Reads the workers' meters, and acts on what the optimizer makes of them.
//!
//! Fans and the order of conditions are changed in place. A new order of joins is built on a catch-up lane, one view at
//! a time, and only once two reviews in a row have called for it. Each review also runs the monitor.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::backfill::{self, Progress};
use super::engine::{Engine, now_us};
use super::flow::Flow;
use super::lanes::Track;
use super::monitor;
use super::scaling::Gauge;
use crate::error::{AbortOnPanic, Error, Result, SqlState};
use crate::optimizer::Improvement;
use crate::plan::{Plan, RelationId, VertexId};

const TICK: Duration = Duration::from_millis(250);
const TICKS_PER_REVIEW: u32 = 4;
/// After a view's plan had to be kept.
const RETRY: Duration = Duration::from_secs(600);
const CHANGES_KEPT: usize = 10_000;

#[derive(Default)]
pub struct Tuner {
    pub changes: Mutex<VecDeque<PlanChange>>,
    pub gauge: Gauge,
    closed: Mutex<bool>,
    wake: Condvar,
}

/// A row of `weir.plan_changes`.
#[derive(Clone)]
pub struct PlanChange {
    pub at_us: i64,
    pub id: RelationId,
    pub view: String,
    pub reason: Arc<str>,
    pub costs_ms: [f64; 2],
}

impl Tuner {
    pub fn close(&self) {
        *self.closed.lock() = true;
        self.wake.notify_one();
    }

    /// Says whether the server is still running.
    fn sleep(&self) -> bool {
        let mut closed = self.closed.lock();
        self.wake.wait_while_for(&mut closed, |closed| !*closed, TICK);
        !*closed
    }
}

fn record(engine: &Engine, Improvement { views, reason, cost_before_ms, cost_after_ms }: Improvement) {
    tracing::debug!("{} views: {reason}", views.len());
    let (at_us, reason, costs_ms) = (now_us(), Arc::<str>::from(reason), [cost_before_ms, cost_after_ms]);
    let change =
        |view| PlanChange { at_us, id: view, view: engine.registry.name_of(view), reason: reason.clone(), costs_ms };
    let mut changes = engine.tuner.changes.lock();
    changes.extend(views.into_iter().map(change));
    let excess = changes.len().saturating_sub(CHANGES_KEPT);
    changes.drain(..excess);
}

/// The tuner's thread.
pub fn run(engine: &Arc<Engine>) {
    let (_guard, progress) = (AbortOnPanic, Arc::<Progress>::default());
    let (mut called_for, not_before) = (HashSet::new(), Mutex::new(HashMap::<RelationId, Instant>::new()));
    std::thread::scope(|scope| {
        let mut late = Default::default();
        let mut building: Option<std::thread::ScopedJoinHandle<()>> = None;
        for tick in (1..=TICKS_PER_REVIEW).cycle().take_while(|_| engine.tuner.sleep()) {
            let (mut busy, now) = (Vec::new(), Instant::now());
            for Track { flow, .. } in engine.lanes.both() {
                flow.settle_all();
                let mut network = flow.measured();
                if tick == TICKS_PER_REVIEW {
                    let active = network.take_active();
                    busy.extend(network.views_with_busy_joins(&active, Instant::now()));
                    drop(network);
                    review_in_place(engine, flow, active);
                }
            }
            if tick < TICKS_PER_REVIEW {
                continue;
            }
            engine.tuner.gauge.read(engine);
            monitor::raise_alarms(engine, &mut late);
            monitor::forget_old_gaps(engine);

            not_before.lock().retain(|_, until| *until > now);
            busy.retain(|view| may_replan(engine, *view) && !not_before.lock().contains_key(view));
            let better: Vec<_> =
                busy.into_iter().filter_map(|view| Some((view, better_plan(engine, view, false)?))).collect();
            let earlier = std::mem::replace(&mut called_for, better.iter().map(|(view, _)| *view).collect());
            let next = better.into_iter().find(|(view, _)| earlier.contains(view));
            if let Some((view, better)) = next.filter(|_| building.as_ref().is_none_or(|thread| thread.is_finished())) {
                called_for.remove(&view);
                let (progress, not_before) = (progress.clone(), &not_before);
                let thread =
                    std::thread::Builder::new().name("replanner".into()).stack_size(super::database::STACK_BYTES);
                let work = move || {
                    if switch(engine, view, better, progress)
                        .is_err_and(|it| it.state != SqlState::SERIALIZATION_FAILURE)
                    {
                        not_before.lock().insert(view, Instant::now() + RETRY);
                    }
                };
                building = thread.spawn_scoped(scope, work).ok();
            }
        }
        progress.cancelled.store(true, Relaxed);
    });
}

fn may_replan(engine: &Engine, view: RelationId) -> bool {
    engine.registry.get(view).is_some_and(|entry| !entry.definition.keeps_plan())
}

fn review_in_place(engine: &Arc<Engine>, flow: &Flow, active: Vec<VertexId>) {
    if active.is_empty() {
        return;
    }
    let filters = flow.network().filters_to_review(&active, Instant::now());
    let mut orders = Vec::new();
    let may_reorder =
        |view: &RelationId| engine.registry.get(*view).is_some_and(|it| !it.definition.options.keeps_plan);
    for filter in filters.into_iter().filter(|filter| filter.views.iter().all(may_reorder)) {
        let sample = flow.lane.take_sample(filter.id);
        orders.extend((!sample.is_empty()).then(|| filter.judge(&sample)).flatten().map(|better| (filter.id, better)));
    }
    let rearrangements = flow.network().review_fans(&active, Instant::now());
    if orders.is_empty() && rearrangements.is_empty() {
        return;
    }
    let made = flow.edit(move |editor| {
        let mut made = Vec::new();
        editor.tune(|network| {
            let mut edits = Vec::new();
            for (id, (order, improvement)) in orders {
                made.extend(network.reorder(id, order, &mut edits).then_some(improvement));
            }
            made.extend(rearrangements.into_iter().filter_map(|it| network.rearrange(it, &mut edits)));
            edits
        });
        made
    });
    made.recv().into_iter().flatten().for_each(|improvement| record(engine, improvement));
}

/// The plan that is running, a better one, and why.
type Better = (Arc<Plan>, Plan, Improvement);

fn better_plan(engine: &Engine, view: RelationId, is_asked_for: bool) -> Option<Better> {
    let (network, registry) = (engine.lanes.of_id(view).flow.measured(), &engine.registry);
    let relations = (&|id| registry.traffic(id)) as &dyn Fn(_) -> _;
    let (plan, improvement) =
        network.better_join_order(view, (relations, &|id| registry.name_of(id)), is_asked_for, Instant::now())?;
    Some((network.running(view)?.plan, plan, improvement))
}

/// Rebuilds a view's operators by another plan. `weir.plan_changes` tells of it, also if the old plan has to stay.
fn switch(engine: &Arc<Engine>, view: RelationId, (old, new, mut why): Better, progress: Arc<Progress>) -> Result<()> {
    let outcome = backfill::rebuild(engine, view, (&old, new), progress);
    match &outcome {
        Ok(()) => record(engine, why),
        Err(error) if error.state == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => {
            why.reason = format!("the plan is kept, as {}, though {}", error.message, why.reason);
            record(engine, why);
        }
        Err(error) => tracing::debug!("could not change the plan of {}: {error}", engine.registry.name_of(view)),
    }
    outcome
}

/// For REPLAN: changes to the cheapest plan, however little that saves. Says whether there was one.
pub fn replan(engine: &Arc<Engine>, view: RelationId, progress: Arc<Progress>) -> Result<bool> {
    let _ = engine.lanes.of_id(view).flow.edit(|_| ()).recv();
    if engine.registry.get(view).is_some_and(|view| view.definition.shedding().is_some()) {
        return Err(Error::unsupported("REPLAN of a view that sheds", "Write its joins in the order that you want."));
    }
    better_plan(engine, view, true).map_or(Ok(false), |better| switch(engine, view, better, progress).map(|()| true))
}
