//! Synopses: aggregates whose states stay small however many rows they see, at the price of a stated error.
//!
//! A replay of the log must give the changes that subscribers saw. So each result is a function of the rows alone, and
//! not of the order or the parts in which they came; [`frequent`] says where that ends. Nothing here is random: hashes
//! stand in for coins.
//!
//! Percentiles and count-min sketches are sums, and take deletes as they are. The others cannot forget, so over input
//! with deletes they keep every distinct value, as `min` and `max` do.

mod count_min;
mod distinct;
mod frequent;
mod hashed;
mod quantiles;
mod sample;

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder, ListBuilder};
use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};

pub use self::count_min::overloads;
use super::Accumulator;
use super::fold::Slots;
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};

const TOP_VALUES_MAX: i64 = 1000;
const SAMPLE_VALUES_MAX: i64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Synopsis {
    /// Of doubles. It holds the bits of its fraction, unless that is NULL.
    Percentile(Option<u64>),
    CountDistinct,
    CountMin,
    /// These two take [packed](crate::functions::packed) values, and give an array of at most so many.
    TopK(u32),
    Sample(u32),
}

impl Synopsis {
    pub(super) fn with_constant(self, constant: &ScalarValue) -> Result<Self> {
        let size = |max: i64| match *constant {
            ScalarValue::Int64(Some(size)) if (1..=max).contains(&size) => Ok(size as u32),
            _ => {
                let message = format!("the size of {} must be between 1 and {max}", super::Function::Synopsis(self));
                Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message))
            }
        };
        Ok(match (self, constant) {
            (Self::Percentile(_), ScalarValue::Float64(fraction)) => Self::Percentile(fraction.map(f64::to_bits)),
            (Self::TopK(_), _) => Self::TopK(size(TOP_VALUES_MAX)?),
            (Self::Sample(_), _) => Self::Sample(size(SAMPLE_VALUES_MAX)?),
            _ => return Err(Error::internal(format!("{self:?} does not take {constant}"))),
        })
    }

    pub(super) fn without_constant(self) -> Self {
        match self {
            Self::Percentile(_) => Self::Percentile(None),
            Self::TopK(_) => Self::TopK(0),
            Self::Sample(_) => Self::Sample(0),
            other => other,
        }
    }

    pub(super) fn can_forget(self) -> bool {
        matches!(self, Self::Percentile(_) | Self::CountMin)
    }

    pub(super) fn result_type(self) -> SqlType {
        match self {
            Self::Percentile(_) => SqlType::Double,
            Self::CountDistinct => SqlType::BigInt,
            Self::CountMin => SqlType::Bytea,
            Self::TopK(_) | Self::Sample(_) => SqlType::Array(Box::new(SqlType::Bytea)),
        }
    }

    pub(super) fn accumulator(self, input: &SqlType, retractions: bool) -> Box<dyn Accumulator> {
        match self {
            Self::Percentile(bits) => Slots::boxed(quantiles::Quantile(bits.map(f64::from_bits))),
            Self::CountDistinct if retractions => super::count::<hashed::Hashed>(true),
            Self::CountDistinct => Slots::boxed(distinct::CountDistinct),
            Self::CountMin => Slots::boxed(count_min::Sketching { family: hashed::family(input) }),
            Self::TopK(size) if retractions => Slots::boxed(frequent::ExactTop(size as usize)),
            Self::TopK(size) => Slots::boxed(frequent::Top(size as usize)),
            Self::Sample(size) => Slots::boxed(sample::Sample { size: size as usize, retractions }),
        }
    }
}

/// An array for each of `lists`, or NULL for one whose group has no values.
fn arrays<'a>(lists: impl Iterator<Item = Option<impl Iterator<Item = &'a [u8]>>>) -> ArrayRef {
    let mut arrays = ListBuilder::new(BinaryViewBuilder::new());
    lists.for_each(|list| arrays.append_option(list.map(|values| values.map(Some))));
    Arc::new(arrays.finish())
}
