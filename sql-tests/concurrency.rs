//! What several connections see of each other. Where a test needs the server to be busy, it gives it
//! more work until it is, so none depends on how fast the machine is.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::scope;

use crate::harness::{Client, Server, eventually};

/// True of every `v`, and slow to find out.
const SLOW: &str = "md5(repeat(v::text, 2000)) <> ''";

#[test]
fn a_deadlock_fails_one_transaction_and_frees_the_other() {
    let server = Server::start();
    let mut clients = [server.connect(), server.connect()];
    clients[0]
        .run("CREATE TABLE a (v int); CREATE TABLE b (v int); INSERT INTO a VALUES (0); INSERT INTO b VALUES (0)");
    clients[0].run("BEGIN; UPDATE a SET v = v + 1");
    clients[1].run("BEGIN; UPDATE b SET v = v + 1");
    clients[0].send_query("UPDATE b SET v = v + 1");
    clients[1].send_query("UPDATE a SET v = v + 1");
    let mut codes = clients.each_mut().map(|client| client.reply().code().to_owned());
    codes.sort();
    assert_eq!(codes, ["", "40P01"]);
    clients.iter_mut().for_each(|client| drop(client.run("COMMIT")));
    assert_eq!(clients[0].row("SELECT * FROM a, b"), "1|1");
}

#[test]
fn a_connection_that_ends_gives_up_its_writes_and_locks() {
    let server = Server::start();
    let (mut leaver, mut stayer) = (server.connect(), server.connect());
    stayer.run("CREATE TABLE t (id int PRIMARY KEY)");
    leaver.run("BEGIN; INSERT INTO t VALUES (1), (2); CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM t");
    stayer.send_query("INSERT INTO t VALUES (1)");
    drop(leaver);
    assert_eq!(stayer.reply().error, None);
    assert_eq!(stayer.rows("SELECT * FROM t"), ["1"]);
    eventually("its view is gone", || stayer.rows("SELECT name FROM weir.views").is_empty());
}

#[test]
fn concurrent_updates_lose_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE TABLE counters (id int PRIMARY KEY, n int); INSERT INTO counters VALUES (1, 0);
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM counters",
    );
    let increments = [
        "UPDATE counters SET n = n + 1 WHERE id = 1 RETURNING n",
        "UPDATE counters SET n = n + 1 RETURNING n",
        "UPDATE counters SET n = (SELECT max(n) + 1 FROM counters) RETURNING n",
        "INSERT INTO counters VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET n = counters.n + 1 RETURNING n",
    ];
    let mut seen: Vec<usize> = scope(|scope| {
        let writers = increments.map(|sql| {
            let mut writer = server.connect();
            scope.spawn(move || Vec::from_iter((0..40).map(|_| writer.row(sql).parse::<usize>().unwrap())))
        });
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(1..=160));
    assert_eq!(client.row("SELECT n, sum FROM counters, total"), "160|160");
}

#[test]
fn one_select_reads_tables_streams_and_views_at_one_position() {
    let server = Server::with_workers(3);
    let mut reader = server.connect();
    reader.run(
        "CREATE TABLE bank (balance int); CREATE TABLE purses (id int PRIMARY KEY, balance int);
         CREATE STREAM transfers (amount int);
         INSERT INTO bank VALUES (0); INSERT INTO purses VALUES (1, 0), (2, 0); INSERT INTO transfers VALUES (0);
         CREATE MATERIALIZED VIEW held AS SELECT id, sum(balance) FROM purses GROUP BY id;
         CREATE MATERIALIZED VIEW all_held AS SELECT sum(sum)::bigint AS amount FROM held;
         CREATE MATERIALIZED VIEW moved AS SELECT sum(amount) AS amount FROM transfers",
    );
    let totals = [
        "-balance FROM bank",
        "amount FROM all_held",
        "sum(amount) FROM transfers",
        "amount FROM moved",
        "sum(balance) FROM purses",
    ];
    beside_writers(
        &server,
        |writer, id| {
            writer.run(&format!(
            "BEGIN; UPDATE bank SET balance = balance - {id}; UPDATE purses SET balance = balance + {id} WHERE id = {id};
             INSERT INTO transfers VALUES ({id}); COMMIT"
        ));
        },
        || {
            for round in 0..60 {
                reader.run(&format!("SET weir.max_staleness = '{} s'", round / 30));
                let read = [&totals[..], &totals[1..4], &totals[..2]][round % 3];
                let seen = reader.rows(&format!("SELECT {}", read.join(" UNION ALL SELECT ")));
                assert!(seen.iter().all(|total| *total == seen[0]), "{read:?} are {seen:?}");
            }
        },
    );
}

