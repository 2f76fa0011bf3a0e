//! Puts commits in order: each epoch is one write to the log, one sync and one position.
//!
//! An epoch takes every commit that is waiting, and waits for none. So one writer gets the disk's
//! latency, and many get its bandwidth. A writer that has the server to itself syncs on its own thread,
//! which spares it two hand-overs; otherwise the sequencer's thread does.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::engine::{Engine, Uncommitted, now_us, shutting_down};
use super::erasure::Erasure;
use super::index::NewTree;
use super::lanes::Room;
use super::locks::{InFlight, SessionId, TableLock};
use super::record::{Epoch, Write};
use super::repair::Repair;
use super::sources::{Ranges, Taken};
use super::stamp::stamp;
use crate::catalog::{Catalog, Edit, ObjectKind, changed_concurrently};
use crate::error::{AbortOnPanic, Error, Result, SqlState};
use crate::plan::RelationId;
use crate::relations::{Delta, Rows};
use crate::storage::{Segment, Wal};

/// An epoch takes no more commits once it has this much.
const EPOCH_BYTES: usize = 2 << 20;

pub struct Request {
    pub edits: Vec<Edit>,
    /// What the edits create, which must last until it is committed.
    pub created: Vec<Uncommitted>,
    #[expect(dead_code, reason = "they only have to last, too")]
    pub trees: Vec<NewTree>,
    /// With edits, the next writer must not start before they are in the catalog.
    pub locks: Vec<TableLock>,
    pub writes: Vec<Proposal>,
    /// Writes in flight that this transaction has read.
    pub beneath: Vec<Arc<InFlight>>,
    pub arrived: Instant,
    pub room: Room,
    pub repair: Option<Repair>,
    /// For an edit that erases.
    pub erasure: Option<Box<Erasure>>,
    pub taken: Vec<Taken>,
    /// For each write whose rows are only passing.
    pub ranges: Vec<Ranges>,
}

impl Default for Request {
    fn default() -> Self {
        let (edits, created, trees, locks, writes, beneath, room, repair, erasure, taken, ranges) = Default::default();
        Self {
            edits,
            created,
            trees,
            locks,
            writes,
            beneath,
            arrived: Instant::now(),
            room,
            repair,
            erasure,
            taken,
            ranges,
        }
    }
}

pub struct Proposal {
    pub relation: RelationId,
    pub rows: Rows,
    pub advance_to: Option<i64>,
    pub in_flight: Option<Arc<InFlight>>,
}

/// For each stream that got late rows: how many of this commit's, and the watermark that they were behind.
pub type Receipt = Vec<(RelationId, u64, i64)>;

type Waiting = (Request, oneshot::Sender<Result<Receipt>>);

pub struct Log {
    pub wal: Wal,
    pub time_us: i64,
    /// The segments that records since the last checkpoint name.
    pub segments: Vec<Arc<Segment>>,
}

#[derive(Default)]
pub struct Sequencer {
    /// Held from the choice of an epoch's position until the lane has it. None until recovery is done.
    pub log: Mutex<Option<Log>>,
    queue: Mutex<Queue>,
    turn: Condvar,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Waiting>,
    leader: Leader,
    last_session: SessionId,
    closed: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Leader {
    #[default]
    Nobody,
    Writer,
    Thread,
}

impl Request {
    /// Definitions, repairs and bulk rows get a position of their own.
    fn stands_alone(&self) -> bool {
        !self.edits.is_empty()
            || self.repair.is_some()
            || self.writes.iter().any(|write| !matches!(write.rows, Rows::Memory(_)))
    }

    fn bytes(&self) -> usize {
        self.writes.iter().map(|write| write.rows.bytes()).sum()
    }

