//! Incremental joins.
//!
//! A batch of one side's changes is joined to the other side as it stands, and then added to its own.
//! Over a step that is Δout = L ⋈ ΔR + ΔL ⋈ (R + ΔR), so two rows that arrive together match exactly once.
//!
//! Outer, semi, anti and mark joins also output rows *alone*, by whether the weight of their matches is
//! zero. Where keys decide a match, that is the weight of the other side's bag, and no pair is looked
//! at. Otherwise each stored row carries the number.
//!
//! A look-up is the same, but for its left rows not being stored (`lookup`). An ASOF join is in `nearest`. A side that several
//! joins have in common is stored by an `index`.
//!
//! State: each side's rows (`side`, `backlog`), and on close those that wait to be shown alone (`waiting`). A row
//! that can match nothing, for a NULL, is not stored.
//! Cost: one probe and one write for each key in a batch, plus the rows within its bands (`probe`).

mod backlog;
mod band;
mod index;
mod layout;
mod lookup;
mod nearest;
mod probe;
mod side;
mod waiting;

use std::collections::VecDeque;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType};

use self::backlog::Backlog;
pub use self::index::Index;
use self::layout::{Layout, Picked};
use self::probe::Probe;
use self::side::Side;
use self::waiting::Waiting;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::{BATCH_ROWS, Changes, Strings};
use crate::error::Result;
use crate::plan::{self, CLOCK, LEFT, Matching, NO_WATERMARK, RIGHT};
use crate::relations::net;
use crate::state::Store;

/// Small batches are gathered up to this size, so that more rows share each key's probe and write.
const GATHERED_ROWS: usize = 4 * BATCH_ROWS;

pub struct Join {
    parts: Parts,
    /// The step's input so far, by side.
    pending: [VecDeque<Changes>; 2],
    probe: Option<Probe>,
    streams: Watermarks,
    /// By side, the time before which a row is late.
    horizons: [i64; 2],
    /// For a join on `_time`: when a row that waits can be shown.
    due_us: Option<i64>,
}

/// What a probe works with.
struct Parts {
    plan: plan::Join,
    layout: Layout,
    sides: [Side; 2],
    /// No join has both of these.
    waiting: [Option<Waiting>; 2],
    backlogs: [Option<Backlog>; 2],
}

impl Join {
    pub fn new(plan: &plan::Join, inputs: [SchemaRef; 2], output: SchemaRef, start: &Start) -> Result<Self> {
        let layout = Layout::new(plan, &inputs, output)?;
        let sides =
            [LEFT, RIGHT].map(|side| Side::new(plan, side, &inputs[side], layout.used(side), (start.store)(side)));
        let waiting = [LEFT, RIGHT].map(|side| {
            plan.waits(side).then(|| Waiting::new(&sides[side], layout.used(side), (start.store)(2 + side)))
        });
        let backlog = |side: usize| {
            let store = (start.store)(2 + usize::from(side == RIGHT && plan.backlogs[LEFT]));
            // A side that has moved to an index has all its rows there.
            Backlog::new(if plan.indexed[side].is_some() { Store::new(store.pool()) } else { store })
        };
        let backlogs = [LEFT, RIGHT].map(|side| plan.backlogs[side].then(|| backlog(side)));
        let streams = plan.release().into_iter().flat_map(|release| &release.watermarks).flat_map(|it| it.streams());
        let mut join = Self {
            streams: streams.map(|stream| (stream, NO_WATERMARK)).collect(),
            parts: Parts { plan: plan.clone(), layout, sides, waiting, backlogs },
            pending: Default::default(),
            probe: None,
            horizons: [NO_WATERMARK; 2],
            due_us: None,
        };
        join.advance(start.resumed_at.unwrap_or(&Watermarks::new()));
        join.due_us = join.first_due_us().unwrap_or(Some(i64::MIN));
        Ok(join)
    }

