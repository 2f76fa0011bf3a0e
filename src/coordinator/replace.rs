//! CREATE OR REPLACE: a view gets a new query at one position, and its history gets the difference.
//!
//! The new query is first built as a *draft*, a view of its own that nobody can name. At the commit the view takes over
//! the draft's operators and contents.
//!
//! Views that read it take the difference like any other changes if they can. If they rely on what the old query
//! promised, or have windows, to which the difference would be late, they are replaced along with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::difference::difference;
use super::engine::{Engine, shutting_down};
use super::flow::{Editor, Package};
use super::lanes::Track;
use super::publisher::Publisher;
use super::registry::{Entry, Life, Registry};
use super::{Session, index, shedding};
use crate::catalog::{Catalog, Definition, Edit, Materialized, Replacement, in_order};
use crate::error::{Error, Result, SqlState};
use crate::plan::{Directives, RelationId};
use crate::runtime::{Input, Step};
use crate::sql::statement::CreateView;
use crate::sql::{Namespace, define};
use crate::state::Pool;

/// Whether a view's operators give the right changes for any changes to its input.
fn takes_any_changes(view: &Materialized) -> bool {
    view.plan.clocks().is_empty() && !view.plan.follows_clock()
}

impl Session {
    pub(super) async fn replace_view(&mut self, statement: &CreateView, old: RelationId) -> Result<()> {
        let namespace = self.before_replacing(old).await?;
        let old = namespace.catalog.get(old).ok_or_else(crate::catalog::changed_concurrently)?;
        let new = Arc::new(define::replacement(define::view(statement, &namespace, old.id)?, old)?);
        self.advise(statement, &new, &namespace.catalog);
        self.replace(new, namespace).await
    }

    /// What names mean, once nothing is left uncommitted that replacing `old` would change again.
    pub(super) async fn before_replacing(&mut self, old: RelationId) -> Result<Namespace> {
        let catalog = self.catalog()?;
        let mut family = catalog.dependents(&BTreeSet::from([old]));
        family.insert(old);
        if family.iter().any(|id| self.transaction.has_defined(*id)) {
            let kind = if catalog.get(old).is_some_and(|it| it.signature().is_some()) { "function" } else { "view" };
            let what = format!("replacing a {kind} in the transaction that made or changed it, or one that reads it");
            self.commit_early(|| Error::unsupported(what, "COMMIT first.")).await?;
        }
        self.namespace_now()
    }

