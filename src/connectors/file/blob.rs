//! The bytes of a file, as far as they went when it was opened.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use object_store::{GetOptions, ObjectMeta};
use tokio::runtime::Handle;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::connectors::location::Remote;
use crate::error::{Error, Result, SqlState};
use crate::format::ReadAt;

/// So much of each end goes into a fingerprint.
const END_BYTES: u64 = 4096;
const LOCAL_BUFFER_BYTES: usize = 64 << 10;
const REQUEST_BYTES: usize = 4 << 20;

pub(super) struct Blob {
    name: String,
    size: u64,
    place: Place,
    /// How far a stream has got.
    streamed: AtomicU64,
}

enum Place {
    Local(Arc<File>),
    Remote(Remote, ObjectMeta, Handle),
    /// A small object, for which one request is enough.
    Fetched(Bytes),
}

/// Runs a request from a thread that may block.
pub(super) fn wait<T: Send + 'static>(
    runtime: &Handle,
    request: impl Future<Output = T> + Send + 'static,
) -> Result<T> {
    futures::executor::block_on(runtime.spawn(request))
        .map_err(|error| Error::new(SqlState::IO_ERROR, error.to_string()))
}

/// The file is not what the last listing said, so it takes another to go on.
pub(super) fn changed(name: &str) -> Error {
    Error::new(SqlState::UNDEFINED_FILE, format!("\"{name}\" changed while it was being read"))
}

impl Blob {
    pub fn local(name: String, file: Arc<File>, size: u64) -> Self {
        Self { name, size, place: Place::Local(file), streamed: 0.into() }
    }

    pub fn remote(remote: &Remote, object: &ObjectMeta) -> Result<Self> {
        let (name, size) = (object.location.to_string(), object.size);
        let place = Place::Remote(remote.clone(), object.clone(), Handle::current());
        let mut blob = Self { name, size, place, streamed: 0.into() };
        if size <= REQUEST_BYTES as u64 {
            blob.place = Place::Fetched(blob.read_at(0..size)?);
        }
        Ok(blob)
    }

    /// It has one unless it is an object, which cannot grow or change unnoticed.
    pub fn handle(&self) -> Option<&Arc<File>> {
        if let Place::Local(file) = &self.place { Some(file) } else { None }
    }

    pub fn streamed(&self) -> u64 {
        self.streamed.load(Ordering::Relaxed)
    }

    /// Tells whether the first `length` bytes are still the same, by their two ends.
    pub fn fingerprint(&self, length: u64) -> Result<u64> {
        let end = length.min(END_BYTES);
        Ok(xxh3_64_with_seed(&self.read_at(length - end..length)?, xxh3_64(&self.read_at(0..end)?)))
    }

    /// Whether it begins with a file of that size and fingerprint.
    pub fn continues(&self, (size, fingerprint): (u64, u64)) -> Result<bool> {
        Ok(self.size() >= size && self.fingerprint(size)? == fingerprint)
    }

    pub fn append_to(&self, out: &mut Vec<u8>, range: Range<u64>) -> Result<()> {
        let Place::Local(file) = &self.place else { return self.read_at(range).map(|it| out.extend_from_slice(&it)) };
        let (start, length) = (out.len(), (range.end - range.start) as usize);
        out.reserve_exact(length);
        while out.len() < start + length {
            let offset = range.start + (out.len() - start) as u64;
            match rustix::io::pread(file, rustix::buffer::spare_capacity(out), offset) {
                Ok(0) => return Err(changed(&self.name)),
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(self.failed(error.into())),
            }
        }
        out.truncate(start + length);
        Ok(())
    }

    /// Its errors hold an [`Error`].
    pub fn stream(self: &Arc<Self>, offset: u64) -> Box<dyn BufRead + Send> {
        let capacity = if matches!(self.place, Place::Remote(..)) { REQUEST_BYTES } else { LOCAL_BUFFER_BYTES };
        Box::new(BufReader::with_capacity(capacity, Stream { blob: self.clone(), offset }))
    }

    fn failed(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => changed(&self.name),
            _ => Error::new(SqlState::IO_ERROR, format!("could not read \"{}\": {error}", self.name)),
        }
    }
}

impl ReadAt for Blob {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, range: Range<u64>) -> Result<Bytes> {
        let length = range.end - range.start;
        match &self.place {
            _ if range.end > self.size => Err(changed(&self.name)),
            _ if length == 0 => Ok(Bytes::new()),
            Place::Fetched(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Place::Local(_) => {
                let mut bytes = Vec::new();
                self.append_to(&mut bytes, range).map(|()| bytes.into())
            }
            Place::Remote(remote, object, runtime) => {
                let options =
                    GetOptions { if_match: object.e_tag.clone(), range: Some(range.into()), ..Default::default() };
                let (store, key) = (remote.store.clone(), object.location.clone());
                match wait(runtime, async move { store.get_opts(&key, options).await?.bytes().await })? {
                    Ok(bytes) if bytes.len() as u64 == length => Ok(bytes),
                    Ok(_) | Err(object_store::Error::Precondition { .. }) => Err(changed(&self.name)),
                    Err(error) => Err(remote.failed("read", &self.name, error)),
                }
            }
        }
    }
}

struct Stream {
    blob: Arc<Blob>,
    offset: u64,
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (blob, offset) = (&self.blob, self.offset);
        let length = blob.size.saturating_sub(offset).min(out.len() as u64);
        let out = &mut out[..length as usize];
        let outcome = match blob.handle() {
            Some(file) => file.read_exact_at(out, offset).map_err(|error| blob.failed(error)),
            None => blob.read_at(offset..offset + length).map(|bytes| out.copy_from_slice(&bytes)),
        };
        outcome.map_err(io::Error::other)?;
        self.offset += length;
        blob.streamed.store(self.offset, Ordering::Relaxed);
        Ok(out.len())
    }
}
