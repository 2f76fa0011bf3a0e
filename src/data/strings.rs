//! Many byte strings in one allocation.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray};
use arrow::buffer::OffsetBuffer;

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
