//! Whole queries: WITH, VALUES, UNION and its kin, and LIMIT.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::functions_window::rank::rank_udwf;
use datafusion::logical_expr::{Expr, FetchType, Limit, LogicalPlan, LogicalPlanBuilder, SkipType, Sort, Values};
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use recursive::recursive;

use super::aggregate;
use super::binder::{Binder, Clause, Computed, Rows, SELECT_NODES, check_width, named, project, refuse, syntax};
use super::conjuncts::filtered;
use super::counting::Counting;
use super::from::{Source, rename};
use super::grouping::union_all;
use super::naming::start;
use super::series::append;
use super::subquery::has_subquery;
use super::typed::Typed;
use super::{limits, ties};
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::functions::cast::{self, Context};
use crate::functions::system;
use crate::sql::types::fold;

/// A WITH query. Each use of it is a copy of its plan.
pub struct Cte {
    name: String,
    rows: Rows,
    nodes: usize,
    uses: usize,
    /// Copies would give different rows, or would share a recursion's working table.
    single_use: bool,
}

/// What a query's consumer does about outputs that have no type yet.
#[derive(Clone, Copy)]
enum Typing<'t> {
    /// Nothing: they are text.
    Settled,
    Deferred,
    Assigned(&'t [Column]),
}

fn is_all(quantifier: SetQuantifier) -> Result<bool> {
    match quantifier {
        SetQuantifier::All => Ok(true),
        SetQuantifier::Distinct | SetQuantifier::None => Ok(false),
        other => Err(Error::unsupported(other, "List the columns in the same order on both sides.")),
    }
}

fn too_many_expressions() -> Error {
    syntax("INSERT has more expressions than target columns")
}

