//! Messages that are written once and then taken in order, across restarts.
//!
//! The first frame holds the offset of the next message, and each of the others is a message. That offset is rewritten in
//! place, within one sector, and is not synced: after a power loss, messages may be taken again.

use std::path::{Path, PathBuf};

use super::frame::{self, FILE_HEADER_BYTES, FRAME_HEADER_BYTES};
use super::{File, FileSystem, IoContext, LocalDisk, damaged};
use crate::error::Result;

const KIND: &[u8; 4] = b"SPOO";
const FIRST_MESSAGE: u64 = (FILE_HEADER_BYTES + FRAME_HEADER_BYTES + size_of::<u64>()) as u64;

pub struct Spool {
    file: Box<dyn File>,
    path: PathBuf,
    end: u64,
}

impl Spool {
    pub fn create(path: PathBuf) -> Result<Self> {
        let spool = Self { file: LocalDisk.create(&path).at(&path, "create")?, path, end: FIRST_MESSAGE };
        spool.file.write_at(0, &frame::file_header(KIND)).at(&spool.path, "write")?;
        spool.go_on_from(FIRST_MESSAGE).map(|()| spool)
    }

    pub fn push(&mut self, message: &[u8]) -> Result<()> {
        self.write_frame(self.end, message).map(|end| self.end = end)
    }

    /// Makes it durable, under another name in `directory`.
    pub fn seal(self, directory: &Path, name: &str) -> Result<()> {
        self.file.sync().at(&self.path, "sync")?;
        LocalDisk.rename(&self.path, &directory.join(name)).at(&self.path, "rename")?;
        LocalDisk.sync_directory(directory).at(directory, "sync")
    }

    /// There is none once it has been drained.
    pub fn open(path: PathBuf) -> Result<Option<Self>> {
        let file = match LocalDisk.open(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            other => other.at(&path, "open")?,
        };
        frame::check_file_header(&*file, &path, KIND)?;
        Ok(Some(Self { end: file.size().at(&path, "read")?, file, path }))
    }

    /// Gives each message that is left, with its offset, to `take`. Then it removes the file.
    pub async fn drain<F: Future<Output = Result<()>>>(self, take: impl Fn(u64, Vec<u8>) -> F) -> Result<()> {
        let start = self.read_frame(FILE_HEADER_BYTES as u64)?.try_into();
        let mut offset = u64::from_le_bytes(start.map_err(|_| damaged(&self.path, "its first frame is wrong"))?);
        while offset < self.end {
            let message = self.read_frame(offset)?;
            let next = offset + (FRAME_HEADER_BYTES + message.len()) as u64;
            take(offset, message).await?;
            self.go_on_from(next)?;
            offset = next;
        }
        LocalDisk.remove(&self.path).at(&self.path, "remove")
    }

    fn go_on_from(&self, offset: u64) -> Result<()> {
        self.write_frame(FILE_HEADER_BYTES as u64, &offset.to_le_bytes()).map(drop)
    }

    /// Returns where it ends.
    fn write_frame(&self, offset: u64, payload: &[u8]) -> Result<u64> {
        let mut bytes = Vec::with_capacity(FRAME_HEADER_BYTES + payload.len());
        frame::append_frame(&mut bytes, |out| {
            out.extend_from_slice(payload);
            Ok(())
        })?;
        self.file.write_at(offset, &bytes).at(&self.path, "write").map(|()| offset + bytes.len() as u64)
    }

    fn read_frame(&self, offset: u64) -> Result<Vec<u8>> {
        let (mut bytes, wrong) = (vec![0; FRAME_HEADER_BYTES], || damaged(&self.path, "a checksum is wrong"));
        self.file.read_at(offset, &mut bytes).at(&self.path, "read")?;
        bytes.resize(FRAME_HEADER_BYTES + frame::payload_len(&bytes, 0).ok_or_else(wrong)?, 0);
        self.file.read_at(offset, &mut bytes).at(&self.path, "read")?;
        frame::payload(&bytes, 0).map(Vec::from).ok_or_else(wrong)
    }
}
