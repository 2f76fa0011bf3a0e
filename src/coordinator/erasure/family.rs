//! A stream and the views that read it, directly or not, and whether each can be built again as it was.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::residue::{Need, Residue, Stamps, stamp_after, stamp_for_copy};
use crate::catalog::{Definition, Erased, ObjectKind, changed_concurrently, in_order};
use crate::coordinator::backfill::{first_row, has_passed_rows, origins, planned};
use crate::coordinator::engine::Engine;
use crate::coordinator::expiry::filed_by;
use crate::coordinator::registry::Entry;
use crate::error::{Error, Result, SqlState};
use crate::optimizer::Running;
use crate::plan::{CLOCK, NO_WATERMARK, Origin, Origins, RelationId};
use crate::relations::Hold;

pub struct Family {
    pub stream: Entry,
    pub erased: Arc<Erased>,
    /// Each after what it reads.
    pub views: Vec<View>,
    /// Plain views and consumers too.
    dependents: BTreeSet<RelationId>,
    /// The stream, the views and all that those read.
    involved: BTreeMap<RelationId, Entry>,
    /// Nothing of theirs expires meanwhile, so any checkpoint has what a replay needs.
    _holds: Vec<Hold>,
}

pub struct View {
    pub entry: Entry,
    /// How it is to be run. Its origins are those of the view as it runs now.
    pub running: Running,
    /// It does not keep all the rows that it has given.
    is_forgetful: bool,
    /// If some of its input has expired, and it can do without.
    pub residue: Option<Residue>,
    /// If it cannot.
    need: Option<Need>,
    /// A copy has all the rows that are filed under this time or later.
    pub whole_from_us: i64,
}

pub fn in_the_way(view: &Definition, stream: &Definition, why: &str) -> Error {
    let (kind, name) = (view.object_kind(), view.full_name());
    let message = format!("cannot delete from \"{}\", because {kind} \"{name}\" cannot be built again", stream.name);
    Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .with_detail(why)
        .with_hint("Nothing was deleted. Drop it first, and create it again afterwards.")
}

impl View {
    fn of(engine: &Engine, entry: Entry) -> Result<Self> {
        let Entry { definition, relation, .. } = &entry;
        let present = engine.lanes.both().into_iter().find_map(|track| track.flow.network().running(definition.id));
        let running = match present {
            // The plan of one that sheds may end in what it is owed.
            Some(present) if definition.shedding().is_none() => present,
            Some(present) => Running { origins: present.origins, ..planned(engine, definition)? },
            None if engine.registry.is_broken(definition.id) => {
                Running { origins: Origins::new(), ..planned(engine, definition)? }
            }
            None => return Err(changed_concurrently()),
        };
        // That the plan is another one tells a change of plan that is under way to give up.
        let running = Running { plan: Arc::new((*running.plan).clone()), sizes: BTreeMap::new(), ..running };
        let is_forgetful =
            definition.is_transient() || definition.options.retention_us.is_some() || relation.has_forgotten();
        Ok(Self { entry, running, is_forgetful, residue: None, need: None, whole_from_us: i64::MIN })
    }

    /// Whether its corrections are found by building it both with the rows and without.
    pub fn is_tallied(&self) -> bool {
        self.is_forgetful || self.residue.is_some()
    }
}

impl Family {
    pub fn of(engine: &Engine, erased: Arc<Erased>) -> Result<Self> {
        let (catalog, entry) = (engine.catalog(), |id| engine.registry.get(id).ok_or_else(changed_concurrently));
        let dependents = catalog.dependents(&BTreeSet::from([erased.stream]));
        let definitions = in_order(dependents.iter().filter_map(|id| catalog.get(*id)).cloned());
        let definitions = Vec::from_iter(definitions.into_iter().filter(|it| it.materialized().is_some()));
        let stream = entry(erased.stream)?;
        let mut involved = BTreeMap::from([(erased.stream, stream.clone())]);
        for view in &definitions {
            involved.extend(engine.registry.upstream(view)?.into_iter().chain([(view.id, entry(view.id)?)]));
        }
        let _holds = involved.values().map(|it| it.relation.history.hold(0)).collect();
        let mut this = Self { stream, erased, views: Vec::new(), dependents, involved, _holds };
        let stamps = this.stamps()?;
        for definition in definitions {
            let mut view = View::of(engine, this.involved[&definition.id].clone())?;
            match this.residue_of(engine, &view, &stamps)? {
                Ok(residue) => view.residue = residue,
                Err(need) => view.need = Some(need),
            }
            if let Some(Residue { ends_us, .. }) = view.residue {
                let stamp = |stream| stamps.get(&stream).copied().unwrap_or(NO_WATERMARK);
                let open_from_us = filed_by(&definition).map_or(i64::MAX, |watermark| watermark.value(&stamp, 0));
                view.whole_from_us = ends_us.map_or(i64::MAX, |end_us| open_from_us.min(end_us.saturating_add(1)));
            }
            this.views.push(view);
        }
        Ok(this)
    }

