//! Copies the rows of a view with the corrections made, where some of them come from input that has expired.
//!
//! It goes in the same passes as the lanes that find the corrections. No removed row is ever written to the copy.

use hashbrown::HashMap;

use super::stream::shares;
use crate::coordinator::backfill::Progress;
use crate::coordinator::difference::snapshot;
use crate::coordinator::engine::Engine;
use crate::coordinator::expiry::segment_span_us;
use crate::coordinator::registry::Entry;
use crate::coordinator::subscription::{Chunks, contents_at};
use crate::data::{Changes, Keys};
use crate::error::Result;
use crate::relations::{Chunk, Commit, Delta, Rewriting, Rows};

pub struct Carry {
    live: Entry,
    copy: Entry,
    /// It has been copied up to here.
    position: Option<u64>,
    /// Rows up to here came before the first erased one, though equal ones may have to go.
    unharmed_through: u64,
    /// For a view that only grows.
    writer: Rewriting,
}

/// Those of `changes` that are left with these `weights`.
fn reweighted(changes: &Changes, weights: Vec<i64>) -> Result<Changes> {
    let stays = weights.iter().map(|weight| Some(*weight > 0)).collect();
    let kept = Changes::weighted(changes.rows.clone(), weights).filter(&stays)?;
    let is_plain = (0..kept.len()).all(|row| kept.weight(row) == 1);
    if is_plain { Changes::inserts(kept.rows) } else { kept }.alone()
}

impl Carry {
    pub fn new(live: &Entry, copy: &Entry, unharmed_through: u64) -> Self {
        let writer = Rewriting::new(copy.relation.history.clone(), segment_span_us(&live.definition));
        Self { live: live.clone(), copy: copy.clone(), position: None, unharmed_through, writer }
    }

    /// `corrections` are those for the view's changes since the last call, up to a position and its time.
    pub fn advance(&mut self, engine: &Engine, corrections: &Rows, to: (u64, i64), progress: &Progress) -> Result<()> {
        let Entry { definition, relation, .. } = &self.live;
        let has_contents = !definition.shape().indexes.is_empty();
        let changes: Chunks = match self.position.replace(to.0) {
            None if has_contents => {
                let (position, _hold, rows) = snapshot(engine, &self.live, i64::MIN..i64::MAX)?;
                contents_at(engine, &self.live, definition, rows, to.0..position)?
            }
            after => Box::new(relation.history.scan_retained(after.unwrap_or(0), to.0, definition.shape()).0),
        };
        let changes = changes.map(|chunk| progress.advance(0).and(chunk));
        if has_contents { self.sum(engine, changes, corrections) } else { self.sift(changes, corrections, to) }
    }

    fn sum(&self, engine: &Engine, changes: impl Iterator<Item = Result<Chunk>>, corrections: &Rows) -> Result<()> {
        let shape = self.live.definition.shape();
        let mut sum = Delta::new(shape, false, &engine.pool);
        for chunk in changes.chain(corrections.chunks().iter().cloned().map(Ok)) {
            sum.push(chunk?.load_all(shape)?, shape)?;
        }
        self.copy.relation.apply(shape, &sum.finish()?)
    }

    /// Each row that stays keeps its position and its age.
    fn sift(
        &mut self,
        changes: impl Iterator<Item = Result<Chunk>>,
        corrections: &Rows,
        (position, time_us): (u64, i64),
    ) -> Result<()> {
        let (shape, mut unwanted) = (self.live.definition.shape().clone(), HashMap::<Vec<u8>, i64>::new());
        let encoded = |changes: &Changes| Keys::new(changes.rows.columns(), changes.len());
        for chunk in corrections.chunks() {
            let all = chunk.load_all(&shape)?;
            for (row, bytes) in encoded(&all).iter().enumerate().filter(|(row, _)| all.weight(*row) < 0) {
                *unwanted.entry_ref(bytes).or_default() -= all.weight(row);
            }
        }
        for chunk in changes {
            let chunk = chunk?;
            let all = chunk.load_all(&shape)?;
            let mut weights = all.weight_array().values().to_vec();
            let keys = (!unwanted.is_empty()).then(|| encoded(&all));
            let recount = |(commit, rows): (&Commit, std::ops::Range<usize>)| {
                if let Some(keys) = keys.as_ref().filter(|_| commit.position > self.unharmed_through) {
                    for row in rows.clone() {
                        let Some(copies) = unwanted.get_mut(keys.get(row)) else { continue };
                        let taken = weights[row].min(*copies);
                        (weights[row], *copies) = (weights[row] - taken, *copies - taken);
                    }
                }
                Commit { rows: weights[rows].iter().filter(|weight| **weight > 0).count(), ..*commit }
            };
            let commits = shares(&chunk).map(recount).filter(|commit| commit.rows > 0).collect();
            self.append(commits, reweighted(&all, weights)?)?;
        }
        for chunk in corrections.chunks() {
            let all = chunk.load_all(&shape)?;
            let added = reweighted(&all, all.weight_array().values().to_vec())?;
            self.append(vec![Commit { position, time_us, rows: added.len(), event: None }], added)?;
        }
        self.writer.sync()
    }

    fn append(&mut self, commits: Vec<Commit>, rows: Changes) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (shape, trees) = (self.live.definition.shape(), self.copy.relation.trees());
        trees.iter().try_for_each(|tree| tree.apply_all(shape, [Ok(rows.clone())].into_iter()))?;
        self.writer.push(&Chunk::new(commits.into(), rows))
    }
}
