//! The net change of a relation at one position: nothing in it cancels out, and removals come first.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{Contents, IndexShape, Rows, Shape, Staged};
use crate::data::{Changes, Keys};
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

    pub fn push(&mut self, changes: Changes, shape: &Arc<Shape>) -> Result<()> {
        self.reshape(shape)?;
        if self.append_only {
            return self.stage(changes);
        }
        self.unsummed_bytes += changes.bytes();
        self.unsummed.push(changes);
        if self.unsummed_bytes > (self.pool.budget_bytes() / 16).min(64 << 20) { self.fold() } else { Ok(()) }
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
        let Shape { schema, added, indexes, .. } = &*self.shape;
        let indexes = vec![IndexShape { key: None, time: indexes.first().and_then(|index| index.time) }];
        Contents::new(
            &Arc::new(Shape { schema: schema.clone(), added: added.clone(), event_time: None, indexes }),
            0,
            store,
        )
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
        if self.sums.is_some() {
            self.fold()?;
        }
        if let Some(sums) = self.sums.take() {
            for removals in [true, false] {
                let mut scan = sums.scan(self.shape.stored_fields());
                while let Some(changes) = scan.next_where(|count| (count < 0) == removals)? {
                    self.stage(changes)?;
                }
            }
        } else if !self.unsummed.is_empty() {
            let net = net(&std::mem::take(&mut self.unsummed))?;
            self.stage(net)?;
        }
        Ok(())
    }
}

fn net(parts: &[Changes]) -> Result<Changes> {
    let all = Changes::concat(&parts.iter().collect::<Vec<_>>())?;
    let Some(weights) = &all.weights else { return Ok(all) };
    let keys = Keys::new(all.rows.columns(), all.len());
    let mut first_rows = HashMap::with_capacity(all.len());
    let mut sums = vec![0; all.len()];
    for (row, key) in keys.iter().enumerate() {
        sums[*first_rows.entry(key).or_insert(row)] += weights[row];
    }
    let rows = || 0..all.len() as u32;
    let order: Vec<u32> =
        rows().filter(|row| sums[*row as usize] < 0).chain(rows().filter(|row| sums[*row as usize] > 0)).collect();
    let weights = order.iter().map(|row| sums[*row as usize]).collect();
    Ok(Changes::weighted(Changes::inserts(all.rows).take(order)?.rows, weights))
}
