//! Watches a query from within its expressions, where that cannot be done from [above an operator](super::watch): a join
//! may try pairs for hours and give none, and a constant may be copied for each row.

use std::hash::{Hash, Hasher};

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{self, DFSchema};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use super::watch::Watch;
use crate::data::size::is_copied;
use crate::error::Result;
use crate::functions::allowance;

/// A batch of a smaller literal is of no great size.
const LITERAL_BYTES_MIN: usize = 1 << 10;

impl Watch {
    pub fn expressions(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let watched = plan.transform_up(|mut node| {
            if let LogicalPlan::Join(join) = &mut node {
                join.filter = join.filter.take().map(|filter| self.expression(filter, DataType::Boolean));
            }
            if !matches!(node, LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_)) {
                return Ok(Transformed::yes(node));
            }
            // What has no alias is known by its text, which must not change.
            let node = node.map_expressions(|output| match output {
                Expr::Alias(_) => output.transform_up(|expr| self.constants_in(expr)),
                _ => Ok(Transformed::no(output)),
            })?;
            Ok(Transformed::yes(node.data))
        });
        Ok(watched?.data)
    }

    /// Functions take a constant as it is. An aggregate needs any argument but its first to be plainly constant.
    fn constants_in(&self, expr: Expr) -> common::Result<Transformed<Expr>> {
        let mut operands = match expr {
            Expr::Alias(_) | Expr::Case(_) => 0..usize::MAX,
            Expr::AggregateFunction(_) => 0..1,
            _ => return Ok(Transformed::no(expr)),
        };
        expr.map_children(|operand| {
            let is_small = operand.as_literal().is_some_and(|value| value.size() < LITERAL_BYTES_MIN);
            let is_constant =
                matches!(operand, Expr::Literal(..) | Expr::ScalarFunction(_)) && !operand.any_column_refs();
            let is_wanted = operands.next().is_some() && is_constant && !is_small;
            Ok(match is_wanted.then(|| operand.get_type(&DFSchema::empty())).transpose()?.filter(is_copied) {
                Some(data_type) => Transformed::yes(self.expression(operand, data_type)),
                None => Transformed::no(operand),
            })
        })
    }

    fn expression(&self, expr: Expr, data_type: DataType) -> Expr {
        let signature = Signature::any(1, Volatility::Immutable);
        ScalarUDF::new_from_impl(Watched { watch: self.clone(), signature, data_type }).call(vec![expr])
    }
}

/// A function that gives its argument.
#[derive(Debug)]
struct Watched {
    watch: Watch,
    signature: Signature,
    data_type: DataType,
}

impl PartialEq for Watched {
    fn eq(&self, other: &Self) -> bool {
        self.data_type == other.data_type
    }
}

impl Eq for Watched {}

impl Hash for Watched {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.data_type.hash(state);
    }
}

impl ScalarUDFImpl for Watched {
    /// It is shown as a pair of parentheses.
    fn name(&self) -> &str {
        ""
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> common::Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> common::Result<ColumnarValue> {
        self.watch.check()?;
        Ok(allowance::spread(call.args.remove(0), call.number_rows)?.into())
    }
}
