//! Dates and times from numbers.

use chrono::NaiveDate;

use super::Parsed;
use crate::data::SqlType::{Boolean, Date, Double, Integer, Interval, Text, Time, Timestamp, TimestampTz};
use crate::data::calendar::{DAY_US, HOUR_US, MINUTE_US, SECOND_US, check_date, check_timestamp, out_of_range};
use crate::data::{Zone, calendar};
use crate::error::{Error, Result, SqlState};
use crate::functions::{Call, Overload};

pub(super) fn overloads() -> Vec<Overload> {
    let fields = || [Integer, Integer, Integer, Integer, Integer, Double];
    let in_call_zone = |call: &Call| call.map(|fields| timestamp(fields, call.zone));
    let mut overloads = vec![
        Overload::new("to_timestamp", [Double], TimestampTz, |call| call.map(from_epoch)),
        Overload::new("make_date", [Integer, Integer, Integer], Date, |call| call.map(|(y, m, d)| date(y, m, d))),
        Overload::new("make_time", [Integer, Integer, Double], Time, |call| call.map(|(h, m, s)| time(h, m, s))),
        Overload::new("make_timestamp", fields(), Timestamp, in_call_zone),
        Overload::new("make_timestamptz", fields(), TimestampTz, in_call_zone).zoned(),
        Overload::new("make_timestamptz", fields().into_iter().chain([Text]), TimestampTz, |call| {
            let mut zone = Parsed::new();
            call.map(|(year, month, day, hour, minute, second, name)| {
                timestamp((year, month, day, hour, minute, second), *zone.get(name, Zone::parse_suffix)?)
            })
        }),
    ];
    // There are no infinite dates.
    overloads.extend(
        [Date, Timestamp, TimestampTz, Interval]
            .map(|t| Overload::new("isfinite", [t], Boolean, |call| call.map(|()| Ok(true)))),
    );
    overloads
}

fn from_epoch(seconds: f64) -> Result<i64> {
    if seconds.is_infinite() {
        return Err(calendar::infinite());
    }
    // Apart, the fraction keeps all its digits.
    let whole: i64 = num_traits::cast(seconds).ok_or_else(|| out_of_range("timestamp"))?;
    let fraction_us = (seconds.fract() * 1e6).round_ties_even() as i64;
    check_timestamp(whole.saturating_mul(SECOND_US).saturating_add(fraction_us))
}

/// The year before 1 is -1.
fn date(year: i32, month: i32, day: i32) -> Result<i32> {
    match NaiveDate::from_ymd_opt(year + i32::from(year < 0), month as u32, day as u32) {
        Some(date) if year != 0 => check_date(date.to_epoch_days().into()),
        _ => Err(field_overflow(format!("date field value out of range: {year}-{month:02}-{day:02}"))),
    }
}

fn time(hour: i32, minute: i32, second: f64) -> Result<i64> {
    let second_us = (second * 1e6).round_ties_even();
    let fits = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60e6).contains(&second_us);
    fits.then(|| i64::from(hour) * HOUR_US + i64::from(minute) * MINUTE_US + second_us as i64)
        .filter(|&time_us| time_us <= DAY_US)
        .ok_or_else(|| field_overflow(format!("time field value out of range: {hour}:{minute:02}:{second:02}")))
}

fn timestamp((year, month, day, hour, minute, second): (i32, i32, i32, i32, i32, f64), zone: Zone) -> Result<i64> {
    check_timestamp(zone.to_instant(i64::from(date(year, month, day)?) * DAY_US + time(hour, minute, second)?))
}

fn field_overflow(message: String) -> Error {
    Error::new(SqlState::DATETIME_FIELD_OVERFLOW, message)
}
