//! ALTER and DROP: from a statement to catalog edits.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, Ident, visit_expressions_mut};

use super::define::{self, check_columns, check_retention, column_index, set_options};
use super::formula::Formula;
use super::keys::{ConstraintNames, add_key};
use super::parser::{parse_query, quote_name};
use super::statement::{AlterAction, ColumnDefinition, Rule};
use super::{removal, sequence};
use crate::catalog::{Catalog, Definition, Edit, Expression, Kind, ObjectKind, StoredColumn, in_order};
use crate::data::{Zone, batch_of, display_value};
use crate::error::{Error, Result, SqlState};
use crate::functions::Environment;
use crate::plan::RelationId;

/// The next revision of `old`. `has_rows` says whether it may hold any.
pub fn alter(
    old: &Definition,
    action: &AlterAction,
    has_rows: bool,
    environment: &Arc<Environment>,
) -> Result<Definition> {
    let (mut new, kind) = (old.revised(), old.object_kind());
    match action {
        AlterAction::Set(settings) => set_options(&mut new.options, kind, settings)?,
        AlterAction::Reset(names) => {
            names
                .iter()
                .try_for_each(|name| new.options.set(kind, &name.text, None).map_err(|error| error.at(name.span)))?;
            names.iter().for_each(|name| _ = new.options.secrets.remove(&name.text));
        }
        AlterAction::Rename(name) => new.name = name.text.clone(),
        AlterAction::RenameColumn { from, to } => {
            new.columns[column_index(&old.columns, &old.name, from)?].column.name = to.text.clone();
            let checks = match &mut new.kind {
                Kind::Stream { checks, .. } | Kind::Table { checks, .. } => &mut checks[..],
                _ => &mut [],
            };
            let generated = new.columns.iter_mut().filter_map(|column| column.generated.as_mut());
            let mut expressions = generated.chain(checks.iter_mut().map(|check| &mut check.condition));
            expressions.try_for_each(|expression| rename_in(expression, &from.text, &to.text))?;
        }
        AlterAction::AddColumn { column, .. } => add_column(&mut new, column, has_rows, environment)?,
        AlterAction::AddKey(constraint) => {
            let Kind::Table { keys, .. } = &mut new.kind else { return Err(Error::internal("only a table has keys")) };
            add_key(constraint, &mut new.columns, keys, &mut ConstraintNames::of(old))?;
            new.is_tightened |= matches!(constraint.rule, Rule::PrimaryKey(_));
        }
        AlterAction::DropColumn(column) => removal::drop_column(&mut new, column)?,
        AlterAction::DropConstraint(constraint) => removal::drop_constraint(&mut new, &constraint.name)?,
        AlterAction::Restart { column, value } => {
            sequence::restart(&mut new, column_index(&old.columns, &old.name, column)?, *value)?;
        }
    }
    let fixed = [
        ("allowed_lateness", new.options.allowed_lateness_us == old.options.allowed_lateness_us),
        ("partial_history", new.options.partial_history == old.options.partial_history),
        ("share", new.options.is_private == old.options.is_private),
    ];
    if let Some((option, _)) = fixed.into_iter().find(|(_, is_unchanged)| !is_unchanged) {
        return Err(Error::unsupported(format!("changing {option}"), "Use CREATE OR REPLACE MATERIALIZED VIEW."));
    }
    check_source_keys(old, &new)?;
    alter_source(old, &mut new)?;
    check_columns(&new.columns, kind)?;
    define::check_idle_timeout(&new)?;
    super::quality::check(&new.options.quality)?;
    check_retention(&new).map(|()| new)
}

pub fn check_source_keys(old: &Definition, new: &Definition) -> Result<()> {
    if old.options.source.is_none() || (old.keys().len(), old.checks().len()) == (new.keys().len(), new.checks().len())
    {
        return Ok(());
    }
    Err(Error::unsupported("changing the constraints of a relation with a connector", "Drop it and create it again."))
}

/// Whether each row needs a value of its own.
pub fn varies(column: &StoredColumn) -> bool {
    column.sequence.is_some() || column.default.as_ref().is_some_and(|default| default.scalar.is_volatile())
}

