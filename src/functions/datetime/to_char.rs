//! `to_char` for timestamps and intervals.

use arrow::array::ArrayRef;
use chrono::{Datelike, NaiveDate};

use super::pattern::{self, Case, Item, Keyword, Meaning, Number};
use super::{Parsed, for_timestamps};
use crate::data::SqlType::{Interval, Text, TimestampTz};
use crate::data::calendar::{self, HOUR_US, JULIAN_EPOCH_DAYS, MINUTE_US, MONTHS, SECOND_US, WEEKDAYS};
use crate::data::{Zone, interval, write_padded};
use crate::error::{Error, Result, SqlState};
use crate::functions::{Call, Overload};

const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];
/// That of "September" and "Wednesday".
const NAME_WIDTH: usize = 9;

pub(super) fn overloads() -> Vec<Overload> {
    let mut overloads = for_timestamps(|t| {
        let has_zone = t() == TimestampTz;
        [Overload::new("to_char", [t(), Text], Text, move |call| {
            let items = call.constant::<&str>(1).and_then(|pattern| pattern::parse(pattern).ok());
            let unit_us = items.map_or(1, |items| finest_unit_us(&items));
            // A zone's offset may be any number of seconds.
            let unit_us = if call.zone == Zone::UTC { unit_us } else { unit_us.min(SECOND_US) };
            call.by_runs(|instant_us: i64| instant_us.div_euclid(unit_us), |call| of_timestamps(call, has_zone))
        })]
    });
    overloads.push(Overload::new("to_char", [Interval, Text], Text, |call| {
        let mut items = Parsed::new();
        call.write(|(span, pattern): (_, &str), out| {
            let (months, days, time_us) = interval::parts(span);
            let value = Value { day: Day::Span { months, days }, time_us, zone: None };
            value.write(items.get(pattern, pattern::parse)?, out).map(|()| !pattern.is_empty())
        })
    }));
    overloads
}

fn of_timestamps(call: &Call<'_>, has_zone: bool) -> Result<ArrayRef> {
    let mut items = Parsed::new();
    call.write(|(instant_us, pattern): (i64, &str), out| {
        let (days, time_us) = calendar::split(call.zone.to_local(instant_us));
        let day = Day::Date(calendar::to_civil(days)?);
        let value = Value { day, time_us, zone: has_zone.then_some((call.zone, instant_us)) };
        value.write(items.get(pattern, pattern::parse)?, out).map(|()| !pattern.is_empty())
    })
}

/// Times within one minute, second or microsecond are all written alike.
fn finest_unit_us(items: &[Item]) -> i64 {
    let unit_us = |item: &Item| match item {
        Item::Keyword(Keyword { meaning: Meaning::Number(Number::Fraction, _), .. }) => 1,
        Item::Keyword(Keyword { meaning: Meaning::Number(Number::Second | Number::SecondOfDay, _), .. }) => SECOND_US,
        _ => MINUTE_US,
    };
    items.iter().map(unit_us).min().unwrap_or(MINUTE_US)
}

struct Value {
    day: Day,
    time_us: i64,
    /// With the instant, for a `timestamptz`.
    zone: Option<(Zone, i64)>,
}

#[derive(Clone, Copy)]
enum Day {
    Date(NaiveDate),
    Span { months: i64, days: i64 },
}

impl Value {
    fn write(&self, items: &[Item], out: &mut Vec<u8>) -> Result<()> {
        for item in items {
            match *item {
                Item::Literal(c) => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
                Item::Keyword(keyword) => self.write_keyword(keyword, out).ok_or_else(|| {
                    Error::new(SqlState::INVALID_DATETIME_FORMAT, "invalid format specification for an interval value")
                        .with_hint("Intervals are not tied to specific calendar dates.")
                })?,
            }
        }
        Ok(())
    }

    fn date(&self) -> Option<NaiveDate> {
        if let Day::Date(date) = self.day { Some(date) } else { None }
    }

