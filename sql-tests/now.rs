//! Views that read `now()`. Each check holds however slowly the test runs.

use std::collections::BTreeMap;

use rand::Rng;

use crate::harness::{Client, Server, eventually};
use crate::workload::for_each_seed;

fn position(client: &mut Client) -> u64 {
    client.row("SELECT weir.position()").parse().unwrap()
}

#[test]
fn time_passes_without_writes_and_only_while_something_is_due() {
    let mut server = Server::with_workers(2);
    let mut client = server.connect();
    client.run("CREATE STREAM beats (device text, ts timestamptz)");
    client.run(
        "CREATE MATERIALIZED VIEW silent AS SELECT device FROM beats GROUP BY device
         HAVING max(ts) < now() - INTERVAL '300 ms'",
    );
    let start = position(&mut client);
    client.run("INSERT INTO beats VALUES ('a', now()), ('b', now() + INTERVAL '1 day')");
    eventually("a is silent", || client.rows("SELECT * FROM silent") == ["a"]);

    // The tick that showed it is the last, before a restart and after it.
    let end = position(&mut client);
    server.kill();
    server.restart(3);
    let mut client = server.connect();
    assert_eq!(client.rows(&format!("SUBSCRIBE silent AFTER {start} UP TO {end}")), [format!("{end}|1|a")]);
    assert_eq!(position(&mut client), end);

    client.run("INSERT INTO beats VALUES ('a', now() + INTERVAL '1 day')");
    assert_eq!(client.row("SELECT count(*) FROM silent"), "0");
}

#[test]
fn a_row_fails_only_while_the_time_does_not_reject_it() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int, ts timestamptz)");
    client.run("CREATE MATERIALIZED VIEW v AS SELECT n FROM t WHERE 1 / n = 1 AND ts < now()");
    client.run("INSERT INTO t VALUES (0, now() + INTERVAL '1 day')");
    assert_eq!(client.row("SELECT count(*) FROM v"), "0");
    client.run("UPDATE t SET ts = now() + INTERVAL '200 ms'");
    eventually("the row fails", || client.query("SELECT * FROM v").error.is_some_and(|error| error.code == "22012"));
    client.run("UPDATE t SET n = 1");
    assert_eq!(client.row("SELECT * FROM v"), "1");
}

#[test]
fn a_continuous_query_starts_from_the_present() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (ts timestamptz)");
    client.run("INSERT INTO t VALUES (now() + INTERVAL '100 ms')");
    eventually("the row is old", || client.row("SELECT ts < now() FROM t") == "t");
    let first = client.row("SUBSCRIBE (SELECT count(*) FROM t WHERE ts < now()) LIMIT 1");
    assert!(first.ends_with("|1|1"), "{first}");
}

const QUERIES: [&str; 8] = [
    "SELECT * FROM t WHERE a > now() - INTERVAL '200 ms'",
    "SELECT k, x FROM t WHERE now() BETWEEN a AND b AND k <> 1",
    "SELECT k, count(*) FROM t WHERE k = 0 OR NOT (now() - a < INTERVAL '100 ms' OR b + INTERVAL '50 ms' <= now()) GROUP BY k",
    "SELECT k FROM t WHERE b > now() GROUP BY k HAVING min(a) < now()",
    "SELECT DISTINCT b FROM t WHERE (a > now()) IS NOT TRUE",
    "SELECT t.k, count(u.k) FROM t LEFT JOIN t u ON u.a = t.b AND u.b > now() - INTERVAL '100 ms' GROUP BY t.k",
    "SELECT t.k, u.x FROM t JOIN t u ON t.a = u.b WHERE greatest(t.b, u.a) > now()",
    "SELECT k, a FROM t WHERE a > now() ORDER BY a, k LIMIT 3",
];

/// A view, and the changes that its subscription has given.
struct Followed {
    name: String,
    query: &'static str,
    start: u64,
    changes: Vec<String>,
}

impl Followed {
    /// The view at `position` equals its query at that position's `time`, and no earlier change has changed.
    fn verify(&mut self, client: &mut Client, position: &str, time: &str) {
        let mut changes = client.rows(&format!("SUBSCRIBE {} AFTER {} UP TO {position}", self.name, self.start));
        changes.sort();
        assert!(self.changes.iter().all(|change| changes.binary_search(change).is_ok()), "{}", self.query);
        let mut surplus = BTreeMap::<String, i64>::new();
        for change in &changes {
            let [_, weight, row] = change.splitn(3, '|').collect::<Vec<_>>()[..] else { panic!("{change}") };
            *surplus.entry(row.into()).or_default() += weight.parse::<i64>().unwrap();
        }
        for row in client.rows(&self.query.replace("now()", &format!("TIMESTAMPTZ '{time}'"))) {
            *surplus.entry(row).or_default() -= 1;
        }
        surplus.retain(|_, copies| *copies != 0);
        assert!(surplus.is_empty(), "{} at {time} is off by {surplus:?}", self.query);
        self.changes = changes;
    }
}

#[test]
fn a_view_equals_its_query_at_the_time_of_each_position() {
    for_each_seed(12, |random, rounds| {
        let mut server = Server::with_workers(random.random_range(1..4));
        let mut client = server.connect();
        client.run("CREATE TABLE t (k int, x float8, a timestamptz, b timestamptz)");
        client.run("CREATE STREAM marks (round int)");
        let mut views = Vec::new();
        for (number, query) in QUERIES.into_iter().enumerate() {
            client.run(&format!("CREATE MATERIALIZED VIEW v{number} AS {query}"));
            views.push(Followed {
                name: format!("v{number}"),
                query,
                start: position(&mut client),
                changes: Vec::new(),
            });
        }
        for round in 0..rounds {
            let mut row = |_| {
                let [a, b] = [(); 2].map(|()| match random.random_range(-2..12) {
                    -2 => "NULL".to_owned(),
                    tenths => format!("now() + INTERVAL '{tenths}00 ms'"),
                });
                format!("({}, '{}', {a}, {b})", random.random_range(0..4), ["0", "-0", "1"][random.random_range(0..3)])
            };
            let rows = Vec::from_iter((0..30).map(&mut row)).join(", ");
            let [deleted, moved] = [(); 2].map(|()| random.random_range(0..6));
            client.run(&format!(
                "DELETE FROM t WHERE k = {deleted}; UPDATE t SET a = a + INTERVAL '300 ms' WHERE k = {moved};
                 INSERT INTO t VALUES {rows}; INSERT INTO marks VALUES ({round})"
            ));
            let mark = client.row(&format!("SELECT _pos, _time FROM marks WHERE round = {round}"));
            let (position, time) = mark.split_once('|').unwrap();
            views.iter_mut().for_each(|view| view.verify(&mut client, position, time));
            if random.random_bool(0.3) {
                client.run("CHECKPOINT");
            }
            if random.random_bool(0.3) {
                server.kill();
                server.restart(random.random_range(1..4));
                client = server.connect();
            }
        }
        // One that is made over rows that are still coming and going ends like the others.
        client.run(&format!("CREATE MATERIALIZED VIEW twin AS {}", QUERIES[1]));
        for view in ["v0", "v1", "twin"] {
            eventually("every row has gone", || client.row(&format!("SELECT count(*) FROM {view}")) == "0");
        }
    });
}
