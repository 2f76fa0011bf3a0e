//! FROM: relations, subqueries, functions and joins.

use std::sync::Arc;

use datafusion::common::{JoinConstraint, JoinType, NullEquality, TableReference};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, Operator};
use datafusion::sql::sqlparser::ast::{self, JoinOperator, Spanned, TableFactor};
use recursive::recursive;

use super::binder::{Binder, Clause, Rows, check_width, refuse, syntax};
use super::call::positional;
use super::operator::balanced;
use super::scope::Field;
use super::{HIDDEN, window_call};
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::sql::pg_catalog::{Builtin, PG_CATALOG};
use crate::sql::types::{builtin_name, fold, fold_name};

/// Something in FROM, and the names that it brings into scope.
pub struct Source {
    pub plan: LogicalPlan,
    pub fields: Vec<Field>,
}

impl Source {
    /// One row of no columns.
    pub fn unit() -> Result<Self> {
        Ok(Self { plan: LogicalPlanBuilder::empty(true).build()?, fields: Vec::new() })
    }

    pub fn new(plan: LogicalPlan, table: Option<&str>, columns: &[Column]) -> Self {
        let fields =
            columns.iter().zip(plan.schema().columns()).map(|(column, source)| Field::new(table, column, source));
        Self { fields: fields.collect(), plan }
    }

    pub fn with_alias(mut self, alias: Option<&ast::TableAlias>) -> Result<Self> {
        if let Some(alias) = alias {
            self.fields.retain(|field| !field.merged);
            self.fields.iter_mut().for_each(|field| field.table = Some(fold(&alias.name)));
            rename(self.fields.iter_mut().filter(|field| !field.hidden).map(|field| &mut field.name), alias)?;
        }
        Ok(self)
    }
}

/// Gives the leading `names` those of an alias's list of columns.
pub fn rename<'n>(names: impl Iterator<Item = &'n mut String>, alias: &ast::TableAlias) -> Result<()> {
    let has_types = alias.columns.iter().any(|column| column.data_type.is_some());
    refuse(&[(has_types, "a type in a list of column aliases"), (alias.at.is_some(), "AT after an alias")])?;
    let available = names.zip(&alias.columns).map(|(name, column)| *name = fold(&column.name)).count();
    if available < alias.columns.len() {
        let (table, specified) = (fold(&alias.name), alias.columns.len());
        let message = format!("table \"{table}\" has {available} columns available but {specified} columns specified");
        return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message).at(alias.name.span));
    }
    Ok(())
}

/// DataFusion's optimizer finds the keys to hash in `condition`.
pub fn join(left: LogicalPlan, right: LogicalPlan, kind: JoinType, condition: Option<Expr>) -> Result<LogicalPlan> {
    let (left, right, nulls) = (Arc::new(left), Arc::new(right), NullEquality::NullEqualsNothing);
    Ok(LogicalPlan::Join(Join::try_new(left, right, Vec::new(), condition, kind, JoinConstraint::On, nulls, false)?))
}

/// A function in FROM, as it is written.
pub struct TableCall<'e> {
    pub name: String,
    pub arguments: Vec<&'e ast::Expr>,
    pub with_ordinality: bool,
    pub alias: Option<&'e ast::TableAlias>,
}

/// The built-in relation that stands for a call of `function` without arguments.
fn stands_in(function: &str) -> Option<&'static Builtin> {
    Builtin::find(PG_CATALOG, &format!("{function}()"))
}

/// The call that `factor` is, unless it is something else, a window or a built-in relation.
fn table_call(factor: &TableFactor) -> Result<Option<TableCall<'_>>> {
    let (name, arguments, with_ordinality, alias) = match factor {
        TableFactor::Table {
            name, args: Some(ast::TableFunctionArgs { args, .. }), with_ordinality, alias, ..
        }
        | TableFactor::Function { name, args, with_ordinality, alias, .. } => match builtin_name(name) {
            name if window_call::exists(&name) || (args.is_empty() && stands_in(&name).is_some()) => return Ok(None),
            name => (name, positional(args)?, with_ordinality, alias),
        },
        TableFactor::UNNEST { array_exprs, with_offset: false, with_ordinality, alias, .. } => {
            ("unnest".to_owned(), array_exprs.iter().collect(), with_ordinality, alias)
        }
        _ => return Ok(None),
    };
    Ok(Some(TableCall { name, arguments, with_ordinality: *with_ordinality, alias: alias.as_ref() }))
}

