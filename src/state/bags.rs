//! Sorted bags in a store: for each key, items in byte order, each with a weight and a short note.
//!
//! A small bag is one value. A large one is a B-tree whose pages are values beside it, so a change
//! costs a page or two, and a range costs what is in it, however hot the key. A page above the leaves
//! has an entry for each child: the child's first item, its total weight, and its number as the note.
//! Pages split when they are full and go when they are empty; they are never merged.
//!
//! ```text
//! root:   pages so far: varint | page
//! page:   level: u8 | entries
//! entry:  item length, note length, weight: varints | item | note
//! ```

use std::ops::{Bound, ControlFlow};

use smallvec::SmallVec;

use super::{Key, Layers, put_signed, put_varint, take_signed, take_varint};
use crate::data::order_of;
use crate::error::{Error, Result};

const PAGE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item<'a> {
    pub bytes: &'a [u8],
    pub weight: i64,
    pub note: &'a [u8],
}

/// A key's bag as it was read: the value under that key, or no bytes if there is none.
#[derive(Clone, Copy)]
pub struct Bag<'a> {
    pub key: Key<'a>,
    pub root: &'a [u8],
}

#[inline]
fn entries(page: &[u8]) -> impl Iterator<Item = Item<'_>> {
    let mut rest = page.get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let (item_len, note_len, weight) = (take_varint(&mut rest), take_varint(&mut rest), take_signed(&mut rest));
        let (bytes, note);
        (bytes, rest) = rest.split_at(item_len as usize);
        (note, rest) = rest.split_at(note_len as usize);
        Some(Item { bytes, note, weight })
    })
}

#[inline]
fn put_entry(Item { bytes, weight, note }: Item, out: &mut Vec<u8>) {
    put_varint(bytes.len() as u64, out);
    put_varint(note.len() as u64, out);
    put_signed(weight, out);
    out.extend_from_slice(bytes);
    out.extend_from_slice(note);
}

fn with_page_key<T>(key: Key, number: &[u8], then: impl FnOnce(Key) -> T) -> T {
    let mut name = SmallVec::<[u8; 64]>::from_slice(key.bytes);
    name.extend_from_slice(number);
    then(key.beside(&name))
}

impl<'a> Bag<'a> {
    #[inline]
    fn top(&self) -> (u64, &'a [u8]) {
        let mut page = self.root;
        (take_varint(&mut page), page)
    }

    fn child(&self, layers: &Layers, entry: Item) -> Result<Vec<u8>> {
        let mut page = Vec::new();
        with_page_key(self.key, entry.note, |key| {
            layers.get([key].into_iter(), |_, value| {
                page.extend_from_slice(value);
                Ok(())
            })
        })?;
        if page.is_empty() { Err(Error::internal("a page of a bag is missing")) } else { Ok(page) }
    }

    /// Of all its items. This reads only the root.
    pub fn weight(&self) -> i64 {
        entries(self.top().1).map(|entry| entry.weight).sum()
    }

    /// The weight of the items before `item`.
    pub fn weight_before(&self, layers: &Layers, item: &[u8]) -> Result<i64> {
        let (mut page, mut weight) = (self.top().1.to_vec(), 0);
        loop {
            let before: SmallVec<[Item; 32]> = entries(&page).take_while(|entry| entry.bytes < item).collect();
            let partly = before.last().filter(|_| page[0] > 0).copied();
            weight += before.iter().map(|entry| entry.weight).sum::<i64>() - partly.map_or(0, |entry| entry.weight);
            let Some(child) = partly.map(|entry| self.child(layers, entry)).transpose()? else { return Ok(weight) };
            drop(before);
            page = child;
        }
    }

    /// The item that has the copy numbered `rank`, from 0, and the weight before it. Weights must be positive.
    pub fn item_at(&self, layers: &Layers, rank: i64) -> Result<Option<(Vec<u8>, i64)>> {
        let (mut page, mut before) = (self.top().1.to_vec(), 0);
        loop {
            let reaches = |entry: &Item| {
                (before + entry.weight > rank).then_some(()).ok_or_else(|| before += entry.weight).is_ok()
            };
            let Some(entry) = entries(&page).find(reaches) else { return Ok(None) };
            if page[0] == 0 {
                return Ok(Some((entry.bytes.to_vec(), before)));
            }
            page = self.child(layers, entry)?;
        }
    }

    /// Visits the items from `from` on, in order or `backwards`, until `visit` breaks.
    #[inline]
    pub fn walk(
        &self,
        layers: &Layers,
        from: Bound<&[u8]>,
        backwards: bool,
        mut visit: impl FnMut(Item) -> ControlFlow<()>,
    ) -> Result<()> {
        match self.top().1 {
            // Most bags are one small page.
            page @ ([] | [0, ..]) if !backwards && from == Bound::Unbounded => {
                Ok(_ = entries(page).try_for_each(visit))
            }
            page => self.walk_page(layers, page, from, backwards, &mut visit).map(drop),
        }
    }

