//! Covariance, correlation and linear regression, from exact sums, as for the variance.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use num_traits::Signed;
use serde::{Deserialize, Serialize};

use super::exact::{Dyadic, Exact, decompose};
use super::fold::Fold;
use super::moments::FloatMoments;
use super::out_of_range;
use super::sums::FloatTotal;
use super::values::{Bytes, Float};
use crate::data::SqlType;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Statistic {
    CovarPop,
    CovarSamp,
    Corr,
    AvgX,
    AvgY,
    Sxx,
    Syy,
    Sxy,
    Slope,
    Intercept,
    R2,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Sums {
    /// Each is the sum and the sum of squares.
    y: (FloatTotal, Exact),
    x: (FloatTotal, Exact),
    products: Exact,
}

impl Statistic {
    /// `Ok(None)` is NULL.
    fn of(self, Sums { y, x, products }: &Sums) -> Result<Option<f64>> {
        use Statistic::*;
        let count = x.0.count;
        if count <= i64::from(self == CovarSamp) {
            return Ok(None);
        }
        let n = Dyadic { mantissa: count.into(), exponent: 0 };
        let (sum_x, sum_y) = (x.0.finite.value(), y.0.finite.value());
        // Each is n times the sum of the products of the distances from the means.
        let centred = |products: &Exact, a: &Dyadic, b: &Dyadic| products.value().times(&n).minus(a.times(b));
        let (xx, yy) = (centred(&x.1, &sum_x, &sum_x), centred(&y.1, &sum_y, &sum_y));
        let xy = centred(products, &sum_x, &sum_y);
        let (special_x, special_y) = (x.0.special(), y.0.special());
        let (flat_x, flat_y) = (special_x.is_none() && xx.is_zero(), special_y.is_none() && yy.is_zero());
        let special = match self {
            Corr if flat_x || flat_y => return Ok(None),
            Slope | Intercept | R2 if flat_x => return Ok(None),
            R2 if flat_y => Some(1.0),
            AvgX => special_x,
            AvgY => special_y,
            Sxx => special_x.and(Some(f64::NAN)),
            Syy => special_y.and(Some(f64::NAN)),
            _ => special_x.or(special_y).and(Some(f64::NAN)),
        };
        if special.is_some() {
            return Ok(special);
        }
        let result = match self {
            CovarPop => xy.over(&n.times(&n)),
            CovarSamp => xy.over(&n.times(&Dyadic { mantissa: (count - 1).into(), exponent: 0 })),
            Corr => {
                xy.times(&xy).over(&xx.times(&yy)).sqrt().copysign(if xy.mantissa.is_negative() { -1.0 } else { 1.0 })
            }
            R2 => xy.times(&xy).over(&xx.times(&yy)),
            AvgX => sum_x.over(&n),
            AvgY => sum_y.over(&n),
            Sxx => xx.over(&n),
            Syy => yy.over(&n),
            Sxy => xy.over(&n),
            Slope => xy.over(&xx),
            Intercept => sum_y.times(&xx).minus(sum_x.times(&xy)).over(&n.times(&xx)),
        };
        if result.is_finite() { Ok(Some(result)) } else { Err(out_of_range(&SqlType::Double)) }
    }
}

impl Fold for Statistic {
    /// As [`PAIR`](crate::functions::packed::PAIR) makes it.
    type Value = Bytes;
    type State = Sums;

    fn update(sums: &mut Sums, pair: Bytes, weight: i64) {
        let [y, x] = [0, 1].map(|index| f64::from_le_bytes(pair.as_chunks().0[index]));
        FloatMoments::update(&mut sums.y, Float::new(y), weight);
        FloatMoments::update(&mut sums.x, Float::new(x), weight);
        if x.is_finite() && y.is_finite() {
            let ((a, a_exponent), (b, b_exponent)) = (decompose(x), decompose(y));
            let weight = if (x < 0.0) == (y < 0.0) { weight } else { -weight };
            sums.products.add_wide(u128::from(a) * u128::from(b), a_exponent + b_exponent, weight);
        }
    }

    fn merge(sums: &mut Sums, other: &Sums) {
        FloatMoments::merge(&mut sums.y, &other.y);
        FloatMoments::merge(&mut sums.x, &other.x);
        sums.products.merge(&other.products);
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Sums>) -> Result<ArrayRef> {
        Ok(Arc::new(states.map(|sums| self.of(sums)).collect::<Result<Float64Array>>()?))
    }

    fn heap_bytes(sums: &Sums) -> usize {
        FloatMoments::heap_bytes(&sums.y) + FloatMoments::heap_bytes(&sums.x) + sums.products.heap_bytes()
    }
}
