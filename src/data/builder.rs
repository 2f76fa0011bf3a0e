//! Builds a column from PostgreSQL's text and binary forms.
//!
//! The type is looked at once for each run of values, and each type has a loop of its own.

use std::iter::once;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::*;

use super::buffers::{Fixed, Texts, Utf8};
use super::json::Kind;
use super::numeric::Decimal;
use super::{Spelling, SqlType, Zone, array, calendar, datetime, float, integer, interval, invalid_binary, json, text};
use crate::error::{Error, Result, SqlState};

/// After an error, the builder holds the values before the one that failed. If more are to follow, a NULL must take its place.
pub struct ColumnBuilder(Values, Option<Spelling>);

enum Values {
    Boolean(BooleanBuilder),
    SmallInt(Fixed<Int16Type>),
    Integer(Fixed<Int32Type>),
    BigInt(Fixed<Int64Type>),
    Real(Fixed<Float32Type>),
    Double(Fixed<Float64Type>),
    Numeric(Fixed<Decimal128Type>, Decimal),
    Text(Texts, Option<u32>),
    Padded(Texts, u32),
    Bytea(BinaryViewBuilder),
    Date(Fixed<Date32Type>),
    Time(Fixed<Time64MicrosecondType>),
    /// With a zone, a `timestamptz`.
    Timestamp(Fixed<TimestampMicrosecondType>, Option<Zone>),
    Interval(Fixed<IntervalMonthDayNanoType>),
    Uuid(FixedSizeBinaryBuilder),
    Json(LargeBinaryBuilder),
    Jsonb(LargeStringBuilder),
    Array(Box<Lists>),
}

/// Appends `$convert` of every value. An error comes with the index of its value.
macro_rules! append {
    ($values:ident, $builder:ident, |$value:ident| $convert:expr) => {
        each(
            $values,
            #[inline(always)]
            |value| {
                match value {
                    Some($value) => {
                        let converted: Result<_> = $convert;
                        $builder.append_value(converted?);
                    }
                    None => $builder.append_null(),
                }
                Ok(())
            },
        )
    };
}

impl ColumnBuilder {
    pub fn new(sql_type: &SqlType, zone: Zone, capacity: usize) -> Self {
        Self::spelled(sql_type, zone, capacity, None)
    }

    /// With a `spelling`, text is read by the rules for sources.
    pub fn spelled(sql_type: &SqlType, zone: Zone, capacity: usize, spelling: Option<Spelling>) -> Self {
        let values = match sql_type {
            SqlType::Catalog(_) => return Self::spelled(&sql_type.plain(), zone, capacity, spelling),
            SqlType::Boolean => Values::Boolean(BooleanBuilder::with_capacity(capacity)),
            SqlType::SmallInt => Values::SmallInt(Fixed::new(sql_type.arrow(), capacity)),
            SqlType::Integer => Values::Integer(Fixed::new(sql_type.arrow(), capacity)),
            SqlType::BigInt => Values::BigInt(Fixed::new(sql_type.arrow(), capacity)),
            SqlType::Real => Values::Real(Fixed::new(sql_type.arrow(), capacity)),
            SqlType::Double => Values::Double(Fixed::new(sql_type.arrow(), capacity)),
            &SqlType::Numeric { precision, scale } => {
                Values::Numeric(Fixed::new(sql_type.arrow(), capacity), Decimal::new(precision, scale))
            }
            SqlType::Char(Some(length)) => Values::Padded(Texts::new(capacity), *length),
            SqlType::Text | SqlType::Char(None) => Values::Text(Texts::new(capacity), None),
            SqlType::Varchar(length) => Values::Text(Texts::new(capacity), *length),
            SqlType::Bytea => Values::Bytea(BinaryViewBuilder::with_capacity(capacity)),
            SqlType::Date => Values::Date(Fixed::new(sql_type.arrow(), capacity)),
            SqlType::Time => Values::Time(Fixed::new(sql_type.arrow(), capacity)),
            SqlType::Timestamp => Values::Timestamp(Fixed::new(sql_type.arrow(), capacity), None),
            SqlType::TimestampTz => Values::Timestamp(Fixed::new(sql_type.arrow(), capacity), Some(zone)),
            SqlType::Interval => Values::Interval(Fixed::new(sql_type.arrow(), capacity)),
            SqlType::Uuid => Values::Uuid(FixedSizeBinaryBuilder::with_capacity(capacity, 16)),
            SqlType::Json => Values::Json(LargeBinaryBuilder::with_capacity(capacity, 0)),
            SqlType::Jsonb => Values::Jsonb(LargeStringBuilder::with_capacity(capacity, 0)),
            SqlType::Array(element) => Values::Array(Box::new(Lists {
                element: (**element).clone(),
                elements: Self::spelled(element, zone, capacity, spelling),
                count: 0,
                offsets: vec![0],
                nulls: NullBufferBuilder::new(capacity),
            })),
        };
        Self(values, spelling)
    }

