//! Decodes PostgreSQL's text and CSV formats.
//!
//! Every delimiter and line break starts a field, so a CRLF adds an empty one to each row. In a run of
//! good rows, field `c` of row `r` is then number `r * stride + c`. Checking that needs no look at
//! the delimiters: each row must end in the right place, and there must be no other line breaks.

use std::ops::Range;

use super::block::{Block, Failure, convert_columns};
use super::lines::Ending;
use super::options::{Format, Header, Layout};
use super::scan::{self, CHUNK_BYTES, Scanner, pop_lowest};
use super::{bad_format, hints};
use crate::data::{ColumnBuilder, clip, text};
use crate::error::{Error, Result};

/// The text of so many fields stays in the first-level cache.
const RUN_FIELDS: usize = 2048;
const RUN_ROWS_MIN: usize = 32;

pub(super) fn decode(block: &Block, text: &str, ending: Ending, rows: usize) -> Result<Vec<ColumnBuilder>> {
    let layout = &*block.options.0;
    let mut builders = block.builders(rows);
    let stride = layout.columns.len() + ending.bytes().len() - 1;
    let mut run = Run { block, layout, text, ending, stride, starts: vec![0], breaks: 0, marked_until: 0 };
    let (mut scanner, mut scanned) = (Scanner::new(layout), 0);
    let mut cells = Cells::default();
    while scanned < text.len() {
        scanned = run.fill(&mut scanner, scanned);
        let rows = (run.starts.len() - 1) / stride;
        let good = if run.is_regular(rows) { rows } else { (0..rows).take_while(|&row| run.is_good(row)).count() };
        convert_columns(&mut builders, good, |column, builder, rows| run.convert(column, builder, rows, &mut cells))
            .map_err(|failure| run.blame(failure))?;
        let next = run.starts[good * stride] as usize;
        if good < rows || (scanned >= text.len() && next < text.len()) {
            return Err(diagnose(block, text, next, ending));
        }
        run.starts.drain(..rows * stride);
        run.breaks -= rows * ending.bytes().len();
    }
    Ok(builders)
}

/// The fields that have been found and not yet converted. The first starts a row.
struct Run<'a> {
    block: &'a Block,
    layout: &'a Layout,
    text: &'a str,
    ending: Ending,
    stride: usize,
    /// A field ends one byte before the next starts.
    starts: Vec<u32>,
    /// How many of the fields end at a line break.
    breaks: usize,
    /// There is no quote or backslash to undo from this offset on.
    marked_until: usize,
}

impl<'a> Run<'a> {
    /// Returns how far it has scanned.
    fn fill(&mut self, scanner: &mut Scanner, mut offset: usize) -> usize {
        let fields = RUN_FIELDS.max(RUN_ROWS_MIN * self.stride);
        while offset < self.text.len() && self.starts.len() < fields {
            let masks = scanner.next(&self.text.as_bytes()[offset..]);
            let mut ends = masks.delimiters | masks.breaks;
            self.starts.extend((0..ends.count_ones()).map(|_| offset as u32 + 1 + pop_lowest(&mut ends)));
            self.breaks += masks.breaks.count_ones() as usize;
            offset += CHUNK_BYTES;
            self.marked_until = if masks.marks != 0 { offset } else { self.marked_until };
        }
        offset
    }

    fn breaks_in(&self, fields: Range<usize>) -> usize {
        let ends =
            self.starts[fields.start + 1..=fields.end].iter().map(|&next| self.text.as_bytes()[next as usize - 1]);
        ends.filter(|&end| end != self.layout.delimiter).count()
    }

    #[inline]
    fn ends_well(&self, row: usize) -> bool {
        let end = self.starts[row * self.stride + self.layout.columns.len()] as usize - 1;
        let rest = &self.text.as_bytes()[end..];
        rest[0] != self.layout.delimiter && Ending::at(rest) == self.ending
    }

    fn is_regular(&self, rows: usize) -> bool {
        let later = self.breaks_in(rows * self.stride..self.starts.len() - 1);
        self.breaks - later == rows * self.ending.bytes().len() && (0..rows).all(|row| self.ends_well(row))
    }

