//! The watermarks that a stream would have had without the erased rows.
//!
//! A history says where each commit left the watermark, but not why. So [`stamp`](crate::coordinator::stamp)'s rule is
//! followed for the rows with and without those. What the rule does not explain was asked for, and stands. The new
//! watermark is never ahead of the old one.

use crate::catalog::Definition;
use crate::coordinator::stamp::ceiling_us;
use crate::plan::{LATEST_US, NO_WATERMARK};
use crate::relations::EventTimes;

/// The greatest credible event time among some rows, and among those of them that stay.
#[derive(Clone, Copy)]
pub struct Greatest {
    pub all_us: i64,
    pub kept_us: i64,
}

impl Greatest {
    pub const NONE: Self = Self { all_us: NO_WATERMARK, kept_us: NO_WATERMARK };

    pub fn and(self, other: Self) -> Self {
        Self { all_us: self.all_us.max(other.all_us), kept_us: self.kept_us.max(other.kept_us) }
    }
}

pub struct Restamp {
    delay_us: i64,
    pub greatest: Greatest,
    /// After the last commit: as it was, and as it is now.
    pub was_us: i64,
    pub watermark_us: i64,
}

impl Restamp {
    /// `stamp_us` is the watermark that the expired rows had left.
    pub fn new(stamp_us: i64, delay_us: i64) -> Self {
        let greatest_us = if stamp_us == NO_WATERMARK { stamp_us } else { stamp_us.saturating_add(delay_us) };
        let greatest = Greatest { all_us: greatest_us, kept_us: greatest_us };
        Self { delay_us, greatest, was_us: stamp_us, watermark_us: stamp_us }
    }

    /// The watermark before and after the next commit. If it `is_emptied`, it would not have been made at all.
    pub fn next(
        &mut self,
        stream: &Definition,
        (time_us, old): (i64, EventTimes),
        rows: Greatest,
        is_emptied: bool,
    ) -> (i64, i64) {
        self.greatest = self.greatest.and(rows);
        let by_rule = |greatest_us: i64| greatest_us.saturating_sub(self.delay_us).min(ceiling_us(stream, time_us));
        let stamp_us = self.watermark_us;
        let by_rows_us = if is_emptied { stamp_us } else { by_rule(self.greatest.kept_us).min(old.watermark_us) };
        let asked_us = match old.watermark_us {
            to_us if to_us <= old.stamp_us.max(by_rule(self.greatest.all_us)) => NO_WATERMARK,
            to_us if stream.options.idle_timeout_us.is_none() || to_us == LATEST_US || stamp_us == old.stamp_us => {
                to_us
            }
            // Idle time is added to wherever the watermark is.
            _ if stamp_us == NO_WATERMARK => NO_WATERMARK,
            to_us => stamp_us.saturating_add(to_us.saturating_sub(old.stamp_us)),
        };
        (self.was_us, self.watermark_us) = (old.watermark_us, stamp_us.max(by_rows_us).max(asked_us));
        (stamp_us, self.watermark_us)
    }
}
