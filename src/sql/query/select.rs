//! One SELECT, in the order in which it runs: FROM, WHERE, groups, HAVING, window functions, QUALIFY,
//! set-returning functions, outputs, DISTINCT and ORDER BY.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Sort, SortExpr};
use datafusion::sql::sqlparser::ast::{self, SelectItem, SelectItemQualifiedWildcardKind, Value};

use super::binder::{Binder, Clause, Rows, SELECT_NODES, check_width, columns_of, project, refuse, syntax};
use super::naming::{column_name, start, unnested};
use super::scope::{Field, missing_table};
use super::ties;
use super::typed::Typed;
use crate::error::{Error, Result, SqlState};
use crate::sql::types::{fold, fold_name};

/// An entry of a select list, and its name.
pub type Output = (String, Typed);

/// What is sorted by, as an index of the outputs, and how.
type Order<'e> = Vec<(usize, &'e ast::OrderByExpr)>;

/// The output that an item of `clause` means by its number or its name, if it is either.
pub fn output_index(expr: &ast::Expr, outputs: &[Output], clause: &str) -> Result<Option<usize>> {
    let index = match unnested(expr) {
        ast::Expr::Identifier(name) => {
            let name = fold(name);
            let mut found = (0..outputs.len()).filter(|index| outputs[*index].0 == name);
            match found.next() {
                Some(first) if found.any(|other| outputs[other].1.expr != outputs[first].1.expr) => {
                    Err(Error::new(SqlState::AMBIGUOUS_COLUMN, format!("{clause} \"{name}\" is ambiguous")))
                }
                first => Ok(first),
            }
        }
        ast::Expr::Value(value) if !matches!(value.value, Value::Placeholder(_)) => {
            match value.to_string().parse::<u32>() {
                Ok(number) if (1..=outputs.len()).contains(&(number as usize)) => Ok(Some(number as usize - 1)),
                Ok(number) => {
                    let message = format!("{clause} position {number} is not in select list");
                    Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message))
                }
                Err(_) => Err(syntax(format!("non-integer constant in {clause}"))),
            }
        }
        _ => Ok(None),
    };
    index.map_err(|error| error.at(start(expr)))
}

pub fn sort_expr(key: Expr, written: &ast::OrderByExpr) -> SortExpr {
    let ascending = written.options.asc.unwrap_or(true);
    key.sort(ascending, written.options.nulls_first.unwrap_or(!ascending))
}

pub fn filter(input: LogicalPlan, predicate: Option<Expr>) -> LogicalPlan {
    match predicate {
        Some(predicate) => LogicalPlan::Filter(Filter::new(predicate, Arc::new(input))),
        None => input,
    }
}

