//! The range of dates and timestamps, and their ISO output.
//!
//! A date is days since 1970-01-01, a time is microseconds since midnight, and a timestamp is
//! microseconds since 1970-01-01 00:00. The range starts where PostgreSQL's does, in 4714 BC, and ends
//! with the year 261999, so that chrono can hold any value in any zone.

use std::ops::RangeInclusive;

use chrono::{Datelike, NaiveDate};

use super::Zone;
use super::integer::{self, two_digits};
use crate::error::{Error, Result, SqlState};

pub const SECOND_US: i64 = 1_000_000;
pub const MINUTE_US: i64 = 60 * SECOND_US;
pub const HOUR_US: i64 = 60 * MINUTE_US;
pub const DAY_US: i64 = 24 * HOUR_US;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// 1970-01-01 as a Julian day. The range starts at Julian day 0.
pub const JULIAN_EPOCH_DAYS: i64 = 2_440_588;
/// PostgreSQL's binary forms count from 2000-01-01.
pub const BINARY_EPOCH_DAYS: i64 = 10_957;
/// The calendar repeats every 400 years.
pub const CYCLE_DAYS: i64 = 146_097;

pub const DATES: RangeInclusive<i64> = -JULIAN_EPOCH_DAYS..=BINARY_EPOCH_DAYS + 650 * CYCLE_DAYS - 1;
pub const TIMESTAMPS: RangeInclusive<i64> = *DATES.start() * DAY_US..=(*DATES.end() + 1) * DAY_US - 1;

#[cold]
pub fn out_of_range(what: &str) -> Error {
    Error::new(SqlState::DATETIME_FIELD_OVERFLOW, format!("{what} out of range"))
}

#[cold]
pub fn infinite() -> Error {
    Error::unsupported("an infinite date or timestamp", "Use NULL, or a distant date such as '9999-12-31'.")
}

#[inline]
pub fn check_date(days: i64) -> Result<i32> {
    if DATES.contains(&days) { Ok(days as i32) } else { Err(out_of_range("date")) }
}

/// Of a date in the years 1 to 9999, if there is such a date. Going through chrono doubles the time to read a timestamp.
#[inline(always)]
pub fn days_of(year: u32, month: u8, day: u8) -> Option<i32> {
    const LENGTHS: [u8; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    // Counted from March, a leap day is the last of its year.
    const SINCE_MARCH: [u32; 13] = [0, 306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275];
    const MARCH_OF_YEAR_0: i32 = -719_468;
    let is_leap_day = || (month, day) == (2, 29) && NaiveDate::from_ymd_opt(year as i32, 2, 29).is_some();
    if year == 0 || (day.wrapping_sub(1) >= *LENGTHS.get(usize::from(month))? && !is_leap_day()) {
        return None;
    }
    let years = year - u32::from(month <= 2);
    let days =
        years * 365 + years / 4 - years / 100 + years / 400 + SINCE_MARCH[usize::from(month)] + u32::from(day) - 1;
    Some(MARCH_OF_YEAR_0 + days as i32)
}

#[inline]
pub fn check_timestamp(time_us: i64) -> Result<i64> {
    if TIMESTAMPS.contains(&time_us) { Ok(time_us) } else { Err(out_of_range("timestamp")) }
}

/// The date of a timestamp, and its time of day.
#[inline]
pub fn split(time_us: i64) -> (i32, i64) {
    (time_us.div_euclid(DAY_US) as i32, time_us.rem_euclid(DAY_US))
}

#[inline]
pub fn to_civil(days: i32) -> Result<NaiveDate> {
    NaiveDate::from_epoch_days(days).ok_or_else(|| out_of_range("date"))
}

#[inline]
pub fn midnight_us(date: NaiveDate) -> i64 {
    i64::from(date.to_epoch_days()) * DAY_US
}

pub(super) fn receive_date(days: i32) -> Result<i32> {
    if days == i32::MIN || days == i32::MAX {
        return Err(infinite());
    }
    check_date(i64::from(days) + BINARY_EPOCH_DAYS)
}

pub(super) fn receive_time(time_us: i64) -> Result<i64> {
    if (0..=DAY_US).contains(&time_us) { Ok(time_us) } else { Err(out_of_range("time")) }
}

#[inline]
pub(super) fn receive_timestamp(time_us: i64) -> Result<i64> {
    check_timestamp(time_us.saturating_add(BINARY_EPOCH_DAYS * DAY_US))
        .map_err(|error| if time_us == i64::MIN || time_us == i64::MAX { infinite() } else { error })
}

pub(super) fn write_date(days: i32, out: &mut Vec<u8>) {
    let era = write_day(days, out);
    out.extend_from_slice(era);
}

/// With a zone, writes the instant as its clocks show it, and its offset.
pub(super) fn write_timestamp(time_us: i64, zone: Option<Zone>, separator: u8, out: &mut Vec<u8>) {
    let offset_s = zone.map(|zone| zone.offset_s(time_us));
    let (days, of_day_us) = split(time_us.saturating_add(i64::from(offset_s.unwrap_or(0)) * SECOND_US));
    let era = write_day(days, out);
    out.push(separator);
    write_time(of_day_us.unsigned_abs(), out);
    if let Some(offset_s) = offset_s {
        write_offset(offset_s, out);
        // The strict ISO form, which has a T, always gives the minutes.
        if separator == b'T' && offset_s % 3600 == 0 {
            out.extend_from_slice(b":00");
        }
    }
    out.extend_from_slice(era);
}

/// Returns the era, which goes at the very end. Takes any day, even one outside the range.
fn write_day(days: i32, out: &mut Vec<u8>) -> &'static [u8] {
    let days = i64::from(days);
    let date = NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32).unwrap_or_default();
    let year = i64::from(date.year()) + 400 * days.div_euclid(CYCLE_DAYS);
    let of_era = if year > 0 { year } else { 1 - year } as u32;
    if of_era >= 10_000 {
        integer::write(of_era / 10_000, out);
    }
    let [[c0, c1], [y0, y1], [m0, m1], [d0, d1]] = [of_era / 100, of_era, date.month(), date.day()].map(two_digits);
    out.extend_from_slice(&[c0, c1, y0, y1, b'-', m0, m1, b'-', d0, d1]);
    if year > 0 { b"" } else { b" BC" }
}

/// Writes `HH:MM:SS` and any fraction. An interval's hours may have more digits.
pub(super) fn write_time(time_us: u64, out: &mut Vec<u8>) {
    let (seconds, fraction_us) = (time_us / SECOND_US as u64, time_us % SECOND_US as u64);
    let (hours, of_hour_s) = ((seconds / 3600) as u32, (seconds % 3600) as u32);
    if hours >= 100 {
        integer::write(hours / 100, out);
    }
    let [[h0, h1], [m0, m1], [s0, s1]] = [hours, of_hour_s / 60, of_hour_s % 60].map(two_digits);
    out.extend_from_slice(&[h0, h1, b':', m0, m1, b':', s0, s1]);
    if fraction_us != 0 {
        out.push(b'.');
        integer::write_millionths(fraction_us, out);
    }
}

/// Writes `+HH`, with minutes and seconds if it has them.
pub fn write_offset(offset_s: i32, out: &mut Vec<u8>) {
    let seconds = offset_s.unsigned_abs();
    out.push(if offset_s < 0 { b'-' } else { b'+' });
    out.extend_from_slice(&two_digits(seconds / 3600));
    for (unit, larger) in [(60, 3600), (1, 60)] {
        if !seconds.is_multiple_of(larger) {
            out.push(b':');
            out.extend_from_slice(&two_digits(seconds / unit % 60));
        }
    }
}
