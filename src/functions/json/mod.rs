//! Operators and functions of JSON. This file has those that pick a part, and what the others share.
//!
//! A part of a value is a slice of its text. That of a `jsonb` is in normal form already, so both types
//! share all their code.

mod build;
mod contain;
mod edit;
pub mod equality;
mod record;
pub mod sets;

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use smallvec::SmallVec;

pub use self::build::{AGGREGATES, ARRAY_OF_ROWS, MEMBER, ROW};
pub use self::record::FIELD;
use super::call::{Input, Inputs, VALUE_BYTES_MAX, check_size};
use super::{Call, Overload};
use crate::data::SqlType::{self, Integer, Json, Jsonb, Text};
use crate::data::json::{self, Kind};
use crate::data::text;
use crate::error::{Error, Result, SqlState};

pub fn overloads() -> Vec<Overload> {
    let mut overloads = [
        build::overloads(),
        contain::overloads(),
        edit::overloads(),
        equality::overloads(),
        record::overloads(),
        sets::overloads(),
    ]
    .concat();
    for (json, [type_of, array_length, extract, extract_text]) in [
        (Json, ["json_typeof", "json_array_length", "json_extract_path", "json_extract_path_text"]),
        (Jsonb, ["jsonb_typeof", "jsonb_array_length", "jsonb_extract_path", "jsonb_extract_path_text"]),
    ] {
        let is_jsonb = json == Jsonb;
        for (step, path, extract, result) in [("->", "#>", extract, json.clone()), ("->>", "#>>", extract_text, Text)] {
            overloads.extend([
                Overload::new(step, [json.clone(), Text], result.clone(), |call| select(call, member)),
                Overload::new(step, [json.clone(), Integer], result.clone(), move |call| {
                    select(call, |json, index| match Kind::of(json) {
                        // PostgreSQL holds a scalar jsonb as an array of one, and lets that show.
                        kind if is_jsonb && !matches!(kind, Kind::Array | Kind::Object) => {
                            Ok(matches!(index, 0 | -1).then_some(json))
                        }
                        _ => element(json, index),
                    })
                }),
                Overload::new(path, [json.clone(), SqlType::Array(Box::new(Text))], result.clone(), |call| {
                    select(call, |json, path: Path| follow(json, path.steps()))
                }),
                Overload::new(extract, [json.clone(), Text], result, extract_path).variadic(),
            ]);
        }
        overloads.extend([
            Overload::new(type_of, [json.clone()], Text, |call| {
                call.map(|json| Ok(Kind::of(text::from_bytes(json)?).name()))
            }),
            Overload::new(array_length, [json], Integer, |call| call.map(|json| length(text::from_bytes(json)?))),
        ]);
    }
    overloads
}

/// Gives the part that `pick` finds, as JSON or as text.
fn select<'a, K: Input<'a>>(call: &Call<'a>, pick: impl Fn(&'a str, K) -> Result<Option<&'a str>>) -> Result<ArrayRef> {
    call.map(|(json, key): (&[u8], K)| pick(text::from_bytes(json)?, key)?.map_or(Ok(None), |part| result(call, part)))
}

#[inline]
fn result<'a>(call: &Call<'_>, part: &'a str) -> Result<Option<Cow<'a, str>>> {
    if matches!(call.result, Text) { json::to_text(part) } else { Ok(Some(part.trim_ascii().into())) }
}

fn extract_path(call: &Call<'_>) -> Result<ArrayRef> {
    let jsons = <&[u8]>::readers(call.arguments);
    call.write_rows(|row, out| {
        if call.arguments.iter().any(|argument| argument.is_null(row)) {
            return Ok(false);
        }
        let steps = call.arguments[1..].iter().map(|step| Some(step.array.as_string_view().value(step.index(row))));
        let part = follow(text::from_bytes(<&[u8] as Inputs>::read(&jsons, row))?, steps)?;
        let part = part.map_or(Ok(None), |part| result(call, part))?;
        Ok(part.map(|part| out.extend_from_slice(part.as_bytes())).is_some())
    })
}

/// Of equal keys, the last counts.
fn member<'a>(json: &'a str, key: &str) -> Result<Option<&'a str>> {
    let mut found = None;
    if Kind::of(json) == Kind::Object {
        json::members(json, |name, value| found = if name == key { Some(value) } else { found })?;
    }
    Ok(found)
}

/// Where `index` is in an array of `length`. A negative index counts from the end.
fn place(index: i32, length: usize) -> Option<usize> {
    if index < 0 { length.checked_add_signed(index as isize) } else { Some(index as usize).filter(|it| *it < length) }
}

fn element(json: &str, index: i32) -> Result<Option<&str>> {
    if Kind::of(json) != Kind::Array {
        return Ok(None);
    }
    let elements = json::elements(json)?;
    Ok(place(index, elements.len()).map(|index| elements[index]))
}

