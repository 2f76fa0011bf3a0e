//! Rows that wait for an instant, each with its net weight.
//!
//! ```text
//! time:   the instant
//! key:    the encoded row, beside its `key` columns
//! value:  its weight: i64, little-endian
//! ```

use arrow::datatypes::SchemaRef;

use super::exchange::keys_of;
use crate::data::{BATCH_ROWS, Changes, Keys, Strings, batch_of};
use crate::error::{Error, Result};
use crate::state::{Key, Scan, Store};

pub struct Agenda {
    pub store: Store,
    key: Vec<usize>,
    schema: SchemaRef,
    /// No entry is earlier.
    due_us: Option<i64>,
    /// The entries at `due_us` may all be gone.
    is_due_stale: bool,
    /// What is left of the entries that are being taken.
    scan: Option<Scan>,
}

fn weight_in(value: &[u8]) -> Result<i64> {
    value.try_into().map(i64::from_le_bytes).map_err(Error::internal)
}

impl Agenda {
    pub fn new(key: &[usize], schema: SchemaRef, store: Store) -> Self {
        // State that cannot be read fails this view at its first step, and not the server at its start.
        let due_us = store.read().first_time(i64::MIN).unwrap_or(Some(i64::MIN));
        Self { store, key: key.to_vec(), schema, due_us, is_due_stale: false, scan: None }
    }

    pub fn due_us(&self) -> Option<i64> {
        self.due_us
    }

    /// Adds each row under its instant, which is after the step's time.
    pub fn file(&mut self, changes: &Changes, instants: &[i64]) -> Result<()> {
        let Some(&earliest_us) = instants.iter().min() else { return Ok(()) };
        self.due_us = Some(self.due_us.map_or(earliest_us, |due_us| due_us.min(earliest_us)));

        let (keys, rows) = (keys_of(changes, &self.key), Keys::new(changes.rows.columns(), changes.len()));
        let entry = |(row, (key, bytes))| (Key::new(instants[row], key).beside(bytes), changes.weight(row));
        let mut entries: Vec<(Key, i64)> = keys.iter().zip(rows.iter()).enumerate().map(entry).collect();
        entries.sort_unstable();
        entries.dedup_by(|(key, weight), (kept, total)| (key == kept).then(|| *total += *weight).is_some());
        let mut held = vec![0; entries.len()];
        let keys = entries.iter().map(|(key, _)| *key);
        self.store.read().get(keys, |index, value| weight_in(value).map(|weight| held[index] = weight))?;
        self.store.write(|layers| {
            for ((key, weight), held) in entries.into_iter().zip(held) {
                let total = held + weight;
                self.is_due_stale |= total == 0 && Some(key.place.time) == self.due_us;
                layers.put(key, (total != 0).then_some(&total.to_le_bytes()));
            }
        });
        Ok(())
    }

    /// A batch of the rows whose instants have come, and those instants. Call it at each step's end until it gives none.
    pub fn take_due(&mut self, now_us: i64) -> Result<Option<(Changes, Vec<i64>)>> {
        let Some(due_us) = self.due_us else { return Ok(None) };
        if due_us <= now_us {
            let scan = self.scan.get_or_insert_with(|| self.store.read().scan(i64::MIN..now_us + 1));
            let (mut rows, mut instants, mut weights, mut more) = (Strings::default(), Vec::new(), Vec::new(), true);
            while more && instants.len() < BATCH_ROWS / 2 {
                more = scan.step(|key, value| {
                    rows.push(key.bytes);
                    instants.push(key.place.time);
                    weight_in(value).map(|weight| weights.push(weight))
                })?;
            }
            if !instants.is_empty() {
                let columns = decode(rows.iter().collect(), self.schema.fields())?;
                return Ok(Some((
                    Changes::weighted(batch_of(&self.schema, columns, weights.len())?, weights),
                    instants,
                )));
            }
            (self.scan, self.is_due_stale) = (None, true);
            self.store.write(|layers| layers.expire(now_us + 1));
        }
        if std::mem::take(&mut self.is_due_stale) {
            self.due_us = self.store.read().first_time(due_us)?;
        }
        Ok(None)
    }
}

/// The columns of encoded rows.
pub fn decode(mut rows: Vec<&[u8]>, fields: &[arrow::datatypes::FieldRef]) -> Result<Vec<arrow::array::ArrayRef>> {
    fields.iter().map(|field| Keys::decode_column(&mut rows, field.data_type())).collect()
}
