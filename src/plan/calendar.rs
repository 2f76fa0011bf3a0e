//! The scale on which windows of local days, and of months, are evenly spaced.
//!
//! A *reading* is what a wall clock shows, or the number of its month. That clock never goes back: it stands still
//! while an hour is repeated. So `instant(reading) <= time` just when `reading <= self.reading(time)`.

use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};

use crate::data::Zone;
use crate::data::calendar::{CYCLE_DAYS, DAY_US, SECOND_US};

const CYCLE_MONTHS: i64 = 400 * 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Calendar {
    pub zone: Zone,
    /// Readings are months since January 1970, and not microseconds.
    pub in_months: bool,
    /// These are taken off a reading. There are months only `in_months`.
    pub offset_months: i64,
    pub offset_us: i64,
}

impl Calendar {
    pub fn reading(&self, time_us: i64) -> i64 {
        let (before_us, after_us) = (self.zone_us(time_us - DAY_US), self.zone_us(time_us));
        let mut local_us = time_us + after_us;
        if before_us > after_us {
            local_us = local_us.max(self.change(time_us - DAY_US, time_us) - 1 + before_us);
        }
        local_us -= self.offset_us;
        if self.in_months { month_of(local_us) - self.offset_months } else { local_us }
    }

    /// The first time that has this reading or a later one.
    pub fn instant(&self, reading: i64) -> i64 {
        let local_us =
            self.offset_us + if self.in_months { month_start(reading + self.offset_months) } else { reading };
        let (before_us, after_us) = (self.zone_us(local_us - DAY_US), self.zone_us(local_us + DAY_US));
        if before_us == after_us {
            return local_us - before_us;
        }
        let change_us = self.change(local_us - DAY_US, local_us + DAY_US);
        if local_us - before_us < change_us { local_us - before_us } else { change_us.max(local_us - after_us) }
    }

    fn zone_us(&self, time_us: i64) -> i64 {
        i64::from(self.zone.offset_s(time_us)) * SECOND_US
    }

    /// When the clocks are changed, between two times with different offsets.
    fn change(&self, before_us: i64, after_us: i64) -> i64 {
        let old_us = self.zone_us(before_us);
        first_where(before_us, after_us, |time_us| self.zone_us(time_us) != old_us)
    }
}

/// The least number that `holds`, given that `before` does not, and that all from it up to `last` do.
pub(super) fn first_where(mut before: i64, mut last: i64, holds: impl Fn(i64) -> bool) -> i64 {
    while before + 1 < last {
        let middle = before.midpoint(last);
        *(if holds(middle) { &mut last } else { &mut before }) = middle;
    }
    last
}

/// This and its inverse go by cycles of 400 years, as a watermark can be before any date.
pub(super) fn month_of(local_us: i64) -> i64 {
    let days = local_us.div_euclid(DAY_US);
    let date = NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32).expect("it is before the year 2370");
    days.div_euclid(CYCLE_DAYS) * CYCLE_MONTHS + i64::from(date.year() - 1970) * 12 + i64::from(date.month0())
}

pub(super) fn month_start(month: i64) -> i64 {
    let within = month.rem_euclid(CYCLE_MONTHS) as u32;
    let date = NaiveDate::from_ymd_opt(1970 + within as i32 / 12, within % 12 + 1, 1).expect("it is before 2370");
    (month.div_euclid(CYCLE_MONTHS) * CYCLE_DAYS + i64::from(date.to_epoch_days())) * DAY_US
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::calendar::MINUTE_US;

    #[test]
    fn readings_and_instants_keep_each_others_order() {
        // Changes by half an hour, at midnight, and by a whole day.
        for name in ["Europe/Berlin", "Australia/Lord_Howe", "America/Havana", "America/Sao_Paulo", "Pacific/Apia"] {
            for in_months in [false, true] {
                let calendar = Calendar { zone: Zone::parse(name).unwrap(), in_months, offset_months: 0, offset_us: 0 };
                let year = month_start(41 * 12 + 1)..month_start(42 * 12 + 1);
                for time in year.step_by(30 * MINUTE_US as usize).flat_map(|time| [time - 1, time]) {
                    let reading = calendar.reading(time);
                    assert!(calendar.instant(reading) <= time && time < calendar.instant(reading + 1), "{name} {time}");
                }
            }
        }
    }
}
