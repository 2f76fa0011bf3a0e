//! Indexes, keys and savepoints under random statements, other writers and crashes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Server, eventually};

const SCHEMA: &str = "CREATE TABLE t (id int, a int, b text, c numeric(4,1)); CREATE STREAM s (a int);
    CREATE MATERIALIZED VIEW sums AS SELECT a, b, sum(c) AS c FROM t GROUP BY a, b;
    CREATE MATERIALIZED VIEW copied AS SELECT a, a::text AS b, a / 2.0 AS c FROM s";

fn condition(random: &mut StdRng) -> String {
    let [x, y] = [(); 2].map(|()| random.random_range(-1..8));
    let all = [
        format!("a = {x}"),
        format!("a IN ({x}, {y}, NULL)"),
        format!("a = ANY ('{{{x},{y},{x},9999999999}}'::bigint[])"),
        format!("a > {x} AND a <= {y}"),
        format!("a < {x}.5"),
        format!("a = {x} AND b >= '{y}'"),
        format!("a IN ({x}, {y}) AND b < '{y}'"),
        format!("b = '{x}'"),
        format!("c > {x}.45 AND c < {y}.55"),
        format!("c = {x}"),
    ];
    all.choose(random).unwrap().clone()
}

/// A statement, and the same in a form that no index can help with.
fn statement(random: &mut StdRng) -> [String; 2] {
    let (condition, n) = (condition(random), random.random_range(0..40));
    let mut value =
        || [random.random_range(0..7).to_string(), "NULL".into()][usize::from(random.random_bool(0.1))].clone();
    let row = format!("({n}, {}, {}, {} + 0.5)", value(), value(), value());
    let column = *["a", "a, b", "b", "c"].choose(random).unwrap();
    let index = format!("by_{}", column.replace(", ", "_"));
    let sql = match random.random_range(0..24) {
        0..6 => format!("INSERT INTO t VALUES {row} ON CONFLICT DO NOTHING"),
        6 => format!("INSERT INTO t VALUES {row}, {row}"),
        7..9 => "UPDATE t SET a = (a + 3) % 7, c = c + 1 WHERE ?".into(),
        9 => format!("UPDATE t SET id = id + {n} WHERE ?"),
        10 => "DELETE FROM t WHERE ?".into(),
        11..13 => format!("INSERT INTO s VALUES ({}), ({n})", n % 7),
        13 => "ALTER TABLE t ADD PRIMARY KEY (id)".into(),
        14 => "DELETE FROM t WHERE id IN (SELECT id FROM t GROUP BY id HAVING count(*) > 1)".into(),
        15 => "ALTER TABLE t DROP CONSTRAINT t_pkey".into(),
        16 => "CREATE UNIQUE INDEX one ON t (b, id)".into(),
        17 => "DROP INDEX one".into(),
        18 => format!("ALTER TABLE t ADD extra {}", ["int DEFAULT 1", "text DEFAULT 'x'"][n % 2]),
        19 => ["ALTER TABLE t DROP extra", "UPDATE t SET extra = NULL WHERE ?"][n % 2].into(),
        20 => return [format!("DROP INDEX IF EXISTS {index}"), "SELECT 1".into()],
        _ => return [format!("CREATE INDEX IF NOT EXISTS {index} ON t ({column})"), "SELECT 1".into()],
    };
    [sql.replace('?', &condition), sql.replace('?', &format!("coalesce({condition}, false)"))]
}

fn compare(ours: &mut Client, twin: &mut Client, relations: &[&str], random: &mut StdRng) {
    for relation in relations {
        let condition = condition(random);
        let select = format!("SELECT {} FROM {relation}", ["*", "count(*), sum(c)"].choose(random).unwrap());
        let expected = twin.sorted(&format!("{select} WHERE coalesce({condition}, false)"));
        assert_eq!(ours.sorted(&format!("{select} WHERE {condition}")), expected, "{relation}: {condition}");
    }
}

