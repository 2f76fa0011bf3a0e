//! The edits of rights.
//!
//! Whether its author may make a change is checked as the statement runs. What another commit could undo meanwhile, such
//! as that a role exists or that a grantor has its option, is checked each time that it is applied.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::acl::{merge, options_of};
use super::{Acl, Attribute, Grant, Membership, Object, PUBLIC, Rights, Role, RoleId, Scope, Secret, SecretId};
use crate::catalog::Catalog;
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;

/// A refusal to drop a role names no more objects than this.
const DEPENDENTS_SHOWN: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Change {
    CreateRole(RoleId, Role),
    AlterRole(RoleId, Vec<Attribute>),
    DropRole(RoleId),
    /// No `membership` ends it.
    Member { role: RoleId, member: RoleId, membership: Option<Membership> },

    /// An object has just been made by this role, and gets its default privileges.
    Made(Object, RoleId),
    HandOver { object: Object, from: RoleId, to: RoleId },
    Grant(Object, Grant),
    Revoke { object: Object, taken: Grant, cascade: bool },
    Default { scope: Scope, grant: Grant, revokes: bool },
    /// Takes away all that has been granted to a role or by it, and its default privileges.
    Strip(RoleId),

    CreateSecret(SecretId, Secret),
    /// `users` are all the sources and sinks that use it.
    SetSecret { id: SecretId, value: String, users: BTreeSet<RelationId> },
    /// Changes nothing, but fails unless the secret still has this revision, whose value has been copied.
    UseSecret(SecretId, u32),
    DropSecret(SecretId),
}

fn conflict() -> Error {
    Error::new(
        SqlState::SERIALIZATION_FAILURE,
        "a role, an owner, a grant or a secret was changed by another transaction",
    )
    .with_hint("Run the transaction again.")
}

fn ensure(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(conflict()) }
}

impl Rights {
    fn role_mut(&mut self, id: RoleId) -> Result<&mut Role> {
        self.roles.get_mut(&id).ok_or_else(conflict)
    }

    fn check_roles(&self, roles: &[RoleId]) -> Result<()> {
        ensure(roles.iter().all(|role| *role == PUBLIC || self.roles.contains_key(role)))
    }

    /// Adds a role, or a new state of one.
    fn put_role(&mut self, id: RoleId, role: Role) -> Result<()> {
        if self.role_named(&role.name).is_some_and(|other| other != id) {
            return Err(Error::new(SqlState::DUPLICATE_OBJECT, format!("role \"{}\" already exists", role.name)));
        }
        self.roles.insert(id, role);
        self.last_id = self.last_id.max(id);
        Ok(())
    }

    fn set_member(&mut self, role: RoleId, member: RoleId, membership: Option<Membership>) -> Result<()> {
        self.check_roles(&[role])?;
        if membership.is_some() && self.joined(role).contains(&member) {
            let message = format!("role \"{}\" is a member of role \"{}\"", self.name_of(role), self.name_of(member));
            return Err(Error::new(SqlState::INVALID_GRANT_OPERATION, message));
        }
        let member_of = &mut self.role_mut(member)?.member_of;
        member_of.remove(&role);
        member_of.extend(membership.map(|membership| (role, membership)));
        Ok(())
    }

    fn set_defaults(&mut self, scope: &Scope, mut grants: Vec<Grant>) {
        grants.sort_by_key(|grant| grant.grantee);
        match grants == scope.usual_grants() {
            true => self.defaults.shift_remove(scope),
            false => self.defaults.insert(scope.clone(), grants),
        };
    }

    fn strip(&mut self, role: RoleId) -> Result<()> {
        let mut acls = std::mem::take(&mut self.acls);
        for Acl { owner, grants } in acls.values_mut().filter(|acl| acl.owner != role) {
            let Some(grants) = grants else { continue };
            while let Some(taken) = grants.iter().find(|grant| grant.names(role)).copied() {
                self.revoke(grants, *owner, taken, true)?;
            }
        }
        self.acls = acls;
        self.defaults.retain(|scope, _| scope.maker != role);
        for (scope, mut grants) in self.defaults.clone() {
            grants.retain(|grant| !grant.names(role));
            self.set_defaults(&scope, grants);
        }
        Ok(())
    }
}

impl Catalog {
    fn rights_mut(&mut self) -> &mut Rights {
        Arc::make_mut(&mut self.rights)
    }

    /// For an object that has been dropped.
    pub(in crate::catalog) fn forget(&mut self, object: &Object) {
        if self.rights.acls.contains_key(object) {
            self.rights_mut().acls.swap_remove(object);
        }
        if let Object::Schema(schema) = object {
            self.rights_mut().defaults.retain(|scope, _| scope.schema.as_ref() != Some(schema));
        }
    }

