//! `to_char` for numbers.

use std::fmt::Write as _;
use std::io::Write;

use arrow::array::ArrayRef;

use super::{Anchor, Item, Picture};
use crate::data::SqlType::{BigInt, Double, Integer, Real, Text};
use crate::data::numeric::{POWERS_OF_TEN, divide_rounding};
use crate::error::{Error, Result};
use crate::functions::call::Input;
use crate::functions::call::Parsed;
use crate::functions::{Call, Overload, Parameter};

const INFINITY: &str = "Infinity";
const ROMAN_WIDTH: usize = 15;
/// Keeps a precision within what Rust's formatter takes.
const DECIMALS_MAX: usize = 1000;

pub(super) fn overloads() -> Vec<Overload> {
    vec![
        Overload::new("to_char", [Integer, Text], Text, |call| to_char(call, |n: i32| Number::Exact(n.into(), 0))),
        Overload::new("to_char", [BigInt, Text], Text, |call| to_char(call, |n: i64| Number::Exact(n.into(), 0))),
        Overload::new("to_char", [Parameter::Numeric, Text.into()], Text, |call| {
            to_char(call, |n: i128| Number::Exact(n, call.scale(0).into()))
        }),
        Overload::new("to_char", [Real, Text], Text, |call| {
            to_char(call, |x: f32| Number::Float(x.into(), f32::DIGITS as usize))
        }),
        Overload::new("to_char", [Double, Text], Text, |call| {
            to_char(call, |x: f64| Number::Float(x, f64::DIGITS as usize))
        }),
    ]
}

fn to_char<'a, T: Input<'a>>(call: &Call<'a>, number: impl Fn(T) -> Number) -> Result<ArrayRef> {
    let (mut parsed, mut digits) = (Parsed::new(), String::new());
    call.write(|(value, pattern): (T, &str), out| {
        let (picture, number) = (parsed.get(pattern, Picture::parse)?, number(value));
        if picture.decimals > DECIMALS_MAX {
            return Err(Error::unsupported(format!("a pattern of over {DECIMALS_MAX} decimals"), "Use fewer."));
        }
        digits.clear();
        if picture.scientific {
            number.write_scientific(picture, &mut digits, out)?;
        } else {
            let negative = number.round(picture.decimals, picture.shift, &mut digits).map_err(Error::internal)?;
            match picture.items[..] {
                [Item::Roman { upper }] => write_roman(digits.parse().ok().filter(|_| !negative), upper, picture, out),
                _ => write_digits(picture, negative, &digits, out),
            }
        }
        Ok(true)
    })
}

#[derive(Clone, Copy)]
enum Number {
    /// With its scale.
    Exact(i128, usize),
    /// With how many digits its type is good for.
    Float(f64, usize),
}

impl Number {
    /// Writes the magnitude times ten to the `shift`, with `decimals` or as many of them as a float has.
    /// Returns whether it is negative.
    fn round(self, decimals: usize, shift: usize, out: &mut String) -> Result<bool, std::fmt::Error> {
        match self {
            Self::Exact(value, scale) => {
                let kept = scale.min(decimals + shift);
                let value = divide_rounding(value, POWERS_OF_TEN[scale - kept]);
                write!(out, "{}", value.unsigned_abs())?;
                out.extend(std::iter::repeat_n('0', if value == 0 { 0 } else { decimals + shift - kept }));
                while out.len() <= decimals {
                    out.insert(0, '0');
                }
                if decimals > 0 {
                    out.insert(out.len() - decimals, '.');
                }
                Ok(value < 0)
            }
            Self::Float(value, good_digits) => {
                let magnitude = value.abs() * 10f64.powi(shift as i32);
                if magnitude.is_infinite() {
                    out.push_str(INFINITY);
                } else {
                    write!(out, "{magnitude:.0}")?;
                    let decimals = decimals.min(good_digits.saturating_sub(out.len()));
                    out.clear();
                    write!(out, "{magnitude:.decimals$}")?;
                }
                Ok(value.is_sign_negative() && !value.is_nan())
            }
        }
    }

    fn write_scientific(self, picture: &Picture, digits: &mut String, out: &mut Vec<u8>) -> Result<()> {
        let decimals = picture.decimals;
        let (negative, exponent) = match self {
            Self::Float(value, _) if !value.is_finite() => {
                let marks = |count| "#".repeat(count);
                return write!(out, " {}.{}", marks(picture.whole), marks(decimals + 4)).map_err(Error::internal);
            }
            Self::Float(value, _) => {
                write!(digits, "{:.decimals$e}", value.abs()).map_err(Error::internal)?;
                let mark = digits.find('e').unwrap_or_default();
                let exponent = digits[mark + 1..].parse().map_err(Error::internal)?;
                digits.truncate(mark);
                (value.is_sign_negative(), exponent)
            }
            Self::Exact(value, scale) => {
                let after_first = value.unsigned_abs().checked_ilog10().map_or(scale, |count| count as usize);
                let negative = Self::Exact(value, after_first).round(decimals, 0, digits).map_err(Error::internal)?;
                (negative, after_first as i32 - scale as i32)
            }
        };
        write!(out, "{}{digits}e{exponent:+03}", if negative { '-' } else { ' ' }).map_err(Error::internal)
    }
}

