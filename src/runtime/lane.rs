//! A lane: workers, and the queue of work for them.
//!
//! One round runs at a time, and takes all the steps that are waiting, so an idle lane answers at once
//! and a busy one batches by itself. No thread drives it: whoever finds it idle starts a round, and
//! the last worker to finish one passes the results to the sink and starts the next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use timely::WorkerConfig;
use timely::communication::WorkerGuards;
use timely::scheduling::SyncActivator;

use super::bounds::{Bounds, Halts, Load};
use super::step::STEP_ROWS;
use super::{Bell, Graph, Produced, Step, Workers, host};
use crate::error::{Error, Result};
use crate::operators::Watermarks;
use crate::plan::RelationId;

/// One worker runs a round of fewer rows than this, unless the last round was more work than that.
const SOLO_ROWS: usize = 512;
const SOLO_BUSY: Duration = Duration::from_millis(2);

/// Told of each step, in order, by one thread at a time.
pub trait Sink: Send + Sync {
    fn step_done(&self, step: &Step, produced: BTreeMap<RelationId, Vec<Produced>>);

    /// How long a round took, from its start to the end of its last `step_done`, and the workers' time in it.
    fn round_done(&self, _took: Duration, _busy: Duration) {}
}

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// A step's results do not wait for those of many later ones.
    Urgent,
    Normal,
    /// The operating system runs these workers when others leave it room.
    Background {
        beside_urgent: bool,
    },
}

/// A round takes no more steps than this, nor any once it has so many rows.
const ROUND_STEPS: usize = 256;
const URGENT_ROUND_ROWS_A_WORKER: usize = 512;
const NICENESS_BESIDE_URGENT: i32 = 10;
const NICENESS_OF_BACKGROUND: i32 = 7;

type Demotion = Box<dyn FnOnce(i32) + Send>;
type Edit = Box<dyn FnOnce(&mut Workers) + Send>;

enum Work {
    Step(Step),
    BetweenRounds(Edit),
}

pub struct Lane {
    /// Rung for the instants at which operators want a step.
    pub bell: Arc<Bell>,
    pub halts: Arc<Halts>,
    shared: Arc<Shared>,
    threads: Mutex<Option<WorkerGuards<()>>>,
    /// Lowers each worker's priority, unless that has been done.
    demotions: Mutex<Vec<Demotion>>,
}

/// Tells a lane that a step which was waiting may be ready. The sender is not held up by any edit.
#[derive(Clone)]
pub struct Nudge(Weak<Shared>);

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
    pub graphs: Vec<Mutex<Graph>>,
    pub watermarks: Mutex<Watermarks>,
    pub sink: Arc<dyn Sink>,
    pub bounds: Bounds,
    round_rows: usize,
    activators: OnceLock<Vec<SyncActivator>>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    work: VecDeque<Work>,
    /// Someone is running work, and will look at the queue afterwards.
    busy: bool,
    /// By worker: the round that it has yet to pick up.
    offered: Vec<Option<Arc<Round>>>,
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
    /// Of each worker that has finished.
    reports: Mutex<Vec<Report>>,
}

#[derive(Default)]
pub(super) struct Report {
    /// By step and view.
    pub produced: BTreeMap<(usize, RelationId), Produced>,
    pub busy: Duration,
    pub load: Load,
}

pub(super) enum Next {
    Round(Arc<Round>),
    Wait,
    Stop,
}

