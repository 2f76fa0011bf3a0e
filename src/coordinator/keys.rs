//! A table's unique keys: finding the row that repeats one, and building a new one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};

use super::backfill::Progress;
use crate::catalog::Definition;
use crate::data::{Changes, Keys, Zone, canonical, display_row};
use crate::error::{Error, Result, SqlState};
use crate::relations::{Contents, ContentsScan};
use crate::state::{Pool, Store};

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

    /// The first row whose key is in `index`, or is that of an earlier row.
    pub fn first_taken(&self, index: &Contents) -> Result<Option<usize>> {
        let rows = self.arrays[0].len();
        let taken = index.lookup(&self.arrays, rows, &[])?.1.into_iter().min();
        let mut seen = hashbrown::HashSet::with_capacity(rows);
        let repeated = (0..rows).find(|row| self.get(*row).is_some_and(|value| !seen.insert(value)));
        Ok(taken.map(|row| row as usize).into_iter().chain(repeated).min())
    }

    pub fn describe(&self, table: &Definition, key: usize, row: usize, zone: Zone) -> String {
        let names = Vec::from_iter(table.keys()[key].columns.iter().map(|it| table.columns[*it].column.name.as_str()));
        format!("Key ({})=({})", names.join(", "), display_row(&self.arrays, row, zone))
    }
}

/// A store with all of `rows`, for one `index` of a table's shape, unless they break the key that it is for.
pub fn build(
    (table, index): (&Definition, usize),
    rows: ContentsScan,
    (pool, zone): (&Arc<Pool>, Zone),
    progress: &Progress,
) -> Result<Store> {
    let contents = Contents::new(table.shape(), index, Store::new(pool));
    let key = (0..table.keys().len()).find(|key| table.index_of_key(*key) == index);
    for changes in rows {
        let changes = changes?;
        progress.advance(changes.len())?;
        key.map_or(Ok(()), |key| check(table, key, &changes, &contents, zone))?;
        contents.apply(&changes)?;
    }
    Ok(contents.store().clone())
}

fn check(table: &Definition, key: usize, changes: &Changes, so_far: &Contents, zone: Zone) -> Result<()> {
    let (values, unique) = (KeyValues::new(table, key, &changes.rows), &table.keys()[key]);
    for (array, column) in values.arrays.iter().zip(&unique.columns) {
        let name = &table.columns[*column].column.name;
        if unique.primary && array.null_count() > 0 {
            let message = format!("column \"{name}\" of relation \"{}\" contains null values", table.name);
            return Err(Error::new(SqlState::NOT_NULL_VIOLATION, message));
        }
        if array.data_type().is_floating() && canonical(array).to_data() != array.to_data() {
            let hint = format!("A key stores -0 as 0. Have the table do so first: SET {name} = {name} + 0.");
            return Err(Error::unsupported("adding a key on a column that has -0 or an unusual NaN", hint));
        }
    }
    let copied = (0..changes.len()).find(|row| changes.weight(*row) > 1 && values.get(*row).is_some());
    let Some(row) = values.first_taken(so_far)?.or(copied) else { return Ok(()) };
    Err(Error::new(SqlState::UNIQUE_VIOLATION, format!("could not create unique index \"{}\"", unique.name))
        .with_detail(format!("{} is duplicated.", values.describe(table, key, row, zone))))
}
