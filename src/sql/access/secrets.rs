//! Secrets by name, and what a connector's options need: a right on the connector, and on each secret.

use std::collections::BTreeMap;

use crate::catalog::{Change, Definition, Edit, Object, Privileges, SecretId};
use crate::connectors::takes_secret;
use crate::error::{Error, Result, SqlState};
use crate::sql::Namespace;
use crate::sql::statement::{Name, Setting};

/// Options in which each `SECRET name` has become that secret's value.
#[derive(Default)]
pub struct Revealed {
    pub options: Vec<Setting>,
    /// By option.
    secrets: BTreeMap<String, SecretId>,
    /// To go with the definition that has them.
    pub edits: Vec<Edit>,
}

impl Revealed {
    /// Notes which options of a definition are secrets, now that it has been given these.
    pub fn mark(&self, definition: &mut Definition) {
        let secrets = &mut definition.options.secrets;
        self.options.iter().for_each(|option| _ = secrets.remove(&option.name.text));
        secrets.extend(self.secrets.clone());
    }
}

impl Namespace {
    pub fn secret(&self, Name { schema, name, span }: &Name) -> Result<SecretId> {
        schema.as_deref().map_or(Ok(()), |schema| self.actor().check_schema(schema))?;
        let found = self.searched(schema.as_deref()).find_map(|schema| self.catalog.find_secret(schema, name));
        found.ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_OBJECT, format!("secret \"{name}\" does not exist")).at(*span)
        })
    }

    pub fn reveal(&self, options: &[Setting]) -> Result<Revealed> {
        let mut revealed = Revealed { options: options.to_vec(), ..Revealed::default() };
        for Setting { name, value, secret, .. } in &mut revealed.options {
            let Some(secret) = secret.take() else { continue };
            if !takes_secret(&name.text) {
                let hint = "A secret can be a URL, a user name, a password, a key, a token or a header.";
                return Err(Error::unsupported(format!("a secret as the option \"{}\"", name.text), hint).at(name.span));
            }
            let id = self.secret(&secret)?;
            self.actor().check(&Object::Secret(id), Privileges::USAGE)?;
            let secret = &self.catalog.rights.secrets[&id];
            *value = Some(secret.value.clone());
            revealed.secrets.insert(name.text.clone(), id);
            revealed.edits.push(Edit::Rights(Change::UseSecret(id, secret.revision)));
        }
        Ok(revealed)
    }

    /// For a source or a sink that is being made, or sent elsewhere. It has to come before the connector does anything.
    pub fn check_connector(&self, definition: &Definition) -> Result<()> {
        let Some(connector) = definition.connector() else { return Ok(()) };
        let hint = "A superuser grants it, with GRANT USAGE ON CONNECTOR.";
        let actor = self.actor();
        actor.check(&Object::Connector(connector.into()), Privileges::USAGE).map_err(|error| error.with_hint(hint))?;
        definition.options.secrets.values().try_for_each(|id| actor.check(&Object::Secret(*id), Privileges::USAGE))
    }
}
