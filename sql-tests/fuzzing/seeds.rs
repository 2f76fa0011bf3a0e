//! Sound inputs for each target, most of them from the writers of the formats.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use weir::data::{Changes, ColumnWriter, SqlType, Zone, display_value, parse_value};
use weir::format::{CopyEncoder, Direction};
use weir::relations::{Chunk, Commit};
use weir::state::{Key, Store};
use weir::storage::frame::{self, FILE_HEADER_BYTES, FRAME_HEADER_BYTES};

use super::targets::{COPY_OPTIONS, Scratch, TYPES, copy_options, shape};
use crate::formats::{Fixture, script};

const STATEMENTS: [&str; 10] = [
    "COPY s (a, b) FROM STDIN WITH (FORMAT csv, HEADER, FORCE_NULL (a)); COPY (SUBSCRIBE v) TO STDOUT CSV DELIMITER ';'",
    "BEGIN READ ONLY; SAVEPOINT a; ROLLBACK TO a; RELEASE a; COMMIT; SET LOCAL TIME ZONE 'UTC'; RESET ALL; SHOW ALL",
    "DECLARE c CURSOR WITH HOLD FOR SUBSCRIBE v WITH (PROGRESS); FETCH 5 c WITH (timeout = '1s'); CLOSE ALL",
    "INSERT INTO t AS x VALUES ($1, E'a\\n', U&'\\0061', $q$;$q$) ON CONFLICT (a) DO UPDATE SET b = excluded.b RETURNING *",
    "SELECT * FROM TABLE(HOP(DATA => TABLE s, TIMECOL => DESCRIPTOR(ts), SLIDE => INTERVAL '1' MINUTE)) EMIT FINAL LIMIT 1",
    "EXPLAIN ANALYZE UPDATE t SET a = a[1] FROM u WHERE b BETWEEN SYMMETRIC 1 AND 2 /* c */ -- d",
    "CREATE OR REPLACE FUNCTION f(int, b text) RETURNS int LANGUAGE SQL STRICT AS 'SELECT $1'; DROP FUNCTION f(int) CASCADE",
    "ALTER TABLE IF EXISTS t RENAME COLUMN \"a\"\"b\" TO c; ALTER TABLE t ALTER n RESTART WITH -1; TRUNCATE t RESTART IDENTITY",
    "BACKUP START; BACKUP READ 'manifest' FROM 0 TO 1 RATE 0; SHOW CREATE ALL; DISCARD ALL; DEALLOCATE ALL",
    "SELECT a FROM t GROUP BY ROLLUP (a) HAVING count(*) FILTER (WHERE a IS NOT NULL) > 1 FETCH FIRST 1 ROW ONLY",
];

fn text_of(sql_type: &SqlType) -> String {
    use SqlType::*;
    let text = match sql_type {
        Boolean => "t",
        SmallInt | Integer | BigInt => "-1234",
        Real | Double | Numeric { .. } => "-12.5e1",
        Bytea => "\\x00ff",
        Date => "2024-02-29",
        Time => "10:00:01.5",
        Timestamp | TimestampTz => "2024-03-10 02:30:00.25+02",
        Interval => "1 year -2 mons 3 days 04:05:06.7",
        Uuid => "00112233-4455-6677-8899-aabbccddeeff",
        Json | Jsonb => r#"{"a": [1.50, null, "\u00e9\n"], "b": {}}"#,
        Array(element) => {
            return format!("{{\"{}\",NULL}}", text_of(element).replace('\\', "\\\\").replace('"', "\\\""));
        }
        _ => "é,\"",
    };
    text.into()
}

fn value_of(column: usize) -> ArrayRef {
    parse_value(&text_of(&TYPES[column]), &TYPES[column], Zone::UTC).unwrap()
}

/// A row of values, and one with a NULL.
fn rows_of(column: usize) -> RecordBatch {
    let (value, schema) = (value_of(column), shape(column).schema);
    let values = arrow::compute::concat(&[&value, &arrow::array::new_null_array(value.data_type(), 1)]).unwrap();
    let texts = arrow::array::StringViewArray::from(vec!["a text of over\ntwelve bytes", ""]);
    RecordBatch::try_new(schema, vec![values, Arc::new(texts)]).unwrap()
}

fn copy_data(format: usize, column: usize) -> Vec<u8> {
    let (encoder, mut data) = (CopyEncoder::new(copy_options(Direction::To, format, column).unwrap()), Vec::new());
    encoder.header(&mut data);
    encoder.encode(&rows_of(column), |row| data.extend(row)).unwrap();
    encoder.trailer(&mut data);
    data
}

