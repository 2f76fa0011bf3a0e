//! One Combine for many aggregates: each row is added once, to a group of the finest keys, the finest slices and its
//! bucket. Every member's partials are sums of those groups.
//!
//! A row on which an expression fails goes to the members' own Maps instead, which know whose error it is.
//!
//! If no member shows a window before it closes, a slice's groups are held until the watermark has passed it, and the
//! members do nothing meanwhile. They are not state: [`Operator::drain`] gives them up before state is looked at.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, UInt32Array};
use arrow::compute::filter;
use arrow::datatypes::{Schema, SchemaRef, TimestampMicrosecondType};
use datafusion::physical_expr::PhysicalExpr;

use super::buckets::Buckets;
use super::deal::Dealer;
use crate::data::{Changes, batch_of, schema_of};
use crate::error::Result;
use crate::functions::aggregates::Slot;
use crate::functions::rows::{self, Failures};
use crate::operators::clock::Clock;
use crate::operators::partials::GroupIndex;
use crate::operators::sieve::Sieve;
use crate::operators::states::States;
use crate::operators::{Operator, Output, Port, Start, Watermarks};
use crate::plan::{self, Window, Windowed};
use crate::state::Key;

const GROUPS_MAX: usize = 262_144;
const STATES_BYTES_MAX: usize = 32 << 20;
/// About what a group costs beside its states.
const GROUP_BYTES: usize = 64;
const SLICES_REMEMBERED: usize = 4096;

pub struct Family {
    plan: Arc<plan::Family>,
    sieve: Sieve,
    buckets: Buckets,
    values: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
    slicer: Slicer,
    clock: Option<Clock>,
    dealer: Dealer,
    /// A key ends with the bucket.
    groups: GroupIndex,
    /// By group.
    slots: Vec<Slot>,
    earliest_us: i64,
    states: States,
}

/// Cuts time at every edge of several windows.
struct Slicer {
    windows: Vec<Window>,
    /// Slices that have been worked out, in order.
    known: Vec<std::ops::Range<i64>>,
    last: std::ops::Range<i64>,
}

impl Slicer {
    #[inline]
    fn start_of(&mut self, time: i64) -> i64 {
        if !self.last.contains(&time) {
            self.find(time);
        }
        self.last.start
    }

    fn find(&mut self, time: i64) {
        if self.known.len() >= SLICES_REMEMBERED {
            self.known.clear();
        }
        let at = self.known.partition_point(|slice| slice.end <= time);
        if self.known.get(at).is_none_or(|slice| time < slice.start) {
            let slices = self.windows.iter().map(|window| window.slice_around(time));
            let slice = slices.fold(i64::MIN..i64::MAX, |a, b| a.start.max(b.start)..a.end.min(b.end));
            self.known.insert(at, slice);
        }
        self.last = self.known[at].clone();
    }
}

impl Family {
    pub fn new(plan: &Arc<plan::Family>, input: &Schema, start: &Start) -> Result<Self> {
        let windows: indexmap::IndexSet<Window> = plan.shares.iter().filter_map(|share| share.window).collect();
        let clock = plan.holds_until.clone().map(|watermark| {
            Clock::new(&Windowed { window: Window::INSTANT, watermark: Some(watermark), allowed_lateness_us: 0 }, start)
        });
        Ok(Self {
            sieve: Sieve::new(&plan.conditions, input)?,
            buckets: Buckets::new(&plan.fan, input)?,
            values: plan.values.iter().map(|(value, _)| value.compile(input)).collect::<Result<_>>()?,
            schema: schema_of(plan.values.iter().map(|(_, column)| column)),
            slicer: Slicer { windows: windows.into_iter().collect(), known: Vec::new(), last: 0..0 },
            dealer: Dealer::new(plan),
            groups: GroupIndex::default(),
            slots: Vec::new(),
            earliest_us: i64::MAX,
            states: States::new(&plan.grouping)?,
            plan: plan.clone(),
            clock,
        })
    }

    fn refer_to_members(&self, input: &Changes, failures: &Failures, out: &mut Output) -> Result<()> {
        let mut rows: Vec<u32> = failures.iter().map(|(row, _)| *row as u32).collect();
        rows.sort_unstable();
        rows.dedup();
        let mut members = self.plan.fan.members.iter().take_while(|_| !rows.is_empty());
        members.try_for_each(|member| out.send_rows(member, input, rows.clone()))
    }

