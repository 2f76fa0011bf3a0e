//! Weir through the wire, beside PostgreSQL in the same run. Prints a Markdown table.
//!
//! ```text
//! cargo bench --bench wire [-- NAME …]
//! ```
//!
//! The names are in [`BENCHMARKS`]. Beside PostgreSQL, Weir maintains an hourly view of every row that it takes. PostgreSQL has its default settings, so
//! fsync is on, and a table with no index and no view. It needs Linux, psql, pgbench and PostgreSQL.
//!
//! `WEIR_BENCH_SCALE` multiplies every row count and duration (default 1), and `WEIR_BENCH_REPEATS` is
//! the number of runs behind each median (default 3). `WEIR_BENCH_CASES` picks some cases of `nexmark-*`, `sweep` or
//! `overload` by words of their names, as in `q3,q5`. The data goes under `TMPDIR`, which must be on a
//! real disk, with 30 GB free at full scale.

#[path = "../../sql-tests/harness/mod.rs"]
pub mod harness;

mod backup;
mod cluster;
mod console;
mod copy;
mod describe;
mod duckdb;
mod fanout;
mod files;
mod flips;
mod insert;
mod joins;
#[cfg(feature = "kafka")]
mod kafka;
mod keys;
mod latency;
mod limits;
mod measure;
mod nexmark;
mod overload;
mod pace;
mod patterns;
mod picture;
mod ports;
mod reach;
mod reading;
mod replication;
mod sessions;
mod sharing;
mod sinks;
mod start;
mod state;
mod sweep;
mod synopses;
mod tpch;
mod visits;
mod windows;
mod yahoo;

use measure::{Bench, Row};

/// As in the server, for the benchmark that embeds the engine.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Benchmark = fn(&Bench) -> Vec<Row>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("copy", copy::run),
    ("insert", insert::run),
    ("latency", latency::run),
    ("backup", backup::run),
    ("read", reading::view),
    ("connect", reading::connect),
    ("connections", ports::idle),
    ("tls", ports::tls),
    ("limits", limits::growth),
    ("explosions", limits::explosions),
    #[cfg(feature = "kafka")]
    ("kafka", kafka::run),
    ("replicated", replication::latency),
    ("pgbench", replication::pgbench),
    ("hop", windows::hop),
    ("steady", windows::steady),
    ("sessions", sessions::run),
    ("join", joins::with_table),
    ("interval", joins::interval),
    ("pattern", patterns::run),
    ("reach", reach::run),
    ("start", start::run),
    ("console", console::run),
    ("describe", describe::run),
    ("spill", state::spill),
    ("restart", state::restart),
    ("background", state::background),
    ("keys", keys::run),
    ("btree", keys::indexes),
    ("distinct", synopses::count_distinct),
    ("sinks", sinks::files),
    ("blackhole", sinks::blackhole),
    ("fanout", fanout::run),
    ("tpch", tpch::run),
    ("similar", sharing::similar),
    ("unrelated", sharing::unrelated),
    ("index", sharing::one_index),
    ("idle", sharing::idle),
    ("flips", flips::run),
    ("overload", overload::run),
    ("sweep", sweep::run),
    ("interfaces", sweep::interfaces::run),
    ("yahoo", yahoo::run),
    ("files", files::run),
    ("nexmark-csv", nexmark::csv),
    ("nexmark-json", nexmark::json),
    ("nexmark-arrow", nexmark::decoded),
    ("nexmark-logged", nexmark::modes::logged),
    ("nexmark-workers", nexmark::modes::workers),
    ("nexmark-together", nexmark::modes::together),
    ("nexmark-large", nexmark::modes::large),
    ("nexmark-paced", nexmark::modes::paced),
    ("nexmark-nodes", nexmark::modes::nodes),
    ("network", cluster::network),
    ("recovery", cluster::recovery),
    ("advice", cluster::advice),
    ("nexmark-check", nexmark::check),
];

fn main() {
    let (flags, wanted): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    // `cargo test --all-targets` runs this too, without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return;
    }
    let names = Vec::from_iter(BENCHMARKS.iter().map(|(name, _)| *name));
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("There is no benchmark named {unknown}. Choose from: {}.", names.join(", "));
        std::process::exit(2);
    }

    let bench = Bench::from_environment();
    println!("{bench}\n\n| Work | Weir | Beside | Ratio | Target |\n|---|--:|--:|--:|---|");
    for (name, benchmark) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            benchmark(&bench).iter().for_each(|row| println!("{row}"));
        }
    }
}
