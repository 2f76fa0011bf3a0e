//! The few Rust types that aggregates see values as. Each orders and equates them as SQL does.

use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int16Array, Int32Array, Int64Array, IntervalMonthDayNanoArray, make_array,
};
use arrow::datatypes::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::data::{Keys, SqlType, for_each_bytes};
use crate::error::Result;
use crate::functions::interval::span_us;

pub trait Value: Clone + Ord + Hash + Send + Sync + Serialize + DeserializeOwned + 'static {
    /// Visits the rows that are not NULL.
    fn for_each(array: &dyn Array, visit: impl FnMut(usize, Self));
}

/// A value that can be an aggregate's result.
pub trait Output: Value {
    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>, sql_type: &SqlType) -> Result<ArrayRef>;
}

#[inline(always)]
fn for_each_valid(array: &dyn Array, mut visit: impl FnMut(usize)) {
    match array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
        None => (0..array.len()).for_each(visit),
        Some(nulls) => nulls.valid_indices().for_each(&mut visit),
    }
}

#[inline(always)]
fn for_each_native<T: ArrowPrimitiveType>(array: &dyn Array, mut visit: impl FnMut(usize, T::Native)) {
    let values = array.as_primitive::<T>().values();
    for_each_valid(array, |row| visit(row, values[row]));
}

/// Any row, NULL or not.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AnyRow;

impl Value for AnyRow {
    fn for_each(array: &dyn Array, mut visit: impl FnMut(usize, Self)) {
        (0..array.len()).for_each(|row| visit(row, Self));
    }
}

/// Any value, of any type.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NotNull;

impl Value for NotNull {
    fn for_each(array: &dyn Array, mut visit: impl FnMut(usize, Self)) {
        for_each_valid(array, |row| visit(row, Self));
    }
}

/// Booleans, integers, dates and times.
impl Value for i64 {
    #[inline(always)]
    fn for_each(array: &dyn Array, mut visit: impl FnMut(usize, Self)) {
        match array.data_type() {
            DataType::Boolean => {
                let values = array.as_boolean().values();
                for_each_valid(array, |row| visit(row, values.value(row).into()));
            }
            DataType::Int16 => for_each_native::<Int16Type>(array, |row, value| visit(row, value.into())),
            DataType::Int32 => for_each_native::<Int32Type>(array, |row, value| visit(row, value.into())),
            DataType::Date32 => for_each_native::<Date32Type>(array, |row, value| visit(row, value.into())),
            DataType::Time64(_) => for_each_native::<Time64MicrosecondType>(array, visit),
            DataType::Timestamp(..) => for_each_native::<TimestampMicrosecondType>(array, visit),
            _ => for_each_native::<Int64Type>(array, visit),
        }
    }
}

impl Output for i64 {
    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>, sql_type: &SqlType) -> Result<ArrayRef> {
        let values = values.map(Option::<&i64>::copied);
        Ok(match sql_type {
            SqlType::Boolean => Arc::new(BooleanArray::from_iter(values.map(|value| Some(value? != 0)))),
            SqlType::SmallInt => Arc::new(Int16Array::from_iter(values.map(|value| Some(value? as i16)))),
            SqlType::Integer => Arc::new(Int32Array::from_iter(values.map(|value| Some(value? as i32)))),
            SqlType::Date => Arc::new(Date32Array::from_iter(values.map(|value| Some(value? as i32)))),
            _ => make_array(
                Int64Array::from_iter(values).into_data().into_builder().data_type(sql_type.arrow()).build()?,
            ),
        })
    }
}

/// Integers, numerics without their decimal point, and the lengths of intervals.
impl Value for i128 {
    #[inline(always)]
    fn for_each(array: &dyn Array, mut visit: impl FnMut(usize, Self)) {
        match array.data_type() {
            DataType::Decimal128(..) => for_each_native::<Decimal128Type>(array, visit),
            DataType::Interval(_) => Span::for_each(array, |row, span| visit(row, span.length_us)),
            _ => i64::for_each(array, |row, value| visit(row, value.into())),
        }
    }
}

impl Output for i128 {
    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>, sql_type: &SqlType) -> Result<ArrayRef> {
        Ok(Arc::new(Decimal128Array::from_iter(values.map(Option::<&i128>::copied)).with_data_type(sql_type.arrow())))
    }
}

/// A double whose bits are arranged to sort as PostgreSQL does: one zero, and one NaN above all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Float(i64);

impl Float {
    pub fn new(value: f64) -> Self {
        let canonical = if value.is_nan() { f64::NAN.abs() } else { value + 0.0 };
        Self(Self::flip(canonical.to_bits() as i64))
    }

    pub fn get(self) -> f64 {
        f64::from_bits(Self::flip(self.0) as u64)
    }

    fn flip(bits: i64) -> i64 {
        bits ^ ((bits >> 63) & i64::MAX)
    }
}

impl Value for Float {
    #[inline(always)]
    fn for_each(array: &dyn Array, mut visit: impl FnMut(usize, Self)) {
        match array.data_type() {
            DataType::Float32 => {
                for_each_native::<Float32Type>(array, |row, value| visit(row, Self::new(value.into())))
            }
            _ => for_each_native::<Float64Type>(array, |row, value| visit(row, Self::new(value))),
        }
    }
}

impl Output for Float {
    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>, sql_type: &SqlType) -> Result<ArrayRef> {
        Ok(floats(values.map(|value| value.map(|value| value.get())), sql_type == &SqlType::Real))
    }
}

pub fn floats(values: impl Iterator<Item = Option<f64>>, single: bool) -> ArrayRef {
    match single {
        true => Arc::new(Float32Array::from_iter(values.map(|value| Some(value? as f32)))),
        false => Arc::new(Float64Array::from_iter(values)),
    }
}

/// An interval, ordered by its length and then, so that ties always end alike, by its fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span {
    length_us: i128,
    pub months: i32,
    pub days: i32,
    pub nanoseconds: i64,
}

impl Value for Span {
    fn for_each(array: &dyn Array, mut visit: impl FnMut(usize, Self)) {
        for_each_native::<IntervalMonthDayNanoType>(array, |row, interval| {
            let IntervalMonthDayNano { months, days, nanoseconds } = interval;
            visit(row, Self { length_us: span_us(interval), months, days, nanoseconds });
        });
    }
}

impl Output for Span {
    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>, _: &SqlType) -> Result<ArrayRef> {
        let interval = |span: &Span| IntervalMonthDayNano::new(span.months, span.days, span.nanoseconds);
        Ok(Arc::new(IntervalMonthDayNanoArray::from_iter(values.map(|span| span.map(interval)))))
    }
}

/// Text and other byte strings. An array is its encoded key, which is good for equality only.
pub type Bytes = SmallVec<[u8; 24]>;

impl Value for Bytes {
    fn for_each(array: &dyn Array, mut visit: impl FnMut(usize, Self)) {
        if array.data_type().is_nested() {
            let keys = Keys::new(&[array.slice(0, array.len())], array.len());
            return for_each_valid(array, |row| visit(row, Self::from_slice(keys.get(row))));
        }
        for_each_bytes(array, |row, bytes| {
            if let Some(bytes) = bytes {
                visit(row, Self::from_slice(bytes));
            }
        });
    }
}

impl Output for Bytes {
    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>, sql_type: &SqlType) -> Result<ArrayRef> {
        let bytes = BinaryViewArray::from_iter(values.map(|value| value.map(Self::as_slice)));
        Ok(if sql_type == &SqlType::Bytea { Arc::new(bytes) } else { Arc::new(bytes.to_string_view()?) })
    }
}
