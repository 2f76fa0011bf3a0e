//! `mode`, of [packed](crate::functions::packed) values. Those with the same sort key count as one.
//!
//! When a state is first asked for its result, it orders its sort keys by their counts, and from then on it keeps that
//! order up. So a later result costs the changes since, and a state that is only merged into others costs nothing more.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, BinaryViewArray};
use serde::{Deserialize, Serialize};

use super::extremes::Ranked;
use super::fold::Fold;
use super::sorted::Copies;
use super::values::Bytes;
use crate::error::Result;
use crate::functions::packed::{past, split};

pub struct Mode;

#[derive(Default, Serialize, Deserialize)]
pub struct Counted {
    copies: Copies,
    #[serde(skip)]
    by_count: OnceLock<BTreeSet<(Reverse<i64>, Bytes)>>,
}

/// The values that have the sort key `key`.
fn spellings<'a>(copies: &'a Copies, key: &[u8]) -> impl Iterator<Item = (&'a Bytes, &'a i64)> + use<'a> {
    copies.range(Bytes::from_slice(key)..Bytes::from_vec(past(key)))
}

impl Counted {
    /// The most frequent first, and those that tie in their own order.
    pub fn by_frequency(&self) -> impl Iterator<Item = &[u8]> {
        let by_count = self.by_count.get_or_init(|| {
            let all = Vec::from_iter(self.copies.iter().map(|(value, copies)| (split(value).0, *copies)));
            let entry = |same: &[(&[u8], i64)]| (Reverse(same.iter().map(|it| it.1).sum()), same[0].0.into());
            all.chunk_by(|a, b| a.0 == b.0).map(entry).filter(|(count, _)| count.0 != 0).collect()
        });
        by_count.iter().filter_map(|(_, key)| spellings(&self.copies, key).next()).map(|(value, _)| &value[..])
    }
}

impl Fold for Mode {
    type Value = Bytes;
    type State = Counted;

    fn update(state: &mut Counted, value: Bytes, weight: i64) {
        if let Some(by_count) = state.by_count.get_mut() {
            let key = split(&value).0;
            let count: i64 = spellings(&state.copies, key).map(|(_, copies)| copies).sum();
            by_count.remove(&(Reverse(count), key.into()));
            by_count.extend((count + weight != 0).then(|| (Reverse(count + weight), key.into())));
        }
        Ranked::update(&mut state.copies, value, weight);
    }

    fn merge(state: &mut Counted, other: &Counted) {
        other.copies.iter().for_each(|(value, weight)| Self::update(state, value.clone(), *weight));
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Counted>) -> Result<ArrayRef> {
        Ok(Arc::new(BinaryViewArray::from_iter(states.map(|state| state.by_frequency().next()))))
    }

    fn heap_bytes(state: &Counted) -> usize {
        2 * Ranked::heap_bytes(&state.copies)
    }
}
