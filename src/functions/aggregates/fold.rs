//! What one aggregate function has to say, and the loops that are the same for all of them.

use arrow::array::{Array, ArrayRef};
use hashbrown::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::distinct::Distinct;
use super::values::Value;
use super::{Accumulator, Move, Slot};
use crate::data::Strings;
use crate::error::{Error, Result};

/// A state's serde form is stored, so it changes only with the format version.
pub trait Fold: Send + Sync + 'static {
    type Value: Value;
    type State: Default + Send + Sync + Serialize + DeserializeOwned;

    fn update(state: &mut Self::State, value: Self::Value, weight: i64);
    fn merge(state: &mut Self::State, other: &Self::State);
    fn finish<'a>(&self, states: impl Iterator<Item = &'a Self::State>) -> Result<ArrayRef>;

    /// Merges the state at the start of `bytes`, and returns the rest.
    #[inline]
    fn merge_written<'a>(state: &mut Self::State, bytes: &'a [u8]) -> postcard::Result<&'a [u8]> {
        postcard::take_from_bytes(bytes).map(|(other, rest)| (Self::merge(state, &other), rest).1)
    }

    /// These two are for DISTINCT: see [`Accumulator::take_values`].
    fn values_held(_state: &Self::State) -> Option<usize> {
        Some(0)
    }

    fn take_values(_state: &mut Self::State) -> Vec<(Self::Value, i64)> {
        Vec::new()
    }

    /// See [`Accumulator::evaluate_sample`].
    fn finish_sample<'a>(&self, _: impl Iterator<Item = &'a Self::State>, _heaviest: &[i64]) -> Option<ArrayRef> {
        None
    }

    /// Drops what no result will need, whatever is added later.
    fn trim(&self, _state: &mut Self::State) {}

    /// An estimate that takes constant time.
    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }
}

pub fn boxed<F: Fold>(fold: F, distinct: bool) -> Box<dyn Accumulator> {
    if distinct { Slots::boxed(Distinct(fold)) } else { Slots::boxed(fold) }
}

pub struct Slots<F: Fold> {
    fold: F,
    states: Vec<F::State>,
    heap_bytes: usize,
}

impl<F: Fold> Slots<F> {
    pub fn boxed(fold: F) -> Box<dyn Accumulator> {
        Box::new(Self { fold, states: Vec::new(), heap_bytes: 0 })
    }

    #[inline(always)]
    fn change<T>(&mut self, slot: Slot, change: impl FnOnce(&mut F::State) -> T) -> T {
        let state = &mut self.states[slot as usize];
        self.heap_bytes -= F::heap_bytes(state);
        let outcome = change(state);
        self.fold.trim(state);
        self.heap_bytes += F::heap_bytes(state);
        outcome
    }
}

impl<F: Fold> Accumulator for Slots<F> {
    fn grow(&mut self, slots: usize) {
        if slots > self.states.len() {
            self.states.resize_with(slots, F::State::default);
        }
    }

    fn update(&mut self, slots: &[Slot], values: &dyn Array, weights: Option<&[i64]>) {
        match weights {
            None => {
                F::Value::for_each(values, |row, value| self.change(slots[row], |state| F::update(state, value, 1)))
            }
            Some(weights) => F::Value::for_each(values, |row, value| {
                self.change(slots[row], |state| F::update(state, value, weights[row]));
            }),
        }
    }

    fn merge(&mut self, slots: &[Slot], states: &mut [&[u8]]) -> Result<()> {
        for (slot, bytes) in slots.iter().zip(states) {
            *bytes = self.change(*slot, |state| F::merge_written(state, bytes)).map_err(Error::internal)?;
        }
        Ok(())
    }

    fn apply(&mut self, moves: &[Move]) {
        for step in moves {
            match *step {
                Move::Clear(slot) => self.change(slot, |state| *state = F::State::default()),
                Move::Add { to, from } => {
                    let [to, from] =
                        self.states.get_disjoint_mut([to as usize, from as usize]).expect("two different slots");
                    self.heap_bytes -= F::heap_bytes(to);
                    F::merge(to, from);
                    self.fold.trim(to);
                    self.heap_bytes += F::heap_bytes(to);
                }
            }
        }
    }

    fn write(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        *out = postcard::to_extend(&self.states[slot as usize], std::mem::take(out)).map_err(Error::internal)?;
        Ok(())
    }

    fn values_held(&self, slot: Slot) -> Option<usize> {
        F::values_held(&self.states[slot as usize])
    }

    fn take_values(&mut self, slot: Slot, values: &mut Strings, copies: &mut Vec<i64>) -> Result<()> {
        for (value, count) in self.change(slot, F::take_values) {
            values.bytes = postcard::to_extend(&value, std::mem::take(&mut values.bytes)).map_err(Error::internal)?;
            values.end();
            copies.push(count);
        }
        Ok(())
    }

    fn update_written(&mut self, slot: Slot, value: &[u8], weight: i64) -> Result<()> {
        let value = postcard::from_bytes(value).map_err(Error::internal)?;
        self.change(slot, |state| F::update(state, value, weight));
        Ok(())
    }

    fn evaluate(&self, slots: &[Slot]) -> Result<ArrayRef> {
        self.fold.finish(slots.iter().map(|slot| &self.states[*slot as usize]))
    }

    fn evaluate_sample(&self, slots: &[Slot], heaviest: &[i64]) -> Option<ArrayRef> {
        self.fold.finish_sample(slots.iter().map(|slot| &self.states[*slot as usize]), heaviest)
    }

    fn bytes(&self, live: usize) -> usize {
        live * size_of::<F::State>() + self.heap_bytes
    }
}

/// A map as a list of pairs.
pub mod pairs {
    use super::*;

    pub fn serialize<V: Value, S: serde::Serializer>(map: &HashMap<V, i64>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, V: Value, D: serde::Deserializer<'de>>(input: D) -> Result<HashMap<V, i64>, D::Error> {
        Ok(Vec::<(V, i64)>::deserialize(input)?.into_iter().collect())
    }
}
