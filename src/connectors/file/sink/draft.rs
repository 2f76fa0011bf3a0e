//! A file that is being written. It is open only during each write, so a sink can have thousands.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use rustix::fs::{Mode, OFlags, openat};

use crate::connectors::{Encoding, FileEncoder};
use crate::error::{Error, Result, SqlState};
use crate::storage::File as _;

const BUFFER_BYTES: usize = 8 << 10;
/// The disk is asked to start on each stretch of this size, so that little is left for the sync.
const STRETCH_BYTES: u64 = 8 << 20;

pub struct Draft {
    encoder: FileEncoder<BufWriter<Appender>>,
    written: Arc<AtomicU64>,
}

struct Appender {
    directory: Arc<File>,
    name: String,
    written: Arc<AtomicU64>,
}

fn failed(error: io::Error) -> Error {
    Error::new(SqlState::IO_ERROR, format!("could not write a file: {error}"))
}

impl Appender {
    fn open(&self, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::WRONLY | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
        Ok(openat(&self.directory, &self.name, flags, Mode::from_raw_mode(0o666))?.into())
    }
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.open(OFlags::empty())?;
        let count = file.write(bytes)?;
        let before = self.written.fetch_add(count as u64, Relaxed);
        let [start, end] = [before, before + count as u64].map(|offset| offset - offset % STRETCH_BYTES);
        if start < end {
            file.start_writing(start..end);
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft {
    pub fn new(directory: Arc<File>, name: String, encoding: &Encoding) -> Result<Self> {
        let appender = Appender { directory, name, written: Arc::default() };
        appender.open(OFlags::CREATE | OFlags::EXCL).map_err(failed)?;
        let written = appender.written.clone();
        Ok(Self { encoder: encoding.file(BufWriter::with_capacity(BUFFER_BYTES, appender))?, written })
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.encoder.write(rows)
    }

    /// About how large it would be if it were finished now.
    pub fn bytes(&self) -> u64 {
        self.written.load(Relaxed) + self.encoder.held_bytes() as u64
    }

    pub fn memory_bytes(&self) -> usize {
        BUFFER_BYTES + self.encoder.memory_bytes()
    }

    /// Makes its contents whole and durable, and returns its name.
    pub fn finish(self) -> Result<String> {
        let appender = self.encoder.finish()?.into_inner().map_err(|error| failed(error.into_error()))?;
        appender.open(OFlags::empty()).and_then(|file| file.sync_data()).map_err(failed)?;
        Ok(appender.name)
    }
}
