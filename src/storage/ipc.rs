//! Columns as Arrow IPC record batch messages. The schema is the catalog's, so it is not repeated.
//!
//! ```text
//! message length: u32 | message | padding to 16 bytes | body
//! ```

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions};
use arrow::ipc::{MetadataVersion, reader, root_as_message};

use crate::error::{Error, Result};

/// What a numeric or a string view needs, so that reading copies nothing.
const ALIGNMENT: usize = 16;

/// Adds `rows` to `out`. A view array is written with all its buffers, so compact it first.
pub fn encode(rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
    let (_, encoded) = IpcDataGenerator::default().encode(
        rows,
        &mut DictionaryTracker::new(false),
        &options,
        &mut Default::default(),
    )?;
    let start = out.len();
    out.extend((encoded.ipc_message.len() as u32).to_le_bytes());
    out.extend(&encoded.ipc_message);
    out.resize(start + (out.len() - start).next_multiple_of(ALIGNMENT), 0);
    out.extend(&encoded.arrow_data);
    Ok(())
}

pub fn decode(bytes: &Buffer, schema: &SchemaRef) -> Result<RecordBatch> {
    let malformed = || Error::internal("malformed Arrow message");
    let (len, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
    let len = u32::from_le_bytes(*len) as usize;
    // The verifier wants the message aligned, and it is small.
    let message = Buffer::from(rest.get(..len).ok_or_else(malformed)?);
    let batch = root_as_message(&message).ok().and_then(|it| it.header_as_record_batch()).ok_or_else(malformed)?;
    let body = bytes.slice((4 + len).next_multiple_of(ALIGNMENT));
    Ok(reader::read_record_batch(&body, batch, schema.clone(), &HashMap::new(), None, &MetadataVersion::V5)?)
}
