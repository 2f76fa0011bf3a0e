//! Runs INSERT, UPDATE and DELETE, a batch of rows at a time.
//!
//! A statement reads a snapshot from before its own writes. If it fails, so does its transaction, back to the
//! last savepoint, so nothing has to be undone here.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use futures::{StreamExt, TryStreamExt};

use super::keys::KeyValues;
use super::{Response, Rows, RowsTag, Session};
use crate::catalog::{Definition, ObjectKind};
use crate::data::size::batch_bytes;
use crate::data::{Changes, batch_of};
use crate::error::{Error, Result, SqlState};
use crate::functions::Environment;
use crate::sql::select::Direct;
use crate::sql::write::{Action, Assigned, Conflict, NewRows, Write};

/// One run of a statement.
struct Run<'a> {
    write: &'a Write,
    table: &'a Definition,
    parameters: &'a [ArrayRef],
    environment: &'a Arc<Environment>,
    count: usize,
    returned: Vec<RecordBatch>,
    /// For more of those.
    room_bytes: usize,
    /// The keys of the rows that have been changed, where one could be reached twice.
    reached: HashSet<Vec<u8>>,
}

impl Run<'_> {
    fn affected(&mut self, rows: &RecordBatch) -> Result<()> {
        self.count += rows.num_rows();
        if let Some((returning, _)) = &self.write.returning {
            let returned = returning.apply_to(rows.columns(), self.parameters, self.environment)?.0;
            let room_bytes = self.room_bytes.checked_sub(batch_bytes(&returned));
            self.room_bytes = room_bytes.ok_or_else(|| Error::out_of_memory("RETURNING gives too many rows"))?;
            self.returned.push(returned);
        }
        Ok(())
    }

    fn may_change(&self, key: usize, assigned: &Assigned) -> bool {
        self.table.keys()[key].columns.iter().any(|column| {
            assigned.computed.contains(column)
                || assigned.defaulted.contains(column)
                || self.write.target.is_generated(*column)
        })
    }

    /// The first columns of `batch`, as rows of the table.
    fn old_rows(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        batch_of(&self.table.shape().schema, batch.columns()[..self.table.columns.len()].to_vec(), batch.num_rows())
    }
}

fn pick(rows: &RecordBatch, chosen: Vec<u32>) -> Result<RecordBatch> {
    Ok(Changes::inserts(rows.clone()).take(chosen)?.rows)
}

impl Session {
    pub(super) async fn write(
        &mut self,
        write: &Write,
        parameters: &[ArrayRef],
        environment: &Arc<Environment>,
    ) -> Result<Response> {
        let table = &write.target.definition;
        let mut run = Run {
            write,
            table,
            parameters,
            environment,
            count: 0,
            returned: Vec::new(),
            room_bytes: self.engine.passing_bytes,
            reached: HashSet::new(),
        };
        let tag = match &write.action {
            Action::Insert { rows: NewRows::Values(values), conflict } => {
                let mut computed = Vec::new();
                for query in &values.queries {
                    let rows: Vec<RecordBatch> =
                        self.select(query, parameters, environment).await?.try_collect().await?;
                    computed
                        .extend(rows.iter().filter(|row| row.num_rows() > 0).flat_map(|row| row.columns().to_vec()));
                }
                let columns = values.columns(&write.target, parameters, &computed, environment)?;
                self.insert(&mut run, columns, values.rows, conflict.as_ref())?;
                "INSERT 0"
            }
            Action::Insert { rows: NewRows::Query(query, columns), conflict } => {
                let mut batches = self.select(query, parameters, environment).await?;
                while let Some(batch) = batches.next().await.transpose()? {
                    // The text of rows that the query left out must not be stored here, where no erasure would find it.
                    let batch = Changes::inserts(batch).alone()?.rows;
                    let given = columns.iter().copied().zip(batch.columns().iter().cloned()).collect();
                    self.insert(&mut run, given, batch.num_rows(), conflict.as_ref())?;
                    tokio::task::consume_budget().await;
                }
                "INSERT 0"
            }
            Action::Update { rows, assigned, joined } => {
                // Every old key is given up before a new one is taken, so the order of the rows does not matter.
                let moves_keys = (0..table.keys().len()).any(|key| run.may_change(key, assigned));
                let mut moved = Vec::new();
                let mut batches = self.select(rows, parameters, environment).await?;
                while let Some(mut batch) = batches.next().await.transpose()? {
                    if *joined {
                        let keys = KeyValues::new(table, 0, &batch);
                        let is_first =
                            |row: &u32| keys.get(*row as usize).is_none_or(|key| run.reached.insert(key.to_vec()));
                        batch = pick(&batch, (0..batch.num_rows() as u32).filter(is_first).collect())?;
                    }
                    let old = run.old_rows(&batch)?;
                    match self.take_out(&mut run, old, assigned, &batch.columns()[table.columns.len()..])? {
                        Some(new) if !moves_keys => self.put_back(&run, new, assigned)?,
                        new => moved.extend(new),
                    }
                }
                for new in moved {
                    self.put_back(&run, new, assigned)?;
                    tokio::task::consume_budget().await;
                }
                "UPDATE"
            }
            Action::Delete(rows) => {
                let mut batches = self.select(rows, parameters, environment).await?;
                while let Some(batch) = batches.next().await.transpose()? {
                    let old = run.old_rows(&batch)?;
                    run.affected(&old)?;
                    self.table(table)?.remove(table, old)?;
                }
                "DELETE"
            }
            Action::Erase(rows) => {
                let found = |batch: &RecordBatch| match write.returning {
                    Some(_) => run.affected(&run.old_rows(batch)?),
                    None => run.affected(batch),
                };
                Box::pin(self.erase((table, rows), (parameters, environment), found)).await?;
                "DELETE"
            }
        };
        Ok(match &write.returning {
            Some((_, columns)) => Response::Rows(Rows::of(columns.clone(), run.returned, RowsTag::Counted(tag))),
            None => Response::Done(format!("{tag} {}", run.count)),
        })
    }

