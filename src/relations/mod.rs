//! Streams, tables and views as they are kept.
//!
//! Every relation has a [`History`]: its changes in order of position, which subscribers and backfills
//! follow. If it only ever grows, that is also its contents. Otherwise it has [`Contents`] as well.
//! Each index that was created on it is a [`Tree`].
//!
//! Whatever reads or writes rows is given the relation's [`Shape`] as its own catalog has it, so adding
//! a column rewrites nothing.

mod chunk;
mod contents;
mod delta;
mod failures;
mod history;
mod intake;
mod peaks;
mod scan;
mod seek;
mod shape;
mod staged;
mod tree;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::chunk::{Chunk, ChunkAfar, Commit, EventTimes};
pub use self::contents::{Contents, ContentsScan};
pub use self::delta::{Delta, net};
pub use self::failures::{FailedRow, Failures};
pub use self::history::{History, Hold, Parked, Rewriting, SavedHistory, Sealing, too_old};
pub use self::intake::{Advance, Delivery, Intake, Progress, REJECTIONS_KEPT, Rejection};
pub use self::peaks::Peaks;
pub use self::scan::HistoryScan;
pub use self::seek::Sought;
pub use self::shape::{IndexShape, Shape};
pub use self::staged::{Encoded, Extent, Rows, Staged};
pub use self::tree::{Spans, Tree, TreeShape, after, prefixes};
use crate::error::{Error, Result, SqlState};
use crate::plan::{NO_WATERMARK, RelationId};
use crate::state::{Pool, Store};

/// Lets node 0 fetch the rows that this node has decoded.
pub fn serve() {
    chunk::FETCH.serve(());
}

pub struct Relation {
    pub id: RelationId,
    pub history: History,
    /// Its shape's indexes, and a store for each. They change when a view is replaced, and with a table's keys.
    stores: RwLock<(Vec<IndexShape>, Vec<Store>)>,
    /// Also those that an open transaction has made.
    trees: RwLock<Vec<Arc<Tree>>>,
    changing: Mutex<()>,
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
    #[serde(default, skip_serializing_if = "Peaks::is_empty")]
    pub peaks: Peaks,
}

impl Default for Status {
    fn default() -> Self {
        let (failures, broken, rows_shed, shed_by_gap, intake, peaks) = Default::default();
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
            peaks,
        }
    }
}

impl Relation {
    pub fn new(id: RelationId, history: History, shape: &Shape, stores: Vec<Store>, status: Status) -> Arc<Self> {
        let stores = RwLock::new((shape.indexes.clone(), stores));
        let (trees, changing) = Default::default();
        Arc::new(Self {
            id,
            history,
            stores,
            trees,
            changing,
            status: Mutex::new(status),
            signal: watch::Sender::new(None),
        })
    }

    pub fn stores(&self) -> Vec<Store> {
        self.stores.read().1.clone()
    }

    /// Takes over the contents of another relation, which has the same columns.
    pub fn take_stores_of(&self, other: &Self) {
        *self.stores.write() = other.stores.read().clone();
        *self.trees.write() = other.trees();
    }

