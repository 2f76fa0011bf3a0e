//! Runs an ordinary SELECT on DataFusion.
//!
//! Queries have threads of their own, so however long one keeps a thread, sessions go on, and its own can cancel it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{InvariantLevel, LogicalPlan};
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::metrics::MetricType;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::pool::Pool;
use super::rounds::{LimitRounds, ROUNDS_MAX};
use super::unary::{Physical, UnaryPlanner};
use super::watch::{Watch, without_watchers};
use super::{Environment, guard, rewrite};
use super::{counting, pattern};
use crate::data::size::{WIDE_BATCH_BYTES, batch_bytes, check_rows};
use crate::error::{Error, Result};

/// Beside one for each worker. The operating system shares the cores out among operators that do not pause.
const SPARE_THREADS: usize = 8;
/// Room to run the deepest plan that is allowed. Pages are only used once touched.
const STACK_BYTES: usize = 64 << 20;
/// How far a query runs ahead of its reader, unless its batches are large.
const BATCHES_AHEAD: usize = 2;
const PAUSE_BYTES: usize = 256 << 10;

/// DataFusion's logical rules that are left out. The first six would move an expression that may fail to where more
/// rows reach it, or would apply DataFusion's own arithmetic; the others serve only what a bound plan never has.
const UNWANTED_RULES: [&str; 13] = [
    "push_down_filter",
    "eliminate_cross_join",
    "eliminate_outer_join",
    "simplify_expressions",
    "common_sub_expression_eliminate",
    "single_distinct_aggregation_to_group_by",
    "extract_leaf_expressions",
    "push_down_leaf_projections",
    "decorrelate_predicate_subquery",
    "decorrelate_lateral_join",
    "scalar_subquery_to_join",
    "rewrite_set_comparison",
    "unions_to_filter",
];

