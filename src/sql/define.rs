//! CREATE: from a statement to a definition.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::IntervalMonthDayNanoType;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{self, Spanned};

use super::keys::{ConstraintNames, add_key};
use super::lower::{Request, lower, pace};
use super::query::{self, bind_scalar};
use super::statement::{ColumnDefinition, CreateRelation, CreateView, Emit, Rule, Setting, Word};
use super::{Namespace, quality, sequence};
use crate::catalog::{
    Catalog, Check, Definition, EventTime, Expression, Kind, Materialized, ObjectKind, Options, Query, Reading,
    StoredColumn,
};
use crate::data::{Column, SqlType, Zone, parse_value};
use crate::error::{Error, Result, SqlState};
use crate::optimizer::canonical;
use crate::plan::{RelationId, Scalar, ScalarOperation};

const COLUMNS_MAX: usize = 1600;

pub fn set_options(options: &mut Options, kind: ObjectKind, settings: &[Setting]) -> Result<()> {
    settings.iter().try_for_each(|Setting { name, value, columns, .. }| {
        if !columns.is_empty() {
            let message = format!("option \"{}\" takes a value, not a list", name.text);
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
                .with_hint("Put it in quotes.")
                .at(name.span));
        }
        options.set(kind, &name.text, Some(value.as_deref().unwrap_or_default())).map_err(|error| error.at(name.span))
    })
}

pub fn column_index(definition_columns: &[StoredColumn], relation: &str, name: &Word) -> Result<usize> {
    let names = || definition_columns.iter().filter(|stored| !stored.dropped).map(|stored| stored.column.name.as_str());
    definition_columns.iter().position(|it| it.column.name == name.text && !it.dropped).ok_or_else(|| {
        let message = format!("column \"{}\" of relation \"{relation}\" does not exist", name.text);
        Error::new(SqlState::UNDEFINED_COLUMN, message).suggesting(&name.text, names()).at(name.span)
    })
}

/// The columns that `names` lists, none of them twice.
pub fn column_indexes(columns: &[StoredColumn], relation: &str, names: &[Word]) -> Result<Vec<usize>> {
    let mut seen = HashSet::new();
    let index = |name: &Word| match column_index(columns, relation, name)? {
        index if seen.insert(index) => Ok(index),
        _ => Err(repeated_column(&name.text).at(name.span)),
    };
    names.iter().map(index).collect()
}

fn repeated_column(name: &str) -> Error {
    Error::new(SqlState::DUPLICATE_COLUMN, format!("column \"{name}\" specified more than once"))
}

pub fn check_columns(columns: &[StoredColumn], kind: ObjectKind) -> Result<()> {
    if columns.len() > COLUMNS_MAX {
        return Err(Error::new(SqlState::TOO_MANY_COLUMNS, format!("a {kind} can have at most {COLUMNS_MAX} columns")));
    }
    let mut seen = HashSet::new();
    columns.iter().map(|stored| &stored.column.name).try_for_each(|name| match name.as_str() {
        "_pos" | "_time" if kind == ObjectKind::Stream => Err(Error::new(
            SqlState::DUPLICATE_COLUMN,
            format!("column name \"{name}\" conflicts with a system column name"),
        )),
        _ if seen.insert(name) => Ok(()),
        _ if kind == ObjectKind::Stream || kind == ObjectKind::Table => Err(repeated_column(name)),
        _ => Err(repeated_column(name).with_hint("Give each column its own name, with AS.")),
    })
}

fn expression(expr: &ast::Expr, columns: &[Column], target: &Column, zone: Zone) -> Result<Expression> {
    Ok(Expression { text: expr.to_string(), scalar: bind_scalar(expr, columns, target, zone)?, zone: Some(zone) })
}

/// A column without what depends on the other columns.
pub fn column(definition: &ColumnDefinition, zone: Zone) -> Result<StoredColumn> {
    let column = Column::new(&definition.name.text, definition.sql_type.clone());
    let default = definition.default.as_ref().map(|default| expression(default, &[], &column, zone)).transpose()?;
    Ok(StoredColumn {
        precision: definition.precision,
        not_null: definition.not_null || definition.sequence.is_some(),
        default,
        sequence: definition.sequence.as_ref().map(|it| sequence::define(it, &definition.sql_type)).transpose()?,
        ..StoredColumn::plain(column)
    })
}

