//! SESSION: each key's runs of rows that are less than a gap apart.
//!
//! A step's rows are applied by the watermark from before it: the sessions that they touch are retracted, and those
//! that result are output. Then the watermark moves, and the keys whose timers it passes are visited.
//!
//! A session *closes* when the watermark reaches its end, and is *released* `allowed_lateness` later, after which it
//! never changes. Its bounds are *forgotten* one gap after that, when any row that touches it would be late alone too.
//!
//! State: for each key, a bag of pieces in order of time (`stretch`), which are the sessions with their `totals`, or
//! else their `rows`; and one timer for each key, no later than its next closing or forgetting. A timer is not moved
//! when its session grows, but when it fires.
//! Cost: a probe and a write for each key that a step touches, and the same for each timer that fires.

mod rows;
mod stretch;
mod totals;

use arrow::array::AsArray;
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType};

use self::stretch::{Arrival, Lines, Lot, Run, Session, Writes};
use super::clock::Clock;
use super::partials::GroupIndex;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::{BATCH_ROWS, Changes, grouped};
use crate::error::Result;
use crate::plan::{self, Window, Windowed};
use crate::state::{Bag, Key, Scan, Store};

/// Totals have no retractions, so any prefix of a step is a state that can be shown, and this much is enough to hold.
const PENDING_ROWS_MAX: usize = 32_768;

/// What is kept of a session, and output for it.
trait Contents: Send {
    /// Outputs these sessions of the lot as they are stored.
    fn emit(&mut self, lot: &Lot, sessions: &[&Session], weight: i64, out: &mut Output) -> Result<()>;

    /// Writes and outputs the sessions that the `runs` become. Their arrivals are rows of `input`.
    fn rebuild(
        &mut self,
        lot: &Lot,
        runs: &[Run],
        input: &Changes,
        writes: &mut Writes,
        out: &mut Output,
    ) -> Result<()>;
}

struct Sessions<C> {
    plan: plan::Sessions,
    contents: C,
    clock: Clock,
    pieces: Store,
    timers: Store,
    /// No timer is earlier.
    first_timer: Option<i64>,
    pending: Vec<Changes>,
    pending_rows: usize,
    /// What is left of the timers that this step fires, and the watermark from before it.
    firing: Option<(Scan, i64)>,
}

pub fn build(plan: &plan::Sessions, output: SchemaRef, start: &Start) -> Result<Box<dyn Operator>> {
    Ok(match &plan.grouping {
        Some(grouping) => Box::new(Sessions::new(plan, totals::Totals::new(grouping, output)?, start)),
        None => Box::new(Sessions::new(plan, rows::Rows { output }, start)),
    })
}

impl<C: Contents> Sessions<C> {
    fn new(plan: &plan::Sessions, contents: C, start: &Start) -> Self {
        let (watermark, allowed_lateness_us) = (plan.watermark.clone(), plan.allowed_lateness_us);
        let mut clock = Clock::new(&Windowed { window: Window::INSTANT, watermark, allowed_lateness_us }, start);
        let (pieces, timers) = ((start.store)(0), (start.store)(1));
        // State that cannot be read fails this view at its first step, and not the server at its start.
        let first_timer = timers.read().first_time(i64::MIN).unwrap_or(Some(i64::MIN));
        clock.await_time(first_timer.filter(|_| plan.on_close));
        let (pending, pending_rows, firing) = Default::default();
        Self { plan: plan.clone(), contents, clock, pieces, timers, first_timer, pending, pending_rows, firing }
    }

    fn lines(&self) -> Lines {
        Lines {
            gap_us: self.plan.gap_us,
            watermark: self.clock.first_open,
            shown_until: if self.plan.on_close { self.clock.first_open } else { i64::MAX },
            released_until: self.clock.first_kept,
            kept_us: self.plan.watermark.as_ref().map(|_| self.plan.allowed_lateness_us + self.plan.gap_us),
        }
    }

    /// The roots of the bags of `keys`.
    fn roots(&self, keys: &GroupIndex) -> Result<(Vec<u8>, Vec<std::ops::Range<usize>>)> {
        let (mut roots, mut places) = (Vec::new(), vec![0..0; keys.len()]);
        self.pieces.read().get(keys.keys(), |key, root| {
            places[key] = roots.len()..roots.len() + root.len();
            roots.extend_from_slice(root);
            Ok(())
        })?;
        Ok((roots, places))
    }

    fn flush(&mut self, out: &mut Output) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        self.pending_rows = 0;
        if pending.is_empty() {
            return Ok(());
        }
        let input = Changes::concat(&pending.iter().collect::<Vec<_>>())?;
        let input = input.filter(&arrow::compute::is_not_null(input.rows.column(self.plan.time))?)?;
        let times = input.rows.column(self.plan.time).as_primitive::<TimestampMicrosecondType>().values();
        let mut keys = GroupIndex::default();
        let key_of = keys.number_rows(&input.columns(&self.plan.keys), None, input.len())?;
        let arrival = |row: u32| Arrival { key: key_of[row as usize], time: times[row as usize], row };
        let mut arrivals = Vec::from_iter(grouped(key_of.iter().copied(), keys.len()).0.into_iter().map(arrival));
        arrivals.chunk_by_mut(|a, b| a.key == b.key).for_each(|own| own.sort());

