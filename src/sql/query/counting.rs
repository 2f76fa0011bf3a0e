//! A plan node that repeats each row while it counts, for `generate_series` and for hopping windows.
//!
//! The last three columns of its input are the first value, the last and the step, all of 64 bits. They are
//! replaced by one column, of the first's type. A row with a NULL among them gives nothing.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayData, RecordBatch, UInt32Array, make_array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlanProperties, PlanProperties};
use futures::{TryStreamExt, stream};

use super::unary::{Physical, Unary};
use crate::data::size::rows_to_repeat;
use crate::functions::call::Input;
use crate::functions::series::zero_step;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Counting {
    pub input: LogicalPlan,
    schema: DFSchemaRef,
}

impl Counting {
    /// Counts from the first of `bounds` to the second by the third, in a column called `name`.
    pub fn plan(input: LogicalPlan, bounds: [Expr; 3], name: &str) -> crate::error::Result<LogicalPlan> {
        let bounds =
            bounds.into_iter().zip(["", " last", " step"]).map(|(expr, suffix)| expr.alias(format!("{name}{suffix}")));
        Self::over(super::series::append(input, bounds)?)
    }

    /// Counts by the last three columns of `input`.
    pub fn over(input: LogicalPlan) -> crate::error::Result<LogicalPlan> {
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self::new(input)?) }))
    }

    fn new(input: LogicalPlan) -> Result<Self> {
        let kept = input.schema().iter().take(input.schema().fields().len() - 2);
        let fields = kept.map(|(qualifier, field)| (qualifier.cloned(), field.clone())).collect();
        Ok(Self { schema: Arc::new(DFSchema::new_with_metadata(fields, input.schema().metadata().clone())?), input })
    }

    pub fn bounds(&self) -> std::ops::Range<usize> {
        let width = self.input.schema().fields().len();
        width - 3..width
    }
}

impl PartialOrd for Counting {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.input.partial_cmp(&other.input)
    }
}

impl UserDefinedLogicalNodeCore for Counting {
    fn name(&self) -> &str {
        "Counting"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn prevent_predicate_push_down_columns(&self) -> std::collections::HashSet<String> {
        [self.schema.field(self.bounds().start).name().clone()].into()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Counting: {}", self.schema.field(self.bounds().start).name())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self::new(inputs.remove(0))
    }

    fn necessary_children_exprs(&self, outputs: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![outputs.iter().copied().filter(|index| *index < self.bounds().start).chain(self.bounds()).collect()])
    }
}

pub fn operator(node: &dyn UserDefinedLogicalNode) -> Option<Arc<dyn Unary>> {
    node.as_any().is::<Counting>().then(|| Arc::new(CountingExec) as _)
}

#[derive(Debug)]
struct CountingExec;

impl fmt::Display for CountingExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CountingExec")
    }
}

impl Unary for CountingExec {
    fn properties(&self, input: &Physical) -> Result<Arc<PlanProperties>> {
        let kept: Vec<_> = (0..input.schema().fields().len() - 2).collect();
        Ok(Arc::new(PlanProperties::new(
            EquivalenceProperties::new(Arc::new(input.schema().project(&kept)?)),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        )))
    }

    fn execute(
        &self,
        input: &Physical,
        schema: SchemaRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let output = schema.clone();
        let count = move |batch| stream::iter(Cursor::new(batch, output.clone()));
        let batches = input.execute(partition, context)?.map_ok(count).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}

/// The output for one batch of input.
struct Cursor {
    input: RecordBatch,
    schema: SchemaRef,
    batch_rows: usize,
    bounds: [ScalarBuffer<i64>; 3],
    nulls: Option<NullBuffer>,
    row: usize,
    /// How many values `row` has given.
    given: u128,
}

impl Cursor {
    fn new(input: RecordBatch, schema: SchemaRef) -> Self {
        let columns = &input.columns()[input.num_columns() - 3..];
        let nulls = columns.iter().fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.nulls()));
        let bounds = std::array::from_fn(|index| i64::reader(&columns[index]));
        Self { batch_rows: rows_to_repeat(&input), input, schema, bounds, nulls, row: 0, given: 0 }
    }

    fn next_batch(&mut self) -> Result<RecordBatch> {
        let (mut rows, mut values) = (Vec::new(), Vec::new());
        while self.row < self.input.num_rows() && rows.len() < self.batch_rows {
            let [first, last, step] = self.bounds.each_ref().map(|column| column[self.row]);
            let count = match step {
                _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(self.row)) => 0,
                0 => return Err(zero_step().into()),
                _ if last.cmp(&first) == 0.cmp(&step) => 0,
                _ => u128::from(last.abs_diff(first) / step.unsigned_abs()) + 1,
            };
            let taken = (count - self.given).min((self.batch_rows - rows.len()) as u128);
            values.extend(
                (self.given..self.given + taken).map(|index| first.wrapping_add(step.wrapping_mul(index as i64))),
            );
            rows.resize(values.len(), self.row as u32);
            self.given += taken;
            if self.given == count {
                (self.row, self.given) = (self.row + 1, 0);
            }
        }
        let kept = self.schema.fields().len() - 1;
        let counted = ArrayData::builder(self.schema.field(kept).data_type().clone()).len(values.len());
        let mut columns = take_arrays(&self.input.columns()[..kept], &UInt32Array::from(rows), None)?;
        columns.push(make_array(counted.add_buffer(Buffer::from_vec(values)).build()?));
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

impl Iterator for Cursor {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.row < self.input.num_rows()).then(|| self.next_batch().inspect_err(|_| self.row = usize::MAX))
    }
}
