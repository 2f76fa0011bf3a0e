//! The order of inner joins.
//!
//! Adjacent inner joins are taken apart into their inputs and conditions. Then the two best inputs are joined, again
//! and again: see [`Merit`]. No statistics are used, so a query always gets the same plan.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ExprSchema, JoinType};
use datafusion::logical_expr::{Distinct, Expr, Join, LogicalPlan, Operator};
use recursive::recursive;

use super::binder::{columns_of, project};
use super::conjuncts::{equated, filtered, implied, is_immutable, is_in, is_over, is_safe, may_raise, replace_leaves};
use super::from::join;
use super::pushdown::{Pushdown, compares_times, follows_time, join_condition, own_conditions};
use crate::error::Result;
use crate::functions::{Function, system};

/// Past this many, inputs stay joined as they are written.
const INPUTS_MAX: usize = 32;

/// One or more inputs, joined.
struct Part {
    plan: LogicalPlan,
    unique_keys: Vec<Vec<Column>>,
    is_filtered: bool,
}

/// What speaks for joining two parts, the weightiest first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    has_safe_key: bool,
    has_key: bool,
    /// Such a join can release its state only if it comes before one that loses the watermarks.
    compares_times: bool,
    /// It cannot multiply rows.
    on_unique_key: bool,
    /// The side with the unique key is filtered, so it drops rows.
    reduces: bool,
    is_filtered: bool,
}

#[recursive]
fn take_apart(node: &Join, inputs: &mut Vec<LogicalPlan>, conditions: &mut Vec<Expr>, room: &mut usize) {
    for input in [&node.left, &node.right] {
        match &**input {
            LogicalPlan::Join(inner) if inner.join_type == JoinType::Inner && *room > 0 => {
                *room -= 1;
                take_apart(inner, inputs, conditions, room);
            }
            other => inputs.push(other.clone()),
        }
    }
    conditions.extend(own_conditions(node));
}

/// Tests of one column against constants, repeated for the columns that it is equal to.
fn carried_over(conditions: &[Expr], node: &Join) -> Result<Vec<Expr>> {
    let mut equals = HashMap::<&Column, Vec<&Expr>>::new();
    for condition in conditions {
        if let Expr::BinaryExpr(test) = condition
            && let (Expr::Column(a), Operator::Eq, Expr::Column(b)) = (&*test.left, test.op, &*test.right)
            && !node.schema.field_from_column(a)?.data_type().is_floating()
        {
            equals.entry(a).or_default().push(&test.right);
            equals.entry(b).or_default().push(&test.left);
        }
    }
    let mut carried = Vec::new();
    for condition in conditions.iter().filter(|condition| is_safe(condition)) {
        if let [column] = Vec::from_iter(condition.column_refs())[..] {
            for other in equals.get(column).into_iter().flatten().take(INPUTS_MAX) {
                carried.push(replace_leaves(condition.clone(), |it| Ok(it.try_as_col().map(|_| (*other).clone())))?);
            }
        }
    }
    Ok(carried)
}

/// The column that `expr` is, but for a cast.
fn column_of(expr: &Expr) -> Option<&Column> {
    match (expr, Function::of(expr)) {
        (Expr::Alias(alias), _) => column_of(&alias.expr),
        (_, Some((function, [value]))) if function.overload.name == system::CAST => column_of(value),
        _ => expr.try_as_col(),
    }
}

impl Part {
    /// Whether `conditions` equate all of a unique key with values from elsewhere.
    fn is_looked_up(&self, conditions: &[&Expr]) -> bool {
        let sides = conditions.iter().filter_map(|it| equated(it)).flat_map(|[a, b]| [(a, b), (b, a)]);
        let columns: Vec<_> = sides
            .filter(|(_, other)| !is_over(other, self.plan.schema()))
            .filter_map(|(it, _)| column_of(it))
            .collect();
        self.unique_keys.iter().any(|key| key.iter().all(|column| columns.contains(&column)))
    }
}

