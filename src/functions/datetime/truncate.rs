//! `date_trunc` and `date_bin`.

use arrow::datatypes::IntervalMonthDayNano as Span;
use chrono::{Datelike, NaiveDate};

use super::{Parsed, for_timestamps, unfitting_unit, unknown_unit};
use crate::data::SqlType::{self, Interval, Text, Timestamp, TimestampTz};
use crate::data::Zone;
use crate::data::calendar::{self, DAY_US, check_timestamp, out_of_range};
use crate::data::interval::{self, Unit};
use crate::error::{Error, Result, SqlState};
use crate::functions::Overload;

pub(super) fn overloads() -> Vec<Overload> {
    let mut overloads = for_timestamps(|t| {
        [Overload::new("date_trunc", [Text, t()], t(), |call| {
            let mut unit = Parsed::new();
            call.map(|(name, time)| truncate(time, *unit.get(name, |name| unit_named(name, call.result))?, call.zone))
        })]
    });
    overloads.extend([
        Overload::new("date_trunc", [Text, TimestampTz, Text], TimestampTz, |call| {
            let (mut unit, mut zone) = (Parsed::new(), Parsed::new());
            call.map(|(unit_name, time, zone_name)| {
                let unit = unit.get(unit_name, |name| unit_named(name, call.result))?;
                truncate(time, *unit, *zone.get(zone_name, Zone::parse_argument)?)
            })
        }),
        Overload::new("date_trunc", [Text, Interval], Interval, |call| {
            let mut unit = Parsed::new();
            call.map(|(name, span)| truncate_interval(span, *unit.get(name, |name| unit_named(name, call.result))?))
        }),
    ]);
    overloads.extend([Timestamp, TimestampTz].map(|t| {
        Overload::new("date_bin", [Interval, t.clone(), t.clone()], t, |call| {
            call.map(|(stride, time, origin)| bin(stride, time, origin))
        })
    }));
    overloads
}

fn unit_named(name: &str, sql_type: &SqlType) -> Result<Unit> {
    Unit::named(&name.to_ascii_lowercase()).ok_or_else(|| unknown_unit(name, sql_type))
}

#[inline]
fn truncate(time_us: i64, unit: Unit, zone: Zone) -> Result<i64> {
    let local_us = zone.to_local(time_us);
    if unit < Unit::Day {
        // The offset is kept, so an hour that the clocks show twice stays two hours.
        return Ok(time_us.saturating_sub(local_us.rem_euclid(unit.length())));
    }
    let days = calendar::split(local_us).0;
    let days = match unit {
        Unit::Day => days,
        // 1970-01-01 was a Thursday.
        Unit::Week => days - (days + 3).rem_euclid(7),
        _ => {
            let date = calendar::to_civil(days)?;
            // Centuries and millennia begin with their year 1.
            let origin = if unit > Unit::Decade { 12 } else { 0 };
            let months = date.year() * 12 + date.month0() as i32;
            let months = months - (months - origin).rem_euclid(unit.length() as i32);
            let start = NaiveDate::from_ymd_opt(months.div_euclid(12), months.rem_euclid(12) as u32 + 1, 1);
            start.ok_or_else(|| out_of_range("timestamp"))?.to_epoch_days()
        }
    };
    check_timestamp(zone.to_instant(i64::from(days).saturating_mul(DAY_US)))
}

fn truncate_interval(span: Span, unit: Unit) -> Result<Span> {
    let (months, days, time_us) = interval::parts(span);
    match unit {
        Unit::Week => Err(unfitting_unit("week", &Interval).with_detail("Months usually have fractional weeks.")),
        Unit::Day => interval::new(months, days, 0),
        _ if unit < Unit::Day => interval::new(months, days, time_us - time_us % unit.length()),
        _ => interval::new(months - months % unit.length(), 0, 0),
    }
}

#[inline]
fn bin(stride: Span, time_us: i64, origin_us: i64) -> Result<i64> {
    let (0, days, stride_us) = interval::parts(stride) else {
        let message = "timestamps cannot be binned into intervals containing months or years";
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint("Use date_trunc."));
    };
    let stride_us = days.checked_mul(DAY_US).and_then(|days_us| days_us.checked_add(stride_us));
    match stride_us.zip(time_us.checked_sub(origin_us)).ok_or_else(|| out_of_range("interval"))? {
        (..=0, _) => Err(Error::new(SqlState::DATETIME_FIELD_OVERFLOW, "stride must be greater than zero")),
        (stride_us, since_us) => check_timestamp(time_us.saturating_sub(since_us.rem_euclid(stride_us))),
    }
}
