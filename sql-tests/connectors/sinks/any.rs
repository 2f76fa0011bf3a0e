//! What the coordinator does for every sink, seen through files.

use super::{Setup, files_under};
use crate::harness::eventually;

const TABLE: &str = "CREATE TABLE t (k int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 10)";
const STREAM: &str = "CREATE STREAM s (k int, v int)";

#[test]
fn each_mode_starts_from_the_contents_and_goes_on_after_a_crash() {
    let mut it = Setup::new(TABLE);
    it.sink("diffs", "FROM t", "");
    it.sink("keyed", "FROM t", ", key = 'k'");
    it.sink("later", "FROM t", ", snapshot = false");
    it.sink("whole", "FROM t", ", mode = 'complete'");
    it.sink("summed", "AS SELECT count(*), sum(v) FROM t", "");
    it.sink("whole_sum", "AS SELECT sum(v) FROM t", ", mode = 'complete'");
    it.run(&["UPDATE t SET v = 11", "INSERT INTO t VALUES (2, 20)"]);
    it.restart();
    it.run(&["CHECKPOINT", "DELETE FROM t WHERE k = 1"]);
    it.restart();
    assert_eq!(it.lines("diffs"), ["1,1,10", "-1,1,10", "1,1,11", "1,2,20", "-1,1,11"]);
    assert_eq!(it.lines("keyed"), ["1,1,10", "1,1,11", "1,2,20", "-1,1,11"]);
    assert_eq!(it.lines("later"), ["-1,1,10", "1,1,11", "1,2,20", "-1,1,11"]);
    assert_eq!(it.lines("whole"), ["2,20"]);
    assert_eq!(it.lines("summed"), ["1,1,10", "-1,1,10", "1,1,11", "-1,1,11", "1,2,31", "-1,2,31", "1,1,20"]);
    assert_eq!(it.lines("whole_sum"), ["20"]);
    it.run(&["TRUNCATE t"]);
    assert_eq!(it.lines("whole"), [""; 0]);
    assert_eq!(it.client.rows("SELECT DISTINCT status FROM weir.sinks"), ["running"]);
}

#[test]
fn rows_that_only_grow_are_appended_each_once() {
    let mut it = Setup::new(
        "CREATE STREAM s (ts timestamp, v int, WATERMARK FOR ts AS ts); INSERT INTO s VALUES ('2026-01-01 10:00', 1)",
    );
    it.run(&["INSERT INTO s VALUES ('2026-01-01 10:00', 1), ('2026-01-01 10:01', 5)"]);
    it.sink("plain", "AS SELECT v FROM s", "");
    it.sink("fresh", "AS SELECT v FROM s", ", snapshot = false");
    let windows = "SELECT window_end::time, sum(v) FROM TUMBLE(s, ts, INTERVAL '1 minute') GROUP BY window_end";
    it.sink("closed", &format!("AS {windows} EMIT ON WINDOW CLOSE"), "");
    it.run(&["INSERT INTO s VALUES ('2026-01-01 10:02', 7)"]);
    it.restart();
    assert_eq!(it.sorted("plain"), ["1", "1", "5", "7"]);
    assert_eq!(it.lines("fresh"), ["7"]);
    assert_eq!(it.lines("closed"), ["10:01:00,2", "10:02:00,5"]);
}

#[test]
fn a_commit_that_swaps_the_rows_of_two_keys_ends_right() {
    let mut it =
        Setup::new("CREATE TABLE t (name text PRIMARY KEY, score int); INSERT INTO t VALUES ('a', 2), ('b', 1)");
    let ranked = "SELECT row_number() OVER (ORDER BY score DESC) AS rank, name FROM t";
    it.sink("ranks", &format!("AS SELECT * FROM ({ranked}) r WHERE rank <= 2"), ", key = 'rank'");
    assert_eq!(it.sorted("ranks"), ["1,1,a", "1,2,b"]);
    it.run(&["UPDATE t SET score = 3 - score"]);
    let mut swap = it.lines("ranks").split_off(2);
    swap.sort();
    assert_eq!(swap, ["1,1,b", "1,2,a"]);
}

