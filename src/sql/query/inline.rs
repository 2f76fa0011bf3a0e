//! Calls of SQL functions. Each is replaced by the function's body, so no plan knows of them.
//!
//! The body is bound in a block of its own, whose only names are the parameters. One that is just an expression stays
//! one, and any other becomes a subquery.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::logical_expr::{Operator, when};
use datafusion::sql::sqlparser::ast::{self, FunctionArguments, Ident, SelectItem, Value, visit_expressions};

use super::binder::{Binder, Clause, null, syntax};
use super::call::{Written, argument};
use super::operator::balanced;
use super::scope::Field;
use super::typed::{Typed, is_assignable, no_match};
use super::{Relations, aggregate, limits, over, rewrite, series, window_call};
use crate::catalog::{Definition, Signature};
use crate::data::{SqlType, Zone};
use crate::error::{Error, Result, SqlState};
use crate::functions::resolve::{Resolution, resolve};
use crate::functions::{self, Overload, Parameter};
use crate::sql::parser::parse_query;
use crate::sql::types::{fold, fold_name, from_catalog_name};

/// What a call counts for among the nodes that a statement may copy, as its body is parsed each time.
const CALL_NODES: usize = 50;

/// Whether a function of this name comes with Weir.
pub fn is_builtin(name: &str) -> bool {
    let kinds = [functions::is_builtin, aggregate::exists, over::exists, series::exists, window_call::exists];
    kinds.iter().any(|exists| exists(name)) || from_catalog_name(name).is_some()
}

/// Checks that a function's body binds, and gives its type.
pub fn check_body(
    signature: &Signature,
    body: &str,
    result: &SqlType,
    names: &dyn Relations,
    zone: Zone,
) -> Result<()> {
    let unknown = |(_, sql_type): &(_, SqlType)| Ok(Typed::new(null(sql_type)?, sql_type.clone()));
    let arguments = signature.parameters.iter().map(unknown).collect::<Result<_>>()?;
    let mut binder = Binder::new(Some(names), &[], zone);
    binder.in_block(Vec::new(), |binder| binder.body_of(signature, body, result, names, arguments)).map(drop)
}

/// For each of a call's arguments, which have these `names`, the number of its parameter.
fn places(signature: &Signature, names: &[Option<String>]) -> Option<Vec<usize>> {
    let place = |(index, name): (usize, &Option<String>)| match name {
        Some(_) => signature.parameters.iter().position(|(own, _)| own == name),
        None => Some(index),
    };
    let places = names.iter().enumerate().map(place).collect::<Option<Vec<_>>>()?;
    let count = signature.parameters.len();
    (places.len() == count && (0..count).all(|place| places.contains(&place))).then_some(places)
}

/// How often `body` may mention parameter `index`, which has this `name`.
fn mentions(body: &ast::Query, index: usize, name: Option<&String>) -> usize {
    let mut count = 0;
    let _ = visit_expressions(body, |expr| {
        count += usize::from(match expr {
            ast::Expr::Identifier(ident) => Some(&fold(ident)) == name,
            ast::Expr::CompoundIdentifier(path) => path.last().map(fold).as_ref() == name,
            ast::Expr::Value(value) => {
                matches!(&value.value, Value::Placeholder(it) if it[1..].parse() == Ok(index + 1))
            }
            _ => false,
        });
        ControlFlow::<()>::Continue(())
    });
    count
}

/// The expression of a query that has nothing else.
fn lone_expression(query: &ast::Query) -> Option<&ast::Expr> {
    match &query.body.as_select()?.projection[..] {
        [item @ (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. })] => {
            (query.to_string() == format!("SELECT {item}")).then_some(expr)
        }
        _ => None,
    }
}

