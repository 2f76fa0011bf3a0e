//! The rows of a table or a view, in a store.
//!
//! ```text
//! key:    the key columns; with no unique key, all columns
//! value:  the row's count, as a varint | the other columns
//! ```
//!
//! Trailing added columns that have the value of older rows are left off, so a row has one encoding
//! before and after ADD COLUMN.
//!
//! A transaction sees its own writes by stacking a store of its own on the committed one. The topmost
//! entry for a key counts, and there a deleted row has the count 0.
//!
//! In a cluster, a view's store has only this node's key groups, and the others are [`Elsewhere`].

use std::ops::Deref;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::TimestampMicrosecondType;
use hashbrown::HashMap;

use super::{Chunk, IndexShape, Shape};
use crate::data::{BATCH_ROWS, Changes, Keys, Strings, batch_of};
use crate::error::{Error, Result};
use crate::plan::Field;
use crate::state::{Elsewhere, Key, Layers, Scan, ScanElsewhere, Store};

#[derive(Clone)]
pub struct Contents {
    shape: Arc<Shape>,
    index: usize,
    /// The last is on top, and takes the writes.
    stores: Vec<Store>,
}

fn split_count(value: &[u8]) -> Result<(i64, &[u8])> {
    postcard::take_from_bytes(value).map_err(Error::internal)
}

impl Contents {
    pub fn new(shape: &Arc<Shape>, index: usize, store: Store) -> Self {
        Self { shape: shape.clone(), index, stores: vec![store] }
    }

    /// The rows in the first of `stores`, as changed by the writes in each of the others.
    pub fn stacked(shape: &Arc<Shape>, index: usize, stores: Vec<Store>) -> Self {
        Self { shape: shape.clone(), index, stores }
    }

    pub fn store(&self) -> &Store {
        &self.stores[self.stores.len() - 1]
    }

    fn layout(&self) -> &IndexShape {
        &self.shape.indexes[self.index]
    }

    pub fn key_columns(&self) -> Vec<usize> {
        self.layout().key.clone().unwrap_or_else(|| (0..self.shape.width()).collect())
    }

    fn value_columns(&self) -> Vec<usize> {
        let key = self.key_columns();
        (0..self.shape.width()).filter(|column| !key.contains(column)).collect()
    }

    /// The first column that older rows lack.
    fn first_added(&self) -> usize {
        self.shape.width() - self.shape.added.len()
    }

    /// `arrays` has the values of `columns`.
    fn encode(&self, columns: &[usize], arrays: &[ArrayRef], rows: usize) -> Keys {
        let all = Keys::new(arrays, rows);
        let original = columns.iter().take_while(|column| **column < self.first_added()).count();
        if original == columns.len() {
            return all;
        }
        let added = columns[original..].iter().zip(&arrays[original..]).map(|(column, array)| {
            let older = &self.shape.added[column - self.first_added()];
            (Keys::new(std::slice::from_ref(array), rows), Keys::new(std::slice::from_ref(older), 1))
        });
        let added: Vec<(Keys, Keys)> = added.collect();
        let mut trimmed = Keys::default();
        for (row, bytes) in all.iter().enumerate() {
            let same = added.iter().rev().take_while(|(values, older)| values.get(row) == older.get(0));
            trimmed.push(&bytes[..bytes.len() - same.map(|(_, older)| older.get(0).len()).sum::<usize>()]);
        }
        trimmed
    }

    /// `arrays` has the values of the key columns.
    pub(super) fn keys(&self, arrays: &[ArrayRef], rows: usize) -> (Keys, Vec<i64>) {
        let columns = self.key_columns();
        let times = match columns.iter().position(|column| Some(*column) == self.layout().time) {
            Some(time) => {
                arrays[time].as_primitive::<TimestampMicrosecondType>().iter().map(Option::unwrap_or_default).collect()
            }
            None => vec![0; rows],
        };
        (if self.layout().key.is_some() { Keys::new(arrays, rows) } else { self.encode(&columns, arrays, rows) }, times)
    }

    /// From the top down.
    fn layers(&self) -> (impl Iterator<Item = impl Deref<Target = Layers>>, &Elsewhere) {
        (self.stores.iter().rev().map(Store::read), self.stores[0].elsewhere())
    }

