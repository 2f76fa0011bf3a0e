//! All the workers of a lane, at rest between two rounds.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::host::Share;
use super::lane::{Shared, by_view};
use super::{Graph, Halts, Step, StoreId};
use crate::error::Result;
use crate::operators::Watermarks;
use crate::plan::{GraphEdit, Operation, VertexId};
use crate::state::{Pool, Store};

/// The state of one view's operators, by worker.
pub type Stores = Vec<HashMap<StoreId, Store>>;

pub struct Workers<'a> {
    pub graphs: Vec<MutexGuard<'a, Graph>>,
    /// The streams' watermarks as of the last step.
    pub watermarks: MutexGuard<'a, Watermarks>,
    lane: &'a Shared,
}

impl<'a> Workers<'a> {
    pub(super) fn of(lane: &'a Shared) -> Self {
        Self {
            graphs: lane.graphs.iter().map(|graph| graph.lock()).collect(),
            watermarks: lane.watermarks.lock(),
            lane,
        }
    }

    pub fn halts(&self) -> &Halts {
        &self.lane.bounds.halts
    }

    /// New operators go on from `stores`, or without those have seen nothing. All the edits are made, even if one fails.
    pub fn edit(&mut self, edits: &[GraphEdit], stores: Option<&Stores>, pool: &Arc<Pool>) -> Result<()> {
        let removed = edits.iter().filter_map(|edit| if let GraphEdit::Remove(id) = edit { Some(*id) } else { None });
        self.drain(removed);
        for edit in edits {
            match edit {
                GraphEdit::Release(vertices) => self.release(vertices),
                GraphEdit::Rewind(stream, watermark_us) => drop(self.watermarks.insert(*stream, *watermark_us)),
                _ => {}
            }
        }
        let (resumed_at, mut outcome) = (stores.map(|_| &*self.watermarks), Ok(()));
        for (worker, graph) in self.graphs.iter_mut().enumerate() {
            // The operator that had the store may go on working for another view.
            let store =
                |id| stores.and_then(|it| it.get(worker)?.get(&id)).map_or_else(|| Store::new(pool), Store::fork);
            edits.iter().for_each(|edit| {
                outcome = std::mem::replace(&mut outcome, Ok(())).and(graph.edit(edit, &store, resumed_at))
            });
        }
        outcome
    }

    /// Has `vertices` pass on what they hold back, so that it is in the stores. That changes no view.
    pub fn drain(&mut self, vertices: impl Iterator<Item = VertexId>) {
        let holds = |id: &VertexId| matches!(self.graphs[0].nodes[id].vertex.operation, Operation::Family(_));
        let holding: Vec<VertexId> = vertices.filter(holds).collect();
        self.release(&holding);
    }

    fn release(&mut self, holding: &[VertexId]) {
        if holding.is_empty() {
            return;
        }
        self.graphs.iter_mut().for_each(|graph| graph.draining = holding.to_vec());
        self.run(&Step::moving(Watermarks::new()));
    }

    /// Runs a step that moves no watermark, on this thread.
    pub fn run(&mut self, step: &Step) {
        let mut share = Share::default();
        share.run_solo(&mut self.graphs, std::slice::from_ref(step));
        self.lane.sink.step_done(step, by_view(share.report.produced, 1).remove(0));
    }
}
