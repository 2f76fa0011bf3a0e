//! Scalar expressions, in the form that plans store.
//!
//! A [`Scalar`] is typed and complete: every cast is written out, and a function that needs a time zone holds
//! it, so the expression means the same in any session and any later release. It is stored as a flat list in
//! postfix order, as a deep tree would exceed what a JSON parser nests.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{Field, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, Operator, Volatility, utils};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, expressions as physical};
use recursive::recursive;
use serde::{Deserialize, Serialize};

use crate::data::{Column, SqlType, Zone, display_value, parse_value};
use crate::error::{Error, Result};
use crate::functions::lazy::{Connective, Lazy};
use crate::functions::{self, Environment, Function, Overload, Parameter, comparison, registered, system};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Vec<Step>", try_from = "Vec<Step>")]
pub enum Scalar {
    Column(usize),
    /// A value as its text in UTC, which is exact for every type.
    Literal(SqlType, Option<String>),
    Apply(Operation, Vec<Scalar>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    /// The overload of this name and parameters.
    Function {
        name: String,
        parameters: Vec<Parameter>,
        result: SqlType,
        zone: Zone,
    },
    Compare(Comparison),
    And,
    Or,
    Not,
    IsNull,
    /// A value, then the list.
    In,
    /// Conditions and results in turn, then the ELSE. With an even number of operands, the first is a value
    /// that each condition is compared with.
    Case,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Distinct,
    NotDistinct,
    Like,
    ILike,
}

impl Comparison {
    const ALL: [Self; 10] = {
        use Comparison::*;
        [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual, Distinct, NotDistinct, Like, ILike]
    };

    fn operator(self) -> Operator {
        match self {
            Self::Equal => Operator::Eq,
            Self::NotEqual => Operator::NotEq,
            Self::Less => Operator::Lt,
            Self::LessOrEqual => Operator::LtEq,
            Self::Greater => Operator::Gt,
            Self::GreaterOrEqual => Operator::GtEq,
            Self::Distinct => Operator::IsDistinctFrom,
            Self::NotDistinct => Operator::IsNotDistinctFrom,
            Self::Like => Operator::LikeMatch,
            Self::ILike => Operator::ILikeMatch,
        }
    }
}

impl Operation {
    fn overload(&self) -> Option<&'static Overload> {
        let Self::Function { name, parameters, .. } = self else { return None };
        functions::overloads(name).iter().find(|overload| overload.parameters == *parameters)
    }
}

impl Scalar {
    /// The stored form of a bound expression over `schema`.
    pub fn from_expr(expr: &Expr, schema: &DFSchema) -> Result<Self> {
        Self::from_expr_with(expr, &mut |leaf| match leaf {
            Expr::Column(column) => Ok(schema.index_of_column(column)?),
            Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::OuterReferenceColumn(..) => {
                Err(Error::unsupported("a subquery in this place", "Use it in an ordinary SELECT, or put it in FROM."))
            }
            Expr::Placeholder(_) => Err(Error::unsupported("a parameter in this place", "Write the value itself.")),
            other => Err(Error::unsupported(
                format!("the expression {other} in this place"),
                "Use it in an ordinary SELECT.",
            )),
        })
    }

