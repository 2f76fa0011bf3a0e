//! What keeps a view that explodes from taking its lane with it.
//!
//! Rows wait in memory at an exchange, before an operator with state, and as a view's changes. A round may leave only so
//! much at one place, and one step may take only so many rows from an operator. Both bounds grow with what the vertex
//! had to draw on, so a large window that closes is no explosion, and nor is a change to a row that many are joined to.
//!
//! A view that passes a bound, or has any other fault, is *halted*: no more work is done for it. Work that is left out
//! is a fault of its step too, so no position is ever shown that lacks some.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::{HashMap, HashSet};
use parking_lot::RwLock;

use super::Graph;
use crate::error::{Error, Result, SqlState};
use crate::plan::{Operation, RelationId, VertexId};

/// Tens of seconds of a worker's time.
const STEP_ROWS_MAX: usize = 4_000_000_000;
/// Less is not worth counting.
const COUNTED_BYTES_MIN: usize = 1 << 10;
/// By how much rows may grow on their way, and rows that are made from packed state.
const GROWTH_OF_ROWS: usize = 2;
const GROWTH_OF_STATE: usize = 8;

/// The views of a lane that are halted, and why. Any thread may halt one, in the middle of a round too.
#[derive(Default)]
pub struct Halts {
    has_any: AtomicBool,
    views: RwLock<Halted>,
}

pub(super) type Halted = BTreeMap<RelationId, Error>;

impl Halts {
    pub fn halt(&self, view: RelationId, why: &Error) {
        let mut views = self.views.write();
        views.entry(view).or_insert_with(|| why.clone());
        self.has_any.store(true, Relaxed);
    }

    /// For a view that has left the lane.
    pub fn forget(&self, view: RelationId) {
        let mut views = self.views.write();
        views.remove(&view);
        self.has_any.store(!views.is_empty(), Relaxed);
    }

    pub(super) fn all(&self) -> Halted {
        self.views.read().clone()
    }

    /// For another node, which node 0 tells before each round.
    pub(super) fn set(&self, halted: Halted) {
        let mut views = self.views.write();
        *views = halted;
        self.has_any.store(!views.is_empty(), Relaxed);
    }

    /// Why the first of `views` is halted, if all are.
    pub fn of_all<'a>(&self, views: impl IntoIterator<Item = &'a RelationId>) -> Option<Error> {
        let (halted, mut views) = (self.has_any.load(Relaxed).then(|| self.views.read())?, views.into_iter());
        halted.get(views.next()?).filter(|_| views.all(|view| halted.contains_key(view))).cloned()
    }
}

/// Those of one lane.
#[derive(Clone, Default)]
pub(super) struct Bounds {
    pub halts: Arc<Halts>,
    /// For one place on one worker, and for what functions build in one call of an operator.
    pub bytes_max: usize,
}

/// Where rows wait, from a vertex's point of view.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Before,
    After,
}

/// What the vertices have done in a round, by worker.
#[derive(Default)]
pub(super) struct Load(HashMap<(usize, VertexId), Burden>);

#[derive(Default)]
struct Burden {
    drawn_bytes: usize,
    /// By [`Side`].
    held_bytes: [usize; 2],
    /// A step, and its rows so far.
    rows: (usize, usize),
}

/// Whether it gives no more than its plan or its state holds. Scans and exchanges are drawn on too.
pub(super) fn is_drawn_on(operation: &Operation) -> bool {
    matches!(operation, Operation::Values { .. }) || (operation.has_state() && !multiplies_state(operation))
}

fn multiplies_state(operation: &Operation) -> bool {
    matches!(operation, Operation::Join(_) | Operation::Index { .. } | Operation::Slide { .. })
}

impl Load {
    /// The most that waits at one place.
    pub fn peak_bytes(&self) -> usize {
        self.0.values().flat_map(|burden| burden.held_bytes).max().unwrap_or(0)
    }

    fn of(&mut self, graph: &Graph, id: VertexId) -> &mut Burden {
        self.0.entry((graph.worker, id)).or_default()
    }

    pub fn draw(&mut self, graph: &Graph, id: VertexId, bytes: usize) {
        if bytes >= COUNTED_BYTES_MIN {
            self.of(graph, id).drawn_bytes += bytes;
        }
    }

    pub fn hold(&mut self, graph: &Graph, (id, side): (VertexId, Side), bytes: usize) -> Result<()> {
        if bytes < COUNTED_BYTES_MIN {
            return Ok(());
        }
        let held = &mut self.of(graph, id).held_bytes[side as usize];
        *held += bytes;
        let (held, limit) = (*held, graph.bounds.bytes_max);
        if held <= limit || held - limit <= self.credit(graph, (id, side)) {
            return Ok(());
        }
        Err(Error::out_of_memory(format!("the view makes more than {} MiB of rows at once", limit >> 20)))
    }

    pub fn work(&mut self, graph: &Graph, (id, step): (VertexId, usize), rows: usize) -> Result<()> {
        let counted = &mut self.of(graph, id).rows;
        *counted = (step, rows + if counted.0 == step { counted.1 } else { 0 });
        let rows = counted.1;
        if rows <= STEP_ROWS_MAX || rows - STEP_ROWS_MAX <= self.credit(graph, (id, Side::After)) {
            return Ok(());
        }
        let message = format!("the view goes through more than {STEP_ROWS_MAX} rows for one commit");
        Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).with_hint("Join on a key, or commit fewer rows."))
    }

    /// How many bytes could come to a place with no explosion.
    fn credit(&self, graph: &Graph, (id, side): (VertexId, Side)) -> usize {
        let mut pending = match side {
            Side::Before => graph.nodes[&id].vertex.inputs.clone(),
            Side::After => vec![id],
        };
        let (mut seen, mut bytes) = (HashSet::new(), 0);
        while let Some(id) = pending.pop() {
            let Some(node) = graph.nodes.get(&id).filter(|_| seen.insert(id)) else { continue };
            let state_bytes = if multiplies_state(&node.vertex.operation) { graph.state_bytes(id) as usize } else { 0 };
            let drawn_bytes = self.0.get(&(graph.worker, id)).map_or(0, |burden| burden.drawn_bytes);
            bytes += GROWTH_OF_STATE * state_bytes + GROWTH_OF_ROWS * drawn_bytes;
            pending.extend(&node.vertex.inputs);
        }
        bytes
    }
}
