//! Binds TUMBLE, HOP, CUMULATE, SESSION and COUNT_WINDOW in FROM, with arguments in order or by Flink's names.

use std::sync::Arc;

use datafusion::common::{self, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SubqueryAlias};
use datafusion::sql::sqlparser::ast::{self, Spanned};
use recursive::recursive;

use super::binder::{Binder, Clause, columns_of, project};
use super::call::{argument, positional};
use super::from::Source;
use super::naming::{start, unnested};
use super::scope::Field;
use super::select::filter;
use super::typed::Typed;
use super::windowing::{Cutting, Windowing};
use crate::data::calendar::DAY_US;
use crate::data::{Column, SqlType, Zone};
use crate::error::{Error, Result, SqlState};
use crate::plan::{Length, Window};
use crate::sql::Scanned;
use crate::sql::parser::PARTITION_BY;
use crate::sql::types::{builtin_name, fold};

const BOUNDS: [&str; 2] = ["window_start", "window_end"];
const ROWS_MAX: i64 = 1_000_000_000;

struct Signature {
    name: &'static str,
    usage: &'static str,
    /// Those after the relation and its keys that it needs. Without keys, it may have an offset and a timezone too.
    parameters: &'static [&'static str],
    has_keys: bool,
}

#[rustfmt::skip]
const SIGNATURES: [Signature; 5] = [
    Signature { name: "tumble", usage: "TUMBLE(relation, time, size [, offset])", parameters: &["timecol", "size"], has_keys: false },
    Signature { name: "hop", usage: "HOP(relation, time, slide, size [, offset])", parameters: &["timecol", "slide", "size"], has_keys: false },
    Signature { name: "cumulate", usage: "CUMULATE(relation, time, step, size [, offset])", parameters: &["timecol", "step", "size"], has_keys: false },
    Signature { name: "session", usage: "SESSION(relation [PARTITION BY key, …], time, gap)", parameters: &["timecol", "gap"], has_keys: true },
    Signature { name: "count_window", usage: "COUNT_WINDOW(relation [PARTITION BY key, …], slide, size)", parameters: &["slide", "size"], has_keys: true },
];

pub fn exists(name: &str) -> bool {
    SIGNATURES.iter().any(|signature| signature.name == name)
}

struct Arguments<'e> {
    relation: &'e ast::Expr,
    keys: Vec<&'e ast::Expr>,
    /// By parameter.
    needed: Vec<&'e ast::Expr>,
    offset: Option<&'e ast::Expr>,
    timezone: Option<&'e ast::Expr>,
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

impl Signature {
    fn misuse(&self, state: SqlState, message: impl Into<String>) -> Error {
        Error::new(state, message).with_hint(format!("Write {}.", self.usage))
    }

    fn arrange<'e>(&self, written: &'e [ast::FunctionArg]) -> Result<Arguments<'e>> {
        let misfit = |what: String| self.misuse(SqlState::UNDEFINED_FUNCTION, format!("function {} {what}", self.name));
        let value = |written| match argument(written)? {
            (name, Some(value)) => Ok((name, value)),
            _ => Err(self.misuse(SqlState::SYNTAX_ERROR, "syntax error at or near \"*\"")),
        };
        let mut given = written.iter().map(value).collect::<Result<Vec<_>>>()?;

        // The keys run from PARTITION BY up to the arguments that the function needs.
        let mut keys = Vec::new();
        if let Some(first) = given.iter().position(|(name, _)| name.as_deref() == Some(PARTITION_BY)) {
            if !self.has_keys {
                return Err(Error::new(
                    SqlState::SYNTAX_ERROR,
                    format!("{} takes no PARTITION BY", self.name.to_uppercase()),
                )
                .with_hint("Its windows are the same for every key: put the keys in GROUP BY."));
            }
            let unnamed = given[first + 1..].iter().take_while(|(name, _)| name.is_none()).count();
            let named = given.len() - first - 1 - unnamed;
            let others = unnamed.saturating_sub(self.parameters.len().saturating_sub(named));
            for (_, key) in given.drain(first..=first + others) {
                if let ast::Expr::Tuple(list) = key { keys.extend(list) } else { keys.push(key) }
            }
        }

        let optional: &[&str] = if self.has_keys { &[] } else { &["offset", "timezone"] };
        let names = [&["data"], self.parameters, optional].concat();
        let mut values = vec![None; names.len()];
        for (index, (name, value)) in given.iter().enumerate() {
            let place = match name {
                Some(name) => {
                    names.iter().position(|it| it == name).ok_or_else(|| misfit(format!("has no argument {name}")))?
                }
                None if names.get(index).is_some_and(|name| *name != "timezone") => index,
                None => return Err(misfit(format!("does not take {} arguments", given.len()))),
            };
            if values[place].replace(*value).is_some() {
                return Err(misfit(format!("is given its {} twice", names[place])));
            }
        }
        let (needed, rest) = values.split_at(1 + self.parameters.len());
        let needed = needed.iter().copied().collect::<Option<Vec<_>>>();
        let mut needed = needed.ok_or_else(|| misfit(format!("does not take {} arguments", given.len())))?;
        let (offset, timezone) = (rest.first().copied().flatten(), rest.get(1).copied().flatten());
        Ok(Arguments { relation: needed.remove(0), keys, needed, offset, timezone })
    }
}

