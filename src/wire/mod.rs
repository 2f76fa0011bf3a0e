//! The PostgreSQL protocol, version 3.0.
//!
//! Each connection is one task, which reads a message, has its session act on it, and appends the
//! reply to a buffer that is written once the client is waiting for it. pgwire supplies the messages
//! and SCRAM, but the loop is ours, because a result here may never end: whatever a statement waits
//! for, its connection also watches for a cancel request, a timeout, a shutdown and a client that left.
//!
//! | File | Job |
//! |---|---|
//! | `link`, `socket` | bytes, with TLS or without; frames in, frames out |
//! | `startup`, `registry` | logging in; finding the session that a cancel request names |
//! | `client` | waiting, notices and errors |
//! | `connection`, `extended` | the simple and the extended query protocol |
//! | `parameters`, `results` | values in, rows out |

mod client;
mod connection;
mod extended;
mod link;
mod parameters;
mod registry;
mod results;
mod socket;
mod startup;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::client::Client;
use self::connection::Connection;
use self::registry::Registry;
use self::socket::Socket;
use crate::coordinator::{Database, Logins};
use crate::error::{Error, Result};
use crate::ports::{Lobby, Terms, Ticket, begins_with_handshake};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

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
    logins: Logins,
    registry: Registry,
    terms: Terms,
}

/// Serves clients until `shutdown` is cancelled and every connection has ended. With a `password`,
/// which is that of the role `weir`, every client has to give its role's.
pub async fn serve(
    listener: TcpListener,
    terms: Terms,
    database: Database,
    password: Option<&str>,
    shutdown: CancellationToken,
) -> Result<()> {
    let logins = Logins::new(password);
    let (mut lobby, connections) = (Lobby::new(listener, &terms), TaskTracker::new());
    let terms = Terms { tls: terms.tls.map(|tls| tls.speaking("postgresql")), ..terms };
    let server = Arc::new(Server { database, logins, registry: Registry::default(), terms });
    while let Some((stream, ticket)) = shutdown.run_until_cancelled(lobby.accept()).await {
        connections.spawn(attend(stream, ticket, server.clone(), shutdown.child_token()));
    }
    drop(lobby);
    connections.close();
    connections.wait().await;
    Ok(())
}

/// Tells each client `why` it cannot be served yet, until it is dropped.
pub async fn turn_away(listener: TcpListener, terms: Terms, why: watch::Receiver<Error>) {
    let mut lobby = Lobby::new(listener, &terms);
    let terms = Terms { tls: terms.tls.map(|tls| tls.speaking("postgresql")), ..terms };
    loop {
        let ((stream, ticket), terms, why) = (lobby.accept().await, terms.clone(), why.clone());
        let refuse = async move {
            let mut socket = open(stream, &terms).await?;
            let failure = startup::read_startup(&mut socket, &terms, &Registry::default()).await.err();
            let failure = failure.unwrap_or_else(|| Failure::Fatal(why.borrow().clone()));
            socket.close(failure).await;
            Some(())
        };
        tokio::spawn(async move {
            (ticket.turned_out.run_until_cancelled(tokio::time::timeout(LOGIN_TIMEOUT, refuse)).await, ticket).0
        });
    }
}

async fn open(stream: TcpStream, terms: &Terms) -> Option<Socket> {
    // With sslnegotiation=direct, a client does not ask first.
    let is_direct = begins_with_handshake(&stream).await;
    let socket = Socket::new(stream).ok()?;
    if let Some(tls) = terms.tls.as_ref().filter(|_| is_direct) {
        socket.encrypt(tls).await.ok()?;
    }
    Some(socket)
}

async fn attend(stream: TcpStream, ticket: Ticket, server: Arc<Server>, shutdown: CancellationToken) {
    let login = async {
        let mut socket = open(stream, &server.terms).await?;
        match startup::log_in(&mut socket, &server).await {
            Ok(admitted) => return Some((socket, admitted)),
            Err(failure) => socket.close(failure).await,
        }
        None
    };
    let admitted = tokio::select! {
        admitted = Box::pin(tokio::time::timeout(LOGIN_TIMEOUT, login)) => admitted.ok().flatten(),
        () = ticket.turned_out.cancelled() => None,
        () = shutdown.cancelled() => None,
    };
    drop(ticket);
    let Some((socket, (settings, registration))) = admitted else { return };
    let (session, notices) = server.database.session(settings);
    let client = Client::new(socket, notices, registration.cancel_requests(), shutdown, session.settings());
    // A connection that is still in the lobby does not pay for it.
    Box::pin(Connection::new(client, session).run()).await;
}
