//! Before a ranking of input that only grows: drops the rows that can never be among the first N.
//!
//! It looks only at the start of each row's first sort key, and remembers the N least of those for each partition.
//! A row that all of them beat is dropped before it is encoded or sent to another worker. What is remembered is only
//! a cache: with less of it more rows pass, and the ranking is the same.

use std::collections::BinaryHeap;

use arrow::buffer::BooleanBuffer;

use super::clock::Clock;
use super::partials::GroupIndex;
use super::partitions::times_of;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::Changes;
use crate::error::Result;
use crate::functions::order::sort_keys;
use crate::plan::{Numbering, Sorting, Top};

const CACHE_BYTES_MAX: usize = 8 << 20;
/// About what a partition costs beside its key and its prefixes.
const GROUP_BYTES: usize = 112;
/// When a full cache has dropped under a quarter of its rows, this many times as many pass without a look.
const REST_FACTOR: usize = 8;

pub struct Prune {
    sorting: Sorting,
    top: Top,
    clock: Option<Clock>,
    cache: Cache,
    rest_rows: usize,
}

#[derive(Default)]
struct Cache {
    groups: GroupIndex,
    /// By group: the greatest of its N least, once it has so many; and unless N is 1, all of them.
    bounds: Vec<u128>,
    least: Vec<BinaryHeap<u128>>,
    bytes: usize,
    rows_in: usize,
    rows_out: usize,
}

fn prefix(key: &[u8]) -> u128 {
    match (key.first_chunk(), key.last_chunk()) {
        // The two may overlap, which is quicker than a copy of any length.
        (Some(first), Some(last)) if key.len() <= 16 => {
            u128::from(u64::from_be_bytes(*first)) << 64
                | u128::from(u64::from_be_bytes(*last)) << (8 * (16 - key.len()))
        }
        _ => key.iter().zip((0..16).rev()).fold(0, |prefix, (byte, place)| prefix | u128::from(*byte) << (8 * place)),
    }
}

impl Prune {
    pub fn new(sorting: &Sorting, top: Top, start: &Start) -> Self {
        let clock = sorting.closing.as_ref().map(|closing| Clock::new(&closing.windowed, start));
        Self { sorting: sorting.clone(), top, clock, cache: Cache::default(), rest_rows: 0 }
    }
}

impl Operator for Prune {
    fn push(&mut self, _: Port, rows: Changes, out: &mut Output) -> Result<()> {
        if self.rest_rows > 0 {
            self.rest_rows = self.rest_rows.saturating_sub(rows.len());
            out.push(rows);
            return Ok(());
        }
        let Self { sorting, top, cache, .. } = self;
        let (wanted, is_dense) = (top.last as usize, top.numbering == Numbering::DenseRank);
        let first = sorting.order.iter().take(1).map(|key| (rows.rows.column(key.column).clone(), key.options()));
        let prefixes: Vec<u128> = sort_keys(&first.collect::<Vec<_>>(), rows.len()).iter().map(prefix).collect();
        let time_of = times_of(sorting, &rows);
        let groups = cache.groups.number_rows(&rows.columns(&sorting.partition), None, rows.len())?;
        let fresh = cache.bounds.len()..cache.groups.len();
        cache.bytes += fresh.map(|group| GROUP_BYTES + cache.groups.key(group).bytes.len()).sum::<usize>();
        cache.bounds.resize(cache.groups.len(), u128::MAX);
        cache
            .least
            .resize_with(if wanted > 1 { cache.groups.len() } else { 0 }, || BinaryHeap::with_capacity(wanted.min(16)));

        for (group, prefix) in groups.iter().zip(&prefixes) {
            let bound = &mut cache.bounds[*group as usize];
            let Some(least) = cache.least.get_mut(*group as usize) else {
                *bound = *prefix.min(bound);
                continue;
            };
            if *bound <= *prefix || (is_dense && least.iter().any(|known| known == prefix)) {
                continue;
            }
            if least.len() == wanted {
                least.pop();
            } else {
                cache.bytes += size_of::<u128>();
            }
            least.push(*prefix);
            *bound = least.peek().copied().filter(|_| least.len() == wanted).unwrap_or(u128::MAX);
        }

        // A late row goes on, to be counted.
        let first_kept = self.clock.as_ref().map_or(i64::MIN, |clock| clock.first_kept);
        let passes = |row: usize| prefixes[row] <= cache.bounds[groups[row] as usize] || time_of(row) < first_kept;
        let passed = rows.filter(&BooleanBuffer::collect_bool(rows.len(), passes).into())?;
        (cache.rows_in, cache.rows_out) = (cache.rows_in + rows.len(), cache.rows_out + passed.len());
        if cache.bytes > CACHE_BYTES_MAX {
            self.rest_rows = if 4 * cache.rows_out > 3 * cache.rows_in { REST_FACTOR * cache.rows_in } else { 0 };
            *cache = Cache { groups: GroupIndex::with_capacity(cache.groups.len()), ..Cache::default() };
        }
        out.push(passed);
        Ok(())
    }

    fn end_step(&mut self, moved: &Watermarks, _: &mut Output) -> Result<()> {
        self.clock.iter_mut().for_each(|clock| clock.advance(moved));
        Ok(())
    }

    fn cache_bytes(&self) -> usize {
        self.cache.bytes
    }
}
