//! The matcher over a stream, in event time.
//!
//! A row is read once the watermark has passed it, as nothing can then come before it, and a row that arrives behind
//! the watermark is late. A match is shown when it is final, so the output only grows.
//!
//! State: each partition's partial matches with their rows, and the rows and deadlines that are [`Waiting`].
//! Cost: a watermark's step costs the rows and deadlines that it passes, however many partitions are open.

use arrow::datatypes::SchemaRef;

use super::lot::{LOT_ROWS, Lot, times_of};
use super::matcher::Matcher;
use super::waiting::{Waiting, wake_at};
use crate::data::{Changes, Keys};
use crate::error::{Error, Result};
use crate::operators::clock::Clock;
use crate::operators::exchange::keys_of;
use crate::operators::{Operator, Output, Port, Start, Watermarks};
use crate::plan::{Pattern, Watermark, Window, Windowed};
use crate::state::Store;

/// More rows than this do not stay in memory until their step ends.
const ARRIVED_ROWS_MAX: usize = 524_288;

pub struct MatchInTime {
    matcher: Matcher,
    clock: Clock,
    partitions: Store,
    waiting: Store,
    /// The rows of this step. Most are passed by its watermark, and never stored.
    arrived: Waiting,
    /// All that was before `taken_until_us`, in order, of which `read` entries are done.
    ripe: Waiting,
    taken_until_us: i64,
    read: usize,
    lot: Lot,
}

impl MatchInTime {
    pub fn new(
        pattern: &Pattern,
        watermark: &Watermark,
        input: SchemaRef,
        output: SchemaRef,
        start: &Start,
    ) -> Result<Self> {
        let windowed = Windowed { window: Window::INSTANT, watermark: Some(watermark.clone()), allowed_lateness_us: 0 };
        let (mut clock, waiting) = (Clock::new(&windowed, start), (start.store)(1));
        clock.resume_awaiting(&waiting);
        Ok(Self {
            matcher: Matcher::new(pattern, input, output)?,
            clock,
            partitions: (start.store)(0),
            waiting,
            arrived: Waiting::default(),
            ripe: Waiting::default(),
            taken_until_us: i64::MIN,
            read: 0,
            lot: Lot::default(),
        })
    }

    /// Reads the next of the entries that are ripe.
    fn read_lot(&mut self, out: &mut Output) -> Result<()> {
        let Self { matcher, ripe, lot, .. } = self;
        let rest = &ripe.entries[self.read..];
        let shares = Vec::from_iter(rest[..rest.len().min(LOT_ROWS)].chunk_by(|a, b| ripe.key(a) == ripe.key(b)));
        let key = |partition: usize| ripe.key(&shares[partition][0]);
        let (mut stored, mut places) = (Vec::new(), vec![0..0; shares.len()]);
        self.partitions.read().get((0..shares.len()).map(key), |partition, value| {
            places[partition] = stored.len()..stored.len() + value.len();
            stored.extend_from_slice(value);
            Ok(())
        })?;

        *lot = Lot::default();
        for (share, place) in shares.iter().zip(&places) {
            if lot.is_full() {
                break;
            }
            lot.open(&stored[place.clone()])?;
            let rows = share.iter().map(|entry| (entry.time_us, ripe.row(entry)));
            rows.filter(|(_, row)| !row.is_empty()).for_each(|(time_us, row)| lot.push(time_us, row));
            self.read += share.len();
        }
        let old_deadlines = Vec::from_iter(lot.partitions.iter().map(|partition| partition.deadline_us()));
        matcher.advance(lot, out)?;
        let count = lot.partitions.len();
        let last_goes_on = ripe.entries.get(self.read).is_some_and(|next| ripe.key(next) == key(count - 1));
        for partition in 0..count - usize::from(last_goes_on) {
            matcher.expire(lot, partition, self.taken_until_us, out)?;
        }

        let deadlines = lot.partitions.iter().zip(old_deadlines).enumerate();
        let new =
            deadlines.filter_map(|(index, (it, old))| Some((index, it.deadline_us().filter(|new| Some(*new) != old)?)));
        self.waiting.write(|layers| new.for_each(|(index, deadline_us)| wake_at(layers, key(index), deadline_us)));
        let mut value = Vec::new();
        self.partitions.write(|layers| {
            for (partition, place) in places.into_iter().enumerate().take(count) {
                matcher.store(lot, partition, &mut value)?;
                if value != stored[place] {
                    layers.put(key(partition), (!value.is_empty()).then_some(&value));
                }
            }
            Ok(())
        })
    }
}

impl Operator for MatchInTime {
    fn push(&mut self, _: Port, rows: Changes, out: &mut Output) -> Result<()> {
        let pattern = &self.matcher.terms.pattern;
        let (keys, time_of) = (keys_of(&rows, &pattern.partition), times_of(pattern, &rows.rows));
        for (index, row) in Keys::new(rows.rows.columns(), rows.len()).iter().enumerate() {
            let copies = usize::try_from(rows.weight(index)).map_err(|_| Error::internal("a pattern lost a row"))?;
            match time_of(index) {
                time_us if time_us < self.clock.first_open => out.late_rows += copies as i64,
                time_us => self.arrived.push(time_us, keys.get(index), row, copies),
            }
        }
        if self.arrived.entries.len() > ARRIVED_ROWS_MAX {
            std::mem::take(&mut self.arrived).file(&self.waiting, i64::MIN)?;
        }
        Ok(())
    }

    fn end_step(&mut self, moved: &Watermarks, out: &mut Output) -> Result<()> {
        self.clock.advance(moved);
        if !self.lot.matches.is_empty() {
            self.matcher.show(&mut self.lot, out)?;
        } else if self.read < self.ripe.entries.len() {
            self.read_lot(out)?;
        } else if self.taken_until_us < self.clock.first_open {
            (self.ripe, self.read) = (std::mem::take(&mut self.arrived), 0);
            self.taken_until_us = self.ripe.take(&self.waiting, self.clock.first_open)?;
            self.ripe.file(&self.waiting, self.taken_until_us)?;
            self.ripe.sort(&self.matcher.terms)?;
        } else {
            (self.ripe, self.read, self.lot) = Default::default();
            std::mem::take(&mut self.arrived).file(&self.waiting, i64::MIN)?;
            return self.clock.await_first_in(&self.waiting);
        }
        out.unfinished = true;
        Ok(())
    }

    fn due_us(&self) -> Option<i64> {
        self.clock.due_us
    }

    fn stores(&self) -> Vec<&Store> {
        vec![&self.partitions, &self.waiting]
    }
}
