//! Ordinary queries: pin what they read, then run them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::engine::shutting_down;
use super::provider::Provider;
use super::read::{Access, Health, Source, Wanted, pin};
use super::registry::Entry;
use super::{Session, system};
use crate::catalog::Definition;
use crate::error::{Error, Result};
use crate::functions::Environment;
use crate::sql::select::Select;
use crate::sql::{Scanned, query};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Scans are told apart by their sources, of which the binder makes one for each.
fn identity(scan: &TableScan) -> usize {
    Arc::as_ptr(&scan.source).cast::<()>() as usize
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
        let want = |(definition, access): (Arc<Definition>, Access)| {
            let entry = self.engine.registry.entry_of(&definition)?;
            let mut wanted = Wanted::new(&entry, definition.clone(), access);
            wanted.health = Health::of(&self.engine, &catalog, &definition);
            wanted.own_indexes = self.transaction.tables.get(&definition.id).map(|table| table.indexes(&definition));
            if let Some(stream) = self.transaction.streams.get(&definition.id) {
                wanted.own_chunks = stream.staged.chunks(definition.shape())?;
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
        wanted.health = if resumes { Health::default() } else { Health::of(&self.engine, &catalog, definition) };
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
            let (plan, position) = self.with_snapshots(select.bound.with_parameters(parameters)?).await?;
            return query::run(plan, &Environment { position, ..(**environment).clone() }, &self.engine.executor).await;
        };
        let (mut columns, mut count) = (Vec::new(), 1);
        if let Some(lookup) = lookup {
            let key = lookup.key(parameters, environment)?;
            // A view may have a group whose key is NULL, but that equals nothing.
            let wanted = usize::from(key.iter().all(|value| value.null_count() == 0));
            let access = Access::Key { index: lookup.index, key, fields: direct.fields.clone() };
            let (_, sources) = self.pin(vec![(lookup.relation.clone(), access)]).await?;
            let [Source::Rows(found)] = &sources[..] else { return Err(Error::internal("a look-up gave no rows")) };
            let found = found.slice(0, found.len().min(wanted));
            (columns, count) = (found.rows.columns().to_vec(), found.len());
        }
        let (rows, _) = direct.apply(&columns, count, parameters, environment)?;
        Ok(stream::iter([Ok(rows)]).boxed())
    }

    /// The plan with each scan reading a snapshot, and the position of those.
    pub(super) async fn with_snapshots(&mut self, plan: LogicalPlan) -> Result<(LogicalPlan, u64)> {
        let (mut stored, mut system) = (Vec::new(), Vec::new());
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                match Scanned::of(scan) {
                    Some(Scanned::Stored(definition)) => stored.push((identity(scan), definition.clone())),
                    Some(Scanned::System(relation)) => system.push((identity(scan), *relation)),
                    None => {}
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
        let (scans, wanted): (Vec<usize>, Vec<_>) =
            stored.into_iter().map(|(scan, it)| (scan, (it, Access::Scan))).unzip();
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