    /// As [`Self::from_expr`]. `leaf` gives a column's number to whatever a `Scalar` has no other form for.
    #[recursive]
    pub fn from_expr_with(expr: &Expr, leaf: &mut dyn FnMut(&Expr) -> Result<usize>) -> Result<Self> {
        let mut apply = |operation, operands: Vec<&Expr>| -> Result<Self> {
            let operands = operands.into_iter().map(|operand| Self::from_expr_with(operand, leaf));
            Ok(Self::Apply(operation, operands.collect::<Result<_>>()?))
        };
        let not = |scalar| Self::Apply(Operation::Not, vec![scalar]);
        if let Some((function, arguments)) = Function::of(expr) {
            let Function { overload, result, zone, .. } = function.clone();
            let (name, parameters) = (overload.name.to_owned(), overload.parameters.clone());
            let operation = Operation::Function { name, parameters, result, zone };
            // A function that only the planner calls, such as a window's edge, cannot be found by its name.
            let is_listed = operation.overload().is_some();
            return if is_listed { apply(operation, arguments.iter().collect()) } else { leaf(expr).map(Self::Column) };
        }
        match expr {
            Expr::Alias(alias) => Self::from_expr_with(&alias.expr, leaf),
            Expr::Literal(value, _) => {
                let sql_type = SqlType::from_arrow(&value.data_type())?;
                Ok(Self::Literal(sql_type, display_value(&value.to_array()?, 0, Zone::UTC)))
            }
            Expr::BinaryExpr(binary) => match Comparison::ALL.into_iter().find(|c| c.operator() == binary.op) {
                Some(comparison) => apply(Operation::Compare(comparison), vec![&binary.left, &binary.right]),
                None if binary.op == Operator::And => apply(Operation::And, utils::split_binary(expr, binary.op)),
                None if binary.op == Operator::Or => apply(Operation::Or, utils::split_binary(expr, binary.op)),
                None => leaf(expr).map(Self::Column),
            },
            Expr::Not(operand) => apply(Operation::Not, vec![operand]),
            Expr::IsNull(operand) => apply(Operation::IsNull, vec![operand]),
            Expr::IsNotNull(operand) => apply(Operation::IsNull, vec![operand]).map(not),
            Expr::InList(list) => {
                let test = apply(Operation::In, [&*list.expr].into_iter().chain(&list.list).collect())?;
                Ok(if list.negated { not(test) } else { test })
            }
            Expr::Case(case) if case.else_expr.is_some() => {
                let branches = case.when_then_expr.iter().flat_map(|(when, then)| [when, then]);
                apply(
                    Operation::Case,
                    case.expr.iter().chain(branches).chain(&case.else_expr).map(AsRef::as_ref).collect(),
                )
            }
            _ => leaf(expr).map(Self::Column),
        }
    }

    /// The expression over batches of `input`, whose columns go by position.
    pub fn compile(&self, input: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
        self.compile_in(input, None)
    }

