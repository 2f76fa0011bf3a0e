//! A chunk: a batch of a relation's changes, in memory or in a segment, and the commits that it is from.
//!
//! ```text
//! head frame | a frame for each column | a frame of weights, if it has any
//! ```
//!
//! Each column is Arrow IPC with a checksum of its own, so a reader reads only those that it uses.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{Field as ArrowField, Int64Type, Schema, TimestampMicrosecondType};
use serde::{Deserialize, Serialize};

use super::Shape;
use crate::cluster::{self, Call, Handle};
use crate::data::{Changes, Texts, UTC, batch_of, compacted};
use crate::error::{Error, Result};
use crate::plan::{Field, NO_WATERMARK, RowPlace};
use crate::storage::{FRAME_HEADER_BYTES, SegmentReader, append_frame, ipc};

/// A position's share of a chunk. A position may have many chunks, and a chunk many positions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    /// 0 until it is committed.
    pub position: u64,
    pub time_us: i64,
    pub rows: usize,
    /// For a stream with a watermark.
    pub event: Option<EventTimes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventTimes {
    pub earliest_us: i64,
    pub latest_us: i64,
    /// The watermark that the rows are judged by, and the one after them.
    pub stamp_us: i64,
    pub watermark_us: i64,
}

impl Commit {
    /// For rows that have no position yet.
    pub fn pending(changes: &Changes, shape: &Shape) -> Self {
        let event = shape.event_time.map(|column| {
            let times = changes.rows.column(column).as_primitive::<TimestampMicrosecondType>();
            // An event time is never NULL.
            let widen = |(earliest, latest): (i64, i64), time: &i64| (earliest.min(*time), latest.max(*time));
            let (earliest_us, latest_us) = times.values().iter().fold((i64::MAX, i64::MIN), widen);
            EventTimes { earliest_us, latest_us, stamp_us: NO_WATERMARK, watermark_us: NO_WATERMARK }
        });
        Self { position: 0, time_us: 0, rows: changes.len(), event }
    }

    /// How far its earliest row is behind the watermark.
    pub fn lateness_us(&self) -> i64 {
        self.event.map_or(0, |event| event.stamp_us.saturating_sub(event.earliest_us).max(0))
    }

    pub fn has_late_rows(&self) -> bool {
        self.event.is_some_and(|event| event.earliest_us < event.stamp_us)
    }
}

#[derive(Clone)]
pub struct Chunk {
    /// At least one, in order. One with no rows only moves a watermark.
    pub commits: Arc<[Commit]>,
    body: Body,
    whole: bool,
    /// The [`Field::Arrival`] of its first row.
    arrival: i64,
    /// How many rows of its first position come before it, once they have been [counted](Self::number_rows).
    rows_before: usize,
}

#[derive(Clone)]
enum Body {
    Memory(Changes),
    Stored {
        reader: Arc<SegmentReader>,
        frames: Arc<[(u64, usize)]>,
        weighted: bool,
    },
    /// Rows of a store, of so many bytes, and what decodes some of their stored fields.
    Encoded(usize, Arc<Decode>),
    /// Rows of so many bytes, in the memory of another node.
    Afar(usize, Handle<Changes>),
}

/// A chunk in a message. Its rows stay where they are.
#[derive(Serialize, Deserialize)]
pub struct ChunkAfar {
    commits: Arc<[Commit]>,
    rows: Handle<Changes>,
    bytes: usize,
    arrival: i64,
    rows_before: usize,
}

pub(super) const FETCH: Call<(), Handle<Changes>, Changes> =
    Call::new("fetch rows", |(), rows| Changes::clone(rows.here()));

impl From<ChunkAfar> for Chunk {
    fn from(ChunkAfar { commits, rows, bytes, arrival, rows_before }: ChunkAfar) -> Self {
        let is_here = rows.node() == cluster::node();
        let body = if is_here { Body::Memory(Changes::clone(rows.here())) } else { Body::Afar(bytes, rows) };
        Self { commits, body, whole: true, arrival, rows_before }
    }
}

