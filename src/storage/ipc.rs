//! Columns as Arrow IPC record batch messages. The schema is the catalog's, so it is not repeated.
//!
//! ```text
//! message length: u32 | message | padding to 16 bytes | body
//! ```

use std::collections::HashMap;

use arrow::array::{BufferSpec, RecordBatch, layout};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow::ipc::{MetadataVersion, reader, root_as_message};

use crate::error::{Error, Result, SqlState};

/// What a numeric or a string view needs, so that reading copies nothing.
const ALIGNMENT: usize = 16;

/// Adds `rows` to `out`. A view array is written with all its buffers, so compact it first.
pub fn encode(rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let (start, options) = (out.len(), IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?);
    // Only a stream's writer copies the columns just once. Its schema is taken out again, and so is the marker that it puts
    // before a message's length.
    let mut writer = StreamWriter::try_new_with_options(&mut *out, rows.schema_ref(), options)?;
    writer.get_mut().truncate(start);
    writer.write(rows)?;
    let written = &mut out[start..];
    let len = u32::from_le_bytes(written.as_chunks().0[1]);
    written[..8 + len as usize].rotate_left(4);
    written[..4].copy_from_slice(&(len + 4).to_le_bytes());
    Ok(())
}

pub fn decode(bytes: &Buffer, schema: &SchemaRef) -> Result<RecordBatch> {
    let malformed = || Error::new(SqlState::DATA_CORRUPTED, "malformed Arrow message");
    let (len, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
    let len = u32::from_le_bytes(*len) as usize;
    // The verifier wants the message aligned, and it is small.
    let message = Buffer::from(rest.get(..len).ok_or_else(malformed)?);
    let batch = root_as_message(&message).ok().and_then(|it| it.header_as_record_batch()).ok_or_else(malformed)?;
    let start = (4 + len).next_multiple_of(ALIGNMENT);
    bytes.len().checked_sub(start).and_then(|size| check_layout(batch, schema, size)).ok_or_else(malformed)?;
    let body = bytes.slice(start);
    Ok(reader::read_record_batch(&body, batch, schema.clone(), &HashMap::new(), None, &MetadataVersion::V5)?)
}

/// Arrow validates the values, but panics if a message does not fit its body or its schema.
fn check_layout(batch: arrow::ipc::RecordBatch, schema: &Schema, body_bytes: usize) -> Option<()> {
    let size = |number: i64| usize::try_from(number).ok();
    let (mut nodes, mut buffers) = (batch.nodes()?.iter(), batch.buffers()?.iter());
    let mut variadic_counts = batch.variadicBufferCounts().into_iter().flatten();
    let mut next_buffer = || {
        let (offset, len) = buffers.next().and_then(|it| size(it.offset()).zip(size(it.length())))?;
        (offset + len <= body_bytes).then_some(len)
    };
    let with_elements = |data_type| {
        std::iter::successors(Some(data_type), |it: &&DataType| match it {
            DataType::List(element) => Some(element.data_type()),
            _ => None,
        })
    };
    for layout in schema.fields().iter().map(|field| field.data_type()).flat_map(with_elements).map(layout) {
        let node = nodes.next()?;
        let (len, nulls) = (size(node.length()).filter(|len| len / 8 <= body_bytes)?, size(node.null_count())?);
        next_buffer().filter(|validity| nulls == 0 || *validity >= len.div_ceil(8))?;
        for buffer in layout.buffers {
            let width = if let BufferSpec::FixedWidth { byte_width, .. } = buffer { byte_width } else { 1 };
            next_buffer().filter(|len| len.is_multiple_of(width))?;
        }
        let more = if layout.variadic { size(variadic_counts.next()?)? } else { 0 };
        (0..more).try_for_each(|_| next_buffer().map(drop))?;
    }
    (batch.length() >= 0 && batch.compression().is_none() && variadic_counts.next().is_none()).then_some(())
}
