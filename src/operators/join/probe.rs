//! One batch on its way through the other side's bags.
//!
//! Each stored row within reach is visited once, and meets all the entries that reach it. The visit can
//! stop after any stored row, so however many pairs there are, they are made a batch at a time.

use std::ops::{Bound, ControlFlow, Range};

use arrow::array::ArrayRef;

use super::Parts;
use super::band::{self, EVERYTHING, Reach, Span};
use super::layout::{Alone, Picked};
use super::side::{BagName, Delta, Roots, count_in, note};
use crate::data::{BATCH_ROWS, Changes, Strings};
use crate::error::{Error, Result, SqlState};
use crate::operators::Output;
use crate::plan::{JoinKind, LEFT, Matching};
use crate::state::{Bag, Item};

pub struct Probe {
    side: usize,
    delta: Delta,
    /// The batch's columns that are in use.
    columns: Vec<Option<ArrayRef>>,
    /// The weight of the entries before each.
    sums: Vec<i64>,
    reach: Option<Reach>,
    /// The entries that reach a stored row differ in nothing that is used, so only their total matters.
    nets: bool,
    /// The bags of its own side that it goes into.
    homes: Vec<(BagName, Range<usize>)>,
    home_roots: Roots,
    /// The bags of the other side that it reaches.
    bags: Vec<BagName>,
    roots: Roots,
    /// A bag, and which of the `spans` of it. The last is next.
    visits: Vec<(u32, u32)>,
    spans: Vec<Span>,
    /// The item after which the next visit goes on.
    resume_after: Option<Vec<u8>>,
    /// How much more the matches of each entry weigh than those of the one before.
    count_steps: Vec<i64>,
    /// Stored rows whose matches have changed: their items, and their bags and new notes.
    recounted: (Strings, Vec<(usize, [u8; 8])>),
}

/// A stored row that has been reached.
struct Found {
    bag: usize,
    weight: i64,
    /// The weight of its matches before this batch, and among it.
    count: i64,
    gained: i64,
}

#[derive(Default)]
struct Pairs {
    entries: Vec<u32>,
    found: Vec<u32>,
    weights: Vec<i64>,
}

impl Probe {
    pub fn new(parts: &mut Parts, side: usize, changes: Changes) -> Result<Self> {
        let (own, other, kind) = (&parts.sides[side], &parts.sides[1 - side], parts.plan.kind);
        let columns = parts.layout.columns_of(side, &changes);
        let backlog = parts.backlogs[side].as_mut().filter(|_| parts.plan.indexed[side].is_none());
        let is_deferred = backlog.is_some_and(|backlog| backlog.wants(changes.len()));
        let mut is_kept = !is_deferred && (side != LEFT || !matches!(parts.plan.matching, Matching::Lookup { .. }));
        let delta = if is_kept { own.sort(changes)? } else { own.scatter(changes)? };
        let sums =
            [&0].into_iter().chain(&delta.weights).scan(0, |sum, weight| Some(*sum + weight).inspect(|it| *sum = *it));
        let sums: Vec<i64> = sums.collect();
        let reach = parts.plan.band.as_ref().map(|band| Reach(band.reach(side)));
        let by_key = parts.counts_by_key();
        let is_bare = parts.layout.used(side).iter().all(|column| own.key.contains(column));
        let nets = parts.plan.conditions.is_empty() && is_bare && (by_key || !kind.counts(side));

        let (mut bags, mut visits) = (Vec::with_capacity(delta.groups.len()), Vec::with_capacity(delta.groups.len()));
        let (mut spans, mut covered) = (vec![EVERYTHING], Vec::new());
        for (group, entries) in delta.groups.iter().map(|group| &group.entries).enumerate() {
            let Some(reach) = reach else {
                visits.push((group as u32, 0));
                bags.push(Delta::timeless(group));
                continue;
            };
            let sums = &sums[entries.start..];
            let matters = |active: Range<usize>| !nets || by_key || sums[active.end] != sums[active.start];
            reach.cover(&delta.ordinals[entries.clone()], matters, &mut covered);
            for span in &covered {
                for time in other.buckets(*span) {
                    if bags.last() != Some(&BagName { group, time }) {
                        bags.push(BagName { group, time });
                    }
                    visits.push((bags.len() as u32 - 1, spans.len() as u32));
                }
                spans.push(*span);
            }
        }
        if let Some(backlog) = &mut parts.backlogs[1 - side] {
            backlog.file(bags.iter().map(|name| delta.key(*name).place), other)?;
        }
        if let Some(backlog) = parts.backlogs[side].as_mut().filter(|_| is_deferred) {
            backlog.add(&delta, own)?;
        }
        // An index stores the batch, but a side's old total may still be needed.
        is_kept &= parts.plan.indexed[side].is_none() || (by_key && kind.counts(1 - side));
        let homes = if is_kept { own.homes(&delta) } else { Vec::new() };
        let roots = other.roots(&delta, bags.iter().copied())?;
        visits.retain(|(bag, _)| !roots.get(*bag as usize).is_empty());
        visits.reverse();
        Ok(Self {
            home_roots: own.roots(&delta, homes.iter().map(|(name, _)| *name))?,
            count_steps: vec![0; sums.len()],
            resume_after: None,
            recounted: Default::default(),
            side,
            delta,
            columns,
            sums,
            reach,
            nets,
            homes,
            bags,
            roots,
            visits,
            spans,
        })
    }

