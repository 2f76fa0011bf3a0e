//! `to_timestamp` and `to_date`, which read text by a pattern.
//!
//! They are as lenient as PostgreSQL's: spaces around a field do not count, any separator stands for any
//! other, and either the text or the pattern may end first.

use chrono::NaiveDate;

use super::Parsed;
use super::pattern::{self, Item, Keyword, Meaning, Number};
use crate::data::SqlType::{Date, Text, TimestampTz};
use crate::data::calendar::{self, DAY_US, MONTHS, SECOND_US, WEEKDAYS};
use crate::data::{Zone, clip};
use crate::error::{Error, Result, SqlState};
use crate::functions::Overload;

pub(super) fn overloads() -> Vec<Overload> {
    vec![
        Overload::new("to_timestamp", [Text, Text], TimestampTz, |call| {
            let mut items = Parsed::new();
            call.map(|(text, pattern)| {
                let (local_us, zone) = read(text, items.get(pattern, pattern::parse)?)?;
                calendar::check_timestamp(zone.unwrap_or(call.zone).to_instant(local_us))
            })
        })
        .zoned(),
        Overload::new("to_date", [Text, Text], Date, |call| {
            let mut items = Parsed::new();
            call.map(|(text, pattern)| {
                let (local_us, _) = read(text, items.get(pattern, pattern::parse)?)?;
                calendar::check_date(local_us.div_euclid(DAY_US))
            })
        }),
    ]
}

#[derive(Default)]
struct Fields {
    year: Option<i32>,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    hour: Option<i32>,
    minute: Option<i32>,
    second: Option<i32>,
    fraction_us: Option<i32>,
    offset_hours: Option<i32>,
    offset_minutes: Option<i32>,
    is_west: bool,
    is_twelve_hour: bool,
    is_pm: bool,
    is_bc: bool,
}

/// The wall-clock time, and the zone if the text has one.
fn read(text: &str, items: &[Item]) -> Result<(i64, Option<Zone>)> {
    let is_separator = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric();
    // Spaces that were skipped beyond those in the pattern, which may stand for its next literals.
    let (mut fields, mut rest, mut spare) = (Fields::default(), text.trim_start(), 0isize);
    for (index, item) in items.iter().enumerate() {
        let Some(next) = rest.chars().next() else { break };
        match *item {
            Item::Literal(c) if is_separator(c) && !is_separator(next) => spare -= 1,
            Item::Literal(c) if !is_separator(c) && spare > 0 => spare -= 1,
            Item::Literal(_) => rest = &rest[next.len_utf8()..],
            Item::Keyword(keyword) => {
                // A minus that was taken for a separator may have been the offset's sign.
                let is_after_minus = spare > 0 && text[..text.len() - rest.len()].ends_with('-');
                let is_packed = matches!(
                    items.get(index + 1),
                    Some(Item::Keyword(Keyword { meaning: Meaning::Number(..) | Meaning::OffsetMinutes, .. }))
                );
                let after = fields.read(keyword, rest.trim_start(), is_packed, is_after_minus)?;
                rest = after.trim_start();
                spare = (after.len() - rest.len()) as isize;
            }
        }
    }
    if let hour @ (0 | 13..) = fields.hour.unwrap_or(0)
        && fields.is_twelve_hour
    {
        let message = format!("hour \"{hour}\" is invalid for the 12-hour clock");
        return Err(Error::new(SqlState::INVALID_DATETIME_FORMAT, message).with_hint("Use HH24 for the 24-hour clock."));
    }
    fields.resolve().ok_or_else(|| {
        Error::new(SqlState::DATETIME_FIELD_OVERFLOW, format!("date/time field value out of range: \"{}\"", clip(text)))
    })
}

