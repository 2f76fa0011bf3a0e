//! Makes deliveries to one sink of what its feed has.
//!
//! A delivery takes all that there is, up to a bound, and waits for no more unless the sink lingers. So a sink that is
//! slow to commit gets larger deliveries. The bookmark moves only to the end of a position.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::bookmark::{Bookmark, Control, Order};
use super::delivery::Delivery;
use super::feed::{Feed, without_removals};
use super::report::State;
use crate::catalog::{Destination, SinkMode};
use crate::connectors::Sink;
use crate::coordinator::engine::Engine;
use crate::coordinator::read::Reader;
use crate::coordinator::registry::Entry;
use crate::coordinator::subscription::Chunks;
use crate::data::Changes;
use crate::error::{Error, Result, SqlState};

/// A delivery may end at the first position after this many rows.
const ROUND_ROWS: usize = 256 << 10;
const REPAIR_POLL: Duration = Duration::from_millis(100);

/// Whether a sink that was made for `destination` has to stop, or to be made again.
pub fn is_outdated(control: &Control, destination: &Destination) -> bool {
    control.order != Order::Run || control.definition.destination().is_none_or(|it| it.options != destination.options)
}

pub struct Driver<'a> {
    engine: &'a Engine,
    bookmark: &'a Bookmark,
    destination: &'a Destination,
    sink: &'a mut dyn Sink,
    control: watch::Receiver<Control>,
    feed: Feed,
    delivery: Delivery,
    /// The changes up to here are committed, or in the delivery.
    read: u64,
    owes_snapshot: bool,
}

