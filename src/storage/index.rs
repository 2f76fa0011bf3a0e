//! The log's index, in sled: from a position or a time to an offset in a segment.
//!
//! sled does not truly sync, so it holds only shortcuts. An entry says "everything in this segment
//! before this offset is at or before this position (or time)", and is written only once that is
//! durable. A lost entry makes a scan start earlier. An index that will not open is started afresh,
//! and scans fill it in again.

use std::path::Path;

use super::SegmentId;
use crate::error::{Error, Result, SqlState};

const CACHE_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub enum Axis {
    Position,
    Time,
}

pub struct Index(sled::Db);

fn key(segment: SegmentId, axis: Axis, value: i64) -> Vec<u8> {
    [&segment.to_be_bytes()[..], &[axis as u8], &(value ^ i64::MIN).to_be_bytes()].concat()
}

impl Index {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open();
        let rebuild = |error| {
            tracing::warn!("rebuilding the index in {}: {error}", path.display());
            std::fs::remove_dir_all(path)?;
            open()
        };
        open()
            .or_else(rebuild)
            .map(Self)
            .map_err(|error| Error::new(SqlState::IO_ERROR, format!("could not open \"{}\": {error}", path.display())))
    }

    /// Notes that what lies before `offset` is at or before `position` and `time_us`.
    pub fn record(&self, segment: SegmentId, offset: u64, position: u64, time_us: i64) {
        let (mut batch, entry) = (sled::Batch::default(), [offset, position].map(u64::to_be_bytes).concat());
        batch.insert(key(segment, Axis::Position, position as i64), entry.clone());
        batch.insert(key(segment, Axis::Time, time_us), entry);
        warn_on(self.0.apply_batch(batch));
    }

    /// The greatest known offset before which everything is at or before `value`, and the last position there.
    pub fn seek(&self, segment: SegmentId, axis: Axis, value: i64) -> Option<(u64, u64)> {
        let (_, entry) = self.0.range(key(segment, axis, i64::MIN)..=key(segment, axis, value)).next_back()?.ok()?;
        let [offset, position] = entry.as_chunks().0 else { return None };
        Some((u64::from_be_bytes(*offset), u64::from_be_bytes(*position)))
    }

    pub fn forget(&self, segment: SegmentId) {
        for key in self.0.scan_prefix(segment.to_be_bytes()).keys() {
            warn_on(key.and_then(|key| self.0.remove(key)));
        }
    }

    pub fn flush(&self) {
        warn_on(self.0.flush());
    }
}

fn warn_on<T>(result: sled::Result<T>) {
    if let Err(error) = result {
        tracing::warn!("could not update the index: {error}");
    }
}
