//! TUMBLE and HOP in FROM.
//!
//! They bind to a [`Windowing`] node, which a view maintains by slices. An ordinary SELECT lowers it to one row
//! for each window that a row is in.

use std::cmp::Ordering;
use std::fmt;
use std::sync::{Arc, LazyLock};

use datafusion::common::{self, DFSchema, DFSchemaRef, ScalarValue};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::sql::sqlparser::ast::{self, Spanned};

use super::binder::{Binder, Clause, columns_of, named, project};
use super::call::{argument, positional};
use super::counting::Counting;
use super::from::Source;
use super::naming::{start, unnested};
use super::scope::Field;
use super::select::filter;
use crate::data::calendar::DAY_US;
use crate::data::{Column, SqlType, Zone};
use crate::error::{Error, Result, SqlState};
use crate::functions::{Function, Overload, Parameter};
use crate::plan::Window;
use crate::sql::types::{builtin_name, fold};

const BOUNDS: [&str; 2] = ["window_start", "window_end"];

/// Each row of `input` once for each window that holds its time. A row whose time is NULL is in none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Windowing {
    pub input: LogicalPlan,
    /// A column of `input`, of type timestamp or timestamptz.
    pub time: usize,
    pub window: Window,
    /// The input's fields, then the window's start and end, which have the time's type.
    schema: DFSchemaRef,
}

pub fn exists(name: &str) -> bool {
    ["tumble", "hop", "cumulate", "session", "count_window"].contains(&name)
}

impl Windowing {
    fn new(input: LogicalPlan, time: usize, window: Window, bounds: [common::Column; 2]) -> common::Result<Self> {
        let data_type = input.schema().field(time).data_type();
        let bounds = bounds
            .map(|bound| (bound.relation, Arc::new(arrow::datatypes::Field::new(bound.name, data_type.clone(), true))));
        let fields = input.schema().iter().map(|(qualifier, field)| (qualifier.cloned(), field.clone())).chain(bounds);
        let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), input.schema().metadata().clone())?);
        Ok(Self { input, time, window, schema })
    }

    fn bounds(&self) -> [common::Column; 2] {
        [2, 1].map(|back| self.schema.qualified_field(self.schema.fields().len() - back).into())
    }

    /// The same rows, from nodes that DataFusion can run.
    pub(super) fn lower(&self) -> Result<LogicalPlan> {
        static FIRST_START: LazyLock<Overload> =
            LazyLock::new(|| bound("window_start", |window, time| window.first_start(time)));
        static END: LazyLock<Overload> = LazyLock::new(|| bound("window_end", |window, start| start + window.size_us));
        let sql_type = SqlType::from_arrow(self.input.schema().field(self.time).data_type())?;
        let Window { size_us, slide_us, offset_us } = self.window;
        let constant = |value: i64| Expr::Literal(value.into(), None);
        let call = |overload: &'static Overload, time: Expr| {
            let arguments = [time].into_iter().chain([size_us, slide_us, offset_us].map(constant)).collect();
            Function::new(overload, sql_type.clone(), Zone::UTC).taking(vec![sql_type.clone()]).call(arguments)
        };

        let mut outputs = columns_of(&self.input);
        let time = outputs[self.time].clone();
        let first = call(&FIRST_START, time.clone());
        let [start_column, end_column] = self.bounds();
        let (input, start) = if self.window.is_tumbling() {
            (filter(self.input.clone(), Some(time.is_not_null())), first)
        } else {
            let name = start_column.flat_name();
            (Counting::plan(self.input.clone(), [first, time, constant(slide_us)], &name)?, named(&name))
        };
        outputs.push(start.clone().alias_qualified(start_column.relation, start_column.name));
        outputs.push(call(&END, start).alias_qualified(end_column.relation, end_column.name));
        project(input, outputs)
    }
}

/// A function of a time and of a window's size, slide and offset.
fn bound(name: &'static str, function: fn(&Window, i64) -> i64) -> Overload {
    Overload::new(name, [const { Parameter::Any }; 4], SqlType::TimestampTz, move |call| {
        call.map(|(time, size_us, slide_us, offset_us)| Ok(function(&Window { size_us, slide_us, offset_us }, time)))
    })
}

impl PartialOrd for Windowing {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.input, self.time, self.window).partial_cmp(&(&other.input, other.time, other.window))
    }
}

impl UserDefinedLogicalNodeCore for Windowing {
    fn name(&self) -> &str {
        "Windowing"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Windowing: {} {:?}", self.input.schema().field(self.time).name(), self.window)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> common::Result<Self> {
        Self::new(inputs.remove(0), self.time, self.window, self.bounds())
    }
}

