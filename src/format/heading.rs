//! Finds a CSV file's header, and with it the field that holds each column.

use std::borrow::Cow;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::bad_format;
use super::csv::Dialect;
use super::decoder::Reading;
use super::fields::Fields;
use super::records::Span;
use crate::data::clip;
use crate::error::{Error, Result};

pub(super) const OPENING_LINES: u64 = 10;
pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Heading {
    pub width: usize,
    /// By column.
    pub fields: Vec<Option<usize>>,
    /// The names have spaces around them, so those around values are taken for padding too.
    pub is_padded: bool,
}

/// Names, of which one is wanted: as it is, or else in any case and spacing.
pub(super) struct Names<'a> {
    exact: HashMap<&'a str, Vec<usize>>,
    loose: HashMap<String, Vec<usize>>,
}

impl<'a> Names<'a> {
    pub fn new(names: impl Iterator<Item = &'a str>) -> Self {
        let (mut exact, mut loose) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (index, name) in names.enumerate() {
            exact.entry(name.trim()).or_default().push(index);
            loose.entry(loosened(name)).or_default().push(index);
        }
        Self { exact, loose }
    }

    /// Those that fit best.
    pub fn find(&self, wanted: &str) -> &[usize] {
        let loose = || self.loose.get(&loosened(wanted)).filter(|_| !loosened(wanted).is_empty());
        self.exact.get(wanted).or_else(loose).map_or(&[], Vec::as_slice)
    }
}

fn loosened(name: &str) -> String {
    let is_spacing = |c: &char| c.is_whitespace() || "_-.#\u{feff}".contains(*c);
    name.chars().filter(|c| !is_spacing(c)).flat_map(char::to_lowercase).collect()
}

/// Looks in `opening`, which is whole lines, and gives a header with the offset of its end. `is_start` says that no line
/// came before them.
pub(super) fn find(
    reading: &Reading,
    dialect: &Dialect,
    opening: &str,
    is_start: bool,
) -> Result<Option<(Heading, usize)>> {
    let lines = read(reading, dialect, opening);
    let names_all = |line: &&Line| line.names_some() && line.missing(reading).next().is_none();
    if let Some(line) = lines.iter().find(names_all) {
        return match line.repeated {
            Some(column) => {
                Err(line.refuse(format!("the header names column \"{}\" twice", reading.columns[column].name)))
            }
            None => Ok(Some((line.heading(line.fields.clone()), line.end))),
        };
    }
    for delimiter in DELIMITERS.into_iter().filter(|other| *other != dialect.delimiter && is_start) {
        let mut other = dialect.clone();
        other.delimiter = delimiter;
        if let Some(line) = read(reading, &other, opening).iter().find(names_all) {
            return Err(line.refuse("the header has another delimiter".into()).with_hint(delimiter_hint(delimiter)));
        }
    }
    let Some(first) = lines.first() else { return Ok(None) };
    let in_order = Vec::from_iter((0..reading.columns.len()).map(Some));
    let is_in_order =
        first.width == in_order.len() && first.fields.iter().zip(&in_order).all(|(a, b)| a.is_none() || a == b);
    let missing = Vec::from_iter(first.missing(reading).map(|name| format!("\"{name}\""))).join(", ");
    let lacking = || first.refuse(format!("the header does not name {}", clip(&missing)));
    match dialect.header {
        Some(true) if is_in_order => Ok(Some((first.heading(in_order), first.end))),
        Some(true) => {
            Err(lacking().with_hint("Name the columns as the header does, or list one for each field, in order."))
        }
        _ if is_start && first.names_some() => Err(lacking().with_hint(
            "Name the columns as the header does. To take the fields in order, set the option header = true, \
             or header = false if the line is data.",
        )),
        _ => Ok(None),
    }
}

pub(super) fn delimiter_hint(delimiter: u8) -> String {
    match char::from(delimiter) {
        '\t' => "The fields seem to be separated by tabs: set the option delimiter = E'\\t'.".into(),
        other => format!("The fields seem to be separated by \"{other}\": set the option delimiter = '{other}'."),
    }
}

/// A line, read as a header.
struct Line<'a> {
    text: &'a str,
    end: usize,
    width: usize,
    fields: Vec<Option<usize>>,
    repeated: Option<usize>,
    is_padded: bool,
}

fn read<'a>(reading: &Reading, dialect: &Dialect, opening: &'a str) -> Vec<Line<'a>> {
    let (mut fields, mut lines) = (Fields::new(opening, None, dialect, &mut Vec::new()), Vec::new());
    let line = |fields: &Fields, (record, span): (std::ops::Range<usize>, Span)| {
        let written = record.clone().map(|field| fields.get(field));
        let names =
            Vec::from_iter(written.clone().map(|field| dialect.unquoted(field).unwrap_or(Cow::Borrowed(field))));
        let names = Names::new(names.iter().map(AsRef::as_ref));
        let found = Vec::from_iter(reading.columns.iter().map(|column| names.find(&column.name)));
        Line {
            text: &opening[span.start as usize..span.end as usize],
            end: span.end as usize,
            width: record.len(),
            fields: found.iter().map(|fields| fields.first().copied()).collect(),
            repeated: found.iter().position(|fields| fields.len() > 1),
            is_padded: written.into_iter().any(|field| field.starts_with(' ') || field.ends_with(' ')),
        }
    };
    while fields.advance() {
        lines.extend(fields.records(1).take(OPENING_LINES as usize - lines.len()).map(|record| line(&fields, record)));
    }
    lines
}

impl Line<'_> {
    fn names_some(&self) -> bool {
        self.fields.iter().any(Option::is_some)
    }

    fn missing<'a>(&self, reading: &'a Reading) -> impl Iterator<Item = &'a str> {
        let missing =
            (0..self.fields.len()).filter(|&column| self.fields[column].is_none() && !reading.has_default[column]);
        missing.map(|column| reading.columns[column].name.as_str())
    }

    fn heading(&self, fields: Vec<Option<usize>>) -> Heading {
        Heading { width: self.width, fields, is_padded: self.is_padded }
    }

    fn refuse(&self, message: String) -> Error {
        bad_format(message).with_detail(format!("The line is \"{}\".", clip(self.text)))
    }
}
