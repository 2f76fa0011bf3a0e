//! Values: their SQL types, their text and binary forms, and weighted batches of them.

pub mod array;
mod buffers;
mod builder;
pub mod calendar;
mod catalog_type;
mod changes;
mod datetime;
mod display;
mod float;
mod integer;
pub mod interval;
pub mod json;
mod keys;
pub mod numeric;
mod oid;
mod ordinals;
mod repeats;
pub mod size;
mod spelling;
mod strings;
#[cfg(test)]
pub(crate) mod tests;
pub mod text;
mod types;
mod writer;
mod zone;

pub use buffers::{Slots, Texts, Utf8, has_nul, is_surely_ascii};
pub use builder::{ColumnBuilder, parse_value};
pub use catalog_type::CatalogType;
pub use changes::{BATCH_ROWS, Changes, batch_of, compacted};
pub use display::{ARRIVAL, display_named_row, display_row, display_span, display_time};
pub use integer::{parse_boolean, write_padded};
pub use keys::{
    KEY_GROUP_BITS, KeyEncoder, Keys, by_key_group, canonical, for_each_bytes, grouped, hash_key, hash_rows, key_group,
    key_groups_of, order_of, owner, same_bytes,
};
pub use ordinals::ordinals;
pub use repeats::{RepeatFinder, Repeats, fingerprints};
pub use spelling::{DateOrder, Spelling, Unit};
pub use strings::{Strings, find_byte, find_each, warm};
pub use types::{Column, SqlType, UTC, schema_of};
pub use writer::{ColumnWriter, display_value};
pub use zone::Zone;

use crate::error::{Error, SqlState};

/// The first byte of the binary form of a `jsonb`.
const JSONB_VERSION: u8 = 1;
const SHOWN_BYTES_MAX: usize = 100;
const EPOCH_HINT: &str = "For time since 1970, read the number into a bigint column, and add a column such as \
                          ts timestamptz GENERATED ALWAYS AS (to_timestamp(epoch_ms / 1000.0)).";

/// As much of a value as a message shows.
pub fn clip(text: &str) -> std::borrow::Cow<'_, str> {
    match text.floor_char_boundary(SHOWN_BYTES_MAX) {
        end if end < text.len() => format!("{}...", &text[..end]).into(),
        _ => text.into(),
    }
}

fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t'..='\r')
}

fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}

#[cold]
fn invalid_syntax(type_name: impl std::fmt::Display, text: &str) -> Error {
    let message = format!("invalid input syntax for type {type_name}: \"{}\"", clip(text));
    Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
}

#[cold]
fn invalid_binary() -> Error {
    Error::new(SqlState::INVALID_BINARY_REPRESENTATION, "incorrect binary data format")
}
