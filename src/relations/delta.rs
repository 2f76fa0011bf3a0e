//! The net change of a relation at one position: nothing in it cancels out, and removals come first.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{Contents, IndexShape, Rows, Shape, Staged};
use crate::data::{BATCH_ROWS, Changes, Keys, fingerprints};
use crate::error::Result;
use crate::state::{Pool, Store};

pub struct Delta {
    shape: Arc<Shape>,
    pool: Arc<Pool>,
    append_only: bool,
    unsummed: Vec<Changes>,
    unsummed_bytes: usize,
    /// Each row's net weight, once there are too many to sum in one go.
    sums: Option<Contents>,
    staged: Staged,
}

impl Delta {
    pub fn new(shape: &Arc<Shape>, append_only: bool, pool: &Arc<Pool>) -> Self {
        let (unsummed, unsummed_bytes, sums, staged) = Default::default();
        Self { shape: shape.clone(), pool: pool.clone(), append_only, unsummed, unsummed_bytes, sums, staged }
    }

    /// The relation has gained columns, which the changes so far lack.
    pub fn reshape(&mut self, shape: &Arc<Shape>) -> Result<()> {
        if shape.width() > self.shape.width() {
            self.fold()?;
            self.shape = shape.clone();
        }
        Ok(())
    }

    /// The columns that were added are gone again, and so is every change that came with them.
    pub fn narrow(&mut self, shape: &Arc<Shape>) -> Result<()> {
        self.fold().map(|()| self.shape = shape.clone())
    }

    pub fn push(&mut self, changes: Changes, shape: &Arc<Shape>) -> Result<()> {
        self.reshape(shape)?;
        if self.append_only {
            return self.stage(changes);
        }
        self.unsummed_bytes += changes.bytes();
        self.unsummed.push(changes);
        if self.unsummed_bytes > (self.pool.budget_bytes() / 8).min(128 << 20) { self.fold() } else { Ok(()) }
    }

    fn stage(&mut self, changes: Changes) -> Result<()> {
        let was_full = self.staged.is_full();
        self.staged.push(changes, &self.shape)?;
        // Still being full means that the disk has refused once, and `finish` will ask again.
        if self.staged.is_full() && !was_full {
            let _ = self.staged.spill(&self.shape, &self.pool.segments);
        }
        Ok(())
    }

    fn counted(&self, store: Store) -> Contents {
        let time = self.shape.indexes.first().and_then(|index| index.time);
        Contents::new(&self.shape.laid_out(IndexShape { key: None, time }), 0, store)
    }

    fn fold(&mut self) -> Result<()> {
        let store = self.sums.take().map_or_else(|| Store::new(&self.pool), |sums| sums.store().clone());
        let sums = self.counted(store);
        std::mem::take(&mut self.unsummed).iter().try_for_each(|changes| sums.apply(changes))?;
        (self.sums, self.unsummed_bytes) = (Some(sums), 0);
        Ok(())
    }

    /// For a commit, which is refused if the disk cannot take it.
    pub fn finish_durably(mut self) -> Result<Rows> {
        self.stage_net()?;
        self.staged.finish(&self.shape, &self.pool.segments)
    }

    /// For a view, whose changes follow from a commit that is durable already.
    pub fn finish(mut self) -> Result<Rows> {
        self.stage_net()?;
        self.staged.finish(&self.shape, &self.pool.segments).or_else(|error| {
            tracing::error!("changes stay in memory: {error}");
            self.staged.salvage(&self.shape)
        })
    }

    fn stage_net(&mut self) -> Result<()> {
        self.take_net(Self::stage)
    }

    /// Hands over the net changes so far, in place of keeping them. Not for a relation that only grows.
    pub fn drain(&mut self, take: impl Fn(&Changes) -> Result<()>) -> Result<()> {
        self.take_net(|_, changes| take(&changes))
    }

    fn take_net(&mut self, take: impl Fn(&mut Self, Changes) -> Result<()>) -> Result<()> {
        if self.sums.is_some() {
            self.fold()?;
        }
        if let Some(sums) = self.sums.take() {
            for removals in [true, false] {
                let mut scan = sums.scan(self.shape.stored_fields());
                while let Some(changes) = scan.next_where(|count| (count < 0) == removals)? {
                    take(self, changes)?;
                }
            }
        }
        self.unsummed_bytes = 0;
        net(std::mem::take(&mut self.unsummed))?.into_iter().try_for_each(|changes| take(self, changes))
    }
}

/// Only a row that is removed somewhere can cancel, so only those that look like one are compared. Equal additions stay apart.
pub fn net(mut parts: Vec<Changes>) -> Result<Vec<Changes>> {
    if parts.iter().all(|part| part.weights.is_none()) {
        return Ok(parts);
    }
    if parts.iter().map(Changes::len).sum::<usize>() <= BATCH_ROWS {
        parts = vec![Changes::concat(&parts.iter().collect::<Vec<_>>())?];
    }
    let mut weights: Vec<Vec<i64>> = parts.iter().map(|part| part.weight_array().values().to_vec()).collect();
    let prints = Vec::from_iter(parts.iter().map(|part| fingerprints(part.rows.columns(), part.len())));
    let all = || prints.iter().flatten().zip(weights.iter().flatten());
    // For each fingerprint that is removed, whether another row has it.
    let mut repeated = HashMap::with_capacity(all().filter(|(_, weight)| **weight < 0).count());
    for (print, _) in all().filter(|(_, weight)| **weight < 0) {
        repeated.entry(*print).and_modify(|it| *it = true).or_insert(false);
    }
    for (print, _) in all().filter(|(_, weight)| **weight >= 0) {
        repeated.get_mut(print).into_iter().for_each(|it| *it = true);
    }
    repeated.retain(|_, is_repeated| *is_repeated);
    let encode = |(part, prints): (&Changes, &Vec<u64>)| {
        let rows = Vec::from_iter((0..part.len() as u32).filter(|row| repeated.contains_key(&prints[*row as usize])));
        let suspects = Changes::inserts(part.rows.clone()).take(rows.clone())?;
        Ok((Keys::new(suspects.rows.columns(), rows.len()), rows))
    };
    let suspects = parts.iter().zip(&prints).take_while(|_| !repeated.is_empty()).map(encode);
    let suspects: Vec<(Keys, Vec<u32>)> = suspects.collect::<Result<_>>()?;
    let each = || {
        let of_part =
            |part: usize| suspects[part].0.iter().zip(suspects[part].1.iter().map(move |row| (part, *row as usize)));
        (0..suspects.len()).flat_map(of_part)
    };
    let mut removed = HashMap::with_capacity(repeated.len());
    removed.extend(each().filter(|(_, (part, row))| weights[*part][*row] < 0));
    for (key, (part, row)) in each() {
        if let Some((home, home_row)) = removed.get(key) {
            let weight = std::mem::take(&mut weights[part][row]);
            weights[*home][*home_row] += weight;
        }
    }

    let with_sign = |(sign, (part, weights)): (i64, (&Changes, &Vec<i64>))| {
        let rows: Vec<u32> = (0..part.len() as u32).filter(|row| weights[*row as usize].signum() == sign).collect();
        let weights = rows.iter().map(|row| weights[*row as usize]).collect();
        let all = Changes::inserts(part.rows.clone());
        (!rows.is_empty())
            .then(|| Ok(Changes::weighted(if rows.len() == all.len() { all } else { all.take(rows)? }.rows, weights)))
    };
    [-1, 1]
        .into_iter()
        .flat_map(|sign| std::iter::repeat(sign).zip(parts.iter().zip(&weights)))
        .filter_map(with_sign)
        .collect()
}
