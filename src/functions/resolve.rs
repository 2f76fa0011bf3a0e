//! PostgreSQL's rules for choosing among overloads, and for the type that several values have in common.
//!
//! An argument's type is `None` if it is an untyped literal or parameter, which can become anything.

use super::cast::{self, Context};
use super::{Overload, Parameter, numeric};
use crate::data::SqlType;

pub enum Resolution<'o> {
    /// With the type that each argument must be cast to, if it must. An untyped one always must.
    Found(&'o Overload, Vec<Option<SqlType>>),
    Missing,
    Ambiguous,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Category {
    Boolean,
    Number,
    String,
    DateTime,
    Timespan,
    Array,
    Other,
}

fn category(sql_type: &SqlType) -> Category {
    use SqlType::*;
    match sql_type {
        Boolean => Category::Boolean,
        SmallInt | Integer | BigInt | Real | Double | Numeric { .. } => Category::Number,
        Text | Varchar(_) | Char(_) => Category::String,
        Date | Time | Timestamp | TimestampTz => Category::DateTime,
        Interval => Category::Timespan,
        Array(_) => Category::Array,
        Catalog(_) => category(&sql_type.plain()),
        Bytea | Uuid | Json | Jsonb => Category::Other,
    }
}

/// Whether the category's other types are converted to this one, given a choice.
fn is_preferred(sql_type: &SqlType) -> bool {
    use SqlType::*;
    matches!(sql_type, Boolean | Double | Text | TimestampTz | Interval)
}

fn is_implicit(from: &SqlType, to: &SqlType) -> bool {
    cast::context(from, to) == Some(Context::Implicit)
}

/// The type without its length, precision or scale.
pub fn base(sql_type: &SqlType) -> SqlType {
    match sql_type {
        SqlType::Numeric { .. } => SqlType::BARE_NUMERIC,
        SqlType::Varchar(_) => SqlType::Varchar(None),
        SqlType::Char(_) => SqlType::Char(None),
        SqlType::Array(element) => SqlType::Array(Box::new(base(element))),
        other => other.clone(),
    }
}

/// The type that holds both, for a comparison or for the branches of a CASE, a UNION and their like.
pub fn common_type(left: &SqlType, right: &SqlType) -> Option<SqlType> {
    use SqlType::*;
    Some(match (left, right) {
        _ if left == right => left.clone(),
        (Array(left), Array(right)) => Array(Box::new(common_type(left, right)?)),
        _ if left.is_text() && right.is_text() => base(left),
        (Numeric { .. }, Numeric { .. } | SmallInt | Integer | BigInt)
        | (SmallInt | Integer | BigInt, Numeric { .. }) => {
            numeric::widest(&[numeric::holding(left), numeric::holding(right)])
        }
        _ if is_implicit(left, right) => right.clone(),
        _ if is_implicit(right, left) => left.clone(),
        _ => return None,
    })
}

pub fn same_category(left: &SqlType, right: &SqlType) -> bool {
    category(left) == category(right)
}

/// Chooses among the overloads of one name.
pub fn resolve<'o>(overloads: &'o [Overload], arguments: &[Option<&SqlType>], is_operator: bool) -> Resolution<'o> {
    let mut candidates: Vec<_> = overloads
        .iter()
        .filter(|overload| overload.takes(arguments.len()))
        .filter_map(|overload| Some((overload, conversions(overload, arguments, is_operator)?)))
        .collect();
    let matches = |overload: &Overload, test: &dyn Fn(&Parameter, &SqlType) -> bool| {
        let known = arguments.iter().enumerate().filter_map(|(index, argument)| Some((index, (*argument)?)));
        known.filter(|(index, argument)| test(overload.parameter(*index), argument)).count()
    };

    if let (true, [Some(known), None] | [None, Some(known)]) = (is_operator, arguments) {
        keep_best(&mut candidates, |overload| overload.parameters.iter().all(|p| is_exact(p, known)).into());
    }
    keep_best(&mut candidates, |overload| matches(overload, &is_exact));
    keep_best(&mut candidates, |overload| {
        matches(overload, &|parameter, argument| {
            is_exact(parameter, argument)
                || declared(parameter).is_some_and(|to| is_preferred(to) && same_category(to, argument))
        })
    });
    for index in (0..arguments.len()).filter(|index| arguments[*index].is_none()) {
        let category_of = |overload: &Overload| declared(overload.parameter(index)).map(category);
        keep_best(&mut candidates, |overload| (category_of(overload) == Some(Category::String)).into());
        if candidates.iter().all(|(overload, _)| category_of(overload) == category_of(candidates[0].0)) {
            keep_best(&mut candidates, |overload| declared(overload.parameter(index)).is_some_and(is_preferred).into());
        }
    }
    if candidates.len() > 1
        && let Some(known) = arguments.iter().flatten().next()
    {
        let assumed: Vec<_> = arguments.iter().map(|argument| argument.or(Some(known))).collect();
        keep_best(&mut candidates, |overload| conversions(overload, &assumed, is_operator).is_some().into());
    }
    match candidates.pop() {
        Some((overload, conversions)) if candidates.is_empty() => Resolution::Found(overload, conversions),
        Some(_) => Resolution::Ambiguous,
        None => Resolution::Missing,
    }
}

