//! Nodes and what they do.
//!
//! An aggregate is several nodes, between which flow *partials*: a group's key, a time, and the states
//! of its functions over some of its rows.
//!
//! ```text
//! Combine ─ Exchange ─ [Slide ─] Aggregate
//! ```

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    CLOCK, Family, Fan, Join, OverCall, Pattern, Recursion, Sample, Scalar, Sessions, Shed, Sorting, Top, Watermark,
    Window,
};
use crate::data::{Column, SqlType};
use crate::functions::aggregates::Function;

pub type RelationId = u64;
/// Within one plan.
pub type NodeId = u64;

/// Nodes in order of id, each after its inputs. The last one's changes are the view's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Plan {
    pub nodes: Vec<Node>,
    /// What the query asks for that the plan does without, in words.
    #[serde(default)]
    pub eliminated: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub inputs: Vec<NodeId>,
    pub operation: Operation,
    /// Of its output; none for partials.
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    Scan {
        relation: RelationId,
        fields: Vec<Field>,
    },
    /// No rows.
    Empty,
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
    Shed(Shed),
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
    Sessions(Sessions),
    /// Numbers each key's rows in the order of their `arrival`, and repeats them for each window over those numbers,
    /// adding its start and end: at once, or `on_close` when it is full.
    CountWindows {
        keys: Vec<usize>,
        arrival: usize,
        window: Window,
        on_close: bool,
    },
    /// Holds changes, which were shuffled by `key`, until the time is a multiple of `every_us`.
    Pace {
        key: Vec<usize>,
        every_us: i64,
    },
    /// This and the next two are only in the graph that runs. It keeps one side's rows for several joins.
    Index {
        key: Vec<usize>,
        /// A row with NULL in one of these is not kept.
        required: Vec<usize>,
    },
    /// A predicate index: gives each member the rows that are in its ranges.
    Route(Arc<Fan>),
    Family(Arc<Family>),
    /// The pattern's outputs. Its rows were shuffled by partition, and are put in order by the watermark.
    Match {
        pattern: Box<Pattern>,
        watermark: Watermark,
    },
    Recursion(Recursion),
    Sample(Arc<Sample>),
    /// Adds to changes, which were shuffled by `key`, the corrections that a repair still owes for their keys.
    Arrears {
        key: Vec<usize>,
    },
}

