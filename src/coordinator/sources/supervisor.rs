//! Keeps a task for each group of sources, as the catalog has them.
//!
//! A group's tasks follow one another: each begins only when the last has ended, and first removes the members that have
//! been dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::run::{Reader, attempt};
use super::tap::{Phase, Tap, reading};
use super::{Dropped, ranges};
use crate::catalog::Definition;
use crate::connectors::{Backoff, Failure};
use crate::coordinator::engine::Engine;
use crate::coordinator::registry::Entry;
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;
use crate::relations::Progress;

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Alone(RelationId),
    Group { connector: String, name: String, follow: bool },
}

#[derive(Default)]
struct Group {
    members: Vec<Reader>,
    dropped: Vec<(Dropped, Result<Arc<Tap>>)>,
}

struct Task {
    /// Each member, its generation, and the columns that it decodes.
    members: Vec<(RelationId, u32, Vec<bool>)>,
    dropped: BTreeSet<RelationId>,
    stop: CancellationToken,
    handle: JoinHandle<()>,
}

/// Returns once `shutdown` has been asked for and every source has stopped.
pub async fn supervise(engine: Arc<Engine>, shutdown: CancellationToken) {
    let mut tasks = BTreeMap::<Key, Task>::new();
    loop {
        let (groups, mut due) = (groups(&engine), Vec::new());
        tasks.retain(|key, task| groups.contains_key(key) || (task.stop.cancel(), !task.handle.is_finished()).1);
        for (key, group) in groups {
            let members = group.members.iter().map(|it| (it.definition.id, it.reading.generation, it.used.clone()));
            let members = Vec::from_iter(members);
            let dropped = BTreeSet::from_iter(group.dropped.iter().map(|(it, _)| it.definition.id));
            let fits =
                |task: &Task| !task.stop.is_cancelled() && task.members == members && dropped.is_subset(&task.dropped);
            if !tasks.get(&key).is_some_and(fits) {
                // All of them, before any reads: those that meet in a view wait for one another from the start.
                group.mark();
                due.push((key, group, members, dropped));
            }
        }
        introduce_peers(&engine);
        for (key, group, members, dropped) in due {
            let (last, stop) = (tasks.remove(&key), shutdown.child_token());
            last.iter().for_each(|last| last.stop.cancel());
            let handle = tokio::spawn(tend(engine.clone(), group, last.map(|last| last.handle), stop.clone()));
            tasks.insert(key, Task { members, dropped, stop, handle });
        }
        engine.sources.announce();
        if shutdown.run_until_cancelled(engine.sources.stale.notified()).await.is_none() {
            break;
        }
    }
    futures::future::join_all(tasks.into_values().map(|task| task.handle)).await;
}

fn groups(engine: &Engine) -> BTreeMap<Key, Group> {
    let key = |definition: &Definition, tap: Option<&Arc<Tap>>| match definition
        .options
        .source
        .as_ref()
        .zip(tap.and_then(|tap| tap.abilities.group.clone()))
    {
        Some((source, name)) => Key::Group { connector: source.connector.clone(), name, follow: source.follow },
        None => Key::Alone(definition.id),
    };
    let mut groups = BTreeMap::<Key, Group>::new();
    let catalog = engine.catalog();
    for definition in catalog.definitions() {
        let (Ok(source), Some(entry)) = (reading(definition), engine.registry.get(definition.id)) else { continue };
        let Entry { relation, activity, .. } = entry;
        let live = activity.source.clone();
        match live.tap(&engine.connectors, definition) {
            Ok(tap) => groups.entry(key(definition, Some(&tap))).or_default().members.push(Reader {
                used: ranges::columns_in_use(&engine.registry, definition),
                definition: definition.clone(),
                reading: source.clone(),
                relation,
                live,
                tap,
            }),
            Err(error) => {
                live.enter(Phase::Failed, Some(error));
                live.state.lock().generation = Some(source.generation);
            }
        }
    }
    let dropped = engine.sources.dropped.lock().clone();
    for dropped in dropped.into_iter().filter(|it| catalog.get(it.definition.id).is_none()) {
        let tap = dropped.live.tap(&engine.connectors, &dropped.definition);
        groups.entry(key(&dropped.definition, tap.as_ref().ok())).or_default().dropped.push((dropped, tap));
    }
    groups
}

