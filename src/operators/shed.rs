//! Skips rows of a stream, as the step's directive says; or, for a repair, passes on just those that were skipped.
//!
//! A row on which `keep` or a key fails is kept, so that the view fails as it would have.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::datatypes::{Int64Type, SchemaRef, TimestampMicrosecondType};
use datafusion::physical_expr::PhysicalExpr;

use super::{Operator, Output, Port};
use crate::data::{Changes, Keys, batch_of, canonical};
use crate::error::Result;
use crate::functions::rows;
use crate::plan::{self, Directive, Loss, Reach, lot, weight_of};

pub struct Shed {
    keep: Option<Arc<dyn PhysicalExpr>>,
    keys: Option<Vec<Arc<dyn PhysicalExpr>>>,
    is_weighted: bool,
    time: Option<(usize, Reach)>,
    output: SchemaRef,
    directive: Option<Arc<Directive>>,
}

/// Each row's position, and its number in it.
fn places(input: &Changes) -> impl Iterator<Item = (u64, u32)> {
    let column = |back: usize| input.rows.column(input.rows.num_columns() - back).as_primitive::<Int64Type>().values();
    column(2).iter().zip(column(1)).map(|(position, row)| (*position as u64, *row as u32))
}

impl Shed {
    pub fn new(shed: &plan::Shed, input: &SchemaRef, output: SchemaRef) -> Result<Self> {
        let compile = |keys: &Vec<plan::Scalar>| keys.iter().map(|key| key.compile(input)).collect();
        Ok(Self {
            keep: shed.keep.as_ref().map(|keep| keep.compile(input)).transpose()?,
            keys: shed.keys.as_ref().map(compile).transpose()?,
            is_weighted: shed.is_weighted,
            time: shed.time,
            output,
            directive: None,
        })
    }

    fn times<'a>(&self, input: &'a Changes) -> Option<&'a [i64]> {
        Some(input.rows.column(self.time?.0).as_primitive::<TimestampMicrosecondType>().values())
    }

    /// The loss in force for each row, and its lot.
    fn draw(&self, input: &Changes, directive: &Directive) -> (Vec<Loss>, Vec<Loss>) {
        let (mut losses, times) = (vec![directive.loss; input.len()], self.times(input));
        if let Some(((times, (_, reach)), windowed)) = times.zip(self.time).zip(directive.shedding.windowed.as_ref()) {
            let (window, mut known, mut last) = (&windowed.window, BTreeMap::new(), (0..0, 0));
            for (loss, time) in losses.iter_mut().zip(times) {
                if !last.0.contains(time) {
                    let starts = reach.windows(window, *time..=*time);
                    let (first, end) = (*starts.start(), *starts.end());
                    let least = *known.entry((first, end)).or_insert_with(|| directive.marks.least(window, starts));
                    let until = (first + window.size_us + reach.before_us).min(end + window.slide_us - reach.after_us);
                    last = (*time..until, least);
                }
                *loss = last.1.min(*loss);
            }
        }
        if let Some(keep) = &self.keep {
            let (passed, failures) = rows::evaluate(keep, &input.rows);
            losses.iter_mut().zip(passed.as_boolean()).filter(|(_, it)| *it == Some(true)).for_each(|it| *it.0 = 0);
            failures.iter().for_each(|(row, _)| losses[*row] = 0);
        }
        let Some(keys) = &self.keys else {
            return (losses, places(input).map(|(position, row)| lot(position << 32 ^ u64::from(row))).collect());
        };
        let mut evaluate = |key| {
            let (values, failures) = rows::evaluate(key, &input.rows);
            failures.iter().for_each(|(row, _)| losses[*row] = 0);
            canonical(&values)
        };
        let keys = Keys::new(&keys.iter().map(&mut evaluate).collect::<Vec<_>>(), input.len());
        let time = |row: usize| times.map_or(0, |times| times[row]);
        (losses, keys.iter().enumerate().map(|(row, key)| directive.shedding.lot_of_key(key, time(row))).collect())
    }

    /// Outputs the `chosen` rows. With `losses`, each stands for those that its loss skips.
    fn emit(&self, input: &Changes, chosen: Option<&BooleanArray>, losses: Option<&[Loss]>) -> Result<Changes> {
        let width = self.output.fields().len() - usize::from(self.is_weighted);
        let rows = Changes::inserts(input.rows.project(&Vec::from_iter(0..width))?);
        let rows = chosen.map_or_else(|| Ok(rows.clone()), |chosen| rows.filter(chosen))?;
        let mut columns = rows.rows.columns().to_vec();
        if !self.is_weighted {
            return Ok(Changes::inserts(batch_of(&self.output, columns, rows.len())?));
        }
        let weights = match chosen.zip(losses) {
            Some((chosen, losses)) => chosen.values().set_indices().map(|row| weight_of(losses[row])).collect(),
            None => vec![1; rows.len()],
        };
        columns.insert(0, Arc::new(Int64Array::from(weights.clone())) as ArrayRef);
        Ok(Changes::weighted(batch_of(&self.output, columns, rows.len())?, weights))
    }

    fn count_skipped(&self, input: &Changes, kept: &BooleanArray, directive: &Directive, out: &mut Output) {
        let Some((times, windowed)) = self.times(input).zip(directive.shedding.windowed.as_ref()) else {
            return out.shed_rows.push((directive.gap, kept.false_count() as u64));
        };
        let (mut counts, mut run) = (BTreeMap::<i64, u64>::new(), (0..0, 0));
        for time in (!kept.values()).set_indices().map(|row| times[row]) {
            if !run.0.contains(&time) {
                let start = windowed.window.last_start(time);
                let (window, count) = std::mem::replace(&mut run, (start..start + windowed.window.slide_us, 0));
                *counts.entry(window.start).or_default() += count;
            }
            run.1 += 1;
        }
        *counts.entry(run.0.start).or_default() += run.1;
        out.shed_rows.extend(counts.into_iter().filter(|(_, count)| *count > 0));
    }
}

impl Operator for Shed {
    fn push(&mut self, _: Port, input: Changes, out: &mut Output) -> Result<()> {
        let Some(directive) = self.directive.as_ref().filter(|directive| directive.loss > 0) else {
            return self.emit(&input, None, None).map(|all| out.push(all));
        };
        let (losses, lots) = self.draw(&input, directive);
        let where_is = |test: &dyn Fn(usize) -> bool| BooleanArray::from(Vec::from_iter((0..input.len()).map(test)));
        let Some(range) = &directive.restores else {
            let kept = BooleanArray::from(Vec::from_iter(lots.iter().zip(&losses).map(|(lot, loss)| lot >= loss)));
            self.count_skipped(&input, &kept, directive, out);
            return self.emit(&input, Some(&kept), Some(&losses)).map(|kept| out.push(kept));
        };
        let sampled = Vec::from_iter(places(&input).zip(&losses).map(|(at, loss)| *loss > 0 && range.contains(&at)));
        // The rows that stood in for others go back to standing for themselves.
        let missing = where_is(&|row| sampled[row] && (self.is_weighted || lots[row] < losses[row]));
        out.push(self.emit(&input, Some(&missing), None)?);
        if self.is_weighted {
            let standing_in = where_is(&|row| sampled[row] && lots[row] >= losses[row]);
            out.push(self.emit(&input, Some(&standing_in), Some(&losses))?.negated());
        }
        Ok(())
    }

    fn waits_for_end(&self) -> bool {
        false
    }

    fn direct(&mut self, directive: Option<&Arc<Directive>>) {
        self.directive = directive.cloned();
    }
}
