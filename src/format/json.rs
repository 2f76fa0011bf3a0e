//! Decodes one JSON object a line.
//!
//! A key names the column that it matches exactly, or else ignoring case. A missing key is NULL, and
//! other keys and blank lines are skipped.

use std::borrow::Cow;
use std::ops::Range;

use hashbrown::HashMap;

use super::block::Block;
use super::{bad_format, hints};
use crate::data::json::{self, Kind};
use crate::data::{Column, ColumnBuilder};
use crate::error::{Error, Result, SqlState};

/// A missing key takes no input but does take memory, so a block's values need a bound of their own.
const VALUES_MAX: usize = 1 << 26;
const RECENT_KEYS_MAX: usize = 2048;

/// Even a block of empty objects of this size is well within the bound.
pub(super) fn block_bytes_max(columns: usize) -> usize {
    VALUES_MAX / 2 / columns.max(1)
}

/// The lines that are not blank.
pub(super) fn lines(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let lines = memchr::memchr_iter(b'\n', bytes).scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end));
    lines.filter(|line| !bytes[line.clone()].trim_ascii_start().is_empty())
}

pub(super) fn decode(block: &Block, text: &str, rows: usize) -> Result<Vec<ColumnBuilder>> {
    let columns = &block.options.0.columns;
    let mut builders = block.builders(rows);
    let mut keys = Keys::new(columns);
    let mut values: Vec<Option<(&str, Fit)>> = vec![None; columns.len()];
    for (row, range) in lines(text.as_bytes()).enumerate() {
        let (start, line, mut position) = (range.start, text[range].trim_ascii(), 0);
        if row * columns.len() > VALUES_MAX.max(text.len()) {
            let error = Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "COPY data message has too many rows");
            return Err(error.with_hint("Send the data in smaller pieces."));
        }
        json::members(line, |key, value| {
            if let Some((column, fit)) = keys.find(position, key)
                && values[column].is_none_or(|(_, earlier)| fit >= earlier)
            {
                values[column] = Some((value, fit));
            }
            position += 1;
        })
        .map_err(|error| block.blame_row(not_an_object(line, error), start, line))?;
        for (column, (value, builder)) in values.iter_mut().zip(&mut builders).enumerate() {
            match value.take() {
                Some((value, _)) => builder.push_json(value).map_err(|error| {
                    let shown = json::to_text(value).ok().flatten();
                    block.blame_value(error, start, column, Some(shown.as_deref().unwrap_or(value)))
                })?,
                None => builder.push_null(),
            }
        }
    }
    Ok(builders)
}

#[cold]
fn not_an_object(line: &str, error: Error) -> Error {
    let hint = "FORMAT json takes one whole object a line. `jq -c '.[]'` makes that of an array.";
    match json::validate(line) {
        Ok(_) if Kind::of(line) != Kind::Object => {
            bad_format(format!("expected a JSON object, and found a JSON {}", Kind::of(line).name())).with_hint(hint)
        }
        _ => hints::add(error, (!line.starts_with('{') || !line.ends_with('}')).then(|| hint.to_owned())),
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Fit {
    IgnoringCase,
    Exact,
}

/// The column that a key names, if any.
type Target = Option<(usize, Fit)>;

struct Keys<'a> {
    exact: HashMap<&'a str, usize>,
    lowercase: HashMap<String, usize>,
    /// The last key at each position in an object. Lines mostly repeat them, which saves the look-up.
    recent: Vec<(Cow<'a, str>, Target)>,
}

impl<'a> Keys<'a> {
    fn new(columns: &'a [Column]) -> Self {
        let names = || columns.iter().map(|column| column.name.as_str()).enumerate().rev();
        Self {
            exact: names().map(|(index, name)| (name, index)).collect(),
            lowercase: names().map(|(index, name)| (name.to_lowercase(), index)).collect(),
            recent: Vec::new(),
        }
    }

    #[inline]
    fn find(&mut self, position: usize, key: Cow<'a, str>) -> Target {
        if let Some((_, found)) = self.recent.get(position).filter(|(recent, _)| *recent == key) {
            return *found;
        }
        let exact = self.exact.get(&*key).map(|&column| (column, Fit::Exact));
        let found =
            exact.or_else(|| self.lowercase.get(&key.to_lowercase()).map(|&column| (column, Fit::IgnoringCase)));
        match self.recent.get_mut(position) {
            Some(recent) => *recent = (key, found),
            None if position < RECENT_KEYS_MAX => self.recent.push((key, found)),
            None => {}
        }
        found
    }
}
