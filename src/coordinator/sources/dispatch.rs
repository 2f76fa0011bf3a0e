//! The first two stages of a run: the source reads, and each piece's work is started on a thread, here or on another node.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinSet, spawn_blocking};

use super::afar::Deputy;
use super::panicked;
use super::prepare::{Prepared, Preparer};
use crate::connectors::{Body, Failure, Feed, Guide, Member, Message, Piece};
use crate::error::Error;

/// What a piece counts for, at most, against those in transit.
const PIECE_BYTES: usize = 1 << 20;
pub const LARGE_PIECE_BYTES: usize = PIECE_BYTES / 8;
const PIECES_MAX: usize = 256;

/// Work that is under way. It holds its piece's share of the room.
pub type Job = BoxFuture<'static, Result<Prepared, Failure>>;

pub type Dispatched = (Message, Option<Job>);

/// Runs the first of `members`, perhaps on this node's share of its partitions, with so many `threads` on each node.
pub fn start(
    tasks: &mut JoinSet<()>,
    (members, guide, is_divided): (Vec<Member>, Arc<dyn Guide>, bool),
    preparers: Vec<Arc<Preparer>>,
    threads: usize,
    deputies: Vec<Deputy>,
) -> mpsc::Receiver<Dispatched> {
    let ((sender, messages), (to_writer, dispatched)) = (mpsc::channel(2), mpsc::channel(PIECES_MAX));
    let source = members[0].source.clone();
    let feed = Feed::new(members, sender.clone(), guide).divided_if(is_divided);
    tasks.spawn(async move {
        let outcome = std::panic::AssertUnwindSafe(source.run(feed)).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err(Failure::Stop(Error::internal("the connector panicked"))));
        let _ = sender.send(Message::End(outcome)).await;
    });
    tasks.spawn(dispatch(messages, to_writer, preparers, threads, deputies).map(drop));
    dispatched
}

async fn dispatch(
    mut messages: mpsc::Receiver<Message>,
    writer: mpsc::Sender<Dispatched>,
    preparers: Vec<Arc<Preparer>>,
    threads: usize,
    mut deputies: Vec<Deputy>,
) -> Option<()> {
    let room = Arc::new(Semaphore::new((2 * threads + 2) * (1 + deputies.len()) * PIECE_BYTES));
    let threads = Arc::new(Semaphore::new(threads));
    // By deputy, and last for this node: the bytes in bulk that it has had.
    let mut had = vec![0; deputies.len() + 1];
    loop {
        let (mut message, mut job) = (messages.recv().await?, None);
        if let Message::Piece(piece @ Piece { body: Body::Work(_), .. }) = &mut message
            && let Some(preparer) = preparers.get(piece.member).cloned()
            && let Body::Work(work) = std::mem::replace(&mut piece.body, Body::Nothing)
        {
            let share = room.clone().acquire_many_owned(piece.bytes.min(PIECE_BYTES) as u32).await.ok()?;
            let (partition, is_bulk) = (piece.partition.clone(), piece.bytes >= LARGE_PIECE_BYTES && piece.backlog > 0);
            let turn = (0..had.len()).min_by_key(|at| had[*at])?;
            had[turn] += if is_bulk { piece.bytes } else { 0 };
            let deputy = deputies.get_mut(turn).filter(|deputy| is_bulk && deputy.is_able());
            let afar = deputy.zip(piece.portable.take()).map(|(it, range)| it.prepare(partition.clone(), range));
            let thread = if afar.is_none() { Some(threads.clone().acquire_owned().await.ok()?) } else { None };
            let started = spawn_blocking(move || {
                let prepared = afar.and_then(|answer| answer());
                (prepared.map_or_else(|| preparer.prepare(work, &partition, is_bulk), Ok), thread).0
            });
            job = Some(started.map(move |done| (done.map_err(panicked)?, share).0).boxed());
        }
        writer.send((message, job)).await.ok()?;
    }
}
