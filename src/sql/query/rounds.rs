//! Ends an ordinary WITH RECURSIVE that would never end. DataFusion runs the step once a round, and this counts the runs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};

use super::unary::{self, Physical, Unary};
use crate::error::{Error, SqlState};

pub const ROUNDS_MAX: usize = 1_000_000;

/// The last rule. It has the most rounds that are allowed.
#[derive(Debug)]
pub struct LimitRounds(pub usize);

impl PhysicalOptimizerRule for LimitRounds {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let limited = plan.transform_up(|node| {
            let Some(query) = node.downcast_ref::<RecursiveQueryExec>() else { return Ok(Transformed::no(node)) };
            let step = Arc::new(RoundsExec { rounds: 0.into(), rounds_max: self.0 });
            let mut terms =
                [query.static_term().clone(), unary::over(step, query.recursive_term().clone())?].into_iter();
            node.map_children(|term| Ok(Transformed::yes(terms.next().unwrap_or(term))))
        })?;
        Ok(limited.data)
    }

    fn name(&self) -> &str {
        "LimitRounds"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct RoundsExec {
    rounds: AtomicUsize,
    rounds_max: usize,
}

impl fmt::Display for RoundsExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RoundsExec")
    }
}

impl Unary for RoundsExec {
    fn properties(&self, step: &Physical) -> Result<Arc<PlanProperties>> {
        Ok(step.properties().clone())
    }

    fn execute(
        &self,
        step: &Physical,
        _: SchemaRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if partition == 0 && self.rounds.fetch_add(1, Relaxed) > self.rounds_max {
            let message = format!("WITH RECURSIVE does not end within {} rounds", self.rounds_max);
            let hint = "UNION ALL goes round a cycle for ever. Use UNION, or bound the depth in WHERE.";
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).with_hint(hint).into());
        }
        step.execute(partition, context)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::SessionStateBuilder;
    use datafusion::prelude::SessionContext;

    use super::*;

    #[tokio::test]
    async fn a_round_past_the_limit_is_an_error() {
        let state = SessionStateBuilder::new().with_physical_optimizer_rule(Arc::new(LimitRounds(5))).build();
        let context = SessionContext::new_with_state(state);
        let count_to = async |last: usize| {
            let query = format!(
                "WITH RECURSIVE r AS (SELECT 0 AS n UNION ALL SELECT n + 1 FROM r WHERE n < {last}) SELECT * FROM r"
            );
            context.sql(&query).await.unwrap().collect().await.map_err(|error| Error::from(error).state)
        };
        assert!(count_to(5).await.is_ok());
        assert_eq!(count_to(6).await.unwrap_err(), SqlState::PROGRAM_LIMIT_EXCEEDED);
    }
}
