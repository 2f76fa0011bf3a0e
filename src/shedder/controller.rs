//! How much of each commit the priority lane can take, by feedback on the work that is queued.
//!
//! Measured latency would come too late. Instead the queue is kept in rows, and priced at what a row has lately cost in
//! elapsed time, so a dearer row and a core that was taken away look the same. The work admitted each second is then
//! `1 + (set point - queued) / target`.
//!
//! Shedding starts only if the target is about to be missed and the lane is close to full, so a hiccup sheds nothing.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::plan::RelationId;

/// These are shares of the target. Queued work is held at the first, and no commit takes it past the second.
const SET_POINT: f64 = 0.3;
const CEILING: f64 = 0.6;
const ONSET: f64 = 0.75;
/// Shares of its time for which the lane is wanted. To start, that is the first over one target, or the second over
/// [`DEMAND_MEMORY`] of them.
const DEMAND_TO_START: [f64; 2] = [1.7, 0.95];
const DEMAND_TO_STOP: f64 = 0.85;
const DEMAND_MEMORY: f64 = 5.0;
/// A queue is never drained by leaving less than this of the spare time for new rows, as their weights would be huge.
const BUDGET_MIN: f64 = 0.4;
/// A share that is to last a whole window leaves some room.
const LASTING_BUDGET: f64 = 0.92;
/// Costs are averaged over about this much work; and for the decision to start, which a stall must not sway, over more.
const COST_MEMORY_S: [f64; 2] = [0.15, 1.0];
/// The cost of commits with fewer rows or less work than this says little of one that is many times larger.
const SMALL_ROWS: f64 = 256.0;
const SMALL_S: f64 = 0.0005;
const EXTRAPOLATION_MAX: f64 = 16.0;
/// A trial counts for no more than this much measured work.
const TRIAL_S: f64 = 0.02;
/// Stands for all the work that cannot be shed.
const FIXED: RelationId = 0;

/// The rows that a commit brings to a view.
pub struct Load {
    pub view: RelationId,
    pub rows: usize,
    /// None if it does not shed.
    pub priority: Option<i32>,
}

/// What a view did in one step.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub kept_rows: u64,
    pub shed_rows: u64,
    pub busy: Duration,
}

/// What a view can afford.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// Shares of its rows: for this commit; for as long as the load stays as it is; and the most that keeps the target.
    pub now: f64,
    pub lasting: f64,
    pub most: f64,
    /// In shares of the target: the work that is queued, and all of this commit's for this view.
    pub queued: f64,
    pub cost: f64,
    pub target: Duration,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    seconds: f64,
    kept_rows: f64,
    offered_rows: f64,
    steps: f64,
}

#[derive(Default)]
struct Model {
    lately: [Sums; 2],
    /// Of the round that is ending.
    round: Sums,
    /// Rows a second over one target and over [`DEMAND_MEMORY`].
    rates: [f64; 2],
}

struct Admitted {
    position: u64,
    at: Instant,
    rows: Vec<(RelationId, f64)>,
}

#[derive(Default)]
pub struct Controller {
    models: BTreeMap<RelationId, Model>,
    queue: VecDeque<Admitted>,
    last_arrival: Option<Instant>,
    last_done: Option<Instant>,
    is_shedding: bool,
}

impl Sums {
    fn row_s(&self) -> f64 {
        self.seconds / self.kept_rows.max(f64::MIN_POSITIVE)
    }
}

impl Model {
    fn row_s(&self) -> f64 {
        self.lately[0].row_s()
    }

    fn trusted(&self, rows: f64) -> f64 {
        let Sums { seconds, offered_rows, steps, .. } = self.lately[0];
        let are_small = offered_rows <= SMALL_ROWS * steps || seconds <= SMALL_S * steps;
        if are_small { rows.min(EXTRAPOLATION_MAX * offered_rows / steps.max(f64::MIN_POSITIVE)) } else { rows }
    }
}

