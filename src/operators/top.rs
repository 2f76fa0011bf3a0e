//! The rows of each partition whose `row_number`, `rank` or `dense_rank` lies within bounds.
//!
//! One walk goes through a partition's rows and its changes together, numbers each row as it was and as it now is,
//! and outputs the difference. It ends at the last number that is wanted. Where nothing differs for a while, it jumps
//! by the bag's counts to the next change or the next bound, so a change costs the rows that it changes. For
//! `dense_rank` it counts [distinct keys](super::distinct_keys) instead of rows.
//!
//! State: every row; or if none is ever retracted, only those up to the last number.

use std::ops::{Bound, ControlFlow, Range};
use std::sync::Arc;

use arrow::array::{Int64Array, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{Schema, SchemaRef};

use super::Output;
use super::distinct_keys::{DistinctKeys, is_row};
use super::partitions::{Part, Ranker, Writes};
use super::sorted_rows::RowForm;
use crate::data::{BATCH_ROWS, Changes, Strings, batch_of};
use crate::error::Result;
use crate::functions::packed::{past, split};
use crate::plan::{Numbering, Sorting, Top};
use crate::state::{Item, Layers};

/// A jump costs about as much as walking this far.
const IDLE_ROWS_MAX: usize = 32;

pub struct TopRows {
    top: Top,
    /// The output has the number as its last column.
    numbered: bool,
    form: RowForm,
    output: SchemaRef,
}

#[derive(Default)]
struct Emitted {
    items: Strings,
    /// Each change's item, number and weight. A row that moves has two, and is unpacked once.
    changes: Vec<(u32, i64, i64)>,
}

/// How far a walk has counted, in the partition as it was or as it is.
#[derive(Clone, Copy, Default)]
struct Count {
    rows: i64,
    /// The rank or dense rank of the current peers.
    rank: i64,
    /// None of those has been counted yet.
    vacant: bool,
}

/// Some copies of a row: `each` for every number in a range.
#[derive(PartialEq)]
struct Copies {
    numbers: Range<i64>,
    each: i64,
}

impl Count {
    fn start_peers(&mut self, numbering: Numbering) {
        self.rank = if numbering == Numbering::Rank { self.rows + 1 } else { self.rank + i64::from(!self.vacant) };
        self.vacant = true;
    }

    fn take(&mut self, numbering: Numbering, weight: i64) -> Copies {
        self.rows += weight;
        self.vacant &= weight == 0;
        match numbering {
            Numbering::RowNumber => Copies { numbers: self.rows - weight + 1..self.rows + 1, each: 1 },
            _ => Copies { numbers: self.rank..self.rank + 1, each: weight },
        }
    }
}

impl Copies {
    fn within(&self, skip: i64, last: i64) -> Self {
        let numbers = self.numbers.start.max(skip.saturating_add(1))..self.numbers.end.min(last.saturating_add(1));
        if numbers.is_empty() || self.each == 0 { Self { numbers: 0..0, each: 0 } } else { Self { numbers, ..*self } }
    }

    fn total(&self) -> i64 {
        (self.numbers.end - self.numbers.start) * self.each
    }
}

struct Walk<'a> {
    top: Top,
    numbered: bool,
    part: &'a Part<'a>,
    index: usize,
    /// Only for `dense_rank`.
    distinct: Option<DistinctKeys<'a>>,
    /// Those not yet reached.
    changes: &'a [Item<'a>],
    old: Count,
    new: Count,
    /// The sort key of the current peers, once `started`.
    key: &'a mut Vec<u8>,
    started: bool,
    idle_rows: usize,
    emitted: &'a mut Emitted,
    writes: &'a mut Writes,
}

