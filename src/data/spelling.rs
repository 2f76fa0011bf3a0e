//! The spellings that a source takes, where they differ from PostgreSQL's.
//!
//! PostgreSQL guesses: to it `01/02/2024` is in January, and `1362130101` is in the year 136213. A source has nobody
//! watching, so it reads a value that could mean two things only if an option says which.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::calendar::{self, DAY_US};
use super::numeric::{Decimal, Written, divide_rounding};
use super::{Zone, clip, datetime, integer, trim};
use crate::error::{Error, Result, SqlState};

static YEAR_LAST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^([0-9]{1,2})[-/. ] ?([0-9]{1,2})[-/. ] ?([0-9]{4}|[0-9]{1,2})([^0-9].*|$)").expect("it is a pattern")
});
/// A comma before the fraction of a second; and `GMT+2`, which PostgreSQL takes to be west of Greenwich.
static ODD_CLOCK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(:[0-9]{2}),([0-9])|(?i:GMT|UTC)([+-])").expect("it is a pattern"));

#[derive(Clone, Copy, Debug, Default)]
pub struct Spelling {
    /// What a number counts in a timestamp or a time, and in a date.
    pub timestamp_unit: Option<Unit>,
    pub date_unit: Option<Unit>,
    pub date_order: Option<DateOrder>,
}

/// So many nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Unit(i64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

impl Unit {
    pub fn named(name: &str) -> Option<Self> {
        Some(Self(match name {
            "days" => DAY_US * 1000,
            "s" | "seconds" => 1_000_000_000,
            "ms" | "milliseconds" => 1_000_000,
            "us" | "microseconds" => 1000,
            "ns" | "nanoseconds" => 1,
            _ => return None,
        }))
    }

    #[inline]
    pub fn to_us(self, count: i64) -> i64 {
        match self.0 {
            1 => divide_rounding(count.into(), 1000) as i64,
            ns => count.saturating_mul(ns / 1000),
        }
    }
}

impl Spelling {
    pub(super) fn timestamp(&self, text: &str, zone: Option<Zone>) -> Result<i64> {
        match count_us(text, self.timestamp_unit, "timestamp_unit")? {
            Some(time_us) => calendar::check_timestamp(time_us),
            None => datetime::parse_timestamp(&self.plain(text)?, zone, None, &mut datetime::Minute::default()),
        }
    }

    pub(super) fn date(&self, text: &str) -> Result<i32> {
        match count_us(text, self.date_unit, "date_unit")? {
            Some(time_us) => calendar::check_date(time_us.div_euclid(DAY_US)),
            None => datetime::parse_date(&self.plain(text)?, None),
        }
    }

    pub(super) fn time(&self, text: &str) -> Result<i64> {
        match count_us(text, self.timestamp_unit, "timestamp_unit")? {
            Some(time_us @ 0..=DAY_US) => Ok(time_us),
            Some(_) => Err(calendar::out_of_range("time")),
            None => datetime::parse_time(&plain_clock(text), None),
        }
    }

    /// Respells a date, and any time after it, so that PostgreSQL's rules read it right.
    fn plain(&self, text: &str) -> Result<String> {
        let text = plain_clock(trim(text));
        let Some((_, [a, b, c, rest])) = YEAR_LAST.captures(&text).map(|found| found.extract()) else {
            return Ok(text.into_owned());
        };
        let number = |digits: &str| integer::plain(digits.as_bytes()).unwrap_or(0);
        let evident = match (number(a), number(b)) {
            _ if c.len() < 4 => None,
            (13.., _) => Some(DateOrder::DayFirst),
            (a, b) => (b > 12 || a == b).then_some(DateOrder::MonthFirst),
        };
        match self.date_order.or(evident) {
            Some(DateOrder::DayFirst) => Ok(format!("{b}/{a}/{c}{rest}")),
            Some(DateOrder::MonthFirst) => Ok(format!("{a}/{b}/{c}{rest}")),
            Some(DateOrder::YearFirst) if c.len() < 4 => Ok(format!("{b}/{c}/{a}{rest}")),
            _ => {
                let message = format!("the order of day and month in \"{}\" is unknown", clip(&text));
                Err(Error::new(SqlState::INVALID_DATETIME_FORMAT, message)
                    .with_hint("Set the option date_order to 'dmy', 'mdy' or 'ymd'."))
            }
        }
    }
}

fn plain_clock(text: &str) -> Cow<'_, str> {
    ODD_CLOCK.replace_all(text, |found: &regex::Captures| match found.get(3) {
        Some(sign) => sign.as_str().to_owned(),
        None => format!("{}.{}", &found[1], &found[2]),
    })
}

/// The microseconds that `text` counts, if it is a number.
#[inline]
fn count_us(text: &str, unit: Option<Unit>, option: &str) -> Result<Option<i64>> {
    if let Some((unit, count)) = unit.zip(integer::plain(text.as_bytes())) {
        return Ok(Some(unit.to_us(count)));
    }
    let text = trim(text);
    let is_compact_date = text.len() == 8 && matches!(integer::plain(text.as_bytes()), Some(19_000_000..22_000_000));
    match unit {
        _ if Written::read(text.as_bytes()).is_none() => Ok(None),
        Some(Unit(ns)) => {
            let nanos = Decimal::new(38, 9).parse(text)?.saturating_mul(ns.into());
            Ok(Some(divide_rounding(nanos / 1_000_000_000, 1000).try_into().unwrap_or(i64::MAX)))
        }
        None if is_compact_date => Ok(None),
        None => {
            let message = format!("the number {} is not a date or time: its unit is unknown", clip(text));
            Err(Error::new(SqlState::INVALID_DATETIME_FORMAT, message).with_hint(format!(
                "If it counts from 1970, set the option {option} to 's', 'ms', 'us', 'ns' or 'days'."
            )))
        }
    }
}

/// An integer that is written as `12.0` or `1.2e3`. `1.000` is not one, as it may be a thousand.
pub(super) fn whole_number(text: &str) -> Option<i128> {
    let number = Written::read(trim(text).as_bytes())?;
    let may_be_grouped = number.fraction.len() == 3 && number.whole.len() <= 3 && !text.contains(['e', 'E']);
    let is_whole = number.digits().skip(number.point().max(0) as usize).all(|digit| digit == 0);
    Decimal::new(38, 0).parse(text).ok().filter(|_| is_whole && !may_be_grouped)
}
