//! Functions that return sets: `unnest`, `generate_series` and their kin.
//!
//! Each is a function that returns an array, and an Unnest node. A lone series of integers is instead counted out
//! as it is read, so it may be of any length.

use datafusion::common::{self, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast;

use super::binder::{Binder, Clause, Computed, columns_of, project, refuse};
use super::counting::Counting;
use super::from::{Source, TableCall};
use super::json;
use super::scope::Field;
use super::typed::{Typed, no_match};
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::functions::Function;
use crate::functions::catalog::ANCESTORS;
use crate::functions::json::sets;
use crate::functions::pattern::MATCHES;
use crate::functions::series::SERIES;
use crate::sql::types::fold;

/// What the column of a series that is counted out is named after.
const NUMBER: &str = "number";
/// Gives each element of an array, and its number.
const EXPAND: &str = "information_schema._pg_expandarray";

/// Whether `counting` stands for a call of `generate_series`, and does not just repeat rows.
pub fn is_series(counting: &Counting) -> bool {
    counting.input.schema().field(counting.bounds().start).name().starts_with(NUMBER)
}

/// For each column of the function `name`: its name, if it has one of its own, and the function that returns its
/// rows as an array.
fn array_forms(name: &str) -> &'static [(Option<&'static str>, &'static str)] {
    match json_type(name).map_or(name, |(_, rest)| rest) {
        "generate_series" => &[(None, SERIES)],
        "generate_subscripts" => &[(None, SERIES)],
        EXPAND => &[(Some("x"), "unnest"), (Some("n"), SERIES)],
        "pg_partition_ancestors" => &[(None, ANCESTORS)],
        "regexp_matches" => &[(None, MATCHES)],
        "regexp_split_to_table" => &[(None, "regexp_split_to_array")],
        "string_to_table" => &[(None, "string_to_array")],
        "_array_elements" => &[(Some("value"), sets::ELEMENTS)],
        "_array_elements_text" => &[(Some("value"), sets::ELEMENT_TEXTS)],
        "_to_recordset" => &[(None, sets::ELEMENTS)],
        "_object_keys" => &[(None, sets::KEYS)],
        "_each" => &[(Some("key"), sets::KEYS), (Some("value"), sets::VALUES)],
        "_each_text" => &[(Some("key"), sets::KEYS), (Some("value"), sets::VALUE_TEXTS)],
        _ => &[],
    }
}

/// The type that the name of a function of JSON starts with, and the rest of the name.
fn json_type(name: &str) -> Option<(SqlType, &str)> {
    let rest = name.strip_prefix("json")?;
    Some(rest.strip_prefix('b').map_or((SqlType::Json, rest), |rest| (SqlType::Jsonb, rest)))
}

pub fn exists(name: &str) -> bool {
    name == "unnest" || (!name.starts_with('_') && !array_forms(name).is_empty())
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
    match (&array.declared, &array.sql_type) {
        (Some(SqlType::Array(element)), _) | (_, SqlType::Array(element)) => (**element).clone(),
        (_, other) => other.clone(),
    }
}

