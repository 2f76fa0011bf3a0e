//! The `ENCODING` option. Input becomes UTF-8 before anything looks at it, so a multibyte character
//! is never taken for a delimiter or an escape.

use encoding_rs::{Decoder, DecoderResult, EncoderResult, Encoding, mem};

use crate::data::text;
use crate::error::{Error, Result, SqlState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Charset {
    /// The web's standard, which encoding_rs follows, reads this name as Windows-1252.
    Latin1,
    Standard(&'static Encoding),
}

impl Charset {
    pub const UTF8: Self = Self::Standard(encoding_rs::UTF_8);

    /// Takes PostgreSQL's names, in which case and punctuation do not count.
    pub fn named(name: &str) -> Result<Self> {
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_lowercase();
        let label = match plain.as_str() {
            "latin1" | "iso88591" => return Ok(Self::Latin1),
            "unicode" | "sqlascii" => "utf-8".to_owned(),
            "latin7" => "iso-8859-13".to_owned(),
            "latin8" => "iso-8859-14".to_owned(),
            "latin9" => "iso-8859-15".to_owned(),
            "latin10" => "iso-8859-16".to_owned(),
            "win866" => "ibm866".to_owned(),
            "shiftjis" => "sjis".to_owned(),
            "uhc" => "euc-kr".to_owned(),
            "euccn" => "gbk".to_owned(),
            _ => match [("windows", "windows-"), ("win", "windows-"), ("euc", "euc-"), ("koi8", "koi8-")]
                .into_iter()
                .find_map(|(prefix, label)| Some((label, plain.strip_prefix(prefix)?)))
            {
                Some((label, rest)) => format!("{label}{rest}"),
                None => plain,
            },
        };
        let encoding = Encoding::for_label(label.as_bytes()).filter(|encoding| encoding.is_ascii_compatible());
        encoding.map(Self::Standard).ok_or_else(|| {
            let message = "argument to option \"encoding\" must be a valid encoding name";
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
                .with_hint("Use a name such as UTF8, LATIN1, WIN1252 or SJIS.")
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Latin1 => "LATIN1",
            Self::Standard(encoding) => encoding.name(),
        }
    }

    /// Converts a line from UTF-8.
    #[inline]
    pub fn encode(self, line: &mut Vec<u8>) -> Result<()> {
        if self == Self::UTF8 || line.is_ascii() {
            return Ok(());
        }
        let source = text::from_bytes(line)?;
        // No character takes more than twice its length in UTF-8.
        let mut encoded = Vec::with_capacity(2 * source.len() + 4);
        let unmapped = match self {
            Self::Latin1 => source.chars().find(|&c| u8::try_from(c).map(|byte| encoded.push(byte)).is_err()),
            Self::Standard(encoding) => {
                match encoding.new_encoder().encode_from_utf8_to_vec_without_replacement(source, &mut encoded, true) {
                    (EncoderResult::Unmappable(c), _) => Some(c),
                    _ => None,
                }
            }
        };
        if let Some(c) = unmapped {
            let message = format!("character \"{c}\" has no equivalent in encoding \"{}\"", self.name());
            return Err(Error::new(SqlState::UNTRANSLATABLE_CHARACTER, message));
        }
        *line = encoded;
        Ok(())
    }
}

/// Converts a stream to UTF-8, wherever its chunks split a character. UTF-8 itself passes unchecked.
pub(super) struct Transcoder {
    charset: Charset,
    decoder: Option<Decoder>,
}

impl Transcoder {
    pub fn new(charset: Charset) -> Self {
        Self { charset, decoder: None }
    }

    /// Appends to `out`; after an error, as much as was valid.
    pub fn push(&mut self, chunk: &[u8], is_last: bool, out: &mut Vec<u8>) -> Result<()> {
        match self.charset {
            charset if charset == Charset::UTF8 => out.extend_from_slice(chunk),
            Charset::Latin1 => out.extend_from_slice(mem::decode_latin1(chunk).as_bytes()),
            Charset::Standard(encoding) => {
                let decoder = self.decoder.get_or_insert_with(|| encoding.new_decoder_without_bom_handling());
                let room = decoder.max_utf8_buffer_length_without_replacement(chunk.len());
                let start = out.len();
                out.resize(start + room.expect("a chunk is far smaller than the address space"), 0);
                let (result, read, written) =
                    decoder.decode_to_utf8_without_replacement(chunk, &mut out[start..], is_last);
                out.truncate(start + written);
                if let DecoderResult::Malformed(length, after) = result {
                    let end = read.saturating_sub(after.into());
                    return Err(text::invalid_bytes(encoding.name(), &chunk[end.saturating_sub(length.into())..end]));
                }
            }
        }
        Ok(())
    }
}
