//! Copies a stream without the erased rows. Each other row keeps its position and its time of arrival.
//!
//! All of it is copied, as a segment may have bytes that no history names: expired rows, or those of a checkpoint that failed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::TimestampMicrosecondType;

use super::watermark::{Greatest, Restamp};
use crate::catalog::Erased;
use crate::coordinator::backfill::Progress;
use crate::coordinator::engine::Engine;
use crate::coordinator::expiry::segment_span_us;
use crate::coordinator::registry::Entry;
use crate::coordinator::stamp::credible_us;
use crate::data::Changes;
use crate::error::Result;
use crate::plan::Field;
use crate::relations::{Chunk, Commit, Delta, EventTimes, Rewriting, Rows};

/// By position: the watermark before it and after it.
type Stamps = BTreeMap<u64, (i64, i64)>;

pub struct Rewrite {
    live: Entry,
    /// It has the same id, and only views that are being built again read it.
    pub copy: Entry,
    erased: Arc<Erased>,
    /// It has been copied up to here.
    position: u64,
    writer: Rewriting,
    restamp: Option<Restamp>,
    /// How many fewer rows are late.
    no_longer_late: u64,
    /// For those who follow the stream: first as they are found, then whole.
    removing: Option<Delta>,
    removed: Rows,
    progress: Arc<Progress>,
}

/// Each of a chunk's commits, and which rows it has.
pub fn shares(chunk: &Chunk) -> impl Iterator<Item = (&Commit, Range<usize>)> {
    chunk.commits.iter().scan(0, |end, commit| {
        *end += commit.rows;
        Some((commit, *end - commit.rows..*end))
    })
}

impl Rewrite {
    pub fn new(engine: &Engine, live: Entry, erased: Arc<Erased>, progress: Arc<Progress>) -> Self {
        let (stream, relation) = (&live.definition, engine.empty_relation(&live.definition));
        relation.history.expire_through(erased.after);
        *relation.status.lock() = live.relation.status.lock().clone();
        Self {
            writer: Rewriting::new(relation.history.clone(), segment_span_us(stream)),
            removing: Some(Delta::new(stream.shape(), true, &engine.pool)),
            removed: Rows::none(stream.shape()),
            copy: Entry { relation, ..live.clone() },
            position: erased.after,
            restamp: None,
            no_longer_late: 0,
            live,
            erased,
            progress,
        }
    }

    pub fn has_moved_watermark(&self) -> bool {
        self.restamp.as_ref().is_some_and(|it| it.watermark_us != it.was_us)
    }

    pub fn extend(&mut self, up_to: u64) -> Result<()> {
        let mut scan = self.live.relation.history.scan(self.position, up_to, self.live.definition.shape())?.peekable();
        while let Some(first) = scan.next() {
            self.live.relation.check_open()?;
            // A watermark follows from all the chunks of its position.
            let mut group = vec![first?];
            let goes_on = |last: &Chunk, next: &Chunk| next.first().position == last.last().position;
            while let Some(next) = scan.next_if(|it| it.as_ref().is_ok_and(|it| goes_on(&group[group.len() - 1], it))) {
                group.push(next?);
            }
            Chunk::number_rows(&mut group);
            let stamps = self.stamps(&group)?;
            group.iter().try_for_each(|chunk| self.copy(chunk, &stamps))?;
        }
        self.position = self.position.max(up_to);
        self.restamp.iter().for_each(|it| self.copy.relation.status.lock().watermark_us = it.watermark_us);
        self.writer.sync()
    }

    fn staying(&self, chunk: &Chunk) -> Vec<bool> {
        let mut stays = vec![true; chunk.rows()];
        for (commit, rows) in shares(chunk) {
            self.erased.mark((commit.position, 0).max(chunk.places().start), &mut stays[rows]);
        }
        stays
    }

