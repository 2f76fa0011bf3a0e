//! Subqueries in expressions.
//!
//! DataFusion turns EXISTS and IN into joins only where they filter rows. Anywhere else they are written with a
//! scalar subquery that counts its rows, or that gathers them into an array.
//!
//! It runs a correlated subquery by lifting the correlated conditions out into a join. That is right only above
//! some kinds of node, and it does not check them all, so [`Binder::subquery`] does.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, Spans};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::{split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, Filter, Limit, LogicalPlan, Operator, Sort, Subquery, binary_expr,
};
use datafusion::sql::sqlparser::ast;

use super::aggregate;
use super::binder::{Binder, Rows, named, project, syntax};
use super::expression::{empty_array, multidimensional};
use super::naming::unnested;
use super::operator::{balanced, fields};
use super::select::filter;
use super::series::append;
use super::typed::Typed;
use crate::data::SqlType;
use crate::error::{Error, Result};
use crate::functions::array::ONLY_ELEMENT;

pub fn not_here() -> Error {
    Error::unsupported("a subquery in this place", "Use only constants, functions and the row's own columns.")
}

fn unsupported_correlation() -> Error {
    Error::unsupported(
        "this form of correlated subquery",
        "Refer to the query just outside, in the WHERE of a plain SELECT (by = if it aggregates), or use a join.",
    )
}

/// The aggregation without GROUP BY that `plan` is a projection of, if it is.
fn whole_aggregate(plan: &LogicalPlan) -> Option<&Aggregate> {
    let LogicalPlan::Projection(outputs) = plan else { return None };
    let LogicalPlan::Aggregate(aggregate) = &*outputs.input else { return None };
    aggregate.group_expr.is_empty().then_some(aggregate)
}

