//! The search. In each *round*, a number of partitions read one row each.
//!
//! Every partial match, and a new one that starts at the row, tries each of its moves. Those that pass stay in order,
//! but for the ones that cannot be chosen: behind a whole match with the same first row, or in the same state as a
//! better one that no condition can tell from them. When the search skips past a match's last row, that goes for later
//! first rows too, so `A+ B` keeps two partial matches however long it waits.
//!
//! What a partition keeps, and so where it hits a limit, depends on its rows alone.

use std::collections::VecDeque;

use arrow::datatypes::SchemaRef;
use hashbrown::HashSet;

use super::define::{Allowed, Define, Trial};
use super::lot::{Lot, Match, Partition};
use super::measures::Measures;
use super::partial::{Partial, WHOLE};
use super::terms::Terms;
use crate::data::{BATCH_ROWS, Strings};
use crate::error::{Error, Result, SqlState};
use crate::operators::Output;
use crate::plan::{Pattern, Pick, Shown, Skip, Term, Total};

/// These are for one partition.
const PARTIALS_MAX: usize = 10_000;
const PARTIAL_BYTES_MAX: usize = 4 << 20;
const MATCH_ROWS_MAX: usize = 100_000;
/// Where each row of a match shows an aggregate that holds all its values, which is quadratic.
const GATHERED_ROWS_MAX: usize = 1_000;

pub struct Matcher {
    pub terms: Terms,
    define: Define,
    measures: Measures,
    lookback: usize,
    numbers_matches: bool,
    match_rows_max: usize,
    /// By state: the visit in which a partial match last reached it, and which one that was, until another does.
    reached: Vec<(u64, Option<usize>)>,
    visit: u64,
    described: HashSet<Vec<u8>>,
}

/// A partition with rows to read, and the number of the next among the lot's new rows.
struct Reader {
    partition: usize,
    new_row: usize,
}

fn over_limit(what: String) -> Error {
    Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("MATCH_RECOGNIZE has {what} in one partition"))
}

impl Matcher {
    pub fn new(pattern: &Pattern, input: SchemaRef, output: SchemaRef) -> Result<Self> {
        let terms = Terms::new(pattern, input)?;
        let gathers = |term: &Term| matches!(term, Term::Total(Total { call, .. }) if call.distinct || call.function.keeps_values(false));
        let is_quadratic = pattern.shown != Shown::OneRow && pattern.terms.iter().any(gathers);
        Ok(Self {
            define: Define::new(&terms)?,
            measures: Measures::new(&terms, output)?,
            terms,
            lookback: pattern.lookback(),
            numbers_matches: pattern.numbers_matches(),
            match_rows_max: if is_quadratic { GATHERED_ROWS_MAX } else { MATCH_ROWS_MAX },
            reached: vec![(0, None); pattern.automaton.states.len()],
            visit: 0,
            described: HashSet::new(),
        })
    }

    /// Reads all the lot's new rows.
    pub fn advance(&mut self, lot: &mut Lot, out: &mut Output) -> Result<()> {
        let (mut readers, mut new_rows) = (VecDeque::new(), 0);
        for (partition, it) in lot.partitions.iter().enumerate().filter(|(_, it)| it.next < it.end) {
            readers.push_back(Reader { partition, new_row: new_rows });
            new_rows += it.end - it.next;
        }
        if new_rows == 0 {
            return Ok(());
        }
        let allowed = self.define.allowed(&self.terms, lot)?;
        let (mut trials, mut round) = (Vec::new(), Vec::new());
        let mut chosen = vec![Vec::new(); allowed.len()];
        while !readers.is_empty() {
            // The same partitions go on until they are done, so few of them are ever large at once.
            while let Some(reader) = readers.pop_front_if(|_| trials.len() < BATCH_ROWS) {
                let before = trials.len();
                self.propose(lot, &reader, &allowed, &mut trials, out)?;
                for (index, trial) in trials.iter().enumerate().skip(before) {
                    if let (false, Ok(_), Some((variable, _))) =
                        (trial.partial.is_whole(), &trial.verdict, trial.partial.runs.last())
                        && self.define.is_dependent(*variable)
                    {
                        chosen[usize::from(*variable)].push(index);
                    }
                }
                round.push((reader, trials.len() - before));
            }
            for (chosen, variable) in chosen.iter_mut().zip(0..).filter(|(chosen, _)| !chosen.is_empty()) {
                self.define.judge(&self.terms, &lot.rows, variable, &mut trials, chosen)?;
                chosen.clear();
            }
            let mut judged = trials.drain(..);
            for (reader, count) in &round {
                let partition = &mut lot.partitions[reader.partition];
                if let Some(error) = self.choose(judged.by_ref().take(*count), &mut partition.partials) {
                    self.terms.fail_row(lot.rows.get(partition.next), error, out)?;
                }
                partition.next += 1;
                self.settle(partition, &lot.rows, &mut lot.matches, out)?;
            }
            for (Reader { partition, new_row }, _) in round.drain(..).rev() {
                if lot.partitions[partition].next < lot.partitions[partition].end {
                    readers.push_front(Reader { partition, new_row: new_row + 1 });
                }
            }
        }
        Ok(())
    }