impl Fields {
    /// Returns the rest of `text`. A number that `is_packed` against the next has exactly its width.
    fn read<'a>(&mut self, keyword: Keyword, text: &'a str, is_packed: bool, is_after_minus: bool) -> Result<&'a str> {
        let Keyword { name, meaning, .. } = keyword;
        let invalid = |text: &str| {
            let word = text.split(' ').next().unwrap_or_default();
            Error::new(SqlState::INVALID_DATETIME_FORMAT, format!("invalid value \"{}\" for \"{name}\"", clip(word)))
        };
        let one_of = |words: &mut dyn Iterator<Item = &str>| {
            let starts = |word: &str| text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
            let (index, word) = words.enumerate().find(|(_, word)| starts(word)).ok_or_else(|| invalid(text))?;
            Ok::<_, Error>((index as i32, &text[word.len()..]))
        };
        let names =
            |names: &[&str], is_short| one_of(&mut names.iter().map(|name| if is_short { &name[..3] } else { name }));
        let either = |plain: [&str; 2], dotted: [&str; 2]| {
            one_of(&mut if name.contains('.') { dotted } else { plain }.into_iter())
                .map(|(index, rest)| (index == 1, rest))
        };
        let digits = |text: &'a str, width: usize| {
            let length = text.bytes().take_while(u8::is_ascii_digit).count();
            let length = if is_packed && keyword.is_padded { width } else { length };
            let (digits, rest) = text.split_at_checked(length).ok_or_else(|| invalid(text))?;
            let rest = if keyword.ordinal.is_some() { rest.get(2..).unwrap_or_default() } else { rest };
            digits
                .parse::<u32>()
                .map(|value| (value.min(i32::MAX as u32) as i32, length, rest))
                .map_err(|_| invalid(text))
        };
        let (field, value, rest) = match meaning {
            Meaning::DayName { is_short } => return Ok(names(&WEEKDAYS, is_short)?.1),
            Meaning::MonthName { is_short } => {
                names(&MONTHS, is_short).map(|(index, rest)| (&mut self.month, index + 1, rest))?
            }
            Meaning::Meridiem => {
                let (is_pm, rest) = either(["AM", "PM"], ["A.M.", "P.M."])?;
                (self.is_pm, self.is_twelve_hour) = (is_pm, true);
                return Ok(rest);
            }
            Meaning::Era => {
                let (is_bc, rest) = either(["AD", "BC"], ["A.D.", "B.C."])?;
                self.is_bc = is_bc;
                return Ok(rest);
            }
            Meaning::OffsetHours => {
                self.is_west = text.starts_with('-') || (is_after_minus && !text.starts_with('+'));
                let (value, _, rest) = digits(text.strip_prefix(['+', '-']).unwrap_or(text), 2)?;
                (&mut self.offset_hours, value, rest)
            }
            Meaning::OffsetMinutes => {
                digits(text, 2).map(|(value, _, rest)| (&mut self.offset_minutes, value, rest))?
            }
            Meaning::Number(number, width) => {
                let (value, length, rest) = digits(text, width)?;
                self.is_twelve_hour |= number == Number::Hour12;
                let (field, value) = match number {
                    Number::Year if width < 4 && length < 4 => (&mut self.year, near_2020(value)),
                    Number::Year => (&mut self.year, value),
                    Number::Month => (&mut self.month, value),
                    Number::Day => (&mut self.day, value),
                    Number::DayOfYear => (&mut self.day_of_year, value),
                    Number::Hour | Number::Hour12 => (&mut self.hour, value),
                    Number::Minute => (&mut self.minute, value),
                    Number::Second => (&mut self.second, value),
                    Number::Fraction if length <= width => {
                        (&mut self.fraction_us, value * 10i32.pow(6 - length as u32))
                    }
                    Number::Fraction => return Err(invalid(text)),
                    _ => return Err(unreadable(name)),
                };
                (field, value, rest)
            }
            Meaning::RomanMonth | Meaning::ZoneName | Meaning::Offset => return Err(unreadable(name)),
        };
        if field.replace(value).is_some_and(|earlier| earlier != value) {
            let message = format!("conflicting values for \"{name}\" field in formatting string");
            return Err(Error::new(SqlState::INVALID_DATETIME_FORMAT, message));
        }
        Ok(rest)
    }

    /// `None` if a field is out of range.
    fn resolve(&self) -> Option<(i64, Option<Zone>)> {
        let year = self.year.map_or(0, |year| if self.is_bc { 1 - year } else { year });
        let date = match (self.day_of_year, self.month, self.day) {
            (Some(day), None, None) => NaiveDate::from_yo_opt(year, day as u32),
            (_, month, day) => NaiveDate::from_ymd_opt(year, month.unwrap_or(1) as u32, day.unwrap_or(1) as u32),
        };
        let below = |field: Option<i32>, limit: i32| Some(field.unwrap_or(0)).filter(|&value| value < limit);
        let hour = match self.is_twelve_hour {
            true => self.hour? % 12 + 12 * i32::from(self.is_pm),
            false => below(self.hour, 24)?,
        };
        let seconds = hour * 3600 + below(self.minute, 60)? * 60 + below(self.second, 60)?;
        let time_us = i64::from(seconds) * SECOND_US + i64::from(self.fraction_us.unwrap_or(0));
        let offset_s = below(self.offset_hours, 16)? * 3600 + below(self.offset_minutes, 60)? * 60;
        let zone = self
            .offset_hours
            .or(self.offset_minutes)
            .map(|_| Zone::fixed(if self.is_west { -offset_s } else { offset_s }));
        Some((calendar::midnight_us(date?) + time_us, zone))
    }
}

/// Completes a year of fewer than four digits.
fn near_2020(year: i32) -> i32 {
    year + match year {
        ..70 | 100..520 => 2000,
        70..100 => 1900,
        _ => 1000,
    }
}

fn unreadable(name: &str) -> Error {
    let hint = "Use YYYY, MM, Mon, DD, DDD, HH24, HH12, AM, MI, SS, MS, US, TZH and TZM.";
    Error::unsupported(format!("reading the pattern \"{name}\""), hint)
}
