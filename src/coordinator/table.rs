//! One transaction's writes to one table, and the keys that they must keep unique.

use std::collections::{BTreeMap, HashSet};
use std::mem::replace;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::Session;
use super::engine::Engine;
use super::index::tree_shape;
use super::keys::KeyValues;
use super::locks::{InFlight, TableLock};
use super::registry::Entry;
use super::sequencer::Proposal;
use crate::catalog::{Definition, Index, changed_concurrently};
use crate::data::{Changes, Zone};
use crate::error::{Error, Result, SqlState};
use crate::relations::{Contents, ContentsScan, Delta, IndexShape, Shape, Staged, Tree};
use crate::sql::target::RowError;
use crate::state::{Pool, Store};

/// More rows than this are finished off the connection's thread.
const BULK_ROWS: usize = 10_000;

pub struct TableWrite {
    lock: TableLock,
    pool: Arc<Pool>,
    /// As of this transaction's last ALTER.
    shape: Arc<Shape>,
    /// For each index: the committed store, those in flight, and this transaction's on top. Or just one, if it made the index.
    stacks: Vec<Vec<Store>>,
    has_new_keys: bool,
    /// The rows that are not in the table's trees yet, for those trees that this transaction has searched.
    trees: Vec<Arc<Tree>>,
    /// Its writes as old and new rows, for the log.
    delta: Delta,
    rows: usize,
    /// What it has done since its first savepoint, oldest first.
    journal: Option<Vec<Done>>,
    /// A change failed halfway, and so cannot be undone.
    is_torn: bool,
}

enum Done {
    Changes(Staged),
    /// With what there was before.
    Reshaped(Arc<Shape>, Vec<Vec<Store>>),
}

/// How long the journal was at a savepoint, and how many rows had been written.
#[derive(Clone, Copy)]
pub struct TableMark(usize, usize);

