//! Sources on a disk that fails, and then loses power.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::disk::Image;
use super::engine::Engine;
use super::{FAILURES, random_fault, recover};
use crate::harness::eventually;
use crate::workload::{Connection, for_each_seed};

const SOURCES: [(&str, &str); 3] = [("kept", "STREAM"), ("passing", "STREAM"), ("keyed", "TABLE")];

fn run(engine: &Engine, sql: &str) -> String {
    let mut values = Vec::new();
    engine.connect().execute(sql, &[], &mut |row| values.extend(row)).unwrap();
    values.join("|")
}

/// How many rows each view has had, having had each once.
fn counts(engine: &Engine) -> [u64; 3] {
    SOURCES.map(|(name, _)| {
        let row = run(engine, &format!("SELECT count, coalesce(sum, 0) = count * (count + 1) / 2 FROM of_{name}"));
        row.strip_suffix("|t").unwrap_or_else(|| panic!("{name} has {row}")).parse().unwrap()
    })
}

#[test]
fn a_source_goes_on_from_what_is_durable() {
    for_each_seed(3, |random, rounds| {
        let directory = tempfile::tempdir().unwrap();
        let mut engine = recover(Image::default(), directory.path(), random);
        for (name, kind) in SOURCES {
            let key = if kind == "TABLE" { "PRIMARY KEY" } else { "" };
            // With a backlog of wide pieces, its rows go straight to segments.
            let own = match name {
                "kept" => "start = '2020-01-01', max_rate = 100000",
                "passing" => "retention = '0'",
                _ => "seed = 1",
            };
            let options = format!("connector = 'generator', paused = true, {own}");
            run(&engine, &format!("CREATE {kind} {name} (id bigint {key}, a int, b int) WITH ({options})"));
            run(&engine, &format!("CREATE MATERIALIZED VIEW of_{name} AS SELECT count(*), sum(id) FROM {name}"));
            run(&engine, &format!("ALTER {kind} {name} SET (paused = false)"));
        }
        for _ in 0..rounds {
            let &(calls, error) = FAILURES.choose(random).unwrap();
            engine.disk.set_fault(Some(random_fault(calls, error, random)));
            eventually("the disk fails", || {
                engine.connect().execute("CHECKPOINT", &[], &mut drop).is_err() || engine.disk.has_failed()
            });
            let mut seen = counts(&engine);
            if random.random_bool(0.7) {
                engine.disk.set_fault(None);
                eventually("all read on", || counts(&engine).iter().zip(seen).all(|(now, before)| *now > before));
                seen = counts(&engine);
            }
            engine = recover(engine.crash(random), directory.path(), random);
            assert!(counts(&engine).iter().zip(seen).all(|(now, before)| *now >= before));
        }
        engine.close().unwrap();
    });
}
