//! One message of Arrow IPC, whose columns are read and decoded one at a time.
//!
//! No length is trusted before its bytes have come. A large body stays in a file that is quick to seek in, so a column that is
//! not in use is never read.

use std::collections::HashMap;
use std::io::BufRead;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, layout};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Schema};
use arrow::ipc::reader::read_record_batch;
use arrow::ipc::{Message, root_as_message};
use bytes::Bytes;

use super::bad_format;
use super::container::{
    FRAME_BYTES_MAX, Fault, Input, ReadAt, cut_short, frame_length, guarded, read_frame, unreadable,
};
use crate::data::Texts;
use crate::error::Result;

pub const CONTINUATION: [u8; 4] = [0xff; 4];
const LEFT_BYTES_MIN: u64 = 128 << 10;

pub struct Frame {
    pub header: Vec<u8>,
    pub body_bytes: u64,
    body: Body,
}

enum Body {
    Read(Bytes),
    /// At this offset.
    Left(Arc<dyn ReadAt>, u64),
}

/// The bytes of one field of a batch, and a header that finds its buffers in just those.
pub struct Column {
    header: Vec<u8>,
    buffers: Range<usize>,
    pub span: Range<u64>,
}

impl Frame {
    /// `offset` is how far the stream has got.
    pub fn read(input: &mut Input, offset: &mut u64) -> Result<Option<Self>> {
        let stream = &mut input.stream;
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
        let body_bytes = frame_length(message(&header)?.bodyLength())?;
        let start = *offset + (lead.len() + header.len()) as u64;
        *offset = start + body_bytes;
        let body = match input.seek.as_ref().filter(|_| body_bytes >= LEFT_BYTES_MIN) {
            Some(_) if *offset > input.whole.size() => return Err(cut_short("it ends within a batch")),
            Some(seek) => {
                *stream = seek(*offset);
                Body::Left(input.whole.clone(), start)
            }
            None => read_frame(stream, body_bytes as i64, &mut body).map(|()| Body::Read(body.into()))?,
        };
        Ok(Some(Self { header, body_bytes, body }))
    }

    pub fn message(&self) -> Result<Message<'_>> {
        message(&self.header)
    }

    /// It fails only if the file cannot be reached.
    pub fn bytes(&self, span: Range<u64>) -> Result<Bytes> {
        match &self.body {
            Body::Read(body) => Ok(body.slice(span.start as usize..span.end as usize)),
            Body::Left(file, start) => file.read_at(start + span.start..start + span.end),
        }
    }

    /// Where a field of a record batch is.
    pub fn column(&self, schema: &Schema, field: usize) -> Result<Column, Fault> {
        let batch = self.message()?.header_as_record_batch().ok_or("a message is of an unknown kind")?;
        let all = batch.buffers().ok_or("a batch has no buffers")?;
        let (mut extra, mut bounds) = (batch.variadicBufferCounts().into_iter().flatten(), vec![0]);
        for field in schema.fields() {
            bounds.push(bounds[bounds.len() - 1] + buffer_count(field.data_type(), &mut extra));
        }
        // An old writer may lay some type out in another way.
        let buffers = if bounds.last() == Some(&all.len()) { bounds[field]..bounds[field + 1] } else { 0..all.len() };
        let spans = buffers.clone().map(|at| all.get(at)).filter(|it| it.length() != 0);
        let spans = spans.map(|it| (it.offset() as u64, (it.offset() as u64).saturating_add(it.length() as u64)));
        let (start, end) = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        if end > self.body_bytes {
            return Err("a buffer is outside its batch".into());
        }
        let (mut header, first) = (self.header.clone(), all.bytes().as_ptr().addr() - self.header.as_ptr().addr());
        for at in buffers.clone() {
            let offset = if all.get(at).length() == 0 { 0 } else { all.get(at).offset() - start as i64 };
            header[first + at * size_of::<arrow::ipc::Buffer>()..][..8].copy_from_slice(&offset.to_le_bytes());
        }
        Ok(Column { header, buffers, span: start..end })
    }
}

fn message(header: &[u8]) -> Result<Message<'_>> {
    guarded("Arrow", || root_as_message(header))
}

/// `extra` gives the number of data buffers of each array of views in turn.
fn buffer_count(data_type: &DataType, extra: &mut dyn Iterator<Item = i64>) -> usize {
    use DataType::*;
    let layout = layout(data_type);
    let own = usize::from(layout.can_contain_null_mask) + layout.buffers.len();
    let own = own + if layout.variadic { extra.next().unwrap_or(0) as u32 as usize } else { 0 };
    let children = match data_type {
        List(it) | LargeList(it) | ListView(it) | LargeListView(it) | FixedSizeList(it, _) | Map(it, _) => vec![it],
        Struct(fields) => fields.iter().collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    };
    own + children.into_iter().map(|child| buffer_count(child.data_type(), extra)).sum::<usize>()
}

/// Refuses some `buffers` of a compressed batch if they say that they will take too much.
pub fn check_unpacked(batch: arrow::ipc::RecordBatch, buffers: Range<usize>, body: &[u8]) -> Result<()> {
    let declared = |buffer: &arrow::ipc::Buffer| {
        let length = body.get(buffer.offset() as usize..).filter(|_| buffer.length() > 0)?.first_chunk()?;
        u64::try_from(i64::from_le_bytes(*length)).ok()
    };
    let all = batch.compression().and(batch.buffers()).into_iter().flatten();
    match all.take(buffers.end).skip(buffers.start).filter_map(declared).fold(0, u64::saturating_add) {
        ..=FRAME_BYTES_MAX => Ok(()),
        _ => Err(bad_format("the file is damaged, or has a batch of more than 2 GB")),
    }
}

impl Column {
    /// `bytes` are those of its span.
    pub fn decode(
        &self,
        bytes: Bytes,
        schema: &Schema,
        field: usize,
        dictionaries: &HashMap<i64, ArrayRef>,
    ) -> Result<ArrayRef, Fault> {
        let (message, body) = (message(&self.header)?, Buffer::from(bytes));
        let batch = message.header_as_record_batch().ok_or("a message is of an unknown kind")?;
        check_unpacked(batch, self.buffers.clone(), &body)?;
        let read = |data_type| {
            let mut fields = schema.fields().to_vec();
            fields[field] = Arc::new(schema.field(field).clone().with_data_type(data_type));
            let schema = Arc::new(Schema::new(fields));
            Ok(read_record_batch(&body, batch, schema, dictionaries, Some(&[field]), &message.version())?
                .column(0)
                .clone())
        };
        Ok(Texts::read_as(schema.field(field).data_type(), read)?)
    }
}
