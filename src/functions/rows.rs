//! Evaluation that tells which rows fail.
//!
//! Kernels fail a batch as a whole. A batch that fails is cut in halves until the failing rows stand
//! alone, so good rows cost nothing extra, and a row's outcome never depends on the rows beside it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, filter_record_batch};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use super::allowance;
use super::lazy::Lazy;
use crate::error::{Error, Result};

/// Rows that failed, in order, each with its error.
pub type Failures = Vec<(usize, Error)>;

/// The value of `expr` for each row, or NULL where it fails.
pub fn evaluate(expr: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> (ArrayRef, Failures) {
    evaluate_in_parts(expr, batch, 2, || expr.data_type(batch.schema_ref()).unwrap_or(DataType::Null))
}

fn evaluate_in_parts(
    expr: &Arc<dyn PhysicalExpr>,
    batch: &RecordBatch,
    parts: usize,
    data_type: impl FnOnce() -> DataType,
) -> (ArrayRef, Failures) {
    let attempt = |rows: &RecordBatch| allowance::spread(expr.evaluate(rows)?, rows.num_rows());
    attempt(batch).map(|array| (array, Vec::new())).unwrap_or_else(|error| {
        isolate_in_parts(batch.num_rows(), parts, &data_type(), error, &|start, length| {
            attempt(&batch.slice(start, length))
        })
    })
}

/// Finds the rows at fault, once `attempt(0, rows)` has failed with `error`.
pub fn isolate(
    rows: usize,
    data_type: &DataType,
    error: Error,
    attempt: &dyn Fn(usize, usize) -> Result<ArrayRef>,
) -> (ArrayRef, Failures) {
    isolate_in_parts(rows, 2, data_type, error, attempt)
}

fn isolate_in_parts(
    rows: usize,
    parts: usize,
    data_type: &DataType,
    error: Error,
    attempt: &dyn Fn(usize, usize) -> Result<ArrayRef>,
) -> (ArrayRef, Failures) {
    let null = new_null_array(data_type, 1);
    let (mut pieces, mut failures) = (vec![null.slice(0, 0)], Vec::new());
    let mut pending = vec![(0, rows, Some(error))];
    while let Some((start, length, known)) = pending.pop() {
        if let Some(refusal) = allowance::refusal() {
            return (new_null_array(data_type, rows), (0..rows).map(|row| (row, refusal.clone())).collect());
        }
        match known.map_or_else(|| attempt(start, length), Err) {
            Ok(piece) => pieces.push(piece),
            Err(_) if length == 0 => {}
            Err(error) if length == 1 => {
                pieces.push(null.clone());
                failures.push((start, error));
            }
            Err(_) => {
                let part = length.div_ceil(parts);
                pending.extend((0..length).step_by(part).rev().map(|at| (start + at, part.min(length - at), None)));
            }
        }
    }
    let whole = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    drop(pieces);
    match whole.map_err(Error::from).and_then(allowance::count) {
        Ok(array) => (array, failures),
        Err(error) => (new_null_array(data_type, rows), (0..rows).map(|row| (row, error.clone())).collect()),
    }
}

/// The rows that pass every conjunct, and those that fail one and that no other rejects.
pub fn select(conjuncts: &[Arc<dyn PhysicalExpr>], batch: &RecordBatch) -> (BooleanArray, Failures) {
    let verdict = decide(conjuncts, batch, |values| match values.nulls() {
        Some(nulls) => values.values() & nulls.inner(),
        None => values.values().clone(),
    });
    (BooleanArray::new(&verdict.open & &!&verdict.unknown, None), verdict.failures)
}

/// The outcome of operands of which any one can decide a row.
pub(super) struct Verdict {
    /// Rows that no operand decided.
    pub open: BooleanBuffer,
    /// Rows for which an operand was NULL or failed.
    pub unknown: BooleanBuffer,
    /// The first failure of each open row.
    pub failures: Failures,
}

/// Evaluates `operands` until every row is decided. `leaves_open` tells which rows an operand's values do not decide.
pub(super) fn decide(
    operands: &[Arc<dyn PhysicalExpr>],
    batch: &RecordBatch,
    leaves_open: impl Fn(&BooleanArray) -> BooleanBuffer,
) -> Verdict {
    let rows = batch.num_rows();
    let (mut open, mut unknown) = (BooleanBuffer::new_set(rows), BooleanBuffer::new_unset(rows));
    let mut postponed = Vec::new();
    for operand in operands {
        if open.count_set_bits() == 0 {
            break;
        }
        // An operand with connectives of its own tries again within itself. It gets one attempt and then single
        // rows, so that the retries of one level are not multiplied by those of the next.
        if operand.exists(|node| Ok(node.is::<Lazy>())).unwrap_or(true) {
            postponed.push((operand, usize::MAX));
            continue;
        }
        let reads_text = |node: &Arc<dyn PhysicalExpr>| {
            let is_text = |it: &&Arc<dyn PhysicalExpr>| it.data_type(batch.schema_ref()).is_ok_and(|it| it.is_string());
            Ok(node.is::<ScalarFunctionExpr>() && node.children().iter().any(is_text))
        };
        // Copying the rows that are open costs less than such a function of the others.
        if 4 * open.count_set_bits() <= 3 * rows && operand.exists(reads_text).unwrap_or(false) {
            postponed.push((operand, 2));
            continue;
        }
        let Ok(values) = operand.evaluate(batch).and_then(|value| value.into_array(rows)) else {
            postponed.push((operand, 2));
            continue;
        };
        open = &open & &leaves_open(values.as_boolean());
        if let Some(nulls) = values.nulls() {
            unknown = &unknown | &!nulls.inner();
        }
    }

    // Usually another operand guards the one that failed, which then succeeds on the rows that are left.
    let mut failures = Failures::new();
    for (operand, parts) in postponed {
        let left: Vec<usize> = open.set_indices().collect();
        if left.is_empty() {
            break;
        }
        let (values, errors) = match filter_record_batch(batch, &BooleanArray::new(open.clone(), None)) {
            // The operand cannot be asked for its type: a CASE tries its conditions on a batch with no columns.
            Ok(batch) => evaluate_in_parts(operand, &batch, parts, || DataType::Boolean),
            Err(error) => {
                let error = Error::from(error);
                (new_null_array(&DataType::Boolean, left.len()), (0..left.len()).map(|i| (i, error.clone())).collect())
            }
        };
        let stays = leaves_open(values.as_boolean());
        let kept = stays.set_indices().chain(errors.iter().map(|(index, _)| *index));
        open = bitmap(rows, kept.map(|index| left[index]));
        unknown = &unknown
            | &bitmap(
                rows,
                values
                    .nulls()
                    .iter()
                    .flat_map(|nulls| nulls.iter().zip(&left))
                    .filter(|(valid, _)| !valid)
                    .map(|(_, row)| *row),
            );
        failures.extend(errors.into_iter().map(|(index, error)| (left[index], error)));
    }
    failures.retain(|(row, _)| open.value(*row));
    failures.sort_by_key(|(row, _)| *row);
    failures.dedup_by_key(|(row, _)| *row);
    Verdict { open, unknown, failures }
}

fn bitmap(rows: usize, set: impl Iterator<Item = usize>) -> BooleanBuffer {
    let mut bits = BooleanBufferBuilder::new(rows);
    bits.append_n(rows, false);
    set.for_each(|row| bits.set_bit(row, true));
    bits.finish()
}
