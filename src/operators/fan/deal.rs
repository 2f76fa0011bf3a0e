//! A family's groups to each member's partials.
//!
//! Members with the same keys and window are served together: the groups are first added up to those keys and slices,
//! bucket by bucket. A range that is open at one end then takes a running total, so it costs one partial however many
//! buckets it covers. Any other takes its buckets one by one, and the aggregate adds them up.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use indexmap::IndexMap;

use super::buckets::{Bucket, Buckets};
use crate::data::{Keys, Strings};
use crate::error::Result;
use crate::functions::aggregates::{Move, Slot};
use crate::operators::Output;
use crate::operators::partials::{Builder, GroupIndex};
use crate::operators::states::States;
use crate::plan::{Family, Meter, Window};
use crate::state::{Key, Place};

pub struct Dealer {
    plan: Arc<Family>,
    key_types: Vec<DataType>,
    /// Numbers each pair of keys and window that some member has.
    shapes: IndexMap<Vec<usize>, Vec<(Option<Window>, usize)>>,
    /// By member.
    shape_of: Vec<usize>,
}

/// One of the family's groups, under the number of a member's key.
struct Entry {
    key: Slot,
    time: i64,
    bucket: Bucket,
    slot: Slot,
}

/// Sums that are yet to be made, in slots that are to be given back.
struct Sums<'a> {
    states: &'a mut States,
    moves: Vec<Move>,
    taken: Vec<Slot>,
}

impl Sums<'_> {
    fn of(&mut self, parts: impl IntoIterator<Item = Slot>) -> Slot {
        let to = self.states.take();
        self.moves.extend(parts.into_iter().map(|from| Move::Add { to, from }));
        self.taken.push(to);
        to
    }

    /// The total of the first `count` of `slots`. `totals` has those that were asked for before.
    fn running(&mut self, totals: &mut Vec<Slot>, slots: impl Fn(usize) -> Slot, count: usize) -> Slot {
        while totals.len() < count {
            let next = slots(totals.len());
            totals.push(totals.last().map_or(next, |last| self.of([*last, next])));
        }
        totals[count - 1]
    }
}

impl Dealer {
    pub fn new(plan: &Arc<Family>) -> Self {
        let mut numbers = indexmap::IndexSet::new();
        let shape_of = plan.shares.iter().map(|share| numbers.insert_full((&share.keys, share.window)).0).collect();
        let mut shapes = IndexMap::<_, Vec<_>>::new();
        for (number, (keys, window)) in numbers.into_iter().enumerate() {
            shapes.entry(keys.clone()).or_default().push((window, number));
        }
        let key_types = plan.keys.iter().map(|key| plan.values[*key].1.sql_type.arrow()).collect();
        Self { plan: plan.clone(), key_types, shapes, shape_of }
    }

    pub fn deal(&self, groups: &[(Key, Slot)], buckets: &Buckets, states: &mut States, out: &mut Output) -> Result<()> {
        // What is left of each group's key before each of its columns, and before its bucket.
        let mut rests = vec![Vec::from_iter(groups.iter().map(|(key, _)| key.bytes))];
        for key_type in &self.key_types {
            let mut rest = rests[rests.len() - 1].clone();
            Keys::skip_column(&mut rest, key_type);
            rests.push(rest);
        }
        for (key_columns, windows) in &self.shapes {
            let (keys, entries) = rekeyed(groups, &rests, key_columns);
            for (window, shape) in windows {
                let mut sums = Sums { states, moves: Vec::new(), taken: Vec::new() };
                let dealt = self.add_up(&entries, (*window, *shape), buckets, &mut sums);
                let Sums { moves, taken, .. } = sums;
                states.apply(&moves);
                dealt
                    .into_iter()
                    .try_for_each(|(member, partials)| self.send(member, &partials, &keys, states, out))?;
                states.release_all(taken.into_iter())?;
            }
        }
        Ok(())
    }

