//! Rows as byte strings, for hashing, comparing and storing keys.
//!
//! The encoding is stored and decides which key group a row is in, so it never changes. A row is its
//! columns in order. A fixed-width value is a byte (0 for NULL, else 1) and its little-endian bytes,
//! zeroed for NULL. Any other value is a byte (0 for NULL, its length + 1 below 254, else 255 and a
//! 32-bit length) and its bytes; an array's bytes are its encoded elements.
//!
//! Equal bytes mean identical values. Values that SQL calls equal but that differ, such as 0 and −0,
//! are made identical before they become keys: see [`canonical`].

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BooleanArray, LargeBinaryArray, LargeStringArray, ListArray,
    make_array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, Float32Type, Float64Type};
use xxhash_rust::xxh3::xxh3_64;

use super::{Slots, Strings, Texts};
use crate::error::Result;

/// The top bits of a key's hash are its key group. State is split into these groups for ever, so
/// that the number of workers can change.
pub const KEY_GROUP_BITS: u32 = 10;
const LONG: u8 = 255;

#[inline]
pub fn hash_key(key: &[u8]) -> u64 {
    xxh3_64(key)
}

/// [`hash_key`] of each encoded row. A lone value of a fixed width is hashed at a known length.
pub fn hash_rows(columns: &[ArrayRef], rows: usize) -> Vec<u64> {
    fn fixed<const WIDTH: usize, const ENCODED: usize>(values: &[u8], rows: usize) -> Vec<u64> {
        let (mut hashes, mut keys) = (Vec::with_capacity(rows), [[1; ENCODED]; 64]);
        // To read a key just after it was written would stall.
        for values in values.as_chunks::<WIDTH>().0[..rows].chunks(keys.len()) {
            keys.iter_mut().zip(values).for_each(|(key, value)| key[1..].copy_from_slice(value));
            hashes.extend(keys[..values.len()].iter().map(|key| hash_key(key)));
        }
        hashes
    }
    match Some(columns).filter(|columns| columns.len() == 1).map(|columns| Source::new(&columns[0])) {
        Some(Source::Fixed { width: 4, values, nulls: None }) => fixed::<4, 5>(&values, rows),
        Some(Source::Fixed { width: 8, values, nulls: None }) => fixed::<8, 9>(&values, rows),
        Some(Source::Fixed { width: 16, values, nulls: None }) => fixed::<16, 17>(&values, rows),
        _ => Keys::new(columns, rows).iter().map(hash_key).collect(),
    }
}

/// `a == b`, without the call that would be most of the cost for a short key.
#[inline]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            4..=8 => same_ends::<4>(a, b),
            9..=16 => same_ends::<8>(a, b),
            _ => a == b,
        }
}

/// `a.cmp(b)`, without a call where they differ early, as most do.
#[inline(always)]
pub fn order_of(a: &[u8], b: &[u8]) -> std::cmp::Ordering {
    match (a.first_chunk::<16>(), b.first_chunk::<16>()) {
        (Some(x), Some(y)) if x != y => u128::from_be_bytes(*x).cmp(&u128::from_be_bytes(*y)),
        _ => a.cmp(b),
    }
}

#[inline]
pub fn key_group(hash: u64) -> u16 {
    (hash >> (64 - KEY_GROUP_BITS)) as u16
}

/// The numbers of `hashes` in order of key group, and otherwise as they come. A store is in that order too, so a stretch of
/// these touches little of it.
pub fn by_key_group(hashes: impl ExactSizeIterator<Item = u64> + Clone) -> Vec<u32> {
    if hashes.len() < 64 {
        let mut order = Vec::from_iter(hashes.map(key_group).zip(0..));
        order.sort_unstable();
        return order.into_iter().map(|(_, number)| number).collect();
    }
    grouped(hashes.map(|hash| key_group(hash).into()), 1 << KEY_GROUP_BITS).0
}

/// Numbers in order of their `groups`, of which there are so many, and where each group ends among them.
pub fn grouped(groups: impl ExactSizeIterator<Item = u32> + Clone, count: usize) -> (Vec<u32>, Vec<u32>) {
    let (mut order, mut ends, mut total) = (vec![0; groups.len()], vec![0u32; count], 0);
    groups.clone().for_each(|group| ends[group as usize] += 1);
    ends.iter_mut().for_each(|end| total += std::mem::replace(end, total));
    for (group, number) in groups.zip(0..) {
        order[ends[group as usize] as usize] = number;
        ends[group as usize] += 1;
    }
    (order, ends)
}

/// Which of `workers` owns the key with this hash.
pub fn owner(hash: u64, workers: usize) -> usize {
    (usize::from(key_group(hash)) * workers) >> KEY_GROUP_BITS
}