type Decode = dyn Fn(&[Field]) -> Result<Changes> + Send + Sync;

#[derive(Serialize, Deserialize)]
struct Head {
    commits: Vec<Commit>,
    frame_sizes: Vec<usize>,
    weighted: bool,
}

impl Head {
    /// The size of its frames, if it makes sense. A row takes at least a bit of each.
    fn size(&self) -> Option<usize> {
        let rows = self.commits.iter().try_fold(0, |rows: usize, commit| rows.checked_add(commit.rows))?;
        let has_room = self.frame_sizes.iter().all(|size| rows / 8 <= *size);
        let is_sound = has_room && !self.commits.is_empty() && self.frame_sizes.len() >= usize::from(self.weighted);
        self.frame_sizes.iter().try_fold(0, |all: usize, size| all.checked_add(*size)).filter(|_| is_sound)
    }
}

fn alone(field: &ArrowField) -> Arc<Schema> {
    Arc::new(Schema::new([Arc::new(ArrowField::new("", field.data_type().clone(), true))]))
}

fn weights_field() -> ArrowField {
    ArrowField::new("", arrow::datatypes::DataType::Int64, true)
}

impl Chunk {
    pub fn new(commits: Arc<[Commit]>, changes: Changes) -> Self {
        Self { commits, body: Body::Memory(changes), whole: true, arrival: 0, rows_before: 0 }
    }

    /// Rows that have no position, and that whoever loads them decodes.
    pub(super) fn encoded(rows: usize, bytes: usize, decode: Arc<Decode>) -> Self {
        let commits = Arc::new([Commit { position: 0, time_us: 0, rows, event: None }]);
        Self { commits, body: Body::Encoded(bytes, decode), whole: false, arrival: 0, rows_before: 0 }
    }

    /// Where its rows are.
    pub fn node(&self) -> usize {
        if let Body::Afar(_, rows) = &self.body { rows.node() } else { cluster::node() }
    }

    /// For rows that are in memory, here or on the node that is to be told of them.
    pub fn afar(&self) -> Option<ChunkAfar> {
        let rows = match &self.body {
            Body::Memory(changes) => Handle::new(changes.clone()),
            Body::Afar(_, rows) => rows.clone(),
            Body::Stored { .. } | Body::Encoded(..) => return None,
        };
        let Self { arrival, rows_before, .. } = *self;
        Some(ChunkAfar { commits: self.commits.clone(), rows, bytes: self.bytes(), arrival, rows_before })
    }

    pub fn first(&self) -> &Commit {
        &self.commits[0]
    }

    pub fn last(&self) -> &Commit {
        &self.commits[self.commits.len() - 1]
    }

    pub fn rows(&self) -> usize {
        self.commits.iter().map(|commit| commit.rows).sum()
    }

    /// About what its rows take; a few count as nothing, which spares measuring them.
    pub fn bytes(&self) -> usize {
        match &self.body {
            Body::Memory(changes) if changes.len() < 256 => 0,
            Body::Memory(changes) => changes.bytes(),
            Body::Stored { frames, .. } => frames.iter().map(|(_, size)| size).sum(),
            Body::Encoded(bytes, _) | Body::Afar(bytes, _) => *bytes,
        }
    }

    /// `chunks` are whole positions of one relation, in order.
    pub fn number_rows(chunks: &mut [Self]) {
        let mut end = (0, 0);
        chunks.iter_mut().for_each(|chunk| chunk.number_after(&mut end));
    }

    /// The same for the chunk after one whose places had this `end`.
    pub fn number_after(&mut self, end: &mut RowPlace) {
        self.rows_before = if end.0 == self.first().position { end.1 as usize } else { 0 };
        *end = self.places().end;
    }

    pub fn places(&self) -> std::ops::Range<RowPlace> {
        let before_last = if self.first().position == self.last().position { self.rows_before } else { 0 };
        (self.first().position, self.rows_before as u32)
            ..(self.last().position, (before_last + self.last().rows) as u32)
    }

    /// Whether its positions have no other chunks.
    pub fn is_whole(&self) -> bool {
        self.whole
    }

