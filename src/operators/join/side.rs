//! One side's rows: a [`Bag`] under each key.
//!
//! ```text
//! time:  0, or if rows are released, the start of a bucket that is as long as the band
//! item:  the ordinal of the band's column, if there is a band | the columns in use, but for the key's
//! note:  the weight of the row's matches if it is kept, little-endian without trailing zeros
//! ```
//!
//! On the right of an ASOF join, the ordinal is followed by all the row's columns as descending sort keys,
//! and the item ends with the length of the columns in use, as a u32.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;

use super::band::{self, Span};
use crate::data::{Changes, KeyEncoder, Keys, Strings, batch_of, by_key_group, grouped, order_of, ordinals};
use crate::error::Result;
use crate::functions::order::sort_keys;
use crate::operators::partials::GroupIndex;
use crate::plan::{Join, LEFT, Matching, RIGHT};
use crate::state::{Bag, Item, Key, Place, Store};

/// So that a narrow band does not make an entry of every row.
const BUCKET_US_MIN: i64 = 1_000_000;

pub struct Side {
    pub store: Store,
    pub schema: SchemaRef,
    pub key: Vec<usize>,
    pub band_column: Option<usize>,
    /// The columns that an item holds.
    pub stored: Vec<usize>,
    /// A row with NULL in one of these matches nothing.
    required: Vec<usize>,
    /// Of the ordinal that an item starts with.
    pub prefix_bytes: usize,
    bucket_us: Option<i64>,
    /// These two are for ASOF joins.
    inverts: bool,
    breaks_ties: bool,
}

/// A batch, sorted by key and item, in which equal rows are one *entry*.
pub struct Delta {
    pub changes: Changes,
    keys: GroupIndex,
    /// By row.
    items: Strings,
    /// These three are by entry. There are no ordinals without a band.
    pub rows: Vec<u32>,
    pub weights: Vec<i64>,
    pub ordinals: Vec<i128>,
    pub groups: Vec<Group>,
    /// The rows that can match nothing.
    pub unmatchable: Vec<u32>,
}

/// The entries of one key.
pub struct Group {
    number: u32,
    pub entries: Range<usize>,
}

/// Names a bag by a group of some [`Delta`], and a time.
#[derive(Clone, Copy, PartialEq)]
pub struct BagName {
    pub group: usize,
    pub time: i64,
}

/// The roots of some bags, copied out of the store.
pub struct Roots {
    bytes: Vec<u8>,
    places: Vec<Range<usize>>,
}

impl Roots {
    pub fn of<'k>(store: &Store, keys: impl ExactSizeIterator<Item = Key<'k>>) -> Result<Self> {
        let (mut bytes, mut places) = (Vec::new(), vec![0..0; keys.len()]);
        store.read().get(keys, |index, root| {
            places[index] = bytes.len()..bytes.len() + root.len();
            bytes.extend_from_slice(root);
            Ok(())
        })?;
        Ok(Self { bytes, places })
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.places[index].clone()]
    }

    /// If these are the roots of the [timeless](Delta::timeless) bags of all the groups of `delta`.
    pub fn bag<'a>(&'a self, delta: &'a Delta, group: usize) -> Bag<'a> {
        Bag { key: delta.key(Delta::timeless(group)), root: self.get(group) }
    }
}

pub fn note(count: &[u8; 8]) -> &[u8] {
    &count[..8 - u64::from_le_bytes(*count).leading_zeros() as usize / 8]
}

pub fn count_in(note: &[u8]) -> i64 {
    note.iter().rev().fold(0, |count, byte| count << 8 | i64::from(*byte))
}

impl Delta {
    fn with_ordinals_by_entry(self) -> Self {
        Self { ordinals: self.rows.iter().map_while(|row| self.ordinals.get(*row as usize).copied()).collect(), ..self }
    }

    /// A group's one bag in a side that has no buckets.
    pub fn timeless(group: usize) -> BagName {
        BagName { group, time: 0 }
    }

    #[inline]
    pub fn key(&self, BagName { group, time }: BagName) -> Key<'_> {
        let key = self.keys.key(self.groups[group].number as usize);
        Key { place: Place { time, ..key.place }, ..key }
    }

    #[inline]
    pub fn item(&self, entry: usize) -> &[u8] {
        self.items.get(self.rows[entry] as usize)
    }
}

impl Side {
    /// One whose rows are found by key alone, and kept whole.
    pub fn keyed(key: Vec<usize>, required: Vec<usize>, schema: &SchemaRef, store: Store) -> Self {
        Self {
            store,
            schema: schema.clone(),
            stored: (0..schema.fields().len()).filter(|column| !key.contains(column)).collect(),
            key,
            band_column: None,
            required,
            prefix_bytes: 0,
            bucket_us: None,
            inverts: false,
            breaks_ties: false,
        }
    }