    fn insert(
        &mut self,
        run: &mut Run,
        given: Vec<(usize, ArrayRef)>,
        count: usize,
        conflict: Option<&Conflict>,
    ) -> Result<()> {
        let (table, zone) = (run.table, run.environment.zone);
        let rows = run
            .write
            .target
            .complete(given.into_iter(), count, run.environment)
            .inspect_err(|_| self.engine.count_rejected(table))?;
        if table.object_kind() == ObjectKind::Stream {
            run.affected(&rows)?;
            let staged = &mut self.transaction.streams.entry(table.id).or_default().staged;
            return staged.push_and_spill(Changes::inserts(rows), table.shape(), &self.engine.storage.segments);
        }
        let fresh = match conflict {
            None => rows,
            Some(Conflict { keys, update: None }) => {
                pick(&rows, self.table(table)?.without_conflicts(table, keys, &rows)?)?
            }
            Some(Conflict { keys, update: Some((set, assigned)) }) => self.upsert(run, rows, keys[0], set, assigned)?,
        };
        run.affected(&fresh)?;
        let is_unchecked = |key: usize| conflict.is_none_or(|it| it.update.is_some() || !it.keys.contains(&key));
        Ok(self.table(table)?.insert(table, fresh, is_unchecked, zone)?)
    }

    /// Updates the rows that have the `key` of one of `proposed`, and returns the other proposed ones.
    fn upsert(
        &mut self,
        run: &mut Run,
        proposed: RecordBatch,
        key: usize,
        set: &Direct,
        assigned: &Assigned,
    ) -> Result<RecordBatch> {
        let (table, count) = (run.table, proposed.num_rows());
        let values = KeyValues::new(table, key, &proposed);
        if !(0..count).filter_map(|row| values.get(row)).all(|value| run.reached.insert(value.to_vec())) {
            let message = "ON CONFLICT DO UPDATE command cannot affect row a second time";
            return Err(Error::new(SqlState::CARDINALITY_VIOLATION, message).with_hint(
                "Ensure that no rows proposed for insertion within the same command have duplicate constrained values.",
            ));
        }
        let index = self.table(table)?.indexes(table).swap_remove(table.index_of_key(key));
        let (existing, conflicting) = index.lookup(&values.arrays, count, &table.shape().stored_fields())?;
        if conflicting.is_empty() {
            return Ok(proposed);
        }
        let mut is_fresh = vec![true; count];
        conflicting.iter().for_each(|row| is_fresh[*row as usize] = false);
        let side_by_side = [existing.rows.columns(), pick(&proposed, conflicting)?.columns()].concat();
        let (new_values, passed) = set.apply_to(&side_by_side, run.parameters, run.environment)?;
        if let Some(new) = self.take_out(run, existing.filter(&passed)?.rows, assigned, new_values.columns())? {
            self.put_back(run, new, assigned)?;
        }
        Ok(Changes::inserts(proposed).filter(&is_fresh.into())?.rows)
    }

    /// Removes `old`, and returns the rows that are to take its place.
    fn take_out(
        &mut self,
        run: &mut Run,
        old: RecordBatch,
        assigned: &Assigned,
        values: &[ArrayRef],
    ) -> Result<Option<RecordBatch>> {
        if old.num_rows() == 0 {
            return Ok(None);
        }
        let new =
            run.write.target.complete(assigned.applied(old.columns(), values), old.num_rows(), run.environment)?;
        run.affected(&new)?;
        self.table(run.table)?.remove(run.table, old).map(|()| Some(new))
    }

    fn put_back(&mut self, run: &Run, new: RecordBatch, assigned: &Assigned) -> Result<()> {
        Ok(self.table(run.table)?.insert(run.table, new, |key| run.may_change(key, assigned), run.environment.zone)?)
    }
}
