//! ASOF joins: a left row's partner is the last right row that is at most `high` after it.
//!
//! One that looks ahead is the same over inverted ordinals. A right change concerns the left rows from it
//! up to the next right row; those are retracted before it is stored, and looked up again after.
//!
//! With watermarks, a key that is written loses the left rows that are final, and the right rows that a
//! later one hides for good. On close, left rows wait and are looked up once, when they are final.

use std::ops::{Bound, ControlFlow};

use arrow::array::{ArrayRef, new_null_array};

use super::layout::{Alone, Picked};
use super::side::{Delta, Roots};
use super::{Parts, band};
use crate::data::{BATCH_ROWS, Changes, Strings, batch_of};
use crate::error::Result;
use crate::operators::Output;
use crate::plan::{JoinKind, LEFT, RIGHT};
use crate::state::{Bag, Item, Layers};

/// The last item whose ordinal is at most `limit`.
fn last_up_to(bag: Bag, layers: &Layers, limit: i128, width: usize, mut found: impl FnMut(Item)) -> Result<()> {
    let after = band::encode(limit + 1, width);
    let from = if band::decode(&after, width) > limit { Bound::Excluded(&after[..width]) } else { Bound::Unbounded };
    bag.walk(layers, from, true, |item| {
        found(item);
        ControlFlow::Break(())
    })
}

/// Visits the items whose ordinals are at least `first`, while `visit` says to go on.
fn walk_from(
    bag: Bag,
    layers: &Layers,
    first: i128,
    width: usize,
    mut visit: impl FnMut(i128, Item) -> bool,
) -> Result<()> {
    bag.walk(layers, Bound::Included(&band::encode(first, width)[..width]), false, |item| {
        let ordinal = band::decode(item.bytes, width);
        if ordinal < first || visit(ordinal, item) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })
}

impl Parts {
    fn high(&self) -> i128 {
        self.plan.band.as_ref().and_then(|band| band.high.or(band.low.map(|low| -low))).unwrap_or(0).into()
    }

    /// `horizons` are those from before the step.
    pub(super) fn match_nearest(
        &mut self,
        side: usize,
        changes: Changes,
        horizons: [i64; 2],
        out: &mut Output,
    ) -> Result<()> {
        if let Some(waiting) = &mut self.waiting[side] {
            let (rows, columns) = (changes.len(), changes.rows.columns().iter().cloned().map(Some).collect());
            waiting.add(Alone {
                columns,
                matched: vec![false; rows],
                weights: changes.weight_array().values().to_vec(),
            });
            return Ok(());
        }
        let delta = self.sides[side].sort(changes)?;
        if side == LEFT {
            self.look_up(&delta, 1, out)?;
            return self.store(LEFT, &delta, horizons);
        }
        let concerned = self.concerned(&delta)?;
        concerned.iter().try_for_each(|rows| self.look_up(rows, -1, out))?;
        self.store(RIGHT, &delta, horizons)?;
        concerned.iter().try_for_each(|rows| self.look_up(rows, 1, out))
    }

    /// Left rows, of which only the columns in use are known.
    pub(super) fn left_rows(&self, columns: Vec<Option<ArrayRef>>, weights: Vec<i64>) -> Result<Delta> {
        let left = &self.sides[LEFT];
        let columns = columns.into_iter().zip(left.schema.fields());
        let columns = columns.map(|(it, field)| it.unwrap_or_else(|| new_null_array(field.data_type(), weights.len())));
        left.sort(Changes::weighted(batch_of(&left.schema, columns.collect(), weights.len())?, weights))
    }

    fn bags_of(&self, side: usize, delta: &Delta) -> Result<Roots> {
        self.sides[side].roots(delta, (0..delta.groups.len()).map(Delta::timeless))
    }

    /// Outputs each of the left rows `delta` with its partner, at `sign` times its weight.
    pub(super) fn look_up(&self, delta: &Delta, sign: i64, out: &mut Output) -> Result<()> {
        let (right, high, roots) = (&self.sides[RIGHT], self.high(), self.bags_of(RIGHT, delta)?);
        let (mut partners, mut partner_keys, mut picks) = (Strings::default(), Vec::new(), Vec::new());
        let mut rows: [Vec<u32>; 2] = [delta.unmatchable.clone(), Vec::new()];
        let mut weights = [rows[0].iter().map(|row| sign * delta.changes.weight(*row as usize)).collect(), Vec::new()];
        let layers = right.store.read();
        for (group, entries) in delta.groups.iter().map(|group| &group.entries).enumerate() {
            // Going backwards, an entry has the partner of the one before it for as long as that is not ahead.
            let mut partner = Some(i128::MAX);
            for entry in entries.clone().rev() {
                let limit = delta.ordinals[entry] + high;
                if partner.take_if(|ordinal| *ordinal > limit).is_some() {
                    last_up_to(roots.bag(delta, group), &layers, limit, right.prefix_bytes, |item| {
                        partner = Some(band::decode(item.bytes, right.prefix_bytes));
                        partners.push(item.bytes);
                        partner_keys.push(delta.rows[entry]);
                    })?;
                }
                rows[usize::from(partner.is_some())].push(delta.rows[entry]);
                weights[usize::from(partner.is_some())].push(sign * delta.weights[entry]);
                picks.extend(partner.map(|_| partner_keys.len() as u32 - 1));
            }
        }
        drop(layers);

        let columns: Vec<_> = delta.changes.rows.columns().iter().cloned().map(Some).collect();
        let ([alone, paired], [alone_weights, weights]) = (rows, weights);
        let stored = self.decode(RIGHT, &partners, &delta.changes, partner_keys)?;
        self.layout.pairs([Picked::new(&columns, paired), Picked::new(&stored, picks)], weights, out)?;
        if self.plan.kind == JoinKind::Left {
            let (columns, matched) = (Picked::new(&columns, alone).columns()?, Vec::new());
            self.layout.alone(LEFT, Alone { columns, matched, weights: alone_weights }, out)?;
        }
        Ok(())
    }