/// Runs `test` while writers 1 and 2 repeat `write`.
fn beside_writers(server: &Server, write: impl Fn(&mut Client, usize) + Sync, test: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (stopped, write) = (&AtomicBool::new(false), &write);
    scope(|scope| {
        let _stop = Stop(stopped);
        for id in 1..=2 {
            let mut writer = server.connect();
            scope.spawn(move || {
                while !stopped.load(Relaxed) {
                    write(&mut writer, id);
                }
            });
        }
        test();
    });
}

#[test]
fn a_backfill_reports_progress_and_misses_no_concurrent_write() {
    let server = Server::start();
    let (mut builder, mut client) = (server.connect(), server.connect());
    client.run(
        "CREATE STREAM s (v int); CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (2, 0);
         CREATE VIEW both_of AS SELECT v FROM s UNION ALL SELECT v FROM t;
         CREATE MATERIALIZED VIEW old AS SELECT count(*), sum(v) FROM both_of",
    );
    let write = |writer: &mut Client, id| {
        writer.run(&format!("INSERT INTO s VALUES (1); UPDATE t SET v = v + 1 WHERE id = {id}"));
    };
    beside_writers(&server, write, || {
        eventually("another view is written and read during a backfill", || {
            client.run("DROP MATERIALIZED VIEW IF EXISTS new; INSERT INTO s SELECT * FROM generate_series(1, 500)");
            builder.send_query(&format!(
                "CREATE MATERIALIZED VIEW new AS SELECT count(*), sum(v) FROM both_of WHERE {SLOW}"
            ));
            let Some(notice) = builder.reply_until("N").notices.pop() else { return false };
            assert!(notice.message.contains("backfill in progress"), "{notice}");
            client.run("INSERT INTO s VALUES (7)");
            client.run("SELECT * FROM old");
            // A view that commits during this statement is not in its catalog, and is no longer being built.
            let status = client.rows("SELECT status FROM weir.views WHERE name = 'new'");
            assert_eq!(builder.reply().error, None);
            status == ["backfilling"]
        });
        for _ in 0..10 {
            assert_eq!(client.rows("SELECT * FROM old UNION SELECT * FROM new").len(), 1);
        }
    });
}

#[test]
fn a_cancelled_backfill_leaves_nothing() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v int)");
    eventually("a backfill is cancelled", || {
        client.run("DROP MATERIALIZED VIEW IF EXISTS v; INSERT INTO s SELECT * FROM generate_series(1, 500)");
        client.send_query(&format!("CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s WHERE {SLOW}"));
        client.reply_until("N").messages.ends_with('N') && (client.cancel(), client.reply().code() == "57014").1
    });
    assert_eq!(client.error("SELECT * FROM v").code, "42P01");
    eventually("the view is no longer listed", || client.rows("SELECT name FROM weir.views").is_empty());
    client.run("CREATE MATERIALIZED VIEW v AS SELECT max(v) FROM s");
    server.restart(2);
    assert_eq!(server.connect().row("SELECT * FROM v"), "500");
}

