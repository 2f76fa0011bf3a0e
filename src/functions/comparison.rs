//! Functions that compare values, and the keys by which values compare.
//!
//! Arrow's order is PostgreSQL's, except that it compares intervals field by field, puts -0 below 0, and has no
//! kernels for arrays, and counts the spaces that pad a `char(n)`. A value's *key* is the value itself, or for those types one that Arrow does order rightly.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, ListArray, UInt32Array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::kernels::{cmp, comparison};
use arrow::compute::{SortOptions, and_kleene, is_null, not, nullif, or_kleene, take};
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};

use super::{Argument, Call, Overload, Parameter, Returns, interval, numeric};
use crate::data::{SqlType, Zone, canonical};
use crate::error::Result;

/// The name of the function that gives a value's key.
pub const KEY: &str = "sort key";

fn key_type(sql_type: &SqlType) -> SqlType {
    if *sql_type == SqlType::Interval { numeric::sized(38, 0) } else { sql_type.clone() }
}

pub(super) fn key(argument: &Argument) -> Result<Argument> {
    let array = &argument.array;
    let array: ArrayRef = match array.data_type() {
        DataType::Float32 | DataType::Float64 => canonical(array),
        DataType::Interval(_) => {
            Call::new(std::slice::from_ref(argument), array.len(), &key_type(&SqlType::Interval), Zone::UTC)
                .map(|value: IntervalMonthDayNano| Ok(interval::span_us(value)))?
        }
        DataType::List(_) => {
            let options = SortOptions { descending: false, nulls_first: false };
            let converter = RowConverter::new(vec![SortField::new_with_options(array.data_type().clone(), options)])?;
            let rows = converter.convert_columns(std::slice::from_ref(array))?.try_into_binary()?;
            nullif(&rows, &is_null(array)?)?
        }
        _ => array.clone(),
    };
    Ok(Argument { array, constant: argument.constant })
}

/// Of `char(n)` values, or arrays of them.
fn unpadded(array: &ArrayRef) -> Result<ArrayRef> {
    if let Some(lists) = array.as_list_opt::<i32>() {
        let (field, offsets, elements, nulls) = lists.clone().into_parts();
        return Ok(Arc::new(ListArray::try_new(field, offsets, unpadded(&elements)?, nulls)?));
    }
    Call::new(&[column(array.clone())], array.len(), &SqlType::Text, Zone::UTC)
        .map(|text: &str| Ok(text.trim_end_matches(' ')))
}

fn column(array: ArrayRef) -> Argument {
    Argument { array, constant: false }
}

type Test = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

/// The first argument, replaced by each later one where it is NULL or where `better` holds.
fn choose(call: &Call<'_>, better: Option<Test>) -> Result<ArrayRef> {
    let mut best = column(call.arguments[0].expand(call.rows)?);
    for next in &call.arguments[1..] {
        let mut replace = is_null(&best.array)?;
        if let Some(better) = better {
            replace = or_kleene(&replace, &better(&key(next)?, &key(&best)?)?)?;
        }
        best.array = zip(&replace, next, &best)?;
    }
    Ok(best.array)
}

/// `value op ANY (array)`, or ALL, in three-valued logic.
fn quantify(call: &Call<'_>, test: Test, all: bool) -> Result<ArrayRef> {
    let (value, lists) = (key(&call.arguments[0])?, call.arguments[1].array.as_list::<i32>());
    let offsets = lists.value_offsets();
    let (first, last) = (offsets[0] as usize, offsets[lists.len()] as usize);
    let elements = key(&column(lists.values().slice(first, last - first)))?;

    if call.arguments[1].constant && !value.constant {
        let mut result = BooleanArray::from(vec![lists.is_valid(0).then_some(all); call.rows]);
        for index in (0..elements.array.len()).filter(|_| lists.is_valid(0)) {
            let tested = test(&value, &Argument { array: elements.array.slice(index, 1), constant: true })?;
            result = if all { and_kleene(&result, &tested)? } else { or_kleene(&result, &tested)? };
        }
        return Ok(Arc::new(result));
    }

    let tested = if value.constant {
        test(&value, &elements)?
    } else {
        let owners = (0..lists.len()).flat_map(|row| std::iter::repeat_n(row as u32, lists.value_length(row) as usize));
        test(&take(&value.array, &UInt32Array::from_iter_values(owners), None)?, &elements)?
    };
    let decisive = if all { not(&tested)? } else { tested };
    let outcome = |row: usize| {
        let range = offsets[row] as usize - first..offsets[row + 1] as usize - first;
        let decided = range.clone().any(|index| decisive.is_valid(index) && decisive.value(index));
        let known = lists.is_valid(row) && (decided || range.into_iter().all(|index| decisive.is_valid(index)));
        known.then_some(decided != all)
    };
    Ok(Arc::new((0..lists.len()).map(outcome).collect::<BooleanArray>()))
}

