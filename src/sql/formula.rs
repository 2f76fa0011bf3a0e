//! An expression that a statement evaluates itself, without a query around it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use datafusion::physical_expr::PhysicalExpr;

use crate::error::{Error, Result};
use crate::functions::{Environment, allowance, rows};
use crate::plan::Scalar;

pub enum Formula {
    Column(usize),
    Compiled(Arc<dyn PhysicalExpr>),
    /// It has `now()` or the like, so each statement compiles it anew.
    Dependent(Scalar),
}

/// An error, and the row that caused it if one did.
pub struct RowError(pub Error, pub Option<usize>);

impl From<Error> for RowError {
    fn from(error: Error) -> Self {
        Self(error, None)
    }
}

impl From<RowError> for Error {
    fn from(RowError(error, _): RowError) -> Self {
        error
    }
}

impl Formula {
    pub fn new(scalar: &Scalar, input: &Schema) -> Result<Self> {
        Ok(match scalar {
            Scalar::Column(column) => Self::Column(*column),
            _ if scalar.is_immutable() => Self::Compiled(scalar.compile(input)?),
            _ => Self::Dependent(scalar.clone()),
        })
    }

    pub fn compiled(&self, input: &Schema, environment: &Arc<Environment>) -> Result<Arc<dyn PhysicalExpr>> {
        match self {
            Self::Column(column) => Scalar::Column(*column).compile(input),
            Self::Compiled(expr) => Ok(expr.clone()),
            Self::Dependent(scalar) => scalar.compile_in(input, Some(environment)),
        }
    }

    pub fn evaluate(&self, batch: &RecordBatch, environment: &Arc<Environment>) -> Result<ArrayRef, RowError> {
        let (values, failures) = self.evaluate_all(batch, environment)?;
        failures.into_iter().next().map_or(Ok(values), |(row, error)| Err(RowError(error, Some(row))))
    }

    /// With NULL for the rows on which it fails.
    pub fn evaluate_all(
        &self,
        batch: &RecordBatch,
        environment: &Arc<Environment>,
    ) -> Result<(ArrayRef, rows::Failures)> {
        match self {
            Self::Column(column) => Ok((batch.column(*column).clone(), Vec::new())),
            _ => {
                let compiled = self.compiled(batch.schema_ref(), environment)?;
                allowance::bounded(|| rows::evaluate(&compiled, batch))
            }
        }
    }
}
