//! Floats as text: the fewest digits that read back as the same value, in PostgreSQL's layout.

use std::num::NonZeroI32;
use std::str::FromStr;

use lexical_core::{BUFFER_SIZE, ToLexicalWithOptions, WriteFloatOptions, format::STANDARD};
use num_traits::Float;

use super::{SqlType, clip, invalid_syntax, trim};
use crate::error::{Error, Result, SqlState};

pub(super) const REAL: WriteFloatOptions = layout(5);
pub(super) const DOUBLE: WriteFloatOptions = layout(14);

/// An exponent is written if it is under -4 or over `plain_exponent_max`.
const fn layout(plain_exponent_max: i32) -> WriteFloatOptions {
    WriteFloatOptions::builder()
        .trim_floats(true)
        .negative_exponent_break(NonZeroI32::new(-4))
        .positive_exponent_break(NonZeroI32::new(plain_exponent_max))
        .inf_string(Some(b"Infinity"))
        .build_strict()
}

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

pub(super) fn write<T>(value: T, layout: &WriteFloatOptions, out: &mut Vec<u8>)
where
    T: ToLexicalWithOptions<Options = WriteFloatOptions>,
{
    let mut buffer = [0; BUFFER_SIZE];
    let text = &*lexical_core::write_with_options::<T, STANDARD>(value, &mut buffer, layout);
    let Some(mark) = text.iter().rposition(|&byte| byte == b'e') else { return out.extend_from_slice(text) };
    // The exponent has a sign and at least two digits.
    let (sign, digits) = match &text[mark + 1..] {
        [b'-', digits @ ..] => (b'-', digits),
        digits => (b'+', digits),
    };
    out.extend_from_slice(&text[..=mark]);
    out.push(sign);
    out.extend((digits.len() < 2).then_some(b'0'));
    out.extend_from_slice(digits);
}
