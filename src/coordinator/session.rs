//! One client's conversation: its settings, transaction and cursors, and what each statement is sent to.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, StringViewArray};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use super::access::{Permit, without_row};
use super::consumers::{self, Leases};
use super::copy::copy_options;
use super::cursor::{self, Cursors};
use super::engine::{Engine, now_us};
use super::locks::SessionId;
use super::prepared::{Planned, Work};
use super::transaction::Transaction;
use super::{Batch, Notice, Prepared, Response, Rows, RowsTag, Settings, TransactionStatus};
use crate::catalog::{CHECKPOINTER, ObjectKind, denied};
use crate::data::{batch_of, schema_of};
use crate::error::{Error, Result, SqlState};
use crate::format::Direction;
use crate::functions::Environment;
use crate::sql::statement::Statement;
use crate::sql::target::Target;

/// A client that reads none of its notices loses those past this many.
const NOTICES_MAX: usize = 1024;

pub struct Session {
    pub(super) engine: Arc<Engine>,
    pub(super) id: SessionId,
    pub(super) settings: Settings,
    pub(super) transaction: Transaction,
    pub(super) cursors: Cursors,
    pub(super) leases: Leases,
    pub(super) backup: Option<super::backup::Taking>,
    notices: mpsc::Sender<Notice>,
}

/// The command tag of a statement that changes something, and which a read-only transaction refuses.
fn change_tag(statement: &Statement) -> Option<String> {
    let on = |verb: &str, kind: &ObjectKind| format!("{verb} {}", kind.to_string().to_uppercase());
    Some(match statement {
        Statement::Insert(_) => "INSERT".into(),
        Statement::Update(_) => "UPDATE".into(),
        Statement::Delete(_) => "DELETE".into(),
        Statement::Truncate { .. } => "TRUNCATE TABLE".into(),
        Statement::CopyFrom { .. } => "COPY FROM".into(),
        Statement::CreateSchema { .. } => "CREATE SCHEMA".into(),
        Statement::DropSchema { .. } => "DROP SCHEMA".into(),
        Statement::Replan(_) | Statement::Repair(_) => on("ALTER", &ObjectKind::MaterializedView),
        Statement::CreateRelation(it) => on("CREATE", &it.kind),
        Statement::CreateView(it) => {
            on("CREATE", if it.materialized { &ObjectKind::MaterializedView } else { &ObjectKind::View })
        }
        Statement::CreateIndex(_) => "CREATE INDEX".into(),
        Statement::DropIndex { .. } => "DROP INDEX".into(),
        Statement::CreateConsumer(it) => on("CREATE", &it.kind),
        Statement::CreateFunction(_) => on("CREATE", &ObjectKind::Function),
        Statement::DropFunction { .. } => on("DROP", &ObjectKind::Function),
        Statement::Drop { kind, .. } => on("DROP", kind),
        Statement::Alter { kind, .. } => on("ALTER", kind),
        Statement::AdvanceWatermark { .. } => on("ALTER", &ObjectKind::Stream),
        Statement::Access(access) => access.tag(),
        _ => return None,
    })
}

