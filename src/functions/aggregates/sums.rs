//! `sum` and `avg`. Totals are wider than any result, so only the final one can overflow.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, IntervalMonthDayNanoArray};
use arrow::datatypes::{IntervalMonthDayNano, i256};
use serde::{Deserialize, Serialize};

use super::exact::{Exact, decompose};
use super::fold::Fold;
use super::out_of_range;
use super::values::{Float, Span, Value, floats};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};
use crate::functions::interval;

/// Of integers and numerics.
pub struct ExactSum<V> {
    mean: bool,
    input_scale: u8,
    output: SqlType,
    value: PhantomData<V>,
}

/// The sum is `high * 2⁶⁴ + low`.
#[derive(Default, Serialize, Deserialize)]
pub struct Total {
    count: i64,
    low: i128,
    high: i128,
}

impl<V> ExactSum<V> {
    pub fn new(mean: bool, input_scale: u8, output: SqlType) -> Self {
        Self { mean, input_scale, output, value: PhantomData }
    }

    /// The result without its decimal point, unless it is too wide. A mean is first multiplied by `shift`.
    fn result(&self, total: &Total, shift: i128) -> Option<i128> {
        let count = i128::from(total.count);
        if total.high == 0 && !self.mean {
            return Some(total.low);
        }
        // Twice the quotient, truncated, tells which way to round.
        let halved = |twice: i128| (twice + twice.signum()) / 2;
        if let (0, Some(twice)) = (total.high, total.low.checked_mul(2 * shift)) {
            return Some(halved(twice / count));
        }
        let sum = (i256::from_i128(total.high) << 64u8) + i256::from_i128(total.low);
        if !self.mean {
            return sum.to_i128();
        }
        let twice = sum.checked_mul(i256::from_i128(2 * shift))? / i256::from_i128(count);
        ((twice + twice.signum()) / i256::from_i128(2)).to_i128()
    }
}

impl<V: Value + Into<i128>> Fold for ExactSum<V> {
    type Value = V;
    type State = Total;

    #[inline(always)]
    fn update(total: &mut Total, value: V, weight: i64) {
        let value: i128 = value.into();
        let low = i128::from(value as i64);
        total.count += weight;
        total.low += low * i128::from(weight);
        total.high += ((value - low) >> 64) * i128::from(weight);
    }

    fn merge(total: &mut Total, other: &Total) {
        total.count += other.count;
        total.low += other.low;
        total.high += other.high;
    }

    fn finish<'a>(&self, totals: impl Iterator<Item = &'a Total>) -> Result<ArrayRef> {
        let SqlType::Numeric { scale, .. } = self.output else {
            let sums =
                results(totals, |total| total.count, &self.output, |total| self.result(total, 1)?.try_into().ok());
            return Ok(Arc::new(sums.collect::<Result<Int64Array>>()?));
        };
        let shift = 10i128.pow((scale - self.input_scale).into());
        numerics(totals, |total| total.count, &self.output, |total| self.result(total, shift))
    }
}

/// Each state's result: NULL if its `count` is zero, and an overflow if `result` gives none.
fn results<'a, S: 'a, T>(
    states: impl Iterator<Item = &'a S>,
    count: impl Fn(&S) -> i64,
    output: &SqlType,
    result: impl Fn(&S) -> Option<T>,
) -> impl Iterator<Item = Result<Option<T>>> {
    states.map(move |state| (count(state) > 0).then(|| result(state).ok_or_else(|| out_of_range(output))).transpose())
}

pub fn numerics<'a, S: 'a>(
    states: impl Iterator<Item = &'a S>,
    count: impl Fn(&S) -> i64,
    output: &SqlType,
    result: impl Fn(&S) -> Option<i128>,
) -> Result<ArrayRef> {
    let fitting = |state: &S| result(state).filter(|value| value.unsigned_abs() < 10u128.pow(38));
    let values: Decimal128Array = results(states, count, output, fitting).collect::<Result<_>>()?;
    Ok(Arc::new(values.with_data_type(output.arrow())))
}

