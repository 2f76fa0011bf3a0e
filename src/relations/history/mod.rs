//! A relation's changes in order of position: a stream's rows, or what happened to a table or view.
//!
//! The newest are in memory, where small ones are joined as they pile up. A checkpoint *seals* them by
//! appending them to a segment, and then the log can let go of them. A bulk commit is in a segment of
//! its own from the start. Each relation has its own segments, so expiring one touches no other.

mod eras;
mod rewriting;
mod sealing;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::eras::{Era, SavedEra};
pub use self::rewriting::Rewriting;
pub use self::sealing::{Parked, Sealing};
use super::{Chunk, Commit, HistoryScan, Rows, Shape};
use crate::data::{BATCH_ROWS, Changes};
use crate::error::{Error, Result, SqlState};
use crate::storage::{Axis, Segment, SegmentId, Storage};

/// This many small chunks of one tier are joined into one of the next.
const TIER_CHUNKS: usize = 16;

#[derive(Clone)]
pub struct History {
    inner: Arc<Mutex<Inner>>,
    storage: Arc<Storage>,
}

#[derive(Default)]
struct Inner {
    pieces: VecDeque<Piece>,
    bytes: u64,
    /// Changes up to here are gone, though a piece may still have some of them.
    expired_through: u64,
    /// Chunks up to here are being sealed, and are not joined with later ones.
    sealing_through: u64,
    /// Copies of the oldest pieces that are in memory.
    parked: Vec<(Arc<Segment>, StoredPiece)>,
    /// Positions after which someone still has to read, and how many.
    holds: BTreeMap<u64, usize>,
    /// A piece that is on disk has expired since this was last asked.
    has_freed_disk: bool,
    /// What it was before each erasure, oldest first.
    eras: Vec<Era>,
}

#[derive(Clone)]
pub(super) enum Piece {
    Memory { chunk: Chunk, tier: u8 },
    Stored(Arc<Segment>, StoredPiece),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct StoredPiece {
    pub segment: SegmentId,
    pub bytes: Range<u64>,
    first: Commit,
    pub last: Commit,
    /// Its chunks were written before they had a position, and all belong to `last`.
    pub bulk: bool,
    /// Its segment has other relations' changes too, and so no entries in the index.
    #[serde(default)]
    pub parked: bool,
    pub has_late_rows: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedHistory {
    pieces: Vec<StoredPiece>,
    expired_through: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    eras: Vec<SavedEra>,
}

impl StoredPiece {
    /// Takes in the `next` piece, if that lies right after it.
    fn absorb(&mut self, next: &Self) -> bool {
        let is_adjacent = self.segment == next.segment && self.bytes.end == next.bytes.start;
        if is_adjacent {
            (self.bytes.end, self.last) = (next.bytes.end, next.last);
            self.has_late_rows |= next.has_late_rows;
        }
        is_adjacent
    }
}

impl SavedHistory {
    /// Each segment that it has changes in, and where those end.
    pub fn extents(&self) -> impl Iterator<Item = (SegmentId, u64)> {
        let all = self.eras.iter().map(|era| &era.history).chain([self]);
        all.flat_map(|history| &history.pieces).map(|piece| (piece.segment, piece.bytes.end))
    }
}

impl Piece {
    pub fn first(&self) -> &Commit {
        match self {
            Self::Memory { chunk, .. } => chunk.first(),
            Self::Stored(_, piece) => &piece.first,
        }
    }

    pub fn last(&self) -> &Commit {
        match self {
            Self::Memory { chunk, .. } => chunk.last(),
            Self::Stored(_, piece) => &piece.last,
        }
    }

    fn bytes(&self) -> u64 {
        match self {
            Self::Memory { chunk, .. } => chunk.in_memory().map_or(0, Changes::bytes) as u64,
            Self::Stored(_, piece) => piece.bytes.end - piece.bytes.start,
        }
    }

    fn changes(&self) -> Option<&Changes> {
        if let Self::Memory { chunk, .. } = self { chunk.in_memory() } else { None }
    }
}

/// Joins pieces that are in memory and have the same columns.
fn join<'a>(pieces: impl Iterator<Item = &'a Piece> + Clone) -> Result<Chunk> {
    let commits = pieces.clone().flat_map(|piece| match piece {
        Piece::Memory { chunk, .. } => &chunk.commits[..],
        Piece::Stored(..) => &[],
    });
    let changes = Changes::concat(&pieces.filter_map(Piece::changes).collect::<Vec<_>>())?;
    Ok(Chunk::new(commits.copied().collect(), changes))
}

/// How many of the leading `pieces` can be joined into a chunk of a good size.
fn joinable<'a>(pieces: impl Iterator<Item = &'a Piece>) -> usize {
    let (mut rows, mut bytes, mut width) = (0, 0, None);
    let fits = |changes: &&Changes| {
        let is_first = width.is_none();
        (rows, bytes) = (rows + changes.len().max(1), bytes + changes.bytes());
        let same_columns = *width.get_or_insert(changes.rows.num_columns()) == changes.rows.num_columns();
        is_first || (same_columns && rows <= BATCH_ROWS && bytes <= 4 << 20)
    };
    pieces.map_while(Piece::changes).take_while(fits).count()
}

