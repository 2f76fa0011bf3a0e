//! Reads Arrow IPC, as a stream or as a file, which is a stream between a magic number and a footer.
//!
//! The messages are cut here, so that no length is trusted before its bytes have come. A batch is decoded on any thread,
//! where the columns in use are checked and not copied.

use std::collections::HashMap;
use std::io::BufRead;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use arrow::ipc::{Message, root_as_message};
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::container::{
    Container, FRAME_BYTES_MAX, Fault, Part, check_magic, cut_short, guarded, read_frame, unreadable,
};
use super::typed::{self, Paths};
use super::{Decoder, Records, bad_format};
use crate::data::BATCH_ROWS;
use crate::error::Result;

const CONTINUATION: [u8; 4] = [0xff; 4];
const PART_ROWS_MAX: u64 = 8 * BATCH_ROWS as u64;

pub(super) struct File {
    stream: Box<dyn BufRead + Send>,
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
}

struct Frame {
    header: Vec<u8>,
    body: Buffer,
}

struct Batch {
    context: Arc<Context>,
    frame: Frame,
    rows: u64,
    checksum: OnceLock<u64>,
    /// These fields of it, for its other parts.
    decoded: Mutex<Option<(Vec<usize>, RecordBatch)>>,
}

impl File {
    pub fn open(decoder: Decoder, mut stream: Box<dyn BufRead + Send>) -> Result<Self> {
        let start = stream.fill_buf().map_err(unreadable)?;
        let magic = start.strip_prefix(b"ARROW1").map_or(0, |rest| 6 + rest.iter().take_while(|it| **it == 0).count());
        check_magic(start, "Arrow IPC", &[b"ARROW1", &CONTINUATION])?;
        stream.consume(magic);
        let frame = Frame::read(&mut stream)?.ok_or_else(|| cut_short("it has no Arrow schema"))?;
        let schema = guarded("Arrow", || {
            let schema = frame.message()?.header_as_schema().filter(|it| it.endianness().equals_to_target_endianness());
            Ok::<_, Fault>(Arc::new(fb_to_schema(schema.ok_or("it has no schema that can be read")?)))
        })?;
        let paths = typed::locate_all(&decoder.0, schema.fields())?;
        let context = Context { decoder, schema, paths, dictionaries: HashMap::new(), checksum: frame.checksum(0) };
        Ok(Self { stream, context: Arc::new(context), batch: None, before: 0 })
    }

    fn read_batch(&mut self) -> Result<Option<Batch>> {
        while let Some(frame) = Frame::read(&mut self.stream)? {
            let message = frame.message()?;
            if let Some(rows) = message.header_as_record_batch().and_then(|batch| u32::try_from(batch.length()).ok()) {
                let (context, checksum, decoded) = (self.context.clone(), OnceLock::new(), Mutex::default());
                return Ok(Some(Batch { context, frame, rows: rows.into(), checksum, decoded }));
            }
            let Context { schema, dictionaries, checksum, .. } = Arc::make_mut(&mut self.context);
            *checksum = frame.checksum(*checksum);
            guarded("Arrow", || {
                let batch = message.header_as_dictionary_batch().ok_or("a message is of an unknown kind")?;
                Ok::<_, Fault>(read_dictionary(&frame.body, batch, schema, dictionaries, &message.version())?)
            })?;
        }
        Ok(None)
    }
}

impl Frame {
    fn read(stream: &mut Box<dyn BufRead + Send>) -> Result<Option<Self>> {
        if stream.fill_buf().map_err(unreadable)?.is_empty() {
            return Ok(None);
        }
        let (mut lead, mut header, mut body) = (Vec::new(), Vec::new(), Vec::new());
        read_frame(stream, 8, &mut lead)?;
        match lead.as_chunks().0 {
            [CONTINUATION, [0, 0, 0, 0]] => {
                *stream = Box::new(std::io::empty());
                return Ok(None);
            }
            [CONTINUATION, length] => read_frame(stream, i32::from_le_bytes(*length).into(), &mut header)?,
            _ => return Err(bad_format("invalid Arrow data: no message starts where one should")),
        }
        let message = guarded("Arrow", || root_as_message(&header))?;
        read_frame(stream, message.bodyLength(), &mut body)?;
        if unpacked_bytes(&message, &body) > FRAME_BYTES_MAX {
            return Err(bad_format("the file is damaged, or has a batch of more than 2 GB"));
        }
        Ok(Some(Self { header, body: Buffer::from_vec(body) }))
    }

    fn message(&self) -> Result<Message<'_>> {
        guarded("Arrow", || root_as_message(&self.header))
    }

    fn checksum(&self, before: u64) -> u64 {
        xxh3_64_with_seed(&self.header, before ^ xxh3_64(&self.body))
    }
}

/// What a compressed body says that it will take.
fn unpacked_bytes(message: &Message, body: &[u8]) -> u64 {
    let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
    let buffers = batch.filter(|batch| batch.compression().is_some()).and_then(|batch| batch.buffers());
    let declared = |buffer: &arrow::ipc::Buffer| {
        let length = body.get(buffer.offset() as usize..).filter(|_| buffer.length() > 0)?.first_chunk()?;
        u64::try_from(i64::from_le_bytes(*length)).ok()
    };
    buffers.into_iter().flatten().filter_map(declared).fold(0, u64::saturating_add)
}

impl Batch {
    fn decode(&self, skipped: u64, rows: u64, before: u64, used: &[bool]) -> Result<Records, Fault> {
        let Context { decoder, schema, paths, dictionaries, .. } = &*self.context;
        let (roots, paths) = typed::project(paths, used);
        let mut decoded = self.decoded.lock();
        let batch = match &*decoded {
            Some((fields, batch)) if *fields == roots => batch.clone(),
            _ => {
                let (message, body) = (self.frame.message()?, &self.frame.body);
                let batch = message.header_as_record_batch().ok_or("a message is of an unknown kind")?;
                let batch =
                    read_record_batch(body, batch, schema.clone(), dictionaries, Some(&roots), &message.version())?;
                decoded.insert((roots, batch)).1.clone()
            }
        };
        drop(decoded);
        Ok(typed::records(&decoder.0, &paths, &batch.slice(skipped as usize, rows as usize), used, before)?)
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
        let bytes = (batch.frame.body.len() as u64 * rows / batch.rows) as usize;
        (self.batch, self.before) = (Some((batch.clone(), skipped + rows)), before + rows);
        let decode = Box::new(move |used: &[bool]| {
            let checksum = *batch.checksum.get_or_init(|| batch.frame.checksum(batch.context.checksum));
            let records = guarded("Arrow", || batch.decode(skipped, rows, before, used));
            Ok((vec![records.or_else(|error| typed::lost(&batch.context.decoder.0, before, rows, error))?], checksum))
        });
        Ok(Some(Part { rows, bytes, decode }))
    }
}
