//! `to_number`. As in PostgreSQL it is lenient: each place takes one character, and skips it if it does not fit.

use std::fmt::Write;

use super::{Anchor, Item, Picture};
use crate::data::SqlType::{self, Text};
use crate::data::numeric::Decimal;
use crate::error::{Error, Result, SqlState};
use crate::functions::Overload;
use crate::functions::call::Parsed;

pub(super) fn overload() -> Overload {
    Overload::new("to_number", [Text, Text], SqlType::BARE_NUMERIC, |call| {
        let &SqlType::Numeric { precision, scale } = call.result else { return Err(Error::internal("not a numeric")) };
        let (mut parsed, mut number) = (Parsed::new(), String::new());
        call.map(|(text, pattern): (&str, &str)| {
            if pattern.is_empty() {
                return Ok(None);
            }
            number.clear();
            read(parsed.get(pattern, Picture::parse)?, text, &mut number)?;
            Decimal::new(precision, scale).parse(&number).map(Some)
        })
    })
}

/// Writes the number in `text` as a plain literal.
fn read(picture: &Picture, text: &str, number: &mut String) -> Result<()> {
    if picture.scientific || picture.has(|item| matches!(item, Item::Roman { .. })) {
        return Err(Error::unsupported("EEEE or RN in to_number", "Cast the text to numeric."));
    }
    let is_anchored = matches!(picture.anchor, Anchor::Before | Anchor::After);
    let has_sign = picture.has(|item| matches!(item, Item::Sign { .. }));
    let is_sign = |c: &char| matches!(c, '+' | '-');
    let is_filler = |c: &char| !c.is_ascii_digit() && !".,+-".contains(*c);
    let mut rest = text.chars().peekable();
    let (mut sign, mut digits, mut decimals) = (None, 0, None);
    for item in &picture.items {
        match *item {
            Item::Digit { .. } | Item::Point => {
                rest.next_if_eq(&' ');
                if sign.is_none() && digits == 0 && *item != Item::Point {
                    sign = rest.next_if(|c| is_sign(c) || (*c == '<' && picture.anchor == Anchor::Brackets));
                }
                let Some(character) = rest.next() else { break };
                match character {
                    '0'..='9' if decimals == Some(picture.decimals) => continue,
                    '0'..='9' => (digits, decimals) = (digits + 1, decimals.map(|count| count + 1)),
                    '.' if picture.has_point && decimals.is_none() => decimals = Some(0),
                    _ => {
                        sign = sign.or(Some(character).filter(|c| has_sign && digits > 0 && is_sign(c)));
                        continue;
                    }
                }
                number.push(character);
                if is_anchored && sign.is_none() && digits > 0 {
                    sign = rest.next_if(is_sign);
                }
            }
            Item::Group if picture.compact => {}
            Item::Group => _ = rest.next_if_eq(&','),
            Item::Sign { minus, plus } => match rest.next_if(|c| (minus && *c == '-') || (plus && *c == '+')) {
                None => _ = rest.next_if(is_filler),
                found => sign = found,
            },
            Item::Currency => _ = rest.next_if(is_filler),
            Item::Ordinal { .. } if !picture.has_point => _ = (rest.next_if(is_filler), rest.next_if(is_filler)),
            Item::Ordinal { .. } | Item::Roman { .. } => {}
            Item::Literal(_) => _ = rest.next(),
        }
    }
    if digits == 0 {
        return Err(Error::new(SqlState::INVALID_TEXT_REPRESENTATION, "invalid input syntax for type numeric: \" \""));
    }
    if number.trim_start_matches('0').bytes().take_while(u8::is_ascii_digit).count() > picture.whole {
        return Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow"));
    }
    if matches!(sign, Some('-' | '<')) {
        number.insert(0, '-');
    }
    write!(number, "e-{}", picture.shift).map_err(Error::internal)
}
