//! An epoch: everything that one position commits, and its record in the log.
//!
//! ```text
//! record:  length of the next four: u32 | head, in postcard | what is shed or repaired | what sources have read |
//!          how much each sequence of each written relation has given out | each inline batch, as Arrow IPC, 16-aligned
//! ```
//!
//! The other three are postcard too, and are left off the end while they say nothing.
//!
//! Whatever was decided when it was committed is in the record (old and new rows, watermarks, plans),
//! so replaying it runs no SQL and asks no clock.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::engine::Engine;
use super::locks::InFlight;
use super::sources::{Ranges, Taken, reread};
use crate::catalog::{Catalog, Definition, Edit, Sequence};
use crate::data::{Changes, batch_of};
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;
use crate::relations::{Commit, Extent, Rows};
use crate::shedder::{Decision, Mend};
use crate::storage::{SegmentId, ipc};

const ALIGNMENT: usize = 16;

pub struct Epoch {
    pub position: u64,
    pub time_us: i64,
    pub edits: Vec<Edit>,
    /// With the edits applied.
    pub catalog: Arc<Catalog>,
    /// At most one for each relation.
    pub writes: Vec<Write>,
    /// What views skip of those.
    pub decisions: Vec<(RelationId, Decision)>,
    /// An epoch that has this has nothing else.
    pub mend: Option<(RelationId, Mend)>,
    pub taken: Vec<Taken>,
    pub ranges: Vec<Ranges>,
}

pub struct Write {
    pub definition: Arc<Definition>,
    pub rows: Rows,
    pub stamp: Stamp,
    /// The same changes to a table, ready to merge into it. A replayed record has none.
    pub in_flight: Vec<Arc<InFlight>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stamp {
    pub commit: Commit,
    pub late_rows: u64,
    /// The stream's greatest credible event time, after this commit.
    pub greatest_us: i64,
}

#[derive(Serialize, Deserialize)]
struct Head {
    time_us: i64,
    /// JSON, like the manifest's definitions; empty if there are none.
    edits: Vec<u8>,
    writes: Vec<(RelationId, Stamp, Body)>,
}

/// A record without its rows, which can be read with no catalog at hand.
#[derive(Serialize)]
pub struct Record {
    time_us: i64,
    edits: Vec<Edit>,
    writes: Vec<(RelationId, Stamp, Body)>,
    decisions: Vec<(RelationId, Decision)>,
    mend: Option<(RelationId, Mend)>,
    taken: Vec<Taken>,
    ranges: Vec<Ranges>,
    drawn: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub enum Body {
    /// Weights, if any, are a last column.
    Inline {
        len: usize,
        columns: usize,
        weighted: bool,
    },
    Stored(SegmentId, Range<u64>),
    /// They are where the record's ranges say.
    Elsewhere,
}

fn with_weights(fields: &[Arc<Field>]) -> Arc<Schema> {
    let weights = Arc::new(Field::new("", DataType::Int64, true));
    Arc::new(Schema::new(fields.iter().cloned().chain([weights]).collect::<Vec<_>>()))
}

fn sequences(writes: &[Write]) -> impl Iterator<Item = &Sequence> {
    writes.iter().flat_map(|write| write.definition.sequences())
}

fn optional<T: Default + DeserializeOwned>(bytes: &[u8]) -> Option<(T, &[u8])> {
    if bytes.is_empty() { Some((T::default(), bytes)) } else { postcard::take_from_bytes(bytes).ok() }
}

fn malformed(position: u64) -> Error {
    Error::new(SqlState::DATA_CORRUPTED, format!("the log's record for position {position} makes no sense"))
}

impl Record {
    /// Also gives the inline batches.
    pub fn parse(position: u64, record: &[u8]) -> Result<(Self, &[u8])> {
        let parts = || {
            let (len, rest) = record.split_first_chunk()?;
            let head = rest.get(..u32::from_le_bytes(*len) as usize)?;
            let (Head { time_us, edits, writes }, rest) = postcard::take_from_bytes(head).ok()?;
            let ((decisions, mend), rest) = optional(rest)?;
            let ((taken, ranges), rest) = optional(rest)?;
            let (drawn, _) = optional(rest)?;
            let edits = if edits.is_empty() { Vec::new() } else { serde_json::from_slice(&edits).ok()? };
            let batches = record.get((4 + head.len()).next_multiple_of(ALIGNMENT)..)?;
            Some((Self { time_us, edits, writes, decisions, mend, taken, ranges, drawn }, batches))
        };
        parts().ok_or_else(|| malformed(position))
    }

