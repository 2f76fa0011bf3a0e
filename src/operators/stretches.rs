//! Finds the stretches of a partition that its changes can reach.
//!
//! A stretch has every row whose result a change can alter, and every row that those look at. Rows near its ends may
//! look further, and so get wrong results. But no change reaches them, so theirs are the same before and after.
//!
//! A change to a running total reaches all later rows. One to a running `min` or `max` *settles*: it reaches only as
//! far as the first row whose note stays as it was. So such a stretch goes on for some *slack*, to a row that it
//! *trusts* to be one of those, and ends as if the change were there. If the trust was wrong, it is found again with
//! more slack.

use std::ops::{Bound, ControlFlow, Range};

use arrow::datatypes::DataType;

use super::partitions::Part;
use crate::data::Strings;
use crate::error::Result;
use crate::functions::aggregates::Function;
use crate::functions::packed::split;
use crate::plan::{FrameEdge, OverCall};
use crate::state::{Item, Layers};

/// The first sort key as a line, along which a RANGE measures. A key's bytes are read as a number, so the line runs
/// in the order of the rows, whether that ascends or descends.
#[derive(Clone, Copy)]
pub struct Axis {
    width: usize,
    is_float: bool,
}

/// The byte that sets NULL apart, and the place on the axis.
pub type Point = (u8, u128);

impl Axis {
    pub fn new(key: Option<&DataType>) -> Self {
        Self {
            width: key.and_then(DataType::primitive_width).unwrap_or(0),
            is_float: key.is_some_and(DataType::is_floating),
        }
    }

    pub fn point(self, key: &[u8]) -> Point {
        let place = key[1..].iter().take(self.width).fold(0, |place, byte| place << 8 | u128::from(*byte));
        // A descending 0 reads as -0.
        self.moved((key[0], place), FrameEdge::FloatDistance(0))
    }

    pub fn moved(self, point: Point, by: FrameEdge) -> Point {
        match (point, by) {
            ((1, place), FrameEdge::Distance(distance)) => (1, place.saturating_add_signed(distance.into())),
            ((1, place), FrameEdge::FloatDistance(distance)) if self.is_float => {
                let (distance, sign) = (f64::from_bits(distance), 1u64 << (8 * self.width - 1));
                let flipped = |bits: u64, is_negative: bool| bits ^ if is_negative { sign | (sign - 1) } else { sign };
                let bits = flipped(place as u64, place as u64 & sign == 0);
                let (single, double) = (f32::from_bits(bits as u32) + distance as f32, f64::from_bits(bits) + distance);
                let (is_nan, bits) = match self.width {
                    4 => (single.is_nan(), (single + 0.0).to_bits().into()),
                    _ => (double.is_nan(), (double + 0.0).to_bits()),
                };
                if is_nan { point } else { (1, flipped(bits, bits & sign != 0).into()) }
            }
            _ => point,
        }
    }
}

/// How far a row's calls look in one direction: as far as any of these says.
#[derive(Default)]
struct Reach {
    all: bool,
    rows: u64,
    groups: Option<u64>,
    distances: Vec<FrameEdge>,
}

/// How far the calls of an operator look.
pub struct Sight {
    pub axis: Axis,
    back: Reach,
    ahead: Reach,
    /// Some call depends on all the rows before, and gets what it needs of them from a note.
    pub has_notes: bool,
    /// All such calls settle.
    settles: bool,
}

impl Sight {
    pub fn new(calls: &[OverCall], axis: Axis) -> Self {
        let settles = calls.iter().all(|call| match call {
            OverCall::Aggregate { call, start: FrameEdge::Unbounded, .. } => {
                matches!(
                    call.function,
                    Function::Min | Function::Max | Function::BoolAnd | Function::BoolOr | Function::Nth(_)
                )
            }
            other => !matches!(other, OverCall::Number(_)),
        });
        let mut sight = Self { axis, back: Reach::default(), ahead: Reach::default(), has_notes: false, settles };
        for call in calls {
            match call {
                OverCall::Number(_) => sight.has_notes = true,
                OverCall::PercentRank | OverCall::CumeDist | OverCall::Ntile(_) => sight.ahead.all = true,
                OverCall::Shift { offset, .. } => sight.extend(FrameEdge::Rows(*offset), *offset < 0),
                OverCall::Aggregate { start, end, .. } => {
                    sight.extend(*start, true);
                    sight.extend(*end, false);
                }
            }
        }
        if sight.ahead.all {
            (sight.back.all, sight.has_notes) = (true, false);
        }
        sight
    }

