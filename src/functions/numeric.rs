//! Exact decimal arithmetic on 38 digits.
//!
//! A result's scale follows from its operands' types, where PostgreSQL's follows from their values. Sums and
//! products are exact; a quotient, root or logarithm has at least 16 decimals. What is derived from a bare
//! `numeric` by `+`, `-`, `*` and `%` is bare again, and so is rounded to its 10 decimals. Halves round away from zero.

use std::sync::LazyLock;

use arrow::array::ArrayRef;
use arrow::datatypes::i256;
use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive, Zero};

use super::float::{check_logarithm, check_power, check_root};
use super::integer::division_by_zero;
use super::{Call, Overload, Parameter, Returns};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};

const DIGITS_MAX: u8 = 38;
const QUOTIENT_SCALE_MIN: u8 = 16;
/// A product that might not fit is rounded to this many decimals, to leave room before the point.
const PRODUCT_SCALE_MAX: u8 = 20;

/// The digits before the point, and after it.
fn shape(sql_type: &SqlType) -> (u8, u8) {
    match sql_type {
        SqlType::Numeric { precision, scale } => (precision.saturating_sub(*scale), *scale),
        _ => (0, 0),
    }
}

/// A numeric with room for `digits` before the point, as far as there is room. It is never the bare one.
pub fn sized(digits: u8, scale: u8) -> SqlType {
    let scale = scale.min(DIGITS_MAX);
    match (SqlType::Numeric { precision: (digits + scale).clamp(1, DIGITS_MAX), scale }) {
        SqlType::BARE_NUMERIC => SqlType::Numeric { precision: DIGITS_MAX - 1, scale },
        sql_type => sql_type,
    }
}

/// The numeric type that a value of `sql_type` becomes when it is cast to `numeric`.
pub fn holding(sql_type: &SqlType) -> SqlType {
    match sql_type {
        SqlType::SmallInt => sized(5, 0),
        SqlType::Integer => sized(10, 0),
        SqlType::BigInt => sized(19, 0),
        SqlType::Numeric { .. } => sql_type.clone(),
        _ => SqlType::BARE_NUMERIC,
    }
}

/// A type for all values of `types`, with `carry` more digits before the point.
fn covering(types: &[SqlType], carry: u8) -> SqlType {
    let (digits, scale) = types.iter().map(shape).fold((0, 0), |a, b| (a.0.max(b.0), a.1.max(b.1)));
    if types.contains(&SqlType::BARE_NUMERIC) && scale == shape(&SqlType::BARE_NUMERIC).1 {
        return SqlType::BARE_NUMERIC;
    }
    sized(digits + carry, scale)
}

pub(super) fn widest(types: &[SqlType]) -> SqlType {
    covering(types, 0)
}

fn product_type(types: &[SqlType]) -> SqlType {
    if widest(types) == SqlType::BARE_NUMERIC {
        return SqlType::BARE_NUMERIC;
    }
    let (left, right) = (shape(&types[0]), shape(&types[1]));
    let (digits, scale) = (left.0 + right.0, left.1 + right.1);
    let scale_max = PRODUCT_SCALE_MAX.max(DIGITS_MAX.saturating_sub(digits)).max(left.1).max(right.1);
    sized(digits, scale.min(scale_max))
}

fn quotient_type(types: &[SqlType]) -> SqlType {
    sized(DIGITS_MAX, shape(&widest(types)).1.max(QUOTIENT_SCALE_MIN))
}

fn rounded_type(sql_type: &SqlType, decimals: Option<i32>) -> SqlType {
    match decimals {
        Some(decimals) => sized(shape(sql_type).0 + 1, decimals.clamp(0, DIGITS_MAX.into()) as u8),
        None => covering(std::slice::from_ref(sql_type), 1),
    }
}

pub fn overflow() -> Error {
    Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format")
        .with_detail("A numeric has at most 38 digits, its decimals included.")
}

fn ten_to(exponent: u8) -> i128 {
    10i128.pow(exponent.into())
}

