//! The contents of a store: shards in memory, over runs on disk.
//!
//! The shards divide all places among them. A key's entry in its shard is the truth; failing that, if
//! the shard is partial, the entry in the newest run that has one. Entries before `floor` have expired,
//! and linger unseen until their shard or run is next rewritten.

use std::hint::black_box;
use std::ops::Range;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::dirty::Dirty;
use super::merge::Merge;
use super::run::{Cursor, RunRef};
use super::shard::{Entry, Shard};
use super::{Key, Place};
use crate::error::Result;

/// How many searches are made ready together, in a store that is too large for the processor's cache.
const GROUP_KEYS: usize = 64;
const CACHED_BYTES: usize = 1 << 20;
/// Fewer probes than this do not read a run's filter.
const FILTERED_PROBES_MIN: usize = 16;
/// How many entries one step of a scan takes from the runs.
const SCAN_STEP_ENTRIES: usize = 4096;

#[derive(Clone)]
pub struct Layers {
    /// Where each shard's range starts.
    starts: Vec<Place>,
    shards: Vec<Arc<Shard>>,
    /// Oldest first.
    pub(super) runs: Vec<RunRef>,
    floor: i64,
    /// What writes are stamped with.
    pub(super) generation: u32,
    /// The runs have every write up to this generation.
    pub(super) flushed: u32,
    shard_bytes: usize,
    /// The shard that was last written, if it is still there.
    last: usize,
    /// In the current write.
    pub(super) puts: usize,
    /// The cuts that are still being written.
    cuts: Vec<Weak<Dirty>>,
}

impl Layers {
    pub(super) fn new(runs: Vec<RunRef>) -> Self {
        let mut shard = Shard::default();
        shard.partial = !runs.is_empty();
        let shards = vec![Arc::new(shard)];
        Self {
            starts: vec![Place::FIRST],
            shards,
            runs,
            floor: i64::MIN,
            generation: 1,
            flushed: 0,
            shard_bytes: 0,
            last: 0,
            puts: 0,
            cuts: Vec::new(),
        }
    }

    pub(super) fn forked(&self) -> Self {
        Self { cuts: Vec::new(), ..self.clone() }
    }

    pub fn floor(&self) -> i64 {
        self.floor
    }

    pub(super) fn shard_bytes(&self) -> usize {
        self.shard_bytes
    }

    pub fn memory_bytes(&self) -> usize {
        self.shard_bytes + self.runs.iter().map(RunRef::memory_bytes).sum::<usize>()
    }

    /// What it would take to hold everything: the memory in use, or if entries were evicted, the runs.
    pub fn size_bytes(&self) -> u64 {
        let on_disk = self.runs.iter().map(RunRef::disk_bytes).sum::<u64>();
        (self.shard_bytes as u64).max(if self.is_partial() { on_disk } else { 0 })
    }

    /// Whether some entries may be only in the runs.
    pub(super) fn is_partial(&self) -> bool {
        self.shards.iter().any(|shard| shard.partial)
    }

    #[inline]
    fn shard_of(&self, place: Place) -> usize {
        self.starts.partition_point(|start| start.rank() <= place.rank()) - 1
    }

    /// Keys often come in order.
    #[inline]
    fn shard_near(&self, place: Place, last: usize) -> usize {
        let is_within = self.starts.get(last).is_some_and(|start| start.rank() <= place.rank())
            && self.starts.get(last + 1).is_none_or(|next| place.rank() < next.rank());
        if is_within { last } else { self.shard_of(place) }
    }

