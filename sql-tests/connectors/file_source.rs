//! The file source, on real files.

use std::fs;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};

use super::containers::{FORMATS, encode};
use super::crash::kill_repeatedly;
use crate::harness::{Client, Server, eventually};
use crate::workload::for_each_seed;

const KINDS: [&str; 7] = ["csv", "json", "csv.gz", "json.zst", "parquet", "arrow", "avro"];

fn start() -> (Server, Client, PathBuf) {
    let server = Server::start();
    let (client, files) = (server.connect(), server.data().join("files"));
    (server, client, files)
}

fn append(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::OpenOptions::new().create(true).append(true).open(path).unwrap().write_all(bytes.as_ref()).unwrap();
}

/// Waits until a query gives these rows, in any order.
#[track_caller]
fn await_rows(client: &mut Client, query: &str, expected: &[&str]) {
    eventually(&format!("{query} gives {expected:?}"), || client.rows(query).len() >= expected.len());
    assert_eq!(client.sorted(query), expected);
}

/// A file of one of [`KINDS`], with the one column `id`.
pub fn file_of(kind: &str, ids: RangeInclusive<i64>) -> Vec<u8> {
    match kind.split_once('.').unwrap_or((kind, "")) {
        (format, "gz") => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&file_of(format, ids)).unwrap();
            encoder.finish().unwrap()
        }
        (format, "zst") => zstd::encode_all(&file_of(format, ids)[..], 1).unwrap(),
        ("csv", _) => format!("other,id\n{}", String::from_iter(ids.map(|id| format!("\"a\nb\",{id}\n")))).into(),
        ("json", _) => String::from_iter(ids.map(|id| format!("{{\"id\":{id}}}\n"))).into(),
        (format, _) => {
            let batch = |ids: &[i64]| {
                RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef)])
            };
            encode(format, &Vec::from_iter(Vec::from_iter(ids).chunks(300).map(|ids| batch(ids).unwrap())))
        }
    }
}

#[test]
fn records_that_cannot_be_decoded_are_listed() {
    let (mut server, mut client, files) = start();
    append(&files.join("v.json"), "{\"v\":1}\n{\"v\":\"abc\"}\noops\n{\"v\":2,\"extra\":0}\n{}\n{\"v\":1.9}");
    append(&files.join("t.json"), "{\"t\":null}\n{}\n{\"t\":{}}\n{\"t\":\"2024-01-01T10:00:00.123456389Z\"}\n");
    client.run(
        "CREATE STREAM s (v int, tag text DEFAULT 'none') WITH (connector = 'file', path = 'v.json', follow = false);
         CREATE STREAM t (t timestamptz, WATERMARK FOR t AS t) WITH (connector = 'file', path = 't.json', follow = false);
         CREATE STREAM wrong (v int) WITH (connector = 'file', path = 't.json', format = 'csv', follow = false)",
    );
    assert_eq!(client.run("WAIT FOR s, t, wrong").notices.len(), 3);
    for _ in 0..2 {
        assert_eq!(client.sorted("SELECT * FROM s"), ["1|none", "2|none", "NULL|none"]);
        assert_eq!(
            client.sorted("SELECT split_part(reason, '. ', 1), data FROM weir.errors WHERE relation = 's'"),
            [
                "v.json, line 2, column v: invalid input syntax for type integer: \"abc\"|{\"v\":\"abc\"}",
                "v.json, line 3: invalid input syntax for type json|oops",
                "v.json, line 6, column v: invalid input syntax for type integer: \"1.9\"|{\"v\":1.9}",
            ]
        );
        assert_eq!(client.rows("SELECT * FROM t"), ["2024-01-01 10:00:00.123456+00"]);
        assert_eq!(client.row("SELECT count(*) FROM weir.errors WHERE relation = 't'"), "3");
        assert!(
            client.row("SELECT status FROM weir.sources WHERE name = 'wrong'").contains("every record was rejected")
        );
        server.kill();
        server.restart(2);
        client = server.connect();
    }
}

#[test]
fn a_growing_file_is_followed_across_restarts_a_whole_line_at_a_time() {
    let (mut server, mut client, files) = start();
    let log = files.join("log.csv");
    append(&log, "v,k\n10,a\n20,b\n1");
    client.run("CREATE STREAM s (k text, v int) WITH (connector = 'file', path = 'log.csv')");
    eventually("the note shows", || client.row("SELECT note FROM weir.sources").contains("follow = false"));
    await_rows(&mut client, "SELECT * FROM s", &["a|10", "b|20"]);
    server.terminate();
    append(&log, "5,c\n40,d");
    for _ in 0..2 {
        server.restart(2);
        await_rows(&mut server.connect(), "SELECT * FROM s", &["a|10", "b|20", "c|15"]);
        server.kill();
    }
    server.restart(1);
    append(&log, "d\n");
    let mut client = server.connect();
    await_rows(&mut client, "SELECT * FROM s", &["a|10", "b|20", "c|15", "dd|40"]);
    eventually("the note goes", || client.row("SELECT note FROM weir.sources") == "NULL");
}

