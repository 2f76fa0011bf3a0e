//! The rows of the relations in the schema `weir`, as far as the current role's [`Sight`] goes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Float64Array, Float64Builder, Int64Array, Int64Builder, ListBuilder, RecordBatch,
    StringViewArray, StringViewBuilder, TimestampMicrosecondArray,
};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};

use super::access::{HIDDEN, Sight};
use super::engine::{Engine, shutting_down};
use super::lanes::Track;
use super::read::{Health, Source, discreet_reason};
use super::registry::{Entry, Life};
use super::transaction::blocking;
use super::{Session, consumers, monitor, node, scaling, sources};
use crate::catalog::{Catalog, Definition, ObjectKind, SystemRelation};
use crate::data::{Changes, UTC, Zone, batch_of, display_named_row, schema_of};
use crate::error::Result;
use crate::optimizer::Operator;
use crate::plan::{Field, NO_WATERMARK, Operation, RelationId};
use crate::relations::Chunk;

/// How long counters wait for views to catch up. They are most wanted when views are far behind.
const PATIENCE: Duration = Duration::from_secs(1);

type Listed = (Arc<Definition>, Entry);

pub async fn read(session: &mut Session, relation: SystemRelation) -> Result<Source> {
    let (engine, catalog, zone) = (session.engine.clone(), session.catalog()?, session.settings.zone());
    if matches!(
        relation,
        SystemRelation::Views | SystemRelation::Operators | SystemRelation::Errors | SystemRelation::Gaps
    ) {
        let track = if relation == SystemRelation::Gaps { &engine.lanes.priority } else { &engine.lanes.exact };
        let (head, mut published) = (engine.head.position(), track.publisher.progress.subscribe());
        let caught_up =
            async { published.wait_for(|position| *position >= head).await.map(drop).map_err(|_| shutting_down()) };
        let patience = if relation == SystemRelation::Errors { Duration::MAX } else { PATIENCE };
        tokio::time::timeout(patience, caught_up).await.unwrap_or(Ok(()))?;
    }
    let role = session.role(&catalog);
    blocking(move || {
        let sight = &Sight::new(&engine, &catalog, role);
        let of_kind = |kind| {
            let listed = catalog.definitions().filter(|it| it.object_kind() == kind && sight.lists(it.id));
            listed.filter_map(|it| Some((it.clone(), engine.registry.get(it.id)?))).collect::<Vec<Listed>>()
        };
        let columns = match relation {
            SystemRelation::Streams => streams(&engine, &of_kind(ObjectKind::Stream)),
            SystemRelation::Sources => sources::report(&engine, sight),
            SystemRelation::Views => views(&engine, &catalog, of_kind(ObjectKind::MaterializedView), sight),
            SystemRelation::Operators => operators(&engine, sight),
            SystemRelation::PlanChanges => plan_changes(&engine, sight),
            SystemRelation::Gaps => gaps(&engine, sight),
            SystemRelation::Errors => {
                let views = [ObjectKind::MaterializedView, ObjectKind::Sink, ObjectKind::Subscription].map(of_kind);
                errors(&views.concat(), sources::rejections(&engine, sight), sight)
            }
            SystemRelation::LateRows => {
                let readable = of_kind(ObjectKind::Stream).into_iter().filter(|(stream, _)| sight.reads(stream.id));
                return Ok(late_rows(&engine, readable.collect(), zone));
            }
            SystemRelation::Sinks => sinks(&engine, &consumers::list(&engine, ObjectKind::Sink, sight)?),
            SystemRelation::Subscriptions => subscriptions(&engine, sight)?,
            SystemRelation::Checkpoints | SystemRelation::Workers | SystemRelation::Nodes | SystemRelation::Scaling
                if !sight.monitors() =>
            {
                return Ok(Source::Nothing);
            }
            SystemRelation::Checkpoints => checkpoints(&engine),
            SystemRelation::Workers => workers(&engine),
            SystemRelation::Nodes => node::report(&engine),
            SystemRelation::Scaling => scaling::report(&engine),
        };
        Ok(Source::Rows(Changes::inserts(rows_of(relation, columns)?)))
    })
    .await
}

