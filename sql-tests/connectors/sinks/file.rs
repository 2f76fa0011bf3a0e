//! The file sink: its formats, partitions and rolling.

use std::fs::File;
use std::io::BufReader;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::{Setup, files_under, finished, lines_in};
use crate::harness::eventually;

const COLUMNS: &str = "b bool, h smallint, i int, l bigint, r real, d float8, n numeric(6, 2), t text, y bytea, da date, \
                       ti time, ts timestamp, tz timestamptz, v interval, u uuid, j json, jb jsonb, a int[], av interval[]";
const ROW: &str = "true, 1, 2, 3, 1.5, 2.5, 12.34, 'a,\"b\" and so on', '\\x00ff', '2026-01-02', '10:00', \
                   '2026-01-02 10:00:00.5', '2026-01-02 10:00Z', '1 mon 2 days', \
                   'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{\"x\":1}', '{\"x\":1}', '{1,NULL}', '{1 day,NULL}'";
const SHOWN: &str = "true|1|2|3|1.5|2.5|12.34|a,\"b\" and so on|00ff|2026-01-02|10:00:00|2026-01-02T10:00:00.500|\
                     2026-01-02T10:00:00Z|1 mon 2 days|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|{\"x\":1}|{\"x\": 1}|\
                     [1, ]|[1 day, ]";

