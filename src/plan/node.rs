//! Nodes and what they do.
//!
//! An aggregate is several nodes, between which flow *partials*: a group's key, a time, and the states
//! of its functions over some of its rows.
//!
//! ```text
//! Combine ─ Exchange ─ [Slide ─] Aggregate
//! ```

use serde::{Deserialize, Serialize};

use super::{Join, OverCall, Scalar, Sorting, Top, Watermark, Window};
use crate::data::{Column, SqlType};
use crate::functions::aggregates::Function;

/// Relations and nodes draw their ids from one counter, and keep them for life.
pub type RelationId = u64;
pub type NodeId = u64;

/// Nodes in order of id, each after its inputs. The last one's changes are the view's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub inputs: Vec<NodeId>,
    pub operation: Operation,
    /// Of its output; none for partials.
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    Scan {
        relation: RelationId,
        fields: Vec<Field>,
    },
    /// One row of no columns, which is what a SELECT without FROM reads.
    OneRow,
    /// Rows of constants, for the row of a `OneRow`.
    Values {
        rows: Vec<Vec<Scalar>>,
    },
    /// Repeats each row for each element of the longest of its last `arrays` columns, with elements in their place.
    /// With `padded`, a row that has none is kept, with NULLs.
    Unnest {
        arrays: usize,
        padded: bool,
    },
    /// Keeps the rows that pass every condition, and computes `outputs` from them.
    Map {
        conditions: Vec<Scalar>,
        outputs: Vec<Scalar>,
    },
    /// Keeps the rows that pass every condition at the position's time. They were shuffled by `key`.
    Temporal {
        conditions: Vec<Scalar>,
        key: Vec<usize>,
    },
    Union,
    /// Repeats each row for each of its windows, adding the window's start and end.
    Assign {
        time: usize,
        window: Window,
    },
    /// Rows to partials, on the worker that has the rows. With a time column, by slice.
    Combine {
        grouping: Grouping,
        keys: Vec<usize>,
        slices: Option<(usize, Window)>,
    },
    /// Sends each partial to the worker that owns its key.
    Exchange,
    /// Sends each row to the worker that owns the values of its `key` columns.
    Shuffle {
        key: Vec<usize>,
    },
    Join(Join),
    /// Partials of slices to partials of windows: at once, or `on_close`. Leaves out late rows.
    Slide {
        grouping: Grouping,
        windowed: Windowed,
        on_close: bool,
    },
    /// Partials to changes: the window's start and end if there is one, the keys, then the results.
    Aggregate {
        grouping: Grouping,
        windowed: Option<Windowed>,
    },
    /// Drops some of the rows that the `Top` after it would, on the worker that has them.
    Prune {
        sorting: Sorting,
        top: Top,
    },
    /// The kept columns of each partition's first rows, and then, if the node has another column, their numbers.
    Top {
        sorting: Sorting,
        top: Top,
    },
    /// The kept columns of every row, and then the results of the calls.
    Over {
        sorting: Sorting,
        calls: Vec<OverCall>,
    },
}

/// A column of a scanned relation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Field {
    Stored(usize),
    /// `_pos`.
    Position,
    /// `_time`.
    Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grouping {
    /// The first is always `count(*)`, which tells whether a group has rows.
    pub calls: Vec<Call>,
    pub retractions: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub function: Function,
    /// A column of Combine's input, and its type.
    pub argument: Option<(usize, SqlType)>,
    pub distinct: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Windowed {
    pub window: Window,
    /// Without one, no window closes.
    pub watermark: Option<Watermark>,
    pub allowed_lateness_us: i64,
}

impl Field {
    pub fn stored(self) -> Option<usize> {
        if let Self::Stored(column) = self { Some(column) } else { None }
    }
}

impl Plan {
    pub fn output(&self) -> &Node {
        self.nodes.last().expect("a plan has a node")
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[self.nodes.binary_search_by_key(&id, |node| node.id).expect("inputs are in the same plan")]
    }

    /// The relations that it reads, each once.
    pub fn relations(&self) -> Vec<RelationId> {
        let scanned =
            |node: &Node| if let Operation::Scan { relation, .. } = node.operation { Some(relation) } else { None };
        distinct(self.nodes.iter().filter_map(scanned))
    }

    pub fn reads_now(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.operation, Operation::Temporal { .. }))
    }

    /// The streams whose watermarks it follows, each once.
    pub fn clocks(&self) -> Vec<RelationId> {
        distinct(self.nodes.iter().flat_map(Node::clocks))
    }
}

impl Node {
    pub fn clocks(&self) -> Vec<RelationId> {
        match &self.operation {
            Operation::Slide { windowed, .. } | Operation::Aggregate { windowed: Some(windowed), .. } => {
                windowed.watermark.as_ref().map(Watermark::streams).unwrap_or_default()
            }
            Operation::Join(join) => {
                distinct(join.release().iter().flat_map(|it| &it.watermarks).flat_map(Watermark::streams))
            }
            Operation::Prune { sorting, .. } | Operation::Top { sorting, .. } | Operation::Over { sorting, .. } => {
                sorting.closing.iter().flat_map(|it| &it.windowed.watermark).flat_map(Watermark::streams).collect()
            }
            _ => Vec::new(),
        }
    }
}

pub(super) fn distinct(ids: impl Iterator<Item = RelationId>) -> Vec<RelationId> {
    ids.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
