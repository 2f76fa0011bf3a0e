//! `approx_count_distinct`: Apache DataSketches' HyperLogLog, with 2^14 registers.
//!
//! A small group is a list of four bytes a value. A large one is stored in four bits a register, and worked on in
//! eight. The estimate is the one that reads the registers alone, as the default also depends on the order of rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use datasketches::hll::{HllSketch, HllType, HllUnion};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::hashed::Hashed;
use crate::error::Result;
use crate::functions::aggregates::fold::Fold;

const REGISTER_BITS: u8 = 14;

pub struct CountDistinct;

/// Its stored form is the library's, which is the same in all its languages.
#[derive(Default)]
pub struct Registers(Option<HllUnion>);

impl Registers {
    #[inline]
    fn union(&mut self) -> &mut HllUnion {
        self.0.get_or_insert_with(|| HllUnion::new(REGISTER_BITS).expect("the library takes this size"))
    }
}

impl Serialize for Registers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0.as_ref().map(|it| it.serialize(HllType::Hll4)).unwrap_or_default())
    }
}

impl<'de> Deserialize<'de> for Registers {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let (bytes, mut registers) = (<&[u8]>::deserialize(input)?, Self::default());
        if !bytes.is_empty() {
            registers.union().update(&HllSketch::deserialize(bytes).map_err(serde::de::Error::custom)?);
        }
        Ok(registers)
    }
}

impl Fold for CountDistinct {
    type Value = Hashed;
    type State = Registers;

    #[inline]
    fn update(registers: &mut Registers, value: Hashed, _: i64) {
        registers.union().update_value(value.0.to_le());
    }

    fn merge(registers: &mut Registers, other: &Registers) {
        if let Some(other) = &other.0 {
            registers.union().update(&other.to_sketch(HllType::Hll8));
        }
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Registers>) -> Result<ArrayRef> {
        let estimate = |registers: &Registers| registers.0.as_ref().map_or(0.0, HllUnion::composite_estimate);
        Ok(Arc::new(Int64Array::from_iter_values(states.map(|it| estimate(it).round() as i64))))
    }

    #[inline]
    fn heap_bytes(registers: &Registers) -> usize {
        registers.0.as_ref().map_or(0, |it| it.estimated_size().saturating_sub(size_of::<HllUnion>()))
    }
}
