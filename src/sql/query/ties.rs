//! Wherever a result shows the order of rows that ORDER BY calls equal, the remaining columns decide it.
//!
//! They are written into the plan as further sort keys, so a view and an ordinary SELECT have the same ones, whatever
//! an outer query leaves unused. For LIMIT and DISTINCT ON they are the SELECT's outputs, from left to right. For a
//! window function they are the columns that its SELECT mentions, in the order of FROM. Each ascends, with NULLs last.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, LogicalPlan, Projection, Sort, SortExpr, WindowFrameUnits, WindowFunctionDefinition,
};

use super::binder::{Binder, Computed, pick};
use super::conjuncts::{has, replace_leaves};
use super::sequence::Sequence;
use super::subquery::subquery_of;
use super::{json, over};
use crate::data::{SqlType, Zone};
use crate::error::Result;
use crate::functions::aggregates::COLLECT;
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

/// The numbers of the columns of `schema` that `exprs` or their subqueries use.
pub fn mentioned<'e>(schema: &DFSchema, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<BTreeSet<usize>> {
    let mut mentioned = BTreeSet::new();
    for expr in exprs {
        expr.apply(|node| {
            for leaf in subquery_of(node).map_or(std::slice::from_ref(node), |it| &it.outer_ref_columns) {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = leaf {
                    mentioned.extend(schema.maybe_index_of_column(column));
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(mentioned)
}

/// The arguments of `expr`, if it packs a value.
fn packing(expr: &Expr) -> Option<&[Expr]> {
    Function::of(expr).filter(|(function, _)| function.overload.name == packed::PACK).map(|(_, arguments)| arguments)
}

/// Whether a call takes values that are packed behind no keys, as it has no ORDER BY.
fn lacks_keys(call: &Expr) -> bool {
    has(call, |node| matches!(packing(node), Some([_, _])))
}

/// Packs the values of a call that [lacks keys](lacks_keys) behind `keys`. Those that are gathered into an array then
/// go by value.
pub fn in_sequence(call: &mut Expr, keys: &[SortExpr]) -> Result<()> {
    let gathers = match &*call {
        Expr::AggregateFunction(it) => it.func.name() == COLLECT,
        Expr::WindowFunction(it) => it.fun.name() == COLLECT,
        _ => false,
    };
    *call = replace_leaves(std::mem::take(call), |node| {
        let Some([value, _]) = packing(node) else { return Ok(None) };
        let own = json::fields_of(value).into_iter().filter(|_| gathers).map(|it| it.clone().sort(true, false));
        Ok(Some(pack(value.clone(), &Vec::from_iter(keys.iter().cloned().chain(own)))))
    })?;
    Ok(())
}

impl Binder<'_> {
    /// Gives this block's aggregates the order of `input` where they need one, and `input` the columns for that.
    pub fn order_aggregates(&mut self, input: LogicalPlan) -> Result<LogicalPlan> {
        let calls = self.block().aggregates.iter().map(|call| &call.expr);
        let calls: Vec<Expr> = calls.filter(|call| lacks_keys(call)).cloned().collect();
        if calls.is_empty() {
            return Ok(input);
        }
        let Sequence { plan, keys, .. } = self.sequence(&input, &calls)?;
        self.count_copies(calls.len() * keys.len())?;
        self.block().aggregates.iter_mut().try_for_each(|call| in_sequence(&mut call.expr, &keys))?;
        Ok(plan)
    }

    /// Adds a column for each of `calls`. `others` is all else that their SELECT computes from `input`.
    pub fn plan_windows<'e>(
        &mut self,
        input: LogicalPlan,
        calls: Vec<Computed>,
        others: impl Iterator<Item = &'e Expr>,
    ) -> Result<LogicalPlan> {
        if calls.is_empty() {
            return Ok(input);
        }
        let schema = input.schema();
        let tied = pick(&input, &mentioned(schema, others)? | &mentioned(schema, calls.iter().map(|call| &call.expr))?);

        let unordered: Vec<&Expr> = calls.iter().map(|call| &call.expr).filter(|call| lacks_order(call)).collect();
        let shows_order =
            |call: &&Expr| lacks_keys(call) || matches!(call, Expr::WindowFunction(it) if is_positional(it));
        let sequence = unordered.iter().any(shows_order).then(|| self.sequence(&input, &tied)).transpose()?;
        let Sequence { plan: mut input, keys: sequence, is_complete } = match sequence {
            Some(sequence) => sequence,
            None => Sequence::none(&if unordered.is_empty() { input } else { keep_order(input)? }),
        };
        self.count_copies(calls.len() * sequence.len())?;
        let mut mentioned = mentioned(input.schema(), &tied)?;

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
            // `OVER ()` takes the rows of a stored relation as they come.
            let follows = order_by.is_empty() && (is_complete || !partition_by.is_empty());
            let mut order = if follows { sequence.clone() } else { order_by };
            let (is_ordered, written) = (!(partition_by.is_empty() && order.is_empty()), order.len());
            extend(&mut order, keys(&input, mentioned.iter().copied().filter(|_| is_ordered)), &partition_by);
            for call in &mut run {
                in_sequence(&mut call.expr, &sequence)?;
                let Expr::WindowFunction(window) = &mut call.expr else { continue };
                if positional {
                    window.params.order_by.clone_from(&order);
                }
                if let (WindowFunctionDefinition::AggregateUDF(_), [value, ..]) =
                    (&window.fun, &mut window.params.args[..])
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
}

fn lacks_order(call: &Expr) -> bool {
    lacks_keys(call) || matches!(call, Expr::WindowFunction(it) if it.params.order_by.is_empty())
}

/// DataFusion drops the ORDER BY of a subquery, unless it has a limit. So this gives it one that is never reached.
fn keep_order(plan: LogicalPlan) -> Result<LogicalPlan> {
    let kept = plan.transform_down(|node| {
        Ok(match node {
            LogicalPlan::Sort(sort) => {
                let limited = LogicalPlan::Sort(Sort { fetch: Some(isize::MAX as usize), ..sort });
                Transformed::new(limited, true, TreeNodeRecursion::Stop)
            }
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
                Transformed::no(node)
            }
            _ => Transformed::new(node, false, TreeNodeRecursion::Stop),
        })
    })?;
    Ok(kept.data)
}

/// If `value` is packed to be put in a window's order, the same with that window's `ties`.
fn with_more_keys(value: Expr, ties: &[SortExpr]) -> Result<Expr> {
    replace_leaves(value, |node| {
        let Some(Expr::ScalarFunction(mut call)) = packing(node).map(|_| node.clone()) else { return Ok(None) };
        call.args.extend(ties.iter().map(|tie| tie.expr.clone()));
        Ok(Some(Expr::ScalarFunction(call)))
    })
}
