//! Segments on other nodes.
//!
//! A segment stays on the node that wrote it, and any node can read it and hold it. Node 0 holds all that the manifest names,
//! and no node sweeps until node 0 says so.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_bytes::ByteBuf;

use super::{File, Segment, SegmentId, Segments};
use crate::cluster::{self, Call, Handle};
use crate::error::Result;

/// What a read that goes on from the last one fetches at least.
const AHEAD_BYTES: u64 = 1 << 20;

const FIND: Call<Arc<Segments>, SegmentId, Option<Handle<Segment>>> =
    Call::new("find a segment", |segments, id| segments.own(id).map(Handle::from));

const SIZE: Call<(), Handle<Segment>, Result<u64>> =
    Call::new("measure a segment", |(), segment| segment.here().reader()?.size());

/// It gives less where the file ends.
const READ: Call<(), (Handle<Segment>, Range<u64>), Result<ByteBuf>> =
    Call::new("read a segment", |(), (segment, bytes)| {
        let reader = segment.here().reader()?;
        let mut read = vec![0; bytes.end.min(reader.size()?).saturating_sub(bytes.start) as usize];
        reader.read_at(bytes.start, &mut read).map(|()| read.into())
    });

pub fn serve(segments: &Arc<Segments>) {
    FIND.serve(segments.clone());
    SIZE.serve(());
    READ.serve(());
}

pub(super) fn find(id: SegmentId) -> Option<Handle<Segment>> {
    let asked = Vec::from_iter(cluster::others().map(|node| FIND.send(node, &id)));
    Vec::from_iter(asked.into_iter().filter_map(|answer| answer.wait())).pop()
}

pub(super) struct FileAfar {
    segment: Handle<Segment>,
    /// The bytes that were last fetched, and where they start.
    fetched: Mutex<(u64, Vec<u8>)>,
}

impl FileAfar {
    pub fn new(segment: Handle<Segment>) -> Self {
        Self { segment, fetched: Mutex::new((u64::MAX, Vec::new())) }
    }
}

impl File for FileAfar {
    fn size(&self) -> io::Result<u64> {
        SIZE.on(&(), self.segment.node(), self.segment.clone()).map_err(io::Error::other)
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let ((start, bytes), end) = (&mut *self.fetched.lock(), offset + into.len() as u64);
        let goes_on = (*start..=start.saturating_add(bytes.len() as u64)).contains(&offset);
        if !goes_on || end > *start + bytes.len() as u64 {
            let wanted = offset..if goes_on { end.max(offset + AHEAD_BYTES) } else { end };
            let read = READ.on(&(), self.segment.node(), (self.segment.clone(), wanted)).map_err(io::Error::other)?;
            (*start, *bytes) = (offset, read.into_vec());
        }
        io::Read::read_exact(&mut &bytes[(offset - *start) as usize..], into)
    }

    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
