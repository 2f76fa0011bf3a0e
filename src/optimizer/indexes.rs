//! One index of a relation for all the joins that probe it by the same key.
//!
//! A join keeps a side to itself until another wants the same rows. The newcomer then builds an index with the columns
//! that any of them uses, and once that is running the others move over to it and let go of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Network, Running};
use crate::data::Column;
use crate::plan::{Field, JoinKind, Matching, Node, NodeId, Operation, Origin, Plan, RIGHT, RelationId};

/// A side of a join that an index could keep.
#[derive(Clone)]
pub struct Probe {
    pub rows: Rows,
    pub node: NodeId,
    pub side: usize,
    /// The join's place in its layout.
    pub piece: usize,
    /// What is kept, in order of field, and whether by an index.
    pub columns: Vec<(Field, Column)>,
    pub is_indexed: bool,
}

/// Sides for which this is equal hold the same rows, in the same way, and are read in the same stage.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Rows {
    relation: RelationId,
    /// Each with whether NULLs match.
    key: Vec<(Field, bool)>,
    depth: usize,
    origin: Option<Origin>,
}

impl Probe {
    /// What a join's side scans, if its rows come straight from that.
    pub fn scan_of<'p>(plan: &'p Plan, join: &Node, side: usize) -> Option<(RelationId, &'p [Field])> {
        let Operation::Scan { relation, fields } = &plan.node(plan.node(join.inputs[side]).inputs[0]).operation else {
            return None;
        };
        Some((*relation, fields))
    }

    /// `opposite` are the relations that feed the other side.
    pub fn of(
        running: &Running,
        node: &Node,
        side: usize,
        depth: usize,
        opposite: &BTreeSet<RelationId>,
    ) -> Option<Self> {
        let (Operation::Join(join), (relation, fields)) = (&node.operation, Self::scan_of(&running.plan, node, side)?)
        else {
            return None;
        };
        // An index goes first in a step, keeps no count of matches, and cannot be both sides of one join.
        let is_symmetric = join.kind == JoinKind::Inner && join.matching == Matching::All;
        let fits =
            if side == RIGHT { join.kind != JoinKind::Full } else { is_symmetric && !opposite.contains(&relation) };
        let own = || fields.iter().copied().zip(running.plan.node(node.inputs[side]).columns.clone()).collect();
        let key = join.keys.iter().map(|key| (fields[key.columns[side]], key.nulls_match)).collect();
        // A table seldom asks for a stream's rows, so those are cheaper to keep in a backlog than to share.
        let meets_table = join.backlogs[side] && !join.backlogs[1 - side];
        (fits && join.is_keyed() && !meets_table && !running.is_private).then(|| Self {
            rows: Rows { relation, key, depth, origin: running.origins.get(&relation).copied() },
            node: node.id,
            side,
            piece: 0,
            columns: join.indexed[side].clone().unwrap_or_else(own),
            is_indexed: join.indexed[side].is_some(),
        })
    }

    fn index_in(&self, plan: &mut Arc<Plan>, columns: Vec<(Field, Column)>) {
        if let Operation::Join(join) = &mut Arc::make_mut(plan).node_mut(self.node).operation {
            join.indexed[self.side] = Some(columns);
        }
    }
}

impl Network {
    fn probes_of<'a>(&'a self, rows: &'a Rows) -> impl Iterator<Item = (RelationId, &'a Probe)> {
        let views = self.probers.get(rows).into_iter().flatten();
        views.flat_map(move |view| {
            self.views[view].probes.iter().filter(move |it| it.rows == *rows).map(|it| (*view, it))
        })
    }

    /// The plan that a view should be built with, given the joins that are running.
    pub fn with_indexes(&self, view: RelationId, mut running: Running) -> Running {
        let layout = self.lay_out(view, &running);
        let twins = self.twins(&layout);
        for probe in layout.probes.iter().filter(|probe| twins[probe.piece].is_none()) {
            let own = layout.probes.iter().filter(|other| other.rows == probe.rows && other.node != probe.node);
            let others = self.probes_of(&probe.rows).filter(|(other, _)| *other != view).map(|(_, probe)| probe);
            let mut sharing = own.chain(others).peekable();
            if sharing.peek().is_some() {
                let columns: BTreeMap<Field, Column> =
                    [probe].into_iter().chain(sharing).flat_map(|probe| probe.columns.iter().cloned()).collect();
                probe.index_in(&mut running.plan, columns.into_iter().collect());
            }
        }
        running
    }

    /// The other views that can move over to the indexes of `view`, each with the plan that does so.
    pub fn moves_to_indexes_of(&self, view: RelationId) -> BTreeMap<RelationId, Arc<Plan>> {
        let mut plans = BTreeMap::new();
        for wide in self.views[&view].probes.iter().filter(|probe| probe.is_indexed) {
            let is_kept = |(field, _): &(Field, Column)| wide.columns.iter().any(|(kept, _)| kept == field);
            for (other, probe) in self.probes_of(&wide.rows).filter(|(other, _)| *other != view) {
                if probe.columns.iter().all(is_kept) && !(probe.is_indexed && probe.columns == wide.columns) {
                    let plan = plans.entry(other).or_insert_with(|| self.views[&other].running.plan.clone());
                    probe.index_in(plan, wide.columns.clone());
                }
            }
        }
        plans
    }
}
