//! Servers to test, a client to test them with, and rows to feed them. The benchmarks use it too.
//!
//! Whatever goes wrong here panics, and whatever was started is stopped when it is dropped.

pub mod browser;
mod certificate;
mod client;
mod drivers;
pub mod flights;
pub mod nodes;
mod postgres;
pub mod s3;
mod server;
pub mod tpch;

use std::time::{Duration, Instant};

pub use certificate::make_certificate;
pub use client::{Client, Message, Reply, Report, cstring};
pub use drivers::{driver_program, printed_by};
pub use postgres::{Postgres, tool};
pub use server::{Server, capped, weir, weir_at};

/// How long anything may take before it counts as hung.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for something that has no event to wait on.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A port on loopback that nothing listens on.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}
