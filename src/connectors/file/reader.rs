//! One pass through a file, from a mark to the end that it had when it was opened.
//!
//! This thread only reads and cuts. In a compressed file, a mark counts the bytes that come out, so to get back to one
//! takes unpacking the file from its start.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::blob::Blob;
use crate::connectors::Work;
use crate::connectors::decoding::decoded;
use crate::error::{Error, Result};
use crate::format::{Container, Decoder, Input, Intake, Lines, Mark, Part, ReadAt, Records, unreadable};

/// Handing a piece from thread to thread costs as much as decoding a tenth of a megabyte.
const READ_BYTES: u64 = 2_000_000;

type Stream = Box<dyn BufRead + Send>;

pub(super) struct Reader {
    decoder: Decoder,
    blob: Arc<Blob>,
    kind: Kind,
    check: Check,
}

/// What a stretch's checksum is of. Only Arrow has columns that need not be read.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Check {
    Nothing,
    WhatIsRead,
    /// What a range that says nothing means.
    #[default]
    Everything,
}

enum Kind {
    Text(Box<Text>),
    /// With the rows so far.
    Rows(Box<dyn Container>, u64),
}

struct Text {
    intake: Intake,
    /// None if the file's own bytes are read straight into the intake.
    stream: Option<Stream>,
    is_compressed: bool,
    /// The offset of the next byte to read.
    offset: u64,
    /// How the bytes ended, if they have. The records before an error are still given.
    end: Option<Result<()>>,
}

/// Some of a file's records.
pub(super) struct Stretch {
    pub start: Mark,
    /// In bytes or rows, as the mark counts. None if it has no row to read again.
    pub length: Option<u64>,
    pub bytes: usize,
    pub work: Work,
}

