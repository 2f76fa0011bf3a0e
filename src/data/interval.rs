//! Intervals as text: PostgreSQL's words or ISO 8601 in, its `postgres` style out.
//!
//! Months, days and time stay apart, as none is a fixed number of the next. Arrow holds the time in
//! nanoseconds, so it is limited to 2,562,047 hours; it is always whole microseconds.

use arrow::datatypes::IntervalMonthDayNano;

use super::calendar::{self, DAY_US, HOUR_US, MINUTE_US, SECOND_US};
use super::datetime::fraction_us;
use super::{clip, integer, invalid_binary, is_space};
use crate::error::{Error, Result, SqlState};

const TEXT_BYTES_MAX: usize = 256;
/// The days in a month, where a month has to be counted in days.
pub const MONTH_DAYS: i64 = 30;

/// A unit of time, in an interval or as an argument of `extract` or `date_trunc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
}

impl Unit {
    /// `word` is in lower case.
    pub fn named(word: &str) -> Option<Self> {
        Some(match word {
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" | "usecond" | "useconds" => Self::Microsecond,
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" | "msecond" | "mseconds" => Self::Millisecond,
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Second,
            "minute" | "minutes" | "m" | "min" | "mins" => Self::Minute,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Hour,
            "day" | "days" | "d" => Self::Day,
            "week" | "weeks" | "w" => Self::Week,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "quarter" | "qtr" => Self::Quarter,
            "year" | "years" | "y" | "yr" | "yrs" => Self::Year,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "century" | "centuries" | "c" | "cent" => Self::Century,
            "millennium" | "millenniums" | "millennia" | "mil" | "mils" => Self::Millennium,
            _ => return None,
        })
    }

    /// Its length in microseconds up to an hour, in days up to a week, and else in months.
    pub fn length(self) -> i64 {
        match self {
            Self::Microsecond | Self::Day | Self::Month => 1,
            Self::Millisecond => 1000,
            Self::Second => SECOND_US,
            Self::Minute => MINUTE_US,
            Self::Hour => HOUR_US,
            Self::Week => 7,
            Self::Quarter => 3,
            Self::Year => 12,
            Self::Decade => 120,
            Self::Century => 1200,
            Self::Millennium => 12_000,
        }
    }
}

/// Fails if a part is out of range.
#[inline]
pub fn new(months: i64, days: i64, time_us: i64) -> Result<IntervalMonthDayNano> {
    match (months.try_into(), days.try_into(), time_us.checked_mul(1000)) {
        (Ok(months), Ok(days), Some(time_ns)) => Ok(IntervalMonthDayNano::new(months, days, time_ns)),
        _ => Err(calendar::out_of_range("interval")),
    }
}

/// Months, days and microseconds, wide enough that adding two cannot overflow.
#[inline]
pub fn parts(interval: IntervalMonthDayNano) -> (i64, i64, i64) {
    (interval.months.into(), interval.days.into(), interval.nanoseconds / 1000)
}

pub fn parse(text: &str) -> Result<IntervalMonthDayNano> {
    let mut sum = Sum::default();
    let read = match text.strip_prefix('P') {
        _ if text.len() > TEXT_BYTES_MAX => None,
        Some(rest) => sum.read_iso(rest),
        None => sum.read_words(&text.to_ascii_lowercase()),
    };
    if read.is_none() {
        let message = format!("invalid input syntax for type interval: \"{}\"", clip(text));
        return Err(Error::new(SqlState::INVALID_DATETIME_FORMAT, message));
    }
    let narrow = |part: i128| part.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    let interval = new(narrow(sum.months), narrow(sum.days), narrow(sum.time_us));
    interval.ok().filter(|_| !sum.overflowed).ok_or_else(|| {
        let message = format!("interval field value out of range: \"{text}\"");
        Error::new(SqlState::INTERVAL_FIELD_OVERFLOW, message)
    })
}

