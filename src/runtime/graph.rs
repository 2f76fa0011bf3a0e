//! One worker's share of a lane's operators.
//!
//! A node's *stage* is the number of exchanges above it. Within a stage a batch is pushed depth first,
//! so it stays in cache; what crosses to a later stage waits there. Only nodes that get rows, or whose
//! watermark moves, are visited, so a view on a quiet stream costs nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::Step;
use super::alarm::{Alarms, Bell};
use crate::data::Changes;
use crate::error::{Error, Result};
use crate::operators::{self, Operator, Output, Port, Start, Watermarks, partition};
use crate::plan::{Field, NodeId, Operation, Plan, RelationId};
use crate::relations::FailedRow;
use crate::state::Store;

/// One worker's nodes for one view. It can move, state and all, from one lane to another.
pub struct Fragment {
    view: RelationId,
    nodes: Vec<Node>,
    /// Its operators have yet to see a step.
    fresh: bool,
}

/// One input of one node.
type Inlet = (NodeId, Port);

/// Names one store of one node in a checkpoint.
pub type StoreId = u64;

fn store_id(node: NodeId, number: usize) -> StoreId {
    node << 4 | number as u64
}

struct Node {
    id: NodeId,
    view: RelationId,
    role: Role,
    inputs: Vec<NodeId>,
    /// Without any, this is the view's output.
    consumers: Vec<Inlet>,
    clocks: Vec<RelationId>,
    stage: usize,
}

enum Role {
    Scan {
        relation: RelationId,
        fields: Vec<Field>,
    },
    /// By these columns, or if there are none to name, as partials.
    Exchange(Option<Vec<usize>>),
    Union,
    Operator(Box<dyn Operator>),
}

impl Fragment {
    /// `store` gives each stateful node its store.
    pub fn new(
        view: RelationId,
        plan: &Plan,
        (worker, workers): (usize, usize),
        store: &dyn Fn(StoreId) -> Store,
        resumed_at: Option<&Watermarks>,
    ) -> Result<Self> {
        let mut consumers: HashMap<NodeId, Vec<Inlet>> = HashMap::new();
        for node in &plan.nodes {
            node.inputs
                .iter()
                .zip(0..)
                .for_each(|(input, port)| consumers.entry(*input).or_default().push((node.id, port)));
        }
        let nodes = plan.nodes.iter().map(|node| {
            let start = Start { worker, workers, store: &|number| store(store_id(node.id, number)), resumed_at };
            let role = match (operators::build(plan, node, &start)?, &node.operation) {
                (Some(operator), _) => Role::Operator(operator),
                (None, Operation::Scan { relation, fields }) => {
                    Role::Scan { relation: *relation, fields: fields.clone() }
                }
                (None, Operation::Exchange) if workers > 1 => Role::Exchange(None),
                (None, Operation::Shuffle { key }) if workers > 1 => Role::Exchange(Some(key.clone())),
                (None, _) => Role::Union,
            };
            let (inputs, consumers) = (node.inputs.clone(), consumers.remove(&node.id).unwrap_or_default());
            Ok(Node { id: node.id, view, role, inputs, consumers, clocks: node.clocks(), stage: 0 })
        });
        Ok(Self { view, nodes: nodes.collect::<Result<_>>()?, fresh: resumed_at.is_none() })
    }
}

/// Changes for a node of a later stage, perhaps on another worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Envelope {
    pub worker: usize,
    pub stage: usize,
    /// Within the round.
    pub step: usize,
    inlet: Inlet,
    changes: Changes,
}

/// What one step did to one view, on one worker.
#[derive(Default)]
pub struct Produced {
    pub changes: Vec<Changes>,
    pub failures: Vec<(FailedRow, i64)>,
    pub late_rows: i64,
    /// Not a row's fault: the disk's, or ours. The view's state can no longer be trusted.
    pub broken: Option<Error>,
}

#[derive(Default)]
pub struct Graph {
    pub(super) worker: usize,
    workers: usize,
    nodes: HashMap<NodeId, Node>,
    /// Each view's nodes; the last is its output.
    views: HashMap<RelationId, Vec<NodeId>>,
    scans: HashMap<RelationId, Vec<NodeId>>,
    /// The nodes that follow each stream's watermark.
    followers: HashMap<RelationId, Vec<NodeId>>,
    /// How many nodes each stage has.
    stages: BTreeMap<usize, usize>,
    /// Nodes that have to see the end of a step, by stage.
    due: BTreeSet<(usize, NodeId)>,
    alarms: Alarms,
    /// Of the step that is running.
    time_us: i64,
    pub busy: Duration,
    pub rows_in: u64,
}

/// One step of one stage, and where its results go.
pub struct Pass<'a> {
    pub stage: usize,
    pub step: usize,
    pub outbox: &'a mut Vec<Envelope>,
    pub produced: &'a mut BTreeMap<(usize, RelationId), Produced>,
}

