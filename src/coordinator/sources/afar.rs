//! Sources on the other nodes. Node 0 still gathers every piece and commits it, but a piece's rows stay on the node that
//! decoded them, for its workers. Only those that the log is to have cross over.
//!
//! A source whose partitions can be divided runs on every node. One that has to be cut in order, as a file does, runs on node
//! 0, and the nodes take turns to read and decode its pieces.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};

use super::dispatch::{Dispatched, Job, start};
use super::panicked;
use super::prepare::{Batch, Prepared, Preparer};
use super::tap::{Tap, reading};
use crate::catalog::Definition;
use crate::cluster::{Call, Handle};
use crate::connectors::{Connectors, Failure, Guide, Member, Message, Piece, Position, Positions};
use crate::error::{Error, Result};
use crate::relations::{ChunkAfar, Encoded};

/// How long a node is waited for before it is asked again, which is when a run that is over lets go of it.
const POLL: Duration = Duration::from_millis(250);
/// After so many in a row, a node is given no more pieces in this run.
const FAILURES_MAX: usize = 3;

/// A source as another node has it.
struct Reading {
    tap: Arc<Tap>,
    preparer: Arc<Preparer>,
    /// Pieces are read in the order given, as a compressed file can only be read forwards.
    turn: (Mutex<u64>, Condvar),
}

struct Run {
    dispatched: Mutex<mpsc::Receiver<Dispatched>>,
    _tasks: JoinSet<()>,
}

/// A [`Prepared`] in a message.
type Sent = Result<(Prepared, Vec<(ChunkAfar, Option<Encoded>)>), Failure>;

/// A [`Message`] in a message.
#[derive(Serialize, Deserialize)]
enum Told {
    Piece {
        partition: Arc<str>,
        position: Position,
        backlog: u64,
        bytes: usize,
        continues: bool,
        range: Option<String>,
    },
    Connected,
    Trouble(Error),
    End(Result<(), Failure>),
}

struct RecordsMax(usize);

impl Guide for RecordsMax {
    fn records_max(&self) -> usize {
        self.0
    }

    fn furthest_behind(&self) -> Option<Arc<str>> {
        None
    }
}

/// The definition, and which columns are in use.
type Wanted = (Arc<Definition>, Vec<bool>);

const OPEN: Call<Connectors, Wanted, Result<Handle<Reading>>> =
    Call::new("open a source", |connectors, (definition, used)| {
        let preparer = Preparer::new(&definition, &used, reading(&definition)?.zone)?.into();
        Ok(Handle::new(Reading { tap: Tap::new(connectors, &definition)?, preparer, turn: Default::default() }))
    });

/// Its number among those that a node is given, its partition and its range.
type Given = (u64, Arc<str>, String);

/// Where to start, the most records in a piece, and the threads.
type Terms = (Positions, usize, usize);

type Heard = Option<(Told, Option<Sent>)>;

const PREPARE: Call<(), (Handle<Reading>, Given), Sent> =
    Call::new("decode a piece", |(), (reading, (number, partition, range))| {
        let Reading { tap, preparer, turn: (turn, passed) } = &**reading.here();
        passed.wait_while(&mut turn.lock(), |turn| *turn < number);
        let work = block_on(tap.source.reread(&partition, &range));
        *turn.lock() += 1;
        passed.notify_all();
        let (work, preparer) = (work?, preparer.clone());
        sent(block_on(spawn_blocking(move || preparer.prepare(work, &partition, true))).map_err(panicked)?)
    });

const RUN: Call<(), (Handle<Reading>, Terms), Handle<Run>> =
    Call::new("run a source", |(), (reading, (positions, records_max, threads))| {
        let (Reading { tap, preparer, .. }, mut tasks) = (&**reading.here(), JoinSet::new());
        let member = Member { source: tap.source.clone(), context: tap.context.clone(), positions };
        let guide = Arc::new(RecordsMax(records_max));
        let dispatched = start(&mut tasks, (vec![member], guide, true), vec![preparer.clone()], threads, Vec::new());
        Handle::new(Run { dispatched: dispatched.into(), _tasks: tasks })
    });

const NEXT: Call<(), Handle<Run>, Heard> = Call::new("hear from a source", |(), run| {
    let (message, job) = block_on(tokio::time::timeout(POLL, run.here().dispatched.lock().recv())).ok()??;
    let told = match message {
        Message::Piece(Piece { partition, position, backlog, bytes, continues, range, .. }) => {
            Told::Piece { partition, position, backlog, bytes, continues, range }
        }
        Message::Connected => Told::Connected,
        Message::Trouble(error) => Told::Trouble(error),
        Message::End(outcome) => Told::End(outcome),
        Message::Note(_) | Message::Stop(..) | Message::Flush(_) => {
            Told::End(Err(super::prepare::misbehaved("a message that a divided source cannot")))
        }
    };
    Some((told, job.map(|job| sent(block_on(job)))))
});

pub fn serve(connectors: &Connectors) {
    OPEN.serve(connectors.clone());
    PREPARE.serve(());
    RUN.serve(());
    NEXT.serve(());
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}

