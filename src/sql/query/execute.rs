//! Runs an ordinary SELECT on DataFusion.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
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

use super::rounds::{LimitRounds, ROUNDS_MAX};
use super::unary::UnaryPlanner;
use super::{Environment, guard, rewrite};
use super::{counting, pattern};
use crate::error::{Error, Result};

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

/// What all queries of a server share: DataFusion's rules, and one pool of memory.
pub struct Executor {
    state: SessionState,
    task: Arc<TaskContext>,
    optimizer: Optimizer,
    planner: DefaultPhysicalPlanner,
}

impl Executor {
    pub fn new(workers: usize, memory_bytes: usize) -> Self {
        // Without round robin, rows that nothing reorders come out in the order in which they were read.
        let mut config =
            SessionConfig::new().with_target_partitions(workers.max(1)).with_round_robin_repartition(false);
        // It compares metadata and nullability, which a snapshot need not share with the relation's definition.
        config.options_mut().execution.skip_physical_aggregate_schema_check = true;
        config.options_mut().optimizer.enable_dynamic_filter_pushdown = false;
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(memory_bytes, 1.0).build_arc();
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
        Self { task: state.task_ctx(), state, optimizer, planner }
    }

    fn optimize(&self, plan: LogicalPlan, environment: &Environment) -> Result<(LogicalPlan, Duration)> {
        let environment = Arc::new(environment.clone());
        let (plan, sleep) = rewrite::prepare(plan, &environment)?;
        plan.check_invariants(InvariantLevel::Executable)?;
        let context = OptimizerContext::new_with_config_options(self.state.config_options().clone());
        let plan = self.optimizer.optimize(plan, &context, |_, _| {})?;
        Ok((guard::protect(rewrite::hide_constants(plan)?, &environment)?, sleep))
    }
}

/// Starts a query, which runs as its stream is read and stops when that is dropped.
pub async fn run(
    plan: LogicalPlan,
    environment: &Environment,
    executor: &Executor,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let (plan, sleep) = executor.optimize(plan, environment)?;
    let physical = executor.planner.create_physical_plan(&plan, &executor.state).await?;
    let batches = execute_stream(physical, executor.task.clone())?.map_err(Error::from);
    if sleep.is_zero() {
        return Ok(batches.boxed());
    }
    Ok(stream::once(async move {
        tokio::time::sleep(sleep).await;
        batches
    })
    .flatten()
    .boxed())
}

/// Runs a query to its end, and gives its operators with what each did.
pub async fn analyze(plan: LogicalPlan, environment: &Environment, executor: &Executor) -> Result<String> {
    let started = std::time::Instant::now();
    let physical =
        executor.planner.create_physical_plan(&executor.optimize(plan, environment)?.0, &executor.state).await?;
    execute_stream(physical.clone(), executor.task.clone())?.try_for_each(|_| async { Ok(()) }).await?;
    let operators = DisplayableExecutionPlan::with_metrics(&*physical).set_metric_types(vec![MetricType::Summary]);
    Ok(format!("{}Execution Time: {:.3} ms", operators.indent(false), started.elapsed().as_secs_f64() * 1000.0))
}

/// The optimized plan, one node a line.
pub fn explain(plan: LogicalPlan, environment: &Environment, executor: &Executor) -> Result<String> {
    Ok(executor.optimize(plan, environment)?.0.display_indent().to_string())
}
