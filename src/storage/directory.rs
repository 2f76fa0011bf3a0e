//! A data directory that is only read, as one is that is being checked, backed up or restored from.

use std::io::{self, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::frame::{self, FILE_HEADER_BYTES, FRAME_HEADER_BYTES};
use super::{File, FileSystem, IoContext, SegmentId, cut_short, damaged, segment, segment_name, spool};
use crate::error::{Error, Result, SqlState};

pub const MANIFEST: &str = "manifest";
pub const BOOKMARKS: &str = "bookmarks/bookmarks";
pub const SINKS: &str = "sinks";
const READ_BYTES: usize = 1 << 20;

/// Its files are named by their paths within it.
pub struct Directory {
    pub disk: Arc<dyn FileSystem>,
    pub path: PathBuf,
}

impl Directory {
    /// Keeps any server out of it for as long as the result lasts.
    pub fn lock(&self) -> Result<Box<dyn Send + Sync>> {
        self.disk.lock(&self.path.join("lock")).at(&self.path, "lock")?.ok_or_else(|| {
            let message = format!("data directory \"{}\" is in use by another server", self.path.display());
            Error::new(SqlState::OBJECT_IN_USE, message)
                .with_hint("Stop that server, or choose another directory with --data.")
        })
    }

    /// None if there is no such file.
    pub fn open(&self, name: &str) -> Result<Option<Box<dyn File>>> {
        match self.disk.open(&self.path.join(name)) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => Ok(None),
            other => other.at(&self.path.join(name), "open").map(Some),
        }
    }

    pub(super) fn list(&self, folder: &str) -> Result<Vec<String>> {
        let names = match self.disk.list(&self.path.join(folder)) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
            other => other.at(&self.path.join(folder), "list")?,
        };
        Ok(names.into_iter().map(|name| format!("{folder}/{name}")).collect())
    }

    /// The files that sinks keep for themselves, but for drafts, which nothing has come to rest on.
    pub fn files_of_sinks(&self) -> Result<Vec<String>> {
        let names = self.list(SINKS)?.iter().map(|sink| self.list(sink)).collect::<Result<Vec<_>>>()?;
        Ok(names.into_iter().flatten().filter(|name| !name.ends_with("/draft")).collect())
    }

    /// Verifies it up to `end`. After that it may have what a failed write left.
    pub fn check_segment(&self, id: SegmentId, end: u64) -> Result<()> {
        let name = format!("segments/{}", segment_name(id));
        let shares = self.shares()?;
        for directory in [self].into_iter().chain(shares.iter().map(|(_, share)| share)) {
            if let Some(file) = directory.open(&name)? {
                return check_frames(&*file, &directory.path.join(&name), segment::KIND, end);
            }
        }
        Err(damaged(&self.path.join(&name), "it is missing"))
    }

    /// Verifies a spool. Any other file has a format of its sink's choice, and is only read. Gives its size.
    pub fn check_file_of_sink(&self, name: &str) -> Result<u64> {
        let (Some(file), path) = (self.open(name)?, self.path.join(name)) else { return Ok(0) };
        let (end, mut start) = (file.size().at(&path, "read")?, Vec::new());
        let mut reader = reader(&*file, end);
        reader.by_ref().take(8).read_to_end(&mut start).at(&path, "read")?;
        if start.starts_with(b"WEIR") || start.ends_with(spool::KIND) {
            return check_frames(&*file, &path, spool::KIND, end).map(|()| end);
        }
        io::copy(&mut reader, &mut io::sink()).at(&path, "read").map(|_| end)
    }
}

fn check_frames(file: &dyn File, path: &Path, kind: &[u8; 4], end: u64) -> Result<()> {
    frame::check_file_header(file, path, kind)?;
    if file.size().at(path, "read")? < end {
        return Err(cut_short(path));
    }
    let (mut reader, mut offset) = (reader(file, end), FILE_HEADER_BYTES as u64);
    let mut bytes = vec![0; FILE_HEADER_BYTES];
    reader.read_exact(&mut bytes).at(path, "read")?;
    while offset < end {
        let wrong = || damaged(path, format!("the frame at byte {offset} cannot be read"));
        bytes.resize(FRAME_HEADER_BYTES, 0);
        reader.read_exact(&mut bytes).at(path, "read")?;
        let len = frame::payload_len(&bytes, 0).filter(|len| (*len as u64) < end - offset).ok_or_else(wrong)?;
        bytes.resize(FRAME_HEADER_BYTES + len, 0);
        reader.read_exact(&mut bytes[FRAME_HEADER_BYTES..]).at(path, "read")?;
        frame::payload(&bytes, 0).ok_or_else(wrong)?;
        offset += bytes.len() as u64;
    }
    Ok(())
}

/// Of a file's first `end` bytes.
fn reader(file: &dyn File, end: u64) -> impl Read {
    struct Unread<'a>(&'a dyn File, std::ops::Range<u64>);
    impl Read for Unread<'_> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            let Self(file, bytes) = self;
            let count = into.len().min((bytes.end - bytes.start) as usize);
            file.read_at(bytes.start, &mut into[..count])?;
            bytes.start += count as u64;
            Ok(count)
        }
    }
    BufReader::with_capacity(READ_BYTES.min(end as usize), Unread(file, 0..end))
}