    /// `new` is the next revision of a view or a function.
    pub(super) async fn replace(&mut self, new: Arc<Definition>, namespace: Namespace) -> Result<()> {
        let catalog = namespace.catalog.clone();
        let replacement = self.plan_replacement(new, namespace)?;

        let (is_partial, started) = (replacement.views[0].0.options.partial_history, std::time::Instant::now());
        let mut drafts = Vec::new();
        for draft in replacement.drafts() {
            let inputs = self.engine.registry.upstream(&draft)?;
            let expired =
                draft.scanned().into_iter().filter_map(|id| inputs.get(&id)).find(|it| it.relation.has_forgotten());
            if let Some(input) = expired.filter(|_| !is_partial) {
                let message = format!(
                    "some rows of \"{}\" have expired, so \"{}\" cannot be built again as it was",
                    input.definition.name, draft.name
                );
                return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                    .with_hint("Use WITH (partial_history = true) to start from the rows that are retained."));
            }
            let (draft, engine) = (self.build(draft, Life::Provisional, &catalog).await?, self.engine.clone());
            drafts.push(
                self.with_progress(move |it| index::build_missing(&engine, &draft.entry, &it).map(|()| draft)).await?,
            );
        }
        self.secure(&drafts, started).await?;
        self.edit(vec![Edit::Replace(replacement)])?;
        self.transaction.created.extend(drafts);
        Ok(())
    }

    /// Until its commit, a view that this transaction has replaced still has the rows of the old query.
    pub(super) async fn commit_replacement_of<'a>(
        &mut self,
        views: impl IntoIterator<Item = &'a Definition>,
    ) -> Result<()> {
        let Some(view) = views.into_iter().find(|view| self.transaction.has_replaced(view.id)) else { return Ok(()) };
        let what =
            format!("using materialized view \"{}\" in the transaction that replaced it or its input", view.name);
        self.commit_early(|| Error::unsupported(what, "COMMIT first.")).await
    }

    fn plan_replacement(&self, new: Arc<Definition>, mut namespace: Namespace) -> Result<Replacement> {
        let catalog = namespace.catalog.clone();
        let dependents = catalog.dependents(&BTreeSet::from([new.id]));
        let dependents = in_order(dependents.iter().filter_map(|id| catalog.get(*id)).cloned());
        let (old, is_broken) =
            (catalog.get(new.id).and_then(|old| old.materialized()), self.engine.registry.is_broken(new.id));
        let promises_the_same = old.zip(new.materialized()).is_some_and(|(old, new)| {
            old.traits == new.traits && old.shedding.is_some() == new.shedding.is_some() && !old.traits.append_only
        });
        let are_kept = promises_the_same
            && !is_broken
            && dependents.iter().filter_map(|it| it.materialized()).all(takes_any_changes);

        let with_draft = |view: Arc<Definition>| (view.clone(), view.materialized().map(|_| self.engine.new_id()));
        let revisions = dependents.iter().map(|dependent| (dependent.id, dependent.revision)).collect();
        let mut replacement = Replacement { views: vec![with_draft(new)], dependents: revisions };
        namespace.catalog = Arc::new(catalog.with(&[Edit::Replace(replacement.clone())])?);
        if replacement.views[0].0.signature().is_some() {
            dependents.iter().try_for_each(|view| crate::sql::function::check_caller(view, &namespace))?;
        }
        for dependent in dependents.iter().filter(|it| !are_kept && it.materialized().is_some() && !it.is_transient()) {
            let again = define::again(dependent, &namespace).and_then(|again| define::replacement(again, dependent));
            let again = Arc::new(again.map_err(|error| {
                let message =
                    format!("materialized view \"{}\" reads this one, and would no longer work", dependent.name);
                let refusal = Error::new(error.state, message);
                if namespace.actor().sees(&dependent.object()) { refusal.with_detail(&error.message) } else { refusal }
            })?);
            Arc::make_mut(&mut namespace.catalog).apply(&Edit::Alter(again.clone()))?;
            replacement.views.push(with_draft(again));
        }
        for consumer in dependents.iter().filter(|it| it.consumer().is_some()) {
            let [old, new] = [&catalog, &namespace.catalog].map(|it| it.get(consumer.followed()).unwrap_or(consumer));
            crate::sql::consumer::check_replacement(consumer, [old, new], !are_kept)?;
        }
        Ok(replacement)
    }
}

/// What the lane needs to carry a replacement out.
struct Swap {
    replacement: Replacement,
    /// The catalog from before it.
    before: Arc<Catalog>,
    /// With all of its commit.
    after: Arc<Catalog>,
    at: (u64, i64),
    standing: Directives,
    registry: Arc<Registry>,
    publisher: Arc<Publisher>,
    pool: Arc<Pool>,
}

/// Carries out a replacement that has been committed at a position and its time, and waits until that is done. The lanes
/// have not been given that position yet. For this one position, all views are on the same lane.
pub fn swap(engine: &Engine, replacement: &Replacement, before: Arc<Catalog>, at: (u64, i64)) -> Result<()> {
    engine.lanes.gather()?;
    let (Track { flow, publisher }, standing) =
        (&engine.lanes.exact, shedding::standing(engine, &engine.ledgers.lock()));
    let (registry, publisher, pool) = (engine.registry.clone(), publisher.clone(), engine.pool.clone());
    let swap = Swap {
        replacement: replacement.clone(),
        before,
        after: engine.catalog(),
        at,
        standing,
        registry,
        publisher,
        pool,
    };
    flow.edit(move |editor| swap.run(editor)).recv().map_err(|_| shutting_down())?
}