#[test]
fn rotation_and_truncation_lose_and_repeat_nothing() {
    for path in ["app.log", "app.log*"] {
        let (mut server, mut client, files) = start();
        let (log, mut expected) = (files.join("app.log"), Vec::new());
        let mut expect = |client: &mut Client, lines: &[&'static str]| {
            expected.extend(lines);
            await_rows(client, "SELECT * FROM s", &expected);
        };
        append(&log, "a\n");
        client.run(&format!("CREATE STREAM s (line text) WITH (connector = 'file', path = '{path}', format = 'raw')"));
        expect(&mut client, &["a"]);
        fs::rename(&log, files.join("app.log.1")).unwrap();
        append(&log, "b\n");
        expect(&mut client, &["b"]);
        append(&files.join("app.log.1"), "c\n");
        expect(&mut client, &["c"]);
        fs::write(&log, "d is longer\n").unwrap();
        expect(&mut client, &["d is longer"]);
        // As rsync does.
        append(&files.join(".copy"), "d is longer\ne\n");
        fs::rename(files.join(".copy"), &log).unwrap();
        expect(&mut client, &["e"]);

        server.kill();
        append(&log, "f\n");
        fs::rename(&log, files.join("app.log.2")).unwrap();
        append(&log, "g\n");
        server.restart(2);
        client = server.connect();
        expect(&mut client, &["f", "g"]);
        let mut writer = fs::OpenOptions::new().append(true).open(&log).unwrap();
        fs::remove_file(&log).unwrap();
        writer.write_all(b"h\n").unwrap();
        expect(&mut client, &["h"]);
    }
}

#[test]
fn files_are_partitions_for_the_watermark() {
    let (_server, mut client, files) = start();
    let view = |name: &str, size: &str| {
        format!(
            "CREATE STREAM {name} (t timestamp, WATERMARK FOR t AS t) WITH (connector = 'file', path = '{name}/*.csv', paused = true, max_rate = 50);
             CREATE MATERIALIZED VIEW of_{name} AS SELECT window_start::time, count(*) FROM TUMBLE({name}, t, INTERVAL '{size}') GROUP BY window_start EMIT ON WINDOW CLOSE;
             ALTER STREAM {name} SET (paused = false)"
        )
    };
    let write = |path: &str, times: &[&str]| {
        fs::create_dir_all(files.join(path).parent().unwrap()).unwrap();
        append(&files.join(path), String::from_iter(times.iter().map(|time| format!("2024-01-01 {time}\n"))));
    };
    write("one/0.csv", &[]);
    write("one/1.csv", &["10:00:10", "10:01:10", "10:02:10"]);
    write("one/2.csv", &[]);
    write("two/0.csv", &["10:00", "11:00"]);
    write("two/1.csv", &["10:01", "11:01"]);
    client.run(&view("one", "1 minute"));
    client.run(&view("two", "1 hour"));
    await_rows(&mut client, "SELECT * FROM of_one", &["10:00:00|1", "10:01:00|1"]);
    await_rows(&mut client, "SELECT * FROM of_two", &["10:00:00|2"]);

    // More files than are kept open, each of which spans the whole time.
    fs::create_dir(files.join("many")).unwrap();
    for file in 0..140 {
        append(
            &files.join(format!("many/{file}.csv")),
            String::from_iter((0..1500).map(|second| format!("{second}\n"))),
        );
    }
    client.run(
        "CREATE STREAM many (t timestamp, WATERMARK FOR t AS t)
         WITH (connector = 'file', path = 'many', format = 'csv', timestamp_unit = 's', follow = false)",
    );
    client.run("WAIT FOR many");
    assert_eq!(client.row("SELECT sum(rows_in), sum(rows_late) FROM weir.sources"), "210007|0");
}

#[test]
fn a_file_is_read_once_it_is_whole_and_a_bad_one_stops_no_other() {
    let (_server, mut client, files) = start();
    for (name, kind) in [("packed", "csv.gz"), ("columnar", "parquet")] {
        let (bytes, path) = (file_of(kind, 1..=1000), files.join(format!("{name}1.{kind}")));
        append(&path, &bytes[..bytes.len() / 2]);
        client.run(&format!("CREATE STREAM {name} (id int) WITH (connector = 'file', path = '{name}*.{kind}')"));
        append(&files.join(format!("{name}2.{kind}")), "PK\x03\x04\n");
        append(&files.join(format!("{name}3.{kind}")), file_of(kind, 1001..=1002));
        eventually("the others are read", || client.row(&format!("SELECT max(id) FROM {name}")) == "1002");
        assert_eq!(client.row(&format!("SELECT count(*) FROM weir.errors WHERE reason LIKE '{name}2.%'")), "1");
        append(&path, &bytes[bytes.len() / 2..]);
        eventually("all is read", || client.row(&format!("SELECT count(*), sum(id) FROM {name}")) == "1002|502503");
    }
    let utf16 = "\u{feff}id\tk\r\n1\té\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    append(&files.join("excel.csv"), Vec::from_iter(utf16));
    client.run("CREATE TABLE t (k text, id int) WITH (connector = 'file', path = 'excel.csv', encoding = 'UTF-16', delimiter = E'\\t')");
    await_rows(&mut client, "SELECT * FROM t", &["é|1"]);
}

