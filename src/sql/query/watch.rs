//! Keeps a running query within its memory, and lets it be stopped.
//!
//! DataFusion counts what its sorts, joins and aggregates keep, but not the batches that pass between them, nor what
//! a window function keeps; and it pauses only where it reads. So every operator gets a watcher above it, which does
//! those things.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, ready};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::PlanProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use recursive::recursive;
use tokio_util::sync::CancellationToken;

use super::unary::{self, Physical, Unary};
use crate::data::size::{WIDE_BATCH_BYTES, batch_bytes, bytes_of, is_copied, rows_to_repeat};
use crate::error::{Error, Result, SqlState};
use crate::functions::allowance::Allowance;

const WATCHER: &str = "WatcherExec";

/// What the watchers of one query share.
#[derive(Clone, Debug)]
pub struct Watch {
    pub stopped: CancellationToken,
    pub pool: Arc<dyn MemoryPool>,
}

impl Watch {
    pub fn check(&self) -> Result<()> {
        match self.stopped.is_cancelled() {
            true => Err(Error::new(SqlState::QUERY_CANCELED, "the query was stopped")),
            false => Ok(()),
        }
    }

    fn reservation(&self) -> MemoryReservation {
        MemoryConsumer::new(WATCHER).register(&self.pool)
    }

    #[recursive]
    fn operator(&self, node: Physical, consumer: Consumer) -> common::Result<Physical> {
        let keeps_rows = node.is::<WindowAggExec>() || node.is::<BoundedWindowAggExec>();
        let hoard = keeps_rows.then(|| Arc::new(Hoard { reservation: self.reservation(), kept: Mutex::default() }));
        let rows_max = Arc::new(AtomicUsize::new(usize::MAX));
        let mut sides = node
            .is::<CrossJoinExec>()
            .then(|| [Consumer::Repeated(rows_max.clone()), Consumer::Beside(rows_max)])
            .into_iter()
            .flatten();
        let own = match (node.downcast_ref::<UnnestExec>(), &hoard) {
            (Some(unnest), _) => {
                Consumer::Unnest(unnest.list_column_indices().iter().map(|it| it.index_in_input_schema).collect())
            }
            (_, Some(hoard)) => Consumer::Window(hoard.clone()),
            _ => Consumer::Other,
        };
        let node = node
            .map_children(|input| {
                self.operator(input, sides.next().unwrap_or_else(|| own.clone())).map(Transformed::yes)
            })?
            .data;
        unary::over(Arc::new(Watcher { watch: self.clone(), consumer, hoard }), node)
    }

    pub fn operators(&self, plan: Physical) -> Result<Physical> {
        Ok(self.operator(plan, Consumer::Other)?)
    }
}

/// A watched plan as it is displayed, less its watchers.
pub fn without_watchers(plan: &str) -> String {
    let own = plan.lines().filter(|line| !line.trim_start().starts_with(WATCHER));
    own.map(|line| format!("{}\n", &line[(line.len() - line.trim_start().len()).div_ceil(4) * 2..])).collect()
}

/// What an operator's batches go to.
#[derive(Clone, Debug)]
enum Consumer {
    Window(Arc<Hoard>),
    /// With the columns that it takes apart.
    Unnest(Vec<usize>),
    /// A cross join reads its left side first, and then repeats each row of that for a batch of its right side, which may
    /// have so many rows.
    Repeated(Arc<AtomicUsize>),
    Beside(Arc<AtomicUsize>),
    Other,
}

/// The rows that a window function has been given and has not given back.
#[derive(Debug)]
struct Hoard {
    reservation: MemoryReservation,
    /// Rows, and their bytes.
    kept: Mutex<(usize, usize)>,
}

impl Hoard {
    fn add(&self, batch: &RecordBatch) -> common::Result<()> {
        let (rows, bytes) = &mut *self.kept.lock();
        (*rows, *bytes) = (*rows + batch.num_rows(), *bytes + batch_bytes(batch));
        // It joins them into one batch.
        self.reservation.try_resize(2 * *bytes)
    }

