//! `min` and `max`, which on booleans are `bool_and` and `bool_or`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::marker::PhantomData;

use arrow::array::ArrayRef;

use super::fold::Fold;
use super::values::Output;
use crate::data::SqlType;
use crate::error::Result;

/// For input that only grows: the best value so far is all there is to know.
pub struct Extreme<V, const GREATEST: bool> {
    output: SqlType,
    value: PhantomData<V>,
}

impl<V, const GREATEST: bool> Extreme<V, GREATEST> {
    pub fn new(output: SqlType) -> Self {
        Self { output, value: PhantomData }
    }
}

impl<V: Output, const GREATEST: bool> Fold for Extreme<V, GREATEST> {
    type Value = V;
    type State = Option<V>;

    #[inline(always)]
    fn update(best: &mut Option<V>, value: V, _: i64) {
        *best = Some(match best.take() {
            Some(best) if GREATEST => best.max(value),
            Some(best) => best.min(value),
            None => value,
        });
    }

    fn merge(best: &mut Option<V>, other: &Option<V>) {
        if let Some(value) = other {
            Self::update(best, value.clone(), 1);
        }
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Option<V>>) -> Result<ArrayRef> {
        V::array(states.map(Option::as_ref), &self.output)
    }
}

/// For input with retractions: every value in order, so that removing the best reveals the next.
pub struct Ranked<V> {
    greatest: bool,
    output: SqlType,
    value: PhantomData<V>,
}

impl<V> Ranked<V> {
    pub fn new(greatest: bool, output: SqlType) -> Self {
        Self { greatest, output, value: PhantomData }
    }
}

impl<V: Output> Fold for Ranked<V> {
    type Value = V;
    /// No count is zero.
    type State = BTreeMap<V, i64>;

    fn update(copies: &mut Self::State, value: V, weight: i64) {
        match copies.entry(value) {
            Entry::Occupied(entry) if *entry.get() == -weight => drop(entry.remove()),
            entry => *entry.or_default() += weight,
        }
    }

    fn merge(copies: &mut Self::State, other: &Self::State) {
        for (value, weight) in other {
            Self::update(copies, value.clone(), *weight);
        }
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Self::State>) -> Result<ArrayRef> {
        let best =
            |copies: &'a Self::State| if self.greatest { copies.keys().next_back() } else { copies.keys().next() };
        V::array(states.map(best), &self.output)
    }

    fn heap_bytes(copies: &Self::State) -> usize {
        copies.len() * size_of::<(V, i64)>() * 3 / 2
    }
}
