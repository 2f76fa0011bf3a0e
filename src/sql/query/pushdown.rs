//! Moves conditions towards the scans, for views and ordinary SELECTs alike. Every node keeps its columns.
//!
//! A condition that [may raise](may_raise) must do so only for a row that nothing else rejects. So it never passes a
//! node that drops rows, and never leaves another conjunct behind. The one exception is a join's only key.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, Join, LogicalPlan, Operator, TableProviderFilterPushDown, TableScan,
};
use recursive::recursive;

use super::binder::columns_of;
use super::conjuncts::{
    Substitution, all_of, conjuncts, equated, filtered, has, is_immutable, is_in, is_link, is_over, is_safe, is_true,
    may_raise,
};
use super::from::join;
use super::time_join::TimeJoin;
use crate::error::Result;
use crate::functions::{Function, system};

/// The sets of columns of a scan that no two rows share.
pub type UniqueKeys<'a> = &'a dyn Fn(&TableScan) -> Vec<Vec<usize>>;

/// Without `unique_keys`, inner joins stay as near to the order in which they are written as their conditions allow.
pub fn arrange(plan: LogicalPlan, unique_keys: Option<UniqueKeys<'_>>) -> Result<LogicalPlan> {
    Pushdown { unique_keys }.push(plan, Vec::new())
}

pub struct Pushdown<'a> {
    pub unique_keys: Option<UniqueKeys<'a>>,
}

/// Takes the conditions that go down out of `conditions`. `passes` gives a condition's form below, if it has one.
fn take_passing(conditions: &mut Vec<Expr>, passes: impl Fn(&Expr) -> Result<Option<Expr>>) -> Result<Vec<Expr>> {
    let below = conditions.iter().map(passes).collect::<Result<Vec<_>>>()?;
    let all_pass = below.iter().all(Option::is_some);
    let mut passing = Vec::new();
    for (condition, below) in std::mem::take(conditions).into_iter().zip(below) {
        match below.filter(|below| all_pass || is_safe(below) || is_link(below)) {
            Some(below) => passing.push(below),
            None => conditions.push(condition),
        }
    }
    Ok(passing)
}

fn take_safe(conditions: &mut Vec<Expr>, passes: impl Fn(&Expr) -> bool) -> Vec<Expr> {
    conditions.extract_if(.., |condition| is_safe(condition) && passes(condition)).collect()
}

/// Whether `expr` is NULL if all the columns of `side` are.
fn is_null_with(expr: &Expr, side: &DFSchema) -> bool {
    match (expr, Function::of(expr)) {
        (Expr::Column(column), _) => is_in(column, side),
        (_, Some((function, arguments))) => {
            [system::CAST, system::ASSIGNMENT_CAST, "+", "-", "*", "/"].contains(&function.overload.name)
                && arguments.iter().any(|argument| is_null_with(argument, side))
        }
        _ => false,
    }
}

/// Whether `condition` rejects every row in which `side` is padding.
fn rejects_padding(condition: &Expr, side: &DFSchema) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match condition {
        Expr::IsNotNull(value) => is_null_with(value, side),
        Expr::BinaryExpr(test) if matches!(test.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) => {
            is_null_with(&test.left, side) || is_null_with(&test.right, side)
        }
        _ => false,
    }
}

fn is_time(expr: &Expr, schema: &DFSchema) -> bool {
    matches!(expr.get_type(schema), Ok(DataType::Timestamp(..)))
}

/// Whether `condition` equates a value of one side with a value of the other.
pub fn is_key(condition: &Expr, left: &DFSchema, right: &DFSchema) -> bool {
    let is_pair = |a: &Expr, b: &Expr| is_over(a, left) && is_over(b, right);
    equated(condition)
        .is_some_and(|[a, b]| a.any_column_refs() && b.any_column_refs() && (is_pair(a, b) || is_pair(b, a)))
}

/// A key is computed for rows that match nothing too, so one that may raise is disguised if the join has another.
pub fn join_condition(mut conditions: Vec<Expr>, left: &DFSchema, right: &DFSchema) -> Option<Expr> {
    let is_key = |condition: &Expr| is_key(condition, left, right);
    if conditions.iter().any(|condition| is_key(condition) && !may_raise(condition)) {
        for condition in conditions.iter_mut().filter(|condition| is_key(condition) && may_raise(condition)) {
            *condition = is_true(std::mem::take(condition));
        }
    }
    all_of(conditions)
}

