//! A sink's thread: makes its connector, starts its driver again after each error, and ends it when it has to stop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::bookmark::{Bookmark, Order};
use super::driver::{Driver, is_outdated};
use super::report::State;
use super::statements::connect;
use crate::connectors::Backoff;
use crate::coordinator::engine::Engine;
use crate::error::Error;

/// How long a sink that has to stop has for ending its delivery, and a dropped one for tidying up.
const GRACE: Duration = Duration::from_secs(2);

/// Gives a sink its thread, unless it has had one.
pub fn start(engine: &Arc<Engine>, bookmark: &Arc<Bookmark>) {
    let (mut thread_ended, control) = (bookmark.thread_ended.lock(), bookmark.control.borrow().clone());
    if thread_ended.is_some() || control.order == Order::Stop || control.definition.destination().is_none() {
        return;
    }
    let (ended, receiver) = mpsc::channel::<()>();
    *thread_ended = Some(receiver);
    let end = |bookmark: &Bookmark, error: Option<Error>| {
        bookmark.report.send_modify(|report| {
            report.state = error.map_or(report.state.clone(), State::Failed);
            report.has_thread = false;
        });
    };
    bookmark.report.send_modify(|report| report.has_thread = true);
    let (engine, own) = (engine.clone(), bookmark.clone());
    let spawned = std::thread::Builder::new().name("sink".into()).spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::internal);
        let outcome = runtime.and_then(|runtime| {
            let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(run(engine, &own))));
            runtime.shutdown_background();
            outcome.map_err(|_| Error::internal("the connector panicked"))
        });
        end(&own, outcome.err());
        drop(ended);
    });
    if let Err(error) = spawned {
        end(bookmark, Some(Error::internal(error)));
    }
}

async fn run(engine: Arc<Engine>, bookmark: &Bookmark) {
    let mut control = bookmark.control.subscribe();
    loop {
        let definition = bookmark.definition();
        let Some(destination) = definition.destination() else { return };
        let (mut made, settings) = connect(&engine, &definition);
        let outdated = async || _ = bookmark.control.subscribe().wait_for(|it| is_outdated(it, destination)).await;
        let keep_trying = async {
            let mut backoff = Backoff::default();
            while !is_outdated(&bookmark.control.borrow(), destination) {
                let outcome = match &mut made {
                    Ok(sink) => Driver::deliver(&engine, bookmark, destination, &mut **sink).await,
                    Err(error) => Err(error.clone()),
                };
                let Err(error) = outcome.map_err(|error| settings.secrets().hide(error)) else { break };
                if bookmark.report.borrow().state.error() != Some(&error) {
                    tracing::warn!("sink \"{}\" will try again: {error}", definition.name);
                }
                bookmark.report.send_modify(|it| {
                    (it.state, it.retries, it.lingers_after) = (State::Retrying(error), it.retries + 1, None);
                });
                tokio::select! { () = backoff.wait() => {}, () = outdated() => {} }
            }
        };
        tokio::select! { () = keep_trying => {}, () = async { outdated().await; tokio::time::sleep(GRACE).await } => {} }

        if let Some(error) = bookmark.read(|place| place.failure()) {
            bookmark.report.send_modify(|report| report.state = State::Failed(error));
            _ = control.wait_for(|control| matches!(control.order, Order::Stop | Order::Remove)).await;
        }
        let order = control.borrow().order;
        if order == Order::Remove {
            if let Ok(sink) = &mut made
                && let Ok(Err(error)) = tokio::time::timeout(GRACE, sink.remove()).await
            {
                tracing::warn!("sink \"{}\" could not tidy up: {}", definition.name, settings.secrets().hide(error));
            }
            _ = std::fs::remove_dir_all(engine.consumers.scratch_of(bookmark.id));
        }
        if matches!(order, Order::Stop | Order::Remove) {
            return;
        }
    }
}
