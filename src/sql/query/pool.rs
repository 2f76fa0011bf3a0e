//! Memory that all queries share. Some is kept for small needs, so that a query which takes all it can fails alone.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::{Result, resources_datafusion_err};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};

/// More than a sort sets aside before it starts.
const SMALL_BYTES: usize = 12 << 20;

#[derive(Debug)]
pub struct Pool {
    /// What it is for, as an error says.
    purpose: &'static str,
    limit_bytes: usize,
    used_bytes: AtomicUsize,
}

impl Pool {
    pub fn shared(purpose: &'static str, limit_bytes: usize) -> Arc<dyn MemoryPool> {
        Arc::new(Self { purpose, limit_bytes, used_bytes: 0.into() })
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queries have {} MiB between them for {}", self.limit_bytes >> 20, self.purpose)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        self.purpose
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.used_bytes.fetch_add(bytes, Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.used_bytes.fetch_sub(bytes, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let is_small = reservation.size().saturating_add(bytes) <= SMALL_BYTES;
        let limit = self.limit_bytes + if is_small { (self.limit_bytes / 8).max(3 * SMALL_BYTES) } else { 0 };
        let grown = |used: usize| used.checked_add(bytes).filter(|used| *used <= limit || bytes == 0);
        self.used_bytes.fetch_update(Relaxed, Relaxed, grown).map(drop).map_err(|_| resources_datafusion_err!("{self}"))
    }

    fn reserved(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit_bytes)
    }
}
