//! Reads dates, times and timestamps in the spellings that PostgreSQL takes under `DateStyle = ISO, MDY`.
//!
//! Nearly all data is ISO 8601, which is read by position. Anything else is cut into words, and each
//! word fills the [`Parts`] that its shape and the words before it allow.

use chrono::NaiveDate;

use super::calendar::{self, DAY_US, HOUR_US, MINUTE_US, MONTHS, SECOND_US, WEEKDAYS};
use super::{Spelling, Zone, clip};
use crate::error::{Error, Result, SqlState};

const TEXT_BYTES_MAX: usize = 128;

pub(super) fn parse_date(text: &str, spelling: Option<&Spelling>) -> Result<i32> {
    if let Some(days) = text.as_bytes().as_array().and_then(iso_date) {
        return Ok(days);
    }
    if let Some(spelling) = spelling {
        return spelling.date(text);
    }
    let days = Parts::read(text, false).and_then(|parts| parts.days()).map_err(|fault| fault.about(text, "date"))?;
    calendar::check_date(days).map_err(|_| Fault::Range("date").about(text, "date"))
}

pub(super) fn parse_time(text: &str, spelling: Option<&Spelling>) -> Result<i64> {
    if let Some((time_us, [])) = iso_time(text.as_bytes()) {
        return Ok(time_us);
    }
    if let Some(spelling) = spelling {
        return spelling.time(text);
    }
    let time = |parts: Parts| parts.time_us()?.ok_or(Fault::Syntax);
    Parts::read(text, true).and_then(time).map_err(|fault| fault.about(text, "time"))
}

/// The minute of the last timestamp that was read, which in a stream is nearly always that of the next.
pub(super) struct Minute {
    text: [u8; 16],
    start_us: i64,
}

impl Default for Minute {
    fn default() -> Self {
        Self { text: *b"1970-01-01 00:00", start_us: 0 }
    }
}

/// With a zone, gives an instant, and the zone applies unless the text has its own. Without, gives the
/// wall-clock time, whatever zone the text has.
#[inline(always)]
pub(super) fn parse_timestamp(
    text: &str,
    zone: Option<Zone>,
    spelling: Option<&Spelling>,
    last: &mut Minute,
) -> Result<i64> {
    match (iso_timestamp(text.as_bytes(), last), zone) {
        (Some((local_us, _)), None) => Ok(local_us),
        (Some((local_us, Some(offset_s))), Some(_)) => Ok(local_us - i64::from(offset_s) * SECOND_US),
        (Some((local_us, None)), Some(zone)) => Ok(zone.to_instant(local_us)),
        (None, _) => spelling.map_or_else(|| spelled_timestamp(text, zone), |spelling| spelling.timestamp(text, zone)),
    }
}

fn spelled_timestamp(text: &str, zone: Option<Zone>) -> Result<i64> {
    let timestamp = |parts: Parts| {
        let time_us = parts.time_us()?.unwrap_or(0);
        let local_us = parts.days()?.saturating_mul(DAY_US).saturating_add(time_us);
        let value = zone.map_or(local_us, |zone| parts.zone.unwrap_or(zone).to_instant(local_us));
        calendar::check_timestamp(value).map_err(|_| Fault::Range("timestamp"))
    };
    let name = if zone.is_some() { "timestamp with time zone" } else { "timestamp" };
    Parts::read(text, false).and_then(timestamp).map_err(|fault| fault.about(text, name))
}

/// Reads eight bytes of `shape`, where `0` stands for a digit. Byte `i` of the result is the
/// two-digit number that starts at `i`.
#[inline(always)]
fn digit_pairs(bytes: [u8; 8], shape: [u8; 8]) -> Option<[u8; 8]> {
    let digits = u64::from_le_bytes(bytes) ^ u64::from_le_bytes(shape);
    // Sets the high bit of a digit over 9, and of a separator that differs at all.
    let slack = u64::from_le_bytes(shape.map(|byte| if byte == b'0' { 0x76 } else { 0x7f }));
    let fits = (digits | digits.wrapping_add(slack)) & 0x8080_8080_8080_8080 == 0;
    fits.then(|| (digits * 10 + (digits >> 8)).to_le_bytes())
}

