//! Sums with no rounding error, whatever the order, and from which a term can be taken away again.
//!
//! A number is kept in base 2⁶⁴, with only the digits that it has needed. Each digit is an `i128`,
//! so adding never carries: it could take 2⁶³ terms first. A double adds to two digits.

use std::cmp::Ordering;

use num_bigint::{BigInt, Sign};
use num_integer::Integer;
use num_traits::{Signed, ToPrimitive};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::rough::Rough;

#[derive(Default, Serialize, Deserialize)]
pub struct Exact {
    /// `digits[i]` counts units of 2 to the power `64 * (lowest + i)`.
    lowest: i32,
    digits: SmallVec<[i128; 3]>,
}

/// A finite double as `(mantissa, exponent)`, without its sign.
pub fn decompose(value: f64) -> (u64, i32) {
    let (fraction, biased) = (value.to_bits() & ((1 << 52) - 1), (value.to_bits() >> 52) as i32 & 0x7ff);
    if biased == 0 { (fraction, -1074) } else { (fraction | 1 << 52, biased - 1075) }
}

impl Exact {
    /// Adds `weight * magnitude * 2^exponent`.
    #[inline]
    pub fn add(&mut self, magnitude: u64, exponent: i32, weight: i64) {
        if magnitude == 0 {
            return;
        }
        let shifted = u128::from(magnitude) << (exponent & 63);
        let digits = self.digits_at(exponent >> 6, 2);
        digits[0] += i128::from(shifted as u64) * i128::from(weight);
        digits[1] += i128::from((shifted >> 64) as u64) * i128::from(weight);
    }

    pub fn add_wide(&mut self, magnitude: u128, exponent: i32, weight: i64) {
        self.add(magnitude as u64, exponent, weight);
        self.add((magnitude >> 64) as u64, exponent + 64, weight);
    }

    pub fn merge(&mut self, other: &Self) {
        if !other.digits.is_empty() {
            let digits = self.digits_at(other.lowest, other.digits.len());
            digits.iter_mut().zip(&other.digits).for_each(|(digit, other)| *digit += other);
        }
    }

    #[inline]
    fn digits_at(&mut self, first: i32, count: usize) -> &mut [i128] {
        if first < self.lowest || (first - self.lowest) as usize + count > self.digits.len() {
            self.widen(first, count);
        }
        &mut self.digits[(first - self.lowest) as usize..][..count]
    }

    #[cold]
    fn widen(&mut self, first: i32, count: usize) {
        if self.digits.is_empty() {
            self.lowest = first;
        } else if first < self.lowest {
            self.digits.insert_many(0, (first..self.lowest).map(|_| 0));
            self.lowest = first;
        }
        self.digits.resize(self.digits.len().max((first - self.lowest) as usize + count), 0);
    }

    pub fn heap_bytes(&self) -> usize {
        if self.digits.spilled() { self.digits.capacity() * size_of::<i128>() } else { 0 }
    }

    pub fn digits(&self) -> (i32, &[i128]) {
        (self.lowest, &self.digits)
    }

    /// The nearest double, or the nearest `real` if `single`.
    pub fn rounded(&self, single: bool) -> f64 {
        (!single).then(|| Rough::of(self).rounded()).flatten().unwrap_or_else(|| Dyadic::of(self).rounded(single))
    }
}

/// What results are worked out in: first [`Rough`], and where that gives None, [`Dyadic`], which never does.
pub trait Real: Sized {
    fn of(sum: &Exact) -> Self;
    fn whole(value: i64) -> Self;
    fn times(&self, other: &Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn sign(&self) -> Option<Ordering>;
    /// The nearest double to the quotient by a positive number.
    fn over(&self, divisor: &Self) -> Option<f64>;
}

/// `n` times the sum of the products of the distances from the means, from the sums of the products and of each factor.
pub fn centred<R: Real>(n: &R, products: &Exact, a: &R, b: &R) -> R {
    R::of(products).times(n).minus(a.times(b))
}

/// `mantissa * 2^exponent`.
pub struct Dyadic {
    mantissa: BigInt,
    exponent: i64,
}

impl Real for Dyadic {
    fn of(sum: &Exact) -> Self {
        let (mut bytes, mut carry) = (SmallVec::<[u8; 64]>::new(), 0i128);
        for digit in &sum.digits {
            let low = i128::from(*digit as u64) + carry;
            bytes.extend_from_slice(&(low as u64).to_le_bytes());
            carry = (digit >> 64) + (low >> 64);
        }
        bytes.extend_from_slice(&carry.to_le_bytes());
        // Without its low zeros it is shorter, and so is all that is made of it.
        let zeros = bytes.iter().position(|byte| *byte != 0).unwrap_or(0);
        let mantissa = BigInt::from_signed_bytes_le(&bytes[zeros..]);
        Self { mantissa, exponent: i64::from(sum.lowest) * 64 + 8 * zeros as i64 }
    }

