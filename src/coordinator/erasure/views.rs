//! Builds all the views of a stream again on one catch-up lane, and finds the corrections for each.
//!
//! Those are the new rows less the ones that the view has. If it does not have all that it has given, or has more than
//! its retained input explains, it is *tallied*: a second lane builds it with the erased rows, and the corrections are
//! what the two lanes differ in.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::carry::Carry;
use super::family::{Family, View, in_the_way};
use crate::catalog::Definition;
use crate::coordinator::backfill::{Backfill, Member, Progress, Tally};
use crate::coordinator::difference::Divergence;
use crate::coordinator::engine::Engine;
use crate::coordinator::flow::{Editor, Package};
use crate::coordinator::index;
use crate::coordinator::publisher::Publisher;
use crate::coordinator::registry::{Entry, Life, Registry};
use crate::error::{Error, Result, SqlState};
use crate::plan::{ALL_LOST, RelationId};
use crate::relations::{Delta, Relation, Rows};

pub struct Rebuild {
    stream: Arc<Definition>,
    /// In the order of the members of `without`.
    views: Vec<Draft>,
    without: Backfill,
    with: Option<Backfill>,
    /// The position that both have reached, and its time.
    at: (u64, i64),
    progress: Arc<Progress>,
}

struct Draft {
    live: Entry,
    copy: Entry,
    /// What the second lane makes of it.
    twin: Arc<Relation>,
    has_residue: bool,
    whole_from_us: i64,
    /// What the lanes have differed in during this pass.
    tally: Option<Arc<Mutex<Delta>>>,
    corrections: Delta,
    carry: Option<Carry>,
}

pub struct Rebuilt {
    live: Entry,
    copy: Entry,
    package: Package,
    corrections: Rows,
    is_tallied: bool,
}

impl Rebuild {
    /// `stream` is the copy of the family's. None if that has no views.
    pub fn start(
        engine: &Arc<Engine>,
        family: &Family,
        stream: &Entry,
        progress: &Arc<Progress>,
    ) -> Result<Option<Self>> {
        let mut twinned = BTreeSet::new();
        for View { entry, .. } in family.views.iter().filter(|view| view.is_tallied()) {
            twinned.extend(engine.registry.upstream(&entry.definition)?.into_keys().chain([entry.definition.id]));
        }
        let (mut views, mut without, mut with, mut seams) = (Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
        for view @ View { entry: live, running, residue, whole_from_us, .. } in &family.views {
            let (definition, shape) = (&live.definition, live.definition.shape());
            let [copy, twin] = [(); 2].map(|()| Entry { relation: engine.empty_relation(definition), ..live.clone() });
            let sum = || Delta::new(shape, false, &engine.pool);
            let tally = view.is_tallied().then(|| Arc::new(Mutex::new(sum())));
            let counted = |subtracts| tally.clone().map(|sum| Tally { sum, subtracts });
            let carry = family.is_carried(view).then(|| Carry::new(live, &copy, family.erased.unharmed_through()));
            let keeps_rows = !definition.is_transient() && carry.is_none();
            without.push((Member::new(copy.clone(), keeps_rows, counted(false)), running.clone()));
            if twinned.contains(&definition.id) {
                with.push((Member::new(twin.clone(), false, counted(true)), running.clone()));
            }
            // Its rows have to expire when they would have.
            if tally.is_some() && keeps_rows && shape.indexes.is_empty() {
                seams.extend(live.relation.history.seams());
            }
            let (live, twin, has_residue, whole_from_us) =
                (live.clone(), twin.relation, residue.is_some(), *whole_from_us);
            views.push(Draft { live, copy, twin, has_residue, whole_from_us, tally, corrections: sum(), carry });
        }
        let start = |members: Vec<_>, stream, seams| {
            let from = (stream, family.erased.after);
            (!members.is_empty()).then(|| Backfill::together(engine, members, from, seams, progress)).transpose()
        };
        let (with, without) = (start(with, &family.stream, BTreeSet::new())?, start(without, stream, seams)?);
        let (stream, progress) = (stream.definition.clone(), progress.clone());
        Ok(without.map(|without| Self { stream, views, without, with, at: (0, 0), progress }))
    }

    /// Catches up to a position and its time.
    pub fn pass(&mut self, engine: &Engine, to: (u64, i64)) -> Result<()> {
        self.without.pass_to(to).map_err(|error| {
            match self.views.iter().find(|view| view.copy.relation.status.lock().broken.is_some()) {
                Some(view) if error.state != SqlState::QUERY_CANCELED => {
                    in_the_way(&view.live.definition, &self.stream, &format!("It fails: {}.", error.message))
                }
                _ => error,
            }
        })?;
        self.with.iter_mut().try_for_each(|with| with.pass_to(to))?;
        self.at = to;
        self.views.iter_mut().try_for_each(|view| view.settle_tally(engine, to, &self.progress))
    }

    /// Does what takes time in proportion to the views' rows, so that writers need not wait for it.
    pub fn compare(&mut self, engine: &Engine, has_moved_watermark: bool) -> Result<()> {
        for (view, member) in self.views.iter().zip(self.without.members()) {
            view.forget(has_moved_watermark)?;
            index::build_missing(engine, &view.copy, &self.progress)?;
            if view.tally.is_none() {
                *member.divergence.lock() = Some(Divergence::of(engine, &view.live, &view.copy, i64::MIN..i64::MAX)?);
            }
        }
        // The next pass must not end before a view that was compared on the other lane.
        engine.lanes.exact.publisher.wait_for(engine.lanes.priority.publisher.gate.position())
    }

    /// It has caught up, and the lanes are at rest.
    pub fn finish(self, engine: &Engine, has_moved_watermark: bool) -> Result<Vec<Rebuilt>> {
        let packages = self.without.take_operators()?;
        self.with.iter().try_for_each(|with| with.take_operators().map(drop))?;
        let finish = |((mut view, member), package): ((Draft, &Member), Package)| {
            view.settle_tally(engine, self.at, &self.progress)?;
            view.forget(has_moved_watermark)?;
            view.inherit_status(self.at.0);
            let Draft { live, copy, tally, mut corrections, .. } = view;
            if let Some(divergence) = member.divergence.lock().take() {
                let mut found = divergence.owed.pay(ALL_LOST)?.into_iter().filter(|changes| !changes.is_empty());
                found.try_for_each(|changes| corrections.push(changes, live.definition.shape()))?;
            }
            Ok(Rebuilt { live, copy, package, corrections: corrections.finish()?, is_tallied: tally.is_some() })
        };
        self.views.into_iter().zip(self.without.members()).zip(packages).map(finish).collect()
    }
}

impl Draft {
    fn settle_tally(&mut self, engine: &Engine, at: (u64, i64), progress: &Progress) -> Result<()> {
        let (Some(tally), shape) = (&self.tally, self.live.definition.shape()) else { return Ok(()) };
        let found = std::mem::replace(&mut *tally.lock(), Delta::new(shape, false, &engine.pool)).finish()?;
        found.chunks().iter().try_for_each(|chunk| self.corrections.push(chunk.load_all(shape)?, shape))?;
        self.carry.iter_mut().try_for_each(|carry| carry.advance(engine, &found, at, progress))
    }

