//! Finds the columns' values in JSON objects, and checks the rest.
//!
//! Records mostly repeat their keys and their spacing. So the bytes that came between two values of the last record are
//! tried first, and one comparison then stands for the comma, the key, its look-up and the colon. Plain strings and numbers
//! are measured sixteen bytes at a time, and any other value is left to serde.

use hashbrown::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use wide::u8x16;

use super::scan::padded;
use crate::data::json;

const GAPS_MAX: usize = 2048;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Form {
    #[default]
    Missing,
    Null,
    /// A string with no escape.
    Plain,
    /// A number or a boolean.
    Bare,
    Other,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Value {
    pub start: u32,
    pub end: u32,
    pub form: Form,
    is_exact: bool,
}

/// The slot that a key names, if any, and whether it does so exactly.
type Target = Option<(usize, bool)>;

/// The bytes from the end of a value, or the start of the record, to the next value.
struct Gap<'a> {
    bytes: &'a [u8],
    /// The first sixteen, and a bit for each of those that there are.
    head: u8x16,
    mask: u32,
    target: Target,
}

/// Where a record ends. A plain one finds that out by being read, which saves a pass over it.
pub(super) enum End {
    At(usize),
    /// At the first line feed from this offset on.
    OfLine(usize),
}

impl End {
    pub fn get(&mut self, text: &str) -> usize {
        let end = match *self {
            Self::At(end) => end,
            Self::OfLine(start) => {
                let rest = &text.as_bytes()[start..];
                let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
                start + line.strip_suffix(b"\r").unwrap_or(line).len()
            }
        };
        *self = Self::At(end);
        end
    }

    /// Whether all that is left of the record, from `at` on, is a brace.
    #[inline(always)]
    fn closes(&mut self, at: usize, rest: &[u8]) -> bool {
        if let (Self::OfLine(_), [b'}', b'\n', ..]) = (&self, rest) {
            *self = Self::At(at + 1);
        }
        matches!(self, Self::At(end) if *end == at + 1) && rest[0] == b'}'
    }
}

pub(super) struct Walker<'a> {
    text: &'a str,
    exact: HashMap<&'a str, usize>,
    lowercase: HashMap<String, usize>,
    /// By position in the object.
    gaps: Vec<Gap<'a>>,
}

impl<'a> Walker<'a> {
    /// Each name has a slot.
    pub fn new(text: &'a str, names: &[&'a str]) -> Self {
        let names = || names.iter().copied().enumerate().rev();
        Self {
            text,
            exact: names().map(|(slot, name)| (name, slot)).collect(),
            lowercase: names().map(|(slot, name)| (name.to_lowercase(), slot)).collect(),
            gaps: Vec::new(),
        }
    }

    /// Fills `slots` from the record at an offset, if it is one valid object. A line break or nothing follows it.
    #[inline]
    pub fn walk(&mut self, mut at: usize, end: &mut End, slots: &mut [Value]) -> Option<()> {
        let (text, bytes, mut position) = (self.text, self.text.as_bytes(), 0);
        loop {
            let rest = bytes.get(at..)?;
            let target = match self.gaps.get(position) {
                Some(gap) if gap.starts(rest) => {
                    at += gap.bytes.len();
                    gap.target
                }
                _ if position > 0 && end.closes(at, rest) => return Some(()),
                _ => match self.learn(position, at, end.get(text))? {
                    Some((length, target)) => {
                        at += length;
                        target
                    }
                    None => return Some(()),
                },
            };
            let value = value_at(text, at, || end.get(text))?;
            if let Some((slot, is_exact)) = target
                && is_exact >= slots[slot].is_exact
            {
                slots[slot] = Value { is_exact, ..value };
            }
            (at, position) = (value.end as usize, position + 1);
        }
    }

    /// Reads a gap, and gives its length; or else reads the object's end.
    #[inline(never)]
    fn learn(&mut self, position: usize, start: usize, end: usize) -> Option<Option<(usize, Target)>> {
        let (record, opener) = (self.text.get(start..end)?, if position == 0 { '{' } else { ',' });
        let opened = skip_spaces(record).strip_prefix(opener).map(skip_spaces);
        let last = if position == 0 { opened? } else { skip_spaces(record) };
        if let Some(rest) = last.strip_prefix('}') {
            return skip_spaces(rest).is_empty().then_some(None);
        }
        let key = value_at(self.text, end - opened.filter(|it| it.starts_with('"'))?.len(), || end)?;
        let rest = skip_spaces(skip_spaces(self.text.get(key.end as usize..end)?).strip_prefix(':')?);
        let name = json::to_text(&self.text[key.start as usize..key.end as usize]).ok().flatten();
        let target = name.and_then(|name| match self.exact.get(&*name) {
            Some(&slot) => Some((slot, true)),
            None => self.lowercase.get(&name.to_lowercase()).map(|&slot| (slot, false)),
        });
        let bytes = &record.as_bytes()[..record.len() - rest.len()];
        let gap = Gap { bytes, head: u8x16::from_array(padded(bytes)), mask: (1 << bytes.len().min(16)) - 1, target };
        match self.gaps.get_mut(position) {
            Some(old) => *old = gap,
            None if position < GAPS_MAX => self.gaps.push(gap),
            None => {}
        }
        Some(Some((bytes.len(), target)))
    }
}

