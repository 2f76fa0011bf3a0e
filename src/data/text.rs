//! Character strings, byte strings and UUIDs as text.

use uuid::Uuid;

use super::invalid_syntax;
use crate::error::{Error, Result, SqlState};

/// Valid text is UTF-8 without NUL. The error comes with the offset of the first bad byte.
pub fn validate(bytes: &[u8]) -> Result<&str, (usize, Error)> {
    let end = memchr::memchr(0, bytes).unwrap_or(bytes.len());
    let (offset, length) = match simdutf8::compat::from_utf8(&bytes[..end]) {
        Ok(text) if end == bytes.len() => return Ok(text),
        Ok(_) => (end, 1),
        Err(error) => (error.valid_up_to(), bytes[error.valid_up_to()].leading_ones() as usize),
    };
    Err((offset, invalid_bytes("UTF8", &bytes[offset..bytes.len().min(offset + length.min(4))])))
}

#[cold]
pub fn invalid_bytes(encoding: &str, bytes: &[u8]) -> Error {
    let shown = bytes.iter().map(|byte| format!("{byte:#04x}")).collect::<Vec<_>>().join(" ");
    let message = format!("invalid byte sequence for encoding \"{encoding}\": {shown}");
    Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message)
}

#[inline]
pub fn from_bytes(bytes: &[u8]) -> Result<&str> {
    validate(bytes).map_err(|(_, error)| error)
}

/// The first `length` characters.
#[inline]
pub fn truncate(text: &str, length: u32) -> &str {
    if text.len() <= length as usize {
        return text;
    }
    text.char_indices().nth(length as usize).map_or(text, |(end, _)| &text[..end])
}

/// Only spaces may be cut off a value that is stored in a `varchar(length)`.
#[inline]
pub fn fit(text: &str, length: u32) -> Result<&str> {
    fit_type(text, length, "character varying")
}

#[inline]
fn fit_type<'a>(text: &'a str, length: u32, type_name: &str) -> Result<&'a str> {
    let kept = truncate(text, length);
    if text[kept.len()..].bytes().all(|byte| byte == b' ') {
        return Ok(kept);
    }
    Err(Error::new(SqlState::STRING_DATA_RIGHT_TRUNCATION, format!("value too long for type {type_name}({length})")))
}

/// Writes `text` as a `char(length)` holds it.
pub fn pad(text: &str, length: u32, out: &mut Vec<u8>) -> Result<()> {
    let kept = fit_type(text, length, "character")?;
    out.extend_from_slice(kept.as_bytes());
    out.resize(out.len() + length as usize - kept.chars().count(), b' ');
    Ok(())
}

/// Reads `\x` and pairs of hexadecimal digits, or else bytes with `\\` and `\ooo` escapes.
pub(super) fn parse_bytea(text: &str, out: &mut Vec<u8>) -> Result<()> {
    if let Some(digits) = text.strip_prefix("\\x") {
        for digits in digits.split_ascii_whitespace() {
            let start = out.len();
            out.resize(start + digits.len() / 2, 0);
            hex::decode_to_slice(digits, &mut out[start..]).map_err(|_| invalid_hex(digits))?;
        }
        return Ok(());
    }
    let mut rest = text.as_bytes();
    while let Some(escape) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..escape]);
        let (byte, after) = match &rest[escape + 1..] {
            [b'\\', after @ ..] => (b'\\', after),
            [a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), after)
            }
            _ => return Err(Error::new(SqlState::INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea")),
        };
        out.push(byte);
        rest = after;
    }
    out.extend_from_slice(rest);
    Ok(())
}

#[cold]
fn invalid_hex(digits: &str) -> Error {
    let message = match digits.chars().find(|c| !c.is_ascii_hexdigit()) {
        Some(c) => format!("invalid hexadecimal digit: \"{c}\""),
        None => "invalid hexadecimal data: odd number of digits".to_owned(),
    };
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

pub(super) fn write_bytea(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"\\x");
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("there is room for two digits a byte");
}

/// Braces are optional, and a hyphen may follow any group of four digits but the last.
pub(super) fn parse_uuid(text: &str) -> Result<[u8; 16]> {
    let inner = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    let mut rest = inner.as_bytes();
    let mut digits = [[0; 4]; 8];
    for (index, group) in digits.iter_mut().enumerate() {
        let unhyphenated = if index > 0 { rest.strip_prefix(b"-").unwrap_or(rest) } else { rest };
        let (next, after) = unhyphenated.split_first_chunk().ok_or_else(|| invalid_syntax("uuid", text))?;
        (*group, rest) = (*next, after);
    }
    let uuid = Uuid::try_parse_ascii(digits.as_flattened()).ok().filter(|_| rest.is_empty());
    uuid.map(Uuid::into_bytes).ok_or_else(|| invalid_syntax("uuid", text))
}

pub(super) fn write_uuid(bytes: &[u8], out: &mut Vec<u8>) {
    let uuid = Uuid::from_slice(bytes).unwrap_or_default();
    out.extend_from_slice(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes());
}
