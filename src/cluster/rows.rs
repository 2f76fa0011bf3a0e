//! Changes in a message: an Arrow IPC batch, which is copied once on its way in and once on its way out.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::ipc::reader::read_record_batch;
use arrow::ipc::writer::{DictionaryTracker, EncodedData, IpcDataGenerator, IpcWriteOptions};
use arrow::ipc::{MetadataVersion, root_as_message};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::Bytes;

use crate::data::{Changes, Texts, batch_of};
use crate::error::{Error, Result};

/// A schema, any weights, a message and its body. That comes last, as the output may be copied to make room for more.
type Packed<'a> = (SchemaRef, Option<&'a Bytes>, &'a Bytes, &'a Bytes);

fn pack(changes: &Changes) -> Result<EncodedData> {
    let (rows, mut dictionaries) = (changes.compacted()?.rows, DictionaryTracker::new(false));
    let options = IpcWriteOptions::default();
    Ok(IpcDataGenerator::default().encode(&rows, &mut dictionaries, &options, &mut Default::default())?.1)
}

fn unpack(schema: &SchemaRef, message: &[u8], body: &[u8]) -> Result<RecordBatch> {
    let (message, body) = (Buffer::from(message), Buffer::from(body));
    let batch = root_as_message(&message).ok().and_then(|it| it.header_as_record_batch());
    let as_bytes = |field: &FieldRef| match field.data_type() {
        DataType::Utf8View => Arc::new(Field::new("", DataType::BinaryView, true)),
        _ => field.clone(),
    };
    let unchecked = Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(as_bytes))));
    let batch = batch.ok_or_else(|| Error::internal("malformed Arrow message"))?;
    let rows = read_record_batch(&body, batch, unchecked, &HashMap::new(), None, &MetadataVersion::V5)?;
    let columns = schema.fields().iter().zip(rows.columns());
    let columns = columns.map(|(field, column)| Texts::read_as(field.data_type(), |_| Ok(column.clone())));
    batch_of(schema, columns.collect::<Result<_>>()?, rows.num_rows())
}

impl Serialize for Changes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let EncodedData { ipc_message, arrow_data } = pack(self).map_err(serde::ser::Error::custom)?;
        let weights = self.weights.as_ref().map(|weights| Bytes::new(weights.inner()));
        let packed: Packed = (self.rows.schema(), weights, Bytes::new(&ipc_message), Bytes::new(&arrow_data));
        packed.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Changes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (schema, weights, message, body) = Packed::deserialize(deserializer)?;
        let rows = unpack(&schema, message, body).map_err(serde::de::Error::custom)?;
        Ok(Self { rows, weights: weights.map(|bytes| ScalarBuffer::from(Buffer::from(&bytes[..]))) })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, StringViewArray};

    use super::*;
    use crate::cluster::{decode, encode};

    #[test]
    fn a_slice_is_sent_without_its_neighbours_text() {
        let words: ArrayRef =
            Arc::new(StringViewArray::from_iter_values([&"x".repeat(10_000), "more than twelve bytes, é"]));
        let changes =
            Changes::weighted(RecordBatch::try_from_iter([("word", words)]).unwrap(), vec![1, -3]).slice(1, 1);
        let bytes = encode(&changes);
        assert!(bytes.len() < 2_000, "{} bytes", bytes.len());
        assert_eq!(decode::<Changes>(&bytes), changes);
    }
}
