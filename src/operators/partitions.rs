//! What rankings and OVER share: each partition's rows in order, and the closing of partitions that are windows.
//!
//! State: a [`Bag`] for each partition, of rows in their [`RowForm`].
//! A step's changes are sorted and netted, and a [`Ranker`] is given them for many partitions at a time.
//!
//! A partition by a window's edge is filed under that time, and released by the watermark; later rows are late.
//! On close it is kept up in silence, and then shown as if all its rows had just arrived.

use std::ops::{Bound, ControlFlow, Range};

use arrow::array::{Array, AsArray, Int64Array};
use arrow::datatypes::{DataType, Schema, TimestampMicrosecondType};

use super::clock::Clock;
use super::partials::GroupIndex;
use super::sorted_rows::RowForm;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::{Changes, Keys, Strings, by_key_group, grouped, order_of, warm};
use crate::error::Result;
use crate::plan::Sorting;
use crate::state::{Bag, Item, Key, Layers, Store};

/// So many changes are worth applying before the step ends, or before the rest of their partition's.
const PENDING_ROWS_MAX: usize = 65_536;

/// The partitions of so many changes are still in the processor's cache when they are written back.
const PIECE_ROWS: usize = 1024;

/// One partition as it was, and its changes in order.
pub struct Part<'a> {
    pub bag: Bag<'a>,
    pub changes: &'a [Item<'a>],
    pub shown: bool,
}

pub trait Ranker: Send {
    /// Outputs how the results of the parts that are shown change, and says what to add to their bags.
    fn change(&mut self, layers: &Layers, parts: &[Part], writes: &mut Writes, out: &mut Output) -> Result<()>;

    /// Whether changes cost no more for coming in several lots, in any order.
    fn takes_any_lots(&self) -> bool;

    /// Whether changes cost no more for coming in several lots, if each lot sorts after the partition's rows.
    fn takes_appended_lots(&self) -> bool;
}

/// Changes to bags, in order of part and then of item.
#[derive(Default)]
pub struct Writes {
    /// The part and the weight.
    heads: Vec<(usize, i64)>,
    items: Strings,
    notes: Strings,
}

impl Writes {
    #[inline]
    pub fn push(&mut self, part: usize, item: Item) {
        self.heads.push((part, item.weight));
        self.items.push(item.bytes);
        self.notes.push(item.note);
    }

    /// The items at the end that are of `part`.
    pub fn last_of(&self, part: usize) -> impl Iterator<Item = Item<'_>> {
        let start = self.heads.iter().rposition(|head| head.0 != part).map_or(0, |other| other + 1);
        (start..self.heads.len()).map(|at| Item {
            bytes: self.items.get(at),
            weight: self.heads[at].1,
            note: self.notes.get(at),
        })
    }

    fn clear(&mut self) {
        self.heads.clear();
        self.items.clear();
        self.notes.clear();
    }

    fn items(&self) -> Vec<Item<'_>> {
        let all = self.heads.iter().zip(self.items.iter().zip(self.notes.iter()));
        all.map(|((_, weight), (bytes, note))| Item { bytes, weight: *weight, note }).collect()
    }

    /// Each part that has any, and which they are.
    fn by_part(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let mut end = 0;
        self.heads.chunk_by(|a, b| a.0 == b.0).map(move |same| {
            end += same.len();
            (same[0].0, end - same.len()..end)
        })
    }
}

/// The time that each row's partition is filed under. A NULL edge is a window that never closes.
pub fn times_of<'a>(sorting: &Sorting, rows: &'a Changes) -> impl Fn(usize) -> i64 + use<'a> {
    let times = sorting.closing.as_ref().map(|it| rows.rows.column(it.time).as_primitive::<TimestampMicrosecondType>());
    move |row| times.map_or(0, |times| if times.is_valid(row) { times.value(row) } else { i64::MAX - 1 })
}

pub struct Partitions<R> {
    sorting: Sorting,
    form: RowForm,
    key_types: Vec<DataType>,
    ranker: R,
    clock: Option<Clock>,
    store: Store,
    pending: Pending,
    /// How many partitions it last flushed.
    expected: usize,
}

