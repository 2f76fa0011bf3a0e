//! What a kernel is given, and the loops that turn a function of plain values into a kernel.
//!
//! Values are read and written as the Rust type that holds them: `i32` for integer and date, `i64` for
//! bigint, time and the timestamps, `i128` for an unscaled numeric, `&str` for text and jsonb, `&[u8]` for
//! the bytes of any of text, bytea, uuid, json and jsonb. A constant is never expanded to a column.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, Datum, FixedSizeBinaryArray,
    FixedSizeBinaryBuilder, LargeBinaryArray, LargeBinaryBuilder, LargeStringArray, LargeStringBuilder,
    StringViewArray, UInt32Array, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, IntervalMonthDayNano};

use super::allowance;
use crate::data::size::{bytes_of, is_copied};
use crate::data::{Slots, SqlType, Texts, Utf8, Zone};
use crate::error::{Error, Result, SqlState};

/// The longest text, bytea or array that a function builds.
pub const VALUE_BYTES_MAX: usize = 64 << 20;
/// What one function may build for one batch of rows.
const BATCH_BYTES_MAX: usize = 1 << 30;

const RUNS_ROWS_MIN: usize = 16;

/// Refuses to build `bytes` past `limit`.
#[inline]
pub fn check_size(bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "requested length too large").with_detail(format!(
        "A function may build {} MiB for one value, and {} MiB for a batch of rows.",
        VALUE_BYTES_MAX >> 20,
        BATCH_BYTES_MAX >> 20
    )))
}

/// For a function that has built `bytes` for the rows so far.
#[inline]
pub fn check_batch(bytes: usize) -> Result<()> {
    check_size(bytes, BATCH_BYTES_MAX).and_then(|()| allowance::require(bytes))
}

/// What `now()`, `current_user` and their like return during one statement.
#[derive(Clone)]
pub struct Environment {
    pub zone: Zone,
    pub now_us: i64,
    pub position: u64,
    pub user: String,
    pub database: String,
    pub settings: Settings,
    /// None outside a session.
    pub objects: Option<Arc<dyn super::catalog::Objects>>,
    /// Only where `set_config` can be called.
    pub configure: Option<Configure>,
}

/// Sets a setting, for the transaction alone or not, and gives its new value.
type Configure = Arc<dyn Fn(&str, Option<&str>, bool) -> Result<String> + Send + Sync>;

type Settings = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").field("now_us", &self.now_us).finish_non_exhaustive()
    }
}

/// A column, or a constant held as one row. Arrow's kernels take it as a [`Datum`].
#[derive(Clone, Debug)]
pub struct Argument {
    pub array: ArrayRef,
    pub constant: bool,
}

impl Argument {
    /// Where in `array` the value for `row` is.
    #[inline]
    pub fn index(&self, row: usize) -> usize {
        if self.constant { 0 } else { row }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.array.is_null(self.index(row))
    }

    /// A value for each of `rows`, for the kernels that cannot take a constant.
    pub fn expand(&self, rows: usize) -> Result<ArrayRef> {
        if self.array.len() == rows {
            return Ok(self.array.clone());
        }
        if is_copied(self.array.data_type()) {
            allowance::require(bytes_of(&self.array, 0..1).saturating_mul(rows))?;
        }
        Ok(take(&self.array, &UInt32Array::from_value(0, rows), None)?)
    }
}

impl Datum for Argument {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.constant)
    }
}

/// One evaluation of a function over a batch.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub arguments: &'a [Argument],
    /// At least 1, and exactly 1 if every argument is constant and the function is not volatile.
    pub rows: usize,
    pub result: &'a SqlType,
    /// UTC, unless the overload is zoned.
    pub zone: Zone,
    pub(super) environment: Option<&'a Environment>,
}

impl<'a> Call<'a> {
    pub fn new(arguments: &'a [Argument], rows: usize, result: &'a SqlType, zone: Zone) -> Self {
        Self { arguments, rows, result, zone, environment: None }
    }