fn check_clauses(factor: &TableFactor) -> Result<()> {
    match factor {
        TableFactor::Table {
            args,
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_hints,
            ..
        } => refuse(&[
            (sample.is_some(), "TABLESAMPLE"),
            (version.is_some(), "FOR SYSTEM_TIME AS OF anywhere but on the right of a JOIN"),
            (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
            (!partitions.is_empty(), "PARTITION after a table"),
            (json_path.is_some(), "a path after a table"),
            (*with_ordinality && args.is_none(), "WITH ORDINALITY after a table"),
            (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS"),
        ]),
        TableFactor::Derived { sample, .. } => refuse(&[(sample.is_some(), "TABLESAMPLE")]),
        _ => Ok(()),
    }
}

fn join_kind(join: &ast::Join) -> Result<(JoinType, &ast::JoinConstraint)> {
    use JoinOperator as J;
    refuse(&[(join.global, "GLOBAL JOIN")])?;
    let (kind, constraint) = match &join.join_operator {
        J::CrossJoin(constraint @ ast::JoinConstraint::None) => return Ok((JoinType::Inner, constraint)),
        J::Join(constraint) | J::Inner(constraint) => (JoinType::Inner, constraint),
        J::Left(constraint) | J::LeftOuter(constraint) => (JoinType::Left, constraint),
        J::Right(constraint) | J::RightOuter(constraint) => (JoinType::Right, constraint),
        J::FullOuter(constraint) => (JoinType::Full, constraint),
        _ => {
            return Err(Error::unsupported(
                "this kind of join",
                "Use INNER, LEFT, RIGHT, FULL or CROSS JOIN, or EXISTS.",
            ));
        }
    };
    match constraint {
        ast::JoinConstraint::None => Err(syntax("a JOIN needs ON or USING, unless it is CROSS or NATURAL")),
        _ => Ok((kind, constraint)),
    }
}

impl Binder<'_> {
    pub fn from(&mut self, items: &[ast::TableWithJoins]) -> Result<Source> {
        let Some((first, others)) = items.split_first() else { return Source::unit() };
        let first = self.joins(first)?;
        others.iter().try_fold(first, |left, item| match &item.joins[..] {
            [] => self.join_factor(left, &item.relation, JoinType::Inner, &ast::JoinConstraint::None),
            // A comma binds looser than JOIN, which matters only if rows on the right are kept without a match.
            joins if joins.iter().all(is_plain) => {
                let left = self.join_factor(left, &item.relation, JoinType::Inner, &ast::JoinConstraint::None)?;
                self.join_each(left, joins)
            }
            _ => {
                let right = self.joins(item)?;
                self.join(left, right, JoinType::Inner, &ast::JoinConstraint::None)
            }
        })
    }

    #[recursive]
    fn joins(&mut self, item: &ast::TableWithJoins) -> Result<Source> {
        let first = self.factor(&item.relation)?;
        self.join_each(first, &item.joins)
    }

    fn join_each(&mut self, first: Source, joins: &[ast::Join]) -> Result<Source> {
        joins.iter().try_fold(first, |left, join| {
            if let JoinOperator::AsOf { match_condition, constraint } = &join.join_operator {
                // The tokenizer respells ASOF LEFT as GLOBAL ASOF.
                let (kind, right) =
                    (if join.global { JoinType::Left } else { JoinType::Inner }, self.factor(&join.relation)?);
                return self.asof_join([left, right], kind, match_condition, constraint);
            }
            let (kind, constraint) = join_kind(join)?;
            if let TableFactor::Table { version: Some(ast::TableVersion::ForSystemTimeAsOf(as_of)), .. } =
                &join.relation
            {
                let mut table = join.relation.clone();
                if let TableFactor::Table { version, .. } = &mut table {
                    *version = None;
                }
                let right = self.factor(&table)?;
                return self.lookup_join([left, right], kind, as_of, constraint);
            }
            self.join_factor(left, &join.relation, kind, constraint)
        })
    }

    /// Joins something that may refer to the columns on its left, as a function or a LATERAL subquery does.
    fn join_factor(
        &mut self,
        left: Source,
        factor: &TableFactor,
        kind: JoinType,
        constraint: &ast::JoinConstraint,
    ) -> Result<Source> {
        check_clauses(factor)?;
        let right = if let Some(call) = table_call(factor)? {
            let rows = self.in_scope(&left.fields, |binder| binder.table_call(&call))?;
            if rows.is_lateral() {
                return self.join_lateral(left, rows, kind, constraint);
            }
            self.expand(Source::unit()?.plan, rows, false)?
        } else if let TableFactor::Derived { lateral: true, subquery, alias, .. } = factor {
            let rows = self.in_scope(&left.fields, |binder| binder.inner_query(subquery))?;
            self.derived(rows, alias.as_ref())?
        } else {
            self.factor(factor)?
        };
        self.join(left, right, kind, constraint)
    }

    /// Expands each row on the left by the function's rows for it.
    fn join_lateral(
        &mut self,
        left: Source,
        rows: super::series::TableRows<'_>,
        kind: JoinType,
        constraint: &ast::JoinConstraint,
    ) -> Result<Source> {
        let right = self.expand(left.plan, rows, kind == JoinType::Left)?;
        let (fields, condition) = self.join_condition(left.fields, right.fields, kind, constraint)?;
        let is_unconditional =
            condition.as_ref().is_none_or(|condition| *condition == Expr::Literal(true.into(), None));
        refuse(&[(
            kind != JoinType::Inner && !(kind == JoinType::Left && is_unconditional),
            "this outer join to a function of its left side",
        )])?;
        Ok(Source { plan: super::select::filter(right.plan, condition), fields })
    }

    pub fn in_scope<T>(&mut self, fields: &[Field], bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.block().scope, fields.to_vec());
        let result = bind(self);
        self.block().scope = outer;
        result
    }

    fn join(
        &mut self,
        left: Source,
        right: Source,
        kind: JoinType,
        constraint: &ast::JoinConstraint,
    ) -> Result<Source> {
        let (fields, condition) = self.join_condition(left.fields, right.fields, kind, constraint)?;
        let plan = join(left.plan, right.plan, kind, condition)?;
        Ok(Source { plan, fields })
    }

    /// The fields of a join, and its condition.
    pub fn join_condition(
        &mut self,
        mut left: Vec<Field>,
        mut right: Vec<Field>,
        kind: JoinType,
        constraint: &ast::JoinConstraint,
    ) -> Result<(Vec<Field>, Option<Expr>)> {
        check_width((left.len() + right.len()) / 2)?;
        let mut tables: Vec<_> = right.iter().filter_map(|field| field.table.as_deref()).collect();
        tables.dedup();
        if let Some(table) = tables.into_iter().find(|table| left.iter().any(|field| field.is_under(Some(table)))) {
            return Err(Error::new(
                SqlState::DUPLICATE_ALIAS,
                format!("table name \"{table}\" specified more than once"),
            ));
        }
        for (fields, padding) in [(&mut left, JoinType::Right), (&mut right, JoinType::Left)] {
            fields.iter_mut().for_each(|field| field.padded |= kind == padding || kind == JoinType::Full);
        }
        let shown = |fields: &[Field]| {
            fields.iter().filter(|f| !f.hidden && !f.merged).map(|f| f.name.clone()).collect::<Vec<_>>()
        };
        let names = match constraint {
            ast::JoinConstraint::None => Vec::new(),
            ast::JoinConstraint::On(condition) => {
                left.extend(right);
                let bind = |binder: &mut Self| {
                    binder.in_clause(Clause::plain("JOIN conditions"), |binder| binder.condition(condition, "JOIN/ON"))
                };
                let condition = self.in_scope(&left, bind)?;
                return Ok((left, Some(condition)));
            }
            ast::JoinConstraint::Using(names) => names.iter().map(|name| fold_name(name).join(".")).collect(),
            ast::JoinConstraint::Natural => {
                let on_right = shown(&right);
                shown(&left).into_iter().filter(|name| on_right.contains(name)).collect()
            }
        };

        let (mut fields, mut tests) = (Vec::new(), Vec::new());
        for name in names {
            let pair = [merge(&mut left, &name, "left")?, merge(&mut right, &name, "right")?];
            let mut values = self.unify(pair.to_vec(), "JOIN/USING")?;
            let [a, b] = pair;
            tests.push(self.compare(a, Operator::Eq, b)?);
            let value = match kind {
                JoinType::Full => self.call("coalesce", values)?,
                _ => values.swap_remove(usize::from(kind == JoinType::Right)),
            };
            fields.push(Field {
                table: None,
                name,
                sql_type: value.declared_type(),
                expr: value.expr,
                hidden: false,
                merged: false,
                padded: false,
            });
        }
        fields.extend(left.into_iter().chain(right).filter(|field| !field.merged || field.table.is_some()));
        Ok((fields, (!tests.is_empty()).then(|| balanced(tests, Operator::And))))
    }

    pub fn factor(&mut self, factor: &TableFactor) -> Result<Source> {
        check_clauses(factor)?;
        if let Some(call) = table_call(factor)? {
            let rows = self.table_call(&call)?;
            return self.expand(Source::unit()?.plan, rows, false);
        }
        match factor {
            TableFactor::Table { name, alias, args: None, .. } => {
                self.relation(&fold_name(name)).map_err(|error| error.at(name.span()))?.with_alias(alias.as_ref())
            }
            TableFactor::Table { name, alias, with_ordinality: false, .. }
                if let Some(builtin) = stands_in(&builtin_name(name)) =>
            {
                self.relation(&[PG_CATALOG, builtin.name].map(String::from))?.with_alias(alias.as_ref())
            }
            TableFactor::Table { name, alias, args: Some(arguments), with_ordinality: false, .. } => {
                self.windows(name, &arguments.args)?.with_alias(alias.as_ref())
            }
            TableFactor::TableFunction { expr: ast::Expr::Function(function), alias } => match &function.args {
                ast::FunctionArguments::List(list) if window_call::exists(&builtin_name(&function.name)) => {
                    self.windows(&function.name, &list.args)?.with_alias(alias.as_ref())
                }
                _ => Err(Error::unsupported("TABLE(…) around this function", "Call the function directly.")),
            },
            TableFactor::Derived { subquery, alias, .. } => {
                let rows = self.query(subquery)?;
                self.derived(rows, alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                self.deeper(|binder| binder.joins(table_with_joins))?.with_alias(alias.as_ref())
            }
            TableFactor::MatchRecognize { .. } => self.deeper(|binder| binder.match_recognize(factor)),
            other => {
                let what = format!("{} in FROM", crate::data::clip(&other.to_string()));
                Err(Error::unsupported(what, "Use a relation, a subquery or a function."))
            }
        }
    }

    /// A query's rows as a relation.
    pub fn derived(&mut self, rows: Rows, alias: Option<&ast::TableAlias>) -> Result<Source> {
        let plan = self.qualify(rows.plan, &alias.map_or_else(|| "subquery".to_owned(), |alias| fold(&alias.name)))?;
        Source::new(plan, None, &rows.columns).with_alias(alias)
    }

    /// The WITH query or the stored relation called `[[database.]schema.]name`.
    pub fn relation(&mut self, path: &[String]) -> Result<Source> {
        let (schema, name) = match path {
            [name] => (None, name.as_str()),
            [schema, name] | [_, schema, name] => (Some(schema.as_str()), name.as_str()),
            _ => return Err(syntax(format!("improper qualified name (too many dotted names): {}", path.join(".")))),
        };
        if let Some(rows) = if schema.is_none() { self.use_cte(name)? } else { None } {
            return Ok(Source::new(self.qualify(rows.plan, name)?, Some(name), &rows.columns));
        }

        let relations = self.relations.ok_or_else(super::subquery::not_here)?;
        let source = relations.source(schema, name)?;
        let fields = source.schema().fields().clone();
        let columns = fields.iter().enumerate().map(|(index, field)| {
            let declared = relations.declared_type(&*source, index);
            Ok(Column::new(field.name(), declared.map_or_else(|| SqlType::from_arrow(field.data_type()), Ok)?))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let reference =
            schema.map_or_else(|| TableReference::bare(name), |schema| TableReference::partial(schema, name));
        let mut plan = LogicalPlanBuilder::scan(reference, source, None)?.build()?;
        if self.qualifier(name) != name {
            plan = self.qualify(plan, name)?;
        }
        let mut source = Source::new(plan, Some(name), &columns);
        for (field, stored) in source.fields.iter_mut().zip(&fields) {
            field.hidden = stored.metadata().contains_key(HIDDEN);
        }
        Ok(source)
    }
}

/// Whether a join gives the same rows when more relations are crossed in on its left.
fn is_plain(join: &ast::Join) -> bool {
    matches!(
        join_kind(join),
        Ok((JoinType::Inner | JoinType::Left, ast::JoinConstraint::On(_) | ast::JoinConstraint::None))
    )
}

/// The value of the one field called `name` on a `side` of a join, which USING now merges with the other side's.
fn merge(fields: &mut [Field], name: &str, side: &str) -> Result<super::typed::Typed> {
    let mut found = fields.iter_mut().filter(|field| field.name == name && !field.merged);
    match (found.next(), found.next()) {
        (Some(field), None) => {
            field.merged = true;
            Ok(super::typed::Typed::new(field.expr.clone(), field.sql_type.clone()))
        }
        (Some(_), Some(_)) => Err(Error::new(
            SqlState::AMBIGUOUS_COLUMN,
            format!("common column name \"{name}\" appears more than once in {side} table"),
        )),
        (None, _) => Err(Error::new(
            SqlState::UNDEFINED_COLUMN,
            format!("column \"{name}\" specified in USING clause does not exist in {side} table"),
        )),
    }
}
