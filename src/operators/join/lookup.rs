//! A batch that is only looked up, where each of its keys has one row at most, as in a table by its primary key.
//!
//! Its rows then need no grouping and keep their order, so its columns are at most filtered.

use std::ops::{Bound, ControlFlow};

use super::Parts;
use super::layout::Picked;
use super::probe::Lone;
use crate::data::{Changes, Strings};
use crate::error::Result;
use crate::operators::Output;
use crate::operators::partials::GroupIndex;
use crate::plan::{LEFT, Matching, RIGHT};
use crate::state::{Bag, Item};

const NO_MATCH: u32 = u32::MAX;

impl Parts {
    /// Says whether it could. If not, it has done nothing.
    pub(super) fn look_up_unique(&self, changes: &Changes, out: &mut Output) -> Result<bool> {
        let is_plain = self.plan.band.is_none() && self.plan.conditions.is_empty() && self.backlogs[RIGHT].is_none();
        if !is_plain || !matches!(self.plan.matching, Matching::Lookup { .. }) {
            return Ok(false);
        }
        let mut keys = GroupIndex::default();
        let key_of = keys.number_rows(&changes.columns(&self.sides[LEFT].key), None, changes.len())?;
        let (mut items, mut item_of, mut is_unique) = (Strings::default(), vec![NO_MATCH; keys.len()], true);
        let layers = self.sides[RIGHT].store.read();
        layers.get(keys.keys(), |key, root| {
            let take = |item: Item| {
                is_unique &= item_of[key] == NO_MATCH && item.weight == 1;
                if !is_unique {
                    return ControlFlow::Break(());
                }
                item_of[key] = items.iter().len() as u32;
                items.push(item.bytes);
                ControlFlow::Continue(())
            };
            Bag { key: keys.key(key), root }.walk(&layers, Bound::Unbounded, false, take)
        })?;
        drop(layers);
        if !is_unique {
            return Ok(false);
        }

        // No branch asks whether a row has a match, as it would often be guessed wrong.
        let (mut rows, mut partners, mut count) = (vec![0; key_of.len()], vec![0; key_of.len()], 0);
        for (key, row) in key_of.iter().zip(0..) {
            (rows[count], partners[count]) = (row, item_of[*key as usize]);
            count += usize::from(partners[count] != NO_MATCH);
        }
        [&mut rows, &mut partners].into_iter().for_each(|it| it.truncate(count));
        let columns = self.layout.columns_of(LEFT, changes);
        if self.plan.kind.makes_pairs() && count > 0 {
            let mut finders = vec![0; items.iter().len()];
            partners.iter().zip(&rows).for_each(|(partner, row)| finders[*partner as usize] = *row);
            let stored = self.decode(RIGHT, &items, changes, finders)?;
            let weights = rows.iter().map(|row| changes.weight(*row as usize)).collect();
            self.layout.pairs([Picked::new(&columns, rows), Picked::new(&stored, partners)], weights, out)?;
        }
        if self.plan.kind.counts(LEFT) {
            let mut lone = Lone::new(self.plan.kind, LEFT);
            for (key, row) in key_of.iter().zip(0..) {
                lone.add(row, item_of[*key as usize] != NO_MATCH, changes.weight(row as usize));
            }
            self.layout.alone(LEFT, lone.finish(&columns)?, out)?;
        }
        Ok(true)
    }
}
