//! One-dimensional arrays, numbered from 1: `{1,NULL,"a b"}` and the binary form.

use bytes::Buf;

use super::{SqlType, clip, invalid_binary, is_space, trim};
use crate::error::{Error, Result, SqlState};

#[cold]
pub fn multidimensional() -> Error {
    Error::unsupported("a multidimensional array", "Arrays have one dimension.")
}

#[cold]
fn other_bounds() -> Error {
    Error::unsupported("an array with its own bounds", "Arrays are numbered from 1: leave the bounds out.")
}

/// Calls `each` with the text of every element.
pub(super) fn parse(text: &str, mut each: impl FnMut(Option<&str>) -> Result<()>) -> Result<()> {
    let malformed = |detail: &str| {
        let message = format!("malformed array literal: \"{}\"", clip(text));
        Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message).with_detail(detail)
    };
    let mut rest = match trim(text).strip_prefix('{') {
        Some(rest) => rest.trim_start_matches(is_space),
        None if trim(text).starts_with('[') && text.contains("]={") => return Err(other_bounds()),
        None => return Err(malformed("Array value must start with \"{\" or dimension information.")),
    };
    if rest.starts_with('{') {
        return Err(multidimensional());
    }
    if rest == "}" {
        return Ok(());
    }
    let mut element = String::new();
    loop {
        let is_quoted = rest.starts_with('"');
        let mut chars = rest[usize::from(is_quoted)..].chars();
        // The length without the spaces that trail an unquoted element.
        let (mut length, mut is_escaped) = (0, false);
        element.clear();
        let end = loop {
            match chars.next().ok_or_else(|| malformed("Unexpected end of input."))? {
                '\\' => {
                    element.extend(chars.next());
                    (length, is_escaped) = (element.len(), true);
                }
                '"' if is_quoted => break chars.find(|&c| !is_space(c)),
                c @ (',' | '}' | '{' | '"') if !is_quoted => break Some(c),
                c => {
                    element.push(c);
                    length = if is_quoted || !is_space(c) { element.len() } else { length };
                }
            }
        };
        if !matches!(end, Some(',' | '}')) || (length == 0 && !is_quoted) {
            return Err(malformed(
                &end.map_or("Unexpected end of input.".into(), |c| format!("Unexpected \"{c}\" character.")),
            ));
        }
        let is_null = !is_quoted && !is_escaped && element[..length].eq_ignore_ascii_case("null");
        each((!is_null).then(|| &element[..length]))?;
        rest = chars.as_str().trim_start_matches(is_space);
        if end == Some('}') {
            return if rest.is_empty() { Ok(()) } else { Err(malformed("Junk after closing right brace.")) };
        }
    }
}

/// Quotes the element that `out` holds from `start`, if it would not read back as it is.
pub(super) fn quote(start: usize, out: &mut Vec<u8>) {
    let element = &out[start..];
    let is_special = |&byte: &u8| b"\"\\{},".contains(&byte) || is_space(byte.into());
    if element.is_empty() || element.eq_ignore_ascii_case(b"null") || element.iter().any(is_special) {
        let element = out.split_off(start);
        out.push(b'"');
        for byte in element {
            out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            out.push(byte);
        }
        out.push(b'"');
    }
}

/// Calls `each` with the bytes of every element.
pub(super) fn receive(
    mut bytes: &[u8],
    element: &SqlType,
    mut each: impl FnMut(Option<&[u8]>) -> Result<()>,
) -> Result<()> {
    let word = |bytes: &mut &[u8]| bytes.try_get_i32().map_err(|_| invalid_binary());
    let (dimensions, _has_nulls, oid) = (word(&mut bytes)?, word(&mut bytes)?, word(&mut bytes)? as u32);
    if oid != element.oid() && !(element.is_text() && SqlType::from_oid(oid).is_some_and(|it| it.is_text())) {
        let message = format!("binary data has array element type {oid} instead of expected {}", element.oid());
        return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
    }
    let count = match dimensions {
        0 => 0,
        1 => match (word(&mut bytes)?, word(&mut bytes)?) {
            (..0, _) => return Err(invalid_binary()),
            (count, 1) | (count @ 0, _) => count,
            _ => return Err(other_bounds()),
        },
        _ => return Err(multidimensional()),
    };
    for _ in 0..count {
        match word(&mut bytes)? {
            -1 => each(None)?,
            length => each(Some(bytes.split_off(..length as usize).ok_or_else(invalid_binary)?))?,
        }
    }
    if bytes.is_empty() { Ok(()) } else { Err(invalid_binary()) }
}

pub(super) fn send_header(count: usize, has_nulls: bool, element_oid: u32, out: &mut Vec<u8>) {
    let words = [(count > 0).into(), has_nulls.into(), element_oid, count as u32, 1];
    out.extend(words[..if count > 0 { 5 } else { 3 }].iter().flat_map(|word| word.to_be_bytes()));
}
