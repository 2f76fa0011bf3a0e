//! JSON from SQL values, and JSON written anew.
//!
//! Each function writes `json` as PostgreSQL spaces it. Its `jsonb` twin puts that text in normal form.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::{invalid, pairs, rewrite, write_json, write_list};
use crate::data::SqlType::{self, Json, Jsonb, Text};
use crate::data::json::{self, Kind};
use crate::data::{ColumnWriter, text};
use crate::error::Result;
use crate::functions::array::{span, values};
use crate::functions::text::append;
use crate::functions::{Argument, Call, Overload, Parameter};

/// The name of the function that writes one key and value, for `json_object_agg` to gather.
pub const MEMBER: &str = "json member";
/// Writes a row as an object. It takes whether there is no row, and then the name and the value of each column.
pub const ROW: &str = "json row";
/// Makes the result of `json_agg` of rows, which has each on a line of its own.
pub const ARRAY_OF_ROWS: &str = "json array of rows";
/// Each aggregate that builds JSON, and the function that makes its result of an `array_agg`.
pub const AGGREGATES: [(&str, &str); 4] = [
    ("json_agg", "json array of"),
    ("jsonb_agg", "jsonb array of"),
    ("json_object_agg", "json object of"),
    ("jsonb_object_agg", "jsonb object of"),
];

pub(super) fn overloads() -> Vec<Overload> {
    use Parameter::{Any, Array};
    let mut overloads = vec![
        Overload::new("array_to_json", [Array], Json, convert).zoned(),
        Overload::new(ROW, [SqlType::Boolean.into(), Any], Json, row_object).variadic().zoned(),
        Overload::new(ROW, [SqlType::Boolean], Json, row_object),
        Overload::new(ARRAY_OF_ROWS, [Array], Json, |call| gathered_array(call, b"\n ")),
        Overload::new("jsonb_pretty", [Jsonb], Text, |call| {
            call.write(|json, out| write_indented(json, 0, out).map(|()| true))
        }),
        Overload::new(MEMBER, [Any, Any], Text, |call| {
            let arguments = Value::all(call)?;
            call.write_rows(|row, out| write_member(&arguments, b" : ", row, out).map(|()| true))
        })
        .zoned(),
    ];
    let names = [
        (Json, ["to_json", "json_build_array", "json_build_object", "json_strip_nulls"]),
        (Jsonb, ["to_jsonb", "jsonb_build_array", "jsonb_build_object", "jsonb_strip_nulls"]),
    ];
    for (index, (json, [to_json, build_array, build_object, strip_nulls])) in names.into_iter().enumerate() {
        overloads.extend([
            Overload::new(to_json, [Any], json.clone(), convert).zoned(),
            Overload::nullary(build_array, json.clone(), array),
            Overload::new(build_array, [Any], json.clone(), array).variadic().zoned(),
            Overload::nullary(build_object, json.clone(), object),
            Overload::new(build_object, [Any], json.clone(), object).variadic().zoned(),
            Overload::new(AGGREGATES[index].1, [Array], json.clone(), |call| gathered_array(call, b"")).zoned(),
            Overload::new(AGGREGATES[index + 2].1, [SqlType::Array(Box::new(Text))], json.clone(), gathered_object),
            Overload::new(strip_nulls, [json.clone()], json, |call| {
                rewrite(call, |json, out| write_without_nulls(text::from_bytes(json)?, 0, out))
            }),
        ]);
    }
    overloads
}

/// An argument, as it is written in JSON.
struct Value<'a> {
    argument: &'a Argument,
    writer: ColumnWriter<'a>,
}

impl<'a> Value<'a> {
    fn new(argument: &'a Argument, call: &Call<'_>) -> Result<Self> {
        Ok(Self { argument, writer: ColumnWriter::new(&argument.array, call.zone)? })
    }

    fn all(call: &Call<'a>) -> Result<Vec<Self>> {
        call.arguments.iter().map(|argument| Self::new(argument, call)).collect()
    }

    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        match self.argument.array.data_type() {
            // A `json` keeps its line breaks.
            DataType::LargeBinary if !self.argument.is_null(row) => {
                self.writer.write_text(self.argument.index(row), out)
            }
            _ => self.writer.write_json(self.argument.index(row), out),
        }
        Ok(())
    }

    fn write_key(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        if self.argument.is_null(row) {
            return Err(invalid("null value not allowed for object key"));
        }
        if let DataType::List(_) | DataType::LargeBinary | DataType::LargeUtf8 = self.argument.array.data_type() {
            return Err(invalid("key value must be scalar, not array, composite, or json"));
        }
        let start = out.len();
        self.write(row, out)?;
        if out[start] != b'"' {
            out.insert(start, b'"');
            out.push(b'"');
        }
        Ok(())
    }
}

