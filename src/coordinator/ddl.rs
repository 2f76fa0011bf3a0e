//! Runs CREATE and DROP. Each adds edits to the transaction, and takes effect for others at COMMIT.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::sql::sqlparser::ast;

use super::backfill::{self, Progress};
use super::engine::{Uncommitted, now_us};
use super::read::Health;
use super::registry::{Entry, Life};
use super::stamp::ceiling_us;
use super::transaction::blocking;
use super::{Notice, Session};
use crate::catalog::{
    Catalog, Definition, Edit, Object, ObjectKind, Privileges, already_exists, changed_concurrently, no_such_schema,
};
use crate::data::batch_of;
use crate::error::{Error, Result, SqlState};
use crate::functions::Environment;
use crate::sql::access::{Author, RoleName};
use crate::sql::query::{bind_scalar, evaluate_scalar};
use crate::sql::statement::{CreateRelation, CreateView, Name, Word};
use crate::sql::{Namespace, alter, define};

const FIRST_NOTICE: Duration = Duration::from_millis(100);
const NOTICE_INTERVAL: Duration = Duration::from_secs(1);
/// A view that took longer to build is saved before its CREATE is, so that a restart need not build it again.
const REBUILD_MAX: Duration = Duration::from_millis(200);

/// Cancels a backfill when its statement is dropped.
struct Cancel(Arc<Progress>);

impl Drop for Cancel {
    fn drop(&mut self) {
        self.0.cancelled.store(true, Relaxed);
    }
}

impl Session {
    /// Whether a name is taken and the statement said that this is fine.
    pub(super) fn skips_creation(&self, name: &Name, if_not_exists: bool, namespace: &Namespace) -> Result<bool> {
        let (schema, _) = namespace.place(name)?;
        match (namespace.catalog.find(&schema, &name.name), if_not_exists) {
            (None, _) => Ok(false),
            (Some(_), false) => Err(already_exists(&name.name).at(name.span)),
            (Some(_), true) => {
                self.note_existing(SqlState::DUPLICATE_TABLE, format!("relation \"{}\"", name.name));
                Ok(true)
            }
        }
    }

    pub(super) fn note_existing(&self, state: SqlState, what: String) {
        self.notify(Notice::Notice(Error::new(state, format!("{what} already exists, skipping"))));
    }

    pub(super) fn keep(&mut self, relation: Uncommitted) -> Result<()> {
        let (definition, namespace) = (&relation.entry.definition, self.namespace_now()?);
        self.edit(namespace.making(Edit::Create(definition.clone()), definition.object(), namespace.role))?;
        self.transaction.created.push(relation);
        Ok(())
    }

    pub(super) async fn create_relation(&mut self, statement: &CreateRelation, namespace: &Namespace) -> Result<()> {
        if self.skips_creation(&statement.name, statement.if_not_exists, namespace)? {
            return Ok(());
        }
        let revealed = namespace.reveal(&statement.options)?;
        let statement = CreateRelation { options: revealed.options.clone(), ..statement.clone() };
        let mut definition = define::relation(&statement, namespace, self.engine.new_id())?;
        revealed.mark(&mut definition);
        namespace.check_connector(&definition)?;
        let relation = self.add_relation(definition).await?;
        self.edit(revealed.edits)?;
        self.keep(relation)
    }

    pub(super) async fn create_view(&mut self, statement: &CreateView, namespace: &Namespace) -> Result<()> {
        let (schema, name) = namespace.place(&statement.name)?;
        if let Some(old) = namespace.catalog.find(&schema, &name).filter(|_| statement.or_replace) {
            namespace.check_owner(old)?;
            return self.replace_view(statement, old.id).await;
        }
        if self.skips_creation(&statement.name, statement.if_not_exists, namespace)? {
            return Ok(());
        }
        let definition = Arc::new(define::view(statement, namespace, self.engine.new_id())?);
        if !statement.materialized {
            return self.keep(self.engine.add(definition, Life::Provisional)?);
        }
        self.advise(statement, &definition, &namespace.catalog);
        let started = Instant::now();
        let view = self.build(definition, Life::Provisional, &namespace.catalog).await?;
        self.secure(std::slice::from_ref(&view), started).await?;
        self.keep(view)
    }

