//! DELETE FROM a stream: the stream and all that reads it become what they would be had the rows never come.
//!
//! Operators over a stream cannot take a row back, and a wrong time in it may have closed windows. So everything is
//! made again beside what runs: the `stream` without the rows and with the `watermark` that it would have had, and on
//! that the `views` of its `family`. When those have caught up, one commit puts them in place. Whatever can fail is done
//! before that is logged, and the log says only which rows were erased: a replay makes the same again.
//!
//! Where input has expired, `residue` says whether a view can do without it, and `carry` keeps the rows that came of it.
//!
//! The old histories end with the corrections, and stay for those who follow them until the `purge`.

mod carry;
mod family;
mod purge;
mod residue;
mod statement;
mod stream;
mod views;
mod watermark;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::family::Family;
pub use self::purge::{Pending, Purger, purge};
use self::stream::Rewrite;
use self::views::{Rebuild, Rebuilt};
use super::backfill::{Progress, until_caught_up};
use super::engine::{Engine, shutting_down};
use super::record::Epoch;
use crate::catalog::Edit;
use crate::error::Result;
use crate::plan::{GraphEdit, RelationId};

/// An erasure that is ready to commit.
pub struct Erasure {
    family: Family,
    stream: Rewrite,
    rebuild: Option<Rebuild>,
    /// In its place, once it is finished.
    views: Vec<Rebuilt>,
}

impl Erasure {
    /// Blocks until the copies have all but caught up.
    fn prepare(engine: &Arc<Engine>, family: Family, progress: &Arc<Progress>) -> Result<Box<Self>> {
        let stream = Rewrite::new(engine, family.stream.clone(), family.erased.clone(), progress.clone());
        let rebuild = Rebuild::start(engine, &family, &stream.copy, progress)?;
        let mut this = Box::new(Self { family, stream, rebuild, views: Vec::new() });
        until_caught_up(|| this.pass(engine))?;
        if let Some(rebuild) = &mut this.rebuild {
            rebuild.compare(engine, this.stream.has_moved_watermark())?;
            until_caught_up(|| this.pass(engine))?;
        }
        Ok(this)
    }

    fn pass(&mut self, engine: &Engine) -> Result<()> {
        let newest = *engine.lanes.exact.publisher.published.lock();
        self.stream.extend(newest.0)?;
        self.rebuild.iter_mut().try_for_each(|rebuild| rebuild.pass(engine, newest))
    }

    /// The stream and its views.
    pub fn relations(&self) -> BTreeSet<RelationId> {
        self.family.ids()
    }

    /// For a replay.
    pub fn again(engine: &Arc<Engine>, epoch: &Epoch) -> Result<Option<Box<Self>>> {
        let [Edit::Erase(rows)] = &epoch.edits[..] else { return Ok(None) };
        engine.lanes.catch_up()?;
        let mut this = Self::prepare(engine, Family::of(engine, rows.clone())?, &Arc::default())?;
        this.catch_up(engine).map(|()| Some(this))
    }

    /// Just before it is logged, while nothing else commits.
    pub fn finish(&mut self, engine: &Engine) -> Result<()> {
        self.family.check_unchanged(engine)?;
        self.catch_up(engine)
    }

    fn catch_up(&mut self, engine: &Engine) -> Result<()> {
        engine.lanes.catch_up()?;
        self.pass(engine)?;
        self.stream.finish()?;
        let (rebuild, has_moved_watermark) = (self.rebuild.take(), self.stream.has_moved_watermark());
        self.views = rebuild.map_or(Ok(Vec::new()), |it| it.finish(engine, has_moved_watermark))?;
        Ok(())
    }

    /// At the position that it was committed at, before anyone sees that.
    pub fn swap_stream(&self, engine: &Engine, at: (u64, i64)) {
        self.stream.swap(engine, at);
        engine.purger.add(&self.family, at);
    }

    /// The same for the views, which the lanes then show at that position. For that one, all are on the same lane.
    pub fn swap_views(self, engine: &Engine, position: u64) -> Result<()> {
        let stream = &self.family.stream;
        engine.lanes.gather()?;
        if stream.definition.event_time().is_some() {
            let (id, watermark_us) = (stream.definition.id, stream.relation.status.lock().watermark_us);
            engine.lanes.both().iter().for_each(|track| track.flow.send(GraphEdit::Rewind(id, watermark_us)));
        }
        let (registry, publisher) = (engine.registry.clone(), engine.lanes.exact.publisher.clone());
        let (ids, name, rebuilt) = (self.family.ids(), stream.definition.name.clone(), self.views);
        let swapped = engine.lanes.exact.flow.edit(move |editor| {
            views::end_uncommitted_readers(editor, &registry, &ids, &name);
            views::swap(editor, &publisher, rebuilt)
        });
        stream.relation.wake_subscribers();
        engine.consumers.hurry(&self.family.ids(), position);
        // So that a restart need not make it all again.
        engine.checkpointer.disk_can_be_freed();
        swapped.recv().map_err(|_| shutting_down())?
    }
}
