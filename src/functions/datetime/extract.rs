//! `extract`, which gives a numeric, and `date_part`, which gives a double.

use arrow::array::ArrayRef;
use chrono::Datelike;

use super::{Parsed, for_timestamps, unfitting_unit, unknown_unit};
use crate::data::SqlType::{self, Date, Double, Interval, Text, Time, TimestampTz};
use crate::data::Zone;
use crate::data::calendar::{self, DAY_US, HOUR_US, JULIAN_EPOCH_DAYS, MINUTE_US};
use crate::data::interval::{self, MONTH_DAYS, Unit};
use crate::data::numeric::{self, POWERS_OF_TEN};
use crate::error::Result;
use crate::functions::call::Input;
use crate::functions::{Call, Overload};

/// That of a bare `numeric`.
const RESULT_SCALE: u8 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Unit(Unit),
    Epoch,
    Julian,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Offset,
    OffsetHour,
    OffsetMinute,
}

/// An exact result, and how many of its digits are decimals. `None` if the type has no such field.
type Part = Option<(i128, u8)>;

pub(super) fn overloads() -> Vec<Overload> {
    let mut overloads = Vec::new();
    for (name, result) in [("extract", SqlType::BARE_NUMERIC), ("date_part", Double)] {
        overloads.extend(for_timestamps(|t| {
            let sql_type = t();
            [Overload::new(name, [Text, t()], result.clone(), move |call| {
                let zone = (sql_type == TimestampTz).then_some(call.zone);
                extract(call, &sql_type, |field, time_us| of_timestamp(field, time_us, zone))
            })]
        }));
        overloads.extend([
            Overload::new(name, [Text, Time], result.clone(), |call| extract(call, &Time, of_time)),
            Overload::new(name, [Text, Interval], result.clone(), |call| extract(call, &Interval, of_interval)),
            // To `date_part`, a date is its midnight.
            Overload::new(name, [Text, Date], result, |call| match call.result {
                Double => extract(call, &Date, |field, days: i32| of_timestamp(field, i64::from(days) * DAY_US, None)),
                _ => extract(call, &Date, of_date),
            }),
        ]);
    }
    overloads
}

fn extract<'a, T: Input<'a>>(call: &Call<'a>, sql_type: &SqlType, of: impl Fn(Field, T) -> Part) -> Result<ArrayRef> {
    let mut field = Parsed::new();
    let mut part = |(name, value): (&'a str, T)| {
        let field = field.get(name, |name| Field::named(name).ok_or_else(|| unknown_unit(name, sql_type)))?;
        of(*field, value).ok_or_else(|| unfitting_unit(name, sql_type))
    };
    match call.result {
        Double => call.map(|row| part(row).map(|(value, scale)| numeric::to_double(value, scale))),
        _ => call.map(|row| part(row).map(|(value, scale)| value * POWERS_OF_TEN[usize::from(RESULT_SCALE - scale)])),
    }
}

impl Field {
    fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "epoch" => Self::Epoch,
            "julian" | "j" | "jd" => Self::Julian,
            "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "timezone" => Self::Offset,
            "timezone_hour" | "timezone_h" => Self::OffsetHour,
            "timezone_minute" | "timezone_m" => Self::OffsetMinute,
            other => Self::Unit(Unit::named(other)?),
        })
    }
}

fn whole(value: impl Into<i128>) -> Part {
    Some((value.into(), 0))
}

#[inline]
fn of_timestamp(field: Field, time_us: i64, zone: Option<Zone>) -> Part {
    let local = || calendar::split(zone.map_or(time_us, |zone| zone.to_local(time_us)));
    match field {
        Field::Epoch => Some((time_us.into(), 6)),
        Field::Offset => whole(zone?.offset_s(time_us)),
        Field::OffsetHour => whole(zone?.offset_s(time_us) / 3600),
        Field::OffsetMinute => whole(zone?.offset_s(time_us) / 60 % 60),
        Field::Julian => {
            let (days, of_day_us) = local();
            let since_us = i128::from(i64::from(days) + JULIAN_EPOCH_DAYS) * i128::from(DAY_US) + i128::from(of_day_us);
            let scaled = since_us * POWERS_OF_TEN[usize::from(RESULT_SCALE)];
            Some((numeric::divide_rounding(scaled, DAY_US.into()), RESULT_SCALE))
        }
        Field::Unit(unit) if unit < Unit::Day => of_time(field, local().1),
        _ => of_date(field, local().0),
    }
}

#[inline]
fn of_time(field: Field, time_us: i64) -> Part {
    let second_us = i128::from(time_us % MINUTE_US);
    match field {
        Field::Epoch => Some((time_us.into(), 6)),
        Field::Unit(Unit::Hour) => whole(time_us / HOUR_US),
        Field::Unit(Unit::Minute) => whole(time_us / MINUTE_US % 60),
        Field::Unit(Unit::Second) => Some((second_us, 6)),
        Field::Unit(Unit::Millisecond) => Some((second_us, 3)),
        Field::Unit(Unit::Microsecond) => whole(second_us),
        _ => None,
    }
}

#[inline]
fn of_date(field: Field, days: i32) -> Part {
    let date = calendar::to_civil(days).ok()?;
    // There is no year, century or millennium 0.
    let ordinal = |year: i32, length: i32| (year - 1).div_euclid(length) + i32::from(year > 0);
    match field {
        Field::Epoch => whole(i64::from(days) * 86_400),
        Field::Julian => whole(i64::from(days) + JULIAN_EPOCH_DAYS),
        Field::DayOfWeek => whole(date.weekday().num_days_from_sunday()),
        Field::IsoDayOfWeek => whole(date.weekday().number_from_monday()),
        Field::DayOfYear => whole(date.ordinal()),
        Field::IsoYear => whole(ordinal(date.iso_week().year(), 1)),
        Field::Unit(Unit::Day) => whole(date.day()),
        Field::Unit(Unit::Week) => whole(date.iso_week().week()),
        Field::Unit(Unit::Month) => whole(date.month()),
        Field::Unit(Unit::Quarter) => whole(date.quarter()),
        Field::Unit(Unit::Year) => whole(ordinal(date.year(), 1)),
        Field::Unit(Unit::Decade) => whole(date.year().div_euclid(10)),
        Field::Unit(Unit::Century) => whole(ordinal(date.year(), 100)),
        Field::Unit(Unit::Millennium) => whole(ordinal(date.year(), 1000)),
        _ => None,
    }
}

#[inline]
fn of_interval(field: Field, span: arrow::datatypes::IntervalMonthDayNano) -> Part {
    let (months, days, time_us) = interval::parts(span);
    match field {
        Field::Epoch => {
            // Here a year is 365 days and a quarter.
            let quarter_days = months / 12 * 1461 + (months % 12 * MONTH_DAYS + days) * 4;
            Some((i128::from(quarter_days) * i128::from(DAY_US / 4) + i128::from(time_us), 6))
        }
        Field::Unit(Unit::Day) => whole(days),
        Field::Unit(Unit::Month) => whole(months % 12),
        Field::Unit(Unit::Quarter) => whole(months % 12 / 3 + 1),
        Field::Unit(unit) if unit >= Unit::Year => whole(months / unit.length()),
        _ => of_time(field, time_us),
    }
}
