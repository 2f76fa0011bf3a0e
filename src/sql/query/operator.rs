//! Operators. Logic and comparisons stay DataFusion's own nodes, so that joins hash and scans prune.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator, Value};

use super::binder::{Binder, syntax};
use super::literal::number;
use super::naming::unnested;
use super::typed::{Typed, no_match};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};
use crate::functions::resolve::common_type;
use crate::sql::parser::SYMMETRIC;

/// Joins operands by AND or OR into a tree of the least depth, in their order.
pub fn balanced(mut operands: Vec<Expr>, operator: Operator) -> Expr {
    if operands.len() < 2 {
        return operands.pop().unwrap_or(Expr::Literal((operator == Operator::And).into(), None));
    }
    let right = operands.split_off(operands.len() / 2);
    binary_expr(balanced(operands, operator), operator, balanced(right, operator))
}

/// The operands of a chain of one operator, in their order.
pub fn chain<'e>(expr: &'e ast::Expr, operator: &BinaryOperator) -> Vec<&'e ast::Expr> {
    let (mut pending, mut operands) = (vec![expr], Vec::new());
    while let Some(next) = pending.pop() {
        match unnested(next) {
            ast::Expr::BinaryOp { left, op, right } if op == operator => pending.extend([&**right, left]),
            operand => operands.push(operand),
        }
    }
    operands
}

/// The fields of a row, or a plain expression as the only one.
pub fn fields(expr: &ast::Expr) -> &[ast::Expr] {
    match unnested(expr) {
        ast::Expr::Tuple(fields) => fields,
        other => std::slice::from_ref(other),
    }
}

pub fn negate_if(negated: bool, expr: Expr) -> Typed {
    Typed::boolean(if negated { Expr::Not(Box::new(expr)) } else { expr })
}

fn is_ordering(operator: Operator) -> bool {
    matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
}

fn comparison_operator(symbol: &str) -> Option<Operator> {
    let all = [Operator::Eq, Operator::NotEq, Operator::Lt, Operator::LtEq, Operator::Gt, Operator::GtEq];
    ["=", "<>", "<", "<=", ">", ">="].iter().position(|known| *known == symbol).map(|index| all[index])
}

