//! Runs CREATE FUNCTION and DROP FUNCTION. Replacing one builds the materialized views that call it again.

use std::sync::Arc;

use super::Session;
use super::registry::Life;
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::{CreateFunction, FunctionName};
use crate::sql::{Namespace, function};

impl Session {
    pub(super) async fn create_function(&mut self, statement: &CreateFunction, namespace: &Namespace) -> Result<()> {
        let (schema, name) = namespace.place(&statement.name)?;
        match namespace.catalog.find(&schema, &statement.signature.key()) {
            None => {
                let function = function::define(statement, namespace, self.engine.new_id())?;
                self.keep(self.engine.add(Arc::new(function), Life::Provisional)?)
            }
            Some(old) if statement.or_replace && old.signature().is_some() => {
                namespace.check_owner(old)?;
                let namespace = self.before_replacing(old.id).await?;
                let old = namespace.catalog.get(old.id).ok_or_else(crate::catalog::changed_concurrently)?;
                let new = function::replacement(function::define(statement, &namespace, old.id)?, old)?;
                self.replace(Arc::new(new), namespace).await
            }
            Some(_) => {
                let message = format!("function \"{name}\" already exists with same argument types");
                Err(Error::new(SqlState::DUPLICATE_FUNCTION, message).at(statement.name.span))
            }
        }
    }

    pub(super) async fn drop_functions(
        &mut self,
        names: &[FunctionName],
        if_exists: bool,
        cascade: bool,
        namespace: &Namespace,
    ) -> Result<()> {
        let mut found = Vec::new();
        for name in names {
            match namespace.function(name) {
                Err(error) if if_exists && error.state == SqlState::UNDEFINED_FUNCTION => {
                    self.note(format!("{error}, skipping"));
                }
                function => found.push(function?),
            }
        }
        found.iter().try_for_each(|it| namespace.actor().check_drop(&it.object()))?;
        self.drop_all(found, cascade).await
    }
}