/// Shares `budget` out among `(priority, cost)`. A higher priority is served in full first. Among equals, shares in
/// proportion to `1 / √cost` lose least, as a sample's variance goes with `1 / share`.
fn allocate(mut budget: f64, wants: &[(Option<i32>, f64)]) -> Vec<f64> {
    let mut order = Vec::from_iter(0..wants.len());
    let rank = |view: &usize| std::cmp::Reverse(wants[*view].0.map_or(i64::MAX, i64::from));
    order.sort_by(|a, b| rank(a).cmp(&rank(b)).then(wants[*a].1.total_cmp(&wants[*b].1)));
    let mut shares = vec![1.0; wants.len()];
    for equals in order.chunk_by(|a, b| rank(a) == rank(b)) {
        let mut roots: f64 = equals.iter().map(|view| wants[*view].1.sqrt()).sum();
        for view in equals {
            let (priority, cost) = wants[*view];
            if priority.is_some() && cost > 0.0 {
                shares[*view] = (budget / roots.max(cost.sqrt()) / cost.sqrt()).clamp(0.0, 1.0);
            }
            (budget, roots) = (budget - shares[*view] * cost, roots - cost.sqrt());
        }
    }
    shares
}

impl Controller {
    /// The seconds that a row costs a view.
    pub fn row_cost_s(&self, view: RelationId) -> f64 {
        self.models.get(&view).map_or(0.0, Model::row_s)
    }

    /// Whether the commits so far say too little of one with so many rows.
    pub fn needs_trial(&self, view: RelationId, rows: usize) -> bool {
        let rows = rows as f64;
        rows > SMALL_ROWS && self.models.get(&view).is_none_or(|model| model.trusted(rows) < rows)
    }

    /// A trial has shown that so many rows would take so long.
    pub fn tried(&mut self, view: RelationId, rows: usize, seconds: f64) {
        let (steps, rows) = ((TRIAL_S / seconds).min(1.0), rows as f64);
        let sums = Sums { seconds: seconds * steps, kept_rows: rows * steps, offered_rows: rows * steps, steps };
        self.models.entry(view).or_default().lately = [sums; 2];
    }

    /// The seconds of work that a second brings which cannot be shed.
    pub fn fixed_demand(&self) -> f64 {
        self.models.get(&FIXED).map_or(0.0, |model| model.rates[1] * model.row_s())
    }

    pub fn forget_all_but(&mut self, is_live: impl Fn(RelationId) -> bool) {
        self.models.retain(|view, _| *view == FIXED || is_live(*view));
    }

    fn queued_s(&self, now: Instant) -> f64 {
        let Some(oldest) = self.queue.front() else { return 0.0 };
        let cost =
            |(view, rows): &(RelationId, f64)| self.models.get(view).map_or(0.0, |it| it.trusted(*rows) * it.row_s());
        let running_s = (now - self.last_done.unwrap_or(oldest.at).max(oldest.at)).as_secs_f64();
        let left_s = self.queue.iter().flat_map(|it| &it.rows).map(cost).sum::<f64>() - running_s;
        // If the prices are wrong, the wait shows it.
        left_s.max((now - oldest.at).as_secs_f64() / 2.0)
    }

    /// For a commit that brings `all_rows` to the lane: each load's allowance, unless all of it can be done.
    pub fn allow(&mut self, now: Instant, target: Duration, all_rows: usize, loads: &[Load]) -> Option<Vec<Allowance>> {
        let (target_s, fixed) = (target.as_secs_f64(), Load { view: FIXED, rows: all_rows, priority: None });
        let memories = [target_s, DEMAND_MEMORY * target_s];
        let gap_s = self.last_arrival.replace(now).map_or(0.0, |last| (now - last).as_secs_f64());
        for model in self.models.values_mut() {
            model.rates = [0, 1].map(|span| model.rates[span] * (-gap_s / memories[span]).exp());
        }
        let (mut costs, mut demands, mut wanted) = (Vec::new(), Vec::new(), [0.0; 2]);
        for Load { view, rows, priority } in loads.iter().chain([&fixed]) {
            let model = self.models.entry(*view).or_default();
            let rows = model.trusted(*rows as f64);
            // The commit's rows are spread over the time since the last, unless that is long.
            let spread = |memory: f64| if gap_s < memory { 1.0 - gap_s / memory / 2.0 } else { 0.5 };
            model.rates = [0, 1].map(|span| model.rates[span] + rows * spread(memories[span]) / memories[span]);
            costs.push((*priority, rows * model.row_s() / target_s));
            demands.push((*priority, model.rates[0] * model.row_s()));
            wanted = [0, 1].map(|span| wanted[span] + model.rates[span] * model.lately[1].row_s());
        }
        let total = |all: &[(Option<i32>, f64)]| all.iter().map(|(_, it)| it).sum::<f64>();
        let (queued, cost) = (self.queued_s(now) / target_s, total(&costs));
        self.is_shedding = match self.is_shedding {
            false => {
                cost > ONSET
                    || (queued + cost > ONSET && wanted.iter().zip(DEMAND_TO_START).any(|(it, limit)| *it > limit))
            }
            true => queued + cost > CEILING || total(&demands) > DEMAND_TO_STOP,
        };
        let fixed: f64 = demands.iter().filter(|(priority, _)| priority.is_none()).map(|(_, demand)| demand).sum();
        let budget = (1.0 + SET_POINT - queued).max(fixed + BUDGET_MIN * (1.0 - fixed));
        let lasting = LASTING_BUDGET.min(budget + CEILING - SET_POINT - (1.0 - LASTING_BUDGET) * 2.0);
        let (steady, lasting) = (allocate(budget, &demands), allocate(lasting, &demands));
        let most = allocate(CEILING - queued, &costs);
        let allowance = |view: usize| {
            // Commits that bunch up would otherwise lose everything.
            let most = most[view].max(steady[view].min(CEILING / cost) / 2.0);
            Allowance { now: steady[view].min(most), lasting: lasting[view], most, queued, cost: costs[view].1, target }
        };
        self.is_shedding.then(|| (0..loads.len()).map(allowance).collect())
    }

