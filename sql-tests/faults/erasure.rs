//! DELETE from a stream, and the purge after it, on a disk that fails and loses power.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::disk::Image;
use super::engine::Engine;
use super::{CHANGES, FAILURES, random_fault, recover};
use crate::harness::eventually;
use crate::workload::{Connection, for_each_seed};

const VIEWS: [&str; 4] = [
    "SELECT who, count(*), max(n) FROM s GROUP BY who",
    "SELECT who, n FROM s WHERE n % 3 = 0",
    "SELECT window_start, max(who) FROM TUMBLE(s, ts, INTERVAL '1 minute') GROUP BY 1",
    "SELECT count(*) FROM v0 JOIN v1 USING (who)",
];

fn sorted(engine: &Engine, sql: &str) -> Vec<Vec<String>> {
    let mut rows = engine.connect().rows(sql).unwrap();
    rows.sort();
    rows
}

#[test]
fn an_erasure_is_whole_or_absent_and_its_purge_survives() {
    for_each_seed(8, |random, rounds| {
        let directory = tempfile::tempdir().unwrap();
        let mut engine = recover(Image::default(), directory.path(), random);
        let run = |engine: &Engine, sql: &str| engine.connect().run(sql).unwrap();
        run(
            &engine,
            "CREATE STREAM s (who text, n int, ts timestamp, WATERMARK FOR ts AS ts) WITH (erase_within = '0')",
        );
        VIEWS.iter().zip(0..).for_each(|(query, n)| run(&engine, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}")));
        let mut expected = Vec::new();
        for round in 0..rounds {
            let doomed = format!("the doomed one of round {round}");
            run(
                &engine,
                &format!(
                    "INSERT INTO s SELECT CASE n % 2 WHEN 0 THEN '{doomed}' ELSE 'kept' END, n,
                     '2024-01-01'::timestamp + ({round} * 100 + n) * INTERVAL '1 s' FROM generate_series(1, 100) n"
                ),
            );
            if random.random() {
                run(&engine, "CHECKPOINT");
            }
            let before = sorted(&engine, "TABLE s");
            expected = Vec::from_iter(before.iter().filter(|row| row[0] != doomed).cloned());
            if random.random() {
                engine.disk.freeze_after(CHANGES, random.random_range(0..60) / random.random_range(1..6));
            } else {
                let &(calls, error) = FAILURES.choose(random).unwrap();
                engine.disk.set_fault(Some(random_fault(calls, error, random)));
            }
            let delete = format!("DELETE FROM s WHERE who = '{doomed}'");
            let outcome = engine.connect().run(&delete);
            println!("{outcome:?}");
            // Each takes the purge a step further.
            (0..random.random_range(0..4)).for_each(|_| _ = engine.connect().run("CHECKPOINT"));
            engine = recover(engine.crash(random), directory.path(), random);

            let found = sorted(&engine, "TABLE s");
            assert!(found == expected || (found == before && outcome.is_err()), "{found:?}");
            for (query, n) in VIEWS.iter().zip(0..) {
                assert_eq!(sorted(&engine, &format!("TABLE v{n}")), sorted(&engine, query), "{query}");
            }
            run(&engine, &delete);
        }
        eventually("the purge is done", || {
            run(&engine, "CHECKPOINT");
            sorted(&engine, "SELECT purge_due FROM weir.streams") == [["NULL"]]
        });
        assert_eq!(sorted(&engine, "TABLE s"), expected);
        let image = engine.kill();
        assert!(image.contains(b"kept") && !image.contains(b"the doomed one"));
    });
}
