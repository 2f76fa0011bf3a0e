//! The distinct sort keys of a partition, by which `dense_rank` counts.
//!
//! They are further items of the partition's bag, each of weight 1 and behind a byte that no row starts with. So they
//! follow all the rows, and the bag's counts tell how many lie before a key. A bag may have rows and none of them: it
//! gets them at its next change.

use std::ops::{Bound, ControlFlow};

use super::partitions::Writes;
use crate::error::Result;
use crate::functions::packed::split;
use crate::state::{Bag, Item, Layers};

const PREFIX: [u8; 1] = [0xff];

pub fn is_row(item: &Item) -> bool {
    !item.bytes.starts_with(&PREFIX)
}

#[derive(Clone, Copy)]
pub struct DistinctKeys<'a> {
    bag: Bag<'a>,
    /// The weight of the bag's rows.
    rows: i64,
}

impl<'a> DistinctKeys<'a> {
    pub fn of(bag: Bag<'a>, layers: &Layers) -> Result<Self> {
        Ok(Self { bag, rows: bag.weight_before(layers, &PREFIX)? })
    }

    pub fn are_kept(&self) -> bool {
        self.rows < self.bag.weight()
    }

    pub fn count_before(&self, layers: &Layers, key: &[u8]) -> Result<i64> {
        Ok(self.bag.weight_before(layers, &[&PREFIX, key].concat())? - self.rows)
    }

    /// The key that has `count` others before it.
    pub fn at(&self, layers: &Layers, count: i64) -> Result<Option<Vec<u8>>> {
        let item = self.bag.item_at(layers, self.rows.saturating_add(count))?;
        Ok(item.map(|(mut item, _)| item.split_off(PREFIX.len())))
    }

    /// Adds the keys that come and go with the rows that `writes` ends in for this `part`.
    pub fn update(&self, layers: &Layers, part: usize, writes: &mut Writes) -> Result<()> {
        let mut changes = Vec::from_iter(writes.last_of(part).map(|row| (split(row.bytes).0.to_vec(), row.weight)));
        let are_kept = self.are_kept();
        if !are_kept {
            self.bag.walk(layers, Bound::Unbounded, false, |row| {
                changes.push((split(row.bytes).0.to_vec(), row.weight));
                ControlFlow::Continue(())
            })?;
            changes.sort();
        }
        for same in changes.chunk_by(|a, b| a.0 == b.0) {
            let (key, change) = (&same[0].0[..], same.iter().map(|(_, weight)| weight).sum::<i64>());
            // The key's rows are counted only until it is plain that some were there and some will remain.
            let mut held = 0;
            if are_kept {
                self.bag.walk(layers, Bound::Included(key), false, |item| {
                    let is_peer = is_row(&item) && split(item.bytes).0 == key;
                    held += if is_peer { item.weight } else { 0 };
                    if is_peer && held + change <= 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                })?;
            }
            let weight = i64::from(held + change > 0) - i64::from(held > 0);
            if weight != 0 {
                writes.push(part, Item { bytes: &[&PREFIX, key].concat(), weight, note: &[] });
            }
        }
        Ok(())
    }
}
