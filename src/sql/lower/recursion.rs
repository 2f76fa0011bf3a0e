//! WITH RECURSIVE in a view.
//!
//! The step is lowered as any query is. The nodes between its use of the recursion's own rows and its end then become
//! the links of a [`Recursion`], and whatever they join to stays in the plan.

use datafusion::logical_expr::{Distinct, LogicalPlan, RecursiveQuery, TableScan};

use super::{Lowering, Source, Tree, columns_of};
use crate::catalog::{TimeTrait, Traits};
use crate::data::Column;
use crate::error::{Error, Result};
use crate::plan::{JoinKind, LEFT, Link, Matching, Node, NodeId, Operation, Recursion, Scalar};

pub struct Recursing {
    /// Of its own rows, which no other recursion of the query has.
    pub name: String,
    pub start: Tree,
    pub step: Tree,
    pub distinct: bool,
}

/// Rows that may come and go.
fn changing(source: Source, columns: Vec<Column>) -> Tree {
    let traits = Traits { append_only: false, keys: Vec::new(), times: vec![TimeTrait::default(); columns.len()] };
    Tree::new(source, columns, traits)
}

impl Lowering<'_> {
    pub fn recursion(&mut self, query: &RecursiveQuery) -> Result<Tree> {
        let columns = columns_of(&query.schema)?;
        let step = match &*query.recursive_term {
            LogicalPlan::Distinct(Distinct::All(rows)) if query.is_distinct => rows,
            _ => &query.recursive_term,
        };
        self.recursions.push(query.name.clone());
        let step = self.tree(step);
        self.recursions.pop();
        let (name, start) = (query.name.clone(), self.tree(&query.static_term)?);
        let recursing = Recursing { name, start, step: step?, distinct: query.is_distinct };
        Ok(changing(Source::Recursion(Box::new(recursing)), columns))
    }

    /// The rows of a recursion whose step is being lowered, if that is what `scan` reads.
    pub fn feedback(&self, scan: &TableScan, columns: &[Column]) -> Option<Tree> {
        let name = self.recursions.iter().find(|name| *name == scan.table_name.table());
        let name = name.filter(|_| crate::sql::Scanned::of(scan).is_none())?;
        Some(changing(Source::Feedback(name.clone()), columns.to_vec()))
    }
}

fn refusal(what: &str) -> Error {
    let hint = "The step may filter its own rows, compute from them, and join them to anything else. \
                Aggregate or rank them after the recursion, and let UNION remove duplicates.";
    Error::unsupported(format!("{what} in a continuous WITH RECURSIVE"), hint)
}

/// Makes links of the path from `feedback`, which stands for the recursion's own rows, to `last`. Gives them, and the
/// other input of each join. The nodes on the path are left unused. Nodes are by id.
pub fn cut_step(nodes: &mut [Node], feedback: &[NodeId], last: NodeId) -> Result<(Vec<Link>, Vec<NodeId>)> {
    let &[mut before] = feedback else { return Err(refusal("a step that does not read its own rows just once")) };
    let (mut links, mut sides) = (Vec::new(), Vec::new());
    while before != last {
        // A link of an inner recursion may have been its consumer before.
        let node = nodes.iter().rfind(|node| node.inputs.contains(&before));
        let node = node.ok_or_else(|| Error::internal("a recursion's step is not a path"))?.clone();
        let port = usize::from(node.inputs[0] != before);
        let widths = Vec::from_iter(node.inputs.iter().map(|input| nodes[*input as usize].columns.len()));
        let after_round = Vec::from_iter(1..=widths[port.min(widths.len() - 1)]);
        before = node.id;
        let operation = match node.operation {
            Operation::Shuffle { .. } => continue,
            Operation::Map { conditions, outputs } => Operation::Map {
                conditions: conditions.iter().map(|it| it.renumbered(&after_round)).collect(),
                outputs: [Scalar::Column(0)]
                    .into_iter()
                    .chain(outputs.iter().map(|it| it.renumbered(&after_round)))
                    .collect(),
            },
            unnest @ Operation::Unnest { .. } => unnest,
            Operation::Join(join) if join.matching != Matching::All => return Err(refusal("a join in time")),
            Operation::Join(join) if join.kind == JoinKind::Inner || (port == LEFT && join.kind != JoinKind::Full) => {
                let mut places = [0, 1].map(|side| Vec::from_iter(0..widths[side]));
                places[port] = after_round;
                let widths = [0, 1].map(|side| widths[side] + usize::from(side == port));
                let mut join = join.renumbered([&places[0], &places[1]], widths);
                join.outputs.insert(0, port * widths[LEFT]);
                join.backlogs = [false; 2];
                let shuffle = &mut nodes[node.inputs[1 - port] as usize];
                shuffle.operation = Operation::Shuffle { key: Vec::new() };
                sides.push(shuffle.id);
                Operation::Join(join)
            }
            Operation::Join(_) => return Err(refusal("its own rows in a subquery or on the padded side of a join")),
            Operation::Combine { .. } => return Err(refusal("GROUP BY, DISTINCT or an aggregate of its own rows")),
            Operation::Prune { .. } | Operation::Top { .. } | Operation::Over { .. } => {
                return Err(refusal("LIMIT or a window function over its own rows"));
            }
            Operation::Temporal { .. } => return Err(refusal("a comparison of its own rows with now()")),
            other => return Err(refusal(&format!("a {} of its own rows", other.kind()))),
        };
        links.push(Link { operation, port, columns: Recursion::with_round(&node.columns) });
    }
    if sides.len() > Recursion::JOINS_MAX {
        let what = format!("a step of more than {} joins in a continuous WITH RECURSIVE", Recursion::JOINS_MAX);
        return Err(Error::unsupported(what, "Join the other relations first, in a materialized view."));
    }
    Ok((links, sides))
}
