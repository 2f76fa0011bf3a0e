//! PostgreSQL, as a source of tables and as a sink.
//!
//! The tables of one database share a publication, a slot and one stream of changes, so a transaction there is never
//! split among commits here. A table *joins* the stream by a snapshot, which is committed when the stream reaches the
//! snapshot's own place in the log.
//!
//! A table's position is an LSN: it has every transaction whose commit record begins before that, and no other. The slot
//! is advanced only to what is durable for all tables, so a slot that is ahead of a table means a gap.
//!
//! Values travel as text, in styles that each connection fixes. Names reach a query only quoted or as parameters.

mod address;
mod catalog;
mod edits;
mod mirror;
mod pgoutput;
mod sink;
mod slot;
mod snapshot;
mod source;
mod stream;

pub use self::address::Address;
pub use self::sink::PostgresSink;
pub use self::source::PostgresSource;
