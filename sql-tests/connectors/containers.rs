//! Parquet, Arrow IPC and Avro, without a server.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int32Type};
use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use weir::data::SqlType::{self, *};
use weir::error::{Error, Result};
use weir::format::{Input, ReadAt};

use super::decoders::{assert_shown, decoder, show};

pub const FORMATS: [&str; 3] = ["parquet", "arrow", "avro"];

/// Each batch is a row group or a block.
pub fn encode(format: &str, batches: &[RecordBatch]) -> Vec<u8> {
    let (schema, mut bytes) = (batches[0].schema(), Vec::new());
    macro_rules! write_all {
        ($writer:expr, $finish:ident $(, $flush:ident)?) => {{
            let mut writer = $writer.unwrap();
            for batch in batches {
                writer.write(batch).unwrap();
                $(writer.$flush().unwrap();)?
            }
            writer.$finish().unwrap();
        }};
    }
    match format {
        "parquet" => write_all!(parquet::arrow::ArrowWriter::try_new(&mut bytes, schema, None), finish, flush),
        "arrow" => write_all!(arrow::ipc::writer::FileWriter::try_new(&mut bytes, &schema), finish),
        "arrows" => write_all!(arrow::ipc::writer::StreamWriter::try_new(&mut bytes, &schema), finish),
        _ => write_all!(arrow_avro::writer::AvroWriter::new(&mut bytes, (*schema).clone()), finish),
    }
    bytes
}

struct InMemory(Bytes);

impl ReadAt for InMemory {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.0.slice(range.start as usize..range.end as usize))
    }
}

fn read(bytes: &[u8], columns: &[(&str, SqlType)], options: &str, used: &[bool]) -> Result<Vec<String>> {
    let bytes = Bytes::copy_from_slice(bytes);
    let input = Input {
        whole: Arc::new(InMemory(bytes.clone())),
        stream: Box::new(Cursor::new(bytes)),
        seek: None,
        checks_all: false,
    };
    let (mut container, mut shown) = (decoder(columns, options).container(input)?, Vec::new());
    while let Some(part) = container.next(2)?.filter(|_| shown.len() < 100) {
        shown.extend((part.decode)(used)?.0.iter().flat_map(show));
    }
    Ok(shown)
}

fn sample() -> RecordBatch {
    let city: ArrayRef = Arc::new(StringArray::from(vec!["Oslo", "Lima", "a\0b"]));
    let tags = [Some(vec![Some(1), None]), None, Some(vec![])];
    RecordBatch::try_from_iter([
        ("ID", Arc::new(Int64Array::from(vec![1, 1 << 40, 3])) as ArrayRef),
        ("price", Arc::new(Float64Array::from(vec![Some(2.0), None, Some(2.5)]))),
        ("at", Arc::new(TimestampMillisecondArray::from(vec![1_362_132_000_123, 0, 1000]).with_timezone("+00:00"))),
        ("epoch", Arc::new(Int64Array::from(vec![1_362_132_000, 0, 1]))),
        ("user", Arc::new(StructArray::from(vec![(Arc::new(Field::new("city", DataType::Utf8, true)), city)]))),
        ("tags", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(tags))),
    ])
    .unwrap()
}

#[test]
fn columns_are_found_by_name_and_nothing_is_rounded() {
    for written in ["parquet", "arrow", "arrows", "avro"] {
        let (bytes, format) = (encode(written, &[sample()]), format!("format={}", written.trim_end_matches('s')));
        let check = |columns: &[(&str, SqlType)], options: &str, expected: &[&str]| {
            assert_shown(&read(&bytes, columns, &format!("{format} {options}"), &[true; 4]).unwrap(), expected);
        };
        let tags = ("tags", Array(Box::new(BigInt)));
        let first = "1:{1,NULL}|2013-03-01 10:00:00.123+00|1";
        check(
            &[tags, ("at", TimestampTz), ("id", Integer)],
            "",
            &[first, "2! …out of range", "3:{}|1970-01-01 00:00:01+00|3"],
        );
        check(&[("price", Integer)], "", &["1:2", "2:∅", "3! …\"2.5\""]);
        check(
            &[("user.city", Text), ("user", Json)],
            "",
            &["1:Oslo|{\"city\":\"Oslo\"}", "2:Lima|{\"city\":\"Lima\"}", "3! …0x00"],
        );
        check(&[("epoch", Timestamp)], "", &["1! …timestamp_unit", "2! …", "3! …"]);
        let times = ["1:2013-03-01 10:00:00", "2:1970-01-01 00:00:00", "3:1970-01-01 00:00:01"];
        check(&[("epoch", Timestamp)], "timestamp_unit=s", &times);
        assert_shown(&read(&bytes, &[("id", SmallInt)], &format, &[false]).unwrap(), &["1:∅", "2:∅", "3:∅"]);
        let error = read(&bytes, &[("prize", Text)], &format, &[true]).unwrap_err();
        assert_eq!(
            (error.message.as_str(), error.hint.as_deref()),
            ("the file has no column \"prize\"", Some("Did you mean \"price\"?"))
        );
    }
}

