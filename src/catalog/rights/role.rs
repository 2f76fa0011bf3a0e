//! Roles, and who is a member of which.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Rights, Verifier};
use crate::error::{Error, SqlState};

/// It is the role's OID too.
pub type RoleId = i32;

/// As a grantee: every role.
pub const PUBLIC: RoleId = 0;
/// What a session acts as once it has lost its role. It has no rights, not even those of [`PUBLIC`].
pub const NOBODY: RoleId = -1;
/// The first superuser, which cannot be changed.
pub const WEIR: RoleId = 10;
pub const MONITOR: RoleId = 3373;
pub const CHECKPOINTER: RoleId = 4571;
pub(super) const READER: RoleId = 6181;
pub(super) const WRITER: RoleId = 6182;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Role {
    pub name: String,
    pub is_superuser: bool,
    pub can_log_in: bool,
    pub can_create_roles: bool,
    /// It has the rights of the roles that it is a member of, without SET ROLE.
    pub inherits: bool,
    pub password: Option<Verifier>,
    pub valid_until_us: Option<i64>,
    pub member_of: BTreeMap<RoleId, Membership>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Membership {
    pub grantor: RoleId,
    /// The member may add and remove others.
    pub is_admin: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Attribute {
    Name(String),
    Superuser(bool),
    Login(bool),
    CreateRole(bool),
    Inherit(bool),
    Password(Option<Verifier>),
    ValidUntil(Option<i64>),
}

impl Role {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            is_superuser: false,
            can_log_in: false,
            can_create_roles: false,
            inherits: true,
            password: None,
            valid_until_us: None,
            member_of: BTreeMap::new(),
        }
    }

    pub fn set(&mut self, attribute: &Attribute) {
        match attribute.clone() {
            Attribute::Name(name) => self.name = name,
            Attribute::Superuser(on) => self.is_superuser = on,
            Attribute::Login(on) => self.can_log_in = on,
            Attribute::CreateRole(on) => self.can_create_roles = on,
            Attribute::Inherit(on) => self.inherits = on,
            Attribute::Password(verifier) => self.password = verifier,
            Attribute::ValidUntil(time_us) => self.valid_until_us = time_us,
        }
    }
}

/// `weir`, and those of PostgreSQL's predefined roles that mean something here.
pub(super) fn predefined() -> BTreeMap<RoleId, Role> {
    let weir = Role { is_superuser: true, can_log_in: true, can_create_roles: true, ..Role::new("weir") };
    let others = [
        (MONITOR, "pg_monitor"),
        (CHECKPOINTER, "pg_checkpoint"),
        (READER, "pg_read_all_data"),
        (WRITER, "pg_write_all_data"),
    ];
    others.map(|(id, name)| (id, Role::new(name))).into_iter().chain([(WEIR, weir)]).collect()
}

pub fn no_such_role(name: &str) -> Error {
    Error::new(SqlState::UNDEFINED_OBJECT, format!("role \"{name}\" does not exist"))
}

impl Rights {
    pub fn role_named(&self, name: &str) -> Option<RoleId> {
        self.roles.iter().find(|(_, role)| role.name == name).map(|(id, _)| *id)
    }

    /// Empty for PUBLIC.
    pub fn name_of(&self, role: RoleId) -> &str {
        self.roles.get(&role).map_or("", |role| &role.name)
    }

    pub fn is_superuser(&self, role: RoleId) -> bool {
        self.roles.get(&role).is_some_and(|role| role.is_superuser)
    }

    /// The roles whose rights `role` has, itself first. One that does not exist has none.
    pub fn inherited(&self, role: RoleId) -> Vec<RoleId> {
        self.reached(role, |role| role.inherits)
    }

    /// The roles that it is a member of, directly or not, and itself.
    pub fn joined(&self, role: RoleId) -> Vec<RoleId> {
        self.reached(role, |_| true)
    }

    fn reached(&self, role: RoleId, leads_on: impl Fn(&Role) -> bool) -> Vec<RoleId> {
        let (mut found, mut next) = (indexmap::IndexSet::<RoleId>::new(), 0);
        found.extend(self.roles.contains_key(&role).then_some(role));
        while let Some(role) = found.get_index(next).map(|id| &self.roles[id]) {
            found.extend(role.member_of.keys().filter(|_| leads_on(role)));
            next += 1;
        }
        found.into_iter().collect()
    }

    /// Whether `member` may SET ROLE to `role`.
    pub fn is_member(&self, member: RoleId, role: RoleId) -> bool {
        self.is_superuser(member) || self.joined(member).contains(&role)
    }

    pub fn is_admin(&self, member: RoleId, role: RoleId) -> bool {
        let has_option = |id: &RoleId| self.roles[id].member_of.get(&role).is_some_and(|it| it.is_admin);
        self.is_superuser(member) || self.joined(member).iter().any(has_option)
    }
}
