//! Takes connections, a bounded number at a time.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// A failed `accept` means that something has run out, so trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Runs `attend` for each, as a task. It never returns, and to drop it ends them all.
pub async fn attend_each<F>(listener: &TcpListener, connections_max: usize, attend: impl Fn(TcpStream, SocketAddr) -> F)
where
    F: Future<Output = Option<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < connections_max => match accepted {
                Ok((stream, peer)) => drop(connections.spawn(attend(stream, peer))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}