fn keep_best<T>(candidates: &mut Vec<(&Overload, T)>, score: impl Fn(&Overload) -> usize) {
    if candidates.len() > 1 {
        let best = candidates.iter().map(|(overload, _)| score(overload)).max();
        candidates.retain(|(overload, _)| Some(score(overload)) == best);
    }
}

fn declared(parameter: &Parameter) -> Option<&SqlType> {
    match parameter {
        Parameter::Exact(sql_type) => Some(sql_type),
        Parameter::Numeric => Some(&SqlType::BARE_NUMERIC),
        Parameter::Any | Parameter::Element | Parameter::Array => None,
    }
}

fn is_exact(parameter: &Parameter, argument: &SqlType) -> bool {
    match (parameter, argument) {
        (Parameter::Exact(SqlType::Text), SqlType::Varchar(_) | SqlType::Char(_))
        | (Parameter::Numeric, SqlType::Numeric { .. })
        | (Parameter::Array, SqlType::Array(_)) => true,
        (Parameter::Exact(sql_type), _) => sql_type == argument,
        _ => false,
    }
}

/// What each argument must be cast to, or `None` if the overload cannot take them.
fn conversions(overload: &Overload, arguments: &[Option<&SqlType>], is_operator: bool) -> Option<Vec<Option<SqlType>>> {
    let mut element: Option<SqlType> = None;
    for (index, argument) in arguments.iter().enumerate() {
        let found = match (overload.parameter(index), argument) {
            (Parameter::Array, Some(SqlType::Array(found))) => &**found,
            (Parameter::Array, Some(_)) | (Parameter::Element, Some(SqlType::Array(_))) => return None,
            (Parameter::Element, Some(found)) => found,
            _ => continue,
        };
        element = Some(common_type(element.as_ref().unwrap_or(found), found)?);
    }
    let convert = |(index, argument): (usize, &Option<&SqlType>)| {
        let target = match (overload.parameter(index), *argument) {
            // An operator takes an array only as an array: `||` would otherwise treat it as text.
            (Parameter::Any, Some(SqlType::Array(_))) if is_operator => return None,
            (Parameter::Any, Some(_)) | (Parameter::Numeric, Some(SqlType::Numeric { .. })) => return Some(None),
            (Parameter::Any, None) => SqlType::Text,
            (Parameter::Numeric, Some(from)) => numeric::holding(from),
            (Parameter::Numeric, None) => SqlType::BARE_NUMERIC,
            (Parameter::Exact(sql_type), _) => sql_type.clone(),
            (Parameter::Element, _) => element.clone().unwrap_or(SqlType::Text),
            (Parameter::Array, _) => SqlType::Array(Box::new(element.clone().unwrap_or(SqlType::Text))),
        };
        argument.is_none_or(|from| *from == target || is_implicit(from, &target)).then_some(Some(target))
    };
    arguments.iter().enumerate().map(convert).collect()
}
