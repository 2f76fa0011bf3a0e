//! Moves time on when no commit does: for `now()`, windows on `_time`, EMIT CHANGES EVERY and `idle_timeout`.
//!
//! A view's time is that of its position, so a tick is an empty epoch in the log, and a replay gives the same
//! changes at the same positions. There is one only when some row is due, so an idle server writes nothing.

use std::time::{Duration, Instant};

use super::engine::{Engine, now_us};
use super::idle::Idle;
use super::sequencer::{Proposal, Request};
use crate::error::Result;

const TICK: Duration = Duration::from_millis(100);
/// How soon a jump of the system's clock is noticed.
const SLEEP_MAX: Duration = Duration::from_secs(10);

/// The ticker's thread.
pub fn run(engine: &Engine) {
    let (mut not_before, mut idle) = (Instant::now(), Idle::default());
    engine.lanes.exact.flow.lane.bell().ring_by(0);
    while wait(engine, not_before) {
        let (advances, pause) = idle.look(engine);
        pause.inspect(|pause| engine.lanes.exact.flow.lane.bell().ring_by(now_us() + pause.as_micros() as i64));
        if !advances.is_empty()
            && let Err(error) = commit(engine, advances)
        {
            tracing::debug!("could not move a quiet stream on: {error}");
        }
        // Commits may have dealt with what was due, or deleted it.
        let due = engine.lanes.both().map(|track| track.flow.lane.between_rounds(|workers| workers.due_us()));
        let Some(due_us) = due.into_iter().filter_map(|due| due.recv().ok()?).min() else { continue };
        if due_us <= now_us()
            && let Err(error) = tick(engine)
        {
            tracing::debug!("could not move the time on: {error}");
        }
        not_before = Instant::now() + TICK;
        engine.lanes.exact.flow.lane.bell().ring_by(due_us);
    }
}

pub fn close(engine: &Engine) {
    let bell = engine.lanes.exact.flow.lane.bell();
    bell.state.lock().closed = true;
    bell.changed.notify_one();
}

/// Sleeps until something may be due. Says whether the server is still running.
fn wait(engine: &Engine, not_before: Instant) -> bool {
    let bell = engine.lanes.exact.flow.lane.bell();
    let mut state = bell.state.lock();
    while !state.closed {
        let Some(earliest_us) = state.earliest_us else {
            bell.changed.wait(&mut state);
            continue;
        };
        let until_due = Duration::from_micros(earliest_us.saturating_sub(now_us()).max(0) as u64);
        let sleep = until_due.max(not_before.saturating_duration_since(Instant::now()));
        if sleep.is_zero() {
            state.earliest_us = None;
            return true;
        }
        bell.changed.wait_for(&mut state, sleep.min(SLEEP_MAX));
    }
    false
}

/// Commits nothing, at the present time, and waits until the views have followed.
pub fn tick(engine: &Engine) -> Result<()> {
    commit(engine, Vec::new())
}

fn commit(engine: &Engine, writes: Vec<Proposal>) -> Result<()> {
    engine.commit_and_show(Request { writes, ..Request::default() }, &engine.lanes.exact)
}
