//! Nexmark beside itself: logged, on one worker, on two processes, all at once, at ten times the size, and at a pace.

use super::events::STREAMS;
use super::queries::{self, Query};
use super::{Setup, into_blackhole, some};
use crate::measure::{Bench, Row, write_seconds};

/// Of every 50 events.
const SHARES: [(&str, f64); 3] = [("person", 1.0), ("auction", 3.0), ("bid", 46.0)];
const LIMITED: &[&str] = &["--memory-limit", "4GB"];

/// With every row logged, beside the slower of the unlogged run and of writing as many bytes.
pub fn logged(bench: &Bench) -> Vec<Row> {
    let (queries, unlogged) = (queries::chosen(bench), Setup::new(bench, "csv"));
    let (logged, scratch) = (Setup { options: String::new(), ..unlogged.clone() }, tempfile::tempdir().unwrap());
    let times = |query: &Query| {
        let [seconds, bytes] = bench.least(|| logged.measure(query, "SELECT sum(retained_bytes) FROM weir.streams"));
        let [disk_s] = bench.least(|| [write_seconds(scratch.path(), bytes as usize)]);
        (seconds, Some(unlogged.time(bench, &[query])[0].max(disk_s)))
    };
    let (ours, limits): (Vec<_>, Vec<_>) = queries.iter().map(times).unzip();
    logged.compare("logged", &queries, &ours, ("unlogged, or the disk", &limits), ["", "≥ 0.7×"])
}

pub fn workers(bench: &Bench) -> Vec<Row> {
    let (queries, setup) = (queries::chosen(bench), Setup::new(bench, "csv"));
    let on = |cores: usize| Setup { cores: Some(cores), ..setup.clone() }.times(bench, &queries);
    setup.compare("two workers", &queries, &on(2), ("one", &some(&on(1))), ["", "≥ 1.7×"])
}

pub fn nodes(bench: &Bench) -> Vec<Row> {
    let (queries, setup) = (queries::chosen(bench), Setup::new(bench, "csv"));
    let apart = Setup { nodes: 2, flags: &["--workers", "1"], ..setup.clone() };
    let together = Setup { flags: &["--workers", "2"], ..setup };
    let times = |query: &Query| [&apart, &together].map(|setup| setup.time(bench, &[query])[0]).into();
    let (ours, theirs): (Vec<_>, Vec<_>) = queries.iter().map(times).unzip();
    apart.compare("two processes", &queries, &ours, ("two workers in one", &some(&theirs)), ["", "≥ 0.75×"])
}

/// The CPU time of all the queries at once, beside that of one full decode and of the workers for each by itself.
pub fn together(bench: &Bench) -> Vec<Row> {
    let (queries, setup) = (queries::chosen(bench), Setup::new(bench, "csv"));
    let copies = STREAMS.map(|(stream, _)| Query::copy_of(stream));
    let [_, decode_s] = setup.time(bench, &copies.each_ref());
    let operators_s = |query: &Query| [setup.measure(query, "SELECT sum(cpu_ms) / 1000 FROM weir.workers")[1]];
    let apart_s = decode_s + queries.iter().map(|query| bench.least(|| operators_s(query))[0]).sum::<f64>();
    let ([_, weir], work) = (setup.time(bench, &Vec::from_iter(&queries)), "CPU for all the queries at once".into());
    vec![Row {
        work, unit: "s", weir, beside: ("one decode and their workers' times apart", apart_s), target: "≤ 1×"
    }]
}

/// Ten times the events under a memory limit, once each.
pub fn large(bench: &Bench) -> Vec<Row> {
    let usual = Setup::new(bench, "csv");
    let large = Setup { events: 10 * usual.events, flags: LIMITED, ..usual.clone() };
    let row = |query: Query| {
        let [seconds, bytes] = large.measure(&query, "SELECT sum(state_bytes) FROM weir.workers");
        let work = format!("{} {}, with {:.1} GB of state", query.name, query.title, bytes / 1e9);
        let beside = ("a tenth of the events", usual.rate(usual.time(bench, &[&query])[0]));
        Row { work, unit: "k/s", weir: large.rate(seconds), beside, target: "≥ 0.8×, or if it spills 0.33×" }
    };
    queries::chosen(bench).into_iter().map(row).collect()
}

/// With each stream at half of the rate that the query reaches. The server times each commit that changes the result.
pub fn paced(bench: &Bench) -> Vec<Row> {
    let setup = Setup::new(bench, "csv");
    let row = |query: Query| {
        let events_per_s = setup.events as f64 / setup.time(bench, &[&query])[0] / 2.0;
        let [weir, p50] = bench.medians(|| {
            let mut run = setup.prepare(&[&query], into_blackhole);
            for (stream, share) in SHARES {
                run.client.run(&format!("ALTER STREAM {stream} SET (max_rate = {:.0})", events_per_s * share / 50.0));
            }
            run.finish();
            [99, 50].map(|at| run.client.row(&format!("SELECT latency_p{at}_ms FROM weir.sinks")).parse().unwrap())
        });
        let work = format!("{} {}, p99 at {:.1}M events/s", query.name, query.title, events_per_s / 1e6);
        Row { work, unit: "ms", weir, beside: ("p50", p50), target: "≤ 50 ms" }
    };
    queries::chosen(bench).into_iter().map(row).collect()
}
