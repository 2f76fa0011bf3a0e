//! Typed expressions, and the casts that bring them to the types that their places need.
//!
//! A quoted literal, a NULL or a parameter starts without a type and takes one from its place, or else is text.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::catalog_types::{holds_text, shared_type};
use super::rewrite::fold;
use crate::data::{Column, SqlType, Zone};
use crate::error::{Error, Result, SqlState};
use crate::functions::cast::{self, Context};
use crate::functions::resolve::{Resolution, base, common_type, resolve, same_category};
use crate::functions::{self, Function, Overload, Parameter, Returns, comparison, numeric, system};

#[derive(Clone)]
pub struct Typed {
    pub expr: Expr,
    /// Text, while there is no type.
    pub sql_type: SqlType,
    /// One of the catalog's types, of which `sql_type` is the plain form.
    pub declared: Option<SqlType>,
    pub untyped: Option<Untyped>,
    pub span: Span,
}

#[derive(Clone)]
pub enum Untyped {
    Literal(Option<String>),
    Parameter(usize),
}

impl Typed {
    pub fn new(expr: Expr, sql_type: SqlType) -> Self {
        let (sql_type, declared) = match sql_type.catalog_type() {
            Some(_) => (sql_type.plain(), Some(sql_type)),
            None => (sql_type, None),
        };
        Self { expr, sql_type, declared, untyped: None, span: Span::empty() }
    }

    pub fn untyped(untyped: Untyped) -> Self {
        Self { untyped: Some(untyped), ..Self::new(Expr::Literal(ScalarValue::Utf8View(None), None), SqlType::Text) }
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, SqlType::Boolean)
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Expr::Literal(ScalarValue::Utf8View(Some(text.into())), None), SqlType::Text)
    }

    pub fn integer(value: i32) -> Self {
        Self::new(Expr::Literal(value.into(), None), SqlType::Integer)
    }

    pub fn at(self, span: Span) -> Self {
        Self { span, ..self }
    }

    pub fn known_type(&self) -> Option<&SqlType> {
        self.untyped.is_none().then_some(&self.sql_type)
    }

    /// The type as PostgreSQL names it in messages.
    pub fn type_name(&self) -> String {
        self.known_type().map_or_else(|| "unknown".to_owned(), |_| base(&self.declared_type()).to_string())
    }

    /// Refuses a type whose values cannot be told equal, or with `ordered`, be put in order.
    pub fn check_comparable(&self, ordered: bool) -> Result<()> {
        let (element, is_array) = match &self.sql_type {
            SqlType::Array(element) => (&**element, true),
            other => (other, false),
        };
        let error = match element {
            SqlType::Json => {
                let kind = if ordered { "ordering" } else { "equality" };
                let message = format!("could not identify an {kind} operator for type {}", self.sql_type);
                Error::new(SqlState::UNDEFINED_FUNCTION, message)
            }
            SqlType::Jsonb if ordered => {
                Error::unsupported("ordering jsonb", "Take the value out with ->> and cast it.")
            }
            SqlType::Interval if is_array => {
                Error::unsupported("comparing arrays of intervals", "Compare their elements.")
            }
            _ => return Ok(()),
        };
        Err(error.at(self.span))
    }

    pub fn holds_jsonb(&self) -> bool {
        *element_type(&self.sql_type) == SqlType::Jsonb
    }

    /// Whether equal values of its type can be written differently, as `1 day` and `24 hours` are, or 1 and 1.0 in
    /// jsonb.
    pub fn has_spellings(&self) -> bool {
        self.sql_type == SqlType::Interval || self.holds_jsonb() || *element_type(&self.sql_type) == SqlType::Char(None)
    }

    pub fn is_padded(&self) -> bool {
        matches!(element_type(&self.sql_type), SqlType::Char(_))
    }

    /// A `char(n)`, or an array of them, as text. Any other value stays as it is.
    pub fn unpadded(self) -> Self {
        if !self.is_padded() {
            return self;
        }
        let is_array = matches!(self.sql_type, SqlType::Array(_));
        let (sql_type, span) =
            (if is_array { SqlType::Array(Box::new(SqlType::Text)) } else { SqlType::Text }, self.span);
        Self::new(self.sort_key(), sql_type).at(span)
    }

    /// What DataFusion must compare in the place of this value, with `=` or `<` or in a hash table.
    pub fn equality_key(self) -> Expr {
        if self.has_spellings() { self.sort_key() } else { self.expr }
    }

    /// As [`Self::equality_key`], for sorts and lists, in which DataFusion also tells -0 from 0.
    pub fn sort_key(self) -> Expr {
        let takes = |overload: &&Overload| overload.parameters == [base(&self.sql_type).into()];
        match functions::overloads(comparison::KEY).iter().find(takes) {
            Some(overload @ Overload { returns: Returns::Exact(key), .. }) => apply(overload, self, key, Zone::UTC),
            _ => self.expr,
        }
    }
}

fn apply(overload: &'static Overload, argument: Typed, result: &SqlType, zone: Zone) -> Expr {
    fold(Function::new(overload, result.clone(), zone).taking(vec![argument.sql_type]).call(vec![argument.expr])).data
}

