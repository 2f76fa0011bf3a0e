//! What CREATE OR REPLACE does to the catalog, and the order of definitions, which after that is not their age.
//!
//! A stream or table that loses a column or its primary key is replaced too, as queries were planned for what it had.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use recursive::recursive;
use serde::{Deserialize, Serialize};

use super::{Catalog, Definition, Edit, Kind, changed_concurrently};
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replacement {
    /// The view's next revision, and then those of the dependents that are built again, each after what it reads. A
    /// materialized one has the id of its draft.
    pub views: Vec<(Arc<Definition>, Option<RelationId>)>,
    /// All that read the view, directly or not, at the revisions that this was planned for.
    pub dependents: BTreeMap<RelationId, u32>,
}

impl Replacement {
    /// Views that hold what the replaced ones will. They read one another's drafts.
    pub fn drafts(&self) -> Vec<Arc<Definition>> {
        let ids: BTreeMap<_, _> = self.views.iter().filter_map(|(view, draft)| Some((view.id, (*draft)?))).collect();
        let draft = |(view, draft): &(Arc<Definition>, Option<RelationId>)| {
            let mut copy = view.revised();
            let Kind::Materialized(own) = &mut copy.kind else { return None };
            own.plan = Arc::new(own.plan.reading(&|id| ids.get(&id).copied().unwrap_or(id)));
            copy.id = (*draft)?;
            copy.options.partial_history |= self.views[0].0.options.partial_history;
            Some(Arc::new(copy))
        };
        self.views.iter().filter_map(draft).collect()
    }
}

impl Catalog {
    pub(super) fn replace(&mut self, Replacement { views, dependents }: &Replacement) -> Result<()> {
        let view = &views[0].0;
        let present =
            self.dependents(&BTreeSet::from([view.id])).into_iter().map(|id| (id, self.definitions[&id].revision));
        if !present.eq(dependents.clone()) {
            return Err(changed_concurrently());
        }
        if view.reads().any(|read| read == view.id || dependents.contains_key(&read)) {
            let message = format!("{} \"{}\" would read itself", view.object_kind(), view.name);
            return Err(Error::new(SqlState::INVALID_OBJECT_DEFINITION, message));
        }
        self.replacements += 1;
        let family = || dependents.keys().copied().chain([view.id]);
        let lacking = self.lacking(family());
        views.iter().try_for_each(|(view, _)| self.apply(&Edit::Alter(view.clone())))?;
        super::rights::check_unchanged(&lacking, &self.lacking(family()))
    }
}

/// Each after those of the others that it reads, and otherwise by age.
pub fn in_order(definitions: impl Iterator<Item = Arc<Definition>>) -> Vec<Arc<Definition>> {
    #[recursive]
    fn place(id: RelationId, left: &mut BTreeMap<RelationId, Arc<Definition>>, order: &mut Vec<Arc<Definition>>) {
        if let Some(definition) = left.remove(&id) {
            definition.reads().chain(definition.scanned()).for_each(|read| place(read, left, order));
            order.push(definition);
        }
    }
    let (mut left, mut order): (BTreeMap<_, _>, _) = (definitions.map(|it| (it.id, it)).collect(), Vec::new());
    while let Some(id) = left.keys().next().copied() {
        place(id, &mut left, &mut order);
    }
    order
}