impl Lane {
    /// A view may make `bytes_max` of rows at once on each worker.
    pub fn start(
        (workers, bytes_max): (usize, usize),
        priority: Priority,
        sink: Arc<dyn Sink>,
        bell: Arc<Bell>,
    ) -> Result<Self> {
        let halts = Arc::<Halts>::default();
        let bounds = Bounds { halts: halts.clone(), bytes_max };
        let round_rows = if priority == Priority::Urgent { URGENT_ROUND_ROWS_A_WORKER * workers } else { STEP_ROWS };
        let graphs =
            (0..workers).map(|worker| Mutex::new(Graph::new(worker, workers, bell.clone(), bounds.clone()))).collect();
        let queue = Mutex::new(Queue { offered: vec![None; workers], round_steps: ROUND_STEPS, ..Queue::default() });
        let shared = Arc::new(Shared {
            graphs,
            watermarks: Mutex::default(),
            sink,
            bounds,
            round_rows,
            activators: OnceLock::new(),
            queue,
        });
        let (sender, activators) = mpsc::channel();
        let lane = Arc::downgrade(&shared);
        // A spinning worker would take a core from the connections, which often share them.
        let config = timely::Config {
            worker: WorkerConfig::default().idle_spin(Duration::ZERO),
            ..timely::Config::process(workers)
        };
        let threads = timely::execute(config, move |worker| {
            let _ = sender.send((worker.index(), (host::install(worker, lane.clone()), demotion())));
        });
        let threads = threads.map_err(|reason| Error::internal(format!("could not start workers: {reason}")))?;
        let (activators, mut demotions): (_, Vec<_>) =
            BTreeMap::from_iter(activators.iter().take(workers)).into_values().unzip();
        shared.activators.get_or_init(|| activators);
        if let Priority::Background { beside_urgent } = priority {
            let steps = NICENESS_OF_BACKGROUND + if beside_urgent { NICENESS_BESIDE_URGENT } else { 0 };
            demotions.drain(..).for_each(|demote| demote(steps));
        }
        Ok(Self { bell, halts, shared, threads: Mutex::new(Some(threads)), demotions: Mutex::new(demotions) })
    }

    /// Lets an urgent lane's workers go first. Without privileges, that cannot be undone.
    pub fn give_way(&self) {
        self.demotions.lock().drain(..).for_each(|demote| demote(NICENESS_BESIDE_URGENT));
    }

    pub fn has_given_way(&self) -> bool {
        self.demotions.lock().is_empty()
    }

    pub fn nudge(&self) -> Nudge {
        Nudge(Arc::downgrade(&self.shared))
    }

    pub fn workers(&self) -> usize {
        self.shared.graphs.len()
    }

    /// As it was started with.
    pub fn size(&self) -> (usize, usize) {
        (self.workers(), self.shared.bounds.bytes_max)
    }

    /// The caller bounds the queue, by what it holds in each step's guard.
    pub fn submit(&self, steps: Vec<Step>) {
        self.shared.enqueue(steps.into_iter().map(Work::Step));
    }

    /// Runs `edit` on the graphs once all that was submitted before has been through the sink, and before
    /// anything later starts. It runs on this thread if the lane is idle, and else on a worker's.
    pub fn between_rounds<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut Workers) -> T + Send + 'static,
    ) -> mpsc::Receiver<T> {
        let (sender, result) = mpsc::channel();
        self.shared.enqueue([Work::BetweenRounds(Box::new(move |workers| drop(sender.send(edit(workers)))))]);
        result
    }

    /// Looks at each worker's graph in turn, when it is between stages.
    pub fn inspect<T>(&self, look: impl Fn(&mut Graph) -> T) -> Vec<T> {
        self.shared.graphs.iter().map(|graph| look(&mut graph.lock())).collect()
    }

    /// Lets the round that is running end, drops the rest of the queue, and waits for the workers.
    pub fn stop(&self) {
        let abandoned = {
            let mut queue = self.shared.queue.lock();
            queue.stopping = true;
            std::mem::take(&mut queue.work)
        };
        drop(abandoned);
        self.shared.wake(self.workers());
        drop(self.threads.lock().take());
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.stop();
    }
}

