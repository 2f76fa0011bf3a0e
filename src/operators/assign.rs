//! TUMBLE, HOP and CUMULATE where a query needs each row in each of its windows. A plain windowed aggregate
//! does not: it goes by slices. A row with no time is in no window.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, SchemaRef, TimestampMicrosecondType};

use super::{Operator, Output, Port};
use crate::data::size::rows_to_repeat;
use crate::data::{Changes, batch_of};
use crate::error::Result;
use crate::plan::Window;

pub struct Assign {
    pub time: usize,
    pub window: Window,
    pub output: SchemaRef,
    pub rest: Option<Rest>,
}

/// A batch that is partly done.
pub struct Rest {
    input: Changes,
    batch_rows: usize,
    /// A row, and which of its windows.
    next: (usize, usize),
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
        let batch_rows = if self.window.is_tumbling() { usize::MAX } else { rows_to_repeat(&input.rows) };
        self.rest = Some(Rest { input, batch_rows, next: (0, 0) });
        self.resume(out)
    }

    fn resume(&mut self, out: &mut Output) -> Result<()> {
        let Some(rest) = self.rest.take() else { return Ok(()) };
        let (Rest { input, batch_rows, next: (first, done) }, window) = (&rest, self.window);
        let times = input.rows.column(self.time).as_primitive::<TimestampMicrosecondType>();
        let of_row = |row: usize| {
            let starts = window.starts(times.value(row)).enumerate().skip(if row == *first { *done } else { 0 });
            starts.map(move |(at, start)| (row, at, start))
        };
        let mut all = (*first..input.len()).filter(|row| times.is_valid(*row)).flat_map(of_row);
        let (rows, starts): (Vec<u32>, Vec<i64>) =
            all.by_ref().take(*batch_rows).map(|(row, _, start)| (row as u32, start)).unzip();
        let next = all.next().map(|(row, at, _)| (row, at));
        drop(all);

        let one_each = window.is_tumbling() && rows.len() == input.len();
        let repeated = if one_each { input.clone() } else { input.take(rows)? };
        let edges = window_columns(starts, &window, times.data_type());
        let columns = repeated.rows.columns().iter().cloned().chain(edges).collect();
        out.push(repeated.with_rows(batch_of(&self.output, columns, repeated.len())?));
        (self.rest, out.unfinished) = (next.map(|next| Rest { next, ..rest }), next.is_some());
        Ok(())
    }
}
