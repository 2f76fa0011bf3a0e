//! One source: its connector, and what it is doing. None of this is durable.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::frontier::Frontier;
use crate::catalog::{Definition, ObjectKind, Reading};
use crate::connectors::{Abilities, Connectors, Secrets, Settings, Source, SourceContext};
use crate::error::{Error, Result};

/// A connector that has read its options.
pub struct Tap {
    pub source: Arc<dyn Source>,
    pub context: SourceContext,
    pub abilities: Abilities,
    pub secrets: Secrets,
    pub shown: BTreeMap<String, String>,
    given: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Live {
    tap: Mutex<Option<Arc<Tap>>>,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub phase: Phase,
    /// That of the definition which the phase is about.
    pub generation: Option<u32>,
    /// Why it is retrying or has failed, or could not be removed.
    pub error: Option<Error>,
    pub note: Option<String>,
    pub frontier: Frontier,
    /// The time that its pieces have taken in all.
    pub decoding: Duration,
    /// Since when it has had a backlog.
    pub behind_since: Option<Instant>,
    /// The sources that it meets in a view.
    pub peers: Vec<std::sync::Weak<Live>>,
    /// Ends the attempt that is running.
    pub interrupt: tokio_util::sync::CancellationToken,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Starting,
    Running,
    Paused,
    Retrying,
    Failed,
    Finished,
    Removed,
}

pub fn reading(definition: &Definition) -> Result<&Reading> {
    definition.options.source.as_ref().ok_or_else(|| Error::internal("a source has no connector"))
}

/// The columns that a record may give.
pub fn given_columns(definition: &Definition) -> Vec<usize> {
    definition.visible().into_iter().filter(|column| definition.columns[*column].generated.is_none()).collect()
}

pub fn context_of(definition: &Definition) -> SourceContext {
    let (given, source) = (given_columns(definition), definition.options.source.as_ref());
    let primary = definition.keys().iter().find(|key| key.primary);
    SourceContext {
        id: definition.id,
        database: source.map_or(0, |source| source.database),
        columns: given.iter().map(|it| definition.columns[*it].column.clone()).collect(),
        has_default: given.iter().map(|it| definition.columns[*it].has_default()).collect(),
        is_table: definition.object_kind() == ObjectKind::Table,
        key: primary.and_then(|key| key.columns.iter().map(|column| given.binary_search(column).ok()).collect()),
        zone: source.map_or(crate::data::Zone::UTC, |source| source.zone),
        follow: source.is_none_or(|source| source.follow),
        logs_ranges: definition.logs_ranges(),
    }
}

impl Tap {
    pub fn new(connectors: &Connectors, definition: &Definition) -> Result<Arc<Self>> {
        let (Reading { connector, given, .. }, context) = (reading(definition)?, context_of(definition));
        let settings = Settings::new(connector, given.clone()).with_secrets(definition.options.secrets.keys());
        let source = connectors.source(&settings, &context)?;
        let (abilities, secrets, shown) = (source.abilities(), settings.secrets(), settings.shown());
        Ok(Arc::new(Self { source, context, abilities, secrets, shown, given: given.clone() }))
    }
}

impl Live {
    /// The connector is kept for as long as it fits, as it may hold something, such as a port.
    pub(super) fn tap(&self, connectors: &Connectors, definition: &Definition) -> Result<Arc<Tap>> {
        let (mut tap, given) = (self.tap.lock(), &reading(definition)?.given);
        let fits = |tap: &Arc<Tap>| tap.given == *given && tap.context.columns.len() == given_columns(definition).len();
        match tap.take().filter(fits) {
            Some(kept) => Ok(tap.insert(kept).clone()),
            None => Ok(tap.insert(Tap::new(connectors, definition)?).clone()),
        }
    }

    pub(super) fn keep(&self, tap: Option<Arc<Tap>>) {
        *self.tap.lock() = tap;
    }

    pub(super) fn enter(&self, phase: Phase, error: Option<Error>) {
        let mut state = self.state.lock();
        (state.phase, state.error) = (phase, error);
    }

    pub(super) fn phase(&self) -> Phase {
        self.state.lock().phase
    }

    /// Whether it is connected, and has nothing waiting.
    pub fn is_drained(&self) -> bool {
        let state = self.state.lock();
        state.phase == Phase::Running && state.frontier.backlog() == 0
    }

    /// About how many rows it has waiting, and the time that it has spent decoding.
    pub fn effort(&self) -> (f64, Duration) {
        let counts_records = self.tap.lock().as_ref().is_some_and(|tap| tap.abilities.counts_records);
        let State { frontier, decoding, .. } = &*self.state.lock();
        (frontier.backlog() as f64 * if counts_records { 1.0 } else { frontier.rows_a_unit() }, *decoding)
    }

    /// Has its run start over, which lets go of the locks of its tables.
    pub fn interrupt(&self) {
        self.state.lock().interrupt.cancel();
    }
}
