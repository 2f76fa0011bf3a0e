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
use super::{Elsewhere, Key, Layers, Place, Pool};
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
    pub(super) elsewhere: Elsewhere,
    pool: Arc<Pool>,
    /// What the pool counts for this store.
    counted_bytes: AtomicUsize,
    /// Only a store that has grown past a trifle is known to the pool.
    pub(super) listed: AtomicBool,
    /// Held while some of its runs are being replaced.
    pub(super) merging: Mutex<()>,
    pub(super) spilling: Mutex<()>,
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

    /// One of several that share no key.
    pub fn joined(parts: impl IntoIterator<Item = Self>) -> Self {
        let join =
            |all: Self, part: Self| Self { runs: [all.runs, part.runs].concat(), floor: all.floor.max(part.floor) };
        parts.into_iter().fold(Self { runs: Vec::new(), floor: i64::MIN }, join)
    }

    /// Keeps its segments from being deleted, on whichever nodes they are.
    pub fn hold(&self, pool: &Pool) -> Result<Vec<Arc<Segment>>> {
        self.extents().map(|(id, _)| pool.segments.hold(id)).collect()
    }

    /// Some `key_groups` of `parts`.
    pub fn within(parts: &[Self], key_groups: Range<u16>) -> Self {
        let runs = |part: &Self| part.runs.iter().filter_map(|run| run.within(&key_groups)).collect();
        Self::joined(parts.iter().map(|part| Self { runs: runs(part), floor: part.floor }))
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

    /// Reads no entry yet.
    pub fn open(pool: &Arc<Pool>, SavedStore { runs, floor }: SavedStore) -> Result<Self> {
        let runs = runs.into_iter().map(|run| RunRef::open(run, &pool.segments));
        let mut layers = Layers::new(runs.collect::<Result<_>>()?);
        layers.expire(floor);
        Ok(Self::from_layers(pool, layers))
    }

    pub(super) fn from_layers(pool: &Arc<Pool>, layers: Layers) -> Self {
        let (elsewhere, counted_bytes, listed, merging, spilling) = Default::default();
        Self(Arc::new(Shared {
            layers: RwLock::new(layers),
            elsewhere,
            pool: pool.clone(),
            counted_bytes,
            listed,
            merging,
            spilling,
        }))
    }

    /// Another store with the same entries. Nothing is copied until one of the two is written.
    pub fn fork(&self) -> Self {
        let fork = Self::from_layers(&self.0.pool, self.read().forked());
        fork.write_within_budget(|_| ());
        fork.fetch_from_afar();
        fork
    }

    /// After a change in the number of nodes, starts to bring its key groups here.
    pub(super) fn fetch_from_afar(&self) {
        if self.read().runs.iter().any(|run| run.segment().is_afar()) {
            self.0.pool.consider_compacting(self);
        }
    }

    /// The same for all the clones of one store, while there are any.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// Those of its part on this node.
    pub fn segments(&self) -> Vec<Arc<Segment>> {
        self.read().runs.iter().map(|run| run.segment().clone()).collect()
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.0.pool
    }

    pub fn elsewhere(&self) -> &Elsewhere {
        &self.0.elsewhere
    }

    /// On all nodes, as are the next two.
    pub fn size_bytes(&self) -> u64 {
        let here = self.read().size_bytes();
        here + self.elsewhere().size_bytes()
    }

    /// See [`Layers::put_all`].
    pub fn put_all(&self, keys: &[Key], mut value: impl FnMut(usize, &mut Vec<u8>) -> Result<bool>) -> Result<()> {
        match self.elsewhere().put_all(keys, &mut value)? {
            None => self.write(|layers| layers.put_all(keys, value)),
            Some(left) => {
                let keys = Vec::from_iter(left.iter().map(|index| keys[*index]));
                self.write(|layers| layers.put_all(&keys, |at, bytes| value(left[at], bytes)))
            }
        }
    }

    pub fn expire(&self, floor: i64) {
        self.write(|layers| layers.expire(floor));
        self.elsewhere().expire(floor);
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

    /// The newest runs that together outweigh the one before them, if there are enough. All, if that brings some to this node.
    pub(super) fn runs_to_merge(&self) -> Option<(Vec<RunRef>, bool)> {
        let layers = self.read();
        let runs = &layers.runs;
        if runs.iter().any(|run| run.segment().is_afar()) {
            return Some((runs.clone(), true));
        }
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
    /// Once the segment is synced: marks the entries clean, and returns what a manifest has to say.
    pub fn install(mut self) -> SavedStore {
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
        SavedStore { runs: self.beneath.iter().map(|run| run.saved().clone()).collect(), floor: self.floor }
    }
}
