//! Aggregates that need their values in order: `array_agg` and `nth_value`.
//!
//! Values come [packed](crate::functions::packed) behind their sort keys, and results go back in that form.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, BinaryViewBuilder, ListBuilder};

use super::Function;
use super::extremes::Ranked;
use super::fold::Fold;
use super::values::Bytes;
use crate::error::{Error, Result, SqlState};
use crate::functions::allowance;

/// PostgreSQL's limit.
const ELEMENTS_MAX: i64 = (1 << 27) - 1;

pub struct Sorted {
    pub function: Function,
    pub retractions: bool,
}

pub type Copies = BTreeMap<Bytes, i64>;

/// The value at `place`, from 0.
fn nth(copies: &Copies, mut place: i64) -> Option<&[u8]> {
    let reached = copies.iter().find(|(_, count)| {
        place -= **count;
        place < 0
    });
    reached.map(|(value, _)| &value[..])
}

fn arrays<'a>(states: impl Iterator<Item = &'a Copies>) -> Result<ArrayRef> {
    let (mut lists, mut elements, mut bytes) = (ListBuilder::new(BinaryViewBuilder::new()), 0, 0);
    for copies in states {
        elements += copies.values().sum::<i64>();
        if elements > ELEMENTS_MAX {
            let message = format!("array size exceeds the maximum allowed ({ELEMENTS_MAX})");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        let size = |(value, count): (&Bytes, &i64)| (*count).max(0) as usize * (value.len() + size_of::<u128>());
        bytes += copies.iter().map(size).sum::<usize>();
        allowance::require(bytes)?;
        copies.iter().for_each(|(value, count)| (0..*count).for_each(|_| lists.values().append_value(value)));
        lists.append(!copies.is_empty());
    }
    Ok(Arc::new(lists.finish()))
}

impl Fold for Sorted {
    type Value = Bytes;
    type State = Copies;

    fn update(copies: &mut Copies, value: Bytes, weight: i64) {
        Ranked::update(copies, value, weight);
    }

    fn merge(copies: &mut Copies, other: &Copies) {
        Ranked::merge(copies, other);
    }

    fn trim(&self, copies: &mut Copies) {
        if let (Function::Nth(place), false) = (self.function, self.retractions) {
            (place as usize..copies.len()).for_each(|_| drop(copies.pop_last()));
        }
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Copies>) -> Result<ArrayRef> {
        let Function::Nth(place) = self.function else { return arrays(states) };
        let pick = |copies| nth(copies, place.checked_sub(1).filter(|place| *place >= 0)?);
        Ok(Arc::new(BinaryViewArray::from_iter(states.map(pick))))
    }

    fn heap_bytes(copies: &Copies) -> usize {
        Ranked::heap_bytes(copies)
    }
}
