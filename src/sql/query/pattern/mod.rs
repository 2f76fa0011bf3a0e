//! MATCH_RECOGNIZE in FROM, as the parser has [respelled](crate::sql::parser) it.
//!
//! * `shape`: PATTERN, and its variables. `leaves`: what DEFINE and MEASURES ask of a match.
//! * `node`: the plan node. `exec`: how an ordinary SELECT runs it.
//!
//! The node's input has only the columns that the clause uses. Rows that ORDER BY calls equal go by those.

mod exec;
mod leaves;
mod node;
mod shape;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, AfterMatchSkip, EmptyMatchesMode, RowsPerMatch, TableFactor};
use indexmap::IndexSet;

pub use self::exec::operator;
use self::leaves::Leaf;
pub use self::leaves::Leaves;
pub use self::node::Recognizing;
use self::shape::Variables;
use super::binder::{Binder, Clause, check_width, project, refuse, syntax};
use super::call::positional;
use super::conjuncts::truth;
use super::from::Source;
use super::naming::{start, unnested};
use super::scope::Field;
use super::select::filter;
use super::subquery::has_subquery;
use super::typed::Typed;
use crate::data::calendar::DAY_US;
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::plan::{Attribute, Cell, Pattern, Pick, Shown, Skip, SortKey};
use crate::sql::types::{fold, fold_name};

const WITHIN_US_MAX: i64 = 1000 * 366 * DAY_US;

/// The columns of the node's input, as expressions over the relation.
#[derive(Default)]
struct Inputs(IndexSet<Expr>);

impl Inputs {
    fn place(&mut self, expr: Expr) -> usize {
        self.0.insert_full(expr).0
    }
}

fn shown(written: Option<&RowsPerMatch>) -> Result<Shown> {
    match written {
        None | Some(RowsPerMatch::OneRow) => Ok(Shown::OneRow),
        Some(RowsPerMatch::AllRows(Some(EmptyMatchesMode::WithUnmatched))) => {
            Err(Error::unsupported("WITH UNMATCHED ROWS", "End the pattern with | and a variable that has no DEFINE."))
        }
        Some(RowsPerMatch::AllRows(mode)) => {
            Ok(Shown::AllRows { empty_matches: *mode != Some(EmptyMatchesMode::Omit) })
        }
    }
}

fn skip(written: Option<&AfterMatchSkip>, variables: &Variables) -> Result<Skip> {
    Ok(match written {
        None | Some(AfterMatchSkip::PastLastRow) => Skip::PastLastRow,
        Some(AfterMatchSkip::ToNextRow) => Skip::ToNextRow,
        Some(AfterMatchSkip::ToFirst(name)) => Skip::ToFirst(variables.find(name)?),
        Some(AfterMatchSkip::ToLast(name)) => Skip::ToLast(variables.find(name)?),
    })
}