    fn first_due_us(&self) -> Result<Option<i64>> {
        let (plan, mut dues) = (&self.parts.plan, Vec::new());
        let timed = plan.band.as_ref().zip(plan.release()).filter(|_| self.streams.contains_key(&CLOCK));
        for ((band, release), side) in timed.into_iter().flat_map(|timed| [(timed, LEFT), (timed, RIGHT)]) {
            let Some((waiting, reach_us)) = self.parts.waiting[side].as_ref().zip(band.reach(side)[1]) else {
                continue;
            };
            let Some(first) = waiting.store.read().first_time(i64::MIN)? else { continue };
            let (stream, settled) = (|id| self.streams[&id], first.saturating_add(reach_us + 1));
            dues.extend(release.watermarks[1 - side].due_us(&stream, release.allowed_lateness_us, settled));
        }
        Ok(dues.into_iter().min())
    }

    fn advance(&mut self, moved: &Watermarks) {
        let Some(release) = self.parts.plan.release() else { return };
        for (stream, watermark) in &mut self.streams {
            *watermark = moved.get(stream).map_or(*watermark, |moved| *moved.max(watermark));
        }
        self.horizons =
            release.watermarks.each_ref().map(|it| it.value(&|id| self.streams[&id], release.allowed_lateness_us));
    }

    /// The right side goes first, so that a left row whose match comes with it is never padded, and
    /// a look-up sees the table as the step leaves it. Where neither matters the smaller side does, so that the larger need
    /// not be read back.
    fn next_batch(&mut self) -> Result<Option<(usize, Changes)>> {
        let rows = self.pending.each_ref().map(|batches| batches.iter().map(Changes::len).sum::<usize>());
        let is_left_first = self.parts.plan.backlogs == [true; 2] && rows[LEFT] < rows[RIGHT];
        for side in if is_left_first { [LEFT, RIGHT] } else { [RIGHT, LEFT] } {
            if let Some(changes) = gather(&mut self.pending[side])? {
                return Ok(Some((side, changes)));
            }
        }
        Ok(None)
    }

    /// Lets go of the rows that nothing can match any more.
    fn release(&mut self, out: &mut Output) -> Result<()> {
        let Some(band) = self.parts.plan.band.clone().filter(|band| band.release.is_some()) else { return Ok(()) };
        for side in [LEFT, RIGHT] {
            let Some(reach_us) = band.reach(side)[1] else { continue };
            let settled = self.horizons[1 - side].saturating_sub(reach_us);
            let parts = &mut self.parts;
            for rows in parts.waiting[side].as_mut().map_or(Ok(Vec::new()), |waiting| waiting.release(settled))? {
                match parts.plan.matching {
                    Matching::Nearest => parts.look_up(&parts.left_rows(rows.columns, rows.weights)?, 1, out)?,
                    _ => parts.layout.alone(side, rows, out)?,
                }
            }
            // Counting by key needs a side's total for as long as that can change.
            let (own, before_us) =
                (&parts.sides[side], if band.keyed { settled.min(self.horizons[side]) } else { settled });
            own.expire(&own.store, before_us);
            parts.backlogs[side].iter().for_each(|backlog| own.expire(&backlog.store, before_us));
        }
        Ok(())
    }
}

/// The next batch of `pending`.
///
/// Changes that cancel out go no further. An aggregate makes such a pair whenever a result that is not used changes,
/// and each half of it might meet every row of the other side.
fn gather(pending: &mut VecDeque<Changes>) -> Result<Option<Changes>> {
    while !pending.is_empty() {
        let (mut batches, mut rows) = (Vec::new(), 0);
        while let Some(batch) = pending.pop_front_if(|_| rows < GATHERED_ROWS) {
            rows += batch.len();
            batches.push(batch);
        }
        let batches = net(batches)?;
        if !batches.is_empty() {
            return Changes::concat(&batches.iter().collect::<Vec<_>>()).map(Some);
        }
    }
    Ok(None)
}

/// A call ends with its first output, or when it has tried so many pairs, so that the worker can give it up.
fn has_room(out: &Output) -> bool {
    out.changes.is_empty() && out.tried_rows < GATHERED_ROWS
}

