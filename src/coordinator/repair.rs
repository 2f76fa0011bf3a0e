//! Makes views exact again after they have shed, a little at a time, with what capacity is spare.
//!
//! Each piece of repair is a commit of its own, which logs only *what* is repaired. A replay works the same corrections
//! out again, from histories that were held until that commit.
//!
//! * Where no operator minds when a row comes, the skipped rows are fed to the running view, in slices that are short
//!   beside the target.
//! * Otherwise released windows are computed again on a catch-up lane, and the view gets the difference.
//! * For open windows, or a view that cannot be split by window, that lane also follows the log, and hands its operators
//!   over.
//!
//! A difference that is large is [given in pieces](super::owed), each a commit again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::backfill::{Backfill, Part, Progress, origins};
use super::difference::difference;
use super::engine::{Engine, now_us};
use super::flow::Editor;
use super::owed::Owed;
use super::registry::{Entry, Life};
use super::sequencer::Request;
use super::shedding::first_window;
use crate::catalog::changed_concurrently;
use crate::data::Changes;
use crate::error::{AbortOnPanic, Error, Result, SqlState};
use crate::plan::{
    ALL_LOST, Directive, Marks, NO_WATERMARK, RelationId, RepairMethod, RowPlace, Shedding, Windowed, share_kept,
};
use crate::relations::{Chunk, Commit, Hold};
use crate::runtime::{Input, Step};
use crate::shedder::{Ledger, Mend, Run};

const TICK: Duration = Duration::from_millis(100);
/// Repair waits while the exact lane is further behind than this.
const LAG_MAX: Duration = Duration::from_millis(100);
/// The share of the target that one slice of rows may take, and the limits of its size.
const SLICE: f64 = 0.2;
const SLICE_ROWS: Range<f64> = 256.0..262_144.0;
/// Released windows are taken together until they have about this many skipped rows, or this many corrections.
const PIECE_ROWS: u64 = 1_000_000;
/// No position gets many more.
const CORRECTIONS: usize = 4096;
/// An open window is left this long to close by itself. So is one whose repair could not catch up.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Repairer {
    /// Held through each piece.
    notes: Mutex<BTreeMap<RelationId, Notes>>,
    closed: Mutex<bool>,
    wake: Condvar,
    progress: Arc<Progress>,
}

/// What the last pieces of a view's repair have shown.
#[derive(Default)]
struct Notes {
    /// By stream: a time, and a position up to which all rows are before it.
    searched: BTreeMap<RelationId, (i64, u64)>,
    windows_at_once: usize,
    not_before: Option<Instant>,
}

/// A piece of repair that is ready to commit.
pub struct Repair {
    view: Entry,
    pub mend: Mend,
    outcome: Outcome,
    /// The view's last erasure, before any of this was worked out.
    erased_at: u64,
    _holds: Vec<Hold>,
}

enum Outcome {
    Nothing,
    /// Skipped rows, with what each lot of them is to be told.
    Restored(Vec<(Directive, Vec<Input>)>),
    Corrections(Owed, Entry),
    /// They have all but caught up, and differ by about so many rows.
    Operators(Box<Backfill>, usize),
}

fn expired(what: &Entry) -> Error {
    let message = format!("rows of \"{}\" that it needs have expired", what.definition.name);
    Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
}

impl Repairer {
    pub fn close(&self) {
        *self.closed.lock() = true;
        self.progress.cancelled.store(true, Relaxed);
        self.wake.notify_one();
    }
}

/// The repairer's thread.
pub fn run(engine: &Arc<Engine>) {
    let (_guard, repairer, mut was_busy) = (AbortOnPanic, &engine.repairer, false);
    loop {
        let mut closed = repairer.closed.lock();
        let pause = if engine.ledgers.lock().is_empty() { PATIENCE } else { TICK };
        repairer.wake.wait_while_for(&mut closed, |closed| !*closed && !was_busy, pause);
        if *closed {
            return;
        }
        drop(closed);
        let (ledgers, now_us) = (engine.ledgers.lock(), now_us());
        let is_calm =
            !ledgers.values().any(|it| it.is_shedding(now_us)) && engine.lanes.exact.publisher.lag() < LAG_MAX;
        let waiting = ledgers.iter().filter(|(_, ledger)| is_calm && ledger.needs_repair());
        let mut views = Vec::from_iter(waiting.filter_map(|(view, _)| engine.registry.get(*view)));
        drop(ledgers);
        let quality = |view: &Entry| view.definition.options.quality.clone();
        views.retain(|view| !quality(view).stays_inexact && quality(view).drill.is_none());
        views.sort_by_key(|view| std::cmp::Reverse(quality(view).priority));
        was_busy = views.iter().any(|view| {
            let outcome = piece(engine, view.definition.id, false, &repairer.progress);
            outcome
                .inspect_err(|error| tracing::debug!("could not repair {}: {error}", view.definition.name))
                .unwrap_or(false)
        });
    }
}