    /// For stable overloads only.
    pub fn environment(&self) -> Result<&'a Environment> {
        self.environment.ok_or_else(|| Error::internal("a stable function was called outside a statement"))
    }

    /// Argument `index`, if it is a constant and not NULL: parse a unit or a pattern once with this.
    pub fn constant<T: Input<'a>>(&self, index: usize) -> Option<T> {
        let argument = &self.arguments[index];
        (argument.constant && !argument.is_null(0)).then(|| <T as Input>::read(&T::reader(&argument.array), 0))
    }

    /// The number of decimals of numeric argument `index`.
    pub fn scale(&self, index: usize) -> u8 {
        match self.arguments[index].array.data_type() {
            DataType::Decimal128(_, scale) => *scale as u8,
            _ => 0,
        }
    }

    /// Applies `function` to each row in which no argument is NULL; the others give NULL. It takes a
    /// value or a tuple of the leading arguments, and may return an `Option` to give NULL itself.
    #[inline]
    pub fn map<I: Inputs<'a>, O: Output>(&self, mut function: impl FnMut(I) -> Result<O>) -> Result<ArrayRef> {
        let readers = I::readers(self.arguments);
        let nulls = self.nulls();
        let (mut values, mut done) = (O::builder(self.result, self.rows), 0);
        let runs = nulls.iter().flat_map(NullBuffer::valid_slices);
        for (start, end) in runs.chain([(if nulls.is_some() { self.rows } else { 0 }, self.rows)]) {
            (done..start).for_each(|_| O::push_null(&mut values));
            for row in start..end {
                function(I::read(&readers, row))?.push(&mut values)?;
            }
            done = end;
        }
        O::finish(values, self.result)
    }

    /// As [`Self::map`], for a function that writes text or bytes into an empty buffer, which is reused.
    /// It returns whether it wrote a value, rather than NULL.
    #[inline]
    pub fn write<I: Inputs<'a>>(&self, mut function: impl FnMut(I, &mut Vec<u8>) -> Result<bool>) -> Result<ArrayRef> {
        let readers = I::readers(self.arguments);
        let nulls = self.nulls();
        self.write_rows(|row, out| {
            Ok(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) && function(I::read(&readers, row), out)?)
        })
    }

    /// As [`Self::write`], for a function that is given every row's number, and deals with NULLs itself.
    #[inline]
    pub fn write_rows(&self, mut function: impl FnMut(usize, &mut Vec<u8>) -> Result<bool>) -> Result<ArrayRef> {
        let mut values = BytesBuilder::new(self.result, self.rows);
        let mut buffer = Vec::new();
        let mut total_bytes = 0;
        for row in 0..self.rows {
            buffer.clear();
            if function(row, &mut buffer)? {
                total_bytes += buffer.len();
                check_size(buffer.len(), VALUE_BYTES_MAX)?;
                check_batch(total_bytes)?;
                values.push(&buffer)?;
            } else {
                values.push_null();
            }
        }
        Ok(values.finish())
    }

    /// `kernel` over just one row of each run in which the first argument has the same `class`, for a function of which
    /// that decides the result. Times come nearly in order, so their runs are long.
    pub fn by_runs<T: Input<'a>, C: PartialEq>(
        &self,
        class: impl Fn(T) -> C,
        kernel: impl Fn(&Call<'_>) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let [first, rest @ ..] = self.arguments else { return kernel(self) };
        if self.rows < RUNS_ROWS_MIN || first.array.null_count() > 0 || !rest.iter().all(|it| it.constant) {
            return kernel(self);
        }
        let (reader, mut heads, mut last) = (T::reader(&first.array), Vec::<u32>::new(), None);
        let runs = UInt32Array::from_iter_values((0..self.rows).map(|row| {
            let class = Some(class(T::read(&reader, row)));
            if class != last {
                last = class;
                heads.push(row as u32);
            }
            heads.len() as u32 - 1
        }));
        let (rows, array) = (heads.len(), take(&first.array, &UInt32Array::from(heads), None)?);
        let arguments = [&[Argument { array, constant: false }], rest].concat();
        Ok(take(&kernel(&Call { arguments: &arguments, rows, ..*self })?, &runs, None)?)
    }

    /// The rows in which any argument is NULL.
    pub fn nulls(&self) -> Option<NullBuffer> {
        self.arguments.iter().fold(None, |nulls, argument| match argument.constant {
            true if argument.is_null(0) => Some(NullBuffer::new_null(self.rows)),
            true => nulls,
            false => NullBuffer::union(nulls.as_ref(), argument.array.nulls()),
        })
    }
}

