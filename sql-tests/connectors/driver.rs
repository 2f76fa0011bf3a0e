//! What the coordinator does for any source.

use futures::executor::block_on;
use weir::connectors::{Failure, Piece, Position};
use weir::error::Error;

use super::puppet::{Run, Theatre};
use crate::harness::{Client, eventually};

fn timed(name: &str, options: &str) -> String {
    format!("CREATE STREAM {name} (ts timestamp, WATERMARK FOR ts AS ts) WITH (connector = 'puppet'{options});")
}

fn counted(options: &str, size: &str) -> String {
    timed("s", options)
        + &format!(
            "CREATE MATERIALIZED VIEW v AS SELECT window_start::time AS start, count(*) FROM TUMBLE(s, ts, INTERVAL '1 {size}')
             GROUP BY window_start EMIT ON WINDOW CLOSE"
        )
}

fn at(run: &Run, partition: &str, time: &str, backlog: u64) -> Piece {
    run.piece(partition, &format!("2024-01-01 {time}")).with_backlog(backlog)
}

#[test]
fn empty_partitions_hold_no_window_open() {
    let mut theatre = Theatre::open();
    let run = theatre.start(&counted("", "minute"));
    ["0", "1", "2"].into_iter().for_each(|partition| run.send(Piece::new(partition)));
    ["10:00:10", "10:01:10", "10:02:10"].into_iter().for_each(|time| run.commit(at(&run, "1", time, 0)));
    assert_eq!(theatre.client.sorted("SELECT * FROM v"), ["10:00:00|1", "10:01:00|1"]);
}