impl Driver<'_> {
    /// Goes on until there is an error, or the sink is outdated.
    pub async fn deliver(
        engine: &Arc<Engine>,
        bookmark: &Bookmark,
        to: &Destination,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        bookmark.report.send_modify(|report| report.is_prompt = sink.linger().is_zero());
        let prepared = bookmark.read(|place| place.prepared.clone());
        if prepared.is_some() {
            engine.consumers.save(&engine.storage)?;
        }
        let committed = sink.open(prepared.as_deref()).await?;
        if let Some(position) = committed.filter(|position| *position > engine.head.position()) {
            let why = format!("its destination is at position {position}, which this server has not reached");
            bookmark.fail(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, &why);
            return Ok(());
        }
        if let Some(position) = committed.filter(|position| engine.backups.is_lost(*position)) {
            let why = format!("its destination is at position {position}, which is after the backup that was restored");
            bookmark.fail(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, &why);
            return Ok(());
        }
        bookmark
            .report
            .send_if_modified(|it| matches!(it.state, State::Starting) && (it.state = State::Running, true).1);
        let (read, owes_snapshot) = bookmark.change(|place| {
            (place.prepared, place.through) = (None, place.through.max(committed.unwrap_or(0)));
            place.owes_snapshot &= committed.is_none();
            (place.through, place.owes_snapshot)
        });
        let (feed, control, delivery) = (
            Feed::open(engine, bookmark, Reader::Sink(bookmark.id)).await?,
            bookmark.control.subscribe(),
            Delivery::new(to),
        );
        let mut driver =
            Driver { engine, bookmark, destination: to, sink, control, feed, delivery, read, owes_snapshot };
        while driver.round().await? {}
        driver.commit().await
    }

    /// Says whether to go on.
    async fn round(&mut self) -> Result<bool> {
        let flush_through = self.control.borrow_and_update().flush_through;
        let sight = self.feed.look();
        if is_outdated(&self.control.borrow(), self.destination) {
            return Ok(false);
        }
        let ((mut end, mut failure), mut state) = (sight?, State::Running);
        let mut has_more = false;
        let must_net = self.destination.mode == SinkMode::Append && !self.feed.repaired_views().is_empty();
        if must_net && let Some(exact) = self.feed.newest_exact().await? {
            (end, failure) = self.feed.look()?;
            (has_more, end) = (end > exact, if end >= exact { exact } else { 0 });
        } else if must_net {
            (end, state) = (0, State::AwaitingRepair);
        }
        let is_due = |driver: &Self| if driver.owes_snapshot { end >= driver.read.max(1) } else { end > driver.read };
        if is_due(self) && self.destination.mode == SinkMode::Complete {
            end = if failure.is_none() { self.write_whole(end).await? } else { 0 };
        } else if is_due(self) {
            self.write_changes(end, must_net).await?;
        }

        let is_caught_up = self.read >= end && !has_more;
        let deadline = self.delivery.began.map(|began| began + self.sink.linger());
        let committed = self.bookmark.read(|place| (!place.owes_snapshot).then_some(place.through));
        let is_flushed =
            committed < Some(flush_through) && flush_through > 0 && (is_caught_up || self.read >= flush_through);
        if deadline.is_none_or(|deadline| deadline <= Instant::now()) || self.sink.is_full() || is_flushed {
            self.commit().await?;
        }
        let awaits_repair = matches!(state, State::AwaitingRepair);
        let (committed, lingers) =
            (self.bookmark.read(|it| (!it.owes_snapshot).then_some(it.through)), self.delivery.began.is_some());
        self.bookmark.report.send_modify(|report| {
            report.state = failure.filter(|_| is_caught_up).map_or(state, State::Paused);
            (report.committed, report.flushed) = (committed, flush_through);
            report.lingers_after = lingers.then(|| committed.unwrap_or(0));
        });
        if is_caught_up {
            let wake_at = [deadline.filter(|_| lingers), awaits_repair.then(|| Instant::now() + REPAIR_POLL)];
            let wake_at = wake_at.into_iter().flatten().min();
            tokio::select! {
                _ = self.feed.watch.changed() => {}
                _ = self.control.changed() => {}
                () = async { tokio::time::sleep_until(wake_at.unwrap_or_else(Instant::now).into()).await }, if wake_at.is_some() => {}
            }
        }
        Ok(true)
    }

    /// Writes the newest result, unless nothing has changed up to `end`. Returns the position that it is at then.
    async fn write_whole(&mut self, end: u64) -> Result<u64> {
        if !self.owes_snapshot && self.feed.scan(self.read, end).is_ok_and(|mut changes| changes.next().is_none()) {
            self.read = end;
            return Ok(end);
        }
        let (position, contents) = self.feed.contents().await?;
        self.sink.expect_result(position);
        self.delivery.begin(self.sink).await?;
        self.write_all(contents.chunks(), true).await?;
        (self.read, self.owes_snapshot) = (position, false);
        self.commit().await.map(|()| position)
    }

    /// Writes the snapshot, or else changes up to `end`, or to a position before it if there are many.
    async fn write_changes(&mut self, end: u64, must_net: bool) -> Result<()> {
        if self.owes_snapshot {
            // Only at `end` is a view that sheds known to be exact.
            let position = if must_net { end } else { self.read };
            self.write_all(self.feed.snapshot(position).await?, true).await?;
            (self.read, self.owes_snapshot) = (position, false);
            return Ok(());
        }
        let changes = self.feed.scan(self.read, end)?;
        if must_net {
            self.write_all(self.feed.net(changes)?, false).await?;
            self.read = end;
            return Ok(());
        }
        let (mut rows, mut last, mut reached) = (0, self.read, end);
        for chunk in changes {
            let chunk = chunk?;
            if rows >= ROUND_ROWS && chunk.first().position > last {
                reached = last;
                break;
            }
            (rows, last) = (rows + chunk.rows(), chunk.last().position);
            let changes = self.checked(self.feed.load(&chunk)?)?;
            self.delivery.push(self.sink, changes, &chunk.commits).await?;
        }
        self.delivery.flush(self.sink).await.map(|()| self.read = reached)
    }

    async fn write_all(&mut self, chunks: Chunks, is_snapshot: bool) -> Result<()> {
        for chunk in chunks {
            let changes = self.feed.load(&chunk?)?;
            let changes = if is_snapshot { without_removals(changes)? } else { self.checked(changes)? };
            self.delivery.push(self.sink, changes, &[]).await?;
        }
        self.delivery.flush(self.sink).await
    }

    fn checked(&self, changes: Changes) -> Result<Changes> {
        let Entry { definition, relation, .. } = &self.feed.entry;
        if changes.weights.is_some()
            && relation.history.erased_at() > self.read
            && !self.destination.takes_removals(definition)
        {
            return without_removals(changes);
        }
        if self.destination.mode == SinkMode::Append && changes.weights.iter().flatten().any(|weight| *weight < 0) {
            let (state, why) =
                (SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "it only appends, and a row was taken back");
            self.bookmark.fail(state, why);
            return Err(Error::new(state, why));
        }
        Ok(changes)
    }

    /// Ends the delivery, if one has begun, and moves the bookmark to what has been read.
    async fn commit(&mut self) -> Result<()> {
        let (position, owes_snapshot) = (self.read, self.owes_snapshot);
        let advance = |receipt| {
            self.bookmark.change(|it| (it.through, it.owes_snapshot, it.prepared) = (position, owes_snapshot, receipt));
        };
        let Delivery { began, rows, .. } = std::mem::replace(&mut self.delivery, Delivery::new(self.destination));
        let count = || self.bookmark.report.send_modify(|report| report.rows += rows);
        if began.is_some() {
            let receipt = self.sink.prepare(position).await?;
            let is_two_phase = receipt.is_some();
            if is_two_phase {
                advance(receipt);
                count();
                self.engine.consumers.save(&self.engine.storage)?;
            }
            self.sink.commit(position).await?;
            if !is_two_phase {
                count();
            }
        }
        advance(None);
        Ok(())
    }
}
