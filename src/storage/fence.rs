//! Lets a node take over a directory on shared storage from one that may still be running.
//!
//! A lock cannot do that, as a process that hangs keeps it. So each run has a folder, `owners/N`, which its successor removes.
//! Every name that the run adds, changes or removes passes through that folder, so afterwards it can do none of those. Its open
//! files stay open, but a sync counts only if the folder is still there after it, and the successor copies the log before it
//! reads it. So a commit is either in the successor's log, or never acknowledged.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use super::manifest::write_atomically;
use super::{Directory, File, FileSystem, IoContext, LocalDisk, frame};
use crate::error::{Error, Result, SqlState};

const OWNERS: &str = "owners";
const MARK: &str = "mark";

/// The disk, for as long as this run owns a directory.
#[derive(Clone)]
pub struct Fence {
    own: Arc<Path>,
    /// Called before anything fails for that reason. A commit that then fails may yet be in the successor's log.
    when_replaced: fn(&Error),
}

fn has_owner(directory: &Path) -> bool {
    directory.join(OWNERS).exists()
}

fn remove_all(path: &Path) -> Result<()> {
    loop {
        match fs::remove_dir_all(path) {
            // Its owner is still adding to it.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.exists() => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => return other.at(path, "remove"),
        }
    }
}

/// Shuts out every run but the one called `spared`.
fn evict(disk: &dyn FileSystem, directory: &Path, spared: Option<&str>) -> Result<()> {
    let (owners, log) = (directory.join(OWNERS), directory.join("log"));
    let names = disk.list(&owners).at(&owners, "list")?;
    names.iter().filter(|name| Some(name.as_str()) != spared).try_for_each(|name| remove_all(&owners.join(name)))?;
    let files = if log.exists() { disk.list(&log).at(&log, "list")? } else { Vec::new() };
    for name in files.iter().filter(|name| name.ends_with(".wal")) {
        let path = log.join(name);
        write_atomically(disk, &log, name, &frame::read_whole(&*disk.open(&path).at(&path, "open")?, &path)?)?;
    }
    // The index is written past the fence, and can be made again.
    remove_all(&directory.join("index"))
}

/// For a directory that no node is to use any more.
pub(super) fn evict_all(directory: &Path) -> Result<()> {
    if has_owner(directory) {
        evict(&LocalDisk, directory, None).and_then(|()| remove_all(&directory.join(OWNERS)))
    } else {
        Ok(())
    }
}

impl Fence {
    fn of(directory: &Path, run: u64, when_replaced: fn(&Error)) -> Self {
        Self { own: directory.join(OWNERS).join(format!("{run:016x}")).into(), when_replaced }
    }

    /// Takes the directory from any node that has it, but not from a server that runs alone.
    pub fn claim(directory: &Path, run: u64, when_replaced: fn(&Error)) -> Result<Self> {
        let (fence, lock) = (Self::of(directory, run, when_replaced), directory.join("lock"));
        LocalDisk.create_directory(directory).at(directory, "create")?;
        let _lock = (!has_owner(directory))
            .then(|| Directory { disk: Arc::new(LocalDisk), path: directory.into() }.lock())
            .transpose()?;
        LocalDisk.create_directory(&fence.own).at(&fence.own, "create")?;
        LocalDisk.create(&fence.own.join(MARK)).at(&fence.own, "create")?;
        evict(&fence, directory, fence.own.file_name().and_then(|name| name.to_str()))?;
        fence.create(&lock).at(&lock, "create").map(|_| fence)
    }

    /// For a run that is starting over.
    pub fn keep(directory: &Path, run: u64, when_replaced: fn(&Error)) -> Result<Self> {
        Self::of(directory, run, |_| ()).checked(Ok(())).at(directory, "use")?;
        Ok(Self::of(directory, run, when_replaced))
    }

    /// A network's file system answers from its cache whether a file exists, but asks the server when one is opened.
    fn checked<T>(&self, outcome: io::Result<T>) -> io::Result<T> {
        match fs::File::open(self.own.join(MARK)) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle) => {
                let message = "another server has taken this node's place in the data directory";
                let error = Error::new(SqlState::OBJECT_IN_USE, message);
                (self.when_replaced)(&error);
                Err(io::Error::other(error))
            }
            mark => mark.and(outcome),
        }
    }

    /// Runs `work`, which is given a new name within the folder.
    fn through<T>(&self, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        work(&self.own.join(format!("{:016x}", rand::random::<u64>()))).or_else(|error| self.checked(Err(error)))
    }

    fn fenced(&self, file: Box<dyn File>) -> Box<dyn File> {
        Box::new(FencedFile { file, fence: self.clone() })
    }
}

impl FileSystem for Fence {
    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.checked(Ok(())).and_then(|()| LocalDisk.create_directory(path))
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.checked(LocalDisk.sync_directory(path))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        LocalDisk.list(directory)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.through(|own| LocalDisk.create(own).and_then(|file| fs::rename(own, path).map(|()| self.fenced(file))))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        // One that is opened after the successor has copied it would be the successor's.
        self.checked(LocalDisk.open(path)).map(|file| self.fenced(file))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.through(|own| fs::rename(from, own).and_then(|()| fs::rename(own, to)))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.through(|own| fs::rename(path, own).and_then(|()| fs::remove_file(own)))
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send + Sync>>> {
        self.checked(LocalDisk.lock(path))
    }

    fn is_fenced(&self) -> bool {
        true
    }
}

struct FencedFile {
    file: Box<dyn File>,
    fence: Fence,
}

impl File for FencedFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.file.read_at(offset, into)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_at(offset, bytes)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.fence.checked(self.file.sync())
    }

    fn start_writing(&self, bytes: Range<u64>) {
        self.file.start_writing(bytes);
    }
}
