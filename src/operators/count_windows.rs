//! COUNT_WINDOW: numbers each key's rows as they arrive, and repeats each for the windows over those numbers.
//!
//! A step's rows come from several workers, so they are put back in order first. No window starts before 0.
//!
//! State: each key's count; and on close, by key and number, the rows of its windows that are not full yet.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{Int64Type, SchemaRef};

use super::agenda::decode;
use super::exchange::keys_of;
use super::partials::GroupIndex;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::{BATCH_ROWS, Changes, Keys, Strings, batch_of};
use crate::error::{Error, Result};
use crate::plan::Window;
use crate::state::{Key, Store};

pub struct CountWindows {
    keys: Vec<usize>,
    arrival: usize,
    /// Over row numbers.
    window: Window,
    output: SchemaRef,
    counts: Store,
    held: Option<Store>,
    pending: Vec<Changes>,
    /// This step's rows in order, and how many of them are done.
    ordered: Option<(Changes, usize)>,
}

/// The key of a held row goes on with its number.
fn row_name(key: Key, number: i64, names: &mut Strings) {
    names.bytes.extend_from_slice(key.bytes);
    names.push(&number.to_le_bytes());
}

impl CountWindows {
    pub fn new(
        keys: &[usize],
        arrival: usize,
        window: Window,
        on_close: bool,
        output: SchemaRef,
        start: &Start,
    ) -> Self {
        let (counts, held) = ((start.store)(0), on_close.then(|| (start.store)(1)));
        Self { keys: keys.to_vec(), arrival, window, output, counts, held, pending: Vec::new(), ordered: None }
    }

    fn order(&mut self) -> Result<Changes> {
        let rows = Changes::concat(&std::mem::take(&mut self.pending).iter().collect::<Vec<_>>())?;
        let arrivals = rows.rows.column(self.arrival).as_primitive::<Int64Type>().values();
        let mut order = Vec::from_iter(0..rows.len() as u32);
        order.sort_by_key(|row| arrivals[*row as usize]);
        rows.take(order)
    }

    /// The keys of `rows`, and for each row, its key and its number.
    fn number(&self, rows: &Changes) -> Result<(GroupIndex, Vec<(usize, i64)>)> {
        let mut keys = GroupIndex::default();
        let key_of: Vec<_> =
            keys_of(rows, &self.keys).iter().map(|key| keys.number(Key::new(0, key)) as usize).collect();
        let mut counts = vec![0i64; keys.len()];
        let mut read = |key: usize, value: &[u8]| postcard::from_bytes(value).map(|count| counts[key] = count);
        self.counts.read().get(keys.keys(), |key, value| read(key, value).map_err(Error::internal))?;
        let next = |key: usize| {
            counts[key] += 1;
            (key, counts[key] - 1)
        };
        let numbers = key_of.into_iter().map(next).collect();
        self.counts.write(|layers| {
            keys.keys().zip(&counts).try_for_each(|(key, count)| {
                layers.put(key, Some(postcard::to_slice(count, &mut [0; 10]).map_err(Error::internal)?));
                Ok::<_, Error>(())
            })
        })?;
        Ok((keys, numbers))
    }

    fn output(&self, mut columns: Vec<ArrayRef>, starts: Vec<i64>, out: &mut Output) -> Result<()> {
        let (rows, ends) = (starts.len(), starts.iter().map(|start| start + self.window.size_us).collect());
        columns.extend([starts, ends].map(|numbers| Arc::new(Int64Array::from(numbers)) as ArrayRef));
        out.push(Changes::inserts(batch_of(&self.output, columns, rows)?));
        Ok(())
    }

    /// Holds `rows`, and outputs the windows that they fill.
    fn fill(&self, held: &Store, rows: &Changes, out: &mut Output) -> Result<()> {
        let ((keys, numbers), Window { size_us: size, slide_us: slide, .. }) = (self.number(rows)?, self.window);
        let (encoded, mut names) = (Keys::new(rows.rows.columns(), rows.len()), Strings::default());
        numbers.iter().for_each(|(key, number)| row_name(keys.key(*key), *number, &mut names));
        held.write(|layers| {
            for (row, (key, _)) in numbers.iter().enumerate() {
                layers.put(keys.key(*key).beside(names.get(row)), Some(encoded.get(row)));
            }
        });

        let full = numbers.iter().map(|(key, number)| (*key, number + 1 - size));
        let full = full.filter(|(_, start)| *start >= 0 && start % slide == 0);
        let mut members = full.flat_map(|(key, start)| (start..start + size).map(move |number| (key, start, number)));
        while let batch @ [_, ..] = &Vec::from_iter(members.by_ref().take(BATCH_ROWS))[..] {
            let (mut names, mut found, mut starts) = (Strings::default(), Strings::default(), Vec::new());
            batch.iter().for_each(|(key, _, number)| row_name(keys.key(*key), *number, &mut names));
            let entries = || batch.iter().zip(names.iter()).map(|((key, ..), name)| keys.key(*key).beside(name));
            held.read().get(entries(), |member, row| {
                found.push(row);
                starts.push(batch[member].1);
                Ok(())
            })?;
            let fields = &self.output.fields()[..rows.rows.num_columns()];
            self.output(decode(found.iter().collect(), fields)?, starts, out)?;
            let done = entries().zip(batch).filter(|(_, (_, start, number))| *number < start + slide);
            held.write(|layers| done.for_each(|(entry, _)| layers.put(entry, None)));
        }
        Ok(())
    }

    fn repeat(&self, rows: &Changes, out: &mut Output) -> Result<()> {
        let numbers = self.number(rows)?.1.into_iter().zip(0u32..);
        let pairs = numbers.flat_map(|((_, number), row)| self.window.starts(number).map(move |start| (row, start)));
        let (taken, starts) = pairs.filter(|(_, start)| *start >= 0).unzip();
        self.output(rows.take(taken)?.rows.columns().to_vec(), starts, out)
    }
}

impl Operator for CountWindows {
    fn push(&mut self, _: Port, rows: Changes, _: &mut Output) -> Result<()> {
        self.pending.push(rows);
        Ok(())
    }

    fn end_step(&mut self, _: &Watermarks, out: &mut Output) -> Result<()> {
        if !self.pending.is_empty() {
            self.ordered = Some((self.order()?, 0));
        }
        let Some((rows, done)) = self.ordered.take() else { return Ok(()) };
        // A few batches of output at a time, however many windows a row is in.
        let len = (4 * BATCH_ROWS / (self.window.size_us / self.window.slide_us) as usize).min(rows.len() - done);
        match &self.held {
            Some(held) => self.fill(held, &rows.slice(done, len), out)?,
            None => self.repeat(&rows.slice(done, len), out)?,
        }
        self.ordered = (done + len < rows.len()).then_some((rows, done + len));
        out.unfinished = self.ordered.is_some();
        Ok(())
    }

    fn stores(&self) -> Vec<&Store> {
        [&self.counts].into_iter().chain(&self.held).collect()
    }
}