impl Pass<'_> {
    fn of(&mut self, view: RelationId) -> &mut Produced {
        self.produced.entry((self.step, view)).or_default()
    }
}

impl Graph {
    pub fn new(worker: usize, workers: usize, bell: Arc<Bell>) -> Self {
        Self { worker, workers, alarms: Alarms::new(bell), ..Self::default() }
    }

    /// The views that it reads are added first, or else their changes come with the steps.
    pub fn add(&mut self, fragment: Fragment) {
        self.views.insert(fragment.view, fragment.nodes.iter().map(|node| node.id).collect());
        for mut node in fragment.nodes {
            if let Role::Scan { relation, .. } = &node.role {
                self.scans.entry(*relation).or_default().push(node.id);
                node.stage = self.views.get(relation).and_then(|it| it.last()).map_or(0, |it| self.nodes[it].stage);
            } else {
                let above = node.inputs.iter().map(|input| self.nodes[input].stage).max().unwrap_or(0);
                node.stage = above + usize::from(matches!(node.role, Role::Exchange(_)));
            }
            node.clocks.iter().for_each(|stream| self.followers.entry(*stream).or_default().push(node.id));
            *self.stages.entry(node.stage).or_default() += 1;
            self.due.extend(fragment.fresh.then_some((node.stage, node.id)));
            if let Role::Operator(operator) = &node.role {
                self.alarms.set(node.stage, node.id, operator.due_us());
            }
            self.nodes.insert(node.id, node);
        }
    }

    pub fn remove(&mut self, view: RelationId) -> Option<Fragment> {
        let nodes: Vec<Node> = self.views.remove(&view)?.iter().filter_map(|id| self.nodes.remove(id)).collect();
        for node in &nodes {
            let forget = |lists: &mut HashMap<RelationId, Vec<NodeId>>, relation: &RelationId| {
                if let Some(list) = lists.get_mut(relation) {
                    list.retain(|id| *id != node.id);
                    if list.is_empty() {
                        lists.remove(relation);
                    }
                }
            };
            if let Role::Scan { relation, .. } = &node.role {
                forget(&mut self.scans, relation);
            }
            node.clocks.iter().for_each(|stream| forget(&mut self.followers, stream));
            self.due.remove(&(node.stage, node.id));
            self.alarms.set(node.stage, node.id, None);
            self.stages.entry(node.stage).and_modify(|count| *count -= 1);
        }
        self.stages.retain(|_, count| *count > 0);
        Some(Fragment { view, nodes, fresh: false })
    }

    fn operators(&self, view: RelationId) -> impl Iterator<Item = (NodeId, &dyn Operator)> {
        self.views.get(&view).into_iter().flatten().filter_map(|id| match &self.nodes[id].role {
            Role::Operator(operator) => Some((*id, &**operator)),
            _ => None,
        })
    }

    pub fn stores(&self, view: RelationId) -> impl Iterator<Item = (StoreId, &Store)> {
        let numbered =
            |(id, operator)| (0..).map(move |number| store_id(id, number)).zip(<dyn Operator>::stores(operator));
        self.operators(view).flat_map(numbered)
    }

    pub fn has(&self, view: RelationId) -> bool {
        self.views.contains_key(&view)
    }

    pub fn state_bytes(&self, view: RelationId) -> u64 {
        let stored =
            |operator: &dyn Operator| operator.stores().iter().map(|store| store.read().size_bytes()).sum::<u64>();
        self.operators(view).map(|(_, operator)| stored(operator) + operator.cache_bytes() as u64).sum()
    }

    /// Whether `step` would change anything on this worker.
    pub(super) fn is_affected_by(&self, step: &Step) -> bool {
        let is_used = |relation| self.scans.contains_key(relation) || self.followers.contains_key(relation);
        !self.due.is_empty()
            || self.due_us().is_some_and(|due_us| due_us <= step.time_us)
            || step.chunks.iter().any(|(relation, ..)| is_used(relation))
    }

    /// The time from which a step would change something, with rows or without.
    pub fn due_us(&self) -> Option<i64> {
        self.alarms.earliest_us()
    }

    /// The same on every worker of a lane.
    pub(super) fn last_stage(&self) -> usize {
        self.stages.keys().next_back().copied().unwrap_or(0)
    }