fn wide_ten_to(exponent: u8) -> i256 {
    i256::from_i128(10).wrapping_pow(exponent.into())
}

/// A check that a value exists and fits the result of `call`.
fn fitter(call: &Call<'_>) -> impl Fn(Option<i128>) -> Result<i128> + use<> {
    let (digits, scale) = shape(call.result);
    let limit = ten_to(digits + scale).unsigned_abs();
    move |value| value.filter(|value| value.unsigned_abs() < limit).ok_or_else(overflow)
}

/// The rounded quotient, for any of the three widths of integer. The divisor is not zero.
fn divide_rounding<N: Signed + PartialOrd + Clone>(dividend: N, divisor: N) -> N {
    let remainder = (dividend.clone() % divisor.clone()).abs();
    let away = dividend.signum() * divisor.signum();
    let quotient = dividend / divisor.clone();
    if remainder.clone() >= divisor.abs() - remainder { quotient + away } else { quotient }
}

/// A kernel for `a * b / c`, rounded, from a function that gives those three. It is wide only when it must be.
fn ratio(call: &Call<'_>, terms: impl Fn(i128, i128) -> (i128, i256, i256)) -> Result<ArrayRef> {
    let fit = fitter(call);
    call.map(|(left, right): (i128, i128)| {
        let (a, b, c) = terms(left, right);
        fit(match (b.to_i128().and_then(|b| a.checked_mul(b)), c.to_i128()) {
            (_, Some(0)) => return Err(division_by_zero()),
            (Some(product), Some(1)) => Some(product),
            (Some(product), Some(c)) if product != i128::MIN => Some(divide_rounding(product, c)),
            _ => i256::from_i128(a).checked_mul(b).and_then(|product| divide_rounding(product, c).to_i128()),
        })
    })
}

fn multiply(call: &Call<'_>) -> Result<ArrayRef> {
    let excess = wide_ten_to(call.scale(0) + call.scale(1) - shape(call.result).1);
    if excess == i256::ONE {
        let (fit, narrow) = (fitter(call), |value: i128| i64::try_from(value).ok().map(i128::from));
        return call.map(|(a, b)| fit(narrow(a).zip(narrow(b)).map_or_else(|| a.checked_mul(b), |(a, b)| Some(a * b))));
    }
    ratio(call, |a, b| (a, i256::from_i128(b), excess))
}

fn divide(call: &Call<'_>) -> Result<ArrayRef> {
    let shift = wide_ten_to(shape(call.result).1 + call.scale(1) - call.scale(0));
    ratio(call, |a, b| (a, shift, i256::from_i128(b)))
}

/// What brings both arguments to the larger of their scales.
fn alignment(call: &Call<'_>) -> [i128; 2] {
    let scale = call.scale(0).max(call.scale(1));
    [0, 1].map(|index| ten_to(scale - call.scale(index)))
}

fn add(call: &Call<'_>, sign: i128) -> Result<ArrayRef> {
    let (fit, [left, right]) = (fitter(call), alignment(call));
    let right = right * sign;
    let sum = |a: i128, b: i128| a.checked_mul(left)?.checked_add(b.checked_mul(right)?);
    call.map(|(a, b): (i128, i128)| fit(sum(a, b)))
}

/// A kernel for the whole quotient, or the remainder.
fn whole_division(call: &Call<'_>, operation: fn(i256, i256) -> Option<i256>) -> Result<ArrayRef> {
    let (fit, [left, right]) = (fitter(call), alignment(call).map(i256::from_i128));
    call.map(|(a, b): (i128, i128)| {
        fit(operation(i256::from_i128(a) * left, i256::from_i128(b) * right).ok_or_else(division_by_zero)?.to_i128())
    })
}

