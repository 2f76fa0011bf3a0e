//! Exact decimals, held as an integer count of the type's smallest unit.
//!
//! Text, PostgreSQL's base-10000 binary form and floats all come in as a run of decimal digits,
//! which [`Decimal::fit_digits`] rounds and bounds.

use std::io::Write;

use super::{SqlType, array, integer, invalid_binary, invalid_syntax, trim};
use crate::error::{Error, Result, SqlState};

const SIGN_NEGATIVE: u16 = 0x4000;

pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Rounds halves away from zero. `divisor` is positive.
#[inline]
pub fn divide_rounding(value: i128, divisor: i128) -> i128 {
    let (quotient, remainder) = match (i64::try_from(value), i64::try_from(divisor)) {
        (Ok(value), Ok(divisor)) => ((value / divisor).into(), (value % divisor).into()),
        _ => (value / divisor, value % divisor),
    };
    quotient + if remainder.abs() >= divisor - remainder.abs() { value.signum() } else { 0 }
}

/// The nearest double.
#[inline]
pub fn to_double(value: i128, scale: u8) -> f64 {
    // Where both operands are exact, the one rounding of the division is the right one.
    if value.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && scale <= 18 {
        return value as i64 as f64 / POWERS_OF_TEN[usize::from(scale)] as i64 as f64;
    }
    to_float(value, scale)
}

/// The nearest real or double.
pub fn to_float<T: lexical_core::FromLexical>(value: i128, scale: u8) -> T {
    let mut text = smallvec::SmallVec::<[u8; 64]>::from_slice(itoa::Buffer::new().format(value).as_bytes());
    text.extend_from_slice(b"e-");
    text.extend_from_slice(&integer::two_digits(scale.into()));
    lexical_core::parse(&text).expect("an integer with an exponent is a float")
}

/// A number as it was written: `whole.fraction` times ten to the `exponent`.
pub(super) struct Written<'a> {
    pub is_negative: bool,
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent: i64,
}

impl<'a> Written<'a> {
    pub fn read(text: &'a [u8]) -> Option<Self> {
        let digits = |text: &'a [u8]| text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let (whole, rest) = digits(if let [b'+' | b'-', rest @ ..] = text { rest } else { text });
        let (fraction, rest) = if let [b'.', rest @ ..] = rest { digits(rest) } else { (&[][..], rest) };
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => lexical_core::parse::<i32>(exponent).ok()?.into(),
            _ => return None,
        };
        let number = Self { is_negative: text.first() == Some(&b'-'), whole, fraction, exponent };
        (whole.len() + fraction.len() > 0).then_some(number)
    }

    pub fn digits(&self) -> impl Iterator<Item = u8> + Clone {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    /// How many of the digits stand before the decimal point.
    pub fn point(&self) -> i64 {
        self.whole.len() as i64 + self.exponent
    }
}

/// A numeric type, as the target of a conversion.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    precision: u8,
    scale: u8,
    may_round: bool,
}

impl Decimal {
    /// Rounds to the scale, except that a bare `numeric`, whose scale nobody chose, refuses to.
    pub fn new(precision: u8, scale: u8) -> Self {
        Self { precision, scale, may_round: !is_bare(precision, scale) }
    }

    /// Rounds even a bare `numeric`.
    pub fn rounding(self) -> Self {
        Self { may_round: true, ..self }
    }

    pub fn parse(self, text: &str) -> Result<i128> {
        let trimmed = trim(text);
        match Written::read(trimmed.as_bytes()) {
            Some(number) => self.fit_digits(number.is_negative, number.digits(), number.point()),
            None if trimmed.parse::<f64>().is_ok_and(|value| !value.is_finite()) => Err(not_finite()),
            None => Err(invalid_syntax("numeric", text)),
        }
    }

