//! Every relation that is being kept, whether or not the catalog has it yet.

use std::collections::{BTreeMap, BTreeSet, VecDeque, btree_map};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::engine::now_us;
use super::sources::Live;
use super::subscription::Recent;
use crate::catalog::{Definition, RoleId, changed_concurrently};
use crate::error::{Error, Result, SqlState};
use crate::optimizer::Traffic;
use crate::plan::{Plan, RelationId};
use crate::relations::Relation;

const LATENCIES_KEPT: usize = 512;
const ROW_BYTES_GUESS: f64 = 50.0;
/// A stream's rate is an average that forgets at this pace.
const RATE_MEMORY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    /// A continuous query, which ends with its subscriber and is never saved.
    Temporary,
    /// Made by a transaction that is still open. Only that one sees it.
    Provisional,
    Committed,
}

#[derive(Clone)]
pub struct Entry {
    pub definition: Arc<Definition>,
    pub relation: Arc<Relation>,
    pub life: Life,
    pub activity: Arc<Activity>,
}

/// What has happened lately. A restart forgets it.
#[derive(Default)]
pub struct Activity {
    pub rows_rejected: AtomicU64,
    /// Those that a view which can shed has not.
    pub rows_kept: AtomicU64,
    /// Rows a second, as of that moment, and by how much the last commit's latest row was behind the clock.
    pub arrivals: Mutex<Option<(f64, Instant, Option<i64>)>>,
    pub latencies: Mutex<VecDeque<Latency>>,
    pub recent: Recent,
    /// It is on the priority lane, or is read there.
    pub is_urgent: AtomicBool,
    /// Some view has scanned it.
    pub is_read: AtomicBool,
    pub source: Arc<Live>,
    /// Whose it is for as long as no catalog says so.
    pub maker: OnceLock<RoleId>,
}

/// Of one commit that a view has taken in.
#[derive(Clone, Copy)]
pub struct Latency {
    pub at: Instant,
    /// From its arrival until it was durable, and until its effect was readable.
    pub to_log: Duration,
    pub total: Duration,
    /// If the view can shed.
    pub kept_rows: u64,
    pub shed_rows: u64,
}

impl Entry {
    /// How long its oldest change after one position and up to another has waited, if there is any.
    pub fn lag_ms(&self, after: u64, up_to: u64) -> Result<Option<f64>> {
        let oldest = self.relation.history.scan_retained(after, up_to, self.definition.shape()).0.next().transpose()?;
        Ok(oldest.map(|chunk| (now_us() - chunk.first().time_us) as f64 / 1000.0))
    }

    pub fn is_urgent(&self) -> bool {
        self.activity.is_urgent.load(SeqCst)
    }
}

impl Activity {
    pub fn rate(&self) -> f64 {
        self.arrivals.lock().map_or(0.0, |(rate, at, _)| rate * (-at.elapsed().div_duration_f64(RATE_MEMORY)).exp())
    }

    pub fn arrived(&self, rows: usize, skew_us: Option<i64>) {
        let rate = self.rate() + rows as f64 / RATE_MEMORY.as_secs_f64();
        *self.arrivals.lock() = Some((rate, Instant::now(), skew_us));
    }

    pub fn published(&self, latency: Latency) {
        self.rows_kept.fetch_add(latency.kept_rows, SeqCst);
        let mut latencies = self.latencies.lock();
        if latencies.len() == LATENCIES_KEPT {
            latencies.pop_front();
        }
        latencies.push_back(latency);
    }
}

#[derive(Default)]
pub struct Registry {
    entries: RwLock<BTreeMap<RelationId, Entry>>,
    /// Includes the views that want priority for their own sake.
    wanting: RwLock<BTreeSet<RelationId>>,
    /// How many are the transient views of consumers.
    transient: AtomicUsize,
}

impl Registry {
    pub fn get(&self, id: RelationId) -> Option<Entry> {
        self.entries.read().get(&id).cloned()
    }

    /// For a definition that was in a catalog a moment ago.
    pub fn entry_of(&self, definition: &Definition) -> Result<Entry> {
        self.get(definition.id).ok_or_else(|| dropped(definition))
    }

    /// The relations that feed `view`, directly or not.
    pub fn upstream(&self, view: &Definition) -> Result<BTreeMap<RelationId, Entry>> {
        let inputs = |view: &Definition| view.materialized().map(|it| [it.plan.relations(), it.plan.clocks()].concat());
        let (mut found, mut pending) = (BTreeMap::new(), inputs(view).unwrap_or_default());
        while let Some(id) = pending.pop() {
            if let btree_map::Entry::Vacant(place) = found.entry(id) {
                pending.extend(
                    inputs(&place.insert(self.get(id).ok_or_else(changed_concurrently)?).definition)
                        .into_iter()
                        .flatten(),
                );
            }
        }
        Ok(found)
    }

