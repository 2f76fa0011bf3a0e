//! The log: one frame a position, each synced before the next is written.
//!
//! So only the last frame can be torn. An unreadable frame with nothing sound after it is dropped;
//! with something sound after it, it is damage. Once a frame is synced an empty one is written behind
//! it, which the next overwrites: that lets damage to the newest commit be told from a tear.
//!
//! Files are filled with zeros ahead of the writes, because syncing a file whose size has not changed
//! spares the file system a journal commit.

use std::path::PathBuf;
use std::sync::Arc;

use super::frame::{self, FILE_HEADER_BYTES, FRAME_HEADER_BYTES};
use super::manifest::write_atomically;
use super::{Directory, File, FileSystem, IoContext, Storage, damaged};
use crate::error::Result;

const KIND: &[u8; 4] = b"WLOG";
const ZEROS_AHEAD_BYTES: usize = 1 << 20;
/// Linux caches a file in pieces as large as the writes that made it, and goes over a whole piece at each sync.
const ZEROS: [u8; 16 << 10] = [0; 16 << 10];

pub struct Wal {
    disk: Arc<dyn FileSystem>,
    directory: PathBuf,
    path: PathBuf,
    file: Box<dyn File>,
    first_position: u64,
    next_position: u64,
    /// Where the next frame goes.
    end: u64,
    size: u64,
    /// What must succeed before the next frame is written.
    repair: Option<Repair>,
    buffer: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Repair {
    /// A write failed, and may have left part of a frame, or all of one that was not acknowledged.
    CutTail,
    /// The next file may exist, so this one can take no more.
    Rotate,
}

fn file_name(first_position: u64) -> String {
    format!("{first_position:020}.wal")
}

fn first_positions(disk: &dyn FileSystem, directory: &std::path::Path) -> Result<Vec<u64>> {
    let names = disk.list(directory).at(directory, "list")?;
    let mut positions: Vec<u64> = names.iter().filter_map(|name| name.strip_suffix(".wal")?.parse().ok()).collect();
    positions.sort_unstable();
    Ok(positions)
}

/// The last file of the log, as it was found.
pub struct Tail {
    path: PathBuf,
    file: Box<dyn File>,
    version: u32,
    first_position: u64,
    pub next_position: u64,
    /// The last frame, and where it ends.
    last: Vec<u8>,
    end: usize,
    is_torn: bool,
}

impl Directory {
    /// Passes each record after the checkpoint at `position` to `replay`.
    pub fn read_log(&self, position: u64, mut replay: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<Tail> {
        let directory = self.path.join("log");
        let mut first_position = position.saturating_add(1);
        let later = first_positions(&*self.disk, &directory)?.into_iter().filter(move |first| *first > first_position);
        let mut later = later.peekable();
        loop {
            let name = format!("log/{}", file_name(first_position));
            let path = self.path.join(&name);
            let file = self.open(&name)?.ok_or_else(|| damaged(&path, "it is missing, or the manifest is"))?;
            let version = frame::check_file_header(&*file, &path, KIND)?;
            let bytes = frame::read_whole(&*file, &path)?;
            let (mut last, mut end, mut next_position) = (FILE_HEADER_BYTES, FILE_HEADER_BYTES, first_position);
            while let Some(record) = frame::payload(&bytes[end..], end as u64).filter(|record| !record.is_empty()) {
                replay(next_position, record)?;
                (last, end) = (end, end + FRAME_HEADER_BYTES + record.len());
                next_position += 1;
            }
            let last_written = bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0);
            let goes_on =
                (end + 1..last_written).any(|offset| frame::payload(&bytes[offset..], offset as u64).is_some());
            if goes_on || later.peek().is_some_and(|first| *first != next_position) {
                return Err(damaged(&path, format!("the commit at position {next_position} cannot be read")));
            }
            let Some(first) = later.next() else {
                let (last, is_torn) = (bytes[last..end].to_vec(), last_written >= end + FRAME_HEADER_BYTES);
                return Ok(Tail { path, file, version, first_position, next_position, last, end, is_torn });
            };
            first_position = first;
        }
    }
}

impl Storage {
    /// The name and the bytes of a log that has nothing after the checkpoint at `position`.
    pub fn empty_log(position: u64) -> (String, Vec<u8>) {
        (format!("log/{}", file_name(position + 1)), frame::file_header(KIND))
    }

    /// Writes such a log.
    pub fn start_log(&self, position: u64) -> Result<()> {
        let directory = self.directory.join("log");
        write_atomically(&*self.disk, &directory, &file_name(position + 1), &frame::file_header(KIND)).map(drop)
    }

    /// Passes each record after the checkpoint at `position` to `replay`, and opens the log for writing.
    pub fn open_wal(&self, position: u64, replay: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<Wal> {
        let directory = self.directory.join("log");
        if position == 0 && self.segments.is_empty() && first_positions(&*self.disk, &directory)?.is_empty() {
            self.start_log(0)?;
        }
        let Tail { path, file, version, first_position, next_position, last, end, is_torn } =
            self.directory().read_log(position, replay)?;
        if is_torn {
            tracing::warn!("dropped an unfinished commit at the end of {}", path.display());
        }
        // The last frame may be in the cache only, and if its sync failed, no longer marked for writing.
        file.write_at((end - last.len()) as u64, &last).at(&path, "write")?;
        let mut wal = Wal {
            disk: self.disk.clone(),
            directory,
            path,
            file,
            first_position,
            next_position,
            end: end as u64,
            size: 0,
            repair: Some(Repair::CutTail),
            buffer: Vec::new(),
        };
        wal.repair()?;
        // An older release has to refuse the records of this one, so none goes under its header.
        wal.repair = (version < frame::FORMAT_VERSION).then_some(Repair::Rotate);
        Ok(wal)
    }

    /// Deletes the files that a checkpoint at `position` has made needless.
    pub fn trim_wal(&self, position: u64) -> Result<()> {
        let directory = self.directory.join("log");
        for first in first_positions(&*self.disk, &directory)?.into_iter().filter(|first| *first <= position) {
            let path = directory.join(file_name(first));
            self.disk.remove(&path).at(&path, "remove")?;
        }
        Ok(())
    }
}

impl Wal {
    pub fn next_position(&self) -> u64 {
        self.next_position
    }