    pub(super) fn receive(self, bytes: &[u8]) -> Result<i128> {
        let word = |bytes: &[u8; 2]| u16::from_be_bytes(*bytes);
        let ([count, weight, sign, _scale, groups @ ..], []) = bytes.as_chunks() else { return Err(invalid_binary()) };
        if word(sign) & !SIGN_NEGATIVE != 0 {
            return Err(not_finite());
        }
        if groups.len() != usize::from(word(count)) || groups.iter().any(|group| word(group) > 9999) {
            return Err(invalid_binary());
        }
        let digits = groups.iter().map(word).flat_map(|group| [1000, 100, 10, 1].map(|unit| (group / unit % 10) as u8));
        self.fit_digits(word(sign) == SIGN_NEGATIVE, digits, (i64::from(word(weight) as i16) + 1) * 4)
    }

    /// Keeps `significant` digits of a float, as PostgreSQL does: 15 of a double, 6 of a real.
    pub fn fit_float(self, value: f64, significant: usize) -> Result<i128> {
        let mut text = [0; 32];
        let mut rest = &mut text[..];
        write!(rest, "{value:.*e}", significant - 1).map_err(Error::internal)?;
        let length = 32 - rest.len();
        let number = Written::read(&text[..length]).ok_or_else(not_finite)?;
        self.fit_digits(number.is_negative, number.digits(), number.point())
    }

    /// Converts a value that has `scale` decimals.
    #[inline(always)]
    pub fn fit(self, value: i128, scale: u8) -> Result<i128> {
        if scale == self.scale { self.bound(value) } else { self.rescale(value, scale) }
    }

    #[inline]
    fn rescale(self, value: i128, scale: u8) -> Result<i128> {
        let factor = POWERS_OF_TEN[usize::from(self.scale.abs_diff(scale))];
        if scale <= self.scale {
            return self.bound(value.saturating_mul(factor));
        }
        if !self.may_round && value % factor != 0 {
            return Err(self.too_fine(scale.into()));
        }
        self.bound(divide_rounding(value, factor))
    }

    /// `point` of the digits stand before the decimal point.
    fn fit_digits(self, is_negative: bool, digits: impl Iterator<Item = u8>, point: i64) -> Result<i128> {
        let kept = point + i64::from(self.scale);
        let (mut value, mut count, mut decimals) = (0i128, 0, 0);
        for digit in digits {
            if count < kept {
                if value >= POWERS_OF_TEN[37] {
                    return Err(self.overflow());
                }
                value = value * 10 + i128::from(digit);
            } else if digit != 0 {
                value += i128::from(count == kept && digit >= 5);
                decimals = count + 1 - point;
            }
            count += 1;
        }
        if decimals > 0 && !self.may_round {
            return Err(self.too_fine(decimals));
        }
        let value = value.saturating_mul(POWERS_OF_TEN[(kept - count).clamp(0, 38) as usize]);
        self.bound(if is_negative { -value } else { value })
    }

    #[inline]
    fn bound(self, value: i128) -> Result<i128> {
        let limit = POWERS_OF_TEN[usize::from(self.precision)];
        if value.unsigned_abs() < limit.unsigned_abs() { Ok(value) } else { Err(self.overflow()) }
    }

    #[cold]
    fn overflow(self) -> Error {
        let Self { precision, scale, .. } = self;
        let limit = match i16::from(precision) - i16::from(scale) {
            0 => "1".to_owned(),
            digits => format!("10^{digits}"),
        };
        Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow").with_detail(format!(
            "A field with precision {precision}, scale {scale} must round to an absolute value less than {limit}."
        ))
    }

    #[cold]
    fn too_fine(self, decimals: i64) -> Error {
        let fitting = if decimals <= 38 { format!("numeric(38,{decimals})") } else { "double precision".to_owned() };
        let message = format!("value has {decimals} decimals, but type numeric keeps {}", self.scale);
        Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
            .with_hint(format!("Use {fitting} to keep them, or a type with a smaller scale to round."))
    }
}