    fn is_good(&self, row: usize) -> bool {
        self.ends_well(row) && self.breaks_in(row * self.stride..(row + 1) * self.stride) == self.ending.bytes().len()
    }

    #[inline(always)]
    fn field(&self, row: usize, column: usize) -> &'a str {
        let bounds = &self.starts[row * self.stride + column..][..2];
        &self.text[bounds[0] as usize..bounds[1] as usize - 1]
    }

    fn convert(
        &self,
        column: usize,
        builder: &mut ColumnBuilder,
        rows: usize,
        cells: &mut Cells<'a>,
    ) -> Result<(), (usize, Error)> {
        let rules = Rules::new(self.layout, column);
        if self.marked_until <= self.starts[0] as usize {
            return builder.extend_text(Plain { run: self, rules, column, rows: 0..rows });
        }
        let read = cells.read((0..rows).map(|row| self.field(row, column)), rules);
        builder.extend_text(cells.values()).and(read)
    }

    #[cold]
    fn blame(&self, Failure { row, column, error }: Failure) -> Error {
        let start = self.starts[row * self.stride] as usize;
        let line = &self.text[start..self.starts[row * self.stride + self.layout.columns.len()] as usize - 1];
        blame_field(self.block, error, start, line, column, self.field(row, column))
    }
}

/// The values of one column, in a run that has no quote or backslash. A closure would not be inlined
/// into the loop of every type.
struct Plain<'a> {
    run: &'a Run<'a>,
    rules: Rules<'a>,
    column: usize,
    rows: Range<usize>,
}

impl<'a> Iterator for Plain<'a> {
    type Item = Option<&'a str>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        Some(self.rules.plain(self.run.field(self.rows.next()?, self.column)))
    }
}

/// How a column's fields become values.
#[derive(Clone, Copy)]
struct Rules<'a> {
    layout: &'a Layout,
    /// What stands for NULL, without quotes and within them.
    null: Option<&'a str>,
    quoted_null: Option<&'a str>,
}

impl<'a> Rules<'a> {
    fn new(layout: &'a Layout, column: usize) -> Self {
        let null = Some(layout.null.as_str());
        Self {
            layout,
            null: null.filter(|_| !layout.force_not_null[column]),
            quoted_null: null.filter(|_| layout.force_null[column]),
        }
    }

    /// The value of a field that has no quote or backslash.
    #[inline(always)]
    fn plain(self, field: &str) -> Option<&str> {
        // One branch for both tests, as a length alone matches too often to be predicted.
        let outline = |text: &str| text.len() << 8 | usize::from(text.bytes().next().unwrap_or(0));
        let is_null = |null: &str| outline(null) == outline(field) && null == field;
        (!self.null.is_some_and(is_null)).then_some(field)
    }
}

/// The values of one column, in a run that has quotes or backslashes.
#[derive(Default)]
struct Cells<'a> {
    cells: Vec<Cell<'a>>,
    /// The values that are not a piece of the input.
    rewritten: String,
    scratch: Vec<u8>,
}

enum Cell<'a> {
    Direct(Option<&'a str>),
    Rewritten(Range<usize>),
}

impl<'a> Cells<'a> {
    /// After an error, it holds the values before it.
    fn read(&mut self, fields: impl Iterator<Item = &'a str>, rules: Rules) -> Result<(), (usize, Error)> {
        self.cells.clear();
        self.rewritten.clear();
        for field in fields {
            let cell = self.cell(field, rules).map_err(|error| (self.cells.len(), error))?;
            self.cells.push(cell);
        }
        Ok(())
    }