/// Whether `condition` tests the rows of `side` against `now()`, which a view can do in a filter but not in a join.
pub fn follows_time(condition: &Expr, side: &DFSchema) -> bool {
    !is_immutable(condition) && !condition.is_volatile() && is_over(condition, side)
}

pub fn compares_times(condition: &Expr, schema: &DFSchema) -> bool {
    matches!(condition, Expr::BinaryExpr(test) if is_time(&test.left, schema))
}

/// If `rows` is an inner join, the same with `semi_join` applied to the input that it tests, like any other condition.
/// A join in time is left as it is, since its inputs would lose their watermarks.
fn sink(semi_join: &Join, rows: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if rows.expressions().iter().flat_map(conjuncts).any(|condition| compares_times(&condition, rows.schema())) {
        return Ok(None);
    }
    let mut inner = match rows {
        LogicalPlan::Filter(it) => {
            return Ok(sink(semi_join, &it.input)?.map(|sunk| filtered(sunk, vec![it.predicate.clone()])));
        }
        LogicalPlan::Join(inner) if inner.join_type == JoinType::Inner => inner.clone(),
        _ => return Ok(None),
    };
    let is_tested = |side: &&mut Arc<LogicalPlan>| {
        let schema = side.schema().join(semi_join.right.schema());
        schema.is_ok_and(|schema| semi_join.filter.iter().all(|condition| is_over(condition, &schema)))
    };
    let Some(side) = [&mut inner.left, &mut inner.right].into_iter().find(is_tested) else { return Ok(None) };
    *side = Arc::new(match sink(semi_join, side)? {
        Some(sunk) => sunk,
        None => join((**side).clone(), (*semi_join.right).clone(), JoinType::LeftSemi, semi_join.filter.clone())?,
    });
    Ok(Some(LogicalPlan::Join(inner)))
}

pub fn own_conditions(join: &Join) -> Vec<Expr> {
    join.filter.iter().flat_map(conjuncts).collect()
}

