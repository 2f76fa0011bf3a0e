//! PRIMARY KEY and UNIQUE, in CREATE TABLE and ALTER TABLE, and the names of constraints.

use std::collections::HashSet;

use super::define::column_indexes;
use super::statement::{Constraint, Rule, Word};
use crate::catalog::{Definition, StoredColumn, UniqueKey};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};

/// Those that a relation has.
pub struct ConstraintNames {
    relation: String,
    taken: HashSet<String>,
}

/// `relation_column_suffix`, with a number after it if that is not free.
pub fn free_name(relation: &str, columns: &[&str], suffix: &str, is_free: impl Fn(&str) -> bool) -> String {
    let base = [&[relation], columns, &[suffix]].concat().join("_");
    let mut candidates = [base.clone()].into_iter().chain((1..).map(|number| format!("{base}{number}")));
    candidates.find(|candidate| is_free(candidate)).unwrap_or_default()
}

impl ConstraintNames {
    pub fn new(relation: &str) -> Self {
        Self { relation: relation.to_owned(), taken: HashSet::new() }
    }

    pub fn of(relation: &Definition) -> Self {
        let names = relation.keys().iter().map(|it| &it.name).chain(relation.checks().iter().map(|it| &it.name));
        let names = names.chain(relation.indexes.iter().map(|it| &it.name));
        Self { relation: relation.name.clone(), taken: names.cloned().collect() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.taken.contains(name)
    }

    pub fn take(&mut self, given: Option<&Word>, columns: &[&str], suffix: &str) -> Result<String> {
        let name = match given {
            Some(Word { text, span }) if self.has(text) => {
                let message = format!("constraint \"{text}\" for relation \"{}\" already exists", self.relation);
                return Err(Error::new(SqlState::DUPLICATE_OBJECT, message).at(*span));
            }
            Some(given) => given.text.clone(),
            None => free_name(&self.relation, columns, suffix, |name| !self.has(name)),
        };
        self.taken.insert(name.clone());
        Ok(name)
    }
}

pub fn add_key(
    Constraint { name, span, rule }: &Constraint,
    columns: &mut [StoredColumn],
    keys: &mut Vec<UniqueKey>,
    names: &mut ConstraintNames,
) -> Result<()> {
    let (Rule::PrimaryKey(words) | Rule::Unique(words)) = rule else {
        return Err(Error::internal("a CHECK is no key"));
    };
    let (key, primary) = (column_indexes(columns, &names.relation, words)?, matches!(rule, Rule::PrimaryKey(_)));
    if primary && keys.iter().any(|key| key.primary) {
        let message = format!("multiple primary keys for table \"{}\" are not allowed", names.relation);
        return Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, message).at(*span));
    }
    for column in &key {
        if let sql_type @ (SqlType::Json | SqlType::Interval | SqlType::Char(None)) = &columns[*column].column.sql_type
        {
            let hint = "Use jsonb in place of json, a number of seconds in place of an interval, or text or char(n).";
            return Err(Error::unsupported(format!("a key on a column of type {sql_type}"), hint).at(*span));
        }
        columns[*column].not_null |= primary;
    }
    let words = Vec::from_iter(words.iter().map(|word| word.text.as_str()));
    let name = if primary { names.take(name.as_ref(), &[], "pkey") } else { names.take(name.as_ref(), &words, "key") }?;
    keys.insert(if primary { 0 } else { keys.len() }, UniqueKey { name, columns: key, primary, is_index: false });
    Ok(())
}
