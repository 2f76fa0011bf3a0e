//! The data directory: what is written, what is freed, and what happens when it is damaged.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Client, Server, eventually};

const TOTALS: &str =
    "SELECT (SELECT sum(v) FROM s WHERE _pos > 1), (SELECT sum(sum) FROM sums), (SELECT max(name) FROM t)";

fn files_in(directory: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn segment_bytes(server: &Server) -> u64 {
    files_in(&server.data().join("segments")).iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

fn number(client: &mut Client, sql: &str) -> u64 {
    client.row(sql).parse().unwrap()
}

/// Where in `file` the text `marker` last occurs.
fn find(file: &Path, marker: &str) -> Option<usize> {
    fs::read(file).unwrap().windows(marker.len()).rposition(|bytes| bytes == marker.as_bytes())
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

/// A server that was killed with some commits in a checkpoint and two more in the log, and that log.
fn killed() -> (Server, PathBuf) {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM s (v int); CREATE TABLE t (name text PRIMARY KEY);
         CREATE MATERIALIZED VIEW sums AS SELECT v % 10 AS digit, sum(v) FROM s GROUP BY 1",
    );
    client.run("INSERT INTO s SELECT * FROM generate_series(1, 100); INSERT INTO t VALUES ('a-saved'); CHECKPOINT");
    client.run("INSERT INTO s VALUES (1000); INSERT INTO t VALUES ('b-logged')");
    client.run("INSERT INTO s VALUES (2000); INSERT INTO t VALUES ('c-newest')");
    server.kill();
    let log = files_in(&server.data().join("log")).pop().unwrap();
    (server, log)
}

#[track_caller]
fn assert_names(complaint: &str, file: &Path) {
    assert!(complaint.contains(file.file_name().unwrap().to_str().unwrap()), "{complaint}\ndoes not name {file:?}");
}

#[test]
fn a_torn_tail_is_dropped_and_the_log_goes_on() {
    let tears: [fn(&mut Vec<u8>, usize); 2] = [|bytes, at| bytes.truncate(at), |bytes, at| bytes[at..].fill(0)];
    for tear in tears {
        let (mut server, log) = killed();
        edit(&log, |bytes| tear(bytes, find(&log, "c-newest").unwrap()));
        server.restart(2);
        assert_eq!(server.connect().row(TOTALS), "6050|6050|b-logged");
        server.connect().run("INSERT INTO s VALUES (1)");
        server.restart(2);
        assert_eq!(server.connect().row(TOTALS), "6051|6051|b-logged");
    }
}

#[test]
fn damage_to_the_log_or_the_manifest_is_refused_by_name_and_not_made_worse() {
    let (mut server, log) = killed();
    let manifest = server.data().join("manifest");
    for (file, marker) in [(&log, "b-logged"), (&log, "c-newest"), (&manifest, "digit")] {
        let at = find(file, marker).unwrap();
        edit(file, |bytes| bytes[at] ^= 1);
        assert_names(&server.try_restart(2).unwrap_err(), file);
        edit(file, |bytes| bytes[at] ^= 1);
    }
    server.restart(2);
    assert_eq!(server.connect().row(TOTALS), "8050|8050|c-newest");
}

#[test]
fn a_missing_file_is_refused() {
    let (mut server, log) = killed();
    let (aside, segments) = (server.working_directory().join("aside"), files_in(&server.data().join("segments")));
    for (file, name) in [(&segments[0], ".seg"), (&server.data().join("manifest"), "manifest"), (&log, "log")] {
        fs::rename(file, &aside).unwrap();
        let complaint = server.try_restart(2).expect_err(name);
        assert!(complaint.contains(name), "{complaint}");
        fs::rename(&aside, file).unwrap();
    }
    server.restart(2);
    assert_eq!(server.connect().row(TOTALS), "8050|8050|c-newest");
}

#[test]
fn damage_to_a_segment_is_refused_by_name() {
    let (mut server, _) = killed();
    let segments = files_in(&server.data().join("segments"));
    let damaged: Vec<_> = segments.iter().filter_map(|file| Some((file, find(file, "a-saved")?))).collect();
    damaged.iter().for_each(|(file, at)| edit(file, |bytes| bytes[*at] ^= 1));
    let complaint = server.try_restart(2).err().unwrap_or_else(|| server.connect().error("SELECT * FROM t").message);
    let is_named = |file: &Path| complaint.contains(file.file_name().unwrap().to_str().unwrap());
    assert!(damaged.iter().any(|(file, _)| is_named(file)), "{complaint}");
}

#[test]
fn a_lost_or_ruined_index_is_rebuilt() {
    let ruin = |index: &Path| {
        let files = files_in(index).into_iter().filter(|file| file.is_file());
        files.for_each(|file| fs::write(file, [0xA5; 5000]).unwrap());
    };
    let (mut server, _) = killed();
    for harm in [|index: &Path| fs::remove_dir_all(index).unwrap(), ruin] {
        harm(&server.data().join("index"));
        server.restart(2);
        let mut client = server.connect();
        assert_eq!(client.row(TOTALS), "8050|8050|c-newest");
        assert_eq!(client.rows("SUBSCRIBE s AFTER 2 UP TO 3"), ["3|1|1000"]);
        server.terminate();
    }
}

#[test]
fn retention_frees_the_disk_and_changes_no_view() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM s (v int, filler text); CREATE MATERIALIZED VIEW copied AS SELECT * FROM s;
         CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM copied",
    );
    client.run("INSERT INTO s SELECT i, repeat('x', 1000) || i FROM generate_series(1, 2000) i");
    client.run("CHECKPOINT");
    assert!(segment_bytes(&server) > 4_000_000);

    client.run("ALTER STREAM s SET (retention = '1 ms')");
    eventually("the stream's rows are freed", || segment_bytes(&server) < 3_000_000);
    assert_eq!(client.row("SELECT (SELECT count(*) FROM s), count(*) FROM copied"), "0|2000");
    client.run("ALTER MATERIALIZED VIEW copied SET (retention = '1 ms')");
    eventually("the view's rows are freed", || segment_bytes(&server) < 100_000);

    let notices = client.run("CREATE MATERIALIZED VIEW later AS SELECT count(*) FROM s").notices;
    assert!(notices[0].message.contains("expired"), "{notices:?}");
    server.restart(3);
    let mut client = server.connect();
    assert_eq!(client.row("SELECT (SELECT count(*) FROM copied), * FROM total, later"), "0|2000|0");
    assert_eq!(client.error("SUBSCRIBE s AFTER 1").code, "72000");
}

