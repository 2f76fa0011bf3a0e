//! Rows and times as messages show them.

use std::sync::Arc;

use arrow::array::{ArrayRef, IntervalMonthDayNanoArray, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, IntervalMonthDayNano};

use super::calendar::DAY_US;
use super::{Zone, clip, display_value};

/// The column that orders rows for COUNT_WINDOW. Its values depend on batches, so no message shows it.
pub const ARRIVAL: &str = "arrival#";

/// `1, null, abc`, with long values cut short.
pub fn display_row(columns: &[ArrayRef], row: usize, zone: Zone) -> String {
    let value =
        |column: &ArrayRef| display_value(column, row, zone).map_or("null".into(), |text| clip(&text).into_owned());
    columns.iter().map(value).collect::<Vec<_>>().join(", ")
}

/// `(id, n)=(2, 0)`.
pub fn display_named_row(rows: &RecordBatch, row: usize, zone: Zone) -> String {
    let columns = rows.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(rows.columns().to_vec());
    let (names, columns): (Vec<_>, Vec<_>) = columns.filter(|(name, _)| *name != ARRIVAL).unzip();
    format!("({})=({})", names.join(", "), display_row(&columns, row, zone))
}

/// As a value of `data_type`, which is one of the timestamps.
pub fn display_time(time_us: i64, data_type: &DataType, zone: Zone) -> String {
    let time = TimestampMicrosecondArray::from(vec![time_us]).with_data_type(data_type.clone());
    display_value(&time, 0, zone).unwrap_or_default()
}

pub fn display_span(span_us: i64) -> String {
    let interval = IntervalMonthDayNano::new(0, (span_us / DAY_US) as i32, span_us % DAY_US * 1000);
    let array: ArrayRef = Arc::new(IntervalMonthDayNanoArray::from(vec![interval]));
    display_value(&array, 0, Zone::UTC).unwrap_or_default()
}
