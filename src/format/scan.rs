//! Finds the delimiters and line breaks that are not quoted or escaped, 64 bytes at a time.
//!
//! Each kind of byte becomes a bit mask. In ordinary CSV, a byte is quoted if an odd number of quotes
//! come before it, which is a prefix XOR of the mask of quotes. Escapes are rare, and are followed one by one.

use wide::u8x16;

use super::options::{Format, Layout};

pub(super) const CHUNK_BYTES: usize = 64;

/// Bit `i` stands for byte `i` of a chunk.
pub(super) struct Masks {
    pub delimiters: u64,
    /// Carriage returns and line feeds.
    pub breaks: u64,
    /// Quotes in CSV and backslashes in text: a field without any is its own value.
    pub marks: u64,
}

/// Starts at the start of a row.
pub(super) struct Scanner {
    format: Format,
    delimiter: u8,
    quote: u8,
    escape: u8,
    is_quoted: bool,
    /// The last chunk ended with an escape.
    is_escaped: bool,
}

impl Scanner {
    pub fn new(layout: &Layout) -> Self {
        let Layout { format, delimiter, quote, escape, .. } = *layout;
        Self { format, delimiter, quote, escape, is_quoted: false, is_escaped: false }
    }

    /// Scans the next chunk, which `bytes` starts with. Only the last may be short.
    #[inline(always)]
    pub fn next(&mut self, bytes: &[u8]) -> Masks {
        let chunk = Chunk::new(bytes);
        let find = |byte: u8| chunk.find([byte]);
        let (marks, protected) = match self.format {
            Format::Csv if self.escape == self.quote => {
                let quotes = find(self.quote);
                (quotes, quoted(quotes, &mut self.is_quoted))
            }
            Format::Csv => {
                let quotes = find(self.quote);
                let unescaped = self.unescaped(quotes, find(self.escape));
                (quotes, quoted(unescaped, &mut self.is_quoted))
            }
            Format::Text => {
                let backslashes = find(b'\\');
                (backslashes, self.escaped(backslashes))
            }
            Format::Json | Format::Binary => return Masks { delimiters: 0, breaks: find(b'\n'), marks: 0 },
        };
        Masks { delimiters: find(self.delimiter) & !protected, breaks: chunk.find(*b"\n\r") & !protected, marks }
    }

    /// The bytes that follow a backslash which is not itself escaped.
    #[inline]
    fn escaped(&mut self, backslashes: u64) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.is_escaped));
        for index in ones(backslashes) {
            let active = 1 << index & !escaped;
            escaped |= active << 1;
            self.is_escaped = active >> 63 == 1;
        }
        escaped
    }

    /// The quotes that open or close. An escape counts only between them.
    fn unescaped(&mut self, quotes: u64, escapes: u64) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.is_escaped));
        let mut is_quoted = self.is_quoted;
        for index in ones(quotes | escapes) {
            let active = 1 << index & !escaped;
            if active & quotes != 0 {
                is_quoted = !is_quoted;
            } else if is_quoted {
                escaped |= active << 1;
                self.is_escaped = active >> 63 == 1;
            }
        }
        quotes & !escaped
    }
}

/// The first 64 bytes of a slice, with NULs for any that it lacks.
pub(super) struct Chunk([u8x16; 4]);

impl Chunk {
    #[inline(always)]
    pub fn new(bytes: &[u8]) -> Self {
        Self::of(&bytes.first_chunk().copied().unwrap_or_else(|| padded(bytes)))
    }

    #[inline(always)]
    pub fn of(chunk: &[u8; CHUNK_BYTES]) -> Self {
        Self(std::array::from_fn(|lane| u8x16::from_array(chunk.as_chunks().0[lane])))
    }

    /// The bytes that are one of `wanted`.
    #[inline(always)]
    pub fn find<const N: usize>(&self, wanted: [u8; N]) -> u64 {
        let found = |lane: &u8x16| wanted.iter().fold(u8x16::ZERO, |any, &byte| any | lane.simd_eq(u8x16::splat(byte)));
        self.0.iter().rev().fold(0, |mask, lane| mask << 16 | u64::from(found(lane).to_bitmask()))
    }
}

/// The bytes from each opening quote up to its closing one. `is_quoted` carries over from chunk to chunk.
#[inline(always)]
pub(super) fn quoted(quotes: u64, is_quoted: &mut bool) -> u64 {
    let mut quoted = 0u64.wrapping_sub((*is_quoted).into());
    if quotes != 0 {
        quoted ^= [1, 2, 4, 8, 16, 32].into_iter().fold(quotes, |mask, shift| mask ^ mask << shift);
        *is_quoted = quoted >> 63 == 1;
    }
    quoted
}

/// The first bytes of a slice, with NULs for any that it lacks.
#[cold]
pub(super) fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

/// The indexes of the set bits.
#[inline]
pub(super) fn ones(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || (mask != 0).then(|| pop_lowest(&mut mask) as usize))
}

#[inline]
pub(super) fn pop_lowest(mask: &mut u64) -> u32 {
    let index = mask.trailing_zeros();
    *mask &= mask.wrapping_sub(1);
    index
}

/// The offsets of the bytes that `pick` selects. For where speed does not matter.
pub(super) fn offsets(bytes: &[u8], layout: &Layout, pick: impl Fn(Masks) -> u64) -> impl Iterator<Item = usize> {
    let mut scanner = Scanner::new(layout);
    let chunks = bytes.chunks(CHUNK_BYTES).enumerate();
    chunks.flat_map(move |(index, chunk)| ones(pick(scanner.next(chunk))).map(move |bit| index * CHUNK_BYTES + bit))
}
