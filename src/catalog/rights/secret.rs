//! Secrets: values that connectors log in with, and that no statement shows.
//!
//! A connector's options hold a copy of the value, so it starts, and tidies up after a DROP, without a catalog. Changing a
//! secret is therefore an edit of each source and sink that uses it too.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Definition, Kind, Materialized};

pub type SecretId = i32;

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    pub schema: String,
    pub name: String,
    pub value: String,
    /// Goes up with each new value.
    pub revision: u32,
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Catalog {
    pub fn find_secret(&self, schema: &str, name: &str) -> Option<SecretId> {
        self.rights.secrets.iter().find(|(_, it)| it.schema == schema && it.name == name).map(|(id, _)| *id)
    }

    /// The sources and sinks that use a secret.
    pub fn users_of(&self, secret: SecretId) -> impl Iterator<Item = &Arc<Definition>> {
        self.definitions().filter(move |it| it.options.secrets.values().any(|used| *used == secret))
    }
}

impl Definition {
    /// That of a source or a sink.
    pub fn connector(&self) -> Option<&str> {
        self.options.source.as_ref().map(|it| &*it.connector).or(self.destination().map(|it| &*it.connector))
    }

    /// Its next revision, in which a secret has a new value.
    pub fn with_secret(&self, secret: SecretId, value: &str) -> Self {
        let mut new = self.revised();
        let names = self.options.secrets.iter().filter(|(_, used)| **used == secret);
        let values = names.map(|(name, _)| (name.clone(), value.to_owned()));
        if let Some(source) = &mut new.options.source {
            source.given.extend(values);
            source.generation += 1;
        } else if let Kind::View(query) | Kind::Materialized(Materialized { query, .. }) = &mut new.kind
            && let Some(destination) = query.consumer.as_mut().and_then(|it| Arc::make_mut(it).destination.as_mut())
        {
            destination.options.extend(values);
        }
        new
    }
}
