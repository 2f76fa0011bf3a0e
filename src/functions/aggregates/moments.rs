//! Variance and standard deviation, as `(n·Σx² − (Σx)²) / (n·(n − 1))`, or over `n²` for a population.
//!
//! That formula cancels badly in floating point, but here both sums are exact.

use arrow::array::ArrayRef;
use num_bigint::BigInt;
use num_traits::ToPrimitive;
use serde::{Deserialize, Serialize};

use super::exact::{Dyadic, Exact, Real, centred, decompose};
use super::fold::Fold;
use super::rough::Rough;
use super::sums::{FloatSum, FloatTotal, doubles, numerics};
use super::values::Float;
use crate::data::SqlType;
use crate::error::Result;

#[derive(Clone, Copy)]
pub struct Spread {
    pub sample: bool,
    pub root: bool,
}

impl Spread {
    fn degrees_of_freedom(self, count: i64) -> i64 {
        count - i64::from(self.sample)
    }

    /// The variance, as a numerator and a denominator.
    fn variance<R: Real>(self, count: i64, sum: &Exact, squares: &Exact) -> (R, R) {
        let (n, sum) = (R::whole(count), R::of(sum));
        (centred(&n, squares, &sum, &sum), n.times(&R::whole(self.degrees_of_freedom(count))))
    }

    fn rounded_variance<R: Real>(self, total: &FloatTotal, squares: &Exact) -> Option<f64> {
        let (numerator, denominator) = self.variance::<R>(total.count, &total.finite, squares);
        numerator.over(&denominator)
    }
}

pub struct FloatMoments(pub Spread);

impl Fold for FloatMoments {
    type Value = Float;
    /// The sum, and the sum of squares.
    type State = (FloatTotal, Exact);

    fn update((total, squares): &mut Self::State, value: Float, weight: i64) {
        FloatSum::update(total, value, weight);
        if value.get().is_finite() {
            let (magnitude, exponent) = decompose(value.get());
            squares.add_wide(u128::from(magnitude).pow(2), 2 * exponent, weight);
        }
    }

    fn merge(state: &mut Self::State, other: &Self::State) {
        FloatSum::merge(&mut state.0, &other.0);
        state.1.merge(&other.1);
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Self::State>) -> Result<ArrayRef> {
        let result = |(total, squares): &Self::State| {
            if total.special().is_some() {
                return Some(f64::NAN);
            }
            let variance = self.0.rounded_variance::<Rough>(total, squares);
            let variance = variance.or_else(|| self.0.rounded_variance::<Dyadic>(total, squares))?;
            variance.is_finite().then(|| if self.0.root { variance.sqrt() } else { variance })
        };
        doubles(states, |(total, _)| self.0.degrees_of_freedom(total.count), false, result)
    }

    fn heap_bytes((total, squares): &Self::State) -> usize {
        FloatSum::heap_bytes(total) + squares.heap_bytes()
    }
}

/// Of integers and numerics.
pub struct ExactMoments {
    pub spread: Spread,
    pub scale: u8,
    pub output: SqlType,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Moments {
    count: i64,
    sum: Exact,
    squares: Exact,
}

impl Fold for ExactMoments {
    type Value = i128;
    type State = Moments;

    fn update(moments: &mut Moments, value: i128, weight: i64) {
        let magnitude = value.unsigned_abs();
        let (high, low) = (magnitude >> 64, u128::from(magnitude as u64));
        moments.count += weight;
        moments.sum.add_wide(magnitude, 0, if value < 0 { -weight } else { weight });
        moments.squares.add_wide(low * low, 0, weight);
        moments.squares.add_wide(high * low, 65, weight);
        moments.squares.add_wide(high * high, 128, weight);
    }

    fn merge(moments: &mut Moments, other: &Moments) {
        moments.count += other.count;
        moments.sum.merge(&other.sum);
        moments.squares.merge(&other.squares);
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Moments>) -> Result<ArrayRef> {
        let ten_to = |power: u8| BigInt::from(10).pow(power.into());
        let output_scale = if let SqlType::Numeric { scale, .. } = self.output { scale } else { 0 };
        // Twice the result, truncated, tells which way to round.
        let doubling = (ten_to(output_scale) * 2u8).pow(if self.spread.root { 2 } else { 1 });
        let unit = ten_to(2 * self.scale);
        let result = |moments: &Moments| {
            let (numerator, denominator) =
                self.spread.variance::<Dyadic>(moments.count, &moments.sum, &moments.squares);
            let scaled = numerator.mantissa_at(0) * &doubling / (denominator.mantissa_at(0) * &unit);
            let twice = if self.spread.root { scaled.sqrt() } else { scaled };
            ((twice + 1u8) / 2u8).to_i128()
        };
        numerics(states, |moments| self.spread.degrees_of_freedom(moments.count), &self.output, result)
    }

    fn heap_bytes(moments: &Moments) -> usize {
        moments.sum.heap_bytes() + moments.squares.heap_bytes()
    }
}
