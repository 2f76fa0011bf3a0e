//! `weir restore`: makes a data directory of a backup.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::{Listing, Place, in_parallel};
use crate::coordinator::offline::Revival;
use crate::error::{Error, Result, SqlState};
use crate::storage::{FileSystem, IoContext, LocalDisk, MANIFEST, SINKS, Storage};

/// What only a database has. A directory may have other things, such as its `files`.
const OWN: [&str; 6] = [MANIFEST, "log", "segments", "bookmarks", SINKS, "index"];

/// Gives the position that the server goes on from. With `is_isolated`, sources are paused and sinks stopped.
pub fn restore(place: &Place, listing: &Listing, data: &Path, is_isolated: bool) -> Result<u64> {
    if OWN.iter().any(|name| data.join(name).symlink_metadata().is_ok()) {
        return Err(Error::new(SqlState::OBJECT_IN_USE, format!("\"{}\" already has a database", data.display()))
            .with_hint("Choose another directory with --data, or move this one away."));
    }
    let mut revival = Revival::new(&listing.directory(place))?;
    if is_isolated {
        revival.isolate()?;
    }
    let storage = Storage::open(Arc::new(LocalDisk), data)?;
    let written = revival.write(&storage, || copy(place, listing, data));
    if written.is_err() {
        _ = std::fs::remove_file(data.join(MANIFEST));
        OWN.iter().for_each(|name| _ = std::fs::remove_dir_all(data.join(name)));
    }
    written.map(|()| revival.position())
}

/// Brings the files that stay as they are.
fn copy(place: &Place, listing: &Listing, data: &Path) -> Result<()> {
    let is_copied = |file: &str| ["segments", SINKS].iter().any(|folder| Path::new(file).starts_with(folder));
    let paths = Vec::from_iter(listing.files.keys().filter(|file| is_copied(file)).map(|file| data.join(file)));
    let folders = BTreeSet::from_iter(paths.iter().flat_map(|it| it.ancestors().skip(1).take_while(|it| *it != data)));
    folders.iter().try_for_each(|folder| LocalDisk.create_directory(folder).at(folder, "create"))?;
    paths.iter().try_for_each(|path| LocalDisk.create(path).at(path, "create").map(drop))?;
    in_parallel(listing.pieces().filter(|piece| is_copied(piece.file)), |piece| {
        let (bytes, path) = (piece.read(place)?, data.join(piece.file));
        let file = LocalDisk.open(&path).at(&path, "open")?;
        file.write_at(piece.bytes.start, &bytes).and_then(|()| file.sync()).at(&path, "write")
    })?;
    folders.iter().try_for_each(|folder| LocalDisk.sync_directory(folder).at(folder, "sync"))
}
