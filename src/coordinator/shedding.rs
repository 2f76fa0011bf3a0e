//! Puts the shedder on the path of a commit: asks it before an epoch is logged, and tells the lanes afterwards.
//!
//! The ledgers are at the newest position, like streams and tables.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::engine::Engine;
use super::record::{Epoch, Write};
use super::registry::{Entry, Life};
use super::trial;
use crate::plan::{CLOCK, Directive, Directives, NO_WATERMARK, RelationId, Shedding, Windowed};
use crate::shedder::{self, Arrival, Decision, Ledger, Load};

pub type Ledgers = Mutex<BTreeMap<RelationId, Ledger>>;

/// The start of the first window that is open, or with `allowed_lateness_us` not released, at the newest position.
pub fn first_window(engine: &Engine, windowed: &Windowed, allowed_lateness_us: i64) -> i64 {
    let stream = |id| match id {
        CLOCK => engine.head_time_us.load(Relaxed),
        _ => engine.registry.get(id).map_or(NO_WATERMARK, |it| it.relation.status.lock().watermark_us),
    };
    windowed
        .watermark
        .as_ref()
        .map_or(i64::MIN, |it| windowed.window.first_start(it.value(&stream, allowed_lateness_us)))
}

fn writes_to<'a>(epoch: &'a Epoch, shedding: &'a Shedding) -> impl Iterator<Item = &'a Write> + Clone {
    epoch.writes.iter().filter(|it| it.stamp.commit.rows > 0 && shedding.streams.contains_key(&it.definition.id))
}

fn arrival(engine: &Engine, epoch: &Epoch, shedding: &Shedding) -> Option<Arrival> {
    let first_open = first_window(engine, shedding.windowed.as_ref()?, 0);
    if shedding.is_by_arrival {
        let seen_us = engine.head_time_us.load(Relaxed);
        return Some(Arrival { times: epoch.time_us..=epoch.time_us, seen_us, first_open });
    }
    // Rows that are absurdly far ahead are kept.
    let times = writes_to(epoch, shedding).filter_map(|it| Some((it.stamp.commit.event?, it.stamp.greatest_us)));
    let earliest_us = times.clone().map(|(event, _)| event.earliest_us).min()?;
    let latest_us = times.map(|(event, greatest_us)| event.latest_us.min(greatest_us)).max()?;
    let streams = shedding.streams.keys().filter_map(|id| engine.registry.get(*id));
    (earliest_us <= latest_us).then_some(Arrival {
        times: earliest_us..=latest_us,
        seen_us: streams.map(|stream| stream.relation.status.lock().greatest_us).max()?,
        first_open,
    })
}

fn try_out(engine: &Engine, epoch: &Epoch, (view, shedding): (&Entry, &Shedding), rows: usize) {
    let (id, lanes) = (view.definition.id, &engine.lanes);
    let Some(view) = view.definition.materialized().filter(|_| lanes.controller.lock().needs_trial(id, rows)) else {
        return;
    };
    // If the rows cannot be read, the lane will say so.
    let seconds = |write: &Write| {
        trial::seconds(&view.plan, write).unwrap_or(0.0) / write.rows.chunks().len().clamp(1, lanes.threads()) as f64
    };
    let seconds: f64 = writes_to(epoch, shedding).map(seconds).sum();
    if seconds > 0.0 {
        let sharers = lanes.priority.flow.network().sharing_samples_with(id);
        lanes.controller.lock().tried(id, rows, seconds / sharers as f64);
    }
}

