//! A lane, and the graph that it runs as the optimizer knows it. The two change together, between rounds.
//!
//! Whoever locks both locks the workers' graphs first.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::registry::Registry;
use crate::error::{Error, Result};
use crate::optimizer::{Network, Running};
use crate::plan::{GraphEdit, Operation, RelationId, VertexId};
use crate::runtime::{Lane, Stores, Workers};
use crate::state::Pool;

/// Smaller ones do not look at how the fans were chosen.
const LARGE_COMMIT_ROWS: usize = 256;

pub struct Flow {
    pub lane: Lane,
    shared: Arc<Shared>,
}

struct Shared {
    network: Mutex<Network>,
    /// [`Network::is_settled`], for commits to check without the lock.
    is_settled: AtomicBool,
    registry: Arc<Registry>,
    pool: Arc<Pool>,
}

/// All that it takes to go on with a view, on any lane that is at the same position.
pub struct Package {
    pub running: Running,
    pub stores: Stores,
    /// If so, the stores cannot be trusted, and it is halted wherever it goes.
    pub halted: Option<Error>,
}

pub struct Editor<'a, 'w> {
    pub workers: &'a mut Workers<'w>,
    shared: &'a Shared,
}

impl Flow {
    pub fn new(lane: Lane, network: Network, registry: Arc<Registry>, pool: Arc<Pool>) -> Self {
        Self {
            lane,
            shared: Arc::new(Shared { network: Mutex::new(network), is_settled: true.into(), registry, pool }),
        }
    }

    /// See [`Lane::between_rounds`].
    pub fn edit<T: Send + 'static>(&self, edit: impl FnOnce(&mut Editor) -> T + Send + 'static) -> mpsc::Receiver<T> {
        let shared = self.shared.clone();
        self.lane.between_rounds(move |workers| edit(&mut Editor { workers, shared: &shared }))
    }

    /// The same for one that the network need not know of.
    pub fn send(&self, edit: GraphEdit) {
        self.edit(move |editor| editor.tune(|_| vec![edit]));
    }

    pub fn network(&self) -> MutexGuard<'_, Network> {
        self.shared.network.lock()
    }

    /// The network, with all that the workers have done so far counted.
    pub fn measured(&self) -> MutexGuard<'_, Network> {
        let (meters, mut network) = (self.lane.take_meters(), self.network());
        network.measure(meters, Instant::now());
        network
    }

    /// On all workers.
    pub fn state_bytes(&self, vertices: &[VertexId]) -> HashMap<VertexId, u64> {
        let loads = self.lane.totals(vertices);
        vertices.iter().zip(0..).map(|(id, at)| (*id, loads.iter().map(|load| load.state_bytes[at]).sum())).collect()
    }

    /// Has the lane share what it can among the readers of some relations, before it gets so many rows of each.
    pub fn settle_inputs(&self, commits: impl ExactSizeIterator<Item = (RelationId, usize)> + Clone) {
        if commits.len() > 0 && !self.shared.is_settled.load(Relaxed) {
            self.settle(Some(commits.clone().map(|(relation, _)| relation).collect()));
        }
        for (relation, rows) in commits.filter(|(_, rows)| *rows >= LARGE_COMMIT_ROWS) {
            // The fans may be those that have just been asked for.
            let has_misjudged =
                |network: MutexGuard<Network>| !network.is_settled() || network.has_misjudged(relation, rows);
            if self.shared.network.try_lock().is_some_and(has_misjudged) {
                self.edit(move |editor| editor.tune(|network| network.expect_commits_of(relation, rows)));
            }
        }
    }

    /// The same everywhere, and waits for it.
    pub fn settle_all(&self) {
        if !self.shared.is_settled.load(Relaxed) {
            let _ = self.settle(None).recv();
        }
    }

    fn settle(&self, only: Option<Vec<RelationId>>) -> mpsc::Receiver<()> {
        let registry = self.shared.registry.clone();
        let expected_rate = move |id| registry.get(id)?.definition.options.expected_rate;
        self.edit(move |editor| editor.tune(|network| network.settle(only.as_deref(), &expected_rate)))
    }
}