/// Cuts a value to some decimals, none by default; `cut` divides it by the unit of the last one kept.
fn round(call: &Call<'_>, cut: fn(i128, i128) -> i128) -> Result<ArrayRef> {
    let (fit, from, to) = (fitter(call), i32::from(call.scale(0)), i32::from(shape(call.result).1));
    let round = |value: i128, decimals: i32| {
        let decimals = decimals.clamp(-100, from);
        match 10i128.checked_pow((from - decimals) as u32).map_or(0, |unit| cut(value, unit)) {
            0 => Some(0),
            units => units.checked_mul(10i128.checked_pow((to - decimals) as u32)?),
        }
    };
    match call.arguments.len() {
        1 => call.map(|value: i128| fit(round(value, 0))),
        _ => call.map(|(value, decimals): (i128, i32)| fit(round(value, decimals))),
    }
}

/// Roots, logarithms and powers are worked out in fixed point, with this many decimals.
const WORKING_SCALE: u32 = 90;
static ONE: LazyLock<BigInt> = LazyLock::new(|| BigInt::from(10).pow(WORKING_SCALE));
static LN_2: LazyLock<BigInt> = LazyLock::new(|| ln_near_one(&(&*ONE * 2)));
static LN_10: LazyLock<BigInt> = LazyLock::new(|| ln_positive(&(&*ONE * 10)));

/// ln x = 2 (z + z³/3 + z⁵/5 + …), with z = (x − 1) / (x + 1).
fn ln_near_one(x: &BigInt) -> BigInt {
    let mut term: BigInt = (x - &*ONE) * &*ONE / (x + &*ONE);
    let square = &term * &term / &*ONE;
    let (mut sum, mut divisor) = (BigInt::zero(), 1);
    while !term.is_zero() {
        sum += &term / divisor;
        term = term * &square / &*ONE;
        divisor += 2;
    }
    sum * 2
}

fn ln_positive(x: &BigInt) -> BigInt {
    let doublings = x.bits() as i64 - ONE.bits() as i64;
    let reduced = if doublings < 0 { x << -doublings } else { x >> doublings };
    ln_near_one(&reduced) + &*LN_2 * doublings
}

fn ln(x: &BigInt) -> Result<BigInt> {
    check_logarithm(x.is_zero(), x.is_negative())?;
    Ok(ln_positive(x))
}

/// eˣ = 2ⁿ (1 + r + r²/2! + …), with x = n ln 2 + r.
fn exp(x: &BigInt) -> Result<BigInt> {
    let doublings = match (x / &*LN_2).to_i32().filter(|doublings| doublings.unsigned_abs() < 200) {
        Some(doublings) => doublings,
        None if x.is_negative() => return Ok(BigInt::zero()),
        None => return Err(overflow()),
    };
    let rest = x % &*LN_2;
    let (mut sum, mut term, mut index) = (BigInt::zero(), ONE.clone(), 1);
    while !term.is_zero() {
        sum += &term;
        term = term * &rest / &*ONE / index;
        index += 1;
    }
    Ok(if doublings < 0 { sum >> -doublings } else { sum << doublings })
}

fn power(base: &BigInt, exponent: &BigInt) -> Result<BigInt> {
    check_power(base.is_zero(), base.is_negative(), exponent.is_negative(), !(exponent % &*ONE).is_zero())?;
    if base.is_zero() {
        return Ok(if exponent.is_zero() { ONE.clone() } else { BigInt::zero() });
    }
    let magnitude = exp(&(ln_positive(&base.abs()) * exponent / &*ONE))?;
    Ok(if base.is_negative() && (exponent / &*ONE).bit(0) { -magnitude } else { magnitude })
}

fn logarithm(base: &BigInt, x: &BigInt) -> Result<BigInt> {
    (ln(x)? * &*ONE).checked_div(&ln(base)?).ok_or_else(division_by_zero)
}