    /// The lane is given a position, of whose rows each view keeps about so many.
    pub fn admit(&mut self, now: Instant, position: u64, all_rows: usize, mut rows: Vec<(RelationId, f64)>) {
        rows.push((FIXED, all_rows as f64));
        self.queue.push_back(Admitted { position, at: now, rows });
    }

    pub fn step_done(&mut self, all_rows: usize, works: impl Iterator<Item = (RelationId, Work)>) {
        let all = Work { kept_rows: all_rows as u64, ..Work::default() };
        for (view, work) in works.filter(|(_, work)| work.kept_rows > 0).chain([(FIXED, all)]) {
            let round = &mut self.models.entry(view).or_default().round;
            round.seconds += work.busy.as_secs_f64();
            round.kept_rows += work.kept_rows as f64;
            round.offered_rows += (work.kept_rows + work.shed_rows) as f64;
            round.steps += 1.0;
        }
    }

    pub fn position_done(&mut self, now: Instant, position: u64) {
        while self.queue.pop_front_if(|it| it.position <= position).is_some() {
            self.last_done = Some(now);
        }
    }

    /// The steps since the last round `took` this long, of which each view gets its share of the workers' `busy` time.
    pub fn round_done(&mut self, took: Duration, busy: Duration) {
        let (took_s, stretch) = (took.as_secs_f64(), took.div_duration_f64(busy.max(Duration::from_nanos(1))));
        let fixed_s = took_s - stretch * self.models.values().map(|model| model.round.seconds).sum::<f64>();
        for (view, Model { lately, round, .. }) in self.models.iter_mut().filter(|(_, it)| it.round.kept_rows > 0.0) {
            let Sums { seconds, kept_rows, offered_rows, steps } = std::mem::take(round);
            let seconds = if *view == FIXED { fixed_s.max(0.0) } else { seconds * stretch };
            for (lately, memory_s) in lately.iter_mut().zip(COST_MEMORY_S) {
                // A price that is far too high admits little work, and has to fade all the same.
                let fading = (-took_s.max(COST_MEMORY_S[0] / 30.0) / memory_s).exp();
                *lately = Sums {
                    seconds: lately.seconds * fading + seconds,
                    kept_rows: lately.kept_rows * fading + kept_rows,
                    offered_rows: lately.offered_rows * fading + offered_rows,
                    steps: lately.steps * fading + steps,
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_goes_by_priority_and_then_to_the_cheap() {
        assert_eq!(allocate(1.0, &[(Some(0), 1.0), (None, 0.25), (Some(1), 0.5)]), [0.25, 1.0, 1.0]);
        assert_eq!(allocate(1.5, &[(Some(0), 4.0), (Some(0), 1.0)]), [0.25, 0.5]);
        assert_eq!(allocate(2.25, &[(Some(0), 4.0), (Some(0), 0.25)]), [0.5, 1.0]);
        assert_eq!(allocate(0.5, &[(None, 1.0), (Some(9), 1.0)]), [1.0, 0.0]);
    }
}
