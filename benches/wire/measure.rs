//! What the benchmarks share: their size, their servers, their clocks and the rows of the table.

use std::fmt;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::harness::flights::{self, COLUMNS, Flights};
pub use crate::harness::printed_by as output_of;
use crate::harness::{Postgres, Server, weir};

/// Five million rows are then five weeks.
const FLIGHTS_PER_HOUR: i64 = 6000;
/// The unit of the times in /proc.
const TICK: Duration = Duration::from_millis(10);

pub struct Bench {
    scale: f64,
    repeats: usize,
}

impl Bench {
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var(name).ok();
        Self {
            scale: variable("WEIR_BENCH_SCALE").map_or(1.0, |scale| scale.parse().expect("the scale is a number")),
            repeats: variable("WEIR_BENCH_REPEATS").map_or(3, |count| count.parse().expect("the repeats are a number")),
        }
    }

    /// Whether a case's name has one of the phrases that `WEIR_BENCH_CASES` lists, as whole words.
    pub fn wants(&self, name: &str) -> bool {
        let words = |text: &str| format!(" {} ", text.replace([',', ':', '`'], "").trim());
        std::env::var("WEIR_BENCH_CASES")
            .ok()
            .is_none_or(|all| all.split(',').any(|it| words(name).contains(&words(it))))
    }

    pub fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }

    /// The median of each figure over the repeats. A repeat measures every side in turn, so that a
    /// machine whose speed drifts favours none of them.
    pub fn medians<const N: usize>(&self, mut repeat: impl FnMut() -> [f64; N]) -> [f64; N] {
        let runs: Vec<_> = (0..self.repeats).map(|_| repeat()).collect();
        std::array::from_fn(|figure| quantile(runs.iter().map(|run| run[figure]).collect(), 0.5))
    }

    /// The run whose first figure is least.
    pub fn least<const N: usize>(&self, mut repeat: impl FnMut() -> [f64; N]) -> [f64; N] {
        (0..self.repeats).map(|_| repeat()).min_by(|a, b| a[0].total_cmp(&b[0])).expect("there is a repeat")
    }
}

impl fmt::Display for Bench {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cores = std::thread::available_parallelism().unwrap();
        let postgres = Postgres::start().connect().row("SHOW server_version");
        let build = if cfg!(debug_assertions) { "debug" } else { "release" };
        write!(f, "A {build} build beside PostgreSQL {postgres}, on {cores} cores that the clients share. ")?;
        write!(f, "Scale {}; medians of {} runs.", self.scale, self.repeats)
    }
}

pub fn quantile(mut values: Vec<f64>, fraction: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * fraction).round() as usize]
}

pub fn timetable() -> Flights {
    Flights::new(2013, FLIGHTS_PER_HOUR)
}

/// A new server with its default flags, and `schema`.
pub fn weir_with(schema: &str) -> Server {
    let server = Server::launch(&mut weir("serve"));
    server.connect().run(schema);
    server
}

pub fn weir_with_view() -> Server {
    weir_with(&flights::schema(""))
}

/// Waits until the view has caught up, and checks that it has left nothing out.
pub fn assert_view_counts(server: &Server, rows: usize) {
    assert_eq!(server.connect().row("SELECT sum(flights) FROM delays"), rows.to_string());
}

/// A new server each time, so that none is still vacuuming or checkpointing while the other side is measured.
pub fn postgres_with_table() -> Postgres {
    let postgres = Postgres::start();
    postgres.connect().run(&format!("CREATE TABLE departures ({COLUMNS})"));
    // The cluster was made without syncing, which its first commits should not pay for.
    rustix::fs::sync();
    postgres
}

/// The user and system time of a process and of its children, living or reaped.
pub fn cpu_s(pid: u32) -> f64 {
    let ticks = |entry: std::fs::DirEntry| {
        let this: u32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (parent, times) = (fields[1].parse::<u32>().ok()?, &fields[11..15]);
        (this == pid || parent == pid).then(|| times.iter().map(|time| time.parse::<u32>().unwrap()).sum::<u32>())
    };
    (TICK * std::fs::read_dir("/proc").unwrap().flatten().filter_map(ticks).sum::<u32>()).as_secs_f64()
}

/// To write so many bytes to one file, and sync it.
pub fn write_seconds(directory: &Path, bytes: usize) -> f64 {
    let (mut file, block) = (tempfile::tempfile_in(directory).unwrap(), vec![1; 1 << 20]);
    let started = Instant::now();
    (0..bytes.div_ceil(block.len())).for_each(|_| file.write_all(&block).unwrap());
    file.sync_all().unwrap();
    started.elapsed().as_secs_f64()
}

pub struct Row {
    pub work: String,
    pub unit: &'static str,
    pub weir: f64,
    /// What Weir's figure is divided by, and its name.
    pub beside: (&'static str, f64),
    pub target: &'static str,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { work, unit, weir, beside: (other, theirs), target } = self;
        let show = |value: f64| format!("{value:.*} {unit}", if value >= 100.0 { 0 } else { 2 });
        let ratio = if *theirs > 0.0 {
            format!("{:.*}×", if weir / theirs < 0.01 { 5 } else { 2 }, weir / theirs)
        } else {
            "–".into()
        };
        write!(f, "| {work} | {} | {other}: {} | {ratio} | {target} |", show(*weir), show(*theirs))
    }
}
