//! Where a relation's changes go.
//!
//! A sink is given *deliveries*, each of which has all the changes of one or more whole positions:
//!
//! ```text
//! open ─ begin ─ write … ─ prepare ─ commit ─ begin ─ …
//! ```
//!
//! After any error the delivery is abandoned, and after a pause `open` is called again, as it is after a restart. What
//! was not committed then comes again, though perhaps in other deliveries, and in another order within a position.
//! The server saves its own note of a commit a little later, so that alone gives each change *at least* once. There are
//! two ways to *exactly* once:
//!
//! * The destination commits the position with the rows, and [`Sink::open`] returns it.
//! * [`Sink::prepare`] makes the rows durable but unseen, and returns a receipt. The server saves that with the position
//!   before it calls `commit`, and gives it to `open` if the commit may not have finished.
//!
//! Each sink has a thread and an async runtime to itself, so a method may block, or spawn tasks. Only at an `.await` can
//! it be stopped, though, as it is by DROP SINK.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use async_trait::async_trait;
use hashbrown::HashSet;

use super::Settings;
pub use crate::catalog::SinkMode;
use crate::data::{Changes, Column, Keys, SqlType, Zone, batch_of, canonical, schema_of};
use crate::error::{Error, Result, SqlState};
use crate::storage::FileSystem;

/// The name of the weights, where they are written as a column.
pub const DIFF_COLUMN: &str = "_diff";

#[async_trait]
pub trait Sink: Send + 'static {
    /// Fails the CREATE if the destination is wrong. It leaves nothing there, as the transaction may yet roll back.
    async fn check(&mut self) -> Result<()> {
        Ok(())
    }

    /// Connects, finishes the commit of the `prepared` delivery if there is one, and discards all else that was not
    /// committed. Returns the position of the last commit, if the destination keeps that.
    async fn open(&mut self, _prepared: Option<&[u8]>) -> Result<Option<u64>> {
        Ok(None)
    }

    /// In [`SinkMode::Complete`] this comes before `begin`, with the position of the result.
    fn expect_result(&mut self, _position: u64) {}

    async fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    /// There is at least one row. The [`SinkMode`] says what the weights mean.
    async fn write(&mut self, changes: &Changes) -> Result<()>;

    /// How long a delivery stays open for more changes. CHECKPOINT and WAIT FOR end it sooner.
    fn linger(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether a delivery that lingers has had enough.
    fn is_full(&self) -> bool {
        false
    }

    /// The delivery has had all the changes up to `position`. May return a receipt.
    async fn prepare(&mut self, _position: u64) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// The `position` is above that of any earlier commit.
    async fn commit(&mut self, _position: u64) -> Result<()> {
        Ok(())
    }

    /// The sink has been dropped, and may remove its notes from the destination. It may not be open.
    async fn remove(&mut self) -> Result<()> {
        Ok(())
    }
}

/// What a sink is made for. None of it changes while the sink exists.
#[derive(Clone)]
pub struct SinkContext {
    /// 16 hexadecimal digits, which no other sink has, on this server or another.
    pub id: String,
    pub columns: Vec<Column>,
    pub mode: SinkMode,
    /// The columns that the option `key` names. Only [`SinkMode::Upsert`] always has some.
    pub key: Vec<usize>,
    /// Whether the option `snapshot` was given.
    pub says_snapshot: bool,
    /// For times that are written as text.
    pub zone: Zone,
    /// A directory that is the sink's own until it is dropped. See [`Self::make_scratch`]. A backup has the files that
    /// lie directly in it, but for one named `draft`.
    pub scratch: PathBuf,
    /// What that directory is on.
    pub disk: Arc<dyn FileSystem>,
}

impl SinkContext {
    /// Makes the sink's directory, durably, if it is missing.
    pub fn make_scratch(&self) -> std::io::Result<()> {
        [&self.scratch.with_file_name(""), &self.scratch].into_iter().try_for_each(|it| self.disk.create_directory(it))
    }

    /// Words an error of that directory.
    pub fn scratch_failed(&self, error: std::io::Error) -> Error {
        Error::new(SqlState::IO_ERROR, format!("could not write in \"{}\": {error}", self.scratch.display()))
    }

    fn has_weights(&self) -> bool {
        matches!(self.mode, SinkMode::Diff | SinkMode::Upsert)
    }

    /// For a destination that has no use for a key but to say which row a change is to.
    pub fn refuse_unused_key(&self) -> Result<()> {
        if self.key.is_empty() || self.mode == SinkMode::Upsert {
            return Ok(());
        }
        let message = format!("this connector has no use for a key in mode '{}'", self.mode.name());
        Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint("Leave it out, or use mode = 'update'."))
    }

    /// For a destination that can only add rows: the columns, after [`DIFF_COLUMN`] if the mode has weights.
    pub fn flat_columns(&self) -> Vec<Column> {
        let diff = self.has_weights().then(|| Column::new(DIFF_COLUMN, SqlType::BigInt));
        diff.into_iter().chain(self.columns.iter().cloned()).collect()
    }

    /// `changes` as rows of [`Self::flat_columns`].
    pub fn flat_rows(&self, changes: &Changes) -> Result<RecordBatch> {
        let diff = self.has_weights().then(|| Arc::new(changes.weight_array()) as ArrayRef);
        let columns = diff.into_iter().chain(changes.rows.columns().iter().cloned()).collect();
        batch_of(&schema_of(&self.flat_columns()), columns, changes.len())
    }
}

/// The columns that an option lists, with commas between. Each name is that of a column exactly, or else in lower case.
pub fn named_columns(settings: &Settings, option: &str, columns: &[Column]) -> Result<Vec<usize>> {
    let (names, mut found) = (|| columns.iter().map(|column| column.name.as_str()), Vec::new());
    for name in settings.text(option).into_iter().flat_map(|list| list.split(',')) {
        let name = name.trim().trim_matches('"');
        let column = names().position(|it| it == name).or_else(|| names().position(|it| it == name.to_lowercase()));
        let column = column.ok_or_else(|| {
            let message = format!("column \"{name}\" in option \"{option}\" does not exist");
            Error::new(SqlState::UNDEFINED_COLUMN, message).suggesting(name, names())
        })?;
        if found.contains(&column) {
            return Err(settings.invalid(option, "Name each column once."));
        }
        found.push(column);
    }
    Ok(found)
}

/// Of each key's changes, only the last. In [`SinkMode::Upsert`] that has the same effect, in any order.
pub fn last_of_each_key(changes: &Changes, key: &[usize]) -> Result<Changes> {
    let columns = Vec::from_iter(key.iter().map(|column| canonical(changes.rows.column(*column))));
    let (keys, mut seen) = (Keys::new(&columns, changes.len()), HashSet::with_capacity(changes.len()));
    let mut is_last = Vec::from_iter((0..changes.len()).rev().map(|row| seen.insert(keys.get(row))));
    is_last.reverse();
    changes.filter(&BooleanArray::from(is_last))
}