pub fn relation(statement: &CreateRelation, namespace: &Namespace, id: u64) -> Result<Definition> {
    let CreateRelation { kind, name, constraints, .. } = statement;
    let zone = namespace.zone;
    let mut columns: Vec<StoredColumn> = statement.columns.iter().map(|it| column(it, zone)).collect::<Result<_>>()?;
    check_columns(&columns, *kind)?;
    let plain: Vec<Column> = columns.iter().map(|stored| stored.column.clone()).collect();

    for (index, expr) in
        statement.columns.iter().enumerate().filter_map(|(index, it)| Some((index, it.generated.as_ref()?)))
    {
        let invalid = |message: &str| Error::new(SqlState::INVALID_OBJECT_DEFINITION, message).at(expr.span());
        let generated = expression(expr, &plain, &plain[index], zone)?;
        if !generated.scalar.is_immutable() {
            return Err(
                invalid("generation expression is not immutable").with_hint("Use DEFAULT for now() and the like.")
            );
        }
        if generated
            .scalar
            .nodes()
            .any(|node| matches!(node, Scalar::Column(used) if statement.columns[*used].generated.is_some()))
        {
            return Err(invalid("cannot use a generated column in a column generation expression"));
        }
        columns[index].generated = Some(generated);
    }

    let (mut keys, mut checks, mut names) = (Vec::new(), Vec::new(), ConstraintNames::new(&name.name));
    for constraint in constraints {
        if let Rule::Check { condition, column } = &constraint.rule {
            let condition = expression(condition, &plain, &Column::new("check", SqlType::Boolean), zone)?;
            checks.push(Check {
                name: names.take(constraint.name.as_ref(), column.as_deref().as_slice(), "check")?,
                condition,
            });
        } else {
            add_key(constraint, &mut columns, &mut keys, &mut names)?;
        }
    }

    let event_time = statement.watermark.as_ref().map(|(word, expr)| {
        let column = column_index(&columns, &name.name, word)?;
        columns[column].not_null = true;
        Ok::<_, Error>(EventTime {
            column,
            delay_us: delay_us(expr, &plain, column, zone).map_err(|it| it.at(word.span))?,
        })
    });
    let event_time = event_time.transpose()?;
    let connector = statement.options.iter().find(|option| option.name.text == "connector");
    let source = connector.map(|option| Reading::new(option.value.as_deref().unwrap_or_default(), zone));
    let mut options = Options { source, ..Options::default() };
    set_options(&mut options, *kind, &statement.options)?;
    let kind =
        if *kind == ObjectKind::Stream { Kind::Stream { event_time, checks } } else { Kind::Table { keys, checks } };
    let relation = Definition::new(id, namespace.place(name)?, columns, options, kind);
    check_idle_timeout(&relation).and(check_retention(&relation)).map(|()| relation)
}

pub fn check_idle_timeout(relation: &Definition) -> Result<()> {
    if relation.options.idle_timeout_us.is_none() || relation.event_time().is_some() {
        return Ok(());
    }
    Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "idle_timeout needs a stream with a watermark")
        .with_hint("Declare one with WATERMARK FOR. Windows on _time close by the clock, and need neither."))
}

/// The delay in `WATERMARK FOR time AS time - delay`.
fn delay_us(expr: &ast::Expr, columns: &[Column], time: usize, zone: Zone) -> Result<i64> {
    let Column { name, sql_type } = &columns[time];
    if !matches!(sql_type, SqlType::Timestamp | SqlType::TimestampTz) {
        return Err(Error::new(
            SqlState::DATATYPE_MISMATCH,
            format!("a watermark needs a timestamp, and \"{name}\" is {sql_type}"),
        )
        .with_hint("Add a column of type timestamptz, GENERATED ALWAYS AS (…) from this one."));
    }
    let refused = || {
        Error::unsupported("this form of watermark", format!("Write {name} - INTERVAL '5 seconds', with no months."))
    };
    let delay = match bind_scalar(expr, columns, &columns[time], zone)? {
        Scalar::Column(column) if column == time => return Ok(0),
        Scalar::Apply(ScalarOperation::Function { name, .. }, operands) if name == "-" => match &operands[..] {
            [Scalar::Column(column), Scalar::Literal(SqlType::Interval, Some(delay))] if *column == time => {
                delay.clone()
            }
            _ => return Err(refused()),
        },
        _ => return Err(refused()),
    };
    let delay = parse_value(&delay, &SqlType::Interval, zone)?.as_primitive::<IntervalMonthDayNanoType>().value(0);
    let delay_us = i64::try_from(crate::functions::interval::span_us(delay)).ok();
    delay_us.filter(|us| delay.months == 0 && (0..i64::MAX / 8).contains(us)).ok_or_else(refused)
}