    fn whole(value: i64) -> Self {
        Self { mantissa: value.into(), exponent: 0 }
    }

    fn times(&self, other: &Self) -> Self {
        Self { mantissa: &self.mantissa * &other.mantissa, exponent: self.exponent + other.exponent }
    }

    fn minus(self, other: Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        Self { mantissa: self.mantissa_at(exponent) - other.mantissa_at(exponent), exponent }
    }

    fn sign(&self) -> Option<Ordering> {
        Some(self.mantissa.cmp(&BigInt::ZERO))
    }

    fn over(&self, divisor: &Self) -> Option<f64> {
        let scaled = Self { mantissa: self.mantissa.clone(), exponent: self.exponent - divisor.exponent };
        Some(scaled.divided(&divisor.mantissa).rounded(false))
    }
}

impl Dyadic {
    /// The mantissa that gives this value at a lower `exponent`.
    pub fn mantissa_at(self, exponent: i64) -> BigInt {
        self.mantissa << (self.exponent - exponent)
    }

    /// The quotient, to enough bits that rounding it equals rounding the true one.
    fn divided(self, divisor: &BigInt) -> Self {
        let extra = (divisor.bits() + 64).saturating_sub(self.mantissa.bits());
        let (quotient, remainder) = (self.mantissa << extra).div_rem(divisor);
        Self { mantissa: (quotient << 1) + remainder.signum(), exponent: self.exponent - extra as i64 - 1 }
    }

    /// Rounds half to even, and overflows to infinity.
    pub fn rounded(self, single: bool) -> f64 {
        let (precision, least_exponent) = if single { (24, -149) } else { (53, -1074) };
        let (sign, magnitude) = self.mantissa.into_parts();
        let Some(trailing_zeros) = magnitude.trailing_zeros() else { return 0.0 };
        let unit = (magnitude.bits() as i64 + self.exponent - precision).max(least_exponent);
        let units = match u64::try_from(unit - self.exponent) {
            Ok(0) | Err(_) => magnitude << (self.exponent - unit),
            Ok(dropped) => {
                let up = magnitude.bit(dropped - 1) && (trailing_zeros < dropped - 1 || magnitude.bit(dropped));
                (magnitude >> dropped) + u32::from(up)
            }
        };
        // In two steps, as the power alone may be out of range when the product is not.
        let half = (unit / 2) as i32;
        let value = units.to_f64().unwrap_or(f64::INFINITY) * 2f64.powi(half) * 2f64.powi(unit as i32 - half);
        let value = if single { f64::from(value as f32) } else { value };
        if sign == Sign::Minus { -value } else { value }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn sum(terms: &[(f64, i64)]) -> Exact {
        let mut total = Exact::default();
        for (value, weight) in terms {
            let (magnitude, exponent) = decompose(*value);
            total.add(magnitude, exponent, weight * value.signum() as i64);
        }
        total
    }

    #[test]
    fn a_huge_term_leaves_no_trace() {
        assert_eq!(sum(&[(1e20, 1), (1.5, 1), (1e20, -1)]).rounded(false), 1.5);
        assert_eq!(sum(&[(f64::MAX, 3), (5e-324, 1), (-f64::MAX, 3)]).rounded(false), 5e-324);
    }

    /// The hardware rounds one addition or division correctly, so it is the oracle for those.
    #[test]
    fn rounding_agrees_with_the_hardware() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let a = f64::from_bits(random.random());
            let b = a * random.random_range(-4.0..4.0) / 2f64.powi(random.random_range(0..60));
            let (a32, b32) = (f32::from_bits(random.random()), f32::from_bits(random.random()));
            if a.is_finite() && b.is_finite() {
                let mut total = sum(&[(a, 1)]);
                let n = random.random_range(1..1000u32);
                assert_eq!(Dyadic::of(&total).over(&Dyadic::whole(n.into())), Some(a / f64::from(n)));
                total.merge(&sum(&[(b, 1)]));
                assert_eq!(total.rounded(false), a + b, "{a:e} + {b:e}");
            }
            if a32.is_finite() && b32.is_finite() {
                assert_eq!(sum(&[(a32.into(), 1), (b32.into(), 1)]).rounded(true), f64::from(a32 + b32));
            }
        }
    }
}
