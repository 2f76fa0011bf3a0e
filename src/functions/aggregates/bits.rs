//! `bit_and`, `bit_or` and `bit_xor`, from how many values have each bit, so that a value can leave again.

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Function;
use super::fold::Fold;
use super::values::Output;
use crate::data::SqlType;
use crate::error::Result;

pub struct Bits {
    pub function: Function,
    pub output: SqlType,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    count: i64,
    /// From the lowest bit to the highest that any value has had.
    ones: SmallVec<[i64; 8]>,
}

impl Tally {
    fn widened(&mut self, bits: usize) -> &mut [i64] {
        self.ones.resize(self.ones.len().max(bits), 0);
        &mut self.ones[..bits]
    }
}

impl Fold for Bits {
    type Value = i64;
    type State = Tally;

    fn update(tally: &mut Tally, value: i64, weight: i64) {
        tally.count += weight;
        let ones = tally.widened((i64::BITS - value.leading_zeros()) as usize);
        ones.iter_mut().enumerate().for_each(|(bit, ones)| *ones += (value >> bit & 1) * weight);
    }

    fn merge(tally: &mut Tally, other: &Tally) {
        tally.count += other.count;
        tally.widened(other.ones.len()).iter_mut().zip(&other.ones).for_each(|(ones, other)| *ones += other);
    }

    fn finish<'a>(&self, tallies: impl Iterator<Item = &'a Tally>) -> Result<ArrayRef> {
        let result = |tally: &Tally| {
            let is_set = |ones: i64| match self.function {
                Function::BitAnd => ones == tally.count,
                Function::BitOr => ones > 0,
                _ => ones % 2 == 1,
            };
            (tally.count > 0)
                .then(|| tally.ones.iter().rev().fold(0, |bits, ones| bits << 1 | i64::from(is_set(*ones))))
        };
        let results: Vec<Option<i64>> = tallies.map(result).collect();
        i64::array(results.iter().map(Option::as_ref), &self.output)
    }

    fn heap_bytes(tally: &Tally) -> usize {
        if tally.ones.spilled() { tally.ones.capacity() * size_of::<i64>() } else { 0 }
    }
}