    fn extend(&mut self, edge: FrameEdge, is_start: bool) {
        let looks_back = match edge {
            FrameEdge::Unbounded if is_start => return self.has_notes = true,
            FrameEdge::Unbounded => false,
            FrameEdge::Rows(offset) | FrameEdge::Groups(offset) | FrameEdge::Distance(offset) => {
                offset < 0 || (offset == 0 && is_start)
            }
            FrameEdge::FloatDistance(bits) => f64::from_bits(bits) < 0.0 || (f64::from_bits(bits) == 0.0 && is_start),
        };
        let reach = if looks_back { &mut self.back } else { &mut self.ahead };
        match edge {
            FrameEdge::Unbounded => reach.all = true,
            FrameEdge::Rows(rows) => reach.rows = reach.rows.max(rows.unsigned_abs()),
            FrameEdge::Groups(groups) => reach.groups = reach.groups.max(Some(groups.unsigned_abs())),
            distance => {
                reach.distances.push(distance);
                // At any distance, the frame of a NULL is its peers.
                for reach in [&mut self.back, &mut self.ahead] {
                    reach.groups = reach.groups.max(Some(0));
                }
            }
        }
    }

    /// Whether a row at the end of a partition leaves most of it alone.
    pub fn is_local(&self) -> bool {
        !self.ahead.all
    }
}

/// A walk away from a change: first over the rows that can see it, then over those that the last of them can see.
#[derive(Default)]
struct Extent {
    backwards: bool,
    is_context: bool,
    /// The sort keys of the row that is measured from, and of the last one taken.
    anchor: Vec<u8>,
    last: Vec<u8>,
    rows: u64,
    groups: u64,
}

impl Extent {
    fn restart(&mut self, change: &[u8], backwards: bool) {
        self.last.clear();
        self.last.extend_from_slice(split(change).0);
        self.anchor.clone_from(&self.last);
        (self.backwards, self.is_context, self.rows, self.groups) = (backwards, false, 0, 0);
    }

    /// Whether the next row belongs to the stretch.
    fn takes(&mut self, item: Item, sight: &Sight) -> bool {
        let key = split(item.bytes).0;
        let groups = self.groups + u64::from(key != &self.last[..]);
        let looks_back = self.backwards == self.is_context;
        let reach = if looks_back { &sight.back } else { &sight.ahead };
        let (looker, seen) = if self.is_context { (&self.anchor[..], key) } else { (key, &self.anchor[..]) };
        let spans = |distance: &FrameEdge| {
            let (edge, seen) = (sight.axis.moved(sight.axis.point(looker), *distance), sight.axis.point(seen));
            if looks_back { edge <= seen } else { seen <= edge }
        };
        let is_endless = reach.all || (sight.has_notes && !sight.settles && !self.backwards);
        if is_endless || self.rows < reach.rows || Some(groups) <= reach.groups || reach.distances.iter().any(spans) {
            (self.rows, self.groups) = (self.rows + item.weight as u64, groups);
            self.last.clear();
            self.last.extend_from_slice(key);
            return true;
        }
        if self.is_context {
            return false;
        }
        self.anchor.clone_from(&self.last);
        (self.is_context, self.rows, self.groups) = (true, 0, 0);
        self.takes(item, sight)
    }
}

pub struct Stretch {
    pub part: usize,
    pub items: Range<usize>,
}

