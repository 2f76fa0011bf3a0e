//! CREATE INDEX and DROP INDEX: from a statement to the next revision of a relation.

use std::sync::Arc;

use super::Namespace;
use super::define::{check_retention, column_indexes};
use super::keys::{ConstraintNames, free_name};
use super::statement::{CreateIndex, Name};
use crate::catalog::{Catalog, Definition, Index, Kind, ObjectKind, UniqueKey, already_exists};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};

const COLUMNS_MAX: usize = 32;

/// Whether an index of `relation` cannot have this name.
pub fn is_taken(name: &str, relation: &Definition, catalog: &Catalog) -> bool {
    catalog.find(&relation.schema, name).or(catalog.find_indexed(&relation.schema, name)).is_some()
        || ConstraintNames::of(relation).has(name)
}

pub fn create(old: &Definition, statement: &CreateIndex, catalog: &Catalog, id: u64) -> Result<Definition> {
    let CreateIndex { name, unique, concurrently, relation, columns: words, orders, .. } = statement;
    match old.object_kind() {
        ObjectKind::Table if *unique && *concurrently => {
            let hint = "Leave CONCURRENTLY out. Writers to the table wait while its rows are checked.";
            return Err(Error::unsupported("CREATE UNIQUE INDEX CONCURRENTLY on a table", hint));
        }
        ObjectKind::Table | ObjectKind::MaterializedView => {}
        ObjectKind::Stream => {
            let hint = "Index a materialized view of it. A condition on _pos or _time needs no index.";
            return Err(Error::unsupported("an index on a stream", hint).at(relation.span));
        }
        kind => {
            let message = format!("cannot create index on {kind} \"{}\"", old.name);
            return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message).at(relation.span));
        }
    }
    let columns = column_indexes(&old.columns, &old.name, words)?;
    if columns.len() > COLUMNS_MAX {
        return Err(Error::new(
            SqlState::TOO_MANY_COLUMNS,
            format!("cannot use more than {COLUMNS_MAX} columns in an index"),
        ));
    }
    for (column, word) in columns.iter().zip(words) {
        let sql_type = &old.columns[*column].column.sql_type;
        if let SqlType::Json | SqlType::Jsonb | SqlType::Interval | SqlType::Array(_) | SqlType::Char(None) = sql_type {
            let hint = "Index a generated column that takes a plain value out of it.";
            return Err(Error::unsupported(format!("an index on a column of type {sql_type}"), hint).at(word.span));
        }
    }
    let name = match name {
        Some(name) if is_taken(&name.text, old, catalog) => return Err(already_exists(&name.text).at(name.span)),
        Some(name) => name.text.clone(),
        None => {
            let words = Vec::from_iter(words.iter().map(|word| word.text.as_str()));
            free_name(&old.name, &words, "idx", |name| !is_taken(name, old, catalog))
        }
    };
    let (mut new, index) = (old.revised(), Index { id, name, columns, orders: orders.clone(), unique: *unique });
    if let (Kind::Table { keys, .. }, true) = (&mut new.kind, unique) {
        keys.push(UniqueKey {
            name: index.name.clone(),
            columns: index.columns.clone(),
            primary: false,
            is_index: true,
        });
    }
    check_unique(&new, &index)?;
    super::alter::check_source_keys(old, &new)?;
    new.indexes.push(index);
    check_retention(&new).map(|()| new)
}

/// A view cannot refuse a commit, so an index on it is unique only if the view's query sees to that.
pub fn check_unique(relation: &Definition, index: &Index) -> Result<()> {
    if !index.unique || relation.materialized().is_none() || relation.is_unique_on(&index.columns) {
        return Ok(());
    }
    let what = format!("the unique index \"{}\" on columns that a view's query does not keep unique", index.name);
    Err(Error::unsupported(what, "Leave UNIQUE out, or include all the columns of its GROUP BY."))
}

/// The relation that has the index. None if that is missing, and that is fine.
pub fn find<'a>(name: &Name, if_exists: bool, namespace: &'a Namespace) -> Result<Option<&'a Arc<Definition>>> {
    let (catalog, text) = (&namespace.catalog, &name.name);
    name.schema.as_deref().map_or(Ok(()), |schema| namespace.actor().check_schema(schema))?;
    let schemas = Vec::from_iter(namespace.searched(name.schema.as_deref()));
    if let Some(relation) = schemas.iter().find_map(|schema| catalog.find_indexed(schema, text)) {
        return Ok(Some(relation));
    }
    let has_key =
        |it: &&Arc<Definition>| schemas.contains(&it.schema.as_str()) && it.constraints().any(|key| key.name == *text);
    let error = if let Some(table) = catalog.definitions().find(has_key) {
        let message = format!("cannot drop index {text} because constraint {text} on table {} requires it", table.name);
        Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message).with_hint("Use ALTER TABLE … DROP CONSTRAINT.")
    } else if namespace.find(name.schema.as_deref(), text).is_some() {
        Error::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{text}\" is not an index"))
    } else if if_exists {
        return Ok(None);
    } else {
        Error::new(SqlState::UNDEFINED_OBJECT, format!("index \"{text}\" does not exist"))
    };
    Err(error.at(name.span))
}

/// None if it has no such index.
pub fn drop(old: &Definition, name: &str) -> Option<Definition> {
    let mut new = old.revised();
    new.indexes.remove(old.indexes.iter().position(|index| index.name == name)?);
    if let Kind::Table { keys, .. } = &mut new.kind {
        keys.retain(|key| key.name != name);
    }
    Some(new)
}