    pub(in crate::catalog) fn change(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::CreateRole(id, role) => self.rights_mut().put_role(*id, role.clone()),
            Change::AlterRole(id, attributes) => {
                let mut role = self.rights_mut().role_mut(*id)?.clone();
                attributes.iter().for_each(|attribute| role.set(attribute));
                self.rights_mut().put_role(*id, role)
            }
            Change::DropRole(id) => self.drop_role(*id),
            Change::Member { role, member, membership } => self.rights_mut().set_member(*role, *member, *membership),

            Change::Made(object, maker) => self.made(object, *maker),
            Change::HandOver { object, from, to } => {
                self.rights.check_roles(&[*to])?;
                ensure(self.class_of(object).is_some() && self.rights.owner(object) == *from)?;
                let acl = self.rights_mut().acls.entry(object.clone());
                acl.or_insert(Acl { owner: *from, grants: None }).hand_over(*to);
                Ok(())
            }
            Change::Grant(object, grant) => self.change_grants(object, |rights, grants, owner| {
                rights.check_roles(&[grant.grantee])?;
                ensure(options_of(grants, owner, &[grant.grantor]).contains(grant.privileges))?;
                rights.grant(grants, owner, *grant)
            }),
            Change::Revoke { object, taken, cascade } => self.change_grants(object, |rights, grants, owner| {
                // Or it would seem to succeed, and leave the grant that now has the new owner as its grantor.
                ensure(options_of(grants, owner, &[taken.grantor]).contains(taken.privileges | taken.options))?;
                rights.revoke(grants, owner, *taken, *cascade)
            }),
            Change::Default { scope, grant, revokes } => {
                self.rights.check_roles(&[scope.maker, grant.grantee])?;
                ensure(scope.schema.as_ref().is_none_or(|schema| self.has_schema(schema)))?;
                let mut grants = self.rights.default_grants(scope);
                match revokes {
                    true => self.rights.revoke(&mut grants, scope.maker, *grant, false)?,
                    false => self.rights.grant(&mut grants, scope.maker, *grant)?,
                }
                self.rights_mut().set_defaults(scope, grants);
                Ok(())
            }
            Change::Strip(role) => self.rights_mut().strip(*role),

            Change::CreateSecret(id, secret) => self.create_secret(*id, secret),
            Change::SetSecret { id, value, users } => {
                ensure(self.users_of(*id).map(|it| &it.id).eq(users))?;
                let secret = self.rights_mut().secrets.get_mut(id).ok_or_else(conflict)?;
                (secret.value, secret.revision) = (value.clone(), secret.revision + 1);
                Ok(())
            }
            Change::UseSecret(id, revision) => {
                ensure(self.rights.secrets.get(id).is_some_and(|secret| secret.revision == *revision))
            }
            Change::DropSecret(id) => {
                ensure(self.users_of(*id).next().is_none())?;
                self.forget(&Object::Secret(*id));
                ensure(self.rights_mut().secrets.remove(id).is_some())
            }
        }
    }

    fn create_secret(&mut self, id: SecretId, secret: &Secret) -> Result<()> {
        ensure(self.has_schema(&secret.schema))?;
        if self.find_secret(&secret.schema, &secret.name).is_some() {
            return Err(Error::new(SqlState::DUPLICATE_OBJECT, format!("secret \"{}\" already exists", secret.name)));
        }
        let rights = self.rights_mut();
        rights.secrets.insert(id, secret.clone());
        rights.last_id = rights.last_id.max(id);
        Ok(())
    }

    fn made(&mut self, object: &Object, maker: RoleId) -> Result<()> {
        self.rights.check_roles(&[maker])?;
        let (class, schema) = (self.class_of(object).ok_or_else(conflict)?, self.place_of(object).0);
        let scope = Scope { maker, schema: None, class };
        let mut grants = self.rights.default_grants(&scope);
        let added = schema.map(|it| self.rights.default_grants(&Scope { schema: Some(it.into()), ..scope.clone() }));
        added.into_iter().flatten().for_each(|grant| merge(&mut grants, grant));
        grants.sort_by_key(|grant| grant.grantee);
        let grants = Some(grants).filter(|grants| *grants != scope.usual_grants());
        self.rights_mut().acls.insert(object.clone(), Acl { owner: maker, grants });
        Ok(())
    }

    fn change_grants(
        &mut self,
        object: &Object,
        change: impl FnOnce(&Rights, &mut Vec<Grant>, RoleId) -> Result<()>,
    ) -> Result<()> {
        ensure(self.class_of(object).is_some())?;
        let (mut grants, owner) = (self.grants(object).into_owned(), self.rights.owner(object));
        change(&self.rights, &mut grants, owner)?;
        self.rights_mut().acls.insert(object.clone(), Acl { owner, grants: Some(grants) });
        Ok(())
    }

    fn drop_role(&mut self, id: RoleId) -> Result<()> {
        let is_named = |grants: &[Grant]| grants.iter().any(|grant| grant.names(id));
        let of_object = |(object, acl): (&Object, &Acl)| match acl.owner == id {
            true => Some(format!("owner of {}", self.described(object))),
            false => is_named(acl.grants.as_ref()?).then(|| format!("privileges for {}", self.described(object))),
        };
        let defaults = self.rights.defaults.iter().filter(|(scope, grants)| scope.maker == id || is_named(grants));
        let defaults = defaults.map(|(it, _)| format!("default privileges of role {}", self.rights.name_of(it.maker)));
        let ties = Vec::from_iter(self.rights.acls().filter_map(of_object).chain(defaults).take(DEPENDENTS_SHOWN));
        if !ties.is_empty() {
            let name = self.rights.name_of(id);
            let message = format!("role \"{name}\" cannot be dropped because some objects depend on it");
            return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
                .with_detail(ties.join("\n"))
                .with_hint("Use REASSIGN OWNED, and then DROP OWNED."));
        }
        let roles = &mut self.rights_mut().roles;
        roles.values_mut().for_each(|role| _ = role.member_of.remove(&id));
        ensure(roles.remove(&id).is_some())
    }
}