    pub fn name_of(&self, id: RelationId) -> String {
        self.get(id).map(|entry| entry.definition.full_name()).unwrap_or_default()
    }

    pub fn is_provisional(&self, id: RelationId) -> bool {
        self.get(id).is_some_and(|entry| entry.life == Life::Provisional)
    }

    pub fn is_broken(&self, id: RelationId) -> bool {
        self.get(id).is_none_or(|entry| entry.relation.status.lock().broken.is_some())
    }

    /// A stream's `expected_rate` stands until it has had that many rows for a while.
    pub fn traffic(&self, id: RelationId) -> Traffic {
        let Some(Entry { definition, relation, activity, .. }) = self.get(id) else { return Traffic::default() };
        let rows_in = relation.status.lock().rows_in as f64;
        let expected =
            definition.options.expected_rate.filter(|rate| rows_in < rate.max(1.0) * RATE_MEMORY.as_secs_f64());
        let bytes = relation.stores().first().map_or_else(|| relation.history.bytes(), |store| store.size_bytes());
        let only_grows = definition.traits().append_only;
        Traffic { rate: expected.unwrap_or_else(|| activity.rate()), rows: bytes as f64 / ROW_BYTES_GUESS, only_grows }
    }

    /// In order of creation.
    pub fn entries(&self) -> Vec<Entry> {
        self.entries.read().values().cloned().collect()
    }

    pub fn plans(&self) -> Vec<Arc<Plan>> {
        self.entries.read().values().filter_map(|it| Some(it.definition.materialized()?.plan.clone())).collect()
    }

    pub fn transient_views(&self) -> usize {
        self.transient.load(SeqCst)
    }

    pub fn wanting_priority(&self) -> Vec<Entry> {
        let wanting = self.wanting.read().clone();
        wanting.into_iter().filter_map(|id| self.get(id)).filter(|it| it.definition.wants_priority()).collect()
    }

    pub fn insert(&self, definition: Arc<Definition>, relation: Arc<Relation>, life: Life) -> Result<Entry> {
        let mut entries = self.entries.write();
        if !definition.scanned().iter().all(|input| entries.contains_key(input)) {
            return Err(changed_concurrently());
        }
        definition.scanned().iter().for_each(|input| entries[input].activity.is_read.store(true, SeqCst));
        self.wanting.write().extend(definition.wants_priority().then_some(definition.id));
        self.transient.fetch_add(definition.is_transient().into(), SeqCst);
        let entry = Entry { definition, relation, life, activity: Arc::default() };
        entries.insert(entry.definition.id, entry.clone());
        Ok(entry)
    }

    /// Records that the catalog now has this definition.
    pub fn commit(&self, definition: &Arc<Definition>) {
        self.wanting.write().extend(definition.wants_priority().then_some(definition.id));
        definition
            .scanned()
            .iter()
            .filter_map(|id| self.get(*id))
            .for_each(|it| it.activity.is_read.store(true, SeqCst));
        if let Some(entry) = self.entries.write().get_mut(&definition.id) {
            (entry.definition, entry.life) = (definition.clone(), Life::Committed);
        }
    }

    /// Removes and closes a relation, and the uncommitted views that read it, as dropped unless there is another
    /// reason. Returns the views among them.
    pub fn remove(&self, id: RelationId, why: Option<Error>) -> Vec<RelationId> {
        let mut entries = self.entries.write();
        let Some(why) = entries.get(&id).map(|entry| why.unwrap_or_else(|| dropped(&entry.definition))) else {
            return Vec::new();
        };
        let mut gone = BTreeSet::from([id]);
        for (later, entry) in entries.range(id + 1..).filter(|(_, entry)| entry.life != Life::Committed) {
            if entry.definition.scanned().iter().any(|input| gone.contains(input)) {
                gone.insert(*later);
            }
        }
        let removed: Vec<Entry> = gone.iter().filter_map(|id| entries.remove(id)).collect();
        drop(entries);
        self.transient.fetch_sub(removed.iter().filter(|entry| entry.definition.is_transient()).count(), SeqCst);
        self.wanting.write().retain(|id| !gone.contains(id));
        removed.iter().for_each(|entry| entry.relation.close(why.clone()));
        removed.iter().filter(|entry| entry.definition.materialized().is_some()).map(|it| it.definition.id).collect()
    }
}

pub fn dropped(definition: &Definition) -> Error {
    Error::new(SqlState::UNDEFINED_TABLE, format!("{} \"{}\" was dropped", definition.object_kind(), definition.name))
}
