//! Applies a batch of a source's puts and deletes to a table, as if one by one, but with one look-up for them all.

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{interleave, take};
use hashbrown::HashMap;

use super::prepare::{Given, Preparer, misbehaved};
use crate::catalog::Definition;
use crate::connectors::{Action, Decoded, Failure, Rejected};
use crate::coordinator::table::TableWrite;
use crate::data::{Changes, Keys, canonical};
use crate::error::{Error, Result, SqlState};
use crate::sql::target::{RowError, rounded};

pub fn truncate(table: &mut TableWrite, definition: &Definition) -> Result<()> {
    let mut all = table.indexes(definition)[0].scan(definition.shape().stored_fields());
    all.try_for_each(|rows| table.change(definition, rows?.negated()))
}

/// Returns the records that break a constraint. Where one may bear on the others, the batch is halved until it stands alone.
pub fn merge(table: &mut TableWrite, preparer: &Preparer, decoded: Decoded) -> Result<Vec<Rejected>, Failure> {
    let count = decoded.rows.num_rows();
    let actions = if decoded.actions.is_empty() { vec![Action::Put; count] } else { decoded.actions.clone() };
    let (given, mut rejected) = (preparer.with_defaults(&decoded)?, Vec::new());
    let mut pending = Vec::from_iter((count > 0).then_some((0, count)));
    while let Some((start, len)) = pending.pop() {
        let (actions, definition) = (&actions[start..start + len], preparer.definition());
        let given = given.iter().map(|(column, values)| (*column, values.slice(start, len))).collect();
        let mut batch = Merge { table, preparer, definition, given, actions };
        if actions.contains(&Action::Amend) {
            batch.amend(
                decoded.absent.iter().map(|(place, absent)| (preparer.given[*place], absent.slice(start, len))),
            )?;
        }
        // An amendment stays with the delete before it.
        let can_part = |at: &usize| *at > 0 && (actions[at - 1], actions[*at]) != (Action::Delete, Action::Amend);
        let middle = (len / 2..len).chain(1..len / 2).find(can_part);
        match (batch.apply(middle.is_none())?, middle) {
            (None, Some(middle)) => pending.extend([(start + middle, len - middle), (start, middle)]),
            (failed, _) => {
                let failed = failed.into_iter().flatten();
                rejected.extend(failed.map(|(row, error)| preparer.rejected(&decoded, start + row as usize, error)));
            }
        }
    }
    Ok(rejected)
}

type Failed = Vec<(u32, Error)>;

struct Merge<'a> {
    table: &'a mut TableWrite,
    preparer: &'a Preparer,
    definition: &'a Definition,
    given: Given,
    actions: &'a [Action],
}

fn pick(values: &ArrayRef, rows: &[u32]) -> Result<ArrayRef> {
    if rows.len() == values.len() {
        Ok(values.clone())
    } else {
        Ok(take(values, &UInt32Array::from(rows.to_vec()), None)?)
    }
}