/// For REPAIR: returns when the gaps that a view has now are repaired or given up.
pub fn finish(engine: &Arc<Engine>, view: RelationId, progress: &Arc<Progress>) -> Result<()> {
    let asked_at = engine.head.position();
    let is_due = |ledger: &Ledger| ledger.gaps.values().any(|gap| gap.0 <= asked_at);
    while engine.ledgers.lock().get(&view).is_some_and(is_due) && !progress.cancelled.load(Relaxed) {
        piece(engine, view, true, progress)?;
    }
    Ok(())
}

/// Repairs the oldest of a view's gaps, or a part of it. Says whether it has.
fn piece(engine: &Arc<Engine>, id: RelationId, is_asked_for: bool, progress: &Arc<Progress>) -> Result<bool> {
    let mut all = engine.repairer.notes.lock();
    all.retain(|view, _| engine.registry.get(*view).is_some());
    let (notes, view) = (all.entry(id).or_default(), engine.registry.get(id).ok_or_else(changed_concurrently)?);
    if let Some((state, reason)) = view.relation.status.lock().broken.clone() {
        return Err(Error::new(state, reason));
    }
    let erased_at = view.relation.history.erased_at();
    let Some((mend, gaps_end)) = next(engine, &view, notes, is_asked_for)? else { return Ok(false) };
    let mut repair = match prepare(engine, &view, mend, (notes, progress)) {
        Err(error) if error.state == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => {
            if gaps_end.is_none() && !is_asked_for {
                notes.not_before = Some(Instant::now() + RETRY);
                return Ok(false);
            }
            tracing::warn!("a gap in view {} cannot be repaired: {}", view.definition.name, error.message);
            prepare(
                engine,
                &view,
                Mend::GiveUp(gaps_end.unwrap_or(i64::MAX), error.message.clone()),
                (notes, progress),
            )?
        }
        outcome => outcome?,
    };
    let corrections = match &repair.outcome {
        // Its last pass would hold the priority lane up.
        Outcome::Operators(backfill, _) if !backfill.has_caught_up && !is_asked_for => {
            notes.not_before = Some(Instant::now() + RETRY);
            return Ok(false);
        }
        Outcome::Operators(_, count) => *count,
        Outcome::Corrections(Owed { count, .. }, _) => {
            let windows = if *count > CORRECTIONS { notes.windows_at_once / 2 } else { 2 * notes.windows_at_once + 1 };
            notes.windows_at_once = windows.min(CORRECTIONS);
            *count
        }
        _ => 0,
    };
    if corrections > CORRECTIONS {
        repair.mend = Mend::InPieces(Box::new(repair.mend), corrections.div_ceil(CORRECTIONS) as u32);
    }
    engine.commit_and_show(
        Request { repair: Some(Repair { erased_at, ..repair }), ..Request::default() },
        &engine.lanes.priority,
    )?;
    Ok(true)
}

/// What to repair next, and the gap before which to give up if that cannot be done. An open window is not given up.
fn next(engine: &Engine, view: &Entry, notes: &mut Notes, is_asked_for: bool) -> Result<Option<(Mend, Option<i64>)>> {
    let (id, ledgers) = (view.definition.id, engine.ledgers.lock());
    let Some((shedding, ledger)) = view.definition.shedding().zip(ledgers.get(&id)) else { return Ok(None) };
    if let Some(until) = ledger.next_piece() {
        return Ok(Some((Mend::Piece(until), None)));
    }
    let Some(oldest) = ledger.gaps.keys().next().copied() else { return Ok(None) };
    let mut is_time = || is_asked_for || Instant::now() >= *notes.not_before.get_or_insert(Instant::now() + PATIENCE);
    Ok(match (shedding.method, &shedding.windowed) {
        (RepairMethod::Rows, _) => {
            let runs = Vec::from_iter(ledger.runs.iter().copied().take(SLICE_ROWS.start as usize));
            drop(ledgers);
            Some((Mend::Rows(slice_end(engine, view, shedding, &runs)?), Some(oldest + 1)))
        }
        (RepairMethod::Windows { .. }, Some(windowed)) => {
            let (first_kept, mut rows) = (first_window(engine, windowed, windowed.allowed_lateness_us), 0);
            if oldest >= first_kept {
                return Ok(is_time().then_some((Mend::From(Some(first_kept)), None)));
            }
            let (counts, window) = (view.relation.status.lock().shed_by_gap.clone(), &windowed.window);
            let mut last = oldest;
            for start in ledger.gaps.range(oldest..first_kept).map(|(start, _)| *start).take(notes.windows_at_once + 1)
            {
                // The windows between two gaps are computed too.
                if rows > PIECE_ROWS || start - last > window.size_us + window.slide_us {
                    break;
                }
                (last, rows) = (start, rows + counts.get(&start).copied().unwrap_or(0));
            }
            notes.not_before = None;
            Some((Mend::Windows(oldest..last + 1), Some(last + 1)))
        }
        _ => is_time().then_some((Mend::From(None), Some(i64::MAX))),
    })
}

