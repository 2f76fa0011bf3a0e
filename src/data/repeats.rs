//! Finds the rows of a batch that repeat an earlier one, far more cheaply than encoding them would.
//!
//! Rows are compared by the words that Arrow holds them in, a column at a time. Equal words mean equal values, but not the
//! reverse: two copies of a long text differ in where they are. So some repeats may be missed.
//!
//! Where each column's words are close together, as ids and times often are, a row's distances from the first row number it, and
//! nothing is hashed or compared.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

const ROWS_MIN: usize = 128;
const REST_BATCHES: u8 = 8;

/// Looks for repeats for as long as that pays.
#[derive(Clone, Copy, Default)]
pub struct RepeatFinder {
    /// For so many more batches, it does not look.
    resting: u8,
}

pub struct Repeats {
    /// The rows that repeat none.
    pub firsts: Vec<u32>,
    /// By row, which of those it is.
    pub first_of: Vec<u32>,
}

enum Words {
    Short(ScalarBuffer<u16>),
    Single(ScalarBuffer<u32>),
    Double(ScalarBuffer<u64>),
    Quad(ScalarBuffer<u128>),
}

macro_rules! with_words {
    ($words:expr, $values:ident => $body:expr) => {
        match $words {
            Words::Short($values) => $body,
            Words::Single($values) => $body,
            Words::Double($values) => $body,
            Words::Quad($values) => $body,
        }
    };
}

impl Words {
    fn of(array: &ArrayRef) -> Option<Self> {
        fn typed<T: ArrowNativeType>(array: &ArrayRef) -> Option<ScalarBuffer<T>> {
            let data = array.to_data();
            let buffer: &Buffer = &data.buffers()[0];
            buffer
                .as_ptr()
                .cast::<T>()
                .is_aligned()
                .then(|| ScalarBuffer::new(buffer.clone(), data.offset(), data.len()))
        }
        match (array.data_type(), array.data_type().primitive_width()) {
            (DataType::Boolean, _) => Some(Self::Short(array.as_boolean().values().iter().map(u16::from).collect())),
            (_, Some(2)) => typed(array).map(Self::Short),
            (_, Some(4)) => typed(array).map(Self::Single),
            (_, Some(8)) => typed(array).map(Self::Double),
            (DataType::Utf8View | DataType::BinaryView | DataType::FixedSizeBinary(16), _) | (_, Some(16)) => {
                typed(array).map(Self::Quad)
            }
            _ => None,
        }
    }

    /// How many bits the [`distance`] of any of them from the first takes.
    fn spread(&self) -> u32 {
        match self {
            Self::Quad(all) if all.last() != all.first() || all.iter().any(|it| *it != all[0]) => u128::BITS,
            Self::Quad(_) => 0,
            _ => with_words!(self, all => {
                let first = all.first().copied().unwrap_or(0);
                u64::BITS - all.iter().fold(0, |bits, word| bits | distance(first, *word)).leading_zeros()
            }),
        }
    }
}

/// In zigzag form, so that it is small in both directions.
#[inline(always)]
fn distance<T: Into<u128>>(from: T, to: T) -> u64 {
    let difference = to.into().wrapping_sub(from.into()) as i64;
    (difference << 1 ^ difference >> 63) as u64
}

#[inline(always)]
fn mix(hash: u64, word: impl Into<u128>) -> u64 {
    let word = word.into();
    let product = u128::from(hash ^ word as u64 ^ 0x243f_6a88_85a3_08d3)
        * u128::from((word >> 64) as u64 ^ 0x9e37_79b9_7f4a_7c15);
    product as u64 ^ (product >> 64) as u64
}

/// A hash of each row that is quick to take, and equal for equal rows. Of a text it covers only the length and the start.
#[allow(clippy::useless_conversion)]
pub fn fingerprints(columns: &[ArrayRef], rows: usize) -> Vec<u64> {
    let mut hashes = vec![0; rows];
    for column in columns {
        let is_view = matches!(column.data_type(), DataType::Utf8View | DataType::BinaryView);
        // The words of a UUID or an interval may be aligned in one batch, and not in another.
        let is_aligned = column.data_type().is_primitive() && !matches!(column.data_type(), DataType::Interval(_));
        let Some(words) = Words::of(column).filter(|_| is_view || is_aligned) else { continue };
        let nulls = column.nulls();
        let mask = if is_view { u64::MAX.into() } else { u128::MAX };
        let masks = |row: usize| if nulls.is_none_or(|nulls| nulls.is_valid(row)) { mask } else { 0 };
        with_words!(words, all => for (row, (hash, word)) in hashes.iter_mut().zip(&all).enumerate() {
            *hash = mix(*hash, u128::from(*word) & masks(row));
        });
    }
    hashes
}

