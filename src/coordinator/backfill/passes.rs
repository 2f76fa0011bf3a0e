//! Feeds a catch-up lane from the contents and the histories of its inputs, a pass at a time.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::{Backfill, Feed, Member};
use crate::catalog::ObjectKind;
use crate::coordinator::engine::{now_us, shutting_down};
use crate::coordinator::read::{Access, Wanted, pin};
use crate::coordinator::registry::Entry;
use crate::error::{Error, Result, SqlState};
use crate::operators::Watermarks;
use crate::plan::{CLOCK, Directives};
use crate::relations::{Chunk, Commit, HistoryScan};
use crate::runtime::{Input, Step};

/// How many chunks of each input are merged into one position's steps.
const GROUP_CHUNKS: usize = 32;
const STEPS_IN_FLIGHT: usize = 4;
const CANCEL_POLL: Duration = Duration::from_millis(100);

/// The first position in which a stream has rows, after one and up to another.
pub fn first_row(stream: &Entry, after: u64, up_to: u64) -> Result<Option<u64>> {
    let (mut chunks, _) = stream.relation.history.scan_retained(after, up_to, stream.definition.shape());
    let with_rows = |chunk: Chunk| chunk.commits.iter().find(|it| it.rows > 0).map(|it| it.position);
    chunks.find_map(|chunk| chunk.map(with_rows).transpose()).transpose()
}

impl Backfill {
    /// Feeds in what the tables and views hold now.
    pub(super) fn start(&mut self) -> Result<()> {
        let is_stream = |feed: &Feed| feed.entry.definition.object_kind() == ObjectKind::Stream;
        if self.feeds.iter().any(|feed| feed.entry.definition.logs_ranges()) {
            // A commit that is under way may lack the columns that this view is the first to use.
            drop(self.engine.sequencer.log.lock());
        }
        let wanted = |feed: &Feed| Wanted::new(&feed.entry, feed.entry.definition.clone(), Access::Scan);
        let standing = self.feeds.iter().filter(|feed| !is_stream(feed)).map(wanted).collect();
        let (position, sources) =
            pin(&self.engine, standing, Duration::ZERO).blocking_recv().map_err(|_| shutting_down())?;
        let mut sources = sources.into_iter();
        let total = self.feeds.iter().map(|feed| feed.entry.relation.status.lock().rows_in).sum();
        self.progress.rows_total.store(total, Relaxed);

        for (stream, (_, watermark_us)) in &self.part.starts {
            self.move_watermarks([(*stream, *watermark_us)].into());
        }
        for index in 0..self.feeds.len() {
            let Entry { definition, relation, .. } = self.feeds[index].entry.clone();
            if is_stream(&self.feeds[index]) {
                let start = self.part.starts.get(&definition.id);
                let oldest = if definition.logs_ranges() { position } else { relation.history.expired_through() };
                self.feeds[index].position = start.map_or(oldest, |(after, _)| *after);
                continue;
            }
            self.feeds[index].position = position;
            let (source, shape) = (sources.next().ok_or_else(shutting_down)??, definition.shape());
            let mut all = source.chunks().peekable();
            while all.peek().is_some() {
                let chunks = all.by_ref().take(GROUP_CHUNKS).collect::<Result<_>>()?;
                self.submit(position, vec![Input { relation: definition.id, shape: shape.clone(), chunks }])?;
            }
            self.rewind(index)?;
        }
        // The main lane has to be as far as what was read.
        self.track().publisher.wait_for(position)
    }