    pub fn push_null(&mut self) {
        self.push(None).expect("every type takes NULL");
    }

    /// PostgreSQL's input function, with the type's length and scale enforced as for an assignment.
    pub fn push_text(&mut self, text: &str) -> Result<()> {
        if text.contains('\0') {
            return Err(text::invalid_bytes("UTF8", &[0]));
        }
        self.push(Some(text))
    }

    /// PostgreSQL's receive function.
    pub fn push_binary(&mut self, bytes: &[u8]) -> Result<()> {
        self.extend_binary(once(Some(bytes))).map_err(|(_, error)| error)
    }

    /// Takes a valid JSON value. A scalar is read as its text is, and an array fills an array.
    pub fn push_json(&mut self, json: &str) -> Result<()> {
        match (Kind::of(json), &mut self.0) {
            (Kind::Null, _) => self.push(None),
            (_, Values::Json(_) | Values::Jsonb(_)) => self.push(Some(json)),
            (Kind::Array, Values::Array(lists)) => lists.push_json(json),
            (Kind::Number, Values::Date(_) | Values::Time(_) | Values::Timestamp(..)) if self.1.is_none() => {
                let message = format!("the number {} is not a date or time: its unit is unknown", super::clip(json));
                Err(Error::new(SqlState::INVALID_DATETIME_FORMAT, message).with_hint(super::EPOCH_HINT))
            }
            (kind @ (Kind::Array | Kind::Object), _) => {
                let message = format!("a JSON {} does not fit the column's type", kind.name());
                Err(Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
                    .with_hint("Use a jsonb column for nested values, and take them apart with -> and ->>."))
            }
            _ => self.push(json::to_text(json)?.as_deref()),
        }
    }

    fn push(&mut self, text: Option<&str>) -> Result<()> {
        self.extend_text(once(text)).map_err(|(_, error)| error)
    }