#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    time_us: i128,
    /// A bit for each unit so far: none may come twice.
    units: u16,
    overflowed: bool,
}

impl Sum {
    fn read_words(&mut self, text: &str) -> Option<()> {
        let mut words = words(text).peekable();
        let mut is_past = false;
        while let Some(word) = words.next() {
            if word == "ago" {
                is_past = true;
            } else if word.contains(':') {
                self.add_clock(word)?;
            } else if let Some((years, months)) = word.rsplit_once('-').filter(|(years, _)| !years.is_empty()) {
                let (whole, months) = (years.parse::<i64>().ok()?, months.parse::<u32>().ok()?);
                self.claim(Unit::Month)?;
                self.overflowed |= months >= 12;
                self.months += i128::from(whole) * 12 + i128::from(months) * sign(years);
            } else {
                let unit = match words.peek() {
                    None | Some(&"ago") => Unit::Second,
                    Some(next) if next.contains(':') => Unit::Day,
                    Some(_) => Unit::named(words.next()?)?,
                };
                self.claim(unit)?;
                self.add(word, unit)?;
            }
        }
        if is_past {
            (self.months, self.days, self.time_us) = (-self.months, -self.days, -self.time_us);
        }
        (self.units != 0).then_some(())
    }

    /// What follows the `P` of `P1Y2M3DT4H5M6S` or `P0001-02-03T04:05:06`.
    fn read_iso(&mut self, text: &str) -> Option<()> {
        use Unit::{Day, Hour, Minute, Month, Second, Week, Year};
        let (date, time) = text.split_once('T').unwrap_or((text, ""));
        self.read_iso_half(date, '-', &[('Y', Year), ('M', Month), ('D', Day), ('W', Week)])?;
        self.read_iso_half(time, ':', &[('H', Hour), ('M', Minute), ('S', Second)])?;
        (!text.is_empty()).then_some(())
    }

    fn read_iso_half(&mut self, text: &str, separator: char, units: &[(char, Unit)]) -> Option<()> {
        if text.ends_with(|c: char| c.is_ascii_digit()) {
            // `YYYYMMDD` and `HHMMSS` are not read, rather than be taken for years and hours.
            if text.bytes().take_while(u8::is_ascii_digit).count() >= 6 {
                return None;
            }
            let mut units = units[..3].iter();
            return text.split(separator).try_for_each(|number| self.add(number, units.next()?.1));
        }
        text.split_inclusive(|c: char| c.is_ascii_uppercase()).try_for_each(|field| {
            let (number, unit) = units.iter().find_map(|(mark, unit)| Some((field.strip_suffix(*mark)?, *unit)))?;
            self.add(number, unit)
        })
    }

    fn claim(&mut self, unit: Unit) -> Option<()> {
        let bit = 1 << unit as u16;
        let is_new = self.units & bit == 0;
        self.units |= bit;
        is_new.then_some(())
    }

    /// A fraction spills into the smaller parts, except that of a year or more, which rounds to months.
    fn add(&mut self, number: &str, unit: Unit) -> Option<()> {
        let unsigned = number.strip_prefix(['+', '-']).unwrap_or(number).trim_start();
        let (whole, fraction) = unsigned.split_at(unsigned.find('.').unwrap_or(unsigned.len()));
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        if unsigned.is_empty() || !is_digits(whole) || !is_digits(fraction.get(1..).unwrap_or("")) {
            return None;
        }
        let whole = if whole.is_empty() { 0 } else { whole.parse().unwrap_or(u64::MAX) };
        let whole = i128::from(whole) * i128::from(unit.length()) * sign(number);
        let fraction = fraction.parse().unwrap_or(0.0) * unit.length() as f64 * sign(number) as f64;
        match unit {
            Unit::Quarter => return None,
            Unit::Day | Unit::Week => self.add_days(whole, fraction),
            Unit::Month => {
                self.months += whole;
                self.add_days(0, fraction * MONTH_DAYS as f64);
            }
            _ if unit > Unit::Month => self.months += whole + fraction.round_ties_even() as i128,
            _ => self.time_us += whole + round_half_inward(fraction),
        }
        Some(())
    }