/// The twin is never restarted, scans for everything, and goes back to a savepoint by starting its transaction over.
#[test]
fn indexes_and_savepoints_change_no_result() {
    let variable = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut random = StdRng::seed_from_u64(variable("WEIR_TEST_SEED", 1));
    let (mut server, twin_server) = (Server::start(), Server::start());
    let (mut ours, mut twin) = (server.connect(), twin_server.connect());
    twin.run(SCHEMA);
    ours.run(&format!("{SCHEMA}; CREATE INDEX ON sums (a); CREATE INDEX ON sums (c); CREATE INDEX ON copied (a, b)"));
    for round in 0..variable("WEIR_TEST_ROUNDS", 40) {
        let (mut kept, mut savepoints) = (vec!["BEGIN".to_owned()], vec![1]);
        ours.run("BEGIN; SAVEPOINT p0");
        twin.run("BEGIN");
        for _ in 0..random.random_range(1..16) {
            let mut goes_back_to = None;
            match (random.random_range(0..8), random.random_range(0..savepoints.len())) {
                (0 | 1, _) => {
                    ours.run(&format!("SAVEPOINT p{}", savepoints.len()));
                    savepoints.push(kept.len());
                }
                (2, savepoint @ 1..) => {
                    ours.run(&format!("RELEASE p{savepoint}"));
                    savepoints.truncate(savepoint);
                }
                (3, savepoint) => goes_back_to = Some(savepoint),
                _ => {
                    let [sql, plain] = statement(&mut random);
                    let (reply, expected) = (ours.query(&sql), twin.query(&plain));
                    assert_eq!(reply.code(), expected.code(), "{sql}: {:?}", reply.error);
                    assert_ne!(reply.code(), "XX000", "{sql}: {:?}", reply.error);
                    goes_back_to = reply.error.map(|_| savepoints.len() - 1);
                    kept.push(plain);
                }
            }
            if let Some(savepoint) = goes_back_to {
                ours.run(&format!("ROLLBACK TO p{savepoint}"));
                savepoints.truncate(savepoint + 1);
                kept.truncate(savepoints[savepoint]);
                twin.run(&format!("ROLLBACK; {}", kept.join("; ")));
            }
            compare(&mut ours, &mut twin, &["t"], &mut random);
        }
        let end = if random.random_bool(0.85) { "COMMIT" } else { "ROLLBACK" };
        ours.run(end);
        twin.run(end);
        match round % 8 {
            3 => drop(ours.run("CHECKPOINT")),
            7 => (server.restart(2), ours = server.connect()).0,
            _ => {}
        }
        compare(&mut ours, &mut twin, &["t", "t", "sums", "copied"], &mut random);
        for all in ["SELECT * FROM t", "SELECT * FROM sums", "SELECT * FROM s"] {
            assert_eq!(ours.sorted(all), twin.sorted(all), "{all} in round {round}");
        }
    }
}

#[test]
fn an_index_that_is_built_under_writes_misses_none() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT n, n FROM generate_series(1, 20000) AS g (n);
         CREATE STREAM s (id int, v int); INSERT INTO s SELECT * FROM t;
         CREATE MATERIALIZED VIEW changing AS SELECT * FROM t; CREATE MATERIALIZED VIEW growing AS SELECT * FROM s",
    );
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut writer = server.connect();
            for n in (1..).take_while(|_| !is_done.load(Relaxed)) {
                writer.run(&format!("UPDATE t SET v = -{n} WHERE id = {n} % 20000; INSERT INTO s VALUES ({n}, -{n})"));
            }
        });
        eventually("it writes", || !client.rows("SELECT 1 FROM t WHERE v < 0").is_empty());
        let replies =
            ["t", "changing", "growing"].map(|it| client.query(&format!("CREATE INDEX CONCURRENTLY ON {it} (v)")));
        is_done.store(true, Relaxed);
        assert_eq!(replies.map(|reply| reply.error), [None, None, None]);
    });
    for relation in ["t", "changing", "growing"] {
        // Few rows, more than are fetched at once, and so many that a scan is chosen.
        for condition in ["v < 100", "v BETWEEN 10000 AND 13000", "v > 0"] {
            let expected = client.sorted(&format!("SELECT * FROM {relation} WHERE ({condition}) IS TRUE"));
            assert_eq!(client.sorted(&format!("SELECT * FROM {relation} WHERE {condition}")), expected);
        }
    }
}

