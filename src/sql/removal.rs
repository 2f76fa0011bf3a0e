//! DROP COLUMN and DROP CONSTRAINT: what goes with them, and which views would not be the same without.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Namespace;
use super::define::{self, column_index};
use super::statement::{Dropping, Word};
use crate::catalog::{Definition, Edit, Kind, StoredColumn};
use crate::error::{Error, Result, SqlState};
use crate::plan::{RelationId, Scalar};

fn uses(scalar: &Scalar, column: usize) -> bool {
    Scalar::columns_in([scalar]).contains(&column)
}

/// As in PostgreSQL, the keys, checks and indexes that have the column go too.
pub fn drop_column(relation: &mut Definition, Dropping { name, cascade, .. }: &Dropping) -> Result<()> {
    let column = column_index(&relation.columns, &relation.name, name)?;
    if relation.options.source.is_some() {
        return Err(Error::unsupported(
            "dropping a column that a connector fills",
            "Drop the source and create it again.",
        ));
    }
    let is_derived = |it: &usize| relation.columns[*it].generated.as_ref().is_some_and(|it| uses(&it.scalar, column));
    let derived = Vec::from_iter(relation.visible().into_iter().filter(is_derived));
    if let Some(other) = derived.first().filter(|_| !cascade) {
        let others = [format!("column {}", relation.columns[*other].column.name)];
        return Err(super::alter::depended_on(&format!("column {} of {}", name.text, relation.name), &others));
    }
    for column in derived.into_iter().chain([column]) {
        if relation.event_time().is_some_and(|time| time.column == column) || relation.visible().len() == 1 {
            let what = "dropping the last column, or that of a WATERMARK,";
            return Err(Error::unsupported(what, "Drop the relation and create it again.").at(name.span));
        }
        let stored = &mut relation.columns[column];
        stored.column.name = format!("........pg.dropped.{}........", column + 1);
        let (added, older_value) = (stored.added, stored.older_value.take());
        *stored = StoredColumn { dropped: true, added, older_value, ..StoredColumn::plain(stored.column.clone()) };
        relation.indexes.retain(|index| !index.columns.contains(&column));
        if let Kind::Table { keys, .. } = &mut relation.kind {
            keys.retain(|key| !key.columns.contains(&column));
        }
        if let Kind::Table { checks, .. } | Kind::Stream { checks, .. } = &mut relation.kind {
            checks.retain(|check| !uses(&check.condition.scalar, column));
        }
    }
    Ok(())
}

pub fn has_constraint(relation: &Definition, name: &str) -> bool {
    relation.constraints().any(|key| key.name == name) || relation.checks().iter().any(|check| check.name == name)
}

pub fn drop_constraint(relation: &mut Definition, Word { text: name, span }: &Word) -> Result<()> {
    if !has_constraint(relation, name) {
        let message = format!("constraint \"{name}\" of relation \"{}\" does not exist", relation.name);
        return Err(Error::new(SqlState::UNDEFINED_OBJECT, message).at(*span));
    }
    if let Kind::Table { keys, .. } = &mut relation.kind {
        keys.retain(|key| key.name != *name);
    }
    if let Kind::Table { checks, .. } | Kind::Stream { checks, .. } = &mut relation.kind {
        checks.retain(|check| check.name != *name);
    }
    Ok(())
}

/// Whether `new` lacks something that a query of `old` may have been planned for.
pub fn takes_away(old: &Definition, new: &Definition) -> bool {
    new.visible().len() < old.visible().len() || new.checks().len() < old.checks().len() || loses_key(old, new)
}

pub fn loses_key(old: &Definition, new: &Definition) -> bool {
    let has_key = |it: &Definition| it.keys().iter().any(|key| key.primary);
    has_key(old) && !has_key(new)
}

/// Those that name a column which `new` lacks, or whose plans rest on a constraint that it lacks.
pub fn dependents(old: &Definition, new: &Arc<Definition>, before: &Namespace) -> Result<BTreeSet<RelationId>> {
    let after = Namespace { catalog: Arc::new(before.catalog.with(&[Edit::Alter(new.clone())])?), ..before.clone() };
    let gone = Vec::from_iter(old.visible().into_iter().filter(|column| new.columns[*column].dropped));

    // Hiding a column that is not used changes nothing in a query's plan, but for that column's name.
    let names_column = |reader: &Definition| -> Option<bool> {
        let query = reader.query().filter(|_| reader.signature().is_none())?;
        let (mut hiding, mut names) = (query.clone(), Vec::new());
        for binding in hiding.bindings.iter_mut().filter(|binding| binding.relation == new.id) {
            for (column, name) in binding.columns.iter_mut().enumerate().filter(|(column, _)| gone.contains(column)) {
                let hidden = &new.columns[column].column.name;
                names.push((hidden, std::mem::replace(name, hidden.clone())));
            }
        }
        let shown =
            |namespace: &Namespace, query| Some(namespace.bind_stored(query).ok()?.plan.display_indent().to_string());
        let restore = |plan: String| names.iter().fold(plan, |plan, (hidden, name)| plan.replace(*hidden, name));
        Some(!names.is_empty() && shown(&after, &hiding).map(restore) != shown(before, query))
    };
    let has_lost_constraint = loses_key(old, new) || new.checks().len() < old.checks().len();
    let rests_on_constraint = |reader: &Definition| {
        let plan = |namespace| Some(define::again(reader, namespace).ok()?.materialized()?.plan.clone());
        match reader.materialized() {
            Some(view) => plan(&after).is_none_or(|again| again != view.plan && Some(again) != plan(before)),
            None => loses_key(old, new) && reader.destination().is_some_and(|sink| !sink.key.is_empty()),
        }
    };
    let readers = before.catalog.dependents(&BTreeSet::from([old.id]));
    let readers = readers.into_iter().filter_map(|id| before.catalog.get(id));
    // A function's body cannot be bound by itself, so it counts as using every column.
    let depends = |reader: &&Arc<Definition>| {
        names_column(reader).unwrap_or_else(|| !gone.is_empty() && reader.reads().any(|read| read == old.id))
            || (has_lost_constraint && rests_on_constraint(reader))
    };
    Ok(readers.filter(depends).map(|reader| reader.id).collect())
}
