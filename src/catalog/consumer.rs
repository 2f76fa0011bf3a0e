//! Sinks and named subscriptions: queries whose changes are delivered, and which nothing can read.
//!
//! One that takes a stored relation as it is has the definition of a plain view, and follows that relation's history.
//! Any other has that of a materialized view, and follows its own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Definition, ObjectKind};
use crate::plan::RelationId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Consumer {
    /// A named subscription has none.
    pub destination: Option<Destination>,
    /// It was written with a relation's name, not a query.
    pub names_relation: bool,
    pub snapshot: bool,
    pub max_lag_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Destination {
    /// Random, so that two servers can write to one place.
    pub id: u64,
    pub connector: String,
    pub mode: SinkMode,
    pub key: Vec<usize>,
    /// Rows could share a key, so its view keeps only one for each.
    pub picks_rows: bool,
    /// The connector's options, secrets and all.
    pub options: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SinkMode {
    /// Rows are only added, and there are no weights.
    Append,
    /// Each row comes with its weight: +n copies are added, or −n removed.
    Diff,
    /// In order: +1 sets the row of its key, and −1 deletes the key.
    Upsert,
    /// Each delivery takes the place of the one before, even if it has no rows. There are no weights.
    Complete,
}

impl SinkMode {
    /// As the option `mode` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Append => "append",
            Self::Diff | Self::Upsert => "update",
            Self::Complete => "complete",
        }
    }
}

impl Destination {
    /// Where rows that only grow replace one another under a key, removing one could not bring the one before back.
    pub fn takes_removals(&self, followed: &Definition) -> bool {
        match self.mode {
            SinkMode::Append => false,
            SinkMode::Upsert => !followed.traits().append_only || followed.is_unique_on(&self.key),
            SinkMode::Diff | SinkMode::Complete => true,
        }
    }
}

impl Definition {
    pub fn consumer(&self) -> Option<&Consumer> {
        self.query()?.consumer.as_deref()
    }

    pub fn destination(&self) -> Option<&Destination> {
        self.consumer()?.destination.as_ref()
    }

    pub fn sink_mode(&self) -> Option<SinkMode> {
        self.destination().map(|destination| destination.mode)
    }

    /// Whether its changes are kept for anyone to follow.
    pub fn has_history(&self) -> bool {
        matches!(self.object_kind(), ObjectKind::Stream | ObjectKind::Table | ObjectKind::MaterializedView)
            && !self.logs_ranges()
    }

    /// The relation whose history a consumer delivers.
    pub fn followed(&self) -> RelationId {
        self.reads().next().filter(|_| self.materialized().is_none()).unwrap_or(self.id)
    }

    /// Whether it is a consumer's own view, which has no contents, and changes only until they are delivered.
    pub fn is_transient(&self) -> bool {
        self.materialized().is_some() && self.consumer().is_some() && self.sink_mode() != Some(SinkMode::Complete)
    }

    /// Whether a consumer holds the history that it has yet to deliver. One that writes whole results needs it only to
    /// measure its lag, or to know that nothing has changed since it was made.
    pub fn holds_history(&self) -> bool {
        self.sink_mode() != Some(SinkMode::Complete)
            || self.options.written.contains_key("max_lag")
            || self.consumer().is_some_and(|consumer| !consumer.snapshot)
    }

    /// Whether no two of its rows agree on all of `columns`.
    pub fn is_unique_on(&self, columns: &[usize]) -> bool {
        self.traits().keys.iter().any(|key| key.iter().all(|column| columns.contains(column)))
    }
}
