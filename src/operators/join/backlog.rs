//! A stream's rows that have been joined, but are not in their bags yet.
//!
//! They must be kept in case the other side gains a match, and for most it never does. So a large batch is only appended
//! here, as a piece for each key group. When the other side changes in a key group, its pieces are indexed by key, and the
//! rows of just the keys that changed are filed. Once half of a group has been, the rest follows and its pieces go.
//!
//! ```text
//! head, at the start of each key group:  a Head, which may lack trailing zeros
//! piece, beside it under its number:     (key, item, weight)…, in postcard; an empty key is that of the row before
//! index, at a key's place:               a Stretch for each piece that has rows of it
//! ```

use std::ops::Range;

use hashbrown::{HashMap, HashSet};

use super::side::{Delta, Roots, Side};
use crate::data::{KEY_GROUP_BITS, Strings, key_group, order_of, warm};
use crate::error::{Error, Result};
use crate::state::{Bag, Item, Key, Place, Store, put_signed, put_varint, take_signed, take_varint};

/// A smaller batch would make pieces of a row or two.
const ROWS_MIN: usize = 2048;
/// A key that has more is filed, so that its index entry stays short.
const STRETCHES_MAX: usize = 64;
/// If most of so many rows are filed after all, as many go straight to their bags, and twice as many each time up to a limit.
const TRIAL_ROWS: usize = 32_768;
const REST_FACTOR_MAX: usize = 32;
/// No head or piece has a name of this length.
const INDEX_NAME: &[u8] = &[0];

pub struct Backlog {
    pub store: Store,
    /// Lately: the rows that were added, and what that turned out to cost, in rows filed.
    added_rows: usize,
    wasted_rows: usize,
    rest_rows: usize,
    rest_factor: usize,
}

#[derive(Clone, Copy, Default)]
struct Head {
    pieces: u32,
    indexed: u32,
    /// Of its pieces, and of the rows in them that have been filed.
    bytes: u64,
    filed_bytes: u64,
}

/// A piece's number, and where one key's rows start and end in it.
type Stretch = [u32; 3];

/// The place of the head of a key's group.
fn home(place: Place) -> Place {
    Place { hash: u64::from(key_group(place.hash)) << (64 - KEY_GROUP_BITS), ..place }
}

fn head_key(home: Place) -> Key<'static> {
    Key { place: home, bytes: &[] }
}

fn index_key(place: Place) -> Key<'static> {
    Key { place, bytes: INDEX_NAME }
}

impl Head {
    fn read(value: &[u8]) -> Result<Self> {
        let mut bytes = [0; 24];
        bytes.get_mut(..value.len()).ok_or_else(|| Error::internal("a backlog is damaged"))?.copy_from_slice(value);
        let [counts, bytes, filed_bytes] = [0, 1, 2].map(|word| u64::from_le_bytes(bytes.as_chunks().0[word]));
        Ok(Self { pieces: counts as u32, indexed: (counts >> 32) as u32, bytes, filed_bytes })
    }

    fn written(self) -> [[u8; 8]; 3] {
        [u64::from(self.indexed) << 32 | u64::from(self.pieces), self.bytes, self.filed_bytes].map(u64::to_le_bytes)
    }
}

/// Each row's key if it has its own, its item, and where it ends.
#[inline]
fn rows_in(piece: &[u8]) -> impl Iterator<Item = (&[u8], Item<'_>, u32)> {
    let mut rest = piece;
    std::iter::from_fn(move || {
        rest.first()?;
        let mut take = || Some(take_varint(&mut rest) as usize).and_then(|length| rest.split_off(..length));
        let (key, bytes) = (take()?, take()?);
        let weight = take_signed(&mut rest);
        Some((key, Item { bytes, weight, note: &[] }, (piece.len() - rest.len()) as u32))
    })
}

impl Backlog {
    pub fn new(store: Store) -> Self {
        Self { store, added_rows: 0, wasted_rows: 0, rest_rows: 0, rest_factor: 0 }
    }

    /// Whether a batch should come here. No result depends on it.
    pub fn wants(&mut self, rows: usize) -> bool {
        if self.added_rows >= TRIAL_ROWS {
            let has_failed = 3 * self.wasted_rows > 2 * self.added_rows;
            self.rest_factor = if has_failed { (2 * self.rest_factor).clamp(1, REST_FACTOR_MAX) } else { 0 };
            self.rest_rows = self.rest_factor * self.added_rows;
            (self.added_rows, self.wasted_rows) = (0, 0);
        }
        self.rest_rows = self.rest_rows.saturating_sub(rows);
        rows >= ROWS_MIN && self.rest_rows == 0
    }