#[test]
fn retention_forgets_closed_windows_without_telling_their_readers() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM s (ts timestamp, k text, WATERMARK FOR ts AS ts) WITH (retention = '1 ms');
         CREATE MATERIALIZED VIEW hours WITH (retention = '1 day', history = '1 ms') AS
         SELECT window_start, k, count(*) FROM TUMBLE(s, ts, INTERVAL '1 hour') GROUP BY window_start, k;
         CREATE MATERIALIZED VIEW total AS SELECT sum(count) FROM hours",
    );
    client.run("INSERT INTO s SELECT '2024-01-01', repeat('x', 1000) || i FROM generate_series(1, 2000) i");
    client.run("CHECKPOINT");
    assert!(segment_bytes(&server) > 2_000_000);
    client.run("INSERT INTO s VALUES ('2024-01-02 12:00', 'closed'), ('2024-01-03', 'open')");
    eventually("the old window is forgotten", || client.row("SELECT count(*) FROM hours") == "2");
    eventually("its disk is freed", || (client.run("CHECKPOINT"), segment_bytes(&server) < 100_000).1);
    assert_eq!(client.row("SELECT * FROM total"), "2002");
}

#[test]
fn a_checkpoint_writes_only_what_changed_and_a_drop_frees_it_all() {
    let server = Server::start();
    let mut client = server.connect();
    let checkpoint = |client: &mut Client| {
        client.run("CHECKPOINT");
        number(client, "SELECT written_bytes FROM weir.checkpoints ORDER BY id DESC LIMIT 1")
    };
    client.run(
        "CREATE TABLE t (id int PRIMARY KEY, v int); CREATE MATERIALIZED VIEW v AS SELECT id, sum(v) FROM t GROUP BY id;
         INSERT INTO t SELECT i, i FROM generate_series(1, 20000) i",
    );
    checkpoint(&mut client);
    let whole_bytes = segment_bytes(&server);
    client.run("UPDATE t SET v = 0 WHERE id = 7");
    let change_bytes = checkpoint(&mut client);
    assert!(0 < change_bytes && change_bytes < whole_bytes / 50, "{change_bytes} of {whole_bytes}");
    assert_eq!(checkpoint(&mut client), 0);
    client.run("DROP TABLE t CASCADE");
    eventually("the disk is freed", || (checkpoint(&mut client), segment_bytes(&server) == 0).1);
}

#[test]
fn operator_state_stays_flat_as_windows_close() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM s (ts timestamptz, k int, WATERMARK FOR ts AS ts);
         CREATE MATERIALIZED VIEW v AS SELECT window_start, k, count(DISTINCT ts)
         FROM HOP(s, ts, INTERVAL '1 minute', INTERVAL '3 minutes') GROUP BY window_start, k EMIT ON WINDOW CLOSE",
    );
    let after_minute = |minute| {
        client.run(&format!("INSERT INTO s SELECT to_timestamp({minute} * 60), i FROM generate_series(1, 200) i"));
        if minute > 40 && minute % 5 == 0 {
            client.run("CHECKPOINT");
        }
        client.run("SELECT 1 FROM v LIMIT 1");
        number(&mut client, "SELECT state_bytes FROM weir.views")
    };
    let sizes: Vec<u64> = (0..80).map(after_minute).collect();
    let early = *sizes[..10].iter().max().unwrap();
    assert!(early > 0 && sizes.iter().all(|size| *size <= 2 * early), "{sizes:?}");
}
