//! Conditions as lists of conjuncts, and what a rewrite must know before it moves an expression.

use std::collections::{HashMap, HashSet};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Volatility, binary_expr};
use indexmap::IndexSet;
use recursive::recursive;

use super::operator::balanced;
use super::select::filter;
use crate::data::SqlType;
use crate::error::Result;
use crate::functions::{Function, comparison, packed, system};

/// Functions that have a result for all arguments.
const TOTAL: [&str; 14] = [
    packed::PACK,
    packed::TAG,
    comparison::KEY,
    system::TRY_CAST,
    "cardinality",
    "char_length",
    "coalesce",
    "greatest",
    "least",
    "length",
    "lower",
    "now",
    "nullif",
    "upper",
];

pub fn has(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|node| Ok(test(node))).unwrap_or(true)
}

fn widens(from: &SqlType, to: &SqlType) -> bool {
    use SqlType::*;
    let whole_digits = |sql_type: &SqlType| match sql_type {
        SmallInt => Some(5),
        Integer => Some(10),
        BigInt => Some(19),
        Numeric { precision, scale } => Some(precision.saturating_sub(*scale)),
        _ => None,
    };
    match (from, to) {
        (SmallInt, Integer) | (SmallInt | Integer, BigInt) | (Real, Double) | (_, Text) => true,
        (Date, Timestamp | TimestampTz) | (Timestamp, TimestampTz) => true,
        (Numeric { scale: from, .. }, Numeric { scale: to, .. }) if from > to => false,
        (_, Numeric { .. }) => whole_digits(from).is_some_and(|digits| Some(digits) <= whole_digits(to)),
        (_, Real | Double) => whole_digits(from).is_some(),
        _ => false,
    }
}

/// Whether `expr` must be kept from rows that the query does not ask it for. A time that is widened or shifted by a
/// constant fails only at the ends of the calendar, and joins in time depend on moving it, so that does not count.
pub fn may_raise(expr: &Expr) -> bool {
    use SqlType::{Date, Interval, Timestamp, TimestampTz};
    let is_total = |function: &Function, arguments: &[Expr]| match (function.overload.name, function.argument_types()) {
        (system::CAST | system::ASSIGNMENT_CAST, [from]) => widens(from, &function.result),
        ("+" | "-", [Date | Timestamp | TimestampTz, Interval]) => arguments[1].as_literal().is_some(),
        ("substring" | "substr", [_, _, _]) => matches!(arguments[2], Expr::Literal(ScalarValue::Int32(Some(0..)), _)),
        (name, _) => TOTAL.contains(&name),
    };
    has(expr, |node| Function::of(node).is_some_and(|(function, arguments)| !is_total(function, arguments)))
}

pub fn is_immutable(expr: &Expr) -> bool {
    !has(expr, |node| Function::of(node).is_some_and(|(it, _)| it.overload.volatility != Volatility::Immutable))
}

/// Whether it makes no difference for which other rows `expr` is evaluated, or how often.
pub fn is_safe(expr: &Expr) -> bool {
    is_immutable(expr) && !may_raise(expr)
}

/// The sides of an `=` or an IS NOT DISTINCT FROM.
pub fn equated(expr: &Expr) -> Option<[&Expr; 2]> {
    match expr {
        Expr::BinaryExpr(it) if matches!(it.op, Operator::Eq | Operator::IsNotDistinctFrom) => {
            Some([&it.left, &it.right])
        }
        _ => None,
    }
}

/// Whether `expr` equates values of different relations. Even if it may raise, it has to reach their join, as its key.
pub fn is_link(expr: &Expr) -> bool {
    let relations = |side: &Expr| side.column_refs().into_iter().map(|it| it.relation.clone()).collect::<HashSet<_>>();
    let sides = equated(expr).map(|sides| sides.map(relations));
    is_immutable(expr) && sides.is_some_and(|[a, b]| !a.is_empty() && !b.is_empty() && a.is_disjoint(&b))
}

/// By qualifier and name both, whereas DataFusion lets a bare name stand for any relation's column.
pub fn is_in(column: &Column, schema: &DFSchema) -> bool {
    schema.iter().any(|(relation, field)| *field.name() == column.name && relation == column.relation.as_ref())
}

pub fn is_over(expr: &Expr, schema: &DFSchema) -> bool {
    !has(expr, |node| matches!(node, Expr::Column(column) if !is_in(column, schema)))
}

pub fn truth(value: bool) -> Expr {
    Expr::Literal(value.into(), None)
}

