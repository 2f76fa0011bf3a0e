//! The equality of `jsonb`. In normal form, two equal values differ only in the trailing zeros of their numbers.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray, ListArray};

use crate::data::SqlType::{self, Jsonb};
use crate::data::json::Kind;
use crate::error::Result;
use crate::functions::array::{Lists, span, values};
use crate::functions::comparison::KEY;
use crate::functions::{Call, Overload};

/// Gives an array without the elements that equal an earlier one.
pub const DISTINCT: &str = "distinct jsonb";

pub(super) fn overloads() -> Vec<Overload> {
    let array = SqlType::Array(Box::new(Jsonb));
    vec![
        Overload::new(KEY, [Jsonb], Jsonb, |call| Ok(keys(&call.arguments[0].array))),
        Overload::new(KEY, [array.clone()], array.clone(), |call| {
            let lists = crate::data::compacted(&call.arguments[0].array);
            let (field, offsets, values, nulls) = lists.as_list::<i32>().clone().into_parts();
            Ok(Arc::new(ListArray::try_new(field, offsets, keys(&values), nulls)?))
        }),
        Overload::new(DISTINCT, [array.clone()], array, distinct),
    ]
}

/// Text that is the same for equal scalars.
pub fn plain(json: &str) -> &str {
    if Kind::of(json) == Kind::Number && json.contains('.') {
        json.trim_end_matches('0').trim_end_matches('.')
    } else {
        json
    }
}

/// Text that is the same for equal values.
pub fn key(mut json: &str) -> String {
    let mut key = String::with_capacity(json.len());
    while let Some(start) = json.find(|c: char| c == '"' || c.is_ascii_digit()) {
        let (before, rest) = json.split_at(start);
        let mut is_escaped = false;
        let closes = |c: char| {
            let is_plain = !is_escaped;
            is_escaped = is_plain && c == '\\';
            is_plain && c == '"'
        };
        let length = match rest.strip_prefix('"') {
            Some(string) => string.find(closes).map(|end| end + 2),
            None => rest.find(|c: char| c != '.' && !c.is_ascii_digit()),
        };
        let token;
        (token, json) = rest.split_at(length.unwrap_or(rest.len()));
        key.extend([before, plain(token)]);
    }
    key + json
}

fn keys(values: &ArrayRef) -> ArrayRef {
    Arc::new(LargeStringArray::from_iter(values.as_string::<i64>().iter().map(|value| value.map(key))))
}

fn distinct(call: &Call<'_>) -> Result<ArrayRef> {
    let elements = values(&call.arguments[0]).as_string::<i64>();
    let (mut lists, mut kept) = (Lists::new(call.rows), Vec::new());
    for row in 0..call.rows {
        let (span, mut seen) = (span(&call.arguments[0], row), HashSet::new());
        let own = span.clone().into_iter().flatten().map(|at| elements.is_valid(at).then(|| elements.value(at)));
        kept.extend(own.filter(|element| seen.insert(element.map(key))));
        lists.end_row(kept.len(), span.is_some())?;
    }
    lists.finish(Arc::new(LargeStringArray::from(kept)))
}
