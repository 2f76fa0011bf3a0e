//! The data directory: every byte that Weir keeps, and the order in which it becomes durable.
//!
//! ```text
//! manifest        the last checkpoint, replaced by rename
//! log/P.wal       the commits from position P on
//! segments/N.seg  rows and state, written once
//! bookmarks/      how far sinks and named subscriptions are, replaced by rename
//! sinks/N/        a sink's own, such as a spool
//! index/          where in a segment a position or a time is; can be deleted
//! nodes/N/        in a cluster, the segments of another node
//! identity        which database those belong to
//! owners/         which run of a node may write here
//! ```
//!
//! Nothing refers to a file before that file is synced, and no file is deleted while the manifest or
//! the log refers to it. All reads and writes but the index's and a file sink's go through [`FileSystem`].

mod afar;
mod directory;
mod fence;
pub mod frame;
mod fs;
mod index;
pub mod ipc;
mod manifest;
mod private;
mod segment;
mod share;
mod spool;
mod wal;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::afar::serve;
pub use self::directory::{BOOKMARKS, Directory, MANIFEST, SINKS};
pub use self::fence::Fence;
pub use self::frame::{FORMAT_VERSION, FRAME_HEADER_BYTES, append_frame};
pub use self::fs::{File, FileSystem, LocalDisk};
pub use self::index::{Axis, Index};
pub use self::manifest::{decode_document, encode_document};
pub use self::private::make_private;
pub use self::segment::{Segment, SegmentId, SegmentReader, SegmentWriter, Segments, segment_name};
pub use self::share::{Share, directory_of};
pub use self::spool::Spool;
pub use self::wal::Wal;
use crate::error::{Error, Result, SqlState};

/// An open data directory, which no other server can open meanwhile.
pub struct Storage {
    disk: Arc<dyn FileSystem>,
    directory: PathBuf,
    pub segments: Arc<Segments>,
    pub index: Index,
    _lock: Box<dyn Send + Sync>,
}

impl Storage {
    pub fn open(disk: Arc<dyn FileSystem>, directory: &Path) -> Result<Self> {
        for folder in [directory, &directory.join("log"), &directory.join("segments")] {
            disk.create_directory(folder).at(folder, "create")?;
        }
        let lock = Directory { disk: disk.clone(), path: directory.into() }.lock()?;
        if !disk.is_fenced() {
            fence::evict_all(directory)?;
        }
        share::inherit(&disk, directory)?;
        // A killed process may have renamed a file and had no time to make that durable.
        for folder in [directory, &directory.join("log")] {
            disk.sync_directory(folder).at(folder, "sync")?;
        }
        Ok(Self {
            segments: Arc::new(Segments::open(disk.clone(), directory.join("segments"))?),
            index: Index::open(&directory.join("index"))?,
            disk,
            directory: directory.to_path_buf(),
            _lock: lock,
        })
    }

    pub fn disk(&self) -> Arc<dyn FileSystem> {
        self.disk.clone()
    }

    pub fn directory(&self) -> Directory {
        Directory { disk: self.disk.clone(), path: self.directory.clone() }
    }
}

/// Names the file in an I/O error.
pub trait IoContext<T> {
    fn at(self, path: &Path, action: &str) -> Result<T>;
}

impl<T> IoContext<T> for std::io::Result<T> {
    fn at(self, path: &Path, action: &str) -> Result<T> {
        use std::io::ErrorKind::*;
        self.map_err(|error| {
            if let Some(ours) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
                return ours.clone();
            }
            let message = format!("could not {action} \"{}\": {error}", path.display());
            match error.kind() {
                StorageFull | QuotaExceeded | FileTooLarge => Error::new(SqlState::DISK_FULL, message)
                    .with_hint("Free some disk space. Nothing that was acknowledged is lost."),
                UnexpectedEof => cut_short(path),
                _ => Error::new(SqlState::IO_ERROR, message),
            }
        })
    }
}

fn cut_short(path: &Path) -> Error {
    damaged(path, "it is shorter than it should be")
}

pub fn damaged(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::new(SqlState::DATA_CORRUPTED, format!("file \"{}\" is damaged: {why}", path.display()))
        .with_hint("Restore a backup.")
}
