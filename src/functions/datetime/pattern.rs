//! The patterns of `to_char` and `to_timestamp`, such as `DD/Mon/YYYY HH24:MI:SS`.
//!
//! A keyword is in upper or lower case, or capitalized if it is a name; its case is that of the output.
//! Anything else, and anything in double quotes, stands for itself.

use crate::error::{Error, Result, SqlState};

const PATTERN_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Item {
    Literal(char),
    Keyword(Keyword),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Keyword {
    pub name: &'static str,
    pub meaning: Meaning,
    pub case: Case,
    /// False after the prefix `FM`.
    pub is_padded: bool,
    /// The case of the suffix `TH`, which makes a number an ordinal.
    pub ordinal: Option<Case>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Case {
    Upper,
    Lower,
    Capitalized,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Meaning {
    /// With its width in digits.
    Number(Number, usize),
    MonthName {
        is_short: bool,
    },
    DayName {
        is_short: bool,
    },
    RomanMonth,
    Meridiem,
    Era,
    ZoneName,
    Offset,
    OffsetHours,
    OffsetMinutes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Year,
    IsoYear,
    Century,
    Quarter,
    Month,
    Week,
    IsoWeek,
    WeekOfMonth,
    Day,
    DayOfYear,
    IsoDayOfYear,
    DayOfWeek,
    IsoDayOfWeek,
    Julian,
    Hour,
    Hour12,
    Minute,
    Second,
    SecondOfDay,
    Fraction,
}

/// Where one name begins another, the longer comes first.
const KEYWORDS: &[(&[&str], Meaning)] = {
    use self::Number::*;
    use Meaning::{Number as N, *};
    &[
        (&["AM", "PM", "A.M.", "P.M."], Meridiem),
        (&["AD", "BC", "A.D.", "B.C."], Era),
        (&["CC"], N(Century, 2)),
        (&["DAY"], DayName { is_short: false }),
        (&["DY"], DayName { is_short: true }),
        (&["DDD"], N(DayOfYear, 3)),
        (&["DD"], N(Day, 2)),
        (&["D"], N(DayOfWeek, 1)),
        (&["FF1"], N(Fraction, 1)),
        (&["FF2"], N(Fraction, 2)),
        (&["FF3", "MS"], N(Fraction, 3)),
        (&["FF4"], N(Fraction, 4)),
        (&["FF5"], N(Fraction, 5)),
        (&["FF6", "US"], N(Fraction, 6)),
        (&["HH24"], N(Hour, 2)),
        (&["HH12", "HH"], N(Hour12, 2)),
        (&["IDDD"], N(IsoDayOfYear, 3)),
        (&["ID"], N(IsoDayOfWeek, 1)),
        (&["IW"], N(IsoWeek, 2)),
        (&["IYYY"], N(IsoYear, 4)),
        (&["IYY"], N(IsoYear, 3)),
        (&["IY"], N(IsoYear, 2)),
        (&["I"], N(IsoYear, 1)),
        (&["J"], N(Julian, 1)),
        (&["MI"], N(Minute, 2)),
        (&["MM"], N(Month, 2)),
        (&["MONTH"], MonthName { is_short: false }),
        (&["MON"], MonthName { is_short: true }),
        (&["OF"], Offset),
        (&["Q"], N(Quarter, 1)),
        (&["RM"], RomanMonth),
        (&["SSSSS", "SSSS"], N(SecondOfDay, 1)),
        (&["SS"], N(Second, 2)),
        (&["TZH"], OffsetHours),
        (&["TZM"], OffsetMinutes),
        (&["TZ"], ZoneName),
        (&["WW"], N(Week, 2)),
        (&["W"], N(WeekOfMonth, 1)),
        (&["YYYY"], N(Year, 4)),
        (&["YYY"], N(Year, 3)),
        (&["YY"], N(Year, 2)),
        (&["Y"], N(Year, 1)),
    ]
};

pub(super) fn parse(mut pattern: &str) -> Result<Vec<Item>> {
    if pattern.len() > PATTERN_BYTES_MAX {
        let message = format!("pattern is longer than {PATTERN_BYTES_MAX} bytes");
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    let mut items = Vec::new();
    while !pattern.is_empty() {
        if let Some(name) = ["Y,YYY", "FX"].into_iter().find(|name| take(&mut pattern, name).is_some()) {
            return Err(Error::unsupported(format!("the pattern \"{name}\""), "Put literal text in double quotes."));
        }
        // Names are never translated, so `TM` only drops their padding.
        let (is_filled, is_translated) = (take(&mut pattern, "FM").is_some(), take(&mut pattern, "TM").is_some());
        let mut keywords = KEYWORDS.iter().flat_map(|&(names, meaning)| names.iter().map(move |&name| (name, meaning)));
        match keywords.find_map(|(name, meaning)| Some((name, meaning, take(&mut pattern, name)?))) {
            Some((name, meaning, case)) => {
                let is_padded = !is_filled && (!is_translated || matches!(meaning, Meaning::Number(..)));
                let ordinal = take(&mut pattern, "TH");
                items.push(Item::Keyword(Keyword { name, meaning, case, is_padded, ordinal }));
            }
            None => pattern = take_literal(pattern, &mut items),
        }
    }
    Ok(items)
}

fn take(pattern: &mut &str, name: &str) -> Option<Case> {
    let (written, rest) = pattern.split_at_checked(name.len()).filter(|(head, _)| head.eq_ignore_ascii_case(name))?;
    let case = match written {
        _ if written == name => Case::Upper,
        _ if !written.contains(char::is_uppercase) => Case::Lower,
        "Month" | "Mon" | "Day" | "Dy" => Case::Capitalized,
        _ => return None,
    };
    *pattern = rest;
    Some(case)
}

/// Takes a character or a quoted run of them, and returns the rest.
fn take_literal<'a>(pattern: &'a str, items: &mut Vec<Item>) -> &'a str {
    let mut chars = pattern.chars();
    match chars.next() {
        Some('"') => {
            while let Some(c) = chars.next().filter(|&c| c != '"') {
                items.push(Item::Literal(if c == '\\' { chars.next().unwrap_or(c) } else { c }));
            }
        }
        Some('\\') if chars.as_str().starts_with('"') => items.extend(chars.next().map(Item::Literal)),
        other => items.extend(other.map(Item::Literal)),
    }
    chars.as_str()
}
