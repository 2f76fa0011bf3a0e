//! Rows to partials, before the exchange, so that what crosses between workers grows with the groups
//! and not with the rows. A row is added once, to its slice, however many windows it is in.
//!
//! Many states that each have allocations of their own, as for `count(DISTINCT …)`, would miss the cache at every row. Their
//! rows are held instead, and added a few groups at a time. Nothing is kept from step to step.

use arrow::array::{AsArray, Int64Array};
use arrow::compute::is_not_null;
use arrow::datatypes::TimestampMicrosecondType;

use super::partials::{Builder, GroupIndex};
use super::states::States;
use super::{Operator, Output, Port, Watermarks};
use crate::data::{Changes, grouped};
use crate::error::Result;
use crate::functions::aggregates::{Function, Slot};
use crate::plan::{Call, Grouping, Window};

/// Past this the table falls out of cache, and there is little left to combine.
const GROUPS_MAX: usize = 32_768;
const HELD_GROUPS_MIN: usize = 1024;
const HELD_ROWS_MAX: usize = 131_072;
const PIECE_GROUPS: usize = 256;

pub struct Combine {
    keys: Vec<usize>,
    slices: Option<(usize, Window)>,
    groups: GroupIndex,
    /// By group, unless its rows are held.
    slots: Vec<Slot>,
    states: States,
    has_large_states: bool,
    held: Vec<Changes>,
    /// By row.
    held_groups: Vec<u32>,
    /// How many groups it last passed on.
    expected: usize,
}

impl Combine {
    pub fn new(grouping: &Grouping, keys: &[usize], slices: Option<(usize, Window)>) -> Result<Self> {
        let is_large = |Call { function, distinct, .. }: &Call| {
            *distinct
                || function.keeps_values(grouping.retractions)
                || matches!(function, Function::Synopsis(_) | Function::OfPairs(_))
        };
        let (states, has_large_states) = (States::new(grouping)?, grouping.calls.iter().any(is_large));
        let (groups, slots, held, held_groups, expected) = Default::default();
        Ok(Self { keys: keys.to_vec(), slices, groups, slots, states, has_large_states, held, held_groups, expected })
    }

    fn groups_of(&mut self, rows: &Changes) -> Result<Vec<Slot>> {
        let slices = self.slices.map(|(time, window)| {
            let times = rows.rows.column(time).as_primitive::<TimestampMicrosecondType>().values();
            Int64Array::from_iter_values(times.iter().copied().map(window.time_slicer()))
        });
        self.groups.number_rows(&rows.columns(&self.keys), slices, rows.len())
    }

    fn flush(&mut self, out: &mut Output) -> Result<()> {
        let (groups, mut partials) = (std::mem::take(&mut self.groups), Builder::default());
        self.expected = if groups.len() == 0 { self.expected } else { groups.len() };
        let mut pass_on = |states: &mut States, first: usize, slots: &[Slot]| {
            for (slot, group) in slots.iter().zip(first..) {
                partials.push(groups.key(group), out, |written| states.write(*slot, written))?;
            }
            states.release_all(slots.iter().copied())
        };
        if self.held.is_empty() {
            pass_on(&mut self.states, 0, &std::mem::take(&mut self.slots))?;
        } else {
            let (held, group_of) = (std::mem::take(&mut self.held), std::mem::take(&mut self.held_groups));
            let (rows, (order, ends)) =
                (Changes::concat(&Vec::from_iter(&held))?, grouped(group_of.iter().copied(), groups.len()));
            let mut start = 0;
            for (ends, first) in ends.chunks(PIECE_GROUPS).zip((0..).step_by(PIECE_GROUPS)) {
                let own = &order[start..ends[ends.len() - 1] as usize];
                let slots = Vec::from_iter(ends.iter().map(|_| self.states.take()));
                let targets = Vec::from_iter(own.iter().map(|row| slots[group_of[*row as usize] as usize - first]));
                self.states.update(&targets, &rows.take(own.to_vec())?);
                pass_on(&mut self.states, first, &slots)?;
                start += own.len();
            }
        }
        partials.finish(out)
    }
}

impl Operator for Combine {
    fn push(&mut self, _: Port, mut rows: Changes, out: &mut Output) -> Result<()> {
        if let Some(times) = self.slices.map(|(time, _)| rows.rows.column(time)).filter(|it| it.null_count() > 0) {
            rows = rows.filter(&is_not_null(times)?)?;
        }
        if self.groups.len() == 0 {
            self.groups = GroupIndex::with_capacity(self.expected.min(4 * rows.len()));
        }
        let mut slots = self.groups_of(&rows)?;
        if self.has_large_states && self.expected >= HELD_GROUPS_MIN {
            self.held_groups.append(&mut slots);
            self.held.push(rows);
        } else {
            self.slots.resize_with(self.groups.len(), || self.states.take());
            slots.iter_mut().for_each(|group| *group = self.slots[*group as usize]);
            self.states.update(&slots, &rows);
        }
        let is_full = self.groups.len() >= GROUPS_MAX || self.held_groups.len() >= HELD_ROWS_MAX;
        if is_full { self.flush(out) } else { Ok(()) }
    }

    fn end_step(&mut self, _: &Watermarks, out: &mut Output) -> Result<()> {
        self.flush(out)
    }
}
