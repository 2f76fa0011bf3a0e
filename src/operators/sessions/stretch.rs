//! Reads and writes the stretch of a key's bag that a step can reach, and says which sessions its rows join.
//!
//! A *piece* is a whole session or one row. An item with no bytes comes before them, and notes the key's timer.
//!
//! ```text
//! item:  the first time, in sortable bytes | the row, if it is one
//! note:  for a session, the last time | its totals
//! ```

use std::ops::{Bound, ControlFlow, Range};

use crate::data::Strings;
use crate::error::Result;
use crate::state::{Bag, Item, Key, Layers};

pub const TIME_BYTES: usize = 8;

pub fn time_bytes(time: i64) -> [u8; TIME_BYTES] {
    (time ^ i64::MIN).to_be_bytes()
}

pub fn time_in(bytes: &[u8]) -> Option<i64> {
    bytes.first_chunk().map(|bytes| i64::from_be_bytes(*bytes) ^ i64::MIN)
}

/// The first and last time of a piece.
fn times_of(item: &Item) -> Option<(i64, i64)> {
    time_in(item.bytes).map(|first| (first, time_in(item.note).unwrap_or(first)))
}

/// Where the watermark stands, in terms of the ends of sessions.
#[derive(Clone, Copy)]
pub struct Lines {
    pub gap_us: i64,
    pub watermark: i64,
    pub shown_until: i64,
    pub released_until: i64,
    /// How long after its end a session is forgotten, if ever.
    pub kept_us: Option<i64>,
}

impl Lines {
    pub fn shows(&self, end: i64) -> bool {
        end <= self.shown_until
    }

    /// The watermark at which a session is next shown or forgotten.
    pub fn next_event(&self, end: i64) -> Option<i64> {
        self.kept_us.map(|kept_us| if self.shows(end) { end + kept_us } else { end })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    pub key: u32,
    pub time: i64,
    pub row: u32,
}

pub struct Session {
    pub key: u32,
    pub start: i64,
    pub end: i64,
    pub pieces: Range<usize>,
}

/// Stored sessions and at least one arrival, which are one session unless some of the arrivals are retractions.
pub struct Run {
    pub key: u32,
    pub start: i64,
    pub end: i64,
    pub sessions: Range<usize>,
    pub arrivals: Range<usize>,
}

/// What has been read for some keys. Each list is in order of key and then of time.
pub struct Lot<'a> {
    pub bags: Vec<Bag<'a>>,
    pub lines: Lines,
    /// By key.
    timers: Vec<Option<i64>>,
    pub sessions: Vec<Session>,
    /// Those that are not late.
    pub arrivals: Vec<Arrival>,
    items: Strings,
    notes: Strings,
    weights: Vec<i64>,
}

impl<'a> Lot<'a> {
    pub fn new(bags: Vec<Bag<'a>>, lines: Lines) -> Self {
        let (sessions, arrivals, items, notes, weights) = Default::default();
        Self { timers: vec![None; bags.len()], bags, lines, sessions, arrivals, items, notes, weights }
    }

