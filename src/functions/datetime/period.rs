//! `OVERLAPS`, and rounding to the precision of a type such as `timestamp(3)`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};

use crate::data::SqlType::{self, Boolean, Integer, Time, Timestamp, TimestampTz};
use crate::data::Zone;
use crate::data::calendar::{BINARY_EPOCH_DAYS, DAY_US, check_timestamp};
use crate::data::numeric::{POWERS_OF_TEN, divide_rounding};
use crate::error::Result;
use crate::functions::call::Inputs;
use crate::functions::{Argument, Call, Overload};

/// The name of the function that keeps some decimals of a time's seconds.
pub const ROUND: &str = "round seconds";

pub(super) fn overloads() -> Vec<Overload> {
    let for_type = |t: SqlType| {
        [
            Overload::new("overlaps", vec![t.clone(); 4], Boolean, overlaps),
            Overload::new(ROUND, [t.clone(), Integer], t, |call| {
                call.map(|(time_us, decimals): (i64, i32)| round(time_us, decimals as u8, call.result))
            }),
        ]
    };
    [Time, Timestamp, TimestampTz].into_iter().flat_map(for_type).collect()
}

/// A column of `sql_type`, with at most `decimals` in its seconds.
pub fn round_seconds(array: ArrayRef, decimals: u8, sql_type: &SqlType) -> Result<ArrayRef> {
    let rows = array.len();
    let arguments = [Argument { array, constant: false }];
    Call::new(&arguments, rows, sql_type, Zone::UTC).map(|time_us: i64| round(time_us, decimals, sql_type))
}

/// PostgreSQL rounds halves away from its own epoch.
fn round(time_us: i64, decimals: u8, sql_type: &SqlType) -> Result<i64> {
    let origin_us = if *sql_type == Time { 0 } else { BINARY_EPOCH_DAYS * DAY_US };
    let unit_us = POWERS_OF_TEN[6usize.saturating_sub(decimals.into())];
    check_timestamp((divide_rounding((time_us - origin_us).into(), unit_us) * unit_us) as i64 + origin_us)
}

fn overlaps(call: &Call<'_>) -> Result<ArrayRef> {
    let readers = <(i64, i64, i64, i64)>::readers(call.arguments);
    let test = |row| {
        let times: [i64; 4] = <(i64, i64, i64, i64)>::read(&readers, row).into();
        let known = |index: usize| (!call.arguments[index].is_null(row)).then_some(times[index]);
        // A period starts at the earlier of its ends, or at the only one that is known.
        let period = |first| match (known(first), known(first + 1)) {
            (Some(a), Some(b)) => Some((a.min(b), Some(a.max(b)))),
            (a, b) => Some((a.or(b)?, None)),
        };
        let (a, b) = (period(0)?, period(2)?);
        let ((start, end), (later_start, later_end)) = (a.min(b), a.max(b));
        if start == later_start {
            return end.and(later_end).map(|_| true);
        }
        if later_start < end? { Some(true) } else { later_end.map(|_| false) }
    };
    Ok(Arc::new((0..call.rows).map(test).collect::<BooleanArray>()))
}