    pub fn new(plan: &Join, side: usize, schema: &SchemaRef, used: &[usize], store: Store) -> Self {
        let mut own = Self::keyed(plan.key_of(side), plan.required_of(side), schema, store);
        own.stored.retain(|column| plan.indexed[side].is_some() || used.contains(column));
        if side == LEFT && matches!(plan.matching, Matching::Lookup { .. }) {
            own.stored.clear();
        }
        let Some(band) = &plan.band else { return own };
        own.required.push(band.columns[side]);
        Self {
            band_column: Some(band.columns[side]),
            prefix_bytes: band::width(schema.field(band.columns[side]).data_type()),
            bucket_us: band.release.as_ref().and_then(|_| Some((band.high? - band.low?).max(BUCKET_US_MIN))),
            inverts: plan.matching == Matching::Nearest && band.high.is_none(),
            breaks_ties: plan.matching == Matching::Nearest && side == RIGHT,
            ..own
        }
    }

    /// `changes` under this side's names for its columns.
    pub fn named(&self, changes: Changes) -> Result<Changes> {
        Ok(changes.with_rows(batch_of(&self.schema, changes.rows.columns().to_vec(), changes.len())?))
    }

    /// The time under which a row is filed.
    #[inline]
    pub fn bucket(&self, ordinal: i128) -> i64 {
        let time = ordinal.clamp((i64::MIN / 2).into(), (i64::MAX / 2).into()) as i64;
        self.bucket_us.map_or(0, |length| time - time.rem_euclid(length))
    }

    pub fn buckets(&self, span: Span) -> impl Iterator<Item = i64> + use<> {
        (self.bucket(span.0)..=self.bucket(span.1)).step_by(self.bucket_us.unwrap_or(1) as usize)
    }

    /// In `store`, which is its own or its backlog's.
    pub fn expire(&self, store: &Store, before_us: i64) {
        let floor = self.bucket(before_us.into());
        if floor > store.read().floor() {
            store.write(|layers| layers.expire(floor));
        }
    }

    /// In place of [`Self::sort`], for a batch that goes into no bag: each row is an entry of its own, in order of the band's
    /// column only.
    pub fn scatter(&self, changes: Changes) -> Result<Delta> {
        let mut delta = self.by_key(changes)?;
        for Group { entries, .. } in delta.groups.iter().filter(|_| self.band_column.is_some()) {
            delta.rows[entries.clone()].sort_unstable_by_key(|row| delta.ordinals[*row as usize]);
        }
        delta.weights = delta.rows.iter().map(|row| delta.changes.weight(*row as usize)).collect();
        Ok(delta.with_ordinals_by_entry())
    }

