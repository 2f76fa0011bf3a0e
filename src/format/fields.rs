//! Finds the fields of a source's CSV, a run of records at a time.
//!
//! Each line feed and each carriage return ends a record, and a record with nothing but delimiters is skipped. So line
//! ends may be of any kind, even mixed.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::csv::Dialect;
use super::quotes::Quotes;
use super::records::Span;
use super::scan::{CHUNK_BYTES, padded, pop_lowest, quoted};
use super::textual::Flaw;

/// So much text stays in the first-level cache.
const RUN_CHUNKS: usize = 256;

pub(super) struct Fields<'a> {
    text: &'a str,
    delimiter: u8,
    /// For each chunk, the quotes that open or close. Empty if there are none.
    quotes: Vec<u64>,
    is_quoted: bool,
    /// The chunks that have been scanned.
    scanned: usize,
    /// Where the fields start, and of those the ones after a line break. A field ends one byte before the next.
    starts: Vec<u32>,
    breaks: Vec<u32>,
}

impl<'a> Fields<'a> {
    /// No quoted field goes beyond its message.
    pub fn new(text: &'a str, messages: Option<&[Span]>, dialect: &Dialect, flaws: &mut Vec<(usize, Flaw)>) -> Self {
        let (bytes, mut quotes) = (text.as_bytes(), Vec::new());
        // Most blocks have neither, which takes one pass to tell.
        let rest = &bytes[memchr::memchr2(dialect.quote, 0, bytes).unwrap_or(bytes.len())..];
        flaws.extend(memchr::memchr_iter(0, rest).map(|offset| (bytes.len() - rest.len() + offset, Flaw::Nul)));
        if memchr::memchr(dialect.quote, rest).is_some() {
            quotes.resize(bytes.len().div_ceil(CHUNK_BYTES), 0u64);
            for span in messages.unwrap_or(std::slice::from_ref(&(0..bytes.len() as u32))) {
                let start = span.start as usize;
                let mut set = |offset: usize| quotes[offset / CHUNK_BYTES] |= 1 << (offset % CHUNK_BYTES);
                Quotes::default().advance(&bytes[start..span.end as usize], dialect, true, |open, close| match close {
                    Some(close) => [open, close].into_iter().for_each(|offset| set(start + offset)),
                    None => flaws.push((start + open, Flaw::Quote)),
                });
            }
        }
        Self {
            text,
            delimiter: dialect.delimiter,
            quotes,
            is_quoted: false,
            scanned: 0,
            starts: vec![0],
            breaks: Vec::new(),
        }
    }

    pub fn has_quotes(&self) -> bool {
        !self.quotes.is_empty()
    }

    /// Goes on to the next run, if there is one. It may have no whole record.
    pub fn advance(&mut self) -> bool {
        let (chunks, tail) = self.text.as_bytes().as_chunks();
        let Some(chunks) = chunks.get(self.scanned..) else { return false };
        if let Some(last) = self.breaks.last() {
            self.starts.drain(..self.starts.partition_point(|start| start < last));
            self.breaks.clear();
        }
        if chunks.len() >= RUN_CHUNKS {
            self.scan(&chunks[..RUN_CHUNKS]);
        } else {
            self.scan(chunks);
            self.scan(&[padded(tail)]);
            [&mut self.starts, &mut self.breaks].into_iter().for_each(|it| it.push(self.text.len() as u32 + 1));
        }
        true
    }

    fn scan(&mut self, chunks: &[[u8; CHUNK_BYTES]]) {
        dispatch!(Level::new(), simd => self.scan_with(simd, chunks));
    }

    #[inline(always)]
    fn scan_with<S: Simd>(&mut self, simd: S, chunks: &[[u8; CHUNK_BYTES]]) {
        // Offsets are taken in batches, and any too many are overwritten, which is quicker than to guess their number wrong.
        #[inline(always)]
        fn take<const N: usize>(mut mask: u64, after: u32, out: &mut [u32], count: &mut usize) {
            let mut at = std::mem::replace(count, *count + mask.count_ones() as usize);
            loop {
                let batch: &mut [u32; N] = out[at..].first_chunk_mut().expect("there is room for every byte");
                at += N;
                for slot in batch {
                    *slot = after + pop_lowest(&mut mask);
                }
                if mask == 0 {
                    break;
                }
            }
        }
        const GROUP_CHUNKS: usize = 16;
        let [mut starts, mut breaks] = [[0; (GROUP_CHUNKS + 1) * CHUNK_BYTES]; 2];
        let (delimiter, mut is_quoted, mut index) = (self.delimiter, self.is_quoted, self.scanned);
        for group in chunks.chunks(GROUP_CHUNKS) {
            let (mut start_count, mut break_count) = (0, 0);
            for chunk in group {
                let chunk = u8x64::simd_from(simd, *chunk);
                let unquoted = !quoted(self.quotes.get(index).copied().unwrap_or(0), &mut is_quoted);
                let ends = (chunk.simd_eq(b'\n') | chunk.simd_eq(b'\r')).to_bitmask() & unquoted;
                let (delimiters, after) = (chunk.simd_eq(delimiter).to_bitmask(), (index * CHUNK_BYTES + 1) as u32);
                take::<8>(ends | delimiters & unquoted, after, &mut starts, &mut start_count);
                take::<2>(ends, after, &mut breaks, &mut break_count);
                index += 1;
            }
            self.starts.extend_from_slice(&starts[..start_count]);
            self.breaks.extend_from_slice(&breaks[..break_count]);
        }
        (self.is_quoted, self.scanned) = (is_quoted, index);
    }

    /// The fields and the bytes of each of the run's records that is not blank. Most are expected to have `width` fields.
    #[inline]
    pub fn records(&self, width: usize) -> impl Iterator<Item = (Range<usize>, Span)> {
        let mut next = 0;
        self.breaks.iter().filter_map(move |after| {
            let first = next;
            next += match self.starts.get(first + width) {
                Some(start) if start == after => width,
                _ => self.starts[first..].iter().take_while(|start| *start < after).count(),
            };
            let span = self.starts[first]..after - 1;
            let bytes = &self.text.as_bytes()[span.start as usize..span.end as usize];
            bytes.iter().any(|&byte| byte != self.delimiter && byte != b' ').then_some((first..next, span))
        })
    }

    #[inline(always)]
    pub fn get(&self, field: usize) -> &'a str {
        let bounds = &self.starts[field..][..2];
        &self.text[bounds[0] as usize..bounds[1] as usize - 1]
    }
}