    /// Outputs what comes of about a batch of pairs, and says whether there may be more.
    pub fn advance(&mut self, parts: &mut Parts, out: &mut Output) -> Result<bool> {
        let (items, mut found, mut pairs) = self.visit(parts)?;
        if found.is_empty() {
            return Ok(false);
        }
        out.tried_rows += found.len().max(pairs.weights.len());
        let other = 1 - self.side;
        let finder = |it: &Found| self.delta.rows[self.delta.groups[self.bags[it.bag].group].entries.start];
        let stored = parts.decode(other, &items, &self.delta.changes, found.iter().map(finder).collect())?;

        if !parts.plan.conditions.is_empty() {
            let passed = parts.layout.test(self.picked(&pairs, &stored), &pairs.weights, out)?;
            let all = std::mem::take(&mut pairs);
            for pair in passed.values().set_indices() {
                let (entry, row) = (all.entries[pair] as usize, &mut found[all.found[pair] as usize]);
                meet(entry..entry + 1, row, &self.sums, &mut self.count_steps);
                pairs.entries.push(all.entries[pair]);
                pairs.found.push(all.found[pair]);
                pairs.weights.push(all.weights[pair]);
            }
        }
        if parts.plan.kind.makes_pairs() {
            parts.layout.pairs(self.picked(&pairs, &stored), pairs.weights, out)?;
        }

        if parts.plan.kind.counts(other) {
            let mut flips = Lone::new(parts.plan.kind, other);
            for ((row, item), number) in found.iter().zip(items.iter()).zip(0..).filter(|it| it.0.0.gained != 0) {
                let count = row.count + row.gained;
                if (row.count == 0) != (count == 0) {
                    flips.add(number, row.count != 0, -row.weight);
                    flips.add(number, count != 0, row.weight);
                }
                if !parts.counts_by_key() {
                    self.recounted.0.push(item);
                    self.recounted.1.push((row.bag, count.to_le_bytes()));
                }
            }
            parts.show_alone(other, flips.finish(&stored)?, out)?;
        }
        Ok(!self.visits.is_empty())
    }

