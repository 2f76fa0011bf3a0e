//! What is kept of a password: enough to check it by SCRAM-SHA-256, and not enough to log in with.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, gen_salted_password};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::error::{Error, Result, SqlState};

const PREFIX: &str = "SCRAM-SHA-256$";
const SALT_BYTES: usize = 16;
const KEY_BYTES: usize = 32;
/// The server does them itself for a login by HTTP, whoever asks.
const ITERATIONS_MAX: usize = 100_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Verifier {
    salt: Vec<u8>,
    iterations: usize,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl Verifier {
    pub fn new(password: &str) -> Self {
        Self::salted(password, rand::random::<[u8; SALT_BYTES]>().into(), SCRAM_ITERATIONS)
    }

    fn salted(password: &str, salt: Vec<u8>, iterations: usize) -> Self {
        let salted = gen_salted_password(password, &salt, iterations).unwrap_or_default();
        match ScramSecret::verifier_from_salted_password(salt, salted, iterations) {
            ScramSecret::Verifier { salt, iterations, stored_key, server_key } => {
                Self { salt, iterations, stored_key, server_key }
            }
            ScramSecret::SaltedPassword { .. } => unreachable!("it makes a verifier"),
        }
    }

    /// That of a password, or one that a client has worked out itself, as psql's `\password` does.
    pub fn of_given(text: &str) -> Result<Self> {
        if text.strip_prefix("md5").is_some_and(|it| it.len() == 32 && it.bytes().all(|it| it.is_ascii_hexdigit())) {
            return Err(Error::unsupported("an MD5 password", "Give the password itself, or its SCRAM verifier."));
        }
        let Some(rest) = text.strip_prefix(PREFIX) else { return Ok(Self::new(text)) };
        Self::parse(rest).ok_or_else(|| {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, "invalid SCRAM verifier")
                .with_hint(format!("It is {PREFIX}iterations:salt$key:key, with at most {ITERATIONS_MAX} iterations."))
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let (work, keys) = text.split_once('$')?;
        let ((iterations, salt), (stored_key, server_key)) = (work.split_once(':')?, keys.split_once(':')?);
        let key = |text: &str| STANDARD.decode(text).ok().filter(|key| key.len() == KEY_BYTES);
        Some(Self {
            salt: STANDARD.decode(salt).ok().filter(|salt| !salt.is_empty())?,
            iterations: iterations.parse().ok().filter(|count| (1..=ITERATIONS_MAX).contains(count))?,
            stored_key: key(stored_key)?,
            server_key: key(server_key)?,
        })
    }

    /// For a user who has no password. It looks like any other, has the same salt each time, and nothing fits it.
    pub fn decoy(&self, user: &str) -> Self {
        let salt = Self::salted(user, self.server_key.clone(), 1).stored_key[..SALT_BYTES].into();
        Self { salt, stored_key: rand::random::<[u8; KEY_BYTES]>().into(), ..self.clone() }
    }

    /// It is slow, by design.
    pub fn fits(&self, password: &str) -> bool {
        Self::salted(password, self.salt.clone(), self.iterations).stored_key.ct_eq(&self.stored_key).into()
    }

    /// A quick hash, by which to know a password again that has been found to fit.
    pub fn mark_of(&self, password: &str) -> Vec<u8> {
        Self::salted(password, self.server_key.clone(), 1).stored_key
    }

    pub fn scram_secret(&self) -> ScramSecret {
        let Self { salt, iterations, stored_key, server_key } = self.clone();
        ScramSecret::Verifier { salt, iterations, stored_key, server_key }
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}