impl Pushdown<'_> {
    /// The rows of `node`, taken for an inner join, that pass `above`.
    pub fn inner_joins(&self, node: &Join, above: Vec<Expr>) -> Result<LogicalPlan> {
        let (mut inputs, mut conditions) = (Vec::new(), Vec::new());
        take_apart(node, &mut inputs, &mut conditions, &mut (INPUTS_MAX - 2));
        conditions.extend(above);
        let carried = carried_over(&conditions, node)?;
        conditions.extend(carried);

        // Rows that pass a test of now() have no watermark, which a join in time needs.
        let spans = |condition: &Expr| !inputs.iter().any(|input| is_over(condition, input.schema()));
        let is_in_time = conditions.iter().any(|it| compares_times(it, &node.schema) && spans(it));

        let mut parts = Vec::new();
        for input in inputs {
            let fits = |it: &mut Expr| {
                let is_timely = !is_in_time && follows_time(it, input.schema()) && !may_raise(it);
                is_timely || (is_safe(it) && is_over(it, input.schema()))
            };
            let mut own: indexmap::IndexSet<_> = conditions.extract_if(.., fits).collect();
            own.extend(conditions.iter().filter_map(|condition| implied(condition, input.schema())));
            let plan = self.push(input, own.into_iter().collect())?;
            let is_filtered = plan.exists(|node| Ok(matches!(node, LogicalPlan::Filter(_))))?;
            let columns = plan.schema().columns();
            let named = |key: Vec<usize>| key.into_iter().map(|index| columns[index].clone()).collect();
            parts.push(Part { unique_keys: self.keys_of(&plan).into_iter().map(named).collect(), plan, is_filtered });
        }

        while parts.len() > 1 {
            let ((first, second), merit) = self.best_pair(&parts, &conditions);
            let (right, left) = (parts.remove(second), parts.remove(first));
            let schema = left.plan.schema().join(right.plan.schema())?;
            let takes_all = parts.is_empty() && conditions.iter().all(is_immutable);
            let is_only_key = |it: &Expr| !merit.has_safe_key && is_key(it, &left, &right);
            let fits = |it: &mut Expr| takes_all || (is_over(it, &schema) && (is_safe(it) || is_only_key(it)));
            let own: Vec<_> = conditions.extract_if(.., fits).collect();

            let tests: Vec<_> = own.iter().collect();
            let kept = [(&left, &right), (&right, &left)].into_iter().filter(|(_, other)| other.is_looked_up(&tests));
            let unique_keys = kept.flat_map(|(part, _)| part.unique_keys.clone()).collect();
            let condition = join_condition(own, left.plan.schema(), right.plan.schema());
            let plan = join(left.plan, right.plan, JoinType::Inner, condition)?;
            parts.insert(first, Part { plan, unique_keys, is_filtered: left.is_filtered || right.is_filtered });
        }

        let plan = filtered(parts.remove(0).plan, conditions);
        let columns: Vec<_> = node.schema.columns().into_iter().map(Expr::Column).collect();
        if columns_of(&plan) == columns { Ok(plan) } else { project(plan, columns) }
    }

    /// Among equals, the first as they are written.
    fn best_pair(&self, parts: &[Part], conditions: &[Expr]) -> ((usize, usize), Merit) {
        let mut links = BTreeMap::<_, Vec<&Expr>>::new();
        for condition in conditions {
            let owner = |column| parts.iter().position(|part| is_in(column, part.plan.schema()));
            let owners: BTreeSet<_> = condition.column_refs().into_iter().filter_map(owner).collect();
            if let [first, second] = Vec::from_iter(owners)[..] {
                links.entry((first, second)).or_default().push(condition);
            }
        }
        let merit = |((first, second), links): ((usize, usize), Vec<&Expr>)| {
            let sides = [&parts[first], &parts[second]];
            let keys: Vec<_> = links.iter().copied().filter(|it| is_key(it, sides[0], sides[1])).collect();
            let mut merit = Merit {
                has_safe_key: keys.iter().any(|it| is_safe(it)),
                has_key: !keys.is_empty(),
                ..Merit::default()
            };
            if self.unique_keys.is_some() {
                merit.compares_times =
                    links.iter().any(|it| sides.iter().any(|side| compares_times(it, side.plan.schema())));
                merit.on_unique_key = sides.iter().any(|side| side.is_looked_up(&keys));
                merit.reduces = sides.iter().any(|side| side.is_filtered && side.is_looked_up(&keys));
                merit.is_filtered = sides.iter().any(|side| side.is_filtered);
            }
            ((first, second), merit)
        };
        let best = links.into_iter().map(merit).max_by_key(|(pair, merit)| (*merit, Reverse(*pair)));
        best.unwrap_or(((0, 1), Merit::default()))
    }

    /// The unique keys of `plan`, as far as they are plain to see. They guide the order, and never affect a result.
    #[recursive]
    fn keys_of(&self, plan: &LogicalPlan) -> Vec<Vec<usize>> {
        match plan {
            LogicalPlan::TableScan(scan) => self.unique_keys.map(|keys| keys(scan)).unwrap_or_default(),
            LogicalPlan::Aggregate(it) => vec![(0..it.group_expr.len()).collect()],
            LogicalPlan::Distinct(Distinct::All(input)) => vec![(0..input.schema().fields().len()).collect()],
            LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => self.keys_of(plan.inputs()[0]),
            LogicalPlan::Join(it) if matches!(it.join_type, JoinType::LeftSemi | JoinType::LeftAnti) => {
                self.keys_of(&it.left)
            }
            LogicalPlan::Projection(it) => {
                let columns = it.input.schema().columns();
                let output = |index: usize| it.expr.iter().position(|expr| column_of(expr) == Some(&columns[index]));
                self.keys_of(&it.input).into_iter().filter_map(|key| key.into_iter().map(output).collect()).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn is_key(condition: &Expr, left: &Part, right: &Part) -> bool {
    is_immutable(condition) && super::pushdown::is_key(condition, left.plan.schema(), right.plan.schema())
}
