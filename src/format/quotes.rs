//! Finds the quoted fields of a source's CSV, and so where its records end.
//!
//! To PostgreSQL any quote opens, so one stray inch mark swallows the lines after it. Here a quote opens only at the start
//! of a field, and only if its closing quote ends that field. Otherwise the search goes on from just after it, so a
//! record that is cut short spoils only itself. What it then passes again has no quote that could open a long field, so
//! no byte is looked at more than twice.

use super::ROW_BYTES_MAX;
use super::csv::Dialect;
use super::scan::{CHUNK_BYTES, Chunk, ones};

/// Starts at the start of a record.
#[derive(Default)]
pub(super) struct Quotes {
    /// How far it has looked.
    at: usize,
    open: Option<usize>,
    /// Of the last whole record.
    pub end: usize,
    /// It stops soon after a record ends beyond this.
    pub enough: Option<usize>,
}

impl Quotes {
    /// Goes on through `bytes`, which may have grown since the last call. `found` gets the offsets of each opening
    /// quote and, if it has one, of its closing quote.
    #[inline]
    pub fn advance(
        &mut self,
        bytes: &[u8],
        dialect: &Dialect,
        is_last: bool,
        mut found: impl FnMut(usize, Option<usize>),
    ) {
        let Dialect { delimiter, quote, escape, .. } = *dialect;
        let is_break = |byte: u8| byte == b'\n' || byte == b'\r';
        let is_bound = |byte: Option<&u8>| byte.is_none_or(|&byte| byte == delimiter || is_break(byte));
        let is_solid = |byte: &&u8| **byte != b' ' || delimiter == b' ';
        // A carriage return may be half of a line's end.
        let bytes = bytes.strip_suffix(b"\r").filter(|_| !is_last).unwrap_or(bytes);
        let Some(rest) = bytes.get(self.at..) else { return };
        if self.open.is_none() {
            let plain = &rest[..memchr::memchr(quote, rest).unwrap_or(rest.len())];
            self.end = memchr::memrchr2(b'\n', b'\r', plain).map_or(self.end, |last| self.at + last + 1);
            self.at += plain.len();
        }
        'chunks: loop {
            if let Some(open) =
                self.open.filter(|open| (is_last && self.at >= bytes.len()) || self.at - open > ROW_BYTES_MAX)
            {
                found(open, None);
                (self.at, self.open) = (open + 1, None);
            }
            let (start, mut escaped) = (self.at, 0);
            if start >= bytes.len() || self.enough.is_some_and(|enough| self.end > enough) {
                return;
            }
            self.at = bytes.len().min(start + CHUNK_BYTES);
            for offset in ones(Chunk::new(&bytes[start..]).find([quote, escape, b'\n', b'\r'])).map(|bit| start + bit) {
                let byte = bytes[offset];
                let Some(open) = self.open else {
                    if is_break(byte) {
                        self.end = offset + 1;
                    } else if byte == quote && is_bound(bytes[..offset].iter().rfind(is_solid)) {
                        self.open = Some(offset);
                    }
                    continue;
                };
                if is_break(byte) || offset == escaped {
                    continue;
                }
                let next = bytes[offset + 1..].iter().find(is_solid);
                if byte == escape && bytes.get(offset + 1).is_some_and(|&next| next == quote || next == escape) {
                    (escaped, self.at) = (offset + 1, self.at.max(offset + 2));
                } else if next.is_none() && !is_last && bytes.len() - open <= ROW_BYTES_MAX {
                    self.at = offset;
                    return;
                } else if byte == quote {
                    self.open = None;
                    found(open, is_bound(next).then_some(offset));
                    if !is_bound(next) {
                        self.at = open + 1;
                        continue 'chunks;
                    }
                }
            }
        }
    }
}
