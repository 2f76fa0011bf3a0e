//! Takes what the workers produce into views, and makes each position visible in all of them at once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::debt::Debt;
use super::engine::shutting_down;
use super::gate::Gate;
use super::registry::{Entry, Latency, Registry};
use crate::data::Changes;
use crate::error::{Error, Result};
use crate::plan::RelationId;
use crate::relations::{Chunk, Commit, Delta, Failures, Hold, Relation, Rows, net};
use crate::runtime::{Feed, Nudge, Produced, Sink, Step};
use crate::shedder::{Controller, Work};
use crate::state::Pool;

const LOOSE_BYTES_MAX: usize = 256 << 20;

/// One view's part of a position that is not complete yet.
pub struct ViewUpdate {
    entry: Entry,
    delta: Delta,
    /// A sink that keeps up is about to take its own view's changes, so they stay as they came, and are never copied or
    /// written. They go to `delta` if they outgrow this many more bytes.
    loose: Option<(Vec<Changes>, usize)>,
    failures: Option<Arc<Failures>>,
    late_rows: i64,
    sample: Sample,
    broken: Option<Error>,
    /// If the view is being replaced, `delta` starts with the difference. Only its other changes are for the new contents.
    replacement: Option<Replacement<Delta>>,
}

/// The rows that a view which sheds has kept, and those that it has skipped, by gap.
#[derive(Default)]
struct Sample {
    kept_rows: u64,
    shed_rows: Vec<(i64, u64)>,
}

struct Replacement<C> {
    draft: Arc<Relation>,
    changes: C,
    /// The view is to get the history of the draft too.
    erases: bool,
    /// Until then the history may be all the contents that there are.
    _hold: Hold,
}

/// The same, complete.
pub struct Finished {
    entry: Entry,
    rows: Result<Rows>,
    loose: Vec<Changes>,
    failures: Option<Arc<Failures>>,
    late_rows: i64,
    sample: Sample,
    replacement: Option<Replacement<Result<Rows>>>,
}

impl ViewUpdate {
    pub fn new(entry: Entry, pool: &Arc<Pool>) -> Self {
        let append_only = entry.definition.materialized().is_some_and(|view| view.traits.append_only);
        let shape = entry.definition.shape();
        let delta = Delta::new(shape, append_only && shape.indexes.is_empty(), pool);
        Self {
            loose: None,
            entry,
            delta,
            failures: None,
            late_rows: 0,
            sample: Sample::default(),
            broken: None,
            replacement: None,
        }
    }

    /// The views of all sinks have one allowance between them.
    fn loose_if_it_keeps_up(self, registry: &Registry, pool: &Pool) -> Self {
        let room_bytes = (pool.budget_bytes() / 4 / registry.transient_views().max(2)).min(LOOSE_BYTES_MAX);
        let keeps_up = self.entry.definition.is_transient() && self.entry.relation.history.bytes() < room_bytes as u64;
        Self { loose: keeps_up.then_some((Vec::new(), room_bytes)), ..self }
    }

    /// `parts` is all that the workers produced in one step.
    pub fn add(&mut self, parts: impl Iterator<Item = Produced>, position: u64) {
        let (mut parts, mut failed_rows) = (Vec::from_iter(parts), Vec::new());
        self.broken = self.broken.take().or_else(|| parts.iter_mut().find_map(|part| part.broken.take()));
        if self.broken.is_some() {
            return;
        }
        for Produced { changes, mut failures, late_rows, kept_rows, mut shed_rows, .. } in parts {
            self.sample.kept_rows += kept_rows;
            self.sample.shed_rows.append(&mut shed_rows);
            let shape = self.entry.definition.shape();
            let pushed = changes.into_iter().try_for_each(|changes| {
                self.replacement.iter_mut().try_for_each(|it| it.changes.push(changes.clone(), shape))?;
                let Some((mut loose, room_bytes)) = self.loose.take() else { return self.delta.push(changes, shape) };
                let room_bytes = room_bytes.checked_sub(changes.bytes());
                loose.push(changes);
                let Some(room_bytes) = room_bytes else {
                    return loose.into_iter().try_for_each(|changes| self.delta.push(changes, shape));
                };
                self.loose = Some((loose, room_bytes));
                Ok(())
            });
            self.broken = self.broken.take().or(pushed.err());
            self.late_rows += late_rows;
            failed_rows.append(&mut failures);
        }
        if !failed_rows.is_empty() {
            let failures = self.failures.get_or_insert_with(|| self.entry.relation.status.lock().failures.clone());
            Arc::make_mut(failures).add(failed_rows, position);
        }
    }