    /// The values of the rows that some member wants, and their buckets.
    fn evaluate(&mut self, mut input: Changes, out: &mut Output) -> Result<(Changes, ArrayRef)> {
        if !self.sieve.is_empty() {
            let (passed, failures) = self.sieve.select(&input)?;
            self.refer_to_members(&input, &failures, out)?;
            input = input.filter(&passed)?;
        }
        let (buckets, failures) = self.buckets.of(&input.rows)?;
        self.refer_to_members(&input, &failures, out)?;
        let wanted = BooleanArray::new(buckets.iter().map(|bucket| self.buckets.is_wanted(*bucket)).collect(), None);
        let (input, buckets) = (input.filter(&wanted)?, filter(&UInt32Array::from(buckets), &wanted)?);

        let (columns, failures): (Vec<ArrayRef>, Vec<Failures>) =
            self.values.iter().map(|value| rows::evaluate(value, &input.rows)).unzip();
        let (values, failures) = (input.with_rows(batch_of(&self.schema, columns, input.len())?), failures.concat());
        let times = self.plan.time.map(|time| values.rows.column(time)).filter(|times| times.null_count() > 0);
        if failures.is_empty() && times.is_none() {
            return Ok((values, buckets));
        }
        self.refer_to_members(&input, &failures, out)?;
        let mut keep: Vec<bool> = (0..input.len()).map(|row| times.is_none_or(|times| times.is_valid(row))).collect();
        failures.iter().for_each(|(row, _)| keep[*row] = false);
        let keep = BooleanArray::from(keep);
        Ok((values.filter(&keep)?, filter(&buckets, &keep)?))
    }

    /// Deals out the groups of the slices before `until_us`.
    fn flush(&mut self, until_us: i64, out: &mut Output) -> Result<()> {
        if self.earliest_us >= until_us {
            return Ok(());
        }
        let (groups, slots) = (std::mem::take(&mut self.groups), std::mem::take(&mut self.slots));
        let (due, held): (Vec<(Key, Slot)>, Vec<_>) =
            groups.keys().zip(slots).partition(|(key, _)| key.place.time < until_us);
        self.dealer.deal(&due, &self.buckets, &mut self.states, out)?;
        self.earliest_us = held.iter().map(|(key, _)| key.place.time).min().unwrap_or(i64::MAX);
        for (key, slot) in held {
            self.groups.number(key);
            self.slots.push(slot);
        }
        self.states.release_all(due.into_iter().map(|(_, slot)| slot))
    }
}

impl Operator for Family {
    fn push(&mut self, _: Port, input: Changes, out: &mut Output) -> Result<()> {
        let (values, buckets) = self.evaluate(input, out)?;
        let keys = [values.columns(&self.plan.keys), vec![buckets]].concat();
        let times = self.plan.time.map(|time| values.rows.column(time).as_primitive::<TimestampMicrosecondType>());
        let slices =
            times.map(|it| Int64Array::from_iter_values(it.values().iter().map(|time| self.slicer.start_of(*time))));
        let known = self.groups.len();
        let mut slots = self.groups.number_rows(&keys, slices, values.len())?;
        let times = (known..self.groups.len()).map(|group| self.groups.key(group).place.time);
        self.earliest_us = times.fold(self.earliest_us, i64::min);
        self.slots.resize_with(self.groups.len(), || self.states.take());
        slots.iter_mut().for_each(|group| *group = self.slots[*group as usize]);
        self.states.update(&slots, &values);
        let is_full = self.groups.len() >= GROUPS_MAX || self.states.bytes() >= STATES_BYTES_MAX;
        if is_full { self.drain(out) } else { Ok(()) }
    }

    fn end_step(&mut self, moved: &Watermarks, out: &mut Output) -> Result<()> {
        let Some(clock) = &mut self.clock else { return self.drain(out) };
        clock.advance(moved);
        let sealed_us = self.slicer.start_of(clock.first_open);
        self.flush(sealed_us, out)
    }

    fn drain(&mut self, out: &mut Output) -> Result<()> {
        self.flush(i64::MAX, out)
    }

    fn sieve(&mut self) -> Option<&mut Sieve> {
        Some(&mut self.sieve)
    }

    fn cache_bytes(&self) -> usize {
        self.states.bytes() + self.groups.len() * GROUP_BYTES
    }
}
