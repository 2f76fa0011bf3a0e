//! `generate_series`, as a function that returns an array.

use std::cmp::Ordering;

use arrow::array::ArrayRef;
use arrow::datatypes::IntervalMonthDayNano;
use num_traits::PrimInt;

use super::array::Lists;
use super::call::{Inputs, Output};
use super::datetime::add_interval;
use super::interval::span_us;
use super::{Call, Overload, Parameter, Returns, numeric};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};

pub const SERIES: &str = "series as array";

pub fn zero_step() -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, "step size cannot equal zero")
}

/// Gives the value after another, if there is one.
trait Successor<T>: Fn(T) -> Result<Option<T>> {}

impl<T, F: Fn(T) -> Result<Option<T>>> Successor<T> for F {}

/// For each row, the values from a first to a last. `describe` gives those two, how the step compares
/// with zero, and their successor.
fn series<'a, I: Inputs<'a>, T: Output + Ord + Copy, Next: Successor<T>>(
    call: &Call<'a>,
    describe: impl Fn(I) -> Result<(T, T, Ordering, Next)>,
) -> Result<ArrayRef> {
    let SqlType::Array(element) = call.result else { return Err(Error::internal("a series must be an array")) };
    let (readers, nulls) = (I::readers(call.arguments), call.nulls());
    let (mut lists, mut values, mut count) = (Lists::new(call.rows), T::builder(element, call.rows), 0);
    for row in 0..call.rows {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            let (first, last, direction, next) = describe(I::read(&readers, row))?;
            if direction.is_eq() {
                return Err(zero_step());
            }
            let mut current = Some(first);
            while let Some(value) = current.filter(|value| value.cmp(&last) != direction) {
                value.push(&mut values)?;
                count += 1;
                lists.check(count)?;
                current = next(value)?;
            }
        }
        lists.end_row(count, true)?;
    }
    lists.finish(T::finish(values, element)?)
}

fn numbers<T: PrimInt>(first: T, last: T, step: T) -> Result<(T, T, Ordering, impl Successor<T>)> {
    Ok((first, last, step.cmp(&T::zero()), move |value: T| Ok(value.checked_add(&step))))
}

fn numerics(call: &Call<'_>) -> Result<ArrayRef> {
    let scale = (0..call.arguments.len()).map(|index| call.scale(index)).max().unwrap_or(0);
    let align =
        |value: i128, from: u8| value.checked_mul(10i128.pow((scale - from).into())).ok_or_else(numeric::overflow);
    let describe = |first, last, step| numbers(align(first, call.scale(0))?, align(last, call.scale(1))?, step);
    match call.arguments.len() {
        2 => series(call, |(first, last)| describe(first, last, align(1, 0)?)),
        _ => series(call, |(first, last, step)| describe(first, last, align(step, call.scale(2))?)),
    }
}

fn times(call: &Call<'_>) -> Result<ArrayRef> {
    series(call, |(first, last, step): (i64, i64, IntervalMonthDayNano)| {
        Ok((first, last, span_us(step).cmp(&0), move |time| add_interval(time, step, call.zone).map(Some)))
    })
}

pub(super) fn overloads() -> Vec<Overload> {
    use SqlType::{BigInt, Integer, Interval, Timestamp, TimestampTz};
    let array = |element| SqlType::Array(Box::new(element));
    let decimals = || Returns::Derived(|types| SqlType::Array(Box::new(numeric::widest(types))));
    vec![
        Overload::new(SERIES, [Integer, Integer], array(Integer), |call| {
            series(call, |(a, b)| numbers::<i32>(a, b, 1))
        }),
        Overload::new(SERIES, [BigInt, BigInt], array(BigInt), |call| series(call, |(a, b)| numbers::<i64>(a, b, 1))),
        Overload::new(SERIES, [const { Integer }; 3], array(Integer), |call| {
            series(call, |(a, b, by)| numbers::<i32>(a, b, by))
        }),
        Overload::new(SERIES, [const { BigInt }; 3], array(BigInt), |call| {
            series(call, |(a, b, by)| numbers::<i64>(a, b, by))
        }),
        Overload::new(SERIES, [const { Parameter::Numeric }; 2], decimals(), numerics),
        Overload::new(SERIES, [const { Parameter::Numeric }; 3], decimals(), numerics),
        Overload::new(SERIES, [Timestamp, Timestamp, Interval], array(Timestamp), times),
        Overload::new(SERIES, [TimestampTz, TimestampTz, Interval], array(TimestampTz), times).zoned(),
    ]
}
