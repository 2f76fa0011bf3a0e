//! Lines over TCP, from any number of connections.
//!
//! Nothing can be asked for again, so the connections and the lines that are not durable yet belong to the source, and
//! outlast its runs: only the end of the server loses any. A connection is closed in order once all its lines are durable,
//! and reset otherwise, so a sender can tell.
//!
//! The position is the number of senders that are done. Without `follow`, the source finishes once that is enough and no
//! connection is open.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use async_trait::async_trait;
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::decoding::{decoded, decoder};
use super::listener::attend_each;
use super::{Decoded, Failure, Feed, Piece, Position, Positions, Rejected, Settings, Source, SourceContext};
use crate::error::{Error, Result, SqlState};
use crate::format::{Decoder, Lines};

const CONNECTIONS_MAX: usize = 256;
const READ_BYTES: usize = 512 << 10;

pub struct Socket {
    address: SocketAddr,
    decoder: Decoder,
    /// How many it waits for, unless it follows.
    senders: Option<u64>,
    port: tokio::sync::Mutex<Option<Port>>,
    /// Sent to the coordinator and not durable yet, oldest first.
    unsettled: Arc<Mutex<VecDeque<Arc<Arrival>>>>,
    records_max: Arc<AtomicUsize>,
}

struct Port {
    listener: Arc<TcpListener>,
    /// From the first run on.
    accepting: Option<(AbortOnDropHandle<()>, mpsc::Receiver<Arrival>)>,
}

enum Arrival {
    Lines(SocketAddr, Lines),
    /// What a connection sends cannot be read at all.
    Refused(SocketAddr, Error),
    /// Its connection waits to hear that all before it is durable.
    End(Arc<Notify>),
}

impl Socket {
    pub fn new(settings: &Settings, context: &SourceContext) -> Result<Self> {
        let port = settings.number("port", 0..=u16::MAX)?.ok_or_else(|| settings.missing("port"))?;
        let loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
        let address = |text: &str| if text == "localhost" { Some(loopback) } else { text.parse().ok() };
        let host = settings.read("host", "Give one of this machine's IP addresses, or '0.0.0.0' for all.", address)?;
        let (address, decoder) = ((host.unwrap_or(loopback), port).into(), decoder(settings, context, None)?);
        decoder.require_lines()?;
        let senders = if context.follow { None } else { settings.number("senders", 1..=u64::MAX)?.or(Some(1)) };
        Ok(Self {
            address,
            decoder,
            senders,
            port: Default::default(),
            unsettled: Arc::default(),
            records_max: Arc::default(),
        })
    }

    async fn bind<'a>(&self, port: &'a mut Option<Port>) -> Result<&'a mut Port> {
        match port {
            Some(port) => Ok(port),
            None => {
                let listener = TcpListener::bind(self.address).await.map_err(|error| self.failed(error))?.into();
                Ok(port.insert(Port { listener, accepting: None }))
            }
        }
    }

    fn failed(&self, error: std::io::Error) -> Error {
        Error::new(SqlState::IO_ERROR, format!("could not listen on {}: {error}", self.address))
    }

    /// Counts the senders that are `done`.
    fn piece(&self, arrival: Arc<Arrival>, done: &mut u64) -> Piece {
        let (bytes, position) = match &*arrival {
            Arrival::Lines(_, lines) => (lines.len(), Position::Unchanged),
            _ if self.senders.is_none() => (0, Position::Unchanged),
            Arrival::Refused(..) | Arrival::End(_) => {
                *done += 1;
                (0, Position::At(done.to_string()))
            }
        };
        let piece = Piece::new("").with_work(bytes, move |used| {
            Ok(match &*arrival {
                &Arrival::Lines(peer, ref lines) => {
                    vec![decoded(lines.decode(used)?, move |line| format!("from {peer}, line {line}"))]
                }
                Arrival::Refused(peer, error) => {
                    let rejected = Rejected { place: format!("from {peer}"), bytes: Vec::new(), error: error.clone() };
                    vec![Decoded { rejected: vec![rejected], ..RecordBatch::new_empty(Schema::empty().into()).into() }]
                }
                Arrival::End(_) => Vec::new(),
            })
        });
        let unsettled = self.unsettled.clone();
        let settle = move || {
            if let Some(Arrival::End(durable)) = unsettled.lock().pop_front().as_deref() {
                durable.notify_one();
            }
        };
        Piece { position, on_durable: Some(Box::new(settle)), ..piece }
    }
}

