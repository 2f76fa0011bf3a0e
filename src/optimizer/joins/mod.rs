//! The order of inner joins, by rate.
//!
//! The join of a set of inputs holds `N = Π sizes × Π selectivities` rows, and a change to input `i` changes `N / Nᵢ`
//! of them, which gives its rate. A join costs the rates of its sides and, at less for a row, of its output; holding
//! rows costs a little too. So busy inputs come last, where their changes pass through the fewest joins.
//!
//! Sizes, rates and selectivities are read off the joins as they run, or before there is traffic, are guessed from
//! `expected_rate`.

mod cluster;

use std::collections::HashMap;
use std::time::Instant;

use self::cluster::{Cluster, Set};
use super::canonical::from_node;
use super::{COST_MS_MIN, Improvement, MARGIN, Network};
use crate::plan::{LEFT, NodeId, Operation, Plan, RIGHT, RelationId, VertexId};

/// Beside a row that comes in and is stored: one that goes out, and one that is held for a second.
const OUTPUT_COST: f64 = 0.3;
const HOLDING_COST: f64 = 1e-3;
/// A move has to pay for itself within this time.
const HORIZON_S: f64 = 120.0;
/// To read a row again, and take it through the new plan.
const MOVE_MS_PER_ROW: f64 = 5e-4;
/// What is guessed of a filter, and of a relation that has no rows yet.
const FILTER_SELECTIVITY: f64 = 0.3;
const ROWS_MIN: f64 = 1000.0;

/// What is known or expected of a relation.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub rate: f64,
    pub rows: f64,
    pub only_grows: bool,
}

type Relations<'a> = &'a dyn Fn(RelationId) -> Traffic;

/// Of one join: its sides' rates, and the sizes of its sides and its output.
#[derive(Clone, Copy)]
struct Reading {
    rates: [f64; 2],
    sizes: [f64; 3],
}

struct Orders {
    /// These three are by set.
    rates: Vec<f64>,
    sizes: Vec<f64>,
    /// The least cost, and the left side that gives it.
    best: Vec<(f64, Set)>,
}

impl Orders {
    fn of(cluster: &Cluster, reading: &dyn Fn(NodeId) -> Reading) -> Self {
        let (count, all) = (cluster.inputs.len(), (1 << cluster.inputs.len()) - 1);
        let classes: Vec<Set> =
            cluster.classes.iter().map(|class| cluster.inputs_with(class.iter().copied())).collect();
        let spans = |class: Set, sides: [Set; 2]| sides.iter().all(|side| class & side != 0);
        let (mut rates, mut sizes) = (vec![0.0; all + 1], vec![1.0; all + 1]);
        // A join's selectivity is put down to its predicates in equal parts. These are logarithms.
        let (mut of_classes, mut of_conditions) = (vec![0.0; classes.len()], vec![0.0; cluster.conditions.len()]);
        for (join, sides) in &cluster.joins {
            let Reading { rates: own_rates, sizes: own } = reading(*join);
            let own = own.map(|size| size.max(1.0));
            for side in [LEFT, RIGHT].into_iter().filter(|side| sides[*side].is_power_of_two()) {
                (rates[sides[side]], sizes[sides[side]]) = (own_rates[side], own[side]);
            }
            let keys = Vec::from_iter((0..classes.len()).filter(|class| spans(classes[*class], *sides)));
            let tests =
                (0..of_conditions.len()).filter(|it| Cluster::is_tested_by(cluster.conditions[*it].0, *sides, all));
            let tests = Vec::from_iter(tests);
            let selectivity = (own[2] / own[LEFT] / own[RIGHT]).ln();
            let of_test = FILTER_SELECTIVITY.ln().max(selectivity / (keys.len() + tests.len()) as f64);
            let of_key = (selectivity - of_test * tests.len() as f64) / keys.len() as f64;
            tests.into_iter().for_each(|test| of_conditions[test] = of_test);
            keys.into_iter().for_each(|key| of_classes[key] += of_key / f64::from(classes[key].count_ones() - 1));
        }

        let mut orders = Self { rates, sizes, best: vec![(0.0, 0); all + 1] };
        for set in (1..=all).filter(|set: &Set| !set.is_power_of_two()) {
            let inputs = || (0..count).map(|input| 1 << input).filter(|input| set & input != 0);
            let keys = classes
                .iter()
                .zip(&of_classes)
                .map(|(class, it)| it * f64::from((class & set).count_ones().max(1) - 1));
            let tests = cluster.conditions.iter().zip(&of_conditions).filter(|((reads, _), _)| reads & !set == 0);
            let size = inputs()
                .map(|input| orders.sizes[input].ln())
                .chain(keys)
                .chain(tests.map(|it| *it.1))
                .sum::<f64>()
                .exp();
            orders.rates[set] = inputs().map(|input| orders.rates[input] * size / orders.sizes[input]).sum();
            orders.sizes[set] = size;
            let lefts = std::iter::successors(Some(set), |left| Some((left - 1) & set).filter(|it| *it != 0)).skip(1);
            let keyed = lefts.filter(|left| classes.iter().any(|class| spans(*class, [*left, set ^ left])));
            let costs = keyed
                .map(|left| (orders.best[left].0 + orders.best[set ^ left].0 + orders.cost([left, set ^ left]), left));
            orders.best[set] = costs.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((f64::INFINITY, 0));
        }
        orders
    }

