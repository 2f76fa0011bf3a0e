//! What a commit's rows will cost a view, when it has lately seen only far smaller ones.
//!
//! A small commit's time is mostly overhead, and says nothing of a large one. So before that is logged, a few of its rows
//! go through the view's first Maps, against the clock. Later operators are left out, so this is never too high by much.

use std::time::{Duration, Instant};

use super::record::Write;
use crate::data::{Changes, schema_of};
use crate::error::Result;
use crate::operators::{Map, Operator, Output, weighted};
use crate::plan::{Node, Operation, Plan};

/// The first slice only warms up. Each is four times the last, until one takes long enough to go by.
const SLICE_ROWS: [usize; 4] = [8, 32, 128, 512];
const LONG_ENOUGH: Duration = Duration::from_micros(500);

/// The seconds that all of `write` would take on one worker.
pub fn seconds(plan: &Plan, write: &Write) -> Result<f64> {
    let row_s: Result<f64> = plan.nodes.iter().map(|node| row_s(plan, node, write)).sum();
    Ok(row_s? * write.stamp.commit.rows as f64)
}

fn row_s(plan: &Plan, node: &Node, write: &Write) -> Result<f64> {
    let Operation::Map { conditions, outputs } = &node.operation else { return Ok(0.0) };
    let Node { operation: Operation::Shed(shed), inputs, columns, .. } = plan.node(node.inputs[0]) else {
        return Ok(0.0);
    };
    let Operation::Scan { relation, fields } = &plan.node(inputs[0]).operation else { return Ok(0.0) };
    let is_due = *relation == write.definition.id && conditions.iter().chain(outputs).any(|it| it.is_costly());
    let Some(chunk) = write.rows.chunks().iter().max_by_key(|chunk| chunk.rows()).filter(|_| is_due) else {
        return Ok(0.0);
    };
    let fields = &fields[..columns.len() - usize::from(shed.is_weighted)];
    let rows = chunk.committed(&write.stamp.commit).load(write.definition.shape(), fields)?;
    let (input, mut row_s) = (schema_of(columns), 0.0);
    let mut map = Map::new(conditions, outputs, input.clone(), schema_of(&node.columns))?;
    for (turn, count) in SLICE_ROWS.into_iter().enumerate().take_while(|(_, count)| *count <= rows.len()) {
        let slice: Changes = rows.take((0..count).map(|row| (row * rows.len() / count) as u32).collect())?;
        let (slice, started) = (weighted(&input, &slice, shed.is_weighted.then(|| vec![1; count]))?, Instant::now());
        map.push(0, slice, &mut Output::default())?;
        if turn > 0 {
            row_s = started.elapsed().as_secs_f64() / count as f64;
        }
        if row_s * count as f64 > LONG_ENOUGH.as_secs_f64() {
            break;
        }
    }
    Ok(row_s)
}
