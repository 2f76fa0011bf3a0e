//! A lane's queue of work.
//!
//! One round runs at a time, and takes all the steps that are waiting, so an idle lane answers at once
//! and a busy one batches by itself. No thread drives it: whoever finds it idle starts a round, and
//! the last worker to finish one passes the results to the sink and starts the next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use timely::scheduling::SyncActivator;

use super::afar::{Letter, News};
use super::bounds::{Bounds, Load};
use super::{Bell, Graph, Lane, Produced, Sink, Step, Workers};
use crate::cluster::{self, Closing, Handle};
use crate::operators::Watermarks;
use crate::plan::{Meter, RelationId, VertexId};

/// One worker runs a round of fewer rows than this, unless the last round was more work than that.
const SOLO_ROWS: usize = 512;
const SOLO_BUSY: Duration = Duration::from_millis(2);

/// A round takes no more steps than this.
const ROUND_STEPS: usize = 256;

type Edit = Box<dyn FnOnce(&mut Workers) + Send>;

pub(super) enum Work {
    Step(Step),
    BetweenRounds(Edit),
}

/// Tells a lane that a step which was waiting may be ready. The sender is not held up by any edit.
#[derive(Clone)]
pub struct Nudge(pub(super) Weak<Shared>);

impl Nudge {
    pub fn send(&self) {
        let Some(lane) = self.0.upgrade() else { return };
        let mut queue = lane.queue.lock();
        if !std::mem::replace(&mut queue.busy, true) {
            lane.drive(queue, false);
        }
    }
}

pub(super) struct Shared {
    /// This node's.
    pub graphs: Vec<Mutex<Graph>>,
    pub watermarks: Mutex<Watermarks>,
    pub bounds: Bounds,
    /// Only node 0 has these three.
    pub sink: Option<Arc<dyn Sink>>,
    pub parts: Mutex<Vec<Handle<Lane>>>,
    /// By node.
    pub heard: Mutex<Vec<News>>,
    pub bell: Arc<Bell>,
    /// What the steps of the other nodes have for [`Step::cancelled`].
    pub cancelled: Arc<AtomicBool>,
    pub closing: Closing,
    round_rows: usize,
    pub activators: OnceLock<Vec<SyncActivator>>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    work: VecDeque<Work>,
    /// Someone is running work, and will look at the queue afterwards.
    busy: bool,
    /// By worker: the round that it has yet to pick up.
    offered: Vec<Option<Arc<Round>>>,
    /// The round for which other nodes have yet to report.
    awaited: Option<Arc<Round>>,
    stopping: bool,
    /// The work in the last round, summed over the workers.
    last_busy: Duration,
    /// Fewer than [`ROUND_STEPS`] while steps leave so many rows waiting that together they could pass the bound.
    round_steps: usize,
}

pub(super) struct Round {
    pub steps: Vec<Step>,
    pub is_solo: bool,
    started: Instant,
    is_announced: AtomicBool,
    /// Of each worker that has finished.
    reports: Mutex<Vec<Report>>,
    /// See [`Letter::Changes`].
    ahead: Mutex<BTreeMap<(usize, RelationId), Produced>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    /// By step and view.
    pub produced: BTreeMap<(usize, RelationId), Produced>,
    pub busy: Duration,
    #[serde(skip)]
    pub load: Load,
    /// That of `load`, once the round is over.
    peak_bytes: usize,
}

pub(super) enum Next {
    Round(Arc<Round>),
    Wait,
    Stop,
}

/// Sends a letter to a node.
type Post<'a> = &'a mut dyn FnMut(usize, Letter);

impl Round {
    fn new(steps: Vec<Step>, is_solo: bool) -> Arc<Self> {
        let is_announced = (cluster::node() > 0).into();
        Arc::new(Self {
            steps,
            is_solo,
            started: Instant::now(),
            is_announced,
            reports: Mutex::default(),
            ahead: Mutex::default(),
        })
    }

    /// Tells the other nodes of it, unless that has been done. Only a worker can.
    pub fn announce(&self, lane: &Shared, post: Post) {
        let is_new = !self.is_announced.swap(true, Relaxed);
        for node in cluster::others().filter(|_| is_new) {
            post(
                node,
                Letter::Round(self.steps.iter().map(|step| step.briefing(node)).collect(), lane.bounds.halts.all()),
            );
        }
    }
}

