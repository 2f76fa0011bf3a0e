//! Changes to a relation: Arrow rows with signed weights.
//!
//! A weight of +n adds n copies of its row and −n removes them. Weights are absent when all are +1,
//! so append-only data never pays for them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use datafusion::common::utils::memory::get_record_batch_memory_size;

use crate::error::Result;

/// The size that batches are built to: large enough to hide dispatch, small enough to stay in cache.
pub const BATCH_ROWS: usize = 8192;
const SHARED_BYTES_MIN: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Changes {
    pub rows: RecordBatch,
    pub weights: Option<ScalarBuffer<i64>>,
}

/// Builds a batch that may have no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Copies a view array's text out of buffers that are mostly about other rows, so that keeping or
/// writing it costs what it holds.
pub fn compacted(array: &ArrayRef) -> ArrayRef {
    copied_if(array, |held, used| held > used + used / 4)
}

fn copied_if(array: &ArrayRef, wasteful: fn(usize, usize) -> bool) -> ArrayRef {
    let held = |buffers: &[arrow::buffer::Buffer]| buffers.iter().map(|buffer| buffer.len()).sum();
    match array.data_type() {
        DataType::Utf8View => match array.as_string_view() {
            views if views.data_buffers().is_empty() => array.clone(),
            views if wasteful(held(views.data_buffers()), views.total_buffer_bytes_used()) => Arc::new(views.gc()),
            _ => array.clone(),
        },
        DataType::BinaryView => match array.as_binary_view() {
            views if wasteful(held(views.data_buffers()), views.total_buffer_bytes_used()) => Arc::new(views.gc()),
            _ => array.clone(),
        },
        DataType::List(_) => {
            let (field, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
            let offsets = arrow::buffer::OffsetBuffer::from_lengths(offsets.lengths());
            let values = copied_if(&values.slice(first, last - first), wasteful);
            Arc::new(arrow::array::ListArray::new(field, offsets, values, nulls))
        }
        _ => array.clone(),
    }
}

impl Changes {
    pub fn inserts(rows: RecordBatch) -> Self {
        Self { rows, weights: None }
    }

    pub fn weighted(rows: RecordBatch, weights: Vec<i64>) -> Self {
        debug_assert_eq!(rows.num_rows(), weights.len());
        Self { rows, weights: weights.iter().any(|weight| *weight != 1).then(|| weights.into()) }
    }

    pub fn len(&self) -> usize {
        self.rows.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn weight(&self, row: usize) -> i64 {
        self.weights.as_ref().map_or(1, |weights| weights[row])
    }

    pub fn weight_array(&self) -> Int64Array {
        match &self.weights {
            Some(weights) => Int64Array::new(weights.clone(), None),
            None => Int64Array::from_value(1, self.len()),
        }
    }

    /// The memory that this keeps alive, which for a slice is all of the original.
    pub fn bytes(&self) -> usize {
        let mut bytes = self.rows.get_array_memory_size();
        // Columns may be parts of one allocation, as in an Arrow file. It takes longer to count that once.
        if bytes > SHARED_BYTES_MIN {
            bytes = get_record_batch_memory_size(&self.rows);
        }
        bytes + self.weights.as_ref().map_or(0, |weights| weights.len() * 8)
    }

    /// The same weights on other rows, one for one.
    pub fn with_rows(&self, rows: RecordBatch) -> Self {
        debug_assert_eq!(rows.num_rows(), self.len());
        Self { rows, weights: self.weights.clone() }
    }

    pub fn columns(&self, columns: &[usize]) -> Vec<ArrayRef> {
        columns.iter().map(|column| self.rows.column(*column).clone()).collect()
    }

    pub fn negated(&self) -> Self {
        Self::weighted(self.rows.clone(), (0..self.len()).map(|row| -self.weight(row)).collect())
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        if len == self.len() {
            return self.clone();
        }
        Self {
            rows: self.rows.slice(offset, len),
            weights: self.weights.as_ref().map(|weights| weights.slice(offset, len)),
        }
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        if keep.true_count() == self.len() {
            return Ok(self.clone());
        }
        let weights = match &self.weights {
            Some(_) => Some(compute::filter(&self.weight_array(), keep)?.as_primitive::<Int64Type>().values().clone()),
            None => None,
        };
        Ok(Self { rows: compute::filter_record_batch(&self.rows, keep)?, weights })
    }

    pub fn take(&self, rows: Vec<u32>) -> Result<Self> {
        let weights = self.weights.as_ref().map(|weights| rows.iter().map(|row| weights[*row as usize]).collect());
        let rows = UInt32Array::from(rows);
        let columns = compute::take_arrays(self.rows.columns(), &rows, None)?;
        Ok(Self { rows: batch_of(self.rows.schema_ref(), columns, rows.len())?, weights })
    }

    /// The same changes, holding no more text than they use.
    pub fn compacted(&self) -> Result<Self> {
        let columns = self.rows.columns().iter().map(compacted).collect();
        Ok(self.with_rows(batch_of(self.rows.schema_ref(), columns, self.len())?))
    }

    /// The same, with no byte of any other row left in its buffers.
    pub fn alone(&self) -> Result<Self> {
        let columns = self.rows.columns().iter().map(|column| copied_if(column, |_, _| true)).collect();
        Ok(self.with_rows(batch_of(self.rows.schema_ref(), columns, self.len())?))
    }

    /// Joins `parts`, of which there is at least one.
    pub fn concat(parts: &[&Self]) -> Result<Self> {
        if let [only] = parts {
            return Ok((*only).clone());
        }
        let rows = compute::concat_batches(parts[0].rows.schema_ref(), parts.iter().map(|part| &part.rows))?;
        let weights = parts
            .iter()
            .any(|part| part.weights.is_some())
            .then(|| parts.iter().flat_map(|part| (0..part.len()).map(|row| part.weight(row))).collect());
        Ok(Self { rows, weights })
    }

    /// Each row as many times as its weight says, which must not be negative, in batches of bounded size.
    pub fn expanded(self) -> impl Iterator<Item = Result<RecordBatch>> {
        let weights = self.weights.clone().unwrap_or_default();
        let mut copies = (0..weights.len()).flat_map(move |row| std::iter::repeat_n(row as u32, weights[row] as usize));
        let (mut whole, rows) = (self.weights.is_none().then(|| Ok(self.rows.clone())), Self::inserts(self.rows));
        std::iter::from_fn(move || {
            let batch: Vec<u32> = copies.by_ref().take(BATCH_ROWS).collect();
            if batch.is_empty() { whole.take() } else { Some(rows.take(batch).map(|taken| taken.rows)) }
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;

    use super::*;

    fn words(words: &[&str]) -> RecordBatch {
        let column: ArrayRef = Arc::new(StringViewArray::from_iter_values(words));
        RecordBatch::try_from_iter([("word", column)]).unwrap()
    }

    #[test]
    fn weights_repeat_and_hide_rows() {
        let changes = Changes::weighted(words(&["a", "b", "c"]), vec![2, 0, 1]);
        assert_eq!(changes.expanded().collect::<Result<Vec<_>>>().unwrap(), [words(&["a", "a", "c"])]);
    }

    #[test]
    fn columns_that_share_an_allocation_count_it_once() {
        let all = Int64Array::from_value(7, 400_000);
        let quarters = (0..4).map(|at| (at.to_string(), Arc::new(all.slice(at * 100_000, 100_000)) as ArrayRef));
        assert_eq!(Changes::inserts(RecordBatch::try_from_iter(quarters).unwrap()).bytes(), 3_200_000);
    }
}
