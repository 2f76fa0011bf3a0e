//! Views that shed, beside the same views without. The option `drill` stands in for overload, so nothing depends on timing.
//!
//! Under random traffic, with late rows, restarts and repairs: what claims to be exact is, a restart gives subscribers the
//! same changes, and repair leaves no difference.

mod lanes;
mod pieces;
mod placement;

use std::collections::BTreeSet;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::harness::{Client, Server, eventually};
use crate::random::serve;
use crate::workload::for_each_seed;

const SCHEMA: &str = "
    CREATE STREAM s (ts timestamptz, k int, x int, note text, WATERMARK FOR ts AS ts - INTERVAL '3 seconds');
    CREATE STREAM r (ts timestamptz, k int, y int, WATERMARK FOR ts AS ts - INTERVAL '3 seconds');
    CREATE TABLE t (k int PRIMARY KEY, team int);
    INSERT INTO t SELECT n, n % 3 FROM generate_series(0, 9) n";

const TUMBLE: &str = "TUMBLE(s, ts, INTERVAL '4 seconds')";
const HOP: &str = "HOP(s, ts, INTERVAL '2 seconds', INTERVAL '5 seconds')";
const LOOKUP: &str = "(SELECT s.*, team FROM s JOIN t FOR SYSTEM_TIME AS OF s._time ON t.k = s.k)";
const COSTLY: &str = "(SELECT ts, k, x, length(repeat(note, x % 5)) AS size FROM s WHERE note ~ 'n[1-4]')";
const PAIRS: &str = "(SELECT s.ts, s.k, x, y FROM s JOIN r ON s.k = r.k AND x < 5 AND y < 5
                      AND r.ts BETWEEN s.ts - INTERVAL '1 second' AND s.ts + INTERVAL '2 seconds')";

/// The modes that fit, any other options, and the query.
fn cases() -> Vec<(&'static [&'static str], &'static str, String)> {
    let (all, whole, tuples) = (&["tuples", "keys", "windows"][..], &["keys", "windows"][..], &["tuples"][..]);
    let (totals, lateness) = ("count(*) AS n, sum(x), avg(x)", "allowed_lateness = '5 seconds', ");
    let by_window = |from: &str, key: &str, calls: &str| {
        format!("SELECT window_start, {key}, {calls} FROM {from} w GROUP BY window_start, {key}")
    };
    let tumble_of = |rows: &str| format!("TUMBLE({rows}, ts, INTERVAL '4 seconds')");
    let inner = format!("(SELECT window_end AS ts, k, max(x) AS x FROM {HOP} GROUP BY window_end, k)");
    vec![
        (all, "", by_window(TUMBLE, "k", totals)),
        (all, lateness, by_window(HOP, "k", totals)),
        (all, "", by_window(HOP, "k % 4", totals) + " EMIT ON WINDOW CLOSE"),
        (all, lateness, by_window(TUMBLE, "note", totals) + " EMIT ON WINDOW CLOSE"),
        (whole, "", by_window(TUMBLE, "k", "count(DISTINCT x), min(x)") + " HAVING max(x) > 20"),
        (whole, "", format!("SELECT window_end, k, max(x) FROM {TUMBLE} GROUP BY window_end, k")),
        (whole, "", format!("SELECT sum(x) FROM {TUMBLE} GROUP BY window_start, k EMIT ON WINDOW CLOSE")),
        (whole, "", by_window(&format!("TUMBLE({inner}, ts, INTERVAL '9 seconds')"), "k", "sum(x)")),
        (whole, "", by_window(&tumble_of(PAIRS), "k", "sum(x * y)")),
        (&["tuples", "windows"], "", by_window(&tumble_of(LOOKUP), "team", totals)),
        (all, "", by_window(&tumble_of("(SELECT ts, k, x, team FROM s JOIN t USING (k))"), "k", "sum(x * team)")),
        (all, "", by_window(&tumble_of("(SELECT ts, k, x FROM s UNION ALL SELECT ts, k, y FROM r)"), "k", totals)),
        (
            &["windows"],
            "",
            format!(
                "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY window_start ORDER BY n DESC, k) AS place
                 FROM ({}) g) q WHERE place <= 2",
                by_window(TUMBLE, "k", "count(*) AS n")
            ),
        ),
        (tuples, "", format!("SELECT k, {totals} FROM s WHERE note ~ 'n[0-2]' GROUP BY k")),
        (tuples, "keep = 'x > 90', ", format!("SELECT {totals} FROM s")),
        (tuples, "", format!("SELECT team, {totals} FROM t JOIN s USING (k) GROUP BY team")),
        (tuples, "", format!("SELECT team, {totals} FROM {LOOKUP} q GROUP BY team")),
        (tuples, "keep = 'k = 1', ", "SELECT ts, k, x FROM s WHERE x < 10".into()),
        (tuples, "", "SELECT ts, x, team FROM s LEFT JOIN t USING (k) WHERE x < 10".into()),
        (&["tuples", "keys"], "", "SELECT s.k, x, y FROM s JOIN r ON s.k = r.k AND x = 1 AND y = 2".into()),
        (&["tuples", "keys"], "", format!("SELECT * FROM {PAIRS} q")),
        (all, "", by_window(&tumble_of(COSTLY), "k", "count(*) AS n, sum(size)")),
        (tuples, "keep = 'k = 2', ", format!("SELECT size, count(*) FROM {COSTLY} q GROUP BY size")),
        (tuples, "", format!("SELECT x, size FROM {COSTLY} q")),
        (all, "", by_window("TUMBLE(s, _time, INTERVAL '50 ms')", "k", totals)),
    ]
}