    /// Has the copy forget what the view has, unless a wrong time may have made those windows old.
    fn forget(&self, has_moved_watermark: bool) -> Result<()> {
        let (live, copy) = (&self.live.relation, &self.copy.relation);
        let Some(floor) = live.stores().first().map(|store| store.read().floor()) else {
            copy.history.expire_through(live.history.expired_through());
            return Ok(());
        };
        let floor = if has_moved_watermark { floor.min(self.whole_from_us) } else { floor };
        if floor > i64::MIN { copy.expire(self.live.definition.shape(), floor) } else { Ok(()) }
    }

    /// Gives the copy the late and failed rows that only expired input explains.
    fn inherit_status(&self, position: u64) {
        if self.has_residue {
            let [live, twin] = [&self.live.relation, &self.twin].map(|relation| relation.status.lock().clone());
            let mut status = self.copy.relation.status.lock();
            status.rows_late = (status.rows_late + live.rows_late).saturating_sub(twin.rows_late);
            let unfounded = live.failures.lacking_from(&twin.failures).into_iter().map(|(row, copies)| (row, -copies));
            let changes = unfounded.chain(twin.failures.lacking_from(&live.failures)).collect();
            Arc::make_mut(&mut status.failures).add(changes, position);
        }
    }
}

/// Continuous queries, and views that are being made, have state that nothing here has made again.
pub fn end_uncommitted_readers(editor: &mut Editor, registry: &Registry, family: &BTreeSet<RelationId>, stream: &str) {
    for Entry { definition, life, .. } in registry.entries() {
        if life != Life::Committed && definition.scanned().iter().any(|input| family.contains(input)) {
            let message = format!("rows were deleted from \"{stream}\" while this query was reading it");
            let why = Error::new(SqlState::SERIALIZATION_FAILURE, message).with_hint("Run it again.");
            registry.remove(definition.id, Some(why)).into_iter().for_each(|gone| editor.remove(gone));
        }
    }
}

pub fn swap(editor: &mut Editor, publisher: &Publisher, views: Vec<Rebuilt>) -> Result<()> {
    // A tally starts from all that the old operators have worked out.
    views.iter().for_each(|view| editor.release(view.live.definition.id));
    // Operators that are equal to running ones would not take their place.
    views.iter().rev().for_each(|view| editor.remove(view.live.definition.id));
    for Rebuilt { live, copy, package, corrections, is_tallied } in views {
        editor.adopt(live.definition.id, package)?;
        let released = if is_tallied { publisher.take_unpublished(live.definition.id)? } else { Vec::new() };
        publisher.replace(live, &copy.relation, &[&released, corrections.chunks()].concat(), true)?;
    }
    Ok(())
}
