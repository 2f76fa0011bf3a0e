//! Calls with OVER that share a partition and an order.
//!
//! A step's changes can reach only certain [stretches](super::stretches) of their partitions. Every call is evaluated
//! over each stretch as it was and as it now is, for many stretches in one batch, and the rows that differ are output.
//!
//! State: every row. Where a call depends on all the rows before, as a rank or a running total does, each row has a
//! note of the counts and the aggregates' states up to itself, so a stretch can start anywhere.
//! Cost: for a bounded frame its width. For a call with notes, the rows after the change, so an append is O(1); for a
//! running `min` or `max`, only those that get another result. The counts in their notes are not kept up.
//!
//! ```text
//! note: rows, rank, dense rank: varints | the state of each aggregate whose frame has no start
//! ```

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{interleave, take, take_arrays};
use arrow::datatypes::{Schema, SchemaRef};

use super::Output;
use super::frames::{Folded, Rows, Seed};
use super::partitions::{Part, Ranker, Writes};
use super::sorted_rows::RowForm;
use super::stretches::{Axis, Sight, Stretches};
use crate::data::{BATCH_ROWS, Changes, Keys, Strings, batch_of};
use crate::error::{Error, Result};
use crate::functions::packed::split;
use crate::functions::rows::Failures;
use crate::plan::{FrameEdge, Numbering, OverCall, Sorting};
use crate::state::{Item, Layers};

/// Each try at a stretch that settles has this many times the slack of the last.
const SLACK_GROWTH: usize = 4;

pub struct Over {
    calls: Vec<OverCall>,
    sight: Sight,
    form: RowForm,
    output: SchemaRef,
}

/// A row's `row_number`, `rank` and `dense_rank`.
type Numbers = [i64; 3];

impl Over {
    pub fn new(sorting: &Sorting, calls: &[OverCall], input: &Schema, output: SchemaRef) -> Self {
        let axis = Axis::new(sorting.order.first().map(|key| input.field(key.column).data_type()));
        Self { calls: calls.to_vec(), sight: Sight::new(calls, axis), form: RowForm::new(sorting, input), output }
    }

    /// Returns the parts whose stretches are too short. It does nothing for those.
    fn evaluate(
        &self,
        stretches: &Stretches,
        parts: &[Part],
        writes: &mut Writes,
        out: &mut Output,
    ) -> Result<BTreeSet<usize>> {
        let fields = self.output.fields();
        let result_fields = &fields[fields.len() - self.calls.len()..];
        let kept = self.form.unpack(stretches.items.iter())?;
        let rows = Rows::new(stretches, self.sight.axis);
        let (numbers, mut seeds) = number(stretches, &rows)?;
        // The last copy of each row as it now is has the note.
        let noted: Vec<usize> = rows.copies.iter().filter(|it| !it[1].is_empty()).map(|it| it[1].end - 1).collect();

        let (mut results, mut failures, mut states) = (Vec::new(), Failures::new(), Vec::new());
        let bigints =
            |value: &dyn Fn(usize, &Range<usize>) -> i64| Arc::new(Int64Array::from(rows.map(value))) as ArrayRef;
        let doubles =
            |value: &dyn Fn(usize, &Range<usize>) -> f64| Arc::new(Float64Array::from(rows.map(value))) as ArrayRef;
        for (call, field) in self.calls.iter().zip(result_fields) {
            results.push(match call {
                OverCall::Number(numbering) => bigints(&|row, _| match numbering {
                    Numbering::RowNumber => numbers[row][0],
                    Numbering::Rank => numbers[row][1],
                    Numbering::DenseRank => numbers[row][2],
                }),
                OverCall::PercentRank => {
                    doubles(&|row, run| (numbers[row][1] - 1) as f64 / (run.len() - 1).max(1) as f64)
                }
                OverCall::CumeDist => doubles(&|row, run| (rows.peers_end(row) - run.start) as f64 / run.len() as f64),
                OverCall::Ntile(tiles) => bigints(&|row, run| tile((row - run.start) as i64, run.len() as i64, *tiles)),
                OverCall::Shift { column, offset, default } => {
                    let nothing = Arc::new(Schema::empty());
                    let default =
                        default.compile(&nothing)?.evaluate(&RecordBatch::new_empty(nothing))?.into_array(1)?;
                    let sources = rows.map(&|row, run| match row.checked_add_signed(*offset as isize) {
                        Some(other) if run.contains(&other) => (0, rows.items[other] as usize),
                        _ => (1, 0),
                    });
                    interleave(&[&kept[*column], &default], &sources)?
                }
                OverCall::Aggregate { call, start, end } => {
                    let items = UInt32Array::from(rows.items.clone());
                    let values =
                        call.argument.as_ref().map(|(column, _)| take(&kept[*column], &items, None)).transpose()?;
                    let is_running = self.sight.has_notes && *start == FrameEdge::Unbounded;
                    let mut own_seeds = if is_running { seeds.clone() } else { Vec::new() };
                    let frames = rows.frames(*start, *end);
                    let folded = Folded::new(call, &values, &rows.runs, &frames, &mut own_seeds)?;
                    let (column, failed) = folded.evaluate(field.data_type())?;
                    failures.extend(failed);
                    if is_running {
                        let prefixes = rows.frames(FrameEdge::Unbounded, FrameEdge::Rows(0));
                        if prefixes == frames {
                            states.push(folded.write(&noted)?);
                        } else {
                            states.push(Folded::new(call, &values, &rows.runs, &prefixes, &mut seeds)?.write(&noted)?);
                        }
                        seeds = own_seeds;
                    }
                    column
                }
            });
        }

        let notes = self.notes(stretches, noted.iter().map(|row| numbers[*row]), &states)?;
        let mut unsettled = BTreeSet::new();
        for (part, item) in &stretches.trusted {
            let is_kept = read_note(notes.get(*item))?.1 == read_note(stretches.notes.get(*item))?.1;
            unsettled.extend((!is_kept).then_some(*part));
        }
        let settled = || stretches.all.iter().filter(|stretch| !unsettled.contains(&stretch.part));
        for (part, item) in settled().flat_map(|stretch| stretch.items.clone().map(|item| (stretch.part, item))) {
            let ([old, new], note) = (stretches.weights[item], notes.get(item));
            if old != new || note != stretches.notes.get(item) {
                writes.push(part, Item { bytes: stretches.items.get(item), weight: new - old, note });
            }
        }

        failures.sort_by_key(|(row, _)| *row);
        let failure = |row: usize| failures.get(failures.partition_point(|it| it.0 < row)).filter(|it| it.0 == row);
        let encoded = Keys::new(&results, rows.items.len());
        let outcome = |row: usize| (encoded.get(row), failure(row).map(|(_, error)| &error.message));
        let mut changed = Vec::new();
        for stretch in settled().filter(|stretch| parts[stretch.part].shown) {
            for [old, new] in &rows.copies[stretch.items.clone()] {
                let same = old.clone().zip(new.clone()).take_while(|(old, new)| outcome(*old) == outcome(*new)).count();
                changed.extend(old.clone().skip(same).map(|row| (row, -1)));
                changed.extend(new.clone().skip(same).map(|row| (row, 1)));
            }
        }

        for chunk in changed.chunks(BATCH_ROWS) {
            let items = UInt32Array::from_iter_values(chunk.iter().map(|(row, _)| rows.items[*row]));
            let places = UInt32Array::from_iter_values(chunk.iter().map(|(row, _)| *row as u32));
            let columns = [take_arrays(&kept, &items, None)?, take_arrays(&results, &places, None)?].concat();
            let weights = chunk.iter().map(|(_, weight)| *weight).collect();
            let mut changes = Changes::weighted(batch_of(&self.output, columns, chunk.len())?, weights);
            let failed = chunk.iter().enumerate().filter_map(|(at, (row, _))| Some((at, failure(*row)?.1.clone())));
            let mut failed: Failures = failed.collect();
            if !failed.is_empty() {
                let keep = super::map::succeeded(&mut failed, chunk.len());
                out.fail(failed, &changes.rows.project(&Vec::from_iter(0..kept.len()))?, |at| chunk[at].1);
                changes = changes.filter(&keep)?;
            }
            out.push(changes);
        }
        Ok(unsettled)
    }