    /// Calls `found` with the index, count and other columns of each key that has a row.
    fn probe(
        (stack, elsewhere): (impl Iterator<Item = impl Deref<Target = Layers>>, &Elsewhere),
        keys: &[Key],
        mut found: impl FnMut(usize, i64, &[u8]),
    ) -> Result<()> {
        let mut missing: Vec<usize> = (0..keys.len()).collect();
        let mut take = |index: usize, value: &[u8]| {
            split_count(value).map(|(count, rest)| {
                if count != 0 {
                    found(index, count, rest)
                }
            })
        };
        for layers in stack {
            let mut settled = vec![false; missing.len()];
            layers.get(missing.iter().map(|index| keys[*index]), |at, value| {
                settled[at] = true;
                take(missing[at], value)
            })?;
            let mut settled = settled.into_iter();
            missing.retain(|_| settled.next() == Some(false));
        }
        elsewhere.get(keys, take)
    }

    /// The rows that have the given values in the key columns, and for each, which of those it was.
    pub fn lookup(&self, key: &[ArrayRef], rows: usize, fields: &[Field]) -> Result<(Changes, Vec<u32>)> {
        self.lookup_in(self.layers(), key, rows, fields)
    }

    /// The same in snapshots of its stores.
    pub(super) fn lookup_in(
        &self,
        stack: (impl Iterator<Item = impl Deref<Target = Layers>>, &Elsewhere),
        key: &[ArrayRef],
        rows: usize,
        fields: &[Field],
    ) -> Result<(Changes, Vec<u32>)> {
        let (encoded, times) = self.keys(key, rows);
        let keys: Vec<Key> = encoded.iter().zip(times).map(|(bytes, time)| Key::new(time, bytes)).collect();
        let (mut found, mut asked) = (Found::default(), Vec::new());
        Self::probe(stack, &keys, |index, count, rest| {
            found.push(keys[index].bytes, count, rest);
            asked.push(index as u32);
        })?;
        Ok((self.decode(&found, fields)?, asked))
    }

    /// With a unique key, a row's removal must come before the addition that replaces it.
    pub fn apply(&self, changes: &Changes) -> Result<()> {
        let arrays = |columns: &[usize]| columns.iter().map(|it| changes.rows.column(*it).clone()).collect::<Vec<_>>();
        let key_arrays = arrays(&self.key_columns());
        let nulls = key_arrays.iter().fold(None, |nulls, array| NullBuffer::union(nulls.as_ref(), array.nulls()));
        let indexed = |row: &usize| self.index == 0 || nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row));
        let (encoded, times) = self.keys(&key_arrays, changes.len());
        let key = |row: usize| Key::new(times[row], encoded.get(row));

        let write = |count: i64, rest: &[u8], value: &mut Vec<u8>| {
            postcard::to_io(&count, value).map_err(Error::internal)?.extend_from_slice(rest);
            Ok(count != 0 || self.stores.len() > 1)
        };
        if self.layout().key.is_some() {
            let columns = self.value_columns();
            let values = self.encode(&columns, &arrays(&columns), changes.len());
            let (rows, keys): (Vec<usize>, Vec<Key>) =
                (0..changes.len()).filter(indexed).map(|row| (row, key(row))).unzip();
            return self.store().put_all(&keys, |index, value| match changes.weight(rows[index]) > 0 {
                true => write(1, values.get(rows[index]), value),
                false => write(0, &[], value),
            });
        }

        let (mut numbers, mut keys, mut counts) = (HashMap::with_capacity(changes.len()), Vec::new(), Vec::new());
        for row in 0..changes.len() {
            let number = *numbers.entry(encoded.get(row)).or_insert(keys.len());
            if number == keys.len() {
                keys.push(key(row));
                counts.push(0);
            }
            counts[number] += changes.weight(row);
        }
        Self::probe(self.layers(), &keys, |index, count, _| counts[index] += count)?;
        self.store().put_all(&keys, |index, value| write(counts[index], &[], value))
    }

    /// Makes the writes in `upper`, which was stacked on `lower`, part of it.
    pub fn merge_down(upper: &Store, lower: &Store) -> Result<()> {
        let mut scan = upper.read().scan(i64::MIN..i64::MAX);
        let mut step = |layers: &mut Layers| {
            scan.step(|key, value| split_count(value).map(|(count, _)| layers.put(key, (count != 0).then_some(value))))
        };
        while lower.write(&mut step)? {}
        Ok(())
    }

    /// The rows as they are now, each weighted by its count.
    pub fn scan(&self, fields: Vec<Field>) -> ContentsScan {
        self.scan_times(fields, i64::MIN..i64::MAX)
    }

    /// Only the rows that are filed under these times.
    pub fn scan_times(&self, fields: Vec<Field>, all: std::ops::Range<i64>) -> ContentsScan {
        // From the top down, so that a layer which is merged down meanwhile is seen in one place or both.
        let layers: Vec<Layers> = self.stores[1..].iter().rev().map(|store| store.read().clone()).collect();
        let mut scans: Vec<Scan> = layers.iter().map(|layers| layers.scan(all.clone())).collect();
        scans.push(self.stores[0].read().scan(all.clone()));
        ContentsScan { contents: self.clone(), fields, layers, scans, elsewhere: self.stores[0].elsewhere().scan(all) }
    }

    pub(super) fn decode(&self, found: &Found, fields: &[Field]) -> Result<Changes> {
        let mut arrays: Vec<Option<ArrayRef>> = vec![None; self.shape.width()];
        for (columns, encoded) in [(self.key_columns(), &found.keys), (self.value_columns(), &found.values)] {
            let wanted = |column: &usize| fields.contains(&Field::Stored(*column));
            let mut rows: Vec<&[u8]> = encoded.iter().collect();
            let olders: Vec<Keys> =
                self.shape.added.iter().map(|older| Keys::new(std::slice::from_ref(older), 1)).collect();
            for column in &columns[..columns.iter().rposition(wanted).map_or(0, |last| last + 1)] {
                if let Some(older) = column.checked_sub(self.first_added()) {
                    rows.iter_mut().filter(|row| row.is_empty()).for_each(|row| *row = olders[older].get(0));
                }
                let data_type = self.shape.schema.field(*column).data_type();
                match wanted(column) {
                    true => arrays[*column] = Some(Keys::decode_column(&mut rows, data_type)?),
                    false => Keys::skip_column(&mut rows, data_type),
                }
            }
        }
        let array = |field: &Field| arrays[field.stored()?].clone();
        let rows =
            batch_of(&self.shape.schema_of(fields), fields.iter().filter_map(array).collect(), found.counts.len())?;
        Ok(Changes::weighted(rows, found.counts.clone()))
    }
}

