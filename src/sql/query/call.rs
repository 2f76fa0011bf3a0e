//! Function calls: which kind of function a name is, and the few that are more than an overload.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, when};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};

use super::binder::{Binder, Clause, null, refuse, syntax};
use super::typed::Typed;
use super::{aggregate, json, over, series};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};
use crate::functions::{self, numeric, packed};
use crate::sql::types::{builtin_name, fold, from_catalog_name};

/// The parameters of `make_interval`, the one function whose arguments are commonly named.
const INTERVAL_PARTS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

/// Common functions of PostgreSQL's that Weir lacks, which are refused rather than called unknown.
const MISSING: &str = "\
    json_populate_record json_populate_recordset jsonb_path_exists jsonb_path_match jsonb_path_query \
    jsonb_path_query_array jsonb_path_query_first jsonb_populate_record jsonb_populate_recordset setseed to_tsquery \
    to_tsvector";

/// A call as it is written, with the clauses that only some kinds of function take.
pub struct Written<'e> {
    pub name: String,
    pub arguments: Vec<&'e ast::Expr>,
    pub star: bool,
    pub distinct: bool,
    pub order_by: &'e [ast::OrderByExpr],
    pub within_group: &'e [ast::OrderByExpr],
    pub filter: Option<&'e ast::Expr>,
}

/// An argument's name, if it has one, and its value, unless it is `*`.
pub fn argument(argument: &FunctionArg) -> Result<(Option<String>, Option<&ast::Expr>)> {
    let (name, value) = match argument {
        FunctionArg::Unnamed(value) => (None, value),
        FunctionArg::Named { name, arg, .. }
        | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => (Some(fold(name)), arg),
        FunctionArg::ExprNamed { .. } => return Err(syntax("an argument's name must be an identifier")),
    };
    match value {
        FunctionArgExpr::Expr(value) => Ok((name, Some(value))),
        FunctionArgExpr::Wildcard => Ok((name, None)),
        _ => Err(Error::unsupported("a whole row as a value", "Name the columns that you need.")),
    }
}

/// The values of arguments that go by position.
pub fn positional(arguments: &[FunctionArg]) -> Result<Vec<&ast::Expr>> {
    let value = |written| match argument(written)? {
        (None, Some(value)) => Ok(value),
        (None, None) => Err(syntax("syntax error at or near \"*\"")),
        (Some(name), _) => {
            Err(Error::unsupported(format!("the named argument {name}"), "Pass the arguments in order."))
        }
    };
    arguments.iter().map(value).collect()
}

impl<'e> Written<'e> {
    pub fn new(name: String, function: &'e ast::Function) -> Result<Self> {
        let (within_group, filter) = (&function.within_group[..], function.filter.as_deref());
        let mut call =
            Self { name, arguments: Vec::new(), star: false, distinct: false, order_by: &[], within_group, filter };
        if let FunctionArguments::List(list) = &function.args {
            call.distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
            match &list.args[..] {
                [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] => call.star = true,
                arguments => call.arguments = positional(arguments)?,
            }
            for clause in &list.clauses {
                match clause {
                    FunctionArgumentClause::OrderBy(keys) => call.order_by = keys,
                    other => refuse(&[(true, &format!("{other} in a function call"))])?,
                }
            }
        }
        Ok(call)
    }

    /// Rejects the clauses that only an aggregate takes.
    pub fn check_plain(&self) -> Result<()> {
        let clauses = [
            (self.star, "(*)"),
            (self.distinct, "DISTINCT"),
            (!self.order_by.is_empty(), "ORDER BY"),
            (!self.within_group.is_empty(), "WITHIN GROUP"),
            (self.filter.is_some(), "FILTER"),
        ];
        let Some((_, clause)) = clauses.iter().find(|(present, _)| *present) else { return Ok(()) };
        let message = format!("{clause} specified, but {} is not an aggregate function", self.name);
        Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message))
    }
}

