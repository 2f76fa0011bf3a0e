//! ASOF JOIN and FOR SYSTEM_TIME AS OF.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use recursive::recursive;

use super::band::Bounds;
use super::{Lowering, Source, Tree};
use crate::catalog::ObjectKind;
use crate::error::{Error, Result};
use crate::plan::{Comparison, Field, LEFT, Matching, RelationId, Scalar, ScalarOperation};
use crate::sql::Scanned;
use crate::sql::query::TimeJoin;

impl Lowering<'_> {
    pub fn time_join(&mut self, TimeJoin { join, as_of }: &TimeJoin) -> Result<Tree> {
        let Some(as_of) = as_of else { return self.join_matching(join, |_| Ok(Matching::Nearest)) };
        let table = table_in(&join.right).ok_or_else(|| {
            Error::unsupported(
                "FOR SYSTEM_TIME AS OF after something other than a table",
                "Use a plain join, or ASOF JOIN.",
            )
        })?;
        self.join_matching(join, |left| {
            let column = as_of.try_as_col().and_then(|column| join.left.schema().maybe_index_of_column(column));
            let streams = column.and_then(|column| arrivals(left, column)).ok_or_else(|| {
                Error::unsupported(
                    "FOR SYSTEM_TIME AS OF this time",
                    "Name the _time of a stream whose rows come straight to the join. For event time, use ASOF JOIN.",
                )
            })?;
            Ok(Matching::Lookup { table, streams })
        })
    }
}

/// The tables whose older versions `plan` reads.
pub fn looked_up(plan: &LogicalPlan) -> Result<Vec<RelationId>> {
    let mut tables = Vec::new();
    plan.apply(|node| {
        if let LogicalPlan::Extension(extension) = node
            && let Some(TimeJoin { join, as_of: Some(_) }) = extension.node.as_any().downcast_ref()
        {
            tables.extend(table_in(&join.right));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}

fn table_in(mut plan: &LogicalPlan) -> Option<RelationId> {
    while let LogicalPlan::SubqueryAlias(alias) = plan {
        plan = &alias.input;
    }
    let LogicalPlan::TableScan(scan) = plan else { return None };
    let Scanned::Stored(definition) = Scanned::of(scan)? else { return None };
    (definition.object_kind() == ObjectKind::Table).then_some(definition.id)
}

/// The streams whose `_time` a column is, if each row comes out of `tree` in the step in which it arrived.
#[recursive]
fn arrivals(tree: &Tree, column: usize) -> Option<Vec<RelationId>> {
    let Scalar::Column(column) = tree.mapping.outputs[column] else { return None };
    let within = |input: &Tree| if column < input.columns.len() { arrivals(input, column) } else { None };
    match &tree.source {
        Source::Scan { relation, fields } => (fields[column] == Field::Time).then(|| vec![*relation]),
        Source::Tree(input) | Source::Assign { input, .. } => within(input),
        Source::Union(inputs) => Some(inputs.iter().map(within).collect::<Option<Vec<_>>>()?.concat()),
        Source::Join(it) if matches!(it.join.matching, Matching::Lookup { .. }) => within(&it.sides[LEFT]),
        _ => None,
    }
}

/// The match condition of an ASOF JOIN.
pub fn nearest(condition: Scalar) -> Option<Bounds> {
    let Scalar::Apply(ScalarOperation::Compare(test), operands) = condition else { return None };
    let (low, high) = match test {
        Comparison::Less => (Some(1), None),
        Comparison::LessOrEqual => (Some(0), None),
        Comparison::Greater => (None, Some(-1)),
        _ => (None, Some(0)),
    };
    Some(Bounds { operands: operands.try_into().ok()?, low, high, keyed: false })
}