#[derive(Default)]
struct Pending {
    groups: GroupIndex,
    /// Each batch's items, and for each of those its group and weight. A late row weighs nothing.
    batches: Vec<(Strings, Vec<(u32, i64)>)>,
    rows: usize,
    /// Until the step ends, these may take away rows that have yet to come.
    has_retractions: bool,
}

impl<R: Ranker> Partitions<R> {
    pub fn new(sorting: &Sorting, input: &Schema, ranker: R, start: &Start) -> Self {
        let mut partitions = Self {
            sorting: sorting.clone(),
            form: RowForm::new(sorting, input),
            key_types: sorting.partition.iter().map(|column| input.field(*column).data_type().clone()).collect(),
            ranker,
            clock: sorting.closing.as_ref().map(|closing| Clock::new(&closing.windowed, start)),
            store: (start.store)(0),
            pending: Pending::default(),
            expected: 0,
        };
        let is_held = partitions.first_hidden() < i64::MAX;
        partitions.clock.iter_mut().filter(|_| is_held).for_each(|clock| clock.resume_awaiting(&partitions.store));
        partitions
    }

    /// Partitions from this time on are not shown yet.
    fn first_hidden(&self) -> i64 {
        let on_close = self.sorting.closing.as_ref().is_some_and(|closing| closing.on_close);
        self.clock.as_ref().filter(|_| on_close).map_or(i64::MAX, |clock| clock.first_open)
    }

    fn flush(&mut self, out: &mut Output) -> Result<()> {
        let Pending { groups, batches, rows, .. } = std::mem::take(&mut self.pending);
        self.expected = if rows == 0 { self.expected } else { groups.len() };
        let mut changes = Vec::with_capacity(rows);
        for (items, heads) in &batches {
            let all = items.iter().zip(heads).map(|(item, (group, weight))| (*group, item, *weight));
            changes.extend(all.filter(|change| change.2 != 0));
        }
        let mut places = vec![0; groups.len()];
        let order = by_key_group(groups.keys().map(|key| key.place.hash));
        order.into_iter().zip(0..).for_each(|(group, place)| places[group as usize] = place);
        let (order, _) = grouped(changes.iter().map(|change| places[change.0 as usize]), groups.len());
        let mut changes = Vec::from_iter(order.into_iter().map(move |change| changes[change as usize]));
        let (mut netted, mut lots) = (Vec::with_capacity(changes.len()), Vec::with_capacity(groups.len()));
        for own in changes.chunk_by_mut(|a, b| a.0 == b.0) {
            let start = netted.len();
            if own.len() > 2 {
                warm(own.iter().take(PIECE_ROWS).map(|change| &change.1[..1]));
            }
            own.sort_unstable_by(|a, b| order_of(a.1, b.1));
            for same in own.chunk_by(|a, b| order_of(a.1, b.1).is_eq()) {
                let weight = same.iter().map(|change| change.2).sum();
                netted.extend((weight != 0).then(|| Item { bytes: same[0].1, weight, note: &[] }));
            }
            lots.extend((netted.len() > start).then(|| (groups.key(own[0].0 as usize), start..netted.len())));
        }
        drop(changes);

        let (first_hidden, mut rest, mut scratch) = (self.first_hidden(), &mut lots[..], Vec::new());
        let (mut roots, mut writes) = (Vec::new(), Writes::default());
        while let Some((_, first)) = rest.first() {
            let count = rest.partition_point(|(_, lot)| lot.start < first.start + PIECE_ROWS);
            let mut places = vec![0..0; count];
            roots.clear();
            warm(netted[first.start..].iter().take(PIECE_ROWS).map(|item| item.bytes));
            let layers = self.store.read();
            layers.get(rest[..count].iter().map(|(key, _)| *key), |index, root| {
                places[index] = roots.len()..roots.len() + root.len();
                roots.extend_from_slice(root);
                Ok(())
            })?;
            let mut parts = Vec::with_capacity(count);
            for ((key, lot), place) in rest.iter_mut().zip(places) {
                let (bag, mut len) = (Bag { key: *key, root: &roots[place] }, lot.len());
                // Only the last can be this long. Lots that match the bag in size pay for going through it again.
                if len > PENDING_ROWS_MAX && self.ranker.takes_appended_lots() {
                    let appends = bag.weight_before(&layers, netted[lot.start].bytes)? == bag.weight();
                    len = len.min(PENDING_ROWS_MAX.max(if appends { 0 } else { bag.weight() as usize }));
                }
                parts.push(Part { bag, changes: &netted[lot.start..][..len], shown: key.place.time < first_hidden });
                lot.start += len;
            }
            writes.clear();
            self.ranker.change(&layers, &parts, &mut writes, out)?;
            drop(layers);
            let written = writes.items();
            self.store.write(|layers| {
                writes.by_part().try_for_each(|(part, own)| parts[part].bag.update(layers, &written[own], &mut scratch))
            })?;
            let done = count - usize::from(!rest[count - 1].1.is_empty());
            rest = &mut rest[done..];
        }
        Ok(())
    }