    /// For a view that nobody can read yet, and so needs no history: puts the changes so far in its contents.
    pub fn apply_unseen(&mut self) {
        if let Some(contents) = self.entry.relation.indexes(self.entry.definition.shape()).iter().flatten().next() {
            self.broken = self.broken.take().or(self.delta.drain(|changes| contents.apply(changes)).err());
        }
    }

    pub fn finish(self) -> Finished {
        let Self { entry, delta, loose, failures, late_rows, sample, broken, replacement } = self;
        let loose = net(loose.unwrap_or_default().0);
        let (broken, loose) = (broken.or(loose.as_ref().err().cloned()), loose.unwrap_or_default());
        let replacement = replacement.map(|it| Replacement {
            draft: it.draft,
            changes: it.changes.finish(),
            erases: it.erases,
            _hold: it._hold,
        });
        Finished {
            entry,
            rows: broken.map_or_else(|| delta.finish(), Err),
            loose,
            failures,
            late_rows,
            sample,
            replacement,
        }
    }
}

impl Finished {
    pub fn apply(&self, position: u64, time_us: i64, debt: &Debt) {
        let Entry { definition, relation, .. } = &self.entry;
        let _changing = relation.changing();
        if let Some(Replacement { draft, .. }) = &self.replacement {
            relation.take_stores_of(draft);
            *relation.status.lock() = draft.status.lock().clone();
        }
        if relation.status.lock().broken.is_some() {
            return;
        }
        let for_contents = self.replacement.as_ref().map_or(&self.rows, |replacement| &replacement.changes).clone();
        let applied =
            self.rows.clone().and_then(|rows| relation.apply(definition.shape(), &for_contents?).map(|()| rows));
        let mut status = relation.status.lock();
        status.rows_late += self.late_rows as u64;
        for (gap, rows) in &self.sample.shed_rows {
            status.rows_shed += rows;
            *Arc::make_mut(&mut status.shed_by_gap).entry(*gap).or_default() += rows;
        }
        status.failures = self.failures.clone().unwrap_or_else(|| status.failures.clone());
        match applied {
            Ok(rows) if rows.count() == 0 => {
                for changes in self.loose.iter().filter(|changes| !changes.is_empty()) {
                    let commit = Commit { position, time_us, rows: changes.len(), event: None };
                    relation.history.append(&commit, &Rows::in_memory(changes.clone(), definition.shape()));
                }
            }
            Ok(rows) => {
                relation.history.append(&Commit { position, time_us, rows: rows.count(), event: None }, &rows);
                debt.add_rows(&rows);
            }
            Err(error) => {
                tracing::error!("view {} is no longer maintained: {error}", definition.name);
                status.broken = Some((error.state, error.message.clone()));
                if error.is_past_a_limit() {
                    debt.call_in();
                }
            }
        }
        if let Some(Replacement { draft, changes, erases: true, .. }) = &self.replacement {
            match changes {
                Ok(rows) if definition.shape().indexes.is_empty() && !definition.is_transient() => {
                    let commit = Commit { position, time_us, rows: rows.count(), event: None };
                    (commit.rows > 0).then(|| draft.history.append(&commit, rows));
                }
                _ => _ = draft.history.expire_through(position),
            }
            relation.history.supersede(&draft.history, position);
        }
    }
}

/// What the priority lane's publisher does besides.
pub struct Lead {
    follower: Nudge,
    /// Changes that the exact lane has yet to be given.
    for_follower: Mutex<Vec<Feed>>,
    controller: Arc<Mutex<Controller>>,
}

impl Lead {
    pub fn new(follower: Nudge, controller: Arc<Mutex<Controller>>) -> Self {
        Self { follower, for_follower: Mutex::default(), controller }
    }