/// What each view is to skip of an epoch that is about to be logged.
pub fn decide(engine: &Engine, epoch: &Epoch) -> Vec<(RelationId, Decision)> {
    let mut views = engine.registry.wanting_priority();
    views.retain(|view| view.life == Life::Committed);
    if views.is_empty() || !epoch.edits.is_empty() {
        return Vec::new();
    }
    let is_read = |write: &&Write| engine.registry.get(write.definition.id).is_some_and(|it| it.is_urgent());
    let all_rows = epoch.writes.iter().filter(is_read).map(|write| write.stamp.commit.rows).sum();
    let target_us = views.iter().filter_map(|view| view.definition.options.quality.target_us).min();
    let Some(target) = target_us.filter(|_| all_rows > 0).map(|us| Duration::from_micros(us as u64)) else {
        return Vec::new();
    };
    let shedding = views.iter().filter_map(|view| Some((view, &**view.definition.shedding()?)));
    let load = |(Entry { definition, .. }, shedding): (&Entry, &Shedding)| Load {
        view: definition.id,
        rows: writes_to(epoch, shedding).map(|write| write.stamp.commit.rows).sum(),
        priority: (definition.options.quality.mode == shedding.mode).then_some(definition.options.quality.priority),
    };
    let loads = Vec::from_iter(shedding.clone().map(load));
    shedding.clone().zip(&loads).for_each(|(view, load)| try_out(engine, epoch, view, load.rows));
    let now = Instant::now();
    let allowances = engine.lanes.controller.lock().allow(now, target, all_rows, &loads);

    let (mut ledgers, mut decisions, mut kept) = (engine.ledgers.lock(), Vec::new(), Vec::new());
    for (index, ((view, shedding), load)) in shedding.zip(&loads).enumerate().filter(|(_, (_, load))| load.rows > 0) {
        let (allowance, arrival) = (allowances.as_ref().map(|all| &all[index]), arrival(engine, epoch, shedding));
        let (how, ledger) = ((shedding, &view.definition.options.quality), ledgers.entry(load.view).or_default());
        let (decision, share) = shedder::decide(how, allowance, arrival.as_ref(), ledger).unzip();
        decisions.extend(decision.map(|decision| (load.view, decision)));
        kept.push((load.view, load.rows as f64 * share.unwrap_or(1.0)));
    }
    engine.lanes.controller.lock().admit(now, epoch.position, all_rows, kept);
    decisions
}

/// Enters a durable epoch's decisions in the ledgers, before its rows move any watermark. Returns what its first step is
/// to be told.
pub fn direct(engine: &Engine, epoch: &Epoch) -> BTreeMap<RelationId, Directive> {
    let (mut ledgers, mut directives) = (engine.ledgers.lock(), BTreeMap::new());
    epoch.decisions.iter().for_each(|(view, _)| _ = ledgers.entry(*view).or_default());
    for (view, ledger) in ledgers.iter_mut() {
        let Some(shedding) = epoch.catalog.get(*view).and_then(|view| view.shedding()) else { continue };
        if let Some(windowed) = shedding.windowed.as_ref().filter(|_| ledger.has_marks()) {
            ledger.release_before(first_window(engine, windowed, windowed.allowed_lateness_us));
        }
        match epoch.decisions.iter().find(|(of, _)| of == view) {
            Some((_, decision)) => {
                directives.insert(*view, ledger.shed(shedding, decision, (epoch.position, epoch.time_us)));
            }
            None => {
                writes_to(epoch, shedding).take(1).for_each(|_| ledger.keep_all());
                directives.extend(ledger.has_marks().then(|| (*view, ledger.directive(shedding))));
            }
        }
    }
    directives
}

/// What views are told in a step that belongs to no commit of rows.
pub fn standing(engine: &Engine, ledgers: &BTreeMap<RelationId, Ledger>) -> Directives {
    let directive = |(view, ledger): (&RelationId, &Ledger)| {
        Some((*view, Arc::new(ledger.directive(engine.registry.get(*view)?.definition.shedding()?))))
    };
    ledgers.iter().filter(|(_, ledger)| ledger.has_marks()).filter_map(directive).collect()
}

/// The directives for the first of a position's steps, and for the others, by which time the marks have changed.
pub fn for_steps(directives: BTreeMap<RelationId, Directive>) -> [Directives; 2] {
    let later =
        |(view, it): (&RelationId, &Directive)| (*view, Arc::new(Directive { changed: Vec::new(), ..it.clone() }));
    let later = directives.iter().map(later).collect();
    [directives.into_iter().map(|(view, directive)| (view, Arc::new(directive))).collect(), later]
}