#[test]
fn a_key_that_rows_share_has_a_row_while_any_of_them_is_left() {
    let mut it = Setup::new("CREATE TABLE t (k int, v int); INSERT INTO t VALUES (1, 10), (1, 20)");
    let notices = it.client.run(&Setup::statement("shared", "FROM t", ", key = 'k'")).notices;
    assert!(notices.iter().any(|it| it.message == "the key of the sink is not known to be unique"), "{notices:?}");
    it.run(&["INSERT INTO t VALUES (1, 30)", "DELETE FROM t WHERE v < 30", "DELETE FROM t"]);
    assert_eq!(it.lines("shared"), ["1,1,10", "1,1,30", "-1,1,30"]);
}

#[test]
fn a_large_commit_by_key_deletes_only_the_keys_that_are_gone() {
    let mut it = Setup::new("CREATE TABLE t (k int PRIMARY KEY, v int)");
    it.run(&["INSERT INTO t SELECT n, 0 FROM generate_series(1, 30000) n"]);
    it.sink("keyed", "AS SELECT k, v FROM t", ", key = 'k', snapshot = false");
    it.run(&["BEGIN; UPDATE t SET v = 1; DELETE FROM t WHERE k = 7; COMMIT"]);
    let (deleted, set): (Vec<_>, Vec<_>) = it.lines("keyed").into_iter().partition(|line| line.starts_with('-'));
    assert_eq!((deleted, set.len()), (vec!["-1,7,0".to_owned()], 29999));
}

#[test]
fn nothing_happens_before_commit() {
    let mut it = Setup::new(TABLE);
    it.run(&["BEGIN", &Setup::statement("undone", "FROM t", ""), "CHECKPOINT", "ROLLBACK"]);
    it.run(&["BEGIN", &Setup::statement("made", "FROM t", ", snapshot = false"), "INSERT INTO t VALUES (2, 20)"]);
    assert_eq!(std::fs::read_dir(it.directory("")).unwrap().count(), 0);
    it.run(&["COMMIT", "BEGIN", "DROP SINK made", "ROLLBACK", "INSERT INTO t VALUES (3, 30)"]);
    assert_eq!(it.lines("made"), ["1,2,20", "1,3,30"]);
    it.run(&["DROP SINK made", "INSERT INTO t VALUES (4, 40)", "CHECKPOINT"]);
    assert_eq!(it.written("made").len(), 2);
}

#[test]
fn the_first_commit_of_a_server_can_make_a_sink() {
    let sink = Setup::statement("counted", "AS SELECT count(*) FROM s", "");
    let mut it = Setup::new(&format!("BEGIN; {STREAM}; {sink}; INSERT INTO s VALUES (1, 1); COMMIT"));
    it.restart();
    assert_eq!(it.lines("counted"), ["1,0", "-1,0", "1,1"]);
}

#[test]
fn a_sink_pauses_while_there_are_failed_rows() {
    let mut it = Setup::new(&format!("{TABLE}; CREATE MATERIALIZED VIEW v AS SELECT k, 100 / v AS ratio FROM t"));
    it.sink("of_view", "FROM v", "");
    it.sink("of_query", "AS SELECT k, 100 / v FROM t", "");
    it.run(&["INSERT INTO t VALUES (2, 0)", "INSERT INTO t VALUES (3, 50)", "CHECKPOINT"]);
    it.restart();
    for sink in ["of_view", "of_query"] {
        assert!(it.await_status(sink, "paused").starts_with("division by zero"));
        assert_eq!(it.client.error(&format!("WAIT FOR {sink}")).code, "22012");
        assert_eq!(it.written(sink), ["1,1,10"]);
    }
    it.run(&["ALTER SINK of_query SET (on_error = 'skip')"]);
    assert_eq!(it.lines("of_query"), ["1,1,10", "1,3,2"]);
    it.run(&["UPDATE t SET v = 1 WHERE k = 2"]);
    assert_eq!(it.lines("of_view"), ["1,1,10", "1,3,2", "1,2,100"]);
}