impl Pushdown<'_> {
    /// The rows of `plan` that pass `conditions`.
    #[recursive]
    pub fn push(&self, plan: LogicalPlan, mut conditions: Vec<Expr>) -> Result<LogicalPlan> {
        let schema = plan.schema().clone();
        let renamed = |input: &LogicalPlan| Substitution::new(&schema, columns_of(input));
        let passing = match &plan {
            LogicalPlan::Filter(it) => {
                let own = conjuncts(&it.predicate).into_iter();
                return self.push((*it.input).clone(), own.chain(conditions).collect());
            }
            LogicalPlan::Join(it) => return self.join(it, conditions),
            LogicalPlan::Extension(it)
                if let Some(TimeJoin { join, as_of: as_of @ Some(_) }) = it.node.as_any().downcast_ref() =>
            {
                let own = take_safe(&mut conditions, |it| is_immutable(it) && is_over(it, join.left.schema()));
                let (left, as_of) = (Arc::new(self.push((*join.left).clone(), own)?), as_of.clone());
                return Ok(filtered(TimeJoin { join: Join { left, ..join.clone() }, as_of }.into_plan(), conditions));
            }
            _ if conditions.is_empty() => Vec::new(),
            LogicalPlan::TableScan(scan) => {
                let support = scan.source.supports_filters_pushdown(&conditions.iter().collect::<Vec<_>>())?;
                let used = conditions.iter().zip(support);
                let used = used.filter(|(_, support)| *support != TableProviderFilterPushDown::Unsupported);
                let scan = TableScan { filters: used.map(|(it, _)| it.clone()).collect(), ..scan.clone() };
                return Ok(filtered(LogicalPlan::TableScan(scan), conditions));
            }
            LogicalPlan::Union(union) => {
                let passing = take_passing(&mut conditions, |it| Ok(is_immutable(it).then(|| it.clone())))?;
                let mut union = union.clone();
                for input in &mut union.inputs {
                    *input = Arc::new(self.push((**input).clone(), renamed(input).apply_all(passing.clone())?)?);
                }
                return Ok(filtered(LogicalPlan::Union(union), conditions));
            }
            LogicalPlan::SubqueryAlias(it) => renamed(&it.input).apply_all(std::mem::take(&mut conditions))?,
            LogicalPlan::Projection(it) => {
                let values = Substitution::new(&schema, it.expr.iter().cloned());
                take_passing(&mut conditions, |condition| {
                    let passes = values.covers(condition, |value| !value.is_volatile());
                    passes.then(|| values.apply(condition.clone())).transpose()
                })?
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => std::mem::take(&mut conditions),
            // Beneath an aggregate, a condition on a window's edge would keep it from going by slices.
            LogicalPlan::Distinct(Distinct::All(_)) => {
                take_safe(&mut conditions, |it| !has(it, |node| node.try_as_col().is_some() && is_time(node, &schema)))
            }
            LogicalPlan::Aggregate(it) if !it.group_expr.is_empty() => {
                let keys = Substitution::new(&schema, it.group_expr.iter().cloned());
                let is_plain = |key: &Expr| is_safe(key) && !is_time(key, it.input.schema());
                keys.apply_all(take_safe(&mut conditions, |condition| keys.covers(condition, is_plain)))?
            }
            LogicalPlan::Window(it) => {
                let partitions = |call: &Expr, column: &Expr| {
                    has(
                        call,
                        |node| matches!(node, Expr::WindowFunction(it) if it.params.partition_by.contains(column)),
                    )
                };
                let is_key = |column: &Expr| it.window_expr.iter().all(|call| partitions(call, column));
                take_safe(&mut conditions, |it| !has(it, |node| node.try_as_col().is_some() && !is_key(node)))
            }
            LogicalPlan::Unnest(it) => take_safe(&mut conditions, |condition| {
                condition.column_refs().into_iter().all(|column| !it.exec_columns.contains(column))
            }),
            LogicalPlan::Extension(it) if it.node.inputs().len() == 1 => {
                let computed = it.node.prevent_predicate_push_down_columns();
                take_safe(&mut conditions, |condition| {
                    is_over(condition, it.node.inputs()[0].schema())
                        && condition.column_refs().into_iter().all(|column| !computed.contains(&column.name))
                })
            }
            _ => Vec::new(),
        };
        let pushed = plan.map_children(|input| Ok(Transformed::yes(self.push(input, passing.clone())?)))?;
        Ok(filtered(pushed.data, conditions))
    }

    fn join(&self, node: &Join, mut above: Vec<Expr>) -> Result<LogicalPlan> {
        use JoinType::{Full, Inner, Left, LeftSemi, Right};
        let (left, right) = (node.left.schema(), node.right.schema());
        let rejects = |side| above.iter().any(|condition| rejects_padding(condition, side));
        let kind = match (node.join_type, rejects(left), rejects(right)) {
            (Left, _, true) | (Right, true, _) | (Full, true, true) => Inner,
            (Full, true, false) => Left,
            (Full, false, true) => Right,
            (kind, ..) => kind,
        };
        if kind == Inner {
            return self.inner_joins(node, above);
        }

        let mut own = own_conditions(node);
        if kind == LeftSemi
            && own.iter().all(|condition| is_safe(condition) && is_key(condition, left, right))
            && let Some(sunk) = sink(node, &node.left)?
        {
            return self.push(sunk, above);
        }
        let mut input = |plan: &LogicalPlan, takes_above: bool, takes_own: bool| {
            let fits = |it: &mut Expr| (is_safe(it) || is_link(it)) && is_over(it, plan.schema());
            let mut conditions: Vec<_> = above.extract_if(.., |it| takes_above && fits(it)).collect();
            conditions.extend(own.extract_if(.., |it| takes_own && (fits(it) || follows_time(it, plan.schema()))));
            self.push(plan.clone(), conditions)
        };
        let left = input(&node.left, !matches!(kind, Right | Full), matches!(kind, Right | LeftSemi))?;
        let right = input(&node.right, kind == Right, !matches!(kind, Right | Full))?;
        let condition = join_condition(own, left.schema(), right.schema());
        Ok(filtered(join(left, right, kind, condition)?, above))
    }
}
