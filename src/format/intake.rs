//! Cuts a source's bytes, which may arrive split anywhere, into blocks of whole records.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::decoder::{Decoder, Format};
use super::heading::{self, Heading, OPENING_LINES};
use super::quotes::Quotes;
use super::records::{Origin, line_ends};
use super::textual::{self, BYTE_ORDER_MARK, Text};
use super::{ROW_BYTES_MAX, Records, bad_format, json, row_too_long};
use crate::error::Result;

const BLOCK_BYTES: usize = 2 << 20;
/// A block is cut by its lines if its first bytes suggest more than this, as each may take an error's memory.
const BLOCK_RECORDS: usize = 64 << 10;
const DENSE_BYTES: usize = 4096;
/// A header is looked for in no more than this.
const OPENING_BYTES_MAX: usize = 1 << 20;
const SHOWN_BYTES: usize = 256;

/// A place between two records, with all that it takes to read on from there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// The bytes and the lines before it; or in a [container](super::Container), the rows.
    pub offset: u64,
    pub lines: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    heading: Option<Arc<Heading>>,
}

impl Mark {
    pub fn after(rows: u64) -> Self {
        Self { offset: rows, ..Self::default() }
    }
}

pub struct Intake {
    decoder: Decoder,
    /// Where `pending` starts.
    mark: Mark,
    pending: Bytes,
    quotes: Quotes,
    /// No record ends in so many of the pending bytes.
    searched: usize,
    /// The start of a record that is too long, and how much of it has been dropped.
    overlong: Option<(Bytes, u64)>,
}

/// Whole records, to be decoded on any thread.
pub struct Lines {
    decoder: Decoder,
    start: Mark,
    bytes: Bytes,
    is_overlong: bool,
}

impl Intake {
    /// For the bytes from `mark` on.
    pub fn new(decoder: Decoder, mark: Mark) -> Self {
        Self { decoder, mark, pending: Bytes::new(), quotes: Quotes::default(), searched: 0, overlong: None }
    }

    /// The end of what has been cut.
    pub fn mark(&self) -> &Mark {
        &self.mark
    }

    /// Whether it holds more than blanks that it has not cut.
    pub fn has_rest(&self) -> bool {
        self.overlong.is_some() || !self.pending.trim_ascii_start().is_empty()
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.push_with(|buffer| buffer.extend_from_slice(chunk));
    }

    /// Lets `read` append to the buffer itself, which saves a copy.
    pub fn push_with<T>(&mut self, read: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let mut buffer = Vec::from(std::mem::take(&mut self.pending));
        let outcome = read(&mut buffer);
        self.pending = buffer.into();
        outcome
    }

    /// The next block, if a record is whole. `is_last` says that the input has ended. An error is about the input as a whole.
    pub fn cut(&mut self, is_last: bool) -> Result<Option<Lines>> {
        self.cut_at_most(usize::MAX, is_last)
    }

    /// The same, with about so many records at most.
    pub fn cut_at_most(&mut self, records_max: usize, is_last: bool) -> Result<Option<Lines>> {
        if self.overlong.is_some() {
            return Ok(self.drop_overlong(is_last));
        }
        if self.mark.offset == 0 && self.pending.starts_with(BYTE_ORDER_MARK) {
            self.take(BYTE_ORDER_MARK.len());
        }
        // Before a record is whole, there is no point in looking at the opening lines again.
        let mut end = self.find_end(records_max, is_last);
        if end > 0 && self.read_opening(is_last)? {
            end = self.find_end(records_max, is_last);
        }
        if end == 0 && self.pending.len() > ROW_BYTES_MAX {
            self.overlong = Some((Bytes::copy_from_slice(&self.pending[..SHOWN_BYTES]), 0));
            return Ok(self.drop_overlong(is_last));
        }
        let start = self.mark.clone();
        Ok((end > 0).then(|| Lines::new(self.decoder.clone(), start, self.take(end))))
    }

    fn take(&mut self, length: usize) -> Bytes {
        let bytes = self.pending.split_to(length);
        self.mark.offset += length as u64;
        self.mark.lines += line_ends(&bytes).count() as u64;
        (self.quotes, self.searched) = (Quotes::default(), 0);
        bytes
    }

    /// The end of the last record that fits a block, or else of the first. 0 if none is whole, or the first is too long.
    fn find_end(&mut self, records_max: usize, is_last: bool) -> usize {
        let (reading, pending) = (&self.decoder.0, &self.pending[..]);
        // A block's worth that comes after the rest of a record is cut as one.
        let bytes_max = (BLOCK_BYTES + BLOCK_BYTES / 4).min(json::block_bytes_max(reading.columns.len()));
        let mut window = pending.len().min(bytes_max);
        let is_dense =
            line_ends(&pending[..window.min(DENSE_BYTES)]).nth(DENSE_BYTES * BLOCK_RECORDS / BLOCK_BYTES).is_some();
        let records_max = if is_dense { records_max.min(BLOCK_RECORDS) } else { records_max };
        if records_max < window {
            window = line_ends(&pending[..window]).nth(records_max.max(1) - 1).map_or(window, |end| end + 2);
        }
        // A quote that is never closed takes the search far ahead, and the block should not follow it there.
        self.quotes.enough = Some(window);
        loop {
            window = window.max(self.searched).min(pending.len());
            let is_all = is_last && window == pending.len();
            let end = match &reading.format {
                _ if is_all && window <= bytes_max => window,
                Format::Csv(dialect) => {
                    self.quotes.advance(&pending[..window], dialect, is_all, |_, _| ());
                    self.quotes.end
                }
                _ => memchr::memrchr(b'\n', &pending[self.searched..window]).map_or(0, |last| self.searched + last + 1),
            };
            let end = if end == 0 && is_all { window } else { end };
            let is_hopeless = window > ROW_BYTES_MAX + 2 * BLOCK_BYTES;
            if end > 0 || window == pending.len() || is_hopeless {
                self.searched = if end == 0 { window } else { 0 };
                return if end > ROW_BYTES_MAX {
                    memchr::memrchr(b'\n', &pending[..ROW_BYTES_MAX]).map_or(0, |it| it + 1)
                } else {
                    end
                };
            }
            (self.searched, window) = (window, window + bytes_max.min(window + 1));
        }
    }