pub fn doubles<'a, S: 'a>(
    states: impl Iterator<Item = &'a S>,
    count: impl Fn(&S) -> i64,
    single: bool,
    result: impl Fn(&S) -> Option<f64>,
) -> Result<ArrayRef> {
    let values: Vec<Option<f64>> = results(states, count, &SqlType::Double, result).collect::<Result<_>>()?;
    Ok(floats(values.into_iter(), single))
}

/// Of `real` and `double precision`.
pub struct FloatSum {
    pub mean: bool,
    pub single: bool,
}

/// NaN and the infinities are counted apart, so that they can leave again.
#[derive(Default, Serialize, Deserialize)]
pub struct FloatTotal {
    pub count: i64,
    pub finite: Exact,
    nans: i64,
    above: i64,
    below: i64,
}

impl FloatTotal {
    /// The sum, if it has a term that is not finite.
    pub fn special(&self) -> Option<f64> {
        match (self.nans > 0, self.above > 0, self.below > 0) {
            (false, false, false) => None,
            (false, true, false) => Some(f64::INFINITY),
            (false, false, true) => Some(f64::NEG_INFINITY),
            _ => Some(f64::NAN),
        }
    }
}

impl Fold for FloatSum {
    type Value = Float;
    type State = FloatTotal;

    #[inline]
    fn update(total: &mut FloatTotal, value: Float, weight: i64) {
        total.count += weight;
        match value.get() {
            value if value.is_finite() => {
                let (magnitude, exponent) = decompose(value);
                total.finite.add(magnitude, exponent, if value < 0.0 { -weight } else { weight });
            }
            f64::INFINITY => total.above += weight,
            f64::NEG_INFINITY => total.below += weight,
            _ => total.nans += weight,
        }
    }

    fn merge(total: &mut FloatTotal, other: &FloatTotal) {
        total.count += other.count;
        total.finite.merge(&other.finite);
        total.nans += other.nans;
        total.above += other.above;
        total.below += other.below;
    }

    fn finish<'a>(&self, totals: impl Iterator<Item = &'a FloatTotal>) -> Result<ArrayRef> {
        let result = |total: &FloatTotal| {
            let finite = || Some(total.finite.rounded(self.single)).filter(|sum| sum.is_finite());
            let sum = total.special().or_else(finite)?;
            Some(if self.mean { sum / total.count as f64 } else { sum })
        };
        doubles(totals, |total| total.count, self.single, result)
    }

    fn heap_bytes(total: &FloatTotal) -> usize {
        total.finite.heap_bytes()
    }
}

pub struct IntervalSum {
    pub mean: bool,
}

impl Fold for IntervalSum {
    type Value = Span;
    /// The count, then months, days and nanoseconds.
    type State = [i128; 4];

    fn update(total: &mut [i128; 4], span: Span, weight: i64) {
        let fields = [1, span.months.into(), span.days.into(), i128::from(span.nanoseconds)];
        Self::merge(total, &fields.map(|field| field * i128::from(weight)));
    }

    fn merge(total: &mut [i128; 4], other: &[i128; 4]) {
        total.iter_mut().zip(other).for_each(|(field, other)| *field += other);
    }

    fn finish<'a>(&self, totals: impl Iterator<Item = &'a [i128; 4]>) -> Result<ArrayRef> {
        const DAY_NS: i128 = 86_400_000_000_000;
        let result = |&[count, months, days, nanoseconds]: &[i128; 4]| {
            let too_long = |_| Error::new(SqlState::DATETIME_FIELD_OVERFLOW, "interval out of range");
            // Hours that would not fit in a sum still fit in a mean, so divide whole multiples out first.
            let whole = if self.mean && nanoseconds.abs() > DAY_NS { nanoseconds / (count * 1000) * 1000 } else { 0 };
            let sum = IntervalMonthDayNano::new(
                months.try_into().map_err(too_long)?,
                days.try_into().map_err(too_long)?,
                (nanoseconds - whole * count).try_into().map_err(too_long)?,
            );
            let mut result = if self.mean { interval::divide(sum, count as f64)? } else { sum };
            result.nanoseconds = (whole + i128::from(result.nanoseconds)).try_into().map_err(too_long)?;
            Ok(result)
        };
        let results = totals.map(|total| (total[0] > 0).then(|| result(total)).transpose());
        Ok(Arc::new(results.collect::<Result<IntervalMonthDayNanoArray>>()?))
    }
}
