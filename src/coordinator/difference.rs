//! What turns the rows of a view into those of another, or of a copy that has been built beside it.

use std::ops::Range;
use std::sync::{Arc, mpsc};

use super::engine::{Engine, shutting_down};
use super::owed::Owed;
use super::read::Source;
use super::registry::Entry;
use crate::error::Result;
use crate::relations::{Chunk, Commit, Delta, Hold, Rows};
use crate::state::Pool;

/// Among the rows that are filed under `times`. Neither view is changing there.
pub fn difference(old: &Entry, new: &Entry, times: Range<i64>, pool: &Arc<Pool>) -> Result<Rows> {
    between((old, rows_of(old, times.clone(), u64::MAX)?), new, times, pool)
}

fn rows_of(Entry { definition, relation, .. }: &Entry, times: Range<i64>, position: u64) -> Result<Source> {
    match relation.indexes(definition.shape())?.first() {
        Some(contents) => Ok(Source::Contents(contents.scan_times(Vec::new(), times))),
        None => Source::of(relation, definition.shape(), position),
    }
}

/// Those of a running view, the position that it is at, and a hold on its changes from there.
pub fn snapshot(engine: &Engine, view: &Entry, times: Range<i64>) -> Result<(u64, Hold, Source)> {
    let ((sender, taken), live) = (mpsc::channel(), view.clone());
    engine.lanes.of(view).publisher.gate.at(0, move |position| {
        let hold = live.relation.history.hold(position);
        let _ = sender.send(rows_of(&live, times, position).map(|rows| (position, hold, rows)));
    });
    taken.recv().map_err(|_| shutting_down())?
}

fn between((old, old_rows): (&Entry, Source), new: &Entry, times: Range<i64>, pool: &Arc<Pool>) -> Result<Rows> {
    let shape = new.definition.shape();
    // What retention has let go of does not come back.
    if let ([old], [store]) = (&old.relation.stores()[..], &new.relation.stores()[..])
        && new.definition.options.retention_us.is_some()
    {
        let floor = old.read().floor();
        store.expire(floor);
    }
    let mut difference = Delta::new(shape, false, pool);
    for (entry, source, is_removed) in [(old, old_rows, true), (new, rows_of(new, times, u64::MAX)?, false)] {
        let own = entry.definition.shape();
        for changes in source.scan(own.stored_fields()) {
            let changes = changes?;
            // The old rows may lack the last column.
            let changes = Chunk::new(Arc::new([Commit::pending(&changes, own)]), changes).load_all(shape)?;
            difference.push(if is_removed { changes.negated() } else { changes }, shape)?;
        }
    }
    difference.finish()
}

/// The difference between a running view and a copy, kept up to date from the changes of both. So the rows are compared
/// while the view's lane goes on.
pub struct Divergence {
    view: Entry,
    /// The view's changes are counted up to here.
    position: u64,
    _hold: Hold,
    /// The copy's changes are added as they come.
    pub owed: Owed,
}

impl Divergence {
    /// The copy is at rest, and neither changes outside `times` any more.
    pub fn of(engine: &Engine, view: &Entry, copy: &Entry, times: Range<i64>) -> Result<Self> {
        let (position, _hold, rows) = snapshot(engine, view, times.clone())?;
        let rows = between((view, rows), copy, times, &engine.pool)?;
        Ok(Self { view: view.clone(), position, _hold, owed: Owed::new(&rows, view.definition.shape(), engine)? })
    }

    /// Up to the view's `position`, which it has reached.
    pub fn view_changed(&mut self, position: u64) -> Result<()> {
        let shape = self.view.definition.shape();
        for chunk in self.view.relation.history.scan(self.position, position, shape)? {
            self.owed.add(chunk?.load_all(shape)?.negated())?;
        }
        self.position = position;
        Ok(())
    }
}
