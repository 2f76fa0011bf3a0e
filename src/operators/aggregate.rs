//! The last node of an aggregate: adds partials to each group's total, and says how its row changed.
//!
//! State: each group that has rows, until its window is released. A query with no keys and no window
//! has one group, which is there even with no rows.
//! Cost: for each group that a step touches, one probe and one write; nothing for the others.
//!
//! In a view that sheds, a group is hidden or labelled by the mark of its window, and all of a window's groups are shown
//! anew when that changes.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;

use super::assign::window_columns;
use super::clock::Clock;
use super::distinct_values::DistinctValues;
use super::group_store::{GroupStore, Touched};
use super::map::succeeded;
use super::partials::{self, Builder, Partial};
use super::states::States;
use super::{Operator, Output, Port, Start, Watermarks};
use crate::data::size::batch_bytes;
use crate::data::{BATCH_ROWS, Changes, Keys, batch_of, by_key_group, key_group};
use crate::error::Result;
use crate::functions::aggregates::{Slot, evaluate_each};
use crate::functions::rows::Failures;
use crate::plan::{ALL_LOST, Directive, Grouping, Loss, RelationId, ShedMode, Windowed, weight_of};
use crate::state::{Key, Store};

/// Without retractions any prefix of a step is a state that can be shown, so this much is enough to hold.
const PENDING_ROWS_MAX: usize = 65_536;
/// A wider row counts as several.
const PENDING_ROW_BYTES: usize = 256;

/// So few groups are still in the processor's cache when they are written back.
const PIECE_ROWS: usize = 1024;

pub struct Aggregate {
    groups: GroupStore,
    clock: Option<Clock>,
    retractions: bool,
    output: SchemaRef,
    /// How many output columns come before the results.
    key_columns: usize,
    pending: Vec<Changes>,
    pending_rows: usize,
    directive: Option<Arc<Directive>>,
    /// The windows whose groups are still shown by an earlier mark, and that mark.
    stale: Vec<(i64, Loss)>,
}

impl Aggregate {
    pub fn new(grouping: &Grouping, windowed: Option<&Windowed>, output: SchemaRef, start: &Start) -> Result<Self> {
        let values = DistinctValues::of(grouping, || (start.store)(1));
        let mut groups = GroupStore::new(grouping, (start.store)(0), values)?;
        let key_columns = output.fields().len() - grouping.calls.len();
        let mut first = Output::default();
        if key_columns == 0 && start.makes_first_row() {
            let (empty, mut partial) = (groups.states.take(), Builder::default());
            groups.states.grown();
            partial.push(Key::new(0, &[]), &mut first, |states| groups.states.write(empty, states))?;
            partial.finish(&mut first)?;
            groups.states.release_all([empty].into_iter())?;
        }
        let clock = windowed.map(|windowed| Clock::new(windowed, start));
        let retractions = grouping.retractions;
        let (pending, (pending_rows, directive, stale)) = (first.changes, Default::default());
        Ok(Self { groups, clock, retractions, output, key_columns, pending, pending_rows, directive, stale })
    }

