//! GROUP BY and DISTINCT.
//!
//! Grouping sets become a UNION ALL of plain aggregations. Intervals and jsonb are grouped by value, and a group
//! shows the least spelling among its rows, so that the order in which they arrive does not matter.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{self, DataFusionError};
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, Union};
use datafusion::sql::sqlparser::ast;

use super::aggregate;
use super::binder::{Binder, Clause, Computed, Rows, check_width, columns_of, named, null, project, too_complex};
use super::naming::{column_name, unnested};
use super::operator::fields;
use super::scope::span_of;
use super::select::{Output, output_index};
use super::typed::Typed;
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};

const SETS_MAX: usize = 256;

/// The keys of a GROUP BY, and its sets as indexes of keys. A plain one has a single set.
pub struct Grouping {
    keys: Vec<Key>,
    sets: Vec<Vec<usize>>,
}

impl Grouping {
    pub fn uses(&self, call: &Computed) -> bool {
        let column = common::Column::new_unqualified(&call.name);
        self.keys.iter().any(|key| key.value.expr.column_refs().contains(&column))
    }
}

struct Key {
    value: Typed,
    /// What the key is called above the aggregation.
    column: common::Column,
}

impl Key {
    fn output(&self, expr: Expr) -> Expr {
        match expr {
            Expr::Column(column) if column == self.column => Expr::Column(column),
            expr => expr.alias(&self.column.name),
        }
    }
}

fn check_sets(count: usize) -> Result<()> {
    if count > SETS_MAX { Err(too_complex(format!("A query can have {SETS_MAX} grouping sets."))) } else { Ok(()) }
}

