//! The arithmetic of windows whose edges are known in advance.
//!
//! It works on *readings*, which are times in microseconds unless the window has a [`Calendar`]. Windows are
//! `[start, start + size)` for every `start = offset + n * slide`. Cutting at every window's start and end gives
//! *slices*: all readings in a slice lie in the same windows.
//!
//! A window of CUMULATE goes by the start of its last step, as a tumbling one would, but reaches back from there to
//! the start of its [`Period`].

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::calendar::{Calendar, month_of, month_start};
use crate::data::calendar::DAY_US;
use crate::data::{Zone, display_span};
use crate::error::{Error, Result, SqlState};

const WINDOWS_PER_ROW_MAX: i64 = 10_000;
/// A thousand years, which keeps every sum of a time and a size within 64 bits.
const SIZE_US_MAX: i64 = 1000 * 366 * DAY_US;
const SIZE_MONTHS_MAX: i64 = 1000 * 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    /// These three are months if the calendar's readings are.
    pub size_us: i64,
    pub slide_us: i64,
    pub offset_us: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calendar: Option<Calendar>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
}

/// What the windows of CUMULATE grow to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Period {
    Readings(i64),
    /// Over readings in microseconds.
    Months(i64),
}

/// An interval, with its days as 24 hours of the wall clock.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Length {
    pub months: i64,
    pub us: i64,
}

fn invalid(message: &str) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

impl Length {
    pub fn checked(self) -> Result<Self> {
        if self.months.abs() > SIZE_MONTHS_MAX || !(-SIZE_US_MAX..=SIZE_US_MAX).contains(&self.us) {
            return Err(invalid("a window cannot be longer than 1000 years"));
        }
        Ok(self)
    }

    /// Whether it is in months, and how many of those or of microseconds.
    fn in_one_unit(self) -> Result<(bool, i64)> {
        match self {
            Self { months: 0, us: count @ 1.. } => Ok((false, count)),
            Self { months: count @ 1.., us: 0 } => Ok((true, count)),
            Self { months: 0, .. } | Self { us: 0, .. } => {
                Err(invalid("a window's size and slide must be greater than zero"))
            }
            _ => Err(invalid("a window's size cannot mix months with days or hours")),
        }
    }
}

fn check_overlap(size: i64, slide: i64) -> Result<()> {
    let windows = (size - 1) / slide + 1;
    if windows <= WINDOWS_PER_ROW_MAX {
        return Ok(());
    }
    let message = format!("each row would be in {windows} windows, and the limit is {WINDOWS_PER_ROW_MAX}");
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).with_hint("Use a longer slide or a shorter size."))
}

/// None if readings would be the times themselves.
fn calendar(zone: Zone, in_months: bool, offset: Length) -> Result<Option<Calendar>> {
    if offset.months != 0 && !in_months {
        return Err(invalid("a window's offset can have months only if its slide is in months"));
    }
    let is_needed = zone != Zone::UTC || in_months || offset.us != 0;
    Ok(is_needed.then_some(Calendar { zone, in_months, offset_months: offset.months, offset_us: offset.us }))
}

impl Window {
    /// Each instant is its own window.
    pub const INSTANT: Self = Self { size_us: 1, slide_us: 1, offset_us: 0, calendar: None, period: None };

    pub fn new(size_us: i64, slide_us: i64, offset_us: i64) -> Result<Self> {
        if size_us <= 0 || slide_us <= 0 {
            return Err(invalid("a window's size and slide must be greater than zero"));
        }
        if slide_us > size_us {
            return Err(invalid("a window's slide cannot be longer than its size")
                .with_hint("The arguments may be swapped: the slide comes first, and then the size."));
        }
        check_overlap(size_us, slide_us)?;
        Ok(Self { size_us, slide_us, offset_us: offset_us.rem_euclid(slide_us), ..Self::INSTANT })
    }

