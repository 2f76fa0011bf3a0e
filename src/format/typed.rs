//! Fits the Arrow arrays of Parquet, IPC and Avro to a source's columns.
//!
//! An array is converted whole if its type is of the column's kind and every value fits. Otherwise its values are read as
//! text is, so nothing is rounded or guessed that a CSV file would not be, and only the rows that fail are lost.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::compute::{self, CastOptions, is_null, nullif};
use arrow::datatypes::{DataType, Field, Fields, Int64Type, TimeUnit, TimestampMicrosecondType};
use arrow::json::writer::{EncoderOptions, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use hashbrown::HashMap;

use super::bad_format;
use super::decoder::Reading;
use super::heading::Names;
use super::records::{Draft, Origin, Records};
use crate::data::{SqlType, UTC, calendar, clip, has_nul, text};
use crate::error::{Error, Result};
use crate::functions::cast::{Context, cast};

/// For each column, the indexes that lead to it through a schema's structs.
pub(super) type Paths = Vec<Option<Vec<usize>>>;

pub(super) fn locate(reading: &Reading, fields: &Fields) -> Paths {
    fn find(fields: &Fields, names: &Names, name: &str) -> Option<Vec<usize>> {
        if let [index] = names.find(name) {
            return Some(vec![*index]);
        }
        let (outer, rest) = name.split_once('.')?;
        let index = *names.find(outer).first()?;
        let DataType::Struct(inner) = fields[index].data_type() else { return None };
        Some([vec![index], find(inner, &names_of(inner), rest)?].concat())
    }
    fn names_of(fields: &Fields) -> Names<'_> {
        Names::new(fields.iter().map(|field| field.name().as_str()))
    }
    let names = names_of(fields);
    reading.columns.iter().map(|column| find(fields, &names, &column.name)).collect()
}

/// A file must have every column that has no default.
pub(super) fn locate_all(reading: &Reading, fields: &Fields) -> Result<Paths> {
    let paths = locate(reading, fields);
    let Some(column) = (0..paths.len()).find(|&it| paths[it].is_none() && !reading.has_default[it]) else {
        return Ok(paths);
    };
    let (name, names) =
        (&reading.columns[column].name, Vec::from_iter(fields.iter().map(|field| field.name().as_str())));
    Err(bad_format(format!("the file has no column \"{name}\""))
        .with_detail(format!("Its columns are: {}.", clip(&names.join(", "))))
        .with_hint("Name the column as the file does, or give it a DEFAULT.")
        .suggesting(name, names))
}

/// The fields that the columns in use are in, and their paths in a batch of only those.
pub(super) fn project(paths: &Paths, used: &[bool]) -> (Vec<usize>, Paths) {
    let wanted = paths.iter().zip(used).filter_map(|(path, is_used)| path.as_ref().filter(|_| *is_used));
    let mut roots = Vec::from_iter(wanted.map(|path| path[0]));
    roots.sort_unstable();
    roots.dedup();
    let projected = |path: &Option<Vec<usize>>| {
        let (root, inner) = path.as_ref()?.split_first()?;
        Some([&[roots.binary_search(root).ok()?], inner].concat())
    };
    let paths = paths.iter().map(projected).collect();
    (roots, paths)
}

/// `before` is the number of rows that came before the batch.
pub(super) fn records(
    reading: &Reading,
    paths: &Paths,
    batch: &RecordBatch,
    used: &[bool],
    before: u64,
) -> Result<Records> {
    draft(reading, paths, batch, used)?.finish(reading, Origin::Rows { first: before + 1 }, used)
}

/// Stands for `rows` rows that could not be read at all.
pub(super) fn lost(reading: &Reading, before: u64, rows: u64, error: Error) -> Result<Records> {
    let error = error.with_detail(format!("Rows {} to {} are left out.", before + 1, before + rows));
    Records::refusal(reading, Origin::Rows { first: before + 1 }, 0..0, error)
}

pub(super) fn draft(reading: &Reading, paths: &Paths, batch: &RecordBatch, used: &[bool]) -> Result<Draft> {
    let mut draft = Draft { arrays: vec![None; paths.len()], unspanned: batch.num_rows(), ..Draft::default() };
    for column in (0..paths.len()).filter(|column| used[*column]) {
        let Some((top, inner)) = paths[column].as_ref().and_then(|path| path.split_first()) else {
            draft.lack(reading, column);
            continue;
        };
        let descend = |outer: ArrayRef, index: &usize| nullif(outer.as_struct().column(*index), &is_null(&outer)?);
        let array = inner.iter().try_fold(batch.column(*top).clone(), descend)?;
        let mut fail = |row, error| draft.failed.push((row, reading.blame(column, error)));
        draft.arrays[column] = Some(convert(reading, column, &array, &mut fail)?);
    }
    Ok(draft)
}

fn convert(reading: &Reading, column: usize, array: &ArrayRef, fail: &mut dyn FnMut(usize, Error)) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Dictionary(_, values) => convert(reading, column, &compute::cast(array, values)?, fail),
        DataType::Union(fields, _) => {
            let (union, mut children, mut errors) = (array.as_union(), Vec::new(), HashMap::new());
            let ids = Vec::from_iter(fields.iter().map(|(id, _)| id));
            for (child, id) in ids.iter().enumerate() {
                children.push(convert(reading, column, union.child(*id), &mut |row, error| {
                    _ = errors.insert((child, row), error)
                })?);
            }
            let place =
                |row: usize| (ids.iter().take_while(|id| **id != union.type_id(row)).count(), union.value_offset(row));
            let places = Vec::from_iter((0..union.len()).map(place));
            places
                .iter()
                .enumerate()
                .for_each(|(row, place)| errors.get(place).into_iter().for_each(|it| fail(row, it.clone())));
            Ok(compute::interleave(&Vec::from_iter(children.iter().map(AsRef::as_ref)), &places)?)
        }
        _ => Ok(whole(reading, array, &reading.columns[column].sql_type)
            .unwrap_or_else(|| by_value(reading, column, array, fail))),
    }
}

