//! Segments: files of frames that are appended to and never changed. They hold rows and state alike.
//!
//! Whoever may still read a segment holds its `Arc`: a relation, a scan, a checkpoint on disk, the log
//! since that checkpoint. That is the only registry of holds. [`Segments::sweep`] deletes the rest, and
//! as nothing else deletes a file, no way of stopping can lose one.
//!
//! Bytes that a manifest has referred to never change, so a backup knows them by the segment's id and their offsets.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::buffer::Buffer;
use parking_lot::Mutex;

use super::afar::{self, FileAfar};
use super::frame::{self, FILE_HEADER_BYTES, FRAME_HEADER_BYTES};
use super::{File, FileSystem, IoContext, cut_short, damaged};
use crate::cluster::Handle;
use crate::error::{Error, Result};

/// Left to pile up, dirty pages make the final sync long, and the log's syncs wait behind it.
const WRITE_BACK_BYTES: u64 = 2 << 20;
const UNCACHED_BYTES: u64 = 16 << 20;
/// Up to this size, making room for a frame costs less than asking whether the file can have it.
const TRUSTED_BYTES: usize = 1 << 20;
pub(super) const KIND: &[u8; 4] = b"SEGM";

/// Random, as the index may remember a segment that no manifest ever named.
pub type SegmentId = u64;

pub fn segment_name(id: SegmentId) -> String {
    format!("{id:016x}.seg")
}

pub struct Segments {
    disk: Arc<dyn FileSystem>,
    directory: PathBuf,
    known: Mutex<BTreeMap<SegmentId, Arc<Segment>>>,
}

pub struct Segment {
    pub id: SegmentId,
    disk: Arc<dyn FileSystem>,
    path: PathBuf,
    new: bool,
    /// If another node has the file.
    afar: Option<Handle<Segment>>,
}

impl Segments {
    pub(super) fn open(disk: Arc<dyn FileSystem>, directory: PathBuf) -> Result<Self> {
        let names = disk.list(&directory).at(&directory, "list")?;
        let this = Self { disk, directory, known: Mutex::default() };
        let ids = names.iter().filter_map(|name| SegmentId::from_str_radix(name.strip_suffix(".seg")?, 16).ok());
        this.known.lock().extend(ids.map(|id| (id, this.describe(id, false).into())));
        Ok(this)
    }

    fn describe(&self, id: SegmentId, new: bool) -> Segment {
        Segment { id, disk: self.disk.clone(), path: self.directory.join(segment_name(id)), new, afar: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.known.lock().is_empty()
    }

    pub(super) fn own(&self, id: SegmentId) -> Option<Arc<Segment>> {
        self.known.lock().get(&id).filter(|segment| !segment.is_afar()).cloned()
    }

    /// On whichever node it is.
    pub fn hold(&self, id: SegmentId) -> Result<Arc<Segment>> {
        if let Some(known) = self.known.lock().get(&id) {
            return Ok(known.clone());
        }
        let segment = Segment { afar: afar::find(id), ..self.describe(id, false) };
        if !segment.is_afar() {
            let hint = "If a node has been taken out of a cluster, copy its folder in DATA/nodes to node 0. Or restore a backup.";
            return Err(damaged(&segment.path, "it is missing").with_hint(hint));
        }
        Ok(self.known.lock().entry(id).or_insert(segment.into()).clone())
    }

    /// A segment that the manifest or the log says has at least `size` bytes.
    pub fn get(&self, id: SegmentId, size: u64) -> Result<Arc<Segment>> {
        let segment = self.hold(id)?;
        if segment.reader()?.file.size().at(&segment.path, "read")? < size {
            return Err(cut_short(&segment.path));
        }
        Ok(segment)
    }

    pub fn create(&self) -> Result<SegmentWriter> {
        let segment = Arc::new(self.describe(rand::random(), true));
        self.known.lock().insert(segment.id, segment.clone());
        let file = self.disk.create(&segment.path).at(&segment.path, "create")?;
        file.write_at(0, &frame::file_header(KIND)).at(&segment.path, "write")?;
        Ok(SegmentWriter { segment, file, end: FILE_HEADER_BYTES as u64, name_is_durable: false, is_uncached: false })
    }

    /// Deletes the segments that nobody holds, and returns their ids.
    pub fn sweep(&self) -> Vec<SegmentId> {
        let unheld: Vec<_> = self.known.lock().extract_if(.., |_, it| Arc::strong_count(it) == 1).collect();
        for (_, segment) in unheld.iter().filter(|(_, segment)| !segment.is_afar()) {
            match self.disk.remove(&segment.path) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    tracing::warn!("could not remove {}: {error}", segment.path.display());
                }
                _ => {}
            }
        }
        unheld.into_iter().map(|(id, _)| id).collect()
    }
}

