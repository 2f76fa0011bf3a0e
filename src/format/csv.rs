//! Decodes a source's CSV: its options, and how the fields of a run of records become values, a column at a time.

use std::borrow::Cow;
use std::ops::Range;

use super::decoder::{Given, Reading, invalid};
use super::fields::Fields;
use super::heading::{DELIMITERS, Heading, delimiter_hint};
use super::hints::{self, NULL_SPELLINGS};
use super::records::{Draft, Span, convert_all, likely_lines};
use super::textual::Flaw;
use super::{bad_format, delimited};
use crate::data::SqlType;
use crate::error::{Error, Result};

/// No UTF-8 has this byte.
const NO_QUOTE: u8 = 0xff;

#[derive(Clone)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: u8,
    pub escape: u8,
    pub header: Option<bool>,
    null: String,
    trim: Option<bool>,
    has_decimal_comma: bool,
}

impl Dialect {
    pub fn new(given: &mut Given) -> Result<Self> {
        let mut byte = |name: &str| {
            given.read(name, "Give one ASCII character. A tab is E'\\t'.", |text| match text.as_bytes() {
                [] if name == "quote" => Some(NO_QUOTE),
                b"\\t" => Some(b'\t'),
                &[byte] => Some(byte).filter(|byte| !b"\0\r\n".contains(byte)),
                _ => None,
            })
        };
        let (delimiter, quote) = (byte("delimiter")?.unwrap_or(b','), byte("quote")?.unwrap_or(b'"'));
        let escape = if quote == NO_QUOTE { quote } else { byte("escape")?.unwrap_or(quote) };
        if [quote, escape].contains(&delimiter) || quote == b' ' {
            return Err(invalid("the quote and the escape must differ from the delimiter and from a space"));
        }
        let is_field = |text: &&str| !text.bytes().any(|byte| [delimiter, quote, b'\r', b'\n'].contains(&byte));
        let hint = "It cannot have the delimiter, the quote or a line break.";
        let null = given.read("null", hint, |text| Some(text).filter(is_field).map(str::to_owned))?.unwrap_or_default();
        let (header, trim) = (given.flag("header")?, given.flag("trim")?);
        let has_decimal_comma = given.flag("decimal_comma")? == Some(true);
        Ok(Self { delimiter, quote, escape, header, null, trim, has_decimal_comma })
    }

    /// What is within a field's quotes, if it has them.
    #[inline(always)]
    pub fn unquoted<'a>(&self, field: &'a str) -> Option<Cow<'a, str>> {
        let field = trimmed(field);
        match field.as_bytes() {
            [first, inner @ .., last] if *first == self.quote && *last == self.quote => {
                let has_escape = inner.iter().fold(false, |found, &byte| found | (byte == self.escape));
                Some(if has_escape { self.unescaped(field).into() } else { field[1..field.len() - 1].into() })
            }
            _ => None,
        }
    }

    #[inline(never)]
    fn unescaped(&self, field: &str) -> String {
        let mut value = Vec::with_capacity(field.len());
        delimited::unquote(field.as_bytes(), self.quote, self.escape, &mut value);
        String::from_utf8(value).expect("only ASCII was taken out")
    }
}

#[inline(always)]
fn trimmed(field: &str) -> &str {
    match field.as_bytes() {
        [b' ', ..] | [.., b' '] => field.trim_matches(' '),
        _ => field,
    }
}

