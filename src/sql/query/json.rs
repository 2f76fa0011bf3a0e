//! The JSON functions that are more than an overload: aggregates, and those that take or give whole rows.
//!
//! An aggregate is an `array_agg`, and a function of its result. There is no type for rows, so a row is made an object
//! right where one of these functions takes it.

use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName};

use super::binder::{Binder, check_width, syntax};
use super::call::positional;
use super::conjuncts::truth;
use super::from::Source;
use super::naming::{start, unnested};
use super::operator::balanced;
use super::scope::{Field, missing_table};
use super::series::append;
use super::typed::{Typed, no_match};
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::functions::json::{AGGREGATES, ARRAY_OF_ROWS, FIELD, MEMBER, ROW};
use crate::functions::{self, Function};
use crate::sql::types::{builtin_name, fold, fold_name, type_and_precision};

pub fn takes_rows(name: &str) -> bool {
    let builders = ["json_build_array", "json_build_object", "jsonb_build_array", "jsonb_build_object"];
    builders.contains(&name) || ["array_to_json", "row_to_json", "to_json", "to_jsonb", MEMBER].contains(&name)
}

pub fn is_record(name: &str) -> bool {
    ["json_to_record", "json_to_recordset", "jsonb_to_record", "jsonb_to_recordset"].contains(&name)
}

pub fn needs_columns() -> Error {
    syntax("a column definition list is required for functions returning \"record\"")
        .with_hint("Call the function in FROM, as in json_to_record(j) AS r(a integer, b text).")
}

/// If `function` takes rows and is given one as `t.*`, the same call with that as an expression.
pub fn without_wildcards(name: &str, function: &ast::Function) -> Option<ast::Function> {
    let is_wildcard = |it: &FunctionArg| matches!(it, FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_)));
    let is_given = matches!(&function.args, FunctionArguments::List(list) if list.args.iter().any(is_wildcard));
    let is_taken = takes_rows(name) || AGGREGATES.iter().any(|(aggregate, _)| *aggregate == name);
    let mut function = (is_given && is_taken).then(|| function.clone())?;
    let FunctionArguments::List(list) = &mut function.args else { return None };
    for argument in &mut list.args {
        if let FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) = argument {
            let row = ast::Expr::QualifiedWildcard(table.clone(), ast::helpers::attached_token::AttachedToken::empty());
            *argument = FunctionArg::Unnamed(FunctionArgExpr::Expr(row));
        }
    }
    Some(function)
}

/// The values of a row that has been made JSON; or of any other value, just that.
pub fn fields_of(value: &Expr) -> Vec<&Expr> {
    let row = match Function::of(value) {
        Some((function, [row])) if function.result == SqlType::Jsonb => Function::of(row),
        other => other,
    };
    match row.filter(|(function, _)| function.overload.name == ROW) {
        Some((_, arguments)) => arguments.iter().step_by(2).collect(),
        None => vec![value],
    }
}