    /// Takes a table that has been fed in back to the first row for which it is looked up.
    fn rewind(&mut self, index: usize) -> Result<()> {
        let Feed { entry: Entry { definition, relation, .. }, position, looked_up_by, .. } = &self.feeds[index];
        let mut first = *position;
        // Not by a stand-in, which may have yet to be filled.
        for stream in looked_up_by.iter().filter_map(|id| self.engine.registry.get(*id)) {
            let after = self.part.starts.get(&stream.definition.id).map_or(0, |(after, _)| *after);
            first = first_row(&stream, after, first)?.unwrap_or(first);
        }
        if first == *position {
            return Ok(());
        }
        let (id, shape, position) = (definition.id, definition.shape().clone(), *position);
        let (changes, reached) = relation.history.scan_retained(first, position, &shape);
        if reached > first && !self.members().iter().all(|it| it.view.definition.options.partial_history) {
            let message = format!("table \"{}\" no longer has the versions that the oldest rows need", definition.name);
            return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint("Use WITH (partial_history = true) to give those rows the oldest version that is left."));
        }
        self.feeds[index].position = reached;
        for chunk in changes.collect::<Result<Vec<_>>>()?.into_iter().rev() {
            let undone = chunk.load_all(&shape)?.negated();
            let chunks = vec![Chunk::new(Arc::new([Commit::pending(&undone, &shape)]), undone)];
            self.submit(position, vec![Input { relation: id, shape: shape.clone(), chunks }])?;
        }
        Ok(())
    }

    /// Catches up to the main lane's position, and stores the result in the view.
    pub(super) fn pass(&mut self) -> Result<()> {
        let newest = *self.track().publisher.published.lock();
        self.pass_to(newest)
    }

    /// The same to a position that it has reached, and its time.
    pub fn pass_to(&mut self, (newest, time_us): (u64, i64)) -> Result<()> {
        let up_to = newest.min(self.part.up_to.unwrap_or(newest));
        self.time_us = time_us;
        let open = |feed: &Feed| {
            let scan = feed.entry.relation.history.scan(feed.position, up_to, feed.entry.definition.shape())?;
            Ok((scan, VecDeque::new()))
        };
        let mut scans: Vec<(HistoryScan, VecDeque<Chunk>)> = self.feeds.iter().map(open).collect::<Result<_>>()?;
        while let Some((first, until)) = self.group(&mut scans)? {
            self.cut_before(first)?;
            let until = until.min(self.seams.first().copied().unwrap_or(until));
            let mut inputs = Vec::new();
            for (feed, (scan, ahead)) in self.feeds.iter().zip(&mut scans) {
                let (shape, mut chunks) = (feed.entry.definition.shape(), Vec::new());
                while let Some(chunk) = ahead.pop_front().map(Ok).or_else(|| scan.next()) {
                    let (within, later) = chunk?.split(until, shape)?;
                    chunks.extend(within);
                    if let Some(later) = later {
                        ahead.push_front(later);
                        break;
                    }
                }
                inputs.push(Input { relation: feed.entry.definition.id, shape: shape.clone(), chunks });
            }
            let arrived_us = inputs.iter().flat_map(|input| &input.chunks).map(|chunk| chunk.last().time_us).max();
            self.submit(until, inputs)?;
            arrived_us.inspect(|arrived_us| self.move_clock(time_us.min(*arrived_us)));
            self.arrived_us = arrived_us.unwrap_or(self.arrived_us);
        }
        self.cut_before(up_to + 1)?;
        self.move_clock(time_us);
        for feed in &mut self.feeds {
            feed.position = feed.position.max(up_to);
            feed.hold = feed.entry.relation.history.hold(feed.position);
        }

        // Operators that make a row from nothing need a step even if there was no input.
        self.submit(up_to, Vec::new())?;
        self.settle()?;
        for member in self.members() {
            member.divergence.lock().iter_mut().try_for_each(|it| it.view_changed(up_to))?;
        }
        self.publish(up_to, now_us())
    }

    fn settle(&mut self) -> Result<()> {
        std::mem::take(&mut self.in_flight).iter().try_for_each(|done| self.wait_for(done))?;
        // Those steps may have been cut short.
        self.progress.advance(0)
    }

    /// Stores what there is so far under the first seam before `position`, if there is one.
    fn cut_before(&mut self, position: u64) -> Result<()> {
        let later = self.seams.split_off(&position);
        match std::mem::replace(&mut self.seams, later).first() {
            Some(seam) if self.arrived_us > 0 => {
                // So that what the clock has closed is waited for too.
                self.submit(*seam, Vec::new())?;
                self.settle().and_then(|()| self.publish(*seam, self.arrived_us))
            }
            _ => Ok(()),
        }
    }

    /// No row that is still to come has an earlier `_time`.
    fn move_clock(&self, time_us: i64) {
        self.move_watermarks([(CLOCK, time_us)].into());
    }

    pub(super) fn move_watermarks(&self, watermarks: Watermarks) {
        let mut step = Step::moving(watermarks);
        step.directives = self.directives();
        self.flow.lane.submit(vec![step]);
    }

    pub(super) fn publish(&self, up_to: u64, time_us: i64) -> Result<()> {
        self.members().iter().try_for_each(|Member { view: Entry { definition, relation, .. }, update, .. }| {
            if let Some(update) = update.lock().take() {
                update.finish().apply(up_to, time_us, &self.engine.debt);
            }
            if !definition.shape().indexes.is_empty() {
                relation.history.expire_through(up_to);
            }
            let broken = relation.status.lock().broken.clone();
            broken.map_or(Ok(()), |(state, message)| Err(Error::new(state, message)))
        })
    }

    /// The first and last position of the next group of commits, if any are left.
    fn group(&self, scans: &mut [(HistoryScan, VecDeque<Chunk>)]) -> Result<Option<(u64, u64)>> {
        for (scan, ahead) in scans.iter_mut() {
            scan.take(GROUP_CHUNKS.saturating_sub(ahead.len()))
                .try_for_each(|chunk| chunk.map(|it| ahead.push_back(it)))?;
        }
        let queues = || scans.iter().map(|(_, ahead)| ahead);
        let Some(first) = queues().filter_map(VecDeque::front).map(|chunk| chunk.first().position).min() else {
            return Ok(None);
        };
        let end_of = |(ahead, feed): (&VecDeque<Chunk>, &Feed)| {
            let is_looked_up = !feed.looked_up_by.is_empty();
            let mut commits =
                ahead.iter().flat_map(|chunk| chunk.commits.iter()).filter(|_| self.has_windows || is_looked_up);
            let late = commits.find(|commit| commit.position > first && (is_looked_up || commit.has_late_rows()));
            // A position that goes on past the chunks in hand may have its late rows there.
            let last = ahead.back()?.last().position;
            let seen_whole = if ahead.len() < GROUP_CHUNKS { last } else { first.max(last - 1) };
            Some(late.map_or(seen_whole, |commit| commit.position - 1))
        };
        Ok(queues().zip(&self.feeds).filter_map(end_of).min().map(|last| (first, last)))
    }

    fn submit(&mut self, position: u64, inputs: Vec<Input>) -> Result<()> {
        for mut step in Step::cut(position, self.time_us, inputs, false) {
            (step.directives, step.cancelled) = (self.directives(), Some(self.progress.cancelled.clone()));
            self.progress.advance(step.rows())?;
            self.view().relation.check_open()?;
            let is_full = self.in_flight.len() >= STEPS_IN_FLIGHT;
            if let Some(oldest) = self.in_flight.pop_front_if(|_| is_full) {
                self.wait_for(&oldest)?;
            }
            self.flow.lane.submit(vec![step]);
            self.in_flight.push_back(self.flow.lane.between_rounds(|_| ()));
        }
        Ok(())
    }

    /// Meanwhile it passes a cancel on to the other nodes.
    fn wait_for(&self, done: &mpsc::Receiver<()>) -> Result<()> {
        loop {
            match done.recv_timeout(CANCEL_POLL) {
                Err(mpsc::RecvTimeoutError::Timeout) if self.progress.cancelled.load(Relaxed) => {
                    self.flow.lane.cancel()
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                outcome => return outcome.map_err(|_| shutting_down()),
            }
        }
    }

    fn directives(&self) -> Directives {
        self.part.directive.iter().map(|directive| (self.view().definition.id, directive.clone())).collect()
    }
}