    fn cost(&self, sides: [Set; 2]) -> f64 {
        let of_sides: f64 = sides.iter().map(|side| self.rates[*side] + HOLDING_COST * self.sizes[*side]).sum();
        of_sides + OUTPUT_COST * self.rates[sides[LEFT] | sides[RIGHT]]
    }

    fn describe(&self, set: Set, names: &[String]) -> String {
        match self.best[set].1 {
            0 => names[set.ilog2() as usize].clone(),
            left => format!("({} JOIN {})", self.describe(left, names), self.describe(set ^ left, names)),
        }
    }
}

/// A plan with some joins in a better order.
struct Reordered {
    plan: Plan,
    /// For each cluster that changed: its joins as they were, the share of their cost that is left, and its new order.
    changes: Vec<(Vec<NodeId>, f64, String)>,
}

/// Changes the clusters that would cost less than `margin` of what they do.
fn reorder(
    plan: &Plan,
    reading: &dyn Fn(NodeId) -> Reading,
    (relations, name_of): (Relations, &dyn Fn(RelationId) -> String),
    margin: f64,
) -> Option<Reordered> {
    let (mut new, mut changes, guesses) = (plan.clone(), Vec::new(), guess(plan, relations));
    for cluster in Cluster::all_in(plan) {
        let (orders, all) = (Orders::of(&cluster, reading), (1 << cluster.inputs.len()) - 1);
        let share = orders.best[all].0 / cluster.joins.iter().map(|(_, sides)| orders.cost(*sides)).sum::<f64>();
        if share < margin {
            let only_grows = |set: Set| {
                cluster.inputs.iter().zip(0..).all(|(it, bit)| set >> bit & 1 == 0 || guesses[it].only_grows)
            };
            cluster.rebuild(&mut new, &|set| orders.best[set].1, &only_grows);
            let name =
                |input: &NodeId| Vec::from_iter(plan.relations_under(*input).into_iter().map(name_of)).join(", ");
            let order = orders.describe(all, &Vec::from_iter(cluster.inputs.iter().map(name)));
            changes.push((cluster.joins.iter().map(|(join, _)| *join).collect(), share, order));
        }
    }
    for node in &mut new.nodes {
        if let Operation::Join(join) = &mut node.operation {
            join.indexed = [None, None];
        }
    }
    (!changes.is_empty()).then(|| Reordered { plan: from_node(&new, plan.output().id, &|_| Vec::new()), changes })
}