    pub(super) fn run(&mut self, step: &Step, arrived: impl Iterator<Item = Envelope>, pass: &mut Pass) {
        self.time_us = step.time_us;
        self.due.extend(self.alarms.due(pass.stage, step.time_us));
        while let Some((relation, shape, chunk)) = (pass.stage == 0).then(|| step.take_chunk()).flatten() {
            let Some(scans) = self.scans.get(relation).filter(|_| chunk.rows() > 0) else { continue };
            let mut fields: Vec<Field> = scans.iter().flat_map(|scan| self.fields_of(*scan)).copied().collect();
            fields.sort_unstable();
            fields.dedup();
            self.rows_in += chunk.rows() as u64;
            match chunk.load(shape, &fields) {
                Ok(changes) => self.feed(*relation, &changes, |field| fields.partition_point(|it| it < field), pass),
                Err(error) => scans.iter().for_each(|scan| pass.of(self.nodes[scan].view).broken = Some(error.clone())),
            }
        }
        arrived.for_each(|envelope| self.deliver(vec![(envelope.inlet, envelope.changes)], pass));

        let followers = step.watermarks.keys().filter_map(|stream| self.followers.get(stream)).flatten();
        self.due.extend(followers.map(|id| (self.nodes[id].stage, *id)).filter(|(stage, _)| *stage == pass.stage));
        while let Some(&(stage, id)) = self.due.range((pass.stage, 0)..(pass.stage + 1, 0)).next() {
            self.due.remove(&(stage, id));
            let mut onward = Vec::new();
            self.operate(id, &mut onward, pass, |operator, out| operator.end_step(&step.watermarks, out));
            self.deliver(onward, pass);
        }
    }

    fn fields_of(&self, scan: NodeId) -> &[Field] {
        if let Role::Scan { fields, .. } = &self.nodes[&scan].role { fields } else { &[] }
    }

    fn feed(&mut self, relation: RelationId, changes: &Changes, column: impl Fn(&Field) -> usize, pass: &mut Pass) {
        let mut onward = Vec::new();
        self.to_scans(relation, changes, column, &mut onward, pass);
        self.deliver(onward, pass);
    }

    fn to_scans(
        &self,
        relation: RelationId,
        changes: &Changes,
        column: impl Fn(&Field) -> usize,
        onward: &mut Vec<(Inlet, Changes)>,
        pass: &mut Pass,
    ) {
        for scan in self.scans.get(&relation).into_iter().flatten() {
            match changes.rows.project(&self.fields_of(*scan).iter().map(&column).collect::<Vec<_>>()) {
                Ok(rows) => onward.push(((*scan, 0), changes.with_rows(rows))),
                Err(error) => pass.of(self.nodes[scan].view).broken = Some(error.into()),
            }
        }
    }

    /// Gives each batch to its node, and what comes of it to the next. The last of `stack` goes first.
    fn deliver(&mut self, mut stack: Vec<(Inlet, Changes)>, pass: &mut Pass) {
        while let Some(((id, port), changes)) = stack.pop() {
            let node = &self.nodes[&id];
            let envelope =
                |(worker, changes)| Envelope { worker, stage: node.stage, step: pass.step, inlet: (id, port), changes };
            match &node.role {
                Role::Exchange(key) if node.stage > pass.stage => {
                    match partition(changes, key.as_deref(), self.workers) {
                        Ok(shares) => pass.outbox.extend(shares.into_iter().map(envelope)),
                        Err(error) => pass.of(node.view).broken = Some(error),
                    }
                }
                _ if node.stage > pass.stage => pass.outbox.push(envelope((self.worker, changes))),
                Role::Operator(_) => {
                    self.due.insert((node.stage, id));
                    self.operate(id, &mut stack, pass, |operator, out| operator.push(port, changes, out));
                }
                _ => self.pass_on(id, changes, &mut stack, pass),
            }
        }
    }

    fn operate(
        &mut self,
        id: NodeId,
        onward: &mut Vec<(Inlet, Changes)>,
        pass: &mut Pass,
        work: impl FnOnce(&mut dyn Operator, &mut Output) -> Result<()>,
    ) {
        let Some(Node { role: Role::Operator(operator), view, stage, .. }) = self.nodes.get_mut(&id) else { return };
        let mut out = Output::default();
        operator.set_time(self.time_us);
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut **operator, &mut out)));
        // One that failed to deal with what was due must not keep the clock ticking.
        self.alarms.set(*stage, id, operator.due_us().filter(|due_us| *due_us > self.time_us));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::internal("an operator panicked"))) {
            pass.of(*view).broken.get_or_insert(error);
            return;
        }
        self.due.extend(out.unfinished.then_some((*stage, id)));
        if out.late_rows != 0 || !out.failures.is_empty() {
            let produced = pass.of(*view);
            produced.late_rows += out.late_rows;
            produced.failures.append(&mut out.failures);
        }
        out.changes.into_iter().rev().for_each(|changes| self.pass_on(id, changes, onward, pass));
    }

    fn pass_on(&self, from: NodeId, changes: Changes, onward: &mut Vec<(Inlet, Changes)>, pass: &mut Pass) {
        let node = &self.nodes[&from];
        if let Some((last, others)) = node.consumers.split_last() {
            onward.extend(others.iter().map(|inlet| (*inlet, changes.clone())));
            return onward.push((*last, changes));
        }
        self.to_scans(node.view, &changes, |field| field.stored().unwrap_or(usize::MAX), onward, pass);
        pass.of(node.view).changes.push(changes);
    }
}