/// What makes this thread nicer than the process by some steps. Niceness is a thread's own only on Linux.
fn demotion() -> Demotion {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{getpid, getpriority_process, setpriority_process};
        let thread = Some(rustix::thread::gettid());
        Box::new(move |steps| {
            if let Err(error) =
                getpriority_process(Some(getpid())).and_then(|it| setpriority_process(thread, it + steps))
            {
                tracing::debug!("could not lower a worker's priority: {error}");
            }
        })
    }
    #[cfg(not(target_os = "linux"))]
    Box::new(drop)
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
    fn step_done(&self, step: &Step, produced: BTreeMap<RelationId, Vec<Produced>>) {
        for (stream, moved) in &step.watermarks {
            self.watermarks.lock().entry(*stream).and_modify(|known| *known = *moved.max(known)).or_insert(*moved);
        }
        self.sink.step_done(step, produced);
    }

    fn wake(&self, workers: usize) {
        // One that fails belongs to a worker that has stopped.
        self.activators.get().into_iter().flatten().take(workers).for_each(|activator| _ = activator.activate());
    }

    fn enqueue(&self, work: impl IntoIterator<Item = Work>) {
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
            Work::Step(step) => {
                step.is_ready()
                    && self.graphs.iter().all(|graph| graph.try_lock().is_some_and(|graph| !graph.is_affected_by(step)))
            }
            Work::BetweenRounds(_) => may_edit,
        };
        while let Some(work) = queue.work.pop_front_if(needs_no_worker) {
            MutexGuard::unlocked(&mut queue, || match work {
                Work::Step(step) => self.step_done(&step, BTreeMap::new()),
                Work::BetweenRounds(edit) => edit(&mut Workers::of(self)),
            });
        }
        if !self.start_round(&mut queue, true) {
            queue.busy = false;
        }
    }

    fn start_round(&self, queue: &mut MutexGuard<Queue>, may_be_solo: bool) -> bool {
        let (mut count, mut rows) = (0, 0);
        while let Some(Work::Step(step)) =
            queue.work.get(count).filter(|_| count < queue.round_steps && rows < self.round_rows)
            && step.is_ready()
        {
            (count, rows) = (count + 1, rows + step.rows());
        }
        let is_solo = rows < SOLO_ROWS && queue.last_busy < SOLO_BUSY;
        // A round of no steps leaves an edit to a worker.
        let is_edit = matches!(queue.work.front(), Some(Work::BetweenRounds(_)));
        let is_solo = is_solo || is_edit;
        if (count == 0 && !is_edit) || (is_solo && !may_be_solo) {
            return false;
        }
        let steps =
            queue.work.drain(..count).filter_map(|work| if let Work::Step(step) = work { Some(step) } else { None });
        let (round, workers) = (
            Round { steps: steps.collect(), is_solo, started: Instant::now(), reports: Mutex::default() },
            if is_solo { 1 } else { self.graphs.len() },
        );
        queue.offered[..workers].fill(Some(Arc::new(round)));
        MutexGuard::unlocked(queue, || self.wake(workers));
        true
    }

    pub(super) fn next_for(&self, worker: usize) -> Next {
        let mut queue = self.queue.lock();
        let idle = if queue.stopping { Next::Stop } else { Next::Wait };
        queue.offered[worker].take().map_or(idle, Next::Round)
    }

    pub(super) fn finish(&self, round: Arc<Round>, report: Report) {
        let mut reports = round.reports.lock();
        reports.push(report);
        if reports.len() < self.graphs.len() && !round.is_solo {
            return;
        }
        let busy = reports.iter().map(|report| report.busy).sum();
        let peak_bytes = reports.iter().map(|report| report.load.peak_bytes()).max().unwrap_or(0);
        let steps_that_fit = (round.steps.len() * (self.bounds.bytes_max / 4)).checked_div(peak_bytes);
        let by_step = by_view(reports.drain(..).flat_map(|report| report.produced), round.steps.len());
        drop(reports);

        // The other workers can begin the next round meanwhile, if it is one that cannot end without this one.
        let started = {
            let mut queue = self.queue.lock();
            queue.last_busy = busy;
            queue.round_steps = steps_that_fit.unwrap_or(usize::MAX).clamp(1, ROUND_STEPS.min(2 * queue.round_steps));
            self.start_round(&mut queue, false)
        };
        round.steps.iter().zip(by_step).for_each(|(step, produced)| self.step_done(step, produced));
        self.sink.round_done(round.started.elapsed(), busy);
        drop(round);
        if !started {
            self.drive(self.queue.lock(), true);
        }
    }
}
