//! One delivery to a sink: puts changes in the form that its mode asks for, in batches of a good size.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Int64Array, RecordBatch};

use crate::catalog::{Destination, SinkMode};
use crate::connectors::{Sink, last_of_each_key};
use crate::data::{BATCH_ROWS, Changes};
use crate::error::Result;
use crate::relations::Commit;

/// Smaller batches are joined.
const ROWS_MIN: usize = BATCH_ROWS / 8;
const BYTES_MIN: usize = 4 << 20;
/// Past this much of one position, a key whose row has changed may be deleted before it is set.
const KEYED_BYTES_MAX: usize = 64 << 20;

pub struct Delivery {
    mode: SinkMode,
    key: Vec<usize>,
    /// When the sink was told to begin, if it has been.
    pub began: Option<Instant>,
    pub rows: u64,
    waiting: Vec<Changes>,
    waiting_rows: usize,
    waiting_bytes: usize,
    /// By key: the position of each row that is waiting.
    positions: Vec<i64>,
}

impl Delivery {
    pub fn new(Destination { mode, key, .. }: &Destination) -> Self {
        let (began, rows, waiting, waiting_rows, waiting_bytes, positions) = Default::default();
        Self { mode: *mode, key: key.clone(), began, rows, waiting, waiting_rows, waiting_bytes, positions }
    }

    pub async fn begin(&mut self, sink: &mut dyn Sink) -> Result<()> {
        if self.began.is_none() {
            sink.begin().await?;
            self.began = Some(Instant::now());
        }
        Ok(())
    }

    /// `commits` say which positions the rows are of. Without any, they are all of one.
    pub async fn push(&mut self, sink: &mut dyn Sink, changes: Changes, commits: &[Commit]) -> Result<()> {
        let is_keyed = self.mode == SinkMode::Upsert;
        let first = commits.first().map_or(0, |commit| commit.position as i64);
        let goes_on = is_keyed && self.positions.last() == Some(&first) && self.waiting_bytes < KEYED_BYTES_MAX;
        if !goes_on && (self.waiting_rows.max(changes.len()) >= ROWS_MIN || self.waiting_bytes >= BYTES_MIN) {
            self.flush(sink).await?;
        }
        self.waiting_rows += changes.len();
        self.waiting_bytes += changes.bytes();
        if is_keyed {
            self.positions.extend(commits.iter().flat_map(|it| std::iter::repeat_n(it.position as i64, it.rows)));
            self.positions.resize(self.waiting_rows, 0);
        }
        self.waiting.extend(Some(changes).filter(|changes| !changes.is_empty()));
        Ok(())
    }

    /// Writes what is waiting.
    pub async fn flush(&mut self, sink: &mut dyn Sink) -> Result<()> {
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        if self.waiting.is_empty() {
            return Ok(());
        }
        let changes = Changes::concat(&Vec::from_iter(&std::mem::take(&mut self.waiting)))?;
        self.begin(sink).await?;
        let changes = if self.mode == SinkMode::Upsert { self.by_key(&changes)? } else { changes };
        if matches!(self.mode, SinkMode::Append | SinkMode::Complete) {
            for rows in changes.expanded() {
                self.write(sink, Changes::inserts(rows?)).await?;
            }
            return Ok(());
        }
        self.write(sink, changes).await
    }

    async fn write(&mut self, sink: &mut dyn Sink, changes: Changes) -> Result<()> {
        for start in (0..changes.len()).step_by(BATCH_ROWS) {
            sink.write(&changes.slice(start, BATCH_ROWS.min(changes.len() - start))).await?;
        }
        self.rows += changes.len() as u64;
        // A sink that never waits can then still be stopped.
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    /// A position's removals come before its additions, so a key's last change there is its fate.
    fn by_key(&mut self, changes: &Changes) -> Result<Changes> {
        let (columns, positions) = (changes.rows.columns(), Int64Array::from(std::mem::take(&mut self.positions)));
        let wide =
            RecordBatch::try_from_iter(columns.iter().cloned().chain([Arc::new(positions) as _]).map(|it| ("", it)))?;
        let last = last_of_each_key(&changes.with_rows(wide), &[&self.key[..], &[columns.len()]].concat())?;
        let rows = RecordBatch::try_new(changes.rows.schema(), last.rows.columns()[..columns.len()].to_vec())?;
        Ok(Changes::weighted(rows, (0..last.len()).map(|row| last.weight(row).signum()).collect()))
    }
}
