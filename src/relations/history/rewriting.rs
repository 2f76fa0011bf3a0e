//! Writes a history anew, chunk by chunk, straight to segments.

use std::sync::Arc;

use super::sealing::{SEGMENT_BYTES_MAX, write};
use super::{History, Piece, StoredPiece};
use crate::error::Result;
use crate::relations::Chunk;
use crate::storage::{Segment, SegmentWriter};

pub struct Rewriting {
    history: History,
    /// See [`Sealing::seal`](super::Sealing::seal).
    span_us: i64,
    /// With the time of its first commit.
    segment: Option<(SegmentWriter, i64)>,
    last_position: u64,
    unsynced: Vec<(Arc<Segment>, StoredPiece)>,
}

impl Rewriting {
    /// `history` is empty, and nothing else adds to it.
    pub fn new(history: History, span_us: i64) -> Self {
        Self { history, span_us, segment: None, last_position: 0, unsynced: Vec::new() }
    }

    /// `chunk` is in memory.
    pub fn push(&mut self, chunk: &Chunk) -> Result<()> {
        let first = chunk.first();
        let is_full = |(writer, began_us): &(SegmentWriter, i64)| {
            writer.end() >= SEGMENT_BYTES_MAX || first.time_us - began_us > self.span_us
        };
        // Readers count on a position being in one piece.
        if first.position > self.last_position && self.segment.as_ref().is_some_and(is_full) {
            self.sync()?;
            self.segment = None;
        }
        let (writer, _) = match &mut self.segment {
            Some(segment) => segment,
            none => none.insert((self.history.storage.segments.create()?, first.time_us)),
        };
        let piece = write(chunk, writer)?;
        self.unsynced.push((writer.segment().clone(), piece));
        self.last_position = chunk.last().position;
        Ok(())
    }

    /// Makes what has been pushed durable, and part of the history.
    pub fn sync(&mut self) -> Result<()> {
        if let Some((writer, _)) = self.segment.as_mut().filter(|_| !self.unsynced.is_empty()) {
            writer.sync()?;
        }
        let mut guard = self.history.inner.lock();
        let inner = &mut *guard;
        for (segment, new) in self.unsynced.drain(..) {
            self.history.storage.index.record(new.segment, new.bytes.end, new.last.position, new.last.time_us);
            inner.bytes += new.bytes.end - new.bytes.start;
            let last = inner.pieces.back_mut();
            if !last.is_some_and(|last| if let Piece::Stored(_, last) = last { last.absorb(&new) } else { false }) {
                inner.pieces.push_back(Piece::Stored(segment, new));
            }
        }
        Ok(())
    }
}
