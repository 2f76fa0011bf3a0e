//! Filter and project in one pass, so that only the columns in use are copied for the rows that pass.
//!
//! A row on which a condition or an output fails leaves the flow, and is reported with its weight.
//! Its retraction fails in the same way, and so cancels the report.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::{Int32Type, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;

use super::{Operator, Output, Port, Sieve};
use crate::data::{Changes, batch_of};
use crate::error::Result;
use crate::functions::rows::{self, Failures};
use crate::plan::Scalar;

pub struct Map {
    sieve: Sieve,
    /// Over the `used` columns only.
    outputs: Vec<Arc<dyn PhysicalExpr>>,
    used: Vec<usize>,
    input: SchemaRef,
    narrowed: SchemaRef,
    output: SchemaRef,
    has_row_numbers: bool,
}

impl Map {
    pub fn new(conditions: &[Scalar], outputs: &[Scalar], input: SchemaRef, output: SchemaRef) -> Result<Self> {
        let used = Scalar::columns_in(outputs);
        let narrowed = Arc::new(input.project(&used)?);
        Ok(Self {
            sieve: Sieve::new(conditions, &input)?,
            outputs: outputs.iter().map(|it| it.narrowed(&used).compile(&narrowed)).collect::<Result<_>>()?,
            used,
            input,
            narrowed,
            output,
            has_row_numbers: false,
        })
    }

    /// Its input's last column numbers the rows, and it tells of a failed row by that alone.
    pub fn with_row_numbers(self) -> Self {
        Self { has_row_numbers: true, ..self }
    }

    fn report(&self, failures: Failures, input: &Changes, out: &mut Output) -> Result<()> {
        let columns = input.rows.columns();
        let Some(numbers) = columns.last().filter(|_| self.has_row_numbers) else {
            out.fail(failures, &batch_of(&self.input, columns.to_vec(), input.len())?, |row| input.weight(row));
            return Ok(());
        };
        let number = |row: usize| numbers.as_primitive::<Int32Type>().value(row) as usize;
        let numbered =
            failures.into_iter().map(|(row, error)| ((number(row), error), (number(row), input.weight(row))));
        out.unnamed = Some(numbered.unzip());
        Ok(())
    }
}

impl Operator for Map {
    fn push(&mut self, _: Port, input: Changes, out: &mut Output) -> Result<()> {
        let used = self.used.iter().map(|column| input.rows.column(*column).clone()).collect();
        let mut passed = input.with_rows(batch_of(&self.narrowed, used, input.len())?);
        let (mut selection, mut failures) = (None, Failures::new());
        if !self.sieve.is_empty() {
            let keep;
            (keep, failures) = self.sieve.select(&input)?;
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
            self.report(failures, &input, out)?;
        }
        Ok(())
    }

    fn waits_for_end(&self) -> bool {
        false
    }

    fn sieve(&mut self) -> Option<&mut Sieve> {
        Some(&mut self.sieve)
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
