//! What every row must go through on its way into a stream or table: defaults, generated columns, NOT NULL and CHECK.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::define::column_indexes;
use super::formula::Formula;
pub use super::formula::RowError;
use super::statement::{Name, Word};
use super::{Namespace, sequence};
use crate::catalog::{Check, Definition, Expression, Identity, ObjectKind, StoredColumn};
use crate::data::size::check_rows;
use crate::data::{Changes, Column, batch_of, canonical, display_row};
use crate::error::{Error, Result, SqlState};
use crate::functions::Environment;
use crate::plan::Scalar;

pub struct Target {
    pub definition: Arc<Definition>,
    schema: SchemaRef,
    /// These two are by column.
    defaults: Vec<Option<Formula>>,
    generated: Vec<Option<Formula>>,
    /// Whether an identity that is GENERATED ALWAYS may be given a value.
    pub overrides_identity: bool,
    /// Each with its name.
    checks: Vec<(Formula, String)>,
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
        let definition = namespace.get(name)?;
        Self::check_relation(definition).map_err(|error| error.at(name.span))?;
        Self::of(definition, &vec![true; definition.columns.len()])
    }

    /// Refuses one that clients cannot write to.
    pub fn check_relation(definition: &Definition) -> Result<()> {
        let (kind, name) = (definition.object_kind(), &definition.name);
        if !matches!(kind, ObjectKind::Stream | ObjectKind::Table) {
            return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, format!("cannot change {kind} \"{name}\""))
                .with_hint("Write to the streams and tables that it reads."));
        }
        if definition.logs_ranges() {
            let what = format!("writing to \"{name}\", which has retention = '0',");
            return Err(Error::unsupported(what, "Its rows come from its connector alone."));
        }
        Ok(())
    }

    /// Columns that are not `used` are neither computed nor checked, and get the type Null.
    pub fn of(definition: &Arc<Definition>, used: &[bool]) -> Result<Self> {
        let whole = &definition.shape().schema;
        let field = |(field, used): (&FieldRef, &bool)| match used {
            true => field.clone(),
            false => Arc::new(Field::new(field.name(), DataType::Null, true)),
        };
        let narrowed = || Arc::new(Schema::new(Vec::from_iter(whole.fields().iter().zip(used).map(field))));
        let compile = |expression: &Expression| Formula::new(&expression.scalar, whole);
        let by_column = |part: fn(&StoredColumn) -> &Option<Expression>| {
            let columns = definition.columns.iter().zip(used);
            columns
                .map(|(column, used)| part(column).as_ref().filter(|_| *used).map(compile).transpose())
                .collect::<Result<_>>()
        };
        let can_check = |check: &&Check| Scalar::columns_in([&check.condition.scalar]).iter().all(|it| used[*it]);
        let checks = definition.checks().iter().filter(can_check);
        Ok(Self {
            schema: if used.contains(&false) { narrowed() } else { whole.clone() },
            defaults: by_column(|column| &column.default)?,
            generated: by_column(|column| &column.generated)?,
            checks: checks.map(|check| Ok((compile(&check.condition)?, check.name.clone()))).collect::<Result<_>>()?,
            definition: definition.clone(),
            overrides_identity: false,
        })
    }

    /// Refuses `verb` on a stream.
    pub fn require_table(&self, verb: &str, span: Span) -> Result<()> {
        if self.definition.object_kind() == ObjectKind::Table {
            return Ok(());
        }
        let hint = "A stream is a log, from which DELETE can erase rows. Use a table for rows that change.";
        Err(Error::unsupported(format!("{verb} on a stream"), hint).at(span))
    }

    /// The columns that a statement lists, or if it lists none, all that can be written.
    pub fn listed(&self, names: &[Word]) -> Result<Vec<usize>> {
        if names.is_empty() {
            return Ok(self.definition.visible().into_iter().filter(|column| !self.is_generated(*column)).collect());
        }
        column_indexes(&self.definition.columns, &self.definition.name, names)
    }

    pub fn is_generated(&self, column: usize) -> bool {
        self.generated[column].is_some()
    }

    /// Refuses a value for a column that is always generated.
    pub fn check_writable(&self, columns: &[usize]) -> Result<()> {
        for column in columns {
            let StoredColumn { column: Column { name, .. }, sequence, .. } = &self.definition.columns[*column];
            let refusal = |what: &str| {
                Error::new(SqlState::GENERATED_ALWAYS, format!("cannot write a non-DEFAULT value to column \"{name}\""))
                    .with_detail(format!("Column \"{name}\" is {what}."))
            };
            if self.is_generated(*column) {
                return Err(refusal("a generated column"));
            }
            if !self.overrides_identity && sequence.as_ref().is_some_and(|it| it.identity == Some(Identity::Always)) {
                return Err(refusal("an identity column defined as GENERATED ALWAYS")
                    .with_hint("In an INSERT, use OVERRIDING SYSTEM VALUE to override."));
            }
        }
        Ok(())
    }

    pub fn columns(&self, columns: &[usize]) -> Vec<Column> {
        columns.iter().map(|column| self.definition.columns[*column].column.clone()).collect()
    }

    pub fn default(&self, column: usize, rows: usize, environment: &Arc<Environment>) -> Result<ArrayRef, RowError> {
        match &self.defaults[column] {
            _ if let Some(sequence) = &self.definition.columns[column].sequence => {
                Ok(sequence::draw(&self.definition, column, sequence, rows)?)
            }
            Some(default) => default.evaluate(&batch_of(&Arc::new(Schema::empty()), Vec::new(), rows)?, environment),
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
        self.fill_and_check(given, rows, environment, &mut |row, error| Err(RowError(error, Some(row))))
    }

    /// The same of the rows that are valid, and the first error of each of the others.
    pub fn sift(
        &self,
        given: Vec<(usize, ArrayRef)>,
        rows: usize,
        environment: &Arc<Environment>,
    ) -> Result<(RecordBatch, BTreeMap<usize, Error>)> {
        let mut failed = BTreeMap::new();
        let mut note = |row, error| {
            failed.entry(row).or_insert(error);
            Ok(())
        };
        let batch = self.fill_and_check(given.into_iter(), rows, environment, &mut note)?;
        if failed.is_empty() {
            return Ok((batch, failed));
        }
        let mut is_valid = vec![true; rows];
        failed.keys().for_each(|row| is_valid[*row] = false);
        Ok((Changes::inserts(batch).filter(&is_valid.into())?.rows, failed))
    }

    fn fill_and_check(
        &self,
        given: impl Iterator<Item = (usize, ArrayRef)>,
        rows: usize,
        environment: &Arc<Environment>,
        fail: &mut dyn FnMut(usize, Error) -> Result<(), RowError>,
    ) -> Result<RecordBatch, RowError> {
        let (Definition { columns, name, .. }, schema) = (&*self.definition, &self.schema);
        let mut values = vec![None; columns.len()];
        given.for_each(|(column, array)| values[column] = Some(array));
        let value = |(column, given): (usize, Option<ArrayRef>)| match schema.field(column).data_type() {
            DataType::Null => Ok(new_null_array(&DataType::Null, rows)),
            _ => Ok(rounded(&columns[column], given.map_or_else(|| self.default(column, rows, environment), Ok)?)?),
        };
        let mut values: Vec<ArrayRef> = values.into_iter().enumerate().map(value).collect::<Result<_, RowError>>()?;
        if self.generated.iter().any(Option::is_some) {
            let written = batch_of(schema, values.clone(), rows)?;
            for ((value, formula), column) in values.iter_mut().zip(&self.generated).zip(columns) {
                if let Some(formula) = formula {
                    let (computed, failures) = formula.evaluate_all(&written, environment)?;
                    failures.into_iter().try_for_each(|(row, error)| fail(row, error))?;
                    *value = rounded(column, computed)?;
                }
            }
        }
        self.definition.keys().iter().flat_map(|key| &key.columns).for_each(|it| values[*it] = canonical(&values[*it]));
        let batch = batch_of(schema, values, rows)?;
        check_rows(&batch)?;

        let with_row = |error: &Error, row| {
            let values = display_row(
                &Changes::inserts(batch.clone()).columns(&self.definition.visible()),
                row,
                environment.zone,
            );
            error.clone().with_detail(format!("Failing row contains ({values})."))
        };
        for (index, (stored, array)) in columns.iter().zip(batch.columns()).enumerate() {
            if stored.not_null && array.null_count() > 0 {
                let column = &stored.column.name;
                let message =
                    format!("null value in column \"{column}\" of relation \"{name}\" violates not-null constraint");
                let mut error = Error::new(SqlState::NOT_NULL_VIOLATION, message);
                if self.definition.shape().event_time == Some(index) {
                    error = error.with_hint("The column of a WATERMARK cannot be NULL.");
                }
                (0..rows).filter(|row| array.is_null(*row)).try_for_each(|row| fail(row, with_row(&error, row)))?;
            }
        }
        for (formula, check) in &self.checks {
            let (holds, failures) = formula.evaluate_all(&batch, environment)?;
            failures.into_iter().try_for_each(|(row, error)| fail(row, error))?;
            if holds.as_boolean().false_count() > 0 {
                let message = format!("new row for relation \"{name}\" violates check constraint \"{check}\"");
                let error = Error::new(SqlState::CHECK_VIOLATION, message);
                let mut broken = holds.as_boolean().iter().enumerate().filter(|(_, holds)| *holds == Some(false));
                broken.try_for_each(|(row, _)| fail(row, with_row(&error, row)))?;
            }
        }
        Ok(batch)
    }
}