    /// [`Self::push_text`] for a run of values that are known to hold no NUL. An error comes with the
    /// index of its value.
    pub fn extend_text<'a>(&mut self, values: impl Iterator<Item = Option<&'a str>>) -> Result<(), (usize, Error)> {
        let (mut scratch, spelling) = (Vec::new(), self.1.as_ref());
        match &mut self.0 {
            Values::Boolean(column) => append!(values, column, |text| integer::parse_boolean(text)),
            Values::SmallInt(column) => {
                append!(values, column, |text| integer::parse(text, &SqlType::SmallInt, spelling))
            }
            Values::Integer(column) => {
                append!(values, column, |text| integer::parse(text, &SqlType::Integer, spelling))
            }
            Values::BigInt(column) => append!(values, column, |text| integer::parse(text, &SqlType::BigInt, spelling)),
            Values::Real(column) => append!(values, column, |text| float::parse(text, &SqlType::Real)),
            Values::Double(column) => append!(values, column, |text| float::parse(text, &SqlType::Double)),
            Values::Numeric(column, decimal) => append!(values, column, |text| decimal.parse(text)),
            Values::Text(column, None) => append!(values, column, |text| Ok(Utf8::new(text))),
            Values::Text(column, Some(length)) => append!(values, column, |text| fit(text, *length)),
            Values::Padded(column, length) => append!(values, column, |text| padded(&mut scratch, text, *length)),
            Values::Bytea(column) => append!(values, column, |text| refill(&mut scratch, text, text::parse_bytea)),
            Values::Date(column) => append!(values, column, |text| datetime::parse_date(text, spelling)),
            Values::Time(column) => append!(values, column, |text| datetime::parse_time(text, spelling)),
            Values::Timestamp(column, zone) => {
                let mut last = datetime::Minute::default();
                append!(values, column, |text| datetime::parse_timestamp(text, *zone, spelling, &mut last))
            }
            Values::Interval(column) => append!(values, column, |text| interval::parse(text)),
            Values::Uuid(column) => each(values, |text| push_uuid(column, text.map(text::parse_uuid).transpose()?)),
            Values::Json(column) => append!(values, column, |text| json::validate(text)),
            Values::Jsonb(column) => append!(values, column, |text| jsonb(&mut scratch, text)),
            Values::Array(lists) => each(values, |text| lists.push_text(text)),
        }
    }

    /// [`Self::push_binary`] for a run of values. An error comes with the index of its value.
    pub fn extend_binary<'a>(&mut self, values: impl Iterator<Item = Option<&'a [u8]>>) -> Result<(), (usize, Error)> {
        let mut scratch = Vec::new();
        match &mut self.0 {
            Values::Boolean(column) => append!(values, column, |bytes| sized(bytes).map(|[byte]| byte != 0)),
            Values::SmallInt(column) => append!(values, column, |bytes| sized(bytes).map(i16::from_be_bytes)),
            Values::Integer(column) => append!(values, column, |bytes| sized(bytes).map(i32::from_be_bytes)),
            Values::BigInt(column) => append!(values, column, |bytes| sized(bytes).map(i64::from_be_bytes)),
            Values::Real(column) => append!(values, column, |bytes| sized(bytes).map(f32::from_be_bytes)),
            Values::Double(column) => append!(values, column, |bytes| sized(bytes).map(f64::from_be_bytes)),
            Values::Numeric(column, decimal) => append!(values, column, |bytes| decimal.receive(bytes)),
            Values::Text(column, None) => append!(values, column, |bytes| Utf8::check(bytes)),
            Values::Text(column, Some(length)) => {
                append!(values, column, |bytes| text::from_bytes(bytes).and_then(|text| fit(text, *length)))
            }
            Values::Padded(column, length) => {
                append!(values, column, |bytes| padded(&mut scratch, text::from_bytes(bytes)?, *length))
            }
            Values::Bytea(column) => append!(values, column, |bytes| Ok(bytes)),
            Values::Date(column) => {
                append!(values, column, |bytes| sized(bytes).map(i32::from_be_bytes).and_then(calendar::receive_date))
            }
            Values::Time(column) => {
                append!(values, column, |bytes| sized(bytes).map(i64::from_be_bytes).and_then(calendar::receive_time))
            }
            Values::Timestamp(column, _) => append!(values, column, |bytes| {
                sized(bytes).map(i64::from_be_bytes).and_then(calendar::receive_timestamp)
            }),
            Values::Interval(column) => append!(values, column, |bytes| interval::receive(bytes)),
            Values::Uuid(column) => each(values, |bytes| push_uuid(column, bytes.map(sized).transpose()?)),
            Values::Json(column) => append!(values, column, |bytes| text::from_bytes(bytes).and_then(json::validate)),
            Values::Jsonb(column) => append!(values, column, |bytes| {
                let text = bytes.strip_prefix(&[super::JSONB_VERSION]).ok_or_else(invalid_binary);
                text.and_then(text::from_bytes).and_then(|text| jsonb(&mut scratch, text))
            }),
            Values::Array(lists) => each(values, |bytes| lists.push_binary(bytes)),
        }
    }

    /// Takes the values so far, in the layout [`SqlType::arrow`].
    pub fn finish(&mut self) -> ArrayRef {
        match &mut self.0 {
            Values::Boolean(column) => Arc::new(column.finish()),
            Values::SmallInt(column) => column.finish(),
            Values::Integer(column) => column.finish(),
            Values::BigInt(column) => column.finish(),
            Values::Real(column) => column.finish(),
            Values::Double(column) => column.finish(),
            Values::Numeric(column, _) => column.finish(),
            Values::Text(column, _) | Values::Padded(column, _) => column.finish(),
            Values::Bytea(column) => Arc::new(column.finish()),
            Values::Date(column) => column.finish(),
            Values::Time(column) => column.finish(),
            Values::Timestamp(column, _) => column.finish(),
            Values::Interval(column) => column.finish(),
            Values::Uuid(column) => Arc::new(column.finish()),
            Values::Json(column) => Arc::new(column.finish()),
            Values::Jsonb(column) => Arc::new(column.finish()),
            Values::Array(lists) => lists.finish(),
        }
    }
}

