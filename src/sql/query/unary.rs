//! All that DataFusion asks of a physical operator with one input, so that ours have only to say how they run.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

pub type Physical = Arc<dyn ExecutionPlan>;

/// It is displayed as a line of EXPLAIN.
pub trait Unary: fmt::Debug + fmt::Display + Send + Sync + 'static {
    fn properties(&self, input: &Physical) -> Result<Arc<PlanProperties>>;

    fn execute(
        &self,
        input: &Physical,
        schema: SchemaRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream>;
}

#[derive(Debug)]
struct UnaryExec {
    /// Shared with the copies that DataFusion makes.
    operator: Arc<dyn Unary>,
    input: Physical,
    properties: Arc<PlanProperties>,
}

pub fn over(operator: Arc<dyn Unary>, input: Physical) -> Result<Physical> {
    Ok(Arc::new(UnaryExec { properties: operator.properties(&input)?, operator, input }))
}

impl DisplayAs for UnaryExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.operator)
    }
}

impl ExecutionPlan for UnaryExec {
    fn name(&self) -> &str {
        "UnaryExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Physical> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Physical>) -> Result<Physical> {
        over(self.operator.clone(), children.remove(0))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.operator.execute(&self.input, self.schema(), partition, context)
    }
}

/// Plans the logical nodes for which it has an operator.
pub struct UnaryPlanner(pub fn(&dyn UserDefinedLogicalNode) -> Option<Arc<dyn Unary>>);

#[async_trait]
impl ExtensionPlanner for UnaryPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Physical],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Physical>> {
        self.0(node).map(|operator| over(operator, inputs[0].clone())).transpose()
    }
}