impl Binder<'_> {
    /// None unless the name is that of a SQL function.
    pub fn inlined_call(&mut self, call: &ast::Function) -> Result<Option<Typed>> {
        let FunctionArguments::List(list) = &call.args else { return Ok(None) };
        let path = fold_name(&call.name);
        self.inlined(&Vec::from_iter(path.iter().map(String::as_str)), || {
            let (name, mut bare) = (path.join("."), call.clone());
            if call.over.is_some() {
                let message = format!("OVER specified, but {name} is not a window function nor an aggregate function");
                return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message));
            }
            bare.args = FunctionArguments::List(ast::FunctionArgumentList { args: Vec::new(), ..list.clone() });
            Written::new(name, &bare)?.check_plain()?;
            list.args.iter().map(argument).collect()
        })
    }

    /// The same for a call in FROM.
    pub fn inlined_in_from(&mut self, name: &str, arguments: &[&ast::Expr]) -> Result<Option<Typed>> {
        self.inlined(&Vec::from_iter(name.split('.')), || Ok(arguments.iter().map(|it| (None, Some(*it))).collect()))
    }

    /// `written` gives each [`argument`].
    fn inlined<'e>(
        &mut self,
        path: &[&str],
        written: impl FnOnce() -> Result<Vec<(Option<String>, Option<&'e ast::Expr>)>>,
    ) -> Result<Option<Typed>> {
        let (relations, schema, name) = match (self.relations, path) {
            (Some(relations), [name]) => (relations, None, *name),
            (Some(relations), [schema, name]) => (relations, Some(*schema), *name),
            _ => return Ok(None),
        };
        let candidates = relations.functions(schema, name);
        if candidates.is_empty() {
            return Ok(None);
        }
        let (mut names, mut arguments) = (Vec::new(), Vec::new());
        for (name, value) in written()? {
            if name.is_none() && names.iter().any(Option::is_some) {
                return Err(syntax("positional argument cannot follow named argument"));
            }
            arguments.push(self.expr(value.ok_or_else(|| syntax("syntax error at or near \"*\""))?)?);
            names.push(name);
        }
        let (function, places) = choose(&candidates, &names, &arguments, &path.join("."))?;
        let mut placed = Vec::from_iter(places.into_iter().zip(arguments));
        placed.sort_by_key(|(place, _)| *place);

        let (query, signature) = function.query().zip(function.signature()).ok_or_else(|| Error::internal(name))?;
        let convert = |((_, value), (_, sql_type)): ((_, Typed), &(_, SqlType))| self.cast(value, sql_type, false);
        let arguments = placed.into_iter().zip(&signature.parameters).map(convert).collect::<Result<_>>()?;
        let (names, result) = (relations.inside(schema, function)?, &function.columns[0].column.sql_type);
        self.body_of(signature, &query.text, result, &*names, arguments).map(Some)
    }

    /// `$n` in a function's body.
    pub fn function_parameter(&self, index: usize) -> Option<Result<Typed>> {
        let name = format!("parameter {index}");
        self.has_column(&name).then(|| self.column(&[Ident::with_quote('"', name)]))
    }

    fn body_of(
        &mut self,
        signature: &Signature,
        text: &str,
        result: &SqlType,
        names: &dyn Relations,
        arguments: Vec<Typed>,
    ) -> Result<Typed> {
        self.count_copies(CALL_NODES + text.len() / 4)?;
        let mut body = parse_query(text)?;
        // The caller's columns are out of sight, and here only for a subquery to reach them through the arguments.
        let unnamed = |field: &Field| Field { table: None, hidden: true, merged: true, ..field.clone() };
        let mut scope: Vec<Field> = self.block().scope.iter().map(unnamed).collect();
        for (index, (value, (name, _))) in arguments.iter().zip(&signature.parameters).enumerate() {
            let uses = mentions(&body, index, name.as_ref()) + usize::from(signature.is_strict);
            if uses > 1 && value.expr.is_volatile() {
                let what = format!("a volatile argument that {} uses more than once", signature.name);
                return Err(Error::unsupported(what, "Compute it in a subquery in FROM, and pass its column."));
            }
            (1..uses).try_for_each(|_| self.copy(value).map(drop))?;
            scope.extend(name.iter().cloned().chain([format!("parameter {index}")]).map(|name| Field {
                table: Some(signature.name.clone()),
                name,
                sql_type: value.sql_type.clone(),
                expr: value.expr.clone(),
                hidden: true,
                merged: false,
                padded: false,
            }));
        }

        let bind = |binder: &mut Binder<'_>| match lone_expression(&body) {
            Some(expr) => binder.expr_in(Clause::plain("the body of a function without FROM"), expr),
            None => {
                if body.limit_clause.is_none() && body.fetch.is_none() {
                    body.limit_clause = parse_query("SELECT 1 LIMIT 1")?.limit_clause;
                }
                binder.scalar_subquery(&body)
            }
        };
        let value = self.in_block(scope, |binder| binder.in_function(names, bind)).and_then(|value| {
            if !is_assignable(&value, result) {
                let message = format!("return type mismatch in function declared to return {result}");
                let detail = format!("Actual return type is {}.", value.type_name());
                return Err(Error::new(SqlState::INVALID_FUNCTION_DEFINITION, message).with_detail(detail));
            }
            self.cast(value, result, false)
        });
        let mut value = value.map_err(|error| error.in_function(&signature.name))?;

        if signature.is_strict && !arguments.is_empty() {
            let is_null = arguments.into_iter().map(|argument| rewrite::fold(argument.expr.is_null()).data);
            let any = rewrite::fold(balanced(is_null.collect(), Operator::Or)).data;
            value.expr = rewrite::fold(when(any, null(&value.sql_type)?).otherwise(value.expr)?).data;
        }

        limits::check_depth(&value.expr)?;
        Ok(value)
    }
}

/// The function that suits the arguments best, and each argument's place in it.
fn choose<'f>(
    candidates: &'f [Arc<Definition>],
    names: &[Option<String>],
    arguments: &[Typed],
    written: &str,
) -> Result<(&'f Arc<Definition>, Vec<usize>)> {
    let (mut fitting, mut overloads) = (Vec::new(), Vec::new());
    for (function, signature) in candidates.iter().filter_map(|it| Some((it, it.signature()?))) {
        let Some(places) = places(signature, names) else { continue };
        let parameters = places.iter().map(|place| match &signature.parameters[*place].1 {
            SqlType::Numeric { .. } => Parameter::Numeric,
            other => Parameter::Exact(other.clone()),
        });
        let result = function.columns[0].column.sql_type.clone();
        overloads.push(Overload::new("", parameters, result, |_| Err(Error::internal("a function was not inlined"))));
        fitting.push((function, places));
    }
    let found = resolve(&overloads, &Vec::from_iter(arguments.iter().map(Typed::known_type)), false);
    let is_found = |overload: &Overload| matches!(found, Resolution::Found(it, _) if std::ptr::eq(it, overload));
    let index = overloads.iter().position(is_found);
    index
        .map(|it| fitting.swap_remove(it))
        .ok_or_else(|| no_match(written, arguments, false, matches!(found, Resolution::Ambiguous)))
}
