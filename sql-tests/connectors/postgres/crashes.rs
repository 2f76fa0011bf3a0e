use parking_lot::Mutex;

use super::super::crash::kill_repeatedly;
use super::super::peer::kill_amid_inserts;
use super::Setup;
use crate::harness::Client;
use crate::workload::for_each_seed;

const COLUMNS: &str = "id int PRIMARY KEY, v bigint";

/// The first kills fall in the snapshots.
#[test]
fn tables_stay_whole_and_end_equal() {
    for_each_seed(6, |random, rounds| {
        let mut it =
            Setup::new(&format!("CREATE TABLE a ({COLUMNS}); CREATE TABLE b ({COLUMNS}); CREATE SEQUENCE ids"));
        it.there.run(
            "INSERT INTO a SELECT nextval('ids'), 0 FROM generate_series(1, 50000); INSERT INTO b SELECT * FROM a",
        );
        let [a, b] = ["a", "b"].map(|name| format!("CREATE TABLE {name} ({COLUMNS}) {}", it.with(name, "")));
        it.here.run(&format!("BEGIN; {a}; {b}; COMMIT"));
        let writer = Mutex::new(it.postgres.connect());
        let traffic = |_: &_| {
            writer.lock().run(
                "UPDATE a SET v = v + 3 WHERE id = 1; INSERT INTO a VALUES (nextval('ids'), -1);
                 INSERT INTO b VALUES (currval('ids'), -2)",
            );
            true
        };
        let verify = |client: &mut Client| {
            let whole = "SELECT coalesce(x + y, 0), n = m, n = 0 OR n >= 50000
                FROM (SELECT sum(v) x, count(*) n FROM a) a, (SELECT sum(v) y, count(*) m FROM b) b";
            assert_eq!(client.row(whole), "0|t|t");
        };
        kill_repeatedly(&mut it.server, (random, rounds), traffic, verify);
        it.here = it.server.connect();
        it.agree("SELECT count(*), sum(v), sum(id) FROM a");
        it.agree("SELECT count(*), sum(v), sum(id) FROM b");
        super::await_rows(&mut it.there, "SELECT count(*) FROM pg_replication_slots", &["1"]);
    });
}

#[test]
fn sinks_deliver_each_change_once() {
    for_each_seed(6, |random, rounds| {
        let mut it = Setup::new(&format!(
            "CREATE TABLE log (n int); CREATE TABLE sums ({COLUMNS}); CREATE TABLE whole ({COLUMNS})"
        ));
        it.here.run(
            "CREATE STREAM s (n int); CREATE MATERIALIZED VIEW v AS SELECT n % 7 AS id, sum(n) AS v FROM s GROUP BY 1",
        );
        for (name, from, options) in
            [("log", "s", ""), ("sums", "v", ", key = 'id'"), ("whole", "v", ", mode = 'complete'")]
        {
            it.here.run(&format!("CREATE SINK {name} FROM {from} {}", it.with(name, options)));
        }
        let verify = |client: &mut Client| {
            client.run("WAIT FOR log, sums, whole");
            for (theirs, ours) in [("log", "s"), ("sums", "v"), ("whole", "v")] {
                assert_eq!(
                    it.there.sorted(&format!("SELECT * FROM {theirs}")),
                    client.sorted(&format!("SELECT * FROM {ours}"))
                );
            }
        };
        kill_amid_inserts(&mut it.server, (random, rounds), verify);
    });
}
