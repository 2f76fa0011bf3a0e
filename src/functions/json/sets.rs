//! The functions that return a row for each element or member, as functions that return an array.

use arrow::array::ArrayRef;

use super::{invalid, pairs};
use crate::data::SqlType::{self, Json, Jsonb, Text};
use crate::data::json::{self, Kind};
use crate::data::text;
use crate::error::{Error, Result};
use crate::functions::array::{Push, arrays_of_bytes};
use crate::functions::{Call, Overload};

pub const KEYS: &str = "keys as array";
pub const VALUES: &str = "values as array";
pub const VALUE_TEXTS: &str = "value texts as array";
pub const ELEMENTS: &str = "elements as array";
pub const ELEMENT_TEXTS: &str = "element texts as array";

pub(super) fn overloads() -> Vec<Overload> {
    let array = |element| SqlType::Array(Box::new(element));
    let for_type = |json: SqlType| {
        [
            Overload::new(KEYS, [json.clone()], array(Text), |call| {
                parts(call, Kind::Object, |json, push| pairs(json)?.iter().try_for_each(|(key, _)| push(Some(key))))
            }),
            Overload::new(VALUES, [json.clone()], array(json.clone()), |call| values(call, as_json)),
            Overload::new(VALUE_TEXTS, [json.clone()], array(Text), |call| values(call, as_text)),
            Overload::new(ELEMENTS, [json.clone()], array(json.clone()), |call| elements(call, as_json)),
            Overload::new(ELEMENT_TEXTS, [json], array(Text), |call| elements(call, as_text)),
        ]
    };
    [Json, Jsonb].into_iter().flat_map(for_type).collect()
}

type Form = fn(&str, Push<'_>) -> Result<()>;

fn as_json(json: &str, push: Push<'_>) -> Result<()> {
    push(Some(json))
}

fn as_text(json: &str, push: Push<'_>) -> Result<()> {
    push(json::to_text(json)?.as_deref())
}

fn values(call: &Call<'_>, form: Form) -> Result<ArrayRef> {
    parts(call, Kind::Object, |json, push| pairs(json)?.into_iter().try_for_each(|(_, value)| form(value, push)))
}

fn elements(call: &Call<'_>, form: Form) -> Result<ArrayRef> {
    parts(call, Kind::Array, |json, push| json::elements(json)?.into_iter().try_for_each(|element| form(element, push)))
}

fn parts(call: &Call<'_>, wanted: Kind, take_apart: impl Fn(&str, Push<'_>) -> Result<()>) -> Result<ArrayRef> {
    arrays_of_bytes(call, 1, |json: &[u8], _, push| {
        let json = text::from_bytes(json)?;
        match Kind::of(json) {
            kind if kind == wanted => take_apart(json, push).map(|()| true),
            kind => Err(wrong_kind(wanted, kind)),
        }
    })
}

#[cold]
fn wrong_kind(wanted: Kind, found: Kind) -> Error {
    invalid(match (wanted, found) {
        (Kind::Array, Kind::Object) => "cannot extract elements from an object",
        (Kind::Array, _) => "cannot extract elements from a scalar",
        (_, Kind::Array) => "cannot deconstruct an array as an object",
        _ => "cannot deconstruct a scalar",
    })
}
