//! Fits a view's plan for shedding, or says why its rows would be wrong.
//!
//! Rows are skipped as they leave their stream, where that saves most. The view shares no state after that point, so no
//! other view is affected. A [fan](super::fans) may yet move the point to behind work that is shared.
//!
//! From the view's output, the way leads down through nodes that keep a part of the truth true, to the last aggregate if
//! there is one. That is told the marks. `trace` then goes on to the streams.

mod trace;

use std::collections::BTreeMap;

use self::trace::{Quest, Rewriter};
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::functions::aggregates::Function;
use crate::plan::{
    Call, Edge, Field, JoinKind, LEFT, Node, NodeId, Operation, Plan, Reach, RelationId, RepairMethod, Scalar,
    ShedMode, Shedding, Watermark, Window,
};

pub const EXACT_COLUMN: &str = "_exact";

/// What has to be known of a stream.
pub struct Stream {
    pub columns: Vec<Column>,
    pub event_time: Option<usize>,
    /// The view's `keep`, over its columns.
    pub keep: Option<Scalar>,
}

pub type Streams = BTreeMap<RelationId, Stream>;

/// Why a mode does not fit.
type Fit<T> = std::result::Result<T, String>;

/// With `tuples`, a plan that aggregates gets [`EXACT_COLUMN`] as its last column. `filed_by` is the watermark of the
/// time under which the view's rows are filed.
pub fn shed(plan: &Plan, mode: ShedMode, streams: &Streams, filed_by: Option<&Watermark>) -> Result<(Plan, Shedding)> {
    fit(plan, mode, streams, filed_by).map_err(|reason| {
        let others = ShedMode::NAMES[1..].iter().filter(|(_, other)| fit(plan, *other, streams, None).is_ok());
        let hint = match Vec::from_iter(others.map(|(name, _)| format!("shed = '{name}'"))) {
            others if others.is_empty() => "No mode fits. A latency_target alone still gives the view priority.".into(),
            others => format!("Use {}.", others.join(" or ")),
        };
        let message = format!("shed = '{}' does not fit this query: {reason}", mode.name());
        Error::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(hint)
    })
}

fn fit(plan: &Plan, mode: ShedMode, streams: &Streams, filed_by: Option<&Watermark>) -> Fit<(Plan, Shedding)> {
    let mut rewriter = Rewriter::new(plan, streams);
    let mut shedding = Shedding {
        mode,
        streams: BTreeMap::new(),
        aggregates: false,
        windowed: None,
        is_by_arrival: false,
        keys: Vec::new(),
        method: RepairMethod::Whole,
    };
    let is_timeless = plan.clocks().is_empty() && plan.lookups().next().is_none() && !plan.reads_now();
    let mut is_ranged = false;
    match last_aggregate(plan) {
        None => without_aggregate(&mut rewriter, mode)?,
        Some(way) => {
            let (aggregate, above) = way.split_last().expect("the way ends at the aggregate");
            let top = with_aggregate(&mut rewriter, aggregate, &mut shedding, is_timeless)?;
            is_ranged = shedding.windowed.as_ref().is_some_and(|it| it.watermark.is_some());
            is_ranged &= keeps_rows_true(plan, (aggregate, above), mode)?;
            let mut top = if mode == ShedMode::Tuples { top } else { rewriter.without_last_column(top) };
            for node in above.iter().rev() {
                let mut copy = Node { inputs: [&[top], &node.inputs[1..]].concat(), ..(*node).clone() };
                if let (Operation::Map { outputs, .. }, ShedMode::Tuples) = (&mut copy.operation, mode) {
                    outputs.push(Scalar::Column(plan.node(node.inputs[0]).columns.len()));
                    copy.columns.push(Column::new(EXACT_COLUMN, SqlType::Boolean));
                }
                top = rewriter.add(copy);
            }
        }
    }
    let plan = rewriter.finish();
    let (mut reads_whole, mut unshed) = (false, Vec::from_iter(plan.nodes.iter().filter(|it| it.inputs.is_empty())));
    for node in &plan.nodes {
        if let Operation::Shed(shed) = &node.operation
            && let Operation::Scan { relation, ref fields } = plan.node(node.inputs[0]).operation
        {
            let is_by_arrival = shed.time.is_some_and(|(time, _)| fields[time] == Field::Time);
            if std::mem::replace(&mut shedding.is_by_arrival, is_by_arrival) != is_by_arrival
                && !shedding.streams.is_empty()
            {
                return Err("its windows mix _time with event time".into());
            }
            let reach = shedding.streams.entry(relation).or_default();
            *reach = reach.widest(shed.time.map(|(_, reach)| reach).unwrap_or_default());
            unshed.retain(|scan| scan.id != node.inputs[0]);
        }
    }
    for node in unshed {
        let is_looked_up = |id: RelationId| plan.lookups().any(|(table, _)| table == id);
        reads_whole |= matches!(node.operation, Operation::Scan { relation, .. } if !is_looked_up(relation));
    }
    if is_timeless && (mode == ShedMode::Tuples || !shedding.aggregates) {
        shedding.method = RepairMethod::Rows;
    } else if let (Some(Watermark::Edge { window, edge, .. }), Some(windowed)) = (filed_by, &shedding.windowed)
        && is_ranged
        && *window == windowed.window
        && !reads_whole
        && plan.follows_clock() == shedding.is_by_arrival
        && !plan.nodes.iter().any(|node| matches!(node.operation, Operation::Temporal { .. }))
    {
        shedding.method = RepairMethod::Windows { filed_after_us: if *edge == Edge::End { window.size_us } else { 0 } };
    }
    Ok((plan, shedding))
}

