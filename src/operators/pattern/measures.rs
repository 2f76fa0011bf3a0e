//! MEASURES: the rows that matches show. One on which a measure fails is left out, and reported.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;

use super::lot::{Lot, Match};
use super::terms::{Formulas, Point, Terms, accumulator};
use crate::data::{BATCH_ROWS, Changes, Strings, batch_of};
use crate::error::Result;
use crate::functions::aggregates::{Move, Slot, evaluate_each};
use crate::functions::rows::{Failures, evaluate};
use crate::operators::Output;
use crate::operators::map::succeeded;
use crate::plan::{Shown, Term, Total};

pub struct Measures {
    outputs: Formulas,
    schema: SchemaRef,
}

impl Measures {
    pub fn new(terms: &Terms, schema: SchemaRef) -> Result<Self> {
        Ok(Self { outputs: terms.compile(&terms.pattern.outputs)?, schema })
    }

    /// Takes as many of the lot's matches as have about a batch of rows.
    pub fn show(&self, terms: &Terms, lot: &mut Lot, out: &mut Output) -> Result<()> {
        let (mut matches, mut rows) = (Vec::<Match>::new(), 0);
        while let Some(next) = lot.matches.pop_front_if(|_| rows < BATCH_ROWS) {
            rows += next.found.len().max(1) as usize;
            matches.push(next);
        }
        let (mut points, mut numbers) = (Vec::new(), Vec::new());
        for Match { first, number, found } in &matches {
            let least = match terms.pattern.shown {
                Shown::OneRow => found.len(),
                Shown::AllRows { empty_matches: true } => found.len().min(1),
                Shown::AllRows { empty_matches: false } => 1,
            };
            points.extend((least..=found.len()).map(|len| Point { partial: found, len, first: *first }));
            numbers.resize(points.len(), *number);
        }
        if points.is_empty() {
            return Ok(());
        }

        let mut failures = Failures::new();
        let batch = self.outputs.batch(points.len(), |term| match &terms.pattern.terms[term] {
            Term::Cell(cell) => terms.cell(&lot.rows, cell, &points),
            Term::Total(total) => totals(terms, &lot.rows, (term, total), &points, &mut failures),
            Term::MatchNumber => Ok(Arc::new(Int64Array::from(numbers.clone()))),
        })?;
        let mut columns = Vec::new();
        for expr in &self.outputs.exprs {
            let (column, failed) = evaluate(expr, &batch);
            columns.push(column);
            failures.extend(failed);
        }
        let shown = Changes::inserts(batch_of(&self.schema, columns, points.len())?);
        out.push(if failures.is_empty() { shown } else { shown.filter(&succeeded(&mut failures, points.len()))? });
        failures.into_iter().try_for_each(|(point, error)| {
            let Point { partial, len, .. } = points[point];
            terms.fail_row(lot.rows.get(partial.start + len.saturating_sub(1) as usize), error, out)
        })
    }
}

/// An aggregate at each point. Each row is added once, to the first point that has it, and each point to the next.
fn totals(
    terms: &Terms,
    rows: &Strings,
    (term, total): (usize, &Total),
    points: &[Point],
    failures: &mut Failures,
) -> Result<ArrayRef> {
    let (mut slot_of, mut added, mut moves) = (Vec::<Slot>::new(), Vec::new(), Vec::new());
    let mut slots = 0;
    for same in points.chunk_by(|a, b| std::ptr::eq(a.partial, b.partial)) {
        let (partial, is_running) = (same[0].partial, same.len() > 1 && !total.among.is_final);
        let slot = |offset: u32| if is_running { slots + offset } else { slots };
        let spot = |offset: u32| (partial.start + offset as usize, partial.variable_at(offset));
        added.extend(partial.stretches(total.among.variable, partial.len()).flatten().map(|it| (slot(it), spot(it))));
        slot_of.extend((0..same.len() as u32).map(slot));
        let end = slot(same.len() as u32 - 1) + 1;
        moves.extend((slots + 1..end).map(|to| Move::Add { to, from: to - 1 }));
        slots = end;
    }
    let mut accumulator = accumulator(total, slots as usize)?;
    let mut failed = terms.add(rows, term, &mut *accumulator, &added)?;
    accumulator.apply(&moves);
    let (values, overflows) = evaluate_each(&*accumulator, &Vec::from_iter(0..slots), &terms.data_type(term)?);

    // The points of a match are wrong from the first that lacks a value.
    failed.dedup_by(|later, earlier| {
        let of = |slot: usize| points[slot_of.partition_point(|it| (*it as usize) < slot)].partial;
        std::ptr::eq(of(later.0), of(earlier.0))
    });
    for ((slot, error), spreads) in
        failed.into_iter().map(|it| (it, true)).chain(overflows.into_iter().map(|it| (it, false)))
    {
        let first = slot_of.partition_point(|it| (*it as usize) < slot);
        let is_wrong = |point: &usize| {
            slot_of[*point] as usize == slot || (spreads && std::ptr::eq(points[*point].partial, points[first].partial))
        };
        failures.extend((first..points.len()).take_while(is_wrong).map(|point| (point, error.clone())));
    }
    Ok(take(&values, &UInt32Array::from(slot_of), None)?)
}
