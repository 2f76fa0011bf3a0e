//! Decodes one JSON object a line or a message.
//!
//! A key names the column that it matches exactly, or else ignoring case. Failing that, a column such as `user.id` is
//! looked for in nested objects. A missing key is NULL, and other keys and blank lines are skipped.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;

use super::block::{Block, Failure, convert_columns};
use super::decoder::Reading;
use super::objects::{End, Form, Value, Walker, value_at};
use super::records::{Draft, Span, convert_all, likely_lines};
use super::textual::lines;
use super::{bad_format, hints};
use crate::data::json::{self, Kind};
use crate::data::{Column, ColumnBuilder, SqlType};
use crate::error::{Error, Result, SqlState};

pub(super) const ONE_A_LINE: &str = "JSON is read as one whole object a line. `jq -c '.[]'` makes that of an array.";
/// A missing key takes no input but does take memory, so a block's values need a bound of their own.
const VALUES_MAX: usize = 1 << 26;
/// The text of so many rows stays in the first-level cache.
const RUN_ROWS: usize = 96;

/// Even a block of empty objects of this size is well within the bound.
pub(super) fn block_bytes_max(columns: usize) -> usize {
    VALUES_MAX / 2 / columns.max(1)
}

/// For `COPY`.
pub(super) fn decode(block: &Block, text: &str, rows: usize) -> Result<Vec<ColumnBuilder>> {
    let columns = &block.options.0.columns;
    if rows * columns.len() > VALUES_MAX.max(text.len()) {
        let error = Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "COPY data message has too many rows");
        return Err(error.with_hint("Send the data in smaller pieces."));
    }
    let (mut builders, mut run) = (block.builders(rows), Run::new(text, columns, &vec![true; columns.len()], true));
    for spans in Vec::from_iter(lines(text.as_bytes())).chunks(RUN_ROWS) {
        run.clear();
        let refused =
            spans.iter().find_map(|span| Some((span, run.read(span.start, End::At(span.end as usize)).1.err()?)));
        let converted =
            convert_columns(&mut builders, run.len(), |column, builder, rows| run.convert(column, builder, 0..rows));
        if let Err(Failure { row, column, error }) = converted {
            let value = run.raw(run.value(row, column));
            let shown = json::to_text(value).ok().flatten();
            return Err(block.blame_value(
                error,
                spans[row].start as usize,
                column,
                Some(shown.as_deref().unwrap_or(value)),
            ));
        }
        if let Some((span, error)) = refused {
            return Err(block.blame_row(error, span.start as usize, run.record(span)));
        }
    }
    Ok(builders)
}

/// For a source. Without `spans`, the records end with line feeds.
pub(super) fn decode_records(reading: &Reading, text: &str, spans: Option<Vec<Span>>, used: &[bool]) -> Draft {
    let rows = spans.as_ref().map_or_else(|| likely_lines(text.as_bytes()).min(text.len() / 3 + 1), Vec::len);
    let (mut draft, mut run) = (Draft::default(), Run::new(text, &reading.columns, used, false));
    let start = |column| (column, reading.builder(column, rows), BooleanBufferBuilder::new(0));
    let mut wanted = Vec::from_iter((0..reading.columns.len()).filter(|column| used[*column]).map(start));
    draft.spans.reserve(rows);
    let (mut spans, mut next_line) = (spans.map(Vec::into_iter), 0);
    let mut read_next = |run: &mut Run| match &mut spans {
        Some(spans) => spans.next().map(|span| run.read(span.start, End::At(span.end as usize))),
        None => {
            (next_line < text.len()).then(|| run.read(next_line as u32, End::OfLine(next_line))).inspect(|(span, _)| {
                next_line = span.end as usize + 1 + usize::from(text.as_bytes().get(span.end as usize) == Some(&b'\r'));
            })
        }
    };
    let mut is_done = false;
    while !is_done {
        run.clear();
        let first = draft.spans.len();
        while !is_done && draft.spans.len() < first + RUN_ROWS {
            match read_next(&mut run) {
                Some((span, Ok(()))) => draft.spans.push(span),
                Some((span, Err(_))) if run.record(&span).is_empty() => {}
                Some((span, Err(error))) => draft.refused.push((span, error)),
                None => is_done = true,
            }
        }
        for (column, builder, absent) in &mut wanted {
            let fail = |row, error| draft.failed.push((first + row, reading.blame(*column, error)));
            convert_all(builder, 0..run.len(), |builder, rows| run.convert(*column, builder, rows), fail);
            if reading.has_default[*column] {
                (0..run.len()).for_each(|row| absent.append(run.value(row, *column).form == Form::Missing));
            }
        }
    }
    draft.arrays = vec![None; reading.columns.len()];
    for (column, mut builder, mut absent) in wanted {
        draft.arrays[column] = Some(builder.finish());
        draft.absent.extend(Some((column, absent.finish())).filter(|(_, absent)| absent.count_set_bits() > 0));
    }
    draft
}