    fn stamps(&mut self, group: &[Chunk]) -> Result<Stamps> {
        let stream = self.live.definition.clone();
        let Some(event_time) = stream.event_time() else { return Ok(Stamps::new()) };
        // By position: any share of it, its rows' greatest times, whether it has rows, and whether any stay.
        let mut commits = BTreeMap::<u64, (Commit, Greatest, bool, bool)>::new();
        for chunk in group {
            let (stays, loaded) =
                (self.staying(chunk), chunk.load(stream.shape(), &[Field::Stored(event_time.column)])?);
            let times = loaded.rows.column(0).as_primitive::<TimestampMicrosecondType>().values();
            for (commit, rows) in shares(chunk) {
                let (_, greatest, has_rows, keeps_rows) =
                    commits.entry(commit.position).or_insert((*commit, Greatest::NONE, false, false));
                (*has_rows, *keeps_rows) =
                    (*has_rows || !rows.is_empty(), *keeps_rows || stays[rows.clone()].contains(&true));
                let credible_us = credible_us(&stream, commit.time_us);
                for row in rows.filter(|row| times[*row] <= credible_us) {
                    let kept_us = if stays[row] { times[row] } else { Greatest::NONE.kept_us };
                    *greatest = greatest.and(Greatest { all_us: times[row], kept_us });
                }
            }
        }
        let stamp = |(commit, greatest, has_rows, keeps_rows): (Commit, Greatest, bool, bool)| {
            let old = commit.event?;
            let restamp = self.restamp.get_or_insert_with(|| Restamp::new(old.stamp_us, event_time.delay_us));
            Some((commit.position, restamp.next(&stream, (commit.time_us, old), greatest, has_rows && !keeps_rows)))
        };
        Ok(commits.into_values().filter_map(stamp).collect())
    }

    fn copy(&mut self, chunk: &Chunk, stamps: &Stamps) -> Result<()> {
        self.progress.advance(0)?;
        let shape = self.live.definition.shape();
        let (all, stays) = (chunk.load_all(shape)?, self.staying(chunk));
        let picked = |wanted: bool| all.filter(&stays.iter().map(|it| Some(*it == wanted)).collect::<BooleanArray>());
        let kept = if stays.contains(&false) { picked(true)? } else { all.clone() };
        if let Some(removing) = self.removing.as_mut().filter(|_| kept.len() < all.len()) {
            removing.push(picked(false)?.negated(), shape)?;
        }
        let late = |rows: &Changes, stamp_us: i64| {
            let times = shape.event_time.map(|it| rows.rows.column(it).as_primitive::<TimestampMicrosecondType>());
            times.map_or(0, |times| times.values().iter().filter(|time| **time < stamp_us).count() as u64)
        };

        let (mut commits, mut start) = (Vec::new(), 0);
        for (old, rows) in shares(chunk) {
            let own = kept.slice(start, stays[rows.clone()].iter().filter(|it| **it).count());
            start += own.len();
            let event = Commit::pending(&own, shape).event.zip(stamps.get(&old.position));
            let event = event.map(|(times, &(stamp_us, watermark_us))| EventTimes { stamp_us, watermark_us, ..times });
            if let Some((was, is)) = old.event.zip(event).filter(|_| old.has_late_rows()) {
                self.no_longer_late += late(&all.slice(rows.start, rows.len()), was.stamp_us) - late(&own, is.stamp_us);
            }
            if !own.is_empty() || event.is_some_and(|it| it.watermark_us != it.stamp_us) {
                commits.push(Commit { rows: own.len(), event, ..*old });
            }
        }
        if commits.is_empty() { Ok(()) } else { self.writer.push(&Chunk::new(commits.into(), kept.alone()?)) }
    }

    pub fn finish(&mut self) -> Result<()> {
        if let Some(removing) = self.removing.take() {
            self.removed = removing.finish_durably()?;
        }
        Ok(())
    }

    /// Puts the copy in the stream's place.
    pub fn swap(&self, engine: &Engine, (position, time_us): (u64, i64)) {
        let (relation, rows) = (&self.live.relation, self.removed.count());
        relation.history.append(&Commit { position, time_us, rows, event: None }, &self.removed);
        engine.debt.add_rows(&self.removed);
        relation.history.supersede(&self.copy.relation.history, position);

        let mut status = relation.status.lock();
        status.rows_in = status.rows_in.saturating_sub(rows as u64);
        status.rows_late = status.rows_late.saturating_sub(self.no_longer_late);
        if let Some(Restamp { greatest, watermark_us, .. }) = &self.restamp {
            status.watermark_us = *watermark_us;
            if greatest.kept_us != greatest.all_us {
                status.greatest_us = greatest.kept_us;
            }
        }
        // They are not rows, so no condition can say whose they are.
        if !status.intake.rejections.is_empty() {
            Arc::make_mut(&mut status.intake).rejections.clear();
        }
    }
}
