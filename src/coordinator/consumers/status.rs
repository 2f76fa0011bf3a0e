//! What `weir.sinks` and `weir.subscriptions` show of a consumer.

use std::sync::Arc;

use super::report::State;
use crate::catalog::{Definition, ObjectKind};
use crate::coordinator::access::Sight;
use crate::coordinator::engine::Engine;
use crate::coordinator::read::Health;
use crate::error::Result;

pub struct Listed {
    pub definition: Arc<Definition>,
    /// What it follows, unless that is a query of its own.
    pub relation: Option<String>,
    pub status: &'static str,
    /// Everything up to here is delivered.
    pub position: u64,
    pub lag_ms: f64,
    pub lag_bytes: u64,
    pub rows: u64,
    pub retries: u64,
    pub unacknowledged: u64,
    pub error: Option<String>,
}

pub fn list(engine: &Engine, kind: ObjectKind, sight: &Sight) -> Result<Vec<Listed>> {
    let (catalog, mut listed) = (engine.catalog(), Vec::new());
    for bookmark in engine.consumers.all().into_iter().filter(|it| sight.lists(it.id)) {
        let (definition, report, place) = (bookmark.definition(), bookmark.report.borrow().clone(), bookmark.place());
        let Some(entry) = engine.registry.get(definition.followed()).filter(|_| definition.object_kind() == kind)
        else {
            continue;
        };
        let newest = engine.position_of(&entry);
        let unfit =
            || Health::of(engine, &catalog, &entry.definition, sight.actor.role).failure().map(|(error, _)| error);
        let failure = || catalog.suspension(&definition).or_else(unfit);
        let state = match place.failure() {
            Some(error) => State::Failed(error),
            None if kind == ObjectKind::Sink => report.state,
            None => failure().map_or(State::Running, State::Paused),
        };
        // A delivery that is prepared is not there yet.
        let delivered = match place.prepared {
            Some(_) => report.committed.unwrap_or(0),
            None => {
                if place.owes_snapshot {
                    0
                } else {
                    place.position()
                }
            }
        };
        let lag_ms = entry.lag_ms(delivered.max(place.start.min(place.position())), newest)?;
        let is_behind = lag_ms.is_some() || place.owes_snapshot || place.prepared.is_some();
        let status = match state {
            State::Starting => "starting",
            State::Running if is_behind && kind == ObjectKind::Subscription => "behind",
            State::Running => "running",
            State::Retrying(_) => "retrying",
            State::Paused(_) => "paused",
            State::AwaitingRepair => "awaiting repair",
            State::Failed(_) => "failed",
        };
        let names_relation = definition.consumer().is_some_and(|consumer| consumer.names_relation);
        listed.push(Listed {
            relation: definition.reads().next().filter(|_| names_relation).map(|id| engine.registry.name_of(id)),
            status,
            position: if is_behind || status != "running" { delivered } else { delivered.max(newest) },
            lag_ms: lag_ms.unwrap_or(0.0),
            lag_bytes: bookmark.lag_bytes(),
            rows: report.rows,
            retries: report.retries,
            unacknowledged: place.unacknowledged.len() as u64,
            error: Sight::shown(state.error().map(|error| error.message.clone()), sight.sees(definition.id)),
            definition: definition.clone(),
        });
    }
    Ok(listed)
}
