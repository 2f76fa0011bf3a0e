//! Growing arrays of fixed-width values and of text.
//!
//! They stand in for Arrow's builders in decoders and functions, where those cost more than the work itself:
//! here a value that is not NULL is one inlined push, with no call and no validity bit.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, ByteView, NullBufferBuilder, PrimitiveArray, StringViewArray,
};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::DataType;
use wide::u8x16;

use super::text;
use crate::error::{Error, Result};

/// A view holds a value of up to this length itself.
const INLINE_BYTES_MAX: usize = 12;
/// Keeps every offset within a view's 32 bits.
const DATA_BYTES_MAX: usize = 1 << 30;
const SAMPLE_VALUES: usize = 128;
const GUESSED_BYTES_MAX: usize = 2 << 20;

pub struct Slots<T> {
    pub values: Vec<T>,
    /// Goes only as far as the last NULL.
    nulls: NullBufferBuilder,
}

impl<T: Default> Slots<T> {
    pub fn new(capacity: usize) -> Self {
        Self { values: Vec::with_capacity(capacity), nulls: NullBufferBuilder::new(capacity) }
    }

    pub fn append_null(&mut self) {
        self.nulls.append_n_non_nulls(self.values.len() - self.nulls.len());
        self.nulls.append_null();
        self.values.push(T::default());
    }

    pub fn finish(&mut self) -> (Vec<T>, Option<arrow::buffer::NullBuffer>) {
        self.nulls.append_n_non_nulls(self.values.len() - self.nulls.len());
        (std::mem::take(&mut self.values), self.nulls.finish())
    }
}

pub(super) struct Fixed<T: ArrowPrimitiveType> {
    slots: Slots<T::Native>,
    data_type: DataType,
}

impl<T: ArrowPrimitiveType> Fixed<T> {
    pub fn new(data_type: DataType, capacity: usize) -> Self {
        Self { slots: Slots::new(capacity), data_type }
    }

    #[inline(always)]
    pub fn append_value(&mut self, value: T::Native) {
        self.slots.values.push(value);
    }

    pub fn append_null(&mut self) {
        self.slots.append_null();
    }

    pub fn finish(&mut self) -> ArrayRef {
        let (values, nulls) = self.slots.finish();
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(self.data_type.clone()))
    }
}

/// Bytes that are valid text.
pub struct Utf8<'a>(&'a [u8]);

impl<'a> Utf8<'a> {
    #[inline(always)]
    pub fn new(text: &'a str) -> Self {
        Self(text.as_bytes())
    }

    #[inline(always)]
    pub fn check(bytes: &'a [u8]) -> Result<Self> {
        // The general check takes longer to start than this takes to finish.
        if bytes.len() <= INLINE_BYTES_MAX && bytes.iter().all(|byte| (1..0x80).contains(byte)) {
            return Ok(Self(bytes));
        }
        text::from_bytes(bytes).map(Self::new)
    }
}

pub struct Texts {
    views: Slots<u128>,
    /// The values that are too long for their views.
    full: Vec<Buffer>,
    data: Vec<u8>,
}

impl Texts {
    pub fn new(capacity: usize) -> Self {
        Self { views: Slots::new(capacity), full: Vec::new(), data: Vec::new() }
    }