/// A column of a scanned relation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Field {
    Stored(usize),
    /// `_pos`.
    Position,
    /// `_time`.
    Time,
    /// The row's number in its batch. No stored plan has it.
    Row,
    /// A number that rises from row to row within a step or a scan.
    Arrival,
    /// Its number among the rows that its position adds.
    Ordinal,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grouping {
    /// The first is always `count(*)`, which tells whether a group has rows.
    pub calls: Vec<Call>,
    pub retractions: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub function: Function,
    /// A column of Combine's input, and its type.
    pub argument: Option<(usize, SqlType)>,
    pub distinct: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

    pub fn node_mut(&mut self, id: NodeId) -> &mut Node {
        let index = self.nodes.partition_point(|node| node.id < id);
        &mut self.nodes[index]
    }

    /// Ends it with a Shuffle by `key`, and an operation that keeps the columns.
    pub fn append_by_key(&mut self, key: Vec<usize>, operation: impl FnOnce(Vec<usize>) -> Operation) {
        for operation in [Operation::Shuffle { key: key.clone() }, operation(key)] {
            let Node { id, columns, .. } = self.output();
            self.nodes.push(Node { id: id + 1, inputs: vec![*id], operation, columns: columns.clone() });
        }
    }

    /// The relations that it reads, each once.
    pub fn relations(&self) -> Vec<RelationId> {
        distinct(self.nodes.iter().filter_map(Node::scanned))
    }

    /// Those that feed one node.
    pub fn relations_under(&self, id: NodeId) -> Vec<RelationId> {
        let mut reached = std::collections::BTreeSet::from([id]);
        let nodes = std::iter::from_fn(|| {
            let node = self.node(reached.pop_last()?);
            reached.extend(&node.inputs);
            Some(node)
        });
        distinct(nodes.filter_map(Node::scanned))
    }

    /// The stored columns of `relation` that its result can depend on.
    pub fn columns_read(&self, relation: RelationId) -> Vec<usize> {
        let mut columns = Vec::new();
        for node in &self.nodes {
            let Operation::Scan { fields, .. } = &node.operation else { continue };
            if node.scanned() != Some(relation) {
                continue;
            }
            let used_by = |reader: &Node| match &reader.operation {
                Operation::Map { conditions, outputs } => Some(Scalar::columns_in(conditions.iter().chain(outputs))),
                _ => None,
            };
            let readers = self.nodes.iter().filter(|reader| reader.inputs.contains(&node.id));
            let used = readers.map(used_by).collect::<Option<Vec<_>>>().filter(|readers| !readers.is_empty());
            let used = used.map_or_else(|| (0..fields.len()).collect(), |used| used.concat());
            columns.extend(used.into_iter().filter_map(|field| fields[field].stored()));
        }
        columns
    }

    /// The same plan over other views.
    pub fn reading(&self, renamed: &dyn Fn(RelationId) -> RelationId) -> Self {
        let mut plan = self.clone();
        for node in &mut plan.nodes {
            if let Operation::Scan { relation, .. } = &mut node.operation {
                *relation = renamed(*relation);
            }
        }
        plan
    }

    pub fn reads_now(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.operation, Operation::Temporal { .. })) || self.follows_clock()
    }

    /// Whether it has windows or joins on `_time`.
    pub fn follows_clock(&self) -> bool {
        self.nodes.iter().any(|node| node.operation.clocks().contains(&CLOCK))
    }

    /// Whether what it shows trails its query.
    pub fn is_paced(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.operation, Operation::Pace { .. }))
    }

    /// The streams whose watermarks it follows, each once.
    pub fn clocks(&self) -> Vec<RelationId> {
        distinct(self.nodes.iter().flat_map(|node| node.operation.clocks()).filter(|id| *id != CLOCK))
    }
}

impl Node {
    fn scanned(&self) -> Option<RelationId> {
        if let Operation::Scan { relation, .. } = self.operation { Some(relation) } else { None }
    }
}

impl Operation {
    /// Whether its changes depend on earlier rows.
    pub fn has_state(&self) -> bool {
        use Operation::*;
        matches!(self, Join(_) | Index { .. } | Aggregate { .. } | Top { .. } | Over { .. } | Temporal { .. })
            || matches!(self, Prune { .. } | Slide { on_close: true, .. } | Arrears { .. })
            || matches!(self, Sessions(_) | CountWindows { .. } | Pace { .. } | Match { .. } | Recursion(_))
    }

    /// Whether it has to be given its view's [directives](super::Directive).
    pub fn is_directed(&self) -> bool {
        let heeds_marks = |grouping: &Grouping| grouping.calls.iter().any(|call| call.function == Function::IsExact);
        matches!(self, Self::Shed(_) | Self::Sample(_))
            || matches!(self, Self::Aggregate { grouping, .. } if heeds_marks(grouping))
    }

    pub fn fan(&self) -> Option<&Fan> {
        match self {
            Self::Route(fan) => Some(fan),
            Self::Family(family) => Some(&family.fan),
            Self::Sample(sample) => Some(&sample.fan),
            _ => None,
        }
    }

    /// Those that it may try in any order.
    pub fn conditions(&self) -> &[Scalar] {
        match self {
            Self::Map { conditions, .. } => conditions,
            Self::Family(family) => &family.conditions,
            Self::Sample(sample) => &sample.conditions,
            _ => &[],
        }
    }

    pub fn clocks(&self) -> Vec<RelationId> {
        match self {
            Operation::Family(family) => family.holds_until.iter().flat_map(Watermark::streams).collect(),
            Operation::Slide { windowed, .. } | Operation::Aggregate { windowed: Some(windowed), .. } => {
                windowed.watermark.as_ref().map(Watermark::streams).unwrap_or_default()
            }
            Operation::Sessions(sessions) => sessions.watermark.iter().flat_map(Watermark::streams).collect(),
            Operation::Match { watermark, .. } => watermark.streams(),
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