    #[inline(always)]
    fn cell(&mut self, field: &'a str, rules: Rules) -> Result<Cell<'a>> {
        let Layout { format, quote, escape, .. } = *rules.layout;
        let lacks =
            |text: &str, a: u8, b: u8| !text.bytes().fold(false, |found, byte| found | (byte == a) | (byte == b));
        if format == Format::Text {
            return match rules.plain(field) {
                Some(field) if !lacks(field, b'\\', b'\\') => self.rewrite(field, rules),
                value => Ok(Cell::Direct(value)),
            };
        }
        match field.as_bytes() {
            &[first, .., last] if first == quote && last == quote => match &field[1..field.len() - 1] {
                inner if lacks(inner, quote, escape) => {
                    Ok(Cell::Direct(Some(inner).filter(|&inner| Some(inner) != rules.quoted_null)))
                }
                _ => self.rewrite(field, rules),
            },
            _ if lacks(field, quote, quote) => Ok(Cell::Direct(rules.plain(field))),
            _ => self.rewrite(field, rules),
        }
    }

    #[inline(never)]
    fn rewrite(&mut self, field: &str, rules: Rules) -> Result<Cell<'a>> {
        self.scratch.clear();
        match rules.layout.format {
            Format::Text => unescape(field.as_bytes(), &mut self.scratch)?,
            _ => unquote(field.as_bytes(), rules.layout.quote, rules.layout.escape, &mut self.scratch),
        }
        let (value, start) = (text::from_bytes(&self.scratch)?, self.rewritten.len());
        if Some(value) == rules.quoted_null {
            return Ok(Cell::Direct(None));
        }
        self.rewritten.push_str(value);
        Ok(Cell::Rewritten(start..self.rewritten.len()))
    }

    fn values(&self) -> impl Iterator<Item = Option<&str>> {
        self.cells.iter().map(|cell| match cell {
            Cell::Direct(value) => *value,
            Cell::Rewritten(range) => Some(&self.rewritten[range.clone()]),
        })
    }
}

/// Quotes may open and close anywhere in a field.
pub(super) fn unquote(mut field: &[u8], quote: u8, escape: u8, out: &mut Vec<u8>) {
    let mut is_quoted = false;
    while let Some((&byte, rest)) = field.split_first() {
        field = rest;
        match rest {
            [next, rest @ ..] if is_quoted && byte == escape && [quote, escape].contains(next) => {
                out.push(*next);
                field = rest;
            }
            _ if byte == quote => is_quoted = !is_quoted,
            _ => out.push(byte),
        }
    }
}

fn unescape(mut field: &[u8], out: &mut Vec<u8>) -> Result<()> {
    /// The low byte of the number of up to `digits_max` digits that `bytes` starts with, and its length.
    fn number(bytes: &[u8], radix: u32, digits_max: usize) -> (u8, usize) {
        let digits = bytes.iter().take(digits_max).map_while(|&byte| char::from(byte).to_digit(radix));
        let (value, length) = digits.fold((0, 0), |(value, length), digit| (value * radix + digit, length + 1));
        (value as u8, length)
    }
    while let Some(backslash) = memchr::memchr(b'\\', field) {
        out.extend_from_slice(&field[..backslash]);
        field = &field[backslash + 1..];
        let (byte, length) = match field {
            [] => break,
            [b'.', ..] => {
                let error = bad_format("end-of-copy marker corrupt");
                return Err(error.with_hint("\\. must be alone on its line. Write a backslash in data as \\\\."));
            }
            [b'0'..=b'7', ..] => number(field, 8, 3),
            [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
                let (byte, length) = number(&field[1..], 16, 2);
                (byte, length + 1)
            }
            [other, ..] => (CONTROLS.iter().find(|(letter, _)| letter == other).map_or(*other, |pair| pair.1), 1),
        };
        out.push(byte);
        field = &field[length..];
    }
    out.extend_from_slice(field);
    Ok(())
}

/// The letter after a backslash in the text format, and the byte that it stands for.
pub(super) const CONTROLS: [(u8, u8); 6] =
    [(b'b', 0x08), (b't', b'\t'), (b'n', b'\n'), (b'v', 0x0b), (b'f', 0x0c), (b'r', b'\r')];

/// The fields of one line as they are written.
pub(super) fn split<'a>(line: &'a str, layout: &Layout) -> impl Iterator<Item = &'a str> {
    let ends = scan::offsets(line.as_bytes(), layout, |masks| masks.delimiters).chain([line.len()]);
    ends.scan(0, |start, end| Some(&line[std::mem::replace(start, end + 1)..end]))
}