    /// As [`Self::compile`]; with an environment, `now()` and its like work too.
    #[recursive]
    pub fn compile_in(&self, input: &Schema, environment: Option<&Arc<Environment>>) -> Result<Arc<dyn PhysicalExpr>> {
        static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);
        let (operation, operands) = match self {
            Self::Column(index) => {
                let field =
                    input.fields().get(*index).ok_or_else(|| Error::internal("a plan names a missing column"))?;
                return Ok(Arc::new(physical::Column::new(field.name(), *index)));
            }
            Self::Literal(sql_type, None) => return Ok(physical::lit(ScalarValue::try_from(sql_type.arrow())?)),
            Self::Literal(sql_type, Some(text)) => {
                return Ok(physical::lit(ScalarValue::try_from_array(&parse_value(text, sql_type, Zone::UTC)?, 0)?));
            }
            _ if let Some(matching) = self.like_as_regex() => return matching.compile_in(input, environment),
            Self::Apply(operation, operands) => (operation, operands),
        };
        let operands =
            operands.iter().map(|operand| operand.compile_in(input, environment)).collect::<Result<Vec<_>>>()?;
        Ok(match (operation, &operands[..]) {
            (Operation::And, [_, ..]) => Arc::new(Lazy { connective: Connective::And, operands }),
            (Operation::Or, [_, ..]) => Arc::new(Lazy { connective: Connective::Or, operands }),
            (Operation::Function { name, .. }, [_, ..]) if name == "coalesce" => {
                Arc::new(Lazy { connective: Connective::Coalesce, operands })
            }
            (Operation::Function { name, result, zone, .. }, _) => {
                let overload = operation.overload().filter(|overload| overload.takes(operands.len()));
                let (overload, operands) = match overload {
                    Some(overload) => (overload, operands),
                    None => (&*registered::MISSING, vec![physical::lit(ScalarValue::Utf8View(Some(name.clone())))]),
                };
                let function = Function::new(overload, result.clone(), *zone).in_environment(environment.cloned());
                let field = Arc::new(Field::new(name, result.arrow(), true));
                Arc::new(ScalarFunctionExpr::new(name, function.into_udf(), operands, field, OPTIONS.clone()))
            }
            (Operation::Compare(comparison), [left, right]) => {
                Arc::new(physical::BinaryExpr::new(left.clone(), comparison.operator(), right.clone()))
            }
            (Operation::Not, [operand]) => physical::not(operand.clone())?,
            (Operation::IsNull, [operand]) => physical::is_null(operand.clone())?,
            (Operation::In, [value, list @ ..]) => physical::in_list(value.clone(), list.to_vec(), &false, input)?,
            (Operation::Case, [rest @ .., otherwise]) => {
                let (value, branches) = rest.split_at(rest.len() % 2);
                let branches = branches.chunks(2).map(|branch| (branch[0].clone(), branch[1].clone())).collect();
                physical::case(value.first().cloned(), branches, Some(otherwise.clone()))?
            }
            _ => return Err(Error::internal(format!("{operation:?} has {} operands", operands.len()))),
        })
    }

    /// Arrow compiles all but the simplest LIKE patterns for each batch anew, which costs more than a small batch does.
    fn like_as_regex(&self) -> Option<Self> {
        let Self::Apply(Operation::Compare(test @ (Comparison::Like | Comparison::ILike)), operands) = self else {
            return None;
        };
        let [text, Self::Literal(SqlType::Text, Some(pattern))] = &operands[..] else { return None };
        let (is_exact, inner) = (*test == Comparison::Like, pattern.trim_matches('%'));
        let regex =
            (!is_exact || inner.contains(['%', '_', '\\'])).then(|| functions::pattern::regex_for_like(pattern))??;
        let (name, parameters) = (if is_exact { "~" } else { "~*" }.into(), vec![SqlType::Text.into(); 2]);
        let matches = Operation::Function { name, parameters, result: SqlType::Boolean, zone: Zone::UTC };
        Some(Self::Apply(matches, vec![text.clone(), Self::Literal(SqlType::Text, Some(regex))]))
    }

    /// This expression with column `i` replaced by `columns[i]`.
    #[recursive]
    pub fn substitute(&self, columns: &[Self]) -> Self {
        match self {
            Self::Column(index) => columns[*index].clone(),
            Self::Literal(..) => self.clone(),
            Self::Apply(operation, operands) => {
                Self::Apply(operation.clone(), operands.iter().map(|operand| operand.substitute(columns)).collect())
            }
        }
    }

    /// This expression with column `i` moved to `places[i]`.
    pub fn renumbered(&self, places: &[usize]) -> Self {
        self.substitute(&places.iter().copied().map(Self::Column).collect::<Vec<_>>())
    }

    pub fn as_column(&self) -> Option<usize> {
        if let Self::Column(column) = self { Some(*column) } else { None }
    }

    pub fn boolean(value: bool) -> Self {
        Self::Literal(SqlType::Boolean, Some(if value { "t" } else { "f" }.into()))
    }

    /// This value, which is of type `from`, as one of a type that can hold all of those.
    pub fn widened(self, from: &SqlType, result: SqlType) -> Option<Self> {
        if from.arrow() == result.arrow() {
            return Some(self);
        }
        let parameters = functions::overloads(system::CAST).first()?.parameters.clone();
        Some(Self::Apply(
            Operation::Function { name: system::CAST.into(), parameters, result, zone: Zone::UTC },
            vec![self],
        ))
    }

    pub fn sql_type(&self, columns: &[Column]) -> SqlType {
        let mut scalar = self;
        while let Self::Apply(Operation::Case, operands) = scalar {
            scalar = &operands[operands.len() - 1];
        }
        match scalar {
            Self::Column(column) => columns[*column].sql_type.clone(),
            Self::Literal(result, _) | Self::Apply(Operation::Function { result, .. }, _) => result.clone(),
            Self::Apply(..) => SqlType::Boolean,
        }
    }

    /// Every node, each before its operands, from left to right.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            if let Self::Apply(_, operands) = node {
                pending.extend(operands.iter().rev());
            }
            Some(node)
        })
    }

    pub fn for_each_column(&self, visit: &mut dyn FnMut(usize)) {
        for node in self.nodes() {
            if let Self::Column(index) = node {
                visit(*index);
            }
        }
    }

    /// The columns that any of `scalars` reads, in order.
    pub fn columns_in<'a>(scalars: impl IntoIterator<Item = &'a Self>) -> Vec<usize> {
        let columns = scalars.into_iter().flat_map(Self::nodes).filter_map(Self::as_column);
        columns.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// This expression over just the columns `kept`, which are in order.
    #[recursive]
    pub fn narrowed(&self, kept: &[usize]) -> Self {
        match self {
            Self::Column(index) => Self::Column(kept.partition_point(|kept| kept < index)),
            Self::Literal(..) => self.clone(),
            Self::Apply(operation, operands) => {
                Self::Apply(operation.clone(), operands.iter().map(|operand| operand.narrowed(kept)).collect())
            }
        }
    }

    pub fn size(&self) -> usize {
        self.nodes().count()
    }

    /// The conditions that must all hold for this one to hold.
    pub fn conjuncts(self) -> Vec<Self> {
        match self {
            Self::Apply(Operation::And, operands) => operands.into_iter().flat_map(Self::conjuncts).collect(),
            other => vec![other],
        }
    }

    /// Whether the value depends on the row alone.
    pub fn is_immutable(&self) -> bool {
        self.volatile_name().is_none()
    }

    /// Whether the value may differ from row to row within a statement.
    pub fn is_volatile(&self) -> bool {
        let overload = |node: &Self| if let Self::Apply(operation, _) = node { operation.overload() } else { None };
        self.nodes().filter_map(overload).any(|overload| overload.volatility == Volatility::Volatile)
    }

    /// Comparisons and logic never fail; nearly any function may.
    pub fn can_fail(&self) -> bool {
        self.nodes().any(|node| matches!(node, Self::Apply(Operation::Function { .. }, _)))
    }

    /// As [`Self::can_fail`], but knows the conversions that comparisons need.
    pub fn can_fail_on(&self, columns: &[Column]) -> bool {
        let digits = |scalar: &Self| match scalar.sql_type(columns) {
            SqlType::SmallInt => Some(5),
            SqlType::Integer => Some(10),
            SqlType::BigInt => Some(19),
            SqlType::Numeric { precision, scale } => Some(precision.saturating_sub(scale)),
            SqlType::Double => Some(u8::MAX),
            _ => None,
        };
        self.nodes().any(|node| match node {
            Self::Apply(Operation::Function { name, .. }, operands) if name == system::CAST => {
                digits(&operands[0]).zip(digits(node)).is_none_or(|(from, to)| from >= to)
            }
            Self::Apply(Operation::Function { name, .. }, _) => name != comparison::KEY,
            _ => false,
        })
    }

    /// Whether it takes more for a row than copying the row does.
    pub fn is_costly(&self) -> bool {
        let matches =
            |node: &Self| matches!(node, Self::Apply(Operation::Compare(Comparison::Like | Comparison::ILike), _));
        self.can_fail() || self.nodes().any(matches)
    }

    /// The first function whose value depends on more than its arguments.
    pub fn volatile_name(&self) -> Option<String> {
        self.nodes().find_map(|node| {
            let Self::Apply(operation, _) = node else { return None };
            let overload = operation.overload().filter(|overload| overload.volatility != Volatility::Immutable)?;
            Some(overload.name.to_owned())
        })
    }

    /// Short SQL, for people to read.
    #[recursive]
    pub fn display(&self, names: &[String]) -> String {
        let (operation, operands) = match self {
            Self::Column(index) => return names.get(*index).cloned().unwrap_or_else(|| format!("#{index}")),
            Self::Literal(_, None) => return "NULL".to_owned(),
            Self::Literal(SqlType::Boolean, Some(text)) => return (text == "t").to_string(),
            Self::Literal(sql_type, Some(text)) if sql_type.arrow().is_numeric() => return text.clone(),
            Self::Literal(_, Some(text)) => return format!("'{}'", text.replace('\'', "''")),
            Self::Apply(operation, operands) => (operation, operands),
        };
        let plain = |operands: &[Self]| operands.iter().map(|operand| operand.display(names)).collect::<Vec<_>>();
        let bracket = |operand: &Self| match operand.binding() <= self.binding() {
            true => format!("({})", operand.display(names)),
            false => operand.display(names),
        };
        let infix = |symbol: &str| operands.iter().map(bracket).collect::<Vec<_>>().join(&format!(" {symbol} "));
        match (operation, &operands[..]) {
            (Operation::And, _) => infix("AND"),
            (Operation::Or, _) => infix("OR"),
            (Operation::Compare(Comparison::NotEqual), _) => infix("<>"),
            (Operation::Compare(Comparison::Like), _) => infix("LIKE"),
            (Operation::Compare(Comparison::ILike), _) => infix("ILIKE"),
            (Operation::Compare(comparison), _) => infix(&comparison.operator().to_string()),
            (Operation::Not, [Self::Apply(Operation::IsNull, inner)]) => format!("{} IS NOT NULL", bracket(&inner[0])),
            (Operation::Not, _) => format!("NOT {}", infix("")),
            (Operation::IsNull, _) => format!("{} IS NULL", infix("")),
            (Operation::In, _) => format!("{} IN ({})", bracket(&operands[0]), plain(&operands[1..]).join(", ")),
            (Operation::Case, _) => {
                let word = |left: usize| match left {
                    1 => " ELSE ",
                    _ if left % 2 == 1 => " WHEN ",
                    _ if left == operands.len() => " ",
                    _ => " THEN ",
                };
                let parts = plain(operands).into_iter().enumerate();
                parts.fold("CASE".to_owned(), |text, (index, part)| text + word(operands.len() - index) + &part)
                    + " END"
            }
            (Operation::Function { name, result, .. }, _) => match (name.as_str(), &operands[..]) {
                (system::CAST | system::ASSIGNMENT_CAST, [operand]) => format!("{}::{result}", bracket(operand)),
                (system::TRY_CAST, [operand]) => format!("TRY_CAST({} AS {result})", operand.display(names)),
                ("[]" | "[:]", [array, indexes @ ..]) => format!("{}[{}]", bracket(array), plain(indexes).join(":")),
                (_, [operand]) if is_operator(name) => format!("{name}{}", bracket(operand)),
                _ if is_operator(name) => infix(name),
                _ => format!("{name}({})", plain(operands).join(", ")),
            },
        }
    }

    /// How tightly this node's text holds together. An operand needs brackets unless it holds tighter than its parent.
    fn binding(&self) -> u8 {
        match self {
            Self::Apply(Operation::Or, _) => 0,
            Self::Apply(Operation::And, _) => 1,
            Self::Apply(Operation::Not | Operation::Compare(_) | Operation::IsNull | Operation::In, _) => 2,
            Self::Apply(Operation::Function { name, .. }, _) => match name.as_str() {
                system::CAST | system::ASSIGNMENT_CAST | "[]" | "[:]" => 4,
                _ if is_operator(name) => 3,
                _ => 5,
            },
            _ => 5,
        }
    }
}

