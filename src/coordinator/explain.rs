//! EXPLAIN, of a view, a continuous query or an ordinary one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;

use super::access::Sight;
use super::engine::{Engine, shutting_down};
use super::prepared::{Planned, Work};
use super::registry::Life;
use super::transaction::blocking;
use super::{Session, backfill};
use crate::catalog::{Definition, ObjectKind};
use crate::error::Result;
use crate::functions::Environment;
use crate::optimizer::Explanation;
use crate::sql::lookup::Lookup;
use crate::sql::statement::ExplainTarget;
use crate::sql::{Namespace, define, query};

/// How long ANALYZE runs a continuous query, once that has caught up.
const TRIAL: Duration = Duration::from_secs(1);

impl Session {
    pub(super) async fn explain(
        &mut self,
        (target, analyze): (&ExplainTarget, bool),
        Planned { namespace, work, .. }: &Planned,
        parameters: &[ArrayRef],
        environment: &Arc<Environment>,
    ) -> Result<Vec<String>> {
        let (mut trial, reader) = (None, namespace.clone());
        let view = match (target, work) {
            (ExplainTarget::Continuous(continuous), Work::Query(bound)) => {
                let (plan, id) = (bound.with_parameters(parameters)?, self.engine.new_id());
                let view = Arc::new(define::temporary(plan, &bound.columns, continuous.emit, namespace, id)?);
                if analyze {
                    trial = Some(self.build(view.clone(), Life::Temporary, &namespace.catalog).await?);
                    tokio::time::sleep(TRIAL).await;
                }
                view
            }
            (_, Work::Query(bound)) => {
                let plan = bound.with_parameters(parameters)?;
                let lookups = Vec::from_iter(super::query::lookups(&plan)?.values().map(Lookup::describe));
                let text = match analyze {
                    true => {
                        let (plan, position) = self.with_snapshots(plan, environment).await?;
                        query::analyze(
                            plan,
                            &Environment { position, ..(**environment).clone() },
                            &self.engine.executor,
                        )
                        .await?
                    }
                    false => query::explain(plan, environment, &self.engine.executor)?,
                };
                return Ok(lookups.into_iter().chain(text.lines().map(String::from)).collect());
            }
            (ExplainTarget::View(name), _)
                if let Ok(consumer) = namespace.get(name)
                    && consumer.consumer().is_some() =>
            {
                let to = consumer.destination().map(|it| format!(" to {} mode={}", it.connector, it.mode.name()));
                let kind = if to.is_some() { "Sink" } else { "Subscription" };
                let (first, engine) =
                    (format!("{kind} {}{}", consumer.full_name(), to.unwrap_or_default()), self.engine.clone());
                let below = match consumer.clone() {
                    view if view.materialized().is_some() => {
                        blocking(move || operators_of(&engine, &view, analyze, &reader)).await?
                    }
                    plain => vec![format!("Scan {}", engine.registry.name_of(plain.followed()))],
                };
                return Ok([first].into_iter().chain(below.iter().map(|line| format!("  {line}"))).collect());
            }
            (ExplainTarget::View(name), _) => namespace.get_kind(ObjectKind::MaterializedView, name)?.clone(),
            _ => return Err(crate::error::Error::internal("a query was not planned")),
        };
        let engine = self.engine.clone();
        blocking(move || (operators_of(&engine, &view, analyze, &reader), trial).0).await
    }
}

fn operators_of(engine: &Engine, view: &Arc<Definition>, analyze: bool, reader: &Namespace) -> Result<Vec<String>> {
    let sight = Sight::new(engine, &reader.catalog, reader.role);
    let flow = &engine.lanes.of_id(view.id).flow;
    flow.settle_all();
    let mut sizes = HashMap::new();
    if analyze {
        flow.edit(|_| ()).recv().map_err(|_| shutting_down())?;
        let vertices = Vec::from_iter(flow.network().vertices(view.id));
        sizes = flow.state_bytes(&vertices);
    }
    let running = flow.network().running(view.id);
    let planned = running.map_or_else(|| backfill::planned(engine, view), Ok)?;
    let (network, state_bytes) = (flow.measured(), |id| sizes.get(&id).copied().unwrap_or(0));
    let how = Explanation {
        view: view.id,
        name_of: &|id| engine.registry.name_of(id),
        is_shown: &|id| sight.sees(id),
        state_bytes: analyze.then_some(&state_bytes),
    };
    Ok(network.explain(&network.running(view.id).unwrap_or(planned), &how))
}
