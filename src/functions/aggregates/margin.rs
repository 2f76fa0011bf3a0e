//! `error_margin` and `_exact`: what an aggregate over a sample says of itself. Over all the rows, they are 0 and true.
//!
//! A row that is kept with probability `1/w` counts `w` times, so a total's variance is estimated by `Σ w(w-1)x²`, and a
//! mean's by the same over the distances from it. A normal interval from that alone is too narrow on small and on skewed
//! samples, which seldom hold the rows that matter most. So the total is treated as a Poisson count of *jumps*, each the
//! size of a typical large row, and the margin is the longer arm of that count's score interval.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};

use super::exact::{Exact, decompose};
use super::fold::Fold;
use super::values::{AnyRow, Float, Value};
use crate::error::Result;

const Z_95: f64 = 1.96;
/// By simulation: wide enough for log-normal values, and less than twice too wide for uniform ones.
const JUMP_FACTOR: f64 = 1.6;

/// What is estimated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Margin {
    Total,
    Mean,
    /// A total of ones.
    Count,
}

/// A value and its weight, from a struct of the two; or a value alone, which has the weight 1.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Sampled(Float, i64);

impl Value for Sampled {
    fn for_each(array: &dyn Array, mut visit: impl FnMut(usize, Self)) {
        let Some(pairs) = array.as_struct_opt() else {
            return Float::for_each(array, |row, value| visit(row, Self(value, 1)));
        };
        let weights = pairs.column(1).as_primitive::<Int64Type>();
        Float::for_each(pairs.column(0), |row, value| visit(row, Self(value, weights.value(row))));
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Moments {
    /// `Σ w·xᵏ` and `Σ w(w-1)·xᵏ`, by `k`.
    plain: [Exact; 3],
    excess: [Exact; 4],
    kept: i64,
    /// Values whose powers are not finite.
    wild: i64,
}

fn add_powers(sums: &mut [Exact], value: f64, times: i64) {
    for (sum, power) in sums.iter_mut().zip(std::iter::successors(Some(1.0), |power| Some(power * value))) {
        let (magnitude, exponent) = decompose(power);
        sum.add(magnitude, exponent, if power < 0.0 { -times } else { times });
    }
}

impl Margin {
    /// `heaviest` is the greatest weight that a row of the group can have had. None if too little was kept to tell.
    fn of(self, moments: &Moments, heaviest: i64) -> Option<f64> {
        if heaviest == 1 || moments.wild > 0 {
            return Some(if heaviest == 1 { 0.0 } else { f64::INFINITY });
        }
        let [count, total, squares] = moments.plain.each_ref().map(|sum| sum.rounded(false));
        let [v0, v1, v2, v3] = moments.excess.each_ref().map(|sum| sum.rounded(false));
        let (centre, divisor) = if self == Self::Mean { (total / count, count) } else { (0.0, 1.0) };
        let variance = (v2 - 2.0 * centre * v1 + centre * centre * v0).max(0.0);
        let size = match self {
            Self::Count => 1.0,
            _ if moments.kept < 1 + i64::from(self == Self::Mean) => return None,
            _ => {
                let skew = v3 - 3.0 * centre * v2 + 3.0 * centre * centre * v1 - centre.powi(3) * v0;
                // No row is further from the centre than the root of the variance, whatever rounding says.
                let large = if variance > 0.0 { (skew.abs() / variance).min(variance.sqrt()) } else { 0.0 };
                JUMP_FACTOR * large.max((squares / count - centre * centre).max(0.0).sqrt())
            }
        };
        let half_jump = Z_95 * size * (heaviest - 1) as f64 / 2.0;
        Some(Z_95 * (half_jump + (variance + half_jump * half_jump).sqrt()) / divisor)
    }
}

impl Fold for Margin {
    type Value = Sampled;
    type State = Moments;

    fn update(moments: &mut Moments, Sampled(value, weight): Sampled, times: i64) {
        let value = value.get();
        if !value.powi(3).is_finite() {
            return moments.wild += times;
        }
        moments.kept += times / weight;
        add_powers(&mut moments.plain, value, times);
        if weight > 1 {
            add_powers(&mut moments.excess, value, times.saturating_mul(weight - 1));
        }
    }

    fn merge(moments: &mut Moments, other: &Moments) {
        let (sums, others) = (moments.plain.iter_mut(), other.plain.iter().chain(&other.excess));
        sums.chain(&mut moments.excess).zip(others).for_each(|(sum, other)| sum.merge(other));
        moments.kept += other.kept;
        moments.wild += other.wild;
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Moments>) -> Result<ArrayRef> {
        Ok(Arc::new(Float64Array::from_value(0.0, states.count())))
    }

    fn finish_sample<'a>(&self, states: impl Iterator<Item = &'a Moments>, heaviest: &[i64]) -> Option<ArrayRef> {
        Some(Arc::new(Float64Array::from_iter(states.zip(heaviest).map(|(it, heaviest)| self.of(it, *heaviest)))))
    }

    fn heap_bytes(moments: &Moments) -> usize {
        moments.plain.iter().chain(&moments.excess).map(Exact::heap_bytes).sum()
    }
}

pub struct IsExact;

impl Fold for IsExact {
    type Value = AnyRow;
    type State = ();

