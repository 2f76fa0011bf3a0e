//! The ends of all the members' ranges cut the subject's values into *buckets*, so that a range is a run of buckets.
//!
//! A value's bucket is the number of cuts at or before it. Where every range is one value, a hash table finds it, and
//! all other values go to bucket 0, as NULL does.

use std::borrow::Borrow;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use datafusion::physical_expr::PhysicalExpr;
use hashbrown::HashMap;

use crate::data::{for_each_bytes, ordinals};
use crate::error::Result;
use crate::functions::rows::{self, Failures};
use crate::plan::{Cut, Fan};

pub type Bucket = u32;

pub struct Buckets {
    subject: Option<Arc<dyn PhysicalExpr>>,
    /// One of these is empty.
    numbers: Finder<i128>,
    texts: Finder<Vec<u8>>,
    /// By bucket: whether it is in any range, and the members that have it as a range by itself.
    wanted: Vec<bool>,
    single: Vec<Vec<usize>>,
    /// The other ranges, each with its member.
    wide: Vec<(usize, Range<Bucket>)>,
}

struct Finder<T> {
    cuts: Vec<T>,
    points: Option<HashMap<T, Bucket>>,
}

impl<T: Ord + Hash + Clone> Finder<T> {
    fn new(cuts: Vec<T>, are_points: bool) -> Self {
        Self { points: are_points.then(|| cuts.iter().cloned().zip(2..).collect()), cuts }
    }

    /// [`Cut::First`] is a cut too.
    #[inline]
    fn bucket<V: Ord + Hash + ?Sized>(&self, value: &V) -> Bucket
    where
        T: Borrow<V>,
    {
        match &self.points {
            Some(points) => points.get(value).copied().unwrap_or(0),
            None => 1 + self.cuts.partition_point(|cut| cut.borrow() <= value) as Bucket,
        }
    }
}

impl Buckets {
    pub fn new(Fan { subject, members }: &Fan, input: &Schema) -> Result<Self> {
        let ranges = || members.iter().flat_map(|member| &member.ranges);
        let ends = ranges().flat_map(|ranges| &ranges.0).flat_map(|range| [&range.start, &range.end]);
        let mut cuts: Vec<&Cut> = ends.chain([&Cut::First]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let bucket_from = |cut: &Cut| 1 + cuts.partition_point(|other| *other < cut) as Bucket;

        let (mut single, mut wide, mut steps) = (vec![Vec::new(); cuts.len() + 1], Vec::new(), vec![0; cuts.len() + 1]);
        for (number, member) in members.iter().enumerate() {
            let runs = member.ranges.iter().flat_map(|it| &it.0).map(|it| bucket_from(&it.start)..bucket_from(&it.end));
            for run in runs.chain(member.ranges.is_none().then_some(0..1)) {
                steps[run.start as usize] += 1;
                steps[run.end as usize] -= 1;
                if run.len() == 1 { single[run.start as usize].push(number) } else { wide.push((number, run)) }
            }
        }
        let wanted = steps.iter().scan(0, |open, step| {
            *open += step;
            Some(*open > 0)
        });

        let are_points = ranges().all(|ranges| ranges.are_points());
        let numbers = cuts.iter().filter_map(|cut| if let Cut::Number(it) = cut { Some(*it) } else { None });
        let texts = cuts.iter().filter_map(|cut| if let Cut::Bytes(it) = cut { Some(it.clone()) } else { None });
        Ok(Self {
            subject: subject.as_ref().map(|subject| subject.compile(input)).transpose()?,
            numbers: Finder::new(numbers.collect(), are_points),
            texts: Finder::new(texts.collect(), are_points),
            wanted: wanted.collect(),
            single,
            wide,
        })
    }

    /// Each row's bucket, and the rows on which the subject fails, which are in bucket 0.
    pub fn of(&self, batch: &RecordBatch) -> Result<(Vec<Bucket>, Failures)> {
        let mut buckets = vec![0; batch.num_rows()];
        let Some(subject) = &self.subject else { return Ok((buckets, Failures::new())) };
        let (values, failures) = rows::evaluate(subject, batch);
        if self.texts.cuts.is_empty() {
            buckets.iter_mut().zip(ordinals(&values)?).for_each(|(bucket, it)| *bucket = self.numbers.bucket(&it));
            values.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| buckets[row] = 0));
        } else {
            for_each_bytes(&values, |row, text| buckets[row] = text.map_or(0, |text| self.texts.bucket(text)));
        }
        Ok((buckets, failures))
    }

    #[inline]
    pub fn is_wanted(&self, bucket: Bucket) -> bool {
        self.wanted[bucket as usize]
    }

    /// Calls `visit` with each member and the stretch of `sorted` that is in a range of its, unless that is empty.
    pub fn share_out<T>(&self, sorted: &[(Bucket, T)], mut visit: impl FnMut(usize, Range<usize>)) {
        let mut end = 0;
        for same in sorted.chunk_by(|a, b| a.0 == b.0) {
            end += same.len();
            self.single[same[0].0 as usize].iter().for_each(|member| visit(*member, end - same.len()..end));
        }
        for (member, run) in &self.wide {
            let [start, end] = [run.start, run.end].map(|bucket| sorted.partition_point(|entry| entry.0 < bucket));
            if start < end {
                visit(*member, start..end);
            }
        }
    }
}
