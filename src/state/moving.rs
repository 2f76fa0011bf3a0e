//! Moves runs out of segments that they share with others, so that those can be deleted.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::merge::Merge;
use super::run::{RunRef, RunWriter};
use super::{Place, Store};
use crate::error::Result;
use crate::storage::{Segment, SegmentId};

impl Store {
    /// Those of its segments that have more in them than one of its runs.
    pub fn shared_segments(&self) -> Result<Vec<Arc<Segment>>> {
        let (runs, mut shared) = (self.read().runs.clone(), Vec::new());
        for run in runs {
            if run.segment().reader()?.frame_bytes()? > run.disk_bytes() {
                shared.push(run.segment().clone());
            }
        }
        Ok(shared)
    }

    /// Copies the runs that are in `doomed` segments to a new one, but for those of a store that is being merged. Says
    /// whether there were any, of either kind.
    pub fn move_out(stores: &[Self], doomed: &BTreeSet<SegmentId>) -> Result<bool> {
        let (mut segment, mut moves) = (None, Vec::new());
        let is_doomed = |run: &RunRef| doomed.contains(&run.segment().id);
        let stores = Vec::from_iter(stores.iter().filter(|store| store.read().runs.iter().any(is_doomed)));
        for (store, _merging) in stores.iter().filter_map(|store| Some((store, store.0.merging.try_lock()?))) {
            let runs = Vec::from_iter(store.read().runs.iter().filter(|run| is_doomed(run)).cloned());
            let mut copies: Vec<(RunRef, Option<RunRef>)> = Vec::new();
            for run in runs {
                let segment = match &mut segment {
                    Some(segment) => segment,
                    none => none.insert(store.pool().segments.create()?),
                };
                let mut writer = RunWriter::new(segment, run.entries() as usize);
                let mut entries = Merge::new([&run].into_iter(), Place::FIRST)?;
                while entries.next(Place::END, |key, value| writer.push(key, value))? {}
                copies.push((run, writer.finish()?));
            }
            moves.extend((!copies.is_empty()).then_some((store, _merging, copies)));
        }
        let Some(mut segment) = segment else { return Ok(!stores.is_empty()) };
        segment.sync()?;
        for (store, _merging, copies) in moves {
            let moved = |run: RunRef| copies.iter().find(|(old, _)| old.is(&run)).map_or(Some(run), |it| it.1.clone());
            store.write_within_budget(|layers| layers.runs = layers.runs.drain(..).filter_map(moved).collect());
        }
        Ok(true)
    }
}
