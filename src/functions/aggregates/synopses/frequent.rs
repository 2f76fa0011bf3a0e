//! `approx_top_k`, of [packed](crate::functions::packed) values.
//!
//! Up to [`COUNTERS_MAX`] distinct values, each has an exact count. Past that the counters are cut as Misra and Gries
//! do, which keeps every value that has over 1 in 2,048 of the rows. What is left of a count depends on the order of the
//! rows, so the counters only name the candidates. A count-min sketch, which does not depend on it, ranks them, and
//! only those at 1 in [`SHOWN_SHARE`] or more are shown. The order of rows can then matter only to a value that has under
//! half that share, and that the sketch overrates in all its rows.
//!
//! The same merges in the same order always give the same state, also through its stored form. The library's sketch
//! does not, and a view could then not retract the row that it last showed.

use std::cmp::Reverse;

use arrow::array::ArrayRef;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::arrays;
use super::count_min::CountMin;
use super::hashed::Hashed;
use crate::error::Result;
use crate::functions::aggregates::fold::{Fold, pairs};
use crate::functions::aggregates::mode::{Counted, Mode};
use crate::functions::aggregates::values::Bytes;

const COUNTERS_MAX: usize = 4096;
const SHOWN_SHARE: i64 = 500;

#[derive(Default, Serialize, Deserialize)]
pub struct Counters {
    #[serde(with = "pairs")]
    counts: HashMap<Bytes, i64>,
    rows: i64,
    /// The most that has been cut from any value's count.
    cut: i64,
    /// Of all the rows, from the first cut on.
    sketch: Option<CountMin<4096>>,
    /// The lengths of the values in `counts`.
    #[serde(skip)]
    value_bytes: usize,
}

fn hashed(value: &Bytes) -> Hashed {
    Hashed(xxh3_64(value))
}

impl Counters {
    fn count(&mut self, value: Bytes, weight: i64) {
        let count = self.counts.entry(value).or_insert_with_key(|value| {
            self.value_bytes += value.len();
            0
        });
        *count += weight;
    }

    fn sketch(&mut self) -> &mut CountMin<4096> {
        self.sketch.get_or_insert_with(|| {
            let mut sketch = CountMin::default();
            self.counts.iter().for_each(|(value, count)| sketch.add(hashed(value), *count));
            sketch
        })
    }

    fn top(&self, size: usize) -> impl Iterator<Item = &[u8]> {
        let rank = |value: &Bytes, count: i64| match &self.sketch {
            None => Some(count),
            Some(_) if count + self.cut < self.rows / (2 * SHOWN_SHARE) => None,
            Some(sketch) => Some(sketch.estimate(hashed(value))).filter(|it| *it > (self.rows - 1) / SHOWN_SHARE),
        };
        let ranked = self.counts.iter().filter_map(|(value, count)| Some((Reverse(rank(value, *count)?), &value[..])));
        let mut ranked: Vec<_> = ranked.collect();
        if ranked.len() > size {
            ranked.select_nth_unstable(size);
            ranked.truncate(size);
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, value)| value)
    }
}

/// So many values, for input that only grows.
pub struct Top(pub usize);

impl Fold for Top {
    type Value = Bytes;
    type State = Counters;

    fn update(state: &mut Counters, value: Bytes, weight: i64) {
        if let Some(sketch) = &mut state.sketch {
            sketch.add(hashed(&value), weight);
        }
        state.rows += weight;
        state.count(value, weight);
    }

    fn merge(state: &mut Counters, other: &Counters) {
        let Some(sketch) = &other.sketch else {
            return other.counts.iter().for_each(|(value, count)| Self::update(state, value.clone(), *count));
        };
        state.sketch().merge(sketch);
        (state.rows, state.cut) = (state.rows + other.rows, state.cut + other.cut);
        other.counts.iter().for_each(|(value, count)| state.count(value.clone(), *count));
    }

    fn trim(&self, state: &mut Counters) {
        if state.counts.len() > COUNTERS_MAX {
            state.sketch();
            let mut counts = Vec::from_iter(state.counts.values().map(|count| Reverse(*count)));
            let Reverse(cut) = *counts.select_nth_unstable(COUNTERS_MAX / 2).1;
            state.counts.retain(|_, count| {
                *count -= cut;
                *count > 0
            });
            (state.cut, state.value_bytes) = (state.cut + cut, state.counts.keys().map(Bytes::len).sum());
        }
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Counters>) -> Result<ArrayRef> {
        Ok(arrays(states.map(|state| (state.rows > 0).then(|| state.top(self.0)))))
    }

    fn heap_bytes(state: &Counters) -> usize {
        state.counts.allocation_size() + state.value_bytes + state.sketch.as_ref().map_or(0, CountMin::heap_bytes)
    }
}

/// The same for input with retractions, from the state that `mode` has.
pub struct ExactTop(pub usize);

impl Fold for ExactTop {
    type Value = Bytes;
    type State = Counted;

    fn update(state: &mut Counted, value: Bytes, weight: i64) {
        Mode::update(state, value, weight);
    }

    fn merge(state: &mut Counted, other: &Counted) {
        Mode::merge(state, other);
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Counted>) -> Result<ArrayRef> {
        Ok(arrays(states.map(|state| state.by_frequency().next().map(|_| state.by_frequency().take(self.0)))))
    }

    fn heap_bytes(state: &Counted) -> usize {
        Mode::heap_bytes(state)
    }
}