impl Walk<'_> {
    /// Takes the next row in order. Breaks if neither it nor any later one is within the bounds.
    fn visit(&mut self, bytes: &[u8], old_weight: i64, change: i64) -> ControlFlow<()> {
        let Top { numbering, skip, last, retractions } = self.top;
        if numbering != Numbering::RowNumber && (!self.started || split(bytes).0 != &self.key[..]) {
            self.enter(split(bytes).0);
            self.old.start_peers(numbering);
            self.new.start_peers(numbering);
        }
        let (old, new) = (self.old.take(numbering, old_weight), self.new.take(numbering, old_weight + change));
        if old.numbers.start > last && new.numbers.start > last {
            return ControlFlow::Break(());
        }
        let stored = if retractions { 0 } else { new.within(0, last).total() - old_weight };
        if stored != 0 {
            self.writes.push(self.index, Item { bytes, weight: stored, note: &[] });
        }
        let (old, new) = (old.within(skip, last), new.within(skip, last));
        let differs = if self.numbered { old != new } else { old.total() != new.total() };
        self.idle_rows = if differs || stored != 0 || change != 0 { 0 } else { self.idle_rows + 1 };
        if differs && self.part.shown {
            let item = self.emitted.items.iter().len() as u32;
            self.emitted.items.push(bytes);
            let mut emit = |number, weight| self.emitted.changes.push((item, number, weight));
            if !self.numbered {
                emit(0, new.total() - old.total());
                return ControlFlow::Continue(());
            }
            for (own, other, sign) in [(&old, &new, -1), (&new, &old, 1)] {
                let unmatched = |number: &i64| own.each != other.each || !other.numbers.contains(number);
                own.numbers.clone().filter(unmatched).for_each(|number| emit(number, sign * own.each));
            }
        }
        ControlFlow::Continue(())
    }

    fn enter(&mut self, key: &[u8]) {
        self.key.clear();
        self.key.extend_from_slice(key);
        self.started = true;
    }

    /// Takes the changes up to a stored row, and then that row; or without one, all that are left.
    fn advance(&mut self, stored: Option<Item>) -> ControlFlow<()> {
        while let [change, rest @ ..] = self.changes
            && stored.is_none_or(|stored| change.bytes <= stored.bytes)
        {
            self.changes = rest;
            match stored.filter(|stored| stored.bytes == change.bytes) {
                Some(stored) => return self.visit(stored.bytes, stored.weight, change.weight),
                None => self.visit(change.bytes, 0, change.weight)?,
            }
        }
        stored.map_or(ControlFlow::Break(()), |stored| self.visit(stored.bytes, stored.weight, 0))
    }

    fn run(&mut self, layers: &Layers) -> Result<()> {
        let (bag, mut from) = (self.part.bag, Vec::new());
        let can_jump = self.distinct.is_none_or(|keys| keys.are_kept());
        loop {
            let (mut is_done, mut is_idle) = (false, false);
            bag.walk(layers, if from.is_empty() { Bound::Unbounded } else { Bound::Included(&from) }, false, |item| {
                if !is_row(&item) {
                    return ControlFlow::Break(());
                }
                is_done = self.advance(Some(item)).is_break();
                is_idle = self.idle_rows >= IDLE_ROWS_MAX && can_jump;
                if is_done || is_idle { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            if is_done || (!is_idle && self.advance(None).is_break()) {
                return Ok(());
            }
            self.idle_rows = 0;
            let next = if let Some(keys) = self.distinct { self.jump_keys(layers, keys)? } else { self.jump(layers)? };
            let Some(next) = next else { return Ok(()) };
            from = next;
        }
    }

    /// Of the rows or keys from `here` on, counted from 0 as they were: the first that crosses a bound if it is moved
    /// by `shift`, or if the number is shown, gets another.
    fn first_affected(&self, here: i64, shift: i64) -> Option<i64> {
        let Top { skip, last, .. } = self.top;
        let crossing = |from: i64, to: i64| from.saturating_sub(shift.max(0))..to.saturating_sub(shift.min(0));
        let zones = [crossing(skip, if self.numbered { last } else { skip }), crossing(last, last)];
        zones.into_iter().find(|zone| shift != 0 && here < zone.end).map(|zone| zone.start.max(here))
    }

    /// As [`Self::jump`], for `dense_rank`.
    fn jump_keys(&mut self, layers: &Layers, keys: DistinctKeys) -> Result<Option<Vec<u8>>> {
        let (bag, shift) = (self.part.bag, self.new.rank - self.old.rank);
        let crosser = self.first_affected(self.old.rank, shift).map(|at| keys.at(layers, at)).transpose()?.flatten();
        let change = self.changes.first().filter(|it| crosser.as_ref().is_none_or(|crosser| it.bytes < &crosser[..]));
        let (key, next) = match (change, &crosser) {
            (Some(change), _) => (split(change.bytes).0, change.bytes),
            (None, Some(key)) => (&key[..], &key[..]),
            (None, None) => return Ok(None),
        };
        if key != &self.key[..] {
            self.enter(key);
            self.old.rank = keys.count_before(layers, key)? + 1;
            self.old.vacant = bag.weight_before(layers, key)? == bag.weight_before(layers, next)?;
            self.new = Count { rank: self.old.rank + shift, ..self.old };
        }
        Ok(Some(next.to_vec()))
    }

    /// Counts on to the next place where something may differ, if there is one, and returns it.
    fn jump(&mut self, layers: &Layers) -> Result<Option<Vec<u8>>> {
        let (bag, numbering, shift) = (self.part.bag, self.top.numbering, self.new.rows - self.old.rows);
        let crosser =
            self.first_affected(self.old.rows, shift).map(|at| bag.item_at(layers, at)).transpose()?.flatten();
        let crosser = crosser.map(|(item, _)| match split(&item).0 {
            _ if numbering == Numbering::RowNumber => item,
            key if key == &self.key[..] => past(key),
            key => [key, &[0]].concat(),
        });
        let change = self.changes.first().filter(|it| crosser.as_ref().is_none_or(|crosser| it.bytes < &crosser[..]));
        if let Some(key) =
            change.map(|it| split(it.bytes).0).filter(|it| numbering == Numbering::Rank && *it != &self.key[..])
        {
            self.enter(key);
            self.old.rank = bag.weight_before(layers, key)? + 1;
            self.new.rank = self.old.rank + shift;
        }
        let Some(next) = change.map(|change| change.bytes.to_vec()).or(crosser) else { return Ok(None) };
        self.old.rows = bag.weight_before(layers, &next)?;
        self.new.rows = self.old.rows + shift;
        Ok(Some(next))
    }
}

impl TopRows {
    pub fn new(sorting: &Sorting, top: Top, input: &Schema, output: SchemaRef) -> Self {
        Self { top, numbered: output.fields().len() > sorting.kept.len(), form: RowForm::new(sorting, input), output }
    }
}

impl Ranker for TopRows {
    fn change(&mut self, layers: &Layers, parts: &[Part], writes: &mut Writes, out: &mut Output) -> Result<()> {
        let (mut emitted, mut key) = (Emitted::default(), Vec::new());
        let changed_bytes: usize = parts.iter().flat_map(|part| part.changes).map(|change| change.bytes.len()).sum();
        emitted.items.bytes.reserve((2 * changed_bytes).min(1 << 20));
        for (index, part) in parts.iter().enumerate() {
            // A partition that is shown at its close comes with all that its bag holds.
            let changes = &part.changes[..part.changes.partition_point(is_row)];
            let is_dense = self.top.numbering == Numbering::DenseRank;
            let distinct = is_dense.then(|| DistinctKeys::of(part.bag, layers)).transpose()?;
            if self.top.retractions {
                changes.iter().for_each(|change| writes.push(index, *change));
            }
            if part.shown || !self.top.retractions {
                let (top, numbered, (old, new)) = (self.top, self.numbered, Default::default());
                let (key, emitted, writes) = (&mut key, &mut emitted, &mut *writes);
                Walk {
                    top,
                    numbered,
                    part,
                    index,
                    distinct,
                    changes,
                    old,
                    new,
                    key,
                    started: false,
                    idle_rows: 0,
                    emitted,
                    writes,
                }
                .run(layers)?;
            }
            distinct.map(|keys| keys.update(layers, index, writes)).transpose()?;
        }

        for changes in emitted.changes.chunks(BATCH_ROWS) {
            let (first, last) = (changes[0].0, changes[changes.len() - 1].0);
            let unpacked = self.form.unpack((first..last + 1).map(|item| emitted.items.get(item as usize)))?;
            // Apart, as that is how a view's history has them.
            for sign in [-1, 1] {
                let own = changes.iter().filter(|(.., weight)| weight.signum() == sign);
                let (rows, numbers, weights): (Vec<u32>, Vec<i64>, Vec<i64>) =
                    own.map(|(item, number, weight)| (item - first, *number, *weight)).collect();
                let mut columns = match rows.iter().copied().eq(0..=last - first) {
                    true => unpacked.clone(),
                    false if rows.is_empty() => continue,
                    false => take_arrays(&unpacked, &UInt32Array::from(rows), None)?,
                };
                columns.extend(self.numbered.then(|| Arc::new(Int64Array::from(numbers)) as _));
                out.push(Changes::weighted(batch_of(&self.output, columns, weights.len())?, weights));
            }
        }
        Ok(())
    }

    fn takes_any_lots(&self) -> bool {
        true
    }

    fn takes_appended_lots(&self) -> bool {
        true
    }
}
