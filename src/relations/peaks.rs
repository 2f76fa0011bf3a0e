//! The latest event times among a stream's expired rows, where its watermark does not tell of them: a row may be ahead
//! of the clock, or of a partition with a backlog. Views may still have the windows of those open.

use serde::{Deserialize, Serialize};

use super::Commit;
use crate::plan::NO_WATERMARK;

const PEAKS_MAX: usize = 16;

/// Positions in order, each with a time that is later than those after it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Peaks(Vec<(u64, i64)>);

impl Peaks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For the next commit to expire from a stream whose watermark has this delay.
    pub fn note(&mut self, commit: &Commit, delay_us: i64) {
        let Some(event) = commit.event else { return };
        let is_ahead = |time_us: i64| time_us.saturating_sub(delay_us) > event.watermark_us;
        self.0.retain(|(_, time_us)| is_ahead(*time_us));
        if is_ahead(event.latest_us) {
            self.add(commit.position, event.latest_us);
        }
    }

    pub fn add(&mut self, position: u64, time_us: i64) {
        self.0.retain(|(_, other_us)| *other_us > time_us);
        let joined = if self.0.len() == PEAKS_MAX { self.0.pop() } else { None };
        self.0.push((position, joined.map_or(time_us, |(_, later_us)| later_us)));
    }

    /// None of those that came after `position` is later.
    pub fn after(&self, position: u64) -> i64 {
        self.0.iter().find(|(at, _)| *at > position).map_or(NO_WATERMARK, |(_, time_us)| *time_us)
    }
}
