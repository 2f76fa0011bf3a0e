//! Functions that return sets: `unnest`, `generate_series` and their kin.
//!
//! Each is a function that returns an array, and an Unnest node. A lone series of integers is instead counted out
//! as it is read, so it may be of any length.

use datafusion::common::{self, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast;

use super::binder::{Binder, Clause, Computed, columns_of, project};
use super::counting::Counting;
use super::from::{Source, TableCall};
use super::scope::Field;
use super::typed::{Typed, no_match};
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::functions::Function;
use crate::functions::series::SERIES;
use crate::sql::types::fold;

/// The function that returns the rows of the function `name` as an array.
fn array_form(name: &str) -> Option<&'static str> {
    match name {
        "generate_series" => Some(SERIES),
        "regexp_split_to_table" => Some("regexp_split_to_array"),
        "string_to_table" => Some("string_to_array"),
        _ => None,
    }
}

pub fn exists(name: &str) -> bool {
    name == "unnest" || array_form(name).is_some()
}

/// A function in FROM whose arguments are bound.
pub struct TableRows<'e> {
    call: &'e TableCall<'e>,
    /// With `is_set`, an array for each column; otherwise the one row's values.
    values: Vec<Typed>,
    is_set: bool,
}

impl TableRows<'_> {
    pub fn is_lateral(&self) -> bool {
        self.values.iter().any(|value| value.expr.any_column_refs())
    }
}

fn element_type(array: &Typed) -> SqlType {
    if let SqlType::Array(element) = &array.sql_type { (**element).clone() } else { array.sql_type.clone() }
}

impl Binder<'_> {
    /// The rows of a call, as an array.
    fn set_as_array(&mut self, name: &str, arguments: &[&ast::Expr]) -> Result<Typed> {
        let mut arguments = self.exprs(arguments.iter().copied())?;
        match (array_form(name), &arguments[..]) {
            (Some(function), _) => self.call_as(name, function, arguments),
            (None, [Typed { sql_type: SqlType::Array(_), .. }]) => Ok(arguments.remove(0)),
            (None, _) => Err(no_match(name, &arguments, false, false)),
        }
    }

    /// A call in a select list.
    pub fn set_call(&mut self, name: &str, arguments: &[&ast::Expr]) -> Result<Typed> {
        let clause = self.block().clause;
        if !clause.sets {
            let message = format!("set-returning functions are not allowed in {}", clause.name);
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint("Call the function in FROM."));
        }
        let clause = Clause { name: "set-returning functions", sets: false, ..clause };
        let array = self.in_clause(clause, |binder| binder.set_as_array(name, arguments))?;
        let sql_type = element_type(&array);
        Ok(Typed::new(self.compute(|block| &mut block.sets, name, array.expr)?, sql_type))
    }

    pub fn table_call<'e>(&mut self, call: &'e TableCall<'e>) -> Result<TableRows<'e>> {
        let (name, is_set) = (call.name.as_str(), exists(&call.name));
        self.in_clause(Clause::plain("functions in FROM"), |binder| {
            let mut values = match name {
                "unnest" => {
                    call.arguments.chunks(1).map(|array| binder.set_as_array(name, array)).collect::<Result<_>>()?
                }
                _ if is_set => vec![binder.set_as_array(name, &call.arguments)?],
                _ => vec![binder.scalar_call(name, &call.arguments)?],
            };
            if call.with_ordinality {
                let mut lengths = vec![Typed::new(Expr::Literal(i64::from(!is_set).into(), None), SqlType::BigInt)];
                for array in values.iter().filter(|_| is_set) {
                    let array = binder.copy(array)?;
                    lengths.push(binder.call("cardinality", vec![array])?);
                }
                let lengths = binder.unify(lengths, "WITH ORDINALITY")?;
                let length = binder.call("greatest", lengths)?;
                values.push(if is_set { binder.call(SERIES, vec![Typed::integer(1), length])? } else { length });
            }
            Ok(TableRows { call, values, is_set })
        })
    }

    /// Each row of `input` with each of the function's rows for it, or with `padded`, with NULLs if there is none.
    /// Only the function's fields are returned.
    pub fn expand(&mut self, input: LogicalPlan, rows: TableRows<'_>, padded: bool) -> Result<Source> {
        let TableRows { call, values, is_set } = rows;
        let own_name = call.name.rsplit('.').next().unwrap_or_default();
        let table = call.alias.map_or_else(|| own_name.to_owned(), |alias| fold(&alias.name));
        let results = values.len() - usize::from(call.with_ordinality);
        let (mut fields, mut computed) = (Vec::new(), Vec::new());
        for (index, value) in values.into_iter().enumerate() {
            let name = if index == results {
                "ordinality"
            } else if results == 1 {
                &table
            } else {
                own_name
            };
            let column = Column::new(name, if is_set { element_type(&value) } else { value.sql_type });
            let name = self.fresh(name);
            fields.push(Field::new(Some(&table), &column, common::Column::new_unqualified(&name)));
            computed.push(Computed { name, expr: value.expr });
        }
        let plan = match (is_set, padded) {
            (true, true) => unnest(input, &computed, true)?,
            (true, false) => self.plan_sets(input, computed)?,
            (false, _) => append(input, computed.iter().map(Computed::aliased))?,
        };
        Source { plan, fields }.with_alias(call.alias)
    }

    /// Each row of `input` once for each row of the longest of `sets`, with a column for each of them.
    pub fn plan_sets(&mut self, input: LogicalPlan, sets: Vec<Computed>) -> Result<LogicalPlan> {
        let series = sets
            .first()
            .and_then(|set| Function::of(&set.expr))
            .filter(|(function, _)| function.overload.name == SERIES);
        match (series, &sets[..]) {
            (_, []) => Ok(input),
            (Some((Function { result: SqlType::Array(element), .. }, arguments)), [set])
                if element.arrow().is_integer() =>
            {
                let mut bounds = arguments.iter().map(|argument| Typed::new(argument.clone(), (**element).clone()));
                let [first, last, step] =
                    [(); 3].map(|()| self.convert(bounds.next().unwrap_or(Typed::integer(1)), &SqlType::BigInt));
                let (mut outputs, name) = (columns_of(&input), self.fresh("number"));
                let counted = Counting::plan(input, [first?.expr, last?.expr, step?.expr], &name)?;
                let number = self.convert(Typed::new(super::binder::named(&name), SqlType::BigInt), element)?;
                outputs.push(number.expr.alias(&set.name));
                project(counted, outputs)
            }
            _ => unnest(input, &sets, false),
        }
    }
}

/// `input` with more columns.
pub fn append(input: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let exprs = columns_of(&input).into_iter().chain(exprs).collect();
    project(input, exprs)
}

fn unnest(input: LogicalPlan, arrays: &[Computed], padded: bool) -> Result<LogicalPlan> {
    let columns = arrays.iter().map(|array| common::Column::new_unqualified(&array.name)).collect();
    let nulls = if padded { common::NullHandling::PreserveAndExpandEmpty } else { common::NullHandling::Drop };
    let plan = LogicalPlanBuilder::from(append(input, arrays.iter().map(Computed::aliased))?);
    Ok(plan.unnest_columns_with_options(columns, UnnestOptions::new().with_null_handling(nulls))?.build()?)
}
