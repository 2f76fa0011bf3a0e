//! Lists and opens the files that a source's `path` names.
//!
//! A local file is known by its inode and the time that it was made, so it stays the same file under a new name. An
//! object is known by its key.

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::{ObjectMeta, ObjectStoreExt};
use tokio::runtime::Handle;
use xxhash_rust::xxh3::xxh3_64;

use super::blob::{Blob, changed, wait};
use crate::connectors::Settings;
use crate::connectors::location::{Location, Remote};
use crate::connectors::paths::Roots;
use crate::error::{Error, Result, SqlState};

const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };
const ANY_DEPTH: &str = "**";

pub(super) struct Store {
    roots: Roots,
    remote: Option<Remote>,
    /// The path as far as its first wildcard, and the pattern after that, whole and a name at a time.
    base: PathBuf,
    pattern: Pattern,
    names: Vec<Pattern>,
    /// Then the base is a file, or a directory that the pattern takes everything from.
    is_literal: bool,
}

#[derive(Clone)]
pub(super) struct Entry {
    /// As the option `path` would name it; for an object, its key.
    pub path: PathBuf,
    pub identity: String,
    pub size: u64,
    /// Changes whenever the file does.
    pub stamp: u64,
    object: Option<ObjectMeta>,
}

impl Entry {
    pub fn of_file(path: PathBuf, metadata: &Metadata) -> Self {
        // A device's number may change at a reboot, so it is only the second choice.
        let made = metadata.created().ok().and_then(|made| made.duration_since(UNIX_EPOCH).ok());
        let identity = format!("{}-{}", metadata.ino(), made.map_or(metadata.dev(), |made| made.as_nanos() as u64));
        let stamp = (metadata.mtime() as u64).wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec() as u64);
        Self { path, identity, size: metadata.len(), stamp, object: None }
    }

    /// Whether it may be the one with this `identity` on another machine, which knows no more than its inode for sure.
    pub fn may_be(&self, identity: &str) -> bool {
        self.identity.split('-').next() == identity.split('-').next()
    }

    fn of_object(object: ObjectMeta) -> Self {
        let key = object.location.to_string();
        let stamp = xxh3_64(object.e_tag.clone().unwrap_or_else(|| object.last_modified.to_rfc3339()).as_bytes());
        Self { path: key.clone().into(), identity: key, size: object.size, stamp, object: Some(object) }
    }
}

impl Store {
    pub fn new(settings: &Settings, roots: &Roots) -> Result<Self> {
        let (written, remote) = match Location::new(settings, roots)? {
            Location::Local(_) => (settings.required("path")?.trim_start_matches("file://").to_owned(), None),
            Location::Remote(remote) => (remote.key.clone(), Some(remote)),
        };
        let wildcard = written.find(['*', '?', '[']);
        let (base, pattern) = match wildcard {
            Some(wildcard) => written.split_at(written[..wildcard].rfind('/').map_or(0, |slash| slash + 1)),
            None => (written.as_str(), ANY_DEPTH),
        };
        let pattern = if pattern.ends_with(ANY_DEPTH) { format!("{pattern}/*") } else { pattern.to_owned() };
        let compile = |text: &str| {
            Pattern::new(text)
                .map_err(|error| settings.invalid("path", format!("As a pattern, it fails: {}.", error.msg)))
        };
        if pattern.split('/').any(|name| ["", ".", ".."].contains(&name)) {
            return Err(settings.invalid("path", "After a wildcard, each part of it must be a name."));
        }
        let (names, pattern) = (pattern.split('/').map(compile).collect::<Result<_>>()?, compile(&pattern)?);
        Ok(Self { roots: roots.clone(), remote, base: base.into(), pattern, names, is_literal: wildcard.is_none() })
    }

    pub fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// In the order of their names. A file that is named outright may be missing for now, unless it `must_exist`.
    pub fn list(&self, must_exist: bool) -> Result<Vec<Entry>> {
        let mut entries = match &self.remote {
            Some(remote) => self.list_objects(remote, must_exist)?,
            None => self.list_files(must_exist)?,
        };
        entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    fn list_files(&self, must_exist: bool) -> Result<Vec<Entry>> {
        let (base, mut entries) = (self.roots.resolve(&self.base), Vec::new());
        match base.open().and_then(|file| file.metadata()) {
            Ok(metadata) if metadata.is_dir() => self.walk(&self.base, &self.names, &mut entries)?,
            Ok(metadata) if metadata.is_file() => entries.push(Entry::of_file(self.base.clone(), &metadata)),
            Ok(_) => return Err(base.failed("read", std::io::Error::other("it is neither a file nor a directory"))),
            Err(error) if error.kind() == ErrorKind::NotFound && self.is_literal && !must_exist => {
                base.parent().open().map_err(|_| base.failed("open", error))?;
            }
            Err(error) => return Err(base.failed("open", error)),
        }
        Ok(entries)
    }

    fn walk(&self, directory: &Path, names: &[Pattern], entries: &mut Vec<Entry>) -> Result<()> {
        let (Some((first, rest)), confined) = (names.split_first(), self.roots.resolve(directory)) else {
            return Ok(());
        };
        let listed = match confined.list() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            listed => listed.map_err(|error| confined.failed("list", error))?,
        };
        let is_deep = first.as_str() == ANY_DEPTH;
        if is_deep {
            self.walk(directory, rest, entries)?;
        }
        for name in listed.iter().filter(|name| first.matches_with(&name.to_string_lossy(), MATCHING)) {
            let (path, full) = (directory.join(name), confined.path().join(name));
            // A link could lead round in a circle.
            match if is_deep { full.symlink_metadata() } else { full.metadata() } {
                Ok(found) if found.is_dir() => self.walk(&path, if is_deep { names } else { rest }, entries)?,
                Ok(found) if found.is_file() && rest.is_empty() => entries.push(Entry::of_file(path, &found)),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(confined.failed("list", error)),
                _ => {}
            }
        }
        Ok(())
    }

