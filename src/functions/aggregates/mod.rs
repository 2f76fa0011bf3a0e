//! Aggregate functions, defined once for views and for ordinary SELECTs.
//!
//! Each is a [`Fold`]: a state that takes weighted values and merges with other states, in any order
//! and grouping, with the same result to the last bit. That is why an answer does not depend on batch
//! size, worker count or window slices. Only the final step rounds, and only it can fail.
//!
//! A function takes one value from each row. The binder [packs](super::packed) a second argument or an ORDER BY into it.
//!
//! An [`Accumulator`] holds one function's states for many groups, side by side.

mod adapter;
mod bits;
mod counts;
mod distinct;
mod exact;
mod extremes;
mod fold;
mod margin;
mod mode;
mod moments;
mod pairs;
mod percentiles;
mod rough;
mod sorted;
mod sums;
mod synopses;
mod values;

use std::fmt;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};

pub use self::adapter::all;
use self::extremes::{Extreme, Ranked};
use self::fold::{Slots, boxed};
use self::margin::Margin;
use self::moments::{ExactMoments, FloatMoments, Spread};
use self::pairs::Statistic;
use self::sums::{ExactSum, FloatSum, IntervalSum};
pub use self::synopses::{Synopsis, overloads};
use self::values::{AnyRow, Bytes, Float, NotNull, Span, Value};
use super::rows::{Failures, isolate};
use crate::data::{SqlType, Strings};
use crate::error::{Error, Result, SqlState};

/// The decimals that an average or a variance of exact numbers has at least.
const QUOTIENT_SCALE: u8 = 16;

/// A group's place among an accumulator's states.
pub type Slot = u32;

/// One step of arithmetic on an accumulator's own states.
#[derive(Clone, Copy, Debug)]
pub enum Move {
    Clear(Slot),
    Add { to: Slot, from: Slot },
}

pub trait Accumulator: Send + Sync {
    /// Makes room for `slots` states; new ones are empty.
    fn grow(&mut self, slots: usize);
    /// Adds `values[i]` to `slots[i]`, `weights[i]` times.
    fn update(&mut self, slots: &[Slot], values: &dyn Array, weights: Option<&[i64]>);
    /// Takes a written state off the front of each of `states`, and adds it to the same row's slot.
    fn merge(&mut self, slots: &[Slot], states: &mut [&[u8]]) -> Result<()>;
    fn apply(&mut self, moves: &[Move]);
    /// Adds a state's stored form to `out`.
    fn write(&self, slot: Slot, out: &mut Vec<u8>) -> Result<()>;
    /// How many values a DISTINCT call's state holds, unless they have been taken.
    fn values_held(&self, slot: Slot) -> Option<usize>;
    /// Empties such a state into the stored forms of its `values`, and their `copies`. From then on the caller keeps count of
    /// those, and gives the state only values that come or go.
    fn take_values(&mut self, slot: Slot, values: &mut Strings, copies: &mut Vec<i64>) -> Result<()>;
    /// Adds one of those values.
    fn update_written(&mut self, slot: Slot, value: &[u8], weight: i64) -> Result<()>;
    fn evaluate(&self, slots: &[Slot]) -> Result<ArrayRef>;
    /// In place of that, for a function that tells of a sample. `heaviest` has each group's greatest weight.
    fn evaluate_sample(&self, slots: &[Slot], heaviest: &[i64]) -> Option<ArrayRef>;
    /// The memory that the states of `live` groups take.
    fn bytes(&self, live: usize) -> usize;
}

