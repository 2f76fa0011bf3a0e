//! The counter behind a serial or an identity column.
//!
//! It is the one part of a definition that changes in place. All revisions share it, and what is drawn from it is not
//! given back on ROLLBACK. Each commit to the relation logs the count, so no committed value is drawn again after a crash.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sequence {
    /// None for a serial.
    pub identity: Option<Identity>,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    /// The value that it was last restarted with, and how many have been drawn since.
    first: i64,
    drawn: Arc<AtomicU64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    Always,
    ByDefault,
}

impl Sequence {
    pub fn new(identity: Option<Identity>, start: i64, increment: i64, (min, max): (i64, i64)) -> Self {
        Self { identity, start, increment, min, max, first: start, drawn: Arc::default() }
    }

    /// With a counter of its own, so that a ROLLBACK gets the old one back.
    pub fn restarted(&self, first: i64) -> Self {
        Self { first, drawn: Arc::default(), ..self.clone() }
    }

    /// The next values, unless there are not so many left.
    pub fn draw(&self, count: usize) -> Option<Vec<i64>> {
        let value = |number: u64| i128::from(self.first) + i128::from(number) * i128::from(self.increment);
        let is_within = |number: u64| (i128::from(self.min)..=i128::from(self.max)).contains(&value(number));
        let advance = |drawn: u64| drawn.checked_add(count as u64).filter(|end| count == 0 || is_within(end - 1));
        let drawn = self.drawn.fetch_update(Relaxed, Relaxed, advance).ok()?;
        Some((drawn..drawn + count as u64).map(|number| value(number) as i64).collect())
    }

    pub fn drawn(&self) -> u64 {
        self.drawn.load(Relaxed)
    }

    /// For recovery.
    pub fn has_drawn(&self, count: u64) {
        self.drawn.fetch_max(count, Relaxed);
    }
}
