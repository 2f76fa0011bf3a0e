//! Takes the last bytes of erased rows off the disk, once the stream's `erase_within` has passed.
//!
//! They are in the old histories, in what sinks have yet to send, and in the segments that a checkpoint's small stores
//! and histories share. Nothing says whose bytes those have, so all that is still in use is moved out of them. A
//! checkpoint then lets go of them and of the log.
//!
//! Each step can be done twice, and the manifest lists an erasure until all are done.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Family;
use crate::cluster::Handle;
use crate::coordinator::engine::{Engine, now_us};
use crate::error::Result;
use crate::plan::RelationId;
use crate::state::Store;
use crate::storage::{Segment, SegmentId, Segments};

const ERASE_WITHIN_US: i64 = 3_600_000_000;
/// After a restart, sinks get up to this long to catch up.
const GRACE_US: i64 = 60_000_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    stream: RelationId,
    position: u64,
    time_us: i64,
    /// The relations whose histories it has ended.
    family: BTreeSet<RelationId>,
    #[serde(skip)]
    stage: Stage,
    /// The segments that have to go.
    #[serde(skip)]
    doomed: BTreeMap<SegmentId, Weak<Segment>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Waiting,
    /// The histories have let go.
    Begun,
    /// A checkpoint has been written since, and all the segments that have to go are known.
    Saved,
}

pub struct Purger {
    /// Held through each erasure.
    pub turn: Arc<tokio::sync::Mutex<()>>,
    /// Oldest first. Only the checkpointer's thread changes or removes one.
    pub pending: Mutex<Vec<Pending>>,
    started_us: i64,
}

impl Pending {
    fn doom(&mut self, segments: impl IntoIterator<Item = Arc<Segment>>) {
        self.doomed.extend(segments.into_iter().map(|segment| (segment.id, Arc::downgrade(&segment))));
    }
}

impl Purger {
    pub fn new(pending: Vec<Pending>) -> Self {
        Self { turn: Arc::default(), pending: Mutex::new(pending), started_us: now_us() }
    }

    pub(super) fn add(&self, family: &Family, (position, time_us): (u64, i64)) {
        let (stream, doomed) = (family.stream.definition.id, BTreeMap::new());
        let mut new = Pending { stream, position, time_us, family: family.ids(), stage: Stage::Waiting, doomed };
        // A query may go on reading these.
        new.doom(family.entries().flat_map(|it| it.relation.stores()).flat_map(|store| store.segments()));
        self.pending.lock().push(new);
    }

    fn due_us(&self, engine: &Engine, erasure: &Pending) -> i64 {
        let stream = engine.registry.get(erasure.stream);
        let within_us = stream.map_or(0, |it| it.definition.options.erase_within_us.unwrap_or(ERASE_WITHIN_US));
        erasure.time_us.saturating_add(within_us).max(self.started_us + within_us.min(GRACE_US))
    }

    /// After a checkpoint of `stores`. Says whether another is needed, to let go of the segments that they have left.
    pub fn vacate(&self, stores: &[Handle<Store>], segments: &Segments) -> Result<bool> {
        let has_begun = self.pending.lock().iter().any(|it| it.stage == Stage::Begun);
        let shared = if has_begun { Store::shared_segments(stores, segments)? } else { Vec::new() };
        let mut doomed = BTreeSet::new();
        for erasure in self.pending.lock().iter_mut().filter(|it| it.stage != Stage::Waiting) {
            if std::mem::replace(&mut erasure.stage, Stage::Saved) == Stage::Begun {
                erasure.doom(shared.iter().cloned());
            }
            doomed.extend(erasure.doomed.keys());
        }
        Store::move_out(stores, &doomed)
    }

    /// When the last purge of a stream is due, until that is done.
    pub fn due_for(&self, engine: &Engine, stream: RelationId) -> Option<i64> {
        let last = self.pending.lock().iter().rfind(|it| it.stream == stream).cloned();
        last.map(|it| self.due_us(engine, &it))
    }
}

/// On the checkpointer's thread, between checkpoints.
pub fn purge(engine: &Engine) {
    let (purger, all) = (&engine.purger, engine.purger.pending.lock().clone());
    let families = BTreeSet::from_iter(all.iter().flat_map(|it| &it.family));
    if families.iter().filter_map(|id| engine.registry.get(**id)).filter(|it| it.relation.history.trim_eras()).count()
        > 0
    {
        engine.checkpointer.disk_can_be_freed();
    }
    let is_due = |it: &Pending| {
        let is_shown = engine.lanes.exact.publisher.gate.position() >= it.position;
        it.stage != Stage::Waiting || (is_shown && purger.due_us(engine, it) <= now_us())
    };
    for mut erasure in all.into_iter().filter(is_due) {
        let outcome = step(engine, &mut erasure);
        let mut pending = purger.pending.lock();
        let Some(index) = pending.iter().position(|it| it.position == erasure.position) else { continue };
        if outcome.inspect_err(|error| tracing::error!("could not purge deleted rows: {error}")) == Ok(true) {
            tracing::info!("the rows that were deleted at position {} have left the disk", erasure.position);
            pending.remove(index);
            engine.checkpointer.disk_can_be_freed();
        } else {
            pending[index] = erasure;
        }
    }
}

/// Says whether all is done.
fn step(engine: &Engine, erasure: &mut Pending) -> Result<bool> {
    if erasure.stage == Stage::Waiting {
        for entry in engine.registry.entries() {
            if erasure.family.contains(&entry.definition.id) {
                engine.consumers.leave_behind(&entry, erasure.position);
                erasure.doom(entry.relation.history.purge(erasure.position));
            }
            erasure.doom(entry.relation.history.unpark(entry.definition.shape())?);
        }
        erasure.stage = Stage::Begun;
        engine.checkpointer.disk_can_be_freed();
    }
    erasure.doomed.retain(|_, segment| segment.strong_count() > 0);
    let are_sinks_clear = engine.consumers.clear_stopped(&erasure.family);
    Ok(erasure.stage == Stage::Saved && are_sinks_clear && erasure.doomed.is_empty())
}