/// How far into `runs` the next slice of skipped rows goes.
fn slice_end(engine: &Engine, view: &Entry, shedding: &Shedding, runs: &[Run]) -> Result<RowPlace> {
    let targets =
        engine.registry.wanting_priority().into_iter().filter_map(|it| it.definition.options.quality.target_us);
    let slice_s = SLICE * targets.min().unwrap_or(i64::MAX) as f64 / 1e6;
    let row_s = engine.lanes.controller.lock().row_cost_s(view.definition.id);
    let rows = if row_s > 0.0 { (slice_s / row_s).clamp(SLICE_ROWS.start, SLICE_ROWS.end) } else { SLICE_ROWS.start };
    let mut end = runs.last().map_or((u64::MAX, 0), |run| run.places().end);
    for stream in shedding.streams.keys().filter_map(|id| engine.registry.get(*id)) {
        let mut left = rows / shedding.streams.len() as f64;
        'runs: for run in runs {
            // A weighted row is taken out and put in again.
            let cost = if shedding.is_weighted() { 1.0 + share_kept(run.2) } else { 1.0 - share_kept(run.2) }.max(0.1);
            let (scan, _) = stream.relation.history.scan_retained(run.0.0 - 1, run.1, stream.definition.shape());
            let mut at: RowPlace = (0, 0);
            for chunk in scan {
                for commit in chunk?.commits.iter() {
                    let start = if at.0 == commit.position { at } else { (commit.position, 0) };
                    at = (commit.position, start.1 + commit.rows as u32);
                    let start = start.max(run.0).min(at);
                    if f64::from(at.1 - start.1) * cost > left {
                        end = end.min((start.0, start.1 + (left / cost) as u32 + 1));
                        break 'runs;
                    }
                    left -= f64::from(at.1 - start.1) * cost;
                }
            }
        }
    }
    Ok(end)
}

/// For a replay.
pub fn again(engine: &Arc<Engine>, view: RelationId, mend: &Mend) -> Result<Repair> {
    let view = engine.registry.get(view).ok_or_else(changed_concurrently)?;
    let mut notes = engine.repairer.notes.lock();
    prepare(engine, &view, mend.clone(), (notes.entry(view.definition.id).or_default(), &Arc::default()))
}

fn prepare(
    engine: &Arc<Engine>,
    view: &Entry,
    mend: Mend,
    (notes, progress): (&mut Notes, &Arc<Progress>),
) -> Result<Repair> {
    let (started, inputs) = (Instant::now(), engine.registry.upstream(&view.definition)?);
    let _holds = inputs.values().map(|input| input.relation.history.hold(0)).collect();
    let shedding = view.definition.shedding().ok_or_else(changed_concurrently)?;
    let streams = Vec::from_iter(shedding.streams.keys().filter_map(|id| inputs.get(id)));
    let handing_over = |part: Part, times: Range<i64>| {
        let mut backfill = Backfill::again(engine, view, part, progress)?;
        backfill.compare_with(view, times).map(|count| Outcome::Operators(Box::new(backfill), count))
    };
    let outcome = match (mend.whole(), shedding.method, &shedding.windowed) {
        (Mend::GiveUp(..) | Mend::Piece(_), ..) => Outcome::Nothing,
        (Mend::Rows(until), ..) => Outcome::Restored(skipped_rows(engine, view, &streams, *until)?),
        (Mend::From(None), ..) => {
            let present = engine.lanes.priority.flow.network().running(view.definition.id).map(|it| it.origins);
            let now = origins(&engine.registry, &view.definition)?;
            if present.as_ref() != Some(&now) || now.values().any(|it| it.is_own()) || view.relation.has_forgotten() {
                return Err(expired(inputs.values().find(|input| input.relation.has_forgotten()).unwrap_or(view)));
            }
            handing_over(Part::default(), i64::MIN..i64::MAX)?
        }
        (
            Mend::From(Some(first)) | Mend::Windows(Range { start: first, .. }),
            RepairMethod::Windows { filed_after_us },
            Some(windowed),
        ) => {
            let end = if let Mend::Windows(starts) = mend.whole() { Some(starts.end) } else { None };
            let part = part_for(shedding, windowed, (*first, end), &streams, notes)?;
            let times = first + filed_after_us..end.map_or(i64::MAX, |end| end + filed_after_us);
            if end.is_none() {
                handing_over(part, times)?
            } else {
                let exact = Backfill::again(engine, view, part, progress)?.view().clone();
                let rows = difference(view, &exact, times, &engine.pool)?;
                Outcome::Corrections(Owed::new(&rows, view.definition.shape(), engine)?, exact)
            }
        }
        _ => return Err(Error::internal("this repair does not fit the view")),
    };
    engine.debt.add_work(started.elapsed());
    Ok(Repair { view: view.clone(), mend, outcome, erased_at: view.relation.history.erased_at(), _holds })
}

