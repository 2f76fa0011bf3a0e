//! TUMBLE, HOP and CUMULATE where a query needs each row in each of its windows. A plain windowed aggregate
//! does not: it goes by slices. A row with no time is in no window.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, SchemaRef, TimestampMicrosecondType};

use super::{Operator, Output, Port};
use crate::data::{BATCH_ROWS, Changes, batch_of};
use crate::error::Result;
use crate::plan::Window;

pub struct Assign {
    pub time: usize,
    pub window: Window,
    pub output: SchemaRef,
}

/// The `window_start` and `window_end` columns.
pub fn window_columns(starts: Vec<i64>, window: &Window, data_type: &DataType) -> [ArrayRef; 2] {
    let (mut edges, mut last) = ([(); 2].map(|()| Vec::with_capacity(starts.len())), None);
    for start in starts {
        let (_, [first, end]) =
            *last.insert(last.filter(|(it, _)| *it == start).unwrap_or_else(|| (start, window.edges(start))));
        edges[0].push(first);
        edges[1].push(end);
    }
    time_columns(edges, data_type)
}

pub fn time_columns(edges: [Vec<i64>; 2], data_type: &DataType) -> [ArrayRef; 2] {
    edges.map(|times| Arc::new(TimestampMicrosecondArray::from(times).with_data_type(data_type.clone())) as _)
}

impl Operator for Assign {
    fn push(&mut self, _: Port, input: Changes, out: &mut Output) -> Result<()> {
        let times = input.rows.column(self.time);
        let rows = times.as_primitive::<TimestampMicrosecondType>().iter().zip(0u32..);
        let mut pairs = rows
            .filter_map(|(time, row)| Some((time?, row)))
            .flat_map(|(time, row)| self.window.starts(time).map(move |start| (row, start)))
            .peekable();
        while pairs.peek().is_some() {
            let (rows, starts): (Vec<u32>, Vec<i64>) = pairs.by_ref().take(BATCH_ROWS.max(input.len())).unzip();
            let one_each = self.window.is_tumbling() && rows.len() == input.len();
            let repeated = if one_each { input.clone() } else { input.take(rows)? };
            let edges = window_columns(starts, &self.window, times.data_type());
            let columns = repeated.rows.columns().iter().cloned().chain(edges).collect();
            out.push(repeated.with_rows(batch_of(&self.output, columns, repeated.len())?));
        }
        Ok(())
    }
}