/// A Rust type that an argument can be read as. Reading another layout is a bug in the overload.
pub trait Input<'a>: Sized {
    type Reader;
    fn reader(array: &'a ArrayRef) -> Self::Reader;
    fn read(reader: &Self::Reader, index: usize) -> Self;
}

/// A Rust type that a result can be built from.
pub trait Output: Sized {
    type Builder;
    fn builder(result: &SqlType, rows: usize) -> Self::Builder;
    fn push(self, builder: &mut Self::Builder) -> Result<()>;
    fn push_null(builder: &mut Self::Builder);
    fn finish(builder: Self::Builder, result: &SqlType) -> Result<ArrayRef>;
}

macro_rules! fixed_width {
    ($($native:ty),*) => {$(
        impl Input<'_> for $native {
            type Reader = ScalarBuffer<$native>;

            fn reader(array: &ArrayRef) -> Self::Reader {
                assert_eq!(array.data_type().primitive_width(), Some(size_of::<$native>()));
                let data = array.to_data();
                ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
            }

            #[inline]
            fn read(reader: &Self::Reader, index: usize) -> Self {
                reader[index]
            }
        }

        impl Output for $native {
            type Builder = Slots<$native>;

            fn builder(_: &SqlType, rows: usize) -> Self::Builder {
                Slots::new(rows)
            }

            #[inline(always)]
            fn push(self, builder: &mut Self::Builder) -> Result<()> {
                builder.values.push(self);
                Ok(())
            }

            #[inline]
            fn push_null(builder: &mut Self::Builder) {
                builder.append_null();
            }

            fn finish(mut builder: Self::Builder, result: &SqlType) -> Result<ArrayRef> {
                let (values, nulls) = builder.finish();
                let data = ArrayData::builder(result.arrow()).len(values.len()).nulls(nulls);
                Ok(make_array(data.add_buffer(Buffer::from_vec(values)).build()?))
            }
        }
    )*};
}

fixed_width!(i16, i32, i64, i128, f32, f64, IntervalMonthDayNano);

impl<'a> Input<'a> for bool {
    type Reader = &'a BooleanArray;

    fn reader(array: &'a ArrayRef) -> Self::Reader {
        array.as_boolean()
    }

    #[inline]
    fn read(reader: &Self::Reader, index: usize) -> Self {
        reader.value(index)
    }
}

impl Output for bool {
    type Builder = Slots<bool>;

    fn builder(_: &SqlType, rows: usize) -> Self::Builder {
        Slots::new(rows)
    }

    #[inline(always)]
    fn push(self, builder: &mut Self::Builder) -> Result<()> {
        builder.values.push(self);
        Ok(())
    }

    fn push_null(builder: &mut Self::Builder) {
        builder.append_null();
    }

    fn finish(mut builder: Self::Builder, _: &SqlType) -> Result<ArrayRef> {
        let (values, nulls) = builder.finish();
        Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(values.len(), |row| values[row]), nulls)))
    }
}

