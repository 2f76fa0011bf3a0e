//! Skips rows of a stream, as the step's directive says; or, for a repair, passes on just those that were skipped.
//!
//! A row on which `keep` or a key fails is kept, so that the view fails as it would have.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Int64Type, SchemaRef, TimestampMicrosecondType};
use datafusion::physical_expr::PhysicalExpr;

use super::{Operator, Output, Port};
use crate::data::{Changes, Keys, batch_of, canonical};
use crate::error::Result;
use crate::functions::rows;
use crate::plan::{self, Directive, Loss, Reach, RelationId, lot, weight_of};

pub struct Shed {
    keep: Option<Arc<dyn PhysicalExpr>>,
    keys: Option<Vec<Arc<dyn PhysicalExpr>>>,
    pub is_weighted: bool,
    time: Option<(usize, Reach)>,
    output: SchemaRef,
    view: RelationId,
    directive: Option<Arc<Directive>>,
}

/// Which rows of a batch are kept, and the loss in force for each.
pub struct Choice {
    pub kept: BooleanArray,
    losses: Vec<Loss>,
}

impl Choice {
    pub fn weight(&self, row: usize) -> i64 {
        weight_of(self.losses[row])
    }
}

/// What became of a batch in one view.
pub struct Tally {
    pub view: RelationId,
    pub kept_rows: u64,
    /// By gap.
    pub shed_rows: Vec<(i64, u64)>,
    /// The part of the operator's time that the view would save by keeping none.
    pub busy_share: f64,
}

/// Rows that are added, with any `weights` also as their first column.
pub fn weighted(schema: &SchemaRef, rows: &Changes, weights: Option<Vec<i64>>) -> Result<Changes> {
    let first = weights.iter().map(|weights| Arc::new(Int64Array::from(weights.clone())) as ArrayRef);
    let rows = batch_of(schema, first.chain(rows.rows.columns().iter().cloned()).collect(), rows.len())?;
    Ok(match weights {
        Some(weights) => Changes::weighted(rows, weights),
        None => Changes::inserts(rows),
    })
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
            view: 0,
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

    /// None if it keeps every row.
    pub fn choose(&self, input: &Changes) -> Option<Choice> {
        let (losses, lots) = self.draw(input, self.directive.as_ref().filter(|directive| directive.loss > 0)?);
        Some(Choice { kept: BooleanBuffer::collect_bool(lots.len(), |row| lots[row] >= losses[row]).into(), losses })
    }

    /// Outputs the `chosen` rows. With a `choice`, each stands for those that its loss skips.
    pub fn emit(&self, input: &Changes, chosen: Option<&BooleanArray>, choice: Option<&Choice>) -> Result<Changes> {
        let width = self.output.fields().len() - usize::from(self.is_weighted);
        let rows = Changes::inserts(input.rows.project(&Vec::from_iter(0..width))?);
        let rows = chosen.map_or_else(|| Ok(rows.clone()), |chosen| rows.filter(chosen))?;
        let weights = self.is_weighted.then(|| match chosen.zip(choice) {
            Some((chosen, choice)) => chosen.values().set_indices().map(|row| choice.weight(row)).collect(),
            None => vec![1; rows.len()],
        });
        weighted(&self.output, &rows, weights)
    }

    pub fn tally(&self, input: &Changes, choice: Option<&Choice>, busy_share: f64) -> Tally {
        let kept_rows = choice.map_or(input.len(), |choice| choice.kept.true_count()) as u64;
        let skipped = |(choice, directive): (&Choice, &Arc<Directive>)| self.skipped(input, &choice.kept, directive);
        let shed_rows = choice.zip(self.directive.as_ref()).map(skipped).unwrap_or_default();
        Tally { view: self.view, kept_rows, shed_rows, busy_share }
    }

    fn skipped(&self, input: &Changes, kept: &BooleanArray, directive: &Directive) -> Vec<(i64, u64)> {
        let Some((times, windowed)) = self.times(input).zip(directive.shedding.windowed.as_ref()) else {
            return vec![(directive.gap, kept.false_count() as u64)];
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
        counts.into_iter().filter(|(_, count)| *count > 0).collect()
    }
}

impl Operator for Shed {
    fn push(&mut self, _: Port, input: Changes, out: &mut Output) -> Result<()> {
        let choice = self.choose(&input);
        let restores = self.directive.as_ref().and_then(|directive| directive.restores.as_ref());
        let Some((choice, range)) = choice.as_ref().zip(restores) else {
            out.tallies.push(self.tally(&input, choice.as_ref(), 0.0));
            return self.emit(&input, choice.as_ref().map(|it| &it.kept), choice.as_ref()).map(|kept| out.push(kept));
        };
        let is_sampled = |(at, loss): (_, &Loss)| *loss > 0 && range.contains(&at);
        let sampled = BooleanBuffer::from_iter(places(&input).zip(&choice.losses).map(is_sampled));
        // The rows that stood in for others go back to standing for themselves.
        let missing = if self.is_weighted { sampled.clone() } else { &sampled & &!choice.kept.values() };
        out.push(self.emit(&input, Some(&missing.into()), None)?);
        if self.is_weighted {
            let standing_in = (&sampled & choice.kept.values()).into();
            out.push(self.emit(&input, Some(&standing_in), Some(choice))?.negated());
        }
        let kept_rows = out.changes.iter().map(|changes| changes.len() as u64).sum();
        out.tallies.push(Tally { view: self.view, kept_rows, shed_rows: Vec::new(), busy_share: 0.0 });
        Ok(())
    }

    fn waits_for_end(&self) -> bool {
        false
    }

    fn direct(&mut self, view: RelationId, directive: Option<&Arc<Directive>>) {
        (self.view, self.directive) = (view, directive.cloned());
    }
}
