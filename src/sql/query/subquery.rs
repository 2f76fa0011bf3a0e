//! Subqueries in expressions.
//!
//! They bind to three kinds of node, which [`Binder::decorrelate`] makes joins of:
//!
//! - `ScalarSubquery`, whose plan has at most one row. One that could have more is counted, and fails where it is used.
//! - `Exists`.
//! - `InSubquery`, which here means that some row passes its expression. That is a condition in which the subquery's
//!   columns are [candidates](candidate), so the values that are sought stay part of the outer query.
//!
//! The two tests are never NULL. IN, ANY and ALL are `found OR (unknown AND NULL)`, and neither part pairs every row
//! with every other.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::Spans;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Aggregate, Expr, FetchType, Limit, LogicalPlan, Operator, SkipType, Subquery};
use datafusion::sql::sqlparser::ast;
use indexmap::IndexSet;

use super::aggregate::{self, Aggregation};
use super::binder::{Binder, Rows, named, null, project, syntax};
use super::conjuncts::{has, is_true, truth};
use super::expression::{empty_array, multidimensional};
use super::operator::{balanced, fields, negate_if};
use super::sequence::Sequence;
use super::typed::Typed;
use crate::data::SqlType;
use crate::error::{Error, Result};
use crate::functions::{aggregates, system};

pub fn not_here() -> Error {
    Error::unsupported("a subquery in this place", "Use only constants, functions and the row's own columns.")
}

pub fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

pub fn has_subquery(expr: &Expr) -> bool {
    has(expr, |node| subquery_of(node).is_some())
}

/// What stands for column `index` of a subquery in the condition that tests its rows.
fn candidate(index: usize, sql_type: &SqlType) -> Typed {
    let field = Arc::new(Field::new("candidate", sql_type.arrow(), true));
    Typed::new(Expr::ScalarVariable(field, vec![index.to_string()]), sql_type.clone())
}

pub fn candidate_index(expr: &Expr) -> Option<usize> {
    if let Expr::ScalarVariable(_, names) = expr { names.first()?.parse().ok() } else { None }
}

/// It lists the outer columns that its own subqueries use too.
fn subquery(plan: LogicalPlan) -> Result<Subquery> {
    let mut used = IndexSet::new();
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|leaf| {
                used.extend(matches!(leaf, Expr::OuterReferenceColumn(..)).then(|| leaf.clone()));
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(Subquery { outer_ref_columns: used.into_iter().collect(), subquery: Arc::new(plan), spans: Spans::new() })
}

fn some_row(plan: LogicalPlan, condition: Expr) -> Result<Expr> {
    Ok(Expr::InSubquery(InSubquery::new(Box::new(condition), subquery(plan)?, false)))
}

/// One row of aggregates over all of `input`.
pub fn summary(input: LogicalPlan, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), Vec::new(), calls)?))
}

/// `plan` without the steps at its end that cannot change whether it has a row.
fn existence(mut plan: &LogicalPlan) -> LogicalPlan {
    let keeps_first = |limit: &Limit| {
        let counts = (limit.get_skip_type(), limit.get_fetch_type());
        matches!(counts, (Ok(SkipType::Literal(0)), Ok(FetchType::Literal(None | Some(1..)))))
    };
    loop {
        plan = match plan {
            LogicalPlan::Projection(_) | LogicalPlan::Sort(_) | LogicalPlan::Distinct(_) => plan.inputs()[0],
            LogicalPlan::Limit(limit) if keeps_first(limit) => &limit.input,
            _ => return plan.clone(),
        };
    }
}

fn has_one_row_at_most(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(_) => true,
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::Limit(limit) => matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(..=1)))),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::SubqueryAlias(_) => {
            has_one_row_at_most(plan.inputs()[0])
        }
        _ => false,
    }
}

fn has_extremes(sql_type: &SqlType) -> bool {
    aggregates::Function::Min.result_type(sql_type).is_ok()
}

fn check_columns(rows: &Rows, wanted: usize) -> Result<()> {
    match rows.columns.len().cmp(&wanted) {
        std::cmp::Ordering::Less => Err(syntax("subquery has too few columns")),
        std::cmp::Ordering::Equal => Ok(()),
        std::cmp::Ordering::Greater => Err(syntax("subquery has too many columns")),
    }
}

fn any_null(values: &[Typed]) -> Expr {
    balanced(values.iter().map(|value| value.expr.clone().is_null()).collect(), Operator::Or)
}