struct Pair {
    name: String,
    definition: String,
    /// Of the exact view.
    columns: String,
    is_estimate: bool,
}

impl Pair {
    fn create(
        name: String,
        (mode, options, query): (&str, &str, &str),
        client: &mut Client,
        random: &mut StdRng,
    ) -> Self {
        let exact_options = options.strip_prefix("keep").map_or(options, |_| "");
        let mut lane = || if random.random() { "latency_target = '1 hour'" } else { "share = true" };
        let (own_lane, lane) = (lane(), lane());
        client.run(&format!("CREATE MATERIALIZED VIEW exact_{name} WITH ({exact_options}{own_lane}) AS {query}"));
        let quality = format!("latency_target = '1 hour', shed = '{mode}', repair = {}", random.random_bool(0.5));
        let definition = match random.random_bool(0.7) || !options.is_empty() {
            true => format!("CREATE MATERIALIZED VIEW {name} WITH ({options}{quality}) AS {query}"),
            false => {
                format!("CREATE MATERIALIZED VIEW {name} AS {query}; ALTER MATERIALIZED VIEW {name} SET ({quality})")
            }
        };
        client.run(&definition);
        let columns = |client: &mut Client, view: &str| client.run(&format!("SELECT * FROM {view}")).columns;
        let is_estimate = columns(client, &name).last().unwrap().0 == "_exact";
        let columns = columns(client, &format!("exact_{name}")).into_iter().map(|(name, _)| format!("\"{name}\""));
        client.run(&format!("CREATE MATERIALIZED VIEW over_{name} WITH ({lane}) AS SELECT DISTINCT * FROM {name}"));
        Self { name, definition, columns: Vec::from_iter(columns).join(", "), is_estimate }
    }

    /// Says whether it lacks anything.
    fn check(&self, client: &mut Client) -> bool {
        let Self { name, definition, columns, .. } = self;
        let own = format!("SELECT {columns} FROM {name} {}", if self.is_estimate { "WHERE _exact" } else { "" });
        assert_eq!(
            client.rows(&format!("{own} EXCEPT ALL SELECT * FROM exact_{name}")),
            [""; 0],
            "false rows in {definition}"
        );
        let (over, distinct) = (format!("SELECT * FROM over_{name}"), format!("SELECT DISTINCT * FROM {name}"));
        let differences =
            client.rows(&format!("({over} EXCEPT ALL {distinct}) UNION ALL ({distinct} EXCEPT ALL {over})"));
        assert_eq!(differences, [""; 0], "a reader of {definition}");
        let estimates = format!("SELECT count(*) FROM {name} WHERE NOT _exact");
        !client.rows(&format!("SELECT * FROM exact_{name} EXCEPT ALL {own}")).is_empty()
            || (self.is_estimate && client.row(&estimates) != "0")
    }

    fn changes(&self, client: &mut Client, (after, up_to): (&str, &str)) -> Vec<String> {
        let mut changes = client.rows(&format!("SUBSCRIBE {} AFTER {after} UP TO {up_to}", self.name));
        changes.sort();
        changes
    }
}

