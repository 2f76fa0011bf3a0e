//! The changes to what follows that are yet to be settled, netted by round and row. It is empty between steps.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::data::BATCH_ROWS;
use crate::operators::partials::GroupIndex;
use crate::state::Key;

pub type Round = i32;

/// What an encoded row counts for against the limit.
pub fn row_bytes(row: &[u8]) -> i64 {
    row.len() as i64 + 32
}

#[derive(Default)]
struct Netted {
    rows: GroupIndex,
    weights: Vec<i64>,
    bytes: i64,
}

/// Some of one round's rows.
pub struct Due(Arc<Netted>, Range<usize>);

#[derive(Default)]
pub struct Agenda {
    later: BTreeMap<Round, Netted>,
    /// The rest of the round that is being settled, to which nothing is added.
    current: Option<(Round, Due)>,
    bytes: i64,
}

impl Due {
    pub fn rows(&self) -> impl Iterator<Item = (Key<'_>, i64)> {
        self.1.clone().map(|row| (self.0.rows.key(row), self.0.weights[row]))
    }
}

impl Agenda {
    /// Of the rounds that have not begun.
    pub fn bytes(&self) -> i64 {
        self.bytes
    }

    /// With no weight, the row is just looked at in that round.
    pub fn add(&mut self, round: Round, row: Key, weight: i64) {
        let netted = self.later.entry(round).or_default();
        let number = netted.rows.number(row) as usize;
        match netted.weights.get_mut(number) {
            Some(known) => *known = known.saturating_add(weight),
            None => {
                netted.weights.push(weight);
                netted.bytes += row_bytes(row.bytes);
                self.bytes += row_bytes(row.bytes);
            }
        }
    }

    /// A batch of the earliest round.
    pub fn next(&mut self) -> Option<(Round, Due)> {
        let (round, Due(netted, rows)) = self.current.take().or_else(|| {
            let (round, netted) = self.later.pop_first()?;
            self.bytes -= netted.bytes;
            let all = 0..netted.weights.len();
            Some((round, Due(Arc::new(netted), all)))
        })?;
        let end = rows.end.min(rows.start + BATCH_ROWS);
        self.current = (end < rows.end).then(|| (round, Due(netted.clone(), end..rows.end)));
        Some((round, Due(netted, rows.start..end)))
    }
}
