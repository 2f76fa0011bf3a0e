//! Partials: what flows between the nodes of an aggregate, and the index that numbers their groups.
//!
//! A partial is a time (of a slice or a window; 0 without windows), an encoded key and its hash, and
//! the written states of all the functions, one after another. Partials of one group add up.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, Int64Array, UInt32Array, UInt64Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt64Type};
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::Output;
use crate::data::{BATCH_ROWS, Changes, Keys, RepeatFinder, Repeats, Strings, batch_of, canonical, same_bytes};
use crate::error::{Error, Result};
use crate::functions::aggregates::Slot;
use crate::state::{Key, Place};

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let types = [DataType::Int64, DataType::UInt64, DataType::LargeBinary, DataType::LargeBinary];
    let fields = ["time", "hash", "key", "states"].into_iter().zip(types).map(|(name, it)| Field::new(name, it, false));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
});

#[derive(Clone, Copy)]
pub struct Partial<'a> {
    pub key: Key<'a>,
    pub states: &'a [u8],
}

impl<'a> Partial<'a> {
    pub fn at(self, time: i64) -> Self {
        Self { key: Key { place: Place { time, ..self.key.place }, ..self.key }, ..self }
    }

    /// The first state, which is that of `count(*)`.
    pub fn rows(&self) -> Result<i64> {
        postcard::from_bytes(self.states).map_err(Error::internal)
    }
}

pub fn read(changes: &Changes) -> impl Iterator<Item = Partial<'_>> {
    let column = |index| changes.rows.column(index);
    let (times, hashes) = (column(0).as_primitive::<Int64Type>(), column(1).as_primitive::<UInt64Type>());
    let (keys, states) = (column(2).as_binary::<i64>(), column(3).as_binary::<i64>());
    (0..changes.len()).map(move |row| Partial {
        key: Key { place: Place { time: times.value(row), hash: hashes.value(row) }, bytes: keys.value(row) },
        states: states.value(row),
    })
}

pub fn hashes(partials: &Changes) -> &[u64] {
    partials.rows.column(1).as_primitive::<UInt64Type>().values()
}

#[derive(Default)]
pub struct Builder {
    times: Vec<i64>,
    hashes: Vec<u64>,
    keys: Strings,
    states: Strings,
}

impl Builder {
    /// `write` adds the states. Full batches go to `out`.
    pub fn push(&mut self, key: Key, out: &mut Output, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        write(&mut self.states.bytes)?;
        self.states.end();
        self.times.push(key.place.time);
        self.hashes.push(key.place.hash);
        self.keys.push(key.bytes);
        if self.times.len() == BATCH_ROWS { std::mem::take(self).finish(out) } else { Ok(()) }
    }

    pub fn copy(&mut self, partial: Partial, out: &mut Output) -> Result<()> {
        self.push(partial.key, out, |states| {
            states.extend_from_slice(partial.states);
            Ok(())
        })
    }

    pub fn finish(self, out: &mut Output) -> Result<()> {
        let rows = self.times.len();
        if rows > 0 {
            let (times, hashes) = (Arc::new(Int64Array::from(self.times)), Arc::new(UInt64Array::from(self.hashes)));
            let columns = vec![times as ArrayRef, hashes, self.keys.into_array(), self.states.into_array()];
            out.push(Changes::inserts(batch_of(&SCHEMA, columns, rows)?));
        }
        Ok(())
    }
}

/// Numbers groups from 0, in the order that they are first seen.
#[derive(Default)]
pub struct GroupIndex {
    table: HashTable<Slot>,
    places: Vec<Place>,
    keys: Strings,
    repeats: RepeatFinder,
}

impl GroupIndex {
    pub fn with_capacity(groups: usize) -> Self {
        Self { table: HashTable::with_capacity(groups), places: Vec::with_capacity(groups), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub fn number(&mut self, key: Key) -> Slot {
        let Self { table, places, keys, .. } = self;
        let matches =
            |group: &Slot| places[*group as usize] == key.place && same_bytes(keys.get(*group as usize), key.bytes);
        match table.entry(key.place.mixed(), matches, |group| places[*group as usize].mixed()) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                entry.insert(places.len() as Slot);
                places.push(key.place);
                keys.push(key.bytes);
                places.len() as Slot - 1
            }
        }
    }

    /// The group of each row, by the columns of its key and by its time, which is 0 if there are none.
    pub fn number_rows(&mut self, columns: &[ArrayRef], times: Option<Int64Array>, rows: usize) -> Result<Vec<Slot>> {
        let mut all = Vec::from_iter(columns.iter().cloned().chain(times.map(|times| Arc::new(times) as _)));
        let (rows, first_of) = match self.repeats.find(&all, rows) {
            Some(Repeats { firsts, first_of }) => {
                let firsts = UInt32Array::from(firsts);
                all = take_arrays(&all, &firsts, None)?;
                (firsts.len(), Some(first_of))
            }
            None => (rows, None),
        };
        if self.places.capacity() == 0 {
            *self = Self { repeats: self.repeats, ..Self::with_capacity(rows) };
        }
        let keys = Keys::new(&Vec::from_iter(all[..columns.len()].iter().map(canonical)), rows);
        let times = all.get(columns.len()).map(|times| times.as_primitive::<Int64Type>().values());
        let number = |(row, key)| self.number(Key::new(times.map_or(0, |times| times[row]), key));
        let groups = Vec::from_iter(keys.iter().enumerate().map(number));
        Ok(first_of.map(|all| all.into_iter().map(|first| groups[first as usize]).collect()).unwrap_or(groups))
    }

    #[inline(always)]
    pub fn key(&self, group: usize) -> Key<'_> {
        Key { place: self.places[group], bytes: self.keys.get(group) }
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = Key<'_>> + Clone {
        (0..self.len()).map(|group| self.key(group))
    }
}
