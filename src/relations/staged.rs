//! One relation's changes on their way to a position.
//!
//! A few stay in memory, and the log holds them. Many go to a segment as they come, which the log only
//! names: so bulk rows are written once, and a commit may be larger than memory.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Chunk, Commit, Shape};
use crate::data::{BATCH_ROWS, Changes};
use crate::error::Result;
use crate::storage::{Segment, SegmentWriter, Segments};

const MEMORY_BYTES_MAX: usize = 4 << 20;
/// Small batches are joined once there are this many, as each costs far more than its rows.
const LOOSE_BATCHES_MAX: usize = 64;

#[derive(Default)]
pub struct Staged {
    /// And where its first chunk is.
    segment: Option<(SegmentWriter, u64)>,
    /// After those in the segment.
    memory: Vec<Changes>,
    memory_bytes: usize,
    loose: usize,
    /// As for a [`SegmentWriter`].
    pub is_uncached: bool,
}

/// A chunk's frames, made on any thread.
#[derive(Serialize, Deserialize)]
pub struct Encoded([ByteBuf; 2]);

impl Encoded {
    pub fn new(changes: &Changes, shape: &Shape) -> Result<Self> {
        Chunk::encode(&[Commit::pending(changes, shape)], changes).map(|frames| Self(frames.map(ByteBuf::from)))
    }
}

/// The changes of one relation at one position.
#[derive(Clone)]
pub enum Rows {
    Memory(Chunk),
    Stored(Extent),
    /// In memory on their way to the workers, and kept nowhere. A column that is not in use has the type Null.
    Passing(Arc<[Chunk]>),
}

/// Chunks that lie one after another in a segment.
#[derive(Clone)]
pub struct Extent {
    pub segment: Arc<Segment>,
    pub bytes: Range<u64>,
    chunks: Arc<[Chunk]>,
}

impl Extent {
    pub fn open(segment: Arc<Segment>, bytes: Range<u64>) -> Result<Self> {
        let (reader, mut offset) = (Arc::new(segment.reader()?), bytes.start);
        let chunks = std::iter::from_fn(|| (offset < bytes.end).then(|| Chunk::read(&reader, &mut offset)));
        Ok(Self { chunks: chunks.collect::<Result<_>>()?, segment, bytes })
    }
}

impl Rows {
    /// If these are in a segment, spares the workers reading them back. The `chunks` are the same rows, in order.
    pub fn with_copy(self, chunks: Vec<Chunk>) -> Self {
        match self {
            Self::Stored(extent) => Self::Stored(Extent { chunks: chunks.into(), ..extent }),
            rows => rows,
        }
    }

    pub fn in_memory(changes: Changes, shape: &Shape) -> Self {
        Self::Memory(Chunk::new(Arc::new([Commit::pending(&changes, shape)]), changes))
    }

    pub fn none(shape: &Shape) -> Self {
        Self::in_memory(Changes::inserts(arrow::array::RecordBatch::new_empty(shape.schema.clone())), shape)
    }

    pub fn chunks(&self) -> &[Chunk] {
        match self {
            Self::Memory(chunk) => std::slice::from_ref(chunk),
            Self::Stored(extent) => &extent.chunks,
            Self::Passing(chunks) => chunks,
        }
    }

    pub fn count(&self) -> usize {
        self.chunks().iter().map(Chunk::rows).sum()
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Memory(chunk) => chunk.in_memory().map_or(0, Changes::bytes),
            Self::Stored(extent) => (extent.bytes.end - extent.bytes.start) as usize,
            Self::Passing(chunks) => chunks.iter().map(Chunk::bytes).sum(),
        }
    }

    /// The same in a form that a history can keep.
    pub fn kept(&self, shape: &Shape) -> Result<Self> {
        let Self::Passing(chunks) = self else { return Ok(self.clone()) };
        let parts = chunks.iter().map(|chunk| chunk.load_all(shape)).collect::<Result<Vec<_>>>()?;
        Ok(if parts.is_empty() { Self::none(shape) } else { Self::in_memory(joined(&parts, shape)?, shape) })
    }
}

/// Joins batches that may have been made before a column was added.
fn joined(parts: &[Changes], shape: &Shape) -> Result<Changes> {
    let widen = |part: &Changes| Chunk::new(Arc::new([]), part.clone()).load_all(shape);
    let parts: Vec<Changes> = parts.iter().map(widen).collect::<Result<_>>()?;
    Changes::concat(&parts.iter().collect::<Vec<_>>())
}