/// `plan` with a last column called `name` that rises as its rows arrive, if they are those of one stream.
#[recursive]
fn with_arrival(plan: &LogicalPlan, name: &str) -> Result<LogicalPlan> {
    let last_of = |input: &LogicalPlan| columns_of(input).pop().map(|arrival| arrival.alias(name));
    let (input, outputs) = match plan {
        LogicalPlan::TableScan(scan) if let Some(source) = Scanned::with_arrival(scan) => {
            (LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build()?, columns_of(plan))
        }
        LogicalPlan::Filter(it) => return Ok(filter(with_arrival(&it.input, name)?, Some(it.predicate.clone()))),
        LogicalPlan::Projection(it) => (with_arrival(&it.input, name)?, it.expr.clone()),
        LogicalPlan::SubqueryAlias(it) => {
            let aliased = SubqueryAlias::try_new(Arc::new(with_arrival(&it.input, name)?), it.alias.clone())?;
            (LogicalPlan::SubqueryAlias(aliased), columns_of(plan))
        }
        _ => return Err(no_arrival_order()),
    };
    let outputs = outputs.into_iter().chain(last_of(&input)).collect();
    project(input, outputs)
}

pub fn no_arrival_order() -> Error {
    Error::unsupported(
        "COUNT_WINDOW over rows that have no order of arrival",
        "Give it a stream, or a query that only filters and computes from one. Or number rows with row_number().",
    )
}

