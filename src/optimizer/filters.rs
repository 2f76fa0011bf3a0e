//! The order in which a filter tries its conditions.
//!
//! Each is run and timed on a sample of the rows. Then the one that rejects most of the rows that are left, for its
//! cost, is chosen again and again, which also copes with conditions that reject the same rows.

use std::sync::Arc;
use std::time::Instant;

use arrow::buffer::BooleanBuffer;

use super::{COST_MS_MIN, Improvement, MARGIN, Network};
use crate::data::{Changes, schema_of};
use crate::error::Result;
use crate::operators::passing;
use crate::plan::{GraphEdit, RelationId, Vertex, VertexId};

/// The fastest counts, as a thread may lose its core at any time.
const TIMINGS: usize = 3;

/// A filter that takes enough CPU for its order to matter.
pub struct FilterReview {
    pub id: VertexId,
    pub views: Vec<RelationId>,
    vertex: Arc<Vertex>,
    order: Vec<usize>,
    cost_ms: f64,
}

struct Trial {
    passed: BooleanBuffer,
    cost_ns: f64,
    /// If not, it is run on all the rows wherever it stands.
    is_costly: bool,
}

fn greedy(trials: &[Trial]) -> Vec<usize> {
    let (mut open, mut left) = (BooleanBuffer::new_set(trials[0].passed.len()), Vec::from_iter(0..trials.len()));
    let mut order = Vec::new();
    while !left.is_empty() {
        let merit = |at: &usize| {
            let Trial { passed, cost_ns, is_costly } = &trials[left[*at]];
            let rejected = open.count_set_bits() - (&open & passed).count_set_bits();
            if *is_costly { (rejected as f64 + 0.5) / cost_ns } else { f64::INFINITY }
        };
        let best = (0..left.len()).rev().max_by(|a, b| merit(a).total_cmp(&merit(b))).unwrap_or(0);
        open = &open & &trials[left[best]].passed;
        order.push(left.remove(best));
    }
    order
}

fn cost_ns(trials: &[Trial], order: &[usize]) -> f64 {
    let mut open = BooleanBuffer::new_set(trials[0].passed.len());
    let cost = |Trial { passed, cost_ns, is_costly }: &Trial| {
        let share = if *is_costly { open.count_set_bits() as f64 / open.len() as f64 } else { 1.0 };
        open = &open & passed;
        share * cost_ns
    };
    order.iter().map(|condition| &trials[*condition]).map(cost).sum()
}

impl FilterReview {
    /// A better order, if the sample shows one.
    pub fn judge(&self, sample: &[Changes]) -> Option<(Vec<usize>, Improvement)> {
        // A condition that fails without the others keeps its place.
        let trials = self.try_each(sample).ok()?;
        let order = greedy(&trials);
        let share = cost_ns(&trials, &order) / cost_ns(&trials, &self.order);
        let names = self.vertex.input_names();
        let conditions = order.iter().map(|condition| self.vertex.operation.conditions()[*condition].display(&names));
        let reason = format!("conditions are now tried in the order {}", Vec::from_iter(conditions).join(", then "));
        let (views, cost_before_ms) = (self.views.clone(), self.cost_ms);
        (share < MARGIN)
            .then_some((order, Improvement { views, reason, cost_before_ms, cost_after_ms: share * self.cost_ms }))
    }

    fn try_each(&self, sample: &[Changes]) -> Result<Vec<Trial>> {
        let (rows, schema) = (Changes::concat(&Vec::from_iter(sample))?.rows, schema_of(&self.vertex.input_columns[0]));
        let trial = |condition: &crate::plan::Scalar| {
            let expr = condition.compile(&schema)?;
            let timed = |_| {
                let started = Instant::now();
                passing(&expr, &rows).map_or(f64::MAX, |_| started.elapsed().as_nanos() as f64 + 1.0)
            };
            let (passed, cost_ns) = (passing(&expr, &rows)?, (0..TIMINGS).map(timed).fold(f64::MAX, f64::min));
            Ok(Trial { passed, cost_ns, is_costly: condition.is_costly() })
        };
        self.vertex.operation.conditions().iter().map(trial).collect()
    }
}

impl Network {
    pub fn filters_to_review(&self, active: &[VertexId], now: Instant) -> Vec<FilterReview> {
        let review = |id: &VertexId| {
            let entry = self.entries.get(id).filter(|entry| entry.order.len() > 1)?;
            let cost_ms = Some(entry.rates.rate(now).cpu_ms).filter(|cost_ms| *cost_ms >= COST_MS_MIN)?;
            let (views, vertex) = (entry.views.iter().copied().collect(), entry.vertex.clone());
            Some(FilterReview { id: *id, views, vertex, order: entry.order.clone(), cost_ms })
        };
        active.iter().filter_map(review).collect()
    }

    /// Says whether the vertex is still there.
    pub fn reorder(&mut self, id: VertexId, order: Vec<usize>, edits: &mut Vec<GraphEdit>) -> bool {
        let Some(entry) = self.entries.get_mut(&id) else { return false };
        edits.push(GraphEdit::Reorder(id, order.clone()));
        entry.order = order;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_that_rejects_only_what_another_does_goes_last() {
        let trial = |passes: fn(usize) -> bool, cost_ns| Trial {
            passed: (0..100).map(passes).collect(),
            cost_ns,
            is_costly: true,
        };
        let trials = [trial(|row| row < 30, 10.0), trial(|row| row < 20, 10.0), trial(|row| row % 2 == 0, 20.0)];
        assert_eq!(greedy(&trials), [1, 2, 0]);
        assert_eq!(cost_ns(&trials, &[1, 2, 0]), 10.0 + 0.2 * 20.0 + 0.1 * 10.0);
    }
}
