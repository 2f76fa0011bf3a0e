//! DEFINE: whether a row may be a variable.
//!
//! The conjuncts that look only at the row and at those before it are *local*, and are evaluated once for a whole
//! lot. The others depend on the partial match, and are evaluated for the [`Trial`]s of one round. A conjunct that
//! fails does so only for a row that is tried as its variable, and that no other conjunct rejects.

use std::collections::HashMap;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;

use super::lot::Lot;
use super::partial::Partial;
use super::terms::{Formulas, Point, Terms, accumulator};
use crate::data::Strings;
use crate::error::{Error, Result};
use crate::functions::aggregates::{Slot, evaluate_each};
use crate::functions::rows::{Failures, select};
use crate::plan::{Among, Cell, Pick, Scalar, Term, Total, Variable};

/// A partial match that would take its partition's next row.
pub struct Trial {
    pub partial: Partial,
    /// Its partition's first row.
    pub first: usize,
    pub verdict: Result<bool>,
}

pub struct Define {
    /// By variable.
    local: Vec<Formulas>,
    dependent: Vec<Formulas>,
    /// The aggregates in any condition, by term.
    totals: Vec<(usize, Total)>,
    /// The rows of a match that any condition picks.
    picks: Vec<(Option<Variable>, Pick)>,
}

/// For one variable, the lot's new rows that its local conjuncts do not reject, and their errors.
pub struct Allowed {
    rows: BooleanBuffer,
    failures: HashMap<usize, Error>,
}

impl Allowed {
    /// Of the new row with this number.
    #[inline]
    pub fn verdict(&self, row: usize) -> Result<bool> {
        if self.rows.value(row) || self.failures.is_empty() {
            return Ok(self.rows.value(row));
        }
        self.failures.get(&row).cloned().map_or(Ok(false), Err)
    }
}

impl Define {
    pub fn new(terms: &Terms) -> Result<Self> {
        let pattern = &terms.pattern;
        let is_local_term = |term: &usize| matches!(pattern.terms[*term], Term::Cell(cell) if cell.is_local());
        let is_local = |conjunct: &Scalar| Scalar::columns_in([conjunct]).iter().all(is_local_term);
        let (mut local, mut dependent) = (Vec::new(), Vec::new());
        for condition in &pattern.conditions {
            let conjuncts = condition.clone().conjuncts();
            let all_local = conjuncts.iter().all(is_local);
            let (first, later): (Vec<_>, Vec<_>) =
                conjuncts.into_iter().partition(|it| all_local || (is_local(it) && !it.can_fail()));
            local.push(terms.compile(&first)?);
            dependent.push(terms.compile(&later)?);
        }
        let (mut totals, mut picks) = (Vec::new(), Vec::new());
        for term in Scalar::columns_in(&pattern.conditions).into_iter().filter(|term| !is_local_term(term)) {
            match &pattern.terms[term] {
                Term::Cell(Cell { among: Among { variable, .. }, pick, .. }) => picks.push((*variable, *pick)),
                Term::Total(total) => totals.push((term, total.clone())),
                Term::MatchNumber => return Err(Error::internal("a condition asks for the number of its match")),
            }
        }
        Ok(Self { local, dependent, totals, picks })
    }

    /// By variable. The new rows are numbered through all the partitions.
    pub fn allowed(&self, terms: &Terms, lot: &Lot) -> Result<Vec<Allowed>> {
        let new_rows =
            Vec::from_iter(lot.partitions.iter().flat_map(|it| (it.next..it.end).map(|row| (row, it.first))));
        let mut columns: Vec<Option<ArrayRef>> = vec![None; terms.pattern.terms.len()];
        let mut column = |term: usize| match (&columns[term], &terms.pattern.terms[term]) {
            (Some(known), _) => Ok(known.clone()),
            (None, Term::Cell(cell)) => {
                let back = cell.back as usize;
                let spots = new_rows.iter().map(|(row, first)| (*row >= first + back).then(|| (row - back, None)));
                Ok(columns[term].insert(terms.read(&lot.rows, cell.attribute, spots)?).clone())
            }
            _ => Err(Error::internal("a local condition has an aggregate")),
        };
        let allowed = |conjuncts: &Formulas| {
            let (passed, failures) = select(&conjuncts.exprs, &conjuncts.batch(new_rows.len(), &mut column)?);
            Ok(Allowed { rows: passed.into_parts().0, failures: failures.into_iter().collect() })
        };
        self.local.iter().map(allowed).collect()
    }

