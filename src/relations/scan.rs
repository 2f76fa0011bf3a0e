//! Reads a stretch of a history, chunk by chunk. It holds what it has yet to read, whatever expires.

use std::collections::VecDeque;
use std::sync::Arc;

use super::history::{Piece, StoredPiece};
use super::{Chunk, Commit, Shape};
use crate::error::Result;
use crate::storage::{Axis, SegmentReader, Storage};

#[derive(Clone)]
pub struct HistoryScan {
    pieces: VecDeque<Piece>,
    /// A piece whose `bytes` are those still to be read.
    reading: Option<(Arc<SegmentReader>, StoredPiece)>,
    after: u64,
    up_to: u64,
    late_only: bool,
    /// The index has lost the segment that is being read, and gets its entries back on the way.
    reindexing: bool,
    shape: Arc<Shape>,
    storage: Arc<Storage>,
    /// Of the next era.
    then: Option<Box<Self>>,
}

impl HistoryScan {
    pub(super) fn new(
        pieces: VecDeque<Piece>,
        after: u64,
        up_to: u64,
        shape: Arc<Shape>,
        storage: Arc<Storage>,
    ) -> Self {
        Self { pieces, reading: None, after, up_to, late_only: false, reindexing: false, shape, storage, then: None }
    }

    pub(super) fn then(self, next: Self) -> Self {
        Self { then: Some(Box::new(next)), ..self }
    }

    /// Passes over chunks in which no row is behind its watermark.
    pub fn late_only(self) -> Self {
        Self { late_only: true, ..self }
    }

    /// Cuts a scan that has not begun down to a few pieces, and returns the position that it then reaches.
    pub fn at_most(mut self, pieces: usize) -> (Self, u64) {
        self.then = None;
        if self.pieces.len() > pieces {
            self.pieces.truncate(pieces);
            self.up_to = self.pieces[pieces - 1].last().position;
        }
        let up_to = self.up_to.max(self.after);
        (self, up_to)
    }

    /// Narrows a scan that has not begun.
    pub fn within(mut self, after: u64, up_to: u64) -> Self {
        (self.after, self.up_to) = (self.after.max(after), self.up_to.min(up_to));
        self.pieces.retain(|piece| piece.last().position > after);
        self
    }

    fn next_whole(&mut self) -> Result<Option<Chunk>> {
        loop {
            if let Some((reader, piece)) = self.reading.as_mut().filter(|(_, piece)| !piece.bytes.is_empty()) {
                let chunk = Chunk::read(reader, &mut piece.bytes.start)?;
                if self.reindexing {
                    self.storage.index.record(
                        piece.segment,
                        piece.bytes.start,
                        chunk.last().position,
                        chunk.last().time_us,
                    );
                }
                return Ok(Some(if piece.bulk { chunk.committed(&piece.last) } else { chunk }));
            }
            self.reading = None;
            match self.pieces.pop_front() {
                None => return Ok(None),
                Some(Piece::Memory { chunk, .. }) => return Ok(Some(chunk)),
                Some(Piece::Stored(_, piece)) if self.late_only && !piece.has_late_rows => {}
                Some(Piece::Stored(segment, mut piece)) => {
                    let known = self.storage.index.seek(segment.id, Axis::Position, self.after as i64);
                    piece.bytes.start = piece.bytes.start.max(known.map_or(0, |(offset, _)| offset));
                    self.reindexing = !piece.bulk
                        && !piece.parked
                        && self.storage.index.seek(segment.id, Axis::Position, i64::MAX).is_none();
                    self.reading = Some((Arc::new(segment.reader()?), piece));
                }
            }
        }
    }

    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        while let Some(chunk) = self.next_whole()? {
            if chunk.first().position > self.up_to {
                (self.pieces, self.reading) = Default::default();
            } else if (!self.late_only || chunk.commits.iter().any(Commit::has_late_rows))
                && let (_, Some(later)) = chunk.split(self.after, &self.shape)?
                && let (Some(within), _) = later.split(self.up_to, &self.shape)?
            {
                return Ok(Some(within));
            }
        }
        Ok(None)
    }
}

impl Iterator for HistoryScan {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(chunk) = self.next_chunk().transpose() {
                return Some(chunk);
            }
            *self = *self.then.take()?;
        }
    }
}
