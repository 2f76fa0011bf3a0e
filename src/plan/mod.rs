//! The operator graph as data.
//!
//! A view's [`Plan`] is what the log and checkpoints hold, as JSON. Recovery runs no planner, so a
//! later release may plan differently and still open the state of this one, which is filed by node id.

mod automaton;
mod calendar;
mod describe;
mod join;
mod node;
mod now;
mod pattern;
mod ranges;
mod ranking;
mod recursion;
mod scalar;
mod sessions;
mod shedding;
mod vertex;
mod watermark;
mod window;

pub use self::automaton::{Automaton, Fragment, StateId, Variable};
pub use self::join::{Band, Join, JoinKey, JoinKind, LEFT, Matching, RIGHT, Release};
pub use self::node::{Call, Field, Grouping, Node, NodeId, Operation, Plan, RelationId, Windowed};
pub use self::now::Crossing;
pub use self::pattern::{Among, Attribute, Cell, Pattern, Pick, Shown, Skip, Term, Total};
pub use self::ranges::{Cut, Ranges};
pub use self::ranking::{Closing, FrameEdge, Numbering, OverCall, SortKey, Sorting, Top};
pub use self::recursion::{Link, Recursion};
pub use self::scalar::{Comparison, Operation as ScalarOperation, Scalar};
pub use self::sessions::Sessions;
pub use self::shedding::{
    ALL_LOST, Directive, Directives, Loss, Marks, Reach, RepairMethod, RowPlace, Shed, ShedMode, Shedding, WHOLE_VIEW,
    loss_keeping, lot, share_kept, weight_of,
};
pub use self::vertex::{
    Family, Fan, GraphEdit, Member, Meter, Naming, Origin, Origins, Place, Sample, Share, Taker, Vertex, VertexId,
};
pub use self::watermark::{CLOCK, Edge, LATEST_US, NO_WATERMARK, Watermark};
pub use self::window::{Length, Window};