impl Binder<'_> {
    pub fn function(&mut self, function: &ast::Function) -> Result<Typed> {
        refuse(&[
            (function.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (function.parameters != FunctionArguments::None, "a second list of arguments"),
        ])?;
        if let Some(value) = self.pattern_call(function)? {
            return Ok(value);
        }
        if let Some(body) = self.inlined_call(function)? {
            return Ok(body);
        }
        let name = builtin_name(&function.name);
        match &function.args {
            FunctionArguments::Subquery(query) if name == "array" => return self.array_subquery(query),
            FunctionArguments::Subquery(_) => {
                return Err(syntax("a subquery as an argument needs parentheses of its own"));
            }
            FunctionArguments::List(list) if name == "make_interval" && function.over.is_none() => {
                return self.make_interval(&list.args);
            }
            _ => {}
        }
        if ["nextval", "setval", "currval", "lastval"].contains(&name.as_str()) {
            let hint = "Use DEFAULT and RETURNING, and move a counter with ALTER TABLE … ALTER COLUMN … RESTART WITH.";
            return Err(Error::unsupported(format!("function {name}"), hint));
        }
        if MISSING.split_whitespace().any(|missing| missing == name) && functions::overloads(&name).is_empty() {
            return Err(Error::unsupported(format!("function {name}"), "Write it with other functions or operators."));
        }
        if let Some(respelled) = json::without_wildcards(&name, function) {
            return self.function(&respelled);
        }
        if let Some(aggregate) = self.json_aggregate(&name, function)? {
            return Ok(aggregate);
        }
        let call = Written::new(name, function)?;
        let name = call.name.as_str();
        if let Some(window) = &function.over {
            return self.window_call(&call, window);
        }
        if name == "error_margin" {
            return self.error_margin(&call);
        }
        if aggregate::exists(name) {
            return self.aggregate_call(&call);
        }
        if over::exists(name) {
            return Err(Error::new(
                SqlState::WRONG_OBJECT_TYPE,
                format!("window function {name} requires an OVER clause"),
            ));
        }
        call.check_plain()?;
        match name {
            "grouping" => self.grouping_call(&call.arguments),
            _ if series::exists(name) => self.set_call(name, &call.arguments),
            "coalesce" if self.block().clause.sets => {
                let clause = Clause { name: "COALESCE", sets: false, ..self.block().clause };
                self.in_clause(clause, |binder| binder.scalar_call(name, &call.arguments))
            }
            _ => self.scalar_call(name, &call.arguments),
        }
    }

    pub fn scalar_call(&mut self, name: &str, arguments: &[&ast::Expr]) -> Result<Typed> {
        if json::takes_rows(name) {
            return self.json_call(name, arguments);
        }
        let mut arguments = self.exprs(arguments.iter().copied())?;
        match (name, arguments.len()) {
            _ if json::is_record(name) => Err(json::needs_columns()),
            ("coalesce" | "greatest" | "least", 1..) => {
                let arguments = self.unify(arguments, &name.to_uppercase())?;
                if name != "coalesce" {
                    arguments[0].check_comparable(true)?;
                }
                self.call(name, arguments)
            }
            ("nullif", 2) => {
                let (other, value) = (arguments.remove(1), arguments.remove(0));
                let own_type = value.known_type().cloned();
                let pair = self.comparable(value, Operator::Eq, other)?;
                if pair[0].holds_jsonb() || pair[0].is_padded() {
                    let [value, other] = pair;
                    let differs = self.copy(&value).and_then(|it| self.compare(it, Operator::IsDistinctFrom, other))?;
                    return Ok(Typed::new(
                        when(differs, value.expr).otherwise(null(&value.sql_type)?)?,
                        value.sql_type,
                    ));
                }
                let result = self.call(name, pair.into())?;
                // Converting the first argument for the comparison must not change how it is shown.
                match (own_type, &result.sql_type) {
                    (Some(own), SqlType::Numeric { .. }) => self.convert(result, &numeric::holding(&own)),
                    (Some(own), common) if common.arrow().is_integer() || own == SqlType::Real => {
                        self.convert(result, &own)
                    }
                    (Some(own @ (SqlType::Date | SqlType::Timestamp)), _) => self.convert(result, &own),
                    _ => Ok(result),
                }
            }
            ("pg_typeof", 1) => {
                let name = arguments[0].type_name();
                self.settle(arguments.remove(0))?;
                Ok(Typed::text(name))
            }
            ("array_lower" | "array_upper", 2) => self.array_bound(name, arguments),
            ("age", 1) => {
                arguments.insert(0, self.now_as(&SqlType::Date)?);
                self.call(name, arguments)
            }
            ("current_timestamp", 0) => self.call("now", arguments),
            ("current_date", 0) => self.now_as(&SqlType::Date),
            ("localtime", 0) => self.now_as(&SqlType::Time),
            ("localtimestamp", 0) => self.now_as(&SqlType::Timestamp),
            ("current_time", _) => Err(Error::unsupported("current_time", "Use localtime or current_timestamp.")),
            ("current_timestamp" | "localtime" | "localtimestamp", 1) => {
                let Expr::Literal(ScalarValue::Int32(Some(decimals @ 0..)), _) = arguments[0].expr else {
                    return Err(syntax(format!("the precision of {name} must be a whole number")));
                };
                let now = self.scalar_call(name, &[])?;
                self.with_precision(now, u8::try_from(decimals).ok())
            }
            ("row", _) => Err(Error::unsupported("ROW", "Write (a, b) to compare rows; otherwise name each field.")),
            (_, count) => match from_catalog_name(name) {
                Some(sql_type) if count == 1 => self.cast(arguments.remove(0), &sql_type, false),
                _ if functions::overloads(name).is_empty() || packed::NAMES.contains(&name) => {
                    let known = functions::names().filter(|it| !packed::NAMES.contains(it)).chain(aggregate::names());
                    let mut error = super::typed::no_match(name, &arguments, false, false);
                    if self.relations.is_none() {
                        error = error.with_hint("One from CREATE FUNCTION can be called only in a query.");
                    }
                    Err(error.suggesting(name, known))
                }
                _ => self.call(name, arguments),
            },
        }
    }

    /// A time with at most `decimals` in its seconds.
    pub fn with_precision(&mut self, time: Typed, decimals: Option<u8>) -> Result<Typed> {
        let Some(decimals) = decimals else { return Ok(time) };
        self.call(functions::datetime::ROUND, vec![time, Typed::integer(decimals.into())])
    }

    fn now_as(&mut self, sql_type: &SqlType) -> Result<Typed> {
        let now = self.call("now", Vec::new())?;
        self.convert(now, sql_type)
    }

    fn make_interval(&mut self, written: &[FunctionArg]) -> Result<Typed> {
        let mut parts: [Option<Typed>; INTERVAL_PARTS.len()] = Default::default();
        for (position, written) in written.iter().enumerate() {
            let (name, value) = argument(written)?;
            let index = name.map_or(Some(position), |name| INTERVAL_PARTS.iter().position(|part| *part == name));
            match (index.and_then(|index| parts.get_mut(index)), value) {
                (Some(part @ None), Some(value)) => *part = Some(self.expr(value)?),
                _ => {
                    let message = format!("function make_interval has no place for the argument {written}");
                    return Err(Error::new(SqlState::UNDEFINED_FUNCTION, message));
                }
            }
        }
        self.call("make_interval", parts.map(|part| part.unwrap_or_else(|| Typed::integer(0))).into())
    }
}

/// Converts a result of DataFusion's that is not held as we hold its type.
pub fn in_our_layout(expr: Expr, layout: &arrow::datatypes::DataType, sql_type: SqlType) -> Typed {
    let ours = sql_type.arrow();
    Typed::new(if *layout == ours { expr } else { datafusion::logical_expr::cast(expr, ours) }, sql_type)
}