/// For each of `steps` steps, all that the workers produced for each view.
pub(super) fn by_view(
    produced: impl IntoIterator<Item = ((usize, RelationId), Produced)>,
    steps: usize,
) -> Vec<BTreeMap<RelationId, Vec<Produced>>> {
    let mut by_step: Vec<BTreeMap<_, Vec<_>>> = (0..steps).map(|_| BTreeMap::new()).collect();
    produced.into_iter().for_each(|((step, view), part)| by_step[step].entry(view).or_default().push(part));
    by_step
}

impl Shared {
    pub fn new(
        (threads, bytes_max): (usize, usize),
        round_rows: usize,
        sink: Option<Arc<dyn Sink>>,
        bell: Arc<Bell>,
    ) -> Self {
        let (first, workers) = (cluster::node() * threads, cluster::nodes() * threads);
        let bounds = Bounds { halts: Arc::default(), bytes_max };
        let graph = |worker| Mutex::new(Graph::new(worker, workers, bell.clone(), bounds.clone()));
        Self {
            graphs: (first..first + threads).map(graph).collect(),
            watermarks: Mutex::default(),
            sink,
            bounds,
            cancelled: Arc::default(),
            parts: Mutex::default(),
            heard: Mutex::new((0..cluster::nodes()).map(|_| News::default()).collect()),
            bell,
            closing: Closing::default(),
            round_rows,
            activators: OnceLock::new(),
            queue: Mutex::new(Queue { offered: vec![None; threads], round_steps: ROUND_STEPS, ..Queue::default() }),
        }
    }

    pub fn stop(&self) {
        self.closing.store(true, Relaxed);
        let abandoned = {
            let mut queue = self.queue.lock();
            queue.stopping = true;
            std::mem::take(&mut queue.work)
        };
        drop(abandoned);
        self.wake(self.graphs.len());
    }

    fn step_done(&self, step: &Step, produced: BTreeMap<RelationId, Vec<Produced>>) {
        for (stream, moved) in &step.watermarks {
            self.watermarks.lock().entry(*stream).and_modify(|known| *known = *moved.max(known)).or_insert(*moved);
        }
        self.sink.iter().zip([produced]).for_each(|(sink, produced)| sink.step_done(step, produced));
    }

    pub fn hear(&self, node: usize, news: News) {
        news.halted.iter().for_each(|(view, why)| self.bounds.halts.halt(*view, why));
        news.due_us.inspect(|due_us| self.bell.ring_by(*due_us));
        self.heard.lock()[node].update(news);
    }

    pub(super) fn take_meters_heard(&self) -> Vec<(VertexId, Meter)> {
        self.heard.lock().iter_mut().flat_map(|news| news.meters.drain()).collect()
    }

    fn is_affected_by(&self, step: &Step) -> bool {
        let is_due = |news: &News| news.has_work || news.due_us.is_some_and(|due_us| due_us <= step.time_us);
        self.graphs.iter().any(|graph| graph.try_lock().is_none_or(|graph| graph.is_affected_by(step)))
            || self.heard.lock().iter().any(is_due)
    }

    fn wake(&self, workers: usize) {
        // One that fails belongs to a worker that has stopped.
        self.activators.get().into_iter().flatten().take(workers).for_each(|activator| _ = activator.activate());
    }

    pub fn enqueue(&self, work: impl IntoIterator<Item = Work>) {
        let mut queue = self.queue.lock();
        if !queue.stopping {
            queue.work.extend(work);
        }
        if !std::mem::replace(&mut queue.busy, true) {
            self.drive(queue, true);
        }
    }

    /// Does what needs no worker, until it can start a round or there is nothing left. The caller has set `busy`.
    fn drive(&self, mut queue: MutexGuard<Queue>, may_edit: bool) {
        let needs_no_worker = |work: &mut Work| match work {
            Work::Step(step) => step.is_ready() && !self.is_affected_by(step),
            Work::BetweenRounds(_) => may_edit,
        };
        while let Some(work) = queue.work.pop_front_if(needs_no_worker) {
            MutexGuard::unlocked(&mut queue, || match work {
                Work::Step(step) => self.step_done(&step, BTreeMap::new()),
                Work::BetweenRounds(edit) => edit(&mut Workers::of(self)),
            });
        }
        if self.start_round(&mut queue, true).is_none() {
            queue.busy = false;
            if queue.stopping {
                MutexGuard::unlocked(&mut queue, || self.wake(self.graphs.len()));
            }
        }
    }

