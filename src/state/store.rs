//! A store, shared between its owner, which reads and writes it a batch at a time, and the threads
//! that checkpoint, evict and compact it. Those work on snapshots, and lock only to swap a result in.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};

use super::dirty::Dirty;
use super::merge::Merge;
use super::run::{RunRef, RunWriter, SavedRun};
use super::{Layers, Place, Pool};
use crate::error::Result;
use crate::storage::{Segment, SegmentId, SegmentWriter};

/// A write of fewer entries is one that someone is waiting for, and leaves spilling to others.
const BULK_PUTS_MIN: usize = 256;
/// This many runs of like size are merged, which rewrites an entry once each time that the store
/// grows by this factor.
const MERGE_RUNS_MIN: usize = 4;
/// The same while only a restart would read them, and little of them is out of date.
const IDLE_MERGE_RUNS_MIN: usize = 10;

#[derive(Clone)]
pub struct Store(pub(super) Arc<Shared>);

pub(super) struct Shared {
    layers: RwLock<Layers>,
    pool: Arc<Pool>,
    /// What the pool counts for this store.
    counted_bytes: AtomicUsize,
    /// Only a store that has grown past a trifle is known to the pool.
    pub(super) listed: AtomicBool,
    /// Held while some of its runs are being replaced.
    pub(super) merging: Mutex<()>,
}

/// A store as the manifest records it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedStore {
    /// Oldest first.
    runs: Vec<SavedRun>,
    floor: i64,
}

impl SavedStore {
    pub fn extents(&self) -> impl Iterator<Item = (SegmentId, u64)> {
        self.runs.iter().map(SavedRun::extent)
    }
}

/// A store as it was at one moment, ready to be made durable.
pub struct Cut {
    dirty: Arc<Dirty>,
    written: Written,
}

impl Store {
    pub fn new(pool: &Arc<Pool>) -> Self {
        Self::from_layers(pool, Layers::new(Vec::new()))
    }

    /// The `key_groups` of some saved stores, which share no key. Reads no entry yet.
    pub fn open(pool: &Arc<Pool>, saved: &[SavedStore], key_groups: Range<u16>) -> Result<Self> {
        let runs = saved.iter().flat_map(|store| &store.runs).filter_map(|run| run.within(&key_groups));
        let mut layers = Layers::new(runs.map(|run| RunRef::open(run, &pool.segments)).collect::<Result<_>>()?);
        layers.expire(saved.iter().map(|store| store.floor).max().unwrap_or(i64::MIN));
        Ok(Self::from_layers(pool, layers))
    }

    fn from_layers(pool: &Arc<Pool>, layers: Layers) -> Self {
        let (counted_bytes, listed, merging) = Default::default();
        Self(Arc::new(Shared { layers: RwLock::new(layers), pool: pool.clone(), counted_bytes, listed, merging }))
    }

    /// Another store with the same entries. Nothing is copied until one of the two is written.
    pub fn fork(&self) -> Self {
        let fork = Self::from_layers(&self.0.pool, self.read().forked());
        fork.write_within_budget(|_| ());
        fork
    }

    /// The same for all the clones of one store, while there are any.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    pub fn segments(&self) -> Vec<Arc<Segment>> {
        self.read().runs.iter().map(|run| run.segment().clone()).collect()
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.0.pool
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Layers> {
        self.0.layers.read()
    }

    /// Changes the store, then makes room if the pool is over its budget.
    pub fn write<T>(&self, change: impl FnOnce(&mut Layers) -> T) -> T {
        let (result, puts) = self.write_within_budget(|layers| {
            layers.puts = 0;
            (change(layers), layers.puts)
        });
        self.0.pool.relieve(puts >= BULK_PUTS_MIN);
        result
    }

    pub(super) fn write_within_budget<T>(&self, change: impl FnOnce(&mut Layers) -> T) -> T {
        let mut layers = self.0.layers.write();
        let result = change(&mut layers);
        let bytes = layers.memory_bytes();
        self.0.pool.recount(self, self.0.counted_bytes.swap(bytes, Relaxed), bytes);
        result
    }

    pub fn cut(&self) -> Cut {
        let mut layers = self.0.layers.write();
        let Layers { flushed, generation, .. } = *layers;
        let (beneath, floor) = (layers.runs.clone(), layers.floor());
        Cut {
            dirty: layers.cut(),
            written: Written { store: self.clone(), beneath, added: None, is_whole: false, floor, flushed, generation },
        }
    }