/// Not inlined, so that each type's loop has the registers to itself.
#[inline(never)]
fn each<T>(mut values: impl Iterator<Item = T>, mut push: impl FnMut(T) -> Result<()>) -> Result<(), (usize, Error)> {
    for index in 0.. {
        let Some(value) = values.next() else { break };
        push(value).map_err(|error| (index, error))?;
    }
    Ok(())
}

#[inline]
fn sized<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| wrong_size(N, bytes.len()))
}

#[cold]
fn wrong_size(expected: usize, found: usize) -> Error {
    invalid_binary().with_detail(format!("A value of this type has {expected} bytes, and this one has {found}."))
}

#[inline]
fn fit(text: &str, length: u32) -> Result<Utf8<'_>> {
    text::fit(text, length).map(Utf8::new)
}

fn padded<'a>(scratch: &'a mut Vec<u8>, text: &str, length: u32) -> Result<Utf8<'a>> {
    scratch.clear();
    text::pad(text, length, scratch)?;
    Utf8::check(scratch)
}

fn refill<'a>(scratch: &'a mut Vec<u8>, text: &str, fill: fn(&str, &mut Vec<u8>) -> Result<()>) -> Result<&'a [u8]> {
    scratch.clear();
    fill(text, scratch).map(|()| &scratch[..])
}

fn jsonb<'a>(scratch: &'a mut Vec<u8>, text: &str) -> Result<&'a str> {
    refill(scratch, text, json::normalize).and_then(text::from_bytes)
}

fn push_uuid(column: &mut FixedSizeBinaryBuilder, uuid: Option<[u8; 16]>) -> Result<()> {
    match uuid {
        Some(uuid) => column.append_value(uuid)?,
        None => column.append_null(),
    }
    Ok(())
}

struct Lists {
    element: SqlType,
    elements: ColumnBuilder,
    /// The elements so far.
    count: usize,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl Lists {
    fn push_text(&mut self, text: Option<&str>) -> Result<()> {
        if let Some(text) = text {
            array::parse(text, |element| self.elements.push(element).map(|()| self.count += 1))?;
        }
        self.close(text.is_some())
    }

    fn push_binary(&mut self, bytes: Option<&[u8]>) -> Result<()> {
        if let Some(bytes) = bytes {
            array::receive(bytes, &self.element, |element| {
                self.count += 1;
                self.elements.extend_binary(once(element)).map_err(|(_, error)| error)
            })?;
        }
        self.close(bytes.is_some())
    }

    fn push_json(&mut self, json: &str) -> Result<()> {
        for element in json::elements(json)? {
            self.elements.push_json(element)?;
            self.count += 1;
        }
        self.close(true)
    }

    fn close(&mut self, is_valid: bool) -> Result<()> {
        let too_many = |_| Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "too many array elements in one batch");
        self.offsets.push(self.count.try_into().map_err(too_many)?);
        self.nulls.append(is_valid);
        Ok(())
    }

    fn finish(&mut self) -> ArrayRef {
        let field = Arc::new(Field::new_list_field(self.element.arrow(), true));
        let offsets = OffsetBuffer::new(std::mem::replace(&mut self.offsets, vec![0]).into());
        self.count = 0;
        Arc::new(ListArray::new(field, offsets, self.elements.finish(), self.nulls.finish()))
    }
}

/// An array of the one value.
pub fn parse_value(text: &str, sql_type: &SqlType, zone: Zone) -> Result<ArrayRef> {
    let mut builder = ColumnBuilder::new(sql_type, zone, 1);
    builder.push_text(text)?;
    Ok(builder.finish())
}
