//! What every row must go through on its way into a stream or table: defaults, generated columns, NOT NULL and CHECK.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::Namespace;
use super::define::column_indexes;
use super::formula::Formula;
pub use super::formula::RowError;
use super::statement::{Name, Word};
use crate::catalog::{Definition, Expression, ObjectKind, StoredColumn};
use crate::data::{Column, batch_of, canonical, display_row};
use crate::error::{Error, Result, SqlState};
use crate::functions::Environment;

pub struct Target {
    pub definition: Arc<Definition>,
    /// These two are by column.
    defaults: Vec<Option<Formula>>,
    generated: Vec<Option<Formula>>,
    checks: Vec<Formula>,
}

/// `values` at the precision of `column`.
pub fn rounded(column: &StoredColumn, values: ArrayRef) -> Result<ArrayRef> {
    match column.precision {
        Some(decimals) => crate::functions::datetime::round_seconds(values, decimals, &column.column.sql_type),
        None => Ok(values),
    }
}

impl Target {
    pub fn new(name: &Name, namespace: &Namespace) -> Result<Self> {
        let definition = namespace.get(name)?.clone();
        if let kind @ (ObjectKind::View | ObjectKind::MaterializedView) = definition.object_kind() {
            return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, format!("cannot change {kind} \"{}\"", name.name))
                .with_hint("Write to the streams and tables that it reads.")
                .at(name.span));
        }
        let compile = |expression: &Expression| Formula::new(&expression.scalar, &definition.shape().schema);
        let by_column = |part: fn(&StoredColumn) -> &Option<Expression>| {
            definition
                .columns
                .iter()
                .map(|column| part(column).as_ref().map(compile).transpose())
                .collect::<Result<_>>()
        };
        Ok(Self {
            defaults: by_column(|column| &column.default)?,
            generated: by_column(|column| &column.generated)?,
            checks: definition.checks().iter().map(|check| compile(&check.condition)).collect::<Result<_>>()?,
            definition: definition.clone(),
        })
    }

    /// Refuses `verb` on a stream.
    pub fn require_table(&self, verb: &str, span: Span) -> Result<()> {
        if self.definition.object_kind() == ObjectKind::Table {
            return Ok(());
        }
        let hint = "A stream is an append-only log. Use a table for rows that change.";
        Err(Error::unsupported(format!("{verb} on a stream"), hint).at(span))
    }

    /// The columns that a statement lists, or if it lists none, all that can be written.
    pub fn listed(&self, names: &[Word]) -> Result<Vec<usize>> {
        if names.is_empty() {
            return Ok((0..self.generated.len()).filter(|column| !self.is_generated(*column)).collect());
        }
        column_indexes(&self.definition.columns, &self.definition.name, names)
    }

    pub fn is_generated(&self, column: usize) -> bool {
        self.generated[column].is_some()
    }

    /// Refuses a value for a generated column.
    pub fn check_writable(&self, columns: &[usize]) -> Result<()> {
        let Some(column) = columns.iter().find(|column| self.is_generated(**column)) else { return Ok(()) };
        let name = &self.definition.columns[*column].column.name;
        Err(Error::new(SqlState::GENERATED_ALWAYS, format!("cannot write a non-DEFAULT value to column \"{name}\""))
            .with_detail(format!("Column \"{name}\" is a generated column.")))
    }

    pub fn columns(&self, columns: &[usize]) -> Vec<Column> {
        columns.iter().map(|column| self.definition.columns[*column].column.clone()).collect()
    }

    pub fn default(&self, column: usize, rows: usize, environment: &Arc<Environment>) -> Result<ArrayRef, RowError> {
        match &self.defaults[column] {
            Some(default) => default
                .evaluate(&batch_of(&Arc::new(arrow::datatypes::Schema::empty()), Vec::new(), rows)?, environment),
            None => Ok(new_null_array(self.definition.shape().schema.field(column).data_type(), rows)),
        }
    }

    /// Whole, valid rows from the `values` of some `columns`. Of a column that is given twice, the last counts.
    pub fn complete(
        &self,
        given: impl Iterator<Item = (usize, ArrayRef)>,
        rows: usize,
        environment: &Arc<Environment>,
    ) -> Result<RecordBatch, RowError> {
        let Definition { columns, name, .. } = &*self.definition;
        let schema = &self.definition.shape().schema;
        let mut values = vec![None; columns.len()];
        given.for_each(|(column, array)| values[column] = Some(array));
        let value = |(column, given): (usize, Option<ArrayRef>)| {
            Ok(rounded(&columns[column], given.map_or_else(|| self.default(column, rows, environment), Ok)?)?)
        };
        let mut values: Vec<ArrayRef> = values.into_iter().enumerate().map(value).collect::<Result<_, RowError>>()?;
        if self.generated.iter().any(Option::is_some) {
            let written = batch_of(schema, values.clone(), rows)?;
            for ((value, formula), column) in values.iter_mut().zip(&self.generated).zip(columns) {
                if let Some(formula) = formula {
                    *value = rounded(column, formula.evaluate(&written, environment)?)?;
                }
            }
        }
        self.definition.keys().iter().flat_map(|key| &key.columns).for_each(|it| values[*it] = canonical(&values[*it]));
        let batch = batch_of(schema, values, rows)?;

        let failing = |state, message: String, row| {
            let detail = format!("Failing row contains ({}).", display_row(batch.columns(), row, environment.zone));
            RowError(Error::new(state, message).with_detail(detail), Some(row))
        };
        for (index, (stored, array)) in columns.iter().zip(batch.columns()).enumerate() {
            if stored.not_null && array.null_count() > 0 {
                let column = &stored.column.name;
                let message =
                    format!("null value in column \"{column}\" of relation \"{name}\" violates not-null constraint");
                let RowError(error, row) = failing(
                    SqlState::NOT_NULL_VIOLATION,
                    message,
                    (0..rows).take_while(|it| array.is_valid(*it)).count(),
                );
                let is_event_time = self.definition.shape().event_time == Some(index);
                return Err(RowError(
                    if is_event_time { error.with_hint("The column of a WATERMARK cannot be NULL.") } else { error },
                    row,
                ));
            }
        }
        for (formula, check) in self.checks.iter().zip(self.definition.checks()) {
            if let Some(row) =
                formula.evaluate(&batch, environment)?.as_boolean().iter().position(|holds| holds == Some(false))
            {
                let message = format!("new row for relation \"{name}\" violates check constraint \"{}\"", check.name);
                return Err(failing(SqlState::CHECK_VIOLATION, message, row));
            }
        }
        Ok(batch)
    }
}
