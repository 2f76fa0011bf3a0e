//! An erasure gives a relation another history, in which the erased rows never were. Whoever was following the old one
//! has to read that to its end, where the corrections are. So it stays for a while, as an *era*.
//!
//! A reader belongs to the first era that ends after all that it has seen, and goes on from there through the later ones.
//! Eras are *purged* from the front. One empty era is left of those, which tells their readers that they are too late.
//!
//! No segment has changes of two eras, but for parked ones.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{History, Inner, Piece, SavedHistory, too_old};
use crate::error::Result;
use crate::relations::{Chunk, HistoryScan, Shape};
use crate::storage::Segment;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Era<H = History> {
    /// The position of the erasure that ended it.
    pub through: u64,
    pub is_purged: bool,
    pub history: H,
}

pub(super) type SavedEra = Era<SavedHistory>;

impl<H> Era<H> {
    pub fn with<T>(&self, history: T) -> Era<T> {
        Era { through: self.through, is_purged: self.is_purged, history }
    }
}

impl Inner {
    pub(super) fn erased_at(&self) -> u64 {
        self.eras.last().map_or(0, |era| era.through)
    }

    fn eras_after(&self, position: u64) -> &[Era] {
        &self.eras[self.eras.partition_point(|era| era.through <= position)..]
    }
}

impl History {
    fn holding(&self, inner: Inner) -> Self {
        Self { inner: Arc::new(Mutex::new(inner)), storage: self.storage.clone() }
    }

    /// Ends an era at `position`, and goes on with the changes of `next`.
    pub fn supersede(&self, next: &Self, position: u64) {
        let (next, mut inner) = (std::mem::take(&mut *next.inner.lock()), self.inner.lock());
        let (holds, eras) = (std::mem::take(&mut inner.holds), std::mem::take(&mut inner.eras));
        let former = std::mem::replace(&mut *inner, Inner { holds, eras, ..next });
        inner.eras.push(Era { through: position, is_purged: false, history: self.holding(former) });
    }

    /// The position of the last erasure, or 0.
    pub fn erased_at(&self) -> u64 {
        self.inner.lock().erased_at()
    }

    /// The same of the last one that has been purged.
    pub fn purged_through(&self) -> u64 {
        self.inner.lock().eras.first().filter(|era| era.is_purged).map_or(0, |era| era.through)
    }

    /// The history that a reader follows who has seen the relation at `position`.
    pub fn seen_at(&self, position: u64) -> Self {
        self.inner.lock().eras_after(position).first().map_or(self, |era| &era.history).clone()
    }

    /// All the rows that a relation which only grows has at `position`, and the history that they are in.
    pub fn rows_at(&self, position: u64, shape: &Arc<Shape>) -> (Self, HistoryScan) {
        let inner = self.inner.lock();
        match inner.eras_after(position).iter().find(|era| !era.is_purged) {
            Some(era) => (era.history.clone(), era.history.scan_retained(0, position, shape).0),
            None => (self.clone(), self.scan_in(&inner, 0, position, shape).0),
        }
    }

    /// As [`Self::scan`], for a reader who `began` with the relation as it was at that position.
    pub fn follow(&self, began: u64, mut after: u64, up_to: u64, shape: &Arc<Shape>) -> Result<HistoryScan> {
        let (inner, mut earlier) = (self.inner.lock(), Vec::new());
        let chained = |earlier: Vec<HistoryScan>, last| earlier.into_iter().rfold(last, |next, it| it.then(next));
        for era in inner.eras_after(began.max(after)) {
            let scan = era.history.scan(after, up_to.min(era.through), shape)?;
            if up_to <= era.through {
                return Ok(chained(earlier, scan));
            }
            earlier.push(scan);
            after = era.through;
        }
        let (scan, from) = self.scan_in(&inner, after, up_to, shape);
        if from == after { Ok(chained(earlier, scan)) } else { Err(too_old(after, from)) }
    }

    /// Of each era but the last, keeps only what came after the one before, and what is held. So many erasures in a row
    /// do not leave as many copies of a stream. Says whether that let go of anything.
    pub fn trim_eras(&self) -> bool {
        let inner = self.inner.lock();
        let held = inner.held_after();
        inner.eras.windows(3).filter(|eras| eras[1].history.expire_through(eras[0].through.min(held))).count() > 0
    }

    /// Forgets the eras up to `position`, and returns their segments.
    pub fn purge(&self, position: u64) -> Vec<Arc<Segment>> {
        let mut inner = self.inner.lock();
        let count = inner.eras.partition_point(|era| era.through <= position);
        let gone = Vec::from_iter(inner.eras.drain(..count));
        let last_change = |era: &Era| {
            let inner = era.history.inner.lock();
            inner.pieces.back().map_or(inner.expired_through, |piece| piece.last().position)
        };
        if let Some((last, expired_through)) = gone.last().zip(gone.iter().map(last_change).max()) {
            let history = self.holding(Inner { expired_through, ..Inner::default() });
            inner.eras.insert(0, Era { through: last.through, is_purged: true, history });
        }
        gone.iter().flat_map(|era| era.history.segments()).collect()
    }

    /// Lets go of the segments that it shares with other histories, and returns them. The next checkpoint writes those
    /// changes again.
    pub fn unpark(&self, shape: &Shape) -> Result<Vec<Arc<Segment>>> {
        let mut guard = self.inner.lock();
        let inner = &mut *guard;
        let mut segments = Vec::from_iter(inner.parked.drain(..).map(|(segment, _)| segment));
        for piece in &mut inner.pieces {
            let Piece::Stored(segment, stored) = &*piece else { continue };
            if stored.parked {
                let chunk = Chunk::read(&Arc::new(segment.reader()?), &mut stored.bytes.start.clone())?;
                let loaded =
                    Piece::Memory { chunk: Chunk::new(chunk.commits.clone(), chunk.load_all(shape)?), tier: 0 };
                segments.push(segment.clone());
                inner.bytes = inner.bytes + loaded.bytes() - piece.bytes();
                *piece = loaded;
            }
        }
        for era in &inner.eras {
            segments.extend(era.history.unpark(shape)?);
        }
        Ok(segments)
    }

    /// The positions at which its rows expire or are laid out apart, in order.
    pub fn seams(&self) -> Vec<u64> {
        let inner = self.inner.lock();
        [inner.expired_through].into_iter().chain(inner.pieces.iter().map(|piece| piece.last().position)).collect()
    }
}
