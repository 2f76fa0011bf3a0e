//! Many byte strings in one allocation.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray};
use arrow::buffer::OffsetBuffer;
use wide::u8x16;

/// As `memchr`, for a byte that is usually so near that a call would be most of the cost.
#[inline(always)]
pub fn find_byte(byte: u8, bytes: &[u8]) -> Option<usize> {
    const NEAR: usize = 128;
    let Some(last) = bytes.len().min(NEAR).checked_sub(16) else { return bytes.iter().position(|it| *it == byte) };
    // The last two may overlap.
    for start in (0..last).step_by(16).chain([last]) {
        let found = u8x16::from_array(*bytes[start..].first_chunk()?).simd_eq(u8x16::splat(byte)).to_bitmask();
        if found != 0 {
            return Some(start + found.trailing_zeros() as usize);
        }
    }
    memchr::memchr(byte, bytes.get(NEAR..)?).map(|at| NEAR + at)
}

/// Gives `found` the offset of each `byte` in turn, until it breaks.
#[inline(always)]
pub fn find_each<T>(byte: u8, bytes: &[u8], mut found: impl FnMut(usize) -> ControlFlow<T>) -> ControlFlow<T> {
    let Some(last) = bytes.len().checked_sub(16) else {
        return (0..bytes.len()).filter(|at| bytes[*at] == byte).try_for_each(found);
    };
    for start in (0..bytes.len()).step_by(64) {
        // Lanes that would overrun are moved back, and overlap the others.
        let lane = |lane: usize| {
            let at = (start + 16 * lane).min(last);
            let lane = u8x16::from_array(*bytes[at..].first_chunk().expect("it starts before the last sixteen"));
            let mask = u64::from(lane.simd_eq(u8x16::splat(byte)).to_bitmask());
            mask << at.saturating_sub(start) >> start.saturating_sub(at)
        };
        let mut mask = lane(0) | lane(1) | lane(2) | lane(3);
        while mask != 0 {
            found(start + mask.trailing_zeros() as usize)?;
            mask &= mask - 1;
        }
    }
    ControlFlow::Continue(())
}

/// Brings short strings into the processor's cache. No read here waits for another, so their misses overlap.
#[inline]
pub fn warm<'a>(strings: impl Iterator<Item = &'a [u8]>) {
    let byte = |string: &[u8], at: usize| string.get(at.min(string.len().wrapping_sub(1))).copied().unwrap_or(0);
    std::hint::black_box(strings.fold(0, |all, it| all ^ byte(it, 0) ^ byte(it, 64) ^ byte(it, 128) ^ byte(it, 192)));
}

pub struct Strings {
    pub bytes: Vec<u8>,
    /// String `i` is `bounds[i]..bounds[i + 1]`.
    pub(super) bounds: Vec<usize>,
}

impl Default for Strings {
    fn default() -> Self {
        Self { bytes: Vec::new(), bounds: vec![0] }
    }
}

impl Strings {
    /// Adds a string for each of `lengths`, of zeros, and returns where they start.
    pub fn add_zeroed(&mut self, mut lengths: Vec<usize>) -> Vec<usize> {
        let mut end = self.bytes.len();
        self.bounds.extend(lengths.iter_mut().map(|length| {
            end += std::mem::replace(length, end);
            end
        }));
        self.bytes.resize(end, 0);
        lengths
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bounds.truncate(1);
    }

    /// Ends the string that has been added to `bytes`.
    #[inline]
    pub fn end(&mut self) {
        self.bounds.push(self.bytes.len());
    }

    #[inline]
    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.end();
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.bounds[index]..self.bounds[index + 1]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.bounds.windows(2).map(|bounds| &self.bytes[bounds[0]..bounds[1]])
    }

    pub fn into_array(self) -> ArrayRef {
        let offsets = OffsetBuffer::new(self.bounds.into_iter().map(|bound| bound as i64).collect());
        Arc::new(LargeBinaryArray::new(offsets, self.bytes.into(), None))
    }
}
