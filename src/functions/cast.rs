//! Casts between SQL types, a column at a time, with PostgreSQL's rounding and errors.
//!
//! A cast to or from text goes through the type's output or input function. A float rounds to the even
//! integer, and a numeric away from zero.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringViewArray, StringViewBuilder, UInt64Array};
use arrow::compute::CastOptions;
use arrow::datatypes::{Field, IntervalMonthDayNano};

use super::call::{Argument, Call, Input, Output};
use crate::data::calendar::{self, DAY_US};
use crate::data::json::Kind;
use crate::data::numeric::{self, Decimal, POWERS_OF_TEN};
use crate::data::{ColumnBuilder, ColumnWriter, SqlType, Zone, interval, text};
use crate::error::{Error, Result, SqlState};

/// Where a cast may happen. Each allows all the casts of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub enum Context {
    Implicit,
    /// Refuses to shorten a string, or to round into a bare `numeric`.
    Assignment,
    Explicit,
}

/// The weakest context that allows the cast, as in `pg_cast`.
pub fn context(from: &SqlType, to: &SqlType) -> Option<Context> {
    use SqlType::*;
    if let (Catalog(_), _) | (_, Catalog(_)) = (from, to) {
        return context(&from.plain(), &to.plain());
    }
    if let (Some(from), Some(to)) = (number_rank(from), number_rank(to)) {
        return Some(if from <= to { Context::Implicit } else { Context::Assignment });
    }
    Some(match (from, to) {
        _ if from == to => Context::Implicit,
        (Array(from), Array(to)) => return context(from, to),
        (Text | Varchar(_) | Char(_), Text | Varchar(_) | Char(_))
        | (Date, Timestamp | TimestampTz)
        | (Timestamp, TimestampTz)
        | (Time, Interval) => Context::Implicit,
        (_, Text | Varchar(_) | Char(_))
        | (Timestamp | TimestampTz, Date | Time | Timestamp)
        | (Interval, Time)
        | (Json, Jsonb)
        | (Jsonb, Json) => Context::Assignment,
        (Text | Varchar(_) | Char(_), _) | (Boolean, Integer) | (Integer | Jsonb, Boolean) => Context::Explicit,
        (Jsonb, _) if number_rank(to).is_some() => Context::Explicit,
        _ => return None,
    })
}

/// A number casts implicitly to the types that rank at least as high.
fn number_rank(sql_type: &SqlType) -> Option<u8> {
    Some(match sql_type {
        SqlType::SmallInt => 0,
        SqlType::Integer => 1,
        SqlType::BigInt => 2,
        SqlType::Numeric { .. } => 3,
        SqlType::Real => 4,
        SqlType::Double => 5,
        _ => return None,
    })
}