#[derive(Default)]
pub(super) struct Found {
    keys: Strings,
    values: Strings,
    counts: Vec<i64>,
}

impl Found {
    pub fn len(&self) -> usize {
        self.counts.len()
    }

    pub fn push(&mut self, key: &[u8], count: i64, rest: &[u8]) {
        self.keys.push(key);
        self.values.push(rest);
        self.counts.push(count);
    }
}

#[derive(Clone)]
pub struct ContentsScan {
    contents: Contents,
    fields: Vec<Field>,
    /// The stacked stores, topmost first, and a scan of each of them and of the bottom one.
    layers: Vec<Layers>,
    scans: Vec<Scan>,
    elsewhere: ScanElsewhere,
}

impl ContentsScan {
    pub fn with_fields(self, fields: Vec<Field>) -> Self {
        Self { fields, ..self }
    }

    /// The next batch of the rows whose count is `wanted`.
    pub fn next_where(&mut self, wanted: impl Fn(i64) -> bool) -> Result<Option<Changes>> {
        self.next_encoded(wanted)?.map(|found| self.contents.decode(&found, &self.fields)).transpose()
    }

    /// The next batch, left for its reader to decode.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let (Some(found), contents) = (self.next_encoded(|_| true)?, self.contents.clone()) else { return Ok(None) };
        let (rows, bytes) = (found.counts.len(), found.keys.bytes.len() + found.values.bytes.len());
        Ok(Some(Chunk::encoded(rows, bytes, Arc::new(move |fields| contents.decode(&found, fields)))))
    }

    fn next_encoded(&mut self, wanted: impl Fn(i64) -> bool) -> Result<Option<Found>> {
        let mut found = Found::default();
        while found.counts.len() < BATCH_ROWS / 2 && found.keys.bytes.len() + found.values.bytes.len() < 4 << 20 {
            let above = &self.layers[..self.scans.len().saturating_sub(1)];
            let visit = |key: Key, value: &[u8]| {
                let mut hidden = false;
                above.iter().try_for_each(|layers| {
                    layers.get([key].into_iter(), |_, _| {
                        hidden = true;
                        Ok(())
                    })
                })?;
                let (count, rest) = split_count(value)?;
                if !hidden && count != 0 && wanted(count) {
                    found.push(key.bytes, count, rest);
                }
                Ok(())
            };
            match self.scans.last_mut() {
                Some(scan) => {
                    if !scan.step(visit)? {
                        self.scans.pop();
                    }
                }
                None if self.elsewhere.is_over() => break,
                None => self.elsewhere.step(visit)?,
            }
        }
        Ok((!found.counts.is_empty()).then_some(found))
    }
}

impl Iterator for ContentsScan {
    type Item = Result<Changes>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_where(|_| true).transpose()
    }
}