fn value_of(field: &str, rules: Rules) -> Result<Option<String>> {
    let mut cells = Cells::default();
    cells.read([field].into_iter(), rules).map_err(|(_, error)| error)?;
    Ok(cells.values().next().flatten().map(str::to_owned))
}

pub(super) fn check_header(line: &[u8], layout: &Layout) -> Result<()> {
    let line = text::validate(line)
        .map_err(|(offset, error)| error.with_context("line 1").with_hint(hints::for_bytes(line, offset)))?;
    if layout.header != Header::Match {
        return Ok(());
    }
    let mismatch = |message| bad_format(message).with_context(format!("line 1: \"{}\"", clip(line)));
    let (count, expected) = (split(line, layout).count(), layout.columns.len());
    if count != expected {
        let error = mismatch(format!("wrong number of fields in header line: got {count}, expected {expected}"));
        return Err(hints::add(error, hints::for_line(line, false, layout)));
    }
    for (index, (field, column)) in split(line, layout).zip(&layout.columns).enumerate() {
        let name = value_of(field, Rules { layout, null: None, quoted_null: None })?.unwrap_or_default();
        if name != column.name {
            let (number, name, expected) = (index + 1, clip(&name), &column.name);
            let fault = format!("field {number}: got \"{name}\", expected \"{expected}\"");
            return Err(mismatch(format!("column name mismatch in header line {fault}")));
        }
    }
    Ok(())
}

/// Says what is wrong with the row at `start`, which does not have the shape of a row.
#[cold]
fn diagnose(block: &Block, text: &str, start: usize, ending: Ending) -> Error {
    let (layout, rest) = (&*block.options.0, &text[start..]);
    let is_csv = layout.format == Format::Csv;
    let Some(length) = scan::offsets(rest.as_bytes(), layout, |masks| masks.breaks).next() else {
        let error = match is_csv {
            true => bad_format("unterminated CSV quoted field")
                .with_hint("Put a value that has a quote within quotes, and write its quote twice."),
            false => bad_format("the data ends in a backslash"),
        };
        return block.blame_row(error, start, rest.trim_end());
    };
    let (line, found) = (&rest[..length], Ending::at(&rest.as_bytes()[length..]));
    if found != ending {
        let (name, escape) = if found == Ending::Lf || (found, ending) == (Ending::CrLf, Ending::Cr) {
            ("newline", "\\n")
        } else {
            ("carriage return", "\\r")
        };
        let (kind, remedy) = if is_csv { ("unquoted", "a quoted field") } else { ("literal", escape) };
        let hint = format!("Every line must end as the first does. Use {remedy} for a {name} in a value.");
        return block.blame_row(bad_format(format!("{kind} {name} found in data")).with_hint(hint), start, line);
    }
    let count = split(line, layout).count();
    let message = match layout.columns.get(count) {
        Some(missing) => {
            // PostgreSQL converts the fields that there are before it misses one.
            for (column, (field, mut builder)) in split(line, layout).zip(block.builders(1)).enumerate() {
                let value = value_of(field, Rules::new(layout, column));
                if let Err(error) = value.and_then(|value| value.map_or(Ok(()), |value| builder.push_text(&value))) {
                    return blame_field(block, error, start, line, column, field);
                }
            }
            format!("missing data for column \"{}\"", missing.name)
        }
        None => "extra data after last expected column".to_owned(),
    };
    let error =
        bad_format(message).with_detail(format!("Expected {} fields, and found {count}.", layout.columns.len()));
    block.blame_row(hints::add(error, hints::for_line(line, block.line_at(start) == 1, layout)), start, line)
}

fn blame_field(block: &Block, error: Error, start: usize, line: &str, column: usize, field: &str) -> Error {
    let layout = &*block.options.0;
    let hint = hints::for_line(line, block.line_at(start) == 1, layout).or_else(|| hints::for_field(field, layout));
    let value = value_of(field, Rules::new(layout, column)).ok().flatten();
    block.blame_value(hints::add(error, hint), start, column, Some(value.as_deref().unwrap_or(field)))
}
