//! Conditions that compare one *subject* with constants, as the ranges of values that pass.
//!
//! Ranges are half-open, as every value has a next one: a number's ordinal plus one, or a text with a zero byte added.
//! NULL is in no range.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Comparison, Scalar, ScalarOperation};
use crate::data::{SqlType, Zone, for_each_bytes, ordinals, parse_value};

/// The place just before a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Cut {
    First,
    Number(i128),
    Bytes(Vec<u8>),
    Last,
}

/// In order. None is empty, and none overlaps another.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ranges(pub Vec<Range<Cut>>);

impl Cut {
    fn before(literal: &Scalar) -> Option<Self> {
        use SqlType::*;
        let Scalar::Literal(sql_type, Some(text)) = literal else { return None };
        let value = parse_value(text, sql_type, Zone::UTC).ok()?;
        match sql_type {
            Interval | Json | Jsonb | Array(_) => None,
            Text | Varchar(_) | Char(_) | Bytea | Uuid => {
                let mut cut = None;
                for_each_bytes(&value, |_, bytes| cut = bytes.map(|bytes| Self::Bytes(bytes.to_vec())));
                cut
            }
            _ => Some(Self::Number(ordinals(&value).ok()?[0])),
        }
    }

    pub fn next(&self) -> Self {
        match self {
            Self::Number(ordinal) => Self::Number(ordinal + 1),
            Self::Bytes(bytes) => Self::Bytes([bytes, &[0][..]].concat()),
            edge => edge.clone(),
        }
    }
}

impl Ranges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether each range has one value.
    pub fn are_points(&self) -> bool {
        self.0.iter().all(|range| range.start.next() == range.end)
    }

    pub fn intersect(&self, other: &Self) -> Self {
        let (mut ours, mut theirs, mut both) = (self.0.iter().peekable(), other.0.iter().peekable(), Vec::new());
        while let (Some(a), Some(b)) = (ours.peek(), theirs.peek()) {
            let (start, end) = ((&a.start).max(&b.start), (&a.end).min(&b.end));
            both.extend((start < end).then(|| start.clone()..end.clone()));
            if a.end < b.end { &mut ours } else { &mut theirs }.next();
        }
        Self(both)
    }

    pub fn implies(&self, other: &Self) -> bool {
        self.intersect(other) == *self
    }
}

impl Comparison {
    /// The same test with its operands exchanged.
    pub fn mirrored(self) -> Option<Self> {
        match self {
            Self::Less => Some(Self::Greater),
            Self::LessOrEqual => Some(Self::GreaterOrEqual),
            Self::Greater => Some(Self::Less),
            Self::GreaterOrEqual => Some(Self::LessOrEqual),
            Self::Like | Self::ILike => None,
            symmetric => Some(symmetric),
        }
    }
}

impl Scalar {
    /// The subject of this condition, and the values of it that pass.
    pub fn as_test(&self) -> Option<(&Self, Ranges)> {
        let Self::Apply(operation, operands) = self else { return None };
        let (subject, ranges) = match (operation, &operands[..]) {
            (ScalarOperation::In, [subject, list @ ..]) => {
                let cuts: std::collections::BTreeSet<Cut> = list.iter().map(Cut::before).collect::<Option<_>>()?;
                (subject, cuts.iter().map(|cut| cut.clone()..cut.next()).collect())
            }
            (ScalarOperation::Compare(test), [a, b]) => {
                let (subject, test, constant) = match b {
                    Self::Literal(..) => (a, *test, b),
                    _ => (b, test.mirrored()?, a),
                };
                let before = Cut::before(constant)?;
                let after = before.next();
                let ranges = match test {
                    Comparison::Equal => [before..after].into(),
                    Comparison::NotEqual => [Cut::First..before, after..Cut::Last].into(),
                    Comparison::Less => [Cut::First..before].into(),
                    Comparison::LessOrEqual => [Cut::First..after].into(),
                    Comparison::Greater => [after..Cut::Last].into(),
                    Comparison::GreaterOrEqual => [before..Cut::Last].into(),
                    _ => return None,
                };
                (subject, ranges)
            }
            _ => return None,
        };
        Some((subject, Ranges(ranges)))
    }
}
