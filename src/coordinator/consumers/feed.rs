//! What a consumer may read: its snapshot, and then the history up to where its view has failed rows.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;

use super::bookmark::Bookmark;
use crate::catalog::changed_concurrently;
use crate::coordinator::engine::{Engine, shutting_down};
use crate::coordinator::read::{Access, Reader, Source, Wanted, Watch, pin};
use crate::coordinator::registry::Entry;
use crate::coordinator::subscription::{Chunks, contents_at};
use crate::coordinator::transaction::blocking;
use crate::data::{Changes, batch_of, schema_of};
use crate::error::{Error, Result};
use crate::plan::{Field, RelationId};
use crate::relations::{Chunk, Delta, HistoryScan};

pub struct Feed {
    engine: Arc<Engine>,
    /// The followed relation, as of the last look.
    pub entry: Entry,
    /// The consumer's columns, which are the first of the relation's.
    pub schema: SchemaRef,
    pub watch: Watch,
    began: u64,
}

impl Feed {
    /// Waits until the relation is as far as the bookmark.
    pub async fn open(engine: &Arc<Engine>, bookmark: &Bookmark, reader: Reader) -> Result<Self> {
        let entry = engine.registry.get(bookmark.followed.id).ok_or_else(changed_concurrently)?;
        reach(engine, &entry, bookmark.read(|place| place.through)).await?;
        let schema = schema_of(&bookmark.definition().plain_columns());
        Ok(Self { engine: engine.clone(), began: bookmark.began(&entry), entry, schema, watch: Watch::new(reader) })
    }

    /// The position up to which it may read now, and the failure that comes after that, if one does.
    pub fn look(&mut self) -> Result<(u64, Option<Error>)> {
        self.watch.refresh(&self.engine, &self.entry);
        self.entry.relation.check_open()?;
        let newest = self.engine.position_of(&self.entry);
        // A right may have been revoked at one of the positions up to there.
        self.watch.catch_up(&self.engine, &self.entry);
        self.entry = self.engine.registry.entry_of(&self.entry.definition)?;
        Ok(match self.watch.health.failure() {
            Some((error, since)) => (newest.min(since.saturating_sub(1)), Some(error)),
            None => (newest, None),
        })
    }

    /// The views on the way here that may skip rows now and put them in later.
    pub fn repaired_views(&self) -> Vec<RelationId> {
        let views = self.watch.health.views.iter().map(|(view, ..)| view);
        views.filter(|it| it.shedding().is_some() && !it.options.quality.stays_inexact).map(|it| it.id).collect()
    }

    /// The newest position, once the relation shows it, unless one of those views has a gap there.
    pub async fn newest_exact(&mut self) -> Result<Option<u64>> {
        let (position, has_gaps) = {
            let (_log, ledgers) = (self.engine.sequencer.log.lock(), self.engine.ledgers.lock());
            let has_gaps = |view: &RelationId| ledgers.get(view).is_some_and(|ledger| !ledger.gaps.is_empty());
            (self.engine.head.position(), self.repaired_views().iter().any(has_gaps))
        };
        if has_gaps { Ok(None) } else { reach(&self.engine, &self.entry, position).await.map(|()| Some(position)) }
    }

    pub fn scan(&self, after: u64, up_to: u64) -> Result<HistoryScan> {
        self.entry.relation.history.follow(self.began, after, up_to, self.entry.definition.shape())
    }

    /// What `changes` come to, once all that cancels out has.
    pub fn net(&self, changes: HistoryScan) -> Result<Chunks> {
        net(&self.engine, &self.entry, changes)
    }

    /// The newest position, and the rows there.
    pub async fn contents(&mut self) -> Result<(u64, Source)> {
        let mut wanted = Wanted::new(&self.entry, self.entry.definition.clone(), Access::Scan);
        wanted.health = self.watch.health.clone();
        let contents = self.pin(wanted).await?;
        self.watch.catch_up(&self.engine, &self.entry);
        self.watch.health.suspension.clone().map_or(Ok(contents), Err)
    }

    async fn pin(&self, wanted: Wanted) -> Result<(u64, Source)> {
        let (position, mut sources) =
            pin(&self.engine, vec![wanted], Duration::ZERO).await.map_err(|_| shutting_down())?;
        Ok((position, sources.remove(0)?))
    }

    /// The rows as they were at `position`, from which on the history is held. Some may have negative weights, where
    /// retention has forgotten rows that came later.
    pub async fn snapshot(&self, position: u64) -> Result<Chunks> {
        let (engine, entry) = (self.engine.clone(), self.entry.clone());
        if entry.definition.shape().indexes.is_empty() {
            let (_, scan) = entry.relation.history.rows_at(position, entry.definition.shape());
            if entry.definition.traits().append_only {
                return Ok(Box::new(scan));
            }
            return blocking(move || net(&engine, &entry, scan)).await;
        }
        let (now, source) = self.pin(Wanted::new(&entry, entry.definition.clone(), Access::Scan)).await?;
        blocking(move || contents_at(&engine, &entry, &entry.definition, source, position..now)).await
    }

    pub fn load(&self, chunk: &Chunk) -> Result<Changes> {
        let fields = Vec::from_iter((0..self.schema.fields().len()).map(Field::Stored));
        let changes = chunk.load(self.entry.definition.shape(), &fields)?;
        Ok(changes.with_rows(batch_of(&self.schema, changes.rows.columns().to_vec(), changes.len())?))
    }
}

async fn reach(engine: &Engine, entry: &Entry, position: u64) -> Result<()> {
    if entry.definition.materialized().is_some() {
        let mut published = engine.lanes.of(entry).publisher.progress.subscribe();
        published.wait_for(|published| *published >= position).await.map_err(|_| shutting_down())?;
    }
    Ok(())
}

fn net(engine: &Engine, entry: &Entry, changes: HistoryScan) -> Result<Chunks> {
    let shape = entry.definition.shape();
    let mut sum = Delta::new(shape, false, &engine.pool);
    for chunk in changes {
        sum.push(chunk?.load_all(shape)?, shape)?;
    }
    Ok(Box::new(sum.finish()?.chunks().to_vec().into_iter().map(Ok)))
}

/// For the rows of a [`Feed::snapshot`].
pub fn without_removals(changes: Changes) -> Result<Changes> {
    match &changes.weights {
        Some(weights) => changes.filter(&weights.iter().map(|weight| Some(*weight > 0)).collect()),
        None => Ok(changes),
    }
}
