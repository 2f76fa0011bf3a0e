//! Streams, tables and views as they are kept.
//!
//! Every relation has a [`History`]: its changes in order of position, which subscribers and backfills
//! follow. If it only ever grows, that is also its contents. Otherwise it has [`Contents`] as well.
//!
//! Whatever reads or writes rows is given the relation's [`Shape`] as its own catalog has it, so adding
//! a column rewrites nothing.

mod chunk;
mod contents;
mod delta;
mod failures;
mod history;
mod intake;
mod scan;
mod shape;
mod staged;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::chunk::{Chunk, Commit, EventTimes};
pub use self::contents::{Contents, ContentsScan};
pub use self::delta::{Delta, net};
pub use self::failures::{FailedRow, Failures};
pub use self::history::{History, Hold, Parked, SavedHistory, Sealing, too_old};
pub use self::intake::{Advance, Delivery, Intake, Progress, REJECTIONS_KEPT, Rejection};
pub use self::scan::HistoryScan;
pub use self::shape::{IndexShape, Shape};
pub use self::staged::{Encoded, Extent, Rows, Staged};
use crate::error::{Error, Result, SqlState};
use crate::plan::{NO_WATERMARK, RelationId};
use crate::state::Store;

pub struct Relation {
    pub id: RelationId,
    pub history: History,
    /// Its shape's indexes, and a store for each. They change when a view is replaced.
    stores: RwLock<(Vec<IndexShape>, Vec<Store>)>,
    pub status: Mutex<Status>,
    /// Wakes subscribers. Holds why they must stop, once the relation is gone.
    signal: watch::Sender<Option<Error>>,
}

/// What is known of a relation beside its rows. Checkpoints keep it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// Rows written to a stream or table.
    pub rows_in: u64,
    /// A stream's rows that came behind its watermark, or the rows that a view left out for it.
    pub rows_late: u64,
    pub watermark_us: i64,
    /// The greatest event time so far that was not absurdly far ahead.
    pub greatest_us: i64,
    pub failures: Arc<Failures>,
    /// Why a view stopped being maintained.
    pub broken: Option<(SqlState, String)>,
    /// The rows that a view has skipped under overload, in all and by gap.
    #[serde(default)]
    pub rows_shed: u64,
    #[serde(default)]
    pub shed_by_gap: Arc<BTreeMap<i64, u64>>,
    #[serde(default, skip_serializing_if = "Intake::is_unused")]
    pub intake: Arc<Intake>,
}

impl Default for Status {
    fn default() -> Self {
        let (failures, broken, rows_shed, shed_by_gap, intake) = Default::default();
        Self {
            rows_in: 0,
            rows_late: 0,
            watermark_us: NO_WATERMARK,
            greatest_us: NO_WATERMARK,
            failures,
            broken,
            rows_shed,
            shed_by_gap,
            intake,
        }
    }
}

impl Relation {
    pub fn new(id: RelationId, history: History, shape: &Shape, stores: Vec<Store>, status: Status) -> Arc<Self> {
        let stores = RwLock::new((shape.indexes.clone(), stores));
        Arc::new(Self { id, history, stores, status: Mutex::new(status), signal: watch::Sender::new(None) })
    }

    pub fn stores(&self) -> Vec<Store> {
        self.stores.read().1.clone()
    }

    /// Takes over the contents of another relation, which has the same columns.
    pub fn take_stores_of(&self, other: &Self) {
        *self.stores.write() = other.stores.read().clone();
    }

    /// Its rows as each index has them.
    pub fn indexes(&self, shape: &Arc<Shape>) -> Result<Vec<Contents>> {
        let (layout, stores) = &*self.stores.read();
        if *layout != shape.indexes {
            let message = "a view was replaced while this statement was reading it";
            return Err(Error::new(SqlState::SERIALIZATION_FAILURE, message).with_hint("Run it again."));
        }
        Ok(stores.iter().enumerate().map(|(index, store)| Contents::new(shape, index, store.clone())).collect())
    }

    /// Brings the contents up to date with a position's changes.
    pub fn apply(&self, shape: &Arc<Shape>, rows: &Rows) -> Result<()> {
        let indexes = self.indexes(shape)?;
        for chunk in rows.chunks().iter().filter(|_| !indexes.is_empty()) {
            let changes = chunk.load_all(shape)?;
            indexes.iter().try_for_each(|index| index.apply(&changes))?;
        }
        Ok(())
    }

    pub fn watch(&self) -> watch::Receiver<Option<Error>> {
        self.signal.subscribe()
    }

    pub fn subscribers(&self) -> usize {
        self.signal.receiver_count()
    }

    /// Whether retention has taken any of its rows.
    pub fn has_forgotten(&self) -> bool {
        self.stores()
            .first()
            .map_or_else(|| self.history.expired_through() > 0, |store| store.read().floor() > i64::MIN)
    }

    pub fn wake_subscribers(&self) {
        if self.subscribers() > 0 {
            self.signal.send_modify(|_| {});
        }
    }

    pub fn close(&self, why: Error) {
        self.signal.send_replace(Some(why));
    }

    pub fn check_open(&self) -> Result<()> {
        self.signal.borrow().clone().map_or(Ok(()), Err)
    }
}
