//! The controller, the policy and the ledger around a lane that exists only as arithmetic, with a simulated clock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Arrival, Controller, Ledger, Load, Work, decide};
use crate::catalog::Quality;
use crate::plan::{Reach, RepairMethod, ShedMode, Shedding, Window, Windowed};

const TARGET_S: f64 = 0.1;
const TICK_S: f64 = 0.005;
/// At the usual cost of a row.
const CAPACITY: f64 = 200_000.0;
/// Of a row that is skipped, as a share of one that is kept.
const SKIP_COST: f64 = 0.01;
const SECONDS: f64 = 12.0;

/// Gives the offered load, and what a row costs, as multiples of the usual.
type Traffic = fn(f64, &mut StdRng) -> (f64, f64);

struct Commit {
    at_s: f64,
    latency_s: f64,
    rows: f64,
    kept_rows: f64,
}

struct Outcome(Vec<Commit>, Ledger);

fn simulate(mode: ShedMode, window_s: f64, traffic: Traffic) -> Outcome {
    let window_us = (window_s * 1e6) as i64;
    let windowed =
        Windowed { window: Window::new(window_us, window_us, 0).unwrap(), watermark: None, allowed_lateness_us: 0 };
    let (streams, method) = (BTreeMap::from([(2, Reach::default())]), RepairMethod::Whole);
    let shedding = Arc::new(Shedding {
        mode,
        streams,
        aggregates: true,
        windowed: Some(windowed),
        is_by_arrival: false,
        keys: Vec::new(),
        method,
    });
    let (quality, start) = (Quality { mode, ..Quality::default() }, Instant::now());
    let (mut controller, mut ledger, mut random) = (Controller::default(), Ledger::default(), StdRng::seed_from_u64(3));
    let (mut commits, mut running, mut free_s) =
        (Vec::<Commit>::new(), VecDeque::<(f64, u64, Work, Duration)>::new(), 0.0f64);
    let instant = |seconds: f64| start + Duration::from_secs_f64(seconds);
    for position in 0..(SECONDS / TICK_S) as u64 {
        let at_s = position as f64 * TICK_S;
        while let Some((done_s, position, work, took)) = running.pop_front_if(|(done_s, ..)| *done_s <= at_s) {
            controller.step_done((work.kept_rows + work.shed_rows) as usize, [(1, work)].into_iter());
            controller.position_done(instant(done_s), position);
            controller.round_done(took, took);
        }
        let (load, cost) = traffic(at_s, &mut random);
        let (rows, to_us) = ((load * CAPACITY * TICK_S).max(1.0), (at_s * 1e6).round() as i64);
        let (loads, seen_us) =
            ([Load { view: 1, rows: rows as usize, priority: Some(0) }], to_us - (TICK_S * 1e6) as i64 - 1);
        let allowance = controller.allow(instant(at_s), Duration::from_secs_f64(TARGET_S), rows as usize, &loads);
        let arrival = Arrival { times: seen_us + 1..=to_us - 1, seen_us, first_open: i64::MIN };
        let decided = decide((&shedding, &quality), allowance.as_ref().map(|all| &all[0]), Some(&arrival), &ledger);
        let kept_rows = decided
            .map_or(rows, |(decision, share)| (ledger.shed(&shedding, &decision, (position, to_us)), rows * share).1);
        controller.admit(instant(at_s), position, rows as usize, vec![(1, kept_rows)]);

        let row_s = cost * random.random_range(0.85..1.15) / CAPACITY;
        let (busy_s, fixed_s) = (kept_rows * row_s, rows * row_s * SKIP_COST);
        free_s = free_s.max(at_s) + busy_s + fixed_s;
        let busy = Duration::from_secs_f64(busy_s);
        let work = Work { kept_rows: kept_rows as u64, shed_rows: (rows - kept_rows) as u64, busy };
        running.push_back((free_s, position, work, Duration::from_secs_f64(busy_s + fixed_s)));
        commits.push(Commit { at_s, latency_s: free_s - at_s, rows, kept_rows });
    }
    Outcome(commits, ledger)
}

impl Outcome {
    fn p99_s(&self, is_counted: impl Fn(f64) -> bool) -> f64 {
        let mut latencies = Vec::from_iter(self.0.iter().filter(|it| is_counted(it.at_s)).map(|it| it.latency_s));
        latencies.sort_by(f64::total_cmp);
        latencies[latencies.len() * 99 / 100]
    }

