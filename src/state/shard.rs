//! One hash table of a store, with its entries in three flat allocations so that copying it is quick. A large value has an
//! allocation of its own, so that it is never moved and needs no room to grow.
//!
//! Each entry notes the generation in which it was last written, and is dirty while that is later than
//! the store's last flush. So a flush changes no entry, and can run on a snapshot in another thread.
//!
//! The table is our own, by linear probing, because a large store is bound by cache misses. Each of the three reads of
//! a probe can be made by itself, so those of many keys can be under way at once: see [`Shard::first_slot`].

use std::hint::select_unpredictable;
use std::sync::Arc;

use super::{Key, Place};
use crate::data::same_bytes;

const ENTRIES_MAX: usize = 2048;
const BYTES_MAX: usize = 256 << 10;
const LARGE_BYTES: usize = 192;
/// About what the allocator adds to a large value.
const LARGE_OVERHEAD_BYTES: usize = 48;
const DELETED: u32 = 1 << 31;
/// A slot is 0, or an entry's number from 1 beneath some bits of its hash.
const NUMBER_MASK: u32 = (1 << 22) - 1;

/// Aligned, so that one read brings it all into the cache.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub struct Entry {
    pub place: Place,
    /// Of the key in `bytes`; the value follows it, or if that is large, its number as a `u32`.
    offset: u32,
    key_len: u32,
    /// With `DELETED` set, the entry hides whatever the runs have, and this is room for the next value.
    value_len: u32,
    /// The generation, above a bit that says that the entry was written again since the last eviction.
    stamp: u32,
}

impl Entry {
    pub fn generation(&self) -> u32 {
        self.stamp >> 1
    }

    pub fn is_hot(&self) -> bool {
        self.stamp & 1 == 1
    }

    pub fn is_deleted(&self) -> bool {
        self.value_len & DELETED != 0
    }

    #[inline]
    fn is_large(&self) -> bool {
        (LARGE_BYTES as u32..DELETED).contains(&self.value_len)
    }

    fn stored_len(&self) -> usize {
        self.key_len as usize + stored_len((self.value_len & !DELETED) as usize)
    }
}

#[derive(Clone, Default)]
pub struct Shard {
    /// A power of two of them, at most half in use.
    slots: Vec<u32>,
    pub entries: Vec<Entry>,
    bytes: Vec<u8>,
    large: Vec<Option<Arc<[u8]>>>,
    large_bytes: usize,
    /// Of the latest write.
    pub generation: u32,
    /// The runs may have entries in this shard's range that it lacks.
    pub partial: bool,
}