pub(super) fn decode(
    reading: &Reading,
    dialect: &Dialect,
    heading: Option<&Heading>,
    text: &str,
    messages: Option<&[Span]>,
    used: &[bool],
    flaws: &mut Vec<(usize, Flaw)>,
) -> Draft {
    let width = heading.map_or(reading.columns.len(), |heading| heading.width);
    let mut fields = Fields::new(text, messages, dialect, flaws);
    let rows = messages.map_or_else(|| likely_lines(text.as_bytes()), <[Span]>::len).min(text.len() / width + 1);
    let mut draft = Draft { spans: Vec::with_capacity(rows), ..Draft::default() };
    let place = |column| heading.map_or(Some(column), |heading| heading.fields.get(column).copied().flatten());
    let is_trimmed = dialect.trim.unwrap_or(heading.is_some_and(|heading| heading.is_padded));
    let mut wanted = Vec::new();
    for column in (0..reading.columns.len()).filter(|column| used[*column]) {
        let rules = Rules::new(dialect, &reading.columns[column].sql_type, is_trimmed);
        wanted.extend(place(column).map(|field| (column, field, rules, reading.builder(column, rows))));
    }
    let (mut firsts, mut plain, mut rewritten) = (Vec::new(), Vec::new(), Vec::new());
    while fields.advance() {
        let before = draft.spans.len();
        firsts.clear();
        for (record, span) in fields.records(width) {
            if record.len() == width {
                firsts.push(record.start);
                draft.spans.push(span);
            } else {
                let error = miscounted(&text[span.start as usize..span.end as usize], record.len(), width, dialect);
                draft.refused.push((span, error));
            }
        }
        for (column, field, rules, builder) in &mut wanted {
            let written = |first: &usize| fields.get(first + *field);
            let fail = |row: usize, error: Error| {
                let error = hints::add(error, rules.hint(written(&firsts[row])));
                draft.failed.push((before + row, reading.blame(*column, error)));
            };
            if fields.has_quotes() || rules.is_trimmed || rules.has_decimal_comma {
                rewritten.clear();
                rewritten.extend(firsts.iter().map(|first| rules.value(written(first))));
                let values = |rows: Range<usize>| rewritten[rows].iter().map(Option::as_deref);
                convert_all(builder, 0..firsts.len(), |builder, rows| builder.extend_text(values(rows)), fail);
            } else {
                plain.clear();
                plain.extend(firsts.iter().map(|first| rules.plain(written(first))));
                convert_all(
                    builder,
                    0..firsts.len(),
                    |builder, rows| builder.extend_text(plain[rows].iter().copied()),
                    fail,
                );
            }
        }
    }
    (0..reading.columns.len()).filter(|it| used[*it] && place(*it).is_none()).for_each(|it| draft.lack(reading, it));
    draft.arrays = vec![None; reading.columns.len()];
    wanted.iter_mut().for_each(|(column, .., builder)| draft.arrays[*column] = Some(builder.finish()));
    draft
}

/// How a column's fields become values.
struct Rules<'a> {
    dialect: &'a Dialect,
    /// Otherwise an empty field can only be NULL, and quotes change nothing.
    is_string: bool,
    is_trimmed: bool,
    has_fraction: bool,
    has_decimal_comma: bool,
}

impl<'a> Rules<'a> {
    fn new(dialect: &'a Dialect, sql_type: &SqlType, is_trimmed: bool) -> Self {
        let is_string = sql_type.is_text() || matches!(sql_type, SqlType::Bytea);
        let has_fraction = matches!(sql_type, SqlType::Real | SqlType::Double | SqlType::Numeric { .. });
        Self {
            dialect,
            is_string,
            is_trimmed,
            has_fraction,
            has_decimal_comma: has_fraction && dialect.has_decimal_comma,
        }
    }

    #[inline(always)]
    fn plain<'b>(&self, field: &'b str) -> Option<&'b str> {
        let null = self.dialect.null.as_str();
        let is_null =
            if field.is_empty() { null.is_empty() || !self.is_string } else { !null.is_empty() && field == null };
        (!is_null).then_some(field)
    }

    #[inline(always)]
    fn value<'b>(&self, field: &'b str) -> Option<Cow<'b, str>> {
        let value = match self.dialect.unquoted(field) {
            Some(inner) if self.is_string || self.plain(&inner).is_some() => inner,
            Some(_) => return None,
            None => self.plain(if self.is_trimmed { trimmed(field) } else { field })?.into(),
        };
        // A point becomes a comma and is refused, as it may set off thousands.
        let swap = |c| {
            if c == ',' {
                '.'
            } else if c == '.' {
                ','
            } else {
                c
            }
        };
        Some(if self.has_decimal_comma { value.chars().map(swap).collect() } else { value })
    }

    #[cold]
    fn hint(&self, field: &str) -> Option<String> {
        let value = self.dialect.unquoted(field).unwrap_or(field.into());
        if value.trim().is_empty() {
            Some("To drop the spaces around fields, set the option trim = true.".into())
        } else if NULL_SPELLINGS.iter().any(|null| null.eq_ignore_ascii_case(&value)) {
            Some(format!("If \"{value}\" stands for a missing value, set the option null = '{value}'."))
        } else if self.has_fraction && !self.has_decimal_comma && value.contains(',') {
            Some(
                "If the comma is a decimal mark, set the option decimal_comma = true. Digits cannot be grouped.".into(),
            )
        } else {
            None
        }
    }
}

#[cold]
fn miscounted(line: &str, count: usize, width: usize, dialect: &Dialect) -> Error {
    let error = bad_format(format!("expected {width} fields, and found {count}"));
    let fits = |other: &&u8| **other != dialect.delimiter && line.split(char::from(**other)).count() == width;
    let hint = match DELIMITERS.iter().find(fits).filter(|_| width > 1) {
        _ if line.starts_with("{\"") => {
            Some("The line looks like a JSON object: set the option format = 'json'.".into())
        }
        Some(&other) => Some(delimiter_hint(other)),
        None if count == width + 1 && line.ends_with(char::from(dialect.delimiter)) => {
            Some("If every line ends with a delimiter, add a last column for the empty field.".into())
        }
        None if count > width => Some("A value that has the delimiter must be within quotes.".into()),
        None => None,
    };
    hints::add(error, hint)
}
