//! A source: something that rows are read from, exactly once.
//!
//! It [runs](Source::run) by sending [`Piece`](super::Piece)s to a [`Feed`]. Each says where its partition is after it,
//! and that position commits with its rows. After a crash, an outage or a pause, the source is run again with the
//! positions that are durable, so it keeps no state of its own.

use std::any::Any;
use std::collections::BTreeMap;

use async_trait::async_trait;

use super::{Failure, Feed, Work};
use crate::data::{Column, Zone};
use crate::error::{Error, Result};

/// By partition. Both are the source's own words: the coordinator only keeps and shows them.
pub type Positions = BTreeMap<String, String>;

/// The stream or table that a source feeds.
#[derive(Clone, Debug)]
pub struct SourceContext {
    /// No other relation of this database has it, or ever will.
    pub id: u64,
    /// Random, and the same for all sources of this database. For names in other systems.
    pub database: u64,
    /// The columns that are not generated. A column is referred to by its place among these.
    pub columns: Vec<Column>,
    /// For each, whether it has a DEFAULT, so that a record may well lack it.
    pub has_default: Vec<bool>,
    pub is_table: bool,
    /// A table's primary key, if it has one and none of it is generated.
    pub key: Option<Vec<usize>>,
    /// That of the session which made it, for times that name none.
    pub zone: Zone,
    /// If not, the source reads what is there and returns.
    pub follow: bool,
    /// `retention = '0'`: every piece with rows needs a [range](super::Piece::range).
    pub logs_ranges: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Abilities {
    /// Sources of one connector with the same group and the same `follow` are run together, as the members of one
    /// [`Feed`], so that a commit can span them. The run starts over when one comes or goes, and waits while one is paused.
    pub group: Option<String>,
    /// It has [`Source::reread`], and so takes `retention = '0'`.
    pub can_reread: bool,
    /// It reads only the partitions that are its feed's [share](Feed::has_share), and so can run on every node.
    pub is_divisible: bool,
    /// Its backlog is a number of records. That of another is turned into one by how its pieces lessen it.
    pub counts_records: bool,
    /// To leave a record out would make a table wrong, so a rejected one stops the source.
    pub is_exact: bool,
    /// It finishes by itself even if it follows, so WAIT FOR takes it.
    pub has_end: bool,
}

#[async_trait]
pub trait Source: Any + Send + Sync {
    /// Called once, by CREATE, which fails if this does. Returns the positions to start from. The CREATE may yet be
    /// rolled back, so this leaves nothing behind.
    async fn check(&self) -> Result<Positions> {
        Ok(Positions::new())
    }

    /// Reads on from [`Feed::positions`]. To return `Ok` is to finish for good, which closes all windows.
    ///
    /// The future may be dropped wherever it waits. It must not block its thread; a `Feed` can be cloned, and has
    /// [`Feed::blocking_send`] for a thread that does.
    async fn run(&self, feed: Feed) -> Result<(), Failure>;

    fn abilities(&self) -> Abilities {
        Abilities::default()
    }

    /// The work of the piece that had this [range](super::Piece::range), for recovery or another node.
    async fn reread(&self, _partition: &str, _range: &str) -> Result<Work> {
        Err(Error::internal("this source cannot be read again"))
    }

    /// Frees what it holds in the other system, once DROP has committed and its run has ended. After a crash it may be
    /// called again. `is_last` says that its group is now empty.
    async fn remove(&self, _positions: &Positions, _is_last: bool) -> Result<()> {
        Ok(())
    }
}