impl Editor<'_, '_> {
    pub fn network(&self) -> MutexGuard<'_, Network> {
        self.shared.network.lock()
    }

    fn apply(&mut self, stores: Option<&Stores>, change: impl FnOnce(&mut Network) -> Vec<GraphEdit>) -> Result<()> {
        let mut network = self.network();
        let edits = change(&mut network);
        self.shared.is_settled.store(network.is_settled(), Relaxed);
        drop(network);
        self.workers.edit(&edits, stores, &self.shared.pool)
    }

    /// Makes a change that concerns no state.
    pub fn tune(&mut self, change: impl FnOnce(&mut Network) -> Vec<GraphEdit>) {
        if let Err(error) = self.apply(Some(&Stores::new()), change) {
            tracing::error!("could not rearrange operators: {error}");
        }
    }

    /// Adds a view that has seen nothing, to a lane that has run no step.
    pub fn start(&mut self, view: RelationId, running: Running) -> Result<()> {
        self.apply(None, |network| network.attach(view, running, &|_| true))
    }

    /// Adds a view, or changes how it is run.
    pub fn adopt(&mut self, view: RelationId, package: Package) -> Result<()> {
        let shared = self.shared;
        let sound = |view| !shared.registry.is_broken(view);
        let (mut next, mut pending) = (Some((view, package)), BTreeSet::new());
        while let Some((view, Package { running, stores, halted })) = next {
            halted.inspect(|why| self.workers.halts().halt(view, why));
            let before = self.network().place_of(view);
            self.apply(Some(&stores), |network| network.attach(view, running, &sound))?;
            // Its readers have to come after it.
            let network = self.network();
            pending.extend((network.place_of(view) != before).then(|| network.readers(view)).into_iter().flatten());
            drop(network);
            next = std::iter::from_fn(|| pending.pop_first()).find_map(|view| Some((view, self.package(view)?)));
        }
        Ok(())
    }

    /// Has the joins of other views use the indexes that this one has built.
    pub fn share_indexes_of(&mut self, view: RelationId) -> Result<()> {
        let moves = self.network().moves_to_indexes_of(view);
        for (other, plan) in moves {
            if let Some(package) = self.package(other) {
                self.adopt(other, Package { running: Running { plan, ..package.running }, ..package })?;
            }
        }
        Ok(())
    }

    /// Has a view give the changes that it holds back to its pace.
    pub fn release(&mut self, view: RelationId) {
        self.tune(|network| {
            let Some(Running { plan, .. }) = network.running(view) else { return Vec::new() };
            let is_pace = |node| matches!(plan.node(node).operation, Operation::Pace { .. });
            vec![GraphEdit::Release(network.stateful(view).iter().filter(|it| is_pace(it.0)).map(|it| it.1).collect())]
        });
    }

    pub fn remove(&mut self, view: RelationId) {
        self.tune(|network| network.detach(view));
        self.workers.halts().forget(view);
    }

    /// The stores are the operators' own, and go on changing with them.
    pub fn package(&mut self, view: RelationId) -> Option<Package> {
        self.packages(&[view]).pop()?
    }

    pub fn packages(&mut self, views: &[RelationId]) -> Vec<Option<Package>> {
        let mut network = self.shared.network.lock();
        network.measure(self.workers.take_meters(), Instant::now());
        let (running, stateful): (Vec<_>, Vec<_>) =
            views.iter().map(|view| (network.running(*view), network.stateful(*view).to_vec())).unzip();
        drop(network);
        let package = |((running, stores), view): ((Option<Running>, _), _)| {
            Some(Package { running: running?, stores, halted: self.workers.halts().of_all([view]) })
        };
        running.into_iter().zip(self.workers.stores(&stateful)).zip(views).map(package).collect()
    }
}
