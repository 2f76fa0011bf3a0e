//! A match, whole or partial: where it starts, and which variable each of its rows is.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::plan::{Pick, StateId, Variable};

/// The state of one that is whole.
pub const WHOLE: StateId = StateId::MAX;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partial {
    /// Among the rows of the lot, or when stored, among those kept of its partition.
    pub start: usize,
    pub state: StateId,
    /// No row from this time on can join it.
    pub deadline_us: i64,
    /// Each stretch of one variable, and how many rows the match has at its end.
    pub runs: SmallVec<[(Variable, u32); 2]>,
    /// The written states of the aggregates in DEFINE, one after another; nothing while they have no rows.
    pub totals: Vec<u8>,
}

impl Partial {
    pub fn new(start: usize, deadline_us: i64) -> Self {
        Self { start, state: 0, deadline_us, runs: SmallVec::new(), totals: Vec::new() }
    }

    pub fn len(&self) -> u32 {
        self.runs.last().map_or(0, |(_, end)| *end)
    }

    pub fn is_whole(&self) -> bool {
        self.state == WHOLE
    }

    /// What it takes beyond its own size.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.runs[..]) + self.totals.len()
    }

    /// With one more row.
    pub fn extended(&self, variable: Variable, state: StateId) -> Self {
        let mut runs = SmallVec::from_slice(&self.runs);
        match runs.last_mut() {
            Some((last, end)) if *last == variable => *end += 1,
            _ => runs.push((variable, self.len() + 1)),
        }
        Self { runs, state, totals: self.totals.clone(), ..*self }
    }

    /// The variable of the row that has `offset` rows before it.
    pub fn variable_at(&self, offset: u32) -> Option<Variable> {
        self.runs.get(self.runs.partition_point(|(_, end)| *end <= offset)).map(|(variable, _)| *variable)
    }

    /// The offsets of the rows of `variable`, or of all, among the first `len`.
    pub fn stretches(&self, variable: Option<Variable>, len: u32) -> impl DoubleEndedIterator<Item = Range<u32>> {
        let count = self.runs.len().min(self.runs.partition_point(|(_, end)| *end < len) + 1);
        let own = (0..count).filter(move |run| variable.is_none_or(|it| it == self.runs[*run].0));
        own.map(move |run| run.checked_sub(1).map_or(0, |before| self.runs[before].1)..self.runs[run].1.min(len))
    }

    /// The offset of one of those rows.
    pub fn find(&self, variable: Option<Variable>, pick: Pick, len: u32) -> Option<u32> {
        match (variable, pick) {
            (_, Pick::Own) => Some(len.saturating_sub(1)),
            (None, Pick::First(before)) => (before < len).then_some(before),
            (None, Pick::Last(after)) => len.checked_sub(after + 1),
            (_, Pick::First(before)) => self.stretches(variable, len).flatten().nth(before as usize),
            (_, Pick::Last(after)) => self.stretches(variable, len).flatten().nth_back(after as usize),
        }
    }
}
