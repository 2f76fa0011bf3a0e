//! One-dimensional arrays, whose first index is 1.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DynComparator, Int32Array, ListArray, NullBufferBuilder, UInt32Array,
    make_comparator,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, interleave, take};
use arrow::datatypes::Field;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashSet;

use super::call::{BytesBuilder, Inputs, VALUE_BYTES_MAX, check_batch, check_size};
use super::comparison::key;
use super::{Argument, Call, Overload, Parameter, Returns};
use crate::data::size::{bytes_of, is_copied};
use crate::data::{ColumnWriter, SqlType};
use crate::error::{Error, Result};

/// The name of the function behind `ARRAY[…]`.
pub const CONSTRUCTOR: &str = "ARRAY";
/// What an element counts for against the limits on size.
const ELEMENT_BYTES: usize = 16;

/// Collects the lengths of a column of arrays while their elements are gathered elsewhere.
pub(super) struct Lists {
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl Lists {
    pub fn new(rows: usize) -> Self {
        Self { offsets: vec![0], nulls: NullBufferBuilder::new(rows) }
    }

    /// Refuses to let the current row grow until there are `elements` in all.
    pub fn check(&self, elements: usize) -> Result<()> {
        check_size((elements - self.offsets[self.offsets.len() - 1] as usize) * ELEMENT_BYTES, VALUE_BYTES_MAX)?;
        check_batch(elements * ELEMENT_BYTES)
    }

    /// Ends a row, with `elements` gathered in all.
    pub fn end_row(&mut self, elements: usize, valid: bool) -> Result<()> {
        self.check(elements)?;
        self.offsets.push(elements as i32);
        self.nulls.append(valid);
        Ok(())
    }

    pub fn finish(mut self, values: ArrayRef) -> Result<ArrayRef> {
        let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::new(self.offsets.into()), values, self.nulls.finish())?))
    }
}

/// Adds an element to the array that is being built.
pub(super) type Push<'p> = &'p mut dyn FnMut(Option<&str>) -> Result<()>;

