//! How far a consumer is, and the hold on what it has yet to deliver.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};

use bytesize::ByteSize;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::queue::Queue;
use super::report::Report;
use crate::catalog::{Definition, ObjectKind, SinkMode};
use crate::coordinator::engine::Engine;
use crate::coordinator::registry::Entry;
use crate::error::{Error, SqlState};
use crate::plan::RelationId;
use crate::relations::{Hold, Relation};

/// What is saved of a bookmark.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The position before the consumer was made, at which its snapshot is.
    pub start: u64,
    pub owes_snapshot: bool,
    /// The changes up to here are delivered, but for the positions that are `unacknowledged`.
    pub through: u64,
    pub unacknowledged: BTreeSet<u64>,
    /// The receipt for the last delivery, if its commit may not have finished.
    pub prepared: Option<Vec<u8>>,
    /// Why it has stopped for good.
    pub failure: Option<(SqlState, String)>,
}

impl Place {
    /// Everything up to here is delivered.
    pub fn position(&self) -> u64 {
        self.unacknowledged.first().map_or(self.through, |first| first - 1)
    }

    pub fn failure(&self) -> Option<Error> {
        let (state, message) = self.failure.as_ref()?;
        Some(Error::new(*state, message).with_hint("Drop it and create it again."))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Run,
    /// It has failed.
    Halt,
    /// The server is stopping.
    Stop,
    Remove,
}

/// What a consumer is told. Any change wakes it.
#[derive(Clone)]
pub struct Control {
    pub definition: Arc<Definition>,
    pub order: Order,
    /// No delivery that has changes up to here is to linger.
    pub flush_through: u64,
}

pub struct Bookmark {
    pub id: RelationId,
    pub followed: Arc<Relation>,
    pub control: watch::Sender<Control>,
    pub report: watch::Sender<Report>,
    /// For a sink: closed when its thread has let go of the engine.
    pub thread_ended: Mutex<Option<mpsc::Receiver<()>>>,
    /// For a named subscription. It is locked before `place`.
    pub queue: Mutex<Queue>,
    place: Mutex<(Place, Option<Hold>)>,
    /// Rather than whole results.
    delivers_changes: bool,
}

impl Bookmark {
    pub fn new(definition: &Arc<Definition>, followed: &Entry, saved: Option<Place>, start: u64) -> Arc<Self> {
        let (is_sink, delivers_changes) =
            (definition.destination().is_some(), definition.sink_mode() != Some(SinkMode::Complete));
        let place = saved.unwrap_or_else(|| {
            let place = Place { start, through: start, ..Place::default() };
            match followed.definition.object_kind() {
                _ if definition.consumer().is_some_and(|consumer| !consumer.snapshot) => place,
                // Its rows have positions of their own, so they need not all come in one delivery.
                ObjectKind::Stream if delivers_changes => {
                    Place { through: followed.relation.history.expired_through().min(start), ..place }
                }
                _ => {
                    let unacknowledged = BTreeSet::from_iter((!is_sink && start > 0).then_some(start));
                    Place { owes_snapshot: true, unacknowledged, ..place }
                }
            }
        });
        let order = if place.failure.is_some() { Order::Halt } else { Order::Run };
        let bookmark = Self {
            id: definition.id,
            followed: followed.relation.clone(),
            control: watch::Sender::new(Control { definition: definition.clone(), order, flush_through: 0 }),
            report: watch::Sender::default(),
            thread_ended: Mutex::default(),
            queue: Mutex::new(Queue::new(&place)),
            place: Mutex::new((place, None)),
            delivers_changes,
        };
        bookmark.change(|_| ());
        Arc::new(bookmark)
    }

    pub fn definition(&self) -> Arc<Definition> {
        self.control.borrow().definition.clone()
    }

    /// See [`History::follow`](crate::relations::History::follow). A sink that can take no removals has no use for what
    /// a stream was before an erasure.
    pub fn began(&self, Entry { definition: followed, .. }: &Entry) -> u64 {
        let only_adds = self.definition().destination().is_some_and(|to| !to.takes_removals(followed));
        if only_adds && followed.object_kind() == ObjectKind::Stream {
            u64::MAX
        } else {
            self.read(|place| place.start)
        }
    }

    pub fn place(&self) -> Place {
        self.read(Place::clone)
    }

    pub fn read<T>(&self, read: impl FnOnce(&Place) -> T) -> T {
        read(&self.place.lock().0)
    }

    /// Changes the place, and moves the hold with it. A consumer's own view forgets at once what is delivered.
    pub fn change<T>(&self, change: impl FnOnce(&mut Place) -> T) -> T {
        let holds_history = self.definition().holds_history();
        let ((place, hold), history) = (&mut *self.place.lock(), &self.followed.history);
        let (outcome, after) = (change(place), if place.owes_snapshot { 0 } else { place.position() });
        *hold = (holds_history && place.failure.is_none()).then(|| history.hold(after));
        if self.has_own_history() {
            history.expire_through(after);
        }
        outcome
    }

    /// Whether nothing else has any use for the history.
    fn has_own_history(&self) -> bool {
        self.followed.id == self.id && (self.delivers_changes || !self.followed.stores().is_empty())
    }

    pub fn flush_through(&self, position: u64) {
        self.control.send_modify(|control| control.flush_through = control.flush_through.max(position));
    }

    /// Stops it for good, and lets its history go.
    pub fn fail(&self, state: SqlState, why: &str) {
        let definition = self.definition();
        let message = format!("{} \"{}\" has stopped: {why}", definition.object_kind(), definition.name);
        tracing::error!("{message}");
        self.change(|place| place.failure = Some((state, message)));
        self.control.send_if_modified(|it| it.order == Order::Run && (it.order = Order::Halt, true).1);
    }

    /// The size of the changes since it was made that it has yet to deliver.
    pub fn lag_bytes(&self) -> u64 {
        let after = self.read(|place| place.position().max(place.start));
        if self.definition().holds_history() { self.followed.history.bytes_after(after) } else { 0 }
    }

    pub fn supervise(&self, engine: &Engine) {
        let (history, max_bytes) =
            (&self.followed.history, self.definition().consumer().map_or(0, |it| it.max_lag_bytes));
        if self.read(|place| place.failure.is_some()) {
            if self.has_own_history() && history.expire_through(engine.head.position()) {
                engine.checkpointer.disk_can_be_freed();
            }
            return;
        }
        if self.has_own_history() && history.take_freed_disk() {
            engine.checkpointer.disk_can_be_freed();
        }
        let lag_bytes = if history.bytes() > max_bytes / 2 { self.lag_bytes() } else { 0 };
        // One that is behind only because its delivery lingers is first told to end that.
        let Report { lingers_after, .. } = *self.report.borrow();
        let is_told = lingers_after.is_none_or(|after| self.control.borrow().flush_through > after);
        if lag_bytes > max_bytes && is_told {
            let why = format!("it fell more than its max_lag of {} behind", ByteSize(max_bytes).display().si());
            self.fail(SqlState::SNAPSHOT_TOO_OLD, &why);
        } else if lag_bytes > max_bytes / 2 {
            self.flush_through(engine.lanes.exact.publisher.gate.position());
        }
    }
}