/// Rows from `now_s` on, and a few from well before.
fn commit(now_s: &mut u64, client: &mut Client, random: &mut StdRng) {
    let (rows, seed, span_ms) =
        (*[5, 60, 300, 300, 9000].choose(random).unwrap(), random.random_range(0..1000), random.random_range(1..4000));
    let number = |factor: u32| format!("((n::bigint + {seed}) * (n + 7) * {factor} % 10007)::int");
    let late_ms = format!("CASE WHEN n % 29 = 0 THEN {} ELSE 0 END", number(3));
    let ts = format!(
        "timestamptz '2024-01-01Z' + ({now_s} * 1000 + {} % {span_ms} - {late_ms}) * INTERVAL '1 ms'",
        number(11)
    );
    let (k, x) = (number(13) + " % 12", number(17) + " % 100");
    client.run(&format!("INSERT INTO s SELECT {ts}, {k}, {x}, 'n' || n % 5 FROM generate_series(1, {rows}) n"));
    client.run(&format!("INSERT INTO r SELECT {ts}, {k}, {x} FROM generate_series(1, {}) n", rows.min(200)));
    if random.random_bool(0.3) {
        client.run(&format!("UPDATE t SET team = team + 1 WHERE k = {}", random.random_range(0..10)));
    }
    *now_s += random.random_range(0..5);
}

#[test]
fn what_is_shown_is_true_and_repair_leaves_no_difference() {
    let (lacked, cases) = (std::cell::RefCell::new(BTreeSet::new()), cases());
    for_each_seed(8, |random, rounds| {
        let directory = tempfile::tempdir().unwrap();
        let mut server = serve(directory.path(), random);
        let (mut client, mut now_s, mut pairs) = (server.connect(), 0, Vec::new());
        client.run(SCHEMA);
        commit(&mut now_s, &mut client, random);
        for (case, (modes, options, query)) in cases.iter().enumerate() {
            for mode in *modes {
                pairs.push(Pair::create(format!("v{case}_{mode}"), (mode, options, query), &mut client, random));
            }
        }
        let start = client.row("SELECT weir.position()");
        for round in 0..rounds {
            for Pair { name, .. } in &pairs {
                match random.random_range(0..if round < 2 { 1 } else { 5 }) {
                    0 | 1 => client
                        .run(&format!("ALTER MATERIALIZED VIEW {name} SET (drill = {})", random.random_range(2..6))),
                    2 => client.run(&format!("ALTER MATERIALIZED VIEW {name} RESET (drill)")),
                    _ => continue,
                };
            }
            (0..random.random_range(1..4)).for_each(|_| commit(&mut now_s, &mut client, random));
            for pair in &pairs {
                lacked.borrow_mut().extend(pair.check(&mut client).then(|| pair.name.clone()));
                if round + 1 == rounds || random.random_bool(0.25) {
                    client.run(&format!("ALTER MATERIALIZED VIEW {} REPAIR", pair.name));
                    assert!(!pair.check(&mut client), "repair left a difference in {}", pair.definition);
                }
            }
            if random.random_bool(0.3) {
                client.run("CHECKPOINT");
            }
            if random.random_bool(0.4) {
                let end = client.row("SELECT weir.position()");
                let changes =
                    |client: &mut Client| Vec::from_iter(pairs.iter().map(|it| it.changes(client, (&start, &end))));
                let before = changes(&mut client);
                server.kill();
                server = serve(directory.path(), random);
                client = server.connect();
                for ((pair, before), after) in pairs.iter().zip(before).zip(changes(&mut client)) {
                    assert!(before == after, "a restart changed the history of {}", pair.definition);
                }
            }
        }
        assert_eq!(client.rows("SELECT * FROM weir.gaps WHERE NOT repaired"), [""; 0]);
        let counted = "SELECT name FROM weir.views WHERE rows_shed <> (SELECT coalesce(sum(rows_shed), 0) FROM weir.gaps WHERE view = name)";
        assert_eq!(client.rows(counted), [""; 0]);
    });
    assert_eq!(lacked.borrow().len(), cases.iter().map(|(modes, ..)| modes.len()).sum::<usize>(), "{lacked:?}");
}

