//! Whole rows of input, and what their decoders share.

use arrow::array::RecordBatch;

use super::lines::Ending;
use super::options::{CopyOptions, Format, Layout};
use super::{binary, delimited, hints, json, scan, textual};
use crate::data::{ColumnBuilder, clip, schema_of, text};
use crate::error::{Error, Result};

pub struct Block {
    pub(super) options: CopyOptions,
    pub(super) bytes: Vec<u8>,
    pub(super) first_line: u64,
    pub(super) rows: Rows,
}

pub(super) enum Rows {
    /// `count` is at least the number of rows.
    Lines { ending: Ending, count: usize },
    /// The offset of each binary row's first field. The splitter has checked every length.
    Tuples(Vec<u32>),
}

impl Block {
    /// Gives the columns that were passed to [`CopyOptions::new`].
    pub fn decode(&self) -> Result<RecordBatch> {
        let layout = &*self.options.0;
        let mut builders = match self.rows {
            Rows::Tuples(ref starts) => binary::decode(self, starts)?,
            Rows::Lines { ending, count } => {
                let text = text::validate(&self.bytes).map_err(|(offset, error)| {
                    let error = error.with_context(format!("line {}", self.line_at(offset)));
                    error.with_hint(hints::for_bytes(&self.bytes, offset))
                })?;
                match layout.format {
                    Format::Json => json::decode(self, text, count)?,
                    _ => delimited::decode(self, text, ending, count)?,
                }
            }
        };
        let columns = builders.iter_mut().map(ColumnBuilder::finish).collect();
        Ok(RecordBatch::try_new(schema_of(&layout.columns), columns)?)
    }

    /// The line of the input, from 1, on which a decoded row starts; in binary, the row's number. It scans
    /// the block, so it is for errors.
    pub fn line(&self, row: usize) -> u64 {
        let layout = &*self.options.0;
        match self.rows {
            Rows::Tuples(_) => self.first_line + row as u64,
            Rows::Lines { .. } if layout.format == Format::Json => {
                self.line_at(textual::lines(&self.bytes).nth(row).map_or(0, |line| line.start as usize))
            }
            Rows::Lines { ending, .. } => {
                let breaks = scan::offsets(&self.bytes, layout, |masks| masks.breaks);
                let ends = breaks.filter(|&offset| self.bytes[offset] == ending.last_byte());
                self.line_at(ends.take(row).last().map_or(0, |end| end + 1))
            }
        }
    }

    pub(super) fn line_at(&self, offset: usize) -> u64 {
        match &self.rows {
            Rows::Lines { ending, .. } => self.first_line + ending.count(&self.bytes[..offset]),
            Rows::Tuples(starts) => {
                self.first_line + starts[1..].partition_point(|&start| start as usize <= offset) as u64
            }
        }
    }

    pub(super) fn builders(&self, rows: usize) -> Vec<ColumnBuilder> {
        let Layout { columns, zone, .. } = &*self.options.0;
        // Short lines fail, so there is no need to make room for them.
        let rows = rows.min(self.bytes.len() / columns.len());
        columns.iter().map(|column| ColumnBuilder::new(&column.sql_type, *zone, rows)).collect()
    }

    /// Says that `error` is about the row at `offset`, whose text is `line`.
    pub(super) fn blame_row(&self, error: Error, offset: usize, line: &str) -> Error {
        error.with_context(format!("line {}: \"{}\"", self.line_at(offset), clip(line)))
    }

    /// Says that `error` is about a value in the row at `offset`.
    pub(super) fn blame_value(&self, error: Error, offset: usize, column: usize, value: Option<&str>) -> Error {
        let value = value.map_or(String::new(), |value| format!(": \"{}\"", clip(value)));
        let name = &self.options.0.columns[column].name;
        error.with_context(format!("line {}, column {name}{value}", self.line_at(offset)))
    }
}

/// A value that could not be converted.
pub(super) struct Failure {
    pub row: usize,
    pub column: usize,
    pub error: Error,
}

/// Has `convert` add so many rows to each column in turn. The failure that it returns is the first in
/// the order of the input.
pub(super) fn convert_columns(
    builders: &mut [ColumnBuilder],
    mut rows: usize,
    mut convert: impl FnMut(usize, &mut ColumnBuilder, usize) -> Result<(), (usize, Error)>,
) -> Result<(), Failure> {
    let mut first = Ok(());
    for (column, builder) in builders.iter_mut().enumerate() {
        if let Err((row, error)) = convert(column, builder, rows) {
            (rows, first) = (row, Err(Failure { row, column, error }));
        }
    }
    first
}
