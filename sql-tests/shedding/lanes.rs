//! Views with a target and views without run on two lanes, and have to look like one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::harness::{Server, eventually};

#[test]
fn one_select_reads_both_lanes_at_one_position_while_views_move() {
    let server = Server::with_workers(2);
    let (mut client, is_done) = (server.connect(), AtomicBool::new(false));
    client.run(
        "CREATE STREAM s (x int, note text);
         CREATE TABLE t (x int);
         CREATE MATERIALIZED VIEW base AS SELECT x, count(*) AS n FROM s GROUP BY x;
         CREATE MATERIALIZED VIEW quick AS SELECT sum(n) AS n FROM base;
         CREATE MATERIALIZED VIEW slow AS SELECT count(*) AS n FROM s WHERE md5(note) ~ '^[0-9a-f]+$';
         CREATE MATERIALIZED VIEW both_lanes AS SELECT quick.n - slow.n AS difference FROM quick, slow",
    );
    let start = client.row("INSERT INTO s VALUES (0, ''); INSERT INTO t VALUES (0); COMMIT; SELECT weir.position()");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut writer = server.connect();
            while !is_done.load(Relaxed) {
                let commit =
                    "INSERT INTO s SELECT n % 7, n::text FROM generate_series(1, 300) n; INSERT INTO t VALUES (1)";
                (0..4).for_each(|_| _ = writer.run(commit));
                writer.run("SELECT * FROM slow");
            }
        });
        let changes = [
            "ALTER MATERIALIZED VIEW quick SET (latency_target = '1 hour')",
            "CREATE OR REPLACE MATERIALIZED VIEW base AS SELECT x + 1 AS x, count(*) AS n FROM s GROUP BY 1",
            "ALTER MATERIALIZED VIEW quick RESET (latency_target)",
            "CREATE MATERIALIZED VIEW extra WITH (latency_target = '1 hour') AS SELECT * FROM both_lanes",
            "DROP MATERIALIZED VIEW extra",
        ];
        let mut disagreements = Vec::new();
        for change in changes.iter().cycle().take(15) {
            disagreements.extend(client.query(change).error.map(|error| format!("{change}: {}", error.message)));
            for staleness in ["0", "1 s", "0"] {
                let streams = "quick.n = slow.n AND slow.n = (SELECT count(*) FROM s)";
                for test in [streams, "quick.n = slow.n AND quick.n = 300 * (SELECT sum(x) FROM t) + 1"] {
                    let reply = client
                        .query(&format!("SET weir.max_staleness = '{staleness}'; SELECT {test} FROM quick, slow"));
                    disagreements.extend((reply.lines() != ["t"]).then(|| format!("after {change}: {test}")));
                }
            }
        }
        is_done.store(true, Relaxed);
        assert_eq!(disagreements, [""; 0]);
    });
    let end = client.row("SELECT weir.position()");
    assert_eq!(client.rows(&format!("SUBSCRIBE both_lanes AFTER {start} UP TO {end}")), [""; 0]);
}

#[test]
fn a_missed_target_is_shown_and_logged_with_its_bottleneck() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM s (note text);
         CREATE MATERIALIZED VIEW v WITH (latency_target = '1 ms') AS
         SELECT count(*) FROM s WHERE regexp_replace(repeat(note, 50), '(a|b)+c', '') <> ''",
    );
    eventually("the alarm names the operator", || {
        client.run("INSERT INTO s SELECT md5(n::text) FROM generate_series(1, 2000) n");
        let status = client.row("SELECT status FROM weir.views");
        status.starts_with("missing its target")
            && status.contains("(map) of v")
            && server.log().contains("view v is missing")
    });
    assert_eq!(client.row("SELECT rows_shed FROM weir.views"), "0");
}