#[test]
fn an_appending_sink_waits_for_the_repair() {
    let mut it = Setup::new(
        "CREATE STREAM s (ts timestamp, WATERMARK FOR ts AS ts);
         CREATE MATERIALIZED VIEW v WITH (latency_target = '1 hour', shed = 'tuples') AS
         SELECT window_end::time, count(*) FROM TUMBLE(s, ts, INTERVAL '1 minute') GROUP BY window_end EMIT ON WINDOW CLOSE",
    );
    it.sink("early", "FROM v", "");
    it.run(&[
        "ALTER MATERIALIZED VIEW v SET (drill = 10)",
        "INSERT INTO s SELECT '2026-01-01 10:00' FROM generate_series(1, 5000)",
        "ALTER STREAM s ADVANCE WATERMARK TO '2026-01-01 10:05'",
    ]);
    assert_eq!(it.client.row("SELECT _exact FROM v"), "f");
    it.sink("late", "FROM v", ", mode = 'append'");
    it.run(&["CHECKPOINT"]);
    for sink in ["early", "late"] {
        it.await_status(sink, "awaiting repair");
        assert_eq!(it.written(sink), [""; 0]);
    }
    it.run(&["ALTER MATERIALIZED VIEW v RESET (drill)", "ALTER MATERIALIZED VIEW v REPAIR"]);
    assert_eq!([it.lines("early"), it.lines("late")], [["10:01:00,5000,t"]; 2]);
}

#[test]
fn a_sink_follows_its_view_through_a_replacement_and_keeps_its_own_columns() {
    let view = |total| format!("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT k, {total} AS n FROM t GROUP BY k");
    let mut it = Setup::new(&format!("{TABLE}; {}", view("sum(v)")));
    it.sink("keyed", "FROM v", ", key = 'k'");
    it.sink("doubled", "AS SELECT 2 * n FROM v", "");
    it.sink("rows", "FROM t", ", snapshot = false");
    it.run(&[&view("count(*)"), "ALTER TABLE t ADD COLUMN w int", "INSERT INTO t VALUES (2, 20, 200)"]);
    it.restart();
    assert_eq!(it.lines("keyed"), ["1,1,10", "1,1,1", "1,2,1"]);
    assert_eq!(it.lines("doubled"), ["1,20", "-1,20", "1,2", "1,2"]);
    assert_eq!(it.lines("rows"), ["1,2,20"]);

    it.run(&["CREATE VIEW plain AS SELECT k FROM t"]);
    it.sink("whole", "FROM plain", ", mode = 'complete'");
    it.run(&["CREATE OR REPLACE VIEW plain AS SELECT -k AS k FROM t"]);
    assert_eq!(it.sorted("whole"), ["-1", "-2"]);
}

#[test]
fn every_holds_changes_back() {
    let mut it = Setup::new(TABLE);
    it.sink("paced", "FROM t EMIT CHANGES EVERY INTERVAL '100 ms'", ", key = 'k'");
    it.sink("held", "FROM t EMIT CHANGES EVERY INTERVAL '10 years'", ", key = 'k'");
    it.run(&["UPDATE t SET v = 11", "UPDATE t SET v = 12", "UPDATE t SET v = 13"]);
    eventually("the last change is there", || it.lines("paced").last().is_some_and(|line| line == "1,1,13"));
    assert!(!it.lines("held").contains(&"1,1,12".to_owned()));
}

#[test]
fn history_is_held_for_a_sink_that_is_held_up_until_max_lag() {
    let mut it = Setup::new("CREATE STREAM s (n int) WITH (retention = '1 ms')");
    it.sink("patient", "FROM s", "");
    it.sink("strict", "FROM s", ", max_lag = '10 kB'");
    for sink in ["patient", "strict"] {
        std::fs::remove_dir(it.directory(sink)).unwrap();
        std::fs::write(it.directory(sink), "in the way").unwrap();
    }
    it.run(&["INSERT INTO s SELECT * FROM generate_series(1, 10000)"]);
    assert!(it.await_status("patient", "retrying").contains("patient"));
    let failure = "sink \"strict\" has stopped: it fell more than its max_lag of 10.0 kB behind";
    assert_eq!(it.await_status("strict", "failed"), failure);
    it.run(&["CHECKPOINT"]);
    it.restart();
    assert_eq!(it.client.error("WAIT FOR strict").message, failure);
    std::fs::remove_file(it.directory("patient")).unwrap();
    assert_eq!(it.lines("patient").len(), 10000);
    eventually("the rows have expired", || it.client.row("SELECT count(*) FROM s") == "0");
}