    pub(super) fn advise(&self, statement: &CreateView, view: &Definition, catalog: &Catalog) {
        if let Some(notice) = define::unbounded_join(view, catalog) {
            self.notify(Notice::Notice(notice));
        }
        let query = &statement.body.query;
        if view.materialized().is_some()
            && query.order_by.is_some()
            && query.limit_clause.is_none()
            && query.fetch.is_none()
        {
            let notice = Error::new(
                SqlState::SUCCESSFUL_COMPLETION,
                format!("the rows of a {} have no order", view.object_kind()),
            );
            self.notify(Notice::Notice(notice.with_hint("Put the ORDER BY in the SELECT that reads the view.")));
        }
    }

    /// Saves views that have been built since `started`, unless a restart could build them again, and warns of their
    /// failed rows.
    pub(super) async fn secure(&mut self, views: &[Uncommitted], started: Instant) -> Result<()> {
        let (catalog, mut needs_saving) = (self.catalog()?, started.elapsed() > REBUILD_MAX);
        for view in views.iter().map(|view| &view.entry.definition) {
            // Expired input could not be read again.
            let expires =
                |input: &Entry| input.definition.options.retention_us.is_some() || input.relation.has_forgotten();
            needs_saving |= self.engine.registry.upstream(view)?.values().any(expires)
                || view.materialized().is_some_and(|view| view.plan.lookups().next().is_some() || view.plan.is_paced());
            if let Some((failure, _)) = Health::of(&self.engine, &catalog, view, self.role(&catalog)).failure() {
                self.notify(Notice::Warning(failure));
            }
        }
        if needs_saving { self.engine.checkpointer.checkpoint().await } else { Ok(()) }
    }

    /// Builds a view from what its inputs hold, and has it maintained from then on. It was `planned_in` that catalog.
    pub(super) async fn build(
        &mut self,
        definition: Arc<Definition>,
        life: Life,
        planned_in: &Catalog,
    ) -> Result<Uncommitted> {
        let upstream = self.catalog()?.upstream(&definition);
        // It is built from the committed rows, which have the committed columns and constraints.
        let outline = |it: &Definition| (it.visible(), it.traits().keys, it.checks().len());
        let is_altered = |it: &&Arc<Definition>| {
            let committed = self.engine.registry.get(it.id).filter(|_| it.query().is_none());
            committed.is_some_and(|entry| {
                entry.definition.revision < it.revision && outline(&entry.definition) != outline(it)
            })
        };
        if let Some(altered) = upstream.values().find(is_altered) {
            let what =
                format!("a view of \"{}\" in the transaction that changed its columns or constraints", altered.name);
            self.commit_early(|| Error::unsupported(what, "COMMIT first.")).await?;
        }
        self.commit_replacement_of(upstream.values().map(|input| &**input)).await?;
        for input in definition.scanned().iter().filter_map(|id| self.engine.registry.get(*id)) {
            if input.definition.logs_ranges() && input.relation.has_forgotten() {
                self.note(format!("\"{}\" keeps no rows, so the view starts from now", input.definition.name));
            } else if input.definition.options.retention_us.is_some() && input.relation.has_forgotten() {
                self.note(format!(
                    "some rows of \"{}\" have expired, so the view starts from those that are retained",
                    input.definition.name
                ));
            }
        }

        // A replacement that commits from here on finds the view, and ends it if it has to.
        let (engine, view) = (self.engine.clone(), self.engine.add(definition, life)?);
        // One that has a name already is a draft, perhaps of another role's view.
        if planned_in.find(&view.entry.definition.schema, &view.entry.definition.name).is_none() {
            view.entry.activity.maker.get_or_init(|| self.role(planned_in));
        }
        if self.catalog()?.replacements != planned_in.replacements {
            return Err(changed_concurrently());
        }
        self.with_progress(move |progress| {
            // On an idle server the newest position may be hours old.
            if view.entry.definition.materialized().is_some_and(|it| it.plan.reads_now()) {
                super::ticker::tick(&engine)?;
            }
            backfill::build(&engine, &view.entry, progress).map(|()| view)
        })
        .await
    }