impl Binder<'_> {
    pub fn unary(&mut self, operator: &UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        match (operator, operand) {
            (UnaryOperator::Not, _) => Ok(negate_if(true, self.condition(operand, "NOT")?)),
            // So that the least integer is an integer.
            (UnaryOperator::Minus, ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(text, false), .. })) => {
                number(&format!("-{text}"))
            }
            // In PostgreSQL a sign binds tighter than `^`; in sqlparser it does not.
            (UnaryOperator::Minus, ast::Expr::BinaryOp { left, op: BinaryOperator::PGExp, right }) => {
                let arguments = vec![self.deeper(|binder| binder.unary(operator, left))?, self.expr(right)?];
                self.call("^", arguments)
            }
            _ => {
                let operand = self.expr(operand)?;
                self.call(&operator.to_string(), vec![operand])
            }
        }
    }

    pub fn junction(&mut self, expr: &ast::Expr, operator: &BinaryOperator) -> Result<Typed> {
        let (name, joined) =
            if *operator == BinaryOperator::And { ("AND", Operator::And) } else { ("OR", Operator::Or) };
        let operands = chain(expr, operator).into_iter().map(|operand| self.condition(operand, name));
        Ok(Typed::boolean(balanced(operands.collect::<Result<_>>()?, joined)))
    }

    pub fn binary(&mut self, left: &ast::Expr, operator: &BinaryOperator, right: &ast::Expr) -> Result<Typed> {
        let symbol = match operator {
            BinaryOperator::PGCustomBinaryOperator(path) => path.last().cloned().unwrap_or_default(),
            BinaryOperator::Overlaps => return self.overlaps([left, right]),
            other => other.to_string(),
        };
        if let Some(operator) = comparison_operator(&symbol) {
            return self.comparison(left, operator, right);
        }
        let (left, right) = (self.expr(left)?, self.expr(right)?);
        if left.sql_type == SqlType::Jsonb && matches!(symbol.as_str(), "@?" | "@@") {
            return Err(Error::unsupported(
                format!("the operator {symbol} on jsonb"),
                "Take values out with -> and ->>.",
            ));
        }
        if symbol.contains("~~") { self.matches(left, &symbol, right) } else { self.call(&symbol, vec![left, right]) }
    }

    /// Each period is a start, and an end or a length.
    fn overlaps(&mut self, periods: [&ast::Expr; 2]) -> Result<Typed> {
        let mut times = Vec::new();
        for period in periods {
            let [start, end] = fields(period) else {
                return Err(syntax("wrong number of parameters on a side of OVERLAPS expression"));
            };
            let (start, mut end) = (self.expr(start)?, self.expr(end)?);
            if end.sql_type == SqlType::Interval {
                let copy = self.copy(&start)?;
                end = self.call("+", vec![copy, end])?;
            }
            times.extend([start, end]);
        }
        self.call("overlaps", times)
    }

    /// LIKE and its kin, by their symbols: `~~`, with `!` before it to negate and `*` after it to ignore case.
    pub fn matches(&mut self, text: Typed, symbol: &str, pattern: Typed) -> Result<Typed> {
        let is_text = |value: &Typed| value.sql_type.is_text();
        let operator = match symbol.trim_start_matches('!') {
            "~~" if is_text(&text) && is_text(&pattern) => Operator::LikeMatch,
            "~~*" if is_text(&text) && is_text(&pattern) => Operator::ILikeMatch,
            _ => return Err(no_match(symbol, &[text, pattern], true, false)),
        };
        let test = binary_expr(self.settle(text)?.expr, operator, self.settle(pattern)?.unpadded().expr);
        Ok(negate_if(symbol.starts_with('!'), test))
    }

    pub fn null_test(&mut self, operand: &ast::Expr, test: fn(Expr) -> Expr) -> Result<Typed> {
        let values = self.exprs(fields(operand))?;
        let tests = values.into_iter().map(|value| Ok(test(self.settle(value)?.expr))).collect::<Result<_>>()?;
        Ok(Typed::boolean(balanced(tests, Operator::And)))
    }

    pub fn truth_test(&mut self, operand: &ast::Expr, truth: Option<bool>, negated: bool) -> Result<Typed> {
        let word = truth.map_or("UNKNOWN", |truth| if truth { "TRUE" } else { "FALSE" });
        let operand = self.condition(operand, &format!("IS {}{word}", if negated { "NOT " } else { "" }))?;
        let operator = if negated { Operator::IsDistinctFrom } else { Operator::IsNotDistinctFrom };
        Ok(Typed::boolean(binary_expr(operand, operator, Expr::Literal(ScalarValue::Boolean(truth), None))))
    }

    /// Compares two values, or two rows.
    pub fn comparison(&mut self, left: &ast::Expr, operator: Operator, right: &ast::Expr) -> Result<Typed> {
        let (left, right) = (self.exprs(fields(left))?, self.exprs(fields(right))?);
        self.compare_rows(left, operator, right).map(Typed::boolean)
    }

    pub fn compare_rows(&mut self, left: Vec<Typed>, operator: Operator, right: Vec<Typed>) -> Result<Expr> {
        if left.len() != right.len() {
            return Err(syntax("unequal number of entries in row expressions"));
        }
        let (strict, connective) = match operator {
            Operator::Lt | Operator::LtEq => (Some(Operator::Lt), Operator::Or),
            Operator::Gt | Operator::GtEq => (Some(Operator::Gt), Operator::Or),
            Operator::NotEq | Operator::IsDistinctFrom => (None, Operator::Or),
            _ => (None, Operator::And),
        };
        let mut pairs = left.into_iter().zip(right);
        let Some(strict) = strict else {
            let tests = pairs.map(|(left, right)| self.compare(left, operator, right));
            return Ok(balanced(tests.collect::<Result<_>>()?, connective));
        };
        self.check_room(2 * (pairs.len().max(1) - 1))?;
        let (left, right) = pairs.next_back().ok_or_else(|| syntax("cannot compare rows of zero length"))?;
        let last = self.compare(left, operator, right)?;
        pairs.try_rfold(last, |rest, (left, right)| {
            let copies = (self.copy(&left)?, self.copy(&right)?);
            Ok(self.compare(copies.0, strict, copies.1)?.or(self.compare(left, Operator::Eq, right)?.and(rest)))
        })
    }

    pub fn compare(&mut self, left: Typed, operator: Operator, right: Typed) -> Result<Expr> {
        let [left, right] =
            self.comparable(left, operator, right)?.map(|it| if is_ordering(operator) { it.unpadded() } else { it });
        if matches!(left.sql_type, SqlType::Array(_)) && is_ordering(operator) {
            return Ok(self.call(&operator.to_string(), vec![left, right])?.expr);
        }
        Ok(binary_expr(left.equality_key(), operator, right.equality_key()))
    }

    /// Both sides of a comparison, in one type.
    pub fn comparable(&mut self, mut left: Typed, operator: Operator, right: Typed) -> Result<[Typed; 2]> {
        let common = left.known_type().zip(right.known_type()).map(|(left, right)| common_type(left, right));
        if common == Some(None) || left.sql_type == SqlType::Json || right.sql_type == SqlType::Json {
            let symbol = if operator == Operator::NotEq { "<>".to_owned() } else { operator.to_string() };
            return Err(no_match(if symbol.starts_with("IS") { "=" } else { &symbol }, &[left, right], true, false));
        }
        // A real is compared with any other number as a double.
        if common == Some(Some(SqlType::Real)) && left.sql_type != right.sql_type {
            left = self.convert(left, &SqlType::Double)?;
        }
        // A char(n) is compared with text as text, and with any other string without the trailing spaces of either.
        let types = [left.known_type(), right.known_type()];
        if types.contains(&Some(&SqlType::Text)) {
            left = left.unpadded();
        } else if matches!(types, [Some(SqlType::Varchar(_)), Some(SqlType::Char(_))]) {
            left = self.convert(left, &SqlType::Char(None))?;
        }
        let values = self.unify(vec![left, right], "comparison")?;
        values[0].check_comparable(is_ordering(operator))?;
        values.try_into().map_err(|_| Error::internal("a comparison lost an operand"))
    }

    /// The keys by which the first value is tested for equality with each of the others.
    pub fn equality_keys(&mut self, mut values: Vec<Typed>) -> Result<Vec<Expr>> {
        if matches!(values[0].known_type(), Some(SqlType::Varchar(_))) && values.iter().any(Typed::is_padded) {
            values[0] = self.convert(values[0].clone(), &SqlType::Char(None))?;
        }
        let values = self.unify_or(values, &|common, value| {
            let first = Typed::new(value.expr.clone(), common.clone());
            no_match("=", &[first, value.clone()], true, false).at(value.span)
        })?;
        values[0].check_comparable(false)?;
        Ok(values.into_iter().map(Typed::sort_key).collect())
    }

    pub fn between(&mut self, value: &ast::Expr, low: &ast::Expr, high: &ast::Expr, negated: bool) -> Result<Typed> {
        let (symmetric, low) = match low {
            ast::Expr::Prefixed { prefix, value } if prefix.value == SYMMETRIC => (true, &**value),
            _ => (false, low),
        };
        let (value, low, high) = (self.expr(value)?, self.expr(low)?, self.expr(high)?);
        let mut tests = Vec::new();
        if symmetric {
            let [value, low, high] = [self.copy(&value)?, self.copy(&low)?, self.copy(&high)?];
            tests.push(self.within(value, high, low)?);
        }
        tests.push(self.within(value, low, high)?);
        Ok(negate_if(negated, balanced(tests, Operator::Or)))
    }

    fn within(&mut self, value: Typed, low: Typed, high: Typed) -> Result<Expr> {
        let copy = self.copy(&value)?;
        Ok(self.compare(copy, Operator::GtEq, low)?.and(self.compare(value, Operator::LtEq, high)?))
    }

    pub fn in_list(&mut self, value: &ast::Expr, list: &[ast::Expr], negated: bool) -> Result<Typed> {
        let row = self.exprs(fields(value))?;
        if row.len() == 1 && list.len() > 1 {
            let values = row.into_iter().chain(self.exprs(list)?).collect();
            let mut keys = self.equality_keys(values)?;
            return Ok(Typed::boolean(keys.remove(0).in_list(keys, negated)));
        }
        let mut tests = Vec::new();
        for item in list {
            let copy = row.iter().map(|field| self.copy(field)).collect::<Result<_>>()?;
            let item = self.exprs(fields(item))?;
            tests.push(self.compare_rows(copy, Operator::Eq, item)?);
        }
        Ok(negate_if(negated, balanced(tests, Operator::Or)))
    }

    /// `value symbol ANY (array or subquery)`, or ALL.
    pub fn quantified(&mut self, value: &ast::Expr, symbol: &str, quantifier: &str, set: &ast::Expr) -> Result<Typed> {
        if let (ast::Expr::Subquery(query), Some(operator)) = (set, comparison_operator(symbol)) {
            // All rows pass if none is found to fail.
            let opposite = operator.negate().filter(|_| quantifier == "ALL");
            return Ok(negate_if(opposite.is_some(), self.any_row(value, opposite.unwrap_or(operator), query)?));
        }
        let value = self.expr(value)?;
        let array = if let ast::Expr::Subquery(query) = set { self.array_subquery(query)? } else { self.expr(set)? };
        self.quantify(value, symbol, quantifier, array)
    }

    pub fn quantify(&mut self, value: Typed, symbol: &str, quantifier: &str, array: Typed) -> Result<Typed> {
        let name = format!("{symbol} {quantifier}");
        if crate::functions::overloads(&name).is_empty() {
            return Err(Error::unsupported(name, "ANY and ALL take a comparison, LIKE or ILIKE."));
        }
        let array = match &value.declared {
            Some(element) if !value.is_vector() => self.adopt(array, &SqlType::Array(Box::new(element.clone())))?,
            _ => array,
        };
        let element = match array.known_type() {
            Some(SqlType::Array(element)) => Typed::new(array.expr.clone(), (**element).clone()),
            Some(_) => {
                return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires array on right side"));
            }
            None => array.clone(),
        };
        if let Some(operator) =
            comparison_operator(symbol).filter(|_| array.untyped.is_none() && value.untyped.is_none())
        {
            self.comparable(value.clone(), operator, element)?;
        }
        if (value.is_padded() || array.is_padded()) && comparison_operator(symbol).is_some() {
            let (one, many) = (SqlType::Char(None), SqlType::Array(Box::new(SqlType::Char(None))));
            let keys = [self.adopt(value, &one)?, self.adopt(array, &many)?].map(Typed::unpadded);
            return self.call(&name, keys.into());
        }
        if value.holds_jsonb() || array.holds_jsonb() {
            let (value, array) =
                (self.adopt(value, &SqlType::Jsonb)?, self.adopt(array, &SqlType::Array(Box::new(SqlType::Jsonb)))?);
            let keys = [value, array].map(|it| Typed { expr: it.clone().equality_key(), ..it });
            return self.call(&name, keys.into());
        }
        self.call(&name, vec![value, array])
    }
}
