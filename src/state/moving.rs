//! Moves runs out of segments that they share with others, so that those can be deleted.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;

use super::merge::Merge;
use super::run::{RunRef, RunWriter};
use super::{Place, Store};
use crate::cluster::{Call, Handle};
use crate::error::Result;
use crate::storage::{Segment, SegmentId, Segments};

type Stores = Vec<Handle<Store>>;

const SHARED: Call<(), Stores, Result<Vec<SegmentId>>> = Call::new("find shared segments", |(), stores| {
    let mut shared = Vec::new();
    for run in distinct(&stores).iter().flat_map(|store| store.read().runs.clone()) {
        if run.segment().reader()?.frame_bytes()? > run.disk_bytes() {
            shared.push(run.segment().id);
        }
    }
    Ok(shared)
});

const MOVE_OUT: Call<(), (Stores, BTreeSet<SegmentId>), Result<bool>> =
    Call::new("move runs", |(), (stores, doomed)| Store::move_out_here(&distinct(&stores), &doomed));

pub(super) fn serve() {
    SHARED.serve(());
    MOVE_OUT.serve(());
}

fn distinct(stores: &[Handle<Store>]) -> Vec<Store> {
    IndexMap::<_, _>::from_iter(stores.iter().map(|it| (it.here().identity(), Store::clone(it.here()))))
        .into_values()
        .collect()
}

impl Store {
    /// Those of their segments that have more in them than one run.
    pub fn shared_segments(stores: &[Handle<Self>], segments: &Segments) -> Result<Vec<Arc<Segment>>> {
        let ids = SHARED.on_each(&(), Handle::by_node(stores)).into_iter().collect::<Result<Vec<_>>>()?;
        ids.into_iter().flatten().map(|id| segments.hold(id)).collect()
    }

    /// Copies the runs that are in `doomed` segments to a new one, but for those of a store that is being merged. Says
    /// whether there were any, of either kind.
    pub fn move_out(stores: &[Handle<Self>], doomed: &BTreeSet<SegmentId>) -> Result<bool> {
        let calls =
            Handle::by_node(stores).filter(|_| !doomed.is_empty()).map(|(node, own)| (node, (own, doomed.clone())));
        MOVE_OUT.on_each(&(), calls).into_iter().try_fold(false, |any, moved| Ok(moved? || any))
    }

    fn move_out_here(stores: &[Self], doomed: &BTreeSet<SegmentId>) -> Result<bool> {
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