    fn show_anew(&mut self, out: &mut Output) -> Result<()> {
        let Some(directive) = self.directive.clone() else { return Ok(()) };
        for (start, earlier) in std::mem::take(&mut self.stale) {
            for listed in self.groups.list(directive.times(start))? {
                let touched = self.groups.load(&Vec::from_iter(partials::read(&listed)))?;
                self.emit(&touched, |_| true, (-1, Some(earlier)), out)?;
                self.emit(&touched, |_| true, (1, None), out)?;
                self.groups.save(touched, |_| true)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut Output) -> Result<()> {
        self.show_anew(out)?;
        let pending = std::mem::take(&mut self.pending);
        self.pending_rows = 0;
        if pending.is_empty() {
            return Ok(());
        }
        let partials: Vec<Partial> = pending.iter().flat_map(partials::read).collect();
        let (order, mut piece) = (by_key_group(partials.iter().map(|it| it.key.place.hash)), Vec::<Partial>::new());
        for partial in order.into_iter().map(|number| partials[number as usize]) {
            let group_of = |partial: &Partial| key_group(partial.key.place.hash);
            if piece.len() >= PIECE_ROWS && piece.last().map(group_of) != Some(group_of(&partial)) {
                self.add(&piece, out)?;
                piece.clear();
            }
            piece.push(partial);
        }
        self.add(&piece, out)
    }

    /// They are all that have come for their groups.
    fn add(&mut self, partials: &[Partial], out: &mut Output) -> Result<()> {
        let mut touched = self.groups.load(partials)?;
        self.emit(&touched, |group| touched.existed[group], (-1, None), out)?;
        self.groups.add(&mut touched, partials)?;
        let counts = self.groups.states.row_counts(&touched.slots)?;
        let global = self.key_columns == 0;
        let alive = |group: usize| counts[group] > 0 || global;
        self.emit(&touched, alive, (1, None), out)?;
        self.groups.save(touched, alive)
    }

    /// Those of `groups` that are shown, by their marks or else by `mark`, and the greatest weight in each.
    fn disclose(&self, touched: &Touched, groups: &[usize], mark: Option<Loss>) -> Result<(Vec<usize>, Vec<i64>)> {
        let Some(directive) = &self.directive else { return Ok((groups.to_vec(), Vec::new())) };
        let (shedding, time) = (&directive.shedding, |group: &usize| touched.groups.key(*group).place.time);
        let marks = groups.iter().map(|group| mark.unwrap_or_else(|| directive.mark(time(group))));
        let marked = groups.iter().copied().zip(marks);
        if shedding.mode != ShedMode::Keys {
            return Ok(marked.filter(|(_, mark)| *mark < ALL_LOST).map(|(it, mark)| (it, weight_of(mark))).unzip());
        }
        let mut encoded = Vec::from_iter(groups.iter().map(|group| touched.groups.key(*group).bytes));
        let fields = self.output.fields()[2..self.key_columns].iter();
        let columns: Vec<_> =
            fields.map(|it| Keys::decode_column(&mut encoded, it.data_type())).collect::<Result<_>>()?;
        let keys = Keys::new(&Vec::from_iter(shedding.keys.iter().map(|key| columns[*key].clone())), groups.len());
        let kept =
            marked.zip(keys.iter()).filter(|((group, mark), key)| shedding.lot_of_key(key, time(group)) >= *mark);
        Ok((kept.map(|((group, _), _)| group).collect(), Vec::new()))
    }

    /// Outputs the rows of the `chosen` groups as they now stand, with a weight, and by another mark if there is one.
    fn emit(
        &self,
        touched: &Touched,
        chosen: impl Fn(usize) -> bool,
        (weight, mark): (i64, Option<Loss>),
        out: &mut Output,
    ) -> Result<()> {
        let chosen: Vec<usize> = (0..touched.slots.len()).filter(|group| chosen(*group)).collect();
        let fields = self.output.fields();
        for groups in chosen.chunks(BATCH_ROWS) {
            let (groups, heaviest) = self.disclose(touched, groups, mark)?;
            let keys = || groups.iter().map(|group| touched.groups.key(*group));
            let edges = self.clock.as_ref().map(|clock| {
                window_columns(
                    keys().map(|key| key.place.time).collect(),
                    &clock.windowed.window,
                    fields[0].data_type(),
                )
            });
            let slots: Vec<Slot> = groups.iter().map(|group| touched.slots[*group]).collect();
            let rows = (edges, keys().map(|key| key.bytes).collect(), &slots[..]);
            emit_groups(&self.groups.states, &self.output, rows, (weight, &heaviest), out)?;
        }
        Ok(())
    }
}

/// Outputs a row for each of some groups, from its window's edges if it has any, its encoded key and its slot.
pub fn emit_groups(
    states: &States,
    output: &SchemaRef,
    (edges, mut keys, slots): (Option<[ArrayRef; 2]>, Vec<&[u8]>, &[Slot]),
    (weight, heaviest): (i64, &[i64]),
    out: &mut Output,
) -> Result<()> {
    let fields = output.fields();
    let key_columns = fields.len() - states.accumulators.len();
    let mut columns: Vec<ArrayRef> = edges.into_iter().flatten().collect();
    for field in &fields[columns.len()..key_columns] {
        columns.push(Keys::decode_column(&mut keys, field.data_type())?);
    }
    let mut failures = Failures::new();
    for (accumulator, field) in states.accumulators.iter().zip(&fields[key_columns..]) {
        // Only groups of a sample have greatest weights.
        let (results, failed) =
            match (!heaviest.is_empty()).then(|| accumulator.evaluate_sample(slots, heaviest)).flatten() {
                Some(results) => (results, Failures::new()),
                None => evaluate_each(&**accumulator, slots, field.data_type()),
            };
        columns.push(results);
        failures.extend(failed);
    }

    let mut changes = Changes::weighted(batch_of(output, columns, slots.len())?, vec![weight; slots.len()]);
    if !failures.is_empty() {
        let keep = succeeded(&mut failures, slots.len());
        out.fail(failures, &changes.rows.project(&Vec::from_iter(0..key_columns))?, |_| weight);
        changes = changes.filter(&keep)?;
    }
    out.push(changes);
    Ok(())
}

impl Operator for Aggregate {
    fn push(&mut self, _: Port, partials: Changes, out: &mut Output) -> Result<()> {
        self.pending_rows += partials.len().max(batch_bytes(&partials.rows) / PENDING_ROW_BYTES);
        self.pending.push(partials);
        if self.pending_rows >= PENDING_ROWS_MAX && !self.retractions { self.flush(out) } else { Ok(()) }
    }

    fn end_step(&mut self, moved: &Watermarks, out: &mut Output) -> Result<()> {
        // While the windows that this step releases are still saved.
        self.show_anew(out)?;
        if let Some(clock) = &mut self.clock {
            clock.advance(moved);
            self.groups.stop_saving_before(clock.first_kept);
        }
        self.flush(out)?;
        self.groups.expire()
    }

    fn direct(&mut self, _: RelationId, directive: Option<&Arc<Directive>>) {
        self.directive = directive.cloned();
        self.stale = directive.map(|directive| directive.changed.clone()).unwrap_or_default();
    }

    fn stores(&self) -> Vec<&Store> {
        self.groups.stores()
    }

    fn cache_bytes(&self) -> usize {
        self.groups.states.bytes()
    }
}
