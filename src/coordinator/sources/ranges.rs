//! `retention = '0'`: the rows go from the decoder to the workers, and the log has only where they can be read again.
//!
//! Only the columns that some view uses are decoded. The sequencer refuses rows that lack one, so a view that has been
//! entered in the registry gets whole rows from the next commit on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::prepare::{Batch, Prepared, Preparer};
use super::tap::reading;
use crate::catalog::{Definition, changed_concurrently};
use crate::coordinator::engine::Engine;
use crate::coordinator::registry::Registry;
use crate::error::{Error, Result, SqlState};
use crate::plan::{RelationId, Scalar};
use crate::relations::Rows;

/// In a log record, in place of a stream's rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ranges {
    pub relation: RelationId,
    /// By column, whether it was decoded. It decides which records are rejected.
    pub used: Vec<bool>,
    pub ranges: Vec<Range>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Range {
    pub partition: Arc<str>,
    pub range: String,
    pub rows: usize,
    pub checksum: u64,
}

/// Those that views read, the event time, and what goes into them or into their checks.
pub fn columns_in_use(registry: &Registry, stream: &Definition) -> Vec<bool> {
    let mut used = vec![!stream.logs_ranges(); stream.columns.len()];
    if !stream.logs_ranges() {
        return used;
    }
    let read = registry.plans().into_iter().flat_map(|plan| plan.columns_read(stream.id));
    let mut pending = Vec::from_iter(read.chain(stream.shape().event_time));
    let checks = Vec::from_iter(stream.checks().iter().map(|check| Scalar::columns_in([&check.condition.scalar])));
    while let Some(column) = pending.pop() {
        if used.get_mut(column).is_some_and(|used| !std::mem::replace(used, true)) {
            pending.extend(Scalar::columns_in(stream.columns[column].generated.iter().map(|it| &it.scalar)));
            pending.extend(checks.iter().filter(|columns| columns.contains(&column)).flatten());
        }
    }
    used
}

impl Ranges {
    pub fn check(&self, registry: &Registry) -> Result<()> {
        let stream = registry.get(self.relation).ok_or_else(changed_concurrently)?.definition;
        let has_all = columns_in_use(registry, &stream).iter().zip(&self.used).all(|(needed, used)| *used || !needed);
        has_all.then_some(()).ok_or_else(changed_concurrently)
    }
}

/// For recovery. If the rows cannot be had, there are none, and the views that needed them fail.
pub fn reread(engine: &Engine, stream: &Arc<Definition>, ranges: &Ranges, count: usize) -> Rows {
    let readers = engine.registry.entries().into_iter().filter(|view| view.definition.scanned().contains(&stream.id));
    let readers = Vec::from_iter(readers.filter(|view| !engine.registry.is_broken(view.definition.id)));
    if readers.is_empty() {
        return Rows::none(stream.shape());
    }
    engine.background.block_on(read_all(engine, stream, ranges, count)).unwrap_or_else(|error| {
        tracing::error!("the views of {} have failed: {error}", stream.name);
        readers.iter().for_each(|view| view.relation.status.lock().broken = Some((error.state, error.message.clone())));
        Rows::none(stream.shape())
    })
}

async fn read_all(engine: &Engine, stream: &Arc<Definition>, ranges: &Ranges, count: usize) -> Result<Rows> {
    let live = engine.registry.entry_of(stream)?.activity.source.clone();
    let lost = |Range { partition, range, .. }: &Range, why: &dyn std::fmt::Display| {
        let message =
            format!("could not read {partition} ({range}) again for \"{}\" after a crash: {why}", stream.name);
        Error::new(SqlState::DATA_CORRUPTED, message)
    };
    let tap = live.tap(&engine.connectors, stream).map_err(|error| lost(&ranges.ranges[0], &error))?;
    let preparer = Arc::new(Preparer::new(stream, &ranges.used, reading(stream)?.zone)?);
    let mut jobs = Vec::new();
    for range in &ranges.ranges {
        let work = tap.source.reread(&range.partition, &range.range).await;
        let (work, preparer) = (work.map_err(|error| lost(range, &tap.secrets.hide(error)))?, preparer.clone());
        jobs.push(tokio::task::spawn_blocking(move || preparer.prepare(work, "", false)));
    }
    let mut chunks = Vec::new();
    for (range, job) in ranges.ranges.iter().zip(jobs) {
        let prepared = job.await.unwrap_or_else(|panic| Err(super::panicked(panic)));
        let Prepared { batches, rows, checksum, .. } =
            prepared.map_err(|failure| lost(range, &tap.secrets.hide(failure.into_error())))?;
        if (rows, checksum) != (range.rows, range.checksum) {
            return Err(lost(range, &"it has changed"));
        }
        chunks.extend(
            batches.into_iter().filter_map(|it| if let Batch::Rows(chunk, _) = it { Some(chunk) } else { None }),
        );
    }
    let rows = Rows::Passing(chunks.into());
    if rows.count() == count { Ok(rows) } else { Err(lost(&ranges.ranges[0], &"other records are rejected now")) }
}