    /// Of the stream and the views.
    pub fn ids(&self) -> BTreeSet<RelationId> {
        self.entries().map(|entry| entry.definition.id).collect()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        [&self.stream].into_iter().chain(self.views.iter().map(|view| &view.entry))
    }

    fn view(&self, id: RelationId) -> Option<&View> {
        self.views.iter().find(|view| view.entry.definition.id == id)
    }

    /// Where a copy starts to read a stream. In a replay, less may have expired than had at the time.
    fn start_of(&self, stream: &Entry) -> u64 {
        let is_own = stream.definition.id == self.erased.stream;
        if is_own { self.erased.after } else { stream.relation.history.expired_through() }
    }

    fn stamps(&self) -> Result<Stamps> {
        let before = self.erased.unharmed_through();
        let mut stamps = Stamps::from([(CLOCK, stamp_after(&self.stream, before)?.1)]);
        for stream in self.involved.values().filter(|it| it.definition.event_time().is_some()) {
            stamps.insert(stream.definition.id, stamp_for_copy(stream, self.start_of(stream), before)?);
        }
        Ok(stamps)
    }

    fn residue_of(&self, engine: &Engine, view: &View, stamps: &Stamps) -> Result<Result<Option<Residue>, Need>> {
        let (definition, plan) = (&view.entry.definition, &view.running.plan);
        let (now, mut inputs, mut reads_others) = (origins(&engine.registry, definition)?, BTreeMap::new(), false);
        for (id, input) in definition.scanned().iter().map(|id| (*id, &self.involved[id])) {
            let residue = match (input.definition.object_kind(), view.running.origins.get(&id), self.view(id)) {
                (ObjectKind::Table, ..) => None,
                (ObjectKind::Stream, ..) if has_passed_rows(&input.definition, &input.relation) => {
                    return Ok(Err(Need::Always(id)));
                }
                (ObjectKind::Stream, then, _) => {
                    let began = if let Some(Origin::After(position)) = then { *position } else { 0 };
                    let start = self.start_of(input);
                    (began < start).then(|| Residue::of_stream(input, began, start)).transpose()?
                }
                (_, None, Some(View { residue, need: None, .. })) => *residue,
                (_, None, None) if !now.contains_key(&id) => {
                    reads_others = true;
                    None
                }
                _ => return Ok(Err(Need::Always(id))),
            };
            inputs.extend(residue.map(|residue| (id, residue)));
        }
        Ok(Residue::after(plan, &inputs, stamps).and_then(|residue| match residue {
            // Such a view is read as it stands, which does not say when its rows came.
            Some(Residue { of, ends_us: Some(_), .. }) if reads_others => Err(Need::Always(of)),
            residue => Ok(residue),
        }))
    }

    /// Whether a view still has rows that expired input has had a say in, so that its new rows come from its old ones.
    pub fn is_carried(&self, View { entry: Entry { definition, relation, .. }, residue, .. }: &View) -> bool {
        let has_forgotten = |residue: Residue| match relation.stores().first() {
            Some(store) => residue.ends_us.is_some_and(|end_us| store.read().floor() > end_us),
            None => relation.history.expired_through() > self.erased.unharmed_through(),
        };
        !definition.is_transient() && residue.is_some_and(|residue| !has_forgotten(residue))
    }

