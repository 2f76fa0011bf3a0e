//! What a view is built from, and where that differs from what it would have seen had it always been there.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Member;
use crate::catalog::{Definition, Materialized, ObjectKind, changed_concurrently};
use crate::coordinator::engine::Engine;
use crate::coordinator::registry::{Entry, Registry};
use crate::error::{Error, Result};
use crate::optimizer::{Running, order_for_expected};
use crate::plan::{Origin, Origins, RelationId};
use crate::relations::Relation;

pub(super) fn materialized(view: &Definition) -> Result<&Materialized> {
    view.materialized().ok_or_else(|| Error::internal("only a view is built"))
}

/// How a new view would be run.
pub fn planned(engine: &Engine, view: &Definition) -> Result<Running> {
    let (registry, plan) = (&engine.registry, &materialized(view)?.plan);
    let is_expected = |id: RelationId| registry.get(id).is_some_and(|it| it.definition.options.expected_rate.is_some());
    let may_reorder = !view.keeps_plan() && plan.relations().into_iter().any(is_expected);
    let reordered = may_reorder.then(|| order_for_expected(plan, &|id| registry.traffic(id))).flatten();
    let running = Running {
        plan: reordered.map_or_else(|| plan.clone(), Arc::new),
        origins: origins(registry, view)?,
        is_private: view.options.is_private,
        sizes: BTreeMap::new(),
    };
    Ok(engine.lanes.of_id(view.id).flow.network().with_indexes(view.id, running))
}

/// Where a view that is built now differs from one that has always been there.
pub fn origins(registry: &Registry, view: &Definition) -> Result<Origins> {
    let (plan, upstream) = (&materialized(view)?.plan, registry.upstream(view)?);
    let may_lack_versions = view.options.partial_history && plan.lookups().next().is_some();
    let hides_lateness = !plan.clocks().is_empty() && !is_whole(&upstream);
    let origin = |Entry { definition, relation, .. }: &Entry| match definition.object_kind() {
        ObjectKind::Table => None,
        ObjectKind::Stream if definition.logs_ranges() => {
            has_passed_rows(definition, relation).then_some(Origin::Own(view.id))
        }
        ObjectKind::Stream if !may_lack_versions => {
            Some(relation.history.expired_through()).filter(|it| *it > 0).map(Origin::After)
        }
        ObjectKind::MaterializedView if !hides_lateness && !relation.has_forgotten() => None,
        _ => Some(Origin::Own(view.id)),
    };
    Ok(plan.relations().into_iter().filter_map(|id| Some((id, origin(upstream.get(&id)?)?))).collect())
}

/// With `retention = '0'` they are gone, or are held for another view and may lack this one's columns.
pub fn has_passed_rows(stream: &Definition, relation: &Relation) -> bool {
    stream.logs_ranges() && relation.status.lock().rows_in > 0
}

/// Whether the views among `upstream` could be replayed from the start.
fn is_whole(upstream: &BTreeMap<RelationId, Entry>) -> bool {
    let lookups = upstream.values().filter_map(|it| it.definition.materialized()).flat_map(|view| view.plan.lookups());
    let looked_up = lookups.filter_map(|(table, _)| upstream.get(&table));
    let streams = upstream.values().filter(|entry| entry.definition.object_kind() == ObjectKind::Stream);
    streams
        .chain(looked_up)
        .all(|it| it.relation.history.expired_through() == 0 && !has_passed_rows(&it.definition, &it.relation))
}

/// The views to replay on private copies, and the relations to feed in. A `stand_in` takes the place of its namesake.
pub(super) fn sources(
    engine: &Engine,
    members: &[Member],
    stand_in: Option<&Entry>,
) -> Result<(Vec<Arc<Definition>>, Vec<Entry>)> {
    let clocks = |entry: &Entry| entry.definition.materialized().map(|view| view.plan.clocks()).unwrap_or_default();
    let (mut copies, mut inputs) = (BTreeMap::new(), BTreeMap::new());
    for Member { view, .. } in members {
        let entries = engine.registry.upstream(&view.definition)?;
        let mut streams = entries.values().filter(|entry| entry.definition.object_kind() == ObjectKind::Stream);
        let had_late_rows = streams.any(|stream| stream.relation.status.lock().rows_late > 0);
        let replays = !clocks(view).is_empty() && had_late_rows && is_whole(&entries);
        let mut pending = vec![view];
        while let Some(reader) = pending.pop() {
            for id in reader.definition.scanned().into_iter().chain(clocks(reader)) {
                let entry = entries.get(&id).ok_or_else(changed_concurrently)?;
                let is_timed = |view: &Materialized| view.traits.times.iter().any(|it| it.watermark.is_some());
                match replays && entry.definition.materialized().is_some_and(is_timed) {
                    true => pending.extend(copies.insert(id, entry.definition.clone()).is_none().then_some(entry)),
                    false => {
                        _ = inputs.insert(id, stand_in.filter(|it| it.definition.id == id).unwrap_or(entry).clone())
                    }
                }
            }
        }
    }
    for Member { view, .. } in members {
        copies.remove(&view.definition.id);
        inputs.remove(&view.definition.id);
    }
    inputs.retain(|id, _| !copies.contains_key(id));
    Ok((copies.into_values().collect(), inputs.into_values().collect()))
}
