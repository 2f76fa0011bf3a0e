//! The connections that have not logged in yet.
//!
//! When it is full, the one that has waited longest is turned out, but not before it has had the time that a login takes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Terms;

const GRACE: Duration = Duration::from_secs(2);
/// A failed `accept` means that something has run out, so trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// In order of arrival.
type Waiting = Arc<Mutex<BTreeMap<u64, (Instant, CancellationToken)>>>;

pub struct Lobby {
    listener: TcpListener,
    room: Arc<Semaphore>,
    waiting: Waiting,
    arrivals: u64,
}

/// A place in the lobby, until it is dropped.
pub struct Ticket {
    /// The connection must end when this is cancelled.
    pub turned_out: CancellationToken,
    number: u64,
    waiting: Waiting,
    _place: Option<OwnedSemaphorePermit>,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.waiting.lock().remove(&self.number);
    }
}

impl Lobby {
    pub fn new(listener: TcpListener, terms: &Terms) -> Self {
        Self { listener, room: Arc::new(Semaphore::new(terms.waiting_max())), waiting: Arc::default(), arrivals: 0 }
    }

    pub async fn accept(&mut self) -> (TcpStream, Ticket) {
        let stream = loop {
            match self.listener.accept().await {
                Ok((stream, _)) => break stream,
                Err(error) => tracing::warn!("could not accept a connection: {error}"),
            }
            tokio::time::sleep(ACCEPT_PAUSE).await;
        };
        let _place = loop {
            tokio::select! {
                biased;
                place = self.room.clone().acquire_owned() => break place.ok(),
                () = self.turn_out_oldest() => {}
            }
        };
        let (number, turned_out) = (self.arrivals, CancellationToken::new());
        self.arrivals += 1;
        self.waiting.lock().insert(number, (Instant::now(), turned_out.clone()));
        (stream, Ticket { turned_out, number, waiting: self.waiting.clone(), _place })
    }

    async fn turn_out_oldest(&self) {
        let oldest = self.waiting.lock().values().next().cloned();
        if let Some((arrived, turned_out)) = oldest {
            tokio::time::sleep_until(arrived + GRACE).await;
            turned_out.cancel();
        }
        // It takes a moment to leave.
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}
