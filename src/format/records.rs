//! What a source's decoder gives: rows, and the records that it set aside.
//!
//! A value that fails is noted and stored as NULL, and its row is filtered out at the end. So a bad record costs its own
//! error and no more.

use std::ops::Range;
use std::sync::OnceLock;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;

use super::decoder::Reading;
use crate::data::{Column, ColumnBuilder, batch_of};
use crate::error::{Error, Result};

const KEPT_BYTES_MAX: usize = 4096;

pub struct Records {
    /// Has all the columns. Those that are not in use have the type Null.
    pub rows: RecordBatch,
    /// For some of the columns that have a default, the rows that gave no value.
    pub absent: Vec<(usize, BooleanBuffer)>,
    /// In the order of the input.
    pub rejected: Vec<Rejection>,
    spans: Vec<Span>,
    origin: Origin,
}

#[derive(Debug)]
pub struct Rejection {
    /// As [`Records::number`] counts.
    pub number: u64,
    /// The start of the record, if it has bytes of its own.
    pub bytes: Vec<u8>,
    pub error: Error,
}

/// A record's bytes in its [`Origin`]; or without any, from its index.
pub(super) type Span = Range<u32>;

pub(super) enum Origin {
    /// The offsets of the line ends are found when first needed.
    Lines {
        bytes: Bytes,
        first: u64,
        ends: OnceLock<Vec<usize>>,
    },
    Messages {
        bytes: Bytes,
        spans: Vec<Span>,
    },
    Rows {
        first: u64,
    },
}

/// Columns as they were converted, bad rows and all.
#[derive(Default)]
pub(super) struct Draft {
    /// One that is not there is NULL.
    pub arrays: Vec<Option<ArrayRef>>,
    pub absent: Vec<(usize, BooleanBuffer)>,
    /// There is either a span for each row, or a count of rows whose spans are just their indexes.
    pub spans: Vec<Span>,
    pub unspanned: usize,
    /// Rows, in any order. Of several errors for one, the first counts.
    pub failed: Vec<(usize, Error)>,
    /// Records that got no row.
    pub refused: Vec<(Span, Error)>,
}

impl Records {
    /// The line or the row of a file that a row came from, counted from 1, or its message, counted from 0.
    pub fn number(&self, row: usize) -> u64 {
        self.origin.number(&span_of(&self.spans, row))
    }

    /// For a row that fails later.
    pub fn reject(&self, row: usize, error: Error) -> Rejection {
        self.origin.reject(&span_of(&self.spans, row), error)
    }

    /// No rows, and one rejection.
    pub(super) fn refusal(reading: &Reading, origin: Origin, span: Span, error: Error) -> Result<Self> {
        Draft { refused: vec![(span, error)], ..Draft::default() }.finish(
            reading,
            origin,
            &vec![true; reading.columns.len()],
        )
    }
}

impl Origin {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Lines { bytes, .. } | Self::Messages { bytes, .. } => bytes,
            Self::Rows { .. } => &[],
        }
    }

    fn number(&self, span: &Span) -> u64 {
        match self {
            Self::Lines { bytes, first, ends } => {
                let ends = ends.get_or_init(|| line_ends(bytes).collect());
                first + ends.partition_point(|&end| end < span.start as usize) as u64
            }
            Self::Messages { spans, .. } => spans.partition_point(|message| message.end < span.start) as u64,
            Self::Rows { first } => first + u64::from(span.start),
        }
    }

    fn reject(&self, span: &Span, error: Error) -> Rejection {
        let bytes = self.bytes().get(span.start as usize..span.end as usize).unwrap_or_default();
        Rejection { number: self.number(span), bytes: kept(bytes), error }
    }
}

pub(super) fn kept(record: &[u8]) -> Vec<u8> {
    record[..record.len().min(KEPT_BYTES_MAX)].to_vec()
}

