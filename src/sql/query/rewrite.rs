//! Rewrites of a bound plan: constant folding, and what an ordinary SELECT needs before DataFusion optimizes it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, SkipType, Volatility, lit};

use super::binder::{columns_of, project};
use super::domain::renamed;
use super::{Counting, Environment, Windowing, arrange};
use crate::error::{Error, Result, SqlState};
use crate::functions::{Function, system};
use crate::plan::Scalar;
use crate::sql::{Scanned, pg_catalog};

/// A larger constant is computed as it is needed, rather than kept in a plan.
const FOLDED_BYTES_MAX: usize = 1 << 20;

/// Evaluates what is constant. A function that is not immutable stays, and so does a constant that fails.
pub fn fold_constants(plan: LogicalPlan) -> Result<LogicalPlan> {
    each_expr(plan, &mut |expr| Ok(fold(expr)))
}

/// Rewrites every expression from its leaves up, in subqueries too. No type may change.
pub fn each_expr(plan: LogicalPlan, rewrite: &mut dyn FnMut(Expr) -> Result<Transformed<Expr>>) -> Result<LogicalPlan> {
    let rewritten = plan
        .transform_up_with_subqueries(|node| node.map_expressions(|expr| expr.transform_up(|expr| Ok(rewrite(expr)?))));
    Ok(rewritten?.data)
}

