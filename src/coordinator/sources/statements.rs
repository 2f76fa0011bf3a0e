//! What sources add to CREATE, ALTER and DROP, and WAIT FOR.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::report::{describe, warnings};
use super::tap::{Live, Phase, Tap, reading};
use crate::catalog::{Definition, Edit, Object};
use crate::coordinator::engine::{Engine, Uncommitted, shutting_down};
use crate::coordinator::read::Health;
use crate::coordinator::registry::{Entry, Life};
use crate::coordinator::{Notice, Session};
use crate::error::{Error, Result, SqlState};
use crate::sql::Namespace;
use crate::sql::statement::Name;

const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

pub fn no_answer(timeout: Duration) -> Error {
    Error::new(SqlState::CONNECTION_FAILURE, format!("the connector had no answer in {} seconds", timeout.as_secs()))
}

/// Has the connector see whether it can read, and choose where to start.
async fn check(engine: &Engine, tap: &Arc<Tap>) -> Result<crate::connectors::Positions> {
    let source = tap.source.clone();
    let checking = engine.background.spawn(async move { tokio::time::timeout(CHECK_TIMEOUT, source.check()).await });
    let checked = AbortOnDropHandle::new(checking).await.map_err(Error::internal)?;
    checked.unwrap_or_else(|_| Err(no_answer(CHECK_TIMEOUT))).map_err(|error| tap.secrets.hide(error))
}

impl Session {
    /// Starts keeping a new stream or table. Its source reads nothing before the commit.
    pub(in crate::coordinator) async fn add_relation(&mut self, mut definition: Definition) -> Result<Uncommitted> {
        let database = self.engine.sources.database(&self.engine.catalog());
        let Some(source) = &mut definition.options.source else {
            return self.engine.add(Arc::new(definition), Life::Provisional);
        };
        source.database = database;
        let tap = Tap::new(&self.engine.connectors, &definition)?;
        if definition.logs_ranges() && !tap.abilities.can_reread {
            let what = format!("retention = '0' with connector \"{}\"", reading(&definition)?.connector);
            return Err(Error::unsupported(
                what,
                "Recovery has to read the rows again. Keep them for at least a second.",
            ));
        }
        let start = check(&self.engine, &tap).await?;
        definition.options.source.iter_mut().for_each(|source| source.start.clone_from(&start));
        definition.options.written.extend(tap.shown.clone());
        let relation = self.engine.add(Arc::new(definition), Life::Provisional)?;
        relation.entry.activity.source.keep(Some(tap));
        Ok(relation)
    }

    /// Of a connector's own options, only the secrets can change, as its positions may mean nothing under others.
    pub(in crate::coordinator) fn check_altered_source(
        &self,
        old: &Definition,
        new: &Definition,
        namespace: &Namespace,
    ) -> Result<()> {
        let Some((was, is)) = old.options.source.as_ref().zip(new.options.source.as_ref()) else { return Ok(()) };
        if was.given == is.given && old.columns.len() == new.columns.len() {
            return Ok(());
        }
        if was.given != is.given {
            namespace.check_connector(new)?;
        }
        let tap = Tap::new(&self.engine.connectors, new)?;
        if tap.abilities.is_exact
            && tap.context.columns.len() != Tap::new(&self.engine.connectors, old)?.context.columns.len()
        {
            let hint = "The rows so far would lack its values. Drop the table and create it again.";
            return Err(Error::unsupported("adding a column to a table that mirrors another", hint));
        }
        let shown = tap.shown.clone();
        let is_changed = |name: &&String| shown.get(*name) != old.options.written.get(*name);
        match was.given.keys().chain(is.given.keys()).find(is_changed) {
            Some(name) => Err(Error::unsupported(format!("changing {name}"), "Drop the source and create it again.")),
            None => Ok(()),
        }
    }

    /// The sources that some edits drop.
    pub(in crate::coordinator) fn dropped_sources(&self, edits: &[Edit]) -> Vec<(String, Arc<Live>)> {
        let dropped =
            edits.iter().filter_map(|it| if let Edit::Drop(id) = it { self.engine.registry.get(*id) } else { None });
        let sources = dropped.filter(|entry| entry.definition.options.source.is_some());
        sources.map(|entry| (entry.definition.name.clone(), entry.activity.source.clone())).collect()
    }