/// The traffic out of each node, if every join is by a foreign key.
fn guess(plan: &Plan, relations: Relations) -> HashMap<NodeId, Traffic> {
    let mut guesses = HashMap::<NodeId, Traffic>::new();
    for node in &plan.nodes {
        let inputs = || node.inputs.iter().map(|input| guesses[input]);
        let only_grows = inputs().all(|input| input.only_grows);
        let guess = match &node.operation {
            Operation::Scan { relation, .. } => {
                let own = relations(*relation);
                Traffic { rows: own.rows.max(own.rate * HORIZON_S).max(ROWS_MIN), ..own }
            }
            Operation::Join(join) => {
                let rows = inputs().map(|input| input.rows).fold(1.0, f64::max);
                let rate = inputs().map(|input| input.rate * rows / input.rows.max(1.0)).sum();
                Traffic { rate, rows, only_grows: only_grows && !join.kind.counts(LEFT) }
            }
            operation => {
                let share = if operation.conditions().is_empty() { 1.0 } else { FILTER_SELECTIVITY };
                let [rate, rows] =
                    [inputs().map(|it| it.rate).sum::<f64>(), inputs().map(|it| it.rows).sum()].map(|it| it * share);
                Traffic { rate, rows, only_grows: only_grows && !operation.has_state() }
            }
        };
        guesses.insert(node.id, guess);
    }
    guesses
}

/// For a view that has yet to run: its plan with the joins in the best order for the traffic that is expected.
pub fn order_for_expected(plan: &Plan, relations: Relations) -> Option<Plan> {
    let guesses = guess(plan, relations);
    let reading = |join: NodeId| {
        let [left, right] = [LEFT, RIGHT].map(|side| guesses[&plan.node(join).inputs[side]]);
        Reading { rates: [left.rate, right.rate], sizes: [left.rows, right.rows, guesses[&join].rows] }
    };
    reorder(plan, &reading, (relations, &|_| String::new()), MARGIN).map(|reordered| reordered.plan)
}

impl Network {
    /// The views with a join among `active` that is busy, and has been watched for long enough.
    pub fn views_with_busy_joins(&self, active: &[VertexId], now: Instant) -> std::collections::BTreeSet<RelationId> {
        let joins = active
            .iter()
            .filter_map(|id| self.entries.get(id))
            .filter(|it| matches!(it.vertex.operation, Operation::Join(_)));
        let busy = joins.filter(|join| join.rates.is_settled(now) && join.rates.rate(now).cpu_ms >= COST_MS_MIN);
        busy.flat_map(|join| join.views.iter().copied()).collect()
    }

    /// A cheaper plan for a view. Unless it `is_asked_for`, only one that is clearly so, and worth building.
    pub fn better_join_order(
        &self,
        view: RelationId,
        (relations, name_of): (Relations, &dyn Fn(RelationId) -> String),
        is_asked_for: bool,
        now: Instant,
    ) -> Option<(Plan, Improvement)> {
        let (plan, stateful) = (&self.views.get(&view)?.running.plan, &self.views[&view].stateful);
        let rates: HashMap<NodeId, _> = stateful.iter().map(|(node, id)| (*node, &self.entries[id].rates)).collect();
        let reading = |join| Reading {
            rates: rates[&join].rate(now).rows_in,
            sizes: rates[&join].total.sizes.map(|it| it as f64),
        };
        let Reordered { plan: better, changes } =
            reorder(plan, &reading, (relations, name_of), if is_asked_for { 0.999 } else { MARGIN })?;

        let cost_ms = |joins: &[NodeId]| joins.iter().map(|join| rates[join].rate(now).cpu_ms).sum::<f64>();
        let cost_before_ms: f64 = changes.iter().map(|(joins, ..)| cost_ms(joins)).sum();
        let cost_after_ms: f64 = changes.iter().map(|(joins, share, _)| share * cost_ms(joins)).sum();
        let moving_ms =
            MOVE_MS_PER_ROW * plan.relations().into_iter().map(|relation| relations(relation).rows).sum::<f64>();
        let orders = Vec::from_iter(changes.into_iter().map(|(.., order)| order)).join(" and ");
        let reason = format!("at the measured rates, the cheapest order of joins is {orders}");
        let pays = is_asked_for || (cost_before_ms - cost_after_ms) * HORIZON_S > moving_ms;
        pays.then_some((better, Improvement { views: vec![view], reason, cost_before_ms, cost_after_ms }))
    }
}
