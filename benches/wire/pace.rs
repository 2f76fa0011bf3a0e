//! Commits on a schedule, each carrying the time at which it left.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::harness::Client;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time since a stamp that [`send`] gave out.
pub fn age_ms(stamp_us: &str) -> f64 {
    (ORIGIN.elapsed().as_micros() as f64 - stamp_us.parse::<f64>().unwrap()) / 1e3
}

/// Runs a statement every `period`, until there is none. `statement` is given its number and its stamp.
///
/// One that is held up by the one before is stamped with the time when it was due, so a stall counts
/// against every commit that falls within it.
pub fn send(client: &mut Client, period: Duration, mut statement: impl FnMut(u32, u128) -> Option<String>) {
    let start = ORIGIN.elapsed();
    for number in 0.. {
        let due = start + period * number;
        let wait = due.checked_sub(ORIGIN.elapsed());
        let stamp = wait.map(std::thread::sleep).map_or(due, |()| ORIGIN.elapsed());
        let Some(sql) = statement(number, stamp.as_micros()) else { break };
        client.run(&sql);
    }
}
