//! Rows as bytes: the formats of `COPY`, in and out.
//!
//! Reading has two halves, so that it can use every core. The [`Splitter`] only finds where rows end,
//! and cuts the input into [`Block`]s. A block is decoded on any thread, a few hundred rows at a time so
//! that they stay in cache: first find the fields, then convert them a column at a time.

mod binary;
mod block;
mod charset;
mod delimited;
mod encoder;
mod hints;
mod json;
mod lines;
mod options;
mod scan;
mod splitter;
#[cfg(test)]
mod tests;

pub use block::Block;
pub use encoder::CopyEncoder;
pub use options::{CopyOption, CopyOptions, Direction};
pub use splitter::Splitter;

use crate::error::{Error, SqlState};

/// The longest row that is read. It bounds what an unclosed quote can make the server hold.
pub const ROW_BYTES_MAX: usize = 64 << 20;

#[cold]
fn bad_format(message: impl Into<String>) -> Error {
    Error::new(SqlState::BAD_COPY_FILE_FORMAT, message)
}

#[cold]
fn row_too_long(line: u64) -> Error {
    Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("row is longer than {} MB", ROW_BYTES_MAX >> 20))
        .with_context(format!("line {line}"))
}
