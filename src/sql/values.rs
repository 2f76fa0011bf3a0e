//! The rows of `INSERT … VALUES`.
//!
//! Nearly every value is a literal or a parameter, and goes straight into its column without being
//! planned. The others are gathered, each different one once, into a few queries without FROM.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use datafusion::sql::sqlparser::ast::{self, Spanned, UnaryOperator, Value};

use super::Namespace;
use super::parser::Literals;
use super::select::Select;
use super::target::Target;
use super::write::{Parameters, parameter_index, select};
use crate::data::{Column, ColumnBuilder, SqlType};
use crate::error::Result;
use crate::functions::Environment;
use crate::functions::cast::{self, Context};
use crate::functions::resolve::base;

const EXPRESSIONS_PER_QUERY: usize = 64;

pub struct Values {
    pub rows: usize,
    columns: Vec<ValuesColumn>,
    /// Each gives one row; together, the computed values in order.
    pub queries: Vec<Select>,
}

struct ValuesColumn {
    column: usize,
    sql_type: SqlType,
    /// With a NULL for each row that is among the `others`.
    literals: ArrayRef,
    others: Vec<(usize, Cell)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cell {
    Default,
    Parameter(usize),
    Computed(usize),
}

impl Values {
    /// Every row has a value for each of `columns`.
    pub fn new(
        (rows, more): (&[Vec<Option<ast::Expr>>], &Literals),
        columns: &[usize],
        target: &Target,
        namespace: &Namespace,
        parameters: &mut Parameters,
    ) -> Result<Self> {
        let (mut computed, mut numbers) = (Vec::<(ast::Expr, Column)>::new(), HashMap::new());
        let (mut built, count) = (Vec::with_capacity(columns.len()), rows.len() + more.rows());
        for (place, column) in columns.iter().copied().enumerate() {
            let stored = &target.definition.columns[column].column;
            let mut literals = ColumnBuilder::new(&stored.sql_type, namespace.zone, count);
            let mut others = Vec::new();
            let writable = target.check_writable(&[column]);
            for row in 0..count {
                let cut_row = row.checked_sub(rows.len());
                let cut = cut_row.map(|row| more.get(row, place));
                let cell = match cut.as_ref().unwrap_or_else(|| &rows[row][place]) {
                    None => Cell::Default,
                    Some(expr) => {
                        let span = || cut_row.map_or_else(|| expr.span(), |row| more.span(row, place));
                        let pushed =
                            writable.clone().and_then(|()| push_literal(expr, &stored.sql_type, &mut literals));
                        if pushed.map_err(|error| error.at(span()))? {
                            continue;
                        }
                        parameter(expr, &stored.sql_type, parameters).map(Cell::Parameter).unwrap_or_else(|| {
                            // One with a function in it might give another value each time.
                            let text = expr.to_string();
                            let key = (column, is_repeatable(&text).then_some(text).ok_or(row));
                            Cell::Computed(*numbers.entry(key).or_insert_with(|| {
                                (computed.push((expr.clone(), stored.clone())), computed.len() - 1).1
                            }))
                        })
                    }
                };
                literals.push_null();
                others.push((row, cell));
            }
            built.push(ValuesColumn { column, sql_type: stored.sql_type.clone(), literals: literals.finish(), others });
        }

        let query = |group: &[(ast::Expr, Column)]| {
            let (exprs, targets): (Vec<_>, Vec<Column>) = group.iter().cloned().unzip();
            let query = select(exprs.into_iter().map(ast::SelectItem::UnnamedExpr).collect(), Vec::new(), None)?;
            parameters.bind(&query, &namespace.resolver(), namespace.zone, Some(&targets)).map(Select::new)
        };
        Ok(Self {
            rows: count,
            columns: built,
            queries: computed.chunks(EXPRESSIONS_PER_QUERY).map(query).collect::<Result<_>>()?,
        })
    }

