//! Under EMIT ON WINDOW CLOSE, the rows whose output a later match could change, until none can come.
//!
//! ```text
//! time:   the row's
//! key:    the columns in use, then whether it has a match; beside the join's key
//! value:  its weight: i64
//! ```

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{DataType, SchemaRef, TimestampMicrosecondType};

use super::layout::Alone;
use super::side::Side;
use crate::data::{BATCH_ROWS, Keys, Strings, canonical};
use crate::error::{Error, Result};
use crate::state::{Key, Place, Store};

pub struct Waiting {
    pub store: Store,
    schema: SchemaRef,
    used: Vec<usize>,
    key: Vec<usize>,
    time: usize,
    /// This step's changes.
    arrived: Vec<Alone>,
}

fn weight_in(value: &[u8]) -> Result<i64> {
    Ok(i64::from_le_bytes(value.try_into().map_err(Error::internal)?))
}

impl Waiting {
    pub fn new(side: &Side, used: &[usize], store: Store) -> Self {
        let (schema, key, time) = (side.schema.clone(), side.key.clone(), side.band_column.unwrap_or(0));
        Self { store, schema, used: used.to_vec(), key, time, arrived: Vec::new() }
    }

    pub fn add(&mut self, rows: Alone) {
        self.arrived.push(rows);
    }

    /// Returns the rows whose time is before `settled_us`, or NULL, and stores the others.
    pub fn release(&mut self, settled_us: i64) -> Result<Vec<Alone>> {
        let (mut names, mut places) = (Strings::default(), Vec::<(Place, i64)>::new());
        for Alone { columns, matched, weights } in std::mem::take(&mut self.arrived) {
            let pick = |wanted: &[usize]| Vec::from_iter(wanted.iter().filter_map(|it| columns[*it].clone()));
            let keys = Keys::new(&pick(&self.key).iter().map(canonical).collect::<Vec<_>>(), weights.len());
            let mark: ArrayRef = Arc::new(BooleanArray::from(matched));
            let rows = Keys::new(&[pick(&self.used), vec![mark]].concat(), weights.len());
            let times = pick(&[self.time]).remove(0);
            for (row, time) in times.as_primitive::<TimestampMicrosecondType>().iter().enumerate() {
                places.push((
                    Key::new(time.unwrap_or(i64::MIN), keys.get(row)).beside(rows.get(row)).place,
                    weights[row],
                ));
                names.push(rows.get(row));
            }
        }
        let floor = self.store.read().floor();
        if settled_us > floor {
            let due = self.store.read().scan(floor..settled_us);
            due.for_each(|key, value| {
                places.push((key.place, weight_in(value)?));
                names.push(key.bytes);
                Ok(())
            })?;
        }

        let keyed =
            places.iter().zip(names.iter()).map(|((place, weight), bytes)| (Key { place: *place, bytes }, *weight));
        let mut changes: Vec<(Key, i64)> = keyed.collect();
        changes.sort_unstable();
        changes.dedup_by(|next, kept| (next.0 == kept.0).then(|| kept.1 += next.1).is_some());
        changes.retain(|(_, weight)| *weight != 0);
        let mut kept = changes.split_off(changes.partition_point(|(key, _)| key.place.time < settled_us));

        let keys: Vec<Key> = kept.iter().map(|(key, _)| *key).collect();
        self.store
            .read()
            .get(keys.into_iter(), |index, value| weight_in(value).map(|weight| kept[index].1 += weight))?;
        self.store.write(|layers| {
            layers.expire(settled_us);
            kept.iter().for_each(|(key, weight)| layers.put(*key, (*weight != 0).then_some(&weight.to_le_bytes())));
        });
        changes.chunks(BATCH_ROWS).map(|rows| self.decode(rows)).collect()
    }

    fn decode(&self, rows: &[(Key, i64)]) -> Result<Alone> {
        let mut rests: Vec<&[u8]> = rows.iter().map(|(key, _)| key.bytes).collect();
        let mut columns = vec![None; self.schema.fields().len()];
        for column in &self.used {
            columns[*column] = Some(Keys::decode_column(&mut rests, self.schema.field(*column).data_type())?);
        }
        let matched = Keys::decode_column(&mut rests, &DataType::Boolean)?.as_boolean().values().iter().collect();
        Ok(Alone { columns, matched, weights: rows.iter().map(|(_, weight)| *weight).collect() })
    }
}