#[test]
fn a_read_of_a_view_that_is_behind_waits_unless_it_may_be_stale() {
    let server = Server::start();
    let (mut strict, mut lenient) = (server.connect(), server.connect());
    strict.run(&format!("CREATE STREAM s (v int); CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s WHERE {SLOW}"));
    lenient.run("SET weir.max_staleness = '1 h'");
    let (mut rows, mut was_stale, mut was_cancelled) = (0, false, false);
    eventually("one read is stale, and one that waits is cancelled", || {
        strict.run("INSERT INTO s SELECT * FROM generate_series(1, 500)");
        let (before, after) = (rows.to_string(), (rows + 500).to_string());
        rows += 500;
        strict.send_query("SELECT * FROM v");
        let seen = lenient.row("SELECT * FROM v");
        assert!(seen == before || seen == after, "{seen} is not a whole number of commits");
        was_stale |= seen == before;
        strict.cancel();
        was_cancelled |= strict.reply().code() == "57014";
        assert_eq!(strict.row("SELECT * FROM v"), after);
        was_stale && was_cancelled
    });
}

#[test]
fn a_subscriber_that_stops_reading_holds_nobody_up_and_then_reads_on_or_fails() {
    let server = Server::start();
    let mut writer = server.connect();
    writer.run(
        "CREATE TABLE t (v int); INSERT INTO t VALUES (0);
         CREATE MATERIALIZED VIEW kept AS SELECT v, repeat('x', 500000) AS filler FROM t;
         CREATE MATERIALIZED VIEW brief WITH (history = '3 MB') AS SELECT * FROM kept",
    );
    let [mut patient, mut doomed] = ["kept", "brief"].map(|view| {
        let mut subscriber = server.connect();
        subscriber.send_query(&format!("SUBSCRIBE {view}"));
        subscriber.reply_until("D");
        subscriber
    });
    let mut updates = 0;
    eventually("the sockets are full, and one history has moved on", || {
        writer.run("UPDATE t SET v = v + 1; CHECKPOINT");
        updates += 1;
        writer.rows("SELECT status FROM weir.subscriptions ORDER BY id") == ["behind", "expired"]
    });

    let is_change = |(index, row): (usize, &Vec<Option<String>>)| {
        row[1..3] == [["-1", "1"][index % 2].to_owned(), index.div_ceil(2).to_string()].map(Some)
    };
    let rows: Vec<_> = (0..2 * updates).flat_map(|_| patient.reply_until("D").rows).collect();
    assert!(rows.len() == 2 * updates && rows.iter().enumerate().all(is_change));
    let reply = doomed.reply();
    assert!(reply.rows.iter().enumerate().all(is_change));
    assert_eq!(reply.code(), "72000");

    drop(patient);
    eventually("both have gone, with no further write", || writer.rows("SELECT id FROM weir.subscriptions").is_empty());
}

#[test]
fn a_subscription_ends_at_a_failed_row_and_resumes_once_it_has_gone() {
    let server = Server::start();
    let (mut writer, mut subscriber) = (server.connect(), server.connect());
    writer.run("CREATE TABLE t (n int); CREATE MATERIALIZED VIEW v AS SELECT 12 / n FROM t");
    subscriber.send_query("SUBSCRIBE v WITH (PROGRESS)");
    assert_eq!(subscriber.reply_until("D").lines(), ["1|0|NULL"]);
    writer.run("INSERT INTO t VALUES (4)");
    writer.run("INSERT INTO t VALUES (0), (6)");
    let reply = subscriber.reply();
    assert_eq!(reply.code(), "22012");
    assert_eq!(Vec::from_iter(reply.lines().into_iter().filter(|line| !line.ends_with("|0|NULL"))), ["2|1|3"]);
    writer.run("DELETE FROM t WHERE n = 0");
    assert_eq!(subscriber.rows("SUBSCRIBE v AFTER 2 UP TO 4"), ["3|1|2"]);
}
