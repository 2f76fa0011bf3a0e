//! Adds up the slices of each window in three merges a slice, however many slices a window has.
//!
//! A key's slices wait in a queue made of two stacks. Each slice in the front part has the total of
//! itself and the front slices after it; the back part has one running total. A window is then the
//! first front total plus the back total. When the front runs out, the back becomes the front. Nothing
//! is ever subtracted, so this serves `min` and `max` as well as `sum`.
//!
//! All of this is a cache of slices that are stored elsewhere. The bookkeeping here only writes a list
//! of [`Move`]s, which each function then runs over its own states in one loop.

use std::collections::VecDeque;
use std::ops::Range;

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::Output;
use super::partials::{Builder, Partial};
use super::states::States;
use crate::data::BATCH_ROWS;
use crate::error::Result;
use crate::functions::aggregates::{Move, Slot};
use crate::functions::allowance;
use crate::plan::{Grouping, Window};
use crate::state::{Key, Place};

pub struct Sliding {
    grouping: Grouping,
    window: Window,
    states: States,
    queues: Vec<Queue>,
    /// Into `queues`, by key.
    index: HashTable<usize>,
}

struct Queue {
    hash: u64,
    key: SmallVec<[u8; 24]>,
    /// In order of time.
    slices: VecDeque<Slice>,
    /// How many of the slices are in the front, and how many are in either stack.
    front: usize,
    stacked: usize,
    back: Option<Slot>,
}

struct Slice {
    time: i64,
    own: Slot,
    /// For a slice in the front; the last of those needs none.
    onward: Option<Slot>,
}

fn index_hash(hash: u64) -> u64 {
    Place { time: 0, hash }.mixed()
}

impl Sliding {
    pub fn new(grouping: &Grouping, window: Window) -> Result<Self> {
        let states = States::new(grouping)?;
        Ok(Self { grouping: grouping.clone(), window, states, queues: Vec::new(), index: HashTable::new() })
    }

    pub fn clear(&mut self) -> Result<()> {
        Self::new(&self.grouping, self.window).map(|empty| *self = empty)
    }

    pub fn bytes(&self) -> usize {
        self.states.bytes() + self.queues.len() * size_of::<Queue>()
    }

    pub fn add(&mut self, mut slices: Vec<Partial>) -> Result<()> {
        slices.sort_by_key(|slice| slice.key.place.time);
        let Self { states, queues, index, .. } = self;
        let mut moves = Vec::new();
        let mut slots = Vec::with_capacity(slices.len());
        for Partial { key: Key { place, bytes }, .. } in &slices {
            let found = index.entry(
                index_hash(place.hash),
                |it| queues[*it].key[..] == **bytes,
                |it| index_hash(queues[*it].hash),
            );
            let queue = *found.or_insert(queues.len()).get();
            if queue == queues.len() {
                let (hash, key) = (place.hash, SmallVec::from_slice(bytes));
                queues.push(Queue { hash, key, slices: VecDeque::new(), front: 0, stacked: 0, back: None });
            }
            slots.push(queues[queue].slot_for(place.time, states, &mut moves));
        }
        states.apply(&moves);
        states.merge(&slots, slices.iter().map(|slice| slice.states).collect())
    }

    /// Outputs the windows that start in `starts` and have rows, and drops the slices that no later one needs.
    pub fn close(&mut self, starts: Range<i64>, out: &mut Output) -> Result<()> {
        if starts.is_empty() || self.queues.is_empty() {
            return Ok(());
        }
        let (mut closing, mut emitted_bytes, own_bytes) = (Closing::default(), 0, self.bytes());
        for queue in 0..self.queues.len() {
            let mut next = starts.start;
            while let Some(start) =
                self.queues[queue].next_window(next, self.window, &mut self.states, &mut closing.moves)
            {
                if start >= starts.end {
                    break;
                }
                next = start + self.window.slide_us;
                if self.window.is_skipped(start) {
                    continue;
                }
                let total = self.queues[queue].total(start + self.window.size_us, &mut self.states, &mut closing.moves);
                closing.windows.push((queue, start, total));
                if closing.windows.len() == BATCH_ROWS {
                    self.emit(&mut closing, out)?;
                    // A slice may be in thousands of windows, all of which close at once.
                    emitted_bytes += out.changes.last().map_or(0, |partials| partials.bytes());
                    allowance::require(emitted_bytes.saturating_sub(own_bytes))?;
                }
            }
        }
        self.emit(&mut closing, out)?;

        let before = self.queues.len();
        self.queues.retain(|queue| !queue.slices.is_empty());
        if self.queues.len() < before {
            self.index = HashTable::with_capacity(self.queues.len());
            for (number, queue) in self.queues.iter().enumerate() {
                self.index.insert_unique(index_hash(queue.hash), number, |it| index_hash(self.queues[*it].hash));
            }
        }
        Ok(())
    }

