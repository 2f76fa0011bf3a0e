//! Table locks. A transaction holds one from its first write to a table until its commit is queued.
//!
//! It lets go before the commit is durable, so that many updates of one table share a sync. The next
//! writer therefore reads through the writes that are *in flight*, and fails if one of those does.
//! A transaction that changes definitions keeps its locks until those are in the catalog.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;
use crate::state::Store;

pub type SessionId = u64;

/// A transaction's writes to one table.
pub struct InFlight {
    /// For each of the table's indexes, with whether it is a new one, and so has all the rows.
    pub stores: Vec<(Store, bool)>,
    pub failed: AtomicBool,
}

#[derive(Default)]
pub struct Locks(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    tables: HashMap<RelationId, Table>,
    waiting_for: HashMap<SessionId, RelationId>,
}

#[derive(Default)]
struct Table {
    lock: Arc<tokio::sync::Mutex<()>>,
    owner: Option<SessionId>,
    /// Oldest first.
    in_flight: VecDeque<Arc<InFlight>>,
}

pub struct TableLock {
    locks: Arc<Locks>,
    pub table: RelationId,
    _held: OwnedMutexGuard<()>,
    /// What was in flight when the lock was granted.
    pub beneath: Vec<Arc<InFlight>>,
}

/// Takes a session out of the graph of waits, however its wait ends.
struct Waiting<'a>(&'a Locks, SessionId);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.0.lock().waiting_for.remove(&self.1);
    }
}

impl Locks {
    /// Waits in turn, unless that would close a cycle of waits.
    pub async fn acquire(self: &Arc<Self>, table: RelationId, name: &str, session: SessionId) -> Result<TableLock> {
        let lock = {
            let mut inner = self.0.lock();
            let owner = |table: &RelationId| inner.tables.get(table)?.owner;
            let mut blockers = std::iter::successors(owner(&table), |blocker| owner(inner.waiting_for.get(blocker)?));
            if blockers.any(|blocker| blocker == session) {
                return Err(Error::new(SqlState::DEADLOCK_DETECTED, "deadlock detected")
                    .with_detail(format!("The transaction that is writing to \"{name}\" is waiting for this one."))
                    .with_hint(
                        "Run the transaction again. Writing to tables in the same order everywhere avoids this.",
                    ));
            }
            inner.waiting_for.insert(session, table);
            inner.tables.entry(table).or_default().lock.clone()
        };
        let waiting = Waiting(self, session);
        let held = lock.lock_owned().await;
        drop(waiting);
        let mut inner = self.0.lock();
        let entry = inner.tables.get_mut(&table).ok_or_else(crate::catalog::changed_concurrently)?;
        entry.owner = Some(session);
        Ok(TableLock { locks: self.clone(), table, _held: held, beneath: entry.in_flight.iter().cloned().collect() })
    }

    /// The writes are now part of the table, or never will be.
    pub fn land(&self, table: RelationId, writes: &Arc<InFlight>) {
        if let Some(entry) = self.0.lock().tables.get_mut(&table) {
            entry.in_flight.retain(|other| !Arc::ptr_eq(other, writes));
        }
    }

    pub fn forget(&self, table: RelationId) {
        self.0.lock().tables.remove(&table);
    }
}

impl TableLock {
    /// Shows `writes` to the next owners, until they [land](Locks::land).
    pub fn launch(&self, writes: Arc<InFlight>) {
        if let Some(entry) = self.locks.0.lock().tables.get_mut(&self.table) {
            entry.in_flight.push_back(writes);
        }
    }

    /// From here on whoever waits for it waits for no session, and so is in no deadlock.
    pub fn disown(&self) {
        if let Some(entry) = self.locks.0.lock().tables.get_mut(&self.table) {
            entry.owner = None;
        }
    }
}

impl Drop for TableLock {
    fn drop(&mut self) {
        self.disown();
    }
}
