//! Where backups are kept: objects that are whole or absent, in a directory or an object store.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectStoreExt, RetryConfig};
use tokio::runtime::Handle;

use crate::connectors::Settings;
use crate::connectors::location::{Location, Remote};
use crate::connectors::paths::Roots;
use crate::error::{Error, Result, SqlState};
use crate::storage::{File, FileSystem, IoContext, LocalDisk, damaged};

pub const PIECES: &str = "pieces";
/// The extension of an object that is being written to a directory.
pub const DRAFT: &str = ".weir-draft";
/// The disk may be the server's, whose commits wait behind whatever it is given at once.
const WRITE_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct Place {
    /// As it was given.
    pub path: PathBuf,
    remote: Option<(Remote, Handle)>,
}

impl Place {
    /// `options` are those of a store, as a file connector takes them. Its requests run on `runtime`.
    pub fn new(path: &str, mut options: BTreeMap<String, String>, runtime: &Handle) -> Result<Self> {
        let directory = path.trim_start_matches("file://");
        if directory.is_empty() {
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "no place is given for the backups"));
        }
        let local = || Self { path: directory.into(), remote: None };
        if !path.contains("://") {
            return Ok(local());
        }
        options.insert("path".into(), path.into());
        let settings = Settings::new("file", options);
        // A request that is given up fails the whole command. The library's own pauses add up to a few seconds.
        let backoff =
            BackoffConfig { init_backoff: Duration::from_secs(1), max_backoff: Duration::from_secs(3), base: 2.0 };
        let retries = RetryConfig { backoff, max_retries: 10, retry_timeout: Duration::from_secs(180) };
        Ok(match settings.read_by(|| Location::with_retries(&settings, &Roots::default(), retries))? {
            Location::Local(_) => local(),
            Location::Remote(remote) => Self { path: path.into(), remote: Some((remote, runtime.clone())) },
        })
    }

    /// Makes a directory ready, and keeps other backups out of it for as long as the result lasts.
    pub(super) fn prepare(&self) -> Result<Option<Box<dyn Send + Sync>>> {
        if self.remote.is_some() {
            return Ok(None);
        }
        for directory in [&self.path, &self.path.join(PIECES)] {
            LocalDisk.create_directory(directory).at(directory, "create")?;
        }
        let lock = LocalDisk.lock(&self.path.join(PIECES).join("lock")).at(&self.path, "lock")?;
        let message = format!("another backup is being written to \"{}\"", self.path.display());
        lock.map(Some).ok_or_else(|| Error::new(SqlState::OBJECT_IN_USE, message))
    }

    /// The objects directly in a folder, by their whole names, with their sizes.
    pub(super) fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
        let named = |name: &str, size| (format!("{folder}/{name}").trim_start_matches('/').to_owned(), size);
        if let Some((remote, runtime)) = &self.remote {
            let listed =
                runtime.block_on(async { remote.store.list_with_delimiter(Some(&key(remote, folder)?)).await });
            let objects = listed.map_err(|error| remote.failed("list", &remote.key, error))?.objects;
            return Ok(objects.iter().filter_map(|it| Some(named(it.location.filename()?, it.size))).collect());
        }
        let directory = self.path.join(folder);
        let sized = |name: String| Some(named(&name, directory.join(&name).metadata().ok()?.len()));
        Ok(LocalDisk.list(&directory).at(&directory, "list")?.into_iter().filter_map(sized).collect())
    }

    pub(super) fn get(&self, name: &str) -> Result<Bytes> {
        let path = self.path.join(name);
        let Some((remote, runtime)) = &self.remote else {
            return match std::fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Err(damaged(&path, "it is missing")),
                other => other.map(Bytes::from).at(&path, "read"),
            };
        };
        match runtime.block_on(async { remote.store.get(&key(remote, name)?).await?.bytes().await }) {
            Err(object_store::Error::NotFound { .. }) => Err(damaged(&path, "it is missing")),
            other => other.map_err(|error| failed(remote, "read", name, error)),
        }
    }

    /// A directory is given at most `rate` bytes a second, unless that is 0. The name is durable after [`Self::sync`].
    pub(super) fn put(&self, name: &str, bytes: Vec<u8>, rate: u64) -> Result<()> {
        if let Some((remote, runtime)) = &self.remote {
            let put = runtime.block_on(async { remote.store.put(&key(remote, name)?, bytes.into()).await });
            return put.map(drop).map_err(|error| failed(remote, "write", name, error));
        }
        let (path, started) = (self.path.join(name), Instant::now());
        // Only its owner can read such a file.
        let draft = tempfile::Builder::new().suffix(DRAFT).tempfile_in(self.path.join(PIECES)).at(&path, "create")?;
        for (slice, start) in bytes.chunks(WRITE_BYTES).zip((0..).step_by(WRITE_BYTES)) {
            let due = Duration::try_from_secs_f64(start as f64 / rate as f64).unwrap_or_default();
            std::thread::sleep(due.saturating_sub(started.elapsed()));
            File::write_at(draft.as_file(), start, slice).at(&path, "write")?;
            draft.as_file().start_writing(start..start + slice.len() as u64);
        }
        draft.as_file().sync().at(&path, "sync")?;
        draft.persist(&path).map(drop).map_err(|failure| failure.error).at(&path, "rename")
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        let Some((remote, runtime)) = &self.remote else {
            return LocalDisk.remove(&self.path.join(name)).at(&self.path.join(name), "remove");
        };
        let removed = runtime.block_on(async { remote.store.delete(&key(remote, name)?).await });
        removed.map_err(|error| failed(remote, "remove", name, error))
    }

    /// Makes the names that were put into a folder, or removed from it, durable.
    pub(super) fn sync(&self, folder: &str) -> Result<()> {
        let directory = self.path.join(folder);
        if self.remote.is_some() { Ok(()) } else { LocalDisk.sync_directory(&directory).at(&directory, "sync") }
    }
}

fn key_text(remote: &Remote, name: &str) -> String {
    format!("{}/{name}", remote.key.trim_end_matches('/')).trim_matches('/').into()
}

fn key(remote: &Remote, name: &str) -> object_store::Result<Path> {
    Ok(Path::parse(key_text(remote, name))?)
}

fn failed(remote: &Remote, what: &str, name: &str, error: object_store::Error) -> Error {
    remote.failed(what, &key_text(remote, name), error)
}
