//! Messages that are written once and then taken in order, across restarts.
//!
//! The first frame holds the offset of the next message, and each of the others is a message. That offset is rewritten in
//! place, within one sector, and is not synced: after a power loss, messages may be taken again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::frame::{self, FILE_HEADER_BYTES, FRAME_HEADER_BYTES};
use super::{File, FileSystem, IoContext, damaged};
use crate::error::Result;

pub(super) const KIND: &[u8; 4] = b"SPOO";
const FIRST_MESSAGE: u64 = (FILE_HEADER_BYTES + FRAME_HEADER_BYTES + size_of::<u64>()) as u64;
const WRITE_BYTES: usize = 1 << 20;

pub struct Spool {
    disk: Arc<dyn FileSystem>,
    file: Box<dyn File>,
    path: PathBuf,
    end: u64,
}

impl Spool {
    pub fn create(disk: Arc<dyn FileSystem>, path: PathBuf) -> Result<Self> {
        let spool = Self { file: disk.create(&path).at(&path, "create")?, disk, path, end: FIRST_MESSAGE };
        spool.file.write_at(0, &frame::file_header(KIND)).at(&spool.path, "write")?;
        spool.go_on_from(FIRST_MESSAGE).map(|()| spool)
    }

    pub fn push(&mut self, message: &[u8]) -> Result<()> {
        self.push_all(std::iter::once(message))
    }

    /// The same for many small ones, in few writes.
    pub fn push_all(&mut self, messages: impl Iterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        let (mut messages, mut bytes) = (messages.peekable(), Vec::new());
        while let Some(message) = messages.next() {
            append(&mut bytes, message.as_ref())?;
            if bytes.len() >= WRITE_BYTES || messages.peek().is_none() {
                self.file.write_at(self.end, &bytes).at(&self.path, "write")?;
                self.end += std::mem::take(&mut bytes).len() as u64;
            }
        }
        Ok(())
    }

    /// Makes it durable, under another name in `directory`.
    pub fn seal(self, directory: &Path, name: &str) -> Result<()> {
        self.file.sync().at(&self.path, "sync")?;
        self.disk.rename(&self.path, &directory.join(name)).at(&self.path, "rename")?;
        self.disk.sync_directory(directory).at(directory, "sync")
    }

    /// There is none once it has been drained.
    pub fn open(disk: Arc<dyn FileSystem>, path: PathBuf) -> Result<Option<Self>> {
        let file = match disk.open(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            other => other.at(&path, "open")?,
        };
        frame::check_file_header(&*file, &path, KIND)?;
        Ok(Some(Self { end: file.size().at(&path, "read")?, disk, file, path }))
    }

    /// All its messages, which stay in it.
    pub fn messages(&self) -> Result<Vec<Vec<u8>>> {
        let (mut messages, mut offset) = (Vec::new(), FIRST_MESSAGE);
        while offset < self.end {
            let message = self.read_frame(offset)?;
            offset += (FRAME_HEADER_BYTES + message.len()) as u64;
            messages.push(message);
        }
        Ok(messages)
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
        self.disk.remove(&self.path).at(&self.path, "remove")
    }

    fn go_on_from(&self, offset: u64) -> Result<()> {
        let mut bytes = Vec::new();
        append(&mut bytes, &offset.to_le_bytes())?;
        self.file.write_at(FILE_HEADER_BYTES as u64, &bytes).at(&self.path, "write")
    }

    fn read_frame(&self, offset: u64) -> Result<Vec<u8>> {
        let (mut bytes, wrong) = (vec![0; FRAME_HEADER_BYTES], || damaged(&self.path, "a checksum is wrong"));
        self.file.read_at(offset, &mut bytes).at(&self.path, "read")?;
        let len = frame::payload_len(&bytes, 0).filter(|len| *len as u64 <= self.end).ok_or_else(wrong)?;
        bytes.resize(FRAME_HEADER_BYTES + len, 0);
        self.file.read_at(offset, &mut bytes).at(&self.path, "read")?;
        frame::payload(&bytes, 0).map(Vec::from).ok_or_else(wrong)
    }
}

fn append(bytes: &mut Vec<u8>, payload: &[u8]) -> Result<()> {
    frame::append_frame(bytes, |out| {
        out.extend_from_slice(payload);
        Ok(())
    })
}