    fn check(&mut self, engine: &Engine, catalog: &Catalog) -> Result<()> {
        self.erasure.iter_mut().try_for_each(|erasure| erasure.finish(engine))?;
        self.repair.iter().try_for_each(|repair| repair.check(engine))?;
        self.taken.iter().try_for_each(|taken| taken.check(catalog))?;
        self.ranges.iter().try_for_each(|ranges| ranges.check(&engine.registry))?;
        if self.beneath.iter().any(|writes| writes.failed.load(Relaxed)) {
            return Err(Error::new(SqlState::SERIALIZATION_FAILURE, "a commit that this one built on has failed")
                .with_hint("Run the transaction again."));
        }
        self.created.iter().try_for_each(|created| created.entry.relation.check_open())?;
        self.writes.iter().try_for_each(|write| catalog.get(write.relation).map(drop).ok_or_else(changed_concurrently))
    }
}

impl Sequencer {
    /// Gives the commit its place in the order. If it says so, the caller must then call [`Self::lead`].
    pub fn enqueue(&self, request: Request, session: SessionId) -> (oneshot::Receiver<Result<Receipt>>, bool) {
        let (reply, outcome) = oneshot::channel();
        let mut queue = self.queue.lock();
        let is_alone = std::mem::replace(&mut queue.last_session, session) == session && !request.stands_alone();
        if queue.closed {
            drop(queue);
            return (outcome, false);
        }
        queue.waiting.push_back((request, reply));
        let leads = queue.leader == Leader::Nobody && is_alone;
        if leads {
            queue.leader = Leader::Writer;
        } else if queue.leader == Leader::Nobody {
            queue.leader = Leader::Thread;
            self.turn.notify_one();
        }
        (outcome, leads)
    }

    pub fn lead(&self, engine: &Engine) {
        if let Some(mut log) = self.log.try_lock() {
            self.commit_next(engine, &mut log);
        }
        let mut queue = self.queue.lock();
        queue.leader = if queue.waiting.is_empty() { Leader::Nobody } else { Leader::Thread };
        if queue.leader == Leader::Thread {
            self.turn.notify_one();
        }
    }

    /// The sequencer's thread.
    pub fn run(&self, engine: &Engine) {
        loop {
            let mut queue = self.queue.lock();
            if queue.leader == Leader::Thread && queue.waiting.is_empty() {
                queue.leader = Leader::Nobody;
            }
            self.turn.wait_while(&mut queue, |queue| queue.leader != Leader::Thread && !queue.closed);
            if queue.closed && queue.waiting.is_empty() {
                return;
            }
            drop(queue);
            // When cores are short, this lets connections that are ready to commit join the epoch.
            std::thread::yield_now();
            self.commit_next(engine, &mut self.log.lock());
        }
    }

    /// Refuses new commits, and lets the thread end once it has done those that are waiting.
    pub fn close(&self) {
        self.queue.lock().closed = true;
        self.turn.notify_one();
    }

    fn next_group(&self) -> Vec<Waiting> {
        let waiting = &mut self.queue.lock().waiting;
        let Some(first) = waiting.pop_front() else { return Vec::new() };
        let mut bytes = if first.0.stands_alone() { EPOCH_BYTES } else { first.0.bytes() };
        let mut group = vec![first];
        while let Some(next) = waiting.pop_front_if(|(next, _)| bytes < EPOCH_BYTES && !next.stands_alone()) {
            bytes += next.0.bytes();
            group.push(next);
        }
        group
    }

