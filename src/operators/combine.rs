//! Rows to partials, before the exchange, so that what crosses between workers grows with the groups
//! and not with the rows. A row is added once, to its slice, however many windows it is in.
//!
//! Nothing is kept from step to step.

use arrow::array::{AsArray, Int64Array};
use arrow::compute::is_not_null;
use arrow::datatypes::TimestampMicrosecondType;

use super::partials::{Builder, GroupIndex};
use super::states::States;
use super::{Operator, Output, Port, Watermarks};
use crate::data::Changes;
use crate::error::Result;
use crate::functions::aggregates::Slot;
use crate::plan::{Grouping, Window};

/// Past this the table falls out of cache, and there is little left to combine.
const GROUPS_MAX: usize = 32_768;

pub struct Combine {
    keys: Vec<usize>,
    slices: Option<(usize, Window)>,
    groups: GroupIndex,
    /// By group.
    slots: Vec<Slot>,
    states: States,
    /// How many groups it last passed on.
    expected: usize,
}

impl Combine {
    pub fn new(grouping: &Grouping, keys: &[usize], slices: Option<(usize, Window)>) -> Result<Self> {
        let states = States::new(grouping)?;
        Ok(Self { keys: keys.to_vec(), slices, groups: GroupIndex::default(), slots: Vec::new(), states, expected: 0 })
    }

    fn groups_of(&mut self, rows: &Changes) -> Result<Vec<Slot>> {
        let slices = self.slices.map(|(time, window)| {
            let times = rows.rows.column(time).as_primitive::<TimestampMicrosecondType>().values();
            Int64Array::from_iter_values(times.iter().copied().map(window.time_slicer()))
        });
        self.groups.number_rows(&rows.columns(&self.keys), slices, rows.len())
    }

    fn flush(&mut self, out: &mut Output) -> Result<()> {
        let mut partials = Builder::default();
        self.expected = if self.slots.is_empty() { self.expected } else { self.slots.len() };
        for (key, slot) in std::mem::take(&mut self.groups).keys().zip(&self.slots) {
            partials.push(key, out, |states| self.states.write(*slot, states))?;
        }
        self.states.release_all(std::mem::take(&mut self.slots).into_iter())?;
        partials.finish(out)
    }
}

impl Operator for Combine {
    fn push(&mut self, _: Port, mut rows: Changes, out: &mut Output) -> Result<()> {
        if let Some(times) = self.slices.map(|(time, _)| rows.rows.column(time)).filter(|it| it.null_count() > 0) {
            rows = rows.filter(&is_not_null(times)?)?;
        }
        if self.slots.is_empty() {
            self.groups = GroupIndex::with_capacity(self.expected.min(4 * rows.len()));
        }
        let mut slots = self.groups_of(&rows)?;
        self.slots.resize_with(self.groups.len(), || self.states.take());
        slots.iter_mut().for_each(|group| *group = self.slots[*group as usize]);
        self.states.update(&slots, &rows);
        if self.groups.len() >= GROUPS_MAX { self.flush(out) } else { Ok(()) }
    }

    fn end_step(&mut self, _: &Watermarks, out: &mut Output) -> Result<()> {
        self.flush(out)
    }
}
