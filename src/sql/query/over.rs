//! Window functions: calls with OVER.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Expr, LogicalPlan, SortExpr, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
    WindowUDF,
};
use datafusion::sql::sqlparser::ast;

use super::aggregate::{self, Aggregation};
use super::binder::{Binder, Clause, Computed, columns_of, named, project, refuse};
use super::call::{Written, in_our_layout};
use super::conjuncts::{all_of, truth};
use super::select::filter;
use super::typed::{Typed, no_match};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};
use crate::functions::interval::span_us;
use crate::functions::resolve::base;
use crate::sql::types::fold;

const ARGUMENTS: Clause = Clause { name: "window function calls", aggregates: true, windows: false, sets: false };

fn function(name: &str) -> Option<Arc<WindowUDF>> {
    Some(match name {
        "row_number" => row_number::row_number_udwf(),
        "rank" => rank::rank_udwf(),
        "dense_rank" => rank::dense_rank_udwf(),
        "percent_rank" => rank::percent_rank_udwf(),
        "cume_dist" => cume_dist::cume_dist_udwf(),
        "ntile" => ntile::ntile_udwf(),
        "lag" => lead_lag::lag_udwf(),
        "lead" => lead_lag::lead_udwf(),
        "first_value" => nth_value::first_value_udwf(),
        "last_value" => nth_value::last_value_udwf(),
        "nth_value" => nth_value::nth_value_udwf(),
        _ => return None,
    })
}

pub fn exists(name: &str) -> bool {
    function(name).is_some()
}

fn windowing_error(message: impl Into<String>) -> Error {
    Error::new(SqlState::WINDOWING_ERROR, message)
}

/// Adds a column for each call, with one node for each run of calls that need the rows in the same order.
pub fn plan(mut input: LogicalPlan, calls: &[Computed]) -> Result<LogicalPlan> {
    fn order(call: &Computed) -> Option<(&[Expr], &[SortExpr])> {
        let Expr::WindowFunction(window) = &call.expr else { return None };
        Some((&window.params.partition_by, &window.params.order_by))
    }
    for run in calls.chunk_by(|a, b| order(a) == order(b)) {
        input = LogicalPlan::Window(Window::try_new(run.iter().map(Computed::aliased).collect(), Arc::new(input))?);
    }
    Ok(input)
}