impl Binder<'_> {
    pub fn windows(&mut self, name: &ast::ObjectName, arguments: &[ast::FunctionArg]) -> Result<Source> {
        self.deeper(|binder| binder.window_function(&builtin_name(name), arguments))
            .map_err(|error| error.at(name.span()))
    }

    fn window_function(&mut self, name: &str, arguments: &[ast::FunctionArg]) -> Result<Source> {
        let (usage, lengths) = match name {
            "tumble" => ("TUMBLE(relation, time, size [, offset])", 1),
            "hop" => ("HOP(relation, time, slide, size [, offset])", 2),
            _ => return Err(Error::unsupported(name.to_uppercase(), "Use TUMBLE or HOP.")),
        };
        if arguments.iter().any(|written| argument(written).is_ok_and(|(name, _)| name.as_deref() == Some("timezone")))
        {
            return Err(Error::unsupported(
                "a window's timezone",
                "Windows are aligned to UTC; shift them with an offset.",
            ));
        }
        let misuse = |state, message: String| Error::new(state, message).with_hint(format!("Write {usage}."));
        let arguments = positional(arguments)?;
        if !(2 + lengths..=3 + lengths).contains(&arguments.len()) {
            let message = format!("function {name} does not take {} arguments", arguments.len());
            return Err(misuse(SqlState::UNDEFINED_FUNCTION, message));
        }

        let source = match unnested(arguments[0]) {
            ast::Expr::Identifier(name) => self.relation(&[fold(name)]),
            ast::Expr::CompoundIdentifier(path) => self.relation(&path.iter().map(fold).collect::<Vec<_>>()),
            ast::Expr::Subquery(query) => self.query(query).and_then(|rows| self.derived(rows, None)),
            _ => Err(misuse(SqlState::SYNTAX_ERROR, "a window needs a relation's name or a subquery".to_owned())),
        };
        let Source { plan, mut fields } = source.map_err(|error| error.at(start(arguments[0])))?;

        let written_time = match arguments[1] {
            ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })
                if builtin_name(name) == "descriptor" && list.args.len() == 1 =>
            {
                positional(&list.args)?[0]
            }
            other => other,
        };
        let time =
            self.in_block(fields.clone(), |binder| binder.expr_in(Clause::plain("a window's time"), written_time))?;
        let Some(time_index) = time.expr.try_as_col().and_then(|column| plan.schema().maybe_index_of_column(column))
        else {
            let error = Error::unsupported(
                "an expression as a window's time",
                "Compute it in a subquery, and name its column.",
            );
            return Err(error.at(time.span));
        };
        if !matches!(time.sql_type, SqlType::Timestamp | SqlType::TimestampTz) {
            let message =
                format!("a window's time must be type timestamp or timestamptz, not type {}", time.type_name());
            return Err(misuse(SqlState::DATATYPE_MISMATCH, message).at(time.span));
        }

        let spans = arguments[2..].iter().map(|length| self.length_us(length).map_err(|error| error.at(start(length))));
        let spans = spans.collect::<Result<Vec<_>>>()?;
        let window = Window::new(spans[lengths - 1], spans[0], spans.get(lengths).copied().unwrap_or(0))?;

        let (table, qualifier) = (fields[time_index].table.clone(), self.qualifier(name));
        let bounds =
            BOUNDS.map(|name| common::Column::new(Some(common::TableReference::bare(qualifier.as_str())), name));
        // Over something that is windowed already, the names mean the new window. The old can still be the time.
        fields.retain(|field| !BOUNDS.contains(&field.name.as_str()));
        let field = |bound: &common::Column| {
            Field::new(table.as_deref(), &Column::new(&bound.name, time.sql_type.clone()), bound.clone())
        };
        fields.extend(bounds.iter().map(field));
        self.window_bounds.push(bounds.clone());
        let node = Arc::new(Windowing::new(plan, time_index, window, bounds)?);
        Ok(Source { plan: LogicalPlan::Extension(Extension { node }), fields })
    }

    fn length_us(&mut self, written: &ast::Expr) -> Result<i64> {
        let value = self.in_block(Vec::new(), |binder| binder.expr_in(Clause::plain("a window's size"), written))?;
        let invalid = |message| Error::new(SqlState::INVALID_PARAMETER_VALUE, message);
        match self.require(value, &SqlType::Interval, "a window")? {
            Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) if span.months == 0 => {
                let length_us =
                    i64::from(span.days).checked_mul(DAY_US).and_then(|us| us.checked_add(span.nanoseconds / 1000));
                length_us.ok_or_else(|| invalid("a window cannot be longer than 1000 years"))
            }
            Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(_)), _) => Err(Error::unsupported(
                "a window of months or years",
                "Use days, or group by date_trunc('month', time).",
            )),
            _ => Err(invalid("a window's size, slide and offset must be constants, and not NULL")),
        }
    }
}