fn skipped_rows(
    engine: &Engine,
    view: &Entry,
    streams: &[&Entry],
    until: RowPlace,
) -> Result<Vec<(Directive, Vec<Input>)>> {
    let ledgers = engine.ledgers.lock();
    let (shedding, ledger) =
        view.definition.shedding().zip(ledgers.get(&view.definition.id)).ok_or_else(changed_concurrently)?;
    let (runs, idle) =
        (Vec::from_iter(ledger.runs.iter().copied().take_while(|run| run.0 < until)), ledger.directive(shedding));
    drop(ledgers);
    let of_run = |run: Run| {
        let places = run.0..until.min(run.places().end);
        let input = |stream: &&Entry| {
            let (shape, history) = (stream.definition.shape().clone(), &stream.relation.history);
            let scan = history.scan(places.start.0 - 1, run.1.min(until.0), &shape).map_err(|_| expired(stream))?;
            let mut chunks = scan.collect::<Result<Vec<_>>>()?;
            Chunk::number_rows(&mut chunks);
            chunks.retain(|chunk| chunk.places().start < places.end && places.start < chunk.places().end);
            Ok(Input { relation: stream.definition.id, shape, chunks })
        };
        let inputs = streams.iter().map(input).collect::<Result<_>>()?;
        Ok((Directive { loss: run.2, restores: Some(places), ..idle.clone() }, inputs))
    };
    runs.into_iter().map(of_run).collect()
}

/// The stretch of the log on which the windows that start from `first`, and before `end`, depend.
fn part_for(
    shedding: &Arc<Shedding>,
    windowed: &Windowed,
    (first, end): (i64, Option<i64>),
    streams: &[&Entry],
    notes: &mut Notes,
) -> Result<Part> {
    let (marks, changed) = (Marks::Only(first..end.unwrap_or(i64::MAX)), Vec::new());
    let directive = Directive { shedding: shedding.clone(), loss: ALL_LOST, marks, changed, restores: None, gap: 0 };
    let mut part = Part { directive: Some(Arc::new(directive)), up_to: end.map(|_| 0), ..Part::default() };
    for stream in streams {
        let (Entry { definition, relation, .. }, id) = (stream, stream.definition.id);
        let from_us = first - shedding.streams[&id].after_us;
        let known = notes.searched.get(&id).filter(|(time_us, _)| *time_us <= from_us).map_or(0, |(_, after)| *after);
        let (scan, mut after) = relation.history.scan_retained(known, u64::MAX, definition.shape());
        let (mut is_doubtful, mut watermark_us) = (after > known, NO_WATERMARK);
        let is_released = |watermark_us: i64| {
            let value = windowed.watermark.as_ref().map(|it| it.value(&|_| watermark_us, windowed.allowed_lateness_us));
            value.map(|value| windowed.window.first_start(value)) >= end
        };
        let (mut has_begun, mut up_to) = (false, u64::MAX);
        'chunks: for chunk in scan {
            for Commit { position, time_us, event, .. } in chunk?.commits.iter() {
                let stamp_us = event.map_or(NO_WATERMARK, |event| event.stamp_us);
                // How late the rows before it are, how late its own, and the watermark after it.
                let (before_us, latest_us, after_us) = match event.zip(definition.event_time()) {
                    Some((event, time)) if !shedding.is_by_arrival => {
                        (stamp_us.saturating_add(time.delay_us), event.latest_us, event.watermark_us)
                    }
                    _ => (*time_us, *time_us, *time_us),
                };
                if std::mem::take(&mut is_doubtful) && before_us >= from_us {
                    return Err(expired(stream));
                }
                if !has_begun {
                    (after, watermark_us, has_begun) = (position - 1, stamp_us, latest_us >= from_us);
                }
                if has_begun && is_released(after_us) {
                    up_to = *position;
                    break 'chunks;
                }
            }
        }
        if is_doubtful {
            return Err(expired(stream));
        }
        notes.searched.insert(id, (from_us, after));
        part.starts.insert(id, (after, watermark_us));
        part.up_to = part.up_to.map(|others| others.max(up_to));
    }
    Ok(part)
}