impl Inner {
    fn push(&mut self, piece: Piece) {
        self.bytes += piece.bytes();
        self.pieces.push_back(piece);
    }

    fn join_small_chunks(&mut self) -> Result<()> {
        for tier in 0.. {
            let Some(start) = self.pieces.len().checked_sub(TIER_CHUNKS) else { break };
            let last = || self.pieces.range(start..);
            let of_tier = last().all(|piece| matches!(piece, Piece::Memory { tier: own, .. } if *own == tier));
            if !of_tier || self.pieces[start].first().position <= self.sealing_through || joinable(last()) < TIER_CHUNKS
            {
                break;
            }
            let chunk = join(last())?;
            self.bytes -= self.pieces.drain(start..).map(|piece| piece.bytes()).sum::<u64>();
            self.push(Piece::Memory { chunk, tier: tier + 1 });
        }
        Ok(())
    }

    fn drop_expired(&mut self) -> bool {
        let before = self.pieces.len();
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.last().position <= self.expired_through) {
            self.bytes -= piece.bytes();
            self.has_freed_disk |= piece.changes().is_none();
        }
        self.parked.retain(|(_, piece)| piece.last.position > self.expired_through);
        self.pieces.len() < before
    }

    fn held_after(&self) -> u64 {
        self.holds.keys().next().copied().unwrap_or(u64::MAX)
    }

    fn between(&self, after: u64, up_to: u64) -> VecDeque<Piece> {
        let start = self.pieces.partition_point(|piece| piece.last().position <= after);
        self.pieces.range(start..).take_while(|piece| piece.first().position <= up_to).cloned().collect()
    }
}

impl History {
    pub fn new(storage: &Arc<Storage>) -> Self {
        Self { inner: Arc::default(), storage: storage.clone() }
    }

    pub fn open(saved: &SavedHistory, storage: &Arc<Storage>) -> Result<Self> {
        let mut inner = Inner { expired_through: saved.expired_through, ..Inner::default() };
        for piece in &saved.pieces {
            inner.push(Piece::Stored(storage.segments.get(piece.segment, piece.bytes.end)?, piece.clone()));
        }
        for era in &saved.eras {
            inner.eras.push(era.with(Self::open(&era.history, storage)?));
        }
        Ok(Self { inner: Arc::new(Mutex::new(inner)), storage: storage.clone() })
    }

    pub fn append(&self, commit: &Commit, rows: &Rows) {
        let mut inner = self.inner.lock();
        match rows {
            Rows::Memory(chunk) => {
                inner.push(Piece::Memory { chunk: chunk.committed(commit), tier: 0 });
                if let Err(error) = inner.join_small_chunks() {
                    tracing::warn!("could not join small chunks: {error}");
                }
            }
            Rows::Stored(extent) => {
                let (segment, bytes, has_late_rows) = (extent.segment.id, extent.bytes.clone(), commit.has_late_rows());
                let piece = StoredPiece {
                    segment,
                    bytes,
                    first: *commit,
                    last: *commit,
                    bulk: true,
                    parked: false,
                    has_late_rows,
                };
                inner.push(Piece::Stored(extent.segment.clone(), piece));
            }
            Rows::Passing(_) => unreachable!("a history is given rows that are kept"),
        }
    }

    pub fn is_held(&self) -> bool {
        !self.inner.lock().holds.is_empty()
    }

    /// Lets the next position expire in place of appending it, unless someone has a hold. Says whether it did.
    pub fn pass_over(&self, position: u64) -> bool {
        let mut inner = self.inner.lock();
        if inner.holds.is_empty() {
            inner.expired_through = position;
            inner.drop_expired();
        }
        inner.holds.is_empty()
    }

    /// The changes after one position and up to another, or an error if some of them are gone.
    pub fn scan(&self, after: u64, up_to: u64, shape: &Arc<Shape>) -> Result<HistoryScan> {
        let (scan, from) = self.scan_retained(after, up_to, shape);
        if from == after { Ok(scan) } else { Err(too_old(after, from)) }
    }

    /// The same of what is retained, and the position after which that starts.
    pub fn scan_retained(&self, after: u64, up_to: u64, shape: &Arc<Shape>) -> (HistoryScan, u64) {
        self.scan_in(&self.inner.lock(), after, up_to, shape)
    }

    fn scan_in(&self, inner: &Inner, after: u64, up_to: u64, shape: &Arc<Shape>) -> (HistoryScan, u64) {
        let after = after.max(inner.expired_through);
        (HistoryScan::new(inner.between(after, up_to), after, up_to, shape.clone(), self.storage.clone()), after)
    }