fn rows_of(relation: SystemRelation, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let count = columns[0].len();
    batch_of(&schema_of(&relation.columns()), columns, count)
}

pub fn texts<T>(rows: &[T], value: impl Fn(&T) -> Option<String>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringViewArray>())
}

pub fn counts<T>(rows: &[T], value: impl Fn(&T) -> u64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| value(row) as i64)))
}

pub fn numbers<T>(rows: &[T], value: impl Fn(&T) -> Option<f64>) -> ArrayRef {
    Arc::new(rows.iter().map(|row| value(row).map(rounded)).collect::<Float64Array>())
}

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

fn times<T>(rows: &[T], value: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<TimestampMicrosecondArray>().with_timezone(UTC))
}

/// That of a source which has finished is shown as the last time that every client can read.
pub fn watermarks<T>(rows: &[T], value: impl Fn(&T) -> i64) -> ArrayRef {
    const END_OF_9999_US: i64 = 253_402_214_400_000_000;
    times(rows, |row| Some(value(row).min(END_OF_9999_US)).filter(|watermark| *watermark != NO_WATERMARK))
}

pub fn ms(duration: Duration) -> Option<f64> {
    Some(duration.as_secs_f64() * 1000.0)
}

fn streams(engine: &Engine, streams: &[Listed]) -> Vec<ArrayRef> {
    let status = |(_, entry): &Listed| entry.relation.status.lock().clone();
    vec![
        texts(streams, |(definition, _)| Some(definition.full_name())),
        counts(streams, |it| status(it).rows_in),
        counts(streams, |it| status(it).rows_late),
        counts(streams, |it| it.1.activity.rows_rejected.load(Relaxed) + status(it).intake.rows_rejected),
        numbers(streams, |(_, entry)| Some(entry.activity.rate())),
        watermarks(streams, |it| status(it).watermark_us),
        numbers(streams, |(_, entry)| Some((*entry.activity.arrivals.lock())?.2? as f64 / 1000.0)),
        counts(streams, |(_, entry)| entry.relation.history.bytes()),
        numbers(streams, |(_, entry)| {
            let is_read = |track: &&Track| track.flow.network().readers(entry.definition.id).next().is_some();
            ms(engine
                .lanes
                .both()
                .into_iter()
                .filter(is_read)
                .map(|track| track.publisher.lag())
                .max()
                .unwrap_or_default())
        }),
        times(streams, |(stream, _)| engine.purger.due_for(engine, stream.id)),
    ]
}

