//! A step: the rows that the operators take in before they answer, and the watermarks that follow them.
//!
//! A position is one step, unless it is large. Then it is several, and between them a watermark moves
//! as far as it can without passing a row still to come: so windows close, and state stays small,
//! while no row of the position is late to another.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::cluster;
use crate::operators::Watermarks;
use crate::plan::{CLOCK, Directives, RelationId};
use crate::relations::{Chunk, ChunkAfar, Shape};

/// Large enough that workers seldom wait for one another, small enough to bound what a step holds.
pub(super) const STEP_ROWS: usize = 262_144;
const STEP_BYTES: usize = 16 << 20;

/// One relation's chunks, in order.
pub struct Input {
    pub relation: RelationId,
    pub shape: Arc<Shape>,
    pub chunks: Vec<Chunk>,
}

pub type Feed = (RelationId, Arc<Shape>, Chunk);
pub type Bridge = Arc<OnceLock<Vec<Feed>>>;

pub struct Step {
    pub position: u64,
    pub time_us: i64,
    /// Whether the position is complete after this step.
    pub last: bool,
    pub watermarks: Watermarks,
    /// For the views that shed.
    pub directives: Directives,
    chunks: Vec<Feed>,
    /// The step cannot start until another lane has put the changes of its views here.
    pub awaits: Option<Bridge>,
    /// Where this lane puts them.
    pub fills: Option<Bridge>,
    taken: AtomicUsize,
    /// Once this is set its other chunks are left out, as the lane is about to be thrown away.
    pub cancelled: Option<Arc<AtomicBool>>,
    /// Dropped once the step has been through the sink.
    pub guard: Option<Box<dyn Send + Sync>>,
}

/// What another node has to know of a step.
#[derive(Serialize, Deserialize)]
pub(super) struct Briefing {
    time_us: i64,
    watermarks: Watermarks,
    directives: Directives,
    /// Those that it has.
    chunks: Vec<(RelationId, Arc<Shape>, ChunkAfar)>,
}

impl From<Briefing> for Step {
    fn from(Briefing { time_us, watermarks, directives, chunks }: Briefing) -> Self {
        let chunks = chunks.into_iter().map(|(relation, shape, chunk)| (relation, shape, chunk.into())).collect();
        Self { time_us, directives, chunks, ..Self::moving(watermarks) }
    }
}

impl Step {
    /// The time of a step that leaves `now()` where it is.
    pub(super) const TIMELESS: i64 = i64::MIN;

    /// The steps that take in `inputs`, of which there is at least one. `last` is for the last of them.
    pub fn cut(position: u64, time_us: i64, inputs: Vec<Input>, last: bool) -> Vec<Self> {
        let mut queues: Vec<_> =
            inputs.into_iter().map(|input| (input.relation, input.shape, with_watermarks(input.chunks))).collect();
        // A stream's rows wait until the tables have all their changes, which a look-up has to see.
        queues.sort_by_key(|(_, shape, _)| shape.indexes.is_empty());
        let mut steps = Vec::new();
        loop {
            let (mut chunks, mut watermarks) = (Vec::new(), Watermarks::new());
            let mut tables_lag = false;
            for (relation, shape, queue) in &mut queues {
                if tables_lag && shape.indexes.is_empty() {
                    break;
                }
                let (mut rows, mut bytes, mut arrival) = (0, 0, 0);
                while let Some((chunk, watermark)) = queue.pop_front_if(|_| rows < STEP_ROWS && bytes < STEP_BYTES) {
                    (rows, bytes) = (rows + chunk.rows(), bytes + chunk.bytes());
                    watermarks.extend(watermark.map(|watermark| (*relation, watermark)));
                    chunks.push((*relation, shape.clone(), chunk.numbered(&mut arrival)));
                }
                tables_lag |= !shape.indexes.is_empty() && !queue.is_empty();
            }
            let done = queues.iter().all(|(.., queue)| queue.is_empty());
            watermarks.extend((last && done).then_some((CLOCK, time_us)));
            steps.push(Self { position, time_us, last: last && done, chunks, ..Self::moving(watermarks) });
            if done {
                return steps;
            }
        }
    }

