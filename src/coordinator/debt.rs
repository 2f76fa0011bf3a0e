//! What has piled up since the last checkpoint began, and the signals that start the next.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, oneshot};

use crate::error::Result;
use crate::relations::Rows;
use crate::state::Store;

/// A restart has to do the lane's work again, so a checkpoint is due after this much of it.
const WORK_US_MAX: u64 = 500_000;

pub struct Debt {
    /// Of histories that are only in memory and in the log.
    bytes: AtomicU64,
    bytes_max: u64,
    work_us: AtomicU64,
    pub signals: Mutex<Signals>,
    /// Wakes the checkpointer.
    pub wake: Condvar,
    /// Wakes writers that wait for room.
    pub paid: Notify,
}

#[derive(Default)]
pub struct Signals {
    pub asked: Vec<oneshot::Sender<Result<()>>>,
    pub can_free_disk: bool,
    pub failing: bool,
    pub closed: bool,
}

impl Debt {
    pub fn new(bytes_max: usize) -> Self {
        let (bytes, work_us, signals, wake, paid) = Default::default();
        Self { bytes, bytes_max: bytes_max as u64, work_us, signals, wake, paid }
    }

    pub fn add_rows(&self, rows: &Rows) {
        if let Rows::Memory(_) = rows {
            self.add_bytes(rows.bytes());
        }
    }

    pub fn add_bytes(&self, bytes: usize) {
        self.add(&self.bytes, bytes as u64, self.bytes_max);
    }

    /// For an index that has been committed, which a restart would have to build again.
    pub fn add_store(&self, store: &Store) {
        self.add_bytes(store.read().size_bytes() as usize);
    }

    pub fn add_work(&self, work: Duration) {
        self.add(&self.work_us, work.as_micros() as u64, WORK_US_MAX);
    }

    /// Makes a checkpoint due, for work that a restart had better not do again.
    pub fn call_in(&self) {
        self.add(&self.work_us, WORK_US_MAX, WORK_US_MAX);
    }

    fn add(&self, counter: &AtomicU64, amount: u64, max: u64) {
        let before = counter.fetch_add(amount, Relaxed);
        if before < max && before + amount >= max {
            let _signals = self.signals.lock();
            self.wake.notify_one();
        }
    }

    pub fn is_due(&self) -> bool {
        self.bytes.load(Relaxed) >= self.bytes_max || self.work_us.load(Relaxed) >= WORK_US_MAX
    }

    /// A checkpoint has taken it all on.
    pub fn clear(&self) {
        self.bytes.store(0, Relaxed);
        self.work_us.store(0, Relaxed);
        self.paid.notify_waiters();
    }

    /// Holds a writer back while checkpoints are far behind, unless they cannot be written at all.
    pub async fn wait_for_room(&self, extra_bytes: u64) {
        let is_deep = || self.bytes.load(Relaxed) > 2 * self.bytes_max + extra_bytes;
        while is_deep() {
            let paid = self.paid.notified();
            let hopeless = Some(self.signals.lock()).is_some_and(|signals| signals.failing || signals.closed);
            if hopeless || !is_deep() {
                return;
            }
            paid.await;
        }
    }
}
