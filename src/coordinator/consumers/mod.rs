//! Sinks and named subscriptions: cursors on histories that outlast connections and restarts.
//!
//! Each has a `bookmark`, which says what has been delivered and holds the rest of the history. A sink's `keeper` runs a
//! `driver`, which makes a `delivery` of what its `feed` has; a named subscription's `queue` hands that out to each `lease`.
//!
//! Bookmarks are not in the log, as no result depends on them. They share a file, which is replaced when a consumer
//! needs that, every second, and before each manifest: so a manifest never lacks history that a saved bookmark needs.

mod bookmark;
mod delivery;
mod driver;
mod erasure;
mod feed;
mod keeper;
mod lease;
mod queue;
mod report;
mod statements;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::bookmark::Place;
use self::bookmark::{Bookmark, Order};
pub use self::lease::{Acknowledgement, Leases};
use self::report::{Report, State};
pub use self::status::{Listed, list};
use super::checkpoint::Manifest;
use super::engine::{Engine, shutting_down};
use crate::catalog::{Definition, Edit};
use crate::error::{Error, Result};
use crate::plan::RelationId;
use crate::storage::{SINKS, Storage};

/// How long a DROP or a shutdown waits for a sink that blocks its thread.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Consumers {
    by_id: Mutex<BTreeMap<RelationId, Arc<Bookmark>>>,
    /// As they are on disk. It is locked while they are written.
    saved: Mutex<BTreeMap<RelationId, Place>>,
    /// Sinks that have been dropped, and may still be tidying up.
    dropped: Mutex<Vec<Arc<Bookmark>>>,
    /// From the end of recovery on.
    engine: OnceLock<Weak<Engine>>,
    /// Each sink has a directory in here.
    scratch: PathBuf,
}

/// The consumers that there were at one position.
pub struct RollCall(Vec<Arc<Bookmark>>);

impl RollCall {
    /// How far each is now, but not past `position`. It is asked after the histories are cut, which then have all
    /// that it owes.
    pub fn places_up_to(&self, position: u64) -> BTreeMap<RelationId, Place> {
        let place = |bookmark: &Arc<Bookmark>| {
            let mut place = bookmark.place();
            place.through = place.through.min(position);
            place.unacknowledged.retain(|owed| *owed <= position);
            (bookmark.id, place)
        };
        self.0.iter().map(place).collect()
    }
}

impl Consumers {
    pub fn open(storage: &Storage, data: &Path, manifest: &Manifest) -> Result<Self> {
        let (by_id, dropped, engine) = Default::default();
        let saved = Mutex::new(storage.read_bookmarks(manifest.has_consumers())?.unwrap_or_default());
        Ok(Self { by_id, saved, dropped, engine, scratch: data.join(SINKS) })
    }

    fn all(&self) -> Vec<Arc<Bookmark>> {
        self.by_id.lock().values().cloned().collect()
    }

    pub fn roll_call(&self) -> RollCall {
        RollCall(self.all())
    }

    fn get(&self, id: RelationId) -> Option<Arc<Bookmark>> {
        self.by_id.lock().get(&id).cloned()
    }

    /// Follows an edit that is durable at `position`, before that position's changes are in any history.
    pub fn edit(&self, engine: &Engine, edit: &Edit, position: u64) {
        match edit {
            Edit::Create(definition) => self.add(engine, definition, position - 1),
            Edit::Alter(definition) => {
                let Some(bookmark) = self.get(definition.id) else { return };
                bookmark.control.send_modify(|control| control.definition = definition.clone());
                // Whether it holds history may have changed.
                bookmark.change(|_| ());
            }
            Edit::Drop(id) => {
                let Some(bookmark) = self.by_id.lock().remove(id) else { return };
                bookmark.control.send_modify(|control| control.order = Order::Remove);
                self.dropped.lock().push(bookmark);
                // The manifest that is being written may name it, so the next save is not to be skipped.
                self.saved.lock().entry(*id).or_default();
            }
            _ => {}
        }
    }

    /// If it is a consumer, it starts after `start`, or from its saved bookmark.
    pub fn add(&self, engine: &Engine, definition: &Arc<Definition>, start: u64) {
        let Some(followed) = definition.consumer().and_then(|_| engine.registry.get(definition.followed())) else {
            return;
        };
        let saved = self.saved.lock().get(&definition.id).cloned();
        self.by_id.lock().insert(definition.id, Bookmark::new(definition, &followed, saved, start));
    }

    /// Once recovery is done: starts the sinks, and removes what dropped ones have left.
    pub fn start(&self, engine: &Arc<Engine>) {
        let kept = BTreeSet::from_iter(self.by_id.lock().keys().map(|id| self.scratch_of(*id)));
        let directories = std::fs::read_dir(&self.scratch).into_iter().flatten().flatten().map(|it| it.path());
        directories.filter(|path| !kept.contains(path)).for_each(|path| _ = std::fs::remove_dir_all(path));
        self.engine.get_or_init(|| Arc::downgrade(engine));
        self.start_new();
    }

