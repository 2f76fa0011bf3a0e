//! Hands a named subscription's positions out, each to one connection at a time.
//!
//! A position is new, out on a lease, returned, or acknowledged. The bookmark has those that are out or returned, so
//! after a restart they are all returned. Returned ones go out again first, oldest first.

use std::collections::{BTreeSet, VecDeque};
use std::iter::Peekable;
use std::sync::Arc;

use super::bookmark::{Bookmark, Place};
use super::feed::Feed;
use crate::error::Result;
use crate::relations::{Chunk, HistoryScan};

pub struct Queue {
    returned: BTreeSet<u64>,
    reader: Option<Reader>,
}

/// Reads a stretch of the history once for all connections, a position at a time.
struct Reader {
    scan: Peekable<HistoryScan>,
    /// What is left of the last chunk that had several positions.
    pieces: VecDeque<Chunk>,
    up_to: u64,
}

pub enum Taken {
    Snapshot(u64),
    Changes(u64, Vec<Chunk>),
}

impl Reader {
    fn next(&mut self, feed: &Feed) -> Result<Option<(u64, Vec<Chunk>)>> {
        let mut chunks: Vec<Chunk> = Vec::new();
        loop {
            let belongs = |next: &Chunk| chunks.first().is_none_or(|it| it.first().position == next.first().position);
            if let Some(piece) = self.pieces.pop_front_if(|piece| belongs(piece)) {
                chunks.push(piece);
                continue;
            }
            let has_none = self.pieces.is_empty();
            let Some(chunk) = self.scan.next_if(|next| has_none && next.as_ref().map_or(true, belongs)) else {
                return Ok(chunks.first().map(|chunk| chunk.first().position).map(|position| (position, chunks)));
            };
            let chunk = chunk?;
            if chunk.commits.len() == 1 {
                self.pieces.push_back(chunk);
                continue;
            }
            let (changes, mut start) = (chunk.load_all(feed.entry.definition.shape())?, 0);
            for commit in chunk.commits.iter() {
                self.pieces.push_back(Chunk::new(Arc::new([*commit]), changes.slice(start, commit.rows)));
                start += commit.rows;
            }
        }
    }
}

impl Queue {
    pub fn new(place: &Place) -> Self {
        Self { returned: place.unacknowledged.clone(), reader: None }
    }

    /// The next position up to `end` that has rows and is not out.
    pub fn take(&mut self, bookmark: &Bookmark, feed: &Feed, end: u64) -> Result<Option<Taken>> {
        let (start, owes_snapshot) = bookmark.read(|place| (place.start, place.owes_snapshot));
        if owes_snapshot && self.returned.contains(&start) {
            return Ok((end >= start && self.returned.remove(&start)).then_some(Taken::Snapshot(start)));
        }
        loop {
            let through = bookmark.read(|place| place.through);
            let after = self.returned.first().map_or(through, |first| first - 1);
            let mut reader = match self.reader.take() {
                Some(reader) => reader,
                None if after >= end => return Ok(None),
                None => Reader { scan: feed.scan(after, end)?.peekable(), pieces: VecDeque::new(), up_to: end },
            };
            while let Some((position, chunks)) = reader.next(feed)? {
                let is_new = position > through && chunks.iter().any(|chunk| chunk.rows() > 0);
                if is_new {
                    bookmark.change(|place| (place.through = position, place.unacknowledged.insert(position)));
                }
                if is_new || self.returned.remove(&position) {
                    // After the last one that was returned, it need not read those that are out.
                    self.reader = (is_new || !self.returned.is_empty()).then_some(reader);
                    return Ok(Some(Taken::Changes(position, chunks)));
                }
            }
            self.returned = self.returned.split_off(&(reader.up_to + 1));
            bookmark.change(|place| place.through = through.max(reader.up_to));
        }
    }

    /// Lets go of the history that it is in the middle of.
    pub fn close_reader(&mut self) {
        self.reader = None;
    }

    pub fn give_back(&mut self, bookmark: &Bookmark, positions: impl Iterator<Item = u64>) {
        let before = self.returned.len();
        bookmark.read(|place| self.returned.extend(positions.filter(|it| place.unacknowledged.contains(it))));
        if self.returned.len() > before {
            self.reader = None;
            bookmark.control.send_modify(|_| {});
        }
    }

    pub fn acknowledge(&mut self, bookmark: &Bookmark, positions: &[u64]) {
        bookmark.change(|place| {
            for position in positions {
                self.returned.remove(position);
                place.unacknowledged.remove(position);
                place.owes_snapshot &= *position != place.start;
            }
        });
    }
}
