//! Rows on their way out, as DataRow messages or as COPY data.
//!
//! Values are written straight from their arrays into the output buffer. The next batch is asked for
//! only when that buffer has room, so a client that stops reading holds one batch and no more.

use arrow::array::RecordBatch;
use futures::stream::{BoxStream, Fuse, StreamExt};
use pgwire::messages::copy::{CopyDone, CopyOutResponse};
use pgwire::messages::data::{FieldDescription, RowDescription};

use super::Outcome;
use super::client::Client;
use super::socket::{Output, protocol_violation};
use crate::coordinator::{Rows, RowsTag};
use crate::data::{Column, ColumnWriter, Zone};
use crate::error::{Error, Result, SqlState};
use crate::format::{CopyEncoder, CopyOptions};

const COLUMNS_MAX: usize = 1664;
/// A batch may be of any size, so COPY data is encoded in slices, with room to write between them.
const COPY_SLICE_ROWS: usize = 1024;
const DATA_ROW: u8 = b'D';

/// Text or binary for each value: no code means text for all, and one code is for all.
#[derive(Clone, Default)]
pub struct Formats(Vec<i16>);

impl Formats {
    pub fn new(codes: Vec<i16>, values: usize, what: &str) -> Result<Self> {
        if codes.len() > 1 && codes.len() != values {
            return Err(protocol_violation(format!(
                "bind message has {} {what} formats but needs {values}",
                codes.len()
            )));
        }
        match codes.iter().find(|code| !matches!(code, 0 | 1)) {
            Some(code) => {
                Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("unsupported format code: {code}")))
            }
            None => Ok(Self(codes)),
        }
    }

    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()) == Some(&1)
    }
}

pub fn column_count(count: usize) -> Result<i16> {
    if count > COLUMNS_MAX {
        let message = format!("target lists can have at most {COLUMNS_MAX} entries");
        return Err(Error::new(SqlState::TOO_MANY_COLUMNS, message));
    }
    Ok(count as i16)
}

pub fn describe(output: &mut Output, columns: &[Column], formats: &Formats) -> Result<()> {
    column_count(columns.len())?;
    let field = |(index, Column { name, sql_type }): (usize, &Column)| {
        let format = formats.is_binary(index).into();
        FieldDescription::new(name.clone(), 0, 0, sql_type.oid(), sql_type.size(), sql_type.modifier(), format)
    };
    output.send(RowDescription::new(columns.iter().enumerate().map(field).collect()));
    Ok(())
}

/// A result that can be sent a few rows at a time.
pub struct Results {
    batches: Fuse<BoxStream<'static, Result<RecordBatch>>>,
    /// What a row limit left of the last batch.
    rest: Option<RecordBatch>,
    tag: RowsTag,
    formats: Formats,
    zone: Zone,
    /// Each batch is written as soon as it is there, as the next may be long in coming.
    is_live: bool,
}

impl Results {
    pub fn new(rows: Rows, formats: Formats, zone: Zone, is_live: bool) -> Self {
        Self { batches: rows.batches.fuse(), rest: None, tag: rows.tag, formats, zone, is_live }
    }

    /// Gives the number of rows sent, which is less than `rows_max` only if the result has ended.
    pub async fn send(&mut self, client: &mut Client, rows_max: u64) -> Outcome<u64> {
        let mut sent = 0;
        while sent < rows_max {
            let batch = match self.rest.take() {
                Some(rest) => rest,
                None => {
                    if self.is_live {
                        client.flush().await?;
                    }
                    let Some(batch) = client.wait(self.batches.next()).await? else { break };
                    batch?
                }
            };
            let count = self.encode(&mut client.output, &batch, rows_max - sent)?;
            if count < batch.num_rows() {
                self.rest = Some(batch.slice(count, batch.num_rows() - count));
            }
            sent += count as u64;
            if client.output.is_full() {
                client.flush().await?;
            }
        }
        Ok(sent)
    }

    /// Encodes the first rows of `batch`, until the output is full, and says how many.
    fn encode(&self, output: &mut Output, batch: &RecordBatch, rows_max: u64) -> Result<usize> {
        let column_count = column_count(batch.num_columns())?.to_be_bytes();
        let mut columns = Vec::with_capacity(batch.num_columns());
        for (index, array) in batch.columns().iter().enumerate() {
            columns.push((ColumnWriter::new(array, self.zone)?, self.formats.is_binary(index)));
        }
        let count = rows_max.min(batch.num_rows() as u64) as usize;
        for row in 0..count {
            output.frame(DATA_ROW, |out| {
                out.extend_from_slice(&column_count);
                for (column, is_binary) in &columns {
                    if *is_binary { column.write_binary_field(row, out) } else { write_text_field(column, row, out) }
                }
            });
            if output.is_full() {
                return Ok(row + 1);
            }
        }
        Ok(count)
    }

    pub fn tag(&self, count: u64) -> String {
        match self.tag {
            RowsTag::Counted(word) => format!("{word} {count}"),
            RowsTag::Plain(word) => word.to_owned(),
        }
    }
}

/// The text after its length, which for NULL is -1.
#[inline]
fn write_text_field(column: &ColumnWriter, row: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&(-1i32).to_be_bytes());
    if !column.is_null(row) {
        let start = out.len();
        column.write_text(row, out);
        let length = (out.len() - start) as u32;
        out[start - size_of::<u32>()..start].copy_from_slice(&length.to_be_bytes());
    }
}

/// Sends all of `rows`, one CopyData message each, and gives the command tag.
pub async fn copy_out(client: &mut Client, mut rows: Rows, options: CopyOptions) -> Outcome<String> {
    let (is_binary, columns) = (options.is_binary(), column_count(rows.columns.len())?);
    client.output.send(CopyOutResponse::new(is_binary.into(), columns, vec![is_binary.into(); columns as usize]));
    let encoder = CopyEncoder::new(options);
    let mut pending = Vec::new();
    encoder.header(&mut pending);
    // Drivers expect the binary header in one message with what follows it.
    if !is_binary {
        client.output.copy_data(&std::mem::take(&mut pending));
    }
    let mut count = 0;
    loop {
        client.flush().await?;
        let Some(batch) = client.wait(rows.batches.next()).await?.transpose()? else { break };
        for start in (0..batch.num_rows()).step_by(COPY_SLICE_ROWS) {
            encoder.encode(&batch.slice(start, COPY_SLICE_ROWS.min(batch.num_rows() - start)), |row| {
                if pending.is_empty() {
                    return client.output.copy_data(row);
                }
                pending.extend_from_slice(row);
                client.output.copy_data(&std::mem::take(&mut pending));
            })?;
            if client.output.is_full() {
                client.flush().await?;
            }
        }
        count += batch.num_rows();
    }
    encoder.trailer(&mut pending);
    client.output.copy_data(&pending);
    client.output.send(CopyDone::new());
    Ok(format!("COPY {count}"))
}