    pub fn pieces(&self, session: &Session) -> impl Iterator<Item = Item<'_>> {
        let item = |at: usize| Item { bytes: self.items.get(at), weight: self.weights[at], note: self.notes.get(at) };
        session.pieces.clone().map(item)
    }

    /// Reads whole sessions from the one that starts at `from`, as long as they are `wanted`: that is asked with the
    /// start of each, and the end of the one before it.
    fn read(&mut self, layers: &Layers, key: u32, from: i64, wanted: impl Fn(i64, Option<i64>) -> bool) -> Result<()> {
        let (bag, timer) = (self.bags[key as usize], &mut self.timers[key as usize]);
        bag.walk(layers, Bound::Unbounded, false, |item| {
            *timer = time_in(item.note).filter(|_| item.bytes.is_empty());
            ControlFlow::Break(())
        })?;
        bag.walk(layers, Bound::Included(&time_bytes(from)), false, |item| {
            let Some((start, last)) = times_of(&item) else { return ControlFlow::Continue(()) };
            let (end, piece) = (last + self.lines.gap_us, self.weights.len());
            match self.sessions.last_mut().filter(|session| session.key == key) {
                Some(session) if start < session.end => (session.end, session.pieces.end) = (end, piece + 1),
                before if !wanted(start, before.as_ref().map(|session| session.end)) => return ControlFlow::Break(()),
                _ => self.sessions.push(Session { key, start, end, pieces: piece..piece + 1 }),
            }
            self.items.push(item.bytes);
            self.notes.push(item.note);
            self.weights.push(item.weight);
            ControlFlow::Continue(())
        })
    }

    /// Reads a key's sessions up to the first that is open.
    pub fn read_due(&mut self, layers: &Layers, key: u32) -> Result<()> {
        let watermark = self.lines.watermark;
        self.read(layers, key, i64::MIN, |_, end| end.is_none_or(|end| end <= watermark))
    }

    /// Reads the sessions around the `arrivals` of one key, and adds the runs that those make. If they `may_append`,
    /// and can reach only open sessions, no session is read: its timer will find them.
    pub fn place(
        &mut self,
        layers: &Layers,
        (arrivals, may_append): (&[Arrival], bool),
        runs: &mut Vec<Run>,
        mut late: impl FnMut(&Arrival),
    ) -> Result<()> {
        let (Lines { gap_us, released_until, .. }, first_session) = (self.lines, self.sessions.len());
        let (Arrival { key, time: mut from, .. }, until) = (arrivals[0], arrivals[arrivals.len() - 1].time + gap_us);
        let bag = self.bags[key as usize];
        if may_append && from >= self.lines.watermark {
            self.read(layers, key, i64::MAX, |_, _| false)?;
        } else if !bag.root.is_empty() {
            bag.walk(layers, Bound::Excluded(&time_bytes(from)), true, |item| match times_of(&item) {
                Some((first, last)) if last + gap_us > from => {
                    from = first;
                    ControlFlow::Continue(())
                }
                _ => ControlFlow::Break(()),
            })?;
            self.read(layers, key, from, |start, _| start < until)?;
        }

        let mut next = first_session;
        for arrival @ &Arrival { time, .. } in arrivals {
            while self.sessions.get(next).is_some_and(|session| session.end <= time) {
                next += 1;
            }
            let within = self.sessions.get(next).filter(|session| session.start <= time);
            if within.map_or(time + gap_us, |session| session.end) <= released_until {
                late(arrival);
                continue;
            }
            if !runs.last().is_some_and(|run| run.key == key && time < run.end) {
                let arrivals = self.arrivals.len()..self.arrivals.len();
                runs.push(Run { key, start: time, end: time, sessions: next..next, arrivals });
            }
            let run = runs.last_mut().expect("there is one by now");
            (run.end, run.arrivals.end) = (run.end.max(time + gap_us), run.arrivals.end + 1);
            while let Some(session) = self.sessions.get(run.sessions.end).filter(|session| session.start < run.end) {
                (run.start, run.end) = (run.start.min(session.start), run.end.max(session.end));
                run.sessions.end += 1;
            }
            self.arrivals.push(*arrival);
        }
        Ok(())
    }
}

/// Changes to the bags of a lot.
pub struct Writes {
    /// By key, as they are to be.
    pub timers: Vec<Option<i64>>,
    /// The key and the weight of each item.
    heads: Vec<(u32, i64)>,
    items: Strings,
    notes: Strings,
}

impl Writes {
    pub fn new(lot: &Lot) -> Self {
        Self { timers: lot.timers.clone(), heads: Vec::new(), items: Strings::default(), notes: Strings::default() }
    }

    /// Of several with the same bytes, the last has the note.
    pub fn push(&mut self, key: u32, item: Item) {
        self.heads.push((key, item.weight));
        self.items.push(item.bytes);
        self.notes.push(item.note);
    }

    pub fn remove(&mut self, lot: &Lot, session: &Session) {
        lot.pieces(session).for_each(|item| self.push(session.key, Item { weight: -item.weight, note: &[], ..item }));
    }

    /// Sees to it that the key's timer is in time for a session with this end.
    pub fn expect(&mut self, lot: &Lot, key: u32, end: i64) {
        let timer = &mut self.timers[key as usize];
        // What a retraction splits off may be overdue already.
        let event = lot.lines.next_event(end).map(|event| event.max(lot.lines.watermark + 1));
        *timer = timer.iter().copied().chain(event).min();
    }

    /// Notes the timers that have changed in their bags, and gives them as they were and are.
    pub fn move_timers<'a>(&mut self, lot: &Lot<'a>) -> Vec<(Key<'a>, Option<i64>, Option<i64>)> {
        let timers = lot.timers.iter().copied().zip(std::mem::take(&mut self.timers)).enumerate();
        let note = |(key, (old, new)): (usize, (Option<i64>, Option<i64>))| {
            let weight = i64::from(new.is_some()) - i64::from(old.is_some());
            self.push(key as u32, Item { bytes: &[], weight, note: &time_bytes(new.unwrap_or(0)) });
            (lot.bags[key].key, old, new)
        };
        timers.filter(|(_, (old, new))| old != new).map(note).collect()
    }

    pub fn apply(&self, lot: &Lot, layers: &mut Layers) -> Result<()> {
        let mut order = Vec::from_iter(0..self.heads.len());
        order.sort_by_key(|at| self.heads[*at].0);
        let (mut items, mut scratch) = (Vec::new(), Vec::new());
        for own in order.chunk_by(|a, b| self.heads[*a].0 == self.heads[*b].0) {
            let item =
                |at: &usize| Item { bytes: self.items.get(*at), weight: self.heads[*at].1, note: self.notes.get(*at) };
            items.clear();
            items.extend(own.iter().map(item));
            items.sort_by_key(|item| item.bytes);
            lot.bags[self.heads[own[0]].0 as usize].update(layers, &items, &mut scratch)?;
        }
        Ok(())
    }
}
