//! Filter and project in one pass, so that only the columns in use are copied for the rows that pass.
//!
//! A row on which a condition or an output fails leaves the flow, and is reported with its weight.
//! Its retraction fails in the same way, and so cancels the report.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExpr;

use super::{Operator, Output, Port};
use crate::data::{Changes, batch_of};
use crate::error::Result;
use crate::functions::rows::{self, Failures};
use crate::plan::Scalar;

pub struct Map {
    conditions: Vec<Arc<dyn PhysicalExpr>>,
    /// Over the `used` columns only.
    outputs: Vec<Arc<dyn PhysicalExpr>>,
    used: Vec<usize>,
    input: SchemaRef,
    narrowed: SchemaRef,
    output: SchemaRef,
}

impl Map {
    pub fn new(conditions: &[Scalar], outputs: &[Scalar], input: SchemaRef, output: SchemaRef) -> Result<Self> {
        let mut used = BTreeSet::new();
        outputs.iter().for_each(|scalar| scalar.for_each_column(&mut |column| _ = used.insert(column)));
        let used: Vec<usize> = used.into_iter().collect();
        let narrowed = Arc::new(input.project(&used)?);
        let renumbered: Vec<Scalar> = (0..input.fields().len())
            .map(|column| Scalar::Column(used.partition_point(|used| *used < column)))
            .collect();
        Ok(Self {
            conditions: conditions.iter().map(|scalar| scalar.compile(&input)).collect::<Result<_>>()?,
            outputs: outputs.iter().map(|it| it.substitute(&renumbered).compile(&narrowed)).collect::<Result<_>>()?,
            used,
            input,
            narrowed,
            output,
        })
    }

    /// `rows` under this node's names for its input.
    fn named(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        batch_of(&self.input, rows.columns().to_vec(), rows.num_rows())
    }
}

impl Operator for Map {
    fn push(&mut self, _: Port, input: Changes, out: &mut Output) -> Result<()> {
        let used = self.used.iter().map(|column| input.rows.column(*column).clone()).collect();
        let mut passed = input.with_rows(batch_of(&self.narrowed, used, input.len())?);
        let (mut selection, mut failures) = (None, Failures::new());
        if !self.conditions.is_empty() {
            let keep;
            (keep, failures) = rows::select(&self.conditions, &input.rows);
            passed = passed.filter(&keep)?;
            selection = Some(keep);
        }

        let mut failed = Failures::new();
        let mut columns = Vec::with_capacity(self.outputs.len());
        for expr in self.outputs.iter().filter(|_| !passed.is_empty()) {
            let (column, failures) = rows::evaluate(expr, &passed.rows);
            columns.push(column);
            failed.extend(failures);
        }
        if !passed.is_empty() {
            let result = passed.with_rows(batch_of(&self.output, columns, passed.len())?);
            out.push(if failed.is_empty() { result } else { result.filter(&succeeded(&mut failed, result.len()))? });
        }

        if !failed.is_empty() || !failures.is_empty() {
            let input_rows: Option<Vec<usize>> = selection.map(|keep| keep.values().set_indices().collect());
            let input_row = |row: usize| input_rows.as_ref().map_or(row, |rows| rows[row]);
            failures.extend(failed.into_iter().map(|(row, error)| (input_row(row), error)));
            out.fail(failures, &self.named(&input.rows)?, |row| input.weight(row));
        }
        Ok(())
    }
}

/// The rows that have no failure. Leaves the first failure of each of the others.
pub fn succeeded(failures: &mut Failures, rows: usize) -> BooleanArray {
    failures.sort_by_key(|(row, _)| *row);
    failures.dedup_by_key(|(row, _)| *row);
    let mut keep = vec![true; rows];
    failures.iter().for_each(|(row, _)| keep[*row] = false);
    keep.into()
}