impl Binder<'_> {
    /// A query that may refer to the columns of those around it.
    pub fn inner_query(&mut self, query: &ast::Query) -> Result<Rows> {
        self.relations.ok_or_else(not_here)?;
        self.has_subqueries = true;
        let was_inner = std::mem::replace(&mut self.in_subquery, true);
        let rows = self.query(query);
        self.in_subquery = was_inner;
        rows
    }

    pub fn scalar_subquery(&mut self, query: &ast::Query) -> Result<Typed> {
        let rows = self.inner_query(query)?;
        let Ok([value]) = <[Typed; 1]>::try_from(rows.values()) else {
            return Err(syntax("subquery must return only one column"));
        };
        let sql_type = value.declared_type();
        if has_one_row_at_most(&rows.plan) {
            return Ok(Typed::new(Expr::ScalarSubquery(subquery(rows.plan)?), sql_type));
        }
        // The least of one value is that value. A type without an order makes the trip as text.
        let carried = if has_extremes(&value.sql_type) { value } else { self.convert(value, &SqlType::Text)? };
        let (least, count) = (self.fresh("value"), self.fresh("count"));
        let calls = vec![
            aggregate::call("min", carried.expr).alias(&least),
            aggregate::call("count", aggregate::every_row()).alias(&count),
        ];
        let arguments = vec![Typed::new(named(&least), carried.sql_type), Typed::new(named(&count), SqlType::BigInt)];
        let only = self.call(system::ONLY_ROW, arguments)?;
        let value = self.convert(only, &sql_type)?.expr.alias(self.fresh("value"));
        Ok(Typed::new(Expr::ScalarSubquery(subquery(project(summary(rows.plan, calls)?, vec![value])?)?), sql_type))
    }

    /// The value of one aggregate over all the rows of `input`.
    fn aggregated(&mut self, input: LogicalPlan, call: Expr) -> Result<Expr> {
        Ok(Expr::ScalarSubquery(subquery(summary(input, vec![call.alias(self.fresh("value"))])?)?))
    }

    pub fn exists(&mut self, query: &ast::Query, negated: bool) -> Result<Typed> {
        let plan = existence(&self.inner_query(query)?.plan);
        Ok(negate_if(negated, Expr::Exists(Exists::new(subquery(plan)?, false))))
    }

    /// A query's one column as an array, in the order of its rows, or if they have none, ascending.
    pub fn array_subquery(&mut self, query: &ast::Query) -> Result<Typed> {
        let rows = self.inner_query(query)?;
        check_columns(&rows, 1)?;
        let value = rows.values().remove(0);
        if matches!(value.sql_type, SqlType::Array(_)) {
            return Err(multidimensional());
        }
        let Sequence { plan: input, keys: order, .. } = self.sequence(&rows.plan, [&value.expr])?;
        let empty = empty_array(&value.declared_type());
        let aggregation = Aggregation::of_array(value, order);
        let gathered = self.aggregated(input, Expr::AggregateFunction(aggregation.function.clone()))?;
        let gathered = self.aggregation_result(aggregation, gathered)?;
        self.call("coalesce", vec![gathered, empty])
    }

    pub fn in_subquery(&mut self, value: &ast::Expr, query: &ast::Query, negated: bool) -> Result<Typed> {
        Ok(negate_if(negated, self.any_row(value, Operator::Eq, query)?))
    }

    /// `value operator ANY (query)`, for a value or a row.
    pub fn any_row(&mut self, value: &ast::Expr, operator: Operator, query: &ast::Query) -> Result<Expr> {
        let nodes_before = self.nodes;
        let (written, rows) = (self.exprs(fields(value))?, self.inner_query(query)?);
        check_columns(&rows, written.len())?;
        self.count_copies((self.nodes - nodes_before) * if written.len() > 1 { 2 } else { 1 })?;
        let (mut values, mut columns) = (Vec::new(), Vec::new());
        for (value, column) in written.into_iter().zip(rows.values()) {
            let [value, column] = self.comparable(value, operator, column)?;
            values.push(value);
            columns.push(column);
        }
        let candidates: Vec<_> = (0..).zip(&columns).map(|(index, it)| candidate(index, &it.sql_type)).collect();
        let holds = self.compare_rows(values.clone(), operator, candidates.clone())?;
        let outputs = columns.iter().map(|column| column.expr.clone()).chain([truth(true)]);
        let plan = project(rows.plan.clone(), outputs.map(|it| it.alias(self.fresh("candidate"))).collect())?;

        let found = match (&values[..], &columns[..], operator) {
            ([value], [column], _) if operator != Operator::Eq && has_extremes(&column.sql_type) => {
                let extremes: &[&str] = match operator {
                    Operator::Gt | Operator::GtEq => &["min"],
                    Operator::Lt | Operator::LtEq => &["max"],
                    _ => &["min", "max"],
                };
                self.count_copies((self.nodes - nodes_before) / 2 * (extremes.len() - 1))?;
                let mut tests = Vec::new();
                for name in extremes {
                    let extreme = self.aggregated(rows.plan.clone(), aggregate::call(name, column.expr.clone()))?;
                    let extreme = Typed::new(extreme, column.sql_type.clone());
                    tests.push(is_true(self.compare(value.clone(), operator, extreme)?));
                }
                balanced(tests, Operator::Or)
            }
            _ => some_row(plan.clone(), holds.clone())?,
        };
        let unknown = if let [value] = &values[..] {
            // NULL without rows; TRUE if one is NULL; else FALSE, which is enough only if the value is NULL.
            let has_null = self.aggregated(rows.plan, aggregate::call("bool_or", any_null(&columns)))?;
            is_true(has_null.gt_eq(value.expr.clone().is_not_null()))
        } else {
            // The constant is a key by which only rows with a NULL meet all the candidates.
            let constant = candidate(columns.len(), &SqlType::Boolean).expr;
            let with_null = [any_null(&candidates), any_null(&values).eq(constant)];
            let [first, second] = with_null.map(|few| some_row(plan.clone(), few.and(holds.clone().is_null())));
            first?.or(second?)
        };
        Ok(found.or(unknown.and(null(&SqlType::Boolean)?)))
    }
}
