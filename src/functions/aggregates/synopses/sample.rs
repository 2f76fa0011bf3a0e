//! `reservoir_sample`, of values [packed](crate::functions::packed) behind what tells their rows apart.
//!
//! Each draws a ticket, which is its hash, and the lowest tickets are the sample. Every subset is as likely as another,
//! and the sample of two parts together is among those of the parts.

use arrow::array::ArrayRef;
use xxhash_rust::xxh3::xxh3_64;

use super::arrays;
use crate::error::Result;
use crate::functions::aggregates::extremes::Ranked;
use crate::functions::aggregates::fold::Fold;
use crate::functions::aggregates::sorted::Copies;
use crate::functions::aggregates::values::Bytes;

pub struct Sample {
    pub size: usize,
    pub retractions: bool,
}

impl Fold for Sample {
    type Value = Bytes;
    /// Each value behind its ticket.
    type State = Copies;

    fn update(drawn: &mut Copies, mut value: Bytes, weight: i64) {
        value.insert_from_slice(0, &xxh3_64(&value).to_be_bytes());
        Ranked::update(drawn, value, weight);
    }

    fn merge(drawn: &mut Copies, other: &Copies) {
        Ranked::merge(drawn, other);
    }

    fn trim(&self, drawn: &mut Copies) {
        while !self.retractions && drawn.len() > self.size {
            drawn.pop_last();
        }
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Copies>) -> Result<ArrayRef> {
        let values = |drawn: &'a Copies| drawn.keys().take(self.size).map(|it| &it[size_of::<u64>()..]);
        Ok(arrays(states.map(|drawn| (!drawn.is_empty()).then(|| values(drawn)))))
    }

    fn heap_bytes(drawn: &Copies) -> usize {
        Ranked::heap_bytes(drawn) + drawn.len() * drawn.keys().next().map_or(0, Bytes::len)
    }
}