    /// Reads what searches for a group of places will, in three loops in each of which no read waits for another.
    #[inline]
    fn warm<'s>(&self, group: impl ExactSizeIterator<Item = (Place, &'s Shard)> + Clone) {
        if group.len() < 4 {
            return;
        }
        black_box(group.clone().fold(0, |all, (place, shard)| all ^ shard.first_slot(place)));
        let mut offsets = [0; GROUP_KEYS];
        offsets.iter_mut().zip(group.clone()).for_each(|(offset, (place, shard))| *offset = shard.likely_offset(place));
        black_box(group.zip(offsets).fold(0, |all, ((_, shard), offset)| all ^ shard.byte_at(offset)));
    }

    /// [`Self::put`] for many keys. `value` is given each one's index, and a buffer to put the value in, and says whether
    /// there is one.
    pub fn put_all(&mut self, keys: &[Key], mut value: impl FnMut(usize, &mut Vec<u8>) -> Result<bool>) -> Result<()> {
        let mut bytes = Vec::new();
        for (group, first) in keys.chunks(GROUP_KEYS).zip((0..).step_by(GROUP_KEYS)) {
            if self.shard_bytes >= CACHED_BYTES {
                let shards = group.iter().map(|key| (key.place, &*self.shards[self.shard_of(key.place)]));
                self.warm(shards.collect::<SmallVec<[_; GROUP_KEYS]>>().iter().copied());
            }
            for (key, index) in group.iter().zip(first..) {
                bytes.clear();
                let is_present = value(index, &mut bytes)?;
                self.put(*key, is_present.then_some(&bytes));
            }
        }
        Ok(())
    }

    /// Calls `found` with the index and the value of each of `keys` that is present, in no order.
    pub fn get<'k>(
        &self,
        keys: impl Iterator<Item = Key<'k>>,
        mut found: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut found = |index, value: Option<&[u8]>| value.map_or(Ok(()), |value| found(index, value));
        let mut missing = Vec::new();
        let mut keys = keys.enumerate().filter(|(_, key)| key.place.time >= self.floor).fuse().peekable();
        let (mut group, mut shard) = (SmallVec::<[_; GROUP_KEYS]>::new(), 0);
        let mut search = |index: usize, key: Key<'k>, shard: &Shard| match shard.find(key) {
            Some(entry) => found(index, shard.value(entry)),
            None => {
                missing.extend(shard.partial.then_some((key, index)));
                Ok(())
            }
        };
        if self.shard_bytes < CACHED_BYTES {
            keys.try_for_each(|(index, key)| search(index, key, &self.shards[self.shard_of(key.place)]))?;
        }
        while keys.peek().is_some() {
            group.clear();
            for (index, key) in keys.by_ref().take(GROUP_KEYS) {
                shard = self.shard_near(key.place, shard);
                group.push((index, key, &*self.shards[shard]));
            }
            self.warm(group.iter().map(|(_, key, shard)| (key.place, *shard)));
            group.iter().try_for_each(|(index, key, shard)| search(*index, *key, shard))?;
        }
        // In order, so that keys in the same block share its read.
        missing.sort_unstable_by_key(|(key, _)| key.place);
        let filtered = missing.len() >= FILTERED_PROBES_MIN;
        for run in self.runs.iter().rev() {
            if missing.is_empty() {
                break;
            }
            // A pass of its own lets the processor overlap the cache misses.
            let candidates = missing.iter().map(|(key, _)| run.may_hold(key.place, filtered));
            let candidates: Vec<bool> = candidates.collect::<Result<_>>()?;
            let mut cursor = Cursor::new(run.clone());
            let mut still_missing = Vec::with_capacity(missing.len());
            for ((key, index), candidate) in missing.into_iter().zip(candidates) {
                match candidate && cursor.find(key)? {
                    true => found(index, cursor.entry().and_then(|(_, value)| value))?,
                    false => still_missing.push((key, index)),
                }
            }
            missing = still_missing;
        }
        Ok(())
    }

    /// No `value` deletes the key. The disk is not read.
    #[inline]
    pub fn put(&mut self, key: Key, value: Option<&[u8]>) {
        if key.place.time < self.floor {
            return;
        }
        let mut index = self.shard_near(key.place, self.last);
        if self.shards[index].is_full(key.bytes.len(), value.map_or(0, <[u8]>::len)) {
            self.tidy(index);
            index = self.shard_of(key.place);
        }
        (self.puts, self.last) = (self.puts + 1, index);
        self.take_back(index);
        self.shard_bytes -= self.shards[index].memory_bytes();
        let shard = Arc::make_mut(&mut self.shards[index]);
        shard.put(key, value, self.generation);
        self.shard_bytes += shard.memory_bytes();
    }

    /// Makes cuts let go of a shard that is about to change.
    #[inline]
    fn take_back(&self, index: usize) {
        if Arc::strong_count(&self.shards[index]) > 1 {
            self.cuts
                .iter()
                .filter_map(Weak::upgrade)
                .for_each(|cut| cut.let_go(self.starts[index], &self.shards[index]));
        }
    }

    /// Whether an entry still says something that the layers beneath it do not.
    fn is_needed(&self, entry: &Entry) -> bool {
        let nothing_beneath = self.runs.is_empty() && self.generation == 1;
        let settled = nothing_beneath || entry.generation() <= self.flushed;
        entry.place.time >= self.floor && !(entry.is_deleted() && settled)
    }

    #[cold]
    fn tidy(&mut self, index: usize) {
        self.take_back(index);
        let kept = self.shards[index].entries_where(|entry| self.is_needed(entry));
        let Some(middle) = Shard::split_point(&kept) else {
            let tidied = Shard::with_only(&mut self.shards[index], &kept);
            return self.replace_shard(index, tidied);
        };
        let (lower, upper): (Vec<Entry>, Vec<Entry>) = kept.into_iter().partition(|entry| entry.place < middle);
        let [lower, upper] = [lower, upper].map(|half| Shard::with_only(&mut self.shards[index], &half));
        self.replace_shard(index, lower);
        self.shard_bytes += upper.memory_bytes();
        self.shards.insert(index + 1, Arc::new(upper));
        self.starts.insert(index + 1, middle);
    }

    fn replace_shard(&mut self, index: usize, shard: Shard) {
        self.take_back(index);
        self.shard_bytes = self.shard_bytes + shard.memory_bytes() - self.shards[index].memory_bytes();
        self.shards[index] = Arc::new(shard);
    }

    /// Forgets every entry whose time is before `floor`.
    pub fn expire(&mut self, floor: i64) {
        if floor <= self.floor {
            return;
        }
        self.floor = floor;
        let expired = self.shard_of(Place::start_of(floor));
        self.shard_bytes -= self.shards.drain(..expired).map(|shard| shard.memory_bytes()).sum::<usize>();
        self.starts.drain(1..=expired);
        self.runs.retain(|run| run.last_time() >= floor);
        // A sample tells whether most of the first shard is dead, without a pass over it at each call.
        let entries = &self.shards[0].entries;
        let sample = || entries.iter().step_by(entries.len() / 16 + 1);
        if 2 * sample().filter(|entry| entry.place.time < floor).count() > sample().count() {
            self.tidy(0);
        }
    }

    /// The entries whose time is in `times`, as they are now, however the store changes meanwhile.
    pub fn scan(&self, times: Range<i64>) -> Scan {
        let places = Place::start_of(times.start.max(self.floor))..Place::start_of(times.end);
        let shards =
            (self.shard_of(places.start)..self.shards.len()).take_while(|index| self.starts[*index] < places.end);
        let mut parts: Vec<_> = shards
            .map(|index| {
                let end = self.starts.get(index + 1).copied().unwrap_or(Place::END);
                (self.starts[index].max(places.start)..end.min(places.end), self.shards[index].clone())
            })
            .collect();
        parts.reverse();
        Scan { parts, runs: self.runs.clone(), merge: None }
    }

    /// What has been written since the last flush. Later writes belong to the next generation.
    pub(super) fn cut(&mut self) -> Arc<Dirty> {
        let shards = self.starts.iter().zip(&self.shards).filter(|(_, shard)| shard.generation > self.flushed);
        let shards = shards.map(|(start, shard)| (*start, shard.clone()));
        let may_be_whole = self.shards.iter().all(|shard| shard.generation > self.flushed && !shard.partial);
        let dirty = Arc::new(Dirty::new(shards, self.flushed, self.floor, !self.runs.is_empty(), may_be_whole));
        self.cuts.retain(|cut| cut.strong_count() > 0);
        self.cuts.push(Arc::downgrade(&dirty));
        self.generation += 1;
        dirty
    }

    /// The earliest time that has an entry, from `from` on.
    pub fn first_time(&self, from: i64) -> Result<Option<i64>> {
        let from = Place::start_of(from.max(self.floor));
        for (index, shard) in self.shards.iter().enumerate().skip(self.shard_of(from)) {
            let live = shard.entries.iter().filter(|entry| entry.place >= from && !entry.is_deleted());
            let mut first = live.map(|entry| entry.place).min();
            if shard.partial {
                let end = first.or(self.starts.get(index + 1).copied()).unwrap_or(Place::END);
                let places = self.starts[index].max(from)..end;
                let mut merge = Merge::new(self.runs.iter().filter(|run| run.overlaps(&places)), places.start)?;
                let mut stored = None;
                while stored.is_none()
                    && merge.next(end, |key, value| {
                        stored = (value.is_some() && shard.find(key).is_none()).then_some(key.place);
                        Ok(())
                    })?
                {}
                first = stored.or(first);
            }
            if let Some(first) = first {
                return Ok(Some(first.time));
            }
        }
        Ok(None)
    }

    pub(super) fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// Drops a shard's clean entries, but for those written again since it was last evicted from.
    pub(super) fn evict(&mut self, index: usize) {
        let Some(shard) = self.shards.get(index) else { return };
        let stays = |entry: &Entry| self.is_needed(entry) && (entry.generation() > self.flushed || entry.is_hot());
        let kept = shard.entries_where(stays);
        let mut evicted = Shard::with_only(&mut self.shards[index], &kept);
        evicted.partial |= !self.runs.is_empty();
        evicted.cool();
        self.replace_shard(index, evicted);
    }
}

