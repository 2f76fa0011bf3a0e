//! Floating-point arithmetic, in which a finite input never quietly becomes infinite or zero.
//!
//! Every NaN that comes out is the positive one, which Arrow, like PostgreSQL, sorts above all numbers.

use arrow::array::ArrayRef;
use num_traits::Float;

use super::integer::division_by_zero;
use super::{Call, Overload};
use crate::data::SqlType::{Double, Integer, Real};
use crate::error::{Error, Result, SqlState};

/// Checks `result`, given whether the inputs allow it to be infinite, and to be zero.
#[inline]
fn checked<F: Float>(result: F, may_be_infinite: bool, may_be_zero: bool) -> Result<F> {
    let out_of_range = |how| Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("value out of range: {how}"));
    if result.is_infinite() && !may_be_infinite {
        Err(out_of_range("overflow"))
    } else if result.is_zero() && !may_be_zero {
        Err(out_of_range("underflow"))
    } else {
        Ok(if result.is_nan() { F::nan() } else { result })
    }
}

fn add<F: Float>(a: F, b: F) -> Result<F> {
    checked(a + b, a.is_infinite() || b.is_infinite(), true)
}

fn subtract<F: Float>(a: F, b: F) -> Result<F> {
    add(a, -b)
}

fn multiply<F: Float>(a: F, b: F) -> Result<F> {
    checked(a * b, a.is_infinite() || b.is_infinite(), a.is_zero() || b.is_zero())
}

fn divide<F: Float>(a: F, b: F) -> Result<F> {
    if b.is_zero() && !a.is_nan() {
        return Err(division_by_zero());
    }
    checked(a / b, a.is_infinite(), a.is_zero() || b.is_infinite())
}

pub(super) fn check_power(base_is_zero: bool, base_is_negative: bool, negative: bool, fractional: bool) -> Result<()> {
    let message = if base_is_zero && negative {
        "zero raised to a negative power is undefined"
    } else if base_is_negative && fractional {
        "a negative number raised to a non-integer power yields a complex result"
    } else {
        return Ok(());
    };
    Err(Error::new(SqlState::INVALID_ARGUMENT_FOR_POWER, message))
}

pub(super) fn check_root(negative: bool) -> Result<()> {
    if negative {
        return Err(Error::new(SqlState::INVALID_ARGUMENT_FOR_POWER, "cannot take square root of a negative number"));
    }
    Ok(())
}

pub(super) fn check_logarithm(zero: bool, negative: bool) -> Result<()> {
    if zero || negative {
        let what = if zero { "zero" } else { "a negative number" };
        return Err(Error::new(SqlState::INVALID_ARGUMENT_FOR_LOG, format!("cannot take logarithm of {what}")));
    }
    Ok(())
}

fn power(call: &Call<'_>) -> Result<ArrayRef> {
    call.map(|(a, b): (f64, f64)| {
        check_power(a == 0.0, a < 0.0, b < 0.0, b.floor() < b)?;
        let unbounded = a.is_infinite() || b.is_infinite();
        checked(a.powf(b), unbounded, unbounded || a == 0.0)
    })
}

fn width_bucket((value, low, high, count): (f64, f64, f64, i32)) -> Result<i32> {
    let invalid = |message| Err(Error::new(SqlState::INVALID_ARGUMENT_FOR_WIDTH_BUCKET, message));
    if count <= 0 {
        return invalid("count must be greater than zero");
    }
    if value.is_nan() || !low.is_finite() || !high.is_finite() {
        return invalid("operand cannot be NaN, and the bounds must be finite");
    }
    if low == high {
        return invalid("lower bound cannot equal upper bound");
    }
    let bucket = (f64::from(count) * (value - low) / (high - low)).floor().clamp(-1.0, count.into());
    (bucket as i32)
        .checked_add(1)
        .ok_or_else(|| Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range"))
}

fn unary(name: &'static str, function: impl Fn(f64) -> Result<f64> + Send + Sync + 'static) -> Overload {
    Overload::new(name, [Double], Double, move |call| call.map(|x: f64| checked(function(x)?, true, true)))
}

fn total(name: &'static str, function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Overload {
    unary(name, move |x| Ok(function(x)))
}

/// A function that has no value for part of the number line.
fn partial(name: &'static str, function: fn(f64) -> f64) -> Overload {
    unary(name, move |x| match function(x) {
        y if y.is_nan() && !x.is_nan() => {
            Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "input is out of range"))
        }
        y => Ok(y),
    })
}