    fn forward<'a>(&self, view: &Entry, changes: impl Iterator<Item = &'a Changes>) {
        let (id, shape) = (view.definition.id, view.definition.shape());
        let feed = |it: &Changes| (id, shape.clone(), Chunk::new(Arc::new([Commit::pending(it, shape)]), it.clone()));
        self.for_follower.lock().extend(changes.take_while(|_| view.activity.is_read.load(SeqCst)).map(feed));
    }

    fn measure(&self, step: &Step, produced: &BTreeMap<RelationId, Vec<Produced>>) {
        let work = |parts: &[Produced]| Work {
            kept_rows: parts.iter().map(|part| part.kept_rows).sum(),
            shed_rows: parts.iter().flat_map(|part| &part.shed_rows).map(|(_, rows)| rows).sum(),
            busy: Duration::from_nanos(parts.iter().map(|part| part.busy_ns).sum()),
        };
        if !produced.is_empty() {
            self.controller.lock().step_done(step.rows(), produced.iter().map(|(view, parts)| (*view, work(parts))));
        }
    }

    fn pass_on(&self, step: &Step) {
        if step.last {
            self.controller.lock().position_done(Instant::now(), step.position);
        }
        if let Some(bridge) = &step.fills {
            bridge.get_or_init(|| std::mem::take(&mut *self.for_follower.lock()));
            self.follower.send();
        }
    }
}

pub struct Publisher {
    pub gate: Gate,
    /// The same position, for those who wait for it without reading anything.
    pub progress: watch::Sender<u64>,
    /// The newest position that views show, and its time.
    pub published: Mutex<(u64, i64)>,
    /// The time that it has taken in all.
    pub busy_ns: AtomicU64,
    registry: Arc<Registry>,
    pool: Arc<Pool>,
    debt: Arc<Debt>,
    updates: Mutex<BTreeMap<RelationId, ViewUpdate>>,
    /// The positions that are committed and not yet published, when each arrived, and how long the log took.
    backlog: Mutex<VecDeque<(u64, Instant, Duration)>>,
    lead: Option<Lead>,
}

impl Publisher {
    pub fn new(
        (position, time_us): (u64, i64),
        registry: Arc<Registry>,
        pool: Arc<Pool>,
        debt: Arc<Debt>,
        lead: Option<Lead>,
    ) -> Self {
        let (updates, backlog) = Default::default();
        Self {
            gate: Gate::new(position),
            progress: watch::Sender::new(position),
            published: Mutex::new((position, time_us)),
            busy_ns: 0.into(),
            registry,
            pool,
            debt,
            updates,
            backlog,
            lead,
        }
    }

    pub fn expect(&self, position: u64, arrived: Instant) {
        self.backlog.lock().push_back((position, arrived, arrived.elapsed()));
    }

    /// Blocks until views show `position`.
    pub fn wait_for(&self, position: u64) -> Result<()> {
        let (reached, wait) = std::sync::mpsc::channel();
        self.gate.at(position, move |_| _ = reached.send(()));
        wait.recv().map_err(|_| shutting_down())
    }

    /// At the next `position`, `view` gets some `corrections`, and the failed rows of any `exact` copy of a part of it or
    /// of the whole.
    pub fn correct(
        &self,
        view: &Entry,
        corrections: Result<Vec<Changes>>,
        exact: Option<(&Relation, bool)>,
        position: u64,
    ) {
        let (changes, broken) = corrections.map_or_else(|error| (Vec::new(), Some(error)), |changes| (changes, None));
        self.lead.iter().for_each(|lead| lead.forward(view, changes.iter()));
        let mut update = ViewUpdate::new(view.clone(), &self.pool);
        let failed = exact.map(|(exact, _)| exact.status.lock().failures.clone()).unwrap_or_default();
        let failures = view.relation.status.lock().failures.lacking_from(&failed);
        update.add([Produced { changes, failures, broken, ..Produced::default() }].into_iter(), position);
        update.failures = exact.is_some_and(|(_, is_whole)| is_whole).then_some(failed).or(update.failures);
        self.updates.lock().insert(view.definition.id, update);
    }