/// The values of some records, found and not yet converted.
struct Run<'a> {
    text: &'a str,
    walker: Walker<'a>,
    /// For each column, the last form that reads as its text does.
    textual: Vec<Form>,
    /// A column, the slot of the object that it is in, and its path from there.
    nested: Vec<(usize, usize, &'a str)>,
    /// Each row has a slot for each column, and then for each object that only holds some.
    slots: usize,
    values: Vec<Value>,
    texts: Vec<Option<&'a str>>,
}

impl<'a> Run<'a> {
    fn new(text: &'a str, columns: &'a [Column], used: &[bool], is_copy: bool) -> Self {
        let (mut names, mut nested) = (Vec::from_iter(columns.iter().map(|column| column.name.as_str())), Vec::new());
        for column in (0..columns.len()).filter(|column| used[*column]) {
            let Some((outer, path)) = names[column].split_once('.') else { continue };
            let slot = names.iter().position(|name| *name == outer).unwrap_or(names.len());
            names.extend((slot == names.len()).then_some(outer));
            nested.push((column, slot, path));
        }
        let textual = |column: &Column| match column.sql_type {
            SqlType::Json | SqlType::Jsonb | SqlType::Array(_) => Form::Null,
            SqlType::Date | SqlType::Time | SqlType::Timestamp | SqlType::TimestampTz if is_copy => Form::Plain,
            _ => Form::Bare,
        };
        let (walker, textual) = (Walker::new(text, &names), columns.iter().map(textual).collect());
        Self { text, walker, textual, nested, slots: names.len(), values: Vec::new(), texts: Vec::new() }
    }

    fn len(&self) -> usize {
        self.values.len() / self.slots
    }

    fn clear(&mut self) {
        self.values.clear();
    }

    fn record(&self, span: &Span) -> &'a str {
        self.text[span.start as usize..span.end as usize].trim_ascii()
    }

    #[inline(always)]
    fn value(&self, row: usize, column: usize) -> Value {
        self.values[row * self.slots + column]
    }

    fn raw(&self, value: Value) -> &'a str {
        &self.text[value.start as usize..value.end as usize]
    }

    /// Adds a row, unless it fails, and says where it was.
    #[inline]
    fn read(&mut self, start: u32, mut end: End) -> (Span, Result<()>) {
        let first = self.values.len();
        self.values.resize(first + self.slots, Value::default());
        let is_valid = self.walker.walk(start as usize, &mut end, &mut self.values[first..]).is_some();
        let span = start..end.get(self.text) as u32;
        if !is_valid {
            self.values.truncate(first);
            return (span.clone(), Err(not_an_object(self.record(&span))));
        }
        for &(column, slot, path) in &self.nested {
            if self.values[first + column].form == Form::Missing {
                self.values[first + column] = self.descend(self.values[first + slot], path).unwrap_or_default();
            }
        }
        (span, Ok(()))
    }

    fn descend(&self, outer: Value, path: &str) -> Option<Value> {
        let found = path.split('.').try_fold(self.raw(outer), |object, name| {
            let (mut exact, mut loose) = (None, None);
            let each = |key: std::borrow::Cow<str>, value| match () {
                () if key == name => exact = Some(value),
                () if key.eq_ignore_ascii_case(name) => loose = Some(value),
                () => {}
            };
            object.starts_with('{').then(|| json::members(object, each))?.ok()?;
            exact.or(loose)
        })?;
        let start = found.as_ptr().addr() - self.text.as_ptr().addr();
        value_at(self.text, start, || start + found.len())
    }

    /// An error comes with its index in `rows`.
    fn convert(
        &mut self,
        column: usize,
        builder: &mut ColumnBuilder,
        rows: Range<usize>,
    ) -> Result<(), (usize, Error)> {
        let (text, textual) = (self.text, self.textual[column]);
        let values = &self.values[rows.start * self.slots..rows.end * self.slots];
        let values = values.chunks_exact(self.slots).map(|row| row[column]);
        if values.clone().any(|value| value.form > textual) {
            return values.enumerate().try_for_each(|(index, value)| {
                let raw = if value.form == Form::Missing { "null" } else { self.raw(value) };
                builder.push_json(raw).map_err(|error| (index, error))
            });
        }
        self.texts.clear();
        self.texts.extend(values.map(|Value { start, end, form, .. }| {
            let quote = usize::from(form == Form::Plain);
            (form > Form::Null).then(|| &text[start as usize + quote..end as usize - quote])
        }));
        builder.extend_text(self.texts.iter().copied())
    }
}

#[cold]
fn not_an_object(line: &str) -> Error {
    match json::validate(line) {
        Ok(_) => bad_format(format!("expected a JSON object, and found a JSON {}", Kind::of(line).name()))
            .with_hint(ONE_A_LINE),
        Err(error) => {
            hints::add(error, (!line.starts_with('{') || !line.ends_with('}')).then(|| ONE_A_LINE.to_owned()))
        }
    }
}