/// The key groups of which `worker` is the [`owner`].
pub fn key_groups_of(worker: usize, workers: usize) -> Range<u16> {
    let first = |worker: usize| (worker << KEY_GROUP_BITS).div_ceil(workers) as u16;
    first(worker)..first(worker + 1)
}

/// The same values, with one zero and one NaN if they are floats.
pub fn canonical(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Float32 => Arc::new(
            array
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|it| if it.is_nan() { f32::NAN } else { it + 0.0 }),
        ),
        DataType::Float64 => Arc::new(
            array
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|it| if it.is_nan() { f64::NAN } else { it + 0.0 }),
        ),
        _ => array.clone(),
    }
}

/// The encoded rows of one batch.
pub type Keys = Strings;

impl Keys {
    pub fn new(columns: &[ArrayRef], rows: usize) -> Self {
        let (encoder, mut keys) = (KeyEncoder::new(columns), Self::default());
        let mut lengths = vec![0; rows];
        encoder.measure(&mut lengths);
        let mut cursors = keys.add_zeroed(lengths);
        encoder.write(&mut keys.bytes, &mut cursors);
        keys
    }

    /// Drops one column of `data_type` from the front of every row.
    pub fn skip_column(rows: &mut [&[u8]], data_type: &DataType) {
        let width = width_of(data_type);
        rows.iter_mut().for_each(|row| skip_value(row, width));
    }

    /// Decodes one column of `data_type` from the front of every row, and leaves the rest in `rows`.
    pub fn decode_column(rows: &mut [&[u8]], data_type: &DataType) -> Result<ArrayRef> {
        if let Some(width) = width_of(data_type) {
            return decode_fixed(rows, data_type, width);
        }
        let values = rows.iter_mut().map(split_variable);
        Ok(match data_type {
            DataType::Utf8View => Texts::checked(values)?,
            DataType::BinaryView => Arc::new(BinaryViewArray::from_iter(values)),
            DataType::LargeUtf8 => Arc::new(LargeStringArray::try_from_binary(LargeBinaryArray::from_iter(values))?),
            DataType::List(field) => {
                let lists: Vec<Option<&[u8]>> = values.collect();
                let mut elements = Vec::new();
                let lengths =
                    lists.iter().map(|list| split_elements(list.unwrap_or(&[]), field.data_type(), &mut elements));
                let offsets = OffsetBuffer::from_lengths(lengths);
                let nulls = NullBuffer::from_iter(lists.iter().map(Option::is_some));
                let elements = Self::decode_column(&mut elements, field.data_type())?;
                Arc::new(ListArray::try_new(field.clone(), offsets, elements, Some(nulls))?)
            }
            _ => Arc::new(LargeBinaryArray::from_iter(values)),
        })
    }
}

fn width_of(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Boolean => Some(1),
        DataType::FixedSizeBinary(width) => Some(*width as usize),
        other => other.primitive_width(),
    }
}

/// Encodes rows a column at a time, into places that the caller makes for them.
pub struct KeyEncoder<'a>(Vec<Source<'a>>);

impl<'a> KeyEncoder<'a> {
    pub fn new(columns: &'a [ArrayRef]) -> Self {
        Self(columns.iter().map(Source::new).collect())
    }

    /// Adds each row's length.
    pub fn measure(&self, lengths: &mut [usize]) {
        let fixed_bytes: usize = self.0.iter().map(|column| 1 + column.width().unwrap_or(0)).sum();
        lengths.iter_mut().for_each(|length| *length += fixed_bytes);
        for column in &self.0 {
            column.for_each_variable(|row, value| {
                lengths[row] += value.map_or(0, |value| value.len() + if value.len() < 254 { 0 } else { 4 });
            });
        }
    }

    /// Writes each row over the zeros at its cursor, and moves that on.
    pub fn write(&self, bytes: &mut [u8], cursors: &mut [usize]) {
        self.0.iter().for_each(|column| column.write(bytes, cursors));
    }
}