fn views(engine: &Engine, catalog: &Arc<Catalog>, mut views: Vec<Listed>, sight: &Sight) -> Vec<ArrayRef> {
    // Other sessions' views are listed while they are being built.
    let is_new = |entry: &Entry| {
        entry.life == Life::Provisional && entry.definition.object_kind() == ObjectKind::MaterializedView
    };
    let building =
        engine.registry.entries().into_iter().filter(|it| is_new(it) && catalog.get(it.definition.id).is_none());
    views.extend(building.filter(|it| sight.lists(it.definition.id)).map(|entry| (entry.definition.clone(), entry)));
    let status =
        |(definition, entry): &Listed| match Health::of(engine, catalog, definition, sight.actor.role).failure() {
            _ if catalog.get(definition.id).is_none() => "backfilling".into(),
            _ if catalog.suspension(definition).is_some() => "suspended".into(),
            Some(_) => "failed".into(),
            None => monitor::status(engine, entry),
        };
    let percentile = |(_, entry): &Listed, percent: usize| latency_ms(entry, percent);
    let share_kept = |(_, entry): &Listed| {
        let latencies = entry.activity.latencies.lock();
        let recent = latencies.iter().filter(|it| it.at.elapsed() < PATIENCE);
        let (kept, shed) = recent.fold((0, 0), |(kept, shed), it| (kept + it.kept_rows, shed + it.shed_rows));
        Some(if shed == 0 { 1.0 } else { kept as f64 / (kept + shed) as f64 })
    };
    let state_bytes = engine.lanes.both().map(|Track { flow, .. }| {
        let (all, of_views) = Some(flow.network())
            .map(|network| {
                (network.all_vertices(), Vec::from_iter(views.iter().map(|(it, _)| network.vertices(it.id))))
            })
            .unwrap_or_default();
        let sizes = flow.state_bytes(&all);
        Vec::from_iter(of_views.iter().map(|own| own.iter().filter_map(|id| sizes.get(id)).sum::<u64>()))
    });
    vec![
        texts(&views, |(definition, _)| Some(definition.full_name())),
        texts(&views, |view| Some(status(view))),
        counts(&views, |(_, entry)| engine.lanes.position_of(entry)),
        numbers(&views, |(_, entry)| ms(engine.lanes.of(entry).publisher.lag())),
        numbers(&views, |view| percentile(view, 50)),
        numbers(&views, |view| percentile(view, 99)),
        numbers(&views, |(definition, _)| Some(definition.options.quality.target_us? as f64 / 1000.0)),
        counts(&views, |(_, entry)| entry.relation.status.lock().rows_late),
        counts(&views, |(_, entry)| entry.relation.status.lock().rows_shed),
        counts(&views, |(_, entry)| entry.relation.status.lock().failures.count() as u64),
        counts(&Vec::from_iter(0..views.len()), |view| state_bytes.iter().map(|lane| lane[*view]).sum()),
        counts(&views, |(_, entry)| entry.relation.stores().iter().map(|store| store.size_bytes()).sum()),
        counts(&views, |(_, entry)| entry.relation.history.bytes()),
        numbers(&views, share_kept),
    ]
}

fn operators(engine: &Engine, sight: &Sight) -> Vec<ArrayRef> {
    let flows = [&engine.lanes.exact.flow, &engine.lanes.priority.flow];
    flows.iter().for_each(|flow| flow.settle_all());
    let mut operators = Vec::from_iter(flows.iter().flat_map(|flow| flow.measured().operators(Instant::now())));
    operators.retain(|operator| sight.monitors() || operator.views.iter().any(|view| sight.sees(*view)));
    // Views share most operators only if they have the very same. The others may have something of each view.
    let is_shown = |Operator { vertex, views, .. }: &Operator| {
        let is_mixed = vertex.operation.fan().is_some() || vertex.inputs.is_empty();
        let mut seen = views.iter().map(|view| sight.sees(*view));
        sight.actor.is_superuser || if is_mixed { seen.all(|it| it) } else { seen.any(|it| it) }
    };
    let ids = Vec::from_iter(operators.iter().map(|it| it.id));
    let state_bytes = flows.map(|flow| flow.lane.totals(&ids)).concat();
    let state_bytes = Vec::from_iter(state_bytes.into_iter().map(|load| load.state_bytes));
    let names: HashMap<_, _> =
        engine.registry.entries().iter().map(|it| (it.definition.id, it.definition.full_name())).collect();
    let named = |views_of: fn(&Operator) -> &Vec<RelationId>| {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        for operator in &operators {
            let listed = views_of(operator).iter().filter(|view| sight.lists(**view));
            lists.append_value(listed.filter_map(|view| names.get(view)).map(Some));
        }
        Arc::new(lists.finish()) as ArrayRef
    };
    let (mut inputs, mut input_rates) =
        (ListBuilder::new(Int64Builder::new()), ListBuilder::new(Float64Builder::new()));
    for operator in &operators {
        inputs.append_value(operator.inputs.iter().map(|(input, _)| Some(*input as i64)));
        input_rates.append_value(operator.inputs.iter().map(|(_, rate)| Some(rounded(*rate))));
    }
    vec![
        counts(&operators, |it| it.id),
        texts(&operators, |it| Some(it.vertex.operation.kind().into())),
        named(|it| &it.views),
        numbers(&operators, |it| Some(it.rate.all_rows_in())),
        numbers(&operators, |it| Some(it.rate.rows_out)),
        numbers(&operators, |it| it.selectivity),
        numbers(&operators, |it| ms(Duration::from_nanos(it.total.busy_ns))),
        counts(&Vec::from_iter(0..operators.len()), |operator| {
            state_bytes.iter().map(|worker| worker[*operator]).sum()
        }),
        counts(&operators, |it| it.total.rows_in.iter().sum()),
        counts(&operators, |it| it.total.rows_out),
        texts(&operators, |it| {
            Sight::shown(
                Some(it.vertex.describe(&|id| names.get(&id).cloned().unwrap_or_default(), &it.order)),
                is_shown(it),
            )
        }),
        Arc::new(inputs.finish()),
        Arc::new(input_rates.finish()),
        texts(&operators, |it| match &it.vertex.operation {
            Operation::Scan { relation, .. } => names.get(relation).cloned(),
            _ => None,
        }),
        named(|it| &it.outputs),
    ]
}

