//! What exists: schemas, the definitions of streams, tables, views and functions, and who has which rights on them.
//!
//! A [`Catalog`] is a value. A commit replaces the server's with one that has its [`Edit`]s applied, and
//! a transaction sees its own edits the same way. Applying an edit checks it, so of two transactions
//! whose edits conflict, the second to commit fails.

mod consumer;
mod definition;
mod erased;
mod function;
mod options;
mod reading;
mod replacement;
mod rights;
mod sequence;
mod system;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::consumer::{Consumer, Destination, SinkMode};
pub use self::definition::{
    Binding, Check, Definition, EventTime, Expression, Index, Kind, Materialized, ObjectKind, Query, StoredColumn,
    TimeTrait, Traits, UniqueKey,
};
pub use self::erased::Erased;
pub use self::function::{Signature, function_key};
pub use self::options::{Options, Quality};
pub use self::reading::Reading;
pub use self::replacement::{Replacement, in_order};
pub use self::rights::{
    Actor, Attribute, CHECKPOINTER, Change, Class, FIRST_USER_OID, Grant, MONITOR, Membership, NOBODY, Need, Object,
    PUBLIC, Privileges, Rights, Role, RoleId, Scope, Secret, SecretId, Verifier, WEIR, denied, no_such_role,
};
pub use self::sequence::{Identity, Sequence};
pub use self::system::SystemRelation;
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;

pub const DEFAULT_SCHEMA: &str = "public";
/// The schema of the relations that describe the server.
pub const SYSTEM_SCHEMA: &str = "weir";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    Create(Arc<Definition>),
    /// The next revision of a definition.
    Alter(Arc<Definition>),
    Replace(Replacement),
    /// It changes no definition, but like those has a position to itself.
    Erase(Arc<Erased>),
    Drop(RelationId),
    CreateSchema(String),
    DropSchema(String),
    Rights(Change),
}

impl Edit {
    /// The relation that it gives another definition.
    pub fn altered(&self) -> Option<RelationId> {
        match self {
            Self::Alter(definition) => Some(definition.id),
            Self::Replace(replacement) => Some(replacement.views[0].0.id),
            _ => None,
        }
    }

