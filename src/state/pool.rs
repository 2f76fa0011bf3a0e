//! The memory that all stores share.
//!
//! A bulk write that takes the pool over its budget spills the largest store before going on, which slows
//! it to the pace of the disk. Small writes leave that to a background thread. Another merges runs.
//!
//! Operators' caches may take half of the budget, and the stores then have less.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::store::{Shared, Store};
use crate::storage::Segments;

/// Spilling a smaller store would cost more in files than it frees.
const SPILL_BYTES_MIN: usize = 16 << 10;
const SPILL_RETRY: Duration = Duration::from_secs(1);

pub struct Pool {
    pub segments: Arc<Segments>,
    budget_bytes: usize,
    used_bytes: AtomicUsize,
    cached_bytes: AtomicUsize,
    stores: Mutex<Vec<Weak<Shared>>>,
    /// After a failure, when to try again.
    spill_not_before: Mutex<Instant>,
    compactor: Mutex<Compactor>,
    closed: AtomicBool,
}

#[derive(Default)]
struct Compactor {
    due: VecDeque<Weak<Shared>>,
    /// Runs only while something is due.
    thread: Option<JoinHandle<()>>,
}

impl Pool {
    pub fn new(segments: Arc<Segments>, budget_bytes: usize) -> Arc<Self> {
        let (used_bytes, cached_bytes, stores, compactor, closed) = Default::default();
        let spill_not_before = Mutex::new(Instant::now());
        Arc::new(Self { segments, budget_bytes, used_bytes, cached_bytes, stores, spill_not_before, compactor, closed })
    }

    pub fn budget_bytes(&self) -> usize {
        self.budget_bytes
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed) + self.cached_bytes.load(Relaxed).min(self.budget_bytes / 2)
    }

    pub(super) fn recount(&self, store: &Store, old_bytes: usize, new_bytes: usize) {
        if new_bytes != old_bytes {
            self.used_bytes.fetch_add(new_bytes.wrapping_sub(old_bytes), Relaxed);
        }
        if new_bytes >= SPILL_BYTES_MIN && !store.0.listed.swap(true, Relaxed) {
            let mut stores = self.stores.lock();
            if stores.len() == stores.capacity() {
                stores.retain(|store| store.strong_count() > 0);
            }
            stores.push(Arc::downgrade(&store.0));
        }
    }

    pub(super) fn release(&self, bytes: usize) {
        self.used_bytes.fetch_sub(bytes, Relaxed);
    }

    /// Spills until the pool is within its budget. A caller that is not `patient` does so only once the
    /// pool is well over it. The caller holds no store's lock.
    pub fn relieve(&self, patient: bool) {
        let slack_bytes = if patient { 0 } else { self.budget_bytes / 4 };
        if self.used_bytes() <= self.budget_bytes.saturating_add(slack_bytes) {
            return;
        }
        let is_due = || self.used_bytes() > self.budget_bytes && Instant::now() >= *self.spill_not_before.lock();
        // A first spill keeps hot entries, and a second takes them too.
        for _ in (0..4).take_while(|_| is_due()) {
            let stores = self.largest_stores();
            let Some(largest) = stores.first() else { return };
            // A thread that would only wait for another spills a store of its own.
            let idle = stores.iter().find_map(|store| Some((store, store.0.spilling.try_lock()?)));
            let Some((store, _spilling)) = idle else {
                drop(largest.0.spilling.lock());
                continue;
            };
            if let Err(error) = store.spill() {
                tracing::error!("state stays in memory, past the limit: {error}");
                *self.spill_not_before.lock() = Instant::now() + SPILL_RETRY;
            }
        }
    }

    /// The largest first, and none of less than half its size.
    fn largest_stores(&self) -> Vec<Store> {
        let stores: Vec<Store> = self.stores.lock().iter().filter_map(Weak::upgrade).map(Store).collect();
        let mut sized = Vec::from_iter(stores.into_iter().map(|store| (store.read().shard_bytes(), store.clone())));
        sized.sort_by_key(|(bytes, _)| Reverse(*bytes));
        // When the runs' filters alone fill the budget, spilling crumbs would only add runs.
        let bytes_min =
            sized.first().map_or(0, |(bytes, _)| bytes / 2).max(SPILL_BYTES_MIN).max(self.budget_bytes / 256);
        sized.into_iter().take_while(|(bytes, _)| *bytes >= bytes_min).map(|(_, store)| store).collect()
    }

    pub(super) fn consider_compacting(self: &Arc<Self>, store: &Store) {
        if store.runs_to_merge().is_none() {
            return;
        }
        let mut compactor = self.compactor.lock();
        compactor.due.push_back(Arc::downgrade(&store.0));
        if compactor.thread.is_none() && !self.closed.load(Relaxed) {
            let pool = self.clone();
            compactor.thread = std::thread::Builder::new().name("compactor".into()).spawn(move || pool.compact()).ok();
        }
    }

    fn compact(&self) {
        loop {
            let store = {
                let mut compactor = self.compactor.lock();
                let Some(store) = compactor.due.pop_front() else { return compactor.thread = None };
                store
            };
            let Some(store) = store.upgrade().map(Store) else { continue };
            let abandon = || self.closed.load(Relaxed) || Arc::strong_count(&store.0) == 1;
            match store.compact(&abandon) {
                Ok(true) => self.compactor.lock().due.push_back(Arc::downgrade(&store.0)),
                Ok(false) => {}
                Err(error) => tracing::error!("could not merge runs: {error}"),
            }
        }
    }

    /// Stops background work, and waits for it.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        let thread = self.compactor.lock().thread.take();
        if let Some(Err(panic)) = thread.map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
    }
}

/// What the pool counts for one operator's cache.
pub struct CacheShare {
    pool: Arc<Pool>,
    bytes: usize,
}

impl CacheShare {
    pub fn new(pool: &Arc<Pool>) -> Self {
        Self { pool: pool.clone(), bytes: 0 }
    }

    pub fn count(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.pool.cached_bytes.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes)), Relaxed);
        }
    }

    /// A sixteenth of the budget is always allowed, so that caches which are idle starve no other.
    pub fn allows(&self, bytes: usize) -> bool {
        let Pool { budget_bytes, cached_bytes, .. } = &*self.pool;
        bytes <= budget_bytes / 16 || cached_bytes.load(Relaxed) - self.bytes + bytes <= budget_bytes / 2
    }
}

impl Drop for CacheShare {
    fn drop(&mut self) {
        self.count(0);
    }
}