#[derive(Default)]
pub struct Stretches {
    pub all: Vec<Stretch>,
    /// These three go by item. The notes are the old ones, and the weights the old and the new.
    pub items: Strings,
    pub notes: Strings,
    pub weights: Vec<[i64; 2]>,
    /// By stretch: the sort key and the note of the row before it, or nothing.
    seed_keys: Strings,
    seed_notes: Strings,
    /// Each part and item that is trusted to keep its note.
    pub trusted: Vec<(usize, usize)>,
    extent: Extent,
}

impl Stretches {
    pub fn seed(&self, stretch: usize) -> Option<(&[u8], &[u8])> {
        Some((self.seed_keys.get(stretch), self.seed_notes.get(stretch))).filter(|(_, note)| !note.is_empty())
    }

    fn push(&mut self, item: Item, old: i64, change: i64) {
        self.items.push(item.bytes);
        self.notes.push(item.note);
        self.weights.push([old, old + change]);
    }

    /// Adds those of one part.
    pub fn add(&mut self, layers: &Layers, index: usize, part: &Part, sight: &Sight, slack: usize) -> Result<()> {
        let (mut changes, slack) = (part.changes, if sight.has_notes && sight.settles { slack } else { 0 });
        while let [first, ..] = changes {
            self.open(layers, index, part, first.bytes, sight)?;
            let (mut is_cut, mut slack_left, mut trusted) = (false, 0, None);
            part.bag.walk(layers, Bound::Included(first.bytes), false, |item| {
                while let [change, rest @ ..] = changes
                    && change.bytes <= item.bytes
                {
                    (changes, slack_left) = (rest, slack);
                    self.extent.restart(change.bytes, false);
                    if change.bytes == item.bytes {
                        self.push(item, item.weight, change.weight);
                        return ControlFlow::Continue(());
                    }
                    self.push(*change, 0, change.weight);
                }
                if slack_left > 0 {
                    (slack_left, trusted) = (slack_left - 1, Some((index, self.weights.len())));
                    self.extent.restart(item.bytes, false);
                } else if !self.extent.takes(item, sight) {
                    is_cut = true;
                    self.trusted.extend(trusted);
                    return ControlFlow::Break(());
                }
                self.push(item, item.weight, 0);
                ControlFlow::Continue(())
            })?;
            if !is_cut {
                std::mem::take(&mut changes).iter().for_each(|change| self.push(*change, 0, change.weight));
            }
            self.all.last_mut().into_iter().for_each(|stretch| stretch.items.end = self.weights.len());
        }
        Ok(())
    }

    /// Adds the rows before `change`, to the last stretch if they reach back to it, or else to a new one.
    fn open(&mut self, layers: &Layers, index: usize, part: &Part, change: &[u8], sight: &Sight) -> Result<()> {
        let start = self.weights.len();
        let floor = self.all.last().filter(|stretch| stretch.part == index).map(|_| self.items.get(start - 1));
        let (mut bytes, mut found, mut is_cut) = (Vec::new(), Vec::new(), false);
        self.extent.restart(change, true);
        part.bag.walk(layers, Bound::Excluded(change), true, |item| {
            if floor.is_some_and(|floor| item.bytes <= floor) {
                return ControlFlow::Break(());
            }
            is_cut = !self.extent.takes(item, sight);
            if is_cut {
                self.seed_keys.bytes.extend_from_slice(split(item.bytes).0);
                self.seed_notes.bytes.extend_from_slice(item.note);
                return ControlFlow::Break(());
            }
            found.push((bytes.len(), item.bytes.len(), item.note.len(), item.weight));
            bytes.extend_from_slice(item.bytes);
            bytes.extend_from_slice(item.note);
            ControlFlow::Continue(())
        })?;
        if is_cut || floor.is_none() {
            self.seed_keys.end();
            self.seed_notes.end();
            self.all.push(Stretch { part: index, items: start..start });
        }
        for (at, item_len, note_len, weight) in found.into_iter().rev() {
            let (bytes, note) = bytes[at..at + item_len + note_len].split_at(item_len);
            self.push(Item { bytes, weight, note }, weight, 0);
        }
        Ok(())
    }
}