/// The type like `sql_type`, a numeric or an array of them, that holds a value exactly with the fewest decimals.
pub fn type_holding(value: &[u8], is_binary: bool, sql_type: &SqlType) -> Option<SqlType> {
    let (text, is_array) = (str::from_utf8(value).unwrap_or_default(), matches!(sql_type, SqlType::Array(_)));
    let holds = |decimal: Decimal| match (is_array, is_binary) {
        (false, false) => decimal.parse(text).map(drop),
        (false, true) => decimal.receive(value).map(drop),
        (true, false) => array::parse(text, |it| it.map(|it| decimal.parse(it)).transpose().map(drop)),
        (true, true) => {
            array::receive(value, &SqlType::BARE_NUMERIC, |it| it.map(|it| decimal.receive(it)).transpose().map(drop))
        }
    };
    let scale = (0..=38).find(|&scale| holds(Decimal { precision: 38, scale, may_round: false }).is_ok())?;
    let element = SqlType::Numeric { precision: 38, scale };
    Some(if is_array { SqlType::Array(Box::new(element)) } else { element })
}

fn is_bare(precision: u8, scale: u8) -> bool {
    SqlType::Numeric { precision, scale } == SqlType::BARE_NUMERIC
}

#[cold]
fn not_finite() -> Error {
    Error::unsupported("NaN or infinity in type numeric", "Use double precision, or NULL.")
}

/// The value and scale to show: a bare `numeric` drops its trailing zeros.
fn shown(mut value: i128, precision: u8, mut scale: u8) -> (u128, usize) {
    if is_bare(precision, scale) {
        for zeros in [8, 4, 2, 1] {
            let factor = POWERS_OF_TEN[usize::from(zeros)];
            if scale >= zeros && value % factor == 0 {
                (value, scale) = (value / factor, scale - zeros);
            }
        }
    }
    (value.unsigned_abs(), scale.into())
}

pub(super) fn write(value: i128, precision: u8, scale: u8, out: &mut Vec<u8>) {
    let (magnitude, scale) = shown(value, precision, scale);
    out.extend((value < 0).then_some(b'-'));
    if let (Ok(small), 1..=8) = (u64::try_from(magnitude), scale) {
        let unit = POWERS_OF_TEN[scale] as u64;
        integer::write_unsigned(small / unit, out);
        out.push(b'.');
        return integer::write_last_digits(small % unit, scale, out);
    }
    integer::write_padded(magnitude, scale + 1, out);
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}

/// Divides by 10 to the `digits`, in 64 bits if it can: the division of 128 is a call.
#[inline(always)]
fn split_off(value: u128, digits: usize) -> (u128, u16) {
    let base = POWERS_OF_TEN[digits] as u64;
    match u64::try_from(value) {
        Ok(small) => ((small / base).into(), (small % base) as u16),
        Err(_) => (value / u128::from(base), (value % u128::from(base)) as u16),
    }
}

pub(super) fn send(value: i128, precision: u8, scale: u8, out: &mut Vec<u8>) {
    const GROUPS_MAX: usize = 11;
    let (magnitude, scale) = shown(value, precision, scale);
    // Groups of four digits line up on the decimal point, so the last may need padding.
    let padding = scale.next_multiple_of(4) - scale;
    let (mut rest, last) = split_off(magnitude, 4 - padding);
    let (mut groups, mut count) = ([0; GROUPS_MAX], usize::from(value != 0));
    groups[0] = last * POWERS_OF_TEN[padding] as u16;
    while rest > 0 {
        (rest, groups[count]) = split_off(rest, 4);
        count += 1;
    }
    let weight = if value == 0 { 0 } else { (count as i16 - scale.div_ceil(4) as i16 - 1) as u16 };
    let groups = &groups[groups[..count].iter().take_while(|group| **group == 0).count()..count];
    let header = [groups.len() as u16, weight, if value < 0 { SIGN_NEGATIVE } else { 0 }, scale as u16];
    out.extend_from_slice(header.map(u16::to_be_bytes).as_flattened());
    groups.iter().rev().for_each(|group| out.extend_from_slice(&group.to_be_bytes()));
}
