//! Names within text, as PostgreSQL quotes them and reads them back.

use std::borrow::Cow;

use super::Overload;
use super::array::arrays_of_bytes;
use crate::data::{SqlType, clip};
use crate::error::{Error, Result, SqlState};

/// The words that are quoted as names.
pub const RESERVED: &str = "\
    all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both \
    case cast char character check coalesce collate collation column concurrently constraint create cross \
    current_catalog current_date current_role current_schema current_time current_timestamp current_user dec \
    decimal default deferrable desc distinct do else end except exists extract false fetch float for foreign \
    freeze from full grant greatest group grouping having ilike in initially inner inout int integer intersect \
    interval into is isnull join lateral leading least left like limit localtime localtimestamp national natural \
    nchar none normalize not notnull null nullif numeric offset on only or order out outer overlaps overlay \
    placing position precision primary real references returning right row select session_user setof similar \
    smallint some substring symmetric table tablesample then time timestamp to trailing treat trim true union \
    unique user using values varchar variadic verbose when where window with";

pub fn quoted(name: &str) -> Cow<'_, str> {
    let plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !RESERVED.split(' ').any(|word| word == name);
    if plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")).into() }
}

/// Splits `a, "B"` or `a."B"` into names. Those without quotes are folded.
pub fn split_names(list: &str, separator: char) -> Option<Vec<String>> {
    if list.trim().is_empty() {
        return Some(Vec::new());
    }
    let mut in_quotes = false;
    let items = list.split(|character| {
        in_quotes ^= character == '"';
        character == separator && !in_quotes
    });
    let name = |item: &str| match item.strip_prefix('"') {
        Some(rest) => rest.strip_suffix('"').map(|inside| inside.replace("\"\"", "\"")),
        None => (!item.is_empty() && !item.contains([' ', '"'])).then(|| item.to_ascii_lowercase()),
    };
    items.map(str::trim).map(name).collect()
}

/// The parts of a dotted name, of which there is at least one.
pub fn split_name(name: &str) -> Result<Vec<String>> {
    split_names(name, '.').filter(|parts| !parts.is_empty()).ok_or_else(|| {
        Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("string is not a valid identifier: \"{}\"", clip(name)))
    })
}

pub(super) fn overloads() -> Vec<Overload> {
    vec![Overload::new("parse_ident", [SqlType::Text], SqlType::Array(Box::new(SqlType::Text)), |call| {
        arrays_of_bytes(call, 1, |name: &str, _, push| {
            split_name(name)?.iter().try_for_each(|part| push(Some(part))).map(|()| true)
        })
    })]
}
