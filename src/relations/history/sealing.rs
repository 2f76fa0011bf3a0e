//! Puts the part of a history that is in memory on disk, for a checkpoint.
//!
//! With thousands of views, a file to sync for each would be most of a checkpoint. So a view's few newest changes are
//! only *parked* in a segment that the whole checkpoint shares, and stay in memory until there are enough to seal.

use std::sync::Arc;

use super::eras::Era;
use super::{History, Piece, SavedHistory, StoredPiece, join, joinable};
use crate::error::Result;
use crate::relations::{Chunk, Commit};
use crate::storage::{Segment, SegmentWriter};

const PARKED_PIECES_MAX: usize = 32;
const PARKED_BYTES_MAX: u64 = 64 << 10;
pub(super) const SEGMENT_BYTES_MAX: u64 = 64 << 20;

pub struct Sealing {
    history: History,
    pieces: Vec<Piece>,
    parked: Vec<(Arc<Segment>, StoredPiece)>,
    position: u64,
    expired_through: u64,
    eras: Vec<Era<Sealing>>,
    /// If there is another erasure meanwhile, these pieces are no longer the history's.
    erased_at: u64,
}

impl History {
    /// The history as of a checkpoint at `position`, which is its newest.
    pub fn cut(&self, position: u64) -> Sealing {
        let mut inner = self.inner.lock();
        inner.sealing_through = position;
        let (pieces, expired_through) = (inner.pieces.iter().cloned().collect(), inner.expired_through);
        let (parked, erased_at) = (inner.parked.clone(), inner.erased_at());
        let eras = inner.eras.iter().map(|era| era.with(era.history.cut(era.through))).collect();
        Sealing { history: self.clone(), pieces, parked, position, expired_through, eras, erased_at }
    }
}

/// What the manifest has to say and hold of a history, and the bytes that were written for it.
pub type Sealed = (SavedHistory, Vec<Arc<Segment>>, u64);

/// Appends a chunk that is in memory, and says where it is.
pub(super) fn write(chunk: &Chunk, writer: &mut SegmentWriter) -> Result<StoredPiece> {
    let frames = Chunk::encode(&chunk.commits, chunk.in_memory().expect("joined in memory"))?;
    let bytes = writer.append(&frames.each_ref().map(Vec::as_slice))?..writer.end();
    let (first, last, has_late_rows) = (*chunk.first(), *chunk.last(), chunk.commits.iter().any(Commit::has_late_rows));
    Ok(StoredPiece { segment: writer.segment().id, bytes, first, last, bulk: false, parked: false, has_late_rows })
}

impl Sealing {
    /// Leaves out what has expired since the cut. That is only for a history that a replay of the log does not read.
    pub fn skip_expired(&mut self) {
        let inner = self.history.inner.lock();
        let through = if inner.erased_at() == self.erased_at { inner.expired_through.min(self.position) } else { 0 };
        self.pieces.retain(|piece| piece.last().position > through);
        self.parked.retain(|(_, piece)| piece.last.position > through);
        self.expired_through = self.expired_through.max(through);
    }

    /// Whether what is in memory is little enough, and all after what is stored.
    pub fn can_park(&self) -> bool {
        let in_memory = self.pieces.iter().skip_while(|piece| piece.changes().is_none());
        let bytes = in_memory.map(|piece| piece.changes().map(|_| piece.bytes())).sum::<Option<u64>>();
        bytes.is_some_and(|bytes| bytes <= PARKED_BYTES_MAX) && self.parked.len() < PARKED_PIECES_MAX
    }

    /// In place of [`Self::seal`]. Once `shared` is synced, the result has to be given to [`Parked::install`].
    pub fn park(self, shared: &mut Option<SegmentWriter>) -> Result<Parked> {
        let Self { history, pieces, mut parked, expired_through, eras, erased_at, .. } = self;
        let (through, mut written_bytes) = (parked.last().map_or(0, |(_, piece)| piece.last.position), 0);
        let mut rest = &pieces[pieces.partition_point(|it| it.changes().is_none() || it.last().position <= through)..];
        while !rest.is_empty() {
            let group;
            (group, rest) = rest.split_at(joinable(rest.iter()));
            let writer = match &mut *shared {
                Some(writer) => writer,
                none => none.insert(history.storage.segments.create()?),
            };
            let piece = StoredPiece { parked: true, ..write(&join(group.iter())?, writer)? };
            written_bytes += piece.bytes.end - piece.bytes.start;
            parked.push((writer.segment().clone(), piece));
        }
        let stored = |piece| if let Piece::Stored(segment, piece) = piece { Some((segment, piece)) } else { None };
        let (segments, pieces) = pieces.into_iter().map_while(stored).chain(parked.iter().cloned()).unzip();
        let sealed = with_eras((pieces, expired_through), segments, written_bytes, eras)?;
        Ok(Parked { history, parked, sealed, erased_at })
    }