fn follow<'a, 's>(mut json: &'a str, steps: impl Iterator<Item = Option<&'s str>>) -> Result<Option<&'a str>> {
    for step in steps {
        let part = match (step, step.and_then(|step| step.parse().ok())) {
            (_, Some(index)) if Kind::of(json) == Kind::Array => element(json, index)?,
            (Some(key), _) => member(json, key)?,
            (None, _) => None,
        };
        let Some(part) = part else { return Ok(None) };
        json = part;
    }
    Ok(Some(json))
}

fn length(json: &str) -> Result<i32> {
    let what = match Kind::of(json) {
        Kind::Array => return Ok(json::elements(json)?.len() as i32),
        Kind::Object => "a non-array",
        _ => "a scalar",
    };
    Err(invalid(format!("cannot get array length of {what}")))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

/// A key, and the text of its value.
type Pair<'a> = (Cow<'a, str>, &'a str);

fn pairs(object: &str) -> Result<SmallVec<[Pair<'_>; 16]>> {
    let mut pairs = SmallVec::new();
    json::members(object, |key, value| pairs.push((key, value)))?;
    Ok(pairs)
}

/// The contents of a `jsonb` that is a string.
fn string(json: &str) -> Option<Cow<'_, str>> {
    if Kind::of(json) == Kind::String { json::to_text(json).ok()? } else { None }
}

/// Writes `items` between brackets, within the limit on size.
fn write_list<T>(
    [open, separator, close]: [&str; 3],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<bool> {
    out.extend_from_slice(open.as_bytes());
    for (index, item) in items.into_iter().enumerate() {
        out.extend_from_slice(if index > 0 { separator.as_bytes() } else { b"" });
        write(item, out)?;
        check_size(out.len(), VALUE_BYTES_MAX)?;
    }
    out.extend_from_slice(close.as_bytes());
    Ok(true)
}

/// As [`Call::write_rows`], for a function that writes any JSON text: a `jsonb` result is put in normal form.
fn write_json(call: &Call<'_>, mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<bool>) -> Result<ArrayRef> {
    let mut loose = Vec::new();
    call.write_rows(|row, out| {
        if !matches!(call.result, Jsonb) {
            return write(row, out);
        }
        loose.clear();
        Ok(write(row, &mut loose)? && json::normalize(text::from_bytes(&loose)?, out).map(|()| true)?)
    })
}

/// As [`write_json`], for the rows in which no argument is NULL.
fn rewrite<'a, I: Inputs<'a>>(call: &Call<'a>, write: impl Fn(I, &mut Vec<u8>) -> Result<bool>) -> Result<ArrayRef> {
    let (readers, nulls) = (I::readers(call.arguments), call.nulls());
    write_json(call, |row, out| {
        Ok(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) && write(I::read(&readers, row), out)?)
    })
}

/// A `text[]` argument.
struct Path<'a> {
    steps: &'a StringViewArray,
    range: std::ops::Range<usize>,
}

impl<'a> Path<'a> {
    fn steps(&self) -> impl Iterator<Item = Option<&'a str>> + use<'a> {
        let steps = self.steps;
        self.range.clone().map(move |index| steps.is_valid(index).then(|| steps.value(index)))
    }
}

impl<'a> Input<'a> for Path<'a> {
    type Reader = (&'a [i32], &'a StringViewArray);

    fn reader(array: &'a ArrayRef) -> Self::Reader {
        (array.as_list().value_offsets(), array.as_list::<i32>().values().as_string_view())
    }

    fn read(&(offsets, steps): &Self::Reader, index: usize) -> Self {
        Self { steps, range: offsets[index] as usize..offsets[index + 1] as usize }
    }
}

#[cfg(test)]
mod tests {
    use crate::data::SqlType::*;
    use crate::data::tests::array_of;
    use crate::functions::datetime::tests::check;

    #[test]
    fn steps_and_paths() {
        check("->", &[(Json, r#"{"a": 1, "a": [1,2]}"#), (Text, "a")], "[1,2]");
        check("->", &[(Jsonb, r#"{"b": [1, "x"], "a": null}"#), (Text, "a")], "null");
        check("->>", &[(Jsonb, r#"{"b": [1, "x"], "a": null}"#), (Text, "a")], "NULL");
        check("->>", &[(Json, r#"["\u00e9", 1]"#), (Integer, "-2")], "é");
        check("->", &[(Json, "[1]"), (Text, "0")], "NULL");
        check("->", &[(Jsonb, "7"), (Integer, "0")], "7");
        check("#>", &[(Jsonb, r#"{"b": [1, "x"], "a": null}"#), (array_of(Text), "{b,-1}")], r#""x""#);
        check("#>>", &[(Jsonb, r#"{"b": [1, "x"], "a": null}"#), (array_of(Text), "{b,1}")], "x");
        check("#>", &[(Jsonb, r#"{"b": [1, "x"], "a": null}"#), (array_of(Text), "{b,NULL}")], "NULL");
    }

    #[test]
    fn kinds_and_lengths() {
        check("json_typeof", &[(Json, " -1")], "number");
        check("jsonb_array_length", &[(Jsonb, "[1, [2, 3]]")], "2");
        check("json_array_length", &[(Json, "{}")], "error 22023");
    }
}