#[test]
fn a_sink_over_a_query_keeps_nothing_that_it_has_delivered() {
    let mut it = Setup::new(STREAM);
    let query = "SELECT k, repeat(v::text, 2000) AS wide FROM s";
    it.run(&[&format!("CREATE SINK nowhere AS {query} WITH (connector = 'blackhole')")]);
    for _ in 0..5 {
        it.run(&["INSERT INTO s SELECT n, n % 10 FROM generate_series(1, 1000) n", "WAIT FOR nowhere"]);
    }
    it.run(&["CHECKPOINT"]);
    assert_eq!(it.client.row("SELECT rows_out, lag_bytes FROM weir.sinks"), "5000|0");
    let segments = || files_under(&it.server.data().join("segments"));
    let bytes: u64 = segments().iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    assert!(bytes < 1_000_000, "{bytes} bytes are kept of 10 MB");
}

#[test]
fn waiting_for_a_source_waits_for_its_sinks() {
    let mut it = Setup::new(
        "CREATE SOURCE g (n bigint) WITH (connector = 'generator', rows = 50000, retention = '0', paused = true)",
    );
    it.sink("all_rows", "FROM g", "");
    it.run(&["ALTER STREAM g SET (paused = false)", "WAIT FOR g"]);
    assert_eq!(it.written("all_rows").len(), 50000);
}

#[test]
fn show_create_makes_a_sink_again() {
    let mut it = Setup::new(TABLE);
    it.sink("a", "AS SELECT k AS \"K\" FROM t EMIT CHANGES EVERY INTERVAL '1 second'", ", key = 'K', null = 'it''s'");
    it.sink("b", "AS SELECT * FROM t", "");
    it.run(&["CREATE SUBSCRIPTION c ON t WITH (snapshot = false)"]);
    for what in ["SINK a", "SINK b", "SUBSCRIPTION c"] {
        let shown = it.client.run(&format!("SHOW CREATE {what}")).rows[0][1].clone().unwrap();
        it.run(&[&format!("DROP {what}"), &shown]);
        assert_eq!(it.client.run(&format!("SHOW CREATE {what}")).rows[0][1], Some(shown));
    }
}

#[test]
fn without_a_snapshot_the_whole_result_is_first_written_when_it_changes() {
    let mut it = Setup::new(&TABLE.replace(");", ") WITH (history = '0');"));
    it.sink("rows", "FROM t", ", mode = 'complete', snapshot = false");
    it.sink("top", "AS SELECT max(v) FROM t", ", mode = 'complete', snapshot = false");
    it.run(&[STREAM, "INSERT INTO s VALUES (1, 1)", "CHECKPOINT"]);
    it.restart();
    it.run(&["WAIT FOR rows, top"]);
    assert!(files_under(&it.server.data().join("files")).is_empty());
    it.run(&["INSERT INTO t VALUES (2, 5)"]);
    assert_eq!(it.sorted("rows"), ["1,10", "2,5"]);
    assert!(it.lines("top").is_empty());
    it.run(&["INSERT INTO t VALUES (3, 30)"]);
    assert_eq!(it.lines("top"), ["30"]);
}

#[test]
fn a_sink_of_whole_results_fails_only_at_a_max_lag_that_it_was_given() {
    let mut it = Setup::new(TABLE);
    it.sink("patient", "FROM t", ", mode = 'complete'");
    it.sink("strict", "AS SELECT -k FROM t", ", mode = 'complete', max_lag = '10 kB'");
    it.sink("altered", "FROM t", ", mode = 'complete'");
    it.run(&["ALTER SINK altered SET (max_lag = '10 kB')", "WAIT FOR patient, strict, altered"]);
    for sink in ["patient", "strict", "altered"] {
        std::fs::remove_dir_all(it.directory(sink)).unwrap();
        std::fs::write(it.directory(sink), "in the way").unwrap();
    }
    it.run(&["INSERT INTO t SELECT n, n FROM generate_series(2, 10000) n"]);
    for sink in ["strict", "altered"] {
        assert!(it.await_status(sink, "failed").contains("max_lag"));
    }
    std::fs::remove_file(it.directory("patient")).unwrap();
    assert_eq!(it.lines("patient").len(), 10000);
}
