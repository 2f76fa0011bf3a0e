//! Time zones: the offset at an instant, and the instant that a wall clock shows.
//!
//! Instants and wall-clock times are both microseconds since 1970-01-01 00:00, and offsets are
//! seconds east of Greenwich.

use std::fmt;

use chrono::{DateTime, Datelike, MappedLocalTime, NaiveDate, NaiveDateTime, Offset, TimeZone};
use chrono_tz::{OffsetName, Tz};

use super::calendar::{self, DAY_US, SECOND_US};
use crate::error::{Error, Result, SqlState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Zone(Rules);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Rules {
    Fixed(i32),
    Named(Tz),
}

/// The common ones of PostgreSQL's default abbreviations, by minutes east.
const ABBREVIATIONS: &[(i32, &[&str])] = &[
    (0, &["z", "utc", "gmt", "ut", "uct", "zulu", "wet"]),
    (-600, &["hst"]),
    (-540, &["akst"]),
    (-480, &["pst", "akdt"]),
    (-420, &["mst", "pdt"]),
    (-360, &["cst", "mdt"]),
    (-300, &["est", "cdt"]),
    (-240, &["ast", "edt"]),
    (-210, &["nst"]),
    (-180, &["adt", "brt"]),
    (-150, &["ndt"]),
    (60, &["cet", "met", "bst", "wat"]),
    (120, &["eet", "cest", "mest", "sast", "ist"]),
    (180, &["eest", "eat", "msk", "idt"]),
    (300, &["pkt"]),
    (420, &["ict"]),
    (480, &["awst", "hkt", "sgt", "pht"]),
    (540, &["jst", "kst"]),
    (570, &["acst"]),
    (600, &["aest"]),
    (630, &["acdt"]),
    (660, &["aedt"]),
    (720, &["nzst"]),
    (780, &["nzdt"]),
];

const OFFSET_HOURS_MAX: i32 = 23;
/// chrono-tz lists changes of offset up to this year.
const LISTED_YEAR_MAX: i32 = 2099;

impl Zone {
    pub const UTC: Self = Self(Rules::Fixed(0));

    /// Reads a value of `SET TIME ZONE`: a name, hours east, or a POSIX offset, which counts west.
    pub fn parse(name: &str) -> Result<Self> {
        let hours = name.parse::<f64>().ok().filter(|hours| hours.abs() <= f64::from(OFFSET_HOURS_MAX));
        hours.map(|hours| Self::fixed((hours * 3600.0) as i32)).or_else(|| Self::named(name)).ok_or_else(|| {
            let message = format!("invalid value for parameter \"TimeZone\": \"{name}\"");
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint("Use a name such as 'Europe/Berlin'.")
        })
    }

    /// Reads a zone within a value or after `AT TIME ZONE`, where abbreviations such as `PST` count too.
    pub fn parse_argument(name: &str) -> Result<Self> {
        let is_name = |abbreviation: &&str| abbreviation.eq_ignore_ascii_case(name);
        let abbreviated = ABBREVIATIONS.iter().find(|(_, names)| names.iter().any(is_name));
        abbreviated.map(|(minutes, _)| Self::fixed(minutes * 60)).or_else(|| Self::named(name)).ok_or_else(|| {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("time zone \"{name}\" not recognized"))
        })
    }

    /// Reads a zone as it would follow a timestamp, where a bare offset counts east.
    pub fn parse_suffix(name: &str) -> Result<Self> {
        let zone = Self::parse_argument(name)?;
        Ok(match zone.0 {
            Rules::Fixed(offset_s) if name.starts_with(['+', '-']) => Self::fixed(-offset_s),
            _ => zone,
        })
    }

    pub fn fixed(offset_s: i32) -> Self {
        Self(Rules::Fixed(offset_s))
    }

    fn named(name: &str) -> Option<Self> {
        match Tz::from_str_insensitive(name) {
            Ok(Tz::UTC) => Some(Self::UTC),
            Ok(tz) => Some(Self(Rules::Named(tz))),
            Err(_) => posix_offset_s(name).map(Self::fixed),
        }
    }

    #[inline]
    pub fn offset_s(self, instant_us: i64) -> i32 {
        match self.0 {
            Rules::Fixed(offset_s) => offset_s,
            Rules::Named(tz) => tz.offset_from_utc_datetime(&listed(instant_us)).fix().local_minus_utc(),
        }
    }

    /// What the zone is called at an instant, such as `CEST`.
    pub fn abbreviation(self, instant_us: i64) -> String {
        let name = match self.0 {
            Rules::Fixed(0) => Some("UTC".to_owned()),
            Rules::Fixed(_) => None,
            Rules::Named(tz) => tz.offset_from_utc_datetime(&listed(instant_us)).abbreviation().map(str::to_owned),
        };
        name.unwrap_or_else(|| offset_text(self.offset_s(instant_us)))
    }

    #[inline]
    pub fn to_local(self, instant_us: i64) -> i64 {
        instant_us.saturating_add(i64::from(self.offset_s(instant_us)) * SECOND_US)
    }

    /// A time that the clocks skipped has the offset before the change; one that they showed twice,
    /// the offset after it.
    #[inline]
    pub fn to_instant(self, local_us: i64) -> i64 {
        let offset_s = match self.0 {
            Rules::Fixed(offset_s) => offset_s,
            Rules::Named(tz) => match tz.offset_from_local_datetime(&listed(local_us)) {
                MappedLocalTime::Single(offset) | MappedLocalTime::Ambiguous(_, offset) => {
                    offset.fix().local_minus_utc()
                }
                MappedLocalTime::None => self.offset_s(local_us.saturating_sub(DAY_US)),
            },
        };
        local_us.saturating_sub(i64::from(offset_s) * SECOND_US)
    }
}