    /// `None` if the keyword needs a date.
    fn write_keyword(&self, keyword: Keyword, out: &mut Vec<u8>) -> Option<()> {
        let mut word =
            |word: &str, width: usize| write_word(word, if keyword.is_padded { width } else { 0 }, keyword.case, out);
        let mut name = |name: &str, is_short| if is_short { word(&name[..3], 0) } else { word(name, NAME_WIDTH) };
        let either = |plain: [&'static str; 2], dotted: [&'static str; 2], is_second: bool| {
            (if keyword.name.contains('.') { dotted } else { plain })[usize::from(is_second)]
        };
        let offset_s = || self.date().map(|_| self.zone.map_or(0, |(zone, instant_us)| zone.offset_s(instant_us)));
        match keyword.meaning {
            Meaning::Number(number, width) => write_number(self.number(number, width)?, number, width, keyword, out),
            Meaning::MonthName { is_short } => name(MONTHS[self.date()?.month0() as usize], is_short),
            Meaning::DayName { is_short } => {
                name(WEEKDAYS[self.date()?.weekday().num_days_from_sunday() as usize], is_short);
            }
            Meaning::RomanMonth => word(ROMAN_MONTHS[self.date()?.month0() as usize], 4),
            Meaning::Meridiem => word(either(["AM", "PM"], ["A.M.", "P.M."], self.time_us / HOUR_US % 24 >= 12), 0),
            Meaning::Era => word(either(["AD", "BC"], ["A.D.", "B.C."], self.date()?.year() <= 0), 0),
            Meaning::ZoneName => {
                self.date()?;
                word(&self.zone.map_or(String::new(), |(zone, instant_us)| zone.abbreviation(instant_us)), 0);
            }
            Meaning::Offset | Meaning::OffsetHours => {
                let (offset_s, is_whole) = (offset_s()?, keyword.meaning == Meaning::Offset);
                out.push(if offset_s < 0 { b'-' } else { b'+' });
                write_padded(offset_s.abs() / 3600, if is_whole && !keyword.is_padded { 0 } else { 2 }, out);
                if is_whole && offset_s % 3600 != 0 {
                    out.push(b':');
                    write_padded(offset_s.abs() / 60 % 60, 2, out);
                }
            }
            Meaning::OffsetMinutes => write_padded(offset_s()?.abs() / 60 % 60, 2, out),
        }
        Some(())
    }

    fn number(&self, number: Number, width: usize) -> Option<i64> {
        let last_digits = |year: i64| if width < 4 { year % 10i64.pow(width as u32) } else { year };
        let of_era = |year: i32| last_digits(if year > 0 { year } else { 1 - year }.into());
        let hour = self.time_us / HOUR_US;
        Some(match (number, self.day) {
            (Number::Hour, _) => hour,
            (Number::Hour12, _) => {
                if hour % 12 == 0 {
                    12
                } else {
                    hour % 12
                }
            }
            (Number::Minute, _) => self.time_us / MINUTE_US % 60,
            (Number::Second, _) => self.time_us / SECOND_US % 60,
            (Number::SecondOfDay, _) => self.time_us / SECOND_US,
            (Number::Fraction, _) => self.time_us % SECOND_US / 10i64.pow(6 - width as u32),
            (Number::Year, Day::Span { months, .. }) => last_digits(months / 12),
            (Number::Month, Day::Span { months, .. }) => months % 12,
            (Number::Day, Day::Span { days, .. }) => days,
            (Number::DayOfYear, Day::Span { months, days }) => months * interval::MONTH_DAYS + days,
            (_, Day::Span { .. }) => return None,
            (Number::Year, Day::Date(date)) => of_era(date.year()),
            (Number::IsoYear, Day::Date(date)) => of_era(date.iso_week().year()),
            (Number::Century, Day::Date(date)) => {
                ((date.year() - 1).div_euclid(100) + i32::from(date.year() > 0)).into()
            }
            (Number::Quarter, Day::Date(date)) => date.quarter().into(),
            (Number::Month, Day::Date(date)) => date.month().into(),
            (Number::Week, Day::Date(date)) => (date.ordinal0() / 7 + 1).into(),
            (Number::IsoWeek, Day::Date(date)) => date.iso_week().week().into(),
            (Number::WeekOfMonth, Day::Date(date)) => (date.day0() / 7 + 1).into(),
            (Number::Day, Day::Date(date)) => date.day().into(),
            (Number::DayOfYear, Day::Date(date)) => date.ordinal().into(),
            (Number::IsoDayOfYear, Day::Date(date)) => {
                (date.iso_week().week0() * 7 + date.weekday().number_from_monday()).into()
            }
            (Number::DayOfWeek, Day::Date(date)) => date.weekday().number_from_sunday().into(),
            (Number::IsoDayOfWeek, Day::Date(date)) => date.weekday().number_from_monday().into(),
            (Number::Julian, Day::Date(date)) => i64::from(date.to_epoch_days()) + JULIAN_EPOCH_DAYS,
        })
    }
}

fn write_number(value: i64, number: Number, width: usize, keyword: Keyword, out: &mut Vec<u8>) {
    out.extend((value < 0).then_some(b'-'));
    write_padded(value.abs(), if keyword.is_padded || number == Number::Fraction { width } else { 0 }, out);
    if let Some(case) = keyword.ordinal {
        let suffix = match (value.abs() / 10 % 10, value.abs() % 10) {
            (1, _) | (_, 0 | 4..) => "TH",
            (_, 1) => "ST",
            (_, 2) => "ND",
            _ => "RD",
        };
        write_word(suffix, 0, case, out);
    }
}

fn write_word(word: &str, width: usize, case: Case, out: &mut Vec<u8>) {
    out.extend(word.bytes().map(|byte| match case {
        Case::Upper => byte.to_ascii_uppercase(),
        Case::Lower => byte.to_ascii_lowercase(),
        Case::Capitalized => byte,
    }));
    out.extend(std::iter::repeat_n(b' ', width.saturating_sub(word.len())));
}