    /// Of values that should be text. The long ones are checked all together, which is several times as quick.
    pub fn checked<'a>(values: impl ExactSizeIterator<Item = Option<&'a [u8]>>) -> Result<ArrayRef> {
        let mut texts = Self::new(values.len());
        for value in values {
            match value {
                None => texts.append_null(),
                // It does not start within a character, and so neither does the one before it end in one.
                Some(bytes @ [..0x80 | 0xc0.., ..]) if bytes.len() > INLINE_BYTES_MAX => texts.append_long(bytes),
                Some(bytes) if bytes.is_ascii() => texts.append_value(Utf8(bytes)),
                Some(bytes) => texts.append_value(Utf8::new(str::from_utf8(bytes).map_err(Error::internal)?)),
            }
        }
        texts.seal();
        texts.full.iter().try_for_each(|data| simdutf8::basic::from_utf8(data).map(drop).map_err(Error::internal))?;
        Ok(texts.finish())
    }

    /// What `read` gives for this type, but text is read as bytes. Arrow would check each value by itself, which takes longer
    /// than to get it from a file.
    pub fn read_as(data_type: &DataType, read: impl FnOnce(DataType) -> Result<ArrayRef>) -> Result<ArrayRef> {
        if *data_type != DataType::Utf8View {
            return read(data_type.clone());
        }
        let bytes = read(DataType::BinaryView)?;
        let bytes = bytes.as_binary_view();
        if !has_only_ascii_views(bytes.views()) || !bytes.data_buffers().iter().all(|data| data.is_ascii()) {
            return Ok(Arc::new(bytes.clone().to_string_view()?));
        }
        // SAFETY: every byte that a view can have or refer to is ASCII.
        Ok(Arc::new(unsafe { bytes.clone().to_string_view_unchecked() }))
    }

    /// The same values, with each ASCII letter as `recased` gives it.
    pub fn with_letters(texts: &StringViewArray, recased: impl Fn(&u8) -> u8) -> ArrayRef {
        let letter = |byte: &u8| if byte.is_ascii_alphabetic() { recased(byte) & 0x7f } else { *byte };
        let view = |view: &u128| {
            let text = if *view as u32 as usize > INLINE_BYTES_MAX { u64::MAX.into() } else { u128::MAX } >> 32 << 32;
            let mut bytes = view.to_le_bytes();
            bytes.iter_mut().for_each(|byte| *byte = letter(byte));
            u128::from_le_bytes(bytes) & text | view & !text
        };
        let mut all = Self::new(texts.len());
        all.views.values.extend(texts.views().iter().map(view));
        match texts.nulls() {
            Some(nulls) => all.views.nulls.append_buffer(nulls),
            None => all.views.nulls.append_n_non_nulls(texts.len()),
        }
        all.full.extend(texts.data_buffers().iter().map(|data| Vec::from_iter(data.iter().map(letter)).into()));
        all.finish()
    }

    #[inline(always)]
    pub fn append_value(&mut self, Utf8(bytes): Utf8) {
        let inline = match bytes.split_at_checked(8) {
            _ if bytes.len() > INLINE_BYTES_MAX => return self.append_long(bytes),
            Some((first, rest)) => u128::from(pack(first)) | u128::from(pack(rest)) << 64,
            None => pack(bytes).into(),
        };
        self.views.values.push(inline << 32 | bytes.len() as u128);
    }

    #[inline(always)]
    fn append_long(&mut self, bytes: &[u8]) {
        if self.data.capacity() - self.data.len() < bytes.len() {
            self.make_room(bytes.len());
        }
        let view = ByteView::new(bytes.len().try_into().expect("no message is that long"), &bytes[..4]);
        let view = view.with_buffer_index(self.full.len() as u32).with_offset(self.data.len() as u32);
        self.data.extend_from_slice(bytes);
        self.views.values.push(view.as_u128());
    }

    /// Once some values have shown their size, makes room for all that are expected, so that none is moved again.
    #[cold]
    fn make_room(&mut self, bytes: usize) {
        if self.data.len() > DATA_BYTES_MAX {
            self.seal();
        }
        let (count, expected) = (self.views.values.len(), self.views.values.capacity());
        let guess = if count < SAMPLE_VALUES { 0 } else { self.data.len().saturating_mul(expected - count) / count };
        self.data.reserve(bytes + guess.min(GUESSED_BYTES_MAX) / 16 * 17);
    }

    pub fn append_null(&mut self) {
        self.views.append_null();
    }

    fn seal(&mut self) {
        if !self.data.is_empty() {
            self.full.push(std::mem::take(&mut self.data).into());
        }
    }

    pub fn finish(&mut self) -> ArrayRef {
        self.seal();
        let ((views, nulls), data) = (self.views.finish(), std::mem::take(&mut self.full));
        let views = ScalarBuffer::from(views);
        debug_assert!(StringViewArray::try_new(views.clone(), data.clone(), nulls.clone()).is_ok());
        // SAFETY: every view is empty, or was made above from a `Utf8` or from what `checked` has checked: either
        // with its bytes and zero padding, or with their place in `data`; or it is a valid array's, with ASCII changed to
        // ASCII in it and its data alike. `Slots` gives a validity bit for each. Checking all that again would add half to the time that binary COPY takes to decode.
        Arc::new(unsafe { StringViewArray::new_unchecked(views, data, nulls) })
    }
}

/// Whether each byte of the values that are too long for their views is known to pass `test`. It is given whole buffers,
/// which is far quicker than each value, unless those are mostly of other rows.
fn all_data(texts: &StringViewArray, test: impl Fn(&[u8]) -> bool) -> bool {
    let buffers = texts.data_buffers();
    buffers.iter().map(|data| data.len()).sum::<usize>() <= 8 * texts.total_buffer_bytes_used()
        && buffers.iter().all(|data| test(data))
}

pub fn has_nul(texts: &StringViewArray) -> bool {
    let (has_zero, mut zeros) = (|bytes: &[u8]| memchr::memchr(0, bytes).is_some(), 0);
    // A view has four bytes of length, and then the value if it fits.
    for view in texts.views().inner().as_chunks::<16>().0 {
        let length = u32::from_le_bytes(view.as_chunks().0[0]);
        let within = if length as usize > INLINE_BYTES_MAX { 0 } else { (16 << length) - 16 };
        zeros |= u8x16::from_array(*view).simd_eq(u8x16::ZERO).to_bitmask() & within;
    }
    zeros != 0 || (!all_data(texts, |data| !has_zero(data)) && texts.bytes_iter().any(has_zero))
}

pub fn is_surely_ascii(texts: &StringViewArray) -> bool {
    has_only_ascii_views(texts.views()) && all_data(texts, <[u8]>::is_ascii)
}

fn has_only_ascii_views(views: &[u128]) -> bool {
    let inline = |view: &u128| if *view as u32 as usize > INLINE_BYTES_MAX { 0 } else { view >> 32 };
    views.iter().fold(0, |all, view| all | inline(view)).to_le_bytes().is_ascii()
}

/// Up to eight bytes as a little-endian number. The loads overlap, so no loop depends on the length.
#[inline(always)]
pub(super) fn pack(bytes: &[u8]) -> u64 {
    let word = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes));
    match (bytes.len(), bytes.first_chunk(), bytes.last_chunk()) {
        (0, ..) => 0,
        (length @ 5.., Some(first), Some(last)) => word(first) | word(last) << (8 * (length - 4)),
        (length, ..) => {
            let byte = |index: usize| u64::from(bytes[index]) << (8 * index);
            byte(0) | byte((length - 1) / 2) | byte(length / 2) | byte(length - 1)
        }
    }
}