/// Tells each source with a watermark which others it meets in a view.
fn introduce_peers(engine: &Engine) {
    let catalog = engine.catalog();
    let is_timed = |it: &&Arc<Definition>| it.options.source.is_some() && it.event_time().is_some();
    let downstream = |it: &Arc<Definition>| {
        let mut views = catalog.dependents(&BTreeSet::from([it.id]));
        views.retain(|view| catalog.get(*view).is_some_and(|view| view.materialized().is_some()));
        Some((engine.registry.get(it.id)?.activity.source.clone(), views))
    };
    let sources = Vec::from_iter(catalog.definitions().filter(is_timed).filter_map(downstream));
    for (live, views) in &sources {
        let peers = sources.iter().filter(|(other, theirs)| !Arc::ptr_eq(live, other) && !views.is_disjoint(theirs));
        live.state.lock().peers = peers.map(|(other, _)| Arc::downgrade(other)).collect();
    }
}

impl Group {
    fn is_paused(&self) -> bool {
        self.members.iter().any(|member| member.reading.is_paused)
    }

    /// One that has failed stays so until it is altered.
    fn mark(&self) {
        for Reader { reading, relation, live, .. } in &self.members {
            let is_finished = relation.status.lock().intake.progress == Progress::Finished;
            let mut state = live.state.lock();
            let is_altered = state.generation.replace(reading.generation) != Some(reading.generation);
            (state.phase, state.error) = match state.phase {
                _ if is_finished => (Phase::Finished, None),
                Phase::Failed if !is_altered => continue,
                _ if self.is_paused() => (Phase::Paused, None),
                _ => (Phase::Starting, None),
            };
        }
    }
}

async fn tend(engine: Arc<Engine>, mut group: Group, last: Option<JoinHandle<()>>, stop: CancellationToken) {
    if let Some(last) = last {
        let _ = last.await;
        // Its last word may have come after the supervisor's.
        group.mark();
        engine.sources.announce();
    }
    let is_shared = group.dropped.iter().any(|(_, tap)| tap.as_ref().is_ok_and(|tap| tap.abilities.group.is_some()));
    while let Some((dropped, tap)) = group.dropped.pop() {
        remove(&engine, dropped, tap, group.members.is_empty() && group.dropped.is_empty()).await;
    }
    // Or a replay of the DROP could remove what a later member has set up.
    if is_shared && let Err(error) = engine.checkpointer.checkpoint().await {
        tracing::warn!("could not note that a source is removed: {error}");
    }
    let mut backoff = Backoff::default();
    while !stop.is_cancelled() && !group.is_paused() {
        group.members.retain(|member| !matches!(member.live.phase(), Phase::Failed | Phase::Finished));
        if group.members.is_empty() {
            return;
        }
        let interrupt = stop.child_token();
        group.members.iter().for_each(|member| member.live.state.lock().interrupt = interrupt.clone());
        let outcome = attempt(&engine, &group.members, &interrupt).await;
        let failure = match outcome {
            // The supervisor is about to replace this task, or an ALTER is about to have it do so.
            Err(Failure::Retry(error)) if error.state == SqlState::SERIALIZATION_FAILURE => None,
            Err(Failure::Retry(error)) => Some((Phase::Retrying, error)),
            Err(Failure::Stop(error)) => Some((Phase::Failed, error)),
            Ok(()) => None,
        };
        for member in group.members.iter().filter(|member| member.live.phase() != Phase::Failed) {
            match &failure {
                _ if member.relation.status.lock().intake.progress == Progress::Finished => {
                    member.live.enter(Phase::Finished, None)
                }
                Some((phase, error)) => member.report(&group.members, *phase, error.clone()),
                None => member.live.enter(Phase::Starting, None),
            }
        }
        engine.sources.announce();
        stop.run_until_cancelled(backoff.wait()).await;
    }
}

async fn remove(engine: &Engine, dropped: Dropped, tap: Result<Arc<Tap>>, is_last: bool) {
    let Dropped { definition, positions, live } = dropped;
    if live.phase() == Phase::Removed {
        return;
    }
    let removal = tokio::spawn(async move {
        let tap = tap?;
        let outcome = tokio::time::timeout(REMOVAL_TIMEOUT, tap.source.remove(&positions, is_last)).await;
        outcome
            .unwrap_or_else(|_| Err(super::statements::no_answer(REMOVAL_TIMEOUT)))
            .map_err(|it| tap.secrets.hide(it))
    });
    let error = removal.await.unwrap_or_else(|panic| Err(Error::internal(panic))).err();
    error.iter().for_each(|error| tracing::warn!("could not clean up after {}: {error}", definition.name));
    live.keep(None);
    live.enter(Phase::Removed, error);
    engine.sources.dropped.lock().retain(|it| it.definition.id != definition.id);
    engine.sources.announce();
}
