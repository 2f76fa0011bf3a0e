//! Gathers a client's chunks, which may split a row anywhere, into blocks of whole rows.

use super::binary::Tuples;
use super::charset::Transcoder;
use super::lines::Lines;
use super::options::Format;
use super::{Block, CopyOptions, json};
use crate::error::{Error, Result, SqlState};

const BLOCK_BYTES: usize = 1 << 20;
/// Offsets in a block have 32 bits.
const BUFFER_BYTES_MAX: usize = 2 << 30;

/// Looks at each byte at most twice, however long its row. After an error it is fit only to be dropped.
pub struct Splitter {
    buffer: Vec<u8>,
    block_bytes: usize,
    cutter: Cutter,
}

enum Cutter {
    Lines(Lines, Transcoder),
    Tuples(Tuples),
}

impl Splitter {
    pub fn new(options: CopyOptions) -> Self {
        let block_bytes = match options.0.format {
            Format::Json => BLOCK_BYTES.min(json::block_bytes_max(options.columns().len())),
            _ => BLOCK_BYTES,
        };
        Self::with_block_bytes(options, block_bytes)
    }

    pub(super) fn with_block_bytes(options: CopyOptions, block_bytes: usize) -> Self {
        let cutter = match options.0.format {
            Format::Binary => Cutter::Tuples(Tuples::new(options)),
            _ => Cutter::Lines(Lines::new(options.clone()), Transcoder::new(options.0.charset)),
        };
        Self { buffer: Vec::new(), block_bytes, cutter }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<Option<Block>> {
        self.feed(chunk, false)
    }

    pub fn finish(mut self) -> Result<Option<Block>> {
        self.feed(&[], true)
    }

    fn feed(&mut self, chunk: &[u8], is_last: bool) -> Result<Option<Block>> {
        let buffer = &mut self.buffer;
        match &mut self.cutter {
            Cutter::Lines(lines, _) if lines.is_ended => return Ok(None),
            Cutter::Lines(lines, transcoder) => transcoder
                .push(chunk, is_last, buffer)
                .map_err(|error| error.with_context(format!("line {}", lines.line_at(buffer, buffer.len()))))?,
            Cutter::Tuples(_) => buffer.extend_from_slice(chunk),
        }
        if buffer.len() > BUFFER_BYTES_MAX {
            let error = Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "COPY data message is too large");
            return Err(error.with_hint("Send the data in smaller pieces."));
        }
        match &mut self.cutter {
            Cutter::Lines(..) if buffer.len() < self.block_bytes && !is_last => Ok(None),
            Cutter::Lines(lines, _) => lines.cut(buffer, is_last),
            Cutter::Tuples(tuples) => tuples.cut(buffer, self.block_bytes, is_last),
        }
    }
}

/// Takes the first `length` bytes without copying them. The rest move to a buffer with room for a block.
pub(super) fn take_front(buffer: &mut Vec<u8>, length: usize) -> Vec<u8> {
    let mut rest = Vec::with_capacity(buffer.capacity().min(2 * BLOCK_BYTES));
    rest.extend_from_slice(&buffer[length..]);
    buffer.truncate(length);
    std::mem::replace(buffer, rest)
}
