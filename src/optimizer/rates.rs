//! A vertex's meter readings, as totals and as rates that forget.

use std::time::{Duration, Instant};

use crate::plan::Meter;

/// Short enough to follow a change within seconds, long enough to span the commits of a bulk load.
const MEMORY: Duration = Duration::from_secs(2);
/// A rate is not worked out from less time than this.
const AGE_MIN: Duration = Duration::from_millis(250);

/// Each second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    pub rows_in: [f64; 2],
    pub rows_out: f64,
    pub batches: f64,
    pub cpu_ms: f64,
}

pub struct Rates {
    pub total: Meter,
    /// Sums in which each reading has faded with its age, as of `at`.
    faded: Rate,
    at: Instant,
    since: Instant,
}

impl Rate {
    pub fn all_rows_in(&self) -> f64 {
        self.rows_in[0] + self.rows_in[1]
    }

    fn times(self, factor: f64) -> Self {
        let Self { rows_in, rows_out, batches, cpu_ms } = self;
        let [rows_out, batches, cpu_ms] = [rows_out, batches, cpu_ms].map(|it| it * factor);
        Self { rows_in: rows_in.map(|it| it * factor), rows_out, batches, cpu_ms }
    }
}

fn fading(age: Duration) -> f64 {
    (-age.div_duration_f64(MEMORY)).exp()
}

impl Rates {
    pub fn new(total: Meter, now: Instant) -> Self {
        Self { total, faded: Rate::default(), at: now, since: now }
    }

    pub fn add(&mut self, meter: Meter, now: Instant) {
        self.total += meter;
        let old = self.faded.times(fading(now - self.at));
        self.at = self.at.max(now);
        self.faded = Rate {
            rows_in: [0, 1].map(|port| old.rows_in[port] + meter.rows_in[port] as f64),
            rows_out: old.rows_out + meter.rows_out as f64,
            batches: old.batches + meter.batches as f64,
            cpu_ms: old.cpu_ms + meter.busy_ns as f64 / 1e6,
        };
    }

    pub fn rate(&self, now: Instant) -> Rate {
        let span_s = MEMORY.as_secs_f64() * (1.0 - fading((now - self.since).max(AGE_MIN)));
        self.faded.times(fading(now - self.at) / span_s)
    }

    /// Whether it has been watched for long enough to act on.
    pub fn is_settled(&self, now: Instant) -> bool {
        now - self.since >= MEMORY
    }

    /// Rows out for each row in, when there last were any.
    pub fn selectivity(&self) -> Option<f64> {
        let rows_in = self.total.rows_in[0] + self.total.rows_in[1];
        let lately = (self.faded.all_rows_in() >= 1.0).then(|| self.faded.rows_out / self.faded.all_rows_in());
        lately.or((rows_in > 0).then(|| self.total.rows_out as f64 / rows_in as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_right_from_the_start_and_follows_a_change() {
        let start = Instant::now();
        let (mut rates, mut now) = (Rates::new(Meter::default(), start), start);
        let mut run = |ticks: u32, rows: u64| {
            for _ in 0..ticks {
                now += Duration::from_millis(10);
                rates.add(Meter { rows_in: [rows, 0], rows_out: rows / 4, ..Meter::default() }, now);
            }
            (rates.rate(now).rows_in[0], rates.selectivity())
        };
        let (rate, selectivity) = run(50, 100);
        assert!((rate - 10_000.0).abs() < 100.0 && selectivity == Some(0.25), "{rate}");
        let (rate, _) = run(1000, 4);
        assert!((rate - 400.0).abs() < 40.0, "{rate}");
    }
}
