//! Covariance, correlation and linear regression, from exact sums, as for the variance.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use serde::{Deserialize, Serialize};

use super::exact::{Dyadic, Exact, Real, centred, decompose};
use super::fold::Fold;
use super::moments::FloatMoments;
use super::out_of_range;
use super::rough::Rough;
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
    fn of(self, sums: &Sums) -> Result<Option<f64>> {
        let result = self.worked_out::<Rough>(sums).or_else(|| self.worked_out::<Dyadic>(sums));
        result.ok_or_else(|| out_of_range(&SqlType::Double))
    }

    /// None if `R` cannot tell, or it is too large.
    fn worked_out<R: Real>(self, Sums { y, x, products }: &Sums) -> Option<Option<f64>> {
        use Statistic::*;
        let count = x.0.count;
        if count <= i64::from(self == CovarSamp) {
            return Some(None);
        }
        let (n, sum_x, sum_y) = (R::whole(count), R::of(&x.0.finite), R::of(&y.0.finite));
        let (xx, yy) = (centred(&n, &x.1, &sum_x, &sum_x), centred(&n, &y.1, &sum_y, &sum_y));
        let xy = centred(&n, products, &sum_x, &sum_y);
        let (special_x, special_y) = (x.0.special(), y.0.special());
        let (flat_x, flat_y) = (special_x.is_none() && xx.sign()?.is_eq(), special_y.is_none() && yy.sign()?.is_eq());
        let special = match self {
            Corr if flat_x || flat_y => return Some(None),
            Slope | Intercept | R2 if flat_x => return Some(None),
            R2 if flat_y => Some(1.0),
            AvgX => special_x,
            AvgY => special_y,
            Sxx => special_x.and(Some(f64::NAN)),
            Syy => special_y.and(Some(f64::NAN)),
            _ => special_x.or(special_y).and(Some(f64::NAN)),
        };
        if special.is_some() {
            return Some(special);
        }
        let result = match self {
            CovarPop => xy.over(&n.times(&n)),
            CovarSamp => xy.over(&n.times(&R::whole(count - 1))),
            Corr => {
                Some(xy.times(&xy).over(&xx.times(&yy))?.sqrt().copysign(if xy.sign()?.is_lt() { -1.0 } else { 1.0 }))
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
        result.filter(|result| result.is_finite()).map(Some)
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
