//! Rows that are made from values: the elements of a row's arrays, and the rows of VALUES. Neither keeps any state.

use arrow::array::{Array, AsArray, ListArray, UInt32Array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{Schema, SchemaRef};

use super::map::Map;
use super::{Operator, Output, Port};
use crate::data::size::rows_to_repeat;
use crate::data::{BATCH_ROWS, Changes, batch_of};
use crate::error::Result;
use crate::plan::Scalar;

/// Repeats each row for each element of the longest of its arrays, which are its last columns.
pub struct Unnest {
    arrays: usize,
    padded: bool,
    output: SchemaRef,
    rest: Option<Rest>,
}

/// A batch that is partly done.
struct Rest {
    kept: Changes,
    lists: Vec<ListArray>,
    batch_rows: usize,
    /// A row, and an element of it.
    next: (usize, i32),
}

impl Unnest {
    pub fn new(arrays: usize, padded: bool, output: SchemaRef) -> Self {
        Self { arrays, padded, output, rest: None }
    }
}

impl Operator for Unnest {
    fn push(&mut self, _: Port, input: Changes, out: &mut Output) -> Result<()> {
        let width = input.rows.num_columns() - self.arrays;
        let lists = input.rows.columns()[width..].iter().map(|array| array.as_list().clone()).collect();
        let kept = input.with_rows(input.rows.project(&Vec::from_iter(0..width))?);
        self.rest = Some(Rest { batch_rows: rows_to_repeat(&kept.rows), kept, lists, next: (0, 0) });
        self.resume(out)
    }

    fn resume(&mut self, out: &mut Output) -> Result<()> {
        let Some(rest) = self.rest.take() else { return Ok(()) };
        let Rest { kept, lists, batch_rows, next: (first, done) } = &rest;
        let length = |list: &ListArray, row: usize| if list.is_valid(row) { list.value_length(row) } else { 0 };
        let copies = |row| lists.iter().map(|list| length(list, row)).fold(i32::from(self.padded), i32::max);
        let of_row = |row| (if row == *first { *done } else { 0 }..copies(row)).map(move |at| (row, at));
        let mut all = (*first..kept.len()).flat_map(of_row);
        let (places, next) = (Vec::from_iter(all.by_ref().take(*batch_rows)), all.next());

        let repeated = kept.take(places.iter().map(|(row, _)| *row as u32).collect())?;
        let mut columns = repeated.rows.columns().to_vec();
        for list in lists {
            let index = |&(row, at)| (at < length(list, row)).then(|| (list.value_offsets()[row] + at) as u32);
            columns.push(take(list.values(), &places.iter().map(index).collect::<UInt32Array>(), None)?);
        }
        out.push(repeated.with_rows(batch_of(&self.output, columns, places.len())?));
        (self.rest, out.unfinished) = (next.map(|next| Rest { next, ..rest }), next.is_some());
        Ok(())
    }
}

/// Gives its rows for the one row that it gets. A row with a constant that fails is a failed row.
pub struct Values {
    pub rows: Vec<Vec<Scalar>>,
    pub output: SchemaRef,
}

impl Operator for Values {
    fn push(&mut self, port: Port, input: Changes, out: &mut Output) -> Result<()> {
        for rows in self.rows.chunks(BATCH_ROWS) {
            let mut made = Output::default();
            for row in rows {
                Map::new(&[], row, Schema::empty().into(), self.output.clone())?.push(
                    port,
                    input.clone(),
                    &mut made,
                )?;
            }
            out.push(Changes::inserts(concat_batches(&self.output, made.changes.iter().map(|it| &it.rows))?));
            out.failures.append(&mut made.failures);
        }
        Ok(())
    }
}