fn convert(call: &Call<'_>) -> Result<ArrayRef> {
    let value = Value::new(&call.arguments[0], call)?;
    write_json(call, |row, out| value.write(row, out).map(|()| !value.argument.is_null(row)))
}

fn array(call: &Call<'_>) -> Result<ArrayRef> {
    let arguments = Value::all(call)?;
    write_json(call, |row, out| write_list(["[", ", ", "]"], &arguments, out, |value, out| value.write(row, out)))
}

fn object(call: &Call<'_>) -> Result<ArrayRef> {
    if call.arguments.len() % 2 == 1 {
        return Err(invalid("argument list must have even number of elements")
            .with_hint("The arguments must consist of alternating keys and values."));
    }
    let arguments = Value::all(call)?;
    write_json(call, |row, out| {
        write_list(["{", ", ", "}"], arguments.chunks(2), out, |pair, out| write_member(pair, b" : ", row, out))
    })
}

fn row_object(call: &Call<'_>) -> Result<ArrayRef> {
    let (is_missing, arguments) = (&call.arguments[0], Value::all(call)?);
    write_json(call, |row, out| {
        let members = arguments[1..].chunks_exact(2);
        Ok(!is_missing.array.as_boolean().value(is_missing.index(row))
            && write_list(["{", ",", "}"], members, out, |pair, out| write_member(pair, b":", row, out))?)
    })
}

fn write_member(pair: &[Value<'_>], colon: &[u8], row: usize, out: &mut Vec<u8>) -> Result<()> {
    pair[0].write_key(row, out)?;
    out.extend_from_slice(colon);
    pair[1].write(row, out)
}

/// `line_break` goes before each element but the first, unless that is NULL.
fn gathered_array(call: &Call<'_>, line_break: &[u8]) -> Result<ArrayRef> {
    let elements = Argument { array: values(&call.arguments[0]).clone(), constant: false };
    let elements = Value::new(&elements, call)?;
    write_json(call, |row, out| match span(&call.arguments[0], row) {
        Some(span) => write_list(["[", ", ", "]"], span.clone(), out, |index, out| {
            if index > span.start && !elements.argument.is_null(index) {
                out.extend_from_slice(line_break);
            }
            elements.write(index, out)
        }),
        None => Ok(false),
    })
}

fn gathered_object(call: &Call<'_>) -> Result<ArrayRef> {
    let members = values(&call.arguments[0]).as_string_view();
    write_json(call, |row, out| match span(&call.arguments[0], row) {
        Some(span) => {
            write_list(["{ ", ", ", " }"], span, out, |index, out| append(out, &[members.value(index)]).map(drop))
        }
        None => Ok(false),
    })
}

fn write_without_nulls(json: &str, depth: usize, out: &mut Vec<u8>) -> Result<bool> {
    json::check_depth(depth.saturating_sub(1))?;
    match Kind::of(json) {
        Kind::Array => write_list(["[", ",", "]"], json::elements(json)?, out, |element, out| {
            write_without_nulls(element, depth + 1, out).map(drop)
        }),
        Kind::Object => {
            let kept = pairs(json)?.into_iter().filter(|(_, value)| Kind::of(value) != Kind::Null);
            write_list(["{", ",", "}"], kept, out, |(key, value), out| {
                json::write_string(&key, out);
                out.push(b':');
                write_without_nulls(value, depth + 1, out).map(drop)
            })
        }
        _ => append(out, &[json.trim_ascii()]),
    }
}

fn write_indented(json: &str, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let break_line = |depth: usize, out: &mut Vec<u8>| {
        out.push(b'\n');
        out.resize(out.len() + 4 * depth, b' ');
    };
    let close = match Kind::of(json) {
        Kind::Array => write_list(["[", ",", ""], json::elements(json)?, out, |element, out| {
            break_line(depth + 1, out);
            write_indented(element, depth + 1, out)
        })
        .map(|_| b']')?,
        Kind::Object => write_list(["{", ",", ""], pairs(json)?, out, |(key, value), out| {
            break_line(depth + 1, out);
            json::write_string(&key, out);
            out.extend_from_slice(b": ");
            write_indented(value, depth + 1, out)
        })
        .map(|_| b'}')?,
        _ => return append(out, &[json]).map(drop),
    };
    break_line(depth, out);
    out.push(close);
    Ok(())
}
