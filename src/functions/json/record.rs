//! The columns of `json_to_record`.

use arrow::array::ArrayRef;

use super::{invalid, member};
use crate::data::SqlType::{self, Json, Jsonb, Text};
use crate::data::json::{self, Kind};
use crate::data::{ColumnBuilder, text};
use crate::error::Result;
use crate::functions::call::Inputs;
use crate::functions::{Call, Overload};

/// Gives the member of an object that has some key, as whatever result type it is given.
pub const FIELD: &str = "record field";

pub(super) fn overloads() -> Vec<Overload> {
    [Json, Jsonb].map(|json| Overload::new(FIELD, [json, Text], Text, field).zoned()).into()
}

fn field(call: &Call<'_>) -> Result<ArrayRef> {
    let (readers, nulls) = (<(&[u8], &str)>::readers(call.arguments), call.nulls());
    let mut values = ColumnBuilder::new(call.result, call.zone, call.rows);
    for row in 0..call.rows {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            values.push_null();
            continue;
        }
        let (object, key) = <(&[u8], &str)>::read(&readers, row);
        let object = text::from_bytes(object)?;
        if Kind::of(object) != Kind::Object {
            return Err(invalid(format!("cannot make a record of a JSON {}", Kind::of(object).name())));
        }
        let value = member(object, key)?.unwrap_or("null");
        match (call.result, json::to_text(value)?) {
            (Json | Jsonb | SqlType::Array(_), _) | (_, None) => values.push_json(value)?,
            (_, Some(text)) => values.push_text(&text)?,
        }
    }
    Ok(values.finish())
}
