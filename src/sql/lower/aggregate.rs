//! Picks the form of an aggregate.
//!
//! Grouped by the window of a TUMBLE, HOP or CUMULATE just below it, it goes by slices, and never sees a row
//! twice; by the keys and window of a SESSION, it keeps one total for each session.
//! Grouped by a window's edge that comes from anywhere else, each value of that edge is a window
//! of its own, which closes when the edge's watermark passes it. Otherwise it has no windows.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, ExprSchemable, expr::AggregateFunction, when};

use super::windows::session_edges;
use super::{Lowering, Source, Tree, edges, not_maintained};
use crate::catalog::{TimeTrait, Traits};
use crate::data::{Column, SqlType};
use crate::error::{Error, Result};
use crate::functions::aggregates::Function;
use crate::plan::{Call, Scalar, ScalarOperation, Window, Windowed};
use crate::sql::mapping::Mapping;

/// Its columns are the window's start and end if it has windows, the keys, `count(*)` and the other calls.
pub struct Aggregation {
    pub input: Tree,
    /// These, the calls' arguments and the time are columns of `input`.
    pub keys: Vec<usize>,
    pub calls: Vec<Call>,
    pub windows: Option<(usize, Windowed)>,
    /// The windows are sessions of the keys.
    pub gap_us: Option<i64>,
    pub retractions: bool,
}

const COUNT_ROWS: Call = Call { function: Function::CountRows, argument: None, distinct: false };

/// `place` gives an argument a column, and says its type.
pub fn aggregate_call(
    called: &AggregateUDF,
    arguments: &[Expr],
    filter: Option<&Expr>,
    distinct: bool,
    schema: &DFSchema,
    place: &mut dyn FnMut(&Expr) -> Result<(usize, SqlType)>,
) -> Result<Call> {
    let function = Function::named(called.name()).ok_or_else(|| not_maintained(&format!("{}()", called.name())))?;
    let (function, argument) = match arguments {
        [argument] => (function, argument),
        [argument, Expr::Literal(constant, _)] => (function.with_constant(constant)?, argument),
        _ => return Err(not_maintained(&format!("this form of {function}()"))),
    };
    let is_present = argument.as_literal().is_some_and(|value| !value.is_null());
    if function == Function::Count && is_present && filter.is_none() && !distinct {
        return Ok(COUNT_ROWS);
    }
    // Every function passes over NULL, so that is all that FILTER has to make.
    let null = Expr::Literal((&argument.get_type(schema)?).try_into()?, None);
    let argument = match filter {
        Some(filter) => when(filter.clone(), argument.clone()).otherwise(null)?,
        None => argument.clone(),
    };
    Ok(Call { function, argument: Some(place(&argument)?), distinct })
}

