//! Reads Avro: container files, and messages that name their schema by its id in a registry.
//!
//! Each record is decoded by the schema that it was written with, and its fields then find their columns by name.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat_batches, take_record_batch};
use arrow_avro::reader::{ReaderBuilder, read_header_info};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use hashbrown::HashMap;
use parking_lot::RwLock;
use xxhash_rust::xxh3::xxh3_64;

use super::container::{Container, Fault, Part, check_magic, cut_short, guarded, read_frame, unreadable};
use super::decoder::Reading;
use super::records::{Draft, Origin, kept};
use super::typed::{self, Paths};
use super::{Decoder, Records, bad_format};
use crate::error::{Error, Result};

const PART_BYTES: usize = 512 << 10;
const BLOCK_ROWS_MAX: i64 = 16 << 20;
const SYNC_BYTES: usize = 16;

/// The schemas that a registry has been asked for, by id.
#[derive(Default)]
pub(super) struct Schemas(RwLock<HashMap<u32, Result<Arc<Writer>>>>);

struct Writer {
    store: SchemaStore,
    paths: Paths,
}

fn schema_id(message: &[u8]) -> Option<u32> {
    message.strip_prefix(&[0])?.first_chunk().map(|id| u32::from_be_bytes(*id))
}

impl Schemas {
    pub fn unknown(&self, messages: &[&[u8]]) -> Vec<u32> {
        let known = self.0.read();
        let mut ids =
            Vec::from_iter(messages.iter().filter_map(|it| schema_id(it)).filter(|id| !known.contains_key(id)));
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    pub fn add(&self, reading: &Reading, id: u32, schema: Result<String>) {
        let writer = schema.and_then(|json| guarded("Avro schema", || Writer::new(reading, id, &json)));
        self.0.write().insert(id, writer.map(Arc::new));
    }
}

impl Writer {
    fn new(reading: &Reading, id: u32, json: &str) -> Result<Self, Fault> {
        let mut schema: serde_json::Value = serde_json::from_str(json)?;
        // A lone value, as a key often is, has the bytes of a record with that one field.
        if schema["type"] != "record" {
            let field = serde_json::json!({"name": reading.columns[0].name, "type": schema});
            schema = serde_json::json!({"type": "record", "name": "lone_value", "fields": [field]});
        }
        let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
        store.set(Fingerprint::Id(id), AvroSchema::new(schema.to_string()))?;
        let decoder = ReaderBuilder::new().with_writer_schema_store(store.clone()).build_decoder()?;
        let paths = typed::locate(reading, decoder.schema().fields());
        match paths.iter().any(Option::is_some) {
            true => Ok(Self { store, paths }),
            false => Err(format!("schema {id} has none of the columns").into()),
        }
    }