    /// Writes what is dirty to a segment of its own, and drops what is cold.
    pub(super) fn spill(&self) -> Result<()> {
        let cut = self.cut();
        if !cut.is_clean() {
            let mut segment = self.0.pool.segments.create()?;
            let written = cut.write(&mut segment)?;
            segment.sync()?;
            written.install();
        }
        let shards = self.read().shard_count();
        (0..shards).for_each(|shard| self.write_within_budget(|layers| layers.evict(shard)));
        Ok(())
    }

    /// The newest runs that together outweigh the one before them, if there are enough.
    pub(super) fn runs_to_merge(&self) -> Option<(Vec<RunRef>, bool)> {
        let layers = self.read();
        let runs = &layers.runs;
        let bytes_from = |first: usize| runs[first..].iter().map(RunRef::disk_bytes).sum::<u64>();
        let is_idle = !layers.is_partial() && bytes_from(0) < 2 * layers.shard_bytes() as u64;
        let first = (0..(runs.len() + 1).checked_sub(if is_idle { IDLE_MERGE_RUNS_MIN } else { MERGE_RUNS_MIN })?)
            .find(|first| runs[*first].disk_bytes() <= bytes_from(first + 1) / 2)?;
        Some((runs[first..].to_vec(), first == 0))
    }

    /// Does one merge, if one is due, unless `abandon` says to stop.
    pub(super) fn compact(&self, abandon: &dyn Fn() -> bool) -> Result<bool> {
        let _merging = self.0.merging.lock();
        let Some((runs, includes_oldest)) = self.runs_to_merge() else { return Ok(false) };
        let floor = self.read().floor();
        let mut segment = self.0.pool.segments.create()?;
        let mut writer = RunWriter::new(&mut segment, runs.iter().map(RunRef::entries).sum::<u64>() as usize);
        let mut merge = Merge::new(runs.iter(), Place::start_of(floor))?;
        while merge.next(Place::END, |key, value| match value {
            None if includes_oldest => Ok(()),
            _ => writer.push(key, value),
        })? {
            if abandon() {
                return Ok(false);
            }
        }
        let merged = writer.finish()?;
        segment.sync()?;
        self.write_within_budget(|layers| {
            // Meanwhile runs were added only after these, and some of these may have expired.
            let is_merged = |run: &RunRef| runs.iter().any(|merged| merged.is(run));
            if let Some(first) = layers.runs.iter().position(is_merged) {
                layers.runs.retain(|run| !is_merged(run));
                layers.runs.splice(first..first, merged);
            }
        });
        Ok(true)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.pool.release(*self.counted_bytes.get_mut());
    }
}

impl Cut {
    pub fn is_clean(&self) -> bool {
        self.dirty.is_empty()
    }

    /// At most this much has to be written.
    pub fn dirty_bytes(&self) -> usize {
        self.dirty.bytes()
    }

    pub fn write(self, segment: &mut SegmentWriter) -> Result<Written> {
        let added = self.dirty.write(segment)?;
        Ok(Written { added, is_whole: self.dirty.is_whole(), ..self.written })
    }

    /// In place of [`Self::write`], when it is clean.
    pub fn unchanged(self) -> Written {
        self.written
    }
}

/// A cut whose dirty entries are in a segment.
pub struct Written {
    store: Store,
    beneath: Vec<RunRef>,
    added: Option<RunRef>,
    /// Every entry was dirty, so the runs beneath can go.
    is_whole: bool,
    floor: i64,
    flushed: u32,
    generation: u32,
}

impl Written {
    /// Once the segment is synced: marks the entries clean, and returns what a manifest has to say and hold.
    pub fn install(mut self) -> (SavedStore, Vec<Arc<Segment>>) {
        self.store.write_within_budget(|layers| {
            // Otherwise a spill got there first, and has these entries or will find them dirty.
            if layers.flushed == self.flushed {
                layers.flushed = self.generation;
                layers.runs.retain(|_| !self.is_whole);
                layers.runs.extend(self.added.clone());
            }
        });
        self.store.0.pool.consider_compacting(&self.store);
        self.beneath.retain(|_| !self.is_whole);
        self.beneath.extend(self.added);
        let (runs, segments) = self.beneath.iter().map(|run| (run.saved().clone(), run.segment().clone())).unzip();
        (SavedStore { runs, floor: self.floor }, segments)
    }
}