fn write_roman(number: Option<u32>, upper: bool, picture: &Picture, out: &mut Vec<u8>) {
    #[rustfmt::skip]
    const NUMERALS: [(u32, &str); 13] = [
        (1000, "M"), (900, "CM"), (500, "D"), (400, "CD"), (100, "C"), (90, "XC"), (50, "L"), (40, "XL"), (10, "X"),
        (9, "IX"), (5, "V"), (4, "IV"), (1, "I"),
    ];
    let Some(mut rest @ 1..4000) = number else { return out.resize(ROMAN_WIDTH, b'#') };
    for (worth, numeral) in NUMERALS {
        (0..rest / worth).for_each(|_| out.extend_from_slice(numeral.as_bytes()));
        rest %= worth;
    }
    if !upper {
        out.make_ascii_lowercase();
    }
    if !picture.compact {
        out.splice(0..0, std::iter::repeat_n(b' ', ROMAN_WIDTH - out.len()));
    }
}

/// Lays `digits` out in the picture's places, which are numbered from the left and include the point.
fn write_digits(picture: &Picture, negative: bool, digits: &str, out: &mut Vec<u8>) {
    let &Picture { whole: point, has_point, compact, anchor, .. } = picture;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let overflows = whole.len() > point;
    let blanks = point.saturating_sub(whole.len());
    let places = || picture.items.iter().filter(|item| matches!(item, Item::Digit { .. } | Item::Point)).enumerate();
    let forced = || places().filter(|(_, item)| **item == Item::Digit { forced: true }).map(|(place, _)| place);
    let first_forced = forced().next().filter(|place| *place < point);
    let decimals = if overflows && whole == INFINITY { picture.decimals } else { fraction.len() };
    let last = (point + decimals + usize::from(has_point)).wrapping_sub(1);
    // The last place that FM keeps.
    let last_kept = match compact && has_point && !overflows {
        true => (point + fraction.trim_end_matches('0').len()).max(forced().last().unwrap_or(0)),
        false => usize::MAX,
    };
    // The 0 of 0.5 is left out, unless nothing would remain.
    let hides_zero = whole == "0" && !overflows && !fraction.is_empty() && first_forced.is_none() && last_kept > point;
    let first = first_forced.map_or(blanks, |place| place.min(blanks)) + usize::from(hides_zero);

    let pad = |out: &mut Vec<u8>| out.extend((!compact).then_some(b' '));
    let sign = if negative { b'-' } else { b'+' };
    let has_minus = picture.has(|item| matches!(item, Item::Sign { minus: true, .. }));
    let (mut place, mut after_digit) = (0, false);
    for item in &picture.items {
        match *item {
            Item::Digit { .. } | Item::Point => {
                match anchor {
                    _ if place != first || has_minus => {}
                    Anchor::Before => out.push(sign),
                    Anchor::After => {}
                    Anchor::Brackets if negative => out.push(b'<'),
                    Anchor::Plain if negative => out.push(b'-'),
                    Anchor::Plain | Anchor::Brackets => pad(out),
                }
                let written = match item {
                    _ if place < first => None,
                    Item::Point if overflows || !fraction.is_empty() => Some(b'.'),
                    _ if overflows && place <= last => Some(b'#'),
                    _ if place < point => Some(place.checked_sub(blanks).map_or(b'0', |index| whole.as_bytes()[index])),
                    _ if place > last_kept => None,
                    _ => match (place - point).checked_sub(1).and_then(|index| fraction.as_bytes().get(index)) {
                        Some(digit) => Some(*digit),
                        // PostgreSQL ends the text at the first place for which it has no digit.
                        None => return,
                    },
                };
                out.extend(written.or((!compact).then_some(b' ')));
                after_digit = written.is_some_and(|byte| byte != b'.');
                match anchor {
                    _ if place != last => {}
                    Anchor::After => out.push(sign),
                    Anchor::Brackets if negative => out.push(b'>'),
                    Anchor::Brackets => pad(out),
                    Anchor::Plain | Anchor::Before => {}
                }
                place += 1;
            }
            Item::Group if after_digit => out.push(b','),
            Item::Sign { minus, plus } if (negative && minus) || (!negative && plus) => out.push(sign),
            Item::Group | Item::Sign { .. } => pad(out),
            Item::Currency => out.push(b' '),
            Item::Ordinal { upper } if !(negative || overflows || has_point) => {
                let suffix = match whole.as_bytes() {
                    [.., b'1', _] => "th",
                    [.., b'1'] => "st",
                    [.., b'2'] => "nd",
                    [.., b'3'] => "rd",
                    _ => "th",
                };
                out.extend(suffix.bytes().map(|byte| if upper { byte.to_ascii_uppercase() } else { byte }));
            }
            Item::Ordinal { .. } | Item::Roman { .. } => {}
            Item::Literal(character) => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}