impl Session {
    pub(super) fn new(engine: Arc<Engine>, mut settings: Settings) -> (Self, mpsc::Receiver<Notice>) {
        if settings.identity().login.is_none() {
            settings.log_in(&engine.catalog(), None);
        }
        let (id, (notices, receiver)) = (engine.next_session.fetch_add(1, Relaxed), mpsc::channel(NOTICES_MAX));
        (
            Self {
                engine,
                id,
                settings,
                transaction: Transaction::default(),
                cursors: Cursors::default(),
                leases: Leases::default(),
                backup: None,
                notices,
            },
            receiver,
        )
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn status(&self) -> TransactionStatus {
        match self.transaction {
            Transaction { failed: true, .. } => TransactionStatus::Failed,
            Transaction { explicit: true, .. } => TransactionStatus::Open,
            _ => TransactionStatus::Idle,
        }
    }

    /// Commits the statements since the last call, unless BEGIN has opened a transaction.
    pub async fn sync(&mut self) -> Result<()> {
        if self.transaction.explicit { Ok(()) } else { self.end_transaction(true).await }
    }

    /// After an error or a cancel: rolls back, or leaves an open transaction waiting for its ROLLBACK.
    pub async fn fail(&mut self) {
        if self.cursors.is_waiting.swap(false, Relaxed) && self.transaction.explicit {
            return;
        }
        if let Err(error) = self.undo() {
            tracing::error!("a transaction has lost its savepoints: {error}");
        }
        self.transaction.failed = true;
        if !self.transaction.explicit {
            self.finish_transaction(false);
        }
    }

    /// Rolls back what is uncommitted, as dropping the session does.
    pub async fn close(self) {}

    pub(super) fn notify(&self, notice: Notice) {
        let _ = self.notices.try_send(notice);
    }

    pub(super) fn note(&self, message: String) {
        self.notify(Notice::Notice(Error::new(SqlState::SUCCESSFUL_COMPLETION, message)));
    }

    pub(super) fn check_usable(&self, statement: &Statement) -> Result<()> {
        self.cursors.is_waiting.store(false, Relaxed);
        if !self.transaction.failed || statement.ends_failure() {
            return Ok(());
        }
        let message = "current transaction is aborted, commands ignored until end of transaction block";
        Err(Error::new(SqlState::IN_FAILED_SQL_TRANSACTION, message))
    }

    async fn end_transaction(&mut self, commit: bool) -> Result<()> {
        let outcome = if commit { self.commit().await } else { Ok(()) };
        self.finish_transaction(commit && outcome.is_ok());
        outcome
    }

    fn finish_transaction(&mut self, committed: bool) {
        if let Some((on_rollback, on_commit)) = std::mem::take(&mut self.transaction).settings {
            self.settings = if committed { on_commit } else { on_rollback };
        }
        self.cursors.end_transaction(committed);
    }

    /// A `local` change lasts until the transaction ends.
    fn change_settings(&mut self, local: bool, change: impl Fn(&mut Settings) -> Result<()>) -> Result<()> {
        let (_, on_commit) =
            self.transaction.settings.get_or_insert_with(|| (self.settings.clone(), self.settings.clone()));
        change(&mut self.settings)?;
        if local { Ok(()) } else { change(on_commit) }
    }

    pub(super) fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let catalog = self.catalog()?;
        self.change_settings(local || name.starts_with("transaction_"), |it| {
            let before = it.identity().clone();
            it.set(name, value)?;
            if !Arc::ptr_eq(&before, it.identity()) {
                it.assume(it.identity().confirmed(&catalog)?);
            }
            Ok(())
        })
    }

    fn reset_settings(&mut self, with_roles: bool) -> Result<()> {
        self.change_settings(false, |settings| {
            if with_roles {
                settings.reset_identity();
            }
            settings.reset_all();
            Ok(())
        })
    }

    fn environment(&mut self, planned: &Planned) -> Arc<Environment> {
        let settings = self.settings.clone();
        Arc::new(Environment {
            zone: settings.zone(),
            now_us: *self.transaction.started_us.get_or_insert_with(now_us),
            position: self.engine.head.position(),
            user: planned.user.clone(),
            database: settings.database().to_owned(),
            settings: Arc::new(move |name| settings.get(name).ok().map(|(_, value)| value)),
            objects: Some(self.objects(&planned.namespace)),
            configure: None,
        })
    }

    /// Dropping the future cancels the statement; call [`Self::fail`] then, as after an error.
    pub async fn execute(&mut self, prepared: &Prepared, parameters: Vec<ArrayRef>) -> Result<Response> {
        let statement = &prepared.statement;
        self.check_usable(statement)?;
        let tag = change_tag(statement);
        if let Some(tag) = tag
            .as_ref()
            .filter(|_| self.settings.transaction_read_only().unwrap_or(self.settings.read_only_by_default()))
        {
            return Err(Error::new(
                SqlState::READ_ONLY_SQL_TRANSACTION,
                format!("cannot execute {tag} in a read-only transaction"),
            ));
        }
        let mut planned = self.planned(prepared)?;
        // Waiting for a table's lock can take long enough for the name to mean another table.
        while let Some(table) = self.table_to_lock(statement, &planned)? {
            self.lock_table(&table).await?;
            planned = self.planned(prepared)?;
        }
        let (environment, had_work) =
            (self.environment(&planned), self.transaction.has_writes() || self.transaction.has_edits());
        match (tag, &planned.work) {
            (_, Work::Write(write)) => self
                .write(write, &parameters, &environment)
                .await
                .map_err(|error| if planned.needs.is_blind { without_row(error) } else { error }),
            // These are boxed to keep the future small for the common statements.
            (Some(tag), _) => Box::pin(self.change(statement, &planned, environment, tag)).await,
            (None, Work::Select(_)) if matches!(statement, Statement::Select(_)) => {
                match self.rows(statement, &planned, &parameters, &environment).await {
                    // A relation may have got another key or query between the plan and the snapshot.
                    Err(error) if error.state == SqlState::SERIALIZATION_FAILURE && !had_work => {
                        let planned = self.planned(prepared)?;
                        Box::pin(self.rows(statement, &planned, &parameters, &environment)).await
                    }
                    outcome => outcome,
                }
                .map(Response::Rows)
            }
            (None, _) => Box::pin(self.control(prepared, &planned, &parameters, &environment)).await,
        }
    }