    /// Each segment that it has rows in, and where those end.
    pub fn extents(&self) -> impl Iterator<Item = (SegmentId, u64)> {
        self.writes.iter().filter_map(|(.., body)| match body {
            Body::Stored(segment, bytes) => Some((*segment, bytes.end)),
            Body::Inline { .. } | Body::Elsewhere => None,
        })
    }
}

impl Epoch {
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        let (mut batches, mut writes) = (Vec::new(), Vec::new());
        for Write { definition, rows, stamp, .. } in &self.writes {
            let body = match rows {
                Rows::Stored(extent) => Body::Stored(extent.segment.id, extent.bytes.clone()),
                Rows::Passing(_) => Body::Elsewhere,
                Rows::Memory(chunk) => {
                    let (changes, start) = (chunk.load_all(definition.shape())?, batches.len());
                    let (rows, weighted) = (&changes.rows, changes.weights.is_some());
                    if weighted {
                        let columns = rows.columns().iter().cloned().chain([Arc::new(changes.weight_array()) as _]);
                        let schema = with_weights(rows.schema_ref().fields());
                        ipc::encode(&batch_of(&schema, columns.collect(), changes.len())?, &mut batches)?;
                    } else {
                        ipc::encode(rows, &mut batches)?;
                    }
                    Body::Inline { len: batches.len() - start, columns: rows.num_columns(), weighted }
                }
            };
            writes.push((definition.id, *stamp, body));
        }
        let edits = if self.edits.is_empty() { Ok(Vec::new()) } else { serde_json::to_vec(&self.edits) };
        let head = Head { time_us: self.time_us, edits: edits.map_err(Error::internal)?, writes };
        let mut head = postcard::to_stdvec(&head).map_err(Error::internal)?;
        let drawn = Vec::from_iter(sequences(&self.writes).map(Sequence::drawn));
        let has_tail = !self.taken.is_empty() || !drawn.is_empty();
        if !self.decisions.is_empty() || self.mend.is_some() || has_tail {
            head = postcard::to_extend(&(&self.decisions, &self.mend), head).map_err(Error::internal)?;
        }
        if has_tail {
            head = postcard::to_extend(&(&self.taken, &self.ranges), head).map_err(Error::internal)?;
        }
        if !drawn.is_empty() {
            head = postcard::to_extend(&drawn, head).map_err(Error::internal)?;
        }
        let start = out.len();
        out.extend((head.len() as u32).to_le_bytes());
        out.extend(head);
        out.resize(start + (out.len() - start).next_multiple_of(ALIGNMENT), 0);
        out.extend(batches);
        Ok(())
    }

    /// `engine` is at the position before.
    pub fn decode(position: u64, record: &[u8], engine: &Engine) -> Result<Self> {
        let (catalog, segments) = (engine.catalog(), &engine.storage.segments);
        let malformed = || malformed(position);
        let (Record { time_us, edits, writes, decisions, mend, taken, ranges, drawn }, mut batches) =
            Record::parse(position, record)?;
        let catalog = if edits.is_empty() { catalog } else { Arc::new(catalog.with(&edits)?) };

        let writes = writes.into_iter().map(|(id, stamp, body)| {
            let definition = catalog.get(id).ok_or_else(malformed)?.clone();
            let shape = definition.shape();
            let rows = match body {
                Body::Stored(segment, bytes) => Rows::Stored(Extent::open(segments.get(segment, bytes.end)?, bytes)?),
                Body::Elsewhere => {
                    let ranges = ranges.iter().find(|ranges| ranges.relation == id).ok_or_else(malformed)?;
                    reread(engine, &definition, ranges, stamp.commit.rows)
                }
                Body::Inline { len, columns, weighted } => {
                    let bytes = Buffer::from(batches.split_off(..len).ok_or_else(malformed)?);
                    if columns != shape.width() {
                        return Err(malformed());
                    }
                    let schema = if weighted { with_weights(shape.schema.fields()) } else { shape.schema.clone() };
                    let batch = ipc::decode(&bytes, &schema)?;
                    let weights =
                        batch.columns().get(columns).map(|it| it.as_primitive::<Int64Type>().values().clone());
                    let rows = batch_of(&shape.schema, batch.columns()[..columns].to_vec(), batch.num_rows())?;
                    Rows::in_memory(Changes { rows, weights }, shape)
                }
            };
            Ok(Write { definition, rows, stamp, in_flight: Vec::new() })
        });
        let writes: Vec<Write> = writes.collect::<Result<_>>()?;
        sequences(&writes).zip(drawn).for_each(|(sequence, count)| sequence.has_drawn(count));
        Ok(Self { position, time_us, edits, catalog, writes, decisions, mend, taken, ranges })
    }
}