    fn heads(&self, homes: &[Place]) -> Result<Vec<Head>> {
        let mut heads = vec![Head::default(); homes.len()];
        self.store
            .read()
            .get(homes.iter().copied().map(head_key), |at, value| Head::read(value).map(|it| heads[at] = it))?;
        Ok(heads)
    }

    /// Calls `found` with the index and the bytes of each piece, which is named by its home and number.
    fn read(&self, pieces: &[(Place, u32)], found: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let names = Vec::from_iter(pieces.iter().map(|(_, number)| number.to_le_bytes()));
        self.store.read().get(pieces.iter().zip(&names).map(|((home, _), name)| head_key(*home).beside(name)), found)
    }

    pub fn add(&mut self, delta: &Delta, side: &Side) -> Result<()> {
        let mut bags = Vec::from_iter(side.homes(delta).into_iter().map(|(name, entries)| (delta.key(name), entries)));
        bags.sort_by_key(|(key, _)| key.place.time);
        let lots = Vec::from_iter(bags.chunk_by(|a, b| home(a.0.place) == home(b.0.place)));
        let homes = Vec::from_iter(lots.iter().map(|lot| home(lot[0].0.place)));
        let (heads, mut piece) = (self.heads(&homes)?, Vec::new());
        (self.added_rows, self.wasted_rows) = (self.added_rows + delta.rows.len(), self.wasted_rows + lots.len());
        self.store.write(|layers| {
            for ((lot, home), head) in lots.into_iter().zip(homes).zip(heads) {
                piece.clear();
                warm(lot.iter().flat_map(|(_, entries)| entries.clone()).map(|entry| delta.item(entry)));
                for (key, entries) in lot {
                    for entry in entries.clone() {
                        for bytes in [if entry == entries.start { key.bytes } else { &[] }, delta.item(entry)] {
                            put_varint(bytes.len() as u64, &mut piece);
                            piece.extend_from_slice(bytes);
                        }
                        put_signed(delta.weights[entry], &mut piece);
                    }
                }
                layers.put(head_key(home).beside(&head.pieces.to_le_bytes()), Some(&piece));
                let head = Head { pieces: head.pieces + 1, bytes: head.bytes + piece.len() as u64, ..head };
                layers.put(head_key(home), Some(head.written().as_flattened()));
            }
        });
        Ok(())
    }

    /// Moves into `side` all the rows that belong in the bags at these `places`.
    pub fn file(&mut self, places: impl Iterator<Item = Place>, side: &Side) -> Result<()> {
        if self.store.read().size_bytes() == 0 {
            return Ok(());
        }
        let mut wanted = Vec::from_iter(places);
        let homes = Vec::from_iter(HashSet::<Place>::from_iter(wanted.iter().copied().map(home)));
        let mut heads: HashMap<Place, Head> = homes.iter().copied().zip(self.heads(&homes)?).collect();
        heads.retain(|_, head| head.pieces > 0);
        wanted.retain(|place| heads.contains_key(&home(*place)));

        let fresh = self.stretches(heads.iter().map(|(home, head)| (*home, head.indexed..head.pieces)))?;
        wanted.append(&mut self.index(fresh)?);
        self.extract(wanted, &mut heads, side)?;

        let is_spent = |head: &Head| 2 * head.filed_bytes >= head.bytes;
        let spent = heads.iter().filter(|(_, head)| is_spent(head)).map(|(home, head)| (*home, 0..head.pieces));
        let rest = self.stretches(spent)?.into_iter().map(|(place, _)| place).collect();
        self.extract(rest, &mut heads, side)?;
        self.store.write(|layers| {
            for (home, head) in heads {
                let written = Head { indexed: head.pieces, ..head }.written();
                layers.put(head_key(home), (!is_spent(&head)).then_some(written.as_flattened()));
                for number in (0..head.pieces).take_while(|_| is_spent(&head)) {
                    layers.put(head_key(home).beside(&number.to_le_bytes()), None);
                }
            }
        });
        Ok(())
    }

