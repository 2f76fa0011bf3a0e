//! What one view has skipped, and what has been done about it. It changes only by what is in the log.
//!
//! A *gap* is a window that has lost rows, filed under its start. Where rows are not skipped by window, it is a stretch of
//! positions, filed under the first.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::plan::{ALL_LOST, Directive, Loss, Marks, RepairMethod, RowPlace, Shedding, WHOLE_VIEW};

/// Past this many gaps or runs, the oldest are given up.
const WAITING_MAX: usize = 100_000;
/// How many gaps are still listed once they are repaired or given up.
const ENDED_KEPT: usize = 10_000;
/// Positions that are shed with less of a pause than this are one gap.
const PAUSE_US: i64 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// See [`Directive::loss`].
    pub loss: Loss,
    /// Of each window that loses some of the commit's rows.
    pub marks: Vec<(i64, Loss)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mend {
    /// The skipped rows before this place are fed in.
    Rows(RowPlace),
    /// The released windows that start in this range are computed again.
    Windows(Range<i64>),
    /// The view takes over operators that have seen every row of the windows from this one on; or all rows.
    From(Option<i64>),
    /// The gaps before this one will stay, for a reason.
    GiveUp(i64, String),
    /// One of those that find corrections, which the view then gets in so many pieces.
    InPieces(Box<Mend>, u32),
    /// It gets those whose lots are below this.
    Piece(Loss),
}

/// A repair whose corrections are on their way. Its gaps end with the last piece, but for any that has lost rows since.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Owing {
    gaps: Range<i64>,
    last_shed: u64,
    /// In lots.
    paid: Loss,
    piece: Loss,
}

/// The first and the last position in which it lost rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gap(pub u64, pub u64);

/// Rows from one place to the end of a position, all of which had one loss.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run(pub RowPlace, pub u64, pub Loss);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// Of the windows that are not released.
    marks: Arc<BTreeMap<i64, Loss>>,
    /// Those that wait for repair.
    pub gaps: BTreeMap<i64, Gap>,
    /// For [`RepairMethod::Rows`]: what has yet to be fed in.
    pub runs: VecDeque<Run>,
    /// The latest of the others, each with why it was given up if it was.
    pub ended: VecDeque<(i64, Gap, Option<Arc<str>>)>,
    has_given_up: bool,
    /// The last position that brought the view rows, if it lost some; and the time of the last that did.
    last_shed: Option<u64>,
    shed_at_us: i64,
    #[serde(default)]
    owing: Option<Owing>,
}

impl Mend {
    /// Whether or not it comes in pieces.
    pub fn whole(&self) -> &Self {
        if let Self::InPieces(whole, _) = self { whole } else { self }
    }
}

impl Run {
    pub fn places(&self) -> Range<RowPlace> {
        self.0..(self.1 + 1, 0)
    }
}

impl Ledger {
    pub fn mark(&self, start: i64) -> Loss {
        self.marks.get(&start).copied().unwrap_or(0)
    }

    /// Whether it has lost rows since `time_us`, give or take a pause.
    pub fn is_shedding(&self, time_us: i64) -> bool {
        time_us - self.shed_at_us < PAUSE_US
    }

    /// What the view is told while no rows are skipped and no mark changes, if it has to be told anything.
    pub fn directive(&self, shedding: &Arc<Shedding>) -> Directive {
        let (shedding, marks) = (shedding.clone(), Marks::Lost(self.marks.clone()));
        Directive { shedding, loss: 0, marks, changed: Vec::new(), restores: None, gap: 0 }
    }

    pub fn needs_repair(&self) -> bool {
        !self.gaps.is_empty() || self.owing.is_some()
    }

    /// It comes before any other repair.
    pub fn next_piece(&self) -> Option<Loss> {
        self.owing.as_ref().map(|owing| owing.paid.saturating_add(owing.piece))
    }

    pub fn has_marks(&self) -> bool {
        !self.marks.is_empty()
    }

    /// The windows before this one can no longer change.
    pub fn release_before(&mut self, start: i64) {
        if self.marks.first_key_value().is_some_and(|(first, _)| *first < start) {
            self.marks = Arc::new(Arc::make_mut(&mut self.marks).split_off(&start));
        }
    }

    /// A position has brought the view rows, and it kept them all.
    pub fn keep_all(&mut self) {
        self.last_shed = None;
    }

