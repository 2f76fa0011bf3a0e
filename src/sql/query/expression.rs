//! Binds an expression: each form of SQL becomes a call of an overload, or one of DataFusion's logical nodes.

use arrow::array::new_empty_array;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::logical_expr::{Case, Expr, Operator};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Subscript, Value,
};
use recursive::recursive;

use super::binder::{Binder, Clause, null, refuse};
use super::call::positional;
use super::literal::string;
use super::naming::{start, trim_function, unnested};
use super::precedence;
use super::typed::{Typed, Untyped};
use crate::data::{CatalogType, SqlType, clip};
use crate::error::{Error, Result, SqlState};
use crate::functions::array::CONSTRUCTOR;
use crate::sql::types::{builtin_name, cast_type, fold};

impl Binder<'_> {
    #[recursive]
    pub fn expr(&mut self, expr: &ast::Expr) -> Result<Typed> {
        if let Some(repaired) = precedence::repair(unnested(expr)) {
            return self.expr(&repaired);
        }
        let span = start(expr);
        match self.deeper(|binder| binder.form(unnested(expr))) {
            Ok(value) => Ok(value.at(span)),
            Err(error) => Err(error.at(span)),
        }
    }

    pub fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    /// The boolean argument of `construct`.
    pub fn condition(&mut self, expr: &ast::Expr, construct: &str) -> Result<Expr> {
        let value = self.expr(expr)?;
        self.require(value, &SqlType::Boolean, construct)
    }

    fn call_on<'e>(&mut self, name: &str, arguments: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Typed> {
        let arguments = self.exprs(arguments)?;
        self.call(name, arguments)
    }

    fn form(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr as E;
        match expr {
            E::Identifier(name) => match fold(name).as_str() {
                keyword @ ("current_schema" | "current_role") if name.quote_style.is_none() => {
                    self.call(keyword, Vec::new())
                }
                _ => self.column(std::slice::from_ref(name)),
            },
            E::CompoundIdentifier(path) => self.column(path),
            E::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            E::Value(value) => self.literal(&value.value),
            E::TypedString(literal) => {
                let value = self.literal(&literal.value.value)?;
                let (sql_type, decimals) = cast_type(&literal.data_type)?;
                let value = self.cast(value, &sql_type, false)?;
                self.with_precision(value, decimals)
            }
            E::Interval(interval) => self.interval(interval),
            E::Array(array) if array.named => self.array(&array.elem, None),
            E::Cast { kind, expr, data_type, array: false, format: None } if *kind != CastKind::SafeCast => {
                let (sql_type, decimals) = cast_type(data_type)?;
                let value = self.written_cast(expr, &sql_type, *kind == CastKind::TryCast)?;
                self.with_precision(value, decimals)
            }
            E::Collate { expr, collation } => self.collate(expr, &builtin_name(collation)),
            E::Case { operand, conditions, else_result, .. } => {
                let clause = Clause { name: "CASE", sets: false, ..self.block().clause };
                let clause = if self.block().clause.sets { clause } else { self.block().clause };
                self.in_clause(clause, |binder| binder.case(operand.as_deref(), conditions, else_result.as_deref()))
            }
            E::Function(function) => self.function(function),

            E::UnaryOp { op, expr } => self.unary(op, expr),
            E::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => self.junction(expr, op),
            E::BinaryOp { left, op, right } => self.binary(left, op, right),
            E::IsNull(operand) => self.null_test(operand, Expr::is_null),
            E::IsNotNull(operand) => self.null_test(operand, Expr::is_not_null),
            E::IsTrue(operand) => self.truth_test(operand, Some(true), false),
            E::IsNotTrue(operand) => self.truth_test(operand, Some(true), true),
            E::IsFalse(operand) => self.truth_test(operand, Some(false), false),
            E::IsNotFalse(operand) => self.truth_test(operand, Some(false), true),
            E::IsUnknown(operand) => self.truth_test(operand, None, false),
            E::IsNotUnknown(operand) => self.truth_test(operand, None, true),
            E::IsDistinctFrom(left, right) => self.comparison(left, Operator::IsDistinctFrom, right),
            E::IsNotDistinctFrom(left, right) => self.comparison(left, Operator::IsNotDistinctFrom, right),
            E::Between { expr, negated, low, high } => self.between(expr, low, high, *negated),
            E::InList { expr, list, negated } => self.in_list(expr, list, *negated),
            E::Like { negated, any, expr, pattern, escape_char } => {
                self.like(expr, if *negated { "!~~" } else { "~~" }, pattern, escape_char.as_ref(), *any)
            }
            E::ILike { negated, any, expr, pattern, escape_char } => {
                self.like(expr, if *negated { "!~~*" } else { "~~*" }, pattern, escape_char.as_ref(), *any)
            }
            E::SimilarTo { negated, expr, pattern, escape_char } => {
                let escape =
                    escape_char.as_ref().map_or(Ok(Typed::text("\\")), |escape| self.literal(&escape.value))?;
                let (text, pattern) = (self.expr(expr)?, self.expr(pattern)?);
                let regex = self.call("similar_to_escape", vec![pattern, escape])?;
                self.call(if *negated { "!~" } else { "~" }, vec![text, regex])
            }
            E::AnyOp { left, compare_op, right, .. } => self.quantified(left, &compare_op.to_string(), "ANY", right),
            E::AllOp { left, compare_op, right } => self.quantified(left, &compare_op.to_string(), "ALL", right),

            E::Subquery(query) => self.scalar_subquery(query),
            E::Exists { subquery, negated } => self.exists(subquery, *negated),
            E::InSubquery { expr, subquery, negated } => self.in_subquery(expr, subquery, *negated),

            E::AtTimeZone { timestamp, time_zone } => self.call_on("timezone", [&**time_zone, timestamp]),
            E::Extract { field, expr, .. } => {
                let unit = if let DateTimeField::Custom(unit) = field { unit.value.clone() } else { field.to_string() };
                let arguments = vec![Typed::text(unit.to_lowercase()), self.expr(expr)?];
                self.call("extract", arguments)
            }
            E::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call_on("ceil", [&**expr])
            }
            E::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call_on("floor", [&**expr])
            }
            E::Position { expr, r#in } => self.call_on("strpos", [&**r#in, expr]),
            E::Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let start = substring_from.as_ref().map_or(Ok(Typed::integer(1)), |start| self.expr(start))?;
                let arguments = [vec![self.expr(expr)?, start], self.exprs(substring_for.as_deref())?].concat();
                self.call(if *shorthand { "substr" } else { "substring" }, arguments)
            }
            E::Trim { trim_where, trim_what, expr, trim_characters } => {
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.call_on(trim_function(trim_where.as_ref()), [&**expr].into_iter().chain(characters))
            }
            E::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                self.call_on("overlay", [&**expr, overlay_what, overlay_from].into_iter().chain(overlay_for.as_deref()))
            }
            E::Tuple(_) => {
                Err(Error::unsupported("a row as a value", "Rows can be compared; otherwise name each field."))
            }
            other => Err(Error::unsupported(
                format!("the expression {}", clip(&other.to_string())),
                "Write it with other functions or operators.",
            )),
        }
    }

    fn written_cast(&mut self, operand: &ast::Expr, to: &SqlType, or_null: bool) -> Result<Typed> {
        let value = match (unnested(operand), to) {
            (ast::Expr::Array(array), SqlType::Array(element)) if !or_null => self.array(&array.elem, Some(element))?,
            // A float has room for more digits than the numeric that the literal would be first.
            (
                ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(text, false), .. }),
                SqlType::Real | SqlType::Double,
            ) => Typed::untyped(Untyped::Literal(Some(text.replace('_', "")))),
            _ => self.expr(operand)?,
        };
        self.cast(value, to, or_null)
    }

    /// Text is always ordered by its bytes, so only the collations that say so are accepted.
    fn collate(&mut self, operand: &ast::Expr, collation: &str) -> Result<Typed> {
        if !["C", "POSIX", "default", "ucs_basic"].contains(&collation) {
            return Err(Error::unsupported(format!("COLLATE \"{collation}\""), "Text is ordered as by COLLATE \"C\"."));
        }
        let value = self.expr(operand)?;
        if !value.sql_type.is_text() {
            let message = format!("collations are not supported by type {}", value.type_name());
            return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
        }
        Ok(value)
    }

    /// `ARRAY[…]`, with the type that a cast around it gives to its elements.
    fn array(&mut self, elements: &[ast::Expr], element_type: Option<&SqlType>) -> Result<Typed> {
        if elements.iter().any(|element| matches!(element, ast::Expr::Array(_))) {
            return Err(multidimensional());
        }
        let mut elements = self.exprs(elements)?;
        if elements.iter().any(|element| matches!(element.sql_type, SqlType::Array(_))) {
            return Err(multidimensional());
        }
        match element_type {
            Some(sql_type) if elements.is_empty() => return Ok(empty_array(sql_type)),
            Some(to) => {
                elements = elements.into_iter().map(|value| self.cast(value, to, false)).collect::<Result<_>>()?
            }
            None if elements.is_empty() => {
                return Err(Error::new(SqlState::INDETERMINATE_DATATYPE, "cannot determine type of empty array")
                    .with_hint("Explicitly cast to the desired type, for example ARRAY[]::integer[]."));
            }
            None => {}
        }
        let elements = self.unify(elements, "ARRAY")?;
        self.call(CONSTRUCTOR, elements)
    }

    /// `table.column[1]` and the like: sqlparser makes one chain of the dots and the subscripts.
    fn access(&mut self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<Typed> {
        let identifier =
            |expr: &ast::Expr| if let ast::Expr::Identifier(name) = expr { Some(name.clone()) } else { None };
        let fields =
            chain.iter().map_while(|access| if let AccessExpr::Dot(name) = access { identifier(name) } else { None });
        let (mut value, chain) = match identifier(root) {
            Some(first) => {
                let path: Vec<_> = [first].into_iter().chain(fields).collect();
                (self.column(&path)?, &chain[path.len() - 1..])
            }
            None => (self.expr(root)?, chain),
        };
        if chain.len() > 1 && matches!(value.sql_type, SqlType::Array(_)) {
            return Err(multidimensional());
        }
        self.check_room(chain.len())?;
        for access in chain {
            value = match (access, &value.sql_type) {
                (AccessExpr::Subscript(Subscript::Index { index }), SqlType::Jsonb) => {
                    let index = self.expr(index)?;
                    self.call("->", vec![value, index])?
                }
                (AccessExpr::Subscript(Subscript::Index { index }), SqlType::Array(_)) => {
                    let index = self.subscript(&value, Some(index), 1)?;
                    self.call("[]", vec![value, index])?
                }
                (
                    AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }),
                    SqlType::Array(_),
                ) => {
                    let low = self.subscript(&value, lower_bound.as_ref(), 1)?;
                    let high = self.subscript(&value, upper_bound.as_ref(), i32::MAX)?;
                    self.call("[:]", vec![value, low, high])?
                }
                (AccessExpr::Subscript(_), _) => {
                    let name = value.type_name();
                    let message = format!("cannot subscript type {name} because it does not support subscripting");
                    return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
                }
                (AccessExpr::Dot(ast::Expr::Identifier(field)), _)
                    if value.catalog_type() == Some(CatalogType::Record) =>
                {
                    self.expanded_field(value, &fold(field))?
                }
                (AccessExpr::Dot(field), _) => {
                    let name = value.type_name();
                    let message =
                        format!("column notation .{field} applied to type {name}, which is not a composite type");
                    return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message));
                }
            };
        }
        Ok(value)
    }

    /// As one that starts from 1, which that of a vector does not.
    fn subscript(&mut self, array: &Typed, index: Option<&ast::Expr>, default: i32) -> Result<Typed> {
        let Some(index) = index else { return Ok(Typed::integer(default)) };
        let index = self.expr(index)?;
        let index = Typed::new(self.require(index, &SqlType::Integer, "a subscript")?, SqlType::Integer);
        if array.is_vector() { self.call("+", vec![index, Typed::integer(1)]) } else { Ok(index) }
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let tests = branches.iter().map(|branch| &branch.condition);
        let (operand, tests) = match operand {
            Some(operand) => {
                let operand = self.expr(operand)?;
                let values = [vec![self.settle(operand)?], self.exprs(tests)?].concat();
                let mut keys = self.equality_keys(values)?;
                (Some(Box::new(keys.remove(0))), keys)
            }
            None => (None, tests.map(|test| self.condition(test, "CASE/WHEN")).collect::<Result<_>>()?),
        };
        let mut results = self.exprs(otherwise)?;
        results.extend(self.exprs(branches.iter().map(|branch| &branch.result))?);
        let results = self.unify(results, "CASE")?;
        let sql_type = results[0].declared_type();
        let mut results = results.into_iter().map(|result| Box::new(result.expr));
        let otherwise = if otherwise.is_some() { results.next() } else { Some(Box::new(null(&sql_type)?)) };
        Ok(Typed::new(
            Expr::Case(Case::new(operand, tests.into_iter().map(Box::new).zip(results).collect(), otherwise)),
            sql_type,
        ))
    }

    fn like(
        &mut self,
        text: &ast::Expr,
        symbol: &str,
        pattern: &ast::Expr,
        escape: Option<&ast::ValueWithSpan>,
        any: bool,
    ) -> Result<Typed> {
        if any && escape.is_none() {
            return self.quantified(text, symbol, "ANY", pattern);
        }
        // sqlparser reads `LIKE ALL (…)` as a call.
        if let ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) = pattern
            && let (false, None, "all", [patterns]) =
                (any, escape, &*builtin_name(name), &positional(&list.args).unwrap_or_default()[..])
        {
            return self.quantified(text, symbol, "ALL", patterns);
        }
        refuse(&[(any, "LIKE ANY with ESCAPE")])?;
        let (text, mut pattern) = (self.expr(text)?, self.expr(pattern)?);
        if let Some(escape) = escape.filter(|escape| string(&escape.value) != Some("\\")) {
            let escape = self.literal(&escape.value)?;
            pattern = self.call("like_escape", vec![pattern, escape])?;
        }
        self.matches(text, symbol, pattern)
    }
}

pub fn empty_array(element: &SqlType) -> Typed {
    let value = SingleRowListArrayBuilder::new(new_empty_array(&element.arrow())).build_list_scalar();
    Typed::new(Expr::Literal(value, None), SqlType::Array(Box::new(element.clone())))
}

pub fn multidimensional() -> Error {
    Error::unsupported("a multidimensional array", "Arrays have one dimension.")
}