    /// Outputs all the results of the partitions whose time is in `times`.
    fn show(&mut self, times: Range<i64>, out: &mut Output) -> Result<()> {
        let mut scan = self.store.read().scan(times);
        let mut more = true;
        while more {
            let (layers, mut rows, mut count) = (self.store.read(), Writes::default(), 0);
            more = scan.step(|key, root| {
                // The key of a bag's page goes on after the partition's.
                let mut rest = [key.bytes];
                self.key_types.iter().for_each(|data_type| Keys::skip_column(&mut rest, data_type));
                if rest[0].is_empty() {
                    count += 1;
                    let add = |item: Item| {
                        rows.push(count, item);
                        ControlFlow::Continue(())
                    };
                    Bag { key, root }.walk(&layers, Bound::Unbounded, false, add)?;
                }
                Ok(())
            })?;
            let (items, bag) = (rows.items(), Bag { key: Key::new(0, &[]), root: &[] });
            let parts: Vec<Part> =
                rows.by_part().map(|(_, own)| Part { bag, changes: &items[own], shown: true }).collect();
            self.ranker.change(&layers, &parts, &mut Writes::default(), out)?;
        }
        Ok(())
    }
}

impl<R: Ranker> Operator for Partitions<R> {
    fn push(&mut self, _: Port, rows: Changes, out: &mut Output) -> Result<()> {
        let Self { sorting, form, pending, .. } = self;
        if pending.rows == 0 {
            pending.groups = GroupIndex::with_capacity(self.expected.min(16 * rows.len()));
        }
        let (mut items, mut heads) = (Strings::default(), Vec::with_capacity(rows.len()));
        form.pack(&rows.rows, &mut items);

        let (time_of, first_kept) =
            (times_of(sorting, &rows), self.clock.as_ref().map_or(i64::MIN, |it| it.first_kept));
        let times = sorting.closing.as_ref().map(|_| Int64Array::from_iter_values((0..rows.len()).map(&time_of)));
        let groups = pending.groups.number_rows(&rows.columns(&sorting.partition), times, rows.len())?;
        for (row, group) in groups.into_iter().enumerate() {
            let (time, weight) = (time_of(row), rows.weight(row));
            if time < first_kept {
                out.late_rows += weight.max(0);
                heads.push((0, 0));
                continue;
            }
            heads.push((group, weight));
            pending.has_retractions |= weight < 0;
        }
        pending.rows += rows.len();
        pending.batches.push((items, heads));
        let is_due = pending.rows >= PENDING_ROWS_MAX && !pending.has_retractions;
        if is_due && self.ranker.takes_any_lots() { self.flush(out) } else { Ok(()) }
    }

    fn end_step(&mut self, moved: &Watermarks, out: &mut Output) -> Result<()> {
        self.flush(out)?;
        let was_hidden = self.first_hidden();
        let Some(clock) = &mut self.clock else { return Ok(()) };
        clock.advance(moved);
        let first_kept = clock.first_kept;
        if was_hidden < self.first_hidden() {
            self.show(was_hidden..self.first_hidden(), out)?;
        }
        if self.store.read().floor() < first_kept {
            self.store.write(|layers| layers.expire(first_kept));
        }
        let awaiting = self.clock.as_mut().filter(|_| was_hidden < i64::MAX);
        awaiting.map_or(Ok(()), |clock| clock.await_first_in(&self.store))
    }

    fn due_us(&self) -> Option<i64> {
        self.clock.as_ref()?.due_us
    }

    fn stores(&self) -> Vec<&Store> {
        vec![&self.store]
    }
}