/// The value of one node, if its operands are literals.
pub fn fold(expr: Expr) -> Transformed<Expr> {
    let value = match (Function::of(&expr), &expr) {
        (Some((function, arguments)), _) if function.can_fold() => {
            let values = arguments.iter().map(|argument| argument.as_literal().cloned().map(ColumnarValue::Scalar));
            match values.collect::<Option<Vec<_>>>().map(|values| function.evaluate(values, 1)) {
                Some(Ok(ColumnarValue::Scalar(value))) => Some(value),
                _ => return membership(expr),
            }
        }
        (
            None,
            Expr::BinaryExpr(_) | Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::InList(_) | Expr::Case(_),
        ) => {
            let is_literal = |operand: &Expr| {
                Ok(if operand.as_literal().is_some() { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
            };
            let is_constant = matches!(expr.apply_children(is_literal), Ok(TreeNodeRecursion::Continue));
            is_constant.then(|| evaluate(&expr).ok()).flatten()
        }
        _ => None,
    };
    match value.filter(|value| value.size() <= FOLDED_BYTES_MAX || matches!(value, ScalarValue::List(_))) {
        Some(value) => Transformed::yes(Expr::Literal(value, None)),
        None => Transformed::no(expr),
    }
}

/// Turns `= ANY` and `<> ALL` of a constant array into a list, which DataFusion hashes.
fn membership(expr: Expr) -> Transformed<Expr> {
    if let Some((function, [value, Expr::Literal(ScalarValue::List(lists), _)])) = Function::of(&expr)
        && let name @ ("= ANY" | "<> ALL") = function.overload.name
        && let (true, elements) = (lists.is_valid(0), lists.value(0))
        && !(elements.is_empty() || elements.data_type().is_floating() || elements.data_type().is_temporal())
        && let Ok(list) = (0..elements.len())
            .map(|index| Ok(Expr::Literal(ScalarValue::try_from_array(&elements, index)?, None)))
            .collect::<Result<_>>()
    {
        return Transformed::yes(value.clone().in_list(list, name == "<> ALL"));
    }
    Transformed::no(expr)
}

fn evaluate(constant: &Expr) -> Result<ScalarValue> {
    static SCHEMA: LazyLock<Arc<Schema>> = LazyLock::new(|| Arc::new(Schema::empty()));
    let row = RecordBatch::try_new_with_options(
        SCHEMA.clone(),
        Vec::new(),
        &RecordBatchOptions::new().with_row_count(Some(1)),
    )?;
    let value = Scalar::from_expr(constant, &DFSchema::empty())?.compile(&SCHEMA)?.evaluate(&row)?;
    Ok(ScalarValue::try_from_array(&value.into_array(1)?, 0)?)
}

/// The plan that DataFusion is given for one run, and how long `pg_sleep` asks to wait first.
pub fn prepare(plan: LogicalPlan, environment: &Arc<Environment>) -> Result<(LogicalPlan, Duration)> {
    let plan = each_expr(plan, &mut |expr| match Function::of(&expr) {
        Some((function, arguments)) if function.overload.volatility == Volatility::Stable => {
            let call = function.clone().in_environment(Some(environment.clone())).call(arguments.to_vec());
            Ok(Transformed::yes(fold(call).data))
        }
        _ if matches!(expr, Expr::Placeholder(_)) => {
            Err(Error::new(SqlState::UNDEFINED_PARAMETER, format!("there is no parameter {expr}")))
        }
        _ => Ok(fold(expr)),
    })?;

    let mut sleep = Duration::ZERO;
    let prepared = plan.transform_up_with_subqueries(|mut node| {
        match &mut node {
            LogicalPlan::Extension(extension) => {
                if let Some(windowing) = extension.node.as_any().downcast_ref::<Windowing>() {
                    return Ok(Transformed::yes(windowing.lower()?));
                }
                if let Some(pattern) = extension.node.as_any().downcast_ref::<super::Recognizing>() {
                    return Ok(Transformed::yes(pattern.finished()?));
                }
                if let Some(join) = extension.node.as_any().downcast_ref::<super::TimeJoin>() {
                    return Ok(Transformed::yes(join.lower()?));
                }
            }
            LogicalPlan::TableScan(scan) => {
                if let Some(&Scanned::Builtin(table)) = Scanned::of(scan) {
                    scan.source = pg_catalog::provider(table, environment)?;
                }
            }
            // DataFusion drops a branch that is empty, and then takes the names of the next for the union's.
            LogicalPlan::Union(union) => {
                for input in union.inputs.iter_mut().skip(1) {
                    let outputs = columns_of(input).into_iter().zip(union.schema.columns());
                    *input =
                        Arc::new(project((**input).clone(), outputs.map(|(it, name)| renamed(it, name)).collect())?);
                }
            }
            LogicalPlan::Limit(limit) => {
                check_count(&mut limit.skip, "OFFSET")?;
                check_count(&mut limit.fetch, "LIMIT")?;
                // DataFusion drops or replaces the sort beneath an OFFSET, unless there is a limit too.
                if let (Ok(SkipType::Literal(skip @ 1..)), None) = (limit.get_skip_type(), &limit.fetch) {
                    limit.fetch = Some(Box::new(lit(i64::MAX - skip as i64)));
                }
            }
            LogicalPlan::Projection(projection) if matches!(*projection.input, LogicalPlan::EmptyRelation(_)) => {
                projection.expr.iter_mut().for_each(|output| sleep = sleep.saturating_add(take_sleep(output)));
            }
            _ => {}
        }
        Ok(Transformed::yes(node))
    })?;
    Ok((arrange(prepared.data, None)?, sleep))
}

/// DataFusion takes a column that is constant on one side of an outer join for constant above it too, though the join
/// adds NULLs, and then neither sorts nor groups by it. It knows nothing about rows that have been counted out, so
/// this counts each row of such a side once.
pub fn hide_constants(plan: LogicalPlan) -> Result<LogicalPlan> {
    let hidden = plan.transform_up(|mut node| {
        let LogicalPlan::Join(join) = &mut node else { return Ok(Transformed::no(node)) };
        for (side, kind) in [(&mut join.left, JoinType::Right), (&mut join.right, JoinType::Left)] {
            if [kind, JoinType::Full].contains(&join.join_type) && !matches!(**side, LogicalPlan::TableScan(_)) {
                let once = Counting::plan((**side).clone(), [1i64; 3].map(lit), "once#")?;
                *side = Arc::new(project(once, columns_of(side))?);
            }
        }
        Ok(Transformed::yes(node))
    })?;
    Ok(hidden.data)
}

fn check_count(count: &mut Option<Box<Expr>>, clause: &str) -> Result<()> {
    let value = count.as_deref().map(evaluate).transpose()?;
    if let Some(ScalarValue::Int64(Some(rows))) = value {
        system::row_count(rows, clause)?;
    }
    *count = value.filter(|value| !value.is_null()).map(|value| Box::new(Expr::Literal(value, None)));
    Ok(())
}

/// If `output` is a call of `pg_sleep` with a constant, replaces it by its result and returns the time.
fn take_sleep(output: &mut Expr) -> Duration {
    if let Expr::Alias(alias) = output
        && let Some((function, &[Expr::Literal(ScalarValue::Float64(seconds), _)])) = Function::of(&alias.expr)
        && function.overload.name == system::SLEEP
    {
        *alias.expr = Expr::Literal(ScalarValue::Utf8View(seconds.map(|_| String::new())), None);
        return Duration::try_from_secs_f64(seconds.unwrap_or(0.0).max(0.0)).unwrap_or(Duration::MAX);
    }
    Duration::ZERO
}