#[test]
fn a_damaged_file_is_an_error_and_no_panic() {
    let (mut random, columns) = (StdRng::seed_from_u64(3), [("id", BigInt), ("user", Jsonb), ("at", Timestamp)]);
    for format in FORMATS {
        let (bytes, options) = (encode(format, &[sample(), sample()]), format!("format={format}"));
        let read = |bytes: &[u8]| read(bytes, &columns, &options, &[true; 3]);
        assert_eq!(read(&bytes).unwrap().len(), 6);
        assert!(read(&bytes[..bytes.len() / 2 + 1]).unwrap_err().message.contains("cut short"), "{format}");
        assert!(read(b"id,user,at\n1,2,3\n").unwrap_err().message.contains("is not"), "{format}");
        let outcomes = (0..400).map(|_| {
            let mut damaged = bytes.clone();
            damaged[random.random_range(0..bytes.len())] = random.random();
            read(&damaged)
        });
        assert!(outcomes.filter(Result::is_err).count() > 0);
    }
}

#[test]
fn avro_messages_are_read_by_their_own_schemas() {
    let decoder = decoder(&[("id", Integer), ("name", Text)], "format=avro");
    let record = |fields: &str| Ok(format!(r#"{{"type": "record", "name": "r", "fields": [{fields}]}}"#));
    let messages: [&[u8]; 9] = [
        b"\0\0\0\0\x01\x02",
        b"\0\0\0\0\x02\x02\x02a\x04",
        b"\0\0\0\0\x01\x06",
        b"\0\0\0\0\x02\x02\x08a",
        b"\0\0\0\0\x01\x02\x02",
        b"{}",
        b"\0\0\0\0\x03\x0e",
        b"\0\0\0\0\x04\x0e",
        b"\0\0\0\0\x02\0\x12",
    ];
    assert_eq!(decoder.unknown_schemas(&messages), [1, 2, 3, 4]);
    decoder.add_schema(1, record(r#"{"name": "id", "type": "long"}"#));
    decoder.add_schema(2, record(r#"{"name": "name", "type": ["null", "string"]}, {"name": "id", "type": "int"}"#));
    decoder.add_schema(3, Ok("\"int\"".into()));
    decoder.add_schema(4, Err(Error::internal("no such schema")));
    let records = decoder.decode_messages(&messages, &[true; 2]).unwrap();
    let expected =
        ["0:1|∅", "1:2|a", "2:3|∅", "3! …whole", "4! …Avro", "5! …zero byte", "6:7|∅", "7! …no such", "8:9|∅"];
    assert_shown(&show(&records), &expected);
    assert_eq!(records.rejected[2].bytes, b"{}");
}

#[test]
fn a_value_keeps_its_meaning() {
    let spans =
        RecordBatch::try_from_iter([("span", Arc::new(DurationMillisecondArray::from(vec![1500])) as ArrayRef)]);
    let shown = read(&encode("parquet", &[spans.unwrap()]), &[("span", Interval)], "format=parquet", &[true]);
    assert_shown(&shown.unwrap(), &["1:00:00:01.5"]);

    let decoder = decoder(&[("n", Integer)], "format=avro");
    decoder.add_schema(1, Ok(r#"["null", "int", "string"]"#.into()));
    let messages: [&[u8]; 4] =
        [b"\0\0\0\0\x01\x04\x02x", b"\0\0\0\0\x01\x02\x0e", b"\0\0\0\0\x01\0", b"\0\0\0\0\x01\x04\x028"];
    assert_shown(&show(&decoder.decode_messages(&messages, &[true]).unwrap()), &["0! …\"x\"", "1:7", "2:∅", "3:8"]);
}

/// Counts what is read from it.
struct Metered(InMemory, AtomicU64);

impl ReadAt for Metered {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, range: Range<u64>) -> Result<Bytes> {
        self.1.fetch_add(range.end - range.start, Relaxed);
        self.0.read_at(range)
    }
}

#[test]
fn of_a_large_arrow_batch_only_the_columns_in_use_are_read_and_checked() {
    const ROWS: i64 = 20_000;
    let file = |padding: &str| {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS));
        let notes = Arc::new(StringViewArray::from_iter_values((0..ROWS).map(|_| padding.repeat(50))));
        let names = Arc::new(StringViewArray::from_iter_values((0..ROWS).map(|id| format!("é{id}"))));
        let batch = RecordBatch::try_from_iter([("id", ids), ("note", notes), ("name", names)]).unwrap();
        Bytes::from(encode("arrow", &[batch.clone(), batch]))
    };
    let read = |bytes: Bytes, checks_all: bool| {
        let (whole, rest) = (Arc::new(Metered(InMemory(bytes.clone()), 0.into())), bytes.clone());
        let seek = Box::new(move |offset| Box::new(Cursor::new(rest.slice(offset as usize..))) as _);
        let input = Input { whole: whole.clone(), stream: Box::new(Cursor::new(bytes)), seek: Some(seek), checks_all };
        let decoder = decoder(&[("id", BigInt), ("name", Text)], "format=arrow");
        let (mut container, mut shown, mut checksums) = (decoder.container(input).unwrap(), Vec::new(), Vec::new());
        while let Some(part) = container.next(15_000).unwrap() {
            let (records, checksum) = (part.decode)(&[true; 2]).unwrap();
            shown.extend(records.iter().flat_map(show));
            checksums.push(checksum);
        }
        (shown, checksums, whole.1.load(Relaxed))
    };
    let (shown, checksums, bytes_read) = read(file("a"), false);
    assert_eq!(shown, Vec::from_iter((0..2 * ROWS).map(|row| format!("{}:{id}|é{id}", row + 1, id = row % ROWS))));
    assert!(bytes_read < file("a").len() as u64 / 3, "{bytes_read} bytes were read");
    assert_eq!(read(file("b"), false).1, checksums);
    // As the ranges in a log of format 5 ask.
    assert_ne!(read(file("b"), true).1, read(file("a"), true).1);
}
