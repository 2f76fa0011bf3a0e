//! What a server takes of its machine, and whether that has levelled off.

use std::path::Path;
use std::time::Duration;

use crate::harness::Server;

/// From the middle third of a run to the last, a gauge's median may rise by this share, and by its own slack.
const RISE_MAX: f64 = 0.05;

/// Its name, its slack, and how it is read.
type Gauge = (&'static str, f64, fn(&Server) -> f64);

const GAUGES: [Gauge; 5] = [
    ("memory MB", 4.0, |server| status(server, "RssAnon:") / 1e3),
    ("threads", 3.0, |server| status(server, "Threads:")),
    ("open files", 3.0, |server| entries(Path::new(&format!("/proc/{}/fd", server.pid()))).count() as f64),
    ("disk MB", 2.0, |server| sizes(&server.data()).iter().sum::<u64>() as f64 / 1e6),
    ("files", 5.0, |server| sizes(&server.data()).len() as f64),
];

fn status(server: &Server, field: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap_or_default();
    text.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0.0)
}

/// Any of them may be gone a moment later.
fn entries(directory: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    std::fs::read_dir(directory).into_iter().flatten().flatten()
}

fn sizes(directory: &Path) -> Vec<u64> {
    let of = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(it) if it.is_file() => vec![it.len()],
        _ => sizes(&entry.path()),
    };
    entries(directory).flat_map(of).collect()
}

fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The medians of the last two thirds, if the last is too much higher.
fn rise(values: &[f64], slack: f64) -> Option<(f64, f64)> {
    let third = values.len() / 3;
    let (middle, last) = (median(&values[third..2 * third]), median(&values[2 * third..]));
    (last > middle * (1.0 + RISE_MAX) + slack).then_some((middle, last))
}

#[derive(Default)]
pub struct Readings([Vec<f64>; GAUGES.len()]);

impl Readings {
    /// Says how many there are.
    pub fn take(&mut self, server: &Server) -> usize {
        self.0.iter_mut().zip(GAUGES).for_each(|(values, (.., read))| values.push(read(server)));
        self.0[0].len()
    }

    pub fn heading() -> String {
        GAUGES.iter().fold("minute".into(), |line, (name, ..)| format!("{line}{name:>12}"))
    }

    /// The medians of the last `count`.
    pub fn line(&self, elapsed: Duration, count: usize) -> String {
        let medians = self.0.iter().map(|values| median(&values[values.len() - count..]));
        medians.fold(format!("{:6}", elapsed.as_secs() / 60), |line, value| format!("{line}{value:12.1}"))
    }

    pub fn growing(&self) -> Vec<String> {
        let complaint = |(values, (name, slack, _)): (&Vec<f64>, Gauge)| {
            let (middle, last) = rise(values, slack)?;
            Some(format!("{name} rose from {middle:.1} in the middle third to {last:.1} in the last"))
        };
        self.0.iter().zip(GAUGES).filter_map(complaint).collect()
    }
}

#[test]
fn a_slow_leak_counts_as_growth_and_warming_up_does_not() {
    let run = |value: fn(f64) -> f64| Vec::from_iter((0..900).map(|at| value(at.into()) + f64::from(at % 30)));
    assert_eq!(rise(&run(|at| 100.0 + at.min(250.0)), 4.0), None);
    assert!(rise(&run(|at| 100.0 + at / 20.0), 4.0).is_some());
}