impl Repair {
    pub fn view(&self) -> RelationId {
        self.view.definition.id
    }

    /// Whether the view is still what it was prepared for.
    pub fn check(&self, engine: &Engine) -> Result<()> {
        let now = engine.registry.get(self.view()).filter(|it| it.life == Life::Committed && it.is_urgent());
        let is_same = |now: Entry| {
            now.definition.shedding().zip(self.view.definition.shedding()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
        };
        (now.is_some_and(is_same) && self.view.relation.history.erased_at() == self.erased_at)
            .then_some(())
            .ok_or_else(changed_concurrently)
    }

    /// Carries out a repair that has been committed at a position and its time, which the lanes have not been given yet.
    /// Returns what the view is to be told at it.
    pub fn install(self, engine: &Engine, (position, time_us): (u64, i64)) -> Option<Directive> {
        let (Self { view, mend, outcome, _holds, .. }, track) = (self, &engine.lanes.priority);
        let (id, shedding, mut ledgers) =
            (view.definition.id, view.definition.shedding()?.clone(), engine.ledgers.lock());
        let ledger = ledgers.entry(id).or_default();
        let (marks, changed) = (ledger.directive(&shedding).marks, ledger.mend(&shedding, &mend));
        let after = Directive { changed, ..ledger.directive(&shedding) };
        // Views that read this one have marks of their own.
        let standing = super::shedding::standing(engine, &ledgers);
        let others = standing.clone();
        drop(ledgers);

        let (publisher, shape) = (track.publisher.clone(), view.definition.shape().clone());
        let (is_whole, in_pieces) = (*mend.whole() == Mend::From(None), matches!(mend, Mend::InPieces(..)));
        let settle = move |editor: &mut Editor, owed: Owed| match in_pieces {
            true => owed.defer(id, editor).map(|()| Vec::new()),
            false => owed.pay(ALL_LOST),
        };
        let correct = move |editor: &mut Editor, rows: Result<Vec<Changes>>, exact: Option<&Entry>| {
            let shape = view.definition.shape();
            let rows = rows.map(|rows| Vec::from_iter(rows.into_iter().filter(|it| !it.is_empty())));
            let chunk = |it: &Changes| Chunk::new(Arc::new([Commit::pending(it, shape)]), it.clone());
            let input =
                Input { relation: id, shape: shape.clone(), chunks: rows.iter().flatten().map(chunk).collect() };
            publisher.correct(&view, rows, exact.map(|it| (&*it.relation, is_whole)), position);
            for mut step in Step::cut(position, time_us, vec![input], false) {
                step.directives.clone_from(&others);
                editor.workers.run(&step);
            }
        };
        match outcome {
            Outcome::Nothing => {
                let Mend::Piece(until) = mend else { return Some(after) };
                track.flow.edit(move |editor| {
                    let rows = Owed::to(id, &shape, editor).and_then(|owed| owed.pay(until));
                    let closed = if until == ALL_LOST { Owed::close(id, editor) } else { Ok(()) };
                    correct(editor, closed.and(rows), None);
                });
            }
            Outcome::Restored(lots) => {
                for (directive, inputs) in lots {
                    let mut directives = standing.clone();
                    directives.insert(id, Arc::new(Directive { marks: marks.clone(), ..directive }));
                    track.flow.lane.submit(vec![Step::restoring((position, time_us), inputs, directives)]);
                }
            }
            Outcome::Corrections(owed, exact) => {
                track.flow.edit(move |editor| {
                    let rows = settle(editor, owed);
                    correct(editor, rows, Some(&exact));
                });
            }
            Outcome::Operators(mut backfill, _) => {
                track.flow.edit(move |editor| {
                    let rows = backfill.replace_operators(editor).and_then(|owed| settle(editor, owed));
                    correct(editor, rows, Some(backfill.view()));
                    // Its threads are joined elsewhere.
                    std::thread::spawn(move || drop((backfill, _holds)));
                });
            }
        }
        Some(after)
    }
}
