//! EMIT CHANGES EVERY: holds changes back until the clock is at a multiple of the interval.
//!
//! The view then shows its query's result as of the last such instant. All steps of a position have one time, so a
//! commit is never shown in part. A view that is being built holds nothing back, and so starts up to date.
//!
//! State: the net changes since the last instant.

use arrow::datatypes::SchemaRef;

use super::agenda::Agenda;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::Changes;
use crate::error::Result;
use crate::state::Store;

pub struct Pace {
    every_us: i64,
    is_being_built: bool,
    agenda: Agenda,
    now_us: i64,
}

impl Pace {
    pub fn new(key: &[usize], every_us: i64, schema: SchemaRef, start: &Start) -> Self {
        let agenda = Agenda::new(key, schema, (start.store)(0));
        Self { every_us, is_being_built: start.resumed_at.is_none(), agenda, now_us: 0 }
    }
}

impl Operator for Pace {
    fn set_time(&mut self, time_us: i64) {
        self.now_us = time_us;
    }

    fn due_us(&self) -> Option<i64> {
        self.agenda.due_us()
    }

    fn push(&mut self, _: Port, changes: Changes, out: &mut Output) -> Result<()> {
        if self.is_being_built {
            out.push(changes);
            return Ok(());
        }
        let next_us = (self.now_us.div_euclid(self.every_us) + 1) * self.every_us;
        self.agenda.file(&changes, &vec![next_us; changes.len()])
    }

    fn end_step(&mut self, _: &Watermarks, out: &mut Output) -> Result<()> {
        if let Some((changes, _)) = self.agenda.take_due(self.now_us)? {
            out.push(changes);
            out.unfinished = true;
        }
        Ok(())
    }

    fn drain(&mut self, out: &mut Output) -> Result<()> {
        while let Some((changes, _)) = self.agenda.take_due(i64::MAX - 1)? {
            out.push(changes);
        }
        Ok(())
    }

    fn stores(&self) -> Vec<&Store> {
        vec![&self.agenda.store]
    }
}
