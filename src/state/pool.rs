//! The memory that all stores share.
//!
//! A bulk write that takes the pool over its budget spills the largest store before going on, which slows
//! it to the pace of the disk. Small writes leave that to a background thread. Another merges runs.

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
    stores: Mutex<Vec<Weak<Shared>>>,
    /// Held while spilling. After a failure, says when to try again.
    spilling: Mutex<Instant>,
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
        let (used_bytes, stores, compactor, closed) = Default::default();
        let spilling = Mutex::new(Instant::now());
        Arc::new(Self { segments, budget_bytes, used_bytes, stores, spilling, compactor, closed })
    }

    pub fn budget_bytes(&self) -> usize {
        self.budget_bytes
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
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
        let mut not_before = self.spilling.lock();
        // A first spill keeps hot entries, and a second takes them too.
        for _ in 0..4 {
            if self.used_bytes() <= self.budget_bytes || Instant::now() < *not_before {
                return;
            }
            let stores: Vec<Store> = self.stores.lock().iter().filter_map(Weak::upgrade).map(Store).collect();
            let sized = stores.into_iter().map(|store| (store.read().shard_bytes(), store.clone()));
            // When the runs' filters alone fill the budget, spilling crumbs would only add runs.
            let worthwhile = |(bytes, _): &(usize, Store)| *bytes >= SPILL_BYTES_MIN.max(self.budget_bytes / 256);
            let Some((_, largest)) = sized.filter(worthwhile).max_by_key(|(bytes, _)| *bytes) else { return };
            if let Err(error) = largest.spill() {
                tracing::error!("state stays in memory, past the limit: {error}");
                *not_before = Instant::now() + SPILL_RETRY;
            }
        }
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
