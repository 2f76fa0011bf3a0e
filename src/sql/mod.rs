//! From text to something that can be run. Nothing here reads or writes a row of a relation.
//!
//! ```text
//! text ─ parser ─► Statement ─┬─ query ─► LogicalPlan ─┬─ select ─► DataFusion, or a direct look-up
//!                             │                        └─ lower ──► a view's Plan
//!                             ├─ write, values, target ─► INSERT, UPDATE and DELETE
//!                             └─ define, alter, index, access ─► catalog edits
//! ```

pub mod access;
pub mod alter;
pub mod consumer;
pub mod define;
pub mod dump;
mod formula;
pub mod function;
pub mod index;
mod keys;
pub mod lookup;
pub mod lower;
mod mapping;
mod namespace;
mod parser;
pub mod pg_catalog;
pub mod quality;
pub mod query;
pub mod removal;
pub mod select;
mod sequence;
pub mod show;
pub mod statement;
pub mod target;
pub mod types;
pub mod values;
pub mod write;

pub use self::function::register_function;
pub use self::namespace::{Namespace, Scanned, cannot_read};
pub use self::parser::{check_memory, parse, quote_name};
