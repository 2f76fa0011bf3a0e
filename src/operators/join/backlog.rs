//! A stream's rows that have been joined, but are not in their bags yet.
//!
//! A stream that meets a table must be kept in case the table changes, and most of it never does. So a
//! large batch is only appended here, by key group, and a group is filed when the table changes in it.
//!
//! ```text
//! head, at the start of each key group:  how many pieces it has: u32
//! piece, beside it under its number:     (key, item, weight)…, in postcard
//! ```

use serde_bytes::Bytes;

use super::side::{Delta, Side};
use crate::data::{KEY_GROUP_BITS, Strings, key_group};
use crate::error::{Error, Result};
use crate::state::{Bag, Item, Key, Place, Store};

/// A smaller batch would make pieces of a row or two.
pub const ROWS_MIN: usize = 2048;

pub struct Backlog {
    pub side: usize,
    pub store: Store,
}

/// The head of a key group that a batch has keys in.
struct Head {
    key: Key<'static>,
    pieces: u32,
    groups: std::ops::Range<usize>,
}

impl Backlog {
    fn heads(&self, delta: &Delta) -> Result<Vec<Head>> {
        let (mut heads, mut end) = (Vec::new(), 0);
        for same in delta.groups.chunk_by(|a, b| key_group(a.hash) == key_group(b.hash)) {
            let place = Place { time: 0, hash: u64::from(key_group(same[0].hash)) << (64 - KEY_GROUP_BITS) };
            heads.push(Head { key: Key { place, bytes: &[] }, pieces: 0, groups: end..end + same.len() });
            end += same.len();
        }
        let keys: Vec<Key> = heads.iter().map(|head| head.key).collect();
        self.store.read().get(keys.into_iter(), |index, value| {
            heads[index].pieces = u32::from_le_bytes(value.try_into().map_err(Error::internal)?);
            Ok(())
        })?;
        Ok(heads)
    }

    pub fn add(&self, delta: &Delta) -> Result<()> {
        let (heads, mut piece) = (self.heads(delta)?, Vec::new());
        self.store.write(|layers| {
            for Head { key: head, pieces, groups } in heads {
                piece.clear();
                for group in groups {
                    let key = Bytes::new(delta.key(Delta::timeless(group)).bytes);
                    for entry in delta.groups[group].entries.clone() {
                        let row = (key, Bytes::new(delta.item(entry)), delta.weights[entry]);
                        postcard::to_io(&row, &mut piece).map_err(Error::internal)?;
                    }
                }
                layers.put(head.beside(&pieces.to_le_bytes()), Some(&piece));
                layers.put(head, Some(&(pieces + 1).to_le_bytes()));
            }
            Ok(())
        })
    }

    /// Moves into `side` all the rows that `changes`, of the other side, could meet.
    pub fn file(&self, changes: &Delta, side: &Side) -> Result<()> {
        for head in self.heads(changes)?.iter().filter(|head| head.pieces > 0) {
            let numbers: Vec<[u8; 4]> = (0..head.pieces).map(u32::to_le_bytes).collect();
            let (names, mut pieces) = (numbers.iter().map(|number| head.key.beside(number)), Strings::default());
            self.store.read().get(names.clone(), |_, piece| {
                pieces.push(piece);
                Ok(())
            })?;
            let (mut rows, mut rest) = (Vec::new(), &pieces.bytes[..]);
            while !rest.is_empty() {
                let ((key, bytes, weight), after) = postcard::take_from_bytes(rest).map_err(Error::internal)?;
                rows.push((Key::new(0, key), Item { bytes, weight, note: &[] }));
                rest = after;
            }
            rows.sort_unstable_by_key(|(key, item)| (*key, item.bytes));

            let bags: Vec<&[(Key, Item)]> = rows.chunk_by(|a, b| a.0 == b.0).collect();
            let (roots, mut end) = (side.roots_of(bags.iter().map(|same| same[0].0))?, 0);
            let bags = bags.iter().enumerate().map(|(index, same)| {
                end += same.len();
                (Bag { key: same[0].0, root: roots.get(index) }, end - same.len()..end)
            });
            side.update(bags, &Vec::from_iter(rows.iter().map(|(_, item)| *item)))?;
            self.store.write(|layers| names.chain([head.key]).for_each(|name| layers.put(name, None)));
        }
        Ok(())
    }
}
