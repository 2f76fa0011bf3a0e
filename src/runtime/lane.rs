//! A lane: its workers' threads, and all that its owner may ask of them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use timely::WorkerConfig;
use timely::communication::WorkerGuards;

use super::afar::{self, CANCEL, GIVE_WAY, HALT, TOTALS};
use super::rounds::{Nudge, Shared, Work};
use super::step::STEP_ROWS;
use super::{Bell, Produced, Step, Totals, Workers, host};
use crate::cluster::{self, Handle};
use crate::data::Changes;
use crate::error::{Error, Result};
use crate::plan::{Meter, RelationId, VertexId};

/// Told of each step, in order, by one thread at a time.
pub trait Sink: Send + Sync {
    fn step_done(&self, step: &Step, produced: BTreeMap<RelationId, Vec<Produced>>);

    /// How long a round took, from its start to the end of its last `step_done`, and the workers' time in it.
    fn round_done(&self, _took: Duration, _busy: Duration) {}
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Priority {
    /// A step's results do not wait for those of many later ones.
    Urgent,
    Normal,
    /// The operating system runs these workers when others leave it room.
    Background {
        beside_urgent: bool,
    },
}

const URGENT_ROUND_ROWS_A_WORKER: usize = 512;
const NICENESS_BESIDE_URGENT: i32 = 10;
const NICENESS_OF_BACKGROUND: i32 = 7;

type Demotion = Box<dyn FnOnce(i32) + Send>;
pub struct Lane {
    shared: Arc<Shared>,
    threads: Mutex<Option<WorkerGuards<()>>>,
    /// Lowers each worker's priority, unless that has been done.
    demotions: Mutex<Vec<Demotion>>,
}

impl Lane {
    /// With a `size` of so many threads on each node, on each of which a view may make so many bytes of rows at once.
    pub fn start(size: (usize, usize), priority: Priority, sink: Arc<dyn Sink>, bell: Arc<Bell>) -> Result<Self> {
        let (lane, parts) = afar::start(size, priority, |set| Self::start_part(set, size, priority, Some(sink), bell))?;
        *lane.shared.parts.lock() = parts;
        Ok(lane)
    }

    pub(super) fn start_part(
        set: u64,
        (threads, bytes_max): (usize, usize),
        priority: Priority,
        sink: Option<Arc<dyn Sink>>,
        bell: Arc<Bell>,
    ) -> Result<Self> {
        let round_rows = if priority == Priority::Urgent { URGENT_ROUND_ROWS_A_WORKER * threads } else { STEP_ROWS };
        let shared = Arc::new(Shared::new((threads, bytes_max), round_rows, sink, bell));
        let ((sender, activators), lane) = (mpsc::channel(), Arc::downgrade(&shared));
        let (builders, network) = cluster::allocators(set, threads, &shared.closing)?;
        // A spinning worker would take a core from the connections, which often share them.
        let config = WorkerConfig::default().idle_spin(Duration::ZERO);
        let guards = timely::execute::execute_from(builders, network, config, move |worker| {
            let _ = sender.send((worker.index(), (host::install(worker, lane.clone()), demotion())));
        });
        let guards = guards.map_err(|reason| Error::internal(format!("could not start workers: {reason}")))?;
        let (activators, mut demotions): (_, Vec<_>) =
            BTreeMap::from_iter(activators.iter().take(threads)).into_values().unzip();
        shared.activators.get_or_init(|| activators);
        if let Priority::Background { beside_urgent } = priority {
            let steps = NICENESS_OF_BACKGROUND + if beside_urgent { NICENESS_BESIDE_URGENT } else { 0 };
            demotions.drain(..).for_each(|demote| demote(steps));
        }
        Ok(Self { shared, threads: Mutex::new(Some(guards)), demotions: Mutex::new(demotions) })
    }

    /// Rung for the instants at which operators want a step.
    pub fn bell(&self) -> &Bell {
        &self.shared.bell
    }

    /// No more is done for a view that is being dropped, even in the round that is running.
    pub fn halt(&self, view: RelationId, why: &Error) {
        self.shared.bounds.halts.halt(view, why);
        HALT.on_each(&(), self.parts().into_iter().map(|part| (part.node(), (part, view, why.clone()))));
    }

    /// Tells the other nodes that its steps have been [cancelled](Step::cancelled).
    pub fn cancel(&self) {
        self.shared.cancelled.store(true, Relaxed);
        CANCEL.on_each(&(), self.parts().into_iter().map(|part| (part.node(), part)));
    }

    fn parts(&self) -> Vec<Handle<Self>> {
        self.shared.parts.lock().clone()
    }

    /// Lets an urgent lane's workers go first. Without privileges, that cannot be undone.
    pub fn give_way(&self) {
        self.demotions.lock().drain(..).for_each(|demote| demote(NICENESS_BESIDE_URGENT));
        GIVE_WAY.on_each(&(), self.parts().into_iter().map(|part| (part.node(), part)));
    }

    pub fn has_given_way(&self) -> bool {
        self.demotions.lock().is_empty()
    }

    pub fn nudge(&self) -> Nudge {
        Nudge(Arc::downgrade(&self.shared))
    }

    /// On each node.
    pub fn threads(&self) -> usize {
        self.shared.graphs.len()
    }

    /// As it was started with.
    pub fn size(&self) -> (usize, usize) {
        (self.threads(), self.shared.bounds.bytes_max)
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

    /// For a call of node 0's, which it makes between rounds.
    pub(super) fn at_rest(&self) -> Workers<'_> {
        Workers::of(&self.shared)
    }

    /// By worker, as each is between stages.
    pub fn totals(&self, vertices: &[VertexId]) -> Vec<Totals> {
        let afar = TOTALS.on_each(&(), self.parts().into_iter().map(|part| (part.node(), (part, vertices.to_vec()))));
        self.shared.graphs.iter().map(|graph| graph.lock().totals(vertices)).chain(afar.concat()).collect()
    }

    /// What the vertices have done since this was last called. Idle ones cost nothing.
    pub fn take_meters(&self) -> Vec<(VertexId, Meter)> {
        let here = self.shared.graphs.iter().flat_map(|graph| graph.lock().take_meters());
        here.chain(self.shared.take_meters_heard()).collect()
    }

    /// Some of the rows that a vertex's conditions have lately been given on this node.
    pub fn take_sample(&self, id: VertexId) -> Vec<Changes> {
        self.shared.graphs.iter().filter_map(|graph| graph.lock().take_sample(id)).flatten().collect()
    }

    /// Lets the round that is running end, drops the rest of the queue, and waits for the workers.
    pub fn stop(&self) {
        self.shared.stop();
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
