//! A filter whose conditions read `now()`: rows come and go as time passes.
//!
//! State: each row whose verdict can still change, with its weight, under the next instant at which it can.
//! Those instants follow from the row alone, so a retraction finds its entry, and an entry's verdict so far is
//! the one for the microsecond before its instant. The state therefore needs no record of the time it stands at.
//! An entry's key is the encoded row, beside its `key` columns; its value is the weight, little-endian.
//! Cost: a row is evaluated when it arrives, and again at each of its instants.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, TimestampMicrosecondArray};
use arrow::datatypes::{Date32Type, Field, Schema, SchemaRef, TimestampMicrosecondType};
use datafusion::physical_expr::PhysicalExpr;

use super::exchange::keys_of;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::calendar::DAY_US;
use crate::data::{BATCH_ROWS, Changes, Keys, SqlType, UTC, batch_of};
use crate::error::{Error, Result};
use crate::functions::rows;
use crate::plan::{Crossing, Scalar};
use crate::state::{Key, Scan, Store};

pub struct Temporal {
    /// Over a row and then the time.
    conditions: Vec<Arc<dyn PhysicalExpr>>,
    /// Each with its bound.
    crossings: Vec<(Crossing, Arc<dyn PhysicalExpr>)>,
    key: Vec<usize>,
    schema: SchemaRef,
    with_time: SchemaRef,
    store: Store,
    now_us: i64,
    /// No entry is earlier.
    due_us: Option<i64>,
    /// The entries at `due_us` may all be gone.
    is_due_stale: bool,
    /// What is left of the entries that this step has to judge again.
    scan: Option<Scan>,
}

/// Entries that have been read and not yet decoded.
#[derive(Default)]
struct Entries {
    bytes: Vec<u8>,
    /// Where each ends in `bytes`.
    ends: Vec<usize>,
    instants: Vec<i64>,
    weights: Vec<i64>,
}

fn weight_in(value: &[u8]) -> Result<i64> {
    value.try_into().map(i64::from_le_bytes).map_err(Error::internal)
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
        let store = (start.store)(0);
        // State that cannot be read fails this view at its first step, and not the server at its start.
        let due_us = store.read().first_time(i64::MIN).unwrap_or(Some(i64::MIN));
        Ok(Self {
            conditions: conditions.iter().map(compile).collect::<Result<_>>()?,
            crossings: Crossing::all_in(conditions)?.into_iter().map(with_bound).collect::<Result<_>>()?,
            key: key.to_vec(),
            schema,
            with_time,
            store,
            now_us: i64::MIN,
            due_us,
            is_due_stale: false,
            scan: None,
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
        let Some(&earliest_us) = instants.iter().min() else { return Ok(()) };
        self.due_us = Some(self.due_us.map_or(earliest_us, |due_us| due_us.min(earliest_us)));

        let (keys, rows) = (keys_of(&changes, &self.key), Keys::new(changes.rows.columns(), changes.len()));
        let entry = |(row, (key, bytes))| (Key::new(instants[row], key).beside(bytes), changes.weight(row));
        let mut entries: Vec<(Key, i64)> = keys.iter().zip(rows.iter()).enumerate().map(entry).collect();
        entries.sort_unstable();
        entries.dedup_by(|(key, weight), (kept, total)| (key == kept).then(|| *total += *weight).is_some());
        let mut held = vec![0; entries.len()];
        let keys = entries.iter().map(|(key, _)| *key);
        self.store.read().get(keys, |index, value| weight_in(value).map(|weight| held[index] = weight))?;
        self.store.write(|layers| {
            for ((key, weight), held) in entries.into_iter().zip(held) {
                let total = held + weight;
                self.is_due_stale |= total == 0 && Some(key.place.time) == self.due_us;
                layers.put(key, (total != 0).then_some(&total.to_le_bytes()));
            }
        });
        Ok(())
    }

    /// Judges again one batch of the rows whose instants have come. What the step has filed is later than those.
    fn catch_up(&mut self, out: &mut Output) -> Result<()> {
        let mut scan = self.scan.take().unwrap_or_else(|| self.store.read().scan(i64::MIN..self.now_us + 1));
        let (mut entries, mut more) = (Entries::default(), true);
        while more && entries.ends.len() < BATCH_ROWS / 2 {
            more = scan.step(|key, value| {
                entries.bytes.extend_from_slice(key.bytes);
                entries.ends.push(entries.bytes.len());
                entries.instants.push(key.place.time);
                weight_in(value).map(|weight| entries.weights.push(weight))
            })?;
        }
        (self.scan, out.unfinished) = (more.then_some(scan), more);
        if !entries.ends.is_empty() {
            self.rejudge(entries, out)?;
        }
        if !more {
            self.store.write(|layers| layers.expire(self.now_us + 1));
            self.is_due_stale = true;
        }
        Ok(())
    }

    fn rejudge(&mut self, Entries { bytes, ends, instants, weights }: Entries, out: &mut Output) -> Result<()> {
        let starts = [0].into_iter().chain(ends.iter().copied());
        let mut rows: Vec<&[u8]> = starts.zip(&ends).map(|(start, end)| &bytes[start..*end]).collect();
        let columns = self.schema.fields().iter().map(|field| Keys::decode_column(&mut rows, field.data_type()));
        let changes = Changes::weighted(batch_of(&self.schema, columns.collect::<Result<_>>()?, ends.len())?, weights);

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
        self.due_us
    }

    fn push(&mut self, _: Port, changes: Changes, out: &mut Output) -> Result<()> {
        let passed = self.verdicts(&changes, vec![self.now_us; changes.len()], 1, out)?;
        out.push(changes.filter(&passed)?);
        self.file(&changes)
    }

    fn end_step(&mut self, _: &Watermarks, out: &mut Output) -> Result<()> {
        let Some(due_us) = self.due_us else { return Ok(()) };
        if due_us <= self.now_us {
            self.catch_up(out)?;
        }
        if self.scan.is_none() && std::mem::take(&mut self.is_due_stale) {
            self.due_us = self.store.read().first_time(due_us)?;
        }
        Ok(())
    }

    fn stores(&self) -> Vec<&Store> {
        vec![&self.store]
    }
}
