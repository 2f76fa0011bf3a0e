//! What a subscription or a cursor was allowed by, so that it ends when that is taken away.
//!
//! A batch is checked after it has been read, so none gets out that was committed after the REVOKE.

use std::sync::Arc;
use std::task::Poll;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;

use super::Identity;
use crate::catalog::{Catalog, Need};
use crate::coordinator::Rows;
use crate::coordinator::engine::Engine;
use crate::coordinator::prepared::Planned;
use crate::error::Result;

#[derive(Clone)]
pub struct Permit {
    identity: Arc<Identity>,
    needs: Vec<Need>,
}

/// Resolves when the catalog next changes.
fn ringing(mut bell: watch::Receiver<()>) -> BoxFuture<'static, ()> {
    // A task that has used up its turn must still hear it.
    tokio::task::unconstrained(async move { _ = bell.changed().await }).boxed()
}

impl Permit {
    /// None for a session that needs none.
    pub(in crate::coordinator) fn of(planned: &Planned) -> Option<Self> {
        let identity = Some(planned.identity.clone()).filter(|identity| !identity.is_weir())?;
        Some(Self { identity, needs: planned.needs.all.clone() })
    }

    pub fn check(&self, catalog: &Catalog) -> Result<()> {
        catalog.check_needs(self.identity.role(catalog), &self.needs)
    }

    /// A plain view that has been dropped would otherwise give rows for ever, with no grant left to revoke.
    fn check_running(&self, engine: &Engine) -> Result<()> {
        let catalog = engine.catalog();
        let mut uncommitted = self.needs.iter().filter(|need| catalog.get(need.object.id).is_none());
        let is_gone = |need: &&Need| {
            !engine.registry.is_provisional(need.object.id) && engine.catalog().get(need.object.id).is_none()
        };
        match uncommitted.find(is_gone) {
            Some(need) => Err(crate::coordinator::registry::dropped(&need.object)),
            None => self.check(&catalog),
        }
    }

    /// The rows of a subscription, for as long as the committed rights allow them.
    pub fn guard(self, engine: Arc<Engine>, rows: Rows) -> Result<Rows> {
        let mut rung = ringing(engine.warden.bell.subscribe());
        self.check_running(&engine)?;
        let mut inner = Some(rows.batches);
        let batches = futures::stream::poll_fn(move |context| {
            let Some(batches) = &mut inner else { return Poll::Ready(None) };
            let next = batches.poll_next_unpin(context);
            while rung.poll_unpin(context).is_ready() {
                rung = ringing(engine.warden.bell.subscribe());
                if let Err(error) = self.check_running(&engine) {
                    inner = None;
                    return Poll::Ready(Some(Err(error)));
                }
            }
            next
        });
        Ok(Rows { batches: batches.boxed(), ..rows })
    }
}