/// The nodes from the output down to the first aggregate on the way, by their first inputs.
fn last_aggregate(plan: &Plan) -> Option<Vec<&Node>> {
    let way = std::iter::successors(Some(plan.output()), |node| Some(plan.node(*node.inputs.first()?)));
    let mut way: Vec<&Node> = way.collect();
    way.truncate(way.iter().position(|node| matches!(node.operation, Operation::Aggregate { .. }))? + 1);
    Some(way)
}

/// Checks that the nodes `above` an aggregate show only true rows when it lacks some. Says whether each of their rows
/// comes from one window alone, and shows which.
fn keeps_rows_true(plan: &Plan, (aggregate, above): (&Node, &[&Node]), mode: ShedMode) -> Fit<bool> {
    let Operation::Aggregate { grouping, windowed } = &aggregate.operation else { return Ok(false) };
    // What each column is: an edge of the window, or an estimate.
    #[derive(Clone, Copy, PartialEq)]
    enum Kind {
        Edge,
        Estimate,
        Other,
    }
    let first_call = aggregate.columns.len() - grouping.calls.len();
    let kind = |column: usize| match column {
        0 | 1 if windowed.is_some() => Kind::Edge,
        _ if column >= first_call => Kind::Estimate,
        _ => Kind::Other,
    };
    let (mut kinds, mut is_plain): (Vec<Kind>, _) = ((0..aggregate.columns.len()).map(kind).collect(), true);
    for node in above.iter().rev() {
        let is_estimate = |scalar: &Scalar| Scalar::columns_in([scalar]).iter().any(|it| kinds[*it] == Kind::Estimate);
        kinds = match (&node.operation, mode) {
            (Operation::Map { conditions, .. }, ShedMode::Tuples) if conditions.iter().any(is_estimate) => {
                return Err("a condition on an estimate, as in HAVING, would let false rows through".into());
            }
            (Operation::Map { outputs, .. }, _) => {
                let other = |output| if is_estimate(output) { Kind::Estimate } else { Kind::Other };
                outputs.iter().map(|it| it.as_column().map_or_else(|| other(it), |column| kinds[column])).collect()
            }
            (Operation::Shuffle { .. }, _) => kinds,
            (Operation::Join(join), ShedMode::Keys | ShedMode::Windows) if join.kind != JoinKind::Full => {
                is_plain = false;
                let left = plan.node(node.inputs[LEFT]).columns.len();
                join.outputs.iter().map(|it| if *it < left { kinds[*it] } else { Kind::Other }).collect()
            }
            (
                Operation::Prune { sorting, .. } | Operation::Top { sorting, .. } | Operation::Over { sorting, .. },
                _,
            ) if mode == ShedMode::Windows && sorting.partition.iter().any(|it| kinds[*it] == Kind::Edge) => {
                let kept = sorting.kept.iter().map(|column| kinds[*column]).chain(std::iter::repeat(Kind::Other));
                match node.operation {
                    Operation::Prune { .. } => kinds,
                    _ => kept.take(node.columns.len()).collect(),
                }
            }
            (operation, _) => return Err(format!("its {} needs all of the aggregate's rows", name_of(operation))),
        };
    }
    Ok(is_plain && kinds.contains(&Kind::Edge))
}

fn name_of(operation: &Operation) -> &'static str {
    match operation {
        Operation::Prune { .. } | Operation::Top { .. } => "ranking",
        Operation::Over { .. } => "OVER",
        Operation::Pace { .. } => "EMIT CHANGES EVERY",
        Operation::Aggregate { .. } => "inner aggregate",
        Operation::Temporal { .. } => "comparison with now()",
        other => other.kind(),
    }
}

fn without_aggregate(rewriter: &mut Rewriter, mode: ShedMode) -> Fit<()> {
    let (plan, output) = (rewriter.plan, rewriter.plan.output().id);
    match mode {
        ShedMode::Windows => Err("it does not group by window".into()),
        ShedMode::Keys => {
            let has_keys = |node: &Node| matches!(&node.operation, Operation::Join(join) if !join.keys.is_empty());
            plan.nodes.iter().any(has_keys).then_some(()).ok_or("it has no GROUP BY, and no join by a key")?;
            rewriter.descend(output, &Quest { wants_join_key: true, ..Quest::default() }).map(drop)
        }
        _ => rewriter.descend(output, &Quest::default()).map(drop),
    }
}

