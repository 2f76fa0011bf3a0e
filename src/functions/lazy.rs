//! AND, OR and COALESCE, which raise an operand's error only for rows that need that operand.
//!
//! DataFusion's own AND and OR skip an operand or not by what else is in the batch.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::is_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

use super::{Argument, rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Connective {
    And,
    Or,
    Coalesce,
}

/// A connective over one or more operands of one type.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Lazy {
    pub connective: Connective,
    pub operands: Vec<Arc<dyn PhysicalExpr>>,
}

impl Lazy {
    /// Three-valued logic in which one operand that equals `decisive` makes that the result.
    fn junction(&self, batch: &RecordBatch, decisive: bool) -> Result<ArrayRef> {
        let verdict = rows::decide(&self.operands, batch, |values| {
            let open = if decisive { !values.values() } else { values.values().clone() };
            values.nulls().map_or_else(|| open.clone(), |nulls| &open | &!nulls.inner())
        });
        if let Some((_, error)) = verdict.failures.into_iter().next() {
            return Err(error.into());
        }
        let nulls = Some(NullBuffer::new(!&(&verdict.open & &verdict.unknown))).filter(|nulls| nulls.null_count() > 0);
        Ok(Arc::new(BooleanArray::new(if decisive { !&verdict.open } else { verdict.open }, nulls)))
    }

    fn coalesce(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let mut values = self.operands[0].evaluate(batch)?.into_array(batch.num_rows())?;
        for operand in &self.operands[1..] {
            if values.null_count() == 0 {
                break;
            }
            let missing = is_null(&values)?;
            let is_leaf = operand.children().is_empty();
            let next = if is_leaf { operand.evaluate(batch)? } else { operand.evaluate_selection(batch, &missing)? };
            values = zip(&missing, &Argument::try_from(next)?, &values)?;
        }
        Ok(values)
    }
}

impl fmt::Display for Lazy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operands: Vec<_> = self.operands.iter().map(ToString::to_string).collect();
        write!(f, "{:?}({})", self.connective, operands.join(", "))
    }
}

impl PhysicalExpr for Lazy {
    fn data_type(&self, input: &Schema) -> Result<DataType> {
        self.operands[0].data_type(input)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Array(match self.connective {
            Connective::And => self.junction(batch, false)?,
            Connective::Or => self.junction(batch, true)?,
            Connective::Coalesce => self.coalesce(batch)?,
        }))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.operands.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, operands: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { connective: self.connective, operands }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