    fn table_to_lock(
        &self,
        statement: &Statement,
        planned: &Planned,
    ) -> Result<Option<Arc<crate::catalog::Definition>>> {
        let names = match (statement, &planned.work) {
            (_, Work::Write(write)) => vec![Ok(&write.target.definition)],
            (Statement::CopyFrom { relation, .. }, _) => vec![planned.namespace.get(relation)],
            (Statement::Truncate { names, .. }, _) => names.iter().map(|name| planned.namespace.get(name)).collect(),
            _ => Vec::new(),
        };
        let is_unlocked = |it: &&Arc<_>| {
            crate::catalog::Definition::object_kind(it) == ObjectKind::Table
                && !self.transaction.tables.contains_key(&it.id)
        };
        Ok(names.into_iter().collect::<Result<Vec<_>>>()?.into_iter().find(is_unlocked).cloned())
    }

    /// Runs a SELECT or a SUBSCRIBE.
    async fn rows(
        &mut self,
        statement: &Statement,
        planned: &Planned,
        parameters: &[ArrayRef],
        environment: &Arc<Environment>,
    ) -> Result<Rows> {
        match (statement, &planned.work) {
            (Statement::Subscribe(subscribe), _) => {
                let rows = Box::pin(self.subscribe(subscribe, planned, parameters)).await?;
                match Permit::of(planned) {
                    Some(permit) => permit.guard(self.engine.clone(), rows),
                    None => Ok(rows),
                }
            }
            (_, Work::Select(select)) => {
                let batches = self.select(select, parameters, environment).await?.map_ok(Batch::from).boxed();
                Ok(Rows { columns: select.bound.columns.clone(), batches, tag: RowsTag::Counted("SELECT") })
            }
            _ => Err(Error::internal("a statement has no rows")),
        }
    }

    async fn change(
        &mut self,
        statement: &Statement,
        planned: &Planned,
        environment: Arc<Environment>,
        tag: String,
    ) -> Result<Response> {
        let namespace = &planned.namespace;
        match statement {
            Statement::CopyFrom { relation, columns, options } => {
                return self
                    .start_copy(Target::new(relation, namespace)?, columns, options, environment)
                    .map(Response::CopyIn);
            }
            Statement::Truncate { names, restarts } => self.truncate(names, *restarts, &environment).await?,
            Statement::CreateIndex(create) => self.create_index(create).await?,
            Statement::DropIndex { names, if_exists } => self.drop_indexes(names, *if_exists).await?,
            Statement::CreateSchema { name, if_not_exists, owner } => {
                self.create_schema(name, *if_not_exists, owner.as_ref(), namespace)?
            }
            Statement::Access(access) => self.change_access(access, namespace).await?,
            Statement::DropSchema { names, if_exists, cascade } => {
                self.drop_schemas(names, *if_exists, *cascade, namespace).await?
            }
            Statement::CreateRelation(create) => self.create_relation(create, namespace).await?,
            Statement::CreateView(create) => self.create_view(create, namespace).await?,
            Statement::CreateConsumer(create) => self.create_consumer(create, namespace).await?,
            Statement::Drop { kind, names, if_exists, cascade } => {
                self.drop_relations(*kind, names, *if_exists, *cascade, namespace).await?
            }
            Statement::AdvanceWatermark { stream, to } => {
                self.advance_watermark(stream, to, namespace, &environment)?
            }
            Statement::CreateFunction(create) => self.create_function(create, namespace).await?,
            Statement::DropFunction { names, if_exists, cascade } => {
                self.drop_functions(names, *if_exists, *cascade, namespace).await?
            }
            Statement::Repair(view) => self.repair(view, namespace).await?,
            Statement::Replan(view) => self.replan(view, namespace).await?,
            _ => self.alter(statement, &environment).await?,
        }
        Ok(Response::Done(tag))
    }

