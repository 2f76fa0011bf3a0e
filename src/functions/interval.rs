//! Arithmetic on intervals. Where parts have to be traded, a month is 30 days and a day 24 hours.

use arrow::array::AsArray;
use arrow::datatypes::{IntervalMonthDayNano as Span, IntervalMonthDayNanoType};

use super::Overload;
use crate::data::SqlType::{Double, Integer, Interval};
use crate::data::calendar::{DAY_US, HOUR_US, MINUTE_US, out_of_range};
use crate::data::interval::{MONTH_DAYS, new, parts};
use crate::data::{Zone, parse_value};
use crate::error::{Error, Result, SqlState};

pub fn overloads() -> Vec<Overload> {
    let unary = |name, function: fn(Span) -> Result<Span>| {
        Overload::new(name, [Interval], Interval, move |call| call.map(function))
    };
    let mut overloads = vec![
        Overload::new("+", [Interval, Interval], Interval, |call| call.map(|(a, b)| add(a, b))),
        Overload::new("-", [Interval, Interval], Interval, |call| call.map(|(a, b)| add(a, negate(b)?))),
        Overload::new("*", [Interval, Double], Interval, |call| call.map(|(span, by)| multiply(span, by))),
        Overload::new("*", [Double, Interval], Interval, |call| call.map(|(by, span)| multiply(span, by))),
        Overload::new("/", [Interval, Double], Interval, |call| call.map(|(span, by)| divide(span, by))),
        unary("-", negate),
        unary("justify_hours", justify_hours),
        unary("justify_days", justify_days),
        unary("justify_interval", justify),
    ];
    // Any trailing arguments may be left out.
    let parameters = [Integer, Integer, Integer, Integer, Integer, Integer, Double];
    overloads.extend((0..=parameters.len()).map(|count| {
        Overload::new("make_interval", parameters[..count].to_vec(), Interval, move |call| match count {
            0 => call.map(|()| make([0; 6], 0.0)),
            1 => call.map(|years| make([years, 0, 0, 0, 0, 0], 0.0)),
            2 => call.map(|(y, m)| make([y, m, 0, 0, 0, 0], 0.0)),
            3 => call.map(|(y, m, w)| make([y, m, w, 0, 0, 0], 0.0)),
            4 => call.map(|(y, m, w, d)| make([y, m, w, d, 0, 0], 0.0)),
            5 => call.map(|(y, m, w, d, h)| make([y, m, w, d, h, 0], 0.0)),
            6 => call.map(|(y, m, w, d, h, minutes)| make([y, m, w, d, h, minutes], 0.0)),
            _ => call.map(|(y, m, w, d, h, minutes, seconds)| make([y, m, w, d, h, minutes], seconds)),
        })
    }));
    overloads
}

/// The length by which intervals are compared.
#[inline]
pub fn span_us(span: Span) -> i128 {
    let (months, days, time_us) = parts(span);
    i128::from(months * MONTH_DAYS + days) * i128::from(DAY_US) + i128::from(time_us)
}

#[inline]
pub fn add(a: Span, b: Span) -> Result<Span> {
    a.checked_add(b).ok_or_else(|| out_of_range("interval"))
}

#[inline]
pub fn negate(span: Span) -> Result<Span> {
    span.checked_neg().ok_or_else(|| out_of_range("interval"))
}

pub fn multiply(span: Span, factor: f64) -> Result<Span> {
    scale(span, |part| part * factor)
}

pub fn divide(span: Span, divisor: f64) -> Result<Span> {
    if divisor == 0.0 {
        return Err(Error::new(SqlState::DIVISION_BY_ZERO, "division by zero"));
    }
    scale(span, |part| part / divisor)
}

/// Fractions of months spill into days, and of days into time; nothing is carried the other way.
fn scale(span: Span, apply: impl Fn(f64) -> f64) -> Result<Span> {
    const DAY_S: f64 = 86_400.0;
    // Keeps a third of a month from being 9 days and 23:59:59.999999.
    let snap = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let (months, days, time_us) = parts(span);
    let (months, days) = (apply(months as f64), apply(days as f64));
    let spilled_days = snap(months.fract() * MONTH_DAYS as f64);
    let spilled_s = snap((days.fract() + spilled_days - spilled_days.trunc()) * DAY_S);
    let days = days.trunc() + spilled_days.trunc() + (spilled_s / DAY_S).trunc();
    new(whole(months.trunc())?, whole(days)?, whole(apply(time_us as f64) + spilled_s % DAY_S * 1e6)?)
}

fn whole(value: f64) -> Result<i64> {
    num_traits::cast(value.round_ties_even()).ok_or_else(|| out_of_range("interval"))
}

fn make(fields: [i32; 6], seconds: f64) -> Result<Span> {
    let [years, months, weeks, days, hours, minutes] = fields.map(i64::from);
    let time_us = (hours * HOUR_US + minutes * MINUTE_US).saturating_add(whole(seconds * 1e6)?);
    new(years * 12 + months, weeks * 7 + days, time_us)
}

/// Regroups an amount so that less than one large unit is left over, and both parts have its sign.
fn regroup(large: i64, small: i64, unit: i64) -> (i64, i64) {
    let total = i128::from(large) * i128::from(unit) + i128::from(small);
    ((total / i128::from(unit)) as i64, (total % i128::from(unit)) as i64)
}

pub fn justify_hours(span: Span) -> Result<Span> {
    let (months, days, time_us) = parts(span);
    let (days, time_us) = regroup(days, time_us, DAY_US);
    new(months, days, time_us)
}

fn justify_days(span: Span) -> Result<Span> {
    let (months, days, time_us) = parts(span);
    let (months, days) = regroup(months, days, MONTH_DAYS);
    new(months, days, time_us)
}

fn justify(span: Span) -> Result<Span> {
    let (months, days, time_us) = parts(span);
    let (days, time_us) = regroup(months * MONTH_DAYS + days, time_us, DAY_US);
    new(days / MONTH_DAYS, days % MONTH_DAYS, time_us)
}

/// The length of time in an option. A number alone is refused, unless it is 0, as nobody agrees on its unit.
pub fn duration_us(text: &str) -> Option<i64> {
    const DURATION_US_MAX: i64 = 1000 * 366 * 86_400_000_000;
    if text.trim().parse::<f64>().is_ok_and(|number| number != 0.0) {
        return None;
    }
    let interval = parse_value(text, &Interval, Zone::UTC).ok()?;
    let us = span_us(interval.as_primitive::<IntervalMonthDayNanoType>().value(0));
    i64::try_from(us).ok().filter(|us| (0..=DURATION_US_MAX).contains(us))
}
