//! The states of an aggregate's functions for many groups, in slots that are taken and given back.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, NullArray, StructArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Int64Type;

use crate::data::{Changes, RepeatFinder, Repeats, SqlType};
use crate::error::Result;
use crate::functions::aggregates::{Accumulator, Function, Move, Slot};
use crate::plan::Grouping;

/// Room for this many slots is kept even while none is in use.
const IDLE_SLOTS_MAX: usize = 2048;

pub struct States {
    grouping: Grouping,
    pub accumulators: Vec<Box<dyn Accumulator>>,
    /// By call.
    repeats: Vec<RepeatFinder>,
    slots: usize,
    /// Their states are empty, or will be once the moves that are owed have been applied.
    free: Vec<Slot>,
}

impl States {
    pub fn new(grouping: &Grouping) -> Result<Self> {
        let accumulators = grouping.calls.iter().map(|call| {
            let input = call.argument.as_ref().map_or(&SqlType::BigInt, |(_, input)| input);
            call.function.accumulator(input, call.distinct, grouping.retractions)
        });
        let accumulators = accumulators.collect::<Result<_>>()?;
        let repeats = vec![RepeatFinder::default(); grouping.calls.len()];
        Ok(Self { grouping: grouping.clone(), accumulators, repeats, slots: 0, free: Vec::new() })
    }

    /// A slot with empty states.
    #[inline]
    pub fn take(&mut self) -> Slot {
        self.free.pop().unwrap_or_else(|| {
            self.slots += 1;
            self.slots as Slot - 1
        })
    }

    /// Gives a slot back. The caller applies `moves` before it uses any slot in another way.
    #[inline]
    pub fn release(&mut self, slot: Slot, moves: &mut Vec<Move>) {
        moves.push(Move::Clear(slot));
        self.free.push(slot);
    }

    pub fn release_all(&mut self, slots: impl Iterator<Item = Slot>) -> Result<()> {
        let mut moves = Vec::new();
        slots.for_each(|slot| self.release(slot, &mut moves));
        self.apply(&moves);
        if self.free.len() == self.slots && self.slots > IDLE_SLOTS_MAX {
            *self = Self::new(&self.grouping)?;
        }
        Ok(())
    }

    /// The accumulators, with room for every slot that has been taken.
    pub fn grown(&mut self) -> &mut [Box<dyn Accumulator>] {
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.grow(self.slots));
        &mut self.accumulators
    }

    /// Adds each row to its slot.
    pub fn update(&mut self, slots: &[Slot], rows: &Changes) {
        self.grown();
        let sampled = self.grouping.calls.last().filter(|call| call.function == Function::IsExact);
        let sample_weights = sampled.and_then(|call| call.argument.as_ref()).map(|(column, _)| *column);
        for ((accumulator, call), repeats) in
            self.accumulators.iter_mut().zip(&self.grouping.calls).zip(&mut self.repeats)
        {
            let searches = call.distinct || call.function.keeps_values(self.grouping.retractions);
            match &call.argument {
                Some((column, _)) if let (Function::Margin(_), Some(weights)) = (call.function, sample_weights) => {
                    let pair = |column: usize| {
                        (rows.rows.schema_ref().fields()[column].clone(), rows.rows.column(column).clone())
                    };
                    let pairs = StructArray::from(vec![pair(*column), pair(weights)]);
                    accumulator.update(slots, &pairs, rows.weights.as_deref())
                }
                Some((column, _))
                    if searches
                        && rows.weights.is_none()
                        && let Some((slots, values, copies)) = counted(repeats, slots, rows.rows.column(*column)) =>
                {
                    accumulator.update(&slots, &values, Some(&copies))
                }
                Some((column, _)) => accumulator.update(slots, rows.rows.column(*column), rows.weights.as_deref()),
                None => accumulator.update(slots, &NullArray::new(rows.len()), rows.weights.as_deref()),
            }
        }
    }

    /// Adds each written state to its slot.
    pub fn merge(&mut self, slots: &[Slot], mut states: Vec<&[u8]>) -> Result<()> {
        self.grown().iter_mut().try_for_each(|accumulator| accumulator.merge(slots, &mut states))
    }

    pub fn apply(&mut self, moves: &[Move]) {
        self.grown().iter_mut().for_each(|accumulator| accumulator.apply(moves));
    }

    pub fn write(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()> {
        self.accumulators.iter().try_for_each(|accumulator| accumulator.write(slot, out))
    }

    /// See [`Accumulator::values_held`].
    pub fn values_held(&self, slot: Slot) -> Option<usize> {
        self.accumulators.iter().map(|accumulator| accumulator.values_held(slot)).sum()
    }

    pub fn row_counts(&self, slots: &[Slot]) -> Result<arrow::buffer::ScalarBuffer<i64>> {
        Ok(self.accumulators[0].evaluate(slots)?.as_primitive::<Int64Type>().values().clone())
    }

    pub fn bytes(&self) -> usize {
        self.accumulators.iter().map(|accumulator| accumulator.bytes(self.slots - self.free.len())).sum()
    }
}

/// If values often repeat within a slot: each such pair once, and its copies.
fn counted(finder: &mut RepeatFinder, slots: &[Slot], values: &ArrayRef) -> Option<(Vec<Slot>, ArrayRef, Vec<i64>)> {
    let pairs = [Arc::new(UInt32Array::from(slots.to_vec())) as ArrayRef, values.clone()];
    let Repeats { firsts, first_of } = finder.find(&pairs, slots.len())?;
    let mut copies = vec![0; firsts.len()];
    first_of.into_iter().for_each(|first| copies[first as usize] += 1);
    let slots = firsts.iter().map(|row| slots[*row as usize]).collect();
    Some((slots, take(values, &UInt32Array::from(firsts), None).ok()?, copies))
}