impl Binder<'_> {
    pub fn match_recognize(&mut self, factor: &TableFactor) -> Result<Source> {
        let TableFactor::MatchRecognize {
            table,
            partition_by,
            order_by,
            measures,
            rows_per_match,
            after_match_skip,
            pattern: shape,
            symbols,
            alias,
        } = factor
        else {
            return Err(Error::internal("this is not MATCH_RECOGNIZE"));
        };
        if order_by.is_empty() {
            return Err(syntax("MATCH_RECOGNIZE needs ORDER BY").with_hint("Order the rows by their event time."));
        }
        refuse(&[(order_by.iter().any(|key| key.with_fill.is_some()), "WITH FILL")])?;
        let Source { plan, fields } = self.pattern_input(table)?;
        let mut variables = Variables::default();
        let (automaton, text) = variables.compile(shape)?;
        let (within, definitions) = symbols.split_at(usize::from(symbols[0].symbol.value.is_empty()));

        let (mut inputs, mut order) = (Inputs::default(), Vec::new());
        let keys = partition_by.iter().map(|key| self.key_field(&fields, key, "PARTITION BY"));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let value = |field: usize| Typed::new(fields[field].expr.clone(), fields[field].sql_type.clone());
        let partition = Vec::from_iter(keys.iter().map(|key| inputs.place(value(*key).equality_key())));
        let mut leading = IndexSet::<usize>::from_iter(keys.iter().copied());
        let mut time = None;
        for written in order_by {
            let field = self.key_field(&fields, &written.expr, "ORDER BY")?;
            let key = super::select::sort_expr(value(field).sort_key(), written);
            let is_time = matches!(fields[field].sql_type, SqlType::Timestamp | SqlType::TimestampTz);
            time = time.or((order.is_empty() && key.asc && is_time).then(|| key.expr.clone()));
            order.push(SortKey { column: inputs.place(key.expr), descending: !key.asc, nulls_first: key.nulls_first });
            leading.insert(field);
        }
        let within_us = within.first().map(|it| self.within_us(&it.definition, time.is_some())).transpose()?;

        // The fields that are shown as they are, before the measures and after them.
        let shown = shown(rows_per_match.as_ref())?;
        let mut trailing = Vec::from_iter((0..fields.len()).filter(|it| !fields[*it].hidden && !fields[*it].merged));
        trailing.retain(|field| shown != Shown::OneRow && !leading.contains(field));
        leading.retain(|field| shown != Shown::OneRow || keys.contains(field));
        check_width(leading.len() + measures.len() + trailing.len())?;

        let (leaves, scope) = Leaves::new(&fields, &variables);
        self.count_copies(scope.len())?;
        let (conditions, outputs, leaves, totals) = self.in_block(scope, |binder| {
            binder.block().pattern = Some(leaves);
            let conditions = binder.conditions(definitions, &variables)?;
            let own = |binder: &mut Self, field: &usize| {
                let cell = Cell { pick: Pick::Own, ..leaves::current(None, Attribute::Column(*field)) };
                (fields[*field].name.clone(), binder.leaves().value(Leaf::Cell(cell), &fields[*field].sql_type))
            };
            let mut outputs = Vec::from_iter(leading.iter().map(|field| own(binder, field)));
            for ast::Measure { expr, alias } in measures {
                let value = binder.expr_in(Clause { aggregates: true, ..Clause::plain("MEASURES") }, expr)?;
                let Typed { expr, sql_type, .. } = binder.settle(value)?;
                outputs.push((fold(alias), Typed::new(binder.with_total_leaves(expr)?, sql_type)));
            }
            outputs.extend(trailing.iter().map(|field| own(binder, field)));
            let totals = binder.pattern_totals()?;
            Ok((conditions, outputs, std::mem::take(binder.leaves()), totals))
        })?;

        let columns = Vec::from_iter(outputs.iter().map(|(name, value)| Column::new(name, value.sql_type.clone())));
        let exprs = conditions.into_iter().chain(outputs.into_iter().map(|(_, value)| value.expr)).chain(totals);
        let exprs = Vec::from_iter(exprs);
        if exprs.iter().any(|expr| has_subquery(expr) || expr.contains_outer()) {
            let hint = "Compute it in a subquery before MATCH_RECOGNIZE, and use its column.";
            return Err(Error::unsupported("a subquery or an outer query's column in DEFINE or MEASURES", hint));
        }
        let leaves = leaves.used_by(&exprs, |field| inputs.place(fields[field].expr.clone()));
        let is_tie = |column: &usize| !partition.contains(column) && order.iter().all(|key| key.column != *column);
        let ties = Vec::from_iter((0..inputs.0.len()).filter(is_tie));
        order.extend(ties.into_iter().map(|column| SortKey { column, descending: false, nulls_first: false }));

        let pattern = Pattern {
            partition,
            order,
            is_in_time: time.is_some(),
            automaton,
            text,
            within_us,
            skip: skip(after_match_skip.as_ref(), &variables)?,
            shown,
            names: variables.written(),
            conditions: Vec::new(),
            outputs: Vec::new(),
            terms: Vec::new(),
        };
        if columns.is_empty() {
            return Err(syntax("MATCH_RECOGNIZE gives no columns").with_hint("Add MEASURES, or ALL ROWS PER MATCH."));
        }
        let name_of = |expr: &Expr| fields.iter().find(|it| it.expr == *expr).map_or("key", |it| &it.name).to_owned();
        let names = Vec::from_iter(inputs.0.iter().map(name_of));
        let inputs = inputs.0.into_iter().map(|expr| expr.alias(self.fresh("input"))).collect();
        let input = project(filter(plan, time.map(Expr::is_not_null)), inputs)?;
        let internal = Vec::from_iter(columns.iter().map(|it| Column::new(self.fresh(&it.name), it.sql_type.clone())));
        let plan = self.qualify(Recognizing::plan(input, names, pattern, exprs, leaves, &internal)?, "matches")?;
        Source::new(plan, None, &columns).with_alias(alias.as_ref())
    }

    fn pattern_input(&mut self, table: &TableFactor) -> Result<Source> {
        let TableFactor::Table { name, args: Some(arguments), alias, .. } = table else { return self.factor(table) };
        if fold_name(name) != [""] {
            return self.factor(table);
        }
        let Some(ast::Expr::Subquery(query)) = positional(&arguments.args)?.pop().map(unnested) else {
            return Err(syntax("MATCH_RECOGNIZE needs a relation's name or a subquery"));
        };
        let rows = self.query(query)?;
        self.derived(rows, alias.as_ref())
    }

    /// Which of `fields` a key is.
    fn key_field(&mut self, fields: &[Field], written: &ast::Expr, clause: &'static str) -> Result<usize> {
        let key = self.in_block(fields.to_vec(), |binder| binder.expr_in(Clause::plain(clause), written))?;
        key.check_comparable(clause == "ORDER BY")?;
        fields.iter().position(|field| field.expr == key.expr).ok_or_else(|| {
            let what = format!("an expression in the {clause} of MATCH_RECOGNIZE");
            Error::unsupported(what, "Compute it in a subquery, and name its column.").at(key.span)
        })
    }

    fn within_us(&mut self, written: &ast::Expr, is_in_time: bool) -> Result<i64> {
        let value = self.in_block(Vec::new(), |binder| binder.expr_in(Clause::plain("WITHIN"), written))?;
        let invalid = |message| Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message).at(start(written)));
        match self.require(value, &SqlType::Interval, "WITHIN")? {
            _ if !is_in_time => invalid("WITHIN needs an ORDER BY that starts with a timestamp, ascending"),
            Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) if span.months == 0 => {
                match i64::from(span.days).saturating_mul(DAY_US).saturating_add(span.nanoseconds / 1000) {
                    within_us @ 1..=WITHIN_US_MAX => Ok(within_us),
                    _ => invalid("WITHIN must be greater than zero, and at most 1000 years"),
                }
            }
            Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(_)), _) => {
                Err(Error::unsupported("WITHIN in months or years", "Write it in days."))
            }
            _ => invalid("WITHIN must be a constant, and not NULL"),
        }
    }

    /// By variable. One that has no definition takes any row.
    fn conditions(&mut self, definitions: &[ast::SymbolDefinition], variables: &Variables) -> Result<Vec<Expr>> {
        let mut conditions = vec![None; variables.len()];
        self.leaves().in_define = true;
        for ast::SymbolDefinition { symbol, definition } in definitions {
            let variable = variables.find(symbol)?;
            let clause = Clause { aggregates: true, ..Clause::plain("DEFINE") };
            let condition = self.in_clause(clause, |binder| binder.condition(definition, "DEFINE"))?;
            let condition = self.with_total_leaves(condition)?;
            let condition = self.leaves().tested_as(variable, condition)?;
            if conditions[usize::from(variable)].replace(condition).is_some() {
                let message = format!("pattern variable \"{}\" is defined more than once", fold(symbol));
                return Err(Error::new(SqlState::DUPLICATE_ALIAS, message).at(symbol.span));
            }
        }
        self.leaves().in_define = false;
        Ok(conditions.into_iter().map(|condition| condition.unwrap_or(truth(true))).collect())
    }
}
