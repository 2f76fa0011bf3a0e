//! Which operators a move of a watermark wakes.
//!
//! A window on a stream's own event time has nothing to do until the watermark passes one of its edges. All that share
//! those edges are checked as one, so a thousand windows cost nothing between them.

use hashbrown::HashMap;
use indexmap::IndexSet;

use crate::operators::Watermarks;
use crate::plan::{Operation, RelationId, VertexId, Watermark, Windowed};

/// The times `phase_us + n * period_us`, for operators of one stage.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cadence {
    stage: usize,
    period_us: i64,
    phase_us: i64,
}

#[derive(Default)]
struct Group {
    /// The last `n` that was reached.
    beat: Option<i64>,
    vertices: IndexSet<VertexId>,
}

#[derive(Default)]
pub(super) struct Followers(HashMap<RelationId, HashMap<Cadence, Group>>);

fn cadences(operation: &Operation, stage: usize) -> Vec<(RelationId, Cadence)> {
    if let Operation::Slide { windowed, .. } | Operation::Aggregate { windowed: Some(windowed), .. } = operation
        && let Windowed { window, watermark: Some(Watermark::Stream(stream)), allowed_lateness_us } = windowed
        && window.calendar.is_none()
    {
        let (period_us, end_us) = (window.slide_us, window.offset_us + window.size_us);
        let cadence = |after_us| Cadence { stage, period_us, phase_us: (end_us + after_us) % period_us };
        return vec![(*stream, cadence(0)), (*stream, cadence(*allowed_lateness_us))];
    }
    operation.clocks().into_iter().map(|stream| (stream, Cadence { stage, period_us: 1, phase_us: 0 })).collect()
}

impl Followers {
    pub fn add(&mut self, id: VertexId, operation: &Operation, stage: usize) {
        for (stream, cadence) in cadences(operation, stage) {
            self.0.entry(stream).or_default().entry(cadence).or_default().vertices.insert(id);
        }
    }

    pub fn remove(&mut self, id: VertexId, operation: &Operation, stage: usize) {
        for (stream, cadence) in cadences(operation, stage) {
            let groups = self.0.entry(stream).or_default();
            let vertices = &mut groups.entry(cadence).or_default().vertices;
            vertices.swap_remove(&id);
            if vertices.is_empty() {
                groups.remove(&cadence);
            }
            if groups.is_empty() {
                self.0.remove(&stream);
            }
        }
    }

    pub fn follow(&self, stream: RelationId) -> bool {
        self.0.contains_key(&stream)
    }

    pub fn wake(&mut self, moved: &Watermarks, stage: usize, mut wake: impl FnMut(VertexId)) {
        for (stream, watermark) in moved {
            let groups = self.0.get_mut(stream).into_iter().flatten();
            for (cadence, group) in groups.filter(|(cadence, _)| cadence.stage == stage) {
                let beat = Some(watermark.saturating_sub(cadence.phase_us).div_euclid(cadence.period_us));
                if beat > group.beat {
                    group.beat = beat;
                    group.vertices.iter().for_each(|id| wake(*id));
                }
            }
        }
    }
}
