//! What a source's formats of text share: lines or messages as one valid string, and the flaws found on the way.

use std::borrow::Cow;
use std::sync::OnceLock;

use bytes::Bytes;

use super::charset::Charset;
use super::decoder::{Format, Reading};
use super::heading::Heading;
use super::records::{Draft, Origin, Span, convert_all};
use super::{Records, bad_format, csv, json};
use crate::data::{SqlType, text};
use crate::error::{Error, Result, SqlState};

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Offsets have 32 bits.
const MESSAGES_BYTES_MAX: usize = 1 << 30;

pub(super) struct Text<'a> {
    reading: &'a Reading,
    /// Its bytes are meant to be UTF-8.
    origin: Origin,
    flaws: Vec<(usize, Flaw)>,
}

/// Something at an offset that spoils its record, whichever columns are in use.
#[derive(Clone, Copy)]
pub(super) enum Flaw {
    Encoding,
    Nul,
    Quote,
}

impl<'a> Text<'a> {
    pub fn of_lines(reading: &'a Reading, bytes: Bytes, first: u64) -> Self {
        let mut flaws = Vec::new();
        let converted = match transcode(reading.charset, &bytes, 0, &mut flaws) {
            Cow::Owned(converted) => converted.into(),
            Cow::Borrowed(_) => bytes,
        };
        Self { reading, origin: Origin::Lines { bytes: converted, first, ends: OnceLock::new() }, flaws }
    }

    pub fn of_messages(reading: &'a Reading, messages: &[&[u8]]) -> Result<Self> {
        let length = messages.iter().map(|message| message.len() + 1).sum();
        if length > MESSAGES_BYTES_MAX {
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "a batch of messages is larger than 1 GB"));
        }
        let (mut bytes, mut flaws) = (Vec::with_capacity(length), Vec::new());
        let is_raw = matches!(reading.format, Format::Raw);
        let append = |message: &&[u8]| {
            let (start, message) =
                (bytes.len(), message.strip_prefix(BYTE_ORDER_MARK).filter(|_| !is_raw).unwrap_or(message));
            bytes.extend_from_slice(&transcode(reading.charset, message, start, &mut flaws));
            bytes.push(b'\n');
            start as u32..bytes.len() as u32 - 1
        };
        let spans = messages.iter().map(append).collect();
        Ok(Self { reading, origin: Origin::Messages { bytes: bytes.into(), spans }, flaws })
    }

    pub fn decode(self, heading: Option<&Heading>, used: &[bool]) -> Result<Records> {
        let Self { reading, origin, mut flaws } = self;
        let messages = if let Origin::Messages { spans, .. } = &origin { Some(&spans[..]) } else { None };
        let spans = || messages.map_or_else(|| lines(origin.bytes()).collect(), <[Span]>::to_vec);
        let mut draft = match &reading.format {
            Format::Raw if reading.columns[0].sql_type == SqlType::Bytea => {
                let (spans, mut builder) = (spans(), reading.builder(0, 0));
                let values = spans.iter().map(|span| Some(&origin.bytes()[span.start as usize..span.end as usize]));
                builder.extend_binary(values).map_err(|(_, error)| error)?;
                Draft { arrays: vec![Some(builder.finish())], spans, ..Draft::default() }
            }
            format => {
                let text = mended(origin.bytes(), &mut flaws);
                // Valid JSON has none, and CSV is searched for them and for quotes at once.
                if matches!(format, Format::Raw) {
                    flaws.extend(memchr::memchr_iter(0, origin.bytes()).map(|offset| (offset, Flaw::Nul)));
                }
                match format {
                    Format::Csv(dialect) => csv::decode(reading, dialect, heading, &text, messages, used, &mut flaws),
                    Format::Json => {
                        let is_fed = messages.is_none() && memchr::memchr(b'\n', text.as_bytes()).is_some();
                        json::decode_records(reading, &text, (!is_fed).then(spans), used)
                    }
                    _ => raw(reading, &text, spans(), used[0]),
                }
            }
        };
        if matches!(reading.format, Format::Raw) {
            (1..reading.columns.len()).for_each(|column| draft.lack(reading, column));
        }
        if !flaws.is_empty() {
            flaws.sort_by_key(|(offset, _)| *offset);
            let error_in = |span: &Span| {
                let (offset, flaw) = *flaws.get(flaws.partition_point(|(offset, _)| *offset < span.start as usize))?;
                (offset < span.end as usize).then(|| flaw.error(reading.charset, origin.bytes()[offset]))
            };
            let flawed = draft.spans.iter().enumerate().filter_map(|(row, span)| Some((row, error_in(span)?)));
            draft.failed.splice(..0, flawed);
            for (span, error) in &mut draft.refused {
                *error = error_in(span).unwrap_or_else(|| error.clone());
            }
        }
        draft.finish(reading, origin, used)
    }
}