fn check_clauses(select: &ast::Select) -> Result<&[ast::Expr]> {
    refuse(&[
        (select.into.is_some(), "SELECT INTO"),
        (select.top.is_some(), "TOP"),
        (select.exclude.is_some(), "EXCLUDE"),
        (select.prewhere.is_some(), "PREWHERE"),
        (select.select_modifiers.is_some() || select.value_table_mode.is_some(), "a modifier after SELECT"),
        (select.flavor != ast::SelectFlavor::Standard, "FROM before SELECT"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
    ])?;
    match &select.group_by {
        ast::GroupByExpr::Expressions(items, modifiers) if modifiers.is_empty() => Ok(items),
        _ => Err(Error::unsupported("this form of GROUP BY", "List the keys, or use ROLLUP, CUBE or GROUPING SETS.")),
    }
}

impl Binder<'_> {
    /// With `deferred`, outputs without a type are left for the caller to give one to.
    pub fn select(&mut self, select: &ast::Select, order_by: &[ast::OrderByExpr], deferred: bool) -> Result<Rows> {
        self.in_block(Vec::new(), |binder| binder.select_block(select, order_by, deferred))
            .map_err(|error| error.at(select.select_token.0.span))
    }

    fn select_block(&mut self, select: &ast::Select, order_by: &[ast::OrderByExpr], deferred: bool) -> Result<Rows> {
        let group_by = check_clauses(select)?;
        let nodes_before = self.nodes;
        self.nodes += SELECT_NODES;
        let source = self.from(&select.from)?;
        self.block().scope = source.fields;
        self.define_windows(&select.named_window)?;

        let mut outputs = self.in_clause(Clause::SELECT, |binder| binder.outputs(&select.projection))?;
        let selection =
            select.selection.as_ref().map(|expr| self.predicate(Clause::plain("WHERE"), expr)).transpose()?;
        let mut plan = filter(source.plan, selection);
        let having = Clause { aggregates: true, ..Clause::plain("HAVING") };
        let mut having = select.having.as_ref().map(|expr| self.predicate(having, expr)).transpose()?;
        let mut qualify =
            select.qualify.as_ref().map(|expr| self.qualification(expr, &select.projection)).transpose()?;

        let is_distinct = select.distinct == Some(ast::Distinct::Distinct);
        let distinct_on = if let Some(ast::Distinct::On(keys)) = &select.distinct { &keys[..] } else { &[] };
        let mut untyped = Vec::new();
        let deferred = deferred && !is_distinct && order_by.is_empty() && group_by.is_empty() && distinct_on.is_empty();
        for (index, (_, value)) in outputs.iter_mut().enumerate().filter(|(_, (_, value))| value.untyped.is_some()) {
            if deferred {
                untyped.push((index, value.clone()));
            } else {
                *value = self.settle(value.clone())?;
            }
        }

        let visible = outputs.len();
        let order = self.order(order_by, &mut outputs, visible)?;
        if let Some((_, key)) = order.iter().find(|(index, _)| is_distinct && *index >= visible) {
            let message = "for SELECT DISTINCT, ORDER BY expressions must appear in select list";
            return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message).at(start(&key.expr)));
        }
        let distinct_on = distinct_on.iter().map(|key| self.output_for(key, &mut outputs, visible, "DISTINCT ON"));
        let distinct_on = distinct_on.collect::<Result<Vec<_>>>()?;

        let mut grouping = self.group_by(group_by, &outputs[..visible])?;
        let block = self.block();
        let (mut windows, mut sets) = (std::mem::take(&mut block.windows), std::mem::take(&mut block.sets));
        if !group_by.is_empty() || having.is_some() || !block.aggregates.is_empty() || !block.groupings.is_empty() {
            plan = self.plan_sets(plan, sets.extract_if(.., |set| grouping.uses(set)).collect())?;
            plan = self.order_aggregates(plan)?;
            let calls = windows.iter_mut().chain(&mut sets).map(|call| &mut call.expr);
            for expr in
                outputs.iter_mut().map(|(_, value)| &mut value.expr).chain(&mut having).chain(&mut qualify).chain(calls)
            {
                *expr = self.regroup(&mut grouping, &plan, std::mem::take(expr))?;
            }
            plan = filter(self.plan_groups(plan, self.nodes - nodes_before, &grouping)?, having);
        }
        let others = outputs.iter().map(|(_, value)| &value.expr).chain(&qualify).chain(sets.iter().map(|it| &it.expr));
        let plan = filter(self.plan_windows(plan, windows, others)?, qualify);
        let has_sets = !(sets.is_empty() || is_distinct);
        let plan = self.plan_sets(plan, sets)?;

        let mut rows = self.project(plan, outputs)?;
        if is_distinct {
            rows = self.distinct(rows)?;
        } else if !distinct_on.is_empty() {
            rows.plan = self.first_of_each(&rows, &distinct_on, &order)?;
        }
        Ok(Rows { untyped, has_sets, ..sorted(rows, &order, visible)? })
    }

    /// ORDER BY over the result of something other than a SELECT.
    pub fn order_rows(&mut self, rows: Rows, order_by: &[ast::OrderByExpr]) -> Result<Rows> {
        if order_by.is_empty() {
            return Ok(rows);
        }
        let source = self.derived(rows, None)?;
        let mut outputs: Vec<_> = source.fields.iter().map(|field| output(field, start(&order_by[0].expr))).collect();
        let visible = outputs.len();
        self.in_block(source.fields, |binder| {
            let order = binder.order(order_by, &mut outputs, visible)?;
            let block = binder.block();
            let has_calls = !(block.aggregates.is_empty() && block.windows.is_empty() && block.sets.is_empty());
            refuse(&[(has_calls, "an aggregate, window or set-returning function in this ORDER BY")])?;
            sorted(binder.project(source.plan, outputs)?, &order, visible)
        })
    }

    /// The condition of a WHERE or HAVING.
    fn predicate(&mut self, clause: Clause, expr: &ast::Expr) -> Result<Expr> {
        self.in_clause(clause, |binder| binder.condition(expr, clause.name))
    }

    /// The condition of a QUALIFY, in which a name that is no column's may be the alias of one of `items`.
    fn qualification(&mut self, expr: &ast::Expr, items: &[SelectItem]) -> Result<Expr> {
        let (mut expr, mut copied) = (expr.clone(), 0);
        let outcome = ast::visit_expressions_mut(&mut expr, |node| {
            let ast::Expr::Identifier(name) = node else { return ControlFlow::Continue(()) };
            let name = fold(name);
            let aliased = items.iter().find_map(|item| match item {
                SelectItem::ExprWithAlias { expr, alias } if fold(alias) == name => Some(expr),
                _ => None,
            });
            if let Some(aliased) = aliased.filter(|_| self.block().scope.iter().all(|field| field.name != name)) {
                copied = aliased.to_string().len();
                *node = ast::Expr::Nested(Box::new(aliased.clone()));
            }
            self.count_copies(std::mem::take(&mut copied)).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        });
        outcome.break_value().map_or(Ok(()), Err)?;
        let clause = Clause { name: "QUALIFY", sets: false, ..Clause::SELECT };
        self.in_clause(clause, |binder| binder.condition(&expr, clause.name))
    }

    fn outputs(&mut self, items: &[SelectItem]) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expr) => outputs.push((column_name(expr), self.expr(expr)?)),
                SelectItem::ExprWithAlias { expr, alias } => outputs.push((fold(alias), self.expr(expr)?)),
                SelectItem::Wildcard(options) => outputs.extend(self.wildcard(None, options)?),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                    outputs.extend(self.wildcard(fold_name(table).pop().as_deref(), options)?);
                }
                other => refuse(&[(true, &format!("the output {other}"))])?,
            }
            check_width(outputs.len())?;
        }
        Ok(outputs)
    }

    fn wildcard(&mut self, table: Option<&str>, options: &ast::WildcardAdditionalOptions) -> Result<Vec<Output>> {
        refuse(&[(*options != ast::WildcardAdditionalOptions::default(), "an option after *")])?;
        let span = options.wildcard_token.0.span;
        let mut fields = self.block().scope.iter().filter(|field| field.is_under(table)).peekable();
        if fields.peek().is_none() {
            return Err(table
                .map_or_else(|| syntax("SELECT * with no tables specified is not valid"), missing_table)
                .at(span));
        }
        Ok(fields.filter(|field| !field.hidden).map(|field| output(field, span)).collect())
    }

    fn order<'e>(
        &mut self,
        keys: &'e [ast::OrderByExpr],
        outputs: &mut Vec<Output>,
        visible: usize,
    ) -> Result<Order<'e>> {
        let mut order = Order::new();
        for key in keys {
            refuse(&[(key.with_fill.is_some(), "WITH FILL")])?;
            let index = self.output_for(&key.expr, outputs, visible, "ORDER BY")?;
            outputs[index].1.check_comparable(true)?;
            if order.iter().all(|(earlier, _)| *earlier != index) {
                order.push((index, key));
            }
        }
        Ok(order)
    }

    /// The output that holds an item of `clause`, which is added after the `visible` ones if there is none.
    fn output_for(
        &mut self,
        expr: &ast::Expr,
        outputs: &mut Vec<Output>,
        visible: usize,
        clause: &str,
    ) -> Result<usize> {
        if let Some(index) = output_index(expr, &outputs[..visible], clause)? {
            return Ok(index);
        }
        let value = self.expr_in(Clause::SELECT, expr)?;
        let value = self.settle(value)?;
        if let Some(index) = outputs.iter().position(|(_, output)| output.expr == value.expr) {
            return Ok(index);
        }
        outputs.push((self.fresh("key"), value));
        check_width(outputs.len()).map(|()| outputs.len() - 1)
    }

    /// The ORDER BY of an aggregate or a window, in which names and numbers never mean outputs.
    pub fn sort_keys(&mut self, keys: &[ast::OrderByExpr]) -> Result<Vec<SortExpr>> {
        check_width(keys.len())?;
        let bind = |key: &ast::OrderByExpr| {
            refuse(&[(key.with_fill.is_some(), "WITH FILL")])?;
            let value = self.expr(&key.expr)?;
            value.check_comparable(true)?;
            Ok(sort_expr(self.settle(value)?.sort_key(), key))
        };
        keys.iter().map(bind).collect()
    }

    /// DISTINCT ON: the first row, in `order`, of those that agree on the outputs `keys`.
    fn first_of_each(&mut self, rows: &Rows, keys: &[usize], order: &Order<'_>) -> Result<LogicalPlan> {
        let leading = order.iter().take_while(|(index, _)| keys.contains(index)).count();
        if leading < order.len() && keys.iter().any(|key| order[..leading].iter().all(|(index, _)| index != key)) {
            let message = "SELECT DISTINCT ON expressions must match initial ORDER BY expressions";
            return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message).at(start(&order[leading].1.expr)));
        }
        let values = rows.values();
        keys.iter().try_for_each(|key| values[*key].check_comparable(false))?;
        let partition_by: Vec<_> = keys.iter().map(|key| values[*key].clone().sort_key()).collect();
        let order_by = ties::completed(&rows.plan, order_exprs(&values, &order[leading..]), &partition_by);
        self.first_rows(
            rows.plan.clone(),
            row_number_udwf(),
            (partition_by, order_by),
            Expr::Literal(1i64.into(), None),
        )
    }
}

fn output(field: &Field, span: datafusion::sql::sqlparser::tokenizer::Span) -> Output {
    (field.name.clone(), field.value(span))
}

fn order_exprs(values: &[Typed], order: &[(usize, &ast::OrderByExpr)]) -> Vec<SortExpr> {
    order.iter().map(|(index, key)| sort_expr(values[*index].clone().sort_key(), key)).collect()
}

/// Sorts `rows`, and keeps only the columns that are `visible`.
fn sorted(mut rows: Rows, order: &Order<'_>, visible: usize) -> Result<Rows> {
    if !order.is_empty() {
        let expr = order_exprs(&rows.values(), order);
        rows.plan = LogicalPlan::Sort(Sort { expr, input: Arc::new(rows.plan), fetch: None });
    }
    if rows.columns.len() > visible {
        rows.columns.truncate(visible);
        let kept = columns_of(&rows.plan)[..visible].to_vec();
        rows.plan = project(rows.plan, kept)?;
    }
    Ok(rows)
}
