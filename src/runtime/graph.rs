//! One worker's share of a lane's operators, and the edits to it.
//!
//! A vertex's *stage* is the number of exchanges above it. How changes move through the graph is in `pass`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::Step;
use super::alarm::{Alarms, Bell};
use super::bounds::Bounds;
use super::followers::Followers;
use crate::data::Changes;
use crate::error::{Error, Result};
use crate::operators::{self, Operator, Port, Start, Watermarks};
use crate::plan::{GraphEdit, Meter, NodeId, Operation, RelationId, Vertex, VertexId};
use crate::state::Store;

/// One input of one vertex.
pub(super) type Inlet = (VertexId, Port);

/// Names one store of one node of a view's plan.
pub type StoreId = u64;

pub fn store_id(node: NodeId, number: usize) -> StoreId {
    node << 4 | number as u64
}

pub fn node_of(store: StoreId) -> NodeId {
    store >> 4
}

pub(super) struct Node {
    pub vertex: Arc<Vertex>,
    pub role: Role,
    pub stage: usize,
    pub consumers: IndexSet<Inlet>,
    /// The views that it works for, and those of them whose changes it gives.
    pub views: BTreeSet<RelationId>,
    pub outputs: IndexSet<RelationId>,
    /// Since it was last read.
    pub meter: Option<Meter>,
    /// In all.
    pub busy_ns: u64,
}

/// What a worker has done so far, and what it holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Totals {
    pub rows_in: u64,
    pub busy: Duration,
    /// For each of the vertices that were asked about.
    pub state_bytes: Vec<u64>,
    pub busy_ns: Vec<u64>,
}

pub(super) enum Role {
    Exchange,
    /// It only passes changes on.
    Relay,
    Operator(Box<dyn Operator>),
    /// Its operator could not be made, or all its views are halted.
    Broken(Error),
}

#[derive(Default)]
pub struct Graph {
    pub(super) worker: usize,
    pub(super) workers: usize,
    pub(super) nodes: HashMap<VertexId, Node>,
    outputs: HashMap<RelationId, VertexId>,
    pub(super) scans: HashMap<RelationId, IndexSet<VertexId>>,
    pub(super) followers: Followers,
    /// How many vertices each stage has.
    stages: BTreeMap<usize, usize>,
    /// Vertices that have to see the end of a step, by stage and rank.
    pub(super) due: BTreeSet<(usize, usize, VertexId)>,
    /// Vertices that have to give up what they hold.
    pub(super) draining: Vec<VertexId>,
    pub(super) alarms: Alarms,
    pub(super) bounds: Bounds,
    /// The vertices that take directives.
    pub(super) directed: IndexSet<VertexId>,
    /// The vertices that have a meter.
    pub(super) metered: Vec<VertexId>,
    /// Of the step that is running.
    pub(super) time_us: i64,
    pub busy: Duration,
    pub rows_in: u64,
}

impl Node {
    pub fn turn(&self, id: VertexId) -> (usize, usize, VertexId) {
        (self.stage, self.vertex.place.rank, id)
    }

    fn stores(&self) -> Vec<&Store> {
        if let Role::Operator(operator) = &self.role { operator.stores() } else { Vec::new() }
    }
}

impl Graph {
    pub(super) fn new(worker: usize, workers: usize, bell: Arc<Bell>, bounds: Bounds) -> Self {
        Self { worker, workers, bounds, alarms: Alarms::new(bell), ..Self::default() }
    }

    /// `store` and `resumed_at` are for a vertex that is added: see [`Start`]. The edit is made even if it fails.
    pub(super) fn edit(
        &mut self,
        edit: &GraphEdit,
        store: &dyn Fn(StoreId) -> Store,
        resumed_at: Option<&Watermarks>,
    ) -> Result<()> {
        match edit {
            GraphEdit::Add { id, vertex, stores } => {
                let (node, first) = stores.unwrap_or_default();
                let store =
                    |number| self.index_of(vertex, number).unwrap_or_else(|| store(store_id(node, first + number)));
                let start = Start { worker: self.worker, workers: self.workers, store: &store, resumed_at };
                let built = operators::build(vertex, &start);
                let outcome = built.as_ref().map(drop).map_err(Error::clone);
                self.add(*id, vertex, built, resumed_at.is_none());
                return outcome;
            }
            GraphEdit::Remove(id) => self.remove(*id),
            GraphEdit::Serve { vertices, views, serves } => {
                for (id, view) in vertices.iter().flat_map(|id| views.iter().map(move |view| (id, view))) {
                    let served = &mut self.node_mut(*id).views;
                    if *serves {
                        served.insert(*view)
                    } else {
                        served.remove(view)
                    };
                }
            }
            GraphEdit::Output(view, vertex) => {
                if let Some(old) = self.outputs.remove(view) {
                    self.node_mut(old).outputs.swap_remove(view);
                }
                if let Some(new) = vertex {
                    self.outputs.insert(*view, *new);
                    self.node_mut(*new).outputs.insert(*view);
                }
            }
            GraphEdit::Reorder(id, order) => {
                if let Role::Operator(operator) = &mut self.node_mut(*id).role {
                    operator.sieve().into_iter().for_each(|sieve| sieve.reorder(order));
                }
            }
            GraphEdit::Release(_) | GraphEdit::Rewind(..) => {}
        }
        Ok(())
    }

    pub(super) fn node_mut(&mut self, id: VertexId) -> &mut Node {
        self.nodes.get_mut(&id).expect("edits name only the vertices that they have added")
    }