    /// Runs a backfill on another thread, and tells the client how far it is.
    pub(super) async fn with_progress<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(Arc<Progress>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cancel = Cancel(Arc::default());
        let progress = cancel.0.clone();
        let (mut done, mut patience) = (std::pin::pin!(blocking(move || work(progress))), FIRST_NOTICE);
        loop {
            if let Ok(outcome) = tokio::time::timeout(patience, &mut done).await {
                return outcome;
            }
            let (done, total) = (cancel.0.rows_done.load(Relaxed), cancel.0.rows_total.load(Relaxed));
            self.note(format!("backfill in progress: {done} of about {} rows", total.max(done)));
            patience = NOTICE_INTERVAL;
        }
    }

    /// It changes no result, and so has nothing to commit or roll back.
    pub(super) async fn replan(&mut self, name: &Name, namespace: &Namespace) -> Result<()> {
        let (engine, view) = (self.engine.clone(), namespace.get_owned(ObjectKind::MaterializedView, name)?.id);
        if !self.with_progress(move |progress| super::tuner::replan(&engine, view, progress)).await? {
            self.note(format!("\"{}\" has the cheapest plan for the measured rates already", name.name));
        }
        Ok(())
    }

    /// Its corrections are commits of their own.
    pub(super) async fn repair(&mut self, name: &Name, namespace: &Namespace) -> Result<()> {
        let (engine, view) = (self.engine.clone(), namespace.get_owned(ObjectKind::MaterializedView, name)?.id);
        if !self.transaction.explicit {
            self.commit().await?;
        }
        self.with_progress(move |progress| super::repair::finish(&engine, view, &progress)).await
    }

    /// None if it is missing and that is fine.
    pub(super) fn existing(
        &self,
        kind: ObjectKind,
        name: &Name,
        if_exists: bool,
        namespace: &Namespace,
    ) -> Result<Option<Arc<Definition>>> {
        name.schema.as_deref().map_or(Ok(()), |schema| namespace.actor().check_schema(schema))?;
        if if_exists && namespace.find(name.schema.as_deref(), &name.name).is_none() {
            self.note(format!("{kind} \"{}\" does not exist, skipping", name.name));
            return Ok(None);
        }
        namespace.get_kind(kind, name).cloned().map(Some)
    }

    pub(super) async fn drop_relations(
        &mut self,
        kind: ObjectKind,
        names: &[Name],
        if_exists: bool,
        cascade: bool,
        namespace: &Namespace,
    ) -> Result<()> {
        let found = names.iter().filter_map(|name| self.existing(kind, name, if_exists, namespace).transpose());
        let found: Vec<Arc<Definition>> = found.collect::<Result<_>>()?;
        found.iter().try_for_each(|it| namespace.actor().check_drop(&it.object()))?;
        self.drop_all(found, cascade).await
    }

    pub(super) async fn drop_all(&mut self, relations: Vec<Arc<Definition>>, cascade: bool) -> Result<()> {
        for table in relations.iter().filter(|it| it.object_kind() == ObjectKind::Table) {
            self.take_table(table).await?;
        }
        let ids: BTreeSet<_> = relations.iter().map(|relation| relation.id).collect();
        let (edits, others) = alter::drop_all(&*self.catalog()?, &ids, cascade)?;
        if !others.is_empty() {
            self.note(format!("drop cascades to {}", others.join(", ")));
        }
        self.edit(edits)
    }

