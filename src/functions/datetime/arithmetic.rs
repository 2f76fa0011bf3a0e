//! `+`, `-`, `age` and `AT TIME ZONE`.

use arrow::datatypes::IntervalMonthDayNano as Span;
use chrono::{Datelike, Months};

use super::{Parsed, for_timestamps};
use crate::data::SqlType::{Date, Integer, Interval, Text, Time, Timestamp, TimestampTz};
use crate::data::calendar::{self, DAY_US, SECOND_US, check_date, check_timestamp, out_of_range};
use crate::data::{Zone, interval};
use crate::error::{Error, Result, SqlState};
use crate::functions::Overload;
use crate::functions::interval::negate;

pub(super) fn overloads() -> Vec<Overload> {
    let add_days = |date: i32, days: i64| check_date(i64::from(date) + days);
    let at = |date: i32, time_us: i64| check_timestamp(i64::from(date).saturating_mul(DAY_US).saturating_add(time_us));
    let after = move |date: i32, span: Span| add_interval(at(date, 0)?, span, Zone::UTC);
    let around = |time_us: i64, span: Span| Ok((time_us + interval::parts(span).2).rem_euclid(DAY_US));
    let mut overloads = vec![
        Overload::new("+", [Date, Integer], Date, move |call| call.map(|(date, n): (_, i32)| add_days(date, n.into()))),
        Overload::new("+", [Integer, Date], Date, move |call| call.map(|(n, date): (i32, _)| add_days(date, n.into()))),
        Overload::new("-", [Date, Integer], Date, move |call| {
            call.map(|(date, days): (_, i32)| add_days(date, -i64::from(days)))
        }),
        Overload::new("-", [Date, Date], Integer, |call| call.map(|(a, b): (i32, i32)| Ok(a.saturating_sub(b)))),
        Overload::new("+", [Date, Time], Timestamp, move |call| call.map(|(date, time)| at(date, time))),
        Overload::new("+", [Time, Date], Timestamp, move |call| call.map(|(time, date)| at(date, time))),
        Overload::new("+", [Date, Interval], Timestamp, move |call| call.map(|(date, span)| after(date, span))),
        Overload::new("+", [Interval, Date], Timestamp, move |call| call.map(|(span, date)| after(date, span))),
        Overload::new("-", [Date, Interval], Timestamp, move |call| call.map(|(date, by)| after(date, negate(by)?))),
        Overload::new("+", [Time, Interval], Time, move |call| call.map(|(time, span)| around(time, span))),
        Overload::new("+", [Interval, Time], Time, move |call| call.map(|(span, time)| around(time, span))),
        Overload::new("-", [Time, Interval], Time, move |call| call.map(|(time, span)| around(time, negate(span)?))),
        Overload::new("-", [Time, Time], Interval, |call| call.map(|(a, b): (i64, i64)| interval::new(0, 0, a - b))),
    ];
    overloads.extend(for_timestamps(|t| {
        [
            Overload::new("+", [t(), Interval], t(), |call| call.map(|(time, by)| add_interval(time, by, call.zone))),
            Overload::new("+", [Interval, t()], t(), |call| call.map(|(by, time)| add_interval(time, by, call.zone))),
            Overload::new("-", [t(), Interval], t(), |call| {
                call.map(|(time, span)| add_interval(time, negate(span)?, call.zone))
            }),
            Overload::new("age", [t(), t()], Interval, |call| call.map(|(a, b)| age(a, b, call.zone))),
        ]
    }));
    type Convert = fn(Zone, i64) -> i64;
    let conversions: [(_, _, Convert); 2] =
        [(TimestampTz, Timestamp, Zone::to_local), (Timestamp, TimestampTz, Zone::to_instant)];
    for (from, to, convert) in conversions {
        overloads.extend([
            Overload::new("-", [from.clone(), from.clone()], Interval, |call| call.map(|(a, b)| difference(a, b))),
            Overload::new("timezone", [Text, from.clone()], to.clone(), move |call| {
                let mut zone = Parsed::new();
                call.map(|(name, time)| check_timestamp(convert(*zone.get(name, Zone::parse_argument)?, time)))
            }),
            Overload::new("timezone", [Interval, from], to, move |call| {
                call.map(|(offset, time)| check_timestamp(convert(zone_at(offset)?, time)))
            }),
        ]);
    }
    overloads
}

/// Adds months and then days on the zone's wall clock, and then time as it passes. So across a change of
/// the clocks, a day is not 24 hours.
#[inline]
pub fn add_interval(mut time_us: i64, span: Span, zone: Zone) -> Result<i64> {
    let (months, days, span_us) = interval::parts(span);
    if months != 0 {
        let (date, of_day_us) = calendar::split(zone.to_local(time_us));
        let (date, count) = (calendar::to_civil(date)?, Months::new(span.months.unsigned_abs()));
        let date = if months > 0 { date.checked_add_months(count) } else { date.checked_sub_months(count) };
        time_us = zone.to_instant(calendar::midnight_us(date.ok_or_else(|| out_of_range("timestamp"))?) + of_day_us);
    }
    if days != 0 {
        let local_us = zone.to_local(time_us).saturating_add(days.saturating_mul(DAY_US));
        time_us = check_timestamp(zone.to_instant(local_us))?;
    }
    check_timestamp(time_us.saturating_add(span_us))
}

#[inline]
fn difference(a_us: i64, b_us: i64) -> Result<Span> {
    let span_us = a_us.checked_sub(b_us).ok_or_else(|| out_of_range("interval"))?;
    interval::new(0, span_us / DAY_US, span_us % DAY_US)
}

/// Subtracts field by field. A borrowed month is as long as that of the earlier time.
fn age(a_us: i64, b_us: i64, zone: Zone) -> Result<Span> {
    if a_us < b_us {
        return negate(age(b_us, a_us, zone)?);
    }
    let civil = |time_us| {
        let (date, of_day_us) = calendar::split(zone.to_local(time_us));
        calendar::to_civil(date).map(|date| (date, of_day_us))
    };
    let ((a, a_us), (b, b_us)) = (civil(a_us)?, civil(b_us)?);
    let months = i64::from(a.year() - b.year()) * 12 + i64::from(a.month()) - i64::from(b.month());
    let days = i64::from(a.day()) - i64::from(b.day()) - i64::from(a_us < b_us);
    let (months, days) = if days < 0 { (months - 1, days + i64::from(b.num_days_in_month())) } else { (months, days) };
    interval::new(months, days, (a_us - b_us).rem_euclid(DAY_US))
}

fn zone_at(offset: Span) -> Result<Zone> {
    match interval::parts(offset) {
        (0, 0, offset_us) if offset_us.abs() < DAY_US => Ok(Zone::fixed((offset_us / SECOND_US) as i32)),
        _ => Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "interval time zone must be less than a day")),
    }
}
