//! A filter whose conditions read `now()`: rows come and go as time passes.
//!
//! State: each row whose verdict can still change, with its weight, under the next instant at which it can.
//! Those instants follow from the row alone, so a retraction finds its entry, and an entry's verdict so far is
//! the one for the microsecond before its instant. The state therefore needs no record of the time it stands at.
//! Cost: a row is evaluated when it arrives, and again at each of its instants.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, TimestampMicrosecondArray};
use arrow::datatypes::{Date32Type, Field, Schema, SchemaRef, TimestampMicrosecondType};
use datafusion::physical_expr::PhysicalExpr;

use super::agenda::Agenda;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::calendar::DAY_US;
use crate::data::{Changes, SqlType, UTC, batch_of};
use crate::error::Result;
use crate::functions::rows;
use crate::plan::{Crossing, Scalar};
use crate::state::Store;

pub struct Temporal {
    /// Over a row and then the time.
    conditions: Vec<Arc<dyn PhysicalExpr>>,
    /// Each with its bound.
    crossings: Vec<(Crossing, Arc<dyn PhysicalExpr>)>,
    schema: SchemaRef,
    with_time: SchemaRef,
    agenda: Agenda,
    now_us: i64,
}

fn microseconds(bounds: &ArrayRef) -> TimestampMicrosecondArray {
    match bounds.as_primitive_opt::<Date32Type>() {
        Some(days) => days.unary(|days| i64::from(days).saturating_mul(DAY_US)),
        None => bounds.as_primitive::<TimestampMicrosecondType>().clone(),
    }
}

impl Temporal {
    pub fn new(conditions: &[Scalar], key: &[usize], schema: SchemaRef, start: &Start) -> Result<Self> {
        let time = Arc::new(Field::new("now", SqlType::TimestampTz.arrow(), true));
        let with_time = Arc::new(Schema::new(schema.fields().iter().cloned().chain([time]).collect::<Vec<_>>()));
        let compile = |condition: &Scalar| condition.with_now_in(schema.fields().len()).compile(&with_time);
        let with_bound = |crossing: Crossing| crossing.bound.compile(&schema).map(|bound| (crossing, bound));
        Ok(Self {
            conditions: conditions.iter().map(compile).collect::<Result<_>>()?,
            crossings: Crossing::all_in(conditions)?.into_iter().map(with_bound).collect::<Result<_>>()?,
            agenda: Agenda::new(key, schema.clone(), (start.store)(0)),
            schema,
            with_time,
            now_us: i64::MIN,
        })
    }

    /// Which rows pass, each at its own time. Those that fail are reported with their weights times `sign`.
    fn verdicts(&self, changes: &Changes, times_us: Vec<i64>, sign: i64, out: &mut Output) -> Result<BooleanArray> {
        let (columns, times) = (changes.rows.columns(), TimestampMicrosecondArray::from(times_us).with_timezone(UTC));
        let timed = columns.iter().cloned().chain([Arc::new(times) as ArrayRef]).collect();
        let (passed, failures) = rows::select(&self.conditions, &batch_of(&self.with_time, timed, changes.len())?);
        out.fail(failures, &batch_of(&self.schema, columns.to_vec(), changes.len())?, |row| sign * changes.weight(row));
        Ok(passed)
    }

    /// Adds to the state those of `changes` whose verdicts can change after now.
    fn file(&mut self, changes: &Changes) -> Result<()> {
        let mut instants = vec![i64::MAX; changes.len()];
        for (crossing, bound) in &self.crossings {
            // A bound that fails is NULL here, and its comparison fails at all times alike.
            let bounds = microseconds(&rows::evaluate(bound, &changes.rows).0);
            for (row, instant) in instants.iter_mut().enumerate().filter(|(row, _)| bounds.is_valid(*row)) {
                *instant = crossing.next_after(self.now_us, bounds.value(row)).map_or(*instant, |it| it.min(*instant));
            }
        }
        let changes = changes.filter(&instants.iter().map(|instant| *instant < i64::MAX).collect::<Vec<_>>().into())?;
        instants.retain(|instant| *instant < i64::MAX);
        self.agenda.file(&changes, &instants)
    }

    /// Judges again some rows whose instants have come.
    fn rejudge(&mut self, changes: Changes, instants: &[i64], out: &mut Output) -> Result<()> {
        let before = self.verdicts(&changes, instants.iter().map(|instant| instant - 1).collect(), -1, out)?;
        let after = self.verdicts(&changes, vec![self.now_us; changes.len()], 1, out)?;
        let weights = (0..changes.len()).map(|row| if after.value(row) { 1 } else { -1 } * changes.weight(row));
        let changed = BooleanArray::new(before.values() ^ after.values(), None);
        out.push(Changes::weighted(changes.rows.clone(), weights.collect()).filter(&changed)?);
        self.file(&changes)
    }
}

impl Operator for Temporal {
    fn set_time(&mut self, time_us: i64) {
        self.now_us = time_us;
    }

    fn due_us(&self) -> Option<i64> {
        self.agenda.due_us()
    }

    fn push(&mut self, _: Port, changes: Changes, out: &mut Output) -> Result<()> {
        let passed = self.verdicts(&changes, vec![self.now_us; changes.len()], 1, out)?;
        out.push(changes.filter(&passed)?);
        self.file(&changes)
    }

    fn end_step(&mut self, _: &Watermarks, out: &mut Output) -> Result<()> {
        let Some((changes, instants)) = self.agenda.take_due(self.now_us)? else { return Ok(()) };
        out.unfinished = true;
        self.rejudge(changes, &instants, out)
    }

    fn stores(&self) -> Vec<&Store> {
        vec![&self.agenda.store]
    }
}