    /// A join's store for a side is that of the index on that side, if there is one.
    fn index_of(&self, vertex: &Vertex, side: Port) -> Option<Store> {
        let input = &self.nodes[vertex.inputs.get(side)?];
        input.stores().pop().filter(|_| matches!(input.vertex.operation, Operation::Index { .. })).cloned()
    }

    fn add(&mut self, id: VertexId, vertex: &Arc<Vertex>, built: Result<Option<Box<dyn Operator>>>, is_fresh: bool) {
        let stage = if self.workers > 1 { vertex.place.depth } else { 0 };
        let role = match (built, &vertex.operation) {
            (Err(error), _) => Role::Broken(error),
            (Ok(Some(operator)), _) => {
                self.alarms.set(stage, id, operator.due_us());
                Role::Operator(operator)
            }
            (_, Operation::Exchange | Operation::Shuffle { .. }) if self.workers > 1 => Role::Exchange,
            _ => Role::Relay,
        };
        if let Operation::Scan { relation, .. } = vertex.operation {
            self.scans.entry(relation).or_default().insert(id);
        }
        self.directed.extend(vertex.operation.is_directed().then_some(id));
        self.connect(id, vertex, true);
        self.followers.add(id, &vertex.operation, stage);
        *self.stages.entry(stage).or_default() += 1;
        let (consumers, views, outputs) = Default::default();
        let node = Node { vertex: vertex.clone(), role, stage, consumers, views, outputs, meter: None, busy_ns: 0 };
        self.due.extend(is_fresh.then(|| node.turn(id)));
        self.nodes.insert(id, node);
    }

    /// Connects a vertex to its inputs, and takes the members of a fan off theirs; or undoes that.
    fn connect(&mut self, id: VertexId, vertex: &Vertex, connects: bool) {
        let mut link = |input: VertexId, inlet: Inlet, is_linked: bool| {
            let consumers = &mut self.node_mut(input).consumers;
            if is_linked {
                consumers.insert(inlet)
            } else {
                consumers.swap_remove(&inlet)
            };
        };
        vertex.inputs.iter().zip(0..).for_each(|(input, port)| link(*input, (id, port), connects));
        for head in vertex.operation.fan().iter().flat_map(|fan| &fan.members).map(|member| member.head) {
            let consumers = &mut self.node_mut(self.nodes[&head].vertex.inputs[0]).consumers;
            if connects {
                consumers.swap_remove(&(head, 0))
            } else {
                consumers.insert((head, 0))
            };
        }
    }

    fn remove(&mut self, id: VertexId) {
        let Some(node) = self.nodes.remove(&id) else { return };
        if let Operation::Scan { relation, .. } = node.vertex.operation {
            let scans = self.scans.entry(relation).or_default();
            scans.swap_remove(&id);
            if scans.is_empty() {
                self.scans.remove(&relation);
            }
        }
        self.connect(id, &node.vertex, false);
        self.followers.remove(id, &node.vertex.operation, node.stage);
        self.due.remove(&node.turn(id));
        self.directed.swap_remove(&id);
        self.alarms.set(node.stage, id, None);
        self.stages.entry(node.stage).and_modify(|count| *count -= 1);
        self.stages.retain(|_, count| *count > 0);
    }

    /// In the order of their numbers.
    pub fn stores(&self, id: VertexId) -> Vec<&Store> {
        self.nodes.get(&id).map(Node::stores).unwrap_or_default()
    }

    /// An index is counted where it is, and not in its joins.
    pub(super) fn state_bytes(&self, id: VertexId) -> u64 {
        let Some(Node { role: Role::Operator(operator), vertex, .. }) = self.nodes.get(&id) else { return 0 };
        let own = operator.stores().into_iter().zip(0..).filter(|(_, number)| self.index_of(vertex, *number).is_none());
        own.map(|(store, _)| store.read().size_bytes()).sum::<u64>() + operator.cache_bytes() as u64
    }

    pub fn totals(&self, vertices: &[VertexId]) -> Totals {
        let of = |id: &VertexId| (self.state_bytes(*id), self.nodes.get(id).map_or(0, |node| node.busy_ns));
        let (state_bytes, busy_ns) = vertices.iter().map(of).unzip();
        Totals { rows_in: self.rows_in, busy: self.busy, state_bytes, busy_ns }
    }

    /// What the vertices have done since this was last called. Idle ones cost nothing.
    pub fn take_meters(&mut self) -> Vec<(VertexId, Meter)> {
        self.metered.drain(..).filter_map(|id| Some((id, self.nodes.get_mut(&id)?.meter.take()?))).collect()
    }

    /// Some of the rows that a vertex's conditions have lately been given.
    pub fn take_sample(&mut self, id: VertexId) -> Option<Vec<Changes>> {
        let Role::Operator(operator) = &mut self.nodes.get_mut(&id)?.role else { return None };
        operator.sieve()?.take_sample()
    }

    /// Whether `step` would change anything on this worker.
    pub(super) fn is_affected_by(&self, step: &Step) -> bool {
        let is_used = |relation| self.scans.contains_key(&relation) || self.followers.follow(relation);
        !self.due.is_empty()
            || self.due_us().is_some_and(|due_us| due_us <= step.time_us)
            || (!self.directed.is_empty() && step.directives.values().any(|directive| !directive.changed.is_empty()))
            || step.feeds().map(|(relation, ..)| relation).chain(step.watermarks.keys()).copied().any(is_used)
    }

    /// The time from which a step would change something, with rows or without.
    pub fn due_us(&self) -> Option<i64> {
        self.alarms.earliest_us()
    }

    /// The same on every worker of a lane.
    pub(super) fn last_stage(&self) -> usize {
        self.stages.keys().next_back().copied().unwrap_or(0)
    }
}