    /// What has been written since the last [`Self::rotate`].
    pub fn bytes(&self) -> u64 {
        self.end
    }

    /// Makes the record that `write` adds durable. If that fails, the position is not used up.
    pub fn append(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.repair()?;
        self.buffer.clear();
        self.buffer.shrink_to(4 * ZEROS_AHEAD_BYTES);
        frame::append_salted_frame(&mut self.buffer, self.end, write)?;
        let end = self.end + self.buffer.len() as u64;
        let written =
            self.file.write_at(self.end, &self.buffer).and_then(|()| self.fill_ahead(end)).at(&self.path, "write");
        if let Err(error) = written.and_then(|()| self.file.sync().at(&self.path, "sync")) {
            self.repair = Some(Repair::CutTail);
            // The next append tries again.
            let _ = self.repair();
            return Err(error);
        }
        self.end = end;
        self.next_position += 1;
        self.mark_synced();
        Ok(())
    }

    /// Makes sure that there is room after `end` for the mark, and usually for many more frames.
    fn fill_ahead(&mut self, end: u64) -> std::io::Result<()> {
        if end + FRAME_HEADER_BYTES as u64 <= self.size {
            return Ok(());
        }
        // Large commits would gain nothing from being written twice.
        let pieces = if self.buffer.len() < ZEROS_AHEAD_BYTES / 16 { ZEROS_AHEAD_BYTES / ZEROS.len() } else { 1 };
        self.size = end;
        for _ in 0..pieces {
            self.file.write_at(self.size, &ZEROS)?;
            self.size += ZEROS.len() as u64;
        }
        Ok(())
    }

    /// Starts a new file, so that a checkpoint of what came before can delete the old ones.
    pub fn rotate(&mut self) -> Result<()> {
        self.repair()?;
        if self.next_position > self.first_position {
            self.repair = Some(Repair::Rotate);
        }
        self.repair()
    }

    fn repair(&mut self) -> Result<()> {
        match self.repair {
            None => return Ok(()),
            Some(Repair::CutTail) => {
                self.file.truncate(self.end).at(&self.path, "truncate")?;
                self.file.sync().at(&self.path, "sync")?;
                self.mark_synced();
            }
            Some(Repair::Rotate) => {
                let name = file_name(self.next_position);
                self.file = write_atomically(&*self.disk, &self.directory, &name, &frame::file_header(KIND))?;
                self.path = self.directory.join(name);
                self.first_position = self.next_position;
                self.end = FILE_HEADER_BYTES as u64;
            }
        }
        self.size = self.end;
        self.repair = None;
        Ok(())
    }

    /// Nothing is lost if this fails.
    fn mark_synced(&mut self) {
        self.buffer.clear();
        if frame::append_salted_frame(&mut self.buffer, self.end, |_| Ok(())).is_ok() {
            let _ = self.file.write_at(self.end, &self.buffer);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::storage::LocalDisk;

    fn open(directory: &Path) -> Result<(Vec<Vec<u8>>, Wal)> {
        let mut records = Vec::new();
        let wal = Storage::open(Arc::new(LocalDisk), directory)?.open_wal(0, |_, record| {
            records.push(record.to_vec());
            Ok(())
        })?;
        Ok((records, wal))
    }

    /// A log of two 40-byte records, its bytes up to their end, and the path of its file.
    fn two_records(directory: &Path) -> (Vec<u8>, PathBuf) {
        let mut wal = open(directory).unwrap().1;
        for byte in [1, 2] {
            wal.append(|out| {
                out.extend([byte; 40]);
                Ok(())
            })
            .unwrap();
        }
        let mut bytes = std::fs::read(&wal.path).unwrap();
        bytes.truncate(wal.end as usize + FRAME_HEADER_BYTES);
        (bytes, wal.path)
    }

    #[test]
    fn a_tail_torn_at_any_byte_is_dropped() {
        let directory = tempfile::tempdir().unwrap();
        let (bytes, path) = two_records(directory.path());
        for (cut, zeros) in (72..128).step_by(5).flat_map(|cut| [(cut, 0), (cut, 4096)]) {
            std::fs::write(&path, [&bytes[..cut], &vec![0; zeros]].concat()).unwrap();
            let (records, mut wal) = open(directory.path()).unwrap();
            assert_eq!(records, [[1; 40]]);
            wal.append(|out| {
                out.push(3);
                Ok(())
            })
            .unwrap();
            assert_eq!(open(directory.path()).unwrap().0, [vec![1; 40], vec![3]]);
        }
    }

    #[test]
    fn a_flipped_bit_in_any_commit_is_refused_by_name() {
        let directory = tempfile::tempdir().unwrap();
        let (bytes, path) = two_records(directory.path());
        for offset in (0..128).step_by(3) {
            let mut flipped = bytes.clone();
            flipped[offset] ^= 4;
            std::fs::write(&path, flipped).unwrap();
            let error = open(directory.path()).err().expect("a refusal");
            assert!(error.message.contains("00001.wal\" is damaged"), "{error}");
        }
    }
}