    /// Fails with the views that stand in the way, if any do.
    pub fn check(&self, engine: &Engine) -> Result<()> {
        let mut obstacles = Vec::new();
        for view in &self.views {
            obstacles.extend(self.obstacle(engine, view)?.map(|why| (view, why)));
        }
        let Some(((view, why), others)) = obstacles.split_first() else { return self.check_repaired(engine) };
        let name = |(view, _): &(&View, _)| format!("\"{}\"", view.entry.definition.full_name());
        let others = Vec::from_iter(others.iter().map(name)).join(", ");
        let why = if others.is_empty() { why.clone() } else { format!("{why} Also in the way: {others}.") };
        let error = in_the_way(&view.entry.definition, &self.stream.definition, &why);
        Err(match view.need {
            Some(Need::Still(_)) => error.with_hint(
                "Nothing was deleted. Leave the oldest rows to expire, by a condition on _time, or drop it first.",
            ),
            _ => error,
        })
    }

    fn obstacle(&self, engine: &Engine, view: &View) -> Result<Option<String>> {
        let (definition, name) = (&view.entry.definition, |id| self.involved[id].definition.full_name());
        match &view.need {
            Some(Need::Always(id)) => return Ok(Some(format!("It needs rows of \"{}\" that have expired.", name(id)))),
            Some(Need::Still(id)) => {
                let shared = "had a window open for them when the first row to delete came";
                return Ok(Some(format!("Rows of \"{}\" have expired, and it still {shared}.", name(id))));
            }
            None => {}
        }
        for (table, streams) in view.running.plan.lookups() {
            let Entry { definition, relation, .. } = &self.involved[&table];
            let kept_after = relation.history.expired_through();
            for stream in streams.iter().filter_map(|id| self.involved.get(id)) {
                if first_row(stream, 0, kept_after)?.is_some_and(|first| first < kept_after) {
                    let name = definition.full_name();
                    return Ok(Some(format!("Table \"{name}\" no longer has the versions that the oldest rows need.")));
                }
            }
        }
        let upstream = engine.registry.upstream(definition)?;
        let is_paced = |id: &RelationId| self.view(*id).is_some_and(|it| it.running.plan.is_paced());
        if self.is_carried(view) && upstream.keys().chain([&definition.id]).any(is_paced) {
            return Ok(Some("It has rows from input that has expired, and trails its query.".into()));
        }
        let is_foreign = |it: &Entry| it.definition.materialized().is_some() && self.view(it.definition.id).is_none();
        let ages_rows = view.is_forgetful && definition.shape().indexes.is_empty() && !definition.is_transient();
        Ok(match upstream.into_values().find(is_foreign) {
            Some(input) if ages_rows && !self.is_carried(view) => Some(format!(
                "It has a retention, and how old the rows of \"{}\" are is not known.",
                input.definition.name
            )),
            _ if view.is_tallied() && engine.registry.is_broken(definition.id) => {
                Some("It is no longer maintained.".into())
            }
            _ => None,
        })
    }

    /// What a view gave while it was shedding cannot be worked out again.
    fn check_repaired(&self, engine: &Engine) -> Result<()> {
        let ledgers = engine.ledgers.lock();
        let mut tallied = self.views.iter().filter(|it| it.is_tallied()).map(|it| &it.entry.definition);
        tallied.find(|view| ledgers.get(&view.id).is_some_and(|it| it.needs_repair())).map_or(Ok(()), |view| {
            let hint = format!("Nothing was deleted. Run ALTER MATERIALIZED VIEW {} REPAIR first.", view.full_name());
            Err(in_the_way(view, &self.stream.definition, "It has gaps.").with_hint(hint))
        })
    }

    pub fn check_unchanged(&self, engine: &Engine) -> Result<()> {
        let catalog = engine.catalog();
        let is_same = |Entry { definition, .. }: &Entry| {
            catalog.get(definition.id).is_some_and(|now| now.revision == definition.revision)
        };
        // Only a materialized one has anything that would have to be made again.
        let is_known = |id: &RelationId| {
            self.dependents.contains(id) || catalog.get(*id).is_some_and(|it| it.materialized().is_none())
        };
        let is_being_indexed = |entry: &Entry| entry.relation.trees().iter().any(|tree| !tree.is_committed());
        let is_unchanged = self.involved.values().all(is_same)
            && catalog.dependents(&BTreeSet::from([self.stream.definition.id])).iter().all(is_known)
            && !self.entries().any(is_being_indexed);
        if is_unchanged {
            return self.check_repaired(engine);
        }
        let message =
            format!("what reads \"{}\" was changed while rows were being deleted", self.stream.definition.name);
        Err(Error::new(SqlState::SERIALIZATION_FAILURE, message).with_hint("Nothing was deleted. Run it again."))
    }
}
