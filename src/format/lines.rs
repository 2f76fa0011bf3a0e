//! Cuts text, CSV and JSON into blocks of whole lines.
//!
//! As in PostgreSQL, the first line decides how lines end, and a line of just `\.` ends the data.

use super::block::{Block, Rows};
use super::options::{CopyOptions, Format, Header};
use super::scan::{CHUNK_BYTES, Scanner, ones};
use super::splitter::take_front;
use super::{ROW_BYTES_MAX, delimited, row_too_long};
use crate::error::{Error, Result};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// What a line break needs after it to be understood: a line feed, the end marker and its own break.
const LOOKAHEAD_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Lf,
    CrLf,
    Cr,
}

impl Ending {
    /// The ending that `bytes` starts with.
    #[inline]
    pub fn at(bytes: &[u8]) -> Self {
        match bytes {
            [b'\r', b'\n', ..] => Self::CrLf,
            [b'\r', ..] => Self::Cr,
            _ => Self::Lf,
        }
    }

    #[inline]
    pub fn bytes(self) -> &'static [u8] {
        match self {
            Self::Lf => b"\n",
            Self::CrLf => b"\r\n",
            Self::Cr => b"\r",
        }
    }

    pub fn last_byte(self) -> u8 {
        if self == Self::Cr { b'\r' } else { b'\n' }
    }

    /// Counts lines as an editor does, so those within quotes too.
    pub fn count(self, bytes: &[u8]) -> u64 {
        memchr::memchr_iter(self.last_byte(), bytes).count() as u64
    }
}

/// The buffer that it is given always starts at the start of a row.
pub(super) struct Lines {
    options: CopyOptions,
    scanner: Scanner,
    /// The bytes of the buffer that `scanner` has seen, and in which no row ends.
    scanned: usize,
    /// The line that the buffer starts with.
    line: u64,
    ending: Option<Ending>,
    pub is_ended: bool,
}

impl Lines {
    pub fn new(options: CopyOptions) -> Self {
        let scanner = Scanner::new(&options.0);
        Self { options, scanner, scanned: 0, line: 1, ending: None, is_ended: false }
    }

    /// The line that `offset` in the buffer is on.
    pub fn line_at(&self, buffer: &[u8], offset: usize) -> u64 {
        self.line + self.ending.unwrap_or(Ending::Lf).count(&buffer[..offset])
    }

    /// Takes the whole rows off the buffer; at the end of the input, everything.
    pub fn cut(&mut self, buffer: &mut Vec<u8>, is_last: bool) -> Result<Option<Block>> {
        let held_back = if is_last { 0 } else { CHUNK_BYTES + LOOKAHEAD_BYTES };
        if buffer.len() < held_back {
            return Ok(None);
        }
        if (self.line, self.scanned) == (1, 0) && buffer.starts_with(BYTE_ORDER_MARK) {
            buffer.drain(..BYTE_ORDER_MARK.len());
        }
        let (mut end, mut first_end, mut count) = (0, None, 0);
        self.is_ended = is_end_marker(buffer);
        let limit = buffer.len().saturating_sub(held_back);
        while self.scanned < limit && !self.is_ended {
            for offset in ones(self.scanner.next(&buffer[self.scanned..]).breaks).map(|bit| self.scanned + bit) {
                // The second half of a CRLF has been passed already.
                if offset >= end && !self.is_ended {
                    if offset - end > ROW_BYTES_MAX {
                        return Err(self.too_long(buffer, end));
                    }
                    let ending = Ending::at(&buffer[offset..]);
                    (end, count) = (offset + ending.bytes().len(), count + 1);
                    self.ending.get_or_insert(ending);
                    first_end.get_or_insert((offset, end));
                    self.is_ended = is_end_marker(&buffer[end..]);
                }
            }
            self.scanned += CHUNK_BYTES;
        }
        let ending = self.ending.unwrap_or(Ending::Lf);
        if !self.is_ended && limit.saturating_sub(end) > ROW_BYTES_MAX {
            return Err(self.too_long(buffer, end));
        }
        if is_last && !self.is_ended && end < buffer.len() {
            first_end.get_or_insert((buffer.len(), buffer.len() + ending.bytes().len()));
            buffer.extend_from_slice(ending.bytes());
            (end, count) = (buffer.len(), count + 1);
        }
        let Some((header_length, header_end)) = first_end else { return Ok(None) };

        let (mut bytes, mut first_line) = (take_front(buffer, end), self.line);
        (self.scanner, self.scanned) = (Scanner::new(&self.options.0), 0);
        self.line += ending.count(&bytes);
        if first_line == 1 && self.options.0.header != Header::Absent {
            delimited::check_header(&bytes[..header_length], &self.options.0)?;
            (first_line, count) = (1 + ending.count(&bytes[..header_end]), count - 1);
            bytes.drain(..header_end);
        }
        let rows = Rows::Lines { ending, count };
        Ok((count > 0).then(|| Block { options: self.options.clone(), bytes, first_line, rows }))
    }

    fn too_long(&self, buffer: &[u8], start: usize) -> Error {
        let error = row_too_long(self.line_at(buffer, start));
        match self.options.0.format {
            Format::Csv => error.with_hint("Look for a quote on that line that is never closed."),
            _ => error,
        }
    }
}

#[inline]
fn is_end_marker(line: &[u8]) -> bool {
    matches!(line, [b'\\', b'.'] | [b'\\', b'.', b'\r' | b'\n', ..])
}