    /// Takes a partition's partial matches, and adds what they could become with its next row to `trials`.
    fn propose(
        &self,
        lot: &mut Lot,
        reader: &Reader,
        allowed: &[Allowed],
        trials: &mut Vec<Trial>,
        out: &mut Output,
    ) -> Result<()> {
        let Pattern { automaton, within_us, .. } = &self.terms.pattern;
        let Partition { first, next: row, .. } = lot.partitions[reader.partition];
        let time_us = lot.times[row];
        if within_us.is_some() {
            self.expire(lot, reader.partition, time_us, out)?;
        }

        let partials = &mut lot.partitions[reader.partition].partials;
        let mut excess = partials
            .first()
            .filter(|oldest| row - oldest.start >= self.match_rows_max)
            .map(|_| format!("a partial match of more than {} rows", self.match_rows_max));
        let fresh = Partial::new(row, within_us.map_or(i64::MAX, |within_us| time_us.saturating_add(within_us)));
        let empty = automaton.states[0].accepts.then(|| Partial { state: WHOLE, ..fresh.clone() });
        let (before, mut bytes) = (trials.len(), 0);
        for partial in partials.drain(..).chain([fresh]).chain(empty) {
            if partial.is_whole() {
                trials.push(Trial { partial, first, verdict: Ok(true) });
                continue;
            }
            for to in &automaton.states[usize::from(partial.state)].moves {
                let variable = automaton.states[usize::from(*to)].variable;
                let verdict = allowed[usize::from(variable)].verdict(reader.new_row);
                if !matches!(verdict, Ok(false)) && excess.is_none() {
                    trials.push(Trial { partial: partial.extended(variable, *to), first, verdict });
                    bytes += partial.bytes();
                    if trials.len() - before > PARTIALS_MAX {
                        excess = Some(format!("more than {PARTIALS_MAX} partial matches"));
                    } else if bytes > PARTIAL_BYTES_MAX {
                        excess = Some(format!("more than {} MB of partial matches", PARTIAL_BYTES_MAX >> 20));
                    }
                }
            }
        }
        let Some(excess) = excess else { return Ok(()) };
        trials.truncate(before);
        self.terms.fail_partition(lot.rows.get(row), over_limit(excess), out)
    }

    /// Keeps those of a partition's trials that passed and could yet be chosen. Gives the first error among them.
    fn choose(&mut self, trials: impl Iterator<Item = Trial>, kept: &mut Vec<Partial>) -> Option<Error> {
        self.visit += 1;
        if !self.described.is_empty() {
            self.described = HashSet::with_capacity(self.described.len());
        }
        let past_last_row = self.terms.pattern.skip == Skip::PastLastRow;
        let (mut failure, mut beaten_before) = (None, 0);
        for Trial { partial, verdict, .. } in trials {
            match verdict {
                _ if partial.start < beaten_before => {}
                Ok(false) => {}
                Err(error) => _ = failure.get_or_insert(error),
                Ok(true) if partial.is_whole() => kept.push(partial),
                Ok(true) => {
                    let state = &self.terms.pattern.automaton.states[usize::from(partial.state)];
                    let (goes_on, accepts) = (!state.moves.is_empty(), state.accepts);
                    let whole = accepts.then(|| Partial {
                        state: WHOLE,
                        runs: partial.runs.clone(),
                        totals: Vec::new(),
                        ..partial
                    });
                    if accepts {
                        beaten_before = if past_last_row { usize::MAX } else { partial.start + 1 };
                    }
                    if goes_on && self.is_new(&partial, kept) {
                        kept.push(partial);
                    }
                    kept.extend(whole);
                }
            }
        }
        failure
    }