impl Lowering<'_> {
    pub fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Tree> {
        let schema = aggregate.input.schema();
        let (mut exprs, mut calls) = (aggregate.group_expr.clone(), Vec::new());
        for expr in &aggregate.aggr_expr {
            let Expr::AggregateFunction(AggregateFunction { func, params }) = expr.clone().unalias_nested().data else {
                return Err(Error::internal("an aggregate is not a call"));
            };
            let mut place = |argument: &Expr| {
                let known = exprs.iter().skip(aggregate.group_expr.len()).position(|expr| expr == argument);
                let column = known.map_or(exprs.len(), |known| aggregate.group_expr.len() + known);
                exprs.extend(known.is_none().then(|| argument.clone()));
                Ok((column, SqlType::from_arrow(&argument.get_type(schema)?)?))
            };
            let filter = params.filter.as_deref();
            calls.push(aggregate_call(&func, &params.args, filter, params.distinct, schema, &mut place)?);
        }

        let column = |expr: &Expr| {
            let data_type = expr.get_type(schema)?;
            Ok(Column::new("", SqlType::from_arrow(&data_type)?))
        };
        let columns = exprs.iter().map(column).collect::<Result<_>>()?;
        let input = self.tree(&aggregate.input)?.then(Mapping::projection(&exprs, schema)?, columns)?;
        self.group_sessions(input, aggregate.group_expr.len(), calls)
    }

    /// Groups by the first `key_count` columns of `input`. The result has those, and then the `wanted` calls.
    pub fn group(&mut self, input: Tree, key_count: usize, wanted: Vec<Call>) -> Result<Tree> {
        let wanted_columns = input.columns[..key_count].to_vec();
        let (input, window, edge_of, gap_us) = find_window(input, key_count)?;
        if let Some(outputs) = of_single_rows(&input, key_count, &wanted).filter(|_| window.is_none()) {
            let names = Vec::from_iter(wanted_columns.iter().map(|column| column.name.as_str())).join(", ");
            self.eliminated.push(format!("a grouping by [{names}], which no two rows share"));
            let columns = outputs.iter().map(|output| Column::new("", output.sql_type(&input.columns))).collect();
            return input.then(Mapping { conditions: Vec::new(), outputs }, columns);
        }
        let traits = input.traits();
        let keys: Vec<usize> = (0..key_count).filter(|key| edge_of[*key].is_none()).collect();
        let mut calls = vec![COUNT_ROWS];
        wanted.iter().for_each(|call| calls.extend((!calls.contains(call)).then(|| call.clone())));

        let (mut columns, mut times) = (Vec::new(), Vec::new());
        let allowed_lateness_us = self.request.allowed_lateness_us;
        let windows = window.map(|(time, window)| {
            let watermark = traits.times[time].watermark.clone();
            let names = if window == Window::INSTANT && gap_us.is_none() {
                [&input.columns[time].name, "end"]
            } else {
                ["window_start", "window_end"]
            };
            columns.extend(names.map(|name| Column::new(name, input.columns[time].sql_type.clone())));
            times.extend(match gap_us {
                Some(_) => session_edges(watermark.as_ref(), allowed_lateness_us),
                None => edges(watermark.as_ref(), window, allowed_lateness_us),
            });
            (time, Windowed { window, watermark, allowed_lateness_us })
        });
        window.map_or(Ok(()), |(time, _)| input.check_closes(time, self.request.on_close))?;
        self.closes_windows |= windows.as_ref().is_some_and(|(_, windowed)| windowed.watermark.is_some());

        let first_key = columns.len();
        columns.extend(keys.iter().map(|key| input.columns[*key].clone()));
        let first_call = columns.len();
        for call in &calls {
            let argument = call.argument.as_ref();
            let name = argument.map_or("*", |(column, _)| &input.columns[*column].name);
            let name = format!("{}({}{name})", call.function, if call.distinct { "DISTINCT " } else { "" });
            columns
                .push(Column::new(name, call.function.result_type(argument.map_or(&SqlType::BigInt, |(_, it)| it))?));
        }
        times.resize(columns.len(), TimeTrait::default());

        let with_edge = |edge: Option<usize>| edge.into_iter().chain(first_key..first_call).collect();
        let result_traits = Traits {
            append_only: windows.is_some() && self.request.on_close && allowed_lateness_us == 0,
            keys: match window {
                None => vec![with_edge(None)],
                Some((_, Window { period: Some(_), .. })) => vec![with_edge(Some(1))],
                // A view is filed by its first key, and a session's age goes by its end.
                Some(_) if gap_us.is_some() => vec![with_edge(Some(1)), with_edge(Some(0))],
                Some(_) => vec![with_edge(Some(0)), with_edge(Some(1))],
            },
            times,
        };
        let key_outputs =
            (0..key_count).map(|key| edge_of[key].unwrap_or_else(|| first_key + keys.partition_point(|it| *it < key)));
        let call_outputs = wanted.iter().filter_map(|call| Some(first_call + calls.iter().position(|it| it == call)?));
        let outputs: Vec<usize> = key_outputs.chain(call_outputs).collect();
        let result_columns =
            wanted_columns.into_iter().chain(outputs[key_count..].iter().map(|it| columns[*it].clone())).collect();

        let aggregation = Aggregation { input, keys, calls, windows, gap_us, retractions: !traits.append_only };
        let mapping = Mapping { conditions: Vec::new(), outputs: outputs.into_iter().map(Scalar::Column).collect() };
        Tree::new(Source::Aggregate(Box::new(aggregation)), columns, result_traits).then(mapping, result_columns)
    }
}