impl Merge<'_> {
    fn key(&self) -> Option<&[usize]> {
        self.definition.shape().indexes[0].key.as_deref()
    }

    /// The keys of some `rows`, as the table would have them.
    fn keys_of(&self, key: &[usize], rows: &[u32]) -> Result<Vec<ArrayRef>, Failure> {
        let values = |column: &usize| {
            let found = self.given.iter().find(|(given, _)| given == column);
            let (_, values) = found.ok_or_else(|| misbehaved("a change without its key"))?;
            Ok(canonical(&rounded(&self.definition.columns[*column], pick(values, rows)?)?))
        };
        key.iter().map(values).collect()
    }

    /// The table's rows with these keys, and for each which of the keys it has.
    fn look_up(&self, keys: &[ArrayRef], count: usize) -> Result<(Changes, Vec<u32>)> {
        self.table.indexes(self.definition)[0].lookup(keys, count, &self.definition.shape().stored_fields())
    }

    /// Fills in the values that amendments keep.
    fn amend(&mut self, absent: impl Iterator<Item = (usize, BooleanBuffer)>) -> Result<(), Failure> {
        let (key, count) =
            (self.key().ok_or_else(|| misbehaved("an amendment to a table without a key"))?, self.actions.len());
        let keys = self.keys_of(key, &Vec::from_iter(0..count as u32))?;
        let ((old, asked), keys) = (self.look_up(&keys, count)?, Keys::new(&keys, count));
        for (column, absent) in absent {
            let Some((_, values)) = self.given.iter_mut().find(|(given, _)| *given == column) else { continue };
            // Where each key's present value is: in which of the two arrays, and in which row.
            let mut present: HashMap<&[u8], (usize, usize)> =
                asked.iter().enumerate().map(|(found, row)| (keys.get(*row as usize), (1, found))).collect();
            let (mut origins, mut deleted) = (Vec::with_capacity(count), None);
            for (row, action) in self.actions.iter().enumerate() {
                let origin = match action {
                    Action::Amend if absent.value(row) => present.get(keys.get(row)).copied().or(deleted),
                    _ => Some((0, row)),
                };
                let origin = origin.ok_or_else(|| {
                    let message = format!("a change is to a row that \"{}\" does not have", self.definition.name);
                    Failure::Stop(Error::new(SqlState::DATA_EXCEPTION, message))
                })?;
                deleted = match action {
                    Action::Delete => present.remove(keys.get(row)),
                    _ => present.insert(keys.get(row), origin).and(None),
                };
                origins.push(origin);
            }
            *values = interleave(&[values, old.rows.column(column)], &origins).map_err(Error::from)?;
        }
        Ok(())
    }

    /// Whole rows of those among `rows` that are valid, which of `rows` they are, and why the others are not.
    fn complete(&self, rows: &[u32]) -> Result<(RecordBatch, Vec<u32>, Failed), Failure> {
        let given =
            self.given.iter().map(|(column, values)| Ok((*column, pick(values, rows)?))).collect::<Result<_>>()?;
        let sifted = self.preparer.target.sift(given, rows.len(), &self.preparer.environment());
        let (whole, failed) = sifted.map_err(Failure::Stop)?;
        let kept =
            rows.iter().enumerate().filter(|(place, _)| !failed.contains_key(place)).map(|(_, row)| *row).collect();
        Ok((whole, kept, failed.into_iter().map(|(place, error)| (rows[place], error)).collect()))
    }

    /// Unless it `is_least`, it does nothing if it cannot tell a failure from its effect on other rows.
    fn apply(&mut self, is_least: bool) -> Result<Option<Failed>, Failure> {
        let rows = 0..self.actions.len() as u32;
        let (deletes, puts): (Vec<u32>, Vec<u32>) = rows.partition(|row| self.actions[*row as usize] == Action::Delete);
        let (new, puts, failed) = self.complete(&puts)?;
        if !is_least && !failed.is_empty() && self.actions.contains(&Action::Amend) {
            return Ok(None);
        }
        let (old, new) = match self.key() {
            Some(key) => self.net(key, (new, &puts), &deletes)?,
            None => (None, new),
        };
        old.iter().try_for_each(|old| self.table.change(self.definition, old.negated()))?;
        let is_unique = |key: usize| !self.definition.keys()[key].primary;
        match self.table.insert(self.definition, new, is_unique, self.preparer.zone) {
            Ok(()) if self.key().is_none() && !deletes.is_empty() => self.remove_equal(&deletes).map(|()| Some(failed)),
            Ok(()) => Ok(Some(failed)),
            Err(RowError(error, None)) => Err(error.into()),
            Err(RowError(error, Some(_))) => {
                old.into_iter().try_for_each(|old| self.table.change(self.definition, old))?;
                Ok(is_least.then(|| vec![(puts[0], error)]))
            }
        }
    }

    /// The rows that go, and those that come: for each key, only the last action counts.
    fn net(
        &self,
        key: &[usize],
        (new, puts): (RecordBatch, &[u32]),
        deletes: &[u32],
    ) -> Result<(Option<Changes>, RecordBatch), Failure> {
        let mut arrays = Vec::from_iter(key.iter().map(|column| new.column(*column).clone()));
        if !deletes.is_empty() {
            for (array, deleted) in arrays.iter_mut().zip(self.keys_of(key, deletes)?) {
                *array = arrow::compute::concat(&[array, &deleted]).map_err(Error::from)?;
            }
        }
        let keys = Keys::new(&arrays, puts.len() + deletes.len());
        let mut last = HashMap::with_capacity(puts.len() + deletes.len());
        for (place, row) in puts.iter().chain(deletes).enumerate() {
            let known = last.entry(keys.get(place)).or_insert((*row, place as u32));
            *known = (*known).max((*row, place as u32));
        }
        let mut places = Vec::from_iter(last.into_values().map(|(_, place)| place));
        places.sort_unstable();
        let distinct: Vec<ArrayRef> = arrays.iter().map(|array| pick(array, &places)).collect::<Result<_>>()?;
        let (old, _) = self.look_up(&distinct, places.len())?;
        places.retain(|place| (*place as usize) < puts.len());
        Ok((Some(old), if places.len() == puts.len() { new } else { Changes::inserts(new).take(places)?.rows }))
    }

    /// From a table without a key, as many copies of each row as it has.
    fn remove_equal(&mut self, deletes: &[u32]) -> Result<(), Failure> {
        let (rows, ..) = self.complete(deletes)?;
        let ((found, asked), keys) =
            (self.look_up(rows.columns(), rows.num_rows())?, Keys::new(rows.columns(), rows.num_rows()));
        let mut removed = HashMap::<&[u8], i64>::new();
        let is_there = |place: &u32| {
            let removed = removed.entry(keys.get(asked[*place as usize] as usize)).or_default();
            *removed += 1;
            *removed <= found.weight(*place as usize)
        };
        let gone = found.take((0..asked.len() as u32).filter(is_there).collect())?;
        Ok(self.table.remove(self.definition, gone.rows)?)
    }
}