/// Takes any layout that [`SqlType::from_arrow`] does. `context` says how lengths are enforced; whether
/// it allows the cast at all is for the caller to check.
pub fn cast(array: &ArrayRef, to: &SqlType, context: Context, zone: Zone) -> Result<ArrayRef> {
    use SqlType::*;
    if array.data_type() == &to.arrow() && !to.has_length() {
        return Ok(array.clone());
    }
    if array.is_empty() || array.data_type().is_null() {
        return Ok(arrow::array::new_null_array(&to.arrow(), array.len()));
    }
    if to.catalog_type().is_some() {
        return cast(array, &to.plain(), context, zone);
    }
    let from = SqlType::from_arrow(array.data_type())?;
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let array = arrow::compute::cast_with_options(array, &from.arrow(), &strict)?;
    let arguments = [Argument { array, constant: false }];
    let (array, call) = (&arguments[0].array, Call::new(&arguments, arguments[0].array.len(), to, zone));
    match (&from, to) {
        (Text, &Varchar(Some(length))) if context == Context::Explicit => {
            call.map(|value: &str| Ok(text::truncate(value, length)))
        }
        (Text, &Varchar(Some(length))) => call.map(|value: &str| text::fit(value, length)),
        (Text, &Char(Some(length))) => call.write(|value: &str, out| {
            let value = if context == Context::Explicit { text::truncate(value, length) } else { value };
            text::pad(value, length, out).map(|()| true)
        }),
        _ if array.data_type() == &to.arrow() && !to.has_length() => Ok(array.clone()),
        (Array(_), Array(element)) => cast_elements(array, element, context, zone),
        (Boolean, Text) => call.map(|value: bool| Ok(if value { "true" } else { "false" })),
        (_, Text) => to_text(array, zone),
        (_, Varchar(_) | Char(_)) | (Json, Jsonb) => cast(&cast(array, &Text, context, zone)?, to, context, zone),
        (Text, Array(element)) if element.has_length() => {
            cast(&cast(array, &Array(Box::new(Text)), context, zone)?, to, context, zone)
        }
        (Text, _) => from_text(array.as_string_view(), to, zone),

        (Boolean, Integer) => call.map(|value: bool| Ok(i32::from(value))),
        (Integer, Boolean) => call.map(|value: i32| Ok(value != 0)),
        _ if number_rank(&from).is_some() && number_rank(to).is_some() => cast_number(&call, &from, context),

        (Date, Timestamp) => call.map(|days: i32| midnight(days)),
        (Date, TimestampTz) => call.map(|days: i32| calendar::check_timestamp(zone.to_instant(midnight(days)?))),
        (Timestamp, TimestampTz) => call.map(|local_us: i64| calendar::check_timestamp(zone.to_instant(local_us))),
        (Timestamp, Date) => call.map(|local_us: i64| Ok(calendar::split(local_us).0)),
        (Timestamp, Time) => call.map(|local_us: i64| Ok(calendar::split(local_us).1)),
        (TimestampTz, Timestamp) => call.map(|time_us: i64| calendar::check_timestamp(zone.to_local(time_us))),
        (TimestampTz, Date) => call.map(|time_us: i64| Ok(calendar::split(zone.to_local(time_us)).0)),
        (TimestampTz, Time) => call.map(|time_us: i64| Ok(calendar::split(zone.to_local(time_us)).1)),
        (Time, Interval) => call.map(|time_us: i64| interval::new(0, 0, time_us)),
        (Interval, Time) => call.map(|value: IntervalMonthDayNano| Ok(interval::parts(value).2.rem_euclid(DAY_US))),

        (Jsonb, Json) => call.map(|json: &[u8]| Ok(json)),
        (Jsonb, _) if *to == Boolean || number_rank(to).is_some() => cast_jsonb(&call),
        _ => Err(Error::new(SqlState::CANNOT_COERCE, format!("cannot cast type {from} to {to}"))),
    }
}

fn midnight(days: i32) -> Result<i64> {
    calendar::check_timestamp(i64::from(days).saturating_mul(DAY_US))
}

fn to_text(array: &dyn Array, zone: Zone) -> Result<ArrayRef> {
    let writer = ColumnWriter::new(array, zone)?;
    let (mut texts, mut buffer) = (StringViewBuilder::with_capacity(array.len()), Vec::new());
    for row in 0..array.len() {
        if writer.is_null(row) {
            texts.append_null();
        } else {
            buffer.clear();
            writer.write_text(row, &mut buffer);
            texts.try_append_value(text::from_bytes(&buffer)?)?;
        }
    }
    Ok(Arc::new(texts.finish()))
}

fn from_text(texts: &StringViewArray, to: &SqlType, zone: Zone) -> Result<ArrayRef> {
    let mut builder = ColumnBuilder::new(to, zone, texts.len());
    builder.extend_text(texts.iter()).map_err(|(_, error)| error)?;
    Ok(builder.finish())
}

fn cast_elements(array: &ArrayRef, to: &SqlType, context: Context, zone: Zone) -> Result<ArrayRef> {
    // A slice still holds the elements of other rows, which must not fail this cast.
    let compact = arrow::compute::take(array, &UInt64Array::from_iter_values(0..array.len() as u64), None)?;
    let (_, offsets, elements, nulls) = compact.as_list::<i32>().clone().into_parts();
    let field = Arc::new(Field::new_list_field(to.arrow(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, cast(&elements, to, context, zone)?, nulls)?))
}

