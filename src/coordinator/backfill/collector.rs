//! Takes what a catch-up lane produces into the views that it builds.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::coordinator::difference::Divergence;
use crate::coordinator::publisher::ViewUpdate;
use crate::coordinator::registry::Entry;
use crate::data::Changes;
use crate::error::Result;
use crate::plan::RelationId;
use crate::relations::Delta;
use crate::runtime::{Produced, Sink, Step};
use crate::state::Pool;

/// A view that is being built.
pub struct Member {
    pub(super) view: Entry,
    /// If not, only its operators are built.
    pub(super) keeps_rows: bool,
    pub(super) update: Mutex<Option<ViewUpdate>>,
    /// From the running view of which this is a copy.
    pub divergence: Mutex<Option<Divergence>>,
    pub(super) tally: Option<Tally>,
}

/// A sum that gets all of a member's changes.
pub struct Tally {
    pub sum: Arc<Mutex<Delta>>,
    pub subtracts: bool,
}

impl Member {
    pub fn new(view: Entry, keeps_rows: bool, tally: Option<Tally>) -> Self {
        Self { view, keeps_rows, update: Mutex::default(), divergence: Mutex::default(), tally }
    }

    fn count(&self, changes: &Changes) -> Result<()> {
        if let Some(Tally { sum, subtracts }) = &self.tally {
            sum.lock()
                .push(if *subtracts { changes.negated() } else { changes.clone() }, self.view.definition.shape())?;
        }
        self.divergence.lock().iter().try_for_each(|divergence| divergence.owed.add(changes.clone()))
    }
}

pub(super) struct Collector {
    pub(super) members: Vec<Member>,
    pub(super) pool: Arc<Pool>,
}

impl Sink for Collector {
    fn step_done(&self, step: &Step, mut produced: BTreeMap<RelationId, Vec<Produced>>) {
        let owns = Vec::from_iter(self.members.iter().map(|it| produced.remove(&it.view.definition.id)));
        let broken_copy = produced.values_mut().flatten().find_map(|part| part.broken.take());
        for (member, mut own) in self.members.iter().zip(owns.into_iter().map(Option::unwrap_or_default)) {
            let counted = own.iter().flat_map(|part| &part.changes).try_for_each(|changes| member.count(changes));
            own.iter_mut().filter(|_| !member.keeps_rows).for_each(|part| part.changes.clear());
            let (broken, mut update) = (broken_copy.clone().or(counted.err()), member.update.lock());
            let update = update.get_or_insert_with(|| ViewUpdate::new(member.view.clone(), &self.pool));
            update.add(own.into_iter().chain([Produced { broken, ..Produced::default() }]), step.position);
            if member.view.relation.trees().is_empty() {
                update.apply_unseen();
            }
        }
    }
}
