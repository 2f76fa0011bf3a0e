//! The grants on one object, changed by PostgreSQL's rules.
//!
//! There is one grant for each pair of grantee and grantor, and none is empty. An owner always has every grant option.
//! What a role has passed on lasts only while that role has the option.

use serde::{Deserialize, Serialize};

use super::{PUBLIC, Privileges, Rights, RoleId};
use crate::error::{Error, Result, SqlState};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acl {
    pub owner: RoleId,
    /// None while they are the usual ones.
    pub grants: Option<Vec<Grant>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub grantee: RoleId,
    pub grantor: RoleId,
    pub privileges: Privileges,
    /// Those that the grantee may pass on.
    pub options: Privileges,
}

impl Grant {
    pub fn plain(grantee: RoleId, grantor: RoleId, privileges: Privileges) -> Self {
        Self { grantee, grantor, privileges, options: Privileges::empty() }
    }

    fn has_roles_of(&self, other: &Self) -> bool {
        (self.grantee, self.grantor) == (other.grantee, other.grantor)
    }

    pub fn names(&self, role: RoleId) -> bool {
        self.grantee == role || self.grantor == role
    }

    /// As an `aclitem` is written, such as `analyst=r*w/weir`.
    pub fn text<'a>(&self, name_of: impl Fn(RoleId) -> &'a str) -> String {
        let quoted = |role| match name_of(role) {
            name if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') => name.to_owned(),
            name => format!("\"{}\"", name.replace('"', "\"\"")),
        };
        format!("{}={}/{}", quoted(self.grantee), self.privileges.letters(self.options), quoted(self.grantor))
    }
}

pub(super) fn merge(grants: &mut Vec<Grant>, new: Grant) {
    match grants.iter_mut().find(|grant| grant.has_roles_of(&new)) {
        Some(old) => (old.privileges, old.options) = (old.privileges | new.privileges, old.options | new.options),
        None => grants.extend((!new.privileges.is_empty()).then_some(new)),
    }
}

/// The options that `roles` have between them.
pub(super) fn options_of(grants: &[Grant], owner: RoleId, roles: &[RoleId]) -> Privileges {
    if roles.contains(&owner) {
        return Privileges::all();
    }
    grants.iter().filter(|grant| roles.contains(&grant.grantee)).map(|grant| grant.options).collect()
}

impl Rights {
    pub(super) fn grant(&self, grants: &mut Vec<Grant>, owner: RoleId, new: Grant) -> Result<()> {
        let invalid = |message: &str| Err(Error::new(SqlState::INVALID_GRANT_OPERATION, message));
        if !new.options.is_empty() && new.grantee == PUBLIC {
            return invalid("grant options can only be granted to roles");
        }
        if !new.options.is_empty() && new.grantor != owner {
            let mut without = grants.clone();
            for held in grants.iter().filter(|grant| grant.grantee == new.grantee) {
                self.revoke(&mut without, owner, *held, true)?;
            }
            if !options_of(&without, owner, &self.inherited(new.grantor)).contains(new.options) {
                return invalid("grant options cannot be granted back to your own grantor");
            }
        }
        merge(grants, new);
        Ok(())
    }

    /// So that each can be made once those before it have been. One that no order allows is given the owner as its grantor:
    /// its own has come to hold the option only through another role.
    pub fn in_granting_order(&self, grants: &[Grant], owner: RoleId) -> Vec<Grant> {
        let (mut pending, mut made) = (grants.to_vec(), Vec::new());
        while !pending.is_empty() {
            let next = pending.iter().position(|grant| {
                options_of(&made, owner, &[grant.grantor]).contains(grant.privileges)
                    && self.grant(&mut made, owner, *grant).is_ok()
            });
            let grant = pending.remove(next.unwrap_or(0));
            if next.is_none() {
                merge(&mut made, Grant { grantor: owner, ..grant });
            }
        }
        made
    }

    /// Takes away the privileges of `taken`, with their options, and its options.
    pub(super) fn revoke(&self, grants: &mut Vec<Grant>, owner: RoleId, taken: Grant, cascade: bool) -> Result<()> {
        let mut pending = vec![taken];
        while let Some(taken) = pending.pop() {
            let Some(grant) = grants.iter_mut().find(|grant| grant.has_roles_of(&taken)) else { continue };
            let lost = grant.options & (taken.privileges | taken.options);
            (grant.privileges, grant.options) = (grant.privileges - taken.privileges, grant.options - lost);
            grants.retain(|grant| !grant.privileges.is_empty());
            let lost = lost - options_of(grants, owner, &self.inherited(taken.grantee));
            let passed_on = grants.iter().filter(|it| it.grantor == taken.grantee && it.privileges.intersects(lost));
            pending.extend(passed_on.map(|it| Grant::plain(it.grantee, it.grantor, lost)));
            if !cascade && !pending.is_empty() {
                return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, "dependent privileges exist")
                    .with_hint("Use CASCADE to revoke them too."));
            }
        }
        Ok(())
    }
}

impl Acl {
    /// The new owner takes the old one's place in every grant.
    pub(super) fn hand_over(&mut self, to: RoleId) {
        let from = std::mem::replace(&mut self.owner, to);
        let Some(grants) = &mut self.grants else { return };
        let renamed = |role| if role == from { to } else { role };
        for grant in std::mem::take(grants) {
            merge(grants, Grant { grantee: renamed(grant.grantee), grantor: renamed(grant.grantor), ..grant });
        }
    }
}