#[test]
fn a_wrong_path_or_option_fails_the_create_and_no_path_leaves() {
    let (server, mut client, files) = start();
    let outside = server.working_directory().join("outside");
    fs::create_dir(&outside).unwrap();
    append(&outside.join("a.csv"), "1\n");
    append(&files.join("semi.csv"), "id;k\n1;a\n");
    std::os::unix::fs::symlink(&outside, files.join("link")).unwrap();
    for (options, code, part) in [
        ("path = 'missing.csv'", "58P01", "missing.csv"),
        ("path = 'missing/*.csv'", "58P01", "missing"),
        ("path = '../../outside/a.csv'", "42501", "outside the directories"),
        ("path = 'link/*.csv'", "42501", "outside the directories"),
        ("path = 'l*/a.csv'", "42501", "outside the directories"),
        ("path = '*/../../*.csv'", "22023", "path"),
        ("path = 'semi.csv'", "22P04", "delimiter"),
        ("path = 'semi.csv', format = 'parquet'", "22P04", "not Parquet"),
        ("path = 'semi.csv', format = 'json', delimiter = ';'", "22023", "delimiter"),
        ("path = '*.txt'", "22023", "format"),
        ("path = 's3://bucket/a.csv', endpoint = 'http://127.0.0.1:1'", "22023", "one way to log in"),
    ] {
        let error = client.error(&format!("CREATE STREAM s (id int) WITH (connector = 'file', {options})"));
        assert!(error.code == code && error.message.contains(part), "{options}: {error:?}");
    }
    client.run("CREATE STREAM s (id int) WITH (connector = 'file', path = 'later*.csv')");
    std::os::unix::fs::symlink(outside.join("a.csv"), files.join("later1.csv")).unwrap();
    append(&files.join("later2.csv"), "2\n");
    await_rows(&mut client, "SELECT * FROM s", &["2"]);
    await_rows(&mut client, "SELECT reason LIKE '%outside the directories%' FROM weir.errors", &["t"]);
}

#[test]
fn a_view_fails_if_its_range_has_changed_by_recovery() {
    for kind in ["csv"].into_iter().chain(FORMATS) {
        let (mut server, mut client, files) = start();
        let path = files.join(format!("a.{kind}"));
        append(&path, file_of(kind, 1..=5));
        client.run(&format!(
            "CREATE STREAM s (id int) WITH (connector = 'file', path = 'a.{kind}', retention = '0', paused = true);
             CREATE MATERIALIZED VIEW v AS SELECT sum(id) FROM s; CHECKPOINT; ALTER STREAM s SET (paused = false)"
        ));
        eventually("it is read", || client.row("SELECT * FROM v") == "15");
        server.kill();
        fs::write(&path, file_of(kind, 2..=6)).unwrap();
        server.restart(2);
        assert!(server.connect().error("SELECT * FROM v").message.contains(&format!("a.{kind}")));
    }
}

#[test]
fn a_killed_server_reads_each_record_once() {
    for_each_seed(3, |random, rounds| {
        let (mut server, mut client, files) = start();
        let streams = KINDS.iter().flat_map(|kind| ["", ", retention = '0'"].map(|retention| (kind, retention)));
        for (index, (kind, retention)) in streams.enumerate() {
            client.run(&format!(
                "CREATE STREAM s{index} (id bigint) WITH (connector = 'file', path = '*.{kind}', max_rate = 5000, paused = true{retention});
                 CREATE MATERIALIZED VIEW v{index} AS SELECT count(*), sum(id) FROM s{index};
                 ALTER STREAM s{index} SET (paused = false)"
            ));
        }
        let written = AtomicI64::new(0);
        let write = || {
            let first = written.fetch_add(2000, SeqCst) + 1;
            for kind in KINDS {
                // The files of JSON grow, and the others are new.
                let name = if kind.starts_with("json") { 0 } else { first };
                append(&files.join(format!("{name}.{kind}")), file_of(kind, first..=first + 1999));
            }
        };
        write();
        kill_repeatedly(&mut server, (random, rounds), |_| false, |_| write());
        let (mut client, count) = (server.connect(), written.into_inner());
        for index in 0..2 * KINDS.len() {
            await_rows(
                &mut client,
                &format!("SELECT * FROM v{index} WHERE count >= {count}"),
                &[&format!("{count}|{}", count * (count + 1) / 2)],
            );
        }
    });
}