    /// Those in some pieces of each home, in order of place.
    fn stretches(&self, pieces: impl Iterator<Item = (Place, Range<u32>)>) -> Result<Vec<(Place, Stretch)>> {
        let pieces = Vec::from_iter(pieces.flat_map(|(home, numbers)| numbers.map(move |number| (home, number))));
        let mut stretches = Vec::<(Place, Stretch)>::new();
        self.read(&pieces, |at, piece| {
            let ((home, number), mut start) = (pieces[at], 0);
            warm(piece.chunks(256));
            for (key, _, end) in rows_in(piece) {
                match stretches.last_mut().filter(|_| key.is_empty()) {
                    Some((_, [.., last_end])) => *last_end = end,
                    None => stretches.push((Key::new(home.time, key).place, [number, start, end])),
                }
                start = end;
            }
            Ok(())
        })?;
        stretches.sort_unstable_by_key(|(place, _)| *place);
        Ok(stretches)
    }

    /// Returns the places that now have too many.
    fn index(&self, stretches: Vec<(Place, Stretch)>) -> Result<Vec<Place>> {
        let lots = Vec::from_iter(stretches.chunk_by(|a, b| a.0 == b.0));
        let (keys, mut crowded) = (Vec::from_iter(lots.iter().map(|lot| index_key(lot[0].0))), Vec::new());
        let known = Roots::of(&self.store, keys.iter().copied())?;
        let write = |at: usize, value: &mut Vec<u8>| {
            value.extend_from_slice(known.get(at));
            lots[at].iter().for_each(|(_, it)| value.extend_from_slice(it.map(u32::to_le_bytes).as_flattened()));
            crowded.extend((value.len() > STRETCHES_MAX * size_of::<Stretch>()).then_some(keys[at].place));
            Ok(true)
        };
        self.store.write(|layers| layers.put_all(&keys, write))?;
        Ok(crowded)
    }

    /// Files the rows that the index has at these `places`.
    fn extract(&mut self, mut places: Vec<Place>, heads: &mut HashMap<Place, Head>, side: &Side) -> Result<()> {
        places.sort_unstable();
        places.dedup();
        let (mut found, mut stretches) = (Vec::new(), Vec::<(Place, Stretch)>::new());
        self.store.read().get(places.iter().copied().map(index_key), |at, value| {
            found.push(index_key(places[at]));
            let words = value.as_chunks().0.as_chunks::<3>().0;
            stretches.extend(words.iter().map(|words| (home(places[at]), words.map(u32::from_le_bytes))));
            Ok(())
        })?;
        stretches.sort_unstable();
        let lots = Vec::from_iter(stretches.chunk_by(|a, b| (a.0, a.1[0]) == (b.0, b.1[0])));
        let (mut copied, mut times) = (Strings::default(), Vec::new());
        self.read(&Vec::from_iter(lots.iter().map(|lot| (lot[0].0, lot[0].1[0]))), |at, piece| {
            for (home, [_, start, end]) in lots[at] {
                heads.entry(*home).and_modify(|head| head.filed_bytes += u64::from(end - start));
                copied.push(&piece[*start as usize..*end as usize]);
                times.push(home.time);
            }
            Ok(())
        })?;

        let keyed = |(stretch, time)| Some((Key::new(time, rows_in(stretch).next()?.0), stretch));
        let mut stretches = Vec::from_iter(copied.iter().zip(times).filter_map(keyed));
        stretches.sort_unstable_by_key(|(key, _)| *key);
        let (mut items, mut bags) = (Vec::new(), Vec::new());
        for same in stretches.chunk_by(|a, b| a.0 == b.0) {
            let start = items.len();
            same.iter().for_each(|(_, stretch)| items.extend(rows_in(stretch).map(|(_, item, _)| item)));
            items[start..].sort_unstable_by(|a, b| order_of(a.bytes, b.bytes));
            bags.push((same[0].0, start..items.len()));
        }
        self.wasted_rows += items.len();
        let roots = Roots::of(&side.store, bags.iter().map(|(key, _)| *key))?;
        side.update(
            bags.into_iter().enumerate().map(|(at, (key, own))| (Bag { key, root: roots.get(at) }, own)),
            &items,
        )?;
        self.store.write(|layers| layers.put_all(&found, |_, _| Ok(false)))
    }
}
