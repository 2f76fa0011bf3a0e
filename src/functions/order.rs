//! Rows as byte strings that sort as ORDER BY does. Values that SQL calls equal get equal bytes.
//!
//! The encoding is stored, so it never changes. A value is a byte that puts
//! NULL first or last, then its own bytes, inverted if it descends. No row's bytes begin another's.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BinaryViewBuilder, StringViewArray, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::SortOptions;
use arrow::datatypes::{ArrowNativeType, DataType, Float32Type, Float64Type, IntervalMonthDayNanoType};

use super::interval::span_us;
use crate::data::{Slots, Strings, Texts, canonical, find_byte, for_each_bytes, has_nul};
use crate::error::Result;

pub fn sort_keys(columns: &[(ArrayRef, SortOptions)], rows: usize) -> Strings {
    let (encoder, mut keys, mut lengths) = (OrderEncoder::new(columns), Strings::default(), vec![0; rows]);
    encoder.measure(&mut lengths);
    let mut cursors = keys.add_zeroed(lengths);
    encoder.write(&mut keys.bytes, &mut cursors);
    keys
}

/// Encodes rows a column at a time, as a [`KeyEncoder`](crate::data::KeyEncoder) does.
pub struct OrderEncoder(Vec<(Source, Option<NullBuffer>, SortOptions)>);

/// A column, ready to be written.
enum Source {
    /// Little-endian, and so many bytes each.
    Signed(Buffer, usize),
    /// It has no zeros to escape.
    Text(StringViewArray),
    /// Each value as it is to be written if it ascends.
    Written(Strings),
}

impl Source {
    fn new(array: &ArrayRef) -> Self {
        let mut written = Strings::default();
        let mut add = |write: &dyn Fn(&mut Vec<u8>)| {
            write(&mut written.bytes);
            written.end();
        };
        // A negative float's other bits run backwards.
        match array.data_type() {
            DataType::Utf8View if !has_nul(array.as_string_view()) => {
                return Self::Text(array.as_string_view().clone());
            }
            DataType::Float32 => {
                let bits = array.as_primitive::<Float32Type>().values().iter().map(|it| it.to_bits() as i32);
                return Self::Signed(bits.map(|bits| bits ^ (bits >> 31 & i32::MAX)).collect(), 4);
            }
            DataType::Float64 => {
                let bits = array.as_primitive::<Float64Type>().values().iter().map(|it| it.to_bits() as i64);
                return Self::Signed(bits.map(|bits| bits ^ (bits >> 63 & i64::MAX)).collect(), 8);
            }
            DataType::Interval(_) => {
                let spans = array.as_primitive::<IntervalMonthDayNanoType>().values().iter().copied().map(span_us);
                return Self::Signed(spans.collect(), 16);
            }
            data_type if let Some(width) = data_type.primitive_width() => {
                let data = array.to_data();
                return Self::Signed(data.buffers()[0].slice(data.offset() * width), width);
            }
            DataType::Boolean => array.as_boolean().values().iter().for_each(|it| add(&|out| out.push(it.into()))),
            DataType::List(_) => {
                let (lists, options) = (array.as_list::<i32>(), SortOptions { descending: false, nulls_first: false });
                let elements = sort_keys(&[(lists.values().clone(), options)], lists.values().len());
                for ends in lists.offsets().windows(2) {
                    add(&|out| out.extend((ends[0]..ends[1]).flat_map(|it| elements.get(it as usize)).chain(&[0])));
                }
            }
            _ => for_each_bytes(array, |_, bytes| {
                add(&|out| {
                    for piece in bytes.unwrap_or_default().split_inclusive(|byte| *byte == 0) {
                        out.extend_from_slice(piece);
                        out.extend(piece.ends_with(&[0]).then_some(0xff));
                    }
                    out.extend([0, 0]);
                });
            }),
        }
        Self::Written(written)
    }
}

impl OrderEncoder {
    pub fn new(columns: &[(ArrayRef, SortOptions)]) -> Self {
        let nulls = |array: &ArrayRef| array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        Self(columns.iter().map(|(array, options)| (Source::new(&canonical(array)), nulls(array), *options)).collect())
    }

    pub fn measure(&self, lengths: &mut [usize]) {
        #[inline(always)]
        fn add(lengths: &mut [usize], nulls: &Option<NullBuffer>, of: impl Fn(usize) -> usize) {
            let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            lengths
                .iter_mut()
                .enumerate()
                .for_each(|(row, length)| *length += 1 + if is_valid(row) { of(row) } else { 0 });
        }
        for (source, nulls, _) in &self.0 {
            match source {
                Source::Signed(_, width) => add(lengths, nulls, |_| *width),
                Source::Text(texts) => add(lengths, nulls, |row| texts.views()[row] as u32 as usize + 2),
                Source::Written(values) => add(lengths, nulls, |row| values.get(row).len()),
            }
        }
    }