    /// TUMBLE or HOP.
    pub fn sliding(slide: Length, size: Length, offset: Length, zone: Zone) -> Result<Self> {
        let ((in_months, slide), (size_in_months, size)) = (slide.in_one_unit()?, size.in_one_unit()?);
        if in_months != size_in_months {
            let hint = "Give both in months, or both in days.";
            return Err(Error::unsupported("a HOP with only one of its slide and size in months", hint));
        }
        // Otherwise two windows would start or end together when the clocks go forward.
        if zone != Zone::UTC && !in_months && slide != size && (slide % DAY_US != 0 || size % DAY_US != 0) {
            let hint = "Give the slide and size in whole days, or leave the time zone out and use an offset.";
            return Err(Error::unsupported("a HOP by parts of a day in a time zone", hint));
        }
        let (offset_us, offset) = if in_months { (0, offset) } else { (offset.us, Length { us: 0, ..offset }) };
        Ok(Self { calendar: calendar(zone, in_months, offset)?, ..Self::new(size, slide, offset_us)? })
    }

    /// CUMULATE.
    pub fn growing(step: Length, size: Length, offset: Length, zone: Zone) -> Result<Self> {
        let ((in_months, step), (size_in_months, size)) = (step.in_one_unit()?, size.in_one_unit()?);
        let (period, longest) = match (in_months, size_in_months) {
            (false, true) if DAY_US % step == 0 => (Period::Months(size), size * 31 * DAY_US),
            _ if in_months == size_in_months && size % step == 0 => (Period::Readings(size), size),
            _ => {
                return Err(invalid("the size of CUMULATE must be a whole number of its steps")
                    .with_hint("Write CUMULATE(relation, time, step, size)."));
            }
        };
        check_overlap(longest, step)?;
        Ok(Self { calendar: calendar(zone, in_months, offset)?, period: Some(period), ..Self::new(step, step, 0)? })
    }

    pub fn is_tumbling(&self) -> bool {
        self.size_us == self.slide_us && self.period.is_none()
    }

    /// Whether every window lasts `size_us`.
    pub fn is_uniform(&self) -> bool {
        self.calendar.is_none() && self.period.is_none()
    }

    #[inline]
    pub fn reading(&self, time: i64) -> i64 {
        self.calendar.as_ref().map_or(time, |calendar| calendar.reading(time))
    }

    #[inline]
    fn instant(&self, reading: i64) -> i64 {
        self.calendar.as_ref().map_or(reading, |calendar| calendar.instant(reading))
    }

    /// The last start at or before `reading`.
    pub fn last_start(&self, reading: i64) -> i64 {
        reading - (reading - self.offset_us).rem_euclid(self.slide_us)
    }

    /// The start of the first window that contains `reading`: the first that ends after it.
    pub fn first_start(&self, reading: i64) -> i64 {
        self.last_start(reading - self.size_us) + self.slide_us
    }

    /// The start of the first window that ends after a time.
    pub fn first_after(&self, time: i64) -> i64 {
        self.first_start(self.reading(time))
    }

    #[inline]
    fn period_around(&self, reading: i64) -> Range<i64> {
        match self.period {
            None => reading..reading + 1,
            Some(Period::Readings(length)) => {
                let start = reading - reading.rem_euclid(length);
                start..start + length
            }
            Some(Period::Months(length)) => {
                let first = month_of(reading).div_euclid(length) * length;
                month_start(first)..month_start(first + length)
            }
        }
    }

    /// The first reading in the window that goes by `start`.
    #[inline]
    pub fn reach(&self, start: i64) -> i64 {
        self.period_around(start).start
    }

    /// The starts of the windows that contain `reading` are a slide apart in this range, from its first.
    #[inline]
    pub fn starts_around(&self, reading: i64) -> Range<i64> {
        self.first_start(reading)..self.period_around(reading).end
    }

