//! The frames of rows in order, and aggregates over them.
//!
//! From row to row, neither end of a frame moves back. So the frames fall into blocks that have a *pivot* in common,
//! and each frame is a suffix before the pivot plus a prefix after it. A row is added to one state of each kind, and a
//! frame costs three merges, however wide it is and whether or not the function can take a value away again.

use std::ops::Range;

use arrow::array::{ArrayRef, NullArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;

use super::stretches::{Axis, Point, Stretches};
use crate::data::size::bytes_of;
use crate::data::{SqlType, Strings};
use crate::error::Result;
use crate::functions::aggregates::{Accumulator, Function, Move, Slot, evaluate_each};
use crate::functions::allowance;
use crate::functions::packed::split;
use crate::functions::rows::Failures;
use crate::plan::{Call, FrameEdge};

/// Stretches with a row for each copy of an item. Each gives two *runs*: as it was, and as it is.
pub struct Rows<'a> {
    stretches: &'a Stretches,
    axis: Axis,
    pub runs: Vec<Range<usize>>,
    /// By row.
    pub items: Vec<u32>,
    groups: Vec<u32>,
    /// The first row of each group of peers, and then the number of rows.
    group_starts: Vec<usize>,
    /// By item: its rows in both runs.
    pub copies: Vec<[Range<usize>; 2]>,
}

impl<'a> Rows<'a> {
    pub fn new(stretches: &'a Stretches, axis: Axis) -> Self {
        let (mut runs, mut items, mut groups, mut group_starts) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut copies = vec![[0..0, 0..0]; stretches.weights.len()];
        for (stretch, side) in stretches.all.iter().flat_map(|stretch| [(stretch, 0), (stretch, 1)]) {
            let (start, mut key) = (items.len(), None);
            for item in stretch.items.clone().filter(|item| stretches.weights[*item][side] > 0) {
                let own = Some(split(stretches.items.get(item)).0);
                group_starts.extend((std::mem::replace(&mut key, own) != own).then_some(items.len()));
                let end = items.len() + stretches.weights[item][side] as usize;
                copies[item][side] = items.len()..end;
                items.resize(end, item as u32);
                groups.resize(end, group_starts.len() as u32 - 1);
            }
            runs.push(start..items.len());
        }
        group_starts.push(items.len());
        Self { stretches, axis, runs, items, groups, group_starts, copies }
    }

    /// A value for each row, which is given with its run.
    pub fn map<T>(&self, value: &dyn Fn(usize, &Range<usize>) -> T) -> Vec<T> {
        self.runs.iter().flat_map(|run| run.clone().map(move |row| value(row, run))).collect()
    }

    pub fn peers_end(&self, row: usize) -> usize {
        self.group_starts[self.groups[row] as usize + 1]
    }

    pub fn frames(&self, start: FrameEdge, end: FrameEdge) -> Vec<Range<usize>> {
        self.edges(start, false)
            .into_iter()
            .zip(self.edges(end, true))
            .map(|(start, end)| start..end.max(start))
            .collect()
    }

    /// For each row, the first row of its frame, or the one past the last.
    fn edges(&self, edge: FrameEdge, is_end: bool) -> Vec<usize> {
        let moved = |from: usize, by: i64| (from + usize::from(is_end)).saturating_add_signed(by as isize);
        match edge {
            FrameEdge::Unbounded => self.map(&|_, run| if is_end { run.end } else { run.start }),
            FrameEdge::Rows(rows) => self.map(&|row, run| moved(row, rows).clamp(run.start, run.end)),
            FrameEdge::Groups(groups) => self.map(&|row, run| {
                let group = moved(self.groups[row] as usize, groups).min(self.group_starts.len() - 1);
                self.group_starts[group].clamp(run.start, run.end)
            }),
            distance => {
                let point = |item: &u32| self.axis.point(split(self.stretches.items.get(*item as usize)).0);
                let points: Vec<Point> = self.items.iter().map(point).collect();
                self.map(&|row, run| {
                    let edge = self.axis.moved(points[row], distance);
                    run.start + points[run.clone()].partition_point(|it| *it < edge || (is_end && *it == edge))
                })
            }
        }
    }
}

/// A run, and the written states of the rows before it.
pub type Seed<'a> = (usize, &'a [u8]);

