//! DELETE from a stream: what is left on the disk, and what those see who follow it. See also `views.slt`, and the tests
//! of this name in `random` and `faults`.

mod expired;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::connectors::sinks::lines_in;
use crate::formats::read_files;
use crate::harness::{Client, Server, eventually};

const SECRET: &str = "a name that has to be forgotten";

fn files_with(server: &Server, text: &str) -> Vec<PathBuf> {
    let files = read_files(&server.data()).into_iter().filter(|(path, _)| !path.starts_with("files"));
    files.filter(|(_, bytes)| memchr::memmem::find(bytes, text.as_bytes()).is_some()).map(|(path, _)| path).collect()
}

/// Has the purges of `s` come due, and waits for them.
fn purge(client: &mut Client) {
    client.run("ALTER STREAM s SET (erase_within = '0')");
    eventually("the purge is done", || {
        client.run("CHECKPOINT");
        client.row("SELECT purge_due IS NULL FROM weir.streams WHERE name = 's'") == "t"
    });
}

/// The `_diff` and the columns of each change after a position.
fn changes(client: &mut Client, relation: &str, after: &str) -> Vec<String> {
    let now = client.row("SELECT weir.position()");
    let lines = client.rows(&format!("SUBSCRIBE {relation} AFTER {after} UP TO {now}"));
    lines.iter().map(|line| line.split_once('|').unwrap().1.into()).collect()
}

#[test]
fn the_bytes_leave_every_file() {
    for crashes in [false, true] {
        let mut server = Server::start();
        let mut client = server.connect();
        client.run(
            "CREATE STREAM s (who text, n int, ts timestamp DEFAULT '2024-01-01', WATERMARK FOR ts AS ts);
             CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (0), (1), (2);
             CREATE MATERIALIZED VIEW bystander AS SELECT n, count(*) FROM t GROUP BY n;
             CREATE MATERIALIZED VIEW totals AS SELECT who, count(*) AS c FROM s GROUP BY who;
             CREATE INDEX ON totals (c, who);
             CREATE MATERIALIZED VIEW above AS SELECT max(who), count(DISTINCT who) FROM totals;
             CREATE MATERIALIZED VIEW filtered AS SELECT who FROM s WHERE n < 5;
             CREATE MATERIALIZED VIEW others AS SELECT who FROM s WHERE n = 1;
             CREATE MATERIALIZED VIEW joined AS SELECT who FROM s JOIN t USING (n);
             CREATE MATERIALIZED VIEW windowed WITH (latency_target = '1 hour', retention = '1 day') AS
                 SELECT window_start, min(who) FROM TUMBLE(s, ts, INTERVAL '1 minute') GROUP BY 1;
             CREATE MATERIALIZED VIEW failing AS SELECT who, 1 / n FROM s;
             CREATE MATERIALIZED VIEW dropped AS SELECT DISTINCT who FROM s;
             CREATE SINK stuck FROM totals WITH (connector = 'webhook', url = 'http://127.0.0.1:0/', snapshot = true, check = false);
             CREATE SINK flowing AS SELECT who, sum(n) FROM s GROUP BY who WITH (connector = 'blackhole');
             CREATE SUBSCRIPTION idle ON s",
        );
        let insert = format!("INSERT INTO s (who, n) VALUES ('{SECRET}', 0), ('somebody else, who stays', 1)");
        for step in ["CHECKPOINT", "CHECKPOINT", "DROP MATERIALIZED VIEW dropped"] {
            client.run(&insert);
            client.run(step);
        }
        client.run("CREATE TABLE excerpt (who text); INSERT INTO excerpt SELECT who FROM s WHERE n = 1");
        let bulk = format!("{SECRET}\t9\n{}\t9\n", "-".repeat(100_000)).repeat(50);
        assert_eq!(client.copy_in("COPY s (who, n) FROM STDIN", bulk.as_bytes()).error, None);
        assert!(files_with(&server, SECRET).len() > 3);

        let reply = client.run(&format!("DELETE FROM s WHERE who = '{SECRET}'"));
        assert_eq!(reply.tags, ["DELETE 53"]);
        let due = client.row("SELECT 'the deleted rows are purged from the disk at ' || purge_due FROM weir.streams");
        assert!(reply.notices.iter().any(|notice| notice.message == due), "{:?}", reply.notices);
        assert_eq!(client.row("SELECT purge_due > now() + INTERVAL '50 minutes' FROM weir.streams"), "t");
        if crashes {
            server.restart(3);
            server.connect().run("CHECKPOINT");
            server.restart(1);
            client = server.connect();
        }
        purge(&mut client);
        assert_eq!(files_with(&server, SECRET), Vec::<PathBuf>::new());
        assert_eq!(client.sorted("SELECT name, status = 'failed' FROM weir.sinks"), ["flowing|f", "stuck|t"]);
        server.restart(2);
        client = server.connect();
        assert_eq!(client.rows("TABLE joined"), ["somebody else, who stays"; 3]);
        assert_eq!(client.row("SELECT count(*) FROM failing, bystander"), "159");
    }
}