impl Reader {
    pub fn open(decoder: &Decoder, blob: Arc<Blob>, mark: &Mark, check: Check) -> Result<Self> {
        let unpacked: Option<Box<dyn Read + Send>> = match blob.read_at(0..blob.size().min(4))?[..] {
            [0x1f, 0x8b, ..] => Some(Box::new(flate2::bufread::MultiGzDecoder::new(blob.stream(0)))),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                Some(Box::new(zstd::Decoder::with_buffer(blob.stream(0)).map_err(unreadable)?))
            }
            _ => None,
        };
        let is_compressed = unpacked.is_some();
        let mut stream = unpacked.map(|it| Box::new(BufReader::new(it)) as Stream);
        if decoder.is_utf16() {
            let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
            let builder = builder.encoding(Some(encoding_rs::UTF_16LE)).bom_override(true);
            stream = Some(Box::new(BufReader::new(builder.build(stream.unwrap_or_else(|| blob.stream(0))))));
        }
        let kind = if decoder.is_lines() {
            let offset = if stream.is_some() { 0 } else { mark.offset };
            let stream = stream.or_else(|| blob.handle().is_none().then(|| blob.stream(offset)));
            let intake = Intake::new(decoder.clone(), mark.clone());
            Kind::Text(Box::new(Text { intake, stream, is_compressed, offset, end: None }))
        } else {
            let plain = Some(blob.clone()).filter(|blob| stream.is_none() && blob.handle().is_some());
            let seek = plain.map(|blob| Box::new(move |offset| blob.stream(offset)) as _);
            let (stream, checks_all) = (stream.unwrap_or_else(|| blob.stream(0)), check == Check::Everything);
            Kind::Rows(decoder.container(Input { whole: blob.clone(), stream, seek, checks_all })?, 0)
        };
        let mut reader = Self { decoder: decoder.clone(), blob, kind, check };
        reader.skip_to(mark)?;
        Ok(reader)
    }

    pub fn blob(&self) -> &Arc<Blob> {
        &self.blob
    }

    pub fn mark(&self) -> Mark {
        match &self.kind {
            Kind::Text(text) => text.intake.mark().clone(),
            Kind::Rows(_, rows) => Mark::after(*rows),
        }
    }

    /// About how many bytes are left, and at least one.
    pub fn backlog(&self) -> u64 {
        let read = match &self.kind {
            Kind::Text(text) if text.stream.is_none() => text.intake.mark().offset,
            _ => self.blob.streamed(),
        };
        self.blob.size().saturating_sub(read).max(1)
    }

    /// Whether the end of a record is still to come.
    pub fn has_rest(&self) -> bool {
        matches!(&self.kind, Kind::Text(text) if text.intake.has_rest())
    }

    /// Unless the file `is_finished`, a last record that has no line break after it is left for the next pass.
    pub fn next(&mut self, records_max: usize, is_finished: bool) -> Result<Option<Stretch>> {
        let start = self.mark();
        match &mut self.kind {
            Kind::Text(text) => loop {
                let is_last = matches!(text.end, Some(Ok(()))) && (is_finished || text.is_compressed);
                match (text.intake.cut_at_most(records_max, is_last)?, &text.end) {
                    (Some(lines), _) => return Ok(Some(self.of_lines(lines))),
                    (None, Some(end)) => return end.clone().map(|()| None),
                    (None, None) => text.read(&self.blob),
                }
            },
            Kind::Rows(container, rows) => {
                let part = container.next(records_max as u64)?;
                *rows += part.as_ref().map_or(0, |part| part.rows);
                Ok(part.map(|Part { rows, bytes, decode }| Stretch {
                    start,
                    length: Some(rows),
                    bytes,
                    work: work("row", decode),
                }))
            }
        }
    }

    /// Whether [`Self::again`] can get there.
    pub fn is_before(&self, mark: &Mark, check: Check) -> bool {
        match &self.kind {
            _ if check != self.check => false,
            Kind::Text(text) => text.offset <= mark.offset,
            Kind::Rows(_, rows) => *rows <= mark.offset,
        }
    }

    /// The work of a stretch that was read before. It is not to be mixed with [`Self::next`].
    pub fn again(&mut self, start: &Mark, length: u64) -> Result<Work> {
        self.skip_to(start)?;
        let Kind::Text(text) = &mut self.kind else {
            return self.next(length as usize, true)?.map(|stretch| stretch.work).ok_or_else(shorter);
        };
        let mut bytes = Vec::new();
        match &mut text.stream {
            Some(stream) => drop(stream.take(length).read_to_end(&mut bytes).map_err(unreadable)?),
            None => self.blob.append_to(&mut bytes, start.offset..start.offset + length).map_err(|_| shorter())?,
        }
        text.offset += length;
        Ok(self.of_lines(Lines::new(self.decoder.clone(), start.clone(), bytes.into())).work)
    }

    fn skip_to(&mut self, mark: &Mark) -> Result<()> {
        match &mut self.kind {
            Kind::Text(text) => {
                let length = mark.offset - std::mem::replace(&mut text.offset, mark.offset);
                let skipped =
                    text.stream.as_mut().map_or(Ok(length), |it| io::copy(&mut it.take(length), &mut io::sink()));
                if skipped.map_err(unreadable)? < length {
                    return Err(shorter());
                }
            }
            Kind::Rows(container, rows) => {
                while *rows < mark.offset {
                    *rows += container.next(mark.offset - *rows)?.ok_or_else(shorter)?.rows;
                }
            }
        }
        Ok(())
    }

    fn of_lines(&self, lines: Lines) -> Stretch {
        let (start, bytes, is_checked) = (lines.start().clone(), lines.len(), self.check != Check::Nothing);
        let length = (!lines.is_overlong()).then_some(bytes as u64);
        let checksum = move |lines: &Lines| if is_checked && length.is_some() { xxh3_64(lines.bytes()) } else { 0 };
        Stretch {
            start,
            length,
            bytes,
            work: work("line", move |used| Ok((vec![lines.decode(used)?], checksum(&lines)))),
        }
    }
}

impl Text {
    fn read(&mut self, blob: &Blob) {
        let Self { intake, stream, offset, .. } = self;
        let outcome = intake.push_with(|buffer| match stream {
            Some(stream) => {
                buffer.reserve(READ_BYTES as usize);
                Ok(stream.take(READ_BYTES).read_to_end(buffer).map_err(unreadable)? as u64)
            }
            None => {
                let length = blob.size().saturating_sub(*offset).min(READ_BYTES);
                blob.append_to(buffer, *offset..*offset + length).map(|()| length)
            }
        });
        match outcome {
            Ok(READ_BYTES) => self.offset += READ_BYTES,
            end => self.end = Some(end.map(drop)),
        }
    }
}

/// `decode` also gives a checksum, and `unit` is what records are counted in.
fn work(unit: &'static str, decode: impl FnOnce(&[bool]) -> Result<(Vec<Records>, u64)> + Send + 'static) -> Work {
    Box::new(move |used| {
        let (all, checksum) = decode(used)?;
        let mut all = Vec::from_iter(all.into_iter().map(|it| decoded(it, move |number| format!("{unit} {number}"))));
        all.iter_mut().take(1).for_each(|first| first.checksum = checksum);
        Ok(all)
    })
}

fn shorter() -> Error {
    Error::new(crate::error::SqlState::DATA_CORRUPTED, "the file is shorter than it was")
}