fn cast_number(call: &Call, from: &SqlType, context: Context) -> Result<ArrayRef> {
    use SqlType::*;
    let scale = call.scale(0);
    let unit = POWERS_OF_TEN[usize::from(scale)];
    if let Numeric { precision, scale: to_scale } = *call.result {
        let decimal = Decimal::new(precision, to_scale);
        let decimal = if context == Context::Explicit { decimal.rounding() } else { decimal };
        return match from {
            SmallInt => call.map(|value: i16| decimal.fit(value.into(), 0)),
            Integer => call.map(|value: i32| decimal.fit(value.into(), 0)),
            BigInt => call.map(|value: i64| decimal.fit(value.into(), 0)),
            Real => call.map(|value: f32| decimal.fit_float(value.into(), f32::DIGITS as usize)),
            Double => call.map(|value: f64| decimal.fit_float(value, f64::DIGITS as usize)),
            _ => call.map(|value: i128| decimal.fit(value, scale)),
        };
    }
    match (from, call.result) {
        (Numeric { .. }, Double) => call.map(|value: i128| Ok(numeric::to_double(value, scale))),
        (Numeric { .. }, Real) => call.map(|value: i128| Ok(numeric::to_float::<f32>(value, scale))),
        (Double, Real) => call.map(to_real),
        (_, Real | Double) | (SmallInt, _) | (Integer, BigInt) => {
            Ok(arrow::compute::cast(&call.arguments[0].array, &call.result.arrow())?)
        }
        (Integer, _) => to_integer(call, |value: i32| Some(value.into())),
        (BigInt, _) => to_integer(call, |value: i64| Some(value)),
        (Real, _) => to_integer(call, |value: f32| num_traits::cast(value.round_ties_even())),
        (Double, _) => to_integer(call, |value: f64| num_traits::cast(value.round_ties_even())),
        _ => to_integer(call, |value: i128| numeric::divide_rounding(value, unit).try_into().ok()),
    }
}

fn to_real(value: f64) -> Result<f32> {
    let fault = match value as f32 {
        real if real.is_infinite() && value.is_finite() => "overflow",
        0.0 if value != 0.0 => "underflow",
        real => return Ok(real),
    };
    Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("value out of range: {fault}")))
}

/// `round` gives `None` for a value that is no bigint.
fn to_integer<'a, I: Input<'a>>(call: &Call<'a>, round: impl Fn(I) -> Option<i64>) -> Result<ArrayRef> {
    fn narrow<O: Output + TryFrom<i64>>(value: Option<i64>, to: &SqlType) -> Result<O> {
        let too_large = || Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("{to} out of range"));
        value.and_then(|value| value.try_into().ok()).ok_or_else(too_large)
    }
    match call.result {
        to @ SqlType::SmallInt => call.map(|value: I| narrow::<i16>(round(value), to)),
        to @ SqlType::Integer => call.map(|value: I| narrow::<i32>(round(value), to)),
        to => call.map(|value: I| narrow::<i64>(round(value), to)),
    }
}

