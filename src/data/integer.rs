//! Integers and booleans as text.

use super::buffers::pack;
use super::{Spelling, SqlType, clip, invalid_syntax, trim};
use crate::error::{Error, Result, SqlState};

const EIGHT_DIGITS: u64 = 100_000_000;

/// `sql_type` names `T` in errors.
#[inline(always)]
pub(super) fn parse<T: TryFrom<i64>>(text: &str, sql_type: &SqlType, spelling: Option<&Spelling>) -> Result<T> {
    match plain(text.as_bytes()).and_then(|value| T::try_from(value).ok()) {
        Some(value) => Ok(value),
        None => parse_any(text, sql_type, spelling),
    }
}

/// Up to sixteen digits, after an optional minus.
#[inline(always)]
pub(super) fn plain(bytes: &[u8]) -> Option<i64> {
    let is_negative = *bytes.first()? == b'-';
    let digits = &bytes[usize::from(is_negative)..];
    let value = match digits.len() {
        1..=8 => eight_digits(digits)?,
        length @ 9..=16 => eight_digits(&digits[..length - 8])? * 100_000_000 + eight_digits(&digits[length - 8..])?,
        _ => return None,
    };
    Some(std::hint::select_unpredictable(is_negative, -value, value))
}

/// Reads one to eight digits at once. A loop would guess wrong at the length of most numbers.
#[inline(always)]
fn eight_digits(text: &[u8]) -> Option<i64> {
    const EACH_BYTE: u64 = u64::MAX / 0xff;
    let digits = (pack(text) ^ (0x30 * EACH_BYTE)) << (8 * (8 - text.len()));
    // Adding 0x76 sets the high bit of anything over 9.
    if (digits | digits.wrapping_add(0x76 * EACH_BYTE)) & (0x80 * EACH_BYTE) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some(((fours & 0xffff) * 10_000 + (fours >> 32)) as i64)
}

#[inline(never)]
fn parse_any<T: TryFrom<i64>>(text: &str, sql_type: &SqlType, spelling: Option<&Spelling>) -> Result<T> {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};
    let too_large = || {
        let message = format!("value \"{}\" is out of range for type {sql_type}", clip(text));
        Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
    };
    match trim(text).parse::<i64>() {
        Ok(value) => T::try_from(value).map_err(|_| too_large()),
        Err(error) if matches!(error.kind(), PosOverflow | NegOverflow) => Err(too_large()),
        Err(_) => match spelling.and_then(|_| super::spelling::whole_number(text)) {
            Some(value) => i64::try_from(value).ok().and_then(|value| T::try_from(value).ok()).ok_or_else(too_large),
            None => Err(invalid_syntax(sql_type, text)),
        },
    }
}

/// It makes only copies of a fixed size, which need no call.
#[inline]
pub(super) fn write(value: impl Into<i64>, out: &mut Vec<u8>) {
    let value = value.into();
    if value < 0 {
        out.push(b'-');
    }
    write_unsigned(value.unsigned_abs(), out);
}

#[inline]
pub(super) fn write_unsigned(value: u64, out: &mut Vec<u8>) {
    if value >= EIGHT_DIGITS {
        write_unsigned(value / EIGHT_DIGITS, out);
        return write_last_digits(value % EIGHT_DIGITS, 8, out);
    }
    let digits = spread(value);
    let zeros = (digits.trailing_zeros() as usize / 8).min(7);
    append_digits(digits >> (8 * zeros), 8 - zeros, out);
}

/// Writes a value that has at most `count` digits as exactly so many, from 1 to 8.
#[inline]
pub(super) fn write_last_digits(value: u64, count: usize, out: &mut Vec<u8>) {
    append_digits(spread(value) >> (8 * (8 - count)), count, out);
}

/// Writes millionths, which are not 0, without their trailing zeros.
#[inline]
pub(super) fn write_millionths(value: u64, out: &mut Vec<u8>) {
    let digits = spread(value) >> 16;
    append_digits(digits, 8 - digits.leading_zeros() as usize / 8, out);
}

/// The eight digits of a value below [`EIGHT_DIGITS`], one to a byte, the first in the lowest.
#[inline(always)]
fn spread(value: u64) -> u64 {
    let fours = (value / 10_000) | ((value % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = hundreds | ((fours - hundreds * 100) << 16);
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((pairs - tens * 10) << 8)
}

#[inline(always)]
fn append_digits(digits: u64, count: usize, out: &mut Vec<u8>) {
    let end = out.len() + count;
    out.extend_from_slice(&(digits | u64::from_le_bytes([b'0'; 8])).to_le_bytes());
    out.truncate(end);
}

/// With leading zeros, up to `width` digits.
#[inline]
pub fn write_padded(value: impl itoa::Integer, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.extend(std::iter::repeat_n(b'0', width.saturating_sub(digits.len())));
    out.extend_from_slice(digits);
}

/// The last two.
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

#[test]
fn digits_are_those_of_the_standard_library() {
    let edges = (0..19).flat_map(|power| [-1, 0, 1].map(|step| 10i64.pow(power) + step));
    for value in (0..10_000).map(|four| four * 10_001).chain(edges).chain([i64::MIN, i64::MAX, -1]) {
        let mut text = Vec::new();
        write(value, &mut text);
        assert_eq!(text, value.to_string().as_bytes());
    }
}
