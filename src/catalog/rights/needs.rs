//! All the rights that a query rests on.
//!
//! Its caller needs those on what it names. A view's owner needs those on what the view reads, and a function runs with
//! the rights of the caller.
//!
//! A materialized view, a sink or a named subscription has its owner as its caller. While that owner lacks a right, it is
//! *suspended*: it is still maintained, but gives nobody a row. Its history then has rows that its owner may not see, so no
//! replacement may change which rights are lacking.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Object, Privileges, RoleId, WEIR};
use crate::catalog::{Catalog, Definition};
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;

#[derive(Clone)]
pub struct Need {
    pub object: Arc<Definition>,
    privileges: Privileges,
    holder: Holder,
}

#[derive(Clone, Copy)]
enum Holder {
    /// The caller, who names the object, and so has to be able to use its schema.
    Namer,
    Caller,
    OwnerOf(RelationId),
}

/// By who lacks a right, and on what.
pub(in crate::catalog) type Lacking = BTreeMap<(RoleId, RelationId), Error>;

impl Need {
    pub fn to(privileges: Privileges, object: &Arc<Definition>) -> Self {
        Self { object: object.clone(), privileges, holder: Holder::Namer }
    }

    /// To read a relation, or to call a function.
    pub fn to_use(object: &Arc<Definition>) -> Self {
        Self::to(if object.signature().is_some() { Privileges::EXECUTE } else { Privileges::SELECT }, object)
    }

    fn is_use(&self) -> bool {
        self.privileges.intersects(Privileges::SELECT | Privileges::EXECUTE)
    }
}

impl Definition {
    /// Whether its query runs all the time, and not as a part of those that name it.
    pub fn is_standing(&self) -> bool {
        self.materialized().is_some() || self.consumer().is_some()
    }
}

impl Catalog {
    fn needs_of(&self, reader: &Definition) -> impl Iterator<Item = Need> {
        let is_plain_view = !reader.is_standing() && reader.signature().is_none();
        let holder = if is_plain_view { Holder::OwnerOf(reader.id) } else { Holder::Caller };
        reader.reads().filter_map(|id| self.get(id)).map(move |read| Need {
            holder: if read.signature().is_some() { Holder::Caller } else { holder },
            ..Need::to_use(read)
        })
    }

    /// With those of the plain views and functions among them, which are planned into a query as they are now.
    pub fn expanded(&self, mut needs: Vec<Need>) -> Vec<Need> {
        let (mut seen, mut next) = (BTreeSet::new(), 0);
        while let Some(need) = needs.get(next).cloned() {
            if need.is_use() && !need.object.is_standing() && seen.insert(need.object.id) {
                needs.extend(self.needs_of(&need.object));
            }
            next += 1;
        }
        needs
    }

    /// `needs` are [expanded](Self::expanded). One whose object is gone is passed over.
    pub fn check_needs(&self, caller: RoleId, needs: &[Need]) -> Result<()> {
        let mut first = None;
        self.find_lacking(caller, needs, |_, error| _ = first.get_or_insert(error));
        first.map_or(Ok(()), Err)
    }

    /// Whether `caller` may run the query of `reader`, which need not be in the catalog.
    pub fn check_query(&self, caller: RoleId, reader: &Definition) -> Result<()> {
        let named = reader.reads().filter_map(|id| self.get(id)).map(Need::to_use);
        self.check_needs(caller, &self.expanded(named.collect()))
    }

    pub fn may_read(&self, role: RoleId, relation: RelationId) -> bool {
        let needs = self.get(relation).map(|relation| self.expanded(vec![Need::to_use(relation)]));
        self.rights.is_superuser(role) || needs.is_some_and(|needs| self.check_needs(role, &needs).is_ok())
    }

    /// Whether a role may be shown the rows on which a view fails, which can have values from any of its inputs, and from
    /// its query. One that the catalog has not even by name is the role's own.
    pub fn may_read_failures(&self, role: RoleId, view: &Definition) -> bool {
        self.find(&view.schema, &view.name).is_none_or(|it| self.actor(role).sees(&it.object()))
            && view.scanned().into_iter().all(|input| self.may_read(role, input))
    }

    /// Why a materialized view, a sink or a named subscription is suspended, if it is.
    pub fn suspension(&self, standing: &Arc<Definition>) -> Option<Error> {
        self.check_needs(WEIR, &[Need::to_use(standing)]).err()
    }

    fn find_lacking(&self, caller: RoleId, needs: &[Need], mut found: impl FnMut((RoleId, RelationId), Error)) {
        if caller == WEIR && self.rights.acls().all(|(_, acl)| acl.owner == WEIR) {
            return;
        }
        let (mut pending, mut seen) = (vec![(caller, needs.to_vec(), None)], BTreeSet::new());
        while let Some((caller, needs, standing)) = pending.pop() {
            for need in needs {
                let Some(object) = self.get(need.object.id) else { continue };
                let (role, view) = match need.holder {
                    Holder::OwnerOf(view) => (self.rights.owner(&Object::Defined(view)), Some(view)),
                    Holder::Namer | Holder::Caller => (caller, standing),
                };
                let (actor, is_named) = (self.actor(role), matches!(need.holder, Holder::Namer));
                let reached = if is_named { actor.check_schema(&object.schema) } else { Ok(()) };
                if let Err(error) = reached.and_then(|()| actor.check(&object.object(), need.privileges)) {
                    found((role, object.id), view.into_iter().fold(error, |error, it| self.blaming(error, it, role)));
                }
                if need.is_use() && object.is_standing() && seen.insert(object.id) {
                    let own = self.expanded(self.needs_of(object).collect());
                    pending.push((self.rights.owner(&object.object()), own, Some(object.id)));
                }
            }
        }
    }

    fn blaming(&self, error: Error, view: RelationId, owner: RoleId) -> Error {
        let (view, owner) = (self.described(&Object::Defined(view)), self.rights.name_of(owner));
        error.with_detail(format!("The {view} uses it with the rights of its owner, {owner}."))
    }

    /// What each of the standing queries among `ids` lacks.
    pub(in crate::catalog) fn lacking(&self, ids: impl Iterator<Item = RelationId>) -> Vec<Lacking> {
        let of = |standing| {
            let mut lacking = Lacking::new();
            self.find_lacking(WEIR, &[Need::to_use(standing)], |who, error| _ = lacking.insert(who, error));
            lacking
        };
        ids.filter_map(|id| self.get(id)).filter(|it| it.is_standing()).map(of).collect()
    }
}

/// Refuses a replacement unless the same rights are lacking `after` it as `before`.
pub(in crate::catalog) fn check_unchanged(before: &[Lacking], after: &[Lacking]) -> Result<()> {
    let only_in = |these: &Lacking, those: &Lacking| {
        these.iter().find(|(who, _)| !those.contains_key(*who)).map(|(_, error)| error.clone())
    };
    for (before, after) in before.iter().zip(after) {
        only_in(after, before).map_or(Ok(()), Err)?;
        if let Some(error) = only_in(before, after) {
            let message = "a replacement cannot take an input away from a view that is suspended for it";
            return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_detail(error.detail.clone().unwrap_or_default())
                .with_hint("Grant the right again, or drop the view and create it again."));
        }
    }
    Ok(())
}
