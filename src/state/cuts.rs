//! The stores of a checkpoint. Each node cuts, writes and opens its own.

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::store::{Cut, Written};
use super::{Pool, SavedStore, Store};
use crate::cluster::{self, Call, Handle};
use crate::error::Result;
use crate::storage::SegmentWriter;

/// Stores with less to write than this share a segment.
const OWN_SEGMENT_BYTES: usize = 1 << 20;

/// Some stores of one node as they were at one moment, until they are written.
type Taken = Handle<Mutex<Vec<Cut>>>;

/// Also says which cut each store has, as one that is shared is written once.
const CUT: Call<(), Vec<Handle<Store>>, (Taken, Vec<usize>)> = Call::new("cut stores", |(), stores| {
    let mut cuts = IndexMap::new();
    let cut = |store: &Handle<Store>| {
        let known = cuts.entry(store.here().identity());
        (known.index(), known.or_insert_with(|| store.here().cut())).0
    };
    let places = stores.iter().map(cut).collect();
    (Handle::new(Mutex::new(cuts.into_values().collect())), places)
});

/// For each of the [`Taken`], and the bytes that were written.
type Saved = (Vec<Vec<SavedStore>>, u64);

const WRITE: Call<Arc<Pool>, Vec<Taken>, Result<Saved>> = Call::new("write stores", |pool, taken| {
    let mut writer = Writer { pool, shared: None, bytes: 0 };
    let write =
        |taken: &Taken| std::mem::take(&mut *taken.here().lock()).into_iter().map(|it| writer.write(it)).collect();
    let written: Vec<Vec<Written>> = taken.iter().map(write).collect::<Result<_>>()?;
    writer.shared.as_mut().map_or(Ok(()), SegmentWriter::sync)?;
    Ok((written.into_iter().map(|it| it.into_iter().map(Written::install).collect()).collect(), writer.bytes))
});

/// A store, and its size.
type Opened = (Handle<Store>, u64);

const OPEN: Call<Arc<Pool>, SavedStore, Result<Opened>> = Call::new("open a store", |pool, saved| {
    let store = Store::open(pool, saved)?;
    store.fetch_from_afar();
    Ok((Handle::new(store.clone()), store.size_bytes()))
});

pub(super) fn serve(pool: &Arc<Pool>) {
    CUT.serve(());
    WRITE.serve(pool.clone());
    OPEN.serve(pool.clone());
}

/// Opens each store on a node, and gives its size.
pub fn open_all(pool: &Arc<Pool>, stores: impl IntoIterator<Item = (usize, SavedStore)>) -> Result<Vec<Opened>> {
    OPEN.on_each(pool, stores).into_iter().collect()
}

#[derive(Default)]
pub struct Cuts {
    /// For each call of [`Self::add`], by node.
    taken: Vec<Vec<Taken>>,
    /// For each store: its node, that call, and its cut there.
    places: Vec<(usize, usize, usize)>,
}

impl Cuts {
    /// Cuts `stores` now, which copies no entry. They are numbered in the order of adding.
    pub fn add(&mut self, stores: &[Handle<Store>]) {
        let cuts = CUT.on_each(&(), Handle::by_node(stores));
        let (taken, mut places): (Vec<_>, Vec<_>) = cuts.into_iter().map(|(taken, it)| (taken, it.into_iter())).unzip();
        let place = |store: &Handle<Store>| Some((store.node(), self.taken.len(), places[store.node()].next()?));
        self.places.extend(stores.iter().filter_map(place));
        self.taken.push(taken);
    }

    pub fn count(&self) -> usize {
        self.places.len()
    }

    /// Makes them durable. Gives what the manifest has to say of each, and the bytes that were written. The caller has to
    /// hold their segments before the next sweep.
    pub fn write(self, pool: &Arc<Pool>) -> Result<(Vec<SavedStore>, u64)> {
        let on = |node: usize| (node, self.taken.iter().map(|taken| taken[node].clone()).collect());
        let written: Vec<_> = WRITE.on_each(pool, (0..cluster::nodes()).map(on)).into_iter().collect::<Result<_>>()?;
        let saved = self.places.iter().map(|(node, call, cut)| written[*node].0[*call][*cut].clone());
        Ok((saved.collect(), written.iter().map(|(_, bytes)| bytes).sum()))
    }
}

struct Writer<'a> {
    pool: &'a Pool,
    shared: Option<SegmentWriter>,
    bytes: u64,
}

impl Writer<'_> {
    fn write(&mut self, cut: Cut) -> Result<Written> {
        if cut.is_clean() {
            return Ok(cut.unchanged());
        }
        let mut own = None;
        let segment = match if cut.dirty_bytes() < OWN_SEGMENT_BYTES { &mut self.shared } else { &mut own } {
            Some(segment) => segment,
            none => none.insert(self.pool.segments.create()?),
        };
        // Only a store that spills reads its runs.
        segment.is_uncached = self.pool.used_bytes() < self.pool.budget_bytes() / 2;
        let start = segment.end();
        let written = cut.write(segment)?;
        self.bytes += segment.end() - start;
        own.as_mut().map_or(Ok(()), SegmentWriter::sync).map(|()| written)
    }
}
