//! Runs sources.
//!
//! ```text
//! Source::run ─ pieces ─┬─ prepare ─┬─ in order ─ Draft ─ Sequencer: rows, positions and rejected records in one record
//!                       └─ prepare ─┘
//! ```
//!
//! The catalog alone says which sources run: the `supervisor` keeps a task for each group of them, and starts it over
//! whenever a member comes, goes or is altered. A `run` begins at the positions that are durable and has one commit in
//! flight at a time, so to stop it anywhere loses nothing.
//!
//! * Of one source: `tap` is its connector and what it is doing, and `frontier` how far its partitions are in event time.
//! * The way of a piece: `run`, `dispatch`, `prepare`, `pace`, `draft`, and for a table `merge`. `ranges` is `retention = '0'`.
//! * In a cluster: `afar` has the other nodes read and decode.
//! * For users: `statements`, `report`, and `ingest` for rows that come by HTTP.

mod afar;
mod dispatch;
mod draft;
mod frontier;
mod ingest;
mod merge;
mod pace;
mod prepare;
mod ranges;
mod report;
mod run;
mod statements;
mod supervisor;
mod tap;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

pub use self::afar::serve;
pub use self::ingest::Ingest;
pub use self::ranges::{Ranges, reread};
pub use self::report::{rejections, rows as report};
pub use self::supervisor::supervise;
pub use self::tap::Live;
use super::engine::Engine;
use super::registry::Entry;
use crate::catalog::{Catalog, Definition, changed_concurrently};
use crate::connectors::Positions;
use crate::error::{Error, Result};
use crate::plan::RelationId;
use crate::relations::{Advance, Intake};

pub struct Sources {
    /// Wakes the supervisor.
    stale: Notify,
    /// Wakes whoever waits for some source to get further.
    changed: watch::Sender<()>,
    /// Those whose DROP has committed, and that have yet to be removed from the other system. Checkpoints keep them.
    pub dropped: Mutex<Vec<Dropped>>,
    database: OnceLock<u64>,
    /// Requests with one idempotency key take turns, by the lock that it hashes to.
    deliveries: Vec<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Dropped {
    definition: Arc<Definition>,
    positions: Positions,
    #[serde(skip)]
    live: Arc<Live>,
}

/// What a commit says of a relation's source, beside the rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Taken {
    pub relation: RelationId,
    pub advance: Advance,
    /// The generation of the source that read it.
    #[serde(skip)]
    generation: Option<u32>,
}

impl Sources {
    pub fn new(dropped: Vec<Dropped>) -> Self {
        Self {
            stale: Notify::new(),
            changed: watch::Sender::new(()),
            dropped: dropped.into(),
            database: OnceLock::new(),
            deliveries: std::iter::repeat_with(Default::default).take(1024).collect(),
        }
    }

    /// The catalog has been edited, or a view has been started.
    pub fn refresh(&self) {
        self.stale.notify_one();
    }

    fn announce(&self) {
        self.changed.send_replace(());
    }

    /// For a relation whose DROP is being installed.
    pub fn note_dropped(&self, Entry { definition, relation, activity, .. }: Entry) {
        if definition.options.source.is_some() {
            let positions = relation.status.lock().intake.positions.clone();
            self.dropped.lock().push(Dropped { definition, positions, live: activity.source.clone() });
        }
    }

    /// A number that lasts for as long as any source has it.
    fn database(&self, catalog: &Catalog) -> u64 {
        let known = || catalog.definitions().find_map(|it| Some(it.options.source.as_ref()?.database));
        *self.database.get_or_init(|| known().unwrap_or_else(rand::random))
    }
}

impl Taken {
    /// For the sequencer: whether it was read as the relation is now to be read.
    pub fn check(&self, catalog: &Catalog) -> Result<()> {
        let source = catalog.get(self.relation).ok_or_else(changed_concurrently)?.options.source.as_ref();
        (source.map(|it| it.generation) == self.generation).then_some(()).ok_or_else(changed_concurrently)
    }

    /// `lateness_us` is that of the rows that came with it.
    pub fn apply(&self, engine: &Engine, position: u64, lateness_us: i64) {
        let Some(Entry { relation, .. }) = engine.registry.get(self.relation) else { return };
        let Advance { positions, rejections, .. } = &self.advance;
        let places = positions.iter().map(|(partition, place)| partition.len() + place.as_ref().map_or(0, String::len));
        engine.debt.add_bytes(places.chain(rejections.iter().map(|it| it.reason.len() + it.data.len())).sum());
        let mut status = relation.status.lock();
        let intake = Arc::make_mut(&mut status.intake);
        intake.apply(&self.advance, position);
        intake.lateness_us = intake.lateness_us.max(lateness_us);
    }
}

/// That of a relation which has just been made.
pub fn first_intake(definition: &Definition) -> Arc<Intake> {
    let positions = definition.options.source.as_ref().map_or_else(BTreeMap::new, |source| source.start.clone());
    Arc::new(Intake { positions, ..Intake::default() })
}

/// A connector has a bug.
fn panicked(error: tokio::task::JoinError) -> crate::connectors::Failure {
    crate::connectors::Failure::Stop(Error::internal(error))
}