    fn remove(&self, count: usize) {
        let (rows, bytes) = &mut *self.kept.lock();
        let left = rows.saturating_sub(count);
        (*rows, *bytes) = (left, *bytes / (*rows).max(1) * left);
        self.reservation.resize(2 * *bytes);
    }
}

#[derive(Clone, Debug)]
struct Watcher {
    watch: Watch,
    consumer: Consumer,
    /// If it is above a window function.
    hoard: Option<Arc<Hoard>>,
}

impl Watcher {
    /// `held` has what was built for `batch`, and goes on to count for it until the next is asked for.
    fn admit(&self, batch: &RecordBatch, held: &MemoryReservation) -> common::Result<()> {
        self.hoard.iter().for_each(|hoard| hoard.remove(batch.num_rows()));
        if held.size() > 0 {
            held.resize(held.size().min(batch.get_array_memory_size()));
        }
        match &self.consumer {
            Consumer::Window(hoard) => hoard.add(batch),
            Consumer::Unnest(arrays) => held.try_grow(unnested_bytes(batch, arrays)),
            Consumer::Repeated(rows_max) => {
                rows_max.fetch_min(rows_to_repeat(batch), Relaxed);
                Ok(())
            }
            Consumer::Beside(_) | Consumer::Other => Ok(()),
        }
    }
}

/// The most that is copied for one row, all of whose elements go into one batch.
fn unnested_bytes(batch: &RecordBatch, arrays: &[usize]) -> usize {
    let others = batch.columns().iter().enumerate().filter(|(at, _)| !arrays.contains(at));
    let copied = Vec::from_iter(others.map(|(_, column)| column).filter(|column| is_copied(column.data_type())));
    let of_row = |row: usize| {
        let lists = arrays.iter().filter_map(|at| batch.column(*at).as_list_opt::<i32>());
        let copies = lists.map(|list| list.value_length(row) as usize).max().unwrap_or(0);
        copies * copied.iter().map(|column| bytes_of(column, row..row + 1)).sum::<usize>()
    };
    (0..batch.num_rows()).take_while(|_| !copied.is_empty()).map(of_row).max().unwrap_or(0)
}

/// A long text that is repeated takes no room until it is sorted, hashed or stored. That then happens a piece at a time.
fn in_pieces(batch: RecordBatch, consumer: &Consumer) -> impl Iterator<Item = common::Result<RecordBatch>> + use<> {
    let (rows, bytes) = (batch.num_rows(), batch_bytes(&batch));
    let is_repetitive = bytes > WIDE_BATCH_BYTES && bytes > 2 * batch.get_array_memory_size();
    let step = if is_repetitive { rows.div_ceil(bytes / WIDE_BATCH_BYTES) } else { rows.max(1) };
    let step = if let Consumer::Beside(rows_max) = consumer { step.min(rows_max.load(Relaxed)) } else { step };
    (0..rows)
        .step_by(step)
        .map(move |at| Ok(if step == rows { batch.clone() } else { batch.slice(at, step.min(rows - at)) }))
}

impl fmt::Display for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(WATCHER)
    }
}

impl Unary for Watcher {
    fn properties(&self, input: &Physical) -> common::Result<Arc<PlanProperties>> {
        Ok(input.properties().clone())
    }

    fn execute(
        &self,
        input: &Physical,
        schema: SchemaRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> common::Result<SendableRecordBatchStream> {
        let (mut input, held) = (input.execute(partition, context)?, Arc::new(self.watch.reservation()));
        let (watcher, watch, asked) = (self.clone(), self.watch.clone(), held.clone());
        let allowance =
            Allowance::Asked(Arc::new(move |bytes| watch.check().and_then(|()| Ok(asked.try_resize(bytes)?))));
        let batches = stream::poll_fn(move |context| {
            watcher.watch.check()?;
            held.free();
            let next = ready!(allowance.spend_on(|| input.poll_next_unpin(context))?);
            Poll::Ready(next.map(|batch| batch.and_then(|batch| watcher.admit(&batch, &held).map(|()| batch))))
        });
        let consumer = self.consumer.clone();
        let pieces = batches.map_ok(move |batch| stream::iter(in_pieces(batch, &consumer))).try_flatten();
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, pieces))))
    }
}