/// Goes through a snapshot a few thousand entries at a time. Times ascend only from shard to shard.
#[derive(Clone)]
pub struct Scan {
    /// The last is next.
    parts: Vec<(Range<Place>, Arc<Shard>)>,
    runs: Vec<RunRef>,
    /// How far the runs have been read for the last part.
    merge: Option<Merge>,
}

impl Scan {
    /// Visits some more entries, and says whether any may remain.
    pub fn step(&mut self, mut visit: impl FnMut(Key, &[u8]) -> Result<()>) -> Result<bool> {
        let Some((places, shard)) = self.parts.last() else { return Ok(false) };
        if shard.partial {
            let merge = match &mut self.merge {
                Some(merge) => merge,
                none => none.insert(Merge::new(self.runs.iter().filter(|run| run.overlaps(places)), places.start)?),
            };
            let mut unless_hidden = |key: Key, value: Option<&[u8]>| match value {
                Some(value) if shard.find(key).is_none() => visit(key, value),
                _ => Ok(()),
            };
            let mut taken = 0;
            while merge.next(places.end, &mut unless_hidden)? {
                taken += 1;
                if taken == SCAN_STEP_ENTRIES {
                    return Ok(true);
                }
            }
        }
        for entry in shard.entries.iter().filter(|entry| places.contains(&entry.place)) {
            shard.value(entry).map_or(Ok(()), |value| visit(shard.key(entry), value))?;
        }
        self.merge = None;
        self.parts.pop();
        Ok(!self.parts.is_empty())
    }

    pub fn for_each(mut self, mut visit: impl FnMut(Key, &[u8]) -> Result<()>) -> Result<()> {
        while self.step(&mut visit)? {}
        Ok(())
    }
}