    /// Waits until they have let go of what they held.
    pub(in crate::coordinator) async fn see_off(&mut self, dropped: Vec<(String, Arc<Live>)>) {
        for (name, live) in dropped {
            let _ = self.engine.sources.changed.subscribe().wait_for(|()| live.phase() == Phase::Removed).await;
            if let Some(error) = &live.state.lock().error {
                let message =
                    format!("\"{name}\" is dropped, but its connector could not clean up: {}", describe(error));
                self.notify(Notice::Warning(Error::new(SqlState::WARNING, message)));
            }
        }
    }

    pub(in crate::coordinator) async fn wait_for_sources(
        &mut self,
        names: &[Name],
        namespace: &Namespace,
    ) -> Result<()> {
        let refused = |name: &Name, why: &str, hint: &str| {
            let message = format!("\"{}\" {why}", name.name);
            Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(hint).at(name.span))
        };
        if self.transaction.has_edits() || self.transaction.has_writes() {
            let hint = "A source reads nothing before COMMIT. COMMIT first.";
            self.commit_early(|| Error::unsupported("WAIT FOR after a change in the same transaction", hint)).await?;
        }
        let (mut sources, mut sinks) = (Vec::new(), Vec::new());
        for name in names {
            let definition = namespace.get(name)?;
            if definition.destination().is_some() {
                sinks.push(definition.id);
                continue;
            }
            let Some(source) = &definition.options.source else {
                return refused(
                    name,
                    "is not a source",
                    "A read waits by itself for every write that was acknowledged.",
                );
            };
            let entry = self.engine.registry.entry_of(definition)?;
            if source.follow && !entry.activity.source.tap(&self.engine.connectors, definition)?.abilities.has_end {
                let hint = "Create it with follow = false. weir.sources shows the backlog of one that follows.";
                return refused(name, "follows its input, and never finishes", hint);
            }
            if source.is_paused {
                self.note(format!("\"{}\" is paused, and has to be resumed before it can finish", name.name));
            }
            sources.push(entry);
        }
        self.wait_until_finished(&sources).await?;

        let (engine, catalog, position) = (self.engine.clone(), self.engine.catalog(), self.engine.head.position());
        let mut progress = engine.lanes.exact.publisher.progress.subscribe();
        progress.wait_for(|reached| *reached >= position).await.map_err(|_| shutting_down())?;
        let mut relations = BTreeSet::from_iter(sources.iter().map(|entry| entry.definition.id));
        relations.extend(catalog.dependents(&relations));
        relations.retain(|id| catalog.actor(namespace.role).sees(&Object::Defined(*id)));
        let failures = relations
            .iter()
            .filter_map(|id| Health::of(&engine, &catalog, catalog.get(*id)?, namespace.role).failure());
        let failures = failures.map(|(error, _)| error).take(1);
        let remarks = sources.iter().flat_map(|entry| {
            let (definition, status) = (&entry.definition, entry.relation.status.lock().clone());
            let named = move |it: Error| it.clone().with_message(format!("source \"{}\": {it}", definition.name));
            warnings(definition, &status).into_iter().map(named)
        });
        remarks.chain(failures).for_each(|warning| self.notify(Notice::Warning(warning)));
        relations.extend(sinks);
        crate::coordinator::consumers::caught_up(&engine, &relations, position).await
    }

    async fn wait_until_finished(&mut self, sources: &[Entry]) -> Result<()> {
        let (mut changed, mut told) = (self.engine.sources.changed.subscribe(), BTreeSet::new());
        loop {
            let (catalog, mut are_finished) = (self.engine.catalog(), true);
            for Entry { definition, relation, activity, .. } in sources {
                relation.check_open()?;
                let generation = catalog.get(definition.id).and_then(|it| Some(it.options.source.as_ref()?.generation));
                let state = activity.source.state.lock();
                are_finished &= state.phase == Phase::Finished;
                let Some(error) = state.error.as_ref().filter(|_| state.generation == generation) else { continue };
                let named =
                    |what| error.clone().with_message(format!("source \"{}\" {what}: {error}", definition.name));
                if state.phase == Phase::Failed {
                    return Err(named("has stopped"));
                }
                if told.insert((definition.id, error.state)) {
                    self.notify(Notice::Notice(named("is trying again")));
                }
            }
            if are_finished {
                return Ok(());
            }
            changed.changed().await.map_err(|_| shutting_down())?;
        }
    }
}
