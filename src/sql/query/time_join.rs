//! ASOF JOIN and FOR SYSTEM_TIME AS OF.
//!
//! They bind to a [`TimeJoin`] node, across which nothing moves but a condition on the rows that are looked up for. An ordinary SELECT runs an
//! ASOF JOIN by sorting both sides together, and giving each left row the last right row before it.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{self, DFSchemaRef, JoinType, ScalarValue};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_window::nth_value::first_value_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, Join, LogicalPlan, LogicalPlanBuilder, Operator, SortExpr, Union,
    UserDefinedLogicalNodeCore, Window, WindowFrame, binary_expr,
};
use datafusion::sql::sqlparser::ast;

use super::binder::{Binder, Clause, columns_of, named, project, refuse};
use super::from::{self, Source};
use super::select::filter;
use super::typed::Typed;
use crate::data::SqlType;
use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TimeJoin {
    /// An inner or left join.
    pub join: Join,
    /// For FOR SYSTEM_TIME AS OF, the time. Otherwise this is ASOF: the join's filter is equalities and
    /// then the match condition, each with the left side's operand first.
    pub as_of: Option<Expr>,
}

impl TimeJoin {
    fn new(inputs: [LogicalPlan; 2], kind: JoinType, condition: Option<Expr>, as_of: Option<Expr>) -> Result<Self> {
        let [left, right] = inputs;
        match from::join(left, right, kind, condition)? {
            LogicalPlan::Join(join) => Ok(Self { join, as_of }),
            _ => Err(Error::internal("a join is not one")),
        }
    }

    pub(super) fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    /// The same rows, from nodes that DataFusion can run.
    pub(super) fn lower(&self) -> Result<LogicalPlan> {
        if self.as_of.is_some() {
            return Err(Error::unsupported(
                "FOR SYSTEM_TIME AS OF in an ordinary SELECT",
                "Make it a materialized view, or add EMIT CHANGES.",
            ));
        }
        let Join { left, right, schema, .. } = &self.join;
        let tests = self.join.filter.iter().flat_map(split_conjunction);
        let tests: Vec<_> =
            tests.filter_map(|it| if let Expr::BinaryExpr(test) = it { Some(test) } else { None }).collect();
        let operator = tests.last().ok_or_else(|| Error::internal("ASOF has no match condition"))?.op;
        let sort_key = |expr: &Expr| -> Result<Expr> {
            Ok(Typed::new(expr.clone(), SqlType::from_arrow(&expr.get_type(schema)?)?).sort_key())
        };

        // A row of either side has the columns of both, the keys, the time, and a flag if it is a right row.
        let (left_width, width) = (left.schema().fields().len(), schema.fields().len());
        let name = |column: usize| format!("asof#{column}");
        let column = |column: usize| named(&name(column));
        let (time, flag) = (width + tests.len() - 1, width + tests.len());
        let branch = |input: &LogicalPlan, start: usize, is_right: bool| -> Result<Arc<LogicalPlan>> {
            let nulls = schema.fields().iter().map(|field| Ok(Expr::Literal(field.data_type().try_into()?, None)));
            let mut outputs = nulls.collect::<Result<Vec<_>>>()?;
            outputs.splice(start..start + input.schema().fields().len(), columns_of(input));
            for test in &tests {
                outputs.push(sort_key(if is_right { &test.right } else { &test.left })?);
            }
            outputs.push(Expr::Literal(ScalarValue::Boolean(is_right.then_some(true)), None));
            let rows =
                project(input.clone(), outputs.into_iter().zip(0..).map(|(it, at)| it.alias(name(at))).collect())?;
            Ok(Arc::new(filter(
                rows,
                conjunction((width..flag).filter(|_| is_right).map(|it| column(it).is_not_null())),
            )))
        };
        let both = Union::try_new_with_loose_types(vec![branch(left, 0, false)?, branch(right, left_width, true)?])?;
        // A limit keeps DataFusion from sorting each branch apart, which it cannot do where they have constants.
        let both = LogicalPlanBuilder::new(LogicalPlan::Union(both)).limit(0, Some(i64::MAX as usize))?.build()?;

        let over = |mut call: WindowFunction, partition_by: &[Expr], order_by: &[SortExpr], result: usize| {
            (call.params.partition_by, call.params.order_by) = (partition_by.to_vec(), order_by.to_vec());
            call.params.window_frame = WindowFrame::new(Some(true));
            Expr::from(call).alias(name(result))
        };
        let mut keys: Vec<Expr> = (width..time).map(column).collect();
        let mut order = vec![
            column(time).sort(matches!(operator, Operator::Gt | Operator::GtEq), true),
            column(flag).sort(true, matches!(operator, Operator::Gt | Operator::Lt)),
        ];
        for (field, at) in schema.fields().iter().zip(0..).skip(left_width) {
            order.push(Typed::new(column(at), SqlType::from_arrow(field.data_type())?).sort_key().sort(false, true));
        }
        // Each right row starts a run, and its columns are copied to the left rows of that run.
        let run = over(WindowFunction::new(count_udaf(), vec![column(flag)]), &keys, &order, flag + 1);
        let runs = LogicalPlan::Window(Window::try_new(vec![run], Arc::new(both))?);
        keys.push(column(flag + 1));
        let copy = |at: usize| if at < left_width { at } else { flag + 2 + at };
        let copies = (left_width..width).map(|at| {
            over(
                WindowFunction::new(first_value_udwf(), vec![column(at)]),
                &keys,
                &[column(flag).sort(true, false)],
                copy(at),
            )
        });
        let rows = if left_width < width {
            LogicalPlan::Window(Window::try_new(copies.collect(), Arc::new(runs))?)
        } else {
            runs
        };

        let is_matched = column(flag + 1).gt(Expr::Literal(0i64.into(), None));
        let shown = [Some(column(flag).is_null()), (self.join.join_type == JoinType::Inner).then_some(is_matched)];
        let outputs = schema
            .columns()
            .into_iter()
            .zip(0..)
            .map(|(it, at)| column(copy(at)).alias_qualified(it.relation, it.name));
        project(filter(rows, conjunction(shown.into_iter().flatten())), outputs.collect())
    }
}

