//! The arithmetic of fixed windows, in microseconds.
//!
//! Windows are `[start, start + size)` for every `start = offset + n * slide`. Cutting time at every
//! window's start and end gives *slices*: all times in a slice lie in the same windows.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, SqlState};

const WINDOWS_PER_ROW_MAX: i64 = 10_000;
/// A thousand years, which keeps every sum of a time and a size within 64 bits.
const SIZE_US_MAX: i64 = 1000 * 366 * 86_400_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Window {
    pub size_us: i64,
    pub slide_us: i64,
    pub offset_us: i64,
}

impl Window {
    /// Each instant is its own window.
    pub const INSTANT: Self = Self { size_us: 1, slide_us: 1, offset_us: 0 };

    pub fn new(size_us: i64, slide_us: i64, offset_us: i64) -> Result<Self> {
        let invalid = |message| Error::new(SqlState::INVALID_PARAMETER_VALUE, message);
        if size_us <= 0 || slide_us <= 0 {
            return Err(invalid("a window's size and slide must be greater than zero"));
        }
        if slide_us > size_us {
            return Err(invalid("a window's slide cannot be longer than its size")
                .with_hint("The arguments may be swapped: write HOP(relation, time, slide, size)."));
        }
        if size_us > SIZE_US_MAX {
            return Err(invalid("a window cannot be longer than 1000 years"));
        }
        let windows = (size_us + slide_us - 1) / slide_us;
        if windows > WINDOWS_PER_ROW_MAX {
            return Err(Error::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                format!("each row would be in {windows} windows, and the limit is {WINDOWS_PER_ROW_MAX}"),
            )
            .with_hint("Use a longer slide or a shorter size."));
        }
        Ok(Self { size_us, slide_us, offset_us: offset_us.rem_euclid(slide_us) })
    }

    pub fn is_tumbling(&self) -> bool {
        self.size_us == self.slide_us
    }

    /// The start of the last window that contains `time`.
    pub fn last_start(&self, time: i64) -> i64 {
        time - (time - self.offset_us).rem_euclid(self.slide_us)
    }

    /// The start of the first window that contains `time`: the first that ends after it.
    pub fn first_start(&self, time: i64) -> i64 {
        self.last_start(time - self.size_us) + self.slide_us
    }

    /// The starts of the windows that contain `time`, in order.
    pub fn starts(&self, time: i64) -> impl Iterator<Item = i64> + use<> {
        (self.first_start(time)..=time).step_by(self.slide_us as usize)
    }

    /// Maps a time to the start of its slice: the last window edge at or before it.
    pub fn slicer(self) -> impl Fn(i64) -> i64 {
        let end_offset_us = self.size_us % self.slide_us;
        move |time| {
            let start = self.last_start(time);
            if time - start >= end_offset_us { start + end_offset_us } else { start }
        }
    }

    pub fn slice_around(self, time: i64) -> std::ops::Range<i64> {
        let next_end = self.first_start(time) + self.size_us;
        self.slicer()(time)..next_end.min(self.last_start(time) + self.slide_us)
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
