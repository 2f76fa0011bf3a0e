//! The manifest: one frame that describes the last checkpoint, replaced whole or not at all.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{BOOKMARKS, Directory, File, FileSystem, IoContext, MANIFEST, Storage, damaged, frame};
use crate::error::{Error, Result};

const KIND: &[u8; 4] = b"MANI";
const BOOKMARKS_KIND: &[u8; 4] = b"BOOK";

impl Directory {
    /// There is none in a new directory.
    pub fn read_manifest<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.read_document(MANIFEST, KIND)
    }

    /// The positions of sinks and named subscriptions, which are kept in the same way.
    pub fn read_bookmarks<T: DeserializeOwned>(&self, must_exist: bool) -> Result<Option<T>> {
        match self.read_document(BOOKMARKS, BOOKMARKS_KIND)? {
            None if must_exist => Err(damaged(&self.path.join(BOOKMARKS), "it is missing")),
            bookmarks => Ok(bookmarks),
        }
    }

    pub(super) fn read_document<T: DeserializeOwned>(&self, name: &str, kind: &[u8; 4]) -> Result<Option<T>> {
        let (Some(file), path) = (self.open(name)?, self.path.join(name)) else { return Ok(None) };
        decode_document(&frame::read_whole(&*file, &path)?, &path, kind).map(Some)
    }
}

impl Storage {
    pub fn write_manifest(&self, manifest: &impl Serialize) -> Result<()> {
        write_atomically(&*self.disk, &self.directory, MANIFEST, &Self::encode_manifest(manifest)?).map(drop)
    }

    pub fn encode_manifest(manifest: &impl Serialize) -> Result<Vec<u8>> {
        encode_document(KIND, manifest)
    }

    pub fn read_bookmarks<T: DeserializeOwned>(&self, must_exist: bool) -> Result<Option<T>> {
        let (bookmarks, directory) = (self.directory().read_bookmarks(must_exist)?, self.directory.join("bookmarks"));
        // A killed process may have had no time to make its rename durable.
        bookmarks.iter().try_for_each(|_| self.disk.sync_directory(&directory).at(&directory, "sync"))?;
        Ok(bookmarks)
    }

    pub fn write_bookmarks(&self, bookmarks: &impl Serialize) -> Result<()> {
        let directory = self.directory.join("bookmarks");
        self.disk.create_directory(&directory).at(&directory, "create")?;
        write_atomically(&*self.disk, &directory, "bookmarks", &Self::encode_bookmarks(bookmarks)?).map(drop)
    }

    pub fn encode_bookmarks(bookmarks: &impl Serialize) -> Result<Vec<u8>> {
        encode_document(BOOKMARKS_KIND, bookmarks)
    }
}

/// A file of one frame of JSON.
pub fn encode_document(kind: &[u8; 4], document: &impl Serialize) -> Result<Vec<u8>> {
    frame::wrap(kind, 0, |out| serde_json::to_writer(out, document).map_err(Error::internal))
}

pub fn decode_document<T: DeserializeOwned>(bytes: &[u8], path: &Path, kind: &[u8; 4]) -> Result<T> {
    serde_json::from_slice(frame::unwrap(bytes, path, kind, 0)?).map_err(|error| damaged(path, error))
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
