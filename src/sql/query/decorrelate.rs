//! Turns subqueries and LATERAL into joins, innermost first. Every node keeps its columns.
//!
//! | Subquery | Join |
//! |---|---|
//! | a value, or LEFT JOIN LATERAL | left; a cross join if it always has one row and is not correlated |
//! | a test that is a conjunct of a filter | semi, or under NOT, anti |
//! | any other test | mark |
//!
//! The projections and filters at a subquery's top are *lifted* into the join and above it, where the outer row is at
//! hand. That is all that most subqueries need. Whatever is still correlated beneath them goes to [`Domain`].

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ExprSchema, JoinType, ScalarValue};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, Join, LogicalPlan, Operator, Window, binary_expr, when};
use recursive::recursive;

use super::aggregate;
use super::binder::{Binder, columns_of, named, project};
use super::conjuncts::{
    Substitution, all_of, conjuncts, filtered, has, is_in, is_link, is_over, is_safe, is_true, may_raise,
    replace_leaves, truth, when_true,
};
use super::domain::{Domain, depends_on, from_outer, is_reference, node_has, padded_calls, renamed};
use super::from::join;
use super::series::append;
use super::subquery::{candidate_index, has_subquery, subquery_of, summary};
use super::typed::Typed;
use crate::error::{Error, Result};

/// The rows that subqueries are evaluated for.
struct Host {
    rows: LogicalPlan,
    /// `rows`, joined to the subqueries so far.
    plan: LogicalPlan,
    /// Conditions that hold for every row that needs the subquery at hand, such as that of its branch of a CASE.
    guards: Vec<Expr>,
    /// Each subquery so far, its guards, and what stands for it.
    known: Vec<(Expr, Vec<Expr>, Expr)>,
}

/// A subquery that is ready to be joined. The expressions are over the host's columns and `rows`.
struct Side {
    /// None if there is one for each of the host's rows, which has been joined already.
    rows: Option<LogicalPlan>,
    conditions: Vec<Expr>,
    outputs: Vec<Expr>,
}

impl Host {
    fn new(rows: LogicalPlan) -> Self {
        Self { plan: rows.clone(), rows, guards: Vec::new(), known: Vec::new() }
    }

    fn join(&mut self, rows: LogicalPlan, kind: JoinType, conditions: Vec<Expr>) -> Result<()> {
        self.plan = join(self.plan.clone(), rows, kind, all_of(conditions))?;
        Ok(())
    }

    /// DataFusion collects a join's left side and streams the right, so the one row goes on the left.
    fn cross(&mut self, row: LogicalPlan) -> Result<()> {
        self.plan = join(row, self.plan.clone(), JoinType::Inner, None)?;
        Ok(())
    }

    fn guard(&mut self, condition: Expr) {
        if is_safe(&condition) && !has_subquery(&condition) && is_over(&condition, self.rows.schema()) {
            self.guards.push(condition);
        }
    }

    /// A lifted condition over the host's own columns. What may become a key is computed only where the guards hold.
    fn adopt(&self, condition: Expr) -> Result<Expr> {
        let schema = self.plan.schema();
        let Some(guard) = all_of(self.guards.clone()) else { return from_outer(condition, schema) };
        let guarded = replace_leaves(condition, |part| {
            let needs_guard = !part.any_column_refs() && may_raise(part);
            needs_guard.then(|| only_if(guard.clone(), part.clone(), schema)).transpose()
        })?;
        from_outer(guarded, schema)
    }
}

fn only_if(condition: Expr, value: Expr, schema: &DFSchema) -> Result<Expr> {
    let null = Expr::Literal(ScalarValue::try_from(value.get_type(schema)?)?, None);
    Ok(when(condition, value).otherwise(null)?)
}

