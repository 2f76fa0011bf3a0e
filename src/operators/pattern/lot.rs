//! The partitions that advance together: their encoded rows side by side, and their partial matches.
//!
//! Between lots a partition is one value, which is absent if there is nothing to remember:
//!
//! ```text
//! postcard of (matches so far, partial matches) | the rows that they or PREV can reach, each as postcard bytes
//! ```

use std::collections::VecDeque;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;

use super::partial::Partial;
use crate::data::Strings;
use crate::error::{Error, Result};
use crate::plan::Pattern;

/// New rows in a lot: enough to hide the cost of a batch, few enough to stay in cache.
pub const LOT_ROWS: usize = 2048;
/// A lot takes no more partitions once it has loaded this much.
const LOT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Lot {
    pub rows: Strings,
    /// By row. Those that were kept have none.
    pub times: Vec<i64>,
    pub partitions: Vec<Partition>,
    /// Those that are final, and yet to be shown.
    pub matches: VecDeque<Match>,
    new_rows: usize,
    loaded_bytes: usize,
}

/// Its rows are `first..end` of the lot's, and it has read those before `next`.
pub struct Partition {
    pub first: usize,
    pub next: usize,
    pub end: usize,
    pub matched: i64,
    /// By first row, and then by preference. Of those with one first row, only the last can be whole.
    pub partials: Vec<Partial>,
}

pub struct Match {
    /// Its partition's first row.
    pub first: usize,
    pub number: i64,
    pub found: Partial,
}

/// The time of each row, or 0 if the pattern is not in time.
pub fn times_of<'a>(pattern: &Pattern, rows: &'a RecordBatch) -> impl Fn(usize) -> i64 + use<'a> {
    let times = pattern.is_in_time.then(|| rows.column(pattern.order[0].column));
    let times = times.map(|times| times.as_primitive::<TimestampMicrosecondType>().values());
    move |row| times.map_or(0, |times| times[row])
}

impl Lot {
    pub fn is_full(&self) -> bool {
        self.new_rows >= LOT_ROWS || self.loaded_bytes >= LOT_BYTES
    }

    /// Adds a partition, as it was `stored`.
    pub fn open(&mut self, mut stored: &[u8]) -> Result<()> {
        let first = self.times.len();
        let (mut matched, mut partials) = (0, Vec::<Partial>::new());
        self.loaded_bytes += stored.len();
        if !stored.is_empty() {
            ((matched, partials), stored) = postcard::take_from_bytes(stored).map_err(Error::internal)?;
        }
        partials.iter_mut().for_each(|partial| partial.start += first);
        while !stored.is_empty() {
            let row;
            (row, stored) = postcard::take_from_bytes(stored).map_err(Error::internal)?;
            self.rows.push(row);
            self.times.push(0);
        }
        let end = self.times.len();
        self.partitions.push(Partition { first, next: end, end, matched, partials });
        Ok(())
    }

    /// Adds a row to the last partition.
    pub fn push(&mut self, time_us: i64, row: &[u8]) {
        self.rows.push(row);
        self.times.push(time_us);
        self.new_rows += 1;
        self.partitions.last_mut().expect("a partition is open").end += 1;
    }
}

impl Partition {
    /// When the earliest of its partial matches runs out of time.
    pub fn deadline_us(&self) -> Option<i64> {
        self.partials.first().map(|partial| partial.deadline_us).filter(|it| *it < i64::MAX)
    }

    /// Takes its partial matches, and gives its stored form in the place of `out`.
    pub fn store(&mut self, rows: &Strings, lookback: usize, out: &mut Vec<u8>) -> Result<()> {
        let mut partials = std::mem::take(&mut self.partials);
        let kept = partials.first().map_or(self.end, |it| it.start).saturating_sub(lookback).max(self.first);
        out.clear();
        if kept == self.end && self.matched == 0 {
            return Ok(());
        }
        partials.iter_mut().for_each(|partial| partial.start -= kept);
        let mut bytes = postcard::to_extend(&(self.matched, partials), std::mem::take(out));
        for row in kept..self.end {
            bytes = bytes.and_then(|bytes| postcard::to_extend(serde_bytes::Bytes::new(rows.get(row)), bytes));
        }
        *out = bytes.map_err(Error::internal)?;
        Ok(())
    }
}
