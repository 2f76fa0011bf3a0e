//! Rows as they are stored in order: [packed](crate::functions::packed) behind their sort keys.
//!
//! Ties break by the remaining columns, so most columns are keys. One that can be read back from its key is not
//! stored a second time.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};

use crate::data::{Keys, Strings};
use crate::error::Result;
use crate::functions::order::{is_readable, take_key};
use crate::functions::packed::{pack, split};
use crate::plan::{SortKey, Sorting};

#[derive(Clone)]
pub struct RowForm {
    order: Vec<(SortKey, DataType)>,
    /// Each kept column, and the sort key that it is read from, if any.
    kept: Vec<(usize, DataType, Option<usize>)>,
}

impl RowForm {
    pub fn new(sorting: &Sorting, input: &Schema) -> Self {
        let type_of = |column: usize| input.field(column).data_type().clone();
        let order: Vec<_> = sorting.order.iter().map(|key| (*key, type_of(key.column))).collect();
        let key_of = |column: usize| {
            let mut reachable = order.iter().take_while(|(_, data_type)| !data_type.is_nested());
            reachable.position(|(key, data_type)| key.column == column && is_readable(data_type))
        };
        let kept = sorting.kept.iter().map(|column| (*column, type_of(*column), key_of(*column))).collect();
        Self { order, kept }
    }

    pub fn pack(&self, rows: &RecordBatch, out: &mut Strings) {
        let keys: Vec<_> = self.order.iter().map(|(key, _)| (rows.column(key.column).clone(), key.options())).collect();
        let values = self.kept.iter().filter(|(_, _, key)| key.is_none());
        pack(&keys, &values.map(|(column, ..)| rows.column(*column).clone()).collect::<Vec<_>>(), rows.num_rows(), out);
    }

    /// The kept columns.
    pub fn unpack<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let (mut keys, mut values): (Vec<&[u8]>, Vec<&[u8]>) = rows.map(split).unzip();
        let needed = self.kept.iter().filter_map(|(_, _, key)| *key).max().map_or(0, |last| last + 1);
        let read = self.order[..needed].iter().map(|(key, data_type)| take_key(&mut keys, data_type, key.options()));
        let read = read.collect::<Result<Vec<_>>>()?;
        let column =
            |(_, data_type, key): &(usize, DataType, Option<usize>)| match key.and_then(|key| read[key].clone()) {
                Some(column) => Ok(column),
                None => Keys::decode_column(&mut values, data_type),
            };
        self.kept.iter().map(column).collect()
    }
}