impl Binder<'_> {
    /// `input` with its rows numbered from 1 in each partition, and the column of those numbers.
    pub fn number_rows(
        &mut self,
        input: LogicalPlan,
        partition_by: Vec<Expr>,
        order_by: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let mut window = WindowFunction::new(row_number::row_number_udwf(), Vec::new());
        (window.params.partition_by, window.params.order_by) = (partition_by, order_by);
        let name = self.fresh("row_number");
        let column = named(&name);
        Ok((plan(input, &[Computed { name, expr: window.into() }])?, column))
    }

    /// The rows of `input` that `function` numbers up to `last` in their partitions.
    pub fn first_rows(
        &mut self,
        input: LogicalPlan,
        function: Arc<WindowUDF>,
        order: (Vec<Expr>, Vec<SortExpr>),
        last: Expr,
    ) -> Result<LogicalPlan> {
        let (mut window, columns) = (WindowFunction::new(function, Vec::new()), columns_of(&input));
        (window.params.partition_by, window.params.order_by) = order;
        let call = Computed { name: self.fresh("number"), expr: window.into() };
        let is_early = in_our_layout(call.column(), &DataType::UInt64, SqlType::BigInt).expr.lt_eq(last);
        project(filter(plan(input, &[call])?, Some(is_early)), columns)
    }

    /// Takes note of a WINDOW clause.
    pub fn define_windows(&mut self, definitions: &[ast::NamedWindowDefinition]) -> Result<()> {
        for ast::NamedWindowDefinition(name, definition) in definitions {
            let window = match definition {
                ast::NamedWindowExpr::NamedWindow(other) => self.named_window(other)?,
                ast::NamedWindowExpr::WindowSpec(window) => self.expand_window(window)?,
            };
            if self.named_window(name).is_ok() {
                return Err(windowing_error(format!("window \"{}\" is already defined", fold(name))).at(name.span));
            }
            super::binder::check_width(self.block().named_windows.len())?;
            self.block().named_windows.push((fold(name), window));
        }
        Ok(())
    }

    fn named_window(&mut self, written: &ast::Ident) -> Result<ast::WindowSpec> {
        let name = fold(written);
        let window =
            self.block().named_windows.iter().find(|(known, _)| *known == name).map(|(_, window)| window.clone());
        let missing =
            || Error::new(SqlState::UNDEFINED_OBJECT, format!("window \"{name}\" does not exist")).at(written.span);
        let window = window.ok_or_else(missing)?;
        self.count_copies(window.to_string().len())?;
        Ok(window)
    }

    /// `window` with what it takes from the window that it names.
    fn expand_window(&mut self, window: &ast::WindowSpec) -> Result<ast::WindowSpec> {
        let Some(name) = &window.window_name else { return Ok(window.clone()) };
        let mut expanded = self.named_window(name)?;
        let orders = [&window.order_by, &expanded.order_by].map(|keys| !keys.is_empty());
        if !window.partition_by.is_empty() || orders == [true, true] || expanded.window_frame.is_some() {
            return Err(windowing_error(format!("cannot override a clause of window \"{}\"", fold(name))).at(name.span));
        }
        expanded.order_by.extend(window.order_by.iter().cloned());
        expanded.window_frame.clone_from(&window.window_frame);
        Ok(expanded)
    }

    pub fn window_call(&mut self, call: &Written<'_>, window: &ast::WindowType) -> Result<Typed> {
        let (name, clause) = (call.name.as_str(), self.block().clause);
        if !clause.windows {
            let state =
                if clause.name == aggregate::ARGUMENTS { SqlState::GROUPING_ERROR } else { SqlState::WINDOWING_ERROR };
            return Err(Error::new(state, format!("window functions are not allowed in {}", clause.name)));
        }
        let window = match window {
            ast::WindowType::NamedWindow(name) => self.named_window(name)?,
            ast::WindowType::WindowSpec(window) => self.expand_window(window)?,
        };
        let mut params = self.in_clause(ARGUMENTS, |binder| binder.window(&window))?;

        let is_in_frame = self.replace_empty_frame(&mut params)?;

        // DataFusion makes up a key for a RANGE that has none.
        let order = if window.order_by.is_empty() { Vec::new() } else { params.order_by.clone() };

        if let Some(function) = function(name) {
            call.check_plain()?;
            let (arguments, sql_type) = self.in_clause(ARGUMENTS, |binder| binder.window_arguments(call))?;
            // Among peers, which is first is for the remaining columns to say, so these go by packed values.
            let is_unordered = order.is_empty() && params.partition_by.is_empty() && is_in_frame.is_none();
            if name.ends_with("_value") && !is_unordered {
                params.filter = is_in_frame;
                return self.aggregate_over(Aggregation::of_place(name, arguments, sql_type, &order), name, params);
            }
            let is_count = ["row_number", "rank", "dense_rank", "ntile"].contains(&name);
            let layout = if is_count { DataType::UInt64 } else { sql_type.arrow() };
            params.args = arguments;
            let expr = WindowFunction { fun: WindowFunctionDefinition::WindowUDF(function), params }.into();
            let column = self.compute(|block| &mut block.windows, name, expr)?;
            let value = in_our_layout(column, &layout, if is_count { SqlType::BigInt } else { sql_type.clone() });
            return self.convert(value, &sql_type);
        }
        if !aggregate::exists(name) {
            self.scalar_call(name, &call.arguments)?;
            let message = format!("OVER specified, but {name} is not a window function nor an aggregate function");
            return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message));
        }
        refuse(&[
            (call.distinct, "DISTINCT in a window function"),
            (!call.order_by.is_empty() || !call.within_group.is_empty(), "an ordered aggregate as a window function"),
        ])?;
        super::synopsis::refuse_over(name)?;
        let aggregation = self.in_clause(ARGUMENTS, |binder| binder.aggregation(call, order))?;
        params.filter = is_in_frame;
        self.aggregate_over(aggregation, name, params)
    }

    /// DataFusion rejects a frame whose offsets put its end before its start. So this makes that the current row, and
    /// gives a filter for the rows that are still in a frame: in a RANGE, those that no offset moves.
    fn replace_empty_frame(&mut self, params: &mut WindowFunctionParams) -> Result<Option<Box<Expr>>> {
        use WindowFrameBound::{CurrentRow, Following, Preceding};
        let WindowFrame { units, start_bound, end_bound, .. } = params.window_frame.clone();
        let ((Preceding(less), Preceding(more)) | (Following(more), Following(less))) = (start_bound, end_bound) else {
            return Ok(None);
        };
        let length = |offset: &ScalarValue| match offset {
            ScalarValue::IntervalMonthDayNano(span) => ScalarValue::Decimal128(span.map(span_us), 38, 0),
            other => other.clone(),
        };
        if less.is_null() || more.is_null() || length(&less) >= length(&more) {
            return Ok(None);
        }
        params.window_frame = WindowFrame::new_bounds(units, CurrentRow, CurrentRow);
        let ([key], WindowFrameUnits::Range) = (&params.order_by[..], units) else {
            return Ok(Some(Box::new(truth(false))));
        };
        let mut is_fixed = self.copy(&Typed::boolean(key.expr.clone()))?.expr.is_null();
        if less.data_type().is_floating() {
            let fixed = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(ScalarValue::from);
            let fixed = fixed.iter().map(|it| Ok(Expr::Literal(it.cast_to(&less.data_type())?, None)));
            is_fixed = is_fixed.or(key.expr.clone().in_list(fixed.collect::<Result<_>>()?, false));
        }
        Ok(Some(Box::new(is_fixed)))
    }

    fn aggregate_over(
        &mut self,
        aggregation: Aggregation,
        name: &str,
        mut params: WindowFunctionParams,
    ) -> Result<Typed> {
        let function = aggregation.function.clone();
        let filters = params.filter.into_iter().chain(function.params.filter).map(|filter| *filter);
        (params.args, params.filter) = (function.params.args, all_of(filters.collect()).map(Box::new));
        let expr = WindowFunction { fun: WindowFunctionDefinition::AggregateUDF(function.func), params }.into();
        let column = self.compute(|block| &mut block.windows, name, expr)?;
        self.aggregation_result(aggregation, column)
    }

    /// The arguments of a function that is not an aggregate, and the type of its result.
    fn window_arguments(&mut self, call: &Written<'_>) -> Result<(Vec<Expr>, SqlType)> {
        let name = call.name.as_str();
        let mut arguments = self.exprs(call.arguments.iter().copied())?;
        let count = |binder: &mut Self, value: Typed, state: Option<SqlState>| {
            let count = binder.require(value, &SqlType::BigInt, name)?;
            match (&count, state) {
                (Expr::Literal(ScalarValue::Int64(Some(..=0)), _), Some(state)) => {
                    Err(Error::new(state, format!("argument of {name} must be greater than zero")))
                }
                _ => check_constant(count, name),
            }
        };
        Ok(match (name, arguments.len()) {
            ("row_number" | "rank" | "dense_rank", 0) => (Vec::new(), SqlType::BigInt),
            ("percent_rank" | "cume_dist", 0) => (Vec::new(), SqlType::Double),
            ("ntile", 1) => {
                (vec![count(self, arguments.remove(0), Some(SqlState::INVALID_ARGUMENT_FOR_NTILE))?], SqlType::Integer)
            }
            ("first_value" | "last_value", 1) | ("nth_value", 2) | ("lag" | "lead", 1..=3) => {
                let state = (name == "nth_value").then_some(SqlState::INVALID_ARGUMENT_FOR_NTH_VALUE);
                let offset = (arguments.len() > 1).then(|| count(self, arguments.remove(1), state)).transpose()?;
                let mut values = self.unify(arguments, name)?;
                let value = values.remove(0);
                let default = values.pop().map(|default| check_constant(default.expr, name)).transpose()?;
                ([value.expr].into_iter().chain(offset).chain(default).collect(), value.sql_type)
            }
            _ => return Err(no_match(name, &arguments, false, false)),
        })
    }

    fn window(&mut self, window: &ast::WindowSpec) -> Result<WindowFunctionParams> {
        let mut partition_by = Vec::new();
        for key in self.exprs(&window.partition_by)? {
            key.check_comparable(false)?;
            partition_by.push(self.settle(key)?.sort_key());
        }
        let mut order_by = self.sort_keys(&window.order_by)?;
        let window_frame = match &window.window_frame {
            None => WindowFrame::new((!order_by.is_empty()).then_some(false)),
            Some(frame) => self.frame(frame, &window.order_by)?,
        };
        window_frame.regularize_order_bys(&mut order_by)?;
        let (args, filter, null_treatment, distinct) = (Vec::new(), None, None, false);
        Ok(WindowFunctionParams { args, partition_by, order_by, window_frame, filter, null_treatment, distinct })
    }

    fn frame(&mut self, frame: &ast::WindowFrame, order_by: &[ast::OrderByExpr]) -> Result<WindowFrame> {
        use ast::WindowFrameBound::{CurrentRow, Following, Preceding};
        let bounds = [&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&CurrentRow)];
        let [start, end] = bounds.map(|bound| match bound {
            Preceding(None) => 0,
            Preceding(Some(_)) => 1,
            CurrentRow => 2,
            Following(Some(_)) => 3,
            Following(None) => 4,
        });
        let units = WindowFrameUnits::from(frame.units);
        if start > end || start == 4 || end == 0 {
            return Err(windowing_error("a window's frame cannot start after it ends"));
        }
        if units == WindowFrameUnits::Groups && order_by.is_empty() {
            return Err(windowing_error("GROUPS mode requires an ORDER BY clause"));
        }
        let [start, end] = bounds.map(|bound| -> Result<_> {
            let mut offset = |offset: &Option<Box<ast::Expr>>| match offset {
                Some(offset) => self.frame_offset(offset, units, order_by),
                None => Ok(ScalarValue::UInt64(None)),
            };
            Ok(match bound {
                Preceding(distance) => WindowFrameBound::Preceding(offset(distance)?),
                CurrentRow => WindowFrameBound::CurrentRow,
                Following(distance) => WindowFrameBound::Following(offset(distance)?),
            })
        });
        Ok(WindowFrame::new_bounds(units, start?, end?))
    }

    /// A count of rows or groups, or a distance in the type of what the rows are ordered by.
    fn frame_offset(
        &mut self,
        offset: &ast::Expr,
        units: WindowFrameUnits,
        order_by: &[ast::OrderByExpr],
    ) -> Result<ScalarValue> {
        let value = self.expr_in(Clause::plain("a window's frame"), offset)?;
        let sql_type = match (units, order_by) {
            (WindowFrameUnits::Range, [key]) => match self.expr(&key.expr)?.sql_type {
                SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz => SqlType::Interval,
                number if number.arrow().is_numeric() => number,
                other => {
                    return Err(Error::unsupported(
                        format!("RANGE with an offset on type {}", base(&other)),
                        "Use ROWS.",
                    ));
                }
            },
            (WindowFrameUnits::Range, _) => {
                return Err(windowing_error(
                    "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column",
                ));
            }
            _ => SqlType::BigInt,
        };
        if units == WindowFrameUnits::Range
            && sql_type.arrow().is_integer()
            && !value.known_type().is_none_or(|t| t.arrow().is_integer())
        {
            return Err(Error::unsupported(
                "RANGE with a fractional offset on an integer",
                "Cast the ORDER BY column.",
            ));
        }
        let Expr::Literal(offset, _) = self.require(value, &sql_type, &units.to_string())? else {
            return Err(Error::unsupported("a frame offset that is not a constant", "Write a number or an interval."));
        };
        if offset.is_null() {
            return Err(Error::new(SqlState::NULL_VALUE_NOT_ALLOWED, "frame offset must not be null"));
        }
        if offset < ScalarValue::new_zero(&offset.data_type())? {
            return Err(Error::new(SqlState::INVALID_FRAME_SIZE, "frame offset must not be negative"));
        }
        Ok(if units == WindowFrameUnits::Range { offset } else { offset.cast_to(&DataType::UInt64)? })
    }
}

fn check_constant(expr: Expr, name: &str) -> Result<Expr> {
    if expr.any_column_refs() || expr.is_volatile() {
        return Err(Error::unsupported(
            format!("{name} with an offset or default that varies"),
            "Use a constant, or coalesce.",
        ));
    }
    Ok(expr)
}
