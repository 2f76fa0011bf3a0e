//! A built-in table as one that DataFusion can scan.

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{self, ScalarValue};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown, TableSource, TableType};
use datafusion::physical_plan::ExecutionPlan;
use serde::Serialize;

use super::{Builtin, Snapshot, rows};
use crate::data::{ColumnBuilder, Zone, batch_of, parse_value, schema_of};
use crate::error::{Error, Result};
use crate::functions::Environment;

struct Provider {
    table: &'static Builtin,
    snapshot: Arc<Snapshot>,
}

/// The rows of `table` for the statement that has this `environment`.
pub fn provider(table: &'static Builtin, environment: &Environment) -> Result<Arc<dyn TableSource>> {
    let snapshot = environment.objects.clone().and_then(|it| (it as Arc<dyn Any + Send + Sync>).downcast().ok());
    let snapshot = snapshot.ok_or_else(|| Error::internal("the statement has no catalog"))?;
    Ok(provider_as_source(Arc::new(Provider { table, snapshot })))
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.table.name)
    }
}

impl Provider {
    /// The only relations whose rows can pass `filter`, if it names them.
    fn relations(&self, filter: &Expr) -> Option<BTreeSet<i32>> {
        let (column, values) = match filter {
            Expr::BinaryExpr(test) if test.op == Operator::Eq => (&test.left, std::slice::from_ref(&*test.right)),
            Expr::InList(test) if !test.negated => (&test.expr, &test.list[..]),
            _ => return None,
        };
        let oid = |value: &Expr| if let ScalarValue::Int32(oid) = value.as_literal()? { *oid } else { None };
        (column.try_as_col()?.name == rows::relation_column(self.table.name)?)
            .then(|| values.iter().map(oid).collect())?
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        schema_of(self.table.columns())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> common::Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters.iter().map(|filter| if self.relations(filter).is_some() { Inexact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> common::Result<Arc<dyn ExecutionPlan>> {
        let used = projection.cloned().unwrap_or_else(|| (0..self.table.columns().len()).collect());
        let schema = schema_of(used.iter().map(|column| &self.table.columns()[*column]));
        let classes = &self.snapshot.directory().classes;
        let classes = match filters.iter().find_map(|filter| self.relations(filter)) {
            Some(oids) => oids.iter().filter_map(|oid| classes.get(oid)).collect(),
            None => Vec::from_iter(classes.values()),
        };
        let mut columns =
            Columns { table: self.table, arrays: used.into_iter().map(|it| (it, None)).collect(), rows: 0 };
        rows::build(self.table.name, &self.snapshot, &classes, &mut columns);
        let (rows, arrays) = (columns.rows, columns.finish()?);
        Ok(MemorySourceConfig::try_new_exec(&[vec![batch_of(&schema, arrays, rows)?]], schema, None)?)
    }
}

/// The columns that a scan uses, while they are built.
pub struct Columns {
    table: &'static Builtin,
    /// Each with its number in the table.
    arrays: Vec<(usize, Option<Result<ArrayRef>>)>,
    rows: usize,
}

/// The same, and the objects that the rows are about.
pub struct Rows<'a, T>(&'a mut Columns, &'a [T]);

impl Columns {
    pub fn of<'a, T>(&'a mut self, objects: &'a [T]) -> Rows<'a, T> {
        self.rows = objects.len();
        Rows(self, objects)
    }

    fn finish(self) -> Result<Vec<ArrayRef>> {
        let default = |column: usize| {
            let sql_type = self.table.columns()[column].sql_type.plain();
            let Some(text) = self.table.default_of(column) else {
                return Ok(new_null_array(&sql_type.arrow(), self.rows));
            };
            Ok(take(&parse_value(text, &sql_type, Zone::UTC)?, &UInt32Array::from_value(0, self.rows), None)?)
        };
        self.arrays.into_iter().map(|(column, array)| array.unwrap_or_else(|| default(column))).collect()
    }
}

impl<'a, T> Rows<'a, T> {
    /// Fills the column `name`, if it is used. A value goes by way of JSON, which every type can be read from.
    pub fn with<V: Serialize>(self, name: &str, value: impl Fn(&'a T) -> V) -> Self {
        let columns = self.0.table.columns();
        debug_assert!(columns.iter().any(|column| column.name == name), "there is no column {name}");
        if let Some((column, array)) = self.0.arrays.iter_mut().find(|(column, _)| columns[*column].name == name) {
            let mut builder = ColumnBuilder::new(&columns[*column].sql_type, Zone::UTC, self.1.len());
            let push = |object| builder.push_json(&serde_json::to_string(&value(object)).map_err(Error::internal)?);
            *array = Some(self.1.iter().try_for_each(push).map(|()| builder.finish()));
        }
        self
    }
}
