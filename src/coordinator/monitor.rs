//! Whether views hold their latency targets, and if not, what is in the way. Also what `weir.gaps` lists.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::engine::{Engine, now_us};
use super::registry::{Entry, Life};
use crate::plan::RelationId;
use crate::shedder::Gap;

/// A view is late while more than one in a hundred of the commits of this span were.
const SPAN: Duration = Duration::from_secs(5);
/// With less of the lane's time than this in use, it is not the lane that is slow.
const BUSY_SHARE: f64 = 0.3;

pub struct ListedGap {
    pub view: String,
    pub window_us: Option<(i64, i64)>,
    pub positions: Gap,
    pub rows_shed: u64,
    pub is_repaired: bool,
    pub given_up: Option<Arc<str>>,
}

/// What keeps a view from its target, if it is missing that.
pub fn bottleneck(engine: &Engine, view: &Entry) -> Option<String> {
    let target = Duration::from_micros(view.definition.options.quality.target_us? as u64);
    let track = engine.lanes.of(view);
    let recent = Vec::from_iter(view.activity.latencies.lock().iter().filter(|it| it.at.elapsed() < SPAN).copied());
    let late = Vec::from_iter(recent.iter().filter(|it| it.total > target));
    if late.len() * 100 <= recent.len() && track.publisher.lag() <= target {
        return None;
    }
    if late.iter().filter(|it| it.to_log > it.total / 2).count() * 2 > late.len() && track.publisher.lag() <= target {
        return Some("commits wait for the log".into());
    }
    let operators = track.flow.measured().operators(Instant::now());
    let costliest = operators.iter().max_by(|a, b| a.rate.cpu_ms.total_cmp(&b.rate.cpu_ms))?;
    let all_ms: f64 = operators.iter().map(|it| it.rate.cpu_ms).sum();
    let (name_of, share) = (|id| engine.registry.name_of(id), costliest.rate.cpu_ms / all_ms.max(f64::MIN_POSITIVE));
    let operator = format!(
        "operator {} ({}) of {} takes {:.0}% of the work",
        costliest.id,
        costliest.vertex.operation.kind(),
        costliest.views.first().map(|view| name_of(*view)).unwrap_or_default(),
        100.0 * share
    );
    let is_hopeless = view.definition.shedding().is_some() && engine.lanes.controller.lock().fixed_demand() > 1.0;
    Some(match () {
        _ if is_hopeless => format!("what cannot be shed is too much already; {operator}"),
        _ if all_ms / 1000.0 < BUSY_SHARE => format!("single commits take too long; {operator}"),
        _ => operator,
    })
}

/// For a view that has not failed.
pub fn status(engine: &Engine, view: &Entry) -> String {
    if let Some(bottleneck) = bottleneck(engine, view) {
        return format!("missing its target: {bottleneck}");
    }
    let status = match engine.ledgers.lock().get(&view.definition.id) {
        Some(ledger) if ledger.is_shedding(now_us()) && !ledger.gaps.is_empty() => "shedding",
        Some(ledger) if !ledger.gaps.is_empty() && !view.definition.options.quality.stays_inexact => "repairing",
        _ => "running",
    };
    status.into()
}

/// Logs each view that has begun to miss its target or holds it again. `late` has those that were missing it.
pub fn raise_alarms(engine: &Engine, late: &mut BTreeSet<RelationId>) {
    let before = std::mem::take(late);
    for view in engine.registry.wanting_priority().iter().filter(|view| view.life == Life::Committed) {
        let (id, name, bottleneck) = (view.definition.id, view.definition.full_name(), bottleneck(engine, view));
        late.extend(bottleneck.is_some().then_some(id));
        match (bottleneck, before.contains(&id)) {
            (Some(bottleneck), false) => tracing::warn!("view {name} is missing its latency target: {bottleneck}"),
            (None, true) => tracing::info!("view {name} holds its latency target again"),
            _ => {}
        }
    }
}

/// Lets go of the counts of the gaps that are no longer listed, once there are many.
pub fn forget_old_gaps(engine: &Engine) {
    for (id, ledger) in engine.ledgers.lock().iter() {
        let Some(view) = engine.registry.get(*id) else { continue };
        let counts = &mut view.relation.status.lock().shed_by_gap;
        if counts.len() > 2 * (ledger.gaps.len() + ledger.ended.len()) {
            let ended = BTreeSet::from_iter(ledger.ended.iter().map(|(gap, ..)| gap));
            Arc::make_mut(counts).retain(|gap, _| ledger.gaps.contains_key(gap) || ended.contains(gap));
        }
    }
}

pub fn gaps(engine: &Engine, sight: &super::access::Sight) -> Vec<ListedGap> {
    let (mut ledgers, mut listed) = (engine.ledgers.lock().clone(), Vec::new());
    ledgers.retain(|view, _| sight.lists(*view));
    for (view, ledger) in ledgers.iter().filter_map(|(view, ledger)| Some((engine.registry.get(*view)?, ledger))) {
        let window = view.definition.shedding().and_then(|it| it.windowed.as_ref()).map(|it| it.window);
        let counts = view.relation.status.lock().shed_by_gap.clone();
        let ended = ledger.ended.iter().map(|(start, gap, given_up)| (start, gap, Some(given_up)));
        let all = ended.chain(ledger.gaps.iter().map(|(start, gap)| (start, gap, None)));
        listed.extend(all.map(|(start, gap, end)| ListedGap {
            view: view.definition.full_name(),
            window_us: window.map(|window| (*start, start + window.size_us)),
            positions: *gap,
            rows_shed: counts.get(start).copied().unwrap_or(0),
            is_repaired: end == Some(&None),
            given_up: end.cloned().flatten(),
        }));
    }
    listed
}