#[async_trait]
impl Source for Socket {
    async fn check(&self) -> Result<Positions> {
        self.bind(&mut *self.port.lock().await).await.map(|_| Positions::new())
    }

    async fn run(&self, feed: Feed) -> Result<(), Failure> {
        let mut done = feed.positions().get("").map_or(Ok(0), |count| count.parse()).map_err(Error::internal)?;
        let mut port = self.port.lock().await;
        let Port { listener, accepting } = self.bind(&mut port).await?;
        self.records_max.store(feed.records_max(), Relaxed);
        let (_, arrivals) = accepting.get_or_insert_with(|| {
            let (sender, arrivals) = mpsc::channel(4);
            let reader = Reader { decoder: self.decoder.clone(), records_max: self.records_max.clone(), sender };
            let awaited = self.senders.map(|senders| senders.saturating_sub(done));
            (AbortOnDropHandle::new(tokio::spawn(accept(listener.clone(), reader, awaited))), arrivals)
        });
        feed.note(Some(format!("listening on {}", listener.local_addr().map_err(|error| self.failed(error))?))).await?;
        feed.connected().await?;
        let again = self.unsettled.lock().clone();
        for arrival in again {
            feed.send(self.piece(arrival, &mut done)).await?;
        }
        while let Some(arrival) = arrivals.recv().await.map(Arc::new) {
            self.unsettled.lock().push_back(arrival.clone());
            feed.send(self.piece(arrival, &mut done)).await?;
        }
        if self.senders.is_none_or(|senders| done < senders) {
            return Err(Failure::Stop(Error::internal("a socket no longer accepts connections")));
        }
        feed.flush().await?;
        *port = None;
        Ok(feed.note(None).await?)
    }

    async fn remove(&self, _: &Positions, _: bool) -> Result<()> {
        if let Some((accepting, _)) = self.port.lock().await.take().and_then(|port| port.accepting) {
            accepting.abort();
            let _ = accepting.await;
        }
        Ok(())
    }
}

#[derive(Clone)]
struct Reader {
    decoder: Decoder,
    records_max: Arc<AtomicUsize>,
    sender: mpsc::Sender<Arrival>,
}

#[derive(Default)]
struct Tally {
    open: usize,
    done: u64,
}

/// Returns when the `awaited` senders are done and no connection is open.
async fn accept(listener: Arc<TcpListener>, reader: Reader, awaited: Option<u64>) {
    let (tally, mut watched) = watch::channel(Tally::default());
    let attend = |stream, peer| {
        tally.send_modify(|tally| tally.open += 1);
        let (reading, tally) = (reader.clone().read(stream, peer), tally.clone());
        async move {
            let outcome = reading.await;
            tally.send_modify(|it| (it.open, it.done) = (it.open - 1, it.done + u64::from(outcome.is_some())));
            outcome
        }
    };
    let is_over = |tally: &Tally| tally.open == 0 && awaited.is_some_and(|awaited| tally.done >= awaited);
    tokio::select! {
        biased;
        () = attend_each(&listener, CONNECTIONS_MAX, attend) => {}
        _ = watched.wait_for(is_over) => {}
    }
}

impl Reader {
    /// A connection that breaks may have been cut anywhere, so its unfinished line is not read, and its sender is not done.
    async fn read(self, mut stream: TcpStream, peer: SocketAddr) -> Option<()> {
        SockRef::from(&stream).set_linger(Some(Duration::ZERO)).ok()?;
        SockRef::from(&stream).set_keepalive(true).ok()?;
        let (mut intake, mut buffer, mut is_last) = (self.decoder.intake(), Vec::with_capacity(READ_BYTES), false);
        while !is_last {
            buffer.clear();
            is_last = stream.read_buf(&mut buffer).await.ok()? == 0;
            intake.push(&buffer);
            while let Some(cut) = intake.cut_at_most(self.records_max.load(Relaxed), is_last).transpose() {
                match cut {
                    Ok(lines) => self.sender.send(Arrival::Lines(peer, lines)).await.ok()?,
                    Err(error) => return self.sender.send(Arrival::Refused(peer, error)).await.ok(),
                }
            }
        }
        let durable = Arc::new(Notify::new());
        self.sender.send(Arrival::End(durable.clone())).await.ok()?;
        durable.notified().await;
        _ = SockRef::from(&stream).set_linger(None);
        Some(())
    }
}
