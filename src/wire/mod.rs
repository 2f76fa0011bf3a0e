//! The PostgreSQL protocol, version 3.0.
//!
//! Each connection is one task, which reads a message, has its session act on it, and appends the
//! reply to a buffer that is written once the client is waiting for it. pgwire supplies the messages
//! and SCRAM, but the loop is ours, because a result here may never end: whatever a statement waits
//! for, its connection also watches for a cancel request, a timeout, a shutdown and a client that left.
//!
//! | File | Job |
//! |---|---|
//! | `socket` | frames in, frames out |
//! | `startup`, `registry` | logging in; finding the session that a cancel request names |
//! | `client` | waiting, notices and errors |
//! | `connection`, `extended` | the simple and the extended query protocol |
//! | `parameters`, `results` | values in, rows out |

mod client;
mod connection;
mod extended;
mod parameters;
mod registry;
mod results;
mod socket;
mod startup;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::client::Client;
use self::connection::Connection;
use self::registry::Registry;
use self::socket::Socket;
use self::startup::Credentials;
use crate::coordinator::Database;
use crate::error::{Error, Result};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
/// A failed `accept` means that something has run out, so trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Why a message was not carried out.
enum Failure {
    /// The connection goes on.
    Statement(Error),
    /// The connection ends, and the client is told why.
    Fatal(Error),
    Disconnected,
}

type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Statement(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(_: std::io::Error) -> Self {
        Self::Disconnected
    }
}

struct Server {
    database: Database,
    credentials: Option<Credentials>,
    registry: Registry,
}

/// Serves clients until `shutdown` is cancelled and every connection has ended. With a `password`,
/// only the user `weir` can log in.
pub async fn serve(
    listener: TcpListener,
    database: Database,
    password: Option<&str>,
    shutdown: CancellationToken,
) -> Result<()> {
    let credentials = password.map(Credentials::new).transpose()?;
    let server = Arc::new(Server { database, credentials, registry: Registry::default() });
    let connections = TaskTracker::new();
    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => drop(connections.spawn(attend(stream, server.clone(), shutdown.child_token()))),
            Err(error) => {
                tracing::warn!("could not accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
    Ok(())
}

async fn attend(stream: TcpStream, server: Arc<Server>, shutdown: CancellationToken) {
    let Ok(mut socket) = Socket::new(stream) else { return };
    let login = tokio::time::timeout(LOGIN_TIMEOUT, startup::log_in(&mut socket, &server));
    match shutdown.run_until_cancelled(login).await {
        Some(Ok(Ok((settings, registration)))) => {
            let (session, notices) = server.database.session(settings);
            let client = Client::new(socket, notices, registration.cancel_requests(), shutdown, session.settings());
            Connection::new(client, session).run().await;
        }
        Some(Ok(Err(failure))) => socket.close(failure).await,
        Some(Err(_)) | None => {}
    }
}