    /// Whether none of those that are `kept` would match wherever `partial` does, and be chosen over it.
    fn is_new(&mut self, partial: &Partial, kept: &[Partial]) -> bool {
        let (visit, first) = &mut self.reached[usize::from(partial.state)];
        if *visit != self.visit {
            (*visit, *first) = (self.visit, Some(kept.len()));
            return true;
        }
        let description = |partial: &Partial| {
            let start = if self.terms.pattern.skip == Skip::PastLastRow { 0 } else { partial.start };
            let mut bytes = [partial.state.into(), start as i64, partial.deadline_us].map(i64::to_le_bytes).concat();
            self.define.describe(partial, &mut bytes);
            bytes
        };
        self.described.extend(first.take().map(|first| description(&kept[first])));
        self.described.insert(description(partial))
    }

    /// Gives up the partial matches that no row from `time_us` on can join. At `i64::MAX`, that is all of them.
    #[inline]
    pub fn expire(&self, lot: &mut Lot, partition: usize, time_us: i64, out: &mut Output) -> Result<()> {
        let partition = &mut lot.partitions[partition];
        if partition.partials.first().is_none_or(|oldest| oldest.deadline_us > time_us) {
            return Ok(());
        }
        partition.partials.retain(|partial| partial.is_whole() || partial.deadline_us > time_us);
        self.settle(partition, &lot.rows, &mut lot.matches, out)
    }

    /// Moves the whole matches that have nothing before them to `matches`, and drops what they skip.
    #[inline]
    fn settle(
        &self,
        partition: &mut Partition,
        rows: &Strings,
        matches: &mut VecDeque<Match>,
        out: &mut Output,
    ) -> Result<()> {
        let mut done = 0;
        while let Some(found) = partition.partials.get(done).filter(|partial| partial.is_whole()) {
            let skipped = match self.skipped(found) {
                Ok(skipped) => {
                    partition.matched += i64::from(self.numbers_matches);
                    matches.push_back(Match {
                        first: partition.first,
                        number: partition.matched,
                        found: found.clone(),
                    });
                    skipped
                }
                Err(error) => self.terms.fail_row(rows.get(found.start), error, out).map(|()| 1)?,
            };
            done = partition.partials.partition_point(|partial| partial.start < found.start + skipped as usize);
        }
        partition.partials.drain(..done);
        Ok(())
    }

    /// How many rows after a match's start the search goes on.
    fn skipped(&self, found: &Partial) -> Result<u32> {
        let (variable, pick) = match self.terms.pattern.skip {
            _ if found.len() == 0 => return Ok(1),
            Skip::ToNextRow => return Ok(1),
            Skip::PastLastRow => return Ok(found.len()),
            Skip::ToFirst(variable) => (variable, Pick::First(0)),
            Skip::ToLast(variable) => (variable, Pick::Last(0)),
        };
        let why = match found.find(Some(variable), pick, found.len()) {
            Some(0) => "is the first row of the match",
            Some(offset) => return Ok(offset),
            None => "has no row in the match",
        };
        let name = &self.terms.pattern.names[usize::from(variable)];
        Err(Error::new(SqlState::DATA_EXCEPTION, format!("AFTER MATCH SKIP cannot go to {name}, which {why}")))
    }

    /// Takes a partition's partial matches, and gives its stored form in the place of `out`.
    pub fn store(&self, lot: &mut Lot, partition: usize, out: &mut Vec<u8>) -> Result<()> {
        lot.partitions[partition].store(&lot.rows, self.lookback, out)
    }

    /// Outputs about a batch of rows for the lot's matches.
    pub fn show(&self, lot: &mut Lot, out: &mut Output) -> Result<()> {
        self.measures.show(&self.terms, lot, out)
    }
}