    async fn control(
        &mut self,
        prepared: &Prepared,
        planned: &Planned,
        parameters: &[ArrayRef],
        environment: &Arc<Environment>,
    ) -> Result<Response> {
        let Planned { namespace, .. } = planned;
        let warn = |session: &Self, state, message: &str| session.notify(Notice::Warning(Error::new(state, message)));
        let tag = match &prepared.statement {
            statement @ Statement::Subscribe(_) => {
                return self.rows(statement, planned, parameters, environment).await.map(Response::Rows);
            }
            Statement::CopyTo { rows, options } => {
                let columns = self.columns_of(rows, planned)?.unwrap_or_default();
                let options = copy_options(Direction::To, &columns, namespace.zone, options)?;
                return Ok(Response::CopyOut(self.rows(rows, planned, parameters, environment).await?, options));
            }
            Statement::Declare { cursor, rows, hold } => {
                let (is_live, explicit) = (matches!(**rows, Statement::Subscribe(_)), self.transaction.explicit);
                let rows = self.rows(rows, planned, parameters, environment).await?;
                // Outside BEGIN it would be gone at once, so there it lasts until it is closed.
                self.cursors.declare(cursor, rows, Permit::of(planned), is_live, *hold || !explicit)?;
                "DECLARE CURSOR"
            }
            Statement::Fetch { cursor, count, options, skips } => {
                if !self.transaction.explicit {
                    self.commit().await?;
                }
                self.cursors.get(cursor)?.permit.iter().try_for_each(|permit| permit.check(&namespace.catalog))?;
                let rows = self.cursors.fetch(cursor, *count, options)?;
                return if *skips { cursor::skip(rows).await } else { Ok(Response::Rows(rows)) };
            }
            Statement::Close { cursor } => self.cursors.close(cursor.as_ref()).map(|()| "CLOSE CURSOR")?,
            Statement::Acknowledge { subscription, up_to } => {
                return Ok(Response::Done(format!("ACK {}", self.acknowledge(subscription, *up_to, namespace)?)));
            }

            Statement::Begin { read_only } => {
                if std::mem::replace(&mut self.transaction.explicit, true) {
                    warn(self, SqlState::ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress");
                }
                let value = read_only.map(|read_only| if read_only { "on" } else { "off" });
                value.map_or(Ok(()), |value| {
                    self.change_settings(true, |it| it.set("transaction_read_only", Some(value)))
                })?;
                "BEGIN"
            }
            statement @ (Statement::Commit | Statement::Rollback) => {
                if !self.transaction.explicit {
                    warn(self, SqlState::NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress");
                }
                let commit = matches!(statement, Statement::Commit) && !self.transaction.failed;
                self.end_transaction(commit).await.map(|()| if commit { "COMMIT" } else { "ROLLBACK" })?
            }
            Statement::Savepoint(name) => self.savepoint(name).map(|()| "SAVEPOINT")?,
            Statement::Release(name) => self.release(name).map(|()| "RELEASE")?,
            Statement::RollbackTo(name) => self.roll_back_to(name).map(|()| "ROLLBACK")?,
            Statement::Set { name, value, local, tag } => {
                self.set(&name.text, value.as_deref(), *local).map_err(|error| error.at(name.span))?;
                tag
            }
            Statement::ResetAll => self.reset_settings(false).map(|()| "RESET")?,
            Statement::Deallocate(name) => {
                let tag = if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" };
                return Ok(Response::Deallocate { name: name.as_ref().map(|name| name.text.clone()), tag });
            }
            Statement::DiscardAll => {
                self.reset_settings(true).and_then(|()| self.cursors.close(None))?;
                self.leases = Leases::default();
                self.backup = None;
                return Ok(Response::Deallocate { name: None, tag: "DISCARD ALL" });
            }
            Statement::Checkpoint => {
                if !namespace.actor().has_rights_of(CHECKPOINTER) {
                    return Err(denied("must be superuser or have privileges of pg_checkpoint to do CHECKPOINT"));
                }
                if !self.transaction.explicit {
                    self.commit().await?;
                }
                consumers::roll(&self.engine).await?;
                self.engine.checkpointer.checkpoint().await.map(|()| "CHECKPOINT")?
            }
            Statement::Backup(step) => return self.back_up(step, namespace).await.map(Response::Rows),
            Statement::WaitFor(names) => self.wait_for_sources(names, namespace).await.map(|()| "WAIT")?,
            Statement::NoWork(tag) => tag,
            statement => {
                let (rows, tag) = match statement {
                    Statement::Explain { target, analyze } => {
                        let lines = self.explain((target, *analyze), planned, parameters, environment).await?;
                        (lines.into_iter().map(|line| vec![line]).collect(), "EXPLAIN")
                    }
                    _ => (self.listing(statement, namespace)?, "SHOW"),
                };
                let columns = prepared.columns().unwrap_or_default().to_vec();
                let array = |column: usize| {
                    Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| &row[column]))) as ArrayRef
                };
                let batch = batch_of(&schema_of(&columns), (0..columns.len()).map(array).collect(), rows.len())?;
                return Ok(Response::Rows(Rows::of(columns, vec![batch], RowsTag::Plain(tag))));
            }
        };
        Ok(Response::Done(tag.to_owned()))
    }
}
