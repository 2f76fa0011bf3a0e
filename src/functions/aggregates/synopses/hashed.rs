//! Values of any type as 64-bit hashes. Sketches that are stored depend on them, so they never change.
//!
//! Equal values of one [`family`] have equal hashes, so that 5 is found in a sketch of bigints or of numerics.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::data::{SqlType, for_each_bytes};
use crate::functions::aggregates::values::{Bytes, Float, Value};
use crate::functions::json::equality;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hashed(pub u64);

/// The name of the types whose hashes can be compared with those of this one.
pub fn family(sql_type: &SqlType) -> String {
    match sql_type {
        SqlType::SmallInt | SqlType::Integer | SqlType::BigInt | SqlType::Numeric { .. } => "numeric".into(),
        SqlType::Real => SqlType::Double.to_string(),
        other => other.to_string(),
    }
}

fn of_number(mut digits: i128, mut scale: i8) -> Hashed {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    Hashed(xxh3_64_with_seed(&digits.to_le_bytes(), scale as u64))
}

impl Value for Hashed {
    #[inline(always)]
    fn for_each(array: &dyn Array, mut visit: impl FnMut(usize, Self)) {
        match array.data_type() {
            DataType::Decimal128(_, scale) => i128::for_each(array, |row, it| visit(row, of_number(it, *scale))),
            DataType::Float32 | DataType::Float64 => {
                Float::for_each(array, |row, it| visit(row, of_number(it.get().to_bits().into(), 0)));
            }
            DataType::LargeUtf8 => array.as_string::<i64>().iter().enumerate().for_each(|(row, json)| {
                json.into_iter().for_each(|it| visit(row, Self(xxh3_64(equality::key(it).as_bytes()))));
            }),
            DataType::List(_) => Bytes::for_each(array, |row, it| visit(row, Self(xxh3_64(&it)))),
            other if other.is_primitive() || *other == DataType::Boolean => {
                i128::for_each(array, |row, it| visit(row, of_number(it, 0)));
            }
            _ => for_each_bytes(array, |row, bytes| bytes.into_iter().for_each(|it| visit(row, Self(xxh3_64(it))))),
        }
    }
}