fn plan_changes(engine: &Engine, sight: &Sight) -> Vec<ArrayRef> {
    let mut changes = Vec::from(engine.tuner.changes.lock().clone());
    changes.retain(|change| sight.lists(change.id));
    vec![
        times(&changes, |change| Some(change.at_us)),
        texts(&changes, |change| Some(change.view.clone())),
        texts(&changes, |change| Sight::shown(Some(change.reason.to_string()), sight.sees(change.id))),
        numbers(&changes, |change| Some(change.costs_ms[0])),
        numbers(&changes, |change| Some(change.costs_ms[1])),
    ]
}

fn gaps(engine: &Engine, sight: &Sight) -> Vec<ArrayRef> {
    let gaps = monitor::gaps(engine, sight);
    vec![
        texts(&gaps, |gap| Some(gap.view.clone())),
        times(&gaps, |gap| Some(gap.window_us?.0)),
        times(&gaps, |gap| Some(gap.window_us?.1)),
        counts(&gaps, |gap| gap.positions.0),
        counts(&gaps, |gap| gap.positions.1),
        counts(&gaps, |gap| gap.rows_shed),
        Arc::new(BooleanArray::from(Vec::from_iter(gaps.iter().map(|gap| gap.is_repaired)))),
        texts(&gaps, |gap| Some(gap.given_up.as_deref()?.into())),
    ]
}

/// A relation's name, a position, a reason and a row.
fn incidents(rows: &[(String, u64, String, String)]) -> Vec<ArrayRef> {
    let (relation, reason) = (texts(rows, |row| Some(row.0.clone())), texts(rows, |row| Some(row.2.clone())));
    vec![relation, counts(rows, |row| row.1), reason, texts(rows, |row| Some(row.3.clone()))]
}

fn errors(views: &[Listed], mut rows: Vec<(String, u64, String, String)>, sight: &Sight) -> Vec<ArrayRef> {
    /// Beyond this, copies of one failed row say nothing new.
    const COPIES_MAX: i64 = 100;
    for (definition, entry) in views {
        let failures = entry.relation.status.lock().failures.clone();
        let is_shown = failures.count() > 0 && sight.actor.catalog.may_read_failures(sight.actor.role, definition);
        for (row, copies, position) in failures.listed() {
            let (reason, data) = if is_shown { (&*row.reason, &*row.data) } else { (discreet_reason(row), HIDDEN) };
            let listed = (definition.full_name(), position, reason.to_owned(), data.to_owned());
            rows.extend(std::iter::repeat_n(listed, copies.min(COPIES_MAX) as usize));
        }
    }
    rows.sort_by_key(|row| row.1);
    incidents(&rows)
}

