//! `weir.scaling`: the tuner reads the counters each second, and the [advice](crate::optimizer::scaling) is worked out from how
//! they have changed over the last ten.
//!
//! What a source is offered is what it has read, and what its backlog has grown by.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use parking_lot::Mutex;

use super::engine::Engine;
use super::lanes::Track;
use super::registry::Entry;
use super::system::{counts, numbers, texts};
use crate::optimizer::Operator;
use crate::optimizer::scaling::{Observed, needs, skew, workers_for};
use crate::plan::{Operation, RelationId, VertexId};

const READINGS_KEPT: usize = 11;
/// The time in which a backlog should be gone.
const CATCH_UP_S: f64 = 300.0;
/// Less than this share of the need is the noise of uneven batches.
const SKEW_SHARE_MIN: f64 = 0.1;

#[derive(Default)]
pub struct Gauge(Mutex<VecDeque<(Instant, Arc<Reading>)>>);

/// Totals, all but the backlogs.
#[derive(Default)]
struct Reading {
    positions: [u64; 2],
    relations: HashMap<RelationId, Counted>,
    /// Rows in and out, and busy seconds by worker.
    vertices: HashMap<VertexId, ([f64; 2], Vec<f64>)>,
    publishing_s: f64,
    /// Of all nodes.
    cpu_s: f64,
}

#[derive(Clone, Copy, Default)]
struct Counted {
    rows: f64,
    backlog_rows: f64,
    decoding_s: f64,
    kept_rows: f64,
    shed_rows: f64,
}

#[derive(Clone, Copy)]
enum Bottleneck {
    Operator(VertexId),
    Source(RelationId),
    Publishing,
}

/// In cores.
#[derive(Default)]
struct Advice {
    need: f64,
    backlog_need: f64,
    workers: u64,
    bottleneck: Option<(f64, Bottleneck)>,
    skew: Option<(f64, VertexId)>,
}

impl Reading {
    fn take(engine: &Engine, positions: [u64; 2]) -> Self {
        let counted = |Entry { definition, relation, activity, .. }: Entry| {
            let (rows, shed_rows) = Some(relation.status.lock()).map_or((0, 0), |it| (it.rows_in, it.rows_shed));
            // One that is held back on purpose is offered no more than it takes.
            let is_free = definition.options.source.as_ref().is_some_and(|it| it.max_rate.is_none() && !it.is_paused);
            let (backlog_rows, decoding) = activity.source.effort();
            let counted = Counted {
                rows: rows as f64,
                backlog_rows: if is_free { backlog_rows } else { 0.0 },
                decoding_s: decoding.as_secs_f64(),
                kept_rows: activity.rows_kept.load(Relaxed) as f64,
                shed_rows: shed_rows as f64,
            };
            (definition.id, counted)
        };
        let relations = engine.registry.entries().into_iter().map(counted).collect();
        let cpu_s = super::node::usage().iter().map(|usage| usage.cpu.as_secs_f64()).sum();
        let mut reading = Self { positions, relations, cpu_s, ..Self::default() };
        for Track { flow, publisher } in engine.lanes.both() {
            let (ids, totals): (Vec<VertexId>, Vec<_>) = flow.measured().totals().unzip();
            let loads = flow.lane.totals(&ids);
            for (at, (id, total)) in ids.into_iter().zip(totals).enumerate() {
                let rows = [total.rows_in[0] + total.rows_in[1], total.rows_out].map(|rows| rows as f64);
                reading.vertices.insert(id, (rows, loads.iter().map(|load| load.busy_ns[at] as f64 / 1e9).collect()));
            }
            reading.publishing_s += publisher.busy_ns.load(Relaxed) as f64 / 1e9;
        }
        reading
    }
}

impl Gauge {
    /// It costs nothing while nothing is committed.
    pub fn read(&self, engine: &Engine) {
        let positions = [engine.head.position(), engine.lanes.exact.publisher.gate.position()];
        let last = self.0.lock().back().map(|(_, last)| last.clone()).filter(|last| last.positions == positions);
        let reading = last.unwrap_or_else(|| Arc::new(Reading::take(engine, positions)));
        let mut readings = self.0.lock();
        readings.push_back((Instant::now(), reading));
        let is_full = readings.len() > READINGS_KEPT;
        readings.pop_front_if(|_| is_full);
    }

    fn advice(&self, engine: &Engine) -> Advice {
        let ends = Some(self.0.lock()).and_then(|readings| readings.front().cloned().zip(readings.back().cloned()));
        match ends.filter(|((from, _), (to, _))| from < to) {
            Some(((from, first), (to, last))) => advise(engine, &first, &last, to - from),
            None => Advice { workers: 1, ..Advice::default() },
        }
    }
}

