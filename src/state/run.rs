//! A run: entries in key order, written once to a segment.
//!
//! ```text
//! run:    block frames of about 4 KB | fences frame | filter frame
//! block:  n: u32 | times: [i64; n] | hashes: [u64; n] | ends of each key and value: [u32; 2n] | bytes
//! fence:  first time: i64 | first hash: u64 | offset of the block: u64
//! ```
//!
//! A block is Arrow's columnar layout without the IPC message, which would take longer to parse than
//! the block takes to search. The top bit of a value's end marks a deletion. The filter is a Bloom
//! filter with all of a key's bits in one word. Fences and filter are read when first needed.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::buffer::Buffer;
use serde::{Deserialize, Serialize};

use super::{Key, Place};
use crate::data::{KEY_GROUP_BITS, key_group};
use crate::error::Result;
use crate::storage::{Segment, SegmentId, SegmentReader, SegmentWriter, Segments, append_frame};

const BLOCK_BYTES: usize = 4096;
const WRITE_BYTES: usize = 1 << 20;
const FILTER_BITS_PER_KEY: usize = 10;
const FENCE_BYTES: usize = 24;
const DELETED: u32 = 1 << 31;

/// A run as the manifest records it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedRun {
    segment: SegmentId,
    blocks: Range<u64>,
    filter: Range<u64>,
    entries: u64,
    first: Place,
    last: Place,
    /// Entries of other key groups belong to another worker now, and are out of date.
    key_groups: Range<u16>,
}

impl SavedRun {
    /// Its segment, and where it ends.
    pub fn extent(&self) -> (SegmentId, u64) {
        (self.segment, self.filter.end)
    }

    /// The part of the run that is in `key_groups`, if any.
    pub fn within(&self, key_groups: &Range<u16>) -> Option<Self> {
        let key_groups = self.key_groups.start.max(key_groups.start)..self.key_groups.end.min(key_groups.end);
        (!key_groups.is_empty()).then(|| Self { key_groups, ..self.clone() })
    }
}

#[derive(Clone)]
pub struct RunRef {
    saved: SavedRun,
    file: Arc<RunFile>,
}

struct RunFile {
    segment: Arc<Segment>,
    opened: OnceLock<(SegmentReader, Buffer)>,
    filter: OnceLock<Buffer>,
}

fn get_or_try<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

/// The word of a filter that holds `place`, and its bits in it.
fn filter_bits(place: Place, words: usize) -> (usize, u64) {
    let hash = place.mixed();
    let bits = (0..5).fold(0, |bits, n| bits | 1 << (hash >> (6 * n) & 63));
    ((((hash >> 32) * words as u64) >> 32) as usize, bits)
}

fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

/// A frame that is one or more items of `item_bytes` each.
fn items(reader: &SegmentReader, offset: u64, item_bytes: usize) -> Result<Buffer> {
    let frame = reader.frame(offset)?;
    if !frame.is_empty() && frame.len().is_multiple_of(item_bytes) { Ok(frame) } else { Err(reader.damaged(offset)) }
}

/// The number of a block's entries, if it has some and they lie within it.
fn entries_in(block: &[u8]) -> Option<usize> {
    let (len, columns) = block.split_first_chunk()?;
    let len = u32::from_le_bytes(*len) as usize;
    let (ends, bytes) = columns.get(16 * len..)?.split_at_checked(8 * len)?;
    let follow = |(last, is_sorted): (u32, bool), ends: &[u8; 8]| {
        let (key, value) = (u64::from_le_bytes(*ends) as u32, (u64::from_le_bytes(*ends) >> 32) as u32 & !DELETED);
        (value, is_sorted & (last <= key) & (key <= value))
    };
    let (last, is_sorted) = ends.as_chunks().0.iter().fold((0, true), follow);
    (len > 0 && is_sorted && last as usize <= bytes.len()).then_some(len)
}

impl RunRef {
    fn new(saved: SavedRun, segment: Arc<Segment>) -> Self {
        Self { saved, file: Arc::new(RunFile { segment, opened: OnceLock::new(), filter: OnceLock::new() }) }
    }

    pub fn open(saved: SavedRun, segments: &Segments) -> Result<Self> {
        let segment = segments.get(saved.segment, saved.filter.end)?;
        Ok(Self::new(saved, segment))
    }

    pub fn saved(&self) -> &SavedRun {
        &self.saved
    }

    pub fn segment(&self) -> &Arc<Segment> {
        &self.file.segment
    }

    pub fn disk_bytes(&self) -> u64 {
        self.saved.filter.end - self.saved.blocks.start
    }

