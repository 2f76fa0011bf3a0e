//! MATCH_RECOGNIZE in an ordinary SELECT: DataFusion sorts the rows, spilling if it must, and the matcher reads them.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::UserDefinedLogicalNode;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, Partitioning, PhysicalSortExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};

use super::Recognizing;
use crate::operators::MatchSorted;
use crate::plan::Pattern;
use crate::sql::query::unary::{Physical, Unary};

pub fn operator(node: &dyn UserDefinedLogicalNode) -> Option<Arc<dyn Unary>> {
    let Recognizing { pattern, names, .. } = node.as_any().downcast_ref()?;
    Some(Arc::new(PatternExec {
        pattern: pattern.clone(),
        names: names.clone(),
        output: node.schema().inner().clone(),
    }))
}

/// Its input has the columns that have `names`, and then the keys to sort by.
#[derive(Debug)]
struct PatternExec {
    pattern: Arc<Pattern>,
    names: Vec<String>,
    output: SchemaRef,
}

impl fmt::Display for PatternExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PatternExec: ({})", self.pattern.text)
    }
}

impl Unary for PatternExec {
    fn properties(&self, _: &Physical) -> Result<Arc<PlanProperties>> {
        Ok(Arc::new(PlanProperties::new(
            EquivalenceProperties::new(self.output.clone()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        )))
    }

    fn execute(
        &self,
        input: &Physical,
        output: SchemaRef,
        _: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (schema, width) = (input.schema(), self.names.len());
        let key = |index| PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(index).name(), index)));
        let order = LexOrdering::new((width..schema.fields().len()).map(key));
        let order = order.ok_or_else(|| internal_datafusion_err!("a pattern's rows have no order"))?;
        let sorted = SortExec::new(order, Arc::new(CoalescePartitionsExec::new(input.clone())));
        let named =
            self.names.iter().zip(schema.fields()).map(|(name, it)| Field::new(name, it.data_type().clone(), true));
        let matcher = MatchSorted::new(&self.pattern, Arc::new(Schema::new(Vec::from_iter(named))), output.clone())?;
        let batches =
            stream::try_unfold((sorted.execute(0, context)?, matcher), move |(mut rows, mut matcher)| async move {
                Ok(next_batch(&mut rows, width, &mut matcher).await?.map(|batch| (batch, (rows, matcher))))
            });
        Ok(Box::pin(RecordBatchStreamAdapter::new(output, batches)))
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
