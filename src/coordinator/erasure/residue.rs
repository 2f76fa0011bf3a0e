//! Whether a view whose oldest input has expired can do without it.
//!
//! A copy that is built from the retained rows differs from the view wherever the expired ones had a say. If the
//! operators had released all that before the first erased row came, the two have made the same changes ever since. Then
//! what an erasure does to the copy, it does to the view.
//!
//! So a bound on the times of the rows that may differ is followed through the plan, and held against each watermark.

use std::collections::BTreeMap;

use crate::coordinator::engine::now_us;
use crate::coordinator::registry::Entry;
use crate::error::Result;
use crate::plan::{CLOCK, LATEST_US, Matching, NO_WATERMARK, Operation, Plan, RelationId, Watermark, Window, Windowed};
use crate::relations::Commit;

/// What expired rows have left in the changes of a node.
#[derive(Clone, Copy)]
pub struct Residue {
    /// The stream, or one of those.
    pub of: RelationId,
    /// No row of it has a later event time, or a later `_time`.
    event_us: i64,
    arrival_us: i64,
    /// The end of the last window that has any, if it has been through windows.
    pub ends_us: Option<i64>,
}

/// Why a view cannot do without the expired rows of a stream.
pub enum Need {
    Always(RelationId),
    /// They share a window with the first erased row.
    Still(RelationId),
}

/// The watermarks that a copy has just before the first erased row.
pub type Stamps = BTreeMap<RelationId, i64>;

fn first_commit(stream: &Entry, after: u64) -> Result<Option<Commit>> {
    let (mut chunks, _) = stream.relation.history.scan_retained(after, u64::MAX, stream.definition.shape());
    Ok(chunks.next().transpose()?.map(|chunk| *chunk.first()))
}

/// The watermark and the time that a stream's first commit after a position met.
pub fn stamp_after(stream: &Entry, position: u64) -> Result<(i64, i64)> {
    let now = (stream.relation.status.lock().watermark_us, now_us());
    let of = |commit: Commit| (commit.event.map_or(NO_WATERMARK, |event| event.stamp_us), commit.time_us);
    Ok(first_commit(stream, position)?.map_or(now, of))
}

/// The same watermark as a copy knows it that starts `after` an earlier position.
pub fn stamp_for_copy(stream: &Entry, after: u64, position: u64) -> Result<i64> {
    let has_begun = first_commit(stream, after)?.is_some_and(|first| first.position <= position);
    Ok(if has_begun { stamp_after(stream, position)?.0 } else { NO_WATERMARK })
}

fn last_end(window: &Window, time_us: i64) -> i64 {
    if !(-LATEST_US..LATEST_US).contains(&time_us) {
        return time_us;
    }
    window.edges(window.last_start(window.starts_around(window.reading(time_us)).end - 1))[1]
}

impl Residue {
    /// That of a stream's rows after one position and up to another.
    pub fn of_stream(stream: &Entry, after: u64, up_to: u64) -> Result<Self> {
        let (stamp_us, arrival_us) = stamp_after(stream, up_to)?;
        let delay_us = stream.definition.event_time().map_or(0, |it| it.delay_us);
        let event_us = stamp_us.saturating_add(delay_us).max(stream.relation.status.lock().peaks.after(after));
        Ok(Self { of: stream.definition.id, event_us, arrival_us, ends_us: None })
    }

    fn and(self, other: Self) -> Self {
        let (event_us, arrival_us) = (self.event_us.max(other.event_us), self.arrival_us.max(other.arrival_us));
        Self { of: self.of, event_us, arrival_us, ends_us: self.ends_us.max(other.ends_us) }
    }

    /// After an operator that keeps a row until `watermarks` are `lateness_us` past the `end` for its time.
    fn kept_until(
        self,
        (watermarks, lateness_us): (&[Watermark], i64),
        end: impl Fn(i64) -> i64,
        stamps: &Stamps,
    ) -> Result<Self, Need> {
        let clocks = Vec::from_iter(watermarks.iter().flat_map(Watermark::streams));
        let (by_arrival, by_event) = (clocks.contains(&CLOCK), clocks.iter().any(|it| *it != CLOCK));
        if by_arrival == by_event {
            return Err(Need::Always(self.of));
        }
        let end_us = end(if by_event { self.event_us } else { self.arrival_us });
        let stamp = |stream| stamps.get(&stream).copied().unwrap_or(NO_WATERMARK);
        if watermarks.iter().any(|watermark| watermark.value(&stamp, lateness_us) < end_us) {
            return Err(Need::Still(self.of));
        }
        // The rows that it was put together with may have any time of the other kind.
        let (event_us, arrival_us) = if by_event { (end_us, LATEST_US) } else { (LATEST_US, end_us) };
        Ok(Self { event_us, arrival_us, ends_us: Some(end_us), ..self })
    }

    fn through(self, operation: &Operation, stamps: &Stamps) -> Result<Self, Need> {
        let in_windows = |Windowed { window, watermark, allowed_lateness_us }: &Windowed| {
            self.kept_until((watermark.as_slice(), *allowed_lateness_us), |time_us| last_end(window, time_us), stamps)
        };
        match operation {
            Operation::Assign { window, .. } => {
                let [event_us, arrival_us] = [self.event_us, self.arrival_us].map(|time_us| last_end(window, time_us));
                Ok(Self { event_us, arrival_us, ..self })
            }
            Operation::Aggregate { windowed: Some(windowed), .. } => in_windows(windowed),
            Operation::Top { sorting, .. } | Operation::Over { sorting, .. } => {
                sorting.closing.as_ref().map_or(Err(Need::Always(self.of)), |closing| in_windows(&closing.windowed))
            }
            Operation::Join(join) => match (&join.matching, join.band.as_ref().zip(join.release())) {
                (Matching::Lookup { .. }, _) => Ok(self),
                (Matching::All, Some((band, release))) => {
                    let reach_us = band.low.into_iter().chain(band.high).map(i64::saturating_abs).max().unwrap_or(0);
                    // Its partners remember that they have had one.
                    let end =
                        |time_us: i64| time_us.saturating_add(reach_us).saturating_add(reach_us).saturating_add(1);
                    self.kept_until((&release.watermarks, release.allowed_lateness_us), end, stamps)
                }
                _ => Err(Need::Always(self.of)),
            },
            // The first two release no later than the node that they work for.
            Operation::Slide { .. } | Operation::Prune { .. } | Operation::Pace { .. } => Ok(self),
            other if other.has_state() => Err(Need::Always(self.of)),
            _ => Ok(self),
        }
    }

    /// What a plan makes of that of its `inputs`.
    pub fn after(plan: &Plan, inputs: &BTreeMap<RelationId, Self>, stamps: &Stamps) -> Result<Option<Self>, Need> {
        let mut by_node = BTreeMap::new();
        for node in &plan.nodes {
            let given = match node.operation {
                Operation::Scan { relation, .. } => inputs.get(&relation).copied(),
                _ => node.inputs.iter().filter_map(|input| by_node.get(input).copied()).reduce(Self::and),
            };
            if let Some(residue) = given {
                by_node.insert(node.id, residue.through(&node.operation, stamps)?);
            }
        }
        Ok(by_node.remove(&plan.output().id))
    }
}