impl PartialOrd for TimeJoin {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.join, &self.as_of).partial_cmp(&(&other.join, &other.as_of))
    }
}

impl UserDefinedLogicalNodeCore for TimeJoin {
    fn name(&self) -> &str {
        "TimeJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.join.left, &self.join.right]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.join.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.join.filter.iter().cloned().collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TimeJoin: {}", self.join.join_type)
    }

    fn with_exprs_and_inputs(&self, mut exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> common::Result<Self> {
        Ok(Self::new([inputs.remove(0), inputs.remove(0)], self.join.join_type, exprs.pop(), self.as_of.clone())?)
    }
}

/// `test` with the left side's operand first, if it compares a value of each side by one of `operators`.
fn oriented(test: &Expr, sides: &[LogicalPlan; 2], operators: &[Operator]) -> Option<Expr> {
    let Expr::BinaryExpr(test) = test else { return None };
    let is_of = |operand: &Expr, side: usize| {
        let columns = sides[side].schema().columns();
        operand.any_column_refs() && operand.column_refs().into_iter().all(|column| columns.contains(column))
    };
    [(&test.left, test.op, &test.right), (&test.right, test.op.swap()?, &test.left)]
        .into_iter()
        .find(|(a, operator, b)| operators.contains(operator) && is_of(a, 0) && is_of(b, 1))
        .map(|(a, operator, b)| binary_expr((**a).clone(), operator, (**b).clone()))
}

impl Binder<'_> {
    pub fn asof_join(
        &mut self,
        [left, right]: [Source; 2],
        kind: JoinType,
        nearest: &ast::Expr,
        constraint: &ast::JoinConstraint,
    ) -> Result<Source> {
        let (fields, condition) = self.join_condition(left.fields, right.fields, kind, constraint)?;
        let clause = Clause::plain("MATCH_CONDITION");
        let nearest =
            self.in_scope(&fields, |binder| binder.in_clause(clause, |binder| binder.condition(nearest, clause.name)))?;
        let sides = [left.plan, right.plan];
        let is_ordered = |test: &Expr| matches!(test, Expr::BinaryExpr(it) if it.left.get_type(sides[0].schema()).is_ok_and(|it| it.is_primitive()));
        let nearest = oriented(&nearest, &sides, &[Operator::Lt, Operator::LtEq, Operator::Gt, Operator::GtEq]);
        let nearest = nearest.filter(is_ordered).ok_or_else(|| {
            Error::unsupported("this MATCH_CONDITION", "Compare a time or a number of each side by <, <=, > or >=.")
        })?;
        let keys = condition.iter().flat_map(split_conjunction).filter(|it| it.as_literal() != Some(&true.into()));
        let keys =
            keys.map(|key| oriented(key, &sides, &[Operator::Eq])).collect::<Option<Vec<_>>>().ok_or_else(|| {
                Error::unsupported("this ON clause in an ASOF JOIN", "Use only = between the two sides, joined by AND.")
            })?;
        let condition = conjunction(keys.into_iter().chain([nearest]));
        Ok(Source { plan: TimeJoin::new(sides, kind, condition, None)?.into_plan(), fields })
    }

    pub fn lookup_join(
        &mut self,
        [left, right]: [Source; 2],
        kind: JoinType,
        as_of: &ast::Expr,
        constraint: &ast::JoinConstraint,
    ) -> Result<Source> {
        refuse(&[(
            !matches!(kind, JoinType::Inner | JoinType::Left),
            "FOR SYSTEM_TIME AS OF in a RIGHT or FULL join",
        )])?;
        let as_of = self.in_scope(&left.fields, |binder| binder.expr_in(Clause::plain("AS OF"), as_of))?.expr;
        let (fields, condition) = self.join_condition(left.fields, right.fields, kind, constraint)?;
        Ok(Source { plan: TimeJoin::new([left.plan, right.plan], kind, condition, Some(as_of))?.into_plan(), fields })
    }
}
