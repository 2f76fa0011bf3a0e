//! Numbers, times and booleans as *ordinals*: integers that are in the same order.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};

use super::canonical;
use crate::error::Result;

/// A NULL's ordinal means nothing.
pub fn ordinals(array: &ArrayRef) -> Result<Vec<i128>> {
    Ok(match array.data_type() {
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().values().to_vec(),
        DataType::Float32 | DataType::Float64 => {
            let floats = canonical(&cast(array, &DataType::Float64)?);
            let bits = floats.as_primitive::<Float64Type>().values().iter().map(|value| value.to_bits() as i64);
            bits.map(|bits| (if bits < 0 { bits ^ i64::MAX } else { bits }).into()).collect()
        }
        _ => {
            cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().values().iter().map(|it| (*it).into()).collect()
        }
    })
}