    fn list_objects(&self, remote: &Remote, must_exist: bool) -> Result<Vec<Entry>> {
        let written = self.base.to_string_lossy();
        let base =
            object_store::path::Path::parse(&written).map_err(|error| remote.failed("list", &written, error.into()))?;
        if self.is_literal && !written.is_empty() && !written.ends_with('/') {
            match self.head(remote, &written) {
                Err(error) if error.state == SqlState::UNDEFINED_FILE && !must_exist => return Ok(Vec::new()),
                Err(error) => return Err(error.with_hint("To read every object under a prefix, end it with a slash.")),
                Ok(entry) => return Ok(vec![entry]),
            }
        }
        let objects = wait(&Handle::current(), remote.store.list(Some(&base)).try_collect::<Vec<_>>())?;
        let matches = |object: &ObjectMeta| {
            let rest = object.location.as_ref().strip_prefix(base.as_ref()).unwrap_or_default();
            object.size > 0 && self.pattern.matches_with(rest.trim_start_matches('/'), MATCHING)
        };
        let objects = objects.map_err(|error| remote.failed("list", &written, error))?;
        Ok(objects.into_iter().filter(matches).map(Entry::of_object).collect())
    }

    fn head(&self, remote: &Remote, key: &str) -> Result<Entry> {
        let (store, path) = (remote.store.clone(), object_store::path::Path::parse(key));
        let object = wait(&Handle::current(), async move { store.head(&path?).await })?;
        object.map(Entry::of_object).map_err(|error| remote.failed("open", key, error))
    }

    /// All the files in a directory, where one that has been renamed is likely to be.
    pub fn neighbours(&self, directory: &Path) -> Vec<Entry> {
        let confined = self.roots.resolve(directory);
        let names = if self.is_remote() { Vec::new() } else { confined.list().unwrap_or_default() };
        let entry = |name| {
            let metadata = confined.path().join(name).metadata().ok().filter(Metadata::is_file)?;
            Some(Entry::of_file(directory.join(name), &metadata))
        };
        names.iter().filter_map(entry).collect()
    }

    /// The file that once had this path: under that name or another, or else whatever has the name now.
    pub fn find(&self, path: &Path, identity: &str) -> Result<Entry> {
        if let Some(remote) = &self.remote {
            return self.head(remote, identity);
        }
        let confined = self.roots.resolve(path);
        let named = confined.open().and_then(|file| file.metadata()).map(|it| Entry::of_file(path.into(), &it));
        let is_same = |entry: &Entry| entry.identity == identity;
        let renamed = || self.neighbours(path.parent()?).into_iter().find(is_same);
        match named {
            Ok(entry) if is_same(&entry) => Ok(entry),
            named => renamed().map_or(named, Ok).map_err(|error| confined.failed("open", error)),
        }
    }

    /// `handle` is the file, if it is open already.
    pub fn open(&self, entry: &Entry, handle: Option<Arc<File>>) -> Result<Blob> {
        if let Some((remote, object)) = self.remote.as_ref().zip(entry.object.as_ref()) {
            return Blob::remote(remote, object);
        }
        let (confined, name) = (self.roots.resolve(&entry.path), entry.path.display().to_string());
        let failed = |error| confined.failed("open", error);
        let file = handle.map_or_else(|| confined.open().map(Arc::new), Ok).map_err(failed)?;
        let now = Entry::of_file(PathBuf::new(), &file.metadata().map_err(failed)?);
        if now.identity != entry.identity || now.size < entry.size {
            return Err(changed(&name));
        }
        Ok(Blob::local(name, file, entry.size))
    }

    pub fn shown(&self, path: &Path) -> String {
        match &self.remote {
            Some(remote) => format!("{}/{}", remote.bucket, path.display()),
            None => path.display().to_string(),
        }
    }
}

/// Whether an error says that a file cannot be reached for now, and not that it cannot be read as it is.
pub(super) fn is_outage(error: &Error) -> bool {
    [SqlState::IO_ERROR, SqlState::UNDEFINED_FILE].contains(&error.state)
}
