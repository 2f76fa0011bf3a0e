//! The manifest: one frame that describes the last checkpoint, replaced whole or not at all.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::frame::{self, FILE_HEADER_BYTES};
use super::{File, FileSystem, IoContext, Storage, damaged};
use crate::error::{Error, Result};

const KIND: &[u8; 4] = b"MANI";
const BOOKMARKS_KIND: &[u8; 4] = b"BOOK";
const BOOKMARKS: &str = "bookmarks";

impl Storage {
    /// There is none in a new directory.
    pub fn read_manifest<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.read_document(&self.directory.join("manifest"), KIND)
    }

    pub fn write_manifest(&self, manifest: &impl Serialize) -> Result<()> {
        self.write_document(&self.directory, "manifest", KIND, manifest)
    }

    /// The positions of sinks and named subscriptions, which are kept in the same way.
    pub fn read_bookmarks<T: DeserializeOwned>(&self, must_exist: bool) -> Result<Option<T>> {
        let directory = self.directory.join(BOOKMARKS);
        let path = directory.join(BOOKMARKS);
        let bookmarks = self.read_document(&path, BOOKMARKS_KIND)?;
        if must_exist && bookmarks.is_none() {
            return Err(damaged(&path, "it is missing"));
        }
        // A killed process may have had no time to make its rename durable.
        bookmarks.iter().try_for_each(|_| self.disk.sync_directory(&directory).at(&directory, "sync"))?;
        Ok(bookmarks)
    }

    pub fn write_bookmarks(&self, bookmarks: &impl Serialize) -> Result<()> {
        let directory = self.directory.join(BOOKMARKS);
        self.disk.create_directory(&directory).at(&directory, "create")?;
        self.write_document(&directory, BOOKMARKS, BOOKMARKS_KIND, bookmarks)
    }

    fn read_document<T: DeserializeOwned>(&self, path: &Path, kind: &[u8; 4]) -> Result<Option<T>> {
        let file = match self.disk.open(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            other => other.at(path, "open")?,
        };
        frame::check_file_header(&*file, path, kind)?;
        let bytes = frame::read_whole(&*file, path)?;
        let json =
            frame::payload(&bytes[FILE_HEADER_BYTES..], 0).ok_or_else(|| damaged(path, "its checksum is wrong"))?;
        serde_json::from_slice(json).map(Some).map_err(|error| damaged(path, error))
    }

    fn write_document(&self, directory: &Path, name: &str, kind: &[u8; 4], document: &impl Serialize) -> Result<()> {
        let mut bytes = frame::file_header(kind);
        frame::append_frame(&mut bytes, |out| serde_json::to_writer(out, document).map_err(Error::internal))?;
        write_atomically(&*self.disk, directory, name, &bytes).map(drop)
    }
}

/// After a crash, `name` holds all of `bytes` or what it held before.
pub fn write_atomically(disk: &dyn FileSystem, directory: &Path, name: &str, bytes: &[u8]) -> Result<Box<dyn File>> {
    let (draft, path) = (directory.join("draft"), directory.join(name));
    let file = disk.create(&draft).at(&path, "create")?;
    file.write_at(0, bytes).at(&path, "write")?;
    file.sync().at(&path, "sync")?;
    disk.rename(&draft, &path).at(&path, "rename")?;
    disk.sync_directory(directory).at(directory, "sync")?;
    Ok(file)
}
