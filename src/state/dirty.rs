//! The entries of a store that were dirty at one moment, while they wait to be written as a run.
//!
//! At first this only shares the store's shards. Just before the store changes one, this swaps it for a
//! copy of its dirty entries alone. So the copying follows what has changed, and not the store's size.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Place;
use super::run::{RunRef, RunWriter};
use super::shard::{Entry, Shard};
use crate::data::warm;
use crate::error::Result;
use crate::storage::SegmentWriter;

const WARMED_ENTRIES: usize = 32;

pub struct Dirty {
    /// By where their ranges start. One that has been written is gone.
    shards: Vec<(Place, Mutex<Option<Arc<Shard>>>)>,
    flushed: u32,
    floor: i64,
    /// Without runs beneath, a deletion has nothing to hide.
    keeps_deletions: bool,
    /// No entry of the store is known to be anywhere but here.
    is_whole: AtomicBool,
}

impl Dirty {
    pub fn new(
        shards: impl Iterator<Item = (Place, Arc<Shard>)>,
        flushed: u32,
        floor: i64,
        keeps_deletions: bool,
        may_be_whole: bool,
    ) -> Self {
        Self {
            shards: shards.map(|(start, shard)| (start, Mutex::new(Some(shard)))).collect(),
            flushed,
            floor,
            keeps_deletions,
            is_whole: may_be_whole.into(),
        }
    }

    fn is_dirty(&self, entry: &Entry) -> bool {
        entry.generation() > self.flushed
            && entry.place.time >= self.floor
            && (self.keeps_deletions || !entry.is_deleted())
    }

    fn entries_of(&self, shard: &Shard) -> Vec<Entry> {
        let is_left_out =
            |it: &Entry| it.generation() <= self.flushed && it.place.time >= self.floor && !it.is_deleted();
        if self.is_whole() && shard.entries.iter().any(is_left_out) {
            self.is_whole.store(false, Relaxed);
        }
        shard.entries_where(|entry| self.is_dirty(entry))
    }

    /// Once it is written: whether its run makes the earlier ones needless.
    pub fn is_whole(&self) -> bool {
        self.is_whole.load(Relaxed)
    }

    pub fn let_go(&self, start: Place, shard: &Arc<Shard>) {
        let Ok(index) = self.shards.binary_search_by_key(&start, |(start, _)| *start) else { return };
        if let Some(held) = self.shards[index].1.lock().as_mut().filter(|held| Arc::ptr_eq(held, shard)) {
            *held = Arc::new(shard.list_of(&self.entries_of(shard)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shards.is_empty()
    }

    fn sum(&self, measure: impl Fn(&Shard) -> usize) -> usize {
        self.shards.iter().filter_map(|(_, shard)| shard.lock().as_deref().map(&measure)).sum()
    }

    /// At most this much has to be written.
    pub fn bytes(&self) -> usize {
        self.sum(Shard::memory_bytes)
    }

    pub fn write(&self, segment: &mut SegmentWriter) -> Result<Option<RunRef>> {
        let mut writer =
            RunWriter::new(segment, self.sum(|shard| shard.entries.iter().filter(|it| self.is_dirty(it)).count()));
        for (_, held) in &self.shards {
            let Some(shard) = held.lock().take() else { continue };
            let mut entries = self.entries_of(&shard);
            entries.sort_unstable_by(|a, b| {
                a.place.rank().cmp(&b.place.rank()).then_with(|| shard.key(a).cmp(&shard.key(b)))
            });
            for group in entries.chunks(WARMED_ENTRIES) {
                warm(group.iter().filter_map(|entry| shard.value(entry)));
                group.iter().try_for_each(|entry| writer.push(shard.key(entry), shard.value(entry)))?;
            }
        }
        writer.finish()
    }
}