    /// Writes out what is in memory. A segment takes nothing more once it spans `span_us`, so that it can be deleted
    /// soon after it expires.
    pub fn seal(self, span_us: i64) -> Result<Sealed> {
        let Self { history, pieces, position, expired_through, eras, erased_at, .. } = self;
        let storage = &history.storage;
        let (mut sealed, mut shortcuts) = (Vec::<(Arc<Segment>, StoredPiece)>::new(), Vec::new());
        let (mut writer, mut written_bytes) = (None, 0);
        let mut rest = &pieces[..];
        while let Some(next) = rest.first() {
            if let Piece::Stored(segment, piece) = next {
                sealed.push((segment.clone(), piece.clone()));
                rest = &rest[1..];
                continue;
            }
            let group;
            (group, rest) = rest.split_at(joinable(rest.iter()));
            let chunk = join(group.iter())?;
            let writer = match &mut writer {
                Some(writer) => writer,
                none => none.insert(match open_segment(&sealed, chunk.first().time_us.saturating_sub(span_us)) {
                    Some((segment, end)) => segment.resume(end)?,
                    None => storage.segments.create()?,
                }),
            };
            let new = write(&chunk, writer)?;
            written_bytes += new.bytes.end - new.bytes.start;
            shortcuts.push((new.segment, new.bytes.end, new.last));
            if !sealed.last_mut().is_some_and(|(_, last)| last.absorb(&new)) {
                sealed.push((writer.segment().clone(), new));
            }
        }
        if let Some(writer) = &mut writer {
            writer.sync()?;
            for (segment, offset, last) in shortcuts {
                storage.index.record(segment, offset, last.position, last.time_us);
            }
            let mut inner = history.inner.lock();
            if inner.erased_at() == erased_at {
                let later = Vec::from_iter(inner.pieces.drain(..).filter(|piece| piece.first().position > position));
                (inner.bytes, inner.parked) = (0, Vec::new());
                let stored = sealed.iter().map(|(segment, piece)| Piece::Stored(segment.clone(), piece.clone()));
                stored.chain(later).for_each(|piece| inner.push(piece));
                inner.drop_expired();
            }
        }
        let (segments, pieces) = sealed.into_iter().unzip();
        with_eras((pieces, expired_through), segments, written_bytes, eras)
    }
}

fn with_eras(
    (pieces, expired_through): (Vec<StoredPiece>, u64),
    mut segments: Vec<Arc<Segment>>,
    mut written_bytes: u64,
    eras: Vec<Era<Sealing>>,
) -> Result<Sealed> {
    let mut saved = SavedHistory { pieces, expired_through, eras: Vec::new() };
    for Era { through, is_purged, history } in eras {
        // In a new segment, as a checkpoint may have added to its last one while it ended.
        let (history, held, bytes) = history.seal(i64::MIN)?;
        saved.eras.push(Era { through, is_purged, history });
        segments.extend(held);
        written_bytes += bytes;
    }
    Ok((saved, segments, written_bytes))
}

pub struct Parked {
    history: History,
    parked: Vec<(Arc<Segment>, StoredPiece)>,
    sealed: Sealed,
    erased_at: u64,
}

impl Parked {
    pub fn install(self) -> Sealed {
        let mut inner = self.history.inner.lock();
        if inner.erased_at() == self.erased_at {
            inner.parked = self.parked;
            inner.drop_expired();
        }
        self.sealed
    }
}

/// The segment that was last sealed into and its end, if it has room and began after `oldest_us`.
fn open_segment(sealed: &[(Arc<Segment>, StoredPiece)], oldest_us: i64) -> Option<(&Arc<Segment>, u64)> {
    let (segment, last) = sealed.iter().rfind(|(_, piece)| !piece.bulk)?;
    let (_, first) = sealed.iter().find(|(_, piece)| piece.segment == last.segment)?;
    let usable = segment.is_new() && last.bytes.end < SEGMENT_BYTES_MAX && first.first.time_us >= oldest_us;
    usable.then_some((segment, last.bytes.end))
}
