//! A lane: workers, and the queue of work for them.
//!
//! One round runs at a time, and takes all the steps that are waiting, so an idle lane answers at once
//! and a busy one batches by itself. No thread drives it: whoever finds it idle starts a round, and
//! the last worker to finish one passes the results to the sink and starts the next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock, mpsc};

use parking_lot::{Mutex, MutexGuard};
use timely::communication::WorkerGuards;
use timely::scheduling::SyncActivator;

use super::{Graph, Produced, Step, host};
use crate::error::{Error, Result};
use crate::plan::RelationId;

/// Told of each step, in order, by one thread at a time.
pub trait Sink: Send + Sync {
    fn step_done(&self, step: &Step, produced: BTreeMap<RelationId, Vec<Produced>>);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    Normal,
    /// The operating system runs these workers when others leave it room.
    Background,
}

type Edit = Box<dyn FnOnce(&mut [MutexGuard<Graph>]) + Send>;

enum Work {
    Step(Step),
    BetweenRounds(Edit),
}

pub struct Lane {
    shared: Arc<Shared>,
    threads: Mutex<Option<WorkerGuards<()>>>,
}

pub(super) struct Shared {
    pub graphs: Vec<Mutex<Graph>>,
    sink: Arc<dyn Sink>,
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
}

pub(super) struct Round {
    pub steps: Vec<Step>,
    /// What each worker that has finished produced.
    finished: Mutex<Vec<BTreeMap<(usize, RelationId), Produced>>>,
}

pub(super) enum Next {
    Round(Arc<Round>),
    Wait,
    Stop,
}

impl Lane {
    pub fn start(workers: usize, priority: Priority, sink: Arc<dyn Sink>) -> Result<Self> {
        let graphs = (0..workers).map(|worker| Mutex::new(Graph::new(worker, workers))).collect();
        let queue = Mutex::new(Queue { offered: vec![None; workers], ..Queue::default() });
        let shared = Arc::new(Shared { graphs, sink, activators: OnceLock::new(), queue });
        let (sender, activators) = mpsc::channel();
        let lane = Arc::downgrade(&shared);
        let threads = timely::execute(timely::Config::process(workers), move |worker| {
            if priority == Priority::Background {
                lower_priority();
            }
            let _ = sender.send((worker.index(), host::install(worker, lane.clone())));
        });
        let threads = threads.map_err(|reason| Error::internal(format!("could not start workers: {reason}")))?;
        let activators: BTreeMap<usize, SyncActivator> = activators.iter().take(workers).collect();
        shared.activators.get_or_init(|| activators.into_values().collect());
        Ok(Self { shared, threads: Mutex::new(Some(threads)) })
    }

    pub fn workers(&self) -> usize {
        self.shared.graphs.len()
    }

    /// The caller bounds the queue, by what it holds in each step's guard.
    pub fn submit(&self, steps: Vec<Step>) {
        self.shared.enqueue(steps.into_iter().map(Work::Step));
    }

    /// Runs `edit` on the graphs once all that was submitted before has been through the sink, and before
    /// anything later starts. It runs on this thread if the lane is idle, and else on a worker's.
    pub fn between_rounds<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut [MutexGuard<Graph>]) -> T + Send + 'static,
    ) -> mpsc::Receiver<T> {
        let (sender, result) = mpsc::channel();
        self.shared.enqueue([Work::BetweenRounds(Box::new(move |graphs| drop(sender.send(edit(graphs)))))]);
        result
    }

    /// Looks at each worker's graph in turn, when it is between stages.
    pub fn inspect<T>(&self, look: impl Fn(&Graph) -> T) -> Vec<T> {
        self.shared.graphs.iter().map(|graph| look(&graph.lock())).collect()
    }

    /// Lets the round that is running end, drops the rest of the queue, and waits for the workers.
    pub fn stop(&self) {
        let abandoned = {
            let mut queue = self.shared.queue.lock();
            queue.stopping = true;
            std::mem::take(&mut queue.work)
        };
        drop(abandoned);
        self.shared.wake();
        drop(self.threads.lock().take());
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Niceness is a thread's own only on Linux.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10) {
        tracing::debug!("could not lower a worker's priority: {error}");
    }
}

impl Shared {
    fn wake(&self) {
        // One that fails belongs to a worker that has stopped.
        self.activators.get().into_iter().flatten().for_each(|activator| _ = activator.activate());
    }

    fn enqueue(&self, work: impl IntoIterator<Item = Work>) {
        let mut queue = self.queue.lock();
        if !queue.stopping {
            queue.work.extend(work);
        }
        if !std::mem::replace(&mut queue.busy, true) {
            self.drive(queue);
        }
    }

    /// Runs edits until it can start a round or there is nothing to do. The caller has set `busy`.
    fn drive(&self, mut queue: MutexGuard<Queue>) {
        while !self.start_round(&mut queue) {
            let Some(Work::BetweenRounds(edit)) = queue.work.pop_front() else { return queue.busy = false };
            MutexGuard::unlocked(&mut queue, || edit(&mut self.graphs.iter().map(Mutex::lock).collect::<Vec<_>>()));
        }
    }

    fn start_round(&self, queue: &mut MutexGuard<Queue>) -> bool {
        let (mut steps, mut rows) = (Vec::new(), 0);
        while !Step::is_full(steps.len(), rows)
            && let Some(Work::Step(step)) = queue.work.pop_front_if(|work| matches!(work, Work::Step(_)))
        {
            rows += step.rows();
            steps.push(step);
        }
        if steps.is_empty() {
            return false;
        }
        queue.offered.fill(Some(Arc::new(Round { steps, finished: Mutex::default() })));
        MutexGuard::unlocked(queue, || self.wake());
        true
    }

    pub(super) fn next_for(&self, worker: usize) -> Next {
        let mut queue = self.queue.lock();
        let idle = if queue.stopping { Next::Stop } else { Next::Wait };
        queue.offered[worker].take().map_or(idle, Next::Round)
    }

    pub(super) fn finish(&self, round: Arc<Round>, produced: BTreeMap<(usize, RelationId), Produced>) {
        let mut finished = round.finished.lock();
        finished.push(produced);
        if finished.len() < self.graphs.len() {
            return;
        }
        let mut by_step: Vec<BTreeMap<RelationId, Vec<Produced>>> =
            round.steps.iter().map(|_| BTreeMap::new()).collect();
        finished
            .drain(..)
            .flatten()
            .for_each(|((step, view), produced)| by_step[step].entry(view).or_default().push(produced));
        drop(finished);

        // The other workers can begin the next round meanwhile. It cannot end without this one.
        let started = self.start_round(&mut self.queue.lock());
        round.steps.iter().zip(by_step).for_each(|(step, produced)| self.sink.step_done(step, produced));
        drop(round);
        if !started {
            self.drive(self.queue.lock());
        }
    }
}
