//! Sources and sinks, against real files, sockets and servers.

pub mod crash;
mod driver;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
mod peer;
#[cfg(feature = "peers")]
mod postgres;
mod puppet;
pub mod sinks;
mod socket;
mod tables;