impl Swap {
    fn run(&self, editor: &mut Editor) -> Result<()> {
        let Replacement { views, .. } = &self.replacement;
        let drafts: BTreeMap<RelationId, RelationId> =
            views.iter().filter_map(|(view, draft)| Some(((*draft)?, view.id))).collect();
        let olds: Vec<Option<Entry>> = views.iter().map(|(view, _)| self.registry.get(view.id)).collect();
        views.iter().for_each(|(view, _)| self.registry.commit(view));
        self.end_unfit_readers(editor, &drafts);

        let mut differences = Vec::new();
        for ((view, draft), old) in views.iter().zip(olds) {
            let Some((old, draft)) = old.zip(draft.and_then(|draft| self.registry.get(draft))) else { continue };
            let rows = difference(&old, &draft, i64::MIN..i64::MAX, &self.pool)?;
            differences.push(Input { relation: view.id, shape: view.shape().clone(), chunks: rows.chunks().to_vec() });
            self.publisher.replace(Entry { definition: view.clone(), ..old }, &draft.relation, rows.chunks(), false)?;
            editor.remove(view.id);
        }
        for mut step in Step::cut(self.at.0, self.at.1, differences, false) {
            step.directives.clone_from(&self.standing);
            editor.workers.run(&step);
        }

        let renamed = |id: RelationId| drafts.get(&id).copied().unwrap_or(id);
        for (view, draft) in views.iter().filter_map(|(view, draft)| Some((view.id, (*draft)?))) {
            let Package { mut running, stores, halted } =
                editor.package(draft).ok_or_else(|| Error::internal("a draft is not running"))?;
            running.plan = Arc::new(running.plan.reading(&renamed));
            running.origins =
                running.origins.into_iter().map(|(relation, origin)| (renamed(relation), origin)).collect();
            editor.adopt(view, Package { running, stores, halted })?;
        }
        drafts.keys().rev().flat_map(|draft| self.registry.remove(*draft, None)).for_each(|gone| editor.remove(gone));
        Ok(())
    }

    /// Ends the uncommitted views that were planned for the old query, but for continuous queries that can go on.
    fn end_unfit_readers(&self, editor: &mut Editor, drafts: &BTreeMap<RelationId, RelationId>) {
        let Replacement { views, dependents } = &self.replacement;
        let is_affected = |id: &RelationId| *id == views[0].0.id || dependents.contains_key(id);
        let is_as_planned = |has_state: bool, (new, _): &(Arc<Definition>, _)| {
            let (old, new) = (self.before.get(new.id).map(|old| old.traits()).unwrap_or_default(), new.traits());
            views[0].0.query().is_some()
                && old.keys.iter().all(|key| new.keys.contains(key))
                && !(has_state && (old.append_only || old.times != new.times))
        };
        for Entry { definition, life, .. } in self.registry.entries() {
            let (scanned, id) = (definition.scanned(), definition.id);
            if life == Life::Committed
                || self.after.get(id).is_some()
                || drafts.contains_key(&id)
                || !definition.reads().chain(scanned.clone()).any(|it| is_affected(&it))
            {
                continue;
            }
            let goes_on = definition.materialized().is_some_and(|view| {
                let has_state = view.plan.nodes.iter().any(|node| node.operation.has_state());
                let mut inputs = views.iter().filter(|(input, _)| scanned.contains(&input.id));
                takes_any_changes(view) && inputs.all(|input| is_as_planned(has_state, input))
            });
            if !(goes_on && life == Life::Temporary && editor.network().place_of(id).is_some()) {
                let message = match &*views[0].0 {
                    view if view.query().is_some() => format!("view \"{}\" was replaced", view.name),
                    input => format!("\"{}\" lost a column or a constraint", input.name),
                } + " while this query was reading it";
                let why = Error::new(SqlState::SERIALIZATION_FAILURE, message).with_hint("Run it again.");
                self.registry.remove(id, Some(why)).into_iter().for_each(|gone| editor.remove(gone));
            }
        }
    }
}
