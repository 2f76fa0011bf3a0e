//! Integer arithmetic, which fails rather than wraps.

use std::sync::Arc;

use arrow::array::{ArrayRef, PrimitiveArray};
use arrow::datatypes::{ArrowNativeType, ArrowPrimitiveType, Int16Type, Int32Type, Int64Type};

use super::call::Input;
use super::{Call, Overload};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};

pub(super) fn division_by_zero() -> Error {
    Error::new(SqlState::DIVISION_BY_ZERO, "division by zero")
}

fn out_of_range(call: &Call<'_>) -> Error {
    Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("{} out of range", call.result))
}

/// Applies an operation that also tells whether it overflowed. The loops have no branch, and take in
/// the slots under NULLs too; only if something overflows are the rows looked at one by one.
#[inline]
fn overflowing<T>(call: &Call<'_>, operation: impl Fn(T::Native, T::Native) -> (T::Native, bool)) -> Result<ArrayRef>
where
    T: ArrowPrimitiveType,
    T::Native:
        ArrowNativeType + super::call::Output + for<'a> Input<'a, Reader = arrow::buffer::ScalarBuffer<T::Native>>,
{
    let [left, right] = [0, 1].map(|index| T::Native::reader(&call.arguments[index].array));
    let mut overflowed = false;
    let mut apply = |left, right| {
        let (value, overflow) = operation(left, right);
        overflowed |= overflow;
        value
    };
    let values: Vec<_> = match (&left[..], &right[..]) {
        (left, &[right]) => left.iter().map(|left| apply(*left, right)).collect(),
        (&[left], right) => right.iter().map(|right| apply(left, *right)).collect(),
        (left, right) => left.iter().zip(right).map(|(left, right)| apply(*left, *right)).collect(),
    };
    if !overflowed {
        return Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), call.nulls())));
    }
    call.map(|(left, right): (T::Native, T::Native)| match operation(left, right) {
        (value, false) => Ok(value),
        _ => Err(out_of_range(call)),
    })
}

fn gcd(left: i64, right: i64) -> u64 {
    let (mut left, mut right) = (left.unsigned_abs(), right.unsigned_abs());
    while right != 0 {
        (left, right) = (right, left % right);
    }
    left
}

macro_rules! operators {
    ($sql_type:expr, $arrow:ty, $int:ty) => {{
        let binary = |name, kernel: fn(&Call<'_>) -> Result<ArrayRef>| {
            Overload::new(name, [$sql_type, $sql_type], $sql_type, kernel)
        };
        let unary =
            |name, kernel: fn(&Call<'_>) -> Result<ArrayRef>| Overload::new(name, [$sql_type], $sql_type, kernel);
        let shift = |name, kernel: fn(&Call<'_>) -> Result<ArrayRef>| {
            Overload::new(name, [$sql_type, SqlType::Integer], $sql_type, kernel)
        };
        let remainder = |call: &Call<'_>| {
            call.map(|(a, b): ($int, $int)| if b == 0 { Err(division_by_zero()) } else { Ok(a.wrapping_rem(b)) })
        };
        let abs = |call: &Call<'_>| call.map(|a: $int| a.checked_abs().ok_or_else(|| out_of_range(call)));
        [
            binary("+", |call| overflowing::<$arrow>(call, <$int>::overflowing_add)),
            binary("-", |call| overflowing::<$arrow>(call, <$int>::overflowing_sub)),
            binary("*", |call| overflowing::<$arrow>(call, <$int>::overflowing_mul)),
            binary("/", |call| {
                call.map(|(a, b): ($int, $int)| {
                    a.checked_div(b).ok_or_else(|| if b == 0 { division_by_zero() } else { out_of_range(call) })
                })
            }),
            binary("%", remainder),
            binary("mod", remainder),
            binary("&", |call| overflowing::<$arrow>(call, |a, b| (a & b, false))),
            binary("|", |call| overflowing::<$arrow>(call, |a, b| (a | b, false))),
            binary("#", |call| overflowing::<$arrow>(call, |a, b| (a ^ b, false))),
            // As in C, a smallint is shifted as an integer.
            shift("<<", |call| {
                call.map(|(a, b): ($int, i32)| Ok((i64::from(a) << (b as u32 % <$int>::BITS.max(32))) as $int))
            }),
            shift(">>", |call| {
                call.map(|(a, b): ($int, i32)| Ok((i64::from(a) >> (b as u32 % <$int>::BITS.max(32))) as $int))
            }),
            unary("+", |call| Ok(call.arguments[0].array.clone())),
            unary("-", |call| call.map(|a: $int| a.checked_neg().ok_or_else(|| out_of_range(call)))),
            unary("~", |call| call.map(|a: $int| Ok(!a))),
            unary("@", abs),
            unary("abs", abs),
        ]
    }};
}

macro_rules! divisors {
    ($sql_type:expr, $int:ty) => {
        [
            Overload::new("gcd", [$sql_type, $sql_type], $sql_type, |call| {
                call.map(|(a, b): ($int, $int)| {
                    <$int>::try_from(gcd(a.into(), b.into())).map_err(|_| out_of_range(call))
                })
            }),
            Overload::new("lcm", [$sql_type, $sql_type], $sql_type, |call| {
                call.map(|(a, b): ($int, $int)| {
                    let multiple = (i128::from(a) * i128::from(b)).abs() / i128::from(gcd(a.into(), b.into()).max(1));
                    <$int>::try_from(multiple).map_err(|_| out_of_range(call))
                })
            }),
        ]
    };
}

pub(super) fn overloads() -> Vec<Overload> {
    let mut overloads = Vec::new();
    overloads.extend(operators!(SqlType::SmallInt, Int16Type, i16));
    overloads.extend(operators!(SqlType::Integer, Int32Type, i32));
    overloads.extend(operators!(SqlType::BigInt, Int64Type, i64));
    overloads.extend(divisors!(SqlType::Integer, i32));
    overloads.extend(divisors!(SqlType::BigInt, i64));
    overloads
}
