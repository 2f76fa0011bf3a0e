//! CREATE and ALTER of sinks and named subscriptions. Nothing is delivered before COMMIT.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::catalog::{Definition, Edit};
use crate::connectors::{Settings, Sink, SinkContext};
use crate::coordinator::engine::Engine;
use crate::coordinator::registry::Life;
use crate::coordinator::transaction::blocking;
use crate::coordinator::{Notice, Session, ticker};
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::CreateConsumer;
use crate::sql::{Namespace, consumer};

/// How long a destination has to answer a CREATE.
const CHECK_PATIENCE: Duration = Duration::from_secs(30);

/// Makes the connector of a sink, which does no I/O.
pub fn connect(engine: &Engine, sink: &Definition) -> (Result<Box<dyn Sink>>, Settings) {
    let (to, query) = sink.destination().zip(sink.query()).expect("only a sink is connected");
    let context = SinkContext {
        id: format!("{:016x}", to.id),
        columns: sink.plain_columns(),
        mode: to.mode,
        key: to.key.clone(),
        says_snapshot: sink.options.written.contains_key("snapshot"),
        zone: query.zone,
        disk: engine.storage.disk(),
        scratch: engine.consumers.scratch_of(sink.id),
    };
    let settings = Settings::new(&to.connector, to.options.clone()).with_secrets(sink.options.secrets.keys());
    (engine.connectors.sink(&settings, &context), settings)
}

/// Has the connector read its options and, if it `reaches_out`, try its destination. Notes the options as they are shown.
async fn checked(engine: &Engine, mut sink: Definition, reaches_out: bool) -> Result<Arc<Definition>> {
    if sink.destination().is_some() {
        let (made, settings) = connect(engine, &sink);
        let (mut made, runtime) = (made?, tokio::runtime::Handle::current());
        let late = || Error::new(SqlState::IO_ERROR, "the destination of the sink does not answer");
        let check = async move { tokio::time::timeout(CHECK_PATIENCE, made.check()).await.map_err(|_| late())? };
        if reaches_out {
            blocking(move || runtime.block_on(check)).await.map_err(|error| settings.secrets().hide(error))?;
        }
        sink.options.written.extend(settings.shown());
    }
    Ok(Arc::new(sink))
}

impl Session {
    pub(in crate::coordinator) async fn create_consumer(
        &mut self,
        statement: &CreateConsumer,
        namespace: &Namespace,
    ) -> Result<()> {
        if self.skips_creation(&statement.view.name, statement.view.if_not_exists, namespace)? {
            return Ok(());
        }
        let engine = self.engine.clone();
        let (revealed, mut plain) = (namespace.reveal(&statement.view.options)?, statement.clone());
        plain.view.options.clone_from(&revealed.options);
        let mut definition = consumer::define(&plain, namespace, engine.new_id())?;
        revealed.mark(&mut definition);
        namespace.check_connector(&definition)?;
        let definition = checked(&engine, definition, true).await?;
        // A snapshot is at the position before the CREATE, and there is no history at position 0.
        if engine.head.position() == 0 {
            let engine = engine.clone();
            blocking(move || ticker::tick(&engine)).await?;
        }
        if definition.materialized().is_none() {
            self.commit_replacement_of(namespace.catalog.get(definition.followed()).map(|it| &**it)).await?;
            return self.edit(revealed.edits).and_then(|()| self.keep(engine.add(definition, Life::Provisional)?));
        }
        if definition.destination().is_some_and(|it| it.picks_rows) {
            let notice = Error::new(SqlState::SUCCESSFUL_COMPLETION, "the key of the sink is not known to be unique");
            self.notify(Notice::Notice(notice.with_detail("Of rows that share a key, only the least is written.")));
        }
        self.advise(&statement.view, &definition, &namespace.catalog);
        let started = Instant::now();
        let view = self.build(definition, Life::Provisional, &namespace.catalog).await?;
        self.secure(std::slice::from_ref(&view), started).await?;
        self.edit(revealed.edits).and_then(|()| self.keep(view))
    }

    pub(in crate::coordinator) async fn alter_consumer(
        &mut self,
        old: &Definition,
        new: Definition,
        namespace: &Namespace,
    ) -> Result<()> {
        let has_moved = new.destination().map(|it| &it.options) != old.destination().map(|it| &it.options);
        if has_moved {
            namespace.check_connector(&new)?;
        }
        let new = checked(&self.engine, new, has_moved).await?;
        self.edit(vec![Edit::Alter(new)])
    }
}