/// An aggregate's state over each row's frame.
pub struct Folded {
    accumulator: Box<dyn Accumulator>,
    /// By row, the number of its frame. Frame `n` has its prefix, and in the end its total, in slot `2n + 1`, and its
    /// suffix in the next. Slot 0 takes the rows that are in neither.
    frame_of: Vec<u32>,
    frames: u32,
}

fn prefix(frame: u32) -> Slot {
    2 * frame + 1
}

impl Folded {
    /// Takes the first state off each of `seeds`.
    pub fn new(
        call: &Call,
        values: &Option<ArrayRef>,
        runs: &[Range<usize>],
        frames: &[Range<usize>],
        seeds: &mut [Seed],
    ) -> Result<Self> {
        let (mut prefixes, mut suffixes) = (vec![0; frames.len()], vec![0; frames.len()]);
        let (mut forwards, mut backwards, mut totals) = (Vec::new(), Vec::new(), Vec::new());
        let (mut frame_of, mut count, mut first_slots) = (Vec::with_capacity(frames.len()), 0, Vec::new());
        for run in runs {
            first_slots.push(if run.is_empty() { 0 } else { prefix(count) });
            let (mut pivot, mut filled) = (run.start, run.start);
            for same in frames[run.clone()].chunk_by(|a, b| a == b) {
                let (frame, slot, is_first) = (&same[0], prefix(count), frame_of.len() == run.start);
                if frame.start > pivot {
                    (pivot, filled) = (frame.end, frame.end);
                } else if !is_first {
                    forwards.push(Move::Add { to: slot, from: slot - 2 });
                    backwards.extend((frame.start < pivot).then_some(Move::Add { to: slot - 1, from: slot + 1 }));
                }
                prefixes[filled..frame.end].fill(slot);
                filled = frame.end;
                frame_of.resize(frame_of.len() + same.len(), count);
                if frame.start < pivot {
                    let next_start = frames[..run.end].get(frame_of.len()).map_or(pivot, |next| next.start.min(pivot));
                    suffixes[frame.start..next_start].fill(slot + 1);
                    totals.push(Move::Add { to: slot, from: slot + 1 });
                }
                count += 1;
            }
        }

        if let (Function::Collect, Some(values)) = (call.function, values) {
            // Each frame has a copy of its values.
            let value_bytes = bytes_of(values, 0..values.len()) / values.len().max(1) + size_of::<(Vec<u8>, i64)>();
            allowance::require(frames.chunk_by(|a, b| a == b).map(|same| same[0].len() * value_bytes).sum())?;
        }
        let input = call.argument.as_ref().map_or(&SqlType::BigInt, |(_, input)| input);
        let mut accumulator = call.function.accumulator(input, false, false)?;
        accumulator.grow(prefix(count) as usize);
        let (targets, mut states): (Vec<Slot>, Vec<&[u8]>) =
            seeds.iter().map(|(run, it)| (first_slots[*run], *it)).unzip();
        accumulator.merge(&targets, &mut states)?;
        seeds.iter_mut().zip(states).for_each(|(seed, rest)| seed.1 = rest);
        let values = values.clone().unwrap_or_else(|| std::sync::Arc::new(NullArray::new(frames.len())));
        accumulator.update(&prefixes, &values, None);
        if !totals.is_empty() {
            accumulator.update(&suffixes, &values, None);
        }
        backwards.reverse();
        [forwards, backwards, totals].iter().for_each(|moves| accumulator.apply(moves));
        Ok(Self { accumulator, frame_of, frames: count })
    }

    /// Each row's result.
    pub fn evaluate(&self, output: &DataType) -> Result<(ArrayRef, Failures)> {
        let (results, failed) =
            evaluate_each(&*self.accumulator, &Vec::from_iter((0..self.frames).map(prefix)), output);
        let first_row = |frame: usize| self.frame_of.partition_point(|other| (*other as usize) < frame);
        let failures =
            failed.iter().flat_map(|(at, error)| (first_row(*at)..first_row(at + 1)).map(|row| (row, error.clone())));
        Ok((take(&results, &UInt32Array::from(self.frame_of.clone()), None)?, failures.collect()))
    }

    /// The states of some rows' frames.
    pub fn write(&self, rows: &[usize]) -> Result<Strings> {
        let mut states = Strings::default();
        for row in rows {
            self.accumulator.write(prefix(self.frame_of[*row]), &mut states.bytes)?;
            states.end();
        }
        Ok(states)
    }
}
