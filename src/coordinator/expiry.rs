//! Forgets what `retention` and `history` let go. It is hidden at once, and the next checkpoint frees the disk.

use super::engine::{Engine, now_us};
use super::registry::{Entry, Life};
use crate::catalog::{Definition, EventTime, ObjectKind};
use crate::error::Result;
use crate::plan::{CLOCK, LATEST_US, NO_WATERMARK, RelationId, Watermark};
use crate::relations::{Relation, too_old};

/// How long a relation's changes are kept. If they are all that it has, that is its retention.
fn kept_us(definition: &Definition) -> Option<i64> {
    let options = &definition.options;
    if definition.shape().indexes.is_empty() { options.retention_us } else { options.history_us }
}

/// A segment is deleted whole, so it should span only a part of the time that is kept.
pub fn segment_span_us(definition: &Definition) -> i64 {
    kept_us(definition).map_or(i64::MAX, |kept_us| kept_us / 4)
}

/// A view that only grows keeps all its changes, but it is resumed only within its `history`, like any other.
pub fn check_resumable(Entry { definition, relation, .. }: &Entry, began: u64, after: u64) -> Result<()> {
    let (history, options) = (relation.history.seen_at(began), &definition.options);
    let mut oldest = history.expired_through();
    if definition.object_kind() != ObjectKind::Stream {
        oldest =
            oldest.max(options.history_us.map_or(Ok(0), |history_us| history.position_before(now_us() - history_us))?);
        oldest = oldest.max(history.position_within(options.history_bytes));
    }
    if after < oldest { Err(too_old(after, oldest)) } else { Ok(()) }
}

pub fn expire(engine: &Engine) {
    let entries = engine.registry.entries();
    for entry in &entries {
        match expire_history(entry) {
            Ok(true) => engine.checkpointer.disk_can_be_freed(),
            Ok(false) => {}
            Err(error) => tracing::error!("could not expire rows of {}: {error}", entry.definition.name),
        }
    }
    // An erasure goes by what views had forgotten when it began.
    let Ok(_turn) = engine.purger.turn.try_lock() else { return };
    let has_old_windows =
        |entry: &Entry| entry.definition.options.retention_us.is_some() && !entry.relation.stores().is_empty();
    entries.into_iter().filter(has_old_windows).for_each(|view| _ = expire_windows(engine, view.definition.id));
}

fn expire_history(Entry { definition, relation, life, .. }: &Entry) -> Result<bool> {
    let history = &relation.history;
    let by_age = kept_us(definition).map_or(Ok(0), |kept_us| history.position_before(now_us() - kept_us))?;
    let is_limited_in_size = !relation.stores().is_empty() || *life == Life::Temporary;
    let by_size = if is_limited_in_size { history.position_within(definition.options.history_bytes) } else { 0 };
    let through = by_age.max(by_size).min(history.held_after());
    if through > history.expired_through() {
        note_peaks(definition, relation, through);
    }
    Ok(history.expire_through(through))
}

fn note_peaks(stream: &Definition, relation: &Relation, through: u64) {
    let Some(EventTime { delay_us, .. }) = stream.event_time() else { return };
    for chunk in relation.history.scan_retained(0, through, stream.shape()).0 {
        let peaks = &mut relation.status.lock().peaks;
        // Damaged rows expire like any others, and may have had any time.
        let Ok(chunk) = chunk else { return peaks.add(through, LATEST_US) };
        chunk.commits.iter().for_each(|commit| peaks.note(commit, delay_us));
    }
}

/// That of the time under which a view files its rows.
pub fn filed_by(view: &Definition) -> Option<&Watermark> {
    view.materialized()?.traits.times[view.shape().indexes.first()?.time?].watermark.as_ref()
}

/// A window's age is how far the watermark has gone past its release.
pub fn expire_windows(engine: &Engine, view: RelationId) -> Option<()> {
    let expired = {
        // So that the lane has been given all that this definition and these watermarks stand for.
        let _log = engine.sequencer.log.lock();
        let (track, Entry { definition, relation, .. }) = (engine.lanes.of_id(view), engine.registry.get(view)?);
        let watermark = filed_by(&definition)?;
        let stream = |id| match id {
            CLOCK => now_us(),
            // That a source has finished makes no window old.
            _ => engine.registry.get(id).map_or(NO_WATERMARK, |it| match &*it.relation.status.lock() {
                status if status.watermark_us == LATEST_US => status.greatest_us,
                status => status.watermark_us,
            }),
        };
        let floor = watermark.value(&stream, definition.options.retention_us?);
        if floor <= relation.stores().first()?.read().floor() {
            return None;
        }
        track.flow.lane.between_rounds(move |_| {
            if let Err(error) = relation.expire(definition.shape(), floor) {
                tracing::error!("could not expire rows of {}: {error}", definition.name);
            }
        })
    };
    expired.recv().ok()
}
