//! One run of a source, from the positions that are durable until it ends or is interrupted.
//!
//! Three tasks make a pipeline: the source reads, the dispatcher starts each piece's work on a thread, and the writer takes
//! the results in order into a draft. The draft commits when the last commit is durable and no piece is ready, so commits are
//! small when little comes, and large under a backlog. Each stage is bounded, so in the end the source waits.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::afar::{self, Deputy};
use super::dispatch::{Dispatched, LARGE_PIECE_BYTES, start};
use super::draft::Draft;
use super::frontier::Frontier;
use super::pace::{Advice, Pace};
use super::panicked;
use super::prepare::{Prepared, Preparer};
use super::tap::{Live, Phase, Tap};
use crate::catalog::{Definition, Reading};
use crate::cluster;
use crate::connectors::{Body, Failure, Guide, Member, Message, Piece, Position, Secrets};
use crate::coordinator::engine::Engine;
use crate::error::{Error, Result};
use crate::plan::NO_WATERMARK;
use crate::relations::{Progress, Relation};

/// How long a draft waits for more of a backlog, as a bulk commit costs a file.
const BULK_LINGER: Duration = Duration::from_millis(40);
/// The same while it may take no more. So a source that is ahead of another commits first, and a join has its rows before
/// those that refer to them.
const WAITING_LINGER: Duration = Duration::from_millis(1);
/// The same with only positions to commit.
const EMPTY_LINGER: Duration = Duration::from_millis(50);
/// How long past that it goes on taking pieces that are ready.
const OVERTIME: Duration = Duration::from_millis(5);

/// A member of the group that is run.
#[derive(Clone)]
pub struct Reader {
    pub definition: Arc<Definition>,
    pub reading: Reading,
    pub relation: Arc<Relation>,
    pub live: Arc<Live>,
    pub tap: Arc<Tap>,
    /// By column, whether it is decoded.
    pub used: Vec<bool>,
}

impl Reader {
    pub fn report(&self, group: &[Self], phase: Phase, error: Error) {
        let secrets = group.iter().fold(Secrets::default(), |all, member| all.and(member.tap.secrets.clone()));
        let error = secrets.hide(error);
        if self.live.state.lock().error.as_ref() != Some(&error) {
            let outlook = if phase == Phase::Failed { "has stopped" } else { "will try again" };
            tracing::warn!("source {} {outlook}: {error}", self.definition.name);
        }
        self.live.enter(phase, Some(error));
    }
}

pub async fn attempt(engine: &Arc<Engine>, readers: &[Reader], interrupt: &CancellationToken) -> Result<(), Failure> {
    let preparer = |reader: &Reader| Preparer::new(&reader.definition, &reader.used, reader.reading.zone).map(Arc::new);
    let preparers: Vec<Arc<Preparer>> = readers.iter().map(preparer).collect::<Result<_>>().map_err(Failure::Stop)?;
    let member = |Reader { tap, relation, live, .. }: &Reader| {
        live.state.lock().frontier = Frontier::default();
        let positions = relation.status.lock().intake.positions.clone();
        Member { source: tap.source.clone(), context: tap.context.clone(), positions }
    };
    let (members, advice) = (Vec::from_iter(readers.iter().map(member)), Arc::new(Advice::new(readers)));
    let (mut tasks, threads, first) = (JoinSet::new(), engine.lanes.threads(), &readers[0]);
    // A table's rows have to come here anyway, and so do those that draw from a sequence.
    let may_spread = first.definition.shape().indexes.is_empty() && first.definition.sequences().next().is_none();
    let others = || cluster::others().filter(|_| may_spread);
    let dispatched = if first.tap.abilities.is_divisible && others().count() > 0 {
        let run = (members[0].positions.clone(), advice.records_max(), threads);
        let afar = Vec::from_iter(others().map(|node| afar::run_on(node, preparers[0].clone(), run.clone())));
        let here = start(&mut tasks, (members, advice, true), preparers.clone(), threads, Vec::new());
        let (sender, merged) = mpsc::channel(cluster::nodes());
        tasks.spawn(afar::merge([here].into_iter().chain(afar).collect(), sender).map(drop));
        merged
    } else {
        let deputies =
            others().filter(|_| first.tap.abilities.can_reread).filter_map(|it| Deputy::new(it, &preparers[0]));
        start(&mut tasks, (members, advice, false), preparers.clone(), threads, deputies.collect())
    };

    let progress = readers.iter().map(|reader| reader.relation.status.lock().intake.progress).collect();
    let mut writer =
        Writer { engine, readers, draft: Draft::new(engine, &preparers), progress, due: None, in_flight: None };
    let outcome = interrupt.run_until_cancelled(writer.write(dispatched)).await.unwrap_or(Ok(()));
    tasks.shutdown().await;
    writer.draft.take();
    let landed = writer.land().await;
    outcome.and(landed)
}

