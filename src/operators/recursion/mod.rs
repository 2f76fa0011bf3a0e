//! WITH RECURSIVE, maintained.
//!
//! The rows to start from are of round 0, and a row that follows from one of round n is of round n + 1. The step is
//! linear, so ordinary operators turn changes to (round, row) into changes to what follows. Those wait on an agenda,
//! and are settled round by round: a round depends only on earlier ones, so it is final when its turn comes.
//!
//! With UNION ALL, every row that follows counts. With UNION, a row is only of the first round in which it follows.
//! So a cycle cannot keep its own rows alive: each needs one of an earlier round, and so on back to the start.
//!
//! State: that of the step's joins, the size of the result, and with UNION each row's [`Support`].
//! Cost: the rows whose round changes, and what follows directly from them.

mod agenda;
mod chain;
mod support;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array};
use arrow::datatypes::{Int32Type, SchemaRef};

use self::agenda::{Agenda, Round, row_bytes};
use self::chain::Chain;
use self::support::Support;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::{Changes, Keys, batch_of, canonical, schema_of};
use crate::error::{Error, Result, SqlState};
use crate::plan::{self, Vertex};
use crate::relations::net;
use crate::state::{Key, Store};

/// A row of a later round is a failed row, and nothing follows from it.
const ROUNDS_MAX: Round = 10_000;
/// Of the result, and of the agenda. Past this there is no going on, as what is left out could not be found again.
const BYTES_MAX: i64 = 512 << 20;
/// No row is filed under this time.
const SIZE_TIME: i64 = 1;

pub struct Recursion {
    distinct: bool,
    step: Chain,
    agenda: Agenda,
    store: Store,
    /// The size of the result, once it has been read.
    bytes: Option<i64>,
    output: SchemaRef,
    with_round: SchemaRef,
}

fn too_large() -> Error {
    Error::new(
        SqlState::PROGRAM_LIMIT_EXCEEDED,
        format!("WITH RECURSIVE gives more than {} MB of rows", BYTES_MAX >> 20),
    )
}

impl Recursion {
    pub fn new(plan: &plan::Recursion, vertex: &Vertex, start: &Start) -> Result<Self> {
        Ok(Self {
            distinct: plan.distinct,
            step: Chain::new(plan, vertex, start)?,
            agenda: Agenda::default(),
            store: (start.store)(0),
            bytes: None,
            output: schema_of(&vertex.columns),
            with_round: schema_of(&plan::Recursion::with_round(&vertex.columns)),
        })
    }

    /// Has `work` drive the step, and puts what follows on the agenda.
    fn derive(&mut self, work: impl FnOnce(&mut Chain, chain::Sink) -> Result<()>) -> Result<()> {
        let Self { step, agenda, distinct, .. } = self;
        work(step, &mut |follows| {
            let (rounds, columns) = follows.rows.columns().split_first().expect("the first column is the round");
            let rounds = rounds.as_primitive::<Int32Type>();
            schedule(agenda, *distinct, columns, &follows, |row| rounds.value(row) + 1)
        })
    }