    /// Each item's new note. `numbers` and each of `states` go by the rows that remain.
    fn notes(
        &self,
        stretches: &Stretches,
        numbers: impl Iterator<Item = Numbers>,
        states: &[Strings],
    ) -> Result<Strings> {
        let (mut remaining, mut notes) = (numbers.enumerate(), Strings::default());
        for [_, new] in &stretches.weights {
            if let Some((index, numbers)) = (*new > 0 && self.sight.has_notes).then(|| remaining.next()).flatten() {
                notes.bytes = postcard::to_extend(&numbers, notes.bytes).map_err(Error::internal)?;
                states.iter().for_each(|states| notes.bytes.extend_from_slice(states.get(index)));
            }
            notes.end();
        }
        Ok(notes)
    }
}

/// The numbers and the states.
fn read_note(note: &[u8]) -> Result<(Numbers, &[u8])> {
    postcard::take_from_bytes(note).map_err(Error::internal)
}

/// Each row's numbers, and for each run that starts from a note, that run and the note's states.
fn number<'a>(stretches: &'a Stretches, rows: &Rows) -> Result<(Vec<Numbers>, Vec<Seed<'a>>)> {
    let (mut all, mut seeds) = (Vec::with_capacity(rows.items.len()), Vec::new());
    for (index, run) in rows.runs.iter().enumerate() {
        let (mut numbers, mut key) = (Numbers::default(), None);
        if let Some((before, note)) = stretches.seed(index / 2) {
            let states;
            (numbers, states) = read_note(note)?;
            seeds.push((index, states));
            key = Some(before);
        }
        for row in run.clone() {
            let own = Some(split(stretches.items.get(rows.items[row] as usize)).0);
            numbers[0] += 1;
            if std::mem::replace(&mut key, own) != own {
                (numbers[1], numbers[2]) = (numbers[0], numbers[2] + 1);
            }
            all.push(numbers);
        }
    }
    Ok((all, seeds))
}

/// The first tiles take one row more, until the rest divide evenly.
fn tile(row: i64, rows: i64, tiles: i64) -> i64 {
    let (size, larger) = (rows / tiles, rows % tiles);
    1 + if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size }
}

impl Ranker for Over {
    fn change(&mut self, layers: &Layers, parts: &[Part], writes: &mut Writes, out: &mut Output) -> Result<()> {
        let (mut stretches, mut left, mut slack) = (Stretches::default(), Vec::from_iter(0..parts.len()), 1usize);
        while let Some(&last) = left.last() {
            slack = slack.saturating_mul(SLACK_GROWTH);
            for index in std::mem::take(&mut left) {
                stretches.add(layers, index, &parts[index], &self.sight, slack)?;
                if stretches.weights.len() >= BATCH_ROWS || index == last {
                    left.extend(self.evaluate(&std::mem::take(&mut stretches), parts, writes, out)?);
                }
            }
        }
        Ok(())
    }

    fn takes_any_lots(&self) -> bool {
        false
    }

    fn takes_appended_lots(&self) -> bool {
        self.sight.is_local()
    }
}