/// DataFusion drops `x = x` of an outer column, though it rejects a NULL.
fn is_lost(conjunct: &Expr) -> bool {
    matches!(conjunct, Expr::BinaryExpr(test) if test.left == test.right && conjunct.contains_outer())
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

/// `plan` without the steps at its end that cannot change whether it has a row.
fn existence(mut plan: &LogicalPlan) -> LogicalPlan {
    loop {
        plan = match plan {
            LogicalPlan::Projection(_) | LogicalPlan::Sort(_) | LogicalPlan::Distinct(_) => plan.inputs()[0],
            LogicalPlan::Limit(limit) if matches!(window(limit), Some((0, 1..))) => &limit.input,
            _ => return plan.clone(),
        };
    }
}

/// How many rows a LIMIT skips and how many it takes, if those are known by now.
fn window(limit: &Limit) -> Option<(i32, i32)> {
    let count = |count: &Option<Box<Expr>>, default| match count.as_deref() {
        None => Some(default),
        Some(Expr::Literal(ScalarValue::Int64(Some(count @ 0..)), _)) => Some((*count).try_into().unwrap_or(i32::MAX)),
        Some(_) => None,
    };
    count(&limit.skip, 0).zip(count(&limit.fetch, i32::MAX))
}

fn check_columns(rows: &Rows, wanted: usize) -> Result<()> {
    match rows.columns.len().cmp(&wanted) {
        std::cmp::Ordering::Less => Err(syntax("subquery has too few columns")),
        std::cmp::Ordering::Equal => Ok(()),
        std::cmp::Ordering::Greater => Err(syntax("subquery has too many columns")),
    }
}

impl Binder<'_> {
    /// With `one_row`, the consumer makes up the row that an aggregate without GROUP BY gives when nothing matches.
    pub fn subquery(&mut self, mut plan: LogicalPlan, one_row: bool) -> Result<Subquery> {
        let outer_ref_columns = plan.all_out_ref_exprs();
        if !outer_ref_columns.is_empty() {
            let scope = &self.block().scope;
            let is_near = |reference: &Expr| {
                let Expr::OuterReferenceColumn(_, column) = reference else { return false };
                scope.iter().any(|field| field.expr.try_as_col() == Some(column))
            };
            if !outer_ref_columns.iter().all(is_near) {
                return Err(unsupported_correlation());
            }
            let one_row = one_row && whole_aggregate(&plan).is_some();
            plan = self.liftable(plan, one_row, false)?;
        }
        Ok(Subquery { outer_ref_columns, subquery: Arc::new(plan), spans: Spans::new() })
    }

    /// `plan` in a form from which DataFusion can lift the conditions on outer columns.
    fn liftable(&mut self, plan: LogicalPlan, one_row: bool, mut aggregated: bool) -> Result<LogicalPlan> {
        match &plan {
            _ if !is_correlated(&plan) => return Ok(plan),
            LogicalPlan::Filter(node) if aggregated && !is_correlated(&node.input) => return self.keyed_filter(node),
            LogicalPlan::Filter(node)
                if !aggregated && !split_conjunction(&node.predicate).into_iter().any(is_lost) => {}
            _ if plan.contains_outer_reference() => return Err(unsupported_correlation()),
            LogicalPlan::Projection(_) => {}
            LogicalPlan::Aggregate(node) if !aggregated && (one_row || !node.group_expr.is_empty()) => {
                aggregated = true
            }
            _ => return Err(unsupported_correlation()),
        }
        Ok(plan.map_children(|input| Ok(Transformed::yes(self.liftable(input, one_row, aggregated)?)))?.data)
    }

    /// Beneath an aggregate a condition can be lifted only if it equates a column, so this makes columns of the keys.
    fn keyed_filter(&mut self, node: &Filter) -> Result<LogicalPlan> {
        let (correlated, own): (Vec<_>, Vec<_>) =
            split_conjunction_owned(node.predicate.clone()).into_iter().partition(Expr::contains_outer);
        let (mut keys, mut tests) = (Vec::new(), Vec::new());
        for conjunct in correlated {
            let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = conjunct else {
                return Err(unsupported_correlation());
            };
            let (inner, outer) = if left.contains_outer() { (*right, *left) } else { (*left, *right) };
            if inner.contains_outer() || outer.any_column_refs() {
                return Err(unsupported_correlation());
            }
            let name = self.fresh("key");
            tests.push(named(&name).eq(outer));
            keys.push(inner.alias(name));
        }
        let input = filter((*node.input).clone(), (!own.is_empty()).then(|| balanced(own, Operator::And)));
        Ok(filter(append(input, keys)?, Some(balanced(tests, Operator::And))))
    }

    /// A query that may refer to the columns of those around it.
    pub fn inner_query(&mut self, query: &ast::Query) -> Result<Rows> {
        self.relations.ok_or_else(not_here)?;
        let was_inner = std::mem::replace(&mut self.in_subquery, true);
        let rows = self.query(query);
        self.in_subquery = was_inner;
        rows
    }

    pub fn scalar_subquery(&mut self, query: &ast::Query) -> Result<Typed> {
        let mut rows = self.inner_query(query)?;
        if rows.columns.len() != 1 {
            return Err(syntax("subquery must return only one column"));
        }
        if is_correlated(&rows.plan) && whole_aggregate(&rows.plan).is_none() {
            let array = self.gather(rows, true)?;
            return self.call(ONLY_ELEMENT, vec![array]);
        }
        Ok(Typed::new(Expr::ScalarSubquery(self.subquery(rows.plan, true)?), rows.columns.remove(0).sql_type))
    }

    /// The value of one aggregate over all the rows of `input`.
    fn aggregated(&mut self, input: LogicalPlan, call: Expr) -> Result<Expr> {
        let name = self.fresh("value");
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), Vec::new(), vec![call.alias(&name)])?);
        Ok(Expr::ScalarSubquery(self.subquery(project(plan, vec![named(&name)])?, true)?))
    }

    pub fn exists(&mut self, query: &ast::Query, negated: bool) -> Result<Typed> {
        let plan = existence(&self.inner_query(query)?.plan);
        if self.block().clause.name == "WHERE" {
            return Ok(Typed::boolean(Expr::Exists(Exists::new(self.subquery(plan, false)?, negated))));
        }
        let count = self.aggregated(plan, aggregate::call("count", aggregate::every_row(), Vec::new()))?;
        let operator = if negated { Operator::Eq } else { Operator::Gt };
        Ok(Typed::boolean(binary_expr(count, operator, Expr::Literal(0i64.into(), None))))
    }

    /// A query's one column as an array; with `ordered`, in the query's order.
    pub fn array_subquery(&mut self, query: &ast::Query, ordered: bool) -> Result<Typed> {
        let rows = self.inner_query(query)?;
        check_columns(&rows, 1)?;
        self.gather(rows, ordered)
    }

    fn gather(&mut self, rows: Rows, mut ordered: bool) -> Result<Typed> {
        let Typed { expr, sql_type, .. } = rows.values().remove(0);
        if matches!(sql_type, SqlType::Array(_)) {
            return Err(multidimensional());
        }
        // A LIMIT for each outer row is a slice of its array.
        let (plan, slice) = match &rows.plan {
            LogicalPlan::Limit(limit) if is_correlated(&rows.plan) && window(limit).is_some() => {
                (&*limit.input, window(limit))
            }
            plan => (plan, None),
        };
        ordered |= slice.is_some();
        let (input, order_by) = match sorted_rows(plan).filter(|_| ordered) {
            Some((LogicalPlan::Sort(_), sort)) => ((*sort.input).clone(), sort.expr.clone()),
            Some((input, sort)) => (input, sort.expr.clone()),
            None => (plan.clone(), Vec::new()),
        };
        let empty = empty_array(&sql_type);
        let gathered = self.aggregated(input, aggregate::call("array_agg", expr, order_by))?;
        let array = self.call("coalesce", vec![Typed::new(gathered, empty.sql_type.clone()), empty])?;
        let Some((skip, take)) = slice else { return Ok(array) };
        let [low, high] = [1, take].map(|count| Typed::integer(skip.saturating_add(count)));
        self.call("[:]", vec![array, low, high])
    }

    pub fn in_subquery(&mut self, value: &ast::Expr, query: &ast::Query, negated: bool) -> Result<Typed> {
        if fields(value).len() > 1 {
            return Err(Error::unsupported("a row IN a subquery in this place", "Use EXISTS or NOT EXISTS."));
        }
        let (value, array) = (self.expr(value)?, self.array_subquery(query, false)?);
        if negated { self.quantify(value, "<>", "ALL", array) } else { self.quantify(value, "=", "ANY", array) }
    }

    /// A conjunct of a WHERE or HAVING as a test that DataFusion makes a join of, if it is an IN with a subquery.
    pub fn semi_join(&mut self, conjunct: &ast::Expr) -> Result<Option<Expr>> {
        let ast::Expr::InSubquery { expr: value, subquery: query, negated } = unnested(conjunct) else {
            return Ok(None);
        };
        let (values, rows) = (self.exprs(fields(value))?, self.inner_query(query)?);
        check_columns(&rows, values.len())?;
        let mut pairs = Vec::new();
        for (value, candidate) in values.into_iter().zip(rows.values()) {
            pairs.push(self.comparable(value, Operator::Eq, candidate)?.map(Typed::equality_key));
        }
        // DataFusion's join for NOT IN heeds NULLs only if it has exactly one key, and that is no constant.
        if let ([[value, candidate]], false) = (&pairs[..], is_correlated(&rows.plan))
            && value.any_column_refs()
        {
            let candidates = project(rows.plan, vec![candidate.clone().alias(self.fresh("candidate"))])?;
            let candidates = self.subquery(candidates, false)?;
            return Ok(Some(Expr::InSubquery(InSubquery::new(Box::new(value.clone()), candidates, *negated))));
        }
        let level = self.blocks.len() - 1;
        let mut tests = Vec::new();
        for [value, candidate] in pairs {
            let equal = self.outer(level, value)?.eq(candidate);
            // NOT IN holds only if every row is known to differ.
            let not_false = |equal| binary_expr(equal, Operator::IsDistinctFrom, Expr::Literal(false.into(), None));
            tests.push(if *negated { not_false(equal) } else { equal });
        }
        let matches = self.subquery(filter(rows.plan, Some(balanced(tests, Operator::And))), false)?;
        Ok(Some(Expr::Exists(Exists::new(matches, *negated))))
    }
}

/// If `plan` ends in an ORDER BY: its rows with the sort's keys still among their columns, and the sort.
fn sorted_rows(plan: &LogicalPlan) -> Option<(LogicalPlan, &Sort)> {
    match plan {
        LogicalPlan::Sort(sort) => Some((plan.clone(), sort)),
        LogicalPlan::Projection(trimmed) if matches!(*trimmed.input, LogicalPlan::Sort(_)) => {
            sorted_rows(&trimmed.input)
        }
        LogicalPlan::Limit(limit) => {
            let (input, sort) = sorted_rows(&limit.input)?;
            Some((LogicalPlan::Limit(Limit { input: Arc::new(input), ..limit.clone() }), sort))
        }
        _ => None,
    }
}