    /// Settles some of the rows of the earliest round that has any, and says whether there were.
    fn settle(&mut self, out: &mut Output) -> Result<bool> {
        let Some((round, due)) = self.agenda.next() else { return Ok(false) };
        let rows = Vec::from_iter(due.rows());
        let changes = match self.distinct {
            true => Support::update(&self.store, round, &rows, &mut self.agenda)?,
            false => rows
                .iter()
                .filter(|(_, weight)| *weight != 0)
                .map(|(row, weight)| (round, row.bytes, *weight))
                .collect(),
        };
        if changes.is_empty() {
            return Ok(true);
        }
        self.grow(
            changes.iter().map(|(_, row, weight)| row_bytes(row).saturating_mul(*weight)).fold(0, i64::saturating_add),
        )?;

        let mut encoded = Vec::from_iter(changes.iter().map(|(_, row, _)| *row));
        let rounds = Int32Array::from_iter_values(changes.iter().map(|(round, ..)| *round));
        let is_within = arrow::array::BooleanArray::from_unary(&rounds, |round| round <= ROUNDS_MAX);
        let columns = self.output.fields().iter().map(|field| Keys::decode_column(&mut encoded, field.data_type()));
        let columns = [Ok(Arc::new(rounds) as ArrayRef)].into_iter().chain(columns).collect::<Result<Vec<_>>>()?;
        let shown = batch_of(&self.output, columns[1..].to_vec(), changes.len())?;
        let weights = changes.iter().map(|(.., weight)| *weight).collect();
        let numbered = Changes::weighted(batch_of(&self.with_round, columns, changes.len())?, weights);

        let endless = || {
            Error::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                format!("WITH RECURSIVE does not end within {ROUNDS_MAX} rounds"),
            )
        };
        let beyond = (0..changes.len()).filter(|row| !is_within.value(*row));
        out.fail(beyond.map(|row| (row, endless())).collect(), &shown, |row| numbered.weight(row));
        // A row that only moves to an earlier round is no change to the result.
        net(vec![numbered.with_rows(shown).filter(&is_within)?])?.into_iter().for_each(|changes| out.push(changes));
        self.derive(|step, sink| {
            step.push(None, numbered.filter(&is_within)?, out, sink)?;
            step.end(out, sink)
        })?;
        Ok(true)
    }

    /// Notes a change to the size of the result, and fails if that is too large.
    fn grow(&mut self, by_bytes: i64) -> Result<()> {
        let key = Key::new(SIZE_TIME, &[]);
        let mut bytes = self.bytes.unwrap_or(0);
        self.store.read().get(self.bytes.is_none().then_some(key).into_iter(), |_, value| {
            postcard::from_bytes(value).map(|stored| bytes = stored).map_err(Error::internal)
        })?;
        bytes = bytes.saturating_add(by_bytes);
        self.bytes = Some(bytes);
        if by_bytes != 0 {
            let value = postcard::to_stdvec(&bytes).map_err(Error::internal)?;
            self.store.write(|layers| layers.put(key, Some(&value)));
        }
        if bytes > BYTES_MAX { Err(too_large()) } else { Ok(()) }
    }

    /// Does `work`, unless some has failed before: the view is then no longer maintained, and must cost nothing.
    fn unless_failed(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.grow(0)?;
        work(self).inspect_err(|_| {
            self.agenda = Agenda::default();
            self.bytes = Some(i64::MAX);
        })
    }
}

fn schedule(
    agenda: &mut Agenda,
    distinct: bool,
    columns: &[ArrayRef],
    changes: &Changes,
    round: impl Fn(usize) -> Round,
) -> Result<()> {
    let columns =
        Vec::from_iter(columns.iter().map(|column| if distinct { canonical(column) } else { column.clone() }));
    for (index, row) in Keys::new(&columns, changes.len()).iter().enumerate() {
        agenda.add(round(index), Key::new(0, row), changes.weight(index));
    }
    if agenda.bytes() > BYTES_MAX { Err(too_large()) } else { Ok(()) }
}

impl Operator for Recursion {
    fn push(&mut self, port: Port, changes: Changes, out: &mut Output) -> Result<()> {
        self.unless_failed(|this| match port {
            0 => schedule(&mut this.agenda, this.distinct, changes.rows.columns(), &changes, |_| 0),
            _ => this.derive(|step, sink| step.push(Some(port - 1), changes, out, sink)),
        })
    }

    fn end_step(&mut self, _: &Watermarks, out: &mut Output) -> Result<()> {
        self.unless_failed(|this| {
            this.derive(|step, sink| step.end(out, sink))?;
            out.unfinished = this.settle(out)?;
            Ok(())
        })
    }

    fn stores(&self) -> Vec<&Store> {
        [&self.store].into_iter().chain(self.step.stores()).collect()
    }
}
