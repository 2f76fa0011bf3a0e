//! What a relation has taken in from outside, beside the rows. It changes only by the [`Advance`]s in the log, so it
//! always goes with the rows, and is the same after a restart.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub const REJECTIONS_KEPT: usize = 10_000;
const DELIVERIES_KEPT: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intake {
    /// The source's own, by partition.
    pub positions: BTreeMap<String, String>,
    /// Of the last commit that advanced it.
    pub position: u64,
    pub progress: Progress,
    pub rows_rejected: u64,
    /// The newest, each with the position of its commit.
    pub rejections: VecDeque<(u64, Arc<Rejection>)>,
    /// The most by which one of the source's rows was behind the watermark.
    pub lateness_us: i64,
    /// The newest requests that had an idempotency key, oldest first.
    pub deliveries: IndexMap<Arc<str>, Delivery>,
}

/// How far a source lets the watermark go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    #[default]
    Drained,
    /// The least event time that a partition with a backlog has reached.
    Behind(i64),
    Finished,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub reason: String,
    pub data: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// Of the request.
    pub checksum: u64,
    pub rows: u64,
    pub rows_rejected: u64,
}

/// One commit's change to an [`Intake`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Advance {
    /// None forgets the partition.
    pub positions: BTreeMap<Arc<str>, Option<String>>,
    pub progress: Option<Progress>,
    pub rows_rejected: u64,
    pub rejections: VecDeque<Arc<Rejection>>,
    pub delivery: Option<(Arc<str>, Delivery)>,
}

impl Advance {
    /// The `listed` ones, and some `others` before them.
    pub fn reject(&mut self, listed: Vec<Rejection>, others: usize) {
        self.rows_rejected += (listed.len() + others) as u64;
        self.rejections.extend(listed.into_iter().map(Arc::new));
        self.rejections.drain(..self.rejections.len().saturating_sub(REJECTIONS_KEPT));
    }
}

impl Intake {
    pub fn is_unused(self: &Arc<Self>) -> bool {
        **self == Self::default()
    }

    pub fn apply(&mut self, advance: &Advance, position: u64) {
        for (partition, place) in &advance.positions {
            match place {
                Some(place) => self.positions.insert(partition.to_string(), place.clone()),
                None => self.positions.remove(&**partition),
            };
        }
        (self.position, self.progress) = (position, advance.progress.unwrap_or(self.progress));
        self.rows_rejected += advance.rows_rejected;
        self.rejections.extend(advance.rejections.iter().map(|rejection| (position, rejection.clone())));
        self.rejections.drain(..self.rejections.len().saturating_sub(REJECTIONS_KEPT));
        self.deliveries.extend(advance.delivery.clone());
        // A tenth at a time, as to take any from the front moves all the others.
        if self.deliveries.len() > DELIVERIES_KEPT + DELIVERIES_KEPT / 10 {
            self.deliveries.drain(..DELIVERIES_KEPT / 10);
        }
    }
}
