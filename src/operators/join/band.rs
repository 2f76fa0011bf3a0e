//! The [ordinals](crate::data::ordinals) of a band's column: how they are stored, and which a row reaches.

use std::ops::Range;

use arrow::datatypes::DataType;

/// Both ends belong to it.
pub type Span = (i128, i128);

pub const EVERYTHING: Span = (i128::MIN, i128::MAX);

/// How many bytes an ordinal of this type is stored in.
pub fn width(data_type: &DataType) -> usize {
    if matches!(data_type, DataType::Decimal128(..)) { 16 } else { 8 }
}

/// Bytes that sort as ordinals do, of which the first `width` count.
#[inline]
pub fn encode(ordinal: i128, width: usize) -> [u8; 16] {
    let aligned = if width == 16 { ordinal } else { ordinal.clamp(i64::MIN.into(), i64::MAX.into()) << 64 };
    (aligned ^ i128::MIN).to_be_bytes()
}

/// At the start of `out`.
#[inline]
pub fn write(ordinal: i128, width: usize, out: &mut [u8]) {
    let bytes = encode(ordinal, width);
    if width == 16 { out[..16].copy_from_slice(&bytes) } else { out[..8].copy_from_slice(&bytes[..8]) }
}

#[inline]
pub fn decode(item: &[u8], width: usize) -> i128 {
    match item.first_chunk() {
        Some(bytes) if width == 16 => i128::from_be_bytes(*bytes) ^ i128::MIN,
        _ => item.first_chunk().map_or(0, |bytes| (i64::from_be_bytes(*bytes) ^ i64::MIN).into()),
    }
}

/// Where the partners of a row may be, relative to it.
#[derive(Clone, Copy)]
pub struct Reach(pub [Option<i64>; 2]);

impl Reach {
    #[inline]
    fn first(self, ordinal: i128) -> i128 {
        self.0[0].map_or(i128::MIN, |offset| ordinal + i128::from(offset))
    }

    #[inline]
    fn last(self, ordinal: i128) -> i128 {
        self.0[1].map_or(i128::MAX, |offset| ordinal + i128::from(offset))
    }

    /// Which of `rows`, which are in order, reach `partner`.
    #[inline]
    pub fn reaching(self, rows: &[i128], partner: i128) -> Range<usize> {
        rows.partition_point(|row| self.last(*row) < partner)..rows.partition_point(|row| self.first(*row) <= partner)
    }

    /// Sets `spans` to the ordinals that some of `rows` reach, leaving out where `matters` denies that those do.
    pub fn cover(self, rows: &[i128], matters: impl Fn(Range<usize>) -> bool, spans: &mut Vec<Span>) {
        spans.clear();
        let (mut active, mut from) = (0..0, i128::MIN);
        while active.start < rows.len() {
            let closes = self.last(rows[active.start]);
            let opens =
                rows.get(active.end).map(|row| self.first(*row)).filter(|it| active.is_empty() || *it <= closes);
            let until = opens.unwrap_or(closes.saturating_add(1));
            if from < until && !active.is_empty() && matters(active.clone()) {
                match spans.last_mut().filter(|span| span.1 + 1 == from) {
                    Some(span) => span.1 = until - 1,
                    None => spans.push((from, until - 1)),
                }
            }
            *(if opens.is_some() { &mut active.end } else { &mut active.start }) += 1;
            from = until;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_cover_just_what_is_reached() {
        let cover = |reach, rows: &[i128], weights: &[i64]| {
            let mut spans = Vec::new();
            Reach(reach).cover(rows, |active| weights[active].iter().sum::<i64>() != 0, &mut spans);
            spans
        };
        assert_eq!(cover([Some(0), Some(2)], &[0, 0, 3, 10], &[1; 4]), [(0, 5), (10, 12)]);
        // A threshold that moves from 5 to 8 concerns only the rows in between.
        assert_eq!(cover([Some(1), None], &[5, 8], &[-1, 1]), [(6, 8)]);
        assert_eq!(cover([None, Some(0)], &[5, 8], &[-1, 1]), [(6, 8)]);
    }
}