    /// The last position whose commit arrived before `time_us`, or an earlier one if nothing lies between.
    pub fn position_before(&self, time_us: i64) -> Result<u64> {
        let (mut position, straddling) = {
            let pieces = &self.inner.lock().pieces;
            let older = pieces.partition_point(|piece| piece.last().time_us < time_us);
            let position = older.checked_sub(1).map_or(0, |last| pieces[last].last().position);
            (position, pieces.get(older).filter(|piece| piece.first().time_us < time_us).cloned())
        };
        let last_older = |chunk: &Chunk| chunk.commits.iter().rfind(|it| it.time_us < time_us).map(|it| it.position);
        match straddling {
            None => {}
            Some(Piece::Memory { chunk, .. }) => position = last_older(&chunk).unwrap_or(position),
            Some(Piece::Stored(segment, piece)) => {
                let known = self.storage.index.seek(segment.id, Axis::Time, time_us - 1);
                let (reader, mut offset) = (Arc::new(segment.reader()?), piece.bytes.start);
                (offset, position) = known.filter(|(at, _)| piece.bytes.contains(at)).unwrap_or((offset, position));
                while offset < piece.bytes.end
                    && let Some(older) = last_older(&Chunk::read(&reader, &mut offset)?)
                {
                    position = older;
                }
            }
        }
        Ok(position)
    }

    /// The position through which to expire so that about `bytes_max` remain. The newest piece stays.
    pub fn position_within(&self, bytes_max: u64) -> u64 {
        let inner = self.inner.lock();
        let mut remaining = inner.bytes;
        let excess = inner.pieces.iter().take(inner.pieces.len().saturating_sub(1));
        let excess = excess.take_while(|piece| {
            remaining -= piece.bytes();
            remaining + piece.bytes() > bytes_max
        });
        excess.last().map_or(0, |piece| piece.last().position)
    }

    /// Forgets what is at or before `position` and not held. Says whether that let go of anything.
    pub fn expire_through(&self, position: u64) -> bool {
        let mut inner = self.inner.lock();
        inner.expired_through = inner.expired_through.max(position.min(inner.held_after()));
        inner.drop_expired()
    }

    /// No more than up to here can expire for now.
    pub fn held_after(&self) -> u64 {
        self.inner.lock().held_after()
    }

    pub fn expired_through(&self) -> u64 {
        self.inner.lock().expired_through
    }

    /// Keeps what is after `position`, and has not expired already, until the hold is dropped.
    pub fn hold(&self, position: u64) -> Hold {
        *self.inner.lock().holds.entry(position).or_default() += 1;
        Hold { inner: self.inner.clone(), position }
    }

    pub fn bytes(&self) -> u64 {
        self.inner.lock().bytes
    }

    /// About how many of those are after `position`.
    pub fn bytes_after(&self, position: u64) -> u64 {
        let later = |piece: &Piece| match piece {
            _ if piece.first().position > position => piece.bytes(),
            Piece::Memory { chunk, .. } => {
                let rows: usize = chunk.commits.iter().filter(|it| it.position > position).map(|it| it.rows).sum();
                piece.bytes() * rows as u64 / chunk.rows().max(1) as u64
            }
            Piece::Stored(segment, StoredPiece { bytes, .. }) => {
                let known = self.storage.index.seek(segment.id, Axis::Position, position as i64);
                bytes.end - known.map_or(0, |(offset, _)| offset).clamp(bytes.start, bytes.end)
            }
        };
        let pieces = self.inner.lock().between(position, u64::MAX);
        pieces.iter().map(later).sum()
    }

    pub fn take_freed_disk(&self) -> bool {
        std::mem::take(&mut self.inner.lock().has_freed_disk)
    }

    pub fn segments(&self) -> Vec<Arc<Segment>> {
        let segment = |piece: &Piece| if let Piece::Stored(segment, _) = piece { Some(segment.clone()) } else { None };
        let inner = self.inner.lock();
        let (own, parked) = (inner.pieces.iter().filter_map(segment), inner.parked.iter().map(|it| it.0.clone()));
        own.chain(parked).chain(inner.eras.iter().flat_map(|era| era.history.segments())).collect()
    }
}

pub fn too_old(after: u64, oldest: u64) -> Error {
    Error::new(SqlState::SNAPSHOT_TOO_OLD, format!("the changes after position {after} are no longer in the history"))
        .with_detail(format!("It starts after position {oldest}."))
        .with_hint(
            "Subscribe again for a new snapshot. The options history, retention and erase_within say how much is kept.",
        )
}

pub struct Hold {
    inner: Arc<Mutex<Inner>>,
    position: u64,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let holds = &mut self.inner.lock().holds;
        holds.entry(self.position).and_modify(|count| *count -= 1);
        holds.retain(|_, count| *count > 0);
    }
}
