//! Sessions that keep only the states of their aggregates. No row is ever taken back, so they merge and never split.

use arrow::datatypes::SchemaRef;

use super::Contents;
use super::stretch::{Lot, Run, Session, TIME_BYTES, Writes, time_bytes};
use crate::data::{BATCH_ROWS, Changes};
use crate::error::Result;
use crate::functions::aggregates::Slot;
use crate::operators::Output;
use crate::operators::aggregate::emit_groups;
use crate::operators::assign::time_columns;
use crate::operators::states::States;
use crate::plan::Grouping;
use crate::state::Item;

pub struct Totals {
    states: States,
    output: SchemaRef,
}

/// A session's key, start and end, and the slot that has its totals.
type Loaded = (u32, i64, i64, Slot);

impl Totals {
    pub fn new(grouping: &Grouping, output: SchemaRef) -> Result<Self> {
        Ok(Self { states: States::new(grouping)?, output })
    }

    /// Adds what is stored of each session to its slot.
    fn load<'a>(&mut self, lot: &Lot, sessions: impl Iterator<Item = (&'a Session, Slot)>) -> Result<()> {
        let stored = |(session, slot)| lot.pieces(session).map(move |piece| (slot, &piece.note[TIME_BYTES..]));
        let (slots, states): (Vec<Slot>, _) = sessions.flat_map(stored).unzip();
        self.states.merge(&slots, states)
    }

    fn output(&self, lot: &Lot, sessions: &[Loaded], weight: i64, out: &mut Output) -> Result<()> {
        let (starts, ends) = sessions.iter().map(|(_, start, end, _)| (*start, *end)).unzip();
        let edges = time_columns([starts, ends], self.output.field(0).data_type());
        let (keys, slots): (_, Vec<Slot>) =
            sessions.iter().map(|(key, .., slot)| (lot.bags[*key as usize].key.bytes, *slot)).unzip();
        emit_groups(&self.states, &self.output, (Some(edges), keys, &slots), (weight, &[]), out)
    }
}

impl Contents for Totals {
    fn emit(&mut self, lot: &Lot, sessions: &[&Session], weight: i64, out: &mut Output) -> Result<()> {
        let loaded: Vec<Loaded> = sessions.iter().map(|it| (it.key, it.start, it.end, self.states.take())).collect();
        let slots = || loaded.iter().map(|(.., slot)| *slot);
        self.load(lot, sessions.iter().copied().zip(slots()))?;
        self.output(lot, &loaded, weight, out)?;
        self.states.release_all(slots())
    }

    fn rebuild(
        &mut self,
        lot: &Lot,
        runs: &[Run],
        input: &Changes,
        writes: &mut Writes,
        out: &mut Output,
    ) -> Result<()> {
        let slots: Vec<Slot> = runs.iter().map(|_| self.states.take()).collect();
        let in_slots = || runs.iter().zip(slots.iter().copied());
        self.load(
            lot,
            in_slots().flat_map(|(run, slot)| lot.sessions[run.sessions.clone()].iter().map(move |it| (it, slot))),
        )?;

        // Rows that are late or have no time go to a slot that nobody reads.
        let spare = self.states.take();
        let mut slot_of = vec![spare; input.len()];
        for (run, slot) in in_slots() {
            lot.arrivals[run.arrivals.clone()].iter().for_each(|arrival| slot_of[arrival.row as usize] = slot);
        }
        self.states.update(&slot_of, input);

        let (mut note, mut shown) = (Vec::new(), Vec::new());
        for (run, slot) in in_slots() {
            lot.sessions[run.sessions.clone()].iter().for_each(|session| writes.remove(lot, session));
            note.clear();
            note.extend(time_bytes(run.end - lot.lines.gap_us));
            self.states.write(slot, &mut note)?;
            writes.push(run.key, Item { bytes: &time_bytes(run.start), weight: 1, note: &note });
            writes.expect(lot, run.key, run.end);
            shown.extend(lot.lines.shows(run.end).then_some((run.key, run.start, run.end, slot)));
        }
        shown.chunks(BATCH_ROWS).try_for_each(|sessions| self.output(lot, sessions, 1, out))?;
        self.states.release_all(slots.into_iter().chain([spare]))
    }
}
