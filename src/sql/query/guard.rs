//! Makes an ordinary SELECT fail for the same rows as a view does.
//!
//! An operand of AND, OR or COALESCE that fails raises its error only for rows that need it. DataFusion promises no
//! such thing. So once it has optimized, each such expression is [protected](protect): it becomes one opaque function
//! that holds the compiled [`Scalar`].

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{self, DFSchema};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use indexmap::IndexSet;
use recursive::recursive;

use super::Environment;
use super::conjuncts::{has, is_true};
use super::operator::balanced;
use crate::error::Result;
use crate::functions::{Function, comparison};
use crate::plan::Scalar;

/// Comparisons and logic never fail; nearly any function may.
pub fn can_fail(expr: &Expr) -> bool {
    has(expr, |node| {
        Function::of(node).is_some_and(|(function, _)| !["coalesce", comparison::KEY].contains(&function.overload.name))
    })
}

fn is_lazy(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryExpr(binary) => matches!(binary.op, Operator::And | Operator::Or),
        _ => Function::of(expr).is_some_and(|(function, _)| function.overload.name == "coalesce"),
    }
}

fn predicate(node: &mut LogicalPlan) -> Option<&mut Expr> {
    match node {
        LogicalPlan::Filter(filter) => Some(&mut filter.predicate),
        LogicalPlan::Join(join) => join.filter.as_mut(),
        _ => None,
    }
}

/// The conjuncts of a predicate, those under IS TRUE too, each once unless it is volatile.
fn untie(predicate: &Expr) -> Vec<Expr> {
    let (mut pending, mut seen, mut conjuncts) = (vec![predicate], HashSet::new(), Vec::new());
    while let Some(next) = pending.pop() {
        match next {
            Expr::BinaryExpr(both) if both.op == Operator::And => pending.extend([&*both.right, &both.left]),
            Expr::BinaryExpr(test)
                if test.op == Operator::IsNotDistinctFrom && test.right.as_literal() == Some(&true.into()) =>
            {
                pending.push(&test.left);
            }
            _ if seen.insert(next) || next.is_volatile() => conjuncts.push(next.clone()),
            _ => {}
        }
    }
    conjuncts
}

pub fn protect(plan: LogicalPlan, environment: &Arc<Environment>) -> Result<LogicalPlan> {
    let protected = plan.transform_up_with_subqueries(|mut node| {
        let mut at_risk = false;
        node.apply_expressions(|expr| {
            at_risk |= has(expr, is_lazy) && can_fail(expr);
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !at_risk || matches!(node, LogicalPlan::TableScan(_)) {
            return Ok(Transformed::no(node));
        }
        if let Some(predicate) = predicate(&mut node) {
            *predicate = balanced(untie(predicate).into_iter().map(is_true).collect(), Operator::And);
        }
        let guard = Guard { schema: merge_schema(&node.inputs()), environment };
        node.map_expressions(|expr| Ok(Transformed::yes(guard.expr(expr)?)))
    })?;
    Ok(protected.data)
}

struct Guard<'a> {
    schema: DFSchema,
    environment: &'a Arc<Environment>,
}

impl Guard<'_> {
    #[recursive]
    fn expr(&self, expr: Expr) -> Result<Expr> {
        if !is_lazy(&expr) {
            return Ok(expr.map_children(|child| Ok(Transformed::yes(self.expr(child)?)))?.data);
        }
        if can_fail(&expr) { self.wrap(&expr) } else { Ok(expr) }
    }

    /// `expr` as a call whose arguments are its columns and subqueries.
    fn wrap(&self, expr: &Expr) -> Result<Expr> {
        let mut leaves = IndexSet::new();
        let scalar = Scalar::from_expr_with(expr, &mut |leaf| Ok(leaves.insert_full(leaf.clone()).0))?;
        let names: Vec<_> = (1..=leaves.len()).map(|number| format!("${number}")).collect();
        let field = |(leaf, name): (&Expr, &String)| Ok(Field::new(name, leaf.get_type(&self.schema)?, true));
        let schema = Arc::new(Schema::new(leaves.iter().zip(&names).map(field).collect::<Result<Vec<_>>>()?));
        let volatility = if expr.is_volatile() { Volatility::Volatile } else { Volatility::Immutable };
        let signature = if leaves.is_empty() { Signature::nullary } else { Signature::variadic_any }(volatility);
        let compiled = scalar.compile_in(&schema, Some(self.environment))?;
        let guarded = Guarded { name: format!("[{}]", scalar.display(&names)), scalar, schema, compiled, signature };
        Ok(ScalarUDF::new_from_impl(guarded).call(leaves.into_iter().collect()))
    }
}

#[derive(Debug)]
struct Guarded {
    name: String,
    scalar: Scalar,
    schema: SchemaRef,
    compiled: Arc<dyn PhysicalExpr>,
    signature: Signature,
}

impl PartialEq for Guarded {
    fn eq(&self, other: &Self) -> bool {
        self.scalar == other.scalar && self.schema == other.schema
    }
}

impl Eq for Guarded {}

impl Hash for Guarded {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.scalar.hash(state);
    }
}

impl ScalarUDFImpl for Guarded {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> common::Result<DataType> {
        self.compiled.data_type(&self.schema)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> common::Result<ColumnarValue> {
        let columns =
            call.args.into_iter().map(|value| value.into_array(call.number_rows)).collect::<common::Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(call.number_rows));
        self.compiled.evaluate(&RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}