fn alter_source(old: &Definition, new: &mut Definition) -> Result<()> {
    let (Some(was), Some(is)) = (&old.options.source, &new.options.source) else { return Ok(()) };
    let fixed = [
        ("connector", new.options.written.get("connector") == old.options.written.get("connector")),
        ("follow", is.follow == was.follow),
        ("retention to or from 0", new.logs_ranges() == old.logs_ranges()),
        (
            "the name of a column that a connector fills",
            old.columns.iter().zip(&new.columns).all(|(a, b)| a.column == b.column),
        ),
    ];
    if let Some((what, _)) = fixed.into_iter().find(|(_, is_unchanged)| !is_unchanged) {
        return Err(Error::unsupported(format!("changing {what}"), "Drop the source and create it again."));
    }
    let reads_otherwise =
        new.columns.len() > old.columns.len() || new.options.max_future_us != old.options.max_future_us;
    new.options.source.iter_mut().for_each(|source| source.generation += u32::from(reads_otherwise));
    Ok(())
}

fn add_column(
    relation: &mut Definition,
    column: &ColumnDefinition,
    has_rows: bool,
    environment: &Arc<Environment>,
) -> Result<()> {
    let (kind, span) = (relation.object_kind(), column.name.span);
    if !matches!(kind, ObjectKind::Stream | ObjectKind::Table) || column.generated.is_some() {
        let what = if column.generated.is_some() {
            "adding a generated column".into()
        } else {
            format!("ADD COLUMN on a {kind}")
        };
        return Err(Error::unsupported(what, "Compute the column in a new view.").at(span));
    }
    let mut added = define::column(column, environment.zone)?;
    added.added = true;
    if varies(&added) && has_rows && (kind == ObjectKind::Stream || relation.options.source.is_some()) {
        let what = "adding a column whose default differs from row to row to a stream or a source";
        return Err(Error::unsupported(what, "Compute the column in a view.").at(span));
    }
    if let Some(Expression { scalar, .. }) = added.default.as_ref().filter(|_| !varies(&added)) {
        let one_row = batch_of(&Arc::new(arrow::datatypes::Schema::empty()), Vec::new(), 1)?;
        let value = Formula::new(scalar, one_row.schema_ref())?.evaluate(&one_row, environment)?;
        added.older_value = display_value(&super::target::rounded(&added, value)?, 0, Zone::UTC);
    }
    if added.not_null && added.older_value.is_none() && has_rows && !varies(&added) {
        let message = format!("column \"{}\" of relation \"{}\" contains null values", column.name.text, relation.name);
        return Err(Error::new(SqlState::NOT_NULL_VIOLATION, message).with_hint("Give it a DEFAULT."));
    }
    relation.is_tightened |= added.not_null && added.older_value.is_none();
    relation.columns.push(added);
    Ok(())
}

pub fn is_named(ident: &Ident, name: &str) -> bool {
    if ident.quote_style.is_some() { ident.value == name } else { ident.value.to_ascii_lowercase() == name }
}

/// Keeps the text that SHOW CREATE prints in step with a column's new name.
fn rename_in(expression: &mut Expression, from: &str, to: &str) -> Result<()> {
    let mut query = parse_query(&format!("SELECT {}", expression.text))?;
    let _ = visit_expressions_mut(&mut query, |expr| {
        if matches!(expr, ast::Expr::Identifier(ident) if is_named(ident, from)) {
            *expr = ast::Expr::Identifier(Ident::new(quote_name(to)));
        }
        ControlFlow::<()>::Continue(())
    });
    expression.text = query.to_string().trim_start_matches("SELECT ").to_owned();
    Ok(())
}

pub fn described(object: &Definition) -> String {
    format!("{} {}", object.object_kind(), object.full_name())
}

pub fn depended_on(what: &str, others: &[String]) -> Error {
    Error::new(
        SqlState::DEPENDENT_OBJECTS_STILL_EXIST,
        format!("cannot drop {what} because other objects depend on it"),
    )
    .with_detail(format!("These depend on it: {}.", others.join(", ")))
    .with_hint("Use DROP ... CASCADE to drop the dependent objects too.")
}

/// The edits that drop `ids`, and what a `cascade` takes with them.
pub fn drop_all(catalog: &Catalog, ids: &BTreeSet<RelationId>, cascade: bool) -> Result<(Vec<Edit>, Vec<String>)> {
    let dependents = catalog.dependents(ids);
    let describe = |id: &RelationId| catalog.get(*id).map(|it| described(it));
    let others: Vec<String> = dependents.iter().filter_map(describe).collect();
    if !cascade && !others.is_empty() {
        let what = if ids.len() == 1 { ids.iter().filter_map(describe).collect() } else { "these objects".to_owned() };
        return Err(depended_on(&what, &others));
    }
    let all = in_order(ids.union(&dependents).filter_map(|id| catalog.get(*id)).cloned());
    Ok((all.iter().rev().map(|definition| Edit::Drop(definition.id)).collect(), others))
}