#[test]
fn repair_needs_no_asking_and_goes_on_after_a_crash() {
    let mut server = Server::start();
    let (mut client, mut random, mut now_s) = (server.connect(), rand::SeedableRng::seed_from_u64(1), 0);
    client.run(SCHEMA);
    let chosen = cases().into_iter().enumerate().filter(|(case, _)| [0, 13, 16].contains(case));
    let create = |(case, (modes, _, query)): (usize, (&[&str], _, String))| {
        Pair::create(format!("v{case}"), (modes.last().unwrap(), "", &query), &mut client, &mut random)
    };
    let pairs = Vec::from_iter(chosen.map(create));
    let alter = |client: &mut Client, how: &str| {
        pairs.iter().for_each(|pair| _ = client.run(&format!("ALTER MATERIALIZED VIEW {} {how}", pair.name)));
    };
    alter(&mut client, "SET (drill = 3, repair = true)");
    (0..8).for_each(|_| commit(&mut now_s, &mut client, &mut random));
    assert!(pairs.iter().all(|pair| pair.check(&mut client)));
    alter(&mut client, "RESET (drill)");
    server.kill();
    server.restart(2);
    client = server.connect();
    eventually("all gaps are repaired", || client.row("SELECT bool_and(repaired) FROM weir.gaps") == "t");
    assert!(pairs.iter().all(|pair| !pair.check(&mut client)));
    assert_eq!(client.rows("SELECT DISTINCT status FROM weir.views"), ["running"]);
}

#[test]
fn margins_hold_the_truth() {
    let server = Server::with_workers(2);
    let mut client = server.connect();
    client.run(SCHEMA);
    let calls = ["count(*)", "sum(x)", "avg(x)", "sum(x) FILTER (WHERE x < 500)"];
    let columns = calls.iter().enumerate().map(|(at, call)| format!("{call} AS v{at}, error_margin({call}) AS m{at}"));
    let query =
        format!("SELECT s.k, {} FROM s JOIN t ON t.k = s.k % 10 GROUP BY s.k", Vec::from_iter(columns).join(", "));
    client.run(&format!(
        "CREATE MATERIALIZED VIEW v WITH (latency_target = '1 hour', shed = 'tuples', drill = 5) AS {query};
         COMMIT;
         INSERT INTO s SELECT now(), n % 200, exp((n::bigint * n % 10007) / 10007.0 * 3 + 4)::int FROM generate_series(1, 80000) n"
    ));
    for (at, call) in calls.iter().enumerate() {
        let figures = client.row(&format!(
            "SELECT avg((abs(v.v{at} - e.v{at}) <= v.m{at})::int) >= 0.93, max(e.m{at}) = 0,
                    avg(v.m{at}) <= 2 * percentile_cont(0.95) WITHIN GROUP (ORDER BY abs(v.v{at} - e.v{at}))
             FROM v JOIN ({query}) e USING (k)"
        ));
        assert_eq!(figures.replace('|', " "), "t t t", "{call}");
    }
}

#[test]
fn a_gap_whose_rows_have_expired_is_given_up() {
    let server = Server::start();
    let (mut client, mut random, mut now_s) = (server.connect(), rand::SeedableRng::seed_from_u64(1), 0);
    client.run(SCHEMA);
    let queries = [&cases()[0].2, &cases()[13].2, &cases()[16].2].map(String::clone);
    for (at, query) in queries.iter().enumerate() {
        client.run(&format!(
            "CREATE MATERIALIZED VIEW v{at} WITH (latency_target = '1 hour', shed = 'tuples', drill = 2) AS {query}"
        ));
    }
    (0..3).for_each(|_| commit(&mut now_s, &mut client, &mut random));
    client.run("ALTER STREAM s SET (retention = '1 ms'); ALTER STREAM s ADVANCE WATERMARK TO '2024-01-02Z'");
    eventually("the rows expire", || client.row("SELECT count(*) FROM s") == "0");
    for at in 0..queries.len() {
        client.run(&format!("ALTER MATERIALIZED VIEW v{at} REPAIR"));
        let fate =
            client.row(&format!("SELECT DISTINCT given_up FROM weir.gaps WHERE view = 'v{at}' AND NOT repaired"));
        assert_eq!(fate, "rows of \"s\" that it needs have expired");
        assert_ne!(client.row(&format!("SELECT count(*) FROM v{at} WHERE NOT _exact")), "0");
    }
}
