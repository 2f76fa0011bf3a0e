//! Why a row of a recursive UNION is there: in how many ways it follows, by round.
//!
//! Between steps, its own round is the first of those. Within one, that holds up to the round that is being settled.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::agenda::{Agenda, Round};
use crate::error::{Error, Result};
use crate::state::{Key, Store};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Support {
    /// The round under which the step has the row, if it does.
    round: Option<Round>,
    /// In order of round. No count is zero.
    ways: SmallVec<[(Round, i64); 2]>,
}

impl Support {
    /// Adds to the ways in which `rows` follow in `round`. Gives the changes to (round, row) that come of it.
    pub fn update<'a>(
        store: &Store,
        round: Round,
        rows: &[(Key<'a>, i64)],
        agenda: &mut Agenda,
    ) -> Result<Vec<(Round, &'a [u8], i64)>> {
        let mut supports = vec![Self::default(); rows.len()];
        store.read().get(rows.iter().map(|(row, _)| *row), |index, value| {
            postcard::from_bytes(value).map(|support| supports[index] = support).map_err(Error::internal)
        })?;
        let (mut changes, mut value) = (Vec::new(), Vec::new());
        store.write(|layers| {
            for (mut support, (row, weight)) in supports.into_iter().zip(rows) {
                let was = support.round;
                support.add(round, *weight).into_iter().for_each(|later| agenda.add(later, *row, 0));
                if support.round != was {
                    changes.extend(was.map(|was| (was, row.bytes, -1)));
                    changes.extend(support.round.map(|now| (now, row.bytes, 1)));
                }
                value.clear();
                value = postcard::to_extend(&support, std::mem::take(&mut value)).map_err(Error::internal)?;
                layers.put(*row, (support.round.is_some() || !support.ways.is_empty()).then_some(&value));
            }
            Ok(changes)
        })
    }

    /// If the row is left without a round, gives the next in which it may yet follow.
    fn add(&mut self, round: Round, weight: i64) -> Option<Round> {
        match self.ways.binary_search_by_key(&round, |(round, _)| *round) {
            Ok(at) if self.ways[at].1 == -weight => _ = self.ways.remove(at),
            Ok(at) => self.ways[at].1 += weight,
            Err(at) if weight != 0 => self.ways.insert(at, (round, weight)),
            Err(_) => {}
        }
        let first = self.ways.first().map(|(first, _)| *first);
        if first == Some(round) {
            self.round = first;
        } else if self.round == Some(round) {
            self.round = None;
        }
        first.filter(|_| self.round.is_none())
    }
}
