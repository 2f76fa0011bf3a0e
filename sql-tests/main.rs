//! Tests through the wire, against the real `weir` binary.
//!
//! They need nothing installed, except those in `peers`, which `--features peers` turns on: they
//! compare with PostgreSQL and drive psql.

pub mod harness;

mod access;
mod arrival;
mod backups;
mod by_the_clock;
mod cluster;
mod command;
mod concurrency;
mod connectors;
mod console;
mod crash;
mod erasure;
mod faults;
mod files;
mod formats;
mod fuzzing;
mod indexes;
mod introspection;
mod large_groups;
mod limits;
mod manual;
mod now;
mod optimizer;
mod own_functions;
mod patterns;
#[cfg(feature = "peers")]
mod peers;
mod plans;
mod protocol;
mod random;
mod recursion;
mod scripts;
mod shedding;
mod show_create;
mod soak;
mod synopses;
mod tpch;
mod transfers;
mod workload;