/// An expression of the query with the columns `outer`, as a subquery would write it.
fn to_outer(expr: Expr, outer: &DFSchema) -> Result<Expr> {
    replace_leaves(expr, |leaf| match leaf {
        Expr::Column(column) if is_in(column, outer) => {
            Ok(Some(Expr::OuterReferenceColumn(outer.field_from_column(column)?.clone(), column.clone())))
        }
        _ => Ok(None),
    })
}

/// `plan` with only the columns of `schema`, in that order.
fn restore(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    let columns: Vec<_> = schema.columns().into_iter().map(Expr::Column).collect();
    if columns_of(&plan) == columns { Ok(plan) } else { project(plan, columns) }
}

/// Whether `expr`, or a subquery in it, uses a column of `schema`.
fn uses(expr: &Expr, schema: &DFSchema) -> bool {
    has(expr, |node| match subquery_of(node) {
        Some(subquery) => subquery.outer_ref_columns.iter().any(|it| is_reference(it, schema)),
        None => node.try_as_col().is_some_and(|column| is_in(column, schema)),
    })
}

impl Binder<'_> {
    #[recursive]
    pub fn decorrelate(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let plan = plan.map_children(|input| Ok(Transformed::yes(self.decorrelate(input)?)))?.data;
        let schema = plan.schema().clone();
        let joined = match plan {
            LogicalPlan::Join(Join { left, right, join_type, filter, .. }) => {
                self.dependent_join(Arc::unwrap_or_clone(left), Arc::unwrap_or_clone(right), join_type, filter)?
            }
            _ if !node_has(&plan, has_subquery) => return Ok(plan),
            LogicalPlan::Filter(it) => self.filter_by_subqueries(Arc::unwrap_or_clone(it.input), it.predicate)?,
            LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) => {
                let mut host = Host::new(plan.inputs()[0].clone());
                let exprs = plan.expressions().into_iter().map(|expr| self.replace(&mut host, expr));
                let exprs = exprs.collect::<Result<Vec<_>>>()?;
                match plan {
                    LogicalPlan::Window(_) => LogicalPlan::Window(Window::try_new(exprs, Arc::new(host.plan))?),
                    LogicalPlan::Projection(_) => project(host.plan, exprs)?,
                    _ => plan.with_new_exprs(exprs, vec![host.plan])?,
                }
            }
            _ => return Err(super::subquery::not_here()),
        };
        restore(joined, &schema)
    }

    /// A conjunct that may raise comes last, so that it sees only the rows that the others leave.
    fn filter_by_subqueries(&mut self, input: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
        let all = conjuncts(&predicate).into_iter();
        let all = all.flat_map(|it| if has_subquery(&it) { conjuncts(&when_true(it, false)) } else { vec![it] });
        let (first, others): (Vec<_>, Vec<_>) = all.partition(|it| !has_subquery(it) && (is_safe(it) || is_link(it)));
        let (mut host, mut last) = (Host::new(filtered(input, first)), Vec::new());
        for conjunct in others {
            match conjunct {
                Expr::Exists(_) | Expr::InSubquery(_) => {
                    last.extend(self.test(&mut host, conjunct, JoinType::LeftSemi)?)
                }
                Expr::Not(test) if matches!(*test, Expr::Exists(_) | Expr::InSubquery(_)) => {
                    last.extend(self.test(&mut host, *test, JoinType::LeftAnti)?.map(|found| !found));
                }
                other => last.push(other),
            }
        }
        let last = last.into_iter().map(|conjunct| self.replace(&mut host, conjunct)).collect::<Result<_>>()?;
        Ok(filtered(host.plan, last))
    }

    /// A join whose right side may use the left's columns, and whose condition may hold subqueries.
    fn dependent_join(
        &mut self,
        mut left: LogicalPlan,
        mut right: LogicalPlan,
        mut kind: JoinType,
        mut condition: Option<Expr>,
    ) -> Result<LogicalPlan> {
        if let Some(written) = condition.take_if(|condition| has_subquery(condition)) {
            if kind == JoinType::Inner {
                let joined = self.dependent_join(left, right, kind, None)?;
                return self.filter_by_subqueries(joined, written);
            }
            // A subquery that uses one side only is a column of that side.
            let mut hosts = [Host::new(left), Host::new(right)];
            let rest = replace_leaves(when_true(written, false), |node| {
                let side =
                    subquery_of(node).and_then(|_| (0..2).find(|side| !uses(node, hosts[1 - side].rows.schema())));
                side.map(|side| self.replace(&mut hosts[side], node.clone())).transpose()
            })?;
            [left, right] = hosts.map(|host| host.plan);
            match kind {
                _ if !has_subquery(&rest) => condition = Some(rest),
                JoinType::Full => {
                    let what = "a subquery that uses both sides, in the condition of a FULL JOIN,";
                    return Err(Error::unsupported(what, "Use a LEFT JOIN, and add the other rows with UNION ALL."));
                }
                _ => {
                    if kind == JoinType::Right {
                        (left, right, kind) = (right, left, JoinType::Left);
                    }
                    let schema = right.schema().clone();
                    right = restore(self.filter_by_subqueries(right, to_outer(rest, left.schema())?)?, &schema)?;
                }
            }
        }
        if !depends_on(&right, left.schema()) {
            return join(left, right, kind, condition);
        }
        if !matches!(kind, JoinType::Inner | JoinType::Left) {
            return Err(Error::new(
                crate::error::SqlState::INVALID_COLUMN_REFERENCE,
                "the combining JOIN type must be INNER or LEFT for a LATERAL reference",
            ));
        }
        let (mut outputs, names) = (columns_of(&left), right.schema().columns());
        let condition = condition.map(|condition| to_outer(condition, left.schema())).transpose()?;
        let mut host = Host::new(left);
        let values = self.values_of(&mut host, right, condition, kind)?;
        outputs.extend(values.into_iter().zip(names).map(|(value, name)| renamed(value, name)));
        project(host.plan, outputs)
    }

    /// `expr` with columns of the host in the place of its subqueries.
    #[recursive]
    fn replace(&mut self, host: &mut Host, expr: Expr) -> Result<Expr> {
        if !has_subquery(&expr) {
            return Ok(expr);
        }
        if let Some((.., value)) = host.known.iter().find(|(it, guards, _)| *it == expr && *guards == host.guards) {
            return Ok(value.clone());
        }
        let (outer_guards, subquery) = (host.guards.len(), subquery_of(&expr).map(|_| expr.clone()));
        let unless = |condition: &Expr, value| binary_expr(condition.clone(), Operator::IsDistinctFrom, truth(value));
        let replaced = match expr {
            Expr::ScalarSubquery(it) => {
                let plan = self.decorrelate(Arc::unwrap_or_clone(it.subquery))?;
                self.values_of(host, plan, None, JoinType::Left)?.remove(0)
            }
            Expr::Exists(_) | Expr::InSubquery(_) => self.test(host, expr, JoinType::LeftMark)?.unwrap_or(truth(true)),
            Expr::BinaryExpr(mut both) if matches!(both.op, Operator::And | Operator::Or) => {
                [&both.left, &both.right].into_iter().for_each(|it| host.guard(unless(it, both.op == Operator::Or)));
                *both.left = self.replace(host, *both.left)?;
                *both.right = self.replace(host, *both.right)?;
                Expr::BinaryExpr(both)
            }
            Expr::Case(Case { expr: None, when_then_expr, else_expr }) => {
                let mut branches = Vec::new();
                for (condition, value) in when_then_expr {
                    let (condition, before) = (self.replace(host, *condition)?, host.guards.len());
                    host.guard(condition.clone());
                    let value = self.replace(host, *value)?;
                    host.guards.truncate(before);
                    host.guard(unless(&condition, true));
                    branches.push((Box::new(condition), Box::new(value)));
                }
                let otherwise = else_expr.map(|value| self.replace(host, *value)).transpose()?;
                Expr::Case(Case::new(None, branches, otherwise.map(Box::new)))
            }
            other => other.map_children(|child| Ok(Transformed::yes(self.replace(host, child)?)))?.data,
        };
        host.guards.truncate(outer_guards);
        host.known.extend(subquery.map(|subquery| (subquery, host.guards.clone(), replaced.clone())));
        Ok(replaced)
    }

    /// Joins the rows of `plan` that pass `condition` to the host, and gives their values.
    fn values_of(
        &mut self,
        host: &mut Host,
        plan: LogicalPlan,
        condition: Option<Expr>,
        kind: JoinType,
    ) -> Result<Vec<Expr>> {
        let Side { rows, conditions, outputs } = self.side(host, plan, condition)?;
        let present = match rows {
            None if kind == JoinType::Left => all_of(conditions),
            None => {
                host.plan = filtered(host.plan.clone(), conditions);
                None
            }
            Some(rows) => {
                let is_padded = |output: &Expr| output.try_as_col().is_some_and(|it| is_in(it, rows.schema()));
                let present = (kind == JoinType::Left && !outputs.iter().all(is_padded)).then(|| self.fresh("present"));
                let rows = match &present {
                    Some(name) => append(rows, [truth(true).alias(name)])?,
                    None => rows,
                };
                host.join(rows, kind, conditions)?;
                present.map(|name| named(&name))
            }
        };
        let Some(present) = present else { return Ok(outputs) };
        let padded = |output| only_if(self.copy(&Typed::boolean(present.clone()))?.expr, output, host.plan.schema());
        outputs.into_iter().map(padded).collect()
    }

    /// Joins an EXISTS or a test of candidates to the host. Gives whether it finds a row, unless the join acts on that.
    fn test(&mut self, host: &mut Host, test: Expr, kind: JoinType) -> Result<Option<Expr>> {
        let (subquery, condition) = match test {
            Expr::InSubquery(it) => (it.subquery, Some(self.replace(host, *it.expr)?)),
            Expr::Exists(it) => (it.subquery, None),
            _ => return Err(Error::internal("only a subquery is tested")),
        };
        let plan = self.decorrelate(Arc::unwrap_or_clone(subquery.subquery))?;
        let columns = columns_of(&plan);
        let over_columns = |condition| {
            let candidate = |leaf: &Expr| Ok(candidate_index(leaf).map(|index| columns[index].clone()));
            replace_leaves(to_outer(condition, host.plan.schema())?, candidate)
        };
        let condition = condition.map(over_columns).transpose()?;
        let Side { rows, mut conditions, .. } = self.side(host, plan, condition)?;
        match rows {
            None => {}
            // Nothing pairs a row with an outer row, so they are counted once for all.
            Some(rows) if conditions.iter().all(|it| is_over(it, rows.schema()) || is_over(it, host.plan.schema())) => {
                let own = conditions.extract_if(.., |it| !is_over(it, host.plan.schema())).collect();
                let (count, found) = (self.fresh("count"), self.fresh("found"));
                let call = aggregate::call("count", aggregate::every_row()).alias(&count);
                let any = named(&count).gt(Expr::Literal(0i64.into(), None)).alias(&found);
                host.cross(project(summary(filtered(rows, own), vec![call])?, vec![any])?)?;
                conditions.push(named(&found));
            }
            Some(rows) if kind == JoinType::LeftMark => {
                let mark = Column::new_unqualified(self.fresh("found"));
                host.plan = self.mark_join(host.plan.clone(), rows, conditions, mark.clone())?;
                return Ok(Some(Expr::Column(mark)));
            }
            Some(rows) => return host.join(rows, kind, conditions).map(|()| None),
        }
        Ok(Some(all_of(conditions).map_or(truth(true), is_true)))
    }

    /// `left` with a column `mark` that tells whether a row has a match. DataFusion names that after the one relation
    /// on the right, so this makes sure that there is just one.
    pub fn mark_join(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        conditions: Vec<Expr>,
        mark: Column,
    ) -> Result<LogicalPlan> {
        let (mut outputs, schema) = (columns_of(&left), right.schema().clone());
        let right = self.qualify(right, "subquery")?;
        let conditions = Substitution::new(&schema, columns_of(&right)).apply_all(conditions)?;
        let joined = join(left, right, JoinType::LeftMark, all_of(conditions))?;
        outputs.extend(columns_of(&joined).pop().map(|found| renamed(found, mark)));
        project(joined, outputs)
    }

    /// `condition` is over the columns of `plan`, and refers to the host's as a subquery does.
    fn side(&mut self, host: &mut Host, mut plan: LogicalPlan, condition: Option<Expr>) -> Result<Side> {
        let (mut outputs, mut conditions) =
            (columns_of(&plan), condition.iter().flat_map(conjuncts).collect::<Vec<_>>());
        loop {
            let is_correlated = depends_on(&plan, host.rows.schema());
            let is_copied = || !conditions.is_empty() || outputs.iter().any(|output| output.try_as_col().is_none());
            let values = match &plan {
                LogicalPlan::Projection(_) if node_has(&plan, Expr::is_volatile) && (!is_correlated || is_copied()) => {
                    break;
                }
                LogicalPlan::Projection(it) if is_correlated || node_has(&plan, may_raise) => it.expr.clone(),
                LogicalPlan::SubqueryAlias(it) if is_correlated => columns_of(&it.input),
                LogicalPlan::Filter(it) if is_correlated => {
                    conditions.extend(conjuncts(&it.predicate));
                    columns_of(&it.input)
                }
                _ => break,
            };
            let values = Substitution::new(plan.schema(), values);
            for expr in outputs.iter_mut().chain(&mut conditions) {
                *expr = self.copy(&Typed::boolean(values.apply(std::mem::take(expr))?))?.expr;
            }
            plan = plan.inputs()[0].clone();
        }

        let outer = filtered(host.rows.clone(), host.guards.clone());
        let mut domain = Domain::new(self, &outer, &plan)?;
        let whole =
            if let LogicalPlan::Aggregate(it) = &plan { Some(it).filter(|it| it.group_expr.is_empty()) } else { None };
        let keyed = match whole {
            Some(aggregate) => domain.grouped(aggregate)?,
            None => domain.keyed(&plan)?,
        };
        let keys = domain.conditions(&keyed).into_iter().map(|key| host.adopt(key)).collect::<Result<Vec<_>>>()?;

        // The same subquery may be joined twice, so its columns get new names.
        let names: Vec<String> = plan.schema().fields().iter().map(|field| self.fresh(field.name())).collect();
        let own = columns_of(&plan).into_iter().zip(&names).map(|(column, name)| column.alias(name));
        let rows = project(keyed.plan.clone(), own.chain(keyed.columns()).collect())?;
        let mut values = Substitution::new(plan.schema(), names.iter().map(|name| named(name)));
        if let Some(aggregate) = whole.filter(|_| !keys.is_empty()) {
            values = Substitution::new(plan.schema(), values.apply_all(padded_calls(aggregate)?)?);
        }
        let schema = host.plan.schema().clone();
        let outputs =
            values.apply_all(outputs)?.into_iter().map(|it| from_outer(it, &schema)).collect::<Result<_>>()?;
        let conditions = values.apply_all(conditions)?.into_iter().map(|it| host.adopt(it)).collect::<Result<_>>()?;
        match &plan {
            LogicalPlan::EmptyRelation(it) if it.produce_one_row => {}
            _ if whole.is_none() => {
                return Ok(Side { rows: Some(rows), conditions: [keys, conditions].concat(), outputs });
            }
            _ if keys.is_empty() => host.cross(rows)?,
            _ => host.join(rows, JoinType::Left, keys)?,
        }
        Ok(Side { rows: None, conditions, outputs })
    }
}
