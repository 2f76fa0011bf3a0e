//! Sources and sinks, against real files, sockets and servers.

mod containers;
pub mod crash;
mod decoders;
mod driver;
mod file_source;
pub mod http;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "peers")]
mod object_store;
#[cfg(feature = "kafka")]
pub mod peer;
#[cfg(feature = "peers")]
mod postgres;
mod puppet;
pub mod sinks;
mod socket;
mod tables;
