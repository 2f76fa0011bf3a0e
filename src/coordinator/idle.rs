//! `idle_timeout`: moves the watermark of a quiet stream on by the time that passes.
//!
//! Only time that this server has watched go by counts, and for a source only while it is connected and drained, so
//! neither a restart nor an outage closes a window. Each advance is a commit, as
//! ADVANCE WATERMARK is, and they grow rarer the longer a stream is quiet.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::engine::Engine;
use super::sequencer::Proposal;
use crate::plan::{NO_WATERMARK, RelationId};
use crate::relations::Delta;

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(10);
/// A stream is looked at this many times in its timeout, or in the time that it has been quiet.
const LOOKS: u32 = 20;

#[derive(Default)]
pub struct Idle(HashMap<RelationId, Quiet>);

struct Quiet {
    rows_in: u64,
    since: Instant,
    /// The watermark has had the time up to here.
    counted_until: Instant,
    next_look: Instant,
}

impl Idle {
    /// The advances that are due, and how long it is until another may be.
    pub fn look(&mut self, engine: &Engine) -> (Vec<Proposal>, Option<Duration>) {
        let (now, mut known, mut advances) = (Instant::now(), std::mem::take(&mut self.0), Vec::new());
        let mut shortest = None;
        for stream in engine.catalog().definitions() {
            let Some(timeout_us) = stream.options.idle_timeout_us else { continue };
            let Some(entry) = engine.registry.get(stream.id) else { continue };
            let (timeout, status) = (Duration::from_micros(timeout_us as u64), entry.relation.status.lock().clone());
            let fresh = Quiet { rows_in: status.rows_in, since: now, counted_until: now, next_look: now };
            let is_watched = stream.options.source.is_none() || entry.activity.source.is_drained();
            let goes_on = |quiet: &Quiet| is_watched && quiet.rows_in == status.rows_in;
            let mut quiet = known.remove(&stream.id).filter(goes_on).unwrap_or(fresh);
            if quiet.next_look <= now {
                if now - quiet.since >= timeout && status.watermark_us != NO_WATERMARK {
                    let passed_us = (now - std::mem::replace(&mut quiet.counted_until, now)).as_micros() as i64;
                    let advance_to = Some(status.watermark_us.saturating_add(passed_us));
                    let rows = Delta::new(stream.shape(), true, &engine.pool).finish();
                    advances.extend(rows.map(|rows| Proposal {
                        relation: stream.id,
                        rows,
                        advance_to,
                        in_flight: None,
                    }));
                }
                quiet.next_look = now + (timeout.max(now - quiet.since) / LOOKS).clamp(PAUSE_MIN, PAUSE_MAX);
            }
            // Rows may come at any time, and their timeout runs from when they are noticed.
            let pause = (timeout / LOOKS).clamp(PAUSE_MIN, PAUSE_MAX).min(quiet.next_look - now);
            self.0.insert(stream.id, quiet);
            shortest = Some(shortest.map_or(pause, |it: Duration| it.min(pause)));
        }
        (advances, shortest)
    }
}
