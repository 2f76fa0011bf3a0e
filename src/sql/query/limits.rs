//! Limits on a plan's shape.
//!
//! DataFusion clones, compares and runs plans by plain recursion, and its optimizer writes the expressions of one
//! node into those of the next. So a plan is measured as it would be with every column replaced by what computes it.

use std::collections::HashMap;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use recursive::recursive;

use super::binder::too_complex;
use crate::error::Result;

const HEIGHT_MAX: usize = 128;
/// A plan can grow exponentially with this.
const NESTING_MAX: usize = 8;
const DEPTH_MAX: usize = 160;
/// The nodes that a condition may gain when it is pushed down to the scans.
const GROWTH_MAX: usize = 20_000;

/// An expression, with its columns written out.
#[derive(Clone, Copy, Default)]
struct Extent {
    depth: usize,
    nodes: usize,
    /// How many of the nodes come from writing columns out.
    growth: usize,
}

pub fn check(plan: &LogicalPlan) -> Result<()> {
    measure(plan, HEIGHT_MAX, 0).map(drop)
}

/// For an expression that was not written out, and so may be deeper than the binder has been.
pub fn check_depth(expr: &Expr) -> Result<()> {
    let is_fine = extent(expr, &HashMap::new()).depth <= DEPTH_MAX;
    if is_fine { Ok(()) } else { Err(too_complex("An expression grows too deep when its functions are written out.")) }
}

/// The extents of the columns of a plan, which may have `room` nodes above one another, and lies in
/// `nesting` subqueries.
#[recursive]
fn measure(plan: &LogicalPlan, room: usize, nesting: usize) -> Result<Vec<Extent>> {
    let too_high = || too_complex(format!("A plan can stack {HEIGHT_MAX} joins, subqueries, filters and other steps."));
    // Each subquery may become a join beneath this node.
    let mut subqueries = Vec::new();
    plan.apply_subqueries(|subquery| {
        subqueries.push(subquery.clone());
        Ok(TreeNodeRecursion::Continue)
    })?;
    if nesting == NESTING_MAX && !subqueries.is_empty() {
        return Err(too_complex(format!("Subqueries in expressions can nest {NESTING_MAX} deep.")));
    }
    // These run as a sort or an exchange too.
    let own =
        if let LogicalPlan::Window(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) = plan { 3 } else { 1 };
    let room = room.checked_sub(own + 2 * subqueries.len()).ok_or_else(too_high)?;
    subqueries.iter().try_for_each(|subquery| measure(subquery, room, nesting + 1).map(drop))?;

    let inputs = plan.inputs().into_iter().map(|input| measure(input, room, nesting)).collect::<Result<Vec<_>>>()?;
    if let LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) | LogicalPlan::Subquery(_) = plan {
        let larger =
            |a: Extent, b: Extent| Extent { depth: a.depth.max(b.depth), nodes: a.nodes.max(b.nodes), growth: 0 };
        let merge = |a: Vec<Extent>, b: Vec<Extent>| a.into_iter().zip(b).map(|(a, b)| larger(a, b)).collect();
        return Ok(inputs.into_iter().reduce(merge).unwrap_or_default());
    }
    let columns = plan.inputs().into_iter().flat_map(|input| input.schema().columns());
    let columns: HashMap<_, _> = columns.zip(inputs.into_iter().flatten()).collect();
    let mut extents = Vec::new();
    plan.apply_expressions(|expr| {
        extents.push(extent(expr, &columns));
        Ok(TreeNodeRecursion::Continue)
    })?;

    let is_condition = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
    if extents.iter().any(|extent| extent.depth > DEPTH_MAX || (is_condition && extent.growth > GROWTH_MAX)) {
        return Err(too_complex("An expression grows too large when the columns of its subqueries are written out."));
    }
    Ok(match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => extents,
        _ => plan.schema().columns().iter().map(|column| columns.get(column).copied().unwrap_or_default()).collect(),
    })
}

#[recursive]
fn extent(expr: &Expr, columns: &HashMap<Column, Extent>) -> Extent {
    match expr {
        Expr::Column(column) => {
            columns.get(column).map_or_else(Extent::default, |known| Extent { growth: known.nodes, ..*known })
        }
        Expr::Alias(alias) => extent(&alias.expr, columns),
        _ => {
            let mut total = Extent { depth: 1, nodes: 1, growth: 0 };
            // The closure never fails.
            let _ = expr.apply_children(|child| {
                let child = extent(child, columns);
                total.depth = total.depth.max(child.depth + 1);
                total.nodes = total.nodes.saturating_add(child.nodes);
                total.growth = total.growth.saturating_add(child.growth);
                Ok(TreeNodeRecursion::Continue)
            });
            total
        }
    }
}
