//! Repairs two of sqlparser's readings. In `a IS DISTINCT FROM b AND c` it lets the comparison take all that follows,
//! and in `~a + b` it applies the prefix first.
//!
//! Parentheses are nodes of the tree, so an operator that stands bare beneath a tighter one can only be such a mistake.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value};
use recursive::recursive;

/// How tightly a logical operator binds, and its last operand.
macro_rules! logical {
    ($expr:expr) => {
        match $expr {
            Expr::BinaryOp { op: BinaryOperator::Or, right, .. } => Some((0, right)),
            Expr::BinaryOp { op: BinaryOperator::And, right, .. } => Some((1, right)),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => Some((2, expr)),
            Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => Some((3, right)),
            _ => None,
        }
    };
}

fn is_looser(operand: &Expr, binding: u8) -> bool {
    logical!(operand).is_some_and(|(inner, _)| inner < binding.min(2))
}

/// The tree that PostgreSQL reads, if this one is not it.
pub fn repair(expr: &Expr) -> Option<Expr> {
    if starts_with_loose_prefix(expr) {
        return Some(hoist(expr.clone()));
    }
    let mut spine = std::iter::successors(logical!(expr), |(_, operand)| logical!(&***operand));
    spine.any(|(binding, operand)| is_looser(operand, binding)).then(|| rotate(expr.clone()))
}

fn starts_with_loose_prefix(expr: &Expr) -> bool {
    use UnaryOperator::{BitwiseNot, PGAbs, PGCubeRoot, PGSquareRoot};
    let mut terms = std::iter::successors(Some(expr), |expr| match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Plus | BinaryOperator::Minus, .. } => Some(&**left),
        _ => None,
    });
    terms.next();
    matches!(terms.last(), Some(Expr::UnaryOp { op: BitwiseNot | PGAbs | PGSquareRoot | PGCubeRoot, .. }))
}

/// Moves the prefix of a sum's first term to the whole sum.
#[recursive]
fn hoist(expr: Expr) -> Expr {
    let Expr::BinaryOp { left, op, right } = expr else { return expr };
    match hoist(*left) {
        Expr::UnaryOp { op: prefix, expr: left } => {
            Expr::UnaryOp { op: prefix, expr: Box::new(Expr::BinaryOp { left, op, right }) }
        }
        left => Expr::BinaryOp { left: Box::new(left), op, right },
    }
}

#[recursive]
fn rotate(mut expr: Expr) -> Expr {
    let Some((binding, slot)) = logical!(&mut expr) else { return expr };
    let operand = rotate(std::mem::replace(slot, Expr::value(Value::Null)));
    match (is_looser(&operand, binding), operand) {
        (true, Expr::BinaryOp { left, op, right }) => {
            *slot = left;
            Expr::BinaryOp { left: Box::new(rotate(expr)), op, right }
        }
        (_, operand) => {
            **slot = operand;
            expr
        }
    }
}