/// In a filter a NULL rejects a row, just as FALSE does.
pub fn is_true(expr: Expr) -> Expr {
    binary_expr(expr, Operator::IsNotDistinctFrom, truth(true))
}

pub fn all_of(conjuncts: Vec<Expr>) -> Option<Expr> {
    (!conjuncts.is_empty()).then(|| balanced(conjuncts, Operator::And))
}

pub fn filtered(input: LogicalPlan, conjuncts: Vec<Expr>) -> LogicalPlan {
    filter(input, all_of(conjuncts))
}

/// The conjuncts of `predicate`, with those that all the branches of an OR have in common taken out of it.
pub fn conjuncts(predicate: &Expr) -> Vec<Expr> {
    let written = split_conjunction(predicate).into_iter().filter(|conjunct| **conjunct != truth(true));
    written.flat_map(factored).collect()
}

fn factored(conjunct: &Expr) -> Vec<Expr> {
    let branches = split_binary(conjunct, Operator::Or);
    if branches.len() == 1 || conjunct.is_volatile() {
        return vec![conjunct.clone()];
    }
    let branches: Vec<IndexSet<&Expr>> =
        branches.into_iter().map(|it| split_conjunction(it).into_iter().collect()).collect();
    let is_common = |part: &&Expr| branches.iter().all(|branch| branch.contains(part));
    let common: IndexSet<&Expr> = branches[0].iter().copied().filter(is_common).collect();
    if common.is_empty() {
        return vec![conjunct.clone()];
    }
    let rest = |branch: &IndexSet<&Expr>| all_of(branch.difference(&common).map(|part| (*part).clone()).collect());
    let rest = branches.iter().map(rest).collect::<Option<Vec<_>>>().map(|rest| balanced(rest, Operator::Or));
    common.into_iter().cloned().chain(rest).collect()
}

/// What an OR over several relations demands of the one with `schema`, if each of its branches demands something.
pub fn implied(conjunct: &Expr, schema: &DFSchema) -> Option<Expr> {
    let part = |branch| {
        let parts = split_conjunction(branch).into_iter().filter(|part| is_over(part, schema) && is_safe(part));
        all_of(parts.cloned().collect())
    };
    let branches = split_binary(conjunct, Operator::Or);
    let parts = (branches.len() > 1).then(|| branches.into_iter().map(part).collect::<Option<_>>())??;
    Some(balanced(parts, Operator::Or))
}

/// Something that is true just where `expr` is, or with `negated`, just where `expr` is false. What only tells NULL
/// from the other outcome is gone from it, and NOT stands at the leaves.
#[recursive]
pub fn when_true(expr: Expr, negated: bool) -> Expr {
    match expr {
        Expr::Not(operand) => when_true(*operand, !negated),
        Expr::Literal(ScalarValue::Boolean(value), _) => truth(value == Some(!negated)),
        Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) => {
            let is_and = (both.op == Operator::And) != negated;
            let (left, right) = (when_true(*both.left, negated), when_true(*both.right, negated));
            match (is_and, left == truth(false), right == truth(false)) {
                (true, false, false) => left.and(right),
                (true, ..) => truth(false),
                (false, true, _) => right,
                (false, _, true) => left,
                (false, ..) => left.or(right),
            }
        }
        other if negated => Expr::Not(Box::new(other)),
        other => other,
    }
}

/// What each column of a node stands for in its input.
pub struct Substitution(HashMap<Column, Expr>);

impl Substitution {
    pub fn new(schema: &DFSchema, values: impl IntoIterator<Item = Expr>) -> Self {
        Self(schema.columns().into_iter().zip(values.into_iter().map(Expr::unalias)).collect())
    }

    /// Whether each column of `expr` stands for something that passes `test`.
    pub fn covers(&self, expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
        expr.column_refs().into_iter().all(|column| self.0.get(column).is_some_and(&test))
    }

    pub fn apply(&self, expr: Expr) -> Result<Expr> {
        replace_leaves(expr, |leaf| Ok(leaf.try_as_col().and_then(|column| self.0.get(column)).cloned()))
    }

    pub fn apply_all(&self, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.apply(expr)).collect()
    }
}

/// `expr` with the outermost nodes for which `replacement` has something replaced by that.
pub fn replace_leaves(expr: Expr, mut replacement: impl FnMut(&Expr) -> Result<Option<Expr>>) -> Result<Expr> {
    let replaced = expr.transform_down(|node| {
        Ok(match replacement(&node)? {
            Some(new) => Transformed::new(new, true, datafusion::common::tree_node::TreeNodeRecursion::Jump),
            None => Transformed::no(node),
        })
    })?;
    Ok(replaced.data)
}
