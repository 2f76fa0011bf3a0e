//! Rows as byte strings that sort as ORDER BY does. Values that SQL calls equal get equal bytes.
//!
//! The encoding is stored, so it never changes. A value is a byte that puts
//! NULL first or last, then its own bytes, inverted if it descends. No row's bytes begin another's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, IntervalMonthDayNanoType};

use super::interval::span_us;
use crate::data::{Keys, Strings, canonical, for_each_bytes};
use crate::error::Result;

pub fn sort_keys(columns: &[(ArrayRef, SortOptions)], rows: usize) -> Strings {
    let mut encoded: Vec<Strings> =
        columns.iter().map(|(array, options)| encode(&canonical(array), *options)).collect();
    if encoded.len() == 1 {
        return encoded.remove(0);
    }
    let mut keys = Strings::default();
    for row in 0..rows {
        encoded.iter().for_each(|column| keys.bytes.extend_from_slice(column.get(row)));
        keys.end();
    }
    keys
}

fn encode(array: &ArrayRef, SortOptions { descending, nulls_first }: SortOptions) -> Strings {
    let mut out = Strings::default();
    let mut add = |row: usize, write: &mut dyn FnMut(&mut Vec<u8>)| {
        let is_valid = array.is_valid(row);
        out.bytes.push(if is_valid {
            1
        } else if nulls_first {
            0
        } else {
            2
        });
        let start = out.bytes.len();
        if is_valid {
            write(&mut out.bytes);
        }
        if descending {
            out.bytes[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
        out.end();
    };
    let rows = 0..array.len();
    match (array.data_type(), array.data_type().primitive_width()) {
        (DataType::Boolean, _) => {
            rows.for_each(|row| add(row, &mut |out| out.push(array.as_boolean().value(row).into())))
        }
        (DataType::Interval(_), _) => {
            let span = |row| span_us(array.as_primitive::<IntervalMonthDayNanoType>().value(row)) ^ i128::MIN;
            rows.for_each(|row| add(row, &mut |out| out.extend(span(row).to_be_bytes())));
        }
        (DataType::List(_), _) => {
            let lists = array.as_list::<i32>();
            let elements = encode(&canonical(lists.values()), SortOptions { descending: false, nulls_first: false });
            let of =
                |row: usize| (lists.offsets()[row]..lists.offsets()[row + 1]).flat_map(|it| elements.get(it as usize));
            rows.for_each(|row| add(row, &mut |out| out.extend(of(row).chain(&[0]))));
        }
        (data_type, Some(width)) => {
            let data = array.to_data();
            let values = data.buffers()[0][data.offset() * width..].chunks_exact(width);
            for (row, value) in rows.zip(values) {
                // Big-endian with the sign flipped; a negative float's other bits run backwards too.
                let flip = if data_type.is_floating() && value[width - 1] >= 0x80 { 0xff } else { 0 };
                add(row, &mut |out| {
                    out.push(value[width - 1] ^ (flip | 0x80));
                    out.extend(value[..width - 1].iter().rev().map(|byte| byte ^ flip));
                });
            }
        }
        _ => for_each_bytes(array, |row, bytes| {
            add(row, &mut |out| {
                let mut rest = bytes.unwrap_or_default();
                while let Some(zero) = memchr::memchr(0, rest) {
                    out.extend_from_slice(&rest[..=zero]);
                    out.push(0xff);
                    rest = &rest[zero + 1..];
                }
                out.extend_from_slice(rest);
                out.extend([0, 0]);
            });
        }),
    }
    out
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
        let mut cells = vec![0; keys.len() * (1 + width)];
        for (key, cell) in keys.iter_mut().zip(cells.chunks_exact_mut(1 + width)) {
            let value;
            (value, *key) = key[1..].split_at(if key[0] == 1 { width } else { 0 });
            cell[0] = u8::from(!value.is_empty());
            cell[1..].iter_mut().zip(value.iter().rev()).for_each(|(to, byte)| *to = byte ^ mask);
            cell[width] ^= cell[0] << 7;
        }
        let decode = || Keys::decode_column(&mut Vec::from_iter(cells.chunks_exact(1 + width)), data_type);
        return is_wanted.then(decode).transpose();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{ColumnBuilder, SqlType, Zone};

    #[test]
    fn bytes_sort_as_values_do_and_can_be_read_back() {
        let ascending: [(SqlType, &[&str]); 7] = [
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