    /// At the next position, `view` gets the contents of `draft`, and its history gets the `difference`. If this
    /// `erases`, that history ends there.
    pub fn replace(&self, view: Entry, draft: &Arc<Relation>, difference: &[Chunk], erases: bool) -> Result<()> {
        let (shape, _hold) = (view.definition.shape().clone(), view.relation.history.hold(0));
        let mut update =
            ViewUpdate { delta: Delta::new(&shape, false, &self.pool), ..ViewUpdate::new(view, &self.pool) };
        difference.iter().try_for_each(|chunk| update.delta.push(chunk.load_all(&shape)?, &shape))?;
        update.failures = Some(draft.status.lock().failures.clone());
        update.replacement =
            Some(Replacement { draft: draft.clone(), changes: Delta::new(&shape, false, &self.pool), erases, _hold });
        self.updates.lock().insert(update.entry.definition.id, update);
        Ok(())
    }

    /// Takes back the changes that `view` has been given for the next position.
    pub fn take_unpublished(&self, view: RelationId) -> Result<Vec<Chunk>> {
        let Some(update) = self.updates.lock().remove(&view) else { return Ok(Vec::new()) };
        let Finished { entry, rows, loose, .. } = update.finish();
        let chunk = |it: Changes| Chunk::new(Arc::new([Commit::pending(&it, entry.definition.shape())]), it);
        Ok(rows?.chunks().iter().cloned().chain(loose.into_iter().map(chunk)).collect())
    }

    /// How long the oldest commit that views do not show yet has waited.
    pub fn lag(&self) -> Duration {
        self.backlog.lock().front().map_or(Duration::ZERO, |(_, arrived, _)| arrived.elapsed())
    }

    /// The position that a read must wait for if it may miss the commits of the last `staleness`.
    pub fn position_within(&self, staleness: Duration) -> u64 {
        let backlog = self.backlog.lock();
        backlog.iter().rfind(|(_, arrived, _)| arrived.elapsed() >= staleness).map_or(0, |(position, ..)| *position)
    }
}

impl Sink for Publisher {
    fn round_done(&self, took: Duration, busy: Duration) {
        self.debt.add_work(took);
        self.lead.iter().for_each(|lead| lead.controller.lock().round_done(took, busy));
    }

    fn step_done(&self, step: &Step, produced: BTreeMap<RelationId, Vec<Produced>>) {
        self.lead.iter().for_each(|lead| lead.measure(step, &produced));
        let started = Instant::now();
        self.take_in(step, produced);
        self.busy_ns.fetch_add(started.elapsed().as_nanos() as u64, SeqCst);
        self.lead.iter().for_each(|lead| lead.pass_on(step));
    }
}

impl Publisher {
    fn take_in(&self, step: &Step, produced: BTreeMap<RelationId, Vec<Produced>>) {
        let mut updates = self.updates.lock();
        for (view, parts) in produced {
            let Some(entry) = self.registry.get(view) else { continue };
            self.lead.iter().for_each(|lead| lead.forward(&entry, parts.iter().flat_map(|part| &part.changes)));
            updates
                .entry(view)
                .or_insert_with(|| ViewUpdate::new(entry, &self.pool).loose_if_it_keeps_up(&self.registry, &self.pool))
                .add(parts.into_iter(), step.position);
        }
        if !step.last {
            return;
        }
        let finished: Vec<Finished> = std::mem::take(&mut *updates).into_values().map(ViewUpdate::finish).collect();
        self.gate.advance(step.position, || {
            finished.iter().for_each(|view| view.apply(step.position, step.time_us, &self.debt));
            *self.published.lock() = (step.position, step.time_us);
        });
        let arrived = self.backlog.lock().pop_front().map(|(_, arrived, to_log)| (Instant::now(), arrived, to_log));
        for Finished { entry, sample: Sample { kept_rows, shed_rows }, .. } in &finished {
            entry.relation.wake_subscribers();
            if let Some((at, arrived, to_log)) = arrived {
                let (kept_rows, shed_rows) = (*kept_rows, shed_rows.iter().map(|(_, rows)| rows).sum());
                entry.activity.published(Latency { at, to_log, total: at - arrived, kept_rows, shed_rows });
            }
        }
        self.progress.send_replace(step.position);
    }
}