impl Flaw {
    fn error(self, charset: Charset, byte: u8) -> Error {
        match self {
            Self::Encoding if charset == Charset::UTF8 => text::invalid_bytes("UTF8", &[byte])
                .with_hint("If the data is not UTF-8, set the option encoding, as to 'WIN1252' or 'LATIN1'."),
            Self::Encoding => {
                let message = format!("invalid byte sequence for encoding \"{}\"", charset.name());
                Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message).with_hint("Check the option encoding.")
            }
            Self::Nul => text::invalid_bytes("UTF8", &[0])
                .with_hint("Text cannot hold a NUL byte. If the data is UTF-16, set the option encoding = 'UTF16'."),
            Self::Quote => bad_format("a quoted field does not end with its closing quote").with_hint(
                "Write a quote within quotes twice, or set the option escape. If quotes mean nothing, set quote = ''.",
            ),
        }
    }
}

/// Converts to UTF-8, which itself passes unchecked. The flaws' offsets count from `start`.
pub(super) fn transcode<'a>(
    charset: Charset,
    bytes: &'a [u8],
    start: usize,
    flaws: &mut Vec<(usize, Flaw)>,
) -> Cow<'a, [u8]> {
    let (text, is_flawed) = match charset {
        _ if charset == Charset::UTF8 => return bytes.into(),
        Charset::Latin1 => (encoding_rs::mem::decode_latin1(bytes), false),
        Charset::Standard(encoding) => encoding.decode_without_bom_handling(bytes),
    };
    if is_flawed {
        flaws.extend(
            text.match_indices(char::REPLACEMENT_CHARACTER).map(|(offset, _)| (start + offset, Flaw::Encoding)),
        );
    }
    match text {
        Cow::Borrowed(_) => bytes.into(),
        Cow::Owned(text) => text.into_bytes().into(),
    }
}

/// The bytes as a string of the same length.
pub(super) fn mended<'a>(bytes: &'a [u8], flaws: &mut Vec<(usize, Flaw)>) -> Cow<'a, str> {
    if let Ok(text) = simdutf8::basic::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        flaws.extend(chunk.invalid().first().map(|_| (text.len(), Flaw::Encoding)));
        text.extend(chunk.invalid().iter().map(|_| '?'));
    }
    text.into()
}

/// The lines that are not blank, without their ends.
pub(super) fn lines(bytes: &[u8]) -> impl Iterator<Item = Span> {
    let ends = super::records::line_ends(bytes).chain([bytes.len()]);
    let lines = ends.scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end));
    let filled = lines.filter(|line| !bytes[line.clone()].trim_ascii_start().is_empty());
    filled.map(|line| line.start as u32..line.end as u32 - u32::from(bytes[line.end - 1] == b'\r'))
}

fn raw(reading: &Reading, text: &str, spans: Vec<Span>, is_used: bool) -> Draft {
    let mut failed = Vec::new();
    let array = is_used.then(|| {
        let values = Vec::from_iter(spans.iter().map(|span| Some(&text[span.start as usize..span.end as usize])));
        let mut builder = reading.builder(0, values.len());
        convert_all(
            &mut builder,
            0..values.len(),
            |builder, rows| builder.extend_text(values[rows].iter().copied()),
            |row, error| failed.push((row, reading.blame(0, error))),
        );
        builder.finish()
    });
    Draft { arrays: vec![array], spans, failed, ..Draft::default() }
}