impl RepeatFinder {
    /// None unless a third of the rows are repeats.
    pub fn find(&mut self, columns: &[ArrayRef], rows: usize) -> Option<Repeats> {
        if rows < ROWS_MIN || self.resting > 0 {
            self.resting = self.resting.saturating_sub(1);
            return None;
        }
        let repeats = Repeats::among(columns, rows).filter(|it| 3 * it.firsts.len() < 2 * rows);
        self.resting = if repeats.is_none() { REST_BATCHES } else { 0 };
        repeats
    }
}

impl Repeats {
    /// None if a column is of a type that has no words.
    fn among(columns: &[ArrayRef], rows: usize) -> Option<Self> {
        let validities = columns.iter().filter_map(|it| it.nulls().filter(|nulls| nulls.null_count() > 0));
        let validities = validities.map(|nulls| {
            let mut words = vec![0; rows];
            nulls.valid_indices().for_each(|row| words[row] = 1);
            Some(Words::Short(words.into()))
        });
        let words: Vec<Words> = columns.iter().map(Words::of).chain(validities).collect::<Option<_>>()?;
        let varying = Vec::from_iter(words.iter().map(|words| (words, words.spread())).filter(|(_, bits)| *bits > 0));
        if varying.is_empty() {
            return Some(Self { firsts: vec![0; rows.min(1)], first_of: vec![0; rows] });
        }
        let (mut hashes, slots) = (vec![0; rows], (2 * rows).next_power_of_two());
        let bits: u32 = varying.iter().map(|(_, bits)| bits).sum();
        if bits <= slots.ilog2() + 1 {
            for (words, bits) in varying {
                with_words!(words, all => {
                    let first = all[0];
                    hashes.iter_mut().zip(all).for_each(|(hash, word)| *hash = *hash << bits | distance(first, *word))
                });
            }
            return Some(Self::by_hash::<false>(&hashes, 1 << bits));
        }
        for (words, _) in &varying {
            with_words!(words, all => hashes.iter_mut().zip(all).for_each(|(hash, word)| *hash = mix(*hash, *word)));
        }
        let Self { firsts, first_of } = Self::by_hash::<true>(&hashes, slots);
        let are_equal = |(words, _): &(&Words, _)| {
            with_words!(words, all => {
                let known = Vec::from_iter(firsts.iter().map(|row| all[*row as usize]));
                all.iter().zip(&first_of).all(|(word, first)| *word == known[*first as usize])
            })
        };
        varying.iter().all(are_equal).then_some(Self { firsts, first_of })
    }

    /// `slots` is a power of two.
    fn by_hash<const MAY_COLLIDE: bool>(hashes: &[u64], slots: usize) -> Self {
        // A slot is 0, or the number of a first row from 1.
        let (mask, mut slots, mut firsts, mut known) = (slots - 1, vec![0u32; slots], Vec::new(), vec![0]);
        let mut first_of = vec![0; hashes.len()];
        for ((hash, first), row) in hashes.iter().zip(&mut first_of).zip(0..) {
            let mut at = *hash as usize & mask;
            while MAY_COLLIDE && known[slots[at] as usize] != *hash && slots[at] != 0 {
                at = (at + 1) & mask;
            }
            if slots[at] == 0 {
                firsts.push(row);
                known.extend(MAY_COLLIDE.then_some(*hash));
                slots[at] = firsts.len() as u32;
            }
            *first = slots[at] - 1;
        }
        Self { firsts, first_of }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringViewArray};

    use super::*;

    #[test]
    fn a_null_is_not_the_value_beneath_it() {
        let numbers = Int64Array::from(vec![Some(9), Some(0), None, Some(0), None, Some(0)]);
        let texts = StringViewArray::from(vec!["", "a", "a", "a", "a", "b"]);
        let columns = [Arc::new(numbers) as ArrayRef, Arc::new(texts)].map(|column| column.slice(1, 5));
        let Repeats { firsts, first_of } = Repeats::among(&columns, 5).unwrap();
        assert_eq!((firsts, first_of), (vec![0, 1, 4], vec![0, 1, 0, 1, 2]));
    }

    #[test]
    fn near_and_far_words_repeat_alike() {
        for (base, step) in [(0, 1i64), (-2, 1), (i64::MAX - 1, 1), (5, 1 << 40), (0, i64::MIN / 2)] {
            let column = |numbers: [i64; 7]| {
                Arc::new(Int64Array::from_iter_values(numbers.map(|it| step.wrapping_mul(it).wrapping_add(base)))) as _
            };
            let columns = [column([1, 0, 2, 1, 0, 2, 1]), column([0, 0, 0, 1, 0, 0, 0])];
            let Repeats { firsts, first_of } = Repeats::among(&columns, 7).unwrap();
            assert_eq!((firsts, first_of), (vec![0, 1, 2, 3], vec![0, 1, 2, 3, 1, 2, 0]), "{base} {step}");
        }
    }
}