/// They are not kept apart: each commit has its watermark, so they are found again in the stream.
fn late_rows(engine: &Engine, streams: Vec<Listed>, zone: Zone) -> Source {
    let position = engine.head.position();
    let scan = |(definition, entry): Listed| {
        (entry.relation.history.scan_retained(0, position, definition.shape()).0.late_only(), definition)
    };
    let scans: Vec<_> =
        streams.into_iter().filter(|(definition, _)| definition.event_time().is_some()).map(scan).collect();
    Source::Generated(Arc::new(move || {
        let chunks =
            scans.clone().into_iter().flat_map(|(scan, stream)| scan.map(move |chunk| (chunk, stream.clone())));
        Box::new(chunks.map(move |(chunk, stream)| {
            Ok(Changes::inserts(rows_of(SystemRelation::LateRows, late_in(&chunk?, &stream, zone)?)?))
        }))
    }))
}

fn late_in(chunk: &Chunk, stream: &Definition, zone: Zone) -> Result<Vec<ArrayRef>> {
    let (shape, mut late) = (stream.shape(), Vec::new());
    let (rows, positions) = (chunk.load_all(shape)?.rows, chunk.load(shape, &[Field::Position])?.rows);
    let shown = rows.project(&stream.visible())?;
    let times = rows.column(shape.event_time.unwrap_or_default()).as_primitive::<TimestampMicrosecondType>();
    let stamps = chunk
        .commits
        .iter()
        .flat_map(|it| std::iter::repeat_n(it.event.map_or(NO_WATERMARK, |it| it.stamp_us), it.rows));
    for (row, stamp_us) in stamps.enumerate().filter(|(row, stamp_us)| times.value(*row) < *stamp_us) {
        let position = positions.column(0).as_primitive::<Int64Type>().value(row) as u64;
        let reason = format!("behind the watermark, {}", stream.display_time(stamp_us, zone));
        late.push((stream.full_name(), position, reason, display_named_row(&shown, row, zone)));
    }
    Ok(incidents(&late))
}

fn latency_ms(view: &Entry, percent: usize) -> Option<f64> {
    let mut latencies = Vec::from_iter(view.activity.latencies.lock().iter().map(|it| it.total));
    latencies.sort_unstable();
    ms(*latencies.get((latencies.len() * percent).div_ceil(100).checked_sub(1)?)?)
}

fn sinks(engine: &Engine, sinks: &[consumers::Listed]) -> Vec<ArrayRef> {
    let percentile = |it: &consumers::Listed, percent| latency_ms(&engine.registry.get(it.definition.id)?, percent);
    vec![
        texts(sinks, |it| Some(it.definition.full_name())),
        texts(sinks, |it| Some(it.definition.destination()?.connector.clone())),
        texts(sinks, |it| it.relation.clone()),
        texts(sinks, |it| Some(it.definition.sink_mode()?.name().into())),
        texts(sinks, |it| Some(it.status.into())),
        counts(sinks, |it| it.position),
        numbers(sinks, |it| Some(it.lag_ms)),
        counts(sinks, |it| it.lag_bytes),
        counts(sinks, |it| it.rows),
        counts(sinks, |it| it.retries),
        texts(sinks, |it| it.error.clone()),
        numbers(sinks, |it| percentile(it, 50)),
        numbers(sinks, |it| percentile(it, 99)),
    ]
}