impl Session {
    /// Waits for the table's lock, unless this transaction has it. The table may have been altered meanwhile.
    pub(super) async fn lock_table(&mut self, table: &Definition) -> Result<()> {
        if self.transaction.tables.contains_key(&table.id) {
            return Ok(());
        }
        let acquire = self.engine.locks.acquire(table.id, &table.name, self.id);
        let lock = match self.settings.lock_timeout() {
            None => acquire.await?,
            Some(timeout) => tokio::time::timeout(timeout, acquire)
                .await
                .map_err(|_| Error::new(SqlState::LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout"))??,
        };
        self.transaction.tables.insert(table.id, TableWrite::new(&self.engine, table, lock)?);
        Ok(())
    }

    pub(super) fn table(&mut self, table: &Definition) -> Result<&mut TableWrite> {
        self.transaction.tables.get_mut(&table.id).ok_or_else(changed_concurrently)
    }
}

impl TableWrite {
    pub fn new(engine: &Engine, table: &Definition, lock: TableLock) -> Result<Self> {
        let (Entry { definition, relation, .. }, pool) = (engine.registry.entry_of(table)?, engine.pool.clone());
        let stack = |(index, committed): (usize, Store)| {
            let in_flight = lock.beneath.iter().map(|writes| writes.stores[index].0.clone());
            [committed].into_iter().chain(in_flight).chain([Store::new(&pool)]).collect()
        };
        let (stacks, shape) =
            (relation.stores().into_iter().enumerate().map(stack).collect(), definition.shape().clone());
        let (has_new_keys, trees, rows, journal, is_torn) = Default::default();
        Ok(Self {
            delta: Delta::new(&shape, false, &pool),
            lock,
            pool,
            shape,
            stacks,
            has_new_keys,
            trees,
            rows,
            journal,
            is_torn,
        })
    }

    /// For a writer that chose its definition before it had the lock.
    pub fn with_keys_of(self, table: &Definition) -> Result<Self> {
        if self.shape.indexes == table.shape().indexes { Ok(self) } else { Err(changed_concurrently()) }
    }

    pub fn has_changes(&self) -> bool {
        self.rows > 0
    }

    /// The table as this transaction sees it.
    pub fn indexes(&self, table: &Definition) -> Vec<Contents> {
        self.indexes_as(table.shape())
    }

    fn indexes_as(&self, shape: &Arc<Shape>) -> Vec<Contents> {
        self.stacks.iter().enumerate().map(|(index, stack)| Contents::stacked(shape, index, stack.clone())).collect()
    }

    /// Its rows, with the columns of a revision that it is about to get.
    pub fn scan_as(&self, next: &Shape) -> ContentsScan {
        Contents::stacked(&next.laid_out(self.shape.indexes[0].clone()), 0, self.stacks[0].clone())
            .scan(next.stored_fields())
    }

    /// What an `index` lacks of the rows that this transaction sees. None if there is no telling.
    pub fn own_tree(&mut self, index: &Index) -> Result<Option<Arc<Tree>>> {
        let known = self.trees.iter().find(|tree| tree.layout.id == index.id);
        if known.is_some() || self.stacks[0].len() == 1 {
            return Ok(known.cloned());
        }
        let tree = Tree::new(tree_shape(index, &self.shape), &self.shape, Store::new(&self.pool));
        let scan = |store: &Store| Contents::new(&self.shape, 0, store.clone()).scan(self.shape.stored_fields());
        tree.apply_all(&self.shape, self.stacks[0][1..].iter().flat_map(scan))?;
        self.trees.push(tree.clone());
        Ok(Some(tree))
    }

    pub fn remove(&mut self, table: &Definition, rows: RecordBatch) -> Result<()> {
        let weights = vec![-1; rows.num_rows()];
        self.change(table, Changes::weighted(rows, weights))
    }

    /// The changes must be known to leave its keys unique.
    pub fn change(&mut self, table: &Definition, changes: Changes) -> Result<()> {
        self.apply(table, &self.indexes(table), changes)
    }

    /// Adds all of `rows`, unless one repeats a key. Keys that are not `suspect` are known to be free.
    pub fn insert(
        &mut self,
        table: &Definition,
        rows: RecordBatch,
        suspect: impl Fn(usize) -> bool,
        zone: Zone,
    ) -> Result<(), RowError> {
        let indexes = self.indexes(table);
        for key in (0..table.keys().len()).filter(|key| suspect(*key)) {
            let values = KeyValues::new(table, key, &rows);
            if let Some(row) = values.first_taken(&indexes[table.index_of_key(key)])? {
                let message = format!("duplicate key value violates unique constraint \"{}\"", table.keys()[key].name);
                let detail = format!("{} already exists.", values.describe(table, key, row, zone));
                return Err(RowError(Error::new(SqlState::UNIQUE_VIOLATION, message).with_detail(detail), Some(row)));
            }
        }
        Ok(self.apply(table, &indexes, Changes::inserts(rows))?)
    }

    /// Of `rows`, those that conflict on none of `keys`, with the table or with one that came before.
    pub fn without_conflicts(&self, table: &Definition, keys: &[usize], rows: &RecordBatch) -> Result<Vec<u32>> {
        let (indexes, mut free) = (self.indexes(table), vec![true; rows.num_rows()]);
        let mut seen = Vec::new();
        for key in keys {
            let values = KeyValues::new(table, *key, rows);
            let (_, taken) = indexes[table.index_of_key(*key)].lookup(&values.arrays, rows.num_rows(), &[])?;
            taken.into_iter().for_each(|row| free[row as usize] = false);
            seen.push((values, HashSet::new()));
        }
        let mut claim = |row: usize| {
            let is_new = seen.iter().all(|(values, seen)| values.get(row).is_none_or(|value| !seen.contains(value)));
            seen.iter_mut()
                .filter(|_| is_new)
                .for_each(|(values, seen)| seen.extend(values.get(row).map(<[u8]>::to_vec)));
            is_new
        };
        Ok((0..rows.num_rows()).filter(|row| free[*row] && claim(*row)).map(|row| row as u32).collect())
    }

    fn apply(&mut self, table: &Definition, indexes: &[Contents], changes: Changes) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        self.is_torn = true;
        if let Some(journal) = &mut self.journal
            && let Some(Done::Changes(staged)) = journal.last_mut()
        {
            staged.push_and_spill(changes.clone(), table.shape(), &self.pool.segments)?;
        }
        self.rows += changes.len();
        self.write(table.shape(), indexes, changes).map(|()| self.is_torn = false)
    }

    fn write(&mut self, shape: &Arc<Shape>, indexes: &[Contents], changes: Changes) -> Result<()> {
        indexes.iter().try_for_each(|index| index.apply(&changes))?;
        self.trees.iter().try_for_each(|tree| tree.apply_all(shape, [Ok(changes.clone())].into_iter()))?;
        self.delta.push(changes, shape)
    }

    /// Which indexes of `next` it does not have.
    pub fn lacks(&self, next: &Shape) -> Vec<usize> {
        (0..next.indexes.len())
            .filter(|index| next.indexes[*index].among(*index, &self.shape.indexes).is_none())
            .collect()
    }

    /// After ALTER TABLE. `built` has a store for each index that it [lacks](Self::lacks).
    pub fn reshape(&mut self, next: &Arc<Shape>, mut built: BTreeMap<usize, Store>) -> Result<()> {
        let stack = |(index, layout): (usize, &IndexShape)| match layout.among(index, &self.shape.indexes) {
            Some(kept) => self.stacks[kept].clone(),
            None => Vec::from_iter(built.remove(&index)),
        };
        let stacks = next.indexes.iter().enumerate().map(stack).collect();
        self.has_new_keys |= next.indexes != self.shape.indexes;
        self.trees.clear();
        let before = Done::Reshaped(replace(&mut self.shape, next.clone()), replace(&mut self.stacks, stacks));
        if let Some(journal) = &mut self.journal {
            journal.extend([before, Done::Changes(Staged::default())]);
        }
        self.is_torn = true;
        self.delta.reshape(next).map(|()| self.is_torn = false)
    }

    /// From here on it can be rolled back.
    pub fn mark(&mut self) -> TableMark {
        let journal = self.journal.get_or_insert_default();
        journal.pop_if(|last| matches!(last, Done::Changes(staged) if staged.is_empty()));
        journal.push(Done::Changes(Staged::default()));
        TableMark(journal.len() - 1, self.rows)
    }

    /// No mark will be gone back to.
    pub fn forget_marks(&mut self) {
        self.journal = None;
    }

    /// Makes the opposite of each change since, from the last to the first.
    pub fn roll_back(&mut self, TableMark(length, rows): TableMark) -> Result<()> {
        let Some(journal) = self.journal.as_mut().filter(|_| !self.is_torn) else {
            return Err(Error::internal("a change that failed halfway cannot be undone"));
        };
        let since = journal.split_off(length);
        journal.push(Done::Changes(Staged::default()));
        for done in since.into_iter().rev() {
            match done {
                Done::Changes(staged) => {
                    let (shape, indexes) = (self.shape.clone(), self.indexes_as(&self.shape));
                    for chunk in staged.chunks(&shape)?.iter().rev() {
                        let changes = chunk.load_all(&shape)?;
                        self.write(
                            &shape,
                            &indexes,
                            changes.take((0..changes.len() as u32).rev().collect())?.negated(),
                        )?;
                    }
                }
                Done::Reshaped(shape, stacks) => {
                    self.delta.narrow(&shape)?;
                    (self.shape, self.stacks, self.trees) = (shape, stacks, Vec::new());
                }
            }
        }
        self.rows = rows;
        Ok(())
    }

    pub fn is_bulk(&self) -> bool {
        self.rows > BULK_ROWS
    }

    /// For a table that is dropped.
    pub fn discard(self) -> TableLock {
        self.lock
    }

    /// There is nothing to propose if the writes cancel out, and the keys are the same.
    pub fn finish(self) -> Result<(Option<Proposal>, TableLock)> {
        let Self { lock, stacks, has_new_keys, delta, rows, .. } = self;
        let rows = (rows > 0 || has_new_keys).then(|| delta.finish_durably()).transpose()?;
        let stores = stacks.into_iter().filter_map(|mut stack| Some((stack.pop()?, stack.is_empty()))).collect();
        let in_flight = Some(Arc::new(InFlight { stores, failed: false.into() }));
        let proposal = |rows| Proposal { relation: lock.table, rows, advance_to: None, in_flight };
        Ok((rows.filter(|rows| rows.count() > 0 || has_new_keys).map(proposal), lock))
    }
}