fn cast_jsonb(call: &Call) -> Result<ArrayRef> {
    let to = call.result;
    let expected = if *to == SqlType::Boolean { Kind::Boolean } else { Kind::Number };
    let texts = call.arguments[0].array.as_string::<i64>();
    if let Some(kind) = texts.iter().flatten().map(Kind::of).find(|&kind| kind != expected) {
        let name = if kind == Kind::Number { "numeric" } else { kind.name() };
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("cannot cast jsonb {name} to type {to}")));
    }
    match *to {
        SqlType::Boolean | SqlType::Real | SqlType::Double => from_text(&texts.into(), to, call.zone),
        SqlType::Numeric { precision, scale } => {
            call.map(|json: &str| Decimal::new(precision, scale).rounding().parse(json))
        }
        _ => to_integer(call, |json: &str| Decimal::new(19, 0).parse(json).ok()?.try_into().ok()),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array as _, StringArray, TimestampSecondArray};
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;
    use crate::data::SqlType::*;
    use crate::data::parse_value;
    use crate::data::tests::{array_of, every_type, new_york, numeric, outcome, random_column};

    fn cast_text(text: &str, from: &SqlType, to: &SqlType, context: Context) -> String {
        outcome(cast(&parse_value(text, from, new_york()).unwrap(), to, context, new_york()))
    }

    #[test]
    fn explicit_casts_match_postgresql() {
        for (from, text, to, expected) in [
            (Double, "2.5", Integer, "2"),
            (Real, "3.5", SmallInt, "4"),
            (numeric(5, 1), "-2.5", Integer, "-3"),
            (Double, "2147483647.5", Integer, "error 22003"),
            (Double, "NaN", BigInt, "error 22003"),
            (Integer, "70000", SmallInt, "error 22003"),
            (Double, "0.285", numeric(5, 2), "0.29"),
            (Real, "1234567", numeric(9, 1), "1234570.0"),
            (numeric(5, 3), "99.995", numeric(4, 2), "error 22003"),
            (numeric(38, 30), "0.1", Double, "0.1"),
            (Double, "1e-300", Real, "error 22003"),
            (Boolean, "t", Text, "true"),
            (Integer, "12345", Varchar(Some(2)), "12"),
            (Text, " 12 ", Integer, "12"),
            (Date, "2013-03-10", TimestampTz, "2013-03-10 00:00:00-05"),
            (TimestampTz, "2013-03-10 02:30Z", Date, "2013-03-09"),
            (Timestamp, "1960-01-01 23:59:59.5", Time, "23:59:59.5"),
            (Interval, "1 day -2 hours", Time, "22:00:00"),
            (Json, r#"{"b":1,"a":2}"#, Jsonb, r#"{"a": 2, "b": 1}"#),
            (Jsonb, "1.5", Integer, "2"),
            (Jsonb, r#""1""#, Integer, "error 22023"),
            (array_of(Text), "{1,NULL}", array_of(BigInt), "{1,NULL}"),
            (Text, "{abc}", array_of(Varchar(Some(2))), "{ab}"),
            (BigInt, "1", Timestamp, "error 42846"),
        ] {
            assert_eq!(cast_text(text, &from, &to, Context::Explicit), expected, "{from} {text} to {to}");
        }
    }

    #[test]
    fn an_assignment_loses_nothing_that_was_not_declared() {
        assert_eq!(cast_text("abc", &Text, &Varchar(Some(2)), Context::Assignment), "error 22001");
        let fine = |to, context| cast_text("0.12345678905", &numeric(11, 11), &to, context);
        assert_eq!(fine(SqlType::BARE_NUMERIC, Context::Assignment), "error 22003");
        assert_eq!(fine(SqlType::BARE_NUMERIC, Context::Explicit), "0.1234567891");
        assert_eq!(fine(numeric(3, 2), Context::Assignment), "0.12");
    }

    #[test]
    fn other_layouts_are_converted() {
        let convert = |array: ArrayRef, to| outcome(cast(&array, &to, Context::Explicit, Zone::UTC));
        assert_eq!(convert(Arc::new(StringArray::from(vec!["12"])), Integer), "12");
        let instants = TimestampSecondArray::from(vec![60]).with_timezone("+02:00");
        assert_eq!(convert(Arc::new(instants), Timestamp), "1970-01-01 00:01:00");
    }

    #[test]
    fn a_slice_of_arrays_does_not_fail_on_other_rows() {
        let mut builder = ColumnBuilder::new(&array_of(Text), Zone::UTC, 2);
        builder.extend_text([Some("{x}"), Some("{1}")].into_iter()).unwrap();
        let second = builder.finish().slice(1, 1);
        assert_eq!(outcome(cast(&second, &array_of(Integer), Context::Explicit, Zone::UTC)), "{1}");
    }

    #[test]
    fn every_cast_that_has_a_context_exists() {
        let mut rng = StdRng::seed_from_u64(4);
        for from in every_type() {
            let column = random_column(&from, 8, &mut rng);
            for to in every_type().into_iter().filter(|to| context(&from, to).is_some()) {
                for row in 0..column.len() {
                    match cast(&column.slice(row, 1), &to, Context::Explicit, new_york()) {
                        Ok(value) => {
                            assert_eq!((value.data_type(), value.is_null(0)), (&to.arrow(), column.is_null(row)))
                        }
                        Err(error) => {
                            assert!(matches!(&error.state.code()[..2], "22" | "0A"), "{from} to {to}: {error}")
                        }
                    }
                }
            }
        }
    }
}