    fn commit_next(&self, engine: &Engine, log: &mut Option<Log>) {
        let _guard = AbortOnPanic;
        let fail = |(request, reply): Waiting, error: Error| {
            for write in &request.writes {
                if let Some(writes) = &write.in_flight {
                    writes.failed.store(true, Relaxed);
                    engine.locks.land(write.relation, writes);
                }
            }
            drop(request);
            let _ = reply.send(Err(error));
        };
        let mut catalog = engine.catalog();
        let mut group = Vec::new();
        for mut waiting in self.next_group() {
            let edits = &waiting.0.edits;
            let edited = if edits.is_empty() { Ok(catalog.clone()) } else { catalog.with(edits).map(Arc::new) };
            match edited.and_then(|edited| waiting.0.check(engine, &edited).map(|()| edited)) {
                Ok(edited) => (catalog, ()) = (edited, group.push(waiting)),
                Err(error) => fail(waiting, error),
            }
        }
        let Some(arrived) = group.first().map(|(request, _)| request.arrived) else { return };

        let logged = log.as_mut().ok_or_else(shutting_down).and_then(|log| {
            engine.check_sound()?;
            let at = (log.wal.next_position(), log.time_us.max(now_us()));
            let (epoch, receipts) = compose(engine, &group, catalog, at)?;
            // Even an append that fails may leave its record behind.
            log.segments.extend(epoch.segments());
            log.wal.append(|record| epoch.encode(record))?;
            log.time_us = epoch.time_us;
            Ok((epoch, receipts))
        });
        match logged {
            Err(error) => group.into_iter().for_each(|waiting| fail(waiting, error.clone())),
            Ok((epoch, receipts)) => {
                let acknowledge =
                    |((request, reply), receipt): (Waiting, Receipt)| (reply.send(Ok(receipt)), request.room).1;
                let prepared = (group[0].0.repair.take(), group[0].0.erasure.take());
                engine.install(epoch, prepared, arrived, || group.into_iter().zip(receipts).map(acknowledge).collect());
            }
        }
    }
}

/// Joins what the requests write to each relation, and stamps it.
fn compose(engine: &Engine, group: &[Waiting], catalog: Arc<Catalog>, at: (u64, i64)) -> Result<(Epoch, Vec<Receipt>)> {
    let mut by_relation: BTreeMap<RelationId, Vec<(usize, &Proposal)>> = BTreeMap::new();
    for (index, (request, _)) in group.iter().enumerate() {
        request.writes.iter().for_each(|write| by_relation.entry(write.relation).or_default().push((index, write)));
    }
    let (mut writes, mut receipts) = (Vec::new(), vec![Receipt::new(); group.len()]);
    let taken = Vec::from_iter(group.iter().flat_map(|(request, _)| request.taken.iter().cloned()));
    for (id, proposals) in by_relation {
        let definition = catalog.get(id).ok_or_else(changed_concurrently)?.clone();
        let shape = definition.shape();
        let rows = match &proposals[..] {
            [(_, only)] => only.rows.clone(),
            _ => {
                let mut delta = Delta::new(shape, definition.object_kind() == ObjectKind::Stream, &engine.pool);
                let mut chunks = proposals.iter().flat_map(|(_, proposal)| proposal.rows.chunks());
                chunks.try_for_each(|chunk| delta.push(chunk.load_all(shape)?, shape))?;
                delta.finish_durably()?
            }
        };
        let status = engine.registry.entry_of(&definition)?.relation.status.lock().clone();
        let advance_to = proposals.iter().filter_map(|(_, proposal)| proposal.advance_to).max();
        let progress = taken.iter().filter(|it| it.relation == id).find_map(|it| it.advance.progress);
        let moves = (advance_to, progress.unwrap_or(status.intake.progress));
        let all = stamp(&definition, &status, &rows, moves, at)?;
        for (index, proposal) in proposals.iter().filter(|_| all.late_rows > 0) {
            let own = if proposals.len() == 1 { all } else { stamp(&definition, &status, &proposal.rows, moves, at)? };
            receipts[*index].extend((own.late_rows > 0).then_some((id, own.late_rows, status.watermark_us)));
        }
        let in_flight = proposals.iter().filter_map(|(_, proposal)| proposal.in_flight.clone()).collect();
        writes.push(Write { definition, rows, stamp: all, in_flight });
    }
    let edits = group.iter().flat_map(|(request, _)| request.edits.iter().cloned()).collect();
    let mend = group.iter().find_map(|(request, _)| request.repair.as_ref()).map(|it| (it.view(), it.mend.clone()));
    let ranges = group.iter().flat_map(|(request, _)| request.ranges.iter().cloned()).collect();
    let (position, time_us) = at;
    let epoch = Epoch { position, time_us, edits, catalog, writes, decisions: Vec::new(), mend, taken, ranges };
    Ok((Epoch { decisions: super::shedding::decide(engine, &epoch), ..epoch }, receipts))
}
