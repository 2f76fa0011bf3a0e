//! A SQL function is a plain view with parameters, so it is stored, replaced and dropped as a view is.
//!
//! Its definition's name has the parameters' types in it, as in `tax(numeric, text)`, which lets several share a name. Its
//! one column is its result. A query that calls it has a [`Binding`](super::Binding) to it, and so depends on it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Catalog, Definition};
use crate::data::SqlType;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    pub name: String,
    /// Each with its name, if it has one.
    pub parameters: Vec<(Option<String>, SqlType)>,
    /// The result is NULL if an argument is.
    pub is_strict: bool,
}

/// The name of the definition of the function `name` of these types.
pub fn function_key<'a>(name: &str, types: impl Iterator<Item = &'a SqlType>) -> String {
    format!("{name}({})", Vec::from_iter(types.map(SqlType::to_string)).join(", "))
}

impl Signature {
    pub fn key(&self) -> String {
        function_key(&self.name, self.parameters.iter().map(|(_, sql_type)| sql_type))
    }
}

impl Definition {
    pub fn signature(&self) -> Option<&Signature> {
        self.query()?.signature.as_ref()
    }
}

impl Catalog {
    /// Those of this name, in any schema.
    pub fn functions(&self, name: &str) -> impl Iterator<Item = &Arc<Definition>> {
        let named = self.functions.range((name.to_owned(), 0)..=(name.to_owned(), u64::MAX));
        named.filter_map(|(_, id)| self.get(*id))
    }
}