    /// The stored left rows whose partner the right rows `delta` may change.
    fn concerned(&self, delta: &Delta) -> Result<Vec<Delta>> {
        let (lefts, rights) = (self.bags_of(LEFT, delta)?, self.bags_of(RIGHT, delta)?);
        let (width, high) = (self.sides[LEFT].prefix_bytes, self.high());
        let mut batches: Vec<(Strings, Vec<u32>, Vec<i64>)> = Vec::new();
        let [left_layers, right_layers] = self.sides.each_ref().map(|side| side.store.read());
        for (group, entries) in delta.groups.iter().map(|group| &group.entries).enumerate() {
            let mut until = if lefts.get(group).is_empty() { i128::MAX } else { i128::MIN };
            for entry in entries.clone() {
                let changed = delta.ordinals[entry];
                if changed < until {
                    continue;
                }
                until = i128::MAX;
                walk_from(rights.bag(delta, group), &right_layers, changed + 1, width, |next, _| {
                    until = next;
                    false
                })?;
                walk_from(lefts.bag(delta, group), &left_layers, changed - high, width, |ordinal, item| {
                    if ordinal + high < until {
                        let mut batch = batches.pop_if(|batch| batch.1.len() < BATCH_ROWS).unwrap_or_default();
                        batch.0.push(item.bytes);
                        batch.1.push(delta.rows[entry]);
                        batch.2.push(item.weight);
                        batches.push(batch);
                    }
                    ordinal + high < until
                })?;
            }
        }
        let rows = |(items, keys, weights)| self.left_rows(self.decode(LEFT, &items, &delta.changes, keys)?, weights);
        batches.into_iter().map(rows).collect()
    }

    /// Adds `delta` to its side, and takes out of the same bags what can no longer matter.
    fn store(&self, side: usize, delta: &Delta, horizons: [i64; 2]) -> Result<()> {
        let (own, roots, high) = (&self.sides[side], self.bags_of(side, delta)?, self.high());
        let [left_horizon, right_horizon] = horizons.map(i128::from);
        let (mut dead, mut dead_weights, mut dead_ends) = (Strings::default(), Vec::new(), Vec::new());
        let layers = own.store.read();
        for group in 0..delta.groups.len() {
            let (bag, mut kept_from) = (roots.bag(delta, group), i128::MIN);
            match self.plan.release() {
                None => {}
                // A row that can still be retracted stays, for its retraction to cancel.
                Some(_) if side == LEFT => kept_from = (right_horizon - high).min(left_horizon),
                Some(_) => {
                    let limit = (left_horizon + high).min(right_horizon - 1);
                    last_up_to(bag, &layers, limit, own.prefix_bytes, |it| {
                        kept_from = band::decode(it.bytes, own.prefix_bytes)
                    })?;
                }
            }
            bag.walk(&layers, Bound::Unbounded, false, |item| {
                if band::decode(item.bytes, own.prefix_bytes) >= kept_from {
                    return ControlFlow::Break(());
                }
                dead.push(item.bytes);
                dead_weights.push(-item.weight);
                ControlFlow::Continue(())
            })?;
            dead_ends.push(dead_weights.len());
        }
        drop(layers);

        // What is dead is before the horizon, and so before every entry.
        let (mut changes, mut bags, mut next_dead) = (Vec::new(), Vec::new(), 0);
        for (group, dead_end) in dead_ends.into_iter().enumerate() {
            let removed = (next_dead..dead_end).map(|it| (dead.get(it), dead_weights[it]));
            let added = delta.groups[group].entries.clone().map(|it| (delta.item(it), delta.weights[it]));
            let start = changes.len();
            changes.extend(removed.chain(added).map(|(bytes, weight)| Item { bytes, weight, note: &[] }));
            bags.push((roots.bag(delta, group), start..changes.len()));
            next_dead = dead_end;
        }
        own.update(bags.into_iter(), &changes)
    }
}