    /// Fails if any message does.
    fn decode(&self, messages: &[&[u8]], indexes: &[u32]) -> Result<RecordBatch, Fault> {
        let builder = ReaderBuilder::new().with_writer_schema_store(self.store.clone());
        let mut decoder = builder.with_batch_size(indexes.len() + 1).build_decoder()?;
        for (done, message) in indexes.iter().map(|index| messages[*index as usize]).enumerate() {
            if decoder.decode(message)? != message.len() || decoder.capacity() != indexes.len() - done {
                return Err("the message is not one whole record".into());
            }
        }
        Ok(decoder.flush()?.ok_or("there is no record")?)
    }
}

pub(super) fn decode_messages(
    reading: &Reading,
    schemas: &Schemas,
    messages: &[&[u8]],
    used: &[bool],
) -> Result<Records> {
    let mut by_schema = BTreeMap::<_, Vec<u32>>::new();
    for (index, message) in messages.iter().enumerate().filter(|(_, message)| !message.is_empty()) {
        by_schema.entry(schema_id(message)).or_default().push(index as u32);
    }
    let (mut refused, mut drafts) = (Vec::new(), Vec::new());
    for (id, indexes) in &by_schema {
        let unframed = || bad_format("the message does not start with a zero byte and the id of its Avro schema");
        let unknown = || Err(Error::internal("an Avro schema was not fetched"));
        let writer = match id {
            Some(id) => schemas.0.read().get(id).cloned().map_or_else(unknown, Ok)?,
            None => Err(unframed()),
        };
        // A decoder that has failed is of no more use, so the bad messages are found by halving.
        let mut stretches = vec![&indexes[..]];
        while let Some(indexes) = stretches.pop() {
            let draft = writer.clone().and_then(|writer| {
                guarded("Avro", || {
                    Ok::<_, Fault>(typed::draft(reading, &writer.paths, &writer.decode(messages, indexes)?, used)?)
                })
            });
            match (draft, indexes) {
                (Ok(draft), _) => drafts.push((draft, indexes)),
                (Err(error), &[index]) => refused.push((index..index, error)),
                (Err(_), _) => stretches.extend(<[_; 2]>::from(indexes.split_at(indexes.len() / 2))),
            }
        }
    }
    let mut records =
        Draft { refused, ..merge(reading, drafts, used)? }.finish(reading, Origin::Rows { first: 0 }, used)?;
    records.rejected.iter_mut().for_each(|it| it.bytes = kept(messages[it.number as usize]));
    Ok(records)
}

/// Puts the rows of drafts, each of which comes with its messages' indexes, in the order of those.
fn merge(reading: &Reading, drafts: Vec<(Draft, &[u32])>, used: &[bool]) -> Result<Draft> {
    let indexes = drafts.iter().flat_map(|(_, indexes)| indexes.iter().copied());
    let mut order = Vec::from_iter(indexes.zip(0u32..));
    order.sort_unstable();
    let batches = drafts.iter().map(|(draft, _)| draft.rows(reading, used)).collect::<Result<Vec<_>>>()?;
    let mut rows = concat_batches(&reading.schema(used), &batches)?;
    if drafts.len() > 1 {
        rows = take_record_batch(&rows, &UInt32Array::from_iter_values(order.iter().map(|(_, row)| *row)))?;
    }
    let arrays = rows.columns().iter().cloned().map(Some).collect();
    let mut merged =
        Draft { arrays, spans: order.iter().map(|(index, _)| *index..*index).collect(), ..Draft::default() };
    let (mut absent, row_of) = (BTreeMap::new(), |index: u32| order.partition_point(|(other, _)| *other < index));
    for (draft, indexes) in drafts {
        merged.failed.extend(draft.failed.into_iter().map(|(row, error)| (row_of(indexes[row]), error)));
        for (column, _) in draft.absent {
            let flags = absent.entry(column).or_insert_with(|| vec![false; order.len()]);
            indexes.iter().for_each(|index| flags[row_of(*index)] = true);
        }
    }
    merged.absent = absent.into_iter().map(|(column, flags)| (column, BooleanBuffer::from(flags))).collect();
    Ok(merged)
}

/// A container file: a header, and then blocks of a count, a length, the records, and the header's last sixteen bytes.
pub(super) struct File {
    decoder: Decoder,
    stream: Box<dyn BufRead + Send>,
    header: Arc<[u8]>,
    paths: Arc<Paths>,
    before: u64,
    /// What ended the last part early.
    fault: Option<Error>,
}

impl File {
    pub fn open(decoder: Decoder, mut stream: Box<dyn BufRead + Send>) -> Result<Self> {
        let mut start = Vec::new();
        stream.by_ref().take(PART_BYTES as u64).read_to_end(&mut start).map_err(unreadable)?;
        check_magic(&start, "an Avro container", &[b"Obj\x01"])?;
        let length = guarded("Avro", || read_header_info(&start[..])).map_err(cut_short)?.header_len() as usize;
        let header: Arc<[u8]> = start.drain(..length).collect();
        let schema = guarded("Avro", || ReaderBuilder::new().build(&header[..]))?.schema();
        let paths = Arc::new(typed::locate_all(&decoder.0, schema.fields())?);
        Ok(Self {
            decoder,
            stream: Box::new(std::io::Cursor::new(start).chain(stream)),
            header,
            paths,
            before: 0,
            fault: None,
        })
    }

    /// Appends a block, and gives its count.
    fn read_block(&mut self, out: &mut Vec<u8>) -> Result<Option<u64>> {
        if self.stream.fill_buf().map_err(unreadable)?.is_empty() {
            return Ok(None);
        }
        let (rows, length) = (read_long(&mut self.stream, out)?, read_long(&mut self.stream, out)?);
        read_frame(&mut self.stream, length, out)?;
        read_frame(&mut self.stream, SYNC_BYTES as i64, out)?;
        match out.ends_with(&self.header[self.header.len() - SYNC_BYTES..]) && (0..=BLOCK_ROWS_MAX).contains(&rows) {
            true => Ok(Some(rows as u64)),
            false => Err(bad_format("invalid Avro data: a block is damaged")),
        }
    }
}

fn read_long(stream: &mut dyn Read, out: &mut Vec<u8>) -> Result<i64> {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        read_frame(stream, 1, out)?;
        let byte = out[out.len() - 1];
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

impl Container for File {
    fn next(&mut self, rows_max: u64) -> Result<Option<Part>> {
        let (mut bytes, mut blocks, mut rows, mut end) = (Vec::new(), Vec::new(), 0, 0);
        while self.fault.is_none() && rows < rows_max && end < PART_BYTES {
            match self.read_block(&mut bytes) {
                Ok(Some(0)) => bytes.truncate(end),
                Ok(Some(count)) => {
                    blocks.push((self.before + rows, count, end..bytes.len()));
                    (rows, end) = (rows + count, bytes.len());
                }
                Ok(None) => break,
                Err(error) => self.fault = Some(error),
            }
        }
        if rows == 0 {
            return self.fault.clone().map_or(Ok(None), Err);
        }
        self.before += rows;
        let (decoder, header, paths) = (self.decoder.clone(), self.header.clone(), self.paths.clone());
        let decode = Box::new(move |used: &[bool]| {
            // A reader that is asked for more than a block's count never returns, if the block has bytes to spare.
            let block = |(before, count, range): (u64, u64, std::ops::Range<usize>)| {
                let records = guarded("Avro", || {
                    let mut reader =
                        ReaderBuilder::new().with_batch_size(count as usize).build(header.chain(&bytes[range]))?;
                    let batch = reader.next().ok_or("a block is empty")??;
                    Ok::<_, Fault>(typed::records(&decoder.0, &paths, &batch, used, before)?)
                });
                records.or_else(|error| typed::lost(&decoder.0, before, count, error))
            };
            Ok((blocks.into_iter().map(block).collect::<Result<_>>()?, xxh3_64(&bytes[..end])))
        });
        Ok(Some(Part { rows, bytes: end, decode }))
    }
}