/// Writes the aggregate again, with a last call that makes it heed the marks, and all that is beneath it.
fn with_aggregate(rewriter: &mut Rewriter, node: &Node, shedding: &mut Shedding, is_timeless: bool) -> Fit<NodeId> {
    let (plan, mode) = (rewriter.plan, shedding.mode);
    let (Operation::Aggregate { grouping, windowed }, Some((combine, keys, time))) =
        (&node.operation, trace::combine_of(plan, node))
    else {
        return Err("its groups are not of a kind that can be skipped".into());
    };
    let (rows, is_weighted) = (combine.inputs[0], mode == ShedMode::Tuples);
    if let Some(call) = grouping.calls.iter().find(|call| is_weighted && (call.distinct || !call.function.scales())) {
        let distinct = if call.distinct { "(DISTINCT …)" } else { "" };
        return Err(format!("{}{distinct} cannot be estimated from a sample", call.function));
    }
    // Windows by an edge that comes from further down have no size of their own.
    let time =
        time.filter(|_| windowed.as_ref().is_some_and(|it| it.window != Window::INSTANT && it.window.is_uniform()));
    let by_window = Quest { time: time.map(|column| (column, Reach::default())), is_weighted, ..Quest::default() };
    let mut quest = match mode {
        ShedMode::Tuples if is_timeless || time.is_none() || rewriter.count(rows, &by_window).is_err() => {
            Quest { time: None, ..by_window }
        }
        _ if time.is_none() => return Err("it does not group by the window of a TUMBLE or HOP of fixed length".into()),
        ShedMode::Tuples => by_window,
        _ => Quest { keys: Some(Vec::new()), ..by_window },
    };
    if mode == ShedMode::Keys {
        // The keys that lead to the most streams, and then those that are cheap to get at.
        let with = |chosen: &[usize]| Quest {
            keys: Some(chosen.iter().map(|key| Scalar::Column(keys[*key])).collect()),
            ..quest.clone()
        };
        rewriter.count(rows, &quest)?;
        let scores = Vec::from_iter((0..keys.len()).map(|key| rewriter.count(rows, &with(&[key])).ok()));
        let best = scores.iter().flatten().max().ok_or("none of its group keys comes from a stream")?;
        let mut chosen = Vec::from_iter((0..keys.len()).filter(|key| scores[*key].as_ref() == Some(best)));
        chosen.truncate(if rewriter.count(rows, &with(&chosen)).as_ref() == Ok(best) { keys.len() } else { 1 });
        (quest, shedding.keys) = (with(&chosen), chosen);
    }
    shedding.aggregates = true;
    shedding.windowed = windowed.clone().filter(|_| quest.time.is_some());

    let (rows, shift) = (rewriter.descend(rows, &quest)?, usize::from(is_weighted));
    let mut grouping = grouping.clone();
    grouping.calls.iter_mut().filter_map(|call| call.argument.as_mut()).for_each(|(column, _)| *column += shift);
    let weight = is_weighted.then_some((0, SqlType::BigInt));
    grouping.calls.push(Call { function: Function::IsExact, argument: weight, distinct: false });
    // Repair takes the weights back.
    grouping.retractions |= is_weighted && is_timeless;
    Ok(rewriter.aggregate_over(node, rows, |node| match &mut node.operation {
        Operation::Combine { grouping: own, keys, slices } => {
            keys.iter_mut().chain(slices.as_mut().map(|(time, _)| time)).for_each(|column| *column += shift);
            *own = grouping.clone();
        }
        Operation::Slide { grouping: own, .. } => *own = grouping.clone(),
        Operation::Aggregate { grouping: own, .. } => {
            *own = grouping.clone();
            node.columns.push(Column::new(EXACT_COLUMN, SqlType::Boolean));
        }
        _ => {}
    }))
}

/// The same plan with a last column that is always true, for a view that has had [`EXACT_COLUMN`].
pub fn always_exact(plan: &Plan) -> Plan {
    let (mut plan, last) = (plan.clone(), plan.output());
    let outputs = (0..last.columns.len()).map(Scalar::Column).chain([Scalar::boolean(true)]).collect();
    let columns = [&last.columns[..], &[Column::new(EXACT_COLUMN, SqlType::Boolean)]].concat();
    let operation = Operation::Map { conditions: Vec::new(), outputs };
    plan.nodes.push(Node { id: last.id + 1, inputs: vec![last.id], operation, columns });
    plan
}

/// The fields that give each row's place.
const PLACE: [Field; 2] = [Field::Position, Field::Ordinal];