pub fn view(statement: &CreateView, namespace: &Namespace, id: RelationId) -> Result<Definition> {
    let resolver = namespace.resolver();
    let bound = query::bind(&statement.body.query, &resolver, &[], namespace.zone)?;
    if !bound.parameters.is_empty() {
        return Err(Error::unsupported("a parameter in a view", "Write the value itself."));
    }
    if let Some(extra) = statement.columns.get(bound.columns.len()) {
        return Err(Error::new(SqlState::SYNTAX_ERROR, "more column names than the query has columns").at(extra.span));
    }
    let mut columns = bound.columns;
    columns.iter_mut().zip(&statement.columns).for_each(|(column, name)| column.name = name.text.clone());

    let kind = if statement.materialized { ObjectKind::MaterializedView } else { ObjectKind::View };
    let stored: Vec<StoredColumn> = columns.into_iter().map(StoredColumn::plain).collect();
    check_columns(&stored, kind)?;
    let mut options = Options::default();
    set_options(&mut options, kind, &statement.options)?;
    let query = Query {
        text: statement.query_text.clone(),
        zone: namespace.zone,
        bindings: resolver.into_bindings(),
        signature: None,
        consumer: None,
    };
    let view = Definition::new(id, namespace.place(&statement.name)?, stored, options, Kind::View(query));
    if statement.materialized {
        // Before it is planned, as a refusal could quote from the views that it reads.
        namespace.catalog.check_query(namespace.role, &view)?;
        maintained(view, bound.plan, statement.body.emit, &namespace.catalog)
    } else {
        Ok(view)
    }
}

/// The view behind a continuous query, which has no name.
pub fn temporary(
    plan: LogicalPlan,
    columns: &[Column],
    emit: Emit,
    namespace: &Namespace,
    id: RelationId,
) -> Result<Definition> {
    let query =
        Query { text: String::new(), zone: namespace.zone, bindings: Vec::new(), signature: None, consumer: None };
    let (place, columns) = ((String::new(), "(query)".into()), columns.iter().cloned().map(StoredColumn::plain));
    let view = Definition::new(id, place, columns.collect(), Options::default(), Kind::View(query));
    maintained(view, plan, emit, &namespace.catalog)
}

/// A materialized view, planned anew for what it reads as that is now.
pub fn again(view: &Definition, namespace: &Namespace) -> Result<Definition> {
    let old = view.materialized().ok_or_else(|| Error::internal("only a materialized view has a plan"))?;
    maintained(view.revised(), namespace.bind_stored(&old.query)?.plan, emit_of(old), &namespace.catalog)
}

pub fn emit_of(view: &Materialized) -> Emit {
    if view.on_close { Emit::OnWindowClose } else { view.every_us.map_or(Emit::Changes, Emit::Every) }
}

/// Makes `view`, whose query is bound as `plan`, a materialized one.
fn maintained(mut view: Definition, plan: LogicalPlan, emit: Emit, catalog: &Catalog) -> Result<Definition> {
    let query = view.query().cloned().ok_or_else(|| Error::internal("a view has no query"))?;
    view.columns.truncate(view.columns.len() - usize::from(quality::has_exact_column(&view)));
    let (columns, allowed_lateness_us) = (&view.plain_columns(), view.options.allowed_lateness_us);
    let (on_close, every_us) = (emit == Emit::OnWindowClose, if let Emit::Every(us) = emit { Some(us) } else { None });
    let (mut plan, mut traits) = lower(plan, &Request { columns, on_close, allowed_lateness_us })?;
    every_us.inspect(|every_us| pace(&mut plan, &mut traits, *every_us));
    let always_held =
        |input: &&Arc<Definition>| !input.is_tightened || plan.lookups().all(|(table, _)| table != input.id);
    let plan =
        Arc::new(canonical(&plan, &|id| catalog.get(id).filter(always_held).map(|it| it.facts()).unwrap_or_default()));
    view.kind = Kind::Materialized(Materialized {
        query,
        on_close,
        every_us,
        plan,
        traits,
        is_replaced: false,
        shedding: None,
    });
    let view = quality::fit(view, catalog)?;
    check_retention(&view).map(|()| view)
}

