//! Floats as text: the fewest digits that read back as the same value, in PostgreSQL's layout.

use std::str::FromStr;

use num_traits::Float;

use super::numeric::Written;
use super::{SqlType, clip, invalid_syntax, trim, write_padded};
use crate::error::{Error, Result, SqlState};

/// `sql_type` names `T` in errors.
#[inline]
pub(super) fn parse<T: Float + FromStr>(text: &str, sql_type: &SqlType) -> Result<T> {
    let value: T = text.parse().or_else(|_| trim(text).parse()).map_err(|_| invalid_syntax(sql_type, text))?;
    let has_magnitude =
        || text.bytes().take_while(|byte| !b"eE".contains(byte)).any(|byte| matches!(byte, b'1'..=b'9'));
    if (value.is_infinite() || value.is_zero()) && has_magnitude() {
        let message = format!("\"{}\" is out of range for type {sql_type}", clip(text));
        return Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
    }
    Ok(value)
}

/// `digits` is the type's decimal precision: a value with more before its point gets an exponent.
pub(super) fn write<T: Float + zmij::Float>(value: T, digits: u32, out: &mut Vec<u8>) {
    let mut buffer = zmij::Buffer::new();
    let text = match value {
        _ if value.is_infinite() => &"-Infinity"[usize::from(value.is_sign_positive())..],
        _ => buffer.format(value),
    };
    let is_plain = value.is_zero() || (T::from(1e-4)..T::from(10u64.pow(digits))).contains(&Some(value.abs()));
    let Some(number) = (!is_plain).then(|| Written::read(text.as_bytes())).flatten() else {
        return out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
    };
    let zeros = number.digits().take_while(|&digit| digit == 0).count();
    let mut significant = number.digits().skip(zeros).map(|digit| b'0' + digit);
    out.extend(number.is_negative.then_some(b'-').into_iter().chain(significant.next()));
    out.extend([b'.'].into_iter().chain(significant));
    while out.pop_if(|digit| *digit == b'0').is_some() {}
    out.pop_if(|point| *point == b'.');
    let exponent = number.point() - zeros as i64 - 1;
    out.extend_from_slice(if exponent < 0 { b"e-" } else { b"e+" });
    write_padded(exponent.abs(), 2, out);
}
