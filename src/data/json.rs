//! JSON values, kept as text and taken apart one level at a time, so that numbers stay exact.
//!
//! `jsonb` is the normal form that PostgreSQL prints: keys ordered by length and then by bytes, the last
//! of any duplicates, one space after `:` and `,`, the fewest escapes, and numbers without exponents.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::numeric::Written;
use crate::error::{Error, Result, SqlState};

const DEPTH_MAX: usize = 128;
/// Enough for any double, and it bounds how much longer the normal form is than its input.
const EXPONENT_MAX: i64 = 400;
const NORMAL_BYTES_MAX: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    /// `json` is valid.
    #[inline]
    pub fn of(json: &str) -> Self {
        match json.trim_ascii_start().as_bytes().first() {
            Some(b'{') => Self::Object,
            Some(b'[') => Self::Array,
            Some(b'"') => Self::String,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'n') | None => Self::Null,
            Some(_) => Self::Number,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Number => "number",
            Self::String => "string",
            Self::Array => "array",
            Self::Object => "object",
        }
    }
}

#[cold]
fn invalid(error: serde_json::Error) -> Error {
    Error::new(SqlState::INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json")
        .with_detail(format!("The parser reports: {error}."))
}

pub fn validate(text: &str) -> Result<&str> {
    serde_json::from_str::<IgnoredAny>(text).map(|_| text).map_err(invalid)
}

/// Calls `each` with every key of an object and the text of its value. Checks the whole object.
#[inline]
pub fn members<'a>(object: &'a str, each: impl FnMut(Cow<'a, str>, &'a str)) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

    struct Members<F>(F);

    impl<'a, F: FnMut(Cow<'a, str>, &'a str)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry::<Key, &RawValue>()? {
                self.0(key.0, value.get());
            }
            Ok(())
        }
    }

    let mut parser = serde_json::Deserializer::from_str(object);
    parser.deserialize_map(Members(each)).and_then(|()| parser.end()).map_err(invalid)
}

/// The text of each element of an array.
pub fn elements(array: &str) -> Result<SmallVec<[&str; 16]>> {
    struct Elements;

    impl<'a> Visitor<'a> for Elements {
        type Value = SmallVec<[&'a str; 16]>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| array.next_element().transpose()).map(|value| value.map(RawValue::get)).collect()
        }
    }

    serde_json::Deserializer::from_str(array).deserialize_seq(Elements).map_err(invalid)
}

/// A valid value as SQL text: a string's contents, NULL for `null`, and anything else as it stands.
#[inline]
pub fn to_text(json: &str) -> Result<Option<Cow<'_, str>>> {
    Ok(match Kind::of(json) {
        Kind::Null => None,
        Kind::String => Some(contents(json.trim_ascii())?),
        _ => Some(json.trim_ascii().into()),
    })
}

#[inline]
fn contents(string: &str) -> Result<Cow<'_, str>> {
    match string.get(1..string.len() - 1) {
        Some(plain) if !plain.as_bytes().contains(&b'\\') => Ok(plain.into()),
        _ => without_nul(serde_json::from_str::<String>(string).map_err(invalid)?.into()),
    }
}

fn without_nul(text: Cow<'_, str>) -> Result<Cow<'_, str>> {
    if text.contains('\0') {
        let error = Error::new(SqlState::UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence");
        return Err(error.with_detail("\\u0000 cannot be converted to text."));
    }
    Ok(text)
}

pub fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a string can be written to memory");
}

/// Writes the `jsonb` form of `text` into an empty buffer.
pub fn normalize(text: &str, out: &mut Vec<u8>) -> Result<()> {
    write_normal(&mut validate(text)?.trim_ascii(), 0, out)
}

/// Refuses an array or object that lies within `depth` others, if those are too many.
pub fn check_depth(depth: usize) -> Result<()> {
    if depth < DEPTH_MAX {
        return Ok(());
    }
    let message = format!("jsonb value is nested more than {DEPTH_MAX} levels deep");
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).with_hint("Use the type json."))
}

