//! Functions of text and bytea.
//!
//! DataFusion's kernels serve where they agree with PostgreSQL. The rest are here for their errors, their
//! treatment of NULL and of other types, or because what they build needs a limit.

use std::io::Write;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::common::ScalarValue;
use datafusion::config::ConfigOptions;
use datafusion::functions::{crypto, string, unicode};
use datafusion::logical_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};
use memchr::memmem::Finder;

use super::call::{Parsed, VALUE_BYTES_MAX, check_size};
use super::{Argument, Call, Overload, Parameter, cast};
use crate::data::{ColumnWriter, SqlType, Texts, compacted, find_each, is_surely_ascii};
use crate::error::{Error, Result, SqlState};

/// One of DataFusion's functions, between conversions from our layouts and to them.
fn borrowed(name: &'static str, parameters: &[SqlType], result: SqlType, function: Arc<ScalarUDF>) -> Overload {
    let config_options = Arc::new(ConfigOptions::new());
    Overload::new(name, parameters.to_vec(), result, move |call| {
        let convert = |argument: &Argument| -> Result<ColumnarValue> {
            let array = match argument.array.data_type() {
                DataType::Int32 => arrow::compute::cast(&argument.array, &DataType::Int64)?,
                _ => argument.array.clone(),
            };
            Ok(if argument.constant { ScalarValue::try_from_array(&array, 0)?.into() } else { array.into() })
        };
        let args = call.arguments.iter().map(convert).collect::<Result<Vec<_>>>()?;
        let arg_fields: Vec<_> = args.iter().map(|value| Arc::new(Field::new("", value.data_type(), true))).collect();
        let scalar_arguments = &vec![None; args.len()];
        let return_field =
            function.return_field_from_args(ReturnFieldArgs { arg_fields: &arg_fields, scalar_arguments })?;
        let (number_rows, config_options) = (call.rows, config_options.clone());
        let value = function.invoke_with_args(ScalarFunctionArgs {
            args,
            arg_fields,
            number_rows,
            return_field,
            config_options,
        })?;
        Ok(arrow::compute::cast(&value.into_array(call.rows)?, &call.result.arrow())?)
    })
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

/// The offset of character `count`, or the end.
pub(super) fn offset(text: &str, count: usize) -> usize {
    match text.get(..count) {
        Some(prefix) if prefix.is_ascii() => count,
        _ => text.char_indices().nth(count).map_or(text.len(), |(offset, _)| offset),
    }
}

/// How many units a substring skips, and how many it takes.
fn extent(start: i32, length: Option<i32>) -> Result<(usize, usize)> {
    let skipped = (i64::from(start) - 1).max(0);
    match length {
        None => Ok((skipped as usize, usize::MAX)),
        Some(..0) => Err(Error::new(SqlState::SUBSTRING_ERROR, "negative substring length not allowed")),
        Some(length) => Ok((skipped as usize, (i64::from(start) - 1 + i64::from(length) - skipped).max(0) as usize)),
    }
}

fn substring(text: &str, start: i32, length: Option<i32>) -> Result<&str> {
    let (skipped, taken) = extent(start, length)?;
    let rest = &text[offset(text, skipped)..];
    Ok(if taken >= rest.len() { rest } else { &rest[..offset(rest, taken)] })
}

fn subbytes(bytes: &[u8], start: i32, length: Option<i32>) -> Result<&[u8]> {
    let (skipped, taken) = extent(start, length)?;
    let rest = &bytes[skipped.min(bytes.len())..];
    Ok(&rest[..taken.min(rest.len())])
}

fn overlay(text: &str, placed: &str, start: i32, length: i32, out: &mut Vec<u8>) -> Result<bool> {
    let before = substring(text, 1, Some(start.saturating_sub(1)))?;
    append(out, &[before, placed, substring(text, start.saturating_add(length), None)?])
}

/// Adds `pieces` to `out`, within the limit on size.
#[inline(always)]
pub(super) fn append(out: &mut Vec<u8>, pieces: &[impl AsRef<[u8]>]) -> Result<bool> {
    for piece in pieces {
        check_size(out.len() + piece.as_ref().len(), VALUE_BYTES_MAX)?;
        out.extend_from_slice(piece.as_ref());
    }
    Ok(true)
}

fn pad(text: &str, length: i32, fill: &str, left: bool, out: &mut Vec<u8>) -> Result<bool> {
    let length = length.max(0) as usize;
    check_size(length, VALUE_BYTES_MAX)?;
    let text = &text[..offset(text, length)];
    let (missing, fill_length) = (length - text.chars().count(), fill.chars().count().max(1));
    append(out, &[if left { "" } else { text }])?;
    for _ in 0..missing / fill_length {
        append(out, &[fill])?;
    }
    append(out, &[&fill[..offset(fill, missing % fill_length)], if left { text } else { "" }])
}

fn split_part(call: &Call<'_>) -> Result<ArrayRef> {
    let mut finder = Parsed::new();
    call.map(|(text, separator, field): (&str, &str, i32)| {
        let index = field.unsigned_abs().checked_sub(1).ok_or_else(|| invalid("field position must not be zero"))?;
        if separator.is_empty() {
            return Ok(if index == 0 { text } else { "" });
        }
        let finder = finder.get(separator, |it| Ok(Finder::new(it)))?;
        let count = || finder.find_iter(text.as_bytes()).count() as u32;
        let Some(index) = (if field > 0 { Some(index) } else { count().checked_sub(index) }) else { return Ok("") };
        let (mut start, mut passed) = (0, 0);
        let end = find_all(finder, text, |at| {
            if passed == index {
                return ControlFlow::Break(at);
            }
            (start, passed) = (at + separator.len(), passed + 1);
            ControlFlow::Continue(())
        });
        Ok(if passed == index { &text[start..end.break_value().unwrap_or(text.len())] } else { "" })
    })
}

#[inline(always)]
fn find_all<T>(finder: &Finder, text: &str, found: impl FnMut(usize) -> ControlFlow<T>) -> ControlFlow<T> {
    match finder.needle() {
        [] => ControlFlow::Continue(()),
        [byte] => find_each(*byte, text.as_bytes(), found),
        _ => finder.find_iter(text.as_bytes()).try_for_each(found),
    }
}

fn replace(call: &Call<'_>) -> Result<ArrayRef> {
    let mut finder = Parsed::new();
    call.write(|(text, from, to): (&str, &str, &str), out| {
        let (finder, mut done) = (finder.get(from, |it| Ok(Finder::new(it)))?, 0);
        let failure = find_all(finder, text, |at| {
            let before = &text.as_bytes()[std::mem::replace(&mut done, at + from.len())..at];
            append(out, &[before, to.as_bytes()]).err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
        });
        failure.break_value().map_or_else(|| append(out, &[&text[done..]]), Err)
    })
}

fn recase(call: &Call<'_>, of_ascii: impl Fn(&u8) -> u8, of_any: fn(&str) -> String) -> Result<ArrayRef> {
    let texts = compacted(&call.arguments[0].array);
    if is_surely_ascii(texts.as_string_view()) {
        return Ok(Texts::with_letters(texts.as_string_view(), of_ascii));
    }
    call.write(|text: &str, out| {
        match text.is_ascii() {
            true => out.extend(text.as_bytes().iter().map(&of_ascii)),
            false => out.extend(of_any(text).bytes()),
        }
        Ok(true)
    })
}

fn length(call: &Call<'_>) -> Result<ArrayRef> {
    let texts = call.arguments[0].array.as_string_view();
    if is_surely_ascii(texts) {
        return Ok(arrow::compute::kernels::length::length(texts)?);
    }
    call.map(|text: &str| Ok(if text.is_ascii() { text.len() } else { text.chars().count() } as i32))
}

fn chr(code: i32, out: &mut Vec<u8>) -> Result<bool> {
    let too_large = |message| Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    match char::from_u32(code as u32) {
        _ if code < 0 => Err(invalid("character number must be positive")),
        Some('\0') => too_large("null character not permitted".to_owned()),
        Some(character) => append(out, &[character.encode_utf8(&mut [0; 4])]),
        None => too_large(format!("requested character not valid for encoding: {code}")),
    }
}

/// `||`, which casts an argument of another type to text.
fn join(call: &Call<'_>) -> Result<ArrayRef> {
    let convert = |argument: &Argument| {
        let array = cast::cast(&argument.array, call.result, cast::Context::Explicit, call.zone)?;
        Ok(Argument { array, constant: argument.constant })
    };
    let arguments = call.arguments.iter().map(convert).collect::<Result<Vec<_>>>()?;
    Call::new(&arguments, call.rows, call.result, call.zone).write(|(a, b): (&[u8], &[u8]), out| append(out, &[a, b]))
}

/// The arguments of a call, as they are printed.
struct Printed<'a>(Vec<(&'a Argument, ColumnWriter<'a>)>);

impl<'a> Printed<'a> {
    fn new(call: &Call<'a>) -> Result<Self> {
        let writer = |argument: &'a Argument| Ok((argument, ColumnWriter::new(&argument.array, call.zone)?));
        call.arguments.iter().map(writer).collect::<Result<_>>().map(Self)
    }

    /// Writes nothing for a NULL, and returns whether there was a value.
    fn write(&self, index: usize, row: usize, out: &mut Vec<u8>) -> Result<bool> {
        let (argument, writer) = &self.0[index];
        if !argument.is_null(row) {
            writer.write_text(argument.index(row), out);
        }
        check_size(out.len(), VALUE_BYTES_MAX).map(|()| !argument.is_null(row))
    }
}

fn concat(call: &Call<'_>, separated: bool) -> Result<ArrayRef> {
    let printed = Printed::new(call)?;
    call.write_rows(|row, out| {
        let present =
            (usize::from(separated)..call.arguments.len()).filter(|index| !call.arguments[*index].is_null(row));
        for (count, index) in present.enumerate() {
            if separated && count > 0 {
                printed.write(0, row, out)?;
            }
            printed.write(index, row, out)?;
        }
        Ok(!(separated && call.arguments[0].is_null(row)))
    })
}

fn quote_identifier(name: &str, out: &mut Vec<u8>) -> Result<bool> {
    append(out, &[&*super::identifier::quoted(name)])
}

fn quote_literal(text: &str, out: &mut Vec<u8>) -> Result<bool> {
    append(out, &[if text.contains('\\') { "E'" } else { "'" }, &text.replace('\\', r"\\").replace('\'', "''"), "'"])
}

fn quote(call: &Call<'_>, null: Option<&str>) -> Result<ArrayRef> {
    let argument = &call.arguments[0];
    let texts = cast::cast(&argument.array, &SqlType::Text, cast::Context::Explicit, call.zone)?;
    call.write_rows(|row, out| match argument.is_null(row) {
        true => null.map_or(Ok(false), |null| append(out, &[null])),
        false => quote_literal(texts.as_string_view().value(row), out),
    })
}

/// `format`, whose specifiers are `%[position$][-][width]` and then `s`, `I` or `L`.
fn format(call: &Call<'_>) -> Result<ArrayRef> {
    fn number<'a>(rest: &mut &'a str) -> Option<usize> {
        let (digits, after): (&str, &'a str) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        *rest = after;
        (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
    }
    let (printed, pattern) = (Printed::new(call)?, &call.arguments[0]);
    let (mut value, mut quoted) = (Vec::new(), Vec::new());
    call.write_rows(|row, out| {
        if pattern.is_null(row) {
            return Ok(false);
        }
        let (mut rest, mut index) = (pattern.array.as_string_view().value(pattern.index(row)), 0);
        while let Some((before, specifier)) = rest.split_once('%') {
            append(out, &[before])?;
            if let Some(after) = specifier.strip_prefix('%') {
                out.push(b'%');
                rest = after;
                continue;
            }
            rest = specifier;
            (index, rest) = match (number(&mut rest), rest.strip_prefix('$')) {
                (Some(position), Some(after)) => (position, after),
                _ => (index + 1, specifier),
            };
            let pad_left = !rest.starts_with('-');
            rest = rest.trim_start_matches('-');
            let width = number(&mut rest).unwrap_or(0);
            let kind = rest.chars().next().ok_or_else(|| invalid("unterminated format() type specifier"))?;
            if !matches!(kind, 's' | 'I' | 'L') {
                return Err(invalid(format!("unrecognized format() type specifier \"{kind}\"")));
            }
            rest = &rest[1..];
            if index == 0 || index >= call.arguments.len() {
                return Err(invalid("too few arguments for format()"));
            }
            value.clear();
            quoted.clear();
            let present = printed.write(index, row, &mut value)?;
            let text = String::from_utf8_lossy(&value);
            match (kind, present) {
                ('I', true) => quote_identifier(&text, &mut quoted)?,
                ('L', true) => quote_literal(&text, &mut quoted)?,
                ('L', false) => append(&mut quoted, &["NULL"])?,
                ('I', false) => {
                    let message = "null values cannot be formatted as an SQL identifier";
                    return Err(Error::new(SqlState::NULL_VALUE_NOT_ALLOWED, message));
                }
                _ => append(&mut quoted, &[&value])?,
            };
            let text = String::from_utf8_lossy(&quoted);
            pad(&text, width.max(text.chars().count()).try_into().unwrap_or(i32::MAX), " ", pad_left, out)?;
        }
        append(out, &[rest])
    })
}

fn unknown_encoding(name: &str) -> Error {
    match name {
        "escape" => Error::unsupported("the encoding \"escape\"", "Use hex or base64, or convert_from."),
        _ => invalid(format!("unrecognized encoding: \"{name}\"")),
    }
}

fn encode((bytes, encoding): (&[u8], &str), out: &mut Vec<u8>) -> Result<bool> {
    if encoding.eq_ignore_ascii_case("hex") {
        return append(out, &[hex::encode(bytes)]);
    }
    if !encoding.eq_ignore_ascii_case("base64") {
        return Err(unknown_encoding(encoding));
    }
    // 57 bytes fill a line of 76 characters.
    for line in bytes.chunks(57) {
        append(out, &[BASE64_STANDARD.encode(line).as_str(), if line.len() == 57 { "\n" } else { "" }])?;
    }
    Ok(true)
}

fn decode((text, encoding): (&str, &str)) -> Result<Vec<u8>> {
    let digits: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    match encoding.to_ascii_lowercase().as_str() {
        "hex" => hex::decode(digits).map_err(|_| invalid("invalid hexadecimal data")),
        "base64" => BASE64_STANDARD.decode(digits).map_err(|_| invalid("invalid base64 data")),
        _ => Err(unknown_encoding(encoding)),
    }
}

/// The bytes, if they are text in `encoding`, which must be UTF-8.
fn utf8<'a>((bytes, encoding): (&'a [u8], &str)) -> Result<&'a str> {
    if !["utf8", "utf-8"].iter().any(|name| encoding.eq_ignore_ascii_case(name)) {
        return Err(Error::unsupported(format!("conversion to or from encoding \"{encoding}\""), "Use UTF8."));
    }
    let text = std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\""))
}