    pub(super) fn entries(&self) -> u64 {
        self.saved.entries
    }

    pub(super) fn last_time(&self) -> i64 {
        self.saved.last.time
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.file.opened.get().map_or(0, |(_, fences)| fences.len()) + self.file.filter.get().map_or(0, |it| it.len())
    }

    fn opened(&self) -> Result<&(SegmentReader, Buffer)> {
        get_or_try(&self.file.opened, || {
            let reader = self.file.segment.reader()?;
            let fences = items(&reader, self.saved.blocks.end, FENCE_BYTES)?;
            Ok((reader, fences))
        })
    }

    fn owns(&self, place: Place) -> bool {
        self.saved.key_groups.contains(&key_group(place.hash))
    }

    /// Reading the filter pays only for many probes, so `filtered` says whether to.
    pub(super) fn may_hold(&self, place: Place, filtered: bool) -> Result<bool> {
        if place < self.saved.first || place > self.saved.last || !self.owns(place) {
            return Ok(false);
        }
        if !filtered && self.file.filter.get().is_none() {
            return Ok(true);
        }
        let filter = get_or_try(&self.file.filter, || items(&self.opened()?.0, self.saved.filter.start, 8))?;
        let (index, bits) = filter_bits(place, filter.len() / 8);
        Ok(word(filter, index) & bits == bits)
    }

    pub(super) fn overlaps(&self, places: &Range<Place>) -> bool {
        self.saved.first < places.end && places.start <= self.saved.last
    }
}

/// Reads a run forwards from any place. It keeps the block that it is in, so nearby seeks are cheap.
#[derive(Clone)]
pub struct Cursor {
    run: RunRef,
    /// The number of the block in `frame`.
    block: Option<usize>,
    frame: Vec<u8>,
    len: usize,
    row: usize,
}

impl Cursor {
    pub fn new(run: RunRef) -> Self {
        Self { run, block: None, frame: Vec::new(), len: 0, row: 0 }
    }

    /// Moves to the first entry at or after `place`.
    pub fn seek(&mut self, place: Place) -> Result<()> {
        let fences = self.run.opened()?.1.as_chunks::<FENCE_BYTES>().0;
        let after =
            fences.partition_point(|fence| Place { time: word(fence, 0) as i64, hash: word(fence, 1) } <= place);
        self.load(after.saturating_sub(1))?;
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = (low + high) / 2;
            (low, high) = if self.place(middle) < place { (middle + 1, high) } else { (low, middle) };
        }
        self.row = low;
        self.settle()
    }

    pub fn advance(&mut self) -> Result<()> {
        self.row += 1;
        self.settle()
    }

    /// Moves on to an entry that exists and is ours, or to the end.
    #[inline]
    fn settle(&mut self) -> Result<()> {
        loop {
            if self.row == self.len {
                let next = self.block.map_or(0, |block| block + 1);
                if next * FENCE_BYTES == self.run.opened()?.1.len() {
                    return Ok(());
                }
                self.load(next)?;
            }
            if self.run.owns(self.place(self.row)) {
                return Ok(());
            }
            self.row += 1;
        }
    }

    fn load(&mut self, block: usize) -> Result<()> {
        self.row = 0;
        if self.block == Some(block) {
            return Ok(());
        }
        (self.block, self.len) = (None, 0);
        let (reader, fences) = self.run.opened()?;
        let offset = |block| fences.as_chunks::<FENCE_BYTES>().0.get(block).map(|fence: &[u8; 24]| word(fence, 2));
        let [start, end] = [block, block + 1].map(|block| offset(block).unwrap_or(self.run.saved.blocks.end));
        if start >= end || end > self.run.saved.blocks.end {
            return Err(reader.damaged(self.run.saved.blocks.end));
        }
        self.frame.resize((end - start) as usize, 0);
        self.len = entries_in(reader.frame_into(start, &mut self.frame)?).ok_or_else(|| reader.damaged(start))?;
        self.block = Some(block);
        Ok(())
    }

    fn columns(&self) -> &[u8] {
        &self.frame[crate::storage::FRAME_HEADER_BYTES + 4..]
    }

    #[inline]
    fn place(&self, row: usize) -> Place {
        Place { time: word(self.columns(), row) as i64, hash: word(self.columns(), self.len + row) }
    }

    /// The entry that it is at. A deleted one has no value.
    #[inline]
    pub fn entry(&self) -> Option<(Key<'_>, Option<&[u8]>)> {
        if self.row == self.len {
            return None;
        }
        let (ends, bytes) = self.columns()[16 * self.len..].split_at(8 * self.len);
        let end = |index: usize| u32::from_le_bytes(ends.as_chunks().0[index]);
        let start = if self.row == 0 { 0 } else { (end(2 * self.row - 1) & !DELETED) as usize };
        let (key_end, value_end) = (end(2 * self.row) as usize, end(2 * self.row + 1));
        let key = Key { place: self.place(self.row), bytes: &bytes[start..key_end] };
        Some((key, (value_end & DELETED == 0).then(|| &bytes[key_end..value_end as usize])))
    }

    /// Moves to `key`, and says whether the run has it.
    pub fn find(&mut self, key: Key) -> Result<bool> {
        self.seek(key.place)?;
        while self.entry().is_some_and(|(found, _)| found < key) {
            self.advance()?;
        }
        Ok(self.entry().is_some_and(|(found, _)| found == key))
    }
}