impl Staged {
    pub fn push(&mut self, changes: Changes, shape: &Shape) -> Result<()> {
        self.loose = if changes.len() < BATCH_ROWS / LOOSE_BATCHES_MAX { self.loose + 1 } else { 0 };
        self.memory_bytes += changes.bytes();
        self.memory.push(changes);
        if self.loose == LOOSE_BATCHES_MAX {
            let loose = self.memory.split_off(self.memory.len() - std::mem::take(&mut self.loose));
            let joined = joined(&loose, shape)?;
            self.memory_bytes = self.memory_bytes + joined.bytes() - loose.iter().map(Changes::bytes).sum::<usize>();
            self.memory.push(joined);
        }
        Ok(())
    }

    pub fn push_and_spill(&mut self, changes: Changes, shape: &Shape, segments: &Segments) -> Result<()> {
        self.push(changes, shape)?;
        if self.is_full() { self.spill(shape, segments) } else { Ok(()) }
    }

    pub fn is_empty(&self) -> bool {
        self.memory.is_empty() && !self.has_spilled()
    }

    /// Whether it is time to [`Self::spill`].
    pub fn is_full(&self) -> bool {
        self.memory_bytes >= MEMORY_BYTES_MAX
    }

    pub fn has_spilled(&self) -> bool {
        self.segment.is_some()
    }

    /// Moves what is in memory to the segment. If that fails, nothing is lost.
    pub fn spill(&mut self, shape: &Shape, segments: &Segments) -> Result<()> {
        while !self.memory.is_empty() {
            let mut rows = 0;
            let fits = |part: &&Changes| {
                rows += part.len();
                rows - part.len() < BATCH_ROWS
            };
            let count = self.memory.iter().take_while(fits).count();
            self.write(&Encoded::new(&joined(&self.memory[..count], shape)?, shape)?, segments)?;
            self.memory_bytes -= self.memory.drain(..count).map(|part| part.bytes()).sum::<usize>();
            self.loose = 0;
        }
        Ok(())
    }

    pub fn push_encoded(&mut self, chunk: &Encoded, shape: &Shape, segments: &Segments) -> Result<()> {
        self.spill(shape, segments)?;
        self.write(chunk, segments)
    }

    fn write(&mut self, chunk: &Encoded, segments: &Segments) -> Result<()> {
        let (writer, _) = match &mut self.segment {
            Some(segment) => segment,
            none => none.insert(segments.create().map(|writer| (writer.end(), writer)).map(|(start, it)| (it, start))?),
        };
        writer.append(&chunk.0.each_ref().map(|frames| &frames[..])).map(drop)
    }

    /// What has been staged so far.
    pub fn chunks(&self, shape: &Shape) -> Result<Vec<Chunk>> {
        let stored =
            self.segment.as_ref().map(|(writer, start)| Extent::open(writer.segment().clone(), *start..writer.end()));
        let stored = stored.transpose()?.map(|extent| extent.chunks.to_vec()).unwrap_or_default();
        let in_memory = |part: &Changes| Chunk::new(Arc::new([Commit::pending(part, shape)]), part.clone());
        Ok(stored.into_iter().chain(self.memory.iter().map(in_memory)).collect())
    }

    /// Makes the segment, if there is one, whole and durable. If that fails, nothing is lost.
    pub fn finish(&mut self, shape: &Shape, segments: &Segments) -> Result<Rows> {
        if self.has_spilled() {
            self.spill(shape, segments)?;
        }
        match &mut self.segment {
            Some((writer, start)) => {
                let extent = Extent::open(writer.segment().clone(), *start..writer.end())?;
                writer.is_uncached = self.is_uncached;
                writer.sync().map(|()| Rows::Stored(extent))
            }
            None if self.memory.is_empty() => Ok(Rows::none(shape)),
            None => Ok(Rows::in_memory(joined(&self.memory, shape)?.compacted()?, shape)),
        }
    }

    /// For changes that cannot be refused, when [`Self::finish`] has failed: brings them all into memory.
    pub fn salvage(&self, shape: &Shape) -> Result<Rows> {
        let parts: Vec<Changes> =
            self.chunks(shape)?.iter().map(|chunk| chunk.load_all(shape)).collect::<Result<_>>()?;
        Ok(if parts.is_empty() { Rows::none(shape) } else { Rows::in_memory(joined(&parts, shape)?, shape) })
    }
}