fn count_nulls(call: &Call<'_>, null: bool) -> Result<ArrayRef> {
    let count = |row| call.arguments.iter().filter(|argument| argument.is_null(row) == null).count() as i32;
    Ok(Arc::new(arrow::array::Int32Array::from_iter_values((0..call.rows).map(count))))
}

pub(super) fn overloads() -> Vec<Overload> {
    use Parameter::{Any, Array, Element};
    let first = || Returns::Derived(|types| types[0].clone());
    let mut overloads = vec![
        // The binder gives the arguments of these four their common type.
        Overload::new("coalesce", [Any], first(), |call| choose(call, None)).variadic(),
        Overload::new("greatest", [Any], first(), |call| choose(call, Some(cmp::gt))).variadic(),
        Overload::new("least", [Any], first(), |call| choose(call, Some(cmp::lt))).variadic(),
        Overload::new("nullif", [Any, Any], first(), |call| {
            let equal = cmp::eq(&key(&call.arguments[0])?, &key(&call.arguments[1])?)?;
            Ok(nullif(&call.arguments[0].expand(call.rows)?, &equal)?)
        }),
        Overload::new("num_nulls", [Any], SqlType::Integer, |call| count_nulls(call, true)).variadic(),
        Overload::new("num_nonnulls", [Any], SqlType::Integer, |call| count_nulls(call, false)).variadic(),
    ];
    overloads.extend([SqlType::Real, SqlType::Double, SqlType::Interval].map(|sql_type| {
        Overload::new(KEY, [sql_type.clone()], key_type(&sql_type), |call| Ok(key(&call.arguments[0])?.array))
    }));
    let array_of = |element| SqlType::Array(Box::new(element));
    let padded = [(SqlType::Char(None), SqlType::Text), (array_of(SqlType::Char(None)), array_of(SqlType::Text))];
    overloads
        .extend(padded.map(|(from, to)| Overload::new(KEY, [from], to, |call| unpadded(&call.arguments[0].array))));
    let orders: [(_, Test); 4] = [("<", cmp::lt), ("<=", cmp::lt_eq), (">", cmp::gt), (">=", cmp::gt_eq)];
    overloads.extend(orders.map(|(name, test)| {
        Overload::new(name, [Array, Array], SqlType::Boolean, move |call| {
            Ok(Arc::new(test(&key(&call.arguments[0])?, &key(&call.arguments[1])?)?))
        })
    }));
    let tests: [(_, _, Test); 10] = [
        ("= ANY", "= ALL", cmp::eq),
        ("<> ANY", "<> ALL", cmp::neq),
        ("< ANY", "< ALL", cmp::lt),
        ("<= ANY", "<= ALL", cmp::lt_eq),
        ("> ANY", "> ALL", cmp::gt),
        (">= ANY", ">= ALL", cmp::gt_eq),
        ("~~ ANY", "~~ ALL", comparison::like),
        ("!~~ ANY", "!~~ ALL", comparison::nlike),
        ("~~* ANY", "~~* ALL", comparison::ilike),
        ("!~~* ANY", "!~~* ALL", comparison::nilike),
    ];
    for (any, all, test) in tests {
        let parameters = match any.contains('~') {
            true => [SqlType::Text.into(), SqlType::Array(Box::new(SqlType::Text)).into()],
            false => [Element, Array],
        };
        overloads
            .push(Overload::new(any, parameters.clone(), SqlType::Boolean, move |call| quantify(call, test, false)));
        overloads.push(Overload::new(all, parameters, SqlType::Boolean, move |call| quantify(call, test, true)));
    }
    overloads
}
