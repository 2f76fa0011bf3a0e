//! Judges a commit's event times: which rows are late, and where the watermark goes.
//!
//! The watermark is the greatest event time so far, less the stream's delay. It never passes the clock
//! less that delay, and a row more than a day ahead of the clock does not count at all. A source holds it back to
//! the partition with a backlog that is furthest behind, and once it has finished, moves it past all times.

use arrow::array::AsArray;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::TimestampMicrosecondType;

use super::record::Stamp;
use crate::catalog::{Definition, EventTime};
use crate::error::Result;
use crate::plan::{Field, LATEST_US, NO_WATERMARK};
use crate::relations::{Chunk, Commit, EventTimes, Progress, Rows, Status};

const CREDIBLY_AHEAD_US: i64 = 86_400_000_000;

/// The greatest watermark that a stream may have at `now_us`.
pub fn ceiling_us(stream: &Definition, now_us: i64) -> i64 {
    now_us + stream.options.max_future_us - stream.event_time().map_or(0, |event_time| event_time.delay_us)
}

/// The latest event time that counts at `now_us`.
pub fn credible_us(stream: &Definition, now_us: i64) -> i64 {
    now_us + stream.options.max_future_us + CREDIBLY_AHEAD_US
}

/// `advance_to` is what ADVANCE WATERMARK asked for.
pub fn stamp(
    definition: &Definition,
    status: &Status,
    rows: &Rows,
    (advance_to, progress): (Option<i64>, Progress),
    (position, time_us): (u64, i64),
) -> Result<Stamp> {
    let commit = Commit { position, time_us, rows: rows.count(), event: None };
    let mut stamp = Stamp { commit, late_rows: 0, greatest_us: status.greatest_us };
    let Some(EventTime { column, delay_us }) = definition.event_time() else { return Ok(stamp) };
    let stamp_us = status.watermark_us;
    let credible_us = credible_us(definition, time_us);
    // A chunk is read only if it straddles one of the two limits.
    let times = |chunk: &Chunk| -> Result<ScalarBuffer<i64>> {
        let loaded = chunk.load(definition.shape(), &[Field::Stored(column)])?;
        Ok(loaded.rows.column(0).as_primitive::<TimestampMicrosecondType>().values().clone())
    };

    let (mut earliest, mut latest) = (i64::MAX, i64::MIN);
    for chunk in rows.chunks().iter().filter(|chunk| chunk.rows() > 0) {
        let Some(EventTimes { earliest_us, latest_us, .. }) = chunk.first().event else { continue };
        (earliest, latest) = (earliest.min(earliest_us), latest.max(latest_us));
        if latest_us < stamp_us {
            stamp.late_rows += chunk.rows() as u64;
        } else if earliest_us < stamp_us {
            stamp.late_rows += times(chunk)?.iter().filter(|time| **time < stamp_us).count() as u64;
        }
        if latest_us <= credible_us {
            stamp.greatest_us = stamp.greatest_us.max(latest_us);
        } else if earliest_us <= credible_us {
            let credible = times(chunk)?.iter().copied().filter(|time| *time <= credible_us).max();
            stamp.greatest_us = stamp.greatest_us.max(credible.unwrap_or(NO_WATERMARK));
        }
    }

    let reached_us =
        if let Progress::Behind(least_us) = progress { least_us.min(stamp.greatest_us) } else { stamp.greatest_us };
    let wanted_us = reached_us.saturating_sub(delay_us).max(advance_to.unwrap_or(NO_WATERMARK));
    let watermark_us = match progress {
        Progress::Finished => LATEST_US,
        _ => stamp_us.max(wanted_us.min(ceiling_us(definition, time_us))),
    };
    stamp.commit.event = Some(EventTimes { earliest_us: earliest, latest_us: latest, stamp_us, watermark_us });
    Ok(stamp)
}