pub fn report(engine: &Engine) -> Vec<ArrayRef> {
    let operator = |id: VertexId| {
        let mut all = engine.lanes.both().into_iter().flat_map(|track| track.flow.network().operators(Instant::now()));
        let Operator { vertex, views, .. } = all.find(|it| it.id == id)?;
        let others = if views.len() > 1 { format!(" and {} more", views.len() - 1) } else { String::new() };
        Some(format!(
            "operator {id} ({}) of {}{others}",
            vertex.operation.kind(),
            engine.registry.name_of(*views.first()?)
        ))
    };
    let named = |bottleneck| match bottleneck {
        Bottleneck::Operator(id) => operator(id),
        Bottleneck::Source(id) => Some(format!("decoding for {}", engine.registry.name_of(id))),
        Bottleneck::Publishing => Some("publishing changes".into()),
    };
    let advice = &[engine.tuner.gauge.advice(engine)];
    vec![
        counts(advice, |_| engine.lanes.workers() as u64),
        counts(advice, |it| it.workers),
        numbers(advice, |it| Some(it.need)),
        numbers(advice, |it| Some(it.backlog_need)),
        texts(advice, |it| named(it.bottleneck?.1)),
        numbers(advice, |it| Some(it.bottleneck?.0)),
        texts(advice, |it| operator(it.skew?.1)),
        numbers(advice, |it| Some(it.skew?.0)),
    ]
}

fn advise(engine: &Engine, first: &Reading, last: &Reading, span: Duration) -> Advice {
    let rate = |before: f64, after: f64| (after - before) / span.as_secs_f64();
    let rate_of = |relation: &RelationId, count: fn(&Counted) -> f64| {
        let [before, after] = [first, last].map(|reading| reading.relations.get(relation).map_or(0.0, count));
        rate(before, after)
    };
    let share_kept = |view: &RelationId| match (rate_of(view, |it| it.kept_rows), rate_of(view, |it| it.shed_rows)) {
        (kept, shed) if kept > 0.0 && shed > 0.0 => kept / (kept + shed),
        _ => 1.0,
    };
    let observe = |Operator { id, vertex, views, inputs, outputs, .. }: &Operator| {
        let after = last.vertices.get(id).cloned().unwrap_or_default();
        let before = first.vertices.get(id).cloned().unwrap_or(([0.0; 2], vec![0.0; after.1.len()]));
        let sees_all = matches!(vertex.operation, Operation::Scan { .. } | Operation::Shed(_));
        Observed {
            id: *id,
            scans: if let Operation::Scan { relation, .. } = vertex.operation { Some(relation) } else { None },
            inputs: inputs.clone(),
            rows_in: rate(before.0[0], after.0[0]),
            rows_out: rate(before.0[1], after.0[1]),
            outputs: outputs.clone(),
            cores: before.1.iter().zip(&after.1).map(|(before, after)| rate(*before, *after)).collect(),
            is_keyed: vertex.place.depth > 0,
            share_kept: views.iter().filter(|_| !sees_all).map(share_kept).reduce(f64::max).unwrap_or(1.0),
        }
    };
    let in_order = |track: &Track| {
        let mut operators = track.flow.network().operators(Instant::now());
        operators.sort_by_key(|operator| operator.vertex.place.rank);
        operators
    };
    let operators = engine.lanes.both().map(in_order).concat();
    let observed = Vec::from_iter(operators.iter().map(observe));

    let in_operators: f64 = observed.iter().flat_map(|it| &it.cores).sum();
    let publishing = rate(first.publishing_s, last.publishing_s);
    let decoding = |relation: &RelationId| rate_of(relation, |it| it.decoding_s);
    let busy = in_operators + publishing + last.relations.keys().map(decoding).sum::<f64>();
    // With more threads than cores, one that is busy may be waiting for a core.
    let on_core = (rate(first.cpu_s, last.cpu_s) / busy).min(1.0);
    let parts_for = |offered: &dyn Fn(&RelationId) -> f64| {
        let needs = needs(&observed, last.relations.keys().map(|it| (*it, offered(it))).collect());
        let of_source =
            |it: &RelationId| (decoding(it) * offered(it) / rate_of(it, |it| it.rows), Bottleneck::Source(*it));
        let parts = needs.iter().copied().zip(operators.iter().map(|it| Bottleneck::Operator(it.id)));
        let parts = parts.chain(last.relations.keys().map(of_source));
        let parts = parts.chain([(publishing * needs.iter().sum::<f64>() / in_operators, Bottleneck::Publishing)]);
        // What has had no rows says nothing of its true rate.
        Vec::from_iter(parts.map(|(cores, part)| (if cores.is_finite() { cores * on_core } else { 0.0 }, part)))
    };
    let sum = |parts: &[(f64, Bottleneck)]| parts.iter().map(|(cores, _)| cores).sum::<f64>();
    let parts = parts_for(&|relation| rate_of(relation, |it| it.rows + it.backlog_rows).max(0.0));
    let (need, backlog_need) = (sum(&parts), sum(&parts_for(&|it| last.relations[it].backlog_rows / CATCH_UP_S)));
    let skew = skew(&observed, &Vec::from_iter(parts.iter().map(|(cores, _)| *cores)));
    let skew = skew.filter(|(cores, _)| *cores > SKEW_SHARE_MIN * need);
    Advice {
        need,
        backlog_need,
        workers: workers_for(need + backlog_need, skew.map_or(0.0, |(cores, _)| cores)),
        bottleneck: parts.into_iter().filter(|(cores, _)| *cores > 0.0).max_by(|a, b| a.0.total_cmp(&b.0)),
        skew,
    }
}