    pub fn in_memory(&self) -> Option<&Changes> {
        if let Body::Memory(changes) = &self.body { Some(changes) } else { None }
    }

    /// Makes pending rows part of `commit`.
    pub fn committed(&self, commit: &Commit) -> Self {
        let own = self.first();
        let event = own.event.zip(commit.event).map(|(own, all)| EventTimes {
            stamp_us: all.stamp_us,
            watermark_us: all.watermark_us,
            ..own
        });
        Self { commits: Arc::new([Commit { rows: own.rows, event, ..*commit }]), ..self.clone() }
    }

    /// Gives its rows the numbers from `next` on.
    pub fn numbered(self, next: &mut i64) -> Self {
        let arrival = std::mem::replace(next, *next + self.rows() as i64);
        Self { arrival, ..self }
    }

    /// The commits up to `position`, and those after it.
    pub fn split(self, position: u64, shape: &Shape) -> Result<(Option<Self>, Option<Self>)> {
        let (before, after) = self.commits.split_at(self.commits.partition_point(|commit| commit.position <= position));
        if before.is_empty() || after.is_empty() {
            return Ok(if after.is_empty() { (Some(self), None) } else { (None, Some(self)) });
        }
        let changes = self.load_all(shape)?;
        let rows = before.iter().map(|commit| commit.rows).sum();
        let part = |commits: &[Commit], start, len| Some(Self::new(commits.into(), changes.slice(start, len)));
        Ok((part(before, 0, rows), part(after, rows, changes.len() - rows)))
    }

    pub fn load_all(&self, shape: &Shape) -> Result<Changes> {
        match &self.body {
            Body::Memory(changes) if changes.rows.schema_ref() == &shape.schema => Ok(changes.clone()),
            _ => self.load(shape, &shape.stored_fields()),
        }
    }

    pub fn load(&self, shape: &Shape, fields: &[Field]) -> Result<Changes> {
        if let Body::Afar(_, rows) = &self.body {
            return Self { body: Body::Memory(FETCH.on(&(), rows.node(), rows.clone())), ..self.clone() }
                .load(shape, fields);
        }
        let rows = self.in_memory().map_or_else(|| self.rows(), Changes::len);
        let per_row = |value: fn(&Commit) -> i64| match self.first().position {
            0 => Int64Array::new_null(rows),
            _ => self
                .commits
                .iter()
                .flat_map(|commit| std::iter::repeat_n(value(commit), commit.rows))
                .collect::<Vec<_>>()
                .into(),
        };
        let stored = || Vec::from_iter(fields.iter().copied().filter(|field| field.stored().is_some()));
        let decoded = if let Body::Encoded(_, decode) = &self.body { Some(decode(&stored())?) } else { None };
        let mut decoded_columns = decoded.iter().flat_map(|changes| changes.rows.columns());
        let column = |field: &Field| -> Result<ArrayRef> {
            Ok(match field {
                Field::Stored(_) if let Some(array) = decoded_columns.next() => array.clone(),
                Field::Stored(column) => match self.column(*column, shape.schema.field(*column))? {
                    Some(array) => array,
                    None => shape.filled(*column, rows)?,
                },
                Field::Position => Arc::new(per_row(|commit| commit.position as i64)),
                Field::Row => Arc::new(Int32Array::from_iter_values(0..rows as i32)),
                Field::Arrival => Arc::new(Int64Array::from_iter_values(self.arrival..self.arrival + rows as i64)),
                Field::Ordinal => {
                    let firsts = [self.rows_before as i64].into_iter().chain(std::iter::repeat(0));
                    let mut numbers = Vec::with_capacity(rows);
                    self.commits
                        .iter()
                        .zip(firsts)
                        .for_each(|(it, first)| numbers.extend(first..first + it.rows as i64));
                    Arc::new(Int64Array::from(numbers))
                }
                Field::Time => {
                    let times: TimestampMicrosecondArray = per_row(|commit| commit.time_us).reinterpret_cast();
                    Arc::new(times.with_timezone(UTC))
                }
            })
        };
        let columns = fields.iter().map(column).collect::<Result<_>>()?;
        let weights = decoded.map_or_else(|| self.weights(), |changes| Ok(changes.weights))?;
        Ok(Changes { rows: batch_of(&shape.schema_of(fields), columns, rows)?, weights })
    }

