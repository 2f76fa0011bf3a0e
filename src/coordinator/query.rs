//! Ordinary queries: pin what they read, then run them.

use std::collections::HashMap;
use std::iter::successors;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use indexmap::IndexMap;

use super::engine::shutting_down;
use super::provider::Provider;
use super::read::{Access, ChangesIter, Health, Source, Wanted, pin};
use super::registry::Entry;
use super::{Session, system};
use crate::catalog::Definition;
use crate::error::{Error, Result};
use crate::functions::Environment;
use crate::sql::lookup::{Lookup, Search};
use crate::sql::select::{Select, lookup_for};
use crate::sql::{Scanned, query};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Scans are told apart by their sources, of which the binder makes one for each.
fn identity(scan: &TableScan) -> usize {
    Arc::as_ptr(&scan.source).cast::<()>() as usize
}

/// For each scan whose conditions can use a key or an index, by its identity.
pub(super) fn lookups(plan: &LogicalPlan) -> Result<IndexMap<usize, Lookup>> {
    let (mut uses, mut has_index, mut lookups) = (HashMap::<usize, usize>::new(), false, IndexMap::new());
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(Scanned::Stored(relation)) = Scanned::of(scan)
        {
            *uses.entry(identity(scan)).or_default() += 1;
            has_index |= !relation.indexes.is_empty() || relation.shape().indexes.iter().any(|it| it.key.is_some());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !has_index {
        return Ok(lookups);
    }
    query::arrange(plan.clone(), None)?.apply(|node| {
        let lookup = matches!(node, LogicalPlan::Filter(_)).then(|| lookup_for(node)).flatten();
        let Some(lookup) = lookup else { return Ok(TreeNodeRecursion::Continue) };
        // A WITH query that is used twice has one snapshot for both.
        if let Some(LogicalPlan::TableScan(scan)) = successors(Some(node), |it| it.inputs().first().copied()).last()
            && uses.get(&identity(scan)) == Some(&1)
        {
            lookups.insert(identity(scan), lookup);
        }
        Ok(TreeNodeRecursion::Jump)
    })?;
    Ok(lookups)
}

impl Session {
    /// Snapshots at one position, with this transaction's own writes.
    pub(super) async fn pin(&mut self, relations: Vec<(Arc<Definition>, Access)>) -> Result<(u64, Vec<Source>)> {
        let catalog = self.catalog()?;
        let reads_own_writes =
            |view: &&Arc<Definition>| catalog.upstream(view).keys().any(|id| self.transaction.has_written(*id));
        let mut views = relations.iter().map(|(definition, _)| definition).filter(|_| self.transaction.has_writes());
        if let Some(view) = views.find(reads_own_writes) {
            let what = format!(
                "reading materialized view \"{}\" after writing to its input in the same transaction",
                view.name
            );
            self.commit_early(|| Error::unsupported(what, "A view shows commits only. COMMIT first, then read it."))
                .await?;
        }

        self.commit_replacement_of(relations.iter().map(|(definition, _)| &**definition)).await?;

        let catalog = self.catalog()?;
        let role = self.role(&catalog);
        let want = |(definition, access): (Arc<Definition>, Access)| {
            let entry = self.engine.registry.entry_of(&definition)?;
            let own_tree = match (&access, self.transaction.tables.get_mut(&definition.id)) {
                (Access::Search(Search::Spans(index, _), _), Some(table)) => {
                    table.own_tree(&definition.indexes[*index])?
                }
                _ => None,
            };
            let mut wanted = Wanted::new(&entry, definition.clone(), access);
            (wanted.health, wanted.own_tree) = (Health::of(&self.engine, &catalog, &definition, role), own_tree);
            wanted.own_indexes = self.transaction.tables.get(&definition.id).map(|table| table.indexes(&definition));
            if let Some(stream) = self.transaction.streams.get(&definition.id) {
                wanted.own_chunks = stream.chunks(definition.shape())?;
            }
            Ok(wanted)
        };
        let wanted = relations.into_iter().map(want).collect::<Result<_>>()?;
        self.wait_for(wanted).await
    }

    /// One relation without this transaction's writes. A subscription that `resumes` meets any failure in its turn.
    pub(super) async fn pin_committed(
        &mut self,
        entry: &Entry,
        definition: &Arc<Definition>,
        access: Access,
        resumes: bool,
    ) -> Result<(u64, Vec<Source>)> {
        self.commit_replacement_of([&**definition]).await?;
        let (mut wanted, catalog) = (Wanted::new(entry, definition.clone(), access), self.catalog()?);
        wanted.health = if resumes {
            Health::default()
        } else {
            Health::of(&self.engine, &catalog, definition, self.role(&catalog))
        };
        self.wait_for(vec![wanted]).await
    }

    async fn wait_for(&mut self, wanted: Vec<Wanted>) -> Result<(u64, Vec<Source>)> {
        let (position, sources) =
            pin(&self.engine, wanted, self.settings.max_staleness()).await.map_err(|_| shutting_down())?;
        Ok((position, sources.into_iter().collect::<Result<_>>()?))
    }

    pub(super) async fn select(
        &mut self,
        select: &Select,
        parameters: &[ArrayRef],
        environment: &Arc<Environment>,
    ) -> Result<Batches> {
        let Some((lookup, direct)) = &select.direct else {
            let (plan, position) = self.with_snapshots(select.bound.with_parameters(parameters)?, environment).await?;
            return query::run(plan, &Environment { position, ..(**environment).clone() }, &self.engine.executor).await;
        };
        let Some(lookup) = lookup else {
            let apply = |environment: &Arc<Environment>| direct.apply(&[], 1, parameters, environment);
            let (rows, _) = if select.configures { self.configuring(environment, apply) } else { apply(environment) }?;
            return Ok(stream::iter([Ok(rows)]).boxed());
        };
        let access = Access::Search(lookup.search(parameters, environment)?, direct.fields.clone());
        let source = self.pin(vec![(lookup.relation.clone(), access)]).await?.1.remove(0);
        let found: ChangesIter = match source {
            Source::Rows(found) if found.weights.is_none() => {
                let (rows, _) = direct.apply(found.rows.columns(), found.len(), parameters, environment)?;
                return Ok(stream::iter([Ok(rows)]).boxed());
            }
            Source::Rows(found) => Box::new([Ok(found)].into_iter()),
            source => source.scan(direct.fields.clone()),
        };
        let (direct, parameters, environment) = (direct.clone(), parameters.to_vec(), environment.clone());
        let rows = stream::iter(found).map_ok(|changes| stream::iter(changes.expanded())).try_flatten();
        let apply =
            move |rows: RecordBatch| Ok(direct.apply(rows.columns(), rows.num_rows(), &parameters, &environment)?.0);
        let batches = rows.map(move |rows| rows.and_then(&apply));
        Ok(batches.then(|batch| tokio::task::consume_budget().map(|()| batch)).boxed())
    }

    /// The plan with each scan reading a snapshot, and the position of those.
    pub(super) async fn with_snapshots(
        &mut self,
        plan: LogicalPlan,
        environment: &Arc<Environment>,
    ) -> Result<(LogicalPlan, u64)> {
        let (mut stored, mut system) = (Vec::new(), Vec::new());
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                match Scanned::of(scan) {
                    Some(Scanned::Stored(definition)) => stored.push((identity(scan), definition.clone())),
                    Some(Scanned::System(relation)) => system.push((identity(scan), *relation)),
                    Some(Scanned::Builtin(_)) | None => {}
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !system.is_empty() && !self.transaction.explicit {
            self.commit().await?;
        }

        let mut sources = HashMap::new();
        for (scan, relation) in system {
            sources.insert(scan, system::read(self, relation).await?);
        }
        let lookups = lookups(&plan)?;
        // If a value cannot be worked out, the query says so, should it get that far.
        let access = |scan: usize, relation: &Definition| match lookups.get(&scan).map(|it| it.search(&[], environment))
        {
            Some(Ok(search)) => Access::Search(search, relation.shape().stored_fields()),
            _ => Access::Scan,
        };
        let (scans, wanted): (Vec<usize>, Vec<_>) =
            stored.into_iter().map(|(scan, it)| (scan, (it.clone(), access(scan, &it)))).unzip();
        let (position, snapshots) = self.pin(wanted).await?;
        sources.extend(scans.into_iter().zip(snapshots));

        let replaced = plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::TableScan(scan) if sources.contains_key(&identity(&scan)) => {
                let (schema, fields, source) =
                    (scan.source.schema(), Scanned::fields(&scan), sources[&identity(&scan)].clone());
                let source = provider_as_source(Arc::new(Provider { schema, fields, source }));
                Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok((replaced?.data, position))
    }
}
