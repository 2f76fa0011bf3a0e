//! Rows as bytes: the formats of `COPY`, in and out, and those of sources.
//!
//! Reading has two halves, so that it can use every core. The [`Splitter`] only finds where rows end,
//! and cuts the input into [`Block`]s. A block is decoded on any thread, a few hundred rows at a time so
//! that they stay in cache: first find the fields, then convert them a column at a time.
//!
//! A source's [`Decoder`] works the same way, with an [`Intake`] that cuts [`Lines`], or a [`Container`] that gives
//! [`Part`]s. But `COPY` keeps to PostgreSQL's rules and stops at a bad row, while a source takes files as people have
//! them, sets bad records aside, and skips the columns that nothing uses.

mod avro;
mod binary;
mod block;
mod charset;
mod container;
mod csv;
mod decoder;
mod delimited;
mod encoder;
mod fields;
mod heading;
mod hints;
mod intake;
mod ipc;
mod ipc_frame;
mod json;
mod lines;
mod objects;
mod options;
mod parquet;
mod quotes;
mod records;
mod scan;
mod splitter;
#[cfg(test)]
mod tests;
mod textual;
mod typed;

pub use block::Block;
pub use container::{Container, Input, Part, ReadAt, unreadable};
pub use decoder::Decoder;
pub use encoder::CopyEncoder;
pub use intake::{Intake, Lines, Mark};
pub use options::{CopyOption, CopyOptions, Direction};
pub use records::{Records, Rejection};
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