    /// The starts of the windows that contain `time`, in order.
    pub fn starts(&self, time: i64) -> impl Iterator<Item = i64> {
        self.starts_around(self.reading(time)).step_by(self.slide_us as usize).filter(|start| !self.is_skipped(*start))
    }

    /// Whether the clocks jumped over a step of CUMULATE, whose window would only repeat the one before.
    #[inline]
    pub fn is_skipped(&self, start: i64) -> bool {
        self.period.is_some() && self.instant(start) == self.instant(start + self.size_us)
    }

    /// Its `window_start` and `window_end`.
    #[inline]
    pub fn edges(&self, start: i64) -> [i64; 2] {
        [self.instant(self.reach(start)), self.instant(start + self.size_us)]
    }

    /// Maps a reading to the start of its slice: the last window edge at or before it.
    pub fn slicer(self) -> impl Fn(i64) -> i64 {
        let end_offset_us = self.size_us % self.slide_us;
        move |reading| {
            let start = self.last_start(reading);
            if reading - start >= end_offset_us { start + end_offset_us } else { start }
        }
    }

    /// The same for a time. It is worked out only when the slice is another than the last.
    pub fn time_slicer(self) -> impl FnMut(i64) -> i64 {
        let (mut times, mut slice) = (0..0, 0);
        move |time| {
            if !times.contains(&time) {
                let Range { start, end } = self.slice_around(self.calendar.map_or(time, |it| it.reading(time)));
                (times, slice) = (self.calendar.map_or(start..end, |it| it.instant(start)..it.instant(end)), start);
            }
            slice
        }
    }

    pub fn slice_around(self, reading: i64) -> Range<i64> {
        let next_end = self.first_start(reading) + self.size_us;
        self.slicer()(reading)..next_end.min(self.last_start(reading) + self.slide_us)
    }

    /// For EXPLAIN.
    pub fn describe(&self) -> String {
        let months = |count: i64| format!("{count} month{}", if count == 1 { "" } else { "s" });
        let length =
            |count| if self.calendar.is_some_and(|it| it.in_months) { months(count) } else { display_span(count) };
        let (slide, size) = (length(self.slide_us), length(self.size_us));
        let mut text = match self.period {
            None if *self == Self::INSTANT => return "each window".into(),
            None if self.is_tumbling() => format!("TUMBLE({size}"),
            None => format!("HOP({slide}, {size}"),
            Some(Period::Readings(count)) => format!("CUMULATE({slide}, {}", length(count)),
            Some(Period::Months(count)) => format!("CUMULATE({slide}, {}", months(count)),
        };
        let (zone, offset_months, offset_us) =
            self.calendar.map_or((Zone::UTC, 0, 0), |it| (it.zone, it.offset_months, it.offset_us));
        let offset_us = offset_us + self.offset_us;
        text.extend((offset_months != 0).then(|| format!(", offset {}", months(offset_months))));
        text.extend((offset_us != 0).then(|| format!(", offset {}", display_span(offset_us))));
        text.extend((zone != Zone::UTC).then(|| format!(", in {zone}")));
        text + ")"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_in_a_slice_has_the_same_windows() {
        for (size, slide, offset) in [(1, 1, 0), (5, 2, 0), (6, 3, 1), (7, 7, -3), (10, 4, 9)] {
            let window = Window::new(size, slide, offset).unwrap();
            for time in -30..30 {
                let expected: Vec<i64> = (-60..60)
                    .map(|n| offset + n * slide)
                    .filter(|start| (*start..start + size).contains(&time))
                    .collect();
                let slice = window.slicer()(time);
                assert_ne!(window.starts(window.slice_around(time).end).collect::<Vec<_>>(), expected);
                for other in window.slice_around(time) {
                    assert_eq!(window.starts(other).collect::<Vec<_>>(), expected);
                }
                assert_ne!(window.starts(slice - 1).collect::<Vec<_>>(), expected);
            }
        }
    }
}
