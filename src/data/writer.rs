//! Writes a column's values in PostgreSQL's text and binary forms, and as JSON.

use std::ops::Range;

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;

use super::calendar::{self, BINARY_EPOCH_DAYS, DAY_US};
use super::{SqlType, Zone, array, float, integer, interval, json, numeric, text};
use crate::error::{Error, Result};

/// The `write_` methods append to their buffer, and are for rows that are not NULL unless they say so.
pub struct ColumnWriter<'a> {
    values: Values<'a>,
    nulls: Option<NullBuffer>,
}

enum Values<'a> {
    Boolean(&'a BooleanArray),
    SmallInt(&'a [i16]),
    Integer(&'a [i32]),
    BigInt(&'a [i64]),
    Real(&'a [f32]),
    Double(&'a [f64]),
    Numeric {
        values: &'a [i128],
        precision: u8,
        scale: u8,
    },
    Text(&'a StringViewArray),
    Bytea(&'a BinaryViewArray),
    Date(&'a [i32]),
    Time(&'a [i64]),
    /// With a zone, a `timestamptz`.
    Timestamp(&'a [i64], Option<Zone>),
    Interval(&'a [IntervalMonthDayNano]),
    Uuid(&'a FixedSizeBinaryArray),
    Json(&'a LargeBinaryArray),
    Jsonb(&'a LargeStringArray),
    Array {
        offsets: &'a [i32],
        elements: Box<ColumnWriter<'a>>,
        element_oid: u32,
    },
}

impl<'a> ColumnWriter<'a> {
    /// `array` has a layout that [`SqlType::arrow`] gives.
    pub fn new(array: &'a dyn Array, zone: Zone) -> Result<Self> {
        fn primitive<T: ArrowPrimitiveType>(array: &dyn Array) -> &[T::Native] {
            array.as_primitive::<T>().values()
        }
        let values = match array.data_type() {
            DataType::Boolean => Values::Boolean(array.as_boolean()),
            DataType::Int16 => Values::SmallInt(primitive::<Int16Type>(array)),
            DataType::Int32 => Values::Integer(primitive::<Int32Type>(array)),
            DataType::Int64 => Values::BigInt(primitive::<Int64Type>(array)),
            DataType::Float32 => Values::Real(primitive::<Float32Type>(array)),
            DataType::Float64 => Values::Double(primitive::<Float64Type>(array)),
            &DataType::Decimal128(precision, scale @ 0..) => {
                Values::Numeric { values: primitive::<Decimal128Type>(array), precision, scale: scale as u8 }
            }
            DataType::Utf8View => Values::Text(array.as_string_view()),
            DataType::BinaryView => Values::Bytea(array.as_binary_view()),
            DataType::Date32 => Values::Date(primitive::<Date32Type>(array)),
            DataType::Time64(TimeUnit::Microsecond) => Values::Time(primitive::<Time64MicrosecondType>(array)),
            DataType::Timestamp(TimeUnit::Microsecond, utc) => {
                Values::Timestamp(primitive::<TimestampMicrosecondType>(array), utc.is_some().then_some(zone))
            }
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                Values::Interval(primitive::<IntervalMonthDayNanoType>(array))
            }
            DataType::FixedSizeBinary(16) => Values::Uuid(array.as_fixed_size_binary()),
            DataType::LargeBinary => Values::Json(array.as_binary()),
            DataType::LargeUtf8 => Values::Jsonb(array.as_string()),
            DataType::List(element) if !element.data_type().is_nested() => Values::Array {
                offsets: array.as_list().value_offsets(),
                elements: Box::new(Self::new(array.as_list::<i32>().values(), zone)?),
                element_oid: SqlType::from_arrow(element.data_type())?.oid(),
            },
            other => return Err(Error::internal(format!("no SQL type has the layout {other}"))),
        };
        Ok(Self { values, nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned() })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// PostgreSQL's output function.
    #[inline(always)]
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            Values::Boolean(values) => out.push(if values.value(row) { b't' } else { b'f' }),
            Values::SmallInt(values) => integer::write(values[row], out),
            Values::Integer(values) => integer::write(values[row], out),
            Values::BigInt(values) => integer::write(values[row], out),
            Values::Real(values) => float::write(values[row], f32::DIGITS, out),
            Values::Double(values) => float::write(values[row], f64::DIGITS, out),
            Values::Numeric { values, precision, scale } => numeric::write(values[row], *precision, *scale, out),
            Values::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Values::Bytea(values) => text::write_bytea(values.value(row), out),
            Values::Date(values) => calendar::write_date(values[row], out),
            Values::Time(values) => calendar::write_time(values[row].unsigned_abs(), out),
            Values::Timestamp(values, zone) => calendar::write_timestamp(values[row], *zone, b' ', out),
            Values::Interval(values) => interval::write(values[row], out),
            Values::Uuid(values) => text::write_uuid(values.value(row), out),
            Values::Json(values) => out.extend_from_slice(values.value(row)),
            Values::Jsonb(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Values::Array { offsets, elements, .. } => elements.write_text_array(span(offsets, row), out),
        }
    }

    /// PostgreSQL's send function.
    #[inline(always)]
    pub fn write_binary(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            Values::Boolean(values) => out.push(values.value(row).into()),
            Values::SmallInt(values) => out.extend_from_slice(&values[row].to_be_bytes()),
            Values::Integer(values) => out.extend_from_slice(&values[row].to_be_bytes()),
            Values::BigInt(values) | Values::Time(values) => out.extend_from_slice(&values[row].to_be_bytes()),
            Values::Real(values) => out.extend_from_slice(&values[row].to_be_bytes()),
            Values::Double(values) => out.extend_from_slice(&values[row].to_be_bytes()),
            Values::Numeric { values, precision, scale } => numeric::send(values[row], *precision, *scale, out),
            Values::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Values::Bytea(values) => out.extend_from_slice(values.value(row)),
            Values::Date(values) => {
                out.extend_from_slice(&values[row].saturating_sub(BINARY_EPOCH_DAYS as i32).to_be_bytes());
            }
            Values::Timestamp(values, _) => {
                out.extend_from_slice(&values[row].saturating_sub(BINARY_EPOCH_DAYS * DAY_US).to_be_bytes());
            }
            Values::Interval(values) => interval::send(values[row], out),
            Values::Uuid(values) => out.extend_from_slice(values.value(row)),
            Values::Json(values) => out.extend_from_slice(values.value(row)),
            Values::Jsonb(values) => {
                out.push(super::JSONB_VERSION);
                out.extend_from_slice(values.value(row).as_bytes());
            }
            Values::Array { offsets, elements, element_oid } => {
                elements.write_binary_array(span(offsets, row), *element_oid, out);
            }
        }
    }

    /// Arrays are kept out of line, so that the loop over a row's values makes no call for a plain one.
    #[inline(never)]
    fn write_text_array(&self, elements: Range<usize>, out: &mut Vec<u8>) {
        write_list(elements, *b"{}", out, |element, out| {
            if self.is_null(element) {
                return out.extend_from_slice(b"NULL");
            }
            let start = out.len();
            self.write_text(element, out);
            array::quote(start, out);
        });
    }

    #[inline(never)]
    fn write_binary_array(&self, elements: Range<usize>, element_oid: u32, out: &mut Vec<u8>) {
        array::send_header(elements.len(), elements.clone().any(|row| self.is_null(row)), element_oid, out);
        elements.for_each(|element| self.write_binary_field(element, out));
    }

    /// The binary form after its length, which for NULL is -1.
    #[inline]
    pub fn write_binary_field(&self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&(-1i32).to_be_bytes());
        if !self.is_null(row) {
            let start = out.len();
            self.write_binary(row, out);
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }

    /// What PostgreSQL's `to_json` gives, but on one line. Takes NULL too.
    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) {
        let quoted = |out: &mut Vec<u8>, write: &dyn Fn(&mut Vec<u8>)| {
            out.push(b'"');
            write(out);
            out.push(b'"');
        };
        match &self.values {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Values::Boolean(values) => out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }),
            Values::Real(values) if values[row].is_finite() => self.write_text(row, out),
            Values::Double(values) if values[row].is_finite() => self.write_text(row, out),
            Values::SmallInt(_)
            | Values::Integer(_)
            | Values::BigInt(_)
            | Values::Numeric { .. }
            | Values::Jsonb(_) => {
                self.write_text(row, out);
            }
            // A line break in JSON is never within a string.
            Values::Json(values) => {
                out.extend(
                    values.value(row).iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }),
                );
            }
            Values::Text(values) => json::write_string(values.value(row), out),
            Values::Bytea(values) => quoted(out, &|out| {
                out.push(b'\\');
                text::write_bytea(values.value(row), out);
            }),
            Values::Timestamp(values, zone) => {
                quoted(out, &|out| calendar::write_timestamp(values[row], *zone, b'T', out));
            }
            Values::Array { offsets, elements, .. } => {
                write_list(span(offsets, row), *b"[]", out, |element, out| elements.write_json(element, out));
            }
            _ => quoted(out, &|out| self.write_text(row, out)),
        }
    }
}

fn span(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn write_list(span: Range<usize>, [open, close]: [u8; 2], out: &mut Vec<u8>, write: impl Fn(usize, &mut Vec<u8>)) {
    out.push(open);
    for element in span.clone() {
        out.extend((element > span.start).then_some(b','));
        write(element, out);
    }
    out.push(close);
}

/// One value as text, for a message or a plan; `None` for NULL. Takes any layout.
pub fn display_value(array: &dyn Array, row: usize, zone: Zone) -> Option<String> {
    let text = || -> Result<_> {
        let value = arrow::compute::cast(&array.slice(row, 1), &SqlType::from_arrow(array.data_type())?.arrow())?;
        let (writer, mut text) = (ColumnWriter::new(&value, zone)?, Vec::new());
        Ok((!writer.is_null(0)).then(|| {
            writer.write_text(0, &mut text);
            String::from_utf8_lossy(&text).into_owned()
        }))
    };
    text().unwrap_or_else(|_| Some(format!("<{}>", array.data_type())))
}