/// The offsets of the line feeds or, if there are none, of the carriage returns.
pub(super) fn line_ends(bytes: &[u8]) -> memchr::Memchr<'_> {
    memchr::memchr_iter(if memchr::memchr(b'\n', bytes).is_some() { b'\n' } else { b'\r' }, bytes)
}

/// A guess, from the first of them.
pub(super) fn likely_lines(bytes: &[u8]) -> usize {
    let sample = &bytes[..bytes.len().min(64 << 10)];
    (line_ends(sample).count() + 1) * bytes.len() / sample.len().max(1) * 9 / 8
}

impl Reading {
    pub fn schema(&self, used: &[bool]) -> SchemaRef {
        let field = |(column, is_used): (&Column, &bool)| {
            Field::new(&column.name, if *is_used { column.sql_type.arrow() } else { DataType::Null }, true)
        };
        Schema::new(Vec::from_iter(self.columns.iter().zip(used).map(field))).into()
    }

    pub fn builder(&self, column: usize, rows: usize) -> ColumnBuilder {
        ColumnBuilder::spelled(&self.columns[column].sql_type, self.zone, rows, Some(self.spelling))
    }

    pub fn blame(&self, column: usize, error: Error) -> Error {
        error.with_context(format!("column {}", self.columns[column].name))
    }
}

/// Has `convert` add `rows` to a builder, going on after each that fails. It gives a failure's index in its range.
#[inline]
pub(super) fn convert_all(
    builder: &mut ColumnBuilder,
    mut rows: Range<usize>,
    mut convert: impl FnMut(&mut ColumnBuilder, Range<usize>) -> Result<(), (usize, Error)>,
    mut fail: impl FnMut(usize, Error),
) {
    while let Err((index, error)) = convert(builder, rows.clone()) {
        builder.push_null();
        fail(rows.start + index, error);
        rows.start += index + 1;
    }
}

fn span_of(spans: &[Span], row: usize) -> Span {
    spans.get(row).cloned().unwrap_or(row as u32..row as u32)
}

impl Draft {
    fn len(&self) -> usize {
        self.spans.len() + self.unspanned
    }

    /// Notes that no row has this column.
    pub fn lack(&mut self, reading: &Reading, column: usize) {
        self.absent.extend(reading.has_default[column].then(|| (column, BooleanBuffer::new_set(self.len()))));
    }

    pub fn rows(&self, reading: &Reading, used: &[bool]) -> Result<RecordBatch> {
        let (schema, count) = (reading.schema(used), self.len());
        let arrays = schema.fields().iter().enumerate().map(|(column, field)| {
            self.arrays
                .get(column)
                .filter(|_| used[column])
                .cloned()
                .flatten()
                .unwrap_or_else(|| new_null_array(field.data_type(), count))
        });
        batch_of(&schema, arrays.collect(), count)
    }

    pub fn finish(self, reading: &Reading, origin: Origin, used: &[bool]) -> Result<Records> {
        let mut rows = self.rows(reading, used)?;
        let Self { mut absent, mut spans, failed, mut refused, .. } = self;
        if !failed.is_empty() {
            let mut is_good = vec![true; rows.num_rows()];
            let firsts = failed.into_iter().filter(|(row, _)| std::mem::take(&mut is_good[*row]));
            refused.extend(firsts.map(|(row, error)| (span_of(&spans, row), error)));
            let kept = || (0..is_good.len()).filter(|row| is_good[*row]);
            spans = kept().map(|row| span_of(&spans, row)).collect();
            absent.iter_mut().for_each(|(_, flags)| *flags = kept().map(|row| flags.value(row)).collect());
            rows = filter_record_batch(&rows, &BooleanArray::from(is_good))?;
        }
        refused.sort_by_key(|(span, _)| span.start);
        let rejected = refused.into_iter().map(|(span, error)| origin.reject(&span, error)).collect();
        Ok(Records { rows, absent, rejected, spans, origin })
    }
}