    fn emit(&mut self, closing: &mut Closing, out: &mut Output) -> Result<()> {
        self.states.apply(&closing.moves);
        closing.moves.clear();
        let mut partials = Builder::default();
        for (queue, start, total) in &closing.windows {
            let queue = &self.queues[*queue];
            let key = Key { place: Place { time: *start, hash: queue.hash }, bytes: &queue.key };
            partials.push(key, out, |states| self.states.write(*total, states))?;
        }
        self.states.release_all(closing.windows.drain(..).map(|(_, _, total)| total))?;
        partials.finish(out)
    }
}

#[derive(Default)]
struct Closing {
    moves: Vec<Move>,
    /// A queue, a window's start, and the slot that will have its total once the moves are applied.
    windows: Vec<(usize, i64, Slot)>,
}

impl Queue {
    fn slot_for(&mut self, time: i64, states: &mut States, moves: &mut Vec<Move>) -> Slot {
        let at = match self.slices.back() {
            Some(last) if last.time > time => self.slices.partition_point(|slice| slice.time < time),
            Some(last) if last.time == time => self.slices.len() - 1,
            _ => self.slices.len(),
        };
        if at < self.stacked {
            // A row behind the watermark has outdated the totals.
            let totals = self.slices.iter_mut().filter_map(|slice| slice.onward.take());
            totals.chain(self.back.take()).for_each(|slot| states.release(slot, moves));
            (self.front, self.stacked) = (0, 0);
        }
        if self.slices.get(at).is_none_or(|slice| slice.time != time) {
            self.slices.insert(at, Slice { time, own: states.take(), onward: None });
        }
        self.slices[at].own
    }

    /// Drops the slices before the window of `from`, and returns the first window start from there on that has a slice.
    fn next_window(&mut self, from: i64, window: Window, states: &mut States, moves: &mut Vec<Move>) -> Option<i64> {
        let reach = window.reach(from);
        while let Some(slice) = self.slices.pop_front_if(|slice| slice.time < reach) {
            [slice.own].into_iter().chain(slice.onward).for_each(|slot| states.release(slot, moves));
            if self.front > 0 {
                (self.front, self.stacked) = (self.front - 1, self.stacked - 1);
            }
            if self.front == 0 {
                self.back.take().into_iter().for_each(|slot| states.release(slot, moves));
                self.stacked = 0;
            }
        }
        let first = self.slices.front()?.time;
        Some(if first < from.saturating_add(window.size_us) { from } else { window.first_start(first) })
    }

    /// A new slot with the total of the slices before `end`, of which there is at least one.
    fn total(&mut self, end: i64, states: &mut States, moves: &mut Vec<Move>) -> Slot {
        if self.front == 0 {
            self.front = self.slices.iter().take_while(|slice| slice.time < end).count();
            self.stacked = self.front;
            let mut onward = self.slices[self.front - 1].own;
            for slice in self.slices.range_mut(..self.front - 1).rev() {
                onward = sum(slice.own, Some(onward), states, moves);
                slice.onward = Some(onward);
            }
        }
        while let Some(slice) = self.slices.get(self.stacked).filter(|slice| slice.time < end) {
            moves.push(Move::Add { to: *self.back.get_or_insert_with(|| states.take()), from: slice.own });
            self.stacked += 1;
        }
        sum(self.slices[0].onward.unwrap_or(self.slices[0].own), self.back, states, moves)
    }
}

#[inline]
fn sum(first: Slot, second: Option<Slot>, states: &mut States, moves: &mut Vec<Move>) -> Slot {
    let to = states.take();
    moves.push(Move::Add { to, from: first });
    moves.extend(second.map(|from| Move::Add { to, from }));
    to
}