#[test]
fn a_failed_copy_goes_back_to_its_savepoint() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE TABLE t (id bigserial PRIMARY KEY, v int, pad text); CREATE STREAM s (id serial, v int, pad text)",
    );
    // Enough to be cut into blocks, and to go to disk.
    let rows = String::from_iter((1..=12_000).map(|n| format!("{n}\t{}\n", "x".repeat(500))));
    for relation in ["t", "s"] {
        let copy = format!("COPY {relation} (v, pad) FROM STDIN");
        client.run("BEGIN");
        assert_eq!(client.copy_in(&copy, rows.as_bytes()).error, None);
        client.run("SAVEPOINT p");
        assert_eq!(client.copy_in(&copy, format!("{rows}oops\tx\n").as_bytes()).code(), "22P02");
        client.run(&format!("ROLLBACK TO p; INSERT INTO {relation} (v) VALUES (0); COMMIT"));
        let counts = format!("SELECT count(*), count(*) FILTER (WHERE id = v) FROM {relation}");
        assert_eq!(client.row(&counts), "12001|12000");
    }
}

#[test]
fn writers_that_wait_for_a_new_key_obey_it() {
    let server = Server::start();
    let (mut altering, mut writing) = (server.connect(), server.connect());
    altering.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
    altering.run("BEGIN; ALTER TABLE t ADD PRIMARY KEY (id)");
    writing.send_query("INSERT INTO t VALUES (1)");
    altering.run("COMMIT");
    assert_eq!(writing.reply().code(), "23505");
}

#[test]
fn explain_names_the_index_and_only_its_rows_are_read() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t SELECT n, n % 10, n FROM generate_series(1, 100) AS g (n);
         CREATE MATERIALIZED VIEW v AS SELECT b, sum(a) AS total FROM t GROUP BY b;
         CREATE INDEX pair ON t (a, b); CREATE INDEX ON v (total)",
    );
    for (sql, expected) in [
        ("SELECT * FROM t WHERE id = 1 AND a = 1", "t_pkey on t (id)"),
        ("UPDATE t SET b = 0 WHERE a = 1", "pair on t (a)"),
        ("DELETE FROM t WHERE a IN (1, 2) AND b > 5", "pair on t (a, b)"),
        ("SELECT count(*) FROM v WHERE total < 3", "v_total_idx on v (total)"),
        ("SELECT * FROM v JOIN t USING (b) WHERE v.b = 3", "its key on v (b)"),
    ] {
        assert_eq!(client.rows(&format!("EXPLAIN {sql}"))[0], format!("Index Scan using {expected}"));
    }
    assert!(!client.rows("EXPLAIN SELECT * FROM t WHERE b = 1")[0].contains("Index"));
    for relation in ["t WHERE a = 1", "v WHERE total = 1"] {
        let plan = client.rows(&format!("EXPLAIN ANALYZE SELECT * FROM {relation}")).concat();
        assert!(plan.contains("selectivity=100% (10/10)"), "{plan}");
    }
}

#[test]
fn an_index_forgets_the_windows_that_its_view_does() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM s (k int, ts timestamp, WATERMARK FOR ts AS ts);
         CREATE MATERIALIZED VIEW v WITH (retention = '1 day') AS
         SELECT window_start, k, count(*) FROM TUMBLE(s, ts, INTERVAL '1 hour') GROUP BY 1, 2;
         CREATE INDEX ON v (k); INSERT INTO s VALUES (1, '2024-01-01'), (1, '2024-01-09'), (2, '2024-01-09')",
    );
    eventually("the old one is gone", || client.rows("SELECT * FROM v WHERE k = 1") == ["2024-01-09 00:00:00|1|1"]);
}
