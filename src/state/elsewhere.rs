//! The parts of a store that other nodes have: each has the key groups that it is the owner of.
//!
//! A write is not waited for until the next use of the store, so a position's changes to many views are under way together.
//! Outside a cluster there are no parts, and none of this does anything.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_bytes::{ByteBuf, Bytes};

use super::{Key, Scan, Store};
use crate::cluster::{self, Call, Handle, Pending};
use crate::data::owner;
use crate::error::{Error, Result};

const SCANNED_BYTES: usize = 256 << 10;

/// A time, a key, and perhaps a value.
type Entry<'a> = (i64, &'a Bytes, Option<&'a Bytes>);

fn push(entries: &mut Vec<u8>, key: Key, value: Option<&[u8]>) -> Result<()> {
    let entry: Entry = (key.place.time, Bytes::new(key.bytes), value.map(Bytes::new));
    postcard::to_io(&entry, entries).map(drop).map_err(Error::internal)
}

fn entries_in(mut entries: &[u8]) -> (Vec<Key<'_>>, Vec<Option<&[u8]>>) {
    let next = || {
        let ((time, key, value), rest): (Entry, _) = postcard::take_from_bytes(entries).ok()?;
        entries = rest;
        Some((Key::new(time, key), value.map(|value| &**value)))
    };
    std::iter::from_fn(next).unzip()
}

/// Gives the part's size afterwards.
const PUT: Call<(), (Handle<Store>, ByteBuf), u64> = Call::new("write contents", |(), (store, entries)| {
    let (keys, values) = entries_in(&entries);
    let written =
        store.here().put_all(&keys, |at, bytes| Ok(values[at].map(|it| bytes.extend_from_slice(it)).is_some()));
    written.map_or_else(|error| cluster::give_up(error), |()| store.here().size_bytes())
});

/// Which of the keys are there, and their entries.
type Found = (Vec<u32>, ByteBuf);

const GET: Call<(), (Handle<Store>, ByteBuf), Result<Found>> = Call::new("read contents", |(), (store, keys)| {
    let (keys, mut asked, mut found) = (entries_in(&keys).0, Vec::new(), Vec::new());
    store.here().read().get(keys.iter().copied(), |at, value| {
        asked.push(at as u32);
        push(&mut found, Key { bytes: &[], ..keys[at] }, Some(value))
    })?;
    Ok((asked, found.into()))
});

const EXPIRE: Call<(), (Handle<Store>, i64), u64> = Call::new("expire contents", |(), (store, floor)| {
    store.here().expire(floor);
    store.here().size_bytes()
});

/// The copy is not counted against the pool, as it is never written.
const SNAPSHOT: Call<(), Handle<Store>, Handle<Store>> = Call::new("take a snapshot", |(), store| {
    Handle::new(Store::from_layers(store.here().pool(), store.here().read().clone()))
});

const SCAN: Call<(), (Handle<Store>, Range<i64>), Handle<Scan>> =
    Call::new("start a scan", |(), (store, times)| Handle::new(store.here().read().scan(times)));

/// A scan's next entries, and what is left of it. It does not change, so that it can be cloned.
type Stepped = Result<(ByteBuf, Option<Handle<Scan>>)>;

const STEP: Call<(), Handle<Scan>, Stepped> = Call::new("go on with a scan", |(), scan| {
    let (mut scan, mut entries, mut has_more) = (Scan::clone(scan.here()), Vec::new(), true);
    while has_more && entries.len() < SCANNED_BYTES {
        has_more = scan.step(|key, value| push(&mut entries, key, Some(value)))?;
    }
    Ok((entries.into(), has_more.then(|| Handle::new(scan))))
});

pub(super) fn serve() {
    PUT.serve(());
    GET.serve(());
    EXPIRE.serve(());
    SNAPSHOT.serve(());
    SCAN.serve(());
    STEP.serve(());
}

#[derive(Default)]
pub struct Elsewhere(Vec<Part>);

struct Part {
    store: Handle<Store>,
    /// Its size, and the write that has not been waited for.
    last: Mutex<(u64, Option<Pending<u64>>)>,
}

impl Part {
    /// Once all writes have been made.
    fn settled(&self) -> (usize, Handle<Store>) {
        let (size_bytes, write) = &mut *self.last.lock();
        *size_bytes = write.take().map_or(*size_bytes, Pending::wait);
        (self.store.node(), self.store.clone())
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.settled();
    }
}