    pub fn shed(
        &mut self,
        shedding: &Arc<Shedding>,
        decision: &Decision,
        (position, time_us): (u64, i64),
    ) -> Directive {
        let mut changed = Vec::new();
        for (start, mark) in &decision.marks {
            if *mark > self.mark(*start) {
                changed.push((*start, Arc::make_mut(&mut self.marks).insert(*start, *mark).unwrap_or(0)));
            }
        }
        let ongoing = self.gaps.last_key_value().filter(|_| self.is_shedding(time_us)).map(|(gap, _)| *gap);
        let gap = ongoing.unwrap_or(position as i64);
        let windows = decision.marks.iter().map(|(start, _)| *start).filter(|_| shedding.windowed.is_some());
        for gap in windows.chain(shedding.windowed.is_none().then_some(gap)) {
            // A window that was repaired while it was open is still one gap.
            let mut earlier = || Some(self.ended.remove(self.ended.iter().rposition(|it| it.0 == gap)?)?.1);
            self.gaps.entry(gap).or_insert_with(|| earlier().unwrap_or(Gap(position, position))).1 = position;
        }
        match self.runs.back_mut() {
            _ if shedding.method != RepairMethod::Rows => {}
            Some(Run(_, last, loss)) if *loss == decision.loss && self.last_shed == Some(*last) => *last = position,
            _ => self.runs.push_back(Run((position, 0), position, decision.loss)),
        }
        (self.last_shed, self.shed_at_us) = (Some(position), time_us);
        let directive = Directive { loss: decision.loss, changed, gap, ..self.directive(shedding) };
        if let Some(oldest) = self.gaps.keys().next().filter(|_| self.gaps.len().max(self.runs.len()) > WAITING_MAX) {
            self.mend(shedding, &Mend::GiveUp(oldest + 1, "the overload lasted too long".into()));
        }
        directive
    }

    /// Returns the marks that the view's operators have to let go of.
    pub fn mend(&mut self, shedding: &Shedding, mend: &Mend) -> Vec<(i64, Loss)> {
        let mut last_shed =
            self.gaps.values().map(|gap| gap.1).max().filter(|_| mend.whole() != mend).unwrap_or(u64::MAX);
        let (gaps, reason) = match mend.whole() {
            Mend::InPieces(..) => return Vec::new(),
            Mend::Piece(until) => {
                self.owing.iter_mut().for_each(|owing| owing.paid = *until);
                let Some(owing) = self.owing.take_if(|owing| owing.paid == ALL_LOST) else { return Vec::new() };
                last_shed = owing.last_shed;
                (owing.gaps, None)
            }
            Mend::Rows(until) => {
                while self.runs.pop_front_if(|run| run.places().end <= *until).is_some() {}
                self.runs.front_mut().into_iter().for_each(|run| run.0 = run.0.max(*until));
                let left = self.gaps.iter().find(|(_, gap)| gap.1 >= until.0);
                (i64::MIN..left.map_or(i64::MAX, |(gap, _)| *gap), None)
            }
            Mend::Windows(starts) => (starts.clone(), None),
            Mend::From(first) => {
                Arc::make_mut(&mut self.marks).retain(|start, _| Some(*start) < *first);
                self.has_given_up &= first.is_some();
                (first.unwrap_or(i64::MIN)..i64::MAX, None)
            }
            Mend::GiveUp(before, reason) => {
                let next = self.gaps.range(before..).next().map_or(u64::MAX, |(_, gap)| gap.0);
                self.runs.retain(|run| run.1 >= next);
                self.runs.front_mut().into_iter().for_each(|run| run.0 = run.0.max((next, 0)));
                self.has_given_up = true;
                (i64::MIN..*before, Some(Arc::from(&reason[..])))
            }
        };
        if let Mend::InPieces(_, pieces) = mend {
            self.owing = Some(Owing { gaps, last_shed, paid: 0, piece: ALL_LOST.div_ceil(*pieces) });
            return Vec::new();
        }
        let ended = self.gaps.extract_if(gaps, |_, gap| gap.1 <= last_shed);
        self.ended.extend(ended.map(|(start, gap)| (start, gap, reason.clone())));
        self.ended.drain(..self.ended.len().saturating_sub(ENDED_KEPT));
        let is_whole = shedding.method == RepairMethod::Rows && self.runs.is_empty() && !self.has_given_up;
        let lifted = is_whole.then(|| Arc::make_mut(&mut self.marks).remove(&WHOLE_VIEW)).flatten();
        Vec::from_iter(lifted.map(|mark| (WHOLE_VIEW, mark)))
    }
}
