use std::time::Duration;

use super::super::peer::{assert_has, await_rows, await_status};
use super::Setup;
use crate::harness::Client;

const COLUMNS: &str = "id int PRIMARY KEY, v numeric(8,2)";

#[test]
fn a_change_that_cannot_be_followed_stops_only_its_table() {
    let cases = [
        ("ALTER TABLE $ DROP v", "column \"v\" of table public.$ does not exist"),
        ("ALTER TABLE $ ALTER v TYPE numeric(8,1); UPDATE $ SET v = 2", "has changed"),
        ("ALTER TABLE $ DROP v, ADD v numeric(8,2); UPDATE $ SET v = 2", "has changed"),
        ("ALTER TABLE $ DROP CONSTRAINT $_pkey, ADD PRIMARY KEY (v); UPDATE $ SET id = 2", "replica identity"),
        ("DROP TABLE $", "table $ does not exist"),
        ("INSERT INTO $ VALUES (2, 2), (3, 'NaN')", "NaN"),
        ("ALTER PUBLICATION @ DROP TABLE $; UPDATE $ SET v = 2", "left the publication"),
    ];
    let mut it = Setup::new(&format!("CREATE TABLE sound ({COLUMNS})"));
    it.mirror("sound", COLUMNS);
    for index in 0..cases.len() {
        it.there.run(&format!("CREATE TABLE t{index} ({COLUMNS}); INSERT INTO t{index} VALUES (1, 1)"));
        it.mirror(&format!("t{index}"), COLUMNS);
    }
    for (index, (statements, reason)) in cases.into_iter().enumerate() {
        let table = format!("t{index}");
        it.agree(&format!("SELECT * FROM {table}"));
        let publication = it.there.row("SELECT pubname FROM pg_publication");
        it.there.run(&statements.replace('$', &table).replace('@', &publication));
        assert_has(await_status(&mut it.here, &table, "failed"), &reason.replace('$', &table));
        it.there.run(&format!("INSERT INTO sound VALUES ({index}, 0)"));
        it.agree("SELECT * FROM sound");
    }
    it.here.run(&format!("CREATE TABLE late ({COLUMNS}) {}", it.with("t5", "")));
    assert_has(await_status(&mut it.here, "late", "failed"), "NaN");
    it.restart();
    it.there.run("DELETE FROM sound WHERE id > 2");
    it.agree("SELECT * FROM sound");
    for table in (0..cases.len()).map(|index| format!("t{index}")) {
        await_status(&mut it.here, &table, "failed");
        assert_eq!(it.here.rows(&format!("SELECT * FROM {table}")), ["1|1.00"]);
    }
    assert_eq!(it.here.row("SELECT count(*) FROM late"), "0");
}

#[test]
fn a_commit_that_waits_for_a_standby_is_judged_by_what_it_leaves() {
    fn wait_for(there: &mut Client, standby: &str) {
        there.run(&format!("ALTER SYSTEM SET synchronous_standby_names = '{standby}'"));
        there.run("SELECT pg_reload_conf()");
        await_rows(there, "SHOW synchronous_standby_names", &[standby]);
    }
    let mut it = Setup::new(&format!("CREATE TABLE t ({COLUMNS})"));
    it.mirror("t", COLUMNS);
    await_status(&mut it.here, "t", "running");
    wait_for(&mut it.there, "*");
    await_rows(&mut it.there, "SELECT sync_state FROM pg_stat_replication", &["sync"]);
    it.there.run("TRUNCATE t; INSERT INTO t VALUES (1, 1)");
    it.agree("SELECT * FROM t");

    wait_for(&mut it.there, "absent");
    await_rows(&mut it.there, "SELECT sync_state FROM pg_stat_replication", &["async"]);
    let mut writer = it.postgres.connect();
    let writer = std::thread::spawn(move || {
        writer.run("ALTER TABLE t DROP v, ADD v numeric(8,2); UPDATE t SET v = 2");
    });
    let is_sent = "SELECT sent_lsn >= pg_current_wal_flush_lsn() FROM pg_stat_replication, pg_stat_activity AS a
        WHERE a.wait_event = 'SyncRep'";
    await_rows(&mut it.there, is_sent, &["t"]);
    std::thread::sleep(Duration::from_millis(300));
    wait_for(&mut it.there, "");
    writer.join().unwrap();
    assert_has(await_status(&mut it.here, "t", "failed"), "has changed");
    assert_eq!(it.here.rows("SELECT * FROM t"), ["1|1.00"]);
}

#[test]
fn a_slot_that_is_lost_or_moved_stops_the_table() {
    const OUTRUN: &str =
        "SELECT pg_switch_wal(); CHECKPOINT; SELECT pg_switch_wal(); CHECKPOINT; SELECT pg_switch_wal(); CHECKPOINT";
    let mut it = Setup::new(&format!("CREATE TABLE t ({COLUMNS})"));
    it.there.run("ALTER SYSTEM SET max_slot_wal_keep_size = '16MB'");
    it.there.run("SELECT pg_reload_conf()");
    for (harm, reason) in [
        ("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots", "is gone"),
        (
            "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots",
            "has moved on",
        ),
        (OUTRUN, "is gone or invalid"),
    ] {
        it.there.run("TRUNCATE t; INSERT INTO t VALUES (1, 1)");
        it.mirror("t", COLUMNS);
        it.agree("SELECT * FROM t");
        it.server.kill();
        await_rows(&mut it.there, "SELECT active FROM pg_replication_slots", &["f"]);
        it.there.run("INSERT INTO t VALUES (2, 2)");
        harm.split(';').for_each(|statement| _ = it.there.run(statement));
        it.restart();
        assert_has(await_status(&mut it.here, "t", "failed"), reason);
        it.here.run(&format!("CREATE TABLE again ({COLUMNS}) {}", it.with("t", "")));
        await_rows(&mut it.here, "SELECT id FROM again", &["1", "2"]);
        it.restart();
        await_status(&mut it.here, "t", "failed");
        assert_eq!(it.here.rows("SELECT id FROM t"), ["1"]);
        it.here.run("DROP TABLE t, again");
    }
}

#[test]
fn an_outage_shows_and_is_ridden_out() {
    let mut it =
        Setup::new(&format!("CREATE TABLE t ({COLUMNS}); CREATE TABLE out (n int); INSERT INTO t VALUES (1, 1)"));
    it.mirror("t", COLUMNS);
    it.here.run(&format!("CREATE STREAM s (n int); CREATE SINK out FROM s {}", it.with("out", "")));
    it.agree("SELECT * FROM t");
    it.postgres.stop();
    it.here.run("INSERT INTO s VALUES (1)");
    await_status(&mut it.here, "t", "retrying");
    await_status(&mut it.here, "out", "retrying");
    it.resume_postgres();
    it.there.run("UPDATE t SET v = 2");
    it.agree("SELECT * FROM t");
    it.here.run("WAIT FOR out");
    assert_eq!(it.there.rows("SELECT * FROM out"), ["1"]);
    assert_eq!(await_status(&mut it.here, "t", "running"), "NULL");

    it.postgres.stop();
    assert_has(&it.here.run("DROP TABLE t").notices[0], "pg_drop_replication_slot('weir_");
}
