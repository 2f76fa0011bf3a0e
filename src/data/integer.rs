//! Integers and booleans as text.

use super::{SqlType, clip, invalid_syntax, trim};
use crate::error::{Error, Result, SqlState};

/// `sql_type` names `T` in errors.
#[inline]
pub(super) fn parse<T: TryFrom<i64>>(text: &str, sql_type: &SqlType) -> Result<T> {
    match plain(text.as_bytes()).and_then(|value| T::try_from(value).ok()) {
        Some(value) => Ok(value),
        None => parse_any(text, sql_type),
    }
}

/// Digits that are too few to overflow, after an optional minus.
#[inline]
fn plain(bytes: &[u8]) -> Option<i64> {
    let is_negative = *bytes.first()? == b'-';
    let digits = &bytes[usize::from(is_negative)..];
    if !(1..=18).contains(&digits.len()) {
        return None;
    }
    let push = |value: i64, byte: &u8| byte.is_ascii_digit().then(|| value * 10 + i64::from(byte - b'0'));
    digits.iter().try_fold(0, push).map(|value| if is_negative { -value } else { value })
}

#[cold]
fn parse_any<T: TryFrom<i64>>(text: &str, sql_type: &SqlType) -> Result<T> {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};
    let too_large = || {
        let message = format!("value \"{}\" is out of range for type {sql_type}", clip(text));
        Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
    };
    match trim(text).parse::<i64>() {
        Ok(value) => T::try_from(value).map_err(|_| too_large()),
        Err(error) if matches!(error.kind(), PosOverflow | NegOverflow) => Err(too_large()),
        Err(_) => Err(invalid_syntax(sql_type, text)),
    }
}

#[inline]
pub(super) fn write(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// With leading zeros, up to `width` digits.
#[inline]
pub fn write_padded(value: impl itoa::Integer, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.extend(std::iter::repeat_n(b'0', width.saturating_sub(digits.len())));
    out.extend_from_slice(digits);
}

#[inline]
pub(super) fn two_digits(value: u32) -> [u8; 2] {
    [b'0' + (value / 10 % 10) as u8, b'0' + (value % 10) as u8]
}

/// Any beginning of a word will do, if only one word begins so.
pub fn parse_boolean(text: &str) -> Result<bool> {
    let word = trim(text).as_bytes();
    let begins = |name: &str| name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    match (["true", "yes", "on", "1"].into_iter().any(begins), ["false", "no", "off", "0"].into_iter().any(begins)) {
        (is_true, is_false) if is_true != is_false => Ok(is_true),
        _ => Err(invalid_syntax("boolean", text)),
    }
}
