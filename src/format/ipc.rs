//! Reads Arrow IPC, as a stream or as a file, which is a stream between a magic number and a footer.
//!
//! Only the messages are cut here. A batch is decoded on any thread, where the columns in use are read and checked.

use std::collections::HashMap;
use std::io::BufRead;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::read_dictionary;
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::container::{Container, Fault, Input, Part, check_magic, cut_short, guarded, unreadable};
use super::ipc_frame::{CONTINUATION, Frame, check_unpacked};
use super::typed::{self, Paths};
use super::{Decoder, Records};
use crate::data::{BATCH_ROWS, batch_of};
use crate::error::Result;

const PART_ROWS_MAX: u64 = 8 * BATCH_ROWS as u64;

pub(super) struct File {
    input: Input,
    offset: u64,
    context: Arc<Context>,
    /// The last batch, and how many of its rows have been given.
    batch: Option<(Arc<Batch>, u64)>,
    before: u64,
}

/// What a batch depends on.
#[derive(Clone)]
struct Context {
    decoder: Decoder,
    schema: SchemaRef,
    paths: Paths,
    dictionaries: HashMap<i64, ArrayRef>,
    checksum: u64,
    checks_all: bool,
}

struct Batch {
    context: Arc<Context>,
    frame: Frame,
    rows: u64,
    /// These fields of it, for its other parts.
    decoded: Mutex<Option<(Vec<usize>, Decoded)>>,
}

/// The rows, unless they are damaged, and their checksum.
type Decoded = (Result<RecordBatch>, u64);

/// Takes in some more of a frame's `bytes`.
fn checksum(before: u64, frame: &Frame, bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(&frame.header, before ^ xxh3_64(bytes))
}

impl File {
    pub fn open(decoder: Decoder, mut input: Input) -> Result<Self> {
        let start = input.stream.fill_buf().map_err(unreadable)?;
        let magic = start.strip_prefix(b"ARROW1").map_or(0, |rest| 6 + rest.iter().take_while(|it| **it == 0).count());
        check_magic(start, "Arrow IPC", &[b"ARROW1", &CONTINUATION])?;
        input.stream.consume(magic);
        let mut offset = magic as u64;
        let frame = Frame::read(&mut input, &mut offset)?.ok_or_else(|| cut_short("it has no Arrow schema"))?;
        let schema = guarded("Arrow", || {
            let schema = frame.message()?.header_as_schema().filter(|it| it.endianness().equals_to_target_endianness());
            Ok::<_, Fault>(Arc::new(fb_to_schema(schema.ok_or("it has no schema that can be read")?)))
        })?;
        let (paths, checks_all) = (typed::locate_all(&decoder.0, schema.fields())?, input.checks_all);
        let checksum = checksum(0, &frame, &frame.bytes(0..frame.body_bytes)?);
        let context = Context { decoder, schema, paths, dictionaries: HashMap::new(), checksum, checks_all };
        Ok(Self { input, offset, context: Arc::new(context), batch: None, before: 0 })
    }

    fn read_batch(&mut self) -> Result<Option<Batch>> {
        while let Some(frame) = Frame::read(&mut self.input, &mut self.offset)? {
            let message = frame.message()?;
            if let Some(rows) = message.header_as_record_batch().and_then(|batch| u32::try_from(batch.length()).ok()) {
                let (context, decoded) = (self.context.clone(), Mutex::default());
                return Ok(Some(Batch { context, frame, rows: rows.into(), decoded }));
            }
            let (context, body) = (Arc::make_mut(&mut self.context), frame.bytes(0..frame.body_bytes)?);
            context.checksum = checksum(context.checksum, &frame, &body);
            guarded("Arrow", || {
                let batch = message.header_as_dictionary_batch().ok_or("a message is of an unknown kind")?;
                batch.data().map_or(Ok(()), |data| check_unpacked(data, 0..usize::MAX, &body))?;
                let Context { schema, dictionaries, .. } = context;
                Ok::<_, Fault>(read_dictionary(&body.into(), batch, schema, dictionaries, &message.version())?)
            })?;
        }
        Ok(None)
    }
}

impl Batch {
    /// It fails only if the file cannot be reached.
    fn read(&self, fields: &[usize]) -> Result<Decoded> {
        let Self { context, frame, .. } = self;
        let (mut columns, mut sum) = (Vec::new(), context.checksum);
        if context.checks_all {
            sum = checksum(sum, frame, &frame.bytes(0..frame.body_bytes)?);
        }
        for field in fields {
            let column = match guarded("Arrow", || frame.column(&context.schema, *field)) {
                Ok(column) => column,
                Err(error) => return Ok((Err(error), sum)),
            };
            let bytes = frame.bytes(column.span.clone())?;
            sum = if context.checks_all { sum } else { checksum(sum, frame, &bytes) };
            columns.push(guarded("Arrow", || column.decode(bytes, &context.schema, *field, &context.dictionaries)));
        }
        let assemble = |columns| {
            guarded("Arrow", || batch_of(&context.schema.project(fields)?.into(), columns, self.rows as usize))
        };
        Ok((columns.into_iter().collect::<Result<_>>().and_then(assemble), sum))
    }

    fn decode(&self, skipped: u64, rows: u64, before: u64, used: &[bool]) -> Result<(Vec<Records>, u64)> {
        let (reading, (fields, paths)) = (&self.context.decoder.0, typed::project(&self.context.paths, used));
        let (batch, checksum) = match &mut *self.decoded.lock() {
            Some((known, decoded)) if *known == fields => decoded.clone(),
            other => {
                let decoded = self.read(&fields)?;
                other.insert((fields, decoded)).1.clone()
            }
        };
        let convert = |batch: RecordBatch| {
            guarded("Arrow", || {
                typed::records(reading, &paths, &batch.slice(skipped as usize, rows as usize), used, before)
            })
        };
        Ok((vec![batch.and_then(convert).or_else(|error| typed::lost(reading, before, rows, error))?], checksum))
    }
}

impl Container for File {
    fn next(&mut self, rows_max: u64) -> Result<Option<Part>> {
        let (batch, skipped) = loop {
            match self.batch.take().filter(|(batch, given)| *given < batch.rows) {
                Some(batch) => break batch,
                None => match self.read_batch()? {
                    Some(batch) => self.batch = Some((Arc::new(batch), 0)),
                    None => return Ok(None),
                },
            }
        };
        let (rows, before) = ((batch.rows - skipped).min(rows_max).min(PART_ROWS_MAX), self.before);
        let bytes = (batch.frame.body_bytes * rows / batch.rows) as usize;
        (self.batch, self.before) = (Some((batch.clone(), skipped + rows)), before + rows);
        Ok(Some(Part { rows, bytes, decode: Box::new(move |used| batch.decode(skipped, rows, before, used)) }))
    }
}