/// Those of connections have an id and a start, and the named ones a name.
fn subscriptions(engine: &Engine, sight: &Sight) -> Result<Vec<ArrayRef>> {
    let subscribers: Vec<_> = engine.subscribers.by_id.lock().clone().into_iter().collect();
    let mut rows = Vec::new();
    for (id, subscriber) in
        subscribers.into_iter().filter(|(_, it)| sight.monitors() || sight.actor.has_rights_of(it.role))
    {
        let entry = engine.registry.get(subscriber.entry.definition.id).unwrap_or(subscriber.entry.clone());
        let (position, newest) = (subscriber.position.load(Relaxed), engine.lanes.position_of(&subscriber.entry));
        let (lag_ms, history) = (entry.lag_ms(position, newest)?, &entry.relation.history);
        let status = match lag_ms {
            _ if history.seen_at(position).expired_through() > position => "expired",
            Some(_) => "behind",
            None => "running",
        };
        let listed = consumers::Listed {
            relation: Some(entry.definition.full_name()),
            status,
            position: if status == "running" { newest.max(position) } else { position },
            lag_ms: lag_ms.unwrap_or(0.0),
            lag_bytes: history.bytes_after(position),
            rows: subscriber.rows_sent.load(Relaxed),
            retries: 0,
            unacknowledged: 0,
            error: None,
            definition: entry.definition.clone(),
        };
        rows.push((Some((id as i64, subscriber.started_us)), listed));
    }
    rows.extend(consumers::list(engine, ObjectKind::Subscription, sight)?.into_iter().map(|named| (None, named)));
    Ok(vec![
        Arc::new(Int64Array::from_iter(rows.iter().map(|(own, _)| own.map(|(id, _)| id)))),
        texts(&rows, |(_, it)| it.relation.clone()),
        texts(&rows, |(_, it)| Some(it.status.into())),
        counts(&rows, |(_, it)| it.position),
        numbers(&rows, |(_, it)| Some(it.lag_ms)),
        counts(&rows, |(_, it)| it.rows),
        times(&rows, |(own, _)| own.map(|(_, started_us)| started_us)),
        texts(&rows, |(own, it)| own.is_none().then(|| it.definition.full_name())),
        counts(&rows, |(_, it)| it.lag_bytes),
        counts(&rows, |(_, it)| it.unacknowledged),
        texts(&rows, |(_, it)| it.error.clone()),
    ])
}

fn checkpoints(engine: &Engine) -> Vec<ArrayRef> {
    let reports = Vec::from(engine.checkpointer.reports.lock().clone());
    let status = |outcome: &Option<Result<()>>| {
        outcome.as_ref().map_or("running", |it| if it.is_ok() { "completed" } else { "failed" })
    };
    vec![
        counts(&reports, |report| report.id),
        texts(&reports, |report| Some(status(&report.outcome).into())),
        counts(&reports, |report| report.position),
        times(&reports, |report| Some(report.started_us)),
        numbers(&reports, |report| report.outcome.as_ref().and(ms(report.duration))),
        counts(&reports, |report| report.written_bytes),
        texts(&reports, |report| Some(report.outcome.clone()?.err()?.to_string())),
    ]
}

fn workers(engine: &Engine) -> Vec<ArrayRef> {
    let [priority, exact] = engine.lanes.both().map(|Track { flow, .. }| {
        let vertices = flow.network().all_vertices();
        flow.lane.totals(&vertices).into_iter().map(|it| (it.rows_in, it.busy, it.state_bytes.iter().sum::<u64>()))
    });
    let workers = Vec::from_iter(priority.zip(exact).map(|(a, b)| (a.0 + b.0, a.1 + b.1, a.2 + b.2)));
    let (position, lag) = (engine.lanes.exact.publisher.gate.position(), engine.lanes.exact.publisher.lag());
    vec![
        counts(&Vec::from_iter(0..workers.len() as u64), |id| *id),
        texts(&workers, |_| Some(if lag.is_zero() { "idle" } else { "busy" }.into())),
        counts(&workers, |_| position),
        numbers(&workers, |_| ms(lag)),
        counts(&workers, |worker| worker.0),
        numbers(&workers, |worker| ms(worker.1)),
        counts(&workers, |worker| worker.2),
    ]
}
