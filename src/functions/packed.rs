//! A value packed behind the keys that it sorts by, as one byte string.
//!
//! ```text
//! sort keys | 0 | encoded values | length of the sort keys: u32
//! ```
//!
//! Such strings sort by their keys and then, so that only identical values tie, by the values' bytes. Rankings store
//! their rows in this form. It is also how an aggregate takes an ORDER BY: `arg_min` is the `min` of packed values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder, FixedSizeBinaryArray, ListArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, Float64Type};

use super::order::{OrderEncoder, sort_keys};
use super::{Call, Overload, Parameter};
use crate::data::{KeyEncoder, Keys, SqlType, Strings, canonical, compacted};
use crate::error::Result;

/// Takes a value, the [`direction`]s of the first keys, and the keys. Any further keys ascend.
pub const PACK: &str = "packed";
/// Gives the value back, as whatever result type it is given.
pub const UNPACK: &str = "unpacked";
/// The same for each element of an array.
pub const UNPACK_EACH: &str = "each unpacked";
/// Two doubles as the 16 bytes of a UUID, or NULL if either is.
pub const PAIR: &str = "paired";
/// A few bytes that sort as the start of its arguments does, and all but surely differ if any of them does.
pub const TAG: &str = "tagged";
/// These trust their arguments, so only the binder may call them.
pub const NAMES: [&str; 5] = [PACK, UNPACK, UNPACK_EACH, PAIR, TAG];

/// How much of a row's sort key its [`TAG`] starts with.
const TAG_KEY_BYTES: usize = 32;

/// Adds the rows of `keys` and `values` to `out`.
pub fn pack(keys: &[(ArrayRef, SortOptions)], values: &[ArrayRef], rows: usize, out: &mut Strings) {
    let (keys, values, mut key_lengths) = (OrderEncoder::new(keys), KeyEncoder::new(values), vec![0; rows]);
    keys.measure(&mut key_lengths);
    let mut lengths = Vec::from_iter(key_lengths.iter().map(|length| length + 1 + size_of::<u32>()));
    values.measure(&mut lengths);
    let mut cursors = out.add_zeroed(lengths);
    keys.write(&mut out.bytes, &mut cursors);
    cursors.iter_mut().for_each(|cursor| *cursor += 1);
    values.write(&mut out.bytes, &mut cursors);
    for (cursor, length) in cursors.into_iter().zip(key_lengths) {
        out.bytes[cursor..][..size_of::<u32>()].copy_from_slice(&(length as u32).to_le_bytes());
    }
}

/// The sort keys and the encoded values.
#[inline]
pub fn split(packed: &[u8]) -> (&[u8], &[u8]) {
    let (rest, key_len) = packed.split_last_chunk().expect("a packed value ends in a length");
    let (key, values) = rest.split_at(u32::from_le_bytes(*key_len) as usize);
    (key, &values[1..])
}

/// Bytes that sort after every value packed behind `key`, and before any greater key.
pub fn past(key: &[u8]) -> Vec<u8> {
    [key, &[1]].concat()
}

/// A capital puts NULLs first.
pub fn direction(ascending: bool, nulls_first: bool) -> char {
    [['d', 'D'], ['a', 'A']][usize::from(ascending)][usize::from(nulls_first)]
}

fn pack_arguments(call: &Call<'_>) -> Result<ArrayRef> {
    let mut directions = call.arguments[1].array.as_string_view().value(0).chars();
    let mut keys = Vec::new();
    for key in &call.arguments[2..] {
        let letter = directions.next().unwrap_or('a');
        let options = SortOptions { descending: matches!(letter, 'd' | 'D'), nulls_first: letter.is_uppercase() };
        keys.push((key.expand(call.rows)?, options));
    }
    let (mut packed, mut result) = (Strings::default(), BinaryViewBuilder::with_capacity(call.rows));
    pack(&keys, &[call.arguments[0].expand(call.rows)?], call.rows, &mut packed);
    packed.iter().try_for_each(|bytes| result.try_append_value(bytes))?;
    Ok(Arc::new(result.finish()))
}

fn unpack(packed: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let mut present: Vec<&[u8]> = packed.as_binary_view().iter().flatten().map(|bytes| split(bytes).1).collect();
    let values = Keys::decode_column(&mut present, data_type)?;
    if packed.null_count() == 0 {
        return Ok(values);
    }
    let mut next = 0..;
    let places: UInt32Array = (0..packed.len()).map(|row| packed.is_valid(row).then(|| next.next())?).collect();
    Ok(take(&values, &places, None)?)
}

fn unpack_each(call: &Call<'_>) -> Result<ArrayRef> {
    let (_, offsets, packed, nulls) = compacted(&call.arguments[0].array).as_list::<i32>().clone().into_parts();
    let DataType::List(field) = call.result.arrow() else {
        return Err(crate::error::Error::internal("an array is unpacked as something else"));
    };
    let values = unpack(&packed, field.data_type())?;
    Ok(Arc::new(ListArray::try_new(field, offsets, values, nulls)?))
}

fn tag(call: &Call<'_>) -> Result<ArrayRef> {
    let options = SortOptions { descending: false, nulls_first: false };
    let columns = call.arguments.iter().map(|argument| Ok((argument.expand(call.rows)?, options)));
    let keys = sort_keys(&columns.collect::<Result<Vec<_>>>()?, call.rows);
    call.write_rows(|row, out| {
        let key = keys.get(row);
        out.extend_from_slice(&key[..key.len().min(TAG_KEY_BYTES)]);
        out.extend(xxhash_rust::xxh3::xxh3_64(key).to_be_bytes());
        Ok(true)
    })
}

fn pair(call: &Call<'_>) -> Result<ArrayRef> {
    let (a, b) = (canonical(&call.arguments[0].expand(call.rows)?), canonical(&call.arguments[1].expand(call.rows)?));
    let (a, b) = (a.as_primitive::<Float64Type>(), b.as_primitive::<Float64Type>());
    let bytes: Vec<u8> =
        a.values().iter().zip(b.values()).flat_map(|(a, b)| [a, b]).flat_map(|it| it.to_le_bytes()).collect();
    Ok(Arc::new(FixedSizeBinaryArray::try_new(16, bytes.into(), NullBuffer::union(a.nulls(), b.nulls()))?))
}

pub(super) fn overloads() -> Vec<Overload> {
    use SqlType::{Bytea, Double, Uuid};
    vec![
        Overload::new(PACK, [Parameter::Any], Bytea, pack_arguments).variadic(),
        Overload::new(UNPACK, [Bytea], Bytea, |call| unpack(&call.arguments[0].array, &call.result.arrow())),
        Overload::new(UNPACK_EACH, [Parameter::Any], Bytea, unpack_each),
        Overload::new(TAG, [Parameter::Any], Bytea, tag).variadic(),
        Overload::new(PAIR, [Double, Double], Uuid, pair),
    ]
}