impl Binder<'_> {
    /// `expr` as an object, if it is a row. One that an outer join may have padded is NULL if all its columns are.
    fn row_object(&mut self, expr: &ast::Expr) -> Result<Option<Typed>> {
        let listed = match unnested(expr) {
            ast::Expr::Tuple(values) => Some(values.iter().collect()),
            ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. })
                if builtin_name(name) == "row" =>
            {
                Some(positional(&list.args)?)
            }
            _ => None,
        };
        let stored = match unnested(expr) {
            ast::Expr::Identifier(name) if !self.has_column(&fold(name)) => self.whole_row(&fold(name), name.span)?,
            ast::Expr::QualifiedWildcard(name, _) => {
                let table = fold_name(name).pop().unwrap_or_default();
                Some(self.whole_row(&table, start(expr))?.ok_or_else(|| missing_table(&table))?)
            }
            _ => None,
        };
        let mut arguments = vec![Typed::boolean(truth(false))];
        match (listed, stored) {
            (Some(values), _) => {
                for (value, number) in self.deeper(|binder| binder.json_values(&values))?.into_iter().zip(1..) {
                    arguments.extend([Typed::text(format!("f{number}")), value]);
                }
            }
            (_, Some(fields)) => {
                self.count_copies(fields.len())?;
                if fields.iter().any(|(field, _)| field.padded) {
                    let nulls = fields.iter().map(|(_, value)| value.expr.clone().is_null());
                    arguments[0].expr = balanced(nulls.collect(), Operator::And);
                }
                arguments.extend(fields.into_iter().flat_map(|(field, value)| [Typed::text(field.name), value]));
            }
            _ => return Ok(None),
        }
        self.call(ROW, arguments).map(Some)
    }

    #[recursive::recursive]
    fn json_values(&mut self, values: &[&ast::Expr]) -> Result<Vec<Typed>> {
        let bind = |value: &&ast::Expr| match unnested(value) {
            ast::Expr::Function(call) if self.gathers_rows(call) => {
                let mut call = call.clone();
                apply_to_arguments("to_json", &mut call);
                self.expr(&ast::Expr::Function(call))
            }
            _ => self.row_object(value)?.map_or_else(|| self.expr(value), Ok),
        };
        values.iter().map(bind).collect()
    }

    /// A call of a function that [takes rows](takes_rows).
    pub fn json_call(&mut self, name: &str, arguments: &[&ast::Expr]) -> Result<Typed> {
        let mut values = self.json_values(arguments)?;
        match (name, &values[..]) {
            ("row_to_json" | "to_json", [_]) if self.is_row(arguments[0]) => Ok(values.remove(0)),
            ("row_to_json", [_, _]) => Err(Error::unsupported("row_to_json with line breaks", "Use jsonb_pretty.")),
            _ => self.call(name, values),
        }
    }

    fn gathers_rows(&self, call: &ast::Function) -> bool {
        let FunctionArguments::List(list) = &call.args else { return false };
        builtin_name(&call.name) == "array_agg"
            && matches!(positional(&list.args).as_deref(), Ok([it]) if self.is_row(it))
    }

    fn is_row(&self, expr: &ast::Expr) -> bool {
        match unnested(expr) {
            ast::Expr::Identifier(name) => !self.has_column(&fold(name)),
            ast::Expr::Function(function) => builtin_name(&function.name) == "row",
            other => matches!(other, ast::Expr::Tuple(_) | ast::Expr::QualifiedWildcard(..)),
        }
    }

    /// `rows` with the columns that `alias` defines, which are read from `object`. Only their fields are returned.
    pub fn record(&mut self, rows: LogicalPlan, object: &Field, alias: Option<&ast::TableAlias>) -> Result<Source> {
        let alias = alias.filter(|alias| !alias.columns.is_empty()).ok_or_else(needs_columns)?;
        check_width(alias.columns.len())?;
        let overloads = functions::overloads(FIELD);
        let (overload, mut outputs, mut fields) =
            (&overloads[usize::from(object.sql_type == SqlType::Jsonb)], Vec::new(), Vec::new());
        for written in &alias.columns {
            let (sql_type, decimals) = type_and_precision(written.data_type.as_ref().ok_or_else(needs_columns)?)?;
            let column = Column::new(fold(&written.name), sql_type.clone());
            if fields.iter().any(|field: &Field| field.name == column.name) {
                let message = format!("column name \"{}\" specified more than once", column.name);
                return Err(Error::new(SqlState::DUPLICATE_COLUMN, message));
            }
            let read = Function::new(overload, sql_type.clone(), self.zone);
            let read = read.taking(vec![object.sql_type.clone(), SqlType::Text]);
            let value = Typed::new(read.call(vec![object.expr.clone(), Typed::text(&column.name).expr]), sql_type);
            let name = self.fresh(&column.name);
            outputs.push(self.with_precision(value, decimals)?.expr.alias(&name));
            let field =
                Field::new(Some(&fold(&alias.name)), &column, datafusion::common::Column::new_unqualified(name));
            fields.push(field);
        }
        Ok(Source { plan: append(rows, outputs)?, fields })
    }

    /// `None` if `name` is not one of the aggregates.
    pub fn json_aggregate(&mut self, name: &str, function: &ast::Function) -> Result<Option<Typed>> {
        let Some(&(_, mut finish)) = AGGREGATES.iter().find(|(it, _)| *it == name) else { return Ok(None) };
        let mut gather = ast::Function { name: named("array_agg"), ..function.clone() };
        let FunctionArguments::List(list) = &gather.args else { return Ok(None) };
        let element = match (name, &positional(&list.args)?[..]) {
            ("json_agg", [value]) if self.is_row(value) => {
                finish = ARRAY_OF_ROWS;
                Some("to_json")
            }
            ("jsonb_agg", [value]) if self.is_row(value) => Some("to_jsonb"),
            ("json_agg" | "jsonb_agg", [_]) => None,
            ("json_object_agg" | "jsonb_object_agg", [_, _]) => Some(MEMBER),
            (_, arguments) => return Err(no_match(name, &self.exprs(arguments.iter().copied())?, false, false)),
        };
        if let Some(element) = element {
            apply_to_arguments(element, &mut gather);
        }
        let gathered = self.function(&gather)?;
        self.call(finish, vec![gathered]).map(Some)
    }
}

/// Puts one call of the function `name` around the arguments of `aggregate`.
fn apply_to_arguments(name: &str, aggregate: &mut ast::Function) {
    let FunctionArguments::List(list) = &mut aggregate.args else { return };
    let args = std::mem::take(&mut list.args);
    let call = ast::Function {
        name: named(name),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    };
    list.args.push(FunctionArg::Unnamed(ast::Expr::Function(call).into()));
}

fn named(name: &str) -> ObjectName {
    Ident::new(name).into()
}