#[test]
fn a_partition_with_a_backlog_holds_the_watermark_through_a_crash_and_other_writes() {
    let mut theatre = Theatre::open();
    let run = theatre.start(&counted("", "hour"));
    run.send(Piece::new("1").with_backlog(2));
    run.commit(at(&run, "0", "10:00", 1));
    assert_eq!(run.feed.furthest_behind().as_deref(), Some("0"));
    run.commit(at(&run, "0", "11:00", 0));

    let mut theatre = theatre.reopen(None);
    theatre.client.run("INSERT INTO s VALUES ('2024-01-01 11:30')");
    let run = theatre.next_run();
    assert_eq!(format!("{:?}", run.feed.positions()), r#"{"0": "2024-01-01 11:00", "start": "here"}"#);
    run.commit(at(&run, "1", "10:01", 1));
    assert!(theatre.client.rows("SELECT * FROM v").is_empty());
    run.commit(at(&run, "1", "11:01", 0));
    run.commit(Piece { position: Position::Forgotten, ..Piece::new("0") });
    assert_eq!(theatre.client.rows("SELECT * FROM v"), ["10:00:00|2"]);
    let shown = theatre.client.row("SELECT status, rows_late, offsets FROM weir.sources");
    assert_eq!(shown, r#"running|0|{"1":"2024-01-01 11:01","start":"here"}"#);
}

#[test]
fn wait_for_names_the_delay_that_would_have_kept_late_rows() {
    let mut theatre = Theatre::open();
    let run = theatre.start(&counted("", "minute"));
    ["10:00:10", "10:02", "10:00:30", "10:01:50"].into_iter().for_each(|time| run.commit(at(&run, "0", time, 0)));
    run.end(Ok(()));
    let late = "2 rows were late, which a watermark delay of 00:01:30 would have prevented";
    assert_eq!(theatre.client.run("WAIT FOR s").notices[0].message, format!("source \"s\": {late}"));
    assert_eq!(theatre.client.row("SELECT status FROM weir.sources"), format!("finished: {late}"));
    assert_eq!(theatre.client.sorted("SELECT * FROM v"), ["10:00:00|1", "10:02:00|1"]);
}

#[test]
fn sources_that_meet_in_a_view_are_read_in_step() {
    let mut theatre = Theatre::open();
    let view = "CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM a JOIN b USING (ts)";
    let mut runs = [theatre.start(&(timed("a", "") + &timed("b", "") + view)), theatre.next_run()];
    runs.sort_by_key(|run| run.feed.members()[0].context.id);
    let [a, b] = runs;
    b.commit(at(&b, "0", "10:00", 2));
    a.commit(at(&a, "0", "11:00", 1));
    a.send(at(&a, "0", "12:00", 0));
    b.commit(at(&b, "0", "10:30", 1));
    assert_eq!(theatre.client.row("SELECT count(*) FROM a"), "1");
    b.commit(at(&b, "0", "11:30", 1));
    a.flush();
    assert_eq!(theatre.client.row("SELECT count(*) FROM a"), "2");
    // One that has no backlog holds nobody back.
    ["13:00", "14:00"].into_iter().for_each(|time| b.commit(at(&b, "0", time, 1)));
}

#[test]
fn only_a_source_that_is_connected_and_drained_is_idle() {
    let mut theatre = Theatre::open();
    let run = theatre.start(&counted(", idle_timeout = '1 ms'", "second"));
    // Two advances of another stream show that the idle ones have been looked at.
    theatre.client.run("CREATE STREAM pacer (ts timestamp, WATERMARK FOR ts AS ts) WITH (idle_timeout = '1 ms'); INSERT INTO pacer VALUES ('2024-01-01')");
    let watermark =
        |client: &mut Client, name| client.row(&format!("SELECT watermark FROM weir.streams WHERE name = '{name}'"));
    let stands_still = |client: &mut Client| {
        for _ in 0..3 {
            let before = watermark(client, "pacer");
            eventually("time passes", || watermark(client, "pacer") != before);
        }
        assert_eq!(watermark(client, "s"), "2024-01-01 10:00:00.9+00");
    };
    run.commit(at(&run, "0", "10:00:00.9", 1));
    stands_still(&mut theatre.client);
    block_on(run.feed.trouble(Error::internal("no broker"))).unwrap();
    run.commit(Piece::new("0"));
    stands_still(&mut theatre.client);
    block_on(run.feed.connected()).unwrap();
    eventually("the window closes", || theatre.client.rows("SELECT * FROM v") == ["10:00:00|1"]);
}

#[test]
fn an_outage_is_retried_and_a_gap_stops_the_source_with_no_secret_shown() {
    let mut theatre = Theatre::open();
    assert_eq!(theatre.client.error(&timed("s", ", password = 'hunter2'")).message, "******** is wrong");
    let run = theatre.start(&timed("s", ", password = 'sesame'"));
    run.send(at(&run, "0", "10:00", 0));
    run.end(Err(Error::internal("sesame is refused").into()));
    theatre.wait_for_status("retrying|internal error: ******** is refused");

    let run = theatre.next_run();
    assert_eq!(run.feed.positions()["0"], "2024-01-01 10:00");
    run.send(Piece { continues: true, ..at(&run, "0", "11:00", 0) });
    run.end(Err(Failure::Stop(Error::internal("a gap"))));
    assert_eq!(theatre.client.error("WAIT FOR s").message, "source \"s\" has stopped: internal error: a gap");
    theatre.wait_for_status("failed|internal error: a gap");
    assert_eq!(theatre.client.row("SELECT count(*) FROM s"), "1");

    let run = theatre.start("ALTER STREAM s SET (password = 'another')");
    run.send(Piece::new("0").with_work(0, |_| panic!("a bug in the connector")));
    theatre.wait_for_status("failed|internal error");
    assert!(theatre.client.row("SHOW CREATE STREAM s").ends_with("WITH (connector = 'puppet', password = '********')"));
    let warning = "\"s\" is dropped, but its connector could not clean up: internal error: ******** has expired";
    assert_eq!(theatre.client.run("DROP STREAM s").notices[0].message, warning);
}

#[test]
fn nothing_commits_once_a_pause_has() {
    let mut theatre = Theatre::open();
    let run = theatre.start("CREATE STREAM s (v int) WITH (connector = 'puppet')");
    let reader =
        std::thread::spawn(move || (1..).find(|v| run.feed.blocking_send(run.piece("0", &v.to_string())).is_err()));
    eventually("rows come", || theatre.client.row("SELECT count(*) > 100 FROM s") == "t");
    theatre.client.run("ALTER STREAM s SET (paused = true)");
    let count = theatre.client.row("SELECT count(*) FROM s");
    reader.join().unwrap();
    assert_eq!(theatre.start("ALTER STREAM s SET (paused = false)").feed.positions()["0"], count);
    assert_eq!(theatre.client.row("SELECT count(*), max(v) FROM s"), format!("{count}|{count}"));
}

#[test]
fn recovery_reads_ranges_again_or_fails_their_views() {
    for (rewritten, outcome) in [(None, "6|x"), (Some(("2,x;3,x", "2,x;4,x")), "could not read file (2,x;3,x) again")] {
        let mut theatre = Theatre::open();
        theatre.client.run(
            "CREATE STREAM s (v int, k text) WITH (connector = 'puppet', retention = '0', paused = true);
             CREATE MATERIALIZED VIEW total AS SELECT sum(v) FROM s",
        );
        let run = theatre.start("ALTER STREAM s SET (paused = false)");
        run.commit(Piece::new("file").at(1).with_work(0, |used| Ok((assert_eq!(used, [true, false]), Vec::new()).1)));
        run.commit(run.piece("file", "1,y"));
        let run = theatre.start("CREATE MATERIALIZED VIEW latest AS SELECT max(k) FROM s");
        run.commit(run.piece("file", "2,x;3,x"));

        let mut theatre = theatre.reopen(rewritten);
        let reply = theatre.client.query("SELECT * FROM total, latest");
        let said = reply.error.as_ref().map_or_else(|| reply.lines().concat(), ToString::to_string);
        assert!(said.contains(outcome), "{said}");
        assert_eq!(theatre.next_run().feed.positions()["file"], "2,x;3,x");
    }
}

#[test]
fn a_view_that_is_made_under_traffic_gets_whole_rows_and_misses_none_from_then_on() {
    let server = crate::harness::Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (id bigint, a int, b int, c int) WITH (connector = 'generator', rate = 100000, retention = '0')");
    for column in ["a", "b", "c"] {
        client.run(&format!(
            "CREATE MATERIALIZED VIEW of_{column} AS SELECT count(*) AS n, count({column}) AS known, max(id) - min(id) + 1 AS span FROM s"
        ));
    }
    eventually("rows come", || client.row("SELECT n > 0 FROM of_c") == "t");
    for column in ["a", "b", "c"] {
        assert_eq!(client.row(&format!("SELECT n = known, n = span FROM of_{column}")), "t|t");
    }
}

#[test]
fn max_rate_caps_the_rows_that_have_come_by_any_time() {
    let server = crate::harness::Server::start();
    let mut client = server.connect();
    let before = client.row("SELECT now()");
    client.run("CREATE STREAM s (id bigint) WITH (connector = 'generator', rows = 500, max_rate = 1000); WAIT FOR s");
    // The first piece, of 50 rows, is not waited for.
    let early = format!(
        "SELECT count(*), count(*) FILTER (WHERE id > 50 + 1000 * extract(epoch FROM _time - '{before}')) FROM s"
    );
    assert_eq!(client.row(&early), "500|0");
}
