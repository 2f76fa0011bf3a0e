//! Rows as byte strings that sort as ORDER BY does. Values that SQL calls equal get equal bytes.
//!
//! The encoding is stored, so it never changes, and it is not read back. A value is a byte that puts
//! NULL first or last, then its own bytes, inverted if it descends. No row's bytes begin another's.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, IntervalMonthDayNanoType};

use super::interval::span_us;
use crate::data::{Strings, canonical, for_each_bytes};

pub fn sort_keys(columns: &[(ArrayRef, SortOptions)], rows: usize) -> Strings {
    let encoded: Vec<Strings> = columns.iter().map(|(array, options)| encode(&canonical(array), *options)).collect();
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
        out.bytes[start..].iter_mut().filter(|_| descending).for_each(|byte| *byte = !*byte);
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
                for part in bytes.unwrap_or_default().split_inclusive(|byte| *byte == 0) {
                    out.extend_from_slice(part);
                    out.extend((part.last() == Some(&0)).then_some(0xff));
                }
                out.extend([0, 0]);
            });
        }),
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{ColumnBuilder, SqlType, Zone};

    #[test]
    fn bytes_sort_as_values_do() {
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
            }
        }
    }
}