    /// Whether a trial of this variable has to go through [`Self::judge`].
    #[inline]
    pub fn is_dependent(&self, variable: Variable) -> bool {
        !self.dependent[usize::from(variable)].exprs.is_empty()
            || self.totals.iter().any(|(_, total)| total.among.variable.is_none_or(|it| it == variable))
    }

    /// Gives their verdicts to the `chosen` trials, whose last rows would be a `variable`, and updates their totals.
    pub fn judge(
        &self,
        terms: &Terms,
        rows: &Strings,
        variable: Variable,
        trials: &mut [Trial],
        chosen: &[usize],
    ) -> Result<()> {
        let conjuncts = &self.dependent[usize::from(variable)];
        let point = |trial: &usize| {
            let Trial { partial, first, .. } = &trials[*trial];
            Point { partial, len: partial.len(), first: *first }
        };
        let points = Vec::from_iter(chosen.iter().map(point));
        let slots = Vec::from_iter(0..points.len() as Slot);

        let (known, mut states): (Vec<Slot>, Vec<&[u8]>) = points
            .iter()
            .zip(0..)
            .map(|(it, slot)| (slot, &it.partial.totals[..]))
            .filter(|it| !it.1.is_empty())
            .unzip();
        let (mut accumulators, mut results) = (Vec::new(), HashMap::new());
        // An argument that fails matters only if the row is taken, or if the condition needs the aggregate.
        let (mut needed, mut if_taken) = (Failures::new(), Failures::new());
        for (term, total) in &self.totals {
            let mut accumulator = accumulator(total, slots.len())?;
            accumulator.merge(&known, &mut states)?;
            let is_needed = conjuncts.terms.contains(term);
            if total.among.variable.is_none_or(|it| it == variable) {
                let last_row = |point: &Point| (point.partial.start + point.len as usize - 1, Some(variable));
                let added = Vec::from_iter(slots.iter().copied().zip(points.iter().map(last_row)));
                let failures = terms.add(rows, *term, &mut *accumulator, &added)?;
                if is_needed { needed.extend(failures) } else { if_taken.extend(failures) }
            }
            if is_needed {
                let (values, failures) = evaluate_each(&*accumulator, &slots, &terms.data_type(*term)?);
                results.insert(*term, values);
                needed.extend(failures);
            }
            accumulators.push(accumulator);
        }

        let batch = conjuncts.batch(points.len(), |term| match &terms.pattern.terms[term] {
            Term::Cell(cell) => terms.cell(rows, cell, &points),
            _ => Ok(results[&term].clone()),
        })?;
        let (passed, failures) = select(&conjuncts.exprs, &batch);
        for (slot, trial) in chosen.iter().enumerate() {
            let Trial { partial, verdict, .. } = &mut trials[*trial];
            *verdict = Ok(passed.value(slot));
            partial.totals.clear();
            let mut kept = accumulators.iter().filter(|_| passed.value(slot));
            kept.try_for_each(|accumulator| accumulator.write(slot as Slot, &mut partial.totals))?;
        }
        let if_taken = if_taken.into_iter().filter(|(slot, _)| passed.value(*slot));
        for (slot, error) in failures.into_iter().chain(if_taken).chain(needed) {
            trials[chosen[slot]].verdict = Err(error);
        }
        Ok(())
    }

    /// Adds to `out` all that any condition can ever learn of the rows that `partial` has so far.
    pub fn describe(&self, partial: &Partial, out: &mut Vec<u8>) {
        for (variable, pick) in &self.picks {
            let offsets = partial.stretches(*variable, partial.len()).flatten();
            let put = |offset: u32| out.extend((partial.start + offset as usize).to_le_bytes());
            match *pick {
                Pick::First(before) => offsets.take(before as usize + 1).for_each(put),
                Pick::Last(after) => offsets.rev().take(after as usize + 1).for_each(put),
                Pick::Own => {}
            }
            out.extend(usize::MAX.to_le_bytes());
        }
        out.extend_from_slice(&partial.totals);
    }
}