    /// A delta that has an entry for each row, no weights yet, and its ordinals by row. The store is in the order of key
    /// groups too, so that is the quickest way through it.
    fn by_key(&self, changes: Changes) -> Result<Delta> {
        let column = |column: &usize| changes.rows.column(*column);
        let mut ordinals = self.band_column.as_ref().map(|it| ordinals(column(it))).transpose()?.unwrap_or_default();
        if self.inverts {
            ordinals.iter_mut().for_each(|ordinal| *ordinal = !*ordinal);
        }
        let (items, mut keys) = (self.items(&changes, &ordinals), GroupIndex::default());
        let mut numbers = keys.number_rows(&changes.columns(&self.key), None, changes.len())?;
        let (order, mut places) = (by_key_group(keys.keys().map(|key| key.place.hash)), vec![0; keys.len()]);
        order.iter().zip(0..).for_each(|(number, place)| places[*number as usize] = place);
        numbers.iter_mut().for_each(|number| *number = places[*number as usize]);

        // The rows that can match nothing come after all the groups.
        let nulls = self.required.iter().fold(None, |nulls, it| NullBuffer::union(nulls.as_ref(), column(it).nulls()));
        nulls.iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| numbers[row] = keys.len() as u32));
        let ((mut rows, ends), mut start) = (grouped(numbers.into_iter(), keys.len() + 1), 0);
        let group = |(number, end): (u32, u32)| Group {
            number,
            entries: std::mem::replace(&mut start, end as usize)..end as usize,
        };
        let groups = order.into_iter().zip(ends).map(group).filter(|group| !group.entries.is_empty()).collect();
        let unmatchable = rows.split_off(start);
        Ok(Delta { changes, keys, items, rows, weights: Vec::new(), ordinals, groups, unmatchable })
    }

    fn items(&self, changes: &Changes, ordinals: &[i128]) -> Strings {
        let (stored, mut items) = (changes.columns(&self.stored), Strings::default());
        let (encoder, mut rests) = (KeyEncoder::new(&stored), vec![0; changes.len()]);
        encoder.measure(&mut rests);
        let descending = |it: &ArrayRef| (it.clone(), SortOptions { descending: true, nulls_first: true });
        let all = || Vec::from_iter(changes.rows.columns().iter().map(descending));
        let ties = self.breaks_ties.then(|| sort_keys(&all(), changes.len()));
        let around =
            |row: usize| self.prefix_bytes + ties.as_ref().map_or(0, |it| it.get(row).len() + size_of::<u32>());
        let mut cursors = items.add_zeroed(rests.iter().enumerate().map(|(row, rest)| around(row) + rest).collect());
        for (cursor, ordinal) in cursors.iter_mut().zip(ordinals) {
            band::write(*ordinal, self.prefix_bytes, &mut items.bytes[*cursor..]);
            *cursor += self.prefix_bytes;
        }
        for ((tie, cursor), rest) in ties.iter().flat_map(Strings::iter).zip(&mut cursors).zip(rests) {
            items.bytes[*cursor..][..tie.len()].copy_from_slice(tie);
            *cursor += tie.len();
            items.bytes[*cursor + rest..][..size_of::<u32>()].copy_from_slice(&(rest as u32).to_le_bytes());
        }
        encoder.write(&mut items.bytes, &mut cursors);
        items
    }

    pub fn sort(&self, changes: Changes) -> Result<Delta> {
        let mut delta = self.by_key(changes)?;
        let Delta { changes, items, rows, weights, groups, .. } = &mut delta;
        let (mut all, item) = (std::mem::take(rows), |row: &u32| items.get(*row as usize));
        rows.reserve(all.len());
        weights.reserve(all.len());
        groups.retain_mut(|Group { entries, .. }| {
            let (same_key, start) = (&mut all[entries.clone()], rows.len());
            same_key.sort_unstable_by(|a, b| order_of(item(a), item(b)));
            for same in same_key.chunk_by(|a, b| order_of(item(a), item(b)).is_eq()) {
                let weight: i64 = same.iter().map(|row| changes.weight(*row as usize)).sum();
                if weight != 0 {
                    rows.push(same[0]);
                    weights.push(weight);
                }
            }
            *entries = start..rows.len();
            rows.len() > start
        });
        Ok(delta.with_ordinals_by_entry())
    }

    /// The bags that the entries of `delta` belong in, each with its entries.
    pub fn homes(&self, delta: &Delta) -> Vec<(BagName, Range<usize>)> {
        let mut homes = Vec::with_capacity(delta.groups.len());
        for (group, Group { entries, .. }) in delta.groups.iter().enumerate() {
            let mut start = entries.start;
            while start < entries.end {
                let (mut time, mut end) = (0, entries.end);
                if let Some(length) = self.bucket_us {
                    time = self.bucket(delta.ordinals[start]);
                    let is_within = |ordinal: &i128| *ordinal < i128::from(time + length);
                    end = start + 1 + delta.ordinals[start + 1..end].partition_point(is_within);
                }
                homes.push((BagName { group, time }, start..end));
                start = end;
            }
        }
        homes
    }

    pub fn roots(&self, delta: &Delta, bags: impl ExactSizeIterator<Item = BagName>) -> Result<Roots> {
        Roots::of(&self.store, bags.map(|name| delta.key(name)))
    }

    /// Makes each bag's range of `changes` to it. No bag comes twice.
    pub fn update<'a>(&self, bags: impl Iterator<Item = (Bag<'a>, Range<usize>)>, changes: &[Item]) -> Result<()> {
        let (mut scratch, mut bags) = (Vec::new(), bags);
        self.store.write(|layers| bags.try_for_each(|(bag, range)| bag.update(layers, &changes[range], &mut scratch)))
    }

    /// Adds the entries of `delta`, with no notes, to a side that has no buckets.
    pub fn add(&self, delta: &Delta) -> Result<()> {
        let roots = self.roots(delta, (0..delta.groups.len()).map(Delta::timeless))?;
        let bags = delta.groups.iter().enumerate().map(|(group, it)| (roots.bag(delta, group), it.entries.clone()));
        let item = |(entry, weight): (usize, &i64)| Item { bytes: delta.item(entry), weight: *weight, note: &[] };
        self.update(bags, &delta.weights.iter().enumerate().map(item).collect::<Vec<_>>())
    }

    /// The `wanted` columns that are in `items`, by their number in this side.
    pub fn decode(&self, items: &Strings, wanted: &[usize]) -> Result<Vec<Option<ArrayRef>>> {
        let rests = items.iter().map(|item| match item.split_last_chunk().filter(|_| self.breaks_ties) {
            Some((before, length)) => &before[before.len() - u32::from_le_bytes(*length) as usize..],
            None => &item[self.prefix_bytes..],
        });
        let mut rests: Vec<&[u8]> = rests.collect();
        let mut columns = vec![None; self.schema.fields().len()];
        for column in self.stored.iter().take_while(|column| Some(*column) <= wanted.last()) {
            let data_type = self.schema.field(*column).data_type();
            match wanted.contains(column) {
                true => columns[*column] = Some(Keys::decode_column(&mut rests, data_type)?),
                false => Keys::skip_column(&mut rests, data_type),
            }
        }
        Ok(columns)
    }
}
