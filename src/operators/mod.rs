//! Incremental operators: changes and watermarks in, changes out.
//!
//! An operator knows no thread, clock, file or socket. It is given a *step*: any number of batches,
//! then [`Operator::end_step`]. A step's input leaves no row with a negative count, though a prefix
//! of it may. Between steps, all that an operator must not forget is in its [`Store`].

mod agenda;
mod aggregate;
mod arrears;
mod assign;
mod clock;
mod combine;
mod count_windows;
mod distinct_keys;
mod distinct_values;
mod exchange;
mod fan;
mod frames;
mod group_store;
mod join;
mod map;
mod over;
mod pace;
mod partials;
mod partitions;
mod pattern;
mod prune;
mod recursion;
mod sessions;
mod shed;
mod sieve;
mod slide;
mod sliding;
mod sorted_rows;
mod states;
mod stretches;
mod temporal;
mod top;
mod unnest;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;

pub use self::arrears::Arrears;
pub use self::clock::Watermarks;
pub use self::exchange::partition;
pub use self::map::Map;
pub use self::pattern::MatchSorted;
pub use self::shed::{Tally, weighted};
pub use self::sieve::{Sieve, passing};
use crate::data::{Changes, Zone, batch_of, display_named_row, hash_key, owner, schema_of};
use crate::error::Result;
use crate::functions::rows::Failures;
use crate::plan::{Directive, Meter, Operation, RelationId, Vertex, VertexId};
use crate::relations::FailedRow;
use crate::state::Store;

/// Which of a node's inputs, from 0.
pub type Port = usize;

pub trait Operator: Send {
    fn push(&mut self, port: Port, changes: Changes, out: &mut Output) -> Result<()>;