/// The time to look up in a zone's list: past its end, the same day of a listed year with the same calendar.
fn listed(time_us: i64) -> NaiveDateTime {
    let time_us = time_us.clamp(*calendar::TIMESTAMPS.start(), *calendar::TIMESTAMPS.end());
    let time = DateTime::from_timestamp_micros(time_us).unwrap_or_default().naive_utc();
    if time.year() <= LISTED_YEAR_MAX {
        return time;
    }
    let alike = |other: &NaiveDate| other.weekday() == time.weekday() && other.leap_year() == time.date().leap_year();
    let date = (LISTED_YEAR_MAX - 28..LISTED_YEAR_MAX).filter_map(|year| time.date().with_year(year)).find(alike);
    date.map_or(time, |date| date.and_time(time.time()))
}

/// Reads `UTC+3`, `-05:30` or `<+02>-02`.
fn posix_offset_s(name: &str) -> Option<i32> {
    let offset = match name.strip_prefix('<') {
        Some(rest) => rest.split_once('>')?.1,
        None => name.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
    };
    let sign = if offset.starts_with('-') { 1 } else { -1 };
    let mut parts = offset.strip_prefix(['+', '-']).unwrap_or(offset).split(':');
    let mut next = |max: i32| parts.next().map_or(Some(0), |part| part.parse().ok().filter(|n| (0..=max).contains(n)));
    let seconds = next(OFFSET_HOURS_MAX)? * 3600 + next(59)? * 60 + next(59)?;
    parts.next().is_none().then_some(sign * seconds)
}

fn offset_text(offset_s: i32) -> String {
    let mut text = Vec::new();
    calendar::write_offset(offset_s, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Rules::Fixed(0) => f.write_str("UTC"),
            Rules::Fixed(offset_s) => write!(f, "<{}>{}", offset_text(offset_s), offset_text(-offset_s)),
            Rules::Named(tz) => f.write_str(tz.name()),
        }
    }
}

impl serde::Serialize for Zone {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Zone {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