    /// The partials of each member of one shape: a key's number, a time and a slot.
    fn add_up(
        &self,
        entries: &[Entry],
        (window, shape): (Option<Window>, usize),
        buckets: &Buckets,
        sums: &mut Sums,
    ) -> BTreeMap<usize, Vec<(Slot, i64, Slot)>> {
        let slice_of = |entry: &Entry| window.map_or(0, |window| window.slicer()(entry.time));
        let mut dealt = BTreeMap::<_, Vec<_>>::new();
        let (mut parts, mut totals, mut from_first, mut from_last) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for group in entries.chunk_by(|a, b| a.key == b.key && (a.time == b.time || slice_of(a) == slice_of(b))) {
            parts.splice(.., group.iter().map(|entry| (entry.bucket, entry.slot)));
            parts.sort_unstable();
            let total = |same: &[(Bucket, Slot)]| match same {
                [only] => *only,
                _ => (same[0].0, sums.of(same.iter().map(|(_, slot)| *slot))),
            };
            totals.splice(.., parts.chunk_by(|a, b| a.0 == b.0).map(total));
            from_first.clear();
            from_last.clear();
            let (key, time, count) = (group[0].key, slice_of(&group[0]), totals.len());
            buckets.share_out(&totals, |member, stretch| {
                if self.shape_of[member] != shape {
                    return;
                }
                let partials = dealt.entry(member).or_default();
                if stretch.len() == 1 || (stretch.start > 0 && stretch.end < count) {
                    partials.extend(totals[stretch].iter().map(|(_, slot)| (key, time, *slot)));
                } else if stretch.start == 0 {
                    partials.push((key, time, sums.running(&mut from_first, |at| totals[at].1, stretch.len())));
                } else {
                    let slot = sums.running(&mut from_last, |at| totals[count - 1 - at].1, stretch.len());
                    partials.push((key, time, slot));
                }
            });
        }
        dealt
    }

    fn send(
        &self,
        member: usize,
        partials: &[(Slot, i64, Slot)],
        keys: &GroupIndex,
        states: &States,
        out: &mut Output,
    ) -> Result<()> {
        let (share, mut made, mut builder) = (&self.plan.shares[member], Output::default(), Builder::default());
        for (key, time, slot) in partials {
            let key = keys.key(*key as usize);
            builder.push(Key { place: Place { time: *time, ..key.place }, ..key }, &mut made, |bytes| {
                share.calls.iter().try_for_each(|call| states.accumulators[*call].write(*slot, bytes))
            })?;
        }
        builder.finish(&mut made)?;
        out.sent.extend(made.changes.into_iter().map(|partials| (share.exchange, partials)));

        let counts = states.row_counts(&Vec::from_iter(partials.iter().map(|(.., slot)| *slot)))?;
        let rows_in = [counts.iter().map(|count| count.unsigned_abs()).fold(0, u64::saturating_add), 0];
        out.credits.push((share.combine, Meter { rows_in, rows_out: partials.len() as u64, ..Meter::default() }));
        Ok(())
    }
}

/// The groups under just some of their key's `columns`, in order of that key and of time.
fn rekeyed(groups: &[(Key, Slot)], rests: &[Vec<&[u8]>], columns: &[usize]) -> (GroupIndex, Vec<Entry>) {
    let mut encoded = Strings::default();
    let value = |column: usize, group: usize| {
        &rests[column][group][..rests[column][group].len() - rests[column + 1][group].len()]
    };
    for group in 0..groups.len() {
        columns.iter().for_each(|column| encoded.bytes.extend_from_slice(value(*column, group)));
        encoded.end();
    }
    let mut keys = GroupIndex::default();
    let entry = |((fine, slot), key): (&(Key, Slot), &[u8])| Entry {
        key: keys.number(Key::new(0, key)),
        time: fine.place.time,
        bucket: fine.bytes.last_chunk().map_or(0, |bytes| Bucket::from_le_bytes(*bytes)),
        slot: *slot,
    };
    let mut entries: Vec<Entry> = groups.iter().zip(encoded.iter()).map(entry).collect();
    entries.sort_unstable_by_key(|entry| (entry.key, entry.time));
    (keys, entries)
}
