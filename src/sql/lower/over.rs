//! One call with OVER, in the form that plans store.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition};

use super::aggregate::aggregate_call;
use super::ranking::Operands;
use crate::data::SqlType;
use crate::data::calendar::DAY_US;
use crate::error::{Error, Result};
use crate::plan::{FrameEdge, Numbering, OverCall, Scalar};
use crate::sql::mapping::scalar;
use crate::sql::query::is_positional;

pub fn call(call: &WindowFunction, result: &SqlType, operands: &mut Operands) -> Result<OverCall> {
    let (name, params) = (call.fun.name(), &call.params);
    if is_positional(call) && params.partition_by.is_empty() && params.order_by.is_empty() {
        let hint = "A view's rows have no order of their own. Give the window an ORDER BY.";
        return Err(Error::unsupported(format!("{name}() over rows in no order in a continuous query"), hint));
    }
    if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun {
        let (arguments, filter) = (&params.args, params.filter.as_deref());
        let call = aggregate_call(function, arguments, filter, false, operands.schema, &mut |it| operands.add(it))?;
        let [start, end] = [&params.window_frame.start_bound, &params.window_frame.end_bound];
        return Ok(OverCall::Aggregate {
            call,
            start: edge(start, params, operands)?,
            end: edge(end, params, operands)?,
        });
    }
    let varies = || Error::unsupported(format!("this argument of {name}() in a view"), "Write a constant, not NULL.");
    let count = |index: usize| match params.args.get(index) {
        None => Ok(1),
        Some(Expr::Literal(ScalarValue::Int64(Some(count)), _)) => Ok((*count).max(-i64::MAX)),
        Some(_) => Err(varies()),
    };
    Ok(match name {
        "row_number" => OverCall::Number(Numbering::RowNumber),
        "rank" => OverCall::Number(Numbering::Rank),
        "dense_rank" => OverCall::Number(Numbering::DenseRank),
        "percent_rank" => OverCall::PercentRank,
        "cume_dist" => OverCall::CumeDist,
        "ntile" => OverCall::Ntile(Some(count(0)?).filter(|tiles| *tiles > 0).ok_or_else(varies)?),
        "lag" | "lead" => {
            let default = match params.args.get(2) {
                None => Scalar::Literal(result.clone(), None),
                Some(constant @ Expr::Literal(..)) => scalar(constant, operands.schema)?,
                Some(_) => return Err(varies()),
            };
            let offset = if name == "lag" { -count(1)? } else { count(1)? };
            OverCall::Shift { column: operands.add(&params.args[0])?.0, offset, default }
        }
        _ => return Err(super::not_maintained(&format!("{name}()"))),
    })
}

fn edge(bound: &WindowFrameBound, params: &WindowFunctionParams, operands: &Operands) -> Result<FrameEdge> {
    let units = params.window_frame.units;
    let (offset, sign) = match bound {
        _ if bound.is_unbounded() => return Ok(FrameEdge::Unbounded),
        WindowFrameBound::CurrentRow if units == WindowFrameUnits::Rows => return Ok(FrameEdge::Rows(0)),
        WindowFrameBound::CurrentRow => return Ok(FrameEdge::Groups(0)),
        WindowFrameBound::Preceding(offset) => (offset, -1),
        WindowFrameBound::Following(offset) => (offset, 1),
    };
    let refuse = |what: &str, hint| Error::unsupported(format!("a RANGE offset {what} in a continuous query"), hint);
    let whole = |distance: i128| match i64::try_from(distance) {
        Ok(distance) => Ok(FrameEdge::Distance(sign * distance)),
        Err(_) => Err(refuse("of over 18 digits", "Use UNBOUNDED, or cast the key to fewer decimals.")),
    };
    let float = |distance: f64| match distance.is_finite() {
        true => Ok(FrameEdge::FloatDistance((sign as f64 * distance).to_bits())),
        false => Err(refuse("that is not finite", "Use UNBOUNDED.")),
    };
    match *offset {
        ScalarValue::UInt64(Some(rows)) if units == WindowFrameUnits::Rows => Ok(FrameEdge::Rows(sign * rows as i64)),
        ScalarValue::UInt64(Some(groups)) => Ok(FrameEdge::Groups(sign * groups as i64)),
        ScalarValue::Int16(Some(distance)) => whole(distance.into()),
        ScalarValue::Int32(Some(distance)) => whole(distance.into()),
        ScalarValue::Int64(Some(distance)) => whole(distance.into()),
        ScalarValue::Decimal128(Some(distance), ..) => whole(distance),
        ScalarValue::Float32(Some(distance)) => float(distance.into()),
        ScalarValue::Float64(Some(distance)) => float(distance),
        ScalarValue::IntervalMonthDayNano(Some(span)) if span.months == 0 => {
            let distance_us = crate::functions::interval::span_us(span);
            match params.order_by[0].expr.get_type(operands.schema)? == SqlType::Date.arrow() {
                false => whole(distance_us),
                true if span.nanoseconds == 0 => whole(distance_us / i128::from(DAY_US)),
                true => Err(refuse("in hours on a date", "Write it in days, or cast the date to a timestamp.")),
            }
        }
        _ => Err(refuse("in months or years", "Write it in days.")),
    }
}

/// Whether no row can change the result of one that sorts before it.
pub fn looks_only_back(call: &OverCall) -> bool {
    use FrameEdge::*;
    match call {
        OverCall::Number(_) | OverCall::Shift { offset: ..=0, .. } => true,
        OverCall::Aggregate { end, .. } => matches!(end, Rows(..=0) | Groups(..=0) | Distance(..=0)),
        _ => false,
    }
}