    /// Drops bytes up to the next line's end.
    fn drop_overlong(&mut self, is_last: bool) -> Option<Lines> {
        let (shown, dropped) = self.overlong.as_mut()?;
        let end = memchr::memchr(b'\n', &self.pending).map(|end| end + 1);
        let length = end.unwrap_or(self.pending.len());
        *dropped += length as u64;
        self.pending.advance(length);
        (self.quotes, self.searched) = (Quotes::default(), 0);
        if end.is_none() && !is_last {
            return None;
        }
        let lines = Lines { is_overlong: true, ..Lines::new(self.decoder.clone(), self.mark.clone(), shown.clone()) };
        (self.mark.offset, self.mark.lines, self.overlong) = (self.mark.offset + *dropped, self.mark.lines + 1, None);
        Some(lines)
    }

    /// Refuses input that is plainly of another kind, and takes off a header. Says whether it did.
    fn read_opening(&mut self, is_last: bool) -> Result<bool> {
        let (reading, is_start) = (self.decoder.0.clone(), self.mark.lines == 0);
        if is_start && !matches!(reading.format, Format::Raw) {
            check_kind(&self.pending, matches!(reading.format, Format::Json))?;
        }
        let Format::Csv(dialect) = &reading.format else { return Ok(false) };
        if dialect.header == Some(false) || self.mark.heading.is_some() || self.mark.lines >= OPENING_LINES {
            return Ok(false);
        }
        let bytes = &self.pending[..self.pending.len().min(OPENING_BYTES_MAX)];
        let ends = Vec::from_iter(line_ends(bytes).take((OPENING_LINES - self.mark.lines) as usize).map(|end| end + 1));
        let is_all =
            is_last && bytes.len() == self.pending.len() && self.mark.lines + (ends.len() as u64) < OPENING_LINES;
        let bytes = if is_all { bytes } else { &bytes[..ends.last().copied().unwrap_or(0)] };
        let converted = textual::transcode(reading.charset, bytes, 0, &mut Vec::new());
        let opening = textual::mended(&converted, &mut Vec::new());
        let Some((heading, end)) = heading::find(&reading, dialect, &opening, is_start)? else { return Ok(false) };
        let above = line_ends(opening.as_bytes()).take_while(|&line_end| line_end < end).count();
        self.take(ends.get(above).copied().unwrap_or(bytes.len()));
        self.mark.heading = Some(Arc::new(heading));
        Ok(true)
    }
}

fn check_kind(start: &[u8], is_json: bool) -> Result<()> {
    let solid = Vec::from_iter(start.iter().take(SHOWN_BYTES).filter(|byte| !b" \t\r".contains(byte)).copied());
    let (kind, hint) = match &solid[..] {
        [b'P', b'A', b'R', b'1', 0x15, ..] => ("Parquet", "Set the option format = 'parquet'."),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] => ("Arrow IPC", "Set the option format = 'arrow'."),
        [b'O', b'b', b'j', 1, ..] => ("Avro", "Set the option format = 'avro'."),
        [b'P', b'K', 3, 4, ..] => ("a ZIP archive or a spreadsheet", "Unpack it, or save it as CSV."),
        [0x1f, 0x8b, ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', ..]
        | [b'B', b'Z', b'h', _, b'1', b'A', ..] => {
            ("compressed", "Unpack it first. Only files can be compressed, once, with gzip or zstd.")
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => ("UTF-16", "Set the option encoding = 'UTF16'."),
        [b'[', b'{' | b'\n', ..] if is_json => ("a JSON array", json::ONE_A_LINE),
        [b'{', b'\n', b'"', ..] if is_json => ("JSON that is spread over lines", json::ONE_A_LINE),
        _ => return Ok(()),
    };
    Err(bad_format(format!("the data is {kind}")).with_hint(hint))
}

impl Lines {
    /// The block that an intake once cut at `start`, from the same bytes.
    pub fn new(decoder: Decoder, start: Mark, bytes: Bytes) -> Self {
        Self { decoder, start, bytes, is_overlong: false }
    }

    pub fn start(&self) -> &Mark {
        &self.start
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Then it is one record, which will be rejected, and has only its first bytes.
    pub fn is_overlong(&self) -> bool {
        self.is_overlong
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn decode(&self, used: &[bool]) -> Result<Records> {
        let (reading, first) = (&self.decoder.0, self.start.lines + 1);
        if self.is_overlong {
            let origin = Origin::Lines { bytes: self.bytes.clone(), first, ends: Default::default() };
            return Records::refusal(reading, origin, 0..self.bytes.len() as u32, row_too_long(first));
        }
        Text::of_lines(reading, self.bytes.clone(), first).decode(self.start.heading.as_deref(), used)
    }
}
