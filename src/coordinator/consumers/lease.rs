//! One connection's share of a named subscription: SUBSCRIBE takes positions from its queue, and ACK settles them.
//!
//! Only a position whose rows have all been sent can be acknowledged. The others go back to the queue when the SUBSCRIBE
//! ends early, the connection subscribes again, or it closes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::SchemaRef;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::bookmark::{Bookmark, Control, Order};
use super::feed::{Feed, without_removals};
use super::queue::Taken;
use crate::catalog::{Definition, ObjectKind};
use crate::coordinator::engine::{Engine, shutting_down};
use crate::coordinator::prepared::subscription_columns;
use crate::coordinator::read::Reader;
use crate::coordinator::subscription::Chunks;
use crate::coordinator::transaction::blocking;
use crate::coordinator::{Batch, Rows, RowsTag, Session};
use crate::data::{batch_of, schema_of};
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;
use crate::sql::Namespace;
use crate::sql::statement::{Name, Subscribe};

const UNACKNOWLEDGED_MAX: usize = 100_000;

struct Lease {
    bookmark: Arc<Bookmark>,
    /// Rows that have been written to the connection.
    sent: Arc<AtomicU64>,
    state: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// Each position, in the order taken, with the count that `sent` has once it is all sent.
    positions: VecDeque<(u64, u64)>,
    /// They have gone back to the queue. Those that were sent can still be acknowledged.
    has_ended: bool,
}

/// A session's newest lease on each subscription.
#[derive(Default)]
pub struct Leases(BTreeMap<RelationId, Arc<Lease>>);

/// An ACK that waits for its transaction to commit.
pub struct Acknowledgement(Arc<Lease>, Vec<u64>);

impl Lease {
    fn end(&self) {
        let mut held = self.state.lock();
        if !std::mem::replace(&mut held.has_ended, true) {
            self.bookmark.queue.lock().give_back(&self.bookmark, held.positions.iter().map(|it| it.0));
        }
    }

    fn acknowledge(&self, positions: &[u64]) {
        let mut held = self.state.lock();
        held.positions.retain(|(position, _)| positions.binary_search(position).is_err());
        self.bookmark.queue.lock().acknowledge(&self.bookmark, positions);
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        self.0.values().for_each(|lease| lease.end());
    }
}

impl Acknowledgement {
    /// Returns once they are durable.
    pub async fn commit(all: Vec<Self>, engine: &Arc<Engine>) -> Result<()> {
        if all.is_empty() {
            return Ok(());
        }
        all.iter().for_each(|Self(lease, positions)| lease.acknowledge(positions));
        let engine = engine.clone();
        blocking(move || engine.consumers.save(&engine.storage)).await
    }
}

impl Session {
    pub(in crate::coordinator) async fn subscribe_by_name(
        &mut self,
        statement: &Subscribe,
        subscription: &Definition,
    ) -> Result<Rows> {
        if !statement.options.is_empty() || statement.after.is_some() || statement.up_to.is_some() {
            let hint = "It goes on from what has been acknowledged, and takes only LIMIT.";
            return Err(Error::unsupported("WITH, AFTER or UP TO on a named subscription", hint));
        }
        let uncommitted =
            || Error::unsupported("using a subscription in the transaction that made it", "COMMIT first.");
        let bookmark = self.engine.consumers.get(subscription.id).ok_or_else(uncommitted)?;
        let (sent, state) = Default::default();
        let lease = Arc::new(Lease { bookmark: bookmark.clone(), sent, state });
        self.leases.0.insert(subscription.id, lease.clone()).inspect(|earlier| earlier.end());

        let columns = subscription_columns(subscription.plain_columns());
        let taker = Taker {
            feed: Feed::open(&self.engine, &bookmark, Reader::Role(self.role(&self.engine.catalog()))).await?,
            control: bookmark.control.subscribe(),
            schema: schema_of(&columns),
            limit: statement.limit.unwrap_or(u64::MAX),
            rows: 0,
            sending: None,
            is_finished: false,
            lease,
        };
        let batches = futures::stream::try_unfold(taker, async |mut it| Ok(it.next().await?.map(|batch| (batch, it))));
        Ok(Rows { columns, batches: batches.boxed(), tag: RowsTag::Counted("SELECT") })
    }

    /// Returns how many positions it acknowledges.
    pub(in crate::coordinator) fn acknowledge(
        &mut self,
        name: &Name,
        up_to: Option<u64>,
        namespace: &Namespace,
    ) -> Result<usize> {
        let lease = self.leases.0.get(&namespace.get_kind(ObjectKind::Subscription, name)?.id).ok_or_else(|| {
            let message = format!("this connection has not subscribed to \"{}\"", name.name);
            Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint("Acknowledge changes on the connection that got them.")
        })?;
        let (held, sent) = (lease.state.lock(), lease.sent.load(Relaxed));
        let whole = held.positions.iter().take_while(|(_, rows)| *rows <= sent).map(|(position, _)| *position);
        let mut positions = Vec::from_iter(whole.filter(|position| *position <= up_to.unwrap_or(u64::MAX)));
        positions.sort_unstable();
        let count = positions.len();
        self.transaction.acknowledgements.push(Acknowledgement(lease.clone(), positions));
        Ok(count)
    }
}

