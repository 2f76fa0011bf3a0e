//! A predicate index. A member gets only the rows that pass its test of the subject, and then applies all its
//! conditions to those. A row on which the subject fails goes to every member, as each must judge if that is an error.
//!
//! Cost: one look-up a row, and a copy for each member that wants it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Schema;

use super::buckets::{Bucket, Buckets};
use crate::data::Changes;
use crate::error::Result;
use crate::operators::{Operator, Output, Port};
use crate::plan::Fan;

pub struct Route {
    fan: Arc<Fan>,
    buckets: Buckets,
}

impl Route {
    pub fn new(fan: &Arc<Fan>, input: &Schema) -> Result<Self> {
        Ok(Self { fan: fan.clone(), buckets: Buckets::new(fan, input)? })
    }
}

impl Operator for Route {
    fn push(&mut self, _: Port, input: Changes, out: &mut Output) -> Result<()> {
        let (buckets, failures) = self.buckets.of(&input.rows)?;
        let mut sorted: Vec<(Bucket, u32)> =
            buckets.into_iter().zip(0..).filter(|(bucket, _)| self.buckets.is_wanted(*bucket)).collect();
        sorted.sort_unstable();

        let mut rows_of = BTreeMap::<usize, Vec<u32>>::new();
        self.buckets.share_out(&sorted, |member, stretch| {
            rows_of.entry(member).or_default().extend(sorted[stretch].iter().map(|(_, row)| row));
        });
        for member in (0..self.fan.members.len()).take_while(|_| !failures.is_empty()) {
            rows_of.entry(member).or_default().extend(failures.iter().map(|(row, _)| *row as u32));
        }
        rows_of.into_iter().try_for_each(|(member, mut rows)| {
            rows.sort_unstable();
            out.send_rows(&self.fan.members[member], &input, rows)
        })
    }

    fn waits_for_end(&self) -> bool {
        false
    }
}
