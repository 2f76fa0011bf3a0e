//! Functions and operators on dates, times and timestamps.
//!
//! Calendar work on a `timestamptz` is done on the wall clock of a zone. A `timestamp` is its own wall
//! clock, so it takes the same code with the zone UTC, which is what an overload that is not zoned gets.

mod arithmetic;
mod construct;
mod extract;
mod pattern;
mod period;
#[cfg(test)]
pub(super) mod tests;
mod to_char;
mod to_timestamp;
mod truncate;

pub use arithmetic::add_interval;
pub use period::{ROUND, round_seconds};

use super::Overload;
use super::call::Parsed;
use crate::data::{SqlType, clip};
use crate::error::{Error, SqlState};

pub fn overloads() -> Vec<Overload> {
    let groups = [
        arithmetic::overloads(),
        construct::overloads(),
        extract::overloads(),
        period::overloads(),
        to_char::overloads(),
        to_timestamp::overloads(),
        truncate::overloads(),
    ];
    groups.concat()
}

/// The overloads that `make` gives for `timestamp`, and for `timestamptz` in the session's zone.
fn for_timestamps<const N: usize>(make: impl Fn(&dyn Fn() -> SqlType) -> [Overload; N]) -> Vec<Overload> {
    make(&|| SqlType::Timestamp).into_iter().chain(make(&|| SqlType::TimestampTz).map(Overload::zoned)).collect()
}

#[cold]
fn unknown_unit(unit: &str, sql_type: &SqlType) -> Error {
    let message = format!("unit \"{}\" not recognized for type {sql_type}", clip(unit));
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

#[cold]
fn unfitting_unit(unit: &str, sql_type: &SqlType) -> Error {
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, format!("unit \"{unit}\" not supported for type {sql_type}"))
}
