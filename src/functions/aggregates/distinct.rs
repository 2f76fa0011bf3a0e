//! DISTINCT: feeds each value to another function once, for as long as a copy of it remains.
//!
//! A state is stored as its values, each with its number of copies. It is only ever merged into another, which works the
//! function's own state out again. Once its values have been taken, it is stored as [`TAKEN`] and the function's own state.

use arrow::array::ArrayRef;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fold::Fold;
use super::values::Value;
use crate::error::Result;

/// Most groups of a batch have only a few values, for which a hash table costs more to make than it saves.
const FEW_MAX: usize = 16;
/// In place of the number of values.
const TAKEN: usize = u32::MAX as usize;

pub struct Distinct<F>(pub F);

pub struct Seen<F: Fold> {
    copies: Copies<F::Value>,
    inner: F::State,
}

enum Copies<V> {
    Few(Vec<(V, i64)>),
    Many(HashMap<V, i64>),
    Taken,
}

impl<V: Value> Copies<V> {
    /// For values that are about to be merged into a new state.
    fn reserve(&mut self, values: usize) {
        if matches!(self, Self::Few(few) if few.is_empty()) {
            *self = if values > FEW_MAX {
                Self::Many(HashMap::with_capacity(values))
            } else {
                Self::Few(Vec::with_capacity(values))
            };
        }
    }

    /// Returns 1 if the value has come by that, and -1 if it has gone.
    #[inline]
    fn add(&mut self, value: V, weight: i64) -> i64 {
        let before = match self {
            Self::Taken => return weight,
            Self::Few(few) => match few.iter().position(|(known, _)| *known == value) {
                Some(at) if few[at].1 == -weight => few.swap_remove(at).1,
                Some(at) => {
                    few[at].1 += weight;
                    few[at].1 - weight
                }
                None => {
                    few.push((value, weight));
                    if few.len() > FEW_MAX {
                        *self = Self::Many(few.drain(..).collect());
                    }
                    0
                }
            },
            Self::Many(many) => match many.entry(value) {
                Entry::Occupied(entry) if *entry.get() == -weight => entry.remove(),
                Entry::Occupied(mut entry) => entry.insert(entry.get() + weight),
                Entry::Vacant(entry) => *entry.insert(weight) - weight,
            },
        };
        i64::from(before + weight > 0) - i64::from(before > 0)
    }
}

impl<F: Fold> Default for Seen<F> {
    fn default() -> Self {
        Self { copies: Copies::Few(Vec::new()), inner: F::State::default() }
    }
}

impl<F: Fold> Serialize for Seen<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.copies {
            Copies::Few(few) => few.serialize(serializer),
            Copies::Many(many) => serializer.collect_seq(many),
            Copies::Taken => (TAKEN, &self.inner).serialize(serializer),
        }
    }
}

impl<'de, F: Fold> Deserialize<'de> for Seen<F> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self { copies: Copies::Few(Vec::deserialize(input)?), inner: F::State::default() })
    }
}

impl<F: Fold> Fold for Distinct<F> {
    type Value = F::Value;
    type State = Seen<F>;

    #[inline]
    fn update(state: &mut Seen<F>, value: F::Value, weight: i64) {
        let change = state.copies.add(value.clone(), weight);
        if change != 0 {
            F::update(&mut state.inner, value, change);
        }
    }

    fn merge(state: &mut Seen<F>, other: &Seen<F>) {
        match &other.copies {
            Copies::Few(few) => few.iter().for_each(|(value, copies)| Self::update(state, value.clone(), *copies)),
            Copies::Many(many) => many.iter().for_each(|(value, copies)| Self::update(state, value.clone(), *copies)),
            Copies::Taken => {
                state.copies = Copies::Taken;
                F::merge(&mut state.inner, &other.inner);
            }
        }
    }

    fn merge_written<'a>(state: &mut Seen<F>, bytes: &'a [u8]) -> postcard::Result<&'a [u8]> {
        let mut input = postcard::Deserializer::from_bytes(bytes);
        let count = usize::deserialize(&mut input)?;
        if count == TAKEN {
            state.copies = Copies::Taken;
            return F::merge_written(&mut state.inner, input.finalize()?);
        }
        // A value takes a byte at least.
        state.copies.reserve(count.min(bytes.len()));
        for _ in 0..count {
            let (value, copies) = Deserialize::deserialize(&mut input)?;
            Self::update(state, value, copies);
        }
        input.finalize()
    }

    fn values_held(state: &Seen<F>) -> Option<usize> {
        match &state.copies {
            Copies::Few(few) => Some(few.len()),
            Copies::Many(many) => Some(many.len()),
            Copies::Taken => None,
        }
    }

    fn take_values(state: &mut Seen<F>) -> Vec<(F::Value, i64)> {
        match std::mem::replace(state, Seen { copies: Copies::Taken, inner: F::State::default() }).copies {
            Copies::Few(few) => few,
            Copies::Many(many) => many.into_iter().collect(),
            Copies::Taken => Vec::new(),
        }
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Seen<F>>) -> Result<ArrayRef> {
        self.0.finish(states.map(|state| &state.inner))
    }

    #[inline]
    fn heap_bytes(state: &Seen<F>) -> usize {
        F::heap_bytes(&state.inner)
            + match &state.copies {
                Copies::Few(few) => few.capacity() * size_of::<(F::Value, i64)>(),
                Copies::Many(many) => many.allocation_size(),
                Copies::Taken => 0,
            }
    }
}