macro_rules! operator {
    ($name:literal, $function:ident) => {
        [
            Overload::new($name, [Real, Real], Real, |call| call.map(|(a, b): (f32, f32)| $function(a, b))),
            Overload::new($name, [Double, Double], Double, |call| call.map(|(a, b): (f64, f64)| $function(a, b))),
            // These make a real and any other number give a double.
            Overload::new($name, [Real, Double], Double, |call| call.map(|(a, b): (f32, f64)| $function(a.into(), b))),
            Overload::new($name, [Double, Real], Double, |call| call.map(|(a, b): (f64, f32)| $function(a, b.into()))),
        ]
    };
}

pub(super) fn overloads() -> Vec<Overload> {
    let sqrt = |x: f64| check_root(x < 0.0).map(|()| x.sqrt());
    let log10 = |x: f64| check_logarithm(x == 0.0, x < 0.0).map(|()| x.log10());
    let real_abs = |call: &Call<'_>| call.map(|x: f32| Ok(x.abs()));
    let mut overloads = vec![
        Overload::new("+", [Real], Real, |call| Ok(call.arguments[0].array.clone())),
        Overload::new("-", [Real], Real, |call| call.map(|x: f32| checked(-x, true, true))),
        Overload::new("@", [Real], Real, real_abs),
        Overload::new("abs", [Real], Real, real_abs),
        total("+", |x| x),
        total("-", |x| -x),
        total("@", f64::abs),
        total("abs", f64::abs),
        total("round", f64::round_ties_even),
        total("trunc", f64::trunc),
        total("floor", f64::floor),
        total("ceil", f64::ceil),
        total("ceiling", f64::ceil),
        total("sign", |x| f64::from(i8::from(x > 0.0) - i8::from(x < 0.0))),
        total("cbrt", f64::cbrt),
        total("||/", f64::cbrt),
        unary("sqrt", sqrt),
        unary("|/", sqrt),
        unary("exp", |x| checked(x.exp(), x.is_infinite(), x.is_infinite())),
        unary("ln", |x| check_logarithm(x == 0.0, x < 0.0).map(|()| x.ln())),
        unary("log", log10),
        unary("log10", log10),
        unary("degrees", |x| divide(x, 1f64.to_radians())),
        unary("radians", |x| multiply(x, 1f64.to_radians())),
        partial("sin", f64::sin),
        partial("cos", f64::cos),
        partial("tan", f64::tan),
        partial("cot", |x| x.tan().recip()),
        partial("asin", f64::asin),
        partial("acos", f64::acos),
        total("atan", f64::atan),
        total("sinh", f64::sinh),
        total("cosh", f64::cosh),
        total("tanh", f64::tanh),
        total("asinh", f64::asinh),
        partial("acosh", f64::acosh),
        partial("atanh", f64::atanh),
        Overload::new("atan2", [Double, Double], Double, |call| call.map(|(y, x): (f64, f64)| Ok(y.atan2(x)))),
        Overload::new("width_bucket", [Double, Double, Double, Integer], Integer, |call| call.map(width_bucket)),
        Overload::nullary("pi", Double, |call| call.map(|()| Ok(std::f64::consts::PI))),
        Overload::nullary("random", Double, |call| call.map(|()| Ok(rand::random::<f64>()))).volatile(),
    ];
    overloads.extend(["^", "pow", "power"].map(|name| Overload::new(name, [Double, Double], Double, power)));
    let operators = [operator!("+", add), operator!("-", subtract), operator!("*", multiply), operator!("/", divide)];
    overloads.extend(operators.into_iter().flatten());
    overloads
}