/// Each slot's result, or NULL where it fails.
pub fn evaluate_each(accumulator: &dyn Accumulator, slots: &[Slot], output: &DataType) -> (ArrayRef, Failures) {
    let attempt = |start: usize, len: usize| accumulator.evaluate(&slots[start..start + len]);
    match attempt(0, slots.len()) {
        Ok(results) => (results, Failures::new()),
        Err(error) => isolate(slots.len(), output, error, &attempt),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Function {
    /// `count(*)`, which looks only at its input's length.
    CountRows,
    /// These two tell of a sample. A grouping that ends with the first has the weights as its argument.
    IsExact,
    Margin(Margin),
    Count,
    Sum,
    Avg,
    Min,
    Max,
    BoolAnd,
    BoolOr,
    VarSamp,
    VarPop,
    StddevSamp,
    StddevPop,
    BitAnd,
    BitOr,
    BitXor,
    /// Of pairs of doubles.
    OfPairs(Statistic),
    /// This and the rest take packed values. It gives an array of them all.
    Collect,
    Mode,
    /// From 1. At 0 there is none.
    Nth(i64),
    /// These three hold the bits of their fraction, unless it is NULL.
    PercentileCont(Option<u64>),
    PercentileDisc(Option<u64>),
    /// `percentile_cont` of intervals.
    SpanPercentile(Option<u64>),
    Synopsis(Synopsis),
}

/// The names of functions that only the binder calls.
pub const COLLECT: &str = "in order";
pub const MARGINS: [(&str, &str); 3] =
    [("count", "error_margin of count"), ("sum", "error_margin of sum"), ("avg", "error_margin of avg")];
pub const NTH: &str = "nth in order";
pub const SPAN_PERCENTILE: &str = "percentile_cont of intervals";

const NAMES: &[(&str, Function)] = &[
    (MARGINS[0].1, Function::Margin(Margin::Count)),
    (MARGINS[1].1, Function::Margin(Margin::Total)),
    (MARGINS[2].1, Function::Margin(Margin::Mean)),
    ("count", Function::Count),
    ("sum", Function::Sum),
    ("avg", Function::Avg),
    ("min", Function::Min),
    ("max", Function::Max),
    ("bool_and", Function::BoolAnd),
    ("every", Function::BoolAnd),
    ("bool_or", Function::BoolOr),
    ("var_samp", Function::VarSamp),
    ("variance", Function::VarSamp),
    ("var_pop", Function::VarPop),
    ("stddev_samp", Function::StddevSamp),
    ("stddev", Function::StddevSamp),
    ("stddev_pop", Function::StddevPop),
    ("bit_and", Function::BitAnd),
    ("bit_or", Function::BitOr),
    ("bit_xor", Function::BitXor),
    ("covar_pop", Function::OfPairs(Statistic::CovarPop)),
    ("covar_samp", Function::OfPairs(Statistic::CovarSamp)),
    ("corr", Function::OfPairs(Statistic::Corr)),
    ("regr_avgx", Function::OfPairs(Statistic::AvgX)),
    ("regr_avgy", Function::OfPairs(Statistic::AvgY)),
    ("regr_sxx", Function::OfPairs(Statistic::Sxx)),
    ("regr_syy", Function::OfPairs(Statistic::Syy)),
    ("regr_sxy", Function::OfPairs(Statistic::Sxy)),
    ("regr_slope", Function::OfPairs(Statistic::Slope)),
    ("regr_intercept", Function::OfPairs(Statistic::Intercept)),
    ("regr_r2", Function::OfPairs(Statistic::R2)),
    (COLLECT, Function::Collect),
    ("mode", Function::Mode),
    (NTH, Function::Nth(0)),
    ("percentile_cont", Function::PercentileCont(None)),
    ("percentile_disc", Function::PercentileDisc(None)),
    (SPAN_PERCENTILE, Function::SpanPercentile(None)),
    ("approx_percentile", Function::Synopsis(Synopsis::Percentile(None))),
    ("approx_count_distinct", Function::Synopsis(Synopsis::CountDistinct)),
    ("count_min_sketch", Function::Synopsis(Synopsis::CountMin)),
    ("approx_top_k", Function::Synopsis(Synopsis::TopK(0))),
    ("reservoir_sample", Function::Synopsis(Synopsis::Sample(0))),
];

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(known, _)| *known == name).map(|(_, function)| *function)
    }

    /// The same function with the constant that is its second argument.
    pub fn with_constant(self, constant: &ScalarValue) -> Result<Self> {
        Ok(match (self, constant) {
            (Self::Nth(_), ScalarValue::Int64(Some(..=0))) => {
                let message = "argument of nth_value must be greater than zero";
                return Err(Error::new(SqlState::INVALID_ARGUMENT_FOR_NTH_VALUE, message));
            }
            (Self::Nth(_), ScalarValue::Int64(place)) => Self::Nth(place.unwrap_or(0)),
            (_, ScalarValue::Float64(Some(fraction))) if !(0.0..=1.0).contains(fraction) => {
                let message = format!("percentile value {fraction} is not between 0 and 1");
                return Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
            }
            (Self::PercentileCont(_), ScalarValue::Float64(it)) => Self::PercentileCont(it.map(f64::to_bits)),
            (Self::PercentileDisc(_), ScalarValue::Float64(it)) => Self::PercentileDisc(it.map(f64::to_bits)),
            (Self::SpanPercentile(_), ScalarValue::Float64(it)) => Self::SpanPercentile(it.map(f64::to_bits)),
            (Self::Synopsis(synopsis), _) => Self::Synopsis(synopsis.with_constant(constant)?),
            _ => return Err(Error::internal(format!("{self} takes no constant"))),
        })
    }

    /// Whether weighted rows give an estimate of it.
    pub fn scales(self) -> bool {
        matches!(self, Self::CountRows | Self::Count | Self::Sum | Self::Avg | Self::Margin(_))
            || matches!(self, Self::Synopsis(Synopsis::Percentile(_)))
    }

    /// Whether its state holds every distinct value.
    pub fn keeps_values(self, retractions: bool) -> bool {
        use Function::*;
        matches!(self, Collect | Mode | PercentileCont(_) | PercentileDisc(_) | SpanPercentile(_))
            || (retractions && matches!(self, Min | Max))
            || (retractions && matches!(self, Synopsis(synopsis) if !synopsis.can_forget()))
    }

    pub fn result_type(self, input: &SqlType) -> Result<SqlType> {
        use {Function::*, SqlType::*};
        let numeric = |scale| Numeric { precision: 38, scale };
        Ok(match (self, input) {
            (CountRows | Count, _) | (Sum, SmallInt | Integer) => BigInt,
            (Sum, BigInt) => numeric(0),
            (Sum, Numeric { scale, .. }) => numeric(*scale),
            (Sum, Real | Double) | (Sum | Avg, Interval) | (BoolAnd | BoolOr, Boolean) => input.clone(),
            (Avg | VarSamp | VarPop | StddevSamp | StddevPop, input) => match input {
                SmallInt | Integer | BigInt => numeric(QUOTIENT_SCALE),
                Numeric { scale, .. } => numeric(QUOTIENT_SCALE.max(*scale)),
                Real | Double => Double,
                _ => return Err(self.undefined(input)),
            },
            (BitAnd | BitOr | BitXor, SmallInt | Integer | BigInt) => input.clone(),
            (OfPairs(_) | PercentileCont(_), _) => Double,
            (IsExact, _) => Boolean,
            (Margin(_), _) => Double,
            (SpanPercentile(_), _) => Interval,
            (Synopsis(synopsis), _) => synopsis.result_type(),
            (Collect, _) => Array(Box::new(Bytea)),
            (Mode | Nth(_) | PercentileDisc(_), _) => Bytea,
            (Min | Max, Array(_)) => {
                return Err(Error::unsupported(format!("{self} of arrays"), "Aggregate one element at a time."));
            }
            (Min | Max, Boolean | Uuid | Json | Jsonb) | (Sum | BoolAnd | BoolOr | BitAnd | BitOr | BitXor, _) => {
                return Err(self.undefined(input));
            }
            (Min | Max, Varchar(_)) => Text,
            (Min | Max, _) => input.clone(),
        })
    }

    fn undefined(self, input: &SqlType) -> Error {
        Error::new(SqlState::UNDEFINED_FUNCTION, format!("function {self}({input}) does not exist")).with_hint(
            "No function matches the given name and argument types. You might need to add explicit type casts.",
        )
    }

    /// With `retractions`, weights may be negative, and `min` and `max` keep every value.
    pub fn accumulator(self, input: &SqlType, distinct: bool, retractions: bool) -> Result<Box<dyn Accumulator>> {
        use {Function::*, SqlType::*};
        let output = self.result_type(input)?;
        let scale = if let Numeric { scale, .. } = input { *scale } else { 0 };
        let mean = self == Avg;
        let spread =
            Spread { sample: matches!(self, VarSamp | StddevSamp), root: matches!(self, StddevSamp | StddevPop) };
        let greatest = matches!(self, Max | BoolOr);
        Ok(match (self, input) {
            (CountRows, _) => boxed(counts::Count::<AnyRow>::new(), false),
            (IsExact, _) => boxed(margin::IsExact, false),
            (Margin(margin), _) => boxed(margin, false),
            (Count, _) if !distinct => count::<NotNull>(false),
            (Count, Json) => {
                return Err(Error::new(
                    SqlState::UNDEFINED_FUNCTION,
                    "could not identify an equality operator for type json",
                ));
            }
            (Count, Real | Double) => count::<Float>(true),
            (Count, Numeric { .. } | Interval) => count::<i128>(true),
            (Count, Text | Varchar(_) | Char(_) | Bytea | Uuid | Jsonb | Array(_)) => count::<Bytes>(true),
            (Count, _) => count::<i64>(true),

            (Sum | Avg, Interval) if distinct => {
                return Err(Error::unsupported(format!("{self}(DISTINCT interval)"), "Aggregate its epoch instead."));
            }
            (Sum | Avg, Interval) => boxed(IntervalSum { mean }, false),
            (Sum | Avg, Real | Double) => boxed(FloatSum { mean, single: output == Real }, distinct),
            (Sum | Avg, Numeric { .. }) => boxed(ExactSum::<i128>::new(mean, scale, output), distinct),
            (Sum | Avg, _) => boxed(ExactSum::<i64>::new(mean, scale, output), distinct),

            (Min | Max, Real | Double) => extreme::<Float>(greatest, retractions, output),
            (Min | Max, Numeric { .. }) => extreme::<i128>(greatest, retractions, output),
            (Min | Max, Interval) => extreme::<Span>(greatest, retractions, output),
            (Min | Max, Text | Varchar(_) | Char(_) | Bytea) => extreme::<Bytes>(greatest, retractions, output),
            (Min | Max | BoolAnd | BoolOr, _) => extreme::<i64>(greatest, retractions, output),

            (BitAnd | BitOr | BitXor, _) => boxed(bits::Bits { function: self, output }, distinct),
            (OfPairs(statistic), _) => boxed(statistic, distinct),
            (Collect | Nth(_), _) => boxed(sorted::Sorted { function: self, retractions }, distinct),
            (Synopsis(synopsis), _) => synopsis.accumulator(input, retractions),
            (Mode, _) => boxed(mode::Mode, distinct),
            (PercentileCont(_) | PercentileDisc(_) | SpanPercentile(_), _) => {
                boxed(percentiles::Percentile(self), distinct)
            }

            (_, Real | Double) => boxed(FloatMoments(spread), distinct),
            (_, _) => boxed(ExactMoments { spread, scale, output }, distinct),
        })
    }
}

