//! `approx_percentile`: a count for each of some buckets whose width grows with their values, as in DDSketch.
//!
//! A value's bucket is the value itself, rounded to seven significant bits. So there are 64 buckets to a doubling, the
//! error is at most 1/128, and no logarithm is taken. The libraries' sketches are not used, as they cannot take a row
//! away again. A row costs the same whatever its weight.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};

use crate::error::Result;
use crate::functions::aggregates::extremes::Ranked;
use crate::functions::aggregates::fold::Fold;
use crate::functions::aggregates::values::Float;

/// Of a double's 52 bits of fraction.
const DROPPED_BITS: u32 = 46;

/// Buckets are in the order of their values. The infinities and NaN have one each.
fn bucket(value: f64) -> i64 {
    let nearest = (value.abs().to_bits() + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS;
    let size = if value.is_finite() { nearest.min(f64::MAX.to_bits() >> DROPPED_BITS) } else { nearest } as i64;
    if value < 0.0 { -size } else { size }
}

fn value_of(bucket: i64) -> f64 {
    f64::from_bits(bucket.unsigned_abs() << DROPPED_BITS).copysign(bucket as f64)
}

/// At this fraction, by the rank that `percentile_disc` takes.
pub struct Quantile(pub Option<f64>);

impl Fold for Quantile {
    type Value = Float;
    type State = BTreeMap<i64, i64>;

    fn update(counts: &mut Self::State, value: Float, weight: i64) {
        Ranked::update(counts, bucket(value.get()), weight);
    }

    fn merge(counts: &mut Self::State, other: &Self::State) {
        Ranked::merge(counts, other);
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Self::State>) -> Result<ArrayRef> {
        let quantile = |counts: &Self::State| {
            let total: i64 = counts.values().sum();
            let mut rank = ((self.0? * total as f64).ceil() as i64).min(total);
            let (bucket, _) = counts.iter().find(|(_, count)| {
                rank -= **count;
                rank <= 0
            })?;
            Some(value_of(*bucket))
        };
        Ok(Arc::new(Float64Array::from_iter(states.map(quantile))))
    }

    fn heap_bytes(counts: &Self::State) -> usize {
        Ranked::heap_bytes(counts)
    }
}
