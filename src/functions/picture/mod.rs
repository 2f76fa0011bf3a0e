//! `to_char` for numbers, and `to_number`: the patterns such as `FM9,990.00` that both take.
//!
//! The locale is C, so `D` is a point, `G` a comma and `L` a space.

mod read;
mod write;

use super::Overload;
use crate::error::{Error, Result, SqlState};

pub(super) fn overloads() -> Vec<Overload> {
    write::overloads().into_iter().chain([read::overload()]).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Item {
    /// `9`, or `0`, which is written even where it is not significant.
    Digit {
        forced: bool,
    },
    Point,
    Group,
    Currency,
    /// `MI`, `PL` or `SG`: a fixed place for the signs that it shows.
    Sign {
        minus: bool,
        plus: bool,
    },
    Ordinal {
        upper: bool,
    },
    Roman {
        upper: bool,
    },
    Literal(char),
}

/// How the sign that stays beside the digits is written.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Anchor {
    /// A minus, or a space.
    #[default]
    Plain,
    /// `S`.
    Before,
    After,
    /// `PR`.
    Brackets,
}

#[derive(Default)]
struct Picture {
    items: Vec<Item>,
    /// The digits before the point, after it, and after `V`. Those after `V` count as before the point too.
    whole: usize,
    decimals: usize,
    shift: usize,
    has_point: bool,
    /// `FM`: no padding.
    compact: bool,
    scientific: bool,
    anchor: Anchor,
}

fn syntax(message: &str) -> Error {
    Error::new(SqlState::SYNTAX_ERROR, message)
}

const KEYWORDS: [&str; 20] =
    ["9", "0", ".", ",", "B", "C", "D", "EEEE", "FM", "G", "L", "MI", "PL", "PR", "RN", "SG", "SP", "S", "TH", "V"];

/// Whether `text` opens with `keyword`, all in capitals or all in small letters.
fn opens_with(text: &str, keyword: &str) -> bool {
    let lower = keyword.bytes().map(|byte| byte.to_ascii_lowercase());
    text.starts_with(keyword) || text.bytes().take(keyword.len()).eq(lower)
}

impl Picture {
    fn parse(mut rest: &str) -> Result<Self> {
        let (mut picture, mut shifts, mut digits_before_sign) = (Self::default(), false, None);
        let mut quoted = false;
        while let Some(first) = rest.chars().next() {
            let keyword = KEYWORDS.into_iter().find(|keyword| !quoted && opens_with(rest, keyword));
            rest = &rest[keyword.map_or(first.len_utf8(), str::len)..];
            let (upper, has_brackets) = (first.is_ascii_uppercase(), picture.anchor == Anchor::Brackets);
            let item = match keyword {
                None if first == '"' => {
                    quoted = !quoted;
                    continue;
                }
                None => match rest.chars().next().filter(|next| first == '\\' && (quoted || *next == '"')) {
                    Some(escaped) => {
                        rest = &rest[escaped.len_utf8()..];
                        Item::Literal(escaped)
                    }
                    None => Item::Literal(first),
                },
                Some(_) if picture.scientific => return Err(syntax("\"EEEE\" must be the last pattern used")),
                Some("9" | "0") if has_brackets => return Err(syntax(&format!("\"{first}\" must be ahead of \"PR\""))),
                Some("9" | "0") => {
                    *if picture.has_point { &mut picture.decimals } else { &mut picture.whole } += 1;
                    picture.shift += usize::from(shifts && first == '9');
                    Item::Digit { forced: first == '0' }
                }
                Some("." | "D") if picture.has_point => return Err(syntax("multiple decimal points")),
                Some("." | "D") => {
                    picture.has_point = true;
                    Item::Point
                }
                Some("," | "G") => Item::Group,
                Some("L") => Item::Currency,
                Some(sign @ ("MI" | "PL" | "SG")) => Item::Sign { minus: sign != "PL", plus: sign != "MI" },
                Some("TH") => Item::Ordinal { upper },
                Some("RN") => Item::Roman { upper },
                Some("S" | "PR") if picture.anchor != Anchor::Plain => return Err(signs_together()),
                Some(flag) => {
                    match flag {
                        "S" if picture.has_point => picture.anchor = Anchor::After,
                        "S" => (picture.anchor, digits_before_sign) = (Anchor::Before, Some(picture.whole)),
                        "PR" => picture.anchor = Anchor::Brackets,
                        "FM" => picture.compact = true,
                        "EEEE" => picture.scientific = true,
                        "V" => shifts = true,
                        // PostgreSQL gives these no effect.
                        _ => {}
                    }
                    continue;
                }
            };
            picture.items.push(item);
        }
        if digits_before_sign == Some(picture.whole) {
            picture.anchor = Anchor::After;
        }
        picture.check(shifts).map(|()| picture)
    }

    fn check(&self, shifts: bool) -> Result<()> {
        let has_sign = self.has(|item| matches!(item, Item::Sign { .. }));
        let is_roman = self.has(|item| matches!(item, Item::Roman { .. }));
        if has_sign && self.anchor != Anchor::Plain {
            return Err(signs_together());
        }
        if shifts && self.has_point {
            return Err(syntax("cannot use \"V\" and decimal point together"));
        }
        if self.scientific && (has_sign || is_roman || shifts || self.compact || self.anchor != Anchor::Plain) {
            return Err(syntax("\"EEEE\" is incompatible with other formats"));
        }
        if is_roman && self.items.len() > 1 {
            return Err(Error::unsupported("RN with other patterns", "Write RN or FMRN alone."));
        }
        Ok(())
    }

    fn has(&self, test: impl Fn(&Item) -> bool) -> bool {
        self.items.iter().any(test)
    }
}

fn signs_together() -> Error {
    syntax("cannot use \"S\" or \"PR\" together with another sign")
}