impl Operator for Join {
    fn push(&mut self, side: Port, changes: Changes, out: &mut Output) -> Result<()> {
        let mut changes = self.parts.sides[side].named(changes)?;
        if let Some(band) = self.parts.plan.band.as_ref().filter(|band| band.release.is_some()) {
            let times = changes.rows.column(band.columns[side]).as_primitive::<TimestampMicrosecondType>();
            let late = BooleanArray::from_unary(times, |time| time < self.horizons[side]);
            let late = if times.nulls().is_some() { arrow::compute::prep_null_mask_filter(&late) } else { late };
            out.late_rows += late.values().set_indices().map(|row| changes.weight(row).max(0)).sum::<i64>();
            changes = changes.filter(&arrow::compute::not(&late)?)?;
        }
        if self.parts.plan.indexed[side].is_none() {
            self.pending[side].extend((!changes.is_empty()).then_some(changes));
        } else if self.parts.plan.matching == Matching::All {
            self.probe = Some(Probe::new(&mut self.parts, side, changes)?);
        }
        self.resume(out)
    }

    fn resume(&mut self, out: &mut Output) -> Result<()> {
        while let Some(mut probe) = self.probe.take_if(|_| has_room(out)) {
            match probe.advance(&mut self.parts, out)? {
                true => self.probe = Some(probe),
                false => probe.finish(&mut self.parts, out)?,
            }
        }
        out.unfinished = self.probe.is_some();
        Ok(())
    }

    fn end_step(&mut self, moved: &Watermarks, out: &mut Output) -> Result<()> {
        self.resume(out)?;
        while has_room(out) {
            match self.next_batch()? {
                Some((side, changes)) if self.parts.plan.matching == Matching::Nearest => {
                    self.parts.match_nearest(side, changes, self.horizons, out)?;
                }
                Some((LEFT, changes)) if self.parts.look_up_unique(&changes, out)? => {}
                Some((side, changes)) => {
                    self.probe = Some(Probe::new(&mut self.parts, side, changes)?);
                    self.resume(out)?;
                }
                None => {
                    self.advance(moved);
                    self.release(out)?;
                    return self.first_due_us().map(|due_us| self.due_us = due_us);
                }
            }
        }
        out.unfinished = true;
        Ok(())
    }

    fn due_us(&self) -> Option<i64> {
        self.due_us
    }

    fn stores(&self) -> Vec<&Store> {
        let Parts { sides, waiting, backlogs, .. } = &self.parts;
        let others = waiting.iter().flatten().map(|it| &it.store).chain(backlogs.iter().flatten().map(|it| &it.store));
        sides.iter().map(|side| &side.store).chain(others).collect()
    }
}

impl Parts {
    /// Whether rows match just when their keys do.
    fn counts_by_key(&self) -> bool {
        self.plan.conditions.is_empty() && self.plan.band.as_ref().is_none_or(|band| band.keyed)
    }

    /// The columns in use of some stored rows of `side`. Their keys are those of the `rows` of `changes` that found them.
    fn decode(&self, side: usize, items: &Strings, changes: &Changes, rows: Vec<u32>) -> Result<Vec<Option<ArrayRef>>> {
        let mut columns = self.sides[side].decode(items, self.layout.used(side))?;
        let finders: Vec<_> = changes.rows.columns().iter().cloned().map(Some).collect();
        let finders = Picked::new(&finders, rows);
        for (own, theirs) in self.sides[side].key.iter().zip(&self.sides[1 - side].key) {
            if self.layout.used(side).contains(own) {
                columns[*own] = Some(finders.column(*theirs)?);
            }
        }
        Ok(columns)
    }

    fn show_alone(&mut self, side: usize, rows: layout::Alone, out: &mut Output) -> Result<()> {
        match &mut self.waiting[side] {
            _ if rows.weights.is_empty() => Ok(()),
            Some(waiting) => {
                waiting.add(rows);
                Ok(())
            }
            None => self.layout.alone(side, rows, out),
        }
    }
}
