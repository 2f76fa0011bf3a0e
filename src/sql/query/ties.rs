//! Wherever a result shows the order of rows that ORDER BY calls equal, the remaining columns decide it.
//!
//! They are written into the plan as further sort keys, so a view and an ordinary SELECT have the same ones, whatever
//! an outer query leaves unused. For LIMIT and DISTINCT ON they are the SELECT's outputs, from left to right. For a
//! window function they are the columns that its SELECT mentions, in the order of FROM. Each ascends, with NULLs last.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, LogicalPlan, Projection, Sort, SortExpr, WindowFrameUnits, WindowFunctionDefinition,
};

use super::binder::Computed;
use super::over;
use crate::data::{SqlType, Zone};
use crate::error::Result;
use crate::functions::{self, Function, packed};

/// `value` packed behind `keys`.
pub fn pack(value: Expr, keys: &[SortExpr]) -> Expr {
    let directions = keys.iter().map(|key| packed::direction(key.asc, key.nulls_first)).collect();
    let arguments = [value, Expr::Literal(ScalarValue::Utf8View(Some(directions)), None)];
    let arguments = arguments.into_iter().chain(keys.iter().map(|key| key.expr.clone())).collect();
    Function::new(&functions::overloads(packed::PACK)[0], SqlType::Bytea, Zone::UTC).call(arguments)
}

/// A key for each of the `columns` of `plan`. Where equal values can differ, as 0 and -0 do, it tells them apart.
fn keys(plan: &LogicalPlan, columns: impl IntoIterator<Item = usize>) -> Vec<SortExpr> {
    let key = |index| {
        let column = Expr::Column(plan.schema().qualified_field(index).into());
        match plan.schema().field(index).data_type() {
            DataType::Float32 | DataType::Float64 | DataType::Interval(_) | DataType::List(_) => {
                pack(column.clone(), &[column.sort(true, false)])
            }
            _ => column,
        }
    };
    columns.into_iter().map(|index| key(index).sort(true, false)).collect()
}

fn extend(order: &mut Vec<SortExpr>, mut ties: Vec<SortExpr>, fixed: &[Expr]) {
    ties.retain(|tie| !fixed.contains(&tie.expr) && order.iter().all(|key| key.expr != tie.expr));
    order.extend(ties);
}

/// `order`, followed by the columns of `plan` that neither it nor `fixed` has.
pub fn completed(plan: &LogicalPlan, mut order: Vec<SortExpr>, fixed: &[Expr]) -> Vec<SortExpr> {
    extend(&mut order, keys(plan, 0..plan.schema().fields().len()), fixed);
    order
}

/// `plan` with its ORDER BY replaced, or `None` if it does not end in one.
pub fn with_sort(
    plan: &LogicalPlan,
    replace: impl FnOnce(&Sort) -> Result<LogicalPlan>,
) -> Result<Option<LogicalPlan>> {
    Ok(match plan {
        LogicalPlan::Sort(sort) => Some(replace(sort)?),
        LogicalPlan::Projection(trimmed) => match &*trimmed.input {
            LogicalPlan::Sort(sort) => {
                Some(LogicalPlan::Projection(Projection::try_new(trimmed.expr.clone(), Arc::new(replace(sort)?))?))
            }
            _ => None,
        },
        _ => None,
    })
}

/// Whether a call can give different results to rows that its ORDER BY calls equal.
pub fn is_positional(call: &WindowFunction) -> bool {
    let frame = &call.params.window_frame;
    match &call.fun {
        WindowFunctionDefinition::WindowUDF(function) => {
            !["rank", "dense_rank", "percent_rank", "cume_dist"].contains(&function.name())
        }
        WindowFunctionDefinition::AggregateUDF(_) => {
            frame.units == WindowFrameUnits::Rows
                && !(frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded())
        }
    }
}

/// Adds a column for each of `calls`. `others` is all else that their SELECT computes from `input`.
pub fn plan_windows<'e>(
    mut input: LogicalPlan,
    calls: Vec<Computed>,
    others: impl Iterator<Item = &'e Expr>,
) -> Result<LogicalPlan> {
    if calls.is_empty() {
        return Ok(input);
    }
    let mut mentioned = BTreeSet::new();
    let mut mention = |expr: &Expr| {
        let schema = input.schema();
        expr.apply(|node| {
            let leaves = match node {
                Expr::ScalarSubquery(subquery) => &subquery.outer_ref_columns[..],
                Expr::Exists(test) => &test.subquery.outer_ref_columns,
                Expr::InSubquery(test) => &test.subquery.outer_ref_columns,
                Expr::Column(_) => std::slice::from_ref(node),
                _ => &[],
            };
            for leaf in leaves {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = leaf {
                    mentioned.extend(schema.maybe_index_of_column(column));
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })
    };
    for expr in others {
        mention(expr)?;
    }
    calls.iter().try_for_each(|call| mention(&call.expr).map(drop))?;

    // Calls that need the same order go together, and the positional ones last, where a bound on them can be seen.
    let mut runs = indexmap::IndexMap::<_, Vec<Computed>>::new();
    for call in calls {
        if let Expr::WindowFunction(window) = &call.expr {
            let order = (is_positional(window), window.params.partition_by.clone(), window.params.order_by.clone());
            runs.entry(order).or_default().push(call);
        }
    }
    runs.sort_by(|a, _, b, _| a.0.cmp(&b.0));

    for ((positional, partition_by, order_by), mut run) in runs {
        // `OVER ()` takes the rows as they come.
        let is_ordered = !(partition_by.is_empty() && order_by.is_empty());
        let (mut order, written) = (order_by.clone(), order_by.len());
        extend(&mut order, keys(&input, mentioned.iter().copied().filter(|_| is_ordered)), &partition_by);
        for call in &mut run {
            let Expr::WindowFunction(window) = &mut call.expr else { continue };
            if positional {
                window.params.order_by.clone_from(&order);
            }
            if let (WindowFunctionDefinition::AggregateUDF(_), [value, ..]) = (&window.fun, &mut window.params.args[..])
            {
                *value = with_more_keys(std::mem::take(value), &order[written..])?;
            }
        }
        let width = input.schema().fields().len();
        input = over::plan(input, &run)?;
        // Rows that were alike now differ, and the next window has to take them in a definite order too.
        mentioned.extend((width..input.schema().fields().len()).filter(|_| positional));
    }
    Ok(input)
}

/// If `value` is packed to be put in a window's order, the same with that window's `ties`.
fn with_more_keys(value: Expr, ties: &[SortExpr]) -> Result<Expr> {
    let extended = value.transform_down(|mut node| {
        let is_packed = Function::of(&node).is_some_and(|(function, _)| function.overload.name == packed::PACK);
        let (true, Expr::ScalarFunction(call)) = (is_packed, &mut node) else { return Ok(Transformed::no(node)) };
        call.args.extend(ties.iter().map(|tie| tie.expr.clone()));
        Ok(Transformed::new(node, true, TreeNodeRecursion::Jump))
    })?;
    Ok(extended.data)
}
