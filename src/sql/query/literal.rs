//! Literals and parameters, and how those without a type take one.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::sql::sqlparser::ast::{self, DateTimeField, Value};

use super::binder::{Binder, null, syntax};
use super::catalog_types::has_own_text;
use super::typed::{Typed, Untyped};
use crate::data::{SqlType, Zone, parse_value};
use crate::error::{Error, Result, SqlState};
use crate::functions::numeric;
use crate::functions::resolve::base;

/// The protocol counts parameters in 16 bits.
const PARAMETERS_MAX: usize = 65_535;

/// From 0, for `$1`.
pub fn parameter_index(name: &str) -> Result<usize> {
    match name.strip_prefix('$').map(str::parse::<usize>) {
        Some(Ok(number @ 1..=PARAMETERS_MAX)) => Ok(number - 1),
        Some(Ok(_)) => Err(no_parameter(name)),
        _ => Err(syntax(format!("syntax error at or near \"{name}\""))),
    }
}

fn no_parameter(name: &str) -> Error {
    Error::new(SqlState::UNDEFINED_PARAMETER, format!("there is no parameter {name}"))
}

/// The text of a quoted literal.
pub fn string(value: &Value) -> Option<&str> {
    match value {
        Value::SingleQuotedString(text)
        | Value::EscapedStringLiteral(text)
        | Value::UnicodeStringLiteral(text)
        | Value::NationalStringLiteral(text) => Some(text),
        Value::DollarQuotedString(quoted) => Some(&quoted.value),
        _ => None,
    }
}

fn parse(text: &str, sql_type: SqlType, zone: Zone) -> Result<Typed> {
    let value = ScalarValue::try_from_array(&parse_value(text, &sql_type, zone)?, 0)?;
    Ok(Typed::new(Expr::Literal(value, None), sql_type))
}

/// The narrowest numeric that holds a number as it is written, or `None` if there is none.
fn exact_type(text: &str) -> Option<SqlType> {
    let text = text.trim().trim_start_matches(['+', '-']);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exponent = i64::from(exponent.parse::<i32>().ok()?);
    let digits = (whole.trim_start_matches('0').len() as i64 + exponent).max(0);
    let scale = (fraction.len() as i64 - exponent).max(0);
    (digits + scale <= 38).then(|| numeric::sized(digits as u8, scale as u8))
}

/// An unquoted number: the first of integer, bigint and numeric that holds it. One with an exponent that none
/// holds, such as 1e100, is a double.
pub fn number(text: &str) -> Result<Typed> {
    let text = &text.replace('_', "");
    if let Ok(value) = text.parse::<i64>() {
        return Ok(match i32::try_from(value) {
            Ok(value) => Typed::integer(value),
            Err(_) => Typed::new(Expr::Literal(value.into(), None), SqlType::BigInt),
        });
    }
    let sql_type = exact_type(text).or_else(|| text.contains(['e', 'E']).then_some(SqlType::Double));
    parse(text, sql_type.ok_or_else(numeric::overflow)?, Zone::UTC)
}

impl Binder<'_> {
    pub fn literal(&mut self, value: &Value) -> Result<Typed> {
        match (value, string(value)) {
            (_, Some(text)) => Ok(Typed::untyped(Untyped::Literal(Some(text.to_owned())))),
            (Value::Null, _) => Ok(Typed::untyped(Untyped::Literal(None))),
            (Value::Number(text, false), _) => number(text),
            (Value::Boolean(value), _) => Ok(Typed::boolean(Expr::Literal((*value).into(), None))),
            (Value::Placeholder(name), _) => {
                let index = parameter_index(name)?;
                if self.is_in_function {
                    return self.function_parameter(index).unwrap_or_else(|| Err(no_parameter(name)));
                }
                self.relations.ok_or_else(|| no_parameter(name))?;
                self.parameters.resize(self.parameters.len().max(index + 1), None);
                let value = Typed::untyped(Untyped::Parameter(index));
                if self.parameters[index].is_some() { self.settle(value) } else { Ok(value) }
            }
            _ => Err(Error::unsupported(format!("the literal {value}"), "Write a number, or text in single quotes.")),
        }
    }

    /// Gives an untyped value the type `wanted`, save that a number keeps its decimals and text its length.
    pub fn adopt(&mut self, value: Typed, wanted: &SqlType) -> Result<Typed> {
        let Some(untyped) = &value.untyped else { return Ok(value) };
        if has_own_text(wanted) && !matches!(untyped, Untyped::Literal(None)) {
            return self.settle(value).and_then(|text| self.cast_catalog(text, wanted, false));
        }
        let loose = match wanted {
            SqlType::Numeric { scale: 11.., .. } => wanted.clone(),
            SqlType::Array(element) if matches!(**element, SqlType::Numeric { scale: 11.., .. }) => wanted.clone(),
            _ => base(wanted),
        };
        let adopted = match untyped {
            Untyped::Literal(None) => null(wanted).map(|expr| Typed::new(expr, wanted.clone())),
            Untyped::Literal(Some(text)) if matches!(wanted, SqlType::Numeric { .. }) => {
                let exact = exact_type(text).and_then(|sql_type| parse(text, sql_type, self.zone).ok());
                exact.map_or_else(|| parse(text, wanted.clone(), self.zone), Ok)
            }
            Untyped::Literal(Some(text)) => parse(text, loose, self.zone),
            Untyped::Parameter(index) => {
                let sql_type = self.parameters[*index].get_or_insert(loose).clone();
                let field = Arc::new(Field::new("", sql_type.arrow(), true));
                Ok(Typed::new(
                    Expr::Placeholder(Placeholder::new_with_field(format!("${}", index + 1), Some(field))),
                    sql_type,
                ))
            }
        };
        adopted.map(|adopted| adopted.at(value.span)).map_err(|error| error.at(value.span))
    }

    /// `INTERVAL '1 day'`, and the standard's `INTERVAL '1' DAY`.
    pub fn interval(&mut self, interval: &ast::Interval) -> Result<Typed> {
        use DateTimeField::{Day, Hour, Month, Second, Year};
        let refusal =
            || Error::unsupported(format!("the literal {interval}"), "Write it as in INTERVAL '1 day 2 hours'.");
        let ast::Expr::Value(value) = &*interval.value else { return Err(refusal()) };
        let text = match &value.value {
            Value::Number(text, false) => text,
            other => string(other).ok_or_else(refusal)?,
        };
        if interval.leading_precision.or(interval.fractional_seconds_precision).is_some() {
            return Err(refusal());
        }
        let text = match (&interval.leading_field, &interval.last_field) {
            (None, _) | (Some(Day | Hour), Some(Second)) | (Some(Year), Some(Month)) => text.to_owned(),
            (Some(Second), None) if text.trim().parse::<f64>().is_ok() => format!("{text} second"),
            (Some(unit), None) if text.trim().parse::<i64>().is_ok() => format!("{text} {unit}"),
            _ => return Err(refusal()),
        };
        parse(&text, SqlType::Interval, self.zone)
    }
}
