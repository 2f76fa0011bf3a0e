//! One transaction's writes to one table, and the keys that they must keep unique.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};

use super::Session;
use super::engine::Engine;
use super::locks::{InFlight, TableLock};
use super::sequencer::Proposal;
use crate::catalog::{Definition, changed_concurrently};
use crate::data::{Changes, Keys, Zone, display_row};
use crate::error::{Error, Result, SqlState};
use crate::relations::{Contents, Delta, Relation};
use crate::sql::target::RowError;
use crate::state::Store;

/// More rows than this are finished off the connection's thread.
const BULK_ROWS: usize = 10_000;

pub struct TableWrite {
    lock: TableLock,
    relation: Arc<Relation>,
    /// What this transaction has made of each index.
    own: Vec<Store>,
    /// The same as old and new rows, for the log.
    delta: Delta,
    rows: usize,
    pub has_changes: bool,
}

/// The values of one key in some rows.
pub struct KeyValues {
    pub arrays: Vec<ArrayRef>,
    encoded: Keys,
}

impl KeyValues {
    pub fn new(definition: &Definition, key: usize, rows: &RecordBatch) -> Self {
        let arrays: Vec<ArrayRef> = definition.keys()[key].columns.iter().map(|it| rows.column(*it).clone()).collect();
        Self { encoded: Keys::new(&arrays, rows.num_rows()), arrays }
    }

    /// None if it has a NULL, which equals nothing.
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        self.arrays.iter().all(|array| array.is_valid(row)).then(|| self.encoded.get(row))
    }
}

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
        let relation = engine.registry.entry_of(table)?.relation;
        let own = relation.stores().iter().map(|_| Store::new(&engine.pool)).collect();
        let delta = Delta::new(table.shape(), false, &engine.pool);
        Ok(Self { lock, relation, own, delta, rows: 0, has_changes: false })
    }

    /// The table as this transaction sees it.
    pub fn indexes(&self, table: &Definition) -> Vec<Contents> {
        let stacked = |(index, committed): (usize, Contents)| {
            let above = self.lock.beneath.iter().map(|writes| &writes.stores).chain([&self.own]);
            above.fold(committed, |contents, stores| contents.under(stores[index].clone()))
        };
        self.relation
            .indexes(table.shape())
            .expect("a table's keys never change")
            .into_iter()
            .enumerate()
            .map(stacked)
            .collect()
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
            let taken =
                indexes[table.index_of_key(key)].lookup(&values.arrays, rows.num_rows(), &[])?.1.into_iter().min();
            let mut seen = hashbrown::HashSet::with_capacity(rows.num_rows());
            let repeated = (0..rows.num_rows()).find(|row| values.get(*row).is_some_and(|value| !seen.insert(value)));
            if let Some(row) = taken.map(|row| row as usize).into_iter().chain(repeated).min() {
                let key = &table.keys()[key];
                let names: Vec<&str> = key.columns.iter().map(|it| table.columns[*it].column.name.as_str()).collect();
                let message = format!("duplicate key value violates unique constraint \"{}\"", key.name);
                let detail =
                    format!("Key ({})=({}) already exists.", names.join(", "), display_row(&values.arrays, row, zone));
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
        indexes.iter().try_for_each(|index| index.apply(&changes))?;
        (self.rows, self.has_changes) = (self.rows + changes.len(), true);
        self.delta.push(changes, table.shape())
    }

    /// After ALTER TABLE.
    pub fn reshape(&mut self, table: &Definition) -> Result<()> {
        self.delta.reshape(table.shape())
    }

    pub fn is_bulk(&self) -> bool {
        self.rows > BULK_ROWS
    }

    /// There is nothing to propose if the writes cancel out.
    pub fn finish(self) -> Result<(Option<Proposal>, TableLock)> {
        let rows = self.has_changes.then(|| self.delta.finish_durably()).transpose()?.filter(|rows| rows.count() > 0);
        let in_flight = Some(Arc::new(InFlight { stores: self.own, failed: false.into() }));
        Ok((rows.map(|rows| Proposal { relation: self.relation.id, rows, advance_to: None, in_flight }), self.lock))
    }
}
