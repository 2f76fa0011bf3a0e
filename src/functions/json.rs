//! Operators and functions that take JSON apart.
//!
//! A part of a value is a slice of its text. That of a `jsonb` is in normal form already, so both types
//! share all their code.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};

use super::call::Input;
use super::{Call, Overload};
use crate::data::SqlType::{self, Integer, Json, Jsonb, Text};
use crate::data::json::{self, Kind};
use crate::data::text;
use crate::error::{Error, Result, SqlState};

pub fn overloads() -> Vec<Overload> {
    let mut overloads = Vec::new();
    for (json, [type_of, array_length]) in
        [(Json, ["json_typeof", "json_array_length"]), (Jsonb, ["jsonb_typeof", "jsonb_array_length"])]
    {
        let is_jsonb = json == Jsonb;
        for (step, path, result) in [("->", "#>", json.clone()), ("->>", "#>>", Text)] {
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
                Overload::new(path, [json.clone(), SqlType::Array(Box::new(Text))], result, |call| {
                    select(call, follow)
                }),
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
    let as_text = *call.result == Text;
    call.map(|(json, key): (&[u8], K)| match pick(text::from_bytes(json)?, key)? {
        Some(part) if as_text => json::to_text(part),
        part => Ok(part.map(|part| Cow::from(part.trim_ascii()))),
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

/// A negative index counts from the end.
fn element(json: &str, index: i32) -> Result<Option<&str>> {
    if Kind::of(json) != Kind::Array {
        return Ok(None);
    }
    let elements = json::elements(json)?;
    let index = if index < 0 { elements.len().checked_add_signed(index as isize) } else { Some(index as usize) };
    Ok(index.and_then(|index| elements.get(index).copied()))
}

fn follow<'a>(mut json: &'a str, path: Path) -> Result<Option<&'a str>> {
    for step in path.range.map(|index| path.steps.is_valid(index).then(|| path.steps.value(index))) {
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
    Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("cannot get array length of {what}")))
}

/// A `text[]` argument.
struct Path<'a> {
    steps: &'a StringViewArray,
    range: std::ops::Range<usize>,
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