    fn picked<'a>(&'a self, pairs: &Pairs, stored: &'a [Option<ArrayRef>]) -> [Picked<'a>; 2] {
        let own = Picked::new(&self.columns, pairs.entries.iter().map(|it| self.delta.rows[*it as usize]).collect());
        let other = Picked::new(stored, pairs.found.clone());
        if self.side == LEFT { [own, other] } else { [other, own] }
    }

    /// Goes on through the bags. With conditions, its pairs have yet to be tested and counted.
    fn visit(&mut self, parts: &Parts) -> Result<(Strings, Vec<Found>, Pairs)> {
        let Self { side, delta, sums, reach, nets, bags, roots, visits, spans, resume_after, count_steps, .. } = self;
        let (other, kind, by_key) = (&parts.sides[1 - *side], parts.plan.kind, parts.counts_by_key());
        let (is_tested, width) = (!parts.plan.conditions.is_empty(), other.prefix_bytes);
        let (mut items, mut found, mut pairs) = (Strings::default(), Vec::new(), Pairs::default());
        let (layers, mut overflowed) = (other.store.read(), false);
        while let Some(visit) = visits.pop() {
            let (number, span) = (visit.0 as usize, spans[visit.1 as usize]);
            let (name, after) = (bags[number], resume_after.take());
            let (bag, group) =
                (Bag { key: delta.key(name), root: roots.get(number) }, &delta.groups[name.group].entries);
            let mut total = 0;
            if by_key && kind.counts(1 - *side) {
                total = Bag { root: self.home_roots.get(name.group), ..bag }.weight();
            }
            if by_key && !kind.makes_pairs() {
                let flips = (total == 0) != (total + sums[group.end] - sums[group.start] == 0);
                if !(flips && kind.counts(1 - *side)) {
                    meet(
                        group.clone(),
                        &mut Found { bag: number, weight: bag.weight(), count: 0, gained: 0 },
                        sums,
                        count_steps,
                    );
                    continue;
                }
            }

            let first = band::encode(span.0, width);
            let from = match &after {
                Some(item) => Bound::Excluded(&item[..]),
                None if reach.is_some() => Bound::Included(&first[..width]),
                None => Bound::Unbounded,
            };
            bag.walk(&layers, from, false, |item| {
                let mut entries = group.clone();
                if let Some(reach) = reach {
                    let ordinal = band::decode(item.bytes, width);
                    if ordinal > span.1 {
                        return ControlFlow::Break(());
                    }
                    let reaching = reach.reaching(&delta.ordinals[entries], ordinal);
                    entries = group.start + reaching.start..group.start + reaching.end;
                }
                let count = if by_key { total } else { count_in(item.note) };
                let mut row = Found { bag: number, weight: item.weight, count, gained: 0 };
                if !is_tested {
                    meet(entries.clone(), &mut row, sums, count_steps);
                }
                let mut pair = |entry: usize, weight: i64| {
                    let (weight, overflows) = weight.overflowing_mul(item.weight);
                    overflowed |= overflows;
                    pairs.entries.push(entry as u32);
                    pairs.found.push(found.len() as u32);
                    pairs.weights.push(weight);
                };
                match is_tested || kind.makes_pairs() {
                    true if *nets && row.gained != 0 => pair(entries.start, row.gained),
                    true if !*nets => entries.for_each(|entry| pair(entry, delta.weights[entry])),
                    _ => {}
                }
                items.push(item.bytes);
                found.push(row);
                if found.len().max(pairs.weights.len()) < BATCH_ROWS {
                    return ControlFlow::Continue(());
                }
                *resume_after = Some(item.bytes.to_vec());
                ControlFlow::Break(())
            })?;
            if resume_after.is_some() {
                visits.push(visit);
                break;
            }
        }
        if overflowed {
            return Err(Error::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                "a join has more copies of a row than a bigint counts",
            ));
        }
        Ok((items, found, pairs))
    }

    /// Stores the batch, and outputs those of its rows that are shown alone.
    pub fn finish(self, parts: &mut Parts, out: &mut Output) -> Result<()> {
        let Self { side, delta, count_steps: mut counts, recounted: (recounted, notes), .. } = self;
        if !notes.is_empty() {
            let changes = recounted.iter().zip(&notes).map(|(bytes, it)| Item { bytes, weight: 0, note: note(&it.1) });
            let mut end = 0;
            let bags = notes.chunk_by(|a, b| a.0 == b.0).map(|same| {
                end += same.len();
                (Bag { key: delta.key(self.bags[same[0].0]), root: self.roots.get(same[0].0) }, end - same.len()..end)
            });
            parts.sides[1 - side].update(bags, &changes.collect::<Vec<_>>())?;
        }

        let mut notes = Vec::new();
        if parts.plan.kind.counts(side) {
            (1..counts.len()).for_each(|entry| counts[entry] += counts[entry - 1]);
            let mut lone = Lone::new(parts.plan.kind, side);
            delta.unmatchable.iter().for_each(|row| lone.add(*row, false, delta.changes.weight(*row as usize)));
            for ((row, weight), count) in delta.rows.iter().zip(&delta.weights).zip(&counts) {
                lone.add(*row, *count != 0, *weight);
            }
            parts.show_alone(side, lone.finish(&self.columns)?, out)?;
            if !parts.counts_by_key() {
                notes = counts.iter().map(|count| count.to_le_bytes()).collect();
            }
        }
        if self.homes.is_empty() || parts.plan.indexed[side].is_some() {
            return Ok(());
        }
        let change = |(entry, weight): (usize, &i64)| Item {
            bytes: delta.item(entry),
            weight: *weight,
            note: notes.get(entry).map_or(&[], note),
        };
        let bags =
            self.homes.into_iter().enumerate().map(|(home, (name, entries))| {
                (Bag { key: delta.key(name), root: self.home_roots.get(home) }, entries)
            });
        parts.sides[side].update(bags, &delta.weights.iter().enumerate().map(change).collect::<Vec<_>>())
    }
}

/// Counts `entries` and a stored row as one another's matches.
#[inline]
fn meet(entries: Range<usize>, row: &mut Found, sums: &[i64], count_steps: &mut [i64]) {
    row.gained += sums[entries.end] - sums[entries.start];
    count_steps[entries.start] += row.weight;
    count_steps[entries.end] -= row.weight;
}

/// Collects those rows of one side that the join shows alone.
pub struct Lone {
    /// By whether it has a match.
    is_shown: [bool; 2],
    rows: Vec<u32>,
    matched: Vec<bool>,
    weights: Vec<i64>,
}

impl Lone {
    pub fn new(kind: JoinKind, side: usize) -> Self {
        let is_shown = [false, true].map(|matched| kind.shows_alone(side, matched));
        Self { is_shown, rows: Vec::new(), matched: Vec::new(), weights: Vec::new() }
    }

    pub fn add(&mut self, row: u32, matched: bool, weight: i64) {
        if self.is_shown[usize::from(matched)] {
            self.rows.push(row);
            self.matched.push(matched);
            self.weights.push(weight);
        }
    }

    pub fn finish(self, columns: &[Option<ArrayRef>]) -> Result<Alone> {
        Ok(Alone { columns: Picked::new(columns, self.rows).columns()?, matched: self.matched, weights: self.weights })
    }
}
