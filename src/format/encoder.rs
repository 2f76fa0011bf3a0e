//! Writes rows in any of the formats.
//!
//! A value is written straight into its line, and is rewritten only if it turns out to need quotes or escapes.

use arrow::array::RecordBatch;

use super::binary::{SIGNATURE, TRAILER};
use super::delimited::CONTROLS;
use super::options::{CopyOptions, Format, Header, Layout};
use crate::data::{ColumnWriter, SqlType, json};
use crate::error::Result;

pub struct CopyEncoder {
    options: CopyOptions,
    /// The bytes that a value cannot hold as they are.
    is_special: [bool; 256],
    /// For each column, whether its values can have any of those.
    needs_check: Vec<bool>,
    /// For each column, its JSON key and what comes before and after.
    keys: Vec<Vec<u8>>,
}

impl CopyEncoder {
    pub fn new(options: CopyOptions) -> Self {
        let layout = &*options.0;
        let is_special = std::array::from_fn(|byte| match (byte as u8, layout.format) {
            (byte, Format::Csv) => [layout.delimiter, layout.quote, b'\n', b'\r'].contains(&byte),
            (byte, _) => [layout.delimiter, b'\\'].contains(&byte) || CONTROLS.iter().any(|pair| pair.1 == byte),
        });
        let in_numbers = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.: ".contains(&byte);
        let is_unusual = in_numbers(layout.delimiter) || in_numbers(layout.quote);
        let needs_check = layout.columns.iter().map(|column| {
            use SqlType::*;
            is_unusual
                || matches!(column.sql_type.plain(), Text | Varchar(_) | Char(_) | Bytea | Json | Jsonb | Array(_))
        });
        let keys = layout.columns.iter().enumerate().map(|(index, column)| {
            let mut key = if index > 0 { b",".to_vec() } else { Vec::new() };
            json::write_string(&column.name, &mut key);
            key.push(b':');
            key
        });
        let (needs_check, keys) = (needs_check.collect(), keys.collect());
        Self { options, is_special, needs_check, keys }
    }

    /// Appends what comes before the rows, if anything does.
    pub fn header(&self, out: &mut Vec<u8>) {
        let layout = &*self.options.0;
        if layout.format == Format::Binary {
            out.extend_from_slice(SIGNATURE);
            out.extend_from_slice(&[0; 8]);
        } else if layout.header != Header::Absent {
            let mut line = Vec::new();
            for (index, column) in layout.columns.iter().enumerate() {
                line.extend((index > 0).then_some(layout.delimiter));
                let start = line.len();
                line.extend_from_slice(column.name.as_bytes());
                if self.needs_protection(&line[start..], true) {
                    self.protect(start, &mut line, &mut Vec::new());
                }
            }
            line.push(b'\n');
            layout.charset.encode(&mut line).expect("the options have checked that the names can be encoded");
            out.append(&mut line);
        }
    }

    /// Appends what comes after the rows, if anything does.
    pub fn trailer(&self, out: &mut Vec<u8>) {
        if self.options.is_binary() {
            out.extend_from_slice(&TRAILER);
        }
    }

    /// Calls `each_row` with the bytes of every row, its line break included.
    pub fn encode(&self, batch: &RecordBatch, mut each_row: impl FnMut(&[u8])) -> Result<()> {
        let layout = &*self.options.0;
        let writers = batch.columns().iter().map(|column| ColumnWriter::new(column, layout.zone));
        let writers = writers.collect::<Result<Vec<_>>>()?;
        assert_eq!(writers.len(), layout.columns.len());
        let (mut line, mut scratch) = (Vec::new(), Vec::new());
        for row in 0..batch.num_rows() {
            line.clear();
            match layout.format {
                Format::Binary => write_tuple(&writers, row, &mut line),
                Format::Json => self.write_object(&writers, row, &mut line),
                Format::Text | Format::Csv => self.write_fields(&writers, row, &mut line, &mut scratch),
            }
            if layout.format != Format::Binary {
                line.push(b'\n');
                layout.charset.encode(&mut line)?;
            }
            each_row(&line);
        }
        Ok(())
    }

    fn write_object(&self, writers: &[ColumnWriter], row: usize, line: &mut Vec<u8>) {
        line.push(b'{');
        for (writer, key) in writers.iter().zip(&self.keys) {
            line.extend_from_slice(key);
            writer.write_json(row, line);
        }
        line.push(b'}');
    }

    fn write_fields(&self, writers: &[ColumnWriter], row: usize, line: &mut Vec<u8>, scratch: &mut Vec<u8>) {
        let layout = &*self.options.0;
        for (column, writer) in writers.iter().enumerate() {
            if column > 0 {
                line.push(layout.delimiter);
            }
            if writer.is_null(row) {
                line.extend_from_slice(layout.null.as_bytes());
                continue;
            }
            let start = line.len();
            writer.write_text(row, line);
            if layout.force_quote[column] || self.needs_protection(&line[start..], self.needs_check[column]) {
                self.protect(start, line, scratch);
            }
        }
    }

    #[inline]
    fn needs_protection(&self, value: &[u8], needs_check: bool) -> bool {
        let Layout { format, null, columns, .. } = &*self.options.0;
        // CSV quotes what would be read as NULL, or as the end of the data.
        (*format == Format::Csv && (value == null.as_bytes() || (columns.len() == 1 && value == b"\\.")))
            || (needs_check && value.iter().fold(false, |found, &byte| found | self.is_special[usize::from(byte)]))
    }

    /// Quotes or escapes the value that `line` holds from `start`.
    fn protect(&self, start: usize, line: &mut Vec<u8>, value: &mut Vec<u8>) {
        let Layout { format, quote, escape, .. } = *self.options.0;
        value.clear();
        value.extend_from_slice(&line[start..]);
        line.truncate(start);
        if format == Format::Csv {
            line.push(quote);
            for &byte in &*value {
                line.extend((byte == quote || byte == escape).then_some(escape));
                line.push(byte);
            }
            return line.push(quote);
        }
        for &byte in &*value {
            if self.is_special[usize::from(byte)] {
                line.extend([b'\\', CONTROLS.iter().find(|pair| pair.1 == byte).map_or(byte, |pair| pair.0)]);
            } else {
                line.push(byte);
            }
        }
    }
}

fn write_tuple(writers: &[ColumnWriter], row: usize, line: &mut Vec<u8>) {
    line.extend_from_slice(&(writers.len() as i16).to_be_bytes());
    for writer in writers {
        writer.write_binary_field(row, line);
    }
}
