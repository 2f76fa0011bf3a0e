//! What the two ports share: TLS, and bounds on their connections.
//!
//! A connection waits in its port's [`Lobby`] until it has logged in, and only then counts against the port's limit. So
//! those who cannot log in never keep out those who can.

mod lobby;
mod tls;

use std::time::Duration;

use socket2::TcpKeepalive;

pub use self::lobby::{Lobby, Ticket};
pub use self::tls::{Stream, Tls, begins_with_handshake};
use crate::error::{Error, SqlState};

pub const CONNECTIONS_MAX: usize = 10_000;
/// Finds a client whose machine has gone.
pub const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

/// How a port takes connections.
#[derive(Clone)]
pub struct Terms {
    pub tls: Option<Tls>,
    /// Of those that have logged in.
    pub connections_max: usize,
}

impl Default for Terms {
    fn default() -> Self {
        Self { tls: None, connections_max: CONNECTIONS_MAX }
    }
}

impl Terms {
    pub fn requires_tls(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_required)
    }

    /// The most files that the port's connections keep open.
    pub fn files_max(&self) -> usize {
        self.connections_max + self.waiting_max() + 1
    }

    /// Of connections that have not logged in.
    fn waiting_max(&self) -> usize {
        (self.connections_max / 10).max(100)
    }
}

pub fn too_many_connections(connections_max: usize) -> Error {
    Error::new(SqlState::TOO_MANY_CONNECTIONS, "sorry, too many clients already")
        .with_hint(format!("This port takes {connections_max} connections at a time."))
}

pub fn tls_is_required(hint: &str) -> Error {
    Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, "this server requires TLS").with_hint(hint)
}
