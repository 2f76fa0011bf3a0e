//! Partials of slices to partials of windows.
//!
//! A slice's partial goes at once to each of its windows that is on show: all of them under EMIT
//! CHANGES, and the closed ones under EMIT ON WINDOW CLOSE. If a window has been released it goes
//! without, and the rows count as late. Rows are judged by the watermark from before their step.
//!
//! State, on close only: the slices of the windows that are still open. When a window closes, its
//! slices are added up by [`Sliding`], and it is sent on as one partial for each key.

use super::clock::Clock;
use super::group_store::GroupStore;
use super::partials::{self, Builder, Partial};
use super::sliding::Sliding;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::Changes;
use crate::error::Result;
use crate::plan::{Grouping, Windowed};
use crate::state::Store;

const BATCHES_A_CALL: usize = 2;

pub struct Slide {
    clock: Clock,
    held: Option<Held>,
    /// The slices of a batch that have yet to go to their windows.
    rest: Option<Changes>,
}

struct Held {
    slices: GroupStore,
    /// This step's partials, which are not in `slices` yet. Most of a bulk load's never will be.
    arrived: Vec<Changes>,
    /// Has every slice of an open window that is before `sliding_until`.
    sliding: Sliding,
    sliding_until: i64,
}

impl Slide {
    pub fn new(grouping: &Grouping, windowed: &Windowed, on_close: bool, start: &Start) -> Result<Self> {
        let mut clock = Clock::new(windowed, start);
        let held = match on_close {
            false => None,
            true => Some(Held {
                slices: GroupStore::new(grouping, (start.store)(0), None)?,
                arrived: Vec::new(),
                sliding: Sliding::new(grouping, windowed.window)?,
                sliding_until: windowed.window.reach(clock.first_open),
            }),
        };
        held.iter().for_each(|held| clock.resume_awaiting(&held.slices.store));
        Ok(Self { clock, held, rest: None })
    }
}

impl Operator for Slide {
    fn push(&mut self, _: Port, slices: Changes, out: &mut Output) -> Result<()> {
        let window = self.clock.windowed.window;
        // From here on, a slice is in open windows only.
        let timely_from = self.clock.first_open.saturating_add(window.size_us - window.slide_us);
        let all_timely = partials::read(&slices).all(|slice| slice.key.place.time >= timely_from);
        if all_timely && self.held.is_none() && window.is_tumbling() {
            out.push(slices);
            return Ok(());
        }
        self.rest = (!all_timely || self.held.is_none()).then(|| slices.clone());
        if let Some(held) = &mut self.held {
            held.arrived.push(slices);
        }
        self.resume(out)
    }

    fn resume(&mut self, out: &mut Output) -> Result<()> {
        let Some(slices) = self.rest.take() else { return Ok(()) };
        let (Clock { first_open, first_kept, .. }, window) = (&self.clock, self.clock.windowed.window);
        let first_hidden = if self.held.is_some() { *first_open } else { i64::MAX };
        let (mut windows, mut done) = (Builder::default(), 0);
        for slice in partials::read(&slices) {
            let starts = window.starts_around(slice.key.place.time);
            if starts.start < *first_kept {
                out.late_rows += slice.rows()?.max(0);
            }
            let shown = starts.start.max(*first_kept)..starts.end.min(first_hidden);
            for start in shown.step_by(window.slide_us as usize).filter(|start| !window.is_skipped(*start)) {
                windows.copy(slice.at(start), out)?;
            }
            done += 1;
            if out.changes.len() >= BATCHES_A_CALL {
                break;
            }
        }
        self.rest = (done < slices.len()).then(|| slices.slice(done, slices.len() - done));
        out.unfinished = self.rest.is_some();
        windows.finish(out)
    }

    fn end_step(&mut self, moved: &Watermarks, out: &mut Output) -> Result<()> {
        let was_open = self.clock.first_open;
        self.clock.advance(moved);
        let Some(Held { slices, arrived, sliding, sliding_until }) = &mut self.held else { return Ok(()) };
        let (first_open, window) = (self.clock.first_open, self.clock.windowed.window);

        let first_needed = window.reach(first_open);
        let mut sealed = Output::default();
        if first_open > was_open {
            let last_closed_end = first_open - window.slide_us + window.size_us;
            let mut stored = Builder::default();
            slices.scan(*sliding_until..last_closed_end, |slice| stored.copy(slice, &mut sealed))?;
            stored.finish(&mut sealed)?;
            *sliding_until = last_closed_end;
        }
        let arrived = std::mem::take(arrived);
        let between = |from: i64, to: i64| move |slice: &Partial| (from..to).contains(&slice.key.place.time);
        let newly_sealed = sealed.changes.iter().chain(&arrived).flat_map(partials::read);
        sliding.add(newly_sealed.filter(between(window.reach(was_open), *sliding_until)).collect())?;
        sliding.close(was_open..first_open, out)?;

        slices.stop_saving_before(first_needed);
        let kept: Vec<Partial> =
            arrived.iter().flat_map(partials::read).filter(between(first_needed, i64::MAX)).collect();
        if !kept.is_empty() {
            slices.append(&kept)?;
        }
        slices.expire()?;

        if sliding.bytes() > slices.store.pool().budget_bytes() / 4 {
            sliding.clear()?;
            *sliding_until = first_needed;
        }
        self.clock.await_first_in(&slices.store)
    }

    fn due_us(&self) -> Option<i64> {
        self.clock.due_us
    }

    fn stores(&self) -> Vec<&Store> {
        self.held.iter().map(|held| &held.slices.store).collect()
    }

    fn cache_bytes(&self) -> usize {
        self.held.as_ref().map_or(0, |held| held.sliding.bytes())
    }
}