pub struct RunWriter<'a> {
    segment: &'a mut SegmentWriter,
    start: u64,
    /// Frames not yet written.
    frames: Vec<u8>,
    places: Vec<Place>,
    ends: Vec<u32>,
    bytes: Vec<u8>,
    fences: Vec<u8>,
    filter: Vec<u8>,
    entries: u64,
    span: Option<(Place, Place)>,
}

impl<'a> RunWriter<'a> {
    /// `entries_max` sizes the filter.
    pub fn new(segment: &'a mut SegmentWriter, entries_max: usize) -> Self {
        Self {
            start: segment.end(),
            segment,
            frames: Vec::new(),
            places: Vec::new(),
            ends: Vec::new(),
            bytes: Vec::new(),
            fences: Vec::new(),
            filter: vec![0; 8 * (entries_max * FILTER_BITS_PER_KEY / 64 + 1)],
            entries: 0,
            span: None,
        }
    }

    /// Keys come in order.
    pub fn push(&mut self, key: Key, value: Option<&[u8]>) -> Result<()> {
        // Entries of one place stay in one block, so that a fence finds them all.
        if self.bytes.len() + 24 * self.places.len() >= BLOCK_BYTES && self.places.last() != Some(&key.place) {
            self.end_block()?;
        }
        self.places.push(key.place);
        self.bytes.extend_from_slice(key.bytes);
        self.ends.push(self.bytes.len() as u32);
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.ends.push(self.bytes.len() as u32 | if value.is_none() { DELETED } else { 0 });
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        let (Some(&first), Some(&last)) = (self.places.first(), self.places.last()) else { return Ok(()) };
        let offset = self.segment.end() + self.frames.len() as u64;
        self.fences.extend([first.time as u64, first.hash, offset].iter().flat_map(|word| word.to_le_bytes()));
        self.span = Some((self.span.map_or(first, |(first, _)| first), last));
        self.entries += self.places.len() as u64;
        let words = self.filter.as_chunks_mut::<8>().0;
        for place in &self.places {
            let (index, bits) = filter_bits(*place, words.len());
            words[index] = (u64::from_le_bytes(words[index]) | bits).to_le_bytes();
        }
        append_frame(&mut self.frames, |out| {
            out.extend((self.places.len() as u32).to_le_bytes());
            out.extend(self.places.iter().flat_map(|place| place.time.to_le_bytes()));
            out.extend(self.places.drain(..).flat_map(|place| place.hash.to_le_bytes()));
            out.extend(self.ends.drain(..).flat_map(u32::to_le_bytes));
            out.append(&mut self.bytes);
            Ok(())
        })?;
        if self.frames.len() >= WRITE_BYTES {
            self.write_frames()?;
        }
        Ok(())
    }

    fn write_frames(&mut self) -> Result<u64> {
        self.segment.append(&[&self.frames])?;
        self.frames.clear();
        Ok(self.segment.end())
    }

    /// There is no run without entries. The caller syncs the segment.
    pub fn finish(mut self) -> Result<Option<RunRef>> {
        self.end_block()?;
        let Some((first, last)) = self.span else { return Ok(None) };
        let blocks = self.start..self.write_frames()?;
        let write_frame = |payload: Vec<u8>, this: &mut Self| {
            append_frame(&mut this.frames, |out| {
                out.extend(payload);
                Ok(())
            })?;
            this.write_frames()
        };
        let filter = write_frame(std::mem::take(&mut self.fences), &mut self)?
            ..write_frame(std::mem::take(&mut self.filter), &mut self)?;
        let segment = self.segment.segment().clone();
        let key_groups = 0..1 << KEY_GROUP_BITS;
        let saved = SavedRun { segment: segment.id, blocks, filter, entries: self.entries, first, last, key_groups };
        Ok(Some(RunRef::new(saved, segment)))
    }
}
