//! A repair that finds many corrections gives a few at each position, while rows keep coming.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{LOOKUP, SCHEMA, TUMBLE};
use crate::harness::Server;

const KEYS: usize = 40_000;

#[test]
fn no_position_has_all_the_corrections_and_none_shows_a_key_twice() {
    // Each has `x` as its first column, and no two rows with the same.
    let views = [
        ("tuples", format!("SELECT x, team FROM {LOOKUP} q WHERE note = 'burst'")),
        ("tuples", format!("SELECT x, count(*), sum(team) FROM {LOOKUP} q GROUP BY x")),
        ("keys", format!("SELECT x, window_start, count(*) FROM {TUMBLE} WHERE note = 'burst' GROUP BY 1, 2")),
    ];
    let mut server = Server::with_workers(2);
    let mut client = server.connect();
    client.run(SCHEMA);
    for (at, (mode, query)) in views.iter().enumerate() {
        let options = format!("latency_target = '1 hour', shed = '{mode}', drill = 2, repair = false");
        client.run(&format!("CREATE MATERIALIZED VIEW v{at} WITH ({options}) AS {query}"));
        client.run(&format!("CREATE MATERIALIZED VIEW exact{at} AS {query}"));
    }
    let start = client.row("SELECT weir.position()");
    client.run(&format!("INSERT INTO s SELECT '2024-01-01Z', n % 10, n, 'burst' FROM generate_series(1, {KEYS}) n"));
    client.run("ALTER STREAM s ADVANCE WATERMARK TO '2024-01-02Z'");
    (0..views.len()).for_each(|at| _ = client.run(&format!("ALTER MATERIALIZED VIEW v{at} RESET (drill)")));
    let shed_at: u64 = client.row("SELECT weir.position()").parse().unwrap();

    let (is_repaired, mut writer) = (AtomicBool::new(false), server.connect());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..).take_while(|_| !is_repaired.load(Relaxed)) {
                let x = format!("(n * 7919 + {round}) % {KEYS}");
                writer.run(&format!("INSERT INTO s SELECT '2024-01-03Z', 1, {x}, '' FROM generate_series(1, 20) n"));
            }
        });
        let replies = (0..views.len()).map(|at| client.query(&format!("ALTER MATERIALIZED VIEW v{at} REPAIR")).error);
        let errors = Vec::from_iter(replies.flatten());
        is_repaired.store(true, Relaxed);
        assert!(errors.is_empty(), "{errors:?}");
    });
    assert_eq!(client.rows("SELECT * FROM weir.gaps WHERE NOT repaired"), [""; 0]);
    assert_eq!(client.rows("SELECT * FROM weir.operators WHERE kind = 'arrears'"), [""; 0]);

    let end = client.row("SELECT weir.position()");
    let history = |at| format!("SUBSCRIBE v{at} AFTER {start} UP TO {end}");
    let mut histories = Vec::new();
    for (at, (_, query)) in views.iter().enumerate() {
        let exact = client
            .sorted(&format!("SELECT * FROM exact{at}"))
            .into_iter()
            .map(|row| if at == 1 { row + "|t" } else { row });
        assert!(client.sorted(&format!("SELECT * FROM v{at}")).into_iter().eq(exact), "{query}");
        let (mut shown, mut sizes) = (HashMap::<String, i64>::new(), HashMap::<u64, usize>::new());
        for change in client.rows(&history(at)) {
            let [position, weight, key, ..] = Vec::from_iter(change.split('|'))[..] else { panic!("{change}") };
            let copies = shown.entry(key.into()).or_default();
            *copies += weight.parse::<i64>().unwrap();
            assert!((0..=1).contains(copies), "{change} in {query}");
            *sizes.entry(position.parse().unwrap()).or_default() += 1;
        }
        sizes.retain(|position, _| *position > shed_at);
        assert!(sizes.values().sum::<usize>() > KEYS / 3 && sizes.values().all(|size| *size < KEYS / 8), "{sizes:?}");
        histories.push(client.sorted(&history(at)));
    }
    server.kill();
    server.restart(3);
    client = server.connect();
    assert!(histories.iter().enumerate().all(|(at, before)| *before == client.sorted(&history(at))));
}
