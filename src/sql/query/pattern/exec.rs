//! MATCH_RECOGNIZE in an ordinary SELECT: DataFusion sorts the rows, spilling if it must, and the matcher reads them.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, Partitioning, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::{TryStreamExt, stream};

use super::Recognizing;
use crate::operators::MatchSorted;
use crate::plan::Pattern;

pub struct PatternPlanner;

#[async_trait]
impl ExtensionPlanner for PatternPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(Recognizing { pattern, names, .. }) = node.as_any().downcast_ref() else { return Ok(None) };
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(node.schema().inner().clone()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        ));
        let (input, pattern, names) = (inputs[0].clone(), pattern.clone(), names.clone());
        Ok(Some(Arc::new(PatternExec { input, pattern, names, properties })))
    }
}

#[derive(Clone, Debug)]
struct PatternExec {
    /// The columns that have `names`, and then the keys to sort by.
    input: Arc<dyn ExecutionPlan>,
    pattern: Arc<Pattern>,
    names: Vec<String>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for PatternExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PatternExec: ({})", self.pattern.text)
    }
}

impl ExecutionPlan for PatternExec {
    fn name(&self) -> &str {
        "PatternExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.remove(0), ..(*self).clone() }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (schema, width) = (self.input.schema(), self.names.len());
        let key = |index| PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(index).name(), index)));
        let order = LexOrdering::new((width..schema.fields().len()).map(key));
        let order = order.ok_or_else(|| internal_datafusion_err!("a pattern's rows have no order"))?;
        let sorted = SortExec::new(order, Arc::new(CoalescePartitionsExec::new(self.input.clone())));
        let named =
            self.names.iter().zip(schema.fields()).map(|(name, it)| Field::new(name, it.data_type().clone(), true));
        let matcher = MatchSorted::new(&self.pattern, Arc::new(Schema::new(Vec::from_iter(named))), self.schema())?;
        let batches =
            stream::try_unfold((sorted.execute(0, context)?, matcher), move |(mut rows, mut matcher)| async move {
                Ok(next_batch(&mut rows, width, &mut matcher).await?.map(|batch| (batch, (rows, matcher))))
            });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

async fn next_batch(
    rows: &mut SendableRecordBatchStream,
    width: usize,
    matcher: &mut MatchSorted,
) -> Result<Option<RecordBatch>> {
    while !(matcher.is_idle() && matcher.has_ended()) {
        if matcher.is_idle() {
            matcher.push(rows.try_next().await?.map(|batch| batch.project(&Vec::from_iter(0..width))).transpose()?);
        } else if let Some(batch) = matcher.work()? {
            return Ok(Some(batch));
        }
        // So that it can be cancelled while it finds nothing.
        tokio::task::yield_now().await;
    }
    Ok(None)
}