    pub fn write(&self, bytes: &mut [u8], cursors: &mut [usize]) {
        for (source, nulls, options) in &self.0 {
            let column = Column { bytes, cursors, nulls: nulls.as_ref(), options: *options };
            match source {
                Source::Signed(values, 2) => column.write_signed::<2>(values),
                Source::Signed(values, 4) => column.write_signed::<4>(values),
                Source::Signed(values, 8) => column.write_signed::<8>(values),
                Source::Signed(values, _) => column.write_signed::<16>(values),
                Source::Text(texts) => column.write(2, |row| texts.value(row)),
                Source::Written(values) => column.write(0, |row| values.get(row)),
            }
        }
    }
}

struct Column<'a> {
    bytes: &'a mut [u8],
    cursors: &'a mut [usize],
    nulls: Option<&'a NullBuffer>,
    options: SortOptions,
}

impl Column<'_> {
    /// Each value is followed by so many `zeros`.
    #[inline(always)]
    fn write<T: AsRef<[u8]>>(self, zeros: usize, value: impl Fn(usize) -> T) {
        for (row, cursor) in self.cursors.iter_mut().enumerate() {
            if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
                self.bytes[*cursor] = if self.options.nulls_first { 0 } else { 2 };
                *cursor += 1;
                continue;
            }
            let value = value(row);
            let (value, start) = (value.as_ref(), *cursor + 1);
            *cursor = start + value.len() + zeros;
            self.bytes[start - 1] = 1;
            self.bytes[start..start + value.len()].copy_from_slice(value);
            if self.options.descending {
                self.bytes[start..*cursor].iter_mut().for_each(|byte| *byte = !*byte);
            }
        }
    }

    /// Big-endian, with the sign flipped.
    fn write_signed<const WIDTH: usize>(self, values: &[u8]) {
        let (values, mask) = (values.as_chunks::<WIDTH>().0, if self.options.descending { 0xff } else { 0 });
        Self { options: SortOptions { descending: false, ..self.options }, ..self }.write(0, |row| {
            let mut value = values[row].map(|byte| byte ^ mask);
            value.reverse();
            value[0] ^= 0x80;
            value
        });
    }
}

/// Whether [`take_key`] gives values of this type back. It cannot for those that can be equal and yet differ.
pub fn is_readable(data_type: &DataType) -> bool {
    match data_type {
        DataType::Utf8View | DataType::BinaryView => true,
        DataType::Interval(_) => false,
        other => other.primitive_width().is_some() && !other.is_floating(),
    }
}

/// Takes a value that is not an array off the front of each of `keys`.
pub fn take_key(keys: &mut [&[u8]], data_type: &DataType, options: SortOptions) -> Result<Option<ArrayRef>> {
    let (mask, is_wanted) = (if options.descending { 0xff } else { 0 }, is_readable(data_type));
    if let Some(width) = data_type.primitive_width().or((*data_type == DataType::Boolean).then_some(1)) {
        let (values, nulls) = match width {
            _ if !is_wanted => {
                keys.iter_mut().for_each(|key| *key = &key[if key[0] == 1 { 1 + width } else { 1 }..]);
                return Ok(None);
            }
            2 => take_signed(keys, mask, i16::from_be_bytes),
            4 => take_signed(keys, mask, i32::from_be_bytes),
            8 => take_signed(keys, mask, i64::from_be_bytes),
            _ => take_signed(keys, mask, i128::from_be_bytes),
        };
        let data = ArrayData::builder(data_type.clone()).len(keys.len()).add_buffer(values).nulls(nulls);
        return Ok(Some(make_array(data.build()?)));
    }
    if *data_type == DataType::Utf8View && !options.descending {
        let (mut rests, mut has_zeros) = (keys.to_vec(), false);
        let texts = Texts::checked(rests.iter_mut().map(|key| {
            let length = (key.split_off_first() == Some(&1)).then(|| find_byte(0, key))??;
            has_zeros |= key[length + 1] != 0;
            key.split_off(..length + 2).map(|ended| &ended[..length])
        }));
        if !has_zeros {
            keys.copy_from_slice(&rests);
            return texts.map(Some);
        }
    }
    let (mut values, mut value) = (BinaryViewBuilder::with_capacity(keys.len()), Vec::new());
    for key in keys {
        let is_valid = key.split_off_first() == Some(&1);
        value.clear();
        while let Some(zero) = memchr::memchr(mask, key).filter(|_| is_valid) {
            let is_end = key[zero + 1] == mask;
            value.extend(key[..zero + usize::from(!is_end)].iter().map(|byte| byte ^ mask));
            *key = &key[zero + 2..];
            if is_end {
                break;
            }
        }
        values.append_option((is_valid && is_wanted).then_some(&value));
    }
    Ok(match data_type {
        DataType::Utf8View => Some(Arc::new(values.finish().to_string_view()?)),
        _ => is_wanted.then(|| Arc::new(values.finish()) as _),
    })
}

