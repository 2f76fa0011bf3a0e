//! Rows on their way out, as DataRow messages or as COPY data.
//!
//! Values are written straight from their arrays into the output buffer. The next batch is asked for
//! only when that buffer has room, so a client that stops reading holds one batch and no more.

use std::task::Poll;

use arrow::array::{ArrayRef, RecordBatch};
use futures::stream::{BoxStream, Fuse, StreamExt};
use pgwire::messages::copy::{CopyDone, CopyOutResponse};
use pgwire::messages::data::{FieldDescription, RowDescription};

use super::Outcome;
use super::client::Client;
use super::socket::{COPY_DATA, Output, append_frame, protocol_violation};
use crate::coordinator::{Batch, Rows, RowsTag};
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

type Batches = Fuse<BoxStream<'static, Result<Batch>>>;

/// The next batch. If it is not there yet, the output is written first, as it may be long in coming.
async fn next_batch(client: &mut Client, batches: &mut Batches, is_live: bool) -> Outcome<Option<Batch>> {
    let mut next = None;
    if is_live {
        next = client.wait(async { futures::poll!(batches.next()) }).await.map(|polled| match polled {
            Poll::Ready(next) => Some(next),
            Poll::Pending => None,
        })?;
        if next.is_none() {
            client.flush().await?;
        }
    }
    Ok(match next {
        Some(next) => next,
        None => client.wait(batches.next()).await?,
    }
    .transpose()?)
}

/// A result that can be sent a few rows at a time.
pub struct Results {
    batches: Batches,
    /// What a row limit left of the last batch.
    rest: Option<Batch>,
    tag: RowsTag,
    formats: Formats,
    zone: Zone,
    /// For a subscription: what tells its encoding from those of other subscribers.
    live_form: Option<String>,
}

/// Writes the rows of one batch as the bodies of DataRow messages.
struct RowWriter<'a> {
    column_count: [u8; 2],
    columns: Vec<(ColumnWriter<'a>, bool)>,
}

impl RowWriter<'_> {
    #[inline]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.column_count);
        for (column, is_binary) in &self.columns {
            if *is_binary { column.write_binary_field(row, out) } else { write_text_field(column, row, out) }
        }
    }
}

impl Results {
    pub fn new(rows: Rows, formats: Formats, zone: Zone, is_live: bool) -> Self {
        let binary = || (0..rows.columns.len()).map(|column| formats.is_binary(column)).collect::<Vec<_>>();
        let live_form = is_live.then(|| format!("{zone} {:?}", binary()));
        Self { batches: rows.batches.fuse(), rest: None, tag: rows.tag, formats, zone, live_form }
    }

    /// Gives the number of rows sent, which is less than `rows_max` only if the result has ended.
    pub async fn send(&mut self, client: &mut Client, rows_max: u64) -> Outcome<u64> {
        self.advance(client, rows_max, Self::encode).await
    }

    /// The same, but the rows are dropped.
    pub async fn skip(&mut self, client: &mut Client, rows_max: u64) -> Outcome<u64> {
        self.advance(client, rows_max, |_, _, batch, rows_max| Ok(rows_max.min(batch.rows.num_rows() as u64) as usize))
            .await
    }

    /// `take` deals with the first rows of a batch, and says how many.
    async fn advance(
        &mut self,
        client: &mut Client,
        rows_max: u64,
        take: fn(&Self, &mut Output, &Batch, u64) -> Result<usize>,
    ) -> Outcome<u64> {
        let mut sent = 0;
        while sent < rows_max {
            let batch = match self.rest.take() {
                Some(rest) => rest,
                None => match next_batch(client, &mut self.batches, self.live_form.is_some()).await? {
                    Some(batch) => batch,
                    None => break,
                },
            };
            let count = take(self, &mut client.output, &batch, rows_max - sent)?;
            if count < batch.rows.num_rows() {
                self.rest = Some(batch.split(count).1);
            }
            batch.note_sent(count);
            sent += count as u64;
            if client.output.is_full() {
                client.flush().await?;
            }
        }
        Ok(sent)
    }

    fn writer<'a>(&self, rows: &'a RecordBatch) -> Result<RowWriter<'a>> {
        let column = |(index, array): (usize, &'a ArrayRef)| {
            Ok((ColumnWriter::new(array, self.zone)?, self.formats.is_binary(index)))
        };
        let columns = rows.columns().iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(RowWriter { column_count: column_count(rows.num_columns())?.to_be_bytes(), columns })
    }

    /// Encodes the first rows of `batch`, until the output is full, and says how many.
    fn encode(&self, output: &mut Output, batch: &Batch, rows_max: u64) -> Result<usize> {
        let count = rows_max.min(batch.rows.num_rows() as u64) as usize;
        let whole = || {
            let (writer, mut frames) = (self.writer(&batch.rows)?, Vec::new());
            (0..count).for_each(|row| append_frame(&mut frames, DATA_ROW, |out| writer.write(row, out)));
            Ok(frames)
        };
        let form = self.live_form.as_ref().filter(|_| count == batch.rows.num_rows());
        if let Some(frames) = form.and_then(|form| batch.encoded(form, whole)) {
            output.frames(&frames?);
            return Ok(count);
        }
        let writer = self.writer(&batch.rows)?;
        for row in 0..count {
            output.frame(DATA_ROW, |out| writer.write(row, out));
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
pub async fn copy_out(client: &mut Client, rows: Rows, options: CopyOptions) -> Outcome<String> {
    let (is_binary, columns) = (options.is_binary(), column_count(rows.columns.len())?);
    client.output.send(CopyOutResponse::new(is_binary.into(), columns, vec![is_binary.into(); columns as usize]));
    let (form, encoder, mut batches) = (format!("{options:?}"), CopyEncoder::new(options), rows.batches.fuse());
    let mut pending = Vec::new();
    encoder.header(&mut pending);
    // Drivers expect the binary header in one message with what follows it.
    if !is_binary {
        client.output.copy_data(&std::mem::take(&mut pending));
    }
    let mut count = 0;
    while let Some(shared) = next_batch(client, &mut batches, true).await? {
        let batch = &shared.rows;
        count += batch.num_rows();
        let whole = || {
            let mut frames = Vec::new();
            encoder
                .encode(batch, |row| append_frame(&mut frames, COPY_DATA, |out| out.extend_from_slice(row)))
                .map(|()| frames)
        };
        if let Some(frames) = pending.is_empty().then(|| shared.encoded(&form, whole)).flatten() {
            client.output.frames(&frames?);
            if client.output.is_full() {
                client.flush().await?;
            }
            continue;
        }
        for start in (0..batch.num_rows()).step_by(COPY_SLICE_ROWS) {
            encoder.encode(&batch.slice(start, COPY_SLICE_ROWS.min(batch.num_rows() - start)), |row| {
                if pending.is_empty() {
                    return client.output.copy_data(row);
                }
                pending.extend_from_slice(row);
                client.output.copy_data(&std::mem::take(&mut pending));
            })?;
            shared.note_sent(COPY_SLICE_ROWS.min(batch.num_rows() - start));
            if client.output.is_full() {
                client.flush().await?;
            }
        }
    }
    encoder.trailer(&mut pending);
    client.output.copy_data(&pending);
    client.output.send(CopyDone::new());
    Ok(format!("COPY {count}"))
}
