//! Sources and sinks, against real files, sockets and servers.

pub mod crash;
mod driver;
mod http;
mod puppet;
pub mod sinks;
mod socket;
mod tables;