        let (roots, places) = self.roots(&keys)?;
        let bags = keys.keys().zip(places).map(|(key, place)| Bag { key, root: &roots[place] });
        let (mut lot, mut runs, layers) = (Lot::new(bags.collect(), self.lines()), Vec::new(), self.pieces.read());
        let may_append = self.plan.on_close && self.plan.grouping.is_none() && input.weights.is_none();
        for own in arrivals.chunk_by(|a, b| a.key == b.key) {
            let late = |arrival: &Arrival| out.late_rows += input.weight(arrival.row as usize).max(0);
            lot.place(&layers, (own, may_append), &mut runs, late)?;
        }
        drop(layers);

        let replaced = runs.iter().flat_map(|run| &lot.sessions[run.sessions.clone()]);
        self.emit(&lot, replaced.filter(|session| lot.lines.shows(session.end)), -1, out)?;
        let mut writes = Writes::new(&lot);
        self.contents.rebuild(&lot, &runs, &input, &mut writes, out)?;
        self.save(&lot, writes)
    }

    fn emit<'a>(
        &mut self,
        lot: &Lot,
        sessions: impl Iterator<Item = &'a Session>,
        weight: i64,
        out: &mut Output,
    ) -> Result<()> {
        let sessions: Vec<&Session> = sessions.collect();
        sessions.chunks(BATCH_ROWS).try_for_each(|sessions| self.contents.emit(lot, sessions, weight, out))
    }

    /// Visits the keys of some more of the timers that have fired.
    fn fire(&mut self, (mut scan, was_open): (Scan, i64), out: &mut Output) -> Result<()> {
        let (mut keys, mut more) = (GroupIndex::default(), true);
        while more && keys.len() < BATCH_ROWS / 2 {
            more = scan.step(|timer, _| {
                keys.number(at(timer, 0));
                Ok(())
            })?;
        }
        let (roots, places) = self.roots(&keys)?;
        let bags = keys.keys().zip(places).map(|(key, place)| Bag { key, root: &roots[place] });
        let (mut lot, watermark) = (Lot::new(bags.collect(), self.lines()), self.clock.first_open);
        let layers = self.pieces.read();
        (0..keys.len()).try_for_each(|key| lot.read_due(&layers, key as u32))?;
        drop(layers);

        if self.plan.on_close {
            self.emit(&lot, lot.sessions.iter().filter(|it| was_open < it.end && it.end <= watermark), 1, out)?;
        }
        let mut writes = Writes::new(&lot);
        writes.timers.fill(None);
        for session in &lot.sessions {
            match lot.lines.next_event(session.end).is_some_and(|event| event <= watermark) {
                true => writes.remove(&lot, session),
                false => writes.expect(&lot, session.key, session.end),
            }
        }
        self.save(&lot, writes)?;

        (self.firing, out.unfinished) = (more.then_some((scan, was_open)), more);
        if !more {
            self.timers.write(|layers| layers.expire(watermark + 1));
            self.first_timer = self.timers.read().first_time(watermark + 1)?;
        }
        Ok(())
    }

    fn save(&mut self, lot: &Lot, mut writes: Writes) -> Result<()> {
        let watermark = self.clock.first_open;
        let moved = writes.move_timers(lot);
        self.timers.write(|layers| {
            for (key, old, new) in moved {
                // One that has fired goes when the store expires.
                old.filter(|old| *old > watermark).inspect(|old| layers.put(at(key, *old), None));
                new.inspect(|new| layers.put(at(key, *new), Some(&[0])));
                self.first_timer = self.first_timer.into_iter().chain(new).min();
            }
        });
        self.pieces.write(|layers| writes.apply(lot, layers))
    }
}

fn at(mut key: Key, time: i64) -> Key {
    key.place.time = time;
    key
}

impl<C: Contents> Operator for Sessions<C> {
    fn push(&mut self, _: Port, rows: Changes, out: &mut Output) -> Result<()> {
        self.pending_rows += rows.len();
        self.pending.push(rows);
        if self.pending_rows >= PENDING_ROWS_MAX && self.plan.grouping.is_some() { self.flush(out) } else { Ok(()) }
    }

    fn end_step(&mut self, moved: &Watermarks, out: &mut Output) -> Result<()> {
        if self.firing.is_none() {
            self.flush(out)?;
            let was_open = self.clock.first_open;
            self.clock.advance(moved);
            let watermark = self.clock.first_open;
            let has_fired = self.first_timer.is_some_and(|first| first <= watermark);
            self.firing = has_fired.then(|| (self.timers.read().scan(i64::MIN..watermark + 1), was_open));
        }
        self.firing.take().map_or(Ok(()), |firing| self.fire(firing, out))?;
        self.clock.await_time(self.first_timer.filter(|_| self.plan.on_close));
        Ok(())
    }

    fn due_us(&self) -> Option<i64> {
        self.clock.due_us
    }

    fn stores(&self) -> Vec<&Store> {
        vec![&self.pieces, &self.timers]
    }
}
