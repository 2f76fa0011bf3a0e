//! Tests through the wire, against the real `weir` binary.
//!
//! They need nothing installed, except those in `peers`, which `--features peers` turns on: they
//! compare with PostgreSQL and drive psql.

pub mod harness;

mod command;
mod crash;
mod faults;
#[cfg(feature = "peers")]
mod peers;
mod protocol;
mod scripts;
mod workload;