    /// As a share of the usual capacity.
    fn kept_from(&self, from_s: f64) -> f64 {
        self.0.iter().filter(|it| it.at_s >= from_s).map(|it| it.kept_rows).sum::<f64>() / (SECONDS - from_s) / CAPACITY
    }

    fn shed_between(&self, times_s: std::ops::Range<f64>) -> f64 {
        self.0.iter().filter(|it| times_s.contains(&it.at_s)).map(|it| it.rows - it.kept_rows).sum()
    }
}

fn step<const TIMES: u32>(at_s: f64, _: &mut StdRng) -> (f64, f64) {
    (if at_s < 2.0 { 0.5 } else { f64::from(TIMES) }, 1.0)
}

const MODES: [ShedMode; 2] = [ShedMode::Tuples, ShedMode::Keys];

#[test]
fn a_step_is_held_within_a_second_and_the_capacity_is_used() {
    for (mode, traffic) in MODES.into_iter().flat_map(|mode| [step::<2>, step::<5>, step::<10>].map(|it| (mode, it))) {
        let outcome = simulate(mode, 1.0, traffic);
        let (p99_s, kept) = (outcome.p99_s(|at_s| at_s > 3.0), outcome.kept_from(3.0));
        assert!(p99_s < 0.75 * TARGET_S && kept > 0.72, "{mode:?}: p99 {p99_s}, kept {kept}");
        assert_eq!(outcome.shed_between(0.0..2.0), 0.0);
        // Not even while the first backlog drains does a row stand for very many.
        assert!(outcome.0.iter().all(|commit| commit.kept_rows > 0.15 * CAPACITY * TICK_S), "{mode:?}");
    }
}

#[test]
fn whole_windows_are_kept_while_the_target_is_held() {
    for (window_s, traffic, share) in [(0.05, step::<2> as Traffic, 0.3), (0.02, step::<5>, 0.12)] {
        let outcome = simulate(ShedMode::Windows, window_s, traffic);
        let (p99_s, windows) = (outcome.p99_s(|at_s| at_s > 3.0), (SECONDS - 2.0) / window_s);
        let kept = 1.0 - outcome.1.gaps.len() as f64 / windows;
        assert!(p99_s <= TARGET_S && kept > share, "{window_s}: p99 {p99_s}, kept {kept}");
    }
}

#[test]
fn nothing_is_shed_below_four_fifths_of_capacity() {
    // Commits of very different sizes, and a machine that stalls now and then.
    let uneven: Traffic = |_, random| (0.7 * -random.random::<f64>().ln(), 1.0);
    let stalling: Traffic = |at_s, _| (0.6, if at_s % 3.0 > 2.992 { 25.0 } else { 1.0 });
    for traffic in [|_, _: &mut _| (0.79, 1.0), uneven, stalling] {
        assert_eq!(simulate(ShedMode::Tuples, 1.0, traffic).shed_between(0.0..SECONDS), 0.0);
    }
}

#[test]
fn a_ramp_a_square_wave_and_heavy_tails_are_held() {
    let ramp: Traffic = |at_s, _| (0.2 + at_s / 2.0, 1.0);
    let square: Traffic = |at_s, _| (if at_s % 4.0 < 2.0 { 0.4 } else { 6.0 }, 1.0);
    let heavy: Traffic = |_, random| (random.random::<f64>().powf(-1.0 / 1.5), 1.0);
    let p99_s = |mode, traffic| simulate(mode, 1.0, traffic).p99_s(|at_s| at_s > 1.0 && at_s % 2.0 > 0.5);
    let all = MODES.map(|mode| [ramp, square, heavy].map(|traffic| p99_s(mode, traffic)));
    assert!(all.as_flattened().iter().all(|p99_s| *p99_s <= TARGET_S), "{all:?}");
    assert_eq!(simulate(ShedMode::Tuples, 1.0, square).shed_between(4.6..6.0), 0.0);
}

#[test]
fn a_dearer_row_or_a_lost_core_is_met_and_so_is_its_return() {
    let traffic: Traffic = |at_s, _| (0.7, if (2.0..8.0).contains(&at_s) { 4.0 } else { 1.0 });
    for mode in MODES {
        let outcome = simulate(mode, 1.0, traffic);
        let p99_s = outcome.p99_s(|at_s| at_s > 3.0);
        assert!(p99_s <= TARGET_S, "{mode:?}: p99 {p99_s}");
        assert_eq!(outcome.shed_between(9.5..SECONDS), 0.0);
    }
}