/// Builds an array of text or JSON for each row in which none of the first `strict` arguments is NULL. `function`
/// is given the row and a way to add an element, and returns whether there is an array, rather than NULL.
pub(super) fn arrays_of_bytes<'a, I: Inputs<'a>>(
    call: &Call<'a>,
    strict: usize,
    mut function: impl FnMut(I, usize, Push<'_>) -> Result<bool>,
) -> Result<ArrayRef> {
    let readers = I::readers(call.arguments);
    let SqlType::Array(element) = call.result else { return Err(Error::internal("the result is not an array")) };
    let (mut lists, mut values) = (Lists::new(call.rows), BytesBuilder::new(element, call.rows));
    let (mut count, mut total_bytes) = (0, 0);
    for row in 0..call.rows {
        let valid = !call.arguments.iter().take(strict).any(|argument| argument.is_null(row))
            && function(I::read(&readers, row), row, &mut |element| {
                match element {
                    Some(text) => values.push_text(text)?,
                    None => values.push_null(),
                }
                total_bytes += element.map_or(0, str::len);
                check_batch(total_bytes)?;
                count += 1;
                lists.check(count)
            })?;
        lists.end_row(count, valid)?;
    }
    lists.finish(values.finish())
}

/// An array argument's elements, or a plain argument as the one element of each row.
pub(super) fn values(argument: &Argument) -> &ArrayRef {
    argument.array.as_list_opt::<i32>().map_or(&argument.array, ListArray::values)
}

/// Where a row's elements lie in [`values`], or `None` for a NULL array.
pub(super) fn span(argument: &Argument, row: usize) -> Option<Range<usize>> {
    let index = argument.index(row);
    match argument.array.as_list_opt::<i32>() {
        Some(lists) if lists.is_null(index) => None,
        Some(lists) => Some(lists.value_offsets()[index] as usize..lists.value_offsets()[index + 1] as usize),
        None => Some(index..index + 1),
    }
}

fn integer(argument: &Argument, row: usize) -> Option<i64> {
    let integers: &Int32Array = argument.array.as_primitive();
    (!argument.is_null(row)).then(|| integers.value(argument.index(row)).into())
}

/// Builds arrays from the [`values`] of the first `sources` arguments. `pick` adds a row's elements as pairs
/// of argument and index, and returns whether there is an array, rather than NULL.
fn gather(call: &Call<'_>, sources: usize, pick: impl Fn(usize, &mut Vec<(usize, usize)>) -> bool) -> Result<ArrayRef> {
    let (mut lists, mut picked) = (Lists::new(call.rows), Vec::new());
    for row in 0..call.rows {
        let valid = pick(row, &mut picked);
        lists.end_row(picked.len(), valid)?;
    }
    let sources: Vec<_> = call.arguments[..sources].iter().map(|argument| values(argument).as_ref()).collect();
    if sources.iter().any(|source| is_copied(source.data_type())) {
        check_batch(picked.iter().map(|&(source, at)| bytes_of(sources[source], at..at + 1)).sum())?;
    }
    lists.finish(interleave(&sources, &picked)?)
}

/// Joins arrays and single elements. A NULL array adds nothing.
fn concatenate(call: &Call<'_>) -> Result<ArrayRef> {
    gather(call, call.arguments.len(), |row, picked| {
        let mut valid = false;
        for (source, argument) in call.arguments.iter().enumerate() {
            if let Some(span) = span(argument, row) {
                picked.extend(span.map(|index| (source, index)));
                valid = true;
            }
        }
        valid
    })
}

fn element(call: &Call<'_>) -> Result<ArrayRef> {
    let index = |row| {
        let offset = usize::try_from(integer(&call.arguments[1], row)? - 1).ok()?;
        Some(span(&call.arguments[0], row)?.nth(offset)? as u32)
    };
    Ok(take(values(&call.arguments[0]), &(0..call.rows).map(index).collect::<UInt32Array>(), None)?)
}

fn slice(call: &Call<'_>) -> Result<ArrayRef> {
    gather(call, 1, |row, picked| {
        let [low, high] = [1, 2].map(|index| integer(&call.arguments[index], row));
        let (Some(span), Some(low), Some(high)) = (span(&call.arguments[0], row), low, high) else { return false };
        picked.extend(span.take(high.max(0) as usize).skip((low - 1).max(0) as usize).map(|index| (0, index)));
        true
    })
}

fn keys(call: &Call<'_>, index: usize) -> Result<ArrayRef> {
    Ok(key(&Argument { array: values(&call.arguments[index]).clone(), constant: false })?.array)
}

/// Compares the [`values`] of the first two arguments. NULL equals NULL.
fn comparator(call: &Call<'_>) -> Result<DynComparator> {
    Ok(make_comparator(&keys(call, 0)?, &keys(call, 1)?, SortOptions::default())?)
}

fn position(call: &Call<'_>) -> Result<ArrayRef> {
    let compare = comparator(call)?;
    let find = |row| {
        let wanted = call.arguments[1].index(row);
        Some(span(&call.arguments[0], row)?.position(|index| compare(index, wanted).is_eq())? as i32 + 1)
    };
    Ok(Arc::new((0..call.rows).map(find).collect::<Int32Array>()))
}

fn positions(call: &Call<'_>) -> Result<ArrayRef> {
    let (compare, mut lists, mut found) = (comparator(call)?, Lists::new(call.rows), Vec::new());
    for row in 0..call.rows {
        let (span, wanted) = (span(&call.arguments[0], row), call.arguments[1].index(row));
        let numbered = (1..).zip(span.clone().unwrap_or_default());
        found.extend(numbered.filter(|(_, index)| compare(*index, wanted).is_eq()).map(|(position, _)| position));
        lists.end_row(found.len(), span.is_some())?;
    }
    lists.finish(Arc::new(Int32Array::from(found)))
}

/// Removes the elements that equal the second argument, or replaces them by the third.
fn replace(call: &Call<'_>) -> Result<ArrayRef> {
    let compare = comparator(call)?;
    gather(call, call.arguments.len(), |row, picked| {
        let Some(span) = span(&call.arguments[0], row) else { return false };
        let replacement = call.arguments.get(2).map(|argument| (2, argument.index(row)));
        let wanted = call.arguments[1].index(row);
        picked.extend(
            span.filter_map(|index| if compare(index, wanted).is_eq() { replacement } else { Some((0, index)) }),
        );
        true
    })
}

/// Whether all the elements of argument `inner`, or any, are in the other argument.
fn contains(call: &Call<'_>, inner: usize, all: bool) -> Result<ArrayRef> {
    let keys = [keys(call, inner)?, keys(call, 1 - inner)?];
    let converter = RowConverter::new(vec![SortField::new(keys[0].data_type().clone())])?;
    let (wanted, held) = (converter.convert_columns(&keys[..1])?, converter.convert_columns(&keys[1..])?);
    let mut set = HashSet::new();
    let test = |row| {
        set.clear();
        set.extend(span(&call.arguments[1 - inner], row)?.map(|index| held.row(index)));
        let found = |index| keys[0].is_valid(index) && set.contains(&wanted.row(index));
        span(&call.arguments[inner], row).map(|mut span| if all { span.all(found) } else { span.any(found) })
    };
    Ok(Arc::new((0..call.rows).map(test).collect::<BooleanArray>()))
}

/// A number that follows from an array's length. With a second argument, only for dimension 1.
fn measure(call: &Call<'_>, from_length: fn(i32) -> Option<i32>) -> Result<ArrayRef> {
    let measure = |row| {
        let length = span(&call.arguments[0], row)?.len() as i32;
        from_length(length).filter(|_| call.arguments.get(1).is_none_or(|dimension| integer(dimension, row) == Some(1)))
    };
    Ok(Arc::new((0..call.rows).map(measure).collect::<Int32Array>()))
}

fn to_string(call: &Call<'_>) -> Result<ArrayRef> {
    let elements = ColumnWriter::new(values(&call.arguments[0]), call.zone)?;
    let text = |index: usize, row| {
        let argument = call.arguments.get(index).filter(|argument| !argument.is_null(row))?;
        Some(argument.array.as_string_view().value(argument.index(row)).as_bytes())
    };
    call.write_rows(|row, out| {
        let (Some(span), Some(separator)) = (span(&call.arguments[0], row), text(1, row)) else { return Ok(false) };
        let null = text(2, row);
        for (count, index) in span.filter(|index| null.is_some() || !elements.is_null(*index)).enumerate() {
            out.extend_from_slice(if count > 0 { separator } else { b"" });
            match null.filter(|_| elements.is_null(index)) {
                Some(null) => out.extend_from_slice(null),
                None => elements.write_text(index, out),
            }
            check_size(out.len(), VALUE_BYTES_MAX)?;
        }
        Ok(true)
    })
}

fn from_string(call: &Call<'_>) -> Result<ArrayRef> {
    arrays_of_bytes(call, 1, |(text, separator): (&str, &str), row, push| {
        let null = call.arguments.get(2).filter(|argument| !argument.is_null(row));
        let null = null.map(|argument| argument.array.as_string_view().value(argument.index(row)));
        let mut push = |piece| push(Some(piece).filter(|piece| Some(*piece) != null));
        match separator {
            _ if text.is_empty() => {}
            _ if call.arguments[1].is_null(row) => text.split_inclusive(|_| true).try_for_each(push)?,
            "" => push(text)?,
            _ => text.split(separator).try_for_each(push)?,
        }
        Ok(true)
    })
}

pub(super) fn overloads() -> Vec<Overload> {
    use Parameter::{Array, Element};
    use SqlType::{Boolean, Integer, Text};
    let argument = |index: usize| {
        Returns::Derived([|types: &[SqlType]| types[0].clone(), |types: &[SqlType]| types[1].clone()][index])
    };
    let element_type = Returns::Derived(|types| match &types[0] {
        SqlType::Array(element) => (**element).clone(),
        other => other.clone(),
    });
    let array_type = Returns::Derived(|types| SqlType::Array(Box::new(types[0].clone())));
    let texts = || SqlType::Array(Box::new(Text));
    let length = |call: &Call<'_>| measure(call, |length| (length > 0).then_some(length));
    let lower = |call: &Call<'_>| measure(call, |length| (length > 0).then_some(1));
    vec![
        Overload::new(CONSTRUCTOR, [Element], array_type, concatenate).variadic(),
        Overload::new("[]", [Array, Integer.into()], element_type, element),
        Overload::new("[:]", [Array, Integer.into(), Integer.into()], argument(0), slice),
        Overload::new("||", [Array, Array], argument(0), concatenate),
        Overload::new("||", [Array, Element], argument(0), concatenate),
        Overload::new("||", [Element, Array], argument(1), concatenate),
        Overload::new("array_cat", [Array, Array], argument(0), concatenate),
        Overload::new("array_append", [Array, Element], argument(0), concatenate),
        Overload::new("array_prepend", [Element, Array], argument(1), concatenate),
        Overload::new("array_remove", [Array, Element], argument(0), replace),
        Overload::new("array_replace", [Array, Element, Element], argument(0), replace),
        Overload::new("array_position", [Array, Element], Integer, position),
        Overload::new("array_positions", [Array, Element], SqlType::Array(Box::new(Integer)), positions),
        Overload::new("@>", [Array, Array], Boolean, |call| contains(call, 1, true)),
        Overload::new("<@", [Array, Array], Boolean, |call| contains(call, 0, true)),
        Overload::new("&&", [Array, Array], Boolean, |call| contains(call, 0, false)),
        Overload::new("cardinality", [Array], Integer, |call| measure(call, Some)),
        Overload::new("array_length", [Array, Integer.into()], Integer, length),
        Overload::new("array_upper", [Array, Integer.into()], Integer, length),
        Overload::new("array_lower", [Array, Integer.into()], Integer, lower),
        Overload::new("array_ndims", [Array], Integer, lower),
        Overload::new("array_to_string", [Array, Text.into()], Text, to_string).zoned(),
        Overload::new("array_to_string", [Array, Text.into(), Text.into()], Text, to_string).zoned(),
        Overload::new("string_to_array", [Text, Text], texts(), from_string),
        Overload::new("string_to_array", [Text, Text, Text], texts(), from_string),
    ]
}