impl Binder<'_> {
    pub fn group_by(&mut self, items: &[ast::Expr], outputs: &[Output]) -> Result<Grouping> {
        let has_sets = items
            .iter()
            .any(|item| matches!(item, ast::Expr::GroupingSets(_) | ast::Expr::Rollup(_) | ast::Expr::Cube(_)));
        let (mut keys, mut sets) = (Vec::<Key>::new(), vec![Vec::new()]);
        for item in items {
            let mut bind = |exprs: &[ast::Expr]| -> Result<Vec<usize>> {
                let key = |expr| {
                    let value = self.group_key(expr, outputs)?;
                    if let Some(index) = keys.iter().position(|key| key.value.expr == value.expr) {
                        return Ok(index);
                    }
                    check_width(keys.len() + 1)?;
                    keys.push(self.key(value, &column_name(expr), has_sets));
                    Ok(keys.len() - 1)
                };
                exprs.iter().flat_map(fields).map(key).collect()
            };
            let mut units = |units: &[Vec<ast::Expr>]| {
                check_sets(units.len())?;
                units.iter().map(|unit| bind(unit)).collect::<Result<Vec<_>>>()
            };
            let choices = match item {
                ast::Expr::GroupingSets(written) => units(written)?,
                ast::Expr::Rollup(written) => {
                    let units = units(written)?;
                    (0..=units.len()).rev().map(|count| units[..count].concat()).collect()
                }
                ast::Expr::Cube(written) => {
                    check_sets(1 << written.len().min(31))?;
                    let units = units(written)?;
                    let subset = |mask: usize| {
                        (0..units.len()).filter(|bit| mask >> bit & 1 == 0).flat_map(|bit| units[bit].clone()).collect()
                    };
                    (0..1 << units.len()).map(subset).collect()
                }
                plain => vec![bind(std::slice::from_ref(plain))?],
            };
            check_sets(sets.len() * choices.len())?;
            let extend = |set: &Vec<usize>, choice: &Vec<usize>| {
                let mut set = [&set[..], choice].concat();
                set.sort_unstable();
                set.dedup();
                set
            };
            sets = sets.iter().flat_map(|set| choices.iter().map(|choice| extend(set, choice))).collect();
        }
        Ok(Grouping { keys, sets })
    }

    fn key(&mut self, value: Typed, name: &str, renamed: bool) -> Key {
        let column = match &value.expr {
            Expr::Column(column) if !renamed && !value.has_spellings() => column.clone(),
            _ => common::Column::new_unqualified(self.fresh(name)),
        };
        Key { value, column }
    }

    /// A name means an input column if there is one, and otherwise an output, as a number always does.
    fn group_key(&mut self, expr: &ast::Expr, outputs: &[Output]) -> Result<Typed> {
        let is_input = matches!(unnested(expr), ast::Expr::Identifier(name) if {
            let name = crate::sql::types::fold(name);
            self.block().scope.iter().any(|field| field.name == name)
        });
        let value = match if is_input { None } else { output_index(expr, outputs, "GROUP BY")? } {
            Some(index) => self.copy(&outputs[index].1)?,
            None => self.expr_in(Clause { sets: true, ..Clause::plain("GROUP BY") }, expr)?,
        };
        let (block, columns) = (self.block(), value.expr.column_refs());
        let uses = |calls: &[Computed]| {
            calls.iter().any(|call| columns.contains(&common::Column::new_unqualified(&call.name)))
        };
        let refusals = [
            (uses(&block.aggregates), SqlState::GROUPING_ERROR, "aggregate"),
            (uses(&block.windows), SqlState::WINDOWING_ERROR, "window"),
        ];
        if let Some((_, state, kind)) = refusals.into_iter().find(|(used, ..)| *used) {
            return Err(Error::new(state, format!("{kind} functions are not allowed in GROUP BY")).at(value.span));
        }
        value.check_comparable(false)?;
        self.settle(value)
    }

    /// `grouping(a, b)`: a bit for each argument, set in the sets that leave it out.
    pub fn grouping_call(&mut self, arguments: &[&ast::Expr]) -> Result<Typed> {
        let clause = self.block().clause;
        if !clause.aggregates || !(1..32).contains(&arguments.len()) {
            let message = "GROUPING takes 1 to 31 arguments, and is allowed only where aggregates are";
            return Err(Error::new(SqlState::GROUPING_ERROR, message));
        }
        let arguments = self.in_clause(Clause::plain("GROUPING"), |binder| binder.exprs(arguments.iter().copied()))?;
        let same =
            |known: &[Typed]| known.iter().map(|value| &value.expr).eq(arguments.iter().map(|value| &value.expr));
        let known = self.block().groupings.iter().find(|(_, known)| same(known)).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| {
            let name = self.fresh("grouping");
            self.block().groupings.push((name.clone(), arguments));
            name
        });
        check_width(self.block().groupings.len())?;
        Ok(Typed::new(named(&name), SqlType::Integer))
    }

    /// Rewrites an expression over the input as one over the groups.
    pub fn regroup(&mut self, grouping: &mut Grouping, input: &LogicalPlan, expr: Expr) -> Result<Expr> {
        let regrouped = expr.transform_down(|expr| {
            let key = grouping.keys.iter().find(|key| key.value.expr == expr && !matches!(expr, Expr::Literal(..)));
            if let Some(key) = key {
                return Ok(Transformed::new(Expr::Column(key.column.clone()), true, TreeNodeRecursion::Jump));
            }
            let used = match &expr {
                Expr::Column(_) => std::slice::from_ref(&expr),
                Expr::ScalarSubquery(subquery) => &subquery.outer_ref_columns,
                Expr::Exists(exists) => &exists.subquery.outer_ref_columns,
                Expr::InSubquery(test) => &test.subquery.outer_ref_columns,
                _ => &[],
            };
            for used in used {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = used
                    && input.schema().has_column(column)
                {
                    self.require_key(grouping, column).map_err(DataFusionError::from)?;
                }
            }
            Ok(Transformed::no(expr))
        })?;
        Ok(regrouped.data)
    }

    /// Checks that an input column is a key. A window's start brings its end, and its end its start.
    fn require_key(&mut self, grouping: &mut Grouping, column: &common::Column) -> Result<()> {
        let key = |column: &common::Column| grouping.keys.iter().find(|key| key.column == *column);
        if key(column).is_some() {
            return Ok(());
        }
        let partner =
            self.window_bounds.iter().find(|pair| pair.contains(column)).and_then(|pair| pair.iter().find_map(key));
        if let Some(partner) = partner {
            let value = Typed::new(Expr::Column(column.clone()), partner.value.sql_type.clone());
            grouping.sets[0].push(grouping.keys.len());
            grouping.keys.push(Key { value, column: column.clone() });
            return Ok(());
        }
        let field =
            self.block().scope.iter().find(|field| field.table.is_some() && field.expr.try_as_col() == Some(column));
        let name = field
            .map_or(column.flat_name(), |field| format!("{}.{}", field.table.as_deref().unwrap_or(""), field.name));
        let message =
            format!("column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function");
        Err(Error::new(SqlState::GROUPING_ERROR, message).at(span_of(column)))
    }

    /// The groups of `input`, which took `nodes` to bind, with this block's aggregates.
    pub fn plan_groups(&mut self, input: LogicalPlan, nodes: usize, grouping: &Grouping) -> Result<LogicalPlan> {
        let aggregates = std::mem::take(&mut self.block().aggregates);
        let groupings = std::mem::take(&mut self.block().groupings);
        let input = Arc::new(input);
        self.count_copies(nodes * (grouping.sets.len() - 1))?;
        let mut branches = Vec::new();
        for set in &grouping.sets {
            let keys: Vec<_> = set.iter().map(|index| &grouping.keys[*index]).collect();
            let groups = self.aggregate(input.clone(), &keys, &aggregates)?;
            if grouping.sets.len() == 1 && groupings.is_empty() {
                return Ok(groups);
            }
            let mut outputs: Vec<_> = aggregates.iter().map(Computed::column).collect();
            for (index, key) in grouping.keys.iter().enumerate() {
                outputs.push(key.output(if set.contains(&index) {
                    key.column.clone().into()
                } else {
                    null(&key.value.sql_type)?
                }));
            }
            for (name, arguments) in &groupings {
                let bits = arguments.iter().try_fold(0, |bits, argument| {
                    let index =
                        grouping.keys.iter().position(|key| key.value.expr == argument.expr).ok_or_else(|| {
                            let message =
                                "arguments to GROUPING must be grouping expressions of the associated query level";
                            Error::new(SqlState::GROUPING_ERROR, message).at(argument.span)
                        })?;
                    Ok::<_, Error>(bits * 2 + i32::from(!set.contains(&index)))
                })?;
                outputs.push(Typed::integer(bits).expr.alias(name));
            }
            branches.push(project(groups, outputs)?);
        }
        union_all(branches)
    }

    fn aggregate(&mut self, input: Arc<LogicalPlan>, keys: &[&Key], aggregates: &[Computed]) -> Result<LogicalPlan> {
        let (mut by, mut calls) = (Vec::new(), aggregates.iter().map(Computed::aliased).collect::<Vec<_>>());
        let mut restored = Vec::new();
        for key in keys {
            let value = key.value.clone();
            if !value.has_spellings() {
                by.push(key.output(value.expr));
                continue;
            }
            by.push(value.clone().equality_key().alias(self.fresh("value")));
            if !value.holds_jsonb() {
                calls.push(key.output(aggregate::call("min", value.expr)));
                continue;
            }
            // It has no order, so it makes the trip as text.
            let name = self.fresh("spelling");
            calls.push(aggregate::call("min", self.convert(value, &SqlType::Text)?.expr).alias(&name));
            restored.push(key.output(self.convert(Typed::new(named(&name), SqlType::Text), &key.value.sql_type)?.expr));
        }
        if by.is_empty() && calls.is_empty() {
            calls.push(aggregate::call("count", aggregate::every_row()).alias(self.fresh("count")));
        }
        let groups = LogicalPlan::Aggregate(Aggregate::try_new(input, by, calls)?);
        if restored.is_empty() { Ok(groups) } else { super::series::append(groups, restored) }
    }

    pub fn distinct(&mut self, rows: Rows) -> Result<Rows> {
        let values = rows.values();
        values.iter().try_for_each(|value| value.check_comparable(false))?;
        if values.iter().all(|value| !value.has_spellings()) {
            return Ok(Rows::new(LogicalPlan::Distinct(Distinct::All(Arc::new(rows.plan))), rows.columns));
        }
        let columns = rows.columns.clone();
        let (groups, outputs) = self.group_rows(rows, &[])?;
        Ok(Rows::new(project(groups, outputs)?, columns))
    }

    /// Groups of equal rows with `aggregates`, and the outputs over them that give the rows' columns back.
    pub fn group_rows(&mut self, rows: Rows, aggregates: &[Computed]) -> Result<(LogicalPlan, Vec<Expr>)> {
        let keys: Vec<_> = rows.values().into_iter().map(|value| self.key(value, "key", true)).collect();
        let restore = |(key, column): (&Key, Expr)| named(&key.column.name).alias(column.qualified_name().1);
        let outputs = keys.iter().zip(columns_of(&rows.plan)).map(restore).collect();
        Ok((self.aggregate(Arc::new(rows.plan), &keys.iter().collect::<Vec<_>>(), aggregates)?, outputs))
    }
}

pub fn union_all(mut branches: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if branches.len() == 1 {
        return Ok(branches.remove(0));
    }
    Ok(LogicalPlan::Union(Union::try_new(branches.into_iter().map(Arc::new).collect())?))
}