fn strictly(array: &dyn Array, to: &DataType) -> Option<ArrayRef> {
    compute::cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).ok()
}

fn is_binary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_))
}

fn whole(reading: &Reading, array: &ArrayRef, to: &SqlType) -> Option<ArrayRef> {
    use SqlType::*;
    let from = array.data_type();
    let assigned = |array: ArrayRef| cast(&array, to, Context::Assignment, reading.zone).ok();
    let within = |array: ArrayRef, range: std::ops::RangeInclusive<i64>| {
        let numbers = strictly(&array, &DataType::Int64)?;
        let gaps = |all: i64, it: &i64| all | it.wrapping_sub(*range.start()) | range.end().wrapping_sub(*it);
        (numbers.as_primitive::<Int64Type>().values().iter().fold(0, gaps) >= 0).then_some(array)
    };
    let zoned = |array: ArrayRef, has_zone: bool| {
        let data_type = DataType::Timestamp(TimeUnit::Microsecond, has_zone.then(|| UTC.into()));
        let array = make_array(array.to_data().into_builder().data_type(data_type).build().ok()?);
        within(array, calendar::TIMESTAMPS)
    };
    match (from, to) {
        (DataType::Boolean, Boolean) | (DataType::Float32, Real | Double) | (DataType::Float64, Double) => {
            strictly(array, &to.arrow())
        }
        (DataType::FixedSizeBinary(16), Uuid | Text | Varchar(_) | Char(_)) => assigned(array.clone()),
        (_, SmallInt | Integer | BigInt | Real | Double) if from.is_integer() => strictly(array, &to.arrow()),
        (DataType::Decimal128(precision, 0..), Numeric { .. } | Double) => {
            array.as_primitive::<arrow::datatypes::Decimal128Type>().validate_decimal_precision(*precision).ok()?;
            assigned(array.clone())
        }
        (_, Bytea) if is_binary(from) => strictly(array, &DataType::Binary).and_then(|it| strictly(&it, &to.arrow())),
        (_, Text | Varchar(_) | Char(_)) if from.is_string() => {
            strictly(array, &DataType::Utf8View).filter(|array| !has_nul(array.as_string_view())).and_then(assigned)
        }
        (DataType::Date32, Date | Timestamp | TimestampTz) => within(array.clone(), calendar::DATES).and_then(assigned),
        (DataType::Time32(_) | DataType::Time64(_), Time) => {
            within(strictly(array, &to.arrow())?, 0..=calendar::DAY_US)
        }
        (DataType::Timestamp(_, zone), Timestamp | TimestampTz | Date) => {
            let micros = strictly(array, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
            assigned(zoned(micros, zone.is_some())?)
        }
        (DataType::Int64, Timestamp | TimestampTz) => {
            let unit = reading.spelling.timestamp_unit?;
            let micros = array.as_primitive::<Int64Type>().unary::<_, TimestampMicrosecondType>(|it| unit.to_us(it));
            zoned(Arc::new(micros), *to == TimestampTz)
        }
        _ => None,
    }
}

fn by_value(reading: &Reading, column: usize, array: &ArrayRef, mut fail: impl FnMut(usize, Error)) -> ArrayRef {
    let (from, to) = (array.data_type(), &reading.columns[column].sql_type);
    let is_bytes = from.is_string() || is_binary(from);
    let is_json = from.is_nested() || (!is_bytes && matches!(to, SqlType::Json | SqlType::Jsonb));
    let (field, options) =
        (Arc::new(Field::new("", from.clone(), true)), EncoderOptions::default().with_explicit_nulls(true));
    let mut encoder = is_json.then(|| make_encoder(&field, array, &options).ok()).flatten();
    let bytes = is_bytes.then(|| strictly(array, &DataType::LargeBinary)).flatten();
    let strict = FormatOptions::new().with_display_error(false);
    let formatter = ArrayFormatter::try_new(array, &strict).ok().filter(|_| !is_json);
    let (mut builder, nulls) = (reading.builder(column, array.len()), array.logical_nulls());
    let (mut json, mut shown) = (Vec::new(), String::new());
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            builder.push_null();
            continue;
        }
        json.clear();
        shown.clear();
        let outcome = match (&mut encoder, &bytes, &formatter) {
            (Some(encoder), ..) => {
                encoder.encode(row, &mut json);
                text::from_bytes(&json).and_then(crate::data::json::validate).and_then(|json| builder.push_json(json))
            }
            (_, Some(bytes), _) => match (bytes.as_binary::<i64>().value(row), to) {
                (bytes, SqlType::Bytea) => builder.push_binary(bytes),
                (bytes, _) => text::from_bytes(bytes).and_then(|text| builder.push_text(text)),
            },
            (.., Some(formatter)) => {
                formatter.value(row).write(&mut shown).map_err(Error::from).and_then(|()| builder.push_text(&shown))
            }
            _ => Err(bad_format(format!("a value of type {from} does not fit the column's type"))),
        };
        if let Err(error) = outcome {
            builder.push_null();
            fail(row, error);
        }
    }
    builder.finish()
}