/// What all queries of a server share: DataFusion's rules, memory and threads.
pub struct Executor {
    state: SessionState,
    task: Arc<TaskContext>,
    optimizer: Optimizer,
    planner: DefaultPhysicalPlanner,
    /// For what DataFusion does not count.
    in_passing: Arc<dyn MemoryPool>,
    /// They are started by the first query.
    threads: OnceLock<Runtime>,
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.threads.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Executor {
    /// It has so much memory for what operators keep, and so much for rows on their way.
    pub fn new(workers: usize, kept_bytes: usize, passing_bytes: usize) -> Self {
        // Without round robin, rows that nothing reorders come out in the order in which they were read.
        let mut config =
            SessionConfig::new().with_target_partitions(workers.max(1)).with_round_robin_repartition(false);
        // It compares metadata and nullability, which a snapshot need not share with the relation's definition.
        config.options_mut().execution.skip_physical_aggregate_schema_check = true;
        config.options_mut().optimizer.enable_dynamic_filter_pushdown = false;
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Pool::shared("sorts, joins and aggregates", kept_bytes))
            .build_arc();
        let runtime = runtime.expect("a runtime that names no directory touches none until it spills");
        // Conditions are pushed down in the logical plan. The physical rule finds columns by their names alone, and
        // so mixes up those of a join's two sides.
        let mut rules = PhysicalOptimizer::new().rules;
        rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
        rules.push(Arc::new(LimitRounds(ROUNDS_MAX)));
        let state = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime);
        let state = state.with_physical_optimizer_rules(rules).build();
        let mut optimizer = Optimizer::new();
        optimizer.rules.retain(|rule| !UNWANTED_RULES.contains(&rule.name()));
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(UnaryPlanner(|node| {
            counting::operator(node).or_else(|| pattern::operator(node))
        }))]);
        let in_passing = Pool::shared("the values of functions and the rows of windows", passing_bytes);
        Self { task: state.task_ctx(), state, optimizer, planner, in_passing, threads: OnceLock::new() }
    }

    fn optimize(&self, plan: LogicalPlan, environment: &Environment) -> Result<(LogicalPlan, Duration)> {
        let environment = Arc::new(environment.clone());
        let (plan, sleep) = rewrite::prepare(plan, &environment)?;
        plan.check_invariants(InvariantLevel::Executable)?;
        let context = OptimizerContext::new_with_config_options(self.state.config_options().clone());
        let plan = self.optimizer.optimize(plan, &context, |_, _| {})?;
        Ok((guard::protect(rewrite::hide_constants(plan)?, &environment)?, sleep))
    }

    fn threads(&self) -> Result<&Runtime> {
        if let Some(threads) = self.threads.get() {
            return Ok(threads);
        }
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(self.state.config().target_partitions() + SPARE_THREADS).thread_name("weir-query");
        let started = builder.enable_time().thread_stack_size(STACK_BYTES).build().map_err(Error::internal)?;
        self.threads.set(started).unwrap_or_else(Runtime::shutdown_background);
        self.threads()
    }

    /// The operators, and their rows. Nothing runs before the first is asked for.
    async fn start(&self, plan: LogicalPlan, environment: &Environment) -> Result<(Physical, Batches)> {
        let ((plan, sleep), stopped) = (self.optimize(plan, environment)?, CancellationToken::new());
        let watch = Watch { stopped: stopped.clone(), pool: self.in_passing.clone() };
        let physical = self.planner.create_physical_plan(&watch.expressions(plan)?, &self.state).await?;
        let (physical, threads) = (watch.operators(physical)?, self.threads()?.handle().clone());
        let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
        let work = produce(physical.clone(), self.task.clone(), sender);
        let batches = stream::once(async move {
            if !sleep.is_zero() {
                tokio::time::sleep(sleep).await;
            }
            let running = (receiver, AbortOnDropHandle::new(threads.spawn(work)), stopped.drop_guard());
            stream::try_unfold(running, async |(mut receiver, task, guard)| match receiver.recv().await {
                Some(batch) => {
                    // A reader that never has to wait must still hear of a cancel.
                    if batch_bytes(&batch) > PAUSE_BYTES {
                        tokio::task::yield_now().await;
                    }
                    Ok(Some((batch, (receiver, task, guard))))
                }
                None => task.await.map_err(Error::internal)?.map(|()| None),
            })
        });
        Ok((physical, batches.flatten().boxed()))
    }
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

async fn produce(plan: Physical, task: Arc<TaskContext>, reader: mpsc::Sender<RecordBatch>) -> Result<()> {
    let (mut batches, mut places) = (execute_stream(plan, task)?, 1);
    while let Ok(mut room) = reader.reserve_many(places).await
        && let Some(batch) = batches.try_next().await?
    {
        check_rows(&batch)?;
        places = if batch.get_array_memory_size() > WIDE_BATCH_BYTES { BATCHES_AHEAD } else { 1 };
        room.next().into_iter().zip([batch]).for_each(|(place, batch)| place.send(batch));
    }
    Ok(())
}

/// Starts a query, which runs as its stream is read and stops when that is dropped.
pub async fn run(plan: LogicalPlan, environment: &Environment, executor: &Executor) -> Result<Batches> {
    executor.start(plan, environment).await.map(|(_, batches)| batches)
}

/// Runs a query to its end, and gives its operators with what each did.
pub async fn analyze(plan: LogicalPlan, environment: &Environment, executor: &Executor) -> Result<String> {
    let started = std::time::Instant::now();
    let (physical, batches) = executor.start(plan, environment).await?;
    batches.try_for_each(|_| async { Ok(()) }).await?;
    let operators = DisplayableExecutionPlan::with_metrics(&*physical).set_metric_types(vec![MetricType::Summary]);
    let operators = without_watchers(&operators.indent(false).to_string());
    Ok(format!("{operators}Execution Time: {:.3} ms", started.elapsed().as_secs_f64() * 1000.0))
}

/// The optimized plan, one node a line.
pub fn explain(plan: LogicalPlan, environment: &Environment, executor: &Executor) -> Result<String> {
    Ok(executor.optimize(plan, environment)?.0.display_indent().to_string())
}