/// A column, ready to be written.
enum Source<'a> {
    Fixed { width: usize, values: arrow::buffer::Buffer, nulls: Option<&'a NullBuffer> },
    List { lists: &'a ListArray, elements: Keys },
    Bytes(&'a ArrayRef),
}

impl<'a> Source<'a> {
    fn new(array: &'a ArrayRef) -> Self {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        if let Some(booleans) = array.as_boolean_opt() {
            return Self::Fixed { width: 1, values: booleans.values().iter().map(u8::from).collect(), nulls };
        }
        if let Some(width) = width_of(array.data_type()) {
            let data = array.to_data();
            return Self::Fixed { width, values: data.buffers()[0].slice(data.offset() * width), nulls };
        }
        match array.as_list_opt::<i32>() {
            Some(lists) => {
                let (first, last) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
                Self::List { lists, elements: Keys::new(&[lists.values().slice(first, last - first)], last - first) }
            }
            None => Self::Bytes(array),
        }
    }

    fn width(&self) -> Option<usize> {
        match self {
            Self::Fixed { width, .. } => Some(*width),
            _ => None,
        }
    }

    #[inline(always)]
    fn for_each_variable(&self, mut visit: impl FnMut(usize, Option<&[u8]>)) {
        match self {
            Self::Fixed { .. } => {}
            Self::List { lists, elements } => {
                let bound = |row: usize| elements.bounds[(lists.offsets()[row] - lists.offsets()[0]) as usize];
                for row in 0..lists.len() {
                    visit(row, lists.is_valid(row).then(|| &elements.bytes[bound(row)..bound(row + 1)]));
                }
            }
            Self::Bytes(array) => for_each_bytes(array, visit),
        }
    }

    fn write(&self, bytes: &mut [u8], cursors: &mut [usize]) {
        match self {
            Self::Fixed { width: 1, values, nulls } => write_fixed::<1>(values, *nulls, bytes, cursors),
            Self::Fixed { width: 2, values, nulls } => write_fixed::<2>(values, *nulls, bytes, cursors),
            Self::Fixed { width: 4, values, nulls } => write_fixed::<4>(values, *nulls, bytes, cursors),
            Self::Fixed { width: 8, values, nulls } => write_fixed::<8>(values, *nulls, bytes, cursors),
            Self::Fixed { values, nulls, .. } => write_fixed::<16>(values, *nulls, bytes, cursors),
            _ => self.for_each_variable(|row, value| {
                let mut at = cursors[row] + 1;
                if let Some(value) = value {
                    if value.len() < 254 {
                        bytes[at - 1] = value.len() as u8 + 1;
                    } else {
                        bytes[at - 1] = LONG;
                        bytes[at..at + 4].copy_from_slice(&(value.len() as u32).to_le_bytes());
                        at += 4;
                    }
                    bytes[at..at + value.len()].copy_from_slice(value);
                    at += value.len();
                }
                cursors[row] = at;
            }),
        }
    }
}

/// Visits the bytes of each value of a text, bytea, JSON or UUID array.
#[inline(always)]
pub fn for_each_bytes(array: &dyn Array, mut visit: impl FnMut(usize, Option<&[u8]>)) {
    match array.data_type() {
        DataType::Utf8View => {
            array.as_string_view().iter().enumerate().for_each(|(row, text)| visit(row, text.map(str::as_bytes)));
        }
        DataType::LargeUtf8 => {
            array.as_string::<i64>().iter().enumerate().for_each(|(row, text)| visit(row, text.map(str::as_bytes)));
        }
        DataType::BinaryView => array.as_binary_view().iter().enumerate().for_each(|(row, bytes)| visit(row, bytes)),
        DataType::FixedSizeBinary(_) => {
            array.as_fixed_size_binary().iter().enumerate().for_each(|(row, bytes)| visit(row, bytes));
        }
        _ => array.as_binary::<i64>().iter().enumerate().for_each(|(row, bytes)| visit(row, bytes)),
    }
}

fn write_fixed<const WIDTH: usize>(values: &[u8], nulls: Option<&NullBuffer>, bytes: &mut [u8], cursors: &mut [usize]) {
    for (row, (cursor, value)) in cursors.iter_mut().zip(values.as_chunks::<WIDTH>().0).enumerate() {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            let cell = &mut bytes[*cursor..*cursor + 1 + WIDTH];
            cell[0] = 1;
            cell[1..].copy_from_slice(value);
        }
        *cursor += 1 + WIDTH;
    }
}

fn decode_fixed(rows: &mut [&[u8]], data_type: &DataType, width: usize) -> Result<ArrayRef> {
    #[inline(always)]
    fn read<T: Default, const WIDTH: usize>(
        rows: &mut [&[u8]],
        value: fn([u8; WIDTH]) -> T,
    ) -> (Vec<T>, Option<NullBuffer>) {
        let mut slots = Slots::new(rows.len());
        for row in rows {
            let (bytes, rest) = row[1..].split_first_chunk().expect("a row has all its columns");
            if row[0] == 1 {
                slots.values.push(value(*bytes))
            } else {
                slots.append_null()
            }
            *row = rest;
        }
        slots.finish()
    }
    fn buffer<T: ArrowNativeType>((values, nulls): (Vec<T>, Option<NullBuffer>)) -> (Buffer, Option<NullBuffer>) {
        (values.into(), nulls)
    }
    let (values, nulls) = match width {
        1 => {
            let (values, nulls) = read(rows, |[byte]| byte == 1);
            return Ok(Arc::new(BooleanArray::new(values.into(), nulls)));
        }
        2 => buffer(read(rows, u16::from_ne_bytes)),
        4 => buffer(read(rows, u32::from_ne_bytes)),
        8 => buffer(read(rows, u64::from_ne_bytes)),
        _ => buffer(read(rows, i128::from_ne_bytes)),
    };
    Ok(make_array(ArrayData::builder(data_type.clone()).len(rows.len()).add_buffer(values).nulls(nulls).build()?))
}

