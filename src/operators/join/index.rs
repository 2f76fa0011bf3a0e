//! One side's rows, kept once for all the joins that probe them by the same key.
//!
//! It hands its joins a batch, which each joins at once to its other side, and only then stores that batch. So a join
//! sees what it would if the side were its own.

use std::collections::VecDeque;

use arrow::datatypes::SchemaRef;

use super::gather;
use super::side::Side;
use crate::data::Changes;
use crate::error::Result;
use crate::operators::{Operator, Output, Port, Watermarks};
use crate::state::Store;

pub struct Index {
    side: Side,
    pending: VecDeque<Changes>,
    /// The joins have had this.
    announced: Option<Changes>,
}

impl Index {
    pub fn new(key: &[usize], required: &[usize], schema: &SchemaRef, store: Store) -> Self {
        Self {
            side: Side::keyed(key.to_vec(), required.to_vec(), schema, store),
            pending: VecDeque::new(),
            announced: None,
        }
    }
}

impl Operator for Index {
    fn push(&mut self, _: Port, changes: Changes, _: &mut Output) -> Result<()> {
        self.pending.push_back(changes);
        Ok(())
    }

    fn end_step(&mut self, _: &Watermarks, out: &mut Output) -> Result<()> {
        if let Some(changes) = self.announced.take() {
            self.side.add(&self.side.sort(changes)?)?;
        }
        self.announced = gather(&mut self.pending)?;
        out.changes.extend(self.announced.clone());
        out.unfinished = self.announced.is_some();
        Ok(())
    }

    fn stores(&self) -> Vec<&Store> {
        vec![&self.side.store]
    }
}