    pub(super) fn create_schema(
        &mut self,
        name: &Word,
        if_not_exists: bool,
        owner: Option<&RoleName>,
        namespace: &Namespace,
    ) -> Result<()> {
        let author = Author::new(namespace, self.settings.identity().speaker(&namespace.catalog));
        let (owner, actor) = (author.role(owner.unwrap_or(&RoleName::Current))?, namespace.actor());
        actor.check(&Object::Database, Privileges::CREATE).and_then(|()| actor.check_member(owner))?;
        if if_not_exists && namespace.catalog.has_schema(&name.text) {
            self.note_existing(SqlState::DUPLICATE_SCHEMA, format!("schema \"{}\"", name.text));
            return Ok(());
        }
        if name.text.starts_with("pg_") || name.text == "information_schema" {
            let message = format!("unacceptable schema name \"{}\"", name.text);
            return Err(Error::new(SqlState::RESERVED_NAME, message).with_detail("It is reserved for system schemas."));
        }
        let edits = namespace.making(Edit::CreateSchema(name.text.clone()), Object::Schema(name.text.clone()), owner);
        self.edit(edits).map_err(|error| error.at(name.span))
    }

    pub(super) async fn drop_schemas(
        &mut self,
        names: &[Word],
        if_exists: bool,
        cascade: bool,
        namespace: &Namespace,
    ) -> Result<()> {
        let mut schemas = Vec::new();
        for Word { text: schema, span } in names {
            match namespace.catalog.has_schema(schema) {
                true => schemas.push(Object::Schema(schema.clone())),
                false if if_exists => self.note(format!("schema \"{schema}\" does not exist, skipping")),
                false => return Err(no_such_schema(schema).at(*span)),
            }
        }
        schemas.iter().try_for_each(|schema| namespace.actor().check_owner(schema))?;
        self.drop_objects(schemas, cascade).await
    }

    /// Locks a table, which its source may be holding for a long transaction.
    pub(super) async fn take_table(&mut self, table: &Definition) -> Result<()> {
        self.engine.registry.get(table.id).inspect(|entry| entry.activity.source.interrupt());
        self.lock_table(table).await
    }

    pub(super) fn advance_watermark(
        &mut self,
        name: &Name,
        to: &ast::Expr,
        namespace: &Namespace,
        environment: &Environment,
    ) -> Result<()> {
        let stream = namespace.get_owned(ObjectKind::Stream, name)?;
        let event_time = stream.event_time().ok_or_else(|| {
            Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, format!("stream \"{}\" has no watermark", name.name))
                .with_hint("Declare one with WATERMARK FOR in CREATE STREAM.")
        })?;
        let scalar = bind_scalar(to, &[], &stream.columns[event_time.column].column, namespace.zone)?;
        let value = evaluate_scalar(
            &scalar,
            &batch_of(&Arc::new(arrow::datatypes::Schema::empty()), Vec::new(), 1)?,
            environment,
        )?;
        let to_us = value.as_primitive::<TimestampMicrosecondType>().iter().flatten().next();
        let to_us = to_us.ok_or_else(|| Error::new(SqlState::NULL_VALUE_NOT_ALLOWED, "a watermark cannot be NULL"))?;

        let (current_us, ceiling_us) =
            (self.engine.registry.entry_of(stream)?.relation.status.lock().watermark_us, ceiling_us(stream, now_us()));
        let show = |time_us| stream.display_time(time_us, namespace.zone);
        if to_us < current_us {
            self.note(format!("the watermark is already at {}, and never goes back", show(current_us)));
        } else if to_us > ceiling_us {
            let message =
                format!("the watermark goes only to {}, as it never passes the clock less the delay", show(ceiling_us));
            self.notify(Notice::Warning(
                Error::new(SqlState::WARNING, message).with_hint("For simulated time, set the stream's max_future."),
            ));
        }
        let advance_to = &mut self.transaction.streams.entry(stream.id).or_default().advance_to;
        *advance_to = Some(to_us).max(*advance_to);
        Ok(())
    }
}
