//! Conditions that a row must all pass, tried in an order that the optimizer can change.
//!
//! A costly one sees only the rows that those before it left. If any fails, the batch is judged again in the plan's
//! order, so that neither the result nor the error depends on the order here.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, prep_null_mask_filter};
use arrow::datatypes::Schema;
use datafusion::physical_expr::PhysicalExpr;

use crate::data::Changes;
use crate::error::Result;
use crate::functions::rows::{self, Failures};
use crate::plan::Scalar;

const SAMPLE_ROWS: usize = 1024;
const SAMPLE_ROWS_PER_BATCH: usize = 256;

pub struct Sieve {
    conditions: Vec<Arc<dyn PhysicalExpr>>,
    /// The same, each over just its own columns. There are none where the order cannot matter.
    tests: Vec<Test>,
    order: Vec<usize>,
    sample: Vec<Changes>,
    sampled_rows: usize,
}

struct Test {
    expr: Arc<dyn PhysicalExpr>,
    columns: Vec<usize>,
    is_costly: bool,
}

impl Sieve {
    pub fn new(conditions: &[Scalar], input: &Schema) -> Result<Self> {
        let order_matters = conditions.len() > 1 && conditions.iter().any(Scalar::is_costly);
        let test = |condition: &Scalar| {
            let columns = Scalar::columns_in([condition]);
            let expr = condition.narrowed(&columns).compile(&input.project(&columns)?)?;
            Ok(Test { expr, columns, is_costly: condition.is_costly() })
        };
        Ok(Self {
            conditions: conditions.iter().map(|condition| condition.compile(input)).collect::<Result<_>>()?,
            tests: conditions.iter().filter(|_| order_matters).map(test).collect::<Result<_>>()?,
            order: (0..conditions.len()).collect(),
            sample: Vec::new(),
            sampled_rows: 0,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }

    pub fn reorder(&mut self, order: &[usize]) {
        self.order = order.to_vec();
    }

    /// Some of the rows that have come since it was last asked, once there are enough.
    pub fn take_sample(&mut self) -> Option<Vec<Changes>> {
        (self.sampled_rows >= SAMPLE_ROWS).then(|| {
            self.sampled_rows = 0;
            std::mem::take(&mut self.sample)
        })
    }

    /// As [`rows::select`].
    pub fn select(&mut self, input: &Changes) -> Result<(BooleanArray, Failures)> {
        if self.tests.is_empty() {
            return Ok(rows::select(&self.conditions, &input.rows));
        }
        if self.sampled_rows < SAMPLE_ROWS {
            let spread = (0..input.len() as u32).step_by(input.len() / SAMPLE_ROWS_PER_BATCH + 1);
            let picked = input.take(spread.collect())?.compacted()?;
            self.sampled_rows += picked.len();
            self.sample.push(picked);
        }
        let passed = self.in_order(&input.rows).map(|open| (BooleanArray::new(open, None), Failures::new()));
        Ok(passed.unwrap_or_else(|_| rows::select(&self.conditions, &input.rows)))
    }

    fn in_order(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let mut open = BooleanBuffer::new_set(batch.num_rows());
        for Test { expr, columns, is_costly } in self.order.iter().map(|test| &self.tests[*test]) {
            let (left, rows) = (open.count_set_bits(), batch.project(columns)?);
            if left == 0 {
                break;
            }
            if !is_costly || 4 * left > 3 * open.len() {
                open = &open & &passing(expr, &rows)?;
                continue;
            }
            let passed = passing(expr, &filter_record_batch(&rows, &BooleanArray::new(open.clone(), None))?)?;
            let mut spread = BooleanBufferBuilder::new(open.len());
            spread.append_n(open.len(), false);
            open.set_indices()
                .zip(&passed)
                .filter(|(_, passes)| *passes)
                .for_each(|(row, _)| spread.set_bit(row, true));
            open = spread.finish();
        }
        Ok(open)
    }
}

/// The rows for which `condition` is true.
pub fn passing(condition: &Arc<dyn PhysicalExpr>, rows: &RecordBatch) -> Result<BooleanBuffer> {
    let values = condition.evaluate(rows)?.into_array(rows.num_rows())?;
    let values = values.as_boolean();
    Ok(if values.nulls().is_some() { prep_null_mask_filter(values).values().clone() } else { values.values().clone() })
}