#[test]
fn followers_get_the_corrections_until_the_purge() {
    let server = Server::start();
    let (mut client, mut follower) = (server.connect(), server.connect());
    client.run(
        "CREATE STREAM s (k text, n int); CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM s;
         CREATE SUBSCRIPTION queue ON s; COMMIT; INSERT INTO s VALUES ('a', 1), ('b', 2)",
    );
    let before = client.row("SELECT weir.position()");
    follower.run("DECLARE live CURSOR FOR SUBSCRIBE total; FETCH 1 live");
    follower.run("DECLARE query CURSOR FOR SUBSCRIBE (SELECT max(n) FROM s); FETCH 1 query");
    client.run("DELETE FROM s WHERE k = 'b'");
    let fetched = [(); 2].map(|()| follower.row("FETCH 1 live").split_once('|').unwrap().1.to_owned());
    assert_eq!(fetched, ["-1|3", "1|1"]);
    assert_eq!(follower.error("FETCH 1 query").code, "40001");
    assert_eq!(changes(&mut client, "s", &before), ["-1|b|2"]);
    assert_eq!(changes(&mut client, "total", &before), ["-1|3", "1|1"]);
    for expected in [&["|1|a|1", "|1|b|2"][..], &["|-1|b|2"]] {
        let lines = client.sorted("SUBSCRIBE queue LIMIT 1");
        assert!(lines.len() == expected.len() && lines.iter().zip(expected).all(|(a, b)| a.ends_with(b)), "{lines:?}");
        client.run("ACK queue");
    }

    let after = client.row("SELECT weir.position()");
    purge(&mut client);
    client.run("INSERT INTO s VALUES ('c', 4)");
    assert_eq!(client.error(&format!("SUBSCRIBE total AFTER {before}")).code, "72000");
    assert_eq!(changes(&mut client, "total", &after), ["-1|1", "1|5"]);
    assert_eq!(changes(&mut client, "s", "0"), ["1|a|1", "1|c|4"]);
    assert!(client.row("SUBSCRIBE queue LIMIT 1").ends_with("|1|c|4"));
}

#[test]
fn sinks_take_back_what_they_can() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (k text, n int)");
    let sinks = [
        ("appended", "FROM s", ""),
        ("diffs", "FROM s", ", mode = 'update'"),
        ("summed", "AS SELECT sum(n) FROM s", ""),
        ("paced", "AS SELECT k FROM s EMIT CHANGES EVERY INTERVAL '10000 days'", ", mode = 'update'"),
    ];
    for (name, from, mode) in sinks {
        client.run(&format!(
            "CREATE SINK {name} {from} WITH (connector = 'file', path = '{name}', header = false{mode})"
        ));
    }
    client.run("INSERT INTO s VALUES ('a', 1), ('b', 2); COMMIT; WAIT FOR appended, diffs, summed");
    let notices = client.run("DELETE FROM s WHERE k = 'b'").notices;
    assert_eq!(
        Vec::from_iter(notices.iter().filter(|it| it.severity == "WARNING").map(|it| &*it.message)),
        ["sink \"appended\" cannot take back what it has written"]
    );
    client.run("INSERT INTO s VALUES ('c', 4); COMMIT; WAIT FOR appended, diffs, summed, paced");
    let written = |name| {
        let mut lines = lines_in(&server.data().join("files").join(name), "csv");
        lines.sort();
        lines.join(" ")
    };
    assert_eq!(written("appended"), "a,1 b,2 c,4");
    assert_eq!(written("diffs"), "-1,b,2 1,a,1 1,b,2 1,c,4");
    assert_eq!(written("summed"), "-1, -1,1 -1,3 1, 1,1 1,3 1,5");
    assert_eq!(written("paced"), "1,a");
}

#[test]
fn nothing_that_is_written_meanwhile_is_lost() {
    let mut server = Server::start();
    let mut client = server.connect();
    let views = [
        ("", "SELECT k, count(*), sum(n) FROM s GROUP BY k"),
        ("WITH (latency_target = '1 hour')", "SELECT count(*), max(n) FROM s JOIN t USING (k)"),
        ("WITH (retention = '1 day')", "SELECT k, n FROM s WHERE n % 2 = 0"),
    ];
    client.run("CREATE STREAM s (k int, n int); CREATE TABLE t (k int); INSERT INTO t VALUES (1), (2)");
    for ((options, query), n) in views.iter().zip(0..) {
        client.run(&format!("CREATE MATERIALIZED VIEW v{n} {options} AS {query}"));
    }
    let (stop, mut deleted) = (AtomicBool::new(false), 0);
    let written = std::thread::scope(|scope| {
        let (mut writer, stop) = (server.connect(), &stop);
        let write = move |n: usize| {
            writer.run(&format!("INSERT INTO s VALUES (1, {n}), (2, {n}); UPDATE t SET k = 3 - k WHERE {n} % 5 = 0"))
        };
        let writer = scope.spawn(move || (0..).take_while(|_| !stop.load(Relaxed)).map(write).fold(0, |n, _| n + 1));
        let mut erasures = 0;
        while erasures < 5 && !writer.is_finished() {
            let reply = client.query("DELETE FROM s WHERE k = 2 RETURNING n");
            stop.fetch_or(reply.error.is_some(), Relaxed);
            assert_eq!(reply.error, None);
            (erasures, deleted) = (erasures + usize::from(!reply.rows.is_empty()), deleted + reply.rows.len());
        }
        stop.store(true, Relaxed);
        writer.join().unwrap()
    });
    for _ in 0..2 {
        assert_eq!(
            client.row("SELECT count(*) FILTER (WHERE k = 1), count(*) FROM s"),
            format!("{written}|{}", 2 * written - deleted)
        );
        for ((_, query), n) in views.iter().zip(0..) {
            assert_eq!(client.sorted(&format!("TABLE v{n}")), client.sorted(query), "{query}");
        }
        server.restart(3);
        client = server.connect();
    }
}
