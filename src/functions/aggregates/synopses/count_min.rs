//! `count_min_sketch`, and `approx_frequency`, which reads it.
//!
//! A value adds its weight to one cell in each of four rows, and the least of those cells is its estimate. That is never
//! too low, and is too high by more than e / width of the total with a chance of e⁻⁴ at most. The library's sketch is not
//! used, as it takes all its cells from the first row on, and most groups are small.
//!
//! ```text
//! result: MAGIC | family of the values | bytes in a count | for each cell that is not 0, in order: number: u16, count
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, Int64Array};
use serde::{Deserialize, Serialize};

use super::hashed::{Hashed, family};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};
use crate::functions::aggregates::extremes::Ranked;
use crate::functions::aggregates::fold::Fold;
use crate::functions::aggregates::values::Value;
use crate::functions::{Call, Overload, Parameter};

const DEPTH: usize = 4;
/// Of the sketches that users see, each of which is a value that subscribers are sent.
const SHOWN_WIDTH: usize = 1024;
const MAGIC: [u8; 4] = *b"CMS1";

/// `WIDTH` is a power of two, and at most 2^16 / [`DEPTH`].
#[derive(Serialize, Deserialize)]
pub enum CountMin<const WIDTH: usize> {
    Sparse(BTreeMap<i64, i64>),
    Dense(Vec<i64>),
}

impl<const WIDTH: usize> Default for CountMin<WIDTH> {
    fn default() -> Self {
        Self::Sparse(BTreeMap::new())
    }
}

impl<const WIDTH: usize> CountMin<WIDTH> {
    fn cells_of(value: Hashed) -> [usize; DEPTH] {
        std::array::from_fn(|row| row * WIDTH + (value.0 >> (16 * row)) as usize % WIDTH)
    }

    #[inline]
    fn add_to(&mut self, cell: usize, weight: i64) {
        match self {
            Self::Dense(counts) => counts[cell] += weight,
            Self::Sparse(counts) if counts.len() < WIDTH / 2 => Ranked::update(counts, cell as i64, weight),
            Self::Sparse(_) => {
                let mut counts = vec![0; DEPTH * WIDTH];
                self.for_each(|cell, count| counts[cell] = count);
                counts[cell] += weight;
                *self = Self::Dense(counts);
            }
        }
    }

    /// The cells that are not 0, in order.
    fn for_each(&self, mut visit: impl FnMut(usize, i64)) {
        match self {
            Self::Sparse(counts) => counts.iter().for_each(|(cell, count)| visit(*cell as usize, *count)),
            Self::Dense(counts) => counts.iter().enumerate().filter(|it| *it.1 != 0).for_each(|it| visit(it.0, *it.1)),
        }
    }

    #[inline]
    pub fn add(&mut self, value: Hashed, weight: i64) {
        Self::cells_of(value).into_iter().for_each(|cell| self.add_to(cell, weight));
    }

    pub fn merge(&mut self, other: &Self) {
        other.for_each(|cell, count| self.add_to(cell, count));
    }

    pub fn estimate(&self, value: Hashed) -> i64 {
        let count = |cell: usize| match self {
            Self::Sparse(counts) => counts.get(&(cell as i64)).copied().unwrap_or(0),
            Self::Dense(counts) => counts[cell],
        };
        Self::cells_of(value).into_iter().map(count).min().unwrap_or(0)
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Sparse(counts) => Ranked::heap_bytes(counts),
            Self::Dense(counts) => size_of_val(&counts[..]),
        }
    }
}

/// A sketch as a `bytea`, which is searched as it is.
#[derive(Serialize, Deserialize)]
struct Shown<'a> {
    magic: [u8; 4],
    family: &'a str,
    count_bytes: u8,
    #[serde(with = "serde_bytes")]
    cells: &'a [u8],
}

impl<'a> Shown<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        let shown = postcard::from_bytes::<Self>(bytes).ok().filter(|it| it.magic == MAGIC && it.count_bytes <= 8);
        shown.ok_or_else(|| {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, "the first argument of approx_frequency is not a sketch")
                .with_hint("Make one with the aggregate count_min_sketch(value).")
        })
    }

    fn count(&self, cell: usize) -> i64 {
        let size = 2 + usize::from(self.count_bytes);
        let mut entries = 0..self.cells.len() / size;
        while !entries.is_empty() {
            let middle = entries.start.midpoint(entries.end);
            let entry = &self.cells[middle * size..][..size];
            match usize::from(u16::from_le_bytes([entry[0], entry[1]])).cmp(&cell) {
                std::cmp::Ordering::Less => entries.start = middle + 1,
                std::cmp::Ordering::Greater => entries.end = middle,
                std::cmp::Ordering::Equal => return entry[2..].iter().rfold(0, |sum, it| sum << 8 | i64::from(*it)),
            }
        }
        0
    }
}

pub struct Sketching {
    pub family: String,
}

impl Fold for Sketching {
    type Value = Hashed;
    type State = CountMin<SHOWN_WIDTH>;

    fn update(sketch: &mut Self::State, value: Hashed, weight: i64) {
        sketch.add(value, weight);
    }

    fn merge(sketch: &mut Self::State, other: &Self::State) {
        sketch.merge(other);
    }

    fn finish<'a>(&self, states: impl Iterator<Item = &'a Self::State>) -> Result<ArrayRef> {
        let show = |sketch: &Self::State| {
            let (mut bits, mut cells) = (0, Vec::new());
            sketch.for_each(|_, count| bits |= count);
            let count_bytes = 8 - bits.leading_zeros() as u8 / 8;
            sketch.for_each(|cell, count| {
                cells.extend((cell as u16).to_le_bytes());
                cells.extend(&count.to_le_bytes()[..count_bytes.into()]);
            });
            let shown = Shown { magic: MAGIC, family: &self.family, count_bytes, cells: &cells };
            (!cells.is_empty()).then(|| postcard::to_stdvec(&shown)).transpose().map_err(Error::internal)
        };
        Ok(Arc::new(states.map(show).collect::<Result<BinaryViewArray>>()?))
    }

    fn heap_bytes(sketch: &Self::State) -> usize {
        sketch.heap_bytes()
    }
}

fn frequency(call: &Call<'_>) -> Result<ArrayRef> {
    let (sketches, values) = (&call.arguments[0], call.arguments[1].expand(call.rows)?);
    let sql_type = SqlType::from_arrow(values.data_type())?;
    let (wanted, mut hashes) = (family(&sql_type), vec![None; call.rows]);
    Hashed::for_each(&values, |row, value| hashes[row] = Some(value));
    let estimate = |(row, value): (usize, Option<Hashed>)| {
        let Some(value) = value.filter(|_| !sketches.is_null(row)) else { return Ok(None) };
        let shown = Shown::read(sketches.array.as_binary_view().value(sketches.index(row)))?;
        if shown.family != wanted {
            let message = format!("the sketch counts values of type {}, not {sql_type}", shown.family.escape_debug());
            return Err(Error::new(SqlState::DATATYPE_MISMATCH, message).with_hint("Cast the value to that type."));
        }
        Ok(CountMin::<SHOWN_WIDTH>::cells_of(value).into_iter().map(|cell| shown.count(cell)).min())
    };
    Ok(Arc::new(hashes.into_iter().enumerate().map(estimate).collect::<Result<Int64Array>>()?))
}

pub fn overloads() -> Vec<Overload> {
    vec![Overload::new("approx_frequency", [SqlType::Bytea.into(), Parameter::Any], SqlType::BigInt, frequency)]
}
