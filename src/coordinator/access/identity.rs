//! The three roles of a session: the one that logged in, the session user, and the current one, whose rights count.
//!
//! The last two are settings, so they follow transactions as any other does. They are kept as names and looked up in each
//! statement's catalog, so a session loses a role as soon as it may no longer take it.

use std::sync::Arc;

use crate::catalog::{Catalog, NOBODY, Rights, RoleId, WEIR, denied, no_such_role};
use crate::error::{Error, Result, SqlState};
use crate::sql::access::Speaker;

#[derive(Clone)]
pub struct Identity {
    /// None until the session starts.
    pub login: Option<RoleId>,
    pub login_name: String,
    pub has_password: bool,
    /// From SET SESSION AUTHORIZATION, and from SET ROLE.
    session: Option<String>,
    role: Option<String>,
    /// As of when the current role was taken. It is only for showing.
    pub is_superuser: bool,
}

impl Identity {
    pub fn named(user: &str) -> Self {
        Self {
            login: None,
            login_name: user.into(),
            has_password: false,
            session: None,
            role: None,
            is_superuser: true,
        }
    }

    pub fn session_name(&self) -> &str {
        self.session.as_deref().unwrap_or(&self.login_name)
    }

    /// As the setting `role` has it.
    pub fn role_name(&self) -> &str {
        self.role.as_deref().unwrap_or("none")
    }

    pub fn current_name(&self) -> &str {
        self.role.as_deref().unwrap_or(self.session_name())
    }

    pub fn with_session(&self, name: &str) -> Arc<Self> {
        Arc::new(Self { session: (name != self.login_name).then(|| name.into()), role: None, ..self.clone() })
    }

    pub fn with_role(&self, name: &str) -> Arc<Self> {
        Arc::new(Self { role: (name != "none").then(|| name.into()), ..self.clone() })
    }

    /// Nothing can take a right from such a session.
    pub fn is_weir(&self) -> bool {
        self.login == Some(WEIR) && self.session.is_none() && self.role.is_none()
    }

    /// The name that the session knows `weir` by, if it was let in under one that is no role's.
    pub fn alias(&self, rights: &Rights) -> Option<&str> {
        (self.login == Some(WEIR) && rights.role_named(&self.login_name).is_none()).then_some(&self.login_name)
    }

    fn find(&self, rights: &Rights, name: &str) -> Result<RoleId> {
        let found = rights.role_named(name).or_else(|| (self.alias(rights) == Some(name)).then_some(WEIR));
        found.ok_or_else(|| Error::new(SqlState::INVALID_PARAMETER_VALUE, no_such_role(name).message.clone()))
    }

    fn session_role(&self, rights: &Rights) -> Result<RoleId> {
        let login = self.login.unwrap_or(NOBODY);
        match &self.session {
            None => Ok(login),
            Some(name) if rights.is_superuser(login) => self.find(rights, name),
            Some(_) => Err(denied("permission denied to set session authorization")),
        }
    }

    fn try_role(&self, rights: &Rights) -> Result<RoleId> {
        let session = self.session_role(rights)?;
        let Some(name) = &self.role else { return Ok(session) };
        let role = self.find(rights, name)?;
        if rights.is_member(session, role) {
            Ok(role)
        } else {
            Err(denied(format!("permission denied to set role \"{name}\"")))
        }
    }

    /// The current one.
    pub fn role(&self, catalog: &Catalog) -> RoleId {
        self.try_role(&catalog.rights).unwrap_or(NOBODY)
    }

    /// What `current_user` is, which another session may have renamed.
    pub fn user(&self, catalog: &Catalog, role: RoleId) -> String {
        let renamed = catalog.rights.roles.get(&role).filter(|_| role != WEIR);
        renamed.map_or(self.current_name(), |role| &role.name).to_owned()
    }

    /// Fails unless the session may take the roles that it has asked for.
    pub fn confirmed(&self, catalog: &Catalog) -> Result<Arc<Self>> {
        let is_superuser = catalog.rights.is_superuser(self.try_role(&catalog.rights)?);
        Ok(Arc::new(Self { is_superuser, ..self.clone() }))
    }

    pub fn logged_in(&self, login: RoleId, has_password: bool, catalog: &Catalog) -> Self {
        Self { login: Some(login), has_password, is_superuser: catalog.rights.is_superuser(login), ..self.clone() }
    }

    pub fn speaker<'a>(&'a self, catalog: &Catalog) -> Speaker<'a> {
        let roles = [self.login.unwrap_or(NOBODY), self.session_role(&catalog.rights).unwrap_or(NOBODY)];
        Speaker { roles, alias: self.alias(&catalog.rights), has_password: self.has_password }
    }
}