/// The rows of one SUBSCRIBE.
struct Taker {
    lease: Arc<Lease>,
    feed: Feed,
    control: watch::Receiver<Control>,
    schema: SchemaRef,
    limit: u64,
    /// How many it has given.
    rows: u64,
    sending: Option<Sending>,
    /// It has reached its LIMIT.
    is_finished: bool,
}

struct Sending {
    position: u64,
    chunks: std::iter::Peekable<Chunks>,
    is_snapshot: bool,
    rows_before: u64,
}

impl Drop for Taker {
    fn drop(&mut self) {
        if !self.is_finished {
            self.lease.end();
        }
    }
}

impl Taker {
    async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            if self.sending.is_some() {
                match self.next_of_position()? {
                    Some(batch) => return Ok(Some(batch)),
                    None => continue,
                }
            }
            self.is_finished = self.rows >= self.limit;
            if self.is_finished {
                return Ok(None);
            }
            tokio::task::coop::consume_budget().await;
            let (position, chunks, is_snapshot) = match self.take()? {
                Some(Taken::Snapshot(position)) => (position, self.feed.snapshot(position).await?, true),
                Some(Taken::Changes(position, chunks)) => (position, Box::new(chunks.into_iter().map(Ok)) as _, false),
                None => {
                    tokio::select! { _ = self.feed.watch.changed() => {}, _ = self.control.changed() => {} }
                    continue;
                }
            };
            self.sending = Some(Sending { position, chunks: chunks.peekable(), is_snapshot, rows_before: self.rows });
        }
    }

    fn take(&mut self) -> Result<Option<Taken>> {
        let (bookmark, Control { definition, order, .. }) =
            (&self.lease.bookmark, self.control.borrow_and_update().clone());
        let (name, mut held) = (&definition.name, self.lease.state.lock());
        let unusable = |why: &str| Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, format!("{why} \"{name}\""));
        match order {
            _ if let Some(error) = bookmark.read(|place| place.failure()) => return Err(error),
            Order::Stop => return Err(shutting_down()),
            Order::Remove => {
                return Err(Error::new(SqlState::UNDEFINED_TABLE, format!("subscription \"{name}\" was dropped")));
            }
            _ if held.has_ended => return Err(unusable("this connection has subscribed again to")),
            _ if held.positions.len() >= UNACKNOWLEDGED_MAX => {
                let message =
                    format!("this connection has {UNACKNOWLEDGED_MAX} unacknowledged positions of \"{name}\"");
                return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                    .with_hint("Read with a cursor or a LIMIT, and ACK as you go."));
            }
            _ => {}
        }
        let (end, failure) = self.feed.look()?;
        let taken = bookmark.queue.lock().take(bookmark, &self.feed, end)?;
        match &taken {
            Some(Taken::Snapshot(position) | Taken::Changes(position, _)) => {
                held.positions.push_back((*position, u64::MAX));
            }
            None => failure.map_or(Ok(()), Err)?,
        }
        Ok(taken)
    }

    /// None for a chunk that has no rows.
    fn next_of_position(&mut self) -> Result<Option<Batch>> {
        let Some(Sending { position, chunks, is_snapshot, rows_before }) = &mut self.sending else { return Ok(None) };
        let changes = chunks.next().map(|chunk| self.feed.load(&chunk?)).transpose()?;
        let changes = changes.map(|it| if *is_snapshot { without_removals(it) } else { Ok(it) }).transpose()?;
        let (position, count) = (*position, changes.as_ref().map_or(0, |it| it.len() as u64));
        self.rows += count;
        self.lease.bookmark.report.send_modify(|report| report.rows += count);
        if chunks.peek().is_none() {
            if self.rows == *rows_before {
                self.lease.acknowledge(&[position]);
            } else if let Some((_, rows)) = self.lease.state.lock().positions.back_mut() {
                *rows = self.rows;
            }
            self.sending = None;
        }
        let Some(changes) = changes.filter(|changes| !changes.is_empty()) else { return Ok(None) };
        let numbers = [Int64Array::from_value(position as i64, changes.len()), changes.weight_array()];
        let columns = numbers.map(|it| Arc::new(it) as ArrayRef).into_iter().chain(changes.rows.columns().to_vec());
        Ok(Some(Batch::counted(batch_of(&self.schema, columns.collect(), changes.len())?, &self.lease.sent)))
    }
}