fn element_type(sql_type: &SqlType) -> &SqlType {
    if let SqlType::Array(element) = sql_type { element } else { sql_type }
}

impl Binder<'_> {
    /// `value` as it is, or as text if it has no type.
    pub fn settle(&mut self, value: Typed) -> Result<Typed> {
        self.adopt(value, &SqlType::Text)
    }

    /// Casts by the function `name`, without asking whether the cast is allowed.
    pub fn convert_by(&mut self, name: &str, value: Typed, to: &SqlType) -> Result<Typed> {
        if to.catalog_type().is_some() {
            let value = self.adopt(value, to).and_then(|value| self.convert_by(name, value, &to.plain()))?;
            return Ok(Typed { declared: Some(to.clone()), ..value });
        }
        let mut value = self.adopt(value, to)?;
        if !matches!(element_type(to), SqlType::Char(_)) {
            value = value.unpadded();
        }
        if value.sql_type == *to || (value.sql_type.arrow() == to.arrow() && !to.has_length()) {
            return Ok(Typed { sql_type: to.clone(), declared: None, ..value });
        }
        let is_zoned = [&value.sql_type, to].map(element_type).contains(&&SqlType::TimestampTz);
        let span = value.span;
        let expr = apply(&functions::overloads(name)[0], value, to, if is_zoned { self.zone } else { Zone::UTC });
        Ok(Typed::new(expr, to.clone()).at(span))
    }

    pub fn convert(&mut self, value: Typed, to: &SqlType) -> Result<Typed> {
        self.convert_by(system::CAST, value, to)
    }

    /// A cast that the user wrote.
    pub fn cast(&mut self, value: Typed, to: &SqlType, or_null: bool) -> Result<Typed> {
        let is_literal = matches!(value.untyped, Some(Untyped::Literal(_)));
        let value = if or_null && is_literal { self.settle(value)? } else { self.adopt(value, to)? };
        if value.declared.is_some() || to.catalog_type().is_some() {
            return self.cast_catalog(value, to, or_null);
        }
        if cast::context(&value.sql_type, to).is_none() {
            let message = format!("cannot cast type {} to {}", value.type_name(), base(to));
            return Err(Error::new(SqlState::CANNOT_COERCE, message));
        }
        // `numeric` asks for no scale, so an exact number keeps its own.
        let to = if *to == SqlType::BARE_NUMERIC { &numeric::holding(&value.sql_type) } else { to };
        self.convert_by(if or_null { system::TRY_CAST } else { system::CAST }, value, to)
    }

    /// `value` as it is stored in `target`.
    pub fn assign(&mut self, value: Typed, target: &Column) -> Result<Typed> {
        if !is_assignable(&value, &target.sql_type) {
            let (name, to, from) = (&target.name, base(&target.sql_type), value.type_name());
            let message = format!("column \"{name}\" is of type {to} but expression is of type {from}");
            let error = Error::new(SqlState::DATATYPE_MISMATCH, message).at(value.span);
            return Err(error.with_hint("You will need to rewrite or cast the expression."));
        }
        let value = if holds_text(&target.sql_type) { self.shown(value)? } else { value };
        self.convert_by(system::ASSIGNMENT_CAST, value, &target.sql_type)
    }

    /// `value` as the argument of `construct`, such as WHERE, which takes one type.
    pub fn require(&mut self, value: Typed, to: &SqlType, construct: &str) -> Result<Expr> {
        if !is_assignable(&value, to) {
            let message = format!("argument of {construct} must be type {to}, not type {}", value.type_name());
            return Err(Error::new(SqlState::DATATYPE_MISMATCH, message).at(value.span));
        }
        Ok(self.convert(value, to)?.expr)
    }

    /// Brings values to the type that they have in common. `mismatch` makes the error for a value that has none with
    /// the type of those before it.
    pub fn unify_or(&mut self, values: Vec<Typed>, mismatch: &dyn Fn(&SqlType, &Typed) -> Error) -> Result<Vec<Typed>> {
        if let Some(shared) = shared_type(&values) {
            return values.into_iter().map(|value| self.convert(value, &shared)).collect();
        }
        let common = |values: &[Typed]| {
            let mut known = values.iter().filter(|value| value.untyped.is_none());
            let first = known.next().map_or(SqlType::Text, |value| value.sql_type.clone());
            known.try_fold(first, |common, value| {
                common_type(&common, &value.sql_type).ok_or_else(|| mismatch(&common, value))
            })
        };
        // An untyped number brings a scale of its own, so the common type may then grow.
        let wanted = common(&values)?;
        let values = values.into_iter().map(|value| self.adopt(value, &wanted)).collect::<Result<Vec<_>>>()?;
        let wanted = common(&values)?;
        values.into_iter().map(|value| self.convert(value, &wanted)).collect()
    }

    /// As [`Self::unify_or`], for the results of `construct`, such as CASE.
    pub fn unify(&mut self, values: Vec<Typed>, construct: &str) -> Result<Vec<Typed>> {
        self.unify_or(values, &|common, value| {
            let (common, found) = (base(common), value.type_name());
            match same_category(&common, &value.sql_type) {
                true => Error::new(
                    SqlState::CANNOT_COERCE,
                    format!("{construct} could not convert type {found} to {common}"),
                ),
                false => Error::new(
                    SqlState::DATATYPE_MISMATCH,
                    format!("{construct} types {common} and {found} cannot be matched"),
                ),
            }
            .at(value.span)
        })
    }

    /// Calls the overload of a function or operator that suits the arguments best.
    pub fn call(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        self.call_as(name, name, arguments)
    }

    /// As [`Self::call`], for a function that the user knows as `written`.
    pub fn call_as(&mut self, written: &str, name: &str, mut arguments: Vec<Typed>) -> Result<Typed> {
        match (name, arguments.first_mut()) {
            // These see the padding of a char(n), as LIKE does.
            (_, Some(Typed { sql_type: padded @ SqlType::Char(_), .. }))
                if name.contains('~') || name == "octet_length" =>
            {
                *padded = SqlType::Text;
            }
            // These take any type, and so would not have it cast away.
            ("@>" | "<@" | "&&" | "array_position" | "array_positions" | "quote_literal" | "quote_nullable", _) => {
                arguments = arguments.into_iter().map(Typed::unpadded).collect();
            }
            _ => {}
        }
        let is_operator = !name.starts_with(|c: char| c.is_alphabetic() || c == '_');
        let types: Vec<_> = arguments.iter().map(Typed::known_type).collect();
        let (overload, targets) = match resolve(functions::overloads(name), &types, is_operator) {
            Resolution::Found(overload, targets) => (overload, targets),
            Resolution::Missing => return Err(no_match(written, &arguments, is_operator, false)),
            Resolution::Ambiguous => return Err(no_match(written, &arguments, is_operator, true)),
        };

        // A function that writes out an array's elements writes the names of references.
        let writes = matches!(overload.returns, Returns::Exact(SqlType::Text | SqlType::Json | SqlType::Jsonb));
        if writes && overload.parameters.first() == Some(&Parameter::Array) && arguments[0].is_reference() {
            arguments[0] = self.shown(arguments[0].clone())?;
            return self.call_as(written, name, arguments);
        }

        let (mut adopted, mut grew) = (Vec::new(), false);
        for (argument, target) in arguments.into_iter().zip(&targets) {
            let was_untyped = argument.untyped.is_some();
            let argument = self.adopt(argument, target.as_ref().unwrap_or(&SqlType::Text))?;
            grew |= was_untyped && target.as_ref().is_some_and(|target| target.arrow() != argument.sql_type.arrow());
            adopted.push(argument);
        }
        if grew {
            return self.call_as(written, name, adopted);
        }

        let (mut exprs, mut types, mut declared) = (Vec::new(), Vec::new(), Vec::new());
        for (argument, target) in adopted.into_iter().zip(&targets) {
            let passed_on = argument.declared.clone().filter(|it| !argument.is_vector() && Some(it.plain()) == *target);
            let argument = match target {
                Some(target) => self.convert(argument, target)?,
                None => self.shown(argument)?,
            };
            declared.push(passed_on.unwrap_or_else(|| argument.sql_type.clone()));
            exprs.push(argument.expr);
            types.push(argument.sql_type);
        }
        let result = match &overload.returns {
            Returns::Exact(sql_type) => sql_type.clone(),
            Returns::Derived(derive) => derive(&declared),
            Returns::Scaled(derive) => match exprs[1] {
                Expr::Literal(ScalarValue::Int32(constant), _) => derive(&types[0], constant),
                _ => derive(&types[0], None),
            },
        };
        self.volatile_calls += usize::from(overload.volatility == Volatility::Volatile);
        let function = Function::new(overload, result.plain(), self.zone).taking(types);
        Ok(Typed::new(fold(function.call(exprs)).data, result))
    }
}

pub fn is_assignable(value: &Typed, to: &SqlType) -> bool {
    value.known_type().is_none_or(|from| cast::context(from, to).is_some_and(|context| context <= Context::Assignment))
}

/// The error for a call that no overload takes, or with `ambiguous`, that several take equally well.
pub fn no_match(name: &str, arguments: &[Typed], is_operator: bool, ambiguous: bool) -> Error {
    let mut types: Vec<_> = arguments.iter().map(Typed::type_name).collect();
    let (state, fault) = match ambiguous {
        true => (SqlState::AMBIGUOUS_FUNCTION, "is not unique"),
        false => (SqlState::UNDEFINED_FUNCTION, "does not exist"),
    };
    let (kind, message) = if is_operator {
        types.insert(types.len().saturating_sub(1), name.to_owned());
        ("operator", format!("operator {fault}: {}", types.join(" ")))
    } else {
        ("function", format!("function {name}({}) {fault}", types.join(", ")))
    };
    let reason = match ambiguous {
        true => format!("Could not choose a best candidate {kind}."),
        false => format!("No {kind} matches the given name and argument types."),
    };
    Error::new(state, message).with_hint(reason + " You might need to add explicit type casts.")
}
