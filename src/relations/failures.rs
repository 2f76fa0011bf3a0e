//! The rows on which a view's expressions fail. They have weights, so deleting one heals the view.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::SqlState;

/// More than this many different rows are counted, but not listed.
const LISTED_MAX: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FailedRow {
    pub data: String,
    pub state: SqlState,
    pub reason: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Failures {
    /// Each with its number of copies, and the position at which it first failed.
    #[serde(with = "pairs")]
    listed: BTreeMap<Arc<FailedRow>, (i64, u64)>,
    count: i64,
    /// To say something when all that remain are unlisted.
    last_unlisted: Option<(SqlState, String)>,
}

impl Failures {
    pub fn add(&mut self, mut rows: Vec<(FailedRow, i64)>, position: u64) {
        // Additions first, so that a retraction finds what it retracts.
        rows.sort_unstable_by(|a, b| (a.1 < 0, &a.0).cmp(&(b.1 < 0, &b.0)));
        for (row, weight) in rows {
            self.count += weight;
            let has_room = self.listed.len() < LISTED_MAX;
            match self.listed.get_mut(&row) {
                Some((copies, _)) if *copies + weight > 0 => *copies += weight,
                Some(_) => drop(self.listed.remove(&row)),
                None if weight < 0 => {}
                None if has_room => drop(self.listed.insert(Arc::new(row), (weight, position))),
                None => self.last_unlisted = Some((row.state, row.reason)),
            }
        }
    }

    /// What it takes to have each of `other`'s rows at least as often.
    pub fn lacking_from(&self, other: &Self) -> Vec<(FailedRow, i64)> {
        let own = |row: &FailedRow| self.listed.get(row).map_or(0, |(copies, _)| *copies);
        other.listed().map(|(row, copies, _)| (row.clone(), copies - own(row))).filter(|(_, more)| *more > 0).collect()
    }

    pub fn count(&self) -> i64 {
        self.count
    }

    /// Each listed row, with its copies and position.
    pub fn listed(&self) -> impl Iterator<Item = (&FailedRow, i64, u64)> {
        self.listed.iter().map(|(row, (copies, position))| (&**row, *copies, *position))
    }

    /// The failure that has stood longest, and since when.
    pub fn first(&self) -> Option<(FailedRow, u64)> {
        let listed =
            self.listed().min_by_key(|(_, _, position)| *position).map(|(row, _, position)| (row.clone(), position));
        let unlisted = |(state, reason)| (FailedRow { data: "that is not listed".into(), state, reason }, 0);
        listed.or_else(|| self.last_unlisted.clone().map(unlisted)).filter(|_| self.count > 0)
    }
}

/// JSON has no maps with such keys.
mod pairs {
    use super::*;

    type Listed = BTreeMap<Arc<FailedRow>, (i64, u64)>;

    pub fn serialize<S: serde::Serializer>(listed: &Listed, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(listed)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Listed, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().collect())
    }
}