impl Store {
    /// One store made of a part on each node, in order, and their sizes. Nothing else has the first.
    pub fn spread(parts: impl IntoIterator<Item = (Handle<Self>, u64)>) -> Self {
        let mut parts = parts.into_iter();
        let (first, _) = parts.next().expect("there is a node 0");
        let mut store = Self::from_layers(first.here().pool(), first.here().read().clone());
        let elsewhere = parts.map(|(store, size_bytes)| Part { store, last: Mutex::new((size_bytes, None)) });
        Arc::get_mut(&mut store.0).expect("it is new").elsewhere = Elsewhere(elsewhere.collect());
        store.fetch_from_afar();
        store
    }

    /// This node's, and the others'.
    pub fn parts(&self) -> Vec<Handle<Self>> {
        [Handle::new(self.clone())].into_iter().chain(self.elsewhere().settled().map(|(_, part)| part)).collect()
    }
}

impl Elsewhere {
    fn settled(&self) -> impl Iterator<Item = (usize, Handle<Store>)> {
        self.0.iter().map(Part::settled)
    }

    /// Which of `keys` each node has.
    fn shares(&self, keys: &[Key]) -> Vec<Vec<usize>> {
        let mut shares = vec![Vec::new(); self.0.len() + 1];
        keys.iter().zip(0..).for_each(|(key, index)| shares[owner(key.place.hash, self.0.len() + 1)].push(index));
        shares
    }

    pub(super) fn size_bytes(&self) -> u64 {
        self.0.iter().map(|part| (part.settled(), part.last.lock().0).1).sum()
    }

    /// Gives the indexes of the keys that are left for this node, unless that is all there is.
    pub(super) fn put_all(
        &self,
        keys: &[Key],
        mut value: impl FnMut(usize, &mut Vec<u8>) -> Result<bool>,
    ) -> Result<Option<Vec<usize>>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (mut shares, mut bytes) = (self.shares(keys), Vec::new());
        for (part, share) in self.0.iter().zip(&shares[1..]).filter(|(_, share)| !share.is_empty()) {
            let mut entries = Vec::new();
            for index in share {
                bytes.clear();
                let is_present = value(*index, &mut bytes)?;
                push(&mut entries, keys[*index], is_present.then_some(&bytes))?;
            }
            let (node, store) = part.settled();
            part.last.lock().1 = Some(PUT.send(node, &(store, entries.into())));
        }
        Ok(Some(shares.swap_remove(0)))
    }

    /// Calls `found` with the index and the value of each of `keys` that another node has.
    pub fn get(&self, keys: &[Key], mut found: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let (shares, mut calls) = (self.shares(keys), Vec::new());
        let wanted = || self.0.iter().zip(&shares[1..]).filter(|(_, share)| !share.is_empty());
        for (part, share) in wanted() {
            let ((node, store), mut entries) = (part.settled(), Vec::new());
            share.iter().try_for_each(|index| push(&mut entries, keys[*index], None))?;
            calls.push((node, (store, entries.into())));
        }
        for ((_, share), answer) in wanted().zip(GET.on_each(&(), calls)) {
            let (asked, entries) = answer?;
            let values = entries_in(&entries).1.into_iter().flatten();
            asked.iter().zip(values).try_for_each(|(at, value)| found(share[*at as usize], value))?;
        }
        Ok(())
    }

    pub(super) fn expire(&self, floor: i64) {
        let sizes = EXPIRE.on_each(&(), self.settled().map(|(node, store)| (node, (store, floor))));
        self.0.iter().zip(sizes).for_each(|(part, size_bytes)| part.last.lock().0 = size_bytes);
    }

    pub fn snapshot(&self) -> Self {
        let stores = SNAPSHOT.on_each(&(), self.settled());
        Self(stores.into_iter().map(|store| Part { store, last: Mutex::default() }).collect())
    }

    /// The entries whose time is in `times`, as they are now.
    pub fn scan(&self, times: Range<i64>) -> ScanElsewhere {
        let scans = SCAN.on_each(&(), self.settled().map(|(node, store)| (node, (store, times.clone()))));
        ScanElsewhere(scans.into_iter().rev().collect())
    }
}

/// The last is next.
#[derive(Clone)]
pub struct ScanElsewhere(Vec<Handle<Scan>>);

impl ScanElsewhere {
    pub fn is_over(&self) -> bool {
        self.0.is_empty()
    }

    /// Visits some more entries.
    pub fn step(&mut self, mut visit: impl FnMut(Key, &[u8]) -> Result<()>) -> Result<()> {
        let Some(scan) = self.0.pop() else { return Ok(()) };
        let (entries, rest) = STEP.on(&(), scan.node(), scan)?;
        self.0.extend(rest);
        let (keys, values) = entries_in(&entries);
        keys.into_iter().zip(values.into_iter().flatten()).try_for_each(|(key, value)| visit(key, value))
    }
}
