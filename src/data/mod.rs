//! Values: their SQL types, their text and binary forms, and weighted batches of them.

mod types;

pub use types::{Column, SqlType, UTC, schema_of};
