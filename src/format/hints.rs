//! Guesses at why input was refused. They change only the error, never what is read.

use super::binary::SIGNATURE;
use super::delimited;
use super::options::{Format, Header, Layout};
use crate::error::Error;

pub(super) const NULL_SPELLINGS: [&str; 8] = ["", "NA", "N/A", "NULL", "\\N", "NaN", "None", "-"];

pub(super) fn add(error: Error, hint: Option<String>) -> Error {
    match hint {
        Some(hint) => error.with_hint(hint),
        None => error,
    }
}

/// For input that is not text at `offset`.
pub(super) fn for_bytes(bytes: &[u8], offset: usize) -> &'static str {
    match bytes {
        _ if SIGNATURE.starts_with(&bytes[..bytes.len().min(7)]) && bytes.len() >= 7 => {
            "The data is in COPY's binary format: add FORMAT binary."
        }
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..] => {
            "The data looks compressed: unpack it first."
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "The data looks like UTF-16: convert it to UTF-8 first.",
        _ if bytes[offset] == 0 => "Text cannot hold a NUL byte. If the data is UTF-16, convert it to UTF-8 first.",
        _ => "If the data is not UTF-8, name its encoding, as in ENCODING 'WIN1252' or ENCODING 'LATIN1'.",
    }
}

/// For a line of text or CSV that failed.
pub(super) fn for_line(line: &str, is_first: bool, layout: &Layout) -> Option<String> {
    if line.trim().is_empty() && layout.columns.len() > 1 {
        return Some("The line is blank: remove it.".to_owned());
    }
    if line.starts_with("{\"") && line.ends_with('}') {
        return Some("The line looks like a JSON object: use FORMAT json.".to_owned());
    }
    let (count, expected) = (delimited::split(line, layout).count(), layout.columns.len());
    let fits = |&other: &char| match line.matches(other).count() + 1 {
        fields if count == 1 => fields > 1,
        fields => fields == expected,
    };
    let others = [',', '\t', ';', '|'].into_iter().filter(|&other| other != char::from(layout.delimiter));
    let other = others.filter(fits).max_by_key(|&other| line.matches(other).count()).filter(|_| count != expected);
    let is_name = |field: &str| {
        let field = field.trim().trim_matches('"');
        layout.columns.iter().any(|column| column.name.eq_ignore_ascii_case(field))
    };
    let mut fields = line.split(other.unwrap_or(layout.delimiter.into())).take(expected + 1);
    // Names that are not the columns' still give a header away, by having no digits.
    let is_named = fields.any(is_name) || (count == expected && count > 1 && !line.contains(char::is_numeric));
    let is_header = is_first && layout.header == Header::Absent && is_named;
    let is_titled = is_first && count < expected && other.is_none() && !is_header;
    let hints = [
        other.map(|other| match other {
            ',' if layout.format == Format::Text => "The fields seem to be separated by commas: use FORMAT csv.".into(),
            '\t' => "The fields seem to be separated by tabs: use DELIMITER E'\\t'.".into(),
            _ => format!("The fields seem to be separated by \"{other}\": use DELIMITER '{other}'."),
        }),
        is_header.then(|| "The first line looks like a header: add the option HEADER.".to_owned()),
        is_titled.then(|| "If the first line is a title, remove it, or read the file with a source.".to_owned()),
    ];
    hints.into_iter().flatten().reduce(|a, b| format!("{a} {b}"))
}

/// For a field of text or CSV, as it was written, that its type refused.
pub(super) fn for_field(field: &str, layout: &Layout) -> Option<String> {
    let unquoted = field.trim_matches(char::from(layout.quote));
    if unquoted != field && layout.format == Format::Text {
        Some("The value is in quotes: use FORMAT csv.".to_owned())
    } else if unquoted != field && unquoted == layout.null {
        Some("A value in quotes is never NULL, unless the option FORCE_NULL names its column.".to_owned())
    } else if field != layout.null && NULL_SPELLINGS.iter().any(|null| null.eq_ignore_ascii_case(field)) {
        Some(format!("If \"{field}\" stands for a missing value, add the option NULL '{field}'."))
    } else {
        None
    }
}