/// An overload for a function of `N` fixed-point values.
fn inexact<const N: usize>(name: &'static str, function: fn(&[BigInt; N]) -> Result<BigInt>) -> Overload {
    Overload::new(name, [const { Parameter::Numeric }; N], Returns::Derived(quotient_type), move |call| {
        let unit = |decimals: u32| BigInt::from(10).pow(decimals);
        let units: [BigInt; N] = std::array::from_fn(|index| unit(WORKING_SCALE - u32::from(call.scale(index))));
        // Rounding twice keeps the error of the last working digits from deciding an exact half.
        let (noise, last) = (unit(10), unit(WORKING_SCALE - 10 - u32::from(shape(call.result).1)));
        let fit = fitter(call);
        let apply = |values: [i128; 2]| {
            let result = function(&std::array::from_fn(|index| &units[index] * values[index]))?;
            fit(divide_rounding(divide_rounding(result, noise.clone()), last.clone()).to_i128())
        };
        if N == 1 { call.map(|a: i128| apply([a, 0])) } else { call.map(|(a, b): (i128, i128)| apply([a, b])) }
    })
}

pub(super) fn overloads() -> Vec<Overload> {
    use Parameter::Numeric;
    type Kernel = fn(&Call<'_>) -> Result<ArrayRef>;
    let binary =
        |name, returns, kernel: Kernel| Overload::new(name, [Numeric, Numeric], Returns::Derived(returns), kernel);
    let unary = |name, kernel: Kernel| Overload::new(name, [Numeric], Returns::Derived(widest), kernel);
    let whole = |name, cut| {
        let returns = Returns::Derived(|types| rounded_type(&types[0], Some(0)));
        Overload::new(name, [Numeric], returns, move |call| round(call, cut))
    };
    let to_decimals = |name, cut| {
        let parameters = [Numeric, SqlType::Integer.into()];
        Overload::new(name, parameters, Returns::Scaled(rounded_type), move |call| round(call, cut))
    };
    let ceil = |value: i128, unit| -(-value).div_euclid(unit);
    vec![
        binary("+", |types| covering(types, 1), |call| add(call, 1)),
        binary("-", |types| covering(types, 1), |call| add(call, -1)),
        binary("*", product_type, multiply),
        binary("/", quotient_type, divide),
        binary("%", widest, |call| whole_division(call, i256::checked_rem)),
        binary("mod", widest, |call| whole_division(call, i256::checked_rem)),
        binary("div", |_| sized(DIGITS_MAX, 0), |call| whole_division(call, i256::checked_div)),
        unary("+", |call| call.map(|x: i128| Ok(x))),
        unary("-", |call| call.map(|x: i128| Ok(-x))),
        unary("@", |call| call.map(|x: i128| Ok(x.abs()))),
        unary("abs", |call| call.map(|x: i128| Ok(x.abs()))),
        Overload::new("sign", [Numeric], sized(1, 0), |call| call.map(|x: i128| Ok(x.signum()))),
        whole("round", divide_rounding),
        whole("trunc", |value, unit| value / unit),
        whole("floor", i128::div_euclid),
        whole("ceil", ceil),
        whole("ceiling", ceil),
        to_decimals("round", divide_rounding),
        to_decimals("trunc", |value, unit| value / unit),
        inexact("sqrt", |[x]| check_root(x.is_negative()).map(|()| (x * &*ONE).sqrt())),
        inexact("exp", |[x]| exp(x)),
        inexact("ln", |[x]| ln(x)),
        inexact("log", |[x]| Ok(ln(x)? * &*ONE / &*LN_10)),
        inexact("log10", |[x]| Ok(ln(x)? * &*ONE / &*LN_10)),
        inexact("log", |[base, x]| logarithm(base, x)),
        inexact("^", |[base, exponent]| power(base, exponent)),
        inexact("pow", |[base, exponent]| power(base, exponent)),
        inexact("power", |[base, exponent]| power(base, exponent)),
        Overload::new("factorial", [SqlType::BigInt], sized(DIGITS_MAX, 0), |call| {
            let fit = fitter(call);
            call.map(|n: i64| match n {
                ..0 => {
                    Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "factorial of a negative number is undefined"))
                }
                _ => fit((1..=i128::from(n)).try_fold(1, i128::checked_mul)),
            })
        }),
    ]
}