/// Takes a scalar, a key or a mark off the front of valid JSON, and the space after it.
#[inline]
fn take_token<'a>(json: &mut &'a str) -> &'a str {
    let bytes = json.as_bytes();
    let len = match bytes[0] {
        b'[' | b']' | b'{' | b'}' | b',' | b':' => 1,
        b'"' => {
            let mut end = 1;
            loop {
                end += memchr::memchr2(b'"', b'\\', &bytes[end..]).expect("a valid string ends") + 1;
                if bytes[end - 1] == b'"' {
                    break end;
                }
                end += 1;
            }
        }
        _ => bytes
            .iter()
            .position(|it| matches!(it, b',' | b']' | b'}') || it.is_ascii_whitespace())
            .unwrap_or(bytes.len()),
    };
    let (token, rest) = json.split_at(len);
    *json = rest.trim_ascii_start();
    token
}

/// Writes the elements or members of what has just been opened, each by `write`, and takes its end.
fn write_parts<'a>(
    json: &mut &'a str,
    out: &mut Vec<u8>,
    mut write: impl FnMut(&mut &'a str, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    while !json.starts_with([']', '}']) {
        if json.starts_with(',') {
            take_token(json);
            out.extend_from_slice(b", ");
        }
        write(json, out)?;
    }
    take_token(json);
    Ok(())
}

/// Takes one value off the front of valid JSON. It reads each byte once, however deep that lies.
fn write_normal(json: &mut &str, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let token = take_token(json);
    match Kind::of(token) {
        _ if out.len() > NORMAL_BYTES_MAX => {
            let message = format!("jsonb value is longer than {} MB", NORMAL_BYTES_MAX >> 20);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        Kind::Null | Kind::Boolean => out.extend_from_slice(token.as_bytes()),
        Kind::Number => write_number(token, out)?,
        Kind::String => write_string(&contents(token)?, out),
        Kind::Array => {
            check_depth(depth)?;
            out.push(b'[');
            write_parts(json, out, |json, out| write_normal(json, depth + 1, out))?;
            out.push(b']');
        }
        Kind::Object => {
            check_depth(depth)?;
            out.push(b'{');
            let (first, mut pairs) = (out.len(), SmallVec::<[_; 16]>::new());
            write_parts(json, out, |json, out| {
                let (start, key, _colon) = (out.len(), contents(take_token(json))?, take_token(json));
                write_string(&key, out);
                out.extend_from_slice(b": ");
                write_normal(json, depth + 1, out)?;
                pairs.push(((key.len(), key), start - first..out.len() - first));
                Ok(())
            })?;
            if !pairs.is_sorted_by(|(a, _), (b, _)| a < b) {
                // The sort is stable, so this puts the last of equal keys first, where it is kept.
                pairs.reverse();
                pairs.sort_by(|(a, _), (b, _)| a.cmp(b));
                pairs.dedup_by(|(a, _), (b, _)| a == b);
                let written = out.split_off(first);
                for (index, (_, bytes)) in pairs.into_iter().enumerate() {
                    out.extend_from_slice(if index > 0 { b", " } else { b"" });
                    out.extend_from_slice(&written[bytes]);
                }
            }
            out.push(b'}');
        }
    }
    Ok(())
}

fn write_number(json: &str, out: &mut Vec<u8>) -> Result<()> {
    let Some(number) = Written::read(json.as_bytes()).filter(|number| number.exponent.abs() <= EXPONENT_MAX) else {
        let error = Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format");
        return Err(error.with_detail(format!("The exponent of a number in jsonb is at most {EXPONENT_MAX}.")));
    };
    let zeros = |count: i64| std::iter::repeat_n(0, count.max(0) as usize);
    let (point, count) = (number.point(), (number.whole.len() + number.fraction.len()) as i64);
    let mut digits = zeros(-point).chain(number.digits()).chain(zeros(point - count)).map(|digit| b'0' + digit);
    out.extend((number.is_negative && number.digits().any(|digit| digit != 0)).then_some(b'-'));
    let start = out.len();
    out.extend(digits.by_ref().take(point.max(0) as usize).skip_while(|&digit| digit == b'0'));
    out.extend((out.len() == start).then_some(b'0'));
    out.extend((point < count).then_some(b'.').into_iter().chain(digits));
    Ok(())
}
