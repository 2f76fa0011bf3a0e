//! Keeps every file that SQL names inside the `--files` directories.
//!
//! A path is checked each time it is used, as a link may appear at any moment. Its links are resolved, the result must
//! lie in one of the directories, and that result is then opened a name at a time without following any link. So a link
//! that is swapped in between the check and the use makes the use fail.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, Mode, OFlags};

use crate::error::{Error, Result, SqlState};

/// The `--files` directories.
#[derive(Clone, Debug, Default)]
pub struct Roots(Arc<[PathBuf]>);

/// A path through which nothing outside the [`Roots`] can be reached. It need not exist.
#[derive(Clone, Debug)]
pub struct Confined {
    roots: Roots,
    path: PathBuf,
}

#[derive(Debug)]
struct Outside;

impl std::fmt::Display for Outside {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it is outside the directories for files")
    }
}

impl std::error::Error for Outside {}

impl Roots {
    pub fn new(directories: Vec<PathBuf>) -> Self {
        Self(directories.into())
    }

    /// A relative path is under the first directory. This does no I/O, and so refuses nothing yet.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Confined {
        let path = self.0.first().map_or(Path::new("/"), PathBuf::as_path).join(path);
        Confined { roots: self.clone(), path }
    }

    /// The directory that `real`, which has no links, lies in, and the rest of it.
    fn split(&self, real: &Path) -> io::Result<(PathBuf, PathBuf)> {
        let within = |root: PathBuf| real.strip_prefix(&root).ok().map(|rest| (root, rest.to_owned()));
        let found = self.0.iter().filter_map(|root| root.canonicalize().ok()).find_map(within);
        found.ok_or_else(|| io::Error::new(ErrorKind::PermissionDenied, Outside))
    }
}

impl Confined {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, rest: impl AsRef<Path>) -> Self {
        Self { roots: self.roots.clone(), path: self.path.join(rest) }
    }

    /// Opens a file or a directory for reading. A pipe does not make it wait.
    pub fn open(&self) -> io::Result<File> {
        let (root, rest) = self.roots.split(&self.real()?)?;
        rest.iter().try_fold(File::open(root)?, |parent, name| open_in(&parent, name, OFlags::RDONLY))
    }

    /// Opens a file for writing, empty.
    pub fn create(&self) -> io::Result<File> {
        let (parent, name) = self.in_parent()?;
        open_in(&parent, name, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)
    }

    /// Makes this directory and any that are missing above it, durably.
    pub fn make_directories(&self) -> io::Result<()> {
        match self.open() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.parent().make_directories()?;
                let (parent, name) = self.in_parent()?;
                match fs::mkdirat(&parent, name, Mode::from_raw_mode(0o777)) {
                    Ok(()) | Err(rustix::io::Errno::EXIST) => parent.sync_all(),
                    Err(error) => Err(error.into()),
                }
            }
            Ok(file) if !file.metadata()?.is_dir() => Err(ErrorKind::NotADirectory.into()),
            other => other.map(drop),
        }
    }

    pub fn rename_to(&self, other: &Self) -> io::Result<()> {
        let ((from, old), (to, new)) = (self.in_parent()?, other.in_parent()?);
        Ok(fs::renameat(from, old, to, new)?)
    }

    pub fn remove_file(&self) -> io::Result<()> {
        let (parent, name) = self.in_parent()?;
        Ok(fs::unlinkat(parent, name, AtFlags::empty())?)
    }

    /// The names in this directory, in no order.
    pub fn list(&self) -> io::Result<Vec<OsString>> {
        let name = |entry: fs::DirEntry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned();
        let names = fs::Dir::new(self.open()?)?.map(|entry| entry.map(name));
        Ok(names
            .filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == ".."))
            .collect::<Result<_, _>>()?)
    }

    pub fn parent(&self) -> Self {
        Self { roots: self.roots.clone(), path: self.path.parent().unwrap_or(&self.path).to_owned() }
    }

    /// Words the failure to do `what`, such as "open".
    pub fn failed(&self, what: &str, error: io::Error) -> Error {
        let message = format!("could not {what} \"{}\": {error}", self.path.display());
        match error.kind() {
            _ if is_outside(&error) => {
                let roots = Vec::from_iter(self.roots.0.iter().map(|root| format!("\"{}\"", root.display())));
                let listed = if roots.is_empty() { "none".into() } else { roots.join(", ") };
                Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
                    .with_hint(format!("The directories for files are: {listed}. Add others with --files."))
            }
            ErrorKind::NotFound => Error::new(SqlState::UNDEFINED_FILE, message),
            ErrorKind::StorageFull => Error::new(SqlState::DISK_FULL, message),
            _ => Error::new(SqlState::IO_ERROR, message),
        }
    }

    /// The path without links. Whether something exists outside the roots is not given away.
    fn real(&self) -> io::Result<PathBuf> {
        self.path.canonicalize().or_else(|error| {
            let found = self.path.ancestors().find_map(|above| Some((above, above.canonicalize().ok()?)));
            let (above, real) = found.unwrap_or((Path::new(""), PathBuf::new()));
            let mut missing = self.path.components().skip(above.components().count());
            let climbs = missing.any(|part| part == Component::ParentDir);
            self.roots.split(if climbs { Path::new("") } else { &real }).and(Err(error))
        })
    }

    fn in_parent(&self) -> io::Result<(File, &OsStr)> {
        Ok((self.parent().open()?, self.path.file_name().ok_or(ErrorKind::InvalidFilename)?))
    }
}

pub fn is_outside(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<Outside>())
}

fn open_in(directory: &File, name: &OsStr, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(fs::openat(directory, name, flags, Mode::from_raw_mode(0o666))?.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn nothing_outside_is_reached() {
        let top = tempfile::tempdir().unwrap();
        let [first, second, other] = ["first", "second", "other"].map(|name| top.path().join(name));
        for directory in [&first, &second, &other] {
            std::fs::create_dir(directory).unwrap();
            std::fs::write(directory.join("a"), "kept").unwrap();
        }
        let roots = Roots::new(vec![first.clone(), second.clone()]);
        let later = roots.resolve("later/a");
        assert_eq!(later.open().unwrap_err().kind(), ErrorKind::NotFound);
        symlink(&other, first.join("later")).unwrap();
        symlink(other.join("a"), first.join("out")).unwrap();
        symlink(second.join("a"), first.join("in")).unwrap();

        for inside in [Path::new("a"), Path::new("in"), Path::new("../second/a"), &second.join("a")] {
            roots.resolve(inside).open().unwrap();
        }
        for outside in ["../other/a", "../other/missing", "missing/../../other/a", "out", "later/a", ".."] {
            assert!(is_outside(&roots.resolve(outside).open().unwrap_err()), "{outside}");
        }
        assert!(later.create().is_err() && roots.resolve("out").create().is_err() && later.remove_file().is_err());
        assert!(roots.resolve("a").rename_to(&later).is_err());
        assert!(roots.resolve("later/new").make_directories().is_err() && roots.resolve("later").list().is_err());
        assert_eq!(std::fs::read_dir(&other).unwrap().count(), 1);
        assert_eq!(std::fs::read_to_string(other.join("a")).unwrap(), "kept");

        roots.resolve("x/y").make_directories().unwrap();
        assert_eq!(roots.resolve("x").list().unwrap(), ["y"]);
    }
}