    /// One that has no rows and belongs to no position.
    pub fn moving(watermarks: Watermarks) -> Self {
        Self {
            position: 0,
            time_us: Self::TIMELESS,
            last: false,
            watermarks,
            directives: Directives::new(),
            chunks: Vec::new(),
            awaits: None,
            fills: None,
            taken: 0.into(),
            cancelled: None,
            guard: None,
        }
    }

    /// One that brings rows of earlier positions again, as a part of a new one. They have been numbered.
    pub fn restoring((position, time_us): (u64, i64), inputs: Vec<Input>, directives: Directives) -> Self {
        let feeds =
            |Input { relation, shape, chunks }| chunks.into_iter().map(move |chunk| (relation, shape.clone(), chunk));
        Self {
            position,
            time_us,
            directives,
            chunks: inputs.into_iter().flat_map(feeds).collect(),
            ..Self::moving(Watermarks::new())
        }
    }

    /// The same step for a lane that follows this one's, and takes the changes of its views in too.
    pub fn follower(&mut self) -> Self {
        let (directives, chunks, awaits) = (self.directives.clone(), self.chunks.clone(), Some(Bridge::default()));
        self.fills.clone_from(&awaits);
        let Self { position, time_us, last, .. } = *self;
        Self { position, time_us, last, directives, chunks, awaits, ..Self::moving(self.watermarks.clone()) }
    }

    pub(super) fn briefing(&self, node: usize) -> Briefing {
        let own = self.feeds().filter(|(.., chunk)| chunk.node() == node);
        let chunks =
            own.filter_map(|(relation, shape, chunk)| Some((*relation, shape.clone(), chunk.afar()?))).collect();
        Briefing {
            time_us: self.time_us,
            watermarks: self.watermarks.clone(),
            directives: self.directives.clone(),
            chunks,
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.awaits.as_ref().is_none_or(|bridge| bridge.get().is_some())
    }

    fn bridged(&self) -> &[Feed] {
        self.awaits.as_ref().and_then(|bridge| bridge.get()).map_or(&[], Vec::as_slice)
    }

    pub(super) fn feeds(&self) -> impl Iterator<Item = &Feed> {
        self.chunks.iter().chain(self.bridged())
    }

    /// The view to which alone it brings rows, for a second time.
    pub(super) fn restored_view(&self) -> Option<RelationId> {
        self.directives.iter().find(|(_, directive)| directive.restores.is_some()).map(|(view, _)| *view)
    }

    pub fn rows(&self) -> usize {
        self.feeds().map(|(.., chunk)| chunk.rows()).sum()
    }

    /// A chunk on this node that no other worker has taken. Which worker takes which does not change the result.
    pub(super) fn take_chunk(&self) -> Option<&Feed> {
        if self.cancelled.as_ref().is_some_and(|it| it.load(Relaxed)) {
            return None;
        }
        let take = || {
            let next = self.taken.fetch_add(1, Relaxed);
            self.chunks.get(next).or_else(|| self.bridged().get(next - self.chunks.len()))
        };
        std::iter::from_fn(take).find(|(.., chunk)| chunk.node() == cluster::node())
    }
}

/// Each chunk with its rows numbered, and how far the watermark may move after it.
fn with_watermarks(mut chunks: Vec<Chunk>) -> VecDeque<(Chunk, Option<i64>)> {
    Chunk::number_rows(&mut chunks);
    let mut limit = chunks.last().and_then(|chunk| chunk.last().event).map(|event| event.watermark_us);
    let mut queue = VecDeque::with_capacity(chunks.len());
    for chunk in chunks.into_iter().rev() {
        let earliest = chunk.commits.iter().filter_map(|commit| commit.event).map(|event| event.earliest_us).min();
        queue.push_front((chunk, limit));
        limit = limit.min(earliest);
    }
    queue
}