/// In a group, a piece that cannot be applied stops only its own member.
fn confined(readers: &[Reader], member: usize, failure: Failure) -> Failure {
    match (failure, readers.get(member)) {
        (Failure::Stop(error), Some(reader)) if readers.len() > 1 => {
            reader.report(readers, Phase::Failed, error);
            Failure::start_over()
        }
        (failure, _) => failure,
    }
}

struct Writer<'a> {
    engine: &'a Arc<Engine>,
    readers: &'a [Reader],
    draft: Draft,
    /// By member, what the log will have once the draft has committed.
    progress: Vec<Progress>,
    /// When the draft is to commit, unless it has nothing.
    due: Option<Instant>,
    in_flight: Option<JoinHandle<Result<()>>>,
}

impl Writer<'_> {
    async fn write(&mut self, mut dispatched: mpsc::Receiver<Dispatched>) -> Result<(), Failure> {
        let (engine, readers, mut pace) = (self.engine, self.readers, Pace::new(self.readers));
        let ending = loop {
            let next = async {
                let (message, job) = dispatched.recv().await.ok_or_else(|| Error::internal("a run has no end"))?;
                let Some(job) = job else { return Ok((message, Prepared::default())) };
                let prepared = job.await.map_err(|failure| match &message {
                    Message::Piece(piece) => confined(readers, piece.member, failure),
                    _ => failure,
                })?;
                Ok((message, prepared))
            };
            match self.committing_during(next).await? {
                Ok((Message::End(outcome), _)) => break outcome,
                Ok((message, prepared)) => {
                    if let (Message::Piece(Piece { member, .. }), true) = (&message, prepared.was_work) {
                        if self.due.is_some() && pace.must_wait(readers, *member) {
                            self.commit_within(WAITING_LINGER);
                        }
                        self.committing_during(pace.admit(engine, readers, *member, prepared.records)).await?;
                    }
                    self.take(message, prepared).await?
                }
                Err(failure) => break Err(failure),
            }
        };
        if self.draft.is_open {
            return ending.and(Err(Failure::Stop(Error::internal("a source ended within a transaction"))));
        }
        if ending.is_ok() {
            self.committing_during(pace.settle()).await?;
            self.active().for_each(|member| self.note_progress(member, Progress::Finished));
        }
        self.land().await?;
        self.launch();
        self.land().await.and(ending)
    }

    /// Commits whenever it is time to, until `next` is ready and the draft has room for it.
    async fn committing_during<T>(&mut self, next: impl Future<Output = T>) -> Result<T, Failure> {
        let mut next = std::pin::pin!(next);
        loop {
            let (is_full, now) = (self.draft.is_full(), Instant::now());
            let due = self.due.filter(|_| !self.draft.is_open && self.in_flight.is_none());
            if due.is_some_and(|due| is_full || due + OVERTIME <= now) {
                self.launch();
                continue;
            }
            // A timer would round a time that has passed up to the next millisecond.
            let is_due = async {
                if let Some(due) = due.filter(|due| *due > now) {
                    tokio::time::sleep_until(due).await;
                }
            };
            tokio::select! {
                biased;
                Some(landed) = futures::future::OptionFuture::from(self.in_flight.as_mut()) => {
                    self.in_flight = None;
                    landed.map_err(panicked)??;
                }
                ready = &mut next, if !is_full => return Ok(ready),
                () = is_due, if due.is_some() => self.launch(),
            }
        }
    }

    fn launch(&mut self) {
        if self.due.take().is_some() {
            self.in_flight = Some(tokio::spawn(self.draft.take().commit()));
        }
    }

    async fn land(&mut self) -> Result<(), Failure> {
        let Some(commit) = &mut self.in_flight else { return Ok(()) };
        let landed = commit.await;
        self.in_flight = None;
        Ok(landed.map_err(panicked)??)
    }

    fn commit_within(&mut self, linger: Duration) {
        let due = Instant::now() + linger;
        self.due = Some(self.due.map_or(due, |known| known.min(due)));
    }

    /// The members that have not been stopped.
    fn active(&self) -> std::vec::IntoIter<usize> {
        Vec::from_iter((0..self.readers.len()).filter(|it| self.readers[*it].live.phase() != Phase::Failed)).into_iter()
    }

    fn note_progress(&mut self, member: usize, progress: Progress) {
        let matters = progress == Progress::Finished || self.readers[member].definition.event_time().is_some();
        if matters && std::mem::replace(&mut self.progress[member], progress) != progress {
            self.draft.advance(member).progress = Some(progress);
            self.commit_within(EMPTY_LINGER);
        }
    }

    fn connect(&mut self) {
        for member in self.active() {
            let live = &self.readers[member].live;
            live.enter(Phase::Running, None);
            let progress = live.state.lock().frontier.progress();
            self.note_progress(member, progress);
        }
    }

    async fn take(&mut self, message: Message, prepared: Prepared) -> Result<(), Failure> {
        let readers = self.readers;
        let reader =
            |member: usize| readers.get(member).ok_or_else(|| Failure::Stop(Error::internal("no such member")));
        match message {
            Message::Piece(piece) => self.take_piece(reader(piece.member)?, piece, prepared).await?,
            Message::Connected => self.connect(),
            Message::Trouble(error) => {
                self.active().for_each(|member| readers[member].report(readers, Phase::Retrying, error.clone()))
            }
            Message::Note(note) => readers.iter().for_each(|reader| reader.live.state.lock().note.clone_from(&note)),
            Message::Stop(member, error) => reader(member)?.report(readers, Phase::Failed, error),
            Message::Flush(reply) => {
                self.draft.when_durable(Box::new(move || _ = reply.send(())));
                self.commit_within(Duration::ZERO);
            }
            Message::End(_) => {}
        }
        self.engine.sources.announce();
        Ok(())
    }

    async fn take_piece(&mut self, reader: &Reader, mut piece: Piece, prepared: Prepared) -> Result<(), Failure> {
        let (member, phase) = (piece.member, reader.live.phase());
        let has_body = prepared.was_work || matches!(piece.body, Body::Truncate);
        self.draft.is_open = piece.continues;
        if let Some(on_durable) = piece.on_durable.take() {
            self.draft.when_durable(on_durable);
            self.commit_within(EMPTY_LINGER);
        }
        if phase == Phase::Failed {
            return Ok(());
        }
        let progress = {
            let mut state = reader.live.state.lock();
            state.frontier.note(
                &piece.partition,
                prepared.latest_us.unwrap_or(NO_WATERMARK),
                piece.backlog,
                prepared.records,
            );
            state.decoding += prepared.took;
            if piece.position == Position::Forgotten {
                state.frontier.forget(&piece.partition);
            }
            let is_behind = state.frontier.backlog() > 0;
            state.behind_since = is_behind.then(|| state.behind_since.unwrap_or_else(std::time::Instant::now));
            state.frontier.progress()
        };
        match phase {
            Phase::Running => self.note_progress(member, progress),
            _ if has_body => self.connect(),
            _ => {}
        }
        if has_body {
            let lingers = piece.bytes >= LARGE_PIECE_BYTES && !reader.live.is_drained();
            self.commit_within(if lingers { BULK_LINGER } else { Duration::ZERO });
        } else if piece.position != Position::Unchanged {
            self.commit_within(EMPTY_LINGER);
        }
        let added = self.draft.add(piece, prepared, reader.tap.abilities.is_exact).await;
        added.map_err(|failure| confined(self.readers, member, failure))
    }
}
