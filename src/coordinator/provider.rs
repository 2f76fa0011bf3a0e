//! A snapshot as a table that DataFusion can scan: only the columns in use, and of a stream, only the
//! commits that a condition on `_pos` or `_time` allows.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{self, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};

use super::read::{ChangesIter, Source};
use crate::data::{BATCH_ROWS, Changes, batch_of};
use crate::error::Result;
use crate::plan::Field;

#[derive(Clone)]
pub struct Provider {
    pub schema: SchemaRef,
    /// What each column of `schema` is.
    pub fields: Vec<Field>,
    pub source: Source,
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider").field("fields", &self.fields).finish_non_exhaustive()
    }
}

impl Provider {
    /// A comparison of `_pos` or `_time` with a constant, as the least and greatest value that it allows.
    fn bound(&self, filter: &Expr) -> Option<(Field, i64, i64)> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
        let (column, op, value) = match (&**left, &**right) {
            (Expr::Column(column), Expr::Literal(value, _)) => (column, *op, value),
            (Expr::Literal(value, _), Expr::Column(column)) => (column, op.swap()?, value),
            _ => return None,
        };
        let field =
            Some(self.fields[self.schema.index_of(&column.name).ok()?]).filter(|it| !matches!(it, Field::Stored(_)))?;
        let (ScalarValue::Int64(Some(value)) | ScalarValue::TimestampMicrosecond(Some(value), _)) = *value else {
            return None;
        };
        match op {
            Operator::Eq => Some((field, value, value)),
            Operator::Gt | Operator::GtEq => Some((field, value, i64::MAX)),
            Operator::Lt | Operator::LtEq => Some((field, i64::MIN, value)),
            _ => None,
        }
    }

    fn narrowed(&self, filters: &[Expr]) -> Result<Source> {
        let mut source = self.source.clone();
        if let Source::History { history, scan, .. } = &mut source {
            for (field, least, greatest) in filters.iter().filter_map(|filter| self.bound(filter)) {
                let (after, up_to) = match field {
                    Field::Position => (least.max(1) as u64 - 1, greatest.max(0) as u64),
                    _ if greatest == i64::MAX => (history.position_before(least)?, u64::MAX),
                    _ => (
                        history.position_before(least)?,
                        history.position_before(greatest + 1)?.max(history.expired_through()),
                    ),
                };
                *scan = scan.clone().within(after, up_to);
            }
        }
        Ok(source)
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> common::Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters.iter().map(|filter| if self.bound(filter).is_some() { Inexact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> common::Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.fields.len()).collect());
        let schema = Arc::new(self.schema.project(&columns)?);
        let fields = columns.iter().map(|column| self.fields[*column]).collect();
        let partition = Arc::new(Self { schema: schema.clone(), fields, source: self.narrowed(filters)? });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, limit)?))
    }
}

impl PartitionStream for Provider {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let named = move |rows: RecordBatch| batch_of(&schema, rows.columns().to_vec(), rows.num_rows());
        let changes = stream::iter(rebatched(self.source.scan(self.fields.clone())));
        let batches = changes.map_ok(|changes| stream::iter(changes.expanded())).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map(move |rows| Ok(named(rows?)?))))
    }
}

/// Joins small batches, as each costs every operator above it a call.
fn rebatched(mut parts: ChangesIter) -> impl Iterator<Item = Result<Changes>> {
    std::iter::from_fn(move || {
        let (mut group, mut rows) = (Vec::new(), 0);
        while rows < BATCH_ROWS / 8
            && let Some(part) = parts.next()
        {
            let Ok(part) = part else { return Some(part) };
            rows += part.len();
            group.push(part);
        }
        (!group.is_empty()).then(|| Changes::concat(&group.iter().collect::<Vec<_>>()))
    })
}
