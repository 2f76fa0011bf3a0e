//! One hash table of a store, with its entries in three flat allocations so that copying it is quick.
//!
//! Each entry notes the generation in which it was last written, and is dirty while that is later than
//! the store's last flush. So a flush changes no entry, and can run on a snapshot in another thread.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry as TableEntry;

use super::{Key, Place};

const ENTRIES_MAX: usize = 2048;
const BYTES_MAX: usize = 256 << 10;
const DELETED: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub struct Entry {
    pub place: Place,
    /// Of the key in `bytes`; the value follows it.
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

    fn stored_len(&self) -> usize {
        self.key_len as usize + (self.value_len & !DELETED) as usize
    }
}

#[derive(Clone, Default)]
pub struct Shard {
    table: HashTable<u32>,
    pub entries: Vec<Entry>,
    bytes: Vec<u8>,
    /// Of the latest write.
    pub generation: u32,
    /// The runs may have entries in this shard's range that it lacks.
    pub partial: bool,
}

impl Shard {
    pub fn key(&self, entry: &Entry) -> Key<'_> {
        Key { place: entry.place, bytes: key_bytes(&self.bytes, entry) }
    }

    pub fn value(&self, entry: &Entry) -> Option<&[u8]> {
        let start = entry.offset as usize + entry.key_len as usize;
        (!entry.is_deleted()).then(|| &self.bytes[start..start + entry.value_len as usize])
    }

    #[inline]
    pub fn find(&self, key: Key) -> Option<&Entry> {
        let matches = |index: &u32| is_at(&self.entries[*index as usize], &self.bytes, key);
        self.table.find(key.place.mixed(), matches).map(|index| &self.entries[*index as usize])
    }

    /// No `value` deletes the key.
    #[inline]
    pub fn put(&mut self, key: Key, value: Option<&[u8]>, generation: u32) {
        let Self { table, entries, bytes, .. } = self;
        let matches = |index: &u32| is_at(&entries[*index as usize], bytes, key);
        let value_len = value.map_or(DELETED, |value| value.len() as u32);
        let value = value.unwrap_or_default();
        let fresh = Entry {
            place: key.place,
            offset: bytes.len() as u32,
            key_len: key.bytes.len() as u32,
            value_len,
            stamp: generation << 1,
        };
        self.generation = generation;
        match table.entry(key.place.mixed(), matches, |index| entries[*index as usize].place.mixed()) {
            TableEntry::Vacant(vacant) => {
                vacant.insert(entries.len() as u32);
                entries.push(fresh);
            }
            TableEntry::Occupied(occupied) => {
                let entry = &mut entries[*occupied.get() as usize];
                // A delete and then a write are one update, and do not make an entry hot.
                let old = *entry;
                *entry = Entry { stamp: fresh.stamp | u32::from(old.is_hot() || !old.is_deleted()), ..fresh };
                if fresh.is_deleted() {
                    (entry.offset, entry.value_len) = (old.offset, old.value_len | DELETED);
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
        self.table.allocation_size() + self.entries.capacity() * size_of::<Entry>() + self.bytes.capacity()
    }

    /// Whether it has no room for an entry of this size, which is the time to drop what is dead and perhaps to split.
    #[inline]
    pub fn is_full(&self, entry_bytes: usize) -> bool {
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

    /// A copy with only the `kept` entries, and room for more.
    pub fn with_only(&self, kept: &[Entry]) -> Self {
        let mut copy = self.list_of(kept, roomy);
        let Self { table, entries, .. } = &mut copy;
        *table = HashTable::with_capacity(entries.capacity());
        for (index, entry) in entries.iter().enumerate() {
            table.insert_unique(entry.place.mixed(), index as u32, |index| entries[*index as usize].place.mixed());
        }
        copy
    }

    /// A copy that can be gone through, but not searched.
    pub fn list_of(&self, kept: &[Entry], capacity: fn(usize) -> usize) -> Self {
        let mut entries = Vec::with_capacity(capacity(kept.len()));
        let mut bytes = Vec::with_capacity(capacity(kept.iter().map(Entry::stored_len).sum()));
        for entry in kept {
            entries.push(Entry { offset: bytes.len() as u32, ..*entry });
            bytes.extend_from_slice(&self.bytes[entry.offset as usize..][..entry.stored_len()]);
        }
        Self { table: HashTable::new(), entries, bytes, ..*self }
    }

    pub fn entries_where(&self, keep: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        self.entries.iter().copied().filter(keep).collect()
    }

    pub fn cool(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.stamp &= !1);
    }
}

/// A capacity with room to grow. Few different sizes let the allocator reuse what other shards free.
fn roomy(len: usize) -> usize {
    match len + len / 4 {
        0 => 0,
        wanted if wanted <= 2 * BYTES_MAX => wanted.next_power_of_two(),
        wanted => wanted,
    }
}

fn key_bytes<'a>(bytes: &'a [u8], entry: &Entry) -> &'a [u8] {
    &bytes[entry.offset as usize..][..entry.key_len as usize]
}

#[inline]
fn is_at(entry: &Entry, bytes: &[u8], key: Key) -> bool {
    entry.place == key.place && key_bytes(bytes, entry) == key.bytes
}
