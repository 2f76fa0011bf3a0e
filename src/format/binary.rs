//! PostgreSQL's binary format, whose integers are big-endian.
//!
//! ```text
//! signature, flags: u32, extension: u32 length and bytes
//! each row: fields: i16, then for each field its length: i32 (-1 for NULL) and its bytes
//! trailer: -1i16
//! ```
//!
//! Only a walk from the start finds the rows, so the splitter notes where each begins. The decoder then
//! keeps a cursor in every row and takes a column at a time, and no load has to wait for the one before.

use super::block::{Block, Failure, Rows, convert_columns};
use super::splitter::take_front;
use super::{CopyOptions, ROW_BYTES_MAX, bad_format, row_too_long};
use crate::data::ColumnBuilder;
use crate::error::{Error, Result};

pub(super) const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
pub(super) const TRAILER: [u8; 2] = (-1i16).to_be_bytes();
const RUN_ROWS: usize = 128;

/// Finds the rows in a buffer, as its bytes arrive.
pub(super) struct Tuples {
    options: CopyOptions,
    /// The size of each column's values, if they have one.
    sizes: Vec<Size>,
    stage: Stage,
    /// The end of the whole rows in the buffer, and the offset of each one's first field.
    end: usize,
    starts: Vec<u32>,
    /// The length that the buffer must reach before the next row can be whole.
    needed: usize,
    first_line: u64,
}

#[derive(PartialEq)]
enum Stage {
    Header,
    Rows,
    Ended,
}

struct Size {
    /// The length word of a value that is not NULL.
    word: [u8; 4],
    step: usize,
}

/// Where the row at hand ends, or else a length that the buffer must reach before it can.
type Reach = std::result::Result<usize, usize>;

impl Tuples {
    pub fn new(options: CopyOptions) -> Self {
        let size = |size: i16| Size { word: i32::from(size).to_be_bytes(), step: 4 + size.max(0) as usize };
        let sizes = options.columns().iter().map(|column| size(column.sql_type.size())).collect();
        Self { options, sizes, stage: Stage::Header, end: 0, starts: Vec::new(), needed: 0, first_line: 1 }
    }

    /// Takes the whole rows off the buffer, if they fill a block or the input has ended.
    pub fn cut(&mut self, buffer: &mut Vec<u8>, block_bytes: usize, is_last: bool) -> Result<Option<Block>> {
        if self.stage == Stage::Header {
            self.read_header(buffer, is_last)?;
        }
        if self.stage == Stage::Rows && buffer.len() >= self.needed {
            self.read_rows(buffer)?;
        }
        if self.end < buffer.len() && self.stage == Stage::Ended {
            return Err(bad_format("received copy data after EOF marker"));
        }
        if self.end < buffer.len() && is_last {
            return Err(self.blame(bad_format("unexpected EOF in COPY data")));
        }
        if self.starts.is_empty() || (self.end < block_bytes && !is_last) {
            return Ok(None);
        }
        let (bytes, first_line) = (take_front(buffer, self.end), self.first_line);
        (self.first_line, self.end, self.needed) = (self.line(), 0, 0);
        let room = Vec::with_capacity(self.starts.capacity());
        let rows = Rows::Tuples(std::mem::replace(&mut self.starts, room));
        Ok(Some(Block { options: self.options.clone(), bytes, first_line, rows }))
    }

    fn line(&self) -> u64 {
        self.first_line + self.starts.len() as u64
    }

    fn blame(&self, error: Error) -> Error {
        error.with_context(format!("line {}", self.line()))
    }

    fn read_header(&mut self, buffer: &[u8], is_last: bool) -> Result<()> {
        if (buffer.len() >= SIGNATURE.len() || is_last) && !buffer.starts_with(SIGNATURE) {
            let error = bad_format("COPY file signature not recognized");
            return Err(error.with_hint("FORMAT binary takes what COPY ... TO writes in that format."));
        }
        let word = |index: usize| Some(u32::from_be_bytes(*buffer.get(SIGNATURE.len() + 4 * index..)?.first_chunk()?));
        if word(0).is_some_and(|flags| flags >> 16 != 0) {
            return Err(bad_format("unrecognized critical flags in COPY file header"));
        }
        match word(1).map(|extension| SIGNATURE.len() + 8 + extension as usize) {
            Some(end) if end <= buffer.len().min(ROW_BYTES_MAX) => (self.stage, self.end) = (Stage::Rows, end),
            end if is_last || end > Some(ROW_BYTES_MAX) => return Err(bad_format("invalid COPY file header")),
            _ => {}
        }
        Ok(())
    }

    fn read_rows(&mut self, buffer: &[u8]) -> Result<()> {
        while let Some(&count) = buffer[self.end..].first_chunk() {
            if count == TRAILER {
                (self.stage, self.end) = (Stage::Ended, self.end + TRAILER.len());
                break;
            }
            let (count, expected) = (i16::from_be_bytes(count), self.sizes.len());
            if count as usize != expected {
                return Err(self.blame(bad_format(format!("row field count is {count}, expected {expected}"))));
            }
            let start = self.end + 2;
            match self.walk(buffer, start)? {
                Ok(end) | Err(end) if end - start > ROW_BYTES_MAX => return Err(row_too_long(self.line())),
                Ok(end) => self.end = end,
                Err(needed) => {
                    self.needed = needed;
                    break;
                }
            }
            self.starts.push(start as u32);
        }
        Ok(())
    }

    #[inline]
    fn walk(&self, buffer: &[u8], mut offset: usize) -> Result<Reach> {
        for size in &self.sizes {
            let Some(word) = buffer.get(offset..offset + 4) else { return Ok(Err(offset + 4)) };
            // The usual size is known beforehand, so the processor runs ahead without waiting for the load.
            if word == size.word {
                offset += size.step;
                continue;
            }
            offset += match i32::from_be_bytes([word[0], word[1], word[2], word[3]]) {
                length @ 0.. => 4 + length as usize,
                -1 => 4,
                _ => return Err(self.blame(bad_format("invalid field size"))),
            };
        }
        Ok(if offset <= buffer.len() { Ok(offset) } else { Err(offset) })
    }
}

pub(super) fn decode(block: &Block, starts: &[u32]) -> Result<Vec<ColumnBuilder>> {
    let mut builders = block.builders(starts.len());
    let mut cursors = [0; RUN_ROWS];
    for run in starts.chunks(RUN_ROWS) {
        cursors[..run.len()].copy_from_slice(run);
        convert_columns(&mut builders, run.len(), |_, builder, rows| {
            let bytes = &block.bytes[..];
            builder.extend_binary(cursors[..rows].iter_mut().map(move |cursor| next_field(bytes, cursor)))
        })
        .map_err(|Failure { row, column, error }| block.blame_value(error, run[row] as usize, column, None))?;
    }
    Ok(builders)
}

#[inline]
fn next_field<'a>(bytes: &'a [u8], cursor: &mut u32) -> Option<&'a [u8]> {
    let (word, rest) = bytes[*cursor as usize..].split_first_chunk().expect("the splitter has walked the row");
    let length = u32::try_from(i32::from_be_bytes(*word)).ok();
    *cursor += 4 + length.unwrap_or(0);
    length.map(|length| &rest[..length as usize])
}
