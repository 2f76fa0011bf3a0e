//! An ordered index: one B-tree over some columns of a relation, kept as a [`Bag`] in a store of its own.
//!
//! ```text
//! item:  the columns, in the bytes that they sort by | pointer: the row's key, or without one, the whole row
//! note:  where the pointer starts, as a varint
//! ```
//!
//! An item's weight is the sum of its row's changes, and sums need no order. So a tree is built while commits go on: they
//! add their changes to it from the moment at which its builder takes a snapshot.

use std::collections::VecDeque;
use std::ops::{Bound, ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use serde::{Deserialize, Serialize};

use super::contents::Found;
use super::{Contents, IndexShape, Rows, Shape};
use crate::data::{Changes, Strings, order_of};
use crate::error::{Error, Result};
use crate::functions::order::sort_keys;
use crate::state::{Bag, Item, Key, Layers, Store};

/// A commit waits for a builder no longer than it takes to add this many items.
const PIECE_ITEMS: usize = 4096;

/// Stretches of a tree's items, in order and apart.
pub type Spans = VecDeque<Range<Vec<u8>>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TreeShape {
    pub id: u64,
    pub columns: Vec<usize>,
    /// None for the whole row.
    pub pointer: Option<Vec<usize>>,
}

pub struct Tree {
    pub layout: TreeShape,
    /// The relation's when the tree was made. Commits may lack its last columns until that transaction ends.
    shape: Arc<Shape>,
    pub store: Store,
    is_committed: AtomicBool,
}

/// What the items begin with that have these values in their first columns. NULL comes last.
pub fn prefixes(values: &[ArrayRef], rows: usize) -> Strings {
    let ascending = |array: &ArrayRef| (array.clone(), SortOptions { descending: false, nulls_first: false });
    sort_keys(&Vec::from_iter(values.iter().map(ascending)), rows)
}

/// The first bytes after all that begin with `prefix`.
pub fn after(prefix: &[u8]) -> Vec<u8> {
    match prefix.iter().rposition(|byte| *byte < u8::MAX) {
        Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
        None => vec![u8::MAX; prefix.len() + 1],
    }
}

fn root_key() -> Key<'static> {
    Key::new(0, &[])
}

fn root_of(layers: &Layers) -> Result<Vec<u8>> {
    let mut root = Vec::new();
    let keep = |_, value: &[u8]| {
        root.extend_from_slice(value);
        Ok(())
    };
    layers.get([root_key()].into_iter(), keep).map(|()| root)
}

impl Tree {
    pub fn new(layout: TreeShape, shape: &Arc<Shape>, store: Store) -> Arc<Self> {
        Arc::new(Self { layout, shape: shape.clone(), store, is_committed: false.into() })
    }

    /// Whether a definition has it. Only then is it sure to be whole.
    pub fn is_committed(&self) -> bool {
        self.is_committed.load(SeqCst)
    }

    pub fn commit(&self) {
        self.is_committed.store(true, SeqCst);
    }

    /// What encodes and decodes its pointers.
    pub(super) fn pointers(&self, shape: &Shape) -> Contents {
        let layout = IndexShape { key: self.layout.pointer.clone(), time: None };
        Contents::new(&shape.laid_out(layout), 0, self.store.clone())
    }

    pub(super) fn apply_rows(&self, shape: &Shape, rows: &Rows) -> Result<()> {
        let shape = if self.shape.width() > shape.width() { &self.shape } else { shape };
        self.apply_all(shape, rows.chunks().iter().map(|chunk| chunk.load_all(shape)))
    }

    /// Sorts many batches at once, as then each page is written once for them all.
    pub fn apply_all(&self, shape: &Shape, all: impl Iterator<Item = Result<Changes>>) -> Result<()> {
        let (pointers, bytes_max) = (self.pointers(shape), (self.store.pool().budget_bytes() / 16).min(64 << 20));
        let mut batch = Batch::default();
        for changes in all {
            let changes = changes?;
            let starts = prefixes(&changes.columns(&self.layout.columns), changes.len());
            let (ends, _) = pointers.keys(&changes.columns(&pointers.key_columns()), changes.len());
            for (row, (start, end)) in starts.iter().zip(ends.iter()).enumerate() {
                batch.items.bytes.extend_from_slice(start);
                batch.items.push(end);
                postcard::to_io(&start.len(), &mut batch.notes.bytes).map_err(Error::internal)?;
                batch.notes.end();
                batch.weights.push(changes.weight(row));
            }
            if batch.items.bytes.len() + batch.weights.len() * size_of::<Item>() > bytes_max {
                self.write(&std::mem::take(&mut batch))?;
            }
        }
        self.write(&batch)
    }

    fn write(&self, Batch { items, notes, weights }: &Batch) -> Result<()> {
        let item = |((bytes, note), weight): ((_, _), &i64)| Item { bytes, note, weight: *weight };
        let mut items = Vec::from_iter(items.iter().zip(notes.iter()).zip(weights).map(item));
        items.sort_unstable_by(|a, b| order_of(a.bytes, b.bytes));
        // An update of other columns cancels out here.
        items.dedup_by(|next, kept| {
            let is_same = next.bytes == kept.bytes;
            kept.weight += if is_same { next.weight } else { 0 };
            is_same
        });
        items.retain(|item| item.weight != 0);
        let mut scratch = Vec::new();
        items.chunks(PIECE_ITEMS).try_for_each(|piece| {
            self.store
                .write(|layers| Bag { key: root_key(), root: &root_of(layers)? }.update(layers, piece, &mut scratch))
        })
    }
}

#[derive(Default)]
struct Batch {
    items: Strings,
    notes: Strings,
    weights: Vec<i64>,
}

/// Takes the pointers of up to `limit` items off the front of `spans`.
pub(super) fn take_pointers(layers: &Layers, spans: &mut Spans, limit: usize) -> Result<Found> {
    let (root, mut found) = (root_of(layers)?, Found::default());
    let bag = Bag { key: root_key(), root: &root };
    while let Some(span) = spans.front_mut() {
        let mut next = None;
        bag.walk(layers, Bound::Included(&span.start), false, |Item { bytes, weight, note }| {
            if *bytes >= *span.end {
                return ControlFlow::Break(());
            }
            if found.len() == limit {
                next = Some(bytes.to_vec());
                return ControlFlow::Break(());
            }
            if let Some(start) = postcard::from_bytes::<usize>(note).ok().filter(|_| weight > 0) {
                found.push(&bytes[start..], weight, &[]);
            }
            ControlFlow::Continue(())
        })?;
        let Some(next) = next else {
            spans.pop_front();
            continue;
        };
        span.start = next;
        break;
    }
    Ok(found)
}

/// The share of the rows that `spans` have, as a few of them suggest.
pub(super) fn share_of(layers: &Layers, spans: &Spans) -> Result<f64> {
    let (root, stride) = (root_of(layers)?, spans.len().div_ceil(16).max(1));
    let bag = Bag { key: root_key(), root: &root };
    let within =
        |span: &Range<Vec<u8>>| Ok(bag.weight_before(layers, &span.end)? - bag.weight_before(layers, &span.start)?);
    let sampled = spans.iter().step_by(stride).map(within).sum::<Result<i64>>()?;
    Ok(sampled as f64 * stride as f64 / bag.weight() as f64)
}
