//! The matcher over rows that come sorted by partition and order, and that end.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::lot::{Lot, times_of};
use super::matcher::Matcher;
use crate::data::{Changes, Keys};
use crate::error::{Error, Result};
use crate::operators::Output;
use crate::operators::exchange::keys_of;
use crate::plan::Pattern;

pub struct MatchSorted {
    matcher: Matcher,
    lot: Lot,
    /// The rows that are yet to be read.
    rest: Option<Changes>,
    /// The key and the stored form of the partition that may have more rows.
    open: Option<(Vec<u8>, Vec<u8>)>,
    has_ended: bool,
}

impl MatchSorted {
    pub fn new(pattern: &Pattern, input: SchemaRef, output: SchemaRef) -> Result<Self> {
        let matcher = Matcher::new(pattern, input, output)?;
        Ok(Self { matcher, lot: Lot::default(), rest: None, open: None, has_ended: false })
    }

    /// Whether it has done all that it can with the rows so far.
    pub fn is_idle(&self) -> bool {
        self.lot.matches.is_empty() && self.rest.is_none() && !(self.has_ended && self.open.is_some())
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Gives it more rows, or their end, once it is idle.
    pub fn push(&mut self, rows: Option<RecordBatch>) {
        self.has_ended = rows.is_none();
        self.rest = rows.map(Changes::inserts);
    }

    /// Does a bounded amount of work, which may give rows.
    pub fn work(&mut self) -> Result<Option<RecordBatch>> {
        let mut out = Output::default();
        if self.lot.matches.is_empty() {
            self.read_lot(&mut out)?;
        }
        self.matcher.show(&mut self.lot, &mut out)?;
        match out.failures.into_iter().next() {
            Some((row, _)) => Err(Error::new(row.state, row.reason).with_detail(format!("It failed at {}.", row.data))),
            None => Ok(out.changes.pop().map(|changes| changes.rows)),
        }
    }

    fn read_lot(&mut self, out: &mut Output) -> Result<()> {
        let Self { matcher, lot, .. } = self;
        *lot = Lot::default();
        let (mut key, mut stored) = self.open.take().unwrap_or_default();
        lot.open(&stored)?;
        if let Some(rest) = self.rest.take() {
            let rows = rest.slice(0, rest.len().min(super::lot::LOT_ROWS));
            self.rest = (rows.len() < rest.len()).then(|| rest.slice(rows.len(), rest.len() - rows.len()));
            let pattern = &matcher.terms.pattern;
            let (keys, time_of) = (keys_of(&rows, &pattern.partition), times_of(pattern, &rows.rows));
            for (index, row) in Keys::new(rows.rows.columns(), rows.len()).iter().enumerate() {
                if keys.get(index) != key {
                    keys.get(index).clone_into(&mut key);
                    lot.open(&[])?;
                }
                lot.push(time_of(index), row);
            }
        }
        matcher.advance(lot, out)?;
        let ended = lot.partitions.len() - usize::from(!self.has_ended);
        (0..ended).try_for_each(|partition| matcher.expire(lot, partition, i64::MAX, out))?;
        if !self.has_ended {
            matcher.store(lot, ended, &mut stored)?;
            self.open = Some((key, stored));
        }
        lot.matches.make_contiguous().sort_by_key(|found| found.first);
        Ok(())
    }
}