impl Gap<'_> {
    #[inline(always)]
    fn starts(&self, bytes: &[u8]) -> bool {
        let fits = |head: &[u8; 16]| u8x16::from_array(*head).simd_eq(self.head).to_bitmask() & self.mask == self.mask;
        bytes.first_chunk().is_some_and(fits) && (self.bytes.len() <= 16 || bytes.starts_with(self.bytes))
    }
}

fn skip_spaces(text: &str) -> &str {
    text.trim_start_matches([' ', '\t', '\r', '\n'])
}

/// The value that starts at `start`, if it is valid. One that overruns `end` fails at the next step.
#[inline(always)]
pub(super) fn value_at(text: &str, start: usize, end: impl FnOnce() -> usize) -> Option<Value> {
    let rest = text.as_bytes().get(start..)?;
    let (form, length) = match rest {
        [b'"', inner @ ..] => {
            let is_special = |lane: u8x16| {
                let is_control = lane.min(u8x16::splat(0x1f)).simd_eq(lane);
                lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\')) | is_control
            };
            match length_until(inner, is_special) {
                Some(length) if inner.get(length) == Some(&b'"') => (Form::Plain, length + 2),
                _ => return any_value(text, start, end()),
            }
        }
        [b'0'..=b'9' | b'-', ..] => match number_length(rest) {
            Some(length) => (Form::Bare, length),
            None => return any_value(text, start, end()),
        },
        [b'n', b'u', b'l', b'l', ..] => (Form::Null, 4),
        [b't', b'r', b'u', b'e', ..] => (Form::Bare, 4),
        [b'f', b'a', b'l', b's', b'e', ..] => (Form::Bare, 5),
        _ => return any_value(text, start, end()),
    };
    Some(Value { start: start as u32, end: (start + length) as u32, form, is_exact: false })
}

/// Of a valid number with no exponent. The first byte is a digit or a minus.
#[inline(always)]
fn number_length(bytes: &[u8]) -> Option<usize> {
    let digits = |from: usize| {
        let is_other = |lane: u8x16| {
            let offset = lane - u8x16::splat(b'0');
            offset.max(u8x16::splat(10)).simd_eq(offset)
        };
        length_until(&bytes[from..], is_other)
    };
    let sign = usize::from(bytes[0] == b'-');
    let mut length = digits(1)? + 1;
    if length == sign || (bytes[sign] == b'0' && length > sign + 1) {
        return None;
    }
    if bytes.get(length) == Some(&b'.') {
        length += 1 + digits(length + 1).filter(|count| *count > 0)?;
    }
    (!matches!(bytes.get(length), Some(b'e' | b'E'))).then_some(length)
}

/// Gives up within the last sixteen bytes.
#[inline(always)]
fn length_until(bytes: &[u8], stops: impl Fn(u8x16) -> u8x16) -> Option<usize> {
    for (index, lane) in bytes.as_chunks().0.iter().enumerate() {
        let found = stops(u8x16::from_array(*lane)).to_bitmask();
        if found != 0 {
            return Some(16 * index + found.trailing_zeros() as usize);
        }
    }
    None
}

#[inline(never)]
fn any_value(text: &str, start: usize, end: usize) -> Option<Value> {
    let rest = skip_spaces(text.get(start..end)?);
    let raw = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok()?.get();
    let (start, form) = (end - rest.len(), if raw == "null" { Form::Null } else { Form::Other });
    Some(Value { start: start as u32, end: (start + raw.len()) as u32, form, is_exact: false })
}