pub enum TextReader<'a> {
    Text(&'a StringViewArray),
    Jsonb(&'a LargeStringArray),
}

impl<'a> Input<'a> for &'a str {
    type Reader = TextReader<'a>;

    fn reader(array: &'a ArrayRef) -> Self::Reader {
        array.as_string_view_opt().map_or_else(|| TextReader::Jsonb(array.as_string()), TextReader::Text)
    }

    #[inline]
    fn read(reader: &Self::Reader, index: usize) -> Self {
        match reader {
            TextReader::Text(array) => array.value(index),
            TextReader::Jsonb(array) => array.value(index),
        }
    }
}

pub enum BytesReader<'a> {
    Text(TextReader<'a>),
    Bytea(&'a BinaryViewArray),
    Uuid(&'a FixedSizeBinaryArray),
    Json(&'a LargeBinaryArray),
}

impl<'a> Input<'a> for &'a [u8] {
    type Reader = BytesReader<'a>;

    fn reader(array: &'a ArrayRef) -> Self::Reader {
        match array.data_type() {
            DataType::BinaryView => BytesReader::Bytea(array.as_binary_view()),
            DataType::FixedSizeBinary(_) => BytesReader::Uuid(array.as_fixed_size_binary()),
            DataType::LargeBinary => BytesReader::Json(array.as_binary()),
            _ => BytesReader::Text(<&str>::reader(array)),
        }
    }

    #[inline]
    fn read(reader: &Self::Reader, index: usize) -> Self {
        match reader {
            BytesReader::Text(reader) => <&str as Input>::read(reader, index).as_bytes(),
            BytesReader::Bytea(array) => array.value(index),
            BytesReader::Uuid(array) => array.value(index),
            BytesReader::Json(array) => array.value(index),
        }
    }
}

/// Builds any of the types that are held as bytes.
pub enum BytesBuilder {
    Text(Texts),
    Jsonb(LargeStringBuilder),
    Bytea(BinaryViewBuilder),
    Uuid(FixedSizeBinaryBuilder),
    Json(LargeBinaryBuilder),
}

impl BytesBuilder {
    pub fn new(sql_type: &SqlType, rows: usize) -> Self {
        match sql_type {
            SqlType::Jsonb => Self::Jsonb(LargeStringBuilder::with_capacity(rows, 0)),
            SqlType::Bytea => Self::Bytea(BinaryViewBuilder::with_capacity(rows)),
            SqlType::Uuid => Self::Uuid(FixedSizeBinaryBuilder::with_capacity(rows, 16)),
            SqlType::Json => Self::Json(LargeBinaryBuilder::with_capacity(rows, 0)),
            _ => Self::Text(Texts::new(rows)),
        }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        let text = || simdutf8::basic::from_utf8(bytes).map_err(Error::internal);
        match self {
            Self::Text(builder) => builder.append_value(Utf8::check(bytes).or_else(|_| text().map(Utf8::new))?),
            Self::Jsonb(builder) => builder.append_value(text()?),
            Self::Bytea(builder) => builder.try_append_value(bytes)?,
            Self::Uuid(builder) => builder.append_value(bytes)?,
            Self::Json(builder) => builder.append_value(bytes),
        }
        Ok(())
    }

    #[inline]
    pub fn push_text(&mut self, text: &str) -> Result<()> {
        match self {
            Self::Text(builder) => {
                builder.append_value(Utf8::new(text));
                Ok(())
            }
            _ => self.push(text.as_bytes()),
        }
    }

    pub fn push_null(&mut self) {
        match self {
            Self::Text(builder) => builder.append_null(),
            Self::Jsonb(builder) => builder.append_null(),
            Self::Bytea(builder) => builder.append_null(),
            Self::Uuid(builder) => builder.append_null(),
            Self::Json(builder) => builder.append_null(),
        }
    }

    pub fn finish(self) -> ArrayRef {
        match self {
            Self::Text(mut builder) => builder.finish(),
            Self::Jsonb(mut builder) => Arc::new(builder.finish()),
            Self::Bytea(mut builder) => Arc::new(builder.finish()),
            Self::Uuid(mut builder) => Arc::new(builder.finish()),
            Self::Json(mut builder) => Arc::new(builder.finish()),
        }
    }
}

macro_rules! variable_width {
    ($($value:ty => $push:ident),*) => {$(
        impl Output for $value {
            /// With the bytes so far.
            type Builder = (BytesBuilder, usize);

            fn builder(result: &SqlType, rows: usize) -> Self::Builder {
                (BytesBuilder::new(result, rows), 0)
            }

            #[inline]
            fn push(self, (builder, bytes): &mut Self::Builder) -> Result<()> {
                *bytes += self.len();
                allowance::require(*bytes)?;
                builder.$push(self.as_ref())
            }

            fn push_null((builder, _): &mut Self::Builder) {
                builder.push_null();
            }

            fn finish((builder, _): Self::Builder, _: &SqlType) -> Result<ArrayRef> {
                Ok(builder.finish())
            }
        }
    )*};
}

variable_width!(&str => push_text, String => push_text, Cow<'_, str> => push_text, &[u8] => push, Vec<u8> => push);

impl<O: Output> Output for Option<O> {
    type Builder = O::Builder;

    fn builder(result: &SqlType, rows: usize) -> O::Builder {
        O::builder(result, rows)
    }

    #[inline]
    fn push(self, builder: &mut O::Builder) -> Result<()> {
        match self {
            Some(value) => return value.push(builder),
            None => O::push_null(builder),
        }
        Ok(())
    }

    fn push_null(builder: &mut O::Builder) {
        O::push_null(builder);
    }

    fn finish(builder: O::Builder, result: &SqlType) -> Result<ArrayRef> {
        O::finish(builder, result)
    }
}

/// The leading arguments of a call: none, one value, or a tuple.
pub trait Inputs<'a>: Sized {
    type Readers;
    fn readers(arguments: &'a [Argument]) -> Self::Readers;
    fn read(readers: &Self::Readers, row: usize) -> Self;
}

impl Inputs<'_> for () {
    type Readers = ();

    fn readers(_: &[Argument]) {}

    fn read((): &(), _: usize) {}
}

impl<'a, A: Input<'a>> Inputs<'a> for A {
    /// With a mask that turns every row into row 0 for a constant, without a branch.
    type Readers = (A::Reader, usize);

    fn readers(arguments: &'a [Argument]) -> Self::Readers {
        (A::reader(&arguments[0].array), arguments[0].index(usize::MAX))
    }

    #[inline]
    fn read((reader, mask): &Self::Readers, row: usize) -> Self {
        <A as Input>::read(reader, row & mask)
    }
}

macro_rules! tuple {
    ($($input:ident $index:tt),*) => {
        impl<'a, $($input: Input<'a>),*> Inputs<'a> for ($($input,)*) {
            type Readers = ($(<$input as Inputs<'a>>::Readers,)*);

            fn readers(arguments: &'a [Argument]) -> Self::Readers {
                ($($input::readers(&arguments[$index..]),)*)
            }

            #[inline]
            fn read(readers: &Self::Readers, row: usize) -> Self {
                ($(<$input as Inputs>::read(&readers.$index, row),)*)
            }
        }
    };
}

tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);

/// What an argument such as a unit or a pattern was last parsed as. It is nearly always a constant.
pub struct Parsed<'a, T>(Option<(&'a str, T)>);

impl<'a, T> Parsed<'a, T> {
    pub(super) fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub fn get(&mut self, text: &'a str, parse: impl FnOnce(&'a str) -> Result<T>) -> Result<&mut T> {
        self.0.take_if(|(last, _)| !std::ptr::eq(*last, text) && *last != text);
        Ok(match &mut self.0 {
            Some((_, parsed)) => parsed,
            empty => &mut empty.insert((text, parse(text)?)).1,
        })
    }
}
