//! Corrections that a view is owed, and gets a piece at a time, as too many at one position would hold its lane up.
//!
//! The operators above are exact already, so the view shows their output less what is owed. A change to a key brings all
//! that is owed for that key with it. So no row is taken out that was never shown, and no unique key has two.
//!
//! ```text
//! time:   the key's lot, which says in which piece it comes
//! key:    the view's unique key, or the whole row
//! value:  (weight, encoded row)*
//! ```

use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::agenda::decode;
use super::exchange::keys_of;
use super::{Operator, Output, Port};
use crate::data::{Changes, Keys, Strings, batch_of, hash_key};
use crate::error::{Error, Result};
use crate::plan::{Loss, lot};
use crate::state::{Key, Place, Store};

pub struct Arrears {
    pub key: Vec<usize>,
    pub schema: SchemaRef,
    pub store: Store,
}

type Owed<'a> = SmallVec<[(i64, &'a [u8]); 2]>;

fn owed_in(value: &[u8]) -> Result<Owed<'_>> {
    postcard::from_bytes(value).map_err(Error::internal)
}

/// The distinct keys, and for each row which of them it has.
fn filed(encoded: &Keys) -> (Vec<Key<'_>>, Vec<usize>) {
    let (mut numbers, mut keys) = (HashMap::new(), Vec::new());
    let number = |bytes| {
        *numbers.entry(bytes).or_insert_with(|| {
            let hash = hash_key(bytes);
            keys.push(Key { place: Place { time: lot(hash).into(), hash }, bytes });
            keys.len() - 1
        })
    };
    let of_rows = encoded.iter().map(number).collect();
    (keys, of_rows)
}

#[derive(Default)]
struct Paid {
    rows: Strings,
    weights: Vec<i64>,
}

impl Paid {
    fn add(&mut self, value: &[u8]) -> Result<()> {
        for (weight, row) in owed_in(value)? {
            self.rows.push(row);
            self.weights.push(weight);
        }
        Ok(())
    }

    fn finish(self, schema: &SchemaRef) -> Result<Changes> {
        let columns = decode(self.rows.iter().collect(), schema.fields())?;
        Ok(Changes::weighted(batch_of(schema, columns, self.weights.len())?, self.weights))
    }
}

impl Arrears {
    pub fn add(&self, changes: &Changes) -> Result<()> {
        let (encoded, rows) = (keys_of(changes, &self.key), Keys::new(changes.rows.columns(), changes.len()));
        let (keys, numbers) = filed(&encoded);
        let mut held = vec![Vec::new(); keys.len()];
        self.store.read().get(keys.iter().copied(), |at, value| {
            held[at].extend_from_slice(value);
            Ok(())
        })?;
        let owed = held.iter().map(|value| if value.is_empty() { Ok(Owed::new()) } else { owed_in(value) });
        let mut owed = owed.collect::<Result<Vec<_>>>()?;
        for (row, (number, bytes)) in numbers.into_iter().zip(rows.iter()).enumerate() {
            match owed[number].iter_mut().find(|(_, other)| *other == bytes) {
                Some((weight, _)) => *weight += changes.weight(row),
                None => owed[number].push((changes.weight(row), bytes)),
            }
            owed[number].retain(|(weight, _)| *weight != 0);
        }
        let write = |at: usize, value: &mut Vec<u8>| {
            postcard::to_io(&owed[at], value).map(|_| !owed[at].is_empty()).map_err(Error::internal)
        };
        self.store.write(|layers| layers.put_all(&keys, write))
    }

    /// Takes what is owed for the keys whose lots are below `until`.
    pub fn pay(&self, until: Loss) -> Result<Changes> {
        let (scan, mut paid) = (self.store.read().scan(0..until.into()), Paid::default());
        scan.for_each(|_, value| paid.add(value))?;
        self.store.write(|layers| layers.expire(until.into()));
        paid.finish(&self.schema)
    }
}

impl Operator for Arrears {
    fn waits_for_end(&self) -> bool {
        false
    }

    fn push(&mut self, _: Port, changes: Changes, out: &mut Output) -> Result<()> {
        let encoded = keys_of(&changes, &self.key);
        let ((keys, _), mut paid, mut settled) = (filed(&encoded), Paid::default(), Vec::new());
        self.store.read().get(keys.iter().copied(), |at, value| {
            settled.push(keys[at]);
            paid.add(value)
        })?;
        self.store.write(|layers| layers.put_all(&settled, |_, _| Ok(false)))?;
        out.push(paid.finish(&self.schema)?);
        out.push(changes);
        Ok(())
    }

    fn stores(&self) -> Vec<&Store> {
        vec![&self.store]
    }
}
