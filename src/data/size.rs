//! How large rows are, whatever buffers they share.

use std::ops::Range;

use arrow::array::{Array, AsArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;

use super::BATCH_ROWS;
use crate::error::{Error, Result, SqlState};

/// Of a row that is stored or returned.
const ROW_BYTES_MAX: usize = 256 << 20;
/// A batch of wide rows is built to this size, rather than to [`BATCH_ROWS`].
pub const WIDE_BATCH_BYTES: usize = 16 << 20;

/// What some of the values of `array` would take in an array of their own.
pub fn bytes_of(array: &dyn Array, rows: Range<usize>) -> usize {
    fn between<T: OffsetSizeTrait>(offsets: &[T], rows: &Range<usize>) -> Range<usize> {
        offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
    }
    let viewed = |views: &[u128], is_inline: bool| {
        let lengths = views[rows.clone()].iter().map(|view| *view as u32 as usize);
        rows.len() * size_of::<u128>() + if is_inline { 0 } else { lengths.sum() }
    };
    match array.data_type() {
        DataType::Utf8View => viewed(array.as_string_view().views(), array.as_string_view().data_buffers().is_empty()),
        DataType::BinaryView => {
            viewed(array.as_binary_view().views(), array.as_binary_view().data_buffers().is_empty())
        }
        DataType::LargeUtf8 => rows.len() * 8 + between(array.as_string::<i64>().offsets(), &rows).len(),
        DataType::LargeBinary => rows.len() * 8 + between(array.as_binary::<i64>().offsets(), &rows).len(),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            rows.len() * 4 + bytes_of(lists.values(), between(lists.offsets(), &rows))
        }
        DataType::FixedSizeBinary(width) => rows.len() * *width as usize,
        other => rows.len() * other.primitive_width().unwrap_or(1),
    }
}

pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| bytes_of(column, 0..column.len())).sum()
}

/// Whether to repeat a value is to copy it. Text and bytea are only pointed to again.
pub fn is_copied(data_type: &DataType) -> bool {
    matches!(data_type, DataType::LargeUtf8 | DataType::LargeBinary | DataType::List(_))
}

/// How many rows to put in a batch that repeats those of `batch`.
pub fn rows_to_repeat(batch: &RecordBatch) -> usize {
    let copied = batch.columns().iter().filter(|column| is_copied(column.data_type()));
    let widest = copied.filter_map(|column| (0..column.len()).map(|row| bytes_of(column, row..row + 1)).max());
    (WIDE_BATCH_BYTES / widest.sum::<usize>().max(1)).clamp(1, BATCH_ROWS)
}

pub fn check_rows(batch: &RecordBatch) -> Result<()> {
    // Only an array can have a value that is larger than its buffers.
    let at_most = |column: &dyn Array| match column.data_type() {
        DataType::List(_) => bytes_of(column, 0..column.len()),
        _ => column.get_buffer_memory_size(),
    };
    if batch.columns().iter().map(|column| at_most(column)).sum::<usize>() <= ROW_BYTES_MAX {
        return Ok(());
    }
    let size = |row: usize| batch.columns().iter().map(|column| bytes_of(column, row..row + 1)).sum::<usize>();
    (0..batch.num_rows()).map(size).find(|bytes| *bytes > ROW_BYTES_MAX).map_or(Ok(()), |bytes| {
        let message = format!("row is too big: {} MiB, and the limit is {} MiB", bytes >> 20, ROW_BYTES_MAX >> 20);
        Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
    })
}