    /// None if the chunk was written before the column was added, or decoded without it.
    fn column(&self, column: usize, field: &ArrowField) -> Result<Option<ArrayRef>> {
        match &self.body {
            Body::Memory(changes) => {
                Ok(changes.rows.columns().get(column).filter(|it| !it.data_type().is_null()).cloned())
            }
            Body::Encoded(..) | Body::Afar(..) => Ok(None),
            Body::Stored { reader, frames, weighted } => {
                let frames = &frames[..frames.len() - usize::from(*weighted)];
                frames.get(column).map(|frame| read_column(reader, *frame, field, self.rows())).transpose()
            }
        }
    }

    fn weights(&self) -> Result<Option<ScalarBuffer<i64>>> {
        match &self.body {
            Body::Memory(changes) => Ok(changes.weights.clone()),
            Body::Stored { weighted: false, .. } | Body::Encoded(..) | Body::Afar(..) => Ok(None),
            Body::Stored { reader, frames, .. } => {
                let weights = read_column(reader, frames[frames.len() - 1], &weights_field(), self.rows())?;
                Ok(Some(weights.as_primitive::<Int64Type>().values().clone()))
            }
        }
    }

    /// The frames of a chunk: its head, then the rest.
    pub fn encode(commits: &[Commit], changes: &Changes) -> Result<[Vec<u8>; 2]> {
        let weights = changes.weights.as_ref().map(|_| Arc::new(changes.weight_array()) as ArrayRef);
        let (mut body, mut frame_sizes) = (Vec::new(), Vec::new());
        let columns: Vec<ArrayRef> = changes.rows.columns().iter().chain(&weights).map(compacted).collect();
        let size = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0) + column.len() / 8 + 512;
        body.reserve(columns.iter().map(size).sum());
        for column in columns {
            let start = body.len();
            let batch =
                RecordBatch::try_new(alone(&ArrowField::new("", column.data_type().clone(), true)), vec![column])?;
            append_frame(&mut body, |out| ipc::encode(&batch, out))?;
            frame_sizes.push(body.len() - start);
        }
        let head = Head { commits: commits.to_vec(), frame_sizes, weighted: weights.is_some() };
        let mut head_frame = Vec::new();
        append_frame(&mut head_frame, |out| postcard::to_io(&head, out).map(drop).map_err(Error::internal))?;
        Ok([head_frame, body])
    }

    /// Reads the head of the chunk at `offset`, and moves `offset` past the chunk.
    pub fn read(reader: &Arc<SegmentReader>, offset: &mut u64) -> Result<Self> {
        let payload = reader.frame(*offset)?;
        let head: Head = postcard::from_bytes(&payload).map_err(|_| reader.damaged(*offset))?;
        reader.checked_size(*offset, head.size().ok_or_else(|| reader.damaged(*offset))?)?;
        let Head { commits, frame_sizes, weighted } = head;
        *offset += (FRAME_HEADER_BYTES + payload.len()) as u64;
        let place = |size: usize| (std::mem::replace(offset, *offset + size as u64), size);
        let frames = frame_sizes.into_iter().map(place).collect();
        Ok(Self {
            arrival: 0,
            commits: commits.into(),
            body: Body::Stored { reader: reader.clone(), frames, weighted },
            whole: false,
            rows_before: 0,
        })
    }
}

fn read_column(
    reader: &SegmentReader,
    (offset, size): (u64, usize),
    field: &ArrowField,
    rows: usize,
) -> Result<ArrayRef> {
    let bytes = reader.sized_frame(offset, size)?;
    let decode = |data_type| Ok(ipc::decode(&bytes, &alone(&ArrowField::new("", data_type, true)))?.column(0).clone());
    Texts::read_as(field.data_type(), decode).ok().filter(|it| it.len() == rows).ok_or_else(|| reader.damaged(offset))
}
