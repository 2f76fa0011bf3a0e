//! The values of DISTINCT calls, for groups that have too many to keep in their totals.
//!
//! Each value is an entry of its own, so a step reads only those that it brings, and the rest can go to disk.
//!
//! ```text
//! key:    the group's key | the value, as a state writes it
//! value:  its copies in each DISTINCT call: signed varints
//! ```

use super::partials::GroupIndex;
use super::states::States;
use crate::data::{BATCH_ROWS, Strings};
use crate::error::Result;
use crate::functions::aggregates::Slot;
use crate::plan::Grouping;
use crate::state::{Key, Store, put_signed, take_signed};

pub struct DistinctValues {
    pub store: Store,
    /// The numbers of the DISTINCT calls.
    calls: Vec<usize>,
}

/// Changes that are looked up together.
#[derive(Default)]
struct Lot {
    entries: GroupIndex,
    changes: Vec<Change>,
}

struct Change {
    entry: u32,
    /// In the entry's key.
    value_start: u32,
    /// Into `calls`.
    call: u32,
    slot: Slot,
    copies: i64,
}

impl DistinctValues {
    pub fn of(grouping: &Grouping, store: impl FnOnce() -> Store) -> Option<Self> {
        let calls = Vec::from_iter((0..grouping.calls.len()).filter(|call| grouping.calls[*call].distinct));
        (!calls.is_empty()).then(|| Self { store: store(), calls })
    }

    /// Moves the values in each slot to its group's entries. The slot keeps only the effect of those that came or went by that.
    pub fn take_from<'a>(&self, states: &mut States, groups: impl Iterator<Item = (Key<'a>, Slot)>) -> Result<()> {
        let (mut lot, mut name, mut values, mut copies) = (Lot::default(), Vec::new(), Strings::default(), Vec::new());
        for (group, slot) in groups {
            for (number, call) in self.calls.iter().zip(0..) {
                values.clear();
                states.accumulators[*number].take_values(slot, &mut values, &mut copies)?;
                for (value, copies) in values.iter().zip(copies.drain(..)) {
                    name.clear();
                    name.extend_from_slice(group.bytes);
                    name.extend_from_slice(value);
                    let entry = lot.entries.number(group.beside(&name));
                    lot.changes.push(Change { entry, value_start: group.bytes.len() as u32, call, slot, copies });
                    if lot.changes.len() == BATCH_ROWS {
                        self.settle(std::mem::take(&mut lot), states)?;
                    }
                }
            }
        }
        self.settle(lot, states)
    }

    fn settle(&self, Lot { entries, changes }: Lot, states: &mut States) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let (keys, width) = (Vec::from_iter(entries.keys()), self.calls.len());
        let mut stored = vec![0; keys.len() * width];
        self.store.read().get(keys.iter().copied(), |entry, mut value| {
            stored[entry * width..][..width].fill_with(|| take_signed(&mut value));
            Ok(())
        })?;
        for Change { entry, value_start, call, slot, copies } in changes {
            let held = &mut stored[entry as usize * width + call as usize];
            let weight = i64::from(*held + copies > 0) - i64::from(*held > 0);
            *held += copies;
            if weight != 0 {
                let value = &keys[entry as usize].bytes[value_start as usize..];
                states.accumulators[self.calls[call as usize]].update_written(slot, value, weight)?;
            }
        }
        self.store.put_all(&keys, |entry, value| {
            let copies = &stored[entry * width..][..width];
            copies.iter().for_each(|copies| put_signed(*copies, value));
            Ok(copies.iter().any(|copies| *copies != 0))
        })
    }
}