#[inline]
fn split_variable<'a>(row: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (len, start) = match row[0] {
        0 => (None, 1),
        LONG => (Some(u32::from_le_bytes([row[1], row[2], row[3], row[4]]) as usize), 5),
        short => (Some(short as usize - 1), 1),
    };
    let (value, rest) = row[start..].split_at(len.unwrap_or(0));
    *row = rest;
    len.map(|_| value)
}

fn skip_value(row: &mut &[u8], width: Option<usize>) {
    match width {
        Some(width) => *row = &row[1 + width..],
        None => _ = split_variable(row),
    }
}

/// Adds a list's encoded elements to `elements`, and returns how many there were.
fn split_elements<'a>(mut list: &'a [u8], element: &DataType, elements: &mut Vec<&'a [u8]>) -> usize {
    let before = elements.len();
    while !list.is_empty() {
        elements.push(list);
        skip_value(&mut list, width_of(element));
    }
    elements.len() - before
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Array, StringViewArray};

    use super::*;
    use crate::data::{ColumnBuilder, SqlType, Zone};

    #[test]
    fn the_stored_form_is_fixed() {
        let columns: [ArrayRef; 2] = [
            Arc::new(Int32Array::from(vec![Some(258), None])),
            Arc::new(StringViewArray::from(vec![Some("ab"), None])),
        ];
        let keys = Keys::new(&columns, 2);
        assert_eq!(keys.get(0), [1, 2, 1, 0, 0, 3, b'a', b'b']);
        assert_eq!(keys.get(1), [0, 0, 0, 0, 0, 0]);
        assert_eq!(hash_key(&[]), 0x2d06800538d394c2);
    }

    #[test]
    fn each_key_group_has_one_owner() {
        for workers in [1, 2, 3, 7, 64] {
            for group in 0..1u16 << KEY_GROUP_BITS {
                let owners = (0..workers).filter(|worker| key_groups_of(*worker, workers).contains(&group));
                assert_eq!(owners.collect::<Vec<_>>(), [owner(u64::from(group) << (64 - KEY_GROUP_BITS), workers)]);
            }
        }
    }

    #[test]
    fn every_type_comes_back_from_a_slice() {
        let long = "y".repeat(254);
        let array_of = |element| SqlType::Array(Box::new(element));
        let samples = [
            (SqlType::Boolean, ["t", "f"]),
            (SqlType::SmallInt, ["-1", "2"]),
            (SqlType::Double, ["-0", "NaN"]),
            (SqlType::BARE_NUMERIC, ["1.5", "-2"]),
            (SqlType::Text, ["", &long]),
            (SqlType::Bytea, ["\\x00ff", &long[1..]]),
            (SqlType::TimestampTz, ["2020-01-01", "1900-01-01"]),
            (SqlType::Interval, ["1 month 2 days", "-3 s"]),
            (SqlType::Uuid, ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "00000000-0000-0000-0000-000000000000"]),
            (SqlType::Json, ["{ }", "1"]),
            (SqlType::Jsonb, ["[1]", "null"]),
            (array_of(SqlType::Integer), ["{1,NULL}", "{}"]),
            (array_of(SqlType::Text), ["{a,NULL,\"\"}", "{b}"]),
        ];
        let columns: Vec<ArrayRef> = samples
            .iter()
            .map(|(sql_type, [first, second])| {
                let mut builder = ColumnBuilder::new(sql_type, Zone::UTC, 4);
                builder.push_text(first).unwrap();
                builder.push_text(second).unwrap();
                builder.push_null();
                builder.push_text(first).unwrap();
                builder.finish().slice(1, 3)
            })
            .collect();
        let keys = Keys::new(&columns, 3);
        let mut rows: Vec<&[u8]> = keys.iter().collect();
        for column in &columns {
            assert_eq!(&Keys::decode_column(&mut rows, column.data_type()).unwrap(), column);
        }
        assert!(rows.iter().all(|rest| rest.is_empty()));
    }
}
