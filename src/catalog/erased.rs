//! Which rows a DELETE takes from a stream. The log names them by place, so that it has none of their values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, SqlState};
use crate::plan::{RelationId, RowPlace};

const STRETCHES_MAX: usize = 5_000_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Erased {
    pub stream: RelationId,
    /// The stream's rows up to here had expired.
    pub after: u64,
    /// By position: from which row of the commit, and up to which. They are in order once [`Self::sorted`].
    rows: BTreeMap<u64, Vec<(u32, u32)>>,
    #[serde(skip)]
    stretches: usize,
}

impl Erased {
    pub fn new(stream: RelationId, after: u64) -> Self {
        Self { stream, after, rows: BTreeMap::new(), stretches: 0 }
    }

    pub fn add(&mut self, (position, row): RowPlace) -> Result<()> {
        let stretches = self.rows.entry(position).or_default();
        match stretches.last_mut() {
            Some((_, end)) if *end == row => *end += 1,
            _ if self.stretches == STRETCHES_MAX => {
                let message = format!("the rows to delete are in more than {STRETCHES_MAX} places of the stream");
                return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                    .with_hint("Delete them in parts, such as by _time."));
            }
            _ => {
                stretches.push((row, row + 1));
                self.stretches += 1;
            }
        }
        Ok(())
    }

    pub fn sorted(mut self) -> Self {
        self.rows.values_mut().for_each(|stretches| stretches.sort_unstable());
        self
    }

    /// The position before that of the first.
    pub fn unharmed_through(&self) -> u64 {
        self.rows.keys().next().map_or(self.after, |first| first.saturating_sub(1))
    }

    /// Sets `stays` to false for those that are erased, of the rows from `first` on.
    pub fn mark(&self, (position, first): RowPlace, stays: &mut [bool]) {
        let (stretches, end) = (self.rows.get(&position).map_or(&[][..], Vec::as_slice), first + stays.len() as u32);
        for (from, to) in stretches[stretches.partition_point(|it| it.1 <= first)..].iter().take_while(|it| it.0 < end)
        {
            stays[(first.max(*from) - first) as usize..(end.min(*to) - first) as usize].fill(false);
        }
    }
}