impl Segment {
    pub fn file(&self) -> Result<Box<dyn File>> {
        match &self.afar {
            Some(afar) => Ok(Box::new(FileAfar::new(afar.clone()))),
            None => self.disk.open(&self.path).at(&self.path, "open"),
        }
    }

    pub fn reader(self: &Arc<Self>) -> Result<SegmentReader> {
        let file = self.file()?;
        frame::check_file_header(&*file, &self.path, KIND)?;
        Ok(SegmentReader { segment: self.clone(), file })
    }

    pub fn is_afar(&self) -> bool {
        self.afar.is_some()
    }

    /// Whether this process made it. An older one may have bytes, and index entries, past what is in use.
    pub fn is_new(&self) -> bool {
        self.new
    }

    /// Goes on writing at `end`, up to which the segment is durable.
    pub fn resume(self: &Arc<Self>, end: u64) -> Result<SegmentWriter> {
        Ok(SegmentWriter {
            segment: self.clone(),
            file: self.reader()?.file,
            end,
            name_is_durable: true,
            is_uncached: false,
        })
    }
}

pub struct SegmentWriter {
    segment: Arc<Segment>,
    file: Box<dyn File>,
    end: u64,
    name_is_durable: bool,
    /// It will not be read soon, so the system may use the same few pages for all of it.
    pub is_uncached: bool,
}

impl SegmentWriter {
    pub fn segment(&self) -> &Arc<Segment> {
        &self.segment
    }

    /// Where the next frame goes.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Adds all of `parts`, which are whole frames, or none, and returns the offset of the first.
    pub fn append(&mut self, parts: &[&[u8]]) -> Result<u64> {
        let mut end = self.end;
        for part in parts {
            self.file.write_at(end, part).at(&self.segment.path, "write")?;
            end += part.len() as u64;
        }
        let whole = |offset: u64| offset / WRITE_BACK_BYTES * WRITE_BACK_BYTES;
        if whole(end) > whole(self.end) {
            self.file.start_writing(whole(self.end)..whole(end));
        }
        if self.is_uncached && end / UNCACHED_BYTES > self.end / UNCACHED_BYTES {
            self.sync()?;
        }
        Ok(std::mem::replace(&mut self.end, end))
    }

    /// After a failure the system may have dropped the unsynced bytes: write them anew, elsewhere.
    pub fn sync(&mut self) -> Result<()> {
        let Segment { disk, path, .. } = &*self.segment;
        self.file.sync().at(path, "sync")?;
        if self.is_uncached {
            self.file.start_writing(0..0);
        }
        if let (false, Some(directory)) = (self.name_is_durable, path.parent()) {
            disk.sync_directory(directory).at(directory, "sync")?;
            self.name_is_durable = true;
        }
        Ok(())
    }
}

pub struct SegmentReader {
    segment: Arc<Segment>,
    file: Box<dyn File>,
}

impl SegmentReader {
    /// The size of all its frames.
    pub fn frame_bytes(&self) -> Result<u64> {
        Ok(self.size()?.saturating_sub(FILE_HEADER_BYTES as u64))
    }

    pub(super) fn size(&self) -> Result<u64> {
        self.file.size().at(&self.segment.path, "read")
    }

    pub(super) fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        self.file.read_at(offset, into).at(&self.segment.path, "read")
    }

    /// The payload of the frame at `offset`.
    pub fn frame(&self, offset: u64) -> Result<Buffer> {
        let mut header = [0; FRAME_HEADER_BYTES];
        self.file.read_at(offset, &mut header).at(&self.segment.path, "read")?;
        let len = frame::payload_len(&header, 0).ok_or_else(|| self.damaged(offset))?;
        self.sized_frame(offset, len.saturating_add(FRAME_HEADER_BYTES))
    }

    /// The same in one read, given the frame's `size` with its header.
    pub fn sized_frame(&self, offset: u64, size: usize) -> Result<Buffer> {
        let mut bytes = vec![0; self.checked_size(offset, size)?];
        self.frame_into(offset, &mut bytes)?;
        Ok(Buffer::from(bytes).slice(FRAME_HEADER_BYTES))
    }

    /// Gives a frame's `size` back, unless it is large and the file has no room for it.
    pub fn checked_size(&self, offset: u64, size: usize) -> Result<usize> {
        let left = || self.file.size().at(&self.segment.path, "read").map(|all| all.saturating_sub(offset));
        if size > TRUSTED_BYTES && size as u64 > left()? { Err(self.damaged(offset)) } else { Ok(size) }
    }

    /// Reads it into a buffer of the frame's size.
    pub fn frame_into<'a>(&self, offset: u64, bytes: &'a mut [u8]) -> Result<&'a [u8]> {
        self.file.read_at(offset, bytes).at(&self.segment.path, "read")?;
        frame::payload(bytes, 0).ok_or_else(|| self.damaged(offset))
    }

    pub fn damaged(&self, offset: u64) -> Error {
        damaged(&self.segment.path, format!("the frame at byte {offset} cannot be read"))
    }
}