impl Binder<'_> {
    pub fn query(&mut self, query: &ast::Query) -> Result<Rows> {
        self.typed_query(query, Typing::Settled)
    }

    pub fn query_into(&mut self, query: &ast::Query, targets: &[Column]) -> Result<Rows> {
        let rows = self.typed_query(query, Typing::Assigned(targets))?;
        if rows.columns.len() > targets.len() {
            return Err(too_many_expressions());
        }
        let assigned = rows.values().into_iter().zip(targets).map(|(value, target)| self.assign(value, target));
        let assigned = assigned.collect::<Result<_>>()?;
        let rows = self.retype(rows, assigned)?;
        Ok(Rows::new(rows.plan, targets[..rows.columns.len()].to_vec()))
    }

    #[recursive]
    fn typed_query(&mut self, query: &ast::Query, typing: Typing<'_>) -> Result<Rows> {
        refuse(&[
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (query.for_clause.is_some(), "FOR XML, JSON or BROWSE"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
            (!query.pipe_operators.is_empty(), "the pipe operator"),
        ])?;
        let order_by = match &query.order_by {
            None => &[][..],
            Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), interpolate: None }) => keys,
            Some(_) => return Err(Error::unsupported("this form of ORDER BY", "List the keys.")),
        };
        let outer_ctes = self.ctes.len();
        let rows = self.deeper(|binder| {
            query.with.iter().try_for_each(|with| binder.with(with))?;
            let rows = match &*query.body {
                SetExpr::Select(select) => binder.select(select, order_by, !matches!(typing, Typing::Settled))?,
                body => {
                    let rows = binder.body(body, if order_by.is_empty() { typing } else { Typing::Settled })?;
                    binder.order_rows(rows, order_by)?
                }
            };
            binder.limit(rows, query)
        });
        self.ctes.truncate(outer_ctes);
        rows
    }

    #[recursive]
    fn body(&mut self, body: &SetExpr, typing: Typing<'_>) -> Result<Rows> {
        match body {
            SetExpr::Select(select) => self.select(select, &[], !matches!(typing, Typing::Settled)),
            SetExpr::Query(query) => self.typed_query(query, typing),
            SetExpr::Values(values) => self.in_block(Vec::new(), |binder| binder.values(values, typing)),
            SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, .. } => {
                self.union(body, is_all(*set_quantifier)?)
            }
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let mut side = |side| self.deeper(|binder| binder.body(side, Typing::Deferred));
                let sides = vec![side(left)?, side(right)?];
                self.difference(sides, *op, is_all(*set_quantifier)?)
            }
            SetExpr::Table(_) => Err(Error::unsupported("TABLE as a query", "Write SELECT * FROM.")),
            _ => Err(Error::unsupported("a statement that writes, within a query", "Run it on its own.")),
        }
    }

    fn limit(&mut self, mut rows: Rows, query: &ast::Query) -> Result<Rows> {
        let (limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(_) => return Err(Error::unsupported("this form of LIMIT", "Write LIMIT and OFFSET separately.")),
        };
        let mut count = |expr: &ast::Expr, clause| {
            let value = self.in_block(Vec::new(), |binder| binder.expr_in(Clause::plain(clause), expr))?;
            self.require(value, &SqlType::BigInt, clause).map(Box::new).map_err(|error| error.at(start(expr)))
        };
        let skip = offset.map(|offset| count(offset, "OFFSET")).transpose()?;
        let mut fetch = match (limit, &query.fetch) {
            (None, None) => None,
            (Some(limit), None) => Some(count(limit, "LIMIT")?),
            (Some(_), Some(_)) => return Err(syntax("multiple LIMIT clauses not allowed")),
            (None, Some(fetch)) => {
                refuse(&[(fetch.percent, "PERCENT")])?;
                let one = || Ok(Box::new(Expr::Literal(1i64.into(), None)));
                Some(fetch.quantity.as_ref().map_or_else(one, |quantity| count(quantity, "LIMIT"))?)
            }
        };
        if let Some(count) = fetch.take_if(|_| query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties)) {
            let mut last = Typed::new(*count, SqlType::BigInt);
            if let Some(skip) = &skip {
                last = self.call("+", vec![last, Typed::new(*skip.clone(), SqlType::BigInt)])?;
            }
            if matches!(last.expr, Expr::Literal(ScalarValue::Int64(None | Some(..0)), _)) {
                return Err(Error::new(SqlState::INVALID_ROW_COUNT_IN_LIMIT, "LIMIT must not be negative or null"));
            }
            let first = ties::with_sort(&rows.plan, |sort| {
                let input =
                    self.first_rows((*sort.input).clone(), rank_udwf(), (Vec::new(), sort.expr.clone()), last.expr)?;
                Ok(LogicalPlan::Sort(Sort { input: Arc::new(input), ..sort.clone() }))
            })?;
            rows.plan = first.ok_or_else(|| syntax("WITH TIES cannot be specified without ORDER BY clause"))?;
        }
        if std::mem::take(&mut rows.has_sets) {
            rows.plan = self.sorted_with_sets(rows.plan)?;
        }
        if skip.is_some() || fetch.is_some() {
            let total = ties::with_sort(&rows.plan, |sort| {
                Ok(LogicalPlan::Sort(Sort {
                    expr: ties::completed(&sort.input, sort.expr.clone(), &[]),
                    ..sort.clone()
                }))
            })?;
            rows.plan = total.unwrap_or(rows.plan);
            rows.plan = LogicalPlan::Limit(Limit { skip, fetch, input: Arc::new(rows.plan) });
        }
        Ok(rows)
    }

    /// The conditions under which `limit` keeps the row with this `number`.
    pub fn within_limit(&mut self, number: Typed, limit: &Limit) -> Result<Vec<Expr>> {
        let constant = |count: usize| Expr::Literal(i64::try_from(count).unwrap_or(i64::MAX).into(), None);
        if let (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) =
            (limit.get_skip_type(), limit.get_fetch_type())
        {
            let first = (skip > 0).then(|| number.expr.clone().gt(constant(skip)));
            let last = fetch.map(|fetch| number.expr.lt_eq(constant(skip.saturating_add(fetch))));
            return Ok(first.into_iter().chain(last).collect());
        }
        let mut count = |count: &Option<Box<Expr>>, clause: &str, if_null: usize| {
            let count = Typed::new(count.as_deref().cloned().unwrap_or(constant(if_null)), SqlType::BigInt);
            let checked = self.call(system::ROW_COUNT, vec![count, Typed::text(clause)])?;
            self.call("coalesce", vec![checked, Typed::new(constant(if_null), SqlType::BigInt)])
        };
        let (skip, fetch) = (count(&limit.skip, "OFFSET", 0)?, count(&limit.fetch, "LIMIT", usize::MAX)?);
        let place = self.call("-", vec![number, skip])?;
        // One conjunct, as a count that is negative must raise whatever the other is.
        let nearest = self.call("greatest", vec![place.clone(), Typed::new(constant(1), SqlType::BigInt)])?;
        let last = self.call("least", vec![place, fetch])?;
        Ok(vec![nearest.expr.lt_eq(last.expr)])
    }

    fn values(&mut self, values: &ast::Values, typing: Typing<'_>) -> Result<Rows> {
        let width = values.rows.first().map_or(0, |row| row.content.len());
        check_width(width)?;
        let mut cells = vec![Vec::with_capacity(values.rows.len()); width];
        for row in &values.rows {
            if row.content.len() != width || width == 0 {
                return Err(syntax("VALUES lists must all be the same length").at(row.opening_token.0.span));
            }
            for (column, expr) in cells.iter_mut().zip(&row.content) {
                column.push(self.expr_in(Clause::plain("VALUES"), expr)?);
            }
        }

        let (mut rows, mut columns) = (vec![Vec::<Expr>::new(); values.rows.len()], Vec::new());
        for (index, cells) in cells.into_iter().enumerate() {
            let cells = match typing {
                Typing::Assigned(targets) => {
                    let target = targets.get(index).ok_or_else(|| too_many_expressions().at(cells[0].span))?;
                    cells.into_iter().map(|cell| self.assign(cell, target)).collect::<Result<_>>()?
                }
                _ => self.unify(cells, "VALUES")?,
            };
            columns.push(Column::new(format!("column{}", index + 1), cells[0].declared_type()));
            rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell.expr));
        }
        // Only a projection can be joined to a subquery or to an outer query.
        if rows.iter().flatten().any(|cell| has_subquery(cell) || cell.contains_outer()) {
            self.count_copies(rows.len() * SELECT_NODES)?;
            let select = |row: Vec<Expr>| {
                let outputs = row.into_iter().zip(&columns).map(|(cell, column)| cell.alias(&column.name));
                project(Source::unit()?.plan, outputs.collect())
            };
            return Ok(Rows::new(union_all(rows.into_iter().map(select).collect::<Result<_>>()?)?, columns));
        }
        let schema = Arc::new(DFSchema::try_from(crate::data::schema_of(&columns))?);
        Ok(Rows::new(LogicalPlan::Values(Values { schema, values: rows }), columns))
    }

    /// `rows` with `values` for its columns, which needs a projection only if any has changed.
    pub fn retype(&mut self, rows: Rows, values: Vec<Typed>) -> Result<Rows> {
        let outputs: Vec<_> = rows.columns.iter().map(|column| column.name.clone()).zip(values).collect();
        if outputs.iter().any(|(_, value)| !matches!(value.expr, Expr::Column(_))) {
            return self.project(rows.plan, outputs);
        }
        Ok(Rows::new(
            rows.plan,
            outputs.into_iter().map(|(name, value)| Column::new(name, value.declared_type())).collect(),
        ))
    }

    /// Brings the branches of a set operation to the same types.
    fn align(&mut self, branches: Vec<Rows>, operator: SetOperator) -> Result<Vec<Rows>> {
        let width = branches[0].columns.len();
        if branches.iter().any(|branch| branch.columns.len() != width) {
            return Err(syntax(format!("each {operator} query must have the same number of columns")));
        }
        let mut sources: Vec<_> = branches.iter().map(|branch| branch.values().into_iter()).collect();
        let mut aligned = vec![Vec::new(); branches.len()];
        for _ in 0..width {
            let column = self.unify(sources.iter_mut().filter_map(Iterator::next).collect(), &operator.to_string())?;
            aligned.iter_mut().zip(column).for_each(|(values, value)| values.push(value));
        }
        branches.into_iter().zip(aligned).map(|(branch, values)| self.retype(branch, values)).collect()
    }

    /// A chain of UNIONs as one node. Beneath one that removes duplicates, it is no matter whether the others do.
    fn union(&mut self, mut body: &SetExpr, all: bool) -> Result<Rows> {
        let mut written = Vec::new();
        while let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = body
            && (is_all(*set_quantifier)? || !all)
        {
            written.push(&**right);
            body = left;
        }
        let branches = [body].into_iter().chain(written.into_iter().rev());
        let branches = branches.map(|branch| self.deeper(|binder| binder.body(branch, Typing::Deferred)));
        let branches = branches.collect::<Result<_>>()?;
        self.concatenate(branches, all)
    }

    fn concatenate(&mut self, branches: Vec<Rows>, all: bool) -> Result<Rows> {
        let branches = self.align(branches, SetOperator::Union)?;
        let columns = branches[0].columns.clone();
        let rows = Rows::new(union_all(branches.into_iter().map(|branch| branch.plan).collect())?, columns);
        if all { Ok(rows) } else { self.distinct(rows) }
    }

    /// INTERSECT and EXCEPT: one aggregate counts each row on either side, and with ALL, it is then repeated.
    fn difference(&mut self, sides: Vec<Rows>, operator: SetOperator, all: bool) -> Result<Rows> {
        let (sides, on_left) = (self.align(sides, operator)?, self.fresh("left"));
        sides[0].values().iter().try_for_each(|value| value.check_comparable(false))?;
        let columns = sides[0].columns.clone();
        let marks = [Some(true), None].map(|mark| Expr::Literal(mark.into(), None).alias(&on_left));
        let marked = sides.into_iter().zip(marks).map(|(side, mark)| append(side.plan, [mark]));
        let both = Rows::new(union_all(marked.collect::<Result<_>>()?)?, columns.clone());

        let counts = [named(&on_left), aggregate::every_row()]
            .map(|counted| Computed { name: self.fresh("count"), expr: aggregate::call("count", counted) });
        let [left, total] = counts.each_ref().map(|count| Typed::new(count.column(), SqlType::BigInt));
        let (groups, outputs) = self.group_rows(both, &counts)?;
        let right = self.call("-", vec![total.clone(), left.clone()])?;
        let plan = match (operator == SetOperator::Intersect, all) {
            (true, false) => {
                filtered(groups, vec![left.expr.clone().gt(Expr::Literal(0i64.into(), None)), left.expr.lt(total.expr)])
            }
            (false, false) => filtered(groups, vec![left.expr.eq(total.expr)]),
            (intersect, true) => {
                let copies = self.call(if intersect { "least" } else { "-" }, vec![left, right])?;
                let one = Expr::Literal(1i64.into(), None);
                Counting::plan(groups, [one.clone(), copies.expr, one], &self.fresh("copy"))?
            }
        };
        Ok(Rows::new(project(plan, outputs)?, columns))
    }

    fn with(&mut self, with: &ast::With) -> Result<()> {
        let first = self.ctes.len();
        for cte in &with.cte_tables {
            let (name, span) = (fold(&cte.alias.name), cte.alias.name.span);
            if self.ctes[first..].iter().any(|earlier| earlier.name == name) {
                let message = format!("WITH query name \"{name}\" specified more than once");
                return Err(Error::new(SqlState::DUPLICATE_ALIAS, message).at(span));
            }
            refuse(&[(cte.from.is_some(), "FROM after a WITH query")])?;
            let (nodes, volatile_calls) = (self.nodes, self.volatile_calls);
            let mut rows = match &*cte.query.body {
                SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }
                    if with.recursive && is_bare(&cte.query) =>
                {
                    self.recursion(&cte.alias, left, right, is_all(*set_quantifier)?)
                }
                _ => self.query(&cte.query),
            }
            .map_err(|error| error.at(span))?;
            rename(rows.columns.iter_mut().map(|column| &mut column.name), &cte.alias)?;
            limits::check(&rows.plan)?;
            let single_use = self.volatile_calls > volatile_calls;
            self.ctes.push(Cte { name, rows, nodes: self.nodes - nodes, uses: 0, single_use });
        }
        Ok(())
    }

    /// The WITH query called `name`, if there is one.
    pub fn use_cte(&mut self, name: &str) -> Result<Option<Rows>> {
        let Some(cte) = self.ctes.iter_mut().rfind(|cte| cte.name == name) else { return Ok(None) };
        cte.uses += 1;
        if cte.single_use && cte.uses > 1 {
            let what = format!("a second use of \"{name}\", which calls a volatile function or is being defined,");
            return Err(Error::unsupported(what, "Use it once, or store its rows first."));
        }
        let (rows, nodes, is_first) = (cte.rows.clone(), cte.nodes, cte.uses == 1);
        self.volatile_calls += usize::from(cte.single_use);
        // The first use is no copy, but what holds it may be copied in turn.
        if is_first {
            self.nodes += nodes
        } else {
            self.count_copies(nodes)?
        }
        Ok(Some(rows))
    }

    fn recursion(&mut self, alias: &ast::TableAlias, start: &SetExpr, step: &SetExpr, all: bool) -> Result<Rows> {
        let written = self.body(start, Typing::Settled)?;
        // Later rounds must fit the types of the first, so its numerics and varchars are widened.
        let widen = |value: Typed| match value.sql_type {
            SqlType::Numeric { scale: ..=10, .. } => self.convert(value, &SqlType::BARE_NUMERIC),
            SqlType::Varchar(_) => self.convert(value, &SqlType::Text),
            SqlType::Char(_) => self.convert(value, &SqlType::Char(None)),
            _ => Ok(value),
        };
        let widened = written.values().into_iter().map(widen).collect::<Result<_>>()?;
        let mut start = self.retype(written.clone(), widened)?;
        rename(start.columns.iter_mut().map(|column| &mut column.name), alias)?;
        // A view names a failed row by the plan's columns.
        let named = start.columns.iter().map(|column| column.name.clone()).zip(start.values()).collect();
        let start = self.project(start.plan, named)?;

        let table = self.qualifier(&fold(&alias.name));
        let rows = Rows::new(work_table(&table, start.plan.schema())?, start.columns.clone());
        self.ctes.push(Cte { name: fold(&alias.name), rows, nodes: 0, uses: 0, single_use: true });
        let volatile_calls = self.volatile_calls;
        let step = self.body(step, Typing::Deferred)?;
        if self.ctes.pop().is_some_and(|cte| cte.uses == 0) {
            return self.concatenate(vec![written, step], all);
        }
        self.volatile_calls = volatile_calls.max(self.volatile_calls - 1);

        if step.columns.len() != start.columns.len() {
            return Err(syntax("each UNION query must have the same number of columns"));
        }
        let mut values = Vec::new();
        for (value, column) in step.values().into_iter().zip(&start.columns) {
            if value.known_type().is_some_and(|from| cast::context(from, &column.sql_type) != Some(Context::Implicit)) {
                let (name, first, later) = (&column.name, &column.sql_type, value.type_name());
                let message =
                    format!("column \"{name}\" has type {first} in non-recursive term but type {later} overall");
                return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
            }
            values.push(self.convert(value, &column.sql_type)?);
        }
        let step = self.retype(step, values)?;
        let plan = LogicalPlanBuilder::from(start.plan).to_recursive_query(table, step.plan, !all)?.build()?;
        Ok(Rows::new(plan, start.columns))
    }
}

/// A scan of the rows that the last round of the recursion `name` gave.
pub fn work_table(name: &str, columns: &DFSchema) -> Result<LogicalPlan> {
    let fields = columns.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    let source = provider_as_source(Arc::new(CteWorkTable::new(name, Arc::new(Schema::new(Vec::from_iter(fields))))));
    Ok(LogicalPlanBuilder::scan(TableReference::bare(name), source, None)?.build()?)
}

/// Whether a query is its body and nothing more.
fn is_bare(query: &ast::Query) -> bool {
    query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && query.locks.is_empty()
}
