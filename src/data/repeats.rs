//! Finds the rows of a batch that repeat an earlier one, far more cheaply than encoding them would.
//!
//! Rows are compared by the words that Arrow holds them in, a column at a time. Equal words mean equal values, but not the
//! reverse: two copies of a long text differ in where they are. So some repeats may be missed.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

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

impl Repeats {
    /// None if a column is of a type that has no words.
    pub fn among(columns: &[ArrayRef], rows: usize) -> Option<Self> {
        let validities = columns.iter().filter_map(|it| it.nulls().filter(|nulls| nulls.null_count() > 0));
        let validities = validities.map(|nulls| Some(Words::Short(nulls.iter().map(u16::from).collect())));
        let mut words: Vec<Words> = columns.iter().map(Words::of).chain(validities).collect::<Option<_>>()?;
        words
            .retain(|words| with_words!(words, all => all.last() != all.first() || all.iter().any(|it| *it != all[0])));
        if words.is_empty() {
            return Some(Self { firsts: vec![0; rows.min(1)], first_of: vec![0; rows] });
        }
        let mut hashes = vec![0; rows];
        for words in &words {
            with_words!(words, all => hashes.iter_mut().zip(all).for_each(|(hash, word)| *hash = mix(*hash, *word)));
        }

        // A slot is 0, or the number of a first row from 1.
        let (mut slots, mut firsts) = (vec![0u32; (2 * rows).next_power_of_two()], Vec::<u32>::new());
        let mask = slots.len() - 1;
        let first_of = |(hash, row): (&u64, u32)| {
            let mut at = *hash as usize & mask;
            while slots[at] != 0 && hashes[firsts[slots[at] as usize - 1] as usize] != *hash {
                at = (at + 1) & mask;
            }
            if slots[at] == 0 {
                firsts.push(row);
                slots[at] = firsts.len() as u32;
            }
            slots[at] - 1
        };
        let first_of = Vec::from_iter(hashes.iter().zip(0..).map(first_of));
        let are_equal = |words: &Words| with_words!(words, all => all.iter().zip(&first_of).all(|(word, first)| *word == all[firsts[*first as usize] as usize]));
        words.iter().all(are_equal).then_some(Self { firsts, first_of })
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
}
