//! Queries: from sqlparser's tree to a DataFusion plan with PostgreSQL's meaning, and from that plan to rows.
//!
//! ```text
//! ast::Query ─ bind ─► LogicalPlan ─┬─ fold_constants, arrange ─► lowered to a view's operators
//!                                   └─ run: rewrite, arrange, optimize, execute ─► batches
//! ```
//!
//! Binding resolves names and types in one pass, by PostgreSQL's rules, and writes out every cast, so that
//! DataFusion's analyzer is never run. It builds DataFusion's plan nodes directly: `SqlToRel` cannot hide a
//! column from `*` or repeat a name, and settles the types of literals, parameters and unions too early.
//! Its last step turns every subquery into joins. Arranging moves conditions down and orders inner joins.

mod aggregate;
mod binder;
mod call;
mod catalog_types;
mod conjuncts;
mod counting;
mod decorrelate;
mod domain;
mod execute;
mod expression;
mod from;
mod grouping;
mod guard;
mod inline;
mod join_order;
mod json;
mod limits;
mod literal;
mod naming;
mod operator;
mod over;
mod pattern;
mod pool;
mod precedence;
mod pushdown;
mod rewrite;
mod rounds;
mod scope;
mod select;
mod sequence;
mod series;
mod set;
mod subquery;
mod synopsis;
#[cfg(test)]
mod tests;
mod ties;
mod time_join;
mod typed;
mod unary;
mod watch;
mod watched;
mod window_call;
mod windowing;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, TableSource};
use datafusion::sql::sqlparser::ast;

use self::binder::{Binder, Clause};
pub use self::counting::Counting;
pub use self::execute::{Executor, analyze, explain, run};
pub use self::inline::{check_body, is_builtin};
pub use self::pattern::Recognizing;
pub use self::pushdown::arrange;
pub use self::rewrite::fold_constants;
use self::scope::Field;
pub use self::ties::is_positional;
pub use self::time_join::TimeJoin;
pub use self::window_call::no_arrival_order;
pub use self::windowing::{Cutting, Windowing};
use crate::catalog::Definition;
use crate::data::{Column, SqlType, Zone};
use crate::error::{Error, Result, SqlState};
pub use crate::functions::Environment;
use crate::functions::cast::{Context, cast};
use crate::plan::Scalar;

/// A field whose metadata has this key is left out of `*`.
pub const HIDDEN: &str = "weir.hidden";

/// The relations that a query can name.
pub trait Relations: Send + Sync {
    fn source(&self, schema: Option<&str>, name: &str) -> Result<Arc<dyn TableSource>>;

    /// The type of a source's column, where it is known better than its Arrow type tells: a `varchar`, or an `oid`.
    fn declared_type(&self, _source: &dyn TableSource, _column: usize) -> Option<SqlType> {
        None
    }

    /// The SQL functions that a name can mean.
    fn functions(&self, _schema: Option<&str>, _name: &str) -> Vec<Arc<Definition>> {
        Vec::new()
    }

    /// What names mean in the body of one of those, which the query calls.
    fn inside<'f>(&'f self, _schema: Option<&str>, function: &'f Definition) -> Result<Box<dyn Relations + 'f>> {
        Err(Error::internal(format!("{} is not known here", function.name)))
    }
}

/// A query that is typed but not optimized.
#[derive(Clone, Debug)]
pub struct Bound {
    /// Its fields are the `columns` by position; their names may differ, as they cannot repeat.
    pub plan: LogicalPlan,
    pub columns: Vec<Column>,
    pub parameters: Vec<SqlType>,
}

/// A parameter without a type in `parameters` takes the one that its place in the query needs.
pub fn bind(
    query: &ast::Query,
    relations: &dyn Relations,
    parameters: &[Option<SqlType>],
    zone: Zone,
) -> Result<Bound> {
    let mut bound = bind_select(query, relations, parameters, zone)?;
    bound.columns.iter_mut().for_each(|column| column.sql_type = column.sql_type.plain());
    Ok(bound)
}

/// As [`bind`], for rows that go straight to a client: their columns may have the catalog's own types.
pub fn bind_select(
    query: &ast::Query,
    relations: &dyn Relations,
    parameters: &[Option<SqlType>],
    zone: Zone,
) -> Result<Bound> {
    let mut binder = Binder::new(Some(relations), parameters, zone);
    let rows = binder.query(query).and_then(|rows| binder.result(rows))?;
    binder.finish(rows)
}

/// As [`bind`], for the rows of an INSERT: each output is cast to its target, of which there may be more.
pub fn bind_into(
    query: &ast::Query,
    relations: &dyn Relations,
    parameters: &[Option<SqlType>],
    zone: Zone,
    targets: &[Column],
) -> Result<Bound> {
    let mut binder = Binder::new(Some(relations), parameters, zone);
    let rows = binder.query_into(query, targets)?;
    binder.finish(rows)
}

impl Bound {
    /// The plan with one value, an array of one row, in the place of each parameter.
    pub fn with_parameters(&self, values: &[ArrayRef]) -> Result<LogicalPlan> {
        if values.len() < self.parameters.len() {
            let message = format!("there is no parameter ${}", values.len() + 1);
            return Err(Error::new(SqlState::UNDEFINED_PARAMETER, message));
        }
        if self.parameters.is_empty() {
            return Ok(self.plan.clone());
        }
        let constant = |(value, sql_type)| {
            Ok(ScalarValue::try_from_array(&cast(value, sql_type, Context::Assignment, Zone::UTC)?, 0)?)
        };
        let values = values.iter().zip(&self.parameters).map(constant).collect::<Result<Vec<_>>>()?;
        rewrite::each_expr(self.plan.clone(), &mut |expr| match &expr {
            Expr::Placeholder(placeholder) => {
                Ok(Transformed::yes(Expr::Literal(values[literal::parameter_index(&placeholder.id)?].clone(), None)))
            }
            _ => Ok(Transformed::no(expr)),
        })
    }
}

/// Binds a default or a generated column over `columns`, and casts it to `target` as an assignment does.
pub fn bind_scalar(expr: &ast::Expr, columns: &[Column], target: &Column, zone: Zone) -> Result<Scalar> {
    let mut binder = Binder::new(None, &[], zone);
    let schema = DFSchema::try_from(crate::data::schema_of(columns))?;
    let fields =
        columns.iter().zip(schema.columns()).map(|(column, source)| Field::new(None, column, source)).collect();
    let value = binder.in_block(fields, |binder| binder.expr_in(Clause::plain("this expression"), expr))?;
    Scalar::from_expr(&binder.assign(value, target)?.expr, &schema)
}

/// The value for each row of `batch`, or the error of a row that fails.
pub fn evaluate_scalar(scalar: &Scalar, batch: &RecordBatch, environment: &Environment) -> Result<ArrayRef> {
    let expr = scalar.compile_in(batch.schema_ref(), Some(&Arc::new(environment.clone())))?;
    Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)
}