    /// Held while a position's changes go into the history, the contents and the trees.
    pub fn changing(&self) -> MutexGuard<'_, ()> {
        self.changing.lock()
    }

    pub fn trees(&self) -> Vec<Arc<Tree>> {
        self.trees.read().clone()
    }

    pub fn tree(&self, id: u64) -> Option<Arc<Tree>> {
        self.trees.read().iter().find(|tree| tree.layout.id == id).cloned()
    }

    /// From now on it gets every change.
    pub fn add_tree(&self, tree: Arc<Tree>) {
        self.trees.write().push(tree);
    }

    pub fn retain_trees(&self, keep: impl Fn(&Tree) -> bool) {
        self.trees.write().retain(|tree| keep(tree));
    }

    /// Its rows with the columns of `shape`, whatever the indexes of that are.
    pub fn contents(&self, shape: &Shape) -> Option<Contents> {
        let (layout, stores) = &*self.stores.read();
        Some(Contents::new(&shape.laid_out(layout.first()?.clone()), 0, stores[0].clone()))
    }

    /// Its rows as each index has them.
    pub fn indexes(&self, shape: &Arc<Shape>) -> Result<Vec<Contents>> {
        let (layout, stores) = &*self.stores.read();
        let replaced = || {
            let message = "a view was replaced, or a key was changed, while this statement was reading it";
            Error::new(SqlState::SERIALIZATION_FAILURE, message).with_hint("Run it again.")
        };
        if layout.first() != shape.indexes.first() {
            return Err(replaced());
        }
        let contents = |(index, wanted): (usize, &IndexShape)| {
            Ok(Contents::new(shape, index, stores[wanted.among(index, layout).ok_or_else(replaced)?].clone()))
        };
        shape.indexes.iter().enumerate().map(contents).collect()
    }

    /// Brings the contents and the trees up to date with a position's changes.
    pub fn apply(&self, shape: &Arc<Shape>, rows: &Rows) -> Result<()> {
        let indexes = self.indexes(shape)?;
        for chunk in rows.chunks().iter().filter(|_| !indexes.is_empty()) {
            let changes = chunk.load_all(shape)?;
            indexes.iter().try_for_each(|index| index.apply(&changes))?;
        }
        self.apply_to_trees(shape, rows)
    }

    pub fn apply_to_trees(&self, shape: &Shape, rows: &Rows) -> Result<()> {
        self.trees().iter().try_for_each(|tree| tree.apply_rows(shape, rows))
    }

    /// Takes in what a transaction has made of each index of `shape`: its writes, or if it says so, the whole.
    pub fn merge(&self, shape: &Shape, written: &[(Store, bool)]) -> Result<()> {
        let merged = |(index, (own, is_whole)): (usize, &(Store, bool))| {
            let (layout, stores) = &*self.stores.read();
            match shape.indexes[index].among(index, layout).filter(|_| !is_whole) {
                Some(kept) => Contents::merge_down(own, &stores[kept]).map(|()| stores[kept].clone()),
                None => Ok(own.clone()),
            }
        };
        let stores = written.iter().enumerate().map(merged).collect::<Result<_>>()?;
        *self.stores.write() = (shape.indexes.clone(), stores);
        Ok(())
    }

    /// As [`Self::apply`], for a commit that is replayed, and may have changed the keys. Its rows may fit the new ones only.
    pub fn replay(&self, shape: &Arc<Shape>, rows: &Rows, pool: &Arc<Pool>) -> Result<()> {
        let has_other_keys = self.stores.read().0 != shape.indexes;
        let Some(old) = has_other_keys.then(|| self.contents(shape)).flatten() else { return self.apply(shape, rows) };
        let mut all = Delta::new(shape, false, pool);
        let changes = rows.chunks().iter().map(|chunk| chunk.load_all(shape));
        old.scan(shape.stored_fields()).chain(changes).try_for_each(|changes| all.push(changes?, shape))?;
        *self.stores.write() = (shape.indexes.clone(), shape.indexes.iter().map(|_| Store::new(pool)).collect());
        let indexes = self.indexes(shape)?;
        all.drain(|changes| indexes.iter().try_for_each(|index| index.apply(changes)))?;
        self.apply_to_trees(shape, rows)
    }

    /// Forgets the rows that are filed under a time before `floor`.
    pub fn expire(&self, shape: &Shape, floor: i64) -> Result<()> {
        let (_changing, Some(contents)) = (self.changing(), self.contents(shape)) else { return Ok(()) };
        let old = contents.scan_times(shape.stored_fields(), i64::MIN..floor);
        contents.store().expire(floor);
        self.trees().iter().try_for_each(|tree| tree.apply_all(shape, old.clone().map(|rows| Ok(rows?.negated()))))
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
