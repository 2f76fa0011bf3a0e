//! Mixed traffic for a long time, under which the server has to level off and every view has to equal its query.
//!
//! ```text
//! cargo test --release --test sql soak -- --ignored --nocapture
//! ```
//!
//! `WEIR_SOAK_MINUTES` is its length (30), `WEIR_SOAK_SERVER` the binary to run (the one that was just built), and
//! `WEIR_SOAK_PACE` multiplies the rate of everything (1). It needs Linux.

mod gauges;
mod traffic;

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;

use self::gauges::Readings;
use self::traffic::{ACTIVITIES, Actor};
use crate::harness::{Server, weir, weir_at};

const SAMPLE_PERIOD: Duration = Duration::from_secs(2);
const SAMPLES_A_LINE: usize = 30;
/// Its first third is warm-up, which has to outlast the retention.
const MINUTES_MIN: f64 = 10.0;

#[test]
#[ignore = "it takes half an hour"]
fn the_server_levels_off() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse::<f64>().expect("a number"));
    let (minutes, pace) = (number("WEIR_SOAK_MINUTES", 30.0), number("WEIR_SOAK_PACE", 1.0));
    assert!(minutes >= MINUTES_MIN && pace > 0.0, "it takes at least {MINUTES_MIN} minutes, and a pace above 0");
    let program = std::env::var_os("WEIR_SOAK_SERVER").map(|path| std::fs::canonicalize(path).expect("a binary"));
    let serve = || program.as_ref().map_or_else(|| weir("serve"), |it| weir_at(it, "serve"));

    let (started, mut readings) = (Instant::now(), Readings::default());
    println!("{}", Readings::heading());
    soak(
        serve,
        |period| period.div_f64(pace),
        |server, _| {
            std::thread::sleep(SAMPLE_PERIOD);
            if readings.take(server).is_multiple_of(SAMPLES_A_LINE) {
                println!("{}", readings.line(started.elapsed(), SAMPLES_A_LINE));
            }
            started.elapsed().as_secs_f64() >= minutes * 60.0
        },
    );
    let growing = readings.growing();
    assert!(growing.is_empty(), "{}", growing.join("\n"));
}

#[test]
fn every_view_equals_its_query_after_a_little_of_each_activity() {
    soak(
        || weir("serve"),
        |period| period.clamp(Duration::from_millis(200), Duration::from_millis(400)),
        |_, least_rounds| {
            std::thread::sleep(Duration::from_millis(20));
            least_rounds >= 4
        },
    );
}

/// Runs all activities until `is_over`, which is told how often the rarest has run. Then checks the views, also after a
/// crash.
fn soak(
    serve: impl Fn() -> Command,
    paced: impl Fn(Duration) -> Duration,
    mut is_over: impl FnMut(&Server, u64) -> bool,
) {
    let mut server = Server::launch(&mut serve());
    traffic::create(&mut server.connect());
    let (stop, rounds, port) = (AtomicBool::new(false), ACTIVITIES.map(|_| AtomicU64::new(0)), server.port());
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(ACTIVITIES.iter().zip(&rounds).zip(0..).map(|((activity, rounds), seed)| {
            let ((name, period_ms, act), stop) = (activity, &stop);
            let period = paced(Duration::from_millis(*period_ms));
            let work = move || {
                let mut actor = Actor::new(port, StdRng::seed_from_u64(seed));
                while !stop.load(Relaxed) {
                    let started = Instant::now();
                    act(&mut actor);
                    actor.round = rounds.fetch_add(1, Relaxed) + 1;
                    std::thread::sleep(period.saturating_sub(started.elapsed()));
                }
            };
            std::thread::Builder::new().name((*name).into()).spawn_scoped(scope, work).unwrap()
        }));
        let least = || rounds.iter().map(|it| it.load(Relaxed)).min().unwrap();
        while !threads.iter().any(|thread| thread.is_finished()) && !is_over(&server, least()) {}
        stop.store(true, Relaxed);
    });
    ACTIVITIES.iter().zip(rounds).for_each(|((name, ..), rounds)| println!("{name}: {} times", rounds.into_inner()));
    traffic::check_all(&mut server.connect());
    server.restart_with(&mut serve());
    traffic::check_all(&mut server.connect());
}