fn shown(batches: impl Iterator<Item = Result<RecordBatch, arrow::error::ArrowError>>) -> Vec<String> {
    let (options, mut rows) = (FormatOptions::new(), Vec::new());
    for batch in batches.map(Result::unwrap) {
        let columns = Vec::from_iter(batch.columns().iter().map(|it| ArrayFormatter::try_new(it, &options).unwrap()));
        let row = |row| Vec::from_iter(columns.iter().map(|column| column.value(row).to_string())).join("|");
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows
}

#[test]
fn every_type_is_written_in_every_format() {
    let mut it = Setup::new(&format!("CREATE STREAM s ({COLUMNS}); INSERT INTO s VALUES ({ROW})"));
    it.run(&["INSERT INTO s DEFAULT VALUES"]);
    for format in ["csv", "json", "parquet", "arrow", "avro"] {
        it.run(&[&format!("CREATE SINK {format} FROM s WITH (connector = 'file', path = 'out', format = '{format}')")]);
    }
    it.run(&[
        "CREATE SINK raw AS SELECT t FROM s WITH (connector = 'file', path = 'out', format = 'raw')",
        "CHECKPOINT",
    ]);
    let out = it.directory("out");
    for (format, options) in [("csv", "FORMAT csv, HEADER"), ("json", "FORMAT json")] {
        let copied = it.client.run(&format!("COPY s TO STDOUT ({options})")).copy_data;
        assert_eq!(lines_in(&out, format), Vec::from_iter(String::from_utf8(copied).unwrap().lines()));
    }
    assert_eq!(lines_in(&out, "txt"), ["a,\"b\" and so on", ""]);
    let open = |extension| File::open(&finished(&out, extension)[0]).unwrap();
    let expected = [SHOWN.to_owned(), "|".repeat(18)];
    assert_eq!(shown(ParquetRecordBatchReader::try_new(open("parquet"), 10).unwrap()), expected);
    assert_eq!(shown(arrow::ipc::reader::FileReader::try_new(open("arrow"), None).unwrap()), expected);
    assert_eq!(shown(arrow_avro::reader::ReaderBuilder::new().build(BufReader::new(open("avro"))).unwrap()), expected);
}

#[test]
fn a_partitions_value_stays_a_value() {
    let mut it = Setup::new("CREATE STREAM s (n int, p text)");
    it.sink("parts", "FROM s", ", partition_by = 'p'");
    it.run(&[
        "INSERT INTO s VALUES (1, '../../x'), (2, NULL), (3, ''), (4, '__HIVE_DEFAULT_PARTITION__'), (5, 'é %'), \
              (6, repeat('a', 999) || 'x'), (7, repeat('a', 999) || 'y'), (8, '../../x')",
    ]);
    assert_eq!(it.lines("parts").len(), 8);
    let files = files_under(&it.directory(""));
    let partition = |file: &std::path::PathBuf| {
        let name = file.parent().unwrap().strip_prefix(it.directory("parts")).unwrap().to_str().unwrap();
        name.replace(&"a".repeat(198), "…").split('~').next().unwrap().to_owned()
    };
    let names = [
        "p=",
        "p=%2E%2E%2F%2E%2E%2Fx",
        "p=%5F%5FHIVE%5FDEFAULT%5FPARTITION%5F%5F",
        "p=%C3%A9%20%25",
        "p=__HIVE_DEFAULT_PARTITION__",
        "p=…",
        "p=…",
    ];
    assert_eq!(Vec::from_iter(files.iter().map(partition)), names);
    assert_eq!(std::fs::read_to_string(&files[1]).unwrap(), "1,../../x\n8,../../x\n");
}

#[test]
fn files_roll_by_size_and_age_and_at_a_checkpoint_a_drop_or_a_stop() {
    let mut it = Setup::new("CREATE STREAM s (n int)");
    it.sink("by_size", "FROM s", ", roll_size = '100 kB', roll_interval = '1 day'");
    it.sink("by_age", "FROM s", ", roll_interval = '50 ms'");
    it.sink("asked", "FROM s", ", roll_interval = '1 day'");
    it.run(&["INSERT INTO s SELECT * FROM generate_series(1, 100000)"]);
    eventually("they have rolled", || [it.written("by_size").len(), it.written("by_age").len()] == [100000; 2]);
    assert!(finished(&it.directory("by_size"), "csv").len() >= 4);
    assert_eq!(it.written("asked").len(), 0);
    it.run(&["CHECKPOINT"]);
    assert_eq!(it.written("asked").len(), 100000);

    let has_draft = |it: &Setup| !finished(&it.directory("asked"), "tmp").is_empty();
    for (count, end) in [(100001, None), (100002, Some("DROP SINK asked"))] {
        it.run(&["INSERT INTO s VALUES (0)"]);
        eventually("there is a draft", || has_draft(&it));
        match end {
            Some(statement) => it.run(&[statement]),
            None => it.server.terminate(),
        }
        assert_eq!((it.written("asked").len(), has_draft(&it)), (count, false));
        it.restart();
    }
}

#[test]
fn a_crash_leaves_no_half_file_and_files_that_were_taken_away_do_not_come_back() {
    let mut it = Setup::new("CREATE STREAM s (n int); INSERT INTO s VALUES (1)");
    it.sink("out", "FROM s", ", roll_interval = '1 day'");
    assert_eq!(it.lines("out"), ["1"]);
    files_under(&it.directory("out")).iter().for_each(|file| std::fs::remove_file(file).unwrap());
    it.run(&["INSERT INTO s VALUES (2)"]);
    eventually("there is a draft", || files_under(&it.directory("out")).len() == 1);
    it.server.kill();
    assert_eq!(it.written("out"), [""; 0]);
    it.restart();
    assert_eq!(it.lines("out"), ["2"]);
    assert_eq!(files_under(&it.directory("out")).len(), 1);
}

#[test]
fn files_that_are_prepared_are_finished_after_a_crash() {
    let mut it = Setup::new("CREATE STREAM s (n int)");
    it.sink("out", "FROM s", ", partition_by = 'n'");
    let obstacle = it.directory("out/n=2");
    std::fs::write(&obstacle, "").unwrap();
    it.run(&["INSERT INTO s VALUES (1), (2), (3)", "CHECKPOINT"]);
    assert!(it.await_status("out", "retrying").contains("n=2"));
    it.server.kill();
    std::fs::remove_file(obstacle).unwrap();
    it.restart();
    assert_eq!(it.lines("out"), ["1", "2", "3"]);
}

#[test]
fn a_wrong_path_or_option_fails_the_create() {
    let mut it = Setup::new("CREATE STREAM s (n int, m int)");
    let outside = it.server.working_directory().join("outside");
    std::fs::create_dir(&outside).unwrap();
    std::os::unix::fs::symlink(&outside, it.directory("link")).unwrap();
    std::fs::write(it.directory("plain"), "").unwrap();
    for (options, code) in [
        ("path = '../../outside'", "42501"),
        ("path = 'new/../../../outside/x'", "42501"),
        (&format!("path = '{}/x'", outside.display()), "42501"),
        ("path = 'link/x'", "42501"),
        ("path = 'plain/x'", "58030"),
        ("path = 'plain'", "58030"),
        ("path = 'ftp://bucket/x'", "22023"),
        ("format = 'csv'", "22023"),
        ("path = 'x', format = 'raw'", "22023"),
        ("path = 'x', format = 'parquet', delimiter = ';'", "22023"),
        ("path = 'x', key = 'n'", "22023"),
        ("path = 'x', partition_by = 'o'", "42703"),
        ("path = 'x', mode = 'complete', roll_size = '1 MB'", "22023"),
    ] {
        let error = it.client.error(&format!("CREATE SINK bad FROM s WITH (connector = 'file', {options})"));
        assert_eq!(error.code, code, "{options}: {error}");
    }
    assert_eq!(files_under(&outside).len(), 0);
}