fn count<V: Value>(distinct: bool) -> Box<dyn Accumulator> {
    boxed(counts::Count::<V>::new(), distinct)
}

fn extreme<V: values::Output>(greatest: bool, retractions: bool, output: SqlType) -> Box<dyn Accumulator> {
    match (retractions, greatest) {
        (true, _) => Slots::boxed(Ranked::<V>::new(greatest, output)),
        (false, true) => Slots::boxed(Extreme::<V, true>::new(output)),
        (false, false) => Slots::boxed(Extreme::<V, false>::new(output)),
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = match *self {
            Self::Nth(_) => Self::Nth(0),
            Self::PercentileCont(_) => Self::PercentileCont(None),
            Self::PercentileDisc(_) => Self::PercentileDisc(None),
            Self::SpanPercentile(_) => Self::SpanPercentile(None),
            Self::Synopsis(synopsis) => Self::Synopsis(synopsis.without_constant()),
            other => other,
        };
        f.write_str(NAMES.iter().find(|(_, function)| *function == plain).map_or("count", |(name, _)| name))
    }
}

fn out_of_range(output: &SqlType) -> Error {
    let message = match output {
        SqlType::Numeric { .. } => "value overflows numeric format".to_string(),
        SqlType::Real | SqlType::Double => "value out of range: overflow".to_string(),
        other => format!("{other} out of range"),
    };
    Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
}
