//! One backup: which files it has, and the pieces that they are cut into.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::place::{PIECES, Place};
use crate::error::{Error, Result, SqlState};
use crate::storage::frame::{self, FILE_HEADER_BYTES, FRAME_HEADER_BYTES};
use crate::storage::{Directory, File, FileSystem, damaged, decode_document, encode_document};

const KIND: &[u8; 4] = b"BACK";
const EXTENSION: &str = ".backup";
const PIECE_KIND: &[u8; 4] = b"PIEC";
pub const PIECE_EXTENSION: &str = ".piece";
/// A segment that has grown costs its last piece again.
const PIECE_BYTES: u64 = 8 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    /// The time at which it began, so that names sort by age.
    pub name: String,
    pub position: u64,
    /// By their paths in a data directory, with their sizes.
    pub(super) files: BTreeMap<String, u64>,
}

pub struct Piece<'a> {
    pub file: &'a str,
    pub bytes: Range<u64>,
    /// Its name in the place, which also salts its checksum: no piece can pass for another.
    pub object: String,
}

impl Piece<'_> {
    pub fn stored_size(&self) -> u64 {
        (FILE_HEADER_BYTES + FRAME_HEADER_BYTES) as u64 + self.bytes.end - self.bytes.start
    }

    pub fn encode(&self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<Vec<u8>> {
        frame::wrap(PIECE_KIND, xxh3_64(self.object.as_bytes()), write)
    }

    pub fn read(&self, place: &Place) -> Result<Bytes> {
        let path = place.path.join(&self.object);
        let read = place.get(&self.object).and_then(|bytes| {
            let payload = frame::unwrap(&bytes, &path, PIECE_KIND, xxh3_64(self.object.as_bytes()))?;
            let is_whole = bytes.len() as u64 == self.stored_size() && payload.len() == self.bytes.clone().count();
            if is_whole { Ok(bytes.slice_ref(payload)) } else { Err(damaged(&path, "it has the wrong size")) }
        });
        read.map_err(|error| match error.state {
            SqlState::DATA_CORRUPTED => error.with_hint("A backup with --full writes every piece again."),
            _ => error,
        })
    }
}

impl Listing {
    /// Oldest first.
    pub fn names(place: &Place) -> Result<Vec<String>> {
        let is_time = |name: &&str| name.starts_with(|it: char| it.is_ascii_digit()) && name.ends_with('Z');
        Ok(place
            .list("")?
            .keys()
            .filter_map(|it| it.strip_suffix(EXTENSION))
            .filter(is_time)
            .map(String::from)
            .collect())
    }

    /// The same, or only the one that is `wanted`. There is at least one.
    pub fn chosen(place: &Place, wanted: Option<&str>) -> Result<Vec<String>> {
        let mut names = Self::names(place)?;
        names.retain(|name| wanted.is_none_or(|wanted| wanted == name));
        if names.is_empty() {
            let which = wanted.map(|name| format!(" named \"{name}\"")).unwrap_or_default();
            let message = format!("\"{}\" has no backup{which}", place.path.display());
            return Err(Error::new(SqlState::UNDEFINED_FILE, message)
                .with_hint("weir backup --list shows the backups in a place. Give a data directory with --data."));
        }
        Ok(names)
    }

    pub(super) fn object(name: &str) -> String {
        format!("{name}{EXTENSION}")
    }

    pub fn read(place: &Place, name: &str) -> Result<Self> {
        let path = place.path.join(Self::object(name));
        let listing: Self = decode_document(&place.get(&Self::object(name))?, &path, KIND)?;
        let is_inside = |file: &String| Path::new(file).components().all(|it| matches!(it, Component::Normal(_)));
        if listing.name.contains('/') || !listing.files.keys().all(is_inside) {
            return Err(damaged(&path, "it names a file outside its directory"));
        }
        Ok(listing)
    }

    pub(super) fn write(&self, place: &Place) -> Result<()> {
        place.put(&Self::object(&self.name), encode_document(KIND, self)?, 0).and_then(|()| place.sync(""))
    }

    /// That of the data directory which it gives.
    pub fn size(&self) -> u64 {
        self.files.values().fold(0, |all, size| size.saturating_add(all))
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = Piece<'_>> + Send {
        self.files.iter().flat_map(move |(file, size)| {
            (0..*size).step_by(PIECE_BYTES as usize).map(move |offset| self.piece(file, offset))
        })
    }

    /// The one that has the byte at `offset`.
    fn piece<'a>(&self, file: &'a str, offset: u64) -> Piece<'a> {
        let start = offset - offset % PIECE_BYTES;
        let end = self.files[file].min(start.saturating_add(PIECE_BYTES));
        // Only a segment is the same in every backup that has it.
        let key = match file.strip_prefix("segments/").and_then(|name| name.strip_suffix(".seg")) {
            Some(id) => id.to_owned(),
            None => format!("{}-{:016x}", self.name, xxh3_64(file.as_bytes())),
        };
        Piece { file, bytes: start..end, object: format!("{PIECES}/{key}-{start}-{end}{PIECE_EXTENSION}") }
    }

    /// Its files, for reading.
    pub(super) fn directory(&self, place: &Place) -> Directory {
        let path = place.path.join(Self::object(&self.name));
        Directory {
            disk: Arc::new(Mount { place: place.clone(), listing: Arc::new(self.clone()), top: path.clone() }),
            path,
        }
    }
}

#[derive(Clone)]
struct Mount {
    place: Place,
    listing: Arc<Listing>,
    top: PathBuf,
}

struct MountedFile {
    mount: Mount,
    name: String,
    /// The piece that was read last.
    piece: Mutex<(Range<u64>, Bytes)>,
}

fn read_only<T>() -> io::Result<T> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}

impl Mount {
    fn name<'a>(&self, path: &'a Path) -> io::Result<&'a str> {
        path.strip_prefix(&self.top).ok().and_then(Path::to_str).ok_or(ErrorKind::NotFound.into())
    }
}

impl FileSystem for Mount {
    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let prefix = format!("{}/", self.name(directory)?);
        let under = self.listing.files.range(prefix.clone()..).map_while(|(file, _)| file.strip_prefix(&prefix));
        Ok(BTreeSet::from_iter(under.filter_map(|rest| rest.split('/').next())).into_iter().map(String::from).collect())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let (name, _) = self.listing.files.get_key_value(self.name(path)?).ok_or(ErrorKind::NotFound)?;
        Ok(Box::new(MountedFile { mount: self.clone(), name: name.clone(), piece: Mutex::default() }))
    }

    fn create_directory(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn sync_directory(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn create(&self, _: &Path) -> io::Result<Box<dyn File>> {
        read_only()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn lock(&self, _: &Path) -> io::Result<Option<Box<dyn Send + Sync>>> {
        read_only()
    }
}

impl File for MountedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.mount.listing.files[&self.name])
    }

    fn read_at(&self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        if offset.saturating_add(into.len() as u64) > self.size()? {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let (range, bytes) = &mut *self.piece.lock();
        while !into.is_empty() {
            if !range.contains(&offset) {
                let piece = self.mount.listing.piece(&self.name, offset);
                (*bytes, *range) = (piece.read(&self.mount.place).map_err(io::Error::other)?, piece.bytes);
            }
            offset += io::Write::write(&mut into, &bytes[(offset - range.start) as usize..])? as u64;
        }
        Ok(())
    }

    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        read_only()
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        read_only()
    }

    fn sync(&self) -> io::Result<()> {
        read_only()
    }
}