    /// Each column's number and values. `computed` are the results of [`Self::queries`].
    pub fn columns(
        &self,
        target: &Target,
        parameters: &[ArrayRef],
        computed: &[ArrayRef],
        environment: &Arc<Environment>,
    ) -> Result<Vec<(usize, ArrayRef)>> {
        let assemble = |ValuesColumn { column, sql_type, literals, others }: &ValuesColumn| {
            let values_of = |cell: Cell| match cell {
                Cell::Default => {
                    let rows = others.iter().filter(|(_, cell)| *cell == Cell::Default).count();
                    Ok(target.default(*column, rows, environment)?)
                }
                Cell::Parameter(index) => {
                    cast::cast(&parameters[index], sql_type, Context::Assignment, environment.zone)
                }
                Cell::Computed(index) => Ok(computed[index].clone()),
            };
            match others[..] {
                [] => return Ok((*column, literals.clone())),
                [(_, cell)] if self.rows == 1 => return Ok((*column, values_of(cell)?)),
                _ => {}
            }
            let (mut arrays, mut numbers) = (vec![literals.clone()], HashMap::new());
            let mut places: Vec<(usize, usize)> = (0..self.rows).map(|row| (0, row)).collect();
            let mut defaults = 0;
            for (row, cell) in others {
                let number = *numbers.entry(*cell).or_insert(arrays.len());
                if number == arrays.len() {
                    arrays.push(values_of(*cell)?);
                }
                places[*row] = (number, if *cell == Cell::Default { defaults } else { 0 });
                defaults += usize::from(*cell == Cell::Default);
            }
            Ok((*column, interleave(&arrays.iter().map(|array| &**array).collect::<Vec<&dyn Array>>(), &places)?))
        };
        self.columns.iter().map(assemble).collect()
    }
}

/// Whether every copy of an expression has the same value within a statement, as far as its text tells.
fn is_repeatable(text: &str) -> bool {
    !text.to_ascii_lowercase().replace("now()", "").contains('(')
}

/// Adds `expr` if it is a literal that the type's own input function reads as an assignment would.
fn push_literal(expr: &ast::Expr, sql_type: &SqlType, column: &mut ColumnBuilder) -> Result<bool> {
    let (negative, expr) = match expr {
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => (true, &**expr),
        other => (false, other),
    };
    let names_type = |written: &ast::DataType| super::types::sql_type(written).is_ok_and(|it| it == *sql_type);
    let value = match expr {
        ast::Expr::Value(value) => &value.value,
        ast::Expr::TypedString(typed) if names_type(&typed.data_type) => &typed.value.value,
        // A cast cuts text to length, where an assignment refuses it.
        ast::Expr::Cast { kind: ast::CastKind::DoubleColon, expr, data_type, .. } if !sql_type.has_length() => {
            match &**expr {
                ast::Expr::Value(value) if names_type(data_type) && !sql_type.arrow().is_nested() => &value.value,
                _ => return Ok(false),
            }
        }
        _ => return Ok(false),
    };
    match (value, sql_type, negative) {
        (Value::Null, _, false) => column.push_null(),
        (Value::SingleQuotedString(text), _, false) => column.push_text(text)?,
        (Value::Boolean(value), SqlType::Boolean, false) => column.push_text(if *value { "t" } else { "f" })?,
        (Value::Number(digits, false), sql_type, _) => {
            let fits = match sql_type {
                SqlType::SmallInt | SqlType::Integer | SqlType::BigInt => {
                    digits.bytes().all(|byte| byte.is_ascii_digit())
                }
                // There is no negative zero among the numerics that a literal is.
                SqlType::Real | SqlType::Double => !negative || digits.bytes().any(|byte| matches!(byte, b'1'..=b'9')),
                other => matches!(other, SqlType::Numeric { .. }),
            };
            match (fits, negative) {
                (false, _) => return Ok(false),
                (true, true) => column.push_text(&format!("-{digits}"))?,
                (true, false) => column.push_text(digits)?,
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// The index of a parameter that can be assigned to `sql_type`, which it takes if it has no type yet.
fn parameter(expr: &ast::Expr, sql_type: &SqlType, parameters: &mut Parameters) -> Option<usize> {
    let index = parameter_index(expr)?;
    let unlimited = if sql_type.is_text() { base(sql_type) } else { SqlType::from_arrow(&sql_type.arrow()).ok()? };
    cast::context(parameters.settle(index, &unlimited), sql_type)
        .filter(|context| *context <= Context::Assignment)
        .map(|_| index)
}