impl Binder<'_> {
    pub fn windows(&mut self, name: &ast::ObjectName, arguments: &[ast::FunctionArg]) -> Result<Source> {
        let signature = SIGNATURES.iter().find(|signature| signature.name == builtin_name(name));
        let signature = signature.ok_or_else(|| Error::internal("a window function is not one"))?;
        self.deeper(|binder| binder.window_function(signature, arguments)).map_err(|error| error.at(name.span()))
    }

    fn window_function(&mut self, signature: &Signature, arguments: &[ast::FunctionArg]) -> Result<Source> {
        let arguments = signature.arrange(arguments)?;
        let source = match unnested(arguments.relation) {
            ast::Expr::Identifier(name) => self.relation(&[fold(name)]),
            ast::Expr::CompoundIdentifier(path) => self.relation(&path.iter().map(fold).collect::<Vec<_>>()),
            ast::Expr::Subquery(query) => self.query(query).and_then(|rows| self.derived(rows, None)),
            _ => Err(signature.misuse(SqlState::SYNTAX_ERROR, "a window needs a relation's name or a subquery")),
        };
        let mut source = source.map_err(|error| error.at(start(arguments.relation)))?;
        let mut keys = Vec::new();
        for key in &arguments.keys {
            let (column, value) = self.window_column(&source, key, "key")?;
            value.check_comparable(false)?;
            keys.push(column);
        }

        let (column, cutting, sql_type) =
            if let ("count_window", &[slide, size]) = (signature.name, &arguments.needed[..]) {
                let window = Window::new(self.row_count(size)?, self.row_count(slide)?, 0)?;
                source.plan = with_arrival(&source.plan, &self.fresh("arrival"))?;
                (source.plan.schema().fields().len() - 1, Cutting::Counts(window), SqlType::BigInt)
            } else {
                let (column, time) = self.window_column(&source, arguments.needed[0], "time")?;
                if !matches!(time.sql_type, SqlType::Timestamp | SqlType::TimestampTz) {
                    let message =
                        format!("a window's time must be type timestamp or timestamptz, not type {}", time.type_name());
                    return Err(signature.misuse(SqlState::DATATYPE_MISMATCH, message).at(time.span));
                }
                (column, self.cutting(signature.name, &arguments, &time.sql_type)?, time.sql_type)
            };

        let Source { plan, mut fields } = source;
        let (table, qualifier) = (fields.first().and_then(|field| field.table.clone()), self.qualifier(signature.name));
        let bounds =
            BOUNDS.map(|name| common::Column::new(Some(common::TableReference::bare(qualifier.as_str())), name));
        // Over something that is windowed already, the names mean the new window. The old can still be the time.
        fields.retain(|field| !BOUNDS.contains(&field.name.as_str()));
        let field = |bound: &common::Column| {
            Field::new(table.as_deref(), &Column::new(&bound.name, sql_type.clone()), bound.clone())
        };
        fields.extend(bounds.iter().map(field));
        self.window_bounds.push(bounds.clone());
        Ok(Source { plan: Windowing::new(plan, keys, column, cutting, bounds)?.into_plan(), fields })
    }

    fn cutting(&mut self, name: &str, arguments: &Arguments, time: &SqlType) -> Result<Cutting> {
        let lengths = arguments.needed[1..].iter().map(|length| self.length(length)).collect::<Result<Vec<_>>>()?;
        let (first, size) = (lengths[0], lengths[lengths.len() - 1]);
        let offset = arguments.offset.map(|offset| self.length(offset)).transpose()?.unwrap_or_default();
        let zone = arguments.timezone.map(|zone| self.window_zone(zone, time).map_err(|error| error.at(start(zone))));
        let zone = zone.transpose()?.unwrap_or(Zone::UTC);
        match name {
            "session" if size.months != 0 => Err(Error::unsupported("a session's gap in months or years", "Use days.")),
            "session" if size.us <= 0 => Err(invalid("a session's gap must be greater than zero")),
            "session" => Ok(Cutting::Sessions { gap_us: size.us }),
            "cumulate" => Window::growing(first, size, offset, zone).map(Cutting::Fixed),
            _ => Window::sliding(first, size, offset, zone).map(Cutting::Fixed),
        }
    }

    /// The column of `source` that is named, perhaps in Flink's DESCRIPTOR, as a window's time or key.
    fn window_column(&mut self, source: &Source, written: &ast::Expr, role: &str) -> Result<(usize, Typed)> {
        let written = match written {
            ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })
                if builtin_name(name) == "descriptor" && list.args.len() == 1 =>
            {
                positional(&list.args)?[0]
            }
            other => other,
        };
        let clause = Clause::plain("a window's arguments");
        let value = self.in_block(source.fields.clone(), |binder| binder.expr_in(clause, written))?;
        match value.expr.try_as_col().and_then(|column| source.plan.schema().maybe_index_of_column(column)) {
            Some(column) => Ok((column, value)),
            None => {
                let what = format!("an expression as a window's {role}");
                Err(Error::unsupported(what, "Compute it in a subquery, and name its column.").at(value.span))
            }
        }
    }

    fn window_constant(&mut self, written: &ast::Expr, sql_type: &SqlType) -> Result<ScalarValue> {
        let value = self.in_block(Vec::new(), |binder| binder.expr_in(Clause::plain("a window's size"), written))?;
        match self.require(value, sql_type, "a window").map_err(|error| error.at(start(written)))? {
            Expr::Literal(value, _) if !value.is_null() => Ok(value),
            _ => Err(invalid("a window's size, slide and offset must be constants, and not NULL").at(start(written))),
        }
    }

    fn length(&mut self, written: &ast::Expr) -> Result<Length> {
        let ScalarValue::IntervalMonthDayNano(Some(span)) = self.window_constant(written, &SqlType::Interval)? else {
            return Err(Error::internal("an interval is not one"));
        };
        let us = i64::from(span.days).saturating_mul(DAY_US).saturating_add(span.nanoseconds / 1000);
        Length { months: span.months.into(), us }.checked().map_err(|error| error.at(start(written)))
    }

    fn row_count(&mut self, written: &ast::Expr) -> Result<i64> {
        match self.window_constant(written, &SqlType::BigInt)? {
            ScalarValue::Int64(Some(rows @ 1..=ROWS_MAX)) => Ok(rows),
            _ => {
                Err(invalid(format!("a window's size and slide must be from 1 to {ROWS_MAX} rows")).at(start(written)))
            }
        }
    }

    fn window_zone(&mut self, written: &ast::Expr, time: &SqlType) -> Result<Zone> {
        if *time != SqlType::TimestampTz {
            return Err(Error::new(
                SqlState::DATATYPE_MISMATCH,
                "a window's timezone needs a time of type timestamptz",
            )
            .with_hint("A timestamp is a local time already: leave the timezone out."));
        }
        let name = self.window_constant(written, &SqlType::Text)?;
        Zone::parse_argument(name.try_as_str().flatten().unwrap_or_default())
    }
}
