//! Keeps a data directory to its owner, as it holds every team's rows, and the secrets.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// What the server keeps in it. Anything else there is not the server's to change.
const OWN: [&str; 11] =
    ["manifest", "identity", "owners", "nodes", "lock", "log", "segments", "bookmarks", "sinks", "index", "files"];
const OTHERS: u32 = 0o077;
/// The mark of a directory that is meant for everyone, such as `/tmp`.
const STICKY: u32 = 0o1000;

/// Takes away what the group and others may do with the directory, and with all that the server has in it.
pub fn make_private(directory: &Path) {
    let mut pending = Vec::from_iter(OWN.map(|name| directory.join(name)));
    let mut failure = fs::metadata(directory).and_then(|it| match it.permissions().mode() {
        mode if mode & STICKY != 0 => Err(std::io::Error::other("it is shared by all users")),
        mode => restrict(directory, mode),
    });
    while let Some(path) = pending.pop() {
        let Some(metadata) = fs::symlink_metadata(&path).ok().filter(|it| !it.is_symlink()) else { continue };
        failure = failure.and(restrict(&path, metadata.permissions().mode()));
        if metadata.is_dir() {
            pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    if let Err(error) = failure {
        tracing::warn!("could not make all of {} private to its owner: {error}", directory.display());
    }
}

fn restrict(path: &Path, mode: u32) -> std::io::Result<()> {
    match (mode & OTHERS != 0).then(|| fs::set_permissions(path, Permissions::from_mode(mode & !OTHERS))) {
        // The server is running, and has deleted it meanwhile.
        Some(Err(error)) if error.kind() != std::io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}