    /// Goes on with a `push` that was unfinished.
    fn resume(&mut self, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// If not, a `push` leaves nothing for `end_step` to do.
    fn waits_for_end(&self) -> bool {
        true
    }

    /// `moved` has the streams whose watermarks this step advances, once its rows are in.
    fn end_step(&mut self, _moved: &Watermarks, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Passes on whatever it holds between steps that is in no store.
    fn drain(&mut self, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    fn sieve(&mut self) -> Option<&mut Sieve> {
        None
    }

    /// Gives the time of the step's position, before each of the calls above. It never goes back.
    fn set_time(&mut self, _time_us: i64) {}

    /// Gives what each of its views is to skip, before each step.
    fn direct(&mut self, _view: RelationId, _directive: Option<&Arc<Directive>>) {}

    /// The time from which it must see a step, with rows or without.
    fn due_us(&self) -> Option<i64> {
        None
    }

    /// In the order of their numbers.
    fn stores(&self) -> Vec<&Store> {
        Vec::new()
    }

    /// What it keeps beside its store, and could rebuild from it.
    fn cache_bytes(&self) -> usize {
        0
    }
}

#[derive(Default)]
pub struct Output {
    pub changes: Vec<Changes>,
    /// Rows on which an expression failed, with the weights that they came with.
    pub failures: Vec<(FailedRow, i64)>,
    /// The same by their [numbers](crate::plan::Field::Row) in the chunk that is being read, and their weights.
    pub unnamed: Option<(Failures, HashMap<usize, i64>)>,
    /// Changes for particular vertices, and the work that was done on behalf of others.
    pub sent: Vec<(VertexId, Changes)>,
    pub credits: Vec<(VertexId, Meter)>,
    /// Changes that go on as if these vertices had given them.
    pub relayed: Vec<(VertexId, Changes)>,
    /// Rows left out of a window that had been released.
    pub late_rows: i64,
    pub tallies: Vec<Tally>,
    /// The pairs that a join has looked at, whatever came of them.
    pub tried_rows: usize,
    /// There is more to output. Once this has been passed on, `end_step` is called again, or after a `push`, `resume`.
    pub unfinished: bool,
}

impl Output {
    /// That a function is [missing](crate::functions::registered::MISSING) is no fault of a row, and no delete heals it.
    pub fn check_functions(&self) -> Result<()> {
        let missing = self.failures.iter().find(|(row, _)| row.state == crate::error::SqlState::UNDEFINED_FUNCTION);
        missing.map_or(Ok(()), |(row, _)| Err(crate::error::Error::new(row.state, &row.reason)))
    }

    fn push(&mut self, changes: Changes) {
        if !changes.is_empty() {
            self.changes.push(changes);
        }
    }

    /// Names each failed row by the columns of `rows`.
    pub fn fail(&mut self, failures: Failures, rows: &RecordBatch, weight: impl Fn(usize) -> i64) {
        self.failures.extend(failures.into_iter().map(|(row, error)| {
            let data = display_named_row(rows, row, Zone::UTC);
            (FailedRow { data, state: error.state, reason: error.message.clone() }, weight(row))
        }));
    }
}

/// Where and when an operator starts.
pub struct Start<'a> {
    pub worker: usize,
    pub workers: usize,
    /// Gives a stateful operator its stores, by number from 0.
    pub store: &'a dyn Fn(usize) -> Store,
    /// None for an operator that has seen nothing, else the streams' watermarks when its store was cut.
    pub resumed_at: Option<&'a Watermarks>,
}

impl Start<'_> {
    /// Whether this is the one operator of its node that makes the row which exists without input.
    fn makes_first_row(&self) -> bool {
        self.resumed_at.is_none() && owner(hash_key(&[]), self.workers) == self.worker
    }
}

/// There is no operator for a vertex that only routes changes.
pub fn build(vertex: &Vertex, start: &Start) -> Result<Option<Box<dyn Operator>>> {
    let input = || schema_of(&vertex.input_columns[0]);
    let output = schema_of(&vertex.columns);
    Ok(Some(match &vertex.operation {
        Operation::Scan { .. } | Operation::Empty | Operation::Union => return Ok(None),
        Operation::Exchange | Operation::Shuffle { .. } => return Ok(None),
        Operation::Route(fan) => Box::new(fan::Route::new(fan, &input())?),
        Operation::Family(family) => Box::new(fan::Family::new(family, &input(), start)?),
        Operation::Sample(sample) => Box::new(fan::Sample::new(sample, &vertex.input_columns[0])?),
        Operation::Index { key, required } => Box::new(join::Index::new(key, required, &output, (start.store)(0))),
        Operation::OneRow => Box::new(OneRow { due: start.makes_first_row() }),
        Operation::Values { rows } => Box::new(unnest::Values { rows: rows.clone(), output }),
        Operation::Unnest { arrays, padded } => Box::new(unnest::Unnest::new(*arrays, *padded, output)),
        Operation::Map { conditions, outputs } => {
            let map = Map::new(conditions, outputs, input(), output)?;
            Box::new(if vertex.naming.is_some() { map.with_row_numbers() } else { map })
        }
        Operation::Shed(shed) => Box::new(shed::Shed::new(shed, &input(), output)?),
        Operation::Temporal { conditions, key } => Box::new(temporal::Temporal::new(conditions, key, output, start)?),
        Operation::Assign { time, window } => {
            Box::new(assign::Assign { time: *time, window: *window, output, rest: None })
        }
        Operation::Combine { grouping, keys, slices } => Box::new(combine::Combine::new(grouping, keys, *slices)?),
        Operation::Join(join) => {
            Box::new(join::Join::new(join, [input(), schema_of(&vertex.input_columns[1])], output, start)?)
        }
        Operation::Match { pattern, watermark } => {
            Box::new(pattern::MatchInTime::new(pattern, watermark, input(), output, start)?)
        }
        Operation::Recursion(plan) => Box::new(recursion::Recursion::new(plan, vertex, start)?),
        Operation::Prune { sorting, top } => Box::new(prune::Prune::new(sorting, *top, start)),
        Operation::Top { sorting, top } => {
            let ranker = top::TopRows::new(sorting, *top, &input(), output);
            Box::new(partitions::Partitions::new(sorting, &input(), ranker, start))
        }
        Operation::Over { sorting, calls } => {
            let ranker = over::Over::new(sorting, calls, &input(), output);
            Box::new(partitions::Partitions::new(sorting, &input(), ranker, start))
        }
        Operation::Sessions(plan) => sessions::build(plan, output, start)?,
        &Operation::CountWindows { ref keys, arrival, window, on_close } => {
            Box::new(count_windows::CountWindows::new(keys, arrival, window, on_close, output, start))
        }
        Operation::Pace { key, every_us } => Box::new(pace::Pace::new(key, *every_us, output, start)),
        Operation::Arrears { key } => Box::new(Arrears { key: key.clone(), schema: output, store: (start.store)(0) }),
        Operation::Slide { grouping, windowed, on_close } => {
            Box::new(slide::Slide::new(grouping, windowed, *on_close, start)?)
        }
        Operation::Aggregate { grouping, windowed } => {
            Box::new(aggregate::Aggregate::new(grouping, windowed.as_ref(), output, start)?)
        }
    }))
}

struct OneRow {
    due: bool,
}

impl Operator for OneRow {
    fn push(&mut self, _: Port, _: Changes, _: &mut Output) -> Result<()> {
        Err(crate::error::Error::internal("OneRow has no input"))
    }

    fn end_step(&mut self, _: &Watermarks, out: &mut Output) -> Result<()> {
        if std::mem::take(&mut self.due) {
            out.push(Changes::inserts(batch_of(&Arc::new(arrow::datatypes::Schema::empty()), Vec::new(), 1)?));
        }
        Ok(())
    }
}
