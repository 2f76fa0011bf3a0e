//! Files that carry their own schema: Parquet, Arrow IPC and Avro. A place in one is a count of rows.

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;

use super::{ROW_BYTES_MAX, Records, bad_format};
use crate::error::{Error, Result, SqlState};

/// Of a block, a batch or a footer.
pub(super) const FRAME_BYTES_MAX: u64 = 2 << 30;

pub(super) type Fault = Box<dyn std::error::Error>;

/// A file that can be read at any place, on any thread.
pub trait ReadAt: Send + Sync {
    fn size(&self) -> u64;
    fn read_at(&self, range: Range<u64>) -> Result<Bytes>;
}

/// A file, as it is and from its start with any compression undone.
pub struct Input {
    pub whole: Arc<dyn ReadAt>,
    pub stream: Box<dyn BufRead + Send>,
    /// The stream from another offset, if that is the same in `whole` and as quick to get to.
    pub seek: Option<Seek>,
    /// A checksum is to cover the columns that are not in use too, as Arrow's did up to format 5.
    pub checks_all: bool,
}

pub type Seek = Box<dyn Fn(u64) -> Box<dyn BufRead + Send> + Send>;

pub trait Container: Send {
    /// The next rows, which are more than `rows_max` only if they cannot be cut there. From the same place, asking for
    /// as many rows as a part had gives that part again.
    fn next(&mut self, rows_max: u64) -> Result<Option<Part>>;
}

type Decode = Box<dyn FnOnce(&[bool]) -> Result<(Vec<Records>, u64)> + Send>;

pub struct Part {
    pub rows: u64,
    pub bytes: usize,
    /// For any thread, and gives a checksum too. It fails only if the file cannot be reached.
    pub decode: Decode,
}

/// Tells a failure to reach a file, which travels as an [`Error`] inside the other, from a fault in its bytes.
pub fn unreadable(error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(cut_short)
}

/// Has a state of its own, as the rest of the file may be still to come.
pub(super) fn cut_short(reason: impl std::fmt::Display) -> Error {
    Error::new(SqlState::DATA_CORRUPTED, format!("the file is damaged or cut short: {reason}"))
}

/// Refuses a file that cannot come to start with one of these.
pub(super) fn check_magic(start: &[u8], format: &str, magics: &[&[u8]]) -> Result<()> {
    match magics.iter().any(|magic| start.starts_with(magic) || magic.starts_with(start)) {
        true => Ok(()),
        false => Err(bad_format(format!("the file is not {format}")).with_hint("Check the option format.")),
    }
}

/// The libraries trust some of the lengths and indexes in a file, and panic if those are wrong.
pub(super) fn guarded<T, E: std::fmt::Display>(format: &str, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(outcome) => outcome.map_err(|error| bad_format(format!("invalid {format} data: {error}"))),
        Err(_) => Err(bad_format(format!("invalid {format} data"))),
    }
}

pub(super) fn frame_length(length: i64) -> Result<u64> {
    let length = u64::try_from(length).ok().filter(|length| *length <= FRAME_BYTES_MAX);
    length.ok_or_else(|| bad_format("the file is damaged, or has a block of more than 2 GB"))
}

/// Appends exactly `length` bytes, making room for very many only as they come.
pub(super) fn read_frame(stream: &mut dyn Read, length: i64, out: &mut Vec<u8>) -> Result<()> {
    let length = frame_length(length)?;
    out.reserve(length.min(ROW_BYTES_MAX as u64) as usize);
    match stream.take(length).read_to_end(out).map_err(unreadable)? {
        read if read as u64 == length => Ok(()),
        _ => Err(unreadable(io::ErrorKind::UnexpectedEof.into())),
    }
}
