//! Logging in, on either port.
//!
//! A server without a password lets anyone in: as the role of that name if there is one, or else as `weir`. With a
//! password, a user who does not exist goes through the same steps as one who does, and is told the same.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use crate::catalog::{Catalog, Object, Privileges, RoleId, Verifier, WEIR};
use crate::coordinator::engine::now_us;
use crate::coordinator::transaction::blocking;
use crate::coordinator::{Database, Settings};
use crate::error::{Error, Result, SqlState};

pub struct Logins {
    /// That of the server's password.
    weir: Option<Verifier>,
    /// The mark of the password that each role last gave. HTTP sends it with each request, and checking it is slow.
    known: Mutex<HashMap<RoleId, Vec<u8>>>,
    /// One slow check runs at a time, so wrong passwords can take no more than a core from those who have logged in.
    turn: Arc<tokio::sync::Mutex<()>>,
}

/// What a client has to prove that it knows the password of.
pub struct Challenge {
    user: String,
    pub verifier: Verifier,
    /// None if the verifier is a decoy.
    role: Option<RoleId>,
}

impl Challenge {
    pub fn conclude(self, is_proven: bool) -> Result<RoleId> {
        self.role.filter(|_| is_proven).ok_or_else(|| {
            tracing::warn!(user = ?self.user, "password authentication failed");
            Error::new(SqlState::INVALID_PASSWORD, format!("password authentication failed for user \"{}\"", self.user))
                .with_hint("Log in as a role with its password, or as weir with the server's WEIR_PASSWORD.")
        })
    }
}

impl Logins {
    /// `password` is that of the role `weir`.
    pub fn new(password: Option<&str>) -> Self {
        Self { weir: password.map(Verifier::new), known: Mutex::default(), turn: Arc::default() }
    }

    pub fn asks_for_password(&self) -> bool {
        self.weir.is_some()
    }

    /// None if the server has no password.
    pub fn challenge(&self, database: &Database, user: &str) -> Option<Challenge> {
        let (weir, catalog) = (self.weir.as_ref()?, database.engine().catalog());
        let (decoy, role) = (weir.decoy(user), catalog.rights.role_named(user));
        let verifier = role.and_then(|id| match &catalog.rights.roles[&id] {
            _ if id == WEIR => Some(weir.clone()),
            role => role.password.clone().filter(|_| role.valid_until_us.is_none_or(|end_us| now_us() < end_us)),
        });
        Some(Challenge {
            user: user.into(),
            role: role.filter(|_| verifier.is_some()),
            verifier: verifier.unwrap_or(decoy),
        })
    }

    /// For a client that sends the password itself. None if the server has no password.
    pub async fn check(&self, database: &Database, user: &str, password: &str) -> Result<Option<RoleId>> {
        let Some(challenge) = self.challenge(database, user) else { return Ok(None) };
        let mark = challenge.verifier.mark_of(password);
        let known = challenge.role.and_then(|role| self.known.lock().get(&role).cloned());
        let (verifier, password) = (challenge.verifier.clone(), password.to_owned());
        let is_proven = known.is_some_and(|known| known.ct_eq(&mark).into()) || {
            let turn = self.turn.clone().lock_owned().await;
            blocking(move || Ok((verifier.fits(&password), turn).0)).await?
        };
        let role = challenge.conclude(is_proven)?;
        self.known.lock().insert(role, mark);
        Ok(Some(role))
    }
}

impl Settings {
    /// `proven` is the role whose password has been given, if the server asks for one.
    pub(in crate::coordinator) fn log_in(&mut self, catalog: &Catalog, proven: Option<RoleId>) -> RoleId {
        let identity = self.identity();
        let role = proven.or_else(|| catalog.rights.role_named(&identity.login_name)).unwrap_or(WEIR);
        self.start_as(identity.logged_in(role, proven.is_some(), catalog).into());
        role
    }
}

impl Database {
    /// Makes `settings` those of a client that has logged in, unless its role may not. `proven` is the role whose password it
    /// has given, if the server asks for one.
    pub fn admit(&self, settings: &mut Settings, proven: Option<RoleId>) -> Result<()> {
        let catalog = self.engine().catalog();
        let role = settings.log_in(&catalog, proven);
        if proven.is_some() && !catalog.rights.roles.get(&role).is_some_and(|role| role.can_log_in) {
            let message = format!("role \"{}\" is not permitted to log in", settings.identity().login_name);
            return Err(Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message));
        }
        let connects = catalog.actor(role).check(&Object::Database, Privileges::CONNECT);
        connects.map_err(|error| error.with_detail("User does not have CONNECT privilege."))?;
        settings.identity().confirmed(&catalog).map(|identity| settings.start_as(identity))
    }
}