fn is_operator(name: &str) -> bool {
    !name.starts_with(char::is_alphabetic)
}

/// One node of a stored [`Scalar`]. An operation takes as operands the given number of values before it.
#[derive(Serialize, Deserialize)]
enum Step {
    Column(usize),
    Literal(SqlType, Option<String>),
    Apply(Operation, usize),
}

impl From<Scalar> for Vec<Step> {
    fn from(scalar: Scalar) -> Self {
        let (mut pending, mut steps) = (vec![scalar], Vec::new());
        while let Some(node) = pending.pop() {
            steps.push(match node {
                Scalar::Column(index) => Step::Column(index),
                Scalar::Literal(sql_type, text) => Step::Literal(sql_type, text),
                Scalar::Apply(operation, operands) => {
                    let count = operands.len();
                    pending.extend(operands);
                    Step::Apply(operation, count)
                }
            });
        }
        steps.reverse();
        steps
    }
}

impl TryFrom<Vec<Step>> for Scalar {
    type Error = &'static str;

    fn try_from(steps: Vec<Step>) -> Result<Self, &'static str> {
        let mut stack = Vec::new();
        for step in steps {
            let node = match step {
                Step::Column(index) => Self::Column(index),
                Step::Literal(sql_type, text) => Self::Literal(sql_type, text),
                Step::Apply(operation, count) => {
                    let first = stack.len().checked_sub(count).ok_or("an operation lacks operands")?;
                    Self::Apply(operation, stack.split_off(first))
                }
            };
            stack.push(node);
        }
        stack.pop().filter(|_| stack.is_empty()).ok_or("the steps do not make one expression")
    }
}