fn sent(prepared: Result<Prepared, Failure>) -> Sent {
    let mut prepared = prepared?;
    let rows = |batch| if let Batch::Rows(chunk, encoded) = batch { Some((chunk.afar()?, encoded)) } else { None };
    let batches = std::mem::take(&mut prepared.batches).into_iter().filter_map(rows).collect();
    Ok((prepared, batches))
}

fn received(sent: Sent) -> Result<Prepared, Failure> {
    let (prepared, batches) = sent?;
    let batches = batches.into_iter().map(|(chunk, encoded)| Batch::Rows(chunk.into(), encoded)).collect();
    Ok(Prepared { batches, ..prepared })
}

fn open(node: usize, preparer: &Preparer) -> Result<Handle<Reading>> {
    OPEN.send(node, &(preparer.definition().clone(), preparer.used.clone())).wait()
}

/// A node that is given pieces. What it cannot read, such as a file that only node 0 has, is decoded here.
pub struct Deputy {
    node: usize,
    reading: Handle<Reading>,
    given: u64,
    failures: Arc<AtomicUsize>,
}

impl Deputy {
    pub fn new(node: usize, preparer: &Preparer) -> Option<Self> {
        let refusal =
            |error: &Error| tracing::warn!("node {node} cannot read for {}: {error}", preparer.definition().name);
        Some(Self {
            node,
            reading: open(node, preparer).inspect_err(refusal).ok()?,
            given: 0,
            failures: Arc::default(),
        })
    }

    pub fn is_able(&self) -> bool {
        self.failures.load(Relaxed) < FAILURES_MAX
    }

    /// Starts it there. The result blocks, and has to be called.
    pub fn prepare(&mut self, partition: Arc<str>, range: String) -> impl FnOnce() -> Option<Prepared> + use<> {
        let (node, reading, failures) = (self.node, self.reading.clone(), self.failures.clone());
        let answer = PREPARE.send(node, &(reading.clone(), (self.given, partition, range)));
        self.given += 1;
        move || {
            let (outcome, _kept) = (received(answer.wait()).map_err(Failure::into_error), reading);
            match &outcome {
                Ok(_) => failures.store(0, Relaxed),
                Err(error) if failures.fetch_add(1, Relaxed) + 1 == FAILURES_MAX => {
                    tracing::warn!("node 0 reads the share of node {node} too, which says: {error}")
                }
                Err(_) => {}
            }
            outcome.ok()
        }
    }
}

/// Runs another node's share of a source, for as long as the result is kept.
pub fn run_on(node: usize, preparer: Arc<Preparer>, terms: Terms) -> mpsc::Receiver<Dispatched> {
    let (sender, dispatched) = mpsc::channel(1);
    spawn_blocking(move || {
        let run = match open(node, &preparer) {
            Ok(reading) => RUN.on(&(), node, (reading, terms)),
            Err(error) => {
                let failure = Failure::Retry(error.with_context(format!("node {node}")));
                return drop(sender.blocking_send((Message::End(Err(failure)), None)));
            }
        };
        while !sender.is_closed() {
            let Some((told, sent)) = NEXT.on(&(), node, run.clone()) else { continue };
            let message = match told {
                Told::Piece { partition, position, backlog, bytes, continues, range } => {
                    Message::Piece(Piece { position, backlog, bytes, continues, range, ..Piece::new(partition) })
                }
                Told::Connected => Message::Connected,
                Told::Trouble(error) => Message::Trouble(error),
                Told::End(outcome) => Message::End(outcome),
            };
            let is_last = matches!(message, Message::End(_));
            let job = sent.map(|sent| Box::pin(std::future::ready(received(sent))) as Job);
            if sender.blocking_send((message, job)).is_err() || is_last {
                return;
            }
        }
    });
    dispatched
}

/// Makes one run of those of all the nodes. No row is passed on until each has named its partitions, as one that the frontier
/// does not know of cannot hold the watermark back.
pub async fn merge(mut nodes: Vec<mpsc::Receiver<Dispatched>>, merged: mpsc::Sender<Dispatched>) -> Option<()> {
    let mut firsts = Vec::new();
    for node in &mut nodes {
        loop {
            match node.recv().await? {
                first @ ((Message::Connected | Message::End(Ok(())), _) | (_, Some(_))) => {
                    break firsts.push(Some(first));
                }
                other => merged.send(other).await.ok()?,
            }
        }
    }
    let (mut turn, mut continues) = (0, false);
    while !nodes.is_empty() {
        let next = std::future::poll_fn(|context| {
            for node in (0..if continues { 1 } else { nodes.len() })
                .map(|ahead| (turn + ahead) % nodes.len())
                .collect::<Vec<_>>()
            {
                let next = firsts[node].take().map_or_else(|| nodes[node].poll_recv(context), |it| Some(it).into());
                if next.is_ready() {
                    return next.map(|next| Some((node, next?)));
                }
            }
            std::task::Poll::Pending
        });
        let (node, next) = next.await?;
        continues = matches!(&next.0, Message::Piece(piece) if piece.continues);
        turn = node + usize::from(!continues);
        match next {
            (Message::End(Ok(())), _) if nodes.len() > 1 => drop((nodes.remove(node), firsts.remove(node))),
            next => merged.send(next).await.ok()?,
        }
    }
    Some(())
}