    fn walk_page(
        &self,
        layers: &Layers,
        page: &[u8],
        from: Bound<&[u8]>,
        backwards: bool,
        visit: &mut impl FnMut(Item) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let is_leaf = page.first().is_none_or(|level| *level == 0);
        if is_leaf && !backwards && from == Bound::Unbounded {
            return Ok(entries(page).try_for_each(visit));
        }
        let all: SmallVec<[Item; 32]> = entries(page).collect();
        let up_to = |item: &[u8], inclusive: bool| {
            all.partition_point(|entry| entry.bytes < item || (inclusive && entry.bytes == item))
        };
        let range = match (from, backwards) {
            (Bound::Unbounded, _) => 0..all.len(),
            (Bound::Included(item), true) => 0..up_to(item, true),
            (Bound::Excluded(item), true) => 0..up_to(item, false),
            (Bound::Included(item) | Bound::Excluded(item), false) if !is_leaf => {
                up_to(item, true).saturating_sub(1)..all.len()
            }
            (Bound::Included(item), false) => up_to(item, false)..all.len(),
            (Bound::Excluded(item), false) => up_to(item, true)..all.len(),
        };
        for step in 0..range.len() {
            let entry = all[if backwards { range.end - 1 - step } else { range.start + step }];
            let from = if step == 0 { from } else { Bound::Unbounded };
            let flow = if is_leaf {
                visit(entry)
            } else {
                self.walk_page(layers, &self.child(layers, entry)?, from, backwards, visit)?
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Adds the weights of `changes`, which are in order, and sets their notes. An item whose weight
    /// becomes 0 goes. Afterwards this `Bag` is out of date. `scratch` is only for its allocation.
    pub fn update(&self, layers: &mut Layers, changes: &[Item], scratch: &mut Vec<u8>) -> Result<()> {
        let (pages, top) = self.top();
        let mut writer = Writer { bag: *self, layers, pages };
        let mut page = std::mem::take(scratch);
        writer.merge(top, changes, &mut page)?;
        while is_overfull(&page) {
            let mut above = vec![page[0] + 1];
            writer.store(&page, None, &mut above);
            page = above;
        }
        let (len, pages) = (page.len(), writer.pages);
        put_varint(pages, &mut page);
        let counter = SmallVec::<[u8; 10]>::from_slice(&page[len..]);
        page.copy_within(..len, counter.len());
        page[..counter.len()].copy_from_slice(&counter);
        layers.put(self.key, (len > 1).then_some(&page));
        *scratch = page;
        Ok(())
    }
}

/// A page has room for four entries, however long, so that every level is narrower than the one below. It has room for
/// more of a few hundred bytes, as a page costs about as much to find as to copy that many.
fn is_overfull(page: &[u8]) -> bool {
    page.len() > PAGE_BYTES && entries(page).nth(if page.len() > 4 * PAGE_BYTES { 4 } else { 16 }).is_some()
}

struct Writer<'a> {
    bag: Bag<'a>,
    layers: &'a mut Layers,
    pages: u64,
}

impl Writer<'_> {
    /// Writes to `out` what `page` becomes, however large that is.
    fn merge(&mut self, page: &[u8], mut changes: &[Item], out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        out.push(page.first().copied().unwrap_or(0));
        let mut old = entries(page).peekable();
        if out[0] == 0 {
            for same in changes.chunk_by(|a, b| order_of(a.bytes, b.bytes).is_eq()) {
                let mut item = Item { weight: same.iter().map(|change| change.weight).sum(), ..same[same.len() - 1] };
                while let Some(entry) = old.next_if(|entry| order_of(entry.bytes, item.bytes).is_le()) {
                    if order_of(entry.bytes, item.bytes).is_eq() {
                        item.weight += entry.weight
                    } else {
                        put_entry(entry, out)
                    }
                }
                if item.weight != 0 {
                    put_entry(item, out);
                }
            }
            old.for_each(|entry| put_entry(entry, out));
            return Ok(());
        }
        let mut merged = Vec::new();
        while let Some(entry) = old.next() {
            let own;
            (own, changes) = changes
                .split_at(old.peek().map_or(changes.len(), |next| changes.partition_point(|it| it.bytes < next.bytes)));
            if own.is_empty() {
                put_entry(entry, out);
            } else {
                self.merge(&self.bag.child(self.layers, entry)?, own, &mut merged)?;
                self.store(&merged, Some(entry.note), out);
            }
        }
        Ok(())
    }

    /// Stores `page` as however many pages it needs, the first under the number `reused`, and adds their entries to `above`.
    fn store(&mut self, page: &[u8], mut reused: Option<&[u8]>, above: &mut Vec<u8>) {
        let parts = || {
            page.len().div_ceil(PAGE_BYTES * 3 / 4).min(entries(page).count() / 8).max(page.len() / (2 * PAGE_BYTES))
        };
        let part_bytes = if is_overfull(page) { page.len() / parts().max(2) } else { usize::MAX };
        let (mut rest, mut part) = (entries(page).peekable(), Vec::with_capacity(page.len().min(4 * PAGE_BYTES)));
        while let Some(first) = rest.peek().copied() {
            let (mut weight, mut count) = (0, 0);
            part.clear();
            part.push(page[0]);
            while let Some(entry) = rest.next_if(|_| part.len() < part_bytes || count < 2) {
                put_entry(entry, &mut part);
                (weight, count) = (weight + entry.weight, count + 1);
            }
            let mut number = reused.take().unwrap_or_default().to_vec();
            if number.is_empty() {
                self.pages += 1;
                put_varint(self.pages, &mut number);
            }
            with_page_key(self.bag.key, &number, |key| self.layers.put(key, Some(&part)));
            put_entry(Item { bytes: first.bytes, weight, note: &number }, above);
        }
        if let Some(emptied) = reused {
            with_page_key(self.bag.key, emptied, |key| self.layers.put(key, None));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::state::{Pool, Store};
    use crate::storage::{LocalDisk, Storage};

    #[test]
    fn a_bag_is_a_sorted_multiset_and_leaves_nothing_behind() {
        let directory = tempfile::tempdir().unwrap();
        let storage = Storage::open(Arc::new(LocalDisk), directory.path()).unwrap();
        let (store, key) = (Store::new(&Pool::new(storage.segments.clone(), 100_000)), Key::new(0, b"key"));
        let root = || {
            let mut root = Vec::new();
            store
                .read()
                .get([key].into_iter(), |_, value| {
                    root.extend_from_slice(value);
                    Ok(())
                })
                .unwrap();
            root
        };
        let update = |changes: &BTreeMap<Vec<u8>, i64>| {
            let (root, items) =
                (root(), changes.iter().map(|(bytes, weight)| Item { bytes, weight: *weight, note: &[] }));
            store
                .write(|layers| Bag { key, root: &root }.update(layers, &items.collect::<Vec<_>>(), &mut Vec::new()))
                .unwrap();
        };
        let (mut random, mut model) = (StdRng::seed_from_u64(1), BTreeMap::<Vec<u8>, i64>::new());
        let item = |random: &mut StdRng| {
            Some(random.random_range(0..4000))
                .map(|n| format!("{n}{}", "x".repeat(n % 700 / 690 * 900 + n % 40)))
                .unwrap()
                .into_bytes()
        };
        for _ in 0..60 {
            let mut changes = BTreeMap::new();
            for _ in 0..[1, 10, 500][random.random_range(0..3)] {
                let bytes = item(&mut random);
                let weight = model.get(&bytes).filter(|_| random.random_bool(0.6)).map_or(2, |weight| -weight);
                changes.insert(bytes, weight);
            }
            update(&changes);
            changes.into_iter().for_each(|(bytes, weight)| *model.entry(bytes).or_default() += weight);
            model.retain(|_, weight| *weight != 0);

            let (root, probe) = (root(), item(&mut random));
            let (bag, layers) = (Bag { key, root: &root }, store.read());
            let walked = |from, backwards| {
                let mut found = Vec::new();
                bag.walk(&layers, from, backwards, |it| {
                    found.push((it.bytes.to_vec(), it.weight));
                    ControlFlow::Continue(())
                })
                .unwrap();
                found
            };
            let owned = |(bytes, weight): (&Vec<u8>, &i64)| (bytes.clone(), *weight);
            assert_eq!(
                walked(Bound::Included(&probe), false),
                model.range(probe.clone()..).map(owned).collect::<Vec<_>>()
            );
            assert_eq!(
                walked(Bound::Excluded(&probe), true),
                model.range(..probe.clone()).rev().map(owned).collect::<Vec<_>>()
            );
            let before: i64 = model.range(..probe.clone()).map(|(_, weight)| weight).sum();
            assert_eq!((bag.weight(), bag.weight_before(&layers, &probe).unwrap()), (model.values().sum(), before));
            assert_eq!(
                bag.item_at(&layers, before).unwrap(),
                model.range(probe..).next().map(|(it, _)| (it.clone(), before))
            );
        }
        update(&model.into_iter().map(|(bytes, weight)| (bytes, -weight)).collect());
        store.read().scan(i64::MIN..i64::MAX).for_each(|key, _| panic!("{key:?} is left")).unwrap();
    }
}
