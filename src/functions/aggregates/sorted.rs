//! Aggregates that need their values in order: `array_agg`, `mode`, percentiles and `nth_value`.
//!
//! Values come [packed](crate::functions::packed) behind their sort keys, and results go back in that form. A result
//! takes a pass over the group's distinct values.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, BinaryViewBuilder, Float64Array, ListBuilder};

use super::Function;
use super::extremes::Ranked;
use super::fold::Fold;
use super::values::Bytes;
use crate::error::{Error, Result, SqlState};
use crate::functions::packed::split;

/// PostgreSQL's limit.
const ELEMENTS_MAX: i64 = (1 << 27) - 1;

pub struct Sorted {
    pub function: Function,
    pub retractions: bool,
}

type Copies = BTreeMap<Bytes, i64>;

/// The value at `place`, from 0.
fn nth(copies: &Copies, mut place: i64) -> Option<&[u8]> {
    let reached = copies.iter().find(|(_, count)| {
        place -= **count;
        place < 0
    });
    reached.map(|(value, _)| &value[..])
}

/// The first of the most frequent. Values with the same sort key count as one.
fn mode(copies: &Copies) -> Option<&[u8]> {
    let (mut best, mut run) = ((None, 0), (None, 0));
    for (value, count) in copies {
        if run.0.is_none_or(|first| split(first).0 != split(value).0) {
            run = (Some(&value[..]), 0);
        }
        run.1 += count;
        best = if run.1 > best.1 { run } else { best };
    }
    best.0
}

fn interpolated(copies: &Copies, fraction: f64) -> Option<f64> {
    let place = fraction * (copies.values().sum::<i64>() - 1) as f64;
    let at = |place: f64| Some(f64::from_le_bytes(*split(nth(copies, place as i64)?).1.last_chunk()?));
    let low = at(place.floor())?;
    Some(if place.fract() == 0.0 { low } else { low + (at(place.ceil())? - low) * place.fract() })
}

fn arrays<'a>(states: impl Iterator<Item = &'a Copies>) -> Result<ArrayRef> {
    let (mut lists, mut elements) = (ListBuilder::new(BinaryViewBuilder::new()), 0);
    for copies in states {
        elements += copies.values().sum::<i64>();
        if elements > ELEMENTS_MAX {
            let message = format!("array size exceeds the maximum allowed ({ELEMENTS_MAX})");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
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
        let pick = |copies: &'a Copies| match self.function {
            Function::Nth(place) => nth(copies, place.checked_sub(1).filter(|place| *place >= 0)?),
            Function::PercentileDisc(fraction) => {
                let place = f64::from_bits(fraction?) * copies.values().sum::<i64>() as f64;
                nth(copies, (place.ceil() as i64 - 1).max(0))
            }
            _ => mode(copies),
        };
        Ok(match self.function {
            Function::Collect => arrays(states)?,
            Function::PercentileCont(fraction) => {
                Arc::new(Float64Array::from_iter(states.map(|copies| interpolated(copies, f64::from_bits(fraction?)))))
            }
            _ => Arc::new(BinaryViewArray::from_iter(states.map(pick))),
        })
    }

    fn heap_bytes(copies: &Copies) -> usize {
        Ranked::heap_bytes(copies)
    }
}
