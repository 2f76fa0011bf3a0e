//! Numbers cut to 125 bits, with a bound on what that has lost.
//!
//! They nearly always tell how the exact result rounds, at a fraction of its cost, and say so when they cannot.

use std::cmp::Ordering;

use arrow::datatypes::i256;

use super::exact::{Exact, Real};

const KEPT_BITS: u32 = 125;
/// A quotient of 63 bits is off by less than so many units.
const QUOTIENT_SLACK: i128 = 3;

/// The true value is within `slack` of `mantissa`, both in units of `2^exponent`.
#[derive(Clone, Copy)]
pub struct Rough {
    mantissa: i128,
    slack: i128,
    exponent: i64,
}

#[inline(always)]
fn bits(value: i256) -> u32 {
    256 - value.wrapping_abs().leading_zeros()
}

#[inline(always)]
fn shifted_down(mantissa: i256, slack: i256, places: u8) -> (i256, i256) {
    let is_exact = slack == i256::ZERO && mantissa.trailing_zeros() >= places.into();
    (mantissa >> places, if is_exact { slack } else { (slack >> places) + i256::from(2) })
}

impl Rough {
    #[inline(always)]
    fn new(mantissa: i256, slack: i256, exponent: i64) -> Self {
        let places = bits(mantissa.wrapping_abs() | slack).saturating_sub(KEPT_BITS);
        let (mantissa, slack) = shifted_down(mantissa, slack, places as u8);
        Self { mantissa: mantissa.as_i128(), slack: slack.as_i128(), exponent: exponent + i64::from(places) }
    }

    /// The mantissa and the slack in other units, which are at most [`KEPT_BITS`] smaller.
    #[inline(always)]
    fn at(self, exponent: i64) -> (i256, i256) {
        let (mantissa, slack) = (i256::from(self.mantissa), i256::from(self.slack));
        match u8::try_from(self.exponent - exponent) {
            Ok(places) => (mantissa << places, slack << places),
            Err(_) => shifted_down(mantissa, slack, (exponent - self.exponent).min(255) as u8),
        }
    }

    /// The nearest double, if that is certain, and far from the least and the greatest.
    #[inline]
    pub fn rounded(self) -> Option<f64> {
        // Converting an integer rounds correctly, and in this range scaling it is exact.
        let nearest = (self.mantissa - self.slack) as f64;
        let is_certain = self.slack == 0 || nearest == (self.mantissa + self.slack) as f64;
        (is_certain && self.exponent.abs() < 850)
            .then(|| nearest * f64::from_bits(((1023 + self.exponent) as u64) << 52))
    }
}

impl Real for Rough {
    #[inline]
    fn of(sum: &Exact) -> Self {
        let (mut mantissa, (lowest, mut rest)) = (i256::ZERO, sum.digits());
        while let [lower @ .., digit] = rest
            && bits(mantissa) <= 190
        {
            (mantissa, rest) = ((mantissa << 64u8) + i256::from(*digit), lower);
        }
        let slack = i128::from(rest.iter().any(|digit| *digit != 0)) << 64;
        Self::new(mantissa, slack.into(), 64 * (i64::from(lowest) + rest.len() as i64))
    }

    fn whole(value: i64) -> Self {
        Self { mantissa: value.into(), slack: 0, exponent: 0 }
    }

    #[inline]
    fn times(&self, other: &Self) -> Self {
        let product = |a: i128, b: i128| i256::from(a).wrapping_mul(b.into());
        let slack = product(self.mantissa.abs() + self.slack, other.slack) + product(other.mantissa.abs(), self.slack);
        Self::new(product(self.mantissa, other.mantissa), slack, self.exponent + other.exponent)
    }

    #[inline]
    fn minus(self, other: Self) -> Self {
        let exponent = self.exponent.max(other.exponent) - i64::from(KEPT_BITS);
        let ((a, a_slack), (b, b_slack)) = (self.at(exponent), other.at(exponent));
        Self::new(a - b, a_slack + b_slack, exponent)
    }

    fn sign(&self) -> Option<Ordering> {
        (self.slack == 0 || self.mantissa.abs() > self.slack).then(|| self.mantissa.cmp(&0))
    }

    #[inline]
    fn over(&self, divisor: &Self) -> Option<f64> {
        // With its highest bit at the top, if 66 bits from there on are right.
        let normal = |it: &Self| {
            let (magnitude, zeros) = (it.mantissa.unsigned_abs(), it.mantissa.unsigned_abs().leading_zeros());
            (it.slack <= it.mantissa.abs() >> 66)
                .then(|| (magnitude.unbounded_shl(zeros), it.exponent - i64::from(zeros)))
        };
        let ((a, a_exponent), (b, b_exponent)) = (normal(self)?, normal(divisor)?);
        let mantissa = (a >> 2).checked_div(b >> 64)? as i128 * self.mantissa.signum();
        Self { mantissa, slack: if a == 0 { 0 } else { QUOTIENT_SLACK }, exponent: a_exponent - b_exponent - 62 }
            .rounded()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::super::exact::{Dyadic, centred, decompose};
    use super::*;

    /// A variance, and then a ratio of products as for a correlation.
    fn results<R: Real>(count: i64, [sum, squares]: &[Exact; 2]) -> (Option<Ordering>, [Option<f64>; 2]) {
        let (n, sum) = (R::whole(count), R::of(sum));
        let (spread, squares) = (centred(&n, squares, &sum, &sum), R::of(squares));
        (spread.sign(), [spread.over(&n.times(&n)), spread.times(&sum).over(&squares.times(&squares))])
    }

    #[test]
    fn what_is_certain_is_right() {
        let (mut random, mut certain) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..20_000 {
            // From terms that differ only in their last bits, and so cancel, to ones that are far apart.
            let centre = random.random_range(-9.0..9.0) * 2f64.powi(random.random_range(-200..200));
            let (width, range) = (2f64.powi(-random.random_range(0..56)), 1 << random.random_range(0..8));
            let (mut sums, mut count) = (<[Exact; 2]>::default(), 0);
            for _ in 0..random.random_range(1..6) {
                let value = centre * (1.0 + width * random.random_range(-2.0..2.0));
                let (magnitude, exponent) = decompose(value * 2f64.powi(random.random_range(0..range)));
                let weight = 1 << random.random_range(0..40);
                sums[0].add(magnitude, exponent, weight * value.signum() as i64);
                sums[1].add_wide(u128::from(magnitude).pow(2), 2 * exponent, weight);
                count += weight;
            }
            let ((sign, rough), (exact_sign, exact)) =
                (results::<Rough>(count, &sums), results::<Dyadic>(count, &sums));
            assert_eq!(sign.or(exact_sign), exact_sign);
            let sum = (Rough::of(&sums[0]).rounded(), Some(Dyadic::of(&sums[0]).rounded(false)));
            for (rough, exact) in rough.into_iter().zip(exact).chain([sum]).filter(|(rough, _)| rough.is_some()) {
                assert_eq!(rough.map(f64::to_bits), exact.map(f64::to_bits));
                certain += 1;
            }
        }
        assert!((50_000..60_000).contains(&certain), "{certain}");
    }
}