fn with_length(payload: &[u8]) -> Vec<u8> {
    [&u16::try_from(payload.len()).unwrap().to_le_bytes(), payload].concat()
}

/// The payloads of some frames.
fn unframed(mut frames: &[u8]) -> Vec<u8> {
    let next = || frame::payload(frames, 0).inspect(|payload| frames = &frames[FRAME_HEADER_BYTES + payload.len()..]);
    std::iter::from_fn(next).flat_map(with_length).collect()
}

fn chunk(column: usize) -> Vec<u8> {
    let rows = rows_of(column);
    let changes = if column.is_multiple_of(2) { Changes::inserts(rows) } else { Changes::weighted(rows, vec![-1, 2]) };
    unframed(&Chunk::encode(&[Commit::pending(&changes, &shape(column))], &changes).unwrap().concat())
}

fn run(entries: u8, scratch: &Scratch) -> Vec<u8> {
    let (store, mut segment) = (Store::new(&scratch.pool), scratch.storage.segments.create().unwrap());
    store.write(|layers| (0..entries).for_each(|n| layers.put(Key::new(i64::from(n % 2), &[n]), Some(&[n; 9]))));
    store.cut().write(&mut segment).unwrap();
    let path =
        scratch.storage.directory().path.join("segments").join(weir::storage::segment_name(segment.segment().id));
    unframed(&std::fs::read(path).unwrap()[FILE_HEADER_BYTES..])
}

/// Those of the fixture that are small: a manifest for each relation, and a log for each record.
fn stored(wants_log: bool) -> Vec<Vec<u8>> {
    let data = Fixture::load(5).unpack();
    let directory = weir::storage::Directory { disk: Arc::new(weir::storage::LocalDisk), path: data.path().into() };
    let (mut manifest, mut seeds) = (directory.read_manifest::<serde_json::Value>().unwrap().unwrap(), Vec::new());
    if wants_log {
        let collect = |_, record: &[u8]| {
            seeds.extend((record.len() < 4096).then(|| [&[0], &with_length(record)[..]].concat()));
            Ok(())
        };
        directory.read_log(manifest["position"].as_u64().unwrap(), collect).unwrap();
        return seeds;
    }
    for relation in manifest["relations"].take().as_array().unwrap() {
        manifest["relations"] = serde_json::json!([relation]);
        seeds.extend(Some(manifest.to_string().into_bytes()).filter(|seed| seed.len() < 8192));
    }
    seeds
}

pub fn of(target: &str, scratch: &Scratch) -> Vec<Vec<u8>> {
    let columns = 0..TYPES.len();
    let after = |choices: &[usize], data: &[u8]| choices.iter().map(|it| *it as u8).chain(data.to_vec()).collect();
    match target {
        "statements" => {
            let in_script = script::commands().into_iter().filter(|it| it.ends_with(';') && !it.contains("{start}"));
            in_script.chain(STATEMENTS.map(String::from)).map(String::into_bytes).collect()
        }
        "copy" => {
            let of_format = |format| columns.clone().map(move |it| after(&[format, it, 6], &copy_data(format, it)));
            let others = (4..COPY_OPTIONS.len()).map(|format| after(&[format, 8, 0], b"a|b\nx|'y'\tz,\"w\\\"\"\n"));
            (0..4).flat_map(of_format).chain(others).collect()
        }
        "records" => {
            let of_column = |it| [0, 1, 3].map(|format| after(&[format, it, 40], &copy_data([1, 3][format % 2], it)));
            columns
                .flat_map(of_column)
                .chain([after(&[2, 12, 3], b"\xff\xfe1\0/\x002\0/\x002\x004\0,\0\n\0")])
                .collect()
        }
        "values" => {
            let both = |column| {
                let (value, mut binary) = (value_of(column), Vec::new());
                ColumnWriter::new(&value, Zone::UTC).unwrap().write_binary(0, &mut binary);
                [
                    after(&[column, 1], &binary),
                    after(&[column, 2], display_value(&value, 0, Zone::UTC).unwrap().as_bytes()),
                ]
            };
            columns.flat_map(both).collect()
        }
        "log" | "manifest" => stored(target == "log"),
        "chunks" => columns.map(|column| after(&[column], &chunk(column))).collect(),
        "runs" => [1, 3, 150].map(|entries| run(entries, scratch)).into(),
        "spool" => {
            vec![after(&[0], &[with_length(&40u64.to_le_bytes()), with_length(b"[1]"), with_length(b"")].concat())]
        }
        _ => panic!("{target} has no seeds"),
    }
}