    fn add_days(&mut self, whole: i128, fraction: f64) {
        self.days += whole + fraction as i128;
        self.time_us += round_half_inward(fraction.fract() * DAY_US as f64);
    }

    /// `H:M`, `H:M:S`, or `M:S` with a fraction.
    fn add_clock(&mut self, word: &str) -> Option<()> {
        [Unit::Hour, Unit::Minute, Unit::Second].into_iter().try_for_each(|unit| self.claim(unit))?;
        let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word).trim_start();
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let numbers = whole.split(':').map(|part| part.parse::<u64>().ok().map(i128::from));
        let (hours, minutes, seconds) = match numbers.collect::<Option<Vec<_>>>()?[..] {
            [hours, minutes] if fraction.is_empty() => (hours, minutes, 0),
            [minutes, seconds] => (0, minutes, seconds),
            [hours, minutes, seconds] => (hours, minutes, seconds),
            _ => return None,
        };
        self.overflowed |= minutes > 59 || seconds > 60;
        let fraction_us = if fraction.is_empty() { 0 } else { fraction_us(fraction.as_bytes())? };
        let time_us = ((hours * 60 + minutes) * 60 + seconds) * i128::from(SECOND_US) + i128::from(fraction_us);
        self.time_us += time_us * sign(word);
        Some(())
    }
}

fn sign(number: &str) -> i128 {
    if number.starts_with('-') { -1 } else { 1 }
}

fn round_half_inward(value: f64) -> i128 {
    (value.abs() - 0.5).ceil().copysign(value) as i128
}

/// Runs of letters and runs of anything numeric, so that `1day` is two words.
fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches(|c| is_space(c) || c == '@' || c == ',');
        let rest = match text.chars().next()? {
            'a'..='z' => text.trim_start_matches(|c: char| c.is_ascii_lowercase()),
            first => {
                let rest = &text[first.len_utf8()..];
                let rest = if matches!(first, '+' | '-') { rest.trim_start_matches(is_space) } else { rest };
                rest.trim_start_matches(|c| matches!(c, '0'..='9' | '.' | ':' | '-'))
            }
        };
        let word = &text[..text.len() - rest.len()];
        text = rest;
        Some(word)
    })
}

pub(super) fn write(interval: IntervalMonthDayNano, out: &mut Vec<u8>) {
    let (months, days, time_us) = parts(interval);
    // A positive part that follows a negative one shows its sign.
    let mut previous = 0;
    let mut open = |value: i64, out: &mut Vec<u8>| {
        out.extend((previous != 0).then_some(b' '));
        out.extend(if value < 0 { Some(b'-') } else { (previous < 0).then_some(b'+') });
        previous = value;
    };
    for (value, unit) in [(months / 12, " year"), (months % 12, " mon"), (days, " day")] {
        if value != 0 {
            open(value, out);
            integer::write(value.abs(), out);
            out.extend_from_slice(unit.as_bytes());
            out.extend((value != 1).then_some(b's'));
        }
    }
    if time_us != 0 || (months, days) == (0, 0) {
        open(time_us, out);
        calendar::write_time(time_us.unsigned_abs(), out);
    }
}

pub(super) fn receive(bytes: &[u8]) -> Result<IntervalMonthDayNano> {
    let value = i128::from_be_bytes(bytes.try_into().map_err(|_| invalid_binary())?);
    new((value as i32).into(), ((value >> 32) as i32).into(), (value >> 64) as i64)
}

pub(super) fn send(interval: IntervalMonthDayNano, out: &mut Vec<u8>) {
    out.extend_from_slice(&(interval.nanoseconds / 1000).to_be_bytes());
    out.extend_from_slice(&interval.days.to_be_bytes());
    out.extend_from_slice(&interval.months.to_be_bytes());
}
