//! Rows that wait for the watermark, and partitions that wait for a deadline.
//!
//! In the store, each is filed under its time, in its partition's key group. Its key is the partition's, followed by
//! the encoded row unless it is a deadline. Its value is the length of the first part, and its number of copies.

use std::ops::Range;

use super::terms::Terms;
use crate::data::Strings;
use crate::error::{Error, Result};
use crate::functions::order::sort_keys;
use crate::operators::partials::GroupIndex;
use crate::state::{Key, Layers, Place, Store};

/// No more than about this many are read from the store at once, unless they have one time.
const READ_ENTRIES_MAX: usize = 262_144;

#[derive(Default)]
pub struct Waiting {
    /// Each as its key in the store.
    strings: Strings,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub struct Entry {
    /// Of the partition's key.
    hash: u64,
    pub time_us: i64,
    string: u32,
    key_len: u32,
}

fn value(key_len: u32, copies: u32) -> [u8; 8] {
    (u64::from(copies) << 32 | u64::from(key_len)).to_le_bytes()
}

fn parts(value: &[u8]) -> Result<(u32, u32)> {
    let value = u64::from_le_bytes(value.try_into().map_err(Error::internal)?);
    Ok((value as u32, (value >> 32) as u32))
}

/// Has the partition with this key looked at once the watermark reaches `deadline_us`.
pub fn wake_at(layers: &mut Layers, key: Key, deadline_us: i64) {
    let key = Key { place: Place { time: deadline_us - 1, ..key.place }, ..key };
    layers.put(key, Some(&value(key.bytes.len() as u32, 1)));
}

impl Waiting {
    pub fn push(&mut self, time_us: i64, key: &[u8], row: &[u8], copies: usize) {
        let (hash, string) = (Key::new(0, key).place.hash, self.strings.iter().len() as u32);
        self.strings.bytes.extend_from_slice(key);
        self.strings.push(row);
        self.entries.extend(std::iter::repeat_n(Entry { hash, time_us, string, key_len: key.len() as u32 }, copies));
    }

    /// That of its partition.
    pub fn key(&self, entry: &Entry) -> Key<'_> {
        let bytes = &self.strings.get(entry.string as usize)[..entry.key_len as usize];
        Key { place: Place { time: 0, hash: entry.hash }, bytes }
    }

    /// Empty for a deadline.
    pub fn row(&self, entry: &Entry) -> &[u8] {
        &self.strings.get(entry.string as usize)[entry.key_len as usize..]
    }

    /// Moves the rows from `from_us` on to the store.
    pub fn file(&mut self, store: &Store, from_us: i64) -> Result<()> {
        let (mut filed, mut values) = (GroupIndex::default(), Vec::new());
        for entry in self.entries.extract_if(.., |entry| entry.time_us >= from_us) {
            let bytes = self.strings.get(entry.string as usize);
            let key = Key { place: Place { time: entry.time_us, hash: entry.hash }, bytes }.beside(bytes);
            let number = filed.number(key) as usize;
            values.resize(filed.len(), (entry.key_len, 0));
            values[number].1 += 1;
        }
        if values.is_empty() {
            return Ok(());
        }
        store.read().get(filed.keys(), |number, value| parts(value).map(|(_, copies)| values[number].1 += copies))?;
        let entries = filed.keys().zip(values);
        store.write(|layers| entries.for_each(|(key, (len, copies))| layers.put(key, Some(&value(len, copies)))));
        Ok(())
    }

    /// Takes what is before `until_us` from the store, or if that is too much, what is before some earlier time.
    /// Gives that time.
    pub fn take(&mut self, store: &Store, mut until_us: i64) -> Result<i64> {
        let own = self.entries.len();
        let mut scan = store.read().scan(i64::MIN..until_us);
        let mut is_one_time = false;
        while scan.step(|key, value| {
            let (key_len, copies) = parts(value)?;
            let (partition, row) = key.bytes.split_at(key_len as usize);
            self.push(key.place.time, partition, row, copies as usize);
            Ok(())
        })? {
            if self.entries.len() - own > READ_ENTRIES_MAX && !is_one_time {
                let mut times = Vec::from_iter(self.entries.drain(own..).map(|entry| entry.time_us));
                let (earlier, median, _) = times.select_nth_unstable(READ_ENTRIES_MAX / 2);
                is_one_time = earlier.iter().all(|time_us| time_us == median);
                until_us = *median + i64::from(is_one_time);
                scan = store.read().scan(i64::MIN..until_us);
            }
        }
        store.write(|layers| layers.expire(until_us));
        Ok(until_us)
    }

    /// By partition, and then in the pattern's order. Partitions go by their hashes, as the store has them.
    pub fn sort(&mut self, terms: &Terms) -> Result<()> {
        let mut entries = std::mem::take(&mut self.entries);
        entries.sort_unstable_by_key(|entry| (entry.hash, entry.time_us));
        let (mut ties, mut start) = (Vec::<Range<usize>>::new(), 0);
        for same in entries.chunk_by_mut(|a, b| a.hash == b.hash) {
            if same[1..].iter().any(|entry| self.key(entry) != self.key(&same[0])) {
                same.sort_by_key(|entry| self.key(entry));
            }
            for tied in same.chunk_by_mut(|a, b| a.time_us == b.time_us && self.key(a) == self.key(b)) {
                if tied.len() > 1 {
                    tied.sort_unstable_by_key(|entry| self.row(entry));
                    ties.push(start + tied.partition_point(|entry| self.row(entry).is_empty())..start + tied.len());
                }
                start += tied.len();
            }
        }

        let rows = Vec::from_iter(ties.iter().flat_map(|tied| &entries[tied.clone()]).map(|entry| self.row(entry)));
        let later_keys = terms.pattern.order[1..].iter().filter(|_| !rows.is_empty());
        let columns = later_keys.map(|key| Ok((terms.column(key.column, rows.iter().copied())?, key.options())));
        let keys = sort_keys(&columns.collect::<Result<Vec<_>>>()?, rows.len());
        let mut keys = keys.iter();
        for tied in ties {
            let mut keyed = Vec::from_iter(entries[tied.clone()].iter().copied().zip(keys.by_ref()));
            keyed.sort_by_key(|(_, key)| *key);
            entries[tied].iter_mut().zip(keyed).for_each(|(place, (entry, _))| *place = entry);
        }
        self.entries = entries;
        Ok(())
    }
}