#[inline(always)]
fn take_signed<T: ArrowNativeType, const WIDTH: usize>(
    keys: &mut [&[u8]],
    mask: u8,
    value: fn([u8; WIDTH]) -> T,
) -> (Buffer, Option<NullBuffer>) {
    let mut slots = Slots::new(keys.len());
    for key in keys {
        let is_valid = key.split_off_first() == Some(&1);
        let Some((bytes, rest)) = key.split_first_chunk::<WIDTH>().filter(|_| is_valid) else {
            slots.append_null();
            continue;
        };
        let mut bytes = bytes.map(|byte| byte ^ mask);
        bytes[0] ^= 0x80;
        slots.values.push(value(bytes));
        *key = rest;
    }
    let (values, nulls) = slots.finish();
    (values.into(), nulls)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{ColumnBuilder, SqlType, Zone};

    #[test]
    fn the_stored_form_is_fixed() {
        let columns: [(ArrayRef, _); 4] = [
            (Arc::new(arrow::array::Int16Array::from(vec![258])), true),
            (Arc::new(StringViewArray::from(vec!["a"])), true),
            (Arc::new(arrow::array::Float32Array::from(vec![-2.0])), false),
            (Arc::new(arrow::array::BinaryViewArray::from(vec![&[0u8, 7][..]])), false),
        ];
        let keys =
            sort_keys(&columns.map(|(array, descending)| (array, SortOptions { descending, nulls_first: false })), 1);
        assert_eq!(keys.get(0), [1, 0x7e, 0xfd, 1, 0x9e, 0xff, 0xff, 1, 0x3f, 0xff, 0xff, 0xff, 1, 0, 0xff, 7, 0, 0]);
    }

    #[test]
    fn bytes_sort_as_values_do_and_can_be_read_back() {
        let ascending: [(SqlType, &[&str]); 10] = [
            (SqlType::Text, &["", "a", "a long text, which is not held in its view", "ab", "é", "ééééééééé"]),
            (SqlType::Real, &["-1", "0", "0.5"]),
            (SqlType::SmallInt, &["-300", "2"]),
            (SqlType::Boolean, &["f", "t"]),
            (SqlType::Integer, &["-300", "-1", "0", "1", "256"]),
            (SqlType::Double, &["-Infinity", "-2.5", "-1e-300", "0", "1", "Infinity", "NaN"]),
            (SqlType::BARE_NUMERIC, &["-1e20", "-0.5", "3"]),
            (SqlType::Bytea, &["", "\\x00", "\\x0000", "\\x0001", "a", "ab"]),
            (SqlType::Interval, &["-1 month", "23 hours", "1 day", "25 hours"]),
            (SqlType::Array(Box::new(SqlType::Text)), &["{}", "{a}", "{a,b}", "{a,NULL}", "{b}"]),
        ];
        for (sql_type, values) in ascending {
            let mut builder = ColumnBuilder::new(&sql_type, Zone::UTC, values.len());
            values.iter().for_each(|value| builder.push_text(value).unwrap());
            builder.push_null();
            let array = builder.finish();
            for descending in [false, true] {
                let keys =
                    sort_keys(&[(array.clone(), SortOptions { descending, nulls_first: descending })], array.len());
                assert!(keys.iter().is_sorted_by(|a, b| a != b && (a > b) == descending), "{sql_type}");
                if !array.data_type().is_nested() {
                    let (mut rest, options) =
                        (Vec::from_iter(keys.iter()), SortOptions { descending, nulls_first: descending });
                    let read = take_key(&mut rest, array.data_type(), options).unwrap();
                    assert_eq!(read.as_ref(), is_readable(array.data_type()).then_some(&array));
                    assert!(rest.iter().all(|rest| rest.is_empty()), "{sql_type}");
                }
            }
        }
    }
}
