//! `percentile_cont` and `percentile_disc`, of [packed](crate::functions::packed) values.
//!
//! A state keeps a *finger* on the value that its last result was read from, and counts the copies before it. The next
//! result is as many values away as there have been changes, so it costs those and not the group.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, Float64Array, IntervalMonthDayNanoArray};
use arrow::datatypes::{IntervalMonthDayNano, IntervalMonthDayNanoType};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Function;
use super::extremes::Ranked;
use super::fold::Fold;
use super::sorted::Copies;
use super::values::Bytes;
use crate::data::{Keys, SqlType};
use crate::error::Result;
use crate::functions::interval::{add, multiply, negate};
use crate::functions::packed::split;

pub struct Percentile(pub Function);

/// A stored state is only ever merged into another, so it needs nothing but its values.
#[derive(Default, Serialize, Deserialize)]
pub struct Fingered {
    copies: Copies,
    #[serde(skip)]
    total: i64,
    /// Some bytes, which need not be a value, and the copies of all that is less.
    #[serde(skip)]
    finger: Mutex<(Bytes, i64)>,
}

impl Fingered {
    /// The value at `place`, from 0.
    fn at(&self, place: i64) -> Option<&[u8]> {
        let (finger, before) = &mut *self.finger.lock();
        let mut count = *before;
        let (value, _) = if place < count {
            self.copies.range::<Bytes, _>((Unbounded, Excluded(&*finger))).rfind(|(_, copies)| {
                count -= **copies;
                count <= place
            })
        } else {
            self.copies.range::<Bytes, _>((Included(&*finger), Unbounded)).find(|(_, copies)| {
                let is_reached = place < count + **copies;
                count += if is_reached { 0 } else { **copies };
                is_reached
            })
        }?;
        (*finger, *before) = (value.clone(), count);
        Some(value)
    }

    fn discrete(&self, fraction: f64) -> Option<&[u8]> {
        self.at(((fraction * self.total as f64).ceil() as i64 - 1).max(0))
    }

    /// The encoded values on either side of `fraction`, and how far it lies from the first to the second.
    fn around(&self, fraction: f64) -> Option<([&[u8]; 2], f64)> {
        let place = fraction * (self.total - 1) as f64;
        let [low, high] = [place.floor(), place.ceil()].map(|place| Some(split(self.at(place as i64)?).1));
        Some(([low?, high?], place.fract()))
    }
}

fn between_doubles((values, share): ([&[u8]; 2], f64)) -> Option<f64> {
    let [low, high] = values.map(|value| value.last_chunk().copied().map(f64::from_le_bytes));
    Some(if share == 0.0 { low? } else { low? + (high? - low?) * share })
}

fn between_spans((mut values, share): ([&[u8]; 2], f64)) -> Result<IntervalMonthDayNano> {
    let spans = Keys::decode_column(&mut values, &SqlType::Interval.arrow())?;
    let [low, high] = [0, 1].map(|index| spans.as_primitive::<IntervalMonthDayNanoType>().value(index));
    add(low, multiply(add(high, negate(low)?)?, share)?)
}

impl Fold for Percentile {
    type Value = Bytes;
    type State = Fingered;

    fn update(state: &mut Fingered, value: Bytes, weight: i64) {
        let (finger, before) = state.finger.get_mut();
        *before += if value < *finger { weight } else { 0 };
        state.total += weight;
        Ranked::update(&mut state.copies, value, weight);
    }

    fn merge(state: &mut Fingered, other: &Fingered) {
        other.copies.iter().for_each(|(value, weight)| Self::update(state, value.clone(), *weight));
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Fingered>) -> Result<ArrayRef> {
        use Function::{PercentileCont, PercentileDisc, SpanPercentile};
        let fraction = match self.0 {
            PercentileCont(bits) | PercentileDisc(bits) | SpanPercentile(bits) => bits.map(f64::from_bits),
            _ => None,
        };
        let around = |state: &'a Fingered| state.around(fraction?);
        Ok(match self.0 {
            PercentileCont(_) => Arc::new(Float64Array::from_iter(states.map(|it| between_doubles(around(it)?)))),
            SpanPercentile(_) => {
                let spans = states.map(|state| around(state).map(between_spans).transpose());
                Arc::new(spans.collect::<Result<IntervalMonthDayNanoArray>>()?)
            }
            _ => Arc::new(BinaryViewArray::from_iter(states.map(|state| state.discrete(fraction?)))),
        })
    }

    fn heap_bytes(state: &Fingered) -> usize {
        Ranked::heap_bytes(&state.copies)
    }
}