/// `new` as the next revision of `old`. Whatever reads that must find its columns as they were.
pub fn replacement(mut new: Definition, old: &Definition) -> Result<Definition> {
    if quality::has_exact_column(old) && !quality::has_exact_column(&new) {
        new = quality::with_exact_column(new)?;
    }
    let (kind, invalid) =
        (old.object_kind(), |message: String| Error::new(SqlState::INVALID_TABLE_DEFINITION, message));
    if new.object_kind() != kind {
        return Err(Error::new(
            SqlState::WRONG_OBJECT_TYPE,
            format!("\"{}\" is not a {}", old.name, new.object_kind()),
        ));
    }
    let (was, is) = (old.plain_columns(), new.plain_columns());
    let refusal = match was.iter().zip(&is).find(|(was, is)| was != is) {
        _ if is.len() < was.len() => Some(format!("cannot drop columns from {kind}")),
        Some((was, is)) if was.name != is.name => {
            Some(format!("cannot change name of view column \"{}\" to \"{}\"", was.name, is.name))
        }
        Some((Column { name, sql_type }, is)) => {
            Some(format!("cannot change data type of view column \"{name}\" from {sql_type} to {}", is.sql_type))
        }
        None if is.len() == was.len() + 1 && quality::has_exact_column(&new) => None,
        None => (is.len() > was.len() && kind != ObjectKind::View).then(|| format!("cannot add columns to {kind}")),
    };
    if let Some(message) = refusal {
        return Err(invalid(message)
            .with_hint("Keep the columns as they are, with AS and casts; or drop it and create it again."));
    }
    let mut next = new.revised();
    (next.revision, next.indexes) = (old.revision + 1, old.indexes.clone());
    if let Kind::Materialized(view) = &mut next.kind {
        view.is_replaced = true;
    }
    next.indexes.iter().try_for_each(|index| super::index::check_unique(&next, index))?;
    check_retention(&next).map(|()| next).map_err(|_| {
        let hint = "Reset its retention first, or drop it and create it again.";
        Error::unsupported("replacing a view that only grows and has a retention", hint)
    })
}

/// What to tell the maker of a view in which a join of two streams releases nothing.
pub fn unbounded_join(view: &Definition, catalog: &Catalog) -> Option<Error> {
    let stream =
        |ids: &[u64]| ids.iter().filter_map(|id| catalog.get(*id)).find(|it| it.object_kind() == ObjectKind::Stream);
    let (a, b) = view.materialized()?.plan.unbounded_joins().find_map(|[a, b]| stream(&a).zip(stream(&b)))?;
    let names = if a.id == b.id { ["a", "b"] } else { [&a.name[..], &b.name] };
    let [first, second] = [(names[0], a), (names[1], b)].map(|(name, it)| {
        format!("{name}.{}", it.event_time().map_or("ts", |time| &it.columns[time.column].column.name))
    });
    let needs =
        if a.event_time().is_some() && b.event_time().is_some() { "A" } else { "With a WATERMARK on each stream, a" };
    let message = format!("the join of \"{}\" and \"{}\" keeps all their rows for ever", a.name, b.name);
    Some(Error::new(SqlState::SUCCESSFUL_COMPLETION, message).with_hint(format!(
        "{needs} condition such as {second} BETWEEN {first} AND {first} + INTERVAL '1 hour' lets the watermarks release them."
    )))
}

/// Only rows that can no longer change can be forgotten.
pub fn check_retention(definition: &Definition) -> Result<()> {
    let defaults = definition.columns.iter().filter_map(|column| column.default.as_ref());
    let mut expressions = defaults.chain(definition.checks().iter().map(|check| &check.condition));
    if let Some(Expression { text, .. }) = expressions.find(|it| definition.logs_ranges() && !it.scalar.is_immutable())
    {
        let hint = "Recovery reads the records again, and has to get the same rows. _time is when a row arrived.";
        return Err(Error::unsupported(format!("{text} in a stream with retention = '0'"), hint));
    }
    if definition.options.source.is_some() && definition.sequences().next().is_some() {
        let hint = "Number the rows where they come from, or use _pos, or uuid DEFAULT gen_random_uuid().";
        return Err(Error::unsupported("a serial or an identity column in a relation with a connector", hint));
    }
    let forgets_history = definition.options.retention_us.is_some() && definition.shape().indexes.is_empty();
    if forgets_history && !definition.indexes.is_empty() {
        let hint = "Leave the retention out, or index a view of windows.";
        return Err(Error::unsupported("an index on a view that only grows and has a retention", hint));
    }
    let closes = |time: usize| definition.traits().times[time].watermark.is_some();
    let can_forget = definition.shape().indexes.first().is_none_or(|index| index.time.is_some_and(closes));
    if definition.options.retention_us.is_none() || can_forget {
        return Ok(());
    }
    Err(Error::unsupported(
        "retention on a view whose rows can change at any time",
        "Retention is for appended rows, and for windows that close: select the window and all the other keys, \
         without EMIT CHANGES EVERY.",
    ))
}
