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
use crate::data::{SqlType, clip};
use crate::error::{Error, Result, SqlState};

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

/// What an argument such as a unit or a pattern was last parsed as. It is nearly always a constant.
pub(super) struct Parsed<'a, T>(Option<(&'a str, T)>);

impl<'a, T> Parsed<'a, T> {
    pub fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub fn get(&mut self, text: &'a str, parse: impl FnOnce(&'a str) -> Result<T>) -> Result<&T> {
        self.0.take_if(|(last, _)| !std::ptr::eq(*last, text) && *last != text);
        Ok(match &mut self.0 {
            Some((_, parsed)) => parsed,
            empty => &empty.insert((text, parse(text)?)).1,
        })
    }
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