    fn start_round(&self, queue: &mut MutexGuard<Queue>, may_be_solo: bool) -> Option<Arc<Round>> {
        let (mut count, mut rows) = (0, 0);
        while let Some(Work::Step(step)) =
            queue.work.get(count).filter(|_| count < queue.round_steps && rows < self.round_rows)
            && step.is_ready()
        {
            (count, rows) = (count + 1, rows + step.rows());
        }
        let is_solo = rows < SOLO_ROWS && queue.last_busy < SOLO_BUSY && cluster::nodes() == 1;
        // A round of no steps leaves an edit to a worker.
        let is_edit = matches!(queue.work.front(), Some(Work::BetweenRounds(_)));
        let is_solo = is_solo || is_edit;
        if (count == 0 && !is_edit) || (is_solo && !may_be_solo) {
            return None;
        }
        let steps =
            queue.work.drain(..count).filter_map(|work| if let Work::Step(step) = work { Some(step) } else { None });
        let round = Round::new(steps.collect(), is_solo);
        queue.awaited = (!is_solo && cluster::nodes() > 1).then(|| round.clone());
        self.offer(queue, &round);
        Some(round)
    }

    fn offer(&self, queue: &mut MutexGuard<Queue>, round: &Arc<Round>) {
        let workers = if round.is_solo { 1 } else { self.graphs.len() };
        queue.offered[..workers].fill(Some(round.clone()));
        MutexGuard::unlocked(queue, || self.wake(workers));
    }

    pub(super) fn next_for(&self, worker: usize) -> Next {
        let mut queue = self.queue.lock();
        match queue.offered[worker].take() {
            Some(round) => Next::Round(round),
            None if queue.stopping && !queue.busy => {
                self.parts.lock().clear();
                Next::Stop
            }
            None => Next::Wait,
        }
    }

    fn awaited(&self) -> Arc<Round> {
        self.queue.lock().awaited.clone().expect("a node reports only on a round that it was told of")
    }

    pub(super) fn read(&self, letter: Letter, post: Post) {
        match letter {
            Letter::Round(steps, halted) => {
                self.bounds.halts.set(halted);
                let mut steps = Vec::from_iter(steps.into_iter().map(Step::from));
                steps.iter_mut().for_each(|step| step.cancelled = Some(self.cancelled.clone()));
                self.offer(&mut self.queue.lock(), &Round::new(steps, false))
            }
            Letter::Changes(of, changes) => self.awaited().ahead.lock().entry(of).or_default().changes.push(changes),
            Letter::Report(node, reports, news) => {
                self.hear(node, news);
                self.finish(self.awaited(), reports, post);
            }
        }
    }

    pub(super) fn finish(&self, round: Arc<Round>, mut done: Vec<Report>, post: Post) {
        done.iter_mut().for_each(|report| report.peak_bytes = report.peak_bytes.max(report.load.peak_bytes()));
        let nodes = if self.sink.is_some() { cluster::nodes() } else { 1 };
        let mut reports = {
            let mut reports = round.reports.lock();
            reports.append(&mut done);
            if reports.len() < nodes * self.graphs.len() && !round.is_solo {
                return;
            }
            std::mem::take(&mut *reports)
        };
        let Some(sink) = &self.sink else {
            let mut news = News { halted: self.bounds.halts.all(), ..News::default() };
            self.graphs.iter().for_each(|graph| news.add(&mut graph.lock()));
            for (of, produced) in reports.iter_mut().flat_map(|report| &mut report.produced) {
                let large = produced.changes.extract_if(.., |changes| changes.len() >= SOLO_ROWS);
                large.for_each(|changes| post(0, Letter::Changes(*of, changes)));
            }
            return post(0, Letter::Report(cluster::node(), reports, news));
        };
        let busy = reports.iter().map(|report| report.busy).sum();
        let peak_bytes = reports.iter().map(|report| report.peak_bytes).max().unwrap_or(0);
        let steps_that_fit = (round.steps.len() * (self.bounds.bytes_max / 4)).checked_div(peak_bytes);
        let ahead = std::mem::take(&mut *round.ahead.lock());
        let by_step = by_view(reports.into_iter().flat_map(|report| report.produced).chain(ahead), round.steps.len());

        // The other workers can begin the next round meanwhile, if it is one that cannot end without this one.
        let started = {
            let mut queue = self.queue.lock();
            (queue.last_busy, queue.awaited) = (busy, None);
            queue.round_steps = steps_that_fit.unwrap_or(usize::MAX).clamp(1, ROUND_STEPS.min(2 * queue.round_steps));
            self.start_round(&mut queue, false).map(|next| next.announce(self, post))
        };
        round.steps.iter().zip(by_step).for_each(|(step, produced)| self.step_done(step, produced));
        sink.round_done(round.started.elapsed(), busy);
        drop(round);
        if started.is_none() {
            self.drive(self.queue.lock(), true);
        }
    }
}