    fn update((): &mut (), _: AnyRow, _: i64) {}

    fn merge((): &mut (), (): &()) {}

    fn finish<'a>(&self, states: impl Iterator<Item = &'a ()>) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::from(vec![true; states.count()])))
    }

    fn finish_sample<'a>(&self, _: impl Iterator<Item = &'a ()>, heaviest: &[i64]) -> Option<ArrayRef> {
        Some(Arc::new(BooleanArray::from(Vec::from_iter(heaviest.iter().map(|weight| *weight == 1)))))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// The share of trials in which the margin holds the truth, and its mean over the width that would just do.
    fn try_out(margin: Margin, (rows, weight): (usize, i64), value: fn(&mut StdRng) -> f64) -> (f64, f64) {
        const TRIALS: usize = 400;
        let (mut random, mut errors, mut widths, mut held) = (StdRng::seed_from_u64(7), Vec::new(), 0.0, 0);
        for _ in 0..TRIALS {
            let (mut moments, mut truth) = (Moments::default(), 0.0);
            for _ in 0..rows {
                let value = value(&mut random);
                truth += value;
                if random.random_range(0..weight) == 0 {
                    Margin::update(&mut moments, Sampled(Float::new(value), weight), weight);
                }
            }
            let [count, total, _] = moments.plain.each_ref().map(|sum| sum.rounded(false));
            let error = if margin == Margin::Mean { total / count - truth / rows as f64 } else { total - truth };
            let width = margin.of(&moments, weight).unwrap();
            (held, widths) = (held + usize::from(error.abs() <= width), widths + width);
            errors.push(error.abs());
        }
        errors.sort_by(f64::total_cmp);
        (held as f64 / TRIALS as f64, widths / TRIALS as f64 / errors[TRIALS * 95 / 100])
    }

    #[test]
    fn a_margin_holds_the_truth_and_is_not_twice_too_wide() {
        let log_normal: fn(&mut StdRng) -> f64 =
            |random| ((0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0).exp();
        let values: [fn(&mut StdRng) -> f64; 3] = [|it| it.random(), |it| -it.random::<f64>().ln(), log_normal];
        let one: fn(&mut StdRng) -> f64 = |_| 1.0;
        let cases = values.into_iter().flat_map(|value| [(Margin::Total, value), (Margin::Mean, value)]);
        for (case, (margin, value)) in cases.chain([(Margin::Count, one)]).enumerate() {
            for sample in [(500, 10), (300, 2)] {
                let (held, width) = try_out(margin, sample, value);
                assert!(held >= 0.93 && width <= 2.0, "case {case}, {sample:?}: holds {held}, at {width} times");
            }
        }
    }
}
