//! The parts of a lane that are on other nodes.
//!
//! Node 0 has the queue and the sink. It sends each round to the other nodes and gets a report back, on the lane's own sockets,
//! so that one lane's bulk never holds another up. Between rounds it reaches their graphs by calls. Rows stay on the node that
//! has them until an exchange moves them, so a round names only the chunks that a node has decoded itself.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::bounds::Halted;
use super::rounds::Report;
use super::step::Briefing;
use super::{Graph, Lane, Priority, Totals};
use crate::cluster::{self, Call, Handle};
use crate::data::Changes;
use crate::error::{Error, Result};
use crate::plan::{Meter, RelationId, VertexId};
use crate::state::Pool;

/// What is not an exchange, and so needs no timestamp.
#[derive(Serialize, Deserialize)]
pub(super) enum Letter {
    Round(Vec<Briefing>, Halted),
    /// Of a step and a view, ahead of the report that they are taken out of. One message of a round's rows would need buffers
    /// of that size on both sides, where small ones are used again and stay in the cache.
    Changes((usize, RelationId), Changes),
    /// Of all the workers of a node.
    Report(usize, Vec<Report>, News),
}

/// What a node's graphs have done since they last said, and when they next need a step.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct News {
    pub meters: HashMap<VertexId, Meter>,
    pub due_us: Option<i64>,
    pub has_work: bool,
    /// After a step.
    pub halted: Halted,
}

impl News {
    pub fn add(&mut self, graph: &mut Graph) {
        self.count(graph.take_meters());
        self.due_us = self.due_us.into_iter().chain(graph.due_us()).min();
        self.has_work |= !graph.due.is_empty();
    }

    fn count(&mut self, meters: impl IntoIterator<Item = (VertexId, Meter)>) {
        meters.into_iter().for_each(|(id, meter)| *self.meters.entry(id).or_default() += meter);
    }

    pub fn update(&mut self, Self { meters, due_us, has_work, .. }: Self) {
        self.count(meters);
        (self.due_us, self.has_work) = (due_us, has_work);
    }
}

/// See [`Lane::start`].
type Size = (usize, usize);

const START: Call<(), (u64, Size, Priority), Result<Handle<Lane>>> =
    Call::new("start a lane", |(), (set, size, priority)| {
        Lane::start_part(set, size, priority, None, Arc::default()).map(Handle::new)
    });

pub(super) const GIVE_WAY: Call<(), Handle<Lane>, ()> = Call::new("give way", |(), lane| lane.here().give_way());

pub(super) const CANCEL: Call<(), Handle<Lane>, ()> = Call::new("cancel", |(), lane| lane.here().cancel());

pub(super) const HALT: Call<(), (Handle<Lane>, RelationId, Error), ()> =
    Call::new("halt a view", |(), (lane, view, why)| lane.here().halt(view, &why));

pub(super) const TOTALS: Call<(), (Handle<Lane>, Vec<VertexId>), Vec<Totals>> =
    Call::new("measure workers", |(), (lane, vertices)| lane.here().totals(&vertices));

pub fn serve(pool: &Arc<Pool>) {
    START.serve(());
    GIVE_WAY.serve(());
    CANCEL.serve(());
    HALT.serve(());
    TOTALS.serve(());
    super::workers::serve(pool);
}

/// Starts a lane on the other nodes while `here` does on this one. To drop a handle stops its part.
pub(super) fn start(
    size: Size,
    priority: Priority,
    here: impl FnOnce(u64) -> Result<Lane>,
) -> Result<(Lane, Vec<Handle<Lane>>)> {
    let set = rand::random::<u64>().max(1);
    let asked = Vec::from_iter(cluster::others().map(|node| START.send(node, &(set, size, priority))));
    let (lane, parts) = (here(set), asked.into_iter().map(|answer| answer.wait()).collect::<Result<_>>());
    match (lane, parts) {
        (Ok(lane), Ok(parts)) => Ok((lane, parts)),
        (Err(error), _) if cluster::nodes() == 1 => Err(error),
        // Those that have started would wait for good.
        (Err(error), _) | (_, Err(error)) => cluster::give_up(error),
    }
}
