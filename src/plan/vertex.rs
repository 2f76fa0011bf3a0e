//! The graph that runs: the plans of all a lane's views, with equal work done once.
//!
//! None of this is stored. State is filed under the nodes of each view's own [`Plan`](super::Plan), and the optimizer
//! derives the vertices from those, so sharing can change at any time and is no concern of recovery.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Field, Grouping, NodeId, Operation, Ranges, RelationId, Scalar, Shed, Watermark, Window};
use crate::data::Column;

pub type VertexId = u64;

/// Two that are equal hold the same state and give the same changes, though they may name their columns differently.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vertex {
    pub operation: Operation,
    pub inputs: Vec<VertexId>,
    /// By input, under the names by which this vertex tells of a failed row.
    pub input_columns: Vec<Vec<Column>>,
    pub columns: Vec<Column>,
    pub place: Place,
    /// For a Map whose last input column is [`Field::Row`]: what to read from the relation to name a failed row.
    pub naming: Option<Naming>,
    /// For one with state, of the relations that feed it.
    pub origins: Origins,
}

pub type Naming = Vec<(Field, Column)>;

/// A vertex comes after its inputs in both of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    /// The most exchanges on a path to it.
    pub depth: usize,
    /// The most vertices on a path to it.
    pub rank: usize,
}

/// Where a view's input started, for each relation of which it has not seen everything.
pub type Origins = BTreeMap<RelationId, Origin>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    /// A stream's rows up to this position had expired.
    After(u64),
    /// No view but this one can be known to have seen the same.
    Own(RelationId),
}

impl Origin {
    pub fn is_own(&self) -> bool {
        matches!(self, Self::Own(_))
    }
}

impl Vertex {
    fn identity(&self) -> impl Hash + Eq {
        let Self { operation, inputs, input_columns, columns, place, naming, origins } = self;
        (
            operation,
            inputs,
            input_columns,
            Vec::from_iter(columns.iter().map(|it| &it.sql_type)),
            place,
            naming,
            origins,
        )
    }
}

impl PartialEq for Vertex {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Vertex {}

impl Hash for Vertex {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Stands between an input and several of its consumers, and tells by one look at `subject` which rows are for which.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fan {
    pub subject: Option<Scalar>,
    pub members: Vec<Member>,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    /// The consumer, which no longer gets the input itself.
    pub head: VertexId,
    /// Those of the fan's input that make up the consumer's.
    pub columns: Vec<usize>,
    /// None if there is no subject.
    pub ranges: Option<Ranges>,
}

/// Does the work of each member's Map and Combine, by one grouping that is at least as fine as any of theirs.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Family {
    pub fan: Fan,
    /// What every member asks of a row, beside its range.
    pub conditions: Vec<Scalar>,
    /// The keys, the time and the calls' arguments are among these.
    pub values: Vec<(Scalar, Column)>,
    pub keys: Vec<usize>,
    pub time: Option<usize>,
    pub grouping: Grouping,
    /// If no member shows a slice before this watermark has passed it.
    pub holds_until: Option<Watermark>,
    /// By member.
    pub shares: Vec<Share>,
}

/// What one member takes of a family's groups.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Share {
    pub combine: VertexId,
    /// The Combine's consumer, to which its partials go.
    pub exchange: VertexId,
    /// Among the family's keys, and among its calls.
    pub keys: Vec<usize>,
    pub calls: Vec<usize>,
    pub window: Option<Window>,
}

/// Does the work of each member's Shed and Map, with the Map's expressions evaluated once for the rows that any keeps.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sample {
    pub fan: Fan,
    pub conditions: Vec<Scalar>,
    pub values: Vec<(Scalar, Column)>,
    /// By member.
    pub takers: Vec<Taker>,
}

/// What one member takes of a sample.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Taker {
    /// If it sheds: its view, and that one's Shed with its columns.
    pub shed: Option<(RelationId, Shed, Vec<Column>)>,
    pub map: VertexId,
    /// The Map's columns, and which value each is, but for a weight.
    pub columns: Vec<Column>,
    pub values: Vec<usize>,
}

/// One change to a lane's graph.
#[derive(Clone, Serialize, Deserialize)]
pub enum GraphEdit {
    /// Its stores are those of a node of the view's plan, from the given number on.
    Add {
        id: VertexId,
        vertex: Arc<Vertex>,
        stores: Option<(NodeId, usize)>,
    },
    Remove(VertexId),
    /// These vertices now work for these views, or no longer do.
    Serve {
        vertices: Vec<VertexId>,
        views: Vec<RelationId>,
        serves: bool,
    },
    /// The vertex whose changes are the view's, if any.
    Output(RelationId, Option<VertexId>),
    /// The order in which a vertex tries its conditions.
    Reorder(VertexId, Vec<usize>),
    /// These vertices pass on what they hold back to a pace.
    Release(Vec<VertexId>),
    /// Vertices that are added from now on start at this watermark of a stream, which may be earlier than the last.
    Rewind(RelationId, i64),
}

/// What a vertex has done.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Meter {
    /// The first input's, and the others'.
    pub rows_in: [u64; 2],
    pub rows_out: u64,
    pub batches: u64,
    pub busy_ns: u64,
    /// For a join: the net weight of each input, and of its output.
    pub sizes: [i64; 3],
}

impl std::ops::AddAssign for Meter {
    fn add_assign(&mut self, other: Self) {
        self.rows_in = [0, 1].map(|port| self.rows_in[port] + other.rows_in[port]);
        self.rows_out += other.rows_out;
        self.batches += other.batches;
        self.busy_ns += other.busy_ns;
        self.sizes = [0, 1, 2].map(|edge| self.sizes[edge].saturating_add(other.sizes[edge]));
    }
}
