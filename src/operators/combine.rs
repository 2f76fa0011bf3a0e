//! Rows to partials, before the exchange, so that what crosses between workers grows with the groups
//! and not with the rows. A row is added once, to its slice, however many windows it is in.
//!
//! Nothing is kept from step to step.

use arrow::array::AsArray;
use arrow::compute::is_not_null;
use arrow::datatypes::TimestampMicrosecondType;

use super::exchange::keys_of;
use super::partials::{Builder, GroupIndex};
use super::states::States;
use super::{Operator, Output, Port, Watermarks};
use crate::data::Changes;
use crate::error::Result;
use crate::functions::aggregates::Slot;
use crate::plan::{Grouping, Window};
use crate::state::Key;

/// Past this the table falls out of cache, and there is little left to combine.
const GROUPS_MAX: usize = 32_768;

pub struct Combine {
    keys: Vec<usize>,
    slices: Option<(usize, Window)>,
    groups: GroupIndex,
    /// By group.
    slots: Vec<Slot>,
    states: States,
}

impl Combine {
    pub fn new(grouping: &Grouping, keys: &[usize], slices: Option<(usize, Window)>) -> Result<Self> {
        let states = States::new(grouping)?;
        Ok(Self { keys: keys.to_vec(), slices, groups: GroupIndex::default(), slots: Vec::new(), states })
    }

    fn groups_of(&mut self, rows: &Changes) -> Vec<Slot> {
        let Some((time, window)) = self.slices else {
            if self.keys.is_empty() {
                return vec![self.groups.number(Key::new(0, &[])); rows.len()];
            }
            return keys_of(rows, &self.keys).iter().map(|key| self.groups.number(Key::new(0, key))).collect();
        };
        let mut slice_of = window.time_slicer();
        let times = rows.rows.column(time).as_primitive::<TimestampMicrosecondType>().values();
        let keys = keys_of(rows, &self.keys);
        keys.iter().zip(times).map(|(key, time)| self.groups.number(Key::new(slice_of(*time), key))).collect()
    }

    fn flush(&mut self, out: &mut Output) -> Result<()> {
        let mut partials = Builder::default();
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
        let mut slots = self.groups_of(&rows);
        self.slots.resize_with(self.groups.len(), || self.states.take());
        slots.iter_mut().for_each(|group| *group = self.slots[*group as usize]);
        self.states.update(&slots, &rows);
        if self.groups.len() >= GROUPS_MAX { self.flush(out) } else { Ok(()) }
    }

    fn end_step(&mut self, _: &Watermarks, out: &mut Output) -> Result<()> {
        self.flush(out)
    }
}