#[inline(always)]
fn iso_date(bytes: &[u8; 10]) -> Option<i32> {
    let [century, ..] = digit_pairs(*bytes.first_chunk()?, *b"0000-00-")?;
    let [year, _, _, month, _, _, day, _] = digit_pairs(*bytes.last_chunk()?, *b"00-00-00")?;
    calendar::days_of(u32::from(century) * 100 + u32::from(year), month, day)
}

#[inline(always)]
fn iso_minute(clock: &[u8; 5]) -> Option<i64> {
    let mut padded = *b"00000:00";
    padded[3..].copy_from_slice(clock);
    let [.., hour @ ..24, _, _, minute @ ..60, _] = digit_pairs(padded, *b"00000:00")? else { return None };
    Some(i64::from(hour) * HOUR_US + i64::from(minute) * MINUTE_US)
}

/// Returns what follows the time, too.
fn iso_time(bytes: &[u8]) -> Option<(i64, &[u8])> {
    let (clock, rest) = bytes.split_first_chunk()?;
    iso_seconds(iso_minute(clock)?, rest)
}

#[inline(always)]
fn iso_seconds(minute_us: i64, bytes: &[u8]) -> Option<(i64, &[u8])> {
    let [b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9', rest @ ..] = bytes else { return None };
    let time_us = minute_us + i64::from((tens - b'0') * 10 + (ones - b'0')) * SECOND_US;
    let [b'.', rest @ ..] = rest else { return Some((time_us, rest)) };
    let (mut fraction, mut count) = (0, 0);
    while let Some(digit @ b'0'..=b'9') = rest.get(count).filter(|_| count < 7) {
        (fraction, count) = (fraction * 10 + i64::from(digit - b'0'), count + 1);
    }
    if let Some(unit_us) = [100_000, 10_000, 1000, 100, 10, 1].get(count.wrapping_sub(1)) {
        return Some((time_us + fraction * unit_us, &rest[count..]));
    }
    let (digits, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    Some((time_us + fraction_us(digits)?, rest))
}

#[inline(always)]
fn iso_timestamp(bytes: &[u8], last: &mut Minute) -> Option<(i64, Option<i32>)> {
    let (text, rest) = bytes.split_first_chunk()?;
    if *text != last.text {
        let (date, [b' ' | b'T', clock @ ..]) = text.split_first_chunk()? else { return None };
        *last = Minute { text: *text, start_us: i64::from(iso_date(date)?) * DAY_US + iso_minute(clock.as_array()?)? };
    }
    let (local_us, rest) = iso_seconds(last.start_us, rest)?;
    let offset_s = match rest {
        [] => None,
        b"Z" | b"+00" | b"+00:00" => Some(0),
        _ => Some(offset_s(rest).ok()?),
    };
    Some((local_us, offset_s))
}

#[inline]
fn number(digits: &[u8]) -> Option<i64> {
    let push = |value: i64, digit: &u8| digit.is_ascii_digit().then(|| value * 10 + i64::from(digit - b'0'));
    (1..=18).contains(&digits.len()).then(|| digits.iter().try_fold(0, push))?
}

/// The digits after a decimal point, rounded through a double as in PostgreSQL.
#[inline]
pub(super) fn fraction_us(digits: &[u8]) -> Option<i64> {
    let (digits, rest) = digits.split_at(digits.len().min(15));
    let value = number(digits).filter(|_| rest.iter().all(u8::is_ascii_digit))?;
    Some(match 6u32.checked_sub(digits.len() as u32) {
        Some(missing) => value * 10i64.pow(missing),
        None => (value as f64 / 10i64.pow(digits.len() as u32) as f64 * 1e6).round_ties_even() as i64,
    })
}

/// Reads `+2`, `-0800` or `+05:30`.
#[inline]
fn offset_s(bytes: &[u8]) -> Result<i32, Fault> {
    let [sign @ (b'+' | b'-'), digits @ ..] = bytes else { return Err(Fault::Syntax) };
    let (hours, minutes, seconds): (&[u8], &[u8], &[u8]) = match digits {
        [hours @ .., b':', _, _, b':', _, _] => (hours, &digits[hours.len() + 1..][..2], &digits[hours.len() + 4..]),
        [hours @ .., b':', _, _] => (hours, &digits[hours.len() + 1..], b"0"),
        [hours @ .., _, _] if !hours.is_empty() => (hours, &digits[hours.len()..], b"0"),
        hours => (hours, b"0", b"0"),
    };
    match (number(hours), number(minutes), number(seconds)) {
        (Some(hours @ ..16), Some(minutes @ ..60), Some(seconds @ ..60)) => {
            Ok((hours * 3600 + minutes * 60 + seconds) as i32 * if *sign == b'-' { -1 } else { 1 })
        }
        (Some(_), Some(_), Some(_)) => Err(Fault::Offset),
        _ => Err(Fault::Syntax),
    }
}

enum Fault {
    Syntax,
    Field,
    /// A month or day that no date has, which suggests another order.
    Order,
    Offset,
    Range(&'static str),
    Other(Error),
}

impl Fault {
    #[cold]
    fn about(self, text: &str, type_name: &str) -> Error {
        let error = |state, fact: &str| Error::new(state, format!("{fact}: \"{}\"", clip(text)));
        let field = || error(SqlState::DATETIME_FIELD_OVERFLOW, "date/time field value out of range");
        let is_number = text.len() >= 9 && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let error = match self {
            Self::Syntax => {
                error(SqlState::INVALID_DATETIME_FORMAT, &format!("invalid input syntax for type {type_name}"))
            }
            Self::Field => field(),
            Self::Order => field().with_hint("Write the date as year-month-day, or as month/day/year."),
            Self::Offset => error(SqlState::INVALID_TIME_ZONE_DISPLACEMENT, "time zone displacement out of range"),
            Self::Range(what) => error(SqlState::DATETIME_FIELD_OVERFLOW, &format!("{what} out of range")),
            Self::Other(error) => error,
        };
        if is_number { error.with_hint(super::EPOCH_HINT) } else { error }
    }
}

#[derive(Default)]
struct Parts {
    year: Option<i64>,
    year_is_short: bool,
    month: Option<i64>,
    month_is_named: bool,
    day: Option<i64>,
    day_of_year: Option<i64>,
    is_bc: Option<bool>,
    /// Hours, minutes and microseconds, as written.
    clock: Option<(i64, i64, i64)>,
    is_pm: Option<bool>,
    zone: Option<Zone>,
    /// Digits run together are a time, not a date.
    expects_time: bool,
}

fn set<T>(part: &mut Option<T>, value: T) -> Result<(), Fault> {
    part.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

fn month_named(word: &str) -> Option<i64> {
    let word = if word == "sept" { "sep" } else { word };
    MONTHS.iter().position(|name| is_name(word, name)).map(|index| index as i64 + 1)
}

fn is_name(word: &str, name: &str) -> bool {
    word.eq_ignore_ascii_case(name) || word.eq_ignore_ascii_case(&name[..3])
}

fn is_weekday(word: &str) -> bool {
    WEEKDAYS.iter().any(|name| is_name(word, name)) || matches!(word, "tues" | "weds" | "thur" | "thurs")
}

fn field(digits: &str) -> Result<i64, Fault> {
    number(digits.as_bytes())
        .ok_or(Fault::Syntax)
        .and_then(|n| if n > i32::MAX.into() { Err(Fault::Field) } else { Ok(n) })
}

/// Splits off a fraction of a second.
fn without_fraction(word: &str) -> Result<(&str, Option<i64>), Fault> {
    match word.split_once('.') {
        Some((whole, "")) => Ok((whole, Some(0))),
        Some((whole, digits)) => Ok((whole, Some(fraction_us(digits.as_bytes()).ok_or(Fault::Syntax)?))),
        None => Ok((word, None)),
    }
}

/// The length of the word that `text` starts with.
fn word_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let run = |from: usize, belongs: &dyn Fn(u8) -> bool| {
        from + bytes.iter().skip(from).take_while(|&&byte| belongs(byte)).count()
    };
    let clock = |byte: u8| byte.is_ascii_digit() || byte == b':' || byte == b'.';
    if bytes[0].is_ascii_digit() {
        let end = run(0, &|byte| byte.is_ascii_digit());
        return match bytes[end..] {
            [b':', ..] => run(end, &clock),
            [mark @ (b'-' | b'/' | b'.'), b'a'..=b'z', ..] => run(end, &|b| b.is_ascii_alphanumeric() || b == mark),
            [mark @ (b'-' | b'/' | b'.'), ..] => run(end, &|byte| byte.is_ascii_digit() || byte == mark),
            _ => end,
        };
    }
    if !bytes[0].is_ascii_alphabetic() {
        return run(1, &clock);
    }
    let end = run(0, &|byte| byte.is_ascii_alphabetic());
    let is_keyword = matches!(&text[..end], "t" | "am" | "pm") || month_named(&text[..end]).is_some();
    match bytes[end..] {
        [b'+' | b'0'..=b'9', ..] if is_keyword => end,
        [b'-' | b'/' | b'.' | b'+' | b'0'..=b'9', ..] => {
            run(end, &|byte| byte.is_ascii_alphanumeric() || b"+-/_.:".contains(&byte))
        }
        _ => end,
    }
}

impl Parts {
    fn read(text: &str, expects_time: bool) -> Result<Self, Fault> {
        if text.len() > TEXT_BYTES_MAX || !text.is_ascii() {
            return Err(Fault::Syntax);
        }
        let text = text.to_ascii_lowercase();
        let is_filler = |c: char| super::is_space(c) || (c.is_ascii_punctuation() && !"+-.".contains(c));
        let mut parts = Self { expects_time, ..Self::default() };
        let mut rest = text.trim_start_matches(is_filler);
        if matches!(rest.trim_end().trim_start_matches(['+', '-']), "infinity") && !expects_time {
            return Err(Fault::Other(calendar::infinite()));
        }
        while !rest.is_empty() {
            let (word, after) = rest.split_at(word_length(rest));
            parts.word(word)?;
            rest = after.trim_start_matches(is_filler);
        }
        Ok(parts)
    }

    fn has_date(&self) -> bool {
        self.year.is_some() && (self.day_of_year.is_some() || (self.month.is_some() && self.day.is_some()))
    }

    fn word(&mut self, word: &str) -> Result<(), Fault> {
        let marks = word.matches(['-', '/', '.']).count();
        let is_time = self.expects_time || self.has_date();
        match word.as_bytes()[0] {
            b'+' | b'-' => set(&mut self.zone, Zone::fixed(offset_s(word.as_bytes())?)),
            b'a'..=b'z' => self.name(word),
            b'0'..=b'9' if word.contains(':') => self.clock(word),
            b'0'..=b'9' if is_time && marks <= 1 => {
                let (digits, offset) = word.split_at(word.find('-').unwrap_or(word.len()));
                self.compact_clock(digits)?;
                if offset.is_empty() { Ok(()) } else { self.word(offset) }
            }
            b'0'..=b'9' if marks > 0 => self.date(word),
            b'0'..=b'9' if word.len() >= 6 && self.year.is_none() && self.month.is_none() => {
                let (year, rest) = word.split_at(word.len() - 4);
                self.set_year(year)?;
                set(&mut self.month, field(&rest[..2])?)?;
                set(&mut self.day, field(&rest[2..])?)
            }
            b'0'..=b'9' => self.date_number(word),
            _ => Err(Fault::Syntax),
        }
    }

    fn name(&mut self, word: &str) -> Result<(), Fault> {
        if let Some(month) = month_named(word) {
            // In "8 Jan", the number that was taken for a month is the day.
            if !self.month_is_named && self.day.is_none() {
                self.day = self.month.take();
            }
            self.month_is_named = true;
            return set(&mut self.month, month);
        }
        match word {
            "t" if self.expects_time || self.has_date() => Ok(()),
            "at" | "on" => Ok(()),
            "am" | "pm" => set(&mut self.is_pm, word == "pm"),
            "ad" | "bc" => set(&mut self.is_bc, word == "bc"),
            "epoch" => ["1970-01-01", "00:00", "z"].into_iter().try_for_each(|word| self.word(word)),
            "now" | "today" | "tomorrow" | "yesterday" => {
                let hint = "Use now() or current_date, with an interval if need be.";
                Err(Fault::Other(Error::unsupported(format!("the date/time value \"{word}\""), hint)))
            }
            _ if is_weekday(word) => Ok(()),
            _ if word.split(['-', '/', '.']).next().and_then(month_named).is_some() => self.date(word),
            _ => match Zone::parse_argument(word) {
                Ok(zone) => set(&mut self.zone, zone),
                Err(error) if word.contains('/') && self.has_date() => Err(Fault::Other(error)),
                Err(_) => Err(Fault::Syntax),
            },
        }
    }

    /// A whole date in one word. A named month goes first, as it settles what the numbers are.
    fn date(&mut self, word: &str) -> Result<(), Fault> {
        let pieces = || word.split(['-', '/', '.']).filter(|piece| !piece.is_empty());
        for month in pieces().filter_map(month_named) {
            self.month_is_named = true;
            set(&mut self.month, month)?;
        }
        pieces().filter(|piece| month_named(piece).is_none()).try_for_each(|piece| self.date_number(piece))?;
        if self.has_date() { Ok(()) } else { Err(Fault::Syntax) }
    }

    fn date_number(&mut self, digits: &str) -> Result<(), Fault> {
        let value = field(digits)?;
        match (self.year, self.month, self.day) {
            (Some(_), None, None) if digits.len() == 3 && (1..=366).contains(&value) => {
                set(&mut self.day_of_year, value)
            }
            (None, None, None) if digits.len() >= 3 => self.set_year(digits),
            (None, Some(_), None) if digits.len() >= 3 && self.month_is_named => self.set_year(digits),
            (None, Some(_), Some(_)) => self.set_year(digits),
            (_, None, _) => set(&mut self.month, value),
            _ => set(&mut self.day, value),
        }
    }

    fn set_year(&mut self, digits: &str) -> Result<(), Fault> {
        self.year_is_short = digits.len() <= 2;
        set(&mut self.year, field(digits)?)
    }

    fn clock(&mut self, word: &str) -> Result<(), Fault> {
        let (whole, fraction_us) = without_fraction(word)?;
        let clock = match (&whole.split(':').map(field).collect::<Result<Vec<_>, _>>()?[..], fraction_us) {
            (&[hour, minute], None) => (hour, minute, 0),
            (&[minute, second], Some(fraction_us)) => (0, minute, second * SECOND_US + fraction_us),
            (&[hour, minute, second], _) => (hour, minute, second * SECOND_US + fraction_us.unwrap_or(0)),
            _ => return Err(Fault::Syntax),
        };
        set(&mut self.clock, clock)
    }

    /// `HHMM` or `HHMMSS`.
    fn compact_clock(&mut self, word: &str) -> Result<(), Fault> {
        let (digits, fraction_us) = without_fraction(word)?;
        let second = match digits.len() {
            4 => 0,
            6 => field(&digits[4..])?,
            _ => return Err(Fault::Syntax),
        };
        let second_us = second * SECOND_US + fraction_us.unwrap_or(0);
        set(&mut self.clock, (field(&digits[..2])?, field(&digits[2..4])?, second_us))
    }

    fn time_us(&self) -> Result<Option<i64>, Fault> {
        let Some((hour, minute, second_us)) = self.clock else { return Ok(None) };
        let hour = match self.is_pm {
            Some(_) if hour > 12 => return Err(Fault::Field),
            Some(is_pm) => hour % 12 + 12 * i64::from(is_pm),
            None => hour,
        };
        let time_us = hour.min(25) * HOUR_US + minute * MINUTE_US + second_us;
        // The 60th second is a leap second, and 24:00:00 is the end of the day.
        let fits = minute < 60 && second_us < 61 * SECOND_US && time_us <= DAY_US;
        if fits { Ok(Some(time_us)) } else { Err(Fault::Field) }
    }

    fn days(&self) -> Result<i64, Fault> {
        self.time_us()?;
        if self.month.is_some_and(|month| !(1..=12).contains(&month))
            || self.day.is_some_and(|day| !(1..=31).contains(&day))
        {
            return Err(Fault::Order);
        }
        let year = match self.year.ok_or(Fault::Syntax)? {
            year if self.year_is_short && self.is_bc != Some(true) => year + if year < 70 { 2000 } else { 1900 },
            0 => return Err(Fault::Field),
            year if self.is_bc == Some(true) => 1 - year,
            year => year,
        };
        let Some(new_year) = NaiveDate::from_yo_opt(year as i32, 1) else { return Ok(i64::MAX) };
        match (self.month, self.day, self.day_of_year) {
            (Some(month), Some(day), None) => NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)
                .map(|date| date.to_epoch_days().into())
                .ok_or(Fault::Field),
            (None, None, Some(day)) => Ok(i64::from(new_year.to_epoch_days()) + day - 1),
            _ => Err(Fault::Syntax),
        }
    }
}
