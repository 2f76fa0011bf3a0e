//! WITH RECURSIVE.
//!
//! The graph has no loops, so the whole loop is one node. What its step joins to is computed outside it, by ordinary
//! nodes. All its inputs are sent to one worker, where a round costs no exchange.
//!
//! ```text
//! start ─ Shuffle ─┐
//!  side ─ Shuffle ─┴─ Recursion [ Map ─ Join ─ Map ]
//! ```

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{NodeId, Operation, Plan};
use crate::data::{Column, SqlType, hash_key, key_groups_of, owner};

/// Its inputs are the rows to start from, and then the other side of each join in turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Recursion {
    /// UNION rather than UNION ALL.
    pub distinct: bool,
    /// From a row to those that follow from it. All along, the first column is the round of that row.
    pub step: Vec<Link>,
}

/// A Map, an Unnest or a Join.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Link {
    pub operation: Operation,
    /// Which of its inputs is the link before it.
    pub port: usize,
    pub columns: Vec<Column>,
}

impl Recursion {
    /// Each has two stores, the node has one more, and there are numbers for sixteen.
    pub const JOINS_MAX: usize = 7;

    /// `columns`, after one for the round.
    pub fn with_round(columns: &[Column]) -> Vec<Column> {
        [Column::new("round", SqlType::Integer)].into_iter().chain(columns.iter().cloned()).collect()
    }

    pub(super) fn describe(&self) -> String {
        let step = Vec::from_iter(self.step.iter().map(|link| link.operation.kind())).join(", ");
        format!("Recursion UNION{} by [{step}] (state: grows with the rows)", if self.distinct { "" } else { " ALL" })
    }
}

impl Plan {
    /// Without the nodes that have become links.
    pub fn without_unused(mut self) -> Self {
        let mut used = BTreeSet::from([self.output().id]);
        for node in self.nodes.iter().rev() {
            used.extend(used.contains(&node.id).then_some(&node.inputs).into_iter().flatten());
        }
        self.nodes.retain(|node| used.contains(&node.id));
        self
    }

    /// The part of a node's state that a worker has. One has all of a recursion's, whatever its keys.
    pub fn key_groups(&self, node: NodeId, worker: usize, workers: usize) -> Range<u16> {
        match self.nodes.iter().any(|it| it.id == node && matches!(it.operation, Operation::Recursion(_))) {
            false => key_groups_of(worker, workers),
            true if worker == owner(hash_key(&[]), workers) => key_groups_of(0, 1),
            true => 0..0,
        }
    }
}
