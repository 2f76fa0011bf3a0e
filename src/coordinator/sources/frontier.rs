//! How far each of a source's partitions is in event time, and which have a backlog.
//!
//! A restart forgets the times, so each partition with a backlog holds the watermark until it has given another row.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::plan::NO_WATERMARK;
use crate::relations::Progress;

#[derive(Default)]
pub struct Frontier {
    /// Each one's greatest event time, and its backlog.
    partitions: HashMap<Arc<str>, (i64, u64)>,
    /// Those with a backlog.
    behind: BTreeSet<(i64, Arc<str>)>,
    backlog: u128,
    greatest_us: Option<i64>,
    /// What pieces have taken off a backlog, and their rows: which gives the unit that it is in.
    drained: (u64, usize),
}

impl Frontier {
    pub fn note(&mut self, partition: &Arc<str>, latest_us: i64, backlog: u64, rows: usize) {
        if let Some(less) =
            self.partitions.get(partition).and_then(|(_, before)| before.checked_sub(backlog)).filter(|it| *it > 0)
        {
            self.drained = (self.drained.0.saturating_add(less), self.drained.1 + rows);
        }
        let time_us = self.forget(partition).max(latest_us);
        self.partitions.insert(partition.clone(), (time_us, backlog));
        self.behind.extend((backlog > 0).then(|| (time_us, partition.clone())));
        self.backlog += u128::from(backlog);
        self.greatest_us = self.greatest_us.max(Some(latest_us));
    }

    /// Returns its time.
    pub fn forget(&mut self, partition: &Arc<str>) -> i64 {
        let (time_us, backlog) = self.partitions.remove(partition).unwrap_or((NO_WATERMARK, 0));
        self.behind.remove(&(time_us, partition.clone()));
        self.backlog -= u128::from(backlog);
        time_us
    }

    pub fn backlog(&self) -> u64 {
        self.backlog.min(i64::MAX as u128) as u64
    }

    pub fn rows_a_unit(&self) -> f64 {
        self.drained.1 as f64 / self.drained.0.max(1) as f64
    }

    pub fn progress(&self) -> Progress {
        self.behind.first().map_or(Progress::Drained, |(time_us, _)| Progress::Behind(*time_us))
    }

    /// Where its next rows are expected.
    pub fn time_us(&self) -> i64 {
        self.behind.first().map(|(time_us, _)| *time_us).or(self.greatest_us).unwrap_or(NO_WATERMARK)
    }

    pub fn furthest_behind(&self) -> Option<Arc<str>> {
        self.behind.range((NO_WATERMARK + 1, "".into())..).next().map(|(_, partition)| partition.clone())
    }
}