pub(super) fn overloads() -> Vec<Overload> {
    use Parameter::Any;
    use SqlType::{BigInt, Boolean, Bytea, Integer, Text};
    let octets = |call: &Call<'_>| call.map(|bytes: &[u8]| Ok(bytes.len() as i32));
    let bits = |call: &Call<'_>| call.map(|bytes: &[u8]| Ok(bytes.len().saturating_mul(8) as i32));
    let mut overloads = vec![
        Overload::new("lower", [Text], Text, |call| recase(call, u8::to_ascii_lowercase, str::to_lowercase)),
        Overload::new("upper", [Text], Text, |call| recase(call, u8::to_ascii_uppercase, str::to_uppercase)),
        borrowed("initcap", &[Text], Text, unicode::initcap()),
        borrowed("reverse", &[Text], Text, unicode::reverse()),
        borrowed("ascii", &[Text], Integer, string::ascii()),
        borrowed("left", &[Text, Integer], Text, unicode::left()),
        borrowed("right", &[Text, Integer], Text, unicode::right()),
        borrowed("strpos", &[Text, Text], Integer, unicode::strpos()),
        borrowed("starts_with", &[Text, Text], Boolean, string::starts_with()),
        borrowed("^@", &[Text, Text], Boolean, string::starts_with()),
        borrowed("translate", &[Text, Text, Text], Text, unicode::translate()),
        borrowed("md5", &[Text], Text, crypto::md5()),
        borrowed("md5", &[Bytea], Text, crypto::md5()),
        borrowed("sha224", &[Bytea], Bytea, crypto::sha224()),
        borrowed("sha256", &[Bytea], Bytea, crypto::sha256()),
        borrowed("sha384", &[Bytea], Bytea, crypto::sha384()),
        borrowed("sha512", &[Bytea], Bytea, crypto::sha512()),
        Overload::new("length", [Bytea], Integer, octets),
        Overload::new("octet_length", [Text], Integer, octets),
        Overload::new("octet_length", [Bytea], Integer, octets),
        Overload::new("bit_length", [Text], Integer, bits),
        Overload::new("bit_length", [Bytea], Integer, bits),
        Overload::new("||", [Text, Text], Text, join),
        Overload::new("||", [Bytea, Bytea], Bytea, join),
        Overload::new("||", [Any, Text.into()], Text, join).zoned(),
        Overload::new("||", [Text.into(), Any], Text, join).zoned(),
        Overload::new("concat", [Any], Text, |call| concat(call, false)).variadic().zoned(),
        Overload::new("concat_ws", [Text.into(), Any], Text, |call| concat(call, true)).variadic().zoned(),
        Overload::new("format", [Text], Text, format),
        Overload::new("format", [Text.into(), Any], Text, format).variadic().zoned(),
        Overload::new("quote_ident", [Text], Text, |call| call.write(quote_identifier)),
        Overload::new("quote_literal", [Any], Text, |call| quote(call, None)).zoned(),
        Overload::new("quote_nullable", [Any], Text, |call| quote(call, Some("NULL"))).zoned(),
        Overload::new("split_part", [Text, Text, Integer], Text, split_part),
        Overload::new("replace", [Text, Text, Text], Text, replace),
        Overload::new("chr", [Integer], Text, |call| call.write(chr)),
        Overload::new("repeat", [Text, Integer], Text, |call| {
            call.write(|(text, count): (&str, i32), out| {
                check_size(text.len().saturating_mul(count.max(0) as usize), VALUE_BYTES_MAX)?;
                append(out, &[text.repeat(count.max(0) as usize)])
            })
        }),
        Overload::new("overlay", [Text, Text, Integer], Text, |call| {
            call.write(|(text, new, start): (_, &str, _), out| {
                overlay(text, new, start, new.chars().count() as i32, out)
            })
        }),
        Overload::new("overlay", [Text, Text, Integer, Integer], Text, |call| {
            call.write(|(text, new, start, length), out| overlay(text, new, start, length, out))
        }),
        Overload::new("to_hex", [Integer], Text, |call| call.write(|n: i32, out| Ok(write!(out, "{n:x}").is_ok()))),
        Overload::new("to_hex", [BigInt], Text, |call| call.write(|n: i64, out| Ok(write!(out, "{n:x}").is_ok()))),
        Overload::new("encode", [Bytea, Text], Text, |call| call.write(encode)),
        Overload::new("decode", [Text, Text], Bytea, |call| call.map(decode)),
        Overload::new("convert_from", [Bytea, Text], Text, |call| call.map(utf8)),
        Overload::new("convert_to", [Text, Text], Bytea, |call| call.map(utf8)),
    ];
    for name in ["length", "char_length", "character_length"] {
        overloads.push(Overload::new(name, [Text], Integer, length));
    }
    for (name, function) in [("btrim", string::btrim()), ("ltrim", string::ltrim()), ("rtrim", string::rtrim())] {
        overloads.push(borrowed(name, &[Text], Text, function.clone()));
        overloads.push(borrowed(name, &[Text, Text], Text, function));
    }
    for name in ["substr", "substring"] {
        overloads.extend([
            Overload::new(name, [Text, Integer], Text, |call| call.map(|(text, start)| substring(text, start, None))),
            Overload::new(name, [Bytea, Integer], Bytea, |call| {
                call.map(|(bytes, start)| subbytes(bytes, start, None))
            }),
            Overload::new(name, [Text, Integer, Integer], Text, |call| {
                call.map(|(text, start, length)| substring(text, start, Some(length)))
            }),
            Overload::new(name, [Bytea, Integer, Integer], Bytea, |call| {
                call.map(|(bytes, start, length)| subbytes(bytes, start, Some(length)))
            }),
        ]);
    }
    for (name, left) in [("lpad", true), ("rpad", false)] {
        overloads.extend([
            Overload::new(name, [Text, Integer], Text, move |call| {
                call.write(|(text, length), out| pad(text, length, " ", left, out))
            }),
            Overload::new(name, [Text, Integer, Text], Text, move |call| {
                call.write(|(text, length, fill), out| pad(text, length, fill, left, out))
            }),
        ]);
    }
    overloads
}
