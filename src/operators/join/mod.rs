//! Incremental joins.
//!
//! A batch of one side's changes is joined to the other side as it stands, and then added to its own.
//! Over a step that is Δout = L ⋈ ΔR + ΔL ⋈ (R + ΔR), so two rows that arrive together match exactly once.
//!
//! Outer, semi, anti and mark joins also output rows *alone*, by whether the weight of their matches is
//! zero. Where keys decide a match, that is the weight of the other side's bag, and no pair is looked
//! at. Otherwise each stored row carries the number.
//!
//! State: each side's rows (`side`), and on close those that wait to be shown alone (`waiting`). A row
//! that can match nothing, for a NULL, is not stored.
//! Cost: one probe and one write for each key in a batch, plus the rows within its bands (`probe`).

mod band;
mod layout;
mod probe;
mod side;
mod waiting;

use std::collections::VecDeque;

use arrow::array::{Array, AsArray, BooleanArray};
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType};

use self::layout::Layout;
use self::probe::Probe;
use self::side::Side;
use self::waiting::Waiting;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::{BATCH_ROWS, Changes};
use crate::error::Result;
use crate::plan::{self, JoinKind, LEFT, NO_WATERMARK, RIGHT};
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
}

/// What a probe works with.
struct Parts {
    plan: plan::Join,
    layout: Layout,
    sides: [Side; 2],
    waiting: [Option<Waiting>; 2],
}

impl Join {
    pub fn new(plan: &plan::Join, inputs: [SchemaRef; 2], output: SchemaRef, start: &Start) -> Result<Self> {
        let layout = Layout::new(plan, &inputs, output)?;
        let sides =
            [LEFT, RIGHT].map(|side| Side::new(plan, side, &inputs[side], layout.used(side), (start.store)(side)));
        let waits = plan.release().is_some_and(|release| release.on_close) && plan.kind != JoinKind::Semi;
        let waiting = [LEFT, RIGHT].map(|side| {
            (waits && plan.kind.counts(side))
                .then(|| Waiting::new(&sides[side], layout.used(side), (start.store)(2 + side)))
        });
        let streams = plan.release().into_iter().flat_map(|release| &release.watermarks).flat_map(|it| it.streams());
        let mut join = Self {
            streams: streams.map(|stream| (stream, NO_WATERMARK)).collect(),
            parts: Parts { plan: plan.clone(), layout, sides, waiting },
            pending: Default::default(),
            probe: None,
            horizons: [NO_WATERMARK; 2],
        };
        join.advance(start.resumed_at.unwrap_or(&Watermarks::new()));
        Ok(join)
    }

    fn advance(&mut self, moved: &Watermarks) {
        let Some(release) = self.parts.plan.release() else { return };
        for (stream, watermark) in &mut self.streams {
            *watermark = moved.get(stream).map_or(*watermark, |moved| *moved.max(watermark));
        }
        self.horizons =
            release.watermarks.each_ref().map(|it| it.value(&|id| self.streams[&id], release.allowed_lateness_us));
    }

    /// The right side goes first, so that a left row whose match comes with it is never padded.
    fn next_batch(&mut self) -> Result<Option<(usize, Changes)>> {
        let Some(side) = [RIGHT, LEFT].into_iter().find(|side| !self.pending[*side].is_empty()) else {
            return Ok(None);
        };
        let (mut batches, mut rows) = (Vec::new(), 0);
        while let Some(batch) = self.pending[side].pop_front_if(|_| rows < GATHERED_ROWS) {
            rows += batch.len();
            batches.push(batch);
        }
        Ok(Some((side, Changes::concat(&batches.iter().collect::<Vec<_>>())?)))
    }

    /// Lets go of the rows that nothing can match any more.
    fn release(&mut self, out: &mut Output) -> Result<()> {
        let Parts { plan, layout, sides, waiting } = &mut self.parts;
        let Some(band) = plan.band.as_ref().filter(|band| band.release.is_some()) else { return Ok(()) };
        for side in [LEFT, RIGHT] {
            let settled = self.horizons[1 - side].saturating_sub(band.reach(side)[1].unwrap_or(i64::MAX));
            if let Some(waiting) = &mut waiting[side] {
                waiting.release(settled, |rows| layout.alone(side, rows, out))?;
            }
            // Counting by key needs a side's total for as long as that can change.
            sides[side].expire(if band.keyed { settled.min(self.horizons[side]) } else { settled });
        }
        Ok(())
    }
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
        self.pending[side].extend((!changes.is_empty()).then_some(changes));
        Ok(())
    }

    fn end_step(&mut self, moved: &Watermarks, out: &mut Output) -> Result<()> {
        while out.changes.is_empty() {
            let mut probe = match self.probe.take() {
                Some(probe) => probe,
                None => match self.next_batch()? {
                    Some((side, changes)) => Probe::new(&self.parts, side, changes)?,
                    None => {
                        self.advance(moved);
                        return self.release(out);
                    }
                },
            };
            match probe.advance(&mut self.parts, out)? {
                true => self.probe = Some(probe),
                false => probe.finish(&mut self.parts, out)?,
            }
        }
        out.unfinished = true;
        Ok(())
    }

    fn stores(&self) -> Vec<&Store> {
        let Parts { sides, waiting, .. } = &self.parts;
        sides.iter().map(|side| &side.store).chain(waiting.iter().flatten().map(|it| &it.store)).collect()
    }
}

impl Parts {
    /// Whether rows match just when their keys do.
    fn counts_by_key(&self) -> bool {
        self.plan.conditions.is_empty() && self.plan.band.as_ref().is_none_or(|band| band.keyed)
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