impl Binder<'_> {
    /// The arguments of a call, in the types that its name asks for.
    fn set_arguments(&mut self, name: &str, arguments: &[&ast::Expr]) -> Result<Vec<Typed>> {
        let mut arguments = self.exprs(arguments.iter().copied())?;
        match (json_type(name), &arguments[..]) {
            (None, [Typed { sql_type: SqlType::Array(_), .. }]) if name == "unnest" => {}
            (None, _) if name != "unnest" => {}
            (Some((json, _)), [value]) if value.known_type().is_none_or(|known| *known == json) => {
                arguments = vec![self.adopt(arguments.remove(0), &json)?];
            }
            _ => return Err(no_match(name, &arguments, false, false)),
        }
        Ok(arguments)
    }

    /// The rows of a call, as an array for each column.
    fn set_as_arrays(&mut self, name: &str, arguments: &[&ast::Expr]) -> Result<Vec<Typed>> {
        let arguments = self.set_arguments(name, arguments)?;
        match (name, &arguments[..]) {
            ("unnest", _) => return Ok(arguments),
            (EXPAND, [array @ Typed { sql_type: SqlType::Array(_), .. }]) => {
                return Ok(vec![array.clone(), self.positions(&arguments)?]);
            }
            ("generate_subscripts", [Typed { sql_type: SqlType::Array(_), .. }, _]) => {
                let copies = arguments.iter().map(|it| self.copy(it)).collect::<Result<_>>()?;
                let bounds =
                    vec![self.array_bound("array_lower", copies)?, self.array_bound("array_upper", arguments)?];
                return Ok(vec![self.call(SERIES, bounds)?]);
            }
            (EXPAND | "generate_subscripts", _) => return Err(no_match(name, &arguments, false, false)),
            _ => {}
        }
        array_forms(name).iter().map(|(_, function)| self.call_as(name, function, arguments.clone())).collect()
    }

    /// The value in a row of the function `name`. Arrays do not nest, so `regexp_matches` gathers its own as text.
    fn set_value(&mut self, name: &str, element: Typed) -> Result<Typed> {
        if name == "regexp_matches" {
            self.convert(element, &SqlType::Array(Box::new(SqlType::Text)))
        } else {
            Ok(element)
        }
    }

    /// A call in a select list.
    pub fn set_call(&mut self, name: &str, arguments: &[&ast::Expr]) -> Result<Typed> {
        let clause = self.block().clause;
        if json::is_record(name) {
            return Err(json::needs_columns());
        }
        if !clause.sets {
            let message = format!("set-returning functions are not allowed in {}", clause.name);
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint("Call the function in FROM."));
        }
        let clause = Clause { name: "set-returning functions", sets: false, ..clause };
        let mut elements = Vec::new();
        for array in self.in_clause(clause, |binder| binder.set_as_arrays(name, arguments))? {
            let sql_type = element_type(&array);
            elements.push(Typed::new(self.compute(|block| &mut block.sets, name, array.expr)?, sql_type));
        }
        match &elements[..] {
            [element] => self.set_value(name, element.clone()),
            [element, number] if name == EXPAND => self.expanded_row(element.clone(), number.clone()),
            _ => Err(Error::unsupported(format!("{name} in a select list"), "Call the function in FROM.")),
        }
    }

    pub fn table_call<'e>(&mut self, call: &'e TableCall<'e>) -> Result<TableRows<'e>> {
        let (name, is_set) = (call.name.as_str(), exists(&call.name));
        self.in_clause(Clause::plain("functions in FROM"), |binder| {
            let mut values = match name {
                "unnest" => call
                    .arguments
                    .chunks(1)
                    .map(|array| binder.set_as_arrays(name, array))
                    .collect::<Result<Vec<_>>>()?
                    .concat(),
                _ if is_set => binder.set_as_arrays(name, &call.arguments)?,
                _ if json::is_record(name) => binder.set_arguments(name, &call.arguments)?,
                _ if let Some(body) = binder.inlined_in_from(name, &call.arguments)? => vec![body],
                _ => vec![binder.scalar_call(name, &call.arguments)?],
            };
            if call.with_ordinality {
                let one = Typed::new(Expr::Literal(1i64.into(), None), SqlType::BigInt);
                values.push(if is_set { binder.positions(&values)? } else { one });
            }
            Ok(TableRows { call, values, is_set })
        })
    }

    /// An array of the numbers from 1, as long as the longest of `arrays`.
    pub fn positions(&mut self, arrays: &[Typed]) -> Result<Typed> {
        let mut lengths = vec![Typed::new(Expr::Literal(0i64.into(), None), SqlType::BigInt)];
        for array in arrays {
            let array = self.copy(array)?;
            lengths.push(self.call("cardinality", vec![array])?);
        }
        let lengths = self.unify(lengths, "WITH ORDINALITY")?;
        let length = self.call("greatest", lengths)?;
        self.call(SERIES, vec![Typed::integer(1), length])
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
            } else if let Some((Some(name), _)) = array_forms(&call.name).get(index) {
                name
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
        let mut plan = match (is_set, padded) {
            (true, true) => unnest(input, &computed, true)?,
            (true, false) => self.plan_sets(input, computed)?,
            (false, _) => append(input, computed.iter().map(Computed::aliased))?,
        };
        if json::is_record(&call.name) {
            refuse(&[(call.with_ordinality, "WITH ORDINALITY beside a column definition list")])?;
            return self.record(plan, &fields[0], call.alias);
        }
        if let Some(field) = fields.first_mut() {
            let value = self.set_value(&call.name, Typed::new(field.expr.clone(), field.sql_type.clone()))?;
            if value.declared_type() != field.sql_type {
                let name = self.fresh(&field.name);
                plan = append(plan, [value.expr.alias(&name)])?;
                (field.expr, field.sql_type) = (super::binder::named(&name), value.sql_type);
            }
        }
        let mut source = Source { plan, fields }.with_alias(call.alias)?;
        // The name of a function's only column may be left out: `e` is `e.value`.
        if let [only] = &source.fields[..]
            && only.name != table
        {
            source.fields.push(Field { name: table, table: None, hidden: true, ..only.clone() });
        }
        Ok(source)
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
                let (mut outputs, name) = (columns_of(&input), self.fresh(NUMBER));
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
    let rows = append(input, arrays.iter().map(Computed::aliased))?;
    unnest_columns(rows, columns, UnnestOptions::new().with_null_handling(nulls))
}

pub fn unnest_columns(input: LogicalPlan, arrays: Vec<common::Column>, options: UnnestOptions) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::from(input).unnest_columns_with_options(arrays, options)?.build()?)
}