impl Shard {
    pub fn key(&self, entry: &Entry) -> Key<'_> {
        Key { place: entry.place, bytes: key_bytes(&self.bytes, entry) }
    }

    #[inline]
    pub fn value(&self, entry: &Entry) -> Option<&[u8]> {
        if entry.is_large() {
            return self.large[self.number_of(entry)].as_deref();
        }
        let start = entry.offset as usize + entry.key_len as usize;
        (!entry.is_deleted()).then(|| &self.bytes[start..start + entry.value_len as usize])
    }

    /// Of a large value.
    #[inline]
    fn number_of(&self, entry: &Entry) -> usize {
        let rest = &self.bytes[entry.offset as usize + entry.key_len as usize..];
        u32::from_le_bytes(*rest.first_chunk().expect("it has a number")) as usize
    }

    /// Lets go of the large value of an `old` entry, and keeps a `new` one. Returns its number.
    fn replace_large(&mut self, old: Option<Entry>, new: Option<&[u8]>) -> [u8; 4] {
        let number = old.map_or(self.large.len(), |old| self.number_of(&old));
        self.large.extend(old.is_none().then_some(None));
        let held = &mut self.large[number];
        self.large_bytes = self.large_bytes + large_bytes(new) - large_bytes(held.as_deref());
        match (held.as_mut().and_then(Arc::get_mut), new) {
            (Some(own), Some(new)) if own.len() == new.len() => own.copy_from_slice(new),
            _ => *held = new.map(Arc::from),
        }
        (number as u32).to_le_bytes()
    }

    #[inline]
    pub fn find(&self, key: Key) -> Option<&Entry> {
        self.search(key).ok().map(|index| &self.entries[index])
    }

    /// The key's entry, or else the free slot at which the search ended.
    #[inline]
    fn search(&self, key: Key) -> Result<usize, usize> {
        let (hash, mask) = (key.place.mixed(), self.slots.len().wrapping_sub(1));
        let mut at = hash as usize & mask;
        while let Some(slot) = self.slots.get(at).filter(|slot| **slot != 0) {
            let index = (slot & NUMBER_MASK) as usize - 1;
            if slot & !NUMBER_MASK == tag(hash) && is_at(&self.entries[index], &self.bytes, key) {
                return Ok(index);
            }
            at = (at + 1) & mask;
        }
        Err(at)
    }

    /// The first read of a search. This and the next two only bring into the cache what the search will need.
    #[inline]
    pub fn first_slot(&self, place: Place) -> u32 {
        self.slots.get(place.mixed() as usize & self.slots.len().wrapping_sub(1)).copied().unwrap_or(0)
    }

    /// Where the bytes are of the entry that is most likely to be at `place`.
    #[inline]
    pub fn likely_offset(&self, place: Place) -> u32 {
        let (hash, mask) = (place.mixed(), self.slots.len().wrapping_sub(1));
        let slot = |ahead: usize| self.slots.get((hash as usize).wrapping_add(ahead) & mask).copied().unwrap_or(0);
        let likely = |other: u32, slot: u32| select_unpredictable(slot & !NUMBER_MASK == tag(hash), slot, other);
        let number = [2, 1, 0].map(slot).into_iter().fold(0, likely) & NUMBER_MASK;
        self.entries.get(number.max(1) as usize - 1).map_or(0, |entry| entry.offset)
    }

    #[inline]
    pub fn byte_at(&self, offset: u32) -> u32 {
        self.bytes.get(offset as usize).map_or(0, |byte| (*byte).into())
    }

    /// Makes the slots anew, with room for `entries`.
    fn index(&mut self, entries: usize) {
        assert!(entries <= NUMBER_MASK as usize, "only entries with one hash can keep a shard from splitting");
        self.slots = vec![0; (2 * entries).next_power_of_two()];
        let mask = self.slots.len() - 1;
        for (entry, number) in self.entries.iter().zip(1..) {
            let hash = entry.place.mixed();
            let mut at = hash as usize & mask;
            while self.slots[at] != 0 {
                at = (at + 1) & mask;
            }
            self.slots[at] = tag(hash) | number;
        }
    }

    /// No `value` deletes the key.
    #[inline]
    pub fn put(&mut self, key: Key, value: Option<&[u8]>, generation: u32) {
        if 2 * (self.entries.len() + 1) > self.slots.len() {
            self.index((2 * self.entries.len()).max(2));
        }
        let found = self.search(key);
        let value_len = value.map_or(DELETED, |value| value.len() as u32);
        let old_large = found.ok().map(|index| self.entries[index]).filter(Entry::is_large);
        let large = value.filter(|value| value.len() >= LARGE_BYTES);
        let number = if old_large.is_some() || large.is_some() { self.replace_large(old_large, large) } else { [0; 4] };
        let value = if large.is_some() { &number } else { value.unwrap_or_default() };
        let Self { slots, entries, bytes, .. } = self;
        let fresh = Entry {
            place: key.place,
            offset: bytes.len() as u32,
            key_len: key.bytes.len() as u32,
            value_len,
            stamp: generation << 1,
        };
        self.generation = generation;
        match found {
            Err(free) => {
                entries.push(fresh);
                slots[free] = tag(key.place.mixed()) | entries.len() as u32;
            }
            Ok(index) => {
                let entry = &mut entries[index];
                // A delete and then a write are one update, and do not make an entry hot.
                let old = *entry;
                *entry = Entry { stamp: fresh.stamp | u32::from(old.is_hot() || !old.is_deleted()), ..fresh };
                if fresh.is_deleted() {
                    (entry.offset, entry.value_len) = (old.offset, (old.stored_len() as u32 - old.key_len) | DELETED);
                    return;
                }
                if fresh.stored_len() <= old.stored_len() {
                    entry.offset = old.offset;
                    bytes[(old.offset + old.key_len) as usize..][..value.len()].copy_from_slice(value);
                    return;
                }
            }
        }
        bytes.extend_from_slice(key.bytes);
        bytes.extend_from_slice(value);
    }

    pub fn memory_bytes(&self) -> usize {
        let large_bytes = self.large_bytes + self.large.capacity() * size_of::<Arc<[u8]>>();
        self.slots.len() * size_of::<u32>()
            + self.entries.capacity() * size_of::<Entry>()
            + self.bytes.capacity()
            + large_bytes
    }

    /// Whether it has no room for an entry of this size, which is the time to drop what is dead and perhaps to split.
    #[inline]
    pub fn is_full(&self, key_len: usize, value_len: usize) -> bool {
        let entry_bytes = key_len + stored_len(value_len);
        let lacks_entries = self.entries.len() == self.entries.capacity() && self.entries.len() >= 64;
        lacks_entries || (self.bytes.len() + entry_bytes > self.bytes.capacity() && self.bytes.len() >= 4096)
    }

    /// A place that halves `kept`, if they are too much for one shard.
    pub fn split_point(kept: &[Entry]) -> Option<Place> {
        if roomy(kept.len()) <= ENTRIES_MAX && roomy(kept.iter().map(Entry::stored_len).sum()) <= BYTES_MAX {
            return None;
        }
        let mut places: Vec<Place> = kept.iter().map(|entry| entry.place).collect();
        let (before, median, _) = places.select_nth_unstable(kept.len() / 2);
        before.iter().any(|place| place < median).then_some(*median)
    }

    /// A copy with only the `kept` entries, and room for more. It takes their large values, if nothing else can see `shard`.
    pub fn with_only(shard: &mut Arc<Self>, kept: &[Entry]) -> Self {
        let mut copy = match Arc::get_mut(shard) {
            Some(own) => {
                let mut large = std::mem::take(&mut own.large);
                let copy = own.copy_of(kept, roomy, |number| large[number].take());
                own.large = large;
                copy
            }
            None => shard.copy_of(kept, roomy, |number| shard.large[number].clone()),
        };
        copy.index(copy.entries.capacity());
        copy
    }

    /// A copy that can be gone through, but not searched.
    pub fn list_of(&self, kept: &[Entry]) -> Self {
        self.copy_of(kept, |len| len, |number| self.large[number].clone())
    }

    fn copy_of(
        &self,
        kept: &[Entry],
        capacity: fn(usize) -> usize,
        mut value: impl FnMut(usize) -> Option<Arc<[u8]>>,
    ) -> Self {
        let mut entries = Vec::with_capacity(capacity(kept.len()));
        let mut bytes = Vec::with_capacity(capacity(kept.iter().map(Entry::stored_len).sum()));
        let (mut large, mut all_large_bytes) = (Vec::new(), 0);
        for entry in kept {
            entries.push(Entry { offset: bytes.len() as u32, ..*entry });
            if entry.is_large() {
                bytes.extend_from_slice(key_bytes(&self.bytes, entry));
                bytes.extend((large.len() as u32).to_le_bytes());
                large.push(value(self.number_of(entry)));
                all_large_bytes += entry.value_len as usize + LARGE_OVERHEAD_BYTES;
            } else {
                bytes.extend_from_slice(&self.bytes[entry.offset as usize..][..entry.stored_len()]);
            }
        }
        Self { slots: Vec::new(), entries, bytes, large, large_bytes: all_large_bytes, ..*self }
    }

    pub fn entries_where(&self, keep: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        self.entries.iter().copied().filter(keep).collect()
    }

    pub fn cool(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.stamp &= !1);
    }
}

#[inline]
fn stored_len(value_len: usize) -> usize {
    if value_len >= LARGE_BYTES { size_of::<u32>() } else { value_len }
}

fn large_bytes(value: Option<&[u8]>) -> usize {
    value.map_or(0, |value| value.len() + LARGE_OVERHEAD_BYTES)
}

/// A capacity with room to grow. Few different sizes let the allocator reuse what other shards free.
fn roomy(len: usize) -> usize {
    match len + len / 4 {
        0 => 0,
        wanted if wanted <= 2 * BYTES_MAX => wanted.next_power_of_two(),
        wanted => wanted,
    }
}

#[inline]
fn tag(hash: u64) -> u32 {
    (hash >> 32) as u32 & !NUMBER_MASK
}

#[inline]
fn key_bytes<'a>(bytes: &'a [u8], entry: &Entry) -> &'a [u8] {
    &bytes[entry.offset as usize..][..entry.key_len as usize]
}

#[inline]
fn is_at(entry: &Entry, bytes: &[u8], key: Key) -> bool {
    entry.place == key.place && same_bytes(key_bytes(bytes, entry), key.bytes)
}