    /// Those that have to be there before it is committed.
    pub fn new_relations(&self) -> Vec<Arc<Definition>> {
        match self {
            Self::Create(definition) => vec![definition.clone()],
            Self::Replace(replacement) => replacement.drafts(),
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Catalog {
    definitions: BTreeMap<RelationId, Arc<Definition>>,
    schemas: BTreeMap<Arc<str>, HashMap<Arc<str>, RelationId>>,
    /// The relation of each index, by its schema and name.
    indexes: BTreeMap<(String, String), RelationId>,
    /// `(relation, a view that reads it)`.
    readers: BTreeSet<(RelationId, RelationId)>,
    /// By the names that they are called by.
    functions: BTreeSet<(String, RelationId)>,
    /// What was planned when this was lower may be planned for a query that a view no longer has.
    pub replacements: u64,
    pub rights: Arc<Rights>,
}

impl Default for Catalog {
    fn default() -> Self {
        let schemas = BTreeMap::from([(DEFAULT_SCHEMA.into(), HashMap::new())]);
        Self {
            definitions: BTreeMap::new(),
            schemas,
            indexes: BTreeMap::new(),
            readers: BTreeSet::new(),
            functions: BTreeSet::new(),
            replacements: 0,
            rights: Arc::default(),
        }
    }
}

pub fn changed_concurrently() -> Error {
    Error::new(SqlState::SERIALIZATION_FAILURE, "a relation was altered or dropped by another transaction")
        .with_hint("Run the transaction again.")
}

impl Catalog {
    /// `definitions` are [`in_order`].
    pub fn restore(
        schemas: Vec<String>,
        rights: Arc<Rights>,
        definitions: impl Iterator<Item = Arc<Definition>>,
    ) -> Result<Self> {
        let schemas = schemas.into_iter().map(|schema| (schema.into(), HashMap::new())).collect();
        let mut catalog = Self { schemas, rights, ..Self::default() };
        definitions.map(Edit::Create).try_for_each(|edit| catalog.apply(&edit))?;
        Ok(catalog)
    }

    pub fn get(&self, id: RelationId) -> Option<&Arc<Definition>> {
        self.definitions.get(&id)
    }

    pub fn find(&self, schema: &str, name: &str) -> Option<&Arc<Definition>> {
        self.get(*self.schemas.get(schema)?.get(name)?)
    }

    /// The relation that has this index.
    pub fn find_indexed(&self, schema: &str, index: &str) -> Option<&Arc<Definition>> {
        self.get(*self.indexes.get(&(schema.to_owned(), index.to_owned()))?)
    }

    /// In order of creation.
    pub fn definitions(&self) -> impl Iterator<Item = &Arc<Definition>> {
        self.definitions.values()
    }

    pub fn schemas(&self) -> impl Iterator<Item = &str> {
        self.schemas.keys().map(|schema| &**schema)
    }

    pub fn has_schema(&self, schema: &str) -> bool {
        self.schemas.contains_key(schema)
    }

    /// The views that read `ids`, directly or not, and are not among them.
    pub fn dependents(&self, ids: &BTreeSet<RelationId>) -> BTreeSet<RelationId> {
        let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(ids.iter().copied()));
        while let Some(id) = pending.pop() {
            pending.extend(self.readers_of(id).filter(|reader| !ids.contains(reader) && found.insert(*reader)));
        }
        found
    }

    fn readers_of(&self, id: RelationId) -> impl Iterator<Item = RelationId> {
        self.readers.range((id, 0)..(id + 1, 0)).map(|(_, reader)| *reader)
    }

    /// The stored relations that feed `view`, directly or not.
    pub fn upstream(&self, view: &Definition) -> BTreeMap<RelationId, Arc<Definition>> {
        let (mut found, mut pending) = (BTreeMap::new(), view.scanned());
        while let Some(id) = pending.pop() {
            if let Some(definition) = self.get(id).filter(|_| !found.contains_key(&id)) {
                found.insert(id, definition.clone());
                pending.extend(definition.scanned());
            }
        }
        found
    }

    pub fn with(&self, edits: &[Edit]) -> Result<Self> {
        let mut edited = self.clone();
        edits.iter().try_for_each(|edit| edited.apply(edit))?;
        Ok(edited)
    }

    /// After an error the catalog must be thrown away.
    pub fn apply(&mut self, edit: &Edit) -> Result<()> {
        match edit {
            Edit::Create(definition) => self.insert(definition),
            Edit::Alter(definition) => match self.remove(definition.id) {
                Some(old) if old.revision + 1 == definition.revision => self.insert(definition),
                _ => Err(changed_concurrently()),
            },
            Edit::Replace(replacement) => self.replace(replacement),
            Edit::Erase(rows) => self.get(rows.stream).map(drop).ok_or_else(changed_concurrently),
            Edit::Drop(id) => {
                self.forget(&Object::Defined(*id));
                match (self.remove(*id), self.readers_of(*id).next()) {
                    (Some(_), None) => Ok(()),
                    _ => Err(changed_concurrently()),
                }
            }
            Edit::CreateSchema(schema) => {
                let taken =
                    schema == SYSTEM_SCHEMA || self.schemas.insert(schema.as_str().into(), HashMap::new()).is_some();
                let exists = || Error::new(SqlState::DUPLICATE_SCHEMA, format!("schema \"{schema}\" already exists"));
                // A directory that is older than roles is taken to have grants on `public`, even if that was dropped.
                self.forget(&Object::Schema(schema.clone()));
                if taken { Err(exists()) } else { Ok(()) }
            }
            Edit::DropSchema(schema) => {
                self.forget(&Object::Schema(schema.clone()));
                let has_secrets = self.rights.secrets.values().any(|secret| secret.schema == *schema);
                match self.schemas.remove(schema.as_str()) {
                    Some(names) if names.is_empty() && !has_secrets => Ok(()),
                    _ => Err(changed_concurrently()),
                }
            }
            Edit::Rights(change) => self.change(change),
        }
    }

    fn insert(&mut self, definition: &Arc<Definition>) -> Result<()> {
        let Definition { id, schema, name, .. } = &**definition;
        let names = self.schemas.get_mut(schema.as_str()).ok_or_else(|| no_such_schema(schema))?;
        if names.insert(name.as_str().into(), *id).is_some()
            || self.indexes.contains_key(&(schema.clone(), name.clone()))
        {
            return Err(already_exists(name));
        }
        for Index { name, .. } in &definition.indexes {
            if names.contains_key(name.as_str()) || self.indexes.insert((schema.clone(), name.clone()), *id).is_some() {
                return Err(already_exists(name));
            }
        }
        for read in definition.reads() {
            self.definitions.get(&read).ok_or_else(changed_concurrently)?;
            self.readers.insert((read, *id));
        }
        self.functions.extend(definition.signature().map(|it| (it.name.clone(), *id)));
        self.definitions.insert(*id, definition.clone());
        Ok(())
    }

    fn remove(&mut self, id: RelationId) -> Option<Arc<Definition>> {
        let definition = self.definitions.remove(&id)?;
        self.schemas.get_mut(definition.schema.as_str())?.remove(definition.name.as_str());
        definition.signature().map(|it| self.functions.remove(&(it.name.clone(), id)));
        definition.indexes.iter().for_each(|it| _ = self.indexes.remove(&(definition.schema.clone(), it.name.clone())));
        definition.reads().for_each(|read| _ = self.readers.remove(&(read, id)));
        Some(definition)
    }
}

pub fn already_exists(name: &str) -> Error {
    Error::new(SqlState::DUPLICATE_TABLE, format!("relation \"{name}\" already exists"))
}

pub fn no_such_schema(schema: &str) -> Error {
    Error::new(SqlState::INVALID_SCHEMA_NAME, format!("schema \"{schema}\" does not exist"))
}