    pub fn start_new(&self) {
        let Some(engine) = self.engine.get().and_then(Weak::upgrade) else { return };
        self.dropped.lock().retain(|bookmark| bookmark.report.borrow().has_thread);
        self.all().iter().for_each(|bookmark| keeper::start(&engine, bookmark));
    }

    fn scratch_of(&self, sink: RelationId) -> PathBuf {
        self.scratch.join(sink.to_string())
    }

    /// Lets each sink end its delivery, if it can do so soon.
    pub fn stop(&self) {
        let all = [self.all(), self.dropped.lock().clone()].concat();
        self.all().iter().for_each(|bookmark| bookmark.control.send_modify(|control| control.order = Order::Stop));
        let deadline = Instant::now() + PATIENCE;
        for ended in all.iter().filter_map(|bookmark| bookmark.thread_ended.lock().take()) {
            _ = ended.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }

    /// After a commit that made or dropped `ids`: waits until the new sinks among them are open, and the dropped ones
    /// write no more.
    pub async fn settle(&self, ids: &[RelationId]) {
        let dropped = Vec::from_iter(self.dropped.lock().iter().filter(|it| ids.contains(&it.id)).cloned());
        for sink in dropped.into_iter().chain(ids.iter().filter_map(|id| self.get(*id))) {
            let is_dropped = sink.control.borrow().order == Order::Remove;
            let is_settled = |it: &Report| !it.has_thread || !(is_dropped || matches!(it.state, State::Starting));
            _ = tokio::time::timeout(PATIENCE, sink.report.subscribe().wait_for(is_settled)).await;
        }
    }

    /// Makes the bookmarks durable, as they are now.
    pub fn save(&self, storage: &Storage) -> Result<()> {
        let mut saved = self.saved.lock();
        let places = BTreeMap::from_iter(self.all().iter().map(|bookmark| (bookmark.id, bookmark.place())));
        if *saved != places {
            // After a failure either version may be on disk.
            saved.clear();
            storage.write_bookmarks(&places)?;
            *saved = places;
        }
        Ok(())
    }

    /// The chores of each second.
    pub fn supervise(&self, engine: &Engine) {
        self.all().iter().for_each(|bookmark| bookmark.supervise(engine));
        if let Err(error) = self.save(&engine.storage) {
            tracing::error!("could not save the positions of sinks and subscriptions: {error}");
        }
    }
}

/// Has `sinks` commit what they have up to `position`.
async fn flush(engine: &Engine, sinks: &[Arc<Bookmark>], position: u64) -> Result<()> {
    if !sinks.is_empty() {
        let mut published = engine.lanes.exact.publisher.progress.subscribe();
        published.wait_for(|published| *published >= position).await.map_err(|_| shutting_down())?;
    }
    sinks.iter().for_each(|sink| sink.flush_through(position));
    Ok(())
}

fn sinks(engine: &Engine) -> impl Iterator<Item = Arc<Bookmark>> {
    engine.consumers.all().into_iter().filter(|bookmark| bookmark.definition().destination().is_some())
}

/// For CHECKPOINT: finishes the deliveries that linger, such as files, but for those of sinks that are held up.
pub async fn roll(engine: &Engine) -> Result<()> {
    let (sinks, position) = (Vec::from_iter(sinks(engine)), engine.head.position());
    flush(engine, &sinks, position).await?;
    for sink in sinks {
        let is_done = |it: &Report| it.has_reached(position) || it.is_prompt || it.is_held_up(position);
        _ = sink.report.subscribe().wait_for(is_done).await;
    }
    Ok(())
}

/// For WAIT FOR: waits until the sinks among `ids` have delivered everything up to `position`. It waits out
/// an outage or a repair, but not failed rows or a failed sink.
pub async fn caught_up(engine: &Engine, ids: &BTreeSet<RelationId>, position: u64) -> Result<()> {
    let sinks = Vec::from_iter(sinks(engine).filter(|sink| ids.contains(&sink.id)));
    flush(engine, &sinks, position).await?;
    for sink in sinks {
        let is_stuck = |it: &Report| {
            it.is_held_up(position) && (matches!(it.state, State::Paused(_) | State::Failed(_)) || !it.has_thread)
        };
        let mut reports = sink.report.subscribe();
        let report = reports.wait_for(|it| it.has_reached(position) || is_stuck(it)).await.map_err(Error::internal)?;
        if let Some(error) = report.state.error().filter(|_| !report.has_reached(position)) {
            return Err(error.clone().with_context(format!("sink \"{}\"", sink.definition().name)));
        }
    }
    Ok(())
}