/// If each group has one row: its keys and the results of `calls`, from that row.
fn of_single_rows(input: &Tree, key_count: usize, calls: &[Call]) -> Option<Vec<Scalar>> {
    let keys = Vec::from_iter(0..key_count);
    // A group has one zero and one NaN, and where there is no row there is still the group without keys.
    let is_exact = |column: &usize| !input.columns[*column].sql_type.arrow().is_floating();
    (key_count > 0 && keys.iter().all(is_exact) && input.is_unique_by(&keys)).then_some(())?;
    let count = |count: &str| Scalar::Literal(SqlType::BigInt, Some(count.into()));
    let result = |Call { function, argument, .. }: &Call| {
        let Some((column, sql_type)) = argument else { return Some(count("1")) };
        let (value, result) = (Scalar::Column(*column), function.result_type(sql_type).ok()?);
        match function {
            Function::Count => {
                let is_null = Scalar::Apply(ScalarOperation::IsNull, vec![value]);
                Some(Scalar::Apply(ScalarOperation::Case, vec![is_null, count("0"), count("1")]))
            }
            Function::Min | Function::Max | Function::BoolAnd | Function::BoolOr | Function::Sum
                if is_exact(column) =>
            {
                value.widened(sql_type, result)
            }
            _ => None,
        }
    };
    keys.into_iter().map(|key| Some(Scalar::Column(key))).chain(calls.iter().map(result)).collect()
}

type Found = (Tree, Option<(usize, Window)>, Vec<Option<usize>>, Option<i64>);

/// The input to aggregate, its time column and window if any, and for each key whether it is the
/// window's start (0) or end (1); then the gap, if the windows are sessions. The input's columns keep their numbers.
fn find_window(input: Tree, key_count: usize) -> Result<Found> {
    let start = input.source_columns.len().saturating_sub(2);
    let edge = |output: &Scalar| output.as_column()?.checked_sub(start);
    let edge_of: Vec<Option<usize>> = input.mapping.outputs[..key_count].iter().map(edge).collect();
    let cut = match &input.source {
        Source::Assign { time, window, .. } if window.period.is_none() || edge_of.contains(&Some(1)) => {
            Some((*time, *window, None))
        }
        Source::Keyed(keyed) => {
            input.whole_sessions(&edge_of).map(|gap_us| (keyed.time, Window::INSTANT, Some(gap_us)))
        }
        _ => None,
    };
    if let Some(((time, window, gap_us), time_key)) = cut.zip(edge_of.iter().position(Option::is_some)) {
        let mut below = input.mapping.clone();
        let edges = below.outputs.iter_mut().zip(&edge_of).filter(|(_, edge)| edge.is_some());
        edges.for_each(|(it, _)| *it = Scalar::Column(time));
        if below.columns().last().is_none_or(|last| *last < start) {
            let rows = match input.source {
                Source::Assign { input, .. } => *input,
                Source::Keyed(keyed) => keyed.input,
                _ => unreachable!("matched above"),
            };
            return Ok((rows.then(below, input.columns)?, Some((time_key, window)), edge_of, gap_us));
        }
    }
    let input = input.closing_with_sessions();
    let times = input.traits().times;
    let time_key =
        (0..key_count).filter(|key| times[*key].window_edge).min_by_key(|key| times[*key].watermark.is_none());
    let edge_of = (0..key_count).map(|key| (Some(key) == time_key).then_some(0)).collect();
    Ok((input, time_key.map(|key| (key, Window::INSTANT)), edge_of, None))
}
